"""A result as an Arrow table or a pandas data frame, with each row's checkpoint, dataset, evaluator and settings."""

import json
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any

import pyarrow as pa

from evalledger.errors import InputError
from evalledger.views.items import listed_items
from evalledger.views.layout import data_table
from evalledger_schemas.agreements import Agreement
from evalledger_schemas.comparisons import Comparison, FamilyComparison, History, Ranking, Released
from evalledger_schemas.distances import Distances
from evalledger_schemas.explanations import Report, UnitSummaries
from evalledger_schemas.numbers import Lineage, Number
from evalledger_schemas.tables import ResultsTable, TableCell

_TYPES = {str: pa.string(), float: pa.float64(), int: pa.int64(), bool: pa.bool_()}
_NAMES = ("checkpoint", "dataset", "evaluator", "references")


def data_frame(table: Any) -> Any:
    """An Arrow table as pandas has it."""
    if not find_spec("pandas"):
        raise InputError("to_pandas() needs pandas. Install it with `pip install pandas`, or use to_arrow().")
    return table.to_pandas()


def arrow_table(result: object) -> pa.Table:
    """What a result's `to_arrow()` returns."""
    if (items := listed_items(result)) is not None:
        return items
    if (table := data_table(result)) is None:
        raise TypeError(f"{type(result).__name__} is not a table; use .model_dump()")
    columns = {
        name: pa.array([row[at] for row in table.rows], _TYPES[kind])
        for at, (name, kind) in enumerate(zip(table.columns, table.types, strict=True))
    }
    # A results table has, as text, the settings that head its rows and columns.
    headings = (*result.rows, *result.columns) if isinstance(result, ResultsTable) else ()
    headed = {field for heading in headings for field in heading.fields} - {"value", "metric", "run", "name"}
    for suffix, lineages in _lineages(result, len(table.rows)).items():
        for name in _NAMES:
            columns.setdefault(
                name + suffix, pa.array([found.names.get(name) for found in lineages], pa.string())
            )
        for key, cells in _settings(lineages):
            taken = key + suffix in columns and key not in headed
            columns[f"setting:{key}{suffix}" if taken else key + suffix] = cells
    return pa.table(columns)


def _settings(lineages: Sequence[Lineage]) -> Iterator[tuple[str, pa.Array]]:
    """A column for each setting. One that holds lists, or values of several types, is text."""
    for key in dict.fromkeys(key for lineage in lineages for key in lineage.settings):
        values = [lineage.settings.get(key) for lineage in lineages]
        kinds = {type(value) for value in values if value is not None}
        kind = float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else None
        if kind in _TYPES and not any(isinstance(value, int) and abs(value) > 2**53 for value in values):
            yield key, pa.array(values, _TYPES[kind])
        else:
            texts = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
            yield key, pa.array(texts, pa.string())


def _lineages(result: object, rows: int) -> dict[str, Sequence[Lineage]]:
    """The lineage of each row of a result's table, under the suffix of its columns: `_a` and `_b` for two sides."""
    return {
        suffix: [number.lineage if number else Lineage() for number in numbers]
        for suffix, numbers in _numbers(result, rows).items()
    }


def _numbers(result: object, rows: int) -> dict[str, Sequence[Number | TableCell | None]]:
    match result:
        case ResultsTable():
            return {"": [cell for row in result.rows for cell in row.cells if cell]}
        case Report() | Distances():
            return {"": result.numbers}
        case Released():
            return {"": list(result.numbers.values())}
        case UnitSummaries():
            return {"": [result.number] * rows}
        case Ranking():
            return {"": [entry.number for board in result.boards for entry in board.entries]}
        case History():
            return {"": [point.number for series in result.series for point in series.points]}
        case Agreement():
            return {"": [row.number for row in result.rows for _ in row.statistics]}
        case Comparison():
            return {"_a": [result.a] * rows, "_b": [result.b] * rows}
        case FamilyComparison():
            steps = [row.comparison for row in result.rows]
            return {
                "_a": [step.a if step else None for step in steps],
                "_b": [step.b if step else None for step in steps],
            }
    return {}
