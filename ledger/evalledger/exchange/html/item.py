"""The view of one item in `evl view`: each run's rows, media, prompt and response, and the reviewers' answers."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import Floats, Integers, changes, ranges, sizes_of, to_numpy
from evalledger.engine.missing import finite_number
from evalledger.engine.observations import Observations, align
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, listing
from evalledger.exchange.html.address import Address
from evalledger.exchange.html.item_list import OF_THE_LIST, ItemList, item_badge, item_cell
from evalledger.exchange.html.local import LocalFiles, media_type
from evalledger.exchange.html.views import Tile, View
from evalledger.expressions.quoting import identifier, literal
from evalledger.importing.contents import ORIGIN
from evalledger.importing.transcripts import READERS, Sample, transcript
from evalledger.pairing.content import name_of
from evalledger.store import Catalog, Stored
from evalledger.views.blocks import Card, Facts, Link, Table, Text, cell_text
from evalledger.views.charts import Box, Chart, Curve, Mark, scale
from evalledger.views.controls import Links, Media, Passage
from evalledger.views.wording import counted, figure, plural
from evalledger_schemas.base import split_version
from evalledger_schemas.levels import is_rater
from evalledger_schemas.records import Run

_DIGEST = "item_digest"
_MOST_ROWS = 2000
_MOST_MEDIA = 8
_MOST_REPEATS = 4
_MOST_PANELS = 3
_MOST_POINTS = 1500
_LONGEST_PASSAGE = 50_000
_LANE = 0.16
"""The height of a lane of gaps, as a share of the range of the scores."""


@dataclass(frozen=True)
class ItemRows:
    """The rows that one run has of an item."""

    title: str
    run: Stored[Run]
    observations: Observations
    rows: Integers
    inner: tuple[str, ...]
    """The levels below the item."""

    def cells(self, column: str, most: int = _MOST_ROWS) -> list[Any]:
        """A column's first cells, which are all None if the run lacks it."""
        rows = self.rows[:most]
        known = column in self.observations.types
        return self.observations.cells(column, rows).to_pylist() if known else [None] * len(rows)

    @property
    def is_rated(self) -> bool:
        """Whether its rows are reviewers' responses."""
        return bool(self.inner) and is_rater(self.inner[-1])


def item_view(
    runs: Runs, files: LocalFiles, address: Address, picked: Sequence[Stored[Run]], items: ItemList | None
) -> View:
    """The item with the address's key, in one run or two. `items` is the list that it was chosen from."""
    key, row = address.every("key"), {}
    links = [
        Link("All items", str(address.to("compare" if len(picked) == 2 else "run", "run", *OF_THE_LIST)))
    ]
    if items and (place := items.place_of(key)) is not None:
        row = items.row(place)
        links += items.neighbours(address, place)
    sides: list[ItemRows] = []
    for letter, run in reversed(list(zip("AB", picked, strict=False))):
        title = f"{letter}: {run.label}" if len(picked) == 2 else run.label
        if (tested := row.get(f"run_{letter.lower()}", run.label)) != run.label:
            title, run = f"{letter}: {tested}, the bridge for {run.label}", runs.catalog.resolve(tested, Run)
        if not sides:
            by_level = dict(zip(run.record.levels, key, strict=False))
        sides.insert(0, _item_rows(runs, title, run, by_level, like=next(iter(sides), None)))
    if len(key) > len(by_level) or not any(len(side.rows) for side in sides):
        raise InputError(f"There is no item {' / '.join(key)!r} in {listing(run.label for run in picked)}.")
    shared = (name for name in sides[-1].run.record.metrics if name in sides[0].run.record.metrics)
    metric = address.get("metric") or next(shared, "")
    labels = {"a": sides[0].title, "b": sides[-1].title, "difference": "Change", "value": sides[0].title}
    tiles = [
        Tile(label, cell_text(item_cell(name, row[name])), metric)
        for name, label in labels.items()
        if name in row
    ]
    badges = [item_badge(row["outcome"])] if "outcome" in row else []
    cards = [Card("", [Links(links)]), *_item_cards(runs, files, sides, by_level, metric)]
    return View(
        "results", " / ".join(by_level), " / ".join(key), "", cards, tiles, badges, _item_command(sides)
    )


def _rows_where(observations: Observations, level: str, wanted: dict[str, str]) -> Integers:
    """The rows of the units of a level whose cells are these."""
    starts = observations.starts(level)
    units = np.arange(len(starts))
    for column, text in wanted.items():
        cells = observations.cells(column, starts[units]).cast(pa.string()).fill_null("")
        units = units[to_numpy(pc.equal(cells, text))]
    return ranges(starts[units], sizes_of(starts, observations.rows)[units])


def _item_rows(
    runs: Runs, title: str, run: Stored[Run], key: dict[str, str], like: ItemRows | None = None
) -> ItemRows:
    """A run's rows of the item with this key. If its digest has another key here than in `like`, that one's."""
    observations = runs.observations(run.id)
    known = {level: text for level, text in key.items() if level in observations.levels}
    level = max(known, key=observations.levels.index, default=observations.levels[0])
    rows = _rows_where(observations, level, known) if known else np.arange(0)
    digest = next(iter(like.cells(_DIGEST, 1)), None) if like else None
    if (
        digest
        and _DIGEST in observations.types
        and observations.cells(_DIGEST, rows[:1]).to_pylist() != [digest]
    ):
        moved = _rows_where(observations, level, {_DIGEST: digest})
        rows = moved if len(moved) else rows
    return ItemRows(title, run, observations, rows, observations.levels[len(observations.path(level)) :])


def _quoted(text: str) -> str:
    """Text in SQL. Dollar quotes stay legible inside the shell's quotes."""
    return literal(text) if "$" in str(text) else f"$${text}$$"


def _item_command(sides: Sequence[ItemRows]) -> str:
    """The query for the item's rows."""

    def query(side: ItemRows) -> str:
        levels = [level for level in side.observations.levels if level not in side.inner]
        keys = ((identifier(level), side.cells(level, 1)[0]) for level in levels)
        where = " AND ".join(
            f"{name} IS NULL" if text is None else f"{name} = {_quoted(text)}" for name, text in keys
        )
        return (
            f"SELECT {_quoted(side.run.label)} AS run, * FROM run.{identifier(side.run.label)} WHERE {where}"
        )

    return shlex.join(
        ["evl", "sql", " UNION ALL BY NAME ".join(query(side) for side in sides if len(side.rows))]
    )


def _item_cards(
    runs: Runs, files: LocalFiles, sides: Sequence[ItemRows], key: dict[str, str], metric: str
) -> Iterator[Card]:
    """The sides together: what they made, their scores row by row, and all that was recorded."""
    catalog = runs.catalog
    outputs = [[*_media(catalog, files, side), *_passages(catalog, files, side)] for side in sides]
    if any(outputs):
        for side, blocks in zip(sides, outputs, strict=True):
            yield Card(side.title, blocks or [Text("It names no media and no log.")], half=True)
    if chart := _rows_chart(sides, metric):
        yield Card(chart.title, [chart])
    for side in sides:
        heading = "Reviewers' answers" if side.is_rated else "Rows"
        yield Card(f"{heading} of {side.title}", list(_recorded(side)), half=True)
    shown = {side.run.id for side in sides}
    for side in sides:
        for panel in _panels(runs, side, key):
            if panel.run.id not in shown and len(panel.rows):
                shown.add(panel.run.id)
                yield Card(
                    f"Reviewers' answers on {side.title}, from {panel.title}",
                    list(_recorded(panel)),
                    half=True,
                )


def _panels(runs: Runs, side: ItemRows, key: dict[str, str]) -> Iterator[ItemRows]:
    """The item in the runs where reviewers judged the same checkpoint, with the same settings and dataset."""
    catalog, judged = runs.catalog, side.run.record
    citing = catalog.dependents(judged.checkpoint) if judged.checkpoint else []
    panels = [
        catalog.get(stored.id, Run)
        for stored in citing
        if isinstance(run := stored.record, Run)
        and is_rater(run.levels[-1])
        and set(key) <= set(run.levels[:-1])
        and (run.checkpoint, run.settings, runs.family(run))
        == (judged.checkpoint, judged.settings, runs.family(judged))
        and catalog.is_current(stored.id)
        and not (catalog.retracted_in(stored.id) or catalog.erased_in(stored.id))
    ]
    return (_item_rows(runs, panel.label, panel, key) for panel in panels[-_MOST_PANELS:])


def _text(cell: object) -> str:
    return figure(cell) if cell is None or isinstance(cell, float) else str(cell)


def _recorded(side: ItemRows) -> Iterator[Facts | Table | Text]:
    """The columns that vary within the item as a table, and the others as facts."""
    if not len(side.rows):
        yield Text("This run has no such item.")
        return
    run, types = side.run.record, side.observations.types
    scores = [*run.metrics, *run.labels]
    others = [
        name for name, kind in types.items() if kind != "vector" and name not in side.observations.levels
    ]
    columns = {name: side.cells(name) for name in dict.fromkeys([*side.inner, *scores, *others])}
    columns = {name: cells for name, cells in columns.items() if name in scores or set(cells) != {None}}
    tabled = [
        name for name, cells in columns.items() if len(set(cells)) > 1 or name in (*side.inner, *scores)
    ]
    if len(side.rows) == 1:
        tabled = []
    if tabled:
        rows = [list(map(_text, row)) for row in zip(*(columns[name] for name in tabled), strict=True)]
        yield Table(tabled, rows, [name for name in tabled if types[name] in ("float", "integer")])
    if len(side.rows) > _MOST_ROWS:
        yield Text(f"These are the first {_MOST_ROWS:,} of {len(side.rows):,} rows.")
    yield Facts([(name, _text(cells[0])) for name, cells in columns.items() if name not in tabled])


def media_file(catalog: Catalog, files: LocalFiles, run: Stored[Run], cell: str) -> Path:
    """The file that one of a run's cells names."""
    owners = _folder_names(catalog, run)
    others = {name for other in catalog.every(Run) for name in _folder_names(catalog, other)}
    return files.media(cell, owners, others - owners)


def _folder_names(catalog: Catalog, run: Stored[Run]) -> set[str]:
    """What a folder of a run's outputs may be called."""
    checkpoint = name_of(catalog, run.record.checkpoint) or run.label
    names = {run.label, checkpoint, split_version(checkpoint)[0]}
    return names | {name.rpartition("/")[2] for name in names}


def _media(catalog: Catalog, files: LocalFiles, side: ItemRows) -> Iterator[Media | Text]:
    named: dict[str, tuple[str, int]] = {}
    for column in (name for name, kind in side.observations.types.items() if kind == "text"):
        for cell, row in zip(side.cells(column), side.rows.tolist(), strict=False):
            if media_type(cell):
                named.setdefault(cell, (column, row))
    refusals: dict[str, list[str]] = {}
    shown = 0
    for cell, (column, row) in named.items():
        if shown == _MOST_MEDIA:
            yield Text(f"These are the first {shown} of {counted(len(named), 'file')}.")
            break
        try:
            path = media_file(catalog, files, side.run, cell)
        except InputError as refusal:
            refusals.setdefault(str(refusal), []).append(f"{column} names {cell}")
            continue
        shown += 1
        query = urlencode({"run": side.run.id, "row": row, "column": column})
        yield Media(str(media_type(path)).partition("/")[0], query, f"{column}: {path}")
    for why, (first, *rest) in refusals.items():
        yield Text(f"{first}{f', and {len(rest):,} more' * bool(rest)}. {why}")


def _passages(catalog: Catalog, files: LocalFiles, side: ItemRows) -> Iterator[Passage | Text]:
    """The prompt and response of each repeat, from the log that the run was imported from."""
    sources = [source for source in catalog.sources(side.run.id) if source.get("format") in READERS]
    if not sources or not len(side.rows):
        return
    form, logged = sources[0]["format"], sources[0]["files"]
    level = next((name for name in ("epoch", "trial") if name in side.observations.levels), "")
    places = dict.fromkeys(zip(*map(side.cells, (*ORIGIN, level)), strict=True))
    task = name_of(catalog, side.run.record.dataset) if form == "every-eval-ever" else None
    for name, sample_id, repeat in [place for place in places if place[1] is not None][:_MOST_REPEATS]:
        sample = Sample(str(sample_id), int(repeat) if str(repeat).isdecimal() else None, task)
        # HELM keeps its text in the last of its files, and its scores in the first.
        file = next(
            (file for file in logged if PurePath(file["path"]).name == name and form != "helm"), logged[-1]
        )
        try:
            passages = transcript(form, files.log(file), sample)
        except InputError as refusal:
            yield Text(str(refusal))
            return
        if not passages:
            yield Text(f"{PurePath(file['path']).name} has no text for this sample.")
        for heading, text in passages:
            cut = f"\n[and {len(text) - _LONGEST_PASSAGE:,} more characters]" * (len(text) > _LONGEST_PASSAGE)
            yield Passage(
                f"{heading}, {level} {repeat}" if len(places) > 1 else heading, text[:_LONGEST_PASSAGE] + cut
            )
    if len(places) > _MOST_REPEATS:
        yield Text(f"These are the first {_MOST_REPEATS} of {counted(len(places), level or 'sample')}.")


def _rows_chart(sides: Sequence[ItemRows], metric: str) -> Chart | None:
    """Each side's score row by row, such as frame by frame, with its gaps in a lane beneath."""
    sides = [side for side in sides if len(side.rows) and metric in side.run.record.metrics]
    inner = sides[0].inner if sides else ()
    if not inner or sides[0].is_rated or all(len(side.rows) == 1 for side in sides):
        return None
    sides = [side for side in sides if side.inner == inner]
    joint = align([[side.observations.cells(level, side.rows) for level in inner] for side in sides])
    numbers = [finite_number(text or "") for text in joint.keys[-1].to_pylist()]
    numbered = len(inner) == 1 and None not in numbers and np.all(np.diff(np.array(numbers, float)) > 0)
    xs = np.array(numbers, float) if numbered else np.arange(joint.count, dtype=float)
    series = np.full((len(sides), joint.count), np.nan)
    for values, side, places in zip(series, sides, joint.ids, strict=True):
        values[places] = to_numpy(side.observations.cells(metric, side.rows).cast(pa.float64()), np.nan)
    if np.isnan(series).all():
        return None
    y = scale(metric, (float(np.nanmin(series)), float(np.nanmax(series))))
    lane, half = (y.high - y.low) * _LANE, float(np.diff(xs).min(initial=1)) / 2
    step, ticks, low = joint.count // _MOST_POINTS + 1, list(y.ticks), y.low
    marks: list[Mark] = []
    for place, values in enumerate(series):
        scored, gaps = _stretches(values)
        for first, end in scored:
            ys = values[first:end:step].tolist()
            marks.append(Curve(xs[first:end:step].tolist(), ys, ys, ys, place))
        if gaps:
            low -= lane
            ticks.append((low + lane / 2, f"gaps in {'AB'[place]}" if len(sides) > 1 else "gaps"))
            height = low + lane * 0.15, low + lane * 0.85
            marks += (Box((xs[first] - half, xs[end - 1] + half), height, "aside") for first, end in gaps)
    lost = " and ".join(f"{int(np.isnan(values).sum()):,}" for values in series)
    caption = (
        f"As recorded, before any filter or policy. Of {counted(joint.count, inner[-1])}, {lost} have none."
    )
    caption += f" One in {step} is drawn, and every gap." * (step > 1)
    title = inner[-1] if numbered else f"{plural(inner[-1])} in order of {', '.join(inner)}"
    x = scale(title, (xs[0] - half, xs[-1] + half), whole=not (xs % 1).any())
    legend = [side.title for side in sides]
    return Chart(
        "rows", f"{metric} by {inner[-1]}", caption, x, replace(y, low=low, ticks=ticks), marks, legend
    )


def _stretches(values: Floats) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The start and end of each stretch with values, and of each without."""
    unknown = np.isnan(values)
    starts = changes(unknown).tolist()
    stretches = list(zip(starts, [*starts[1:], len(values)], strict=True))
    return [ends for ends in stretches if not unknown[ends[0]]], [
        ends for ends in stretches if unknown[ends[0]]
    ]
