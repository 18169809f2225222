"""Tests that need no shared items: of two numbers by their standard errors, and of one against a constant."""

import math
from typing import Any

from evalledger.distributions import t_cdf
from evalledger.engine.uncertainty.differences import inverted_p
from evalledger.engine.uncertainty.intervals import quantile_of_t, welch_freedom
from evalledger.errors import listing
from evalledger.identity import record_id
from evalledger.pairing.content import name_of
from evalledger.pairing.contrast import Side
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog
from evalledger_schemas.base import split_version
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import CONSTANT, Number, Uncertainty, rowless_number
from evalledger_schemas.records import Claim, NumberRecord, Run

_LARGEST_Z = 8.0  # beyond it, a confidence rounds to 1


def unpaired_test(a: Number, b: Number) -> Paired | None:
    """Welch's test of B minus A, as independent estimates. None unless both have a standard error above 0."""
    if a.value is None or b.value is None or not (a.se and b.se):
        return None
    errors = [(side.se or 0.0, side.uncertainty.degrees_of_freedom or math.inf) for side in (a, b)]
    difference, se, freedom = b.value - a.value, math.hypot(a.se, b.se), welch_freedom(errors)
    confidence = max(a.uncertainty.confidence, b.uncertainty.confidence)
    reach = quantile_of_t(freedom, confidence) * se
    return Paired(
        difference=difference,
        se=se,
        interval=(difference - reach, difference + reach),
        p=2 * t_cdf(freedom, -abs(difference) / se),
        test="unpaired",
        items=0,
        a=a.value,
        b=b.value,
        dropped=0,
        evaluator=None,
        metric=b.metric,
        uncertainty=Uncertainty(
            method="normal",
            confidence=confidence,
            cluster=None,
            clusters=0,
            degrees_of_freedom=freedom if math.isfinite(freedom) else None,
            note="from the two standard errors alone",
        ),
    )


def why_no_unpaired_test(catalog: Catalog, a: Side, b: Side) -> str | None:
    """A clause that says why two numbers, of which one is published, cannot be tested. None if they can."""
    for side in (a, b):
        if not side.number.se:
            return f"{side.label} {'was published with' if side.number.is_published else 'has'} no standard error"
    if a.number.is_published and b.number.is_published and a.number.metric != b.number.metric:
        return f"one was published for {a.number.metric}, and the other for {b.number.metric}"
    of_a, of_b = (_datasets(catalog, side) for side in (a, b))
    if of_a and of_b and not of_a & of_b:
        return f"one is of the dataset {listing(sorted(of_a))}, and the other of {listing(sorted(of_b))}"
    return None


def _datasets(catalog: Catalog, side: Side) -> set[str]:
    cited = (stored for parent in side.record.parent_ids() for stored in catalog.lineage(parent))
    ids = (stored.record.dataset for stored in cited if isinstance(stored.record, Run | Claim))
    return {split_version(name)[0] for dataset in ids if (name := name_of(catalog, dataset))}


def constant_number(value: float, metric: str) -> Number:
    """A constant in the shape of a number, to stand as A in a comparison."""
    record = NumberRecord(statistic="constant", runs=(), parameters={"value": value})
    return rowless_number(record_id(record), f"{value:.12g}", metric, value, CONSTANT)


def constant_test(fresh: Recomputed[Any], constant: float) -> Paired | None:
    """Test a number minus a constant. p is the level at which the number's own interval would reach the constant."""
    number, statistic = fresh.number, statistic_of(fresh.record)
    if number.value is None or not number.interval:
        return None

    def ends(tail: float) -> tuple[float, float]:
        low, high = statistic.interval(fresh, 1 - 2 * tail) or (-math.inf, math.inf)
        return low - constant, high - constant

    low, high = (end - constant for end in number.interval)
    alpha, p = 1 - number.uncertainty.confidence, inverted_p(ends, _LARGEST_Z)
    return Paired(
        difference=number.value - constant,
        se=number.se,
        interval=(low, high),
        p=min(p, math.nextafter(alpha, 0)) if low > 0 or high < 0 else max(p, alpha),
        test="one-sample",
        items=number.coverage.items.scored,
        a=constant,
        b=number.value,
        dropped=0,
        evaluator=None,
        metric=number.metric,
        uncertainty=number.uncertainty,
    )
