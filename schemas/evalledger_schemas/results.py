"""What the commands that keep a ledger return: init, add, record, list, show, tidy, sync, export and demo."""

from typing import Literal

from pydantic import JsonValue

from evalledger_schemas.base import Digest, Model, RecordId, Reference
from evalledger_schemas.journal import Commit
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import ColumnType, TableSummary

Direction = Literal["push", "pull", "merge"]


class Initialised(Model):
    """What `init` returns."""

    ledger: str


class Declared(Reference):
    """A record that `add` declared, and what became of it."""

    status: Literal["added", "superseded", "updated", "unchanged"]
    """`superseded`: it took its name from another record. `updated`: its description or role changed."""


class Added(Model):
    """What `add` returns."""

    records: tuple[Declared, ...]


class Listed(Reference):
    """One record of a listing."""

    current: bool
    """False if another record has taken its name."""
    retracted: bool
    erased: bool = False
    """Whether rows were erased from it, or from a run that it rests on."""
    summary: str


class Logged(Commit):
    """One commit of a listing."""

    hash: Digest
    records: tuple[Reference, ...]
    """Those that the commit added or changed."""


class Listing(Model):
    """What `list` returns: records, or commits."""

    records: tuple[Listed, ...] = ()
    commits: tuple[Logged, ...] = ()


class Shown(Model):
    """What `show` returns: all that the ledger says of one record."""

    record: dict[str, JsonValue]
    """Its id and all its fields, with `about` and, for a dataset, `role`."""
    current: bool
    retraction: str | None
    """The reason that it was withdrawn for."""
    erasure: str | None = None
    """The reason that rows were erased from it, or from a run that it rests on. A number cannot be recomputed then."""
    waivers: dict[str, str]
    """The reason that each code is waived for."""
    commit: Commit
    """The one that added it."""
    parents: dict[str, tuple[Reference, ...]]
    dependents: tuple[Reference, ...]
    """Everything that cites it, directly or not."""
    sources: tuple[dict[str, JsonValue], ...]
    table: TableSummary | None
    """A run's evidence or a dataset's roster, with the count at each level."""
    result: Number | None


class Tidied(Model):
    """What `tidy` returns."""

    snapshot: str
    commits: int
    """How many the snapshot covers."""
    removed: int
    """Old temporary files."""


class DemoStep(Model):
    """One command of the demo, and why it is run."""

    purpose: str
    command: str
    """The arguments of `evl`, as typed in the demo's folder."""


class Demo(Model):
    """The demo's folder, and the commands that walk through it."""

    folder: str
    steps: tuple[DemoStep, ...]


class Exported(Model):
    """What `export` returns."""

    form: str
    files: tuple[str, ...]
    text: str | None = None
    """What was exported, where no file was asked for."""


class RecordedFeatures(Model):
    """The feature vectors that were recorded with a run."""

    digest: Digest
    vectors: int
    dimensions: int
    precision: str


class RecordedRun(Model):
    """One run that `record` committed, and how its table was understood."""

    id: RecordId
    name: str
    rows: int
    digest: Digest
    new: bool
    """False if the ledger already had this very run under this name."""
    counts: dict[str, int]
    """The units at each level, outermost first."""
    item: str
    fixed: tuple[str, ...]
    metrics: tuple[str, ...]
    labels: tuple[str, ...] = ()
    features: RecordedFeatures | None = None
    unscored: dict[str, int]
    """The rows with no score, for each metric, label or `features` that has any."""
    attributes: dict[str, ColumnType]


class Recorded(Model):
    """The runs of one commit. With one run, its `id`, `name`, `rows` and `digest` are here too."""

    runs: tuple[RecordedRun, ...]
    dry_run: bool = False
    """True if nothing was written."""

    def _only(self) -> RecordedRun:
        if len(self.runs) != 1:
            raise ValueError(f"{len(self.runs)} runs were recorded. Choose one from `runs`.")
        return self.runs[0]

    @property
    def id(self) -> str:
        return self._only().id

    @property
    def name(self) -> str:
        return self._only().name

    @property
    def rows(self) -> int:
        return self._only().rows

    @property
    def digest(self) -> str:
        return self._only().digest


class SyncConflict(Model):
    """Something that the two ledgers set differently, neither knowing of the other."""

    about: str
    """Such as: the run name 'v1'."""
    local: JsonValue
    remote: JsonValue
    """For a name, these are record ids. Both records are kept."""
    preferred: Literal["local", "remote"]


class Synced(Model):
    """What one push, pull or merge gave the ledger that received it."""

    direction: Direction
    remote: str
    """For a merge, the ledger's own folder."""
    commits: int
    records: int
    tables: int
    repaired: tuple[str, ...]
    """The evidence files that were damaged or missing there."""
    damaged: tuple[str, ...]
    """Those that still are, because the other ledger has no good copy."""
    conflicts: tuple[SyncConflict, ...]
    rewritten: tuple[str, ...] = ()
    """The files of the journal that a merge wrote."""
    erased: tuple[str, ...] = ()
    """The evidence files that an erasure deleted there."""
