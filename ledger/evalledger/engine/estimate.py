"""Running a rule's reductions over a sample, keeping each unit's value on the way."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalledger.arrays import WHOLE, Floats, Integers, changes, owners, ranges, sizes_of, spread
from evalledger.engine.exact import LARGEST_MAGNITUDE
from evalledger.engine.frames import INTERVAL
from evalledger.engine.missing import EXCLUDE, UNDEFINED, also_excluding, treatment_of
from evalledger.engine.observations import Observations
from evalledger.engine.reducers.builtin import MEAN, formula_reducer
from evalledger.engine.reducers.consensus import Consensus
from evalledger.engine.reducers.definition import (
    FOLD,
    FOLLOWS,
    LABEL,
    REDUCERS,
    STREAK,
    VERDICT,
    WEIGHT,
    Members,
    Reducer,
    Totals,
)
from evalledger.engine.rows import VALUE, ClassifiedRows, Sample
from evalledger.errors import InputError, MissingPolicyError, suggestion
from evalledger_schemas.rules import Aggregation, MissingPolicy, Reduction, Time

_UNTIMED = Time.model_construct()


@dataclass(frozen=True)
class Operation:
    """A reduction for each unit of `per`, or the final one. A formula or a consensus takes its reducer's place."""

    reduction: Reduction
    per: str | None = None
    formula: str | None = None
    consensus: Consensus | None = None

    @cached_property
    def reducer(self) -> Reducer:
        """The definition to ask for any trait."""
        if self.consensus:
            return self.consensus.reducer
        return formula_reducer(self.formula) if self.formula else REDUCERS[self.reduction.reduce]

    @property
    def name(self) -> str:
        """The reducer's name, for messages."""
        return self.reducer.name

    @cached_property
    def is_mean(self) -> bool:
        """Whether it is a mean, weighted or not, and so linear in its members."""
        return self.reducer is MEAN

    @cached_property
    def is_plain_mean(self) -> bool:
        """Whether it is a mean with equal weights."""
        return self.is_mean and not self.reduction.weight_by

    @property
    def is_total(self) -> bool:
        """Whether its value grows with the number of members, as a sum or a count does."""
        return isinstance(self.reducer.smooth, Totals) and self.reducer.smooth.grows

    @property
    def quantile(self) -> float | None:
        """Which quantile of its members it is, if one."""
        quantile = self.reducer.quantile
        return self.reduction.q if isinstance(quantile, str) else quantile

    def apply(self, members: Members, starts: Integers) -> Floats:
        """The value of each segment of the members, or NaN where it is undefined."""
        sizes = sizes_of(starts, len(next(iter(members.values()))))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            values = self.reducer.numpy(self.reduction, members, starts, sizes)
        if np.count_nonzero(np.abs(values) > LARGEST_MAGNITUDE):
            raise InputError(
                f"a {self.name} is past the limit of {LARGEST_MAGNITUDE:g}. Rescale the values with --value."
            )
        return values


def operations_of(aggregation: Aggregation, observations: Observations) -> list[Operation]:
    """The steps from the inside out, and then the final reduction."""
    levels, run = observations.levels, observations.run.name
    steps = [Operation(step, step.per) for step in aggregation.steps]
    if unit := aggregation.unit:
        if unit not in levels:
            slicing = " To weigh its values equally, use a rule with a step per it." * (
                unit in observations.types
            )
            raise InputError(f"unit: run {run!r} has no level {unit!r}. {suggestion(unit, levels)}{slicing}")
        steps = means_between(levels, levels[-1], unit)
    for step in aggregation.steps:
        observations.require(step.per, "step")
    _check_order([step.per for step in aggregation.steps], levels)
    if aggregation.reads_frames:
        _check_streak(steps[0], aggregation, levels)
    operations = [*steps, Operation(aggregation)]
    if aggregation.sums:
        operations[0] = replace(operations[0], formula=aggregation.formula)
    return operations


def with_consensus(
    operations: Sequence[Operation], levels: Sequence[str], consensus: Consensus
) -> list[Operation]:
    """The operations with responses settled first.

    The treatment becomes the step per clip, in place of a mean or before all the other steps.
    """
    first, *later = operations
    if len(levels) < 2 or (first.per == levels[-2] and not (first.is_plain_mean or first.consensus)):
        raise InputError(
            "responses settles each clip from its innermost level, so the run needs levels such as "
            "clip,reviewer, and the rule no other reducer per clip."
        )
    step = Operation(Reduction(), levels[-2], consensus=None if consensus.treatment == "mean" else consensus)
    return [step, *(later if first.per in levels[-2:] else operations)]


def means_between(levels: Sequence[str], inner: str, outer: str) -> list[Operation]:
    """A mean at each level above `inner`, up to `outer`."""
    return [_mean_per(per) for per in reversed(levels[levels.index(outer) : levels.index(inner)])]


@lru_cache(64)
def _mean_per(level: str) -> Operation:
    return Operation(Reduction(), level)


def unit_of(operations: Sequence[Operation], levels: Sequence[str]) -> str:
    """The level or attribute that gets equal weight in the final reduction."""
    return (operations[-2].per if len(operations) > 1 else None) or levels[-1]


def with_unit(operations: Sequence[Operation], levels: Sequence[str], unit: str) -> list[Operation] | None:
    """The same rule with equal weight per `unit`, or None if one of its steps has gone past that level."""
    *steps, final = operations
    if operations[0].formula:
        changed = [*means_between(levels, levels[-1], unit), replace(final, formula=None)]
        return [replace(changed[0], formula=operations[0].formula), *changed[1:]]
    while steps and steps[-1].is_plain_mean:
        steps.pop()
    reached = unit_of([*steps, final], levels)
    if reached not in levels or levels.index(unit) > levels.index(reached):
        return None
    return [*steps, *means_between(levels, reached, unit), final]


def _check_order(pers: list[str], levels: Sequence[str]) -> None:
    named = [per for per in pers if per in levels]
    if len(set(pers)) < len(pers) or named != sorted(named, key=levels.index, reverse=True):
        raise InputError(
            f"steps reduce from the inside out, each column once, and these go {', '.join(pers)}. "
            f"Follow the order {', '.join(reversed(levels))}."
        )


def _check_streak(step: Operation, aggregation: Aggregation, levels: Sequence[str]) -> None:
    time = aggregation.time
    clip = levels[-3] if time and time.interval else levels[-2]
    if step.per not in (clip, INTERVAL):
        raise InputError(f"a streak runs within one {clip}, so give the {step.name} step per = {clip!r}.")
    if step.reduction.seconds and not (time and time.fps and not time.evenly):
        raise InputError(
            "a streak in seconds needs evenly timed frames. Give the rule time = { fps = 24 }, or the column "
            "that holds the rate, and no time.evenly."
        )


class StepResult:
    """One reduction: its members, which are rows or the units of the step below, and its units' values."""

    def __init__(
        self, estimate: Estimate, operation: Operation, firsts: Integers, below: StepResult | None
    ) -> None:
        # The estimate owns its steps. A cycle would keep their arrays until the next full collection.
        self._estimate: Estimate = weakref.proxy(estimate)
        self.operation, self.below = operation, below
        self.firsts = firsts
        """The first position of each unit."""
        self.starts = firsts if below is None else below.firsts.searchsorted(firsts)
        """The first member of each unit."""
        self.member_count = estimate.sample.count if below is None else len(below.firsts)
        self.carried = self._carried()
        self.values = self._reduce()

    @cached_property
    def members(self) -> Members:
        """What the reducer is given: each member's value, and any weight or label."""
        if self.below is not None:
            return {VALUE: self.below.values, **self.carried}
        order, values = self._estimate.order, self._estimate.sample.values
        return {
            **{name: column if order is None else column[order] for name, column in values.items()},
            **self.carried,
        }

    def _reduce(self) -> Floats:
        estimate, operation = self._estimate, self.operation
        if self.below is None and estimate.order is None and operation.is_plain_mean:
            return estimate.sample.sums(operation.per) / sizes_of(self.starts, self.member_count)
        values = operation.apply(self.members, self.starts)
        if len(estimate.sample.filled) and len(estimate.sample.stand_ins[0]):
            rows, depths = estimate.sample.stand_ins
            # Up to its own level, a row that stands for a unit is the one member of its group.
            ahead = [later.per for later in estimate.operations[len(estimate.steps) :]]
            rows = rows[np.array([level in ahead for level in estimate.observations.levels])[depths]]
            units = owners(self.firsts, np.flatnonzero(np.isin(estimate.rows, rows)))
            fills, constant = self.members[VALUE][self.starts[units]], operation.reducer.size_dependent
            values[units] = constant.numpy(operation.reduction, fills) if constant else fills
            if len(unsized := units[np.isnan(values[units])]):
                row = estimate.rows_at(self.firsts[unsized])[0]
                raise estimate.unknown_size(row, f"a {operation.name} depends on size")
        return values

    def _carried(self) -> Members:
        """What the reducer needs to know of each member, beside its value."""
        estimate, reduction = self._estimate, self.operation.reduction
        carried: dict[str, NDArray[Any]] = {}
        observations = estimate.observations
        if reduction.weight_by:
            carried[WEIGHT] = self._per_member(
                self._numeric(reduction.weight_by), "weight", reduction.weight_by
            )
        if reduction.label:
            carried[LABEL] = self._per_member(self._labels(reduction.label), "label", reduction.label)
        if reduction.folds:
            observations.require(reduction.folds, "folds")
            folds = observations.codes(reduction.folds)[0][estimate.rows].astype(np.float64)
            carried[FOLD] = self._per_member(folds, "fold", reduction.folds)
        if reduction.gaps == "break":
            follows, order = estimate.sample.follows(), estimate.order
            carried[FOLLOWS] = (
                follows if order is None else follows[order] & (np.diff(order, prepend=-1) == 1)
            )
        if (
            (consensus := self.operation.consensus)
            and consensus.treatment == "adjudicated"
            and consensus.verdicts
        ):
            verdicts = consensus.verdicts(observations, estimate.rows_at(self.firsts))
            carried[VERDICT] = np.repeat(verdicts, sizes_of(self.starts, self.member_count))
        if reduction.seconds:
            carried[STREAK] = self._frames_in(reduction.seconds)
        return carried

    def _numeric(self, name: str) -> Floats:
        observations = self._estimate.observations
        observations.require(name, "rule")
        if observations.types[name] == "text":
            raise InputError(
                f"run {observations.run.name!r}: column {name!r} is text. Name a numeric column."
            )
        return observations.floats(name)[self._estimate.rows]

    def _labels(self, label: str) -> Floats:
        from evalledger.expressions.evaluation import evaluate_floats
        from evalledger.expressions.parsing import parse

        observations, expression = self._estimate.observations, parse(label, "label")
        expression.check_columns(observations.types, "label")
        labels = evaluate_floats(label, observations.table(expression.columns), "label")[self._estimate.rows]
        if (odd := (labels != 0) & (labels != 1) & ~np.isnan(labels)).any():
            raise InputError(
                f"label: {label!r} gives {labels[odd][0]:g}. Write a condition, such as same = 1."
            )
        return labels

    def _frames_in(self, seconds: float) -> Floats:
        time = self._estimate.time
        if isinstance(time.fps, str):
            rates = self._numeric(time.fps)
            rates[np.isin(self._estimate.rows, self._estimate.sample.stand_ins[0])] = 1
            rates = self._per_member(np.where(rates > 0, rates, np.nan), "frame rate", time.fps)
        else:
            rates = np.broadcast_to(np.float64(time.fps or 0), self.member_count)
        # The nudge keeps 0.1 s at 30 frames per second from rounding up to 4 frames.
        return np.ceil(seconds * rates / (time.stride * (time.every or 1)) - 1e-9)

    def _per_member(self, values: Floats, what: str, source: str) -> Floats:
        """One value for each member, from one for each position."""
        estimate = self._estimate

        def refusal(position: int, cause: str) -> InputError:
            place = estimate.observations.describe(estimate.rows[position])
            return InputError(
                f"run {estimate.observations.run.name!r}, {place}: the {what} {source!r} {cause}"
            )

        if (unusable := ~(values >= 0)).any():
            raise refusal(
                int(unusable.argmax()),
                "is empty or out of range. Supply it, in the dataset's roster for absent items, or filter such "
                "rows out with --where.",
            )
        if self.below is None:
            return values
        shared = values[self.below.firsts]
        if (varying := values != np.repeat(shared, sizes_of(self.below.firsts, len(values)))).any():
            per = self.below.operation.per
            raise refusal(
                int(varying.argmax()),
                f"varies within one {per}, so it cannot describe a whole {per}. Use it in an inner step.",
            )
        return shared


class Estimate:
    """A sample reduced step by step to one value.

    Rows are arranged so that every unit of every reduction is one segment of *positions*.
    """

    def __init__(
        self,
        sample: Sample,
        operations: Sequence[Operation],
        time: Time | None,
        like: Estimate | None = None,
    ) -> None:
        """`like` is an estimate on the same sample, whose inner reductions need not be done again."""
        self._like = like  # the steps that are borrowed from it refer to it only weakly
        self.sample, self.observations, self.time = sample, sample.observations, time or _UNTIMED
        self.operations = operations
        self.order: Integers | None = None
        """The sample's position at each of ours, where a step by attribute has moved rows."""
        self.steps: list[StepResult] = []
        self._check_fills()
        for operation, firsts in zip(operations, self._arrange(), strict=True) if sample.count else ():
            below = self.steps[-1] if self.steps else None
            done = like.steps if like and like.order is None and self.order is None else []
            same = (step for step in done if step.below is below and step.operation == operation)
            self.steps.append(next(same, None) or StepResult(self, operation, firsts, below))
            if operation.per and np.count_nonzero(np.isnan(self.steps[-1].values)):
                break

    @property
    def value(self) -> float | None:
        """The final value, or None if it is undefined."""
        defined = len(self.steps) == len(self.operations) and not math.isnan(self.steps[-1].values[0])
        return float(self.steps[-1].values[0]) if defined else None

    @property
    def unit(self) -> str:
        """What gets equal weight in the final reduction."""
        return unit_of(self.operations, self.observations.levels)

    @cached_property
    def rows(self) -> Integers:
        """The row at each position."""
        return self.sample.rows if self.order is None else self.sample.rows[self.order]

    def rows_at(self, positions: Integers) -> Integers:
        """The rows at these positions."""
        return self.sample.rows_at(positions if self.order is None else self.order[positions])

    def codes(self, name: str) -> Integers:
        """At each position, a number for its unit of a level, or for its value of an attribute."""
        if name in self.observations.levels:
            return spread(self.observations.starts(name), self.observations.rows)[self.rows]
        return self.observations.codes(name)[0][self.rows]

    def thresholds(self) -> dict[str, float]:
        """The decision thresholds that the final reducer chose, if any."""
        if self.value is None or not (choose := self.operations[-1].reducer.thresholds):
            return {}
        final = self.steps[-1]
        found = choose(final.operation.reduction, final.members)
        if folds := final.operation.reduction.folds:
            labels = self.observations.codes(folds)[1]
            return {f"{folds}={labels[int(fold)]}": threshold for fold, threshold in found.items()}
        return {str(name): threshold for name, threshold in found.items()}

    def undefined_rows(self) -> Integers:
        """The rows of the units that a step could give no value."""
        if not self.steps or len(self.steps) == len(self.operations):
            return WHOLE[:0]
        step = self.steps[-1]
        undefined = np.isnan(step.values)
        sizes = sizes_of(step.firsts, self.sample.count)
        return np.sort(self.rows_at(ranges(step.firsts[undefined], sizes[undefined])))

    def _arrange(self) -> list[Integers]:
        pers = [operation.per for operation in self.operations if operation.per]
        if all(per in self.observations.levels for per in pers):
            return [*map(self.sample.firsts, pers), WHOLE]
        keys = [self.codes(per) for per in pers]
        self.order = np.lexsort(keys)
        del self.rows
        keys = [key[self.order] for key in keys]
        return [*(changes(*keys[step:]) for step in range(len(keys))), WHOLE]

    def _check_fills(self) -> None:
        sample, levels = self.sample, self.observations.levels
        if not len(sample.filled):
            return
        if VALUE not in sample.classified.values:
            raise MissingPolicyError(
                "a formula adds up several values per row, so one number cannot fill a missing row. Use "
                "--missing exclude, or say in each sum what such a row adds, as in coalesce(errors, words)."
            )
        rows, depths = sample.stand_ins
        pers = [operation.per for operation in self.operations]
        for depth in np.flatnonzero(np.bincount(depths)).tolist():
            if levels[depth] not in pers:
                raise self.unknown_size(
                    rows[depths == depth][0], f"this rule pools {levels[depth + 1]} values"
                )

    def unknown_size(self, row: int, cause: str) -> MissingPolicyError:
        """The refusal to fill a row that stands for a unit of unknown size."""
        level = self.observations.levels[self.sample.stand_ins[1][self.sample.stand_ins[0] == row][0]]
        return MissingPolicyError(
            f"run {self.observations.run.name!r}: the row {self.observations.describe(row, level)} stands for a "
            f"whole {level} of unknown size, and {cause}, so it cannot be filled. Take a mean per {level} "
            f"(--unit {level}), exclude it, or give the dataset's roster a `size` column."
        )


def estimate(
    classified: ClassifiedRows,
    operations: Sequence[Operation],
    policy: MissingPolicy | None,
    time: Time | None,
    like: Estimate | None,
) -> Estimate:
    """Apply the missing policy and the reductions.

    Units that a step leaves undefined, such as pass@5 of four samples, become missing rows too.
    """
    while True:
        like = (
            like if like and like.sample.classified is classified and like.sample.policy == policy else None
        )
        result = Estimate(like.sample if like else Sample(classified, policy), operations, time, like)
        rows = result.undefined_rows()
        if not len(rows):
            return result
        step = result.steps[-1].operation
        reason = step.consensus.reason if step.consensus else UNDEFINED
        if step.consensus and step.consensus.treatment != "adjudicated":
            policy = also_excluding(policy, reason)  # dropping those clips is what the treatment says
        if treatment_of(policy, reason) != EXCLUDE:
            cause = "disputed, with no verdict" if step.consensus else "too few values, or a division by zero"
            level = step.per if step.per in classified.observations.levels else None
            raise MissingPolicyError(
                f"run {classified.observations.run.name!r}: {step.name} is undefined for "
                f"{np.count_nonzero(np.isnan(result.steps[-1].values)):,} of the {step.per} units, such as "
                f"{classified.observations.describe(rows[0], level)} ({cause}). "
                f"To drop and count them, add --missing {reason}=exclude."
            )
        classified = classified.losing(rows, reason)
