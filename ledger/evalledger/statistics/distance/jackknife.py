"""Whether one candidate is further than another, with one reference, instrument, evaluator and sample size.

A distance is no mean, so its error comes from computing it again without each of a few groups of clusters.
"""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from evalledger.arrays import Floats, Integers
from evalledger.distributions import t_cdf, t_quantile
from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.pairing.content import name_of
from evalledger.statistics.distance.formulas import VectorSet, least_samples, measure
from evalledger.statistics.distance.measuring import (
    Clustering,
    PreparedReference,
    cluster_columns,
    cluster_name,
    require_same_dimensions,
)
from evalledger.statistics.distance.samples import Samples
from evalledger.views.wording import plural
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import Uncertainty

GROUPS = 10
_OPEN = (-math.inf, math.inf)


class Jackknife:
    """Candidates at one sample size, with each one's distance on the whole and without each group of clusters."""

    def __init__(self, runs: Runs, prepared: PreparedReference, ids: Sequence[str]) -> None:
        """All are cut to the size of the smallest. Under `paired` they keep the pairs that all have."""
        self._runs, self._prepared, self._statistic = runs, prepared, prepared.parameters.statistic
        # Without their vectors, which are read again when needed, hundreds of candidates fit in memory.
        self._whole = {run_id: replace(prepared.samples(run_id), features=None) for run_id in ids}
        if self._statistic == "paired":
            self._sets, self._reference = self._on_shared_pairs()
        else:
            size = min(map(len, self._whole.values()))
            self._sets = {run_id: _cut(samples, size) for run_id, samples in self._whole.items()}
            self._reference = prepared.reference
        for run_id in self._sets:
            require_same_dimensions(self._with_vectors(run_id), self._reference)
        # Of sets cut to one size, the one that set that size is named as the sparsest.
        sets = (
            self._sets[run_id] for run_id in sorted(self._sets, key=lambda run_id: len(self._whole[run_id]))
        )
        counts = ((Clustering.of(samples).count, samples) for samples in (*sets, self._reference))
        self._clusters, self._sparsest = min(counts, key=lambda found: found[0])
        self._count = min(self._clusters, GROUPS)
        reference = VectorSet(self._reference.vectors)
        self.measured = {
            run_id: measure(self._statistic, VectorSet(self._with_vectors(run_id).vectors), reference)
            for run_id in self._sets
        }

    def _with_vectors(self, run_id: str) -> Samples:
        digest = None if self._prepared.selection.metric else self._runs.run(run_id).features
        return replace(self._sets[run_id], features=self._runs.table(digest) if digest else None)

    def _on_shared_pairs(self) -> tuple[dict[str, Samples], Samples]:
        pairs = {run_id: self._prepared.pairs(self._prepared.samples(run_id)) for run_id in self._whole}
        shared = reduce(np.intersect1d, (partners for _, partners in pairs.values()))
        if not len(shared):
            raise InputError("no sample of the reference has a partner in every candidate")
        sets = {
            run_id: self._whole[run_id].take(ours[np.intersect1d(partners, shared, True, True)[1]])
            for run_id, (ours, partners) in pairs.items()
        }
        return sets, self._prepared.reference.take(np.sort(shared))

    def _groups(self) -> list[Integers]:
        """Each sample's group, the reference's last. A cluster that several sets have is in the same one in all."""
        sets = [*self._sets.values(), self._reference]
        if self._statistic == "paired":
            return Clustering.of(self._reference).groups(self._count) * len(sets)
        together = next(
            n for n in (len(sets), len(sets) - 1, 1) if len(set(map(cluster_columns, sets[:n]))) == 1
        )
        clusterings = [Clustering.of(*sets[:together]), *map(Clustering.of, sets[together:])]
        return [groups for clustering in clusterings for groups in clustering.groups(self._count)]

    @cached_property
    def _replicates(self) -> dict[str, Floats] | None:
        """None if leaving out a group leaves too few samples."""
        *of_candidates, of_reference = groupings = self._groups()
        if any(
            len(groups) - np.bincount(groups).max() < least_samples(self._statistic) for groups in groupings
        ):
            return None
        found = {run_id: np.empty(self._count) for run_id in self._sets}
        for group in range(self._count):
            reference = VectorSet(self._reference.vectors[of_reference != group])
            for run_id, groups in zip(self._sets, of_candidates, strict=True):
                rest = VectorSet(self._with_vectors(run_id).vectors[groups != group])
                found[run_id][group] = measure(self._statistic, rest, reference).value
        return found

    @cached_property
    def _items(self) -> dict[str, int]:
        return {
            run_id: samples.counts()[samples.observations.run.item] for run_id, samples in self._sets.items()
        }

    def _by_t(self, a: float, b: float, replicates: Floats) -> "_DistanceTest":
        """Student's t on the jackknife's error. The interval excludes 0 exactly when p says so."""
        freedom = self._count - 1
        se = math.sqrt(freedom * np.var(replicates))
        reach = se * t_quantile(freedom, (1 + self._prepared.selection.rule.confidence) / 2)
        # Equal sizes do not make biases equal: a candidate with less variety has less, and would pass for closer.
        bias = self._bias_factor * freedom * (float(replicates.mean()) - (b - a))
        low, high = sorted((b - a, b - a - bias))
        p = 2 * t_cdf(freedom, -max(low, -high, 0) / se)
        low, high = low - reach, high + reach
        if self._statistic != "paired" or self._clusters > GROUPS:
            # A distance that came out too small shows too small an error, so the ends move away from 0.
            stretch = reach * reach / max(a, b, reach)
            low, high = low - min(max(-low, 0), stretch), high + min(max(high, 0), stretch)
        return _DistanceTest(se, (low, high), p, "t")

    @property
    def _bias_factor(self) -> float:
        """The jackknife finds a bias that falls as 1/n. With few samples a dimension, Fréchet's falls more slowly."""
        if self._statistic != "frechet":
            return float(self._statistic == "kernel")
        fewest = min(map(len, (*self._sets.values(), self._reference)))
        return max(2 * math.sqrt(self._reference.vectors.shape[1] / fewest), 1.0)

    def test(self, a_id: str, b_id: str) -> Paired:
        """B minus A. Two values that only rounding parts are made equal."""
        confidence, cluster = self._prepared.selection.rule.confidence, cluster_name(self._sparsest)
        a, b = self.measured[a_id].value, self.measured[b_id].value
        noise = self.measured[a_id].tolerance / 100
        b = a if abs(b - a) <= noise else b
        found = _DistanceTest(None, None, 1.0 if a == b else None, "sign" if a == b else None)
        if a_id != b_id and (replicates := self._replicates):
            differences = replicates[b_id] - replicates[a_id]
            if np.ptp(differences) > noise and self._clusters > 2:
                found = self._by_t(a, b, differences)
            elif a != b:
                found = _by_sign(b - a, self._clusters, confidence)
        note = f"{self._sparsest.name!r} has too few {plural(cluster)} for a test"
        sides = [[sets[run_id] for run_id in (a_id, b_id)] for sets in (self._whole, self._sets)]
        return Paired(
            difference=b - a,
            **found._asdict(),
            items=min(self._items[a_id], self._items[b_id]),
            a=a,
            b=b,
            dropped=_rows(sides[0]) - _rows(sides[1]) if self._statistic == "paired" else 0,
            evaluator=name_of(self._runs.catalog, self._reference.observations.run.evaluator),
            metric=self._prepared.label,
            uncertainty=Uncertainty(
                method="jackknife-t" if found.test == "t" else None,
                confidence=confidence,
                cluster=cluster,
                clusters=self._clusters,
                degrees_of_freedom=self._count - 1 if found.test == "t" else None,
                note=note if found.p is None or found.interval == _OPEN else None,
            ),
        )


class _DistanceTest(NamedTuple):
    se: float | None
    interval: tuple[float, float] | None
    p: float | None
    test: Literal["t", "sign"] | None


def _by_sign(difference: float, clusters: int, confidence: float) -> _DistanceTest:
    """Where the clusters show no spread to speak of, each could still have moved the other way."""
    p = max(2.0 ** (1 - clusters), sys.float_info.min)
    return _DistanceTest(None, (difference, difference) if p < 1 - confidence else _OPEN, p, "sign")


def _cut(samples: Samples, size: int) -> Samples:
    return samples if len(samples) == size else samples.take(Clustering.of(samples).subsample(size, 0))


def _rows(sets: Sequence[Samples]) -> int:
    return sum(int(np.count_nonzero(np.bincount(samples.members.ravel()))) for samples in sets)
