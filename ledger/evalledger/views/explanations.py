"""The layouts of a number, a report of several, a number's lineage and the units behind it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from evalledger.views import wording
from evalledger.views.blocks import Card, Cell, Facts, Table, Text
from evalledger.views.csv import csv_table
from evalledger.views.wording import counted, figure, percent, plural, span
from evalledger_schemas.base import short_id
from evalledger_schemas.explanations import (
    Ancestor,
    Explanation,
    Funnel,
    Reconstruction,
    Report,
    UnitSummaries,
    UnitSummary,
    UnitTable,
)
from evalledger_schemas.numbers import Alternative, Choice, Number

if TYPE_CHECKING:
    from evalledger_schemas.results import Shown

NUMBER_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("name", "run", "metric", "slice"), str),
    **dict.fromkeys(("value", "low", "high", "se"), float),
    "unit": str,
    "units": int,
    "counts": str,
    "coverage": float,
    "missing": int,
}
_UNIT_COLUMNS: dict[str, type] = {"value": float, "weight": float, "scored": int, "missing": int}
_RULE_OPTIONS = ("unit", "missing")
_MOST_UNITS = 50
_BARS = " ▁▂▃▄▅▆▇█"


def _report_cards(report: Report) -> Iterator[Card]:
    """One number in full, or several as one table, and then where their rows were lost."""
    yield from _number_cards(report.number) if len(report) == 1 else _several_numbers(report.numbers)
    for funnel in report.funnels:
        yield from _funnel_cards(funnel)


def _number_cards(number: Number) -> Iterator[Card]:
    """One number: its value and interval, its facts and its components."""
    interval = f"  {wording.confidence(number)} {span(number.interval)}" if number.interval else ""
    p = "" if number.p is None else f"  p {wording.p_value(number.p)}"
    title = f"{number.name or _subject(number)}  {figure(number.value)}{interval}{p}"
    yield Card(title, [Facts(number_facts(number))])
    if number.components:
        yield Card("", [components_table(number)])


def _subject(number: Number) -> str:
    return "  ".join(filter(None, [number.run, number.metric, wording.slice_label(number)]))


def number_facts(number: Number) -> list[tuple[str, str]]:
    """What is stated beside a number's value: its unit, counts, method, coverage and sensitivity."""
    facts = [("of", _subject(number))] if number.name else []
    has_rows = bool(number.coverage.expected or not number.published)
    facts += [("unit", number.unit), ("counts", wording.number_counts(number))] * has_rows
    facts += [("interval", wording.method_line(number))] if number.interval else []
    facts += [("coverage", wording.coverage_line(number))] * has_rows + [*wording.remarks(number)]
    lines: dict[str, list[str]] = defaultdict(list)
    for choice, value in _sensitivity(number).items():
        lines["rule" if choice.option in _RULE_OPTIONS else choice.option].append(f"{choice.label} {value}")
    for place, texts in enumerate(lines.values()):
        facts.append(("" if place else "sensitivity", ", ".join(texts)))
    return facts


def components_table(number: Number) -> Table:
    """The parts of a composite, or the inputs of a derived number that have rows."""
    parts, figures = number.components, ["value", "term", "coverage"]
    weighted = any(part.term is not None for part in parts)
    columns = {
        "part" if weighted else "input": [part.name for part in parts],
        "number": ["" if weighted else part.run for part in parts],
        "value": [figure(part.value) for part in parts],
        "term": [figure(part.term) if weighted else "" for part in parts],
        "coverage": [percent(part.coverage.share) for part in parts],
        "counts": [wording.counts(part.counts, is_nested=weighted) for part in parts],
    }
    return Table.from_columns(columns, figures)


def _sensitivity(number: Number) -> dict[Choice, str]:
    """The value under each other choice, less those that say nothing new."""
    return {
        other.choice: figure(other.value) for other in number.sensitivity if not _is_redundant(number, other)
    }


def _is_redundant(number: Number, other: Alternative) -> bool:
    """Whether it is a fill that the bounds already show, or the same units under another name."""
    option, setting = other.choice
    if option == "unit":
        is_same = setting in number.counts and number.counts[setting] == number.counts.get(number.unit)
        return is_same and figure(other.value) == figure(number.value)
    return option == "missing" and setting not in ("0", "exclude") and other.value in (number.bounds or ())


def _identities(numbers: Sequence[Number]) -> tuple[list[str], dict[str, list[str]]]:
    """What all the numbers have in common, and the columns that tell them apart."""
    columns = {
        "name": [number.name or "" for number in numbers],
        "run": [number.run for number in numbers],
        "metric": [number.metric for number in numbers],
        "slice": [wording.slice_label(number) for number in numbers],
        "unit": [number.unit for number in numbers],
    }
    alike = {header: cells[0] for header, cells in columns.items() if len(set(cells)) == 1}
    shared = [f"{header} {text}" for header, text in alike.items() if text]
    named = {
        header
        for header in ("run", "metric")
        if all(
            f"/{text}/" in f"/{name}/" for text, name in zip(columns[header], columns["name"], strict=True)
        )
    }
    return shared, {header: cells for header, cells in columns.items() if header not in {*alike, *named}}


def _several_numbers(numbers: Sequence[Number]) -> Iterator[Card]:
    shared, labels = _identities(numbers)
    others = [_sensitivity(number) for number in numbers]
    # Treatments and reviewers would make too many columns. One number at a time, or `rank`, shows them.
    choices = dict.fromkeys(
        choice for values in others for choice in values if choice.option in _RULE_OPTIONS
    )
    figures = {
        "value": [figure(number.value) for number in numbers],
        wording.confidence(numbers[0]): [span(number.interval) for number in numbers],
        **wording.count_columns(numbers),
        "coverage": [wording.covered(number) for number in numbers],
        "ineligible": [f"{n.coverage.ineligible:,}" if n.coverage.ineligible else "" for n in numbers],
        **{choice.label: [values.get(choice, "") for values in others] for choice in choices},
        "bounds": [span(number.bounds) if number.bounds else "" for number in numbers],
    }
    yield Card("", [Text(", ".join(shared)), Table.from_columns(labels | figures, figures, flush=True)])
    yield Card("", list(map(Text, _shared_remarks(numbers, list(labels.values())))))


def _shared_remarks(numbers: Sequence[Number], labels: Sequence[Sequence[str]]) -> Iterator[str]:
    """Each remark once, after the numbers that it is about. One number at a time shows the sources of its error."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, number in enumerate(numbers):
        for label, text in wording.remarks(number):
            if label not in ("bounds", "sources"):
                places[f"{label}: {text}"].append(place)
    remarks: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for remark, about in places.items():
        remarks[tuple(about)].append(remark)
    sizes = [Counter(column) for column in labels]
    for members, texts in remarks.items():
        subject = "each" if len(members) == len(numbers) else _named(members, labels, sizes)
        yield f"{subject}  {'; '.join(texts)}"
    if any(number.bounds for number in numbers):
        yield "The bounds put the missing rows at worst and at best."


def _named(places: Sequence[int], labels: Sequence[Sequence[str]], sizes: Sequence[Counter[str]]) -> str:
    """Some rows of a table: by one column if that selects just them, as a run does all of its metrics."""
    for column, size in zip(labels, sizes, strict=True):
        cells = dict.fromkeys(column[place] for place in places)
        if all(cells) and sum(size[cell] for cell in cells) == len(places):
            return "; ".join(cells)
    return "; ".join("  ".join(filter(None, (column[place] for column in labels))) for place in places)


def _funnel_cards(funnel: Funnel) -> Iterator[Card]:
    stages = ["asked", "eligible", "generated", "measured", "scored"]
    rows = [[row.level, *(f"{getattr(row, stage):,}" for stage in stages)] for row in funnel.levels]
    yield Card(f"Coverage of {funnel.title}", [Table(["level", *stages], rows, stages)])
    if reasons := sorted({reason for row in funnel.levels for reason in row.hit}):
        levels = [row.level for row in funnel.levels]
        rows = [[reason, *(f"{row.hit.get(reason, 0):,}" for row in funnel.levels)] for reason in reasons]
        yield Card("", [Table(["units hit by", *levels], rows, levels)])
    if funnel.lengths:
        figures = ["items", "shortest", "median", "longest"]
        rows = [
            [
                row.group,
                f"{row.clips:,}",
                *(f"{size:.4g}" for size in (row.shortest, row.median, row.longest)),
            ]
            for row in funnel.lengths
        ]
        yield Card("", [Table([f"length in {funnel.lengths[0].measure}", *figures], rows, figures)])
    if funnel.hardest_hit:
        yield Card("", [hardest_hit_table(funnel)])


def hardest_hit_table(funnel: Funnel) -> Table:
    """The units that lost the most rows."""
    rows = [[unit.key, f"{unit.eligible:,}", wording.reasons(unit.missing)] for unit in funnel.hardest_hit]
    return Table(["hit hardest", "rows", "missing"], rows, ["rows"])


def _explanation_cards(explanation: Explanation) -> Iterator[Card]:
    """Each number that matched, with its sentence, its lineage as a tree, and its recomputation."""
    matches = explanation.matches or (explanation,)
    for place, match in enumerate(matches, 1):
        first, *rest = _reconstruction_cards(match)
        if len(matches) > 1:
            heading = [Text(f"Match {place} of {len(matches)}"), Text(first.title, strong=True)]
            first = Card("", [*heading, *first.blocks])
        yield from (first, *rest)


def _reconstruction_cards(match: Reconstruction) -> Iterator[Card]:
    yield from _number_cards(match.number)
    yield Card("", [Text(match.sentence)])
    root = match.lineage[0]
    yield Card("", [Text(_ancestor(root)), *_branches(match.lineage, root.id, "")])
    if match.number.is_published:
        return
    if match.reproduced:
        yield Card("", [Text(f"Reproduced from the evidence: {match.recomputed!r}", standing="good")])
    else:
        yield Card("", [Text(f"NOT REPRODUCED: {'; '.join(match.differences)}.", standing="error")])


def _branches(lineage: Sequence[Ancestor], child: str, indent: str) -> Iterator[Text]:
    parents = [ancestor for ancestor in lineage if ancestor.cited_by == child]
    for parent in parents:
        last = parent is parents[-1]
        yield Text(f"{indent}{'└─' if last else '├─'} {_ancestor(parent)}")
        yield from _branches(lineage, parent.id, indent + ("   " if last else "│  "))


def _ancestor(ancestor: Ancestor) -> str:
    field = (ancestor.field or ancestor.kind).removesuffix("s")
    plain = ancestor.kind.startswith(field) or field == "input"
    relation = "" if plain else f"{(ancestor.field or '').replace('_', ' ')}: "
    name = f" {ancestor.name}" if ancestor.name else ""
    what = f"{relation}{ancestor.kind}{name}{_status(ancestor)}"
    return f"{what}  [{short_id(ancestor.id)}]  {ancestor.summary}".rstrip()


def _status(ancestor: Ancestor) -> str:
    return " (superseded)" * ancestor.superseded + " (RETRACTED)" * ancestor.retracted


def flowchart(explanation: Explanation, show: Callable[[str], "Shown"]) -> str:
    """A lineage in Mermaid. It names only the first record that cites each, so `show` supplies the edges."""
    records = {
        record.id: record for match in explanation.matches or (explanation,) for record in match.lineage
    }
    keys = {record_id: f"r{place}" for place, record_id in enumerate(records)}
    lines = ["flowchart LR"]
    for record in records.values():
        name = _mermaid_text(record.name or short_id(record.id))
        lines.append(f'  {keys[record.id]}["{record.kind}{_status(record)}<br>{name}"]')
    for child in records:
        for field, parents in show(child).parents.items():
            cited = dict.fromkeys(parent.id for parent in parents)
            lines += [f"  {keys[child]} -->|{field.replace('_', ' ')}| {keys[parent]}" for parent in cited]
    return "\n".join([*lines, ""])


def _mermaid_text(name: str) -> str:
    """A name in entity codes, since Mermaid reads HTML, Markdown and mathematics inside a label."""
    return "".join(char if char.isalnum() or char in " /.@-" else f"#{ord(char)};" for char in name)


def _units_cards(summaries: UnitSummaries) -> Iterator[Card]:
    """A number, and for each of its components the units, their distribution and the extremes."""
    yield from _number_cards(summaries.number)
    for table in summaries.tables:
        level, unlisted = table.columns[-1], len(table.units) - _MOST_UNITS
        notes = [f"  ... and {unlisted:,} more; --csv or --json gives them all"] if unlisted > 0 else []
        notes += [] if table.total is None else [f"  Their weighted sum is {table.total!r}."]
        title = counted(len(table.units), level) + (f" of {table.part}" if table.part else "")
        yield Card(title, [_units_table(table.columns, table.units[:_MOST_UNITS]), *map(Text, notes)])
        yield Card("Distribution", [Text(f"  {line}") for line in _distribution(table, level)])
        for title, units in (("Worst", table.worst), ("Lowest", table.lowest), ("Highest", table.highest)):
            if units:
                yield Card(f"{title} {plural(level)}", [_units_table(table.columns, units)])


def _units_table(columns: Sequence[str], units: Sequence[UnitSummary]) -> Table:
    rows = [
        [
            *(key or "-" for key in unit.key),
            figure(unit.value),
            figure(unit.weight),
            f"{unit.scored:,}",
            f"{unit.missing:,}",
        ]
        for unit in units
    ]
    return Table([*columns, *_UNIT_COLUMNS], rows, list(_UNIT_COLUMNS))


def _distribution(table: UnitTable, level: str) -> Iterator[str]:
    yield "  ".join(f"{name} {figure(value)}" for name, value in table.quantiles.items())
    if table.histogram:
        bars = "".join(_BARS[-(-count * 8 // max(table.histogram))] * 3 for count in table.histogram)
        yield f"{figure(table.quantiles['min'])} |{bars}| {figure(table.quantiles['max'])}"
    for tenth in table.concentration:
        verdict = "it sits in a few" if tenth.concentrated else "it is spread thin"
        yield f"{percent(tenth.share)} of the {tenth.of} is in {counted(tenth.units, level)}, a tenth: {verdict}."
    for component in table.variation:
        within = f" of one {component.within}" if component.within else ""
        yield f"Standard deviation between {plural(component.level)}{within}: {figure(component.sd)}"


def number_values(number: Number) -> tuple[Cell, ...]:
    """A number's row under `NUMBER_COLUMNS`."""
    return (
        *(number.name, number.run, number.metric, wording.slice_label(number) or None),
        *(number.value, *(number.interval or (None, None)), number.se),
        *(number.unit, number.counts.get(number.unit), wording.number_counts(number)),
        *(
            number.covered if number.coverage.expected or not number.published else None,
            sum(number.coverage.missing.values()),
        ),
    )


def number_table(numbers: Iterable[Number]) -> Table:
    """The unrounded values of some numbers, a row for each."""
    return Table.of_values(NUMBER_COLUMNS, [number_values(number) for number in numbers])


def _unit_keys(summaries: UnitSummaries) -> list[str]:
    return list(dict.fromkeys(column for table in summaries.tables for column in table.columns))


def _units_data(summaries: UnitSummaries) -> Table:
    keys = _unit_keys(summaries)
    names = [f"key:{key}" if key in (*_UNIT_COLUMNS, "part") else key for key in keys]
    rows = [
        (
            table.part,
            *map(dict(zip(table.columns, unit.key, strict=True)).get, keys),
            *(unit.value, unit.weight, unit.scored, unit.missing),
        )
        for table in summaries.tables
        for unit in table.units
    ]
    caption = f"{summaries.number.name} {figure(summaries.number.value)}"
    return Table.of_values({"part": str} | dict.fromkeys(names, str) | _UNIT_COLUMNS, rows, caption)


def units_csv(summaries: UnitSummaries) -> str:
    """Every unit behind a number, as CSV at full precision."""
    first = 0 if summaries.tables[0].part else 1
    columns = ["part", *_unit_keys(summaries), *_UNIT_COLUMNS]
    return csv_table(Table(columns[first:], [row[first:] for row in _units_data(summaries).rows]))


LAYOUTS = {Report: _report_cards, Explanation: _explanation_cards, UnitSummaries: _units_cards}
DATA_TABLES = {Report: lambda report: number_table(report.numbers), UnitSummaries: _units_data}
