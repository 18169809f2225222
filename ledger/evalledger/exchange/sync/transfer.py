"""Appending to one ledger the commits and evidence that only another holds.

Nothing is accepted until its bytes and its cells are checked, and after each commit the target is a sound ledger.
"""

import mmap
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from evalledger.errors import DamageError, InputError, NotFoundError, notices
from evalledger.exchange.sync.conflicts import (
    LedgerContents,
    LoggedCommit,
    Resolver,
    Setting,
    Slot,
    SlotConflict,
    latest,
    merged,
    same,
    settings_in,
)
from evalledger.store import Catalog, Store, files
from evalledger.store.journal import (
    EVIDENCE,
    FORMAT_FILE,
    GIT_FILES,
    JOURNAL,
    SNAPSHOT_FILE,
    encode,
    evidence_file,
    fits,
    is_ledger,
    is_sound,
    put_back,
    resolved,
)
from evalledger.store.store import flush_entry, next_commit
from evalledger.trust.verify import check_events
from evalledger_schemas.base import Record
from evalledger_schemas.journal import Commit, Erasure, Event, EvidenceStored, RecordAdded

Data = bytes | mmap.mmap

# Another process may be creating the ledger just now.
_BEGINNINGS = {FORMAT_FILE, JOURNAL, EVIDENCE, files.TEMPORARY, SNAPSHOT_FILE, *GIT_FILES}
COMMAND = "sync"


class Replica(Protocol):
    """One copy of a ledger, as the source or the target of a transfer."""

    address: str

    def catalog(self) -> Catalog:
        """Its catalog, as of the latest commit."""

    def has(self, table: EvidenceStored) -> bool:
        """Whether the file is there and sound."""

    def reading(self, table: EvidenceStored) -> AbstractContextManager[Data | None]:
        """The file's bytes, unchecked. None if it is missing."""

    def put(self, table: EvidenceStored, data: Data) -> None:
        """Write a table's file. Its name holds its hash, so this can only replace a damaged or an equal one."""

    def evidence_files(self) -> Collection[str]:
        """The names of its evidence files, whether or not a commit names them."""

    def append(self, place: int, entry: bytes) -> bool:
        """Write a journal entry. False if another writer took the place first."""

    def finish(self) -> None:
        """Update the derived files, after a transfer that changed the ledger."""


class Folder:
    """A `Replica` in a folder."""

    def __init__(self, path: Path) -> None:
        self.address = str(path)
        self._store = Store(path, indexed=False)

    def catalog(self) -> Catalog:
        """Its catalog, as of the latest commit."""
        return self._store.catalog(thorough=True)

    def has(self, table: EvidenceStored) -> bool:
        """Whether the table's file is there and sound."""
        return is_sound(self._store.path, table)

    @contextmanager
    def reading(self, table: EvidenceStored) -> Iterator[Data | None]:
        """The bytes of a table's file, or None if it is missing."""
        path = evidence_file(self._store.path, table)
        with files.storage_errors("read", path):
            data = files.read_bytes(path) if path.is_file() else None
        yield data

    def put(self, table: EvidenceStored, data: Data) -> None:
        """Write a table's file."""
        root = self._store.path
        with files.temporary(root, ".parquet") as path, files.storage_errors("write to", root):
            path.write_bytes(data)
            files.finish(root, path)
            put_back(root, path, table.file)

    def evidence_files(self) -> list[str]:
        """The names of the files in its evidence folder."""
        return [path.name for path in (self._store.path / EVIDENCE).glob("*")]

    def append(self, place: int, entry: bytes) -> bool:
        """Write a journal entry. False if another writer took the place first."""
        with files.storage_errors("write to", self._store.path):
            appended = self._store.journal.append(place, entry)
        if appended:
            flush_entry(self._store.journal.path(place))
        return appended

    def finish(self) -> None:
        """Update the index and the snapshot."""
        Store(self._store.path).keep_up()


def no_ledger(address: object) -> NotFoundError:
    """The error for an address that holds no ledger."""
    return NotFoundError(f"There is no ledger at {address}. Check the address, or push first.")


def remote_folder(given: str, local: Path, *, create: bool) -> Folder:
    """Open the ledger in another folder or, with `create`, make one there if the folder is empty."""
    path = resolved(given)
    if path == local or (create and path.is_relative_to(local)):
        raise InputError(f"{path} is this ledger, or is inside it. Name a folder elsewhere as the remote.")
    with files.storage_errors("read", path):
        if not is_ledger(path):
            if not create:
                raise no_ledger(path)
            if path.is_dir() and {child.name for child in path.iterdir()} - _BEGINNINGS:
                raise InputError(f"{path} holds other files and no ledger. Push to a new or empty folder.")
            Store.init(path)
            notices.info("Created a ledger at %s.", path)
    return Folder(path)


class EvidenceCopier:
    """Copies evidence files from the source to the target, checking each, and repairs damaged ones."""

    def __init__(self, source: Replica, given: Catalog, target: Replica, withheld: Collection[str]) -> None:
        self._withheld = withheld
        self._source, self._given, self._target = source, given, target
        self._sound: set[str] = set()
        self.copied: set[str] = set()
        self.repaired: list[str] = []
        self.damaged: list[str] = []

    def _has(self, table: EvidenceStored) -> bool:
        if table.file not in self._sound and self._target.has(table):
            self._sound.add(table.file)
        return table.file in self._sound

    def forget_uncommitted(self, held: Catalog) -> None:
        """Take account of another writer's erasure, which may also have deleted a file that no commit named yet."""
        self._sound &= {table.file for table in held.all_evidence()}
        self._withheld = {*self._withheld, *held.erased_tables()}

    def _copy(self, table: EvidenceStored, into: EvidenceStored) -> None:
        from evalledger.tables.canonical import check_evidence

        with self._source.reading(table) as data:
            if data is None or not fits(memoryview(data), table):
                raise self._refusal(table, "is missing, or lacks the hash that was committed")
            if problems := check_evidence(memoryview(data), table.table):
                raise self._refusal(table, f"is not the table that was committed: {problems[0]}")
            self._target.put(into, data)
        self._sound.add(into.file)

    def _refusal(self, table: EvidenceStored, cause: str) -> DamageError:
        return DamageError(
            f"{self._source.address}/evidence/{table.file} {cause}. The commits before it were copied. "
            "Repair it from a good copy with `evl sync`, and repeat the command."
        )

    def delivered(self, digest: str, held: Catalog) -> EvidenceStored:
        """The file in which the target has this table, copied there unless it had one."""
        if known := held.stored_evidence(digest):
            return known
        table = self._given.stored_evidence(digest) or self._given.evidence(digest)
        if digest in self._withheld:
            return table
        if not self._has(table):
            self._copy(table, table)
        self.copied.add(digest)
        return table

    def repair(self, held: Catalog) -> list[EvidenceStored]:
        """Replace the target's damaged files with the source's.

        Returns the good copies that have other bytes, and so count only once a commit names them.
        """
        replacements = []
        for table in (
            table for table in held.all_evidence() if table.id not in self._withheld and not self._has(table)
        ):
            good = self._given.stored_evidence(table.id)
            into = good if good and good.byte_hash != table.byte_hash else table
            try:
                if good:
                    self._copy(good, into)
            except DamageError:
                good = None
            (self.repaired if good else self.damaged).append(table.file)
            replacements += [into] if good and into is good else []
        return replacements


@dataclass(frozen=True)
class _Resolution:
    """What becomes of a slot that both ledgers have set."""

    setting: Setting
    last: Hashable | None
    """The last absent commit that sets it. With none, it takes a commit of its own."""
    meanwhile: Setting | None
    """What it stays at until then, if the source has not seen the target's setting."""


class Transfer:
    """One push or pull, with its counts of what was copied."""

    def __init__(
        self, source: Replica, target: Replica, resolver: Resolver, withheld: Collection[str]
    ) -> None:
        """`withheld` are the digests of the tables that an erasure keeps from being copied."""
        self._source, self._target, self._resolver = source, target, resolver
        self._given = LedgerContents(source.catalog())
        self._held = LedgerContents(target.catalog())
        self.tables = EvidenceCopier(source, self._given.catalog, target, withheld)
        self.commits = 0
        self.records: set[str] = set()

    def run(self) -> None:
        """Copy the absent commits with their evidence, starting again whenever another writer gets in first."""
        self._check_source()
        outcomes = self._outcomes()
        replacements = self.tables.repair(self._held.catalog)
        while not (self._copy_absent(outcomes) and self._conclude(outcomes, replacements)):
            # Another writer got in, and may have bound a name or copied the same commits.
            self._held.catalog = self._target.catalog()
            self._held.catch_up()
            self.tables.forget_uncommitted(self._held.catalog)
            outcomes = self._outcomes()
        if self.commits or self.tables.repaired:
            self._target.finish()

    def _absent(self) -> dict[Hashable, LoggedCommit]:
        return {
            identity: held
            for identity, held in self._given.commits.items()
            if identity not in self._held.commits
        }

    def _check_source(self) -> None:
        if findings := check_events(
            self._given.catalog, [commit.entry for commit in self._absent().values()]
        ):
            raise DamageError(
                f"Nothing was copied from {self._source.address}. {findings[0].where}: {findings[0].message}"
            )

    def _outcomes(self) -> dict[Slot, _Resolution]:
        held, given = self._held.writes, self._given.writes
        merges = {slot: merged(held[slot], given[slot]) for slot in given if slot in held}
        conflicts = {slot: merge for slot, merge in merges.items() if isinstance(merge, SlotConflict)}
        settled = self._resolver.settle(conflicts, self._held.catalog, self._given.catalog)
        return {
            slot: _Resolution(
                settled[slot] if isinstance(merge, SlotConflict) else merge,
                last=next(
                    (identity for identity in reversed(given[slot]) if identity not in held[slot]), None
                ),
                meanwhile=latest(held[slot]) if held[slot].keys() - given[slot].keys() else None,
            )
            for slot, merge in merges.items()
        }

    def _copy_absent(self, outcomes: dict[Slot, _Resolution]) -> bool:
        for identity in _in_order(self._absent(), self._given, self._held):
            absent = self._given.commits[identity]
            events = [self._delivered(event) for event in absent.events]
            # Within the same entry, so that an interruption never leaves a name or a waiver overruled.
            events += _corrections(identity, events, outcomes)
            if not self._append(absent.entry.commit, events):
                return False
        return True

    def _delivered(self, event: Event) -> Event:
        """An event as the target will hold it, once any table that it names is there.

        The event stays even if the target has the table, since it dates the evidence against the plans.
        """
        if isinstance(event, Erasure):
            return self._with_held_files(event)
        return (
            self.tables.delivered(event.id, self._held.catalog)
            if isinstance(event, EvidenceStored)
            else event
        )

    def _with_held_files(self, erasure: Erasure) -> Erasure:
        """The target's seals are of its own files, which may hold the same rows in other bytes."""
        hashes = dict(erasure.sha256)
        for table in filter(None, map(self._held.catalog.stored_evidence, erasure.tables)):
            if table.byte_hash not in hashes and self._target.has(table):
                from evalledger.trust.seals import sha256

                with self._target.reading(table) as data:
                    hashes[table.byte_hash] = sha256(data or b"")
        return erasure.model_copy(update={"sha256": hashes})

    def _conclude(self, outcomes: dict[Slot, _Resolution], replacements: list[EvidenceStored]) -> bool:
        held = self._held.writes
        settings = [
            outcome.setting
            for slot, outcome in outcomes.items()
            if not same(outcome.setting, latest(held[slot]))
        ]
        events: list[Event] = [*replacements, *settings]
        return not events or self._append(next_commit(self._held.catalog, COMMAND, None), events)

    def _append(self, commit: Commit, events: list[Event]) -> bool:
        held = self._held
        commit = commit.model_copy(update={"place": held.head + 1, "previous": held.head_hash})
        if not self._target.append(commit.place, encode(commit, events)):
            return False
        self.commits += 1
        self.records |= {
            event.id
            for event in events
            if isinstance(event, RecordAdded) and not held.catalog.holds(event.id)
        }
        held.catalog.history.read_on(commit.place)
        held.catch_up()
        return True


@contextmanager
def carrying_erasures(
    target: Replica, sources: Sequence[Replica], deleted: list[str], *, consent: bool
) -> Iterator[Collection[str]]:
    """Around the transfers to a target: ask for consent first, and erase afterwards.

    It gives the digests of the tables to withhold, and adds to `deleted` the name of each file that goes.
    """
    if not any(replica.catalog().erased_tables() for replica in (target, *sources)):
        yield ()
        return
    from evalledger.exchange.sync.erasures import CarriedErasures

    erasures = CarriedErasures(target, sources)
    erasures.require_consent(given=consent)
    yield erasures.withheld
    deleted += erasures.finish()


def _corrections(identity: Hashable, events: list[Event], outcomes: dict[Slot, _Resolution]) -> list[Setting]:
    corrections = []
    for slot, setting in settings_in(events).items():
        if outcome := outcomes.get(slot):
            wanted = outcome.setting if identity == outcome.last else outcome.meanwhile
            corrections += [wanted] if wanted and not same(wanted, setting) else []
    return corrections


def _in_order(
    absent: dict[Hashable, LoggedCommit], given: LedgerContents, held: LedgerContents
) -> Iterator[Hashable]:
    """The order in which to copy commits. The caller appends each to `held` before it asks for the next.

    It is the source's order, except that a commit which the target made and then lost goes back to its old place.
    The chain is then as it was, so its seals and derived files fit again.
    """
    ledger = held.catalog.history.format.ledger
    origins = {identity: commit.entry.commit.origin for identity, commit in absent.items()}
    home = {origin.place: identity for identity, origin in origins.items() if origin.ledger == ledger}
    for identity in absent:
        while identity not in held.commits:
            lost = home.get(held.head + 1, identity)
            jumps = lost != identity and lost not in held.commits and _may_go_next(lost, given, held)
            yield lost if jumps else identity


def _may_go_next(identity: Hashable, given: LedgerContents, held: LedgerContents) -> bool:
    """Whether the target has all that a commit builds on.

    A copy of the target's folder has its id too, and may build on commits that are still absent.
    """
    events = given.commits[identity].events
    added = {event.id for event in events if isinstance(event, RecordAdded)}
    cited = {event.id for event in events if not isinstance(event, EvidenceStored)}
    for record_id in added:
        cited.update(given.catalog.get(record_id, Record).record.parent_ids())
    return all(map(held.catalog.holds, cited - added)) and all(
        earlier in held.commits or same(given.writes[slot][earlier], setting)
        for slot, setting in settings_in(events).items()
        for earlier in takewhile(lambda other: other != identity, given.writes[slot])
    )
