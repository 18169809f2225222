"""What `table` returns."""

from typing import Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from evalledger_schemas.base import Model, RecordId
from evalledger_schemas.numbers import Interval, Lineage, Number

Mark = Literal["evaluator", "population", "rule", "coverage", "repeats", "labels", "published"]


class Gain(Model):
    """A cell minus the baseline's, or that as a share of the baseline's."""

    value: float
    interval: Interval | None
    number: Number


class TableCell(Model):
    """One number of a table."""

    value: float
    interval: Interval | None
    sd: float | None = None
    """Over the repeats of `across`, or else over the units if `spread` asks for it."""
    best: bool = False
    tied: bool = False
    """Whether it is not the best, and the paired test cannot tell it from the best."""
    number: Number
    """The ledger holds it once the table is kept, or written as a document."""
    sd_number: Number | None = None
    """The number whose value `sd` is, where that is over the units."""
    p: float | None = None
    """Against the best, adjusted. Null where there is no test."""
    untested: bool = False
    """Whether it has no test against the best, and so may be tied with it."""
    contends: bool = True
    """False for a cell that is not ranked with the others."""
    difference: Gain | None = None
    """From the baseline."""
    coverage: float | None = None
    repeats: int | None = None
    """How many numbers `across` averaged."""
    marks: dict[Mark, str] = {}
    """What a reader must know of it, in words."""
    metric: str
    """Empty where the number is not of one column of its runs, such as an imported perplexity."""
    runs: tuple[RecordId, ...]
    lineage: SkipJsonSchema[Lineage] = Field(default=Lineage(), exclude=True, repr=False)


class Heading(Model):
    """A row or a column, by what tells it from the others."""

    label: str
    parts: tuple[str, ...]
    """The label in its parts, outermost first. All but the last are the headings of groups."""
    fields: dict[str, str] = {}
    """What it stands for, such as its checkpoint or its dataset and metric, by name and not by display name."""
    higher_is_better: bool | None = None


class TableRow(Heading):
    """A row, with a cell for each column. An absent one is null."""

    cells: tuple[TableCell | None, ...]
    block: int = 0
    """Rows are ranked only with those of the same block."""


class ResultsTable(Model):
    """What `table` returns."""

    columns: tuple[Heading, ...]
    rows: tuple[TableRow, ...]
    corner: str
    """What the rows are."""
    by_row: bool = False
    """Whether the rivals lie along each row, because the columns are checkpoints. `block` is then unused."""
    baseline: str | None = None
    relative: bool = False
    across: str | None = None
    spread: Literal["none", "sd", "se", "interval"] = "none"
    confidence: float = 0.95
    adjusted: bool = False
    """Whether the tests behind `tied` allow for their number."""
    digits: int | None = None
    percent: bool = False
    notes: tuple[str, ...] = ()
    """What holds for the whole table, such as its units and how ties were found."""
    id: RecordId | None = None
    name: str | None = None
    """With `id`, of a table that is kept."""
    files: tuple[str, ...] = ()
    text: str | None = None
    """The document, where a format and no file was asked for."""
