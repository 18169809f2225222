"""What both kinds of agreement share: the request, the result on one slice, and the common coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from evalledger.arrays import Floats, Integers
from evalledger.engine.definition import Definition
from evalledger.engine.evaluation import Component
from evalledger.engine.missing import also_excluding
from evalledger.engine.observations import Observations
from evalledger.errors import InputError
from evalledger.statistics.agreement.answers import MOST_CATEGORIES, ResponseSource, Tally
from evalledger.statistics.agreement.coefficients import alpha, fleiss_kappa, obstacle
from evalledger.statistics.agreement.resampling import Resampler, weighted_mean
from evalledger_schemas.agreements import AgreementRow, Coefficient, DisputeAnalysis, Figure, Key
from evalledger_schemas.levels import is_rater
from evalledger_schemas.numbers import Alternative, Uncertainty
from evalledger_schemas.options import AgreementOptions
from evalledger_schemas.records import Accounting, Scale
from evalledger_schemas.rules import REVIEWER

AMONG_REVIEWERS: tuple[Coefficient, ...] = ("alpha", "fleiss_kappa", "raw_agreement")
OF_CONFIDENCES: tuple[Coefficient, ...] = ("brier", "ece", "aurc")
ALL_THE_SAME = "every response is the same, so there is no disagreement to expect by chance"


@dataclass(frozen=True)
class AgreementRequest:
    """What one agreement is of, with every default settled."""

    source: ResponseSource
    other: ResponseSource | None
    scale: Scale
    statistic: Coefficient
    same_items: bool
    definition: Definition

    def parameters(self) -> dict[str, Any]:
        """The `parameters` of its record: what that has no other field for."""
        fields = {
            "statistic": self.statistic,
            "scale": self.scale,
            "against_metric": self.other and self.other.column,
            "against_value": self.other and self.other.value,
            "same_items": self.same_items,
        }
        return {field: value for field, value in fields.items() if value}


@dataclass(frozen=True)
class SliceAgreement:
    """The agreement on one slice, from which its number is made."""

    request: AgreementRequest
    row: AgreementRow
    """With what was measured, and not yet what it is of."""
    counts_and_coverage: dict[str, Any]
    """The fields of a `Number` that say what it is over."""
    accounting: Accounting
    resampler: Resampler | None
    """That of the chosen statistic."""
    sensitivity: tuple[Alternative, ...] = ()
    pairs: tuple[Floats, Floats] | None = None
    """Against another source: each side's value of each unit."""
    disputes: Callable[[AgreementOptions], DisputeAnalysis] | None = None
    """Among reviewers: lists the disputed units, which the number alone does not need."""

    @property
    def estimate(self) -> Figure:
        """The chosen statistic."""
        return self.row.statistics[self.request.statistic]

    @property
    def uncertainty(self) -> Uncertainty:
        """How the chosen statistic's interval was made."""
        if self.resampler:
            return self.resampler.uncertainty(self.estimate)
        confidence = self.request.definition.rule.confidence
        return Uncertainty(confidence=confidence, cluster=None, clusters=0, note=self.estimate.note)


def without(component: Component, rows: Integers, reason: str) -> Component:
    """The component with these rows missing. They are counted under the reason, and no policy fills them."""
    if not len(rows):
        return component
    return replace(
        component,
        classified=component.classified.losing(rows, reason),
        policy=also_excluding(component.policy, reason),
    )


def resampler_of(component: Component, request: AgreementRequest) -> Resampler:
    """The bootstrap over the members of the component's final reduction."""
    rule = request.definition.rule
    raters = component.source.levels[-1]
    if (
        rule.cluster == REVIEWER
        or (rule.cluster == raters != rule.unit and is_rater(raters))
        or "," in (rule.cluster or "")
    ):
        raise InputError(
            f"--cluster {rule.cluster}: agreement resamples whole units with all their responses. "
            f"Cluster by {rule.unit}, or by one column that holds whole ones."
        )
    clusters = component.clusters(rule.cluster)
    if len(clusters.steps) > 1:
        raise InputError(
            f"cluster: {clusters.name!r} splits a {rule.unit}. Give --cluster {rule.unit}, or a column that "
            "holds whole ones."
        )
    return Resampler(clusters.name, clusters.of_member, clusters.strata, rule.confidence)


def alpha_figure(tally: Tally, scale: Scale, resampler: Resampler, where: str) -> Figure:
    """Krippendorff's alpha with its interval. `where` names the source in an error."""
    if cause := obstacle(tally, scale):
        raise InputError(f"{where}: {cause}. Use --scale interval, or change the values with --value.")
    return resampler.figure(alpha(tally, scale, resampler.groups), ALL_THE_SAME)


def category_figures(tally: Tally, resampler: Resampler, *, labelled: bool) -> dict[Coefficient, Figure]:
    """Fleiss' kappa and the raw agreement, with their intervals."""
    raw = resampler.figure(weighted_mean(tally.agreement, resampler.groups), "")
    if not labelled and len(tally.distinct) > MOST_CATEGORIES:
        kappa = Figure(note=f"it needs categories, and there are {len(tally.distinct):,} distinct scores")
    else:
        kappa = resampler.figure(fleiss_kappa(tally, resampler.groups), ALL_THE_SAME)
    return {"fleiss_kappa": kappa, "raw_agreement": raw}


def key_of(observations: Observations, level: str, row: int) -> Key:
    """The key of the unit of this level that holds the row."""
    return {name: observations.column(name)[row].as_py() for name in observations.path(level)}
