"""Whole queries: checking that one only reads, the tables and columns that it names, and `record --select`."""

import copy
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

import duckdb
import pyarrow as pa

from evalledger.errors import InputError, suggestion
from evalledger.expressions import syntax
from evalledger.expressions.engine import cause, open_database
from evalledger.expressions.evaluation import FAILURES, register
from evalledger.expressions.parsing import SCALAR_FUNCTIONS, SHAPING_FUNCTIONS, check_names
from evalledger.expressions.syntax import NAN, NAN_TEXT, NUMBER_TYPES, Node, is_comparison
from evalledger_schemas.base import fold_header

TABLE_FUNCTIONS = frozenset({"generate_series", "json_each", "json_tree", "range", "unnest"})

# DuckDB classes `WITH x AS (COPY ...) SELECT 1` as a SELECT, so each node is checked.
_READING_NODES = frozenset({"CTE_NODE", "RECURSIVE_CTE_NODE", "SELECT_NODE", "SET_OPERATION_NODE"})
SOURCE = "source"

_QUERY_WORDS = ("FROM", "PIVOT", "SELECT", "UNPIVOT", "WITH")
_ALLOWED = SCALAR_FUNCTIONS | SHAPING_FUNCTIONS | TABLE_FUNCTIONS


def reading_query(sql: str, where: str, macros: Iterable[str] = ()) -> Node:
    """The tree of `sql`, which must be one statement that reads tables or these macros, and does nothing else."""
    allowed = TABLE_FUNCTIONS.union(macros)
    queries = syntax.statements(sql, where)
    if queries is not None and len(queries) != 1:
        raise InputError(f"{where}: expected one query, and found {len(queries)}. Give a single SELECT.")
    if queries is None or any(map(_writes, syntax.parts(queries))):
        pivot = (
            " A PIVOT must list its values: ON column IN ('a', 'b')."
            if "PIVOT" in syntax.words(sql, where)
            else ""
        )
        raise InputError(f"{where}: this is read-only, and runs only queries. Give a single SELECT.{pivot}")
    for name, _ in table_calls(queries[0]):
        if name not in allowed:
            raise InputError(
                f"{where}: {name}() is not allowed, since a query cannot reach files or settings. "
                f"The table functions are {', '.join(sorted(allowed))}."
            )
    return queries[0]


def table_calls(query: Node) -> list[tuple[str, Node]]:
    """Each call of a table function, with its name."""
    calls = (part["function"] for part in syntax.parts(query) if part.get("type") == "TABLE_FUNCTION")
    return [(syntax.function_name(call), call) for call in calls]


def _writes(part: Node) -> bool:
    kind = str(part.get("type"))
    return kind.endswith("_NODE") and kind not in _READING_NODES


def named_tables(query: Node) -> list[tuple[str, ...]]:
    """The path of each table that a query names, such as ("evidence", "v2"), its own CTEs included."""
    paths = (
        part["qualified_name"]["path"] for part in syntax.parts(query) if part.get("type") == "BASE_TABLE"
    )
    return list(dict.fromkeys(map(tuple, paths)))


def cte_names(query: Node) -> set[str]:
    """The names that a query's WITH clauses define, in lower case."""
    return {
        cte["key"].lower() for part in syntax.parts(query) for cte in part.get("cte_map", {}).get("map", ())
    }


def query_failure(error: Exception, columns: Iterable[str], where: str) -> InputError:
    """The error for a query that DuckDB refused, with a suggestion for a misspelt column."""
    unknown = re.search(
        r'(?:Referenced column|does not have a column named) "(.*?)"(?: |$)', str(error), re.M
    )
    if unknown:
        choices = dict.fromkeys(columns)
        return InputError(f"{where}: there is no column {unknown[1]!r}. {suggestion(unknown[1], choices)}")
    return InputError(f"{where}: {cause(error)}")


def select(sql: str, table: pa.Table, where: str) -> pa.Table:
    """Run a SELECT, or just a select list, over `table`. It is called `source`, and FROM is optional."""
    first = next((word for word in syntax.words(sql, where) if word != "("), "")
    complete = sql if first in _QUERY_WORDS else f"SELECT {sql}"
    query = reading_query(syntax.decimals_as_doubles(complete, where), where)
    _check_repeatable(query, where)
    _default_to_source(query)
    # One thread, so that sums, lists and the numbering of rows come out the same each time.
    with open_database(threads=1) as database:
        try:
            register(database, SOURCE, table)
            _refuse_text_with_number_in_query(query, database, where)
            return database.sql(syntax.statement_sql(query)).to_arrow_table()
        except FAILURES as error:
            raise query_failure(error, table.column_names, where) from None


def referenced_columns(sql: str) -> set[str]:
    """The folded names that a query or a select list uses as columns."""
    return _references(_trees(sql))


def defined_columns(sql: str) -> Iterator[tuple[str, set[str], bool]]:
    """Each column that a query or a select list names anew, its inputs, and whether it only renames one."""
    for part in syntax.parts(_trees(sql)):
        if part.get("alias") and "class" in part:
            yield fold_header(part["alias"]), _references(part), part["class"] == "COLUMN_REF"
        for renaming in part.get("rename_list", ()):
            yield fold_header(renaming["value"]), {fold_header(renaming["key"]["column"])}, True


def gap_filled_columns(sql: str) -> set[str]:
    """The columns inside least, greatest, if, or a CASE with an ELSE, which give a value even for NULL."""

    def fills_gaps(part: Node) -> bool:
        if part.get("class") == "CASE":
            return bool(part["else_expr"].get("literal", {}).get("kind") != "NULL_LITERAL")
        return part.get("class") == "FUNCTION" and syntax.function_name(part) in ("least", "greatest", "if")

    return _references(list(filter(fills_gaps, syntax.parts(_trees(sql)))))


def _trees(sql: str) -> list[Node]:
    """Parse a query or a select list. One that does not parse has no tree, and `select` says why."""
    for text in (f"SELECT {sql}", sql):
        with suppress(InputError):
            return syntax.statements(text, "--select") or []
    return []


def _references(tree: Node | list[Node]) -> set[str]:
    references = (part for part in syntax.parts(tree) if part.get("class") == "COLUMN_REF")
    return {fold_header(name) for part in references for name in part["column_names"]}


def _check_repeatable(query: Node, where: str) -> None:
    known = {SOURCE} | cte_names(query)
    for path in named_tables(query):
        if len(path) > 1 or path[0].lower() not in known:
            raise InputError(f"{where}: there is no table {'.'.join(path)!r}. The file is called {SOURCE}.")
    for part in syntax.parts(query):
        if part.get("sample") or part.get("type") in ("SHOW_REF", "RECURSIVE_CTE_NODE", "VALUE_PARAMETER"):
            raise InputError(
                f"{where}: sampling, recursion, DESCRIBE and parameters are not allowed. Give a plain SELECT."
            )
        check_names(part, _ALLOWED, where)


def _default_to_source(query: Node) -> None:
    for branch in query.get("children", ()):
        _default_to_source(branch)
    if query.get("from_table", {}).get("type") == "EMPTY":
        query["from_table"] = {
            "type": "BASE_TABLE",
            "table_name": SOURCE,
            "qualified_name": {"path": [SOURCE]},
        }


def _refuse_text_with_number_in_query(query: Node, connection: duckdb.DuckDBPyConnection, where: str) -> None:
    """DuckDB does refuse to order text and a number, so bind the query with < for each comparison."""
    ordered = copy.deepcopy(query)
    for part in reversed(list(syntax.parts(ordered))):
        if "class" in part and is_comparison(part):
            left, *values = map(_json_as_text, syntax.children(part))
            tests = [
                {"class": "COMPARISON", "type": "COMPARE_LESSTHAN", "left": left, "right": value}
                for value in values
            ]
            alias = part.get("alias", "")
            part.clear()
            part.update({"class": "OPERATOR", "type": "OPERATOR_COALESCE", "children": tests, "alias": alias})
    try:
        connection.sql(syntax.statement_sql(ordered))
    except duckdb.Error as error:
        found = re.search(r"Cannot compare values of type (\w+)\S* and (?:type )?(\w+)", str(error))
        kinds = {kind.lower().removesuffix("_literal") for kind in found.groups()} if found else set()
        if "varchar" in kinds and any(kind.endswith(NUMBER_TYPES) for kind in kinds):
            raise InputError(
                f"{where}: this compares text with a number. Write CAST(... AS DOUBLE) around the text to "
                "compare numbers, or put the value in single quotes to compare text."
            ) from None


def _json_as_text(node: Node) -> Node:
    """DuckDB would round JSON 0.6 to compare it with an integer."""
    if node["class"] == "CONSTANT":
        return node
    return syntax.call("replace_type", node, syntax.call("to_json", NAN), syntax.call("lower", NAN_TEXT))
