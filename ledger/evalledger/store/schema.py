"""The ledger's SQL schema: views and macros over the journal's events and the evidence files.

`evl sql`, `Ledger.connect` and ledger.duckdb all create it from here. They differ only in where `journal.events` and
the rows come from. A record kind's columns follow from its model, so a new kind needs no code.
"""

import glob
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from evalledger.expressions.quoting import identifier, literal
from evalledger.identity import Stored
from evalledger.store.catalog import Catalog
from evalledger.store.history import EventLog
from evalledger_schemas.base import Kind, Record, RecordId
from evalledger_schemas.records import RECORD_TYPES, Run
from evalledger_schemas.rules import UNEXPLAINED

Columns = dict[str, str]
"""The SQL of each column, by name."""

TEXT, TEXTS, WHOLE, REAL, FLAG = "VARCHAR", "VARCHAR[]", "BIGINT", "DOUBLE", "BOOLEAN"
EVENT_COLUMNS = "place BIGINT, line BIGINT, type VARCHAR, id VARCHAR, name VARCHAR, body VARCHAR"
OBSERVATIONS = "observations"
ROWS_OF = "rows_of"
RECONSTRUCT = "reconstruct"
FILE = " file"
"""The column that says which file a row is from. No user's column starts with a space."""

_SCALARS = {str: TEXT, int: WHOLE, float: REAL, bool: FLAG}
_OBSERVED = {"run": TEXT, "metric": TEXT, "value": REAL, "missing": TEXT}
_ORDER = "(place << 32) + line"
_KIND = "split_part(id, ':', 2)"
_COMMITS = "(SELECT place, id, body AS event FROM events WHERE type = 'commit')"
_ERASURES = "SELECT id FROM events WHERE type = 'erasure'"
_BATCH_ENTRIES = 512
_EVENTS = "WITH events AS MATERIALIZED (FROM journal.events)"


def pattern(path: Path) -> str:
    """A path as DuckDB must be given it, since it reads *, ? and [ as a pattern."""
    return glob.escape(str(path))


def events_of(entries: str) -> str:
    """The rows of `journal.events`, from a relation that has each entry's text as `content`.

    The commit is line 0, with the entry's hash as its id. A record's `body` is its content, and any other's the event.
    """
    return f"""
        SELECT place, line, type, id,
            CASE type WHEN 'record' THEN fields[4] ->> 'name' WHEN 'name' THEN fields[3] END AS name,
            CASE type WHEN 'record' THEN fields[4] ELSE event END AS body
        FROM (
            SELECT *, CASE line WHEN 0 THEN 'commit' ELSE fields[1] END AS type,
                CASE line WHEN 0 THEN hash ELSE fields[2] END AS id
            FROM (
                SELECT *, json_extract_string(event, ['type', 'id', 'name', 'content']) AS fields
                FROM (
                    SELECT hash, CAST(lines[1] ->> 'place' AS BIGINT) AS place,
                        unnest(range(len(lines))) AS line, unnest(lines) AS event
                    FROM (
                        SELECT substr(content, 10, 32) AS hash, CAST(list_concat(
                            [content -> 'commit'], json_extract(content, '$.events[*]')
                        ) AS VARCHAR[]) AS lines
                        FROM {entries}))))"""


def insertions(history: EventLog, table: str, after: int = 0) -> Iterator[str]:
    """Statements that put into a table the events after a place. Each entry is checked against its hash."""
    places = iter(range(after + 1, history.head + 1))
    while batch := list(islice(places, _BATCH_ENTRIES)):
        # As one literal, since importing pyarrow would take longer than most commands.
        texts = b"\x1e".join(bytes(history.entry(place).data) for place in batch).decode()
        entries = f"(SELECT unnest(string_split({literal(texts)}, chr(30))) AS content)"
        yield f"INSERT INTO {table} {events_of(entries)}"


def _alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, apart from None."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _alternatives(arguments[0])
    if origin in (Union, UnionType):
        return [found for argument in arguments for found in _alternatives(argument)]
    return [] if annotation is NoneType else [annotation]


def _column_type(annotation: Any) -> str | None:
    """None for a column of JSON text."""

    def type_of(plain: Any) -> str | None:
        if get_origin(plain) is tuple:
            return TEXTS if _column_type(get_args(plain)[0]) == TEXT else None
        return TEXT if get_origin(plain) is Literal else _SCALARS.get(plain)

    types = set(map(type_of, _alternatives(annotation)))
    return types.pop() if len(types) == 1 else None


def _is_model(annotation: Any) -> bool:
    return (
        get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)
    )


def _field(source: str, name: str, field: FieldInfo, depth: int = 0) -> str:
    """A field of a stored object as JSON, with the defaults that its canonical form leaves out."""
    value = _completed(f"({source} -> {literal(name)})", field.annotation, depth)
    if field.is_required() or field.default is None:
        return value
    default = json.dumps(
        to_jsonable_python(field.get_default(call_default_factory=True)), separators=(",", ":")
    )
    return f"coalesce({value}, CAST({literal(default)} AS JSON))"


def _completed(value: str, annotation: Any, depth: int) -> str:
    """A JSON value, with the defaults of any model in it."""
    member = f"member{depth}"
    for plain in _alternatives(annotation):
        origin, arguments = get_origin(plain), get_args(plain)
        if _is_model(plain):
            fields = plain.model_fields.items()
            pairs = ", ".join(
                f"{literal(name)}, {_field(value, name, field, depth)}" for name, field in fields
            )
            return f"CASE json_type({value}) WHEN 'OBJECT' THEN json_object({pairs}) ELSE {value} END"
        if origin is tuple and (inner := _completed(member, arguments[0], depth + 1)) != member:
            return f"to_json([{inner} FOR {member} IN json_extract({value}, '$[*]')])"
        if origin is dict and (inner := _completed(member, arguments[1], depth + 1)) != member:
            return f"to_json(map(json_keys({value}), [{inner} FOR {member} IN json_extract({value}, '$.*')]))"
    return value


def _column(name: str, field: FieldInfo) -> str:
    value, kind = _field("body", name, field), _column_type(field.annotation)
    if kind is None:
        return f"nullif(CAST({value} AS VARCHAR), 'null')"
    return f"({value} ->> '$')" if kind == TEXT else f"CAST({value} AS {kind})"


def _said(event_type: str, choose: str = "arg_max") -> str:
    """For each id, the event of this type that counts, as `event`."""
    return (
        f"(SELECT id, {choose}(body, {_ORDER}) AS event FROM events WHERE type = '{event_type}' GROUP BY id)"
    )


def _at(event: str, path: str, kind: str = TEXT) -> str:
    return f"CAST({event}.event ->> '$.{path}' AS {kind})"


def _count(path: str) -> str:
    return _at("said", f"result.coverage.{path}", WHOLE)


_ELIGIBLE = f"({_count('expected')} - {_count('ineligible')})"
_SHARES = [
    f"{_count('scored')} / {_ELIGIBLE}",
    *(f"{_count(f'{units}.scored')} / {_count(f'{units}.expected')}" for units in ("items", "outputs")),
]
_FROM_EVENTS: dict[Kind, tuple[str, Columns]] = {
    "dataset": (f"{_said('role')} AS said USING (id)", {"role": _at("said", "role")}),
    "run": (
        f"{_said('evidence')} AS said ON said.id = (body ->> 'evidence')",
        {"rows": _at("said", "table.rows", WHOLE), "erased": f"added.id IN ({_ERASURES})"},
    ),
    "claim": (
        f"{_said('check')} AS said USING (id)",
        {
            "status": f"coalesce({_at('said', 'check.status')}, 'unverifiable')",
            "recomputed": _at("said", "check.recomputed", REAL),
            "number": _at("said", "check.number"),
        },
    ),
    "number": (
        f"{_said('result', 'arg_min')} AS said USING (id)",
        {
            "run": _at("said", "result.run"),
            "value": _at("said", "result.value", REAL),
            "se": _at("said", "result.se", REAL),
            "low": _at("said", "result.interval[0]", REAL),
            "high": _at("said", "result.interval[1]", REAL),
            "unit": _at("said", "result.unit"),
            "expected": _count("expected"),
            "scored": _count("scored"),
            "coverage": f"CASE {_ELIGIBLE} WHEN 0 THEN 0 ELSE least({', '.join(_SHARES)}) END",
            "result": _at("said", "result"),
        },
    ),
}
_RECORDS: Columns = {
    "id": "added.id",
    "kind": "added.kind",
    "name": "added.name",
    "current": "added.name IS NULL OR holders.id IS NOT NULL",
    "place": "added.position >> 32",
    "about": f"coalesce({_at('described', 'about')}, '{{}}')",
}


def _listed(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{sql} AS {identifier(name)}" for name, sql in columns.items())


def _of_kind(kind: Kind | None) -> str:
    return f" AND starts_with(id, 'evl:{kind}:')" if kind else ""


def _added(kind: Kind | None) -> str:
    """Each record once. Two ledgers that were joined may each have added it."""
    return f"""(
        SELECT id, {_KIND} AS kind, min({_ORDER}) AS position, any_value(name) AS name, any_value(body) AS body
        FROM events WHERE type = 'record'{_of_kind(kind)} GROUP BY id) AS added"""


def _holders(kind: Kind | None) -> str:
    return f"""(
        SELECT arg_max(id, {_ORDER}) AS id FROM events WHERE type = 'name'{_of_kind(kind)}
        GROUP BY {_KIND}, name) AS holders"""


def _is_or_rests_on(ids: str) -> str:
    return f"""added.id IN (
        WITH RECURSIVE reached(id) AS (
            {ids} UNION SELECT child FROM ({_lineage(f"EXISTS ({ids})")}) JOIN reached ON parent = reached.id)
        FROM reached)"""


def _records(kind: Kind | None = None) -> str:
    columns, joined = dict(_RECORDS), ""
    if kind:
        said, more = _FROM_EVENTS.get(kind, ("", {}))
        fields = RECORD_TYPES[kind].model_fields.items()
        columns |= more | {
            name: _column(name, field) for name, field in fields if name not in ("kind", "name")
        }
        joined = said and f"LEFT JOIN {said}"
        del columns["kind"]
    if kind == "number":
        columns["erased"] = _is_or_rests_on(f"{_ERASURES} AND starts_with(id, 'evl:run:')")
    if kind in ("run", "number"):
        columns["retracted"] = _is_or_rests_on("SELECT id FROM events WHERE type = 'retraction'")
    return f"""
        SELECT {_listed(columns)}
        FROM {_added(kind)} LEFT JOIN {_holders(kind)} USING (id)
            LEFT JOIN {_said("about")} AS described USING (id) {joined}
        ORDER BY added.position"""


def _holds_ids(annotation: Any, metadata: Sequence[Any] = ()) -> bool:
    if get_args(RecordId)[1] in (*metadata, annotation):
        return True
    if _is_model(annotation):
        return any(_holds_ids(field.annotation, field.metadata) for field in annotation.model_fields.values())
    return any(map(_holds_ids, get_args(annotation)))


def _citing_fields(record_type: type[Record]) -> dict[str, str]:
    """For each key of `parents()`, the field whose JSON holds those ids."""
    fields = record_type.model_fields.items()
    nests = record_type.parents is not Record.parents
    typed = (name for name, field in fields if nests and _holds_ids(field.annotation, field.metadata))
    citing = {name: name for name in (*record_type.parent_fields(), *typed)}
    return citing | ({"variations": "sensitivity"} if record_type is RECORD_TYPES["plan"] else {})


def _lineage(condition: str = "true") -> str:
    citing: list[tuple[str | bool, ...]] = [
        (kind, name, field, name in record_type.parent_fields())
        for kind, record_type in RECORD_TYPES.items()
        for name, field in _citing_fields(record_type).items()
    ]
    rows = ", ".join(f"({', '.join(map(literal, row))})" for row in citing)
    return f"""
        SELECT child, field, unnest(CASE WHEN repeats THEN parents ELSE list_distinct(parents) END) AS parent
        FROM (
            SELECT id AS child, field, repeats, regexp_extract_all(
                json_extract(body, path), '"(evl:[a-z]+:[0-9a-f]{{32}})"', 1) AS parents
            FROM {_added(None)} JOIN (VALUES {rows}) AS citing(kind, field, path, repeats) USING (kind)
            WHERE {condition})"""


def _commits() -> str:
    columns = {
        "place": "place",
        "hash": "id",
        "time": _at("said", "time", "TIMESTAMPTZ"),
        **{name: _at("said", name) for name in ("author", "tool", "command")},
        "git_commit": _at("said", "git.commit"),
        "git_dirty": _at("said", "git.dirty", FLAG),
    }
    return f"SELECT {_listed(columns)} FROM {_COMMITS} AS said ORDER BY place"


def _evidence() -> str:
    columns = {
        "digest": "id",
        "file": _at("said", "file"),
        "size": _at("said", "size", WHOLE),
        "rows": _at("said", "table.rows", WHOLE),
        "levels": "json_extract_string(event, '$.table.levels[*]')",
        "counts": _at("said", "table.counts"),
        "columns": _at("said", "table.columns"),
    }
    return f"SELECT {_listed(columns)} FROM {_said('evidence')} AS said ORDER BY digest"


def _table_name(kind: Kind) -> str:
    # REFERENCES is a keyword of SQL.
    return "reference_sets" if kind == "references" else f"{kind}s"


CATALOG_TABLES: dict[str, Callable[[], str]] = {
    "records": _records,
    **{_table_name(kind): partial(_records, kind) for kind in RECORD_TYPES},
    "lineage": _lineage,
    "commits": _commits,
    "evidence": _evidence,
}
WALKS = {"lineage_of": ("child", "parent"), "dependents_of": ("parent", "child")}
"""The macros that follow citations, each with the columns of `lineage` that it goes from and to."""


def catalog_view(name: str) -> str:
    """The statement that creates one of the catalog's tables."""
    return f"CREATE OR REPLACE VIEW {name} AS {_EVENTS} {CATALOG_TABLES[name]()}"


def walk_macro(name: str) -> str:
    """The statement that creates `lineage_of`, which includes the record itself, or `dependents_of`."""
    source, target = WALKS[name]
    start = "SELECT id FROM matched"
    if name == "dependents_of":
        start = "SELECT child FROM edges JOIN matched ON parent = id"
    return f"""
        CREATE OR REPLACE MACRO {name}(wanted) AS TABLE
        WITH RECURSIVE events AS MATERIALIZED (FROM journal.events),
        known AS MATERIALIZED (
            SELECT id, kind, name, position, holders.id IS NOT NULL AS holds
            FROM {_added(None)} LEFT JOIN {_holders(None)} USING (id)),
        edges AS MATERIALIZED ({_lineage()}),
        named AS (
            SELECT id FROM known
            WHERE holds AND nfc_normalize(wanted) IN (name, kind || ':' || name)
                OR starts_with(wanted, 'evl:') AND starts_with(id, wanted)),
        matched AS (
            SELECT unnest(coalesce(
                (SELECT list(id) FROM named),
                (SELECT list(id) FROM known WHERE holds AND name GLOB nfc_normalize(wanted)),
                error('No record matches ''' || wanted || '''. See the table records.'))) AS id),
        reached(id) AS ({start} UNION SELECT {target} FROM edges JOIN reached ON {source} = reached.id)
        SELECT id, kind, name FROM known SEMI JOIN reached USING (id) ORDER BY position"""


def run_files() -> str:
    """Each unerased run, with its `id`, its name as `run`, `current`, `levels`, `metrics`, `file` and `rows`.

    `columns` has each column's type, as JSON. `place` and `time` are those of the commit that added it.
    """
    return f"""
        {_EVENTS}
        SELECT added.id, added.name AS run, holders.id IS NOT NULL AS current,
            json_extract_string(body, '$.levels[*]') AS levels,
            json_extract_string(body, '$.metrics[*]') AS metrics, {_at("said", "file")} AS file,
            {_at("said", "table.rows", WHOLE)} AS rows, {_at("said", "table.columns")} AS columns,
            commits.place, CAST(commits.event ->> 'time' AS TIMESTAMPTZ) AS time
        FROM {_added("run")} LEFT JOIN {_holders("run")} USING (id)
            JOIN {_said("evidence")} AS said ON said.id = (body ->> 'evidence')
            JOIN {_COMMITS} AS commits ON commits.place = added.position >> 32
        WHERE added.id NOT IN ({_ERASURES})"""


def level_columns(levels: Collection[str]) -> dict[str, str]:
    """The name of each level's column in `observations`."""
    columns = {}
    for level in levels:
        name = level
        while name in _OBSERVED or (name != level and name in levels):
            name += "_level"
        columns[level] = name
    return columns


def observed(source: str, metric: str, score: str, reason: str, keys: Mapping[str, str]) -> str:
    """Rows of `observations`. What the evidence leaves implied is spelt out, so avg(value) takes only eligible scores.

    `source` has the column `run`, and `keys` the SQL of each level's column."""
    columns = {
        "run": "runs.run",
        "metric": metric,
        "value": f"CASE WHEN {reason} IS NULL THEN {score} END",
        "missing": f"coalesce({reason}, CASE WHEN {score} IS NULL THEN {literal(UNEXPLAINED)} END)",
    }
    return f"SELECT {_listed(columns | dict(keys))} FROM {source}"


def observations_view(parts: Sequence[str], levels: Collection[str]) -> str:
    """The statement that creates `observations` from some results of `observed`."""
    types = _OBSERVED | dict.fromkeys(level_columns(levels).values(), TEXT)
    empty = f"SELECT {_listed({name: f'CAST(NULL AS {kind})' for name, kind in types.items()})} WHERE false"
    return f"CREATE OR REPLACE VIEW {OBSERVATIONS} AS {' UNION ALL BY NAME '.join([empty, *parts])}"


def read_parquet(paths: str, *options: str) -> str:
    """A scan of the files that this SQL names. DuckDB would take a folder named like clip=3 for a column.

    Without union_by_name, each scan of a query holds a file open from the start, and many exhaust the descriptors.
    """
    return (
        f"read_parquet({', '.join([paths, 'hive_partitioning = false', 'union_by_name = true', *options])})"
    )


def readable_runs(catalog: Catalog) -> list[Stored[Run]]:
    """The current runs, but for those whose rows were erased."""
    erased = {erasure.id for erasure in catalog.erasures()}
    return [run for run in catalog.current(Run) if run.id not in erased]
