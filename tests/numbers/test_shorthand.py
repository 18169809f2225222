"""`--reduce`, `--by` and `--name` with no JSON. Expected values are counted by hand, or found by brute force."""

from itertools import combinations
from statistics import fmean

import duckdb
import numpy as np
import pytest
from scipy.optimize import brentq

from evalledger import InputError
from evalledger_schemas.options import ReportOptions

TRIALS = {("x", 0): [1, 1, 0, 1], ("x", 1): [0, 0, 0, 1], ("y", 0): [1, 1, 1, 1]}
YAWS = [-50, -20, -0.5, 0, 5, 29.5, 30, 100]


def standalone(ledger, name):
    return duckdb.sql(ledger.explain_sql(name)).fetchall()[0][0]


@pytest.fixture
def trials(ledger):
    rows = [
        {"suite": suite, "q": q, "trial": trial, "score": score}
        for (suite, q), scores in TRIALS.items()
        for trial, score in enumerate(scores)
    ]
    ledger.record(rows, name="r", levels="suite,q,trial", checkpoint="m@1", settings={"gen": {"T": 0.5}})
    return ledger


@pytest.mark.parametrize(("spelling", "succeeds"), [("pass@", any), ("pass^", all)])
@pytest.mark.parametrize("k", [1, 2, 4])
def test_pass_rates_are_the_share_of_all_draws_of_k_attempts(trials, spelling, succeeds, k):
    first, second, third = (fmean(map(succeeds, combinations(scores, k))) for scores in TRIALS.values())
    number = trials.report("r", reduce=f"{spelling}{k}", unit="q", name="n")
    assert number.value == pytest.approx(fmean([first, second, third])) == standalone(trials, "n")
    assert trials.report("r", reduce=f"{spelling}{k}").value == pytest.approx(
        ((first + second) / 2 + third) / 2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reduce": "pass^5"}, "pass_k is undefined for 3"),
        ({"reduce": "pass@0"}, "k"),
        ({"reduce": "pass@k"}, "write pass@4"),
        ({"reduce": "pass_k"}, r"--reduce pass\^4"),
        ({"reduce": "pass@2", "unit": "trial"}, "several attempts"),
        ({"reduce": "eer"}, "--genuine"),
        ({"by": "a=1,a=2"}, "twice"),
        ({"by": "score:1,0"}, "rising order"),
        ({"by": "suite:q2"}, "is text"),
        ({"by": "score>0"}, "NAME=EXPR"),
        ({"by": "kind=scor > 0"}, "Did you mean 'score'"),
        ({"name": "{dataset}", "unit": "q"}, "stands for nothing"),
    ],
)
def test_what_cannot_be_meant_is_refused(trials, options, message):
    with pytest.raises(InputError, match=message):
        trials.report("r", **options)


def test_the_questions_of_a_task_are_no_attempts(ledger):
    ledger.record([{"task": "t", "doc": doc, "score": 1} for doc in range(5)], name="r", levels="task,doc")
    with pytest.raises(InputError, match="several attempts"):
        ledger.report("r", reduce="pass@2")


def test_a_name_takes_lineage_and_settings(trials):
    assert trials.report("r", unit="q", name="{checkpoint}/{gen.T}/{metric}").name == "m@1/0.5/score"


@pytest.mark.parametrize("decimals", [0, 1, 6])
def test_the_equal_error_rate_is_where_the_roc_curve_crosses(ledger, decimals):
    rng = np.random.default_rng(decimals)
    same = rng.random(300) < 0.3
    scores = rng.normal(1.5 * same).round(decimals)
    rows = [{"subject": at // 10, "pair": at, "same": same[at], "score": scores[at]} for at in range(300)]
    ledger.record(rows, name="r", levels="subject,pair")
    thresholds = [np.inf, *np.unique(scores)[::-1]]
    far, tar = ([np.mean(scores[side] >= threshold) for threshold in thresholds] for side in (~same, same))
    expected = brentq(lambda rate: 1 - rate - np.interp(rate, far, tar), 0, 1)
    number = ledger.report("r", reduce="eer", genuine="same", unit="pair", name="eer")
    assert number.value == pytest.approx(expected) == standalone(ledger, "eer")
    assert number.interval[0] < expected < number.interval[1]
    assert ledger.report("r", reduce="eer", genuine="same").value == number.value
    assert ledger.rank("eer").boards[0].higher_is_better is False
    assert ledger.report("r", reduce="p90", unit="pair").value == pytest.approx(np.quantile(scores, 0.9))


def test_a_distance_is_not_taken_for_a_similarity(ledger):
    rows = [{"pair": at, "same": at < 20, "cosine_distance": at} for at in range(40)]
    ledger.record(rows, name="r", levels="pair", metrics="cosine_distance")
    with pytest.raises(InputError, match="--value=-cosine_distance"):
        ledger.report("r", reduce="eer", genuine="same")
    assert ledger.report("r", reduce="eer", genuine="same", value="-cosine_distance").value == 0


def test_classes_that_never_overlap_still_have_an_interval(ledger):
    ledger.record([{"pair": at, "same": at >= 20, "score": at} for at in range(40)], name="r", levels="pair")
    number = ledger.report("r", reduce="eer", genuine="same")
    assert number.value == number.interval[0] == 0 and number.interval[1] == pytest.approx(
        3.8415 / 23.8415, 1e-4
    )


def test_commas_part_columns_but_not_arguments_or_edges():
    by = ReportOptions(by=["Genre,Pose=if(a, 'A,b', 'C'), yaw:-30, 0,30,user's", "n:q4"]).by
    assert by == ("genre", "pose=if(a, 'A,b', 'C')", "yaw:-30,0,30", "user's", "n:q4")


def record_poses(ledger, name, gain=0.0, yaws=YAWS):
    """Each clip's score is its place. The last clip failed, and has no yaw."""
    rows = [{"clip": clip, "yaw": yaw, "score": clip + gain * (yaw > 0)} for clip, yaw in enumerate(yaws)]
    rows.append({"clip": len(yaws), "missing": "generation:oom"})
    ledger.record(rows, name=name, levels="clip", checkpoint=name, dataset="clips")


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("pose=CASE WHEN abs(yaw) < 30 THEN 'Front' ELSE 'Side' END", {"Front": 3, "Side": 13 / 3}),
        ("yaw:-20,0,30", {"below -20": 0, "-20 to 0": 1.5, "0 to 30": 4, "30 and above": 6.5}),
        ("yaw:q2", {"below 2.5": 1.5, "2.5 and above": 5.5}),
        ("yaw=round(yaw / 60)", {"-1.0": 0, "0.0": 3, "1.0": 6, "2.0": 7}),
        ("left=yaw < 0", {"false": 5, "true": 1}),
    ],
)
def test_a_computed_slice_is_recorded_and_reproduced(ledger, by, expected):
    record_poses(ledger, "a")
    numbers = ledger.report("a", by=by, missing=-1, name="n/{slice}").numbers
    found = {text: number.value for number in numbers for text in number.slice.values()}
    assert list(found) == [*expected, None] and found == pytest.approx(expected | {None: -1})
    assert [standalone(ledger, number.name) for number in numbers] == pytest.approx(list(found.values()))
    assert ledger.verify().ok


def test_a_failed_clip_counts_in_every_computed_slice(ledger):
    rows = [{"clip": 0, "frame": frame, "yaw": yaw, "score": 1} for frame, yaw in enumerate([0, 60])]
    ledger.record([*rows, {"clip": 1, "missing": "generation:oom"}], name="r", levels="clip,frame")
    numbers = ledger.report("r", by="yaw:30", unit="clip", missing=0, name="{slice}").numbers
    assert [(number.value, standalone(ledger, number.name)) for number in numbers] == [(0.5, 0.5)] * 2


def test_runs_share_their_bins_and_a_comparison_is_tested_in_each(ledger):
    record_poses(ledger, "a")
    record_poses(ledger, "b", gain=1)
    record_poses(ledger, "c", yaws=[yaw + 1 for yaw in YAWS])
    assert len({number.slice["yaw"] for number in ledger.report("a", "c", by="yaw:q2", missing=0)}) == 3
    ledger.report("a", "b", missing="exclude", name="n/{run}")
    found = ledger.compare(
        "n/a", "n/b", by="yaw:q2", name="{b.checkpoint}-{a.checkpoint}/{yaw}", fail_on="worse"
    )
    gains = {part.paired.name: part.paired.difference for part in found.slices if part.paired}
    assert gains == {"b-a/below 2.5": 0, "b-a/2.5 and above": 1} and ledger.verify().ok


def test_a_slice_that_is_cut_otherwise_is_another_filter(ledger):
    record_poses(ledger, "a")
    for edge in (10, 40):
        ledger.report("a", by=f"front=abs(yaw) < {edge}", missing="exclude", name=f"{edge}/{{slice}}")
    assert ledger.compare("10/true", "40/true").parts == pytest.approx({"filter": 3.5 - 3})


def test_agreement_takes_computed_slices(ledger):
    rows = [
        {
            "clip": clip,
            "reviewer": reviewer,
            "yaw": 10 * clip,
            "score": clip % 2 if clip < 4 else (clip + reviewer) % 2,
        }
        for clip in range(8)
        for reviewer in range(2)
    ]
    ledger.record(rows, name="r", levels="clip,reviewer", checkpoint="m")
    found = ledger.agreement("r", by="yaw:40", statistic="raw_agreement", name="{checkpoint}/{yaw}").rows[1:]
    assert {row.number.name: row.number.value for row in found} == {"m/below 40": 1, "m/40 and above": 0}
    assert ledger.verify().ok


def test_a_table_takes_bins(ledger):
    record_poses(ledger, "a", yaws=YAWS)
    record_poses(ledger, "b", gain=1)
    table = ledger.table(by="yaw:q2", columns="yaw", where="yaw IS NOT NULL", missing="exclude")
    assert [column.fields["yaw"] for column in table.columns] == ["below 2.5", "2.5 and above"]
    assert [[cell.value for cell in row.cells] for row in table.rows] == [[1.5, 5.5], [1.5, 6.5]]
