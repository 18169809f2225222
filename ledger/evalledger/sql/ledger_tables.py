"""Queries over a ledger: one that only reads, from checked entries and evidence, and a connection for a notebook."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from evalledger.arrays import from_texts, on_all_cores
from evalledger.errors import InputError, LedgerError, listing, near_match
from evalledger.expressions import queries, syntax
from evalledger.expressions.engine import SETTINGS, open_database
from evalledger.expressions.evaluation import FAILURES
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.syntax import Node
from evalledger.store import Catalog, Store, Stored, schema
from evalledger.store.journal import EVIDENCE
from evalledger.store.schema import CATALOG_TABLES, FILE, OBSERVATIONS, RECONSTRUCT, ROWS_OF, WALKS
from evalledger.store.snapshot import fill_snapshot
from evalledger.tables.evidence import reason_column
from evalledger_schemas.records import Run

Reconstruct = Callable[[Store, str], list[dict[str, Any]]]
"""Gives a row with the columns `RECONSTRUCTED` for each number that some text matches."""

RECONSTRUCTED = {
    "name": "VARCHAR", "value": "DOUBLE", "recomputed": "DOUBLE", "engine": "VARCHAR", "note": "VARCHAR",
    "id": "VARCHAR",
}  # fmt: skip
RUN_SCHEMA = "run"
_MACROS = (*WALKS, ROWS_OF, RECONSTRUCT)
_WHERE = "query"
# DuckDB converts a shorter DECIMAL to the nearest double. A longer one is a value pasted at full precision.
_EXACT_DECIMAL_LENGTH = 16


@contextmanager
def evidence_database(store: Store) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A database that can spill and reaches only the evidence, and the folder in which it finds that."""
    with tempfile.TemporaryDirectory(prefix="evl-") as spill:
        folder = store.path / EVIDENCE
        if "\\" in folder.as_posix():  # DuckDB takes a backslash for a separator on every system.
            (folder := Path(spill, EVIDENCE)).symlink_to(store.path / EVIDENCE)
        with open_database([str(folder), schema.pattern(folder)], temp_directory=spill) as database:
            yield database, folder


def _checked_files(store: Store, catalog: Catalog, runs: Sequence[Stored[Run]]) -> dict[str, str]:
    """The name of each run's file, by its id, once the file has been checked against its hash."""
    names = {run.id: catalog.evidence(run.record.evidence).file for run in runs}
    digests = list({run.record.evidence for run in runs})
    on_all_cores(lambda digest: store.read_evidence(digest).release(), digests)
    return names


def _add_reconstruct(
    database: duckdb.DuckDBPyConnection, store: Store, reconstruct: Reconstruct, refusals: list[LedgerError]
) -> None:
    """Create the macro. DuckDB keeps only the text of an error, so each is also put in `refusals`."""

    def rows(wanted: str) -> list[dict[str, Any]]:
        try:
            return reconstruct(store, wanted)
        except LedgerError as error:
            refusals.append(error)
            raise

    row = duckdb.struct_type({name: duckdb.sqltype(kind) for name, kind in RECONSTRUCTED.items()})
    database.create_function(
        "reconstructed", rows, [duckdb.sqltype("VARCHAR")], duckdb.list_type(row), side_effects=True
    )
    database.execute(
        f"CREATE OR REPLACE MACRO {RECONSTRUCT}(wanted) AS TABLE "
        "SELECT unnest(reconstructed(wanted), max_depth := 2)"
    )


class LedgerTables:
    """The tables and macros that a query can name, each created when one does."""

    def __init__(self, store: Store, database: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self._store, self._catalog, self._database = store, store.catalog(), database
        self._run_ids: dict[bytes, str] = {}
        self._has_events = False
        self._evidence, self._folder = folder, schema.pattern(folder) + os.sep
        self._views: list[str] = []

    def names(self) -> list[str]:
        """Each table, as a query would write it."""
        runs = [f"{RUN_SCHEMA}.{identifier(run.label)}" for run in schema.readable_runs(self._catalog)]
        return [*CATALOG_TABLES, OBSERVATIONS, *runs]

    def as_table(self) -> pa.Table:
        """The tables' names, as the answer to SHOW TABLES."""
        return pa.table({"name": from_texts(self.names())})

    def columns(self) -> list[str]:
        """The columns of the tables that were named."""
        return [column for view in self._views for column in self._database.sql(f"FROM {view}").columns]

    def load(self, path: tuple[str, ...]) -> bool:
        """Make a table available to the database. False if the ledger has none such."""
        match [part.lower() for part in path]:
            case [folder, _] if folder == RUN_SCHEMA:
                self._load_run(path[1])
            case [name] if name == OBSERVATIONS:
                self._load_observations()
            case [name] if name in CATALOG_TABLES:
                self._load_events()
                self._database.execute(schema.catalog_view(name))
            case ["journal", "events"]:
                self._load_events()
            case _:
                return False
        self._views.append(".".join(map(identifier, path)))
        return True

    def load_walk(self, name: str) -> None:
        """Create `lineage_of` or `dependents_of`."""
        self._load_events()
        self._database.execute(schema.walk_macro(name))

    def load_rows_of(self, names: Sequence[str | None]) -> None:
        """Create `rows_of` for these runs. None stands for a name that only DuckDB can work out."""
        runs = {name: self._catalog.resolve(name, Run) for name in names if name is not None}
        if None in names:
            runs |= {text: run for run in schema.readable_runs(self._catalog) for text in (run.label, run.id)}
        files = _checked_files(self._store, self._catalog, list(runs.values()))
        cases = "".join(
            f"WHEN wanted = {literal(name)} THEN {literal(files[run.id])} " for name, run in runs.items()
        )
        file = f"CASE {cases} WHEN true THEN error('No one run matches ''' || wanted || '''. See the table runs.') END"
        scan = schema.read_parquet(f"{literal(self._folder)} || {file}")
        self._database.execute(f"CREATE MACRO {ROWS_OF}(wanted) AS TABLE FROM {scan}")

    def unknown(self, path: tuple[str, ...]) -> str:
        """The message for a table that the ledger does not have."""
        names = self.names()
        as_run = f"{RUN_SCHEMA}.{identifier(path[-1])}"
        match = as_run if as_run in names else near_match(".".join(path), names)
        guess = f" Did you mean {match}?" if match else ""
        return f"there is no table {'.'.join(path)!r}.{guess} The tables are {listing(names, 20)}."

    def _load_events(self) -> None:
        if not self._has_events:
            self._database.execute(
                f"CREATE SCHEMA journal; CREATE TABLE journal.events ({schema.EVENT_COLUMNS})"
            )
            for statement in schema.insertions(self._catalog.history, "journal.events"):
                self._database.execute(statement)
            self._has_events = True

    def _load_observations(self) -> None:
        """One scan for each metric and set of levels, so that a filter on the metric or the run reads no other rows."""
        runs = [run for run in schema.readable_runs(self._catalog) if run.record.metrics]
        files = _checked_files(self._store, self._catalog, runs)
        levels = tuple(dict.fromkeys(level for run in runs for level in run.record.levels))
        alike: dict[tuple[str, tuple[str, ...], bool], list[Stored[Run]]] = defaultdict(list)
        for run in runs:
            stored = self._catalog.table(run.record.evidence).columns
            for metric in run.record.metrics:
                alike[metric, run.record.levels, reason_column(metric) in stored].append(run)
        columns, parts = schema.level_columns(levels), []
        for (metric, keys, explained), group in alike.items():
            paths = ", ".join(
                literal(self._folder + name) for name in dict.fromkeys(files[run.id] for run in group)
            )
            named = ", ".join(
                f"({literal(run.label)}, {literal(str(self._evidence / files[run.id]))})" for run in group
            )
            source = (
                f"{schema.read_parquet(f'[{paths}]', f'filename = {literal(FILE)}')} AS cells "
                f"JOIN (VALUES {named}) AS runs(run, path) ON cells.{identifier(FILE)} = runs.path"
            )
            reason = f"cells.{identifier(reason_column(metric))}" if explained else "CAST(NULL AS VARCHAR)"
            cells = {columns[level]: f"cells.{identifier(level)}" for level in keys}
            parts.append(
                schema.observed(source, literal(metric), f"cells.{identifier(metric)}", reason, cells)
            )
        self._database.execute(schema.observations_view(parts, levels))

    def _load_run(self, name: str) -> None:
        run = self._catalog.resolve(name, Run)
        # DuckDB ignores ASCII case in names, and the ledger does not.
        if self._run_ids.setdefault(name.encode().lower(), run.id) != run.id:
            raise InputError(
                f"SQL cannot tell the run {name!r} from one whose name differs only in case. "
                f"Write {RUN_SCHEMA}.{identifier(run.id)} for it."
            )
        path = self._folder + _checked_files(self._store, self._catalog, [run])[run.id]
        self._database.execute(
            f"CREATE SCHEMA IF NOT EXISTS {RUN_SCHEMA};"
            f"CREATE OR REPLACE VIEW {RUN_SCHEMA}.{identifier(name)} AS FROM {schema.read_parquet(literal(path))}"
        )


def query_ledger(
    store: Store, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None, reconstruct: Reconstruct
) -> pa.Table:
    """Run one read-only query over the ledger."""
    sql = syntax.decimals_as_doubles(query, _WHERE, longer_than=_EXACT_DECIMAL_LENGTH)
    tree = queries.reading_query(sql, _WHERE, _MACROS)
    refusals: list[LedgerError] = []
    with evidence_database(store) as (database, folder):
        tables = LedgerTables(store, database, folder)
        if _lists_tables(tree):
            return tables.as_table()
        try:
            _load_named(tables, tree)
            if RECONSTRUCT in dict(queries.table_calls(tree)):
                _add_reconstruct(database, store, reconstruct, refusals)
            result = database.sql(sql, params=parameters).to_arrow_table()
        except FAILURES as error:
            raise next(iter(refusals), None) or queries.query_failure(
                error, tables.columns(), _WHERE
            ) from None
    return result.rename_columns(_distinct(result.column_names))


def connect(store: Store, reconstruct: Reconstruct) -> duckdb.DuckDBPyConnection:
    """A database in memory with the schema of ledger.duckdb, and `reconstruct`. Current evidence is checked first."""
    catalog = store.catalog()
    with suppress(InputError):  # A bundle may withhold its rows.
        _checked_files(store, catalog, schema.readable_runs(catalog))
    spill = str(Path(tempfile.gettempdir(), f"evl-{os.urandom(16).hex()}"))
    connection = duckdb.connect(
        config=SETTINGS | {"python_enable_replacements": True, "temp_directory": spill}
    )
    fill_snapshot(connection, catalog, store.path)
    _add_reconstruct(connection, store, reconstruct, [])
    return connection


def _lists_tables(tree: Node) -> bool:
    """DuckDB would list only the tables that happen to be loaded."""
    shows = [part for part in syntax.parts(tree) if part.get("type") == "SHOW_REF" and not part.get("query")]
    if not shows:
        return False
    alone = shows == [tree.get("from_table")] and not tree["where_clause"] and not tree["modifiers"]
    if not alone or tree["select_list"][0]["class"] != "STAR" or "tables" not in shows[0]["table_name"]:
        raise InputError(f"{_WHERE}: give SHOW TABLES by itself, or DESCRIBE and a table's name.")
    return True


def _load_named(tables: LedgerTables, tree: Node) -> None:
    ctes, calls = queries.cte_names(tree), queries.table_calls(tree)
    for path in queries.named_tables(tree):
        # Outside its CTE's scope, DuckDB would read a name that is a path as a file, unchecked.
        name = ".".join(path).lower()
        if not tables.load(path) and (name not in ctes or name.endswith(".parquet")):
            raise InputError(f"{_WHERE}: {tables.unknown(path)}")
    for name in WALKS.keys() & dict(calls).keys():
        tables.load_walk(name)
    if given := [argument for name, call in calls if name == ROWS_OF for argument in syntax.children(call)]:
        tables.load_rows_of([argument.get("literal", {}).get("text") for argument in given])


def _distinct(names: list[str]) -> list[str]:
    """A join repeats names, and a row as a mapping would lose all but one of their values."""
    distinct: dict[str, None] = {}
    for name in names:
        candidate, copies = name, 0
        while candidate in distinct or (copies and candidate in names):
            copies += 1
            candidate = f"{name}_{copies}"
        distinct[candidate] = None
    return list(distinct)
