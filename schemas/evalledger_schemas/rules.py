"""Rules: how rows become a number, as data."""

from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator
from pydantic_core import PydanticKnownError

from evalledger_schemas import REDUCER_LOADERS
from evalledger_schemas.base import Column, Model, Record, RecordId, fold_name

Responses = Literal[
    "mean", "majority", "unanimous", "adjudicated", "disputed_failure", "disputed_success", "disputed_excluded",
]  # fmt: skip
Ties = Literal["mean", "lowest", "highest", "exclude"]
Stage = Literal["generation", "measurement", "scoring", "eligibility"]
Treatment = Literal["exclude", "worst"] | float
MissingPolicy = Treatment | dict[str, Treatment]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=2**40)]
Positive = Annotated[float, Field(gt=0)]

STAGES: tuple[str, ...] = get_args(Stage)
ABSENT, UNEXPLAINED = "generation:absent", "measurement:unexplained"
REVIEWER = "reviewer"
"""The level of responses. Unlike a clip's number, a reviewer's name means the same under every parent."""


class Parameters(NamedTuple):
    """What a rule must say to use a reducer, and where in the rule it may stand."""

    reads: Literal["values", "ordered values", "frames", "pairs"]
    """Ordered values are in key order. Only a first step can read frames, and only a final one labelled pairs."""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    either: tuple[str, ...] = ()
    """Exactly one of these is required."""


PARAMETERS = {
    "mean": Parameters("values", optional=("weight_by",)),
    "sum": Parameters("values", optional=("weight_by",)),
    **dict.fromkeys(("count", "min", "max", "median"), Parameters("values")),
    "quantile": Parameters("values", ("q",)),
    **dict.fromkeys(("mode", "sd"), Parameters("values")),
    **dict.fromkeys(("first", "last"), Parameters("ordered values")),
    **dict.fromkeys(("at_least_k", "pass_at_k", "pass_k"), Parameters("values", ("k",))),
    "sustained": Parameters("frames", ("below", "gaps"), either=("k", "seconds")),
    **dict.fromkeys(("auc", "eer"), Parameters("pairs", ("label",))),
    "tar_at_far": Parameters("pairs", ("label", "far")),
    "fold_accuracy": Parameters("pairs", ("label", "folds")),
}
"""The reducers that a rule may name. Those of the stored format are here so that a rule can be read without the
library, whose definitions cite them. Registering any other reducer adds its entry."""


def _known_reducer(name: object) -> object:
    for load in REDUCER_LOADERS if isinstance(name, str) and name not in PARAMETERS else ():
        load(str(name))
    if not isinstance(name, str) or name not in PARAMETERS:
        *others, last = map(repr, PARAMETERS)
        raise PydanticKnownError("literal_error", {"expected": f"{', '.join(others)} or {last}"})
    return name


def _list_reducers(schema: dict[str, Any]) -> None:
    schema["enum"] = list(PARAMETERS)


class Reduction(Model):
    """How several values become one."""

    reduce: Annotated[str, BeforeValidator(_known_reducer), Field(json_schema_extra=_list_reducers)] = "mean"
    weight_by: Column | None = None
    """For mean and sum: the column that weighs each value."""
    q: Share | None = None
    """For quantile: which one, from 0 to 1."""
    k: Count | None = None
    """For at_least_k, pass_at_k and pass_k: k. For sustained: how many consecutive frames."""
    seconds: Positive | None = None
    """For sustained, in place of k. Needs time.fps."""
    below: float | None = None
    """For sustained: the threshold."""
    gaps: Literal["break", "skip"] | None = None
    """For sustained: whether a frame with no value breaks the streak or is passed over."""
    label: str | None = None
    """For verification endpoints: an expression that is true for a genuine pair."""
    far: Annotated[float, Field(ge=0, lt=1)] | None = None
    """For tar_at_far: the highest false-accept rate allowed."""
    folds: Column | None = None
    """For fold_accuracy: the column that names each pair's fold."""

    @property
    def reads(self) -> str:
        """What the reducer reads. See `Parameters.reads`."""
        return PARAMETERS[self.reduce].reads

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        _, required, optional, either = PARAMETERS[self.reduce]
        given = {field for field in Reduction.model_fields if getattr(self, field) is not None} - {"reduce"}
        if absent := set(required) - given:
            raise ValueError(f"the reducer {self.reduce} needs {' and '.join(sorted(absent))}")
        if unused := given - {*required, *optional, *either}:
            raise ValueError(f"the reducer {self.reduce} takes no {' or '.join(sorted(unused))}")
        if either and len(given.intersection(either)) != 1:
            raise ValueError(f"the reducer {self.reduce} needs either {' or '.join(either)}")
        return self


class Step(Reduction):
    """One value for each unit of a level, or for each value of an attribute."""

    per: Column


class Time(Model):
    """Which frames count, and how they map to time. Frames are the innermost level."""

    fps: Positive | Column | None = None
    """Frames per second, or the column that holds it."""
    stride: Count = 1
    """The difference between the numbers of two consecutive recorded frames."""
    window: tuple[int, int] | Literal["common"] | None = None
    """Keep frames from the first number to the second, both included, or those that every clip reaches."""
    every: Count | None = None
    """Keep every n-th frame of each clip, starting with its first."""
    evenly: Count | None = None
    """Keep n evenly spaced frames of each clip."""
    interval: Count | None = None
    """Make a level named `interval`, of this many frame numbers each."""

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.every and self.evenly:
            raise ValueError("give either every or evenly")
        if isinstance(self.window, tuple) and self.window[0] > self.window[1]:
            raise ValueError("window must be [first frame, last frame]")
        return self


class Aggregation(Reduction):
    """From the rows of one run to one value. The inherited fields describe the final reduction."""

    value: str | None = None
    """An expression for each row's value. Without it, the metric."""
    range: tuple[float, float] | None = None
    """The lowest and highest possible row value, in place of the metric's. One outside it is refused."""
    higher_is_better: bool | None = None
    """Of the result, where that is not as the evaluator declares for the metric."""
    sums: dict[Column, str] = {}
    """Row expressions to add up, by the name that `formula` calls them."""
    formula: str | None = None
    """An expression over `sums`, or over the `parts` of a composite."""
    missing: MissingPolicy | None = None
    """`exclude`, `worst` or the value that a missing row takes: one for all, or by stage, reason or `default`."""
    min_coverage: dict[Column, Share] = {}
    """By level, the scored share of eligible rows below which a unit is missing."""
    time: Time | None = None
    responses: Responses | None = None
    """How the responses to one clip, which are the innermost level, become its value."""
    ties: Ties = "mean"
    """For a majority: what a clip takes of the responses that tie for the most votes."""
    unit: Column | None = None
    """Short for a mean at each level up to this one."""
    steps: tuple[Step, ...] = ()
    """Reductions from the inside out."""

    @property
    def reads_frames(self) -> bool:
        """Whether the first step looks at consecutive frames."""
        return bool(self.steps) and self.steps[0].reads == "frames"

    @field_validator("missing", mode="before")
    @classmethod
    def _refuse_booleans(cls, policy: object) -> object:
        treatments = policy.values() if isinstance(policy, dict) else [policy]
        if any(isinstance(treatment, bool) for treatment in treatments):
            raise ValueError("a missing policy is 'exclude', 'worst' or a number")
        return policy

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        if self.unit and self.steps:
            raise ValueError("give either unit or steps")
        if self.responses and (self.sums or self.time):
            raise ValueError("responses settles one value per clip, so it takes no sums or time")
        if self.sums and (self.value or not self.formula):
            raise ValueError("sums need a formula, and take the place of value")
        first = self.steps[0] if self.steps else None if self.unit else self
        if self.sums and first and (first.reduce != "mean" or first.weight_by):
            raise ValueError("the formula is the first reduction, so that one takes no reducer or weight")
        if self.formula and not self.sums and not getattr(self, "parts", None):
            raise ValueError("a formula needs sums or parts")
        if any(step.reads == "pairs" for step in self.steps):
            endpoints = (name for name, parameters in PARAMETERS.items() if parameters.reads == "pairs")
            raise ValueError(f"{', '.join(endpoints)} can only be the final reduce")
        reductions: list[Reduction] = [self, *self.steps[1:]]
        for later in reductions:
            if later.reads == "frames":
                raise ValueError(f"{later.reduce} reads frames, so it can only be the first step")
        return self


class Part(Aggregation):
    """One term of a composite, with its own population. It inherits `unit` and `missing` from the rule."""

    metric: Column | None = None
    """Without this, `value` or `sums`: the metric with the part's name."""
    run: Annotated[str, AfterValidator(fold_name)] | None = None
    """A glob over run names, for when several of the runs have the part's columns."""
    where: str | None = None
    normalise: tuple[float, float] | None = None
    """[a, b] turns the part's value x into (x - a) / (b - a), unclipped."""
    weight: float = 1.0

    @model_validator(mode="after")
    def _check_normalise(self) -> Self:
        if self.normalise and self.normalise[0] == self.normalise[1]:
            raise ValueError("normalise needs two different numbers")
        return self


class Rule(Aggregation, Record):
    """An aggregation, or a composite of several, and how its interval is made."""

    kind: Literal["rule"] = "rule"
    parts: dict[Column, Part] = {}
    """The terms of a composite: normalised, weighted, and then added or given to `formula`."""
    cluster: Column | None = None
    """The independently sampled level or attribute, or two that cross. Without it, the outermost level not fixed."""
    confidence: Annotated[float, Field(gt=0, lt=1)] = 0.95
    slice_columns: dict[Column, str] = {}
    """The expression of each computed column that its numbers are sliced by. Only slices read these columns."""
    based_on: RecordId | None = None
    """The declared rule that this one is a variation of."""
    adjudications: tuple[RecordId, ...] = ()
    """The runs that `responses = "adjudicated"` took its verdicts from."""

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("based_on", "adjudications")

    @model_validator(mode="after")
    def _check_composite(self) -> Self:
        of_parts = ("value", "range", "sums", "steps", "min_coverage", "time", "weight_by", "responses")
        if self.parts and (self.reduce != "mean" or any(getattr(self, field) for field in of_parts)):
            raise ValueError(f"in a composite, reduce, {', '.join(of_parts)} belong to the parts")
        return self
