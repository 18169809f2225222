"""The leader of a ranking: its interval and test, which allow for the choice, and the audit's check of them."""

import duckdb
import numpy as np
import pytest
from scipy import integrate, stats

from evalledger import InputError, Ledger
from evalledger.statistics.best import LargestError

ITEMS = 200


def record(ledger, name, scores, **changes):
    cited = {"checkpoint": name, "dataset": "quiz", "evaluator": "grader", "levels": "item"}
    ledger.record({"item": range(len(scores)), "score": scores}, name=name, **cited | changes)


def uncorrelated(count):
    """Scores whose sample correlations are exactly 0. Row k has the mean k / 100 and the sd 1."""
    noise = np.random.default_rng(3).normal(size=(ITEMS, count))
    return (
        np.linalg.qr(noise - noise.mean(axis=0))[0].T * np.sqrt(ITEMS - 1) + np.arange(count)[:, None] / 100
    )


def any_beyond(z, count, correlation):
    """The chance that some of equally correlated normal errors lies beyond z, by Dunnett's integral."""
    shared, own = np.sqrt(correlation), np.sqrt(1 - correlation)

    def density(common):
        outside = stats.norm.sf((z - shared * common) / own) + stats.norm.sf((z + shared * common) / own)
        return stats.norm.pdf(common) * -np.expm1(count * np.log1p(-min(outside, 1 - 1e-16)))

    return integrate.quad(density, -12, 12, epsabs=0, points=[-z, z])[0]


@pytest.mark.parametrize("correlation", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("p", [0.2, 0.003, 1e-9])
def test_the_largest_of_correlated_errors(correlation, p):
    largest = LargestError(20, correlation + (1 - correlation) * np.eye(20))
    assert largest.adjusted(p) == pytest.approx(any_beyond(stats.norm.isf(p / 2), 20, correlation), rel=0.04)
    assert any_beyond(stats.norm.isf((1 - largest.level(0.95)) / 2), 20, correlation) == pytest.approx(
        0.05, rel=0.04
    )


@pytest.fixture
def sweep(ledger):
    scores = uncorrelated(7)
    for at, row in enumerate(scores[1:], 1):
        record(ledger, f"sweep/{at}", row)
    record(ledger, "main", scores[0] - 0.15)
    return scores


def test_independent_candidates_get_sidaks_interval(ledger, sweep):
    leader = ledger.rank("sweep/*").boards[0].leader
    assert (leader.entrant, leader.candidates, leader.versus_baseline) == ("sweep/6", 6, None)
    assert leader.number.interval == pytest.approx(
        stats.t.interval(0.95 ** (1 / 6), ITEMS - 1, 0.06, ITEMS**-0.5), rel=2e-3
    )


def test_identical_candidates_cost_nothing(ledger):
    for at in range(5):
        record(ledger, f"copy/{at}", uncorrelated(1)[0] + at / 100)
    board = ledger.rank("copy/*").boards[0]
    assert board.leader.number.interval == pytest.approx(board.entries[0].number.interval, rel=1e-3)


def test_a_win_that_the_choice_explains_is_a_tie(ledger, sweep, evl):
    """Differences from one baseline have the correlation one half, as in Dunnett's test."""
    plain = stats.ttest_rel(sweep[6], sweep[0] - 0.15).pvalue
    leader = ledger.rank("sweep/*", baseline="main").boards[0].leader
    assert plain < 0.05 and (leader.candidates, leader.outcome) == (6, "tied")
    assert leader.versus_baseline.value == pytest.approx(0.21) and leader.versus_baseline.interval[0] < 0
    assert leader.versus_baseline.p == pytest.approx(any_beyond(stats.norm.isf(plain / 2), 6, 0.5), rel=0.04)
    printed = evl("--ledger", ledger.path, "rank", "--baseline", "main").output
    assert "best of 6" in printed and "tied with main" in printed


def test_the_direction_picks_the_leader_and_the_outcome(ledger, sweep):
    record(ledger, "far", sweep[0] + 1)
    assert ledger.rank("sweep/*", baseline="far").boards[0].leader.outcome == "worse"
    leader = ledger.rank("sweep/*", baseline="far", higher_is_better=False, name="low").boards[0].leader
    assert (leader.entrant, leader.outcome) == ("sweep/1", "better") and ledger.verify().ok


def test_numbers_and_slices_have_leaders_too(ledger):
    for at, row in enumerate(uncorrelated(4)):
        rows = {"item": range(ITEMS), "score": row, "half": np.arange(ITEMS) % 2}
        ledger.record(rows, name=f"r{at}", levels="item")
    ledger.report("r*", by="half", name="n/{run}/{half}")
    boards = ledger.rank("n/*", baseline="r0", name="best/{half}").boards
    assert [board.leader.candidates for board in boards] == [3, 3] and ledger.verify().ok
    best = max(row[1::2].mean() for row in uncorrelated(4)[1:])
    assert ledger.explain("best/1").recomputed == pytest.approx(best)


def test_what_has_no_leader_or_no_test_is_refused(ledger, sweep):
    record(ledger, "elsewhere", sweep[0], dataset="other")
    ledger.record({"item": range(ITEMS), "size": sweep[0]}, name="sizes", levels="item", metrics="size")
    for entries, options, message in (
        ("sweep/*", {"baseline": "mian"}, "no board has an entry 'mian'"),
        ("sweep/*", {"baseline": "elsewhere"}, "has no test against 'elsewhere'"),
        ("main", {"baseline": "main"}, "no other entry"),
        ("sizes", {}, "Nothing says which way is better"),
    ):
        with pytest.raises(InputError, match=message):
            ledger.rank(entries, name="best", **options)
    assert not ledger.list("number", all=True).records


def test_the_leader_is_recorded_with_every_candidate(ledger, sweep, tmp_path):
    leader = ledger.rank("sweep/*", baseline="main", name="best").boards[0].leader
    explained = ledger.explain("best/difference")
    assert explained.reproduced and explained.number.interval == leader.versus_baseline.interval
    assert sum(ancestor.kind == "run" for ancestor in explained.lineage) == 7
    assert duckdb.sql(ledger.explain_sql("best")).fetchall()[0][0] == pytest.approx(0.06)
    ledger.release("paper", "best", "best/difference")
    for form, file in (("tex", "numbers.tex"), ("methods", "methods.txt"), ("html", "report.html")):
        ledger.export(form, "paper", output=tmp_path / file)
    assert "highest value of 6 candidates" in (tmp_path / "methods.txt").read_text()
    ledger.export("plot", "number:best", output=tmp_path / "best.svg", figure="candidates")
    ledger.export("crate", "paper", output=tmp_path / "crate")
    assert Ledger(tmp_path / "crate").verify().ok


def test_a_refresh_keeps_the_leader_only_while_it_leads(ledger, sweep):
    ledger.rank("sweep/*", name="best")
    record(ledger, "sweep/6", sweep[6] + 1, supersede=True)
    ledger.refresh()
    assert ledger.explain("best").recomputed == pytest.approx(1.06)
    record(ledger, "sweep/6", sweep[6] - 1, supersede=True)
    assert ledger.refresh().numbers[0].verdicts == ("sweep/6 leads", "sweep/5 leads")


def test_two_leaders_are_compared_as_any_pair_of_their_candidates(ledger, sweep):
    ledger.rank("sweep/[12]", name="early"), ledger.rank("sweep/[3-6]", name="late")
    plain = stats.ttest_rel(sweep[6], sweep[2]).pvalue
    assert ledger.compare("early", "late").paired.p == pytest.approx(1 - (1 - plain) ** 8)


def flagged(ledger, tmp_path, *names, option="low"):
    paper, numbers = tmp_path / "paper.md", [ledger.explain(name).number for name in names]
    values = [number.interval[0] if option == "low" else number.value for number in numbers]
    cited = (f"{value:.3f}<!-- evl[{option}]: {name} -->" for name, value in zip(names, values, strict=True))
    paper.write_text(f"It is {' and '.join(cited)}.\n")
    audit = ledger.audit(paper)
    assert audit.ok and len(audit.numbers) == len(names)
    return [finding.message for finding in audit.findings if finding.code == "best-of-many"]


def test_the_audit_warns_of_a_leaders_plain_interval(ledger, sweep, tmp_path):
    ledger.report(name="n/{run}")
    ledger.compare("main", "sweep/6", name="gain")
    assert "best of 7 checkpoints" in flagged(ledger, tmp_path, "n/sweep/6")[0]
    assert "best of 6 checkpoints" in flagged(ledger, tmp_path, "gain")[0]
    assert not flagged(ledger, tmp_path, "n/sweep/6", option="value")
    assert not flagged(ledger, tmp_path, "n/sweep/5")
    assert not flagged(ledger, tmp_path, "n/main", *(f"n/sweep/{at}" for at in range(1, 7)))


def test_the_audit_accepts_a_leader_that_allows_for_all_the_others(ledger, sweep, tmp_path):
    ledger.rank("sweep/*", baseline="main", name="best")
    ledger.rank("sweep/[56]", name="few")
    assert not flagged(ledger, tmp_path, "best", "best/difference")
    assert "5 more did no better" in flagged(ledger, tmp_path, "few")[0]


def test_a_checkpoint_that_was_chosen_on_other_data_is_not_flagged(ledger, sweep, tmp_path):
    ledger.add({"dataset": {"dev": {}}, "checkpoint": {"picked": {"selected_on": ["dev"]}}})
    record(ledger, "picked", sweep[0] + 1)
    record(ledger, "alone", sweep[0] + 2, dataset="other")
    ledger.report("picked", "alone", name="n/{run}")
    assert not flagged(ledger, tmp_path, "n/picked", "n/alone")


def test_the_audit_warns_of_a_gain_derived_from_a_leaders_plain_number(ledger, sweep, tmp_path):
    ledger.rank("sweep/*", name="best")
    for name, ours in (("plain", "sweep/6"), ("second", "sweep/5"), ("allowing", "best")):
        ledger.derive(name, "y - x", x="main", y=ours)
    assert "best of 6 checkpoints" in flagged(ledger, tmp_path, "plain")[0]
    assert not flagged(ledger, tmp_path, "second", "allowing")


def test_a_leaders_difference_has_a_query(ledger, sweep):
    ledger.rank("sweep/*", baseline="main", name="best")
    assert duckdb.sql(ledger.explain_sql("best/difference")).fetchall()[0][0] == pytest.approx(0.06 + 0.15)


@pytest.mark.parametrize("apart", ["keys", "datasets"])
def test_runs_that_share_no_item_have_no_leader(ledger, evl, apart):
    for at, scores in enumerate(uncorrelated(3)):
        first, dataset = (ITEMS * (at == 2), "quiz") if apart == "keys" else (0, f"quiz-{at}")
        rows = {"item": range(first, first + ITEMS), "score": scores}
        ledger.record(rows, name=f"m{at}", levels="item", dataset=dataset, evaluator="grader")
    assert ledger.rank("m*", higher_is_better=True).boards[0].leader is None
    assert "share no item" in evl("rank", "m*", "--higher-is-better").stderr
    with pytest.raises(InputError, match="share no item"):
        ledger.rank("m*", higher_is_better=True, name="best")
    shared = {"same_items": True} if apart == "datasets" else {}
    names = ["m*"] if shared else ["m0", "m1"]
    assert ledger.rank(*names, higher_is_better=True, **shared).boards[0].leader.entrant == (
        "m2" if shared else "m1"
    )
