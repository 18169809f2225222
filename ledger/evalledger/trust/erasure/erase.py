"""`erase`: one commit that gives each affected record a successor, and then the deletion of the old files.

No file goes before the commit that holds its other rows is on disk. So whichever step fails, no other row is lost,
and the same command completes the rest.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evalledger.arrays import Mask, to_numpy, valid
from evalledger.errors import DamageError, InputError, listing, notices, quoted
from evalledger.expressions.parsing import Expression
from evalledger.identity import record_id
from evalledger.store import Catalog, Draft, Store, Stored
from evalledger.store.journal import Staged, read_checked
from evalledger.store.tidy import tidy
from evalledger.tables.canonical import FEATURES, CanonicalTable, keeping_rows, keeping_vectors
from evalledger.tables.evidence import Evidence
from evalledger.trust.erasure.leftovers import Leftovers, delete_erased_files, erased_files
from evalledger.trust.erasure.matching import (
    WHERE,
    Holder,
    Removal,
    RowFinder,
    constants_in,
    terms_of,
    unscored_items,
)
from evalledger.trust.erasure.unreached import Keys, unreached
from evalledger.trust.seals import sha256
from evalledger_schemas.base import Record
from evalledger_schemas.corrections import Erased, ErasedRecord
from evalledger_schemas.journal import Erasure, RoleSet
from evalledger_schemas.options import EraseOptions
from evalledger_schemas.records import Dataset, NumberRecord, Run

COMMAND = "erase"


def erase(store: Store, options: EraseOptions) -> Erased:
    """Show the rows that a condition selects, in every run and roster. With `yes`, remove them for good."""
    if not options.where:
        raise InputError("Say whose rows to erase, as in --where \"subject = 's07'\".")
    store.require_complete()
    catalog = store.catalog()

    def read(digest: str) -> memoryview:
        return stored_bytes(catalog if catalog.stored_evidence(digest) else store.catalog(), digest)

    finder = RowFinder(terms_of(options.where), read)
    removal = finder.removal(catalog)
    keys = Keys.of(finder.terms, finder.keys)
    leftovers, reason = Leftovers(store, finder.terms, keys), keys.masked(options.reason.strip())
    _require_columns(catalog, finder.terms, leftovers)
    if not (removal.records or leftovers.hold_rows):
        _explain_no_match(catalog, reason, removal)
    _warn_of_unmatched(finder)
    if reason != options.reason.strip():
        notices.warning("The reason is kept for good and holds the key, so it is stored as %r.", reason)
    unscored = unscored_items(finder, catalog, removal)
    if options.yes:
        removal, touched = carry_out(store, finder, leftovers, reason)
        tidy(store)
    else:
        touched = [*leftovers.paths(), *erased_files(store.path, catalog, removal.tables)]
    after = store.catalog()
    records = tuple(_erased_record(after, removal, stored) for stored in removal.records)
    return Erased(
        dry_run=not options.yes,
        rows=sum(record.rows for record in records if record.kind == "run"),
        records=records,
        numbers=tuple(number.reference for number in _numbers_on(after, removal)),
        files=tuple(path.relative_to(store.path).as_posix() for path in touched),
        unreached=tuple(unreached(store, removal, keys, leftovers.remarks, unscored)),
    )


def stored_bytes(catalog: Catalog, digest: str) -> memoryview:
    """The checked bytes of a table's file, even if an erasure has left it to be deleted."""
    return read_checked(
        catalog.history.journal.root, catalog.stored_evidence(digest) or catalog.evidence(digest)
    )


def carry_out(
    store: Store, finder: RowFinder, leftovers: Leftovers, reason: str
) -> tuple[Removal, list[Path]]:
    """Commit the erasure and delete the files. Returns what it took, and the paths that it touched."""
    touched = leftovers.clear()
    with ExitStack() as staging:
        tables = _RemainingTables(store, finder, staging)

        def prepare(draft: Draft) -> Removal:
            removal = finder.removal(draft.catalog)
            _Succession(draft, removal, tables, reason).draft_all()
            return removal

        removal = store.commit(COMMAND, prepare)
    return removal, [*touched, *delete_erased_files(store)]


def _require_columns(catalog: Catalog, terms: Sequence[Expression], leftovers: Leftovers) -> None:
    """Refuse a misspelt column, even in one term of several, which would leave that term's rows in place."""
    tables = (catalog.table(digest) for stored in catalog.every(Record) for digest in stored.digests[:1])
    known = {column for table in tables for column in table.columns} | leftovers.columns
    known |= {entity for dataset in catalog.every(Dataset) for entity in dataset.record.entities}
    for term in terms:
        term.check_columns(sorted(known), WHERE)


def _explain_no_match(catalog: Catalog, reason: str, removal: Removal) -> None:
    """Refuse, unless this may repeat an erasure. The key was not kept, so only the reason can suggest that."""
    unread = f" These could not be read: {listing(removal.unread)}." if removal.unread else ""
    advice = f"Keys match as they are spelt, in letter case too: check them with `evl sql`.{unread}"
    repeats = any(event.reason == reason for event in catalog.erasures())
    if not (repeats or erased_files(catalog.history.journal.root, catalog)):
        raise InputError(f"No row matches {WHERE}, so nothing was erased. {advice}")
    notices.warning(
        "No row matches %s. That is as it should be if this repeats an erasure. %s", WHERE, advice
    )


def _warn_of_unmatched(finder: RowFinder) -> None:
    """One key of a list may be mistyped while the others match."""
    constants = (text for term in finder.terms for text in constants_in(term, compared=True))
    if finder.values and (
        unmatched := [text for text in dict.fromkeys(constants) if text not in finder.values]
    ):
        notices.warning("No selected row has %s. Check the spelling.", listing(map(quoted, unmatched)))


def _erased_record(catalog: Catalog, removal: Removal, stored: Holder) -> ErasedRecord:
    digest, erasure = stored.digests[0], catalog.erasure(stored.id)
    rows = erasure.rows if erasure else len(removal.rows.get(stored.id, ()))
    return ErasedRecord(
        **dict(stored.reference),
        rows=rows,
        left=catalog.table(digest).rows - rows,
        vectors=removal.vectors.get(stored.id, 0),
        successor=erasure.successor if erasure else None,
    )


def _numbers_on(catalog: Catalog, removal: Removal) -> Iterator[Stored[NumberRecord]]:
    runs = (stored for stored in removal.records if isinstance(stored.record, Run))
    resting = {dependent.id for run in runs for dependent in catalog.dependents(run.id)}
    return (number for number in catalog.current(NumberRecord) if number.id in resting)


@dataclass(frozen=True)
class _Remainder:
    """What is left of a record's tables, written aside."""

    erased_rows: int
    evidence: Staged | None
    features: Staged | None


class _RemainingTables:
    """Writes each table without its erased rows, once, however often the commit is tried."""

    def __init__(self, store: Store, finder: RowFinder, staging: ExitStack) -> None:
        self._store, self.finder, self._staging = store, finder, staging
        self._made: dict[tuple[tuple[str, ...], bytes], _Remainder] = {}
        self._staged: dict[str, Staged] = {}

    def of(self, stored: Holder, removal: Removal) -> _Remainder:
        """What is left of the tables of a record that loses rows."""
        rows = removal.rows[stored.id]
        if (key := (stored.digests, rows.tobytes())) not in self._made:
            table = self.finder.table(stored.digests[0])
            kept = np.ones(table.rows, np.bool_)
            kept[rows] = False
            self._made[key] = self._remainder(stored, table, kept)
        return self._made[key]

    def _remainder(self, stored: Holder, table: Evidence, kept: Mask) -> _Remainder:
        if not kept.any():
            return _Remainder(table.rows, None, None)
        record = stored.record
        outcomes = (*record.metrics, *record.labels) if isinstance(record, Run) else ()
        left, origins = keeping_rows(table, kept, outcomes, with_features=len(stored.digests) > 1)
        if self.finder.was_erased(digest := left.summary.digest):
            # Another erasure has taken rows from this very table, and they must not come back.
            return self._remainder(stored, table, kept & ~self.finder.erased_before(table, digest))
        vectors = None
        if len(stored.digests) > 1:
            pointers = table.column(FEATURES)
            chosen = to_numpy(pointers)[origins][valid(pointers)[origins]].astype(np.int64)
            vectors = keeping_vectors(self.finder.table(stored.digests[1]), chosen) if len(chosen) else None
        return _Remainder(
            table.rows - left.summary.rows, self._stage(left), self._stage(vectors) if vectors else None
        )

    def _stage(self, table: CanonicalTable) -> Staged:
        if (digest := table.summary.digest) not in self._staged:
            self._staged[digest] = self._staging.enter_context(
                self._store.stage_evidence(table.summary, table.write)
            )
        return self._staged[digest]


class _Succession:
    """Drafts a successor and an erasure for each record of a removal."""

    def __init__(self, draft: Draft, removal: Removal, tables: _RemainingTables, reason: str) -> None:
        self._draft, self._catalog, self._removal, self._tables = draft, draft.catalog, removal, tables
        self._reason = reason
        self._left = {
            stored.id: tables.of(stored, removal) for stored in removal.records if stored.id in removal.rows
        }
        staged = (table for left in self._left.values() for table in (left.evidence, left.features) if table)
        self._deleted = removal.tables - {table.summary.digest for table in staged}
        self._successors: dict[str, Run | Dataset | None] = {}

    def draft_all(self) -> None:
        """Add the successors, with all that was said of the records that they replace."""
        for stored in self._removal.records:
            self._successors[stored.id] = self._successor(stored)
        # Two versions that differed only in the erased rows have one successor, which takes after the current one.
        ranked = sorted(self._removal.records, key=lambda stored: self._catalog.is_current(stored.id))
        models = {self._id_after(stored.id): stored for stored in ranked}
        for stored in self._removal.records:
            if successor := self._successors[stored.id]:
                self._add(successor, models[record_id(successor)], self._left.get(stored.id))
            elif not self._catalog.retraction(stored.id):
                self._draft.retract(stored.id, f"All of its rows were erased: {self._reason}")
            self._draft.erase(self._erasure(stored))

    def _id_after(self, cited: str | None) -> str | None:
        """The record to cite in place of one that this erasure, or an earlier one, may have replaced."""
        cited = cited and self._catalog.after_erasures(cited)
        if cited in self._successors:
            successor = self._successors[cited or ""]
            return record_id(successor) if successor else None
        return cited

    def _successor(self, stored: Holder) -> Run | Dataset | None:
        record, left = stored.record, self._left.get(stored.id)
        evidence, features = (
            (table and table.summary.digest for table in (left.evidence, left.features))
            if left
            else (None, None)
        )
        if isinstance(record, Dataset):
            return record.model_copy(
                update={"items": evidence}
                if evidence
                else {"items": None, "keys": (), "size": None, "entities": {}}
            )
        if left and not evidence:
            return None
        changes: dict[str, Any] = {"evidence": evidence, "features": features} if left else {}
        changes |= {
            field: self._id_after(getattr(record, field)) for field in ("dataset", "adjudicates", "corrects")
        }
        changes["pooled"] = tuple(sorted(set(filter(None, map(self._id_after, record.pooled)))))
        return record.model_copy(update=changes)

    def _add(self, successor: Run | Dataset, model: Holder, left: _Remainder | None) -> None:
        draft, catalog = self._draft, self._catalog
        for staged in filter(None, [left.evidence, left.features] if left else []):
            draft.add_evidence(staged)
        is_new = not draft.holds(record_id(successor))
        new_id = draft.add(successor, supersede=True, named=catalog.is_current(model.id))
        if not is_new:
            return
        draft.describe(new_id, catalog.about(model.id))
        for _, event in catalog.history.events(f"role:{model.id}", RoleSet):
            draft.set_role(new_id, event.role)  # The audit asks what it has ever been used for.
        for code, reason in catalog.waivers(model.id).items():
            draft.waive(new_id, code, reason)
        if retraction := catalog.retraction(model.id):
            draft.retract(new_id, retraction)
        for source in catalog.sources(model.id):
            if isinstance(successor, Dataset) and "files" in source:
                draft.add_source(new_id, {"files": source["files"]})

    def _erasure(self, stored: Holder) -> Erasure:
        left = self._left.get(stored.id)
        remaining = (left.evidence, left.features) if left else ()
        tables = {
            digest: staged.summary.digest if staged else None
            for digest, staged in zip(stored.digests, remaining, strict=False)
            if digest in self._deleted
        }
        hashes = {}
        for table in filter(None, map(self._catalog.stored_evidence, tables)):
            with suppress(DamageError):  # A sync does not copy a table that it goes on to erase.
                hashes[table.byte_hash] = sha256(stored_bytes(self._catalog, table.id))
        return Erasure(
            id=stored.id,
            reason=self._reason,
            rows=left.erased_rows if left else 0,
            successor=self._id_after(stored.id),
            tables=tables,
            sha256=hashes,
            keys=tuple(rows for digest in tables for rows in self._tables.finder.key_rows.get(digest, ())),
        )
