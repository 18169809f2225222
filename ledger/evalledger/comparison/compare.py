"""`compare`: two numbers, two families of numbers, or a history of either."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from evalledger.comparison.alignment import lined_up, measured_in
from evalledger.comparison.subjects import ALONE, Subject, datasets_among, subjects_of
from evalledger.comparison.verdict import Gatekeeper, judged, outcome_of
from evalledger.engine.definition import plan_over, stored_definition
from evalledger.engine.direction import direction_of
from evalledger.engine.evaluation import evaluate
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_covered, summarise
from evalledger.errors import ErasedError, InputError, notices
from evalledger.identity import record_id
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import RERUN, BridgeCandidates
from evalledger.pairing.contrast import Context, Contrast, CoverageChange, Side, UnpairedError, attribute
from evalledger.pairing.power import adjusted_together, with_power
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import ComputedNumber, number_record, record_numbers
from evalledger.statistics.unpaired import constant_number, constant_test, unpaired_test, why_no_unpaired_test
from evalledger.store import Catalog, Store, Stored
from evalledger.store import catalog as lookup
from evalledger.views.items import listed_items
from evalledger.views.wording import plural
from evalledger_schemas.audits import DatasetOverlap
from evalledger_schemas.comparisons import (
    Comparison,
    FamilyComparison,
    History,
    LabelComparison,
    Point,
    Series,
    part_name,
)
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import CompareOptions
from evalledger_schemas.records import NumberRecord, Release, direction_by_name

UNATTRIBUTED = "not attributable"
_SAME_SCALE = ("checkpoint", "settings", "references", RERUN)
"""What may change along a history. Any other change is a break."""


def compare(
    store: Store, texts: Sequence[str], options: CompareOptions
) -> Comparison | FamilyComparison | History | DatasetOverlap:
    """Compare what the arguments name, apply the gate, and record the differences that `--name` asks for."""
    reconstructor = Reconstructor(store)
    runs = reconstructor.runs
    if datasets := datasets_among(runs.catalog, texts):
        from evalledger.comparison.overlap import overlap

        if options.model_dump(exclude_defaults=True):
            raise InputError("the overlap of two datasets takes no options. Leave them out.")
        return overlap(store, *datasets)
    subjects, given = subjects_of(reconstructor, texts, options)
    comparer = _Comparer(Context(runs, options, BridgeCandidates(runs.catalog), given))
    result: Comparison | FamilyComparison | History
    if options.to is not None:
        result = comparer.against_constant(subjects[0], options.to)
    elif len(subjects) > 2:
        result = comparer.history(subjects)
    elif ALONE in subjects[0].numbers:
        result = comparer.pair(subjects[0].numbers[ALONE](), subjects[1].numbers[ALONE]())
        comparer.check(result)
    else:
        result = comparer.family(*subjects)
    if (options.items or options.show) and listed_items(result) is None:
        cause = getattr(result, "unpaired", None) or "no two of these numbers have a paired test on rows"
        raise InputError(
            f"--items: there are no paired items to list: {cause}. Leave it out to see the rest."
        )
    if comparer.gatekeeper:
        result = result.model_copy(update={"gate": comparer.gatekeeper.gate()})
    if options.name is not None:
        if not comparer.named:
            cause = f": {result.unpaired}" if isinstance(result, Comparison) and result.unpaired else ""
            raise InputError(
                f"--name: there is no paired difference to record{cause}. Leave out --name to see the rest."
            )
        record_numbers(store, "compare", comparer.named, supersede=options.supersede)
    return result


def behind_difference(runs: Runs, record: NumberRecord, within: Collection[str] | None) -> Comparison | None:
    """Compare the two runs of a recorded difference, each whole, under its definition.

    Only runs `within` may be bridges. None where the definition does not apply to both.
    """
    definition = stored_definition(runs.catalog, record)
    names: list[str | None] = [*sorted(definition.rule.parts)] or [None]
    ends = record.context or (*record.against, *record.runs)

    def side(run_ids: Sequence[str]) -> AggregateSide:
        by_part = dict(zip(names, run_ids, strict=True))
        plan = plan_over(
            runs, by_part, record.metric, definition.where, definition.rule, definition.rule_name
        )
        evaluation = evaluate(runs, plan).slice(record.slice)
        require_covered(evaluation)
        whole = number_record(definition, evaluation, record.slice, None)
        return AggregateSide.of(whole, summarise(evaluation, whole, record_id(whole)), definition, evaluation)

    options = CompareOptions(same_items=bool(record.parameters.get("same_items")))
    # A bridge from outside would put another run's name and scores on a public page.
    comparer = _Comparer(Context(runs, options, BridgeCandidates(runs.catalog, within)))
    try:
        return comparer.pair(side(ends[: len(names)]), side(ends[len(names) :]))
    except InputError as error:
        notices.info("%s has no waterfall: %s", record.name, error)
        return None


def previous_release(catalog: Catalog, release: Stored[Release]) -> Stored[Release] | None:
    """The latest earlier release that was not retracted and has a label in common with it."""
    releases = catalog.every(Release)
    for earlier in reversed(releases[: [stored.id for stored in releases].index(release.id)]):
        a, b = lined_up(
            [(stored.label, measured_in(catalog, stored.record)) for stored in (earlier, release)]
        )
        if set(a.values()) & set(b.values()) and not catalog.retraction(earlier.id):
            return earlier
    return None


def between_releases(store: Store, a: Stored[Release], b: Stored[Release]) -> FamilyComparison:
    """Compare two releases with the default options."""
    family = compare(store, [a.id, b.id], CompareOptions())
    assert isinstance(family, FamilyComparison)
    return family


class _Comparer:
    """Makes the comparisons of one command, and gathers what its gate and `--name` need of them."""

    def __init__(self, context: Context) -> None:
        self._context, self._options = context, context.options
        self.named: list[ComputedNumber] = []
        fail_on = context.options.fail_on
        self.gatekeeper = Gatekeeper(fail_on, context.options) if fail_on else None
        self._coverages: dict[tuple[str, str], list[CoverageChange]] = {}

    def pair(self, a: Side, b: Side, label: str = "", *, recorded: bool = True) -> Comparison:
        """Compare two numbers of any statistic. Unless it is `recorded`, `--name` passes over this pair."""
        options = self._options if recorded else self._options.model_copy(update={"name": None})
        context = replace(self._context, options=options, label=label)
        if erased := next((side for side in (a, b) if _is_erased(context.runs.catalog, side)), None):
            if options.name or options.by:
                raise ErasedError(f"The rows of {erased.label} were erased. Run `evl refresh` first.")
            return self._unattributed(a, b, f"the rows of {erased.label} were erased")
        if a.record.statistic != b.record.statistic:
            return self._unattributed(a, b)
        if contrast := statistic_of(b.record).contrast(a, b, context):
            return self._attributed(contrast)
        return self._unattributed(a, b)

    def _attributed(self, contrast: Contrast) -> Comparison:
        a, b, options = contrast.a, contrast.b, self._options
        if not (contrast.has_rows or contrast.context.label) and (options.name or options.by):
            raise InputError(
                f"--name and --by are for aggregates of rows, and these are {plural(b.record.statistic)}. "
                "Leave them out."
            )
        parts, needs = attribute(contrast)
        try:
            paired, unpaired = contrast.test(), None
        except UnpairedError as error:
            paired, unpaired = None, str(error)
        comparison = contrast.detailed(
            Comparison(
                a=a.number,
                b=b.number,
                difference=b.value - a.value,
                parts={part_name(factors): amount for factors, amount in parts.items()},
                factors={part_name(factors): factors for factors in parts},
                changes=tuple(contrast.changes()),
                needs=needs,
                paired=paired,
                unpaired=unpaired,
                higher_is_better=self._direction(a, b),
                same_runs=set(a.record.runs) == set(b.record.runs),
                detect=options.detect,
                remarks=_retractions(self._context.runs.catalog, a.record, b.record),
            )
        )
        self.named += (ComputedNumber(*named) for named in contrast.named)
        if self.gatekeeper:
            self._coverages[a.number.id, b.number.id] = list(contrast.coverages(comparison))
        tests = adjusted_together([part.paired for part in comparison.slices], options.adjust, options.detect)
        slices = tuple(
            part.model_copy(update={"paired": test, "outcome": outcome_of(test, comparison)})
            for part, test in zip(comparison.slices, tests, strict=True)
        )
        paired = comparison.paired and with_power(comparison.paired, options.detect)
        return judged(comparison.model_copy(update={"slices": slices}), paired)

    def _unattributed(self, a: Side, b: Side, cause: str = "") -> Comparison:
        """For a published value, for two statistics, for erased rows, and for a statistic that has no contrast."""
        catalog, difference = self._context.runs.catalog, b.value - a.value
        rowless = b if isinstance(a, AggregateSide) else a
        test, cause = None, cause or f"{rowless.label} is no aggregate of recorded rows"
        if (a.number.published or b.number.published) and a.number.id != b.number.id:
            cause = why_no_unpaired_test(catalog, a, b) or ""
            test = None if cause else unpaired_test(a.number, b.number)
        comparison = Comparison(
            a=a.number,
            b=b.number,
            difference=difference,
            parts={UNATTRIBUTED: difference},
            unpaired=None if test else f"{cause}, so the difference is {UNATTRIBUTED}",
            higher_is_better=self._direction(a, b),
            same_runs=a.number.id == b.number.id,
            detect=self._options.detect,
            remarks=_retractions(catalog, a.record, b.record),
        )
        return judged(comparison, test and with_power(test))

    def against_constant(self, subject: Subject, constant: float) -> Comparison | FamilyComparison:
        """Test each of a subject's numbers against a constant."""
        comparisons = {label: self._against(side(), constant) for label, side in subject.numbers.items()}
        comparisons = self._adjusted(comparisons) if len(comparisons) > 1 else comparisons
        for label, comparison in comparisons.items():
            self.check(comparison, label if len(comparisons) > 1 else "")
        if len(comparisons) == 1:
            return comparison
        rows = (
            LabelComparison(label=label, status="moved", a=constant, b=found.b.value, comparison=found)
            for label, found in comparisons.items()
        )
        return FamilyComparison(
            a=repr(constant), b=subject.name, adjustment=self._options.adjust, rows=tuple(rows)
        )

    def _against(self, side: Side, constant: float) -> Comparison:
        runs = self._context.runs
        workings = side.evaluation if isinstance(side, AggregateSide) else side.workings
        test = constant_test(Recomputed(side.record, side.number, workings), constant)
        comparison = Comparison(
            a=constant_number(constant, side.number.metric),
            b=side.number,
            difference=side.value - constant,
            parts={},
            unpaired=None if test else f"{side.label} has no interval",
            higher_is_better=self._direction(side),
            detect=self._options.detect,
            remarks=_retractions(runs.catalog, side.record),
        )
        return judged(comparison, test and with_power(test, self._options.detect))

    def _direction(self, *sides: Side) -> bool | None:
        """Whether higher is better, by the options, either side's statistic, or the name of B's metric."""
        runs, given, metric = self._context.runs, self._context.given, sides[-1].number.metric
        directions = (
            direction_of(runs, side.plan)
            if isinstance(side, AggregateSide)
            else statistic_of(side.record).direction(runs, side.record)
            for side in reversed(sides)
        )
        known = next((higher for higher in directions if higher is not None), direction_by_name(metric))
        return given.by_metric.get(metric, given.default if given.overrules or known is None else known)

    def check(self, comparison: Comparison, label: str = "", *, required: bool = True) -> None:
        """Put a comparison through the gate, if there is one."""
        if self.gatekeeper:
            coverages = self._coverages.get((comparison.a.id, comparison.b.id), ())
            self.gatekeeper.check(comparison, coverages, label, required=required)

    def _adjusted(self, comparisons: dict[str, Comparison]) -> dict[str, Comparison]:
        """With p adjusted over those that moved. What did not change would only dilute the rest."""
        moved = {label: comparison for label, comparison in comparisons.items() if not comparison.unchanged}
        tests = [comparison.paired for comparison in moved.values()]
        tests = adjusted_together(tests, self._options.adjust, self._options.detect)
        return comparisons | {
            label: judged(moved[label], test) for label, test in zip(moved, tests, strict=True)
        }

    def family(self, a: Subject, b: Subject) -> FamilyComparison:
        """Compare two subjects label by label."""
        labels = _labels([a, b])
        shared = (label for label in labels if label in a.numbers and label in b.numbers)
        comparisons = self._adjusted(
            {label: self.pair(a.numbers[label](), b.numbers[label](), label) for label in shared}
        )
        rows = []
        for label in labels:
            if comparison := comparisons.get(label):
                self.check(comparison, label)
                status: Literal["unchanged", "moved"] = "unchanged" if comparison.unchanged else "moved"
                before, after = comparison.a.value, comparison.b.value
                rows.append(
                    LabelComparison(label=label, status=status, a=before, b=after, comparison=comparison)
                )
            elif label in a.numbers:
                if self.gatekeeper:
                    self.gatekeeper.removed(label)
                rows.append(
                    LabelComparison(label=label, status="removed", a=a.numbers[label]().number.value, b=None)
                )
            else:
                rows.append(
                    LabelComparison(label=label, status="added", a=None, b=b.numbers[label]().number.value)
                )
        return FamilyComparison(a=a.name, b=b.name, adjustment=self._options.adjust, rows=tuple(rows))

    def history(self, subjects: Sequence[Subject]) -> History:
        """Compare each subject with the one before, adjusting the labels of each step together.

        Small losses that no step shows can add up, so the last point is held against the first too.
        """
        numbers: dict[str, dict[int, Number]] = {}
        steps: list[dict[str, Comparison]] = [{} for _ in subjects]
        overall: dict[str, Comparison] = {}
        for label in _labels(subjects):
            places = [place for place, subject in enumerate(subjects) if label in subject.numbers]
            first = latest = subjects[places[0]].numbers[label]()
            numbers[label] = {places[0]: first.number}
            for place in places[1:]:
                earlier, latest = latest, subjects[place].numbers[label]()
                numbers[label][place] = latest.number
                steps[place][label] = self.pair(earlier, latest, label)
            if len(places) > 2:
                overall[label] = self.pair(first, latest, label, recorded=False)
        steps = [self._adjusted(step) for step in steps]
        overall = self._adjusted(overall)
        for label, points in numbers.items():
            if label in steps[-1]:
                self.check(steps[-1][label], label)
            elif self.gatekeeper and label in subjects[-2].numbers:
                self.gatekeeper.removed(label)
            elif self.gatekeeper and label in subjects[0].numbers:
                self.gatekeeper.dropped(f"{label}, against {subjects[0].name}")
            if label in steps[-1] and label in overall:
                since = f"against {subjects[min(points)].name}"
                self.check(overall[label], ", ".join(filter(None, [label, since])), required=False)
        series = tuple(
            Series(
                label=label or next(iter(points.values())).metric,
                points=tuple(
                    _point(subjects[place].name, number, steps[place].get(label))
                    for place, number in points.items()
                ),
                overall=overall.get(label),
            )
            for label, points in numbers.items()
        )
        return History(series=series)


def _labels(subjects: Sequence[Subject]) -> list[str]:
    return sorted({label for subject in subjects for label in subject.numbers}, key=lookup.natural_order)


def _point(name: str, number: Number, step: Comparison | None) -> Point:
    breaks = tuple(change for change in step.changes if change.field not in _SAME_SCALE) if step else ()
    return Point(name=name, number=number, step=step, breaks=breaks)


def _is_erased(catalog: Catalog, side: Side) -> bool:
    return any(map(catalog.erased_in, side.record.parent_ids()))


def _retractions(catalog: Catalog, *numbers: NumberRecord) -> tuple[str, ...]:
    runs = (run for number in numbers for run in (*number.runs, *number.against))
    retracted = {stored.id: stored for run in runs for stored in catalog.retracted_in(run)}
    return tuple(
        f"The {stored.record.kind} {stored.label!r} is retracted: {catalog.retraction(stored.id)}"
        for stored in retracted.values()
    )
