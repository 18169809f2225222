"""Each number's files in a bundle: its result, its per-unit summaries, and a query that gives it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from evalledger.arrays import from_numpy, from_texts, on_all_cores, shares, to_numpy
from evalledger.engine.evaluation import Component, Evaluation
from evalledger.engine.runs import Runs
from evalledger.engine.units import Units, units_of
from evalledger.errors import InputError, listing
from evalledger.exchange.screening import Screen
from evalledger.exchange.selection import are_rows, reproduced, without_reviewers
from evalledger.expressions.quoting import literal
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.statistics.registry import statistic_of
from evalledger.store import Store, Stored
from evalledger.store.catalog import natural_order
from evalledger.store.journal import EVIDENCE
from evalledger.trust.bundle import number_file
from evalledger.trust.verify_bundle import adds_up
from evalledger.views.csv import as_text_cell
from evalledger_schemas.base import Record
from evalledger_schemas.bundles import BundledNumber, Disclosure, UnitSum
from evalledger_schemas.records import ColumnType, NumberRecord, Release

_MEASURES: dict[str, ColumnType] = {
    "value": "float",
    "weight": "float",
    "scored": "integer",
    "missing": "integer",
}
_ROWS_AT_ONCE = 1 << 20
_NO_EVIDENCE = "The bundle has no evidence for {}, which someone else published."
_ONLY_EVL = "The statistic `{}` has no standalone SQL and no per-unit summaries."
_ARE_ROWS = "Its units are single rows, so they are withheld too."
_NOT_A_SUM = "It is not a weighted sum of its units, so they do not give it."
_VALUE_ONLY = "Its units give its value, and not its interval."


def write_units(path: Path, parts: Sequence[Units]) -> dict[str, ColumnType]:
    """Write per-unit summaries as CSV, and give the columns that were written."""
    keys = list(dict.fromkeys(column for units in parts for column in units.keys))
    # Column names are case-folded, so one with a capital cannot be taken already.
    headers = [f"Key {key}" if key in (*_MEASURES, "part") else as_text_cell(key) for key in keys]
    texts: dict[str, ColumnType] = dict.fromkeys(["part"] * bool(parts[0].part) + headers, "text")
    with path.open("wb") as file:
        for units in parts:
            table = pa.Table.from_arrays(_cells(units, keys), [*texts, *_MEASURES])
            if units is parts[0]:
                csv.write_csv(table[:0], file)
            for start in range(0, len(table), _ROWS_AT_ONCE):
                block = table[start : start + _ROWS_AT_ONCE]
                file.writelines(on_all_cores(_lines, [block[rows] for rows in shares(len(block))]))
    return texts | _MEASURES


def _lines(rows: pa.Table) -> pa.Buffer:
    text = pa.BufferOutputStream()
    csv.write_csv(rows, text, csv.WriteOptions(include_header=False))
    return text.getvalue()


def _cells(units: Units, keys: Sequence[str]) -> list[pa.Array]:
    texts = [pa.repeat(from_texts([units.part])[0], len(units))] if units.part else []
    texts += [units.keys.get(key, pa.nulls(len(units))).cast(pa.string()) for key in keys]
    counts = (units.weights, units.scored, units.missing)
    return [*map(_as_text_cells, texts), from_numpy(units.values, units.known), *map(from_numpy, counts)]


def _as_text_cells(cells: pa.Array) -> pa.Array:
    if to_numpy(pc.ascii_is_alnum(cells), True).all():
        return cells
    odd = pc.match_substring_regex(cells, "^[^0-9A-Za-z]")
    return pc.replace_with_mask(
        cells, odd, from_texts([as_text_cell(text) for text in cells.filter(odd).to_pylist()])
    )


@dataclass
class NumberFiles:
    """Writes the files of a bundle's numbers, and notes what they disclose."""

    store: Store
    """The bundle's own ledger, which shows that nothing outside it is needed."""
    summaries_only: bool
    screen: Screen
    disclosed: list[Disclosure] = field(default_factory=list)

    def write(self, release: Stored[Release]) -> list[BundledNumber]:
        """Write the files of each number of the release, and describe them in the order of their labels."""
        catalog, reconstructor = self.store.catalog(), Reconstructor(self.store)
        numbers = in_reading_order(
            catalog.get(number_id, NumberRecord) for number_id in release.record.numbers.values()
        )
        written = {number.id: self._number(reconstructor, number) for number in numbers}
        labels = sorted(release.record.numbers, key=natural_order)
        return [BundledNumber(label=label, **written[release.record.numbers[label]]) for label in labels]

    def _save(self, number: Stored[NumberRecord], suffix: str, text: str) -> str:
        return save_member(self.store.path, number_file(number.id, suffix), text)

    def _number(self, reconstructor: Reconstructor, number: Stored[NumberRecord]) -> dict[str, Any]:
        fresh, result = reproduced(reconstructor, number), reconstructor.runs.catalog.result(number.id)
        result = without_reviewers(result) if self.summaries_only else result
        fields: dict[str, Any] = {
            "id": number.id,
            "name": number.record.name,
            "value": result.value,
            "sentence": fresh.sentence,
            "result": self._save(number, "json", result.model_dump_json(indent=1) + "\n"),
            "recomputable_from": None if self.summaries_only else "evidence",
            **dict.fromkeys(("sql", "units", "unit_sum", "note")),
        }
        statistic = statistic_of(number.record)
        if statistic.is_aggregate:
            fields |= self._units(reconstructor.runs, number, fresh.workings, result.value)
        else:
            fields["note"] = _ONLY_EVL.format(number.record.statistic)
        if self.summaries_only:
            if fields["unit_sum"]:
                query = _query_of_units(fields["units"], fields["unit_sum"])
                fields |= {"sql": self._save(number, "sql", query), "recomputable_from": "units"}
        elif standalone := statistic.sql(reconstructor, number.record, self._inside):
            fields |= {"sql": self._save(number, "sql", standalone), "note": None}
        if result.published:
            fields["note"] = _NO_EVIDENCE.format(listing(result.published))
            fields |= {} if number.record.runs else {"recomputable_from": None}
        return fields

    def _inside(self, digest: str) -> str:
        return f"{EVIDENCE}/{self.store.catalog().evidence(digest).file}"

    def _units(
        self, runs: Runs, number: Stored[NumberRecord], evaluation: Evaluation, value: float | None
    ) -> dict[str, Any]:
        tables = [_summary(runs, component) for component in evaluation.components]
        if self.summaries_only and any(map(are_rows, tables)):
            return {"note": _ARE_ROWS}
        file, rows = number_file(number.id, "units.csv"), sum(map(len, tables))
        columns = write_units(self.store.path / file, tables)
        self.disclosed.append(Disclosure(file=file, of=(number.reference,), rows=rows, columns=columns))
        for component, units in (
            zip(evaluation.components, tables, strict=True) if self.summaries_only else ()
        ):
            run = runs.catalog.get(component.plan.run_id, Record)
            for column, cells in units.keys.items():
                self.screen.refuse(self.screen.in_cells(cells.cast(pa.string()), column, run))
        recipe = _unit_sum(evaluation)
        if all(table.total is not None for table in tables) and adds_up(
            self.store.path / file, recipe, value
        ):
            return {"units": file, "unit_sum": recipe, "note": _VALUE_ONLY}
        return {"units": file, "note": _NOT_A_SUM}


def save_member(root: Path, name: str, text: str) -> str:
    """Write a text file inside a bundle, and give its name."""
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_bytes(text.encode())
    return name


def _summary(runs: Runs, component: Component) -> Units:
    """By the number's own unit, unless that is the row: then by the outermost level."""
    levels = component.classified.observations.levels
    if len(component.operations) > 1 and component.operations[-2].per == levels[-1]:
        try:
            return units_of(runs, component, levels[0])
        except InputError:  # The rule cannot be applied to that level.
            pass
    return units_of(runs, component, None)


def _unit_sum(evaluation: Evaluation) -> UnitSum:
    offset, scales = 0.0, {}
    for plan in (component.plan for component in evaluation.components):
        low, high = plan.normalise
        scales[as_text_cell(plan.name or "")] = plan.weight / (high - low)
        offset -= plan.weight * low / (high - low)
    return UnitSum(offset=offset, scales=scales)


def _query_of_units(file: str, recipe: UnitSum) -> str:
    component, offset = (
        "value::DOUBLE * weight::DOUBLE",
        f"{recipe.offset!r}::DOUBLE + " if recipe.offset else "",
    )
    if recipe.scales != {"": 1}:
        cases = " ".join(
            f"WHEN {literal(part)} THEN {scale!r}::DOUBLE" for part, scale in recipe.scales.items()
        )
        component += f" * CASE {'part' if '' not in recipe.scales else literal('')} {cases} END"
    source = f"""read_csv({literal(file)}, header = true, delim = ',', quote = '"', escape = '"', all_varchar = true)"""
    return f"-- The weighted sum of the units' values.\nSELECT {offset}fsum({component}) AS value\nFROM {source};\n"
