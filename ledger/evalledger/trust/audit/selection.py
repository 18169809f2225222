"""The check that a paper's interval is not that of a checkpoint which was picked for its score on the same set."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from functools import cached_property

from evalledger.engine.definition import NumberPlan, make_plan, stored_definition
from evalledger.engine.direction import direction_of
from evalledger.engine.evaluation import evaluate
from evalledger.engine.runs import Runs
from evalledger.errors import DamageError, InputError
from evalledger.pairing.content import combination
from evalledger.pairing.matching import Matcher
from evalledger.statistics.registry import statistic_of
from evalledger.store import Stored
from evalledger.trust.audit.scope import Fault, Scope, grouped, named
from evalledger_schemas.records import Checkpoint, NumberRecord, Run

FEWEST_CANDIDATES = 3


def best_of_many(scope: Scope) -> Iterator[Fault]:
    """`best-of-many`: a paper cites an interval or p that does not allow for the checkpoints that did worse.

    A paper that gives the interval of every one of them has picked none.
    """
    cited = grouped((found for found in scope.citations if found.of_interval), lambda found: found.number.id)
    trials = _Trials(scope)
    shown = {
        trials.system(run) for citations in cited.values() for run in scope.evaluated(citations[0].number)
    }
    for citations in cited.values():
        number = citations[0].number
        record = trials.chosen_in(number)
        statistic = statistic_of(record)
        is_best = record.statistic == "best"
        if len(record.runs) != 1 or not (statistic.is_aggregate or statistic.is_difference or is_best):
            continue
        inputs = (scope.catalog.get(cited, NumberRecord).record for cited in record.inputs.values())
        own = scope.catalog.get(record.runs[0], Run)
        allowed_for = [*record.runs, *record.against, *(run for source in inputs for run in source.runs)]
        allowed_for += number.record.runs
        others = trials.others(own, allowed_for)
        if not {trials.system(run) for run in others} - shown or trials.is_chosen_elsewhere(own):
            continue
        beaten = trials.beaten(record, others)
        if beaten + 1 < FEWEST_CANDIDATES:  # One other is a baseline.
            continue
        if is_best:
            message = (
                f"The {named(number)} allows for the choice among some checkpoints, but {beaten:,} more did no "
                "better on the same set. Rank them all, and record it again with --supersede."
            )
        else:
            message = (
                f"The {named(number)} is of the best of {beaten + 1:,} checkpoints on this set, and its plain "
                "interval and p do not allow for that. Cite those of `evl rank RUNS --name NAME`, with --baseline "
                "for a difference. If it was chosen on other data, declare its selected_on."
            )
        yield Fault("best-of-many", [number, own], message, citations)


class _Trials:
    """The runs that were scored on each set by each evaluator. Superseded ones count: their scores were seen."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._catalog = scope, scope.catalog
        self._values: dict[Hashable, float | None] = {}

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self._scope.store)

    def _setting(self, run: Stored[Run]) -> Hashable:
        return self._scope.content(run.record.dataset), self._scope.content(run.record.evaluator)

    def system(self, run: Stored[Run]) -> Hashable:
        """What was tried, and where: a checkpoint with its settings and references, or else the run's name."""
        tried = combination(self._catalog, run.record)[:3] if run.record.checkpoint else run.record.name
        return tried, self._setting(run)

    @cached_property
    def _by_setting(self) -> dict[Hashable, list[Stored[Run]]]:
        standing = (run for run in self._catalog.every(Run) if not self._catalog.retracted_in(run.id))
        return grouped({self.system(run): run for run in standing}.values(), self._setting)

    def others(self, run: Stored[Run], besides: list[str]) -> list[Stored[Run]]:
        """The latest run of every other system with this one's dataset and evaluator."""
        known = {self.system(self._catalog.get(run_id, Run)) for run_id in besides}
        return [
            other for other in self._by_setting.get(self._setting(run), ()) if self.system(other) not in known
        ]

    def chosen_in(self, number: Stored[NumberRecord]) -> NumberRecord:
        """The record of the number or, if it is derived from one or two, as a gain is, that of the better."""
        record, catalog = number.record, self._catalog
        ids = list(dict.fromkeys(record.inputs.values()))
        if record.statistic != "derived" or "across" in record.parameters or len(ids) > 2:
            return record
        inputs = {cited: catalog.get(cited, NumberRecord).record for cited in ids}
        if not (measured := [cited for cited in ids if inputs[cited].runs]):
            return record
        first, pick = inputs[measured[0]], max
        with suppress(InputError):
            pick = min if statistic_of(first).direction(self._runs, first) is False else max
        return inputs[pick(measured, key=lambda cited: catalog.result(cited).value or 0.0)]

    def is_chosen_elsewhere(self, run: Stored[Run]) -> bool:
        """Whether its checkpoint is declared to have been selected on other data."""
        record, content = run.record, self._scope.content
        used = (
            self._catalog.get(record.checkpoint, Checkpoint).record.selected_on if record.checkpoint else ()
        )
        return bool(used) and content(record.dataset) not in map(content, used)

    def beaten(self, record: NumberRecord, others: list[Stored[Run]]) -> int:
        """How many of the others have a value under the number's definition, if none has a better one. Else 0."""
        value, higher = self._value(record, record.runs[0]), None
        with suppress(InputError):
            higher = direction_of(self._runs, self._plan(record, record.runs[0]))
        if value is None or higher is None:
            return 0
        count = 0
        for other in others:
            if (theirs := self._value(record, other.id)) is not None and self._is_same_set(
                record.runs[0], other
            ):
                if theirs > value if higher else theirs < value:
                    return 0
                count += 1
        return count

    def _is_same_set(self, run_id: str, other: Stored[Run]) -> bool:
        """Two unknown datasets are one only if they have the same items."""
        if other.record.dataset:
            return True
        pair = [self._runs.observations(cited) for cited in (run_id, other.id)]
        return Matcher(self._runs, pair, same_items=False).match(*pair).complete

    def _plan(self, record: NumberRecord, run_id: str) -> NumberPlan:
        stated = stored_definition(self._catalog, record)
        return make_plan(self._runs, [run_id], record.metric, stated.where, stated.rule, stated.rule_name)

    def _value(self, record: NumberRecord, run_id: str) -> float | None:
        key = run_id, record.metric, record.rule, record.filter, frozenset(record.slice.items())
        if key not in self._values:
            self._values[key] = None
            with suppress(DamageError, InputError):  # It lacks a column, or `damaged` reports it.
                self._values[key] = evaluate(self._runs, self._plan(record, run_id)).slice(record.slice).value
        return self._values[key]
