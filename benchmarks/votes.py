"""Synthetic pairwise votes, in designs with known strengths."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""For each vote: the left entrant, the right one, the prompt and the rater."""


@dataclass(frozen=True)
class Design:
    """Who meets whom, and how far each entrant's strength varies from prompt to prompt and rater to rater."""

    entrants: int
    schedule: Callable[[np.random.Generator, int], Arrays]
    by_prompt: float = 0.5
    by_rater: float = 0.0
    spread: float = 1.0
    """Half the distance from the weakest entrant to the strongest."""
    ties: float = 0.0
    bias: float = 0.0
    skewed: bool = False

    def shares(self, rng: np.random.Generator, schedule: Arrays) -> np.ndarray:
        """Each vote's chance of going to the left, if it is no tie, under fresh effects of prompts and raters."""
        left, right, prompt, rater = schedule
        strengths = np.linspace(self.spread, -self.spread, self.entrants)
        odds = strengths[left] - strengths[right] + self.bias
        for size, clusters in ((self.by_prompt, prompt), (self.by_rater, rater)):
            shape = clusters.max() + 1, self.entrants
            effects = size * (rng.exponential(size=shape) - 1 if self.skewed else rng.normal(size=shape))
            odds = odds + effects[clusters, left] - effects[clusters, right]
        return expit(odds)

    def table(self, rng: np.random.Generator, schedule: Arrays) -> pa.Table:
        """One study's votes."""
        left, right, prompt, rater = schedule
        winner = np.where(rng.random(len(left)) < self.shares(rng, schedule), 0, 1)
        winner[rng.random(len(left)) < self.ties] = 2
        names = pa.array([f"m{entrant:03}" for entrant in range(self.entrants)])
        return pa.table(
            {
                "prompt": prompt,
                "vote": np.arange(len(left)),
                "rater": rater,
                "left": names.take(left),
                "right": names.take(right),
                "winner": pa.array(["left", "right", "tie"]).take(winner),
            }
        )


def at_random(votes: int, prompts: int, raters: int, *, uneven: float = 0.0) -> Callable[..., Arrays]:
    """Random pairs on random prompts, by random raters. With `uneven`, some of each are far more common."""

    def schedule(rng: np.random.Generator, entrants: int) -> Arrays:
        def draw(count: int) -> np.ndarray:
            weights = rng.lognormal(0, uneven, count)
            return rng.choice(count, votes, p=weights / weights.sum())

        left = draw(entrants)
        return left, (left + rng.integers(1, entrants, votes)) % entrants, draw(prompts), draw(raters)

    return schedule


def against_one(prompts: int, raters: int) -> Callable[..., Arrays]:
    """Every entrant against one reference, which is always on the right, on every prompt and by every rater."""

    def schedule(rng: np.random.Generator, entrants: int) -> Arrays:
        left, prompt, rater = np.indices((entrants - 1, prompts, raters)).reshape(3, -1)
        return left, np.full_like(left, entrants - 1), prompt, rater

    return schedule


def with_pivots(votes: int, prompts: int, raters: int) -> Callable[..., Arrays]:
    """Each prompt has one entrant that is in most of its votes, as when its answers are sorted by quicksort."""

    def schedule(rng: np.random.Generator, entrants: int) -> Arrays:
        left, right, prompt, rater = at_random(votes, prompts, raters)(rng, entrants)
        pivot = rng.integers(entrants, size=prompts)[prompt]
        return left, np.where((rng.random(votes) < 0.7) & (left != pivot), pivot, right), prompt, rater

    return schedule


def two_leagues(votes: int, prompts: int, linking: int) -> Callable[..., Arrays]:
    """The odd and the even entrants meet each other on a few prompts only."""

    def schedule(rng: np.random.Generator, entrants: int) -> Arrays:
        left, prompt = rng.integers(entrants, size=votes), rng.integers(prompts, size=votes)
        step = 2 * rng.integers(1, entrants // 2, votes) - (prompt < linking)
        return left, (left + step) % entrants, prompt, np.zeros_like(left)

    return schedule
