"""The interval and p of a paired difference. Both come from one method, so that they cannot disagree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from evalledger.arrays import Floats, magnitude
from evalledger.distributions import normal_cdf, normal_quantile, t_cdf, t_quantile
from evalledger.engine.uncertainty.design import Design
from evalledger.engine.uncertainty.intervals import (
    MOST_STRETCH,
    Ends,
    Precision,
    SamplingError,
    described,
    difference_skewness,
    exact_share,
    obstacle_of,
    order_bounds,
    precision,
    range_of,
)
from evalledger_schemas.numbers import IntervalMethod

Test = Literal["t", "sign", "bootstrap", "bonett-price"]

_FIRST_MOVES = 1024  # which most often show that the sizes differ
_SAME_SIZE = 1e-9
_MOST_MOVED = 0.75
_MANY_MOVES = 20
_FEWEST_FOR_RANGE = 4
# An exact bound is cautious, so it may err on one side with 3.4% where 2.5% is asked for.
_EXACT_SLACK = 1.36
_LEAST_P_PER_CLUSTER = 0.01
_LARGEST_Z, _LARGEST_T = 37.0, 1e100
_TESTS: dict[IntervalMethod, Test] = {"bonett-price": "bonett-price", "bootstrap": "bootstrap"}


@dataclass(frozen=True)
class Tested:
    """A difference's interval and p, with the name of the test."""

    precision: Precision
    p: float | None = None
    test: Test | None = None


@dataclass(frozen=True)
class _Inference:
    method: IntervalMethod
    low: float
    high: float
    p: float

    def joined(self, other: "_Inference") -> "_Inference":
        """The interval that holds both, which excludes zero only if both do."""
        method = max(self, other, key=lambda result: result.high - result.low).method
        return _Inference(method, min(self.low, other.low), max(self.high, other.high), max(self.p, other.p))


def paired_test(
    value: float, spread: SamplingError, confidence: float, revision: int, *, linear: bool
) -> Tested:
    """Test a difference whose design has A's components and then B's.

    `linear` is false where a formula combines each side's.
    """
    if revision == 1:
        return _first_revision(value, spread, confidence, linear)
    if obstacle_of(spread, revision):
        return Tested(described(spread, confidence, revision))
    design, alpha = spread.design, 1 - confidence
    result = _result(value, spread, alpha / 2, linear)
    if result is None:
        return Tested(described(spread, confidence, revision), 1.0, "t")
    low, high = result.low, result.high
    # The far tail of t rests on normality, which a handful of clusters cannot vouch for.
    if (least := _LEAST_P_PER_CLUSTER ** (design.count - len(design.stratum_sizes))) >= alpha:
        low, high = -math.inf, math.inf
    if width := _width(design):
        low, high = max(low, -width), min(high, width)
    p = min(max(result.p, least), 1.0)
    p = min(p, math.nextafter(alpha, 0)) if low > 0 or high < 0 else max(p, alpha)  # against rounding alone
    found = described(spread, confidence, revision, result.method, (low, high))
    return Tested(found, p, _TESTS.get(result.method, "t"))


def _width(design: Design) -> float | None:
    """The largest that the difference can be, where both sides have a range."""
    ranges = list(map(range_of, design.components, design.parts))
    if len(ranges) > 2 or design.components[0].plan.name or not (ranges[0] and ranges[1]):
        return None
    return max(ranges[1][1] - ranges[0][0], ranges[0][1] - ranges[1][0])


def _result(value: float, spread: SamplingError, tail: float, linear: bool) -> _Inference | None:
    design = spread.design
    if not spread.smooth:
        return _resampled(value, spread, tail)
    moves = _moves(design) if linear else None
    if moves is None:
        return _student(value, spread, tail) if spread.se else _all_alike(value, spread, tail)
    if not len(moves):
        return _student(value, spread, tail) if spread.se else _all_alike(0.0, spread, tail)
    alike = _same_size(moves)
    if spread.se and not alike and len(moves) > _MOST_MOVED * design.count:
        return _student(value, spread, tail)
    counted = _counted(moves, design, tail)
    if not spread.se or (alike and not spread.crossed):
        return counted
    return counted.joined(_student(value, spread, tail, skewed=len(moves) >= _MANY_MOVES))


def _moves(design: Design) -> Floats | None:
    """What each cluster that moved adds to a difference of means. None for another statistic."""
    if not all(part.are_means for part in design.parts):
        return None
    pairs, count = zip(design.components, design.parts, strict=True), len(design.components) // 2
    sides = design.widened(
        [
            part.contributions if component.plan.slope == 1 else component.plan.slope * part.contributions
            for component, part in pairs
        ]
    )
    moves: Floats = sum(sides[count + 1 :], sides[count]) - sum(sides[1:count], sides[0])
    noise = 1e-13 * max(map(magnitude, sides))
    moved = (moves > noise) | (moves < -noise)
    return moves if moved.all() else moves[moved]


def _same_size(moves: Floats) -> bool:
    if len(moves) > _FIRST_MOVES and not _same_size(moves[:_FIRST_MOVES]):
        return False
    sizes = np.abs(moves)
    return bool(sizes.min(initial=np.inf) >= sizes.max(initial=0) * (1 - _SAME_SIZE))


def _bonett_price(gained: float, lost: float, pairs: float, scale: float, tail: float) -> _Inference:
    """Bonett and Price (2012), for so many pairs of which some moved by `scale`.

    Where nearly all moves go one way, its far end is wrong up to 6% of the time, so that end reaches at least
    as far as the exact bound on those moves. The near end, and so p, is Bonett and Price's.
    """
    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    centre, se = up - down, math.sqrt((up + down - (up - down) ** 2) / (pairs + 2))
    low, high = centre + normal_quantile(tail) * se, centre - normal_quantile(tail) * se
    if lost >= gained:
        low = min(low, gained / pairs - exact_share(lost, pairs, tail * _EXACT_SLACK)[1])
    if gained >= lost:
        high = max(high, exact_share(gained, pairs, tail * _EXACT_SLACK)[1] - lost / pairs)
    return _Inference("bonett-price", low * scale, high * scale, 2 * normal_cdf(-abs(centre) / se))


def _counted(moves: Floats, design: Design, tail: float) -> _Inference:
    """The moves as so many gains and losses of one typical size, with the same total and sum of squares."""
    largest = magnitude(moves)
    step = largest * float(np.square(moves / largest).sum() / np.abs(moves / largest).sum())
    pairs = float(design.count)
    if (
        len(design.components) == 2
        and not design.components[0].plan.name
        and all(part.binary_trials for part in design.parts)
    ):
        if len(moves) < design.count and step * design.count < 1:
            # A few small moves say little of the next one, which could be of a whole cluster.
            step *= (step * design.count) ** (-1 / (len(moves) + 1))
        pairs = 1 / step
    elif len(moves) == 1 or not _same_size(moves):
        step *= 1 + 2 / len(moves)  # the typical size is itself unsure
    gained, lost = (round(float(np.maximum(sign * moves, 0).sum()) / step, 9) for sign in (1, -1))
    pairs = max(round(pairs, 9), gained + lost)
    return _bonett_price(gained, lost, pairs, step * pairs, tail)


def _all_alike(value: float, spread: SamplingError, tail: float) -> _Inference | None:
    """No cluster differs from another, and yet the next could move the other way, or over the whole range."""
    count = spread.effective_clusters
    if value:
        return _bonett_price(count * (value > 0), count * (value < 0), count, abs(value), tail)
    width = _width(spread.design)
    return _bonett_price(0, 0, count, width, tail) if width else None


def _student(value: float, spread: SamplingError, tail: float, *, skewed: bool = True) -> _Inference:
    """The t interval, stretched towards a long tail as far as Hall's (1992) transformation reaches."""
    t, statistic = -t_quantile(spread.freedom, tail), abs(value) / spread.se
    below = above = t
    skewness = difference_skewness(spread.design) if skewed else 0.0
    if bend := abs(skewness) / math.sqrt(spread.design.count) / spread.inflation**3:
        far = min(3 / bend * (1 - math.cbrt(1 - bend * (t + bend / 6))), MOST_STRETCH * t)
        below, above = (t, max(far, t)) if skewness > 0 else (max(far, t), t)
        if value * skewness < 0:
            bent = (1 - (1 - bend * statistic / 3) ** 3) / bend - bend / 6
            statistic = max(min(statistic, bent), statistic / MOST_STRETCH)
    p = 2 * t_cdf(spread.freedom, -statistic)
    return _Inference("jackknife-t", value - below * spread.se, value + above * spread.se, p)


def _resampled(value: float, spread: SamplingError, tail: float) -> _Inference | None:
    """Percentiles of the paired bootstrap. Past the last draw, they go on in proportion to the normal deviate."""
    design = spread.design
    plain = len(design.parts) == 2 and not design.components[0].plan.name
    a, b = (order_bounds(part, 1.0) if plain else None for part in design.parts[:: len(design.parts) - 1])

    def apart(at: float) -> Ends:
        """From each side's own bounds, which hold however the two are related."""
        ends_a, ends_b = (side.at(at) if side else (-math.inf, math.inf) for side in (a, b))
        return ends_b[0] - ends_a[1], ends_b[1] - ends_a[0]

    if not spread.se and not value:
        return _Inference("order-statistics", *apart(tail * _EXACT_SLACK), 1.0) if a and b else None
    shifts = np.sort(spread.shifts[~np.isnan(spread.shifts)]) * spread.inflation
    deviates = _normal_scores(len(shifts))
    widening = math.sqrt(design.count / (design.count - len(design.stratum_sizes)))
    freedom = SamplingError(design).freedom

    def deviate(at: float) -> float:
        return min(abs(t_quantile(freedom, at)), _LARGEST_T) * widening

    # From five clusters up, the whole range of the draws is wide enough for the interval itself.
    enough = design.count - len(design.stratum_sizes) >= _FEWEST_FOR_RANGE
    last = max(float(deviates[-1]), deviate(max(tail, 0.025)) * enough)

    def percentiles(at: float) -> Ends:
        z = deviate(at)
        low, high = np.interp([-z, z], deviates, shifts) * max(z / last, 1)
        return value + min(float(low), 0), value + max(float(high), 0)

    result = _inverted("bootstrap", percentiles, tail) if spread.se else _all_alike(value, spread, tail)
    if not (result and a and b):
        return result
    open_a, open_b = a.is_open(tail * _EXACT_SLACK), b.is_open(tail * _EXACT_SLACK)
    low_open, high_open = open_b[0] or open_a[1], open_b[1] or open_a[0]
    if not (low_open or high_open):
        return result

    def unbounded(at: float) -> Ends:
        low, high = apart(min(at * _EXACT_SLACK, 0.5))
        return low if low_open else value, high if high_open else value

    return replace(result.joined(_inverted("order-statistics", unbounded, tail)), method=result.method)


@lru_cache(maxsize=16)
def _normal_scores(count: int) -> Floats:
    """Where so many sorted draws of a standard normal are expected to lie."""
    return np.array([normal_quantile(rank / (count + 1)) for rank in range(1, count + 1)])


def _inverted(method: IntervalMethod, ends: Callable[[float], Ends], tail: float) -> _Inference:
    return _Inference(method, *ends(tail), inverted_p(ends))


def inverted_p(ends: Callable[[float], Ends], largest_z: float = _LARGEST_Z) -> float:
    """The level at which an interval would touch zero. `ends` gives it for the chance in each tail."""
    excluding, including = 0.0, largest_z
    for _ in range(45):
        z = (excluding + including) / 2
        low, high = ends(normal_cdf(-z))
        excluding, including = (z, including) if low > 0 or high < 0 else (excluding, z)
    return 2 * normal_cdf(-excluding)


def _first_revision(value: float, spread: SamplingError, confidence: float, linear: bool) -> Tested:
    """For the numbers recorded under it. Its p could disagree with its interval."""
    from scipy.special import bdtr

    design, found = spread.design, precision(value, spread, confidence, 1, own_scale=False)
    if spread.obstacle:
        return Tested(found)
    if linear and not spread.crossed and (moves := _moves(design)) is not None and _same_size(moves):
        fewer = min(int((moves > 0).sum()), int((moves < 0).sum()))
        return Tested(found, min(2 * float(bdtr(fewer, len(moves), 0.5)), 1.0), "sign")
    if not spread.smooth:
        draws = value + spread.shifts[~np.isnan(spread.shifts)]
        tail = (min((draws <= 0).sum(), (draws >= 0).sum()) + 1) / (len(draws) + 1)
        t = normal_quantile(min(tail, 0.5)) * math.sqrt(1 - len(design.stratum_sizes) / design.count)
        return Tested(found, 2 * t_cdf(spread.freedom, t), "bootstrap")
    if not spread.se:
        return Tested(found, 2.0 ** (1 - design.count) if value else 1.0, "sign")
    return Tested(found, 2 * t_cdf(spread.freedom, -abs(value) / spread.se), "t")
