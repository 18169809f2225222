"""ledger.duckdb: the SQL schema over a snapshot of the journal's events, and over the entries that came after it.

The views read those entries themselves, so the file shows every commit without being written again. The library never
answers from it. Its SQL keeps to what DuckDB 1.4 knows, since a BI tool's driver may be older than ours.
"""

import errno
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import duckdb

from evalledger.errors import StorageError
from evalledger.expressions.engine import SETTINGS, cause
from evalledger.expressions.quoting import identifier, literal
from evalledger.store import files, schema
from evalledger.store.catalog import Catalog, natural_order
from evalledger.store.journal import EVIDENCE, FORMAT_FILE, JOURNAL, SNAPSHOT_FILE, entry_name, tool
from evalledger.store.schema import FILE, REAL, RECONSTRUCT, TEXT
from evalledger.store.stamps import (
    LONGEST_TAIL,
    MOST_DIRECT_METRICS,
    Stamp,
    has_numbers_in,
    layout,
    save_stamp,
    text_columns,
)
from evalledger.store.unmerged import signature
from evalledger_schemas.records import Run

MOST_VIEWS = 1000

_FULL = (errno.ENOSPC, errno.EDQUOT)
_NOTE = "The views read the commits after this place from the journal."
_STORED_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "float": REAL, "text": TEXT, "vector": "BLOB"}
# With DuckDB's usual blocks, an empty ledger's file would take 800 KB.
_FILE_OPTIONS = "STORAGE_VERSION 'v1.0.0', BLOCK_SIZE 16384"
# A query may list the evidence just before a commit, and the journal just after it.
_JUST_NOW_MS = 60_000
_FILES = "*-*.parquet"
# With a parameter, DuckDB opens no file until the macro is called, so a damaged one cannot stop a rebuild.
_CELLS = f"journal.cells({literal(_FILES)})"
_ROW = '" row"'
"""An alias that no user's column has. DuckDB would take the column for the whole row."""
_RUN_ROWS = "journal.run_rows(run_name, run_id, run_file, run_columns)"


def attach(path: Path, options: str) -> duckdb.DuckDBPyConnection:
    """A database in memory, with a file attached as `ledger`. It fetches no extension and spills nowhere."""
    connection = duckdb.connect(":memory:", config=SETTINGS)
    connection.execute("SET enable_progress_bar = false")
    return connection.execute(f"ATTACH {literal(str(path))} AS ledger (TYPE duckdb, {options})")


def attach_to_read(path: Path) -> duckdb.DuckDBPyConnection:
    """Attach a snapshot read-only. The file may be a stranger's, so nothing in it may reach another."""
    return attach(path, "READ_ONLY").execute(
        "SET enable_external_access = false; SET lock_configuration = true"
    )


def stamp_in(connection: duckdb.DuckDBPyConnection) -> Stamp | None:
    """What an attached snapshot says of itself, whichever release built it."""
    rows = connection.execute("SELECT to_json(s)::TEXT FROM ledger.snapshot AS s LIMIT 1").fetchall()
    return Stamp.parse(rows[0][0]) if rows else None


def read_stamp(root: Path) -> Stamp | None:
    """The stamp in a ledger's snapshot, if it can be read."""
    with suppress(duckdb.Error), attach_to_read(root / SNAPSHOT_FILE) as connection:
        return stamp_in(connection)
    return None


def _events(stamp: Stamp) -> str:
    """The snapshot's events and the later entries', or every entry's if the journal does not go on from it.

    The later entries are tried by name: picking them from a listing of a long journal takes several times as long.
    """
    root = Path(stamp.folder)
    folder = schema.pattern(root / JOURNAL) + os.sep

    def texts(paths: str) -> str:
        return f"SELECT content FROM read_text({paths})"

    def entry(place: int) -> str:
        return texts(literal(folder + entry_name(place)))

    goes_on, later = "false", ""
    if stamp.place:
        goes_on = f"""EXISTS ({entry(stamp.place)} WHERE substr(content, 10, 32) = {literal(stamp.hash)})
            AND NOT EXISTS ({entry(stamp.place + LONGEST_TAIL)})"""
        places = f"range({stamp.place + 1}, {stamp.place + LONGEST_TAIL + 1})"
        names = f"[{literal(folder)} || printf('%08d.json', place) FOR place IN {places}]"
        later = f"{texts(names)} WHERE (FROM state) UNION ALL"
    moved = f"The ledger is no longer in {root}. Run any evl command on it, and open {SNAPSHOT_FILE} again."
    here = f"{texts(literal(schema.pattern(root / FORMAT_FILE)))} WHERE contains(content, {literal(stamp.ledger)})"
    return f"""
        WITH state AS MATERIALIZED (SELECT CASE WHEN EXISTS ({here}) THEN {goes_on} ELSE error({literal(moved)}) END),
        entries AS ({later} {texts(literal(folder + "[0-9]" * 8 + ".json"))} WHERE NOT (FROM state))
        FROM journal.compacted WHERE (FROM state) UNION ALL {schema.events_of("entries")}"""


def _typed_nulls(columns: dict[str, str]) -> str:
    cells = ", ".join(f"CAST(NULL AS {kind}) AS {identifier(name)}" for name, kind in columns.items())
    return f"SELECT {cells} WHERE false"


def _observations(stamp: Stamp) -> str:
    """The commonest metrics are read as columns. Any other is looked up in each row, which needs no new view."""
    keys = {
        column: f"CASE WHEN list_contains(runs.levels, {literal(level)}) THEN {_ROW}.{identifier(level)}::VARCHAR END"
        for level, column in schema.level_columns(stamp.levels).items()
    }

    # The columns that the view names need not be in any file.
    known = dict.fromkeys(stamp.levels, TEXT) | {f"{metric}_missing": TEXT for metric in stamp.metrics}
    known |= dict.fromkeys(stamp.metrics, REAL) | {FILE: TEXT}
    cells = f"(FROM {_CELLS} UNION ALL BY NAME {_typed_nulls(known)})"

    def joined(condition: str) -> str:
        runs = f"SELECT * FROM (SELECT *, unnest(metrics) AS metric FROM listed) WHERE {condition}"
        return f"{cells} AS {_ROW} JOIN ({runs}) AS runs ON {_ROW}.{identifier(FILE)} = runs.path"

    parts = [
        schema.observed(
            joined(f"metric = {literal(metric)}"),
            literal(metric),
            f"TRY_CAST({_ROW}.{identifier(metric)} AS DOUBLE)",
            f"CAST({_ROW}.{identifier(f'{metric}_missing')} AS VARCHAR)",
            keys,
        )
        for metric in stamp.metrics
    ]
    others = f"NOT list_contains([{', '.join(map(literal, stamp.metrics))}]::VARCHAR[], metric)"
    pointer = "'/' || replace(replace(runs.metric, '~', '~0'), '/', '~1')"
    score, reason = (
        f"json_extract_string(to_json({_ROW}), {pointer}{end})" for end in ("", " || '_missing'")
    )
    parts.append(schema.observed(joined(others), "runs.metric", f"CAST({score} AS DOUBLE)", reason, keys))
    listed = "WITH listed AS MATERIALIZED (FROM journal.run_paths(NULL))"
    return schema.observations_view([f"({listed} {' UNION ALL '.join(parts)})"], stamp.levels)


class _RunFile(NamedTuple):
    id: str
    run: str
    place: int
    rows: int
    levels: list[str]
    metrics: list[str]
    current: bool
    file: str
    columns: str


def _run_files(connection: duckdb.DuckDBPyConnection) -> list[_RunFile]:
    """In order of their names. The catalog would read every entry again for these."""
    query = f"SELECT {', '.join(_RunFile._fields)} FROM ({schema.run_files()})"
    runs = map(_RunFile._make, connection.execute(query).fetchall())
    return sorted(runs, key=lambda run: (natural_order(run.run), run.place))


def _text_columns(connection: duckdb.DuckDBPyConnection) -> set[str]:
    query = "SELECT DISTINCT body ->> '$.table.columns' FROM journal.events WHERE type = 'evidence'"
    return {
        name for (types,) in connection.execute(query).fetchall() for name in text_columns(json.loads(types))
    }


def _rows_of(apart: list[_RunFile]) -> str:
    """DuckDB needs the columns before it reads the journal, so it scans all files, and opens that of the run.

    A column that is text in any file is text in that scan. The runs that have numbers there get a scan of their own.
    """
    known = {run.id: run.file for run in apart} | {run.run: run.file for run in apart if run.current}
    cases = "".join(f"WHEN {literal(name)} THEN {literal(file)} " for name, file in known.items())
    scanned = f"CASE nfc_normalize(wanted) {cases} ELSE {literal(_FILES)} END" if known else literal(_FILES)
    return f"""
        CREATE MACRO {schema.ROWS_OF}(wanted) AS TABLE
        SELECT * EXCLUDE ({identifier(FILE)}) FROM journal.cells({scanned}) WHERE {identifier(FILE)} = (
            SELECT CASE WHEN count(*) <> 1 THEN error('No one run matches ''' || wanted || '''. See the table runs.')
                WHEN min(path) GLOB '*' || {scanned} THEN min(path)
                ELSE error('Another run now has the name ' || wanted || '. Run any evl command, and reconnect.') END
            FROM journal.run_paths(wanted))"""


def _run_views(catalog: Catalog, runs: list[_RunFile]) -> Iterator[str]:
    taken: set[str] = set()
    for newest in sorted(runs, key=lambda run: run.place)[-MOST_VIEWS:]:
        run = catalog.get(newest.id, Run)
        # DuckDB ignores case in names.
        name = run.id if run.label.lower() in taken else run.label
        taken.add(name.lower())
        stored = catalog.evidence(run.record.evidence)
        columns = (
            f"{identifier(column)} {_STORED_TYPES[kind]}" for column, kind in stored.table.columns.items()
        )
        arguments = [*map(literal, (run.label, run.id, stored.file)), f"NULL::STRUCT({', '.join(columns)})"]
        yield f"CREATE VIEW run.{identifier(name)} AS FROM journal.run_rows({', '.join(arguments)})"


def _readers(stamp: Stamp, *, has_evidence: bool) -> Iterator[str]:
    """The macros and the view through which all others reach the ledger's files."""
    folder = Path(stamp.folder) / EVIDENCE
    prefix = schema.pattern(folder) + os.sep
    every = literal(prefix + _FILES)
    options = [
        f"filename = {literal(FILE)}",
        *["allow_empty = true"] * (not has_evidence),
    ]
    yield f"""
        CREATE OR REPLACE MACRO journal.cells(files) AS TABLE
        FROM {schema.read_parquet(f"{literal(prefix)} || files", *options)}
        UNION ALL BY NAME {_typed_nulls({FILE: TEXT})}"""
    yield f"""
        CREATE OR REPLACE MACRO journal.run_paths(wanted) AS TABLE
        WITH chosen AS MATERIALIZED (
            SELECT run, levels, metrics, {literal(f"{folder}{os.sep}")} || file AS path,
                place > {stamp.place} AND epoch_ms(now()) - epoch_ms(time) < {_JUST_NOW_MS} AS just_now
            FROM ({schema.run_files()})
            WHERE current AND (wanted IS NULL OR run = nfc_normalize(wanted))
                OR starts_with(wanted, 'evl:run:') AND starts_with(id, wanted))
        SELECT * EXCLUDE (just_now) FROM chosen WHERE CASE WHEN just_now OR path IN (FROM glob({every})) THEN true
            ELSE error('The rows of the run ' || run || ' are missing. Run evl verify.') END"""
    yield f"""
        CREATE OR REPLACE MACRO {_RUN_ROWS} AS TABLE
        FROM {schema.read_parquet(f"{literal(prefix)} || run_file")} WHERE (
            SELECT CASE WHEN arg_max(id, (place << 32) + line) = run_id THEN true ELSE error(
                'Another run now has the name ' || run_name || '. Read it with rows_of(NAME), or run evl tidy.') END
            FROM journal.events WHERE type = 'name' AND name = run_name AND starts_with(id, 'evl:run:'))"""
    yield f"CREATE OR REPLACE VIEW journal.events AS {_events(stamp)}"


def fill_snapshot(
    connection: duckdb.DuckDBPyConnection, catalog: Catalog, root: Path, earlier: Stamp | None = None
) -> Stamp:
    """Create the schema in the connection's current database. `earlier` is that of a snapshot attached as such."""
    history = catalog.history
    connection.execute("CREATE SCHEMA journal; CREATE SCHEMA run")
    connection.execute(f"CREATE TABLE journal.compacted ({schema.EVENT_COLUMNS})")
    if earlier:
        connection.execute("INSERT INTO journal.compacted FROM earlier.journal.compacted")
    for statement in schema.insertions(history, "journal.compacted", earlier.place if earlier else 0):
        connection.execute(statement)
    # DuckDB binds a view as it is created. This stand-in, and those below, spare it from reading the ledger's files.
    connection.execute("CREATE VIEW journal.events AS FROM journal.compacted")
    every, texts = _run_files(connection), _text_columns(connection)
    runs = [run for run in every if run.current]
    apart = [run for run in every if has_numbers_in(json.loads(run.columns), texts)]
    apart = sorted(apart, key=lambda run: run.place)[-MOST_VIEWS:]
    rows: Counter[str] = Counter()
    for run in runs:
        for metric in run.metrics:
            rows[metric] += run.rows
    stamp = Stamp(
        history.head,
        history.head_hash,
        history.format.ledger,
        str(root),
        layout(),
        tuple(dict.fromkeys(level for run in runs if run.metrics for level in run.levels)),
        tuple(metric for metric, _ in rows.most_common(MOST_DIRECT_METRICS)),
        tuple(sorted(texts)),
        tuple(run.run for run in apart if run.current),
    )
    no_runs = _typed_nulls({"run": TEXT, "levels": schema.TEXTS, "metrics": schema.TEXTS, "path": TEXT})
    no_reconstruct = "reconstruct() needs evalledger. Use evl sql, or Ledger.connect() in Python."
    statements = [
        f"CREATE MACRO journal.cells(files) AS TABLE {_typed_nulls({FILE: TEXT, ' other': TEXT})}",
        f"CREATE MACRO journal.run_paths(wanted) AS TABLE {no_runs}",
        f"CREATE MACRO {_RUN_ROWS} AS TABLE SELECT unnest(run_columns)",
        *map(schema.catalog_view, schema.CATALOG_TABLES),
        *map(schema.walk_macro, schema.WALKS),
        _observations(stamp),
        _rows_of(apart),
        f"CREATE MACRO {RECONSTRUCT}(wanted) AS TABLE SELECT error({literal(no_reconstruct)}) AS name",
        *_run_views(catalog, runs),
        *_readers(stamp, has_evidence=bool(runs)),
        f"CREATE TABLE snapshot AS SELECT {_stamp_columns(stamp)}",
    ]
    connection.execute(";\n".join(statements))
    return stamp


def _stamp_columns(stamp: Stamp) -> str:
    # An earlier release checks only a file whose tool is its own.
    built_by = f"{tool()}, layout {stamp.layout}"
    texts = {name: getattr(stamp, name) for name in ("hash", "ledger", "folder", "layout")}
    cells = (
        f"{literal(text)} AS {name}" for name, text in (texts | {"tool": built_by, "note": _NOTE}).items()
    )
    return ", ".join([f"{stamp.place}::BIGINT AS place", *cells])


def build(path: Path, catalog: Catalog, root: Path, earlier: Stamp | None = None) -> Stamp:
    """Write to a new file the snapshot of a ledger that is in `root`."""
    with attach(path, _FILE_OPTIONS) as connection:
        earlier = earlier and _attach_earlier(connection, root, earlier)
        connection.execute("USE ledger; BEGIN")
        stamp = fill_snapshot(connection, catalog, root, earlier)
        connection.execute("COMMIT; CHECKPOINT ledger")
    return stamp


def _attach_earlier(connection: duckdb.DuckDBPyConnection, root: Path, earlier: Stamp) -> Stamp | None:
    """None if the file is locked or damaged, or another writer has just replaced it."""
    with suppress(duckdb.Error):
        connection.execute(f"ATTACH {literal(str(root / SNAPSHOT_FILE))} AS earlier (TYPE duckdb, READ_ONLY)")
        if connection.execute("SELECT hash FROM earlier.snapshot").fetchall() == [(earlier.hash,)]:
            return earlier
    return None


def write_snapshot(catalog: Catalog, earlier: Stamp | None = None) -> Stamp:
    """Build ledger.duckdb, and swap it in. With `earlier`, the events up to there are copied from the old file."""
    root = catalog.history.journal.root
    with files.replacing(root, SNAPSHOT_FILE) as path:
        try:
            # Elsewhere, since DuckDB cannot write in a folder with ? in its path.
            with tempfile.TemporaryDirectory(prefix="evl-") as folder:
                stamp = build(aside := Path(folder, SNAPSHOT_FILE), catalog, root, earlier)
                shutil.copyfile(aside, path)
            built = signature(path)
            # DuckDB would replay onto the new file a log that somebody's edit of the old one left.
            files.discard(root / f"{SNAPSHOT_FILE}.wal")
        except duckdb.Error as error:
            if full := next((code for code in _FULL if os.strerror(code) in str(error)), None):
                raise OSError(full, os.strerror(full)) from error
            raise StorageError(
                f"Cannot write {root / SNAPSHOT_FILE}: {cause(error)} Run `evl tidy`."
            ) from error
    save_stamp(root, stamp, built)
    return stamp


def contents(connection: duckdb.DuckDBPyConnection) -> dict[str, object]:
    """What an attached snapshot holds, by description. Views and macros are given as text, so that none is run."""
    listings = {
        "table": "table_name, sql FROM duckdb_tables()",
        "view": "view_name, sql FROM duckdb_views()",
        "macro": "function_name, macro_definition FROM duckdb_functions()",
    }
    found: dict[str, object] = {}
    for what, listing in listings.items():
        query = f"SELECT schema_name, {listing} WHERE database_name = 'ledger'"
        for folder, name, text in connection.execute(query).fetchall():
            described = f"{what} {name if folder == 'main' else f'{folder}.{name}'!r}"
            if what == "table" and name != "snapshot":
                table = f"ledger.{identifier(folder)}.{identifier(name)}"
                text = text, connection.execute(f"SELECT count(*), sum(hash(t)) FROM {table} AS t").fetchall()
            found[described] = text
    return found
