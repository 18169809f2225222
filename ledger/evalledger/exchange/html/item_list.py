"""The items of a run or a comparison in `evl view`: searched, sorted and cut here, since they may be millions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import from_numpy
from evalledger.engine.observations import Observations
from evalledger.engine.units import Units
from evalledger.exchange.html.address import MOST_ROWS, Address
from evalledger.views.blocks import Badge, Cell, Link, Standing, Table
from evalledger.views.controls import Listing
from evalledger.views.wording import figure
from evalledger_schemas.comparisons import Comparison

OF_THE_LIST = ("items", "show", "sort", "search")
"""The choices that say which items are listed, and in what order."""
_FIRST_ITEMS = 50
_STANDINGS: dict[str, Standing] = {"regressed": "error", "improved": "good", "missing": "warning"}


@dataclass(frozen=True)
class ItemList:
    """The items of a run or a comparison, worst first."""

    rows: pa.Table
    keys: Sequence[str]
    columns: dict[str, str]
    """The heading of each other column that is shown."""

    @classmethod
    def of_keys(cls, rows: Observations) -> Self:
        """The items of a run that has no metric."""
        starts = rows.starts(rows.run.item)
        keys = {f"key:{level}": rows.cells(level, starts) for level in rows.path(rows.run.item)}
        return cls(pa.table(keys), [*keys], {})

    @classmethod
    def of_units(cls, units: Units) -> Self:
        """The items of one run. Those with no value come last."""
        keys = {f"key:{level}": cells for level, cells in units.keys.items()}
        columns = {
            "value": from_numpy(units.values, units.known),
            "scored": units.scored,
            "missing": units.missing,
        }
        order = np.concatenate([units.worst_first(), np.flatnonzero(~units.known)])
        return cls(pa.table(keys | columns).take(order), [*keys], {name: name for name in columns})

    @classmethod
    def of_comparison(cls, comparison: Comparison) -> Self:
        """The items that a comparison lists."""
        names = comparison.item_rows.column_names
        columns = {"outcome": "outcome", "a": "A", "b": "B", "difference": "change"}
        shown = {name: name for name in names[names.index("difference") + 1 : names.index("run_a")]}
        return cls(comparison.item_rows, names[: names.index("outcome")], columns | shown)

    @cached_property
    def labels(self) -> pa.Array:
        """Each item's key as one text."""
        return pc.binary_join_element_wise(*map(self._key, self.keys), " / ")

    def _key(self, level: str) -> pa.ChunkedArray:
        return self.rows[level].cast(pa.string()).fill_null("")

    def place_of(self, key: Sequence[str]) -> int | None:
        """The row of the item with this key."""
        if len(key) != len(self.keys):
            return None
        same = [
            pc.equal(self._key(level), text).to_numpy() for level, text in zip(self.keys, key, strict=True)
        ]
        return next(iter(np.flatnonzero(np.all(same, axis=0)).tolist()), None)

    def chosen(self, address: Address) -> np.ndarray[Any, Any]:
        """The rows that the address asks for, in its order."""
        kept = np.ones(len(self.rows), np.bool_)
        if address.get("items") and "outcome" in self.columns:
            kept &= pc.equal(self.rows["outcome"], address.get("items")).fill_null(False).to_numpy()
        texts = [
            self.labels,
            *(self.rows[name] for name in self.columns if pa.types.is_string(self.rows[name].type)),
        ]
        for word in address.get("search").split():
            found = (
                pc.match_substring(text, word, ignore_case=True).fill_null(False).to_numpy() for text in texts
            )
            kept &= np.any([*found], axis=0)
        places, order = np.flatnonzero(kept), address.get("sort")
        by_heading = {heading: self.rows[name] for name, heading in self.columns.items()}
        if order[1:] == self.heading:
            # Shorter first, so that 2 comes before 10.
            lengths = (
                self.labels
                if not pc.all(pc.utf8_is_digit(self.labels)).as_py()
                else pc.utf8_length(self.labels)
            )
            sorting = {"first": lengths, "second": self.labels}
        elif order[1:] in by_heading:
            sorting = {"first": by_heading[order[1:]]}
        else:
            return places
        way = "descending" if order[0] == "-" else "ascending"
        ranks = pc.sort_indices(pa.table(sorting).take(places), [(name, way) for name in sorting])
        return places[np.asarray(ranks, np.int64)]

    @property
    def heading(self) -> str:
        """The heading of the keys."""
        return " / ".join(level.removeprefix("key:") for level in self.keys)

    def link(self, address: Address, row: dict[str, Any], text: str = "") -> Link:
        """A link to the view of the item in a row, which knows the list that it is in."""
        key = ["" if row[level] is None else str(row[level]) for level in self.keys]
        label = " / ".join(part or "(unknown)" for part in key)
        return Link(text or label, str(address.to("item", "run", *OF_THE_LIST, key=key)))

    def row(self, place: int) -> dict[str, Any]:
        """One item's cells."""
        return dict(self.rows.slice(place, 1).to_pylist()[0])

    def neighbours(self, address: Address, place: int) -> list[Link]:
        """Links to the items before and after this one, in the list that the address asks for."""
        order = self.chosen(address).tolist()
        at = order.index(place) if place in order else -2
        steps = (("Previous", at - 1), ("Next", at + 1))
        return [self.link(address, self.row(order[to]), text) for text, to in steps if 0 <= to < len(order)]

    def listing(self, address: Address) -> Listing:
        """The first of the chosen items."""
        places, most = self.chosen(address), address.rows(_FIRST_ITEMS, MOST_ROWS)
        rows = [
            [self.link(address, row), *(item_cell(name, row[name]) for name in self.columns)]
            for row in self.rows.take(places[:most]).to_pylist()
        ]
        figures = [
            heading for name, heading in self.columns.items() if not pa.types.is_string(self.rows[name].type)
        ]
        shown = Table([self.heading, *self.columns.values()], rows, figures, "items")
        return Listing(shown, len(rows), len(places), most * 4 if most < min(len(places), MOST_ROWS) else 0)


def item_badge(outcome: str) -> Badge:
    """An item's outcome, coloured by how it stands."""
    return Badge(outcome, _STANDINGS.get(outcome, "plain"))


def item_cell(column: str, cell: object) -> Cell:
    """One cell of the list."""
    if column == "outcome":
        return item_badge(str(cell))
    if cell is None or isinstance(cell, float):
        return figure(cell, signed=column == "difference")
    return str(cell)[:300]
