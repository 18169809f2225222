"""The statistic `difference`: one side minus the other, paired on the items that they share."""

from evalledger.engine.definition import plan_over, stored_definition
from evalledger.engine.evaluation import ComponentCache, Evaluation
from evalledger.engine.runs import Runs
from evalledger.engine.summary import counts_and_coverage, run_label
from evalledger.engine.uncertainty.design import Sampled
from evalledger.engine.uncertainty.differences import paired_test
from evalledger.engine.uncertainty.intervals import Ends
from evalledger.errors import InputError
from evalledger.identity import record_id
from evalledger.pairing.bridges import RunPair, SharedRun
from evalledger.pairing.content import BridgeCandidates
from evalledger.pairing.paired import Difference
from evalledger.statistics.aggregate import sentence
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic, rows_key
from evalledger.views.wording import counted
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.records import NumberRecord


class PairedDifference(Statistic[tuple[Difference, Paired]]):
    """What `compare --name` records."""

    name = "difference"
    is_difference = follows_estimand = has_revisions = True
    listed_under = "comparisons", "Paired differences"

    def recompute(
        self, inputs: Inputs, record: NumberRecord, revision: int
    ) -> Recomputed[tuple[Difference, Paired]]:
        difference = _paired_rows(inputs.runs_for(record), record)
        if (test := difference.test(None, revision)) is None:
            raise InputError("no shared item has a value on both sides")
        tolerance = difference.b.plan.tolerance * max(abs(test.a), abs(test.b))
        return Recomputed(record, difference_number(record, difference, test), (difference, test), tolerance)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        from evalledger.statistics.queries import difference_query

        return difference_query(
            inputs, record, _paired_rows(inputs.runs_for(record), record), locate, dialect
        )

    def describe(self, inputs: Inputs, fresh: Recomputed[tuple[Difference, Paired]]) -> str:
        difference, test = fresh.workings
        method = sentence(difference.b, fresh.record.slice)
        return (
            f"{run_label(difference.b)} minus {run_label(difference.a)}, paired on "
            f"{counted(test.items, 'shared item')}. On each side: {method[0].lower()}{method[1:]}"
        )

    def sampled(self, fresh: Recomputed[tuple[Difference, Paired]]) -> Sampled:
        return fresh.workings[0].sampled

    def interval(self, fresh: Recomputed[tuple[Difference, Paired]], confidence: float) -> Ends | None:
        difference, test = fresh.workings
        if confidence == test.uncertainty.confidence or test.uncertainty.revision < REVISION:
            return super().interval(fresh, confidence)
        linear = not difference.b.plan.formula
        return paired_test(
            test.difference, difference.spread, confidence, REVISION, linear=linear
        ).precision.interval

    def sensitivity(self, fresh: Recomputed[tuple[Difference, Paired]]) -> Number:
        return fresh.number.model_copy(update={"sensitivity": fresh.workings[0].sensitivity()})


def _paired_rows(runs: Runs, record: NumberRecord) -> Difference:
    if not record.slice:
        return _in_all_slices(runs, record)
    key = "difference", rows_key(record), record.rule, record.against, record.context, str(record.parameters)
    return runs.recent.get(key, lambda: _in_all_slices(runs, record), lambda whole: whole.rows).slice(
        record.slice
    )


def _in_all_slices(runs: Runs, record: NumberRecord) -> Difference:
    definition = stored_definition(runs.catalog, record)
    names: list[str | None] = [*sorted(definition.rule.parts)] or [None]
    ends = record.context or (*record.against, *record.runs)
    same_items = bool(record.parameters.get("same_items"))
    pairs: dict[tuple[str, str], RunPair] = {}
    for key in zip(ends[: len(names)], ends[len(names) :], strict=True):
        if key not in pairs:
            a, b = (SharedRun(run_id, runs.observations(run_id)) for run_id in key)
            pairs[key] = RunPair(runs, BridgeCandidates(runs.catalog), a, b, set(), same_items=same_items)
    of_component = [pairs[key] for key in zip(ends[: len(names)], ends[len(names) :], strict=True)]

    def side(run_ids: tuple[str, ...]) -> Evaluation:
        by_part = dict(zip(names, run_ids, strict=True))
        plan = plan_over(
            runs, by_part, record.metric, definition.where, definition.rule, definition.rule_name
        )
        placed = [
            pair.place(component.run_id)
            for pair, component in zip(of_component, plan.components, strict=True)
        ]
        if not all(placed):
            raise InputError("a bridge does not cover the shared items")
        cache = ComponentCache(runs)
        return Evaluation(
            plan,
            tuple(
                cache.component(component, at.rows)
                for component, at in zip(plan.components, placed, strict=True)
                if at
            ),
        )

    before, after = side(record.against), side(record.runs)
    matches = [
        pair.match_placed(x.source, y.source)
        for pair, x, y in zip(of_component, before.components, after.components, strict=True)
    ]
    cut_gaps = not record.parameters.get("gaps_kept")
    return Difference.of(before, after, matches, {}, cut_gaps=cut_gaps)


def difference_number(record: NumberRecord, difference: Difference, test: Paired) -> Number:
    """A paired test as a number, without its sensitivity.

    The counts and coverage are B's, after what A lacks has been left out.
    """
    return Number(
        id=record_id(record),
        name=record.name,
        run=f"{run_label(difference.b)} - {run_label(difference.a)}",
        metric=test.metric,
        slice=record.slice,
        value=test.difference,
        se=test.se,
        interval=test.interval,
        p=test.p,
        sensitivity=(),
        uncertainty=test.uncertainty,
        **counts_and_coverage(difference.b),
    )
