"""When the index and ledger.duckdb are rebuilt, and when they must not be."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from evalledger.errors import DamageError
from evalledger.store.catalog import Catalog
from evalledger.store.history import INDEX_FILE, RECENT_FILE, EventLog, Index
from evalledger.store.journal import SNAPSHOT_FILE, Journal
from evalledger.store.stamps import (
    LONGEST_TAIL,
    MOST_DIRECT_METRICS,
    Stamp,
    has_numbers_in,
    layout,
    save_head,
    saved_head,
    saved_stamp,
    text_columns,
)
from evalledger.store.unmerged import (
    Signature,
    absent_from,
    entries_in,
    former_version,
    is_this_ledger,
    repository_around,
    signature,
)
from evalledger_schemas.journal import EvidenceStored, Named
from evalledger_schemas.records import Run

# A short journal is read whole. Past these sizes, writers keep the index close behind the head.
SHORT_JOURNAL = 256
MOST_UNINDEXED_COMMITS = 64
MOST_UNINDEXED_EVENTS = 1000

LOST_COMMITS = (
    "It was built from a commit that the journal lacks, so the journal may have lost its last entries. Restore "
    "them from git or a copy, or with `evl sync pull`. To give them up, delete this file and run `evl tidy`."
)

COMPACT_EVERY = 256
"""Commits. Reading so many from the journal costs a query in plain DuckDB a few hundredths of a second."""

_MANY_ROWS = 100_000
_MOST_ATTEMPTS = 3


def index_is_due(history: EventLog) -> bool:
    """Whether the journal has grown so far past its index that a writer should rebuild it."""
    lagging = history.head > SHORT_JOURNAL and history.head - history.index.head > MOST_UNINDEXED_COMMITS
    return lagging or history.unindexed_events > MOST_UNINDEXED_EVENTS


@lru_cache(maxsize=16)
def _index_ends(path: Path, _signature: Signature) -> tuple[int, str, str]:
    """How many entries an index lists, and the hashes of its first and its last."""
    index = Index.load(path.parent, path.name)
    return index.head, index.entry_hash(1), index.entry_hash(index.head)


@lru_cache(maxsize=16)
def _stamp_inside(root: Path, _signature: Signature) -> Stamp | None:
    from evalledger.store.snapshot import read_stamp

    return read_stamp(root)


def _stamp(root: Path) -> Stamp | None:
    """The snapshot's stamp. DuckDB is loaded only for a file that was not built here as it stands."""
    state = signature(root / SNAPSHOT_FILE)
    return (saved_stamp(root) or _stamp_inside(root, state)) if state else None


def _last_covered(journal: Journal, name: str) -> tuple[int, str] | None:
    """The place and hash of the last commit that a derived file covers, if it is of this ledger."""
    root = journal.root
    if not (state := signature(root / name)):
        return None
    if name == SNAPSHOT_FILE:
        ledger = journal.format().ledger
        stamps = [stamp for stamp in (saved_head(root), _stamp(root)) if stamp and stamp.ledger == ledger]
        return max(((stamp.place, stamp.hash) for stamp in stamps if stamp.place > 0), default=None)
    head, first, last = _index_ends(root / INDEX_FILE, signature(root / INDEX_FILE))
    if name == INDEX_FILE:
        return (head, last) if head and (not journal.path(head).exists() or journal.holds(1, first)) else None
    count, base, newest = _index_ends(root / name, state)
    return (
        (head + count - 1, newest) if head and count and base == last and journal.holds(head, last) else None
    )


def shows_loss(journal: Journal, name: str) -> bool:
    """Whether a derived file covers a commit that is gone. A chain cannot show that, so it may be the only sign.

    A commit is not gone if a merge gave it another place, or if git has it and another revision is checked out."""
    if not (covered := _last_covered(journal, name)) or journal.holds(*covered):
        return False
    if not (entry := former_version(journal, *covered)):
        return True
    absent = absent_from(journal, entries_in(journal, [entry]))
    return bool(absent and former_version(journal, *covered, behind="HEAD"))


def is_of_another_checkout(journal: Journal, name: str) -> bool:
    """Whether a derived file is of this ledger, and differs from the journal with no commit lost."""
    return _last_covered(journal, name) is not None and not shows_loss(journal, name)


def _require_no_loss(journal: Journal, name: str) -> None:
    if shows_loss(journal, name):
        raise DamageError(f"{journal.root / name} was left as it is. {LOST_COMMITS}")


def require_tracked_entries(journal: Journal, head: int) -> None:
    """Refuse a journal that lacks an entry that git tracks.

    In a fresh clone there is no derived file, but git knows of the entries that were deleted since.
    """
    repository = repository_around(journal.root)
    if (
        repository
        and repository.tracks_entry(head + 1)
        and not journal.path(head + 1).exists()
        and is_this_ledger(journal, "")
    ):
        raise DamageError(
            f"Git tracks {journal.path(head + 1)}, so the journal has lost its last entries. Restore them "
            "with `git restore`. To give them up, `git rm` them and commit that before you write again."
        )


def require_no_lost_commits(history: EventLog) -> None:
    """Refuse a journal that git or a derived file shows to have lost its last entries."""
    journal = history.journal
    require_tracked_entries(journal, history.head)
    for name in (INDEX_FILE, RECENT_FILE, SNAPSHOT_FILE):
        if shows_loss(journal, name):
            raise DamageError(f"{journal.root / name} is ahead of the journal. {LOST_COMMITS}")


def refresh_index(catalog: Catalog) -> bool:
    """Rebuild the index. True if the ledger has doubled, as it may in a few large commits."""
    history = catalog.history
    if not history.index.head:  # A file that is there was passed over.
        _require_no_loss(history.journal, INDEX_FILE)
    index = history.full_index()
    index.save(history.journal.root)
    return history.index.rows.bit_length() < index.rows.bit_length()


def refresh_recent(history: EventLog) -> None:
    """Rebuild the small index of the entries since the large one."""
    if not history.recent.head:
        _require_no_loss(history.journal, RECENT_FILE)
    history.recent_index().save(history.journal.root, RECENT_FILE)


def _fits(stamp: Stamp, root: Path) -> bool:
    """Whether a snapshot's views are this release's, and point at this folder."""
    return (stamp.folder, stamp.layout) == (str(root), layout())


def _outgrown(catalog: Catalog, stamp: Stamp, after: int) -> bool:
    """Whether the commits after a place need other views.

    A new level does, as do a new metric with many rows, and numbers in a column that is text elsewhere."""
    history = catalog.history
    if history.head - stamp.place >= LONGEST_TAIL:
        return True
    entries = map(history.entry, range(after + 1, history.head + 1))
    events = [event for entry in entries for event in catalog.events_of(entry)]
    tables = (event.table for event in events if isinstance(event, EvidenceStored))
    if any(not text_columns(table.columns) <= set(stamp.texts) for table in tables):
        return True
    named = (event for event in events if isinstance(event, Named))
    runs = (catalog.get(event.id, Run) for event in named if event.id.startswith("evl:run:"))
    current = (run for run in runs if catalog.is_current(run.id) and not catalog.erasure(run.id))
    for run in (stored.record for stored in current):
        table = catalog.table(run.evidence)
        slow = len(stamp.metrics) < MOST_DIRECT_METRICS and not set(run.metrics) <= set(stamp.metrics)
        if (
            (run.metrics and not set(run.levels) <= set(stamp.levels))
            or (slow and table.rows >= _MANY_ROWS)
            or run.name in stamp.apart
            or has_numbers_in(table.columns, stamp.texts)
        ):
            return True
    return False


def remake_snapshot(catalog: Catalog, *, afresh: bool = False) -> None:
    """Write ledger.duckdb again. Unless `afresh`, what the old file holds of the journal is not read again."""
    from evalledger.store.snapshot import write_snapshot

    history, journal = catalog.history, catalog.history.journal
    _require_no_loss(journal, SNAPSHOT_FILE)
    _note_head(history)
    # This file may replace another writer's newer one, so look at what has come meanwhile.
    for _ in range(_MOST_ATTEMPTS):
        old = None if afresh else saved_stamp(journal.root)
        usable = old and _fits(old, journal.root) and old.place <= history.head
        stamp = write_snapshot(
            catalog, old if old and usable and journal.holds(old.place, old.hash) else None
        )
        history.read_on()
        if not _outgrown(catalog, stamp, stamp.place):
            return


def _note_head(history: EventLog) -> None:
    """Again if a commit came meanwhile, because this note may have replaced that writer's."""
    for _ in range(_MOST_ATTEMPTS):
        save_head(history.journal.root, head := history.head, history.head_hash, history.format.ledger)
        if not history.journal.path(head + 1).exists():
            return
        history.read_on()


def follow_commits(catalog: Catalog, place: int | None, *, compact: bool) -> None:
    """Keep ledger.duckdb in order after the commit at a place, or after any number. Mostly that leaves it as it is."""
    journal = catalog.history.journal
    stamp, noted = saved_stamp(journal.root), saved_head(journal.root)
    if not stamp or not _fits(stamp, journal.root) or stamp.ledger != catalog.history.format.ledger:
        remake_snapshot(catalog, afresh=True)
        return
    seen = noted.place if place and noted and journal.holds(noted.place, noted.hash) else stamp.place
    # Of several writers, only the one whose turn it is compacts.
    turn = place % COMPACT_EVERY == 0 if place else catalog.history.head - stamp.place >= COMPACT_EVERY
    diverged = stamp.place > 0 and not journal.holds(stamp.place, stamp.hash)
    if compact or turn or diverged or _outgrown(catalog, stamp, min(seen, place - 1) if place else seen):
        remake_snapshot(catalog)
    else:
        if not place:  # A commit has made this check already.
            _require_no_loss(journal, SNAPSHOT_FILE)
        _note_head(catalog.history)


def mend_snapshot(journal: Journal, catalog: Callable[[], Catalog]) -> None:
    """Make ledger.duckdb again if it is absent, moved, of another release, or outgrown by commits that git brought.

    One that is damaged or edited is left for `verify` to report, and for the next write to replace."""
    root = journal.root
    if not os.access(root, os.W_OK):
        return
    stamp = _stamp(root)
    if os.path.lexists(root / SNAPSHOT_FILE) and (not stamp or stamp.ledger != journal.format().ledger):
        return
    if stamp and _fits(stamp, root):
        noted, saved = saved_head(root) or stamp, saved_stamp(root)
        held = not noted.place or journal.holds(noted.place, noted.hash)
        if not saved or (held and not journal.path(noted.place + 1).exists()):
            return
        if not _outgrown(catalog(), saved, noted.place if held else saved.place):
            return
    # While git can still abort a merge, no derived file may cover its entries, or it would show them as lost.
    if not ((repository := repository_around(root)) and repository.is_in_conflict()):
        remake_snapshot(catalog())
