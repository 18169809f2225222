"""The layout of an agreement: one run in full, with its disputes or conflicts, or several as one table."""

import re
from collections.abc import Iterator, Sequence

from evalledger.views import wording
from evalledger.views.blocks import Block, Card, Facts, Table, Text
from evalledger.views.wording import counted, figure, percent, plural, span, unit_noun
from evalledger_schemas.agreements import (
    TITLES,
    Against,
    Agreement,
    AgreementRow,
    AttributeContrast,
    Calibration,
    Coefficient,
    DisputeAnalysis,
    Figure,
    Key,
    Overlap,
    Response,
    Reviewer,
)
from evalledger_schemas.numbers import Number

_MOST_REVIEWERS = 30
_MOST_FREQUENCIES = 20
_MOST_CATEGORIES = 12
_RISK_STEPS = 10
_IN_TABLE: tuple[Coefficient, ...] = (
    *("alpha", "fleiss_kappa", "raw_agreement"),
    *("spearman", "pearson", "bias", "sd", "sensitivity", "specificity", "brier", "ece"),
)


def _agreement_cards(agreement: Agreement) -> Iterator[Card]:
    numbered = [(row, row.number) for row in agreement.rows if row.number]
    if agreement.number:
        yield from _one_row(agreement, agreement.number)
    if len(numbered) > 1:
        yield _several_rows(numbered)
    for row, number in () if agreement.number else numbered:
        if row.disputes and not row.slice:
            cases, *contrasts = dispute_cards(row, row.disputes, number.unit)
            yield Card(f"{row.run}  {row.metric}", [Text(cases.title, strong=True), *cases.blocks])
            yield from contrasts


def _one_row(row: AgreementRow, number: Number) -> Iterator[Card]:
    against = f" against {row.against.run}  {row.against.metric}" if row.against else ""
    estimates = [(TITLES[name], _estimate(found, number)) for name, found in row.statistics.items()]
    title = f"{row.run}  {row.metric}{against}  ({row.scale} scale)"
    yield Card(title, [Facts([*estimates, *_facts(row, number)])])
    if row.reviewers:
        yield Card("", list(_reviewers_blocks(row.reviewers)))
    if row.disputes:
        yield from dispute_cards(row, row.disputes, number.unit)
    if row.against:
        yield from _against_cards(row, row.against)


def _estimate(found: Figure, number: Number) -> str:
    if found.value is None:
        return f"undefined: {found.note}"
    rother = (
        f"{wording.confidence(number)} {span(found.interval)}"
        if found.interval
        else f"no interval: {found.note}"
    )
    return f"{figure(found.value):>7}  {rother}"


def _facts(row: AgreementRow, number: Number) -> Iterator[tuple[str, str]]:
    units, against = counted(row.compared, unit_noun(number.unit)), row.against
    if against and against.positive:
        yield "positive answer", against.positive
    if against and against.limits:
        yield "Limits of agreement", span(against.limits)
    if against:
        yield (
            "paired",
            units + f"; {against.other_output:,} more judged another output" * bool(against.other_output),
        )
    else:
        yield (
            "compared",
            f"{units}, {row.disputed:,} disputed"
            + f"; {row.single:,} more with one response" * bool(row.single),
        )
    if row.frequencies and not against:
        shown = [f"{answer}: {count:,}" for answer, count in row.frequencies.items()]
        yield "answers", ", ".join(shown) if len(shown) <= _MOST_FREQUENCIES else f"{len(shown):,} distinct"
    if row.inadequate:
        yield "inadequate", f"{counted(row.inadequate, 'answer')}, {_fate_of_inadequate(row, number)}"
    for label, coverage in [
        ("coverage", number.coverage),
        *([("other side", against.coverage)] if against else []),
    ]:
        yield label, wording.coverage_line(number.model_copy(update={"coverage": coverage}))
        if coverage.missing:
            yield "  missing", wording.reasons(coverage.missing)
    if number.interval:
        yield "interval", wording.method_line(number)
    if number.sensitivity:
        yield (
            "sensitivity",
            ", ".join(f"{other.change} {figure(other.value)}" for other in number.sensitivity),
        )
    if number.name:
        yield "recorded", f"{number.metric} as {number.name}"


def _fate_of_inadequate(row: AgreementRow, number: Number) -> str:
    if row.against or "scoring:inadequate" in number.coverage.missing:
        return "left out"
    return "a category" if row.scale == "nominal" else "left out of alpha"


def _reviewers_blocks(reviewers: Sequence[Reviewer]) -> Iterator[Block]:
    """A table of the reviewers, or of many, those furthest from the others."""
    shown = reviewers
    if len(reviewers) > _MOST_REVIEWERS:
        by_distance = sorted(
            reviewers, key=lambda row: (-abs(row.deviation or 0), row.agreement is None, row.agreement)
        )
        shown = by_distance[:_MOST_REVIEWERS]
    cells = {
        "reviewer": [row.name for row in shown],
        "responses": [f"{row.responses:,}" for row in shown],
        "inadequate": [f"{row.inadequate:,}" if row.inadequate else "" for row in shown],
        "no answer": [f"{row.unanswered:,}" if row.unanswered else "" for row in shown],
        "agrees with others": ["" if row.agreement is None else percent(row.agreement) for row in shown],
        "deviation": ["" if row.deviation is None else figure(row.deviation, signed=True) for row in shown],
    }
    yield Table.from_columns(cells, set(cells) - {"reviewer"})
    if len(shown) < len(reviewers):
        yield Text(
            f"  The {len(shown)} of {len(reviewers):,} reviewers furthest from the others; --json has all."
        )


def _several_rows(numbered: Sequence[tuple[AgreementRow, Number]]) -> Card:
    rows, numbers = [row for row, _ in numbered], [number for _, number in numbered]
    sliced, units = any(row.slice for row in rows), {unit_noun(number.unit) for number in numbers}
    identities: dict[str, list[str]] = {
        "name": [number.name or "" for number in numbers],
        "run": [number.run for number in numbers],
        "metric": [row.metric or "" for row in rows],
        "slice": [wording.slice_label(number) or "(all)" * sliced for number in numbers],
        "scale": [row.scale or "" for row in rows],
    }
    alike = {header: column[0] for header, column in identities.items() if len(set(column)) == 1}
    chosen = [name for name in TITLES if any(number.details["statistic"] == name for number in numbers)]
    cells: dict[str, list[str]] = {}
    for name in dict.fromkeys([*chosen, *_IN_TABLE]):
        estimates = [row.statistics.get(name) for row in rows]
        cells[name] = [
            "" if not found else "undefined" if found.value is None else figure(found.value)
            for found in estimates
        ]
        if name in chosen:
            header = f"{name} " * (len(chosen) > 1) + wording.confidence(numbers[0])
            cells[header] = [span(found.interval) if found else "" for found in estimates]
    cells |= {
        "limits": [span(row.against.limits) if row.against and row.against.limits else "" for row in rows],
        plural(units.pop() if len(units) == 1 else "unit"): [f"{row.compared:,}" for row in rows],
        "disputed": ["" if row.against else f"{row.disputed:,}" for row in rows],
        "inadequate": [f"{row.inadequate:,}" if row.inadequate else "" for row in rows],
        "coverage": [percent(number.coverage.share) for number in numbers],
    }
    telling = {header: column for header, column in identities.items() if header not in alike}
    title = "; ".join(f"{header} {text}" for header, text in alike.items() if text)
    notes = [Text(f"  {note}") for note in dict.fromkeys(_undefined(rows))]
    return Card(title, [Table.from_columns(telling | cells, cells), *notes])


def _undefined(rows: Sequence[AgreementRow]) -> Iterator[str]:
    for row in rows:
        undefined = {name: found.note for name, found in row.statistics.items() if found.value is None}
        given = [f"{answer}: {count:,}" for answer, count in row.frequencies.items() if count]
        for note in undefined.values():
            names = ", ".join(name for name, reason in undefined.items() if reason == note)
            yield f"{names} undefined: {note}{f' ({given[0]})' if len(given) == 1 else ''}."


def dispute_cards(row: AgreementRow, disputes: DisputeAnalysis, unit: str) -> Iterator[Card]:
    """The most divided units with their responses, and then what sets the disputed ones apart."""
    cases, units = disputes.cases, plural(unit)
    blocks: list[Block] = []
    if cases:
        cells = {
            "intervals meet": [_overlap(case.overlap) for case in cases],
            "reviewers' responses": [", ".join(map(_response, case.responses)) for case in cases],
        }
        blocks.append(Table.from_columns(_key_columns([case.key for case in cases]) | cells))
    if disputes.timed:
        timed = f"{disputes.overlapping:,} of the {disputes.timed:,} with two or more"
        blocks.append(Text(f"  All intervals share a moment in {timed}."))
    if not disputes.contrasts:
        blocks.append(
            Text(
                f"  Exploratory: no recorded attribute varies among matched disputed and undisputed {units}."
            )
        )
    shown = f"; the {len(cases):,} most divided (see --top)" if len(cases) < row.disputed else ""
    yield Card(f"Disputed: {row.disputed:,} of {counted(row.compared, unit)}{shown}", blocks)
    if disputes.contrasts:
        columns = ["attribute", "disputed", "undisputed", "difference in sd", units, "matched on"]
        title = f"Exploratory: disputed against matched undisputed {units}. These are leads, not tests."
        yield Card(title, [Table(columns, list(map(_contrast_row, disputes.contrasts)), columns[1:5])])


def _key_columns(keys: list[Key]) -> dict[str, list[str]]:
    return {level: [key[level] or "" for key in keys] for level in (keys[0] if keys else ())}


def _response(response: Response) -> str:
    when = "" if response.start is None else f" ({response.start:g} to {response.end:g})"
    return f"{response.reviewer}: {response.answer}{when}"


def _overlap(overlap: Overlap | None) -> str:
    return f"{overlap.start:g} to {overlap.end:g}, {overlap.reviewers} of {overlap.marked}" if overlap else ""


def _contrast_row(contrast: AttributeContrast) -> list[str]:
    return [
        contrast.attribute if contrast.value is None else f"{contrast.attribute}={contrast.value}",
        figure(contrast.disputed),
        figure(contrast.undisputed),
        f"{contrast.standardised:+.2f}",
        f"{contrast.disputed_cases:,} and {contrast.undisputed_cases:,}",
        ", ".join([*contrast.matched_on, "number of responses"]),
    ]


def _against_cards(row: AgreementRow, against: Against) -> Iterator[Card]:
    yield from confusion_cards(row, against)
    yield from conflict_cards(against)
    if against.calibration:
        yield from _calibration_cards(against.calibration)


def conflict_cards(against: Against) -> Iterator[Card]:
    """The units on which the two sides are furthest apart, if there are any."""
    if conflicts := against.conflicts:
        cells = {
            "this side": [_answer(conflict.value) for conflict in conflicts],
            "other side": [_answer(conflict.against) for conflict in conflicts],
        }
        keys = _key_columns([conflict.key for conflict in conflicts])
        yield Card("Most conflicting", [Table.from_columns(keys | cells, cells)], half=True)


def confusion_cards(row: AgreementRow, against: Against) -> Iterator[Card]:
    """The counts of each pair of answers, if there are few enough to read."""
    theirs = list(next(iter(against.confusion.values()), ()))
    if theirs and max(len(theirs), len(against.confusion)) <= _MOST_CATEGORIES:
        rows = [
            [_category(ours), *(f"{count:,}" for count in counts.values())]
            for ours, counts in against.confusion.items()
        ]
        columns = list(map(_category, theirs))
        yield Card(
            f"Answers: {row.run} down, {against.run} across",
            [Table(["", *columns], rows, columns)],
            half=True,
        )


def _category(answer: str) -> str:
    """An answer as it was given, or a mean of several as a figure."""
    return figure(float(answer)) if re.fullmatch(r"-?[0-9]+\.[0-9]{10,}", answer) else answer


def _answer(value: float | str) -> str:
    return value if isinstance(value, str) else figure(value)


def _calibration_cards(calibration: Calibration) -> Iterator[Card]:
    columns = ["confidence", "count", "mean confidence", "mean outcome"]
    rows = [
        [f"{row.low:.1f} to {row.high:.1f}", f"{row.count:,}", figure(row.confidence), figure(row.outcome)]
        for row in calibration.reliability
    ]
    yield Card("Reliability, taking this side as a confidence", [Table(columns, rows, columns[1:])])
    points = dict.fromkeys(
        next(point for point in calibration.risk_coverage if point.coverage >= step / _RISK_STEPS)
        for step in range(1, _RISK_STEPS + 1)
    )
    columns = ["accept from", "coverage", "risk"]
    rows = [[figure(point.threshold), percent(point.coverage), figure(point.risk)] for point in points]
    yield Card("Risk and coverage", [Table(columns, rows, columns)])


def _agreement_data(agreement: Agreement) -> Table:
    columns = {
        **dict.fromkeys(("run", "metric", "slice", "against", "statistic"), str),
        **dict.fromkeys(("value", "low", "high"), float),
        "compared": int,
        "disputed": int,
        "coverage": float,
        "note": str,
    }
    rows = [
        (
            *(row.run, row.metric, (row.number and wording.slice_label(row.number)) or None),
            row.against.run if row.against else None,
            *(name, found.value, *(found.interval or (None, None))),
            *(row.compared, row.disputed, row.number.covered if row.number else None, found.note),
        )
        for row in agreement.rows
        for name, found in row.statistics.items()
    ]
    return Table.of_values(columns, rows)


LAYOUTS = {Agreement: _agreement_cards}
DATA_TABLES = {Agreement: _agreement_data}
