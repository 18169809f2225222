"""The types of a canonical column, and the digest of a table of them, as docs/format.md defines it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import xxhash

from evalledger.arrays import Matrix, to_numpy, valid
from evalledger.tables.keys import Coded, text_bytes
from evalledger_schemas.records import ColumnType

Cells: TypeAlias = Coded | pa.Array
"""A canonical column: ranked text, or a boolean, int64 or float64 array."""

_BLOCK = 1 << 17
_LAYOUTS = {"boolean": "u1", "integer": "<i8", "float": "<f8"}


PRECISIONS = ("float16", "float32", "float64")


class VectorType(NamedTuple):
    """The precision and the length of a column's vectors."""

    precision: str
    dimensions: int

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.precision not in PRECISIONS:
            raise ValueError(f"{self.precision!r} is not a precision")
        return np.dtype(self.precision).newbyteorder("<")


class Vectors(NamedTuple):
    """A column of feature vectors: a matrix at its given precision, stored as one fixed-size blob a row."""

    matrix: Matrix

    @property
    def type(self) -> VectorType:
        return VectorType(self.matrix.dtype.name, self.matrix.shape[1])

    def stored(self, rows: slice) -> Matrix:
        """Some rows in the layout that is both hashed and written."""
        return np.ascontiguousarray(self.matrix[rows], self.type.dtype)

    def blobs(self, rows: slice) -> pa.Array:
        """Some rows as the Arrow array that is written."""
        part = self.stored(rows)
        return pa.Array.from_buffers(
            pa.binary(part.itemsize * part.shape[1]), len(part), [None, pa.py_buffer(part)]
        )


def from_blobs(blobs: pa.Array, kind: VectorType) -> Matrix:
    """Stored vectors as a read-only matrix."""
    width = kind.dtype.itemsize * kind.dimensions
    if blobs.type != pa.binary(width) or blobs.null_count:
        raise ValueError(f"its vectors are not all {kind.dimensions} of {kind.precision}")
    flat = np.frombuffer(blobs.buffers()[1], kind.dtype, len(blobs) * kind.dimensions, blobs.offset * width)
    return flat.reshape(len(blobs), kind.dimensions)


def column_type(cells: Cells | Vectors) -> ColumnType:
    """The name of a canonical column's type."""
    if isinstance(cells, Coded):
        return "text"
    if isinstance(cells, Vectors):
        return "vector"
    if pa.types.is_boolean(cells.type):
        return "boolean"
    return "integer" if pa.types.is_integer(cells.type) else "float"


def _count(number: int) -> bytes:
    return number.to_bytes(8, "little")


def _text(text: str) -> bytes:
    return _count(len(text.encode())) + text.encode()


def _blocks(rows: int) -> Iterator[slice]:
    return (slice(start, start + _BLOCK) for start in range(0, rows, _BLOCK))


def _column_hashes(cells: Cells | Vectors) -> bytes:
    """Two streams, fed in blocks so that no second copy of the column is made."""
    first, second = xxhash.xxh3_128(), xxhash.xxh3_128()
    if isinstance(cells, Coded):
        offsets, data = text_bytes(cells.labels)
        first.update(_count(len(cells.labels)))
        first.update(np.diff(offsets).astype("<u4").data)
        first.update(data)
        for block in _blocks(len(cells.ranks)):
            second.update(cells.ranks[block].astype("<i4").data)
    elif isinstance(cells, Vectors):
        first.update(_text(cells.type.precision) + _count(cells.type.dimensions))
        for block in _blocks(len(cells.matrix)):
            second.update(cells.stored(block).view(np.uint8).data)
    else:
        layout = _LAYOUTS[column_type(cells)]
        for block in _blocks(len(cells)):
            part = cells[block]
            first.update(valid(part).view(np.uint8).data)
            second.update(to_numpy(part).astype(layout, copy=False).data)
    return first.digest() + second.digest()


def column_order(levels: Sequence[str], names: Iterable[str]) -> list[str]:
    """The canonical order of columns: the levels, and then the rest by name."""
    return [*levels, *sorted(set(names) - set(levels))]


def table_digest(rows: int, levels: Sequence[str], columns: Iterable[tuple[str, Cells | Vectors]]) -> str:
    """Digest a table. `columns` come in `column_order`, and only one need be in memory at a time."""
    digest = xxhash.xxh3_128(_text("evalledger table 1") + _count(rows) + _count(len(levels)))
    for name, cells in columns:
        digest.update(_text(name) + _text(column_type(cells)) + _column_hashes(cells))
    return digest.hexdigest()
