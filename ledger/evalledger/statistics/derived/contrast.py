"""Two derived numbers side by side, through the like-for-like pairing of each of their inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle

from evalledger.engine.definition import stored_definition
from evalledger.engine.evaluation import Evaluation
from evalledger.engine.summary import summarise
from evalledger.identity import record_id
from evalledger.pairing.bridges import GENERATING, AggregateSide
from evalledger.pairing.content import BridgeCandidates
from evalledger.pairing.contrast import Context, Contrast, CoverageChange, Side, State, UnpairedError
from evalledger.pairing.matching import is_remeasurement
from evalledger.statistics.contrast import AggregateContrast
from evalledger.statistics.derived.formula import DIFFERENCE, MEAN
from evalledger.statistics.derived.statistic import (
    Derivation,
    Derived,
    Input,
    computed_from,
    derived_number,
    label_of,
)
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.unpaired import constant_test
from evalledger_schemas.comparisons import Change, Comparison, Paired

EXPRESSION = "expression"


def _outline(given: Input) -> str:
    """What two inputs must have in common to stand for each other."""
    if not isinstance(derivation := given.workings, Derivation):
        return given.record.statistic
    if derivation.across:
        return f"{derivation.formula.text} across {derivation.across}s"
    return f"{derivation.formula.text} of {', '.join(derivation.inputs)}"


def _shared_draws(a: Input, b: Input) -> list[tuple[str, str]]:
    """For two means across a column of the evidence, the names of the inputs from each rater or seed that both have.

    There are none unless they share two. Seeds that are settings of other runs have only their numbers in common.
    """
    found: list[dict[str | None, str]] = []
    for given in (a, b):
        if not (isinstance(mean := given.workings, Derivation) and mean.across and mean.formula.text == MEAN):
            return []
        keys = {draw.number.slice.get(mean.across): name for name, draw in mean.inputs.items()}
        found.append(keys if None not in keys and len(keys) == len(mean.inputs) else {})
    shared = [(name, found[1][key]) for key, name in found[0].items() if key in found[1]]
    return shared if len(shared) > 1 and a.workings.across == b.workings.across else []


def _places(a: Input, b: Input) -> list[tuple[str, str]]:
    """The names of the inputs that stand for each other. Of unequally many seeds, the fewer are used again."""
    ours, theirs = list(a.workings.inputs), list(b.workings.inputs)
    in_turn = zip(ours, cycle(theirs)) if len(ours) > len(theirs) else zip(cycle(ours), theirs)
    return _shared_draws(a, b) or list(in_turn)


def difference_of(a: Input, b: Input, label: str | None = None) -> Input:
    """B minus A. Means over the same raters are subtracted rater by rater, so that each one's leniency cancels."""
    draws = _shared_draws(a, b)
    if not draws or not len(draws) == len(a.workings.inputs) == len(b.workings.inputs):
        return derived_number(DIFFERENCE, {"x": a, "y": b}, label=label)
    gaps = [difference_of(a.workings.inputs[x], b.workings.inputs[y], label) for x, y in draws]
    return derived_number(MEAN, {"x": gaps}, label=label, across=a.workings.across)


def _counterparts(a: Input, b: Input) -> Iterator[tuple[Input, Input]]:
    """The innermost inputs that differ, each beside the one in its place on the other side."""
    if a.number.id == b.number.id:
        return
    if isinstance(a.workings, Derivation) and _outline(a) == _outline(b):
        for x, y in _places(a, b):
            yield from _counterparts(a.workings.inputs[x], b.workings.inputs[y])
    else:
        yield a, b


class DerivedContrast(Contrast):
    """B minus A with each pair of inputs cut to the items that both have, and each cluster deleted from all."""

    def __init__(self, a: Side, b: Side, context: Context) -> None:
        super().__init__(a, b, context)
        self._a, self._b = (Input(side.record, side.number, side.workings) for side in (a, b))
        self._pairs = {(x.number.id, y.number.id): (x, y) for x, y in _counterparts(self._a, self._b)}

    def _side(self, given: Input) -> Side:
        if given.evaluation is None:
            return Side(given.record, given.number, workings=given.workings)
        definition = given.definition or stored_definition(self.context.runs.catalog, given.record)
        return AggregateSide.of(given.record, given.number, definition, given.evaluation)

    @cached_property
    def _contrasts(self) -> dict[tuple[str, str], Contrast | None]:
        # A bridge would put another seed's run in an input's place.
        context = replace(
            self.context,
            options=self.context.options.model_copy(update={"by": (), "name": None}),
            bridges=BridgeCandidates(self.context.runs.catalog, within=()),
        )
        return {
            key: statistic_of(y.record).contrast(self._side(x), self._side(y), context)
            if _outline(x) == _outline(y)
            else None
            for key, (x, y) in self._pairs.items()
        }

    def changes(self) -> Sequence[Change]:
        changes: list[Change] = []
        for key, (x, y) in self._pairs.items():
            if contrast := self._contrasts[key]:
                changes += contrast.changes()
            elif _outline(x) != _outline(y):
                changes.append(Change(field=EXPRESSION, a=_outline(x), b=_outline(y)))
            else:
                changes.append(Change(field="input", a=label_of(x.number), b=label_of(y.number)))
        return list(dict.fromkeys(changes))

    @cached_property
    def factors(self) -> Sequence[str]:
        return list(dict.fromkeys(change.field for change in self.changes() if change.field != "dataset"))

    @cached_property
    def _like_for_like(self) -> tuple[Input, Input]:
        if instrument := [factor for factor in self.factors if factor not in GENERATING | {"input"}]:
            whose = "" if EXPRESSION in instrument else " of their inputs"
            raise UnpairedError(f"the {' and '.join(instrument)}{whose} changed")
        return self._cut(self._a, self._b)

    def _cut(self, a: Input, b: Input) -> tuple[Input, Input]:
        """The two, computed again with each pair of aggregates on the rows that both have."""
        if a.number.id == b.number.id:
            return a, b
        if isinstance(a.workings, Derivation):
            ours, theirs = {}, {}
            for x, y in _places(a, b):
                ours[x], theirs[y] = self._cut(a.workings.inputs[x], b.workings.inputs[y])
            return _with_inputs(a, ours), _with_inputs(b, theirs)
        if not (contrast := self._contrasts[a.number.id, b.number.id]):
            return a, b
        if not isinstance(contrast, AggregateContrast):
            contrast.test()  # for its refusal
            return a, b
        difference = contrast.difference
        if difference.value is None:
            raise UnpairedError(
                f"no shared item has a value in both {label_of(a.number)} and {label_of(b.number)}"
            )
        return _over(a, difference.a, b.number.id), _over(b, difference.b, a.number.id)

    def value_at(self, state: State) -> float | None:
        if 0 < len(state) < len(self.factors):
            return None
        try:
            return self._like_for_like[bool(state)].number.value
        except UnpairedError:
            return self.b.value if state else self.a.value

    def test(self) -> Paired:
        a, b = self._like_for_like
        difference = difference_of(a, b)
        if a.number.value is None or b.number.value is None or not (test := constant_test(difference, 0.0)):
            raise UnpairedError(difference.number.uncertainty.note or "their difference has no interval")
        independent = any(given.number.is_published for pair in self._pairs.values() for given in pair)
        return test.model_copy(
            update={
                "a": a.number.value,
                "b": b.number.value,
                "test": "unpaired" if independent else "t",
                "items": max((part.coverage.items.scored for part in b.number.components), default=0),
                "metric": self.b.number.metric,
            }
        )

    def detailed(self, comparison: Comparison) -> Comparison:
        aggregates = [found for found in self._contrasts.values() if isinstance(found, AggregateContrast)]
        remeasured = bool(comparison.paired and not comparison.same_runs) and any(
            is_remeasurement(found.difference.matches, found.test().items) for found in aggregates
        )
        higher_is_better = Derived().direction(self.context.runs, self.b.record, self.context.given)
        return comparison.model_copy(update={"higher_is_better": higher_is_better, "remeasured": remeasured})

    def coverages(self, comparison: Comparison) -> Iterator[CoverageChange]:
        for x, y in self._pairs.values():
            if not (x.number.is_published or y.number.is_published):
                yield CoverageChange(x.number.covered, y.number.covered, f" in {label_of(y.number)}")


def _with_inputs(given: Input, inputs: dict[str, Input]) -> Input:
    """A derived number over other inputs, or over only some of its draws."""
    if len(inputs) < len(given.workings.inputs):
        inputs = dict(zip(given.workings.inputs, inputs.values(), strict=False))
    return computed_from(given.record.name, given.record.parameters, inputs)


def _over(given: Input, rows: Evaluation, beside: str) -> Input:
    """An aggregate on fewer rows. It is another estimate than the whole, so it has another id."""
    if (
        rows.value == given.number.value
        and rows.components[0].estimate.sample.count == given.number.coverage.scored
    ):
        return given
    record = given.record.model_copy(update={"parameters": {"beside": beside}})
    number = summarise(rows, record, record_id(record), brief=True)
    return replace(given, record=record, number=number, workings=rows, evaluation=rows)
