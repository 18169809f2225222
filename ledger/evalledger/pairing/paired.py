"""The paired difference of two evaluations on matched items: its test, and what could reverse it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from evalledger.arrays import Floats, Integers, contains, magnitude, owners
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import EXCLUDE, by_key, spelt, treatment_of
from evalledger.engine.observations import align
from evalledger.engine.rows import VALUE
from evalledger.engine.summary import (
    under_each_policy,
    value_if_possible,
    with_other_treatments,
    with_other_units,
)
from evalledger.engine.uncertainty.clusters import Crossing
from evalledger.engine.uncertainty.design import Design, Renamer, Sampled
from evalledger.engine.uncertainty.differences import paired_test
from evalledger.engine.uncertainty.intervals import SamplingError
from evalledger.engine.uncertainty.sources import spread_for
from evalledger.pairing.dropping import (
    LOST_OPPOSITE,
    KnownDrops,
    Sides,
    SlicedSides,
    drop_on_both,
    has_rows,
)
from evalledger.pairing.matching import Match, equal_places
from evalledger_schemas.comparisons import Mover, Paired, Reversal, TippingPoint, Treated
from evalledger_schemas.numbers import REVISION, Alternative, Choice
from evalledger_schemas.rules import MissingPolicy

_HALVINGS = 12
_MOST_MOVERS = 5
_SPACING = 32
_ROUNDING = 1e-12


def largest(gaps: Floats, most: int) -> Integers:
    """The places of the largest gaps that are not zero. Of equal gaps, the earlier comes first."""
    if len(spaced := gaps[::_SPACING]) > most * _SPACING > 0:  # A sample's bar leaves few to sort.
        above = np.flatnonzero(gaps >= (np.partition(spaced, -most)[-most] or math.ulp(0)))
        if len(above) < len(spaced):
            return above[largest(gaps[above], most)]
    bar = np.partition(gaps, -most)[-most] if 0 < most < len(gaps) else 0.0
    places = np.concatenate([np.flatnonzero(gaps > bar), np.flatnonzero(gaps == bar)[:most]])
    places = places[np.argsort(-gaps[places], kind="stable")[:most]]
    return places[: np.count_nonzero(gaps[places])]


@dataclass(frozen=True)
class Difference:
    """B minus A for two evaluations of one definition, after each has left out what the other lacks."""

    a: Evaluation
    b: Evaluation
    matches: Sequence[Match]
    """One for each component."""
    within: Slice
    """The slice that `a` and `b` are cut to. It is cut after rows are left out."""
    unsliced: SlicedSides
    given: SlicedSides
    """The two as they were given, with nothing left out."""
    unmatched: tuple[float, float]
    """The share of A's rows, and of B's, that the other side has no row for."""
    gaps_kept: bool
    """Whether some rows stay that a mean would have left out."""

    @classmethod
    def of(
        cls,
        a: Evaluation,
        b: Evaluation,
        matches: Sequence[Match],
        within: Slice,
        *,
        cut_gaps: bool = False,
        known: KnownDrops | None = None,
    ) -> Self:
        """Pair two evaluations on their matched items."""
        pairs = [
            drop_on_both(*components, cut_gaps=cut_gaps, known={} if known is None else known)
            for components in zip(a.components, b.components, matches, strict=True)
        ]
        unsliced = (
            Evaluation(a.plan, tuple(pair.a for pair in pairs)),
            Evaluation(b.plan, tuple(pair.b for pair in pairs)),
        )
        unmatched = (
            max(pair.unmatched[0] / match.a.rows.rows for pair, match in zip(pairs, matches, strict=True)),
            max(pair.unmatched[1] / match.b.rows.rows for pair, match in zip(pairs, matches, strict=True)),
        )
        gaps_kept = any(pair.gaps_kept for pair in pairs)
        paired, whole = SlicedSides(unsliced, matches), SlicedSides((a, b), matches)
        if all(
            pair.a is x and pair.b is y for pair, x, y in zip(pairs, a.components, b.components, strict=True)
        ):
            paired = whole
        return cls(*paired.sides, matches, {}, paired, whole, unmatched, gaps_kept).slice(within)

    def slice(self, wanted: Slice) -> Self:
        """The difference within one slice of the whole."""
        a, b = self.unsliced.slice(wanted)
        return replace(self, a=a, b=b, within=wanted) if wanted else self

    @property
    def whole(self) -> Sides:
        """The two as they were given, with nothing left out or sliced."""
        return self.given.sides

    @property
    def rows(self) -> int:
        """How many rows the two sides have together."""
        return self.a.rows + self.b.rows

    def slices(self, columns: Sequence[str]) -> Iterator[tuple[Slice, Self | None]]:
        """The difference in each slice by these columns, or None where one side has no rows."""
        for values, (a, b) in self.unsliced.slices(self.within, columns):
            yield (
                values,
                replace(self, a=a, b=b, within=self.within | values) if has_rows(a) and has_rows(b) else None,
            )

    @property
    def value(self) -> float | None:
        """B minus A, or None if a side has no value."""
        return None if self.a.value is None or self.b.value is None else self.b.value - self.a.value

    @cached_property
    def undropped(self) -> Sides:
        """The two within the slice, before either left out what the other lacks."""
        return (self.a, self.b) if self.given is self.unsliced else self.given.slice(self.within)

    def sensitivity(self) -> tuple[Alternative, ...]:
        """The difference under each other unit, and with missing rows filled in place of being dropped."""
        of_a, of_b = with_other_units(self.a), with_other_units(self.b)
        others = {choice: (of_a[choice], of_b[choice]) for choice in of_b if choice in of_a}
        a, b = self.undropped
        for_a, for_b = under_each_policy(a), under_each_policy(b)
        for treatment in for_a | for_b:
            x, y = for_a.get(treatment, a), for_b.get(treatment, b)
            if x is not a or y is not b:
                others[Choice("missing", spelt(treatment))] = x, y
        others |= self._other_treatments
        values = {choice: [value_if_possible(side) for side in sides] for choice, sides in others.items()}
        return tuple(
            Alternative(change=choice.label, value=after - before)
            for choice, (before, after) in values.items()
            if before is not None and after is not None
        )

    @cached_property
    def _other_treatments(self) -> dict[Choice, tuple[Evaluation, Evaluation]]:
        of_a, of_b = map(with_other_treatments, self.undropped)
        return {choice: (of_a[choice], of_b[choice]) for choice in of_b if choice in of_a}

    def treatments(self) -> tuple[Treated, ...]:
        """Each side on the shared items under every label treatment, the one in use first."""
        if not (others := self._other_treatments):
            return ()
        a, b = self.undropped
        sides = {b.plan.rule.responses or "mean": (a, b)} | {
            choice.setting: pair for choice, pair in others.items()
        }
        values = {name: [value_if_possible(side) for side in pair] for name, pair in sides.items()}
        return tuple(
            Treated(treatment=name, a=x, b=y)
            for name, (x, y) in values.items()
            if x is not None and y is not None
        )

    @cached_property
    def spread(self) -> SamplingError:
        """How the difference varies among clusters."""
        return self._spread(REVISION)

    def _spread(self, revision: int) -> SamplingError:
        return spread_for(
            [*self.b.components, *self.a.components], self.b.plan.rule.cluster, self._design, revision
        )

    @property
    def design(self) -> Design:
        """The clusters of both sides."""
        return self.spread.design

    @cached_property
    def sampled(self) -> Sampled:
        """How the difference moves when a cluster is deleted from both sides at once."""
        a, b, count = self.a, self.b, len(self.a.components)
        pairs = zip(a.components, self.matches, strict=True)
        return Sampled(
            [*a.components, *b.components],
            lambda shifts: b.shift(shifts[count:]) - a.shift(shifts[:count]),
            b.plan.rule.cluster,
            families=[component.family for component in b.components] * 2,
            renamers=[
                *(None if match.same_keys else _renamer(match, component) for component, match in pairs),
                *[None] * count,
            ],
        )

    def _design(self, cluster: str | Crossing | None) -> Design:
        sampled, first = self.sampled, self.matches[0]
        in_step = len(self.matches) == 1 and first.in_step and not self.within
        return Design(
            sampled.components,
            cluster,
            sampled.shift,
            same_units=first.b.rows.path(first.b.level) if in_step else (),
            families=sampled.families,
            renamers=sampled.renamers,
        )

    def test(self, evaluator: str | None, revision: int = REVISION) -> Paired | None:
        """The paired test, by this revision of the interval rules. None if a side has no value."""
        if self.value is None or self.a.value is None or self.b.value is None:
            return None
        spread, plan = self.spread if revision == REVISION else self._spread(revision), self.b.plan
        tested = paired_test(self.value, spread, plan.rule.confidence, revision, linear=not plan.formula)
        found = tested.precision
        return Paired(
            difference=self.value,
            se=found.se,
            interval=found.interval,
            p=tested.p,
            test=tested.test,
            items=max(map(_items_on_both, self.a.components, self.b.components, self.matches)),
            a=self.a.value,
            b=self.b.value,
            dropped=sum(
                component.classified.losses.missing_counts().get(LOST_OPPOSITE, 0)
                for component in spread.design.components
            ),
            unmatched=self.unmatched,
            evaluator=evaluator,
            metric=self.b.plan.label,
            uncertainty=found.uncertainty,
        )

    def movers(self) -> tuple[Mover, ...]:
        """The clusters whose mean moved most."""
        design = self.design
        if len(design.parts) > 2 or not all(part.has_values for part in design.parts):
            return ()
        a, b = design.widened([part.means for part in design.parts])
        sizes = b - a
        np.abs(sizes, out=sizes)
        if design.in_step:
            chosen = of_b = largest(sizes, _MOST_MOVERS)
        else:
            in_a, in_b = design.widened([np.arange(1.0, part.count + 1) for part in design.parts])
            chosen = largest(np.where((in_a > 0) & (in_b > 0), sizes, 0), _MOST_MOVERS)
            chosen = chosen[in_b[chosen] <= design.parts[1].count]
            of_b = in_b[chosen].astype(np.int64) - 1
        return tuple(
            Mover(key=key, a=a[at], b=b[at])
            for key, at in zip(design.parts[1].describe(of_b), chosen, strict=True)
        )


def rescored_amount(difference: Difference) -> float:
    """How much of a difference of means comes from items whose outputs are the same, and were scored differently."""
    amount = 0.0
    for a, b, match in zip(difference.a.components, difference.b.components, difference.matches, strict=True):
        if difference.b.plan.formula or not len(same := match.same_output_pairs):
            continue
        means, weights = np.zeros((2, 2, len(same)))
        for at, (component, matched) in enumerate(((a, match.a), (b, match.b))):
            items = component.clusters(matched.level)
            if not items.are_means:
                return 0.0
            units = owners(
                matched.rows.starts(matched.level),
                component.classified.observations.rows_in(matched.rows, items.rows),
            )
            totals, shares = np.zeros((2, len(matched.shared)))
            totals[units], shares[units] = items.contributions, items.weights
            weights[at] = shares[matched.units[same]]
            means[at] = totals[matched.units[same]] / np.where(weights[at], weights[at], 1)
        moved = (weights[0] > 0) & ~np.isclose(means[0], means[1], rtol=1e-12, atol=0)
        amount += b.plan.slope * float(weights[1] @ ((means[1] - means[0]) * moved))
    return amount


def none_worse(difference: Difference, higher_is_better: bool) -> bool:
    """Whether B is no worse than A, in all and in each unit and each cluster that both have."""
    sign = 1 if higher_is_better else -1
    if difference.value is None or sign * difference.value < 0:
        return False
    for a, b, match in zip(difference.a.components, difference.b.components, difference.matches, strict=True):
        final_a, final_b = a.estimate.steps[-1], b.estimate.steps[-1]
        keys = align([_unit_keys(a, None if match.same_keys else _renamer(match, a)), _unit_keys(b, None)])
        in_a, in_b = equal_places(*keys.ids)
        monotone = not difference.b.plan.formula and bool(final_b.operation.reducer.monotone)
        for name in final_b.members if not monotone else [VALUE]:
            before, after = final_a.members[name][in_a], final_b.members[name][in_b]
            worse = sign * b.plan.slope * (after - before) < 0 if monotone else after != before
            if not len(worse) or worse.any():
                return False
    return not _some_cluster_worse(difference.design, sign)


def _some_cluster_worse(design: Design, sign: int) -> bool:
    """Two tasks or seeds can both gain by chance, and one rater in common says nothing of the others."""
    if not all(part.has_values for part in design.parts):
        return False
    count = len(design.parts) // 2
    weights = design.widened([part.weights for part in design.parts])
    totals = design.widened([part.contributions for part in design.parts])
    for a, b in zip(range(count), range(count, 2 * count), strict=True):
        shared = (weights[a] > 0) & (weights[b] > 0)
        before, after = (totals[at][shared] / weights[at][shared] for at in (a, b))
        gains = np.sign(sign * design.components[b].plan.slope) * (after - before)
        if any(step.operation.reducer.monotone != "increasing" for step in design.parts[b].steps):
            gains = -np.abs(gains)
        if (gains < -_ROUNDING * magnitude(before)).any():
            return True
    return False


def _unit_keys(component: Component, renamed: Renamer | None) -> list[pa.Array]:
    """The key of each unit of the final reduction, as text."""
    estimate, below = component.estimate, component.estimate.steps[-1].below
    rows = estimate.rows if below is None else estimate.rows_at(below.firsts)
    observations, unit = estimate.observations, estimate.unit
    columns = observations.path(unit) if unit in observations.levels else (unit,)
    keys = ((column, renamed(column, rows) if renamed else None) for column in columns)
    return [
        (observations.cells(column, rows) if key is None else key).cast(pa.string()) for column, key in keys
    ]


def _renamer(match: Match, component: Component) -> Renamer:
    """Gives A's rows the keys that B has for their items."""
    observations = component.classified.observations

    def renamed(level: str, rows: Integers) -> pa.Array | None:
        if level not in match.b.rows.path(match.b.level):
            return None
        items = owners(match.a.rows.starts(match.a.level), observations.rows_in(match.a.rows, rows))
        return match.b.rows.cells(level, match.partners[items])

    return renamed


def _items_on_both(a: Component, b: Component, match: Match) -> int:
    samples = a.estimate.sample, b.estimate.sample
    if match.in_step and samples[0].observations is match.a.rows and samples[1].observations is match.b.rows:
        return int(np.count_nonzero(samples[0].present(match.a.level) & samples[1].present(match.b.level)))
    valued = []
    for component, matched in ((a, match.a), (b, match.b)):
        sample = component.estimate.sample
        if sample.count < matched.rows.rows:
            units = sample.present(matched.level).nonzero()[0]
            is_cut = sample.observations is not matched.rows
            valued.append(
                matched.pairs_with(matched.units_in(sample.observations)[units] if is_cut else units)
            )
    if len(valued) == 2 and not np.array_equal(valued[0], valued[1]):
        return int(contains(valued[0], valued[1]).sum())
    return len(valued[0]) if valued else match.count


@dataclass(frozen=True)
class _Excluded:
    """A component's excluded rows, and the scores that they might have had."""

    component: Component
    reasons: dict[str, int]
    mean: float
    range: tuple[float, float]

    def score(self, share: float) -> float:
        """From the bottom of the range at -1, through the mean at 0, to the top at 1, as the part counts."""
        share *= math.copysign(1, self.component.plan.slope)
        return self.mean + abs(share) * (self.range[share > 0] - self.mean)

    def policy(self, share: float) -> MissingPolicy:
        return by_key(self.component.policy) | dict.fromkeys(self.reasons, self.score(share))


def tipping_point(a: Evaluation, b: Evaluation, difference: float) -> Reversal | None:
    """The scores for excluded rows that would reverse the order, if any would.

    One side's are moved up from its mean and the other's down, until the two are level.
    """
    reasons = [[_excluded_reasons(component) for component in side.components] for side in (a, b)]
    if (
        not difference
        or not any(map(any, reasons))
        or any(component.plan.aggregation.sums for component in b.components)
    ):
        return None
    ranges = [_range(*components) for components in zip(a.components, b.components, strict=True)]
    of_a, of_b = (
        [
            _Excluded(component, counts, _mean(component), ends)
            for component, counts, ends in zip(side.components, lost, ranges, strict=True)
        ]
        for side, lost in zip((a, b), reasons, strict=True)
    )

    def filled(side: Evaluation, components: list[_Excluded], share: float) -> float:
        if any(component.reasons for component in components):
            side = side.with_policies([component.policy(share) for component in components])
        value = value_if_possible(side)
        return math.nan if value is None else value

    def gap(share: float) -> float:
        return filled(b, of_b, share) - filled(a, of_a, -share)

    # Under a streak, higher scores give a lower value, so both ends are tried.
    ends = (-1.0, 1.0) if difference > 0 else (1.0, -1.0)
    end, extreme = next(((at, value) for at in ends if (value := gap(at)) * difference < 0), (0.0, 0.0))
    if not end:
        return None
    holds, fails = (0.0, end) if (middle := gap(0)) * difference > 0 else (-end, 0.0)
    if not b.plan.formula and all(
        step.is_mean for component in b.components for step in component.operations
    ):
        far = extreme if fails else gap(holds)
        share = (fails or holds) * min(middle / (middle - far), 1) if middle != far else 0.0
    else:
        for _ in range(_HALVINGS):
            share = (holds + fails) / 2
            holds, fails = (holds, share) if gap(share) * difference < 0 else (share, fails)
        share = fails
    point = TippingPoint(
        rows=(_rows(of_a), _rows(of_b)),
        scores=None if b.plan.rule.parts else (of_a[0].score(-share), of_b[0].score(share)),
        b_below=end < 0,
        share=share * end,
    )
    return Reversal(change=Choice("missing", "tipping_point").label, difference=extreme, tipping_point=point)


def _rows(components: list[_Excluded]) -> int:
    return sum(sum(component.reasons.values()) for component in components)


def _excluded_reasons(component: Component) -> dict[str, int]:
    counts = component.classified.losses.missing_counts()
    return {
        reason: rows for reason, rows in counts.items() if treatment_of(component.policy, reason) == EXCLUDE
    }


def _mean(component: Component) -> float:
    scored = component.classified.observations.rows - len(component.classified.losses.rows)
    return float(component.classified.values[VALUE].sum()) / max(scored, 1)


def _range(a: Component, b: Component) -> tuple[float, float]:
    """The declared range. Without one, 0 to 1 if that holds every score, or else their span from 0, stretched.

    Nothing bounds such a score, so under means it is stretched until a single row can outweigh the rest.
    """
    if declared := b.range or a.range:
        return declared
    values = [component.classified.values[VALUE] for component in (a, b)]
    low = min(float(side.min(initial=0)) for side in values)
    high = max(float(side.max(initial=0)) for side in values)
    if low >= 0 and high <= 1:
        return 0.0, 1.0
    are_means = all(step.is_mean for step in b.operations)
    stretch = 2 * max(map(len, values)) if are_means else 2
    return stretch * low, stretch * high
