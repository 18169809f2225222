"""The normal and t distributions, against SciPy and against the closed forms of one and two degrees of freedom."""

import math

import numpy as np
import pytest
from scipy import special

from evalledger.distributions import normal_cdf, normal_quantile, t_cdf, t_quantile

FREEDOMS = [0.5, 1, 1.3, 2, 2.9, 4, 6.25, 11.7, 31.9, 32, 100, 1234.5, 1e5, 1e8, 1e13, 1e21, math.inf]
TAILS = [0.499, 0.4, 0.2, 0.1, 0.05, 0.025, 0.0063, 0.005, 1e-3, 1e-6, 1e-12, 1e-30]


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_the_t_distribution_is_scipys(freedom):
    points = [sign * t for t in [0, 2.4999, 2.5, *np.geomspace(1e-4, 35, 60)] for sign in (1, -1)]
    np.testing.assert_allclose([t_cdf(freedom, t) for t in points], special.stdtr(freedom, points), 1e-11)


@pytest.mark.parametrize("freedom", FREEDOMS)
def test_a_t_quantile_has_its_chance_below_it(freedom):
    chances = [*TAILS, 0.5, 0.8, 0.975, 0.9995]
    found = special.stdtr(freedom, [t_quantile(freedom, chance) for chance in chances])
    np.testing.assert_allclose(found, chances, 1e-11)


@pytest.mark.parametrize("tail", [*TAILS, 1e-200, 1e-300])
def test_one_and_two_degrees_of_freedom_have_closed_forms(tail):
    one, two = -1 / math.tan(math.pi * tail), (2 * tail - 1) / math.sqrt(2 * tail * (1 - tail))
    np.testing.assert_allclose([t_quantile(1, tail), t_quantile(2, tail)], [one, two], 1e-12)
    np.testing.assert_allclose([t_cdf(1, one), t_cdf(2, two)], tail, 1e-12)


def test_the_normal_distribution_is_scipys():
    points = np.linspace(-37, 9, 200)
    np.testing.assert_allclose(list(map(normal_cdf, points)), special.ndtr(points), 1e-12)
    np.testing.assert_allclose(list(map(normal_quantile, TAILS)), special.ndtri(TAILS), 1e-14)


def test_the_ends_are_infinite_and_what_is_undefined_is_nan():
    assert [t_quantile(5, 0), t_quantile(5, 1), t_quantile(0.5, 1e-300)] == [-math.inf, math.inf, -math.inf]
    assert [t_cdf(5, -math.inf), t_cdf(5, -1e300), t_cdf(5, 1e-300), t_cdf(5, math.inf)] == [0, 0, 0.5, 1]
    undefined = [t_cdf(0, 1), t_cdf(5, math.nan), t_quantile(math.nan, 0.9), t_quantile(5, 1.5)]
    assert all(map(math.isnan, undefined))
