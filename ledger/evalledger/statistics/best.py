"""The statistic `best`: the best of several numbers, with an interval and a test that allow for the choice.

Both hold for every candidate at once, and so for whichever was picked. Each candidate's own method is used, at
the level at which the largest of their correlated errors stays within bounds. For independent candidates that
level is Šidák's, and for identical ones it is the plain level.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from evalledger.arrays import WHOLE, Floats, totals_by
from evalledger.documents import validated
from evalledger.engine.direction import NOT_GIVEN, GivenDirections
from evalledger.engine.runs import Runs
from evalledger.engine.uncertainty.clusters import Crossing
from evalledger.engine.uncertainty.design import Design, Sampled
from evalledger.engine.uncertainty.differences import paired_test
from evalledger.engine.uncertainty.intervals import Ends, quantile_of_t
from evalledger.engine.uncertainty.sources import spread_for
from evalledger.errors import InputError
from evalledger.identity import record_id
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.contrast import Context, Contrast, Side, State, UnpairedError
from evalledger.pairing.paired import Difference
from evalledger.statistics.difference import difference_number
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.rivals import Rivals, side_of
from evalledger.views.charts import Chart, PlottedValue, forest
from evalledger.views.wording import counted
from evalledger_schemas.comparisons import Change, Paired
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.records import NumberRecord

BASELINE = "baseline"
_DRAWS = 8192
_ROUNDS = 4
_JITTER = 1e-9  # so that identical candidates have a Cholesky factor
_SMALLEST_P = 1e-280
_MOST_PLOTTED = 30


class LargestError:
    """The largest in size of several standard normal errors with a known correlation."""

    def __init__(self, count: int, correlation: Floats | None = None) -> None:
        """With no correlation they are taken as independent, which is the cautious case."""
        self.count, self._correlation = count, correlation
        self._independent = correlation is None or np.count_nonzero(correlation) == count
        self._levels: dict[float, float] = {}

    @cached_property
    def _draws(self) -> tuple[Floats, Floats, Floats]:
        """For each draw: how each error follows the one that is sent far out, the rest of each, and how far."""
        from scipy.special import ndtri

        assert self._correlation is not None
        draws = -(-_DRAWS // self.count) * self.count
        # NumPy promises a stable stream only for the raw output of a bit generator.
        uniform = ((np.random.PCG64(0).random_raw((draws, self.count)) >> np.uint64(12)) + 0.5) / 2.0**52
        errors = ndtri(uniform) @ np.linalg.cholesky(self._correlation + _JITTER * np.eye(self.count)).T
        chosen = np.arange(draws) % self.count
        following = self._correlation[chosen]
        rest = errors - following * errors[np.arange(draws), chosen, None]
        return following, rest, (np.arange(draws) + 0.5) / draws

    def adjusted(self, p: float) -> float:
        """The chance that any of the errors is as far out as one is with the chance `p`.

        Each draw puts one error out there, and counts how many others follow it (Owen, Maximov and Chertkov, 2019).
        That is as precise for a tiny p as for a large one.
        """
        from scipy.special import ndtri

        sidak = -math.expm1(self.count * math.log1p(-p)) if p < 1 else 1.0
        if self._independent or not _SMALLEST_P < p < 1:
            return sidak
        following, rest, depths = self._draws
        beyond = np.abs(rest - following * ndtri(depths * p / 2)[:, None]) >= -ndtri(p / 2)
        return min(max(p * self.count * float((1 / np.maximum(beyond.sum(axis=1), 1)).mean()), p), sidak)

    def level(self, confidence: float) -> float:
        """The confidence that each interval needs, for all to hold together with this one."""
        if confidence not in self._levels:
            alpha = -math.expm1(math.log(confidence) / self.count)
            for _ in range(0 if self._independent else _ROUNDS):
                alpha *= (1 - confidence) / self.adjusted(alpha)
            self._levels[confidence] = min(1 - alpha, math.nextafter(1, 0)) if self.count > 1 else confidence
        return self._levels[confidence]


def _covariance(estimates: Sequence[Sampled]) -> Floats | None:
    """That of the jackknife, which deletes each cluster from all the estimates at once, if they have one."""

    def design(over: Sequence[Sampled], by: str | Crossing | None) -> Design:
        return Design(
            [component for sampled in over for component in sampled.components],
            by,
            over[0].shift,
            families=[family for sampled in over for family in sampled.families],
            renamers=[renamer for sampled in over for renamer in sampled.renamers],
        )

    def shifts_of_all(shifts: Sequence[Floats]) -> Floats:
        ends = pairwise(accumulate((len(sampled.components) for sampled in estimates), initial=0))
        return np.stack(
            [sampled.shift(shifts[slice(*end)]) for sampled, end in zip(estimates, ends, strict=True)]
        )

    first = estimates[0]
    with suppress(InputError):  # their clusters are of different kinds
        by = spread_for(first.components, first.cluster, lambda by: design([first], by), REVISION).design.by
        if (joint := design(estimates, by).reading(shifts_of_all)).smooth and np.isfinite(joint.shifts).all():
            sizes, strata = joint.stratum_sizes, joint.strata
            spreading = strata if len(sizes) > 1 else WHOLE
            centred = joint.shifts  # The design is this function's own, so its shifts may be overwritten.
            for row in centred:
                row -= (totals_by(strata, row, len(sizes)) / sizes)[spreading]
                row *= np.sqrt(1 - 1 / sizes)[spreading]
            covariance: Floats = centred @ centred.T
            return covariance
    return None


def _largest_error(covariance: Floats | None, errors: Sequence[float | None]) -> LargestError:
    """What a standard error holds beyond the covariance, as from seeds, is taken to be the candidate's alone."""
    if covariance is None or not np.isfinite(covariance).all():
        return LargestError(len(errors))
    scales = np.maximum(np.sqrt(np.diag(covariance).clip(0)), [se or math.inf for se in errors])
    correlation = covariance / scales / scales[:, None]
    np.fill_diagonal(correlation, 1)
    return LargestError(len(errors), correlation)


def _recomputed(side: Side) -> Recomputed[Any]:
    rows = side.evaluation.slice(side.record.slice) if isinstance(side, AggregateSide) else None
    return Recomputed(side.record, side.number, rows or side.workings, evaluation=rows)


def _adjusted_test(
    rivals: Rivals, side: Side, other: Side, test: Paired, largest: LargestError
) -> Callable[[float], Paired]:
    """What gives the test of one rival minus another, at any confidence, as one of several that were looked at."""
    rows = (
        rivals.difference(side, other)
        if isinstance(side, AggregateSide) and isinstance(other, AggregateSide)
        else None
    )

    def at(confidence: float) -> Paired:
        if test.interval is None or test.p is None:
            return test
        level, how, alpha = largest.level(confidence), test.uncertainty, 1 - confidence
        if rows:
            tested = paired_test(
                test.difference, rows.spread, level, REVISION, linear=not rows.b.plan.formula
            )
            low, high = tested.precision.interval or (-math.inf, math.inf)
        else:
            freedom = how.degrees_of_freedom or math.inf
            stretch = quantile_of_t(freedom, level) / quantile_of_t(freedom, how.confidence)
            low, high = (test.difference + (end - test.difference) * stretch for end in test.interval)
        p = largest.adjusted(test.p)
        p = (
            min(p, math.nextafter(alpha, 0)) if low > 0 or high < 0 else max(p, alpha)
        )  # against simulation error
        return test.model_copy(update={"interval": (low, high), "p": p})

    return at


class Selection:
    """The choice of the best of some rivals. A baseline is no candidate, and nor is a published value."""

    def __init__(self, rivals: Rivals, baseline: Side | None = None) -> None:
        self.rivals, self.baseline = rivals, baseline
        self.candidates = [
            side for side in rivals.valued if side is not baseline and not side.number.is_published
        ]

    @property
    def leader(self) -> Side:
        """The candidate that was chosen."""
        return self.candidates[0]

    def _of_statistic(self, sides: Sequence[Side]) -> Floats | None:
        statistic = statistic_of(self.leader.record)
        if any(side.record.statistic != statistic.name for side in sides):
            return None
        if (covariance := statistic.covariance(sides)) is not None:
            return covariance
        sampled = [found for side in sides if (found := statistic.sampled(_recomputed(side)))]
        return _covariance(sampled) if len(sampled) == len(sides) else None

    @cached_property
    def _of_values(self) -> LargestError:
        covariance = self._of_statistic(self.candidates) if self.candidates[1:] else None
        return _largest_error(covariance, [side.number.se for side in self.candidates])

    @cached_property
    def _tests(self) -> list[Paired | None]:
        assert self.baseline
        return [self.rivals.test(side, self.baseline) for side in self.candidates]

    @cached_property
    def _of_differences(self) -> LargestError:
        baseline, covariance = self.baseline, None
        assert baseline
        if isinstance(baseline, AggregateSide):
            pairs = (
                self.rivals.difference(side, baseline)
                for side in self.candidates
                if isinstance(side, AggregateSide)
            )
            sampled = [pair.sampled for pair in pairs if pair] if all(self._tests) else []
            covariance = _covariance(sampled) if len(sampled) == len(self.candidates) else None
        elif (joint := self._of_statistic([*self.candidates, baseline])) is not None:
            covariance = joint[:-1, :-1] - joint[-1, :-1] - joint[:-1, -1:] + joint[-1, -1]
        return _largest_error(covariance, [test.se if test else None for test in self._tests])

    @cached_property
    def difference(self) -> Difference | None:
        """The leader's rows paired with the baseline's, if both are aggregates."""
        if isinstance(self.leader, AggregateSide) and isinstance(self.baseline, AggregateSide):
            return self.rivals.difference(self.leader, self.baseline)
        return None

    def interval(self, confidence: float) -> Ends | None:
        """The leader's interval."""
        leader = self.leader
        return statistic_of(leader.record).interval(_recomputed(leader), self._of_values.level(confidence))

    @cached_property
    def test(self) -> Callable[[float], Paired]:
        """Gives the test of the leader minus the baseline at any confidence. Raises InputError if they have none."""
        assert self.baseline
        if not (test := self._tests[0]):
            raise InputError(
                f"--baseline: the leader {self.leader.label!r} has no test against {self.baseline.label!r}. "
                "`evl compare` says why."
            )
        return _adjusted_test(self.rivals, self.leader, self.baseline, test, self._of_differences)

    def record(self, name: str | None, *, against_baseline: bool = False) -> NumberRecord:
        """The record of the leader's value, or of its difference from the baseline. It cites every candidate."""
        leader, width = self.leader.record, len(str(len(self.candidates)))
        inputs = {
            f"candidate {place:0{width}}": side.number.id for place, side in enumerate(self.candidates, 1)
        }
        fields = leader.model_dump(include={"runs", "metric", "filter", "rule", "slice"}) | {
            "name": name,
            "statistic": Best.name,
            "inputs": inputs
            | ({BASELINE: self.baseline.number.id} if self.baseline and against_baseline else {}),
            "parameters": {"higher_is_better": self.rivals.sign > 0}
            | ({"same_items": True} if self.rivals.same_items else {}),
        }
        return validated(NumberRecord, fields, "--name")

    def number(self, record: NumberRecord) -> Number:
        """The number of such a record. Its value and standard error are the plain ones."""
        plain, confidence = self.leader.number, self.leader.number.uncertainty.confidence
        if BASELINE in record.inputs:
            test, largest = self.test(confidence), self._of_differences
            plain, interval, p = self._plain_difference(record), test.interval, test.p
        else:
            largest, interval = self._of_values, self.interval(confidence) if plain.interval else None
            p = None if plain.p is None else largest.adjusted(plain.p)
        notes = [plain.uncertainty.note]
        if interval and largest.count > 1:
            notes.append(f"the interval allows for its being the best of {largest.count:,}")
        independent = math.log(confidence) / math.log(largest.level(confidence))
        return plain.model_copy(
            update={
                "id": record_id(record),
                "name": record.name,
                "interval": interval,
                "p": p,
                "sensitivity": (),
                "uncertainty": plain.uncertainty.model_copy(
                    update={"note": "; ".join(filter(None, notes)) or None}
                ),
                "details": plain.details
                | {"candidates": largest.count, "independent": round(independent, 1)},
            }
        )

    def _plain_difference(self, record: NumberRecord) -> Number:
        leader, baseline, test = self.leader, self.baseline, self._tests[0]
        assert baseline and test
        if self.difference:
            return difference_number(record, self.difference, test)
        return Number(
            **leader.number.model_dump(
                include={"id", "name", "metric", "slice", "unit", "counts", "coverage"}
            ),
            **test.model_dump(include={"se", "interval", "p", "uncertainty"}),
            run=f"{leader.number.run or leader.label} - {baseline.number.run or baseline.label}",
            value=test.difference,
            sensitivity=(),
            published=(*leader.number.published, *baseline.number.published),
        )


class Best(Statistic[Selection]):
    """What `rank --name` records of a board's leader."""

    name = "best"

    def _selection(self, inputs: Inputs, record: NumberRecord) -> tuple[Selection, float]:
        """The choice among a record's inputs, and how far rounding may move its value."""
        sides, tolerance = {}, 0.0
        for role, cited in sorted(record.inputs.items(), key=lambda pair: (pair[0] == BASELINE, pair[0])):
            stored = inputs.catalog.get(cited, NumberRecord)
            if (found := inputs.recompute(stored, brief=True)).differences:
                raise InputError(
                    f"its input {stored.label!r} does not reproduce: {'; '.join(found.differences)}"
                )
            sides[role], tolerance = side_of(inputs.catalog, found), max(tolerance, 2 * found.tolerance)
        if not sides.keys() - {BASELINE}:
            raise InputError("it is the best of nothing")
        given = GivenDirections(default=bool(record.parameters.get("higher_is_better")), overrules=True)
        rivals = Rivals(
            inputs.runs, list(sides.values()), same_items="same_items" in record.parameters, given=given
        )
        baseline = next(
            (side for side in rivals.sides if side.number.id == record.inputs.get(BASELINE)), None
        )
        return Selection(rivals, baseline), tolerance

    def over_new_inputs(self, inputs: Inputs, record: NumberRecord) -> NumberRecord:
        """Another candidate may lead now."""
        return self._selection(inputs, record)[0].record(
            record.name, against_baseline=BASELINE in record.inputs
        )

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Selection]:
        selection, tolerance = self._selection(inputs, record)
        if selection.leader.number.id != record.inputs[min(record.inputs.keys() - {BASELINE})]:
            raise InputError(
                f"{selection.leader.label!r} now leads its candidates. Rank them again with `evl rank`."
            )
        return Recomputed(record, selection.number(record), selection, tolerance)

    def describe(self, inputs: Inputs, fresh: Recomputed[Selection]) -> str:
        selection, details = fresh.workings, fresh.number.details
        leader, baseline = selection.leader, selection.baseline
        method = statistic_of(leader.record).describe(inputs, _recomputed(leader))
        end = "highest" if selection.rivals.sign > 0 else "lowest"
        less = f", less that of {baseline.label}" if baseline else ""
        return (
            f"The {end} value of {counted(len(selection.candidates), 'candidate')} on this set, that of "
            f"{leader.label}{less}. Its {'interval and p hold' if baseline else 'interval holds'} for all the "
            f"candidates at once, which count as {details['independent']:g} independent ones. The value itself is "
            f"not corrected for the choice. The leader's own is {method[0].lower()}{method[1:]}"
        )

    def interval(self, fresh: Recomputed[Selection], confidence: float) -> Ends | None:
        selection = fresh.workings
        return selection.test(confidence).interval if selection.baseline else selection.interval(confidence)

    def sampled(self, fresh: Recomputed[Selection]) -> Sampled | None:
        """That of the leader. Whoever uses it must allow for the `candidates` in the number's details."""
        selection = fresh.workings
        if selection.baseline:
            return selection.difference.sampled if selection.difference else None
        return statistic_of(selection.leader.record).sampled(_recomputed(selection.leader))

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        return bool(record.parameters.get("higher_is_better"))

    def definition(self, runs: Runs, record: NumberRecord) -> dict[str, Hashable]:
        return super().definition(runs, record) | {"baseline": record.inputs.get(BASELINE)}

    def contrast(self, a: Side, b: Side, context: Context) -> Contrast:
        return _BestContrast(a, b, context)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        """The leader's own query, since the choice does not change its value."""
        from evalledger.statistics.queries import difference_query

        if BASELINE in record.inputs:
            rows = self._selection(inputs, record)[0].difference
            return difference_query(inputs, record, rows, locate, dialect) if rows else None
        leader = inputs.catalog.get(record.inputs[min(record.inputs)], NumberRecord).record
        return statistic_of(leader).sql(inputs, leader, locate, dialect)

    def charts(self, fresh: Recomputed[Selection], most_dots: int) -> Iterator[Chart]:
        selection, number = fresh.workings, fresh.number
        if selection.baseline:
            yield from super().charts(fresh, most_dots)
            return
        rows = [PlottedValue(f"best of {len(selection.candidates):,}", number.value, number.interval)]
        rows += [
            PlottedValue(side.label, side.number.value, side.number.interval, "aside")
            for side in selection.candidates[:_MOST_PLOTTED]
        ]
        caption = (
            "The solid interval allows for the choice. The dashed ones are each candidate's plain interval."
        )
        if len(selection.candidates) > _MOST_PLOTTED:
            caption += f" The best {_MOST_PLOTTED} are drawn."
        yield forest("candidates", "The best and its rivals", caption, number.metric, rows)


class _BestContrast(Contrast):
    """The leaders of two choices. Any candidate of one could have met any of the other."""

    def changes(self) -> list[Change]:
        return self.lineage_changes() if self.a.record.runs and self.b.record.runs else []

    def value_at(self, state: State) -> float | None:
        return {0: self.a.value, len(self.factors): self.b.value}.get(len(state))

    def test(self) -> Paired:
        of_a, of_b = self.a.workings, self.b.workings
        if of_a.baseline or of_b.baseline:
            raise UnpairedError("a difference from a baseline is a test already")
        runs, leaders = self.context.runs, (of_a.leader, of_b.leader)
        first, second = (
            (
                side.record.statistic,
                side.number.metric,
                side.record.slice,
                statistic_of(side.record).definition(runs, side.record),
            )
            for side in leaders
        )
        if first != second or "evaluator" in self.factors:
            raise UnpairedError("the two leaders were measured differently")
        rivals = Rivals(runs, leaders, same_items=self.context.options.same_items, given=self.context.given)
        a, b = rivals.sides if rivals.sides[0].number is leaders[0].number else rivals.sides[::-1]
        if not (test := rivals.test(b, a)):
            raise UnpairedError("the two leaders have no paired test")
        pairs = LargestError(len(of_a.candidates) * len(of_b.candidates))
        return _adjusted_test(rivals, b, a, test, pairs)(test.uncertainty.confidence)
