"""The evidence file: a canonical table as Parquet, with its levels and unit boundaries in the footer.

`Evidence` reads one and `write_parquet` writes one. A roster and a table of feature vectors have the same format, which
docs/format.md defines.
"""

import base64
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from evalledger.arrays import (
    Floats,
    Integers,
    Matrix,
    from_numpy,
    joined,
    on_all_cores,
    raw_values,
    to_numpy,
    valid,
    with_nans,
)
from evalledger.tables.digest import Cells, Vectors, VectorType, column_type, from_blobs
from evalledger.tables.keys import Coded, UnitBoundaries, is_sorted

T = TypeVar("T")

_BATCH_BYTES = 1 << 19
ROW_GROUP = 1 << 20
_VECTOR_GROUP_BYTES, _VECTOR_PAGE_BYTES = 1 << 24, 1 << 18
_SAMPLE, _COMPRESSED_SAMPLE = 1 << 15, 1 << 13
_DICTIONARY = "RLE_DICTIONARY"
_MAX_REPEATED_BYTES = 1 << 19  # of a dictionary that every row group holds whole
_MIN_ROWS_PER_LABEL = 4
_SMALL_BYTES = 1 << 11  # of a column that is not worth starting a compressor for
_FEW_ROWS = 1 << 14  # up to which setting up batches costs more than it saves
_FOOTER_KEY = "evalledger"
SHARED = "missing"
"""The column of reasons that all of a row's metrics share."""


def reason_column(metric: str) -> str:
    """The name of the column that says why a metric's scores are missing."""
    return f"{metric}_{SHARED}"


def reason_columns(metrics: Iterable[str]) -> set[str]:
    """The names of all columns that may hold reasons for these metrics."""
    return {SHARED, *map(reason_column, metrics)}


class Evidence:
    """The rows of a stored table, in canonical order. Columns are read only when asked for."""

    def __init__(self, data: memoryview) -> None:
        self._data = pa.py_buffer(data)
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(self._data))
        self._metadata = reader.metadata
        self._footer = json.loads(self._metadata.metadata[_FOOTER_KEY.encode()])
        self.rows: int = self._metadata.num_rows
        self.levels: tuple[str, ...] = tuple(self._footer["levels"])
        self.vector_types = {
            name: VectorType(**kind) for name, kind in self._footer.get("vectors", {}).items()
        }
        self.names: list[str] = self._metadata.schema.names
        self._places = {name: place for place, name in enumerate(self.names)}
        self._hashes: dict[str, bytes] = {}

    def starts(self, depth: int) -> Integers:
        """The first row of each unit at `levels[depth]`."""
        depth = range(len(self.levels))[depth]
        if depth == len(self.levels) - 1:
            return np.arange(self.rows)
        return np.cumsum(_unpack(self._footer["starts"][depth]))

    @cached_property
    def stand_ins(self) -> tuple[Integers, Integers]:
        """The rows whose inner keys are empty, and for each the index of its last level with a key."""
        return np.cumsum(_unpack(self._footer["stand_in_rows"])), _unpack(self._footer["stand_in_depths"])

    def _reader(self, dictionaries: list[str] | None = None) -> pq.ParquetReader:
        # Columns are asked for by place, since ParquetFile would read a dot in a name as nesting.
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(self._data), metadata=self._metadata, read_dictionary=dictionaries)
        return reader

    def _column_reader(self, name: str) -> pq.ParquetReader:
        stored = self._metadata.row_group(0).column(self._places[name])
        return self._reader(
            [name] if stored.physical_type == "BYTE_ARRAY" and stored.has_dictionary_page else None
        )

    def column(self, name: str) -> pa.ChunkedArray:
        """Read one column. Text may come dictionary-encoded, with labels that no row uses."""
        return self._column_reader(name).read_column(self._places[name])

    def column_hash(self, name: str) -> bytes:
        """The hash of a column as it is stored, with nothing decoded.

        Columns with one hash have the same cells. The same cells may be stored in other ways, under other hashes.
        """
        if name not in self._hashes:
            place = self._places[name]
            column = self._metadata.schema.column(place)
            found = xxhash.xxh3_128(f"{column.physical_type} {column.max_definition_level}".encode())
            for group in range(self._metadata.num_row_groups):
                stored = self._metadata.row_group(group).column(place)
                start = (
                    stored.dictionary_page_offset if stored.has_dictionary_page else stored.data_page_offset
                )
                found.update(stored.compression.encode())
                found.update(self._data.slice(start, stored.total_compressed_size))
            self._hashes[name] = found.digest()
        return self._hashes[name]

    def head(self, name: str, count: int) -> pa.Array:
        """The first cells of a column: `count` of them, or its first row group if that is shorter."""
        batches = self._reader().iter_batches(count, [0], [self._places[name]], use_threads=False)
        return next(batches).column(0)

    def filled_cells(self, name: str) -> tuple[Integers, pa.ChunkedArray]:
        """The rows that are not NULL, and their cells. The whole column is never in memory."""
        reader, rows, cells, start = self._column_reader(name), [], [], 0
        for group in range(self._metadata.num_row_groups):
            column = reader.read_row_group(group, [self._places[name]], use_threads=False).column(0)
            for chunk in column.chunks:
                filled = np.flatnonzero(valid(chunk))
                rows.append(filled + start if start else filled)
                cells.append(_cells_at(chunk, filled))
                start += len(chunk)
        return joined(rows), pa.chunked_array(cells, column.type)

    def scores(self, name: str) -> tuple[Floats, Integers]:
        """A fresh, writable copy of a numeric or boolean column, and its empty rows, which hold NaN."""
        if self.rows <= _FEW_ROWS:
            return with_nans(self.column(name))
        values = np.empty(self.rows)

        def copy(row: int, cells: pa.Array) -> Integers:
            return with_nans(cells, values[row : row + len(cells)])[1] + row

        return values, np.concatenate(self._each_batch(name, values.itemsize, copy))

    def vectors(self, name: str) -> Matrix:
        """Read a column of vectors as a matrix, at the stored precision."""
        kind = self.vector_types[name]
        matrix = np.empty((self.rows, kind.dimensions), kind.dtype)

        def copy(row: int, cells: pa.Array) -> None:
            matrix[row : row + len(cells)] = from_blobs(cells, kind)

        self._each_batch(name, matrix.strides[0], copy)
        return matrix

    def _each_batch(self, name: str, row_bytes: int, use: Callable[[int, pa.Array], T]) -> list[T]:
        """`use` gets the first row and the cells of batches that stay in the cache once decoded."""
        place, batch_rows = self._places[name], max(_BATCH_BYTES // row_bytes, 1)
        groups = range(self._metadata.num_row_groups)
        starts = np.cumsum([0, *(self._metadata.row_group(group).num_rows for group in groups)])

        def read(group: int) -> list[T]:
            row, results = starts[group], []
            for batch in self._reader().iter_batches(batch_rows, [group], [place], use_threads=False):
                results.append(use(row, batch.column(0)))
                row += len(batch)
            return results

        return [result for results in on_all_cores(read, groups) for result in results]

    def table(self) -> pa.Table:
        """Read every column."""
        return pa.Table.from_arrays([self.column(name) for name in self.names], self.names)


def _cells_at(cells: pa.Array, rows: Integers) -> pa.Array:
    """The cells at rows that are not NULL. NumPy picks a dictionary's codes several times as fast as Arrow."""
    if not pa.types.is_dictionary(cells.type):
        return cells.take(from_numpy(rows))
    codes = from_numpy(raw_values(cells.indices).take(rows))
    return pa.DictionaryArray.from_arrays(codes, cells.dictionary, safe=False)


class _Storage(NamedTuple):
    encoding: str
    codec: str = "zstd"


def _float_storage(cells: pa.Array) -> _Storage:
    """Scores with few values take a dictionary. Those that barely compress are left as they are."""
    spaced = cells.take(from_numpy(np.arange(0, len(cells), max(len(cells) // _SAMPLE, 1))))
    spaced = to_numpy(spaced.drop_null())
    if len(np.unique(spaced)) <= 0.93 * len(spaced):
        return _Storage(_DICTIONARY)
    middle = max(len(cells) - _COMPRESSED_SAMPLE, 0) // 2
    block = to_numpy(cells[middle : middle + _COMPRESSED_SAMPLE].drop_null())
    sample = np.concatenate([block, spaced[: len(block) or _COMPRESSED_SAMPLE]])
    plain = len(pa.compress(sample.tobytes(), "zstd"))
    if plain > 0.88 * sample.nbytes:
        return _Storage("PLAIN", "none")
    split = len(pa.compress(sample.view(np.uint8).reshape(-1, 8).T.tobytes(), "zstd"))
    return _Storage("BYTE_STREAM_SPLIT" if split < plain else "PLAIN")


def _storage(cells: Cells | Vectors) -> _Storage:
    if isinstance(cells, Vectors):
        return _Storage("PLAIN", "none")
    if isinstance(cells, Coded):
        if cells.labels.nbytes + cells.ranks.nbytes <= _SMALL_BYTES:
            return _Storage(_DICTIONARY, "none")
        repeats = len(cells.labels) * _MIN_ROWS_PER_LABEL <= len(cells.ranks)
        small = cells.labels.nbytes <= _MAX_REPEATED_BYTES
        suits = repeats and (small or is_sorted([cells.ranks]))
        return _Storage(_DICTIONARY if suits else "DELTA_BYTE_ARRAY")
    if cells.nbytes <= _SMALL_BYTES:
        return _Storage("PLAIN", "none")
    if column_type(cells) == "float":
        return _float_storage(cells)
    return _Storage(_DICTIONARY if column_type(cells) == "integer" else "PLAIN")


def _row_group(cells: Cells | Vectors, storage: _Storage, rows: slice) -> pa.Array:
    if isinstance(cells, Vectors):
        return cells.blobs(rows)
    if not isinstance(cells, Coded):
        return cells[rows]
    ranks = cells.ranks[rows]
    low, high = (int(ranks.min()), int(ranks.max())) if len(ranks) else (0, 0)
    first = max(low, 0)
    labels = cells.labels[first : high + 1]
    indices = from_numpy(ranks - first if first else ranks, ranks >= 0 if low < 0 else None)
    if storage.encoding == _DICTIONARY:
        return pa.DictionaryArray.from_arrays(indices, labels, safe=False)
    return labels.cast(pa.large_string()).take(indices)


def _has_nulls(cells: Cells | Vectors) -> bool:
    if isinstance(cells, Coded):
        return bool(cells.ranks.min() < 0)
    return not isinstance(cells, Vectors) and cells.null_count > 0


def write_parquet(
    path: Path, rows: int, columns: Mapping[str, Cells | Vectors], metadata: dict[str, str]
) -> None:
    """Write canonical columns, each with the encoding that suits its values."""
    chosen = (
        on_all_cores(_storage, list(columns.values())) if rows > _SAMPLE else map(_storage, columns.values())
    )
    storage = dict(zip(columns, chosen, strict=True))
    width = max([1, *(cells.matrix[0].nbytes for cells in columns.values() if isinstance(cells, Vectors))])
    group = min(max(_VECTOR_GROUP_BYTES // width, 1), ROW_GROUP)
    page = min(max(_VECTOR_PAGE_BYTES // width, 1), 1 << 17)

    def row_group(start: int) -> list[pa.Array]:
        return [
            _row_group(cells, storage[name], slice(start, start + group)) for name, cells in columns.items()
        ]

    # A column that cannot be NULL has no definition levels to encode.
    schema = pa.schema(
        pa.field(name, empty.type, _has_nulls(cells))
        for (name, cells), empty in zip(columns.items(), row_group(rows), strict=True)
    )
    with (
        pa.OSFile(os.fsencode(path), "wb") as file,
        pq.ParquetWriter(
            file,
            schema,
            use_dictionary=[name for name, way in storage.items() if way.encoding == _DICTIONARY],
            column_encoding={
                name: way.encoding for name, way in storage.items() if way.encoding != _DICTIONARY
            },
            compression={name: way.codec for name, way in storage.items()},
            write_statistics=False,
            store_schema=False,
            write_batch_size=min(page, 1 << 14),
            max_rows_per_page=page,
        ) as writer,
    ):
        for start in range(0, rows, group):
            writer.write_table(pa.table(row_group(start), schema=schema), group)
        writer.add_key_value_metadata(metadata)


def _pack(values: Integers) -> dict[str, Any]:
    width = np.min_scalar_type(int(values.max(initial=0))).itemsize
    data = pa.compress(values.astype(f"<u{width}").tobytes(), "zstd", asbytes=True)
    return {"count": len(values), "width": width, "data": base64.b64encode(data).decode()}


@cache
def _packed_empty() -> dict[str, Any]:
    return _pack(np.empty(0, np.int64))


def _unpack(packed: Mapping[str, Any]) -> Integers:
    count, width = packed["count"], packed["width"]
    if not count:
        return np.empty(0, np.int64)
    data = pa.decompress(base64.b64decode(packed["data"]), count * width, "zstd")
    return np.frombuffer(data, f"<u{width}", count).astype(np.int64)


def footer_metadata(
    levels: Sequence[str], units: UnitBoundaries, vectors: Mapping[str, VectorType]
) -> dict[str, str]:
    """What a file's footer holds: the levels, the unit boundaries and the types of vectors."""
    stand_ins = len(units.stand_in_rows)
    document: dict[str, Any] = {
        "levels": list(levels),
        "starts": [_pack(np.diff(starts, prepend=0)) for starts in units.starts],
        "stand_in_rows": _pack(np.diff(units.stand_in_rows, prepend=0)) if stand_ins else _packed_empty(),
        "stand_in_depths": _pack(units.stand_in_depths) if stand_ins else _packed_empty(),
    }
    if vectors:
        document["vectors"] = {name: kind._asdict() for name, kind in vectors.items()}
    return {_FOOTER_KEY: json.dumps(document, separators=(",", ":"))}
