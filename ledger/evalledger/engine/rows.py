"""A run's rows under one filter and rule: each is scored, ineligible, or missing for a reason."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import (
    NO_ROWS,
    WHOLE,
    Floats,
    Integers,
    Mask,
    besides,
    contains,
    count_within,
    from_numpy,
    merged,
    places_among,
    ranges,
    sizes_of,
    starts_of,
    without,
)
from evalledger.engine.exact import Sums, are_few, exact_sums
from evalledger.engine.frames import Continuity, Frames, SubsetContinuity, WithIntervals
from evalledger.engine.missing import (
    FILTER_UNKNOWN,
    INADEQUATE,
    INELIGIBLE,
    LOW_COVERAGE,
    UNDEFINED,
    LostRows,
    finite_number,
    treatment_of,
)
from evalledger.engine.observations import Observations, Structure, Subset
from evalledger.engine.runs import ACCOUNTING, Runs
from evalledger.errors import InputError, suggestion
from evalledger.tables.cells import rows_with_inputs
from evalledger.tables.evidence import reason_column
from evalledger.tables.keys import encode
from evalledger_schemas.numbers import Coverage, ItemCoverage, OutputCoverage
from evalledger_schemas.records import Accounting, Run
from evalledger_schemas.rules import ABSENT, UNEXPLAINED, Aggregation, MissingPolicy, Time

VALUE = " value"  # headers are trimmed, so no sum of a formula can have this name


def row_expressions(aggregation: Aggregation) -> dict[str, str]:
    """The expressions that give each row's value or a formula's addends. Empty for a plain metric."""
    return aggregation.sums or ({VALUE: aggregation.value} if aggregation.value else {})


def consulted_metrics(columns: Iterable[str], run: Run) -> list[str]:
    """The metrics whose recorded reasons explain an expression's missing rows, the first one first."""
    metrics = (*run.metrics, *run.labels)
    return [column for column in columns if column in metrics] or list(metrics[:1])


def _row_values(
    observations: Observations, aggregation: Aggregation, metric: str | None, barred: Integers
) -> tuple[dict[str, Floats], LostRows]:
    """Each row's value, and the rows that have none.

    Barred rows are never evaluated, so a filter can guard an expression.
    """
    if metric is None:
        values, losses = _evaluated(observations, row_expressions(aggregation), barred)
    else:
        scores, unscored = observations.scores(metric)
        values, losses = {VALUE: scores}, _explained(observations, [metric], unscored, LostRows())
    losses = losses.marked(observations.absent, ABSENT)
    if aggregation.range and VALUE in values:
        outside = np.flatnonzero(
            (values[VALUE] < aggregation.range[0]) | (values[VALUE] > aggregation.range[1])
        )
        outside = outside[~contains(merged(barred, losses.rows), outside)]
        if len(outside):
            raise InputError(
                f"run {observations.run.name!r}, {observations.describe(outside[0])}: "
                f"{metric or aggregation.value} is {values[VALUE][outside[0]]:g}, outside the rule's range "
                f"{list(aggregation.range)}. Check the scale of the scores."
            )
    return values, losses


def _explained(observations: Observations, metrics: list[str], lost: Integers, losses: LostRows) -> LostRows:
    """Give lost rows their recorded reasons, and add the rows that were recorded as ineligible."""
    ineligible = NO_ROWS
    for metric in reversed(metrics):
        if reason_column(metric) in observations.types:
            rows, cells = observations.filled_cells(reason_column(metric))
            codes, reasons = encode(cells)
            recorded = LostRows().marked_each(rows, codes, reasons.to_pylist())
            ineligible = merged(ineligible, recorded.ineligible)
            if not np.array_equal(rows, lost):
                recorded = recorded.where(contains(lost, rows))
            losses = losses.marked_each(recorded.rows, recorded.codes, list(recorded.reasons))
    if len(losses.rows) < len(lost):
        losses = losses.marked(lost[~contains(losses.rows, lost)], UNEXPLAINED)
    return losses.marked(ineligible, "eligibility:recorded")


def _evaluated(
    observations: Observations, expressions: dict[str, str], barred: Integers
) -> tuple[dict[str, Floats], LostRows]:
    from evalledger.expressions.evaluation import evaluate_floats
    from evalledger.expressions.parsing import parse

    where = f"run {observations.run.name!r}, value"
    parsed = [parse(text, where) for text in expressions.values()]
    for expression in parsed:
        expression.check_columns(observations.types, where)
    columns = list(dict.fromkeys(column for expression in parsed for column in expression.columns))
    metrics = consulted_metrics(columns, observations.run)
    usable = rows_with_inputs(parsed, observations.column, observations.rows)
    usable[observations.placeholders] = False
    losses = _explained(observations, metrics, np.flatnonzero(~usable), LostRows())
    usable[barred] = usable[losses.rows] = False
    table = observations.table(columns)
    if not usable.all():
        table = table.filter(from_numpy(usable))
    values = {name: np.zeros(observations.rows) for name in expressions}
    undefined = np.zeros(observations.rows, np.bool_)
    for name, text in expressions.items():
        values[name][usable] = evaluate_floats(text, table, where)
        undefined |= np.isnan(values[name])
        if np.isinf(values[name]).any():
            row = int(np.isinf(values[name]).argmax())
            raise InputError(
                f"{where}: {text!r} is infinite at {observations.describe(row)}. "
                "Make such rows missing, for example with nullif(divisor, 0), or filter them."
            )
    if undefined.any():
        rows = np.flatnonzero(undefined)
        losses = _explained(observations, metrics, rows, losses.marked(rows, UNDEFINED))
    return values, losses


@dataclass(frozen=True)
class ClassifiedRows:
    """A run's rows, each of which is scored, ineligible, or missing for a reason."""

    observations: Observations
    values: dict[str, Floats]
    """The row value, or each of a formula's sums. Lost rows hold 0, so that they add nothing."""
    losses: LostRows
    ungenerated: Integers
    """Rows whose output was never generated, even where the filter gave them another reason."""
    continuity: Continuity
    accounting: Accounting = ACCOUNTING
    recounted: bool = False
    """Whether a reason or a slice differs from what the first accounting gives."""
    slice_columns: Mapping[str, str] = field(default_factory=dict)
    """The expression of each computed column that the rows may be sliced by."""
    _sums: dict[str | None, Sums] = field(default_factory=dict, init=False)
    _scored: dict[str, Integers] = field(default_factory=dict, init=False)

    def subset(self, rows: Integers, structure: Structure | None = None) -> "ClassifiedRows":
        """These rows alone, classified as they are here."""
        return ClassifiedRows(
            Subset(self.observations, rows, structure),
            {name: values[rows] for name, values in self.values.items()},
            self.losses.among(rows),
            places_among(rows, self.ungenerated),
            SubsetContinuity(self.continuity, rows),
            self.accounting,
            self.recounted,
            self.slice_columns,
        )

    def losing(self, rows: Integers, reason: str) -> "ClassifiedRows":
        """A copy in which the eligible ones of these rows are missing."""
        rows = rows[~contains(self.losses.ineligible, rows)]
        if not len(rows):
            return self
        values = {name: values.copy() for name, values in self.values.items()}
        for column in values.values():
            column[rows] = 0
        return replace(self, values=values, losses=self.losses.marked(rows, reason))

    def starts(self, level: str | None) -> Integers:
        """The first row of each unit of a level, or with None of the whole."""
        return WHOLE if level is None else self.observations.starts(level)

    def sums(self, level: str | None) -> Sums:
        """The sum of scored values in each unit, or in all. One pass over the rows serves every level."""
        if level not in self._sums:
            levels = self.observations.levels
            finest = levels[-2] if len(levels) > 1 else None
            if level in (finest, levels[-1]):
                self._sums[level] = Sums.of(self.values[VALUE], self.starts(level))
            else:
                groups = np.searchsorted(self.starts(finest), self.starts(level))
                self._sums[level] = self.sums(finest).regrouped(groups)
        return self._sums[level]

    def scored(self, level: str) -> Integers:
        """How many scored rows each unit has."""
        if level not in self._scored:
            self._scored[level] = self.rows_besides(level, self.losses.rows)
        return self._scored[level]

    def rows_besides(self, level: str, rows: Integers) -> Integers:
        """For each unit, how many of its rows are not among these."""
        if level == self.observations.levels[-1]:
            return self.has_row_besides(level, rows).astype(np.int64)
        starts, total = self.observations.starts(level), self.observations.rows
        sizes = sizes_of(starts, total)
        if len(rows):
            sizes -= count_within(starts, total, rows)
        return sizes

    def has_row_besides(self, level: str, rows: Integers) -> Mask:
        """For each unit, whether it has a row that is not among these."""
        if level == self.observations.levels[-1]:
            return besides(self.observations.rows, rows)
        return self.rows_besides(level, rows) > 0

    def units_besides(self, level: str, rows: Integers) -> int:
        """How many units have a row that is not among these."""
        if level == self.observations.levels[-1]:
            return self.observations.rows - len(rows)
        if not len(rows):
            return len(self.observations.starts(level))
        left = self.scored(level) if rows is self.losses.rows else self.rows_besides(level, rows)
        return int(np.count_nonzero(left))

    def coverage(self) -> Coverage:
        """How many rows and items were expected and scored, and why the rest were not."""
        observations, lost, ineligible = self.observations, self.losses.rows, self.losses.ineligible
        item = observations.run.item
        expected = self.units_besides(item, ineligible)
        listed = expected
        if len(observations.unlisted):
            listed = self.units_besides(item, np.union1d(ineligible, observations.unlisted))
        return Coverage(
            expected=observations.rows,
            scored=observations.rows - len(lost),
            ineligible=len(ineligible),
            missing=self.losses.missing_counts(),
            items=ItemCoverage(
                expected=expected, scored=self.units_besides(item, lost), outside_roster=expected - listed
            ),
            outputs=self.outputs(),
        )

    def outputs(self) -> OutputCoverage | None:
        """The coverage at the innermost level below the item for which a missing row stands whole."""
        observations, losses = self.observations, self.losses
        rows, depths = observations.stand_ins
        if not len(rows):
            return None
        depths = depths[~contains(losses.ineligible, rows)]
        depth = int(depths.max(initial=-1))
        if self.accounting == 1 or depth <= observations.levels.index(observations.run.item):
            return None
        level = observations.levels[depth]
        expected, scored = (self.units_besides(level, lost) for lost in (losses.ineligible, losses.rows))
        return OutputCoverage(level=level, expected=expected, scored=scored)


def earliest_accounting(classifieds: Iterable[ClassifiedRows]) -> Accounting:
    """The version of the counting rules that a record names.

    It is the first wherever that would count the rows alike, so that such a number keeps its id.
    """
    differs = (
        classified.recounted or classified.observations.resized or classified.outputs()
        for classified in classifieds
    )
    return ACCOUNTING if any(differs) else 1


def classify_rows(
    observations: Observations,
    aggregation: Aggregation,
    metric: str | None,
    conditions: Sequence[str],
    inadequate: Mapping[str, float] | None = None,
    *,
    runs: Runs,
) -> ClassifiedRows:
    """Apply the filter, and find each row's value or why it has none.

    `inadequate` gives, by metric, the code for an answer that is no score.
    """
    time = aggregation.time or Time()
    in_time = aggregation.time or aggregation.reads_frames
    frames = Frames(observations, time) if in_time else None
    if frames and time.interval:
        observations = WithIntervals(observations, frames)
    if (key := tuple(conditions)) not in observations.filtered:
        observations.filtered[key] = _filtered(observations, conditions)
    barred = observations.filtered[key]
    if frames and frames.sampled is not None:
        barred = barred.marked(np.flatnonzero(~frames.sampled), INELIGIBLE)
    values, losses = _row_values(observations, aggregation, metric, barred.rows)
    ungenerated = losses.at_stage("generation")
    if len(barred.rows):
        overruling = barred.where(~contains(losses.ineligible, barred.rows))
        losses = losses.marked_each(overruling.rows, overruling.codes, list(overruling.reasons))
    for column in values.values():
        column[losses.rows] = 0
    classified = ClassifiedRows(
        observations, values, losses, ungenerated, frames or Continuity(), runs.accounting
    )
    if runs.accounting > 1 and UNDEFINED in losses.reasons:
        classified = with_inadequate_named(
            classified, inadequate_answers(runs, observations.run, aggregation)
        )
    for name, code in (inadequate or {}).items():
        rows = np.flatnonzero(observations.floats(name) == code)
        classified = classified.losing(rows[~contains(losses.rows, rows)], INADEQUATE)
    return _with_minimum_coverage(classified, aggregation.min_coverage)


def inadequate_answers(runs: Runs, run: Run, aggregation: Aggregation) -> dict[str, str | float]:
    """For each column of the row expressions, its protocol's answer that the evidence allows no judgment."""
    protocol, texts = runs.protocol(run), row_expressions(aggregation).values()
    if not texts or not protocol or not (answer := protocol.inadequate):
        return {}
    from evalledger.expressions.parsing import parse

    read = sorted({column for text in texts for column in parse(text, "value").columns})
    if run.labels:
        return {column: answer for column in read if column in run.labels}
    code = finite_number(answer)
    return {} if code is None else {column: code for column in read if column in run.metrics}


def answering(observations: Observations, column: str, answer: str | float) -> Mask:
    """The rows that give an answer."""
    if not isinstance(answer, str):
        found: Mask = observations.floats(column) == answer
        return found
    codes, labels = observations.codes(column)
    return np.array([*(label == answer for label in labels), False])[codes]


def with_inadequate_named(classified: ClassifiedRows, answers: Mapping[str, str | float]) -> ClassifiedRows:
    """Give inadequate answers their own reason where the expression left them undefined, since they are no gap."""
    for column, answer in answers.items():
        undefined = classified.losses.lost_as(UNDEFINED)
        if len(rows := undefined[answering(classified.observations, column, answer)[undefined]]):
            classified = replace(classified.losing(rows, INADEQUATE), recounted=True)
    return classified


def _filtered(observations: Observations, conditions: Sequence[str]) -> LostRows:
    if not conditions:
        return LostRows()
    from evalledger.expressions.evaluation import evaluate_condition
    from evalledger.expressions.parsing import parse

    where = f"run {observations.run.name!r}, filter"
    parsed = [parse(condition, where) for condition in conditions]
    condition = conditions[0] if len(parsed) == 1 else " AND ".join(part.sql for part in parsed)
    expression = parse(condition, where)
    expression.check_columns(observations.types, where)
    true, unknown = evaluate_condition(condition, observations.table(expression.columns), where)
    rows = np.flatnonzero(~true)
    return LostRows(rows, unknown[rows].astype(np.int64), (INELIGIBLE, FILTER_UNKNOWN))


def _with_minimum_coverage(classified: ClassifiedRows, minimums: dict[str, float]) -> ClassifiedRows:
    levels = classified.observations.levels
    if unknown := next((level for level in minimums if level not in levels), None):
        raise InputError(
            f"min_coverage: run {classified.observations.run.name!r} has no level {unknown!r}. "
            f"{suggestion(unknown, levels)}"
        )
    for level in (level for level in reversed(levels) if level in minimums):
        scored = classified.scored(level)
        eligible = classified.rows_besides(level, classified.losses.ineligible)
        # A unit with nothing scored keeps the reasons that it has.
        thin = (scored > 0) & (scored / np.maximum(eligible, 1) < minimums[level])
        sizes = classified.rows_besides(level, NO_ROWS)
        classified = classified.losing(ranges(classified.starts(level)[thin], sizes[thin]), LOW_COVERAGE)
    return classified


class Sample:
    """The rows that count under a missing policy: those that are scored or filled.

    A *position* numbers these rows alone, while a *row* numbers all the classified ones.
    """

    def __init__(self, classified: ClassifiedRows, policy: MissingPolicy | None) -> None:
        self.classified, self.observations, self.policy = classified, classified.observations, policy
        losses = classified.losses
        treatments = [
            None if reason == INELIGIBLE else treatment_of(policy, reason) for reason in losses.reasons
        ]
        fills = np.array([fill if isinstance(fill, int | float) else np.nan for fill in treatments], float)
        if not any(isinstance(fill, int | float) for fill in treatments):
            self.left_out, self.filled, self.fills = losses.rows, NO_ROWS, fills[:0]
        else:
            fills = fills.take(losses.codes)
            unfilled = np.isnan(fills).nonzero()[0]
            self.left_out, self.filled = losses.rows[unfilled], without(losses.rows, unfilled)
            self.fills = without(fills, unfilled)
        self.count = self.observations.rows - len(self.left_out)
        self._sizes: dict[str | None, Integers] = {None: np.array([self.count])}
        self._firsts: dict[str | None, Integers] = {None: WHOLE if self.count else NO_ROWS}

    @cached_property
    def values(self) -> dict[str, Floats]:
        """The value at each position, with the fills in place."""
        values = self.classified.values
        if np.count_nonzero(self.fills):
            values = {VALUE: values[VALUE].copy()}
            values[VALUE][self.filled] = self.fills
        return {name: without(column, self.left_out) for name, column in values.items()}

    @cached_property
    def rows(self) -> Integers:
        """The row at each position."""
        return self.present(self.observations.levels[-1]).nonzero()[0]

    def rows_at(self, positions: Integers) -> Integers:
        """The rows at these positions."""
        if not len(self.left_out):
            return positions
        if len(positions) > self.count // 8:
            return self.rows[positions]
        return positions + np.searchsorted(self.left_out - np.arange(len(self.left_out)), positions, "right")

    def follows(self) -> Mask:
        """At each position, whether its frame is the next one after that of the position before."""
        rows = self.classified.continuity.breaks(self.left_out)
        follows = np.ones(self.count + 1, np.bool_)
        follows[rows - np.searchsorted(self.left_out, rows)] = False
        return follows[:-1]

    def sizes(self, level: str | None) -> Integers:
        """How many of these rows each unit has, empty units included."""
        if level is not None and level not in self._sizes:
            classified, filling = self.classified, len(self.filled)
            self._sizes[level] = (
                classified.rows_besides(level, self.left_out) if filling else classified.scored(level)
            )
        return self._sizes[level]

    def present(self, level: str) -> Mask:
        """Whether each unit has any of these rows."""
        if level == self.observations.levels[-1]:
            return besides(self.observations.rows, self.left_out)
        return self.sizes(level) > 0

    def firsts(self, level: str | None) -> Integers:
        """The first position of each unit that has any."""
        if level == self.observations.levels[-1]:
            return self.observations.starts(level)[: self.count]
        if level not in self._firsts:
            sizes = self.sizes(level) if len(self.left_out) else None
            self._firsts[level] = (
                self.classified.starts(level) if sizes is None else starts_of(sizes[sizes > 0])
            )
        return self._firsts[level]

    def sums(self, level: str | None) -> Floats:
        """The exact sum of each unit that has any row, with no new pass over the scored rows unless they are few."""
        if are_few(self.observations.rows, len(self.classified.starts(level))):
            return exact_sums(self.values[VALUE], self.firsts(level))
        sums = self.classified.sums(level)
        rounded = sums.rounded()
        if self.fills.any():
            counts = (
                self.sizes(level) - self.classified.scored(level) if level else np.array([len(self.filled)])
            )
            units = counts.nonzero()[0]
            scored = Sums(tuple(part[units] for part in sums.parts))
            rounded[units] = (scored + Sums.of(self.fills, starts_of(counts[units]))).rounded()
        return rounded[self.sizes(level) > 0] if len(self.left_out) else rounded

    @cached_property
    def stand_ins(self) -> tuple[Integers, Integers]:
        """The filled rows that stand for a whole unit, and the depth of its level."""
        rows, depths = self.observations.stand_ins
        filled = places_among(rows, self.filled)
        return rows[filled], depths[filled]
