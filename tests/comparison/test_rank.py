import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from evalledger.comparison.rank import grid_of, rankings_of
from evalledger.errors import InputError
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.store import Store


def flat(ledger, name, scores, **options):
    rows = pd.Series(scores, name="score").rename_axis("item").reset_index()
    ledger.record(rows, name=name, levels="item", **{"checkpoint": name} | options)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_every_pair_is_a_paired_t_test_and_near_neighbours_are_tied(ledger, missing):
    rng = np.random.default_rng(0)
    ease = rng.normal(size=200)
    levels = {"top": 0.9, "second": 0.5, "third": 0.499, "last": 0.1}
    scores = {name: ease + rng.normal(level, 0.1, 200) for name, level in levels.items()}
    for name, own in scores.items():
        own[rng.random(200) < missing] = np.nan
        flat(ledger, name, own)

    (board,) = ledger.rank(missing="exclude").boards

    order = sorted(scores, key=lambda name: -np.nanmean(scores[name]))
    p_values = [
        stats.ttest_rel(scores[a], scores[b], nan_policy="omit").pvalue for a, b in combinations(order, 2)
    ]
    assert [entry.number.run for entry in board.entries] == order
    assert [pair.p for pair in board.pairs] == pytest.approx(p_values, rel=1e-6)
    assert [pair.p_adjusted for pair in board.pairs] == pytest.approx(
        stats.false_discovery_control(p_values), rel=1e-6
    )
    assert [entry.tied_with_next for entry in board.entries] == [False, True, False, None]
    assert [entry.rank_range for entry in board.entries] == [(1, 1), (2, 3), (2, 3), (4, 4)]


def test_the_order_on_shared_items_stands_beside_the_reported_one(ledger, evl):
    flat(ledger, "thorough", {"easy1": 0.9, "easy2": 0.8, "hard": 0.1})
    flat(ledger, "picky", {"easy1": 0.8, "easy2": 0.75})
    ranking = ledger.rank()
    (board,) = ranking.boards
    assert [(entry.number.run, entry.rank, entry.shared_rank) for entry in board.entries] == [
        ("picky", 1, 2),
        ("thorough", 2, 1),
    ]
    assert (board.shared_items, board.entries[1].shared_value) == (2, pytest.approx(0.85))
    assert "Reversed under shared items: thorough passes picky" in evl("rank").stdout


def test_the_grid_names_a_reversal_under_another_missing_policy(ledger):
    flat(ledger, "steady", [0.6, 0.7, 0.6, 0.7])
    flat(ledger, "crashy", [0.9, 0.8, None, None])
    grid = {column.title: column for column in ledger.rank(missing="exclude").grid}
    assert grid["as reported"].ranks == {"crashy": 1, "steady": 2}
    assert grid["missing=0"].reversals == (("steady", "crashy"),)


def test_evaluators_never_share_a_column(ledger):
    scores = {("a", "strict"): 0.3, ("b", "strict"): 0.2, ("a", "lenient"): 0.8, ("b", "lenient"): 0.9}
    for (model, evaluator), score in scores.items():
        flat(ledger, f"{evaluator}/{model}", [score, score + 0.01], checkpoint=model, evaluator=evaluator)
    ranking = ledger.rank()
    assert {board.evaluator: [entry.number.run for entry in board.entries] for board in ranking.boards} == {
        "lenient": ["lenient/b", "lenient/a"],
        "strict": ["strict/a", "strict/b"],
    }
    assert [(column.title, column.reversed) for column in ranking.grid] == [("lenient", 0), ("strict", 1)]


def test_lower_can_be_better_and_a_run_with_no_value_is_listed_last(ledger):
    for name, scores in {"high": [3.0, 4.0], "low": [1.0, 2.5], "empty": [np.nan, np.nan]}.items():
        flat(ledger, name, scores)
    (board,) = ledger.rank(missing="exclude", higher_is_better=False).boards
    assert [(entry.number.run, entry.rank) for entry in board.entries] == [
        ("low", 1),
        ("high", 2),
        ("empty", None),
    ]


def test_second_and_third_in_the_published_table_are_tied(ledger, evl, published):
    scores = published / "vbench_table_5models" / "vbench_prompts128-30s-v2.csv"
    prompt = "prompt=regexp_extract(video_id, '[0-9]+$')"
    evl(
        "record",
        scores,
        "--name",
        "30s",
        "--derive",
        prompt,
        "--levels",
        "prompt",
        "--split-by",
        "group",
        "--metrics",
        "all",
    )
    command = ["rank", "30s/*", "--metric", "vbench_total_lite_score"]
    second = evl(*command, "--json").json["boards"][0]["entries"][1]
    assert (round(second["versus_next"]["difference"], 3), round(second["versus_next"]["se"], 3)) == (
        0.009,
        0.276,
    )
    assert second["tied_with_next"]
    assert "tied: +0.009" in evl(*command).stdout


@pytest.fixture
def reported(ledger):
    """Three runs with a number each, and their rows. The last run lacks some items."""
    rng = np.random.default_rng(0)
    ease, tables = rng.normal(size=60), {}
    for name, level in {"a": 0.1, "b": 0.9, "c": 0.5}.items():
        rows = pd.DataFrame({"item": range(60), "score": ease + rng.normal(level, 0.3, 60)})
        rows = rows.assign(pose=np.where(rows["item"] % 3, "front", "side"))
        rows.loc[rng.choice(50, 5), "score"] = np.nan
        tables[name] = rows[: 50 if name == "c" else 60]
        ledger.record(tables[name], name=name, levels="item", checkpoint=name)
    ledger.report(missing="exclude", name="table/{run}")
    return tables


def assert_paired_t_tests(board, tables):
    scores = pd.DataFrame({name: rows["score"] for name, rows in tables.items()})
    order = list(scores.mean().sort_values(ascending=False).index)
    assert [entry.number.run for entry in board.entries] == order
    assert [entry.shared_value for entry in board.entries] == pytest.approx(
        list(scores.loc[tables["c"].index, order].mean())
    )
    assert [pair.p for pair in board.pairs] == pytest.approx(
        [stats.ttest_rel(scores[a], scores[b], nan_policy="omit").pvalue for a, b in combinations(order, 2)],
        rel=1e-6,
        abs=0,
    )


@pytest.mark.parametrize(
    "names",
    [["table/*"], ["table/a", "table/b", "table/c"], ["paper"], ["paper", "table/a"], ["table/a", "b", "c"]],
)
def test_recorded_numbers_are_ranked_under_their_own_definition(ledger, reported, names):
    ledger.release("paper", "table/*")
    (board,) = ledger.rank(*names).boards
    assert_paired_t_tests(board, reported)
    assert board.entries[-1].number.name == "table/a"


def test_each_slice_has_a_board(ledger, reported):
    ledger.report(missing="exclude", by="pose", name="poses/{run}/{pose}")
    boards = {board.metric: board for board in ledger.rank("poses/*").boards}
    assert len(boards) == 2
    for pose in ("front", "side"):
        own = {name: rows[rows["pose"] == pose] for name, rows in reported.items()}
        assert_paired_t_tests(boards[f"score, pose={pose}"], own)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"missing": 0}, "missing policy"),
        ({"where": "pose = 'front'"}, "filter"),
        ({"value": "score > 0"}, "rule"),
        ({"confidence": 0.9}, "confidence"),
    ],
)
def test_numbers_of_different_definitions_are_refused(ledger, reported, options, cause):
    ledger.report("b", name="other", **{"missing": "exclude"} | options)
    with pytest.raises(InputError, match=f"'table/a' and 'other' differ in their {cause},"):
        ledger.rank("table/a", "other")


def test_what_cannot_be_ranked_is_refused(ledger, reported):
    ledger.compare("table/a", "table/b", name="gain")
    assert [len(board.entries) for board in ledger.rank("table/a", "table/b", "gain").boards] == [2, 1]
    with pytest.raises(InputError, match="--missing cannot apply"):
        ledger.rank("table/*", missing=0)
    with pytest.raises(InputError, match=r"kind checkpoint.*numbers, releases, runs"):
        ledger.rank("checkpoint:a")


def test_a_complete_number_needs_no_policy_and_a_retracted_one_is_left_out(ledger, reported, evl):
    flat(ledger, "whole", np.linspace(2, 3, 60))
    ledger.report("whole", name="table/whole")
    ledger.retract("run:b", reason="A wrong seed")
    (board,) = ledger.rank("table/*").boards
    assert [entry.number.name for entry in board.entries] == ["table/whole", "table/c", "table/a"]
    assert "table/whole" in evl("rank", "table/*").stdout


def test_numbers_of_two_runs_with_one_name_stay_apart(ledger):
    for version, scores in {"old": [0.1, 0.3], "new": [0.5, 0.6]}.items():
        flat(ledger, "model", scores, supersede=True)
        ledger.report("model", name=version)
    ranking = ledger.rank("old", "new")
    assert ranking.grid[0].ranks == {"new": 1, "old": 2}
    assert [(pair.better, pair.worse) for pair in ranking.boards[0].pairs] == [("new", "old")]


def test_recorded_numbers_are_grouped_and_ranked_as_the_command_ranks_them(ledger):
    rng = np.random.default_rng(0)
    for name, level in {"a": 0.0, "b": 1.0, "c": 1.01, "elsewhere": 2.0}.items():
        scores = rng.normal(level, 0.2, 30)
        scores[0] = np.nan if name == "a" else scores[0]
        flat(ledger, name, scores, dataset="other" if name == "elsewhere" else "quiz")
    numbers = [
        *ledger.report("a", missing="exclude", name="mean/{run}").numbers,
        *ledger.report("b", "c", "elsewhere", name="mean/{run}").numbers,
        *ledger.report("b", "c", reduce="median", name="median/{run}").numbers,
        *ledger.report("b", reduce="max", name="alone").numbers,
    ]
    reconstructor = Reconstructor(Store.open(ledger.path))

    means, medians = rankings_of(reconstructor, numbers, most_pairs=4)
    assert means == ledger.rank("mean/a", "mean/b", "mean/c")
    assert medians == ledger.rank("median/*")
    assert tuple(grid_of(means.boards[0])) == means.grid

    (tested,), (untested,) = (ranking.boards for ranking in rankings_of(reconstructor, numbers, most_pairs=3))
    assert (tested, untested.pairs) == (means.boards[0], ())
    assert [(entry.rank, entry.rank_range) for entry in untested.entries] == [(1, None), (2, None)]


def test_a_published_value_joins_its_board_with_an_unpaired_test(ledger, tmp_path):
    results = {task: {"acc": 0.45, "acc_stderr": 0.02} for task in ("quiz", "other")}
    config = {"model": "hf-causal", "model_args": "pretrained=m", "num_fewshot": 0}
    (tmp_path / "results.json").write_text(
        json.dumps({"results": results, "versions": dict.fromkeys(results, 0), "config": config})
    )
    ledger.import_results(tmp_path / "results.json")
    scores = np.random.default_rng(0).normal(0.5, 0.1, 100)
    ledger.record(
        {"item": range(100), "acc": scores}, name="ours", levels="item", metrics="acc", dataset="quiz"
    )
    board, other = ledger.rank("ours", "published/*").boards
    test = board.entries[0].versus_next
    assert (other.metric, test.test) == ("acc on other", "unpaired")
    assert test.se == pytest.approx(np.hypot(stats.sem(scores), 0.02))
    leader = ledger.rank("ours", baseline="published/m/quiz/acc", name="best").boards[0].leader
    assert leader.versus_baseline.published == ("published/m/quiz/acc",) and ledger.verify().ok
