"""The events of one commit, checked against the catalog as they are gathered."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import rfc8785

from evalledger.documents import validated
from evalledger.errors import ErasedError, InputError, NameConflictError
from evalledger.identity import Stored, canonical_bytes, defining_fields, id_of_bytes, kind_of, parse_record
from evalledger.store.catalog import Catalog
from evalledger.store.credentials import clean_text, mask_text, texts_in, without_credentials
from evalledger.store.journal import Staged, is_sound
from evalledger_schemas.base import Model, Record, fold_name
from evalledger_schemas.journal import (
    Checked,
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
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import ClaimCheck, Run

_ABSENT = object()
_LONGEST_VALUE = 120
R = TypeVar("R", bound=Record)
M = TypeVar("M", bound=Model)

_FREE_FIELDS = (
    "uri",
    "revision",
    "settings",
    "budget",
    "instructions",
    "viewing",
    "extractor",
    "preprocessing",
    "question",
    "representations",
)
"""These only describe, so a credential can be taken out. Any other field is computed with, or looked up."""


class Draft:
    """The events that one commit will hold. Each method adds an event only if it changes something."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.events: list[Event] = []
        self.files: dict[str, Path] = {}
        """The temporary file for each name in the evidence folder."""
        self.repairs: dict[str, Path] = {}
        """The same, for damaged files whose exact bytes are at hand again."""
        self._records: dict[str, Stored[Any]] = {}
        self._names: dict[tuple[type[Record], str], Stored[Any]] = {}
        self._latest: dict[tuple[str, str], Any] = {}

    def get(self, record_id: str, record_type: type[R]) -> Stored[R]:
        """The record with this id, from this draft or the ledger."""
        return self._records.get(record_id) or self.catalog.get(record_id, record_type)

    def find(self, record_type: type[R], name: str) -> Stored[R] | None:
        """The record that would hold this name once the draft is committed."""
        return self._names.get((record_type, fold_name(name))) or self.catalog.find(record_type, name)

    def names(self, record_type: type[Record]) -> list[str]:
        """The names that this draft binds."""
        return [name for bound_type, name in self._names if bound_type is record_type]

    def add(self, record: Record, supersede: bool = False, *, named: bool = True) -> str:
        """Add a record, bind its name, and return its id. Only `supersede` moves a name that is in use.

        Without `named`, the name stays where it is, and the record is superseded from the start.
        """
        content = _content(record)
        record_id = id_of_bytes(record.kind, content)
        stored = parse_record(record_id, content.decode())
        for parent in record.parent_ids():
            self.get(parent, Record)
        self._refuse_erased(stored)
        holder = self.find(type(record), record.name) if record.name and named else None
        if holder and holder.id != record_id and not supersede:
            raise _name_conflict(holder, stored, lambda parent: self.get(parent, Record))
        if not self.holds(record_id):
            self._records[record_id] = stored
            self.events.append(RecordAdded(id=record_id, content=content.decode()))
        if named and record.name and (not holder or holder.id != record_id):
            self._names[type(record), record.name] = stored
            self.events.append(Named(id=record_id, name=record.name))
        return record_id

    def _refuse_erased(self, stored: Stored[Record]) -> None:
        """Refuse a run or a roster that would bring erased rows back, as a writer beside the erasure could."""
        record, erased = stored.record, self.catalog.erased_tables()
        cited = [*record.parent_ids(), record.corrects] if erased and isinstance(record, Run) else []
        found = [*map(erased.get, stored.digests), *map(self.catalog.erasure, filter(None, cited))]
        if erasure := next(filter(None, found), None):
            raise ErasedError(
                f"The {record.kind} {stored.label!r} would bring back rows that were erased from the "
                f"{kind_of(erasure.id)} {self.get(erasure.id, Record).label!r} ({erasure.reason}). Take them out "
                "of your file, or use the record that has that name now."
            )

    def erase(self, erasure: Erasure) -> None:
        """Note that a record's rows are erased. The caller deletes the files once this is committed."""
        self._note(erasure.model_copy(update={"reason": _reason(erasure.reason)}))

    def _note(self, event: Event) -> None:
        self._latest[event.type, event.id] = event
        self.events.append(event)

    def add_evidence(self, staged: Staged) -> None:
        """Add a staged table, or repair the ledger's damaged copy of it."""
        event: EvidenceStored = staged.event
        if event.id in self.catalog.erased_tables():
            return  # `add` refuses the record that holds it.
        if not staged.temporary or (event.type, event.id) in self._latest:
            return
        _refuse_credentials(event.table.columns, "The name of a column")
        known = self.catalog.stored_evidence(event.id)
        if known and is_sound(self.catalog.history.journal.root, known):
            return
        if known and known.byte_hash == event.byte_hash:
            self.repairs[known.file] = staged.temporary
        else:
            self.files[event.file] = staged.temporary
            self._note(event)

    def set_result(self, record_id: str, result: Number) -> None:
        """Store a number's result, unless it has one. It names no reviewer, since the journal cannot be erased."""
        if ("result", record_id) not in self._latest and not self.catalog.stored_result(record_id):
            self._note(Computed(id=record_id, result=result.without_reviewers()))

    def set_check(self, record_id: str, check: ClaimCheck) -> None:
        """Store how a claim stands against its evidence."""
        check = check.model_copy(update={"note": without_credentials(check.note)})
        drafted = self._latest.get(("check", record_id))
        if check != (drafted.check if drafted else self.catalog.claim_check(record_id)):
            self._note(Checked(id=record_id, check=check))

    def holds(self, record_id: str) -> bool:
        """Whether this draft or the ledger has a record with this id."""
        return record_id in self._records or self.catalog.holds(record_id)

    def add_source(self, record_id: str, source: Mapping[str, Any]) -> None:
        """Note the files and options that a record was made from.

        Only for a new record, so that recording the same rows from elsewhere changes nothing.
        """
        if record_id in self._records:
            self._note(Sourced(id=record_id, source=_storable(source, "The source")))

    def describe(self, record_id: str, about: Mapping[str, Any]) -> None:
        """Merge keys into a record's description. None removes a key."""
        drafted = self._latest.get(("about", record_id))
        before = drafted.about if drafted else self.catalog.about(record_id)
        after = {
            key: value for key, value in (before | _storable(about, "`about`")).items() if value is not None
        }
        if json.dumps(after, sort_keys=True) != json.dumps(before, sort_keys=True):
            self._note(validated(Described, {"id": record_id, "about": after}, "The description"))

    def retract(self, record_id: str, reason: str) -> None:
        """Withdraw a record."""
        if (reason := _reason(reason)) != self.catalog.retraction(record_id):
            self._note(Retraction(id=record_id, reason=reason))

    def waive(self, record_id: str, code: str, reason: str | None) -> None:
        """Accept the audit's findings with this code for a record. No reason takes the waiver back."""
        if (reason := reason and _reason(reason)) != self.catalog.waivers(record_id).get(code):
            self._note(Waiver(id=record_id, code=code, reason=reason))

    def set_role(self, record_id: str, role: str) -> None:
        """Say what a dataset is used for."""
        label = self.get(record_id, Record).label
        if kind_of(record_id) != "dataset":
            raise InputError(f"Only a dataset has a role, and {label!r} is of the kind {kind_of(record_id)}.")
        drafted = self._latest.get(("role", record_id))
        if role != (drafted.role if drafted else self.catalog.role(record_id)):
            self._note(validated(RoleSet, {"id": record_id, "role": role}, f"The dataset {label!r}"))


def _differences(old: Any, new: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, _ABSENT), new.get(key, _ABSENT), f"{path}.{key}".lstrip("."))
    elif repr(old) != repr(new):  # True and 1 are equal in Python, and differ in an id.
        yield path, old, new


def spelt(value: Any) -> str:
    """A field's value as a message shows it: JSON, cut to a line."""
    text = "(not set)" if value in (_ABSENT, None, (), {}) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."


def differing_fields(
    old: Stored[Record], new: Stored[Record], get: Callable[[str], Stored[Record]], within: str = ""
) -> list[str]:
    """A line for each field in which two records differ. A nameless parent, such as a rule, is opened up."""
    lines = []
    for field, before, after in _differences(old.record.model_dump(), new.record.model_dump()):
        if field not in old.record.parent_fields():
            lines.append(f"  {within}{field}: {spelt(before)} -> {spelt(after)}")
            continue
        was, now = (
            [get(parent) for parent in ([ids] if isinstance(ids, str) else ids or ())]
            for ids in (before, after)
        )
        if len(was) == len(now) == 1 and not was[0].record.name and not now[0].record.name:
            lines += differing_fields(was[0], now[0], get, f"{within}{field}.")
        else:
            exact = _labels(was, exact=False) == _labels(now, exact=False)
            lines.append(f"  {within}{field}: {_labels(was, exact=exact)} -> {_labels(now, exact=exact)}")
    return lines


def _labels(cited: list[Stored[Record]], *, exact: bool) -> str:
    labels = [
        f"{stored.label} ({stored.short_id})" if exact and stored.record.name else stored.label
        for stored in cited
    ]
    return ", ".join(labels) or "(not set)"


def _name_conflict(
    old: Stored[Record], new: Stored[Record], get: Callable[[str], Stored[Record]]
) -> NameConflictError:
    lines = [
        f"The {old.record.kind} name {old.record.name!r} is bound to other content. These fields differ:",
        *differing_fields(old, new, get),
    ]
    if old.record.model_fields_set <= {"kind", "name"}:
        lines.append("It was made by name alone, as `evl record` does for a name that is not declared yet.")
    lines.append("Choose another name, or give --supersede. What cites the old record will still cite it.")
    return NameConflictError("\n".join(lines))


def _cleaned(model: M) -> M:
    given = {field: value for field, value in model if field in _FREE_FIELDS}
    free = {
        field: tuple(kept) if isinstance(given[field], tuple) else kept
        for field, kept in without_credentials(given).items()
    }
    return model.model_copy(
        update=free | {field: _cleaned(member) for field, member in model if isinstance(member, Model)}
    )


def _refuse_credentials(texts: Iterable[str], where: str) -> None:
    for text in texts:
        if (safe := mask_text(text)) != text:
            raise InputError(
                f"{where} seems to hold a credential, and would be stored for good. "
                f"Take it out: the rest is {safe!r:.200}."
            )


def _content(record: Record) -> bytes:
    # A name is looked up as it was typed, so it cannot be quietly changed.
    if record.name and (safe := clean_text(record.name)) != record.name:
        raise InputError(
            f"The name of the {record.kind} seems to hold a credential, and a name is stored for good. "
            f"Choose another, such as {safe.partition('?')[0]!r}. A URL can go in a study file's `uri`."
        )
    record = _cleaned(record)
    for field, value in defining_fields(record).items():
        if field not in _FREE_FIELDS:
            _refuse_credentials(texts_in(value), f"The field `{field}` of the {record.kind}")
    try:
        return canonical_bytes(record)
    except (rfc8785.CanonicalizationError, UnicodeError) as error:
        raise InputError(
            f"The {record.kind} {record.name!r} cannot be stored: {error}. Use finite numbers and UTF-8 text."
        ) from None


def _storable(fields: Mapping[str, Any], what: str) -> dict[str, Any]:
    """Plain JSON. Paths and dates become text, and so do the bytes of a file name that is not UTF-8."""
    try:
        text = json.dumps(dict(fields), ensure_ascii=False, allow_nan=False, default=str)
    except (ValueError, TypeError) as error:
        raise InputError(f"{what} cannot be stored: {error}. Use text and finite numbers.") from None
    return dict(without_credentials(json.loads(text.encode(errors="replace"))))


def _reason(text: str) -> str:
    return str(_storable({"reason": text.strip()}, "The reason")["reason"])
