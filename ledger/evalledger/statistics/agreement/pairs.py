"""Two sources of scores, cut down to the units on which both have a value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from evalledger.arrays import NO_ROWS, Floats, Integers, Mask, contains, owners
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import INADEQUATE, INELIGIBLE, UNPAIRED
from evalledger.engine.observations import Observations, joint_codes
from evalledger.engine.rows import VALUE
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_covered
from evalledger.errors import InputError, suggestion
from evalledger.pairing.matching import OUTPUT_DIGEST, Match, MatchedRun, Matcher, rows_of
from evalledger.statistics.agreement.answers import (
    Codebook,
    ResponseSource,
    codebook,
    columns_read,
    responses,
)
from evalledger.statistics.agreement.result import AgreementRequest, without
from evalledger_schemas.levels import is_rater
from evalledger_schemas.records import Run

OTHER_OUTPUT = "scoring:other_output"
_FOR_LABELS = ("majority", "unanimous", "disputed_excluded")


@dataclass(frozen=True)
class Pairs:
    """The units on which both sources have a value, with those values."""

    one: Component
    other: Component
    """Both with only the paired rows left. The pairs are in the order of the first one's units."""
    x: Floats
    y: Floats
    partners: Integers
    """For each pair, the place of its unit among the other side's."""
    inadequate: int
    other_output: int


class ScoredItems:
    """One side's items, numbered in the whole run even for a slice. A *match* is a pair of items."""

    def __init__(self, whole: Evaluation, matched: MatchedRun) -> None:
        self.whole, self._matched, self._level = whole, matched, matched.level

    def items(self, component: Component) -> Integers:
        """Those that the component has rows of."""
        rows = component.classified.observations
        if rows is component.source:
            return np.arange(self._matched.total)
        return owners(
            component.source.starts(self._level), rows.rows_in(component.source, rows.starts(self._level))
        )

    def rows(self, component: Component, chosen: Mask) -> Integers:
        """The component's rows of some of its items."""
        return rows_of(component.classified.observations, self._level, np.flatnonzero(chosen))

    def valued(self, component: Component) -> Mask:
        """Which of the component's items have a value."""
        return component.estimate.sample.sizes(self._level) > 0

    def eligible(self, component: Component) -> Mask:
        """Which of the component's items have an eligible row."""
        return component.classified.rows_besides(self._level, component.classified.losses.ineligible) > 0

    def matches_of(self, component: Component, chosen: Mask | slice = slice(None)) -> Mask:
        """Which matches are of these items of the component."""
        marked = np.zeros(self._matched.total, np.bool_)
        marked[self.items(component)[chosen]] = True
        return marked[self._matched.items]

    def items_in(self, component: Component, matches: Mask | slice = slice(None)) -> Mask:
        """Which items of the component are in these matches."""
        marked = np.zeros(self._matched.total, np.bool_)
        marked[self._matched.items[matches]] = True
        return marked[self.items(component)]

    def over(self, matches: Mask) -> Component:
        """The whole run, cut down to the items of these matches."""
        component = self.whole.components[0]
        return replace(
            component,
            classified=component.classified.subset(self.rows(component, self.items_in(component, matches))),
        )

    def units(self, component: Component) -> Integers:
        """For each match, the place of its unit among those with a value, or -1 if its item has none."""
        estimate, items = component.estimate, self.items(component)[self.valued(component)]
        places = np.full(self._matched.total, -1)
        if estimate.steps and estimate.steps[-1].member_count < len(items):
            places[items] = owners(estimate.steps[-2].firsts, estimate.sample.firsts(self._level))
        else:
            places[items] = np.arange(len(items))
        return places[self._matched.items]


class PairedSources:
    """Two sources of scores, matched item by item."""

    def __init__(self, runs: Runs, request: AgreementRequest, other: ResponseSource, book: Codebook) -> None:
        sources = (request.source, other)
        # One side's code for an inadequate answer may be an ordinary score of the other.
        self._books = (book, book if book.numbers else codebook(runs, [other], request.scale))
        rows = [runs.observations(source.run_id) for source in sources]
        match = _match(runs, request, *rows)
        matched_runs = (match.a, match.b)
        filters = _filters(request.definition.where, rows)
        self._sides = [
            ScoredItems(
                _evaluate(runs, request, sources[at], book, filters[at], matched_runs[at]), matched_runs[at]
            )
            for at in (0, 1)
        ]
        self._unlike = with_other_outputs(match)

    @property
    def wholes(self) -> list[Component]:
        """Each side before it is sliced or paired."""
        return [side.whole.components[0] for side in self._sides]

    def slices(self, columns: Sequence[str]) -> Iterator[tuple[Slice, Pairs]]:
        """The pairs of each slice by these columns."""
        at = self.holder(columns)
        for values, evaluation in self._sides[at].whole.slices(columns):
            yield values, self._pairs(at, evaluation, sliced=bool(values))

    def slice(self, values: Slice) -> Pairs:
        """The pairs of one slice."""
        at = self.holder(list(values))
        return self._pairs(at, self._sides[at].whole.slice(values), sliced=bool(values))

    def holder(self, columns: Sequence[str]) -> int:
        """The side to slice: the first, unless only the other has the columns."""
        has = [set(columns) <= side.whole.components[0].source.types.keys() for side in self._sides]
        return int(has[1] and not has[0])

    def _pairs(self, at: int, evaluation: Evaluation, *, sliced: bool) -> Pairs:
        components = self.wholes
        if sliced:
            components[at] = evaluation.components[0]
            components[1 - at] = self._sides[1 - at].over(self._sides[at].matches_of(components[at]))
        components = [
            _less_inadequate(component, book) for component, book in zip(components, self._books, strict=True)
        ]
        inadequate = sum(len(component.classified.losses.lost_as(INADEQUATE)) for component in components)
        unlike = self._sides[0].items_in(components[0], self._unlike)
        components[0] = without(components[0], self._sides[0].rows(components[0], unlike), OTHER_OUTPUT)
        one, other = (self._paired(components, side) for side in (0, 1))
        x, y, partners = (
            self._values(one, other) if one.estimate.steps else (np.empty(0), np.empty(0), NO_ROWS)
        )
        return Pairs(one, other, x, y, partners, inadequate, int(unlike.sum()))

    def _paired(self, components: list[Component], at: int) -> Component:
        """One side, less the items that have no value on the other. What is ineligible there is so here."""
        side, opposite, component, other = (
            self._sides[at],
            self._sides[1 - at],
            components[at],
            components[1 - at],
        )
        sample = component.estimate.sample
        eligible, valued = (
            side.items_in(component, opposite.matches_of(other, chosen))
            for chosen in (opposite.eligible(other), opposite.valued(other))
        )
        barred, unpaired = (
            side.rows(component, side.items_in(component) & ~eligible),
            side.rows(component, side.valued(component) & ~valued),
        )
        unpaired = unpaired[~contains(sample.left_out, unpaired)]
        if not len(barred) and not len(unpaired):
            return component
        settled = replace(
            component, classified=sample.classified.losing(barred, INELIGIBLE), policy=sample.policy
        )
        return without(settled, unpaired, UNPAIRED)

    def _values(self, one: Component, other: Component) -> tuple[Floats, Floats, Integers]:
        ours, theirs = (
            side.units(component) for side, component in zip(self._sides, (one, other), strict=True)
        )
        both = (ours >= 0) & (theirs >= 0)
        ours, theirs, places = (
            ours[both],
            theirs[both],
            np.empty(one.estimate.steps[-1].member_count, np.int64),
        )
        places[ours] = theirs
        # Every item of one of our units must lead to the same unit there, and no two of our units to one.
        if not np.array_equal(places[ours], theirs) or np.bincount(places).max() > 1:
            raise InputError(
                f"--unit: the runs put their shared items in different {one.estimate.unit} units. Leave it out."
            )
        return one.estimate.steps[-1].members[VALUE], other.estimate.steps[-1].members[VALUE][places], places


def _less_inadequate(component: Component, book: Codebook) -> Component:
    if book.inadequate is None:
        return component
    rows = np.flatnonzero(book.is_inadequate(component.classified.values[VALUE]))
    return without(component, rows[~contains(component.classified.losses.rows, rows)], INADEQUATE)


def _match(runs: Runs, request: AgreementRequest, one: Observations, other: Observations) -> Match:
    unit = request.definition.rule.unit or one.run.item
    if unit not in one.levels:
        raise InputError(
            f"--unit: run {one.run.name!r} has no level {unit!r}. {suggestion(unit, one.levels)}"
        )
    below_items = unit not in one.path(one.run.item)
    if one is other:
        level = unit if below_items else one.run.item
        matched = MatchedRun(one, level, np.arange(len(one.starts(level))))
        return Match(matched, matched, True, None)
    same_items = request.same_items or _family(runs, one.run) == _family(runs, other.run)
    match = Matcher(runs, [one, other], same_items=same_items).match(one, other)
    where = f"runs {one.run.name!r} and {other.run.name!r}"
    if match.obstacle:
        raise InputError(f"{where}: {match.obstacle}.")
    if unit != match.a.level and not all(
        unit in matched.whole.path(matched.level) for matched in (match.a, match.b)
    ):
        raise InputError(
            f"--unit {unit}: {where} are paired by {match.a.level}. Give that level, or one above it in both."
        )
    return match


def _family(runs: Runs, run: Run) -> str | None:
    """An adjudication is of the items of the run that it cites."""
    return runs.family(runs.run(run.adjudicates) if run.adjudicates else run)


def _filters(where: str | None, sides: Sequence[Observations]) -> list[str | None]:
    """A filter applies to each side that has all its columns. If neither has, the first says what it lacks."""
    if not where:
        return [None, None]
    has = [columns_read(where, "filter") <= side.types.keys() for side in sides]
    return [where if has[0] or not has[1] else None, where if has[1] else None]


def _evaluate(
    runs: Runs,
    request: AgreementRequest,
    source: ResponseSource,
    book: Codebook,
    where: str | None,
    matched: MatchedRun,
) -> Evaluation:
    rule, rows = request.definition.rule, matched.whole
    unit = rule.unit if rule.unit in rows.path(matched.level) else matched.level
    judged = is_rater(rows.levels[-1]) and matched.level != rows.levels[-1]
    changed = {"value": source.value, "unit": unit, "responses": rule.responses if judged else None}
    if book.numbers:
        fills = rule.missing != "exclude"
        if (
            unit != rows.levels[-1 - judged]
            or fills
            or (rule.responses or "majority") not in _FOR_LABELS
            or rule.ties != "mean"
        ):
            raise InputError(
                f"run {rows.run.name!r}: labels cannot be averaged or filled. They pair one to one, after --responses "
                f"{' or '.join(_FOR_LABELS)}. For anything else, make them numbers with --value and --against-value."
            )
        changed |= {"responses": (rule.responses or "majority") if judged else None, "ties": "exclude"}
    evaluation = responses(runs, source, book, where, rule.model_copy(update=changed))
    require_covered(evaluation)
    return evaluation


def with_other_outputs(match: Match) -> Mask:
    """The matches for which the two sides name different outputs."""
    matched_runs = (match.a, match.b)
    if not all(OUTPUT_DIGEST in matched.whole.types for matched in matched_runs):
        return np.zeros(match.count, np.bool_)
    codes = joint_codes([matched.whole.column(OUTPUT_DIGEST) for matched in matched_runs])[0]
    one, other = (
        np.maximum.reduceat(digests, matched.whole.starts(matched.level))[matched.items]
        for digests, matched in zip(codes, matched_runs, strict=True)
    )
    unlike: Mask = (one >= 0) & (other >= 0) & (one != other)
    return unlike
