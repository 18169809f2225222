"""Opening runs for computation: checked evidence, joined with the roster so that what never came is a row too."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from copy import copy
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from evalledger.arrays import (
    Floats,
    Integers,
    changes,
    merged,
    owners,
    ranges,
    sizes_of,
    spread,
    starts_of,
    to_numpy,
)
from evalledger.engine.observations import Observations, RecordedRows, align, taken
from evalledger.errors import InputError
from evalledger.store import Store
from evalledger.tables.evidence import Evidence
from evalledger_schemas.base import split_version
from evalledger_schemas.records import Accounting, ColumnType, Dataset, Evaluator, Metric, Protocol, Run

MOST_IMPLIED_ROWS = 200_000_000
ACCOUNTING: Accounting = 2
_MOST_ROWS_KEPT, _ROWS_OF_OVERHEAD, _FEWEST_KEPT = 8_000_000, 1_000, 2
_BYTES_OF_ROW = 64  # about what a row takes in memory, once it is decoded and worked on
T = TypeVar("T")


class RepeatedRoster:
    """A roster that asks for each item once for every repeat, such as a seed, that a run was pooled over."""

    def __init__(self, roster: Evidence, recorded: Observations) -> None:
        repeats = recorded.levels[len(roster.levels) : -1]
        self._roster, self.levels = roster, (*roster.levels, *repeats)
        starts = recorded.starts(repeats[-1])
        distinct = align([[recorded.cells(level, starts) for level in repeats]])
        self._keys, self._count = dict(zip(repeats, distinct.keys, strict=True)), distinct.count

    def column(self, name: str) -> pa.Array:
        """A column of the roster, or a repeat's key, with a row for each item and repeat."""
        items, repeats = np.divmod(np.arange(self._roster.rows * self._count), self._count)
        return (
            taken(self._keys[name], repeats)
            if name in self._keys
            else taken(self._roster.column(name), items)
        )


class RosteredRows(Observations):
    """A run's rows joined with its roster, so that an item that never came is a row too.

    Here an item is a unit of the roster's innermost key, whether the run or the roster has it.
    """

    def __init__(
        self,
        recorded: Observations,
        roster: Evidence | RepeatedRoster,
        types: dict[str, ColumnType],
        size: str | None,
        first_size: str | None,
    ) -> None:
        """`size` is the column that counts each item's rows, and `first_size` that of the first accounting."""
        self._recorded, self._roster = recorded, roster
        self._depth = len(roster.levels) - 1
        self._shared = {name for name in types if types[name] == recorded.types.get(name)}
        self._match_items()
        self._sizes = np.maximum(self._recorded_sizes, 1)
        self._resized = size != first_size and self._falls_short(size or first_size or "")
        if size:
            self._grow_to_size(self._listed_sizes(size))
        self._item_starts = starts_of(self._sizes)
        self._unchanged = np.array_equal(self._item_starts, self._first_rows) and (
            self._sizes.sum() == recorded.rows
        )
        super().__init__(recorded.run, recorded.levels, types | recorded.types, int(self._sizes.sum()))

    def _match_items(self) -> None:
        recorded, keys = self._recorded, self._recorded.levels[: self._depth + 1]
        starts = recorded.starts(keys[-1])
        listed = [self._roster.column(key) for key in keys]
        joint = align([[recorded.cells(key, starts) for key in keys], listed])
        in_run, roster_rows = joint.rows_in(0), joint.rows_in(1)
        first_rows = np.where(in_run < 0, -1, starts[in_run])
        sizes = np.where(in_run < 0, 0, sizes_of(starts, recorded.rows)[in_run])
        whole_depths = np.where(in_run < 0, self._depth, -1)
        kept = np.ones(joint.count, np.bool_)
        rows, depths = recorded.stand_ins
        stand_ins = joint.ids[0][owners(starts, rows)]
        whole_depths[stand_ins[depths <= self._depth]] = depths[depths <= self._depth]
        for depth in range(self._depth):
            # A row that stands for a whole subject gives way to the subject's listed items, with its reason.
            units = owners(joint.starts[depth], stand_ins[depths == depth])
            counts = sizes_of(joint.starts[depth], joint.count)[units]
            items = ranges(joint.starts[depth][units], counts)
            first_rows[items] = np.repeat(rows[depths == depth], counts)
            kept[stand_ins[depths == depth][counts > 1]] = False
        self._joint, self._items = joint, np.flatnonzero(kept)
        self._first_rows, self._recorded_sizes = first_rows[kept], sizes[kept]
        self._roster_rows, self._whole_depths = roster_rows[kept], whole_depths[kept]
        self._is_whole = self._whole_depths >= 0

    def _listed_sizes(self, column: str) -> Integers:
        sizes: Integers = to_numpy(taken(self._roster.column(column), self._roster_rows))
        return sizes

    def _falls_short(self, column: str) -> bool:
        """Whether an item lacks rows of this size, or has only one that stands for it."""
        return bool((self._listed_sizes(column) > np.where(self._is_whole, 0, self._recorded_sizes)).any())

    @property
    def resized(self) -> bool:
        return self._resized

    def _grow_to_size(self, sizes: Integers) -> None:
        self._sizes = np.maximum(self._sizes, sizes)
        self._whole_depths = np.where(sizes > 0, -1, self._whole_depths)
        if self._sizes.sum(dtype=np.float64) - self._recorded.rows > MOST_IMPLIED_ROWS:
            raise InputError(
                f"run {self._recorded.run.name!r}: the roster's sizes imply more than {MOST_IMPLIED_ROWS:,} "
                "absent rows. Check that the dataset's `size` column counts rows per item."
            )

    @cached_property
    def _item_of_row(self) -> Integers:
        return spread(self._item_starts, self.rows)

    @cached_property
    def _recorded_rows(self) -> Integers:
        """The recorded row behind each row, or -1. A row that stands for an item is behind all its rows."""
        rows = ranges(self._first_rows, self._sizes)
        recorded = np.where(self._is_whole, 0, self._recorded_sizes)
        implied = self._sizes - recorded
        behind = np.where(self._is_whole, self._first_rows, -1)
        rows[ranges(self._item_starts + recorded, implied)] = np.repeat(behind, implied)
        return rows

    def _read_column(self, name: str) -> pa.Array:
        return self.cells(name, np.arange(self.rows))

    def column(self, name: str) -> pa.Array:
        as_recorded = self._unchanged and name in self._recorded.types and name not in self._roster.levels
        return self._recorded.column(name) if as_recorded else super().column(name)

    def cells(self, name: str, rows: Integers) -> pa.Array:
        if name not in self._recorded.types or name in self._roster.levels:
            return self._listed_cells(name, rows)
        if self._unchanged:
            return self._recorded.cells(name, rows)
        behind = self._recorded_rows[rows]
        recorded = self._recorded.cells(name, behind)
        if name not in self._shared:
            return recorded
        # Otherwise an absent item would fall out of its category's slice, and flatter it.
        both = pa.concat_arrays([recorded, self._listed_cells(name, rows).cast(recorded.type)])
        return taken(both, np.arange(len(rows)) + len(rows) * (behind < 0))

    def _listed_cells(self, name: str, rows: Integers) -> pa.Array:
        items = self._item_of_row[rows] if len(rows) > self.rows // 8 else owners(self._item_starts, rows)
        if name in self._roster.levels:
            return taken(self._joint.keys[self.levels.index(name)], self._items[items])
        return taken(self._roster.column(name), self._roster_rows[items])

    def floats(self, name: str) -> Floats:
        if name not in self.run.metrics:
            return super().floats(name)
        values = self._recorded.floats(name)
        if not self._unchanged:
            values = values[self._recorded_rows]
            values[self.absent] = np.nan
        return values

    def scores(self, name: str) -> tuple[Floats, Integers]:
        as_recorded = self._unchanged and name in self.run.metrics
        return self._recorded.scores(name) if as_recorded else super().scores(name)

    def _find_starts(self, depth: int) -> Integers:
        if depth <= self._depth:
            # A stand-in that gave way to its listed items leaves no unit, so its start repeats the next one.
            items = np.searchsorted(self._items, self._joint.starts[depth])
            return self._item_starts[items[changes(items)]]
        return merged(self._item_starts, self._moved(self._recorded.starts(self.levels[depth]))[0])

    def _moved(self, rows: Integers) -> tuple[Integers, Integers]:
        """Where those recorded rows are now that lie inside an item, and which of the given rows they are."""
        items = np.flatnonzero(~self._is_whole)
        items = items[np.argsort(self._first_rows[items], kind="stable")]
        if not len(items):
            return rows[:0], rows[:0]
        holders = items[owners(self._first_rows[items], rows)]
        offsets = rows - self._first_rows[holders]
        inside = np.flatnonzero((offsets >= 0) & (offsets < self._recorded_sizes[holders]))
        return (self._item_starts[holders] + offsets)[inside], inside

    @cached_property
    def stand_ins(self) -> tuple[Integers, Integers]:
        rows, depths = self._recorded.stand_ins
        inner_rows, inside = self._moved(rows)
        whole = (self._whole_depths >= 0) & (self._whole_depths < len(self.levels) - 1)
        rows = np.concatenate([inner_rows, self._item_starts[whole]])
        order = np.argsort(rows)
        return rows[order], np.concatenate([depths[inside], self._whole_depths[whole]])[order]

    @cached_property
    def absent(self) -> Integers:
        return super().absent if self._unchanged else np.flatnonzero(self._recorded_rows < 0)

    @property
    def placeholders(self) -> Integers:
        wholes = ranges(self._item_starts[self._is_whole], self._sizes[self._is_whole])
        return merged(wholes, self.stand_ins[0], self.absent)

    @cached_property
    def unlisted(self) -> Integers:
        outside = self._roster_rows < 0
        return ranges(self._item_starts[outside], self._sizes[outside])


class Recent:
    """Work on whole runs that the numbers of their slices share, kept while it is over few enough rows."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._rows = 0

    def get(self, key: Hashable, compute: Callable[[], T], rows: Callable[[T], int]) -> T:
        """What was computed under this key. `rows` says how many rows that holds in memory."""
        if key not in self._kept:
            computed = compute()
            self._kept[key] = computed, rows(computed) + _ROWS_OF_OVERHEAD
            self._rows += self._kept[key][1]
            while self._rows > _MOST_ROWS_KEPT and len(self._kept) > _FEWEST_KEPT:
                self._rows -= self._kept.popitem(last=False)[1][1]
        self._kept.move_to_end(key)
        found: T = self._kept[key][0]
        return found


class Runs:
    """The runs that one command has opened. It reads each run once, and the next command reads it afresh."""

    def __init__(self, store: Store, *, keep: int | None = 4) -> None:
        """`keep` bounds how many runs stay in memory."""
        self._store, self.catalog, self._keep = store, store.catalog(), keep
        self.accounting = ACCOUNTING
        self._opened: dict[tuple[str, str | None], Observations] = {}
        self._rosters: dict[str, Evidence] = {}
        self.recent, self._checked = Recent(), Recent()

    def counting(self, accounting: Accounting) -> "Runs":
        """The same open runs, with their rows counted as a recorded number counted them."""
        if accounting == self.accounting:
            return self
        runs = copy(self)
        runs.accounting = accounting
        return runs

    def observations(self, run_id: str) -> Observations:
        """A run's rows, joined with its dataset's roster if there is one."""
        key = run_id, self.size(self.run(run_id))
        self._opened[key] = self._opened.pop(key) if key in self._opened else self._open(run_id)
        if self._keep and len(self._opened) > self._keep:
            del self._opened[next(iter(self._opened))]
        return self._opened[key]

    def size(self, run: Run) -> str | None:
        """The roster column that says how many rows each of the run's outputs should have, if one does."""
        dataset = self.dataset(run)
        if not dataset or not dataset.items or not (size := dataset.size):
            return None
        if self.accounting == 1:
            return size if len(run.levels) == len(dataset.keys) + 1 else None
        unpooled = self._unpooled_levels(run)
        return size if dataset.sizes(unpooled) and unpooled[-1] == run.levels[-1] else None

    def _unpooled_levels(self, run: Run) -> tuple[str, ...]:
        return self._unpooled_levels(self.run(run.pooled[0])) if run.pooled else run.levels

    def protocol(self, run: Run) -> Protocol | None:
        """The protocol of a run's evaluator, if it has one."""
        return self.catalog.get(run.evaluator, Evaluator).record.protocol if run.evaluator else None

    def run(self, run_id: str) -> Run:
        """A run's record."""
        return self.catalog.get(run_id, Run).record

    def dataset(self, run: Run) -> Dataset | None:
        """The dataset that a run cites, if any."""
        return self.catalog.get(run.dataset, Dataset).record if run.dataset else None

    def family(self, run: Run) -> str | None:
        """The name of a run's dataset without its version. Keys mean the same within one family."""
        dataset = self.dataset(run)
        return split_version(dataset.name)[0] if dataset and dataset.name else None

    def declared(self, run: Run, metric: str | None) -> Metric | None:
        """What a run's evaluator declares of a metric, if anything."""
        metrics = self.catalog.get(run.evaluator, Evaluator).record.metrics if run.evaluator else {}
        return metrics.get(metric or "")

    def columns(self, run: Run) -> set[str]:
        """The names of a run's columns, with those of its roster."""
        dataset = self.dataset(run)
        digests = [run.evidence, *([dataset.items] if dataset and dataset.items else [])]
        return {column for digest in digests for column in self.catalog.table(digest).columns}

    def table(self, digest: str) -> Evidence:
        """Any stored table, checked against its byte hash."""
        return Evidence(self.checked_bytes(digest))

    def checked_bytes(self, digest: str) -> memoryview:
        """A table's file, checked against its byte hash. The last few are kept, so a command hashes each once."""
        return self._checked.get(
            digest, lambda: self._store.read_evidence(digest), lambda data: len(data) // _BYTES_OF_ROW
        )

    def _open(self, run_id: str) -> Observations:
        run = self.run(run_id)
        recorded = RecordedRows(run, self.catalog.table(run.evidence).columns, self.table(run.evidence))
        dataset = self.dataset(run)
        if not dataset or not dataset.items:
            return recorded
        if dataset.items not in self._rosters:
            self._rosters[dataset.items] = self.table(dataset.items)
        roster, size = self._rosters[dataset.items], self.size(run)
        repeated = size and len(run.levels) > len(roster.levels) + 1
        return RosteredRows(
            recorded,
            RepeatedRoster(roster, recorded) if repeated else roster,
            self.catalog.table(dataset.items).columns,
            size,
            self.counting(1).size(run),
        )
