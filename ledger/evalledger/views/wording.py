"""How nouns, values, intervals, counts and coverage are written. Rounding happens only here."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_HALF_UP, Context, Decimal
from itertools import pairwise
from typing import Any

from evalledger_schemas.levels import is_rater, is_repeat
from evalledger_schemas.numbers import NO_EVIDENCE, Number, Uncertainty

_NEGLIGIBLE = Decimal("1e-12")
_EVERY_FLOAT = Context(prec=700, rounding=ROUND_HALF_UP)
_REASONS = {"paired:missing_opposite": "with no score on the other side"}
"""Words for the stored codes that no user wrote, and that the manual does not list."""
_METHODS = {
    "jackknife-t": "jackknife and t",
    "wilson": "Wilson",
    "bootstrap": "bootstrap",
    "bootstrap-t": "studentised bootstrap",
    "bonett-price": "Bonett-Price",
    "logit": "jackknife and t on the logit scale",
    "order-statistics": "order statistics",
    "fieller": "Fieller",
    "normal": "normal",
    "chi-square": "chi-square",
}


def unit_noun(level: str) -> str:
    """What to call a level's units. One of the level `reviewer` is one reviewer on one clip."""
    return "response" if level == "reviewer" else level


def plural(level: str) -> str:
    """A level's name in the plural."""
    if level.endswith("y") and level[-2:-1] not in "aeiou":
        return f"{level[:-1]}ies"
    return f"{level}es" if level.endswith(("ss", "x", "sh", "tch")) else level.removesuffix("s") + "s"


def counted(count: int, level: str) -> str:
    """A count with its noun, such as `1 clip` or `1,200 clips`."""
    return f"{count:,} {level if count == 1 else plural(level)}"


def one_line(text: str) -> str:
    """Text with one space for each run of white space and control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", text).strip()


def rounded(value: float, digits: int | None = None, factor: int = 1) -> str:
    """Round a value once, from the shortest decimal that gives the float, with a tie away from zero."""
    exact = _EVERY_FLOAT.multiply(Decimal(repr(value)), factor)
    if digits is None:
        digits = 3 if factor == 1 else 1
        if _NEGLIGIBLE < abs(exact) < Decimal(10) ** (1 - digits):  # keep two digits of a small value
            digits = 1 - exact.adjusted()
    result = _EVERY_FLOAT.quantize(exact, Decimal(1).scaleb(-digits))
    return f"{result if result else abs(result):f}"


def figure(value: float | None, *, signed: bool = False) -> str:
    """A value to four decimals, or more where they would hide the value."""
    if value is None:
        return "-"
    sign = "+" if signed else ""
    if value and not 1e-6 <= abs(value) < 1e12:
        return f"{value:{sign}.3e}"
    decimals = max(4, 1 - math.floor(math.log10(abs(value)))) if value else 4
    return f"{value:{sign}.{decimals}f}"


def span(ends: tuple[float, float] | None, *, signed: bool = False) -> str:
    """An interval, as `[low, high]`."""
    return f"[{figure(ends[0], signed=signed)}, {figure(ends[1], signed=signed)}]" if ends else "-"


def percent(share: float) -> str:
    """A share as a percentage, which is never 100% or 0% unless it is exactly so."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def confidence(number: Number) -> str:
    """The heading of a number's interval, such as `95% CI`."""
    return f"{number.uncertainty.confidence * 100:g}% CI"


def _recurs(level: str) -> bool:
    """Whether the same few units come again under every item, as seeds, epochs and raters do."""
    return is_repeat(level) or (is_rater(level) and unit_noun(level) == level)


def paired_levels(levels: Iterable[str], is_nested: bool = True) -> dict[str, str]:
    """The levels whose counts are of pairs, each with the level above it: 3 seeds of 84 items count 252.

    So are the items beneath an outermost seed, if the counts are nested. A derived number's need not be.
    """
    return {
        level: above
        for place, (above, level) in enumerate(pairwise(levels))
        if _recurs(level) or (is_nested and not place and _recurs(above))
    }


def sizes_per_unit(by_level: Mapping[str, int], is_nested: bool = True) -> dict[str, float]:
    """For each level whose count is of pairs, its mean size in one unit of the level above."""
    pairs = paired_levels(by_level, is_nested).items()
    return {level: by_level[level] / by_level[above] for level, above in pairs if by_level[above]}


def _level_sizes(by_level: Mapping[str, int], is_nested: bool) -> Iterator[tuple[str, str, str]]:
    """Each level's size, noun and what it is counted in, such as `3`, `seed` and ` per item`."""
    pairs, sizes = paired_levels(by_level, is_nested), sizes_per_unit(by_level, is_nested)
    for level, count in by_level.items():
        if level in sizes:
            size = f"{sizes[level]:,.{0 if sizes[level].is_integer() else 2}f}"
            yield size, unit_noun(level), f" per {unit_noun(pairs[level])}"
        else:
            yield f"{count:,}", unit_noun(level), ""


def counts(by_level: Mapping[str, int], is_nested: bool = True) -> str:
    """The units at each level, such as `40 subjects > 160 clips > 3 seeds per clip`. A single repeat is left out."""
    return " > ".join(
        f"{size} {noun if size == '1' else plural(noun)}{per}"
        for size, noun, per in _level_sizes(by_level, is_nested)
        if size != "1" or not (per and _recurs(noun))
    )


def number_counts(number: Number) -> str:
    """The units that have a value, at each level of a number."""
    return counts(number.counts, not number.components)


def count_columns(numbers: Sequence[Number]) -> dict[str, list[str]]:
    """A column for each level of some numbers, less any repeat of which all have one."""
    columns: dict[str, list[str]] = defaultdict(lambda: [""] * len(numbers))
    telling = set()
    for place, number in enumerate(numbers):
        for size, noun, per in _level_sizes(number.counts, not number.components):
            columns[heading := plural(noun) + per][place] = size
            if size != "1" or not (per and _recurs(noun)):
                telling.add(heading)
    return {heading: sizes for heading, sizes in columns.items() if heading in telling}


def total_noun(number: Number, level: str) -> str:
    """What a level's total counts: a `clip`, an `item-seed pair`, or the `item` where each has one seed."""
    if not (above := paired_levels(number.counts, not number.components).get(level)):
        return unit_noun(level)
    is_single = all(sizes.get(above) == sizes.get(level) for sizes in (number.counts, number.dropped))
    return total_noun(number, above) if is_single else f"{above}-{level} pair"


def totals(number: Number, by_level: Mapping[str, int]) -> list[str]:
    """A number's counts or dropped units as totals, such as `84 items` and `252 item-seed pairs`."""
    return list(dict.fromkeys(counted(count, total_noun(number, level)) for level, count in by_level.items()))


def unit_total(number: Number) -> str:
    """How many units a number is over, such as `40 subjects`."""
    return counted(number.counts.get(number.unit, 0), total_noun(number, number.unit))


def reasons(missing: dict[str, int]) -> str:
    """The missing rows by reason, the commonest first."""
    commonest = sorted(missing, key=lambda reason: -missing[reason])
    return ", ".join(missing_rows(missing[reason], reason) for reason in commonest)


def missing_rows(rows: int, reason: str, before_code: str = "") -> str:
    """A count of rows, with why they are missing: in words if there are any, and else by the stored code."""
    return f"{rows:,} {_REASONS.get(reason, before_code + reason)}"


def slice_label(number: Number) -> str:
    """A number's slice, such as `prompt=walk`. It is empty for the whole run."""
    return slice_text(number.slice)


def slice_text(values: Mapping[str, str | None]) -> str:
    """The value of each column of a slice, such as `prompt=walk`."""
    return ", ".join(f"{column}={'(unknown)' if text is None else text}" for column, text in values.items())


def covered(number: Number) -> str:
    """A number's coverage in a word or two, which say so where it rests on a published value."""
    if not number.published:
        return percent(number.covered)
    return f"{percent(number.covered)}, partly published" if number.coverage.expected else "no evidence"


def coverage_line(number: Number) -> str:
    """A number's coverage, with the rows, items and outputs behind it."""
    coverage = number.coverage
    text = (
        f"{percent(coverage.share)}: {coverage.scored:,} of {coverage.expected - coverage.ineligible:,} rows"
    )
    if coverage.items.expected != coverage.expected - coverage.ineligible:
        text += f", {coverage.items.scored:,} of {coverage.items.expected:,} items"
    if outputs := coverage.outputs:
        text += f", {outputs.scored:,} of {outputs.expected:,} outputs by {outputs.level}"
    thinnest = f"; {percent(number.covered)} in its thinnest part" * (number.covered < coverage.share)
    return (
        text
        + " scored"
        + thinnest
        + (f"; {coverage.ineligible:,} more rows ineligible" if coverage.ineligible else "")
    )


def correction_facts(number: Number) -> Iterator[tuple[str, str]]:
    """For a judge corrected by people: each alone, what the judge was worth, and the check of the labelled draw."""
    details: dict[str, Any] = number.details
    if "corrected_by" not in details:
        return
    for name in ("judge", "people"):
        value, ends = details[name]["value"], details[name]["interval"]
        yield f"{name} alone", figure(value) + (f" {span(ends)}" if ends and None not in ends else "")
    labels = f"{details['labels']:,} of {counted(details['items'], 'item')}"
    if details["items"] > number.uncertainty.clusters:
        labels += f", in {counted(details['labelled_clusters'], number.uncertainty.cluster_levels[0])}"
    labels += f", from {' and '.join(details['corrected_by'])}"
    if details["drawn_within"]:
        labels += f", weighted as drawn in equal numbers from each {details['drawn_within']}"
    if (worth := details["judge_worth"]) is not None:
        labels += f"; the judge was worth {worth:,.0f} more" if worth >= 1 else "; the judge added nothing"
    yield "labels", labels
    if details["people_missing"]:
        yield "people's missing rows", reasons(details["people_missing"])
    if details["labels_unused"]:
        yield "unused labels", f"{counted(details['labels_unused'], 'item')} with no score from the judge"
    if (p := details["random_draw"]["p"]) is not None:
        yield "random draw", f"p {p_value(p)}, checked on {', '.join(details['random_draw']['checked'])}"


def remarks(number: Number) -> Iterator[tuple[str, str]]:
    """The remarks that a reader needs beside the value and counts, each under a label."""
    if number.published:
        yield (
            "evidence",
            NO_EVIDENCE if number.is_published else f"none here for {', '.join(number.published)}",
        )
    yield from correction_facts(number)
    if number.sd is not None:
        yield "sd", f"{figure(number.sd)} over {unit_total(number)}"
    if number.coverage.missing:
        yield "missing", reasons(number.coverage.missing)
    if number.bounds:
        yield "bounds", f"{span(number.bounds)} with missing rows at worst and best"
    if number.dropped:
        yield (
            "dropped",
            ", ".join(totals(number, number.dropped)) + " with no value",
        )
    if outside := number.coverage.items.outside_roster:
        yield "unlisted", f"{counted(outside, 'item')} outside the dataset's roster, included"
    if number.baseline is not None:
        yield "baseline", f"{figure(number.baseline)}, the reference from itself"
    if disputes := number.disputes:
        yield (
            "disputed",
            f"{percent(disputes.share)}: {disputes.disputed:,} of {disputes.judged:,}, {disputes.tied:,} of them tied",
        )
    if sources := number.uncertainty.sources:
        yield (
            "sources",
            "standard error "
            + ", ".join(f"{figure(se)} over {plural(name)}" for name, se in sources.items()),
        )
    if number.thresholds:
        yield "threshold", ", ".join(f"{name} {figure(value)}" for name, value in number.thresholds.items())
    if number.uncertainty.note and not number.is_published:
        yield "note" if number.interval or number.value is None else "no interval", number.uncertainty.note


def clustering(how: Uncertainty) -> str:
    """What an interval treats as independent, such as `40 subjects`."""
    if how.is_crossed:
        return f"{how.cluster}, crossed"
    return counted(how.clusters, how.cluster or "cluster")


def method_line(number: Number) -> str:
    """How a number's interval was made, and its standard error."""
    how = number.uncertainty
    strata = f" in {how.strata:,} strata" if how.strata > 1 else ""
    over = f" over {clustering(how)}{strata}" if how.clusters else ""
    return f"{_METHODS[how.method or 'jackknife-t']}{over}; standard error {figure(number.se)}"


def p_value(p: float | None) -> str:
    """A p-value to two digits, down to `<0.0001`."""
    return "-" if p is None else "<0.0001" if p < 0.0001 else f"{p:.2g}" if p < 0.1 else f"{p:.2f}"
