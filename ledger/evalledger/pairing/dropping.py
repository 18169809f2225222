"""What one side lacks, the other leaves out too; and slices of both sides at once.

That holds for means. Under a minimum or a streak, cutting one side's gaps out of the other would erase its events,
so there each clip is reduced on its own frames, and whole clips are paired. An item that failed on one side goes to
the slices that the other has it in.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evalledger.arrays import NO_ROWS, Integers, Mask, contains, count_within, merged, owners, sizes_of
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.frames import INTERVAL, Frames
from evalledger.engine.missing import also_excluding
from evalledger.engine.observations import joint_codes
from evalledger.engine.rows import ClassifiedRows
from evalledger.engine.slices import Key, Slicer
from evalledger.pairing.matching import Match, MatchedRun, common_levels, equal_places, rows_of, same_columns
from evalledger_schemas.rules import REVIEWER

LOST_OPPOSITE = "paired:missing_opposite"
Sides = tuple[Evaluation, Evaluation]
_Remaining = tuple[ClassifiedRows | None, ClassifiedRows | None, tuple[int, int], bool]
KnownDrops = dict[Hashable, _Remaining]


@dataclass(frozen=True)
class Dropped:
    """Two components after each has left out what the other lacks."""

    a: Component
    b: Component
    unmatched: tuple[int, int] = (0, 0)
    """How many of A's rows, and of B's, have no row at all on the other side."""
    gaps_kept: bool = False
    """Whether some rows stay that a mean would have left out."""


class _PairedUnits:
    """One side's units at the level reached so far, and which of them are paired, in the pairs' order."""

    def __init__(self, component: Component, matched: MatchedRun) -> None:
        self.component, self.rows, self.level, self.paired = (
            component,
            matched.rows,
            matched.level,
            matched.units,
        )
        self.lacking = _lacking(component)
        self.drops, self.unmatched = [NO_ROWS], 0

    def lost_pairs(self) -> Mask:
        hit = count_within(self.rows.starts(self.level), self.rows.rows, self.lacking) > 0
        lost: Mask = (hit & (self.component.estimate.sample.sizes(self.level) == 0))[self.paired]
        return lost

    def drop(self, units: Integers) -> Integers:
        self.drops.append(np.sort(rows_of(self.rows, self.level, units)))
        return self.drops[-1]

    def in_empty_units(self, level: str) -> Mask:
        """For each pair of items, whether it lies in a unit of this outer level that has no value."""
        units = owners(self.rows.starts(level), self.rows.starts(self.level)[self.paired])
        empty: Mask = (self.component.estimate.sample.sizes(level) == 0)[units]
        return empty

    def descend(self, level: str) -> Integers:
        """Move to an inner level, and give the pair that each of its units lies in, or -1."""
        parents = self.rows.starts(self.level)
        pair_of_parent = np.full(len(parents), -1)
        pair_of_parent[self.paired] = np.arange(len(self.paired))
        self.level = level
        starts = self.rows.starts(level)
        return np.repeat(pair_of_parent, sizes_of(np.searchsorted(starts, parents), len(starts)))


def drop_on_both(a: Component, b: Component, match: Match, *, cut_gaps: bool, known: KnownDrops) -> Dropped:
    """Leave out of each side what the other lacks.

    `cut_gaps` treats every reduction as a mean, as some recorded differences did. `known` gathers the results, so that
    components which differ only in their unit share them. It must not outlive the components.
    """
    samples, level = (a.estimate.sample, b.estimate.sample), None if cut_gaps else _paired_whole(b, match.b)
    key = (level, *((id(sample.classified), id(sample.left_out)) for sample in samples))
    if key not in known:
        known[key] = _dropped(a, b, match, level)
    rows_a, rows_b, unmatched, gaps_kept = known[key]
    return Dropped(_on(a, rows_a), _on(b, rows_b), unmatched, gaps_kept)


def _dropped(a: Component, b: Component, match: Match, level: str | None) -> _Remaining:
    drops, unmatched = _drops(a, b, match, None)
    gaps_kept = False
    if level and any(map(len, drops)):
        for_means = drops
        drops = list(map(merged, _drops(a, b, match, level)[0], _outside_shared_window(a, b)))
        gaps_kept = any(
            not np.array_equal(_with_values(component, rows), _with_values(component, cut))
            for component, rows, cut in zip((a, b), drops, for_means, strict=True)
        )
    return _without(a, drops[0]), _without(b, drops[1]), unmatched, gaps_kept


def _paired_whole(component: Component, matched: MatchedRun) -> str | None:
    """The level inside whose units nothing is cut, since a reduction other than a mean looks there."""
    levels = matched.rows.levels
    item, innermost = levels.index(matched.level), len(levels) - 1
    depths, members = [], innermost
    for operation in component.operations:
        per = levels.index(operation.per) if operation.per in levels else None
        if not operation.is_mean and members > item:
            depths.append(max(item, per or 0))
        elif not operation.is_mean and members == innermost and per is not None:
            depths.append(per)  # frames that were recorded as the items
        members = per if per is not None else members if operation.per == INTERVAL else -1
    return levels[min(depths)] if depths else None


def _drops(
    a: Component, b: Component, match: Match, whole: str | None
) -> tuple[list[Integers], tuple[int, int]]:
    """The rows that each side leaves out, and how many are unmatched. Units of `whole` go whole or not at all."""
    if whole is None and _same_rows(match):
        return [_lacking(b), _lacking(a)], (0, 0)
    sides = (_PairedUnits(a, match.a), _PairedUnits(b, match.b))
    ends = (len(side.rows.path(whole)) if whole in side.rows.levels else None for side in sides)
    below = (
        side.rows.levels[len(side.rows.path(side.level)) : end] for side, end in zip(sides, ends, strict=True)
    )
    for level in (None, *common_levels(*below)):
        if level:
            _pair_inner_units(sides, level)
        for side, other in (sides, sides[::-1]):
            lost = side.lost_pairs()
            if whole and whole in side.rows.path(side.level)[:-1]:
                lost &= side.in_empty_units(whole)
            other.drop(other.paired[lost])
    return [merged(*side.drops) for side in sides], (sides[0].unmatched, sides[1].unmatched)


def _outside_shared_window(a: Component, b: Component) -> list[Integers]:
    """Each side's frames that the other's common window lacks. That is the rule's choice, and no gap."""
    if b.estimate.time.window != "common":
        return [NO_ROWS, NO_ROWS]
    sides = [Frames(component.source, b.estimate.time) for component in (a, b)]
    spans = [frames.common_window() for frames in sides]
    first, last = max(span[0] for span in spans), min(span[1] for span in spans)
    return [
        np.setdiff1d(
            np.flatnonzero((frames.numbers < first) | (frames.numbers > last)), component.source.stand_ins[0]
        )
        for frames, component in zip(sides, (a, b), strict=True)
    ]


def _pair_inner_units(sides: tuple[_PairedUnits, _PairedUnits], level: str) -> None:
    """Pair by key. A key that one side has no row for is dropped, unless the two merely sampled differently."""
    count, parents = len(sides[0].paired), [side.descend(level) for side in sides]
    codes, labels = joint_codes([side.rows.cells(level, side.rows.starts(level)) for side in sides])
    keyed = [np.flatnonzero((pairs >= 0) & (keys >= 0)) for pairs, keys in zip(parents, codes, strict=True)]
    places = equal_places(
        *(parents[at][units] * len(labels) + codes[at][units] for at, units in enumerate(keyed))
    )
    for at, side in enumerate(sides):
        side.paired = keyed[at][places[at]]
    if level == REVIEWER:
        return

    def per_pair(at: int, units: Integers) -> Integers:
        return np.bincount(parents[at][units] + 1, minlength=count + 1)[1:]

    fewer = np.minimum(per_pair(0, keyed[0]), per_pair(1, keyed[1]))
    alike = (fewer > 0) & (2 * per_pair(0, sides[0].paired) >= fewer)
    for at, side in enumerate(sides):
        other, alone = sides[1 - at], np.delete(keyed[at], places[at])
        # Rows that a roster implies have no key. They are counted as missing already, and may be filled.
        implied = np.flatnonzero(codes[1 - at] < 0)
        filled = owners(other.rows.starts(level), other.component.estimate.sample.filled)
        wanting, made_up = (
            per_pair(1 - at, units) > 0 for units in (implied, implied[contains(filled, implied)])
        )
        side.drop(alone[(alike & wanting & ~made_up)[parents[at][alone]]])
        side.unmatched += len(side.drop(alone[(alike & ~wanting)[parents[at][alone]]]))


def _same_rows(match: Match) -> bool:
    """The usual case, which needs no matching below the items: row for row, the keys are the same."""
    a, b = match.a.rows, match.b.rows
    inner = a.levels[len(a.path(match.a.level)) :]
    return (
        match.in_step
        and a.levels == b.levels
        and (not inner or np.array_equal(a.starts(match.a.level), b.starts(match.b.level)))
        and same_columns(a, b, inner)
    )


def _lacking(component: Component) -> Integers:
    """The rows left out, but for those that the filter or the frame sampling judges on each side for itself."""
    sample, time = component.estimate.sample, component.estimate.time
    ineligible = sample.classified.losses.ineligible
    if len(ineligible) and not (time.every or time.evenly):
        ineligible = component.classified.observations.filtered[component.plan.conditions].ineligible
    return sample.left_out[~contains(ineligible, sample.left_out)] if len(ineligible) else sample.left_out


def _with_values(component: Component, rows: Integers) -> Integers:
    sample = component.estimate.sample
    if np.array_equal(rows, sample.left_out):
        return NO_ROWS
    return rows[sample.present(sample.observations.levels[-1])[rows]]


def _without(component: Component, rows: Integers) -> ClassifiedRows | None:
    """None where none of these rows has a value to lose."""
    rows = _with_values(component, rows)
    return component.estimate.sample.classified.losing(rows, LOST_OPPOSITE) if len(rows) else None


def _on(component: Component, rows: ClassifiedRows | None) -> Component:
    if rows is None:
        return component
    return replace(
        component, classified=rows, policy=also_excluding(component.estimate.sample.policy, LOST_OPPOSITE)
    )


class SlicedSides:
    """Cuts both sides into slices. What it finds of their rows is kept, so that a slice costs only its own."""

    def __init__(self, sides: Sides, matches: Sequence[Match]) -> None:
        self.sides, self._matches = sides, matches
        self._known: dict[tuple[str, ...], list[tuple[_SlicedRows, _SlicedRows]]] = {}

    def slice(self, wanted: Slice) -> Sides:
        """Both sides, cut down to one slice."""
        return self._cut((*wanted,), (*wanted.values(),)) if wanted else self.sides

    def slices(self, within: Slice, columns: Sequence[str]) -> Iterator[tuple[Slice, Sides]]:
        """Each slice inside `within` that either side has an eligible row in, B's first."""
        names = tuple(dict.fromkeys([*within, *columns]))
        slicers = self._slicers(names)
        for key in dict.fromkeys(
            key for at in (1, 0) for pair in slicers for key in pair[at].slicer.slices()
        ):
            values = dict(zip(names, key, strict=True))
            if within.items() <= values.items() and any(map(has_rows, cut := self._cut(names, key))):
                yield {column: values[column] for column in columns}, cut

    def _slicers(self, columns: tuple[str, ...]) -> list[tuple["_SlicedRows", "_SlicedRows"]]:
        if columns not in self._known:
            slicers = (side.slicers(columns) for side in self.sides)
            self._known[columns] = [
                (_SlicedRows(a, match.a), _SlicedRows(b, match.b))
                for a, b, match in zip(*slicers, self._matches, strict=True)
            ]
            for a, b in self._known[columns]:
                a.follow(b)
                b.follow(a)
        return self._known[columns]

    def _cut(self, columns: tuple[str, ...], key: Key) -> Sides:
        slicers = self._slicers(columns)
        return (
            self.sides[0].over([a.cut(key, b) for a, b in slicers]),
            self.sides[1].over([b.cut(key, a) for a, b in slicers]),
        )


def has_rows(side: Evaluation) -> bool:
    """Whether a side has an eligible row."""
    return any(
        component.classified.observations.rows > len(component.classified.losses.ineligible)
        for component in side.components
    )


class _SlicedRows:
    """One component's rows, and which of them follow the other side."""

    def __init__(self, slicer: Slicer, matched: MatchedRun) -> None:
        self.slicer, self._classified, self._matched = slicer, slicer.classified, matched
        self._following: Integers = NO_ROWS

    def _items(self, rows: Integers) -> Integers:
        return owners(self._classified.starts(self._matched.level), rows)

    def placed(self) -> Mask:
        """For each pair, whether its item has an eligible row that is scored or says which slice it is in."""
        others = merged(self._classified.losses.ineligible, self.slicer.unplaced)
        found: Mask = (self._classified.rows_besides(self._matched.level, others) > 0)[self._matched.units]
        return found

    def follow(self, other: "_SlicedRows") -> None:
        if self._classified.accounting > 1 and len(rows := self.slicer.unplaced):
            self._following = rows[
                np.isin(self._items(rows), self._matched.units[other.placed() & ~self.placed()])
            ]

    def pairs_in(self, key: Key) -> Integers:
        """The pairs whose item has an eligible row in a slice."""
        rows = self.slicer.rows(key)
        items = self._items(rows[~contains(self._classified.losses.ineligible, rows)])
        return self._matched.pairs_with(np.unique(items))

    def cut(self, key: Key, other: "_SlicedRows") -> ClassifiedRows:
        rows, following = self.slicer.rows(key), self._following
        if len(following):
            items = np.unique(self._matched.units[other.pairs_in(key)])
            theirs = rows_of(self._classified.observations, self._matched.level, items)
            rows = merged(rows[~contains(following, rows)], theirs[contains(following, theirs)])
        return self.slicer.cut(key, rows)
