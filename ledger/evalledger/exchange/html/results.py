"""The opening view of `evl view`: `evl table` of the current runs, with filters and a box to pick each run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evalledger.comparison.table import table
from evalledger.errors import InputError, MissingPolicyError, listing
from evalledger.exchange.html.address import (
    MOST_ROWS,
    Address,
    Memory,
    defining_choices,
    menu,
    policy_card,
    refusal_card,
    typed_names,
)
from evalledger.exchange.html.views import (
    View,
)
from evalledger.pairing.content import lineage_of
from evalledger.store import Store, Stored
from evalledger.store.catalog import natural_order
from evalledger.trust.bundle import BundleStore
from evalledger.views.blocks import Card, Link, Table, Text, cell_text
from evalledger.views.controls import Choice, Controls, Listing, Pick, Score
from evalledger.views.layout import layout
from evalledger.views.wording import counted, figure, percent, span
from evalledger_schemas.options import TableOptions
from evalledger_schemas.records import NumberRecord, Run
from evalledger_schemas.tables import ResultsTable, TableCell

_ALL_AT_ONCE = 600
"""A table of up to so many cells is computed whole. Of a larger one, the newest runs come first."""
_FIRST_CELLS = 200
_FIRST_RUNS = 50
_MOST_SETTINGS = 4
_FILTERS = ("dataset", "checkpoint")


class Results:
    """The results table of a ledger, as of one commit."""

    def __init__(self, store: Store, memory: Memory) -> None:
        self._store, self._catalog, self._memory = store, store.catalog(), memory

    @cached_property
    def _current(self) -> list[tuple[Stored[Run], dict[str, str]]]:
        """The current runs, newest first, each with the names that it cites and its settings."""
        current = {binding.id for binding in self._catalog.bindings(Run)}
        runs = (run for run in reversed(self._catalog.every(Run)) if run.id in current)
        return [(run, lineage_of(self._catalog, [run.id]).texts()) for run in runs]

    def _filters(self, address: Address) -> Iterator[Choice]:
        """A menu for the dataset, the checkpoint, and the settings that differ between runs."""
        values = defaultdict(set)
        for _, fields in self._current:
            for field, text in fields.items():
                values[field].add(text)
        for field in _FILTERS:
            if len(values[field]) > 1 or address.get(field):
                yield menu(field, field.capitalize(), values[field], address, "all")
        chosen = [*dict.fromkeys(address.every("setting"))]
        offered = [
            f"{field}={text}"
            for field in sorted(values, key=lambda field: len(values[field]))
            if field not in _FILTERS
            and len(values[field]) > 1
            and not any(pair.startswith(f"{field}=") for pair in chosen)
            for text in values[field]
        ]
        for value in [*chosen, *[""] * bool(offered and len(chosen) < _MOST_SETTINGS)]:
            field = value.partition("=")[0]
            options = [f"{field}={text}" for text in values.get(field, ())] if value else offered
            choice = menu("setting", "Setting", options, Address("", (("setting", value),)), "any")
            yield replace(choice, kept=[other for other in chosen if other != value])

    def _matching(self, address: Address) -> list[Stored[Run]]:
        """The runs that pass the filters, with those of one checkpoint together."""
        wanted = [(field, address.get(field)) for field in _FILTERS if address.get(field)]
        wanted += [(pair.partition("=")[0], pair.partition("=")[2]) for pair in address.every("setting")]
        words, metric, unit = (
            address.get("search").casefold().split(),
            address.get("metric"),
            address.get("unit"),
        )
        groups = defaultdict(list)
        for run, fields in self._current:
            if (
                all(fields.get(field) == text for field, text in wanted)
                and all(word in " ".join([run.label, *fields.values()]).casefold() for word in words)
                and (not metric or metric in run.record.metrics)
                and (not unit or unit in run.record.levels)
            ):
                groups[run.record.checkpoint or run.id].append(run)
        return [run for group in groups.values() for run in group]

    def view(self, address: Address) -> View:
        """The table of the runs that pass the address's filters."""
        if isinstance(self._store, BundleStore) and self._store.manifest.summaries_only:
            return self._as_recorded()
        if not self._current:
            lead = (
                "No run is recorded yet. Each one appears here when `evl record` or `evl import` commits it."
            )
            return View("results", "", "Results", lead, [], command="evl list runs")
        matching = self._matching(address)
        page = sorted(_first_page(matching, address), key=lambda run: natural_order(run.label))
        withdrawn = [
            run.label for run in page if self._catalog.retracted_in(run.id) or self._catalog.erased_in(run.id)
        ]
        sound = [run for run in page if run.label not in withdrawn]
        scored = [run for run in sound if run.record.metrics]
        result, refusals = self._table(address, scored)
        grid, *notes = self._blocks(address, result) if result else [Table([], [], search="runs")]
        if len(page) < len(matching):
            cut = f"These are the newest {len(page):,} of {len(matching):,}, ranked only among themselves."
            notes.insert(0, Text(f"{cut} Filter or search for others."))
        notes += [Text(f"Left out, because of a retraction or an erasure: {listing(withdrawn)}.")] * bool(
            withdrawn
        )
        more = min(len(page) * 2, MOST_ROWS) if len(page) < min(len(matching), MOST_ROWS) else 0
        undirected = bool(result and any(column.higher_is_better is None for column in result.columns))
        every = [run for run, _ in self._current]
        choices = [*self._filters(address), *defining_choices(address, every, directed=undirected)]
        cards = [
            Card("", [Controls(choices)]),
            *refusals,
            Card(
                counted(len(matching), "run"),
                [Listing(grid, len(page), len(matching), more, sorts=False), *notes],
            ),
        ]
        cells = (cell for row in (result.rows if result else ()) for cell in row.cells if cell)
        tabled = {run_id for cell in cells for run_id in cell.runs}
        if others := [run for run in sound if run.id not in tabled]:
            cards.append(Card("Runs with no value in the table", [self._run_list(address, others)]))
        names = [] if len(scored) == len(every) else typed_names(self._catalog, scored)
        command = address.command("table", *names) if scored else "evl list runs"
        return View("results", "", "Results", "", cards, command=command)

    def _table(self, address: Address, runs: Sequence[Stored[Run]]) -> tuple[ResultsTable | None, list[Card]]:
        """The table, or as much of it as needs no missing policy, with a card for what was refused."""

        def computed(lenient: bool = False) -> ResultsTable:
            ids, options = [run.id for run in runs], address.options(TableOptions)
            compute = partial(table, self._store, ids, options, lenient=lenient)
            return self._memory.kept(("table", *ids, repr(options), lenient), compute)

        refusals = []
        try:
            try:
                return computed() if runs else None, []
            except MissingPolicyError as refusal:
                refusals.append(policy_card(refusal))
                return computed(lenient=True), refusals
        except InputError as refusal:
            return None, refusals or [refusal_card(refusal)]

    def _blocks(self, address: Address, result: ResultsTable) -> list[Any]:
        """The command's table and notes. A value leads to its run, and each run has one box that picks it."""
        grid, *notes = (block for card in layout(result) for block in card.blocks)
        assert isinstance(grid, Table)
        rows: list[list[Any]] = []
        for row, (label, *texts) in zip(result.rows, grid.rows, strict=True):
            run_ids = [*dict.fromkeys(run_id for cell in row.cells if cell for run_id in cell.runs)]
            runs = (self._catalog.get(run_id, Run) for run_id in run_ids)
            names = dict(zip(run_ids, typed_names(self._catalog, runs), strict=True))
            cells: list[Any] = [label]
            if len(names) == 1:
                name = names[run_ids.pop()]
                cells = [Pick(name, Link(cell_text(label), str(address.to("run", run=name))))]
            for cell, text in zip(row.cells, map(cell_text, texts), strict=True):
                if not cell:
                    cells.append(text.strip())
                    continue
                score = _score(
                    cell, text, str(address.to("run", run=names[cell.runs[0]], metric=cell.metric))
                )
                cells.append(Pick(names[cell.runs[0]], score) if cell.runs[0] in run_ids else score)
                run_ids = [run_id for run_id in run_ids if run_id != cell.runs[0]]
            rows.append(cells)
        return [replace(grid, rows=rows, search="runs"), *notes]

    def _run_list(self, address: Address, runs: Sequence[Stored[Run]]) -> Table:
        rows: list[list[Any]] = [
            [
                Pick(name, Link(run.label, str(address.to("run", run=name)))),
                " > ".join(run.record.levels),
                listing([*run.record.metrics, *run.record.labels], 4),
                f"{self._catalog.table(run.record.evidence).rows:,}",
            ]
            for run, name in zip(runs, typed_names(self._catalog, runs), strict=True)
        ]
        return Table(["Run", "Levels", "Scores", "Rows"], rows, ["Rows"])

    def _as_recorded(self) -> View:
        """The numbers of a bundle that withholds its rows."""
        numbers = [self._catalog.result(number.id) for number in self._catalog.current(NumberRecord)]
        rows = [
            [number.name, figure(number.value), span(number.interval), number.unit, percent(number.covered)]
            for number in numbers
        ]
        shown = Table(
            ["Number", "Value", "Interval", "Unit", "Coverage"],
            rows,
            ["Value", "Interval", "Coverage"],
            "numbers",
        )
        lead = "This bundle withholds its rows, so these numbers are as it records them, and were not computed again."
        return View(
            "results", "bundle", "Results", lead, [Card("Numbers", [shown])], command="evl list numbers"
        )


def _score(cell: TableCell, text: str, route: str) -> Score:
    """A cell as the command prints it, with its interval and any loss of coverage on a second line."""
    value, _, interval = text.strip().partition(" ")
    coverage = f"{percent(cell.coverage)} scored" if cell.coverage is not None and cell.coverage < 1 else ""
    return Score(value, route, " · ".join(filter(None, [interval, coverage])), cell.best, cell.tied)


def _first_page(runs: Sequence[Stored[Run]], address: Address) -> Sequence[Stored[Run]]:
    """As many runs as were asked for or are quick to table, and the rest of the last one's checkpoint."""
    cells = np.cumsum([1 if address.get("metric") else len(run.record.metrics) for run in runs])
    quick = min(int(np.searchsorted(cells, _FIRST_CELLS)) + 1, _FIRST_RUNS)
    count = address.rows(
        len(runs) if len(runs) <= 2 * _FIRST_RUNS and cells[-1:].sum() <= _ALL_AT_ONCE else quick, MOST_ROWS
    )
    last = runs[count - 1].record.checkpoint if count < len(runs) else None
    rest = [run for run in runs[count : 2 * count + 1] if last and run.record.checkpoint == last]
    return runs[: count + len(rest) * (len(rest) <= count)]
