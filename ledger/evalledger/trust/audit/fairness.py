"""Checks that numbers which stand side by side can be compared."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from evalledger.engine.definition import stored_definition
from evalledger.errors import DamageError, InputError, listing
from evalledger.pairing.content import filter_content, name_of, policy_content, rule_content
from evalledger.pairing.matching import Populations
from evalledger.statistics.derived.statistic import compared_within, innermost
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.store import Stored
from evalledger.trust.audit.scope import Citation, Fault, Scope, grouped, named
from evalledger.views.wording import counted
from evalledger_schemas.base import Record, split_version
from evalledger_schemas.numbers import Alternative, Number
from evalledger_schemas.records import Dataset, Filter, NumberRecord, References, Run
from evalledger_schemas.rules import REVIEWER


@dataclass(frozen=True)
class _CitedCell:
    """A cited number with its runs, or one side of a difference."""

    citation: Citation
    number: Number
    runs: Sequence[Stored[Run]]
    system: Hashable
    """Who is scored: a checkpoint with its settings."""
    label: str
    record: NumberRecord
    """The cited number's own or, where that is derived, an input's."""


@dataclass(frozen=True)
class _CitedColumn:
    """Cells that a reader will compare: one metric and slice of a table, or the sides of a difference."""

    title: str
    cells: Sequence[_CitedCell]
    paired: bool = False
    """Whether the cells are the sides of one difference."""


def side_by_side(scope: Scope) -> Iterator[Fault]:
    """Check each column for mixed evaluators, for unequal populations, budgets or sizes, and for a fragile order."""
    populations, definitions = Populations(scope.reconstructor.runs), dict[Hashable, Hashable]()
    for column in _columns_of(scope):
        yield from _mixed_evaluators(scope, column)
        if statistic_of(column.cells[0].record).is_between_sets:
            yield from _unequal_sample_size(scope, column)
        else:
            yield from _unequal_populations(scope, column, populations)
        yield from _unequal_budget(scope, column)
        yield from _fragile_ranking(scope, column, definitions)


def _columns_of(scope: Scope) -> Iterator[_CitedColumn]:
    """The columns among the cited numbers."""

    catalog = scope.catalog

    reconstructor = Reconstructor(scope.store)

    @cache
    def result(number_id: str) -> Number:
        """With its values without each reviewer, which the journal does not keep."""
        number, stored = catalog.result(number_id), catalog.get(number_id, NumberRecord)
        if any(REVIEWER in run.record.levels for run in scored(stored.record.runs)[0]):
            with suppress(DamageError, InputError):  # The audit reports either.
                fresh = statistic_of(stored.record).sensitivity(reconstructor.recompute(stored, brief=True))
                return number.model_copy(update={"sensitivity": fresh.sensitivity})
        return number

    @cache
    def scored(run_ids: tuple[str, ...]) -> tuple[list[Stored[Run]], Hashable]:
        """The runs, and the system that they score."""
        runs = [catalog.get(run_id, Run) for run_id in run_ids]
        first = runs[0].record
        return runs, (
            scope.content(first.checkpoint) or runs[0].id,
            json.dumps(first.settings, sort_keys=True),
        )

    def cell(citation: Citation, number: Stored[NumberRecord], run_ids: Sequence[str] = ()) -> _CitedCell:
        runs, system = scored(tuple(run_ids) or number.record.runs)
        label = None if run_ids else number.record.name
        return _CitedCell(citation, result(number.id), runs, system, label or runs[0].label, number.record)

    def heading(pair: tuple[Citation, Stored[NumberRecord]]) -> Hashable:
        record = pair[1].record
        return record.statistic, catalog.result(pair[1].id).metric, frozenset(record.slice.items())

    def columns(title: str, pairs: Iterable[tuple[Citation, Stored[NumberRecord]]]) -> Iterator[_CitedColumn]:
        measured = (
            pair for pair in pairs if pair[1].record.runs and statistic_of(pair[1].record).is_of_checkpoint
        )
        for alike in grouped(measured, heading).values():
            if len(alike) > 1:
                yield _CitedColumn(title, [cell(*pair) for pair in alike])

    # A derived number stands in a table for its inputs.
    for table, citations in grouped(scope.citations, lambda citation: citation.table).items():
        if table:
            yield from columns(
                table, ((cited, given) for cited in citations for given in innermost(catalog, cited.number))
            )
    for number, (first, *_) in scope.numbers:
        for compared in compared_within(catalog, number):
            yield from columns(f"the {named(number)}", ((first, given) for given in compared))
        for given in innermost(catalog, number):
            if statistic_of(given.record).is_difference:
                sides = [cell(first, given, run_ids) for run_ids in (given.record.against, given.record.runs)]
                yield _CitedColumn(f"the {named(given)}", sides, paired=True)


Trait = Callable[[_CitedCell], Hashable]
Disparity = tuple[_CitedCell, _CitedCell, str]
"""The cell at fault, the one that it stands beside, and the message."""


def _faults_among(
    scope: Scope,
    code: str,
    cells: Sequence[_CitedCell],
    find: Callable[[Sequence[_CitedCell]], Disparity | None],
) -> Iterator[Fault]:
    """The first disparity, and the next while they are waived: one cell's waiver does not cover another's."""
    while cells and (disparity := find(cells)):
        odd, other, message = disparity
        holders = [_holders(scope, cell) for cell in (odd, other)]
        yield Fault(code, [*holders[0], *holders[1]], message, [odd.citation, other.citation])
        accepted = {
            cell.citation.number.id
            for cell, records in zip((odd, other), holders, strict=True)
            if any(code in scope.catalog.waivers(stored.id) for stored in records)
        }
        cells = [cell for cell in cells if accepted and cell.citation.number.id not in accepted]


def _holders(scope: Scope, cell: _CitedCell) -> list[Stored[Record]]:
    return [cell.citation.number, *(stored for run in cell.runs for stored in scope.lineage(run.id))]


def _odd_pair(
    cells: Sequence[_CitedCell], trait: Trait, family: Trait
) -> tuple[_CitedCell, _CitedCell] | None:
    """Two cells that invite a comparison and differ in a trait.

    A grid in which every system has every trait is fair. So are a system's own cells from different families,
    such as one model on several benchmarks.
    """
    distinct = {key: same[0] for key, same in grouped(cells, lambda cell: (cell.system, trait(cell))).items()}
    traits = {
        system: frozenset(value for _, value in keys)
        for system, keys in grouped(distinct, lambda key: key[0]).items()
    }
    every = {value for _, value in distinct}
    if len(every) == 1 or (len(traits) > 1 and all(values == every for values in traits.values())):
        return None
    families = {key: family(cell) for key, cell in distinct.items()}
    mixed = {
        name for name, keys in grouped(distinct, families.get).items() if len({key[1] for key in keys}) > 1
    }
    trait_sets = set(traits.values())

    @cache
    def unshared(values: frozenset[Hashable]) -> set[Hashable]:
        """Those of a system's traits that are lacking in some system with a trait of its own."""
        return {value for others in trait_sets if not others <= values for value in values - others}

    for a in (key for key in distinct if families[key] in mixed or key[1] in unshared(traits[key[0]])):
        for b in distinct:
            if a[1] != b[1] and (
                families[a] == families[b] or (a[1] not in traits[b[0]] and b[1] not in traits[a[0]])
            ):
                return distinct[a], distinct[b]
    return None


def _uneven(
    scope: Scope,
    code: str,
    column: _CitedColumn,
    trait: Trait,
    family: Trait,
    say: Callable[[_CitedCell], str],
    advice: str,
) -> Iterator[Fault]:
    def find(cells: Sequence[_CitedCell]) -> Disparity | None:
        if not (pair := _odd_pair(cells, trait, family)):
            return None
        a, b = pair
        return b, a, f"In {column.title}, {a.label!r} {say(a)}, and {b.label!r} {say(b)}. {advice}"

    return _faults_among(scope, code, column.cells, find)


def _names(scope: Scope, cell: _CitedCell, field: str) -> list[str]:
    return sorted({name_of(scope.catalog, getattr(run.record, field)) or "unknown" for run in cell.runs})


def _families(scope: Scope, field: str) -> Trait:
    return lambda cell: frozenset(split_version(name)[0] for name in _names(scope, cell, field))


def _evaluators(scope: Scope, cell: _CitedCell) -> Hashable:
    return frozenset(scope.content(run.record.evaluator) for run in cell.runs)


def _mixed_evaluators(scope: Scope, column: _CitedColumn) -> Iterator[Fault]:
    return _uneven(
        scope,
        "mixed-evaluators",
        column,
        lambda cell: _evaluators(scope, cell),
        _families(scope, "evaluator"),
        lambda cell: f"is scored by {listing(_names(scope, cell, 'evaluator'))}",
        "A difference between them may be the evaluator's. Score all with one version, and see `evl compare`.",
    )


def _is_on_one_roster(scope: Scope, column: _CitedColumn) -> bool:
    """Whether every run was asked for the items of one roster, so that none needs to be opened again."""
    datasets = {run.record.dataset for cell in column.cells for run in cell.runs}
    if column.paired or len(datasets) > 1 or not (dataset := datasets.pop()):
        return False
    record = scope.catalog.get(dataset, Dataset).record
    listed = record.keys if record.items else ()
    return all(
        cell.runs[0].record.item in listed and not cell.number.coverage.items.outside_roster
        for cell in column.cells
    )


def _unequal_populations(scope: Scope, column: _CitedColumn, populations: Populations) -> Iterator[Fault]:
    condition = cache(filter_content)
    datasets, one_roster = _families(scope, "dataset"), _is_on_one_roster(scope, column)

    def where(cell: _CitedCell) -> str | None:
        return scope.catalog.get(cell.record.filter, Filter).record.where if cell.record.filter else None

    def population(cell: _CitedCell) -> Hashable:
        asked = None if one_roster else frozenset(populations.of(run.id) for run in cell.runs)
        return asked, condition(where(cell)), cell.number.coverage.items.expected

    def say(cell: _CitedCell) -> str:
        items = populations.size(cell.runs[0].id) if column.paired else cell.number.coverage.items.expected
        narrowed = f" where {where(cell)}" if where(cell) else ""
        return f"is over {counted(items, 'item')} of {listing(_names(scope, cell, 'dataset'))}{narrowed}"

    advice = (
        "It is over the shared items alone: say so, or score the rest."
        if column.paired
        else "These are not the same items. Report all on one population, or cite `evl compare` on the shared items."
    )
    return _uneven(
        scope,
        "unequal-populations",
        column,
        population,
        lambda cell: (datasets(cell), condition(where(cell))),
        say,
        advice,
    )


def _unequal_budget(scope: Scope, column: _CitedColumn) -> Iterator[Fault]:
    def budget(cell: _CitedCell) -> str:
        cited = (
            scope.catalog.get(run.record.references, References) for run in cell.runs if run.record.references
        )
        stated = {
            f"{key}={json.dumps(value, sort_keys=True)}"
            for references in cited
            for key, value in references.record.budget.items()
        }
        return ", ".join(sorted(stated))

    # A run with no references is reported as `unpinned`.
    known = [cell for cell in column.cells if any(run.record.references for run in cell.runs)]
    return _uneven(
        scope,
        "unequal-budget",
        _CitedColumn(column.title, known),
        budget,
        _families(scope, "dataset"),
        lambda cell: f"had {budget(cell) or 'no stated budget'}",
        "Give all the same reference budget, or show each one's beside its result.",
    )


def _unequal_sample_size(scope: Scope, column: _CitedColumn) -> Iterator[Fault]:
    def sizes(cell: _CitedCell) -> str:
        both = cell.number.details.get("sample_sizes")
        return " against ".join(map(str, both)) if isinstance(both, list) else ""

    return _uneven(
        scope,
        "unequal-sample-size",
        column,
        sizes,
        lambda cell: cell.record.against,
        lambda cell: f"has {sizes(cell)} samples",
        "A distance's bias depends on the sample size. Compute all at one size.",
    )


def _fragile_ranking(scope: Scope, column: _CitedColumn, known: dict[Hashable, Hashable]) -> Iterator[Fault]:
    """`known` keeps the definitions, which a run's metrics and slices share."""

    def definition(cell: _CitedCell) -> Hashable:
        if (key := (cell.record.runs, cell.record.rule, cell.record.filter)) not in known:
            stated = stored_definition(scope.catalog, cell.record)
            rule = rule_content(stated.rule, cell.runs[0].record.levels), policy_content(stated.rule.missing)
            known[key] = rule, stated.where, _evaluators(scope, cell), _families(scope, "dataset")(cell)
        return known[key]

    advice = "Report both, or claim no order."
    if column.paired:
        citation, number = column.cells[0].citation, column.cells[0].number
        if changes := [
            alternative.change
            for alternative in number.sensitivity
            if alternative.value * (number.value or 0) < 0
        ]:
            message = f"The {named(citation.number)} changes sign under {listing(changes)}. {advice}"
            yield Fault("fragile-ranking", [citation.number], message, [citation])
        return

    def find(cells: Sequence[_CitedCell]) -> Disparity | None:
        if not (reversal := next(_reversals(cells), None)):
            return None
        change, low, high = reversal
        order = f"{high.label!r} is above {low.label!r}, but below it under {change}"
        return high, low, f"In {column.title}, {order}. {advice}"

    # The order of a derived number's inputs, such as its seeds, is no claim.
    shown = (cell for cell in column.cells if cell.number.id == cell.citation.number.id)
    for cells in grouped(shown, definition).values():
        yield from _faults_among(scope, "fragile-ranking", cells, find)


def _reversals(cells: Sequence[_CitedCell]) -> Iterator[tuple[str, _CitedCell, _CitedCell]]:
    """The neighbours that swap places under another choice. If any two systems swap, so do two neighbours."""
    alternatives = {other.change: other for cell in cells for other in cell.number.sensitivity}
    for change, alternative in alternatives.items():
        known = [
            (cell.number.value or 0.0, other, cell)
            for cell in cells
            if (other := _under(cell.number, alternative)) is not None
        ]
        for (_, was_low, low), (_, was_high, high) in pairwise(sorted(known, key=lambda row: row[:2])):
            if was_low > was_high and low.system != high.system:
                yield change, low, high


def _under(number: Number, alternative: Alternative) -> float | None:
    """A number's value under the same choice as `alternative`. With no missing row, no policy moves it."""
    unmoved = number.value if alternative.choice.option == "missing" and not number.coverage.missing else None
    return next((other.value for other in number.sensitivity if other.change == alternative.change), unmoved)
