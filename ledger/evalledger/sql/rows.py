"""The SQL that reads a run's rows, joins its roster, and says of each row whether it counts."""

import glob
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath

import numpy as np

from evalledger.engine.frames import INTERVAL
from evalledger.engine.missing import FILTER_UNKNOWN, INADEQUATE, LOW_COVERAGE, UNDEFINED
from evalledger.engine.rows import VALUE
from evalledger.engine.runs import Runs
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.sql_text import Chain, Lines, case, number, over, select, union
from evalledger.sql.dialect import QueryInputs
from evalledger.store import Store
from evalledger.tables.evidence import Evidence
from evalledger_schemas.records import Run, TableSummary
from evalledger_schemas.rules import ABSENT, UNEXPLAINED

Locate = Callable[[str], str | PathLike[str]]
"""From a table's digest to the path of its Parquet file."""


@dataclass(frozen=True)
class RowsCte:
    """A CTE of rows, and those of our columns that it has."""

    name: str
    absent: str | None = None
    """True where only the roster knows of the row."""
    implied: str | None = None
    """Counts from 1 the rows that an item's size implies, and is 0 in all others."""
    stood_in: str | None = None
    """True where the row has all its keys only because it replaces one that stood for a whole unit."""
    pending: tuple[str, ...] = ()
    """Conditions that eligible rows meet, and that no CTE has applied yet."""

    def stand_in(self, level: str) -> str:
        """The condition that a row has no key at this level because it stands for a whole unit."""
        return f"{identifier(level)} IS NULL" + (f" AND {self.implied} = 0" if self.implied else "")


def source_rows(chain: Chain, store: Store, runs: Runs, inputs: QueryInputs, locate: Locate) -> RowsCte:
    """The CTE of a run's rows, joined with its roster where the number depends on that."""
    whole, shared = inputs.whole, chain.for_part(None)
    size = runs.counting(inputs.component.classified.accounting).size(whole.run)
    run, dataset = whole.run, runs.dataset(whole.run)
    evidence = shared.add("evidence", f"The rows of run {run.name!r}.", read_table(locate(run.evidence)))
    if not dataset or not dataset.items:
        return RowsCte(evidence)
    recorded, listed = runs.catalog.table(run.evidence), runs.catalog.table(dataset.items)
    rows_count = (
        inputs.paired or inputs.missing_rows_matter or inputs.time.window == "common" or inputs.time.evenly
    )
    completes = rows_count and (len(whole.absent) or _has_stand_ins(store, run, len(run.levels)))
    if not completes and set(inputs.columns) <= set(recorded.columns):
        return RowsCte(evidence)
    roster = shared.add(
        "roster", f"What the dataset {dataset.name!r} asks for.", read_table(locate(dataset.items))
    )
    if completes and size and (repeats := run.levels[len(listed.levels) : -1]):
        pooled = f"(SELECT DISTINCT {', '.join(map(identifier, repeats))} FROM {evidence}) AS pooled"
        remark = f"It asks for each item once for every {' and '.join(repeats)}."
        roster = chain.add("repeated", remark, select(["*"], f"{roster} CROSS JOIN {pooled}"))
        listed = listed.model_copy(update={"levels": (*listed.levels, *repeats)})
    join = _Join(chain, inputs, roster, recorded, listed)
    if not completes:
        return join.described(evidence)
    rows = RowsCte(evidence)
    if _has_stand_ins(store, run, len(listed.levels) - 1):
        rows = join.itemised(evidence)
    return join.sized(rows, identifier(size)) if size else join.asked(rows)


def _has_stand_ins(store: Store, run: Run, above: int) -> bool:
    """Whether a recorded row stands for a unit of a level above this depth."""
    return bool((Evidence(store.read_evidence(run.evidence)).stand_ins[1] < above).any())


def read_table(path: str | PathLike[str]) -> Lines:
    """The SELECT of a Parquet file."""
    # DuckDB takes a folder named like clip=3 for a column, and *, ? and [ for a pattern.
    options = ", hive_partitioning = false" if "=" in fspath(path) else ""
    return select(["*"], f"read_parquet({literal(glob.escape(fspath(path)))}{options})")


class _Join:
    def __init__(
        self, chain: Chain, inputs: QueryInputs, roster: str, recorded: TableSummary, listed: TableSummary
    ) -> None:
        self._chain, self._inputs, self._roster = chain, inputs, roster
        self._keys, self._frame = [*map(identifier, listed.levels)], identifier(recorded.levels[-1])
        from_run = [name for name in inputs.columns if name in recorded.columns and name not in listed.levels]
        self._from_run = [*map(identifier, from_run)]
        self._borrowed = [identifier(name) for name in inputs.columns if name not in recorded.columns]
        attributes = (name for name in from_run if name not in (*recorded.levels, *inputs.whole.run.metrics))
        self._shared = [
            identifier(name) for name in attributes if listed.columns.get(name) == recorded.columns[name]
        ]
        """The run's columns whose value an absent row takes from the roster."""

    def _joined(self, evidence: str, kind: str, columns: Iterable[str]) -> Lines:
        source = f"{evidence} AS recorded {kind} {self._roster} USING ({', '.join(self._keys)})"
        return select([*self._keys, *self._borrowed, *columns], source)

    def described(self, evidence: str) -> RowsCte:
        body = self._joined(evidence, "LEFT JOIN", (f"recorded.{name}" for name in self._from_run))
        return RowsCte(self._chain.add("described", "Each row with the roster's columns.", body))

    def itemised(self, evidence: str) -> RowsCte:
        outermost, *between, item = self._keys
        matches = [f"recorded.{item} IS NULL", f"recorded.{outermost} = listed.{outermost}"]
        matches += [f"coalesce(recorded.{key}, listed.{key}) = listed.{key}" for key in between]
        columns = [f"coalesce(recorded.{key}, listed.{key}) AS {key}" for key in self._keys]
        columns += [f"recorded.{name}" for name in self._from_run]
        stood_in = (
            self._chain.column("stood_in") if item == self._frame and self._inputs.expressions else None
        )
        columns += [f"recorded.{item} IS NULL AS {stood_in}"] if stood_in else []
        joined = select(columns, f"{evidence} AS recorded LEFT JOIN {self._roster} AS listed")
        remark = f"A row that stands for more than one {item} gives way to those that are listed."
        name = self._chain.add("itemised", remark, [*joined, f"    ON {' AND '.join(matches)}"])
        return RowsCte(name, stood_in=stood_in)

    def asked(self, rows: RowsCte, *more: str) -> RowsCte:
        absent, unmatched = self._chain.column("absent"), f"recorded.{self._keys[0]} IS NULL"
        columns = [
            f"{case([(unmatched, f'{self._roster}.{name}')], f'recorded.{name}')} AS {name}"
            if name in self._shared
            else f"recorded.{name}"
            for name in self._from_run
        ]
        columns += [f"{unmatched} AS {absent}", *([rows.stood_in] if rows.stood_in else []), *more]
        body = self._joined(rows.name, "FULL JOIN", columns)
        return replace(
            rows, name=self._chain.add("asked", "A listed item with no row gets one.", body), absent=absent
        )

    def sized(self, rows: RowsCte, size_column: str) -> RowsCte:
        chain, frame = self._chain, self._frame
        size, implied = chain.column("listed_size"), chain.column("implied")
        listed = {name: chain.column(f"listed_{place}") for place, name in enumerate(self._shared, 1)}
        aliases = [*listed.items(), (size_column, size)]
        rows = self.asked(rows, *(f"{self._roster}.{name} AS {alias}" for name, alias in aliases))
        item = [*self._keys, *self._borrowed]
        copied = [*item, *self._from_run, chain.column("absent")]
        made = [*item, *(f"{listed.get(name, 'NULL')} AS {name}" for name in self._from_run), "TRUE"]
        unchanged = select(
            [*copied, f"0 AS {implied}"], rows.name, [f"{frame} IS NOT NULL OR {size} IS NULL"]
        )
        repeated = select([*copied, f"unnest(generate_series(1, {size}))"], rows.name, [f"{frame} IS NULL"])
        rest = select(
            [*made, f"unnest(generate_series(1, {size} - count(*)))"],
            rows.name,
            [f"{frame} IS NOT NULL"],
            [*item, *listed.values(), size],
        )
        remark = (
            "A row for a whole item becomes as many as its size, and a short item gets the rest as absent."
        )
        return replace(
            rows, name=chain.add("sized", remark, union([unchanged, repeated, rest])), implied=implied
        )


def value_columns(chain: Chain, inputs: QueryInputs) -> dict[str, str]:
    """The column of the row value, or of each of a formula's sums."""
    sums = inputs.component.plan.aggregation.sums
    return {name: chain.column(f"addend_{place}") for place, name in enumerate(sums, 1)} or {
        VALUE: chain.column("value")
    }


def counted_rows(chain: Chain, inputs: QueryInputs, rows: RowsCte, kept: Sequence[str]) -> str:
    """A CTE of the scored and filled rows, with their values and the `kept` columns."""
    eligibility = [
        *rows.pending,
        *(condition.sql for condition in inputs.conditions),
        *_not_recorded_ineligible(inputs),
    ]
    in_slice = [_equals(inputs, column, text) for column, text in inputs.slice.items()]
    if (metric := inputs.component.plan.metric) and not (
        inputs.missing_rows_matter or inputs.component.inadequate
    ):
        where = [*eligibility, *in_slice, f"{identifier(metric)} IS NOT NULL"]
        body = select([*kept, f"{inputs.metric_sql} AS {chain.column('value')}"], rows.name, where)
        return chain.add("scored", f"The eligible rows that have a value for {metric!r}.", body)
    stages = _Stages(chain, inputs, rows)
    stages.judge(eligibility)
    stages.evaluate()
    if inputs.component.plan.aggregation.min_coverage or (
        inputs.missing_rows_matter and len(set(inputs.treatments.values())) > 1
    ):
        stages.explain()
        stages.require_coverage()
    if inputs.missing_rows_matter and inputs.carried:
        in_slice = stages.carry(in_slice)
    return stages.apply_policy(kept, in_slice)


def _not_recorded_ineligible(inputs: QueryInputs) -> Iterator[str]:
    whole, metric = inputs.whole, inputs.component.plan.metric
    for column in inputs.reason_columns:
        codes, reasons = whole.codes(column)
        ineligible = np.array([*(reason.startswith("eligibility:") for reason in reasons), False])[codes]
        if ineligible.any() and metric and not inputs.missing_rows_matter:
            ineligible &= ~np.isnan(whole.floats(metric))  # A row with no score is left out in any case.
        if ineligible.any():
            yield f"coalesce({identifier(column)}, '') NOT LIKE 'eligibility:%'"


def _equals(inputs: QueryInputs, name: str, text: str | None) -> str:
    column, kind = inputs.slice_cell(name)
    if text is None:
        return f"{column} IS NULL"
    if kind == "float":
        return f"{column} = {number(float(text))}"
    return f"{column if kind == 'text' else f'CAST({column} AS VARCHAR)'} = {literal(text)}"


def _constant(answer: str | float) -> str:
    return literal(answer) if isinstance(answer, str) else number(answer)


class _Stages:
    """Each stage adds a CTE that reads the one before."""

    def __init__(self, chain: Chain, inputs: QueryInputs, rows: RowsCte) -> None:
        self._chain, self._inputs, self._rows = chain, inputs, rows
        self._source, self._values = rows.name, value_columns(chain, inputs)
        self._eligible: list[str] = []
        self._scored = " AND ".join(f"{column} IS NOT NULL" for column in self._values.values())
        self._reason: str | None = None

    def _add(self, name: str, remark: str, columns: Sequence[str], where: Sequence[str] = ()) -> None:
        self._source = self._chain.add(name, remark, select(["*", *columns], self._source, where))

    def judge(self, conditions: Sequence[str]) -> None:
        if conditions:
            self._eligible = [self._chain.column("eligible")]
            column = f"{' AND '.join(conditions)} AS {self._eligible[0]}"
            self._add(
                "judged", "Which rows are eligible. NULL makes a row missing, not ineligible.", [column]
            )

    def _usable(self) -> list[str]:
        """The conditions under which a row's expressions are evaluated."""
        inputs, rows = self._inputs, self._rows
        expressions = inputs.expressions.values()
        strict = [
            column
            for expression in expressions
            for column in expression.columns
            if column not in expression.null_tested
        ]
        usable = [f"{identifier(column)} IS NOT NULL" for column in dict.fromkeys(strict)]
        if expressions and not set(strict) & set(inputs.whole.run.metrics):
            if len(inputs.whole.levels) > 1:
                usable.append(f"{identifier(inputs.whole.levels[-1])} IS NOT NULL")
            usable += [f"NOT {flag}" for flag in (rows.absent, rows.stood_in) if flag]
        return usable + [f"NOT {answer}" for answer in self._inadequate()]

    def _inadequate(self) -> list[str]:
        codes = self._inputs.component.inadequate.items()
        return [f"coalesce({identifier(name)} = {number(code)}, FALSE)" for name, code in codes]

    def evaluate(self) -> None:
        inputs = self._inputs
        values = {
            name: f"CAST({expression.sql} AS DOUBLE)" for name, expression in inputs.expressions.items()
        }
        if inputs.treatments or inputs.missing_rows_matter:
            values = {name: f"nullif({value}, CAST('NaN' AS DOUBLE))" for name, value in values.items()}
        # Only CASE is sure to keep an expression from rows on which it would fail: a WHERE may run after it.
        guard = " AND ".join([*self._eligible, *self._usable()])
        columns = [
            f"{case([(guard, value)]) if guard else value} AS {self._values[name]}"
            for name, value in (values or {VALUE: inputs.metric_sql}).items()
        ]
        what = f"addends to {', '.join(values)}" if inputs.component.plan.aggregation.sums else "value"
        where = [f"{eligible} IS NOT FALSE" for eligible in self._eligible]
        self._add("valued", f"Each row's {what}, or NULL where it is missing.", columns, where)

    def explain(self) -> None:
        inputs, usable = self._inputs, self._usable()
        branches = [(self._scored, "NULL")]
        branches += [(f"{eligible} IS NULL", literal(FILTER_UNKNOWN)) for eligible in self._eligible]
        branches += [(self._rows.absent, literal(ABSENT))] if self._rows.absent else []
        branches += [(f"{column} IS NOT NULL", column) for column in map(identifier, inputs.reason_columns)]
        branches += [(answer, literal(INADEQUATE)) for answer in self._inadequate()]
        branches += [
            (" AND ".join([*usable, f"{identifier(column)} = {_constant(answer)}"]), literal(INADEQUATE))
            for column, answer in inputs.inadequate_answers.items()
        ]
        branches += [(" AND ".join(usable) or "TRUE", literal(UNDEFINED))] if inputs.expressions else []
        self._reason = self._chain.column("reason")
        column = f"{case(branches, literal(UNEXPLAINED))} AS {self._reason}"
        self._add("explained", "Why each missing row is missing.", [column])

    def require_coverage(self) -> None:
        inputs = self._inputs
        for depth, level in reversed(list(enumerate(inputs.levels[:-1]))):
            if minimum := inputs.component.plan.aggregation.min_coverage.get(level):
                unit = over([identifier(key) for key in inputs.levels[: depth + 1]])
                share = f"nullif(count(*) {unit} - count({self._reason}) {unit}, 0) / count(*) {unit}"
                reason = case([(f"{share} < {number(minimum)}", literal(LOW_COVERAGE))], self._reason)
                self._reason = self._chain.column(f"reason_at_depth_{depth}")
                remark = f"A {level} with some rows scored, but a share below {minimum:g}, is missing."
                self._add(f"covered_{level}", remark, [f"{reason} AS {self._reason}"])

    def carry(self, in_slice: Sequence[str]) -> list[str]:
        """The slice's conditions, once the missing rows of a clip with no value in a column count in all its slices."""
        inputs, conditions = self._inputs, dict(zip(self._inputs.slice, in_slice, strict=True))
        clip = over([identifier(level) for level in inputs.whole.levels[:-1]])
        missing = f"{self._reason} IS NOT NULL" if self._reason else f"NOT ({self._scored})"
        columns = []
        for place, name in enumerate(inputs.carried, 1):
            flag = self._chain.column(f"carried_{place}")
            columns.append(f"{missing} AND count({inputs.slice_cell(name)[0]}) {clip} = 0 AS {flag}")
            joint = "AND NOT" if inputs.slice[name] is None else "OR"
            conditions[name] = f"({conditions[name]} {joint} {flag})"
        self._add("carried", f"A failed {inputs.whole.levels[-2]} might have been in any slice.", columns)
        return list(conditions.values())

    def apply_policy(self, kept: Sequence[str], in_slice: Sequence[str]) -> str:
        reason, value = self._reason, self._chain.column("value")
        reasons_by_fill = defaultdict(list)
        for cause, fill in self._inputs.treatments.items():
            if fill is not None:
                reasons_by_fill[number(fill)].append(literal(cause))
        if not reasons_by_fill:
            name, remark = "scored", "The rows that are not missing."
            values, where = [*self._values.values()], [f"{reason} IS NULL" if reason else self._scored]
        elif not reason:
            (only,) = reasons_by_fill
            name, remark = "filled", "The missing policy: every missing row takes the fill."
            values, where = [f"coalesce({value}, {only}) AS {value}"], []
        else:
            name, remark = (
                "filled",
                "The missing policy: these reasons take a fill, and any other is excluded.",
            )
            fills = [
                (f"{reason} IN ({', '.join(reasons)})", fill) for fill, reasons in reasons_by_fill.items()
            ]
            values = [f"{case(fills, value)} AS {value}"]
            where = [f"({' OR '.join([f'{reason} IS NULL', *(condition for condition, _ in fills)])})"]
        return self._chain.add(name, remark, select([*kept, *values], self._source, [*in_slice, *where]))


def timed_rows(chain: Chain, inputs: QueryInputs, rows: RowsCte) -> RowsCte:
    """Adds the columns `frame_number`, which is NULL in a row that stands for a unit, and `slot`."""
    time = inputs.time
    if not (time.window or time.every or time.evenly or time.interval or inputs.in_streaks):
        return rows
    timeline = _Timeline(chain, inputs)
    breaks = inputs.component.operations[0].reduction.gaps == "break"
    rows = timeline.numbered(rows)
    rows = timeline.in_intervals(rows) if time.interval else rows
    rows = timeline.with_jumps(rows) if breaks else rows
    rows = timeline.windowed(rows) if time.window else rows
    rows = timeline.sampled(rows) if time.every or time.evenly else rows
    return timeline.with_slots(rows) if breaks else rows


class _Timeline:
    def __init__(self, chain: Chain, inputs: QueryInputs) -> None:
        self._chain, self._time = chain, inputs.time
        *self._clip, self._frame = map(identifier, inputs.whole.levels)
        self._number = chain.column("frame_number")
        self._in_clip, self._in_order = over(self._clip), over(self._clip, [self._number])
        self._keeps_stand_ins = inputs.missing_rows_matter and len(inputs.whole.stand_ins[0]) > 0

    def _adding(self, rows: RowsCte, name: str, remark: str, *columns: str) -> RowsCte:
        body = select(["*", *columns], rows.name, rows.pending)
        return replace(rows, name=self._chain.add(name, remark, body), pending=())

    def _keeping(self, rows: RowsCte, condition: str) -> RowsCte:
        kept = f"({condition} OR {self._number} IS NULL)" if self._keeps_stand_ins else condition
        return replace(rows, pending=(kept,))

    def numbered(self, rows: RowsCte) -> RowsCte:
        number, remark = f"CAST({self._frame} AS BIGINT)", "Frame keys as numbers."
        if rows.implied:
            stride = self._time.stride
            scale = f" * {stride}" if stride > 1 else ""
            last = f"coalesce(max({number}) {self._in_clip}, coalesce(min({number}) OVER (), 0) - {stride})"
            number = case([(f"{rows.implied} > 0", f"{last} + {rows.implied}{scale}")], number)
            remark += " Implied rows go on from the clip's last, or start at the run's first."
        return self._adding(rows, "numbered", remark, f"{number} AS {self._number}")

    def in_intervals(self, rows: RowsCte) -> RowsCte:
        length = self._time.interval
        elapsed = f"coalesce({self._number} - min({self._number}) {self._in_clip}, 0)"
        column = f"CAST({elapsed} // {length} AS VARCHAR) AS {identifier(INTERVAL)}"
        return self._adding(rows, "in_intervals", f"Intervals of {length} from each clip's start.", column)

    def with_jumps(self, rows: RowsCte) -> RowsCte:
        jump, jumps = self._chain.column("jump"), self._chain.column("jumps")
        column = f"{self._number} - lag({self._number}) {self._in_order} > {self._time.stride} AS {jump}"
        rows = self._adding(rows, "jumping", "Where the frame before has no row.", column)
        column = f"count(CASE WHEN {jump} THEN 1 END) {self._in_order} AS {jumps}"
        return self._adding(rows, "with_jumps", "How often that has happened so far in the clip.", column)

    def windowed(self, rows: RowsCte) -> RowsCte:
        if isinstance(self._time.window, tuple):
            first, last = map(str, self._time.window)
        else:
            ends = [f"min({self._number}) AS first_frame", f"max({self._number}) AS last_frame"]
            body = select(ends, rows.name, group_by=self._clip)
            spans = self._chain.add("spans", "Each clip's ends, which bound the common window.", body)
            first, last = f"(SELECT max(first_frame) FROM {spans})", f"(SELECT min(last_frame) FROM {spans})"
        return self._keeping(rows, f"{self._number} BETWEEN {first} AND {last}")

    def sampled(self, rows: RowsCte) -> RowsCte:
        place, last = self._chain.column("frame_place"), self._chain.column("last_place")
        columns = [f"row_number() {self._in_order} - 1 AS {place}"]
        if self._time.every:
            remark, kept = f"one in {self._time.every}", f"{place} % {self._time.every} = 0"
        elif steps := (self._time.evenly or 1) - 1:
            columns.append(f"greatest(count(*) {self._in_clip} - 1, 1) AS {last}")
            remark = f"those at floor(i * {last} / {steps})"
            kept = f"({place} * {steps} + {last} - 1) // {last} * {last} // {steps} = {place}"
        else:
            remark, kept = "the first", f"{place} = 0"
        rows = self._adding(rows, "placed", f"Each frame's place in its clip, to keep {remark}.", *columns)
        return self._keeping(rows, kept)

    def with_slots(self, rows: RowsCte) -> RowsCte:
        column = (
            f"row_number() {self._in_order} + {self._chain.column('jumps')} AS {self._chain.column('slot')}"
        )
        return self._adding(
            rows, "slotted", "Slots differ by 1 just between consecutive sampled frames.", column
        )
