"""Every kind of rule, recomputed by Spark from the ledger's own files."""

import itertools
import math
import os

import pytest

from evalledger import Ledger
from evalledger.errors import InputError
from studies import KINDS, random_composite, random_filter, random_rule, random_study

SEEDS = range(*map(int, os.environ.get("EVL_TEST_SEEDS", "0:8").split(":")))
LEVELS = ("subject", "clip", "frame")
PASSES = {"value": "score > 0.3"}
REDUCTIONS = [
    *({"reduce": name} for name in ("sum", "count", "min", "max", "median", "mode", "sd", "first", "last")),
    {"reduce": "quantile", "q": 0.3},
    {"weight_by": "w"},
    {"reduce": "at_least_k", "k": 2},
    {"reduce": "pass_at_k", "k": 2},
    {"reduce": "pass_k", "k": 2},
]
ENDPOINTS = [
    {"reduce": "auc"},
    {"reduce": "eer"},
    {"reduce": "tar_at_far", "far": 0.3},
    {"reduce": "fold_accuracy", "folds": "fold"},
]


def reported(ledger, *runs, **options):
    return ledger.report(*runs, name="n", supersede=True, **options).numbers[0]


def record_scores(ledger, scores):
    ledger.record({"item": list(range(len(scores))), "score": scores}, name="run", levels=["item"])


@pytest.mark.parametrize("kind", [*KINDS, "composite"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_rules(ledger, agrees, seed, kind):
    levels = LEVELS if kind == "sustained" else None
    study = random_study(f"{seed} {kind}", levels, rostered=seed % 2 == 0)
    run = study.record(ledger)
    for attempt in range(30):
        key = f"{seed} {kind} {attempt}"
        rule = random_composite(key, study) if kind == "composite" else random_rule(key, study, kind)
        by = ["pose", "same", "words", "w"][seed // 4 % 4] if seed % 4 == 3 else None
        name = f"n{attempt}" + "/{slice}" * bool(by)
        try:
            report = ledger.report(run, rule=rule, where=random_filter(key, study), by=by, name=name)
        except InputError:
            continue
        if numbers := [each for each in report.numbers if each.value is not None]:
            return agrees(numbers[-1], ansi=seed % 3 > 0)
    pytest.fail("every rule was refused")


@pytest.mark.parametrize("reduction", REDUCTIONS, ids=str)
def test_each_reducer(ledger, agrees, reduction):
    rule = {"steps": [{"per": "clip"} | reduction, {"per": "subject"}]} | (PASSES if "k" in reduction else {})
    agrees(reported(ledger, random_study(1, LEVELS).record(ledger), rule=rule, missing="exclude"))


@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=str)
def test_each_endpoint(ledger, agrees, endpoint):
    run = random_study(2, LEVELS).record(ledger)
    agrees(reported(ledger, run, rule=endpoint | {"label": "same"}, missing="exclude"))


@pytest.mark.parametrize("treatment", ["majority", "unanimous", "adjudicated", "disputed_failure"])
def test_label_treatments(ledger, agrees, treatment):
    answers = {1: [1, 1, 0], 2: [0, 1], 3: [1, 1], 4: [0, 0], 5: [1]}
    rows = [
        {"clip": clip, "reviewer": reviewer, "score": score}
        for clip, scores in answers.items()
        for reviewer, score in enumerate(scores)
    ]
    ledger.record(rows, name="run", levels="clip,reviewer")
    ledger.record({"clip": [1, 2], "score": [0, 0.25]}, name="verdicts", levels="clip", adjudicates="run")
    total = {"majority": 3.5 / 5, "unanimous": 1 / 2, "adjudicated": 2.25 / 5, "disputed_failure": 2 / 5}
    agrees(reported(ledger, "run", responses=treatment, unit="clip", missing="exclude"), total[treatment])


@pytest.mark.parametrize("time", [{"window": "common"}, {"evenly": 3}, {"every": 2, "interval": 3}], ids=str)
def test_frames_that_only_the_roster_knows(ledger, agrees, time):
    studies = (random_study(seed, LEVELS, lossy=True, rostered=True) for seed in itertools.count())
    study = next(each for each in studies if each.size and any(row["clip"] is None for row in each.rows))
    study.roster = [item | {"frames": item["frames"] + 8} for item in study.roster]
    rule = {"time": time, "unit": "interval" if "interval" in time else "clip", "missing": 0.25}
    agrees(reported(ledger, study.record(ledger), rule=rule))


@pytest.mark.parametrize(
    "scores",
    [
        [1e17, 0.1, 1e17 / 3, -1e17, 0.2, -1e17 / 3] * 50,
        [0.1] * 300_000,
        [0.9, 3e-40, 1e-300],
        [3e200, 1e199],
    ],
    ids=["cancelling", "many", "wide", "large"],
)
def test_sums_do_not_drift(ledger, agrees, scores):
    record_scores(ledger, scores)
    agrees(reported(ledger, "run", rule={"reduce": "sum"}), math.fsum(scores))


def test_an_expression_may_read_the_interval_and_a_key(ledger, agrees):
    ledger.record(
        {"clip": [1] * 4, "frame": [0, 1, 2, 3], "score": [0.5] * 4}, name="run", levels="clip,frame"
    )
    rule = {"time": {"interval": 2}, "unit": "interval", "value": "score * CAST(frame AS INTEGER)"}
    agrees(reported(ledger, "run", rule=rule, where='CAST("interval" AS INTEGER) = 1'), 1.25)


def test_a_unit_of_tiny_values_beside_large_ones(ledger, agrees):
    rows = {"clip": [1, 1, 2, 2], "frame": [1, 2, 1, 2], "score": [1e-60, 3e-60, 0.1, 5.0]}
    ledger.record(rows, name="run", levels=["clip", "frame"])
    agrees(reported(ledger, "run", rule={"unit": "clip", "reduce": "min"}), 2e-60)


@pytest.mark.parametrize(
    "folder", ["score=7/item=9", "runs [1]", "r*?", "it's {a,b} 100% `x`", "_é", "12:30"]
)
def test_a_ledger_in_an_oddly_named_folder(tmp_path, agrees, folder):
    ledger = Ledger.init(tmp_path / folder / ".evl")
    record_scores(ledger, [0.25, 1.0])
    agrees(reported(ledger, "run"), 0.625, within=ledger)


@pytest.mark.parametrize("names", [("value", "a.b", "select"), ('a"b`c', "it's */ \\", "被写体")])
def test_columns_may_have_odd_names(ledger, agrees, names):
    clip, frame, score = names
    rows = {clip: ["a", "a", "b"], frame: [1, 2, 1], score: [0.5, None, 1.0]}
    ledger.record(rows, name="run", levels=[clip, frame], metrics=[score])
    agrees(reported(ledger, "run", unit=clip, missing=0), 0.625)
