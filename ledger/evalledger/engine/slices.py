"""Cutting a run's rows into slices by recorded or computed columns, so that a failed clip is not lost to all."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice, pairwise, product

import numpy as np
import pyarrow as pa

from evalledger.arrays import NO_ROWS, Integers, Mask, changes, contains, from_numpy, merged, owners, single
from evalledger.engine.observations import Observations, Structure, Subset, taken
from evalledger.engine.rows import ClassifiedRows
from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.expressions.quoting import identifier, literal
from evalledger.tables.cells import rows_with_inputs
from evalledger_schemas.options import Slicing

MOST_SLICES = 10_000
Key = tuple[str | None, ...]
"""A slice's value in each column, with None for an empty cell."""
_MOST_BINS = 100
_MOST_SCANS = 8
_BIN = re.compile(r"(below )?(-?[0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)(?: to \S+| and above)?")


def slice_expressions(by: Iterable[str]) -> dict[str, str]:
    """The expression of each column of `--by` that is computed. Bins need their edges: see `with_bin_edges`."""
    return {
        slicing.name: _binning(slicing) if slicing.bins else slicing.expression or ""
        for slicing in map(Slicing.read, by)
        if slicing.bins or slicing.expression is not None
    }


def slice_inputs(text: str) -> set[str]:
    """The recorded columns that one column of `--by` reads."""
    if (slicing := Slicing.read(text)).expression is None:
        return {slicing.name}
    from evalledger.expressions.parsing import parse

    return set(parse(slicing.expression, f"--by {slicing.name}").columns)


def bin_order(text: str) -> tuple[float, bool] | None:
    """A key that sorts the names of bins, and plain numbers, by size. None for any other text."""
    return (float(match[2]), not match[1]) if (match := _BIN.fullmatch(text)) else None


def _edge_text(edge: float) -> str:
    return repr(edge + 0.0).removesuffix(".0")


def _binning(slicing: Slicing) -> str:
    """An expression that names each row's bin. A bin holds its lower edge, and the outer two are open."""
    edges = [math.nan]
    with suppress(ValueError):
        edges = [float(edge) for edge in (slicing.bins or "").split(",")]
    if not all(map(math.isfinite, edges)) or edges != sorted(set(edges)) or len(edges) >= _MOST_BINS:
        raise InputError(
            f"--by {slicing}: give fewer than {_MOST_BINS} edges in rising order, as in {slicing.name}:0,30,60."
        )
    texts = list(map(_edge_text, edges))
    names = [f"below {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts))]
    cases = (
        f"WHEN {identifier(slicing.name)} < {edge} THEN {literal(name)}"
        for edge, name in zip(texts, names, strict=True)
    )
    return f"CASE {' '.join(cases)} ELSE {literal(f'{texts[-1]} and above')} END"


def with_bin_edges(runs: Runs, run_ids: Sequence[str], by: Iterable[str]) -> tuple[str, ...]:
    """The columns of `--by`, with edges for those such as `yaw:q4`. All the runs share them, so their slices match."""
    return tuple(
        str(slicing._replace(bins=_quantile_edges(runs, run_ids, slicing)))
        if (slicing.bins or "").startswith("q")
        else str(slicing)
        for slicing in map(Slicing.read, by)
    )


def _quantile_edges(runs: Runs, run_ids: Sequence[str], slicing: Slicing) -> str:
    count, columns = int((slicing.bins or "")[1:]), []
    if not 2 <= count <= _MOST_BINS:
        raise InputError(f"--by {slicing}: ask for 2 to {_MOST_BINS} bins, as in {slicing.name}:q4.")
    for observations in map(runs.observations, run_ids):
        observations.require(slicing.name, "--by")
        if observations.types[slicing.name] == "text":
            raise InputError(
                f"--by {slicing}: in run {observations.run.name!r} that column is text. Bin a numeric column."
            )
        columns.append(observations.floats(slicing.name))
    values = np.concatenate(columns)
    if not len(values := values[np.isfinite(values)]):
        raise InputError(f"--by {slicing}: that column is empty in every row. Bin another.")
    edges = np.unique(np.quantile(values, np.arange(1, count) / count)).tolist()
    # Rounded for the slices' names, to a place that is small beside the narrowest bin.
    narrowest = np.diff(np.unique([values.min(), *edges, values.max()])).min(initial=np.ptp(values)) or 1
    decimals = 2 - math.floor(math.log10(narrowest))
    return ",".join(_edge_text(round(edge, decimals)).replace("+", "") for edge in edges)


class _Computed(Subset):
    """Rows with one computed column, which hides any recorded one of its name."""

    def __init__(self, rows: Observations, name: str, text: str) -> None:
        from evalledger.expressions.evaluation import evaluate
        from evalledger.expressions.parsing import parse

        super().__init__(rows, np.arange(rows.rows))
        where = f"run {rows.run.name!r}, --by {name}"
        expression = parse(text, where)
        expression.check_columns(rows.types, where)
        usable = rows_with_inputs([expression], rows.column, rows.rows)
        inputs = rows.table(expression.columns).filter(from_numpy(usable))
        cells = single(evaluate(text, inputs, where))
        if pa.types.is_nested(cells.type):
            raise InputError(f"{where}: {text!r} gives several values for a row. Give one, such as a label.")
        fractional = pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)
        # Adding zero keeps -0.0 from being a slice of its own.
        typed = (
            f"CAST({expression.sql} AS DOUBLE) + 0" if fractional else f"CAST({expression.sql} AS VARCHAR)"
        )
        cells = cells if pa.types.is_string(cells.type) else single(evaluate(typed, inputs, where))
        self.types = rows.types | {name: "float" if fractional else "text"}
        self._columns[name] = taken(cells, np.where(usable, np.cumsum(usable) - 1, -1))

    def codes(self, name: str) -> tuple[Integers, list[str]]:
        """Bins and whole numbers are ranked by size, which their text would not give."""
        codes, texts = super().codes(name)
        sizes = [size for text in texts if (size := bin_order(text))]
        if len(sizes) < len(texts):
            return codes, texts
        order = sorted(range(len(texts)), key=sizes.__getitem__)
        return np.append(np.argsort(order), -1).astype(np.int64)[codes], [texts[place] for place in order]


def holder_of(classified: ClassifiedRows, column: str) -> Observations:
    """The rows that hold a column to slice by, be it recorded or computed."""
    observations = classified.observations
    if column in classified.slice_columns:
        return _Computed(observations, column, classified.slice_columns[column])
    if column not in observations.types and set(column) & set("<>=("):
        raise InputError(
            f"--by: there is no column {column!r}. An expression needs a name, as in --by 'NAME=EXPR'."
        )
    observations.require(column, "--by")
    return observations


class _Partition:
    """Rows by their values in some columns. It is found once for all the metrics of those rows."""

    def __init__(self, classified: ClassifiedRows, columns: Sequence[str]) -> None:
        self.codes: list[Integers] = []
        self.ranks: list[dict[str | None, int]] = []
        for column in columns:
            codes, texts = holder_of(classified, column).codes(column)
            self.codes.append(codes)
            self.ranks.append({text: rank for rank, text in enumerate(texts)} | {None: -1})
        self.structures: dict[Key, Structure] = defaultdict(Structure)
        self._scanned: dict[Key, Integers] = {}
        self._groups: dict[Key, Integers] | None = None

    @cached_property
    def _sorted(self) -> tuple[Integers, Integers]:
        """The rows in the order of their keys, and where each key starts."""
        narrow = [
            (codes + 1).astype(np.min_scalar_type(len(ranks)))
            for codes, ranks in zip(self.codes, self.ranks, strict=True)
        ]
        order = np.lexsort(narrow[::-1])
        return order, changes(*(codes[order] for codes in narrow))

    def __len__(self) -> int:
        return len(self._sorted[1])

    def groups(self) -> dict[Key, Integers]:
        """The rows of each key that some row has."""
        if self._groups is None:
            order, starts = self._sorted
            labels = [list(ranks) for ranks in self.ranks]
            firsts = (codes[order[starts]].tolist() for codes in self.codes)
            keys = zip(
                *(map(texts.__getitem__, of) for texts, of in zip(labels, firsts, strict=True)), strict=True
            )
            spans = pairwise([*starts.tolist(), len(order)])
            self._groups = {key: order[start:stop] for key, (start, stop) in zip(keys, spans, strict=True)}
        return self._groups

    def equal(self, key: Key, rows: Integers | slice) -> list[Mask]:
        """For each column, which of these rows have the key's value."""
        return [
            codes[rows] == ranks.get(text, len(ranks))
            for codes, ranks, text in zip(self.codes, self.ranks, key, strict=True)
        ]

    def having(self, key: Key) -> Integers:
        """The rows of a key. The first few are found by a scan each, and any more by sorting once."""
        if key in self._scanned:
            return self._scanned[key]
        if self._groups is None and (len(self._scanned) < _MOST_SCANS or len(self) > MOST_SLICES):
            self._scanned[key] = np.flatnonzero(np.logical_and.reduce(self.equal(key, slice(None))))
            return self._scanned[key]
        return self.groups().get(key, NO_ROWS)


class Slicer:
    """The slices of a component's rows by some columns.

    A clip that failed has no pose, yet it might have shown any. So where a column varies within clips, the
    missing rows of a clip that has no value in it are *carried* into each of its slices.
    """

    def __init__(self, classified: ClassifiedRows, columns: Sequence[str]) -> None:
        self.classified, self.columns = classified, columns
        known = classified.observations.structure.partitions
        by = tuple((column, classified.slice_columns.get(column)) for column in columns)
        if by not in known:
            known[by] = _Partition(classified, columns)
        self._partition: _Partition = known[by]
        self._codes, self._ranks = self._partition.codes, self._partition.ranks

    @cached_property
    def _eligible(self) -> Mask:
        eligible = np.ones(self.classified.observations.rows, np.bool_)
        eligible[self.classified.losses.ineligible] = False
        return eligible

    @cached_property
    def _clips(self) -> Integers:
        levels = self.classified.observations.run.levels
        return self.classified.starts(levels[-2] if len(levels) > 1 else levels[0])

    @cached_property
    def carried(self) -> list[Integers]:
        """For each column, the rows that count in all its slices."""
        losses = self.classified.losses
        missing = losses.rows[losses.codes > 0] if self.classified.accounting > 1 else NO_ROWS
        return [self._carried(codes, missing[codes[missing] < 0]) for codes in self._codes]

    def _carried(self, codes: Integers, rows: Integers) -> Integers:
        if not len(rows):
            return rows
        known = self._eligible & (codes >= 0)
        highest = np.maximum.reduceat(np.where(known, codes, -1), self._clips)
        lowest = np.minimum.reduceat(np.where(known, codes, highest.max()), self._clips)
        return rows[highest[owners(self._clips, rows)] < 0] if (lowest < highest).any() else NO_ROWS

    @cached_property
    def _all_carried(self) -> Integers:
        return merged(*self.carried)

    @cached_property
    def unplaced(self) -> Integers:
        """The missing rows with an empty cell, carried or not."""
        losses = self.classified.losses
        missing: Integers = losses.rows[losses.codes > 0]
        return missing[np.logical_or.reduce([codes[missing] < 0 for codes in self._codes])]

    def slices(self) -> list[Key]:
        """The keys of the slices that have an eligible row, in order, with an empty cell last."""
        self._require_few(len(self._partition))
        found: set[Key] = set()
        for key, rows in self._partition.groups().items():
            found.update(islice(self._keys_of(key, rows[self._eligible[rows]]), MOST_SLICES + 1))
            self._require_few(len(found))
        return sorted(
            found,
            key=lambda key: [ranks[text] % len(ranks) for ranks, text in zip(self._ranks, key, strict=True)],
        )

    def _keys_of(self, key: Key, rows: Integers) -> Iterator[Key]:
        """The slices that these rows of one key are in."""
        if None not in key or not len(self._all_carried):
            yield from [key] if len(rows) else []
            return
        for pattern in np.unique([contains(carried, rows) for carried in self.carried], axis=1).T:
            yield from product(*(self._values[at] if pattern[at] else [text] for at, text in enumerate(key)))

    @cached_property
    def _values(self) -> list[list[str | None]]:
        """For each column, the values that eligible rows have."""
        return [
            [text for text, rank in ranks.items() if rank >= 0 and seen[rank + 1]]
            for codes, ranks in zip(self._codes, self._ranks, strict=True)
            for seen in [np.bincount(codes[self._eligible] + 1, minlength=len(ranks))]
        ]

    def _require_few(self, count: int) -> None:
        if count > MOST_SLICES:
            raise InputError(
                f"--by {','.join(self.columns)} gives {count:,} slices of run "
                f"{self.classified.observations.run.name!r}, past the limit of {MOST_SLICES:,}. Slice by a coarser "
                "column, or list units with `evl explain --units`."
            )

    def having(self, key: Key) -> Integers:
        """The rows whose own cells are this key."""
        return self._partition.having(key)

    def rows(self, key: Key) -> Integers:
        """The rows of a slice: those that have its key, and those that are carried into it."""
        rows, candidates = self.having(key), self._all_carried
        if not len(candidates):
            return rows
        fits = [
            np.where(contains(carried, candidates), text is not None, equal)
            for carried, text, equal in zip(
                self.carried, key, self._partition.equal(key, candidates), strict=True
            )
        ]
        return merged(rows[~contains(candidates, rows)], candidates[np.logical_and.reduce(fits)])

    def cut(self, key: Key, rows: Integers | None = None) -> ClassifiedRows:
        """The classified rows of a slice, or `rows` in place of them."""
        rows = self.rows(key) if rows is None else rows
        having = self.having(key)
        if rows is having or np.array_equal(rows, having):
            return self.classified.subset(rows, self._partition.structures[key])
        return replace(self.classified.subset(rows), recounted=True)
