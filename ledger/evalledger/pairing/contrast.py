"""What `compare` asks of two numbers of any statistic, and how it splits their difference among its causes.

A factor is something that differs between A and B, such as the checkpoint. A state is the set of factors that have
been switched to B's. With every state computable, a factor's part is its Shapley value. Otherwise the parts are
taken over the longest computable paths from A to B, and factors that no state separates form one joint part.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

from evalledger.engine.direction import NOT_GIVEN, GivenDirections
from evalledger.engine.runs import Recent, Runs
from evalledger.errors import InputError
from evalledger.pairing.content import RERUN, BridgeCandidates, run_changes
from evalledger_schemas.comparisons import Change, Comparison, Need, Paired, part_name
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import CompareOptions
from evalledger_schemas.records import NumberRecord

State = frozenset[str]
Factors = tuple[str, ...]
"""Those of one part: several, if it is joint."""
POPULATION = "population"
UNANSWERED = "unanswered"


class UnpairedError(InputError):
    """Two numbers have no like-for-like test. The message is a clause that says why."""


@dataclass(frozen=True)
class Side:
    """One of the numbers that are compared, with its record."""

    record: NumberRecord
    number: Number
    workings: Any = field(default=None, kw_only=True, compare=False)
    """What its statistic kept from computing it."""

    @property
    def label(self) -> str:
        """The number's name, or else its run's."""
        return self.number.name or self.number.run

    @property
    def value(self) -> float:
        """The number's value. Raises InputError if it has none."""
        if self.number.value is None:
            raise InputError(
                f"run {self.number.run!r}: {self.number.uncertainty.note}, so there is no number to compare. "
                "See where the rows went with `evl report --coverage`."
            )
        return self.number.value


@dataclass(frozen=True)
class Context:
    """What a comparison is made with, besides its two numbers."""

    runs: Runs
    options: CompareOptions
    bridges: BridgeCandidates
    given: GivenDirections = NOT_GIVEN
    label: str = ""
    """The label of this pair, among several."""
    recent: Recent = field(default_factory=Recent)
    """What the comparisons of two runs' slices share."""


class CoverageChange(NamedTuple):
    """A's and B's scored share of something. The gate fails if it falls."""

    before: float
    after: float
    where: str = ""
    """Words to follow "coverage fell from 90% to 80%", with their leading space or comma."""


class Contrast(ABC):
    """Two numbers of one statistic, set side by side. A statistic gives the three abstract methods."""

    remainder = POPULATION
    """The part for what lies between the reported values and those of the first and last state."""
    has_rows = False
    """Whether the difference can be sliced with `--by` and recorded with `--name`."""

    def __init__(self, a: Side, b: Side, context: Context) -> None:
        self.a, self.b, self.context = a, b, context
        self.named: list[tuple[Any, ...]] = []
        """The differences that `--name` asks to record, each as the fields of a `ComputedNumber`."""

    @abstractmethod
    def changes(self) -> Sequence[Change]:
        """What differs between the two."""

    @abstractmethod
    def value_at(self, state: State) -> float | None:
        """The value with these factors from B and the others from A. None, or InputError, if it cannot be had."""

    @abstractmethod
    def test(self) -> Paired:
        """B minus A, like for like. Raises UnpairedError if there is no such test."""

    def lineage_changes(self) -> list[Change]:
        """How the first run of each differs in its dataset, checkpoint, references, evaluator and settings."""
        runs = self.context.runs
        return run_changes(runs.catalog, runs.run(self.a.record.runs[0]), runs.run(self.b.record.runs[0]))

    @cached_property
    def factors(self) -> Sequence[str]:
        """What the difference is split among, in the order of the parts."""
        return [change.field for change in self.changes() if change.field != self.remainder]

    def is_cut(self) -> bool:
        """Whether the states leave out some of A or B, so that the remainder is a part even at 0."""
        return False

    def where_both_answered(self, start: State, end: State) -> tuple[float, float] | None:
        """The values of two states on the rows that both have a score for, if those are not all."""
        return None

    def needs(self, part: str, state: State) -> Iterator[Need]:
        """The runs to record so that this state could be computed, which would split the joint part."""
        return iter(())

    def detailed(self, comparison: Comparison) -> Comparison:
        """The comparison, with whatever else the statistic can tell, such as its slices."""
        return comparison

    def coverages(self, comparison: Comparison) -> Iterator[CoverageChange]:
        """What the gate checks besides the test."""
        if comparison.paired:
            yield CoverageChange(self.a.number.coverage.share, self.b.number.coverage.share)


def attribute(contrast: Contrast) -> tuple[dict[Factors, float], tuple[Need, ...]]:
    """B minus A as parts that add up to it, and the runs that would split the joint ones."""
    a, b, factors = contrast.a.value, contrast.b.value, contrast.factors
    values: dict[State, float] = {}
    for size in range(len(factors) + 1):
        for state in map(frozenset, combinations(factors, size)):
            with suppress(InputError):
                if (value := contrast.value_at(state)) is not None:
                    values[state] = value
    first, last = frozenset[str](), frozenset(factors)
    if first not in values or last not in values:
        return {(contrast.remainder,): b - a}, ()
    paths = _Paths(factors, values)
    parts = paths.parts(contrast.where_both_answered)
    if not parts.get((RERUN,), True):
        del parts[RERUN,]
    if (amount := (values[first] - a) + (b - values[last])) or contrast.is_cut():
        remainder: dict[Factors, float] = {(contrast.remainder,): amount}
        parts = remainder | parts if contrast.remainder == POPULATION else parts | remainder
    needs = {
        need.command: need
        for part, state in paths.separating_states()
        for need in contrast.needs(part_name(part), state)
    }
    return parts, tuple(needs.values())


class _Paths:
    """The longest paths from A to B through the computable states."""

    def __init__(self, factors: Sequence[str], values: Mapping[State, float]) -> None:
        """`values` holds the computable states, among them the empty and the full one."""
        self._factors, self._values = factors, values
        states = sorted(
            values, key=lambda state: (len(state), [factor not in state for factor in factors[::-1]])
        )
        before, after = _longest(states, frozenset.__lt__), _longest(states[::-1], frozenset.__gt__)
        length, self._count = before[states[-1]]
        self._steps = {
            (start, end): before[start][1] * after[end][1]
            for start in states
            for end in states
            if start < end and before[start][0] + 1 + after[end][0] == length
        }
        """How many of the longest paths take each step."""

    def parts(self, answered: Callable[[State, State], tuple[float, float] | None]) -> dict[Factors, float]:
        """Each part's mean over the paths. Fractions are exact, so swapping A and B negates it to the bit."""
        amounts, unanswered = dict.fromkeys(self._groups(), Fraction(0)), Fraction(0)
        for (start, end), paths in self._steps.items():
            group = next(group for group in amounts if end - start <= group)
            before, after = map(Fraction, answered(start, end) or (self._values[start], self._values[end]))
            amounts[group] += (after - before) * paths
            unanswered += (
                Fraction(self._values[end]) - Fraction(self._values[start]) - after + before
            ) * paths
        parts = {self._in_order(group): float(amount / self._count) for group, amount in amounts.items()}
        return parts | ({(UNANSWERED,): float(unanswered / self._count)} if unanswered else {})

    def separating_states(self) -> list[tuple[Factors, State]]:
        """Along one longest path, the states that would split its joint steps, later factors first."""
        wanted, at = [], frozenset[str]()
        while end := next((end for start, end in self._steps if start == at), None):
            part = self._in_order(next(group for group in self._groups() if end - at <= group))
            switched = [factor for factor in reversed(self._factors) if factor in end - at]
            wanted += [(part, at.union(switched[:count])) for count in range(1, len(switched))]
            at = end
        return wanted

    def _groups(self) -> list[State]:
        group_of = {factor: frozenset([factor]) for factor in self._factors}
        for switched in {end - start for start, end in self._steps}:
            joined = frozenset().union(*(group_of[factor] for factor in switched))
            group_of |= dict.fromkeys(joined, joined)
        return list(dict.fromkeys(group_of.values()))

    def _in_order(self, group: State) -> Factors:
        return tuple(factor for factor in self._factors if factor in group)


def _longest(states: list[State], precedes: Callable[[State, State], bool]) -> dict[State, tuple[int, int]]:
    """For each state, the most steps from the first, and how many paths have that many."""
    best = {states[0]: (0, 1)}
    for state in states[1:]:
        earlier = [found for other, found in best.items() if precedes(other, state)]
        most = max(steps for steps, _ in earlier)
        best[state] = most + 1, sum(paths for steps, paths in earlier if steps == most)
    return best
