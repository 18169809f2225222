"""The records, events, statistics and interval rules that release 0.2.0 added keep what it gave."""

import json
import shutil
from pathlib import Path

import pytest

from evalledger import ErasedError, Ledger
from evalledger.identity import record_id
from evalledger.store import Store
from evalledger_schemas.base import Record
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import Rule

FROZEN = Path(__file__).parent / "format-1-additions"
PINNED = json.loads((FROZEN / "pinned.json").read_text())


@pytest.fixture
def frozen(tmp_path):
    return Ledger(shutil.copytree(FROZEN / "ledger", tmp_path / "ledger"))


def test_it_holds_all_that_was_added(frozen):
    catalog = Store.open(frozen.path).catalog()
    records = [catalog.get(key, Record).record for key in PINNED["records"]]
    numbers = [record for record in records if isinstance(record, NumberRecord)]
    assert {number.statistic for number in numbers} >= {"derived", "best", "strength", "corrected"}
    rules = [record for record in records if isinstance(record, Rule)]
    assert {step.reduce for rule in rules for step in (rule, *rule.steps)} >= {"eer", "pass_k"}
    assert {record.kind for record in records} >= {"table", "claim", "release"}
    assert any(getattr(record, "corrects", None) for record in records)
    assert any(getattr(record, "slice_columns", None) for record in records)
    assert catalog.erasures()


def test_every_record_keeps_its_id_and_every_number_recomputes(frozen):
    assert {record.id: record.name for record in frozen.list(all=True).records} == PINNED["records"]
    assert frozen.verify().findings == ()
    catalog = Store.open(frozen.path).catalog()
    assert [record_id(catalog.get(key, Record).record) for key in PINNED["records"]] == [*PINNED["records"]]
    for key, pinned in PINNED["numbers"].items():
        assert catalog.result(key).model_dump(mode="json", include=set(pinned)) == pinned


def test_a_kept_table_is_made_again_from_the_same_numbers(frozen):
    for name in ("gains", "seeds"):
        cells = [cell for row in frozen.table(name).rows for cell in row.cells if cell]
        assert cells
        assert {cell.number.id for cell in cells} <= PINNED["numbers"].keys()


def test_the_erased_rows_stay_erased(frozen):
    earlier, refreshed = (key for key, name in PINNED["records"].items() if name == "portraits/mean")
    assert {frozen.show(key).erasure for key in (earlier, refreshed)} == {"Consent withdrawn", None}
    assert frozen.explain("portraits/mean").number.counts == {"person": 11}
    with pytest.raises(ErasedError):
        frozen.explain(earlier if frozen.show(earlier).erasure else refreshed)
