"""Bradley-Terry strengths from pairwise votes: values, errors, accounting, and every command."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

from evalledger import InputError, Ledger
from evalledger.errors import MissingPolicyError

COLUMNS = "left,right,winner"


def synthetic(seed=0, votes=900, prompts=15, raters=12, bias=0.0, by_prompt=0.6):
    rng, names = np.random.default_rng(seed), np.array(["ash", "birch", "cedar", "elm"])
    left, prompt = rng.integers(4, size=votes), rng.integers(prompts, size=votes)
    right = (left + rng.integers(1, 4, votes)) % 4
    skill = np.array([1.2, 0.4, -0.4, -1.2]) + rng.normal(0, by_prompt, (prompts, 4))
    winner = np.where(
        rng.random(votes) < expit(skill[prompt, left] - skill[prompt, right] + bias), "left", "right"
    )
    winner[rng.random(votes) < 0.1] = "tie"
    keys = {"prompt": prompt, "vote": range(votes), "rater": rng.integers(raters, size=votes)}
    return pd.DataFrame(keys | {"left": names[left], "right": names[right], "winner": winner})


def listed(*votes):
    return pd.DataFrame(votes, columns=["left", "right", "winner"]).assign(vote=range(len(votes)))


def board_of(ledger, frame, levels=None, run="votes", evaluator=None, **options):
    levels = levels or ",".join(column for column in ("prompt", "vote", "rater") if column in frame)
    ledger.record(frame, name=run, levels=levels, labels="winner", evaluator=evaluator, supersede=True)
    return ledger.rank(run, pairwise=COLUMNS, **options).boards[0]


def values(board):
    return {entry.entrant: entry.number.value for entry in board.entries}


def by_optimiser(frame, *, with_bias=False):
    """Logistic regression by a general optimiser, with the last entrant as the reference."""
    names = sorted({*frame.left, *frame.right})
    design = np.column_stack([1.0 * (frame.left == name) - (frame.right == name) for name in names[:-1]])
    design = np.column_stack([design, np.ones(len(frame))]) if with_bias else design
    won = frame.winner.map({"left": 1, "right": 0, "tie": 0.5}).to_numpy()
    found = optimize.root(
        lambda at: design.T @ (won - expit(design @ at)), np.zeros(design.shape[1]), tol=1e-13
    ).x
    strengths = np.append(found[: len(names) - 1], 0)
    return found[-1] if with_bias else dict(zip(names, strengths - strengths.mean(), strict=True))


def test_the_published_votes_are_ranked_as_they_are(ledger, published):
    folder = published / "llmfao_pairwise"
    expected = json.loads((folder / "expected.json").read_text())["models"]
    # The prompt is an attribute here, and is respected all the same.
    ledger.record(folder / "crowd-comparisons.csv", name="votes", levels="id,worker", labels="winner")
    board = ledger.rank("votes", pairwise=COLUMNS).boards[0]
    assert values(board) == pytest.approx({name: of["strength"] for name, of in expected.items()}, abs=1e-6)
    assert board.entries[0].number.uncertainty.cluster == "prompt and worker"
    ratios = [entry.number.se / expected[entry.entrant]["se_by_prompt"] for entry in board.entries]
    assert min(ratios) > 0.95 and np.median(ratios) < 1.05


def test_recording_votes_is_pointed_to_the_winner(ledger):
    frame = synthetic(votes=20).assign(model_x=range(100, 120))
    for levels in (None, "prompt,vote"):
        with pytest.raises(InputError, match="--label winner"):
            ledger.record(frame, name="votes", levels=levels)


def test_two_entrants_differ_by_the_log_odds_with_a_tie_as_half(ledger):
    board = board_of(
        ledger, listed(*[("x", "y", "left")] * 6, *[("y", "x", "left")] * 2, *[("x", "y", "tie")] * 2)
    )
    assert values(board) == pytest.approx({"x": logit(0.7) / 2, "y": -logit(0.7) / 2})
    assert board.entries[0].elo - board.entries[1].elo == pytest.approx(400 * math.log10(7 / 3))
    (pair,) = board.preferences.win_rates
    assert (pair.entrant, pair.wins, pair.ties, pair.losses, pair.rate) == ("x", 6, 2, 2, 0.7)


def test_strengths_and_errors_are_those_of_refitting_without_each_prompt(ledger):
    frame = synthetic()
    board = board_of(ledger, frame, cluster="prompt")
    assert values(board) == pytest.approx(by_optimiser(frame), abs=1e-9)
    refits = pd.DataFrame([by_optimiser(frame[frame.prompt != prompt]) for prompt in range(15)])
    for entry in board.entries:
        assert entry.number.se == pytest.approx(refits[entry.entrant].std(ddof=0) * math.sqrt(14), rel=0.03)
    for pair in board.pairs:
        gaps = refits[pair.better] - refits[pair.worse]
        assert pair.se == pytest.approx(gaps.std(ddof=0) * math.sqrt(14), rel=0.03)


@pytest.mark.parametrize("levels", ["prompt,vote,rater", "vote", "rater,vote", "left,right,prompt,vote"])
def test_prompts_and_raters_count_however_the_run_was_recorded(ledger, levels):
    frame = synthetic()
    number = board_of(ledger, frame, levels).entries[0].number
    named = board_of(ledger, frame, cluster="prompt,rater").entries[0].number
    assert number.uncertainty.cluster == "prompt and rater"
    assert number.interval == pytest.approx(named.interval)


@pytest.mark.parametrize("levels", ["item,rater", "rater,item"])
def test_items_that_every_rater_saw_cross_the_raters(ledger, levels):
    items = synthetic(votes=60).rename(columns={"vote": "item"}).drop(columns="prompt")
    frame = pd.concat([items.assign(rater=rater) for rater in range(5)])
    alone = board_of(ledger, items.drop(columns="rater"), "item").entries[0].number
    number = board_of(ledger, frame, levels).entries[0].number
    assert number.uncertainty.cluster == "item and rater" and number.se == pytest.approx(alone.se, rel=0.15)


def test_repeating_every_vote_adds_no_certainty(ledger):
    frame = synthetic(by_prompt=1.0).drop(columns="rater")
    once = board_of(ledger, frame).entries[0].number
    repeated = board_of(ledger, pd.concat([frame] * 10).assign(vote=range(9000))).entries[0].number
    assert repeated.interval == pytest.approx(once.interval)


def test_one_prompt_gives_no_interval(ledger):
    board = board_of(ledger, synthetic(prompts=1, raters=1), cluster="prompt")
    assert {(entry.number.interval, entry.number.uncertainty.note) for entry in board.entries} == {
        (None, "only one prompt")
    }
    assert {entry.rank_range for entry in board.entries} == {(1, 4)}


@pytest.mark.parametrize(
    "words", [("A", "B", "Draw"), ("model_a", "model_b", "tie (bothbad)"), ("1", "2", "equal"), None]
)
def test_a_winner_is_a_side_or_a_name(ledger, words):
    frame = synthetic(votes=200)
    left, right, tie = words or (frame.left, frame.right, "tie")
    winner = np.where(frame.winner == "left", left, np.where(frame.winner == "right", right, tie))
    assert values(board_of(ledger, frame.assign(winner=winner))) == pytest.approx(by_optimiser(frame))


def test_entrants_may_be_called_as_sides_are(ledger):
    frame = synthetic(votes=200).replace({"ash": "B", "birch": "A"})
    named = np.where(
        frame.winner == "left", frame.left, np.where(frame.winner == "right", frame.right, "tie")
    )
    for winner in (named, frame.winner.replace({"left": "A", "right": "B"})):
        assert values(board_of(ledger, frame.assign(winner=winner))) == pytest.approx(by_optimiser(frame))
    ledger.record(
        {"vote": [1, 2], "a": ["A", "B"], "b": ["B", "A"], "won": ["A", "A"]},
        name="two",
        levels="vote",
        labels="won",
    )
    with pytest.raises(InputError, match="vote=2, 'A' could be a side or an entrant's name"):
        ledger.rank("two", pairwise="a,b,won")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairwise": "left,right"}, "three columns"),
        ({"pairwise": "left,rigth,winner"}, "no column 'rigth'"),
        ({"unit": "vote"}, "--unit is for scores"),
        ({"missing": 0}, "would give a missing vote to one side"),
        ({"cluster": "left"}, "part of the vote"),
        ({"where": "winner = 'w'"}, "no vote between two different entrants"),
        ({"where": "winner <> 'w'"}, "1 of the winners are neither.*'z'.*vote=2, between 'x' and 'y'"),
    ],
)
def test_bad_input_is_refused(ledger, options, message):
    board_of(ledger, listed(("x", "y", "x"), ("x", "y", "y"), ("x", "y", "z")), where="winner <> 'z'")
    with pytest.raises(InputError, match=message):
        ledger.rank("votes", **{"pairwise": COLUMNS, "where": "winner <> 'z'", "name": "s"} | options)
    assert not ledger.list("number").records


def test_missing_votes_and_cannot_tell_are_counted(ledger):
    frame = synthetic(votes=300)
    gaps = frame.copy()
    gaps.loc[:9, "winner"], gaps.loc[10:14, "winner"], gaps.loc[15, "left"] = None, "Cannot tell", None
    gaps.loc[16, "left"] = gaps.loc[16, "right"]
    with pytest.raises(MissingPolicyError, match="16 of 299 eligible rows are missing"):
        board_of(ledger, gaps)
    board = board_of(ledger, gaps, missing="exclude")
    number = board.entries[0].number
    assert sorted(number.coverage.missing.values()) == [1, 5, 10] and number.coverage.ineligible == 1
    assert number.coverage.missing["scoring:inadequate"] == 5
    assert sum(entry.number.details["missing"] for entry in board.entries) == 31
    assert values(board) == pytest.approx(by_optimiser(frame[17:]))
    as_ties = by_optimiser(pd.concat([frame[:15].assign(winner="tie"), frame[17:]]))
    assert values(board_of(ledger, gaps, missing=0.5)) == pytest.approx(as_ties)
    assert [(other.change, other.value) for other in number.sensitivity] == [
        ("missing=0.5", pytest.approx(as_ties[number.run]))
    ]


def test_a_protocol_names_its_own_cannot_tell(ledger, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('[evaluator."panel@1".protocol]\nquestion = "Which?"\ninadequate = "neither"\n')
    ledger.add(study)
    frame = listed(("x", "y", "x"), ("x", "y", "y"), ("x", "y", "neither"))
    board = board_of(ledger, frame, evaluator="panel@1", missing="exclude")
    assert board.entries[0].number.coverage.missing == {"scoring:inadequate": 1}


def test_entrants_outside_the_fit_are_named_and_get_no_strength(ledger, evl):
    frame = synthetic(votes=200)[["left", "right", "winner"]]
    extra = [
        ("oak", "ash", "left"),
        ("elm", "yew", "left"),
        ("fir", "pine", "left"),
        ("fir", "pine", "right"),
    ]
    board = board_of(ledger, listed(*frame.to_numpy(), *extra), name="s")
    assert values(board) == pytest.approx(by_optimiser(frame) | dict.fromkeys(["oak", "yew", "fir", "pine"]))
    assert {group.entrants: group.reason for group in board.preferences.unplaced} == {
        ("oak",): "never lost or tied",
        ("yew",): "never won or tied",
        ("fir", "pine"): "never met an entrant outside this group",
    }
    assert board.entries[0].number.coverage.missing == {"scoring:no_strength": 4}
    assert len(ledger.list("number").records) == 4
    assert "oak: never lost" in evl("--ledger", ledger.path, "rank", "votes", "--pairwise", COLUMNS).output


def test_of_two_equal_groups_neither_is_ranked(ledger):
    frame = listed(("a1", "a2", "tie"), ("b1", "b2", "tie"))
    assert set(values(board_of(ledger, frame)).values()) == {None}
    with pytest.raises(InputError, match="no entrant has a strength"):
        board_of(ledger, frame, name="s")


def test_a_win_rate_is_tested_over_prompts(ledger):
    wins = np.array([9, 2, 10, 8, 3, 10, 9, 7])
    votes = [("x", "y", "left" if vote < won else "right") for won in wins for vote in range(10)]
    (pair,) = board_of(ledger, listed(*votes).assign(prompt=np.arange(80) // 10)).preferences.win_rates
    assert pair.p == pytest.approx(stats.ttest_1samp(wins / 10, 0.5).pvalue, rel=1e-3)


def test_position_bias_is_told_from_strength(ledger):
    frame = synthetic(bias=0.8)
    bias = board_of(ledger, frame).preferences.position_bias
    assert bias.log_odds == pytest.approx(by_optimiser(frame, with_bias=True)) and bias.p < 0.001
    fair = synthetic(votes=3000, by_prompt=0)
    stronger_left = fair[(fair.left < fair.right) | (fair.vote % 5 == 0)]
    bias = board_of(ledger, stronger_left).preferences.position_bias
    assert bias.left_rate > 0.6 and bias.p > 0.05
    assert board_of(ledger, fair[fair.right == "elm"]).preferences.position_bias.log_odds is None


@pytest.fixture
def arena(ledger):
    board = board_of(ledger, synthetic(), name="arena")
    ledger.release("paper", "arena/*")
    return board


def test_recorded_strengths_are_explained_ranked_and_compared(ledger, arena):
    explained = ledger.explain("arena/ash")
    assert explained.reproduced and "Bradley-Terry strength of ash" in explained.sentence
    again = ledger.rank("arena/*").boards[0]
    assert (again.entries, again.pairs, again.preferences) == (arena.entries, arena.pairs, arena.preferences)
    comparison = ledger.compare("arena/elm", "arena/ash")
    assert comparison.outcome == "better" and list(comparison.parts) == ["entrant"]
    assert "definitions" not in comparison.verdict
    assert comparison.paired.p == next(
        pair.p for pair in arena.pairs if (pair.better, pair.worse) == ("ash", "elm")
    )


def test_the_leading_strength_allows_for_the_choice(ledger, arena):
    leader = ledger.rank("arena/*", baseline="elm", name="best").boards[0].leader
    plain = arena.entries[0].number
    widening = (leader.number.interval[1] - plain.value) / plain.se
    low, high = stats.t.ppf([0.975, (1 + 0.95 ** (1 / 3)) / 2], plain.uncertainty.degrees_of_freedom)
    assert (leader.entrant, leader.outcome) == ("ash", "better") and low < widening <= high + 1e-9
    assert ledger.verify().ok
    with pytest.raises(InputError, match="--pairwise LEFT,RIGHT,winner"):
        ledger.rank("votes")


def test_strengths_of_two_fits_are_not_tested(ledger, arena):
    board_of(ledger, synthetic(seed=1), run="later", name="next")
    comparison = ledger.compare("arena/ash", "next/ash")
    assert comparison.outcome == "incomparable" and "fitted apart" in comparison.unpaired
    assert len(ledger.rank("arena/*", "next/*").boards) == 2


def test_strengths_are_audited_exported_and_bundled(ledger, arena, tmp_path):
    shown, paper = f"{arena.entries[0].number.value:.2f}", tmp_path / "paper.md"
    paper.write_text(f"Its strength is {shown}.\n")
    assert [number.name for number in ledger.audit(paper, bind=True).numbers if number.reproduced] == [
        "arena/ash"
    ]
    for form, file in (("tex", "numbers.tex"), ("table", "table.md"), ("html", "report.html")):
        ledger.export(form, "paper", output=tmp_path / file)
        assert "birch" in (tmp_path / file).read_text()
    ledger.export("plot", "arena/ash", output=tmp_path / "rates.svg", figure="win-rates")
    ledger.export("crate", "paper", output=tmp_path / "crate")
    verdict = Ledger(tmp_path / "crate").verify()
    assert verdict.ok and verdict.checked["numbers"] == 4
