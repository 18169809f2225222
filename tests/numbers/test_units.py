import numpy as np
import pytest

from evalledger.engine.units import Units


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize("most", [0, 1, 7, 39, 40, 100])
def test_the_worst_few_units_keep_their_order_among_ties(higher_is_better, most):
    values = np.random.default_rng(0).integers(4, size=50).astype(float)
    values[::5] = np.nan
    ones, sign = np.ones(50, np.int64), 1 if higher_is_better else -1
    units = Units(None, {}, values, ones / 50, ones, ones - 1, higher_is_better, None)
    expected = sorted((place for place in range(50) if place % 5), key=lambda place: sign * values[place])
    assert units.worst_first(most).tolist() == expected[:most]
