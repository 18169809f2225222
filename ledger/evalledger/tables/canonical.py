"""The one form that a table takes whatever its format, row order or column order.

A run's feature vectors are a second such table, which its evidence points into.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalledger.arrays import (
    Floats,
    Integers,
    Mask,
    Matrix,
    from_numpy,
    on_all_cores,
    shares,
    single,
    to_numpy,
    valid,
)
from evalledger.errors import InputError, quoted, raise_if_out_of_memory
from evalledger.tables.conversion import read_answers, read_attribute, read_keys
from evalledger.tables.digest import Cells, Vectors, VectorType, column_order, column_type, table_digest
from evalledger.tables.evidence import Evidence, footer_metadata, reason_column, reason_columns, write_parquet
from evalledger.tables.keys import (
    Coded,
    Ranks,
    UnitBoundaries,
    canonical_order,
    find_units,
    is_sorted,
    matches,
    rank_keys,
    rank_type,
)
from evalledger.tables.scores import Bounds, read_reasons, read_scores
from evalledger.tables.source import Problems, SourceTable
from evalledger_schemas.records import ColumnType, TableSummary
from evalledger_schemas.rules import UNEXPLAINED

_BLOCK = 1 << 16
LABEL_COLUMNS = ("item_digest", "output_digest", "reference_set", "instruction")
"""Columns with a meaning. They are spelt like keys, since a digest such as 12e4 is no number."""
_SMALL = 1 << 14  # rows, below which threads cost more than they save
_LARGE = 1 << 24  # rows, past which memory counts for more than speed
Labels = Mapping[str, Sequence[str]]
"""The columns of categorical responses, each with the answers on offer, if they are known."""
Review = Callable[[dict[str, Any], Callable[[int], str]], None]
"""Sees the converted columns in the order of the source, and how to locate a row. It may change or refuse them."""

FEATURES = "features"
"""The evidence column with the number of each row's vector, or NULL. It is the key of the feature table."""
POSITION, VECTOR = "position", "vector"


@dataclass(frozen=True)
class CanonicalTable:
    """A table that is converted, checked and sorted, and ready to be stored."""

    summary: TableSummary
    columns: dict[str, Cells | Vectors]
    units: UnitBoundaries
    features: "CanonicalTable | None" = None
    """The table of the rows' feature vectors."""

    @property
    def vector_types(self) -> dict[str, VectorType]:
        return {name: cells.type for name, cells in self.columns.items() if isinstance(cells, Vectors)}

    def write(self, path: Path) -> None:
        """Write the table as an evidence file."""
        footer = footer_metadata(self.summary.levels, self.units, self.vector_types)
        write_parquet(path, self.summary.rows, self.columns, footer)

    def unscored(self, metric: str) -> int:
        """Count the rows with no value in an outcome's column."""
        cells: Coded | pa.Array = self.columns[metric]
        return int(np.count_nonzero(cells.ranks < 0) if isinstance(cells, Coded) else cells.null_count)

    def unit_keys(self, depth: int) -> dict[str, Coded]:
        """The keys of each unit at `levels[depth]`."""
        rows = self.units.starts[depth] if depth < len(self.units.starts) else None
        keys: dict[str, Any] = self.columns
        return {level: _reordered(keys[level], rows) for level in self.summary.levels[: depth + 1]}


@dataclass(frozen=True)
class Features:
    """The feature vectors that a table's rows point to."""

    matrix: Matrix
    positions: Integers | None = None
    """For each vector, the place of its row as it was recorded. None until it is."""


def canonicalise(
    source: SourceTable,
    levels: Sequence[str],
    metrics: Mapping[str, Bounds],
    labels: Labels | None = None,
    *,
    release: bool = False,
    review: Review | None = None,
    advice: str | None = None,
) -> CanonicalTable:
    """Convert, check and sort a table that has the named columns. A roster has no metrics.

    With `release`, the source gives up its cells, so that each column is freed once it is converted.
    `advice` replaces the next step that each kind of problem would be given.
    """
    source.require_rows()
    rows = source.table.num_rows
    problems = Problems(source.locate, advice)
    columns, unscored = _converted(
        source if release else replace(source), levels, metrics, labels or {}, problems
    )
    if review:
        review(columns, source.locate)
    _return_freed_memory(rows)
    order = sort_in_place([columns[level].ranks for level in levels])
    names = column_order(levels, columns)

    def move(name: str) -> Cells:
        # Popping frees each column as soon as its sorted copy exists.
        return _reordered(columns.pop(name), None if name in levels else order)

    ordered = dict(zip(names, _run([partial(move, name) for name in names], rows), strict=True))
    keys: dict[str, Any] = {level: ordered[level] for level in levels}
    units = find_units([cells.ranks for cells in keys.values()])
    _check_keys(keys, order, units, unscored, problems)
    problems.refuse_any()
    return CanonicalTable(summarise(rows, levels, units, names, ordered.__getitem__), {**ordered}, units)


def canonicalise_with_features(
    source: SourceTable,
    levels: Sequence[str],
    metrics: Mapping[str, Bounds],
    labels: Labels,
    features: Features | None,
    review: Review | None = None,
    advice: str | None = None,
) -> CanonicalTable:
    """As `canonicalise`, and make a table of the vectors, if there are any.

    In the source, which may be released, `FEATURES` is each row's place in the matrix, or NULL.
    """
    if features is None:
        return canonicalise(source, levels, metrics, labels, release=True, review=review, advice=advice)
    places = source.table[FEATURES]
    if places.null_count == len(places):
        raise InputError(f"{source.name}: no row has a feature vector. Check the job that extracted them.")
    # As a metric, the row number is sorted with its row, and its absence takes a reason.
    numbered = source.with_column(FEATURES, from_numpy(np.arange(len(places)), valid(places)))
    table = canonicalise(numbered, levels, {**metrics, FEATURES: None}, labels, review=review, advice=advice)
    present = valid(table.columns[FEATURES])
    origins = to_numpy(table.columns[FEATURES])[present].astype(np.int64)
    chosen = to_numpy(places)[origins]
    in_order = np.array_equal(chosen, np.arange(len(features.matrix)))
    vectors = _feature_table(
        features.matrix if in_order else features.matrix[chosen],
        origins if features.positions is None else features.positions[chosen],
    )
    columns = table.columns | {FEATURES: from_numpy(np.cumsum(present) - 1, present)}
    return replace(_table(table.summary.rows, levels, columns, table.units), features=vectors)


def keeping_rows(
    evidence: Evidence, kept: Mask, outcomes: Sequence[str] = (), *, with_features: bool = False
) -> tuple[CanonicalTable, Integers]:
    """Some rows of a stored table, and the row that each was. Every cell keeps its type and its spelling."""
    rows = np.flatnonzero(kept)

    def cells(name: str) -> Any:
        return _stored_cells(single(evidence.column(name)).take(from_numpy(rows)))

    # Keys that were ordered as text may now all be integers.
    if (order := canonical_order([cells(level).ranks for level in evidence.levels])) is not None:
        rows = rows[order]
    columns = {name: cells(name) for name in evidence.names}
    if with_features:
        present = valid(columns[FEATURES])
        columns[FEATURES] = from_numpy(np.cumsum(present) - 1, present)
    for name in columns.keys() & map(reason_column, [*outcomes, *[FEATURES] * with_features]):
        if matches(columns[name].labels, UNEXPLAINED).all():
            del columns[name]  # As in any table, reasons are stored only if they say something.
    units = find_units([columns[level].ranks for level in evidence.levels])
    return _table(len(rows), evidence.levels, columns, units), rows


def keeping_vectors(features: Evidence, chosen: Integers) -> CanonicalTable:
    """Some vectors of a stored table. Each keeps its position, and so its partner in another run."""
    return _feature_table(features.vectors(VECTOR)[chosen], to_numpy(features.column(POSITION))[chosen])


def _stored_cells(column: pa.Array | pa.ChunkedArray) -> Cells:
    return single(column) if column.type in (pa.bool_(), pa.int64(), pa.float64()) else rank_keys(column)


def check_evidence(data: memoryview, summary: TableSummary) -> list[str]:
    """How the file differs from its summary, or from the canonical form. Empty if it does not."""
    try:
        return _differences(Evidence(data), summary)
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise_if_out_of_memory(error)
        return [f"it cannot be read as evidence ({error})"]


def _each_block(rows: int, work: Callable[[slice], object]) -> None:
    def work_through(share: slice) -> None:
        for start in range(share.start, share.stop, _BLOCK):
            work(slice(start, min(start + _BLOCK, share.stop)))

    on_all_cores(work_through, shares(rows))


def gathered(values: NDArray[Any], order: Ranks) -> NDArray[Any]:
    """`values[order]`, which would widen all of a narrow `order` first, or else be slow."""
    moved = np.empty(len(order), values.dtype)
    _each_block(len(order), lambda block: np.take(values, order[block], out=moved[block], mode="clip"))
    return moved


def sort_in_place(ranks: Sequence[Ranks]) -> Ranks | None:
    """Sort the levels' ranks, and give the permutation for the other columns. None if they were sorted."""
    if is_sorted(ranks):
        return None
    rows = len(ranks[0])
    widths = [(int(level.max()) + 1).bit_length() for level in ranks]
    if sum(widths) + rows.bit_length() <= 64:
        return _sort_packed(ranks, widths)
    order = canonical_order(ranks)
    for level in ranks:
        level[:] = level[order]
    return order


def _sort_packed(ranks: Sequence[Ranks], widths: Sequence[int]) -> Ranks:
    """A row's ranks and number make one integer. Unpacking those is far quicker than fetching each rank."""
    rows = len(ranks[0])
    fields = list(zip(ranks, widths, strict=True))
    packed, order = np.zeros(rows, np.uint64), np.empty(rows, rank_type(rows))

    def pack(block: slice) -> None:
        keys = packed[block]
        for level, width in fields:
            keys <<= width
            keys |= np.add(level[block], 1, dtype=np.int64).view(np.uint64)
        keys <<= rows.bit_length()
        keys |= np.arange(block.start, block.stop, dtype=np.uint64)

    def unpack(block: slice) -> None:
        keys = packed[block]
        order[block] = keys & ((1 << rows.bit_length()) - 1)
        keys >>= rows.bit_length()
        for level, width in reversed(fields):
            level[block] = (keys & ((1 << width) - 1)).view(np.int64) - 1
            keys >>= width

    _each_block(rows, pack)
    if len(shares(rows)) == 1:
        packed.sort()
    else:  # Parting the low half from the high takes a tenth of a sort, and then each has a core.
        packed.partition(rows // 2)
        on_all_cores(np.ndarray.sort, np.split(packed, [rows // 2]))
    _each_block(rows, unpack)
    return order


def summarise(
    rows: int,
    levels: Sequence[str],
    units: UnitBoundaries,
    names: Iterable[str],
    read: Callable[[str], Cells | Vectors],
) -> TableSummary:
    """Digest a table and count its units. `read` gives one column at a time."""
    types: dict[str, ColumnType] = {}

    def noted(name: str) -> tuple[str, Cells | Vectors]:
        cells = read(name)
        types[name] = column_type(cells)
        return name, cells

    digest = table_digest(rows, levels, map(noted, column_order(levels, names)))
    counts = dict(zip(levels, [*map(len, units.starts), rows], strict=True))
    return TableSummary(digest=digest, rows=rows, levels=tuple(levels), counts=counts, columns=types)


def _reordered(cells: Cells | Floats, order: Ranks | None) -> Cells:
    if isinstance(cells, np.ndarray):
        scores = cells if order is None else gathered(cells, order)
        empty = np.isnan(scores)
        return from_numpy(scores, ~empty if empty.any() else None)
    if order is None:
        return cells
    if isinstance(cells, Coded):
        return Coded(gathered(cells.ranks, order), cells.labels)
    return cells.take(from_numpy(order))


def describe_key(keys: Mapping[str, Coded], row: int) -> str:
    """A row's key as a message shows it."""
    labels = {level: cells.label(row) for level, cells in keys.items()}
    return ", ".join(f"{level}={quoted(label)}" for level, label in labels.items() if label is not None)


def _check_keys(
    keys: Mapping[str, Coded], order: Ranks | None, units: UnitBoundaries, unscored: Mask, problems: Problems
) -> None:
    """`keys` and `units` are in canonical order, and `unscored` in the order of the source."""

    def origin(rows: Integers) -> Integers:
        return rows if order is None else order[rows].astype(np.int64)

    def add(rows: Integers, describe: Callable[[int], str], advice: str) -> None:
        places = origin(rows)
        problems.add(np.sort(places), lambda place: describe(int(rows[places == place][0])), advice)

    def place(row: int) -> str:
        return problems.locate(row if order is None else int(order[row]))

    allowed = unscored[origin(units.stand_in_rows)]
    add(
        np.concatenate([units.gaps, units.stand_in_rows[~allowed]]),
        lambda row: f"{next(level for level, cells in keys.items() if cells.ranks[row] < 0)} is empty",
        "Give every key. Only a row with no score may leave its inner levels empty, to stand for a unit.",
    )
    add(
        units.repeats,
        lambda row: f"the key {describe_key(keys, row)} repeats that of {place(row - 1)}",
        "Each row needs its own key. Remove the repeats, or make a level of what tells them apart.",
    )
    add(
        units.crowded[unscored[origin(units.crowded)]],
        lambda row: (
            f"the row stands for all of {describe_key(keys, row)}, which has a row at {place(row + 1)}"
        ),
        "Give the row its inner keys, or remove it.",
    )


def _return_freed_memory(rows: int) -> None:
    """Arrow keeps what it frees, and NumPy cannot use that."""
    if rows > _LARGE:
        pa.default_memory_pool().release_unused()


def _run(tasks: Sequence[Callable[[], Any]], rows: int) -> list[Any]:
    """Run a task for each column: on all cores or, for a small or large table, one after the other."""
    return on_all_cores(call, tasks) if _SMALL < rows <= _LARGE else [task() for task in tasks]


def _read_outcomes(
    source: SourceTable, metrics: Mapping[str, Bounds], labels: Labels, problems: Problems
) -> tuple[dict[str, Any], Mask]:
    """The scores, the answers and their reasons, and which rows have none at all. The source is released."""
    _return_freed_memory(source.table.num_rows)
    columns: dict[str, Any] = {}
    empty = {}
    for name, bounds in metrics.items():
        columns[name] = read_scores(name, source.table[name], bounds, problems)
        empty[name] = np.isnan(columns[name])
    for name, offered in labels.items():
        answers = columns[name] = read_answers(name, source.table[name], offered, problems)
        empty[name] = answers.ranks < 0
    if not empty:
        return columns, np.zeros(source.table.num_rows, np.bool_)
    reasons = source.without(list(empty))
    source.release()
    _return_freed_memory(reasons.table.num_rows)
    return columns | read_reasons(reasons, empty, problems), np.logical_and.reduce(list(empty.values()))


def _converted(
    source: SourceTable,
    levels: Sequence[str],
    metrics: Mapping[str, Bounds],
    labels: Labels,
    problems: Problems,
) -> tuple[dict[str, Any], Mask]:
    """Every column in the order of the source, and which rows have no outcome. The source is released."""
    outcomes = [*metrics, *labels]
    scored = {*outcomes, *reason_columns(outcomes)} if outcomes else set()
    unread = {name: source.table[name] for name in source.columns if name not in scored}
    names = list(unread)
    scores = source.without(names)
    rows = source.table.num_rows
    source.release()

    def read(name: str) -> Cells:
        _return_freed_memory(rows)
        try:
            return (read_keys if name in levels or name in LABEL_COLUMNS else read_attribute)(
                unread.pop(name)
            )
        except (UnicodeError, pa.ArrowException) as error:
            raise InputError(
                f"{source.name}: {name!r} cannot be stored as numbers or text ({error}). Leave it out."
            ) from error

    tasks: list[Callable[[], Any]] = [
        *(partial(read, name) for name in names),
        partial(_read_outcomes, scores, metrics, labels, problems),
    ]
    *converted, (columns, unscored) = _run(tasks, rows)
    return columns | dict(zip(names, converted, strict=True)), unscored


def _table(
    rows: int, levels: Sequence[str], columns: dict[str, Cells | Vectors], units: UnitBoundaries
) -> CanonicalTable:
    return CanonicalTable(summarise(rows, levels, units, columns, columns.__getitem__), columns, units)


def _feature_table(matrix: Matrix, positions: Integers) -> CanonicalTable:
    numbers = np.arange(len(matrix))
    keys = Coded(numbers, from_numpy(numbers).cast(pa.string()))
    columns = {FEATURES: keys, POSITION: from_numpy(positions), VECTOR: Vectors(matrix)}
    return _table(len(matrix), [FEATURES], columns, find_units([numbers]))


def _differences(evidence: Evidence, summary: TableSummary) -> list[str]:
    keys = {level: rank_keys(evidence.column(level)) for level in evidence.levels}

    def cells(name: str) -> Cells | Vectors:
        if name in keys:
            return keys[name]
        if name in evidence.vector_types:
            return Vectors(evidence.vectors(name))
        return _stored_cells(evidence.column(name))

    ranks = [key.ranks for key in keys.values()]
    units = find_units(ranks)
    found = summarise(evidence.rows, evidence.levels, units, evidence.names, cells)
    problems = [
        f"its {field} should be {getattr(summary, field)}, and the file gives {getattr(found, field)}"
        for field in TableSummary.model_fields
        if getattr(summary, field) != getattr(found, field)
    ]
    if canonical_order(ranks) is not None:
        problems.append("its rows are not in canonical order")
    if len(units.repeats) or len(units.gaps) or len(units.crowded):
        problems.append("its keys are repeated or incomplete")
    stored = [*map(evidence.starts, range(len(ranks) - 1)), *evidence.stand_ins]
    if not all(map(np.array_equal, stored, [*units.starts, units.stand_in_rows, units.stand_in_depths])):
        problems.append("the unit boundaries in its footer do not follow from its keys")
    return problems
