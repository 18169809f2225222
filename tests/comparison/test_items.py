"""The items that improved, regressed and stayed. Expected values are worked out by hand, or in plain Python."""

import csv
import io
import random
from collections import Counter
from statistics import fmean

import pytest

from evalledger import InputError
from evalledger_schemas.comparisons import Comparison


def record(ledger, name, scores, metric="score", **given):
    rows = [
        {"q": f"q{q}", metric: score, "topic": "odd" if q % 2 else "even", "tokens": len(name) + q}
        for q, score in enumerate(scores)
    ]
    options = {"checkpoint": name, "dataset": "quiz"} | given
    ledger.record(rows, name=name, levels="q", metrics=metric, **options)


@pytest.fixture
def pair(ledger):
    record(ledger, "a", [1, 0.9, 0, 0.5, 1, 1])
    record(ledger, "bb", [0.8, 0, 1, 0.5, None, 1])
    return ledger


def test_items_are_counted_and_listed_worst_first(pair):
    counted = pair.compare("a", "bb", missing="exclude")
    assert counted.item_outcomes == {"improved": 1, "regressed": 2, "stayed": 2, "missing": 1}
    assert counted.item_rows is None
    listed = pair.compare("a", "bb", missing="exclude", items="all", show="topic,tokens")
    rows = listed.to_arrow().select(["q", "outcome", "a", "b", "topic", "tokens_a", "tokens_b"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        ("q1", "regressed", 0.9, 0, "odd", 2, 3),
        ("q0", "regressed", 1, 0.8, "even", 1, 2),
        ("q2", "improved", 0, 1, "even", 3, 4),
        ("q4", "missing", 1, None, "even", 5, 6),
        ("q3", "stayed", 0.5, 0.5, "odd", 4, 5),
        ("q5", "stayed", 1, 1, "odd", 6, 7),
    ]
    assert Comparison.model_validate_json(listed.model_dump_json()).to_arrow()["q"] == listed.item_rows["q"]


def test_a_fill_a_filter_and_a_direction_reach_the_items(pair):
    def outcomes(**given):
        return pair.compare("a", "bb", missing=0, **given).item_outcomes

    assert outcomes() == {"improved": 1, "regressed": 3, "stayed": 2}
    assert outcomes(where="topic = 'odd'") == {"improved": 0, "regressed": 1, "stayed": 2}
    assert outcomes(higher_is_better=False) == {"improved": 3, "regressed": 1, "stayed": 2}
    assert outcomes(reduce="sd") == {"higher": 1, "lower": 3, "stayed": 2}
    pair.report("a", "bb", missing=0, by="topic", name="{run}/{slice}")
    assert pair.compare("a/even", "bb/even", items="all").item_rows["q"].to_pylist() == ["q4", "q0", "q2"]


def test_no_item_is_called_better_without_a_direction(ledger):
    record(ledger, "a", [1, 2, 3], "length")
    record(ledger, "b", [2, 3, 3], "length")
    assert ledger.compare("a", "b").item_outcomes == {"higher": 2, "lower": 0, "stayed": 1}
    with pytest.raises(InputError, match="--items changed"):
        ledger.compare("a", "b", items="regressed")


def test_a_new_evaluator_moves_no_item(ledger):
    record(ledger, "a", [0, 0, 1], evaluator="strict")
    record(ledger, "b", [1, 1, 1], evaluator="lenient")
    with pytest.raises(InputError, match="no evaluator has scored both"):
        ledger.compare("a", "b", items="all")
    record(ledger, "bridge", [1, 1, 1], checkpoint="a", evaluator="lenient")
    found = ledger.compare("a", "b", items="all")
    assert found.item_outcomes == {"improved": 0, "regressed": 0, "stayed": 3}
    assert set(found.item_rows["run_a"].to_pylist()) == {"bridge"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", [{}, {"unit": "task"}, {"steps": [{"per": "q"}, {"per": "kind"}]}])
def test_an_item_of_several_rows_is_the_mean_of_those_that_both_sides_have(ledger, seed, rule):
    rng = random.Random(seed)
    keys = [(task, q, trial) for task in "xy" for q in range(6) for trial in range(3)]
    scores = {side: {key: rng.choice([0, 1, 1, None]) for key in keys} for side in "ab"}
    for side, found in scores.items():
        rows = [
            {"task": task, "q": q, "trial": trial, "score": score, "kind": q % 2, "try": f"t{trial % 2}"}
            for (task, q, trial), score in found.items()
        ]
        ledger.record(rows, name=side, levels="task,q,trial", item="q", checkpoint=side, dataset="quiz")
    expected = {}
    for item in {key[:2] for key in keys}:
        both = [key for key in keys if key[:2] == item and None not in (scores["a"][key], scores["b"][key])]
        gap = fmean(scores["b"][key] - scores["a"][key] for key in both) if both else None
        expected[item] = gap
    found = ledger.compare("a", "b", rule=rule, missing="exclude", show="try")
    rows = found.item_rows.to_pylist()
    assert {(row["task"], int(row["q"])): row["difference"] for row in rows} == pytest.approx(expected)
    assert Counter(row["outcome"] for row in rows) == +Counter(found.item_outcomes)
    assert {row["try"] for row in rows} == {"t0 | t1"}


def test_a_part_that_counts_against_a_composite_has_its_items_reversed(ledger):
    for name, good, cost in (("a", 0, 1), ("b", 1, 2)):
        rows = [{"q": q, "good": good, "cost": cost} for q in range(3)]
        ledger.record(rows, name=name, levels="q", metrics="all", checkpoint=name, dataset="quiz")
    rule = {"parts": {"good": {}, "cost": {"weight": -1}}, "higher_is_better": True}
    rows = ledger.compare("a", "b", rule=rule, items="all").item_rows.to_pylist()
    assert Counter((row["part"], row["outcome"]) for row in rows) == {
        ("cost", "regressed"): 3,
        ("good", "improved"): 3,
    }


def test_the_cli_gives_each_items_place_in_its_log(ledger, evl):
    for name, score in (("a", 1), ("b", 0)):
        rows = [
            {"q": q, "score": score or q, "source_file": f"{name}.eval", "source_sample": f"=id{q}"}
            for q in range(2)
        ]
        ledger.record(rows, name=name, levels="q", checkpoint=name, dataset="quiz")
    text = evl("compare", "a", "b", "--items", "regressed").stdout
    assert "0 improved, 1 regressed, 1 stayed" in text and "B is b, from b.eval" in text and "=id0" in text
    [row] = csv.DictReader(io.StringIO(evl("compare", "a", "b", "--items", "changed", "--csv").stdout))
    assert (row["q"], row["source_file_a"], row["source_sample_b"]) == ("0", "a.eval", "'=id0")
    assert len(evl("compare", "a", "b", "--json", "--items").json["item_rows"]) == 2
    assert "Did you mean 'score'" in evl("compare", "a", "b", "--show", "scor", status=2).stderr


def test_only_the_nested_settings_that_differ_are_shown(ledger):
    for name, temperature in (("a", 0), ("b", 1)):
        generate = {"temperature": temperature, "max_tokens": 64}
        steps = [{"solver": "cot", "params": {"shots": 5 * temperature}}, {"solver": "generate"}]
        record(ledger, name, [0, 1], settings={"generate": generate, "steps": steps, "seed": 1})
    [change] = [change for change in ledger.compare("a", "b").changes if change.field == "settings"]
    assert change.a == "generate.temperature=0, steps.0.params.shots=0"
    assert change.b == "generate.temperature=1, steps.0.params.shots=5"


def test_an_item_that_a_formula_gives_no_value_is_not_called_missing(ledger):
    record(ledger, "a", [0, 1, 2, 4])
    record(ledger, "b", [0, 1, 4, None])
    rule = {"sums": {"total": "score", "count": "1"}, "formula": "count / total", "missing": "exclude"}
    found = ledger.compare("a", "b", rule=rule, higher_is_better=True).item_outcomes
    assert found == {"improved": 0, "regressed": 1, "stayed": 1, "missing": 1, "undefined": 1}
