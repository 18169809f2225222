"""`report`: one number for each run, metric and slice, recorded when it is given a name."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from evalledger.arrays import contains, merged
from evalledger.documents import validated
from evalledger.engine.definition import (
    Definition,
    NumberPlan,
    define,
    make_plan,
    note_default_slices,
    supplying,
)
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, directed
from evalledger.engine.evaluation import Evaluation, Slice, evaluate
from evalledger.engine.reducers.shorthand import is_pass_rate
from evalledger.engine.rows import row_expressions
from evalledger.engine.runs import Runs
from evalledger.engine.slices import with_bin_edges
from evalledger.engine.summary import funnels, require_policy, run_label, summarise
from evalledger.errors import InputError, MissingPolicyError, listing, notices, suggestion
from evalledger.identity import record_id
from evalledger.pairing.content import lineage_of
from evalledger.store import Catalog, Draft, Store, Stored
from evalledger.views.wording import counted, plural, span
from evalledger_schemas.explanations import Funnel, Report
from evalledger_schemas.levels import is_rater, is_repeat
from evalledger_schemas.numbers import REVISION, Lineage, Number
from evalledger_schemas.options import DefinitionOptions, ReportOptions
from evalledger_schemas.records import NumberRecord, Run
from evalledger_schemas.rules import Rule

_MOST_REFUSALS = 4
INTERVAL_TOLERANCE = 1e-9  # the t quantile's last digits differ between SciPy releases
POLICY_ADVICE = (
    "Choose with --missing: exclude, worst, a value to fill with, or one for each stage or reason, "
    "as in --missing generation=0,measurement=exclude."
)


@dataclass(frozen=True)
class ComputedNumber:
    """A number that is ready to record, with its record and the rule and filter that it cites."""

    definition: Definition | None
    record: NumberRecord
    number: Number
    inputs: tuple["ComputedNumber", ...] = ()
    """The numbers that it is derived from and that the ledger may not hold yet. They need no names."""

    def add_to(self, draft: Draft, *, supersede: bool) -> None:
        """Draft the number with its result, after all that it cites."""
        for source in self.inputs:
            if not draft.holds(source.number.id):
                source.add_to(draft, supersede=supersede)
        for record in self.definition.new_records if self.definition else ():
            draft.add(record)
        draft.set_result(draft.add(self.record, supersede=supersede), self.number)


def report(store: Store, patterns: Sequence[str | Sequence[str]], options: ReportOptions) -> Report:
    """Compute a number for each run, metric and slice. With a name, record them."""
    runs = Runs(store)
    run_ids = select_runs(runs, patterns)
    options = options.model_copy(update={"by": with_bin_edges(runs, run_ids, options.by)})
    first = runs.run(run_ids[0])
    if options.corrected_by:
        from evalledger.statistics.corrected.command import corrected_numbers

        computed, shown = corrected_numbers(runs, run_ids, options)
        _require_a_value(computed, options)
    elif level := replicates_of(runs, first, define(runs.catalog, options, first).rule):
        from evalledger.statistics.derived.command import sd_over_replicates

        computed, shown = sd_over_replicates(store, run_ids, level, options)
    else:
        computed, shown = computed_numbers(runs, run_ids, options)
    if options.name is not None:
        record_numbers(store, "report", computed, supersede=options.supersede)
    return Report(numbers=tuple(found.number for found in computed), funnels=tuple(shown))


def computed_numbers(
    runs: Runs, run_ids: list[str], options: ReportOptions
) -> tuple[list[ComputedNumber], list[Funnel]]:
    """The numbers that `report` gives for these runs, with their funnels if the options ask for coverage."""
    computed: list[ComputedNumber] = []
    shown: list[Funnel] = []
    refusals: list[str] = []
    for definition, plan in requested(runs, run_ids, options):
        whole = evaluate(runs, plan)
        lineage = lineage_of(runs.catalog, [component.run_id for component in plan.components])
        for component in whole.components:
            component.note_fills_outside_range()
        try:
            require_policy(whole)
        except MissingPolicyError as refusal:
            refusals.append(str(refusal))
        if len(refusals) > _MOST_REFUSALS:
            break
        for values, evaluation in () if refusals else whole.slices(options.by):
            note_unplaced(evaluation, values)
            record = number_record(definition, evaluation, values, options.name, lineage)
            number = summarise(evaluation, record, record_id(record)).model_copy(update={"lineage": lineage})
            record, number = as_recorded(runs.catalog, record, number, supersede=options.supersede)
            computed.append(ComputedNumber(definition, record, number))
            shown += funnels(evaluation, number) if options.coverage else ()
    if refusals:
        more = ["There are more."] * (len(refusals) > _MOST_REFUSALS)
        raise MissingPolicyError("\n".join([*refusals[:_MOST_REFUSALS], *more, POLICY_ADVICE]))
    _require_a_value(computed, options)
    return computed, shown


def note_unplaced(evaluation: Evaluation, values: Slice) -> None:
    """Say so where failed outputs, or rows that the policy fills, lie in no slice but that of an empty cell."""
    empty = [column for column, text in values.items() if text is None]
    for component in evaluation.components if empty else ():
        classified = component.classified
        failed = merged(
            classified.ungenerated, classified.observations.placeholders, component.estimate.sample.filled
        )
        if rows := int((~contains(classified.losses.ineligible, failed)).sum()):
            notices.warning(
                f"run {component.source.run.name!r}: {counted(rows, 'missing row')} with no "
                f"{' or '.join(empty)} went to the slice {empty[0]}=(unknown). The other slices' values and "
                "coverage leave them out. To place them, record the column on those rows too."
            )


def flattened(patterns: Sequence[str | Sequence[str]]) -> list[str]:
    """The patterns as one list, whether they were given singly or in lists."""
    return [text for pattern in patterns for text in ([pattern] if isinstance(pattern, str) else pattern)]


def unretracted(catalog: Catalog, matches: list[Stored[Any]]) -> list[Stored[Any]]:
    """The matches that rest on nothing retracted, or all of them if none does."""
    return catalog.unretracted(matches)


def select_runs(runs: Runs, patterns: Sequence[str | Sequence[str]]) -> list[str]:
    """The ids of the runs named, or of all current runs if none is. A glob passes over retracted ones."""
    catalog = runs.catalog
    groups = (
        [catalog.select(text, Run) for text in flattened(patterns)] if patterns else [catalog.current(Run)]
    )
    selected = [run for group in groups for run in unretracted(catalog, group)]
    if not selected:
        raise InputError("there is no run to report on. Record one with `evl record`.")
    return list(dict.fromkeys(run.id for run in selected))


def requested(
    runs: Runs, run_ids: list[str], options: DefinitionOptions, given: GivenDirections = NOT_GIVEN
) -> Iterator[tuple[Definition, NumberPlan]]:
    """The definition and plan of each number that the options ask for, with the given direction."""
    asked = list(planned(runs, run_ids, options))
    alone = len({plan.label for _, plan in asked}) == 1
    return (directed(runs, definition, plan, given, alone=alone) for definition, plan in asked)


def planned(
    runs: Runs, run_ids: list[str], options: DefinitionOptions
) -> Iterator[tuple[Definition, NumberPlan]]:
    """The definition and plan of each number that the options ask for, before any direction is applied."""
    naming = isinstance(options, ReportOptions) and options.name
    if by := getattr(options, "by", ()):
        options = options.model_copy(update={"by": with_bin_edges(runs, run_ids, by)})
    note_default_slices(runs.catalog, map(runs.run, run_ids), options)
    first = define(runs.catalog, options, runs.run(run_ids[0]))
    groups = (
        _composite_groups(runs, run_ids, first.rule) if first.rule.parts else [[run_id] for run_id in run_ids]
    )
    definitions: dict[object, Definition] = {}
    for group in groups:
        run = runs.run(group[0])
        if naming:
            require_unit(run, options)
        # Only an adjudication makes a definition depend on more of a run than this.
        shape = (
            run.levels,
            run.item,
            str(run.default_slice),
            first.rule.responses == "adjudicated" and group[0],
        )
        definition = definitions[shape] = definitions.get(shape) or define(runs.catalog, options, run)
        if level := replicates_of(runs, run, definition.rule):
            raise InputError(
                f"run {run.name!r}: a standard deviation over {plural(level)} is derived from the value under each. "
                "Record it with `evl report --name`, and give that name here."
            )
        for metric in _metrics(run, definition.rule, options.metric, runs):
            yield (
                definition,
                make_plan(runs, group, metric, definition.where, definition.rule, definition.rule_name),
            )


def require_unit(run: Run, options: DefinitionOptions) -> None:
    """Refuse to leave the unit of a recorded number to the default, where there is a choice."""
    # Of problems and their attempts, pass@k can weigh only the problems.
    choices = len(run.levels) - is_pass_rate(options.reduce)
    if choices > 1 and not (options.unit or options.rule):
        raise InputError(
            f"run {run.name!r} has the levels {' > '.join(run.levels)}, and the choice of unit is part of "
            f"a named number. Add --unit, such as --unit {run.levels[0]}, or --rule."
        )


def replicates_of(runs: Runs, run: Run, rule: Rule) -> str | None:
    """The level of seeds, raters or repeats over whose values the rule asks for a standard deviation, if it does.

    Each of them covers all the items, though it lies under them. So it is no unit that a step could reduce.
    """
    pers = [step.per for step in rule.steps]
    level = rule.unit or (pers[-1] if pers else "")
    if rule.reduce != "sd" or rule.parts or level not in run.levels[1:]:
        return None
    if pers and not set(pers) & set(run.levels[: run.levels.index(level)]):
        return None
    added = run.pooled and level not in runs.run(run.pooled[0]).levels
    return level if added or is_repeat(level) or is_rater(level) else None


def _composite_groups(runs: Runs, run_ids: list[str], rule: Rule) -> list[list[str]]:
    """Runs that make one number together: each alone if it has every part, else those of one checkpoint."""
    found = [supplying(runs, run_ids, name, part) for name, part in rule.parts.items()]
    if all(part.run for part in rule.parts.values()) and all(len(suppliers) == 1 for suppliers in found):
        return [run_ids]
    groups: dict[str | None, list[str]] = defaultdict(list)
    for run_id in run_ids:
        complete = all(run_id in suppliers for suppliers in found)
        groups[run_id if complete else runs.run(run_id).checkpoint].append(run_id)
    return list(groups.values())


def _metrics(run: Run, rule: Rule, asked: tuple[str, ...], runs: Runs) -> Sequence[str | None]:
    if rule.parts or row_expressions(rule):
        if asked:
            raise InputError("this rule says itself which columns it reads, so leave out --metric.")
        return [None]
    if not run.metrics:
        example = f"--value \"{run.labels[0]} = 'ANSWER'\"" if run.labels else "`evl distance`"
        raise InputError(f"run {run.name!r} has no metric to average. Use {example}.")
    if not asked or (asked == ("all",) and "all" not in run.metrics):
        return run.metrics
    for metric in asked:
        if metric not in run.metrics:
            value = f"\"{metric} = 'ANSWER'\"" if metric in run.labels else metric
            other = f"To use that column, give --value {value}." if metric in runs.columns(run) else None
            raise InputError(
                f"run {run.name!r} has no metric {metric!r}. {other or suggestion(metric, run.metrics)}"
            )
    return asked


def number_record(
    definition: Definition,
    evaluation: Evaluation,
    values: Slice,
    template: str | None,
    lineage: Lineage | None = None,
) -> NumberRecord:
    """The record of an aggregate, named by the template if it has a value."""
    components = evaluation.plan.components
    return validated(
        NumberRecord,
        {
            "name": None
            if template is None or evaluation.value is None
            else number_name(template, evaluation, values, lineage),
            "runs": sorted({component.run_id for component in components}),
            "metric": None if definition.rule.parts else components[0].metric,
            "filter": definition.filter_id,
            "rule": definition.rule_id,
            "slice": values,
            "accounting": evaluation.accounting,
        },
        "--name",
    )


def number_name(template: str, evaluation: Evaluation, values: Slice, lineage: Lineage | None = None) -> str:
    """The name that a template gives to a number of these rows."""
    fields = {"run": run_label(evaluation), "metric": evaluation.plan.label}
    return filled_name(template, lineage_fields(lineage or Lineage()) | slice_fields(values) | fields)


def lineage_fields(lineage: Lineage) -> dict[str, str]:
    """The fields that a number's checkpoint, dataset, evaluator, references and settings offer to a name's template."""
    return {field.casefold(): text for field, text in lineage.texts().items()}


def slice_fields(values: Slice) -> dict[str, str]:
    """The fields that a slice offers to a name's template."""
    fields = {column: "unknown" if text is None else text for column, text in values.items()}
    return fields | {"slice": "/".join(fields.values())} if values else {}


def filled_name(template: str, fields: dict[str, str]) -> str:
    """The template with each `{field}` filled in."""

    def field(match: re.Match[str]) -> str:
        if (name := match[1].casefold()) not in fields:
            raise InputError(f"--name: {match[0]} stands for nothing here. {suggestion(name, fields)}")
        return fields[name]

    return re.sub(r"\{([^{}]*)\}", field, template)


def _require_a_value(computed: list[ComputedNumber], options: ReportOptions) -> None:
    empty = [found.number for found in computed if found.number.value is None]
    if len(empty) < len(computed):
        if empty and options.name:
            notices.warning(f"{len(empty):,} of the numbers have no value, and were not recorded.")
    elif not (empty and options.coverage and options.name is None):
        cause = f"run {empty[0].run!r}: {empty[0].uncertainty.note}" if empty else "no row is eligible"
        raise InputError(f"{cause}, so there is no number. See where the rows went with --coverage.")


def record_numbers(store: Store, command: str, computed: list[ComputedNumber], *, supersede: bool) -> None:
    """Commit the numbers that have a name, all or none."""
    named = [found for found in computed if found.record.name]
    if repeated := [
        name for name, times in Counter(found.record.name for found in named).items() if times > 1
    ]:
        raise InputError(
            f"--name gives several numbers the name {listing(map(repr, repeated), 3)}. Put a field "
            f"in it that tells them apart: see `evl {command} --help`, or try --name 'table1/{{run}}/{{metric}}'."
        )

    def prepare(draft: Draft) -> None:
        for found in named:
            found.add_to(draft, supersede=supersede)

    store.commit(command, prepare)


def as_recorded(
    catalog: Catalog, record: NumberRecord, number: Number, *, supersede: bool
) -> tuple[NumberRecord, Number]:
    """The record and result to keep, given what the ledger holds already.

    A named number that the ledger holds with the interval of an earlier revision keeps that interval.

    With `supersede`, today's becomes a record of its own, so that whatever cites the earlier one still holds.
    """
    held = catalog.stored_result(number.id) if record.name else None
    if not held or held.uncertainty.revision == REVISION or _same_interval(held, number):
        return record, number
    revised = record.model_copy(update={"parameters": record.parameters | {"revision": REVISION}})
    if supersede or catalog.holds(record_id(revised)):
        return revised, number.model_copy(update={"id": record_id(revised)})
    notices.warning(
        f"{record.name!r} keeps the interval that an earlier method gave it, {span(held.interval)}. Today's is "
        f"{span(number.interval)}: add --supersede to record that."
    )
    return record, number.model_copy(
        update={field: getattr(held, field) for field in ("se", "interval", "p", "uncertainty")}
    )


def rounding_slack(number: Number) -> float:
    """How far its error and interval may be off by rounding. Only the interval gives a share of 0 a scale."""
    sizes = (number.value or 0, number.se or 0, *(number.interval or ()))
    return max(map(abs, filter(math.isfinite, sizes))) * INTERVAL_TOLERANCE


def _same_interval(one: Number, other: Number) -> bool:
    return all_close(one.interval or [], other.interval or [], rounding_slack(one)) and all_close(
        [one.p], [other.p], INTERVAL_TOLERANCE
    )


def all_close(a: Sequence[float | None], b: Sequence[float | None], tolerance: float) -> bool:
    """Whether each value is within the tolerance of its counterpart, or absent with it."""
    return len(a) == len(b) and all(
        x is y if x is None or y is None else math.isclose(x, y, rel_tol=0, abs_tol=tolerance)
        for x, y in zip(a, b, strict=True)
    )
