"""Set-level distances: the instruments that make them, and what `distance` gives back."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evalledger_schemas.base import Model
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import INSTRUMENTS, DistanceStatistic

Frame = Annotated[int, Field(gt=-(10**15), lt=10**15)]


class Instrument(Model):
    """How the vectors of rows become the samples that are compared. With no field set, each row is one."""

    difference: bool = False
    """Take the change from each frame to the next, in place of the frames."""
    joint: bool = False
    """Lay a sequence's vectors end to end, as one sample."""
    window: tuple[Frame, Frame] | None = None
    """Look only at frames from the first number to the second, both included."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.window and self.window[0] > self.window[1]:
            raise ValueError("window must be [first frame, last frame]")
        return self

    @property
    def name(self) -> str:
        """Its name on the command line, with any window."""
        traits = {"difference": self.difference, "joint": self.joint}
        name = next(name for name in INSTRUMENTS if INSTRUMENTS[name] == traits)
        return f"{name}@{self.window[0]}..{self.window[1]}" if self.window else name


class DistanceParameters(Model):
    """The `parameters` of a distance's record, where those at their default are left out."""

    statistic: DistanceStatistic = "frechet"
    instrument: Instrument = Field(default_factory=Instrument)
    pair_by: Literal["key", "position"] = "key"
    permutations: Annotated[int, Field(ge=0, le=100_000)] = 0
    seed: Annotated[int, Field(ge=0, lt=2**53)] = 0
    samples: Annotated[int, Field(ge=2)] | None = None
    """How many samples are drawn from each set. Without it, all are used."""

    @model_validator(mode="after")
    def _check_pairing(self) -> Self:
        if self.statistic != "paired" and self.pair_by != "key":
            raise ValueError("pair_by is for the statistic paired")
        if self.statistic == "paired" and self.permutations:
            raise ValueError("swapping a pair leaves its distance as it is, so paired takes no permutations")
        if self.statistic == "paired" and self.samples:
            raise ValueError("a mean of pairs does not depend on their number, so paired takes no samples")
        return self


def p_is_bound(number: Number) -> bool:
    """Whether a distance's p is the least that its permutations could show."""
    count = number.details.get("permutations")
    return isinstance(count, int) and number.p == 1 / (count + 1)


class Baseline(Model):
    """The distance of the reference from another sample of itself."""

    label: str
    value: float
    sample_sizes: tuple[int, int]


class PairOrder(Model):
    """Which of two candidates is further from the reference, by their test at equal sample sizes."""

    a: str
    b: str
    verdict: Literal["further", "tie", "below-threshold", "untested"]
    """`below-threshold` is a tie of two candidates that both lie below the heuristic threshold."""
    further: str | None = None
    test: Paired | None = None
    """B minus A. Its p is adjusted by Holm's method over the instrument's pairs."""
    note: str | None = None
    """Why there is no test."""


class Ordering(Model):
    """What one instrument says of the candidates."""

    instrument: str
    baselines: tuple[Baseline, ...]
    threshold: float | None
    """1.6 max(b1, b2) + 4 |b1 - b2| + 0.001, given two baselines. Of more, the largest and the smallest."""
    furthest_first: tuple[str, ...]
    """By their values at the smallest candidate's size. Only `pairs` says which of these steps are more than noise."""
    pairs: tuple[PairOrder, ...]


class InstrumentReversal(Model):
    """Two candidates that the instruments put in opposite orders."""

    further: dict[str, tuple[str, ...]]
    """For each of the two, the instruments under which it is the further one."""


class Distances(Model):
    """One number for each instrument and candidate. With just one, `value` and `baseline` are here too."""

    reference: str
    statistic: DistanceStatistic
    numbers: tuple[Number, ...]
    orderings: tuple[Ordering, ...]
    reversals: tuple[InstrumentReversal, ...]

    @property
    def number(self) -> Number:
        """The one number, if there is just one."""
        if len(self.numbers) != 1:
            raise ValueError(f"there are {len(self.numbers)} distances; take one from .numbers")
        return self.numbers[0]

    @property
    def value(self) -> float | None:
        """The value of the one number."""
        return self.number.value

    @property
    def baseline(self) -> float | None:
        """The baseline of the one number."""
        return self.number.baseline
