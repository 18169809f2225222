"""The joint sampling error of several estimates, and the interval of a function of them.

Estimates that share clusters lose each cluster together in the jackknife. Those on other datasets are independent,
unless the scores of their equal keys rise and fall together.
The interval holds every value that the function takes where the estimates could jointly be. That is the t interval
for a linear function, and Fieller's (1954) for a ratio.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from evalledger.arrays import Floats, magnitude
from evalledger.engine.uncertainty.clusters import Crossing, standard_error
from evalledger.engine.uncertainty.design import Design, Sampled
from evalledger.engine.uncertainty.differences import paired_test
from evalledger.engine.uncertainty.intervals import (
    Ends,
    Precision,
    SamplingError,
    obstacle_of,
    quantile_of_t,
    welch_freedom,
)
from evalledger.engine.uncertainty.sources import spread_for
from evalledger.errors import InputError, listing
from evalledger_schemas.numbers import IntervalMethod, Uncertainty

Function = Callable[[Floats], Floats]
"""From rows that each hold a value for every estimate, to one value for each row."""

_STEP = 1e-4  # in standard errors
_ROUNDING = 1e-9
_MOST_TURNS = 40
_MOST_AXES = 8
_AT_ZERO = 1e-5  # of the interval's width
_ALONG_A_STEP = np.array(sorted({*np.linspace(0, 1, 17), *np.geomspace(1e-8, 1, 48)}))
_ALONG_AN_INTERVAL = 1025
_MOST_CELLS = 4_000_000
_BEYOND_CHANCE = 2.33  # the normal quantile of 99%
_UNBOUNDED = -math.inf, math.inf


@dataclass(frozen=True)
class Estimate:
    """One argument of the function, with its error when taken alone."""

    label: str
    value: float
    se: float | None
    uncertainty: Uncertainty
    interval: Callable[[float], Ends | None]
    """At any confidence."""
    sampled: Sampled | None = None
    """None if its clusters cannot be deleted along with those of another estimate."""
    origins: frozenset[Hashable] = frozenset()
    """What it was drawn from. Estimates with no origin in common are independent."""
    is_of_few: bool = False
    """Whether its error rests on so few draws, as of seeds, that it must keep its own t."""
    candidates: int = 1
    """Of how many it was picked as the best. Its `interval` allows for that, and its `se` does not."""

    @property
    def freedom(self) -> float:
        """The degrees of freedom of its standard error."""
        return self.uncertainty.degrees_of_freedom or math.inf


def _connected(keys: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """The places, gathered so that any two with a key in common are together."""
    groups: dict[int, list[int]] = {}
    owner: dict[Hashable, int] = {}
    for place, held in enumerate(map(list, keys)):
        met = {owner[key] for key in held if key in owner}
        first = min(met, default=place)
        members = groups.setdefault(first, [])
        for other in met - {first}:
            members += groups.pop(other)
            owner |= {key: first for key, group in owner.items() if group == other}
        members.append(place)
        owner |= dict.fromkeys(held, first)
    return [sorted(members) for members in groups.values()]


def _cluster_keys(estimate: Estimate) -> list[tuple[str | None, Hashable]]:
    """Equal for estimates whose clusters can be matched by their keys."""
    if not (sampled := estimate.sampled):
        return []
    return [
        (family, sampled.cluster or component.clusters(None).key_columns)
        for component, family in zip(sampled.components, sampled.families, strict=True)
    ]


class _Sample:
    """Estimates whose clusters are deleted together, and what they add to the error of a linear function."""

    def __init__(
        self, places: list[int], estimates: Sequence[Estimate], slopes: Floats, revision: int
    ) -> None:
        self.places, self.estimates, self.slopes = places, [estimates[at] for at in places], slopes[places]
        first = self.estimates[0]
        self.spread: SamplingError | None = None
        if len(places) == 1:
            how = first.uncertainty
            self.se, self.freedom = abs(float(self.slopes[0])) * (first.se or 0.0), first.freedom
            self.cluster, self.clusters, self.strata, self.obstacle = (
                how.cluster,
                how.clusters,
                how.strata,
                None,
            )
            return
        self._sampled = [estimate.sampled for estimate in self.estimates if estimate.sampled]
        self._components = [component for sampled in self._sampled for component in sampled.components]
        self.spread = spread = spread_for(self._components, self._sampled[0].cluster, self._design, revision)
        self.cluster, self.clusters = spread.cluster, spread.design.count
        self.strata, self.obstacle = len(spread.design.stratum_sizes), obstacle_of(spread, revision)
        self.se, self.freedom = 0.0 if self.obstacle else spread.se, spread.freedom
        if not spread.design.in_step:
            # A few clusters beside many others can hold most of the error, and are no surer for the company.
            alone = zip(self.slopes.tolist(), self.estimates, strict=True)
            apart = welch_freedom((slope * (other.se or 0.0), other.freedom) for slope, other in alone)
            self.freedom = min(self.freedom, apart)

    def _shifts(self, of_components: Sequence[Floats]) -> list[Floats]:
        """How far each estimate moves, from how far each of their components does."""
        ends = pairwise(accumulate((len(sampled.components) for sampled in self._sampled), initial=0))
        return [
            sampled.shift(of_components[start:end])
            for sampled, (start, end) in zip(self._sampled, ends, strict=True)
        ]

    def _design(self, by: str | Crossing | None) -> Design:
        def shift(shifts: Sequence[Floats]) -> Floats:
            return sum(map(np.multiply, self.slopes, self._shifts(shifts)), np.zeros(1))

        probe = np.ones(1)
        are_plain = all(
            len(sampled.components) == 1 and sampled.shift([probe]) is probe for sampled in self._sampled
        )
        return Design(
            self._components,
            by,
            shift,
            slopes=self.slopes if are_plain else None,
            families=[family for sampled in self._sampled for family in sampled.families],
            renamers=[renamer for sampled in self._sampled for renamer in sampled.renamers],
        )

    @cached_property
    def _replicates(self) -> Floats:
        """A row for each deleted cluster or bootstrap draw, with how far each estimate moves."""
        assert self.spread
        design = self.spread.design.reading(lambda shifts: np.column_stack(self._shifts(shifts)))
        shifts = design.shifts if design.smooth else design.bootstrap_shifts()
        return shifts if design.smooth else shifts[~np.isnan(shifts).any(axis=1)]

    def _error(self, shifts: Floats) -> float:
        assert self.spread
        design = self.spread.design
        return standard_error(shifts, design.strata) if design.smooth else float(shifts.std(ddof=1))

    @cached_property
    def _inflation(self) -> float:
        """How many times larger other sources, such as seeds, make the error over these clusters."""
        assert self.spread
        plain = self._error(self._replicates @ self.slopes) if self.spread.crossed else 0.0
        return float(self.se / plain) if plain else 1.0

    def exact_se(self, function: Function, centre: Floats, value: float) -> float:
        """The error of the function itself under each deletion, where it is defined under all."""
        if not self.spread:
            return self.se
        moved = []
        for shifts in np.array_split(
            self._replicates, len(self._replicates) * len(centre) // _MOST_CELLS + 1
        ):
            points = np.tile(centre, (len(shifts), 1))
            points[:, self.places] += shifts
            moved.append(function(points) - value)
        se = self._error(np.concatenate(moved)) * self._inflation
        return se if math.isfinite(se) else self.se

    def root(self) -> Floats:
        """A square matrix R for which R'R is the covariance of the estimates."""
        if not self.spread:
            return np.array([[self.estimates[0].se or 0.0]])
        shifts, design = self._replicates, self.spread.design
        if design.smooth:
            sizes = design.stratum_sizes
            means = np.column_stack([np.bincount(design.strata, column) / sizes for column in shifts.T])
            centred = (shifts - means[design.strata]) * np.sqrt(1 - 1 / sizes)[design.strata, None]
        else:
            centred = (shifts - shifts.mean(axis=0)) / math.sqrt(len(shifts) - 1)
        padded = np.vstack([centred, np.zeros((len(self.places),) * 2)])
        return np.asarray(np.linalg.qr(padded * self._inflation, mode="r"))


class JointError:
    """How much a function of several estimates would vary over other samples."""

    def __init__(
        self,
        estimates: Sequence[Estimate],
        function: Function,
        denominators: Sequence[Function],
        revision: int,
        slopes: Floats | None = None,
    ) -> None:
        """`slopes` are those of a function that is known to be linear. Finding them takes quadratic time."""
        self._estimates, self._function, self._denominators = estimates, function, denominators
        self._revision = revision
        self._centre = np.array([estimate.value for estimate in estimates])
        self._scales = np.array(
            [estimate.se or abs(estimate.value) * _STEP or _STEP for estimate in estimates]
        )
        self.value, self.slopes, self._is_linear = (
            self._linearised() if slopes is None else (float(function(self._centre[None])[0]), slopes, True)
        )

    def _linearised(self) -> tuple[float, Floats, bool]:
        """The value, its slope in each estimate, and whether the slopes hold over the whole reach of an interval."""
        count, scales = len(self._centre), self._scales
        oblique = np.cos(np.outer(np.arange(1, 5), np.arange(1, count + 1)))
        far = np.vstack([np.eye(count), oblique]) * scales * 8
        steps = np.vstack([np.diag(scales * _STEP), far])
        values = self._function(self._centre + np.vstack([np.zeros(count), steps, -steps]))
        value, (ahead, behind) = float(values[0]), np.split(values[1:] - values[0], 2)
        moves = (ahead - behind) / 2
        secants = moves[count : 2 * count] / (scales * 8)
        expected = far @ secants
        misses = np.concatenate([ahead[count:] - expected, behind[count:] + expected])
        if np.abs(misses).max() <= _ROUNDING * magnitude(expected) + 1e-14 * abs(value):
            return value, secants, True
        return value, np.nan_to_num(moves[:count] / (scales * _STEP)), False

    @cached_property
    def _samples(self) -> list[_Sample]:
        together = _connected(list(map(_cluster_keys, self._estimates)))
        alike: dict[Hashable, list[_Sample]] = {}
        for places in together:
            levels = frozenset(level for at in places for _, level in _cluster_keys(self._estimates[at]))
            sample = _Sample(places, self._estimates, self.slopes, self._revision)
            alike.setdefault(levels or places[0], []).append(sample)
        return [sample for samples in alike.values() for sample in self._joined(samples) or samples]

    def _joined(self, samples: Sequence[_Sample]) -> list[_Sample]:
        """Samples of several datasets as one, if deleting equal keys together gives more error than chance would.

        Translations of a benchmark, or its prompts under each metric, have other names and the same items. Of
        independent samples, the ratio of the two variances has a standard deviation of at most sqrt(2 / clusters).
        """
        fewest = min(sample.clusters for sample in samples)
        if len(samples) < 2 or not fewest or any(sample.obstacle for sample in samples):
            return []
        unnamed = [
            replace(estimate, sampled=replace(sampled, families=[None] * len(sampled.families)))
            if (sampled := estimate.sampled)
            else estimate
            for estimate in self._estimates
        ]
        places = sorted(at for sample in samples for at in sample.places)
        with suppress(InputError):  # their clusters are of different kinds
            joined = _Sample(places, unnamed, self.slopes, self._revision)
            apart = math.hypot(*(sample.se for sample in samples))
            if joined.se > apart * math.sqrt(1 + _BEYOND_CHANCE * math.sqrt(2 / fewest)):
                return [joined]
        return []

    @cached_property
    def _related(self) -> list[list[_Sample]]:
        """Samples that may depend on each other in a way that cannot be measured. Their errors add in full."""
        origins = [
            [key for estimate in sample.estimates for key in estimate.origins] for sample in self._samples
        ]
        return [[self._samples[at] for at in places] for places in _connected(origins)]

    @cached_property
    def _obstacle(self) -> str | None:
        for estimate in self._estimates:
            if estimate.se is None:
                return f"{estimate.label} has no standard error"
        return next((sample.obstacle for sample in self._samples if sample.obstacle), None)

    @cached_property
    def _linear_se(self) -> float:
        return math.hypot(*(sum(sample.se for sample in group) for group in self._related))

    @cached_property
    def se(self) -> float | None:
        """The standard error, or None if there can be none."""
        if self._obstacle or self._is_linear:
            return None if self._obstacle else self._linear_se
        errors = (
            sum(sample.exact_se(self._function, self._centre, self.value) for sample in group)
            for group in self._related
        )
        return math.hypot(*errors)

    @cached_property
    def _freedom(self) -> float:
        """Welch's, except that an error from a few seeds keeps its own t (Banerjee, 1961)."""
        from scipy.special import stdtridf

        errors: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
        for group in self._related:
            error = sum(sample.se for sample in group), min(sample.freedom for sample in group)
            errors[group[0].estimates[0].is_of_few].append(error)
        parts = [
            (math.hypot(*(se for se, _ in part)), welch_freedom(part)) for part in errors.values() if part
        ]
        if len(parts) == 1 or not all(se for se, _ in parts):
            return max(parts)[1]
        reach = math.hypot(*(se * quantile_of_t(freedom, 0.95) for se, freedom in parts))
        return float(stdtridf(0.975, reach / self._linear_se))

    @cached_property
    def _root(self) -> Floats:
        root = np.zeros((len(self._centre),) * 2)
        for group in self._related:
            errors = [sample.se for sample in group]
            stretch = sum(errors) / math.hypot(*errors) if any(errors) else math.sqrt(len(group))
            for sample in group:
                root[np.ix_(sample.places, sample.places)] = sample.root() * stretch
        return root

    def _paired(self, confidence: float) -> Precision | None:
        """What `compare` gives, where the function is a multiple of the difference of two like estimates."""
        spread = self._samples[0].spread
        if not (self._is_linear and len(self._centre) == 2 and spread and spread.design.in_step):
            return None
        if len(spread.design.parts) != 2 or not math.isclose(self.slopes[0], -self.slopes[1], rel_tol=1e-7):
            return None
        if not self.slopes[1] or any(component.plan.name for component in spread.design.components):
            return None
        gap, slope = float(self._centre[1] - self._centre[0]), float(self.slopes[1])
        if abs(slope - 1) > _ROUNDING:
            spread = _Sample([0, 1], self._estimates, np.array([-1.0, 1.0]), self._revision).spread or spread
        found = paired_test(gap, spread, confidence, self._revision, linear=True).precision
        low, high = sorted(self.value + slope * (end - gap) for end in found.interval or (gap, gap))
        return replace(found, se=self.se, interval=found.interval and (low, high))

    def precision(self, confidence: float) -> Precision:
        """The standard error and interval, with how they were made or why there are none."""
        if not self._obstacle and (paired := self._paired(confidence)):
            return paired
        method, ends, note = (None, None, self._obstacle) if self._obstacle else self._interval(confidence)
        if ends and ends[0] == ends[1]:
            method, ends, note = None, None, "the value does not vary with the sample"
        sampled = [sample for sample in self._samples if sample.cluster]
        widest = [max(group, key=lambda sample: sample.clusters) for group in self._related]
        drawn = [sample for sample in widest if sample.cluster and not sample.estimates[0].is_of_few]
        if ends and (mixed := next((group for group in self._related if len(group) > 1), None)):
            labels = listing(sample.estimates[0].label for sample in mixed)
            note = note or f"{labels} may rise and fall together, so their errors are added in full"
        uncertainty = Uncertainty(
            method=method,
            confidence=confidence,
            cluster=" and ".join(dict.fromkeys(sample.cluster or "" for sample in sampled)) or None,
            clusters=sum(sample.clusters for sample in drawn),
            strata=sum(sample.strata for sample in drawn) or 1,
            degrees_of_freedom=self._freedom if method and math.isfinite(self._freedom) else None,
            note=note,
            revision=self._revision,
        )
        return Precision(self.se, ends, uncertainty)

    def along_slopes(self, confidence: float) -> Ends:
        """The interval if the slopes held everywhere. For the largest of some estimates, it is that one's alone."""
        reach = quantile_of_t(self._freedom, confidence) * self._linear_se
        return self.value - reach, self.value + reach

    def _interval(self, confidence: float) -> tuple[IntervalMethod | None, Ends | None, str | None]:
        method: IntervalMethod | None
        if len(self._estimates) == 1:
            method, alone = self._estimates[0].uncertainty.method, self._estimates[0].interval(confidence)
            if not alone:
                return None, None, f"{self._estimates[0].label} has no interval"
            if self._is_linear and (slope := float(self.slopes[0])):
                low, high = sorted(self.value + slope * (end - self._estimates[0].value) for end in alone)
                return method, (low, high), None

            def extremes(function: Function) -> Ends:
                return _over_interval(function, self._estimates[0].value, alone)
        else:
            if self._is_linear:
                method = "jackknife-t" if any(estimate.sampled for estimate in self._estimates) else "normal"
                return method, self.along_slopes(confidence), None
            method, t = "fieller", quantile_of_t(self._freedom, confidence)

            def extremes(function: Function) -> Ends:
                return _over_ellipsoid(function, self._centre, self._root * t)

        if any(low <= 0 <= high for low, high in map(extremes, self._denominators)):
            return method, _UNBOUNDED, "a denominator cannot be told from zero, so the value has no bound"
        ends = extremes(self._function)
        undefined = "the expression is undefined for some values that its inputs could have"
        return method, ends, None if all(map(math.isfinite, ends)) else undefined


def _over_interval(function: Function, value: float, ends: Ends) -> Ends:
    """The least and greatest value of a function of one estimate, between these ends."""
    if not all(map(math.isfinite, ends)):
        return _UNBOUNDED
    points = np.append(np.linspace(*ends, _ALONG_AN_INTERVAL), [value, np.clip(0, *ends)])
    values = function(points[:, None])
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    low = 0.0 if 0 < low < (high - low) / _ALONG_AN_INTERVAL else low  # the foot of an absolute value
    if not np.isnan(values).any():
        return low, high
    # The end that the function was nearing when it ceased to be defined is open.
    path = values[:_ALONG_AN_INTERVAL]
    edges = np.flatnonzero(np.diff(np.isnan(path)))
    last = np.fmax(path[edges], path[edges + 1]) - values[_ALONG_AN_INTERVAL]
    if not len(last):
        return _UNBOUNDED
    return -math.inf if (last <= 0).any() else low, math.inf if (last >= 0).any() else high


def _over_ellipsoid(function: Function, centre: Floats, root: Floats) -> Ends:
    """The least and greatest value of a function at `centre + u @ root`, for u up to a length of 1.

    Each end is sought by steps towards the point of the surface that the slope favours (Frank and Wolfe, 1956). An
    end is open if the function is undefined on the way to it.
    """
    count, signs = len(centre), np.array([[-1.0], [1.0]])

    def heights(points: Floats) -> Floats:
        """For each end in turn, signed so that higher is further out."""
        return np.asarray(function(centre + points.reshape(-1, count) @ root).reshape(2, -1) * signs)

    # The slope can be flat at the centre, so the search starts from the best point on the main axes.
    axes = np.linalg.svd(root)[0].T[:_MOST_AXES]
    tries = np.stack([np.vstack([np.zeros(count), axes, -axes])] * 2)
    stencil, ends = np.vstack([np.eye(count), -np.eye(count)]) * _STEP, np.arange(2)
    best, is_open = np.full(2, -np.inf), np.zeros(2, np.bool_)
    for turn in range(_MOST_TURNS):
        found = heights(tries)
        is_open |= np.isnan(found).any(axis=1) & (turn > 0)
        chosen = np.nanargmax(found, axis=1)
        points, gains, best = tries[ends, chosen], found[ends, chosen] - best, found[ends, chosen]
        if (is_open | (gains <= 1e-13 * best.sum())).all():
            break
        ahead, behind = np.split(heights(points[:, None] + stencil), 2, axis=1)
        is_open |= np.isnan(ahead - behind).any(axis=1)
        slopes = np.nan_to_num(ahead - behind)
        lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
        ways = np.where(lengths > 0, slopes / np.where(lengths > 0, lengths, 1) - points, 0)
        tries = points[:, None] + _ALONG_A_STEP[:, None] * ways[:, None]
    # The search nears the foot of an absolute value or a spread, and never lands on it.
    best[np.abs(best) < _AT_ZERO * best.sum()] = 0.0
    low, high = (np.where(is_open, np.inf, best) * signs[:, 0] + 0.0).tolist()
    return low, high
