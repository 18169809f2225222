"""The views of `evl view` that need no named number: a run, a comparison, a ranking and an item.

Each is the result of one command under the choices in its address, and says which command that is.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evalledger.arrays import from_numpy
from evalledger.comparison.compare import compare
from evalledger.comparison.rank import rank
from evalledger.comparison.subjects import computed_sides
from evalledger.engine.direction import NOT_GIVEN
from evalledger.engine.runs import Runs
from evalledger.engine.units import units_of
from evalledger.errors import InputError, MissingPolicyError, listing
from evalledger.exchange.curves import curve_charts
from evalledger.exchange.figures import populations
from evalledger.exchange.html.address import (
    Address,
    Memory,
    defining_choices,
    menu,
    policy_card,
    refusal_card,
    typed_names,
)
from evalledger.exchange.html.item import item_cards, item_command, item_rows, media_file
from evalledger.exchange.html.item_list import OF_THE_LIST, ItemList, item_cell
from evalledger.exchange.html.local import LocalFiles, media_type
from evalledger.exchange.html.views import (
    Tile,
    View,
    board_view,
    comparison_view,
    family_card,
    leaderboard_cards,
    number_tiles,
    retractions,
)
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import lineage_of
from evalledger.statistics.aggregate import sentence
from evalledger.store import Store, Stored
from evalledger.views.blocks import Badge, Card, Facts, Link, Text, cell_text
from evalledger.views.charts import sensitivity_chart
from evalledger.views.controls import Choice, Controls, Links
from evalledger.views.explanations import number_facts
from evalledger.views.wording import counted, plural
from evalledger_schemas.comparisons import Comparison, FamilyComparison
from evalledger_schemas.options import CompareOptions, CurveOptions, RankOptions, ReportOptions
from evalledger_schemas.records import Run


class RunViews:
    """The views of a ledger's runs, as of one commit."""

    def __init__(self, store: Store, files: LocalFiles, memory: Memory) -> None:
        self._store, self._files, self._runs = store, files, Runs(store)
        self._catalog, self._memory = self._runs.catalog, memory

    def view(self, address: Address) -> View | None:
        """The view at an address, if it is one of these."""
        views = {"run": self._run, "compare": self._compare, "rank": self._rank, "item": self._item}
        return views[address.route](address) if address.route in views else None

    def media(self, run_id: str, row: int, column: str) -> Path:
        """The media file that one cell of a run names."""
        run = self._catalog.resolve(run_id, Run)
        rows = self._runs.observations(run.id)
        there = rows.types.get(column) == "text" and 0 <= row < rows.rows
        if not media_type(cell := rows.cells(column, np.array([row]))[0].as_py() if there else None):
            raise InputError("That cell names no image, video or sound.")
        return media_file(self._catalog, self._files, run, str(cell))

    def _framed(
        self, address: Address, runs: Sequence[Stored[Run]], frame: View, fill: Callable[[View], View]
    ) -> View:
        """A view of picked runs. If the library refuses, the choices stay, so that they can be changed."""
        try:
            return fill(frame)
        except MissingPolicyError as refusal:
            card = policy_card(refusal)
        except InputError as refusal:
            card = refusal_card(refusal)
        return replace(frame, cards=[Card("", [Controls(defining_choices(address, runs))]), card])

    def _side(self, address: Address, run: Stored[Run]) -> AggregateSide:
        options = address.options(ReportOptions, metric=address.get("metric") or run.record.metrics[0])
        compute = computed_sides(self._runs, [run.id], options, NOT_GIVEN)[0][1]
        return self._memory.kept(("run", run.id, repr(options)), compute)

    def _run_items(self, address: Address, run: Stored[Run]) -> ItemList:
        if not run.record.metrics:
            rows = self._runs.observations(run.id)
            starts, levels = rows.starts(run.record.item), rows.path(run.record.item)
            return ItemList(
                pa.table({f"key:{level}": rows.cells(level, starts) for level in levels}),
                [f"key:{level}" for level in levels],
                {},
            )
        units = units_of(self._runs, self._side(address, run).evaluation.components[0], run.record.item)
        if address.get("better") in ("higher", "lower"):
            units = replace(units, higher_is_better=address.get("better") == "higher")
        keys = {f"key:{level}": cells for level, cells in units.keys.items()}
        columns = {
            "value": from_numpy(units.values, units.known),
            "scored": units.scored,
            "missing": units.missing,
        }
        order = np.concatenate([units.worst_first(), np.flatnonzero(~units.known)])
        return ItemList(pa.table(keys | columns).take(order), [*keys], {name: name for name in columns})

    def _run(self, address: Address) -> View:
        [run] = runs = address.runs(self._catalog, 1, 1)
        if run.record.metrics and not address.get("metric"):
            address = address.to("run", "run", "rows", *OF_THE_LIST, metric=run.record.metrics[0])
        lineage = Facts(
            [*lineage_of(self._catalog, [run.id]).texts().items(), ("levels", " > ".join(run.record.levels))]
        )
        withdrawn = retractions(self._catalog, [run.id])
        opening = [Card("Retractions", withdrawn)] * bool(withdrawn)
        items = plural(run.record.item).capitalize()

        def fill(frame: View) -> View:
            listed = self._run_items(address, run).listing(address)
            if not run.record.metrics:
                cards = [*opening, Card(items, [listed]), Card("Details", [lineage])]
                return replace(frame, cards=cards, command=Address("").command("show", f"run:{run.label}"))
            side = self._side(address, run)
            [population] = populations(self._runs, side.evaluation, side.number)
            unknown = getattr(population.units, "higher_is_better", None) is None
            charts = [sensitivity_chart(side.number), *population.charts(side.number.metric)]
            choices = [
                replace(choice, options=choice.options[1:])
                if choice.name == "metric" and not choice.free
                else choice
                for choice in defining_choices(address, runs, directed=unknown)
            ]
            order = "lowest" if unknown and not address.get("better") else "worst"
            cards = [
                Card("", [Controls(choices)]),
                *opening,
                *(Card(chart.title, [chart], half=True) for chart in charts),
                Card("Details", [lineage, Facts([*number_facts(side.number)])], half=True),
                Card(f"{items}, {order} first", [listed]),
            ]
            return replace(
                frame, lead=sentence(side.evaluation, {}), cards=cards, tiles=[*number_tiles(side.number)]
            )

        command = address.command("report", *typed_names(self._catalog, runs), directed=False)
        return self._framed(address, runs, View("results", "run", run.label, "", [], command=command), fill)

    def _compared(self, address: Address, runs: Sequence[Stored[Run]]) -> Comparison | FamilyComparison:
        """With its items, if it is of one metric."""
        metrics = set(runs[0].record.metrics) | set(runs[1].record.metrics)
        listed = (
            {"items": "all", "show": address.get("show") or None}
            if address.get("metric") or len(metrics) == 1
            else {}
        )
        options, ids = address.options(CompareOptions, **listed), [run.id for run in runs]
        result = self._memory.kept(
            ("compare", *ids, repr(options)), lambda: compare(self._store, ids, options)
        )
        assert isinstance(result, Comparison | FamilyComparison)
        return result

    def _compared_items(self, comparison: Comparison) -> ItemList | None:
        if (rows := comparison.item_rows) is None:
            return None
        names = rows.column_names
        shown = names[names.index("difference") + 1 : names.index("run_a")]
        columns = {"outcome": "outcome", "a": "A", "b": "B", "difference": "change"} | {
            name: name for name in shown
        }
        return ItemList(rows, names[: names.index("outcome")], columns)

    def _compare(self, address: Address) -> View:
        runs = address.runs(self._catalog, 2, 2)
        names, withdrawn = (
            typed_names(self._catalog, runs),
            retractions(self._catalog, (run.id for run in runs)),
        )
        swap = Links([Link("Swap A and B", str(address.to("compare", run=names[::-1])))])

        def fill(frame: View) -> View:
            result = self._compared(address, runs)
            if isinstance(result, FamilyComparison):
                routes = {
                    row.label: str(address.to("compare", "run", metric=row.label))
                    for row in result.rows
                    if row.comparison
                }
                cards = [
                    Card("", [Controls(defining_choices(address, runs)), swap]),
                    *[Card("Retractions", withdrawn)] * bool(withdrawn),
                    family_card(result, routes),
                ]
                return replace(frame, lead="Choose a metric to see its causes and its items.", cards=cards)
            if result.item_rows is None and result.paired and not address.get("metric"):
                return self._compare(
                    address.to("compare", "run", "rows", *OF_THE_LIST, metric=result.b.metric)
                )
            shown = result.model_copy(update={"item_rows": None, "movers": ()})
            view = comparison_view(f"comparison of {result.b.metric}", frame.title, shown, withdrawn)
            controls = Controls(defining_choices(address, runs, directed=result.higher_is_better is None))
            cards, tiles, command = [Card("", [controls, swap]), *view.cards], [*view.tiles], frame.command
            if items := self._compared_items(result):
                cards.append(
                    Card(
                        "Items", [Controls(self._item_choices(address, runs, result)), items.listing(address)]
                    )
                )
                moved = [
                    (outcome, count)
                    for outcome, count in result.item_outcomes.items()
                    if outcome not in ("stayed", "missing")
                ]
                tiles += (
                    Tile(outcome.capitalize(), f"{count:,}", f"of {counted(len(items.rows), 'item')}")
                    for outcome, count in moved[::-1]
                )
                which = address.get("items") if address.get("items") not in ("", "higher", "lower") else "all"
                command = address.command(
                    "compare",
                    *names,
                    "--items",
                    which,
                    *["--show", address.get("show")] * bool(address.get("show")),
                )
            return replace(view, tab="results", cards=cards, tiles=tiles, command=command)

        title = " → ".join(run.label for run in runs)
        return self._framed(
            address,
            runs,
            View("results", "comparison", title, "", [], command=address.command("compare", *names)),
            fill,
        )

    def _item_choices(
        self, address: Address, runs: Sequence[Stored[Run]], comparison: Comparison
    ) -> list[Choice]:
        counts = sorted(
            comparison.item_outcomes.items(), key=lambda pair: pair[0] not in ("regressed", "lower")
        )
        outcomes = [(outcome, f"{outcome.capitalize()} {count:,}") for outcome, count in counts]
        options = [("", f"All {len(comparison.item_rows):,}"), *outcomes]
        choices = [Choice("items", "", options, address.get("items"), buttons=True)]
        columns = {
            name for run in runs for name in self._runs.columns(run.record) if name not in run.record.levels
        }
        if columns := columns - {comparison.b.metric, "features", "source_file", "source_sample"}:
            choices.append(menu("show", "", columns, address, "Add a column"))
        return choices

    def _rank(self, address: Address) -> View:
        runs = address.runs(self._catalog, 2)
        names = typed_names(self._catalog, runs)

        def fill(frame: View) -> View:
            options, ids = address.options(RankOptions), [run.id for run in runs]
            ranking = self._memory.kept(
                ("rank", *ids, repr(options)), lambda: rank(self._store, ids, options)
            )
            boards, by_name = ranking.boards, {run.label: name for run, name in zip(runs, names, strict=True)}
            metrics = {board.metric for board in boards}
            choices = defining_choices(
                address, runs, directed=any(board.higher_is_better is None for board in boards)
            )
            withdrawn = retractions(self._catalog, ids)
            cards = [Card("Retractions", withdrawn)] * bool(withdrawn)
            if len(metrics) > 1:
                # Two evaluators' boards of one metric share a view, and differ only in the place.
                routes = {
                    str(address.to("rank", "run", "x", metric=board.metric, board=str(place))): board
                    for place, board in enumerate(boards)
                }
                cards += leaderboard_cards(routes)
            for board in boards if len(metrics) == 1 else ():
                links = {
                    entry.number.id: str(address.to("run", run=by_name[entry.number.run]))
                    for entry in board.entries
                }
                view = board_view(board, ranking.adjustment, links, len(runs))
                cards += [
                    replace(view.cards[0], title=f"Leaderboard: {view.lead.rstrip('.')}"),
                    *view.cards[1:],
                ]
            settings, curves = self._curves(address, runs)
            cards[1:1] = curves
            return replace(frame, cards=[Card("", [Controls([*choices, *settings])]), *cards])

        frame = View(
            "results", "ranking", counted(len(runs), "run"), "", [], command=address.command("rank", *names)
        )
        return self._framed(address, runs, frame, fill)

    def _curves(self, address: Address, runs: Sequence[Stored[Run]]) -> tuple[list[Choice], list[Card]]:
        """A menu of the settings that all the runs have and that differ, and the curves over the chosen one."""
        lineages = [lineage_of(self._catalog, [run.id]) for run in runs]
        values = {key: {lineage.texts().get(key) for lineage in lineages} for key in lineages[0].settings}
        settings = [key for key, texts in values.items() if len(texts) > 1 and None not in texts]
        if not settings:
            return [], []
        steps = (
            key
            for key in settings
            if any(word in key.casefold() for word in ("step", "epoch", "iter", "token"))
        )
        x = address.get("x") or next(steps, "")
        choice = menu("x", "Curves over", settings, Address("", (("x", x),)), "nothing")
        menus = [replace(choice, options=choice.options[1:]) if x else choice]
        if not x:
            return menus, []
        try:
            options, ids = address.options(CurveOptions, x=x), [run.id for run in runs]
            charts = curve_charts(self._store, ids, options)
        except InputError as refusal:
            return menus, [Card(f"Curves over {x}", [Text(str(refusal))])]
        command = address.command(
            "export", "plot", *typed_names(self._catalog, runs), "--x", x, "-o", "curves", directed=False
        )
        cards = [Card(chart.title, [chart], half=True) for chart in charts]
        return menus, [*cards[:-1], replace(cards[-1], blocks=[*cards[-1].blocks, Text("", command)])]

    def _item(self, address: Address) -> View:
        runs, key = address.runs(self._catalog, 1, 2), address.every("key")
        items, row = None, dict[str, Any]()
        with suppress(InputError):  # Its rows can be shown without a number.
            result = self._compared(address, runs) if len(runs) == 2 else None
            items = (
                self._compared_items(result)
                if isinstance(result, Comparison)
                else None
                if result
                else self._run_items(address, runs[0])
            )
        back = address.to("compare" if len(runs) == 2 else "run", "run", *OF_THE_LIST)
        links = [Link("All items", str(back))]
        if items and (place := items.place_of(key)) is not None:
            [row], order = items.rows.slice(place, 1).to_pylist(), items.chosen(address)
            for at in np.flatnonzero(order == place).tolist():
                for text, other in (("Previous", at - 1), ("Next", at + 1)):
                    if 0 <= other < len(order):
                        links.append(
                            items.link(address, items.rows.slice(order[other], 1).to_pylist()[0], text)
                        )
        # The paired test may have taken a bridge in place of a picked run.
        tested = [
            run
            if row.get(f"run_{side}", run.label) == run.label
            else self._catalog.resolve(row[f"run_{side}"], Run)
            for side, run in zip("ab", runs, strict=False)
        ]
        titles = [
            f"{side}: " * (len(runs) > 1)
            + run.label
            + f", the bridge for {picked.label}" * (run is not picked)
            for side, run, picked in zip("AB", tested, runs, strict=False)
        ]
        by_level = dict(zip(tested[-1].record.levels, key, strict=False))
        sides = [item_rows(self._runs, titles[-1], tested[-1], by_level)]
        if len(runs) == 2:
            sides.insert(0, item_rows(self._runs, titles[0], tested[0], by_level, like=sides[0]))
        if len(key) > len(by_level) or not any(len(side.rows) for side in sides):
            raise InputError(f"{listing(run.label for run in runs)} has no item {' / '.join(key)!r}.")
        metric = address.get("metric") or next(iter(tested[-1].record.metrics), "")
        values = [("a", titles[0]), ("b", titles[-1]), ("difference", "Change"), ("value", metric)]
        tiles = [
            Tile(label, cell_text(item_cell(name, row[name])), metric * (name != "value"))
            for name, label in values
            if name in row
        ]
        badges = (
            [badge for badge in [item_cell("outcome", row["outcome"])] if isinstance(badge, Badge)]
            if "outcome" in row
            else []
        )
        badges += [Badge("retracted", "error")] * bool(retractions(self._catalog, (run.id for run in tested)))
        cards = [Card("", [Links(links)]), *item_cards(self._runs, self._files, sides, by_level, metric)]
        return View(
            "results", " / ".join(by_level), " / ".join(key), "", cards, tiles, badges, item_command(sides)
        )
