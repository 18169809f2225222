"""The SQL that sets two runs side by side, and a paired difference as one query.

Rows pair by a join on their keys. Where the ledger pairs otherwise, as by digest, or leaves out more or less than the
join does, the query lists those keys. So it holds no value from the ledger, whatever the pairing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from evalledger.arrays import Integers, Mask
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.observations import Observations, align
from evalledger.engine.rows import Sample
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.sql_text import Chain, select
from evalledger.sql.dialect import QueryInputs, cancels
from evalledger.sql.rows import RowsCte, counted_rows, timed_rows
from evalledger.sql.standalone import QueryWriter


class UnkeyedError(Exception):
    """Some rows count and others with the very same keys do not, so no query can tell them apart."""


@dataclass(frozen=True)
class Keys:
    """Some rows of a run, known by their keys at these levels."""

    observations: Observations
    rows: Integers
    levels: tuple[str, ...]

    @classmethod
    def of_all(cls, observations: Observations) -> Self:
        """Every row."""
        return cls(observations, np.arange(observations.rows), observations.run.levels)

    @classmethod
    def counted(cls, component: Component) -> Self:
        """The rows that are scored or filled."""
        sample = Sample(component.classified, component.policy)
        return cls(sample.observations, sample.rows, component.source.run.levels)

    def cells(self, depth: int | None = None) -> list[pa.Array]:
        """The keys at the outermost levels."""
        return [self.observations.cells(level, self.rows) for level in self.levels[:depth]]

    def among(self, other: "Keys", depth: int | None = None) -> Mask:
        """Which rows have keys that one of the other's has, at the outermost levels."""
        ours, theirs = align([self.cells(depth), other.cells(depth)]).ids
        return np.isin(ours, theirs)

    def texts(self, chosen: Mask | Integers, depth: int | None = None) -> list[str]:
        """The keys of some rows as SQL."""
        columns = [column.to_pylist() for column in replace(self, rows=self.rows[chosen]).cells(depth)]
        return [", ".join(map(literal, key)) for key in zip(*columns, strict=True)]


def same_keys(one: str, other: str, levels: Sequence[str]) -> str:
    """The condition that two relations' rows have the same keys. A row that stands for a unit has empty ones."""
    keys = map(identifier, levels)
    return " AND ".join(f"{one}.{key} IS NOT DISTINCT FROM {other}.{key}" for key in keys)


def _has_partner(source: str, levels: Sequence[str]) -> str:
    return f"EXISTS (FROM {source} AS opposite WHERE {same_keys('opposite', 'candidate', levels)})"


def _listing(chain: Chain, name: str, remark: str, columns: Sequence[str], rows: Sequence[str]) -> str:
    lines = [f"    ({row})," for row in dict.fromkeys(rows)]
    body = ["FROM (VALUES", *lines[:-1], lines[-1][:-1], f") AS listed({', '.join(columns)})"]
    return chain.add(name, remark, body)


def _listed(chain: Chain, name: str, remark: str, present: Keys, chosen: Mask, others: Mask) -> str:
    """The condition that a row is one of the chosen, by the fewest keys that tell them from the others."""
    for depth in range(1, len(present.levels) + 1):
        (units,) = align([present.cells(depth)]).ids
        if not np.isin(units[chosen], units[others]).any():
            break
    levels = present.levels[:depth]
    keys = _listing(chain, name, remark, [*map(identifier, levels)], present.texts(chosen, depth))
    return _has_partner(keys, levels)


def paired_rows(
    chain: Chain, name: str, source: str, present: Keys, kept: Keys, opposite: tuple[str, Keys] | None
) -> str:
    """A CTE with those rows of `source` that are `kept`. `opposite` is the other side's CTE, with its rows."""
    wanted = present.among(kept)
    if wanted.sum() != len(kept.rows):
        raise UnkeyedError
    if wanted.all():
        return source
    joined, condition, remark = np.ones(len(wanted), np.bool_), "", "The rows that are paired."
    for depth in range(1, len(present.levels) + 1):
        if not opposite or present.levels[:depth] != opposite[1].levels[:depth]:
            break
        if ((found := present.among(opposite[1], depth)) != wanted).sum() < (joined != wanted).sum():
            joined, condition = found, _has_partner(opposite[0], present.levels[:depth])
            remark = f"The rows whose {present.levels[depth - 1]} the other side has too."
    if (more := wanted & ~joined).any():
        listed = _listed(
            chain,
            "also_paired",
            "These count though the other side lacks their keys.",
            present,
            more,
            ~wanted,
        )
        condition = f"({condition} OR {listed})"
    conditions = [condition] if condition else []
    if (fewer := joined & ~wanted).any():
        listed = _listed(chain, "unpaired", "The pairing leaves these out.", present, fewer, wanted)
        conditions.append(f"NOT {listed}")
    return chain.add(name, remark, select(["*"], f"{source} AS candidate", conditions))


def partners(chain: Chain, one: Keys, other: Keys) -> str | None:
    """A CTE that gives the other side's keys for each of one side's, row for row. None if the two are the same."""
    if one.levels == other.levels:
        ids = align([one.cells(), other.cells()]).ids
        if np.array_equal(ids[0], ids[1]):
            return None
    every = np.arange(len(one.rows))
    rows = [f"{ours}, {theirs}" for ours, theirs in zip(one.texts(every), other.texts(every), strict=True)]
    columns = [*_numbered("one", one.levels), *_numbered("other", other.levels)]
    return _listing(
        chain, "partners", "The pairs, whose keys differ from one side to the other.", columns, rows
    )


def _numbered(side: str, levels: Sequence[str]) -> list[str]:
    return [f"{side}_{place}" for place in range(1, len(levels) + 1)]


def side_by_side(sources: Sequence[str], levels: Sequence[Sequence[str]], listed: str | None) -> str:
    """A join of two CTEs, as `one` and `other`, on equal keys or on those that `partners` has listed."""
    if not listed:
        return f"{sources[0]} AS one JOIN {sources[1]} AS other ON {same_keys('one', 'other', levels[0])}"
    joins = [
        f"JOIN {source} AS {side} ON "
        + " AND ".join(
            f"{side}.{identifier(level)} IS NOT DISTINCT FROM listed.{column}"
            for level, column in zip(keys, _numbered(side, keys), strict=True)
        )
        for side, source, keys in zip(("one", "other"), sources, levels, strict=True)
    ]
    return f"{listed} AS listed {' '.join(joins)}"


@dataclass(frozen=True)
class Side:
    """One run's component, before and after it is paired."""

    part: Chain
    inputs: QueryInputs
    """Of the component before."""
    after: Component


def paired_values(
    writer: QueryWriter,
    sides: Sequence[Side],
    sources: Sequence[RowsCte],
    *,
    exact: bool,
    units: bool = False,
) -> list[str]:
    """For each of two sides, a CTE with its `value` over the paired rows or, with `units`, with each unit's."""
    counted, reductions = [], []
    for side, source in zip(sides, sources, strict=True):
        rows, after = timed_rows(side.part, side.inputs, source), replace(side.inputs, component=side.after)
        reductions.append(steps := writer.steps(side.part, after, rows, len(side.after.operations) * exact))
        columns = [*map(identifier, side.inputs.whole.levels), *steps.row_columns()]
        counted.append(
            (counted_rows(side.part, side.inputs, rows, columns), Keys.counted(side.inputs.component))
        )
    return [
        steps.reduce(
            paired_rows(side.part, "paired", *ours, Keys.counted(side.after), theirs),
            "value",
            -1 if units else None,
        )
        for side, steps, ours, theirs in zip(sides, reductions, counted, counted[::-1], strict=True)
    ]


def _side(
    writer: QueryWriter, label: str, whole: Evaluation, after: Component, at: int, within: Slice
) -> Side:
    before = whole.components[at]
    part = writer.chain.for_part("_".join(filter(None, [label, before.plan.name])))
    if within:
        sliced = Evaluation(whole.plan, (before,)).slice(within).components[0]
        # A failed item goes to the slice that the other side has it in. The slice is then left to the pairing.
        kept, present = Keys.counted(after), Keys.counted(sliced)
        if len(present.rows) and kept.among(present).all():
            return Side(part, replace(writer.inputs(sliced, within), paired=True), after)
    return Side(part, replace(writer.inputs(before, {}), paired=True), after)


def write_difference(
    writer: QueryWriter, wholes: Sequence[Evaluation], paired: Sequence[Evaluation], within: Slice
) -> None:
    """Write B minus A. `wholes` are the two on their shared items, and `paired` less what the other lacks."""
    a, b = (side.value or 0.0 for side in paired)
    exact = a == b or cancels(max(abs(a), abs(b)), b - a)
    exact = exact or any(
        writer.dialect.exact_steps(side, part) for side in paired for part in side.components
    )
    results = []
    for at in range(len(wholes[0].components)):
        sides = [
            _side(writer, label, whole, after.components[at], at, within)
            for label, whole, after in zip("ab", wholes, paired, strict=True)
        ]
        sources = [writer.source(side.part, side.inputs) for side in sides]
        every = [
            (rows.name, Keys.of_all(side.inputs.whole)) for side, rows in zip(sides, sources, strict=True)
        ]
        shared = [
            replace(
                rows, name=paired_rows(side.part, "shared", *ours, Keys.of_all(side.after.source), theirs)
            )
            for side, rows, ours, theirs in zip(sides, sources, every, every[::-1], strict=True)
        ]
        results.append(paired_values(writer, sides, shared, exact=exact))
    before, after = (
        writer.combined(writer.chain.for_part(label), side, list(values))
        for label, side, values in zip("ab", paired, zip(*results, strict=True), strict=True)
    )
    gap = f"(SELECT value FROM {after}) - (SELECT value FROM {before}) AS value"
    writer.chain.add("difference", "B minus A.", select([gap], None))
