"""What counts as the same, and how a change is worded.

Rules, filters and pinned records are compared by content, and anything else by name.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from evalledger import identity
from evalledger.engine.missing import by_key, spelt
from evalledger.identity import defining_fields
from evalledger.store import Catalog, Stored
from evalledger_schemas.base import short_id, split_version
from evalledger_schemas.numbers import Lineage, Number
from evalledger_schemas.records import Evaluator, NumberRecord, Pinnable, Run
from evalledger_schemas.rules import MissingPolicy, Rule

if TYPE_CHECKING:  # `report` needs this module, and none of the models of a comparison
    from evalledger_schemas.comparisons import Change

RUN_FACTORS = ("checkpoint", "settings", "references", "evaluator")
RERUN = "rerun"
"""The factor by which two runs differ when nothing that they cite does."""
CITED = ("dataset", "checkpoint", "references", "evaluator")
Combination = tuple[Hashable, ...]

# These say how sure a value is or how to read it, and never what it is.
_NOT_ARITHMETIC = {
    "kind",
    "name",
    "based_on",
    "adjudications",
    "missing",
    "cluster",
    "confidence",
    "higher_is_better",
    "slice_columns",
}


# An imported evaluator is named HARNESS/TASK@VERSION, and its settings hold its scorers.
_IMPORTED_EVALUATOR = re.compile(r"(?:inspect|inspect_ai|lm-eval|lm_eval|helm)/.+@([^@~]+)(?:~[0-9a-f]{6})?")


def harness_version(evaluator: str | None) -> str | None:
    """The version in an imported evaluator's name. It is no part of the content: the scorers are."""
    match = _IMPORTED_EVALUATOR.fullmatch(evaluator or "")
    return match[1] if match else None


def record_content(catalog: Catalog, record_id: str | None) -> Hashable:
    """A value that is equal for two datasets, checkpoints, references or evaluators with the same content."""
    if record_id is None:
        return None
    record = catalog.get(record_id, Pinnable).record
    if isinstance(record, Evaluator) and record.metrics:
        record = record.undirected()
        record_id = identity.record_id(record)
    if (
        isinstance(record, Evaluator)
        and not record.pinned
        and record.settings
        and harness_version(record.name)
    ):
        return _text(defining_fields(record) | {"name": split_version(record.name or "")[0]})
    if not record.pinned:
        return record_id
    fields = defining_fields(record) | {"name": None}
    parents = {
        field: [record_content(catalog, parent) for parent in ids] for field, ids in record.parents().items()
    }
    return _text(fields | parents)


def grades_itself(catalog: Catalog, run: Run) -> bool:
    """Whether its imported evaluator names the model under test as the grader."""
    if not run.evaluator or not harness_version(name_of(catalog, run.evaluator)):
        return False
    models = catalog.get(run.evaluator, Evaluator).record.settings.get("models")
    grader = models.get("grader") if isinstance(models, dict) else None
    grader = grader.get("model") if isinstance(grader, dict) else grader
    # A checkpoint's name may go on with what picks its weights.
    return isinstance(grader, str) and f"{name_of(catalog, run.checkpoint)}@".startswith(f"{grader}@")


def combination(catalog: Catalog, run: Run) -> Combination:
    """The content of each of `RUN_FACTORS`."""
    return tuple(
        _text(run.settings) if factor == "settings" else record_content(catalog, getattr(run, factor))
        for factor in RUN_FACTORS
    )


class BridgeCandidates:
    """The runs that may serve as bridges: the ledger's current ones, or those of them that are `within`."""

    def __init__(self, catalog: Catalog, within: Collection[str] | None = None) -> None:
        self._catalog, self._within = catalog, within

    @cached_property
    def by_combination(self) -> dict[Combination, list[Stored[Run]]]:
        """The runs with each combination, lowest id first."""
        found = defaultdict(list)
        for stored in sorted(self._catalog.current(Run), key=lambda run: run.id):
            if self._within is None or stored.id in self._within:
                found[combination(self._catalog, stored.record)].append(stored)
        return dict(found)


def name_of(catalog: Catalog, record_id: str | None) -> str | None:
    """The name of a record that a run cites, if it cites one."""
    return catalog.get(record_id, Pinnable).record.name if record_id else None


def filter_content(where: str | None) -> Hashable:
    """A value that is equal for two spellings of one filter."""
    if where is None:
        return None
    from evalledger.expressions.parsing import parse

    return parse(where, "filter").sql


def slice_content(record: NumberRecord, rule: Rule) -> Hashable:
    """A value that is equal for two numbers whose slices are cut in the same way."""
    return frozenset(
        (column, text, filter_content(rule.slice_columns.get(column)))
        for column, text in record.slice.items()
    )


def policy_content(policy: MissingPolicy | None) -> Hashable:
    """A value that is equal for two spellings of one missing policy."""
    return frozenset(by_key(policy).items())


def rule_content(rule: Rule, levels: tuple[str, ...]) -> Hashable:
    """A value that is equal for two rules with the same arithmetic. A unit is spelt out as its steps."""
    fields = {key: value for key, value in defining_fields(rule).items() if key not in _NOT_ARITHMETIC}
    if rule.unit in levels and not rule.parts and not (rule.time and rule.time.interval):
        pers = levels[levels.index(fields.pop("unit")) : -1]
        fields |= {"steps": [{"per": per} for per in reversed(pers)]} if pers else {}
    return _text(fields)


def run_changes(catalog: Catalog, a: Run, b: Run) -> "list[Change]":
    """Those of two runs' dataset, checkpoint, references, evaluator and settings whose content differs."""
    from evalledger_schemas.comparisons import Change

    changes = []
    for field in CITED:
        ids = getattr(a, field), getattr(b, field)
        if record_content(catalog, ids[0]) != record_content(catalog, ids[1]):
            names = [name_of(catalog, cited) or "unknown" for cited in ids]
            if names[0] == names[1] and all(ids):
                names = [f"{name} ({short_id(cited)})" for name, cited in zip(names, ids, strict=True)]
            changes.append(Change(field=field, a=names[0], b=names[1]))
    if _text(a.settings) != _text(b.settings):
        changes.append(settings_change(a.settings, b.settings))
    return changes


def settings_change(a: Mapping[str, object], b: Mapping[str, object]) -> "Change":
    """The settings that differ, as each side has them."""
    from evalledger_schemas.comparisons import Change

    def differing(settings: Mapping[str, object], others: Mapping[str, object]) -> str:
        shown = (
            f"{key}={json.dumps(value, ensure_ascii=False)}"
            for key, value in settings.items()
            if repr(others.get(key, ...)) != repr(value)
        )
        return ", ".join(shown) or "none"

    a, b = flat_settings(a), flat_settings(b)
    return Change(field="settings", a=differing(a, b), b=differing(b, a))


def flat_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under its path, such as `generate.temperature` or `steps.0.solver`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        holds_tables = isinstance(value, list) and any(isinstance(member, dict) for member in value)
        members = {str(place): member for place, member in enumerate(value)} if holds_tables else value
        nested = members and isinstance(members, dict)
        flat |= flat_settings(members, f"{prefix}{key}.") if nested else {prefix + key: value}
    return flat


def lineage_of(catalog: Catalog, run_ids: Iterable[str]) -> Lineage:
    """The names of what some runs cite, joined by + where they differ, and the settings that all of them share."""
    runs = [catalog.get(run_id, Run).record for run_id in run_ids]
    names = {
        field: "+".join(sorted({name_of(catalog, getattr(run, field)) or "" for run in runs} - {""})) or None
        for field in CITED
    }
    first, *others = [flat_settings(run.settings) for run in runs] or [{}]
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    return Lineage(names, shared)


def with_lineage(catalog: Catalog, record: NumberRecord, number: Number) -> Number:
    """The number, with the lineage of its record's runs."""
    return number.model_copy(update={"lineage": lineage_of(catalog, record.runs)})


def policy_text(policy: MissingPolicy | None) -> str:
    """A missing policy as `--missing` takes it."""
    if isinstance(policy, dict):
        return ",".join(f"{key}={spelt(treatment)}" for key, treatment in policy.items())
    return "none" if policy is None else spelt(policy)


def _text(fields: dict[str, Any]) -> str:
    return json.dumps(fields, sort_keys=True)
