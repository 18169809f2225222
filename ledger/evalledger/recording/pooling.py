"""`record --pool`: one run from several, as shards or with a new level such as the seed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evalledger.arrays import from_numpy, to_numpy, valid
from evalledger.documents import checked_options, validated
from evalledger.errors import InputError, listing, notices
from evalledger.recording.committing import NewRun, commit_runs, offered_answers, outcomes
from evalledger.recording.items import Roster, load_roster
from evalledger.store import Catalog, Store, Stored
from evalledger.tables.canonical import (
    FEATURES,
    POSITION,
    VECTOR,
    Features,
    canonicalise_with_features,
    describe_key,
)
from evalledger.tables.cells import cell_text
from evalledger.tables.evidence import Evidence, reason_column, reason_columns
from evalledger.tables.keys import rank_keys
from evalledger.tables.source import SourceTable, source_table, stack, with_constants
from evalledger.tables.spelling import StoredKeys
from evalledger_schemas.base import Record
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Dataset, Evaluator, Run
from evalledger_schemas.results import Recorded
from evalledger_schemas.rules import ABSENT

_CITED = ("checkpoint", "dataset", "references", "evaluator", "adjudicates")
_LAYOUT = ("levels", "item", "fixed", "metrics", "labels")


def pool(store: Store, data: object, options: RecordOptions) -> Recorded:
    """Record one run that holds the rows of several."""
    if not options.name:
        raise InputError("--pool needs --name for the pooled run.")
    catalog = store.catalog()
    runs = _chosen(catalog, data, options)
    _check_agreement(catalog, runs)
    first, level = runs[0].record, options.as_level
    evidence = [Evidence(store.read_evidence(run.record.evidence)) for run in runs]
    levels = list(first.levels)
    if level:
        levels.insert(levels.index(first.item) + 1, level)
        dataset = catalog.get(first.dataset, Dataset).record if first.dataset else None
        roster = load_roster(store, dataset)
        if dataset and roster and not dataset.sizes(first.levels):
            roster = replace(roster, sizes=None)
        keyed = zip(runs, evidence, _level_keys(runs, level), strict=True)
        parts = [_keyed_rows(run, rows, level, key, roster) for run, rows, key in keyed]
    else:
        parts = list(map(_stored_rows, runs, evidence))
    features = None
    if any(run.record.features for run in runs):
        parts, features = _joined_features(store, runs, parts)
    answers = offered_answers(catalog.get(first.evaluator, Evaluator).record if first.evaluator else None)
    asked = catalog.get(first.dataset, Dataset).record.items if first.dataset else None
    stored = StoredKeys(catalog.newest_evidence, store.read_evidence, asked)
    table = canonicalise_with_features(
        stack(parts),
        levels,
        dict.fromkeys(first.metrics),
        dict.fromkeys(first.labels, answers),
        features,
        lambda columns, _: stored.respell(columns, levels),
        advice="Shards must not overlap. If the runs are repeats, give --as-level seed.",
    )
    changes = {
        "name": options.name,
        "settings": _common_settings(runs, level),
        "evidence": table.summary.digest,
        "features": table.features and table.features.summary.digest,
        "levels": levels,
        "pooled": sorted(run.id for run in runs),
        "corrects": None,
    }
    run = validated(Run, first.model_dump() | changes, f"The run {options.name!r}")
    new = NewRun(
        run, table, {"pool": [member.label for member in runs], **({"as_level": level} if level else {})}
    )
    return commit_runs(store, "record", [new], supersede=options.supersede, dry_run=options.dry_run)


def _chosen(catalog: Catalog, data: object, options: RecordOptions) -> list[Stored[Run]]:
    if options.pool is not True and data is not None:
        raise InputError(
            "--pool takes recorded runs, not a table. Record the table first, then pool its run."
        )
    given = (
        checked_options(RecordOptions, {"pool": data or ()}).pool if options.pool is True else options.pool
    )
    texts = given if isinstance(given, tuple) else ()
    runs = list({run.id: run for text in texts for run in catalog.select(text, Run)}.values())
    if len(runs) < 2:
        raise InputError(f"--pool needs at least two different runs, and was given {len(runs)}.")
    return runs


def _check_agreement(catalog: Catalog, runs: Sequence[Stored[Run]]) -> None:
    def shown(run: Stored[Run], field: str) -> str:
        value = getattr(run.record, field)
        if field in _CITED:
            return f"{catalog.get(value, Record).label} ({value})" if value else "unknown"
        return value if isinstance(value, str) else listing(value) or "none"

    first, differences = runs[0], []
    for field in (*_CITED, *_LAYOUT):
        other = next(
            (run for run in runs if getattr(run.record, field) != getattr(first.record, field)), None
        )
        if other:
            differences.append(
                f"  {field}: " + "; ".join(f"{run.label!r} has {shown(run, field)}" for run in (first, other))
            )
    if differences:
        lines = ["These runs cannot be pooled, since they differ in:", *differences]
        raise InputError("\n".join([*lines, "Report them side by side, or pool only those that agree."]))


def _common_settings(runs: Sequence[Stored[Run]], level: str | None) -> dict[str, Any]:
    settings = [run.record.settings for run in runs]
    common = {
        key: value
        for key, value in settings[0].items()
        if all(key in given and given[key] == value for given in settings)
    }
    if differing := sorted(
        {key for given in settings for key in given if key not in common and key.casefold() != level}
    ):
        notices.warning(
            "The pooled run leaves out the settings in which its runs differ: %s.", listing(differing)
        )
    return common


def _level_keys(runs: Sequence[Stored[Run]], level: str) -> list[str]:
    keys: dict[str, str] = {}
    for run in runs:
        setting = next((value for key, value in run.record.settings.items() if key.casefold() == level), None)
        key = cell_text(setting) or run.label
        if key in keys:
            raise InputError(f"{keys[key]!r} and {run.label!r} both have {level}={key}. Pool shards first.")
        keys[key] = run.label
    return list(keys)


def _joined_features(
    store: Store, runs: Sequence[Stored[Run]], parts: Sequence[SourceTable]
) -> tuple[list[SourceTable], Features]:
    """One matrix, with each run's rows pointing into it. Positions go on from one run to the next."""
    tables = [
        Evidence(store.read_evidence(run.record.features)) if run.record.features else None for run in runs
    ]
    kinds = ["{1:,} of {0}".format(*table.vector_types[VECTOR]) if table else "none" for table in tables]
    if len(set(kinds)) > 1:
        found = (f"{run.label!r} has {kind}" for run, kind in zip(runs, kinds, strict=True))
        raise InputError(f"These runs cannot be pooled, since their features differ: {listing(found, 4)}.")
    pointed, matrices, positions, vectors, rows = [], [], [], 0, 0
    for run, part, table in zip(runs, parts, filter(None, tables), strict=True):
        places = part.table[FEATURES]
        pointed.append(part.with_column(FEATURES, from_numpy(to_numpy(places) + vectors, valid(places))))
        matrices.append(table.vectors(VECTOR))
        positions.append(to_numpy(table.column(POSITION)) + rows)
        # An erasure leaves gaps among the positions, so they may go beyond the count of rows.
        rows = max(rows + store.catalog().table(run.record.evidence).rows, int(positions[-1].max()) + 1)
        vectors += table.rows
    return pointed, Features(np.concatenate(matrices), np.concatenate(positions))


def _stored_rows(run: Stored[Run], evidence: Evidence) -> SourceTable:
    return SourceTable(evidence.table(), run.label, lambda row: f"the run {run.label!r}")


def _absent_rows(run: Stored[Run], evidence: Evidence, roster: Roster) -> SourceTable:
    """Once runs are pooled, the roster alone cannot show that an item is absent from just one of them."""
    starts = evidence.starts(len(roster.keys) - 1)
    levels = evidence.levels[: len(roster.keys)]
    items = {level: rank_keys(evidence.column(level).take(from_numpy(starts))) for level in levels}
    fewer = np.diff(starts, append=evidence.rows) < roster.sizes_of(items)
    if (short := np.flatnonzero(fewer & ~np.isin(starts, evidence.stand_ins[0]))).size:
        raise InputError(
            f"In {run.label!r}, {describe_key(items, short[0])} has fewer rows than the roster's size, which "
            "a pooled run could not show. Record it again with a row, and no score, for each that is absent."
        )
    absent, _ = roster.match(items)
    keys = [column.labels.take(from_numpy(column.ranks[absent])) for column in roster.keys.values()]
    reasons = dict.fromkeys(map(reason_column, outcomes(run.record)), ABSENT)
    return with_constants(source_table(list(roster.keys), keys, f"the roster of {roster.name!r}"), reasons)


def _keyed_rows(
    run: Stored[Run], evidence: Evidence, level: str, key: str, roster: Roster | None
) -> SourceTable:
    depth = evidence.levels.index(run.record.item)
    if level in {*evidence.names, *reason_columns(outcomes(run.record))}:
        raise InputError(f"{run.label!r} already has a column {level!r}. Give --as-level another name.")
    if np.any(evidence.stand_ins[1] < depth):
        raise InputError(
            f"{run.label!r} has a row that stands for several items, which no {level} below them can hold. "
            f"Record it again with a row for each {run.record.item}."
        )
    parts = [_stored_rows(run, evidence)]
    if roster and len(roster.keys) == depth + 1:
        parts.append(_absent_rows(run, evidence, roster))
    return with_constants(stack(parts), {level: key})
