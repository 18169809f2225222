"""On flat data, the corrected estimate is that of `ppi_py`, and its interval is about as wide."""

import numpy as np
import pytest
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

JUDGES = {
    "close": lambda y, noise: y + 0.3 * noise,
    "biased": lambda y, noise: 2 * y + 5 + noise,
    "narrow": lambda y, noise: y / 4 + noise / 50,
    "useless": lambda y, noise: noise,
    "backwards": lambda y, noise: noise / 3 - y,
}


def record(ledger, model, y, f, labelled):
    options = {"levels": "item", "checkpoint": model}
    ledger.record({"item": range(len(f)), "score": f}, name=f"judge/{model}", **options)
    ledger.record({"item": np.flatnonzero(labelled), "score": y[labelled]}, name=f"human/{model}", **options)


@pytest.mark.parametrize("judge", JUDGES)
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("labels", [50, 600])
def test_a_mean_and_a_difference(ledger, judge, binary, labels):
    random = np.random.default_rng(labels)
    labelled = random.permutation(2000) < labels
    people = random.normal(size=(2, 2000))
    people = (people > 0) * 1.0 if binary else people
    judged = JUDGES[judge](people, random.normal(size=people.shape))
    for model, y, f in zip("ab", people, judged, strict=True):
        record(ledger, model, y, f, labelled)
    number = ledger.report("judge/a", corrected_by="human/a").number
    paired = ledger.compare("judge/a", "judge/b", corrected_by="human/*").paired
    for value, interval, y, f in (
        (number.value, number.interval, people[0], judged[0]),
        (paired.difference, paired.interval, people[1] - people[0], judged[1] - judged[0]),
    ):
        arrays = y[labelled], f[labelled], f[~labelled]
        assert value == pytest.approx(ppi_mean_pointestimate(*arrays).item(), abs=1e-12)
        if labels > 50:
            assert np.ptp(interval) == pytest.approx(np.ptp(ppi_mean_ci(*arrays, alpha=0.05)), rel=0.05)
