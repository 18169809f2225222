"""A computed number, with everything that makes up its claim."""

import json
import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AllowInfNan, BeforeValidator, Field, JsonValue, PlainSerializer
from pydantic.json_schema import SkipJsonSchema

from evalledger_schemas.base import Model, RecordId
from evalledger_schemas.records import Claim

IntervalMethod = Literal[
    "jackknife-t", "wilson", "bootstrap", "bootstrap-t", "bonett-price", "logit", "order-statistics",
    "fieller", "normal", "chi-square",
]  # fmt: skip
REVISION = 2
"""Of the rules by which intervals and p-values are made today."""

_JsonEnds = tuple[float | None, float | None]


def _opened(ends: Any) -> Any:
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        return ends
    return -math.inf if ends[0] is None else ends[0], math.inf if ends[1] is None else ends[1]


def finite_ends(ends: tuple[float, float] | None) -> _JsonEnds:
    """An interval's ends, with None for one that is open or absent."""
    low, high = (end if math.isfinite(end) else None for end in ends or (math.nan, math.nan))
    return low, high


Interval = Annotated[
    tuple[Annotated[float, AllowInfNan()], Annotated[float, AllowInfNan()]],
    BeforeValidator(_opened, json_schema_input_type=_JsonEnds),
    PlainSerializer(finite_ends, return_type=_JsonEnds, when_used="json"),
]
"""An end that the sample cannot bound is infinite in Python, and null in JSON."""


class ItemCoverage(Model):
    """How many items were expected and scored."""

    expected: int
    """Items with at least one eligible row."""
    scored: int
    """Items with at least one scored row."""
    outside_roster: int = 0
    """Expected items that the dataset's roster does not list. They count in the number."""


class OutputCoverage(Model):
    """The units of a level below the item, such as each seed's clip."""

    level: str
    expected: int
    scored: int


class Coverage(Model):
    """Where every row went: expected = scored + ineligible + all missing. A filled row is still missing."""

    expected: int
    scored: int
    ineligible: int
    missing: dict[str, int]
    """Rows by STAGE:reason."""
    items: ItemCoverage
    outputs: OutputCoverage | None = Field(default=None, exclude_if=lambda outputs: outputs is None)
    """Given where one row stands for a whole failed output, which the counts of rows and items would both hide."""

    @property
    def share(self) -> float:
        """The scored share of eligible rows, items or outputs, whichever is lowest."""
        if not (eligible := self.expected - self.ineligible):
            return 0.0
        counts: list[ItemCoverage | OutputCoverage] = [self.items, *filter(None, [self.outputs])]
        return min(self.scored / eligible, *(units.scored / units.expected for units in counts))


WITHOUT_REVIEWER = "without reviewer"


class Choice(NamedTuple):
    """One other way to compute a number: an option and its setting, which results spell as `unit=clip`."""

    option: str
    """`unit`, `missing`, `responses`, `scale` or `WITHOUT_REVIEWER`."""
    setting: str

    @property
    def label(self) -> str:
        """The spelling that is stored and printed."""
        return f"{self.option}={self.setting}"

    @classmethod
    def read(cls, label: str) -> Self:
        """The choice that a stored result names. No option holds an equals sign, though a setting may."""
        option, _, setting = label.partition("=")
        return cls(option, setting)


class Alternative(Model):
    """The value under one other choice of unit or missing policy."""

    change: str
    value: float

    @property
    def choice(self) -> Choice:
        """`change` as an option and its setting."""
        return Choice.read(self.change)


class Uncertainty(Model):
    """How an interval was made, or why there is none."""

    method: IntervalMethod | None = None
    confidence: float
    cluster: str | None
    clusters: int
    strata: int = 1
    degrees_of_freedom: float | None = None
    note: str | None = None
    sources: dict[str, float] = {}
    """For human judgments and crossed levels: the standard error from each source alone."""
    revision: int = 1
    """Of the rules that chose the method and clusters. A recorded number is recomputed by the same ones."""

    @property
    def is_crossed(self) -> bool:
        """Whether the interval is over several levels that cross, each of which is among the `sources`."""
        return self.cluster == " and ".join(self.sources)

    @property
    def cluster_levels(self) -> tuple[str, ...]:
        """The levels or attributes that `cluster` names. `clusters` counts the units of the first."""
        if self.is_crossed:
            return tuple(self.sources)
        return tuple(self.cluster.split(" and ")) if self.cluster else ()


class Disputes(Model):
    """Of the clips that have responses, those where they differ."""

    judged: int
    disputed: int
    tied: int
    """Those with no single most frequent response."""
    treatment: str

    @property
    def share(self) -> float:
        """The disputed share of the judged clips."""
        return self.disputed / self.judged


class ComponentResult(Model):
    """One part of a composite, or one input of a derived number."""

    name: str
    run: str
    value: float
    """Before it is normalised and weighted."""
    term: float | None
    """After it is normalised and weighted. Null for the input of a derived number."""
    counts: dict[str, int]
    coverage: Coverage


@dataclass(frozen=True)
class Lineage:
    """What a number's runs cite and were run with. It is no part of the result, so two always compare equal."""

    names: dict[str, str | None] = field(default_factory=dict, compare=False)
    """Of the dataset, checkpoint, references and evaluator."""
    settings: dict[str, Any] = field(default_factory=dict, compare=False)
    """A nested one is under its path, such as `generate.temperature`."""

    def texts(self) -> dict[str, str]:
        """Every known name and setting as text. A name hides a setting that is called the same."""
        known = self.settings | {key: name for key, name in self.names.items() if name}
        return {key: value if isinstance(value, str) else json.dumps(value) for key, value in known.items()}


class Number(Model):
    """The result of a number record."""

    id: RecordId
    name: str | None
    run: str
    metric: str
    slice: dict[str, str | None] = {}
    value: float | None
    """Null when no row has a value. Such a number cannot be named."""
    se: float | None
    interval: Interval | None
    """An end that the sample cannot bound is open: null in JSON, and infinite in Python."""
    p: float | None = None
    """For a test, such as a paired difference: two-sided, and not adjusted."""
    unit: str
    """What gets equal weight in the final reduction."""
    counts: dict[str, int]
    """Units with a value, at each level."""
    dropped: dict[str, int] = {}
    """Eligible units left with no value, at each level that has any."""
    coverage: Coverage
    sensitivity: tuple[Alternative, ...]
    bounds: tuple[float, float] | None = None
    """The value with every missing row at each end of the metric's range."""
    uncertainty: Uncertainty
    thresholds: dict[str, float] = {}
    """The decision thresholds that a verification endpoint used."""
    components: tuple[ComponentResult, ...] = ()
    disputes: Disputes | None = None
    baseline: float | None = None
    """For a distance: that of the reference from itself."""
    details: dict[str, JsonValue] = {}
    """What else an agreement or a distance has to say, such as label frequencies or sample sizes."""
    lineage: SkipJsonSchema[Lineage] = Field(default=Lineage(), exclude=True, repr=False)
    """For `to_pandas()`. It is neither stored nor in JSON."""
    sd: float | None = Field(default=None, exclude_if=lambda sd: sd is None)
    """For a number over several seeds: the sample standard deviation of its value under each."""
    published: tuple[str, ...] = Field(default=(), exclude_if=lambda names: not names)
    """The published values that it is, or is derived from. The ledger has no evidence for them."""

    @property
    def is_published(self) -> bool:
        """Whether it is itself a published value, and so has no rows and no coverage."""
        return self.id.startswith("evl:claim:")

    def without_reviewers(self) -> Self:
        """The number without its values that leave out one reviewer, which name them and tell how they answered."""
        kept = tuple(other for other in self.sensitivity if other.choice.option != WITHOUT_REVIEWER)
        return self.model_copy(update={"sensitivity": kept})

    @property
    def covered(self) -> float:
        """The coverage to show. For a composite, that of its thinnest part, which the sum would hide."""
        return min([self.coverage.share, *(part.coverage.share for part in self.components)])


NO_EVIDENCE = "published, with no evidence here"
CONSTANT = "a constant"
_Z95 = 1.959963984540054


def rowless_number(
    number_id: str, name: str | None, metric: str, value: float, note: str, se: float | None = None
) -> Number:
    """A bare value in the shape of a number. With a standard error, it has the normal interval."""
    return Number(
        id=number_id,
        name=name,
        run="",
        metric=metric,
        value=value,
        se=se,
        interval=(value - _Z95 * se, value + _Z95 * se) if se else None,
        unit="unknown",
        counts={},
        coverage=Coverage(
            expected=0, scored=0, ineligible=0, missing={}, items=ItemCoverage(expected=0, scored=0)
        ),
        sensitivity=(),
        uncertainty=Uncertainty(
            method="normal" if se else None, confidence=0.95, cluster=None, clusters=0, note=note
        ),
    )


def published_number(claim_id: str, label: str, claim: Claim) -> Number:
    """A claim in the shape of a number, marked as having no evidence."""
    se = claim.published_se if (claim.published_se or 0) > 0 else None
    number = rowless_number(claim_id, claim.name, claim.metric, claim.published, NO_EVIDENCE, se)
    return number.model_copy(update={"published": (label,)})
