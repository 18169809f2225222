"""`derive`, and the standard deviation over seeds that `report` gives as a derived number."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from evalledger.engine.definition import define
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, NotFoundError, listing, notices
from evalledger.pairing.content import lineage_of, name_of, record_content, with_lineage
from evalledger.statistics.derived.formula import SD, WHERE
from evalledger.statistics.derived.statistic import Derived, Input, compared_within, derived_number, label_of
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.report import (
    ComputedNumber,
    computed_numbers,
    number_name,
    record_numbers,
    replicates_of,
    require_unit,
    select_runs,
    unretracted,
)
from evalledger.store import Store
from evalledger_schemas.base import fold_header
from evalledger_schemas.explanations import Funnel, Report
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import DefinitionOptions, DeriveOptions, ReportOptions
from evalledger_schemas.records import NumberRecord

_EXAMPLE = "as in: evl derive gain '(y - x) / x' x=NUMBER y=NUMBER"


def variables_in(expression: str) -> tuple[str, ...]:
    """The names that an expression reads, case-folded."""
    from evalledger.expressions.parsing import parse

    return parse(expression, WHERE).columns


def _list_variables(expression: str) -> set[str]:
    """Those that the expression takes as lists."""
    from evalledger.expressions import syntax
    from evalledger.expressions.parsing import parse

    found = set()
    for node in syntax.parts(parse(expression, WHERE).tree):
        name = syntax.function_name(node)
        takes_list = name.startswith(("list_", "array_", "len")) and name != "list_value"
        if takes_list or node.get("type") in ("ARRAY_EXTRACT", "ARRAY_SLICE"):
            given = list(syntax.children(node))[: 2 if name.endswith("product") else 1]
            found |= {child["column_names"][0] for child in given if child["class"] == "COLUMN_REF"}
    return found


def _bindings(
    expression: str, inputs: Sequence[str | Mapping[str, str | Sequence[str]]]
) -> dict[str, list[str]]:
    """What each variable is to stand for, from `NAME=NUMBER` texts and from mappings."""
    pairs: list[tuple[str, Any]] = []
    for given in inputs:
        if isinstance(given, Mapping):
            pairs += given.items()
        elif isinstance(given, str) and all(split := given.partition("=")):
            pairs.append((split[0], split[2]))
        else:
            raise InputError(f"derive: {given!r} is not NAME=NUMBER. Name each input, {_EXAMPLE}.")
    bound: dict[str, list[str]] = {}
    for variable, texts in pairs:
        bound.setdefault(fold_header(str(variable)), []).extend(
            texts if isinstance(texts, list | tuple) else [texts]
        )
    read = variables_in(expression)
    problems = [
        f"derive: nothing is given for {name!r}. Add {name}=NUMBER." for name in read if not bound.get(name)
    ]
    problems += (
        f"derive: the expression does not use {name!r}. Use it, or leave it out."
        for name in bound
        if name not in read
    )
    problems += (f"derive: {name!r} cannot name an input. Use no brackets." for name in read if "[" in name)
    if problems or not read:
        raise InputError(*problems or [f"derive: the expression uses no number. Give it inputs, {_EXAMPLE}."])
    return bound


def _as_input(reconstructor: Reconstructor, computed: ComputedNumber) -> Input:
    """An aggregate that the ledger need not hold, with its rows."""
    assert computed.definition
    reconstructor.expect(computed.definition)
    evaluation = reconstructor.evaluation(computed.record)
    tolerance = evaluation.plan.tolerance * abs(computed.number.value or 0)
    return Input(computed.record, computed.number, evaluation, tolerance, evaluation=evaluation)


class _Finder:
    """Finds the inputs that texts name: recorded numbers, claims, or runs as `report` would reduce them."""

    def __init__(self, store: Store, options: DeriveOptions) -> None:
        self.reconstructor = Reconstructor(store)
        self._reporting = ReportOptions.taken_from(DefinitionOptions.taken_from(options))
        self.from_runs: list[ComputedNumber] = []

    def find(self, variable: str, text: str) -> Iterator[Input]:
        catalog, runs = self.reconstructor.catalog, self.reconstructor.runs
        try:
            numbers = catalog.select(text, NumberRecord)
        except NotFoundError as no_number:
            try:
                run_ids = select_runs(runs, [text])
            except NotFoundError:
                hint = (
                    " Write a constant in the expression itself."
                    * text.lstrip("-").replace(".", "", 1).isdigit()
                )
                raise NotFoundError(f"{variable}: {no_number}{hint}") from None
            yield from self._of_runs(run_ids)
            return
        for stored in unretracted(catalog, numbers):
            fresh = self.reconstructor.recompute(stored, brief=True)
            if fresh.differences:
                problem = "; ".join(fresh.differences)
                raise InputError(
                    f"{variable}: {stored.label!r} does not reproduce: {problem}. Run `evl verify`."
                )
            yield fresh

    def _of_runs(self, run_ids: list[str]) -> Iterator[Input]:
        runs, options = self.reconstructor.runs, self._reporting
        for run_id in run_ids:
            require_unit(runs.run(run_id), options)
        computed = computed_numbers(runs, run_ids, options)[0]
        if len(metrics := dict.fromkeys(found.number.metric for found in computed)) > 1:
            raise InputError(
                f"{computed[0].number.run!r} has the metrics {listing(metrics)}. Choose one with --metric."
            )
        self.from_runs += computed
        yield from (_as_input(self.reconstructor, found) for found in computed)

    def check_options_used(self) -> None:
        """Refuse options that define a number where every input has its own definition."""
        if not self.from_runs and (given := self._reporting.given()):
            flags = listing(map(self._reporting.flag, given))
            raise InputError(
                f"recorded numbers carry their own definition, so {flags} cannot apply. Name their runs instead."
            )


def derive(
    store: Store,
    name: str,
    expression: str,
    inputs: Sequence[str | Mapping[str, str | Sequence[str]]],
    options: DeriveOptions,
) -> Report:
    """Compute an expression over numbers, and record it under a name."""
    finder, lists = _Finder(store, options), _list_variables(expression)
    held: dict[str, Input | list[Input]] = {}
    for variable, texts in _bindings(expression, inputs).items():
        found = [given for text in texts for given in finder.find(variable, text)]
        if len(found) > 1 and variable not in lists:
            raise InputError(
                f"{variable} stands for {listing(label_of(given.number) for given in found)}. Give it one number, "
                f"or take them as a list, as in list_avg({variable})."
            )
        if twice := [
            number for number, times in Counter(given.number.id for given in found).items() if times > 1
        ]:
            repeated = next(given.number for given in found if given.number.id == twice[0])
            raise InputError(f"{variable} holds {label_of(repeated)} twice. Give each number once.")
        held[variable] = found if variable in lists else found[0]
        if options.across:
            _require_draws(finder.reconstructor.runs, found, options.across)
    finder.check_options_used()
    fresh = derived_number(
        expression,
        held,
        name=name,
        label=options.label,
        higher_is_better=options.higher_is_better,
        across=options.across,
    )
    if fresh.number.value is None:
        values = listing(f"{variable} = {value}" for variable, value in fresh.workings.values.items())
        raise InputError(f"derive: {expression} has no finite value where {values}, so nothing was recorded.")
    number = with_lineage(finder.reconstructor.catalog, fresh.record, Derived().sensitivity(fresh))
    computed = ComputedNumber(None, fresh.record, number, tuple(finder.from_runs))
    record_numbers(store, "derive", [computed], supersede=options.supersede)
    _note_mixed_evaluators(Runs(store), number.id)
    return Report(numbers=(number,))


def _require_draws(runs: Runs, inputs: Sequence[Input], setting: str) -> None:
    """Refuse inputs that are not one measurement under different values of the setting."""
    seen: dict[str, Number] = {}
    subjects: dict[Hashable, Number] = {}
    for given in inputs:
        number, cited = given.number, given.record.runs
        draw = (lineage_of(runs.catalog, cited).texts() | dict(number.slice)).get(setting)
        if draw is not None and (other := seen.setdefault(draw, number)) is not number:
            raise InputError(
                f"--across {setting}: {label_of(other)} and {label_of(number)} both have {setting}={draw}. "
                f"Give one number for each {setting}, or leave out --across for a plain average."
            )
        if cited:
            subjects.setdefault(frozenset(runs.family(runs.run(run_id)) for run_id in cited), number)
    if len(subjects) > 1:
        raise InputError(
            f"--across {setting}: {listing(map(label_of, subjects.values()))} are on different datasets. "
            f"Average each {setting}'s datasets first, or leave out --across for a plain average."
        )


def _note_mixed_evaluators(runs: Runs, number_id: str) -> None:
    catalog = runs.catalog
    number = catalog.get(number_id, NumberRecord)
    for compared in compared_within(catalog, number):
        evaluators: dict[Hashable, dict[Hashable, str]] = {}
        for given in compared:
            for run in map(runs.run, given.record.runs[:1]):
                alike = evaluators.setdefault((runs.family(run), catalog.result(given.id).metric), {})
                alike[record_content(catalog, run.evaluator)] = name_of(catalog, run.evaluator) or "unknown"
        if mixed := next((alike for alike in evaluators.values() if len(alike) > 1), None):
            notices.warning(
                f"The inputs of {number.label!r} are scored by different evaluators, {listing(mixed.values())}, so "
                "it is no evidence about a model. Score all with one version, and see `evl compare`."
            )


def sd_over_replicates(
    store: Store, run_ids: list[str], level: str, options: ReportOptions
) -> tuple[list[ComputedNumber], list[Funnel]]:
    """The standard deviation of the value under each seed, rater or repeat, for each run, metric and slice."""
    reconstructor = Reconstructor(store)
    runs, computed, shown = reconstructor.runs, list[ComputedNumber](), list[Funnel]()
    if level in options.by:
        raise InputError(f"one {level} has no standard deviation over {level}s. Leave out --by {level}.")
    for run_id in run_ids:
        rule = define(runs.catalog, options, runs.run(run_id)).rule
        if replicates_of(runs, runs.run(run_id), rule) != level:
            raise InputError(
                f"run {runs.run(run_id).name!r} does not repeat its items over {level}s. Report it apart."
            )
        # What the rule does within each replicate, whose step comes last if it is spelt out.
        last = rule.steps[-1].model_dump(exclude={"per"}) if rule.steps else {"reduce": "mean"}
        within = rule.model_dump(exclude={"kind", "name", "based_on", "higher_is_better"}) | last
        within["steps"] = within["steps"][:-1]
        fields = options.model_dump(include={"metric", "where", "filter", "coverage"})
        inner = ReportOptions(**fields, rule=within, by=(*options.by, level))
        found, funnels = computed_numbers(runs, [run_id], inner)
        groups: dict[Hashable, list[ComputedNumber]] = {}
        for of_one in found:
            values = tuple((column, text) for column, text in of_one.record.slice.items() if column != level)
            groups.setdefault((of_one.number.metric, values), []).append(of_one)
        computed += (_sd_of(reconstructor, group, level, options.name) for group in groups.values())
        shown += funnels
    return computed, shown


def _sd_of(
    reconstructor: Reconstructor, group: list[ComputedNumber], level: str, template: str | None
) -> ComputedNumber:
    first = group[0]
    if len(group) < 2 or (empty := [found.number for found in group if found.number.value is None]):
        cause = f"{label_of(empty[0])} has no value" if len(group) > 1 else f"it has only one {level}"
        raise InputError(
            f"run {first.number.run!r} has no standard deviation over {level}s: {cause}. "
            f"See each one's value with --by {level}."
        )
    values = {column: text for column, text in first.record.slice.items() if column != level}
    name = template and number_name(
        template, _as_input(reconstructor, first).workings, values, first.number.lineage
    )
    inputs = [Input(found.record, found.number, None) for found in group]
    fresh = derived_number(SD, {"x": inputs}, name=name, label=f"sd({first.number.metric})", across=level)
    number = fresh.number.model_copy(update={"lineage": first.number.lineage})
    return ComputedNumber(None, fresh.record, number, tuple(group))
