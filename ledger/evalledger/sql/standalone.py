"""A number as one query that runs without evalledger: an aggregate's, and the stages that other statistics share."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

import numpy as np

from evalledger.arrays import from_texts
from evalledger.engine.definition import ComponentPlan
from evalledger.engine.estimate import Operation
from evalledger.engine.evaluation import Adjudication, Component, ComponentCache, Evaluation, Slice
from evalledger.engine.missing import EXCLUDE, UNDEFINED, treatment_of
from evalledger.engine.reducers.builtin import formula_sql
from evalledger.engine.reducers.definition import SqlGroup
from evalledger.engine.rows import inadequate_answers
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, suggestion
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.sql_text import Adder, Chain, Lines, case, number, select, union
from evalledger.sql.dialect import Dialect, QueryInputs, addends_of, cancels
from evalledger.sql.rows import Locate, RowsCte, counted_rows, source_rows, timed_rows, value_columns
from evalledger.store import Store
from evalledger.tables.keys import are_integers
from evalledger_schemas.records import NumberRecord


class StepWriter:
    """Writes the CTEs of one component's reductions."""

    def __init__(
        self,
        dialect: Dialect,
        chain: Chain,
        inputs: QueryInputs,
        rows: RowsCte,
        exact_steps: int,
        verdicts: tuple[str, list[str]] | None = None,
    ) -> None:
        self._dialect, self._verdicts = dialect, verdicts
        self._chain, self._inputs, self._rows, self._exact_steps = chain, inputs, rows, exact_steps
        self._operations = inputs.component.operations
        self._value, self._stands_for = chain.column("value"), chain.column("stands_for")

    def row_columns(self) -> list[str]:
        """What the reductions need of each row, beside its value."""
        inputs, chain, first = self._inputs, self._chain, self._operations[0]
        columns = [*self._keys(0), *self._carried(0)]
        if first.reducer.parameters.reads == "ordered values":
            columns = [*map(identifier, inputs.levels), *columns]
        if inputs.in_streaks:
            columns += [
                chain.column("frame_number"),
                *[chain.column("slot")] * (first.reduction.gaps == "break"),
            ]
            columns += [identifier(inputs.time.fps)] if isinstance(inputs.time.fps, str) else []
        if inputs.label:
            genuine = chain.column("genuine")
            columns = [
                f"CAST({inputs.label.sql} AS BOOLEAN) AS {column}" if column == genuine else column
                for column in columns
            ]
        if self._tracks_stand_ins(0):
            levels = inputs.whole.levels
            wholes = [(self._rows.stand_in(inner), literal(level)) for level, inner in pairwise(levels)]
            columns.append(f"{case(wholes)} AS {self._stands_for}")
        return columns

    def reduce(self, source: str, output: str, steps: int | None = None) -> str:
        """A CTE of one row, with the component's value in the column `output`, or that of its first `steps`."""
        for step, operation in enumerate(self._operations[:steps]):
            remark, body = self._reduction(step, source, self._value if operation.per else output)
            source = self._chain.add(f"per_{operation.per}" if operation.per else "result", remark, body)
            if operation.per and self._drops_units(step):
                body = select(["*"], source, [f"isfinite({self._value})"])
                remark = f"A {operation.per} for which that is undefined is excluded."
                source = self._chain.add(f"defined_per_{operation.per}", remark, body)
        return source

    def _reduction(self, step: int, source: str, output: str) -> tuple[str, Lines]:
        operation, keys = self._operations[step], self._keys(step)
        reads, exact = operation.reducer.parameters.reads, self._exact(step)
        group = SqlGroup(
            self._chain,
            operation.reduction,
            self._with_verdicts(source) if operation.consensus else source,
            keys,
            self._order(step) if reads == "ordered values" else [],
            self._inputs.time,
            exact,
            self._inputs.component.estimate.steps[step] if exact else None,
        )
        if operation.formula:
            return self._formula(group, operation, output)
        words, value = operation.reducer.sql(group)
        if reads == "pairs":
            return f"{words}.", select([f"{value} AS {output}"], group.source, group.where)
        if wholes := self._wholes(step):
            is_whole = f"min({self._stands_for}) IN ({', '.join(map(literal, wholes))})"
            value = case([(is_whole, self._of_constant(operation))], value)
        handed_on = [f"min({self._stands_for}) AS {self._stands_for}"] * self._tracks_stand_ins(step + 1)
        members = f"{self._operations[step - 1].per} values" if step else "rows"
        remark = f"{words} for each {operation.per}." if operation.per else f"{words} over all {members}."
        remark += " A filled row counts as its whole unit." * bool(wholes)
        columns = [*keys, *handed_on, f"{value} AS {output}"]
        return remark + group.remark, select(columns, group.source, group.where, keys)

    def _with_verdicts(self, responses: str) -> str:
        """The responses, with the column `verdict` where their clips were adjudicated."""
        if not self._verdicts:
            return responses
        source, keys, verdict = self._verdicts[0], ", ".join(self._verdicts[1]), self._chain.column("verdict")
        joined = (
            f"{responses} LEFT JOIN (SELECT {keys}, {self._value} AS {verdict} FROM {source}) USING ({keys})"
        )
        return self._chain.add(
            "adjudicated", "Each response beside its clip's verdict.", select(["*"], joined)
        )

    def _formula(self, group: SqlGroup, operation: Operation, output: str) -> tuple[str, Lines]:
        chain, per, addends = self._chain, operation.per, value_columns(self._chain, self._inputs)
        totals = {identifier(name): group.adder().sum(column) for name, column in addends.items()}
        # A sum may have the name of a key, which then steps aside until the formula has been applied.
        aside = {key: chain.column(f"key_{place}") for place, key in enumerate(group.keys) if key in totals}
        columns = [f"{key} AS {aside[key]}" if key in aside else key for key in group.keys]
        columns += [f"{total} AS {name}" for name, total in totals.items()]
        remark = f"The sums {f'for each {per}' if per else 'over all rows'}.{group.remark}"
        source = chain.add("totals", remark, select(columns, group.source, group_by=group.keys))
        keys = [f"{aside[key]} AS {key}" if key in aside else key for key in group.keys]
        words, value = operation.reducer.sql(group)
        return f"{words}.", select([*keys, f"{value} AS {output}"], source)

    def _keys(self, step: int) -> list[str]:
        """The columns of this step and all later ones, and what later ones need to know of each unit."""
        keys: list[str] = []
        for operation in reversed(self._operations[step:-1]):
            keys += map(identifier, self._path(operation.per or ""))
            if operation.per == self._inputs.levels[-1] and self._rows.implied:
                keys.append(self._rows.implied)
        keys += [
            column for later in range(step + 1, len(self._operations)) for column in self._carried(later)
        ]
        return list(dict.fromkeys(keys))

    def _path(self, per: str) -> tuple[str, ...]:
        return (
            self._inputs.component.classified.observations.path(per) if per in self._inputs.levels else (per,)
        )

    def _carried(self, step: int) -> list[str]:
        reduction = self._operations[step].reduction
        columns = [identifier(name) for name in (reduction.weight_by, reduction.folds) if name]
        return columns + [self._chain.column("genuine")] * bool(reduction.label)

    def _order(self, step: int) -> list[str]:
        inputs, order = self._inputs, []
        for name in self._path(self._operations[step - 1].per or "") if step else inputs.levels:
            observations = (
                inputs.whole if name in inputs.whole.levels else inputs.component.classified.observations
            )
            key = identifier(name)
            if observations.types[name] == "text":
                labels = observations.codes(name)[1]
                if are_integers(from_texts(labels)):
                    key = f"CAST({key} AS {'BIGINT' if max(map(len, labels), default=0) < 19 else 'BIGNUM'})"
            # An empty attribute sorts first, and the rows that a size implies follow the recorded ones.
            order.append(key if name in inputs.levels else f"{key} NULLS FIRST")
        return order

    def _exact(self, step: int) -> Callable[..., Adder] | None:
        if step >= self._exact_steps:
            return None
        component = self._inputs.component
        if self._operations[step].formula:  # Its rows include the units that prove undefined.
            return partial(self._dialect.exact_adder, *component.classified.values.values())
        return partial(self._dialect.exact_adder, *addends_of(component.estimate.steps[step]))

    def _wholes(self, step: int) -> list[str]:
        """The levels whose filled rows this step must treat as whole units."""
        operation, ahead = self._operations[step], [later.per for later in self._operations[step:]]
        constant = operation.reducer.size_dependent
        special = (constant and constant.sql) or operation.reduction.weight_by
        return [level for level in self._inputs.filled_levels if special and level in ahead]

    def _tracks_stand_ins(self, step: int) -> bool:
        return any(map(self._wholes, range(step, len(self._operations))))

    def _of_constant(self, operation: Operation) -> str:
        constant, fill = operation.reducer.size_dependent, f"min({self._value})"
        return constant.sql(operation.reduction, fill) if constant and constant.sql else fill

    def _drops_units(self, step: int) -> bool:
        operation = self._operations[step]
        if operation.consensus:
            return True
        undefined = operation.reducer.undefined
        possible = bool(operation.reduction.weight_by) if undefined == "if weighted" else undefined != "never"
        return possible and treatment_of(self._inputs.component.policy, UNDEFINED) == EXCLUDE


class QueryWriter:
    """Writes the CTEs of one query. Without `locate`, it reads the ledger's own files."""

    def __init__(
        self,
        store: Store,
        runs: Runs,
        components: Iterable[Component],
        locate: Locate | None,
        dialect: str = "duckdb",
    ) -> None:
        self._store, self.runs, self.dialect = store, runs, _dialect(dialect)
        self.locate = locate or (lambda digest: store.evidence_path(digest).absolute())
        self.chain = Chain(_names_in_use(components))

    def inputs(self, component: Component, within: Slice) -> QueryInputs:
        """What the query must read and do for a component, which is cut to this slice."""
        counting, run = self.runs.counting(component.classified.accounting), component.source.run
        unsliced = component.classified
        if within:
            unsliced = counting.recent.get(
                ("classified", component.source, repr(component.plan), counting.accounting),
                lambda: ComponentCache(counting).component(component.plan, component.source).classified,
                lambda classified: classified.observations.rows,
            )
        return QueryInputs(
            component,
            counting.observations(component.plan.run_id),
            within,
            unsliced,
            inadequate_answers(self.runs, run, component.plan.aggregation) if counting.accounting > 1 else {},
        )

    def source(self, part: Chain, inputs: QueryInputs) -> RowsCte:
        """The run's rows, with the roster's."""
        self.dialect.check_component(inputs)
        return source_rows(part, self._store, self.runs, inputs, self.locate)

    def steps(self, part: Chain, inputs: QueryInputs, rows: RowsCte, exact: int) -> StepWriter:
        """What writes a component's reductions, of which the first `exact` add exactly."""
        component, verdicts = inputs.component, None
        consensus = component.operations[0].consensus
        if (
            consensus
            and consensus.treatment == "adjudicated"
            and isinstance(adjudication := consensus.verdicts, Adjudication)
        ):
            keys = list(map(identifier, component.source.path(adjudication.level)))
            verdicts = (
                self.reduced(part.for_part("adjudication"), adjudication.component, {}, 0, steps=1),
                keys,
            )
        return StepWriter(self.dialect, part, inputs, rows, exact, verdicts)

    def reduced(
        self, part: Chain, component: Component, within: Slice, exact: int, steps: int | None = None
    ) -> str:
        """A CTE of one row, with the component's `value`, or the values after its first `steps`."""
        inputs = self.inputs(component, within)
        rows = timed_rows(part, inputs, self.source(part, inputs))
        reductions = self.steps(part, inputs, rows, exact)
        return reductions.reduce(counted_rows(part, inputs, rows, reductions.row_columns()), "value", steps)

    def combined(self, part: Chain, evaluation: Evaluation, results: list[str]) -> str:
        """A CTE with the `value` of a rule, given that of each of its components."""
        if not evaluation.plan.rule.parts:
            return results[0]
        self.dialect.check_composite(evaluation)
        combine = _formula_of_parts if evaluation.plan.formula else partial(_sum_of_parts, self.dialect)
        return part.add("composite", *combine(part, evaluation, results))

    def text(self, name: str) -> str:
        """The query, whose SELECT is the last CTE."""
        title = f"Recomputes the number {name!r} in {self.dialect.engine}."
        return self.dialect.finished(self.chain.text(title, self.dialect.translated))


def standalone_query(
    store: Store,
    runs: Runs,
    record: NumberRecord,
    evaluation: Evaluation,
    locate: Locate | None = None,
    *,
    dialect: str = "duckdb",
) -> str:
    """One SELECT with one row and one column, `value`. The number must have a value, as every recorded one does."""
    writer = QueryWriter(store, runs, evaluation.components, locate, dialect)
    results = [
        writer.reduced(
            writer.chain.for_part(component.plan.name),
            component,
            record.slice,
            writer.dialect.exact_steps(evaluation, component),
        )
        for component in evaluation.components
    ]
    writer.combined(writer.chain, evaluation, results)
    return writer.text(record.name or evaluation.plan.label)


def _dialect(name: str) -> Dialect:
    if name == "spark":
        from evalledger.sql.spark import Spark

        return Spark()
    if name != "duckdb":
        raise InputError(f"There is no dialect {name!r}. {suggestion(name, ('duckdb', 'spark'))}")
    return Dialect()


def _names_in_use(components: Iterable[Component]) -> frozenset[str]:
    return frozenset(
        name
        for component in components
        for name in (*component.classified.observations.types, *component.plan.aggregation.sums)
    )


def _contribution(plan: ComponentPlan) -> str:
    low, high = plan.normalise
    value = "value" if plan.normalise == (0, 1) else f"((value - {number(low)}) / {number(high - low)})"
    return value if plan.weight == 1 else f"{number(plan.weight)} * {value}"


def _sum_of_parts(
    dialect: Dialect, chain: Chain, evaluation: Evaluation, results: list[str]
) -> tuple[str, Lines]:
    parts = zip(evaluation.components, results, strict=True)
    body = union(select([f"{_contribution(component.plan)} AS term"], result) for component, result in parts)
    components = chain.add("terms", "Each part, normalised and weighted.", body)
    addends = np.array(evaluation.contributions)
    adder = dialect.exact_adder(addends) if cancels(np.abs(addends).max(), evaluation.value) else Adder()
    return f"Their sum.{adder.remark}", select([f"{adder.sum('term')} AS value"], components)


def _formula_of_parts(chain: Chain, evaluation: Evaluation, results: list[str]) -> tuple[str, Lines]:
    names = [identifier(component.plan.name or "") for component in evaluation.components]
    columns = [
        f"(SELECT {_contribution(component.plan)} FROM {result}) AS {name}"
        for component, result, name in zip(evaluation.components, results, names, strict=True)
    ]
    components = chain.add("terms", "Each part, normalised and weighted.", select(columns, None))
    value = formula_sql(evaluation.plan.formula or "")
    return "The formula.", select([f"{value} AS value"], components)
