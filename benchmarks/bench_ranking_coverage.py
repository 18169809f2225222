"""How often the intervals of pairwise strengths, and of the best of many, cover the truth in synthetic studies.

Give a number of studies for each design, and optionally `votes` or `best`.
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import stats

from evalledger import Ledger
from votes import Design, against_one, at_random, two_leagues, with_pivots

STUDIES = int(sys.argv[1]) if len(sys.argv) > 1 else 400
STUDIES_PER_LEDGER = 10
LEAST_COVERED, MOST_FALSE = 0.92, 0.07
_DRAWS_FOR_TRUTH = 400

VOTES = {
    "Independent votes, 60 among 4": Design(4, at_random(60, 100_000, 1), by_prompt=0, spread=0.5),
    "40 prompts, 30% ties": Design(8, at_random(1600, 40, 1), ties=0.3),
    "5 prompts": Design(6, at_random(1500, 5, 1)),
    "3 prompts, 2 entrants": Design(2, at_random(300, 3, 1), spread=0.3),
    "13 prompts x 30 raters": Design(10, at_random(3000, 13, 30), by_rater=0.5, ties=0.3),
    "The same, equal entrants": Design(10, at_random(3000, 13, 30), by_rater=0.5, ties=0.3, spread=0),
    "6 prompts x 6 raters, equal entrants": Design(4, at_random(1500, 6, 6), by_rater=0.5, spread=0),
    "200 prompts x 4 raters": Design(4, at_random(2000, 200, 4), by_prompt=0.3, by_rater=0.5),
    "Uneven prompts, raters and entrants": Design(8, at_random(2000, 12, 20, uneven=1.5), 0.7, 0.4),
    "Skewed prompt effects, 12 prompts": Design(5, at_random(1500, 12, 1), by_prompt=1, skewed=True),
    "All against one, 100 prompts x 3 raters": Design(5, against_one(100, 3), by_rater=0.4),
    "A pivot for each of 12 prompts": Design(20, with_pivots(3000, 12, 1), by_prompt=0.7),
    "Two leagues, linked by 3 of 60 prompts": Design(10, two_leagues(4000, 60, 3), by_prompt=0.7),
    "Far apart, 30 prompts": Design(6, at_random(900, 30, 1), spread=3),
    "A position bias, 20 prompts x 20 raters": Design(6, at_random(1500, 20, 20), by_rater=0.4, bias=0.7),
}


def ledgers():
    """A fresh ledger for every few studies, with their names."""
    for first in range(0, STUDIES, STUDIES_PER_LEDGER):
        with tempfile.TemporaryDirectory() as folder:
            yield (
                Ledger.init(Path(folder, ".evl")),
                map(str, range(first, min(first + STUDIES_PER_LEDGER, STUDIES))),
            )


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


def true_strengths(rng, design, schedule):
    """The fit to each vote's expected outcome over all prompts and raters, by Zermelo's iteration."""
    left, right, *clusters = schedule
    compact = left, right, *(np.unique(keys, return_inverse=True)[1] for keys in clusters)
    shares = np.mean([design.shares(rng, compact) for _ in range(_DRAWS_FOR_TRUTH)], axis=0)
    shares, wins = shares * (1 - design.ties) + design.ties / 2, np.zeros((design.entrants,) * 2)
    np.add.at(wins, (left, right), shares)
    np.add.at(wins, (right, left), 1 - shares)
    worths = np.ones(design.entrants)
    for _ in range(5000):
        worths = wins.sum(axis=1) / ((wins + wins.T) / (worths + worths[:, None])).sum(axis=1)
    return (np.log(worths) - np.log(worths).mean()) * bool(design.spread)


def vote_studies(rng, design):
    """For each study: which intervals cover, whether some pair is falsely ordered, and the tests of true nulls."""
    for ledger, names in ledgers():
        schedule = design.schedule(rng, design.entrants)
        truth = {f"m{at:03}": strength for at, strength in enumerate(true_strengths(rng, design, schedule))}
        for name in names:
            ledger.record(design.table(rng, schedule), name=name, levels="prompt,vote,rater", labels="winner")
            board = ledger.rank(name, pairwise="left,right,winner").boards[0]
            if board.preferences.unplaced:  # The others' strengths then have another mean.
                continue
            apart = [pair for pair in board.pairs if pair.p is not None and pair.p_adjusted < 0.05]
            bias, rates = board.preferences.position_bias, board.preferences.win_rates
            yield {
                "covered": [
                    covers(e.number.interval, truth[e.entrant]) for e in board.entries if e.number.interval
                ],
                "leader": [
                    covers(board.leader.number.interval or (-np.inf, np.inf), truth[board.leader.entrant])
                ],
                "order": [any(truth[pair.better] <= truth[pair.worse] for pair in apart)],
                "rate": [rate.p < 0.05 for rate in rates if rate.p is not None and not design.spread],
                "bias": [bias.p < 0.05] if bias.p is not None and not design.bias else [],
            }


def normal(items, correlation, *, gap=0.0):
    """Scores of several checkpoints and then a baseline, with the true mean of each."""

    def draw(rng, count):
        means = np.append(-gap * np.arange(count), 0)
        noise = np.sqrt(correlation) * rng.normal(size=items) + np.sqrt(1 - correlation) * rng.normal(
            size=(count + 1, items)
        )
        return noise + means[:, None], means

    return draw


def binary(items, accuracy, correlation=0.36):
    def draw(rng, count):
        scores, means = normal(items, correlation)(rng, count)
        return 1.0 * (scores < stats.norm.ppf(accuracy)), means + accuracy

    return draw


def nested(subjects, clips):
    def draw(rng, count):
        scores, means = normal(subjects, 0.5)(rng, count)
        return scores[..., None] + rng.normal(size=(count + 1, subjects, clips)), means

    return draw


def seeded(items, seeds):
    """The items are alike for all, and each checkpoint has its own luck with each seed."""

    def draw(rng, count):
        scores, means = normal(items, 0.95)(rng, count)
        luck = 0.2 * rng.normal(size=(count + 1, 1, seeds)) + 0.3 * rng.normal(size=(count + 1, items, seeds))
        return scores[..., None] + luck, means

    return draw


def training(items):
    """Each checkpoint is the one before, moved a little."""
    return lambda rng, count: (
        rng.normal(size=items) + np.cumsum(0.3 * rng.normal(size=(count + 1, items)), axis=0)[::-1],
        np.zeros(count + 1),
    )


def skewed(items):
    def draw(rng, count):
        scores, means = normal(items, 0.3)(rng, count)
        return -np.exp(scores), means - np.exp(0.5)

    return draw


# Each has a number of candidates, their scores, the levels and any options.
CHOICES = {
    "20 at 70%, 300 items": (20, binary(300, 0.7), "item", {}),
    "10 at 96%, 100 items": (10, binary(100, 0.96), "item", {}),
    "10 independent, 50 items": (10, normal(50, 0), "item", {}),
    "10 with correlation 0.95": (10, normal(100, 0.95), "item", {}),
    "10 along one training run": (10, training(200), "item", {}),
    "8 unequal, 100 items": (8, normal(100, 0.5, gap=0.04), "item", {}),
    "12 on 5 subjects x 10 clips": (12, nested(5, 10), "subject,clip", {}),
    "6 on 100 items x 4 seeds": (6, seeded(100, 4), "item,seed", {}),
    "4 medians, 60 items": (4, normal(60, 0.5), "item", {"reduce": "median"}),
    "10 lognormal losses, 100 items": (10, skewed(100), "item", {}),
}


def choice_studies(rng, count, draw, levels, options):
    """For each study: whether the leader's intervals cover, and whether it falsely beats the baseline."""
    for ledger, names in ledgers():
        for name in names:
            scores, truths = draw(rng, count)
            keys = dict(
                zip(levels.split(","), np.indices(scores.shape[1:]).reshape(scores.ndim - 1, -1), strict=True)
            )
            for at, row in enumerate(scores):
                ledger.record(pa.table(keys | {"score": row.ravel()}), name=f"{name}/{at}", levels=levels)
            board = ledger.rank(f"{name}/*", baseline=f"{name}/{count}", **options).boards[0]
            leader, truth = board.leader, truths[int(board.leader.entrant.split("/")[1])]
            plain = next(entry.number for entry in board.entries if entry.entrant == leader.entrant)
            yield {
                "plain": [covers(plain.interval, truth)],
                "covered": [covers(leader.number.interval, truth)],
                "difference": [covers(leader.versus_baseline.interval, truth - truths[-1])],
                "win": [leader.outcome == "better"],
            }


def shown(design, studies, covering, erring):
    """Print a design's row, and say whether it misses a target."""
    studies = list(studies)
    hits = {key: [hit for study in studies for hit in study[key]] for key in studies[0]}
    shares = {key: np.mean(found) for key, found in hits.items() if found}
    print(
        f"| {design} |", *(f"{100 * shares[key]:.1f} |" if key in shares else "|" for key in hits), flush=True
    )
    return any(shares[key] < LEAST_COVERED for key in covering) or any(
        shares.get(key, 0) > MOST_FALSE for key in erring
    )


def main():
    logging.getLogger("evalledger").setLevel(logging.ERROR)
    parts, missed = sys.argv[2:] or ["votes", "best"], False
    if "votes" in parts:
        print("| Votes | Covered | Leader covered | Any false order | False win rate | False bias |")
        print("|---|--:|--:|--:|--:|--:|")
        for seed, (name, design) in enumerate(VOTES.items()):
            studies = vote_studies(np.random.default_rng(seed), design)
            missed |= shown(name, studies, ["covered", "leader"], ["order", "rate", "bias"])
    if "best" in parts:
        print("\n| Candidates | Plain interval covered | Leader's covered | Difference covered | False win |")
        print("|---|--:|--:|--:|--:|")
        for seed, (name, design) in enumerate(CHOICES.items()):
            studies = choice_studies(np.random.default_rng(seed), *design)
            missed |= shown(name, studies, ["covered", "difference"], ["win"])
    sys.exit("A design covers under 92%, or has over 7% of false findings." if missed else 0)


if __name__ == "__main__":
    main()
