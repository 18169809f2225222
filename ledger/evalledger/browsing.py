"""`list` and `show`: what the ledger holds."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from evalledger.errors import InputError, suggestion
from evalledger.store import Catalog, Store, Stored
from evalledger.store.journal import CheckedEntry
from evalledger.views import wording
from evalledger_schemas.base import Record, fold_name
from evalledger_schemas.records import (
    RECORD_TYPES,
    Claim,
    Dataset,
    Filter,
    KeptTable,
    NumberRecord,
    Pinnable,
    Run,
)
from evalledger_schemas.results import Listed, Listing, Logged, Shown
from evalledger_schemas.rules import Rule


def list_records(store: Store, kind: str | None, pattern: str | None, *, everything: bool) -> Listing:
    """List the records of a kind, or the commits. `everything` adds superseded and nameless records."""
    catalog, pattern = store.catalog(), pattern and fold_name(pattern)
    if kind and _singular(kind) == "commit":
        log = [_logged(catalog, entry) for entry in catalog.entries()]
        if pattern:
            log = [
                commit for commit in log if any(_matches(record.name, pattern) for record in commit.records)
            ]
        return Listing(commits=tuple(log))
    record_type = _record_type(kind or "record")
    records = catalog.every(record_type) if everything else catalog.current(record_type)
    matching = (stored for stored in records if _matches(stored.record.name, pattern))
    return Listing(records=tuple(_listed(catalog, stored) for stored in matching))


def current_names(store: Store, kinds: Sequence[str]) -> list[str]:
    """The names in use for some kinds of record, or for all."""
    catalog = store.catalog()
    return list(
        dict.fromkeys(name for kind in kinds or ["record"] for name in catalog.names(_record_type(kind)))
    )


def _singular(kind: str) -> str:
    return kind.lower().removesuffix("s")


def _record_type(kind: str) -> type[Record]:
    if _singular(kind) == "record":
        return Record
    for known, record_type in RECORD_TYPES.items():
        if _singular(known) == _singular(kind):
            return record_type
    raise InputError(f"There is no kind {kind!r}. {suggestion(kind, [*RECORD_TYPES, 'commits'])}")


def _matches(name: str | None, pattern: str | None) -> bool:
    return not pattern or name == pattern or fnmatchcase(name or "", pattern)


def _logged(catalog: Catalog, entry: CheckedEntry) -> Logged:
    ids = dict.fromkeys(event.id for event in catalog.events_of(entry) if event.type != "evidence")
    records = tuple(catalog.get(record_id, Record).reference for record_id in ids)
    return Logged(**dict(entry.commit), hash=entry.hash, records=records)


def _listed(catalog: Catalog, stored: Stored[Record]) -> Listed:
    summary = ", ".join(filter(None, _facts(catalog, stored)))
    current, retracted = catalog.is_current(stored.id), catalog.retraction(stored.id) is not None
    erased = _erasure(catalog, stored.id) is not None
    return Listed(
        **dict(stored.reference), current=current, retracted=retracted, erased=erased, summary=summary
    )


def _erasure(catalog: Catalog, record_id: str) -> str | None:
    """Why rows were erased from a record, or from the runs under it."""
    events = map(catalog.erasure, [record_id, *(run.id for run in catalog.erased_in(record_id))])
    return " | ".join(dict.fromkeys(event.reason for event in events if event)) or None


def _facts(catalog: Catalog, stored: Stored[Any]) -> list[str | None]:
    match record := stored.record:
        case Run():
            counts = catalog.table(record.evidence).counts
            return [wording.counts({level: counts[level] for level in record.levels})]
        case NumberRecord():
            number = catalog.result(stored.id)
            value = "no value" if number.value is None else f"{number.value:.4g}"
            if number.published and not record.runs:
                return [f"{number.metric} {value}", wording.covered(number)]
            return [
                f"{number.metric} {value} per {number.unit}",
                f"{wording.percent(number.covered)} covered",
            ]
        case Claim():
            check = catalog.claim_check(stored.id)
            shown = check.recomputed is not None and check.status != "reproduced"
            return [
                f"{record.metric} {record.printed or f'{record.published:.6g}'}",
                check.status,
                f"recomputed {check.recomputed:.6g}" if shown else None,
                None if record.run else "no evidence",
            ]
        case KeptTable():
            return [wording.counted(len(record.numbers), "number"), " ".join(record.subjects) or "every run"]
        case Filter():
            return [record.where]
        case Rule():
            steps = [f"{step.reduce} per {step.per}" for step in record.steps]
            final = f"composite of {len(record.parts)}" if record.parts else record.reduce
            return [*steps, record.unit and f"mean per {record.unit}", f"{final} overall"]
        case Pinnable():
            roster = stored.digest and f"{catalog.table(stored.digest).rows:,} items"
            return [catalog.role(stored.id), roster, "pinned" if record.pinned else "unpinned"]
    return []


def show(store: Store, text: str) -> Shown:
    """Gather all that the ledger says of one record."""
    catalog = store.catalog()
    stored = catalog.resolve(text)
    fields = {"id": stored.id, **stored.record.model_dump(mode="json"), "about": catalog.about(stored.id)}
    if stored.record.kind == "dataset":
        fields["role"] = catalog.role(stored.id)
    if isinstance(stored.record, Dataset) and stored.record.entities and not catalog.erasure(stored.id):
        fields["entity_counts"] = _entity_counts(store, stored.record)
    if erasure := catalog.erasure(stored.id):
        fields |= {"erased_rows": erasure.rows, "successor": erasure.successor}
    if stored.record.kind == "claim":
        fields |= catalog.claim_check(stored.id).model_dump(mode="json")
    return Shown(
        record=fields,
        current=catalog.is_current(stored.id),
        retraction=catalog.retraction(stored.id),
        erasure=_erasure(catalog, stored.id),
        waivers=catalog.waivers(stored.id),
        commit=catalog.commit_of(stored.id),
        parents={
            field: tuple(catalog.get(parent, Record).reference for parent in parents)
            for field, parents in stored.record.parents().items()
        },
        dependents=tuple(dependent.reference for dependent in catalog.dependents(stored.id)),
        sources=tuple(catalog.sources(stored.id)),
        table=catalog.table(stored.digest) if stored.digest else None,
        result=catalog.stored_result(stored.id),
    )


def _entity_counts(store: Store, dataset: Dataset) -> dict[str, int]:
    """Count the distinct values of each entity over the roster columns that name it."""
    # Nothing else here reads a table, and Arrow is slow to import.
    from evalledger.tables.cells import as_text
    from evalledger.tables.evidence import Evidence

    if not dataset.items:
        return {}
    roster = Evidence(store.read_evidence(dataset.items))

    def count(columns: Sequence[str]) -> int:
        found = {value for name in columns for value in as_text(roster.column(name)).unique().to_pylist()}
        return len(found - {None})

    return {entity: count(columns) for entity, columns in dataset.entities.items()}
