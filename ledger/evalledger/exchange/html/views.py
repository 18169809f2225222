"""The views that the HTML report and `evl view` share: of a number, a comparison and a ranking.

Each takes its tables and text from the layout that the command prints, and adds headlines, figures and links.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evalledger.comparison.rank import grid_of
from evalledger.engine.units import Units
from evalledger.errors import listing
from evalledger.exchange.figures import (
    WHY_RUNS_DIFFER,
    NumberDetail,
    board_title,
    of_part,
    ranks_across,
    ranks_by_choice,
    waterfall,
)
from evalledger.exchange.selection import are_rows
from evalledger.identity import digits_of, id_of_bytes, kind_of
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Stored
from evalledger.views import wording
from evalledger.views.blocks import (
    Badge,
    Block,
    Card,
    Cell,
    Facts,
    Graph,
    Link,
    Notice,
    Table,
    Text,
    cell_text,
)
from evalledger.views.charts import Chart, intervals
from evalledger.views.comparisons import (
    board_card,
    causes_table,
    comparison_cards,
    family_cards,
    is_tested,
    outcome_badge,
    reversal_notes,
    tie_notes,
)
from evalledger.views.explanations import components_table, hardest_hit_table, number_facts
from evalledger.views.preferences import vote_cards
from evalledger.views.wording import counted, figure, plural, span, unit_noun
from evalledger_schemas.comparisons import Board, Comparison, FamilyComparison
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import Release

_BYTES_FOR_A_DOT = 40
_FEWEST_UNITS = 5
_LEAST_ROW_BYTES = 20
_FEWEST_DOTS = 100
_FEW_FINDINGS = 2
_BYTES_FOR_A_PART = 3000
_MOST_WATERFALLS = 2
_MOST_ENTRIES = 60
_MOST_NAMED = 3
_MEASURED_ALIKE = "Runs that were measured alike"


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    label: str
    value: str
    beneath: str = ""


@dataclass(frozen=True)
class View:
    """What the report shows at one address. Its script draws this, and puts every string on the page as text."""

    tab: str
    kind: str
    title: str
    lead: str
    cards: Sequence[Card]
    tiles: Sequence[Tile] = ()
    badges: Sequence[Badge] = ()
    command: str = ""
    """The command that gives the same in a terminal."""


@dataclass
class Section:
    """The cards of one tab, and by route the views that they lead to."""

    cards: list[Card] = field(default_factory=list)
    views: dict[str, View] = field(default_factory=dict)
    command: str = ""
    """The command that gives all of it, if one does."""


@dataclass(frozen=True)
class Allowance:
    """What one number's view may show."""

    with_units: bool
    with_rows: bool
    """Whether its reader has the evidence, which `evl explain` needs."""
    size: int
    """Bytes, for what grows with the evidence."""


def key_of(record_id: str) -> str:
    """A record's key in the report's data."""
    return digits_of(record_id)[:16]


def route_of(record_id: str) -> str:
    """The address of a record's view."""
    return f"{kind_of(record_id)}/{key_of(record_id)}"


def _chart_card(chart: Chart, *beneath: Block, half: bool = True) -> Card:
    return Card(chart.title, [chart, *beneath], half)


def _blocks(cards: Iterable[Card]) -> list[Block]:
    return [block for card in cards for block in card.blocks]


def with_links(table: Block, routes: Sequence[str | None], column: int = 0) -> Table:
    """The table, with one cell of each row that has a route made a link to it."""
    assert isinstance(table, Table)
    rows = [list(row) for row in table.rows]
    for row, route in zip(rows, routes, strict=True):
        row[column] = Link(cell_text(row[column]), route) if route else row[column]
    return replace(table, rows=rows)


def number_view(
    label: str, detail: NumberDetail, badges: Sequence[Badge], notices: Sequence[Notice], allowance: Allowance
) -> View:
    """A number's value, figures, units, findings and lineage."""
    fresh, number, statistic = detail.fresh, detail.fresh.number, statistic_of(detail.fresh.record)
    cards: list[Card] = []
    if detail.comparison:
        text = "Here each run has all its own rows. The number above is paired, on the rows that both have."
        chart = waterfall(detail.comparison, WHY_RUNS_DIFFER)
        cards.append(_chart_card(chart, Text(text), causes_table(detail.comparison)))
    cards += statistic.cards(
        fresh, max(allowance.size // _BYTES_FOR_A_DOT, _FEWEST_DOTS) * allowance.with_units
    )
    if number.components:
        cards.append(Card("Parts", [components_table(number)]))
    cards += _population_cards(detail, allowance)
    if notices:  # Many warnings would push the figures off the screen.
        first = len(notices) <= _FEW_FINDINGS or any(notice.badge.standing == "error" for notice in notices)
        cards.insert(0 if first else len(cards), Card("Findings", notices))
    facts = Facts([*number_facts(number), ("recomputed", repr(number.value))])
    withheld = Text(
        "Its rows are withheld. In the bundle's folder, `evl verify .` checks what the summaries allow."
    )
    cards += [
        Card("Lineage", [Graph(key_of(number.id))]),
        Card("Details", [facts] if allowance.with_rows else [facts, withheld]),
    ]
    command = _explain(number)
    kind = "number" if statistic.is_aggregate else statistic.name
    return View("overview", kind, label, fresh.sentence, cards, list(number_tiles(number)), badges, command)


def _explain(number: Number, *options: str) -> str:
    return shlex.join(["evl", "explain", number.id, *options])


def has_rows(number: Number) -> bool:
    """False for a number that rests only on published values."""
    return not number.published or bool(number.coverage.expected)


def unit_count(number: Number) -> str:
    """How many units a number is over, such as `40 subjects`."""
    return wording.unit_total(number) if number.unit in number.counts else number.unit


def number_tiles(number: Number) -> Iterator[Tile]:
    """A number's value, unit and coverage."""
    spread = f"{wording.confidence(number)} {span(number.interval)}" if number.interval else "no interval"
    yield Tile(number.metric, figure(number.value), spread)
    levels = wording.number_counts(number) if set(number.counts) != {number.unit} else ""
    yield Tile("Unit", unit_count(number), levels)
    missing = sum(number.coverage.missing.values())
    yield Tile("Coverage", wording.covered(number), counted(missing, "missing row") * has_rows(number))
    if number.p is not None:
        yield Tile("p", wording.p_value(number.p), "not adjusted")


def _population_cards(detail: NumberDetail, allowance: Allowance) -> Iterator[Card]:
    number, parts = detail.fresh.number, len(detail.populations)
    if parts > 1 and parts * _BYTES_FOR_A_PART > allowance.size:
        if allowance.with_rows:
            text = "This page has no room for the units of every part. To see them:"
            yield Card("Units", [Text(text, _explain(number, "--units"))])
        return
    for population in detail.populations:
        units = population.units
        # The ends and the median of a spread over rows are single scores.
        hidden = not allowance.with_units and isinstance(units, Units) and are_rows(units)
        charts = population.charts(number.metric)
        yield from (_chart_card(chart) for chart in charts if not (hidden and chart.name == "units"))
        if isinstance(units, str):
            yield Card(of_part("Units", population.part), [Text(units)], half=True)
        elif allowance.with_units:
            yield _units_card(number, units, allowance.size // parts - _BYTES_FOR_A_PART * (parts > 1))
        if allowance.with_units and population.funnel.hardest_hit:
            yield Card(of_part("Most rows lost", population.part), [hardest_hit_table(population.funnel)])


def _units_card(number: Number, units: Units, size: int) -> Card:
    """The units, worst first, so that what is cut for room is the best. Those with no value follow the very worst."""
    columns, valued = list(units.keys), units.worst_first(_FEWEST_UNITS + max(size, 0) // _LEAST_ROW_BYTES)
    noun = unit_noun(columns[-1])
    rows: list[list[Cell]] = []
    order = np.concatenate([valued[:_FEWEST_UNITS], np.flatnonzero(~units.known), valued[_FEWEST_UNITS:]])
    for unit in units.summaries(order):
        if size <= 0 and len(rows) >= _FEWEST_UNITS:
            break
        key = " / ".join("(unknown)" if text is None else text for text in unit.key)
        value = "no value" if unit.value is None else figure(unit.value)
        row = [key, value, f"{unit.weight * 100:.3g}%", f"{unit.scored:,}", f"{unit.missing:,}"]
        size -= len("".join(row).encode()) + 3 * len(row)
        rows.append([*row])
    figures = ["value", "weight", "scored", "missing"]
    blocks: list[Block] = [Table([" / ".join(columns), *figures], rows, figures)]
    if len(rows) < len(units):
        text = f"These are the first {len(rows):,} of {counted(len(units), noun)}. For all of them:"
        blocks.append(Text(text, _explain(number, "--csv")))
    first = "lowest" if units.higher_is_better is None else "worst"
    return Card(of_part(f"{plural(noun).capitalize()}, {first} first", units.part), blocks, half=True)


def retractions(catalog: Catalog, record_ids: Iterable[str]) -> list[Notice]:
    """A notice for each retracted record that these are, or rest on."""
    held = filter(catalog.holds, record_ids)
    withdrawn = {stored.id: stored for record_id in held for stored in catalog.retracted_in(record_id)}
    return [
        Notice(
            Badge("retracted", "error"),
            f"The {stored.record.kind} {stored.label!r} was retracted: {catalog.retraction(stored.id)}",
        )
        for stored in withdrawn.values()
    ]


def family_card(family: FamilyComparison, routes: Mapping[str, str], retracted: Iterable[str] = ()) -> Card:
    """Two families label by label. A label leads to its route, if it has one."""
    first, *rest = family_cards(family)
    table, *notes = first.blocks
    table, marked = with_links(table, [routes.get(row.label) for row in family.rows]), set(retracted)
    if marked:
        rows = [
            [cells[0], Badge("retracted", "error") if row.label in marked else "", *cells[1:]]
            for cells, row in zip(table.rows, family.rows, strict=True)
        ]
        table = replace(table, columns=[table.columns[0], "standing", *table.columns[1:]], rows=rows)
    tests = ((row.label, row.comparison.paired) for row in family.rows if row.comparison)
    notes += (
        Text(f"{label}: like for like through the bridge {', '.join(test.bridges)}.")
        for label, test in tests
        if test and test.bridges
    )
    return Card(first.title, [table, *notes, *_blocks(rest)])


def release_comparison(
    catalog: Catalog,
    family: FamilyComparison,
    releases: Sequence[Stored[Release]],
    *,
    most_rows: int,
    most_views: int,
    with_units: bool,
) -> Section:
    """Two releases side by side, with a view of each number that moved."""
    rows = sorted(family.rows, key=lambda row: row.status != "moved")[:most_rows]
    moved = {row.label: row.comparison for row in rows if row.status == "moved" and row.comparison}
    folder = "/".join(["comparison", *(key_of(release.id) for release in releases)])
    routes = {
        label: f"{folder}/{key_of(id_of_bytes('number', label.encode()))}" for label in [*moved][:most_views]
    }
    # A label that only one release has stands for that release's number.
    behind = {
        row.label: [row.comparison.a.id, row.comparison.b.id]
        if row.comparison
        else [id_ for release in releases if (id_ := release.record.numbers.get(row.label))]
        for row in rows
    }
    withdrawn = {label: retractions(catalog, ids) for label, ids in behind.items()}
    shown = family.model_copy(update={"rows": tuple(rows)})
    card = family_card(shown, routes, filter(withdrawn.get, withdrawn))
    command = shlex.join(["evl", "compare", *(f"release:{release.label}" for release in releases)])
    closing = "The same in a terminal:"
    if len(rows) < len(family.rows) or len(routes) < len(moved):
        kept = f"{len(rows):,} of {counted(len(family.rows), 'label')}, {len(routes):,} with a view"
        closing = f"This page has room for {kept}. For all of them:"
    notices = retractions(catalog, (release.id for release in releases))
    section = Section([replace(card, blocks=[*notices, *card.blocks, Text(closing, command)])])
    section.cards += (
        _chart_card(waterfall(step, f"Why {label} moved"), *withdrawn[label])
        for label, step in [*moved.items()][:_MOST_WATERFALLS]
    )
    for label, route in routes.items():
        step = moved[label] if with_units else moved[label].model_copy(update={"movers": ()})
        view = comparison_view(f"{family.a} to {family.b}", label, step, withdrawn[label])
        section.views[route] = replace(view, command=command)
    return section


def comparison_view(kind: str, title: str, comparison: Comparison, withdrawn: Sequence[Notice]) -> View:
    """Two numbers: the verdict, the causes and the paired test."""
    values = f"{figure(comparison.a.value)} to {figure(comparison.b.value)}"
    tiles = [Tile("As reported", figure(comparison.difference, signed=True), values)]
    badges = [outcome_badge(comparison.outcome), *[Badge("retracted", "error")] * bool(withdrawn)]
    if paired := comparison.paired:
        p = "p" if paired.p_adjusted is None or paired.tests == 1 else "Adjusted p"
        tiles += [
            Tile("Like for like", figure(paired.difference, signed=True), span(paired.interval, signed=True)),
            Tile(p, wording.p_value(paired.deciding_p), f"on {counted(paired.items, 'shared item')}"),
        ]
        badges += (Badge(f"bridged by {bridge}") for bridge in paired.bridges)
    causes, *rest = comparison_cards(comparison)
    cards = [
        *[Card("Retractions", withdrawn)] * bool(withdrawn),
        _chart_card(waterfall(comparison), *causes.blocks),
        Card("Details", _blocks(rest), half=True),
    ]
    return View("comparisons", kind, title, comparison.verdict, cards, tiles, badges)


def leaderboard_cards(boards: Mapping[str, Board], notes: Sequence[Text] = ()) -> list[Card]:
    """A list of the boards, each with a link to its route, and their ranks side by side."""
    rows: list[list[Cell]] = [
        [
            Link(board_title(board), route),
            board.evaluator or "unknown",
            f"{len(board.entries):,}",
            _first(board),
            _order(board),
        ]
        for route, board in boards.items()
    ]
    table = Table(
        ["Ranking", "Evaluator", "Runs", "First", "Order"], rows, ["Runs"], "rankings" * (len(rows) > 1)
    )
    across = ranks_across(board for board in boards.values() if len(board.entries) <= _MOST_ENTRIES)
    return [Card(_MEASURED_ALIKE, [table, *notes]), *(_chart_card(chart, half=False) for chart in across)]


def _contenders(board: Board) -> list[str]:
    """The runs after the first that the tests allow to be first."""
    return [entry.entrant for entry in board.entries[1:] if entry.rank_range and entry.rank_range[0] == 1]


def _first(board: Board) -> str:
    """The best run, with those that the tests do not set apart from it."""
    best = board.entries[0]
    return listing([best.entrant, *_contenders(board)], _MOST_NAMED, " or ") if best.rank else "-"


def _order(board: Board) -> Badge:
    """How far a board's order can be relied on. It is steady only if it was tested, and nothing is tied."""
    doubts, ranked = [], [entry for entry in board.entries if entry.rank]
    if not is_tested(board):
        doubts.append("not tested")
    elif any(entry.tied_with_next is None for entry in ranked[:-1]):
        doubts.append("partly not comparable")
    elif _contenders(board):
        doubts.append("tied for first")
    elif any(len(set(entry.rank_range or ())) > 1 for entry in ranked):
        doubts.append("ties below first")
    if reversals := sum(bool(column.reversed) for column in grid_of(board)):
        doubts.append(f"changes under {counted(reversals, 'choice')}")
    if not doubts:
        return Badge("steady", "good")
    return Badge("; ".join(doubts), "plain" if doubts == ["ties below first"] else "warning")


def rank_command(numbers: Iterable[Number]) -> str:
    """The command that ranks these recorded numbers."""
    names = (number.name or number.id for number in numbers)
    return shlex.join(["evl", "rank", *(f"number:{name}" if name[0] == "-" else name for name in names)])


def board_view(board: Board, adjustment: str, routes: Mapping[str, str], most: int = _MOST_ENTRIES) -> View:
    """The first entries of a leaderboard. `routes` leads from a number's id to its view."""
    shown = board.model_copy(update={"entries": board.entries[:most]})
    numbers, layout, grid = [entry.number for entry in shown.entries], board_card(shown), grid_of(shown)
    table, *notes = layout.blocks
    linked = with_links(table, [routes.get(number.id) for number in numbers], column=1)
    if len(numbers) < len(board.entries):
        notes.append(Text(f"These are the first {len(numbers):,} of {counted(len(board.entries), 'run')}."))
    choices: list[Block] = [ranks_by_choice(shown, grid), *reversal_notes(grid)]
    cards = [
        Card("Leaderboard", [linked, *notes, *tie_notes(adjustment, [board])]),
        *vote_cards(board),
        _chart_card(intervals([(entry.entrant, entry.number) for entry in shown.entries]), half=False),
        Card("Ranks under other choices", choices),
    ]
    command = rank_command(numbers)
    title = board_title(board)
    return View("rankings", _MEASURED_ALIKE, title, f"{layout.title}.", cards, (), [_order(board)], command)
