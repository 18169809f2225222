"""The files of a ledger's folder that no commit vouches for, and that may hold a person's rows all the same.

They are the files of erased tables, what killed writers left, and the rows that recording loops have logged.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import from_json

from evalledger.arrays import Mask
from evalledger.errors import InputError
from evalledger.expressions.parsing import Expression
from evalledger.recording.unrecorded import UNRECORDED
from evalledger.store import Catalog, Store, files
from evalledger.store.journal import EVIDENCE, encode, put_back, stage
from evalledger.store.store import flush_entry, next_commit
from evalledger.store.unmerged import content_of
from evalledger.tables.canonical import keeping_rows
from evalledger.tables.cells import from_values
from evalledger.tables.conversion import as_arrow, read_attribute
from evalledger.tables.evidence import Evidence
from evalledger.trust.erasure.matching import matching_rows
from evalledger.trust.erasure.unreached import Keys
from evalledger_schemas.base import fold_header
from evalledger_schemas.journal import EvidenceStored

SETTLING_SECONDS = 2.0
"""How long a writer that is at work is given to finish with a temporary file."""
_HASH_DIGITS = 32


def byte_hashes(catalog: Catalog, digests: Collection[str]) -> set[str]:
    """How the name of every file starts that has ever held one of these tables."""
    events = (catalog.history.events(f"evidence:{digest}", EvidenceStored) for digest in digests)
    return {event.byte_hash for found in events for _, event in found}


def _files_in(folder: Path) -> list[Path]:
    """A link could lead to files that are not the ledger's."""
    with files.storage_errors("read", folder):
        listed = sorted(folder.iterdir()) if folder.is_dir() else []
        return [path for path in listed if path.is_file()]


def erased_files(root: Path, catalog: Catalog, more: Collection[str] = ()) -> list[Path]:
    """The files that are still there of erased tables, and of `more` tables."""
    hashes = byte_hashes(catalog, {*catalog.erased_tables(), *more})
    return (
        [path for path in _files_in(root / EVIDENCE) if path.name[:_HASH_DIGITS] in hashes] if hashes else []
    )


def _delete(paths: Sequence[Path]) -> None:
    for path in paths:
        with files.storage_errors("delete", path):
            path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        with files.storage_errors("write to", folder):
            files.flush(folder)


def delete_erased_files(store: Store) -> list[Path]:
    """Delete the files of erased tables, and return their paths."""
    catalog = store.catalog()
    if paths := erased_files(store.path, catalog):
        # The commit may be that of an attempt which failed before the disk confirmed it.
        flush_entry(store.journal.path(catalog.history.head))
        _delete(paths)
    return paths


class Leftovers:
    """The uncommitted files in which some terms find rows."""

    def __init__(self, store: Store, terms: Sequence[Expression], keys: Keys) -> None:
        self._store, self._root, self._terms, self._keys = store, store.path, terms, keys
        self._read = {name for term in terms for name in term.columns}
        self.columns: set[str] = set()
        """Every column that these files have."""
        self.remarks: list[str] = []
        """What may remain in them."""
        self.hold_rows = False
        self._temporary = [path for path in self._temporary_files() if self._may_hold_rows(path)]
        self._unlisted = {
            path: rows for path in self._unlisted_files() if (rows := self._in_unlisted(path)).any()
        }
        logs = sorted((self._root / UNRECORDED).glob("*/*.jsonl"))
        self._logged = {path: spans for path in logs if (spans := self._in_log(path))}
        self.hold_rows |= bool(self._unlisted or self._logged)
        for folder in sorted({marker.parent for marker in (self._root / UNRECORDED).glob("*/*.open")}):
            self.remarks.append(
                f"A recording may be running in {folder}. It commits the rows that it has in memory, so erase "
                "again when it has ended."
            )

    def paths(self) -> list[Path]:
        """The files that `clear` deletes or changes."""
        return [*self._temporary, *self._unlisted, *self._logged]

    def _temporary_files(self) -> Iterator[Path]:
        for folder in (self._root / files.TEMPORARY, *self._root.glob(f"remotes/{files.TEMPORARY}")):
            ours = () if folder.is_symlink() else _files_in(folder)
            yield from (path for path in ours if path.match("[0-9a-f]" * _HASH_DIGITS + "*"))

    def _unlisted_files(self) -> list[Path]:
        paths = _files_in(self._root / EVIDENCE)
        listed = {
            event.byte_hash for _, event in self._store.catalog().history.events("tables", EvidenceStored)
        }
        return [path for path in paths if path.name[:_HASH_DIGITS] not in listed]

    def _rows_in(self, path: Path) -> Mask | None:
        """None for a file that has no keys to tell by: one that is cut short, is no table, or holds vectors."""
        try:
            table = Evidence(memoryview(content_of(path)))
            cells = {name: table.column(name) for name in self._read.intersection(table.names)}
        except (pa.ArrowException, OSError, ValueError, LookupError, TypeError):
            return None
        self.columns.update(table.names)
        return None if table.vector_types else matching_rows(self._terms, cells, table.rows, str(path))

    def _may_hold_rows(self, path: Path) -> bool:
        rows = self._rows_in(path)
        self.hold_rows |= rows is not None and bool(rows.any())
        return rows is None or bool(rows.any())

    def _in_unlisted(self, path: Path) -> Mask:
        if (rows := self._rows_in(path)) is None and path.exists():
            self.remarks.append(f"No commit names {path}, and it has no keys to search. See `evl verify`.")
        return np.zeros(0, np.bool_) if rows is None else rows

    def _in_log(self, path: Path) -> list[tuple[int, int]]:
        """The offset and the length of each line to blank."""
        rows, spans, broken, offset = [], [], [], 0
        for line in content_of(path).split(b"\n"):
            span, offset, row = (offset, len(line)), offset + len(line) + 1, None
            with suppress(ValueError):
                row = from_json(line) if line else None
            if isinstance(row, dict):
                rows.append({fold_header(name): cell for name, cell in row.items()})
                spans.append((span, line))
            elif line and self._keys.are_in(line.decode(errors="replace")):
                broken.append(span)  # It was cut short, and so would never be recorded.
        self.columns.update(*rows)
        cells = {
            name: from_values([row.get(name) for row in rows]) for name in self._read & set().union(*rows)
        }
        try:
            found = matching_rows(self._terms, cells, len(rows), str(path))
        except InputError:  # A number may have been logged as text.
            typed = {name: as_arrow(read_attribute(column)) for name, column in cells.items()}
            found = matching_rows(self._terms, typed, len(rows), str(path))
        if any(
            self._keys.are_in(line.decode()) for (_, line), goes in zip(spans, found, strict=True) if not goes
        ):
            self.remarks.append(f"Other rows that were logged in {path} hold the key.")
        return [*broken, *(spans[row][0] for row in np.flatnonzero(found))]

    def clear(self) -> list[Path]:
        """Take the rows out of these files, and return the paths of those that changed."""
        temporary = _settled(self._temporary)
        _delete(temporary)
        if self._unlisted:
            self._stop_writers()
        unlisted = [path for path in self._unlisted_files() if path in self._unlisted]
        for path in unlisted:
            self._keep_other_rows(path)
        _delete(unlisted)
        for path, spans in self._logged.items():
            _blank(path, spans)
        return [*temporary, *unlisted, *self._logged]

    def _stop_writers(self) -> None:
        """Take the journal's next place with an empty commit.

        A writer may have linked a file that it is about to name. It now loses its place, and its temporary file is
        gone, so no commit can come to name a file that is deleted here.
        """
        journal = self._store.journal
        with files.storage_errors("write to", self._root):
            while True:
                commit = next_commit(self._store.catalog(thorough=True), "erase", None)
                if journal.append(commit.place, encode(commit, [])):
                    return

    def _keep_other_rows(self, path: Path) -> None:
        """They stay as they were: in a file that no commit names."""
        kept = ~self._unlisted[path]
        if kept.any() and (data := content_of(path)):
            left, _ = keeping_rows(Evidence(memoryview(data)), kept)
            with (
                stage(self._root, left.summary, left.write) as staged,
                files.storage_errors("write to", self._root),
            ):
                put_back(self._root, staged.temporary or path, staged.event.file)


def _settled(paths: Sequence[Path]) -> list[Path]:
    """Those that are still there once any writer has had time to finish with them."""
    deadline = time.monotonic() + SETTLING_SECONDS

    def is_fresh(path: Path) -> bool:
        with suppress(OSError):
            return time.time() - path.stat().st_mtime < SETTLING_SECONDS
        return False

    while any(map(is_fresh, paths)) and time.monotonic() < deadline:
        time.sleep(SETTLING_SECONDS / 100)
    return [path for path in paths if path.exists()]


def _blank(path: Path, spans: Sequence[tuple[int, int]]) -> None:
    """Write blank lines over rows, in place, since a running loop may be appending to the file or have it mapped."""
    with files.storage_errors("write to", path), suppress(FileNotFoundError):
        with path.open("r+b", buffering=0) as file:
            for offset, length in spans:
                file.seek(offset)
                file.write(b"\n" * length)
        files.flush(path)
