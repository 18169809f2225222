"""Computing a number of any statistic from its evidence, and checking it against what was recorded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evalledger.documents import validated
from evalledger.engine.evaluation import evaluate
from evalledger.errors import DamageError, InputError
from evalledger.pairing.content import lineage_of
from evalledger.statistics.protocol import Inputs, Recomputed, rows_key
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import (
    INTERVAL_TOLERANCE,
    ComputedNumber,
    all_close,
    number_record,
    record_numbers,
    requested,
    rounding_slack,
    select_runs,
)
from evalledger.store import Store, Stored
from evalledger_schemas.audits import Finding
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.options import ReportOptions
from evalledger_schemas.records import NumberRecord


@dataclass(frozen=True)
class Recheck:
    """The outcome of checking one recorded number against its evidence."""

    number: Number | None
    """Without its sensitivity. None if it cannot be recomputed."""
    problem: str | None


class Reconstructor(Inputs):
    """Computes recorded numbers again, each by its own statistic."""

    def recompute(self, number: Stored[NumberRecord], *, brief: bool = False) -> Recomputed[Any]:
        statistic, recorded = statistic_of(number.record), self.catalog.result(number.id)
        fresh = statistic.recompute(self, number.record, recorded.uncertainty.revision)
        if not brief:
            full = statistic.sensitivity(fresh).model_copy(update={"sd": statistic.sd(fresh)})
            fresh = replace(fresh, number=full)
            fresh = replace(fresh, sentence=statistic.describe(self, fresh))
        families = (self.runs.family(self.runs.run(run_id)) for run_id in number.record.runs)
        return replace(
            fresh, differences=tuple(_differences(recorded, fresh)), families=tuple(filter(None, families))
        )

    def recheck(self, numbers: Sequence[Stored[NumberRecord]]) -> dict[str, Recheck]:
        """Check each number against its evidence. The outcomes are by id."""
        return {number.id: self.check(number) for number in in_reading_order(numbers)}

    def check(self, number: Stored[NumberRecord]) -> Recheck:
        """Check one number against its evidence."""
        try:
            fresh = self.recompute(number, brief=True)
            result, differences = fresh.number, fresh.differences
        except (DamageError, InputError) as error:
            result, differences = None, (f"it cannot be recomputed: {error}".rstrip("."),)
        problem = f"{'; '.join(differences)}. Do not cite it until `evl explain` reproduces it."
        return Recheck(result, problem if differences else None)


def report_statistic(
    store: Store,
    statistic: str,
    patterns: Sequence[str],
    options: ReportOptions,
    parameters: Mapping[str, Any] | None = None,
) -> list[Number]:
    """Compute a registered statistic for each run, metric and slice. With a name, record the numbers.

    It stands in for a command of its own, for a statistic of the rows that `report` would reduce.
    """
    reconstructor, computed = Reconstructor(store), []
    runs, chosen = reconstructor.runs, {"statistic": statistic, "parameters": parameters or {}}
    for definition, plan in requested(runs, select_runs(runs, patterns), options):
        reconstructor.expect(definition)
        for values, evaluation in evaluate(runs, plan).slices(options.by):
            lineage = lineage_of(runs.catalog, [component.run_id for component in plan.components])
            fields = (
                number_record(definition, evaluation, values, options.name, lineage).model_dump() | chosen
            )
            record = validated(NumberRecord, fields, "the statistic")
            kind = statistic_of(record)
            number = kind.sensitivity(kind.recompute(reconstructor, record, REVISION))
            if number.value is None and record.name:
                raise InputError(
                    f"{record.name!r} has no value, so nothing was recorded. Leave out its rows."
                )
            computed.append(ComputedNumber(definition, record, number))
    if options.name is not None:
        record_numbers(store, "report", computed, supersede=options.supersede)
    return [found.number for found in computed]


def unreproduced(store: Store, numbers: Sequence[Stored[NumberRecord]]) -> Iterator[Finding]:
    """A finding for each number that its evidence does not give."""
    reconstructor = Reconstructor(store)
    problems = {number.id: reconstructor.check(number).problem for number in in_reading_order(numbers)}
    for number in numbers:
        if problem := problems[number.id]:
            where = f"number:{number.record.name or number.id}"
            yield Finding(code="not-reproduced", severity="error", where=where, message=problem)


def in_reading_order(numbers: Iterable[Stored[NumberRecord]]) -> list[Stored[NumberRecord]]:
    """The numbers, each once, with those of the same rows together, so that they share one pass over them."""
    distinct = {number.id: number for number in numbers}
    return sorted(distinct.values(), key=lambda number: (*rows_key(number.record), number.record.rule or ""))


def _differences(recorded: Number, recomputed: Recomputed[Any]) -> Iterator[str]:
    fresh = recomputed.number
    slack = rounding_slack(recorded) + recomputed.tolerance
    same = {
        "value": all_close([recorded.value], [fresh.value], recomputed.tolerance),
        "se": all_close([recorded.se], [fresh.se], slack),
        "interval": all_close(recorded.interval or [], fresh.interval or [], slack),
        "baseline": all_close(
            [recorded.baseline], [fresh.baseline], recomputed.tolerance + 1e-6 * abs(recorded.baseline or 0)
        ),
        "p": all_close([recorded.p], [fresh.p], INTERVAL_TOLERANCE),
        **{
            field: getattr(recorded, field) == getattr(fresh, field)
            for field in ("unit", "counts", "coverage")
        },
    }
    for field, agrees in same.items():
        if not agrees:
            yield f"its {field} was recorded as {getattr(recorded, field)} and recomputes as {getattr(fresh, field)}"
