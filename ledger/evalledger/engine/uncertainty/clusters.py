"""Which units of an estimate are independent draws, and how it moves when each is deleted in turn."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from evalledger.arrays import (
    Floats,
    Integers,
    Mask,
    changes,
    contains,
    from_texts,
    magnitude,
    merged,
    owners,
    renumbered,
    sizes_of,
    spread,
    totals_by,
)
from evalledger.engine.estimate import Estimate, StepResult
from evalledger.engine.observations import Observations, taken
from evalledger.engine.reducers.definition import WEIGHT, Members, Totals
from evalledger.engine.rows import VALUE
from evalledger.errors import InputError
from evalledger_schemas.rules import REVIEWER


def is_smooth(clusters: Clusters) -> bool:
    """Whether the reductions across clusters have a jackknife. Only totals can be handed from step to step."""
    ways = [step.operation.reducer.smooth for step in clusters.steps]
    return ways[0] is not None if len(ways) == 1 else all(isinstance(way, Totals) for way in ways)


def standard_error(shifts: Floats, strata: Integers) -> float:
    """The jackknife's standard error, from each cluster's shift.

    Strata are numbered from 0, with none left out. Where there is only one, they may be empty.
    """
    if not np.count_nonzero(strata):
        return norm(shifts - shifts.sum() / len(shifts)) * math.sqrt(1 - 1 / len(shifts))
    sizes = np.bincount(strata)
    return norm((shifts - (np.bincount(strata, shifts) / sizes)[strata]) * np.sqrt(1 - 1 / sizes)[strata])


def norm(scratch: Floats) -> float:
    """The Euclidean norm, which overwrites its array. Scaling first keeps extreme squares representable."""
    scale = abs(magnitude(scratch))  # never -0.0
    scratch /= scale or 1
    return scale * math.sqrt(np.square(scratch, out=scratch).sum())


def _deletion_shifts(clusters: Clusters) -> Floats:
    """For each cluster, the value without it minus the value. NaN where that is undefined."""
    lowest = clusters.steps[0]
    if clusters.are_members and clusters.count > 1:
        return (float(lowest.values[0]) - lowest.members[VALUE]) / (clusters.count - 1)
    if callable(delete_each := lowest.operation.reducer.smooth):
        return delete_each(lowest.members, clusters.of_member, clusters.count) - float(lowest.values[0])
    cells = clusters.cells
    sizes = sizes_of(cells.starts, lowest.member_count)
    addends = _addends(lowest, lowest.members)
    if len(cells.starts) < lowest.member_count:
        addends = [np.add.reduceat(addend, cells.starts) for addend in addends]
    addends.append(sizes.astype(np.float64))
    totals = [totals_by(cells.units, addend, len(lowest.starts)) for addend in addends]
    owner, units, changes = _combined(cells.clusters, cells.units, [-addend for addend in addends])
    shifts, gone = _shifts(lowest, totals, units, changes)
    if lowest.operation.is_total:
        # A total is scaled back up to the full sample, so that its error is that of the mean times the count.
        peers = np.bincount(clusters.strata)[clusters.strata[owner]]
        shifts *= peers / np.maximum(peers - 1, 1)
    for step in clusters.steps[1:]:
        before = {name: values[units] for name, values in step.members.items()}
        after = before | {VALUE: before[VALUE] + np.where(gone, 0, shifts)}
        pairs = zip(_addends(step, before), _addends(step, after), strict=True)
        changes = [*(np.where(gone, 0, new) - old for old, new in pairs), -gone.astype(np.float64)]
        totals = [np.add.reduceat(addend, step.starts) for addend in _addends(step, step.members)]
        totals.append(sizes_of(step.starts, step.member_count).astype(np.float64))
        owner, units, changes = _combined(owner, owners(step.starts, units), changes)
        shifts, gone = _shifts(step, totals, units, changes)
    return np.where(gone, np.nan, shifts)


def _totals_of(step: StepResult) -> Totals:
    if not isinstance(totals := step.operation.reducer.smooth, Totals):
        raise TypeError(f"{step.operation.name} has no jackknife")
    return totals


def _addends(step: StepResult, members: Members) -> list[Floats]:
    """What each member adds to the step's totals."""
    return _totals_of(step).addends(members, step.members, step.values)


def _shifts(
    step: StepResult, totals: list[Floats], units: Integers, changes: list[Floats]
) -> tuple[Floats, Mask]:
    """How far each touched unit moves, and whether it has lost its last member."""
    if len(step.starts) == 1:
        units = units[:1]
    after = [total[units] + change for total, change in zip(totals, changes, strict=True)]
    finish = _totals_of(step).finish
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = finish(after, step.members, step.values) - finish(totals, step.members, step.values)[units]
    return np.where(np.isfinite(shifts), shifts, np.nan), after[-1] == 0


def _combined(
    clusters: Integers, units: Integers, changes: list[Floats]
) -> tuple[Integers, Integers, list[Floats]]:
    """One entry for each pair of cluster and unit, in cluster order."""
    if (clusters[1:] > clusters[:-1]).all():
        return clusters, units, changes
    width = units.max() + 1
    pairs, places = np.unique(clusters * width + units, return_inverse=True)
    return pairs // width, pairs % width, [totals_by(places, change) for change in changes]


def default_cluster(observations: Observations) -> str:
    """The outermost level that is not fixed, or else the innermost."""
    sampled = (level for level in observations.levels if level not in observations.run.fixed)
    return next(sampled, observations.levels[-1])


@dataclass(frozen=True)
class Cells:
    """Stretches of a step's members that share both a cluster and a unit of that step."""

    starts: Integers
    clusters: Integers
    units: Integers


@dataclass(frozen=True)
class Crossing:
    """Clusters that are the values of these columns wherever they occur, and so may cut across units."""

    columns: tuple[str, ...]
    strata: int = 0
    """How many of the leading columns make the strata."""


class Clusters:
    """The independent draws behind an estimate. Only clusters with a value count."""

    def __init__(self, estimate: Estimate, by: str | Crossing | None, *, as_units: bool = False) -> None:
        """`as_units` is for listing units: a level is taken by its path, and an attribute may be empty."""
        self.estimate, observations = estimate, estimate.observations
        if by == REVIEWER and REVIEWER in observations.levels[1:] and not as_units:
            by = Crossing((REVIEWER,))
        self._crossing = by if isinstance(by, Crossing) else None
        self.name = by.columns[-1] if isinstance(by, Crossing) else by or default_cluster(observations)
        observations.require(self.name, "cluster")
        self._is_level = self.name in observations.levels and not self._crossing
        self._as_units, self._consecutive = as_units, self._is_level and estimate.order is None
        if not self._consecutive:
            self.count = int(self._ids.max()) + 1
        else:
            self.count = estimate.sample.count if self.name == observations.levels[-1] else len(self._firsts)
        inside = [
            step
            for step in estimate.steps[:-1]
            if step.firsts is self._firsts or contains(step.firsts, self._firsts).all()
        ]
        self.steps: list[StepResult] = estimate.steps[len(inside) :]
        """The reductions whose units may span clusters. The members of the first lie in one cluster each."""

    @cached_property
    def are_members(self) -> bool:
        """Whether the value is a plain mean of one value for each cluster, as most are."""
        final = self.steps[0]
        return len(self.steps) == 1 and final.operation.is_plain_mean and self._in_order(final.member_count)

    @property
    def are_means(self) -> bool:
        """Whether every reduction across clusters is a mean."""
        return all(step.operation.is_mean for step in self.steps)

    def _in_order(self, count: int) -> bool:
        """Whether so many consecutive things are the clusters themselves."""
        return self._consecutive and count == self.count

    def refuse_split_units(self) -> None:
        """Refuse clusters that cut through a unit which the rule weighs as one."""
        observations = self.estimate.observations
        for per in (step.operation.per for step in self.steps if not self._crossing):
            if per in observations.levels and per not in observations.run.fixed:
                raise InputError(
                    f"cluster: {self.name!r} splits a {per}, and the rule weighs each {per} as one sampled "
                    f"unit. Cluster by {per} or by something that holds whole ones, or choose a smaller unit."
                )

    @cached_property
    def _firsts(self) -> Integers:
        """The first position of each stretch of rows in one cluster."""
        return self.estimate.sample.firsts(self.name) if self._consecutive else self._stretches[0]

    @cached_property
    def _ids(self) -> Integers:
        """The cluster of each stretch."""
        return np.arange(self.count) if self._consecutive else self._stretches[1]

    @cached_property
    def _stretches(self) -> tuple[Integers, Integers]:
        estimate = self.estimate
        codes = self._crossed_codes(self._crossing) if self._crossing else estimate.codes(self.name)
        if (codes < 0).any() and not self._as_units:
            place = estimate.observations.describe(estimate.rows[codes.argmin()])
            raise InputError(
                f"cluster: {self.name!r} is empty at {place} in run {estimate.observations.run.name!r}. "
                "Every row with a value needs a cluster: supply it, or filter such rows out."
            )
        firsts = changes(codes)
        return firsts, renumbered(codes[firsts] + 1)

    def _crossed_codes(self, crossing: Crossing) -> Integers:
        """A filled row that stands for a whole clip has no reviewer, and counts as one more."""
        codes = np.zeros(self.estimate.sample.count, np.int64)
        for column in crossing.columns:
            ranks, labels = self.estimate.observations.codes(column)
            codes = codes * (len(labels) + 1) + ranks[self.estimate.rows] + 1
            if len(crossing.columns) > 2:
                codes = renumbered(codes)
        return codes

    @cached_property
    def rows(self) -> Integers:
        """One row of each cluster."""
        positions = np.empty(self.count, np.int64)
        positions[self._ids] = self._firsts
        return self.estimate.rows_at(positions)

    @cached_property
    def strata_level(self) -> str | None:
        """The innermost of the leading fixed levels, if each cluster lies within one unit of it."""
        observations = self.estimate.observations
        if self._crossing:
            return self._crossing.columns[self._crossing.strata - 1] if self._crossing.strata else None
        outside = observations.path(self.name)[:-1] if self._is_level else observations.levels[:-1]
        level = None
        for candidate in outside:
            if candidate not in observations.run.fixed:
                break
            level = candidate
        if level and not self._is_level:
            of_cluster = owners(observations.starts(level), self.rows)
            of_position = np.repeat(of_cluster[self._ids], sizes_of(self._firsts, self.estimate.sample.count))
            return level if np.array_equal(of_position, self.estimate.codes(level)) else None
        return level

    @cached_property
    def strata(self) -> Integers:
        """The stratum of each cluster."""
        if self.strata_level is None:
            return np.zeros(self.count, np.int64)
        if self._crossing:
            # Clusters are numbered in the order of their keys, so each stratum is one stretch of them.
            leading = self._crossing.columns[: self._crossing.strata]
            keys = (self.estimate.observations.codes(column)[0][self.rows] for column in leading)
            return spread(changes(*keys), self.count)
        return owners(self.estimate.observations.starts(self.strata_level), self.rows)

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns that identify a cluster."""
        observations = self.estimate.observations
        if self._crossing:
            return self._crossing.columns
        if self._is_level:
            return observations.path(self.name)
        return (*(observations.path(self.strata_level) if self.strata_level else ()), self.name)

    @cached_property
    def keys(self) -> list[pa.Array]:
        """The text that identifies each cluster, for matching those of another run."""
        return self._keys_at(self.rows)

    def _keys_at(self, rows: Integers) -> list[pa.Array]:
        observations = self.estimate.observations

        def texts(column: str) -> pa.Array:
            if observations.types[column] == "text":
                return observations.cells(column, rows).cast(pa.string())
            codes, labels = observations.codes(column)
            return taken(from_texts(labels), codes[rows])

        return [texts(column) for column in self.key_columns]

    def describe(self, clusters: Integers) -> list[str]:
        """The keys of a few clusters, for messages."""
        rows = self.estimate.rows_at(self._firsts[clusters]) if self._consecutive else self.rows[clusters]
        return [
            ", ".join(f"{name}={key.as_py()}" for name, key in zip(self.key_columns, keys, strict=True))
            for keys in zip(*self._keys_at(rows), strict=True)
        ]

    @cached_property
    def shifts(self) -> Floats:
        """For each cluster, the value without it minus the value."""
        return _deletion_shifts(self)

    @cached_property
    def cells(self) -> Cells:
        """The members of the first reduction across clusters, by cluster and unit."""
        step = self.steps[0]
        stretches = self._firsts if step.below is None else np.searchsorted(step.below.firsts, self._firsts)
        if len(step.starts) == 1:
            return Cells(stretches, self._ids, np.zeros(len(stretches), np.int64))
        starts = merged(stretches, step.starts)
        return Cells(starts, self._ids[owners(stretches, starts)], owners(step.starts, starts))

    @cached_property
    def of_member(self) -> Integers:
        """The cluster of each member of that reduction."""
        return np.repeat(self.cells.clusters, sizes_of(self.cells.starts, self.steps[0].member_count))

    def _by_cluster(self, of_cells: Floats) -> Floats:
        return (
            of_cells
            if self._in_order(len(of_cells))
            else totals_by(self.cells.clusters, of_cells, self.count)
        )

    @cached_property
    def _cell_weights(self) -> Floats:
        return _weights_from(self.steps[0], self.cells.starts)

    @cached_property
    def _cell_shares(self) -> Floats:
        shares = np.ones(1)
        for step in reversed(self.steps):
            if step is self.steps[0]:
                units, weights = self.cells.units, self._cell_weights
            else:
                units = spread(step.starts, step.member_count)
                weights = _weights_from(step, np.arange(step.member_count))
            if not step.operation.is_total:
                shares = shares / totals_by(units, weights, len(step.starts))
            shares = (shares if len(shares) == 1 else shares[units]) * weights
        return shares

    @cached_property
    def weights(self) -> Floats:
        """Each cluster's share of the final weight."""
        if self.are_members:
            return _equal_shares(self.count)
        totals = self._by_cluster(self._cell_shares)
        return totals / totals.sum() if totals.any() else np.full(self.count, 1 / self.count)

    @cached_property
    def binary_trials(self) -> int:
        """How many zeros and ones the value is a nested mean of, or 0 if it is not that."""
        estimate = self.estimate
        events = [
            index
            for index, step in enumerate(estimate.steps[:-1])
            if step.operation.reducer.range == "0 or 1"
        ]
        means = estimate.steps[events[-1] + 1 :] if events else estimate.steps
        if any(not step.operation.is_mean for step in means):
            return 0
        if not events:
            scores = estimate.sample.classified.values[VALUE]
            for values in (
                scores[:64],
                estimate.sample.fills,
                scores[64:],
            ):  # The first few settle it for most runs.
                if len(values) and np.count_nonzero(values) != np.count_nonzero(values == 1):
                    return 0
        return means[0].member_count

    @property
    def has_values(self) -> bool:
        """Whether a cluster has one value. Under a formula across clusters it has several sums."""
        return not self.steps[0].operation.formula

    @cached_property
    def contributions(self) -> Floats:
        """Each cluster's mean times its weight. Under means across clusters, they add up to the value."""
        members = self.steps[0].members
        if self.are_members:
            return np.divide(members[VALUE], self.count)
        totals = np.add.reduceat(
            members[VALUE] * members[WEIGHT] if WEIGHT in members else members[VALUE], self.cells.starts
        )
        means = totals / np.where(self._cell_weights, self._cell_weights, 1)
        return self._by_cluster(self._cell_shares * means) / (self._cell_shares.sum() or 1)

    @property
    def means(self) -> Floats:
        """Each cluster's mean, or 0 if it has no weight."""
        return self.contributions / (
            self.weights if self.are_members else np.where(self.weights, self.weights, 1)
        )

    @cached_property
    def cell_shifts(self) -> Floats:
        """The jackknife's shifts under means, where each cluster is one cell of two crossed levels.

        Deleting a cell would hand its weight to others of its own parent, and hide how that parent differs.
        """
        weights = totals_by(self.strata, self.weights)
        means = totals_by(self.strata, self.contributions) / np.where(weights, weights, 1)
        return (self.weights * means[self.strata] - self.contributions) * self.count / max(self.count - 1, 1)


@lru_cache(1024)
def _equal_shares(count: int) -> Floats:
    return np.broadcast_to(1 / count, count)


def _weights_from(step: StepResult, starts: Integers) -> Floats:
    """The total weight of each stretch of a step's members."""
    if WEIGHT in step.carried:
        return np.add.reduceat(step.carried[WEIGHT], starts)
    return sizes_of(starts, step.member_count).astype(np.float64)
