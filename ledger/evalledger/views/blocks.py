"""The blocks in which results are laid out. All their strings are plain text, which a back end escapes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    from evalledger.views.charts import Chart
    from evalledger.views.controls import ViewerBlock

Standing = Literal["good", "warning", "error", "plain"]


@dataclass(frozen=True)
class Link:
    """A cell that leads to another view of the HTML report."""

    text: str
    to: str
    beneath: str = ""


@dataclass(frozen=True)
class Badge:
    """A word or two, coloured by how things stand."""

    text: str
    standing: Standing = "plain"


@dataclass(frozen=True)
class Meter:
    """A cell with a bar that is filled to `share`."""

    text: str
    share: float


@dataclass(frozen=True)
class Code:
    """A cell in a fixed-width font, so that a name such as `lr 0.1` is not taken for a result."""

    text: str


@dataclass(frozen=True)
class Markup:
    """A cell that is already in the back end's language, and so is the one thing that is not escaped."""

    text: str


Cell: TypeAlias = str | float | Link | Badge | Meter | Code | Markup | None


def cell_text(cell: Cell) -> str:
    """What a cell says, without its styling."""
    if isinstance(cell, str):
        return cell
    return "-" if cell is None else str(cell) if isinstance(cell, int | float) else cell.text


@dataclass(frozen=True)
class Table:
    """Rows of cells under named columns."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    figures: Sequence[str] = ()
    """The columns that hold numbers, which are aligned to the right."""
    search: str = ""
    """What to call the rows, in a search box that the HTML report shows however few they are."""
    flush: bool = False
    """Whether a terminal starts it at the margin, instead of indenting it."""
    caption: str = ""
    types: Sequence[type] = ()
    """For unrounded values: each column's type, so that it has one even when it is empty."""

    @classmethod
    def from_columns(
        cls, cells: Mapping[str, Iterable[Cell]], figures: Collection[str] = (), *, flush: bool = False
    ) -> Table:
        """A table given by column, without the columns that are empty."""
        filled = {name: column for name, given in cells.items() if any(column := list(given))}
        rows = list(zip(*filled.values(), strict=True))
        return cls(list(filled), rows, [name for name in filled if name in figures], flush=flush)

    @classmethod
    def of_values(cls, types: Mapping[str, type], rows: Sequence[Sequence[Cell]], caption: str = "") -> Table:
        """A table of unrounded values, for Arrow and for notebooks."""
        return cls(list(types), rows, caption=caption, types=list(types.values()))


@dataclass(frozen=True)
class Text:
    """A paragraph, a command to copy, or a paragraph and then its command. Leading spaces indent it."""

    text: str
    command: str = ""
    strong: bool = False
    standing: Standing = "plain"


@dataclass(frozen=True)
class Facts:
    """Labels, each with its text beside it."""

    facts: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Notice:
    """A finding: its severity, its message and the records that it is about."""

    badge: Badge
    text: str
    links: Sequence[Link] = ()


@dataclass(frozen=True)
class Graph:
    """The lineage of the record whose node has the key `root`."""

    root: str


Block: TypeAlias = "Table | Text | Facts | Notice | Graph | Chart | ViewerBlock"
"""The layouts of results hold tables, text and facts. Only the HTML report and the viewer have the others."""


@dataclass(frozen=True)
class Card:
    """Blocks that belong together, under a title that may be empty. A layout is a sequence of cards."""

    title: str
    blocks: Sequence[Block]
    half: bool = False
    """Whether the HTML report may set it beside another."""
