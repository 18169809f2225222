"""The record kinds. Descriptions, roles, local paths and results are journal events, not fields."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from evalledger_schemas.base import Column, Digest, Kind, Model, Name, Record, RecordId
from evalledger_schemas.levels import is_rater, is_repeat
from evalledger_schemas.rules import MissingPolicy, Rule

ClaimStatus = Literal["reproduced", "differs", "incomplete", "unverifiable"]
CITED = ("dataset", "evaluator", "rule", "filter")
"""The fields of an estimand that cite a record of that kind."""
_FRAME = "(0|-?[1-9][0-9]*)"
DistanceStatistic = Literal["frechet", "kernel", "paired"]
INSTRUMENTS = {
    "marginals": {"difference": False, "joint": False},
    "differences": {"difference": True, "joint": False},
    "sequence": {"difference": False, "joint": True},
    "difference-sequence": {"difference": True, "joint": True},
}
"""The named instruments of a distance, as the fields of an `Instrument`."""
_INSTRUMENT = rf"^({'|'.join(INSTRUMENTS)})(@{_FRAME}\.\.{_FRAME})?$"
Role = Literal["fitting", "diagnostic", "validation", "final"]
Scale = Literal["nominal", "ordinal", "interval", "ratio"]
Accounting = Literal[1, 2]
ColumnType = Literal["boolean", "integer", "float", "text", "vector"]
Direction = Literal["higher", "lower"]

DIRECTION = "direction."
"""Before a metric's name, the key of `about` that says which way it improves. It can be set after runs exist."""
DISPLAY = "display"
"""The key of `about` that gives a record's name in tables. `display.METRIC` gives that of a metric."""
_HIGHER = "accuracy|acc|f1|exact_match|precision|recall|auc|auroc|bleu|chrf|psnr|ssim|pass_at_[0-9k]+"
_VBENCH = (
    "(?:subject|background|overall)_consistency|(?:aesthetic|imaging)_quality|(?:appearance|temporal)_style"
    "|temporal_flickering|motion_smoothness|dynamic_degree|object_class|multiple_objects|human_action"
    "|spatial_relationship|scene|color|vbench_[a-z_]*score"
)
_LOWER = "wer|cer|eer|loss|nll|perplexity|ppl|mae|mse|rmse|lpips|fid|fvd|kid"
_QUALIFIERS = (
    "(?:(?:train|val|valid|validation|dev|eval|test|mean|macro|micro|word|byte|top_?[0-9]+)[_/. -])*"
)


class Claim(Record):
    """A value that someone else published."""

    kind: Literal["claim"] = "claim"
    metric: str
    published: float
    printed: str | None = None
    """The value's own digits, if it was rounded. It is then matched to those."""
    published_se: float | None = None
    run: RecordId | None = None
    """The evidence for it, if there is any."""
    checkpoint: RecordId | None = None
    dataset: RecordId | None = None
    """With `checkpoint`: what it is about, where no run says so."""

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("run", "checkpoint", "dataset")


class Attempt(Model):
    """The value under one rule, with the options of `report` that give it."""

    description: str
    value: float
    """After the factor."""
    factor: float = 1.0
    runs: tuple[str, ...]
    options: dict[str, JsonValue]


class ClaimCheck(Model):
    """A claim beside the rows."""

    status: ClaimStatus
    recomputed: float | None = None
    """Under the rule that reproduces it, or else under the tool's usual one."""
    recomputed_se: float | None = None
    number: RecordId | None = None
    """The number that a reproduced claim was recorded as."""
    note: str | None = None
    usual: tuple[Attempt, ...] = ()
    """What the tool's own rules give, if none of them reproduces it."""
    candidates: tuple[Attempt, ...] = ()
    """Other rules that give the published value. They may do so by chance."""


class Estimand(Model):
    """One summary of the evidence, in the terms of `report`. Records are names in a study, and ids once stored."""

    dataset: str | None = None
    """Without it, any dataset."""
    evaluator: str | None = None
    """Without it, any evaluator."""
    metric: Column | None = None
    """Without it, any metric."""
    rule: str | None = None
    unit: Column | None = None
    missing: MissingPolicy | None = None
    filter: str | None = None
    by: tuple[Column, ...] = ()
    """The columns that it is sliced by."""


class PlannedAgreement(Model):
    """How agreement between reviewers will be measured."""

    statistic: Literal["alpha", "fleiss_kappa", "raw_agreement"] = "alpha"
    scale: Literal["nominal", "ordinal", "interval", "ratio"] | None = None
    """Without it, any scale."""


class PlannedDistance(Model):
    """How each candidate's distance from the reference will be measured, in the terms of `distance`."""

    reference: Name
    """The name of a run, which need not be recorded yet."""
    statistic: DistanceStatistic = "frechet"
    instrument: Annotated[str, Field(pattern=_INSTRUMENT)] = "marginals"
    pair_by: Literal["key", "position"] = "key"
    metric: Column | None = None
    """Without it, any metric or the feature vectors."""


class Analyses(Estimand):
    """The inherited fields describe the primary estimand."""

    sensitivity: tuple[Estimand, ...] = ()
    """Each gives only the fields in which it differs from the primary estimand."""
    comparisons: tuple[tuple[Name, Name], ...] = ()
    """The family of paired comparisons, as pairs of checkpoint names. These need not be declared yet."""
    margin: Annotated[float, Field(gt=0)] | None = None
    """The smallest difference that matters in practice."""
    agreement: PlannedAgreement | None = None
    distance: PlannedDistance | None = None


class AnalysisPlan(Analyses, Record):
    """What a study says it will report, before it has the evidence."""

    kind: Literal["plan"] = "plan"

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return CITED

    def parents(self) -> dict[str, tuple[str, ...]]:
        varied = [
            cited for variation in self.sensitivity for field in CITED if (cited := getattr(variation, field))
        ]
        return super().parents() | ({"variations": tuple(dict.fromkeys(varied))} if varied else {})


def direction_by_name(metric: str) -> bool | None:
    """Whether higher is better, for `score` and the few names that cannot be mistaken."""
    if match := re.fullmatch(
        f"score|acc_norm|{_VBENCH}|{_QUALIFIERS}(?:{_HIGHER}|({_LOWER}))", metric.casefold()
    ):
        return not match[1]
    return None


_OF_FRAMES = re.compile("frame|len|duration")
_OF_RESPONSES = re.compile(
    "review|rat(er|ing)|annotat|label|worker|participant|judg|grade|respon|vote|answer"
)


class TableSummary(Model):
    """What an evidence table or roster holds. All of it follows from the cells."""

    digest: Digest
    rows: int
    levels: tuple[str, ...]
    counts: dict[str, int]
    """Distinct units at each level."""
    columns: dict[str, ColumnType]
    """Every stored column, levels included."""


class Pinnable(Record):
    """A record of something outside the ledger, which `files`, or `uri` and `revision`, pin down."""

    files: tuple[Digest, ...] = ()
    """The digest of each declared file or folder, sorted."""
    uri: str | None = None
    revision: str | None = None

    @property
    def pinned(self) -> bool:
        """Whether it says exactly what the thing is."""
        return bool(self.files or (self.uri and self.revision))


class Dataset(Pinnable):
    """What an evaluation asks for."""

    kind: Literal["dataset"] = "dataset"
    items: Digest | None = None
    """The digest of the roster: one row for each item asked for."""
    keys: tuple[Column, ...] = ()
    """The roster columns that identify an item, outermost first."""
    size: Column | None = None
    """The roster column that says how many rows each item should have."""
    entities: dict[Column, tuple[Column, ...]] = {}
    """Things that several roster columns name, such as the identities on both sides of a pair."""

    @property
    def pinned(self) -> bool:
        return super().pinned or self.items is not None

    def sizes(self, levels: tuple[str, ...]) -> bool:
        """Whether `size` counts the rows of a run with these levels. A count of frames is none of reviewers."""
        if not self.size or len(levels) != len(self.keys) + 1:
            return False
        if is_rater(levels[-1]):
            return bool(_OF_RESPONSES.search(self.size))
        return not (is_repeat(levels[-1]) and _OF_FRAMES.search(self.size))


class References(Pinnable):
    """The reference images or clips that a generator was given."""

    kind: Literal["references"] = "references"
    budget: dict[str, JsonValue] = {}
    """What the generator was allowed: views, resolution, adaptation."""


class Checkpoint(Pinnable):
    """The model under evaluation."""

    kind: Literal["checkpoint"] = "checkpoint"
    fitted_on: tuple[RecordId, ...] = ()
    selected_on: tuple[RecordId, ...] = ()
    representations: tuple[str, ...] = ()
    """The encoders that condition it."""

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("fitted_on", "selected_on")


class Metric(Model):
    """What an evaluator promises about one of its scores."""

    range: tuple[float, float] | None = None
    """The lowest and highest possible score. A score outside it is refused."""
    higher_is_better: bool = True

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("range must be [lowest, highest]")
        return self


class Protocol(Model):
    """How human reviewers judge."""

    instructions: str | None = None
    question: str
    scale: Scale = "nominal"
    labels: tuple[str, ...] = ()
    """The answers on offer, from lowest to highest on an ordinal scale. Any other is refused."""
    inadequate: str | None = None
    """The answer that says the evidence does not allow a judgment. It is an answer, and not a missing one."""
    viewing: dict[str, JsonValue] = {}
    """The conditions: display, playback, time allowed."""


class Extraction(Model):
    """How feature vectors are made from clips."""

    extractor: str
    preprocessing: dict[str, JsonValue] = {}


class Evaluator(Pinnable):
    """One version of the instrument that gives scores."""

    kind: Literal["evaluator"] = "evaluator"
    representations: tuple[str, ...] = ()
    """The encoders that it scores with."""
    settings: dict[str, JsonValue] = {}
    metrics: dict[Column, Metric] = {}
    protocol: Protocol | None = None
    """For people: what they were told and shown. A revised protocol is another evaluator."""
    features: Extraction | None = None
    """For feature vectors: what made them."""

    def undirected(self) -> Self:
        """The instrument alone. Which way a metric improves changes no score."""
        ranges = {name: Metric(range=metric.range) for name, metric in self.metrics.items() if metric.range}
        return self.model_copy(update={"metrics": ranges})


class Filter(Record):
    """Which rows are eligible."""

    kind: Literal["filter"] = "filter"
    where: str
    based_on: RecordId | None = None
    """The declared filter that this one narrows."""

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("based_on",)


class Run(Record):
    """One checkpoint, with its settings and references, on one dataset, scored by one evaluator."""

    kind: Literal["run"] = "run"
    checkpoint: RecordId | None = None
    dataset: RecordId | None = None
    references: RecordId | None = None
    evaluator: RecordId | None = None
    settings: dict[str, JsonValue] = {}
    evidence: Digest
    levels: tuple[Column, ...]
    item: Column
    """The level that the dataset asks for. Levels below it belong to the output."""
    fixed: tuple[Column, ...] = ()
    """The levels that are strata and not a sample."""
    metrics: tuple[Column, ...]
    """Sorted, so that column order does not change the id."""
    labels: tuple[Column, ...] = ()
    """The columns that hold a categorical response, sorted."""
    features: Digest | None = None
    """The digest of the table of feature vectors, which the evidence's column `features` points into."""
    adjudicates: RecordId | None = None
    """The run of judgments whose disputes this one settles."""
    pooled: tuple[RecordId, ...] = ()
    """The runs that this one was pooled from."""
    default_slice: dict[Column, str] = {}
    """The rows that its tool reports on, such as the test split. A filter or slice on such a column overrules it."""
    corrects: RecordId | None = None
    """The run whose rows this one was recorded from. It is no parent: nothing here rests on it, or publishes it."""

    def table_digests(self) -> tuple[str, ...]:
        """Of every table that it holds: its evidence, and its feature vectors if it has any."""
        return (self.evidence, self.features) if self.features else (self.evidence,)

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("checkpoint", "dataset", "references", "evaluator", "adjudicates", "pooled")


class NumberRecord(Record):
    """A statistic, its input runs and its parameters."""

    kind: Literal["number"] = "number"
    statistic: Annotated[str, Field(pattern="^[a-z][a-z0-9_]*$")] = "aggregate"
    """`aggregate`, `difference`, `agreement`, `distance`, `derived`, or the name of a statistic that a package adds."""
    runs: tuple[RecordId, ...]
    against: tuple[RecordId, ...] = ()
    """The runs on the other side: for a difference, those that are subtracted."""
    context: tuple[RecordId, ...] = ()
    """Other runs that it depends on: for a bridged difference, those whose shared items it is over."""
    parameters: dict[str, JsonValue] = {}
    """Whatever else the statistic needs."""
    metric: Column | None = None
    filter: RecordId | None = None
    rule: RecordId | None = None
    """None if it reads no rows itself."""
    inputs: dict[str, RecordId] = {}
    """The numbers and claims that it is a function of, by their names in its expression."""
    slice: dict[Column, str | None] = {}
    """The value, as text, that the rows have in each of these columns."""
    accounting: Accounting = 1
    """How failed and absent rows are counted. It is 2 only where 1 would count them otherwise."""

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("runs", "against", "context", "filter", "rule")

    def parents(self) -> dict[str, tuple[str, ...]]:
        inputs = {"inputs": tuple(dict.fromkeys(self.inputs.values()))} if self.inputs else {}
        return inputs | super().parents()


class Release(Record):
    """A frozen set of numbers, each under a label."""

    kind: Literal["release"] = "release"
    numbers: dict[Name, RecordId]

    def parents(self) -> dict[str, tuple[str, ...]]:
        return {"numbers": tuple(dict.fromkeys(self.numbers.values()))}


class KeptTable(Record):
    """How a results table is made, with the numbers that it had when it was kept."""

    kind: Literal["table"] = "table"
    subjects: tuple[str, ...] = ()
    """As they were typed, so that a glob takes in later runs. None stands for every current run."""
    options: dict[str, JsonValue] = {}
    numbers: tuple[RecordId, ...]

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        return ("numbers",)


RECORD_TYPES: dict[Kind, type[Record]] = {
    "dataset": Dataset,
    "references": References,
    "checkpoint": Checkpoint,
    "evaluator": Evaluator,
    "filter": Filter,
    "rule": Rule,
    "run": Run,
    "number": NumberRecord,
    "claim": Claim,
    "plan": AnalysisPlan,
    "release": Release,
    "table": KeptTable,
}
