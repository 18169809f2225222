"""`export table`: a release, a ranking or some numbers, with counts and coverage.

A binding needs a record, so each entry's number is found or else recorded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from evalledger.comparison.rank import rank_for_print
from evalledger.comparison.table import Tabulation, definition_of
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, notices
from evalledger.exchange.delivery import chosen_format, deliver, heading, require_replaceable
from evalledger.exchange.screening import Screen, public
from evalledger.exchange.selection import (
    cited_by_runs,
    matching,
    published_numbers,
    release_among,
    require_standing,
)
from evalledger.identity import record_id
from evalledger.statistics.report import ComputedNumber, flattened, select_runs
from evalledger.store import Catalog, Draft, Store
from evalledger.store import catalog as lookup
from evalledger.trust.manuscripts.macros import EVLIS_DEFINITION, QUANTITIES, bound, shown
from evalledger.views.blocks import Cell, Code, Markup, Table
from evalledger.views.csv import csv_table
from evalledger.views.latex import latex_table, latex_text
from evalledger.views.markdown import markdown_table, markdown_text
from evalledger.views.tables import results_html, results_latex, results_markdown, results_rows
from evalledger.views.wording import confidence, counted, plural, unit_noun
from evalledger_schemas.comparisons import Board
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import PairedOptions, TableOptions
from evalledger_schemas.records import NumberRecord, Run
from evalledger_schemas.results import Exported
from evalledger_schemas.tables import ResultsTable

_ID_DIGITS = 16


@dataclass(frozen=True)
class _Row:
    """A number, with what its row says beside it."""

    label: str
    number_id: str
    """Figures are bound by id, since a name can move on to another number."""
    number: Number
    evaluator: str
    rank: int | None = None
    rank_range: tuple[int, int] | None = None


def table(store: Store, subjects: Sequence[str | Sequence[str]], options: TableOptions) -> ResultsTable:
    """Make a table. To keep it or to write it as a document, record its numbers, which bindings cite."""
    catalog, named = store.catalog(), flattened(subjects)
    texts, options, kept = definition_of(catalog, named, options)
    language = None
    if options.format or options.output or options.layout == "list":
        store.require_complete()
        language = chosen_format(options.format, options.output, ("latex", "markdown", "html", "csv"))
        require_replaceable("table", options.output)
    made = Tabulation(store, texts, options, recording=bool(language or options.name))
    result, text = made.result, None
    if language:
        for stored in made.subjects.records:
            require_standing(catalog, stored)
        text = _document(result, language)
        if text != _document(public(result), language):
            text = _document(Screen(catalog, "table", allow_paths=options.allow_paths).cut(result), language)
    if language or options.name:
        result = result.model_copy(update={"id": store.commit("table", made.add_to), "name": options.name})
    if kept and not options.name:
        made.note_changes(kept)
    if text is None:
        return result
    if not options.output:
        for note in result.notes:
            notices.info("%s", note)
    written = deliver("table", text, options.output)
    return result.model_copy(update={"files": written.files, "text": written.text})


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


def export(store: Store, subjects: Sequence[str], options: TableOptions) -> Exported:
    """Write a table as a document, by default in LaTeX and with a row for each number."""
    if options.layout == "grid" or definition_of(store.catalog(), subjects, options)[2]:
        wanted = {} if options.output else {"format": options.format or "latex"}
        made = table(store, subjects, options.model_copy(update=wanted))
        return Exported(form="table", files=made.files, text=made.text)
    language = chosen_format(options.format, options.output, ("latex", "markdown", "csv"))
    require_replaceable("table", options.output)
    catalog = store.catalog()
    rank_options = PairedOptions.taken_from(options)
    defining = [option for option, value in rank_options.given().items() if value is not False]
    if ranked := _are_runs(catalog, subjects, bool(defining)):
        tables = _ranked_rows(store, subjects, rank_options)
    elif defining:
        raise InputError(
            f"{PairedOptions.flag(defining[0])} is for ranking runs, and these numbers are recorded. Leave it out."
        )
    else:
        tables = [_recorded_rows(store, catalog, subjects)]
    layout = _Layout(language, options.digits, 100 if options.percent else 1, ranked)
    text = layout.text(tables)
    if text != layout.text(public(tables)):  # A number holds much that a table does not show.
        text = layout.text(Screen(catalog, "table", allow_paths=options.allow_paths).cut(tables))
    return deliver("table", text, options.output)


def _are_runs(catalog: Catalog, subjects: Sequence[str], ranking_asked: bool) -> bool:
    runs = [text for text in subjects if matching(catalog, text, Run)]
    if runs and ranking_asked:
        return True
    recorded = release_among(catalog, subjects) or any(
        matching(catalog, text, NumberRecord) for text in subjects
    )
    if runs and recorded:
        raise InputError(
            f"{runs[0]!r} matches runs, and numbers or a release were named too. "
            "Say which with run:, number: or release: before each name."
        )
    if subjects and not runs and not recorded:
        catalog.select(subjects[0])  # says what is near, of any kind
    return bool(runs)


def _recorded_rows(store: Store, catalog: Catalog, subjects: Sequence[str]) -> list[_Row]:
    rows = []
    for published in published_numbers(store, subjects):
        evaluators = cited_by_runs(catalog, published.stored.record, "evaluator")
        evaluator = " and ".join(cited.label if cited else "unknown" for cited in evaluators)
        rows.append(_Row(published.label, published.stored.id, published.number, evaluator))
    return rows


def _ranked_rows(store: Store, patterns: Sequence[str], options: PairedOptions) -> list[list[_Row]]:
    """The rows of each board, whose numbers are recorded if the ledger lacks them."""
    runs = Runs(store)
    with lookup.writing():
        run_ids = select_runs(runs, patterns)
    for run_id in run_ids:
        require_standing(runs.catalog, runs.catalog.get(run_id, Run))
    ranking, sides = rank_for_print(runs, run_ids, options)
    computed = [ComputedNumber(side.definition, side.record, side.number) for side in sides]
    boards = ranking.boards
    named = _named_twins(runs.catalog)
    new = [
        entry
        for entry in computed
        if entry.number.value is not None
        and entry.number.id not in named
        and not runs.catalog.holds(entry.number.id)
    ]
    if new:
        store.commit("export", lambda draft: _record(draft, new))
        notices.info(
            f"Recorded {counted(len(new), 'number')} without a name, for the table's bindings to cite."
        )
    else:
        notices.info("The ledger holds every number of this ranking, so nothing was recorded.")
    return [_board_rows(board, named) for board in boards]


def _named_twins(catalog: Catalog) -> dict[str, str]:
    """The id of each named number, under the id that it would have without its name."""
    return {
        record_id(stored.record.model_copy(update={"name": None})): stored.id
        for stored in catalog.current(NumberRecord)
        if not catalog.retraction(stored.id)
    }


def _record(draft: Draft, new: list[ComputedNumber]) -> None:
    for computed in new:
        computed.add_to(draft, supersede=False)


def _board_rows(board: Board, named: dict[str, str]) -> list[_Row]:
    return [
        _Row(
            label=entry.number.run,
            number_id=named.get(entry.number.id, entry.number.id),
            number=entry.number,
            evaluator=board.evaluator or "unknown",
            rank=entry.rank,
            rank_range=entry.rank_range,
        )
        for entry in board.entries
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
        body = "\\par\\medskip\n".join(map(latex_table, printed))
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
        if value is None or row.number.value is None:
            return ""
        digits, factor = {"p": (None, 1), "coverage": (None, 100)}.get(quantity, (self.digits, self.factor))
        typed = shown(quantity, value, digits, factor) + self._escaped("%") * (quantity == "coverage")
        if typed[0] in "-<":
            typed = f"${typed[0]}${typed[1:]}" if self.language == "latex" else typed.replace("<", "&lt;")
        return _bound(self.language, typed, row.number_id, quantity)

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
        count, noun, units = self._figure(row, "n"), unit_noun(row.number.unit), QUANTITIES["n"](row.number)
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
            "coverage": number.coverage.share,
            "rows_expected": number.coverage.expected,
            "rows_scored": number.coverage.scored,
            **({"best_rank": best, "worst_rank": worst} if self.ranked else {}),
            "metric": number.metric,
            "evaluator": row.evaluator,
            "id": row.number_id if number.value is not None else None,
        }


def _sample_sizes(row: _Row) -> list[int]:
    """The sizes of a distance's two samples: the run's, then the reference's."""
    return cast(list[int], row.number.details.get("sample_sizes", []))
