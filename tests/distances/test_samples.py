"""`--samples` brings every set to one size."""

import numpy as np
import pytest

from evalledger import InputError


@pytest.fixture
def sets(ledger):
    """Three draws of one distribution, of very different sizes."""
    rng = np.random.default_rng(0)
    for name, count in (("real", 2000), ("few", 200), ("many", 2000)):
        ledger.record(features=rng.normal(size=(count, 32)), name=name, checkpoint=name)
    return ledger


def test_equal_sizes_take_away_the_advantage_of_more_samples(sets):
    few, many = sets.distance("few", "many", reference="real").numbers
    assert few.value > 3 * many.value
    few, many = sets.distance("few", "many", reference="real", samples=200, name="fd/{checkpoint}").numbers
    assert [many.value, many.baseline] == pytest.approx([few.value] * 2, rel=0.25)
    assert (many.name, many.details["sample_sizes"], many.details["drawn_from"]) == (
        "fd/many",
        [200] * 2,
        [2000] * 2,
    )
    assert many.covered == 1 and not many.dropped and sets.verify().ok
    assert sets.distance("many", reference="real", samples=200, seed=1).value != many.value


def test_all_of_the_samples_give_the_value_of_the_whole(sets):
    whole = sets.distance("many", reference="real").value
    assert sets.distance("many", reference="real", samples=2000).value == pytest.approx(whole)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 201}, "only 200"),
        ({"samples": 1}, "2 or more"),
        ({"samples": 9, "statistic": "paired"}, "pairs"),
    ],
)
def test_a_size_that_cannot_be_had_is_refused(sets, options, message):
    with pytest.raises(InputError, match=message):
        sets.distance("few", reference="real", **options)
