"""The PPI++ mean (Angelopoulos, Duchi and Zrnic, 2023) under weights and clusters, and its check of the labelled draw.

The estimate is the people's mean on the labelled items, plus λ times how far the judge's mean on the other items
lies above its mean on those. It is a function of a few totals, so the jackknife refits λ without each cluster.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import Floats, Integers, Mask, totals_by
from evalledger.engine.uncertainty.intervals import Ends, quantile_of_t
from evalledger_schemas.numbers import Number

SUSPECT = 0.01
"""The p below which the labelled items are said not to look like a random draw."""
_ROUNDING_NOISE = 1e-12


@dataclass(frozen=True)
class Scores:
    """The judge's score of each item, with the people's where they gave one."""

    judge: Floats
    people: Floats
    """NaN for an item with no label."""
    weights: Floats
    filled: Mask
    """Items with no output, whose `judge` is a fill that stands for the people's score too."""
    largest_lambda: float = 1.0
    """One step of the judge's scale, on the people's."""
    people_range: tuple[float, float] | None = None
    seen_range: tuple[float, float] = (0.0, 0.0)
    """Of the people's answers in the whole run. It stands in for an unknown range where these labels are all alike."""
    chances: Floats | None = None
    """Each item's chance of a label, up to a factor, where those differ."""

    @cached_property
    def labelled(self) -> Mask:
        """The items that correct the judge."""
        return ~np.isnan(self.people) & ~self.filled

    @cached_property
    def label_weights(self) -> Floats:
        """What a label of each item stands for (Horvitz and Thompson)."""
        return self.weights if self.chances is None else self.weights / self.chances

    def minus(self, other: "Scores") -> "Scores":
        """The differences, item by item."""
        width = self.people_range and self.people_range[1] - self.people_range[0]
        return replace(
            self,
            judge=self.judge - other.judge,
            people=self.people - other.people,
            people_range=(-width, width) if width else None,
            seen_range=(self.seen_range[0] - other.seen_range[1], self.seen_range[1] - other.seen_range[0]),
        )

    def _estimates(self, clusters: Integers | None) -> tuple[Floats, Floats]:
        """The estimate and λ: of all items or, given their clusters, without each in turn."""
        labelled, unlabelled = self.labelled, ~self.labelled & ~self.filled
        # Centred, so that a large offset costs no digits.
        origin = float(self.people[labelled].mean())
        y, f = self.people - origin, self.judge - self.judge[~self.filled].mean()
        count = 0 if clusters is None else int(clusters.max()) + 1

        def total(chosen: Mask, addends: Floats) -> Floats:
            whole: Floats = addends[chosen].sum(keepdims=True)
            return whole if clusters is None else whole - totals_by(clusters[chosen], addends[chosen], count)

        def mean(chosen: Mask, values: Floats) -> Floats:
            weights = self.label_weights if chosen is labelled else self.weights
            return total(chosen, weights * values) / total(chosen, weights)

        ones, scored = np.ones(len(f)), ~self.filled
        with np.errstate(divide="ignore", invalid="ignore"):
            n, others = total(labelled, ones), total(unlabelled, ones)
            of_people, of_judge, squares = mean(labelled, y), mean(labelled, f), mean(scored, f * f)
            covariance = mean(labelled, y * f) - of_people * of_judge
            variance = (squares - mean(scored, f) ** 2) * (n + others) / (n + others - 1)
            usable = (others > 0) & (variance > _ROUNDING_NOISE * np.square(f[scored]).mean())
            tuned = np.where(usable, covariance / variance / (1 + n / others), 0).clip(0, self.largest_lambda)
            if self.chances is None:
                gap = mean(unlabelled, f) - of_judge
            else:  # The unlabelled items are then no fair sample either.
                gap = (mean(scored, f) - of_judge) * (1 + n / others)
            value = of_people + tuned * np.where(usable, gap, 0)
            if self.filled.any():
                fills = total(self.filled, self.weights * (self.judge - origin))
                share = total(scored, self.weights)
                value = (value * share + fills) / (share + total(self.filled, self.weights))
        return np.where(n > 0, value + origin, np.nan), tuned

    @cached_property
    def fitted(self) -> tuple[float, float]:
        """The estimate, and λ."""
        value, tuned = self._estimates(None)
        return float(value[0]), float(tuned[0])

    def shifts(self, clusters: Integers) -> Floats:
        """For each cluster, the estimate without it minus the estimate."""
        return self._estimates(clusters)[0] - self.fitted[0]

    def effective_clusters(self, clusters: Integers) -> float:
        """How many equal clusters the labels amount to (Kish)."""
        shares = totals_by(clusters[self.labelled], self.label_weights[self.labelled])
        return float(shares.sum() ** 2 / np.square(shares).sum())

    @cached_property
    def is_binary(self) -> bool:
        """Whether every label is at one end of the people's range."""
        return bool(self.people_range and np.isin(self.people[self.labelled], self.people_range).all())

    @cached_property
    def pseudo_residuals(self) -> Floats:
        """How far two more labels would each move the estimate: a few often hold none of the judge's rare mistakes.

        For labels of 0 and 1 they are the two ways to be wrong, 1 and -λ. On any other scale they lie one step of
        it to each side, and so vanish for continuous labels.
        """
        y, f = self.people[self.labelled], self.judge[self.labelled]
        tuned, distinct = self.fitted[1], np.unique(y)
        if self.people_range and self.is_binary:
            (low, high), scores = self.people_range, self.judge[~self.filled]
            wrong = np.array([high - tuned * scores.min(), low - tuned * scores.max()])
            gaps = wrong - (y - tuned * f).mean()
        elif len(distinct) > 1:
            steps = np.diff(distinct)
            gaps = np.array([-1, 1]) * steps[steps >= 1e-9 * steps.max()].min()
        else:
            gaps = np.array(self.people_range or self.seen_range) - distinct[0]
        weights = self.label_weights[self.labelled]
        share = self.weights[~self.filled].sum() / self.weights.sum()
        moves: Floats = gaps * math.sqrt(np.square(weights * share / weights.sum()).mean())
        return moves


@dataclass(frozen=True)
class Fit:
    """A corrected mean or difference, with its error."""

    value: float
    se: float | None
    """Over the clusters alone. None where the labels cannot show it."""
    freedom: float
    skew: float = 0.0
    lean: float = 0.0
    """How far the pseudo-residuals would move the value. The interval's end on that side moves out as far."""
    beyond: tuple[float, float] = (0.0, 0.0)
    """What the sources that cross the clusters add: to the standard error, and to the reach of a 95% interval."""

    @property
    def total_se(self) -> float | None:
        """The standard error over every source."""
        return self.se and math.hypot(self.se, self.beyond[0])

    @cached_property
    def total_freedom(self) -> float:
        """The degrees of freedom at which t reaches as far as all the sources do, each by its own t."""
        from scipy.special import stdtridf

        if not (self.se and self.total_se and self.beyond[1]):
            return self.freedom
        reach = math.hypot(self.se * quantile_of_t(self.freedom, 0.95), self.beyond[1]) / self.total_se
        return float(stdtridf(0.975, max(reach, quantile_of_t(1000, 0.95))))

    def interval(self, confidence: float) -> Ends | None:
        """Student's, with the end on the long side of a skewed error moved out by its Cornish-Fisher term."""
        if not (self.se and self.total_se):
            return None
        reach, z = quantile_of_t(self.total_freedom, confidence), quantile_of_t(math.inf, confidence)
        further = self.skew * (self.se / self.total_se) ** 3 * (2 * z * z + 1) / 6
        return (
            self.value - (reach + max(-further, 0)) * self.total_se + min(self.lean, 0),
            self.value + (reach + max(further, 0)) * self.total_se + max(self.lean, 0),
        )


def fit(sides: Sequence[Scores], clusters: Integers) -> Fit:
    """The corrected mean of one side, or of the second of two minus that of the first, over the same items."""
    signs = (-1, 1)[-len(sides) :]
    value = sum(sign * side.fitted[0] for sign, side in zip(signs, sides, strict=True))
    shifts = sum((sign * side.shifts(clusters) for sign, side in zip(signs, sides, strict=True)), np.zeros(1))
    freedom = max(min(side.effective_clusters(clusters) for side in sides) - 1, 1.0)
    pulls = shifts.mean() - shifts
    variance = float(np.square(pulls).sum()) * (1 - 1 / len(pulls))
    unseen = np.concatenate([sign * side.pseudo_residuals for sign, side in zip(signs, sides, strict=True)])
    se = math.sqrt(variance + np.square(unseen).sum())
    if not se > _ROUNDING_NOISE * abs(value):
        return Fit(value, None, freedom)
    # The pseudo-residuals of binary labels allow for their skew already.
    skewed = not all(side.is_binary for side in sides)
    return Fit(value, se, freedom, float(((pulls / se) ** 3).sum()) * skewed, float(unseen.sum()))


def quota_chances(labelled: Mask, groups: Integers) -> Floats | None:
    """Each item's chance of a label, if groups of unequal size were given the same number of labels each."""
    sizes = np.bincount(groups)
    counts = np.bincount(groups[labelled], minlength=len(sizes))
    quotas, drawn, n = np.minimum(sizes, counts.max()), counts > 0, int(labelled.sum())
    if n < 2 or (counts != quotas)[drawn].any() or not np.ptp(quotas[drawn] / sizes[drawn]):
        return None
    # Single labels are a quota only where a draw of items would have put two in some group.
    pairs_expected = math.comb(n, 2) * float(sizes @ (sizes - 1)) / (len(groups) * (len(groups) - 1))
    if counts.max() == 1 and math.exp(-pairs_expected) > SUSPECT:
        return None
    chances: Floats = quotas[groups] / sizes[groups]
    return chances


def imbalance(
    labelled: Mask, chances: Floats, clusters: Integers, traits: Mapping[str, Sequence[Floats]]
) -> dict[str, float]:
    """For each trait that varies, the p of the labelled items' being a random draw, adjusted by Bonferroni.

    Items or whole clusters may have been drawn, so each test takes the larger of those two variances.
    """
    from scipy.special import ndtr

    drawn, found = labelled / chances - (labelled / chances).mean(), dict[str, float]()
    for name, columns in traits.items() if not labelled.all() else ():
        for column in columns:
            if np.ptp(column) > _ROUNDING_NOISE * np.abs(column).max():
                centred = column - column.mean()
                of_items = np.square(drawn).sum() * np.average(centred**2, weights=1 / chances)
                variance = max(of_items, np.square(totals_by(clusters, drawn * centred)).sum())
                p = 2 * float(ndtr(-abs(drawn @ centred) / math.sqrt(variance))) * len(columns)
                found[name] = min(p, found.get(name, 1.0))
    return {name: min(p * len(found), 1.0) for name, p in found.items()}


def p_of_draw(number: Number) -> float:
    """The p of the check that the labels behind a number are a random draw, or 1 if there was none."""
    draw = number.details.get("random_draw")
    return p if isinstance(draw, dict) and isinstance(p := draw["p"], float) else 1.0
