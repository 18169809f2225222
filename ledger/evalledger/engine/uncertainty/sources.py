"""The sources of variation that an interval is over, and their joint error.

They are the rule's `cluster`, or else the outermost sampled level, those that cross it, and shared identities.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import Floats, Integers, Mask, changes, owners, renumbered, valid
from evalledger.distributions import t_quantile
from evalledger.engine.estimate import Operation
from evalledger.engine.evaluation import Component
from evalledger.engine.missing import INELIGIBLE
from evalledger.engine.observations import Observations, joint_codes
from evalledger.engine.reducers.definition import Totals
from evalledger.engine.reducers.verification import AUC
from evalledger.engine.rows import Sample
from evalledger.engine.uncertainty.clusters import Crossing, default_cluster, standard_error
from evalledger.engine.uncertainty.design import Design
from evalledger.engine.uncertainty.intervals import SamplingError
from evalledger.errors import InputError
from evalledger.tables.keys import rank_keys
from evalledger_schemas.levels import STRATA, is_rater, is_repeat, is_seed, noun
from evalledger_schemas.rules import REVIEWER, Reduction

Designer = Callable[[str | Crossing | None], Design]

_MOST_DELETIONS = 50
# Places within an output. They are never a sample.
_POSITIONS = {"frame", "interval", "time", "timestamp", "t", "step", "position", "token", "turn"}
# Outputs or parts of their parent, unless they have names that other parents share.
_PARTS = {
    "clip", "video", "image", "sample", "output", "generation", "response", "completion", "take", "shot",
    "segment", "chunk", "window", "scene", "sentence", "utterance", "session", "episode", "index", "idx",
}  # fmt: skip
_CONDITIONS = {"prompt", "template", "scenario"}
_SUBJECTS = {"subject", "identity", "person", "speaker"}
_FIRST_KEYS = 64
_DIGITS = re.compile(r"\d+")
_LEAST_RECURRENCE = 1.25
_FULL_GRID = 0.9
_CHANCE = 0.05
_MOST_RESETTLED = 100_000


def without_rows(component: Component, rows: Integers) -> Component:
    """The component as if these rows were not eligible."""
    return replace(component, classified=component.classified.losing(rows, INELIGIBLE))


def reviewers_of(component: Component) -> Integers:
    """The codes of those who responded, whether or not the treatment keeps their clips."""
    codes = component.classified.observations.codes(REVIEWER)[0]
    return np.flatnonzero(np.bincount(codes[Sample(component.classified, component.policy).rows] + 1)[1:])


class _ResettledSpread(SamplingError):
    """The error over reviewers, for a treatment that drops clips.

    Each reviewer is deleted in turn, and every clip settled afresh. Resampling only the clips that were kept
    would find no variation, since their reviewers agree.
    """

    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self._names = sorted(
            {
                component.classified.observations.codes(REVIEWER)[1][code]
                for component in design.components
                for code in reviewers_of(component).tolist()
            }
        )
        self._groups = min(len(self._names), _MOST_DELETIONS)
        self.freedom = max(min(self.freedom, self._groups - 1), 1.0)
        self.smooth, self.crossed = True, True

    @cached_property
    def shifts(self) -> Floats:
        return self.design.shift([self._shifts_of(component) for component in self.design.components])

    def _shifts_of(self, component: Component) -> Floats:
        codes, names = component.classified.observations.codes(REVIEWER)
        group = {name: place % self._groups for place, name in enumerate(self._names)}
        of_row = np.array([*(group.get(name, -1) for name in names), -1])[codes]
        values = [
            without_rows(component, np.flatnonzero(of_row == deleted)).estimate.value
            for deleted in range(self._groups)
        ]
        return np.array(values, dtype=np.float64) - (component.estimate.value or 0.0)

    @cached_property
    def obstacle(self) -> str | None:
        if self._groups < 2:
            return f"only one {REVIEWER}"
        if self._cut_to_kept_clips():
            return (
                f"the treatment drops clips that other {REVIEWER}s would keep, so a paired difference has no error "
                "over them; use one that keeps every clip, such as majority"
            )
        return (
            f"the value is undefined when some {REVIEWER} is left out"
            if np.isnan(self.shifts).any()
            else None
        )

    def _cut_to_kept_clips(self) -> bool:
        """Pairing takes the clips that one side's treatment drops out of both, and no deletion brings them back."""
        components = self.design.components
        paired = any(len(component.classified.losses.at_stage("paired")) for component in components)
        return paired and any(
            component.consensus
            and component.consensus.reason in component.estimate.sample.classified.losses.missing_counts()
            for component in components
        )

    @cached_property
    def se(self) -> float:
        return float(self.shifts.std()) * math.sqrt(self._groups - 1)


def spread_of(design: Design) -> SamplingError:
    """The sampling error over one design's clusters."""
    drops = any(
        (step := component.operations[0].consensus) and step.drops_clips for component in design.components
    )
    return _ResettledSpread(design) if drops and design.cluster == REVIEWER else SamplingError(design)


class _CrossedSpread(SamplingError):
    """The error over two crossed sources (Cameron, Gelbach and Miller, 2011).

    It is each one's variance, less that of their intersection, which both have counted, if that is known.
    """

    def __init__(self, sources: Sequence[SamplingError], both: SamplingError | None) -> None:
        super().__init__(sources[0].design)
        self._sources, self._both = sources, both
        self.freedom = min(source.freedom for source in sources)
        self.smooth, self.crossed = True, True
        self.fewest_clusters = min(source.effective_clusters for source in sources)
        self.inflation = max(self.se / sources[0].se, 1.0) if not self.obstacle and sources[0].se else 1.0
        self.cluster = " and ".join(source.cluster for source in sources)

    @cached_property
    def obstacle(self) -> str | None:
        return next(
            (spread.obstacle for spread in (*self._sources, self._both) if spread and spread.obstacle), None
        )

    @cached_property
    def se(self) -> float:
        """The joint error. It is never below either source's alone, which the subtraction can give by chance."""
        errors = [source.se for source in self._sources]
        total, shared = math.hypot(*errors), self._both.se if self._both else 0.0
        return max(total * math.sqrt(max(1 - (shared / total) ** 2, 0)), *errors) if total else 0.0

    def sources(self) -> dict[str, float]:
        return {} if self.obstacle else {source.cluster: source.se for source in self._sources}


def _spread_by(cluster: str | None, observations: Observations, design: Designer) -> SamplingError:
    """The error over a column, over two with a comma between them, or with None over the outermost level."""
    if cluster is None or cluster in observations.types or "," not in cluster:
        return spread_of(design(cluster))
    names = [name.strip() for name in cluster.split(",")]
    for name in names:
        observations.require(name, "cluster")
    if len(set(names)) != 2 or len(names) > 2:
        raise InputError(f"cluster: give one column, or two different ones that cross, and not {cluster!r}.")
    levels = observations.levels
    outer, inner = sorted(names, key=lambda name: levels.index(name) if name in levels else len(levels))
    path = observations.path(outer) if outer in levels else (outer,)
    sources = [spread_of(design(outer)), spread_of(design(Crossing((inner,))))]
    resettled = any(isinstance(source, _ResettledSpread) for source in sources)
    return _CrossedSpread(sources, None if resettled else SamplingError(design(Crossing((*path, inner)))))


@dataclass(frozen=True)
class CrossedLevel:
    """A level whose units recur under other parents."""

    by: Crossing
    certain: bool
    """Otherwise its keys may merely number things, and it counts only if its units differ beyond chance."""


def sampled_level(observations: Observations) -> str:
    """The outermost level that is not fixed.

    Runs were once recorded with each trial or rater as an item, and its `task` as a stratum. That task is sampled.
    """
    level, levels = default_cluster(observations), observations.levels
    if level == observations.run.item and level != levels[0] and _is_replicate(level):
        parent = levels[levels.index(level) - 1]
        return parent if parent in STRATA else level
    return level


def _is_replicate(level: str) -> bool:
    return is_repeat(level) or is_rater(level)


def _is_shared(level: str) -> bool:
    """Whether the name says that a key means the same under every parent."""
    return is_seed(level) or is_rater(level) or noun(level) in _CONDITIONS


def _is_numbered(observations: Observations, level: str) -> bool:
    """Whether its keys differ only in their digits, as `0, 1` and `clip-a1, clip-a2` do."""
    keys = observations.first_keys(level, _FIRST_KEYS)
    stems = {"" if key.isdecimal() else _DIGITS.sub("", key) for key in keys if key is not None}
    return len(stems) <= 1


def _key_codes(observations: Observations, columns: Sequence[str], rows: Integers) -> Integers:
    codes = np.zeros(len(rows), np.int64)
    for column in columns:
        ranks, labels = rank_keys(observations.cells(column, rows))
        codes = renumbered(codes * (len(labels) + 1) + ranks + 1)
    return codes


def _recurs(parents: Integers, keys: Integers, *, may_be_numbering: bool) -> bool:
    """Whether keys come again under other parents, and not just because each parent counts from the start."""
    count = int(keys.max()) + 1
    pairs = np.sort(parents * count + keys)
    pairs = pairs[changes(pairs)]
    if count < 2 or len(pairs) < _LEAST_RECURRENCE * count:
        return False
    sizes = np.bincount(renumbered(pairs // count))
    if not may_be_numbering or len(pairs) >= _FULL_GRID * len(sizes) * count:
        return True
    larger_than = len(sizes) - np.cumsum(np.bincount(sizes, minlength=count))[:count]
    return not np.array_equal(np.sort(np.bincount(pairs % count))[::-1], larger_than)


def _crossing(observations: Observations, columns: Sequence[str]) -> Crossing:
    """Stratified by those of its leading columns that are fixed."""
    fixed = [column in observations.run.fixed for column in columns[:-1]]
    return Crossing(tuple(columns), [*fixed, False].index(False))


def crossed_levels(observations: Observations, outer: str) -> list[CrossedLevel]:
    """The sampled levels that cross `outer`, and `outer` itself if its units recur in several strata."""
    crossed = observations.structure.crossed
    if outer not in crossed:
        crossed[outer] = _find_crossed_levels(observations, outer)
    return crossed[outer]


def _find_crossed_levels(observations: Observations, outer: str) -> list[CrossedLevel]:
    levels, fixed = observations.levels, observations.run.fixed
    found: list[CrossedLevel] = []
    for depth in range(max(levels.index(outer), 1), len(levels)):
        level, above = levels[depth], levels[:depth]
        if level in fixed or noun(level) in _POSITIONS:
            continue
        # Under nothing but seeds, raters or repeats, and strata, lie the items that each of them saw.
        is_item = not found and not is_repeat(level) and any(map(_is_replicate, above))
        is_item &= all(_is_replicate(name) or name in fixed for name in above)
        certain = _is_shared(level) or (noun(level) in _SUBJECTS and any(map(_is_shared, above)))
        numbered = not certain and _is_numbered(observations, level)
        in_usual_strata = level == outer and set(above) <= set(STRATA)
        is_part = noun(level) in _PARTS or "frame" in map(noun, above)
        if numbered and not is_item and (in_usual_strata or is_repeat(level) or is_part):
            continue
        columns = [*(name for name in above if is_item and not _is_replicate(name)), level]
        rows = observations.starts(level)
        keys = _key_codes(observations, columns, rows)
        parents = [owners(observations.starts(above[-1] if level == outer else outer), rows)]
        parents += [_key_codes(observations, source.by.columns, rows) for source in found]
        # A few numbers under each of many participants may well be each one's own clips.
        numbered &= not (is_item and keys.max() >= parents[0].max())
        if all(_recurs(parent, keys, may_be_numbering=numbered) for parent in parents):
            found.append(CrossedLevel(_crossing(observations, columns), not numbered))
    return found


@dataclass(frozen=True)
class _Error:
    se: float
    clusters: int
    freedom: float


def _error(design: Design, shifts: Floats | None = None) -> _Error:
    """The jackknife's. A filled row that stands for a whole clip has no seed or rater, and is no cluster here."""
    strata, weights, shifts = design.strata, design.weights, design.shifts if shifts is None else shifts
    if any(part.keys[-1].null_count for part in design.parts):
        named = design.widened([valid(part.keys[-1]).astype(float) for part in design.parts])
        keyed: Mask = sum(named, np.zeros(1)) > 0
        strata, weights, shifts = renumbered(strata[keyed]), weights[keyed], shifts[keyed]
    if len(strata) < 2:
        return _Error(math.nan, 1, 1.0)
    effective = weights.sum() ** 2 / (np.square(weights).sum() or 1)
    return _Error(standard_error(shifts, strata), len(strata), max(effective - strata.max() - 1, 1.0))


def _cell_shifts(grid: Design) -> Floats:
    if not all(part.are_means for part in grid.parts):
        return grid.shifts
    return grid.shift(grid.widened([part.cell_shifts for part in grid.parts]))


def _noise(base: Design, crossed: Design) -> tuple[float, float]:
    """The error that both sources have counted, from single cells, and its degrees of freedom.

    In a sparse design that is the error over cells (Cameron, Gelbach and Miller, 2011). In a full grid it is the
    residual of a two-way analysis of variance, since there the effects of one source cancel within the other.
    """
    columns = list(dict.fromkeys([*base.parts[0].key_columns, *crossed.parts[0].key_columns]))
    grid = base.over(_crossing(base.components[0].classified.observations, columns))
    one, other, cells = _error(base), _error(crossed), _error(grid, _cell_shifts(grid))
    if cells.clusters == one.clusters:
        return one.se, one.freedom
    left = cells.clusters - one.clusters - other.clusters + 1
    if left < 1 or not cells.se > 0:
        return cells.se, cells.freedom
    explained = sum((error.se / cells.se) ** 2 * (error.clusters - 1) for error in (one, other))
    residual, filled = (
        max(cells.clusters - 1 - explained, 0) / left,
        cells.clusters / one.clusters / other.clusters,
    )
    noise = cells.se * math.sqrt(filled * residual + 1 - filled)
    if not grid.in_step:
        # Where each model has its own seeds, the cells hold item effects that the difference cancels.
        apart = (_noise(base.only([at]), crossed.only([at]))[0] for at in range(len(base.components)))
        noise = min(noise, math.hypot(*apart))
    return noise, left


@dataclass(frozen=True)
class _AddedSource:
    """What a source adds to the error over the base's clusters."""

    name: str
    alone: _Error
    counted: float
    """The part of that error which the base has counted too."""


def _beyond(se: float, counted: float) -> float:
    return se * math.sqrt(1 - (counted / se) ** 2) if se > counted else 0.0


def _crossed_extra(base: Design, source: CrossedLevel) -> _AddedSource | None:
    from scipy.special import fdtri

    having = [at for at, component in enumerate(base.components) if _has(component, source.by)]
    base = base if len(having) == len(base.components) else base.only(having)
    crossed = base.over(source.by)
    alone = _error(crossed)
    if math.isnan(alone.se):
        return None
    noise, freedom = _noise(base, crossed)
    if not source.certain and not alone.se > noise * math.sqrt(fdtri(alone.freedom, freedom, 1 - _CHANCE)):
        return None
    return _AddedSource(crossed.cluster, alone, 0.0 if math.isnan(noise) else noise)


def _has(component: Component, by: Crossing) -> bool:
    return set(by.columns) <= set(component.classified.observations.levels)


def _identity_columns(component: Component) -> dict[str, Sequence[str]]:
    types = component.classified.observations.types
    return {name: at for name, at in component.entities.items() if len(at) > 1 and set(at) <= set(types)}


def _identity_extra(base: Design) -> _AddedSource | None:
    """Every pair that touches an identity is deleted with it (Aronow, Samii and Assenova, 2015).

    Of several entities, such as identities and their images, the one with the fewest members is taken.
    """
    at, component = next(
        (at, component) for at, component in enumerate(base.components) if _identity_columns(component)
    )
    observations = component.classified.observations
    by_item = Crossing(observations.path(observations.run.item))
    if base.parts[at].key_columns == by_item.columns:
        pairs = base
    elif all(_has(other, by_item) for other in base.components):
        pairs = base.over(by_item)
    else:
        return None
    part, places = pairs.parts[at], pairs.places(at)
    entities = {
        name: joint_codes([observations.cells(column, part.rows) for column in columns])
        for name, columns in _identity_columns(component).items()
    }
    name = min(entities, key=lambda entity: len(entities[entity][1]))
    ends = np.sort(np.stack(entities[name][0], axis=1).astype(np.int64), axis=1)
    touches = (ends >= 0) & (np.diff(ends, axis=1, prepend=-1) > 0)
    of_touch, identities = np.nonzero(touches)[0], ends[touches]
    scale = float(np.abs(pairs.shifts).max())
    if not 0 < scale < math.inf or not len(identities) or identities.min() == identities.max():
        return None
    shifts, weights = pairs.shifts[places] / scale, pairs.weights[places]
    shifts -= shifts.mean()
    shares = np.bincount(identities, weights[of_touch])
    totals = np.bincount(identities, shifts[of_touch]) / (1 - np.minimum(shares, 0.5))
    # A pair of two identities has been counted twice, and one of none not at all.
    variance = np.square(totals).sum() - ((touches.sum(axis=1) - 1) * np.square(shifts)).sum()
    effective = shares.sum() ** 2 / np.square(shares).sum()
    alone = _Error(
        scale * math.sqrt(max(variance, 0)), int(np.count_nonzero(shares)), max(effective - 1, 1.0)
    )
    return _AddedSource(name, alone, SamplingError(base).se)


def _smoothed(component: Component, keep: int) -> Component:
    """The component with a mean, or for pairs the AUC, for each step past the first `keep` that has no jackknife."""

    def smooth(operation: Operation) -> Operation:
        if label := operation.reduction.label:
            return Operation(Reduction(reduce=AUC.name, label=label))
        return (
            operation
            if isinstance(operation.reducer.smooth, Totals)
            else Operation(Reduction(), operation.per)
        )

    operations = [*component.operations[:keep], *map(smooth, component.operations[keep:])]
    return replace(component, operations=operations, like=component.estimate)


class _SourcesSpread(SamplingError):
    """The variance over the base's clusters, plus what each other source adds to it.

    Each part is scaled by its own t (Banerjee, 1961). Satterthwaite's pooled degrees of freedom would be too many
    just when three seeds happen to agree.
    """

    def __init__(self, base: SamplingError, extras: Sequence[_AddedSource]) -> None:
        from scipy.special import stdtridf

        super().__init__(base.design)
        self._base, self._extras, self.crossed = base, extras, True
        self.cluster = " and ".join([base.cluster, *(extra.name for extra in extras)])
        self.fewest_clusters = min(self.effective_clusters, *(extra.alone.freedom + 1 for extra in extras))
        self.se = math.hypot(base.se, *(_beyond(extra.alone.se, extra.counted) for extra in extras))
        reaches = [base.se * t_quantile(base.freedom, 0.975)]
        for extra in extras:
            # The error of two or three seeds is too unsure to take all of the noise out of it.
            added = _beyond(extra.alone.se, extra.counted * math.sqrt(1 - 1 / extra.alone.freedom))
            reaches.append(added * t_quantile(extra.alone.freedom, 0.975))
        self.se = self.beyond_rounding(self.se)
        alone = (extra.alone.se * t_quantile(extra.alone.freedom, 0.975) for extra in extras)
        if self.se and (reach := max(math.hypot(*reaches), *alone)) > reaches[0]:
            self.freedom = float(stdtridf(0.975, reach / self.se))
            self.inflation = reach / reaches[0] if base.se else 1.0
        self.shifts = base.shifts

    def sources(self) -> dict[str, float]:
        others = {extra.name: extra.alone.se for extra in self._extras}
        return {self._base.cluster: self._base.se} | others


def _rebased(design: Design, sources: list[CrossedLevel]) -> tuple[Design, list[CrossedLevel]]:
    """The items with the most units are the base, so that the order of the levels does not matter."""
    outer = design.parts[0]
    candidates = {
        source: design.over(source.by)
        for source in (() if outer.strata_level else sources)
        if source.certain
        and not _is_replicate(source.by.columns[-1])
        and all(_has(component, source.by) for component in design.components)
    }
    usable = [
        source
        for source, other in candidates.items()
        if (other.count > design.count or _is_replicate(outer.name))
        and (other.smooth or all(len(part.steps) == 1 for part in other.parts))
    ]
    if not usable:
        return design, sources
    chosen = max(usable, key=lambda source: candidates[source].count)
    former = CrossedLevel(Crossing(outer.key_columns), is_seed(outer.name) or not is_repeat(outer.name))
    return candidates[chosen], [former, *(source for source in sources if source != chosen)]


def spread_for(
    components: Sequence[Component], cluster: str | None, designer: Designer, revision: int
) -> SamplingError:
    """The sampling error over the rule's `cluster`, or else over the default of this revision."""
    if cluster is None and revision > 1:
        return _default_spread(components, designer)
    return _spread_by(cluster, components[0].classified.observations, designer)


def _default_spread(components: Sequence[Component], designer: Designer) -> SamplingError:
    """How the value varies over everything that the design samples."""
    outer = [sampled_level(component.classified.observations) for component in components]
    usual = [default_cluster(component.classified.observations) for component in components]
    shared = outer != usual and all(
        outer[-1] in component.classified.observations.levels for component in components
    )
    design = designer(outer[-1] if shared else None)
    outers = {part.estimate.observations: part.name for part in design.parts}
    found = {source.by: source for pair in outers.items() for source in crossed_levels(*pair)}
    design, sources = _rebased(design, list(found.values()))
    base, paired = spread_of(design), any(map(_identity_columns, components))
    if not (sources or paired) or base.obstacle:
        return base
    measured = _measurable(design, sources)
    error = base.se if measured is design else SamplingError(measured).se
    factor = base.se / error if error > 0 else 1.0
    extras = [
        _resettled(design, source) or _scaled(_crossed_extra(measured, source), factor) for source in sources
    ]
    extras.append(_scaled(_identity_extra(measured), factor) if paired else None)
    return _SourcesSpread(base, list(filter(None, extras))) if any(extras) else base


def _scaled(extra: _AddedSource | None, factor: float) -> _AddedSource | None:
    return extra and _AddedSource(
        extra.name, replace(extra.alone, se=extra.alone.se * factor), extra.counted * factor
    )


def _resettled(design: Design, source: CrossedLevel) -> _AddedSource | None:
    """The reviewers' error under a treatment that drops clips, where settling every clip afresh is quick."""
    rows = max(component.classified.observations.rows for component in design.components)
    if (
        source.by.columns != (REVIEWER,)
        or rows > _MOST_RESETTLED
        or not all(_has(component, source.by) for component in design.components)
    ):
        return None
    spread = spread_of(design.over(source.by))
    if not isinstance(spread, _ResettledSpread) or spread.obstacle:
        return None
    return _AddedSource(REVIEWER, _Error(spread.se, spread.design.count, spread.freedom), 0.0)


def _measurable(design: Design, sources: Sequence[CrossedLevel]) -> Design:
    """The design itself, or for a statistic with no jackknife over every source, that of the mean in its place.

    The statistic's error is then taken to grow by the same factor as the mean's.
    """
    components = []
    for component, part in zip(design.components, design.parts, strict=True):
        spanning = [
            part,
            *(component.clusters(source.by) for source in sources if _has(component, source.by)),
        ]
        keep = len(component.operations) - max(len(clusters.steps) for clusters in spanning)
        smoothed = _smoothed(component, keep)
        components.append(component if list(smoothed.operations) == list(component.operations) else smoothed)
    same = all(new is old for new, old in zip(components, design.components, strict=True))
    return design if same else design.over(design.by, components)
