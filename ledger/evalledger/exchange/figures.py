"""The figures that the HTML report and `export plot` share: of a number, a comparison and a ranking.

A statistic draws its own value. These add what it is over, why it moved and how it ranks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalledger.comparison.compare import behind_difference
from evalledger.engine.evaluation import Evaluation
from evalledger.engine.runs import Runs
from evalledger.engine.summary import funnels
from evalledger.engine.units import Units, units_of
from evalledger.errors import InputError
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.statistics.registry import statistic_of
from evalledger.store import Stored
from evalledger.views.charts import Bands, Box, Chart, Dots, Label, Line, Mark, Scale, bar, extent, scale
from evalledger.views.wording import counted, figure, percent, plural, unit_noun
from evalledger_schemas.comparisons import CONDITIONS, Board, Comparison, GridColumn
from evalledger_schemas.explanations import Funnel, FunnelRow
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord

WHY_RUNS_DIFFER = "Why the two runs differ"
_SHARES = Scale("share of those asked for", 0, 1, [(0, "0%"), (0.5, "50%"), (1, "100%")])
_OF_THE_SYSTEM = {"checkpoint", *CONDITIONS}


@dataclass(frozen=True)
class Population:
    """The rows and units of a plain aggregate, or of one part of a composite."""

    part: str | None
    funnel: Funnel
    units: Units | str
    """Or why they cannot be listed."""

    def charts(self, metric: str) -> Iterator[Chart]:
        """A number's charts: where its rows went, and how its units are spread."""
        yield _funnel(self.funnel, self.part)
        if isinstance(self.units, Units) and (spread := _distribution(self.units, metric)):
            yield spread


@dataclass(frozen=True)
class NumberDetail:
    """A number computed again from its evidence, with what its figures are drawn from."""

    fresh: Recomputed[Any]
    populations: tuple[Population, ...]
    """An aggregate has one for each part."""
    comparison: Comparison | None
    """Of a difference's two runs, each on all its rows."""

    def charts(self, most_dots: int) -> Iterator[Chart]:
        """All its charts, the chief one first."""
        if self.comparison:
            yield waterfall(self.comparison, WHY_RUNS_DIFFER)
        yield from statistic_of(self.fresh.record).charts(self.fresh, most_dots)
        for population in self.populations:
            yield from population.charts(self.fresh.number.metric)


def number_details(
    reconstructor: Reconstructor,
    numbers: Iterable[Stored[NumberRecord]],
    within: Collection[str] | None = None,
) -> Iterator[NumberDetail]:
    """Compute each number again, in the order that reads each run once.

    `within` holds the only records that may serve as bridges.
    """
    for stored in in_reading_order(numbers):
        fresh, comparison = reconstructor.recompute(stored), None
        if statistic_of(stored.record).is_difference:
            comparison = behind_difference(reconstructor.runs, stored.record, within)
        aggregate = statistic_of(stored.record).is_aggregate
        parts = populations(reconstructor.runs, fresh.workings, fresh.number) if aggregate else ()
        yield NumberDetail(fresh, tuple(parts), comparison)


def populations(runs: Runs, evaluation: Evaluation, number: Number) -> Iterator[Population]:
    """The rows and units of each part of an aggregate."""
    for component, funnel in zip(evaluation.components, funnels(evaluation, number), strict=True):
        units: Units | str
        try:
            units = units_of(runs, component, None)
        except InputError as error:
            units = str(error)
        yield Population(component.plan.name, funnel, units)


def of_part(title: str, part: str | None) -> str:
    """A title, with the name of the composite's part that it is about."""
    return f"{title}: {part}" if part else title


def _distribution(units: Units, metric: str) -> Chart | None:
    """A histogram of the units' values."""
    if not (quantiles := units.quantiles()):
        return None
    noun, low, high = unit_noun([*units.keys][-1]), quantiles["min"], quantiles["max"]
    valued, histogram = int(units.known.sum()), units.histogram()
    counts, median = histogram or (valued,), quantiles["median"]
    x = scale(f"{units.part or metric} of each {noun}", (low, high))
    y = scale(plural(noun), counts, from_zero=True, whole=True)
    if not histogram:
        low, high = low - (x.high - x.low) / 24, high + (x.high - x.low) / 24
    width = (high - low) / len(counts)
    marks: list[Mark] = [
        Box((low + (at + 0.04) * width, low + (at + 0.96) * width), (0, count), "faint")
        for at, count in enumerate(counts)
        if count
    ]
    marks.append(Line((median, median), (0, y.high), "aside"))
    caption = f"{counted(valued, noun)}. The dashed line is the median, {figure(median)}."
    if unvalued := len(units) - valued:
        caption += f" Not drawn: {counted(unvalued, noun)} with no value."
    return Chart("units", of_part(f"Spread over {plural(noun)}", units.part), caption, x, y, marks)


def _funnel(rows: Funnel, part: str | None) -> Chart:
    """How many of each level were asked for, and how many each stage lost."""
    labels: list[str] = []
    notes, marks = [], []
    for level in rows.levels:
        for stage, count, before in _stages(level):
            asked, row = level.asked or 1, len(labels)
            labels.append(f"{plural(unit_noun(level.level))} {stage}")
            notes.append(f"{count:,}" + f" ({percent(count / asked)})" * (count != level.asked))
            marks.append(bar(row, 0, count / asked))
            if before != count:
                marks.append(bar(row, count / asked, before / asked, "aside"))
    caption = "A hollow end is what that stage lost. Stages that lost nothing are not drawn."
    return Chart("funnel", of_part("Coverage funnel", part), caption, _SHARES, Bands(labels, notes), marks)


def _stages(level: FunnelRow) -> Iterator[tuple[str, int, int]]:
    """The stages that lost something, each with the count that reached it and the count before it."""
    if level.scored == level.asked:
        yield "(all scored)", level.scored, level.scored
        return
    yield "asked", level.asked, level.asked
    before = level.asked
    for stage in ("eligible", "generated", "measured", "scored"):
        if (count := getattr(level, stage)) != before or stage == "scored":
            yield stage, count, before
        before = count


def waterfall(comparison: Comparison, title: str = "Why the number moved") -> Chart:
    """A difference as a walk from one number to the other, one cause at a time."""
    a, b = comparison.a, comparison.b
    at = a.value or 0.0
    marks: list[Mark] = [Dots([at], [0.5])]
    for row, (part, amount) in enumerate(comparison.parts.items(), 1):
        marks.insert(0, Line((at, at), (row - 0.5, row + 0.5), "faint"))
        marks.append(
            bar(
                row,
                at,
                at + amount,
                "main" if set(comparison.factors_of(part)) <= _OF_THE_SYSTEM else "aside",
            )
        )
        at += amount
    last = len(comparison.parts) + 1
    marks += [Line((at, at), (last - 0.5, last + 0.5), "faint"), Dots([b.value or 0.0], [last + 0.5])]
    amounts = (figure(amount, signed=True) for amount in comparison.parts.values())
    return Chart(
        "waterfall",
        title,
        "The parts add up to the difference. A solid bar is due to the system under test. A hollow one is not, "
        "or cannot be told apart from a change in the measurement.",
        scale(b.metric, extent(marks)),
        Bands(
            [f"A: {a.name or a.run}", *comparison.parts, f"B: {b.name or b.run}"],
            [figure(a.value), *amounts, figure(b.value)],
        ),
        marks,
    )


def ranks_by_choice(board: Board, grid: Sequence[GridColumn]) -> Chart:
    """The grid of one board's ranks, as reported and under each other choice."""
    columns = [(column.title, column.ranks) for column in grid]
    return _rank_grid(f"Ranks under other choices: {board_title(board)}", columns)


def ranks_across(boards: Iterable[Board]) -> Iterator[Chart]:
    """A grid of ranks as reported, for each set of runs that meets on several boards."""
    by_runs = defaultdict(list)
    for board in boards:
        ranks = {entry.number.run: entry.rank for entry in board.entries if entry.rank}
        if len(ranks) > 1:
            by_runs[frozenset(entry.number.run for entry in board.entries)].append(
                (board_title(board), ranks)
            )
    return (
        _rank_grid("Ranks by metric and slice", columns) for columns in by_runs.values() if len(columns) > 1
    )


def board_title(board: Board) -> str:
    """What a board ranks by."""
    return f"{board.metric} by {board.entries[0].number.unit}"


def _rank_grid(title: str, columns: Sequence[tuple[str, Mapping[str, int]]]) -> Chart:
    first, runs = columns[0][1], list(dict.fromkeys(run for _, ranks in columns for run in ranks))
    marks: list[Mark] = []
    for x, (_, ranks) in enumerate(columns):
        for y, run in enumerate(runs):
            moved = ranks[run] - first[run] if run in ranks and run in first else 0
            if moved:
                marks.append(Box((x + 0.06, x + 0.94), (y + 0.1, y + 0.9), "aside"))
            text = f"{ranks.get(run, '-')}{' ▲' * (moved < 0)}{' ▼' * (moved > 0)}"
            marks.append(Label(x + 0.5, y + 0.5, text))
    caption = "A box marks a rank that differs from the first column's. These are ranks of the values alone."
    return Chart("ranks", title, caption, Bands([name for name, _ in columns]), Bands(runs), marks)
