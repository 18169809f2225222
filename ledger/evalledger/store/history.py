"""The journal's events by key: through an index file for old entries, and from memory for the rest.

It holds positions, and never content.
"""

import json
import struct
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import xxhash

from evalledger.identity import digits_of, kind_of, parse_record
from evalledger.store import files
from evalledger.store.files import STAMP_LENGTH, is_intact, stamped
from evalledger.store.journal import CheckedEntry, Journal, too_new
from evalledger_schemas.base import Record
from evalledger_schemas.journal import EVENT_TYPES, Event
from evalledger_schemas.records import RECORD_TYPES, NumberRecord

INDEX_FILE = "index.bin"
RECENT_FILE = "recent.bin"
"""A small index of the entries since. Its first hash is the last one of the large index."""

Position = tuple[int, int]
"""The place of an entry, and the offset of an event's line in it."""

# The first field doubles as a layout version and a check of byte order.
_HEADER = struct.Struct("=III")
_LAYOUT = 2
_HASH_BYTES = 16
E = TypeVar("E", bound=Event)
Fields = dict[str, Any]

SHORTEST_PREFIX = 4


class Index:
    """A file that finds the positions of events by key.

    After the header: each entry's hash, then columns of key codes, places and offsets, sorted by code.
    """

    def __init__(self, body: memoryview | None = None) -> None:
        self.body = body or memoryview(_HEADER.pack(_LAYOUT, 0, 0))
        counts: tuple[int, int, int] = _HEADER.unpack_from(self.body)
        layout, self.head, self.rows = counts
        start = _HEADER.size + self.head * _HASH_BYTES
        if layout != _LAYOUT or len(self.body) != start + 3 * 4 * self.rows:
            raise ValueError("not an index of this layout")
        self._hashes = self.body[_HEADER.size : start]
        columns = self.body[start:].cast("I")
        self._columns = [columns[at * self.rows : (at + 1) * self.rows] for at in range(3)]

    @classmethod
    def load(cls, root: Path, name: str = INDEX_FILE) -> Self:
        """Read an index. One that is absent, unreadable or changed counts as empty."""
        try:
            data = files.read_bytes(root / name)
            return cls(memoryview(data)[STAMP_LENGTH:] if is_intact(data) else None)
        except (OSError, ValueError, struct.error):
            return cls()

    def save(self, root: Path, name: str = INDEX_FILE) -> None:
        """Write the index in place of the old one."""
        with files.replacing(root, name, durable=False) as path:
            path.write_bytes(stamped(bytes(self.body)))

    def entry_hash(self, place: int) -> str:
        """The hash of the entry at a place, counted from the index's first."""
        return self._hashes[(place - 1) * _HASH_BYTES : place * _HASH_BYTES].hex()

    def follows(self, base: "Index") -> bool:
        """Whether this index goes on from where `base` ends."""
        return bool(self.head and base.head) and self.entry_hash(1) == base.entry_hash(base.head)

    def candidates(self, key: str) -> list[Position]:
        """The positions that may have a key, in journal order. Keys may share a code, so check each event."""
        codes, places, offsets = self._columns
        first = bisect_left(codes, code := _code(key))
        if first == self.rows or codes[first] != code:
            return []
        found = slice(first, bisect_right(codes, code, first))
        return list(dict.fromkeys(zip(places[found], offsets[found], strict=True)))

    def extended(self, hashes: Sequence[str], positions: Mapping[str, Sequence[Position]]) -> "Index":
        """This index and the entries after it. The bytes do not depend on how it grew."""
        rows = sorted((_code(key), *position) for key, found in positions.items() for position in found)
        # No NumPy: loading it would take a third of a small command's time.
        cuts = [0, *(bisect_right(self._columns[0], code) for code, _, _ in rows)]
        columns = [array("I") for _ in self._columns]
        for at, (column, old) in enumerate(zip(columns, self._columns, strict=True)):
            for start, end, row in zip(cuts, cuts[1:], rows, strict=False):
                if end > start:
                    column.frombytes(old[start:end].cast("B"))
                column.append(row[at])
            column.frombytes(old[cuts[-1] :].tobytes())
        header = _HEADER.pack(_LAYOUT, self.head + len(hashes), self.rows + len(rows))
        return Index(memoryview(b"".join([header, self._hashes, bytes.fromhex("".join(hashes)), *columns])))


class EventLog:
    """The journal's events by key, as far as `read_on` has read."""

    def __init__(self, journal: Journal, *, indexed: bool = True) -> None:
        self.journal = journal
        self.format = journal.format()
        self.index = Index.load(journal.root) if indexed else Index()
        if self.index.head and not journal.holds(self.index.head, self.index.entry_hash(self.index.head)):
            self.index = Index()
        self.recent = self._recent() if self.index.head else Index()
        self._covered = self.head = self.index.head + max(self.recent.head - 1, 0)
        self.head_hash = self._indexed_hash(self.head) if self.head else self.format.hash
        self.unindexed_events = 0
        self._entries: dict[int, CheckedEntry] = {}
        self._unindexed: dict[str, list[Position]] = defaultdict(list)
        self._parsed: dict[Position, Any] = {}
        self._keys: dict[Position, frozenset[str]] = {}

    def _recent(self) -> Index:
        recent, base = Index.load(self.journal.root, RECENT_FILE), self.index
        last = base.head + recent.head - 1
        if recent.follows(base) and self.journal.holds(last, recent.entry_hash(recent.head)):
            return recent
        return Index()

    def _indexed_hash(self, place: int) -> str:
        beyond = place - self.index.head
        return self.recent.entry_hash(beyond + 1) if beyond > 0 else self.index.entry_hash(place)

    def is_still_there(self) -> bool:
        """Whether the folder still holds what was read. A restore may have replaced it."""
        same_format = self.journal.format() == self.format
        return same_format and (not self.head or self.journal.holds(self.head, self.head_hash))

    def read_on(self, last: int | None = None, *, thorough: bool = False) -> None:
        """Read the entries after the head, up to `last` or the end, and check that they form a chain."""
        last = self.journal.last_place(self.head, thorough=thorough) if last is None else last
        for place in range(self.head + 1, last + 1):
            self._take(self.journal.read(place))

    def _take(self, entry: CheckedEntry) -> None:
        entry.require_after(self.head_hash)
        keyed = [(offset, _keys(entry, entry.line_at(offset))) for offset in entry.event_offsets()]
        self._entries[entry.place] = entry
        for offset, keys in keyed:
            for key in keys:
                self._unindexed[key].append((entry.place, offset))
        self.unindexed_events += len(keyed)
        self.head, self.head_hash = entry.place, entry.hash

    def entry(self, place: int) -> CheckedEntry:
        """The entry at a place, checked against the index."""
        if place not in self._entries:
            entry = self.journal.read(place)
            if entry.hash != self._indexed_hash(place):
                raise entry.damage("it is not the entry that was committed at this place")
            self._entries[place] = entry
        return self._entries[place]

    def event_at(self, position: Position) -> Any:
        """The event at a position."""
        if position not in self._parsed:
            entry = self.entry(position[0])
            fields = entry.line_at(position[1])
            try:
                self._parsed[position] = EVENT_TYPES[fields["type"]].model_validate(fields)
            except (ValueError, KeyError):
                raise entry.damage(f"the event at byte {position[1]} is not valid") from None
        return self._parsed[position]

    def _positions(self, key: str, order: int = 1) -> Iterator[Position]:
        """Oldest first, or with an order of -1 newest first."""
        found = self._unindexed.get(key, [])
        if self._covered:
            found = [*self.index.candidates(key), *self.recent.candidates(key), *found]
        for position in found[::order]:
            if position[0] > self._covered or key in self._keys_at(position):
                yield position

    def _keys_at(self, position: Position) -> frozenset[str]:
        """Kept, since a release is under a key for each of its numbers."""
        if position not in self._keys:
            entry = self.entry(position[0])
            self._keys[position] = frozenset(_keys(entry, entry.line_at(position[1])))
        return self._keys[position]

    def newest(self, key: str, _type: type[E]) -> Iterator[E]:
        """The events under a key, newest first. An entry is read only when its event is reached."""
        return map(self.event_at, self._positions(key, -1))

    def events(self, key: str, _type: type[E]) -> list[tuple[CheckedEntry, E]]:
        """The events under a key, oldest first, each with its entry."""
        return [(self.entry(position[0]), self.event_at(position)) for position in self._positions(key)]

    def latest(self, key: str, event_type: type[E]) -> E | None:
        """The newest event under a key, if there is one."""
        return next(self.newest(key, event_type), None)

    def full_index(self) -> Index:
        """An index of every entry that was read."""
        return self._extended(self.index, self.index.head)

    def recent_index(self) -> Index:
        """An index of the entries since the large index."""
        if self.recent.head:
            return self._extended(self.recent, self._covered)
        return self.recent_after(self.index.head, self.index.entry_hash(self.index.head))

    def recent_after(self, place: int, entry_hash: str) -> Index:
        """An index of the entries after a place, which has this hash."""
        return self._extended(Index().extended([entry_hash], {}), place)

    def _extended(self, index: Index, after: int) -> Index:
        """An index, and the entries after a place."""
        entries = [self.entry(place) for place in range(after + 1, self.head + 1)]
        if after == self._covered:
            return index.extended([entry.hash for entry in entries], self._unindexed)
        positions = defaultdict(list)
        for entry in entries:
            for offset in entry.event_offsets():
                for key in _keys(entry, entry.line_at(offset)):
                    positions[key].append((entry.place, offset))
        return index.extended([entry.hash for entry in entries], positions)


def _code(key: str) -> int:
    return xxhash.xxh32_intdigest(key.encode(errors="replace"))


def _parents(record_id: str, content: str) -> list[str]:
    """Only a record that nests its parents, as a release does, is worth the cost of validating."""
    record_type = RECORD_TYPES[kind_of(record_id)]
    fields = json.loads(content) if record_type.parent_fields() else {}
    is_flat = record_type is NumberRecord and "inputs" not in fields
    if record_type.parents is not Record.parents and not is_flat:
        return list(parse_record(record_id, content).record.parent_ids())
    found = (fields[field] for field in record_type.parent_fields() if field in fields)
    return [parent for cited in found for parent in ([cited] if isinstance(cited, str) else cited)]


def _keys(entry: CheckedEntry, event: Fields) -> list[str]:
    """What an event can be found by. Any event about a record is at least under TYPE:ID."""
    try:
        what, subject = event["type"], event["id"]
        if what not in EVENT_TYPES:
            raise too_new(entry.path, f"an event of the type {what!r}")
        if what == "name":
            return [f"names:{kind_of(subject)}", f"name:{kind_of(subject)}:{event['name']}"]
        if what == "evidence":
            return ["tables", f"evidence:{subject}"]
        if what == "erasure":
            return ["erasures", f"erasure:{subject}"]
        if what != "record":
            return [f"{what}:{subject}"]
        if (kind := kind_of(subject)) not in RECORD_TYPES:
            raise too_new(entry.path, f"a record of the kind {kind!r}")
        keys = [f"records:{kind}", f"record:{subject}", f"digits:{digits_of(subject)[:SHORTEST_PREFIX]}"]
        keys += [f"child:{parent}" for parent in _parents(subject, event["content"])]
        return list(dict.fromkeys(keys))
    except (ValueError, LookupError, TypeError, AttributeError):
        raise entry.damage("an event lacks the fields of its type") from None
