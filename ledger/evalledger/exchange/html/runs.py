"""The views of `evl view` that need no named number: a run, a comparison, a ranking and an item.

Each is the result of one command under the choices in its address, and says which command that is.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from evalledger.comparison.compare import compare
from evalledger.comparison.rank import rank, sharing_items
from evalledger.comparison.subjects import computed_sides
from evalledger.engine.direction import NOT_GIVEN, direction_of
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
from evalledger.exchange.html.item import item_view, media_file
from evalledger.exchange.html.item_list import OF_THE_LIST, ItemList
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
from evalledger.importing.contents import ORIGIN
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import lineage_of
from evalledger.statistics.aggregate import sentence
from evalledger.store import Store, Stored
from evalledger.views.blocks import Badge, Card, Facts, Link, Text
from evalledger.views.charts import sensitivity_chart
from evalledger.views.controls import Choice, Controls, Links
from evalledger.views.explanations import number_facts
from evalledger.views.wording import counted, plural
from evalledger_schemas.comparisons import Comparison, FamilyComparison, Ranking
from evalledger_schemas.options import CompareOptions, CurveOptions, RankOptions, ReportOptions
from evalledger_schemas.records import Run

Picked = Sequence[Stored[Run]]
_OF_TRAINING = re.compile(r"(?<![a-z])(?<!max_)(?<!max_new_)(step|epoch|iter|token)", re.IGNORECASE)


class RunViews:
    """The views of a ledger's runs, as of one commit."""

    def __init__(self, store: Store, files: LocalFiles, memory: Memory) -> None:
        self._store, self._files, self._runs = store, files, Runs(store)
        self._catalog, self._memory = self._runs.catalog, memory

    def view(self, address: Address) -> View | None:
        """The view at an address, if it is one of these. After a refusal the choices stay, to be changed."""
        routes = {
            "run": (self._run, 1, 1),
            "compare": (self._compare, 2, 2),
            "rank": (self._rank, 1, None),
            "item": (self._item, 1, 2),
        }
        if address.route not in routes:
            return None
        lay_out, fewest, most = routes[address.route]
        runs = address.runs(self._catalog, fewest, most)
        try:
            view = lay_out(address, runs)
        except InputError as refusal:
            card = policy_card(refusal) if isinstance(refusal, MissingPolicyError) else refusal_card(refusal)
            title = listing((run.label for run in runs), 3)
            cards = [_bar(defining_choices(address, runs)), card]
            verb = {"run": "report", "compare": "compare", "rank": "rank"}.get(address.route)
            command = verb and address.command(
                verb, *typed_names(self._catalog, runs), directed=verb != "report"
            )
            view = View("results", address.route, title, "", cards, command=command or "")
        if withdrawn := retractions(self._catalog, (run.id for run in runs)):
            cards = [view.cards[0], Card("Retractions", withdrawn), *view.cards[1:]]
            return replace(view, cards=cards, badges=[*view.badges, Badge("retracted", "error")])
        return view

    def media(self, run_id: str, row: int, column: str) -> Path:
        """The media file that one cell of a run names."""
        run = self._catalog.resolve(run_id, Run)
        rows = self._runs.observations(run.id)
        there = rows.types.get(column) == "text" and 0 <= row < rows.rows
        if not media_type(cell := rows.cells(column, np.array([row]))[0].as_py() if there else None):
            raise InputError("That cell names no image, video or sound.")
        return media_file(self._catalog, self._files, run, str(cell))

    def _side(self, address: Address, run: Stored[Run]) -> AggregateSide:
        options = address.options(ReportOptions, metric=address.get("metric") or run.record.metrics[0])
        compute = computed_sides(self._runs, [run.id], options, NOT_GIVEN)[0][1]
        return self._memory.kept(("run", run.id, repr(options)), compute)

    def _run_items(self, address: Address, run: Stored[Run]) -> ItemList:
        if not run.record.metrics:
            return ItemList.of_keys(self._runs.observations(run.id))
        units = units_of(self._runs, self._side(address, run).evaluation.components[0], run.record.item)
        given = address.higher_is_better
        return ItemList.of_units(units if given is None else replace(units, higher_is_better=given))

    def _run(self, address: Address, runs: Picked) -> View:
        [run], [name] = runs, typed_names(self._catalog, runs)
        cited = lineage_of(self._catalog, [run.id]).texts()
        lineage = Facts([*cited.items(), ("levels", " > ".join(run.record.levels))])
        items = plural(run.record.item).capitalize()
        if not run.record.metrics:
            cards = [
                Card("Details", [lineage]),
                Card(items, [self._run_items(address, run).listing(address)]),
            ]
            return View("results", "run", run.label, "", cards, command=shlex.join(["evl", "show", name]))
        address = address.to(
            "run", "run", "rows", *OF_THE_LIST, metric=address.get("metric") or run.record.metrics[0]
        )
        side = self._side(address, run)
        [population] = populations(self._runs, side.evaluation, side.number)
        undirected = direction_of(self._runs, side.plan) is None
        charts = [sensitivity_chart(side.number), *population.charts(side.number.metric)]
        order = "lowest" if undirected and address.higher_is_better is None else "worst"
        choices = defining_choices(address, runs, directed=undirected)
        cards = [
            _bar([_required(choice) if choice.name == "metric" else choice for choice in choices]),
            *(Card(chart.title, [chart], half=True) for chart in charts),
            Card("Details", [lineage, Facts([*number_facts(side.number)])], half=True),
            Card(f"{items}, {order} first", [self._run_items(address, run).listing(address)]),
        ]
        lead, command = sentence(side.evaluation, {}), address.command("report", name, directed=False)
        return View("results", "run", run.label, lead, cards, [*number_tiles(side.number)], command=command)

    def _compared(self, address: Address, runs: Picked) -> Comparison | FamilyComparison:
        """The comparison of two runs, with its items if it is of one metric and they can be paired."""

        def computed(**listed: str | None) -> Comparison | FamilyComparison:
            ids, options = [run.id for run in runs], address.options(CompareOptions, **listed)
            result = self._memory.kept(
                ("compare", *ids, repr(options)), partial(compare, self._store, ids, options)
            )
            assert isinstance(result, Comparison | FamilyComparison)
            return result

        if not address.get("metric") and len(set(runs[0].record.metrics) & set(runs[1].record.metrics)) > 1:
            return computed()
        try:
            return computed(items="all", show=address.get("show") or None)
        except InputError:
            if isinstance(result := computed(), Comparison) and result.paired:
                raise
            return result

    def _compare(self, address: Address, runs: Picked) -> View:
        result, names = self._compared(address, runs), typed_names(self._catalog, runs)
        title, command = " → ".join(run.label for run in runs), address.command("compare", *names)
        swap = Link("Swap A and B", str(address.to("compare", run=names[::-1])))
        if isinstance(result, FamilyComparison):
            labels = (row.label for row in result.rows if row.comparison)
            routes = {label: str(address.to("compare", "run", metric=label)) for label in labels}
            rows = [
                row.model_copy(update={"comparison": _without_items(row.comparison)})
                if row.comparison
                else row
                for row in result.rows
            ]
            cards = [
                _bar(defining_choices(address, runs), swap),
                family_card(result.model_copy(update={"rows": tuple(rows)}), routes),
            ]
            lead = "Choose a metric to see its causes and its items."
            return View("results", "comparison", title, lead, cards, command=command)
        view = comparison_view(f"comparison of {result.b.metric}", title, _without_items(result), ())
        choices = defining_choices(address, runs, directed=result.higher_is_better is None)
        view = replace(view, tab="results", cards=[_bar(choices, swap), *view.cards], command=command)
        return self._with_items(view, address, runs, result) if result.item_rows is not None else view

    def _with_items(self, view: View, address: Address, runs: Picked, comparison: Comparison) -> View:
        """A comparison's view with its items, and the counts of those that moved."""
        items = ItemList.of_comparison(comparison)
        counts = sorted(
            comparison.item_outcomes.items(), key=lambda pair: pair[0] not in ("regressed", "lower")
        )
        options = [(outcome, f"{outcome.capitalize()} {count:,}") for outcome, count in counts]
        choices = [
            Choice(
                "items", "", [("", f"All {len(items.rows):,}"), *options], address.get("items"), buttons=True
            )
        ]
        columns = {name for run in runs for name in self._runs.columns(run.record) - set(run.record.levels)}
        if columns := columns - {comparison.b.metric, "features", *ORIGIN}:
            choices.append(menu("show", "", columns, address, "Add a column"))
        tiles = (
            Tile(outcome.capitalize(), f"{count:,}", f"of {counted(len(items.rows), 'item')}")
            for outcome, count in counts
            if outcome not in ("stayed", "missing")
        )
        which = address.get("items") if address.get("items") in CompareOptions.choices("items") else "all"
        flags = ["--items", which, *["--show", address.get("show")] * bool(address.get("show"))]
        return replace(
            view,
            cards=[*view.cards, Card("Items", [Controls(choices), items.listing(address)])],
            tiles=[*view.tiles, *tiles],
            command=address.command("compare", *typed_names(self._catalog, runs), *flags),
        )

    def _rank(self, address: Address, runs: Picked) -> View:
        """The leaderboards of each dataset, and within one, of the runs that share items."""
        by_dataset = defaultdict(list)
        for run in runs:
            by_dataset[self._runs.family(run.record)].append(run)
        groups = [
            [run for run in alike if run.id in ids]
            for alike in by_dataset.values()
            for ids in sharing_items(self._runs, [run.id for run in alike])
        ]
        options = address.options(RankOptions)
        rankings = self._memory.kept(
            ("rank", *(run.id for run in runs), repr(options)),
            lambda: [rank(self._store, [run.id for run in group], options) for group in groups],
        )
        commands = [address.command("rank", *typed_names(self._catalog, group)) for group in groups]
        cards: list[Card] = []
        for group, ranking, command in zip(groups, rankings, commands, strict=True):
            first, *rest = self._board_cards(address, group, ranking)
            if len(groups) > 1:
                dataset = self._runs.family(group[0].record)
                scope = f"{dataset or 'No dataset'}"
                scope += f", on the items of {group[0].label}" * (len(group) < len(by_dataset[dataset]))
                first = Card(f"{scope}. {first.title}", [*first.blocks, Text("", command)])
            cards += [first, *rest]
        undirected = any(board.higher_is_better is None for ranking in rankings for board in ranking.boards)
        settings, curves = self._curves(address, runs)
        bar = _bar([*defining_choices(address, runs, directed=undirected), *settings])
        cards = [bar, cards[0], *curves, *cards[1:]] if len(groups) == 1 else [bar, *curves, *cards]
        command = commands[0] if len(groups) == 1 else ""
        return View("results", "ranking", counted(len(runs), "run"), "", cards, command=command)

    def _board_cards(self, address: Address, runs: Picked, ranking: Ranking) -> Iterator[Card]:
        """The boards of one metric in full, or a list of those of several."""
        names = dict(zip((run.label for run in runs), typed_names(self._catalog, runs), strict=True))
        if len({board.metric for board in ranking.boards}) > 1:
            # Two evaluators' boards of one metric share a view, so only the place tells their routes apart.
            yield from leaderboard_cards(
                {
                    str(
                        address.to("rank", "x", run=names.values(), metric=board.metric, board=str(place))
                    ): board
                    for place, board in enumerate(ranking.boards)
                }
            )
            return
        for board in ranking.boards:
            numbers = (entry.number for entry in board.entries)
            links = {number.id: str(address.to("run", run=names[number.run])) for number in numbers}
            view = board_view(board, ranking.adjustment, links, len(runs))
            yield replace(view.cards[0], title=f"Leaderboard: {view.lead.rstrip('.')}")
            yield from view.cards[1:]

    def _curves(self, address: Address, runs: Picked) -> tuple[list[Choice], list[Card]]:
        """A menu of the settings that all the runs have and that differ, and the curves over the chosen one."""
        lineages = [lineage_of(self._catalog, [run.id]) for run in runs]
        texts = [lineage.texts() for lineage in lineages]
        values = {key: {fields.get(key) for fields in texts} for key in lineages[0].settings}
        if not (settings := [key for key, found in values.items() if len(found) > 1 and None not in found]):
            return [], []
        x = address.get("x") or next(filter(_OF_TRAINING.search, settings), "")
        choice = menu("x", "Curves over", settings, address.to("rank", x=x), "nothing")
        if not x:
            return [choice], []
        try:
            charts = curve_charts(self._store, [run.id for run in runs], address.options(CurveOptions, x=x))
        except InputError as refusal:
            return [_required(choice)], [Card(f"Curves over {x}", [Text(str(refusal))])]
        words = ["export", "plot", *typed_names(self._catalog, runs), "--x", x, "-o", "curves"]
        command = Text("", address.command(*words, directed=False))
        return [_required(choice)], [Card(chart.title, [chart, command], half=True) for chart in charts]

    def _item(self, address: Address, runs: Picked) -> View:
        items = None
        with suppress(InputError):  # An item's rows can be shown without a number.
            if len(runs) == 1:
                items = self._run_items(address, runs[0])
            elif (
                isinstance(result := self._compared(address, runs), Comparison)
                and result.item_rows is not None
            ):
                items = ItemList.of_comparison(result)
        return item_view(self._runs, self._files, address, runs, items)


def _bar(choices: Sequence[Choice], *links: Link) -> Card:
    return Card("", [Controls(choices), *[Links(links)] * bool(links)])


def _required(choice: Choice) -> Choice:
    """A menu without its empty option."""
    return replace(choice, options=[option for option in choice.options if option[0]])


def _without_items(comparison: Comparison) -> Comparison:
    """The page lists them itself, a few at a time."""
    return comparison.model_copy(update={"item_rows": None, "movers": ()})
