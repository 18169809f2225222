"""What is stored: the format file, and journal entries with their events."""

from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue, StringConstraints

from evalledger_schemas.base import Digest, Model, Name, RecordId
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import ClaimCheck, Role, TableSummary

FORMAT_VERSION = 1


class Format(Model):
    """The file format.json."""

    hash: Digest
    """Of every byte after the first line."""
    version: int
    ledger: Digest
    """Random, and chosen when the ledger was created."""
    algorithms: dict[str, str]


class Git(Model):
    """The state of the repository that the command ran in."""

    commit: str
    dirty: bool
    """Whether any tracked file differed from the commit."""


class Origin(Model):
    """Where an entry was first committed. Copying it to another ledger keeps these facts."""

    ledger: Digest
    place: int
    plans: tuple[RecordId, ...]
    """The plans that ledger held at the time. Of those with one name, the last was its holder."""


class Commit(Model):
    """Who wrote an entry, when, and after what."""

    place: int
    """Counted from 1."""
    previous: Digest
    """The hash of the entry before it, or of format.json."""
    time: str
    """ISO 8601, in UTC."""
    author: str | None
    tool: str
    command: str
    git: Git | None
    origin: Origin


class RecordAdded(Model):
    """A new record."""

    type: Literal["record"] = "record"
    id: RecordId
    content: str
    """Its canonical JSON, kept as text because the id is the hash of exactly these bytes."""


class Named(Model):
    """The name now stands for this record."""

    type: Literal["name"] = "name"
    id: RecordId
    name: Name


class Described(Model):
    """A record's whole description from now on."""

    type: Literal["about"] = "about"
    id: RecordId
    about: dict[str, JsonValue]


class RoleSet(Model):
    """What a dataset is used for from now on."""

    type: Literal["role"] = "role"
    id: RecordId
    role: Role


class Sourced(Model):
    """The local files and options that a record was made from."""

    type: Literal["source"] = "source"
    id: RecordId
    source: dict[str, JsonValue]


class Computed(Model):
    """The result of a number. The first one stands."""

    type: Literal["result"] = "result"
    id: RecordId
    result: Number


class Checked(Model):
    """How a claim stands against its evidence from now on."""

    type: Literal["check"] = "check"
    id: RecordId
    check: ClaimCheck


class Retraction(Model):
    """The record is withdrawn. It stays in the ledger, and so does everything that cites it."""

    type: Literal["retraction"] = "retraction"
    id: RecordId
    reason: str


class Waiver(Model):
    """The audit's findings with this code are accepted for the record."""

    type: Literal["waiver"] = "waiver"
    id: RecordId
    code: str
    reason: str | None
    """Null takes the waiver back."""


class EvidenceStored(Model):
    """The file that holds a table from now on."""

    type: Literal["evidence"] = "evidence"
    id: Digest
    """The digest of the table's cells."""
    file: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}-[0-9a-f]{8}\.parquet$")]
    """The hash of its bytes, and a suffix that no other writer uses."""
    size: int
    table: TableSummary

    @property
    def byte_hash(self) -> str:
        return self.file[:32]


class KeyRows(Model):
    """Where an erased table had the erased keys. Only a copy that still holds the table can read them there."""

    table: Digest
    columns: tuple[str, ...]
    rows: tuple[int, ...]
    """One for each distinct key, counted from 0."""
    also: tuple[str, ...] = ()
    """The other columns in which the condition looked for those keys."""


class Erasure(Model):
    """Rows were removed for good from a run or a roster, or from a record that the run cites."""

    type: Literal["erasure"] = "erasure"
    id: RecordId
    reason: str
    rows: int
    successor: RecordId | None
    """The same record without those rows. Null if no row is left."""
    tables: dict[Digest, Digest | None]
    """Each deleted table, with the table of its other rows."""
    sha256: dict[Digest, str]
    """Of each deleted file, by the hash in its name, so that an earlier seal can still be checked."""
    keys: tuple[KeyRows, ...]


Event = (
    RecordAdded
    | Named
    | Described
    | RoleSet
    | Sourced
    | Computed
    | Checked
    | Retraction
    | Waiver
    | EvidenceStored
    | Erasure
)
EVENT_TYPES: dict[str, type[Event]] = {event.model_fields["type"].default: event for event in get_args(Event)}


class JournalEntry(Model):
    """One file of the journal."""

    hash: Digest
    """Of every byte after the first line."""
    commit: Commit
    events: tuple[Annotated[Event, Field(discriminator="type")], ...]
