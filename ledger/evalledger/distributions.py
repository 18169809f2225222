"""The normal and t distributions, for one value at a time.

Nearly every command needs these, and importing SciPy for them would take a third of a small command's time. They
agree with SciPy's to about 12 digits. Rarer distributions, and whole arrays of values, are left to SciPy.
"""

import math
from functools import lru_cache
from statistics import NormalDist

_NORMAL = NormalDist()
_ROUNDING = 2.0**-53
_NORMAL_FREEDOM = 1e20  # from which t is normal to the last digit
_CENTRE = 2.5  # Beyond it, a half less the central area would lose digits.
_LARGEST_LOG = 709.0
_LAST_STEP = 1e-8  # Newton's method doubles the digits, so the step after this one would change none.
_MOST_STEPS = 100
# Of log(gamma(a + 1/2) / gamma(a) / sqrt(a)), in odd powers of 1/a.
_STIRLING = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224)
_STIRLING_FROM = 16


def normal_cdf(z: float) -> float:
    """The chance that a standard normal value is below `z`."""
    return math.erfc(-z / math.sqrt(2)) / 2


def normal_quantile(chance: float) -> float:
    """The standard normal value with this chance below it."""
    if 0 < chance < 1:
        return _NORMAL.inv_cdf(chance)
    return {0.0: -math.inf, 1.0: math.inf}.get(chance, math.nan)


def t_cdf(freedom: float, t: float) -> float:
    """The chance that Student's t is below `t`. The degrees of freedom need not be whole."""
    if not freedom > 0:
        return math.nan
    if freedom >= _NORMAL_FREEDOM or not t or not math.isfinite(t):
        return normal_cdf(t)
    tail = math.exp(_log_tail(float(freedom), abs(float(t)))[0])
    return tail if t < 0 else 1 - tail


@lru_cache(maxsize=4096)
def t_quantile(freedom: float, chance: float) -> float:
    """The value of Student's t with this chance below it.

    The tail's logarithm is concave in that of t, so Newton's method finds it from any start.
    """
    if not freedom > 0:
        return math.nan
    z = normal_quantile(chance)
    if freedom >= _NORMAL_FREEDOM or not z or not math.isfinite(z):
        return z
    freedom, wanted = float(freedom), math.log(min(chance, 1 - chance))
    t = math.sqrt(freedom * math.expm1(min(z * z / max(freedom - 0.5, freedom / 2), _LARGEST_LOG / 2)))
    for _ in range(_MOST_STEPS):
        found, slope = _log_tail(freedom, t)
        step = (found - wanted) / slope
        if step + max(math.log(t), 0) > _LARGEST_LOG:
            return z * math.inf
        t *= math.exp(step)
        if abs(step) < _LAST_STEP:
            break
    return math.copysign(t, z)


def _log_tail(freedom: float, t: float) -> tuple[float, float]:
    """The logarithm of the chance above a positive `t`, and how fast it falls with the logarithm of `t`.

    The incomplete beta function is taken in its hypergeometric forms (DLMF 8.17.8 and 8.17.9), whose terms are
    all positive here, so that no digits cancel however many the degrees of freedom.
    """
    half, square = freedom / 2, t * t
    widened = math.log1p(square / freedom) if t < 1e100 else 2 * math.log(t) - math.log(freedom)
    log_height = math.log(t) + _log_peak(half) - (half + 0.5) * widened  # of t times the density
    if t < _CENTRE and square < freedom:
        height = math.exp(log_height)
        tail = 0.5 - height * _central_series(half, square / (freedom + square))
        return math.log(tail), height / tail
    ratio = (1 / freedom + 1 / square) * _tail_fraction(half, freedom / square)
    return log_height + math.log(ratio), 1 / ratio


def _log_peak(half: float) -> float:
    """The logarithm of t's density at 0, with twice `half` degrees of freedom."""
    if half < _STIRLING_FROM:
        return math.log(math.gamma(half + 0.5) / math.gamma(half) / math.sqrt(2 * math.pi * half))
    series = 0.0
    for coefficient in reversed(_STIRLING):
        series = series / (half * half) + coefficient
    return series / half - math.log(2 * math.pi) / 2


def _central_series(half: float, x: float) -> float:
    """F(half + 1/2, 1; 3/2; x), for x below a half."""
    total = term = 1.0
    place = 0.5
    while term > _ROUNDING:
        term *= x * (half + place) / (place + 1)
        total += term
        place += 1
    return total


def _tail_fraction(half: float, x: float) -> float:
    """F(1/2, 1; half + 1; -x), as Gauss's continued fraction, by Lentz's method."""
    value, above, below, place = 1.0, 1.0, 0.0, 0
    while True:
        middle = half + 2 * place + 1
        odd = x * (place + 0.5) * (half + place) / ((middle - 1) * middle)
        even = x * (place + 1) * (half + place + 0.5) / (middle * (middle + 1))
        for term in (odd, even):
            above, below = 1 + term / above, 1 / (1 + term * below)
            value *= above * below
        if abs(above * below - 1) <= 4 * _ROUNDING:
            return 1 / value
        place += 1
