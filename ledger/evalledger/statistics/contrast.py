"""Two aggregates side by side: what changed, their paired test and its slices, and what the gate counts as coverage."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product

from evalledger.documents import validated
from evalledger.engine.direction import ADVICE, common_direction, direction_of
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.missing import LostRows
from evalledger.engine.slices import Key, Slicer, holder_of
from evalledger.errors import InputError
from evalledger.identity import defining_fields, record_id
from evalledger.pairing.bridges import GENERATING, AggregateSide, LikeForLike, RunPair, States, like_for_like
from evalledger.pairing.content import (
    CITED,
    RERUN,
    RUN_FACTORS,
    grades_itself,
    harness_version,
    name_of,
    policy_text,
    record_content,
    run_changes,
    settings_change,
)
from evalledger.pairing.contrast import Context, Contrast, CoverageChange, Side, State, UnpairedError
from evalledger.pairing.items import ItemChanges
from evalledger.pairing.matching import is_remeasurement
from evalledger.pairing.paired import Difference, none_worse, rescored_amount, tipping_point
from evalledger.statistics.difference import difference_number
from evalledger.statistics.report import as_recorded, filled_name, lineage_fields, slice_fields
from evalledger.store import Catalog
from evalledger_schemas.base import Record, short_id
from evalledger_schemas.comparisons import (
    Change,
    Comparison,
    ComponentGap,
    Need,
    Paired,
    Reversal,
    SharedItems,
    SliceComparison,
)
from evalledger_schemas.numbers import Choice, Number
from evalledger_schemas.options import slice_names
from evalledger_schemas.records import Evaluator, Filter, NumberRecord, Run

_UNEVEN_FILTER = 0.02


class AggregateContrast(Contrast):
    """Two aggregates, compared on the items that they share."""

    has_rows = True

    def __init__(self, a: Side, b: Side, context: Context) -> None:
        assert isinstance(a, AggregateSide) and isinstance(b, AggregateSide)
        super().__init__(a, b, context)
        self._columns = slice_names(context.options.by)
        self._states, self._catalog = States.between(a, b, context), context.runs.catalog
        computed = self._states.rule(frozenset()).slice_columns
        for column, component in product(self._columns, (*a.evaluation.components, *b.evaluation.components)):
            holder_of(replace(component.classified, slice_columns=computed), column)

    @cached_property
    def factors(self) -> Sequence[str]:
        return self._states.factors

    def changes(self) -> list[Change]:
        changes = []
        for pair in self._states.run_pairs:
            a, b = pair.runs
            changes += run_changes(self._catalog, a, b)
            if RERUN in pair.factors and a.table_digests() != b.table_digests():
                changes.append(Change(field=RERUN, a=a.name or "", b=b.name or ""))
        texts = _definition_texts(self._catalog, self._states.sides)
        changes += (Change(field=field, a=a, b=b) for field, (a, b) in texts.items() if field in self.factors)
        return list(dict.fromkeys(changes))

    def value_at(self, state: State) -> float | None:
        states = self._states
        return None if states.obstacle else states.evaluation(state).slice(states.slice(state)).value

    def is_cut(self) -> bool:
        return not all(pair.match.complete for pair in self._states.run_pairs)

    def where_both_answered(self, start: State, end: State) -> tuple[float, float] | None:
        # What a model gains by not answering is no merit of its checkpoint.
        if not end - start <= GENERATING:
            return None
        try:
            difference = self._states.difference(start, end)
            before, after = difference.a.value, difference.b.value
        except InputError:
            return None
        return None if before is None or after is None else (before, after)

    def needs(self, part: str, state: State) -> Iterator[Need]:
        for pair in self._states.run_pairs:
            if pair.at(state) is None and not pair.anonymous and not _self_graded(self._catalog, pair):
                yield _need(self._catalog, pair, part, state)

    @cached_property
    def _fair(self) -> LikeForLike:
        return like_for_like(self._states)

    @property
    def difference(self) -> Difference:
        """The two on the rows that the test pairs. Raises UnpairedError if there are none."""
        return self._fair.difference

    def test(self) -> Paired:
        fair = self._fair
        try:
            paired = fair.difference.test(fair.evaluator)
        except InputError as error:
            raise UnpairedError(
                f"B's definition cannot be applied to both ({str(error).rstrip('.')})"
            ) from None
        if paired is None:
            raise UnpairedError("no shared item has a value on both sides")
        return paired

    def detailed(self, comparison: Comparison) -> Comparison:
        states, (a, b) = self._states, self._states.sides
        additive = not (a.plan.formula or b.plan.formula)
        comparison = comparison.model_copy(
            update={
                "items": _shared_items(states),
                "higher_is_better": direction_of(self.context.runs, b.plan, self.context.given),
                "remarks": (*_lineage_remarks(states), *comparison.remarks),
                "components": tuple(_component_gaps(a.number, b.number, additive=additive)),
            }
        )
        if comparison.paired:
            return self._with_paired_rows(comparison, comparison.paired)
        if states.obstacle and "evaluator" not in self.factors:
            return comparison.model_copy(update={"reversals": tuple(_reported_reversals(a.number, b.number))})
        return comparison

    def _with_paired_rows(self, comparison: Comparison, paired: Paired) -> Comparison:
        difference, runs, given = self._fair.difference, self.context.runs, self.context.given
        # A bridge may have brought another evaluator or metric than B's, with another direction.
        directions = (direction_of(runs, side.plan, given) for side in (difference.a, difference.b))
        higher_is_better = common_direction(directions, paired.metric)
        remeasured = not comparison.same_runs and is_remeasurement(difference.matches, paired.items)
        slices = self._slices(higher_is_better)
        before, after = difference.undropped
        tipping = tipping_point(before, after, paired.difference)
        remarks = [*comparison.remarks, *_unevenness(difference, paired)]
        if higher_is_better is None:
            remarks.append(f"Nothing says which way is better for {paired.metric}. {ADVICE}")
        # Like the verdict, an item is never called better for having been scored again.
        items = ItemChanges(difference, None if remeasured else higher_is_better)
        options = self.context.options
        choice = options.items or ("all" if options.show else None)
        return (_as_rerun(comparison) if remeasured else comparison).model_copy(
            update={
                "item_outcomes": items.counts(),
                "item_rows": items.table(self._catalog, choice, options.show) if choice else None,
                "higher_is_better": higher_is_better,
                "remeasured": remeasured,
                "held": self._fair.held,
                "barred": _barred(difference.a, difference.b),
                "filtered_apart": _filtered_apart(difference, paired),
                "slices": slices,
                "movers": difference.movers(),
                "reversals": (*_paired_reversals(difference, paired), *([tipping] if tipping else [])),
                "treatments": difference.treatments(),
                "remarks": tuple(remarks),
                "paired": self._finished(difference, paired, {}, higher_is_better),
            }
        )

    def _slices(self, higher_is_better: bool | None) -> tuple[SliceComparison, ...]:
        """A test for each slice of `--by`, not yet adjusted or judged."""
        columns, difference = self._columns, self._fair.difference
        if not columns:
            return ()
        tests: dict[Key, Paired | None] = {}
        for values, sliced in difference.slices(columns):
            key = tuple(values.values())
            tests[key] = None
            if sliced and (test := sliced.test(self._fair.evaluator)):
                tests[key] = self._finished(sliced, test, values, higher_is_better)
        coverages = (
            _slice_coverages(self._states, difference, columns) if self.context.options.fail_on else {}
        )
        tests |= {
            key: None for key, (before, after) in coverages.items() if key not in tests and before > after
        }
        return tuple(
            SliceComparison(
                slice=dict(zip(columns, key, strict=True)),
                paired=test,
                outcome="incomparable",
                coverage=coverages.get(key),
            )
            for key, test in tests.items()
        )

    def _finished(
        self, difference: Difference, test: Paired, values: Slice, higher_is_better: bool | None
    ) -> Paired:
        """The test with what the gate needs of it and, under `--name`, with its number."""
        options = self.context.options
        test = test.model_copy(
            update={"bridges": self._fair.bridges, "rescored": rescored_amount(difference)}
        )
        if (
            options.fail_on
            and higher_is_better is not None
            and test.largest_loss(higher_is_better) > options.margin
        ):
            test = test.model_copy(update={"none_worse": none_worse(difference, higher_is_better)})
        template = options.name or ""
        names_slices = any(f"{{{field}}}" in template.casefold() for field in (*self._columns, "slice"))
        if options.name is None or names_slices != bool(values):
            return test
        a, b, label = self.a.number.run, self.b.number.run, self.context.label
        fields = lineage_fields(self.b.number.lineage)
        for side, number in (("a", self.a.number), ("b", self.b.number)):
            fields |= {f"{side}.{field}": text for field, text in lineage_fields(number.lineage).items()}
        fields |= {"a": a, "b": b, "run": b, "metric": test.metric, **slice_fields(values)}
        name = filled_name(template, fields | ({"label": label} if label else {}))
        return test.model_copy(update={"name": name, "number": self._name(name, difference, test, values)})

    def _name(self, name: str, difference: Difference, test: Paired, values: Slice) -> str:
        """Add a difference to those to be recorded, and give its id.

        Runs are listed component by component. `context` holds A's and then B's, where a bridge stands in for either.
        """
        states, fair = self._states, self._fair
        ruling, filtering = (states.side_for(factor, fair.state).definition for factor in ("rule", "filter"))
        rule, rule_id, new_records = (
            states.rule(fair.state),
            ruling.rule_id,
            [*ruling.new_records, *filtering.new_records],
        )
        cut = {
            column: text
            for column, text in rule.slice_columns.items()
            if column in states.slice(fair.state) | values
        }
        if (rule := rule.model_copy(update={"slice_columns": cut})) != ruling.rule:
            rule = rule.model_copy(update={"name": None, "based_on": rule_id if rule.name else rule.based_on})
            rule_id = record_id(rule)
            new_records.append(rule)
        against, runs = (
            [component.run_id for component in side.plan.components] for side in (difference.a, difference.b)
        )
        pairs = [states.pairs[component.name] for component in difference.b.plan.components]
        context = [*(pair.a.run_id for pair in pairs), *(pair.b.run_id for pair in pairs)]
        flags = {"same_items": states.same_items, "gaps_kept": difference.gaps_kept}
        fields = {
            "name": name,
            "statistic": "difference",
            "runs": runs,
            "against": against,
            "context": context if context != against + runs else [],
            "parameters": {name: True for name, holds in flags.items() if holds},
            "metric": states.metric(fair.state),
            "filter": filtering.filter_id,
            "rule": rule_id,
            "slice": states.slice(fair.state) | values,
            "accounting": max(difference.a.accounting, difference.b.accounting),
        }
        record = validated(NumberRecord, fields, "--name")
        number = difference_number(record, difference, test).model_copy(
            update={"sensitivity": difference.sensitivity()}
        )
        record, number = as_recorded(self._catalog, record, number, supersede=self.context.options.supersede)
        self.named.append((replace(ruling, new_records=tuple(new_records)), record, number))
        return number.id

    def coverages(self, comparison: Comparison) -> Iterator[CoverageChange]:
        a, b, items, paired = comparison.a, comparison.b, _shared_items(self._states), comparison.paired
        # With no roster, what a run crashed on leaves no row. That A has one shows that it was asked for.
        present = 1.0
        if items.same_dataset and items.shared:
            present = items.shared / (items.shared + items.only_a)
        if paired and not any(change.field == "settings" for change in comparison.changes):
            present *= 1 - max(paired.unmatched[0] - paired.unmatched[1], 0)
        eligible = _still_eligible(comparison.barred)
        counting = ["what only A has rows for"] * (present < 1) + ["the rows barred in B alone"] * (
            eligible < 1
        )
        what = f", counting {' and '.join(counting)}" if counting else ""
        yield CoverageChange(a.coverage.share, b.coverage.share * present * eligible, what)
        before = {part.name: part.coverage.share for part in a.components}
        yield from (
            CoverageChange(before[part.name], part.coverage.share, f" in {part.name}")
            for part in b.components
            if part.name in before
        )


def _definition_texts(catalog: Catalog, sides: Sequence[AggregateSide]) -> dict[str, list[str]]:
    """Each side's metric, filter, missing policy and rule, by name where the names tell the two apart."""
    filters = [_filter_name(catalog, side) for side in sides]
    filters_named, rules_named = (
        filters[0] != filters[1],
        sides[0].definition.rule_name != sides[1].definition.rule_name,
    )
    return {
        "metric": [side.plan.label for side in sides],
        "filter": [
            _filter_text(side, name if filters_named else None)
            for side, name in zip(sides, filters, strict=True)
        ],
        "missing": [policy_text(side.plan.rule.missing) for side in sides],
        "rule": [(side.plan.rule.name if rules_named else None) or _rule_text(side) for side in sides],
    }


def _filter_name(catalog: Catalog, side: AggregateSide) -> str | None:
    held = side.record.filter and catalog.holds(side.record.filter)
    return catalog.get(side.record.filter or "", Filter).record.name if held else None


def _filter_text(side: AggregateSide, name: str | None) -> str:
    cuts = [f"{column}={text}" for column, text in side.record.slice.items()]
    cuts += [f"{column} as {text}" for column, text in side.plan.rule.slice_columns.items()]
    return ", ".join(filter(None, [name or side.definition.where, *cuts])) or "none"


def _rule_text(side: AggregateSide) -> str:
    rule: Record = side.plan.rule
    fields = defining_fields(rule)
    if "parts" in fields:
        return f"{side.plan.label} ({short_id(side.definition.rule_id)})"
    shown = {
        key: value
        for key, value in fields.items()
        if key not in ("kind", "name", "based_on", "adjudications", "missing", "slice_columns")
    }
    return (
        " ".join(
            f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in shown.items()
        )
        or "pooled rows"
    )


def _lineage_remarks(states: States) -> list[str]:
    """What the names of things, and the list of changes, would not lead one to expect."""
    catalog, remarks = states.runs.catalog, []
    for pair in states.run_pairs:
        changed = {change.field for change in run_changes(catalog, *pair.runs)}
        for field in CITED:
            names = (name_of(catalog, getattr(run, field)) for run in pair.runs)
            remarks += _name_remarks(field, *names, differs=field in changed)
    a, b = states.sides
    filters = _filter_name(catalog, a), _filter_name(catalog, b)
    remarks += _name_remarks("filter", *filters, differs="filter" in states.factors)
    remarks += _name_remarks("rule", a.plan.rule.name, b.plan.rule.name, differs="rule" in states.factors)
    remarks += (remark for pair in states.run_pairs for remark in _evaluator_remarks(catalog, pair))
    runs = [run for pair in states.run_pairs for run in pair.runs]
    if unknown := [
        field
        for field in ("dataset", "checkpoint", "evaluator")
        if runs and not any(getattr(run, field) for run in runs)
    ]:
        remarks.append(f"Unknown on both sides, and taken as equal: {', '.join(unknown)}.")
    return list(dict.fromkeys(remarks))


def _name_remarks(field: str, a: str | None, b: str | None, *, differs: bool) -> list[str]:
    if differs:
        return [f"The {field} is named {a!r} on both sides, but its content differs."] if a and a == b else []
    if (before := harness_version(a)) != (after := harness_version(b)):
        return [
            f"The harness changed from version {before} to {after}. Its scorers and their settings are the same."
        ]
    return (
        [f"The {field} {a!r} and {b!r} have the same content: only the name changed."]
        if a and b and a != b
        else []
    )


def _evaluator_remarks(catalog: Catalog, pair: RunPair) -> Iterator[str]:
    """Two imported evaluators may differ only in a judge, which their names do not show."""
    settings = [catalog.get(run.evaluator, Evaluator).record.settings for run in pair.runs if run.evaluator]
    if len(settings) == 2 and settings[0] != settings[1]:
        change = settings_change(*settings)
        yield f"The evaluators' settings differ: {change.a} -> {change.b}."
        if _self_graded(catalog, pair):
            yield (
                "Each model graded itself, so the judge changed with the model. "
                "Score both logs with one grader, and import them again."
            )


def _self_graded(catalog: Catalog, pair: RunPair) -> bool:
    return all(grades_itself(catalog, run) for run in pair.runs)


def _need(catalog: Catalog, pair: RunPair, part: str, state: State) -> Need:
    """The `evl record` command for the bridge at a state."""
    sides = pair.runs
    source = {factor: sides[factor in state] for factor in RUN_FACTORS}
    generated, scoring = sides[bool({"checkpoint", RERUN} & state)], source["evaluator"]
    ids = {factor: getattr(run, factor) for factor, run in source.items() if factor != "settings"}
    switched = [factor for factor in pair.factors if source.get(factor, generated) is not generated]
    arguments = ["evl", "record", "SCORES.csv", "--name", f"{generated.name}+{'+'.join(switched)}"]
    arguments += _layout(scoring)
    for factor, cited in (ids | {"dataset": generated.dataset}).items():
        if cited:
            # A name that has moved on would cite another record.
            arguments += [
                f"--{factor}",
                (catalog.is_current(cited) and name_of(catalog, cited)) or cited,
            ]
    for key, value in source["settings"].settings.items():
        arguments += ["--set", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    names = {factor: name_of(catalog, cited) for factor, cited in ids.items()}
    return Need(part=part, settings=dict(source["settings"].settings), command=shlex.join(arguments), **names)


def _layout(run: Run) -> list[str]:
    arguments = ["--levels", ",".join(run.levels)]
    arguments += ["--item", run.item] if len(run.levels) > 1 else []
    arguments += ["--fixed", ",".join(run.fixed)] if run.fixed else []
    return arguments + (["--metrics", ",".join(run.metrics)] if run.metrics != ("score",) else [])


def _component_gaps(a: Number, b: Number, *, additive: bool) -> Iterator[ComponentGap]:
    """A composite's difference by part. A part that one side lacks counts in full."""
    of_a, of_b = ({part.name: part for part in number.components} for number in (a, b))
    for name in of_a | of_b if of_a and of_b else ():
        before, after = of_a.get(name), of_b.get(name)
        amount = ((after.term if after else 0.0) or 0.0) - ((before.term if before else 0.0) or 0.0)
        yield ComponentGap(
            name=name,
            a=before.value if before else None,
            b=after.value if after else None,
            amount=amount if additive else None,
        )


def _as_rerun(comparison: Comparison) -> Comparison:
    """Renames the checkpoint's part, since one that gave the very same outputs did not move the score."""
    names = {part: RERUN if part == "checkpoint" else part for part in comparison.parts}
    return comparison.model_copy(
        update={
            "parts": {names[part]: amount for part, amount in comparison.parts.items()},
            "factors": {name: comparison.factors_of(name) for name in names.values()},
        }
    )


def _paired_reversals(difference: Difference, paired: Paired) -> Iterator[Reversal]:
    """The choices that reverse the order. A unit is tried on the paired rows, any other choice before dropping."""
    before, after = (side.value or 0.0 for side in difference.undropped)
    for alternative in difference.sensitivity():
        reported = paired.difference if alternative.choice.option == "unit" else after - before
        if alternative.value * reported < 0:
            yield Reversal(change=alternative.change, difference=alternative.value)


def _slice_coverages(
    states: States, difference: Difference, columns: Sequence[str]
) -> dict[Key, tuple[float, float]]:
    """A's and B's coverage of each slice, as the gate counts it."""

    def share(side: Evaluation) -> float:
        return min(component.classified.coverage().share for component in side.components)

    coverages = {
        tuple(values.values()): (share(a), share(b) * _still_eligible(_barred(a, b)))
        for values, (a, b) in difference.given.slices(difference.within, columns)
    }
    for key, present in _shared_by_slice(states, columns).items():
        before, after = coverages.get(key, (1.0, 1.0))
        coverages[key] = before, after * present
    return coverages


def _shared_by_slice(states: States, columns: Sequence[str]) -> dict[Key, float]:
    """On one dataset, the share of each of A's slices that lies in items which B has rows for."""
    items, shares = _shared_items(states), dict[Key, float]()
    if not (items.same_dataset and items.only_a):
        return shares
    on_shared = states.evaluation(frozenset()).slice(states.slice(frozenset()))
    for components in zip(states.sides[0].evaluation.components, on_shared.components, strict=True):
        computed = components[1].classified.slice_columns
        whole, shared = (
            Slicer(replace(part.classified, slice_columns=computed), columns) for part in components
        )
        for key in whole.slices():
            if rows := len(whole.having(key)):
                shares[key] = min(shares.get(key, 1.0), len(shared.having(key)) / rows)
    return shares


def _filtered_apart(difference: Difference, paired: Paired) -> int:
    """What one side is missing is left out of both, so an item that counts for one alone is barred in the other."""
    a, b, match = difference.a.components[0], difference.b.components[0], difference.matches[0]
    if len(difference.b.components) > 1 or not b.plan.conditions or difference.gaps_kept:
        return 0
    valued = (
        component.estimate.sample.sizes(matched.level) > 0
        for component, matched in ((a, match.a), (b, match.b))
    )
    return max(sum(int(has_value.sum()) for has_value in valued) - 2 * paired.items, 0)


def _barred(before: Evaluation, after: Evaluation) -> tuple[float, float]:
    """The ineligible share of each side's rows, in the part where B's is furthest above A's."""

    def share(component: Component) -> float:
        rows, losses = component.classified.observations, component.classified.losses
        if (
            component.plan.aggregation.time
        ):  # a longer clip has more frames outside a window, and has lost nothing
            rows, losses = (
                component.source,
                component.source.filtered.get(component.plan.conditions, LostRows()),
            )
        return len(losses.ineligible) / rows.rows if rows.rows else 0.0

    shares = [(share(a), share(b)) for a, b in zip(before.components, after.components, strict=True)]
    return max(shares, key=lambda pair: pair[1] - pair[0])


def _unevenness(difference: Difference, paired: Paired) -> Iterator[str]:
    for share, (having, lacking) in zip(paired.unmatched, (("A", "B"), ("B", "A")), strict=True):
        if share:
            fate = "Each side keeps its own rows." if difference.gaps_kept else "The pair leaves them out."
            yield f"{lacking} has no row for {share:.1%} of {having}'s rows in shared items. {fate}"
    for a, b in zip(difference.a.components, difference.b.components, strict=True):
        x, y = (
            len(component.classified.losses.ineligible) / component.classified.observations.rows
            for component in (a, b)
        )
        if a.plan.conditions and abs(x - y) > _UNEVEN_FILTER:
            yield (
                f"The filter bars {x:.1%} of A's rows and {y:.1%} of B's, so the pair is not over the same rows. "
                "Compare without it too."
            )


def _shared_items(states: States) -> SharedItems:
    """Over several pairs of runs, as in a composite, the counts add up."""
    matches, catalog = [pair.match for pair in states.run_pairs], states.runs.catalog
    datasets = [
        {record_content(catalog, matched.whole.run.dataset) for matched in (match.a, match.b)}
        for match in matches
    ]
    return SharedItems(
        shared=sum(match.count for match in matches),
        only_a=sum(match.a.total - len(match.a.shared) for match in matches),
        only_b=sum(match.b.total - len(match.b.shared) for match in matches),
        same_dataset=all(len(contents) == 1 for contents in datasets),
    )


def _reported_reversals(a: Number, b: Number) -> Iterator[Reversal]:
    """The choices that reverse the order of two numbers that share no items."""
    choices = [alternative.choice for number in (a, b) for alternative in number.sensitivity]
    of_a, of_b = values_by_choice(a, choices), values_by_choice(b, choices)
    for choice, before in of_a.items():
        if choice in of_b and (of_b[choice] - before) * ((b.value or 0.0) - (a.value or 0.0)) < 0:
            yield Reversal(change=choice.label, difference=of_b[choice] - before)


def values_by_choice(number: Number, choices: Sequence[Choice]) -> dict[Choice, float]:
    """The number's value under those choices that it allows. No policy moves a complete number."""
    made = [Choice("unit", number.unit)]
    made += [Choice("responses", number.disputes.treatment)] if number.disputes else []
    unmoved = [
        choice
        for choice in choices
        if choice in made or (choice.option == "missing" and not number.coverage.missing)
    ]
    return dict.fromkeys(unmoved, number.value or 0.0) | {
        alternative.choice: alternative.value for alternative in number.sensitivity
    }


def _still_eligible(barred: tuple[float, float]) -> float:
    """What is left of B's coverage once the rows that it has barred beyond A's share count against it."""
    return (1 - barred[1]) / (1 - barred[0]) if barred[1] > barred[0] else 1.0
