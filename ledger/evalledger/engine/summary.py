"""An evaluation as a `Number`: its value, counts, coverage and interval, and its value under other choices."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from evalledger.arrays import NO_ROWS, Floats, merged
from evalledger.engine.estimate import unit_of, with_consensus, with_unit
from evalledger.engine.evaluation import Component, Evaluation
from evalledger.engine.missing import (
    EXCLUDE,
    FILTER_UNKNOWN,
    check_keys,
    for_every_reason,
    spelt,
    treatment_of,
)
from evalledger.engine.reducers.builtin import most_frequent
from evalledger.engine.reducers.consensus import disputed
from evalledger.engine.rows import VALUE, ClassifiedRows, Sample
from evalledger.engine.uncertainty.clusters import is_smooth
from evalledger.engine.uncertainty.design import Design
from evalledger.engine.uncertainty.intervals import Precision, precision
from evalledger.engine.uncertainty.sources import reviewers_of, spread_for, spread_of, without_rows
from evalledger.errors import InputError, MissingPolicyError, listing
from evalledger_schemas.explanations import Funnel, FunnelRow, HitUnit, Lengths
from evalledger_schemas.numbers import (
    REVISION,
    WITHOUT_REVIEWER,
    Alternative,
    Choice,
    ComponentResult,
    Coverage,
    Disputes,
    ItemCoverage,
    Number,
    Uncertainty,
)
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import REVIEWER, MissingPolicy, Responses, Time, Treatment

_MOST_REVIEWERS_LISTED = 12
_MOST_RESPONSES_RESAMPLED = 5_000
_MOST_HIT_UNITS = 5


def judged_component(evaluation: Evaluation) -> Component | None:
    """The one component of a number whose rows are reviewers' responses."""
    component = evaluation.components[0]
    judged = (
        component.consensus and not evaluation.plan.rule.parts and component.source.levels[-1] == REVIEWER
    )
    return component if judged and component.estimate.value is not None else None


def disputes(evaluation: Evaluation) -> Disputes | None:
    """How many clips' responses differ, counted before any treatment drops a clip."""
    if not (component := judged_component(evaluation)):
        return None
    sample = Sample(component.classified, component.policy)
    values, starts = sample.values[VALUE], sample.firsts(component.source.levels[-2])
    return Disputes(
        judged=len(starts),
        disputed=int(disputed(values, starts).sum()),
        tied=int((most_frequent(values, starts)[1] > 1).sum()),
        treatment=component.plan.aggregation.responses or "mean",
    )


def with_other_treatments(evaluation: Evaluation) -> dict[Choice, Evaluation]:
    """The evaluation under each other way of settling reviewers' responses."""
    component = judged_component(evaluation)
    if (
        not component
        or not component.consensus
        or not (component.operations[0].consensus or component.operations[0].is_plain_mean)
    ):
        return {}
    found = {}
    for treatment in get_args(Responses):
        possible = treatment != "adjudicated" or component.consensus.verdicts
        if possible and treatment != component.consensus.treatment:
            found[Choice("responses", treatment)] = Evaluation(
                evaluation.plan, (_settled_as(component, treatment),)
            )
    return found


def _settled_as(component: Component, treatment: Responses) -> Component:
    if not component.consensus or component.consensus.treatment == treatment:
        return component
    operations = with_consensus(
        component.operations, component.source.levels, replace(component.consensus, treatment=treatment)
    )
    return replace(component, operations=operations, like=component.estimate)


def without_each_reviewer(evaluation: Evaluation) -> dict[Choice, Evaluation]:
    """The evaluation without each reviewer. Of many, only the two who pull the mean furthest each way."""
    if not (component := judged_component(evaluation)):
        return {}
    codes, names = component.classified.observations.codes(REVIEWER)
    chosen = reviewers_of(component)
    if len(chosen) > _MOST_REVIEWERS_LISTED:
        try:
            reviewers = _settled_as(component, "mean").clusters(REVIEWER)
        except InputError:
            return {}
        if not is_smooth(reviewers):
            return {}
        shifts = np.nan_to_num(reviewers.shifts)
        chosen = np.unique(codes[reviewers.rows[[shifts.argmin(), shifts.argmax()]]])
    return {
        Choice(WITHOUT_REVIEWER, names[code]): Evaluation(
            evaluation.plan, (without_rows(component, np.flatnonzero(codes == code)),)
        )
        for code in (chosen.tolist() if len(chosen) > 1 else ())
    }


def with_reviewer_source(evaluation: Evaluation, found: Precision) -> Uncertainty:
    """The uncertainty with the error from sampling reviewers beside that of items, where it is quick to find."""
    how, component = found.uncertainty, judged_component(evaluation)
    if not component or found.se is None or how.sources or how.cluster in (None, REVIEWER):
        return how
    reviewers = spread_of(Design(evaluation.components, REVIEWER, evaluation.shift))
    if (
        not (reviewers.design.smooth or component.classified.observations.rows <= _MOST_RESPONSES_RESAMPLED)
        or reviewers.obstacle
    ):
        return how
    return how.model_copy(update={"sources": {how.cluster: found.se, REVIEWER: reviewers.se}})


def value_if_possible(evaluation: Evaluation) -> float | None:
    """The value, or None under a choice that would be refused, such as filling a clip of unknown size."""
    try:
        return evaluation.value
    except InputError:
        return None


def with_other_units(evaluation: Evaluation) -> dict[Choice, Evaluation]:
    """The evaluation with equal weight at each other level."""
    found = {}
    for unit in evaluation.components[0].classified.observations.levels:
        components, moved = [], False
        for component in evaluation.components:
            levels = component.classified.observations.levels
            if unit not in levels or (operations := with_unit(component.operations, levels, unit)) is None:
                break
            moved |= unit != unit_of(component.operations, levels)
            components.append(replace(component, operations=operations, like=component.estimate))
        if moved and len(components) == len(evaluation.components):
            found[Choice("unit", unit)] = Evaluation(evaluation.plan, tuple(components))
    return found


def under_each_policy(evaluation: Evaluation) -> dict[Treatment, Evaluation]:
    """The evaluation with missing rows excluded, and filled with zero and with each end of the range.

    The current policy may be among them.
    """
    reasons = [component.classified.losses.missing_counts() for component in evaluation.components]
    if not any(reasons):
        return {}
    ends = evaluation.components[0].range if not evaluation.plan.rule.parts else None
    fills = sorted({*ends, min(max(0.0, ends[0]), ends[1])}) if ends else [0.0]
    found = {}
    for treatment in (EXCLUDE, *fills):
        same = all(
            treatment_of(component.policy, reason) == treatment
            for component, occurring in zip(evaluation.components, reasons, strict=True)
            for reason in occurring
        )
        policy = for_every_reason(treatment)
        found[treatment] = evaluation if same else evaluation.with_policies([policy] * len(reasons))
    return found


def sensitivity(evaluation: Evaluation) -> tuple[tuple[Alternative, ...], tuple[float, float] | None]:
    """The value under each other choice, and its bounds over all that the missing rows could be."""
    by_policy = under_each_policy(evaluation)
    others = with_other_units(evaluation) | {
        Choice("missing", spelt(treatment)): other
        for treatment, other in by_policy.items()
        if other is not evaluation
    }
    others |= with_other_treatments(evaluation) | without_each_reviewer(evaluation)
    values = {choice: value_if_possible(other) for choice, other in others.items()}
    alternatives = (
        Alternative(change=choice.label, value=value) for choice, value in values.items() if value is not None
    )
    return tuple(alternatives), _bounds(evaluation, by_policy) if by_policy else None


def _bounds(evaluation: Evaluation, by_policy: dict[Treatment, Evaluation]) -> tuple[float, float] | None:
    if evaluation.plan.formula:
        return None
    total = [0.0, 0.0]
    for component in evaluation.components:
        if not component.classified.losses.missing_counts():
            ends = [component.estimate.value] * 2
        elif not component.range or any(
            not operation.reducer.monotone or operation.consensus for operation in component.operations
        ):
            return None
        elif evaluation.plan.rule.parts:
            alone = (replace(component, policy=for_every_reason(end)) for end in component.range)
            try:
                ends = [filled.estimate.value for filled in alone]
            except InputError:
                return None
        else:
            ends = [value_if_possible(by_policy[end]) for end in component.range]
        contributions = sorted(component.plan.contribution(end) for end in ends if end is not None)
        if len(contributions) < 2:
            return None
        total = [so_far + contribution for so_far, contribution in zip(total, contributions, strict=True)]
    return total[0], total[1]


def summarise(
    evaluation: Evaluation,
    record: NumberRecord,
    number_id: str,
    *,
    brief: bool = False,
    revision: int = REVISION,
) -> Number:
    """An evaluation as a `Number`. `brief` leaves out the alternatives, which a check does not compare."""
    rule, value, components = evaluation.plan.rule, evaluation.value, evaluation.components
    if (
        rule.parts
        and not record.slice
        and (empty := [t.plan.name for t in components if t.estimate.value is None])
    ):
        raise InputError(
            f"{run_label(evaluation)!r}: no row has a value for the part {listing(map(repr, empty))}. A composite "
            "with an absent part would not be the same number: score those rows, or fill them with --missing."
        )
    if value is None:
        nothing = Uncertainty(
            confidence=rule.confidence, cluster=None, clusters=0, note=_why_none(evaluation)
        )
        spread = Precision(None, None, nothing)
    else:
        spread = precision_of(evaluation, value, revision)
    alternatives, bounds = ((), None) if brief else sensitivity(evaluation)
    return Number(
        id=number_id,
        name=record.name,
        run=run_label(evaluation),
        metric=evaluation.plan.label,
        slice=record.slice,
        value=value,
        se=spread.se,
        interval=spread.interval,
        sensitivity=alternatives,
        bounds=bounds,
        uncertainty=spread.uncertainty if brief else with_reviewer_source(evaluation, spread),
        disputes=disputes(evaluation),
        thresholds={
            f"{component.plan.name}: {name}" if component.plan.name else name: threshold
            for component in components
            for name, threshold in component.estimate.thresholds().items()
        },
        components=tuple(_components(evaluation)) if rule.parts else (),
        details={},
        **counts_and_coverage(evaluation),
    )


def precision_of(
    evaluation: Evaluation, value: float, revision: int, confidence: float | None = None
) -> Precision:
    """The standard error and interval of an evaluation's value, by default at its rule's confidence."""
    rule, components = evaluation.plan.rule, evaluation.components
    spread = spread_for(
        components, rule.cluster, lambda by: Design(components, by, evaluation.shift), revision
    )
    return precision(value, spread, confidence or rule.confidence, revision, own_scale=not rule.parts)


def counts_and_coverage(evaluation: Evaluation) -> dict[str, Any]:
    """The fields of a `Number` that say what it is over."""
    components = evaluation.components
    return {
        "unit": " and ".join(dict.fromkeys(component.estimate.unit for component in components)),
        "counts": _largest([counts_of(component) for component in components]),
        "dropped": _largest([_dropped(component) for component in components]),
        "coverage": total_coverage(
            [component.estimate.sample.classified.coverage() for component in components]
        ),
    }


def _components(evaluation: Evaluation) -> Iterator[ComponentResult]:
    for component, contribution in zip(evaluation.components, evaluation.contributions, strict=True):
        if component.plan.name and component.estimate.value is not None:
            yield ComponentResult(
                name=component.plan.name,
                run=component.source.run.name or "",
                value=component.estimate.value,
                term=contribution,
                counts=counts_of(component),
                coverage=component.estimate.sample.classified.coverage(),
            )


def run_label(evaluation: Evaluation) -> str:
    """The name of an evaluation's run. For several, their common folder, or their names joined by +."""
    names = list(
        dict.fromkeys(component.classified.observations.run.name or "" for component in evaluation.components)
    )
    if len(names) == 1:
        return names[0]
    folders = {name.rpartition("/")[0] for name in names}
    return folders.pop() if len(names) > 1 and len(folders) == 1 and all(folders) else "+".join(names)


def uncovered_rows(classified: ClassifiedRows, policy: MissingPolicy | None, place: str) -> list[str]:
    """The lines of a refusal, or none if the policy covers every missing row."""
    missing = classified.losses.missing_counts()
    check_keys(policy, missing)
    if not missing:
        return []
    uncovered = Counter({why: rows for why, rows in missing.items() if treatment_of(policy, why) is None})
    eligible = classified.observations.rows - len(classified.losses.ineligible)
    heading = (
        f"{place}: {sum(missing.values()):,} of {eligible:,} eligible rows are missing, and no policy covers:"
    )
    return [heading, *(f"    {rows:,} {why}" for why, rows in uncovered.most_common(8))] if uncovered else []


def require_policy(evaluation: Evaluation) -> None:
    """Refuse missing rows that no policy covers, showing what each choice would give."""
    lines, unjudged = [], False
    for component in evaluation.components:
        place = f"run {component.source.run.name!r}, {component.plan.name or evaluation.plan.label}"
        lines += uncovered_rows(component.classified, component.policy, place)
        if FILTER_UNKNOWN in component.classified.losses.missing_counts():
            unjudged |= treatment_of(component.policy, FILTER_UNKNOWN) is None
    if not lines:
        return
    for treatment, other in under_each_policy(evaluation).items():
        if (value := value_if_possible(other)) is not None:
            named = f",filter={spelt(treatment)}" * (unjudged and isinstance(treatment, float))
            lines.append(f"  --missing {spelt(treatment)}{named} gives {value:#.4g}")
    raise MissingPolicyError("\n".join(lines))


def require_covered(evaluation: Evaluation) -> None:
    """Refuse as `require_policy` does, without the cost of its advice."""
    for component in evaluation.components:
        for reason in component.classified.losses.missing_counts():
            if treatment_of(component.policy, reason) is None:
                raise MissingPolicyError(
                    f"no policy covers the {reason} rows of run {component.source.run.name!r}."
                )


def counts_of(component: Component) -> dict[str, int]:
    """The units with a value at each level. A filled row that stands for a clip makes a clip, and no frame."""
    sample, levels = component.estimate.sample, component.classified.observations.levels
    depths = sample.stand_ins[1]
    counts = {
        level: (sample.count if level == levels[-1] else int(np.count_nonzero(sample.sizes(level))))
        - int(np.count_nonzero(depths < depth) if len(depths) else 0)
        for depth, level in enumerate(levels)
    }
    pers = {step.operation.per: len(step.values) for step in component.estimate.steps}
    return {per: units for per, units in pers.items() if per and per not in levels} | counts


def _dropped(component: Component) -> dict[str, int]:
    sample = component.estimate.sample
    classified, (rows, depths) = sample.classified, sample.observations.stand_ins
    dropped = {}
    for depth, level in enumerate(
        sample.observations.levels[:-1] if classified.losses.missing_counts() else ()
    ):
        if np.count_nonzero(sample.sizes(level)) == len(sample.sizes(level)):
            continue
        no_units = merged(classified.losses.ineligible, rows[depths < depth])
        lost = (classified.rows_besides(level, no_units) > 0) & (sample.sizes(level) == 0)
        if lost.any():
            dropped[level] = int(lost.sum())
    return dropped


def _why_none(evaluation: Evaluation) -> str:
    for component in evaluation.components:
        if not component.estimate.sample.count:
            return (
                "no row has a value" if component.classified.losses.missing_counts() else "no row is eligible"
            )
        if component.estimate.value is None:
            return f"{component.operations[-1].name} is undefined for these {component.estimate.unit} values"
    return "the formula is undefined for these parts"


def _largest(counts: list[dict[str, int]]) -> dict[str, int]:
    if len(counts) == 1:
        return counts[0]
    return {level: max(other.get(level, 0) for other in counts) for of_part in counts for level in of_part}


def total_coverage(coverages: list[Coverage]) -> Coverage:
    """The coverage of several parts together. A row counts once for each part that expects it."""
    if len(coverages) == 1:
        return coverages[0]
    return Coverage(
        expected=sum(coverage.expected for coverage in coverages),
        scored=sum(coverage.scored for coverage in coverages),
        ineligible=sum(coverage.ineligible for coverage in coverages),
        missing=dict(
            sorted(sum((Counter(coverage.missing) for coverage in coverages), Counter[str]()).items())
        ),
        items=ItemCoverage(
            expected=sum(coverage.items.expected for coverage in coverages),
            scored=sum(coverage.items.scored for coverage in coverages),
            outside_roster=sum(coverage.items.outside_roster for coverage in coverages),
        ),
        outputs=min(
            filter(None, (coverage.outputs for coverage in coverages)),
            key=lambda outputs: outputs.scored / outputs.expected,
            default=None,
        ),
    )


def funnels(evaluation: Evaluation, number: Number) -> Iterator[Funnel]:
    """For each component, where its rows went, by level and reason."""
    for component in evaluation.components:
        classified = component.estimate.sample.classified
        sliced = (f"{column}={text}" for column, text in number.slice.items())
        yield Funnel(
            number=number.id,
            title=" ".join(
                [classified.observations.run.name or "", component.plan.name or number.metric, *sliced]
            ),
            levels=tuple(_level(classified, depth) for depth in range(len(classified.observations.levels))),
            lengths=tuple(_lengths(classified, component.estimate.time)),
            hardest_hit=tuple(_hardest_hit(classified)),
        )


def _level(classified: ClassifiedRows, depth: int) -> FunnelRow:
    """A clip that was never generated has an unknown number of frames, so it counts as none."""
    level, losses = classified.observations.levels[depth], classified.losses
    rows, depths = classified.observations.stand_ins
    no_units = rows[depths < depth]
    ineligible = merged(no_units, losses.ineligible)
    ungenerated = merged(ineligible, classified.ungenerated)
    unmeasured = merged(ungenerated, losses.at_stage("measurement"), losses.at_stage("filter"))
    hit = {}
    for reason in losses.missing_counts():
        lost = np.setdiff1d(losses.rows[losses.codes == losses.reasons.index(reason)], no_units, True)
        hit[reason] = len(np.unique(np.searchsorted(classified.starts(level), lost, "right")))
    return FunnelRow(
        level=level,
        asked=classified.units_besides(level, no_units),
        eligible=classified.units_besides(level, ineligible),
        generated=classified.units_besides(level, ungenerated),
        measured=classified.units_besides(level, unmeasured),
        scored=classified.units_besides(level, losses.rows),
        hit={reason: units for reason, units in hit.items() if units},
    )


def _lengths(classified: ClassifiedRows, time: Time) -> Iterator[Lengths]:
    """Failures that favour long clips show as a difference between these groups."""
    item = classified.observations.run.item
    measure, lengths = _item_lengths(classified, time)
    scored = classified.rows_besides(item, classified.losses.rows)
    eligible = classified.rows_besides(item, classified.losses.ineligible)
    known = ~np.isnan(lengths) & (eligible > 0)
    groups: dict[Literal["fully scored", "partly scored", "not scored"], Floats] = {
        "fully scored": lengths[known & (scored == eligible)],
        "partly scored": lengths[known & (scored > 0) & (scored < eligible)],
        "not scored": lengths[known & (scored == 0)],
    }
    for group, of_group in groups.items():
        if len(of_group):
            low, middle, high = np.quantile(of_group, [0, 0.5, 1]).tolist()
            yield Lengths(
                group=group, clips=len(of_group), measure=measure, shortest=low, median=middle, longest=high
            )


def _item_lengths(classified: ClassifiedRows, time: Time) -> tuple[Literal["rows", "seconds"], Floats]:
    observations, item = classified.observations, classified.observations.run.item

    def per_item(column: str) -> Floats | None:
        numeric = observations.types.get(column) in ("integer", "float")
        return np.fmax.reduceat(observations.floats(column), classified.starts(item)) if numeric else None

    if not observations.rows:
        return "rows", np.empty(0)
    if (durations := per_item("duration")) is not None:
        return "seconds", durations
    rows = classified.rows_besides(item, observations.stand_ins[0]).astype(np.float64)
    rows[(rows == 0) | (item == observations.levels[-1])] = np.nan
    rates = time.fps if isinstance(time.fps, float) else per_item(time.fps or "fps")
    if rates is None:
        return "rows", rows
    return "seconds", rows * time.stride / np.where(np.greater(rates, 0), rates, np.nan)


def _hardest_hit(classified: ClassifiedRows) -> Iterator[HitUnit]:
    """The outermost units that lost the largest share of their rows."""
    level, losses = classified.observations.levels[0], classified.losses
    eligible = classified.rows_besides(level, losses.ineligible)
    missing = eligible - classified.rows_besides(level, losses.rows)
    sizes = classified.rows_besides(level, NO_ROWS)
    hit = np.flatnonzero(missing)
    for unit in hit[np.lexsort([-missing[hit], -missing[hit] / eligible[hit]])[:_MOST_HIT_UNITS]]:
        first = classified.starts(level)[unit]
        lost = losses.where((losses.rows >= first) & (losses.rows < first + sizes[unit]))
        key = classified.observations.describe(first, level)
        yield HitUnit(key=key, eligible=int(eligible[unit]), missing=lost.missing_counts())
