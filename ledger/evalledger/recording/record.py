"""`record`: read, shape and check a table, and commit it as one run or several."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evalledger.documents import validated
from evalledger.errors import InputError, quoted
from evalledger.recording.committing import (
    NewRun,
    RunLineage,
    citations,
    cite,
    commit_runs,
    note_unknown,
    pinned,
)
from evalledger.recording.correcting import as_correction, corrected_rows, runs_to_correct
from evalledger.recording.features import attach, lift_column, load_array, numbered_rows
from evalledger.recording.items import (
    Roster,
    check_adjudication,
    check_roster,
    judged_levels,
    load_roster,
    warn_if_disjoint,
)
from evalledger.recording.layout import Hierarchy, choose_hierarchy, choose_metrics, levels_needed
from evalledger.recording.options import completed, keys_argument
from evalledger.recording.pooling import pool
from evalledger.recording.shaping import columns_to_find, read_options, shape, split
from evalledger.store import Catalog, Store
from evalledger.tables.canonical import FEATURES, CanonicalTable, Features, Review, canonicalise_with_features
from evalledger.tables.cells import as_shown
from evalledger.tables.reading.files import STDIN, PathPattern, Shard, find_shards, read_shards
from evalledger.tables.reading.matrices import feature_file
from evalledger.tables.reading.memory import read_memory
from evalledger.tables.source import EXAMPLES, SourceTable
from evalledger.tables.spelling import StoredKeys, warn_of_misleading_text
from evalledger.tables.summaries import is_plain_summary, refuse_summaries, summary_like
from evalledger_schemas.options import RecordOptions, json_or_text
from evalledger_schemas.records import Checkpoint, Run
from evalledger_schemas.results import Recorded

_READING = ("encoding", "delimiter", "columns", "skip_rows", "rows")
_SHAPING = (*_READING, "from_path", "select", "drop", "keep", "unpivot", "derive", "number", "split_by")
Split = tuple[str, ...]
"""A run's values in the columns of --split-by."""


def record(store: Store, data: object, options: RecordOptions) -> Recorded:
    """Record files, a table in memory or an array as one run, or as several with `split_by`."""
    if options.from_run:
        return _record_again(store, data, options)
    options = completed(options)
    if options.pool is not False:
        return pool(store, data, options)
    if data is None or (isinstance(data, tuple) and not data):
        return _record_array(store, options)
    paths = _paths(data)
    if options.features is None and _is_array(data, paths):
        given = str(paths[0]) if paths else data
        return _record_array(store, completed(options.model_copy(update={"features": given})))
    data, lifted = lift_column(data, options)
    source = _read(data, paths, options)
    if array := lifted or load_array(options):
        # An array matches the rows as they were read, before any is dropped.
        source, features = attach(source, array, options)
        source = shape(source, options)
    else:
        source, features = attach(shape(source, options), None, options)
    if not options.levels:
        files = [shard.path for shard in _files(paths, options)[0]] if paths else []
        raise levels_needed(
            source,
            options,
            paths or (),
            files,
            lambda other: shape(_read(data, paths, other), other),
            store.path,
        )
    note = ({"paths": list(map(str, paths))} if paths else {}) | _note(options)
    return _record_table(store, source, _name(options, paths), options, note, features)


def _record_again(store: Store, data: object, options: RecordOptions) -> Recorded:
    catalog, runs = store.catalog(), []
    for old in runs_to_correct(catalog, data, options):
        source, features, settled = corrected_rows(store, old, options)
        made = _new_runs(
            store, source, options.name or old.label, completed(settled), _note(options), features
        )
        runs += [as_correction(catalog, new, old) for new in made]
    return commit_runs(store, "record", runs, supersede=options.supersede, dry_run=options.dry_run)


def _record_array(store: Store, options: RecordOptions) -> Recorded:
    array = load_array(options)
    if not array:
        raise InputError(
            "There is nothing to record. Give a file, a folder, a table, or - for standard input."
        )
    source, options = numbered_rows(array, options)
    source, features = attach(shape(source, options), array, options)
    file = feature_file(array.name)
    return _record_table(
        store, source, _name(options, [file[0]] if file else None), options, _note(options), features
    )


def _record_table(
    store: Store,
    source: SourceTable,
    name: str,
    options: RecordOptions,
    note: Mapping[str, Any],
    features: Features | None,
) -> Recorded:
    runs = _new_runs(store, source, name, options, note, features)
    recorded = commit_runs(store, "record", runs, supersede=options.supersede, dry_run=options.dry_run)
    note_unknown(runs[-1].run)
    return recorded


def _new_runs(
    store: Store,
    source: SourceTable,
    name: str,
    options: RecordOptions,
    note: Mapping[str, Any],
    features: Features | None,
) -> list[NewRun]:
    catalog = store.catalog()
    cited = citations(catalog, options)
    hierarchy = choose_hierarchy(options, cited.asked)
    ranges = cited.ranges
    metrics = {metric: ranges.get(metric) for metric in choose_metrics(source, options, ranges)}
    labels = dict.fromkeys(options.labels, cited.answers)
    source.require(
        {
            "--levels": hierarchy.levels,
            "--metrics": metrics,
            "--label": labels,
            "--split-by": options.split_by,
        }
    )
    source.require({"--keep": [column for column, _ in options.keep]})
    judgments = catalog.resolve(options.adjudicates, Run) if options.adjudicates else None
    if judgments:
        judged_levels(judgments, hierarchy.levels)
    roster = load_roster(store, cited.asked)
    kept = None if options.from_run else _kept(options, roster)
    review = _reviewer(store, cited, hierarchy.levels, [*metrics, *labels], kept)
    tables = _tables(
        source,
        options,
        lambda part: canonicalise_with_features(part, hierarchy.levels, metrics, labels, features, review),
    )
    warn_of_misleading_text(source.name, tables.values(), labels)
    if options.role and not cited.dataset:
        raise InputError("--role is that of a dataset. Give --dataset NAME too.")
    if len(tables) > 1 and not options.checkpoint and "{name}" not in options.pin.get("checkpoint", "{name}"):
        raise InputError(
            "--pin checkpoint: one pin would make all the checkpoints one model. Put {name} in it."
        )
    runs = []
    for values, table in tables.items():
        run_name = "/".join([name, *values])
        lineage, settings = _of_part(catalog, options, cited, values)
        lineage, pinned_files = pinned(catalog, lineage, options.pin)
        if roster:
            check_roster(run_name, table, roster)
        if judgments:
            check_adjudication(store, run_name, table, judgments)
        run = run_record(
            run_name,
            lineage,
            hierarchy,
            settings=settings,
            evidence=table.summary.digest,
            metrics=list(metrics),
            labels=options.labels,
            features=table.features and table.features.summary.digest,
            adjudicates=judgments and judgments.id,
        )
        undeclared = [parent.record for parent in lineage.by_field().values() if not parent.declared]
        runs.append(NewRun(run, table, note, undeclared, pinned_files, options.role))
    warn_if_disjoint(list(tables.values()), hierarchy.item)
    return runs


def _paths(data: object) -> list[Path] | None:
    members: Any = data if isinstance(data, list | tuple) else [data]
    if members and all(isinstance(member, str | PathLike) for member in members):
        if "" in members:
            raise InputError("A path is empty. Give a file or a folder.")
        return [Path(member) for member in members]
    return None


def _name(options: RecordOptions, paths: Sequence[Path] | None) -> str:
    if options.name:
        return options.name
    if not paths or len(paths) > 1 or str(paths[0]) == STDIN or not paths[0].exists():
        raise InputError("--name is needed, since there is no one file to name the run after.")
    return paths[0].resolve().name if paths[0].is_dir() else Path(paths[0].name.removesuffix(".gz")).stem


def _note(options: RecordOptions) -> dict[str, Any]:
    features = {"features": options.features} if isinstance(options.features, str) else {}
    note = {option: value for option in _SHAPING if (value := getattr(options, option))}
    return note | ({"split_by": ",".join(options.split_by)} if options.split_by else {}) | features


def _files(paths: Sequence[Path], options: RecordOptions) -> tuple[list[Shard], PathPattern | None]:
    pattern = PathPattern(options.from_path) if options.from_path else None
    return find_shards(paths, pattern), pattern


def _read(data: object, paths: Sequence[Path] | None, options: RecordOptions) -> SourceTable:
    if paths is None:
        if options.from_path:
            raise InputError("--from-path takes columns from file paths, and no file was given.")
        reading = read_options(options)
        reading.allow("The table", "in memory")
        return read_memory(data).with_names_as_shown(reading.required)
    shards, pattern = _files(paths, options)
    return read_shards(shards, columns_to_find(options), pattern, options.encoding, read_options(options))


def run_record(name: str, cited: RunLineage, hierarchy: Hierarchy, **fields: Any) -> Run:
    """Build and validate a run's record."""
    ids = {field: parent.id for field, parent in cited.by_field().items()}
    return validated(Run, {"name": name, **ids, **vars(hierarchy), **fields}, f"The run {quoted(name)}")


def _summary_advice(column: str, labels: Sequence[str]) -> str:
    keys = shlex.quote(keys_argument(column, labels))
    return f"To leave out a summary, give --drop {keys}. For a real observation, give --keep in its place."


def _kept(options: RecordOptions, roster: Roster | None) -> dict[str, Collection[str]]:
    """For each column, the keys that are known to be no summaries."""
    kept: dict[str, list[str]] = {}
    for column, keys in options.keep:
        kept.setdefault(column, []).extend(map(as_shown, keys))
    for column, asked in roster.keys.items() if roster else ():
        kept.setdefault(column, []).extend(summary_like(asked.labels).values())
    return {column: set(keys) for column, keys in kept.items()}


def _reviewer(
    store: Store,
    cited: RunLineage,
    levels: Sequence[str],
    outcomes: Collection[str],
    kept: Mapping[str, Collection[str]] | None,
) -> Review:
    """`kept` is None for the rows of a recorded run, which were checked for summaries then."""
    roster = cited.asked.items if cited.asked else None
    stored = StoredKeys(store.catalog().newest_evidence, store.read_evidence, roster)

    def review(columns: dict[str, Any], locate: Callable[[int], str]) -> None:
        stored.respell(columns, levels)
        if kept is None:
            return
        # The column of features holds row numbers here.
        judged = {
            name: cells for name, cells in columns.items() if name != FEATURES or name in (*levels, *outcomes)
        }
        refuse_summaries(judged, levels, outcomes, kept, locate, _summary_advice)

    return review


def _tables(
    source: SourceTable, options: RecordOptions, convert: Callable[[SourceTable], CanonicalTable]
) -> dict[Split, CanonicalTable]:
    """The table for each combination of the split columns' values, or the whole table under ()."""
    if not options.split_by:
        return {(): convert(source)}
    tables: dict[Split, CanonicalTable] = {}
    problems = []
    for values, part in split(source, options.split_by):
        try:
            if not options.checkpoint:
                _check_checkpoint(values[0], part, options)
            tables[values] = convert(part)
        except InputError as error:
            problems.append(str(error))
            if len(problems) == EXAMPLES:
                break
    if problems:
        raise InputError("\n".join(problems))
    return tables


def _check_checkpoint(name: str, part: SourceTable, options: RecordOptions) -> None:
    """The mean of the models is not one more model."""
    column = options.split_by[0]
    if is_plain_summary(name) and name not in _kept(options, None).get(column, ()):
        raise InputError(
            f"{part.locate(0)}: {quoted(name)} looks like a summary of other rows\n  {_summary_advice(column, [name])}"
        )


def _of_part(
    catalog: Catalog, options: RecordOptions, cited: RunLineage, values: Split
) -> tuple[RunLineage, dict[str, Any]]:
    """The first split value names the checkpoint, unless one was given. The others are settings."""
    named = list(zip(options.split_by, values, strict=True))
    if named and not options.checkpoint:
        cited = replace(cited, checkpoint=cite(catalog, Checkpoint, named.pop(0)[1], literal=True))
    return cited, options.settings | {column: json_or_text(value) for column, value in named}


def _is_array(data: Any, paths: Sequence[Path] | None) -> bool:
    """Whether what was given in place of a table is features alone."""
    if paths is None:
        return hasattr(type(data), "detach") or (isinstance(data, np.ndarray) and data.dtype.kind in "biuf")
    files = filter(None, (feature_file(str(path)) for path in paths))
    array = next((path for path, _ in files if path.suffix.lower() in (".npy", ".npz")), None)
    if array and len(paths) > 1:
        raise InputError(
            f"{array} is an array, and a run has one. Give it as --features beside its table, or record each "
            "array as a run of its own."
        )
    return bool(array)
