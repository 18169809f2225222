"""One reference under one instrument: its baselines, and the distance of any candidate from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa

from evalledger.arrays import Integers, Mask, changes, sizes_of, spread
from evalledger.documents import validated
from evalledger.engine.definition import stored_definition
from evalledger.engine.missing import UNPAIRED
from evalledger.engine.observations import align
from evalledger.engine.rows import earliest_accounting
from evalledger.engine.runs import Runs
from evalledger.engine.uncertainty.clusters import default_cluster
from evalledger.errors import InputError
from evalledger.statistics.distance.formulas import Measured, VectorSet, least_samples, measure, of_splits
from evalledger.statistics.distance.samples import (
    Samples,
    Selection,
    draw_samples,
    position_ids,
    require_comparable,
    window_advice,
)
from evalledger.views.wording import plural
from evalledger_schemas.distances import Baseline, DistanceParameters
from evalledger_schemas.records import Accounting, NumberRecord

MOST_KERNEL_SAMPLES = 100_000
_SPLIT_CELLS = 1 << 23


def cluster_name(samples: Samples) -> str:
    """What the samples are clustered by: the rule's cluster, or else the default."""
    return samples.selection.rule.cluster or default_cluster(samples.observations)


def cluster_columns(samples: Samples) -> tuple[str, ...]:
    """The columns that identify a cluster."""
    name, observations = cluster_name(samples), samples.observations
    observations.require(name, "cluster")
    return observations.path(name) if name in observations.levels else (name,)


def keys_of(samples: Samples, columns: Sequence[str], member: int = 0) -> list[pa.Array]:
    """Each column's cell in one member row of each sample."""
    cells = (samples.observations.cells(column, samples.members[:, member]) for column in columns)
    return [key if pa.types.is_dictionary(key.type) else key.cast(pa.string()) for key in cells]


def _cluster_keys(samples: Samples) -> list[pa.Array]:
    columns = cluster_columns(samples)
    keys = keys_of(samples, columns)
    empty = any(key.null_count for key in keys)
    if empty or (samples.members.shape[1] > 1 and not keys[-1].equals(keys_of(samples, columns[-1:], -1)[0])):
        fault = "is empty in some rows" if empty else f"splits a {samples.unit}"
        raise InputError(
            f"run {samples.name!r}: the cluster {columns[-1]!r} {fault}. Give --cluster a column that every "
            "sample has one value of."
        )
    return keys


@dataclass(frozen=True)
class Clustering:
    """The clusters of one set of samples, or of several together, numbered in the order of their keys."""

    of_sample: list[Integers]
    strata: Integers
    """For each cluster."""

    @classmethod
    def of(cls, *sets: Samples) -> "Clustering":
        """Number the clusters of these sets together."""
        columns = cluster_columns(sets[0])
        if other := next((samples for samples in sets if cluster_columns(samples) != columns), None):
            raise InputError(
                f"{sets[0].name!r} is clustered by {' > '.join(columns)} and {other.name!r} by "
                f"{' > '.join(cluster_columns(other))}. Give --cluster a column that means the same in both."
            )
        joint = align([_cluster_keys(samples) for samples in sets])
        fixed = sets[0].observations.run.fixed
        depth = next(
            (place for place, name in enumerate(columns[:-1]) if name not in fixed), len(columns) - 1
        )
        strata = spread(joint.starts[depth - 1], joint.count) if depth else np.zeros(joint.count, np.int64)
        return cls(joint.ids, strata)

    @property
    def count(self) -> int:
        """How many clusters there are."""
        return len(self.strata)

    def _shuffled(self, stream: np.random.PCG64) -> Integers:
        """The clusters stratum by stratum, in random order within each. Only the raw stream is stable."""
        return np.lexsort([stream.random_raw(self.count), self.strata])

    def halves(self, seed: int) -> tuple[Integers, Integers]:
        """The first set's samples, split at random into two halves of whole clusters."""
        second = np.zeros(self.count, np.bool_)
        second[self._shuffled(np.random.PCG64(seed))[1::2]] = True
        return np.flatnonzero(~second[self.of_sample[0]]), np.flatnonzero(second[self.of_sample[0]])

    def groups(self, count: int) -> list[Integers]:
        """For each set, the group of each sample. Every set and stratum is dealt evenly among the groups."""
        held = [np.bincount(ids, minlength=self.count) > 0 for ids in self.of_sample]
        order = np.lexsort([np.random.PCG64(0).random_raw(self.count), self.strata, *held])
        groups = np.argsort(order) % count
        return [groups[ids] for ids in self.of_sample]

    def subsample(self, size: int, seed: int) -> Integers:
        """A subsample of whole clusters, but for the last, with each stratum in its proportion."""
        stream, starts = np.random.PCG64(seed), changes(self.strata)
        sizes = sizes_of(starts, self.count)
        turns = np.empty(self.count)
        turns[self._shuffled(stream)] = (np.arange(self.count) - starts[self.strata] + 0.5) / sizes[
            self.strata
        ]
        return np.sort(np.lexsort([self.of_sample[0], turns[self.of_sample[0]]])[:size])

    def permutations(self, count: int, seed: int) -> Iterator[Mask]:
        """For the samples of two sets end to end, which of them each permutation puts in the first.

        A cluster that both sets have, such as one prompt, swaps sides as a pair. The others are dealt anew.
        """
        stream = np.random.PCG64(seed)
        first, second = (np.bincount(ids, minlength=self.count) > 0 for ids in self.of_sample)
        shared, lone = first & second, first ^ second
        for _ in range(count):
            order = self._shuffled(stream)
            dealt = first.copy()
            dealt[order[lone[order]]] = first[lone]
            swapped = np.where(shared, stream.random_raw(self.count) >> np.uint64(63) == 1, dealt != first)
            yield np.concatenate([~swapped[self.of_sample[0]], swapped[self.of_sample[1]]])


@dataclass(frozen=True)
class Distance:
    """A measured distance, with the samples on each side."""

    candidate: Samples
    reference: Samples
    measured: Measured

    @property
    def sizes(self) -> tuple[int, int]:
        """How many samples the candidate and the reference have."""
        return len(self.candidate), len(self.reference)


class PreparedReference:
    """A reference under one instrument, fitted once for all its candidates."""

    def __init__(
        self,
        runs: Runs,
        reference_id: str,
        selection: Selection,
        parameters: DistanceParameters,
        baseline_ids: Sequence[str] = (),
    ) -> None:
        self._runs, self._reference_id, self._baseline_ids = runs, reference_id, baseline_ids
        self.selection, self.parameters = selection, parameters

    @property
    def label(self) -> str:
        """The metric of its distances, as STATISTIC:INSTRUMENT and any score."""
        parameters = self.parameters
        return ":".join(
            filter(None, [parameters.statistic, parameters.instrument.name, self.selection.metric])
        )

    def samples(self, run_id: str) -> Samples:
        """A run's samples, checked to be comparable with the reference's."""
        runs, statistic = self._runs, self.parameters.statistic
        require_comparable(
            runs.catalog, runs.run(run_id), runs.run(self._reference_id), self.selection.metric
        )
        samples = draw_samples(runs, run_id, self.selection)
        if len(samples) < least_samples(statistic):
            raise InputError(
                f"run {samples.name!r} gives the instrument {self.selection.instrument.name} one sample, and "
                f"the statistic {statistic} needs two. Check the filter and the levels."
            )
        if size := self.parameters.samples:
            if len(samples) < size:
                raise InputError(
                    f"--samples {size}: run {samples.name!r} gives the instrument {self.selection.instrument.name} "
                    f"only {len(samples):,}. Ask for at most that many."
                )
            samples = replace(self._drawn(samples), drawn_from=samples)
        if statistic == "kernel" and len(samples) > MOST_KERNEL_SAMPLES:
            raise InputError(
                f"run {samples.name!r} gives {len(samples):,} samples, and the kernel distance, which looks at every "
                f"pair, takes at most {MOST_KERNEL_SAMPLES:,}. Draw fewer with --samples, or use --statistic frechet."
            )
        return samples

    def _drawn(self, samples: Samples) -> Samples:
        """At most as many as the parameters ask for, in whole clusters."""
        size = self.parameters.samples or len(samples)
        return samples.take(Clustering.of(samples).subsample(size, self.parameters.seed))

    @cached_property
    def reference(self) -> Samples:
        """The reference's own samples."""
        return self.samples(self._reference_id)

    def accounting(self, run_id: str) -> Accounting:
        """The accounting that the record of this run's distance names."""
        runs, selection = self._runs, self.selection
        return earliest_accounting(
            selection.classified(runs, runs.observations(side), selection.time)
            for side in (self._reference_id, run_id, *self._baseline_ids)
            if len(runs.run(side).levels) > 1
        )

    @cached_property
    def _fitted(self) -> VectorSet:
        return VectorSet(self.reference.vectors)

    def distance(self, run_id: str) -> Distance:
        """A run's distance from the reference."""
        candidate, reference = self.samples(run_id), self.reference
        if self.parameters.statistic == "paired":
            ours, other = self.pairs(candidate)
            candidate, reference = candidate.only(ours, UNPAIRED), reference.only(other, UNPAIRED)
        require_same_dimensions(candidate, reference)
        fitted = self._fitted if reference is self.reference else VectorSet(reference.vectors)
        return Distance(
            candidate, reference, measure(self.parameters.statistic, VectorSet(candidate.vectors), fitted)
        )

    def pairs(self, candidate: Samples) -> tuple[Integers, Integers]:
        """The places of the partners among the candidate's samples, and among the reference's."""
        sides, pair_by = (candidate, self.reference), self.parameters.pair_by
        levels = candidate.observations.levels
        if pair_by == "position":
            ids = position_ids(*sides)
        elif levels == self.reference.observations.levels:
            columns = levels[:-1] if self.selection.instrument.joint else levels
            keys = [keys_of(side, columns) for side in sides]
            if any(key.null_count for side in keys for key in side):
                raise InputError(
                    "A filled row that only the roster knows of has no key to pair by. Exclude it."
                )
            ids = align(keys).ids
        else:
            raise InputError(
                f"{candidate.name!r} and {self.reference.name!r} have different levels, so no key pairs their "
                "rows. Record both with the same --levels, or give --pair-by position."
            )
        _, ours, other = np.intersect1d(ids[0], ids[1], assume_unique=True, return_indices=True)
        if not len(ours):
            raise InputError(
                f"No {candidate.unit} of {candidate.name!r} has the {pair_by} of one of {self.reference.name!r}. "
                "If they were recorded in matching order, give --pair-by position."
            )
        return ours, other

    @cached_property
    def clustering(self) -> Clustering:
        """The reference's clusters."""
        return Clustering.of(self.reference)

    @cached_property
    def baselines(self) -> tuple[Baseline, ...]:
        """Its distances from other draws of itself. Empty with no such run and too few to halve."""
        if not self._baseline_ids:
            return self._halves()
        by_name = sorted(self._baseline_ids, key=lambda draw: self._runs.run(draw).name or "")
        distances = map(self.distance, by_name)
        return tuple(
            Baseline(label=draw.candidate.name, value=draw.measured.value, sample_sizes=draw.sizes)
            for draw in distances
        )

    def _halves(self) -> tuple[Baseline, ...]:
        statistic = self.parameters.statistic
        whole = self.reference.drawn_from
        first, second = (Clustering.of(whole) if whole else self.clustering).halves(self.parameters.seed)
        if min(len(first), len(second)) < least_samples(statistic):
            return ()
        label = f"halves of the reference's {plural(cluster_name(self.reference))}"
        if whole:  # Halves of all the samples come as near as they can to the size that was asked for.
            one, other = (self._drawn(whole.take(half)) for half in (first, second))
            value = measure(statistic, VectorSet(one.vectors), VectorSet(other.vectors)).value
            return (Baseline(label=label, value=value, sample_sizes=(len(one), len(other))),)
        sizes = len(first), len(second)
        if statistic == "paired":
            label, sizes = f"unrelated pairs from {label}", (min(sizes), min(sizes))
        value = measure(statistic, *self._fitted.split(first, second)).value
        return (Baseline(label=label, value=value, sample_sizes=sizes),)

    def p_value(self, distance: Distance) -> float | None:
        """The share of permutations, the observed one included, that are at least as far apart."""
        if not (count := self.parameters.permutations):
            return None
        sides = (distance.candidate, distance.reference)
        pooled = np.concatenate([side.vectors for side in sides])
        permutations = Clustering.of(*sides).permutations(count, self.parameters.seed)
        # Rounding must not decide whether a permutation that changes nothing counts as a tie.
        bar, nearer = distance.measured.value - distance.measured.tolerance / 100, 0
        while batch := list(islice(permutations, max(_SPLIT_CELLS // len(pooled), 1))):
            firsts = np.array(batch)
            # A split with too few samples has no distance, and counts against rejecting.
            usable = np.minimum(firsts.sum(axis=1), (~firsts).sum(axis=1)) > 1
            nearer += int((of_splits(self.parameters.statistic, pooled, firsts[usable]) < bar).sum())
        return (1 + count - nearer) / (1 + count)


def stored_reference(runs: Runs, record: NumberRecord) -> PreparedReference:
    """The reference that a recorded distance was measured from."""
    if len(record.runs) != 1 or len(record.against) != 1:
        raise InputError("a distance has one candidate and one reference")
    definition = stored_definition(runs.catalog, record)
    parameters = validated(DistanceParameters, record.parameters, f"the parameters of {record.name!r}")
    selection = Selection(record.metric, definition.where, definition.rule, parameters.instrument)
    return PreparedReference(runs, record.against[0], selection, parameters, record.context)


def threshold(baselines: Sequence[Baseline]) -> float | None:
    """A heuristic for how far two draws of the reference may lie apart."""
    values = [baseline.value for baseline in baselines]
    return 1.6 * max(values) + 4 * (max(values) - min(values)) + 0.001 if len(values) > 1 else None


def _require_same_frames(candidate: Samples, reference: Samples) -> None:
    ours, other = candidate.frame_numbers[0], reference.frame_numbers[0]
    if len(ours) != len(other):
        advice = window_advice(np.array([ours[0], other[0]]), np.array([ours[-1], other[-1]]))
        raise InputError(
            f"A {candidate.unit} has {len(ours):,} frames in {candidate.name!r} and {len(other):,} in "
            f"{reference.name!r}. {advice}"
        )
    if len(odd := np.flatnonzero(np.diff(ours) != np.diff(other))):
        at = odd[0]
        raise InputError(
            f"The frames go from {ours[at]} to {ours[at + 1]} in {candidate.name!r} and from {other[at]} to "
            f"{other[at + 1]} in {reference.name!r}, so they cannot be compared place by place. Record both with "
            "frames spaced alike, or keep the same frames of both with --where."
        )


def require_same_dimensions(candidate: Samples, reference: Samples) -> None:
    """Refuse two sets whose vectors cannot be compared place by place."""
    if candidate.selection.instrument.joint:
        _require_same_frames(candidate, reference)
    if candidate.vectors.shape[1] != reference.vectors.shape[1]:
        raise InputError(
            f"A sample has {candidate.vectors.shape[1]:,} dimensions in {candidate.name!r} and "
            f"{reference.vectors.shape[1]:,} in {reference.name!r}, so they come from different extractors. "
            "Extract both with one."
        )
