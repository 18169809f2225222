"""A run that is logged row by row, from any thread or process, and committed once at the end."""

import base64
import json
import math
import os
import shlex
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from evalledger.errors import InputError, LedgerError, StorageError, listing, notices
from evalledger.identity import record_id
from evalledger.recording.committing import citations
from evalledger.recording.features import feature_column
from evalledger.recording.layout import choose_hierarchy
from evalledger.recording.options import completed, flags
from evalledger.recording.record import record, run_record
from evalledger.recording.shaping import read_options
from evalledger.recording.unrecorded import (
    LocalAttempt,
    Row,
    RowLog,
    new_folder,
    read_attempts,
    resumable_folders,
)
from evalledger.store import Store, files
from evalledger.store import catalog as lookup
from evalledger.store.credentials import without_credentials
from evalledger.store.journal import EVIDENCE, JOURNAL
from evalledger.tables.cells import as_array, cell_text, plain
from evalledger_schemas.base import fold_header, fold_name
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Run
from evalledger_schemas.results import Recorded

_EXACT = frozenset({str, int, bool, type(None)})

Key = tuple[str | None, ...]


class LiveRun:
    """A run that takes rows inside a `with` block, and is committed when the block ends.

    `with ledger.recording(...) as run: run.log(subject=..., score=...)`, and afterwards `run.recorded`.
    """

    def __init__(self, store: Store, options: RecordOptions, *, resume: bool = False) -> None:
        self._store, self._options, self._resume = store, completed(options), resume
        self._vectors = feature_column(self._options)
        self._key = _key_columns(self._options)
        self._attempt: RowLog | None = None
        self._earlier: list[Path] = []
        self._recorded: Recorded | None = None

    def __getstate__(self) -> dict[str, Any]:
        """What a worker needs. A pool sends it with every task."""
        return {name: vars(self)[name] for name in ("_vectors", "_key", "_attempt", "_recorded")}

    @property
    def recorded(self) -> Recorded:
        """What was committed when the block ended."""
        if self._recorded is None:
            raise InputError("The run is not recorded until its `with` block ends without an error.")
        return self._recorded

    def __enter__(self) -> Self:
        """Refuse now, and not after hours of work, whatever can be known to fail."""
        if self._attempt:
            raise InputError(
                "This recording is open already. A worker only calls log(), with no `with` block."
            )
        definition = self._checked_definition()
        if self._options.dry_run:
            root = Path(tempfile.mkdtemp(prefix="evl-dry-run-"))
        else:
            _require_writable(self._store)
            root = self._store.path
        self._attempt, self._recorded = LocalAttempt(root, self._choose_folder(root, definition)), None
        return self

    def _checked_definition(self) -> str:
        """A digest of the run without its rows, so that rows of another model or evaluator are never resumed."""
        options, catalog = self._options, self._store.catalog()
        if not options.name or options.pool is not False or options.from_path or options.from_run:
            raise InputError("recording() needs a name, and takes neither pool nor from_path nor from_run.")
        if options.number:
            raise InputError(
                "The order of logged rows can vary, so recording() numbers none. Log the number."
            )
        read_options(options).allow("A logged row", "in memory")
        if options.features is not None and not self._vectors:
            raise InputError("In recording(), features is the name under which log() is given each vector.")
        with lookup.writing():
            cited = citations(catalog, options)
            if options.adjudicates:
                catalog.resolve(options.adjudicates, Run)
        hierarchy = choose_hierarchy(options, cited.asked)
        settings = without_credentials(options.settings)  # A key that was rotated changes nothing.
        run = run_record(options.name, cited, hierarchy, settings=settings, evidence="0" * 32, metrics=[])
        for name, expression in options.derive:
            from evalledger.expressions.parsing import parse

            parse(expression, f"--derive {name}")
        if not options.supersede and catalog.find(Run, options.name):
            notices.warning(
                "There is a run %r already. Other rows will be refused, unless supersede=True.", options.name
            )
        return record_id(run)[-12:]

    def _choose_folder(self, root: Path, definition: str) -> Path:
        name = without_credentials(self._options.name)
        self._earlier = resumable_folders(root, name, definition)
        if self._earlier and self._resume:
            notices.info("Resuming the rows in %s.", folder := self._earlier.pop())
            if self._earlier:
                notices.warning(
                    "The rows of earlier starts, in %s, are not resumed. To go on from those, stop now and remove %s.",
                    listing(map(str, self._earlier), 3),
                    folder,
                )
            return folder
        folder = new_folder(root, name, definition)
        if self._earlier:
            notices.warning(
                "Starting afresh, though %s holds rows of this run from a job that stopped or is still running. "
                "To go on from them, stop now, remove %s and pass resume=True.",
                self._earlier[-1],
                folder,
            )
        elif self._resume and (others := resumable_folders(root, name)):
            notices.warning(
                "Starting afresh: the rows in %s were logged with other levels, settings or cited records.",
                listing(map(str, others), 3),
            )
        return folder

    def log(self, row: Mapping[str, Any] | None = None, /, **cells: Any) -> None:
        """Add one row. It is on disk when this returns, so no tensor is kept alive and later changes do not count."""
        attempt = self._attempt or self._open_attempt()
        if row is not None:
            cells = {**row, **cells}
        for name in cells:
            value = cells[name]
            # A float less itself is 0 unless it is NaN or infinite.
            if value - value if type(value) is float else type(value) not in _EXACT:
                cells[name] = _packed(value) if self._vectors == fold_header(str(name)) else _cell(value)
        attempt.write(cells)

    def done(self, row: Mapping[str, Any] | None = None, /, **cells: Any) -> bool:
        """Whether the job that this one resumes logged a row with this key."""
        attempt = self._open_attempt()
        given = {fold_header(str(name)): value for name, value in {**(row or {}), **cells}.items()}
        columns = self._key or tuple(sorted(given))
        if not columns or not given.keys() >= set(columns):
            raise InputError(
                f"done() takes a row's whole key ({listing(columns)}), since a job may stop in the middle of a unit."
            )
        key = tuple(_key_text(_cell(given[column])) for column in columns)
        return key in _keys_before(attempt.marker, attempt.number, columns)

    def _open_attempt(self) -> RowLog:
        if self._attempt is None:
            raise InputError(
                "log() and done() work only inside `with ledger.recording(...) as run:`. "
                "Give a worker that started earlier the run as an argument."
            )
        return self._attempt

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        attempt, self._attempt = self._attempt, None
        if not isinstance(attempt, LocalAttempt) or not attempt.is_here:
            return  # A forked worker that leaves the block commits nothing.
        _keys_before.cache_clear()
        if error:
            self._rescue(attempt, error)
            return
        try:
            attempt.require_open()
            attempt.end()
            attempt.require_no_failed_worker()
            with lookup.writing():
                self._recorded = record(self._store, self._rows(attempt), self._options)
        except BaseException as refusal:
            self._rescue(attempt, refusal)
            raise
        attempt.remove(self._earlier)
        if self._options.dry_run:
            shutil.rmtree(attempt.root, ignore_errors=True)

    def _rows(self, attempt: LocalAttempt) -> list[Row]:
        # A row that `drop` leaves out may share its key with one that counts, and must not replace it.
        dropping = [column for column, _ in self._options.drop if self._key]
        rows, replaced = _latest_rows(attempt.rows(), [*self._key, *dropping])
        if replaced:
            notices.warning(
                "Rows that were logged again after resuming replace the earlier ones: %d.", replaced
            )
        for row in rows if self._vectors else ():
            row |= {
                name: _unpacked(cell) for name, cell in row.items() if fold_header(str(name)) == self._vectors
            }
        return rows

    def _rescue(self, attempt: LocalAttempt, error: BaseException) -> None:
        """Say where the rows are, and gather them in one file that `evl record` reads."""
        path, resume = attempt.folder / "rows.jsonl", "To go on from them, pass resume=True to recording()."
        attempt.end()
        try:
            if not (rows := self._rows(attempt)):
                attempt.remove([])
                return
            # Written aside, since part of the rows could be taken for all of them.
            with files.temporary(attempt.root) as gathered:
                with gathered.open("w") as file:
                    file.writelines(map(_line, rows))
                files.share(attempt.root, gathered, stat.S_IRGRP)
                attempt.folder.mkdir(parents=True, exist_ok=True)  # `git clean` may have removed it.
                gathered.replace(path)
        except (OSError, LedgerError, MemoryError) as failure:
            note = f"No run was committed. The logged rows are kept in {attempt.folder}\n{resume} "
            note += f"They could not be gathered in one file: {failure}"
        else:
            command = ["evl", "record", str(path), f"--ledger={self._store.path}", *flags(self._options)]
            note = f"No run was committed. The {len(rows):,} logged rows are kept in {path}\n{resume}\n"
            note += f"To record them: {shlex.join(command)}"
        error.add_note(note)
        if isinstance(error, SystemExit):  # It ends the program without printing its notes.
            notices.warning("%s", note)


def _require_writable(store: Store) -> None:
    store.commit("record", lambda draft: None)  # It writes nothing, and is refused as any commit would be.
    for folder in (store.path, store.path / JOURNAL, store.path / EVIDENCE):
        if folder.exists() and not os.access(folder, os.W_OK | os.X_OK):
            raise StorageError(
                f"Cannot write to {folder}, so the run could not be committed. Check its permissions and mount."
            )


def _key_columns(options: RecordOptions) -> tuple[str, ...]:
    """The logged columns that tell rows apart. Empty if shaping makes the key, which then only a whole row does."""
    columns = dict.fromkeys([*options.levels, *options.split_by])
    if options.select or any(name in columns for name, _ in options.derive):
        return ()
    return tuple(name for name in columns if not options.unpivot or name != options.unpivot[0])


def _key_text(cell: Any) -> str | None:
    """One spelling for the cells that are one key once recorded, such as 7, 7.0 and "7"."""
    text = cell_text(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    return text and fold_name(text)


def _keys(rows: Sequence[Row], columns: Sequence[str]) -> list[Key]:
    folded = {name: fold_header(str(name)) for name in set().union(*rows)}
    if not columns:
        return [(cell_text(row),) for row in rows]
    cells = ({folded[name]: cell for name, cell in row.items() if cell is not None} for row in rows)
    return [tuple(_key_text(row.get(column)) for column in columns) for row in cells]


@lru_cache(maxsize=16)
def _keys_before(marker: Path, number: int, columns: tuple[str, ...]) -> frozenset[Key]:
    """Read once in each process, though a pool gives its worker a new copy of the run with every task."""
    return frozenset(key for rows in read_attempts(marker.parent, number - 1) for key in _keys(rows, columns))


def _latest_rows(attempts: list[list[Row]], columns: Sequence[str]) -> tuple[list[Row], int]:
    """Each key's rows from the last attempt that logged it, and how many earlier rows those replace.

    A key that one attempt logs twice stays twice, for `record` to refuse."""
    if len(attempts) == 1:
        return attempts[0], 0
    keys = [_keys(rows, columns) for rows in attempts]
    last = {key: number for number, logged in enumerate(keys) for key in logged}
    kept = [
        row
        for number, rows in enumerate(attempts)
        for row, key in zip(rows, keys[number], strict=True)
        if last[key] == number
    ]
    return kept, sum(map(len, attempts)) - len(kept)


def _cell(value: Any) -> Any:
    """A value in JSON's types, which records as the value itself would."""
    if type(value := plain(value)) in _EXACT or (type(value) is float and math.isfinite(value)):
        return value
    text = cell_text(value)
    if text and isinstance(value, Mapping | list | tuple) and "Infinity" not in text:
        return json.loads(text)
    return text


def _packed(vector: Any) -> Any:
    """A vector as its bytes, which keeps its precision."""
    array = as_array(vector)
    if array.dtype.kind not in "biuf":
        return _cell(array.tolist())
    return {
        "dtype": array.dtype.str,
        "shape": array.shape,
        "base64": base64.b64encode(array.tobytes()).decode(),
    }


def _unpacked(cell: Any) -> Any:
    if not isinstance(cell, dict) or "base64" not in cell:
        return cell
    return np.frombuffer(base64.b64decode(cell["base64"]), cell["dtype"]).reshape(cell["shape"])


def _line(row: Row) -> str:
    return json.dumps(row, default=plain) + "\n"
