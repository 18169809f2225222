"""Numbers as Every Eval Ever aggregate records, one for each checkpoint and evaluator."""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import xxhash

from evalledger.engine.definition import stored_definition
from evalledger.engine.direction import direction_of
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, NotFoundError, notices
from evalledger.exchange.delivery import require_replaceable
from evalledger.exchange.screening import Screen
from evalledger.exchange.selection import require_standing
from evalledger.importing.candidates import named_aggregates
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import planned, report
from evalledger.store import Catalog, Store, Stored
from evalledger.store.files import save
from evalledger_schemas.base import Record, split_version
from evalledger_schemas.numbers import Number, finite_ends
from evalledger_schemas.options import EeeOptions, ReportOptions
from evalledger_schemas.records import Evaluator, Metric, NumberRecord, Run
from evalledger_schemas.results import Exported
from evalledger_schemas.rules import Rule

Document = dict[str, Any]

SCHEMA_VERSION = "0.3.0"
SOURCE_NAME = "evalledger"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class _ExportedNumber:
    number: Number
    run: Stored[Run]
    rule: Rule
    higher_is_better: bool | None


def _subjects(catalog: Catalog, text: str) -> list[Stored[Any]]:
    """A glob that matches runs and their numbers alike means the runs."""
    try:
        return catalog.select(text, Run)
    except NotFoundError:
        return catalog.select(text, NumberRecord)


def _recorded(opened: Runs, number: Stored[NumberRecord]) -> _ExportedNumber:
    catalog = opened.catalog
    runs = [catalog.get(run, Run) for run in number.record.runs]
    if not statistic_of(number.record).is_aggregate or len({run.record.checkpoint for run in runs}) > 1:
        raise InputError(
            f"{number.label!r} is not the score of one checkpoint, which is all that the format holds."
        )
    return _ExportedNumber(
        catalog.result(number.id),
        runs[0],
        stored_definition(catalog, number.record).rule,
        statistic_of(number.record).direction(opened, number.record),
    )


def _results(store: Store, subjects: Sequence[str], definition: ReportOptions) -> Iterator[_ExportedNumber]:
    """A run gives its named numbers. If it has none, or options are given, it gives what `report` would."""
    runs = Runs(store)
    catalog, given, to_compute = runs.catalog, definition.given(), []
    for subject in (match for text in subjects for match in _subjects(catalog, text)):
        require_standing(catalog, subject)
        if isinstance(subject.record, NumberRecord):
            if given:
                raise InputError(
                    f"{subject.label!r} is a number, which has its rule. Leave out --{next(iter(given))}."
                )
            yield _recorded(runs, subject)
        elif not given and (numbers := named_aggregates(catalog, subject.id)):
            for number in numbers:
                require_standing(catalog, number)
                yield _recorded(runs, number)
        else:
            to_compute.append(subject)
    by_name = {run.label: run for run in to_compute}
    if not to_compute:
        return
    ids = [run.id for run in to_compute]
    plans = (plan for _, plan in planned(runs, ids, definition))
    by_label = {(component.run_id, plan.label): plan for plan in plans for component in plan.components}
    for computed in report(store, ids, definition).numbers:
        if computed.value is not None:
            run = by_name[computed.components[0].run if computed.components else computed.run]
            plan = by_label[run.id, computed.metric]
            yield _ExportedNumber(computed, run, plan.rule, direction_of(runs, plan))


def _name(catalog: Catalog, record_id: str | None) -> str:
    return catalog.get(record_id, Record).label if record_id else UNKNOWN


def _as_texts(fields: Mapping[str, Any]) -> dict[str, str]:
    """The format takes only text for details."""
    return {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in fields.items()
        if value not in (None, {}, [])
    }


def _uncertainty(number: Number) -> Document:
    how = number.uncertainty
    fields: Document = {"num_samples": number.counts.get(number.unit, number.coverage.items.scored)}
    if number.se is not None:
        fields["standard_error"] = {"value": number.se, "method": f"{how.method}, clustered by {how.cluster}"}
    low, high = finite_ends(number.interval) if number.interval else (None, None)
    if low is not None and high is not None:
        fields["confidence_interval"] = {
            "lower": low,
            "upper": high,
            "confidence_level": how.confidence,
            "method": how.method or UNKNOWN,
        }
    return fields


def _metric_config(catalog: Catalog, result: _ExportedNumber) -> Document:
    """Two numbers of one metric may be its mean and its spread, or those of two groups of tasks."""
    number, run, rule = result.number, result.run, result.rule
    evaluator = run.record.evaluator
    declared = catalog.get(evaluator, Evaluator).record.metrics if evaluator else {}
    metric = declared.get(number.metric, Metric())
    title = (number.name or "").removeprefix(f"{run.label}/")
    plain = number.metric if rule.reduce == "mean" else f"{rule.reduce} of {number.metric}"
    if result.higher_is_better is None:
        notices.warning(
            f"run {run.label!r}: the format must say whether a lower {number.metric} is better, and nothing does. It "
            "is written as false, and marked unknown. Declare it with `evl amend RUN --direction METRIC=lower`."
        )
    bounds = (
        {"score_type": "continuous", "min_score": metric.range[0], "max_score": metric.range[1]}
        if metric.range
        else {}
    )
    unknown = {"additional_details": {"direction": UNKNOWN}} if result.higher_is_better is None else {}
    name = title if title and title != number.name else plain
    return {"metric_name": name, "lower_is_better": result.higher_is_better is False, **unknown, **bounds}


def _evaluation_result(catalog: Catalog, result: _ExportedNumber, screen: Screen) -> Document:
    number, run = result.number, result.run.record
    dataset = _name(catalog, run.dataset)
    details = number.model_dump(
        mode="json", include={"name", "run", "slice", "unit", "counts", "coverage", "sensitivity"}
    )
    if catalog.holds(number.id):
        record = catalog.get(number.id, NumberRecord).record
        cited = {"rule": record.rule, "filter": record.filter}
        details |= {
            key: catalog.get(cited_id, Record).record.model_dump(mode="json", exclude_defaults=True)
            for key, cited_id in cited.items()
            if cited_id
        }
    return {
        "evaluation_result_id": number.id,
        "evaluation_name": "/".join([dataset, *(text or UNKNOWN for text in number.slice.values())]),
        "source_data": {"dataset_name": dataset, "source_type": "other"},
        "metric_config": _metric_config(catalog, result),
        "score_details": {
            "score": number.value,
            "details": _as_texts(screen.cut(details)),
            "uncertainty": _uncertainty(number),
        },
        "generation_config": {"additional_details": _as_texts(screen.cut(run.settings))},
    }


def _document(
    catalog: Catalog, results: Sequence[_ExportedNumber], options: EeeOptions, screen: Screen
) -> Document:
    """It depends on the ledger alone, so exporting again gives the same bytes."""
    run = results[0].run.record
    model = _name(catalog, run.checkpoint)
    developer, _, own_name = model.rpartition("/")
    evaluator, version = split_version(_name(catalog, run.evaluator))
    time = max(
        datetime.fromisoformat(catalog.commit_of(result.run.id).time).timestamp() for result in results
    )
    document = {
        "schema_version": SCHEMA_VERSION,
        "evaluation_id": f"{_name(catalog, run.dataset)}/{model.replace('/', '_')}/{time}",
        "retrieved_timestamp": str(time),
        "source_metadata": {
            "source_name": SOURCE_NAME,
            "source_type": "evaluation_run",
            "source_organization_name": options.organization or UNKNOWN,
            "evaluator_relationship": options.relationship,
        },
        "eval_library": {"name": evaluator, "version": version or UNKNOWN},
        "model_info": {
            "name": own_name or model,
            "id": model,
            "developer": developer or UNKNOWN,
            "additional_details": {"deployment_type": UNKNOWN, "model_availability": UNKNOWN},
        },
        "evaluation_results": [_evaluation_result(catalog, result, screen) for result in results],
    }
    return screen.cut(document)


def _place(folder: Path, document: Document) -> Path:
    """The layout of the format's own store: data/BENCHMARK/DEVELOPER/MODEL/UUID.json."""
    model, results = document["model_info"], document["evaluation_results"]
    names = (results[0]["source_data"]["dataset_name"], model["developer"], model["name"])
    digest = xxhash.xxh3_128_digest(
        json.dumps([result["evaluation_result_id"] for result in results]).encode()
    )
    folders = (re.sub(r"[^\w.@-]+", "_", name)[:60].strip(".") or UNKNOWN for name in names)
    return folder.joinpath("data", *folders, f"{uuid.UUID(bytes=digest, version=4)}.json")


def export(store: Store, subjects: Sequence[str], options: EeeOptions) -> Exported:
    """Write one document for each checkpoint and evaluator among these runs or numbers."""
    if not subjects:
        raise InputError("Name the runs or numbers to export. `evl list run` shows the runs.")
    definition = ReportOptions.taken_from(options)
    groups: dict[tuple[str | None, str | None], dict[str, _ExportedNumber]] = defaultdict(dict)
    for result in _results(store, subjects, definition):
        groups[result.run.record.checkpoint, result.run.record.evaluator][result.number.id] = result
    catalog = store.catalog()
    screen = Screen(catalog, "eee", allow_paths=options.allow_paths)
    documents = [_document(catalog, list(group.values()), options, screen) for group in groups.values()]
    output = options.output
    one_file = output.suffix.lower() == ".json" and not output.is_dir()
    if one_file and len(documents) > 1:
        raise InputError(
            f"A file holds one checkpoint under one evaluator, and these make {len(documents)}. Give a folder."
        )
    paths = [output if one_file else _place(output, document) for document in documents]
    for path in paths:
        require_replaceable("eee", path)
    for path, document in zip(paths, documents, strict=True):
        save(path, json.dumps(document, indent=2, allow_nan=False).encode() + b"\n")
    return Exported(form="eee", files=tuple(map(str, paths)))
