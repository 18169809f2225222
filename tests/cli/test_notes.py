"""What a command says beside its results: each thing once, and no count that misleads."""

from pathlib import Path

import pytest


@pytest.fixture
def study(ledger):
    """Records two runs of 20 items and two metrics, with so many repeats. One row may lack its scores."""

    def record(levels="item,seed", repeats=3, gap=False):
        [repeat] = set(levels.split(",")) - {"item"}
        for shift, name in enumerate("ab"):
            rows = [
                {"item": item, repeat: at, "f1": score, "recall": 1 - score}
                for item in range(20)
                for at in range(repeats)
                for score in [(item * 7 + at * at * 3 + shift * item) % 23 / 23]
            ]
            rows[0] |= {"f1": None, "recall": None} if gap else {}
            ledger.record(rows, name=name, levels=levels, metrics="f1,recall", checkpoint=f"model-{name}")

    return record


@pytest.mark.parametrize(
    ("levels", "repeats", "shown"),
    [
        ("item,seed", 3, "20 items > 3 seeds per item"),
        ("item,epoch", 1, "20 items"),
        ("item,annotator", 3, "20 items > 3 annotators per item"),
        ("item,reviewer", 3, "20 items > 60 responses"),
        ("item,frame", 3, "20 items > 60 frames"),
        ("seed,item", 3, "3 seeds > 20 items per seed"),
    ],
)
def test_repeats_are_counted_for_each_item(evl, ledger, study, levels, repeats, shown):
    study(levels, repeats)
    assert f" {shown}\n" in evl("report", "a", "--metric", "f1").stdout
    assert f" {shown}  " in evl("compare", "a", "b", "--metric", "f1").stdout
    assert max(ledger.report("a", metric="f1").number.counts.values()) == 20 * repeats


@pytest.mark.parametrize("command", [["report", "*"], ["report", "a", "--metric", "f1"], ["table"]])
def test_a_single_epoch_is_never_mentioned(evl, study, command):
    study("item,epoch", 1)
    assert "epoch" not in evl(*command).stdout
    assert "epochs" not in evl("rank").stdout


def test_a_spread_over_seeds_counts_no_seeds_in_one_seed(evl, study):
    study()
    printed = evl("report", "a", "--metric", "f1", "--unit", "seed", "--reduce", "sd").stdout
    assert "3 seeds > 20 items\n" in printed
    assert "20 seeds" not in printed


def test_a_total_of_seeds_is_called_pairs(evl, study):
    study()
    evl("report", "a", "--metric", "f1", "--unit", "seed", "--name", "pooled")
    for command in (["table", "--unit", "seed"], ["explain", "pooled"], ["export", "methods", "pooled"]):
        printed = evl(*command).stdout
        assert "60 item-seed pairs" in printed
        assert "60 seeds" not in printed


@pytest.mark.parametrize(("seeds", "status"), [(3, 0), (5, 1)])
def test_a_paper_may_say_how_many_seeds_each_item_had(evl, ledger, study, seeds, status):
    study(gap=True)
    number = ledger.report("a", metric="f1", unit="item", missing="exclude", name="ours").number
    Path("paper.md").write_text(f"We evaluated with {seeds} seeds: {number.value:.3f}<!-- evl: ours -->.")
    evl("audit", "paper.md", status=status)


def test_a_remark_that_holds_for_every_number_is_made_once(evl, study):
    study(gap=True)
    printed = evl("report", "*", "--missing", "exclude").stdout
    assert printed.count("missing: 1 measurement:unexplained") == 1
    assert printed.count("98.3%") == printed.count(" 2.95 ") == 4


def test_a_remark_names_the_runs_that_it_is_about(evl, ledger, study):
    study(gap=True)
    ledger.record([{"item": at, "f1": at / 9} for at in range(9)], name="c", levels="item", metrics="f1")
    assert "\na; b  missing: 1 measurement:unexplained\n" in evl("report", "*", "--missing", "exclude").stdout


def test_a_warning_is_printed_once_for_each_command(evl, study):
    study(gap=True)
    for _ in range(2):
        assert evl("report", "*", "--missing", "exclude,unexplaned=0").stderr.count("warning:") == 1


def test_a_run_without_references_gets_no_note(evl, ledger):
    Path("run.csv").write_text("item,score\n1,0.5\n2,0.7\n")
    cited = ["--dataset", "d@1", "--checkpoint", "c@1", "--evaluator", "e@1"]
    assert "unknown" not in evl("record", "run.csv", "--levels", "item", *cited).stderr
