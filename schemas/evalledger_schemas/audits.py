"""What `verify`, `audit`, `retract` and `seal` return, and how two datasets overlap."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from evalledger_schemas.base import Digest, Model, RecordId, Reference

Severity = Literal["error", "warning", "waived"]

WAIVABLE: dict[str, Severity] = {
    "retracted": "error",
    "leakage": "error",
    "plan-deviation": "error",
    "superseded": "warning",
    "unpinned": "warning",
    "changed-file": "warning",
    "unverified-claim": "warning",
    "shared-representation": "warning",
    "not-held-out": "warning",
    "reused-final-set": "warning",
    "best-of-many": "warning",
    "low-coverage": "warning",
    "unexplained-missing": "warning",
    "few-clusters": "warning",
    "nonrandom-labels": "warning",
    "outdated-interval": "warning",
    "mixed-evaluators": "warning",
    "unequal-populations": "warning",
    "unequal-budget": "warning",
    "unequal-sample-size": "warning",
    "fragile-ranking": "warning",
}
"""The findings that are a matter of judgment, with their severity."""

UNWAIVABLE = (
    "damaged",
    "erased",
    "not-reproduced",
    "broken-seal",
    "mismatch",
    "unknown-number",
    "stale-macros",
    "unread",
    "mislabelled",
    "wrong-average",
    "wrong-gain",
    "wrong-best",
    "text-differs",
    "false-claim",
    "unbound",
)
"""The audit's other findings, which are mended in the ledger's files or in the manuscript."""
Label = Literal["prespecified", "sensitivity", "exploratory", "published"]


class Finding(Model):
    """One problem that `verify` or `audit` found, with its place."""

    code: str
    severity: Severity
    where: str
    message: str
    """The cause, and what to do."""
    record: RecordId | None = None
    """The record to waive it on."""
    related: tuple[RecordId, ...] = ()
    """The other records that it concerns."""
    numbers: tuple[str, ...] = ()
    """The names of the audited numbers that it affects."""
    waiver: str | None = None
    """The reason given for accepting it."""
    group: str | None = None
    """For a figure without a number: its table or paragraph."""
    figure: str | None = None
    """That figure, as it was typed."""


class Findings(Model):
    """The outcome of a check: whether it passed, what it found, and how much it covered."""

    ok: bool
    findings: tuple[Finding, ...]
    checked: dict[str, int]
    """How many of each thing were checked."""


class Verdict(Findings):
    """What `verify` returns."""


class AuditedNumber(Model):
    """One number that an audit recomputed, with its label under the analysis plans."""

    id: RecordId
    name: str
    value: float | None
    """As recomputed. Null if it could not be."""
    reproduced: bool
    label: Label
    plan: str | None
    """The plan that the label comes from."""
    note: str | None
    """Why it is exploratory, or how a planned difference stands against the plan's margin."""
    places: tuple[str, ...]
    """Where the manuscripts cite it."""
    sealed: bool | None
    """Whether the seal covers it. Null without a seal that holds."""


class Figures(Model):
    """How far a paper's figures were checked. One that was found wrong counts as checked."""

    traced: int = 0
    """Compared with a number that was recomputed from its evidence."""
    consistent: int = 0
    """Compared only with other figures of the paper, or with a published value."""
    unchecked: int = 0


class Audit(Findings):
    """What `audit` returns."""

    numbers: tuple[AuditedNumber, ...] = ()
    bound: tuple[str, ...] = ()
    """The place of each binding that `bind` wrote."""
    bound_to: tuple[str, ...] = ()
    """The number of each."""
    bindable: int = 0
    """How many figures `bind` would bind now."""
    diff: str = ""
    """What `update` changed."""
    figures: Figures | None = None
    """Null without a paper."""
    has_ledger: bool = True
    """False if none was found, so that the papers were only checked against themselves."""


class Retracted(Model):
    """What `retract` returns."""

    record: Reference
    reason: str
    dependents: tuple[Reference, ...]
    """Everything that rests on it, directly or not."""


class Seal(Model):
    """The file evl.lock."""

    version: Literal[1]
    ledger: Digest
    commits: Annotated[int, Field(ge=0)]
    head: Digest
    """The hash of the last sealed entry."""
    sha256: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
    signature: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{128}$")] | None = None
    """Ed25519, over the canonical JSON of the other fields."""


class Sealed(Seal):
    """What `seal` returns: the seal, and where it was written."""

    path: str


class SharedUnits(Model):
    """One kind of thing that two datasets both name."""

    name: str
    kind: Literal["level", "entity", "digest"]
    a: int
    b: int
    shared: int
    matched_on: tuple[str, ...]
    examples: tuple[str, ...]
    discounted: Literal["stratum", "row numbers"] | None = None
    """Why equal keys here do not show a shared unit."""


class DatasetOverlap(Model):
    """What two datasets have in common."""

    a: Reference
    b: Reference
    overlaps: tuple[SharedUnits, ...]
    """Empty if the two have no level, entity or item digest in common."""
    not_compared: tuple[str, ...] = ()
    """The other columns that both have, which are not taken for ids."""

    @property
    def conclusive(self) -> list[SharedUnits]:
        """The overlaps in which equal keys do show a shared unit."""
        return [shared for shared in self.overlaps if not shared.discounted]
