"""How far reviewers agree with each other, or one evaluator with another."""

from typing import Literal

from evalledger_schemas.base import Model
from evalledger_schemas.numbers import Coverage, Number
from evalledger_schemas.records import Scale

Coefficient = Literal[
    "alpha",
    "fleiss_kappa",
    "raw_agreement",
    "cohen_kappa",
    "sensitivity",
    "specificity",
    "pearson",
    "spearman",
    "bias",
    "sd",
    "brier",
    "ece",
    "aurc",
]
TITLES: dict[Coefficient, str] = {
    "alpha": "Krippendorff's alpha",
    "fleiss_kappa": "Fleiss' kappa",
    "raw_agreement": "Raw agreement",
    "cohen_kappa": "Cohen's kappa",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "pearson": "Pearson's correlation",
    "spearman": "Spearman's correlation",
    "bias": "Bias",
    "sd": "SD of the differences",
    "brier": "Brier score",
    "ece": "Expected calibration error",
    "aurc": "Area under the risk-coverage curve",
}
Key = dict[str, str | None]


class Figure(Model):
    """One statistic. What is undefined is null, and the note says why."""

    value: float | None = None
    se: float | None = None
    interval: tuple[float, float] | None = None
    note: str | None = None


class Reviewer(Model):
    """One reviewer's responses, and how they stand to the others'."""

    name: str
    responses: int
    inadequate: int
    """Of the responses, those that found the evidence inadequate."""
    unanswered: int
    agreement: float | None
    """On the mean shared clip, the share of the other reviewers who gave the same answer."""
    deviation: float | None
    """On an ordered scale: the mean of this response minus the mean of the others on the same clip."""


class Response(Model):
    """One reviewer's answer on one clip, with any stretch of time that they marked."""

    reviewer: str
    answer: str
    start: float | None = None
    end: float | None = None


class Overlap(Model):
    """The first stretch of time that lies in the most reviewers' intervals."""

    start: float
    end: float
    reviewers: int
    marked: int
    """How many reviewers gave an interval."""


class DisputedCase(Model):
    """A clip on which reviewers differ."""

    key: Key
    agreement: float
    """The share of its pairs of responses that agree."""
    responses: tuple[Response, ...]
    overlap: Overlap | None
    """Null unless at least two intervals meet."""


class AttributeContrast(Model):
    """An attribute's mean, or the share with one of its values, in disputed and in matched undisputed clips."""

    attribute: str
    value: str | None
    disputed: float
    undisputed: float
    standardised: float
    """The difference, in standard deviations of the attribute over all compared clips."""
    matched_on: tuple[str, ...]
    """Beside the number of responses."""
    disputed_cases: int
    undisputed_cases: int


class DisputeAnalysis(Model):
    """The disputed clips, and what sets them apart."""

    exploratory: Literal[True] = True
    """The contrasts were not planned and are not tests."""
    cases: tuple[DisputedCase, ...]
    """The most divided first, up to `top`."""
    timed: int
    """Disputed clips on which at least two reviewers gave an interval."""
    overlapping: int
    """Those of them where all the intervals share a moment."""
    contrasts: tuple[AttributeContrast, ...]


class Conflict(Model):
    """A unit on which the two sides are far apart."""

    key: Key
    value: float | str
    against: float | str


class ReliabilityBin(Model):
    """The mean confidence and outcome of the pairs in one range of confidence."""

    low: float
    high: float
    count: int
    confidence: float
    outcome: float


class RiskPoint(Model):
    """What follows from accepting everything with at least this confidence."""

    threshold: float
    coverage: float
    risk: float


class Calibration(Model):
    """How well confidences match outcomes."""

    brier: float
    ece: float
    aurc: float
    """The area under the risk-coverage curve."""
    reliability: tuple[ReliabilityBin, ...]
    risk_coverage: tuple[RiskPoint, ...]


class Against(Model):
    """A run against another, or a metric against another, on the units that have both values."""

    run: str
    metric: str
    coverage: Coverage
    """Of the other side."""
    pairs: int
    other_output: int
    """Shared items left out because their `output_digest` shows that different outputs were judged."""
    pearson: float | None = None
    spearman: float | None = None
    bias: float | None = None
    """The mean of this side minus the other."""
    sd: float | None = None
    limits: tuple[float, float] | None = None
    """Bland and Altman's limits of agreement: the bias, less and plus 1.96 sd."""
    cohen_kappa: float | None = None
    sensitivity: float | None = None
    """For two answers: of the units to which the other side gave the positive one, the share where this side did."""
    specificity: float | None = None
    """The same for the negative answer."""
    positive: str | None = None
    """The answer that counts as positive."""
    confusion: dict[str, dict[str, int]] = {}
    """For categories: by this side's answer, then the other's."""
    conflicts: tuple[Conflict, ...] = ()
    calibration: Calibration | None = None


class AgreementRow(Model):
    """The agreement on one run, metric and slice."""

    run: str | None = None
    metric: str | None = None
    slice: Key = {}
    scale: Scale | None = None
    alpha: float | None = None
    """Krippendorff's. Null when undefined."""
    interval: tuple[float, float] | None = None
    """Of alpha."""
    fleiss_kappa: float | None = None
    raw_agreement: float | None = None
    """The share of pairs of responses that are the same, averaged over clips."""
    frequencies: dict[str, int] = {}
    """How often each answer was given. Empty for continuous scores."""
    inadequate: int = 0
    """Answers that the evidence does not allow a judgment."""
    unanswered: int = 0
    compared: int = 0
    """Clips with at least two responses."""
    single: int = 0
    """Clips with one response, which say nothing about agreement."""
    disputed: int = 0
    statistics: dict[Coefficient, Figure] = {}
    """Each statistic with its interval, or with the reason why it is undefined."""
    reviewers: tuple[Reviewer, ...] = ()
    disputes: DisputeAnalysis | None = None
    against: Against | None = None
    number: Number | None = None
    """The chosen statistic, with its counts and coverage: what `name` records."""


class Agreement(AgreementRow):
    """The inherited fields describe the whole run, if one run and one metric were asked for."""

    rows: tuple[AgreementRow, ...]
    """For each run and metric: the whole, and then its slices."""
