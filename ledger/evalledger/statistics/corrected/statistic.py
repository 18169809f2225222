"""The statistic `corrected`: what people would have said of all of a judge's items, or of a difference."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from evalledger.documents import validated
from evalledger.engine.definition import plan_over
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, direction_of
from evalledger.engine.evaluation import Slice
from evalledger.engine.runs import Runs
from evalledger.engine.summary import counts_and_coverage, precision_of
from evalledger.engine.uncertainty.differences import paired_test
from evalledger.engine.uncertainty.intervals import Ends
from evalledger.identity import record_id
from evalledger.pairing.content import (
    filter_content,
    name_of,
    policy_content,
    policy_text,
    record_content,
    rule_content,
    slice_content,
)
from evalledger.pairing.contrast import Context, Contrast, CoverageChange, Side, State, UnpairedError
from evalledger.pairing.matching import Matcher, is_remeasurement
from evalledger.statistics.corrected.items import Correction, LabelledItems, LabelledRun, people_of
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.statistics.report import ComputedNumber, filled_name, lineage_fields, slice_fields
from evalledger.statistics.unpaired import constant_test
from evalledger.views.charts import Chart, PlottedValue, forest
from evalledger.views.wording import correction_facts, counted, figure, unit_noun
from evalledger_schemas.comparisons import Change, Comparison, Paired, SliceComparison
from evalledger_schemas.numbers import REVISION, Number, Uncertainty
from evalledger_schemas.options import slice_names
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import Rule

_ROLES = ("baseline", "candidate")
"""The inputs of a difference: A and B."""
_DEFINING = {"evaluator", "metric", "rule", "filter", "missing"}


def corrected_number(record: NumberRecord, correction: Correction) -> Number:
    """A correction as a number. The counts and coverage are the judge's, and for a difference B's."""
    side, confidence = correction.sides[-1], correction.rule.confidence
    fields: dict[str, Any] = {
        "id": record_id(record),
        "name": record.name,
        "run": " - ".join(items.run.run.name or "" for items in correction.sides[::-1]),
        "metric": f"corrected({side.run.source.label})",
        "slice": record.slice,
        "sensitivity": (),
        **counts_and_coverage(side.evaluation),
    }
    if side.obstacle:
        nothing = Uncertainty(confidence=confidence, cluster=None, clusters=0, note=side.obstacle)
        return Number(value=None, se=None, interval=None, uncertainty=nothing, **fields)
    judge = side.evaluation.value or 0.0
    if correction.sides[1:]:
        judge -= correction.sides[0].evaluation.value or 0.0
        alone = paired_test(judge, correction.judge_spread, confidence, REVISION, linear=True).precision
    else:
        alone = precision_of(side.evaluation, judge, REVISION)
    number = Number(
        value=correction.corrected.value,
        se=correction.corrected.total_se,
        interval=correction.interval(confidence),
        uncertainty=correction.uncertainty,
        details=correction.details((judge, alone.interval)),
        **fields,
    )
    test = constant_test(Recomputed(record, number, correction), 0.0) if correction.sides[1:] else None
    return number.model_copy(update={"p": test.p}) if test else number


class Corrected(Statistic[Correction]):
    """What `report --corrected-by` computes and, with two of those as its inputs, `compare --corrected-by`."""

    name = "corrected"

    def _correction(self, inputs: Inputs, record: NumberRecord) -> Correction:
        if record.inputs:
            cited = (inputs.catalog.get(record.inputs[role], NumberRecord).record for role in _ROLES)
            a, b = (self._correction(inputs, side).sides[0] for side in cited)
            return Correction.between(a, b, same_items=bool(record.parameters.get("same_items")))
        run = inputs.shared(
            record_id(record.model_copy(update={"name": None, "slice": {}})),
            partial(LabelledRun, inputs.runs_for(record), inputs.definition(record), record),
        )
        return Correction([run.slice(record.slice)])

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Correction]:
        correction = self._correction(inputs, record)
        number = corrected_number(record, correction)
        return Recomputed(record, number, correction, 1e-10 * max(abs(number.value or 0), number.se or 0))

    def describe(self, inputs: Inputs, fresh: Recomputed[Correction]) -> str:
        correction, number = fresh.workings, fresh.number
        run = correction.sides[-1].run
        if number.value is None:
            return f"No corrected value: {number.uncertainty.note}."
        details: dict[str, Any] = number.details
        conditions = [
            f"{column} is {'unknown' if text is None else text}" for column, text in number.slice.items()
        ]
        conditions += filter(None, [run.definition.where])
        missing = sum(number.coverage.missing.values())
        return "".join(
            [
                f"The difference {number.run} in the" if correction.sides[1:] else "The",
                f" people's mean of {run.source.label} over {counted(details['items'], unit_noun(run.level))}",
                f" with equal weight per {number.unit}" * (number.unit != run.level),
                f" where {' and '.join(conditions)}" * bool(conditions),
                f", estimated by prediction-powered inference (PPI++) from the judge's {run.whole.plan.label} and ",
                f"{counted(details['labels'], 'label')} in {' and '.join(details['corrected_by'])}",
                f", taken as drawn in equal numbers from each {details['drawn_within']}"
                * bool(details["drawn_within"]),
                f", with responses settled as {correction.rule.responses}" * bool(correction.rule.responses),
                f"; the judge's weight is {' and '.join(map(figure, details['lambda']))}, and ",
                f"it has {counted(missing, 'missing row')} (policy: {policy_text(correction.rule.missing)})."
                if missing
                else "none of its rows is missing.",
                f" However, {correction.suspicion}." * bool(correction.suspicion),
            ]
        )

    def interval(self, fresh: Recomputed[Correction], confidence: float) -> Ends | None:
        return fresh.workings.interval(confidence) if fresh.number.interval else None

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        """That of the people's metric, on whose scale the number is."""
        if record.inputs:
            return self.direction(
                runs, runs.catalog.get(record.inputs[_ROLES[1]], NumberRecord).record, given
            )
        people = people_of(record)
        plan = plan_over(runs, {None: people.run_id}, people.column, None, Rule(value=people.value), None)
        return direction_of(runs, plan, given)

    def definition(self, runs: Runs, record: NumberRecord) -> dict[str, Hashable]:
        """Each run has labels of its own, which must follow one protocol."""
        protocols = tuple(
            record_content(runs.catalog, runs.run(run_id).evaluator) for run_id in record.against
        )
        return super().definition(runs, record) | {
            "reference": protocols,
            "baseline": record.inputs.get(_ROLES[0]),
        }

    def columns(self, record: NumberRecord) -> tuple[str, ...]:
        return () if record.inputs else tuple(sorted(people_of(record).columns))

    def contrast(self, a: Side, b: Side, context: Context) -> Contrast | None:
        return None if a.record.inputs or b.record.inputs else _CorrectedContrast(a, b, context)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        from evalledger.statistics.queries import corrected_query

        return corrected_query(inputs, record, self._correction(inputs, record), locate, dialect)

    def charts(self, fresh: Recomputed[Correction], most_dots: int) -> Iterator[Chart]:
        number = fresh.number
        details: dict[str, Any] = number.details
        if not details:
            return
        rows = [PlottedValue("corrected", number.value, number.interval)]
        for name in ("people", "judge"):
            ends = details[name]["interval"]
            interval = ends and (
                -math.inf if ends[0] is None else ends[0],
                math.inf if ends[1] is None else ends[1],
            )
            rows.append(PlottedValue(f"{name} alone", details[name]["value"], interval, "aside"))
        caption = f"People labelled {details['labels']:,} of {details['items']:,} items. The judge is on its own scale."
        guide = 0.0 if fresh.record.inputs else None
        yield forest("correction", "The judge, corrected by people", caption, number.metric, rows, guide)


def _factors(side: Side, runs: Runs) -> dict[str, tuple[Hashable, str]]:
    """For each thing beside the judge's lineage that can set two numbers apart, its content and how to show it."""
    run: LabelledRun = side.workings.sides[0].run
    rule, where, protocol = run.definition.rule, run.definition.where, run.people_run.evaluator
    cuts = [f"{column}={text}" for column, text in side.record.slice.items()]
    return {
        "evaluator": (record_content(runs.catalog, protocol), name_of(runs.catalog, protocol) or "unknown"),
        "metric": (run.source.label, run.source.label),
        "judge's metric": (run.whole.plan.label, run.whole.plan.label),
        "filter": (
            (filter_content(where), slice_content(side.record, rule)),
            ", ".join(filter(None, [where, *cuts])) or "none",
        ),
        "missing": (policy_content(rule.missing), policy_text(rule.missing)),
        "rule": (
            rule_content(rule.model_copy(update={"value": None}), run.run.levels),
            f"unit={side.number.unit}" + f" responses={rule.responses}" * bool(rule.responses),
        ),
    }


class _CorrectedContrast(Contrast):
    """Two corrected means. The people are the evaluator here, so a change of judge alone leaves them comparable."""

    has_rows = True

    def __init__(self, a: Side, b: Side, context: Context) -> None:
        super().__init__(a, b, context)
        self._items: list[LabelledItems] = [side.workings.sides[0] for side in (a, b)]
        self._same_items = context.options.same_items

    def changes(self) -> list[Change]:
        changes = [
            change.model_copy(update={"field": "judge"}) if change.field == "evaluator" else change
            for change in self.lineage_changes()
        ]
        of_a, of_b = (_factors(side, self.context.runs) for side in (self.a, self.b))
        changes += (
            Change(field=key, a=of_a[key][1], b=of_b[key][1]) for key in of_a if of_a[key][0] != of_b[key][0]
        )
        if not changes and (self.a.record.runs, self.a.record.against) != (
            self.b.record.runs,
            self.b.record.against,
        ):
            a, b = (f"{items.run.run.name} with {items.run.people_run.name}" for items in self._items)
            changes.append(Change(field="rerun", a=a, b=b))
        return changes

    @cached_property
    def factors(self) -> Sequence[str]:
        return [change.field for change in self.changes() if change.field != "dataset"]

    @cached_property
    def _correction(self) -> Correction:
        if changed := [factor for factor in self.factors if factor in _DEFINING]:
            whose = "people's " * (changed[0] in ("evaluator", "metric"))
            raise UnpairedError(f"the {whose}{' and '.join(changed)} changed")
        return Correction.between(*self._items, same_items=self._same_items)

    def value_at(self, state: State) -> float | None:
        if 0 < len(state) < len(self.factors):
            return None
        try:
            return self._correction.sides[bool(state)].scores.fitted[0]
        except UnpairedError:
            return self.b.value if state else self.a.value

    def _difference(
        self, correction: Correction, sides: Sequence[Side], name: str | None = None
    ) -> Recomputed[Any]:
        fields = {
            "name": name,
            "statistic": Corrected.name,
            "runs": sorted({side.record.runs[0] for side in sides}),
            "inputs": {role: side.number.id for role, side in zip(_ROLES, sides, strict=True)},
            "slice": sides[1].record.slice,
            "parameters": {"same_items": True} if self._same_items else {},
        }
        record = validated(NumberRecord, fields, "--name")
        return Recomputed(record, corrected_number(record, correction), correction)

    @cached_property
    def _whole(self) -> Number:
        return self._difference(self._correction, (self.a, self.b)).number

    def _paired(self, correction: Correction, number: Number) -> Paired:
        a, b = (side.scores.fitted[0] for side in correction.sides)
        return Paired(
            **number.model_dump(include={"se", "interval", "p", "uncertainty", "metric"}),
            difference=correction.corrected.value,
            test="t" if number.interval else None,
            items=len(correction.clusters),
            a=a,
            b=b,
            dropped=0 if number.slice != self.b.record.slice else self._dropped,
            evaluator=name_of(self.context.runs.catalog, self._items[1].run.people_run.evaluator),
        )

    @property
    def _dropped(self) -> int:
        before, after = (
            sum(items.judge.estimate.sample.count for items in sides)
            for sides in (self._items, self._correction.sides)
        )
        return before - after

    def test(self) -> Paired:
        return self._paired(self._correction, self._whole)

    def _named(self, test: Paired, correction: Correction, sides: Sequence[Side], values: Slice) -> Paired:
        """The test with its number, if `--name` asks for it."""
        template, label = self.context.options.name, self.context.label
        columns = (*slice_names(self.context.options.by), "slice")
        if template is None or any(f"{{{column}}}" in template.casefold() for column in columns) != bool(
            values
        ):
            return test
        a, b = (side.number.run for side in sides)
        fields = (
            lineage_fields(self.b.number.lineage) | slice_fields(values) | ({"label": label} if label else {})
        )
        name = filled_name(
            template, fields | {"a": a, "b": b, "run": b, "metric": self._items[1].run.whole.plan.label}
        )
        found = self._difference(correction, sides, name)
        inputs = tuple(
            ComputedNumber(items.run.definition, side.record, side.number)
            for items, side in zip(self._items, sides, strict=True)
        )
        self.named.append((None, found.record, found.number, inputs))
        return test.model_copy(update={"name": name, "number": found.number.id})

    def _slices(self) -> Iterator[SliceComparison]:
        columns = slice_names(self.context.options.by)
        for values, _ in self._items[1].evaluation.slices(columns) if columns else ():
            sides, test = [], None
            for side, items in zip((self.a, self.b), self._items, strict=True):
                record = side.record.model_copy(update={"name": None, "slice": side.record.slice | values})
                within = Correction([items.run.slice(record.slice)])
                sides.append(Side(record, corrected_number(record, within), workings=within))
            try:
                correction = Correction.between(
                    *(side.workings.sides[0] for side in sides), same_items=self._same_items
                )
            except UnpairedError:
                pass
            else:
                test = self._paired(correction, self._difference(correction, sides).number)
                test = self._named(test, correction, sides, values)
            before, after = (side.number.coverage.share for side in sides)
            coverage = (before, after) if self.context.options.fail_on else None
            yield SliceComparison(slice=values, paired=test, outcome="incomparable", coverage=coverage)

    def detailed(self, comparison: Comparison) -> Comparison:
        same_runs = comparison.same_runs and self.a.record.against == self.b.record.against
        if not comparison.paired:
            return comparison.model_copy(update={"same_runs": same_runs})
        sources = [items.judge.source for items in self._items]
        match = Matcher(self.context.runs, sources, same_items=self._same_items).match(*sources)
        same_outputs = (
            comparison.same_runs
            or self.a.record.against == self.b.record.against
            or is_remeasurement([match], comparison.paired.items)
        )
        remarks = [f"{label.capitalize()}: {text}" for label, text in correction_facts(self._whole)]
        return comparison.model_copy(
            update={
                "same_runs": same_runs,
                "remeasured": same_outputs and not same_runs,
                "remarks": (*comparison.remarks, *remarks),
                "doubt": self._correction.suspicion,
                "details": self._whole.details,
                "slices": tuple(self._slices()),
                "paired": self._named(comparison.paired, self._correction, (self.a, self.b), {}),
            }
        )

    def coverages(self, comparison: Comparison) -> Iterator[CoverageChange]:
        yield from super().coverages(comparison)
        if comparison.paired and "dataset" not in {change.field for change in comparison.changes}:
            # With no roster, what a run crashed on leaves no row.
            before, after = (len(items.numbers) for items in self._items)
            yield CoverageChange(1.0, min(after / before, 1.0), ", counting what only A has rows for")
