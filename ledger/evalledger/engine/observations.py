"""The rows that a number is computed from, in canonical order, and how the keys of several tables line up."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalledger.arrays import (
    NO_ROWS,
    Floats,
    Integers,
    changes,
    from_numpy,
    owners,
    places_among,
    single,
    spread,
    to_numpy,
    valid,
    with_nans,
)
from evalledger.engine.missing import LostRows
from evalledger.errors import InputError, suggestion
from evalledger.tables.evidence import Evidence
from evalledger.tables.keys import Coded, canonical_order, rank_keys
from evalledger_schemas.records import ColumnType, Run

_HEAD_SHARE = 20


def taken(column: pa.Array | pa.ChunkedArray, rows: Integers) -> pa.Array:
    """The cells at these rows, with NULL for row -1."""
    return single(column).take(from_numpy(rows, rows >= 0 if rows.min(initial=0) < 0 else None))


@dataclass
class Structure:
    """What has been found out about some rows that holds for all of their metrics."""

    starts: dict[int, Integers] = field(default_factory=dict)
    """By depth, the first row of each unit."""
    crossed: dict[str, list[Any]] = field(default_factory=dict)
    """The levels that cross each one."""
    partitions: dict[Hashable, Any] = field(default_factory=dict)
    """The rows of each slice, by the columns that cut them."""


class Observations(ABC):
    """A run's rows in key order, whose columns are decoded when first asked for."""

    def __init__(self, run: Run, levels: tuple[str, ...], types: dict[str, ColumnType], rows: int) -> None:
        self.run, self.levels, self.types, self.rows = run, levels, types, rows
        self._columns: dict[str, pa.Array] = {}
        self.structure = Structure()
        self.filtered: dict[tuple[str, ...], LostRows] = {}
        """What each filter bars, kept because several metrics or rules often share one filter."""

    @abstractmethod
    def _read_column(self, name: str) -> pa.Array: ...

    @abstractmethod
    def _find_starts(self, depth: int) -> Integers: ...

    @property
    @abstractmethod
    def stand_ins(self) -> tuple[Integers, Integers]:
        """The rows that stand for a whole unit of unknown size, and the depth of that unit's level."""

    @property
    def absent(self) -> Integers:
        """The rows that only the roster knows of."""
        return NO_ROWS

    @property
    def placeholders(self) -> Integers:
        """The rows that only hold the place of output which is not there. No expression can score them."""
        return self.stand_ins[0]

    @property
    def unlisted(self) -> Integers:
        """The rows of items that the roster does not list."""
        return NO_ROWS

    @property
    def resized(self) -> bool:
        """Whether the roster's sizes give other rows than under the first accounting."""
        return False

    def starts(self, level: str) -> Integers:
        """The first row of each unit of a level."""
        depth, starts = self.levels.index(level), self.structure.starts
        if depth not in starts:
            starts[depth] = (
                np.arange(self.rows) if depth == len(self.levels) - 1 else self._find_starts(depth)
            )
        return starts[depth]

    def first_keys(self, level: str, count: int) -> list[str | None]:
        """The keys of a level's first few units."""
        starts = np.arange(min(count, self.rows)) if level == self.levels[-1] else self.starts(level)[:count]
        return self._texts(level, starts)

    def _texts(self, name: str, rows: Integers) -> list[str | None]:
        return list(self.cells(name, rows).cast(pa.string()).to_pylist())

    def stored_hash(self, names: Sequence[str]) -> Hashable | None:
        """What shows, where it is equal, that two runs have these columns row for row. None if nothing does."""
        return None

    def rows_in(self, whole: "Observations", rows: Integers) -> Integers:
        """The numbers that these rows have in observations that this is a subset of."""
        return rows

    def path(self, level: str) -> tuple[str, ...]:
        """The levels that identify a unit of this one."""
        return self.levels[: self.levels.index(level) + 1]

    def require(self, name: str, where: str) -> None:
        """Refuse a column that the run does not have."""
        if name not in self.types:
            raise InputError(
                f"{where}: run {self.run.name!r} has no column {name!r}. {suggestion(name, self.types)}"
            )

    def column(self, name: str) -> pa.Array:
        """A whole column, decoded once."""
        if name not in self._columns:
            self._columns[name] = self._read_column(name)
        return self._columns[name]

    def cells(self, name: str, rows: Integers) -> pa.Array:
        """A column's cells at these rows."""
        return taken(self.column(name), rows)

    def filled_cells(self, name: str) -> tuple[Integers, pa.Array | pa.ChunkedArray]:
        """The rows that are not NULL, and their cells."""
        rows = np.flatnonzero(valid(self.column(name)))
        return rows, self.cells(name, rows)

    def floats(self, name: str) -> Floats:
        """A fresh copy of a numeric column, with NaN for NULL."""
        return with_nans(self.column(name).cast(pa.float64(), safe=False))[0]

    def scores(self, name: str) -> tuple[Floats, Integers]:
        """A numeric column as `floats` gives it, and the rows that are NULL."""
        values = self.floats(name)
        return values, np.flatnonzero(np.isnan(values))

    def table(self, names: Iterable[str]) -> pa.Table:
        """These columns as a table, which keeps its length even with none."""
        columns = {name: self.column(name) for name in names}
        return pa.table(columns) if columns else pa.table({"": pa.nulls(self.rows)}).select([])

    def codes(self, name: str) -> tuple[Integers, list[str]]:
        """A column as ranks, with -1 for NULL, and the text of each rank."""
        column = self.column(name)
        if self.types[name] == "float":
            values = self.floats(name)
            distinct = np.unique(values[~np.isnan(values)])
            codes = np.where(np.isnan(values), -1, np.searchsorted(distinct, values))
            return codes, [repr(value) for value in distinct.tolist()]
        ranks, labels = rank_keys(column if self.types[name] == "text" else column.cast(pa.string()))
        return ranks.astype(np.int64), labels.to_pylist()

    def describe(self, row: int, level: str | None = None) -> str:
        """The key of the unit that holds a row, for messages."""
        keys = ((name, self.column(name)[row].as_py()) for name in self.path(level or self.levels[-1]))
        return ", ".join(f"{name}={key}" for name, key in keys if key is not None)


class RecordedRows(Observations):
    """A run's evidence as it was recorded."""

    def __init__(self, run: Run, types: dict[str, ColumnType], evidence: Evidence) -> None:
        super().__init__(run, run.levels, types, evidence.rows)
        self._evidence = evidence

    def _read_column(self, name: str) -> pa.Array:
        return single(self._evidence.column(name))

    def cells(self, name: str, rows: Integers) -> pa.Array:
        """A column's cells. A look at the first few rows does not decode the whole column."""
        return taken(self._reaching(name, rows), rows)

    def _reaching(self, name: str, rows: Integers) -> pa.Array:
        """A column, at least as far as these rows."""
        count = int(rows.max(initial=0)) + 1 if name not in self._columns else self.rows
        if count * _HEAD_SHARE < self.rows and len(head := self._evidence.head(name, count)) >= count:
            return head
        return self.column(name)

    def _texts(self, name: str, rows: Integers) -> list[str | None]:
        # One by one, since Arrow's `take` would make every command import `pyarrow.compute`.
        column = self._reaching(name, rows)
        if not pa.types.is_dictionary(column.type):
            return [column[row].as_py() for row in rows.tolist()]
        codes, labels = to_numpy(column.indices, -1)[rows].tolist(), column.dictionary
        return [None if code < 0 else labels[code].as_py() for code in codes]

    def stored_hash(self, names: Sequence[str]) -> Hashable:
        return tuple(map(self._evidence.column_hash, names))

    def _find_starts(self, depth: int) -> Integers:
        return self._evidence.starts(depth)

    @property
    def stand_ins(self) -> tuple[Integers, Integers]:
        return self._evidence.stand_ins

    def filled_cells(self, name: str) -> tuple[Integers, pa.Array | pa.ChunkedArray]:
        return super().filled_cells(name) if name in self._columns else self._evidence.filled_cells(name)

    def floats(self, name: str) -> Floats:
        return self.scores(name)[0] if name in self.run.metrics else super().floats(name)

    def scores(self, name: str) -> tuple[Floats, Integers]:
        if name not in self.run.metrics:
            return super().scores(name)
        return with_nans(self._columns[name]) if name in self._columns else self._evidence.scores(name)


class Subset(Observations):
    """Some of the rows, still in order: a slice, or the items that two runs share."""

    def __init__(self, whole: Observations, rows: Integers, structure: Structure | None = None) -> None:
        """`structure` is that of another subset with the same rows."""
        super().__init__(whole.run, whole.levels, whole.types, len(rows))
        self._whole, self._kept, self.structure = whole, rows, structure or self.structure

    def _read_column(self, name: str) -> pa.Array:
        cells = self._whole.cells(name, self._kept)
        # Whatever is done with a dictionary costs all its labels, of which a slice uses few.
        sparse = pa.types.is_dictionary(cells.type) and len(cells.dictionary) > self.rows
        return cells.dictionary_decode() if sparse else cells

    def _find_starts(self, depth: int) -> Integers:
        starts = self._whole.starts(self.levels[depth])
        if len(self._kept) < len(starts):
            return changes(owners(starts, self._kept))
        moved = self._kept.searchsorted(starts)
        moved = moved[moved < self.rows]
        return moved[changes(moved)]

    @cached_property
    def stand_ins(self) -> tuple[Integers, Integers]:
        rows, depths = self._whole.stand_ins
        here = places_among(self._kept, rows)
        return here, depths[rows.searchsorted(self._kept[here])] if len(here) else NO_ROWS

    @property
    def absent(self) -> Integers:
        return places_among(self._kept, self._whole.absent)

    @property
    def placeholders(self) -> Integers:
        return places_among(self._kept, self._whole.placeholders)

    @property
    def unlisted(self) -> Integers:
        return places_among(self._kept, self._whole.unlisted)

    @property
    def resized(self) -> bool:
        return self._whole.resized

    def rows_in(self, whole: Observations, rows: Integers) -> Integers:
        return rows if whole is self else self._whole.rows_in(whole, self._kept[rows])


@dataclass(frozen=True)
class Alignment:
    """The distinct keys of all the tables together, in canonical order."""

    count: int
    ids: list[Integers]
    """For each table, the joint key of each of its rows."""
    starts: list[Integers]
    """For each level, the first joint key of each of its units."""
    keys: list[pa.Array]
    """For each level, the text of every joint key."""

    def rows_in(self, table: int) -> Integers:
        """For each joint key, its row in one table, or -1."""
        rows = np.full(self.count, -1)
        rows[self.ids[table]] = np.arange(len(self.ids[table]))
        return rows


def _ranked_together(columns: Sequence[pa.Array | pa.ChunkedArray]) -> Coded:
    arrays = [single(column) for column in columns]
    if len({array.type for array in arrays}) > 1:
        arrays = [array.cast(pa.string()) for array in arrays]
    return rank_keys(pa.chunked_array(arrays))


def joint_codes(columns: Sequence[pa.Array]) -> tuple[list[NDArray[Any]], pa.Array]:
    """Each text column as ranks among the labels of all, with -1 for NULL."""
    texts = [
        column if pa.types.is_dictionary(column.type) else column.cast(pa.string()) for column in columns
    ]
    ranks, labels = _ranked_together(texts)
    return np.split(ranks, np.cumsum([len(column) for column in columns])[:-1]), labels


def align(tables: Sequence[Sequence[pa.Array]]) -> Alignment:
    """Line up the keys of several tables. Each table is a list of text columns, outermost level first."""
    ranked = [_ranked_together(level) for level in zip(*tables, strict=True)]
    order = canonical_order([ranks for ranks, _ in ranked])
    in_order: list[NDArray[Any]] = [ranks if order is None else ranks[order] for ranks, _ in ranked]
    firsts = changes(*in_order)
    ids = spread(firsts, len(in_order[0]))
    if order is not None:
        ids[order] = ids.copy()
    distinct = [ranks[firsts] for ranks in in_order]
    return Alignment(
        count=len(firsts),
        ids=np.split(ids, np.cumsum([len(table[0]) for table in tables])[:-1]),
        starts=[changes(*distinct[: depth + 1]) for depth in range(len(distinct))],
        keys=[
            pa.DictionaryArray.from_arrays(from_numpy(ranks.astype(np.int32), ranks >= 0), labels)
            for ranks, (_, labels) in zip(distinct, ranked, strict=True)
        ],
    )
