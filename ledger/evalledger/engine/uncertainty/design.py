"""The clusters of several estimates as one sample, and the seeded bootstrap over it."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from evalledger.arrays import WHOLE, Floats, Integers, renumbered, spread, starts_of, totals_by
from evalledger.engine.evaluation import Component
from evalledger.engine.observations import align
from evalledger.engine.reducers.builtin import between
from evalledger.engine.reducers.definition import LABEL
from evalledger.engine.reducers.verification import equal_error, threshold_rank
from evalledger.engine.rows import VALUE
from evalledger.engine.uncertainty.clusters import Clusters, Crossing, is_smooth

DRAWS = 1000
MOST_GROUPS = 1000
_SEED = 0
_BATCH = 2_000_000  # array cells in flight

Replicator = Callable[[Integers], Floats]
"""From a matrix of how often each draw takes each group, to each draw's value."""
Shift = Callable[[Sequence[Floats]], Floats]
"""From how far each component moves, to how far the whole does."""


Renamer = Callable[[str, Integers], pa.Array | None]
"""The keys that some rows have, at one level, in the run that they are paired with."""


@dataclass(frozen=True)
class Sampled:
    """How a number moves when its clusters are deleted or resampled: what a `Design` needs of it."""

    components: Sequence[Component]
    shift: Shift
    cluster: str | None
    """As its rule names it."""
    families: Sequence[str | None]
    renamers: Sequence[Renamer | None]


class ClusterGroups:
    """What is drawn: the clusters, or, past a thousand, random groups of them, which bounds the cost."""

    def __init__(self, strata: Integers) -> None:
        # NumPy promises a stable stream only for the raw output of a bit generator.
        self._stream = np.random.PCG64(_SEED)
        sizes = np.bincount(strata)
        self._per_stratum = np.minimum(sizes, np.maximum(-(-sizes * MOST_GROUPS // len(strata)), 2))
        self.count = int(self._per_stratum.sum())
        shuffle = self._stream.random_raw(len(strata)) if self.count < len(strata) else np.arange(len(strata))
        order = np.lexsort([shuffle, strata])
        places = np.empty(len(strata), np.int64)
        places[order] = np.arange(len(strata)) - starts_of(sizes)[strata[order]]
        self.of_cluster: Integers = starts_of(self._per_stratum)[strata] + places % self._per_stratum[strata]

    def draws(self, count: int = DRAWS) -> Iterator[Integers]:
        """Batches of draws. Each takes, in every stratum, as many groups as there are, with replacement."""
        choices = np.repeat(self._per_stratum, self._per_stratum).astype(np.uint64)
        firsts = np.repeat(starts_of(self._per_stratum), self._per_stratum)
        batch = max(1, _BATCH // self.count)
        for done in range(0, count, batch):
            rows = min(batch, count - done)
            raw = self._stream.random_raw((rows, self.count))
            picks = ((raw >> np.uint64(32)) * choices >> np.uint64(32)).astype(np.int64) + firsts
            picks += np.arange(rows)[:, None] * self.count
            yield np.bincount(picks.ravel(), minlength=picks.size).reshape(rows, -1)


def _replicator(clusters: Clusters, group_of_cluster: Integers, groups: int) -> Replicator:
    """What recomputes an estimate for bootstrap draws of groups of its clusters."""
    step, group_of_member = clusters.steps[0], group_of_cluster[clusters.of_member]
    alone, values = len(clusters.steps) == 1, step.members.get(VALUE)
    if alone and values is not None and (quantile := step.operation.quantile) is not None:
        ranked = _Ranked(values, group_of_member, groups)
        return _in_batches(lambda times: ranked.quantile(times, quantile), ranked.width)
    if alone and values is not None and step.operation.reducer.interval in ("accept rate", "error rate"):
        genuine, far = step.members[LABEL] == 1, step.operation.reduction.far or 0.0
        genuines, impostors = (
            _Ranked(values[side], group_of_member[side], groups) for side in (genuine, ~genuine)
        )

        def true_accept_rate(times: Integers) -> Floats:
            return genuines.share_above(
                times, impostors.at(times, threshold_rank(impostors.total(times), far))
            )

        def equal_error_rate(times: Integers) -> Floats:
            def rates(thresholds: Floats) -> tuple[Floats, Floats]:
                return 1 - genuines.share_above(times, thresholds), impostors.share_above(times, thresholds)

            return equal_error(rates, scores, len(times))[0]

        scores, accepting = np.unique(values), step.operation.reducer.interval == "accept rate"
        width = max(genuines.width, impostors.width)
        return _in_batches(true_accept_rate if accepting else equal_error_rate, width)
    return _in_batches(lambda times: _recomputed(clusters, times[:, group_of_member]), step.member_count)


def _in_batches(replicate: Replicator, cells_per_draw: int) -> Replicator:
    batch = max(1, _BATCH // cells_per_draw)
    return lambda times: np.concatenate(
        [replicate(times[at : at + batch]) for at in range(0, len(times), batch)]
    )


def _recomputed(clusters: Clusters, times: Integers) -> Floats:
    """Lay the draws end to end and run the remaining reductions over all of them at once."""
    values, undefined = None, np.zeros(len(times), np.bool_)
    for step in clusters.steps:
        picks = np.repeat(np.tile(np.arange(step.member_count), len(times)), times.ravel())
        members = {name: column[picks] for name, column in step.members.items()}
        if values is not None:
            members[VALUE] = np.nan_to_num(values)
        sizes = np.add.reduceat(times, step.starts, axis=1)
        times = (sizes > 0).astype(np.int64)
        values = step.operation.apply(members, starts_of(sizes[sizes > 0])) if len(picks) else np.empty(0)
        undefined[np.nonzero(times)[0][np.isnan(values)]] = True
    results = np.full(len(times), np.nan)
    results[times[:, 0] > 0] = values
    return np.where(undefined, np.nan, results)


class _Ranked:
    """Values sorted once, in blocks. A draw counts whole blocks by group, and looks inside only one."""

    def __init__(self, values: Floats, group_of_value: Integers, groups: int) -> None:
        blocks = max(1, min(512, math.isqrt(len(values)), 8 * _BATCH // groups))
        self._size = len(values) // blocks + 1
        self.width = self._size + blocks
        order = np.argsort(values)
        self._values, self._groups = values[order], group_of_value[order]
        cells = self._groups * (blocks + 1) + np.arange(len(values)) // self._size + 1
        counts = np.bincount(cells, minlength=groups * (blocks + 1)).reshape(groups, -1)
        self._before = np.cumsum(counts, axis=1, dtype=np.float64)

    def total(self, times: Integers) -> Floats:
        return times @ self._before[:, -1]

    def _running(self, times: Integers, blocks: Integers) -> Floats:
        """In each draw, how many values come up to each place of the given block."""
        places = blocks[:, None] * self._size + np.arange(self._size)
        copies = np.take_along_axis(times, self._groups.take(places, mode="clip"), axis=1)
        earlier = (times * self._before[:, blocks].T).sum(axis=1, keepdims=True)
        running: Floats = earlier + np.cumsum(copies * (places < len(self._values)), axis=1)
        return running

    def at(self, times: Integers, ranks: Floats) -> Floats:
        blocks = (times.astype(np.float64) @ self._before[:, 1:-1] <= ranks[:, None]).sum(axis=1)
        places = blocks * self._size + (self._running(times, blocks) <= ranks[:, None]).sum(axis=1)
        return np.where(self.total(times) > 0, self._values.take(places, mode="clip"), np.nan)

    def quantile(self, times: Integers, quantile: float) -> Floats:
        last = self.total(times) - 1
        share, below = np.modf(last * quantile)
        return between(self.at(times, below), self.at(times, np.minimum(below + 1, last)), share)

    def share_above(self, times: Integers, thresholds: Floats) -> Floats:
        places = np.searchsorted(self._values, thresholds, "right")
        blocks, within = np.divmod(np.maximum(places - 1, 0), self._size)
        up_to = np.where(places > 0, self._running(times, blocks)[np.arange(len(times)), within], 0)
        totals = self.total(times)
        return np.where(np.isnan(thresholds), np.nan, 1 - up_to / np.where(totals > 0, totals, np.nan))


class Design:
    """The clusters and strata of one or more components, matched up as one sample."""

    def __init__(
        self,
        components: Sequence[Component],
        cluster: str | Crossing | None,
        shift: Shift,
        *,
        families: Sequence[str | None] = (),
        renamers: Sequence[Renamer | None] = (),
        same_units: Collection[str] = (),
        slopes: Floats | None = None,
    ) -> None:
        """Clusters are the same when their keys match within one family, by default that of each component's dataset.

        `same_units` are levels whose units are known to be the same, in the same order, in every component.
        `slopes` say that `shift` is this weighted sum, so that no component need have a value for every cluster.
        """
        self._same_units, self._slopes = same_units, slopes
        self.components, self.by, self.shift = components, cluster, shift
        self._families, self._renamers = families or [component.family for component in components], renamers
        self.parts = [component.clusters(cluster) for component in components]
        for clusters in self.parts:
            clusters.refuse_split_units()
        self._ids, self.strata = self._joined()
        self.count = len(self.strata)
        self.stratum_sizes = (
            np.bincount(self.strata)
            if self._ids is not None or self.parts[0].strata_level
            else np.array([self.count])
        )

    def over(self, cluster: str | Crossing | None, components: Sequence[Component] = ()) -> "Design":
        """The same estimates over other clusters, or with `components` other estimates of the same rows."""
        return Design(
            components or self.components,
            cluster,
            self.shift,
            families=self._families,
            renamers=self._renamers,
            same_units=self._same_units,
            slopes=self._slopes,
        )

    def reading(self, shift: Shift) -> "Design":
        """The same clusters, for another function of the same components."""
        other = copy(self)
        other.shift, other._slopes = shift, None
        vars(other).pop("shifts", None)
        return other

    def only(self, indexes: Sequence[int]) -> "Design":
        """Some of the components, while the others stand still."""

        def shift(shifts: Sequence[Floats]) -> Floats:
            moving = dict(zip(indexes, shifts, strict=True))
            return self.shift(
                [moving.get(at, np.zeros_like(shifts[0])) for at in range(len(self.components))]
            )

        return Design(
            [self.components[at] for at in indexes],
            self.by,
            shift,
            families=[self._families[at] for at in indexes],
            renamers=[self._renamers[at] for at in indexes if self._renamers],
        )

    @property
    def in_step(self) -> bool:
        """Whether every component has the same clusters."""
        return self._ids is None

    def places(self, index: int) -> Integers:
        """The joint cluster that each of one component's is."""
        return np.arange(self.count) if self._ids is None else self._ids[index]

    @cached_property
    def cluster(self) -> str:
        """What a cluster is called, for results and messages."""
        return " and ".join(dict.fromkeys(clusters.name for clusters in self.parts))

    @cached_property
    def smooth(self) -> bool:
        """Whether every component has a jackknife."""
        return all(map(is_smooth, self.parts))

    def _keys(self, index: int) -> list[pa.Array]:
        clusters, renamer = self.parts[index], self._renamers[index] if self._renamers else None
        if renamer is None:
            return clusters.keys
        renamed = (renamer(name, clusters.rows) for name in clusters.key_columns)
        return [key if new is None else new for key, new in zip(clusters.keys, renamed, strict=True)]

    def _as_first(self, index: int) -> bool:
        level = self.parts[0].key_columns[-1]
        source, path = self.components[0].source, self.parts[0].key_columns
        if (
            level in source.levels
            and path == source.path(level)
            and (level in self._same_units or self._stored_alike(index))
        ):
            first, other = (self.components[at].estimate.sample for at in (0, index))
            whole = not len(first.left_out) and not len(other.left_out)
            return whole or np.array_equal(first.present(level), other.present(level))
        return self._keys(index) == self._keys(0)

    def _stored_alike(self, index: int) -> bool:
        """Whether a component's rows are known, with nothing decoded, to have the first one's keys."""
        first, other = (self.components[at].estimate.observations for at in (0, index))
        path = self.parts[0].key_columns
        if any(self._renamers) or other.levels[: len(path)] != path:
            return False
        return (stored := first.stored_hash(path)) is not None and stored == other.stored_hash(path)

    def _joined(self) -> tuple[list[Integers] | None, Integers]:
        """Each part's clusters as joint ones, or None if all have the same, and the stratum of each."""
        alike = defaultdict(list)
        for index, (family, clusters) in enumerate(zip(self._families, self.parts, strict=True)):
            alike[family, clusters.key_columns, clusters.strata_level].append(index)
        if len(alike) == 1 and all(map(self._as_first, range(1, len(self.parts)))):
            strata = self.parts[0].strata
            if self.parts[0].strata_level:
                strata = renumbered(strata)
            return None, strata
        ids: dict[int, Integers] = {}
        joint_strata: list[Integers] = []
        for (_, columns, level), indexes in alike.items():
            joint = align([self._keys(index) for index in indexes])
            earlier = sum(map(len, joint_strata))
            ids |= {index: part_ids + earlier for index, part_ids in zip(indexes, joint.ids, strict=True)}
            starts = joint.starts[columns.index(level)] if level else WHOLE
            joint_strata.append(
                spread(starts, joint.count) + (joint_strata[-1][-1] + 1 if joint_strata else 0)
            )
        return [ids[index] for index in range(len(self.parts))], np.concatenate(joint_strata)

    def widened(self, values: Sequence[Floats]) -> list[Floats]:
        """For each part, from one value per cluster of its own to one per joint cluster, with 0 for the rest."""
        if self._ids is None:
            return list(values)
        return [totals_by(ids, of_part, self.count) for ids, of_part in zip(self._ids, values, strict=True)]

    def _summed(self, values: Sequence[Floats]) -> Floats:
        """For each joint cluster, the sum of its values in the parts."""
        if self._ids is None:
            return sum(values, np.zeros(1))
        return np.bincount(np.concatenate(self._ids), np.concatenate(values), self.count).astype(np.float64)

    @cached_property
    def weights(self) -> Floats:
        """Each cluster's share of the final weight. A part counts as much as its weight."""
        if len(self.parts) == 1 or (self._ids is None and all(part.are_members for part in self.parts)):
            return self.parts[0].weights
        shares = [
            abs(component.plan.weight) * part.weights
            for component, part in zip(self.components, self.parts, strict=True)
        ]
        weights = self._summed(shares)
        return weights / weights.sum() if weights.any() else np.full(self.count, 1 / self.count)

    @property
    def effective_clusters(self) -> float:
        """How many clusters of equal weight would be as informative (Kish, 1965)."""
        if self.count > MOST_GROUPS and self.parts[0].are_members and self.weights is self.parts[0].weights:
            return 1 / float(np.broadcast_to(np.square(self.weights[0]), self.count).sum())
        return 1 / float(np.square(self.weights).sum())

    @cached_property
    def shifts(self) -> Floats:
        """For each cluster, the value without it minus the value. A stratum's only cluster stays."""
        if self._slopes is not None:
            shifts = self._summed(
                [slope * part.shifts for slope, part in zip(self._slopes, self.parts, strict=True)]
            )
            return np.where((self.stratum_sizes == 1)[self.strata], 0, shifts)
        of_parts = self.widened([clusters.shifts for clusters in self.parts])
        if (alone := self.stratum_sizes == 1).any():
            of_parts = [np.where(alone[self.strata], 0, shifts) for shifts in of_parts]
        return self.shift(of_parts)

    def bootstrap_shifts(self) -> Floats:
        """For each bootstrap draw, its value minus the value."""
        groups = ClusterGroups(self.strata)
        replicators = [
            _replicator(clusters, groups.of_cluster[self.places(index)], groups.count)
            for index, clusters in enumerate(self.parts)
        ]
        pairs = list(zip(replicators, self.components, strict=True))
        return np.concatenate(
            [
                self.shift(
                    [replicate(times) - (component.estimate.value or 0.0) for replicate, component in pairs]
                )
                for times in groups.draws()
            ]
        )
