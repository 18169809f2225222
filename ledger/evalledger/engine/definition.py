"""What a number asks for before any evidence is read: its rule and filter, and the run behind each part."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from evalledger.documents import validated
from evalledger.engine.missing import read_policy, varied
from evalledger.engine.reducers.shorthand import reduction_fields
from evalledger.engine.rows import row_expressions
from evalledger.engine.runs import Runs
from evalledger.engine.slices import slice_expressions
from evalledger.errors import InputError, NotFoundError, listing, near_match, notices, suggestion
from evalledger.expressions.quoting import identifier, literal
from evalledger.identity import record_id
from evalledger.store import Catalog
from evalledger_schemas.base import Record
from evalledger_schemas.builtin_rules import BUILTIN_RULES, builtin_rule
from evalledger_schemas.options import DefinitionOptions, slice_names
from evalledger_schemas.records import Filter, NumberRecord, Run
from evalledger_schemas.rules import Aggregation, Part, Rule

_RULE_FIELDS = {"unit", "value", "reduce", "weight", "missing", "responses", "ties", "cluster", "confidence"}


class AbsentPartError(InputError):
    """No run has what a part of a composite reads."""


@dataclass(frozen=True)
class Definition:
    """A rule and a filter, with any of their records that the ledger does not hold yet."""

    rule: Rule
    rule_id: str
    rule_name: str | None
    where: str | None
    filter_id: str | None
    new_records: tuple[Record, ...]


def _sliced_by(options: DefinitionOptions) -> Sequence[str]:
    """The columns of --by, for the commands that take it."""
    return slice_names(getattr(options, "by", ()))


def define(catalog: Catalog, options: DefinitionOptions, run: Run) -> Definition:
    """The rule and filter that the options ask for. With no rule and no unit, the unit is the outermost level."""
    new: list[Record] = []

    def held(record: Record) -> str:
        new.append(record)
        return record_id(record)

    given = {field: value for field, value in options.given().items() if field in _RULE_FIELDS}
    changes: dict[str, Any] = {"weight_by" if field == "weight" else field: given[field] for field in given}
    base, base_id = _base_rule(catalog, options.rule, run)
    changes |= {"label": options.genuine} if options.genuine else {}
    if options.reduce:
        changes |= reduction_fields(options, base, run)
    if computed := slice_expressions(getattr(options, "by", ())):
        changes["slice_columns"] = base.slice_columns | computed
    if "missing" in changes:
        changes["missing"] = varied(base.missing, read_policy(changes["missing"]))
    rule = validated(Rule, base.model_dump(exclude_defaults=True) | changes, "rule") if changes else base
    if rule.responses == "adjudicated" and not rule.adjudications:
        # Pinned, so that a later adjudication cannot change a recorded number.
        rule = rule.model_copy(update={"adjudications": tuple(adjudications(catalog, record_id(run)))})
    if base.name:
        base_id = base_id or held(base)
    if base_id and rule == base:
        rule_id = base_id
    else:
        rule = rule.model_copy(update={"name": None, "based_on": base_id})
        rule_id = held(rule)
    where, filter_id = None, None
    if options.filter:
        declared = catalog.resolve(options.filter, Filter)
        where, filter_id = declared.record.where, declared.id
    if options.where:
        where = _conjunction([*([where] if where else []), *options.where])
        filter_id = held(Filter(where=where, based_on=filter_id))
    if unchosen := _default_conditions(run, where, _sliced_by(options)):
        where = _conjunction([*([where] if where else []), *unchosen])
        filter_id = held(Filter(where=where, based_on=filter_id))
    return Definition(rule, rule_id, base.name, where, filter_id, tuple(new))


def note_default_slices(catalog: Catalog, runs: Iterable[Run], options: DefinitionOptions) -> None:
    """Say once which rows are left out because the options do not choose among them."""
    conditions: set[str] = set()
    for run in (run for run in runs if run.default_slice):
        where = define(catalog, options, run.model_copy(update={"default_slice": {}})).where
        conditions.update(_default_conditions(run, where, _sliced_by(options)))
    if conditions:
        notices.info(
            "Only the rows that the tool reports on count: %s. For others, name that column in --by or --where.",
            listing(sorted(conditions)),
        )


def _default_conditions(run: Run, where: str | None, by: Sequence[str]) -> list[str]:
    """The run's default slice, in the columns that neither the filter nor --by names."""
    if not run.default_slice:
        return []
    from evalledger.expressions.parsing import parse

    chosen = {*by, *(parse(where, "filter").columns if where else ())}
    unchosen = sorted(run.default_slice.keys() - chosen)
    return [f"{identifier(column)} = {literal(run.default_slice[column])}" for column in unchosen]


def adjudications(catalog: Catalog, run_id: str) -> list[str]:
    """The current runs that adjudicate this one."""
    return [
        dependent.id
        for dependent in catalog.dependents(run_id)
        if isinstance(dependent.record, Run)
        and dependent.record.adjudicates == run_id
        and catalog.is_current(dependent.id)
    ]


def stored_definition(catalog: Catalog, number: NumberRecord) -> Definition:
    """The rule and filter that a recorded number cites. One that reads no rows cites none, and has the defaults."""
    if number.rule is None:
        return Definition(Rule(), record_id(Rule()), None, None, None, ())
    rule = catalog.get(number.rule, Rule).record
    name = catalog.get(rule.based_on, Rule).record.name if rule.based_on else rule.name
    where = catalog.get(number.filter, Filter).record.where if number.filter else None
    return Definition(rule, number.rule, name, where, number.filter, ())


def _base_rule(catalog: Catalog, given: str | Mapping[str, Any] | None, run: Run) -> tuple[Rule, str | None]:
    """The rule that the other options vary, and its id if the ledger holds it."""
    if given is None:
        return Rule(unit=run.levels[0]), None
    if not isinstance(given, str):
        return validated(Rule, dict(given), "rule"), None
    if given.lstrip().startswith("{"):
        try:
            return validated(Rule, json.loads(given), "--rule"), None
        except json.JSONDecodeError as error:
            raise InputError(f"--rule: {error}. Give a rule's name, or its fields as JSON.") from None
    try:
        stored = catalog.resolve(given, Rule)
    except NotFoundError as error:
        if given in BUILTIN_RULES:
            return builtin_rule(given), None
        if match := near_match(given, BUILTIN_RULES):
            raise NotFoundError(f"{error} The nearest built-in rule is {match!r}.") from None
        raise
    return stored.record, stored.id


def _conjunction(conditions: Sequence[str]) -> str:
    from evalledger.expressions.parsing import parse

    parsed = [parse(condition, "--where") for condition in conditions]
    if len(conditions) == 1:
        return conditions[0].strip()
    return " AND ".join(conjunct(condition.text) for condition in parsed)


def conjunct(condition: str) -> str:
    """A condition as one of several. It is part of an id, so it is kept as typed. A line break ends any comment."""
    return f"({condition.strip()}{chr(10) * ('--' in condition)})"


@dataclass(frozen=True)
class ComponentPlan:
    """What one part of a composite reads and how it is reduced. A plain rule has one component."""

    name: str | None
    """The part's name, in a composite."""
    run_id: str
    metric: str | None
    """None where expressions give the row values."""
    conditions: tuple[str, ...]
    aggregation: Aggregation
    weight: float = 1.0
    normalise: tuple[float, float] = (0.0, 1.0)
    higher_rows_are_better: bool | None = field(default=None, compare=False)
    """Set for a new number, whose fills are then checked. A recorded one stands as it is."""
    shares_policy: bool = field(default=False, compare=False)
    """Whether its missing policy was given for other metrics too."""
    slice_columns: Mapping[str, str] = field(default_factory=dict)
    """The rule's computed columns, which slices read."""

    @property
    def columns(self) -> set[str]:
        """The columns that the row values come from."""
        return {self.metric} if self.metric else columns_read(self.name, self.aggregation)

    @property
    def slope(self) -> float:
        """How far the composite's term moves when this part's value moves by 1."""
        return self.weight / (self.normalise[1] - self.normalise[0])

    def contribution(self, value: float) -> float:
        """A value of this part, normalised and weighted."""
        return self.weight * ((value - self.normalise[0]) / (self.normalise[1] - self.normalise[0]))


@dataclass(frozen=True)
class NumberPlan:
    """A rule bound to runs, ready to be evaluated."""

    rule: Rule
    components: tuple[ComponentPlan, ...]
    label: str
    """What is measured: the metric, the expression, or the composite's name."""

    @property
    def formula(self) -> str | None:
        """The formula over a composite's parts, if it has one."""
        return self.rule.formula if self.rule.parts else None

    @property
    def tolerance(self) -> float:
        """How far a recomputation may differ, relatively: an expression may call a library function."""
        return (
            1e-12
            if self.formula or any(row_expressions(component.aggregation) for component in self.components)
            else 0.0
        )


def make_plan(
    runs: Runs, run_ids: Sequence[str], metric: str | None, where: str | None, rule: Rule, name: str | None
) -> NumberPlan:
    """Bind a rule to runs. Each part of a composite is taken from the one run that has it."""
    suppliers = {part: supplying(runs, run_ids, part, rule.parts[part]) for part in sorted(rule.parts)}
    _require_one_run_each(runs, run_ids, suppliers, rule)
    by_part: dict[str | None, str] = {part: found[0] for part, found in suppliers.items()}
    return plan_over(runs, by_part or {None: run_ids[0]}, metric, where, rule, name)


def plan_over(
    runs: Runs,
    run_ids: Mapping[str | None, str],
    metric: str | None,
    where: str | None,
    rule: Rule,
    name: str | None,
) -> NumberPlan:
    """Bind a rule to the given run of each part.

    `run_ids` gives the run of each part, or, under None, that of a plain rule.
    """
    conditions = (where,) if where else ()
    if not rule.parts:
        label = metric or rule.value or name or rule.formula or ""
        whole = ComponentPlan(None, run_ids[None], metric, conditions, rule, slice_columns=rule.slice_columns)
        return NumberPlan(rule, (whole,), label)
    components = []
    for part_name, part in sorted(rule.parts.items()):
        inherited = {
            "unit": part.unit or (None if part.steps else rule.unit),
            "missing": rule.missing if part.missing is None else part.missing,
        }
        components.append(
            ComponentPlan(
                part_name,
                run_ids[part_name],
                _metric_of(runs.run(run_ids[part_name]), part_name, part),
                (*conditions, part.where) if part.where else conditions,
                part.model_copy(update=inherited),
                part.weight,
                part.normalise or (0.0, 1.0),
                slice_columns=rule.slice_columns,
            )
        )
    return NumberPlan(rule, tuple(components), name or "composite")


def supplying(runs: Runs, run_ids: Sequence[str], name: str, part: Part) -> list[str]:
    """The runs that have what a part needs."""

    def supplies(run: Run) -> bool:
        if part.run and run.name != part.run and not fnmatchcase(run.name or "", part.run):
            return False
        if row_expressions(part):
            return columns_read(name, part) <= runs.columns(run)
        return _metric_of(run, name, part) in run.metrics

    return [run_id for run_id in run_ids if supplies(runs.run(run_id))]


def columns_read(name: str | None, aggregation: Aggregation) -> set[str]:
    """The columns that an aggregation's row expressions name."""
    if not (expressions := row_expressions(aggregation)):
        return set()
    from evalledger.expressions.parsing import parse

    where = f"part {name!r}" if name else "value"
    return {column for text in expressions.values() for column in parse(text, where).columns}


def _metric_of(run: Run, name: str, part: Part) -> str | None:
    if row_expressions(part):
        return None
    chosen = part.run or (run.name or "").casefold().rpartition("/")[2] == name
    return part.metric or (run.metrics[0] if chosen and len(run.metrics) == 1 else name)


def _require_one_run_each(
    runs: Runs, run_ids: Sequence[str], suppliers: dict[str, list[str]], rule: Rule
) -> None:
    def names(ids: Sequence[str]) -> str:
        return listing(repr(runs.run(run_id).name) for run_id in ids)

    if absent := [name for name, found in suppliers.items() if not found]:
        hint = _hint(runs, run_ids, absent[0], rule)
        raise AbsentPartError(
            f"the composite needs {listing(absent, 20)}, and no run among {names(run_ids)} has that. A composite "
            f"with an absent part would not be the same number: record the part, or add its run.{hint}"
        )
    for name, found in suppliers.items():
        if len(found) > 1:
            raise InputError(
                f"the part {name!r} could come from any of {names(found)}. Name only one of these runs, or "
                'give the part a run = "GLOB".'
            )


def _hint(runs: Runs, run_ids: Sequence[str], name: str, rule: Rule) -> str:
    """What an absent part may have meant."""
    part, held = rule.parts[name], [runs.run(run_id) for run_id in run_ids]
    columns = {column for run in held for column in runs.columns(run)}
    if lacking := sorted(columns_read(name, part) - columns):
        return f" There is no column {lacking[0]!r}. {suggestion(lacking[0], sorted(columns))}"
    unused = {metric for run in held for metric in run.metrics} - set(rule.parts)
    return f" {suggestion(part.metric or name, sorted(unused))}" if unused else ""
