"""Keys as ranks: their canonical order, the units that they form, and which keys several tables have in common.

A plain number needs none of `pyarrow.compute`, which is slow to import, so each function imports it for itself.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalledger.arrays import Integers, Mask, from_numpy, single, to_numpy, valid

INTEGER = r"0|-?[1-9][0-9]*"
_FIRST_ROWS = 4096  # which hold every value of most columns that have few
_INTEGER = re.compile(INTEGER)
_FEW = 256  # texts, which take less time to match than a pattern takes to compile
Ranks = NDArray[np.signedinteger[Any]]


class Coded(NamedTuple):
    """A text column as each row's place among the distinct texts."""

    ranks: Ranks
    """-1 for NULL. The type is as narrow as the labels allow, so widen it before doing arithmetic."""
    labels: pa.Array

    def spread(self, values: pa.Array) -> pa.Array:
        """One value per label as one value per row."""
        return values.take(from_numpy(self.ranks, self.ranks >= 0))

    def where(self, chosen: Mask) -> Mask:
        """The rows whose label is chosen."""
        rows: Mask = np.append(chosen, False)[self.ranks]
        return rows

    def label(self, row: int) -> str | None:
        """The text of one row."""
        return None if self.ranks[row] < 0 else str(self.labels[int(self.ranks[row])].as_py())


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Which texts match in full. NULL does not."""
    import pyarrow.compute as pc

    return to_numpy(pc.match_substring_regex(texts, f"^(?:{pattern})$"), False)


def all_match(texts: pa.Array, pattern: str) -> bool:
    """Whether every text that is not NULL matches. Most columns that fail do so in the first few."""
    parts = (texts[:32], texts[32:]) if len(texts) > _FEW else (texts,)
    return all(matches(part.drop_null(), pattern).all() for part in parts if len(part))


def are_integers(texts: pa.Array) -> bool:
    """Whether every text is an integer. The slow pattern sees only those that are more than plain digits."""
    import pyarrow.compute as pc

    if not all(text is None or _INTEGER.fullmatch(text) for text in texts[:32].to_pylist()):
        return False
    if len(texts) <= 32:
        return True
    plain = pc.and_not(pc.ascii_is_decimal(texts), pc.starts_with(texts, "0"))
    return all_match(texts.filter(pc.invert(plain)), INTEGER)


def rank_type(labels: int) -> np.dtype[Any]:
    """The narrowest integer type for the ranks of so many labels."""
    return np.min_scalar_type(-labels - 1)


def rank_keys(column: pa.Array | pa.ChunkedArray) -> Coded:
    """Rank a text or dictionary column: as integers if all its values are, else by code point."""
    return relabel(*encode(column))


def encode(column: pa.Array | pa.ChunkedArray) -> tuple[Ranks, pa.Array]:
    """The distinct values that occur, in no particular order, and each row's place among them."""
    if not pa.types.is_dictionary(column.type):
        encoded = single(column.dictionary_encode())
        return to_numpy(encoded.indices, -1), encoded.dictionary
    wide = pa.dictionary(pa.int32(), column.type.value_type)
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in chunks], wide.value_type)
    places, values = encode(dictionaries)
    codes = np.empty(len(column), rank_type(len(values)))
    row = entry = 0
    for chunk in chunks:
        chunk_codes = np.append(places[entry : entry + len(chunk.dictionary)], np.int8(-1)).astype(
            codes.dtype
        )
        codes[row : row + len(chunk)] = chunk_codes[to_numpy(chunk.cast(wide).indices, -1)]
        row, entry = row + len(chunk), entry + len(chunk.dictionary)
    return without_unused(codes, values)


def without_unused(codes: Ranks, values: pa.Array) -> Coded:
    """Drop the values that no row has."""
    used = np.zeros(len(values) + 1, np.bool_)
    used[codes[:_FIRST_ROWS]] = True
    if len(codes) > _FIRST_ROWS and not used[:-1].all():
        used[codes] = True
    if used[:-1].all():
        return Coded(codes, values)
    places = np.append(np.cumsum(used[:-1]) - 1, -1).astype(rank_type(len(values)))
    return Coded(places[codes], values.filter(from_numpy(used[:-1])))


def relabel(codes: Ranks, texts: pa.Array) -> Coded:
    """Rank the rows that `codes` place among `texts`, which may repeat or be NULL."""
    import pyarrow.compute as pc

    present = texts.drop_null().cast(pa.string())
    order = _label_order(present)
    labels = present.take(from_numpy(order))
    begins = np.ones(len(labels), np.bool_)
    begins[1:] = to_numpy(pc.not_equal(labels[1:], labels[:-1]))
    ranks = np.full(len(texts) + 1, -1, rank_type(len(labels)))
    ranks[np.flatnonzero(valid(texts))[order] if texts.null_count else order] = np.cumsum(begins) - 1
    # `take` would first copy the codes to 64 bits, which is 0.8 GB for 100M rows.
    return Coded(ranks[codes], labels if begins.all() else labels.filter(from_numpy(begins)))


def _label_order(texts: pa.Array) -> Integers:
    import pyarrow.compute as pc

    if are_integers(texts):
        try:
            return np.argsort(to_numpy(texts.cast(pa.int64())))
        except pa.ArrowInvalid:
            numbers = [Decimal(text) for text in texts.to_pylist()]
            return np.array(sorted(range(len(numbers)), key=numbers.__getitem__), np.int64)
    if to_numpy(pc.less_equal(texts[:-1], texts[1:])).all():
        return np.arange(len(texts))
    # Arrow sorts text slowly, so it is left only the texts whose leading bytes are tied.
    leading = _leading_bytes(texts)
    order = np.argsort(leading)
    leading = leading[order]
    same = leading[1:] == leading[:-1]
    tied = np.append(same, False) | np.append(False, same)
    rows = order[tied]
    order[tied] = rows[to_numpy(pc.array_sort_indices(texts.take(from_numpy(rows))))]
    return order


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """Where each text of a string array starts, with the end of the last, and the UTF-8 of them all."""
    if not len(texts):
        return np.zeros(1, np.int32), memoryview(b"")
    offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, texts.offset * 4)
    return offsets - offsets[0], memoryview(texts.buffers()[2])[offsets[0] : offsets[-1]]


def _leading_bytes(texts: pa.Array) -> NDArray[np.uint64]:
    """The eight bytes of each text that follow the prefix common to all, as a number that sorts alike."""
    import pyarrow.compute as pc

    offsets, data = text_bytes(texts)
    first, last = (text.encode() for text in pc.min_max(texts).as_py().values())
    common = next((place for place, byte in enumerate(first) if byte != last[place]), len(first))
    windows = np.ndarray(len(data) + 1, ">u8", b"".join([data, bytes(8)]), strides=1)
    masks = np.array([2**64 - 2 ** (64 - 8 * length) for length in range(9)], np.uint64)
    leading: NDArray[np.uint64] = (
        windows[offsets[:-1] + common] & masks[(np.diff(offsets) - common).clip(max=8)]
    )
    return leading


def is_sorted(ranks: Sequence[Ranks]) -> bool:
    """Whether the rows are in canonical order."""
    tied = np.ones(max(len(ranks[0]) - 1, 0), np.bool_)
    for level in ranks:
        if (tied & (level[1:] < level[:-1])).any():
            return False
        tied &= level[1:] == level[:-1]
    return True


def canonical_order(ranks: Sequence[Ranks]) -> Integers | None:
    """The stable permutation that sorts rows by their ranks, outermost first. None if they are sorted."""
    if not ranks or is_sorted(ranks):
        return None
    rows = len(ranks[0])
    keys, span = np.zeros(rows, np.int64), 1
    for level in ranks:
        width = int(level.max()) + 2
        if span * width >= 2**63:
            distinct, keys = np.unique(keys, return_inverse=True)
            span = len(distinct)
        keys *= width
        keys += level
        keys += 1
        span *= width
    bits = rows.bit_length()
    if span << bits >= 2**63:
        return np.argsort(keys, kind="stable")
    # Sorting values is several times faster than argsort, so each key carries its row in its low bits.
    keys <<= bits
    keys |= np.arange(rows, dtype=rank_type(rows))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


class KeyIds(NamedTuple):
    """The keys of several tables, numbered together."""

    distinct: int
    ids: list[Integers]
    """For each table, a number below `distinct` for each row. Rows with equal keys have equal numbers."""


def _joint_codes(columns: Sequence[Coded]) -> Ranks:
    places, _ = encode(pa.chunked_array([column.labels for column in columns]))
    parts = np.split(places, np.cumsum([len(column.labels) for column in columns])[:-1])
    return np.concatenate(
        [np.append(part, np.int64(-1))[column.ranks] for part, column in zip(parts, columns, strict=True)]
    )


def key_ids(tables: Sequence[Sequence[Coded]]) -> KeyIds:
    """Number the keys of several tables, each given as its key columns in the same order."""
    codes = [_joint_codes(columns) for columns in zip(*tables, strict=True)]
    order = canonical_order(codes)
    rows = slice(None) if order is None else order
    begins = np.zeros(len(codes[0]), np.bool_)
    for level in (level[rows] for level in codes):
        begins[1:] |= level[1:] != level[:-1]
    ids = np.empty(len(begins), np.int64)
    ids[rows] = np.cumsum(begins)
    ends = np.cumsum([len(table[0].ranks) for table in tables])
    return KeyIds(int(ids.max(initial=-1)) + 1, np.split(ids, ends[:-1]))


@dataclass(frozen=True)
class UnitBoundaries:
    """Where the units of a sorted table begin, and the rows whose keys are at fault."""

    starts: list[Integers]
    """The first row of each unit, for every level but the innermost."""
    stand_in_rows: Integers
    stand_in_depths: Integers
    """For each row with empty inner keys, the index of its last level that has a key."""
    repeats: Integers
    """Rows with the same keys as the row before."""
    gaps: Integers
    """Rows with no outermost key, or with a key below an empty one."""
    crowded: Integers
    """Stand-in rows whose unit has other rows too."""


def find_units(ranks: Sequence[Ranks]) -> UnitBoundaries:
    """Find the unit boundaries from the sorted ranks of each level."""
    rows = len(ranks[0])
    partial = np.unique(np.concatenate([np.flatnonzero(level < 0) for level in ranks]))
    present = np.array([level[partial] >= 0 for level in ranks])
    depths = present.argmin(axis=0) - 1
    broken = (depths < 0) | (present.sum(axis=0) != depths + 1)
    stand_ins, depths = partial[~broken], depths[~broken]

    begins = np.zeros(rows + 1, np.bool_)
    begins[[0, rows]] = True
    starts, crowded = [], [partial[:0]]
    for depth, level in enumerate(ranks):
        begins[1:rows] |= level[1:] != level[:-1]
        if depth < len(ranks) - 1:
            starts.append(np.flatnonzero(begins[:rows]))
            # An empty key sorts first, so a stand-in is alone if the next row begins a unit.
            at_depth = stand_ins[depths == depth]
            crowded.append(at_depth[~begins[at_depth + 1]])
    repeats = np.setdiff1d(np.flatnonzero(~begins), partial[broken], assume_unique=True)
    alone = np.setdiff1d(np.concatenate(crowded), repeats - 1)
    return UnitBoundaries(starts, stand_ins, depths, repeats, partial[broken], alone)
