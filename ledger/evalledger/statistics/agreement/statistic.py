"""The statistic `agreement`: its number, its sentence, its charts and its place in a plan."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast, get_args

import numpy as np

from evalledger.arrays import Floats
from evalledger.engine.definition import stored_definition
from evalledger.engine.missing import INADEQUATE
from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.identity import record_id
from evalledger.statistics.agreement.against import AgainstAnother
from evalledger.statistics.agreement.among import AmongReviewers
from evalledger.statistics.agreement.answers import ResponseSource
from evalledger.statistics.agreement.result import AMONG_REVIEWERS, AgreementRequest, SliceAgreement
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.store import Catalog, Stored
from evalledger.views.agreements import conflict_cards, confusion_cards, dispute_cards
from evalledger.views.blocks import Block, Card, Facts, Table, Text
from evalledger.views.charts import (
    Bands,
    Chart,
    Dots,
    Label,
    Line,
    Mark,
    PlottedValue,
    bar,
    forest,
    scale,
    sensitivity_chart,
)
from evalledger.views.wording import counted, figure, percent, unit_noun
from evalledger_schemas.agreements import TITLES, AgreementRow, Calibration, Coefficient
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import AgreementOptions
from evalledger_schemas.records import AnalysisPlan, NumberRecord, Scale

_TOLERANCE = 1e-12  # sums over groups go through the BLAS
_DETAILS = ("frequencies", "inadequate", "unanswered", "compared", "single", "disputed")
_COEFFICIENTS = (
    "alpha",
    "fleiss_kappa",
    "cohen_kappa",
    "raw_agreement",
    "pearson",
    "spearman",
    "sensitivity",
    "specificity",
)
_ROOM_FOR_LABELS = 0.25
_DOTS_FOR_A_CASE = 5


class AgreementStatistic(Statistic[SliceAgreement]):
    """What `agreement --name` records."""

    name = "agreement"
    is_of_checkpoint = False
    listed_under = "agreement", "Agreement among reviewers and evaluators"

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[SliceAgreement]:
        runs = inputs.runs_for(record)
        request = _recorded_request(runs, record)
        measured = analysis(runs, request).slice(record.slice)
        number = agreement_number(runs, record, measured)
        size = max(abs(number.value or 0), number.se or 0, 0 if request.statistic in ("bias", "sd") else 1)
        return Recomputed(record, number, measured, _TOLERANCE * size)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        from evalledger.statistics.queries import agreement_query

        return agreement_query(
            inputs, record, _recorded_request(inputs.runs_for(record), record), locate, dialect
        )

    def describe(self, inputs: Inputs, fresh: Recomputed[SliceAgreement]) -> str:
        return _sentence(inputs.runs, fresh.workings.request, fresh.number, fresh.workings.row)

    def charts(self, fresh: Recomputed[SliceAgreement], most_dots: int) -> Iterator[Chart]:
        row, pairs, against = fresh.workings.row, fresh.workings.pairs, fresh.workings.row.against
        if fresh.number.sensitivity:
            yield sensitivity_chart(fresh.number)
        if against and pairs and against.bias is not None and against.limits:
            yield _bland_altman(against.bias, against.limits, against.run, pairs, most_dots)
        coefficients = [
            PlottedValue(TITLES[name], estimate.value, estimate.interval)
            for name, estimate in row.statistics.items()
            if name in _COEFFICIENTS
        ]
        if coefficients:
            caption = "1 is perfect. Each line is a confidence interval."
            yield forest("agreement", "Agreement", caption, "coefficient", coefficients, guide=1.0)
        if against and against.calibration:
            yield _reliability(against.calibration, fewest=1 if most_dots else 2)
        if not against and any(row.frequencies.values()):
            yield _answers(row.frequencies)

    def cards(self, fresh: Recomputed[SliceAgreement], most_dots: int) -> Iterator[Card]:
        row = fresh.workings.row
        for chart in self.charts(fresh, most_dots):
            beneath: list[Block] = [_other_statistics(row)] if chart.name == "agreement" else []
            yield Card(chart.title, [chart, *beneath], half=True)
        if row.against:
            yield from confusion_cards(row, row.against)
        if most_dots and row.reviewers:
            yield Card("Reviewers", [_reviewers(row)], half=True)
        if not row.against:
            yield _disputes(fresh, most_dots)
        elif most_dots:
            yield from conflict_cards(row.against)

    def departures(
        self, catalog: Catalog, plan: AnalysisPlan, number: Stored[NumberRecord]
    ) -> list[str] | None:
        record = number.record
        if not plan.agreement or record.against:
            return None
        same = {
            "statistic": record.parameters.get("statistic") == plan.agreement.statistic,
            "scale": plan.agreement.scale in (None, record.parameters.get("scale")),
            "filter": record.filter in (None, plan.filter),
            "slice": not record.slice,
        }
        return [part for part, agrees in same.items() if not agrees]


def analysis(runs: Runs, request: AgreementRequest) -> AmongReviewers | AgainstAnother:
    """What measures the requested agreement, slice by slice."""
    return AgainstAnother(runs, request, request.other) if request.other else AmongReviewers(runs, request)


def _recorded_request(runs: Runs, record: NumberRecord) -> AgreementRequest:
    definition = stored_definition(runs.catalog, record)
    given = {field: str(value) for field, value in record.parameters.items()}
    known = get_args(Coefficient) if record.against else AMONG_REVIEWERS
    if given.get("statistic") not in known or given.get("scale") not in get_args(Scale):
        raise InputError(f"this release does not know the agreement {record.parameters}. Upgrade evalledger.")
    other = (
        ResponseSource(record.against[0], given.get("against_metric"), given.get("against_value"))
        if record.against
        else None
    )
    return AgreementRequest(
        ResponseSource(record.runs[0], record.metric, definition.rule.value),
        other,
        cast(Scale, given["scale"]),
        cast(Coefficient, given["statistic"]),
        "same_items" in given,
        definition,
    )


def agreement_number(runs: Runs, record: NumberRecord, measured: SliceAgreement) -> Number:
    """The chosen statistic as a number, with the others among its details."""
    request, row, estimate = measured.request, measured.row, measured.estimate
    sources = [request.source, *filter(None, [request.other])]
    return Number(
        id=record_id(record),
        name=record.name,
        run=" against ".join(dict.fromkeys(runs.run(source.run_id).name or "" for source in sources)),
        metric=f"{request.statistic}({', '.join(dict.fromkeys(source.label for source in sources))})",
        slice=record.slice,
        value=estimate.value,
        se=estimate.se,
        interval=estimate.interval,
        sensitivity=measured.sensitivity,
        uncertainty=measured.uncertainty,
        details={
            "statistic": request.statistic,
            "scale": request.scale,
            "statistics": {name: other.value for name, other in row.statistics.items()},
            **{field: getattr(row, field) for field in _DETAILS if field in row.model_fields_set},
        },
        **measured.counts_and_coverage,
    )


def _sentence(runs: Runs, request: AgreementRequest, number: Number, row: AgreementRow) -> str:
    rule, where = request.definition.rule, request.definition.where
    title = TITLES[request.statistic] + f" ({request.scale})" * (request.statistic == "alpha")
    units = counted(number.counts.get(number.unit, 0), unit_noun(number.unit))
    if other := request.other:
        settled = f", with responses settled as {rule.responses}" if rule.responses else ""
        over = f"against {other.label} of {runs.run(other.run_id).name}, over the {units} with both{settled}"
    else:
        over = f"among the reviewers of the {units} with two responses or more"
    conditions = [
        f"{column} is {'unknown' if text is None else text}" for column, text in number.slice.items()
    ]
    using = (
        f", using rows where {' and '.join(filter(None, [*conditions, where]))}"
        if conditions or where
        else ""
    )
    missing = sum(number.coverage.missing.values())
    fate = "excluded" if rule.missing == "exclude" else "treated as the rule says"
    losses = f"{counted(missing, 'missing row')} {fate}" if missing else "no row is missing"
    return f"{title} of {request.source.label} {over}{using}; {losses}{_other_losses(request, number, row)}."


def _other_losses(request: AgreementRequest, number: Number, row: AgreementRow) -> str:
    """What the number's own coverage does not show."""
    if against := row.against:
        missing = sum(against.coverage.missing.values())
        return f" on this side, and {missing:,} on the other" if missing else ""
    unranked = row.inadequate - number.coverage.missing.get(INADEQUATE, 0)
    if unranked and request.statistic == "alpha" and request.scale != "nominal":
        return f", and {counted(unranked, 'inadequate answer')} left out for having no rank"
    return ""


def _bland_altman(
    bias: float, limits: tuple[float, float], other: str, pairs: tuple[Floats, Floats], most_dots: int
) -> Chart:
    means, gaps = pairs[0] / 2 + pairs[1] / 2, pairs[0] - pairs[1]
    evenly = np.linspace(0, len(gaps) - 1, min(len(gaps), most_dots)).round().astype(np.int64)
    drawn = np.argsort(gaps, kind="stable")[evenly]
    if most_dots:
        low, high, reach = float(means.min()), float(means.max()), (float(gaps.min()), float(gaps.max()))
    else:  # The ends of an axis would give the outermost pairs away.
        centre, spread = float(means.mean()), 2 * float(means.std())
        low, high, reach = centre - spread, centre + spread, limits
    x = scale("mean of the two", (low, high + (high - low) * _ROOM_FOR_LABELS))
    y = scale(f"this run minus {other}", (*reach, *limits))
    marks: list[Mark] = [Dots(means[drawn].tolist(), gaps[drawn].tolist(), small=True)]
    for text, level in (("bias", bias), ("lower limit", limits[0]), ("upper limit", limits[1])):
        marks.append(Line((x.low, x.high), (level, level), "main" if text == "bias" else "aside"))
        marks.append(Label(x.high, level, f"{text} {figure(level)}", above=True))
    caption = f"{counted(len(gaps), 'pair')}. The dashed limits of agreement are the bias ± 1.96 sd."
    if not most_dots:
        caption += " The pairs themselves are withheld."
    elif len(drawn) < len(gaps):
        caption += f" {len(drawn):,} are drawn, evenly from the lowest difference to the highest."
    return Chart("bland-altman", "Bland-Altman plot", caption, x, y, marks)


def _reliability(calibration: Calibration, fewest: int) -> Chart:
    """A bin of one is a single pair."""
    bins = [bucket for bucket in calibration.reliability if bucket.count >= fewest]
    xs, ys = [bucket.confidence for bucket in bins], [bucket.outcome for bucket in bins]
    return Chart(
        "calibration",
        "Calibration",
        f"The dashed line is perfect calibration. The expected error is {figure(calibration.ece)}.",
        scale("mean confidence in a bin", (0, 1)),
        scale("share that came true", (0, 1)),
        [Line((0, 1), (0, 1), "aside"), Line(xs, ys), Dots(xs, ys)],
    )


def _answers(frequencies: dict[str, int]) -> Chart:
    total = sum(frequencies.values())
    return Chart(
        "answers",
        "Answers",
        "Where one answer prevails, reviewers often agree by chance.",
        scale("responses", frequencies.values(), from_zero=True, whole=True),
        Bands(list(frequencies), [f"{count:,} ({percent(count / total)})" for count in frequencies.values()]),
        [bar(row, 0, count) for row, count in enumerate(frequencies.values())],
    )


def _disputes(fresh: Recomputed[SliceAgreement], most_dots: int) -> Card:
    """How many units are disputed and, where single units may be shown, which."""
    row, unit, analyse = fresh.workings.row, fresh.number.unit, fresh.workings.disputes
    count = Card(f"Disputed: {row.disputed:,} of {counted(row.compared, unit)}", [])
    if not (most_dots and row.disputed and analyse):
        return count
    try:
        disputes = analyse(AgreementOptions(disputes=True, top=most_dots // _DOTS_FOR_A_CASE))
    except InputError as error:
        return replace(count, blocks=[Text(str(error))])
    return next(dispute_cards(row, disputes, unit))


def _other_statistics(row: AgreementRow) -> Facts:
    """Those that the chart does not show, or that need a note."""
    facts = []
    for name, estimate in row.statistics.items():
        if name not in _COEFFICIENTS or estimate.note:
            shown = PlottedValue(name, estimate.value, estimate.interval).note
            facts.append((TITLES[name], f"{shown} ({estimate.note})" if estimate.note else shown))
    return Facts(facts)


def _reviewers(row: AgreementRow) -> Table:
    figures = ["Responses", "Agreement", "Deviation"]
    rows = [
        [who.name, f"{who.responses:,}", figure(who.agreement), figure(who.deviation, signed=True)]
        for who in row.reviewers
    ]
    return Table(["Reviewer", *figures], rows, figures)
