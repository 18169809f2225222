"""The slow step of an import, done once before the commit: tables are staged and headlines checked."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from evalledger.documents import validated
from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.identity import record_id
from evalledger.importing.candidates import Calculator, CheckedHeadline, check_headline, without_evidence
from evalledger.importing.contents import (
    ORIGIN,
    SOURCE_FILE,
    SOURCE_SAMPLE,
    Execution,
    ItemList,
    Results,
    Row,
)
from evalledger.importing.lineage import as_name, as_settings, folder_name
from evalledger.recording.committing import Cited, RunLineage, citations, cite
from evalledger.recording.items import check_roster, load_roster
from evalledger.recording.layout import choose_hierarchy
from evalledger.recording.pinning import path_digest
from evalledger.recording.record import run_record
from evalledger.store import Catalog, Staged, Store, Stored
from evalledger.store.credentials import without_credentials
from evalledger.tables.canonical import CanonicalTable, canonicalise, summarise
from evalledger.tables.evidence import Evidence, reason_column
from evalledger.tables.keys import Coded, matches
from evalledger.tables.reading.files import PathPattern
from evalledger.tables.reading.memory import from_rows
from evalledger.tables.scores import Bounds
from evalledger.tables.source import SourceTable
from evalledger.tables.spelling import StoredKeys
from evalledger_schemas.base import Record
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Checkpoint, Dataset, Evaluator, Run, TableSummary

R = TypeVar("R", bound=Record)
_RECORD_FIELDS = {field: field for field in ("checkpoint", "dataset", "references", "evaluator", "name")}
_RECORD_FIELDS["model"] = "checkpoint"


@dataclass(frozen=True)
class StagedRun:
    """A run whose evidence is written to a temporary file, and is not yet committed."""

    run: Run
    """It has yet to get its name, and the ids of its new parents."""
    staged: Staged
    content: str
    missing: dict[str, int]
    higher_is_better: Sequence[str]


@dataclass(frozen=True)
class PreparedResults:
    """An importer's `Results`, with their lineage resolved, their rows staged and their headlines checked."""

    source: dict[str, Any]
    request: RecordOptions
    """What the user's flags and --from-path say of it."""
    model: str | None
    """The name that the source itself gives its model."""
    part: str
    cited: RunLineage
    execution: Execution | None
    evidence: StagedRun | None
    outcomes: Sequence[CheckedHeadline]

    @property
    def checkpoint(self) -> str:
        """The checkpoint's name, without the suffix that other weights of that name may cost it."""
        assert self.cited.checkpoint
        return self.cited.checkpoint.record.name or ""


@dataclass(frozen=True)
class PreparedDataset:
    """An importer's `ItemList`, as a dataset with its roster staged."""

    source: dict[str, Any]
    dataset: Dataset
    staged: Staged
    entities: dict[str, int]


class Preparer:
    """Prepares what the importers yield. The staged files last until `staging` closes."""

    def __init__(self, store: Store, request: RecordOptions, staging: ExitStack) -> None:
        self._store, self._request, self._staging = store, request, staging
        self._pattern = PathPattern(request.from_path) if request.from_path else None
        self._digests: dict[Path, str] = {}
        self._keys: dict[str | None, StoredKeys] = {}
        self._catalog = store.catalog()
        citations(self._catalog, request)  # A bad flag is one error, and not a failure of every source.

    def _source(self, form: str, files: Sequence[Path]) -> dict[str, Any]:
        self._digests |= {path: path_digest(path) for path in files if path not in self._digests}
        return {
            "format": form,
            "files": [{"path": str(path), "digest": self._digests[path]} for path in files],
        }

    def _request_for(self, path: Path) -> RecordOptions:
        """The options for one source, with what --from-path takes from its path.

        Flags win over the path. A field of the path that names no record is a setting.
        """
        if not self._pattern:
            return self._request
        if (values := self._pattern.values(path)) is None:
            raise InputError(
                f"{path} does not match --from-path {self._pattern.text!r}. Change one, or the other."
            )
        fields: dict[str, Any] = {
            field: getattr(self._request, field) or as_name(values[key])
            for key, field in _RECORD_FIELDS.items()
            if key in values
        }
        settings = {key: value for key, value in values.items() if key not in _RECORD_FIELDS}
        return self._request.model_copy(update={"settings": settings | self._request.settings, **fields})

    def _table(
        self,
        source: SourceTable,
        levels: Sequence[str],
        metrics: Mapping[str, Bounds],
        roster: str | None = None,
    ) -> CanonicalTable:
        if roster not in self._keys:
            self._keys[roster] = StoredKeys(self._catalog.newest_evidence, self._store.read_evidence, roster)
        respell = self._keys[roster].respell_ids
        return canonicalise(source, levels, metrics, review=lambda columns, _: respell(columns, levels))

    def _stage(self, table: CanonicalTable) -> Staged:
        return self._staging.enter_context(self._store.stage_evidence(table.summary, table.write))

    def _citations(self, results: Results, request: RecordOptions) -> RunLineage:
        catalog = self._catalog
        given = citations(catalog, request)
        checkpoint = {
            "name": as_name(without_credentials(results.checkpoint) or folder_name(results.files[0].parent)),
            "revision": _revision(results),
        }
        evaluator = {
            "name": as_name(results.evaluator),
            "settings": _storable(results.evaluator_settings),
            "metrics": {metric: {"higher_is_better": False} for metric in results.lower_is_better},
        }
        return RunLineage(
            given.checkpoint or _new(Checkpoint, checkpoint),
            given.dataset or cite(catalog, Dataset, as_name(results.dataset), literal=True),
            given.references,
            given.evaluator or _new(Evaluator, evaluator),
        )

    def _staged_run(self, results: Results, request: RecordOptions, cited: RunLineage) -> StagedRun:
        where = str(results.files[0])
        given = RecordOptions.model_construct(levels=tuple(results.levels), item=results.item)
        hierarchy = choose_hierarchy(given, cited.asked)
        metrics = {metric: cited.ranges.get(metric) for metric in sorted(results.metrics)}
        first, *rest = _with_origin(results)
        source = from_rows([dict.fromkeys([*results.levels, *metrics]) | first, *rest], where)
        table = self._table(source, hierarchy.levels, metrics, cited.asked.items if cited.asked else None)
        if roster := load_roster(self._store, cited.asked):
            check_roster(where, table, roster)
        run = run_record(
            as_name(results.part or results.dataset),
            cited,
            hierarchy,
            settings=_storable(results.settings) | without_credentials(request.settings),
            evidence=table.summary.digest,
            metrics=list(metrics),
        )
        missing = {metric: rows for metric in metrics if (rows := _missing_rows(table, metric))}
        run = run.model_copy(update={"default_slice": dict(results.default_slice)})
        return StagedRun(run, self._stage(table), _content_digest(table), missing, results.higher_is_better)

    def results(self, form: str, results: Results) -> PreparedResults:
        """Stage the rows of `results`, and check its headlines against them."""
        request = self._request_for(results.files[0])
        cited = self._citations(results, request)
        evidence = self._staged_run(results, request, cited) if results.rows and results.metrics else None
        if evidence:
            runs = _PendingRuns(self._store, evidence.staged)
            for parent in (parent for parent in cited.by_field().values() if not parent.declared):
                runs.hold(parent.record)
            calculator = Calculator(runs, [runs.hold(evidence.run)])
            outcomes = [check_headline(calculator, headline) for headline in results.headlines]
        else:
            outcomes = [without_evidence(headline) for headline in results.headlines]
        part = as_name(results.part or (cited.asked.name if cited.asked else results.dataset))
        source = self._source(form, results.files)
        model = None if results.named_after_folder else results.checkpoint
        source["content"] = evidence.content if evidence else ""
        return PreparedResults(source, request, model, part, cited, results.execution, evidence, outcomes)

    def dataset(self, form: str, items: ItemList) -> PreparedDataset:
        """Stage a roster, and count its entities."""
        request = self._request_for(items.files[0])
        table = self._table(from_rows(items.rows, str(items.files[0])), items.keys, {})
        fields = {
            "name": request.dataset or request.name or as_name(items.name),
            "items": table.summary.digest,
            "keys": items.keys,
            "entities": {entity: sorted(columns) for entity, columns in items.entities.items()},
        }
        dataset = validated(Dataset, fields, str(items.files[0]))
        counts = {
            entity: len({row.get(column) for row in items.rows for column in columns} - {None})
            for entity, columns in items.entities.items()
        }
        return PreparedDataset(self._source(form, items.files), dataset, self._stage(table), counts)


def _storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(without_credentials(as_settings(settings)))


def _revision(results: Results) -> str | None:
    """The revision, with whatever else picks the weights."""
    weights = sorted(without_credentials(dict(results.weights)).items())
    parts = [without_credentials(results.revision), *(f"{key}={value}" for key, value in weights if value)]
    return ", ".join(filter(None, parts)) or None


def _new(kind: type[R], fields: Mapping[str, Any]) -> Cited[R]:
    record = validated(kind, fields, f"The {kind.__name__.lower()} {fields['name']!r}")
    return Cited(record_id(record), record, declared=False)


def _missing_rows(table: CanonicalTable, metric: str) -> int:
    reasons = table.columns.get(reason_column(metric))
    if not isinstance(reasons, Coded):
        return table.unscored(metric)
    return int(reasons.where(~matches(reasons.labels, "(?s)eligibility:.*")).sum())


def _with_origin(results: Results) -> list[Row]:
    """The rows with their file and sample, but for those that stand for an absent sample."""
    file, item = results.files[0].name, results.item or results.levels[0]
    return [
        row if row.get("missing") else {SOURCE_FILE: file, SOURCE_SAMPLE: row.get(item)} | row
        for row in results.rows
    ]


def _content_digest(table: CanonicalTable) -> str:
    """The digest of the rows without their origin, which is the same for a log that was renamed or converted."""
    names = [name for name in table.columns if name not in ORIGIN]
    summary = table.summary
    return summarise(summary.rows, summary.levels, table.units, names, table.columns.__getitem__).digest


class _PendingCatalog(Catalog):
    """A catalog that also answers for records and a table that are not yet committed."""

    def __init__(self, committed: Catalog, staged: Staged) -> None:
        super().__init__(committed.history)
        self.pending: dict[str, Stored[Any]] = {}
        self._summary = staged.summary

    def get(self, record_id: str, record_type: type[R]) -> Stored[R]:
        return self.pending.get(record_id) or super().get(record_id, record_type)

    def table(self, digest: str) -> TableSummary:
        return self._summary if digest == self._summary.digest else super().table(digest)


class _PendingRuns(Runs):
    """The ledger's runs and one staged run, so that the engine can compute on it before the commit."""

    catalog: _PendingCatalog

    def __init__(self, store: Store, staged: Staged) -> None:
        super().__init__(store)
        self.catalog, self._staged = _PendingCatalog(self.catalog, staged), staged

    def hold(self, record: Record) -> str:
        stored = Stored(record_id(record), record)
        self.catalog.pending[stored.id] = stored
        return stored.id

    def table(self, digest: str) -> Evidence:
        if digest == self._staged.summary.digest and self._staged.temporary:
            return Evidence(memoryview(self._staged.temporary.read_bytes()))
        return super().table(digest)
