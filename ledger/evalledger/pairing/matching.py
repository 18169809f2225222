"""Which items of two runs are the same item, and which of those have the same outputs."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from evalledger.arrays import NO_ROWS, Integers, changes, owners, ranges, sizes_of, spread, starts_of
from evalledger.engine.observations import Observations, Subset, align, joint_codes, taken
from evalledger.engine.runs import Runs
from evalledger.errors import DamageError, ErasedError

ITEM_DIGEST = "item_digest"
OUTPUT_DIGEST = "output_digest"
_MOST_SAMPLED = 32


def common_levels(a: Sequence[str], b: Sequence[str]) -> tuple[str, ...]:
    """The outer levels that two runs have in common."""
    length = next((depth for depth, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), None)
    return tuple(a[: min(len(a), len(b)) if length is None else length])


def rows_of(run: Observations, level: str, units: Integers) -> Integers:
    """The rows that lie in these units of a level."""
    starts = run.starts(level)
    ends = np.where(units + 1 < len(starts), starts.take(units + 1, mode="clip"), run.rows)
    return ranges(starts[units], ends - starts[units])


@dataclass(frozen=True)
class MatchedRun:
    """One run's side of a match."""

    whole: Observations
    level: str
    items: Integers
    """For each pair, the unit of `level`. One that stands for several items is in several pairs."""

    @property
    def total(self) -> int:
        """How many items the run has."""
        return len(self.whole.starts(self.level))

    @cached_property
    def shared(self) -> Integers:
        """The items that are in some pair, in order."""
        if (self.items[1:] > self.items[:-1]).all():
            return self.items
        return np.flatnonzero(np.bincount(self.items))

    @cached_property
    def rows(self) -> Observations:
        """The run, cut down to the shared items."""
        if len(self.shared) == self.total:
            return self.whole
        return Subset(self.whole, rows_of(self.whole, self.level, self.shared))

    def within(self, level: str) -> Integers:
        """For each pair, the unit of an outer level, or of this one, that holds its item."""
        if level == self.level:
            return self.items
        return owners(self.whole.starts(level), self.whole.starts(self.level)[self.items])

    @cached_property
    def units(self) -> Integers:
        """As `items`, numbered within `rows`."""
        return self.items if self.rows is self.whole else np.searchsorted(self.shared, self.items)

    def units_in(self, part: Observations) -> Integers:
        """The unit of `rows` that each item is, for a slice of them."""
        return owners(self.rows.starts(self.level), part.rows_in(self.rows, part.starts(self.level)))

    def pairs_with(self, units: Integers) -> Integers:
        """The pairs that these sorted units of `rows` are in, in order."""
        if self.items is self.shared:
            return units
        order, starts, sizes = self._pairs_by_unit
        return np.sort(order[ranges(starts[units], sizes[units])])

    @cached_property
    def _pairs_by_unit(self) -> tuple[Integers, Integers, Integers]:
        sizes = np.bincount(self.units)
        return np.argsort(self.units), starts_of(sizes), sizes


@dataclass(frozen=True)
class Match:
    """The pairs of items that two runs share."""

    a: MatchedRun
    b: MatchedRun
    same_keys: bool
    """False if some items were matched by digest under different keys."""
    obstacle: str | None
    """Why nothing is shared."""

    @property
    def count(self) -> int:
        """How many pairs there are."""
        return len(self.a.items)

    @cached_property
    def in_step(self) -> bool:
        """Whether the shared items are one to one, under the same keys and in the same order."""
        a, b = self.a.units, self.b.units
        return self.same_keys and len(self.a.shared) == self.count and (a is b or np.array_equal(a, b))

    @property
    def complete(self) -> bool:
        """Whether every item of each run is shared."""
        return len(self.a.shared) == self.a.total and len(self.b.shared) == self.b.total

    @cached_property
    def partners(self) -> Integers:
        """For each of A's shared items, the first row of B's item in its pair."""
        partners = np.empty(len(self.a.shared), np.int64)
        partners[self.a.units] = self.b.rows.starts(self.b.level)[self.b.units]
        return partners

    @cached_property
    def _outputs(self) -> list[tuple[Integers, Integers]] | None:
        """For each side, the pair of items that each of its outputs belongs to, and a number for the output."""
        matched_runs = (self.a, self.b)
        if not all(OUTPUT_DIGEST in matched.whole.types for matched in matched_runs):
            return None
        codes, labels = joint_codes([matched.whole.column(OUTPUT_DIGEST) for matched in matched_runs])
        seen: list[tuple[Integers, Integers]] = []
        for matched, digests in zip(matched_runs, codes, strict=True):
            pair_of_item = np.full(matched.total, -1)
            pair_of_item[matched.items] = np.arange(self.count)
            pairs = pair_of_item[spread(matched.whole.starts(matched.level), matched.whole.rows)]
            rows = changes(pairs, digests)
            rows = rows[(pairs[rows] >= 0) & (digests[rows] >= 0)]
            seen.append((pairs[rows], pairs[rows] * len(labels) + digests[rows]))
        return seen

    @cached_property
    def same_outputs(self) -> bool:
        """Whether the second run scored no output that the first lacks for that item. True without digests."""
        if self._outputs is None:
            return True
        (side_pairs, side_clips), (bridge_pairs, bridge_clips) = self._outputs
        return bool(np.isin(bridge_clips[np.isin(bridge_pairs, side_pairs)], side_clips).all())

    @cached_property
    def same_output_pairs(self) -> Integers:
        """The pairs of items whose digests show the same outputs on both sides."""
        if self._outputs is None:
            return NO_ROWS
        (pairs_a, clips_a), (pairs_b, clips_b) = self._outputs
        same = np.zeros(self.count, np.bool_)
        same[pairs_b] = True
        same[pairs_a[~np.isin(clips_a, clips_b)]] = same[pairs_b[~np.isin(clips_b, clips_a)]] = False
        return np.flatnonzero(same)

    @cached_property
    def items_rescored(self) -> int:
        """How many items have the very same outputs on both sides, or 0 if any item's outputs differ."""
        if self._outputs is None or not self.same_outputs:
            return 0
        return len(np.intersect1d(self._outputs[0][0], self._outputs[1][0]))


class Matcher:
    """Matches the items of any two of some runs. Keys and digests are numbered once for all of them."""

    def __init__(self, runs: Runs, everyone: Sequence[Observations], *, same_items: bool) -> None:
        self._everyone, self._same_items = list({id(run): run for run in everyone}.values()), same_items
        self._families = {id(run): runs.family(run.run) for run in everyone}
        self._keys: dict[tuple[str, ...], tuple[dict[int, Integers], list[Integers]]] = {}
        self._as_first: dict[tuple[int, tuple[str, ...]], bool] = {}
        self._digests: dict[tuple[str, str], dict[tuple[int, str], Integers]] = {}

    def match(self, a: Observations, b: Observations) -> Match:
        """The items that two of the runs share, by key and by digest."""
        path = common_levels(a.path(a.run.item), b.path(b.run.item))
        levels = (path[-1], path[-1]) if path else (a.run.item, b.run.item)
        related = self._same_items or self._families[id(a)] == self._families[id(b)]
        digested = ITEM_DIGEST in a.types and ITEM_DIGEST in b.types
        in_a, in_b = self._by_key(a, b, path) if path and (related or digested) else (NO_ROWS, NO_ROWS)
        same_keys = True
        if digested:
            if levels not in self._digests:
                self._digests[levels] = self._number_digests(levels)
            digests = self._digests[levels]
            of_a, of_b = digests[id(a), levels[0]], digests[id(b), levels[1]]
            unknown = (of_a[in_a] < 0) | (of_b[in_b] < 0)
            kept = np.where(unknown, related, of_a[in_a] == of_b[in_b])
            in_a, in_b = in_a[kept], in_b[kept]
            more_a, more_b = _by_digest(of_a, of_b, in_a, in_b)
            same_keys = not len(more_a)
            in_a, in_b = np.concatenate([in_a, more_a]), np.concatenate([in_b, more_b])
        obstacle = None if len(in_a) else _why_nothing(a, b, bool(path), related or digested)
        return Match(MatchedRun(a, levels[0], in_a), MatchedRun(b, levels[1], in_b), same_keys, obstacle)

    def _having(self, path: tuple[str, ...]) -> list[Observations]:
        return [run for run in self._everyone if run.levels[: len(path)] == path]

    def _number_keys(self, path: tuple[str, ...]) -> tuple[dict[int, Integers], list[Integers]]:
        having = self._having(path)
        joint = align([[run.cells(level, run.starts(path[-1])) for level in path] for run in having])
        return dict(zip(map(id, having), joint.ids, strict=True)), joint.starts

    def _number_digests(self, levels: tuple[str, str]) -> dict[tuple[int, str], Integers]:
        """Each unit's digest as a number, or -1. A row with no score may have none, so any row's will do."""
        having = [run for run in self._everyone if ITEM_DIGEST in run.types]
        codes = joint_codes([run.column(ITEM_DIGEST) for run in having])[0]
        return {
            (id(run), level): np.maximum.reduceat(digests, run.starts(level)).astype(np.int64)
            for run, digests in zip(having, codes, strict=True)
            for level in set(levels) & set(run.levels)
        }

    def _keyed_as_first(self, run: Observations, path: tuple[str, ...]) -> bool:
        """The usual case, in which no key needs a number."""
        if (id(run), path) not in self._as_first:
            self._as_first[id(run), path] = same_columns(self._having(path)[0], run, path)
        return self._as_first[id(run), path]

    def _by_key(self, a: Observations, b: Observations, path: tuple[str, ...]) -> tuple[Integers, Integers]:
        if self._keyed_as_first(a, path) and self._keyed_as_first(b, path):
            places = a.starts(path[-1]) if path == a.levels else np.arange(len(a.starts(path[-1])))
            return places, places
        if path not in self._keys:
            self._keys[path] = self._number_keys(path)
        ids, starts = self._keys[path]
        of_a, of_b = ids[id(a)], ids[id(b)]
        in_a, in_b = equal_places(of_a, of_b)
        wholes_a, beneath_b = _beneath_stand_ins(a, path, of_a, of_b, starts)
        wholes_b, beneath_a = _beneath_stand_ins(b, path, of_b, of_a, starts)
        if len(wholes_a) or len(wholes_b):
            pairs = np.stack(
                [np.concatenate([in_a, wholes_a, beneath_a]), np.concatenate([in_b, beneath_b, wholes_b])]
            )
            in_a, in_b = np.unique(pairs, axis=1)
        return in_a, in_b


class Populations:
    """Groups runs by the items that they were asked for.

    A run is matched only against those with the same few sampled keys or digests, so the cost is not in all pairs.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._found: dict[str, str] = {}
        self._places: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._unsampled: str | None = None
        self._by_bytes: dict[Hashable, str] = {}
        self._by_digests: dict[Hashable, list[str]] = defaultdict(list)
        self._by_keys: dict[Hashable, dict[Hashable, list[str]]] = defaultdict(dict)

    def of(self, run_id: str) -> str:
        """The id of the first run that was asked for exactly the same items."""
        if run_id not in self._found:
            try:
                self._found[run_id] = self._first_like(run_id)
            except (DamageError, ErasedError):  # The audit reports either.
                self._found[run_id] = next(iter(self._found.values()), run_id)
        return self._found[run_id]

    def size(self, run_id: str) -> int:
        """The number of items that a run was asked for."""
        return self._sizes.get(self.of(run_id), 0)

    def _first_like(self, run_id: str) -> str:
        """Most runs store the very bytes of an earlier one's keys, and so need none decoded."""
        rows = self._runs.observations(run_id)
        names = (*rows.path(rows.run.item), *[ITEM_DIGEST] * (ITEM_DIGEST in rows.types))
        if (stored := rows.stored_hash(names)) is None:
            return self._first_matching(run_id, rows)
        key = stored, names, self._runs.family(rows.run)
        if key not in self._by_bytes:
            self._by_bytes[key] = self._first_matching(run_id, rows)
        return self._by_bytes[key]

    def _first_matching(self, run_id: str, rows: Observations) -> str:
        if not self._places:  # It has nothing to match, so its keys are read only if another run needs them.
            self._unsampled = run_id
        else:
            if unsampled := self._unsampled:
                self._unsampled = None
                self._match_or_list(unsampled, self._runs.observations(unsampled))
            if first := self._match_or_list(run_id, rows):
                return first
        self._places[run_id] = len(self._places)
        self._sizes[run_id] = (
            rows.rows if rows.run.item == rows.levels[-1] else len(rows.starts(rows.run.item))
        )
        return run_id

    def _match_or_list(self, run_id: str, rows: Observations) -> str | None:
        """The first run with the same items. If there is none, this one is listed for later runs to match."""
        size, outermost = len(rows.starts(rows.run.item)), rows.starts(rows.levels[0])
        keys = _sampled(rows.cells(rows.levels[0], outermost))
        same_keys, digests = self._by_keys[size, self._runs.family(rows.run), keys], _sampled_digests(rows)
        if digests:
            candidates = [*self._by_digests[size, digests], *same_keys.get(None, ())]
        else:
            candidates = [first for firsts in same_keys.values() for first in firsts]
        for first in sorted(candidates, key=self._places.__getitem__):
            other = self._runs.observations(first)
            if Matcher(self._runs, [rows, other], same_items=False).match(rows, other).complete:
                return first
        self._by_digests[size, digests].append(run_id)
        same_keys.setdefault(digests, []).append(run_id)
        return None


def _sampled(texts: pa.Array) -> tuple[str, ...]:
    places = np.arange(len(texts) - 1, -1, -(len(texts) // _MOST_SAMPLED + 1))
    return tuple(map(str, taken(texts, places).to_pylist()))


def _sampled_digests(rows: Observations) -> tuple[str, ...] | None:
    """A few of a run's distinct digests, or None unless every item has one."""
    if ITEM_DIGEST not in rows.types:
        return None
    [codes], labels = joint_codes([rows.column(ITEM_DIGEST)])
    of_items = np.unique(np.maximum.reduceat(codes, rows.starts(rows.run.item))).astype(np.int64)
    return _sampled(taken(labels, of_items)) if of_items[0] >= 0 else None


def same_columns(a: Observations, b: Observations, names: Sequence[str]) -> bool:
    """Whether two runs have these columns row for row. False also for equal texts in different encodings."""
    if a is b or a.rows != b.rows:
        return a is b
    return all(
        ((stored := a.stored_hash([name])) is not None and stored == b.stored_hash([name]))
        or a.column(name).equals(b.column(name))
        for name in names
    )


def equal_places(a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """The places in two arrays of distinct numbers that hold the same number."""
    if np.array_equal(a, b):
        places = np.arange(len(a))
        return places, places
    _, in_a, in_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    return in_a, in_b


def _beneath_stand_ins(
    run: Observations, path: tuple[str, ...], keys: Integers, others: Integers, starts: list[Integers]
) -> tuple[Integers, Integers]:
    """A row that stands for a whole subject was asked for every item that the other run has under it."""
    rows, depths = run.stand_ins
    wholes, beneath = [NO_ROWS], [NO_ROWS]
    for depth in np.unique(depths[depths < len(path) - 1]).tolist() if len(rows) else ():
        items = owners(run.starts(path[-1]), rows[depths == depth])
        whole_of_unit = np.full(len(starts[depth]), -1)
        whole_of_unit[owners(starts[depth], keys[items])] = items
        found = whole_of_unit[owners(starts[depth], others)]
        wholes.append(found[found >= 0])
        beneath.append(np.flatnonzero(found >= 0))
    return np.concatenate(wholes), np.concatenate(beneath)


def _by_digest(of_a: Integers, of_b: Integers, in_a: Integers, in_b: Integers) -> tuple[Integers, Integers]:
    """Items not yet matched, by digest. The repeats of one question pair off in key order."""
    width = max(len(of_a), len(of_b))

    def open_items(digests: Integers, matched: Integers) -> tuple[Integers, Integers]:
        free = digests >= 0
        free[matched] = False
        items = np.flatnonzero(free)
        items = items[np.argsort(digests[items], kind="stable")]
        alike = changes(digests[items])
        repeats = np.arange(len(items)) - np.repeat(alike, sizes_of(alike, len(items)))
        return items, digests[items] * width + repeats

    (items_a, keys_a), (items_b, keys_b) = open_items(of_a, in_a), open_items(of_b, in_b)
    places_a, places_b = equal_places(keys_a, keys_b)
    return items_a[places_a], items_b[places_b]


def _why_nothing(a: Observations, b: Observations, same_levels: bool, matchable: bool) -> str:
    if not same_levels:
        return (
            f"they share nothing: one has the levels {' > '.join(a.levels)}, the other {' > '.join(b.levels)}"
        )
    if not matchable:
        return (
            "they share nothing: their datasets are unrelated. If equal keys do mean the same item, "
            "give --same-items"
        )
    return "they share nothing: no item of one is an item of the other"


def is_remeasurement(matches: Sequence[Match], items: int) -> bool:
    """Whether each of the `items` in a test has the same outputs on both sides."""
    return all(match.items_rescored >= items > 0 for match in matches)
