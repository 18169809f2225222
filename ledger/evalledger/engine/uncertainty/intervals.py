"""Standard errors, and the interval that suits each estimator: t, Wilson, logit, bootstrap or order statistics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import NO_ROWS, Floats, Integers, Mask, renumbered, without
from evalledger.distributions import normal_cdf, normal_quantile, t_quantile
from evalledger.engine.evaluation import Component
from evalledger.engine.reducers.definition import LABEL
from evalledger.engine.reducers.verification import threshold_rank
from evalledger.engine.rows import VALUE
from evalledger.engine.uncertainty.clusters import Clusters, norm, standard_error
from evalledger.engine.uncertainty.design import MOST_GROUPS, ClusterGroups, Design
from evalledger_schemas.numbers import IntervalMethod, Uncertainty

Ends = tuple[float, float]
_HEAVY = 1.5
_MARKED = 1.0
_NOTICEABLE = 0.5
_FEW_CLUSTERS = 20
_FEWEST_CLUSTERS = 8
_MOST_ROWS_LOOKED_AT = 200_000
# Draws that miss a lone outlier have almost no spread, and would stretch the interval without limit.
MOST_STRETCH = 3.0
_ROUNDING_NOISE = 2.0**-51
_MOST_UNDEFINED_DRAWS = 0.05
_RARE = 0.05
_UNSEEN_TAIL = 0.099  # of the interval's width


def quantile_of_t(freedom: float, confidence: float) -> float:
    """How many standard errors a two-sided interval reaches."""
    return t_quantile(freedom, (1 + confidence) / 2)


def welch_freedom(errors: Iterable[tuple[float, float]]) -> float:
    """The degrees of freedom of a sum of independent estimates, from the standard error and freedom of each."""
    errors = list(errors)
    if not (total := math.hypot(*(se for se, _ in errors))):
        return min(freedom for _, freedom in errors)
    inverse = math.fsum((se / total) ** 4 / freedom for se, freedom in errors)
    return 1 / inverse if inverse else math.inf


def exact_share(successes: float, trials: float, tail: float) -> Ends:
    """Clopper and Pearson's bounds on a share, each wrong with at most the chance `tail`."""
    from scipy.special import betaincinv

    failures = trials - successes
    return (
        float(betaincinv(successes, failures + 1, tail)) if successes > 0 else 0.0,
        1 - float(betaincinv(failures, successes + 1, tail)) if failures > 0 else 1.0,
    )


def _effective_size(events: Mask, of_member: Integers, strata: Integers, inflation: float) -> float:
    """How many independent members would give the share of `events` the error that these clusters give it."""
    sizes = np.bincount(of_member, minlength=len(strata))
    members, share, present = len(events), float(events.mean()), sizes > 0
    clusters = members**2 / float(np.square(sizes, dtype=np.float64).sum())
    strata = renumbered(strata[present])
    size = clusters
    if 0 < share < 1 and present.sum() > 1 and (clusters < members or strata.any()):
        hits = np.bincount(of_member, events, len(sizes))[present]
        se = standard_error((share * sizes[present] - hits) / (members - sizes[present]), strata)
        t = t_quantile(max(clusters - strata.max() - 1, 1), 0.975)
        size = max(share * (1 - share) * (normal_quantile(0.975) / t / se) ** 2, clusters) if se else clusters
    # Only strata can make a sample worth more than its size.
    return (size if strata.any() else min(size, members)) / inflation**2


class QuantileBounds:
    """Bounds on a quantile that assume nothing of the scores' distribution.

    Among n independent values, the count below the true quantile is binomial, so two of the sorted values bound
    it. Clustered values count as fewer independent ones (Woodruff, 1952; Korn and Graubard, 1998).
    """

    def __init__(
        self, values: Floats, of_member: Integers, strata: Integers, q: float, inflation: float
    ) -> None:
        self._sorted, self._q = np.sort(values), q
        middle = self._sorted[round(q * (len(values) - 1))]
        below = values < middle if middle == self._sorted[-1] else values <= middle
        self._size = _effective_size(below, of_member, strata, inflation)
        self._clusters = int(np.count_nonzero(np.bincount(of_member)))

    def _rank(self, q: float, tail: float) -> int:
        """Of the highest value that lies below the true q quantile but for the chance `tail`; 0 if none does."""
        from scipy.special import bdtrik

        if q <= 0 or (1 - q) ** self._size > tail:
            return 0
        rank = float(bdtrik(tail, self._size, q)) + 1 if q < 1 else self._size
        count = len(self._sorted)
        return min(max(math.floor(rank * (count + 1) / (self._size + 1) + 1e-9), 1), count)

    def at(self, tail: float) -> Ends:
        """The bounds. An end is infinite where the whole sample could well lie on one side of the quantile."""
        low, high = self._rank(self._q, tail), self._rank(1 - self._q, tail)
        lowest = float(self._sorted[low - 1]) if low else -math.inf
        return lowest, float(self._sorted[-high]) if high else math.inf

    def is_open(self, tail: float) -> tuple[bool, bool]:
        """Whether each end would be open even if the clusters were of equal size."""
        size = max(self._size, self._clusters)
        return (1 - self._q) ** size > tail, self._q**size > tail


class AcceptRateBounds:
    """Bounds on a true-accept rate, from the error of the impostors' threshold and that of the genuine share."""

    def __init__(self, clusters: Clusters, inflation: float) -> None:
        step = clusters.steps[0]
        scores, genuine = step.members[VALUE], step.members[LABEL] == 1
        far = step.operation.reduction.far or 0.0
        of_member, strata, impostors = clusters.of_member, clusters.strata, scores[~genuine]
        self._rate, self._genuine = float(step.values[0]), np.sort(scores[genuine])
        self._threshold = QuantileBounds(impostors, of_member[~genuine], strata, 1 - far, inflation)
        accepted = scores[genuine] > np.sort(impostors)[int(threshold_rank(len(impostors), far))]
        self._size = _effective_size(accepted, of_member[genuine], strata, inflation)

    def at(self, tail: float) -> Ends:
        """The bounds, with the two errors' reaches added in squares (Zou and Donner, 2008)."""
        rate, rejected = self._rate, np.searchsorted(self._genuine, self._threshold.at(tail), "right")
        most, least = (1 - rejected / len(self._genuine)).tolist()
        low, high = exact_share(rate * self._size, self._size, tail)
        return (
            max(rate - math.hypot(rate - least, rate - low), 0.0),
            min(rate + math.hypot(most - rate, high - rate), 1.0),
        )

    def is_open(self, tail: float) -> tuple[bool, bool]:
        """Whether each end rests on a threshold that the impostors are too few to bound."""
        low, high = self._threshold.is_open(tail)
        return high, low


def order_bounds(clusters: Clusters, inflation: float) -> QuantileBounds | AcceptRateBounds | None:
    """The bounds, if the one reduction across clusters is a quantile or a true-accept rate.

    `inflation` is how many times larger other sources of variation make the error over these clusters.
    """
    step = clusters.steps[0]
    if len(clusters.steps) > 1:
        return None
    if (q := step.operation.quantile) is not None:
        return QuantileBounds(step.members[VALUE], clusters.of_member, clusters.strata, q, inflation)
    return AcceptRateBounds(clusters, inflation) if step.operation.reducer.interval == "accept rate" else None


def _is_heavily_skewed(design: Design) -> bool:
    """Whether a mean is too skewed for the t interval.

    It is judged on the scored rows, since the samples that mislead t are those whose few clusters look tame.
    """
    if not _FEWEST_CLUSTERS <= design.count <= MOST_GROUPS or not _are_means(design.components[0]):
        return False
    of_clusters = _cluster_skewness(design)
    return abs(of_clusters) >= _NOTICEABLE and _long_side(design.components[0], _HEAVY, 3) * of_clusters > 0


def _unseen_tail(design: Design) -> int:
    """The side, 1 or -1, on which a few clusters of skewed scores have probably missed the tail; else 0."""
    component = design.components[0]
    return _long_side(component, _MARKED, 3) if design.count < _FEW_CLUSTERS and _are_means(component) else 0


def difference_skewness(design: Design) -> float:
    """The skewness of the clusters' differences, where it is beyond chance; else 0."""
    if not (design.smooth and _FEWEST_CLUSTERS <= design.count <= _MOST_ROWS_LOOKED_AT):
        return 0.0
    skewness = _cluster_skewness(design)
    beyond_chance = abs(skewness) >= max(_NOTICEABLE, 2 * math.sqrt(6 / design.count))
    return skewness if beyond_chance else 0.0


def _are_means(component: Component) -> bool:
    return all(operation.is_mean for operation in component.operations)


def _cluster_skewness(design: Design) -> float:
    return _skewness(_residuals(design) / np.where(design.weights, design.weights, 1))


def _long_side(component: Component, least: float, errors: float) -> int:
    """The sign of the scored rows' skewness, if it is at least `least` and so many standard errors; else 0."""
    classified = component.estimate.sample.classified
    scores = without(classified.values[VALUE], classified.losses.rows)
    scores = scores[:: len(scores) // _MOST_ROWS_LOOKED_AT + 1]
    skewness, beyond_chance = _skewness(scores), errors * math.sqrt(6 / max(len(scores), 1))
    return int(np.sign(skewness)) if abs(skewness) >= max(least, beyond_chance) else 0


def _studentised_reach(design: Design, confidence: float, half_width: float) -> tuple[float, float]:
    """How far the interval reaches below and above the value: at least as far as the t interval."""
    residuals, weights = _residuals(design) / half_width, design.weights
    groups = ClusterGroups(design.strata)
    times = np.concatenate(list(groups.draws()))[:, groups.of_cluster]
    total_weights = (times * weights).sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = (times * residuals).sum(axis=1, keepdims=True) / total_weights
        errors = (
            np.sqrt((times * (residuals - weights * shifts) ** 2).sum(axis=1, keepdims=True)) / total_weights
        )
        reaches = np.nan_to_num(shifts / errors) * math.sqrt(np.square(residuals).sum())
    low, high = np.quantile(
        reaches.clip(-MOST_STRETCH, MOST_STRETCH), [(1 - confidence) / 2, (1 + confidence) / 2]
    )
    return max(float(high), 1.0) * half_width, max(-float(low), 1.0) * half_width


def _residuals(design: Design) -> Floats:
    """Each cluster's weight times its distance from its stratum's mean, recovered from the jackknife."""
    within = design.weights / np.maximum(np.bincount(design.strata, design.weights), 1e-300)[design.strata]
    residuals: Floats = -design.shifts * (1 - within)
    return residuals


def _skewness(values: Floats) -> float:
    centred = values - values.sum() / len(values) if len(values) else values
    scale = np.abs(centred).max(initial=0.0)
    if not scale:
        return 0.0
    centred = centred / scale
    squares = centred * centred
    return float((squares * centred).sum() / len(values) / (squares.sum() / len(values)) ** 1.5)


@dataclass(frozen=True)
class Precision:
    """A standard error and an interval, with how they were made."""

    se: float | None
    interval: tuple[float, float] | None
    uncertainty: Uncertainty


class SamplingError:
    """How much a value would vary over other samples of clusters."""

    def __init__(self, design: Design) -> None:
        self.design, self.cluster, self.smooth, self.crossed = design, design.cluster, design.smooth, False
        self.effective_clusters = design.effective_clusters
        self.freedom = max(self.effective_clusters - len(design.stratum_sizes), 1.0)
        self.lone_strata = int(np.count_nonzero(design.stratum_sizes == 1))
        self.fewest_clusters = self.effective_clusters
        """Of any source of variation."""
        self.inflation = 1.0
        """How many times further the interval reaches than it would over the design's clusters alone."""

    @cached_property
    def order_bounds(self) -> QuantileBounds | AcceptRateBounds | None:
        """The bounds from order statistics, for a statistic that has them."""
        return order_bounds(self.design.parts[0], self.inflation)

    @cached_property
    def shifts(self) -> Floats:
        """How far the value moves in each deletion of the jackknife, or each draw of the bootstrap."""
        return self.design.shifts if self.design.smooth else self.design.bootstrap_shifts()

    @cached_property
    def obstacle(self) -> str | None:
        """Why there can be no standard error."""
        design = self.design
        if self.lone_strata == design.count:
            return f"only one {design.cluster}" + " in each stratum" * (self.lone_strata > 1)
        if any(step.operation.reducer.interval is None for part in design.parts for step in part.steps):
            return f"the value is that of one {design.cluster}, picked by its place"
        if np.count_nonzero(np.isnan(self.shifts)) / len(self.shifts) > (
            0 if design.smooth else _MOST_UNDEFINED_DRAWS
        ):
            return f"the value is undefined when some {design.cluster} is left out"
        return None

    @cached_property
    def se(self) -> float:
        """The standard error."""
        design, shifts = self.design, self.shifts
        if design.smooth:
            se = standard_error(shifts, design.strata if len(design.stratum_sizes) > 1 else NO_ROWS)
        else:
            shifts = shifts[~np.isnan(shifts)]
            se = norm(shifts - shifts.mean()) / math.sqrt(len(shifts) - 1)
        return self.beyond_rounding(se)

    def beyond_rounding(self, se: float) -> float:
        """A standard error, or 0 if rounding alone could give it."""
        design = self.design
        size = max(
            abs(component.plan.slope * (component.estimate.value or 0)) for component in design.components
        )
        return se if se * math.sqrt(design.count) > _ROUNDING_NOISE * size else 0.0

    def sources(self) -> dict[str, float]:
        """The standard error from each source alone, where there are several."""
        return {}


def obstacle_of(spread: SamplingError, revision: int) -> str | None:
    """Why there can be no interval."""
    for part in spread.design.parts if revision > 1 and spread.design.count > 1 else ():
        if part.steps[0].operation.quantile in (0, 1):
            return f"the value is that of the most extreme {spread.design.cluster}, and a new one could lie beyond it"
    return spread.obstacle


def described(
    spread: SamplingError,
    confidence: float,
    revision: int,
    method: IntervalMethod | None = None,
    ends: Ends | None = None,
) -> Precision:
    """An interval with how it was made, or with why there is none."""
    design, obstacle = spread.design, obstacle_of(spread, revision)
    note = obstacle or (None if method else f"no variation from one {design.cluster} to another")
    if method and spread.lone_strata:
        note = f"{spread.lone_strata:,} of the strata have one {design.cluster} each, and add nothing to the error"
    if ends and (
        sides := [side for side, end in zip(("below", "above"), ends, strict=True) if math.isinf(end)]
    ):
        note = f"the sample is too small to bound the value from {' or '.join(sides)}"
    uncertainty = Uncertainty(
        method=method,
        confidence=confidence,
        cluster=spread.cluster,
        clusters=design.count,
        strata=len(design.stratum_sizes),
        degrees_of_freedom=spread.freedom if method else None,
        note=note,
        sources=spread.sources(),
        revision=revision,
    )
    return Precision(None if obstacle else spread.se, ends, uncertainty)


def precision(
    value: float, spread: SamplingError, confidence: float, revision: int, *, own_scale: bool
) -> Precision:
    """A value's standard error and interval.

    `own_scale` is false where the rows' own scale has been changed or combined with others.
    """
    if obstacle_of(spread, revision):
        return described(spread, confidence, revision)
    if revision == 1 or not own_scale:
        found = _usual_interval(value, spread, confidence, own_scale and not spread.crossed)
    else:
        found = _interval(value, spread, confidence)
    result = described(spread, confidence, revision, *(found or ()))
    if found and found[0] == "order-statistics" and (note := _unbounded_threshold(spread, confidence)):
        return replace(result, uncertainty=result.uncertainty.model_copy(update={"note": note}))
    return result


def _unbounded_threshold(spread: SamplingError, confidence: float) -> str | None:
    bounds = spread.order_bounds
    if isinstance(bounds, AcceptRateBounds) and bounds.is_open((1 - confidence) / 2)[0]:
        return "the impostors are too few to bound the threshold at this false-accept rate"
    return None


def _interval(value: float, spread: SamplingError, confidence: float) -> tuple[IntervalMethod, Ends] | None:
    """The method that suits the statistic, held within the statistic's range."""
    design, component = spread.design, spread.design.components[0]
    t, z = t_quantile(spread.freedom, (1 + confidence) / 2), normal_quantile((1 + confidence) / 2)
    outermost = (step.reducer.interval for step in reversed(component.operations) if not step.is_mean)
    suited = next(outermost, "usual")
    found: tuple[IntervalMethod, Ends] | None
    if spread.order_bounds:
        found = "order-statistics", spread.order_bounds.at((1 - confidence) / 2)
    elif design.smooth and suited == "logit":
        found = _auc_interval(value, spread, t, z)
    elif suited == "error rate":
        found = "wilson", _error_rate_interval(value, spread, t, z)
    elif design.smooth and suited == "wilson":
        found = "wilson", _score_interval(value, spread, t, z)
    else:
        found = _usual_interval(value, spread, confidence, own_scale=True)
        if found and found[0] in ("jackknife-t", "bootstrap-t") and not design.parts[0].binary_trials:
            found = found[0], _towards_unseen_tail(value, found[1], _unseen_tail(design), t * spread.se)
    if found and (limits := range_of(component, design.parts[0])):
        return found[0], (max(found[1][0], limits[0]), min(found[1][1], limits[1]))
    return found


def _usual_interval(
    value: float, spread: SamplingError, confidence: float, own_scale: bool
) -> tuple[IntervalMethod, Ends] | None:
    design, se = spread.design, spread.se
    t, z = t_quantile(spread.freedom, (1 + confidence) / 2), normal_quantile((1 + confidence) / 2)
    if own_scale and design.smooth and (trials := design.parts[0].binary_trials):
        size = value * (1 - value) / se**2 * (z / t) ** 2 if se else spread.effective_clusters
        low, high = _wilson(value, min(max(size, spread.fewest_clusters), trials), z)
        if se and trials > design.count and min(value, 1 - value) < _RARE and _is_heavily_skewed(design):
            # Rare events come in bursts, and a sample without the largest burst understates its own error.
            below, above = _studentised_reach(design, confidence, t * se)
            if value < _RARE:
                return "bootstrap-t", (low, max(high, min(value + above, 1.0)))
            return "bootstrap-t", (min(low, max(value - below, 0.0)), high)
        return "wilson", (low, high)
    if not se:
        return None
    if not spread.smooth:
        # Plain percentiles are too narrow in small samples, by the factor that t corrects for a mean.
        t = t_quantile(SamplingError(design).freedom, (1 + confidence) / 2)
        tail = normal_cdf(-t * math.sqrt(design.count / (design.count - len(design.stratum_sizes))))
        low, high = (np.nanquantile(spread.shifts, [tail, 1 - tail]) * spread.inflation).tolist()
        return "bootstrap", (value + low, value + high)
    if own_scale and _is_heavily_skewed(design):
        below, above = _studentised_reach(design, confidence, t * se)
        return "bootstrap-t", (value - below, value + above)
    return "jackknife-t", (value - t * se, value + t * se)


def _towards_unseen_tail(value: float, ends: Ends, side: int, half_width: float) -> Ends:
    low, high = ends
    further, furthest = _UNSEEN_TAIL * (high - low), MOST_STRETCH * half_width
    return (
        max(low - further, value - furthest) if side < 0 else low,
        min(high + further, value + furthest) if side > 0 else high,
    )


def _auc_interval(value: float, spread: SamplingError, t: float, z: float) -> tuple[IntervalMethod, Ends]:
    """On the logit scale. With no variation, as when the classes never overlap, Wilson's for the rarer class."""
    from scipy.special import expit, logit

    if spread.se and 0 < value < 1:
        reach = t * spread.se / (value * (1 - value))
        return "logit", (float(expit(logit(value) - reach)), float(expit(logit(value) + reach)))
    labels = spread.design.parts[0].steps[0].members[LABEL]
    rarer = min(np.count_nonzero(labels), np.count_nonzero(labels == 0))
    return "wilson", _wilson(value, min(float(rarer), spread.effective_clusters), z)


def _error_rate_interval(value: float, spread: SamplingError, t: float, z: float) -> Ends:
    """Wilson's interval, at the size that would give the bootstrap's error. With none, that of the rarer class."""
    labels = spread.design.components[0].estimate.steps[-1].members[LABEL]
    fewest = min(
        float(np.count_nonzero(labels)), float(np.count_nonzero(labels == 0)), spread.fewest_clusters
    )
    size = value * (1 - value) / spread.se**2 * (z / t) ** 2 if spread.se else fewest
    return _wilson(value, min(max(size, fewest), len(labels)), z)


def _score_interval(value: float, spread: SamplingError, t: float, z: float) -> Ends:
    """Wilson's interval for a mean of values between 0 and 1, which it equals where they are all 0 or 1.

    Each end is tested with the variance that the clusters would have if enough of them lay at 0, or at 1, to
    move the mean there. Near the ceiling that allows for the hard items that the sample missed.
    """
    count = spread.effective_clusters
    variance, prior = (spread.se * t / z) ** 2 * (count - 1), z * z / count
    if spread.se and not spread.crossed:
        variance = min(variance, value * (1 - value))

    def reach(room: float) -> float:
        if room <= 0:
            return 0.0
        slope = prior * (room - variance / room)
        return (slope + math.sqrt(slope**2 + 4 * (1 + prior) * prior * variance)) / (2 + 2 * prior)

    return value - reach(value), value + reach(1 - value)


def range_of(component: Component, clusters: Clusters) -> Ends | None:
    """The lowest and highest value that the estimate can take, where they are known."""
    if clusters.binary_trials:
        return 0.0, 1.0
    fills = component.estimate.sample.fills
    limits = component.range and (
        float(fills.min(initial=component.range[0])),
        float(fills.max(initial=component.range[1])),
    )
    for operation in component.operations:
        if operation.reducer.range in ("0 or 1", "0 to 1"):
            limits = 0.0, 1.0
        elif operation.reducer.range == "unbounded":
            limits = None
    return limits


def _wilson(share: float, size: float, z: float) -> tuple[float, float]:
    prior = z * z / size
    centre = (share + prior / 2) / (1 + prior)
    half = math.sqrt(prior * share * (1 - share) + prior * prior / 4) / (1 + prior)
    return (max(centre - half, 0.0) if share else 0.0), (min(centre + half, 1.0) if share < 1 else 1.0)
