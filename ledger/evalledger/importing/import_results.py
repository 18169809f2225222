"""`import`: recognise, read and check each source, and commit all that could be read."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from evalledger.documents import MOST_PROBLEMS
from evalledger.errors import InputError, listing, notices
from evalledger.importing.claim_tables import check_table
from evalledger.importing.contents import Importer, ItemList, Results, Unreadable
from evalledger.importing.drafting import Drafter
from evalledger.importing.files import WRONG_SHAPE, File, read_json
from evalledger.importing.formats import eee, helm, inspect_ai, lm_eval, mlflow, opens2v, pair_lists, vbench
from evalledger.importing.preparing import PreparedDataset, PreparedResults, Preparer
from evalledger.plugins import installed
from evalledger.recording.options import completed
from evalledger.store import Draft, Store
from evalledger_schemas.importing import Failure, Imported
from evalledger_schemas.options import ImportOptions, RecordOptions

BUILT_IN: dict[str, Importer] = {
    "inspect": inspect_ai,
    "every-eval-ever": eee,
    "lm-eval": lm_eval,
    "helm": helm,
    "vbench": vbench,
    "opens2v": opens2v,
    "pairs": pair_lists,
    "mlflow": mlflow,
}
_LARGEST_UNKNOWN_JSON = 2**24


def import_results(store: Store, paths: Sequence[str | PathLike[str]], options: ImportOptions) -> Imported:
    """Import the results under `paths`, or check the tables of claims in the options, in one commit."""
    request = completed(RecordOptions.taken_from(options))
    sources, tables = [path for given in paths for path in _paths(given)], options.claims
    if bool(sources) == bool(tables):
        raise InputError(
            "Give either files and folders of results, or --claims TABLE. Import the results first, so that "
            "the table can be checked against them."
        )
    cells = [cell for table in tables for cell in check_table(store, table, request)]
    found = _discover(sources)
    with ExitStack() as staging:
        prepared = _prepare_all(Preparer(store, request, staging), found, options.progress or _no_progress)
        results = [source for source in prepared if isinstance(source, PreparedResults)]
        # A retry is listed after the run that failed.
        results.sort(
            key=lambda result: result.execution.started if result.execution and result.execution.series else 0
        )

        def draft_all(draft: Draft) -> Drafter:
            drafter = Drafter(draft, request.supersede)
            for dataset in (source for source in prepared if isinstance(source, PreparedDataset)):
                drafter.add_dataset(dataset)
            drafter.add_all(results)
            for cell in cells:
                drafter.add_claim(cell.outcome, cell.prefix, cell.parents, cell.source)
            return drafter

        drafted = draft_all(Draft(store.catalog())) if request.dry_run else store.commit("import", draft_all)
    for note in drafted.notes():
        notices.info("%s", note)
    for warning in (*drafted.warnings(), *_merged_models(results)):
        notices.warning("%s", warning)
    claims = tuple(drafted.claims.values())
    doubted = any(claim.status in ("differs", "incomplete") for claim in claims)
    read = {file["path"] for source in prepared for file in source.source["files"]}
    return Imported(
        runs=drafted.runs,
        claims=claims,
        datasets=tuple(drafted.datasets.values()),
        failures=tuple(found.failures),
        skipped=tuple(str(path) for path in found.skipped if str(path) not in read),
        ok=not found.failures and not (options.strict and doubted),
        dry_run=request.dry_run,
    )


def _paths(given: Any) -> list[Path]:
    members = given if isinstance(given, list | tuple) else [given]
    if wrong := [member for member in members if not isinstance(member, str | PathLike) or member == ""]:
        raise InputError(f"Expected the path of a file or a folder, found {wrong[0]!r}.")
    return [Path(member) for member in members]


def _no_progress(done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class _Source:
    """One source to read: its format, its importer and its main path."""

    format: str
    importer: Importer
    path: Path


@dataclass
class _Discovered:
    """What a search of the given paths found: sources, failures, and files in no known format."""

    sources: dict[tuple[str, Path], _Source] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)

    def fail(self, path: Path, error: InputError | OSError) -> None:
        """Note that a path could not be read."""
        message = str(error)
        if isinstance(error, OSError):
            message = (
                f"{error.filename or path} cannot be read: {error.strerror}. Check it and its permissions."
            )
        self.failures.append(Failure(path=str(path), message=message))


def _importers() -> dict[str, Importer]:
    """The importers by format. Those of other packages come first, so that they can take over a format."""
    found: dict[str, Importer] = dict(installed("importer"))
    return found | {name: importer for name, importer in BUILT_IN.items() if name not in found}


def _files_under(folder: Path, found: _Discovered) -> Iterator[Path]:
    seen: set[Path] = set()
    for parent, folders, names in os.walk(
        folder, onerror=lambda error: found.fail(Path(error.filename), error), followlinks=True
    ):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _recognise(file: File, known: dict[str, Importer]) -> _Source | None:
    path = file.path
    size = path.stat().st_size
    if not path.is_file():
        return None
    for name, importer in known.items():
        if main := importer.locate(file):
            return _Source(name, importer, main)
    if path.suffix.lower() == ".json" and size <= _LARGEST_UNKNOWN_JSON:
        read_json(path)  # One that is damaged may have been a result, so it is a failure and not skipped.
    return None


def _discover(paths: Sequence[Path]) -> _Discovered:
    """Find the sources in files and folders, each once."""
    if absent := [repr(str(path)) for path in paths if not os.path.lexists(path)]:
        raise InputError(f"There is no file or folder {listing(absent, 5)}. Check the path.")
    known, found = _importers(), _Discovered()
    answers: dict[Hashable, Any] = {}
    for given in paths:
        for path in _files_under(given, found) if given.is_dir() else [given]:
            file = File(path, given, answers)
            try:
                source = _recognise(file, known)
            except (InputError, OSError) as error:
                found.fail(path, error)
                continue
            if source:
                found.sources.setdefault((source.format, file.once(Path.resolve, source.path)), source)
            else:
                found.skipped.append(path)
    if paths and not found.sources and not found.failures:
        raise InputError(
            f"Nothing in {listing(map(str, paths), 5)} is in a format that `evl import` knows: {listing(known)}. "
            "Record a table of scores with `evl record`, or check a table of published values with --claims."
        )
    return found


def _is_empty(contents: Results | ItemList) -> bool:
    if isinstance(contents, ItemList):
        return not contents.rows
    return not (contents.rows and contents.metrics) and not contents.headlines


def _explained(error: Exception, form: str, path: Path) -> InputError | OSError:
    if isinstance(error, InputError | OSError):
        return error
    cause = f"{error} is absent" if isinstance(error, KeyError) else str(error)[:200]
    return InputError(
        f"{path} looks like {form} output, but has another shape: {cause}. Use the files as the tool wrote them."
    )


def _prepare(
    preparer: Preparer, source: _Source, found: _Discovered
) -> list[PreparedResults | PreparedDataset]:
    try:
        parts = list(source.importer.read(source.path))
    except WRONG_SHAPE as error:
        raise _explained(error, source.format, source.path) from None
    contents = [part for part in parts if not isinstance(part, Unreadable)]
    for part in (part for part in parts if isinstance(part, Unreadable)):
        found.fail(part.path, _explained(part.error, source.format, part.path))
    if len(contents) == len(parts) and all(map(_is_empty, contents)):
        notices.warning("%s holds no score and no headline, so nothing was imported from it.", source.path)
        return []
    return [
        preparer.dataset(source.format, content)
        if isinstance(content, ItemList)
        else preparer.results(source.format, content)
        for content in contents
    ]


def _prepare_all(
    preparer: Preparer, found: _Discovered, progress: Callable[[int, int], object]
) -> list[PreparedResults | PreparedDataset]:
    prepared = []
    for done, source in enumerate(found.sources.values()):
        progress(done, len(found.sources))
        try:
            prepared += _prepare(preparer, source, found)
        except (InputError, OSError) as error:
            found.fail(source.path, error)
    progress(len(found.sources), len(found.sources))
    if found.failures and not prepared:
        raise InputError(listing((failure.message for failure in found.failures), MOST_PROBLEMS, "\n"))
    if found.sources and not prepared:
        raise InputError("There is nothing to import. Check that the evaluation has scored anything.")
    return prepared


def _merged_models(results: Sequence[PreparedResults]) -> Iterator[str]:
    """Warnings for runs that share a checkpoint only by a flag or by their folder."""
    alike: dict[tuple[str, str], list[PreparedResults]] = defaultdict(list)
    for prepared in results:
        alike[prepared.checkpoint, prepared.part].append(prepared)
    doubtful = {
        checkpoint
        for (checkpoint, _), runs in alike.items()
        if len({run.model for run in runs}) > 1
        or (len(runs) > 1 and not runs[0].model and not runs[0].request.checkpoint)
    }
    if doubtful:
        yield (
            f"Several results are taken as re-runs of {listing(map(repr, sorted(doubtful)), 3)}, though their files "
            "do not say that they are of one model. If they are not, import each with its own --checkpoint."
        )
