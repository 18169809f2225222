"""The numbers that a table's subjects stand for, and the row and column in which each belongs.

A number is placed by its fields: its checkpoint, dataset, metric and the rest of its lineage, its runs' settings and
its slice. Rows and columns start from some fields, and take on more only where two numbers would share a cell.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from evalledger.comparison.subjects import defines_numbers, find, given_directions, options_for_runs
from evalledger.engine.definition import AbsentPartError, Definition, NumberPlan, stored_definition
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, direction_of
from evalledger.engine.evaluation import evaluate
from evalledger.engine.slices import bin_order, slice_inputs, with_bin_edges
from evalledger.engine.summary import require_policy, summarise
from evalledger.errors import DamageError, InputError, MissingPolicyError, listing, suggestion
from evalledger.identity import record_id
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import record_content
from evalledger.pairing.contrast import Side
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import (
    POLICY_ADVICE,
    note_unplaced,
    number_record,
    requested,
    select_runs,
    unretracted,
)
from evalledger.store import Catalog, Stored
from evalledger.store.catalog import natural_order
from evalledger.views.wording import counted
from evalledger_schemas.base import Record, fold_header, short_id, split_version
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.options import DefinitionOptions, ReportOptions, TableOptions, slice_names
from evalledger_schemas.records import DISPLAY, Claim, NumberRecord, Release, Run
from evalledger_schemas.tables import Heading

T = TypeVar("T")
Key = tuple[tuple[str, str], ...]
"""A row or a column, as the value of each of its fields."""

LINEAGE = ("checkpoint", "dataset", "version", "metric", "evaluator", "references", "rule", "run", "name")
"""The fields that every number has. `version` is the dataset's name in full."""
_OF_THE_MEASURE = ("dataset", "version", "metric", "evaluator", "rule")
_LAST_RESORTS = ("run", "name", "id")
AVERAGE = "Average"
_BOOKKEEPING = re.compile(
    r"num_\w+|finish_reason_\w+|batch_size|prompt_truncated|inference_runtime|logprob|max_prob"
)
"""What HELM logs of each request beside its scores."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A number with the fields that place it."""

    fresh: Recomputed[Any]
    fields: dict[str, str]
    higher_is_better: bool | None
    definition: Definition | None = None
    """Of an aggregate."""
    held: bool = False
    """Whether it was read from the ledger, and so needs no recording."""
    inputs: tuple["Entry", ...] = ()
    """What the table derived it from."""
    sd: "Entry | None" = None
    """The standard deviation of its units."""

    @property
    def number(self) -> Number:
        return self.fresh.number

    @property
    def side(self) -> Side:
        """The number as a paired test takes it."""
        fresh = self.fresh
        if fresh.evaluation and self.definition:
            return AggregateSide.of(fresh.record, fresh.number, self.definition, fresh.evaluation)
        return Side(fresh.record, fresh.number, workings=fresh.workings)


class Named(NamedTuple):
    """A run or a number that a subject names, under its name or its label in a release."""

    label: str
    stored: Stored[Any]
    release: Stored[Release] | None = None


def grouped(members: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The members that have each key, in the order of first appearance."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


class Subjects:
    """The entries that a table's subjects and options ask for."""

    def __init__(
        self,
        reconstructor: Reconstructor,
        texts: Sequence[str],
        options: TableOptions,
        *,
        lenient: bool = False,
    ) -> None:
        self._reconstructor, self._options, self._lenient = reconstructor, options, lenient
        self._runs, self._catalog = reconstructor.runs, reconstructor.runs.catalog
        self.fields = Fields(self._catalog)
        self.left_out: list[str] = []
        """Why each run that gives no cell gives none."""
        self.named: list[Named] = []
        """The runs and numbers that the subjects name."""
        self.texts: list[str] = []
        """The subjects, each spelt so that a number which later takes a run's name does not stand in for it."""
        self._groups = self._found(texts)
        self._run_ids = list(dict.fromkeys(run.id for run in self._of_kind("run")))
        self.slicing = self._slicing()
        self.given = NOT_GIVEN
        self._passed_over: set[tuple[str, str]] = set()
        """The runs' metrics that get no cell unless they are asked for."""
        self._twins: dict[str, dict[str, Stored[NumberRecord]]] = {}

    def _found(self, texts: Sequence[str]) -> list[list[Stored[Any]]]:
        catalog = self._catalog
        if not texts:
            claims = [] if catalog.names(Run) else catalog.current(Claim)
            if claims:
                return [[catalog.get(claim.id, NumberRecord) for claim in unretracted(catalog, claims)]]
            runs = [catalog.get(run_id, Run) for run_id in select_runs(self._runs, [])]
            self.named += (Named(run.label, run) for run in runs)
            if rowless := sum(not claim.record.run for claim in catalog.current(Claim)):
                self.left_out.append(
                    f"Left out: {counted(rowless, 'published value')} with no rows. "
                    "`evl table 'run:*' 'claim:NAME'` adds one, and takes a glob."
                )
            return [runs]
        prefer_runs, groups = defines_numbers(self._options) or bool(self._options.by), []
        for text in texts:
            found = find(catalog, text, (NumberRecord, Release, Run, Claim), prefer_runs=prefer_runs)
            kind = found[0].record.kind
            is_name = kind == "run" and any(
                fnmatchcase(run.label, text) or run.label == text for run in found
            )
            self.texts.append(f"run:{text}" if is_name else text)
            for release in found if kind == "release" else ():
                labels = sorted(release.record.numbers, key=natural_order)
                groups.append([catalog.get(release.record.numbers[label], NumberRecord) for label in labels])
                self.named += (
                    Named(label, number, release) for label, number in zip(labels, groups[-1], strict=True)
                )
            if kind != "release":
                standing = unretracted(catalog, found)
                groups.append(
                    standing if kind == "run" else [catalog.get(s.id, NumberRecord) for s in standing]
                )
                self.named += (Named(s.label if catalog.is_current(s.id) else s.id, s) for s in groups[-1])
        return groups

    def _of_kind(self, kind: str) -> list[Stored[Any]]:
        return [stored for group in self._groups for stored in group if stored.record.kind == kind]

    def _slicing(self) -> tuple[str, ...]:
        """The columns of the evidence that the options name, beside lineage and settings."""
        options, runs = self._options, [self._runs.run(run_id) for run_id in self._run_ids]
        settings = {fold_header(key) for run in runs for key in run.settings}
        named = [*options.rows, *options.columns, *filter(None, [options.across])]
        others = [name for name in named if name not in settings and name not in LINEAGE]
        columns = {column for run in runs for column in self._runs.columns(run)} if others else set()
        recorded = (name for name in others if name in columns and name not in slice_names(options.by))
        return tuple(dict.fromkeys([*with_bin_edges(self._runs, self._run_ids, options.by), *recorded]))

    def entries(self, *, recording: bool) -> list[Entry]:
        """Each number, in the order of the subjects. One that will be recorded needs its unit chosen."""
        numbers, reporting = self._of_kind("number"), self._reporting()
        headlines = list(self._headlines())
        batches = list(self._batches(reporting, {entry.fields["metric"] for entry in headlines}))
        self.given = self._directions(numbers, batches)
        entries = [self._recorded(number) for number in in_reading_order(numbers)] + headlines
        for run_ids, options in batches:
            options = options.model_copy(update={"name": "table"} if recording else {})
            entries += self._with_sds(list(self._computed(run_ids, options)), run_ids, options)
        named = dict.fromkeys(stored.id for group in self._groups for stored in group)
        places = {cited: place for place, cited in enumerate(named)}
        entries = list({entry.number.id: entry for entry in entries}.values())
        entries.sort(key=lambda e: places[e.number.id if e.number.id in places else e.fresh.record.runs[0]])
        if not any(entry.number.value is not None for entry in entries):
            causes = [*self.left_out, *(f"{e.number.run!r}: {e.number.uncertainty.note}." for e in entries)]
            raise InputError("The table would have no cell.", *causes[:3])
        return _with_datasets(entries)

    def _headlines(self) -> Iterator[Entry]:
        """What a tool computes by a formula from imported rows, such as a perplexity or an F1.

        Each stands in for the column that it is made from, whose plain mean nobody publishes.
        """
        options, catalog = self._options, self._catalog
        defining = DefinitionOptions.taken_from(options).given().keys() - {"missing", "metric", "unit"}
        if defining or self.slicing or options.layout == "list" or options.metric == ("all",):
            return
        checks = (catalog.claim_check(c.id) for c in catalog.current(Claim) if c.record.run in self._run_ids)
        numbers = [catalog.get(check.number, NumberRecord) for check in checks if check.number]
        plain = {(number.record.runs[0], number.record.metric) for number in numbers}
        for number in numbers:
            if catalog.retraction(number.id) or not stored_definition(catalog, number.record).rule.formula:
                continue
            entry, run_id = self._recorded(number), number.record.runs[0]
            assert entry.fresh.evaluation
            read = entry.fresh.evaluation.plan.components[0].columns & {*self._runs.run(run_id).metrics}
            parts = {(run_id, column) for column in read} - plain
            asked = not options.metric or entry.fields["metric"] in options.metric
            if parts and asked and options.unit in (None, entry.number.unit):
                self._passed_over |= {part for part in parts if part[1] not in options.metric}
                yield replace(entry, fields=entry.fields | {"name": ""})
        logged = {pair for pair in plain if _BOOKKEEPING.fullmatch(pair[1] or "")}
        if logged and not options.metric:
            self._passed_over |= {(run_id, metric or "") for run_id, metric in logged}
            names = listing(sorted({metric or "" for _, metric in logged}), 3)
            self.left_out.append(f"Left out, as the tool's bookkeeping: {names}. --metric all shows them.")

    def _reporting(self) -> ReportOptions:
        """Beside recorded numbers, `--metric` only chooses among them, and they say how runs are reported."""
        options = self._options
        if self._run_ids and (
            defines_numbers(options) or len({n.record.rule for n in self._of_kind("number")}) != 1
        ):
            reporting = ReportOptions.taken_from(DefinitionOptions.taken_from(options))
        else:
            reporting = options_for_runs(self._catalog, self._groups, options).model_copy(
                update={"metric": ()}
            )
        levels = {self._runs.run(run_id).levels for run_id in self._run_ids}
        others = {level for of_run in levels for level in of_run} - {options.across}
        if options.across in self.slicing and len(others) == 1 and not (reporting.unit or reporting.rule):
            reporting = reporting.model_copy(update={"unit": others.pop()})  # One rater leaves no choice.
        return reporting.model_copy(update={"by": self.slicing})

    def _batches(
        self, reporting: ReportOptions, headlines: set[str]
    ) -> Iterator[tuple[list[str], ReportOptions]]:
        """The runs that have the same of the metrics and columns that are asked for, with their options."""
        asked, runs = reporting.metric, self._runs
        known = dict.fromkeys(metric for run_id in self._run_ids for metric in runs.run(run_id).metrics)
        known |= dict.fromkeys(sorted(headlines))
        if self._run_ids and (unknown := [m for m in asked if m not in known and asked != ("all",)]):
            raise InputError(
                f"--metric: no run has the metric {unknown[0]!r}. {suggestion(unknown[0], known)}"
            )

        def available(run_id: str) -> tuple[tuple[str, ...] | None, tuple[str, ...]]:
            run = runs.run(run_id)
            metrics = tuple(metric for metric in asked if metric in run.metrics or metric not in known)
            usable = metrics if asked else run.metrics or reporting.value or reporting.rule
            columns = runs.columns(run) if reporting.by else set()
            return metrics if usable else None, tuple(
                column for column in reporting.by if slice_inputs(column) <= columns
            )

        if self._run_ids and (
            absent := set(reporting.by).difference(*(available(r)[1] for r in self._run_ids))
        ):
            columns = sorted(
                {column for run_id in self._run_ids for column in runs.columns(runs.run(run_id))}
            )
            lacking = min(slice_inputs(min(absent)).difference(columns) or absent)
            raise InputError(f"--by: no run has the column {lacking!r}. {suggestion(lacking, columns)}")
        for run_ids in grouped(self._run_ids, available):
            metrics, by = available(run_ids[0])
            if metrics is not None:
                yield run_ids, reporting.model_copy(update={"metric": metrics, "by": by})
            elif not asked:
                names = listing(repr(runs.run(run_id).name) for run_id in run_ids)
                self.left_out.append(f"Left out, with no metric to average: {names}.")

    def _directions(
        self, numbers: list[Stored[Any]], batches: Sequence[tuple[list[str], ReportOptions]]
    ) -> GivenDirections:
        options = self._options
        if options.higher_is_better is None and not options.direction:
            return NOT_GIVEN
        runs = [self._catalog.get(run_id, Run) for run_ids, _ in batches for run_id in run_ids]
        same = len({reporting.metric for _, reporting in batches}) == 1
        reporting = (
            batches[0][1].model_copy(update={} if same else {"metric": ()}) if batches else ReportOptions()
        )
        return given_directions(self._runs, list(filter(None, [runs, numbers])), reporting, options)

    def _recorded(self, number: Stored[NumberRecord]) -> Entry:
        fresh = self._reconstructor.recompute(number, brief=True)
        if fresh.differences:
            raise DamageError(
                f"The number {number.label!r} does not reproduce: {'; '.join(fresh.differences)}. Run `evl verify`."
            )
        known = statistic_of(number.record).direction(self._runs, number.record, self.given)
        definition = stored_definition(self._catalog, number.record) if fresh.evaluation else None
        higher = self.given.by_metric.get(fresh.number.metric, known)
        return Entry(fresh, self.fields.of(number.record, fresh.number), higher, definition, held=True)

    def _plans(self, run_ids: list[str], options: ReportOptions) -> list[tuple[Definition, NumberPlan]]:
        """A composite that some checkpoint lacks a part of is absent for that checkpoint alone."""
        try:
            return list(requested(self._runs, run_ids, options, self.given))
        except AbsentPartError:
            groups = grouped(run_ids, lambda run_id: self._runs.run(run_id).checkpoint)
            if len(groups) == 1:
                raise
        plans: list[tuple[Definition, NumberPlan]] = []
        for group in groups:
            try:
                plans += requested(self._runs, group, options, self.given)
            except AbsentPartError as error:
                self.left_out.append(f"Left out: {str(error).partition('. ')[0]}.")
        return plans

    def _computed(self, run_ids: list[str], options: ReportOptions) -> Iterator[Entry]:
        for definition, plan in self._plans(run_ids, options):
            if (plan.components[0].run_id, plan.label) in self._passed_over or not all(
                self._has_columns(component.run_id, component.columns) for component in plan.components
            ):
                continue
            try:
                whole = evaluate(self._runs, plan)
                require_policy(whole)
            except MissingPolicyError as refusal:
                if not self._lenient:
                    raise MissingPolicyError(*refusal.args, POLICY_ADVICE) from None
                self.left_out.append(f"{str(refusal).partition(', and no policy')[0]}, and need a policy.")
                continue
            for component in whole.components:
                component.note_fills_outside_range()
            higher = direction_of(self._runs, plan, self.given)
            self._reconstructor.expect(definition)
            for values, evaluation in whole.slices(options.by):
                note_unplaced(evaluation, values)
                record = number_record(definition, evaluation, values, None)
                twin = self._named_twin(record)
                record, number_id = (twin.record, twin.id) if twin else (record, record_id(record))
                number = summarise(evaluation, record, number_id, brief=True)
                fresh = Recomputed(record, number, evaluation, evaluation=evaluation, definition=definition)
                yield Entry(
                    fresh, self.fields.of(record, number) | {"name": ""}, higher, definition, bool(twin)
                )

    @cached_property
    def _has_named_numbers(self) -> bool:
        return bool(self._catalog.names(NumberRecord))

    def _named_twin(self, record: NumberRecord) -> Stored[NumberRecord] | None:
        """The number that is this one but for its name, which a paper should cite in its place."""
        catalog, run_id = self._catalog, record.runs[0]
        if self._has_named_numbers and run_id not in self._twins:
            self._twins[run_id] = {
                record_id(stored.record.model_copy(update={"name": None})): catalog.get(
                    stored.id, NumberRecord
                )
                for stored in catalog.dependents(run_id)
                if stored.record.kind == "number" and stored.record.name and catalog.is_current(stored.id)
                if not catalog.retraction(stored.id)
                and catalog.result(stored.id).uncertainty.revision == REVISION
            }
        return twins.get(record_id(record)) if (twins := self._twins.get(run_id)) else None

    def _has_columns(self, run_id: str, columns: set[str]) -> bool:
        """A run that lacks what an expression reads has no cell. If all lack it, the engine says so."""
        run = self._runs.run(run_id)
        if columns <= set(run.metrics) or columns <= self._runs.columns(run):
            return True
        return not any(columns <= self._runs.columns(self._runs.run(other)) for other in self._run_ids)

    def _with_sds(self, entries: list[Entry], run_ids: list[str], options: ReportOptions) -> list[Entry]:
        if self._options.spread != "sd" or self._options.across:
            return entries
        if any(
            e.definition and (e.definition.rule.parts or e.definition.rule.reduce != "mean") for e in entries
        ):
            raise InputError("--spread sd is that of the units of a mean. Give --across, or --spread se.")
        sds = self._computed(run_ids, options.model_copy(update={"reduce": "sd"}))
        return [replace(entry, sd=sd) for entry, sd in zip(entries, sds, strict=True)]


def _with_datasets(entries: list[Entry]) -> list[Entry]:
    """A published value that names no dataset goes with the one dataset that has its metric."""
    datasets = defaultdict(set)
    for entry in entries:
        datasets[entry.fields["metric"]].add(entry.fields["dataset"])
    for entry in entries:
        if not entry.fresh.record.runs and len(known := datasets[entry.fields["metric"]] - {""}) == 1:
            entry.fields["dataset"] = entry.fields["dataset"] or min(known)
    return entries


class Fields:
    """Gives numbers their fields, and keeps the display name of each value."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.display: dict[tuple[str, str], str] = {}
        self.slices: set[str] = set()
        self._cited: dict[tuple[str, str | None], str] = {}
        self._contents: dict[tuple[str, str], Hashable] = {}

    def of(self, record: NumberRecord, number: Number) -> dict[str, str]:
        """The fields of a number. What its runs do not have in common is joined, or for a setting left out."""
        catalog, statistic = self._catalog, statistic_of(record)
        runs = [catalog.get(run_id, Run) for run_id in record.runs]
        sources: list[Any] = [run.record for run in runs]
        if not runs and number.id.startswith("evl:claim:"):
            sources = [catalog.get(number.id, Claim).record]

        def joined(name: str, cited: str) -> str:
            values = (self._value(name, getattr(source, cited, None)) for source in sources)
            return " + ".join(sorted(set(filter(None, values))))

        fields = {name: joined(name, name) for name in ("checkpoint", "dataset", "evaluator", "references")}
        fields |= {"version": joined("version", "dataset"), "metric": number.metric, "run": number.run}
        fields |= {"rule": record.rule or "", "name": number.name or "", "id": short_id(number.id)}
        if record.name and record.rule and not record.metric and catalog.holds(number.id):
            # An import keeps the tool's name for it, where computing it again gives its formula.
            fields["metric"] = catalog.result(number.id).metric.removesuffix(",none")
        if record.filter:
            fields["rule"] += record.filter
        if statistic.is_difference or "baseline" in record.inputs:
            fields |= {"checkpoint": number.run, "metric": f"{number.metric} difference"}
        elif "entrant" in record.parameters:  # One run of votes holds every model.
            fields["checkpoint"] = number.run
        if record.inputs and " + " in fields["checkpoint"]:
            fields["checkpoint"] = fields["name"]
        if number.is_published and not fields["checkpoint"]:  # An imported table names it .../ROW/COLUMN.
            fields["checkpoint"] = _without(fields["name"], fields).rpartition("/")[2]
        fields["checkpoint"] = fields["checkpoint"] or _without(number.run or fields["name"], fields)
        for key in sources[0].settings if runs else ():
            if len(texts := {_setting_text(source.settings.get(key)) for source in sources}) == 1:
                fields[f"{key} setting" if fold_header(key) in fields else fold_header(key)] = texts.pop()
        for column, text in record.slice.items():
            self.slices.add(name := f"{column} slice" if column in LINEAGE else column)
            fields[name] = "(unknown)" if text is None else text
        self._note_displays(record, number, runs, fields)
        return fields

    def _value(self, name: str, cited: str | None) -> str:
        """A cited record's name. Another record of the same name also has its id."""
        if cited and (name, cited) not in self._cited:
            stored = self._catalog.get(cited, Record)
            value, content = stored.label, record_content(self._catalog, cited)
            if name == "dataset":
                value = split_version(value)[0]
            elif self._contents.setdefault((name, value), content) != content:
                value = f"{value} ({stored.short_id})"
            self._cited[name, cited] = value
            if display := self._catalog.about(cited).get(DISPLAY):
                self.display.setdefault((name, value), str(display))
        return self._cited.get((name, cited), "")

    def _note_displays(
        self, record: NumberRecord, number: Number, runs: Sequence[Stored[Run]], fields: dict[str, str]
    ) -> None:
        holders = [run.id for run in runs]
        if len(runs) == 1 and (display := self._catalog.about(holders[0]).get(DISPLAY)):
            self.display["run", number.run] = str(display)
            if not runs[0].record.checkpoint:
                self.display["checkpoint", fields["checkpoint"]] = str(display)
        if number.name and (display := self._catalog.about(number.id).get(DISPLAY)):
            self.display["name", number.name] = str(display)
        if ("metric", number.metric) not in self.display:
            for holder in (*holders, *filter(None, (run.record.evaluator for run in runs))):
                if display := self._catalog.about(holder).get(f"{DISPLAY}.{number.metric}"):
                    self.display["metric", number.metric] = str(display)


def _setting_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _without(name: str, fields: Mapping[str, str]) -> str:
    """A run's name without its dataset and metric, which stands in for an unknown checkpoint."""
    said = {fields["dataset"], fields["version"], fields["metric"]}
    return "/".join(part for part in name.split("/") if part not in said) or name


@dataclass
class Axis:
    """The rows or the columns: the fields that all have, and those that only some need."""

    fields: list[str]
    more: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))

    def base(self, entry: Entry) -> Key:
        return tuple((name, entry.fields.get(name, "")) for name in self.fields)

    def key(self, entry: Entry) -> Key:
        base = self.base(entry)
        return (*base, *((name, entry.fields.get(name, "")) for name in self.more.get(base, ())))


class Grid:
    """Entries in rows and columns."""

    def __init__(self, entries: Sequence[Entry], fields: Fields, options: TableOptions) -> None:
        self._entries, self._fields, self._labels = entries, fields, options.label
        self._names = list(dict.fromkeys(name for entry in entries for name in entry.fields))
        values = {value for entry in entries for value in entry.fields.values()} if options.label else set()
        if unknown := sorted(options.label.keys() - values):
            raise InputError(
                f"--label: nothing here is named {unknown[0]!r}. {suggestion(unknown[0], sorted(values))}"
            )
        rows, columns = self._axes(options)
        self.by_row = "checkpoint" in columns.fields and all(map(self.is_of_measure, rows.fields))
        """Whether the rivals lie along the rows. `rivals` and `measures` are then the columns and the rows."""
        self._rivals, self._measures = (columns, rows) if self.by_row else (rows, columns)
        self._separate()
        self.cells = {(self._rivals.key(entry), self._measures.key(entry)): entry for entry in entries}
        self.rivals = self._ordered(rival for rival, _ in self.cells)
        self.measures = self._ordered(measure for _, measure in self.cells)

    def is_of_measure(self, name: str) -> bool:
        """Whether a field says what is measured, so that numbers which differ in it are no rivals."""
        return name in _OF_THE_MEASURE or name in self._fields.slices

    def _axes(self, options: TableOptions) -> tuple[Axis, Axis]:
        rows, columns = list(options.rows), list(options.columns)
        for name in (*rows, *columns):
            if name not in self._names:
                choices = [other for other in self._names if other != "id"]
                raise InputError(
                    f"--{'rows' if name in rows else 'columns'}: {name!r} is not a part of the lineage, a setting or "
                    f"a column of these runs. {suggestion(name, choices)}"
                )
        if both := set(rows) & set(columns):
            raise InputError(f"{min(both)!r} is in both --rows and --columns. Keep it in one.")
        slices = [name for name in self._names if name in self._fields.slices]
        measures = [name for name in ("dataset", "metric", *slices) if name not in rows + columns]
        if rows and not columns and all(map(self.is_of_measure, rows)) and self._varies("checkpoint"):
            columns = ["checkpoint"]
        if "checkpoint" in columns and all(map(self.is_of_measure, rows)):
            return Axis(_nested(measures, rows)), Axis(columns)
        named = {"checkpoint", "run", "name"} & {*rows, *columns}
        return Axis(rows if rows or named else ["checkpoint"]), Axis(_nested(measures, columns))

    def _varies(self, name: str) -> bool:
        return len({entry.fields.get(name) for entry in self._entries}) > 1

    def _separate(self) -> None:
        """Add fields to the rows and columns in which two entries would share a cell."""
        first = ("checkpoint", "version", "evaluator")
        settings = [name for name in self._names if name not in (*LINEAGE, "id")]
        crowded = [list(self._entries)]
        for name in (*first, *settings, "references", "rule", *_LAST_RESORTS):
            axis = self._measures if self.is_of_measure(name) else self._rivals
            if name == "version" and "dataset" in self._rivals.fields:
                axis = self._rivals
            crowded = [
                cell
                for before in crowded
                for cell in grouped(
                    before, lambda entry: (self._rivals.key(entry), self._measures.key(entry))
                )
                if len(cell) > 1
            ]
            for cell in crowded:
                if len({entry.fields.get(name) for entry in cell}) > 1:
                    # Checkpoints are told apart everywhere, so that the rows all read alike.
                    for entry in self._entries if name == "checkpoint" else cell[:1]:
                        if name not in (more := axis.more[axis.base(entry)]):
                            more.append(name)

    def _ordered(self, keys: Iterable[Key]) -> list[Key]:
        """Groups stay together. Lineage keeps the subjects' order, and settings and slices are sorted."""
        distinct, firsts = list(dict.fromkeys(keys)), dict[Key, int]()
        for key in distinct:
            for depth in range(len(key)):
                firsts.setdefault(key[: depth + 1], len(firsts))

        def order(key: Key) -> list[tuple[Any, ...]]:
            return [
                (-1, firsts[key[: depth + 1]]) if name in LINEAGE else _value_order(value)
                for depth, (name, value) in enumerate(key)
            ]

        return sorted(distinct, key=order)

    def block(self, rival: Key) -> Key:
        """What a row says of its measure, such as its dataset. It is ranked only with rows that say the same."""
        return tuple(pair for pair in rival if self.is_of_measure(pair[0]) and pair[0] != "evaluator")

    def unshown_settings(self) -> list[str]:
        """The settings that differ within a column, and that no row shows."""
        shown = {name for key in (*self.rivals, *self.measures) for name, _ in key}
        names = [name for name in self._names if name not in (*LINEAGE, "id", *shown)]
        seen: dict[tuple[Key, str], set[str]] = defaultdict(set)
        for (_, measure), entry in self.cells.items():
            for name in ("references", *names) if "references" not in shown else names:
                seen[measure, name].update(filter(None, [entry.fields.get(name)]))
        return list(dict.fromkeys(name for (_, name), values in seen.items() if len(values) > 1))

    def headings(self, keys: Sequence[Key], *, of_rivals: bool) -> tuple[list[Heading], str]:
        """A heading for each key, made of only what tells it from the others, and what those fields are called."""
        axis = self._rivals if of_rivals else self._measures
        depth = len(axis.fields)
        bases = {key[:depth] for key in keys}
        shown = [at for at in range(depth) if len({base[at] for base in bases}) > 1]
        while len(shown) > 1 and len({tuple(base[at] for at in shown[:-1]) for base in bases}) == len(bases):
            if axis.fields[shown[-1]] != "metric":
                break
            shown.pop()
        if not shown and depth and all(len(key) == depth for key in keys):
            shown = [axis.fields.index("metric") if "metric" in axis.fields else depth - 1]
        folder = _common_folder(value for key in keys for name, value in key if name in ("run", "name"))
        headings = []
        for key in keys:
            pairs = [*(key[at] for at in shown), *key[depth:]]
            if len(pairs) > len(shown) and not shown and of_rivals and depth:
                pairs.insert(0, key[0])
            if any(name == "version" and value for name, value in pairs):
                pairs = [pair for pair in pairs if pair[0] != "dataset"]
            alone = len(shown) == 1 and len(pairs) == 1
            parts = [self._text(name, value, folder, alone) for name, value in pairs if value]
            parts = list(dict.fromkeys(parts)) or [dict(key).get("metric") or "(none)"]
            label = (", " if of_rivals else " / ").join(parts)
            headings.append(Heading(label=label, parts=tuple(parts), fields=dict(key)))
        return headings, ", ".join(axis.fields[at] for at in shown or range(min(depth, 1)))

    def hides(self, name: str, value: str, heading: Heading) -> bool:
        """Whether a heading leaves this field unsaid."""
        return self._text(name, value, "", True) not in heading.parts

    def _text(self, name: str, value: str, folder: str, alone: bool) -> str:
        if display := self._labels.get(value) or self._fields.display.get((name, value)):
            return display
        if name == "rule":
            return self._rule_text(value)
        if name in ("run", "name"):
            return value.removeprefix(folder)
        plain = name in (*LINEAGE, "id") or name in self._fields.slices
        return (
            value
            if plain and not (name in self._fields.slices and _is_number(value) and not alone)
            else f"{name}={value}"
        )

    def _rule_text(self, value: str) -> str:
        """What sets a rule apart: its name, else its unit or reducer, else the name of a number that has it."""
        entries = {entry.fields["rule"]: entry for entry in self._entries}
        describers: list[Callable[[Entry], str | None]] = [
            lambda entry: entry.definition.rule_name if entry.definition else None,
            lambda entry: f"per {entry.number.unit}",
            lambda entry: entry.definition.rule.reduce if entry.definition else None,
            lambda entry: (entry.definition.where or "all rows") if entry.definition else None,
        ]
        for describe in describers:
            if (text := describe(entries[value])) and [*map(describe, entries.values())].count(text) == 1:
                return text
        return entries[value].number.name or short_id(entries[value].number.id)


def _nested(defaults: list[str], chosen: list[str]) -> list[str]:
    """The chosen fields with the defaults that they leave out. The metric goes innermost, unless it is sliced."""
    if not chosen:
        return defaults
    outer = [name for name in defaults if name == "dataset"]
    return [*outer, *chosen, *(name for name in defaults if name not in outer)]


def _is_number(text: str) -> bool:
    return bool(_value_order(text)[0] == 0)


def _value_order(text: str) -> tuple[Any, ...]:
    """Numbers and then bins by size, and then text with v2 before v10."""
    try:
        return 0, float(text)
    except ValueError:
        return (1, size) if (size := bin_order(text)) else (2, natural_order(text))


def _common_folder(names: Iterable[str]) -> str:
    """The folders, each with its slash, that all the names start with."""
    folders = zip(*(name.split("/")[:-1] for name in names), strict=False)
    common = ""
    for parts in folders:
        if len(set(parts)) > 1:
            break
        common += f"{parts[0]}/"
    return common
