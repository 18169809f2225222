"""A plan carried out: an estimate for each component, and the value that they make together."""

import math
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import Floats, Integers, contains
from evalledger.engine.definition import ComponentPlan, NumberPlan, adjudications
from evalledger.engine.estimate import Estimate, Operation, estimate, operations_of, with_consensus
from evalledger.engine.missing import EXCLUDE, FILTER_UNKNOWN, treatment_of
from evalledger.engine.observations import Observations, align
from evalledger.engine.reducers.builtin import apply_formula
from evalledger.engine.reducers.consensus import Consensus
from evalledger.engine.reducers.definition import REDUCERS
from evalledger.engine.rows import VALUE, ClassifiedRows, classify_rows, earliest_accounting, row_expressions
from evalledger.engine.runs import Runs
from evalledger.engine.slices import Slicer
from evalledger.engine.uncertainty.clusters import Clusters, Crossing
from evalledger.errors import InputError, MissingPolicyError, notices
from evalledger_schemas.levels import is_rater
from evalledger_schemas.options import slice_names
from evalledger_schemas.records import Accounting
from evalledger_schemas.rules import Aggregation, MissingPolicy, Rule, Step

Slice = dict[str, str | None]


class NoMetricError(InputError):
    """A run lacks the metric that a plan reads."""


@dataclass(frozen=True)
class Component:
    """One part of a composite, or the whole of a plain rule, with its rows read and classified."""

    plan: ComponentPlan
    source: Observations
    """The rows that were classified, before any slice."""
    classified: ClassifiedRows
    operations: Sequence[Operation]
    policy: MissingPolicy | None
    range: tuple[float, float] | None
    """Of the row value."""
    family: str | None
    consensus: Consensus | None
    """For rows that are responses: how they are settled, or would be."""
    inadequate: dict[str, float]
    """By metric, the code for an inadequate answer, which is no score."""
    entities: Mapping[str, Sequence[str]]
    """The dataset's: things that several columns name, such as the identities of a pair."""
    like: Estimate | None = None
    """An estimate on the same rows, whose inner reductions are reused."""
    _clusters: dict[str | Crossing | None, Clusters] = field(default_factory=dict, init=False)

    def clusters(self, name: str | Crossing | None) -> Clusters:
        """The estimate's clusters by a column, or by default the outermost sampled level."""
        if name not in self._clusters:
            self._clusters[name] = Clusters(self.estimate, name)
        return self._clusters[name]

    @cached_property
    def estimate(self) -> Estimate:
        """The reductions, carried out on first use."""
        self._check_fills()
        self._check_unjudged_failures()
        return estimate(self.classified, self.operations, self.policy, self.plan.aggregation.time, self.like)

    def _check_unjudged_failures(self) -> None:
        """A clip that was never generated has no yaw, so a filter would quietly cancel `generation = 0`."""
        policy, classified = self.policy, self.classified
        if not isinstance(policy, dict) or {"filter", FILTER_UNKNOWN} & set(policy):
            return
        filling = [
            key for key, fill in policy.items() if key.partition(":")[0] == "generation" and fill != EXCLUDE
        ]
        if filling and (
            rows := int(contains(classified.ungenerated, classified.losses.at_stage("filter")).sum())
        ):
            raise MissingPolicyError(
                f"run {self.source.run.name!r}: the filter cannot judge {rows:,} rows that were never generated, so "
                f"they are {FILTER_UNKNOWN}, and the fill for {filling[0]} does not reach them. Say what they take, "
                "with filter=0 or filter=exclude, or let them pass the filter with OR COLUMN IS NULL."
            )

    def _fills_outside_range(self) -> Iterator[str]:
        """On a scale from 4 to 7, a fill of 0 would count as far worse than the worst score."""
        for reason in self.classified.losses.missing_counts():
            fill = treatment_of(self.policy, reason)
            if self.range and isinstance(fill, int | float) and not self.range[0] <= fill <= self.range[1]:
                yield f"missing policy: the fill {fill:g} for {reason} is outside the range {list(self.range)}"

    def _check_fills(self) -> None:
        if self.plan.aggregation.range and (fault := next(self._fills_outside_range(), None)):
            raise InputError(
                f"{fault} of {self.plan.name or 'the rule'}. Fill with a value inside it, or exclude those rows."
            )

    def note_fills_outside_range(self) -> None:
        """Warn of a fill past the evaluator's range, which may be a penalty that the benchmark prescribes."""
        if not self.plan.aggregation.range and (fault := next(self._fills_outside_range(), None)):
            notices.warning("%s of the scores. Check its scale.", fault)


class ComponentCache:
    """Makes components. Those that differ only in their policy or reductions share one pass over the rows."""

    def __init__(self, runs: Runs, known: Iterable[Component] = (), *, rereading: bool = False) -> None:
        """With `rereading`, a metric is kept once decoded, since it will be wanted under several filters."""
        self._runs, self._rereading = runs, rereading
        self._classified = {
            _rows_key(component.plan, component.source): component.classified for component in known
        }

    def component(self, plan: ComponentPlan, rows: Observations, *, categories: bool = False) -> Component:
        """Read and classify a plan's rows.

        With `categories`, the code for an inadequate answer is a value like any other.
        """
        inadequate = {} if categories else inadequate_codes(self._runs, plan)
        aggregation, key = plan.aggregation, _rows_key(plan, rows)
        if plan.metric and plan.metric not in rows.run.metrics:
            raise NoMetricError(f"run {rows.run.name!r} has no metric {plan.metric!r}.")
        if key not in self._classified:
            if plan.metric and self._rereading:
                rows.column(plan.metric)
            self._classified[key] = classify_rows(
                rows, aggregation, plan.metric, plan.conditions, inadequate, runs=self._runs
            )
        classified, declared = self._classified[key], self._runs.declared(rows.run, plan.metric)
        if classified.slice_columns != plan.slice_columns:
            classified = replace(classified, slice_columns=plan.slice_columns)
        value_range = aggregation.range or (declared.range if declared else None)
        if aggregation.value and not value_range and _is_condition(aggregation.value, classified):
            value_range = (0.0, 1.0)
        operations, consensus = operations_of(aggregation, classified.observations), None
        judged = (
            len(rows.levels) > 1 and is_rater(rows.levels[-1]) and not (aggregation.sums or aggregation.time)
        )
        if judged or aggregation.responses:
            consensus = self._consensus(plan, rows, classified, value_range)
            operations = (
                with_consensus(operations, rows.levels, consensus) if aggregation.responses else operations
            )
        _check_good_fills(plan, classified, value_range)
        family, dataset = self._runs.family(rows.run), self._runs.dataset(rows.run)
        return Component(
            plan,
            rows,
            classified,
            operations,
            aggregation.missing,
            value_range,
            family,
            consensus,
            inadequate,
            dataset.entities if dataset else {},
        )

    def _consensus(
        self,
        plan: ComponentPlan,
        rows: Observations,
        classified: ClassifiedRows,
        ends: tuple[float, float] | None,
    ) -> Consensus:
        aggregation = plan.aggregation
        if not ends and np.isin(classified.values[VALUE], (0, 1)).all():
            ends = (0.0, 1.0)
        if ends and declared_direction(self._runs, plan) is False:
            ends = (ends[1], ends[0])
        if isinstance(aggregation, Rule) and aggregation.adjudications:
            found = [
                run_id
                for run_id in aggregation.adjudications
                if self._runs.run(run_id).adjudicates == plan.run_id
            ]
        else:
            found = adjudications(self._runs.catalog, plan.run_id) if isinstance(aggregation, Rule) else []
        if aggregation.responses == "adjudicated" and len(found) != 1:
            raise InputError(
                f"run {rows.run.name!r} needs one current adjudication, and has {len(found)}. Record it with "
                "`evl record --adjudicates`; responses = 'adjudicated' cannot be a composite's part."
            )
        verdicts = Adjudication(self._runs, found[0], plan, rows.levels[-2]) if len(found) == 1 else None
        return Consensus(aggregation.responses or "mean", aggregation.ties, ends, verdicts)


class Adjudication:
    """The verdicts of an adjudicating run: its mean for each clip, of the same metric or expression."""

    def __init__(self, runs: Runs, run_id: str, judged: ComponentPlan, level: str) -> None:
        self._runs, self.level = runs, level
        rule = Aggregation(value=judged.aggregation.value, missing="exclude", steps=(Step(per=level),))
        self._plan = ComponentPlan(None, run_id, judged.metric, (), rule)

    @cached_property
    def component(self) -> Component:
        """The adjudicating run, reduced to a mean for each clip."""
        return ComponentCache(self._runs).component(self._plan, self._runs.observations(self._plan.run_id))

    def __call__(self, observations: Observations, rows: Integers) -> Floats:
        verdicts, path = self.component.estimate, observations.path(self.level)
        if not verdicts.steps:
            return np.full(len(rows), np.nan)
        firsts = verdicts.rows_at(verdicts.steps[0].firsts)
        joint = align(
            [
                [side.cells(level, at) for level in path]
                for side, at in ((observations, rows), (verdicts.observations, firsts))
            ]
        )
        return np.append(verdicts.steps[0].values, np.nan)[joint.rows_in(1)[joint.ids[0]]]


def _check_good_fills(
    plan: ComponentPlan, classified: ClassifiedRows, ends: tuple[float, float] | None
) -> None:
    """A fill of 0 is a penalty for accuracy and a reward for an error rate. With no range, the scores show the end."""
    if (higher := plan.higher_rows_are_better) is None or VALUE not in classified.values:
        return
    sign = 1 if higher else -1
    for reason in classified.losses.missing_counts():
        if not isinstance(fill := treatment_of(plan.aggregation.missing, reason), float):
            continue
        scores = np.array(ends) if ends else np.delete(classified.values[VALUE], classified.losses.rows)
        if not len(scores) or sign * fill < (sign * scores).max():
            continue
        # Where every score is 0, a fill of 0 is still the worst accuracy, and the best error rate.
        if (scores == fill).all() and higher == (fill <= 0):
            continue
        name = plan.metric or plan.name or plan.aggregation.value
        fault = (
            f"run {classified.observations.run.name!r}: the fill {fill:g} for {reason} is at the good end of {name}, "
            f"since {'higher' if higher else 'lower'} is better, so it rewards a failure"
        )
        if plan.shares_policy:
            alone = "in that part's own `missing`" if plan.name else f"with --metric {name}"
            raise InputError(
                f"{fault}. Fill with `worst`. If it is meant, give it for {name} alone, {alone}."
            )
        notices.warning("%s. `worst` fills with the bad end of the range.", fault)


def _rows_key(plan: ComponentPlan, rows: Observations) -> Hashable:
    rule = plan.aggregation
    return (
        rows,
        plan.metric,
        plan.conditions,
        repr((rule.value, rule.range, rule.sums, rule.min_coverage, rule.time, rule.reads_frames)),
    )


def inadequate_codes(runs: Runs, plan: ComponentPlan) -> dict[str, float]:
    """By metric, a protocol's code for an inadequate answer, such as 9, unless an expression speaks of it."""
    run = runs.run(plan.run_id)
    protocol = runs.protocol(run)
    if (
        run.labels
        or not protocol
        or not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", code := protocol.inadequate or "")
    ):
        return {}
    if re.search(
        rf"(?<![\w.]){re.escape(code)}(?![\w.])", " ".join(row_expressions(plan.aggregation).values())
    ):
        return {}
    return dict.fromkeys(sorted(plan.columns.intersection(run.metrics)), float(code))


def reducer_directions(plan: ComponentPlan) -> set[str | None]:
    """The `direction` of each reducer in a component's rule."""
    return {REDUCERS[step.reduce].direction for step in (*plan.aggregation.steps, plan.aggregation)}


def declared_direction(runs: Runs, plan: ComponentPlan) -> bool | None:
    """Whether higher is better, where the rule or the evaluator says."""
    if plan.aggregation.higher_is_better is not None:
        return plan.aggregation.higher_is_better
    if "failures" in reducer_directions(plan):
        return False
    declared = runs.declared(runs.run(plan.run_id), plan.metric)
    return declared.higher_is_better if declared else None


def _is_condition(text: str, classified: ClassifiedRows) -> bool:
    import pyarrow as pa

    from evalledger.expressions.evaluation import evaluate
    from evalledger.expressions.parsing import parse

    no_rows = classified.observations.table(parse(text, "value").columns).slice(0, 0)
    return bool(pa.types.is_boolean(evaluate(text, no_rows, "value").type))


@dataclass(frozen=True)
class Evaluation:
    """A plan with the rows of each component, from which its value is computed."""

    plan: NumberPlan
    components: tuple[Component, ...]
    _slicers: dict[tuple[str, ...], list[Slicer]] = field(default_factory=dict, init=False, compare=False)

    @cached_property
    def value(self) -> float | None:
        """The number's value, or None if it is undefined."""
        if not self.plan.rule.parts:
            return self.components[0].estimate.value
        if any(component.estimate.value is None for component in self.components):
            return None
        if not self.plan.formula:
            return math.fsum(self.contributions)
        value = float(self._formula([np.zeros(1)] * len(self.components))[0])
        return None if math.isnan(value) else value

    @cached_property
    def contributions(self) -> list[float]:
        """Each component's value, normalised and weighted."""
        return [component.plan.contribution(component.estimate.value or 0.0) for component in self.components]

    def shift(self, shifts: Sequence[Floats]) -> Floats:
        """How far the value moves when each component's estimate moves by so much."""
        if not self.plan.rule.parts:
            return shifts[0]
        if self.plan.formula:
            return self._formula(shifts) - (self.value or 0.0)
        moves = (
            component.plan.slope * shift for component, shift in zip(self.components, shifts, strict=True)
        )
        return sum(moves, np.zeros(1))

    def _formula(self, shifts: Sequence[Floats]) -> Floats:
        moved = zip(self.components, self.contributions, shifts, strict=True)
        inputs = {
            component.plan.name or "": base + component.plan.slope * shift for component, base, shift in moved
        }
        return apply_formula(self.plan.formula or "", inputs)

    def with_policies(self, policies: Sequence[MissingPolicy]) -> "Evaluation":
        """The same rows, with another missing policy for each component."""
        components = (
            replace(component, policy=policy)
            for component, policy in zip(self.components, policies, strict=True)
        )
        return Evaluation(self.plan, tuple(components))

    def slices(self, columns: Sequence[str]) -> Iterator[tuple[Slice, "Evaluation"]]:
        """Each combination of values that eligible rows have in these columns. NULL is a value, the last."""
        if not columns:
            yield {}, self
            return
        columns = slice_names(columns)
        slicers = self.slicers(columns)
        for key in dict.fromkeys(key for slicer in slicers for key in slicer.slices()):
            yield dict(zip(columns, key, strict=True)), self.over([slicer.cut(key) for slicer in slicers])

    def slice(self, wanted: Slice) -> "Evaluation":
        """The evaluation over the rows that have these values."""
        if not wanted:
            return self
        return self.over([slicer.cut((*wanted.values(),)) for slicer in self.slicers([*wanted])])

    def slicers(self, columns: Sequence[str]) -> list[Slicer]:
        """What cuts each component by these columns. It is kept, so that a slice costs only its own rows."""
        if (key := tuple(columns)) not in self._slicers:
            self._slicers[key] = [Slicer(component.classified, columns) for component in self.components]
        return self._slicers[key]

    @property
    def rows(self) -> int:
        """How many rows its components have together."""
        return sum(component.classified.observations.rows for component in self.components)

    def over(self, classifieds: Sequence[ClassifiedRows]) -> "Evaluation":
        """The same plan, with other rows for each component."""
        components = (
            replace(component, classified=classified)
            for component, classified in zip(self.components, classifieds, strict=True)
        )
        return Evaluation(self.plan, tuple(components))

    @property
    def accounting(self) -> Accounting:
        """The earliest version of the counting rules that counts these rows as they are counted here."""
        return earliest_accounting(component.classified for component in self.components)


def evaluate(runs: Runs, plan: NumberPlan) -> Evaluation:
    """Read the rows of each of a plan's components."""
    cache = ComponentCache(runs)
    return Evaluation(
        plan,
        tuple(
            cache.component(component, runs.observations(component.run_id)) for component in plan.components
        ),
    )
