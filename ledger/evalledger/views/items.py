"""The layouts of a comparison's items: how many had each outcome, and the list of them."""

from collections.abc import Iterator
from typing import Any

from evalledger.views.blocks import Card, Table, Text
from evalledger.views.wording import figure
from evalledger_schemas.comparisons import Comparison, FamilyComparison, History

_PLACE = ("run", "source_file", "source_sample")


def outcome_counts(comparison: Comparison) -> str:
    """How many items moved each way, such as `12 improved, 3 regressed`."""
    counts = comparison.item_outcomes.items()
    return ", ".join(
        f"{count:,} {outcome}"
        for outcome, count in counts
        if outcome not in ("stayed", "missing", "undefined")
    )


def outcome_lines(comparison: Comparison) -> Iterator[str]:
    """The counts of all the outcomes, as a line under the paired test."""
    if counts := comparison.item_outcomes:
        missing = f"; {counts['missing']:,} missing on a side" if "missing" in counts else ""
        missing += (
            f"; {counts['undefined']:,} on which the formula is undefined" if "undefined" in counts else ""
        )
        noun = "Items, part by part" if comparison.b.components else "Items"
        yield f"  {noun}: {outcome_counts(comparison)}, {counts['stayed']:,} stayed{missing}"


def _arrow(comparison: Comparison) -> Any:
    """The listed items, which are dicts in a comparison that was read from JSON."""
    import pyarrow as pa

    rows = comparison.item_rows
    return pa.Table.from_pylist(rows) if isinstance(rows, list) else rows


def item_cards(comparison: Comparison | None, title: str) -> Iterator[Card]:
    """The listed items. A source file that is the same for all of them is named once, above.

    A sample's id is left out where it is the item's key.
    """
    if not comparison or comparison.item_rows is None:
        return
    if not len(comparison.item_rows):
        yield Card("", [Text(f"{title}: none of those asked for.")])
        return
    columns = _arrow(comparison).to_pydict()
    places, origins = {}, []
    sources = {side: [columns.pop(f"{name}_{side}") for name in _PLACE] for side in "ab"}
    for side, (runs, files, samples) in sources.items():
        named = set(files) - {None}
        origin = ", ".join(dict.fromkeys(runs)) + (f", from {min(named)}" if len(named) == 1 else "")
        origins.append(Text(f"  {side.upper()} is {origin}"))
        places[f"file in {side.upper()}"] = files if len(named) > 1 else []
        places[f"sample in {side.upper()}"] = [] if samples in columns.values() else samples
    figures = [
        name for name, cells in columns.items() if any(isinstance(cell, int | float) for cell in cells)
    ]
    cells = {
        name.upper() if name in ("a", "b") else name: [_text(cell, name) for cell in column]
        for name, column in (columns | places).items()
        if name in columns or any(column)
    }
    table = Table.from_columns(cells, [*figures, "A", "B"])
    yield Card(f"{title}: {len(comparison.item_rows):,} listed", [*origins, table])


def _text(cell: object, column: str) -> str:
    if cell is None or isinstance(cell, float):
        return figure(cell, signed=column == "difference")
    return str(cell).lower() if isinstance(cell, bool) else str(cell)


def listed_items(result: object) -> Any:
    """Every item that a comparison, a family or a history lists, as one Arrow table. None if it lists none."""
    import pyarrow as pa

    from evalledger.arrays import stacked

    steps: list[tuple[str, Comparison | None]] = []
    if isinstance(result, Comparison):
        return _arrow(result)
    if isinstance(result, FamilyComparison):
        steps = [(row.label, row.comparison) for row in result.rows]
    elif isinstance(result, History):
        steps = [(series.label, point.step) for series in result.series for point in series.points]
    tables = [
        _arrow(step).add_column(0, "label", pa.repeat(label, len(step.item_rows)))
        for label, step in steps
        if step and step.item_rows is not None
    ]
    return stacked(tables) if tables else None
