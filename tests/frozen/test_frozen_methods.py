"""Numbers of every reducer, interval method and statistic keep what the release that recorded them gave."""

import json
import shutil
from pathlib import Path

import pytest
from scipy import stats

from evalledger import Ledger
from evalledger.store import Store
from evalledger_schemas.rules import PARAMETERS, Rule

FROZEN = Path(__file__).parent / "format-1-methods"
PINNED = json.loads((FROZEN / "pinned.json").read_text())
LATER_REDUCERS = {"eer", "pass_k"}


@pytest.fixture
def frozen(tmp_path):
    return Ledger(shutil.copytree(FROZEN / "ledger", tmp_path / "ledger"))


def test_it_holds_every_reducer_and_interval_method(frozen):
    catalog = Store.open(frozen.path).catalog()
    rules = [catalog.get(key, Rule).record for key in PINNED["records"] if key.startswith("evl:rule:")]
    assert {step.reduce for rule in rules for step in (rule, *rule.steps)} == set(PARAMETERS) - LATER_REDUCERS
    methods = {catalog.result(key).uncertainty.method for key in PINNED["numbers"]}
    assert methods == {None, "jackknife-t", "wilson", "bootstrap", "bootstrap-t"}


def test_every_number_recomputes_as_it_was_recorded(frozen):
    assert {record.id: record.name for record in frozen.list(all=True).records} == PINNED["records"]
    assert frozen.verify().findings == ()
    catalog = Store.open(frozen.path).catalog()
    for key, pinned in PINNED["numbers"].items():
        assert catalog.result(key).model_dump(mode="json", include=set(pinned)) == pinned


def test_the_audit_flags_the_intervals_that_today_would_be_wider(frozen):
    flagged = {
        found.message.split("'")[1] for found in frozen.audit().findings if found.code == "outdated-interval"
    }
    assert {
        "seeds/mean",
        "prompts/mean-gain",
        "trials/mean",
        "prompts/mean",
        "frames/min",
        "pairs/tar",
    } <= flagged
    assert flagged.isdisjoint(
        {"frames/mean", "frames/mean-gain", "strata/mean", "binary/mean", "among/alpha"}
    )


def test_a_run_recorded_with_each_trial_as_an_item_is_clustered_by_task(frozen):
    means = frozen.sql('SELECT avg(score) FROM run."trials/b" GROUP BY task').column(0).to_numpy()
    assert frozen.report("trials/b").se == pytest.approx(stats.sem(means))


def test_a_name_keeps_its_interval_until_it_is_superseded(frozen, caplog):
    options = {"rule": {"missing": "exclude"}, "name": "prompts/mean"}
    earlier, today = frozen.explain("prompts/mean").number, frozen.report("prompts/b").number
    again = frozen.report("prompts/b", **options).number
    assert (again.id, again.interval) == (earlier.id, earlier.interval)
    assert "add --supersede" in caplog.text
    revised = frozen.report("prompts/b", supersede=True, **options).number
    assert (revised.value, revised.interval) == (earlier.value, today.interval)
    assert frozen.report("prompts/b", **options).number.id == revised.id != earlier.id
    assert [frozen.explain(number.id).reproduced for number in (earlier, revised)] == [True, True]


def test_a_difference_is_superseded_in_the_same_way(frozen):
    options = {"rule": {"missing": "exclude"}, "name": "binary/mean-gain"}
    earlier = frozen.explain("binary/mean-gain").number
    assert frozen.compare("binary/a", "binary/b", **options).paired.number == earlier.id
    test = frozen.compare("binary/a", "binary/b", supersede=True, **options).paired
    revised = frozen.explain("binary/mean-gain")
    assert (revised.number.id, revised.number.interval, revised.reproduced) == (
        test.number,
        test.interval,
        True,
    )
    assert test.number != earlier.id
