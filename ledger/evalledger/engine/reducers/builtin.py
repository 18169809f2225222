"""The reducers of values and frames. Each has its NumPy form, its SQL and then its definition."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalledger.arrays import (
    Floats,
    Integers,
    Mask,
    changes,
    from_numpy,
    sizes_of,
    sorted_within,
    spread,
    starts_of,
)
from evalledger.engine.exact import exact_sums
from evalledger.engine.reducers.definition import (
    FOLLOWS,
    ITS_VALUE,
    STREAK,
    WEIGHT,
    ConstantUnit,
    Members,
    Reducer,
    SqlGroup,
    Totals,
    register,
)
from evalledger.engine.rows import VALUE
from evalledger.errors import InputError
from evalledger.expressions.quoting import identifier
from evalledger.expressions.sql_text import case, number, over
from evalledger_schemas.rules import PARAMETERS, Reduction


def _sum(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    return exact_sums(members[VALUE] * members[WEIGHT] if WEIGHT in members else members[VALUE], starts)


def _sum_sql(group: SqlGroup) -> tuple[str, str]:
    if not (weight_by := group.reduction.weight_by):
        return "The sum", group.adder().sum(group.value)
    weighted = f"{group.value} * CAST({identifier(weight_by)} AS DOUBLE)"
    return f"The sum, weighted by {weight_by},", group.adder().sum(weighted)


register(
    Reducer(
        name="sum",
        parameters=PARAMETERS["sum"],
        noun="sum",
        numpy=_sum,
        sql=_sum_sql,
        monotone="increasing",
        smooth=Totals(
            lambda some, *_: [some[VALUE] * some.get(WEIGHT, 1.0)], lambda totals, *_: totals[0], grows=True
        ),
        size_dependent=ConstantUnit(lambda _, values: np.where(values == 0, 0.0, np.nan), None),
        undefined="never",
        range="unbounded",
        direction="of the values",
        interval="usual",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


register(
    Reducer(
        name="count",
        parameters=PARAMETERS["count"],
        noun="count",
        numpy=lambda _, members, starts, sizes: sizes.astype(np.float64),
        sql=lambda _: ("The count", "CAST(count(*) AS DOUBLE)"),
        monotone="increasing",
        smooth=Totals(lambda *_: [], lambda totals, *_: totals[0], grows=True),
        size_dependent=ConstantUnit(lambda _, values: np.full(len(values), np.nan), None),
        undefined="never",
        range="unbounded",
        direction=None,
        interval="usual",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


def _mean(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    totals = exact_sums(members[WEIGHT], starts) if WEIGHT in members else sizes
    return _sum(reduction, members, starts, sizes) / totals


def _mean_sql(group: SqlGroup) -> tuple[str, str]:
    adder = group.adder()
    if not (weight_by := group.reduction.weight_by):
        return "The mean", adder.mean(group.value)
    weight = f"CAST({identifier(weight_by)} AS DOUBLE)"
    total = adder.sum(f"{group.value} * {weight}")
    return f"The mean, weighted by {weight_by},", f"{total} / nullif({adder.sum(weight)}, 0)"


def _mean_addends(some: Members, members: Members, means: Floats) -> list[Floats]:
    """Centring keeps a large common offset from swamping the jackknife's shifts."""
    centred = some[VALUE] - means[0]
    return [centred * some[WEIGHT], some[WEIGHT]] if WEIGHT in some else [centred]


MEAN = register(
    Reducer(
        name="mean",
        parameters=PARAMETERS["mean"],
        noun="mean",
        numpy=_mean,
        sql=_mean_sql,
        monotone="increasing",
        smooth=Totals(_mean_addends, lambda totals, *_: totals[0] / totals[1], grows=False),
        size_dependent=None,
        undefined="if weighted",
        range="of the values",
        direction="of the values",
        interval="usual",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


def binary_scale(magnitudes: Floats) -> Floats:
    """A power of two near each magnitude. Dividing by it loses no bits, and keeps squares representable."""
    return np.ldexp(0.5, np.frexp(magnitudes)[1])


def _sd(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    deviations = members[VALUE] - np.repeat(_mean(reduction, members, starts, sizes), sizes)
    scales = binary_scale(np.maximum.reduceat(np.abs(deviations), starts))
    return np.sqrt(exact_sums((deviations / np.repeat(scales, sizes)) ** 2, starts) / (sizes - 1)) * scales


def _sd_sql(group: SqlGroup) -> tuple[str, str]:
    if not (reduced := group.reduced):
        return "The standard deviation", f"stddev_samp({group.value})"
    values, sizes = reduced.members[VALUE], sizes_of(reduced.starts, len(reduced.members[VALUE]))
    adder = group.adder((values - np.repeat(exact_sums(values, reduced.starts) / sizes, sizes)) ** 2)
    mean = adder.mean(group.value, over(group.keys))
    (deviation,) = group.prepare("centred", "Distances from the mean.", deviation=f"{group.value} - {mean}")
    squares = adder.sum(f"{deviation} * {deviation}")
    return "The standard deviation", f"sqrt({squares} / nullif(count(*) - 1, 0))"


def _sd_addends(some: Members, members: Members, sds: Floats) -> list[Floats]:
    centred = (some[VALUE] - members[VALUE][0]) / binary_scale(sds.max())
    return [centred, centred**2]


def _sd_from_totals(totals: list[Floats], members: Members, sds: Floats) -> Floats:
    total, squares, count = totals
    variance = np.maximum(squares - total**2 / count, 0) / np.where(count > 1, count - 1, np.nan)
    return np.sqrt(variance) * binary_scale(sds.max())


register(
    Reducer(
        name="sd",
        parameters=PARAMETERS["sd"],
        noun="standard deviation",
        numpy=_sd,
        sql=_sd_sql,
        monotone=None,
        smooth=Totals(_sd_addends, _sd_from_totals, grows=False),
        size_dependent=ConstantUnit(lambda _, values: np.zeros(len(values)), lambda *_: "0"),
        undefined="sometimes",
        range="unbounded",
        direction=None,
        interval="usual",
        quantile=None,
        rounding="amplified",
        thresholds=None,
    )
)


def between(low: Floats, high: Floats, share: Floats) -> Floats:
    """The value that lies a share of the way from `low` to `high`."""
    return np.where(share == 0.5, (low + high) / 2, low + (high - low) * share)


def _quantile(q: float, members: Members, starts: Integers, sizes: Integers) -> Floats:
    ordered = sorted_within(members[VALUE], starts)
    share, below = np.modf((sizes - 1) * q)
    low = starts + below.astype(np.int64)
    return between(ordered[low], ordered[np.minimum(low + 1, starts + sizes - 1)], share)


def _quantile_sql(group: SqlGroup) -> tuple[str, str]:
    q, value = group.reduction.q or 0.0, group.value
    if not group.exact:
        return f"The {q:g} quantile", f"quantile_cont({value}, {number(q)})"
    place, target = group.prepare(
        "ranked",
        "Each value's place from the lowest, and the place of the quantile.",
        place=f"row_number() {over(group.keys, [value])} - 1",
        target=f"CAST(count(*) {over(group.keys)} - 1 AS DOUBLE) * {number(q)}",
    )
    low, high = (f"min({case([(f'{place} = {end}({target})', value)])})" for end in ("floor", "ceil"))
    share = f"min({target} - floor({target}))"
    value = case([(f"{share} = 0.5", f"({low} + {high}) / 2")], f"{low} + ({high} - {low}) * {share}")
    return f"The {q:g} quantile", value


QUANTILE = register(
    Reducer(
        name="quantile",
        parameters=PARAMETERS["quantile"],
        noun="{q:g} quantile",
        numpy=lambda reduction, *segments: _quantile(reduction.q or 0.0, *segments),
        sql=_quantile_sql,
        monotone="increasing",
        smooth=None,
        size_dependent=None,
        undefined="never",
        range="of the values",
        direction="of the values",
        interval="quantile",
        quantile="q",
        rounding="harmless",
        thresholds=None,
    )
)


register(
    replace(
        QUANTILE,
        name="median",
        parameters=PARAMETERS["median"],
        noun="median",
        numpy=lambda _, *segments: _quantile(0.5, *segments),
        sql=lambda group: ("The median", f"median({group.value})"),
        quantile=0.5,
    )
)


register(
    replace(
        QUANTILE,
        name="min",
        parameters=PARAMETERS["min"],
        noun="minimum",
        numpy=lambda _, members, starts, sizes: np.minimum.reduceat(members[VALUE], starts),
        sql=lambda group: ("The minimum", f"min({group.value})"),
        quantile=0.0,
    )
)


register(
    replace(
        QUANTILE,
        name="max",
        parameters=PARAMETERS["max"],
        noun="maximum",
        numpy=lambda _, members, starts, sizes: np.maximum.reduceat(members[VALUE], starts),
        sql=lambda group: ("The maximum", f"max({group.value})"),
        quantile=1.0,
    )
)


def most_frequent(values: Floats, starts: Integers) -> tuple[Floats, Integers]:
    """Each segment's most frequent values, lowest first, and how many of them each segment has."""
    ordered = sorted_within(values, starts)
    alike = changes(ordered, spread(starts, len(ordered)))
    counts, firsts = sizes_of(alike, len(ordered)), np.searchsorted(alike, starts)
    leading = counts == np.repeat(np.maximum.reduceat(counts, firsts), sizes_of(firsts, len(alike)))
    return ordered[alike[leading]], np.add.reduceat(leading, firsts, dtype=np.int64)


def _mode(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    leaders, counts = most_frequent(members[VALUE], starts)
    return leaders[starts_of(counts)]


def _mode_sql(group: SqlGroup) -> tuple[str, str]:
    alike = f"count(*) {over([*group.keys, group.value])}"
    (votes,) = group.prepare("tallied", "How often each value occurs.", votes=alike)
    rank = f"row_number() {over(group.keys, [f'{votes} DESC', group.value])}"
    (place,) = group.prepare("ranked", "The most frequent comes first, and the lowest on a tie.", place=rank)
    return "The mode", f"min_by({group.value}, {place})"


register(
    Reducer(
        name="mode",
        parameters=PARAMETERS["mode"],
        noun="most frequent value",
        numpy=_mode,
        sql=_mode_sql,
        monotone=None,
        smooth=None,
        size_dependent=None,
        undefined="never",
        range="of the values",
        direction="of the values",
        interval="usual",
        quantile=None,
        rounding="decides ties",
        thresholds=None,
    )
)


def _place_sql(group: SqlGroup) -> str:
    rank = f"row_number() {over(group.keys, group.order)}"
    return group.prepare("ordered", "Places in key order.", place=rank)[0]


FIRST = register(
    Reducer(
        name="first",
        parameters=PARAMETERS["first"],
        noun="first value",
        numpy=lambda _, members, starts, sizes: members[VALUE][starts],
        sql=lambda group: ("The first value", f"min_by({group.value}, {_place_sql(group)})"),
        monotone="increasing",
        smooth=None,
        size_dependent=None,
        undefined="never",
        range="of the values",
        direction="of the values",
        interval=None,
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


register(
    replace(
        FIRST,
        name="last",
        parameters=PARAMETERS["last"],
        noun="last value",
        numpy=lambda _, members, starts, sizes: members[VALUE][starts + sizes - 1],
        sql=lambda group: ("The last value", f"max_by({group.value}, {_place_sql(group)})"),
    )
)


def _successes(reduction: Reduction, members: Members, starts: Integers) -> Floats:
    values = members[VALUE]
    if (odd := (values != 0) & (values != 1)).any():
        raise InputError(
            f"the reducer {reduction.reduce} counts successes, so each value must be 0 or 1, and one is "
            f"{values[odd][0]:g}. Give the rule a value such as 'score >= 0.5'."
        )
    return np.add.reduceat(values, starts)


def _at_least_k(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    return (_successes(reduction, members, starts) >= (reduction.k or 1)).astype(np.float64)


def _at_least_k_sql(group: SqlGroup) -> tuple[str, str]:
    k = group.reduction.k
    return f"Whether there are at least {k} successes", f"CAST(sum({group.value}) >= {k} AS DOUBLE)"


register(
    Reducer(
        name="at_least_k",
        parameters=PARAMETERS["at_least_k"],
        noun="occurrence of at least {k} successes",
        numpy=_at_least_k,
        sql=_at_least_k_sql,
        monotone="increasing",
        smooth=None,
        size_dependent=ITS_VALUE,
        undefined="never",
        range="0 or 1",
        direction="of the values",
        interval="usual",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


def _all_drawn_from(chosen: Floats, sizes: Integers, k: int) -> Floats:
    """C(m, k) / C(n, k), the chance that k draws from n samples are all among m chosen ones. NaN if n < k."""
    chances = (chosen >= k).astype(np.float64)
    open_units = np.flatnonzero(chances)
    for drawn in range(k if len(open_units) else 0):
        chances[open_units] *= (chosen[open_units] - drawn) / (sizes[open_units] - drawn)
    return np.where(sizes >= k, chances, np.nan)


def _all_drawn_from_sql(group: SqlGroup, chosen: str) -> str:
    k, drawn = group.reduction.k, group.chain.column("drawn")
    factor = f"lambda {drawn}: ({chosen} - {drawn}) / (count(*) - {drawn})"
    return case(
        [(f"count(*) >= {k}", f"list_product(list_transform(range(least({k}, count(*))), {factor}))")]
    )


def _pass_at_k(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    """The chance that k of a unit's samples include a success."""
    return 1 - _all_drawn_from(sizes - _successes(reduction, members, starts), sizes, reduction.k or 1)


def _pass_at_k_sql(group: SqlGroup) -> tuple[str, str]:
    all_fail = _all_drawn_from_sql(group, f"count(*) - sum({group.value})")
    return f"The chance of a success in {group.reduction.k} draws", f"1 - {all_fail}"


PASS_AT_K = register(
    Reducer(
        name="pass_at_k",
        parameters=PARAMETERS["pass_at_k"],
        noun="pass@{k}",
        numpy=_pass_at_k,
        sql=_pass_at_k_sql,
        monotone="increasing",
        smooth=None,
        size_dependent=ITS_VALUE,
        undefined="sometimes",
        range="0 to 1",
        direction="successes",
        interval="wilson",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


def _pass_k(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    """The chance that k of a unit's samples are all successes. Unlike (c / n) ** k, it is unbiased."""
    return _all_drawn_from(_successes(reduction, members, starts), sizes, reduction.k or 1)


def _pass_k_sql(group: SqlGroup) -> tuple[str, str]:
    all_pass = _all_drawn_from_sql(group, f"sum({group.value})")
    return f"The chance that {group.reduction.k} draws all succeed", f"abs({all_pass})"  # never -0.0


register(
    replace(
        PASS_AT_K,
        name="pass_k",
        parameters=PARAMETERS["pass_k"],
        noun="pass^{k}",
        numpy=_pass_k,
        sql=_pass_k_sql,
    )
)


def _sustained(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
    low = members[VALUE] < (reduction.below or 0)
    continues = _all_of_last(low, 2)
    continues[starts] = False
    if FOLLOWS in members:
        np.logical_and(continues, members[FOLLOWS], out=continues)
    needed = members[STREAK][starts] if STREAK in members else np.full(len(starts), reduction.k)
    events = np.zeros(len(starts))
    for length in np.unique(needed[needed <= sizes]).astype(np.int64).tolist():
        ends = low if length <= 1 else _all_of_last(continues, length - 1)
        events[np.logical_or.reduceat(ends, starts) & (needed == length)] = 1
    return events


def _all_of_last(flags: Mask, count: int) -> Mask:
    """Where a flag and the count - 1 before it are all set. Each pass doubles the span looked at."""
    span = 1
    while span < count:
        step = min(span, count - span)
        flags, earlier = np.zeros(len(flags), np.bool_), flags
        np.logical_and(earlier[step:], earlier[:-step], out=flags[step:])
        span += step
    return flags


def _sustained_sql(group: SqlGroup) -> tuple[str, str]:
    reduction, time, frame = group.reduction, group.time, group.chain.column("frame_number")
    low = f"{group.value} < {number(reduction.below or 0)}"
    slot = (
        group.chain.column("slot")
        if reduction.gaps == "break"
        else f"row_number() {over(group.keys, [frame])}"
    )
    (streak,) = group.prepare(
        "streaks",
        "Consecutive low frames share a number. "
        + ("A gap ends the streak." if reduction.gaps == "break" else "A gap is passed over."),
        streak=case([(low, f"{slot} - row_number() {over([*group.keys, low], [frame])}")]),
    )
    needed, span = str(reduction.k), f"{reduction.k} frames"
    if reduction.seconds:
        rate = number(time.fps or 0) if not isinstance(time.fps, str) else None
        rate = rate or f"first_value({identifier(str(time.fps))}) {over([*group.keys, streak], [frame])}"
        frames = f"{number(reduction.seconds)} * CAST({rate} AS DOUBLE) / {time.stride * (time.every or 1)}"
        needed, span = f"ceil({frames} - 1e-9)", f"{reduction.seconds:g} s"
    long_enough = f"{low} AND count(*) {over([*group.keys, streak])} >= {needed}"
    (event,) = group.prepare(
        "events", "Which frames are in a streak that is long enough.", in_event=long_enough
    )
    return f"Whether the value stays below {reduction.below:g} for {span}", f"max(CAST({event} AS DOUBLE))"


register(
    Reducer(
        name="sustained",
        parameters=PARAMETERS["sustained"],
        noun="occurrence of a sustained drop",
        numpy=_sustained,
        sql=_sustained_sql,
        monotone="decreasing",
        smooth=None,
        size_dependent=ConstantUnit(
            lambda reduction, values: (values < (reduction.below or 0)).astype(np.float64),
            lambda reduction, value: f"CAST({value} < {number(reduction.below or 0)} AS DOUBLE)",
        ),
        undefined="never",
        range="0 or 1",
        direction="failures",
        interval="usual",
        quantile=None,
        rounding="harmless",
        thresholds=None,
    )
)


def apply_formula(formula: str, inputs: Mapping[str, Floats]) -> Floats:
    """A formula over named columns, with NaN where it is not finite."""
    from evalledger.expressions.evaluation import evaluate_floats

    table = pa.table({name: from_numpy(values) for name, values in inputs.items()})
    results = evaluate_floats(formula, table, "formula")
    results[np.isinf(results)] = np.nan
    return results


def formula_reducer(formula: str) -> Reducer:
    """The first reduction of a rule with `sums`, whose members have a column for each sum."""

    def of_sums(reduction: Reduction, members: Members, starts: Integers, sizes: Integers) -> Floats:
        return apply_formula(formula, {name: exact_sums(values, starts) for name, values in members.items()})

    def of_totals(totals: list[Floats], members: Members, results: Floats) -> Floats:
        return apply_formula(formula, dict(zip(members, totals, strict=False)))

    return Reducer(
        name="formula",
        parameters=PARAMETERS["mean"],
        noun="formula",
        numpy=of_sums,
        sql=lambda _: ("The formula", formula_sql(formula)),
        monotone=None,
        smooth=Totals(lambda some, *_: list(some.values()), of_totals, grows=False),
        size_dependent=None,
        undefined="sometimes",
        range="unbounded",
        direction="of the values",
        interval="usual",
        quantile=None,
        rounding="amplified",
        thresholds=None,
    )


def formula_sql(formula: str) -> str:
    """A formula over columns that are named for its sums or parts."""
    from evalledger.expressions.parsing import parse

    return f"CAST({parse(formula, 'formula').sql} AS DOUBLE)"
