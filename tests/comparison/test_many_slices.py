"""The numbers of a run's slices share one pass over its rows, and each is what it would be alone."""

import numpy as np
import pytest

from evalledger import Ledger
from evalledger.engine import evaluation, runs, slices
from evalledger.pairing import paired
from evalledger.store import derived, history

TOPICS, CLIPS, FRAMES = 12, 4, 5
STREAK = {
    "steps": [{"per": "clip", "reduce": "sustained", "below": 0.5, "k": 2, "gaps": "break"}],
    "missing": "exclude",
}
COMMANDS = {
    "verify": lambda ledger: ledger.verify(),
    "compare": lambda ledger: ledger.compare("n/a/*", "n/b/*"),
    "rank": lambda ledger: ledger.rank("n/*"),
    "table": lambda ledger: ledger.table("n/*"),
}


@pytest.fixture
def scores():
    return dict(zip("ab", np.random.default_rng(0).random((2, TOPICS, CLIPS, FRAMES)), strict=True))


@pytest.fixture
def study(ledger, scores):
    for run, values in scores.items():
        rows = [
            {"clip": topic * CLIPS + clip, "frame": frame, "topic": f"t{topic}", "score": score}
            | {"side": "left" if frame == 2 else "right"}
            for (topic, clip, frame), score in np.ndenumerate(values)
        ]
        ledger.record(rows, name=run, levels="clip,frame", checkpoint=run)
    ledger.report(rule=STREAK, by="topic", name="n/{run}/{topic}")
    ledger.compare("a", "b", rule=STREAK, by="topic", name="gain/{topic}")
    return ledger


def failed(values):
    """For each clip, whether two frames in a row are below the threshold."""
    return ((values[..., 1:] < 0.5) & (values[..., :-1] < 0.5)).any(axis=-1)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("module", "name"), [(evaluation, "classify_rows"), (slices, "_Partition"), (paired, "drop_on_both")]
)
def test_whole_runs_are_not_gone_over_for_each_slice(study, monkeypatch, command, module, name):
    calls, work = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given, **named: calls.append(name) or work(*given, **named))
    COMMANDS[command](study)
    assert len(calls) < TOPICS / 2


@pytest.mark.parametrize("rows_kept", [0, 10**6])
def test_each_slice_has_its_own_difference_however_little_is_kept(study, scores, monkeypatch, rows_kept):
    monkeypatch.setattr(runs, "_MOST_ROWS_KEPT", rows_kept)
    before, after = failed(scores["a"]), failed(scores["b"])
    found = [row.comparison for row in study.compare("n/a/*", "n/b/*").rows]
    assert [pair.paired.difference for pair in found] == pytest.approx(after.mean(1) - before.mean(1))
    assert [pair.paired.items for pair in found] == [CLIPS] * TOPICS
    assert [pair.item_outcomes["stayed"] for pair in found] == (before == after).sum(1).tolist()
    assert study.verify().ok


def test_a_frame_of_another_slice_breaks_a_streak(study, scores):
    left, right = study.report("a", rule=STREAK, by="side").numbers
    assert left.value == 0
    assert right.value == (failed(scores["a"][..., :2]) | failed(scores["a"][..., 3:])).mean()


def test_the_mean_of_hundreds_of_slices_has_the_error_of_its_items(ledger):
    scores = np.random.default_rng(0).random((250, 4))
    rows = [
        {"item": 4 * topic + item, "topic": f"t{topic}", "score": score}
        for (topic, item), score in np.ndenumerate(scores)
    ]
    ledger.record(rows, name="a", levels="item")
    ledger.report(by="topic", name="n/{topic}")
    [mean] = ledger.derive("mean", "list_avg(x)", x="n/*").numbers
    # Without an item, its slice's mean moves by a third of its deviation.
    shifts = (scores.mean(1, keepdims=True) - scores) / 3 / len(scores)
    assert mean.value == pytest.approx(scores.mean())
    assert mean.se == pytest.approx(np.sqrt(np.square(shifts).sum() * (1 - 1 / scores.size)))
    assert ledger.verify().ok


def test_a_release_is_not_read_again_for_each_of_its_numbers(study, monkeypatch):
    monkeypatch.setattr(derived, "MOST_UNINDEXED_EVENTS", 1)
    study.release("paper", "n/*")
    assert (study.path / history.INDEX_FILE).exists()
    parsed, parse = [], history.parse_record
    monkeypatch.setattr(history, "parse_record", lambda *given: parsed.append(given) or parse(*given))
    assert "paper" in [dependent.name for dependent in Ledger(study.path).show("run:a").dependents]
    assert len(parsed) < TOPICS / 2


def test_slices_counted_in_two_ways_share_no_rows(ledger, tmp_path, monkeypatch):
    """The first accounting took a count of frames for one of epochs, and so added absent rows."""
    roster = tmp_path / "roster.csv"
    roster.write_text("clip,frames,kind,site\n" + "".join(f"{clip},3,k,s\n" for clip in range(12)))
    ledger.add({"dataset": {"clips": {"items": str(roster), "keys": ["clip"], "size": "frames"}}})
    random = np.random.default_rng(0)
    for model in "ab":
        rows = [{"clip": at // 2, "epoch": at % 2, "score": random.random()} for at in range(24)]
        ledger.record(rows, name=model, levels="clip,epoch", dataset="clips", checkpoint=model)
    with monkeypatch.context() as patch:
        patch.setattr("evalledger.engine.runs.ACCOUNTING", 1)
        ledger.report("a", "b", unit="clip", missing=0, by="kind", name="n/kind/{run}")
    ledger.report("a", "b", unit="clip", missing=0, by="site", name="n/site/{run}")
    for board in ledger.rank("n/*").boards:
        first, second = (entry.number.value for entry in board.entries)
        assert board.pairs[0].difference == pytest.approx(first - second)
        assert [entry.shared_value for entry in board.entries] == [first, second]
