"""`record --from`: a recorded run's rows as the table to record, and its options as the defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from evalledger.arrays import to_numpy
from evalledger.errors import InputError
from evalledger.identity import record_id
from evalledger.recording.options import completed
from evalledger.recording.shaping import read_options, shape
from evalledger.store import Catalog, Store, Stored
from evalledger.tables.canonical import FEATURES, POSITION, VECTOR, Features
from evalledger.tables.evidence import Evidence
from evalledger.tables.source import SourceTable
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Dataset, Run

if TYPE_CHECKING:
    from evalledger.recording.committing import NewRun
_CITED = ("checkpoint", "dataset", "references", "evaluator", "adjudicates")
_NOT_KEPT = "(not kept, since it may name people)"


def runs_to_correct(catalog: Catalog, data: object, options: RecordOptions) -> list[Stored[Run]]:
    """The runs that `--from` names."""
    if not (data is None or (isinstance(data, tuple) and not data)):
        raise InputError("--from takes a recorded run's rows, and no file. Leave out one of the two.")
    read_options(options).allow("A recorded run", "no file")
    for option in ("features", "from_path", "encoding"):
        if getattr(options, option) is not None:
            raise InputError(f"{options.flag(option)} is for a file, and --from reads none. Leave it out.")
    runs = catalog.select(options.from_run or "", Run)
    if len(runs) > 1 and options.name:
        raise InputError(f"--from matches {len(runs):,} runs, which cannot share one --name. Leave it out.")
    return runs


def corrected_rows(
    store: Store, run: Stored[Run], options: RecordOptions
) -> tuple[SourceTable, Features | None, RecordOptions]:
    """A run's rows as the options shape them, its vectors, and the options with the run's for those not given."""
    record = run.record
    options = completed(options.model_copy(update=_inherited(record, options)))
    table = Evidence(store.read_evidence(record.evidence)).table()
    place = f"the run {run.label!r}"
    source = shape(SourceTable(table, place, lambda row: f"{place}, row {row + 1}"), options)
    features = None
    if record.features and FEATURES in source.columns:
        vectors = Evidence(store.read_evidence(record.features))
        features = Features(vectors.vectors(VECTOR), to_numpy(vectors.column(POSITION)))
    # A metric or a label that was shaped away is no longer one, unless it was asked for.
    remaining: dict[str, Any] = {
        option: tuple(name for name in names if name in source.columns)
        for option in ("metrics", "labels")
        if (names := getattr(options, option)) == getattr(record, option)
    }
    return source, features, options.model_copy(update=remaining | {"features": features and FEATURES})


def _inherited(run: Run, options: RecordOptions) -> dict[str, Any]:
    given = options.given()
    levels = options.levels or tuple(level for level in run.levels if level not in options.split_by)
    outcomes = {*options.labels, *(options.metrics or ()), *levels}
    defaults = {field: getattr(run, field) for field in ("name", *_CITED)} | {
        "levels": levels,
        "item": run.item if levels == run.levels else None,
        "fixed": run.fixed if levels == run.levels else None,
        "metrics": tuple(name for name in run.metrics if name not in outcomes),
        "labels": tuple(name for name in run.labels if name not in outcomes),
        "features": run.features and FEATURES,
    }
    if options.split_by:
        defaults["checkpoint"] = None
    settings = {
        key: value
        for key, value in (run.settings | options.settings).items()
        if options.settings.get(key, "") is not None
    }
    return {option: value for option, value in defaults.items() if option not in given} | {
        "settings": settings
    }


def as_correction(catalog: Catalog, new: "NewRun", old: Stored[Run]) -> "NewRun":
    """The new run, citing the old one and keeping what no option gives. If nothing differs, it is the old one."""
    record, columns = old.record, new.table.summary.columns
    kept = {"default_slice": {name: text for name, text in record.default_slice.items() if name in columns}}
    same = new.run.model_copy(update=kept | {"pooled": record.pooled, "corrects": record.corrects})
    if record_id(same) == old.id:
        return replace(new, run=same)
    # Its members are published with a pooled run, as they were. It needs them only to count absent repeats.
    dataset = catalog.get(record.dataset, Dataset).record if record.dataset else None
    repeated = record.pooled and catalog.get(record.pooled[0], Run).record.levels != record.levels
    corrections = corrections_of(catalog) if repeated and dataset and dataset.size else None
    pooled = (
        () if corrections is None else (corrections.get(member, [member])[-1] for member in record.pooled)
    )
    run = new.run.model_copy(update=kept | {"pooled": tuple(sorted(pooled)), "corrects": old.id})
    source = {"from": old.label, **_without_texts(new.source)}
    return replace(new, run=run, source=source, about=catalog.about(old.id), replaces=old.id)


def corrections_of(catalog: Catalog) -> dict[str, list[str]]:
    """The ids of the runs that correct each run, oldest first, without those that were withdrawn or undone."""
    found: dict[str, list[str]] = {}
    for run in catalog.every(Run):
        old = run.record.corrects and catalog.after_erasures(run.record.corrects)
        if old and catalog.holds(old) and not (catalog.erasure(run.id) or catalog.retraction(run.id)):
            is_undone = catalog.is_current(old) and catalog.get(old, Run).label == run.label
            if not is_undone:
                found.setdefault(old, []).append(run.id)
    return found


def _without_texts(note: Mapping[str, Any]) -> dict[str, Any]:
    """A table of pseudonyms, a salt or a dropped key in the journal would undo the correction for good."""

    def cleaned(expression: str) -> str:
        return _NOT_KEPT if set(expression) & set("'$") else expression

    shaping = {option: value for option, value in note.items() if option != "features"}
    if "select" in shaping:
        shaping["select"] = cleaned(shaping["select"])
    if "derive" in shaping:
        shaping["derive"] = [(name, cleaned(expression)) for name, expression in shaping["derive"]]
    for option in shaping.keys() & {"drop", "keep"}:
        shaping[option] = [(column, _NOT_KEPT) for column, _ in shaping[option]]
    return shaping
