"""What `compare` and `rank` return."""

import math
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from evalledger_schemas.base import Model, RecordId
from evalledger_schemas.numbers import Choice, Interval, Number, Uncertainty
from evalledger_schemas.options import Adjustment, FailOn
from evalledger_schemas.preferences import Preferences

Outcome = Literal["better", "worse", "higher", "lower", "tied", "incomparable"]
"""`higher` and `lower` are for a difference whose direction is unknown, or which is a re-measurement."""
ItemOutcome = Literal["regressed", "lower", "improved", "higher", "missing", "undefined", "stayed"]
"""An item is `missing` if either side has no score for it, and `undefined` if a formula gives it no value."""
ArrowRows = Annotated[
    Any,
    PlainSerializer(lambda rows: rows.to_pylist() if hasattr(rows, "to_pylist") else rows, when_used="json"),
    WithJsonSchema({"type": ["array", "null"], "items": {"type": "object"}}),
]
"""An Arrow table, since an object for each row would be slow. JSON has the objects."""
GateOutcome = Literal["passed", "failed", "inconclusive"]
CONDITIONS = ("settings", "references")
"""What a checkpoint was run with."""


def part_name(factors: tuple[str, ...]) -> str:
    """The key of a part of a difference, such as `checkpoint+evaluator` for a joint one."""
    return "+".join(factors)


class Change(Model):
    """A field of the lineage whose content differs."""

    field: str
    a: str
    b: str


class Need(Model):
    """A run that would separate a joint part."""

    part: str
    checkpoint: str | None
    settings: dict[str, object]
    references: str | None
    evaluator: str | None
    command: str


class Paired(Model):
    """B minus A under one evaluator, metric, filter and rule, on the shared items."""

    difference: float
    se: float | None
    interval: Interval | None
    p: float | None
    p_adjusted: float | None = None
    """Over the slices, labels or pairs that were tested together."""
    tests: int = 1
    """How many those were."""
    test: Literal["t", "sign", "bootstrap", "bonett-price", "unpaired", "one-sample"] | None
    """`unpaired` is from two standard errors alone, and `one-sample` is against a constant."""
    items: int
    """Shared items with a value on both sides."""
    a: float
    b: float
    dropped: int
    """Rows with a value that were left out because the other side lacks theirs."""
    unmatched: tuple[float, float] = (0, 0)
    """The share of A's rows, and of B's, in shared items, that the other side has no row for."""
    evaluator: str | None
    metric: str
    bridges: tuple[str, ...] = ()
    uncertainty: Uncertainty
    detectable: float | None = None
    """The smallest difference that this test had 80% power to see."""
    clusters_needed: int | None = None
    """To see the difference given as `detect`, or to pass a gate with that margin, with 80% power."""
    none_worse: bool = False
    """Whether no shared unit or cluster got worse. Only a gate that the interval does not settle looks."""
    rescored: float = 0
    """The part of the difference that comes from items with the same outputs on both sides, by their digests."""
    number: RecordId | None = None
    name: str | None = None

    def largest_loss(self, higher_is_better: bool) -> float:
        """The largest loss that the interval does not rule out. It is negative where a gain is certain."""
        if self.interval is None:
            return math.inf
        return -self.interval[0] if higher_is_better else self.interval[1]

    @property
    def is_paired(self) -> bool:
        """Whether the test is on shared items, as all are but the unpaired one and that against a constant."""
        return self.test not in ("unpaired", "one-sample")

    @property
    def cluster_level(self) -> str:
        """What a cluster is called. Of crossed levels, the first."""
        return (self.uncertainty.cluster_levels or ("cluster",))[0]

    @property
    def mostly_rescored(self) -> bool:
        """Whether over half of the difference comes from scoring the same outputs again."""
        return 2 * self.rescored * self.difference > self.difference * self.difference

    @property
    def deciding_p(self) -> float | None:
        """The adjusted p, or else the plain one."""
        return self.p if self.p_adjusted is None else self.p_adjusted

    @property
    def significant(self) -> bool:
        """Whether the deciding p is below 1 minus the confidence."""
        return self.deciding_p is not None and self.deciding_p < 1 - self.uncertainty.confidence


class SharedItems(Model):
    """How many items both sides were asked for, and how many only one was."""

    shared: int
    only_a: int
    only_b: int
    same_dataset: bool


class Mover(Model):
    """A cluster whose mean moved much, with its mean on each side."""

    key: str
    a: float
    b: float


class ComponentGap(Model):
    """One part of a composite on each side."""

    name: str
    a: float | None
    b: float | None
    amount: float | None
    """Its share of the difference. Null under a formula, whose parts do not add up."""


class SliceComparison(Model):
    """The paired test within one slice."""

    slice: dict[str, str | None]
    paired: Paired | None
    outcome: Outcome
    coverage: tuple[float, float] | None = None
    """A's and B's scored share of the slice, with what B alone lacks or bars counted against it. Only a gate looks."""


class TippingPoint(Model):
    """The scores of the excluded rows at which the two sides would be level."""

    rows: tuple[int, int]
    """How many of A's rows, and of B's, are excluded."""
    scores: tuple[float, float] | None
    """For A's and for B's. Null for a composite, whose parts have scales of their own."""
    b_below: bool
    """Whether the order reverses with B's below that and A's above, or the other way round."""
    share: float
    """How far those lie on the way from each side's own mean to the end of the range."""


class Reversal(Model):
    """Another choice under which the order is the other way round."""

    change: str
    difference: float
    tipping_point: TippingPoint | None = None
    """With one, `difference` is that with the excluded rows at the ends of the range."""

    @property
    def choice(self) -> Choice:
        """The choice that `change` names."""
        return Choice.read(self.change)


class Treated(Model):
    """Both sides like for like under one label treatment."""

    treatment: str
    a: float
    b: float


class Gate(Model):
    """Whether B may replace A."""

    outcome: GateOutcome
    passed: bool
    """Whether the command exits 0. Under `fail_on="worse"`, an inconclusive gate does too."""
    fail_on: FailOn
    margin: float
    failures: tuple[str, ...]
    doubts: tuple[str, ...] = ()
    """What leaves it inconclusive."""
    remarks: tuple[str, ...] = ()
    """What a pass does not show."""
    largest_loss: float | None = None
    """The largest like-for-like loss that is not ruled out. Null if some test sets no bound."""
    more_clusters: int | None = None
    """About how many more would settle every doubt, if the differences stayed as they are."""


class Comparison(Model):
    """Why two numbers differ, and whether B is better than A like for like."""

    a: Number
    b: Number
    difference: float
    """B minus A, as reported."""
    parts: dict[str, float]
    """The difference by cause. They add up to it."""
    factors: SkipJsonSchema[dict[str, tuple[str, ...]]] = Field(default={}, exclude=True, repr=False)
    """The factors of each part. JSON has only the part's name."""
    changes: tuple[Change, ...] = ()
    needs: tuple[Need, ...] = ()
    paired: Paired | None = None
    unpaired: str | None = None
    """Why `paired` is null."""
    items: SharedItems | None = None
    item_outcomes: dict[ItemOutcome, int] = {}
    """How many of the shared items had each outcome, like for like."""
    item_rows: ArrowRows = Field(default=None, repr=False)
    """The items that the option `items` asks for, each with its values and its place in the source logs."""
    higher_is_better: bool | None = None
    """Null where nothing says."""
    same_runs: bool = False
    remeasured: bool = False
    """Whether B's outputs are A's, by their digests."""
    held: tuple[str, ...] = ()
    """Of the settings and references, those that changed and that `paired` holds equal through a bridge."""
    barred: tuple[float, float] = (0, 0)
    """The share of A's rows, and of B's, that is ineligible on the shared items."""
    filtered_apart: int = 0
    """How many shared items the filter bars on one side only, so that they count for the other alone."""
    detect: float | None = None
    outcome: Outcome = "incomparable"
    verdict: str = ""
    reversals: tuple[Reversal, ...] = ()
    treatments: tuple[Treated, ...] = ()
    remarks: tuple[str, ...] = ()
    movers: tuple[Mover, ...] = ()
    components: tuple[ComponentGap, ...] = ()
    slices: tuple[SliceComparison, ...] = ()
    doubt: str | None = Field(default=None, exclude_if=lambda doubt: doubt is None)
    """Why an assumption of the test seems not to hold. No gate passes with one."""
    details: dict[str, Any] = Field(default={}, exclude_if=lambda details: not details)
    """For a corrected difference: the judge alone, the people alone and the labels, as in a number's `details`."""
    gate: Gate | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_factors(cls, fields: Any) -> Any:
        """Restores the factors of a comparison that is read from JSON."""
        if isinstance(fields, dict) and "factors" not in fields and isinstance(fields.get("parts"), dict):
            return fields | {"factors": {part: tuple(part.split("+")) for part in fields["parts"]}}
        return fields

    def factors_of(self, part: str) -> tuple[str, ...]:
        """The factors that a part stands for: several, if it is joint."""
        return self.factors.get(part, (part,))

    @property
    def confounded(self) -> tuple[str, ...]:
        """Of the settings and references, those that changed beside the checkpoint and are not held equal."""
        changed = {change.field for change in self.changes}
        loose = (name for name in CONDITIONS if name in changed and name not in self.held)
        return tuple(loose) if "checkpoint" in changed else ()

    @property
    def unchanged(self) -> bool:
        """Whether nothing differs. Equal values are not enough: two claims, say, may agree by chance."""
        alike = self.a.id == self.b.id or (bool(self.items or self.paired) and not self.changes)
        return alike and not self.difference and self.a.coverage == self.b.coverage


class LabelComparison(Model):
    """What became of one label from A to B."""

    label: str
    status: Literal["added", "removed", "unchanged", "moved"]
    a: float | None
    b: float | None
    comparison: Comparison | None = None


class FamilyComparison(Model):
    """Two releases label by label, or two runs metric by metric."""

    a: str
    b: str
    adjustment: Adjustment
    rows: tuple[LabelComparison, ...]
    gate: Gate | None = None


class Point(Model):
    """One number in a history."""

    name: str
    number: Number
    step: Comparison | None
    """From the point before."""
    breaks: tuple[Change, ...]
    """What changed in the definition since the point before, so that the two values are not on one scale."""


class Series(Model):
    """The history of one label."""

    label: str
    points: tuple[Point, ...]
    overall: Comparison | None = None
    """The last point against the first, where there are more than two."""


class History(Model):
    """Three or more subjects, each compared with the one before."""

    series: tuple[Series, ...]
    gate: Gate | None = None
    """For the last point, against the one before and against the first."""


class Entry(Model):
    """One number's place on a board."""

    rank: int | None
    entrant: str
    """The name of its run, or of its number where that would not tell it from the others."""
    number: Number
    shared_value: float | None
    shared_rank: int | None
    rank_range: tuple[int, int] | None
    """The first and last rank that the paired tests allow."""
    tied_with_next: bool | None
    """Null where the two share nothing that could be tested, or are two scorings of the same outputs."""
    versus_next: Paired | None
    """This entry minus the next."""
    elo: float | None = None
    """For a Bradley-Terry strength: the same on the Elo scale, with mean 1000."""


class PairTest(Model):
    """`better` minus `worse`, in the reported order."""

    better: str
    worse: str
    difference: float
    se: float | None
    p: float | None
    p_adjusted: float | None


class Leader(Model):
    """The best entry of a board, with the figures that allow for its having been picked on this set."""

    entrant: str
    candidates: int
    """How many it was the best of. The baseline and published values are not among them."""
    number: Number
    """Its value, with an interval that holds for all the candidates at once."""
    baseline: str | None = None
    versus_baseline: Number | None = None
    """The leader minus the baseline. Its interval and p hold for all the candidates at once."""
    outcome: Outcome | None = None
    """Of that test."""


class Board(Model):
    """The runs that one evaluator scored on one metric."""

    evaluator: str | None
    metric: str
    higher_is_better: bool | None
    """Null where nothing says. The highest value then comes first."""
    shared_items: int | None
    """How many items were asked of every entry. Null where the entries are not aggregates of rows."""
    entries: tuple[Entry, ...]
    pairs: tuple[PairTest, ...]
    leader: Leader | None = None
    """Null where the direction is unknown, there is one entry, or nothing was tested."""
    preferences: Preferences | None = None
    """For a board of pairwise votes."""


class GridColumn(Model):
    """The ranks on one board, as reported or under one other choice."""

    title: str
    ranks: dict[str, int]
    """By entrant."""
    reversed: int
    """How many pairs are in the opposite order from their board's, or, for a board, from the first board's."""
    reversals: tuple[tuple[str, str], ...]
    """The first few of them, as (now ahead, now behind)."""


class Ranking(Model):
    """The boards of a ranking, and a grid of the ranks under other choices."""

    adjustment: Adjustment
    boards: tuple[Board, ...]
    grid: tuple[GridColumn, ...]


class Released(Model):
    """A release as it was recorded."""

    id: RecordId
    name: str
    numbers: dict[str, Number]
    """By label."""
