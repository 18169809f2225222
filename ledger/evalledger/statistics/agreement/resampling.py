"""Cluster bootstrap intervals for statistics that can be computed from how often each group is drawn."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalledger.arrays import Floats, Integers, Mask, changes, sizes_of, totals_by
from evalledger.engine.uncertainty.design import MOST_GROUPS, ClusterGroups
from evalledger.engine.uncertainty.intervals import quantile_of_t
from evalledger_schemas.agreements import Figure
from evalledger_schemas.numbers import Uncertainty

Weighted = Callable[[Floats], Floats]
"""From a matrix of how often each draw takes each group, to each draw's value, with NaN for undefined."""

_LONG_STRETCH = 16  # units of one group in a row, past which adding them up first is quicker
_MOST_UNDEFINED_DRAWS = 0.05
_ROUNDING_NOISE = 1e-11


def quotient(above: Floats, below: Floats) -> Floats:
    """The quotient, or NaN unless the divisor is positive."""
    return above / np.where(below > 0, below, np.nan)


def group_totals(groups: Integers, *columns: Floats | Integers) -> Floats:
    """A row for each group, with its count and then its sum of each column."""
    starts = changes(groups)
    if len(starts) * _LONG_STRETCH < len(groups):
        sums = [sizes_of(starts, len(groups)), *(np.add.reduceat(column, starts) for column in columns)]
        return np.stack([totals_by(groups[starts], column) for column in sums], axis=1)
    return np.stack(
        [np.bincount(groups), *(totals_by(groups, column) for column in columns)], axis=1, dtype=float
    )


def weighted_mean(values: Floats, groups: Integers) -> Weighted:
    """The mean, given the group of each value."""
    totals = group_totals(groups, values)
    return lambda times: quotient(times @ totals[:, 1], times @ totals[:, 0])


class Resampler:
    """One set of seeded draws, shared by all the statistics of the same units."""

    def __init__(self, cluster: str, of_unit: Integers, strata: Integers, confidence: float) -> None:
        self._cluster, self._confidence, self._clusters = cluster, confidence, len(strata)
        self._strata = int(np.count_nonzero(np.bincount(strata)))
        self._groups = ClusterGroups(strata)
        self.groups: Integers = self._groups.of_cluster[of_unit]
        """The group of each unit."""
        effective = len(of_unit) ** 2 / float(np.square(np.bincount(of_unit)).sum())
        self._freedom = max(effective - self._strata, 1.0)

    @cached_property
    def _draws(self) -> list[NDArray[Any]]:
        """In batches of a narrow type, since many small strata make many groups."""
        return [batch.astype(np.min_scalar_type(batch.max())) for batch in self._groups.draws()]

    def value(self, statistic: Weighted) -> float | None:
        """The statistic on the sample itself, or None if it is undefined."""
        value = float(statistic(np.ones((1, self._groups.count)))[0])
        return None if math.isnan(value) else value

    def figure(self, statistic: Weighted, undefined: str) -> Figure:
        """The statistic with its interval. `undefined` is the reason to give if it has no value."""
        if (value := self.value(statistic)) is None:
            return Figure(note=undefined)
        if self._clusters == self._strata:
            return Figure(
                value=value, note=f"only one {self._cluster}" + " in each stratum" * (self._strata > 1)
            )
        draws = np.concatenate([statistic(batch.astype(float)) for batch in self._draws])
        if np.isnan(draws).mean() > _MOST_UNDEFINED_DRAWS:
            return Figure(value=value, note=f"the value is undefined when some {self._cluster} is left out")
        draws = draws[~np.isnan(draws)]
        noise = _ROUNDING_NOISE * float(np.abs(draws).max())
        if (width := float(np.ptp(draws))) <= noise:
            return Figure(value=value, se=0.0, note=f"no variation from one {self._cluster} to another")
        below = float(np.mean(draws < value - noise) + np.mean(draws <= value + noise)) / 2
        low, high = np.quantile(draws, self._tails(below, self._acceleration(statistic))).tolist()
        se = width * float((draws / width).std(ddof=1))
        return Figure(value=value, se=se, interval=(min(low, value), max(high, value)))

    def proportion(self, hits: Mask, among: Mask, undefined: str) -> Figure:
        """The share of hits among some units.

        The interval takes in Wilson's, since a bootstrap of a few units with no miss among them shows no error.
        """
        totals = group_totals(self.groups, (hits & among).astype(float), among.astype(float))
        found = self.figure(lambda times: quotient(times @ totals[:, 1], times @ totals[:, 2]), undefined)
        if found.value is None or self._clusters == self._strata:
            return found
        count = float(among.sum())
        if not found.interval:  # Nothing shows how alike a cluster's units are, so each cluster counts once.
            count *= count / float(np.square(totals[:, 2]).sum())
        share, z = found.value, quantile_of_t(math.inf, self._confidence)
        centre, reach = (
            share + z * z / (2 * count),
            z * math.sqrt(share * (1 - share) / count + (z / count) ** 2 / 4),
        )
        ends = [(centre + side * reach) / (1 + z * z / count) for side in (-1, 1)] + [
            share,
            *(found.interval or ()),
        ]
        return Figure(value=share, se=found.se, interval=(max(min(ends), 0.0), min(max(ends), 1.0)))

    def _tails(self, below: float, acceleration: float) -> Floats:
        """Efron's bias-corrected and accelerated percentiles, widened as t widens the interval of a mean."""
        from scipy.special import ndtr, ndtri, stdtrit

        reach = stdtrit(self._freedom, (1 + self._confidence) / 2)
        reach *= math.sqrt(self._clusters / (self._clusters - self._strata))
        bias = ndtri(min(max(below, 0.01), 0.99))
        ends = bias + np.array([-reach, reach])
        tails: Floats = ndtr(bias + ends / np.maximum(1 - acceleration * ends, 0.1))
        return tails

    def _acceleration(self, statistic: Weighted) -> float:
        """From the skew of each group's pull. Past a thousand clusters it is negligible."""
        if self._clusters > MOST_GROUPS:
            return 0.0
        without = statistic(1 - np.eye(self._groups.count))
        without = without[~np.isnan(without)]
        if len(without) < 3 or np.ptp(without) <= _ROUNDING_NOISE * np.abs(without).max():
            return 0.0
        pulls = (without.mean() - without) / np.ptp(without)
        return float((pulls**3).sum() / (6 * np.square(pulls).sum() ** 1.5))

    def uncertainty(self, figure: Figure) -> Uncertainty:
        """How a figure's interval was made."""
        return Uncertainty(
            method="bootstrap" if figure.interval else None,
            confidence=self._confidence,
            cluster=self._cluster,
            clusters=self._clusters,
            strata=self._strata,
            degrees_of_freedom=self._freedom if figure.interval else None,
            note=figure.note,
        )
