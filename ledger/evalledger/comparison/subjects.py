"""What the arguments of `compare` and `rank` stand for: each one's numbers, lined up by label."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from evalledger.comparison.alignment import Measured, lined_up, measured_by, measured_in
from evalledger.engine.definition import Definition, NumberPlan, stored_definition
from evalledger.engine.direction import NOT_GIVEN, GivenDirections, direction_of
from evalledger.engine.evaluation import evaluate
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_policy, summarise
from evalledger.errors import (
    DamageError,
    InputError,
    MissingPolicyError,
    NotFoundError,
    listing,
    notices,
    suggestion,
)
from evalledger.identity import kinds_of, record_id
from evalledger.pairing.bridges import AggregateSide
from evalledger.pairing.content import lineage_of, with_lineage
from evalledger.pairing.contrast import Side
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import POLICY_ADVICE, number_record, planned, requested
from evalledger.statistics.rivals import side_of
from evalledger.store import Catalog, Stored
from evalledger_schemas.base import Record, fold_header
from evalledger_schemas.options import (
    CompareOptions,
    DefinitionOptions,
    PairedOptions,
    ReportOptions,
    slice_names,
)
from evalledger_schemas.records import Claim, Dataset, NumberRecord, Release, Run

ALONE = ""
"""The label of a subject's only number."""
SidesOf = Callable[[list[str]], Sequence[tuple[NumberPlan, Callable[[], Side]]]]
"""From some runs to their numbers, each to be computed when it is wanted."""
_COMPARABLE = (NumberRecord, Release, Run, Claim, Dataset)


def recorded_side(reconstructor: Reconstructor, stored: Stored[NumberRecord]) -> Side:
    """A recorded number, computed again."""
    found = reconstructor.recompute(stored)
    if found.differences:
        raise DamageError(
            f"The number {stored.label!r} does not reproduce: {'; '.join(found.differences)}. Run `evl verify`."
        )
    found = replace(found, number=with_lineage(reconstructor.catalog, stored.record, found.number))
    return side_of(reconstructor.catalog, found)


def computed_sides(
    runs: Runs, run_ids: list[str], options: ReportOptions, given: GivenDirections
) -> list[tuple[NumberPlan, Callable[[], AggregateSide]]]:
    """What `report` would give for these runs, each to be computed when it is wanted."""

    def compute(definition: Definition, plan: NumberPlan) -> AggregateSide:
        evaluation = evaluate(runs, plan)
        try:
            require_policy(evaluation)
        except MissingPolicyError as refusal:
            raise MissingPolicyError(*refusal.args, POLICY_ADVICE) from None
        record = number_record(definition, evaluation, {}, None)
        number = with_lineage(runs.catalog, record, summarise(evaluation, record, record_id(record)))
        return AggregateSide.of(record, number, definition, evaluation)

    return [
        (plan, partial(compute, definition, plan))
        for definition, plan in requested(runs, run_ids, options, given)
    ]


def _corrected_sides(
    runs: Runs, groups: Sequence[list[Stored[Any]]], reporting: ReportOptions, options: CompareOptions
) -> SidesOf:
    """What `report --corrected-by` would give for any of these runs."""
    from evalledger.statistics.corrected.command import People, corrected_sides, corrections_asked

    if other := next((group[0] for group in groups if group[0].record.kind != "run"), None):
        raise InputError(
            f"--corrected-by corrects runs, and {other.label!r} is a {other.record.kind}. Name the judge's runs."
        )
    people = People(runs, [run.id for group in groups for run in group], options)

    def compute(definition: Definition, plan: NumberPlan) -> Side:
        return next(corrected_sides(runs, definition, plan, people))

    return lambda run_ids: [
        (plan, partial(compute, definition, plan))
        for definition, plan in corrections_asked(runs, run_ids, reporting, people)
    ]


@dataclass(frozen=True)
class Subject:
    """What one argument names: a number, or several under labels."""

    name: str
    numbers: dict[str, Callable[[], Side]]
    """By label. Each is computed when called, so that a large release is never in memory at once."""
    measured: dict[str, Measured] = field(default_factory=dict)
    """What each label measures, by which it is lined up with those of other subjects."""


def subjects_of(
    reconstructor: Reconstructor, texts: Sequence[str], options: CompareOptions
) -> tuple[list[Subject], GivenDirections]:
    """The subjects, and the directions that the options give to their metrics."""
    catalog = reconstructor.runs.catalog
    prefer_runs = defines_numbers(options) or bool(options.corrected_by)
    groups = [find(catalog, text, _COMPARABLE, prefer_runs=prefer_runs) for text in texts]
    names = list(texts)
    if options.to is not None:
        if len(groups) > 1:
            raise InputError(
                "--to tests one thing against a constant. For several, give a glob or a release."
            )
    elif len(groups) == 1:  # one glob is a history of what it matches
        groups, names = [[stored] for stored in groups[0]], [stored.label for stored in groups[0]]
    if len(groups) < 2 and options.to is None:
        raise InputError(
            f"compare needs two or more things, and {listing(map(repr, texts))} names fewer. For a constant, add --to."
        )
    kinds = {stored.record.kind for group in groups for stored in group}
    reporting = options_for_runs(catalog, groups, options)
    if "release" in kinds and (len(kinds) > 1 or any(len(group) > 1 for group in groups)):
        raise InputError("a release can be compared only with other releases, one to an argument.")
    # The name makes the choice of unit explicit, as it must be for any named number.
    reporting = reporting.model_copy(update={"name": options.name, "by": slice_names(options.by)})
    given = given_directions(reconstructor.runs, groups, reporting, options)
    sides_of: SidesOf = partial(computed_sides, reconstructor.runs, options=reporting, given=given)
    if options.corrected_by:
        sides_of = _corrected_sides(reconstructor.runs, groups, reporting, options)
    subjects = [
        _subject(reconstructor, name, group, sides_of) for name, group in zip(names, groups, strict=True)
    ]
    if options.to is not None:
        return subjects, given
    single = (
        len(group) == 1 or len(subject.numbers) == 1 for group, subject in zip(groups, subjects, strict=True)
    )
    if "release" not in kinds and all(single):
        return _with_common_labels(subjects), given
    labels = lined_up([(subject.name, subject.measured) for subject in subjects])
    return [
        Subject(subject.name, {common[label]: number for label, number in subject.numbers.items()})
        for subject, common in zip(subjects, labels, strict=True)
    ], given


def given_directions(
    runs: Runs, groups: Sequence[list[Stored[Any]]], reporting: ReportOptions, options: PairedOptions
) -> GivenDirections:
    """The directions that the options give. Among several metrics, a bare flag reaches only the unknown."""
    if options.higher_is_better is None and not options.direction:
        return NOT_GIVEN
    known = {pair for group in groups for pair in _known_directions(runs, group, reporting)}
    names = {name for names, _ in known for name in names}
    by_metric = {}
    for typed, way in options.direction.items():
        if (metric := typed if typed in names else fold_header(typed)) not in names:
            raise InputError(
                f"--direction: there is no metric {typed!r} here. {suggestion(typed, sorted(names))}"
            )
        by_metric[metric] = way == "higher"
    default = options.higher_is_better
    alone = len({names for names, _ in known}) == 1 and len({higher for _, higher in known} - {None}) <= 1
    spared = sorted({names[0] for names, higher in known if higher not in (None, default)} - set(by_metric))
    if default is not None and spared and not alone:
        flag = "--higher-is-better" if default else "--lower-is-better"
        notices.info("%s does not reach %s, whose direction is known.", flag, listing(spared))
    return GivenDirections(by_metric, default, overrules=alone and default is not None and not by_metric)


def _known_directions(
    runs: Runs, group: list[Stored[Any]], options: ReportOptions
) -> Iterator[tuple[tuple[str, ...], bool | None]]:
    """For each number: its label, with the names of any parts, and whether higher is better."""
    if group[0].record.kind == "run":
        for _, plan in planned(runs, [run.id for run in group], options):
            yield (plan.label, *plan.rule.parts), direction_of(runs, plan)
        return
    for stored in group:
        for number_id in stored.record.numbers.values() if stored.record.kind == "release" else [stored.id]:
            result, record = runs.catalog.result(number_id), runs.catalog.get(number_id, NumberRecord).record
            yield (
                (result.metric, *(part.name for part in result.components)),
                statistic_of(record).direction(runs, record),
            )


def datasets_among(catalog: Catalog, texts: Sequence[str]) -> list[Stored[Dataset]]:
    """The two datasets that the arguments name, if they name nothing else that can be compared."""
    found = [stored for text in texts for stored in find(catalog, text, _COMPARABLE, prefer_runs=False)]
    datasets = [stored for stored in found if stored.record.kind == "dataset"]
    if datasets and not len(datasets) == len(found) == 2:
        raise InputError("a dataset can be compared only with one other dataset, for their overlap.")
    return datasets


def find(
    catalog: Catalog, text: str, allowed: Sequence[type[Record]], *, prefer_runs: bool
) -> list[Stored[Any]]:
    """The records that an argument names. A run often shares its name, so the kinds are tried in turn."""
    kinds: Sequence[type[Record]] = [Run, *allowed] if prefer_runs else allowed
    for kind in kinds:
        if exact := catalog.find(kind, text):
            return [exact]
    for kind in kinds:
        try:
            return catalog.select(text, kind)
        except NotFoundError:
            continue
    other = catalog.select(text)[0]
    wanted = listing(f"{name}s" for kind in allowed for name in kinds_of(kind))
    raise InputError(f"{text!r} is of the kind {other.record.kind}. Give one of these: {wanted}.")


def _number(reconstructor: Reconstructor, number_id: str) -> Side:
    catalog = reconstructor.catalog
    stored = catalog.get(number_id, NumberRecord)
    if catalog.erased_in(number_id):  # Its recorded value is all that is left of it.
        return Side(stored.record, catalog.result(number_id))
    return recorded_side(reconstructor, stored)


def defines_numbers(options: DefinitionOptions) -> bool:
    """Whether any option says how to compute a number from a run."""
    return bool(DefinitionOptions.taken_from(options).given())


def options_for_runs(
    catalog: Catalog, groups: Sequence[list[Stored[Any]]], options: DefinitionOptions
) -> ReportOptions:
    """How to report the runs: as the options define or, with none, as a number beside them was reported."""
    records, defining = [group[0].record for group in groups], DefinitionOptions.taken_from(options)
    if defining.given():
        if records and not any(record.kind == "run" for record in records):
            flags = listing(map(defining.flag, defining.given()))
            raise InputError(
                f"recorded numbers carry their own definition, so {flags} cannot apply. Name their runs instead."
            )
        return ReportOptions.taken_from(defining)
    number = next((record for record in records if record.kind == "number"), None)
    if number is None or not statistic_of(number).is_aggregate or number.slice:
        return ReportOptions()
    metrics = (number.metric,) if number.metric else ()
    return ReportOptions(
        rule=stored_definition(catalog, number).rule_id, filter=number.filter, metric=metrics
    )


def _subject(
    reconstructor: Reconstructor,
    name: str,
    group: list[Stored[Any]],
    sides_of: SidesOf,
) -> Subject:
    """A glob's numbers are labelled by their names, and one run's by their metrics."""
    first, runs = group[0], reconstructor.runs
    name = first.label if len(group) == 1 else name
    if first.record.kind == "release":
        return Subject(
            name,
            {
                label: partial(_number, reconstructor, number)
                for label, number in first.record.numbers.items()
            },
            measured_in(runs.catalog, first.record),
        )
    if first.record.kind == "run":
        sides = sides_of([run.id for run in group])
        alone = len(group) == 1 or len(sides) == 1
        several_metrics = len({plan.label for plan, _ in sides}) > 1

        def label(plan: NumberPlan) -> str:
            run = runs.run(plan.components[0].run_id).name or ""
            return plan.label if alone else f"{run}/{plan.label}" if several_metrics else run

        measured = {
            label(plan): Measured(
                lineage_of(runs.catalog, [part.run_id for part in plan.components]), plan.label
            )
            for plan, _ in sides
        }
        return Subject(name, {label(plan): side for plan, side in sides}, measured)
    numbers: dict[str, Callable[[], Side]] = {
        stored.label if len(group) > 1 else ALONE: partial(_number, reconstructor, stored.id)
        for stored in group
    }
    return Subject(
        name,
        numbers,
        dict(zip(numbers, (measured_by(runs.catalog, stored) for stored in group), strict=True)),
    )


def _with_common_labels(subjects: list[Subject]) -> list[Subject]:
    """One metric in common gives one comparison, unless a run that the last is held against has another."""
    several = [subject for subject in subjects if len(subject.numbers) > 1]
    common = set.intersection(*(set(subject.numbers) for subject in subjects))
    earlier = {*subjects[0].numbers, *subjects[-2].numbers}
    if len(common) > 1 or (common and earlier - common):
        return subjects
    if several and not common:
        raise InputError(
            f"{several[0].name!r} has the metrics {listing(several[0].numbers)}. Choose one with --metric."
        )
    return [
        Subject(subject.name, {ALONE: subject.numbers[next(iter(common or subject.numbers))]})
        for subject in subjects
    ]
