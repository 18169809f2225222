"""Two distances side by side: what changed, their values at equal sample sizes, and their test.

`sample_size` is what changes when the larger sets are cut down to the smaller. The other factors are then
switched from A's to B's at equal sizes.
"""

import json
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from statistics import fmean

from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.pairing.content import (
    RERUN,
    combination,
    filter_content,
    name_of,
    policy_content,
    policy_text,
    record_content,
)
from evalledger.pairing.contrast import (
    POPULATION,
    Context,
    Contrast,
    CoverageChange,
    Side,
    State,
    UnpairedError,
)
from evalledger.pairing.matching import OUTPUT_DIGEST
from evalledger.statistics.distance.formulas import VectorSet, measure
from evalledger.statistics.distance.jackknife import Jackknife
from evalledger.statistics.distance.measuring import (
    Clustering,
    PreparedReference,
    require_same_dimensions,
    stored_reference,
)
from evalledger.statistics.distance.samples import Samples, same_extractor
from evalledger_schemas.comparisons import Change, Comparison, Paired
from evalledger_schemas.numbers import Coverage
from evalledger_schemas.records import NumberRecord, Run

DRAWS = 5
_OF_OUTPUTS = frozenset([POPULATION, "checkpoint", "settings", "references", RERUN])
"""The factors that made the candidate. No run has some of them from A and the others from B."""


class DistanceContrast(Contrast):
    """Two distances, compared at equal sample sizes."""

    remainder = "sample_size"

    def __init__(self, a: Side, b: Side, context: Context) -> None:
        super().__init__(a, b, context)
        self._runs, self._records = context.runs, (a.record, b.record)
        self._references = [stored_reference(self._runs, record) for record in self._records]
        self._limits: dict[Hashable, list[int]] = {}
        self._cut = False

    def changes(self) -> list[Change]:
        return self._changes

    @cached_property
    def _changes(self) -> list[Change]:
        runs, (a, b) = self._runs, self._records
        changes = [
            change.model_copy(update={"field": POPULATION}) if change.field == "dataset" else change
            for change in self.lineage_changes()
        ]
        of_a, of_b = map(_definition, self._references)
        changes += (
            Change(field=field, a=of_a[field][1], b=of_b[field][1])
            for field in of_a
            if of_a[field][0] != of_b[field][0]
        )
        same_origin = not any(change.field in _OF_OUTPUTS for change in changes)
        for field, (before, after) in {RERUN: a.runs + b.runs, "reference": a.against + b.against}.items():
            if (field == "reference" or same_origin) and not _same_outputs(runs, before, after):
                changes.append(
                    Change(field=field, a=runs.run(before).name or "", b=runs.run(after).name or "")
                )
        sizes = [
            f"{len(prepared.samples(record.runs[0])):,} against {len(prepared.reference):,}"
            for record, prepared in zip(self._records, self._references, strict=True)
        ]
        return changes + [Change(field=self.remainder, a=sizes[0], b=sizes[1])] * (sizes[0] != sizes[1])

    def value_at(self, state: State) -> float | None:
        if len(state) in (0, len(self.factors)):
            is_b = len(state) == len(self.factors)
            value = self._at_equal_sizes(self._references[is_b], self._records[is_b].runs[0])
            self._cut |= value is not None
            return (self.b if is_b else self.a).value if value is None else value
        outputs = _OF_OUTPUTS.intersection(self.factors)
        return self._mixed(state) if outputs <= state or not outputs & state else None

    def is_cut(self) -> bool:
        return self._cut

    def _mixed(self, state: State) -> float:
        selections = {
            factor: self._references[factor in state].selection
            for factor in ("metric", "filter", "missing", "rule")
        }
        parameters = self._references["instrument" in state].parameters
        selection = replace(
            selections["metric"],
            where=selections["filter"].where,
            rule=selections["rule"].rule.model_copy(update={"missing": selections["missing"].rule.missing}),
            instrument=parameters.instrument,
        )
        evaluated = self._records["evaluator" in state]
        run_id = _bridge(self._runs, self._records[bool(state & _OF_OUTPUTS)].runs[0], evaluated.runs[0])
        reference_id = _bridge(
            self._runs, self._records["reference" in state].against[0], evaluated.against[0]
        )
        prepared = PreparedReference(self._runs, reference_id, selection, parameters)
        value = self._at_equal_sizes(prepared, run_id)
        return prepared.distance(run_id).measured.value if value is None else value

    def _limit(self, prepared: PreparedReference) -> list[int]:
        """The smaller candidate's size and the smaller reference's, under this instrument."""
        parameters = prepared.parameters
        if parameters not in self._limits:
            sizes = []
            for record, recorded in zip(self._records, self._references, strict=True):
                selection = replace(recorded.selection, instrument=parameters.instrument)
                reference = PreparedReference(self._runs, record.against[0], selection, parameters)
                with suppress(InputError):
                    sizes.append((len(reference.samples(record.runs[0])), len(reference.reference)))
            self._limits[parameters] = list(map(min, zip(*sizes, strict=True)))
        return self._limits[parameters]

    def _at_equal_sizes(self, prepared: PreparedReference, run_id: str) -> float | None:
        """The mean over seeded subsamples. None if nothing needs cutting: a mean of pairs has no size bias."""
        statistic = prepared.parameters.statistic
        if statistic == "paired":
            return None
        sets, limits = (prepared.samples(run_id), prepared.reference), self._limit(prepared)
        if all(len(samples) <= limit for samples, limit in zip(sets, limits, strict=True)):
            return None
        require_same_dimensions(*sets)
        draws = zip(*map(_subsamples, sets, limits), strict=True)
        return fmean(measure(statistic, *clouds).value for clouds in draws)

    def test(self) -> Paired:
        """The jackknife's test under B's definition or, if that cannot serve both, under A's."""
        runs, ids = self._runs, [record.runs[0] for record in self._records]
        if POPULATION in self.factors:
            raise UnpairedError("the candidates were asked for different datasets")
        refusals = []
        for record, prepared in zip(self._records[::-1], self._references[::-1], strict=True):
            try:
                measured = [_under_evaluator(runs, run_id, record) for run_id in ids]
                test = Jackknife(runs, prepared, measured).test(*measured)
            except InputError as error:
                refusals.append(error)
            else:
                bridges = tuple(runs.run(run_id).name for run_id in measured if run_id not in ids)
                return test.model_copy(update={"bridges": bridges})
        raise UnpairedError(refusals[0].cause)

    def coverages(self, comparison: Comparison) -> Iterator[CoverageChange]:
        yield from super().coverages(comparison)
        if comparison.paired:
            # Under `paired`, what a candidate has no row for shows in the reference, as rows with no partner.
            before, after = (
                Coverage.model_validate(side.number.details["reference_coverage"])
                for side in (self.a, self.b)
            )
            yield CoverageChange(before.share, after.share, " in the reference")


def _definition(prepared: PreparedReference) -> dict[str, tuple[Hashable, str]]:
    """For each factor of a distance's definition, its content and how to show it."""
    selection, parameters = prepared.selection, prepared.parameters
    instrument = f"{parameters.statistic}:{parameters.instrument.name}"
    instrument += " by position" * (parameters.pair_by == "position")
    missing = selection.rule.missing
    rule = json.dumps(
        selection.rule.model_dump(include={"time", "min_coverage"}, exclude_defaults=True), sort_keys=True
    )
    return {
        "metric": (selection.metric, selection.metric or "features"),
        "instrument": (instrument, instrument),
        "filter": (filter_content(selection.where), selection.where or "none"),
        "missing": (policy_content(missing), policy_text(missing)),
        "rule": (rule, rule),
    }


def _subsamples(samples: Samples, size: int) -> Iterator[VectorSet]:
    whole, clustering = VectorSet(samples.vectors), Clustering.of(samples)
    for seed in range(DRAWS):
        yield whole if len(samples) <= size else VectorSet(samples.vectors[clustering.subsample(size, seed)])


def _under_evaluator(runs: Runs, run_id: str, record: NumberRecord) -> str:
    run = runs.run(run_id)
    if same_extractor(runs.catalog, run, runs.run(record.runs[0]), record.metric):
        return run_id
    if not run.checkpoint:
        raise InputError(f"run {run.name!r} has no checkpoint, by which to find it under the other evaluator")
    return _bridge(runs, run_id, record.runs[0])


def _bridge(runs: Runs, outputs_id: str, evaluated_id: str) -> str:
    """A run with the outputs of one run and the evaluator of another."""
    outputs = runs.run(outputs_id)
    wanted = record_content(runs.catalog, runs.run(evaluated_id).evaluator)

    def fits(run_id: str) -> bool:
        evaluator = record_content(runs.catalog, runs.run(run_id).evaluator)
        return evaluator == wanted and _same_outputs(runs, outputs_id, run_id)

    if given := next(filter(fits, (outputs_id, evaluated_id)), None):
        return given
    # With neither known, any run with the same keys would pass for a bridge.
    known = outputs.checkpoint or outputs.dataset
    bridges = [
        run
        for run in runs.catalog.current(Run)
        if known and not runs.catalog.retracted_in(run.id) and fits(run.id)
    ]
    if len({run.record.table_digests() for run in bridges}) != 1:
        evaluator = name_of(runs.catalog, runs.run(evaluated_id).evaluator)
        raise InputError(f"no one run has the outputs of {outputs.name!r} under the evaluator {evaluator!r}")
    return bridges[0].id


def _same_outputs(runs: Runs, a_id: str, b_id: str) -> bool:
    """Whether two runs can only differ in their evaluator."""
    a, b = runs.run(a_id), runs.run(b_id)
    if _origin(runs, a) != _origin(runs, b) or a.levels != b.levels:
        return False
    if record_content(runs.catalog, a.evaluator) == record_content(runs.catalog, b.evaluator):
        return a.table_digests() == b.table_digests()
    tables = [runs.table(run.evidence) for run in (a, b)]
    columns = [*a.levels, *(name for name in [OUTPUT_DIGEST] if all(name in table.names for table in tables))]
    return all(
        tables[0].column(name).cast("string").equals(tables[1].column(name).cast("string"))
        for name in columns
    )


def _origin(runs: Runs, run: Run) -> tuple[Hashable, ...]:
    """What made the outputs: the dataset, checkpoint, settings and references."""
    return (record_content(runs.catalog, run.dataset), *combination(runs.catalog, run)[:3])
