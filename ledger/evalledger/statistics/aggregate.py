"""The statistic `aggregate`: a rule's reduction of a run's rows, or a composite, and its description in words."""

import statistics
from typing import TYPE_CHECKING

from evalledger.engine.definition import make_plan, stored_definition
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, direction_of
from evalledger.engine.estimate import Operation
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import EXCLUDE, spelt, treatment_of
from evalledger.engine.runs import Runs
from evalledger.engine.summary import (
    precision_of,
    sensitivity,
    summarise,
    value_if_possible,
    with_reviewer_source,
)
from evalledger.engine.uncertainty.design import Sampled
from evalledger.engine.uncertainty.intervals import Ends, Precision
from evalledger.errors import listing
from evalledger.identity import record_id
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.views.wording import counted, paired_levels, plural, unit_noun
from evalledger_schemas.levels import is_seed
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import Time

if TYPE_CHECKING:
    from evalledger.pairing.contrast import Context, Contrast, Side

_MOST_SEEDS = 100


class Aggregate(Statistic[Evaluation]):
    """What `report` computes."""

    name = "aggregate"
    is_aggregate = follows_estimand = has_revisions = True

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Evaluation]:
        evaluation = inputs.evaluation(record)
        number = summarise(evaluation, record, record_id(record), brief=True, revision=revision)
        tolerance = evaluation.plan.tolerance * abs(number.value or 0)
        return Recomputed(record, number, evaluation, tolerance, evaluation=evaluation)

    def describe(self, inputs: Inputs, fresh: Recomputed[Evaluation]) -> str:
        return sentence(fresh.workings, fresh.record.slice)

    def sensitivity(self, fresh: Recomputed[Evaluation]) -> Number:
        evaluation, number = fresh.workings, fresh.number
        alternatives, bounds = sensitivity(evaluation)
        by_source = with_reviewer_source(
            evaluation, Precision(number.se, number.interval, number.uncertainty)
        )
        return number.model_copy(
            update={"sensitivity": alternatives, "bounds": bounds, "uncertainty": by_source}
        )

    def sampled(self, fresh: Recomputed[Evaluation]) -> Sampled:
        evaluation, parts = fresh.workings, fresh.workings.components
        families = [component.family for component in parts]
        return Sampled(parts, evaluation.shift, evaluation.plan.rule.cluster, families, [None] * len(parts))

    def interval(self, fresh: Recomputed[Evaluation], confidence: float) -> Ends | None:
        value, how = fresh.number.value, fresh.number.uncertainty
        if value is None or confidence == how.confidence:
            return fresh.number.interval
        return precision_of(fresh.workings, value, how.revision, confidence).interval

    def sd(self, fresh: Recomputed[Evaluation]) -> float | None:
        level = seed_level(fresh.workings)
        values = (
            [value_if_possible(of_seed) for _, of_seed in fresh.workings.slices([level])] if level else []
        )
        known = [value for value in values if value is not None]
        return statistics.stdev(known) if len(values) == len(known) > 1 else None

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        definition = stored_definition(runs.catalog, record)
        where, rule, name = definition.where, definition.rule, definition.rule_name
        return direction_of(runs, make_plan(runs, record.runs, record.metric, where, rule, name), given)

    def contrast(self, a: "Side", b: "Side", context: "Context") -> "Contrast":
        from evalledger.statistics.contrast import AggregateContrast

        return AggregateContrast(a, b, context)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str:
        from evalledger.sql.standalone import standalone_query

        evaluation = inputs.evaluation(record)
        return standalone_query(inputs.store, inputs.runs, record, evaluation, locate, dialect=dialect)


def seed_level(evaluation: Evaluation) -> str | None:
    """The level of seeds, if every part has it and a few seeds each have a value for the whole study."""
    sources = [component.source for component in evaluation.components]
    for level in filter(is_seed, sources[0].levels):
        if all(level in source.levels and len(source.codes(level)[1]) <= _MOST_SEEDS for source in sources):
            return level
    return None


def sentence(evaluation: Evaluation, values: Slice) -> str:
    """What an evaluation reduced over what, within the slice that has these values."""
    plan = evaluation.plan
    named = {column: f"{column} ({text})" for column, text in plan.rule.slice_columns.items()}
    within = " and ".join(
        f"{named.get(column, column)} is {'unknown' if text is None else text}"
        for column, text in values.items()
    )
    opening = f"Where {within}, the" if within else "The"
    if not plan.rule.parts:
        return f"{opening} {_component(evaluation.components[0])}."
    combined = f"formula {plan.formula}" if plan.formula else "weighted sum"
    names = listing((component.name or "" for component in plan.components), 20)
    first = evaluation.components[0]
    return (
        f"{opening} {combined} of {counted(len(plan.components), 'part')} ({names}), each over its own rows: "
        f"{first.plan.name}, for one, is the {_component(first)}."
    )


def _component(component: Component) -> str:
    estimate, aggregation = component.estimate, component.plan.aggregation
    members = unit_noun(estimate.observations.levels[-1])
    pairs = paired_levels(estimate.observations.levels)
    subject = component.plan.metric or aggregation.value
    clauses: list[str] = []
    for operation, step in zip(estimate.operations, estimate.steps, strict=False):
        over = (
            f"the {plural(members)} of each {operation.per}"
            if operation.per
            else counted(
                step.member_count, f"{pairs[members]}-{members} pair" if members in pairs else members
            )
        )
        of = f" of {subject}" if subject and not clauses else ""
        clauses.append(f"{_noun(operation, aggregation.sums)}{of} over {over}{_manner(operation)}")
        members = operation.per or members
    conditions = [
        *(f"where {condition}" for condition in component.plan.conditions),
        *_sampling(aggregation.time or Time()),
    ]
    using = f", using rows {' and '.join(conditions)}" if conditions else ""
    return f"{', then the '.join(clauses)}{using}; {_losses(component)}"


def _noun(operation: Operation, sums: dict[str, str]) -> str:
    if operation.formula:
        totals = ", ".join(f"{name} = sum of {text}" for name, text in sums.items())
        return f"formula {operation.formula} ({totals})"
    return operation.reducer.noun.format_map(dict(operation.reduction))


def _manner(operation: Operation) -> str:
    reduction = operation.reduction
    if reduction.gaps and reduction.below is not None:
        length = f"{reduction.seconds:g} s" if reduction.seconds else f"{reduction.k} consecutive frames"
        gap = "breaks the streak" if reduction.gaps == "break" else "is passed over"
        return f" (below {reduction.below:g} for at least {length}; a frame with no value {gap})"
    if reduction.label:
        return f" (genuine where {reduction.label})"
    return f" weighted by {reduction.weight_by}" if reduction.weight_by else ""


def _sampling(time: Time) -> list[str]:
    phrases = []
    if time.window:
        span = "that all clips reach" if time.window == "common" else "{} to {}".format(*time.window)
        phrases.append(f"in the frames {span}")
    if time.every:
        phrases.append(f"sampled one in {time.every}")
    if time.evenly:
        phrases.append(f"sampled {time.evenly} to a clip")
    return phrases


def _losses(component: Component) -> str:
    by_treatment: dict[str, int] = {}
    for reason, rows in component.estimate.sample.classified.losses.missing_counts().items():
        treatment = treatment_of(component.estimate.sample.policy, reason)
        fate = "excluded" if treatment in (EXCLUDE, None) else f"counted as {spelt(treatment or 0.0)}"
        by_treatment[fate] = by_treatment.get(fate, 0) + rows
    fates = [f"{counted(rows, 'missing row')} {fate}" for fate, rows in by_treatment.items()]
    return " and ".join(fates) or "no row is missing"
