"""The records that a run cites, and the one commit in which `record` and `import` add their runs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from evalledger.documents import validated
from evalledger.errors import InputError, NotFoundError, listing, near_match, notices, quoted
from evalledger.identity import record_id
from evalledger.recording.pinning import path_digest
from evalledger.store import Catalog, Draft, Store
from evalledger.tables.canonical import FEATURES, VECTOR, CanonicalTable
from evalledger.tables.evidence import reason_columns
from evalledger.tables.scores import Bounds
from evalledger_schemas.base import Record, split_version
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Checkpoint, Dataset, Evaluator, References, Run
from evalledger_schemas.results import Recorded, RecordedFeatures, RecordedRun

R = TypeVar("R", bound=Record, covariant=True)


@dataclass(frozen=True)
class Cited(Generic[R]):
    """A record that a run cites."""

    id: str
    record: R
    declared: bool
    """False if it is to be created, by name alone or with a pin."""


def cite(catalog: Catalog, kind: type[R], text: str, *, literal: bool = False) -> Cited[R]:
    """The record that `text` means, or a new one of that name. `literal` text is never an id or a glob."""
    stored = catalog.find(kind, text)
    if not stored and not literal and ("*" in text or not set(text) & set("?[")):  # gen[45] is not gen4
        with suppress(*() if text.startswith("evl:") else (NotFoundError,)):
            stored = catalog.resolve(text, kind)
    if stored:
        return Cited(stored.id, stored.record, declared=True)
    record = validated(kind, {"name": text}, f"The {kind.__name__.lower()} {quoted(text)}")
    return Cited(record_id(record), record, declared=False)


@dataclass(frozen=True)
class RunLineage:
    """The four records that a run cites. None is unknown."""

    checkpoint: Cited[Checkpoint] | None
    dataset: Cited[Dataset] | None
    references: Cited[References] | None
    evaluator: Cited[Evaluator] | None

    def by_field(self) -> dict[str, Cited[Record]]:
        """Those that are known, by the run's field."""
        return {field: cited for field, cited in vars(self).items() if cited}

    @property
    def asked(self) -> Dataset | None:
        """The dataset, which says what the run was asked for."""
        return self.dataset.record if self.dataset else None

    @property
    def ranges(self) -> dict[str, Bounds]:
        """Each metric that the evaluator declares, with its range if it has one."""
        declared = self.evaluator.record.metrics if self.evaluator else {}
        return {name: metric.range for name, metric in declared.items()}

    @property
    def answers(self) -> tuple[str, ...]:
        """The answers that the evaluator's protocol offers."""
        return offered_answers(self.evaluator.record if self.evaluator else None)


def offered_answers(evaluator: Evaluator | None) -> tuple[str, ...]:
    """The answers that an evaluator's protocol lists, if it has one."""
    protocol = evaluator.protocol if evaluator else None
    if not protocol or not protocol.labels:
        return ()
    return (*protocol.labels, *filter(None, [protocol.inadequate]))


def citations(catalog: Catalog, options: RecordOptions) -> RunLineage:
    """Look up the records that the options name."""

    def given(kind: type[R], text: str | None) -> Cited[R] | None:
        return cite(catalog, kind, text) if text else None

    return RunLineage(
        given(Checkpoint, options.checkpoint),
        given(Dataset, options.dataset),
        given(References, options.references),
        given(Evaluator, options.evaluator),
    )


def pinned(
    catalog: Catalog, lineage: RunLineage, pins: Mapping[str, str]
) -> tuple[RunLineage, dict[str, Any]]:
    """The lineage with the pins of `--pin`, and by id the source of each record that pins a local path."""
    changes: dict[str, Any] = {}
    sources = {}
    for field, template in pins.items():
        if not (cited := lineage.by_field().get(field)):
            raise InputError(f"--pin {field}: the run has no {field} to pin. Give --{field} NAME too.")
        name = cited.record.name or ""
        place = template.replace("{name}", name)
        uri, _, revision = place.rpartition("@")
        pin: dict[str, Any] = {"uri": uri, "revision": revision}
        if Path(place).exists():
            pin = {"files": [path_digest(Path(place))]}
        elif not (uri and revision):
            raise InputError(
                f"--pin {field}: {quoted(place)} is no file or folder, and not URI@REVISION either."
            )
        record = validated(type(cited.record), {"name": name, **pin}, f"--pin {field}")
        if cited.record not in (record, type(record).model_validate({"name": name})):
            raise InputError(
                f"--pin {field}: {name!r} is declared already, with other content. Leave out the pin, give the "
                f"{field} another name, or declare it again with `evl add --supersede`."
            )
        changes[field] = Cited(record_id(record), record, declared=cited.declared and cited.record == record)
        if "files" in pin:
            sources[record_id(record)] = {
                "files": [{"path": Path(place).resolve(), "digest": pin["files"][0]}]
            }
    return replace(lineage, **changes), sources


def _undeclared_remarks(catalog: Catalog, records: Iterable[Record]) -> list[str]:
    """What to say of records that are created by name alone. A near match may be a typing error."""
    names: dict[type[Record], dict[str, None]] = {}
    for record in (record for record in records if not getattr(record, "pinned", False)):
        names.setdefault(type(record), {})[record.name or ""] = None
    remarks = []
    for kind, new in names.items():
        known = catalog.names(kind)
        families = {split_version(name)[0] for name in known if "@" in name}  # gen@2 is no slip for gen@1
        doubtful = [name for name in new if "@" not in name or split_version(name)[0] not in families]
        near = next(filter(None, (near_match(name, known) for name in doubtful[:10])), None)
        near = near or _id_started_by(catalog, kind, new)
        remarks.append(
            f"New {kind.__name__.lower()}, known by name alone: {listing(map(repr, new), 6)}."
            + (f" Did you mean {near!r}?" if near else "")
        )
    return remarks


def _id_started_by(catalog: Catalog, kind: type[Record], names: Iterable[str]) -> str | None:
    """An id that was given without its `evl:`. Eight digits do not match by chance."""
    digits = (name for name in names if re.fullmatch("[0-9a-f]{8,32}", name))
    found = (stored for start in digits for stored in catalog.with_digits(start))
    return next((stored.short_id for stored in found if isinstance(stored.record, kind)), None)


def note_unknown(run: Run) -> None:
    """Tell the user which of a run's cited records were left unknown. Most runs have no references to cite."""
    cited = (field.name for field in fields(RunLineage) if field.name != "references")
    if unknown := [name for name in cited if getattr(run, name) is None]:
        flags = listing(f"--{field}" for field in unknown)
        notices.info(
            "Recorded as unknown: %s. Two unknowns are taken as equal. See %s.", listing(unknown), flags
        )


@dataclass(frozen=True)
class NewRun:
    """A run that is ready to be committed, with its table."""

    run: Run
    table: CanonicalTable
    source: Mapping[str, Any]
    """Where the rows came from and how they were shaped. It is kept beside the run, outside its id."""
    undeclared: Sequence[Record] = ()
    """The records that the run cites and that are created with it."""
    pinned_files: Mapping[str, Mapping[str, Any]] | None = None
    """By id, the source of each of those that pins a local path."""
    role: str | None = None
    """What its dataset is used for."""
    about: Mapping[str, Any] | None = None
    replaces: str | None = None
    """The id of the run that it corrects, whose name it may take."""


def outcomes(run: Run) -> tuple[str, ...]:
    """The columns in which an empty cell is missing, and has a reason."""
    return (*run.metrics, *run.labels, *([FEATURES] if run.features else []))


def _recorded_features(table: CanonicalTable) -> RecordedFeatures:
    kind = table.vector_types[VECTOR]
    return RecordedFeatures(digest=table.summary.digest, vectors=table.summary.rows, **kind._asdict())


def _add(draft: Draft, new: NewRun, supersede: bool) -> RecordedRun:
    run, summary = new.run, new.table.summary
    for record in new.undeclared:
        draft.add(record, supersede)
    for cited, source in (new.pinned_files or {}).items():
        draft.add_source(cited, source)
    if new.role and run.dataset:
        draft.set_role(run.dataset, new.role)
    holder = draft.find(Run, run.name or "")
    run_id = draft.add(run, supersede or bool(holder and holder.id == new.replaces))
    if new.about:
        draft.describe(run_id, new.about)
    draft.add_source(run_id, new.source)
    unscored = {name: new.table.unscored(name) for name in outcomes(run)}
    special = {*run.levels, *unscored, *reason_columns(unscored)}
    return RecordedRun(
        id=run_id,
        name=run.name or "",
        rows=summary.rows,
        digest=summary.digest,
        new=not holder or holder.id != run_id,
        counts=summary.counts,
        item=run.item,
        fixed=run.fixed,
        metrics=run.metrics,
        labels=run.labels,
        features=_recorded_features(new.table.features) if new.table.features else None,
        unscored={metric: rows for metric, rows in unscored.items() if rows},
        attributes={name: kind for name, kind in summary.columns.items() if name not in special},
    )


def commit_runs(
    store: Store, command: str, runs: Sequence[NewRun], *, supersede: bool = False, dry_run: bool = False
) -> Recorded:
    """Add runs in one commit, with the records that they cite."""

    def add_records(draft: Draft) -> Recorded:
        return Recorded(runs=tuple(_add(draft, new, supersede) for new in runs), dry_run=dry_run)

    catalog = store.catalog()
    remarks = _undeclared_remarks(catalog, (record for new in runs for record in new.undeclared))
    with ExitStack() as stack:
        held = (table for new in runs for table in (new.table, new.table.features) if table)
        tables = {} if dry_run else {table.summary.digest: table for table in held}
        staged = [
            stack.enter_context(store.stage_evidence(table.summary, table.write)) for table in tables.values()
        ]

        def prepare(draft: Draft) -> Recorded:
            for evidence in staged:
                draft.add_evidence(evidence)
            return add_records(draft)

        recorded = add_records(Draft(catalog)) if dry_run else store.commit(command, prepare)
    for remark in remarks:
        notices.info("%s", remark)
    return recorded
