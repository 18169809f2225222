"""What a standalone query needs to know of its rule, and what may differ from one SQL engine to another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from evalledger.arrays import Floats
from evalledger.engine.estimate import StepResult
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import treatment_of
from evalledger.engine.observations import Observations
from evalledger.engine.reducers.definition import WEIGHT
from evalledger.engine.rows import VALUE, ClassifiedRows, consulted_metrics, row_expressions
from evalledger.engine.slices import Slicer, holder_of
from evalledger.expressions.parsing import Expression, parse
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.sql_text import Adder, Lines, case
from evalledger.tables.evidence import reason_column
from evalledger_schemas.records import ColumnType
from evalledger_schemas.rules import Time

# DuckDB's fsum errs by up to 2e-16 of its addends' size. This leaves room for a few steps within 1e-12.
_MOST_CANCELLATION = 500


@dataclass(frozen=True)
class QueryInputs:
    """What the query for one component must read and do."""

    component: Component
    whole: Observations
    """The run and its roster, before any slice is cut or interval added."""
    slice: Slice
    unsliced: ClassifiedRows
    inadequate_answers: dict[str, str | float]
    """See `inadequate_answers`."""
    paired: bool = False
    """Whether the rows meet another run's, for which even an absent item needs its row."""
    labels: Mapping[str, float] = field(default_factory=dict)
    """The number that stands for each answer, where the metric is a label."""

    @property
    def metric_sql(self) -> str:
        """The row value, where that is one column's."""
        column = identifier(self.value_columns[0])
        return (
            case([(f"{column} = {literal(label)}", literal(code)) for label, code in self.labels.items()])
            if self.labels
            else column
        )

    @property
    def levels(self) -> tuple[str, ...]:
        """The run's levels, with any level of intervals."""
        return self.component.classified.observations.levels

    def holder_of(self, column: str) -> Observations:
        """The rows that have this column. The whole run has all but the interval."""
        return self.whole if column in self.whole.types else self.component.classified.observations

    @property
    def time(self) -> Time:
        """The rule's settings for frames."""
        return self.component.plan.aggregation.time or Time()

    @cached_property
    def expressions(self) -> dict[str, Expression]:
        """The parsed row expressions, by the name of what each gives."""
        texts = {} if self.component.plan.metric else row_expressions(self.component.plan.aggregation)
        return {name: parse(text, "value") for name, text in texts.items()}

    @cached_property
    def conditions(self) -> list[Expression]:
        """The parsed filters."""
        return [parse(text, "filter") for text in self.component.plan.conditions]

    @cached_property
    def label(self) -> Expression | None:
        """The parsed condition for a genuine pair, if the rule has one."""
        text = self.component.operations[-1].reduction.label
        return parse(text, "label") if text else None

    @cached_property
    def slice_expressions(self) -> dict[str, Expression]:
        """The parsed expression of each of the slice's columns that is computed."""
        computed = self.component.plan.slice_columns
        return {name: parse(computed[name], "--by") for name in self.slice if name in computed}

    def slice_cell(self, name: str) -> tuple[str, ColumnType]:
        """A row's cell in one of the slice's columns, and its type."""
        kind = holder_of(self.unsliced, name).types[name]
        if not (expression := self.slice_expressions.get(name)):
            return identifier(name), kind
        cell = f"CAST({expression.sql} AS VARCHAR)"
        if kind == "float":
            cell = f"nullif(CAST({expression.sql} AS DOUBLE), CAST('NaN' AS DOUBLE))"
        strict = (column for column in expression.columns if column not in expression.null_tested)
        known = " AND ".join(f"{identifier(column)} IS NOT NULL" for column in strict)
        return case([(known, cell)]) if known else cell, kind

    @cached_property
    def value_columns(self) -> list[str]:
        """The columns that the row values come from."""
        read = (column for expression in self.expressions.values() for column in expression.columns)
        return [self.component.plan.metric] if self.component.plan.metric else list(dict.fromkeys(read))

    @cached_property
    def reason_columns(self) -> list[str]:
        """The columns that say why those are empty."""
        metrics = consulted_metrics(self.value_columns, self.whole.run)
        return [column for column in map(reason_column, metrics) if column in self.whole.types]

    @cached_property
    def columns(self) -> list[str]:
        """Every column of the run or its roster that the query reads."""
        read = [*self.whole.levels, *self.value_columns, *self.reason_columns, *self.slice, self.time.fps]
        read += [
            column
            for expression in (*self.conditions, self.label, *self.slice_expressions.values())
            if expression
            for column in expression.columns
        ]
        for operation in self.component.operations:
            read += [operation.per, operation.reduction.weight_by, operation.reduction.folds]
        return [name for name in dict.fromkeys(read) if isinstance(name, str) and name in self.whole.types]

    @cached_property
    def carried(self) -> list[str]:
        """The slice's columns in which the rows of a failed clip count as having any value."""
        slicer = Slicer(self.unsliced, [*self.slice])
        return [column for column, rows in zip(self.slice, slicer.carried, strict=True) if len(rows)]

    @cached_property
    def treatments(self) -> dict[str, float | None]:
        """For each reason that occurs, the fill, or None if its rows are excluded."""
        reasons = self.component.classified.losses.missing_counts()
        found = {reason: treatment_of(self.component.policy, reason) for reason in reasons}
        return {reason: fill if isinstance(fill, int | float) else None for reason, fill in found.items()}

    @property
    def missing_rows_matter(self) -> bool:
        """Whether the query must keep missing rows, to fill or to count them."""
        fills = any(fill is not None for fill in self.treatments.values())
        return fills or bool(self.component.plan.aggregation.min_coverage)

    @property
    def in_streaks(self) -> bool:
        """Whether the first step looks at consecutive frames."""
        return self.component.plan.aggregation.reads_frames

    @cached_property
    def filled_levels(self) -> list[str]:
        """The levels of the units for which a filled row stands."""
        return [
            self.levels[depth] for depth in sorted(set(self.component.estimate.sample.stand_ins[1].tolist()))
        ]


def addends_of(step: StepResult) -> list[Floats]:
    """The columns that a reduction may add up."""
    members = step.members
    if WEIGHT in members:
        return [members[VALUE] * members[WEIGHT], members[WEIGHT]]
    return [values for name, values in members.items() if name not in step.carried]


def exact_steps(evaluation: Evaluation, component: Component) -> int:
    """How many of a component's reductions, from the first, must give the very bits that the ledger's give."""
    steps, value = component.estimate.steps, component.estimate.value
    addends = [values for reduced in steps for values in addends_of(reduced)]
    mixed = any(values.min() < 0 < values.max() for values in addends)
    rounding = [operation.reducer.rounding for operation in component.operations]
    if mixed and any(operation.formula for operation in component.operations):
        return len(steps)
    if mixed or evaluation.plan.rule.parts or "amplified" in rounding:
        largest = max(np.abs(values).max() for values in (*addends, *(reduced.values for reduced in steps)))
        if cancels(largest, value) or cancels(largest * abs(component.plan.slope), evaluation.value):
            return len(steps)
    return max((step for step, effect in enumerate(rounding) if effect == "decides ties"), default=0)


def cancels(largest: float, result: float | None) -> bool:
    """Whether a result is so much smaller than what went into it that rounding would show."""
    return bool(largest > _MOST_CANCELLATION * abs(result or 1.0))


class Dialect:
    """What may differ between SQL engines. This one is DuckDB, for which every query is first written."""

    engine = "DuckDB"

    def check_component(self, inputs: QueryInputs) -> None:
        """Refuse a component whose expressions would mean something else in this engine."""

    def check_composite(self, evaluation: Evaluation) -> None:
        """Refuse a formula over a composite's parts that would mean something else in this engine."""

    def exact_steps(self, evaluation: Evaluation, component: Component) -> int:
        """How many of a component's reductions, from the first, must add exactly."""
        return exact_steps(evaluation, component)

    def exact_adder(self, *addends: Floats) -> Adder:
        """What writes exact sums of these addends."""
        return Adder.exact_for(*addends)

    def translated(self, body: Lines) -> Lines:
        """One SELECT in this engine's SQL."""
        return body

    def finished(self, query: str) -> str:
        """The whole query, after any last check."""
        return query
