"""What the journal says now: records, their names and the events about them, and how typed text finds them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar, cast, overload

from evalledger.errors import (
    DamageError,
    ErasedError,
    InputError,
    NotFoundError,
    listing,
    notices,
    quoted,
    suggestion,
)
from evalledger.identity import Stored, digits_of, id_of_bytes, kind_of, kinds_of, noun_of, parse_record
from evalledger.identity import record_id as id_of
from evalledger.store.history import SHORTEST_PREFIX, EventLog
from evalledger.store.journal import RESTORE, CheckedEntry
from evalledger_schemas.base import Record, fold_name
from evalledger_schemas.journal import (
    Checked,
    Commit,
    Computed,
    Described,
    Erasure,
    Event,
    EvidenceStored,
    Named,
    RecordAdded,
    Retraction,
    RoleSet,
    Sourced,
    Waiver,
)
from evalledger_schemas.numbers import Number, published_number
from evalledger_schemas.records import RECORD_TYPES, Claim, ClaimCheck, NumberRecord, Role, Run, TableSummary

Found = list[Stored[Any]]

_ID_PREFIX = re.compile(rf"(?:(?:evl:)?(?P<kind>[a-z]+):)?(?P<digits>[0-9a-f]{{{SHORTEST_PREFIX},32}})")
_NEIGHBOURS = 500
# Fewer digits start some id by chance, and may be a name such as 9600 or 405b.
_UNMISTAKABLE_DIGITS = 8
_NO_BARE_ID = 33
_FEWEST_BARE_DIGITS = ContextVar("fewest_bare_digits", default=SHORTEST_PREFIX)
R = TypeVar("R", bound=Record)


class Catalog:
    """The records of a ledger as of one commit, with their names and all that later events say of them."""

    def __init__(self, history: EventLog) -> None:
        self.history = history
        self._assumed: dict[str, Number] = {}
        self._records: dict[str, tuple[CheckedEntry, Stored[Any]]] = {}
        self._erased: tuple[int, dict[str, Erasure]] = 0, {}

    def _under(self, key: str, digits: str = "") -> Iterator[Stored[Any]]:
        seen = set()  # Two ledgers that were joined may each have added a record.
        for entry, event in self.history.events(key, RecordAdded):
            if event.id not in seen and digits_of(event.id).startswith(digits):
                seen.add(event.id)
                if event.id not in self._records:
                    self._records[event.id] = entry, _checked(entry, event)
                yield self._records[event.id][1]

    def with_digits(self, digits: str) -> list[Stored[Record]]:
        """The records whose id, after its kind, starts with these hex digits."""
        return list(self._under(f"digits:{digits[:SHORTEST_PREFIX]}", digits))

    def holds(self, record_id: str) -> bool:
        """Whether the ledger has a record with this id."""
        if record_id not in self._records:
            next(self._under(f"record:{record_id}"), None)
        return record_id in self._records

    def get(self, record_id: str, record_type: type[R]) -> Stored[R]:
        """The record with this id, which must be of this type. A claim also serves as a number."""
        if record_type is NumberRecord and kind_of(record_id) == "claim":
            return cast("Stored[R]", _as_number(self.get(record_id, Claim)))
        if not self.holds(record_id) or not isinstance(self._records[record_id][1].record, record_type):
            noun = noun_of(record_type)
            raise NotFoundError(f"The ledger holds no {noun} with the id {record_id}. See `evl list --all`.")
        return self._records[record_id][1]

    def commit_of(self, record_id: str) -> Commit:
        """The commit that added a record."""
        return self._records[self.get(record_id, Record).id][0].commit

    def find(self, record_type: type[R], name: str) -> Stored[R] | None:
        """The record that holds exactly this name now."""
        for kind in kinds_of(record_type):
            if binding := self.history.latest(f"name:{kind}:{as_name(name)}", Named):
                return self.get(binding.id, record_type)
        return None

    @overload
    def resolve(self, text: str, record_type: type[R]) -> Stored[R]: ...
    @overload
    def resolve(self, text: str, record_type: None = None) -> Stored[Record]: ...
    def resolve(self, text: str, record_type: type[Record] | None = None) -> Stored[Any]:
        """The one record meant by a name, KIND:name, an id, an id prefix or a glob."""
        return only(text, self.select(text, record_type or Record))

    @overload
    def select(self, text: str, record_type: type[R]) -> list[Stored[R]]: ...
    @overload
    def select(self, text: str, record_type: None = None) -> list[Stored[Record]]: ...
    def select(self, text: str, record_type: type[Record] | None = None) -> list[Stored[Any]]:
        """As `resolve`, but a glob may match many. One for runs passes over those that are retracted."""
        return _select(self, text, record_type or Record)

    def bindings(self, record_type: type[Record]) -> list[Named]:
        """The current holder of each name, by kind and then in natural order."""
        found: list[Named] = []
        for kind in kinds_of(record_type):
            latest = {event.name: event for _, event in self.history.events(f"names:{kind}", Named)}
            found += [latest[name] for name in sorted(latest, key=natural_order)]
        return found

    def names(self, record_type: type[Record]) -> list[str]:
        """The names that are in use, by kind and then in natural order."""
        return [binding.name for binding in self.bindings(record_type)]

    def current(self, record_type: type[R]) -> list[Stored[R]]:
        """The records that hold a name now."""
        return [self.get(binding.id, record_type) for binding in self.bindings(record_type)]

    def every(self, record_type: type[R]) -> list[Stored[R]]:
        """All records of a type, superseded and nameless ones too, by kind and then oldest first."""
        return [stored for kind in kinds_of(record_type) for stored in self._under(f"records:{kind}")]

    def is_current(self, record_id: str) -> bool:
        """Whether a record still holds its name. A nameless record cannot be superseded."""
        name = self.get(record_id, Record).record.name
        if name is None:
            return True
        binding = self.history.latest(f"name:{kind_of(record_id)}:{name}", Named)
        return binding is not None and binding.id == record_id

    def about(self, record_id: str) -> dict[str, Any]:
        """A record's description, such as its title and licence."""
        event = self.history.latest(f"about:{record_id}", Described)
        return dict(event.about) if event else {}

    def role(self, record_id: str) -> Role | None:
        """What a dataset is used for, if that was declared."""
        event = self.history.latest(f"role:{record_id}", RoleSet)
        return event.role if event else None

    def retraction(self, record_id: str) -> str | None:
        """The reason that this very record was withdrawn for."""
        event = self.history.latest(f"retraction:{record_id}", Retraction)
        return event.reason if event else None

    def retracted_in(self, record_id: str) -> list[Stored[Record]]:
        """The withdrawn records among this one and all that it rests on."""
        return [stored for stored in self.lineage(record_id) if self.retraction(stored.id)]

    def unretracted(self, matches: Found) -> Found:
        """The matches that rest on nothing retracted, or all of them if none does."""
        withdrawn = {match.id: match.label for match in matches if self.retracted_in(match.id)}
        sound = [match for match in matches if match.id not in withdrawn]
        if withdrawn:
            fate = ", and left out" * bool(sound)
            notices.warning(
                "Retracted, or resting on a retracted record%s: %s.", fate, listing(withdrawn.values())
            )
        return sound or matches

    def erasure(self, record_id: str) -> Erasure | None:
        """The event by which this very run or dataset was erased."""
        return self.history.latest(f"erasure:{record_id}", Erasure)

    def erasures(self) -> list[Erasure]:
        """Every erasure, oldest first."""
        return [event for _, event in self.history.events("erasures", Erasure)]

    def erased_tables(self) -> dict[str, Erasure]:
        """The erasure that deleted each table, by digest."""
        if self._erased[0] != self.history.head:
            self._erased = (
                self.history.head,
                {digest: event for event in self.erasures() for digest in event.tables},
            )
        return self._erased[1]

    def erased_in(self, record_id: str) -> list[Stored[Record]]:
        """The erased runs that a record rests on. With any, a number keeps its value and cannot be recomputed."""
        # A published value is not computed from the run that it was checked against.
        lineage = self.lineage(record_id, past_claims=False) if self.erased_tables() else ()
        return [stored for stored in lineage if isinstance(stored.record, Run) and self.erasure(stored.id)]

    def after_erasures(self, record_id: str) -> str | None:
        """The id of the record that holds what erasures have left of this one. None if they left nothing."""
        left: str | None = record_id
        while left and (erasure := self.erasure(left)):
            left = erasure.successor
        return left

    def waivers(self, record_id: str) -> dict[str, str]:
        """The reason for each waived code."""
        latest = {event.code: event.reason for _, event in self.history.events(f"waiver:{record_id}", Waiver)}
        return {code: reason for code, reason in latest.items() if reason}

    def sources(self, record_id: str) -> list[dict[str, Any]]:
        """The local files and options that a record was made from."""
        found = [event.source for _, event in self.history.events(f"source:{record_id}", Sourced)]
        return [source for at, source in enumerate(found) if source not in found[:at]]

    def lineage(self, record_id: str, *, past_claims: bool = True) -> list[Stored[Record]]:
        """A record and everything that it cites, directly or not, nearest first."""
        found, seen = [self.get(record_id, Record)], {record_id}
        for stored in found:
            for parent in stored.record.parent_ids() if past_claims or kind_of(stored.id) != "claim" else ():
                if parent not in seen:
                    seen.add(parent)
                    found.append(self.get(parent, Record))
        return found

    def dependents(self, record_id: str) -> list[Stored[Record]]:
        """Everything that cites a record, directly or not, nearest first."""
        found: dict[str, Stored[Record]] = {}
        queue = [record_id]
        for parent in queue:
            for child in self._under(f"child:{parent}"):
                if child.id not in found:
                    found[child.id] = child
                    queue.append(child.id)
        return list(found.values())

    def stored_evidence(self, digest: str) -> EvidenceStored | None:
        """The event that stored the table with this digest, if there is one."""
        return self.history.latest(f"evidence:{digest}", EvidenceStored)

    def evidence(self, digest: str) -> EvidenceStored:
        """The event that stored a table that some record cites, whose rows are to be read."""
        if erasure := self.erased_tables().get(digest):
            raise ErasedError(
                f"The rows of the {kind_of(erasure.id)} {self.get(erasure.id, Record).label!r} were erased "
                f"({erasure.reason}). `evl refresh` makes its numbers again from the rows that are left. "
                "A release of the earlier numbers stays as it was, so make a new one."
            )
        return self._stored(digest)

    def _stored(self, digest: str) -> EvidenceStored:
        if event := self.stored_evidence(digest):
            return event
        raise DamageError(f"The journal in {self.history.journal.root} lacks the table {digest}. {RESTORE}")

    def all_evidence(self) -> list[EvidenceStored]:
        """The latest event for each stored table that was not erased."""
        events, erased = self.history.events("tables", EvidenceStored), self.erased_tables()
        return list({event.id: event for _, event in events if event.id not in erased}.values())

    def newest_evidence(self) -> Iterator[EvidenceStored]:
        """The events that stored tables which were not erased, newest first, each read when it is reached."""
        erased = self.erased_tables()
        return (event for event in self.history.newest("tables", EvidenceStored) if event.id not in erased)

    def table(self, digest: str) -> TableSummary:
        """The summary of a stored table: its levels, counts and columns."""
        return self._stored(digest).table

    def stored_result(self, record_id: str) -> Number | None:
        """The result that was committed with a number, if there is one. A claim's is its published value."""
        if kind_of(record_id) == "claim":
            claim = self.get(record_id, Claim)
            return published_number(claim.id, claim.label, claim.record)
        results = self.history.events(f"result:{record_id}", Computed)
        return results[0][1].result if results else self._assumed.get(record_id)

    def assume(self, records: Iterable[Record], result: Number) -> None:
        """Take a nameless number, and the records that it cites, as part of the last commit. Nothing is written."""
        self._assumed[result.id] = result
        for record in records:
            if not self.holds(assumed_id := id_of(record)):
                self._records[assumed_id] = self._last_entry, Stored(assumed_id, record)

    @cached_property
    def _last_entry(self) -> CheckedEntry:
        return self.entries()[-1]

    def result(self, record_id: str) -> Number:
        """The result that was committed with a number, which must have one."""
        if result := self.stored_result(record_id):
            return result
        raise NotFoundError(f"The ledger holds no result for {record_id}. See `evl list numbers`.")

    def claim_check(self, record_id: str) -> ClaimCheck:
        """How a claim stood when it was last imported."""
        event = self.history.latest(f"check:{record_id}", Checked)
        return event.check if event else ClaimCheck(status="unverifiable")

    def entries(self) -> list[CheckedEntry]:
        """Every entry of the journal, oldest first."""
        return [self.history.entry(place) for place in range(1, self.history.head + 1)]

    def commits(self) -> list[Commit]:
        """Every commit, oldest first."""
        return [entry.commit for entry in self.entries()]

    def events_of(self, entry: CheckedEntry) -> list[Event]:
        """The events of one entry, in order."""
        return [self.history.event_at((entry.place, offset)) for offset in entry.event_offsets()]


@contextmanager
def _bare_ids_from(digits: int) -> Iterator[None]:
    token = _FEWEST_BARE_DIGITS.set(max(digits, _FEWEST_BARE_DIGITS.get()))
    try:
        yield
    finally:
        _FEWEST_BARE_DIGITS.reset(token)


def writing(writes: object = True) -> AbstractContextManager[None]:
    """Marks a command that writes, in which only text that starts with `evl:` is an id.

    Bare digits may be a name that is new or mistyped, such as a training step, and a commit is for good.
    """
    return _bare_ids_from(_NO_BARE_ID if writes else 0)


def certifying(certifies: object = True) -> AbstractContextManager[None]:
    """Marks a gate, an audit or an export, where nobody may read a warning that a short name was taken for an id."""
    return _bare_ids_from(_UNMISTAKABLE_DIGITS if certifies else 0)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts v2 before v10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))], name


def as_name(given: object) -> str:
    """The one spelling of a name that a user gave. Anything but text is refused."""
    if not isinstance(given, str):
        raise InputError(f"A record is given as text, not as a {type(given).__name__}. Pass its name or id.")
    return fold_name(given)


def only(text: str, found: Found) -> Stored[Any]:
    """The one record that `text` found. Several are refused as ambiguous."""
    if len(found) > 1:
        choices = listing(
            f"{stored.record.kind}:{stored.record.name}" if stored.record.name else stored.id
            for stored in found
        )
        raise InputError(f"{text!r} is ambiguous: it matches {choices}. Give KIND:name or a longer id.")
    return found[0]


def _select(catalog: Catalog, text: str, record_type: type[Record]) -> Found:
    text = as_name(text)
    readings = [(text, record_type)]
    prefix, colon, rest = text.partition(":")
    readings += [(rest, RECORD_TYPES[kind]) for kind in kinds_of(record_type) if colon and kind == prefix]
    for name, wanted in reversed(readings):
        if found := _named(catalog, name, wanted):
            return [only(text, found)]
    marked, digits = text.startswith("evl:"), len(text.rpartition(":")[2])
    if (marked or digits >= _FEWEST_BARE_DIGITS.get()) and (found := _by_id(catalog, text, record_type)):
        stored = only(text, found)
        if not marked and digits < _UNMISTAKABLE_DIGITS:
            notices.warning(
                "No %s is named %r, so it is read as the id of %r.", noun_of(record_type), text, stored.label
            )
        return [stored]
    for pattern, wanted in readings:
        if found := _matching(catalog, pattern, wanted):
            return catalog.unretracted(found) if wanted is Run else found
    # A claim stands in for a number, unless the text is better read as naming runs.
    if record_type is NumberRecord and not (_named(catalog, text, Run) or _matching(catalog, text, Run)):
        with suppress(NotFoundError):
            return list(map(_as_number, _select(catalog, text, Claim)))
    raise _not_found(catalog, *readings[-1])


def _as_number(claim: Stored[Claim]) -> Stored[NumberRecord]:
    """A claim as a number of the statistic `published`, under the claim's own id."""
    record = NumberRecord(name=claim.record.name, statistic="published", runs=(), inputs={"claim": claim.id})
    return Stored(claim.id, record)


def _named(catalog: Catalog, name: str, record_type: type[Record]) -> Found:
    return [stored for kind in kinds_of(record_type) if (stored := catalog.find(RECORD_TYPES[kind], name))]


def _by_id(catalog: Catalog, text: str, record_type: type[Record]) -> Found:
    if not (match := _ID_PREFIX.fullmatch(text)):
        return []
    return [
        stored
        for stored in catalog.with_digits(match["digits"])
        if isinstance(stored.record, record_type) and match["kind"] in (None, stored.record.kind)
    ]


def _matching(catalog: Catalog, pattern: str, record_type: type[Record]) -> Found:
    if not set(pattern) & set("*?["):
        return []
    bindings = catalog.bindings(record_type)
    return [
        catalog.get(binding.id, record_type) for binding in bindings if fnmatchcase(binding.name, pattern)
    ]


def _not_found(catalog: Catalog, text: str, record_type: type[Record]) -> NotFoundError:
    noun = noun_of(record_type)
    if not text.startswith("evl:") and (by_id := _by_id(catalog, text, record_type)):
        return NotFoundError(
            f"No {noun} is named {quoted(text)}, and this command takes that for an id only with its `evl:`. "
            f"If you meant the {by_id[0].record.kind} {by_id[0].label!r}, give {by_id[0].short_id}."
        )
    if others := _named(catalog, text, Record) or _by_id(catalog, text, Record):
        return NotFoundError(
            f"{text!r} is of the kind {others[0].record.kind}, not {noun}. See `evl list {noun}`."
        )
    names = sorted(catalog.names(record_type))
    at = bisect_left(names, text)
    # Comparing with every name of a large ledger would take seconds.
    nearby = names[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]
    return NotFoundError(f"No {noun} matches {quoted(text)}. {suggestion(text, nearby)}")


def _checked(entry: CheckedEntry, event: RecordAdded) -> Stored[Any]:
    if id_of_bytes(kind_of(event.id), event.content.encode()) != event.id:
        raise entry.damage(f"the content of {event.id} does not have that id")
    try:
        return parse_record(event.id, event.content)
    except ValueError:
        causes = "a newer evalledger wrote it, or it names a reducer whose package is not installed"
        raise entry.damage(f"{event.id} is not valid, unless {causes}") from None
