"""A typed table as values under row and column labels, whatever its language."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, pairwise

from evalledger.trust.manuscripts.figures import Cell, Occurrence, Paper, TypedTable
from evalledger.trust.manuscripts.wording import (
    METRIC,
    Surroundings,
    Wording,
    declared_direction,
    usual_direction,
    words_in,
)

_MOST_HEADER_ROWS = 5
_MOST_COLUMNS = 300
_LETTERS = re.compile(r"[^\W\d_]")
_WORDS = re.compile(r"[^\W\d_]{3}")
_SUFFIX = re.compile(r"(?!x\b|pp\b|m?s\b)[^\W\d_]|-[^\W\d_]")
_ABSENT = re.compile(r"(?i)[\W_]*(?:n/?a|oom|nan)?[\W_]*")


@dataclass(eq=False)
class Line:
    """A row or a column of values."""

    parts: tuple[str, ...]
    """Its labels, the outermost first."""
    block: int
    """Rows between two rules share it, and so do columns under one heading."""
    is_row: bool = False
    part: int = 0
    """Which of the values it holds, where cells hold several, as in `61.0 / 75.2`."""
    higher_is_better: bool | None = None
    """As the ledger declares it for the numbers in this line."""
    entries: "dict[Line, Entry]" = field(default_factory=dict)
    """By the line that crosses it there."""

    @cached_property
    def label(self) -> str:
        """All its labels as one text."""
        return " ".join(filter(None, self.parts))

    @cached_property
    def leaf(self) -> str:
        """Its innermost label."""
        return next(filter(None, reversed(self.parts)), "")


@dataclass(eq=False)
class Entry:
    """One value of a table."""

    shown: Occurrence
    row: Line
    column: Line
    spread: Occurrence | None = None
    notes: list[Occurrence] = field(default_factory=list)
    """The cell's further figures, such as a gain in brackets."""
    is_wide: bool = False
    """It covers several columns, and so competes in none."""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.row.label, self.column.label))) or "this cell"


@dataclass(eq=False)
class Table:
    """The values of a table, by row and by column."""

    where: str
    caption: str
    rows: list[Line]
    columns: list[Line]

    @cached_property
    def entries(self) -> list[Entry]:
        """Its values, row by row."""
        return [entry for row in self.rows for entry in row.entries.values()]

    @cached_property
    def words(self) -> frozenset[str]:
        """Those of its caption and labels."""
        return words_in(self.caption, *(line.label for line in (*self.rows, *self.columns)))

    @property
    def axes(self) -> tuple[tuple[list[Line], list[Line]], ...]:
        """Its columns with the rows that cross them, and then the other way round."""
        return (self.columns, self.rows), (self.rows, self.columns)

    def wording(self, entry: Entry) -> Wording:
        """What the labels and the caption say of a value."""
        near = words_in(entry.row.label, entry.column.label)
        return Wording(near, near | words_in(self.caption), in_table=True)


@dataclass(eq=False)
class _Content:
    """What a cell holds."""

    cell: Cell
    text: str
    figures: list[Occurrence]
    is_value: bool

    @property
    def is_whole(self) -> bool:
        return not any(found.figure.is_result for found in self.figures)


@dataclass
class _GridRow:
    """A row with one content for each column. A cell that covers several is in each of them."""

    contents: list[_Content]
    ruled: bool
    heading: bool

    @property
    def values(self) -> list[_Content]:
        return [content for content in self.contents if content.is_value]

    @property
    def is_section(self) -> bool:
        """Whether it is one text that heads the rows below."""
        filled = {content for content in self.contents if content.text}
        return len(filled) == 1 and not self.values and any(content.text for content in self.contents[:2])


_EMPTY = _Content(Cell(0), "", [], is_value=False)


def read_tables(paper: Paper) -> list[Table]:
    """The tables of a paper that hold values. It also settles which of their figures are results."""
    figures: dict[Surroundings, list[Occurrence]] = {}
    for found in paper.occurrences:
        figures.setdefault(found.surroundings, []).append(found)
    tables: list[Table] = []
    for typed in paper.tables:
        grid = _grid(typed, figures.get(typed.surroundings, []))
        count = _header_rows(grid)
        header, body = grid[:count], grid[count:]
        caption = " ".join(map(typed.surroundings.label, typed.captions))
        for columns in _side_by_side(header, len(grid[0].contents) if grid else 0):
            if (table := _table(typed.where, caption, header, body, columns)).entries:
                tables.append(table)
    return tables


def _content(cell: Cell, surroundings: Surroundings, figures: list[Occurrence]) -> _Content:
    first, last = (
        bisect_left(figures, edge, key=lambda found: found.figure.digits[0])
        for edge in (cell.start, cell.end)
    )
    inside, text = figures[first:last], surroundings.text
    edges = [cell.start, *(edge for found in inside for edge in found.figure.span), cell.end]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    is_value = (
        0 < len(inside) <= 8
        and math.isfinite(inside[0].value)
        and not _LETTERS.search(gaps[0])
        and not _SUFFIX.match(gaps[1])
        and not any(map(_WORDS.search, gaps))
    )
    return _Content(cell, surroundings.label((cell.start, cell.end)), inside, is_value)


def _grid(typed: TypedTable, figures: list[Occurrence]) -> list[_GridRow]:
    rows: list[_GridRow] = []
    ruled = False
    for row in typed.rows:
        contents = [_content(cell, typed.surroundings, figures) for cell in row.cells if cell.end]
        ruled |= row.ruled
        if any(content.text for content in contents):
            spread = [content for content in contents for _ in range(content.cell.columns)]
            rows.append(_GridRow(spread[:_MOST_COLUMNS], ruled, row.heading))
            ruled = False
    width = max((len(row.contents) for row in rows), default=0)
    for grid_row in rows:
        grid_row.contents += [_EMPTY] * (width - len(grid_row.contents))
    for place, grid_row in enumerate(rows):
        for column, content in enumerate(grid_row.contents):
            reach = content.cell.rows
            if abs(reach) < 2 or (place and reach > 0 and content is rows[place - 1].contents[column]):
                continue
            covered = (
                rows[place + 1 : place + reach] if reach > 0 else rows[max(0, place + reach + 1) : place]
            )
            for other in covered:
                if typed.omits_covered and other.contents[-1] is _EMPTY:
                    other.contents[column:] = [content, *other.contents[column:-1]]
                elif not other.contents[column].text:
                    other.contents[column] = content
    return rows


def _header_rows(grid: list[_GridRow]) -> int:
    """How many rows are headers. One may hold numbers, as a row of sample sizes does."""
    count = 0
    for row, below in pairwise(grid[: _MOST_HEADER_ROWS + 1]):
        first = row.contents[0]
        unlabelled = not first.text or (count > 0 and first is grid[count - 1].contents[0])
        if count and row.is_section and not row.heading and (row.ruled or first.text):
            break
        wholes = all(content.is_whole for content in row.values) and not all(c.is_whole for c in below.values)
        numbered = (not count or unlabelled) and not any(
            found.binding for c in row.values for found in c.figures
        )
        worded = 2 * len(row.values) < sum(
            bool(_LETTERS.search(c.text)) for c in row.contents[1:] if not c.is_value
        )
        if row.values and not (row.heading or worded or (numbered and (below.ruled or wholes))):
            break
        if count and first.text and not unlabelled and row.ruled and not row.heading and _is_absent(row):
            break
        count += 1
    return count


def _is_absent(row: _GridRow) -> bool:
    return all(_ABSENT.fullmatch(content.text) for content in row.contents[1:])


def _side_by_side(header: list[_GridRow], width: int) -> Iterator[range]:
    """The columns of each table that is set in one, each starting with the same heading."""
    top = header[-1].contents if header else []
    starts = [
        column
        for column, content in enumerate(top)
        if column > 1 and content.text and content.text == top[0].text and content is not top[0]
    ]
    return (range(*edges) for edges in pairwise([0, *starts, width]))


def _headings(header: list[_GridRow], column: int) -> tuple[str, ...]:
    return tuple(
        content.text for content in dict.fromkeys(row.contents[column] for row in header) if content.text
    )


def _holds_values(header: list[_GridRow], body: list[_GridRow], column: int, columns: range) -> bool:
    cells = [row.contents[column] for row in body if not row.is_section]
    filled = [content for content in cells if not _ABSENT.fullmatch(content.text)]
    values = [content for content in filled if content.is_value]
    if not values or 2 * len(values) < len(filled):
        return False
    if column > columns.start or len(columns) == 1:
        return True
    # Numbers in the first column label the rows, unless something says that they are scores.
    return usual_direction(" ".join(_headings(header, column))) is not None or any(
        found.binding for content in values for found in content.figures
    )


def _table(where: str, caption: str, header: list[_GridRow], body: list[_GridRow], columns: range) -> Table:
    valued = [column for column in columns if _holds_values(header, body, column, columns)]
    table = Table(where, caption, [], [])
    if not valued:
        return table
    labelling = range(columns.start, valued[0])
    lines: dict[tuple[int, int, int], Line] = {}
    parents = (_headings(header, column)[:-1] for column in valued)
    blocks = [block for block, (_, run) in enumerate(groupby(parents)) for _ in run]
    for row, line in _labelled_rows(header, body, labelling):
        for column, block in zip(valued, blocks, strict=True):
            content = row.contents[column]
            if not content.is_value or (column and content is row.contents[column - 1]):
                continue
            parts = _parts(content.figures)
            for place, figures in enumerate(parts):
                if (key := (column, len(parts), place)) not in lines:
                    lines[key] = Line(
                        _part_headings(_headings(header, column), place, len(parts)), block, part=place
                    )
                entry = line.entries[lines[key]] = lines[key].entries[line] = _entry(
                    figures, line, lines[key]
                )
                entry.is_wide = content.cell.columns > 1
        if line.entries:
            table.rows.append(line)
    table.columns = [lines[key] for key in sorted(lines)]
    labels = [row.contents[column] for row in body for column in labelling]
    for content in (*labels, *(content for row in header for content in row.contents)):
        for found in content.figures if not content.is_value else ():
            found.is_result = False
    for column_line in table.columns:
        entries = column_line.entries.values()
        scores = declared_direction(column_line.label) is not None or re.search(METRIC, column_line.label)
        if scores or any(entry.shown.marks for entry in entries):
            for entry in entries:
                entry.shown.is_result = True
    return table


def _labelled_rows(
    header: list[_GridRow], body: list[_GridRow], labelling: range
) -> Iterator[tuple[_GridRow, Line]]:
    section, block, above = "", 0, [""] * len(labelling)
    for row in body:
        block += row.ruled or row.is_section
        if row.is_section:
            section, above = (
                next(content.text for content in row.contents if content.text),
                [""] * len(labelling),
            )
            continue
        labels: list[str] = []
        for place, column in enumerate(labelling):
            content = row.contents[column]
            text = "" if column and content is row.contents[column - 1] else content.text
            if not content.text and place < len(labelling) - 1 and labels == above[:place]:
                text = above[place]  # a group's label is typed once
            labels.append(" ".join(_headings(header, column)) if text == "✓" else text)
        above = labels
        yield row, Line((section, *labels), block, is_row=True)


def _parts(figures: list[Occurrence]) -> list[list[Occurrence]]:
    """The figures of each value in a cell such as `61.0 / 75.2`."""
    parts = [[figures[0]]]
    for before, found in pairwise(figures):
        gap = found.surroundings.text[before.figure.span[1] : found.figure.span[0]]
        if "/" in gap and "+/" not in gap and "(" not in gap and math.isfinite(found.value):
            parts.append([])
        parts[-1].append(found)
    return parts


def _part_headings(headings: tuple[str, ...], place: int, count: int) -> tuple[str, ...]:
    if count == 1:
        return headings
    names = headings[-1].split("/") if headings else []
    return (*headings[:-1], names[place].strip()) if len(names) == count else (*headings, f"#{place + 1}")


def _entry(figures: Sequence[Occurrence], row: Line, column: Line) -> Entry:
    shown, *rest = figures
    spread = rest.pop(0) if rest and rest[0].figure.role == "spread" else None
    return Entry(shown, row, column, spread, [found for found in rest if math.isfinite(found.value)])
