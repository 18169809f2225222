"""Carrying erasures between two copies of a ledger.

A copy that has not had an erasure still holds its tables, and may have recorded more rows of the same person since.
The journal holds no key, so the keys are read from those tables, at the rows that the erasure points to.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from evalledger.arrays import from_numpy
from evalledger.errors import DamageError, InputError, listing, notices
from evalledger.exchange.sync.bucket import Bucket
from evalledger.exchange.sync.transfer import Replica
from evalledger.expressions.parsing import Expression, parse
from evalledger.expressions.quoting import identifier, literal
from evalledger.store import Catalog, Store
from evalledger.store.journal import fits
from evalledger.tables.cells import as_text
from evalledger.tables.evidence import Evidence
from evalledger.trust.erasure.erase import carry_out
from evalledger.trust.erasure.leftovers import Leftovers, byte_hashes
from evalledger.trust.erasure.matching import WHERE, RowFinder
from evalledger.trust.erasure.unreached import Keys
from evalledger.views.wording import counted
from evalledger_schemas.base import Record
from evalledger_schemas.journal import Erasure, KeyRows

_KEYS_IN_A_TERM = 25


class CarriedErasures:
    """What the erasures of several copies ask of the one that receives their commits."""

    def __init__(self, target: Replica, sources: Sequence[Replica]) -> None:
        self._target = target
        self._copies = [(replica, replica.catalog()) for replica in (target, *sources)]
        known = {_identity(event): event for _, catalog in self._copies for event in catalog.erasures()}
        self._erasures = list(known.values())
        erased = {digest for event in self._erasures for digest in event.tables}
        behind = [
            (catalog, events) for replica, catalog in self._copies if (events := self._unfinished(replica))
        ]
        self._due = list({_identity(event): event for _, events in behind for event in events}.values())
        self._terms = list(dict.fromkeys(term for event in self._due for term in self._terms_of(event)))
        self._unsearched = [event for event in self._due if self._missed_runs(event)]
        finder = RowFinder(self._terms, self._read, self._erasures)
        removals = [finder.removal(catalog) for catalog, _ in behind]
        self._later = {
            stored.digests[0]
            for removal in removals
            for stored in removal.records
            if stored.id in removal.rows
        }
        self._records = {stored.id: stored for removal in removals for stored in removal.records}
        self.withheld = erased.union(*(removal.tables for removal in removals))
        """The digests of the tables that must not be copied, and that the target must not keep."""
        self.files = self._files_of(target, self.withheld)
        """The names of the target's files that are to be deleted."""

    def _files_of(self, replica: Replica, digests: set[str]) -> list[str]:
        hashes = set().union(*(byte_hashes(catalog, digests) for _, catalog in self._copies))
        return [name for name in replica.evidence_files() if name.partition("-")[0] in hashes]

    def _unfinished(self, replica: Replica) -> list[Erasure]:
        """The erasures that a copy lacks, or whose tables it still has as files or under a record."""
        catalog = next(catalog for known, catalog in self._copies if known is replica)
        standing = (
            stored for stored in catalog.every(Record) if stored.digests and not catalog.erasure(stored.id)
        )
        held = {digest for stored in standing for digest in stored.digests}
        names = {name.partition("-")[0] for name in replica.evidence_files()}
        return [
            event
            for event in self._erasures
            if not _has(catalog, event)
            or not held.isdisjoint(event.tables)
            or not names.isdisjoint(byte_hashes(catalog, event.tables))
        ]

    def _missed_runs(self, erasure: Erasure) -> bool:
        """Whether a copy that lacks an erasure has a table that the others lack."""
        tables = [
            ({table.id for table in catalog.all_evidence()}, _has(catalog, erasure))
            for _, catalog in self._copies
        ]
        seen = set(erasure.tables).union(*(digests for digests, has in tables if has))
        seen.update(digest for event in self._erasures for digest in event.tables)
        return any(digests - seen for digests, has in tables if not has)

    def _read(self, digest: str) -> memoryview:
        """A table from whichever copy has it sound."""
        for replica, catalog in self._copies:
            if table := catalog.stored_evidence(digest):
                with suppress(DamageError), replica.reading(table) as data:
                    if data is not None and fits(memoryview(data), table):
                        return memoryview(data)
        raise DamageError(f"Neither copy has a sound file of the table {digest}.")

    def _terms_of(self, erasure: Erasure) -> Iterator[Expression]:
        for rows in erasure.keys:
            with suppress(DamageError):
                yield from _terms(Evidence(self._read(rows.table)), rows)

    def require_consent(self, *, given: bool) -> None:
        """Refuse a sync that would delete rows unasked, or leave erased ones in a bucket."""
        later = listing(dict.fromkeys(stored.label for stored in self._records.values()))
        if later and isinstance(self._target, Bucket):
            raise InputError(
                f"These were recorded without knowing of an erasure, and hold its rows or keys: {later}. Nothing "
                "was pushed. Run `evl sync pull --yes` first, which erases them here, and then push."
            )
        if self.files and not given:
            lines = [
                f"An erasure deletes {counted(len(self.files), 'evidence file')} of {self._target.address} for "
                "good, so nothing was synced.",
                *(f"  {line}" for line in self._described()),
                *[f"  The same keys also go from: {later}."] * bool(later),
                "Every other row is kept. To go ahead, repeat the command with --yes.",
            ]
            raise InputError("\n".join(lines))

    def _described(self) -> Iterator[str]:
        for reason in dict.fromkeys(event.reason for event in self._due):
            events = (event for event in self._due if event.reason == reason and event.rows)
            yield f"{reason}: " + listing(
                f"{counted(event.rows, 'row')} of {self._label(event.id)}" for event in events
            )

    def _label(self, record_id: str) -> str:
        return next(
            catalog.get(record_id, Record).label for _, catalog in self._copies if catalog.holds(record_id)
        )

    def finish(self) -> list[str]:
        """Erase in the target, once it has every commit. Returns the names of the files that were deleted."""
        if isinstance(self._target, Bucket):
            for name in self.files:
                self._target.delete(name)
        elif self.files or self._records:
            store = Store(Path(self._target.address))
            reason = " | ".join(dict.fromkeys(event.reason for event in self._due))
            finder = RowFinder(self._terms, self._read, only=self._later)
            leftovers = Leftovers(store, self._terms, Keys.of(self._terms, ()))
            removal, _ = carry_out(store, finder, leftovers, reason)
            if labels := dict.fromkeys(stored.label for stored in removal.records):
                notices.warning(
                    "The erased rows or keys were also in %s, and were erased there.", listing(labels)
                )
            for remark in (*leftovers.remarks, *removal.unread.values()):
                notices.warning("%s", remark)
        self._warn_of_the_rest()
        return self.files

    def _warn_of_the_rest(self) -> None:
        for replica, _ in self._copies[1:]:
            if replica.address != self._target.address and self._files_of(replica, self.withheld):
                notices.warning(
                    "%s still holds erased rows. Sync the other way too, with --yes.", replica.address
                )
        if unknown := dict.fromkeys(event.reason for event in self._unsearched):
            notices.warning(
                "An erasure (%s) never saw some of these runs, and the journal does not keep its --where. They were "
                "searched only for the keys that its deleted tables still showed, so run `evl erase` again with it.",
                listing(unknown),
            )


def _identity(erasure: Erasure) -> tuple[str, str | None]:
    """Two copies may each have erased other rows from one record."""
    return erasure.id, erasure.successor


def _has(catalog: Catalog, erasure: Erasure) -> bool:
    events = catalog.history.events(f"erasure:{erasure.id}", Erasure)
    return any(_identity(event) == _identity(erasure) for _, event in events)


def _terms(table: Evidence, found: KeyRows) -> Iterator[Expression]:
    """Terms that select the keys at these rows, and no other."""
    rows = from_numpy(np.array(found.rows, np.int64))
    cells = [list(map(literal, as_text(table.column(name).take(rows)).to_pylist())) for name in found.columns]
    for names in (found.columns, *zip(found.also)):
        columns = [identifier(name) for name in names]
        keys = [" AND ".join(map("{} = {}".format, columns, key)) for key in zip(*cells, strict=True)]
        for start in range(0, len(keys), _KEYS_IN_A_TERM):
            yield parse(" OR ".join(keys[start : start + _KEYS_IN_A_TERM]), WHERE)
