"""The numbers of one leaderboard, of any statistic: their order, and the paired test of any two."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from evalledger.engine.definition import stored_definition
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, common_direction, direction_of
from evalledger.engine.evaluation import Component, ComponentCache, Evaluation
from evalledger.engine.runs import Runs
from evalledger.engine.summary import value_if_possible
from evalledger.errors import InputError
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import BridgeCandidates, name_of
from evalledger.pairing.contrast import Context, Side
from evalledger.pairing.matching import (
    OUTPUT_DIGEST,
    Match,
    MatchedRun,
    Matcher,
    is_remeasurement,
    same_columns,
)
from evalledger.pairing.paired import Difference, rescored_amount
from evalledger.pairing.power import adjusted_together
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.unpaired import unpaired_test
from evalledger.store import Catalog
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.options import Adjustment, CompareOptions


def side_of(catalog: Catalog, fresh: Recomputed[Any]) -> Side:
    """A recorded number that was computed again, ready to be compared or ranked."""
    if fresh.evaluation is None:
        return Side(fresh.record, fresh.number, workings=fresh.workings)
    return AggregateSide.of(
        fresh.record, fresh.number, stored_definition(catalog, fresh.record), fresh.evaluation
    )


def _is_plain(component: Component) -> bool:
    """Whether it is a mean in which no row's part depends on a filter, a window of frames or another's output."""
    return (
        all(operation.is_mean for operation in component.operations)
        and not (component.plan.aggregation.time or len(component.classified.losses.ineligible))
        and OUTPUT_DIGEST not in component.source.types
    )


class Rivals:
    """Numbers of one metric, best first, or highest first where nothing says which is best."""

    def __init__(
        self,
        runs: Runs,
        sides: Sequence[Side],
        *,
        same_items: bool = False,
        given: GivenDirections = NOT_GIVEN,
    ) -> None:
        self.runs, self.same_items, self._given = runs, same_items, given
        self.higher_is_better = common_direction(map(self._direction, sides), sides[0].number.metric)
        self.sign = -1 if self.higher_is_better is False else 1
        self._as_given = {side.number.id: side for side in sides}
        self.sides = sorted(
            map(self._unsliced, sides),
            key=lambda side: (side.number.value is None, -self.sign * (side.number.value or 0)),
        )
        self.valued = [side for side in self.sides if side.number.value is not None]
        self.remeasured: list[str] = []
        """The pairs that were left untested, for being two scorings of the same outputs."""
        cited = next((side.record.runs for side in sides if side.record.runs), ())
        names = {name_of(runs.catalog, runs.run(run_id).evaluator) for run_id in cited}
        self.evaluator = names.pop() if len(names) == 1 else " and ".join(sorted(filter(None, names))) or None

    def _direction(self, side: Side) -> bool | None:
        if isinstance(side, AggregateSide):
            return direction_of(self.runs, side.plan, self._given)
        known = statistic_of(side.record).direction(self.runs, side.record, self._given)
        return self._given.by_metric.get(side.number.metric, known)

    def _unsliced(self, side: Side) -> Side:
        """An aggregate with its rows in all slices, since a pairing cuts its slice only after rows are dropped."""
        if isinstance(side, AggregateSide) and side.record.slice:
            return replace(side, evaluate=partial(self._in_all_slices, side))
        return side

    def _in_all_slices(self, side: AggregateSide) -> Evaluation:
        def evaluate() -> Evaluation:
            components = tuple(
                ComponentCache(self.runs).component(component.plan, component.source)
                for component in side.evaluation.components
            )
            return Evaluation(side.plan, components)

        return self.runs.recent.get(("rival", side.whole_key), evaluate, lambda whole: whole.rows)

    @cached_property
    def _matchers(self) -> list[Matcher]:
        everyone = (side.evaluation.components for side in self.sides if isinstance(side, AggregateSide))
        return [
            Matcher(self.runs, [component.source for component in components], same_items=self.same_items)
            for components in zip(*everyone, strict=True)
        ]

    @cached_property
    def _context(self) -> Context:
        options = CompareOptions(same_items=self.same_items)
        return Context(self.runs, options, BridgeCandidates(self.runs.catalog), self._given)

    def _matches(self, a: AggregateSide, b: AggregateSide) -> list[Match]:
        components = zip(self._matchers, a.evaluation.components, b.evaluation.components, strict=True)
        return [matcher.match(x.source, y.source) for matcher, x, y in components]

    def _on(self, side: AggregateSide, matched_runs: Sequence[MatchedRun]) -> Evaluation:
        components = tuple(
            component
            if matched.rows is component.source
            else ComponentCache(self.runs).component(component.plan, matched.rows)
            for component, matched in zip(side.evaluation.components, matched_runs, strict=True)
        )
        return Evaluation(side.plan, components)

    def difference(self, side: AggregateSide, other: AggregateSide) -> Difference | None:
        """One aggregate minus another on their shared items, or None if they share none."""
        if not side.record.slice:
            return self._whole_difference(side, other)
        whole = self.runs.recent.get(
            ("rivals", side.whole_key, other.whole_key, self.same_items),
            lambda: self._whole_difference(side, other),
            lambda whole: whole.rows if whole else 0,
        )
        return whole and whole.slice(side.record.slice)

    def _whole_difference(self, side: AggregateSide, other: AggregateSide) -> Difference | None:
        matches = self._matches(other, side)
        if any(match.obstacle for match in matches):
            return None
        a, b = (
            self._on(other, [match.a for match in matches]),
            self._on(side, [match.b for match in matches]),
        )
        return Difference.of(a, b, matches, {})

    def _within_slice(self, side: AggregateSide, other: AggregateSide) -> Difference | None:
        """The difference of two means whose slices have the same rows, which needs no row from outside them."""
        a, b = (self._as_given[found.number.id] for found in (other, side))
        if not (side.record.slice and isinstance(a, AggregateSide) and isinstance(b, AggregateSide)):
            return None
        components = (*a.evaluation.components, *b.evaluation.components)
        if len(components) > 2 or not all(map(_is_plain, components)):
            return None
        rows = [component.classified.observations for component in components]
        if rows[0].levels != rows[1].levels or not same_columns(rows[0], rows[1], rows[0].levels):
            return None
        match = Matcher(self.runs, rows, same_items=self.same_items).match(*rows)
        return (
            Difference.of(a.evaluation, b.evaluation, [match], {})
            if match.complete and match.in_step
            else None
        )

    def test(self, side: Side, other: Side) -> Paired | None:
        """The test that `compare` makes of one of `sides` minus another, or None if there is none."""
        try:
            if isinstance(side, AggregateSide) and isinstance(other, AggregateSide):
                return self._test_of_rows(side, other)
            if side.number.is_published or other.number.is_published:
                return unpaired_test(other.number, side.number)
            alike = side.record.statistic == other.record.statistic
            contrast = statistic_of(side.record).contrast(other, side, self._context) if alike else None
            return contrast.test() if contrast else None
        except InputError:
            return None

    def _test_of_rows(self, side: AggregateSide, other: AggregateSide) -> Paired | None:
        difference = self._within_slice(side, other) or self.difference(side, other)
        test = difference.test(self.evaluator) if difference else None
        if not (difference and test and test.significant):
            return test
        test = test.model_copy(update={"rescored": rescored_amount(difference)})
        if test.mostly_rescored or is_remeasurement(difference.matches, test.items):
            self.remeasured.append(f"{side.number.run} and {other.number.run}")
            return None
        return test

    def against_best(self, adjustment: Adjustment) -> list[Paired | None]:
        """The first of `sides` minus each of the others, with p adjusted over these tests."""
        tests = adjusted_together([self.test(self.sides[0], side) for side in self.valued[1:]], adjustment)
        return tests + [None] * (len(self.sides) - 1 - len(tests))

    def on_shared_items(self) -> tuple[int | None, list[float | None]]:
        """How many items were asked of every aggregate, and the value of each of `sides` on those."""
        places = {at: side for at, side in enumerate(self.valued) if isinstance(side, AggregateSide)}
        sides = list(places.values())
        keys = [side.whole_key for side in sides]
        if sides and sides[0].record.slice:
            count, shared = self.runs.recent.get(
                ("shared", keys[0], frozenset(keys), self.same_items),
                lambda: self._shared_by(sides),
                lambda found: sum(evaluation.rows for evaluation in found[1].values()),
            )
        else:
            count, shared = self._shared_by(sides)
        values = {
            at: value_if_possible(shared[side.whole_key].slice(side.record.slice))
            for at, side in places.items()
            if shared
        }
        aggregates = any(isinstance(side, AggregateSide) for side in self.sides)
        return count if aggregates else None, [values.get(at) for at in range(len(self.sides))]

    def _shared_by(self, sides: Sequence[AggregateSide]) -> tuple[int, dict[Hashable, Evaluation]]:
        """How many items were asked of all these, and the rows of each on those items, in all slices."""
        matched_runs, count = [], 0
        for matches in zip(*(self._matches(sides[0], side) for side in sides), strict=True):
            level = min((match.a.level for match in matches), key=matches[0].a.whole.levels.index)
            if all(match.complete and match.in_step and match.a.level == level for match in matches):
                count = max(count, matches[0].count)
                matched_runs.append([match.b for match in matches])
                continue
            everywhere = np.ones(len(matches[0].a.whole.starts(level)), np.bool_)
            for match in matches:
                everywhere &= np.bincount(match.a.within(level), minlength=len(everywhere)) > 0
            if not everywhere.any():
                return 0, {}
            count = max(count, int(everywhere.sum()))
            matched_runs.append(
                [
                    replace(match.b, items=match.b.items[everywhere[match.a.within(level)]])
                    for match in matches
                ]
            )
        by_side = zip(sides, zip(*matched_runs, strict=True), strict=True)
        return count, {side.whole_key: self._on(side, matched) for side, matched in by_side}
