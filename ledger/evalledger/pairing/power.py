"""What a paired test could have seen, how many clusters would see more, and p adjusted for several tests.

Everything follows from the reach of the interval, so it holds for whichever method made that.
"""

import math
from collections.abc import Sequence

import numpy as np

from evalledger.distributions import t_quantile
from evalledger.views.wording import counted
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.options import Adjustment

POWER = 0.8


def with_power(test: Paired, detect: float | None = None, together: int = 1) -> Paired:
    """The test with its smallest detectable difference, and the clusters needed to see `detect`.

    A gate over several tests passes only if all of them do, so those are sized `together`.
    """
    if not test.interval or not (error := _error(test, (test.interval[1] - test.interval[0]) / 2)):
        return test
    tail, freedom = _tail(test), _freedom(test)
    update: dict[str, float | None] = {
        "detectable": error * (t_quantile(freedom, 1 - tail / test.tests) + t_quantile(freedom, POWER))
    }
    if detect:
        update["clusters_needed"] = _clusters(test, error / detect, POWER ** (1 / together))
    return test.model_copy(update=update)


def clusters_to_reach(test: Paired, reach: float, wanted: float, tests: int = 1) -> int | None:
    """How many clusters would shrink one side of the interval from `reach` to `wanted`, adjusted for `tests`."""
    error = _error(test, reach)
    return _clusters(test, error / wanted, None, tests) if error and wanted > 0 else None


def more_data(test: Paired, clusters: int, *, extra: bool = False) -> str:
    """The data that is needed, in words. Where sources cross, more of one alone would not do."""
    how = test.uncertainty
    if how.sources:
        return f"{clusters / how.clusters + extra:,.1f} times as many of each source"
    return counted(clusters, "more " * extra + test.cluster_level)


def _error(test: Paired, reach: float) -> float | None:
    """The standard error with which Student's t would reach as far."""
    return reach / t_quantile(_freedom(test), 1 - _tail(test)) if math.isfinite(reach) else None


def _clusters(test: Paired, error_to_effect: float, power: float | None, tests: int = 1) -> int | None:
    """The error is itself estimated, so the power's quantile is at least that of a noncentral t."""
    from scipy.special import nctdtrit

    present, freedom = test.uncertainty.clusters, _freedom(test)
    if not present:
        return None

    # Long tails make that estimate as unsure as a quarter of the clusters would make a normal one.
    sureness = max(freedom / 4, min(freedom, 4))

    def asked_at(clusters: float) -> float:
        t = t_quantile(max((freedom + 1) * clusters / present - 1, 1), 1 - _tail(test) / tests)
        errors = (
            t if power is None else max(float(nctdtrit(sureness, t, POWER)), t + t_quantile(math.inf, power))
        )
        return present * (errors * error_to_effect) * (errors * error_to_effect)

    # More clusters have a smaller t, so the answer lies between these two.
    fewest = max(asked_at(math.inf), 2.0)
    if not fewest < 1e12:
        return None
    low, high = math.ceil(fewest), math.ceil(max(asked_at(fewest), fewest))
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if asked_at(middle) <= middle else (middle + 1, high)
    return low


def _tail(test: Paired) -> float:
    return (1 - test.uncertainty.confidence) / 2


def _freedom(test: Paired) -> float:
    how = test.uncertainty
    return how.degrees_of_freedom or (max(how.clusters - 1, 1) if how.clusters else math.inf)


def adjusted(p_values: Sequence[float], method: Adjustment) -> list[float]:
    """P-values adjusted together. Benjamini-Hochberg bounds the share of false discoveries, Holm the chance of any."""
    if method == "none":
        return list(p_values)
    order = np.argsort(p_values, kind="stable")
    ordered, count = np.asarray(p_values, np.float64)[order], len(p_values)
    if method == "holm":
        scaled = np.maximum.accumulate(ordered * np.arange(count, 0, -1))
    else:
        scaled = np.minimum.accumulate((ordered * count / np.arange(1, count + 1))[::-1])[::-1]
    result: list[float] = np.minimum(scaled, 1.0)[np.argsort(order)].tolist()
    return result


def adjusted_together(
    tests: Sequence[Paired | None], method: Adjustment, detect: float | None = None
) -> list[Paired | None]:
    """The tests with their adjusted p-values, and the power that the adjustment leaves them."""
    raw = [test.p for test in tests if test and test.p is not None]
    p_values, count = iter(adjusted(raw, method)), 1 if method == "none" else len(raw)
    return [
        with_power(test.model_copy(update={"p_adjusted": next(p_values), "tests": count}), detect, len(raw))
        if test and test.p is not None
        else test
        for test in tests
    ]
