"""`Ledger`, the Python API. Each method checks what it is given and hands over to one module.

The modules are imported on demand, to keep start-up short.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from evalledger.errors import InputError, quoted

if TYPE_CHECKING:
    from evalledger.documents import CommandOptions
    from evalledger.exchange.html.server import Viewer
    from evalledger.recording.live import LiveRun
    from evalledger_schemas.agreements import Agreement
    from evalledger_schemas.audits import Audit, Retracted, Sealed, Verdict
    from evalledger_schemas.comparisons import Ranking, Released
    from evalledger_schemas.corrections import Erased, Refreshed
    from evalledger_schemas.distances import Distances
    from evalledger_schemas.explanations import Explanation, Report, UnitSummaries
    from evalledger_schemas.importing import Candidates, Imported
    from evalledger_schemas.results import Added, Demo, Exported, Listing, Recorded, Shown, Synced, Tidied
    from evalledger_schemas.tables import ResultsTable

T = TypeVar("T")


class Ledger:
    """An evaluation ledger in a folder. It holds no lock, and always sees the latest commit.

    A method takes its command's options as keywords, which are the fields of a model in `evalledger_schemas.options`.
    """

    def __init__(self, path: str | PathLike[str] | None = None) -> None:
        """Open `path`, else `$EVL_LEDGER`, else the nearest `.evl` at or above the working directory.

        A bundle, as a folder or a zip, opens read-only.
        """
        from evalledger.store import Store
        from evalledger.store.journal import bundle_at

        self._store: Store
        if bundle := bundle_at(_path(path)):
            from evalledger.trust.bundle import BundleStore

            self._store = BundleStore(bundle)
        else:
            self._store = Store.open(path)
        self._location = bundle or self._store.path

    @classmethod
    def init(cls, path: str | PathLike[str] | None = None) -> Self:
        """Create a ledger at `path`, else `$EVL_LEDGER`, else `./.evl`, or open the one that is there."""
        from evalledger.store import Store

        return cls(Store.init(_path(path)).path)

    @staticmethod
    def demo(folder: str | PathLike[str] | None = None) -> Demo:
        """Write a synthetic study to an empty folder. Returns the commands that walk through it."""
        from evalledger.demo.study import prepare

        return prepare(_path(folder))

    @property
    def path(self) -> Path:
        """The ledger's folder."""
        return self._store.path

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"

    def add(self, *studies: str | PathLike[str] | Mapping[str, Any], **given: Any) -> Added:
        """Declare the records in TOML or JSON files, or in mappings of the same shape."""
        from evalledger.recording.declaring import add
        from evalledger_schemas.options import AddOptions

        options = _checked(AddOptions, given)
        with _writing():
            return add(self._store, studies, supersede=options.supersede)

    def amend(self, record: str, **given: Any) -> Shown:
        """Change a record's description or a dataset's role, or waive a finding. Its id stays."""
        from evalledger.recording.amending import amend
        from evalledger_schemas.options import AmendOptions

        options = _checked(AmendOptions, given)
        with _writing():
            return self.show(amend(self._store, _text(record), options))

    def retract(self, record: str, **given: Any) -> Retracted:
        """Withdraw a record without deleting it. Returns everything that depends on it."""
        from evalledger.recording.amending import retract
        from evalledger_schemas.options import RetractOptions

        options = _checked(RetractOptions, given)
        with _writing():
            return retract(self._store, _text(record), options.reason)

    def refresh(self, **given: Any) -> Refreshed:
        """Make again each named number and kept table that rests on a superseded, corrected or erased record."""
        from evalledger.trust.refresh.refresh import refresh
        from evalledger_schemas.options import RefreshOptions

        options = _checked(RefreshOptions, given)
        with _writing():
            return refresh(self._store, options)

    def erase(self, **given: Any) -> Erased:
        """Show the rows that `where` selects in every run and roster. With `yes`, remove them for good."""
        from evalledger.trust.erasure.erase import erase
        from evalledger_schemas.options import EraseOptions

        options = _checked(EraseOptions, given)
        _refuse_bundles(self._location)
        return erase(self._store, options)

    def record(self, source: object = None, **given: Any) -> Recorded:
        """Record files, a data frame, an Arrow table or a list of dicts as a run."""
        from evalledger.recording.record import record
        from evalledger_schemas.options import RecordOptions

        options = _checked(RecordOptions, given)
        with _writing():
            return record(self._store, source, options)

    def recording(self, **given: Any) -> LiveRun:
        """Open a context manager that takes rows one by one and commits them as a run when it ends.

        With `resume`, it goes on from the rows that a stopped job logged."""
        from evalledger.recording.live import LiveRun
        from evalledger_schemas.options import RecordingOptions, RecordOptions

        options = _checked(RecordingOptions, given)
        return LiveRun(self._store, RecordOptions.taken_from(options), resume=options.resume)

    def import_results(self, *paths: str | PathLike[str], **given: Any) -> Imported:
        """Record another tool's results as runs, and check each of its headlines against the rows."""
        from evalledger.importing.import_results import import_results
        from evalledger_schemas.options import ImportOptions

        options = _checked(ImportOptions, given)
        with _writing():
            return import_results(self._store, paths, options)

    def report(self, *runs: str | Sequence[str], **given: Any) -> Report:
        """Compute a number for each run, metric and slice. With `name`, record them too."""
        from evalledger.statistics.report import report
        from evalledger_schemas.options import ReportOptions

        options = _checked(ReportOptions, given)
        with _writing(options.name):
            return report(self._store, _names(runs), options)

    def derive(
        self, name: str, expression: str, /, *inputs: str | Mapping[str, str | Sequence[str]], **given: Any
    ) -> Report:
        """Record an expression over numbers. Give each input as a keyword, as NAME=NUMBER, or in a mapping."""
        from evalledger.statistics.derived.command import derive, variables_in
        from evalledger_schemas.base import fold_header
        from evalledger_schemas.options import DeriveOptions

        read = variables_in(_require(expression, str, "an expression"))
        # A variable may be called as an option is, and is then given in one of the other ways.
        named = {
            key: given.pop(key)
            for key in [*given]
            if fold_header(key) in read and key not in DeriveOptions.model_fields
        }
        options = _checked(DeriveOptions, given)
        with _writing():
            return derive(self._store, _text(name), expression, [*inputs, named], options)

    def explain(self, number: str | float) -> Explanation:
        """Recompute a recorded number from its evidence. A printed value finds all that round to it."""
        from evalledger.comparison.explain import explain

        return explain(self._store, str(number))

    def explain_value(self, value: str | float, run: str, metric: str | None = None) -> Candidates:
        """Find the plausible rules under which a run gives a printed value, to the digits given."""
        from evalledger.importing.candidates import explain_value

        return explain_value(self._store, str(value), _text(run), _optional_text(metric))

    def explain_sql(self, number: str, dialect: str | None = "duckdb") -> str:
        """Write a query that gives the number in plain DuckDB, or in Spark."""
        from evalledger.comparison.explain import explain_sql

        return explain_sql(self._store, _text(number), "duckdb" if dialect is None else _text(dialect))

    def explain_units(self, number: str, level: str | None = None) -> UnitSummaries:
        """Give the value of each unit behind a number, and how those values are spread."""
        from evalledger.comparison.explain import explain_units

        return explain_units(self._store, _text(number), _optional_text(level))

    def compare(self, *subjects: str, **given: Any) -> Any:
        """Say why two numbers differ. Returns a `Comparison`, a `FamilyComparison` for two releases or for
        runs with several metrics, a `History` for three or more, or a `DatasetOverlap` for datasets."""
        from evalledger.comparison.compare import compare
        from evalledger_schemas.options import CompareOptions

        options = _checked(CompareOptions, given)
        if options.fail_on:
            self._store.require_complete()
        with _writing(options.name), _certifying(options.fail_on):
            return compare(self._store, _names(subjects), options)

    def rank(self, *entries: str | Sequence[str], **given: Any) -> Ranking:
        """Rank runs or numbers under each evaluator and metric, with every pair tested."""
        from evalledger.comparison.rank import rank
        from evalledger_schemas.options import RankOptions

        options = _checked(RankOptions, given)
        with _writing(options.name):
            return rank(self._store, _names(entries), options)

    def table(self, *subjects: str | Sequence[str], **given: Any) -> ResultsTable:
        """Make a table of checkpoints by datasets and metrics, with the best of each column and its ties.

        With `name`, `format` or `output`, its numbers are recorded."""
        from evalledger.exchange.table import table
        from evalledger_schemas.options import TableOptions

        options = _checked(TableOptions, given)
        with _writing(options.name), _certifying(options.output or options.format):
            return table(self._store, _names(subjects), options)

    def agreement(self, *runs: str, **given: Any) -> Agreement:
        """Measure how far reviewers agree with each other, or one evaluator with another."""
        from evalledger.statistics.agreement.command import agreement
        from evalledger_schemas.options import AgreementOptions

        options = _checked(AgreementOptions, given)
        with _writing(options.name):
            return agreement(self._store, _names(runs), options)

    def distance(self, *runs: str | Sequence[str], **given: Any) -> Distances:
        """Measure how far sets of features are from a reference, under each instrument, beside a baseline."""
        from evalledger.statistics.distance.command import distance
        from evalledger_schemas.options import DistanceOptions

        options = _checked(DistanceOptions, given)
        with _writing(options.name):
            return distance(self._store, _names(runs), options)

    def release(self, name: str, *numbers: str | Mapping[str, str], **given: Any) -> Released:
        """Freeze numbers, given by name, glob, LABEL=NAME, or a mapping from labels to names."""
        from evalledger.comparison.releases import release
        from evalledger_schemas.options import ReleaseOptions

        options = _checked(ReleaseOptions, given)
        for number in numbers:
            for text in [*number, *number.values()] if isinstance(number, Mapping) else [number]:
                _require(text, str, "a name, or a dict from labels to names")
        self._store.require_complete()
        with _writing():
            return release(self._store, _text(name), numbers, supersede=options.supersede)

    def list(self, kind: str | None = None, pattern: str | None = None, **given: Any) -> Listing:
        """List current records, superseded and nameless ones too with `all`, or the log for `commits`."""
        from evalledger.browsing import list_records
        from evalledger_schemas.options import ListOptions

        options = _checked(ListOptions, given)
        return list_records(
            self._store, _optional_text(kind), _optional_text(pattern), everything=options.all
        )

    def names(self, *kinds: str) -> Sequence[str]:
        """List the current names of these kinds of record, or of every kind. It reads no record, so it is quick."""
        from evalledger.browsing import current_names

        return current_names(self._store, [*map(_text, kinds)])

    def show(self, record: str) -> Shown:
        """Show a record, its counts per level, and what depends on it."""
        from evalledger.browsing import show

        return show(self._store, _text(record))

    def view(self, **given: Any) -> Viewer:
        """Serve the ledger to a browser, read-only, until the viewer that it returns is closed."""
        from evalledger.exchange.html.server import Viewer
        from evalledger_schemas.options import ViewOptions

        return Viewer(self._store, _checked(ViewOptions, given))

    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> Any:
        """Run a read-only query over the catalog and the evidence. Returns an Arrow table."""
        from evalledger.sql.ledger_tables import query_ledger
        from evalledger.statistics.recomputation import reconstruct

        return query_ledger(self._store, _text(query), parameters, reconstruct)

    def connect(self) -> Any:
        """Open a DuckDB connection, in memory, with the tables of `sql`. They follow the ledger as it grows."""
        from evalledger.sql.ledger_tables import connect
        from evalledger.statistics.recomputation import reconstruct

        return connect(self._store, reconstruct)

    def verify(self, **given: Any) -> Verdict:
        """Check the chain, every id, the evidence, the catalog, every number, and a seal if given one."""
        from evalledger.trust.bundle import BundleStore
        from evalledger.trust.verify import verify
        from evalledger.trust.verify_bundle import verify_bundle
        from evalledger_schemas.options import VerifyOptions

        options = _checked(VerifyOptions, given)
        if isinstance(self._store, BundleStore):
            return verify_bundle(self._store, options)
        return verify(self._store, options)

    def audit(self, *papers: str | PathLike[str], **given: Any) -> Audit:
        """Check the numbers of manuscripts, of a release, or of the whole ledger, down to their evidence."""
        from evalledger.trust.audit.audit import audit
        from evalledger_schemas.options import AuditOptions

        options = _checked(AuditOptions, given)
        for paper in papers:
            _require(paper, str | PathLike, "the path of a paper")
        with _certifying():
            return audit(self._store, papers, options)

    @staticmethod
    def audit_papers(
        *papers: str | PathLike[str], ledger: str | PathLike[str] | None = None, **given: Any
    ) -> Audit:
        """As `Ledger(ledger).audit`. With none named or near, papers without bindings are checked alone."""
        from evalledger.trust.audit.audit import audit_wherever

        return audit_wherever(lambda path: Ledger(path).audit(*papers, **given), papers, _path(ledger))

    def seal(self, output: str | PathLike[str] | None = None, **given: Any) -> Sealed:
        """Write a seal of the ledger as it is now, to be kept outside it, signed if given an Ed25519 key."""
        from evalledger.trust.seals import seal
        from evalledger_schemas.options import SealOptions

        options = _checked(SealOptions, {"output": output, **given})
        return seal(self._store, options.output, options.key)

    def export(self, form: str, *subjects: str, **given: Any) -> Exported:
        """Write records in a form that other tools, or readers, take."""
        from evalledger.exchange.export import export

        self._store.require_complete()
        with _certifying():
            return export(self._store, _text(form), _names(subjects), given)

    def sync(self, direction: str, remote: str | PathLike[str] | None = None, **given: Any) -> Synced:
        """`push` to, or `pull` from, another ledger on a path or at an s3:// address. `merge` takes no remote,
        and joins both sides of a conflict that git or a file-sync tool has left in this one."""
        from evalledger.exchange.sync.sync import sync
        from evalledger_schemas.options import SyncOptions

        options = _checked(SyncOptions, given)
        _refuse_bundles(self._location, _path(remote) or self._location)
        return sync(self._store, _text(direction), remote, options)

    def tidy(self) -> Tidied:
        """Rebuild `ledger.duckdb`, remove old temporary files, and add the files that git needs."""
        from evalledger.store.tidy import tidy

        _refuse_bundles(self._location)
        return tidy(self._store)


def _checked(model: type[CommandOptions], given: Mapping[str, Any]) -> CommandOptions:
    from evalledger.documents import checked_options

    return checked_options(model, given)


def _require(argument: object, kinds: Any, expected: str) -> Any:
    """Return an argument, or refuse it if it has another type."""
    if not isinstance(argument, kinds):
        if hasattr(argument, "model_dump"):
            raise InputError(f"Expected {expected}, found a {type(argument).__name__}. Pass its name or id.")
        raise InputError(f"Expected {expected}, found {quoted(argument)}.")
    return argument


def _text(argument: object) -> str:
    text: str = _require(argument, str, "text")
    return text


def _optional_text(argument: object) -> str | None:
    return None if argument is None else _text(argument)


def _path(argument: T) -> T:
    _require(argument, str | PathLike | None, "a path")
    return argument


def _names(arguments: Sequence[object]) -> Sequence[Any]:
    """Arguments that are each a name or a list of names."""
    return [
        argument if isinstance(argument, str) else [*map(_text, _require(argument, Iterable, "a name"))]
        for argument in arguments
    ]


def _writing(writes: object = True) -> AbstractContextManager[None]:
    from evalledger.store.catalog import writing

    return writing(writes)


def _certifying(certifies: object = True) -> AbstractContextManager[None]:
    from evalledger.store.catalog import certifying

    return certifying(certifies)


def _refuse_bundles(*places: str | PathLike[str]) -> None:
    """Refuse a bundle, whose seal a command that works on the folder directly would break or pass by."""
    from evalledger.store.journal import bundle_at

    if bundle := next(filter(None, map(bundle_at, places)), None):
        raise InputError(f"{bundle} is a sealed bundle, which is read-only. Use a ledger of your own.")
