"""Which stored rows a condition asks to erase, and which records and tables go with them. Nothing here writes.

A condition is a list of terms, the sides of its ORs once AND is multiplied out. Each applies to the tables that have
all of its columns, so that a column which a table lacks never selects a row.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product

import numpy as np
import pyarrow as pa

from evalledger.arrays import Integers, Mask, from_numpy, single, to_numpy, valid
from evalledger.errors import DamageError, InputError
from evalledger.expressions import syntax
from evalledger.expressions.evaluation import evaluate_condition
from evalledger.expressions.parsing import Expression, parse
from evalledger.store import Catalog, Stored
from evalledger.tables.canonical import FEATURES, POSITION
from evalledger.tables.cells import Column, as_text, from_values, rows_with_inputs, simplified
from evalledger.tables.evidence import Evidence
from evalledger.tables.keys import key_ids, rank_keys
from evalledger.trust.audit.scope import grouped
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

    def sides(node: syntax.Node) -> list[str]:
        if node["type"] == "CONJUNCTION_OR":
            return [side for child in node["children"] for side in sides(child)]
        return (
            together(node["children"]) if node["type"] == "CONJUNCTION_AND" else [syntax.expression_sql(node)]
        )

    def together(nodes: Sequence[syntax.Node]) -> list[str]:
        return [" AND ".join(parts) for parts in product(*map(sides, nodes))]

    terms = [parse(text, WHERE) for text in together([parse(text, WHERE).tree for text in conditions])]
    if constant := next((term for term in terms if not term.columns), None):
        raise InputError(
            f"{WHERE}: {constant.text} names no column, so it would erase every row or none. "
            "Write it like subject = 's07', or subject IN ('s07', 's09')."
        )
    return terms


def constants_in(term: Expression, *, compared: bool = False) -> Iterator[str]:
    """The texts and whole numbers in a term. With `compared`, only those that a column must equal."""
    for node in (node for node in syntax.parts(term.tree) if "class" in node):
        operands = list(syntax.children(node))
        is_lookup = node["type"] in ("COMPARE_EQUAL", "COMPARE_IN") and all(
            operand["class"] in ("COLUMN_REF", "CONSTANT") for operand in operands
        )
        for operand in operands if is_lookup or not compared else ():
            kind = operand.get("literal", {}).get("kind")
            if kind in ("STRING", "INTEGER") and (text := syntax.constant_text(operand)):
                yield text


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
    """The rows that go from each run or roster, by its id."""
    records: list[Holder] = field(default_factory=list)
    """The records to replace: datasets, and then runs, each after those that it cites."""
    vectors: dict[str, int] = field(default_factory=dict)
    """How many feature vectors go from each run, by its id."""
    tables: set[str] = field(default_factory=set)
    """The digests of the tables to delete."""
    sharing: list[Holder] = field(default_factory=list)
    """The records that lose no row, though they hold some of those rows or vectors under other keys."""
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
        self._erased = _ErasedTables(())
        self._last: dict[Expression, tuple[pa.Table, Mask]] = {}
        self._other_columns: dict[frozenset[str], list[str]] = {}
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
        self._erased = _ErasedTables(erasures)
        gone = {event.id for event in erasures}
        every: list[Holder] = [*catalog.every(Dataset), *catalog.every(Run)]
        holders, removal = [stored for stored in every if stored.digest and stored.id not in gone], Removal()
        for stored in holders:
            try:
                rows = self._rows(catalog, stored)
            except DamageError as error:
                removal.unread[stored.label] = str(error)
                continue
            if rows is None:
                removal.unsearched.append(stored)
            elif len(rows):
                removal.rows[stored.id] = rows
        self._add_tables(catalog, removal, holders)
        for stored in holders:
            if stored.id in removal.rows or not gone.isdisjoint(stored.record.parent_ids()):
                gone.add(stored.id)
                removal.records.append(stored)
        removal.unsearched = [stored for stored in removal.unsearched if stored.id not in gone]
        self._add_features(removal, [stored for stored in holders if isinstance(stored.record, Run)])
        return removal

    def _add_tables(self, catalog: Catalog, removal: Removal, holders: Sequence[Holder]) -> None:
        """A table is deleted only if every record that holds it loses rows.

        Two rosters may give the same rows to different people. Only another version of a run, with no roster to say
        otherwise, loses the rows that the run does.
        """
        for digest, alike in grouped(holders, lambda stored: stored.digest).items():
            losing = {stored.id: stored for stored in alike if stored.id in removal.rows}
            for stored in (stored for stored in alike if losing and not _roster_of(catalog, stored)):
                for version in (other for other in losing.values() if _are_versions(catalog, stored, other)):
                    rows = removal.rows.get(stored.id, _NO_ROWS)
                    removal.rows[stored.id] = np.union1d(rows, removal.rows[version.id])
            if keeping := [stored for stored in alike if losing and stored.id not in removal.rows]:
                removal.sharing += keeping
            elif losing:
                removal.tables.add(str(digest))

    def _add_features(self, removal: Removal, runs: Sequence[Holder]) -> None:
        """A table of vectors is deleted only if every run that holds it loses some."""
        features = {run.id: run.digests[1] for run in runs if len(run.digests) > 1}
        for run in (run for run in runs if run.id in features and run.id in removal.rows):
            pointers = valid(self.table(run.digests[0]).column(FEATURES))
            if vectors := int(pointers[removal.rows[run.id]].sum()):
                removal.vectors[run.id] = vectors
        losing = {features[run_id] for run_id in removal.vectors}
        sharing = [run for run in runs if features.get(run.id) in losing and run.id not in removal.vectors]
        removal.sharing += sharing
        removal.tables |= losing - {features[run.id] for run in sharing}

    def _rows(self, catalog: Catalog, stored: Holder) -> Integers | None:
        """The rows to remove from a record's table. None if no term applies to it."""
        record, digest = stored.record, stored.digests[0]
        if isinstance(record, Run):
            cited, features = record.dataset, record.features
        else:
            cited, features = stored.id, None
        key = digest, cited, features if features and self.was_erased(features) else None
        if key not in self._found:
            dataset = catalog.get(cited, Dataset).record if cited else Dataset()
            columns = _Columns(catalog, self.table, digest, dataset)
            wanted = self._only is None or digest in self._only
            found = list(self._matches(columns, f"the {record.kind} {stored.label!r}")) if wanted else []
            if self._erased.what_is_left(digest) != {digest}:
                found.append(self.erased_before(columns.evidence, digest))
            if features and self.was_erased(features):
                found.append(self._without_vectors(columns.evidence, features))
            self._found[key] = np.flatnonzero(np.logical_or.reduce(found)) if found else None
        return self._found[key]

    def _matches(self, columns: "_Columns", place: str) -> Iterator[Mask]:
        for term in self.terms:
            for names in columns.readings(term):
                cells = {name: columns.cells(stored) for name, stored in names.items()}
                rows = self._holds(term, cells, place)
                if rows.any():
                    self._note_keys(columns, list(names.values()), list(cells.values()), np.flatnonzero(rows))
                yield rows

    def _holds(self, term: Expression, cells: Mapping[str, Column], place: str) -> Mask:
        """Runs over one set of items have the same keys, so the last answer often serves again."""
        table = pa.table(cells)
        if term not in self._last or not self._last[term][0].equals(table):
            self._last[term] = table, holds(term, cells, place)
        return self._last[term][1]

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
            others = self._columns_tested_for(frozenset(values)) if len(names) == 1 else []
            noted = KeyRows(
                table=columns.digest,
                columns=tuple(names),
                rows=tuple(firsts.tolist()),
                also=tuple(name for name in others if name not in names),
            )
            if noted not in self.key_rows.setdefault(columns.digest, []):
                self.key_rows[columns.digest].append(noted)

    def _columns_tested_for(self, keys: frozenset[str]) -> list[str]:
        """The columns in which one term would select all of these keys, whether or not any table has them there."""
        if keys not in self._other_columns:
            found, cells = list[str](), from_values(sorted(keys))
            for term in (term for term in self.terms if len(term.columns) == 1):
                with suppress(InputError):
                    if set(constants_in(term, compared=True)) >= keys and all(
                        holds(term, dict.fromkeys(term.columns, cells), "its keys")
                    ):
                        found += term.columns
            self._other_columns[keys] = list(dict.fromkeys(found))
        return self._other_columns[keys]

    def was_erased(self, digest: str) -> bool:
        """Whether an earlier erasure deleted this table."""
        return digest in self._erased.left

    def _left_of(self, digest: str) -> Iterator[Evidence | None]:
        return (self.table(left) if left else None for left in self._erased.what_is_left(digest))

    def erased_before(self, table: Evidence, digest: str) -> Mask:
        """The rows of a table that are not among what earlier erasures left of the one with this digest."""
        gone = np.zeros(table.rows, np.bool_)
        for left in self._left_of(digest):
            gone |= _places_in(table, left) < 0 if left else True
        return gone

    def _without_vectors(self, table: Evidence, features: str) -> Mask:
        """The rows whose vectors an earlier erasure took. A vector keeps its position for good."""
        pointers, gone = table.column(FEATURES), np.zeros(table.rows, np.bool_)
        positions = to_numpy(self.table(features).column(POSITION))[to_numpy(pointers).astype(np.int64)]
        for left in self._left_of(features):
            gone |= ~np.isin(positions, to_numpy(left.column(POSITION)) if left else _NO_ROWS)
        return valid(pointers) & gone


class _ErasedTables:
    """What erasures have left of each table that they deleted."""

    def __init__(self, erasures: Sequence[Erasure]) -> None:
        self.left: dict[str, set[str | None]] = {}
        by_record: dict[tuple[str, str], set[str | None]] = {}
        for event in erasures:
            for digest, left in event.tables.items():
                self.left.setdefault(digest, set()).add(left)
                by_record.setdefault((event.id, digest), set()).add(left)
        # Where two copies each erased from one record, what either left still has the other's rows.
        self._rivals: dict[str | None, set[str | None]] = {}
        for lefts in (lefts for lefts in by_record.values() if len(lefts) > 1):
            ends = {end for left in lefts for end in self._ends(left)}
            for end in ends:
                self._rivals.setdefault(end, set()).update(ends)

    def _ends(self, digest: str | None) -> set[str | None]:
        lefts = self.left.get(digest or "")
        return {end for left in lefts for end in self._ends(left)} if lefts else {digest}

    def what_is_left(self, digest: str) -> set[str | None]:
        """The tables that must all have a row of this one, if the row is to stay. None stands for an empty one."""
        return {rival for end in self._ends(digest) for rival in self._rivals.get(end, {end})}


def _roster_of(catalog: Catalog, stored: Holder) -> str | None:
    record = stored.record
    if isinstance(record, Dataset):
        return record.items
    return catalog.get(record.dataset, Dataset).record.items if record.dataset else None


def _are_versions(catalog: Catalog, one: Holder, other: Holder) -> bool:
    """Whether two runs have one name, or one corrects the other."""
    corrected = (getattr(stored.record, "corrects", None) for stored in (one, other))
    return one.label == other.label or not {one.id, other.id}.isdisjoint(corrected)


def unscored_items(finder: RowFinder, catalog: Catalog, removal: Removal) -> dict[str, pa.Table]:
    """The keys of the items that stay in a run's roster though their every row goes, by the run's label."""
    found = {}
    for stored in (stored for stored in removal.records if stored.id in removal.rows):
        record, digest = stored.record, _roster_of(catalog, stored)
        if isinstance(record, Run) and digest and not catalog.retraction(stored.id):
            with suppress(DamageError):
                places = _places_in(finder.table(record.evidence), roster := finder.table(digest))
                rows, listed = removal.rows[stored.id], removal.rows.get(record.dataset or "", _NO_ROWS)
                if len(items := np.setdiff1d(places[rows], np.r_[np.delete(places, rows), listed, -1])):
                    keys = {
                        level: as_text(roster.column(level).take(from_numpy(items)))
                        for level in roster.levels
                    }
                    found[stored.label] = pa.table(keys)
    return found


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
