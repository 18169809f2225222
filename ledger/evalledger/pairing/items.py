"""What became of each item from A to B: how many improved, regressed and stayed, and the list of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalledger.arrays import (
    Floats,
    Integers,
    Mask,
    changes,
    contains,
    from_numpy,
    from_texts,
    merged,
    spread,
    stacked,
    valid,
)
from evalledger.engine.evaluation import Component
from evalledger.engine.observations import Observations, taken
from evalledger.engine.units import split_at, values_per
from evalledger.errors import InputError, suggestion
from evalledger.pairing.matching import Match, MatchedRun
from evalledger.pairing.paired import Difference
from evalledger.store import Catalog
from evalledger_schemas.comparisons import ItemOutcome
from evalledger_schemas.options import ItemChoice

OUTCOMES: Sequence[ItemOutcome] = get_args(ItemOutcome)
_REGRESSED, _LOWER, _IMPROVED, _HIGHER, _MISSING, _UNDEFINED, _STAYED = range(len(OUTCOMES))
_INELIGIBLE = len(OUTCOMES)
_CHOSEN: dict[ItemChoice, Sequence[int]] = {
    "all": range(len(OUTCOMES)),
    "changed": range(_MISSING),
    "regressed": [_REGRESSED],
    "improved": [_IMPROVED],
    "missing": [_MISSING],
    "stayed": [_STAYED],
}
_ORIGIN = ("source_file", "source_sample")
_MEASURES = ("part", "label", "outcome", "a", "b", "difference", "run_a", "run_b")
_ROUNDING = 1e-12


class _ItemSide:
    """One run's side of some pairs of items. Every array has an entry for each of them."""

    def __init__(
        self, paired: Component, undropped: Component, matched: MatchedRun, pairs: Integers | None
    ) -> None:
        """`pairs` is None for all of them."""
        self.component, self._undropped, self.matched = paired, undropped, matched
        self._units = matched.units if pairs is None else matched.units[pairs]

    def _per_pair(self, component: Component, values: NDArray[Any], absent: float = np.nan) -> NDArray[Any]:
        """A slice has only some of the shared items. The others get `absent`."""
        matched = self.matched
        if len(values) == len(matched.shared):
            return (
                values
                if self._units is matched.units and matched.items is matched.shared
                else values[self._units]
            )
        present = matched.units_in(component.classified.observations)
        places = np.where(contains(present, self._units), present.searchsorted(self._units), -1)
        return np.append(values, absent)[places]

    @cached_property
    def values(self) -> Floats:
        """The values in the paired test, where each side has left out what the other lacks."""
        return self._per_pair(self.component, values_per(self.component.estimate, self.matched.level))

    def shown_values(self) -> Floats:
        """As `values`, but an item that only the other side lacks keeps its value."""
        if self._undropped is self.component:
            return self.values
        alone = self._per_pair(self._undropped, values_per(self._undropped.estimate, self.matched.level))
        return np.where(np.isnan(self.values), alone, self.values)

    def eligible(self) -> Mask:
        """Whether the item has a row that the filter and the slice let in."""
        classified = self.component.classified
        eligible = classified.has_row_besides(self.matched.level, classified.losses.ineligible)
        return self._per_pair(self.component, eligible, False)

    def scored(self) -> Mask:
        """Whether the item has a row that counts."""
        return self._per_pair(
            self.component, self.component.estimate.sample.present(self.matched.level), False
        )

    def keys(self, level: str) -> pa.Array:
        """The item's key at its own level or an outer one."""
        rows = self.matched.rows
        return rows.cells(level, rows.starts(self.matched.level)[self._units])

    def cells(self, column: str, *, first: bool = False) -> pa.Array:
        """The item's cell in a column, or NULL if the run has no such column."""
        rows, matched = self.matched.rows, self.matched
        if column not in rows.types:
            return pa.nulls(len(self._units), pa.string())
        return taken(_per_item(rows, matched.level, column, first=first), self._units)


def _per_item(rows: Observations, level: str, column: str, *, first: bool) -> pa.Array:
    """Each item's cell. Where an item's rows differ, it is their mean, their distinct texts, or the `first`."""
    starts = rows.starts(level)
    if len(starts) == rows.rows:
        return rows.column(column)
    filled = np.flatnonzero(valid(rows.column(column)))
    items = spread(starts, rows.rows)[filled]
    firsts = changes(items)
    chosen = np.full(len(starts), -1)
    chosen[items[firsts]] = filled[firsts]
    codes, texts = (chosen, []) if first else rows.codes(column)
    if first or len(changes(items, codes[filled])) == len(firsts):
        return rows.cells(column, chosen)
    if rows.types[column] != "text":
        counts = np.bincount(items, minlength=len(starts))
        totals = np.bincount(items, rows.floats(column)[filled], len(starts))
        return from_numpy(totals / np.maximum(counts, 1), counts > 0)
    distinct: list[list[str]] = [[] for _ in starts]
    for pair in np.unique(items * len(texts) + codes[filled]).tolist():
        distinct[pair // len(texts)].append(texts[pair % len(texts)])
    joined = from_texts([" | ".join(found) for found in distinct])
    return taken(joined, np.where(chosen < 0, -1, np.arange(len(starts))))


def _coded(codes: Integers, texts: Sequence[str]) -> pa.Array:
    return taken(from_texts(texts), codes)


class _PartItems:
    """The shared items of one component."""

    def __init__(
        self, sides: Sequence[tuple[Component, Component]], match: Match, higher_is_better: bool | None
    ) -> None:
        """`sides` has A's and B's component, each as it was paired and as it was before."""
        pairs = None
        rows = [side[0].classified.observations for side in sides]
        if rows[0].rows < match.a.rows.rows or rows[1].rows < match.b.rows.rows:
            pairs = merged(
                match.a.pairs_with(match.a.units_in(rows[0])), match.b.pairs_with(match.b.units_in(rows[1]))
            )
        self._a, self._b = _ItemSide(*sides[0], match.a, pairs), _ItemSide(*sides[1], match.b, pairs)
        self._count, self._higher_is_better = match.count if pairs is None else len(pairs), higher_is_better

    @cached_property
    def rising_is_better(self) -> bool | None:
        """The number's direction, carried down through its part's weight and the reductions above the item."""
        component = self._b.component
        above = [step.reducer.monotone for step in split_at(component.estimate, self._b.matched.level)[1]]
        if self._higher_is_better is None or None in above or not component.plan.slope:
            return None
        reversals = above.count("decreasing") + (component.plan.slope < 0)
        return self._higher_is_better == (reversals % 2 == 0)

    @cached_property
    def differences(self) -> Floats:
        """For each pair of items, B minus A, or NaN."""
        return self._b.values - self._a.values

    @cached_property
    def outcomes(self) -> NDArray[np.int8]:
        """For each pair of items, the place of its outcome in `OUTCOMES`."""
        rose, fell = {True: (_IMPROVED, _REGRESSED), False: (_REGRESSED, _IMPROVED), None: (_HIGHER, _LOWER)}[
            self.rising_is_better
        ]
        gaps, noise = self.differences, np.abs(self._a.values)
        noise *= _ROUNDING
        # Arithmetic on masks is several times quicker than assigning through them.
        up = (gaps > noise).view(np.int8)
        down = (gaps < np.negative(noise, out=noise)).view(np.int8)
        outcomes: NDArray[np.int8] = _STAYED + up * (rose - _STAYED) + down * (fell - _STAYED)
        if len(unknown := np.isnan(gaps).nonzero()[0]):
            eligible = self._a.eligible()[unknown] | self._b.eligible()[unknown]
            scored = self._a.scored()[unknown] & self._b.scored()[unknown]
            outcomes[unknown] = np.where(scored, _UNDEFINED, np.where(eligible, _MISSING, _INELIGIBLE))
        return outcomes

    def table(self, catalog: Catalog, shown: Sequence[str]) -> pa.Table:
        """A row for every pair of items, in key order."""
        a, b, part = self._a, self._b, self._b.component.plan.name
        constant = np.zeros(self._count, np.int64)
        columns = {"part": _coded(constant, [part])} if part else {}
        levels = b.matched.rows.path(b.matched.level)
        columns |= {f"key:{level}" if level in _MEASURES else level: b.keys(level) for level in levels}
        columns["outcome"] = _coded(
            np.where(self.outcomes == _INELIGIBLE, -1, self.outcomes).astype(np.int64), OUTCOMES
        )
        values = {"a": a.shown_values(), "b": b.shown_values(), "difference": self.differences}
        columns |= {name: from_numpy(column, ~np.isnan(column)) for name, column in values.items()}
        columns |= {
            f"{name}_{side}": cells
            for name in shown
            if name not in levels and name not in _ORIGIN
            for side, cells in (("a", a.cells(name)), ("b", b.cells(name)))
        }
        for name, side in (("a", a), ("b", b)):
            columns[f"run_{name}"] = _coded(constant, [side.matched.rows.run.name or ""])
            columns |= {
                f"{column}_{name}": side.cells(column, first=True).cast(pa.string()) for column in _ORIGIN
            }
            if _ORIGIN[0] not in side.matched.rows.types and (files := _recorded_from(catalog, side)):
                columns[f"{_ORIGIN[0]}_{name}"] = _coded(constant, [files])
        return pa.table({name: _decoded(cells) for name, cells in columns.items()})


def _decoded(cells: pa.Array) -> pa.Array:
    return cells.cast(pa.string()) if pa.types.is_dictionary(cells.type) else cells


def _recorded_from(catalog: Catalog, side: _ItemSide) -> str:
    """The name of the file or folder that `record` read, if it read just one. The item's key is its place there."""
    sources = catalog.sources(side.component.plan.run_id)
    paths = sources[-1].get("paths", []) if sources else []
    return PurePath(paths[0]).name if len(paths) == 1 else ""


class ItemChanges:
    """The items of a paired difference, each with its value on both sides. A composite has them part by part."""

    def __init__(self, difference: Difference, higher_is_better: bool | None) -> None:
        direction = None if difference.b.plan.formula else higher_is_better
        before, after = difference.undropped
        self._columns = {
            name for match in difference.matches for side in (match.a, match.b) for name in side.rows.types
        }
        self._parts = [
            _PartItems([(a, whole_a), (b, whole_b)], match, direction)
            for a, whole_a, b, whole_b, match in zip(
                difference.a.components,
                before.components,
                difference.b.components,
                after.components,
                difference.matches,
                strict=True,
            )
        ]

    def counts(self) -> dict[ItemOutcome, int]:
        """How many items had each outcome. A direction's two outcomes, and `stayed`, are there even at 0."""
        totals = Counter[ItemOutcome]()
        for part in self._parts:
            found = [int(np.count_nonzero(part.outcomes == code)) for code in range(len(OUTCOMES))]
            moves = (_HIGHER, _LOWER) if part.rising_is_better is None else (_IMPROVED, _REGRESSED)
            codes: list[int] = [*moves, _STAYED, *(code for code in (_MISSING, _UNDEFINED) if found[code])]
            for code in codes:
                totals[OUTCOMES[code]] += found[code]
        return dict(totals)

    def table(self, catalog: Catalog, choice: ItemChoice, shown: Sequence[str]) -> pa.Table:
        """The chosen items, in the order of `OUTCOMES`, and the largest difference first."""
        for column in shown:
            if column not in self._columns:
                raise InputError(
                    f"--show: neither run has a column {column!r}. {suggestion(column, sorted(self._columns))}"
                )
        outcomes = np.concatenate([part.outcomes for part in self._parts])
        if choice in ("improved", "regressed") and np.isin(outcomes, (_LOWER, _HIGHER)).any():
            raise InputError(
                f"--items {choice}: these items are only higher or lower, since no direction is known for them or "
                "one output was scored twice. Give --items changed, or --higher-is-better or --lower-is-better."
            )
        gaps = np.concatenate([np.abs(part.differences) for part in self._parts])
        chosen = np.flatnonzero(np.isin(outcomes, _CHOSEN[choice]))
        gaps[outcomes >= _MISSING] = 0
        order = chosen[np.lexsort([-gaps[chosen], outcomes[chosen]])]
        whole = stacked([part.table(catalog, shown) for part in self._parts])
        return pa.table(dict(_with_equal_sides_joined(whole, shown))).take(from_numpy(order))


def _with_equal_sides_joined(table: pa.Table, shown: Sequence[str]) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """The columns, with one in place of A's and B's where a shown column is the same on both sides."""
    alike = {
        name
        for name in shown
        if f"{name}_a" in table.column_names
        and name not in (*_MEASURES, *_ORIGIN)
        and table[f"{name}_a"].equals(table[f"{name}_b"])
    }
    for name in table.column_names:
        stem, _, side = name.rpartition("_")
        if stem not in alike or side not in ("a", "b"):
            yield name, table[name]
        elif side == "a":
            yield stem, table[name]
