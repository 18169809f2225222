"""What `erase` and `refresh` return."""

from typing import Literal

from evalledger_schemas.base import Model, RecordId, Reference
from evalledger_schemas.numbers import Number


class ErasedRecord(Reference):
    """A run or a dataset that an erasure replaces."""

    rows: int
    """Of its evidence or roster. With none, it is replaced because it cites a record that loses some."""
    left: int
    """The rows that stay."""
    vectors: int
    """The feature vectors that go with the rows."""
    successor: RecordId | None = None
    """The record without those rows. Null in a preview, and if no row is left."""


class Unreached(Model):
    """A place where the rows or their key may remain."""

    kind: Literal["rows", "journal", "file", "source", "git", "bundle", "copy"]
    message: str


class Erased(Model):
    """What `erase` removed, or would remove."""

    dry_run: bool
    """True if nothing was written or deleted."""
    rows: int
    """Over all runs."""
    records: tuple[ErasedRecord, ...]
    numbers: tuple[Reference, ...]
    """The named numbers that rest on those records. They keep their values, and cannot be recomputed."""
    files: tuple[str, ...]
    """The ledger's files that are deleted or lose rows."""
    unreached: tuple[Unreached, ...]


class RefreshedNumber(Model):
    """A named number, before and after."""

    name: str
    causes: tuple[str, ...]
    old: Number
    new: Number
    verdicts: tuple[str, str] | None = None
    """What its test said and says, if that changed."""


class RefreshedTable(Model):
    """A kept table that was made again."""

    name: str
    causes: tuple[str, ...]
    old: RecordId
    new: RecordId
    verdicts: tuple[str, ...] = ()
    """Each column whose best row changed."""


class NotRefreshed(Reference):
    """A number or a table that needs making again, and could not be made."""

    cause: str


class NeededRun(Model):
    """A run that has no counterpart yet."""

    run: Reference
    lineage: dict[str, str]
    """The names of the records that its counterpart must cite, by field."""
    command: str
    """The command that records it."""


class Refreshed(Model):
    """What `refresh` made again, or would, and what it could not."""

    ok: bool
    """False if anything is left to refresh."""
    dry_run: bool
    numbers: tuple[RefreshedNumber, ...]
    tables: tuple[RefreshedTable, ...]
    retracted: tuple[Reference, ...]
    """The numbers of which an erasure left no row."""
    left: tuple[NotRefreshed, ...]
    to_record: tuple[NeededRun, ...]
    releases: tuple[Reference, ...]
    """Those that hold an earlier number. They stay as they are."""
