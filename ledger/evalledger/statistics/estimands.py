"""How a recorded number stands to the estimands of an analysis plan."""

from collections.abc import Iterator
from contextlib import suppress

from evalledger.engine.definition import make_plan, stored_definition
from evalledger.engine.direction import directed_rule
from evalledger.engine.evaluation import evaluate
from evalledger.engine.runs import Runs
from evalledger.engine.uncertainty.sources import crossed_levels, sampled_level
from evalledger.errors import InputError
from evalledger.pairing.content import filter_content, policy_content, record_content, rule_content
from evalledger.store import Catalog, Stored
from evalledger_schemas.records import AnalysisPlan, Estimand, Filter, NumberRecord, Run
from evalledger_schemas.rules import Rule


def variations(plan: AnalysisPlan) -> Iterator[Estimand]:
    """Each sensitivity summary in full. Its used rule or unit takes the place of the primary's."""
    for variation in plan.sensitivity:
        changes = {field: value for field, value in variation if value not in (None, ())}
        yield plan.model_copy(update=({"unit": None} if variation.rule else {}) | changes)


def concerns(catalog: Catalog, estimand: Estimand, number: NumberRecord) -> bool:
    """Whether the number measures the same thing on the same data, by whatever method."""
    runs = _runs(catalog, number)
    # A number from an expression names no metric, and may still stand in for the planned one.
    metrics = {number.metric} if number.metric else {metric for run in runs for metric in run.metrics}
    return estimand.metric in (None, *metrics) and all_cite(catalog, number, "dataset", estimand.dataset)


def departures(opened: Runs, estimand: Estimand, stored: Stored[NumberRecord]) -> list[str]:
    """The parts of a number's method that are not the estimand's. Rules and filters are compared by content."""
    catalog, number = opened.catalog, stored.record
    # With nothing missing, every policy gives the planned number. A difference's coverage is of one side only.
    complete = not number.against and not catalog.result(stored.id).coverage.missing
    runs = _runs(catalog, number)
    used, planned, levels = (
        stored_definition(catalog, number),
        planned_rule(catalog, estimand),
        runs[0].levels,
    )
    with suppress(InputError):  # A rule that these runs cannot take is not the number's.
        plan = make_plan(opened, list(dict.fromkeys(number.runs)), number.metric, None, planned, planned.name)
        planned = directed_rule(opened, plan)
    same = {
        "evaluator": all_cite(catalog, number, "evaluator", estimand.evaluator),
        "unit or rule": rule_content(used.rule, levels) == rule_content(planned, levels),
        "missing policy": complete or policy_content(planned.missing) == policy_content(used.rule.missing),
        "interval": _same_interval(opened, number, planned, used.rule),
        "filter": filter_content(used.where) == filter_content(planned_where(catalog, estimand)),
        "slice": set(number.slice) == set(estimand.by),
    }
    return [part for part, agrees in same.items() if not agrees]


def _runs(catalog: Catalog, number: NumberRecord) -> list[Run]:
    return [catalog.get(run_id, Run).record for run_id in number.runs]


def planned_where(catalog: Catalog, estimand: Estimand) -> str | None:
    """The condition of the estimand's filter."""
    return catalog.get(estimand.filter, Filter).record.where if estimand.filter else None


def all_cite(catalog: Catalog, number: NumberRecord, field: str, wanted: str | None) -> bool:
    """Whether each of the number's runs cites a record of this content. With none wanted, any will do."""
    runs = _runs(catalog, number)

    def content(cited: str | None) -> object:
        """A dataset is still the planned one when a person has been erased from its roster."""
        return record_content(catalog, cited and catalog.after_erasures(cited))

    return wanted is None or all(content(getattr(run, field)) == content(wanted) for run in runs)


def planned_rule(catalog: Catalog, estimand: Estimand) -> Rule:
    """The estimand's rule, with its unit and missing policy."""
    rule = catalog.get(estimand.rule, Rule).record if estimand.rule else Rule()
    changes = {"unit": estimand.unit, "missing": estimand.missing}
    return rule.model_copy(update={field: value for field, value in changes.items() if value is not None})


def _same_interval(opened: Runs, number: NumberRecord, planned: Rule, used: Rule) -> bool:
    """A cluster that one rule names is the other's default only where nothing else is a source of variation."""
    if planned.confidence != used.confidence or (planned.cluster and used.cluster):
        return (planned.cluster, planned.confidence) == (used.cluster, used.confidence)
    if not (named := planned.cluster or used.cluster):
        return True
    plan = make_plan(opened, list(dict.fromkeys(number.runs)), number.metric, None, used, used.name)
    return all(
        sampled_level(component.source) == named
        and not crossed_levels(component.source, named)
        and all(len(columns) < 2 for columns in component.entities.values())
        for component in evaluate(opened, plan).components
    )
