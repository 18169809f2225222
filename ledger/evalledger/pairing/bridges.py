"""The states between two aggregates, each a mix of A's and B's factors, and the two that make a fair pair.

A state that mixes two runs needs a bridge: another run with, say, A's checkpoint and B's evaluator.
"""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Self

import numpy as np

from evalledger.arrays import Mask, count_within, sizes_of
from evalledger.engine.definition import Definition, NumberPlan, plan_over
from evalledger.engine.evaluation import Component, ComponentCache, Evaluation, NoMetricError, Slice
from evalledger.engine.observations import Observations
from evalledger.engine.runs import Runs
from evalledger.engine.slices import slice_expressions, with_bin_edges
from evalledger.engine.summary import require_covered
from evalledger.errors import InputError
from evalledger.pairing.content import (
    RERUN,
    RUN_FACTORS,
    BridgeCandidates,
    combination,
    filter_content,
    name_of,
    policy_content,
    rule_content,
    slice_content,
)
from evalledger.pairing.contrast import Context, Side, State, UnpairedError
from evalledger.pairing.dropping import KnownDrops
from evalledger.pairing.matching import OUTPUT_DIGEST, Match, MatchedRun, Matcher
from evalledger.pairing.paired import Difference
from evalledger_schemas.comparisons import CONDITIONS
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord, Run
from evalledger_schemas.rules import Rule

FACTORS = (*RUN_FACTORS[:3], RERUN, "evaluator", "metric", "filter", "missing", "rule")
GENERATING = frozenset(FACTORS[:4])
"""What is being compared. Every other factor is part of the instrument."""


@dataclass(frozen=True)
class AggregateSide(Side):
    """An aggregate that is compared or ranked. Its rows are read when they are first needed."""

    definition: Definition
    plan: NumberPlan
    runs: tuple[Run, ...]
    """One for each component."""
    evaluate: Callable[[], Evaluation]

    @classmethod
    def of(cls, record: NumberRecord, number: Number, definition: Definition, evaluation: Evaluation) -> Self:
        """One whose rows have been read."""
        runs = tuple(component.source.run for component in evaluation.components)
        return cls(record, number, definition, evaluation.plan, runs, lambda: evaluation)

    @cached_property
    def evaluation(self) -> Evaluation:
        """Its rows, reduced."""
        return self.evaluate()

    @property
    def whole_key(self) -> Hashable:
        """A key that is equal for the slices of one number."""
        record = self.record
        return record.runs, record.metric, record.filter, record.rule, record.accounting


def differing_factors(a: AggregateSide, b: AggregateSide) -> set[str]:
    """Which of the metric, filter, missing policy and rule differ."""
    of_a, of_b = _definition_content(a), _definition_content(b)
    differing = {factor for factor in of_a if of_a[factor] != of_b[factor]}
    if None in (a.record.metric, b.record.metric):
        differing.discard("metric")  # the rule names the columns
    if rule_content(a.plan.rule, ()) == rule_content(b.plan.rule, ()):
        differing.discard("rule")  # one unit, over runs of different depths
    return differing


def _definition_content(side: AggregateSide) -> dict[str, Hashable]:
    return {
        "metric": side.record.metric,
        "filter": (filter_content(side.definition.where), slice_content(side.record, side.plan.rule)),
        "missing": policy_content(side.plan.rule.missing),
        "rule": rule_content(side.plan.rule, side.runs[0].levels),
    }


@dataclass(frozen=True)
class SharedRun:
    """A run cut down to the items that A and B share."""

    run_id: str
    rows: Observations


class RunPair:
    """A run of A and a run of B on their shared items, with the bridges between them."""

    def __init__(
        self,
        runs: Runs,
        candidates: BridgeCandidates,
        a: SharedRun,
        b: SharedRun,
        columns: set[str],
        *,
        same_items: bool,
    ) -> None:
        """`a` and `b` are the whole runs. A bridge must have one of `columns`."""
        self._runs, self._candidates, self._columns, self._same_items = runs, candidates, columns, same_items
        self.match = self.match_of(a.rows, b.rows)
        self.a, self.b = SharedRun(a.run_id, self.match.a.rows), SharedRun(b.run_id, self.match.b.rows)
        self.runs = a.rows.run, b.rows.run
        self.ends = [combination(runs.catalog, side.rows.run) for side in (a, b)]
        self.factors = [factor for factor, x, y in zip(RUN_FACTORS, *self.ends, strict=True) if x != y]
        digested = all(OUTPUT_DIGEST in side.rows.types for side in (a, b))
        self.anonymous = self.factors == ["evaluator"] and not (digested or b.rows.run.checkpoint)
        """Whether the evaluator changed, and nothing says that the two scored the same model."""
        self._regenerated = self.anonymous or (self.factors == ["evaluator"] and not self.match.same_outputs)
        if self._regenerated or (not self.factors and a.run_id != b.run_id):
            self.factors.append(RERUN)
        self._bridges: dict[State, SharedRun | None] = {}

    def match_of(self, a: Observations, b: Observations) -> Match:
        """Match the items of any two runs, as those of A and B are matched."""
        return Matcher(self._runs, [a, b], same_items=self._same_items).match(a, b)

    def at(self, state: State) -> SharedRun | None:
        """The run at a state: A, B, a bridge, or None if the ledger has none."""
        switched = state.intersection(self.factors)
        if not switched or len(switched) == len(self.factors):
            return self.b if switched else self.a
        if switched not in self._bridges:
            self._bridges[switched] = self._find_bridge(switched)
        return self._bridges[switched]

    def _find_bridge(self, state: State) -> SharedRun | None:
        wanted = tuple(self.ends[factor in state][at] for at, factor in enumerate(RUN_FACTORS))
        rescores = [
            side for side, end in zip((self.a, self.b), self.ends, strict=True) if end[:3] == wanted[:3]
        ]
        if self._regenerated:
            rescores = [rescores[RERUN in state]]
        for stored in self._candidates.by_combination.get(wanted, ()):
            useless = self._columns and not self._columns & self._runs.columns(stored.record)
            useless = useless or stored.id in (self.a.run_id, self.b.run_id)
            if useless or self._runs.catalog.retracted_in(stored.id) or not (found := self.place(stored.id)):
                continue
            if all(self._scored_the_clips_of(side, found) for side in rescores):
                return found
        return None

    def _scored_the_clips_of(self, side: SharedRun, bridge: SharedRun) -> bool:
        if any(OUTPUT_DIGEST not in run.rows.types for run in (side, bridge)):
            return not self._regenerated
        return self.match_of(side.rows, bridge.rows).same_outputs

    def place(self, run_id: str) -> SharedRun | None:
        """A run cut down to the shared items, or None if it lacks some."""
        if end := next((side for side in (self.a, self.b) if side.run_id == run_id), None):
            return end
        whole = self._runs.observations(run_id)
        matches = [self.match_of(self.a.rows, whole)]
        if len(whole.absent) or not self.match.in_step:  # otherwise B has nothing to add
            matches.append(self.match_of(self.b.rows, whole))
        covering = [match for match in matches if len(match.a.shared) == match.a.total]
        if not covering or _lacks_items(covering):
            return None
        return SharedRun(run_id, covering[0].b.rows)

    def match_placed(self, a: Observations, b: Observations) -> Match:
        """Match two runs that `at` or `place` gave."""
        return self.match if a is self.a.rows and b is self.b.rows else self.match_of(a, b)


def _absent_items(matched: MatchedRun) -> Mask:
    starts = matched.whole.starts(matched.level)
    absent: Mask = count_within(starts, matched.whole.rows, matched.whole.absent) == sizes_of(
        starts, matched.whole.rows
    )
    return absent


def _lacks_items(matches: list[Match]) -> bool:
    """A roster lists every item, so a bridge covers them only if it has rows for those that A and B have."""
    unexplained = _absent_items(matches[0].b)
    relevant = np.zeros(len(unexplained), np.bool_)
    for match in matches:
        if match.b.level == matches[0].b.level:
            relevant[match.b.items] = True
            unexplained[match.b.items[_absent_items(match.a)[match.a.items]]] = False
    return bool((unexplained & relevant).any())


class States:
    """Computes and pairs the states between two aggregates."""

    def __init__(self, a: AggregateSide, b: AggregateSide, context: Context) -> None:
        runs, candidates, same_items = context.runs, context.bridges, context.options.same_items
        self.runs, self.sides, self.same_items = runs, (a, b), same_items
        run_ids = [component.run_id for side in self.sides for component in side.plan.components]
        self._slice_columns = slice_expressions(with_bin_edges(runs, run_ids, context.options.by))
        if taken := sorted(self._slice_columns.keys() & {*a.record.slice, *b.record.slice}):
            raise InputError(
                f"--by: these numbers are slices by {taken[0]!r} already. Give the column another name."
            )
        self._components = [
            {component.plan.name: component for component in side.evaluation.components}
            for side in self.sides
        ]
        self._cache = ComponentCache(
            runs,
            [
                component
                for side in (a, b)
                if not side.record.slice
                for component in side.evaluation.components
            ],
            rereading=True,
        )
        self.pairs: dict[str | None, RunPair] = {}
        """For each component that both sides have a run for."""
        built: dict[tuple[str, str], RunPair] = {}
        columns = {
            name
            for components in self._components
            for component in components.values()
            for name in component.plan.columns
        }
        for name in self._components[0] | self._components[1]:
            x, y = (self._run_for(side, name) for side in (0, 1))
            if x and y:
                if (x.run_id, y.run_id) not in built:
                    built[x.run_id, y.run_id] = RunPair(
                        runs, candidates, x, y, columns, same_items=same_items
                    )
                self.pairs[name] = built[x.run_id, y.run_id]
        self.run_pairs = list(built.values())
        self._evaluations: dict[State, Evaluation] = {}
        self._whole_differences: dict[tuple[State, State], Difference] = {}
        self._differences: dict[tuple[State, State], Difference] = {}
        self._drops: KnownDrops = {}

    @classmethod
    def between(cls, a: AggregateSide, b: AggregateSide, context: Context) -> "States":
        """The states between two aggregates. Those of other slices of the same two are paired only once."""
        if not (a.record.slice and b.record.slice):
            return cls(a, b, context)
        differing = differing_factors(a, b)
        key = a.whole_key, b.whole_key, (*a.record.slice,), (*b.record.slice,), frozenset(differing)
        states = copy(context.recent.get(key, lambda: cls(a, b, context), lambda states: states.rows))
        states.sides, states._differences = (a, b), {}
        states.factors = states._in_order(differing)
        return states

    @property
    def rows(self) -> int:
        """How many rows the runs of both sides have together."""
        return sum(component.source.rows for side in self._components for component in side.values())

    def _run_for(self, side: int, name: str | None) -> SharedRun | None:
        """A side with one run offers it for any component."""
        components = self._components[side]
        alone = len({component.plan.run_id for component in components.values()}) == 1
        component = components.get(name) or (next(iter(components.values())) if alone else None)
        return SharedRun(component.plan.run_id, component.source) if component else None

    @property
    def obstacle(self) -> str | None:
        """Why the two have no population in common."""
        if not self.run_pairs:
            return "they share nothing: no part of one is a part of the other"
        return next((pair.match.obstacle for pair in self.run_pairs if pair.match.obstacle), None)

    @cached_property
    def factors(self) -> list[str]:
        """The factors that differ, in the order of `FACTORS`."""
        return self._in_order(differing_factors(*self.sides))

    def _in_order(self, of_definitions: set[str]) -> list[str]:
        differing = of_definitions.union(*(pair.factors for pair in self.run_pairs))
        return [factor for factor in FACTORS if factor in differing]

    def side_for(self, factor: str, state: State) -> AggregateSide:
        """The side that a factor comes from at a state. Where the two agree, B stands for both."""
        return self.sides[factor in state or factor not in self.factors]

    def slice(self, state: State) -> Slice:
        """The slice at a state, which goes with the filter."""
        return self.side_for("filter", state).record.slice

    def rule(self, state: State) -> Rule:
        """The rule at a state, with that state's missing policy and both sides' adjudications."""
        policy = self.side_for("missing", state).plan.rule.missing
        rule = self.side_for("rule", state).plan.rule
        verdicts = sorted(
            {verdict for side in self.sides for verdict in side.plan.rule.adjudications if rule.adjudications}
        )
        computed = self.side_for("filter", state).plan.rule.slice_columns | self._slice_columns
        return rule.model_copy(
            update={"missing": policy, "adjudications": tuple(verdicts), "slice_columns": computed}
        )

    def metric(self, state: State) -> str | None:
        """The metric at a state. None where the rule names its columns."""
        if self.side_for("rule", state).record.metric is None:
            return None
        return self.side_for("metric", state).record.metric or self.side_for("rule", state).record.metric

    def evaluation(self, state: State) -> Evaluation:
        """The rows at a state, not yet sliced. Raises InputError, with the reason, if it cannot be computed."""
        if state not in self._evaluations:
            self._evaluations[state] = self._evaluate(state)
        return self._evaluations[state]

    def difference(self, before: State, after: State) -> Difference:
        """One state minus another, paired. Raises InputError if they cannot be paired."""
        if (before, after) not in self._differences:
            self._differences[before, after] = self._whole_difference(before, after).slice(self.slice(after))
        return self._differences[before, after]

    def _whole_difference(self, before: State, after: State) -> Difference:
        if (before, after) not in self._whole_differences:
            a, b = self.evaluation(before), self.evaluation(after)
            names = [[component.plan.name for component in side.components] for side in (a, b)]
            if alone := [
                name for name in (*names[0], *names[1]) if name not in self.pairs or names[0] != names[1]
            ]:
                raise InputError(f"only one side has a run for the part {alone[0]!r}")
            matches = [
                self.pairs[x.plan.name].match_placed(x.source, y.source)
                for x, y in zip(a.components, b.components, strict=True)
            ]
            self._whole_differences[before, after] = Difference.of(a, b, matches, {}, known=self._drops)
        return self._whole_differences[before, after]

    def _evaluate(self, state: State) -> Evaluation:
        ruling, filtering = self.side_for("rule", state), self.side_for("filter", state)
        placed = {
            component.plan.name: self._placed(component, state) for component in ruling.evaluation.components
        }
        run_ids = {name: run.run_id for name, run in placed.items()}
        where, name = filtering.definition.where, ruling.definition.rule_name
        plan = plan_over(self.runs, run_ids, self.metric(state), where, self.rule(state), name)
        components = tuple(
            self._cache.component(component, placed[component.name].rows) for component in plan.components
        )
        evaluation = Evaluation(plan, components)
        require_covered(evaluation)
        return evaluation

    def _placed(self, component: Component, state: State) -> SharedRun:
        if pair := self.pairs.get(component.plan.name):
            if found := pair.at(state):
                return found
            raise InputError("no run bridges the two")
        # A part that one side alone has exists only where that side's checkpoint and evaluator do.
        of_b = component.plan.name in self._components[1]
        if any((factor in state) != of_b for factor in self.factors if factor in (*RUN_FACTORS, RERUN)):
            raise InputError(f"only one side has a run for the part {component.plan.name!r}")
        return SharedRun(component.plan.run_id, component.source)


@dataclass(frozen=True)
class LikeForLike:
    """The two states that differ only in what is being compared, paired."""

    difference: Difference
    state: State
    """B's side. A's differs from it only in what is being compared."""
    evaluator: str | None
    bridges: tuple[str, ...]
    held: tuple[str, ...]
    """The settings or references, where they changed beside the checkpoint and a bridge holds them equal."""


def like_for_like(states: States) -> LikeForLike:
    """The fairest pair of states that can be computed. Raises UnpairedError, with the reason, if there is none."""
    if states.obstacle:
        raise UnpairedError(states.obstacle)
    factors = frozenset(states.factors)
    if "evaluator" in factors and not factors & GENERATING:
        raise UnpairedError(
            "this is a re-measurement of one model by another evaluator, and a run is no test of itself"
        )
    refusal: InputError | None = None
    for held in _conditions_to_hold(factors):
        # B's choice first, and A's where B's cannot serve both sides.
        options: list[list[set[str]]] = [
            [{factor}, set()] for factor in (*held, "evaluator", "metric", "missing") if factor in factors
        ]
        for chosen in product(*options):
            before = (factors & {"filter", "rule"}).union(*chosen)
            after = before | (factors & GENERATING).difference(held)
            if any(pair.at(state) is None for pair in states.run_pairs for state in (before, after)):
                continue
            try:
                return _pair(states, before, after, held)
            except InputError as error:
                refusal = refusal or error
    if any(pair.anonymous for pair in states.run_pairs):
        raise UnpairedError(
            "no evaluator has scored both, and neither names its checkpoint, so no run can bridge them"
        )
    if refusal is None:
        raise UnpairedError("no evaluator has scored both")
    if "metric" in factors and isinstance(refusal, NoMetricError):
        raise UnpairedError("they have no metric in common")
    raise UnpairedError(f"B's definition cannot be applied to both ({refusal.cause})")


def _conditions_to_hold(factors: State) -> Iterator[tuple[str, ...]]:
    """As many as possible first, so that the test is of the checkpoint alone."""
    changed = [factor for factor in CONDITIONS if factor in factors and "checkpoint" in factors]
    for size in range(len(changed), -1, -1):
        yield from combinations(changed, size)


def _pair(states: States, before: State, after: State, held: tuple[str, ...]) -> LikeForLike:
    difference = states.difference(before, after)
    a, b = difference.whole
    compared = {component.plan.run_id for side in states.sides for component in side.evaluation.components}
    bridges = (
        component.source.run.name or ""
        for component in (*a.components, *b.components)
        if component.plan.run_id not in compared
    )
    evaluators = {name_of(states.runs.catalog, component.source.run.evaluator) for component in b.components}
    evaluator = evaluators.pop() if len(evaluators) == 1 else None
    return LikeForLike(difference, after, evaluator, tuple(dict.fromkeys(bridges)), held)
