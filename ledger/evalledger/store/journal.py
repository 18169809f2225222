"""The files of a ledger: its folder and format file, the hash-chained entries, and the evidence files that they name.

Each event has a line of its own in an entry, so one can be read alone. An evidence file is written aside, linked into
place by a commit, and checked on every read. docs/format.md has the format.
"""

import json
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import filterfalse
from os import PathLike
from pathlib import Path
from typing import Any

import xxhash

from evalledger.errors import DamageError, InputError, NotFoundError
from evalledger.store import files
from evalledger.store.files import (
    STAMP_LENGTH,
    claimed_hash,
    has_conflict_markers,
    intact_versions,
    is_intact,
    stamped,
)
from evalledger_schemas.base import Model
from evalledger_schemas.journal import FORMAT_VERSION, Commit, Event, EvidenceStored, Format
from evalledger_schemas.records import TableSummary

DEFAULT_NAME = ".evl"
FORMAT_FILE = "format.json"
SNAPSHOT_FILE = "ledger.duckdb"
JOURNAL = "journal"
EVIDENCE = "evidence"
REPLACED = "replaced"
BUNDLE_MANIFEST = "evalledger-bundle.json"
BUNDLE_METADATA = "ro-crate-metadata.json"
BUNDLE_SEAL = "seal.json"
RESTORE = "Restore it from a copy, then run `evl verify`."
MERGE = "Run `evl sync merge`, which keeps the commits of both sides."

MERGE_OR_RESTORE = (
    "After a git merge, cherry-pick or checkout, or a file-sync conflict, run `evl sync merge`. "
    f"Otherwise: {RESTORE}"
)

GIT_FILES = {
    ".gitignore": f"""# Derived from the journal, or of use on this machine only.
/{SNAPSHOT_FILE}*
/index.bin
/recent.bin
/remotes/
/{REPLACED}/
/{files.TEMPORARY}/
/unrecorded/

# The ledger itself, whatever the project says of such files.
!/{FORMAT_FILE}
!/{JOURNAL}/*.json
!/{EVIDENCE}/*.parquet
""",
    ".gitattributes": """# Every file is checked against a hash, so its line endings must not be converted.
* -text

# When both sides of a merge have appended, the conflict must show. `evl sync merge` resolves it.
*.json merge
""",
}

_ALGORITHMS = {"hash": "xxh3-128", "canonical_json": "rfc8785", "evidence": "parquet"}

_COMMIT, _EVENTS, _END = b'"commit":', b',\n"events":[\n', b"\n]}\n"
_ENTRY_NAME = re.compile(r"[0-9]{8,}\.json")

# Listing a long journal would cost more than a commit, so past this place only the next few are tried.
_LIST_UP_TO = 512
_LOOK_AHEAD = 256
_SOME_STEPS = (1, 2, 3, 4, 6, 8, 16, 32, 64, 128, 256)


def is_ledger(path: Path) -> bool:
    """Whether a folder is a ledger.

    One that has lost its format file is a damaged ledger, not a place for a new one.
    """
    return (path / FORMAT_FILE).is_file() or any((path / JOURNAL).glob("[0-9]" * 8 + ".json"))


def _given(path: str | PathLike[str] | None) -> Path | None:
    return resolved(path) if (path := path or os.environ.get("EVL_LEDGER")) else None


def absolute(path: str | PathLike[str]) -> Path:
    """A path with its home folder and symbolic links resolved."""
    try:
        return Path(path).expanduser().resolve()
    except RuntimeError:
        raise InputError(
            f"{path} names an unknown user's home folder, or a loop of symbolic links. Check the path."
        ) from None


def resolved(path: str | PathLike[str]) -> Path:
    """The absolute path of a ledger. A project's folder stands for the ledger in it."""
    given = absolute(path)
    with files.storage_errors("read", given):
        return given / DEFAULT_NAME if not is_ledger(given) and is_ledger(given / DEFAULT_NAME) else given


def find_ledger(path: str | PathLike[str] | None) -> Path:
    """Find the ledger at `path`, else at `$EVL_LEDGER`, else in or above the working directory."""
    given, here = _given(path), Path.cwd()
    for candidate in [given] if given else [parent / DEFAULT_NAME for parent in (here, *here.parents)]:
        with files.storage_errors("read", candidate):
            if is_ledger(candidate):
                return files.require_utf8(candidate)
    where = f"at {given}" if given else f"in {here} or above it"
    raise NotFoundError(f"There is no ledger {where}. Create one with `evl init`, or name one with --ledger.")


def bundle_at(path: str | PathLike[str] | None) -> Path | None:
    """Find the bundle at `path`, else at `$EVL_LEDGER`. One that has lost its manifest is a damaged bundle."""
    if not (path := path or os.environ.get("EVL_LEDGER")):
        return None
    given = absolute(path)
    with files.storage_errors("read", given):
        if given.is_file():
            with given.open("rb") as file:
                return given if given.suffix.lower() == ".zip" or file.read(2) == b"PK" else None
        if given.suffix.lower() == ".zip" and not given.exists():
            raise InputError(f"There is no bundle at {given}. Check the path.")
        names = (BUNDLE_MANIFEST, BUNDLE_METADATA, BUNDLE_SEAL, FORMAT_FILE)
        held = {name for name in names if os.path.lexists(given / name)}
    return given if BUNDLE_MANIFEST in held or held > {FORMAT_FILE} else None


def new_format() -> bytes:
    """The bytes of the format file of a new ledger."""
    fields = {"version": FORMAT_VERSION, "ledger": os.urandom(16).hex(), "algorithms": _ALGORITHMS}
    return stamped(json.dumps(fields)[1:].encode() + b"\n")


def add_git_files(root: Path) -> list[str]:
    """Write the git files that the ledger lacks, and return their names. One that is there may be edited."""
    absent = [name for name in GIT_FILES if not os.path.lexists(root / name)]
    return [name for name in absent if files.create(root, root / name, GIT_FILES[name].encode())]


def create_ledger(path: str | PathLike[str] | None) -> Path:
    """Create a ledger unless one is there, and return its folder.

    Of several processes that do this at once, one links its format file and the rest use it.
    """
    root = files.require_utf8(_given(path) or Path.cwd() / DEFAULT_NAME)
    with files.storage_errors("create a ledger at", root):
        if not is_ledger(root):
            root.mkdir(parents=True, exist_ok=True)
            files.folder(root, JOURNAL)
            files.folder(root, EVIDENCE)
            add_git_files(root)
            files.create(root, root / FORMAT_FILE, new_format())
            files.flush(root)
            files.flush(root.parent)
    return root


def too_new(path: Path, what: str) -> InputError:
    """The error for something that a later release wrote."""
    return InputError(
        f"{path} has {what}, which is newer than this release of evalledger can read (format "
        f"{FORMAT_VERSION}). Upgrade evalledger to read it."
    )


def changed_by_git(path: Path, data: bytes | mmap.mmap) -> DamageError | None:
    """The error for a file that does not have its hash, if git is the cause."""
    if has_conflict_markers(data):
        return DamageError(
            f"{path} has the markers of a git conflict: both sides wrote to the ledger. Keeping one side "
            f"would lose the other's commits. {MERGE}"
        )
    if intact_versions(bytes(data)):
        return DamageError(
            f"{path} has had its line endings converted to CRLF, as git does under core.autocrlf. Run "
            "`evl sync merge`, which converts them back, and commit the .gitattributes that it adds."
        )
    return None


def read_format(root: Path) -> Format:
    """Read and check a ledger's format file."""
    path = root / FORMAT_FILE
    with files.storage_errors("read", path):
        data = path.read_bytes() if path.exists() else b""
    return parse_format(path, data)


def parse_format(path: Path, data: bytes) -> Format:
    """Check the bytes of a format file, and refuse a newer version."""
    try:
        fields = json.loads(data)
        if fields["version"] > FORMAT_VERSION:
            raise too_new(path, f"format version {fields['version']}")
        if is_intact(data):
            return Format.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        pass
    raise changed_by_git(path, data) or DamageError(f"{path} is missing or damaged. {RESTORE}")


@dataclass(frozen=True)
class CheckedEntry:
    """The bytes of an entry whose hash has been checked."""

    path: Path
    place: int
    data: bytes | mmap.mmap

    @property
    def hash(self) -> str:
        return claimed_hash(self.data)

    def damage(self, cause: str) -> DamageError:
        """The error for this entry, with its cause."""
        return DamageError(f"{self.path} is damaged: {cause}. {RESTORE}")

    def line_at(self, offset: int) -> dict[str, Any]:
        """Parse the line that starts at a byte."""
        try:
            return dict(json.loads(self.data[offset : self.data.find(b"\n", offset)].rstrip(b",").decode()))
        except (ValueError, TypeError, RecursionError):
            raise self.damage(f"the line at byte {offset} is not a JSON object") from None

    @cached_property
    def commit(self) -> Commit:
        try:
            return Commit.model_validate(self.line_at(STAMP_LENGTH + len(_COMMIT)))
        except ValueError:
            raise self.damage("its second line does not describe a commit") from None

    def require_after(self, previous: str) -> None:
        """Refuse an entry that does not follow the one with the hash `previous`."""
        if (self.commit.place, self.commit.previous) != (self.place, previous):
            raise DamageError(f"{self.path} does not follow the entry before it. {MERGE_OR_RESTORE}")

    def event_offsets(self) -> Iterator[int]:
        """The byte at which each event's line starts."""
        offset = self.data.find(_EVENTS, 0) + len(_EVENTS)
        while 0 < offset < len(self.data) - len(_END):
            yield offset
            offset = self.data.find(b"\n", offset) + 1


def encode(commit: Commit, events: Sequence[Event]) -> bytes:
    """The bytes of an entry."""

    def line(model: Model) -> bytes:
        fields = model.model_dump(mode="json")
        return json.dumps(fields, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()

    return stamped(_COMMIT + line(commit) + _EVENTS + b",\n".join(map(line, events)) + _END)


def entry_name(place: int) -> str:
    """The file name of the entry at a place."""
    return f"{place:08d}.json"


def places_among(names: Iterable[str]) -> list[int]:
    """The places of those file names that are entries', in order."""
    return sorted(int(name.removesuffix(".json")) for name in names if _ENTRY_NAME.fullmatch(name))


class Journal:
    """The folder of numbered entries."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._folder = root / JOURNAL

    def path(self, place: int) -> Path:
        return self._folder / entry_name(place)

    def format(self) -> Format:
        return read_format(self.root)

    def _names(self) -> list[str]:
        with files.storage_errors("read", self._folder):
            return os.listdir(self._folder) if self._folder.exists() else []  # noqa: PTH208

    def places(self) -> list[int]:
        """The places that are taken, in order."""
        return places_among(self._names())

    def other_files(self) -> list[Path]:
        """Whatever is in the folder and is not named as an entry is."""
        return [self._folder / name for name in sorted(filterfalse(_ENTRY_NAME.fullmatch, self._names()))]

    def settled_places(self) -> list[int]:
        """The places up to the last one of a first listing.

        A listing made beside a writer may skip a new entry, and so show a gap that is not there.
        """
        last = max(self.places(), default=0)
        return [place for place in self.places() if 0 < place <= last]

    def last_place(self, known: int, *, thorough: bool = True) -> int:
        """The highest place that is taken, given one that is. Reading up to it shows any gap.

        A reader of a long journal need not be thorough, since it cannot write into a gap."""
        if known < _LIST_UP_TO:
            return max(self.places(), default=0)
        steps, folder = range(1, _LOOK_AHEAD + 1) if thorough else _SOME_STEPS, str(self._folder)
        while step := next(
            (ahead for ahead in steps if os.access(f"{folder}/{entry_name(known + ahead)}", os.F_OK)), 0
        ):
            known += step
        return known

    def read(self, place: int) -> CheckedEntry:
        """Read the entry at a place, and check its hash."""
        path = self.path(place)
        with files.storage_errors("read", path):
            try:
                entry = CheckedEntry(path, place, files.read_bytes(path))
            except FileNotFoundError:
                raise DamageError(
                    f"{path} is missing, which leaves a gap in the journal. {MERGE_OR_RESTORE}"
                ) from None
        if not is_intact(entry.data):
            cause = "its bytes do not have the hash that was committed"
            raise changed_by_git(path, entry.data) or entry.damage(cause)
        return entry

    def holds(self, place: int, entry_hash: str) -> bool:
        """Whether the entry at a place says that it has this hash."""
        with files.storage_errors("read", self.path(place)):
            try:
                with self.path(place).open("rb") as file:
                    return claimed_hash(file.read(STAMP_LENGTH)) == entry_hash
            except FileNotFoundError:
                return False

    def append(self, place: int, data: bytes) -> bool:
        """Write the entry at a place. False if another writer took the place first."""
        files.folder(self.root, JOURNAL)
        return files.create(self.root, self.path(place), data)


@dataclass(frozen=True)
class Staged:
    """A table that is ready to commit. It has no temporary file if the ledger holds it already."""

    event: EvidenceStored
    temporary: Path | None

    @property
    def summary(self) -> TableSummary:
        return self.event.table


def evidence_file(root: Path, event: EvidenceStored) -> Path:
    """The path of a stored table."""
    return root / EVIDENCE / event.file


def fits(data: memoryview, event: EvidenceStored) -> bool:
    """Whether some bytes have the size and the hash that were committed."""
    return len(data) == event.size and xxhash.xxh3_128_hexdigest(data) == event.byte_hash


def put_back(root: Path, temporary: Path, name: str) -> None:
    """Replace an evidence file with bytes that have the hash in its name."""
    temporary.replace(files.folder(root, EVIDENCE) / name)
    files.flush(root / EVIDENCE)


def read_checked(root: Path, event: EvidenceStored) -> memoryview:
    """Read an evidence file, and refuse one that is missing or changed."""
    path = evidence_file(root, event)
    with files.storage_errors("read", path):
        data = files.read_view(path) if path.is_file() else None
    if data is not None and fits(data, event):
        return data
    cause = "missing" if data is None else "damaged: its bytes do not have the hash that was committed"
    raise DamageError(
        f"{path} is {cause}. Restore it with `evl sync pull` from a copy, or record the same rows again."
    )


def is_sound(root: Path, event: EvidenceStored) -> bool:
    """Whether an evidence file is there and unchanged."""
    try:
        read_checked(root, event)
    except DamageError:
        return False
    return True


@contextmanager
def stage(root: Path, summary: TableSummary, write: Callable[[Path], None]) -> Iterator[Staged]:
    """Write a table to a temporary file, which lasts as long as the block."""
    with files.temporary(root, ".parquet") as path:
        with files.storage_errors("write to", root):
            write(path)
            files.finish(root, path)
            data = memoryview(files.read_bytes(path))
        # With a name of its own, a refused commit can remove its file while another commits the same bytes.
        name = f"{xxhash.xxh3_128_hexdigest(data)}-{os.urandom(4).hex()}.parquet"
        event = EvidenceStored(id=summary.digest, file=name, size=len(data), table=summary)
        data.release()
        yield Staged(event, path)


@cache
def tool() -> str:
    """The name and version of evalledger, as a commit records them."""
    from importlib.metadata import version

    return f"evalledger {version('evalledger')}"
