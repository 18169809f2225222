"""How a results table is laid out: in a terminal, in LaTeX for print, in Markdown and HTML, and as data."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby

from evalledger.errors import listing
from evalledger.views.blocks import Card, Cell, Markup, Table, Text
from evalledger.views.latex import latex_text
from evalledger.views.markdown import markdown_table, markdown_text
from evalledger.views.wording import counted, plural, rounded
from evalledger_schemas.numbers import Number
from evalledger_schemas.tables import Heading, Mark, ResultsTable, TableCell, TableRow

Bind = Callable[[str, str, Sequence[str]], str]
"""From a typed figure, its number's id and the options of a binding, to the figure as it is bound."""

_MARKS: dict[Mark, tuple[str, str, str]] = {
    "evaluator": ("†", r"\dagger", "Not ranked, under another evaluator"),
    "population": ("‡", r"\ddagger", "Another population"),
    "rule": ("§", r"\S", "Not ranked"),
    "coverage": ("!", "!", "Low coverage"),
    "repeats": ("#", r"\#", "Fewer repeats"),
    "labels": ("?", "?", "In doubt"),
    "published": ("¶", r"\P", "Not measured"),
}
_MOST_COLUMNS_WITH_INTERVALS = 3
# In points, for the class article at \small. No common class has a narrower page.
_LINE, _LETTER, _CAPITAL, _GUTTER = 345.0, 4.7, 6.9, 8.0
_SHORTEST_HEADING_LINE = 9
_LINES_OF_A_PAGE, _LINES_AROUND_ROWS = 47, 4
# A table that is still too wide, as in one of two columns, is scaled down where graphicx is loaded.
_FIT = (
    r"\providecommand{\evlfit}[1]{{\small\setlength{\tabcolsep}{4pt}\sbox0{#1}\leavevmode"
    r"\ifdim\wd0>\linewidth\ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi}}"
)


def _unbound(typed: str, number_id: str, options: Sequence[str]) -> str:
    return typed


class _Sheet:
    """A table's cells and legend as plain text. Each subclass writes them in its own language."""

    dash, plus_minus, percent_sign, infinity = "–", " ± ", "%", "∞"
    arrows = {True: " ↑", False: " ↓", None: ""}
    best_name, tied_name = "*", "~"

    def __init__(self, result: ResultsTable, bind: Bind = _unbound) -> None:
        self.result, self._bind, self._factor = result, bind, 100 if result.percent else 1
        by_row = [row.cells for row in result.rows]
        self._measures = result.rows if result.by_row else result.columns
        self._digits = [
            self._digits_for(cells) for cells in (by_row if result.by_row else zip(*by_row, strict=True))
        ]

    def text(self, text: str) -> str:
        return text

    def signed(self, typed: str) -> str:
        return typed

    def small(self, text: str) -> str:
        return text

    def symbol(self, mark: Mark) -> str:
        return _MARKS[mark][0]

    def value(self, typed: str, cell: TableCell, claims: Sequence[str]) -> str:
        return self.figure(typed, cell.number, claims)

    def figure(self, typed: str, number: Number, options: Sequence[str] = ()) -> str:
        return self._bind(self.signed(typed), number.id, options)

    def _digits_for(self, cells: Sequence[TableCell | None]) -> int:
        """One number of decimals for a column, which gives its largest value three or four digits."""
        if self.result.digits is not None:
            return self.result.digits
        largest = max((abs(cell.value) * self._factor for cell in cells if cell), default=0)
        if not largest or (self.result.percent and largest >= 1):
            return 1 if self.result.percent else 3
        size = math.floor(math.log10(largest))
        return min(max(3 - size, 0) if size >= 0 else max(1 - size, 3), 12)

    def heading(self, heading: Heading, text: str | None = None) -> str:
        return self.text(heading.label if text is None else text) + self.arrows[heading.higher_is_better]

    def spread(self, measure: Heading) -> str:
        """What follows the values of a column. An average always has its interval, if nothing else."""
        return "interval" if self.result.spread == "none" and not measure.fields else self.result.spread

    def cell(self, row: int, column: int) -> str:
        """A cell with its spread, its difference from the baseline and its marks."""
        if not (cell := self.result.rows[row].cells[column]):
            return self.dash
        at = row if self.result.by_row else column
        measure, digits = self._measures[at], self._digits[at]

        def typed(value: float) -> str:
            return rounded(value, digits, self._factor)

        text = self.value(typed(cell.value), cell, self._claims(cell, measure))
        spread = self.spread(measure)
        if spread == "sd" and cell.sd is not None:
            sd = self.figure(typed(cell.sd), cell.sd_number or cell.number, () if cell.sd_number else ("sd",))
            text += self.small(self.plus_minus + sd)
        elif spread == "se" and cell.number.se is not None:
            text += self.small(self.plus_minus + self.figure(typed(cell.number.se), cell.number, ("se",)))
        elif cell.interval and (spread == "interval" or (spread == "sd" and not measure.fields)):
            low, high = (
                self.figure(typed(end), cell.number, (name,))
                if math.isfinite(end)
                else self.signed("-" * (end < 0) + self.infinity)
                for end, name in zip(cell.interval, ("low", "high"), strict=True)
            )
            text += self.small(f" [{low}, {high}]")
        if gain := cell.difference:
            amount = rounded(gain.value, 1, 100) if self.result.relative else typed(gain.value)
            amount = "+" * (gain.value > 0 and float(amount) > 0) + amount
            text += self.small(
                f" ({self.figure(amount, gain.number)}{self.percent_sign * self.result.relative})"
            )
        return text + "".join(map(self.symbol, cell.marks))

    def _claims(self, cell: TableCell, measure: Heading) -> list[str]:
        if not (cell.best or cell.tied):
            return [] if cell.contends else ["apart"]
        way = "lower" if measure.higher_is_better is False else "higher"
        return ["best" if cell.best else "tied", way, *["row"] * self.result.by_row]

    def legend(self) -> Iterator[str]:
        """What the marks mean, in this language. Only those that occur are explained."""
        result = self.result
        cells = [cell for row in result.rows for cell in row.cells if cell]
        sentences = []
        if any(cell.best for cell in cells):
            test = f"a paired test at {self.text(f'{100 - result.confidence * 100:.3g}%')}"
            test += ", adjusted for multiple comparisons" * result.adjusted
            tied = f"; {self.tied_name}: not told apart from it by {test}" * any(c.tied for c in cells)
            sentences.append(f"{self.best_name}: best of its {'row' if result.by_row else 'column'}{tied}.")
        if untested := sum(cell.untested for cell in cells):
            sentences.append(f"{counted(untested, 'cell')} could not be tested against it, and may be tied.")
        spreads = {self.spread(measure) for measure in self._measures}
        if "sd" in spreads and any(cell.sd is not None for cell in cells):
            repeats = max(cell.repeats or 0 for cell in cells)
            over = f"{repeats} {plural(result.across)}" if result.across else "the units"
            sentences.append(f"Mean{self.plus_minus}standard deviation over {self.text(over)}.")
        if "se" in spreads:
            sentences.append(f"Value{self.plus_minus}standard error.")
        if "interval" in spreads and any(cell.interval for cell in cells):
            sentences.append(self.text(f"In brackets: the {result.confidence * 100:g}% confidence interval."))
        if result.baseline:
            kind = "relative difference" if result.relative else "difference"
            sentences.append(self.text(f"In parentheses: the {kind} from {result.baseline}."))
        if result.percent:
            sentences.append("Values are in percent.")
        if sentences:
            yield " ".join(sentences)
        texts: dict[Mark, dict[str, None]] = defaultdict(dict)
        for mark, text in (pair for cell in cells for pair in cell.marks.items()):
            texts[mark][text] = None
        for mark in (mark for mark in _MARKS if mark in texts):
            meaning = f"{_MARKS[mark][2]}: {listing(texts[mark], 4, '; ')}."
            yield f"{self.symbol(mark)} {self.text(meaning)}"

    def blocks(self) -> list[list[int]]:
        """The places of the rows that are ranked together."""
        rows = self.result.rows
        return [list(places) for _, places in groupby(range(len(rows)), lambda row: rows[row].block)]


class _Terminal(_Sheet):
    dash = "-"

    def value(self, typed: str, cell: TableCell, claims: Sequence[str]) -> str:
        return f"{self.best_name * cell.best}{self.tied_name * cell.tied}{typed}"

    def spread(self, measure: Heading) -> str:
        few = len(self.result.columns) <= _MOST_COLUMNS_WITH_INTERVALS
        return "interval" if few and self.result.spread == "none" else super().spread(measure)

    def table(self) -> Table:
        result = self.result
        titles = [self.heading(column) for column in result.columns]
        columns = [self._aligned(column) for column in range(len(titles))]
        rows = list(zip(map(self.heading, result.rows), *columns, strict=True))
        return Table([result.corner, *titles], rows, titles)

    def _aligned(self, column: int) -> list[str]:
        """Cells padded on the right, so that their values line up whatever follows them."""
        cells = [self.cell(row, column) for row in range(len(self.result.rows))]
        tails = [len(re.sub(r"^[*~]?-?[0-9.]*", "", cell)) for cell in cells]
        return [cell + " " * (max(tails) - tail) for cell, tail in zip(cells, tails, strict=True)]


def _table_cards(result: ResultsTable) -> Iterator[Card]:
    sheet = _Terminal(result)
    kept = [f"Kept as {result.name!r}. `evl table {result.name}` makes it again."] * bool(result.id)
    notes = [*sheet.legend(), *result.notes, *kept, *(f"Wrote {file}" for file in result.files)]
    yield Card("", [sheet.table()])
    yield Card("", [Text(note) for note in notes])


class _Markdown(_Sheet):
    best_name, tied_name = "**Bold**", "<u>underlined</u>"
    bold = "**{}**"

    def text(self, text: str) -> str:
        return markdown_text(text)

    def symbol(self, mark: Mark) -> str:
        return f"<sup>{_MARKS[mark][0]}</sup>"

    def value(self, typed: str, cell: TableCell, claims: Sequence[str]) -> str:
        marked = self.bold.format(typed) if cell.best else f"<u>{typed}</u>" if cell.tied else typed
        return self.figure(marked, cell.number, claims)

    def lines(self) -> Iterator[str]:
        result = self.result
        titles = [self.heading(column) for column in result.columns]
        titles[-1] += ignore_comment(" ".join(titles), " <!-- evl-ignore -->")
        for block in self.blocks():
            rows: list[list[Cell]] = []
            for row in block:
                label = self.heading(result.rows[row])
                cells = (self.cell(row, column) for column in range(len(titles)))
                rows.append(
                    [Markup(text) for text in (label + ignore_comment(label, " <!-- evl-ignore -->"), *cells)]
                )
            yield markdown_table(Table([self.text(result.corner), *titles], rows, titles), escaped=True)
        yield from (line + ignore_comment(line, " <!-- evl-ignore -->") + "\n" for line in self.legend())


def ignore_comment(text: str, comment: str) -> str:
    """The comment that tells the audit that a label's digits are no result, if it has any that look like one."""
    return comment if re.search(r"[0-9][.,][0-9]|[0-9]\\?%|[0-9]e-?[0-9]|[np] ?[=<]", text) else ""


def results_markdown(result: ResultsTable, bind: Bind = _unbound) -> str:
    """A pipe table for each block of rows, and the legend."""
    return "\n".join(_Markdown(result, bind).lines())


def _spans(columns: Sequence[Heading]) -> Iterator[list[tuple[str, int]]]:
    """For each row of group headings, outermost first, each heading with the number of columns under it."""
    for depth in range(1, max(len(column.parts) for column in columns)):
        paths = (column.parts[:-1][:depth] if len(column.parts) > depth else () for column in columns)
        yield [(path[-1] if path else "", len(list(members))) for path, members in groupby(paths)]


class _Html(_Markdown):
    best_name, bold = "<strong>Bold</strong>", "<strong>{}</strong>"

    def text(self, text: str) -> str:
        return escape(text)

    def lines(self) -> Iterator[str]:
        result, ignore = self.result, "<!-- evl-ignore -->"
        for block in self.blocks():
            yield '<table class="evl-results">\n<thead>'
            for spans in _spans(result.columns):
                groups = "".join(f'<th colspan="{count}">{self.text(title)}</th>' for title, count in spans)
                yield f"<tr><td></td>{groups}</tr>{ignore_comment(groups, ignore)}"
            titles = [self.text(result.corner), *(self.heading(c, c.parts[-1]) for c in result.columns)]
            line = "".join(f'<th scope="col">{title}</th>' for title in titles)
            yield f"<tr>{line}</tr>{ignore_comment(line, ignore)}\n</thead>\n<tbody>"
            for row in block:
                label = self.heading(result.rows[row])
                cells = "".join(
                    f'<td align="right">{self.cell(row, at)}</td>' for at in range(len(result.columns))
                )
                yield f'<tr><th scope="row" align="left">{label}</th>{cells}</tr>{ignore_comment(label, ignore)}'
            yield "</tbody>\n</table>"
        yield from (f"<p><small>{line}</small></p>{ignore_comment(line, ignore)}" for line in self.legend())


def results_html(result: ResultsTable, bind: Bind = _unbound) -> str:
    """A table element for each block of rows, and the legend. It has no script and no style sheet."""
    return "\n".join(_Html(result, bind).lines()) + "\n"


def _width(text: str) -> float:
    return sum(_CAPITAL if letter.isupper() or letter in "mw@±%" else _LETTER for letter in text)


class _Latex(_Sheet):
    dash, plus_minus, percent_sign, infinity = "--", r"\,$\pm$\,", r"\%", r"$\infty$"
    arrows = {True: r"\,$\uparrow$", False: r"\,$\downarrow$", None: ""}
    best_name, tied_name = r"\textbf{Bold}", r"\underline{underlined}"

    def __init__(self, result: ResultsTable, bind: Bind) -> None:
        super().__init__(result, bind)
        self._plain, self._shortest = _Sheet(result), _SHORTEST_HEADING_LINE
        labels = [result.corner, *(row.label for row in result.rows)]
        self._room = _LINE - _GUTTER - max(map(_width, labels))
        while result.by_row and self._shortest > 1 and sum(self._widths()) > self._room:
            self._shortest -= 1

    def text(self, text: str) -> str:
        # After the \\ that ends a row, a bracket or a star would be read as its argument.
        return re.sub(r"^(?=[\[*])", "{}", latex_text(text))

    def signed(self, typed: str) -> str:
        return re.sub(r"^[-+]", r"$\g<0>$", typed)

    def small(self, text: str) -> str:
        return r"{\scriptsize" + re.sub("^ ", r"\\,", text) + "}"

    def symbol(self, mark: Mark) -> str:
        return f"$^{{{_MARKS[mark][1]}}}$"

    def value(self, typed: str, cell: TableCell, claims: Sequence[str]) -> str:
        figure = self.figure(typed, cell.number, claims)
        return rf"\textbf{{{figure}}}" if cell.best else rf"\underline{{{figure}}}" if cell.tied else figure

    def _label(self, row: TableRow) -> str:
        return self.heading(row, _spaced(row.label, row))

    def _cell_width(self, column: int) -> float:
        """What follows a value is set smaller, and a bold value is wider."""
        texts = (self._plain.cell(row, column).partition(" ") for row in range(len(self.result.rows)))
        return max(1.15 * _width(value) + 0.8 * _width(rest) for value, _, rest in texts)

    def _title_lines(self, column: int) -> list[str]:
        """A heading breaks between words, so that it is little wider than its cells."""
        heading = self.result.columns[column]
        room = max(int(self._cell_width(column) / _LETTER), self._shortest)
        lines = [""]
        for word in re.findall(r"[^\s-]*[\s-]*", _spaced(heading.parts[-1], heading)):
            if lines[-1] and len(lines[-1] + word.rstrip()) > room:
                lines.append("")
            lines[-1] += word
        return [line.strip() for line in lines if line] or [""]

    def _widths(self) -> list[float]:
        columns, widths = self.result.columns, []
        for column, heading in enumerate(columns):
            *first, last = self._title_lines(column)
            arrow = _CAPITAL * (heading.higher_is_better is not None)
            groups = (
                _width(title)
                / sum(other.parts[: depth + 1] == heading.parts[: depth + 1] for other in columns)
                for depth, title in enumerate(heading.parts[:-1])
            )
            widths.append(
                _GUTTER + max(self._cell_width(column), _width(last) + arrow, *map(_width, first), *groups)
            )
        return widths

    def _pieces(self) -> list[list[int]]:
        """The columns in as few pieces as fit a page's width, of about equal width. Rivals are never parted."""
        widths, result = self._widths(), self.result
        if result.by_row:
            return [list(range(len(widths)))]
        room = self._room

        def filled(limit: float) -> list[list[int]]:
            pieces: list[list[int]] = [[]]
            for column, width in enumerate(widths):
                if pieces[-1] and sum(map(widths.__getitem__, pieces[-1])) + width > limit:
                    pieces.append([])
                pieces[-1].append(column)
            return pieces

        fewest = len(filled(room))
        return next(found for share in range(10, 21) if len(found := filled(room * share / 20)) == fewest)

    def _tabular(
        self, rows: Sequence[int], columns: Sequence[int], widths: dict[int, float]
    ) -> Iterator[str]:
        result, ignore = self.result, " % evl-ignore"
        headings = [result.columns[column] for column in columns]
        alignment = "r" if all(self._is_bare(row, column) for row in rows for column in columns) else "l"
        is_long = _is_longer_than_a_page(len(rows))
        opening = r"{\small\setlength{\tabcolsep}{4pt}" if is_long else r"\evlfit{"
        environment = "longtable" if is_long else "tabular"
        yield rf"{opening}\begin{{{environment}}}{{l{alignment * len(columns)}}}"
        yield r"\toprule"
        for spans in _spans(headings):
            titles = [
                rf"\multicolumn{{{count}}}{{c}}{{{self.text(title.replace('_', ' '))}}}"
                for title, count in spans
            ]
            line = " & ".join(["", *titles])
            yield rf"{line} \\{ignore_comment(line, ignore)}"
            ends = [1 + sum(count for _, count in spans[: at + 1]) for at in range(len(spans))]
            ruled = ((end - count + 1, end) for (title, count), end in zip(spans, ends, strict=True) if title)
            yield "".join(rf"\cmidrule(lr){{{first}-{last}}}" for first, last in ruled)
        titles = []
        for column, heading in zip(columns, headings, strict=True):
            lines = self._title_lines(column)
            title = r"\strut\\".join(map(self.text, lines)) + self.arrows[heading.higher_is_better]
            title = rf"\shortstack[{alignment}]{{{title}\strut}}"
            titles.append(rf"\makebox[{widths[column]:.0f}pt][{alignment}]{{{title}}}" if widths else title)
        line = " & ".join([rf"\shortstack{{{self.text(result.corner.capitalize())}\strut}}", *titles])
        yield rf"{line} \\{ignore_comment(line, ignore)}"
        yield r"\midrule" + r"\endhead" * is_long
        for row in rows:
            label = self._label(result.rows[row])
            yield (
                " & ".join([label, *(self.cell(row, column) for column in columns)])
                + rf" \\{ignore_comment(label, ignore)}"
            )
        yield r"\bottomrule"
        yield rf"\end{{{environment}}}}}\par\medskip"

    def _is_bare(self, row: int, column: int) -> bool:
        return bool(re.fullmatch(r"[-–0-9.]+", self._plain.cell(row, column)))

    def advice(self) -> str:
        """What a document must do to hold all of the table, if it is longer than a page."""
        sizes = [len(block) for block in self.blocks()] * len(self._pieces())
        if any(map(_is_longer_than_a_page, sizes)):
            return "It runs over pages: load longtable too, and input it outside any float, in one column."
        if sum(size + _LINES_AROUND_ROWS for size in sizes) > _LINES_OF_A_PAGE:
            return "It runs over pages: input it outside any float."
        return ""

    def lines(self) -> Iterator[str]:
        if advice := self.advice():
            yield f"% {advice}"
        yield _FIT + "%"
        pieces, needed = self._pieces(), self._widths()
        totals = [sum(needed[column] for column in piece) for piece in pieces]
        # Pieces that stand above each other are given one width.
        widths = {
            column: needed[column] - _GUTTER + (max(totals) - total) / len(piece)
            for piece, total in zip(pieces, totals, strict=True)
            for column in piece
            if len(pieces) > 1
        }
        for block in self.blocks():
            for piece in pieces:
                yield from self._tabular(block, piece, widths)
        for line in self.legend():
            yield rf"{{\footnotesize {line}\par}}{ignore_comment(line, ' % evl-ignore')}"


def _is_longer_than_a_page(rows: int) -> bool:
    return rows + _LINES_AROUND_ROWS > _LINES_OF_A_PAGE


def latex_advice(result: ResultsTable) -> str:
    """What a document must do to hold all of a long table. A float would cut it off with only a warning."""
    return _Latex(result, _unbound).advice()


def _spaced(text: str, heading: Heading) -> str:
    """A metric's name as words. The name of a checkpoint is printed as it is."""
    return text if "checkpoint" in heading.fields else text.replace("_", " ")


def results_latex(result: ResultsTable, bind: Bind = _unbound) -> str:
    """Tabulars that need the package booktabs, as many as it takes to fit the width of a page, and the legend."""
    return "\n".join(_Latex(result, bind).lines()) + "\n"


def results_rows(result: ResultsTable) -> Table:
    """The table in its own shape, unrounded unless digits were asked for. Each column has its details beside it."""
    factor = 100 if result.percent else 1

    def figure(value: float | None, scale: int = factor) -> Cell:
        if value is None or not math.isfinite(value):
            return None
        return value if result.digits is None and factor == 1 else rounded(value, result.digits, scale)

    details: dict[str, Callable[[TableCell], Cell]] = {
        "low": lambda cell: figure(cell.interval[0] if cell.interval else None),
        "high": lambda cell: figure(cell.interval[1] if cell.interval else None),
        "sd": lambda cell: figure(cell.sd),
        "difference": lambda cell: figure(
            cell.difference.value if cell.difference else None, 1 if result.relative else factor
        ),
        "marks": lambda cell: " ".join(["best"] * cell.best + ["tied"] * cell.tied + [*cell.marks]) or None,
        "number": lambda cell: cell.number.id,
    }
    titles = [result.corner, *(column.label for column in result.columns)]
    rows: list[list[Cell]] = [
        [row.label, *(figure(cell.value) if cell else None for cell in row.cells)] for row in result.rows
    ]
    for name, detail in details.items():
        found = [[detail(cell) if cell else None for cell in row.cells] for row in result.rows]
        if any(value is not None for values in found for value in values):
            titles += (f"{column.label} ({name})" for column in result.columns)
            rows = [row + values for row, values in zip(rows, found, strict=True)]
    return Table(titles, rows)


def _table_data(result: ResultsTable) -> Table:
    """One row for each cell, with the fields of its row and column."""
    places = [
        (row, column, cell)
        for row in result.rows
        for column, cell in zip(result.columns, row.cells, strict=True)
        if cell
    ]
    types: dict[str, type] = {"row": str, "column": str}
    measured: dict[str, type] = dict.fromkeys(("value", "low", "high", "sd", "difference", "coverage"), float)
    measured |= {"best": bool, "tied": bool, "marks": str, "number": str}
    names = [name for heading in (*result.rows, *result.columns) for name in heading.fields]
    fields = [name for name in dict.fromkeys(names) if name not in types | measured]
    rows: list[list[Cell]] = [
        [
            row.label,
            column.label,
            *((row.fields | column.fields).get(name) or None for name in fields),
            cell.value,
            *(cell.interval or (None, None)),
            cell.sd,
            cell.difference.value if cell.difference else None,
            cell.coverage,
            cell.best,
            cell.tied,
            " ".join(cell.marks) or None,
            cell.number.id,
        ]
        for row, column, cell in places
    ]
    return Table.of_values(types | dict.fromkeys(fields, str) | measured, rows)


LAYOUTS = {ResultsTable: _table_cards}
DATA_TABLES = {ResultsTable: _table_data}
