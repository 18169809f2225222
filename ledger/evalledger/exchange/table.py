"""A table as a document in which every figure is bound: the grid of `table`, and the list of `export table`.

A binding needs a record, so each number that the ledger lacks is recorded without a name.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from evalledger.comparison.subjects import defines_numbers
from evalledger.comparison.table import Tabulation, definition_of
from evalledger.errors import InputError, notices
from evalledger.exchange.delivery import chosen_format, deliver, heading, require_replaceable
from evalledger.exchange.screening import Screen, public
from evalledger.exchange.selection import (
    cited_by_runs,
    matching,
    release_among,
    require_standing,
)
from evalledger.statistics.report import flattened
from evalledger.store import Catalog, Store
from evalledger.store import catalog as lookup
from evalledger.trust.manuscripts.macros import EVLIS_DEFINITION, QUANTITIES, bound, shown
from evalledger.views.blocks import Cell, Code, Markup, Table
from evalledger.views.csv import csv_table
from evalledger.views.latex import latex_table, latex_text
from evalledger.views.markdown import markdown_table, markdown_text
from evalledger.views.tables import (
    ignore_comment,
    latex_advice,
    results_html,
    results_latex,
    results_markdown,
    results_rows,
)
from evalledger.views.wording import confidence, counted, plural, total_noun
from evalledger_schemas.numbers import NO_EVIDENCE, Number
from evalledger_schemas.options import DefinitionOptions, TableOptions
from evalledger_schemas.records import NumberRecord, Run
from evalledger_schemas.results import Exported
from evalledger_schemas.tables import ResultsTable

_ID_DIGITS = 16
_GRID_OPTIONS = {"rows", "columns", "by", "across", "average", "baseline", "spread", "sort", "label"}
T = TypeVar("T")


@dataclass(frozen=True)
class _Row:
    """A number, with what its row says beside it."""

    label: str
    number: Number
    evaluator: str
    rank: int | None = None
    rank_range: tuple[int, int] | None = None


def table(store: Store, subjects: Sequence[str | Sequence[str]], options: TableOptions) -> ResultsTable:
    """Make a table. To keep it or to write it as a document, record its numbers, which bindings cite."""
    catalog = store.catalog()
    texts, options, kept = definition_of(catalog, flattened(subjects), options)
    listed, language = options.layout == "list", None
    if options.format or options.output or listed:
        store.require_complete()
        language = chosen_format(
            options.format, options.output, ("latex", "markdown", "csv", *["html"] * (not listed))
        )
        require_replaceable("table", options.output)
    ranked = listed and _is_ranking(catalog, texts, options)
    with lookup.writing(ranked):
        made = Tabulation(store, texts, options, recording=bool(language or options.name))
    result, text = made.result, None
    if language:
        for named in made.subjects.named:
            require_standing(catalog, named.stored, named.release)
        screen = Screen(catalog, "table", allow_paths=options.allow_paths)
        if listed:
            layout = _Layout(language, options.digits, 100 if options.percent else 1, ranked)
            text = _screened(
                layout.text, _ranked_rows(made) if ranked else [_named_rows(catalog, made)], screen
            )
        else:
            text = _screened(lambda shown: _document(shown, language), result, screen)
            if language == "latex" and (advice := latex_advice(result)):
                notices.warning("The table is long. %s", advice)
    if language or options.name:
        result = result.model_copy(update={"id": store.commit("table", made.add_to), "name": options.name})
        if made.recorded:
            notices.info(
                "Recorded %s without a name, for the table to cite.", counted(made.recorded, "number")
            )
        elif ranked:
            notices.info("The ledger holds every number of this ranking, so nothing was recorded.")
    if kept and not options.name:
        made.note_changes(kept)
    if text is None:
        return result
    for note in () if options.output or listed else result.notes:
        notices.info("%s", note)
    written = deliver("table", text, options.output)
    return result.model_copy(update={"files": written.files, "text": written.text})


def export(store: Store, subjects: Sequence[str], options: TableOptions) -> Exported:
    """Write a table as a document. It is in LaTeX and has a row for each number, unless the options say otherwise."""
    is_grid = definition_of(store.catalog(), subjects, options)[2] or _GRID_OPTIONS & options.given().keys()
    defaults: dict[str, Any] = ({} if is_grid else {"layout": "list"}) | (
        {} if options.output else {"format": "latex"}
    )
    made = table(store, subjects, TableOptions.model_construct(**defaults | options.given()))
    return Exported(form="table", files=made.files, text=made.text)


def _screened(write: Callable[[T], str], shown: T, screen: Screen) -> str:
    """A result holds much that a document does not show, so it is cut only if the document would differ."""
    text = write(shown)
    return text if text == write(public(shown)) else write(screen.cut(shown))


def _document(result: ResultsTable, language: str) -> str:
    """The table as a file, in which each figure is bound to its number for `evl audit`."""
    if language == "csv":
        return csv_table(results_rows(result))

    def bind(typed: str, number_id: str, options: Sequence[str]) -> str:
        return _bound(language, typed, number_id, ",".join(options) or "value")

    comment = heading("table", language)
    if language == "latex":
        return f"{comment} It needs the package booktabs.\n{EVLIS_DEFINITION}%\n{results_latex(result, bind)}"
    return f"{comment}\n\n{(results_html if language == 'html' else results_markdown)(result, bind)}"


def _bound(language: str, typed: str, number_id: str, options: str) -> str:
    """Figures are bound by id, since a name can move on to another number."""
    return bound(language, typed, number_id[: number_id.rindex(":") + 1 + _ID_DIGITS], options)


def _is_ranking(catalog: Catalog, subjects: Sequence[str], options: TableOptions) -> bool:
    """Whether a list is of runs, which it ranks, and not of recorded numbers."""
    if unfit := sorted(_GRID_OPTIONS & options.given().keys()):
        raise InputError(
            f"{options.flag(unfit[0])} is for the grid. Leave it out, or leave out --layout list."
        )
    runs, defining = [text for text in subjects if matching(catalog, text, Run)], defines_numbers(options)
    recorded = not (runs and defining) and (
        release_among(catalog, subjects) or any(matching(catalog, text, NumberRecord) for text in subjects)
    )
    if runs and recorded:
        raise InputError(
            f"{runs[0]!r} matches runs, and numbers or a release were named too. "
            "Say which with run:, number: or release: before each name."
        )
    if recorded and defining:
        flag = options.flag(next(iter(DefinitionOptions.taken_from(options).given())))
        raise InputError(f"{flag} is for ranking runs, and these numbers are recorded. Leave it out.")
    return not recorded


def _named_rows(catalog: Catalog, made: Tabulation) -> list[_Row]:
    numbers, rows = {entry.number.id: entry.number for entry in made.entries}, {}
    for label, stored, _ in made.subjects.named:
        evaluators = cited_by_runs(catalog, stored.record, "evaluator")
        evaluator = " and ".join(cited.label if cited else "unknown" for cited in evaluators)
        number = numbers[stored.id]
        rows[label] = _Row(
            label, number, "; ".join(filter(None, [evaluator, NO_EVIDENCE * bool(number.published)]))
        )
    return list(rows.values())


def _ranked_rows(made: Tabulation) -> list[list[_Row]]:
    return [
        [
            _Row(entry.number.run, entry.number, board.evaluator or "unknown", entry.rank, entry.rank_range)
            for entry in board.entries
        ]
        for board in made.ranking().boards
    ]


@dataclass(frozen=True)
class _Layout:
    """How rows become a file. In LaTeX and Markdown, each figure is bound to its record for `evl audit`."""

    language: str
    digits: int | None
    factor: int
    ranked: bool

    def text(self, tables: Sequence[Sequence[_Row]]) -> str:
        """The whole file. A CSV file holds the rows of all the tables as one."""
        if self.language == "csv":
            return csv_table(self._data_table([row for rows in tables for row in rows]))
        comment, printed = heading("table", self.language), map(self._printed_table, tables)
        if self.language == "markdown":
            return "\n".join([f"{comment}\n", *map(markdown_table, printed)])
        body = "\\par\\medskip\n".join(map(_latex_list, printed))
        return f"{comment} It needs the package booktabs.\n{EVLIS_DEFINITION}%\n{body}"

    def _printed_table(self, rows: Sequence[_Row]) -> Table:
        """Columns that no row fills are left out."""
        dash = "--" if self.language == "latex" else "–"
        levels = {confidence(row.number) for row in rows if row.number.interval}
        names = {
            "Run" if self.ranked else "Number": [Code(row.label) for row in rows],
            "Metric": [Code(row.number.metric) for row in rows],
        }
        figures = {
            "Value" + " (%)" * (self.factor == 100): [self._figure(row, "value") for row in rows],
            min(levels) if len(levels) == 1 else "CI": [self._interval(row, len(levels) > 1) for row in rows],
            "Baseline": [self._figure(row, "baseline") for row in rows],
            "p": [self._figure(row, "p") for row in rows],
            "Units": [self._units(row) for row in rows],
            "Coverage": [self._figure(row, "coverage") for row in rows],
            "Possible ranks": [dash.join(map(str, dict.fromkeys(row.rank_range or ()))) for row in rows],
        }

        def marked_up(columns: Mapping[str, list[str]]) -> dict[str, list[Markup]]:
            filled = {title: cells for title, cells in columns.items() if any(cells)}
            return {title: [Markup(cell or dash) for cell in cells] for title, cells in filled.items()}

        ranks = marked_up({"Rank": [str(row.rank or "") for row in rows]})
        evaluators = {"Evaluator": [Code(row.evaluator) for row in rows]}
        return Table.from_columns({**ranks, **names, **marked_up(figures), **evaluators}, [*ranks, *figures])

    def _escaped(self, text: str) -> str:
        return latex_text(text) if self.language == "latex" else markdown_text(text)

    def _figure(self, row: _Row, quantity: str) -> str:
        value = QUANTITIES[quantity](row.number)
        if value is None or row.number.value is None or (quantity == "coverage" and row.number.is_published):
            return ""
        digits, factor = {"p": (None, 1), "coverage": (None, 100)}.get(quantity, (self.digits, self.factor))
        typed = shown(quantity, value, digits, factor) + self._escaped("%") * (quantity == "coverage")
        if typed[0] in "-<":
            typed = f"${typed[0]}${typed[1:]}" if self.language == "latex" else typed.replace("<", "&lt;")
        return _bound(self.language, typed, row.number.id, quantity)

    def _interval(self, row: _Row, with_level: bool) -> str:
        if not row.number.interval:
            return ""
        level = self._escaped(f" ({confidence(row.number)})") * with_level
        low, high = (
            self._figure(row, end) or (rf"${sign}\infty$" if self.language == "latex" else f"{sign}∞")
            for end, sign in (("low", "-"), ("high", ""))
        )
        return f"[{low}, {high}]{level}"

    def _units(self, row: _Row) -> str:
        count, units = self._figure(row, "n"), QUANTITIES["n"](row.number)
        noun = total_noun(row.number, row.number.unit)
        if sizes := _sample_sizes(row):
            of_run = count if units == sizes[0] else f"{sizes[0]:,}"
            return f"{of_run} v {sizes[1]:,} {self._escaped(plural(noun))}"
        return count and f"{count} {self._escaped(noun if units == 1 else plural(noun))}"

    def _data_table(self, rows: Sequence[_Row]) -> Table:
        distances = any(map(_sample_sizes, rows))
        fields = [self._fields(row, distances) for row in rows]
        return Table(list(fields[0]), [list(cells.values()) for cells in fields])

    def _fields(self, row: _Row, distances: bool) -> dict[str, Cell]:
        def figure(quantity: str) -> Cell:
            """At full precision, unless rounding was asked for."""
            value = QUANTITIES[quantity](row.number)
            if value is None or (self.digits is None and self.factor == 1):
                return value
            return shown(quantity, value, self.digits, self.factor)

        number = row.number
        units, reference_units = _sample_sizes(row) or (QUANTITIES["n"](number), None)
        best, worst = row.rank_range or (None, None)
        return {
            **({"rank": row.rank} if self.ranked else {}),
            "label": row.label,
            **{quantity: figure(quantity) for quantity in ("value", "low", "high", "se")},
            "confidence": number.uncertainty.confidence,
            "p": number.p,
            "n": units,
            **({"reference_n": reference_units, "baseline": figure("baseline")} if distances else {}),
            "unit": number.unit,
            "coverage": None if number.is_published else number.coverage.share,
            "rows_expected": number.coverage.expected,
            "rows_scored": number.coverage.scored,
            **({"best_rank": best, "worst_rank": worst} if self.ranked else {}),
            "metric": number.metric,
            "evaluator": row.evaluator,
            "id": row.number.id if number.value is not None else None,
        }


def _latex_list(table: Table) -> str:
    """The audit reads the labels of a table, and must not take one such as `lr 0.1` for a result."""
    labels = (" ".join(cell.text for cell in row if isinstance(cell, Code)) for row in table.rows)
    return latex_table(table, [ignore_comment(label, " % evl-ignore") for label in labels])


def _sample_sizes(row: _Row) -> list[int]:
    """The sizes of a distance's two samples: the run's, then the reference's."""
    return cast(list[int], row.number.details.get("sample_sizes", []))
