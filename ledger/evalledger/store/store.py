"""Reading a ledger and committing to it: evidence first, then the entry that makes it count.

No process locks the ledger. Writers race to link the next entry, and the loser tries again.
"""

import getpass
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

from evalledger.errors import DamageError, LedgerError, StorageError, notices
from evalledger.store import files
from evalledger.store.catalog import Catalog
from evalledger.store.derived import (
    SHORT_JOURNAL,
    follow_commits,
    index_is_due,
    mend_snapshot,
    refresh_index,
    refresh_recent,
    require_no_lost_commits,
)
from evalledger.store.draft import Draft
from evalledger.store.files import claimed_hash
from evalledger.store.history import EventLog
from evalledger.store.journal import (
    EVIDENCE,
    Journal,
    Staged,
    create_ledger,
    encode,
    evidence_file,
    find_ledger,
    is_sound,
    put_back,
    read_checked,
    read_format,
    stage,
    tool,
)
from evalledger.store.unmerged import (
    Repository,
    repository_around,
    require_no_conflict_copy,
    require_no_git_conflict,
)
from evalledger_schemas.journal import Commit, Git, Named, Origin, RecordAdded
from evalledger_schemas.records import TableSummary

T = TypeVar("T")

_LISTING_PAUSE = 50


_GIT_STATUS = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
_GIT_SECONDS = 10


class Store:
    """One ledger: its latest catalog, its evidence, and commits to it."""

    def __init__(self, path: Path, *, indexed: bool = True) -> None:
        self.path = path
        self.journal = Journal(path)
        self._indexed = indexed
        self._catalog: Catalog | None = None
        self._threads = threading.RLock()
        self._repository: Repository | None = None
        """In the state that was last seen to have no conflict."""
        self._next_listing = 0.0
        with suppress(DamageError):  # A damaged ledger opens, so that it can be verified.
            read_format(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    @classmethod
    def open(cls, path: str | PathLike[str] | None = None) -> Self:
        """Open the ledger that `find_ledger` finds."""
        return cls(find_ledger(path))._mended()

    @classmethod
    def init(cls, path: str | PathLike[str] | None = None) -> Self:
        """Create a ledger, or open the one that is there."""
        return cls(create_ledger(path))._mended()

    def _mended(self) -> Self:
        """Mend ledger.duckdb if it needs that. No answer depends on it, and `verify` says what is in the way."""
        with suppress(LedgerError):
            mend_snapshot(self.journal, self.catalog)
        self._catalog, self._next_listing = None, 0.0
        return self

    def catalog(self, *, thorough: bool = False) -> Catalog:
        """The ledger as of its latest commit. A writer looks thoroughly for a gap."""
        with self._threads:
            self._require_merged()
            if self._catalog is None or not self._catalog.history.is_still_there():
                self._catalog = Catalog(EventLog(self.journal, indexed=self._indexed))
            self._catalog.history.read_on(thorough=thorough)
            return self._catalog

    def _require_merged(self) -> None:
        if (repository := repository_around(self.path)) is not self._repository:
            require_no_git_conflict(self.journal, thorough=False)
            self._repository = repository
        # Listing a long journal costs more than a commit, so that gets a small share of the time.
        if (started := time.monotonic()) >= self._next_listing:
            require_no_conflict_copy(self.journal)
            if self.journal.path(SHORT_JOURNAL).exists():
                self._next_listing = started + _LISTING_PAUSE * (time.monotonic() - started)

    def require_complete(self) -> None:
        """Refuse, before a command vouches for the ledger, if anything shows that it lacks commits."""
        history = self.catalog(thorough=True).history
        require_no_conflict_copy(self.journal)
        require_no_git_conflict(self.journal, thorough=True)
        require_no_lost_commits(history)

    def _catalog_with(self, digest: str) -> Catalog:
        known = self._catalog
        return known if known and known.stored_evidence(digest) else self.catalog()

    def evidence_path(self, digest: str) -> Path:
        """The file of the table with this digest."""
        return evidence_file(self.path, self._catalog_with(digest).evidence(digest))

    def read_evidence(self, digest: str) -> memoryview:
        """The bytes of a table's Parquet file, checked against their hash on every call."""
        return read_checked(self.path, self._catalog_with(digest).evidence(digest))

    def stage_evidence(
        self, summary: TableSummary, write: Callable[[Path], None]
    ) -> AbstractContextManager[Staged]:
        """Write a table aside, for `Draft.add_evidence`. `write` is not called if the ledger holds it."""
        # The commit looks again, so an import of many tables need not read the journal for each.
        known = (self._catalog or self.catalog()).stored_evidence(summary.digest)
        if known and is_sound(self.path, known):
            return nullcontext(Staged(known, None))
        return stage(self.path, summary, write)

    def commit(self, command: str, prepare: Callable[[Draft], T]) -> T:
        """Commit what `prepare` drafts. It runs again whenever another writer gets in first."""
        git = _git_state()
        with self._threads:
            linked: set[str] = set()
            try:
                while True:
                    draft = Draft(self.catalog(thorough=True))
                    require_no_lost_commits(draft.catalog.history)
                    commit = next_commit(draft.catalog, command, git)
                    outcome = prepare(draft)
                    if _try_commit(self.journal, commit, draft, linked):
                        break
            finally:
                # Not between attempts, since a file that comes and goes would fail a query in plain DuckDB.
                for name in linked:
                    files.discard(self.path / EVIDENCE / name)
            if draft.events:
                self.keep_up(commit.place)
        return outcome

    def keep_up(self, place: int | None = None) -> None:
        """Refresh the derived files after the commit at a place, or after several. They stand whatever happens here."""
        try:
            catalog, doubled = self.catalog(), False
            if index_is_due(catalog.history):
                self._catalog = None  # Another writer may have done it since this one loaded the index.
                if index_is_due((catalog := self.catalog()).history):
                    self._catalog = None
                    doubled = refresh_index(catalog)
            elif catalog.history.index.head:
                refresh_recent(catalog.history)
        except LedgerError as error:
            notices.warning("The commit was made, but the derived files were not refreshed. %s", error)
            return
        with suppress(
            LedgerError
        ):  # As on Windows, while a program has it open. Its views read on regardless.
            follow_commits(catalog, place, compact=doubled)


def _author() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user with no name.
        return None


def _git_state() -> Git | None:
    """The state of the repository around the working directory, if there is one with a commit."""
    try:
        if not any((folder / ".git").exists() for folder in (Path.cwd(), *Path.cwd().parents)):
            return None
        status = subprocess.run(_GIT_STATUS, capture_output=True, check=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    lines = status.stdout.splitlines()
    commit = next((line.split()[-1].decode() for line in lines if line.startswith(b"# branch.oid ")), "")
    dirty = any(not line.startswith(b"#") for line in lines)
    return Git(commit=commit, dirty=dirty) if commit.isalnum() else None


def next_commit(catalog: Catalog, command: str, git: Git | None) -> Commit:
    """Describe the commit that would follow the catalog's last."""
    history = catalog.history
    added = [event.id for _, event in history.events("records:plan", RecordAdded)]
    bound = [event.id for _, event in history.events("names:plan", Named)]
    plans = tuple(reversed(dict.fromkeys(reversed([*added, *bound]))))
    return Commit(
        place=history.head + 1,
        previous=history.head_hash,
        time=datetime.now(UTC).isoformat(timespec="microseconds"),
        author=_author(),
        tool=tool(),
        command=command,
        git=git,
        origin=Origin(ledger=history.format.ledger, place=history.head + 1, plans=plans),
    )


def _try_commit(journal: Journal, commit: Commit, draft: Draft, linked: set[str]) -> bool:
    """Make one attempt. False if another writer took the place. `linked` holds the files that no entry names yet."""
    if draft.events and not _append(journal, commit, draft, linked):
        return False
    for name, temporary in draft.repairs.items():
        with files.storage_errors("repair", journal.root / EVIDENCE / name):
            put_back(journal.root, temporary, name)
        notices.warning("Repaired the damaged file %s.", journal.root / EVIDENCE / name)
    return True


def _append(journal: Journal, commit: Commit, draft: Draft, linked: set[str]) -> bool:
    data = encode(commit, draft.events)
    try:
        with files.storage_errors("write to", journal.root):
            _link_evidence(journal.root, draft)
            appended = journal.append(commit.place, data)
    finally:
        # Ask the disk, because an interrupt may arrive just after the entry was linked.
        linked.difference_update(draft.files)
        if draft.files and not journal.holds(commit.place, claimed_hash(data)):
            linked.update(draft.files)
    if appended:
        flush_entry(journal.path(commit.place))
    return appended


def _link_evidence(root: Path, draft: Draft) -> None:
    for name, temporary in draft.files.items():
        files.link(temporary, files.folder(root, EVIDENCE) / name)
    if draft.files:
        files.flush(root / EVIDENCE)


def flush_entry(path: Path) -> None:
    """Put a new entry's name on disk."""
    try:
        files.flush(path.parent)
    except OSError as error:
        # Others may have built on the entry already, so it cannot be taken back.
        raise StorageError(
            f"{path} was written, but the disk did not confirm it: {error.strerror}. "
            "Check the disk, run `evl verify`, and repeat the command."
        ) from error
