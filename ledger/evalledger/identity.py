"""Content ids, the XXH3-128 of RFC 8785 canonical JSON, and a record read back from those bytes."""

import json
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import rfc8785
import xxhash

from evalledger_schemas.base import Kind, Record, Reference, short_id
from evalledger_schemas.records import RECORD_TYPES, Run

LARGEST_EXACT_INTEGER = 2**53 - 1
R_co = TypeVar("R_co", bound=Record, covariant=True)


def _within_json(value: Any) -> Any:
    """Integers that a JSON number would round become text."""
    if isinstance(value, dict):
        return {key: _within_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_within_json(member) for member in value]
    if isinstance(value, int) and abs(value) > LARGEST_EXACT_INTEGER:
        return str(value)
    return value


def defining_fields(record: Record) -> dict[str, Any]:
    """The fields that make a record's id.

    Fields at their default are left out, so that a field added later changes no id.
    """
    fields: dict[str, Any] = _within_json(record.model_dump(exclude_defaults=True))
    return {"kind": record.kind, **fields}


def canonical_bytes(record: Record) -> bytes:
    """A record's defining fields as canonical JSON."""
    return rfc8785.dumps(defining_fields(record))


def id_of_bytes(kind: str, canonical: bytes) -> str:
    """The id of the record with this canonical JSON."""
    return f"evl:{kind}:{xxhash.xxh3_128_hexdigest(canonical)}"


def record_id(record: Record) -> str:
    """The id of a new record. A stored one is checked against its stored bytes."""
    return id_of_bytes(record.kind, canonical_bytes(record))


@dataclass(frozen=True)
class Stored(Generic[R_co]):
    """A record with its id."""

    id: str
    record: R_co

    @property
    def reference(self) -> Reference:
        return Reference(id=self.id, kind=self.record.kind, name=self.record.name)

    @property
    def short_id(self) -> str:
        """Enough of its id to look it up."""
        return short_id(self.id)

    @property
    def label(self) -> str:
        """Its name, or else its short id."""
        return self.record.name or self.short_id

    @property
    def digest(self) -> str | None:
        """The digest of the table that it holds: a run's evidence or a dataset's roster."""
        fields = vars(self.record)
        digest: str | None = fields.get("evidence") or fields.get("items")
        return digest

    @property
    def digests(self) -> tuple[str, ...]:
        """The digests of all its tables, a run's feature vectors included."""
        if isinstance(self.record, Run):
            return self.record.table_digests()
        return (self.digest,) if self.digest else ()


def kind_of(record_id: str) -> Any:
    """The kind in an id."""
    return record_id.split(":")[1]


def digits_of(record_id: str) -> str:
    """The hex digits of an id."""
    return record_id.rpartition(":")[2]


def kinds_of(record_type: type[Record]) -> list[Kind]:
    """The kinds of record that are of this type."""
    return [kind for kind, known in RECORD_TYPES.items() if issubclass(known, record_type)]


def noun_of(record_type: type[Record]) -> str:
    """What messages call a record of this type."""
    kinds = kinds_of(record_type)
    return kinds[0] if len(kinds) == 1 else "record"


def _whole_number(text: str) -> int | float:
    # Large integers are stored as text, so a large bare one was a float such as 1e17.
    return int(text) if abs(int(text)) <= LARGEST_EXACT_INTEGER else float(text)


_CANONICAL = json.JSONDecoder(parse_int=_whole_number)


def parse_record(record_id: str, content: str) -> Stored[Any]:
    """Read a record from its canonical JSON."""
    return Stored(record_id, RECORD_TYPES[kind_of(record_id)].model_validate(_CANONICAL.decode(content)))
