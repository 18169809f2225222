"""One evaluator against people, or against another evaluator, on the units that both scored."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from evalledger.arrays import Floats, changes, totals_by
from evalledger.engine.definition import NumberPlan
from evalledger.engine.evaluation import Evaluation, Slice
from evalledger.engine.exact import exact_sum
from evalledger.engine.rows import VALUE, earliest_accounting
from evalledger.engine.runs import Runs
from evalledger.engine.summary import counts_and_coverage
from evalledger.errors import InputError, notices
from evalledger.pairing.paired import largest
from evalledger.statistics.agreement.answers import (
    Codebook,
    ResponseSource,
    Tally,
    are_categories,
    codebook,
    standardised,
)
from evalledger.statistics.agreement.coefficients import cohen_kappa, pearson, spearman, standard_deviation
from evalledger.statistics.agreement.pairs import PairedSources, Pairs
from evalledger.statistics.agreement.resampling import Resampler, weighted_mean
from evalledger.statistics.agreement.result import (
    ALL_THE_SAME,
    OF_CONFIDENCES,
    AgreementRequest,
    SliceAgreement,
    alpha_figure,
    category_figures,
    key_of,
    resampler_of,
)
from evalledger_schemas.agreements import (
    Against,
    AgreementRow,
    Calibration,
    Coefficient,
    Conflict,
    Figure,
    ReliabilityBin,
    RiskPoint,
)
from evalledger_schemas.options import AgreementOptions

_BINS = 10
_MOST_POINTS = 100
_CONFLICTS = 10
_LIMIT = 1.96
_POSITIVE = {"1", "true", "yes", "pass", "correct", "positive", "same"}
_CONSTANT = "one side has the same value throughout"


def squared_errors(confidence: Floats, outcome: Floats) -> Floats:
    """The mean over a unit's outcomes of 0 and 1, so that reviewers' disagreement stays in the error."""
    return np.square(confidence - outcome) + outcome * (1 - outcome)


def calibration(confidence: Floats, outcome: Floats) -> Calibration:
    """How well confidences match outcomes: the Brier score, reliability bins and risk-coverage curve.

    An outcome may be a share of reviewers.
    """
    bins = _reliability(confidence, outcome)
    order = np.argsort(-confidence, kind="stable")
    accepted = np.append(changes(confidence[order])[1:], len(order))  # equal confidences go in together
    risks = np.cumsum(1 - outcome[order])[accepted - 1] / accepted
    shown = np.arange(len(accepted))
    if len(shown) > _MOST_POINTS:
        shown = np.unique(
            np.searchsorted(accepted * _MOST_POINTS, np.arange(1, _MOST_POINTS + 1) * len(order))
        )
    return Calibration(
        brier=exact_sum(squared_errors(confidence, outcome)) / len(order),
        ece=sum(bucket.count * abs(bucket.confidence - bucket.outcome) for bucket in bins) / len(order),
        aurc=exact_sum(risks * np.diff(accepted, prepend=0)) / len(order),
        reliability=bins,
        risk_coverage=tuple(
            RiskPoint(threshold=confidence[order[count - 1]], coverage=count / len(order), risk=risk)
            for count, risk in zip(accepted[shown].tolist(), risks[shown].tolist(), strict=True)
        ),
    )


def _reliability(confidence: Floats, outcome: Floats) -> tuple[ReliabilityBin, ...]:
    """Bins of equal width. Each holds its lower edge, and the last holds 1 too."""
    places = np.searchsorted(np.arange(1, _BINS) / _BINS, confidence, side="right")
    confidences, outcomes = totals_by(places, confidence), totals_by(places, outcome)
    return tuple(
        ReliabilityBin(
            low=place / _BINS,
            high=(place + 1) / _BINS,
            count=count,
            confidence=confidences[place] / count,
            outcome=outcomes[place] / count,
        )
        for place, count in enumerate(np.bincount(places).tolist())
        if count
    )


def binary_answers(book: Codebook, pairs: Pairs) -> tuple[float, float] | None:
    """The negative answer and the positive, if there are only two.

    Scores must be 0 and 1. Of two labels, the positive is the one that says yes, or else the codebook's last.
    """
    if not book.numbers:
        return (0.0, 1.0) if all(np.isin(side, (0, 1)).all() for side in (pairs.x, pairs.y)) else None
    labels = [label for label, number in book.numbers.items() if number != book.inadequate]
    if len(labels) != 2:
        return None
    negative, positive = sorted(labels, key=lambda label: label.casefold() in _POSITIVE)
    return book.numbers[negative], book.numbers[positive]


class AgainstAnother:
    """Measures how far one source of scores agrees with another."""

    def __init__(self, runs: Runs, request: AgreementRequest, other: ResponseSource) -> None:
        self._request, self._other = request, other
        self._book = codebook(runs, [request.source, other], request.scale)
        self._sources = PairedSources(runs, request, other, self._book)
        self._run_names = [runs.run(source.run_id).name or "" for source in (request.source, other)]
        self._where = f"run {self._run_names[0]!r}, {request.source.label}"

    def slices(
        self, columns: Sequence[str], options: AgreementOptions
    ) -> Iterator[tuple[Slice, SliceAgreement]]:
        """The agreement on each slice by these columns, with the listings that the options ask for."""
        for values, pairs in self._sources.slices(columns):
            if not values and pairs.one.range and pairs.other.range and pairs.one.range != pairs.other.range:
                notices.warning(
                    f"{self._where}: the two sides have the ranges {list(pairs.one.range)} and "
                    f"{list(pairs.other.range)}, and bias, limits and alpha need one scale. Rescale with --value."
                )
            yield values, self._measure(pairs, options)

    def slice(self, values: Slice) -> SliceAgreement:
        """The agreement on one slice."""
        return self._measure(self._sources.slice(values), AgreementOptions())

    def _measure(self, pairs: Pairs, options: AgreementOptions) -> SliceAgreement:
        request, count = self._request, len(pairs.x)
        resampler = resampler_of(pairs.one, request) if count else None
        calibrated = self._calibration(pairs, options) if count else None
        statistics = {request.statistic: Figure(note="no shared item has a value on both sides")}
        if resampler:
            statistics = self._statistics(pairs, resampler, calibrated)
        if request.statistic not in statistics:
            raise InputError(
                f"{self._where}: --statistic {request.statistic} does not apply here. "
                f"Choose from: {', '.join(statistics)}."
            )
        values = {name: figure.value for name, figure in statistics.items()}
        bias, sd = values.get("bias"), values.get("sd")
        against = Against(
            run=self._run_names[1],
            metric=self._other.label,
            coverage=pairs.other.estimate.sample.classified.coverage(),
            pairs=count,
            other_output=pairs.other_output,
            pearson=values.get("pearson"),
            spearman=values.get("spearman"),
            bias=bias,
            sd=sd,
            limits=None if bias is None or sd is None else (bias - _LIMIT * sd, bias + _LIMIT * sd),
            cohen_kappa=values.get("cohen_kappa"),
            sensitivity=values.get("sensitivity"),
            specificity=values.get("specificity"),
            positive=self._book.text(answers[1])
            if count and (answers := binary_answers(self._book, pairs))
            else None,
            confusion=self._confusion(pairs) if "cohen_kappa" in statistics else {},
            conflicts=self._conflicts(pairs, _CONFLICTS if options.top is None else options.top)
            if count
            else (),
            calibration=calibrated,
        )
        row = AgreementRow(
            statistics=statistics,
            frequencies=self._book.frequencies(np.concatenate([pairs.x, pairs.y])),
            inadequate=pairs.inadequate,
            compared=count,
            disputed=int((pairs.x != pairs.y).sum()),
            against=against,
        )
        plan = NumberPlan(request.definition.rule, (pairs.one.plan,), request.source.label)
        accounting = earliest_accounting([pairs.one.classified, pairs.other.classified])
        basis = counts_and_coverage(Evaluation(plan, (pairs.one,)))
        return SliceAgreement(request, row, basis, accounting, resampler, pairs=(pairs.x, pairs.y))

    def _statistics(
        self, pairs: Pairs, resampler: Resampler, calibrated: Calibration | None
    ) -> dict[Coefficient, Figure]:
        x, y, groups, scale = pairs.x, pairs.y, resampler.groups, self._request.scale
        tally, labelled = (
            Tally(np.stack([x, y], axis=1).ravel(), 2 * np.arange(len(x))),
            bool(self._book.numbers),
        )
        figures: dict[Coefficient, Figure] = {}
        if scale != "nominal":
            figures["spearman"] = resampler.figure(spearman(x, y, groups), _CONSTANT)
        if scale in ("interval", "ratio") or not labelled:
            figures["pearson"] = resampler.figure(pearson(x, y, groups), _CONSTANT)
            figures["bias"] = resampler.figure(weighted_mean(x - y, groups), "")
            figures["sd"] = resampler.figure(standard_deviation(x - y, groups), "there is only one pair")
        figures["alpha"] = alpha_figure(tally, scale, resampler, self._where)
        if are_categories(tally.values) and (
            labelled or scale == "nominal" or 2 * len(np.intersect1d(x, y)) > len(tally.distinct)
        ):
            figures["cohen_kappa"] = resampler.figure(cohen_kappa(tally, groups), ALL_THE_SAME)
        if "cohen_kappa" in figures or labelled:
            figures |= category_figures(tally, resampler, labelled=labelled)
        if answers := binary_answers(self._book, pairs):
            rates: dict[Coefficient, float] = {"sensitivity": answers[1], "specificity": answers[0]}
            for name, answer in rates.items():
                absent = f"the other side never gave the answer {self._book.text(answer)}"
                figures[name] = resampler.proportion(x == answer, y == answer, absent)
        if calibrated:
            unsteady = "a bootstrap would misstate its error"
            figures["brier"] = resampler.figure(weighted_mean(squared_errors(x, y), groups), "")
            figures["ece"] = Figure(value=calibrated.ece, note=unsteady)
            figures["aurc"] = Figure(
                value=calibrated.aurc, note="none is computed for the area under a curve"
            )
        return figures

    def _calibration(self, pairs: Pairs, options: AgreementOptions) -> Calibration | None:
        outcomes = pairs.other.estimate.sample.values[VALUE]
        fits = (
            not self._book.numbers
            and pairs.x.min() >= 0
            and pairs.x.max() <= 1
            and np.isin(outcomes, (0, 1)).all()
        )
        asked = options.calibration or self._request.statistic in OF_CONFIDENCES
        if asked and not fits:
            raise InputError(
                f"{self._where}: calibration needs confidences from 0 to 1 against outcomes of 0 or 1. Make them "
                "with --value, such as 'score / 10', and --against-value, such as 'score >= 0.5'."
            )
        return (
            calibration(pairs.x, pairs.y) if fits and (asked or not np.isin(pairs.x, (0, 1)).all()) else None
        )

    def _confusion(self, pairs: Pairs) -> dict[str, dict[str, int]]:
        counts = Counter(zip(pairs.x.tolist(), pairs.y.tolist(), strict=True))
        ours, theirs = (
            {value: self._book.text(value) for value in np.unique(side).tolist()}
            for side in (pairs.x, pairs.y)
        )
        return {row: {column: counts[x, y] for y, column in theirs.items()} for x, row in ours.items()}

    def _conflicts(self, pairs: Pairs, most: int) -> tuple[Conflict, ...]:
        """Scores are compared in each side's own standard deviations, so that their scales may differ."""
        x, y, labelled = pairs.x, pairs.y, bool(self._book.numbers)
        if self._request.scale == "nominal":
            gaps = (x != y).astype(float)
        elif labelled:
            gaps = np.abs(x - y)
        else:
            u, v = (side / (side.std() or 1.0) for side in (standardised(x), standardised(y)))
            gaps = np.where(x == y, 0, np.abs(u - v).round(12))
        places, estimate = largest(gaps, most), pairs.one.estimate
        rows = estimate.rows_at(estimate.steps[-2].firsts[places] if len(estimate.steps) > 1 else places)
        shown = self._book.text if labelled else float
        return tuple(
            Conflict(
                key=key_of(estimate.observations, estimate.unit, row),
                value=shown(x[place]),
                against=shown(y[place]),
            )
            for place, row in zip(places.tolist(), rows.tolist(), strict=True)
        )
