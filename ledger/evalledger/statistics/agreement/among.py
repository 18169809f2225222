"""How far the reviewers of one run agree, which clips they dispute, and where each reviewer stands."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any, get_args

import numpy as np

from evalledger.arrays import Floats, Integers, Mask, merged, owners, renumbered, totals_by
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import INADEQUATE, UNPAIRED
from evalledger.engine.observations import Observations
from evalledger.engine.rows import VALUE, Sample
from evalledger.engine.runs import Runs
from evalledger.engine.summary import counts_and_coverage
from evalledger.errors import InputError
from evalledger.pairing.paired import largest
from evalledger.statistics.agreement.answers import (
    MOST_CATEGORIES,
    Codebook,
    Tally,
    codebook,
    responses,
    standardised,
)
from evalledger.statistics.agreement.coefficients import alpha, obstacle
from evalledger.statistics.agreement.resampling import Resampler, quotient
from evalledger.statistics.agreement.result import (
    AMONG_REVIEWERS,
    AgreementRequest,
    SliceAgreement,
    alpha_figure,
    category_figures,
    key_of,
    resampler_of,
    without,
)
from evalledger.tables.evidence import reason_columns
from evalledger_schemas.agreements import (
    AgreementRow,
    AttributeContrast,
    Coefficient,
    DisputeAnalysis,
    DisputedCase,
    Figure,
    Overlap,
    Response,
    Reviewer,
)
from evalledger_schemas.numbers import Alternative, Choice
from evalledger_schemas.options import AgreementOptions
from evalledger_schemas.records import Scale

TIMES = ("start", "end")
_MOST_VALUES = 12
"""A text attribute with more is an identifier or a remark."""
_ROUNDING_NOISE = 1e-12
_CASES = 100
Responses = tuple[Integers, Tally]
"""The rows of some responses, and their tally."""


def contrasts(
    observations: Observations, rows: Integers, tally: Tally, match: Sequence[str] | None
) -> tuple[AttributeContrast, ...]:
    """How each attribute differs between disputed clips and matched undisputed ones.

    By default, clips are matched within the level above them. The largest difference comes first.
    """
    match = tuple(observations.levels[:-2] if match is None else match)
    # More responses give more chances to differ, so their number is always matched.
    groups = by_size = renumbered(tally.sizes)
    for column in match:
        observations.require(column, "--match")
        codes, labels = observations.codes(column)
        groups = renumbered(groups * (len(labels) + 1) + codes[rows[tally.starts]] + 1)
    found = []
    for name, text, values in _attributes(observations, rows, match):
        known = np.isfinite(values)
        of_clip = quotient(totals_by(tally.clips, np.where(known, values, 0)), totals_by(tally.clips, known))
        # Matching within a subject would hide an attribute of the subject.
        within = _varies_within(of_clip, groups)
        if fields := _contrast(of_clip, tally.agreement < 1, groups if within else by_size):
            found.append(
                AttributeContrast.model_validate(
                    {"attribute": name, "value": text, "matched_on": match if within else (), **fields}
                )
            )
    return tuple(sorted(found, key=lambda contrast: -abs(contrast.standardised)))


def _attributes(
    observations: Observations, rows: Integers, match: Sequence[str]
) -> Iterator[tuple[str, str | None, Floats]]:
    """Each attribute of each response as a number. A text has one for each of its values."""
    answers = (*observations.run.metrics, *observations.run.labels)
    others = {*observations.levels, *answers, *reason_columns(answers), *TIMES, *match}
    for name, kind in observations.types.items():
        if name in others:
            continue
        if kind != "text":
            yield name, None, observations.floats(name)[rows]
            continue
        codes, labels = observations.codes(name)
        mirrored = len(labels) == 2  # one share says it all
        for code, label in list(enumerate(labels))[mirrored:] if len(labels) <= _MOST_VALUES else ():
            yield name, label, np.where(codes[rows] < 0, np.nan, codes[rows] == code)


def _varies_within(values: Floats, groups: Integers) -> bool:
    known = ~np.isnan(values)
    one_of_each = np.zeros(groups.max() + 1)
    one_of_each[groups[known]] = values[known]
    return not np.allclose(values[known], one_of_each[groups[known]], rtol=_ROUNDING_NOISE, atol=0)


def _contrast(values: Floats, disputed: Mask, groups: Integers) -> dict[str, float] | None:
    """Each group's undisputed clips weigh, together, as much as its disputed ones."""
    known = ~np.isnan(values)
    cases, controls = (totals_by(groups, known & side) for side in (disputed, ~disputed))
    matched = known & ((cases > 0) & (controls > 0))[groups]
    values, disputed, groups = values[matched], disputed[matched], groups[matched]
    if not len(values) or not _varies_within(values, np.zeros_like(groups)):
        return None
    weights = (cases[groups] / controls[groups])[~disputed]
    scaled = standardised(values)
    return {
        "disputed": float(values[disputed].mean()),
        "undisputed": float(np.average(values[~disputed], weights=weights)),
        "standardised": (scaled[disputed].mean() - np.average(scaled[~disputed], weights=weights))
        / scaled.std(ddof=1),
        "disputed_cases": int(disputed.sum()),
        "undisputed_cases": len(weights),
    }


def analyse_disputes(
    observations: Observations, rows: Integers, tally: Tally, book: Codebook, options: AgreementOptions
) -> DisputeAnalysis:
    """The most divided clips, and what sets the disputed ones apart. `rows` has each response's row."""
    disputed = tally.agreement < 1
    starts, ends = _intervals(observations, rows)
    timed = disputed & (np.add.reduceat(~np.isnan(starts), tally.starts, dtype=np.int64) > 1)
    meeting = np.fmax.reduceat(starts, tally.starts) <= np.fmin.reduceat(ends, tally.starts)
    names = observations.column(observations.levels[-1])

    def case(clip: int) -> DisputedCase:
        places = np.arange(tally.starts[clip], tally.starts[clip] + tally.sizes[clip])
        return DisputedCase(
            key=key_of(observations, observations.levels[-2], int(rows[places[0]])),
            agreement=tally.agreement[clip],
            responses=tuple(
                Response(
                    reviewer=names[int(rows[place])].as_py(),
                    answer=book.text(float(tally.values[place])),
                    start=None if np.isnan(starts[place]) else starts[place],
                    end=None if np.isnan(ends[place]) else ends[place],
                )
                for place in places.tolist()
            ),
            overlap=_overlap(starts[places], ends[places]),
        )

    most_divided = largest(1 - tally.agreement, _CASES if options.top is None else options.top)
    return DisputeAnalysis(
        cases=tuple(map(case, most_divided.tolist())),
        timed=int(timed.sum()),
        overlapping=int((timed & meeting).sum()),
        contrasts=contrasts(observations, rows, tally, options.match),
    )


def _intervals(observations: Observations, rows: Integers) -> tuple[Floats, Floats]:
    """NaN unless a response has both ends."""
    if not all(name in observations.types for name in TIMES):
        return np.full(len(rows), np.nan), np.full(len(rows), np.nan)
    where = f"run {observations.run.name!r}"
    if any(observations.types[name] not in ("integer", "float") for name in TIMES):
        raise InputError(
            f"{where}: start and end must be numbers. Record them as seconds or frames, with --derive."
        )
    starts, ends = (observations.floats(name)[rows] for name in TIMES)
    if (backwards := starts > ends).any():
        raise InputError(
            f"{where}: the interval at {observations.describe(int(rows[backwards.argmax()]))} ends before it starts "
            f"({backwards.sum():,} in all). Correct the rows, or leave them out with --where."
        )
    whole = np.isfinite(starts) & np.isfinite(ends)
    return np.where(whole, starts, np.nan), np.where(whole, ends, np.nan)


def _overlap(starts: Floats, ends: Floats) -> Overlap | None:
    starts, ends = np.sort(starts[~np.isnan(starts)]), np.sort(ends[~np.isnan(ends)])
    closed = np.searchsorted(ends, starts)
    open_at_start = np.searchsorted(starts, starts, side="right") - closed
    if open_at_start.max(initial=0) < 2:
        return None
    peak = open_at_start.argmax()
    return Overlap(
        start=starts[peak], end=ends[closed[peak]], reviewers=int(open_at_start[peak]), marked=len(starts)
    )


def reviewers(
    answered: Sample, inadequate: Integers, compared: Responses | None, ranked: Responses | None
) -> tuple[Reviewer, ...]:
    """Each reviewer's counts, agreement with the others and deviation from them.

    `ranked` is those of the compared responses that have a place on an ordered scale.
    """
    codes, names = answered.observations.codes(answered.observations.levels[-1])
    losses = answered.classified.losses

    def counts(rows: Integers) -> list[int]:
        # A row that stands for a whole clip has the code -1, and is nobody's.
        found: list[int] = np.bincount(codes[rows] + 1, minlength=len(names) + 1)[1:].tolist()
        return found

    def means(rows: Integers, values: Floats) -> list[float | None]:
        totals = totals_by(codes[rows], values, len(names)).tolist()
        return [total / count if count else None for total, count in zip(totals, counts(rows), strict=True)]

    nothing: list[float | None] = [None] * len(names)
    columns = {
        "name": names,
        "responses": counts(merged(answered.rows, inadequate)),
        "inadequate": counts(inadequate),
        "unanswered": counts(np.setdiff1d(losses.rows[losses.codes > 0], inadequate)),
        "agreement": means(compared[0], _share_alike(compared[1])) if compared else nothing,
        "deviation": means(ranked[0], ranked[1].from_the_others(ranked[1].values)) if ranked else nothing,
    }
    everyone = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    return tuple(Reviewer(**fields) for fields in everyone if fields["responses"] or fields["unanswered"])


def _share_alike(tally: Tally) -> Floats:
    return tally.alike / tally.spread(tally.sizes - 1)


class Compared:
    """The responses to the clips that have at least two."""

    def __init__(self, component: Component, request: AgreementRequest) -> None:
        self._request, level = request, component.source.levels[-2]
        sample = Sample(component.classified, component.policy)
        sizes = sample.sizes(level)
        self.single = int((sizes == 1).sum())
        if self.single:
            alone = sizes[owners(component.classified.starts(level), sample.rows)] == 1
            component = without(component, sample.rows[alone], UNPAIRED)
        self.component, sample = component, component.estimate.sample
        self.rows = sample.rows
        self.tally = Tally(sample.values[VALUE], sample.firsts(level)) if sample.count else None

    @property
    def responses(self) -> Responses | None:
        """Their rows and tally, or None if there are none."""
        return (self.rows, self.tally) if self.tally else None

    @cached_property
    def resampler(self) -> Resampler:
        """The bootstrap over their clusters."""
        return resampler_of(self.component, self._request)


class AmongReviewers:
    """Measures how far the reviewers of one run agree."""

    def __init__(self, runs: Runs, request: AgreementRequest) -> None:
        self._request, definition = request, request.definition
        self._book = codebook(runs, [request.source], request.scale)
        self._whole = responses(runs, request.source, self._book, definition.where, definition.rule)

    def slices(
        self, columns: Sequence[str], options: AgreementOptions
    ) -> Iterator[tuple[Slice, SliceAgreement]]:
        """The agreement on each slice by these columns, with the listings that the options ask for."""
        for values, evaluation in self._whole.slices(columns):
            yield values, self._measure(evaluation, options)

    def slice(self, values: Slice) -> SliceAgreement:
        """The agreement on one slice."""
        return self._measure(self._whole.slice(values), AgreementOptions())

    def _measure(self, evaluation: Evaluation, options: AgreementOptions) -> SliceAgreement:
        request, book, component = self._request, self._book, evaluation.components[0]
        answered = Sample(component.classified, component.policy)
        inadequate = answered.rows[book.is_inadequate(answered.values[VALUE])]
        every = ranked = Compared(component, request)
        if len(inadequate) and request.scale != "nominal":
            ranked = Compared(without(component, inadequate, INADEQUATE), request)
        chosen = ranked if request.statistic == "alpha" else every
        ordered = None if request.scale == "nominal" else ranked.responses
        coverage, valueless = component.classified.coverage(), component.classified.losses.lost_as(INADEQUATE)
        fields: dict[str, Any] = {
            "frequencies": book.frequencies(answered.values[VALUE]),
            "inadequate": len(inadequate) + len(valueless),
            "unanswered": sum(coverage.missing.values()) - len(valueless),
            "single": every.single,
            "reviewers": reviewers(
                answered, np.concatenate([inadequate, valueless]), every.responses, ordered
            ),
        }
        disputes = None
        if tally := every.tally:
            fields |= {"compared": len(tally.starts), "disputed": int((tally.agreement < 1).sum())}
            disputes = partial(analyse_disputes, component.classified.observations, every.rows, tally, book)
            if options.disputes:
                fields["disputes"] = disputes(options)
        basis = counts_and_coverage(Evaluation(evaluation.plan, (chosen.component,))) | {"coverage": coverage}
        return SliceAgreement(
            request,
            AgreementRow(statistics=self._statistics(every, ranked), **fields),
            basis,
            evaluation.accounting,
            chosen.resampler if chosen.tally else None,
            tuple(self._under_other_scales(every))
            if request.statistic == "alpha" and not len(inadequate)
            else (),
            disputes=disputes,
        )

    def _statistics(self, every: Compared, ranked: Compared) -> dict[Coefficient, Figure]:
        request, unit = self._request, self._request.definition.rule.unit
        if not every.tally:
            return dict.fromkeys(AMONG_REVIEWERS, Figure(note=f"no {unit} has two responses"))
        figure = Figure(note=f"no {unit} has two responses that have a rank")
        if ranked.tally:
            where = f"run {every.component.source.run.name!r}, {request.source.label}"
            figure = alpha_figure(ranked.tally, request.scale, ranked.resampler, where)
        figures = category_figures(every.tally, every.resampler, labelled=bool(self._book.numbers))
        fewest, most = 1 if every.single else every.tally.sizes.min(), every.tally.sizes.max()
        if fewest < most:
            note = f"it needs equally many responses to each {unit}, and there are {fewest} to {most}"
            figures["fleiss_kappa"] = Figure(note=note)
        return {"alpha": figure, **figures}

    def _under_other_scales(self, compared: Compared) -> Iterator[Alternative]:
        if not (tally := compared.tally):
            return
        scales: Sequence[Scale] = ("nominal",) if self._book.numbers else get_args(Scale)
        if len(tally.distinct) > MOST_CATEGORIES:
            scales = () if self._book.numbers else ("ordinal", "interval")
        for scale in scales:
            if scale != self._request.scale and not obstacle(tally, scale):
                value = float(alpha(tally, scale, np.zeros_like(tally.starts))(np.ones((1, 1)))[0])
                if not np.isnan(value):
                    yield Alternative(change=Choice("scale", scale).label, value=value)
