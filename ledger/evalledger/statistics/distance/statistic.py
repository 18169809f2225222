"""The statistic `distance`: its number, its sentence, its chart and its place in a plan."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from evalledger.engine.definition import stored_definition
from evalledger.identity import record_id
from evalledger.pairing.content import filter_content, policy_content
from evalledger.statistics.distance.measuring import (
    Distance,
    PreparedReference,
    cluster_name,
    stored_reference,
    threshold,
)
from evalledger.statistics.distance.samples import Samples
from evalledger.statistics.estimands import all_cite, planned_rule, planned_where
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.store import Catalog, Stored
from evalledger.views.charts import Bands, Chart, Tone, bar, scale
from evalledger.views.wording import counted, figure
from evalledger_schemas.distances import DistanceParameters, p_is_bound
from evalledger_schemas.numbers import Coverage, Number, Uncertainty
from evalledger_schemas.records import AnalysisPlan, NumberRecord, Run

if TYPE_CHECKING:
    from evalledger.pairing.contrast import Context, Contrast, Side

_STATISTICS = {
    "frechet": "The squared Fréchet distance",
    "kernel": "The unbiased kernel distance",
    "paired": "The mean distance between pairs",
}


class SetDistance(Statistic[tuple[PreparedReference, Distance]]):
    """What `distance --name` records."""

    name = "distance"
    higher_is_better = False
    is_between_sets = True

    def recompute(
        self, inputs: Inputs, record: NumberRecord, revision: int
    ) -> Recomputed[tuple[PreparedReference, Distance]]:
        prepared = stored_reference(inputs.runs_for(record), record)
        number, distance = distance_number(prepared, record)
        return Recomputed(record, number, (prepared, distance), distance.measured.tolerance)

    def contrast(self, a: "Side", b: "Side", context: "Context") -> "Contrast":
        from evalledger.statistics.distance.contrast import DistanceContrast

        return DistanceContrast(a, b, context)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        from evalledger.statistics.queries import distance_query

        return distance_query(
            inputs, record, stored_reference(inputs.runs_for(record), record), locate, dialect
        )

    def describe(self, inputs: Inputs, fresh: Recomputed[tuple[PreparedReference, Distance]]) -> str:
        return _sentence(*fresh.workings, fresh.number)

    def charts(
        self, fresh: Recomputed[tuple[PreparedReference, Distance]], most_dots: int
    ) -> Iterator[Chart]:
        number = fresh.number
        rows: list[tuple[str, object, Tone]] = [
            (number.run, number.value, "main"),
            ("baseline", number.baseline, "aside"),
            ("threshold", number.details.get("threshold"), "aside"),
        ]
        known = [(label, value, tone) for label, value, tone in rows if isinstance(value, int | float)]
        yield Chart(
            "distance",
            "Distance and baseline",
            "The baseline is the reference's distance from another sample of itself. It is not an interval.",
            scale(number.metric, (value for _, value, _ in known), from_zero=True),
            Bands([label for label, _, _ in known], [figure(value) for _, value, _ in known]),
            [bar(row, 0, value, tone) for row, (_, value, tone) in enumerate(known)],
        )

    def departures(
        self, catalog: Catalog, plan: AnalysisPlan, number: Stored[NumberRecord]
    ) -> list[str] | None:
        record, planned, held = number.record, plan.distance, catalog.result(number.id)
        if not planned or planned.metric not in (None, record.metric):
            return None
        coverages = held.coverage, Coverage.model_validate(held.details["reference_coverage"])
        complete = not any(coverage.missing for coverage in coverages)
        parameters = DistanceParameters.model_validate(record.parameters)
        # Of a rule, a distance takes only what says which rows count.
        used, rule = stored_definition(catalog, record), planned_rule(catalog, plan)
        same = {
            "reference": catalog.get(record.against[0], Run).record.name == planned.reference,
            "statistic": (parameters.statistic, parameters.pair_by) == (planned.statistic, planned.pair_by),
            "instrument": parameters.instrument.name == planned.instrument,
            "samples": not parameters.samples,
            "evaluator": all_cite(catalog, record, "evaluator", plan.evaluator),
            "rule": (used.rule.time, used.rule.min_coverage) == (rule.time, rule.min_coverage),
            "missing policy": complete or policy_content(used.rule.missing) == policy_content(rule.missing),
            "filter": filter_content(used.where) == filter_content(planned_where(catalog, plan)),
        }
        return [part for part, agrees in same.items() if not agrees]


def _drawn_from(distance: Distance) -> list[int]:
    """Under --samples, how many samples the candidate and the reference have in all."""
    return [len(side.drawn_from) for side in (distance.candidate, distance.reference) if side.drawn_from]


def _details(prepared: PreparedReference, distance: Distance) -> dict[str, Any]:
    parameters, dimensions = prepared.parameters, distance.candidate.vectors.shape[1]
    return {
        "statistic": parameters.statistic,
        "instrument": parameters.instrument.name,
        "reference": distance.reference.name,
        "sample_sizes": list(distance.sizes),
        "dimensions": dimensions,
        "fewer_samples_than_dimensions": min(distance.sizes) < dimensions,
        "baselines": [baseline.model_dump(mode="json") for baseline in prepared.baselines],
        "threshold": threshold(prepared.baselines),
        "reference_coverage": distance.reference.classified.coverage().model_dump(mode="json"),
        **({"pair_by": parameters.pair_by} if parameters.statistic == "paired" else {}),
        **({"drawn_from": drawn_from} if (drawn_from := _drawn_from(distance)) else {}),
        **({"permutations": parameters.permutations} if parameters.permutations else {}),
    }


def distance_number(prepared: PreparedReference, record: NumberRecord) -> tuple[Number, Distance]:
    """A distance as a number, with what was measured.

    The counts and coverage are the candidate's. Of several baselines, the number carries the largest.
    """
    baselines = prepared.baselines  # first, since the reference is then fitted from its halves
    distance = prepared.distance(record.runs[0])
    candidate = distance.candidate
    number = Number(
        id=record_id(record),
        name=record.name,
        run=candidate.name,
        metric=prepared.label,
        value=distance.measured.value,
        se=None,
        interval=None,
        p=prepared.p_value(distance),
        unit=candidate.unit,
        counts=candidate.counts(),
        dropped=candidate.dropped(),
        coverage=candidate.classified.coverage(),
        sensitivity=(),
        uncertainty=Uncertainty(
            confidence=prepared.selection.rule.confidence,
            cluster=cluster_name(distance.reference),
            clusters=prepared.clustering.count,
            note="a distance is read against its baseline"
            if baselines
            else "the reference is too small to halve for a baseline; give --baseline",
        ),
        baseline=max((baseline.value for baseline in baselines), default=None),
        details=_details(prepared, distance),
    )
    return number, distance


def _reference_losses(reference: Samples) -> str:
    missing = [f"{rows:,} {why}" for why, rows in reference.classified.losses.missing_counts().items()]
    return f"Rows of {reference.name} are missing: {', '.join(missing)}" if missing else ""


def _sentence(prepared: PreparedReference, distance: Distance, number: Number) -> str:
    parameters, selection = prepared.parameters, prepared.selection
    sides = [
        f"{counted(len(side), side.unit)} of {side.name}" for side in (distance.candidate, distance.reference)
    ]
    baselines = [
        f"{side.value:.4g} ({side.label}, {side.sample_sizes[0]:,} against {side.sample_sizes[1]:,})"
        for side in prepared.baselines
    ]
    dimensions = distance.candidate.vectors.shape[1]
    totals = " and ".join(f"{size:,}" for size in _drawn_from(distance))
    clauses = [
        f"{_STATISTICS[parameters.statistic]} of {sides[0]} from {sides[1]}, under the instrument "
        f"{parameters.instrument.name}, on {selection.metric or 'feature vectors'} in "
        f"{counted(dimensions, 'dimension')}",
        f"Pairs are by {parameters.pair_by}" if parameters.statistic == "paired" else "",
        f"They were drawn by cluster, with seed {parameters.seed}, from {totals}" if totals else "",
        f"Rows are eligible where {selection.where}" if selection.where else "",
        _reference_losses(distance.reference),
        "There are fewer samples than dimensions" if min(distance.sizes) < dimensions else "",
        f"The baseline is {' and '.join(baselines)}" if baselines else "",
        f"p is from {parameters.permutations:,} permutations by cluster" if parameters.permutations else "",
        "None was as far apart, so the true p may be much smaller" if p_is_bound(number) else "",
    ]
    return " ".join(f"{clause}." for clause in clauses if clause)
