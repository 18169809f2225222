"""Arrays: moving between Arrow and NumPy, sharing work among cores, and arithmetic on consecutive segments.

Arrow's own converters import pandas, which takes half a second. NumPy and Arrow let go of the interpreter while
they compute.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent import futures
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]
Task = TypeVar("Task")
Result = TypeVar("Result")

_LEAST_SHARE = 1 << 18  # rows, below which starting a thread costs more than it saves
Matrix = NDArray[np.floating[Any]]
NO_ROWS: Integers = np.empty(0, np.int64)
WHOLE: Integers = np.zeros(1, np.int64)


def magnitude(values: NDArray[Any]) -> float:
    """The largest absolute value, found without a copy. 0 if there is none, and NaN if any is."""
    return float(max(-values.min(initial=0.0), values.max(initial=0.0)))


def single(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One contiguous array, with one dictionary if it is dictionary-encoded."""
    if isinstance(column, pa.Array):
        return column
    if not column.num_chunks:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _bits(buffer: pa.Buffer, array: pa.Array) -> Mask:
    first_byte, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first_byte)
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(np.bool_)


def valid(column: pa.Array | pa.ChunkedArray) -> Mask:
    """Where a column is not NULL."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), not column.null_count)
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([valid(chunk) for chunk in column.chunks])
    return _bits(column.buffers()[0], column)


def raw_values(array: pa.Array) -> NDArray[Any]:
    """A numeric or boolean array, with any value at all for NULL. The result may be a read-only view."""
    if pa.types.is_boolean(array.type):
        return _bits(array.buffers()[1], array) if len(array) else np.empty(0, np.bool_)
    whole = "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{'f' if pa.types.is_floating(array.type) else whole}{array.type.byte_width}")
    data = array.buffers()[1] if len(array) else b""
    return np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize if data else 0)


def to_numpy(column: pa.Array | pa.ChunkedArray, null: Any = 0) -> NDArray[Any]:
    """A numeric or boolean column, with `null` for NULL. The result may be a read-only view."""
    values = raw_values(array := single(column))
    return np.where(valid(array), values, values.dtype.type(null)) if array.null_count else values


def with_nans(column: pa.Array | pa.ChunkedArray, out: Floats | None = None) -> tuple[Floats, Integers]:
    """A numeric or boolean column as floats with NaN for NULL, in `out` or a fresh array, and its NULL rows."""
    array = single(column)
    values = np.empty(len(array)) if out is None else out
    values[:] = raw_values(array)
    empty = (~valid(array)).nonzero()[0] if array.null_count else NO_ROWS
    values[empty] = np.nan
    return values, empty


def joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Arrays end to end. A lone one is not copied."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def from_numpy(values: NDArray[Any], present: Mask | None = None) -> pa.Array:
    """A numeric or boolean array that is NULL where `present` is false."""

    def packed(mask: Mask) -> pa.Buffer:
        return pa.py_buffer(np.packbits(mask, bitorder="little"))

    data = packed(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else packed(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_texts(texts: Sequence[str]) -> pa.Array:
    """Python strings as an Arrow array."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def on_all_cores(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """Do the work for each task on a pool of threads, and return the results in order."""
    if len(tasks) < 2:
        return list(map(work, tasks))
    started = []
    with ExitStack() as stack:
        with suppress(RuntimeError):  # Once the main thread has ended, Python gives a pool no more work.
            pool = stack.enter_context(futures.ThreadPoolExecutor(pa.cpu_count()))
            stack.callback(pool.shutdown, cancel_futures=True)
            for task in tasks:
                started.append(pool.submit(work, task))
        return [future.result() for future in started] + list(map(work, tasks[len(started) :]))


def shares(rows: int) -> list[slice]:
    """The rows in consecutive parts, one for each core that is worth using."""
    if rows < 2 * _LEAST_SHARE:
        return [slice(0, rows)]
    count = min(pa.cpu_count(), rows // _LEAST_SHARE)
    return [slice(*ends) for ends in pairwise(rows * part // count for part in range(count + 1))]


def sizes_of(starts: Integers, length: int) -> Integers:
    """Each segment's size, in an array of this length."""
    sizes = np.empty(len(starts), np.int64)
    if len(starts) > 1:
        np.subtract(starts[1:], starts[:-1], out=sizes[:-1])
    if len(starts):
        sizes[-1] = length - starts[-1]
    return sizes


def starts_of(sizes: Integers) -> Integers:
    """Where segments of these sizes start."""
    starts: Integers = sizes.cumsum() - sizes
    return starts


def owners(starts: Integers, positions: Integers) -> Integers:
    """The segment that holds each position."""
    return starts.searchsorted(positions, "right") - 1


def renumbered(codes: Integers) -> Integers:
    """Non-negative codes as ranks from 0, with none left out. Counting is quicker than sorting, where it fits."""
    if codes.max(initial=0) > 4 * len(codes):
        return np.unique(codes, return_inverse=True)[1]
    ranks: Integers = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    return ranks


def spread(starts: Integers, length: int) -> Integers:
    """The segment that holds every position, in turn."""
    return np.repeat(np.arange(len(starts)), sizes_of(starts, length))


def count_within(starts: Integers, length: int, positions: Integers) -> Integers:
    """How many of the sorted positions fall in each segment."""
    if len(positions) < len(starts):
        return np.bincount(
            positions if len(starts) == length else owners(starts, positions), minlength=len(starts)
        )
    return sizes_of(positions.searchsorted(starts), len(positions))


def totals_by(groups: Integers, values: NDArray[Any], count: int = 0) -> Floats:
    """The plain floating-point sum of each numbered group."""
    if count == 1:
        return np.array([values.sum()], np.float64)
    return np.asarray(np.bincount(groups, values, count), np.float64)


def ranges(firsts: Integers, sizes: Integers) -> Integers:
    """Each first position followed by the rest of its segment."""
    return np.repeat(firsts - starts_of(sizes), sizes) + np.arange(sizes.sum())


def changes(*keys: Integers | Floats | Mask) -> Integers:
    """The starts of the segments within which every key is constant."""
    changed = np.zeros(len(keys[0]), np.bool_)
    changed[:1] = True
    for key in keys:
        changed[1:] |= key[1:] != key[:-1]
    return changed.nonzero()[0]


def merged(*offsets: Integers) -> Integers:
    """The sorted union of sorted offsets."""
    every = np.concatenate(offsets)
    every.sort(kind="stable")
    return every[changes(every)] if len(every) > 1 else every


def contains(sorted_values: Integers, candidates: Integers) -> Mask:
    """For each candidate, whether it is among the sorted values."""
    if not len(sorted_values):
        return np.zeros(len(candidates), np.bool_)
    found: Mask = sorted_values[owners(sorted_values, candidates)] == candidates
    return found


def places_among(values: Integers, sorted_values: Integers) -> Integers:
    """The places of those values that are among the sorted ones."""
    return contains(sorted_values, values).nonzero()[0] if len(sorted_values) else NO_ROWS


def without(values: NDArray[Any], places: Integers) -> NDArray[Any]:
    """The values less those at some places. With none to leave out, it is the same array."""
    return values[besides(len(values), places)] if len(places) else values


def besides(length: int, places: Integers) -> Mask:
    """True everywhere but at these places."""
    kept = np.ones(length, np.bool_)
    kept[places] = False
    return kept


def sorted_within(values: Floats, starts: Integers) -> Floats:
    """Sort inside each segment. Those of one size form a matrix, which sorts far faster than pairs do."""
    if len(starts) == 1:
        return np.sort(values)
    sizes = sizes_of(starts, len(values))
    by_size = np.argsort(sizes, kind="stable")
    result = np.empty_like(values)
    for alike in np.split(by_size, changes(sizes[by_size])[1:]):
        cells = starts[alike, None] + np.arange(sizes[alike[0]])
        result[cells] = np.sort(values[cells], axis=1)
    return result


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """Tables end to end, with NULL where one lacks a column. A column that has several types becomes text."""
    types = {(field.name, field.type) for table in tables for field in table.schema}
    mixed = {name for name, count in Counter(name for name, _ in types).items() if count > 1}
    schemas = (
        pa.schema(field.with_type(pa.string()) if field.name in mixed else field for field in table.schema)
        for table in tables
    )
    return pa.concat_tables(map(pa.Table.cast, tables, schemas), promote_options="default")
