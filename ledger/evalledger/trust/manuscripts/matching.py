"""A table against the ledger: which number each cell should show, by its labels and the table's values together.

Labels give each cell a few candidates. The cells that show one of theirs vote for what their row and their column
mean, and the votes choose one number for every cell. A cell that shows something else is an error, provided that
the table as a whole, and that row and column, are borne out by more digits than chance would give.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import numpy as np

from evalledger.errors import listing, notices
from evalledger.store import Stored
from evalledger.trust.manuscripts.arithmetic import is_average, is_gain
from evalledger.trust.manuscripts.candidates import SURE, Candidate, Candidates, Indices, Scores, label_words
from evalledger.trust.manuscripts.figures import Occurrence
from evalledger.trust.manuscripts.macros import QUANTITIES, SPREADS, as_typed, factors, quantity_in, shows
from evalledger.trust.manuscripts.tables import Entry, Line, Table
from evalledger.trust.manuscripts.wording import words_in
from evalledger_schemas.audits import Finding
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord

_ABOUT_EQUAL = 0.25
_CLEARLY_MORE = 0.55
_LEAST_BITS = 6
_SMALL_TABLE = 200
_GENERIC_METRICS = frozenset(("score", "value", "result", "metric", "correct", "passed", "success", "reward"))
_COUNT_LABEL = re.compile(r"(?i)#|\b(?:n|num|no|count|size)\b")


@dataclass(frozen=True)
class Trace:
    """The quantity of a number that a figure was matched to."""

    number: Stored[NumberRecord]
    label: str
    quantity: str = "value"
    agrees: bool = True
    verified: bool = True
    """Whether the figure itself was compared with the number, and not only a cell that it repeats."""

    def __str__(self) -> str:
        return self.label if self.quantity == "value" else f"the {self.quantity} of {self.label}"


@dataclass(eq=False)
class _Cell:
    """An entry with the candidates that its labels allow."""

    entry: Entry
    allowed: Indices
    shown: list[int]
    """Those of them that round to it."""
    earlier: list[int]
    """The superseded ones that do."""
    chosen: list[int] = field(default_factory=list)
    """Those that the votes favour, the best first."""
    belongs_to: "_Cell | None" = None
    """The cell of its row or column whose number it shows in place of its own."""

    @property
    def agrees(self) -> bool:
        return bool(self.chosen) and self.chosen[0] in self.shown

    @property
    def explained(self) -> bool:
        return self.agrees or bool(self.earlier or self.belongs_to)

    @property
    def lines(self) -> tuple[Line, Line]:
        return self.entry.row, self.entry.column


def _rounding_to(shown: Occurrence, values: Scores) -> Indices:
    """The places of the values that a figure may show, as they are or in hundredths."""
    slack = shown.slack * (1 + 1e-9) + abs(shown.value) * 1e-15
    return np.flatnonzero((abs(values - shown.value) <= slack) | (abs(100 * values - shown.value) <= slack))


def _bits(shown: Occurrence) -> float:
    """How unlikely it is that a figure equals a value of its size by chance."""
    return math.log2(max(1.0, abs(shown.value) / shown.slack / 8))


def _label_scores(table: Table, candidates: Candidates) -> dict[Line, Scores]:
    return {
        line: candidates.scores(line.label, (other.label for other in crossing))
        for lines, crossing in table.axes
        for line in lines
    }


class TableMatch:
    """The numbers behind one table's cells."""

    def __init__(self, table: Table, candidates: Candidates) -> None:
        self._table, self._candidates = table, candidates
        lines = [*table.rows, *table.columns]
        self._scores = _label_scores(table, candidates)
        self._unlabelled = {line for line in lines if not self._scores[line].any()}
        self._caption = np.zeros(0)
        self._cells: dict[Entry, _Cell] = {}
        self._by_line: dict[Line, list[_Cell]] = {}
        self._votes: dict[Line, dict[int, float]] = {}
        self.traces: dict[Occurrence, Trace] = {}

    def findings(self) -> Iterator[Finding]:
        """Trace the cells, and find those that are not what the ledger gives for their labels."""
        table = self._table
        if not any(scores.size and scores.max() >= SURE for scores in self._scores.values()):
            return
        labels = [[line.label for line in lines] for lines, _ in table.axes]
        self._caption = self._candidates.caption_scores(table.caption, labels)
        self._choose()
        as_labelled = self._cells
        # A label may have matched by accident. Then the values alone may say what its line holds.
        doubted = {line for line in self._scores if line not in self._unlabelled and not self._support(line)}
        loose = {line for line in doubted if not self._is_spelt(line) or is_average(line) or is_gain(line)}
        if loose and any(cell.explained for cell in as_labelled.values()):
            self._unlabelled |= loose
            self._choose()
        sound = {line for line in self._scores if self._is_sound(line)}
        cells = [cell for cell in self._cells.values() if cell.chosen and sound.issuperset(cell.lines)]
        if not self._is_matched(cells):
            return
        for cell in cells:
            if (
                not cell.entry.shown.binding
                and not cell.entry.shown.ignored
                and (cell.agrees or self._is_expected(cell))
            ):
                yield from self._trace(cell)
        yield from self._misnamed()

    def _misnamed(self) -> Iterator[Finding]:
        """Find the lines whose label is plainly another model's or metric's, and note those placed by value."""
        guesses = []
        for line in self._scores:
            if not (
                cells := [cell for cell in self._on(line) if cell.agrees and cell.entry.shown in self.traces]
            ):
                continue
            found = [self._candidates.all[cell.chosen[0]] for cell in cells]
            words = [
                word for word in label_words(line.leaf.partition("(")[0]) if word.isalpha() and word != "ours"
            ]
            if (name := found[0].contradicts(line.leaf)) and all(
                other.contradicts(line.leaf) for other in found
            ):
                for shown in (cell.entry.shown for cell in cells):
                    self.traces[shown] = replace(self.traces[shown], agrees=False)
                yield cells[0].entry.shown.error(
                    "mislabelled",
                    f"The values of {line.leaf!r} are those of {name!r}. Correct the label or the values.",
                )
            elif (
                words
                and words_in(line.leaf)
                and not self._candidates.matches("".join(words))[cells[0].chosen[0]]
                and not all(self._candidates.matches(word)[cells[0].chosen[0]] for word in words)
            ):
                guesses.append(f"{line.leaf!r} (as {found[0].label})")
        if guesses:
            notices.warning(
                f"{self._table.where}: the ledger lacks a word of these labels, so their values placed them: "
                f"{listing(guesses, 3)}."
            )

    def _choose(self) -> None:
        entries = self._table.entries
        labelled = [entry for entry in entries if not self._unlabelled.issuperset((entry.row, entry.column))]
        self._place({entry: self._cell(entry, self._allowed(entry)) for entry in labelled})
        self._vote()
        others = ((entry, self._of_same_metric(entry)) for entry in entries if entry not in self._cells)
        if unplaced := {entry: self._cell(entry, alike) for entry, alike in others if alike.size}:
            self._place(self._cells | unplaced)
            self._vote()
        if len(self._cells) > _SMALL_TABLE and 10 * sum(
            cell.explained for cell in self._cells.values()
        ) < len(self._cells):
            return  # it will not match, and looking for misplaced values costs most where all are wrong
        self._yield_to_surer_labels()
        for (
            row
        ) in self._table.rows:  # a column that no label places does not hold a number that another one does
            placed = {
                cell.chosen[0]
                for cell in self._on(row)
                if cell.agrees and cell.entry.column not in self._unlabelled
            }
            for cell in self._on(row):
                if cell.entry.column in self._unlabelled:
                    cell.chosen = [index for index in cell.chosen if index not in placed]
        for cell in self._cells.values():
            if cell.chosen and not cell.agrees:
                cell.belongs_to = next(self._owners(cell), None)

    def _allowed(self, entry: Entry) -> Indices:
        scores = [self._scores[line] for line in (entry.row, entry.column) if line not in self._unlabelled]
        total = sum(scores[1:], scores[0]) * np.all([side > 0 for side in scores], axis=0)
        best = np.flatnonzero(total > max(0.0, total.max() - _ABOUT_EQUAL))
        return best[self._caption[best] == self._caption[best].max()] if best.size else best

    def _of_same_metric(self, entry: Entry) -> Indices:
        """For a cell that no label places: the candidates with a metric that its row or column shows."""
        everything = self._candidates.all
        metrics = {everything[cell.chosen[0]].topics for cell in self._neighbours(entry) if cell.agrees}
        return np.array(
            [at for at, found in enumerate(everything) if found.topics in metrics] if metrics else [], int
        )

    def _cell(self, entry: Entry, allowed: Indices) -> _Cell:
        values, superseded = self._candidates.values(allowed), self._candidates.superseded
        shown = allowed[_rounding_to(entry.shown, values)]
        current = allowed[~np.isnan(values) & ~superseded[allowed]]
        return _Cell(entry, current, shown[~superseded[shown]].tolist(), shown[superseded[shown]].tolist())

    def _on(self, line: Line) -> list[_Cell]:
        return self._by_line.get(line, [])

    def _place(self, cells: dict[Entry, _Cell]) -> None:
        self._cells = cells
        self._by_line = {
            line: [cells[entry] for entry in line.entries.values() if entry in cells] for line in self._scores
        }

    def _neighbours(self, entry: Entry) -> list[_Cell]:
        return [
            cell for line in (entry.row, entry.column) for cell in self._on(line) if cell.entry is not entry
        ]

    def _vote(self) -> None:
        features = self._candidates.features
        ballots = {
            cell: {feature for index in cell.shown or cell.earlier for feature in features(index)}
            for cell in self._cells.values()
        }
        for line in self._scores:
            cast = [ballots[cell] for cell in self._on(line) if ballots[cell]]
            cast = cast if 4 * len(cast) >= len(self._on(line)) else []  # so few may be chance
            counts = Counter(feature for ballot in cast for feature in ballot)
            self._votes[line] = {feature: count / len(cast) for feature, count in counts.items()}
        # Where no cell of the table shows a candidate, there is nothing to choose by.
        voting = any(ballots.values())
        for cell in self._cells.values():
            cell.chosen = (
                self._favoured(cell, cell.allowed.tolist()) if voting or cell.allowed.size < 20 else []
            )

    def _favoured(self, cell: _Cell, among: Sequence[int]) -> list[int]:
        """The candidates whose features the row and the column support most. One that the cell shows comes first."""
        row, column = (self._votes[line] for line in cell.lines)
        support = {
            feature: max(row.get(feature, 0.0), column.get(feature, 0.0)) for feature in {*row, *column}
        }
        votes = [
            sum(support.get(feature, 0.0) - 0.5 for feature in self._candidates.features(at)) for at in among
        ]
        least = max(votes, default=0.0) - 1e-9
        favoured = [index for index, vote in zip(among, votes, strict=True) if vote >= least]
        if cell.shown and not set(cell.shown) & set(favoured) and self._is_variant(cell, favoured):
            return cell.shown
        scores = [self._scores[line] for line in cell.lines]
        return sorted(favoured, key=lambda at: (at not in cell.shown, -scores[0][at] - scores[1][at]))

    def _is_variant(self, cell: _Cell, favoured: list[int]) -> bool:
        """Whether it shows a number of the same runs and metric that only happens to be recorded in another way."""
        if not favoured:
            return False
        shown, expected = self._candidates.all[cell.shown[0]], self._candidates.all[favoured[0]]
        other_kind = ("unnamed" in shown.traits) != ("unnamed" in expected.traits)
        return other_kind and shown.topics == expected.topics and bool(set(shown.names) & set(expected.names))

    def _yield_to_surer_labels(self) -> None:
        """A vague label does not mean a surer one's number, if a wrong neighbour shows one of its own."""
        surest: dict[int, _Cell] = {}
        for cell in sorted(self._cells.values(), key=lambda cell: -cell.allowed.size):
            surest |= dict.fromkeys(cell.chosen[:1], cell)
        wrong = [cell for cell in self._cells.values() if cell.chosen and not cell.agrees]
        for cell in self._cells.values() if wrong else ():
            owner = surest[cell.chosen[0]] if cell.agrees else cell
            if owner.allowed.size < cell.allowed.size and set(owner.lines) & set(cell.lines):
                free = [index for index in cell.allowed.tolist() if index not in surest]
                if exchanged := self._misplaced(cell, free):
                    cell.shown, cell.chosen = [], sorted(exchanged)
        shown = {cell.chosen[0] for cell in self._cells.values() if cell.agrees}
        for cell in wrong:
            # What a line has no vote on stays open among its label's candidates.
            among = cell.chosen if all(self._votes[line] for line in cell.lines) else self._open(cell)
            beside = self._misplaced(cell, among)
            cell.chosen = sorted(among, key=lambda index: (index in shown, index not in beside))

    def _open(self, cell: _Cell) -> list[int]:
        """The candidates that have all which the cell's lines agree on, the favoured ones first."""
        agreed = {feature for line in cell.lines for feature, vote in self._votes[line].items() if vote == 1}
        agreed &= set(self._candidates.features(cell.chosen[0]))
        fitting = (
            index for index in cell.allowed.tolist() if agreed.issubset(self._candidates.features(index))
        )
        return list(dict.fromkeys((*cell.chosen, *fitting)))

    def _misplaced(self, cell: _Cell, among: list[int]) -> set[int]:
        """Those candidates that a wrong cell of the same row or column shows."""
        values = self._candidates.values(np.array(among, int))
        wrong = (other.entry.shown for other in self._neighbours(cell.entry) if not other.agrees)
        return {among[place] for shown in wrong for place in _rounding_to(shown, values)}

    def _owners(self, cell: _Cell) -> Iterator[_Cell]:
        wrong = [other for other in self._neighbours(cell.entry) if other.chosen and not other.agrees]
        values = self._candidates.values(np.array([other.chosen[0] for other in wrong], int))
        return (wrong[place] for place in _rounding_to(cell.entry.shown, values))

    def _support(self, line: Line) -> list[_Cell]:
        return [cell for cell in self._on(line) if cell.explained]

    def _is_spelt(self, line: Line) -> bool:
        """Whether the numbers chosen for a line have every word of its own label."""
        chosen = [cell.chosen[0] for cell in self._on(line) if cell.chosen]
        spelt = sum(self._candidates.spells(line.leaf, index) for index in chosen)
        return line not in self._unlabelled and 2 * spelt > len(chosen)

    def _is_sound(self, line: Line) -> bool:
        """Whether a line's label, or else its values, say which numbers it holds."""
        if self._is_spelt(line):
            return True
        cells, support = [cell for cell in self._on(line) if cell.chosen], self._support(line)
        if not support or 2 * len(support) < len(cells):
            return False
        if line not in self._unlabelled:
            return True
        choices = median(max(1, cell.allowed.size) for cell in cells)
        return sum(_bits(cell.entry.shown) for cell in support) >= math.log2(choices) + 4 and self._may_mean(
            line
        )

    def _may_mean(self, line: Line) -> bool:
        """A table's only column may be headed anything, unless the ledger has another name for its metric."""
        if line.is_row or len(self._table.columns) > 1 or not words_in(line.label):
            return True
        return all(
            (metric := self._candidates.all[cell.chosen[0]].topics[0]) in _GENERIC_METRICS
            or set(label_words(metric)) & set(label_words(f"{cell.entry.row.label} {self._table.caption}"))
            for cell in self._support(line)
            if cell.chosen
        )

    def _is_matched(self, cells: list[_Cell]) -> bool:
        explained = [cell for cell in cells if cell.explained]
        evidence = sum(
            _bits(cell.entry.shown)
            - math.log2(max(1, cell.allowed.size)) / max(map(len, map(self._on, cell.lines)))
            for cell in explained
        )
        # One figure may be chance, unless every word around it fits.
        enough = len(explained) > 1 or all(
            all(map(self._is_spelt, cell.lines))
            and (self._caption[cell.chosen[0]] or not words_in(self._table.caption))
            for cell in explained
        )
        supported = {line for cell in self._cells.values() if cell.explained for line in cell.lines}
        in_supported = [cell for cell in cells if supported.issuperset(cell.lines)]
        return (
            enough
            and evidence >= _LEAST_BITS
            and 2 * len(explained) >= len(in_supported)
            and 4 * len(explained) >= len(cells)
        )

    def _is_expected(self, cell: _Cell) -> bool:
        """Whether a cell that does not show its number surely should."""
        index = cell.chosen[0]
        if cell.explained:
            return True
        for line in cell.lines:
            others = [other for other in self._support(line) if other.chosen]
            if not others and any(
                other.agrees and other.chosen[0] == index for other in self._cells.values()
            ):  # a variant that the ledger lacks, such as "Base + ours"
                return False
            if not self._candidates.spells(line.leaf, index) and others:
                shared = set.intersection(
                    *(set(self._candidates.features(other.chosen[0])) for other in others)
                )
                crossing = self._votes[cell.lines[cell.lines[0] is line]]
                lacking = shared - set(self._candidates.features(index))
                if (
                    len(others) > 1
                    and lacking
                    and any(vote == 1 and feature in lacking for feature, vote in crossing.items())
                ):
                    return False
                if line in self._unlabelled and len(lacking) > len(shared) / 2:
                    return False
                if (
                    self._scores[line][index]
                    < median(self._scores[line][other.chosen[0]] for other in others) - _ABOUT_EQUAL
                ):
                    return False
        return True

    def _trace(self, cell: _Cell) -> Iterator[Finding]:
        shown, candidate = cell.entry.shown, self._candidates.all[cell.chosen[0]]
        self.traces[shown] = Trace(self._candidates.stored(candidate), candidate.label, agrees=cell.agrees)
        if cell.agrees:
            return
        value = float(self._candidates.values(np.array(cell.chosen[:1]))[0])
        right = as_typed(shown.figure, value, factors("value"))
        cause = ""
        if cell.belongs_to:
            cause = f" {shown.figure.text} belongs under {cell.belongs_to.entry}".rstrip(".") + "."
        elif cell.earlier:
            cause = f" {shown.figure.text} is stale: it was superseded."
        yield shown.error(
            "mismatch",
            f"{cell.entry} says {shown.figure.text}, but {candidate.label} is {value:.10g}.{cause} Write {right}.",
        )


def _unit_sd(number: Number, lost: int) -> float | None:
    """The standard deviation of a mean's units, which its standard error gives where they are what was sampled."""
    how, count = number.uncertainty, number.counts.get(number.unit, 0)
    if number.se is None or count < 2 or how.clusters != count or how.strata > 1:
        return None
    return number.se * math.sqrt(count * (count - 1) / (count - lost))


_BESIDE: dict[str, Callable[[Number], float | None]] = {
    **{quantity: QUANTITIES[quantity] for quantity in SPREADS},
    "standard deviation": lambda number: _unit_sd(number, 1),
    "population standard deviation": lambda number: _unit_sd(number, 0),
}


def trace_companions(
    table: Table, traces: dict[Occurrence, Trace], result_of: Callable[[Trace], Number | None]
) -> Iterator[Finding]:
    """Trace the spreads, interval ends and counts that stand beside traced values, by what most of them are."""
    traced = [
        (entry, trace, number)
        for entry in table.entries
        if (trace := traces.get(entry.shown)) and trace.quantity == "value" and trace.agrees
        if (number := result_of(trace))
    ]
    beside = [
        (shown, *found) for found in traced for shown in [found[0].spread or _only(found[0].notes)] if shown
    ]
    yield from _by_majority(beside, _BESIDE, traces)
    for place, end in enumerate(("low", "high")):
        ends = [(found[0].notes[place], *found) for found in traced if len(found[0].notes) == 2]
        yield from _by_majority(ends, {end: QUANTITIES[end]}, traces)
    of_row = {entry.row: (trace, number) for entry, trace, number in reversed(traced)}
    for column in table.columns:
        counts = [
            (entry.shown, entry, *of_row[row])
            for row, entry in column.entries.items()
            if row in of_row and entry.shown not in traces
        ]
        if counts and (
            _COUNT_LABEL.search(column.label) or words_in(column.label) & words_in(counts[0][3].unit)
        ):
            yield from _by_majority(counts, {"n": QUANTITIES["n"]}, traces)


def _only(notes: list[Occurrence]) -> Occurrence | None:
    return notes[0] if len(notes) == 1 and notes[0].figure.text[0].isdigit() else None


def _by_majority(
    figures: Sequence[tuple[Occurrence, Entry, Trace, Number]],
    quantities: dict[str, Callable[[Number], float | None]],
    traces: dict[Occurrence, Trace],
) -> Iterator[Finding]:
    def fits(quantity: str, shown: Occurrence, number: Number) -> bool:
        value = quantities[quantity](number)
        return value is not None and any(
            shows(shown.figure, quantity, value, factor) for factor in factors(quantity)
        )

    figures = [found for found in figures if not found[0].binding and not found[0].ignored]
    fitting = {name: sum(fits(name, shown, number) for shown, _, _, number in figures) for name in quantities}
    quantity = max(fitting, key=fitting.__getitem__)
    for shown, entry, trace, number in figures if 2 * fitting[quantity] > len(figures) else ():
        if (value := quantities[quantity](number)) is not None:
            traces[shown] = Trace(trace.number, trace.label, quantity, fits(quantity, shown, number))
            if not traces[shown].agrees:
                right = as_typed(shown.figure, value, factors(quantity))
                yield shown.error(
                    "mismatch",
                    f"{entry} says {shown.figure.text}, but the {quantity} of {trace.label} "
                    f"is {value:.10g}. Write {right}.",
                )


def mislabelled(table: Table, traces: dict[Occurrence, Trace], candidates: Candidates) -> Iterator[Finding]:
    """Find the bound cells whose row or column is plainly labelled as another number."""
    bound = {
        entry: candidates.places[trace.number.id]
        for entry in table.entries
        if (binding := entry.shown.binding) and (trace := traces.get(entry.shown))
        if quantity_in(binding.options) == "value" and not (is_gain(entry.row) or is_gain(entry.column))
    }
    scores = _label_scores(table, candidates) if bound else {}
    highest = {
        lines[0].is_row: np.max([scores[line] for line in lines], axis=0) for lines, _ in table.axes if bound
    }
    usual = {
        line: median(
            [scores[line][bound[entry]] for entry in line.entries.values() if entry in bound] or [0.0]
        )
        for line in scores
    }
    for entry, index in bound.items():
        for own, crossing in ((entry.row, entry.column), (entry.column, entry.row)):
            clearly = scores[own][index] + _CLEARLY_MORE
            if max(highest[own.is_row][index], usual[own]) <= clearly:
                continue
            better = np.flatnonzero((scores[own] > clearly) & (scores[crossing] >= scores[crossing][index]))
            if meant := _nearest(candidates, index, better[~np.isnan(candidates.values(better))]):
                right = as_typed(entry.shown.figure, meant[1], factors("value"))
                yield entry.shown.error(
                    "mislabelled",
                    f"{entry} is bound to {traces[entry.shown].label}, but its labels say {meant[0].label}, "
                    f"which is {right}. Bind that number, or correct the label.",
                )
                break


def _nearest(candidates: Candidates, index: int, among: Indices) -> tuple[Candidate, float] | None:
    """The candidate that differs least from one, with its value."""
    own = set(candidates.features(index))
    if not among.size:
        return None
    best = min(
        among.tolist(), key=lambda at: (candidates.superseded[at], len(own ^ set(candidates.features(at))))
    )
    return candidates.all[best], float(candidates.values(np.array([best]))[0])
