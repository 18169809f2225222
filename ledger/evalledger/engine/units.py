"""The units behind a number: the value of each, and how those values are spread."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from evalledger.arrays import Floats, Integers, Mask, changes, from_texts, sizes_of, spread
from evalledger.engine.definition import NumberPlan
from evalledger.engine.direction import direction_of
from evalledger.engine.estimate import Estimate, Operation, means_between, with_unit
from evalledger.engine.evaluation import Component
from evalledger.engine.exact import exact_sum
from evalledger.engine.observations import taken
from evalledger.engine.reducers.builtin import binary_scale
from evalledger.engine.rows import VALUE
from evalledger.engine.runs import Runs
from evalledger.engine.uncertainty.clusters import Clusters
from evalledger.errors import InputError, MissingPolicyError, suggestion
from evalledger_schemas.explanations import Concentration, UnitSummary, UnitTable, Variation
from evalledger_schemas.rules import Reduction, Rule

_WORST = 5
_BINS = 12
_BATCH = 4096
_QUANTILES = {"min": 0, "10%": 0.1, "25%": 0.25, "median": 0.5, "75%": 0.75, "90%": 0.9, "max": 1}
# Of a normal distribution's shortfall below its median, the worst tenth holds 44%.
_CONCENTRATED = 2 / 3


def variation(estimate: Estimate) -> Iterator[Variation]:
    """A variance component for each level, outermost first, by the method of unweighted means.

    The means of one level's units also carry the noise of their members, which is taken off.
    """
    levels = estimate.observations.levels
    operations = with_unit(estimate.operations, levels, levels[0])
    if not operations:
        return
    try:
        widened = Estimate(estimate.sample, operations, estimate.time, estimate)
    except InputError:
        return
    components, noise, scale = [], None, 1.0
    for step in widened.steps:
        sizes = sizes_of(step.starts, step.member_count)
        final = step.operation.per is None
        if VALUE not in step.members or not (final or step.operation.is_plain_mean):
            noise = None
            continue
        if noise is None:
            noise, scale = np.zeros(step.member_count), float(binary_scale(np.abs(step.members[VALUE]).max()))
        values = step.members[VALUE] / scale
        variance = 0.0
        if freedom := len(values) - len(sizes):
            deviations = values - np.repeat(np.add.reduceat(values, step.starts) / sizes, sizes)
            from_below = (noise * np.repeat(1 - 1 / sizes, sizes)).sum()
            variance = max((np.square(deviations).sum() - from_below) / freedom, 0.0)
            members = (step.below.operation.per if step.below else None) or levels[-1]
            components.append(
                Variation(level=members, within=step.operation.per, sd=math.sqrt(variance) * scale)
            )
        noise = variance / sizes + np.add.reduceat(noise, step.starts) / sizes**2
    yield from reversed(components)


@dataclass(frozen=True)
class Units:
    """The units of one level, by column, since an object for each of a million units takes gigabytes."""

    part: str | None
    keys: dict[str, pa.Array]
    values: Floats
    """NaN for a unit with none."""
    weights: Floats
    scored: Integers
    missing: Integers
    higher_is_better: bool | None
    total: float | None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def known(self) -> Mask:
        """Which units have a value."""
        return ~np.isnan(self.values)

    @cached_property
    def merit(self) -> Floats:
        """The values, negated where lower is better."""
        return -self.values if self.higher_is_better is False else self.values

    def quantiles(self) -> dict[str, float]:
        """The quantiles of the units' values, by name."""
        if not self.known.any():
            return {}
        ordered = np.sort(self.values[self.known])  # Quicker than partitioning at several places.
        found = np.quantile(ordered, list(_QUANTILES.values()), overwrite_input=True)
        return dict(zip(_QUANTILES, found.tolist(), strict=True))

    def histogram(self) -> tuple[int, ...]:
        """How many units lie in each of some equal bins."""
        return _histogram(self.values[self.known])

    def worst_first(self, most: int | None = None) -> Integers:
        """The places of those with a value, or of so many. With no known direction, the lowest comes first."""
        if most is not None and most < self.known.sum():
            places = np.flatnonzero(self.merit <= np.partition(self.merit, most)[most])
            return places[np.argsort(self.merit[places], kind="stable")[:most]]
        return np.argsort(self.merit, kind="stable")[: self.known.sum()]

    def summaries(self, places: Integers) -> Iterator[UnitSummary]:
        """The units at these places, as results."""
        for start in range(0, len(places), _BATCH):
            batch = places[start : start + _BATCH]
            keys = zip(*(taken(cells, batch).to_pylist() for cells in self.keys.values()), strict=True)
            measures = (
                column[batch].tolist() for column in (self.values, self.weights, self.scored, self.missing)
            )
            for key, value, weight, scored, missing in zip(keys, *measures, strict=True):
                known = None if math.isnan(value) else value
                yield UnitSummary(key=key, value=known, weight=weight, scored=scored, missing=missing)


def unit_table(runs: Runs, component: Component, level: str | None) -> UnitTable:
    """A component's units, with their distribution and the worst of them."""
    units = units_of(runs, component, level)
    order, known = units.worst_first(), units.higher_is_better is not None
    first, last = (tuple(units.summaries(places[:_WORST])) for places in (order, order[::-1]))
    return UnitTable(
        part=units.part,
        columns=tuple(units.keys),
        units=tuple(units.summaries(np.arange(len(units)))),
        total=units.total,
        quantiles=units.quantiles(),
        histogram=units.histogram(),
        worst=first if known else (),
        lowest=() if known else first,
        highest=() if known else last,
        concentration=tuple(_concentration(units.merit[units.known & known], units.missing)),
        variation=tuple(variation(component.estimate)),
    )


def units_of(runs: Runs, component: Component, level: str | None) -> Units:
    """A component's units at a level, by default that of its last step."""
    estimate, observations = component.estimate, component.classified.observations
    level = (
        level
        or component.operations[-2 if len(component.operations) > 1 else 0].per
        or observations.levels[0]
    )
    choices = [*observations.levels, *filter(None, (operation.per for operation in component.operations))]
    if level not in choices:
        raise InputError(
            f"--units: this number has no level {level!r}. {suggestion(level, dict.fromkeys(choices))}"
        )
    keys, scored, missing, valued = _all_units(estimate, level)
    values, weights = np.full(len(scored), np.nan), np.zeros(len(scored))
    inner = _inner_steps(estimate, level)
    inside = [*estimate.operations[:inner], replace(estimate.operations[inner], per=level)]
    values[valued] = _unit_values(estimate, inside)
    weights[valued] = Clusters(estimate, level, as_units=True).weights
    if len(listed := np.flatnonzero(scored + missing)) < len(scored):
        values, weights, scored, missing = values[listed], weights[listed], scored[listed], missing[listed]
        keys = {name: taken(cells, listed) for name, cells in keys.items()}
    adds_up = all(
        operation.is_mean
        for operation in component.operations[inner + (component.operations[inner].per == level) :]
    )
    unweighted = replace(component.plan, weight=1.0, normalise=(0.0, 1.0))
    return Units(
        part=component.plan.name,
        keys=keys,
        values=values,
        weights=weights,
        scored=scored,
        missing=missing,
        higher_is_better=direction_of(runs, NumberPlan(Rule(), (unweighted,), "")),
        total=exact_sum((values * weights)[~np.isnan(values)])
        if adds_up and _nests(estimate, level, inner)
        else None,
    )


def _all_units(estimate: Estimate, level: str) -> tuple[dict[str, pa.Array], Integers, Integers, Integers]:
    """Every unit's key, its scored and missing rows, and which units have a row in the estimate."""
    observations, losses = estimate.observations, estimate.sample.classified.losses
    if level in observations.levels:
        starts = observations.starts(level)
        keys = {name: observations.cells(name, starts) for name in observations.path(level)}
        unit_of_row = spread(starts, observations.rows)
    else:
        codes, labels = observations.codes(level)
        keys, unit_of_row = (
            {level: pa.concat_arrays([pa.nulls(1, pa.string()), from_texts(labels)])},
            codes + 1,
        )
    rows, lost, missing, used = (
        np.bincount(unit_of_row[chosen], minlength=len(keys[level]))
        for chosen in (slice(None), losses.rows, losses.rows[losses.codes > 0], estimate.rows)
    )
    return keys, rows - lost, missing, np.flatnonzero(used)


def _inner_steps(estimate: Estimate, level: str) -> int:
    """How many of the rule's steps lie inside a unit of this level."""
    levels, pers = estimate.observations.levels, [operation.per for operation in estimate.operations]
    if level in pers:
        return pers.index(level)
    inside = [index + 1 for index, per in enumerate(pers) if per in levels[levels.index(level) + 1 :]]
    return max(inside, default=0)


def split_at(estimate: Estimate, level: str) -> tuple[list[Operation], Sequence[Operation]]:
    """The reductions that give each unit of a level a value, and those that lead from there to the number.

    Where the rule has no step per that level, a unit takes the rule's formula, or else the mean of its members.
    """
    inner = _inner_steps(estimate, level)
    inside, crossing, above = (
        estimate.operations[:inner],
        estimate.operations[inner],
        estimate.operations[inner + 1 :],
    )
    if crossing.per == level or crossing.formula:
        return [*inside, replace(crossing, per=level)], above
    mean = replace(crossing, per=level) if crossing.is_mean else Operation(Reduction(), level)
    return [*inside, mean], [crossing, *above]


def values_per(estimate: Estimate, level: str) -> Floats:
    """The value of every unit of a level under `split_at`, with NaN for one that has none."""
    sample, inside = estimate.sample, split_at(estimate, level)[0]
    if _are_rows(estimate, inside):
        if not len(sample.left_out):
            return sample.values[VALUE]
        values = sample.classified.values[VALUE].copy()
        values[sample.filled], values[sample.left_out] = sample.fills, np.nan
        return values
    known = _unit_values(estimate, inside) if sample.count else np.empty(0)
    if len(known) == (count := len(estimate.observations.starts(level))):
        return known
    values = np.full(count, np.nan)
    values[sample.present(level)] = known
    return values


def _are_rows(estimate: Estimate, inside: Sequence[Operation]) -> bool:
    """Whether these steps leave each row's value as it is."""
    return len(inside) == 1 and inside[0].is_plain_mean and inside[0].per == estimate.observations.levels[-1]


def _unit_values(estimate: Estimate, inside: Sequence[Operation]) -> Floats:
    """The values that the last of these steps gives."""
    levels, level = estimate.observations.levels, inside[-1].per or ""
    if _are_rows(estimate, inside):
        return estimate.sample.values[VALUE]
    if estimate.order is None and list(inside) == [step.operation for step in estimate.steps[: len(inside)]]:
        return estimate.steps[len(inside) - 1].values
    operations = [
        *inside,
        # These let a filled row that stands for an outer unit be listed as one unit here.
        *(means_between(levels, level, levels[0]) if level in levels else ()),
        Operation(Reduction()),
    ]
    try:
        return Estimate(estimate.sample, operations, estimate.time, estimate).steps[len(inside) - 1].values
    except MissingPolicyError:
        raise InputError(
            f"--units: a value per {level} would pool other rows with a filled one that stands for a whole unit "
            f"of unknown size. List a level instead, such as --units {levels[0]}."
        ) from None


def _nests(estimate: Estimate, level: str, inner: int) -> bool:
    """False where a later step by another column cuts across these units and weighs their pieces apart."""
    if estimate.order is None:
        return True
    units = estimate.codes(level)
    order = np.argsort(units)
    later = (
        estimate.codes(operation.per)[order] for operation in estimate.operations[inner:] if operation.per
    )
    return len(changes(units[order], *later)) == len(changes(units[order]))


def _histogram(values: Floats) -> tuple[int, ...]:
    if not len(values) or not (width := np.ptp(values)):
        return ()
    bins = np.minimum((values - values.min()) / width * _BINS, _BINS - 1).astype(np.int64)
    return tuple(np.bincount(bins, minlength=_BINS).tolist())


def _concentration(merit: Floats, missing: Integers) -> Iterator[Concentration]:
    losses: dict[Literal["shortfall below the median", "missing rows"], Floats] = {
        "shortfall below the median": np.maximum(np.median(merit) - merit, 0) if len(merit) else merit,
        "missing rows": missing.astype(np.float64),
    }
    for of, loss in losses.items():
        if (tenth := len(loss) // 10) and loss.any():
            share = float(np.sort(loss)[-tenth:].sum() / loss.sum())
            yield Concentration(of=of, units=tenth, share=share, concentrated=share >= _CONCENTRATED)
