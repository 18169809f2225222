"""The blocks that only `evl view` draws: those that change its address, and those that show an item's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from evalledger.views.blocks import Link, Table


@dataclass(frozen=True)
class Choice:
    """One choice in the address, as a menu."""

    name: str
    label: str
    options: Sequence[tuple[str, str]]
    """Each value, with its text."""
    value: str = ""
    free: str = ""
    """If any text will do: what the empty field says."""
    buttons: bool = False
    kept: Sequence[str] = ()
    """The other values of a choice that has several."""


@dataclass(frozen=True)
class Controls:
    """A row of choices."""

    choices: Sequence[Choice]


@dataclass(frozen=True)
class Listing:
    """The first rows of a table that the server searches and cuts, by the choices `search` and `rows`."""

    table: Table
    shown: int
    total: int
    next: int = 0
    """The value of `rows` that shows more."""
    sorts: bool = True
    """Whether the server sorts it too, by the choice `sort`."""


@dataclass(frozen=True)
class Score:
    """A cell of the results table."""

    text: str
    to: str = ""
    beneath: str = ""
    best: bool = False
    tied: bool = False


@dataclass(frozen=True)
class Pick:
    """A cell with a box that picks a run."""

    run: str
    cell: Link | Score


@dataclass(frozen=True)
class Links:
    """A row of links, as buttons."""

    links: Sequence[Link]


@dataclass(frozen=True)
class Media:
    """An image, a video or a sound, which the server gives for `query`."""

    kind: str
    query: str
    caption: str


@dataclass(frozen=True)
class Passage:
    """Text that keeps its line breaks, under a heading."""

    label: str
    text: str


ViewerBlock: TypeAlias = Controls | Listing | Links | Media | Passage
