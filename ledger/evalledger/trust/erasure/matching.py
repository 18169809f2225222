"""Which stored rows a condition asks to erase, and which records and tables go with them. Nothing here writes.

A condition is a list of terms, the sides of its outermost OR. Each applies to the tables that have all of its
columns, so that a column which a table lacks never selects a row.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from evalledger.arrays import Integers, Mask, from_numpy, single, to_numpy, valid
from evalledger.errors import DamageError, InputError
from evalledger.expressions import syntax
from evalledger.expressions.evaluation import evaluate_condition
from evalledger.expressions.parsing import Expression, parse
from evalledger.store import Catalog, Stored
from evalledger.tables.canonical import FEATURES, POSITION
from evalledger.tables.cells import Column, as_text, rows_with_inputs, simplified
from evalledger.tables.evidence import Evidence
from evalledger.tables.keys import key_ids, rank_keys
from evalledger_schemas.journal import Erasure, KeyRows
from evalledger_schemas.records import Dataset, Run

Read = Callable[[str], memoryview]
"""Gives the checked bytes of the table with this digest."""
Holder = Stored[Run] | Stored[Dataset]

WHERE = "--where"
MOST_KEYS = 1000
_ORDERING = re.compile("LESS|GREATER|BETWEEN")
_NO_ROWS: Integers = np.zeros(0, np.int64)


def terms_of(conditions: Sequence[str]) -> list[Expression]:
    """The terms of conditions that must all hold."""
    parsed = [parse(text, WHERE) for text in conditions]
    whole = parsed[0] if len(parsed) == 1 else parse(" AND ".join(part.sql for part in parsed), WHERE)

    def sides(node: syntax.Node) -> list[syntax.Node]:
        is_or = node["type"] == "CONJUNCTION_OR"
        return [side for child in node["children"] for side in sides(child)] if is_or else [node]

    nodes = sides(whole.tree)
    terms = [whole] if len(nodes) == 1 else [parse(syntax.expression_sql(node), WHERE) for node in nodes]
    if constant := next((term for term in terms if not term.columns), None):
        raise InputError(
            f"{WHERE}: {constant.text} names no column, so it would erase every row or none. "
            "Write it like subject = 's07', or subject IN ('s07', 's09')."
        )
    return terms


def holds(term: Expression, columns: Mapping[str, Column], place: str) -> Mask:
    """The rows for which a term is true. An empty cell selects nothing, unless the term tests for it."""
    cells = {name: simplified(columns[name]) for name in term.columns}
    table, where = pa.table(cells), f"{WHERE}, in {place}"
    usable = rows_with_inputs([term], table.column, table.num_rows)
    if not usable.any():
        return usable
    try:
        return evaluate_condition(term.text, table, where)[0] & usable
    except InputError:
        # A key such as 4711 is text where it is a level, and an integer where it is not.
        if any(
            _ORDERING.search(str(node.get("type"))) for node in syntax.parts(term.tree) if "class" in node
        ):
            raise  # Numbers do not sort as their digits do.
        texts = {name: as_text(column) for name, column in cells.items()}
        return evaluate_condition(term.text, pa.table(texts), where)[0] & usable


def matching_rows(terms: Sequence[Expression], columns: Mapping[str, Column], rows: int, place: str) -> Mask:
    """The rows for which any term is true, of those terms whose columns are all there."""
    found = np.zeros(rows, np.bool_)
    for term in (term for term in terms if columns.keys() >= set(term.columns)):
        found |= holds(term, columns, place)
    return found


def _places_in(table: Evidence, other: Evidence) -> Integers:
    """For each row of a table, the row of the other that has its keys, or -1."""
    keys = [[rank_keys(side.column(level)) for level in other.levels] for side in (table, other)]
    distinct, (wanted, listed) = key_ids(keys)
    places = np.full(distinct, -1)
    places[listed] = np.arange(other.rows)
    return places[wanted]


@dataclass
class Removal:
    """What an erasure takes from one ledger."""

    rows: dict[str, Integers] = field(default_factory=dict)
    """The rows that go from each table of evidence or roster, by its digest."""
    records: list[Holder] = field(default_factory=list)
    """The records to replace: datasets, and then runs, each after those that it cites."""
    vectors: dict[str, int] = field(default_factory=dict)
    """How many feature vectors go from each run, by its id."""
    tables: set[str] = field(default_factory=set)
    """The digests of the tables to delete."""
    sharing: list[Holder] = field(default_factory=list)
    """The runs that lose no row, though they hold some of those vectors under other keys."""
    unread: dict[str, str] = field(default_factory=dict)
    """Why a record could not be searched, by its label."""
    unsearched: list[Holder] = field(default_factory=list)
    """The records that lack the columns of every term."""


class RowFinder:
    """Searches a ledger's tables for the rows of some terms, and for rows that an earlier erasure took.

    Each table is searched once, however often a commit is tried again.
    """

    def __init__(
        self,
        terms: Sequence[Expression],
        read: Read,
        elsewhere: Sequence[Erasure] = (),
        only: Collection[str] | None = None,
    ) -> None:
        """`elsewhere` are another ledger's erasures. With `only`, the terms apply to no other table."""
        self.terms, self._read, self._elsewhere, self._only = terms, read, elsewhere, only
        self._found: dict[tuple[str, str | None, str | None], Integers | None] = {}
        self._erased: dict[str, str | None] = {}
        self.key_rows: dict[str, list[KeyRows]] = {}
        """Where each table has the keys that were found, by its digest."""
        self.values: set[str] = set()
        """The cells that the terms read in those rows."""
        self.keys: set[str] = set()
        """Those of them that were enough, alone, to select a row."""

    def table(self, digest: str) -> Evidence:
        """Open a stored table."""
        return Evidence(self._read(digest))

    def removal(self, catalog: Catalog) -> Removal:
        """What must go from the ledger as it is now."""
        erasures = [*self._elsewhere, *catalog.erasures()]
        self._erased = {digest: left for event in erasures for digest, left in event.tables.items()}
        gone = {event.id for event in erasures}
        every: list[Holder] = [*catalog.every(Dataset), *catalog.every(Run)]
        holders, removal = [stored for stored in every if stored.digest and stored.id not in gone], Removal()
        for stored in holders:
            digest = stored.digest or ""
            try:
                rows = self._rows(catalog, stored)
            except DamageError as error:
                removal.unread[stored.label] = str(error)
                continue
            if rows is None:
                removal.unsearched.append(stored)
            elif len(rows):
                removal.rows[digest] = np.union1d(removal.rows.get(digest, _NO_ROWS), rows)
        for stored in holders:
            if stored.digest in removal.rows or not gone.isdisjoint(stored.record.parent_ids()):
                gone.add(stored.id)
                removal.records.append(stored)
        removal.unsearched = [stored for stored in removal.unsearched if stored.id not in gone]
        removal.tables = set(removal.rows)
        self._add_features(removal, [stored for stored in holders if isinstance(stored.record, Run)])
        return removal

    def _add_features(self, removal: Removal, runs: Sequence[Holder]) -> None:
        """A table of vectors is deleted only if every run that holds it loses some."""
        features = {run.id: run.digests[1] for run in runs if len(run.digests) > 1}
        for run in (run for run in runs if run.id in features and run.digest in removal.rows):
            pointers = valid(self.table(run.digests[0]).column(FEATURES))
            if vectors := int(pointers[removal.rows[run.digests[0]]].sum()):
                removal.vectors[run.id] = vectors
        losing = {features[run_id] for run_id in removal.vectors}
        removal.sharing = [
            run for run in runs if features.get(run.id) in losing and run.id not in removal.vectors
        ]
        removal.tables |= losing - {features[run.id] for run in removal.sharing}

    def _rows(self, catalog: Catalog, stored: Holder) -> Integers | None:
        """The rows to remove from a record's table. None if no term applies to it."""
        record, digest = stored.record, stored.digests[0]
        if isinstance(record, Run):
            cited, features = record.dataset, record.features
        else:
            cited, features = stored.id, None
        key = digest, cited, features if features in self._erased else None
        if key not in self._found:
            dataset = catalog.get(cited, Dataset).record if cited else Dataset()
            columns = _Columns(catalog, self.table, digest, dataset)
            wanted = self._only is None or digest in self._only
            found = list(self._matches(columns, f"the {record.kind} {stored.label!r}")) if wanted else []
            if digest in self._erased:
                found.append(self.erased_before(columns.evidence, digest))
            if features and features in self._erased:
                found.append(self._without_vectors(columns.evidence, features))
            self._found[key] = np.flatnonzero(np.logical_or.reduce(found)) if found else None
        return self._found[key]

    def _matches(self, columns: "_Columns", place: str) -> Iterator[Mask]:
        for term in self.terms:
            for names in columns.readings(term):
                cells = {name: columns.cells(stored) for name, stored in names.items()}
                rows = holds(term, cells, place)
                if rows.any():
                    self._note_keys(columns, list(names.values()), list(cells.values()), np.flatnonzero(rows))
                yield rows

    def _note_keys(self, columns: "_Columns", names: list[str], cells: list[Column], rows: Integers) -> None:
        if any(pa.types.is_floating(column.type) or pa.types.is_boolean(column.type) for column in cells):
            return
        keys = [rank_keys(as_text(column.take(from_numpy(rows)))) for column in cells]
        firsts = np.unique(key_ids([keys]).ids[0], return_index=True)[1][:MOST_KEYS]
        values = {text for column in keys for text in column.labels[:MOST_KEYS].to_pylist()}
        self.values |= values
        self.keys |= values if len(names) == 1 else set()
        # Only the table's own cells can be read again in another copy.
        firsts = rows[firsts]
        if columns.has(names) and all(valid(columns.evidence.column(name))[firsts].all() for name in names):
            noted = KeyRows(table=columns.digest, columns=tuple(names), rows=tuple(firsts.tolist()))
            if noted not in self.key_rows.setdefault(columns.digest, []):
                self.key_rows[columns.digest].append(noted)

    def was_erased(self, digest: str) -> bool:
        """Whether an earlier erasure deleted this table."""
        return digest in self._erased

    def _left_of(self, digest: str) -> Evidence | None:
        left: str | None = digest
        while left in self._erased:
            left = self._erased[left or ""]
        return self.table(left) if left else None

    def erased_before(self, table: Evidence, digest: str) -> Mask:
        """The rows of a table that are not among what earlier erasures left of the one with this digest."""
        left = self._left_of(digest)
        return _places_in(table, left) < 0 if left else np.ones(table.rows, np.bool_)

    def _without_vectors(self, table: Evidence, features: str) -> Mask:
        """The rows whose vectors an earlier erasure took. A vector keeps its position for good."""
        left, pointers = self._left_of(features), table.column(FEATURES)
        positions = to_numpy(self.table(features).column(POSITION))[to_numpy(pointers).astype(np.int64)]
        kept = to_numpy(left.column(POSITION)) if left else _NO_ROWS
        return valid(pointers) & ~np.isin(positions, kept)


class _Columns:
    """The columns that a term may read for a table's rows: its own, its roster's, and its dataset's entities."""

    def __init__(
        self, catalog: Catalog, open_table: Callable[[str], Evidence], digest: str, dataset: Dataset
    ) -> None:
        self.digest, self._open, self._entities = digest, open_table, dataset.entities
        self._types = catalog.table(digest).columns
        roster = dataset.items if dataset.items != digest else None
        self._listed = catalog.table(roster).columns if roster else {}
        self._open_roster = partial(open_table, roster or "")

    @cached_property
    def evidence(self) -> Evidence:
        return self._open(self.digest)

    @cached_property
    def _roster(self) -> tuple[Evidence, pa.Array]:
        """The roster, and the item of each row."""
        places = _places_in(self.evidence, roster := self._open_roster())
        return roster, from_numpy(places, places >= 0)

    def has(self, names: Sequence[str]) -> bool:
        """Whether the table itself has these columns."""
        return self._types.keys() >= set(names)

    def readings(self, term: Expression) -> Iterator[dict[str, str]]:
        """The stored column for each of a term's names. An entity stands for each of its columns in turn."""
        known = self._types.keys() | self._listed.keys()
        plain = {name: name for name in term.columns}
        others = [plain | {name: column} for name in term.columns for column in self._entities.get(name, ())]
        return (names for names in (plain, *others) if known >= set(names.values()))

    def cells(self, name: str) -> Column:
        """A column, with the roster's cell wherever the row has none, as a failed row may not."""
        own = single(simplified(self.evidence.column(name))) if name in self._types else None
        if own is not None and not (own.null_count and name in self._listed):
            return own
        roster, items = self._roster
        listed = single(simplified(roster.column(name))).take(items)
        if own is None:
            return listed
        if self._types[name] != self._listed[name]:
            own, listed = as_text(own), as_text(listed)
        return own.fill_null(listed.cast(own.type))
