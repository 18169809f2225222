"""What each name, role, description, retraction and waiver becomes when two ledgers are joined.

"Held" is the side that receives commits, and "given" the side that they come from. Nothing here writes.
"""

import json
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from evalledger.errors import NameConflictError
from evalledger.identity import kind_of
from evalledger.store import Catalog, Stored
from evalledger.store.draft import differing_fields, spelt
from evalledger.store.journal import CheckedEntry
from evalledger_schemas.base import Record
from evalledger_schemas.journal import Checked, Described, Event, Named, Retraction, RoleSet, Waiver
from evalledger_schemas.results import SyncConflict

Setting = Named | Described | RoleSet | Checked | Retraction | Waiver
"""The events of which the last one counts."""
Slot = tuple[str, ...]
"""What an event is about. Two settings of one slot compete."""
Writes = dict[Hashable, Setting]
"""What each commit left in a slot, oldest first, by the commit's identity."""
_MOST_SHOWN = 10
_NOUNS = {"about": "description", "role": "role", "check": "check"}


def _slot_of(event: Event) -> Slot:
    """What an event is about: a name, a record's description, a waiver of one code, and so on."""
    if isinstance(event, Named):
        return event.type, kind_of(event.id), event.name
    return (event.type, event.id, event.code) if isinstance(event, Waiver) else (event.type, event.id)


def settings_in(events: Iterable[Event]) -> dict[Slot, Setting]:
    """The last setting of each slot among some events."""
    return {_slot_of(event): event for event in events if isinstance(event, Setting)}


@dataclass(frozen=True)
class LoggedCommit:
    """A journal entry with its events."""

    entry: CheckedEntry
    events: list[Event]


class LedgerContents:
    """A ledger's commits by an identity that copying keeps, and the history of each slot."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.commits: dict[Hashable, LoggedCommit] = {}
        self.writes: dict[Slot, Writes] = defaultdict(dict)
        self.head, self.head_hash = 0, catalog.history.format.hash
        self.catch_up()

    def catch_up(self) -> None:
        """Take in the commits that the catalog has gained."""
        for place in range(self.head + 1, self.catalog.history.head + 1):
            entry = self.catalog.history.entry(place)
            events, commit = self.catalog.events_of(entry), entry.commit
            # Two copies of one folder share a ledger id and go on to use the same places, so the time counts.
            # So do the slots, because a subset of a ledger may hold only part of a commit.
            identity = (
                commit.origin.ledger,
                commit.origin.place,
                commit.time,
                frozenset(map(_slot_of, events)),
            )
            self.commits[identity] = LoggedCommit(entry, events)
            for slot, event in settings_in(events).items():
                self.writes[slot][identity] = event
            self.head, self.head_hash = place, entry.hash


@dataclass(frozen=True)
class SlotConflict:
    """Two outcomes for one slot: if the receiving ledger has its way, and if the giving one has."""

    held: Setting
    given: Setting


def latest(writes: Writes) -> Setting:
    """The setting that a slot has now."""
    return next(reversed(writes.values()))


def same(one: Setting, other: Setting) -> bool:
    """Whether two settings are equal as JSON."""
    return one is other or _as_json(one.model_dump(mode="json")) == _as_json(other.model_dump(mode="json"))


def _as_json(value: Any) -> str:
    """A value as JSON, since True and 1 are equal in Python and differ in a description."""
    return json.dumps(value, sort_keys=True)


def merged(held: Writes, given: Writes) -> Setting | SlotConflict:
    """Merge the two histories of a slot.

    A change made in knowledge of the other ledger's wins. Clocks play no part.
    """
    ours, theirs = latest(held), latest(given)
    if same(ours, theirs):
        return ours
    only_held, only_given = held.keys() - given.keys(), given.keys() - held.keys()
    if bool(only_held) != bool(only_given):
        return ours if only_held else theirs
    if isinstance(ours, Retraction | Waiver) and isinstance(theirs, Retraction | Waiver):
        return _with_both_reasons(ours, theirs)
    # Two people often add the same study file, and then one of them moves on.
    we_moved_on, they_moved_on = _passed(held, only_held, theirs), _passed(given, only_given, ours)
    if we_moved_on != they_moved_on:
        return ours if we_moved_on else theirs
    if isinstance(ours, Described) and isinstance(theirs, Described):
        return _key_by_key(_common_description(held, given), ours, theirs)
    return SlotConflict(ours, theirs)


def _passed(writes: Writes, unshared: set[Hashable], value: Setting) -> bool:
    return any(same(writes[identity], value) for identity in unshared)


def _with_both_reasons(ours: Retraction | Waiver, theirs: Retraction | Waiver) -> Setting:
    """Combine two retractions or waivers.

    Taking a waiver back does not undo one that was given elsewhere meanwhile.
    """
    reasons = {part for event in (ours, theirs) if event.reason for part in event.reason.split(" | ")}
    return ours.model_copy(update={"reason": " | ".join(sorted(reasons))})


def _common_description(held: Writes, given: Writes) -> dict[str, Any]:
    """What both sides started from. An older description that one has gone back to is not that."""
    shared = held.keys() & given.keys()
    ours, theirs = _descriptions(held, held.keys() - shared), _descriptions(given, given.keys() - shared)
    if (same_step := _last_in_both(ours, theirs)) is not None:
        return same_step
    common = dict(_last_in_both(_descriptions(held, held), _descriptions(given, given)) or {})
    if shared:
        # They differ in a key where one side has merged the shared commit with its own.
        one, other = _descriptions(held, shared)[-1], _descriptions(given, shared)[-1]
        keys = common | one | other
        common |= {key: one.get(key) for key in keys if _as_json(one.get(key)) == _as_json(other.get(key))}
    return common


def _descriptions(writes: Writes, among: Container[Hashable]) -> list[dict[str, Any]]:
    return [
        event.about
        for identity, event in writes.items()
        if identity in among and isinstance(event, Described)
    ]


def _last_in_both(ours: list[dict[str, Any]], theirs: list[dict[str, Any]]) -> dict[str, Any] | None:
    spellings = set(map(_as_json, theirs))
    return next((about for about in reversed(ours) if _as_json(about) in spellings), None)


def _key_by_key(common: dict[str, Any], ours: Described, theirs: Described) -> Setting | SlotConflict:
    def changes(event: Described) -> dict[str, Any]:
        now = dict.fromkeys(common) | event.about
        return {key: value for key, value in now.items() if _as_json(value) != _as_json(common.get(key))}

    def described(winner: Described, loser: Described) -> Described:
        about = common | changes(loser) | changes(winner)
        return Described(id=ours.id, about={key: value for key, value in about.items() if value is not None})

    held, given = described(ours, theirs), described(theirs, ours)
    return held if same(held, given) else SlotConflict(held, given)


@dataclass
class Resolver:
    """Settles conflicts for the side that --prefer names, and remembers them for the report."""

    pulling: bool
    prefer: Literal["local", "remote"] | None
    settled: dict[Slot, SyncConflict] = field(default_factory=dict)

    def settle(
        self, conflicts: dict[Slot, SlotConflict], held: Catalog, given: Catalog
    ) -> dict[Slot, Setting]:
        """The winning setting of each conflict. With no preference, raises `NameConflictError` listing them."""

        def get(record_id: str) -> Stored[Record]:
            return (held if held.holds(record_id) else given).get(record_id, Record)

        unchosen = dict(_moved_by_erasures(conflicts, held, given)) if conflicts else {}
        sides = {
            slot: (clash.held, clash.given) if self.pulling else (clash.given, clash.held)
            for slot, clash in conflicts.items()
            if slot not in unchosen
        }
        if not sides:
            return unchosen
        if not self.prefer:
            lines = [f"The ledgers are in conflict over {len(sides):,} of their settings (local -> remote)."]
            for local, remote in list(sides.values())[:_MOST_SHOWN]:
                subject = _subject(local, get(local.id))
                lines.append(f"For {subject}: {spelt(_value(local))} -> {spelt(_value(remote))}")
                lines += differing_fields(get(local.id), get(remote.id), get)
            lines.append(
                "To keep both, give --prefer local or --prefer remote. That side keeps the name. The other "
                "record stays under its id, as a superseded one does, and whatever cites it still does."
            )
            raise NameConflictError("\n".join(lines))
        for slot, (local, remote) in sides.items():
            about = _subject(local, get(local.id))
            self.settled[slot] = SyncConflict(
                about=about, local=_value(local), remote=_value(remote), preferred=self.prefer
            )
        return unchosen | {
            slot: local if self.prefer == "local" else remote for slot, (local, remote) in sides.items()
        }


def _moved_by_erasures(
    conflicts: dict[Slot, SlotConflict], held: Catalog, given: Catalog
) -> Iterator[tuple[Slot, Setting]]:
    """The winner of each name that one side moved only by erasing rows of a record that the other side has too."""

    def followed(catalog: Catalog, other: Catalog) -> set[str | None]:
        return {catalog.after_erasures(event.id) for event in catalog.erasures() if other.holds(event.id)}

    ours, theirs = followed(held, given), followed(given, held)
    for slot, clash in conflicts.items():
        if isinstance(clash.held, Named) and (clash.given.id in theirs or clash.held.id in ours):
            yield slot, clash.held if clash.given.id in theirs else clash.given


def _subject(event: Setting, stored: Stored[Record]) -> str:
    if isinstance(event, Named):
        return f"the {kind_of(event.id)} name {event.name!r}"
    return f"the {_NOUNS[event.type]} of the {stored.record.kind} {stored.label!r}"


def _value(event: Setting) -> Any:
    return event.id if isinstance(event, Named) else event.model_dump(mode="json")[event.type]
