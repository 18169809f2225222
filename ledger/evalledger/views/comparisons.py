"""The layouts of a comparison, of two families of numbers, of a history, of a ranking and of a release."""

from collections.abc import Iterator, Mapping, Sequence

from evalledger.views.blocks import Badge, Block, Card, Cell, Facts, Standing, Table, Text
from evalledger.views.explanations import NUMBER_COLUMNS, number_values
from evalledger.views.items import item_cards, outcome_counts, outcome_lines
from evalledger.views.preferences import vote_cards, vote_facts
from evalledger.views.wording import (
    clustering,
    confidence,
    count_columns,
    counted,
    covered,
    figure,
    number_counts,
    p_value,
    percent,
    plural,
    reasons,
    span,
)
from evalledger_schemas.comparisons import (
    Board,
    Change,
    Comparison,
    Entry,
    FamilyComparison,
    Gate,
    GridColumn,
    History,
    Leader,
    Outcome,
    Paired,
    Ranking,
    Released,
    Series,
)
from evalledger_schemas.numbers import CONSTANT, NO_EVIDENCE, Number

_ADJUSTMENTS = {"bh": "adjusted by Benjamini-Hochberg", "holm": "adjusted by Holm", "none": "not adjusted"}
_TESTS = {"sign": " (exact sign test)", "bootstrap": " (bootstrap)", "bonett-price": " (Bonett-Price)"}
_BASES = {"unpaired": "unpaired test", "one-sample": "against the constant"}
_STANDINGS: dict[str, Standing] = {
    "better": "good",
    "worse": "error",
    "incomparable": "warning",
    "removed": "warning",
}
_FIGURES = {
    *("A", "B", "difference", "amount", "value", "coverage", "items"),
    *("like for like", *_BASES.values(), "interval", "p", "detectable", "clusters needed"),
}
_POWER_OF_A_TIE = (
    "A tie's test had 80% power to see the detectable difference, and could have missed a smaller one."
)
_MOST_GRID_COLUMNS = 6
_MOST_REVERSALS = 3


def _signed(value: float | None) -> str:
    return figure(value, signed=True)


def _table(columns: Sequence[str], rows: Sequence[Sequence[Cell]]) -> Table:
    return Table(columns, rows, [name for name in columns if name in _FIGURES])


def outcome_badge(outcome: str) -> Badge:
    """An outcome or a status, coloured by how it stands."""
    return Badge(outcome, _STANDINGS.get(outcome, "plain"))


def comparison_cards(comparison: Comparison) -> Iterator[Card]:
    """Two numbers: the difference by cause, the paired test, the verdict, the details and the gate."""
    a, b = _sides(comparison)
    causes = causes_table(comparison)
    yield Card(f"{a} -> {b}    {_signed(comparison.difference)}", [causes] if causes.rows else [])
    if comparison.paired:
        lines = [*_paired_lines(comparison.paired), *outcome_lines(comparison)]
        yield Card("", list(map(Text, lines)))
    yield Card(comparison.verdict, list(map(Text, comparison.remarks)))
    for need in comparison.needs:
        run = f"{need.checkpoint or 'the output'} under {need.evaluator or 'it'}"
        yield Card("", [Text(f"To separate {need.part}, record {run}:", need.command)])
    yield from _detail_cards(comparison)
    yield from item_cards(comparison, "Items")
    yield from _gate_cards(comparison.gate)


def _sides(comparison: Comparison) -> list[str]:
    a, b = (f"{number.name or number.run} {figure(number.value)}" for number in (comparison.a, comparison.b))
    return [comparison.a.name or a if comparison.a.uncertainty.note == CONSTANT else a, b]


def _changes_behind(comparison: Comparison, part: str) -> list[Change]:
    fields = ["dataset" if factor == "population" else factor for factor in comparison.factors_of(part)]
    return [change for change in comparison.changes if change.field in fields]


def causes_table(comparison: Comparison) -> Table:
    """Each part of the difference with what changed, and then the changes that have no amount."""
    rows, explained = [], set()
    for part, amount in comparison.parts.items():
        changes = _changes_behind(comparison, part)
        explained |= {change.field for change in changes}
        texts = [f"{change.a} -> {change.b}" for change in changes]
        if part == "population" and (items := comparison.items):
            texts.append(
                f"{items.shared:,} items shared, {items.only_a:,} only in A, {items.only_b:,} only in B"
            )
        rows.append([part, "; ".join(texts), _signed(amount)])
    rows += [
        [change.field, f"{change.a} -> {change.b}", ""]
        for change in comparison.changes
        if change.field not in explained
    ]
    return _table(["cause", "change", "amount"], rows)


def _basis(tests: Sequence[Paired | None]) -> str:
    """What to call the difference that these tests are of."""
    kinds = {_BASES.get(test.test or "t", "like for like") for test in tests if test}
    return kinds.pop() if len(kinds) == 1 else "like for like"


def _paired_lines(paired: Paired) -> Iterator[str]:
    how = paired.uncertainty
    basis = [paired.evaluator, paired.metric, clustering(how) if how.clusters else how.note]
    basis += [f"bridged by {', '.join(paired.bridges)}"] if paired.bridges else []
    test = f"{_basis([paired]).capitalize()} ({', '.join(filter(None, basis))}): {_signed(paired.difference)}"
    if paired.interval:
        test += f"  {how.confidence * 100:g}% CI {span(paired.interval, signed=True)}"
    if paired.p is not None:
        test += (
            f"  p {'' if paired.p < 0.0001 else '= '}{p_value(paired.p)}{_TESTS.get(paired.test or 't', '')}"
        )
    yield test
    if not paired.is_paired:
        return
    values = f"  {figure(paired.a)} -> {figure(paired.b)} on {counted(paired.items, 'item')}"
    if paired.dropped:
        values += f"; {counted(paired.dropped, 'row')} left out because the other side lacks them"
    yield values
    if paired.name:
        yield f"  Recorded as {paired.name}"


def _detail_cards(comparison: Comparison) -> Iterator[Card]:
    if comparison.items:
        numbers = (comparison.a, comparison.b)
        sides = {
            "side": ["A", "B"],
            "unit": [number.unit for number in numbers],
            "counts": [number_counts(number) for number in numbers],
            "coverage": [covered(number) for number in numbers],
            "disputed": [percent(number.disputes.share) if number.disputes else "" for number in numbers],
            "missing": [reasons(number.coverage.missing) for number in numbers],
        }
        yield Card("", [Table.from_columns(sides, _FIGURES)])
    if comparison.treatments:
        yield _differences(
            "responses settled as", [(row.treatment, row.a, row.b) for row in comparison.treatments]
        )
    if comparison.components:
        rows = [
            [gap.name, figure(gap.a), figure(gap.b), _signed(gap.amount)] for gap in comparison.components
        ]
        yield Card("", [_table(["component", "A", "B", "amount"], rows)])
    yield from _slice_cards(comparison, "slice")
    if comparison.movers and comparison.paired:
        cluster = (comparison.paired.uncertainty.cluster_levels or ("unit",))[0]
        movers = [(mover.key, mover.a, mover.b) for mover in comparison.movers]
        yield _differences(f"{plural(cluster)} that moved most", movers)


def _differences(title: str, pairs: Sequence[tuple[str, float, float]]) -> Card:
    rows = [[label, figure(a), figure(b), _signed(b - a)] for label, a, b in pairs]
    return Card("", [_table([title, "A", "B", "difference"], rows)])


def _test_columns(
    tests: Sequence[Paired | None], outcomes: Sequence[Outcome | None]
) -> dict[str, list[Cell]]:
    mixed = _basis(tests) == "like for like"
    return {
        _basis(tests): [_signed(test.difference) if test else "" for test in tests],
        "test": ["unpaired" if mixed and test and not test.is_paired else "" for test in tests],
        "interval": [span(test.interval, signed=True) if test else "" for test in tests],
        "p": [p_value(test.deciding_p) if test else "" for test in tests],
        "outcome": [outcome_badge(outcome) if outcome else "" for outcome in outcomes],
        "detectable": [
            figure(test.detectable) if test and outcome == "tied" else ""
            for test, outcome in zip(tests, outcomes, strict=True)
        ],
        "clusters needed": [
            f"{test.clusters_needed:,}" if test and test.clusters_needed else "" for test in tests
        ],
    }


def _slice_cards(comparison: Comparison | None, title: str) -> Iterator[Card]:
    if not comparison or not (slices := comparison.slices):
        return
    cells: Mapping[str, Sequence[Cell]] = {
        title: [
            ", ".join(f"{column}={text or '(unknown)'}" for column, text in row.slice.items())
            for row in slices
        ],
        "items": [f"{row.paired.items:,}" if row.paired else "0" for row in slices],
        **_test_columns([row.paired for row in slices], [row.outcome for row in slices]),
    }
    caveat = Text("  The slices' p-values and outcomes are adjusted together, and their intervals are not.")
    yield Card("", [Table.from_columns(cells, _FIGURES), caveat])


def _gate_cards(gate: Gate | None) -> Iterator[Card]:
    if not gate:
        return
    if gate.outcome == "failed":
        heading = "Gate FAILED:"
    elif gate.outcome == "passed" and gate.remarks:
        heading = "Gate passed, within these limits:"
    elif gate.outcome == "passed":
        ruled_out = f"a loss larger than {gate.margin:g}" if gate.margin else "any loss"
        heading = f"Gate passed: {ruled_out} is ruled out."
    elif gate.passed:
        heading = "No regression was demonstrated, but one could have been missed:"
    else:
        heading = "Gate INCONCLUSIVE:"
    standings: dict[str, Standing] = {"failed": "error", "passed": "good", "inconclusive": "warning"}
    lines = [f"  {finding}" for finding in (*gate.failures, *gate.doubts, *gate.remarks)]
    if gate.outcome == "inconclusive" and not (gate.passed or gate.margin or gate.largest_loss is None):
        lines.append("An equal model cannot rule out every loss. Say what loss is acceptable with --margin.")
    yield Card("", [Text(heading, strong=True, standing=standings[gate.outcome]), *map(Text, lines)])


def family_cards(family: FamilyComparison) -> Iterator[Card]:
    """Two releases label by label, or two runs metric by metric."""
    steps = {row.label: row.comparison for row in family.rows}
    moved = [step for step in steps.values() if step and not step.unchanged]
    remarks = dict.fromkeys(remark for step in moved for remark in step.remarks)
    title = f"{family.a} -> {family.b}; p-values and outcomes {_ADJUSTMENTS[family.adjustment]}"
    yield Card(title, [_family_table(family), *_caveats(steps), *map(Text, remarks)])
    for label, step in steps.items():
        yield from _slice_cards(step, f"slices of {label}")
        yield from item_cards(step, f"Items of {label}")
    yield from _need_cards(list(steps.values()))
    yield from _gate_cards(family.gate)


def _family_table(family: FamilyComparison) -> Table:
    """A row for each of the family's rows, which starts with its label."""
    steps = [row.comparison for row in family.rows]
    shares = [
        [covered(number) for number in (step.a, step.b)] if step and step.items else [] for step in steps
    ]
    cells: dict[str, list[Cell]] = {
        "label": [row.label for row in family.rows],
        "status": [outcome_badge(row.status) for row in family.rows],
        "A": [figure(row.a) for row in family.rows],
        "B": [figure(row.b) for row in family.rows],
        "coverage": [" -> ".join(dict.fromkeys(pair)) for pair in shares],
    }
    return Table.from_columns(cells | _step_columns(steps), _FIGURES, flush=True)


def _step_columns(steps: Sequence[Comparison | None]) -> dict[str, list[Cell]]:
    moved = [None if not step or step.unchanged else step for step in steps]
    return {
        "difference": [_signed(step.difference) if step else "" for step in moved],
        **_test_columns(
            [step.paired if step else None for step in moved],
            [step.outcome if step else None for step in moved],
        ),
        "items": [outcome_counts(step) if step else "" for step in moved],
        "why": [
            ", ".join(f"{part} {_signed(amount)}" for part, amount in step.parts.items()) if step else ""
            for step in moved
        ],
    }


def _caveats(steps: Mapping[str, Comparison | None]) -> Iterator[Text]:
    """The verdict of each row whose outcome, which is one word, would say too much."""
    for label, step in steps.items():
        if not step or not step.paired or step.outcome == "tied":
            continue
        if (
            step.remeasured
            or step.paired.rescored
            or step.reversals
            or step.confounded
            or step.filtered_apart
        ):
            yield Text(f"  {label}: {step.verdict}")
    if any(step and step.outcome == "tied" and not step.unchanged for step in steps.values()):
        yield Text(f"  {_POWER_OF_A_TIE}")


def _need_cards(steps: Sequence[Comparison | None]) -> Iterator[Card]:
    if commands := dict.fromkeys(need.command for step in steps if step for need in step.needs):
        yield Card(
            "", [Text("To separate the joint parts, record:"), *(Text("", command) for command in commands)]
        )


def _history_cards(history: History) -> Iterator[Card]:
    """Each series point by point, with a break wherever the definition changed."""
    for series in history.series:
        blocks: list[Block] = [_series_table(series)]
        if series.overall:
            test = series.overall.paired
            amount = f" {_signed(test.difference)} {span(test.interval, signed=True)}." if test else ""
            blocks.append(Text(f"  From first to last:{amount} {series.overall.verdict}"))
        yield Card(series.label, [*blocks, *_caveats({point.name: point.step for point in series.points})])
        for point in series.points:
            yield from _slice_cards(point.step, f"slices of {point.name}")
            yield from item_cards(point.step, f"Items of {point.name}, against the one before")
    yield from _need_cards([point.step for series in history.series for point in series.points])
    yield from _gate_cards(history.gate)


def _series_table(series: Series) -> Table:
    points = series.points
    cells: dict[str, list[Cell]] = {
        "name": [point.name for point in points],
        "value": [figure(point.number.value) for point in points],
        "coverage": [covered(point.number) for point in points],
        **_step_columns([point.step for point in points]),
    }
    for place in reversed([place for place, point in enumerate(points) if point.breaks]):
        why = "; ".join(f"{change.field} {change.a} -> {change.b}" for change in points[place].breaks)
        for header, column in cells.items():
            column.insert(place, {"name": "-- break --", "why": why}.get(header, ""))
    return Table.from_columns(cells, _FIGURES)


def ranking_cards(ranking: Ranking) -> Iterator[Card]:
    """The leaderboards, how their ties were found, and the ranks under other choices."""
    for board in ranking.boards:
        yield board_card(board)
        yield from vote_cards(board)
    yield Card("", tie_notes(ranking.adjustment, ranking.boards))
    if len(ranking.grid) > 1:
        yield _grid_card(ranking.grid)


def is_tested(board: Board) -> bool:
    """Whether a board's pairs were tested. The HTML report leaves that out where there are too many."""
    return any(entry.rank_range for entry in board.entries) or not any(entry.rank for entry in board.entries)


def tie_notes(adjustment: str, boards: Sequence[Board]) -> list[Text]:
    """How the boards' ties were found, and what a tie does not show."""
    if not all(map(is_tested, boards)):
        return [Text("These are ranks of the values alone: `evl rank` tests each pair.")]
    notes = [f"Ties and possible ranks come from paired tests of every pair, {_ADJUSTMENTS[adjustment]}."]
    if any(entry.number.is_published for board in boards for entry in board.entries):
        notes = [f"Ties and possible ranks come from tests of every pair, {_ADJUSTMENTS[adjustment]}."]
        notes.append("A published value's test is unpaired, from the two standard errors alone.")
    if any(entry.tied_with_next for board in boards for entry in board.entries):
        notes.append(_POWER_OF_A_TIE)
    return list(map(Text, notes))


def board_card(board: Board) -> Card:
    """One leaderboard, under what it ranks by."""
    units = (
        " and ".join(
            dict.fromkeys(entry.number.unit for entry in board.entries if not entry.number.is_published)
        )
        or "unknown"
    )
    directions = {True: "higher is better", False: "lower is better", None: "highest first"}
    evaluator = board.evaluator or "an unknown evaluator"
    blocks: list[Block] = [_board_table(board)]
    if len(board.entries) > 1 and is_tested(board) and board.shared_items is not None:
        shared = f"{counted(board.shared_items, 'item')} asked" if board.shared_items else "No item was asked"
        alike = "; the values on them are as reported" if _same_on_shared(board) else ""
        blocks.append(Text(f"  {shared} of every run{alike}."))
    if board.leader:
        blocks.append(_leader_facts(board.leader))
    if board.preferences:
        blocks.append(vote_facts(board, board.preferences))
    return Card(f"{board.metric} by {evaluator}; unit {units}; {directions[board.higher_is_better]}", blocks)


def _leader_facts(leader: Leader) -> Facts:
    """The leader's interval and test, which allow for the choice."""
    number, test = leader.number, leader.versus_baseline
    interval = f"{confidence(number)} {span(number.interval)}" if number.interval else "no interval"
    choice = f", allowing for its being the best of {leader.candidates:,}" * bool(
        number.interval and leader.candidates > 1
    )
    facts = [("leader", f"{leader.entrant} {figure(number.value)}, {interval}{choice}")]
    if test:
        found = {"better": "better than", "worse": "worse than", "tied": "tied with"}.get(
            leader.outcome or "", "not tested against"
        )
        tested = (
            f", {confidence(test)} {span(test.interval, signed=True)}, p {p_value(test.p)}"
            if test.interval
            else f"; {test.uncertainty.note}"
        )
        facts.append(("baseline", f"{found} {leader.baseline}: {_signed(test.value)}{tested}"))
    if names := [recorded.name for recorded in (number, test) if recorded and recorded.name]:
        facts.append(("recorded", ", ".join(names)))
    return Facts(facts)


def _same_on_shared(board: Board) -> bool:
    return all(entry.shared_value == entry.number.value for entry in board.entries)


def _board_table(board: Board) -> Table:
    """A row for each of a leaderboard's entries."""
    entries, numbers = board.entries, [entry.number for entry in board.entries]
    same, tested = _same_on_shared(board), is_tested(board)
    voted = (
        board.preferences is not None
    )  # Then the counts and coverage are the same for all, and stand beneath.
    cells = {
        "rank": [str(entry.rank or "-") for entry in entries],
        "number": [number.name or "" for number in numbers if not voted],
        "entrant" if voted else "run": [number.run for number in numbers],
        "value": [figure(number.value) for number in numbers],
        confidence(numbers[0]): [span(number.interval) for number in numbers],
        "Elo": ["" if entry.elo is None else f"{entry.elo:.0f}" for entry in entries],
        **{
            tally: [f"{number.details[tally] or 0:,}" for number in numbers]
            for tally in ("votes", "missing")
            if voted and any(number.details[tally] for number in numbers)
        },
        **({} if voted else count_columns(numbers)),
        "coverage": [
            "" if number.is_published else percent(number.covered) for number in numbers if not voted
        ],
        "disputed": [percent(number.disputes.share) if number.disputes else "" for number in numbers],
        "on shared": [
            "" if same or not entry.shared_rank else f"{figure(entry.shared_value)} ({entry.shared_rank})"
            for entry in entries
        ],
        "possible ranks": ["-".join(map(str, dict.fromkeys(entry.rank_range or ()))) for entry in entries],
        "against the next": [_versus_next(entry, entry is entries[-1]) for entry in entries if tested],
        "evidence": [_evidence(number) for number in numbers],
    }
    return Table.from_columns(
        cells, set(cells) - {"number", "run", "entrant", "against the next", "evidence"}
    )


def _evidence(number: Number) -> str:
    return NO_EVIDENCE if number.is_published else f"rests on a value {NO_EVIDENCE}" * bool(number.published)


def _versus_next(entry: Entry, last: bool) -> str:
    test = entry.versus_next
    if test is None or entry.tied_with_next is None:
        return "" if last or entry.rank is None else "not comparable"
    word = "tied" if entry.tied_with_next else "apart"
    word += " (unpaired)" * (test.test == "unpaired")
    unseen = f", detectable {figure(test.detectable)}" if entry.tied_with_next else ""
    return f"{word}: {_signed(test.difference)} (se {figure(test.se)}, p {p_value(test.deciding_p)}{unseen})"


def _grid_card(grid: Sequence[GridColumn]) -> Card:
    """The ranks under each choice. Many choices go down the page, so that the table stays narrow."""
    entrants = list(dict.fromkeys(name for column in grid for name in column.ranks))
    titles = [column.title for column in grid]
    ranks = [[str(column.ranks.get(name, "-")) for name in entrants] for column in grid]
    blocks: list[Block]
    if len(grid) > max(_MOST_GRID_COLUMNS, len(entrants)):
        rows = [[title, *row] for title, row in zip(titles, ranks, strict=True)]
        blocks = [Table(["choice", *entrants], rows, entrants)]
    else:
        blocks = [Table(["run", *titles], list(zip(entrants, *ranks, strict=True)), titles)]
    return Card("Ranks under each choice", [*blocks, *reversal_notes(grid)])


def reversal_notes(grid: Sequence[GridColumn]) -> Iterator[Text]:
    """Who passes whom, under each choice that changes the order."""
    for column in grid:
        if column.reversed:
            shown = column.reversals[:_MOST_REVERSALS]
            more = f", and {column.reversed - len(shown):,} more" if column.reversed > len(shown) else ""
            passes = ", ".join(f"{ahead} passes {behind}" for ahead, behind in shown)
            yield Text(f"  Reversed under {column.title}: {passes}{more}.")


def _release_cards(release: Released) -> Iterator[Card]:
    rows = [
        [label, figure(number.value), span(number.interval), number.unit, covered(number)]
        for label, number in release.numbers.items()
    ]
    table = Table(["label", "value", "interval", "unit", "coverage"], rows, ["value", "coverage"])
    yield Card(f"Release {release.name}: {counted(len(release.numbers), 'number')}", [table])


def _comparison_data(comparison: Comparison) -> Table:
    rows = []
    for part, amount in comparison.parts.items():
        changes = _changes_behind(comparison, part)
        sides = ("; ".join(getattr(change, side) for change in changes) or None for side in "ab")
        rows.append((part, *sides, amount))
    a, b = _sides(comparison)
    columns = {"part": str, "a": str, "b": str, "amount": float}
    return Table.of_values(columns, rows, f"{a} to {b}. {comparison.verdict}")


def _family_data(family: FamilyComparison) -> Table:
    columns = {"label": str, "status": str, "a": float, "b": float, "difference": float, "outcome": str}
    paired = {**dict.fromkeys(("paired", "low", "high", "p", "p_adjusted"), float), "items": int}
    rows = []
    for row in family.rows:
        step, test = row.comparison, row.comparison.paired if row.comparison else None
        values: list[Cell] = [row.label, row.status, row.a, row.b]
        values += [step.difference, step.outcome] if step else [None, None]
        if test:
            values += [test.difference, *(test.interval or (None, None)), test.p, test.p_adjusted, test.items]
        else:
            values += [None] * len(paired)
        rows.append(values)
    return Table.of_values(columns | paired, rows, f"{family.a} to {family.b}")


def _history_data(history: History) -> Table:
    rows = [
        (
            *(series.label, point.name, *number_values(point.number)),
            point.step.outcome if point.step else None,
            ", ".join(change.field for change in point.breaks) or None,
        )
        for series in history.series
        for point in series.points
    ]
    return Table.of_values(
        {"label": str, "point": str} | NUMBER_COLUMNS | {"outcome": str, "breaks": str}, rows
    )


def _ranking_data(ranking: Ranking) -> Table:
    columns = {"evaluator": str, "rank": int, "best_rank": int, "worst_rank": int, "tied_with_next": bool}
    rows = [
        (
            *(board.evaluator, entry.rank, *(entry.rank_range or (None, None)), entry.tied_with_next),
            *number_values(entry.number),
            *(entry.shared_value, entry.entrant, entry.elo),
        )
        for board in ranking.boards
        for entry in board.entries
    ]
    return Table.of_values(
        columns | NUMBER_COLUMNS | {"shared_value": float, "entrant": str, "elo": float}, rows
    )


LAYOUTS = {
    Comparison: comparison_cards,
    FamilyComparison: family_cards,
    History: _history_cards,
    Ranking: ranking_cards,
    Released: _release_cards,
}
DATA_TABLES = {
    Comparison: _comparison_data,
    FamilyComparison: _family_data,
    History: _history_data,
    Ranking: _ranking_data,
    Released: lambda release: Table.of_values(
        {"label": str} | NUMBER_COLUMNS,
        [(label, *number_values(number)) for label, number in release.numbers.items()],
    ),
}
