"""`sync merge`: one journal from the chains that git or a file-sync tool has mixed in one folder.

Each entry names the hash of the one before it, so the entries found anywhere form a tree. One path through it
keeps its places, and each other path is pulled into that one, in memory. Only then does the folder change."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evalledger.errors import DamageError, notices
from evalledger.exchange.sync.conflicts import Resolver
from evalledger.exchange.sync.transfer import Data, Folder, Transfer, carrying_erasures
from evalledger.store import Catalog, Store, files
from evalledger.store.files import claimed_hash, claimed_hashes, intact_versions
from evalledger.store.history import EventLog
from evalledger.store.journal import (
    EVIDENCE,
    FORMAT_FILE,
    JOURNAL,
    REPLACED,
    RESTORE,
    CheckedEntry,
    Journal,
    add_git_files,
    entry_name,
    evidence_file,
    fits,
    parse_format,
)
from evalledger.store.unmerged import (
    conflict_copies,
    conflicted_in_git,
    content_of,
    dropped_by_merges,
    entries_in,
    former_version,
    is_this_ledger,
    key_of,
    replaced_file,
    repository_around,
)
from evalledger_schemas.journal import EvidenceStored, Format

Chain = list[bytes]
"""A format file and then entries, so that each is at its place."""

_WAIT = "If a file-sync tool is still at work, let it finish and repeat the command."
_STASHED_UNTRACKED = "refs/stash^3"


class _OvertakenError(Exception):
    """Another process wrote to the journal first, so the merge starts again."""


class _ChainJournal(Journal):
    """A journal that is only in memory."""

    def __init__(self, root: Path, chain: Chain) -> None:
        super().__init__(root)
        self.chain = list(chain)

    def format(self) -> Format:
        return parse_format(self.root / FORMAT_FILE, self.chain[0])

    def places(self) -> list[int]:
        return list(range(1, len(self.chain)))

    def last_place(self, known: int, *, thorough: bool = True) -> int:
        return len(self.chain) - 1

    def read(self, place: int) -> CheckedEntry:
        return CheckedEntry(self.path(place), place, self.chain[place])

    def append(self, place: int, data: bytes) -> bool:
        self.chain.append(data)
        return True


class _Branch(Folder):
    """One chain as a `Replica`. The chains share the folder's evidence, and what git has of it."""

    def __init__(self, root: Path, chain: Chain, sound: set[str]) -> None:
        super().__init__(root)
        self.journal = _ChainJournal(root, chain)
        self._catalog = Catalog(EventLog(self.journal, indexed=False))
        self._sound = sound

    def catalog(self) -> Catalog:
        self._catalog.history.read_on()
        return self._catalog

    def has(self, table: EvidenceStored) -> bool:
        if table.file not in self._sound and super().has(table):
            self._sound.add(table.file)
        return table.file in self._sound

    @contextmanager
    def reading(self, table: EvidenceStored) -> Iterator[Data | None]:
        root = self.journal.root
        if self.has(table):
            with super().reading(table) as data:
                yield data
            return
        repository = repository_around(root)
        versions = repository.versions(f"{EVIDENCE}/{table.file}") if repository else []
        if not (good := [version for version in versions if fits(memoryview(version), table)]):
            raise _not_merged(evidence_file(root, table), "is missing or damaged")
        yield good[0]

    def append(self, place: int, entry: bytes) -> bool:
        return self.journal.append(place, entry)

    def finish(self) -> None:
        """Nothing is on disk yet."""


class _EntryTree:
    """Every entry that the merged journal must hold, and those that lead to them, by hash."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        paths = {0: journal.root / FORMAT_FILE} | {place: journal.path(place) for place in journal.places()}
        self.on_disk = {place: content_of(path) for place, path in paths.items()}
        self.copies = {path: content_of(path) for path in conflict_copies(journal)}
        self.formats: dict[str, bytes] = {}
        self.entries: dict[str, CheckedEntry] = {}
        """Where two follow one entry, the first here keeps its place."""
        self._add(self._in_git())
        self._add(self.on_disk.values())
        self._add(self.copies.values())
        self._add(map(content_of, journal.root.glob("format?*.json")))  # Each machine ran `init`.
        for place, content in self.on_disk.items():
            # Git may have merged two entries line by line, but the hash of each still shows.
            hashes = claimed_hashes(content)
            if not hashes or not all(self._find(place, wanted) for wanted in hashes):
                raise _not_merged(paths[place], "is missing or damaged, and git has no whole copy of it")
        self._add(self._in_blocked_stash())
        self._add_predecessors()

    def _add(self, contents: Iterable[bytes]) -> None:
        for data in (version for content in contents for version in intact_versions(content)):
            if entry := next(entries_in(self.journal, [data]), None):
                self.entries.setdefault(entry.hash, entry)
            else:
                self.formats.setdefault(claimed_hash(data), data)

    def _in_git(self) -> Iterator[bytes]:
        if repository := repository_around(self.journal.root):
            conflicted = conflicted_in_git(self.journal)
            if conflicted or is_this_ledger(self.journal, "HEAD"):
                committed = repository.files_at("HEAD", FORMAT_FILE, JOURNAL)
                # An entry that was taken out of git's index was given up on purpose.
                tracked = repository.tracked(FORMAT_FILE, JOURNAL)
                yield from repository.read([blob for path, blob in committed.items() if path in tracked])
            yield from conflicted
        yield from (bytes(entry.data) for _, entry in dropped_by_merges(self.journal, thorough=True))

    def _in_blocked_stash(self) -> list[bytes]:
        """`git stash pop` restores no untracked entry whose place is taken, though it restores its evidence."""
        root = self.journal.root
        if not (repository := repository_around(root)) or repository.is_in_conflict():
            return []
        stashed = repository.files_at(_STASHED_UNTRACKED, JOURNAL, EVIDENCE)
        if not all((root / path).exists() for path in stashed):
            return []
        return repository.read([blob for path, blob in stashed.items() if path.startswith(JOURNAL)])

    def _find(self, place: int, wanted: str) -> bool:
        if wanted not in self.entries and wanted not in self.formats:
            self._add([former_version(self.journal, place, wanted) or b""])
        return wanted in self.entries or wanted in self.formats

    def _add_predecessors(self) -> None:
        waiting, orphans = list(self.entries.values()), set()
        for entry in waiting:
            previous = entry.commit.previous
            if entry.hash not in self.entries or previous in self.entries:
                continue
            if self._find(entry.place - 1, previous):
                waiting += [self.entries[previous]] if previous in self.entries else []
                continue
            # `git reset` leaves the untracked end of a merged chain. That merge set the originals aside.
            orphans.add(self.entries.pop(entry.hash).hash)
            original = self._original(entry, orphans)
            waiting += [later for later in self.entries.values() if later.commit.previous == entry.hash]
            waiting.append(self.entries.setdefault(original.hash, original))

    def _original(self, orphan: CheckedEntry, orphans: set[str]) -> CheckedEntry:
        aside = (self.journal.root / REPLACED).glob(f"{orphan.commit.origin.place:08d}-*")
        for entry in entries_in(self.journal, map(content_of, aside)):
            if key_of(entry) == key_of(orphan) and entry.hash not in orphans:
                return entry
        raise _not_merged(orphan.path, "was made after an entry that is neither here nor in git")

    def chains(self) -> Iterator[Chain]:
        """Every path from a format file to an entry that nothing follows. The first keeps its places."""
        following: dict[str, list[bytes]] = {}
        for entry in self.entries.values():
            following.setdefault(entry.commit.previous, []).append(bytes(entry.data))
        unfinished = [[data] for data in reversed(self.formats.values())]
        while unfinished:
            chain = unfinished.pop()
            while branches := following.get(claimed_hash(chain[-1])):
                unfinished += [[*chain, branch] for branch in reversed(branches[1:])]
                chain.append(branches[0])
            yield chain


def merge_folder(
    store: Store, resolver: Resolver, rewritten: list[str], erased: list[str], *, consent: bool
) -> list[Transfer]:
    """Merge the chains in a ledger's folder.

    The name of each file that is written is added to `rewritten`, and of each that an erasure deletes to `erased`.
    """
    root = store.path
    while True:
        tree = _EntryTree(store.journal)
        chains = list(tree.chains())
        sound: set[str] = set()
        target = _Branch(root, chains[0], sound)
        # Pulled into itself, a lone chain gets back from git any evidence that a cherry-pick left out.
        sources = [_Branch(root, chain, sound) for chain in chains[1:] or chains]
        with (
            suppress(_OvertakenError),
            carrying_erasures(target, sources, erased, consent=consent) as withheld,
        ):
            transfers = [_pull(source, target, resolver, withheld) for source in sources]
            with files.storage_errors("write to", root):
                if not _write(tree, target.journal.chain, rewritten):
                    raise _OvertakenError
                add_git_files(root)
            break
    repository = repository_around(root)
    # While git can still abort, no derived file may cover the merged entries, or it would show them as lost.
    if rewritten and not (repository and repository.is_in_conflict()):
        Store(root).keep_up()
    return transfers


def _pull(source: _Branch, target: _Branch, resolver: Resolver, withheld: Collection[str]) -> Transfer:
    transfer = Transfer(source, target, resolver, withheld)
    transfer.run()
    return transfer


def _write(tree: _EntryTree, chain: Chain, rewritten: list[str]) -> bool:
    """Make the folder hold the chain. False if another process got in, in which case nothing is lost.

    Every entry that loses its place is first a conflict copy. So whatever step is the last one made, the
    next merge finds all that this one found, and no command takes a part of it for the whole."""
    journal, root = tree.journal, tree.journal.root
    kept = set(map(claimed_hash, chain))
    displaced = [entry for entry in tree.entries.values() if entry.hash not in kept]
    copies = dict(tree.copies)
    for data in (data for data in tree.formats.values() if data != chain[0]):
        _set_aside(root, 0, data)
    for entry in displaced:
        path = files.folder(root, JOURNAL) / replaced_file(root, entry.place, entry.hash).name
        files.create(root, path, data := bytes(entry.data))
        copies[path] = data
    files.flush(files.folder(root, JOURNAL))
    for place, data in enumerate(chain):
        name = f"{JOURNAL}/{entry_name(place)}" if place else FORMAT_FILE
        if (before := tree.on_disk.get(place)) == data:
            continue
        if before is None:
            if not journal.append(place, data):
                return False
        elif content_of(root / name) != before:
            return False
        else:
            with files.replacing(root, name) as path:
                path.write_bytes(data)
        rewritten.append(name)
    for place in (place for place in tree.on_disk if place >= len(chain)):
        journal.path(place).unlink(missing_ok=True)
    files.flush(root)
    files.flush(root / JOURNAL)
    for entry in displaced:
        _set_aside(root, entry.place, bytes(entry.data))
    for path, content in copies.items():
        if intact_versions(content) and tree.entries.keys() >= set(claimed_hashes(content)):
            with suppress(FileNotFoundError):
                path.unlink()
        else:
            notices.warning("%s is not a whole entry, so it was left as it is. %s", path, _WAIT)
    return True


def _set_aside(root: Path, place: int, data: bytes) -> None:
    """Keep a displaced file, since another machine may yet send a commit that was made after it."""
    folder = files.folder(root, REPLACED)
    files.create(root, replaced_file(root, place, claimed_hash(data)), data)
    files.flush(folder)


def _not_merged(path: Path, cause: str) -> DamageError:
    return DamageError(f"{path} {cause}, so nothing was merged. {_WAIT} Otherwise: {RESTORE}")
