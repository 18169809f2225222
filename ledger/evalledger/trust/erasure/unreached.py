"""What an erasure cannot reach: other cells and journal text that hold the key, and copies outside the ledger."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import Integers, to_numpy
from evalledger.errors import DamageError, listing
from evalledger.expressions.parsing import Expression
from evalledger.expressions.quoting import identifier, literal
from evalledger.store import Catalog, Store
from evalledger.store.credentials import texts_in
from evalledger.store.journal import EVIDENCE, read_checked
from evalledger.store.unmerged import repository_around
from evalledger.tables.cells import as_text
from evalledger.tables.evidence import Evidence
from evalledger.tables.keys import Coded, encode
from evalledger.trust.erasure.matching import Holder, Removal, constants_in
from evalledger_schemas.base import Record
from evalledger_schemas.corrections import Unreached
from evalledger_schemas.journal import Event, EvidenceStored, RecordAdded
from evalledger_schemas.records import Dataset, Release, Run

_MASK = "[erased]"
# A shorter number is in most columns of integers by chance.
_TELLING_NUMBER = re.compile("[0-9]{4,}")
_PARTS = {"record": "definition", "about": "description", "evidence": "columns"}
_MOST_LISTED = 20


@dataclass(frozen=True)
class Keys:
    """The erased keys, found in text as whole words in any letter case: `s7` is in `S7_a`, and not in `s70`."""

    texts: frozenset[str]

    @classmethod
    def of(cls, terms: Sequence[Expression], found: Iterable[str]) -> "Keys":
        """The keys that some terms spell out, and those that they `found`."""
        spelt = (text for term in terms for text in constants_in(term, compared=True))
        return cls(frozenset(text for text in (*spelt, *found) if text.strip()))

    @property
    def _choices(self) -> str:
        return "|".join(map(re.escape, sorted(self.texts, key=len, reverse=True)))

    def masked(self, text: str) -> str:
        """The text without the keys."""
        return re.sub(rf"(?i)(?<![^\W_])(?:{self._choices})(?![^\W_])", _MASK, text) if self.texts else text

    def are_in(self, text: str) -> bool:
        """Whether a text holds any."""
        return self.masked(text) != text

    def rows_in(self, column: pa.ChunkedArray) -> Integers:
        """The rows whose cell holds any."""
        codes, labels = encode(column)
        pattern = rf"(?:^|[^\pL\pN])(?:{self._choices})(?:$|[^\pL\pN])"
        found = pc.match_substring_regex(as_text(labels), pattern, ignore_case=True)
        return np.flatnonzero(Coded(codes, labels).where(to_numpy(found, False)))


def unreached(
    store: Store, removal: Removal, keys: Keys, remarks: Iterable[str], unscored: Mapping[str, pa.Table]
) -> Iterator[Unreached]:
    """Every place where the rows or the key may remain after a removal, whether or not it was carried out yet."""
    catalog = store.catalog()
    messages = {
        "rows": [
            *_other_cells(store, removal, keys),
            *_other_runs(catalog, removal),
            *_roster_items(unscored),
        ],
        "journal": _journal_text(catalog, keys),
        "file": remarks,
        "source": _sources(catalog, removal),
        "git": _git_history(store),
        "bundle": _bundles(catalog, removal),
        "copy": [
            "Backups and other copies of the ledger. `evl sync push REMOTE --yes` takes the erasure to one."
        ],
    }
    for kind, found in messages.items():
        yield from (Unreached.model_validate({"kind": kind, "message": message}) for message in found)


def _labels(records: Iterable[Holder]) -> str:
    return listing(dict.fromkeys(stored.label for stored in records), 6)


def _other_cells(store: Store, removal: Removal, keys: Keys) -> Iterator[str]:
    """The key in rows that the condition does not select, such as on the other side of a pair."""
    catalog = store.catalog()
    searched = (
        {"text", *["integer"] * any(map(_TELLING_NUMBER.fullmatch, keys.texts))} if keys.texts else set()
    )
    holders: dict[str, list[Holder]] = {}
    every: list[Holder] = [*catalog.every(Dataset), *catalog.every(Run)]
    for stored in every:
        if stored.digest and stored.digest not in catalog.erased_tables():
            holders.setdefault(stored.digest, []).append(stored)
    by_column: dict[str, list[Holder]] = {}
    for digest, records in holders.items():
        with suppress(
            DamageError
        ):  # `verify` reports it, as does the search for rows if it has their columns.
            table = Evidence(read_checked(store.path, catalog.evidence(digest)))
            going = [rows for stored in records if (rows := removal.rows.get(stored.id)) is not None]
            for name in (name for name, kind in catalog.table(digest).columns.items() if kind in searched):
                if np.setdiff1d(
                    keys.rows_in(table.column(name)), np.concatenate([np.zeros(0, np.int64), *going])
                ).size:
                    by_column.setdefault(name, []).extend(records)
    for name, records in by_column.items():
        yield (
            f"Rows that are not selected hold the key in the column {name!r}, in {_labels(records)}. "
            "If they are the same person's, add that column to --where with OR."
        )


def _other_runs(catalog: Catalog, removal: Removal) -> Iterator[str]:
    for label, cause in removal.unread.items():
        yield f"{label} could not be searched, so erase again once it is repaired. {cause}"
    losing = removal.rows.keys()
    related = {run.record.corrects for run in catalog.every(Run) if run.id in losing}
    copies = [
        run
        for run in catalog.every(Run)
        if (run.record.corrects in losing or run.id in related)
        and run.id not in losing
        and not catalog.erasure(run.id)
    ]
    if alike := [*removal.sharing, *copies]:
        yield (
            f"These may hold the same rows or vectors under other keys, such as pseudonyms: {_labels(alike)}. "
            "Erase by those keys too."
        )
    if removal.unsearched:
        yield f"These lack the columns of --where, so no row of theirs is selected: {_labels(removal.unsearched)}."


def _roster_items(unscored: Mapping[str, pa.Table]) -> Iterator[str]:
    """A roster that does not say whose an item is still asks for it, so its rows would count as missing."""
    rows = (row for keys in unscored.values() for row in keys.slice(0, _MOST_LISTED).to_pylist())
    items = (
        " AND ".join(f"{identifier(level)} = {literal(key)}" for level, key in row.items()) for row in rows
    )
    if unscored:
        yield (
            f"These items stay in the roster and lose every row, so they count as missing in {listing(unscored, 6)}: "
            f"{listing(dict.fromkeys(items), 6, '; ')}. If they are the person's, add them to --where with OR."
        )


def _texts(event: Event) -> Iterable[str]:
    if isinstance(event, RecordAdded):
        return texts_in(json.loads(event.content))
    if isinstance(event, EvidenceStored):
        return event.table.columns
    return texts_in(event.model_dump(mode="json", exclude={"type", "id"}))


def _journal_text(catalog: Catalog, keys: Keys) -> Iterator[str]:
    places: dict[str, None] = {}
    for entry in catalog.entries() if keys.texts else ():
        for event in catalog.events_of(entry):
            if keys.are_in("\n".join(_texts(event))):
                subject = "a table"
                if not isinstance(event, EvidenceStored):
                    stored = catalog.get(event.id, Record)
                    subject = f"the {stored.record.kind} {stored.label!r}"
                places[f"the {_PARTS.get(event.type, event.type)} of {subject} (commit {entry.place})"] = None
    if places:
        yield (
            f"The journal is never rewritten, and it holds the key in {listing(places, _MOST_LISTED)}. "
            "ledger.duckdb has a copy of that text."
        )


def _sources(catalog: Catalog, removal: Removal) -> Iterator[str]:
    """A successor has no source of its own, so the files are those of every record that was ever erased."""
    erased = [*(stored.id for stored in removal.records), *(event.id for event in catalog.erasures())]
    sources = (source for record_id in dict.fromkeys(erased) for source in catalog.sources(record_id))
    paths = dict.fromkeys(path for source in sources for path in _paths_in(source))
    known = f": {listing(paths, _MOST_LISTED)}" if paths else ""
    yield f"The files that the rows were recorded from{known}."


def _paths_in(source: Mapping[str, Any]) -> Iterator[str]:
    """Those that `record`, `add` and `import` note."""
    yield from texts_in([source.get(field) for field in ("paths", "items", "features")])
    yield from (file["path"] for file in source.get("files", ()))


def _git_history(store: Store) -> Iterator[str]:
    if (repository := repository_around(store.path)) and repository.tracked(EVIDENCE):
        yield (
            "Git tracks the evidence, so its history and every clone keep the deleted files. Commit the "
            "deletion, and rewrite the history without those files."
        )


def _bundles(catalog: Catalog, removal: Removal) -> Iterator[str]:
    dependents = (dependent for stored in removal.records for dependent in catalog.dependents(stored.id))
    releases = dict.fromkeys(stored.label for stored in dependents if isinstance(stored.record, Release))
    such = f", such as those of the releases {listing(releases)}" if releases else ""
    yield f"Bundles, reports and other exports that were already made{such}."
