"""A judge's run and the people's, item by item, and the corrected value or difference that they give."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from evalledger.arrays import Floats, Integers, Mask, contains, renumbered, sizes_of
from evalledger.engine.definition import Definition, plan_over
from evalledger.engine.evaluation import Component, Evaluation, Slice, evaluate
from evalledger.engine.missing import EXCLUDE, by_key
from evalledger.engine.rows import VALUE
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_policy
from evalledger.engine.uncertainty.design import Design
from evalledger.engine.uncertainty.intervals import Ends, SamplingError, quantile_of_t
from evalledger.engine.uncertainty.sources import spread_for
from evalledger.errors import InputError, listing
from evalledger.pairing.content import name_of, record_content
from evalledger.pairing.contrast import UnpairedError
from evalledger.pairing.matching import Matcher
from evalledger.statistics.agreement.answers import ResponseSource, columns_read
from evalledger.statistics.agreement.pairs import OTHER_OUTPUT, ScoredItems, with_other_outputs
from evalledger.statistics.agreement.result import without
from evalledger.statistics.corrected.ppi import SUSPECT, Fit, Scores, fit, imbalance, quota_chances
from evalledger_schemas.levels import is_rater
from evalledger_schemas.numbers import REVISION, Uncertainty, finite_ends
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import Rule

_MOST_GROUPS = 12


def people_of(record: NumberRecord) -> ResponseSource:
    """The people's responses that a corrected number cites."""
    given = {field: str(value) for field, value in record.parameters.items()}
    if len(record.against) != 1 or set(given) not in ({"people_metric"}, {"people_value"}):
        raise InputError(
            f"this release does not know the correction {record.parameters}. Upgrade evalledger."
        )
    return ResponseSource(record.against[0], given.get("people_metric"), given.get("people_value"))


def require_mean(rule: Rule) -> None:
    """Refuse a rule whose value is not a plain mean of the items' scores."""
    if rule.parts or rule.steps or rule.sums or rule.time or rule.weight_by or rule.reduce != "mean":
        raise InputError(
            "--corrected-by corrects a plain mean. Leave out --reduce, --weight and any rule with steps, parts, "
            "sums or times. For a rate, give --value, such as 'score >= 0.5'."
        )
    if rule.responses == "adjudicated":
        raise InputError("--corrected-by cannot apply an adjudication. Settle with another --responses.")


class LabelledRun:
    """A judge's rows, matched with those of the people who labelled some of its items."""

    def __init__(self, runs: Runs, definition: Definition, record: NumberRecord) -> None:
        self.runs, self.definition, self.source = runs, definition, people_of(record)
        rule, where = definition.rule, definition.where
        require_mean(rule)
        judge, people = runs.observations(record.runs[0]), runs.observations(self.source.run_id)
        self.run, self.people_run = judge.run, people.run
        self._require_same_outputs()
        self.match = Matcher(runs, [judge, people], same_items=True).match(judge, people)
        if self.match.obstacle:
            raise InputError(f"runs {judge.run.name!r} and {people.run.name!r}: {self.match.obstacle}.")
        self.level, self._codes = self.match.a.level, dict[str, Integers]()
        if rule.responses and not is_rater(people.levels[-1]):
            raise InputError(f"--responses: run {people.run.name!r} has no level of raters. Leave it out.")

        of_judge = rule.model_copy(update={"responses": None, "ties": Rule().ties})
        self.whole = evaluate(
            runs,
            plan_over(runs, {None: record.runs[0]}, record.metric, where, of_judge, definition.rule_name),
        )
        require_policy(self.whole)
        self.items = ScoredItems(self.whole, self.match.a)

        # A condition on the judge's score picks items. On the people's column of that name it would pick answers.
        attributes = people.types.keys() - {*people.run.metrics, *people.run.labels}
        where = where if where and columns_read(where, "filter") <= attributes else None
        of_people = Rule(
            value=self.source.value, unit=self.match.b.level, missing=EXCLUDE, responses=rule.responses, ties=rule.ties
        )  # fmt: skip
        self.answers = evaluate(
            runs, plan_over(runs, {None: self.source.run_id}, self.source.column, where, of_people, None)
        )
        self.answered = ScoredItems(self.answers, self.match.b)
        (component,) = self.answers.components
        unlike = self.answered.items_in(component, with_other_outputs(self.match))
        self.people = without(component, self.answered.rows(component, unlike), OTHER_OUTPUT)

    def _require_same_outputs(self) -> None:
        catalog = self.runs.catalog
        for field in ("checkpoint", "references"):
            ours, theirs = getattr(self.run, field), getattr(self.people_run, field)
            if ours and theirs and record_content(catalog, ours) != record_content(catalog, theirs):
                raise InputError(
                    f"--corrected-by: run {self.run.name!r} has the {field} {name_of(catalog, ours)!r}, and the people "
                    f"of {self.people_run.name!r} labelled the outputs of {name_of(catalog, theirs)!r}. A judge's bias "
                    "differs from one system to another: give labels of this run's own outputs."
                )

    @cached_property
    def labels(self) -> Floats:
        """The people's score of each of the judge's items, or NaN."""
        labels, estimate = np.full(self.match.a.total, np.nan), self.people.estimate
        if estimate.value is not None:
            places = self.answered.units(self.people)
            labels[self.match.a.items[places >= 0]] = estimate.steps[-1].members[VALUE][places[places >= 0]]
        return labels

    @cached_property
    def groups(self) -> dict[str, Integers]:
        """For each level above the items, the group that each of the judge's items is in."""
        source = self.match.a.whole
        firsts = source.starts(self.level)
        return {
            level: np.searchsorted(source.starts(level), firsts, "right") - 1
            for level in source.path(self.level)[:-1]
        }

    @cached_property
    def quota(self) -> tuple[str, Floats] | None:
        """The level whose groups were given equally many labels, and each item's chance of one under that draw."""
        for level, groups in self.groups.items():
            if (chances := quota_chances(~np.isnan(self.labels), groups)) is not None:
                return level, chances
        return None

    @cached_property
    def people_range(self) -> tuple[float, float] | None:
        """As declared, or 0 to 1 where every answer is one of those."""
        binary = np.isin(self.people.estimate.sample.values[VALUE], (0, 1)).all()
        return self.people.range or ((0.0, 1.0) if binary else None)

    @cached_property
    def seen_range(self) -> tuple[float, float]:
        """The lowest and highest of the people's answers."""
        answers = self.people.estimate.sample.values[VALUE]
        return (float(answers.min()), float(answers.max())) if len(answers) else (0.0, 0.0)

    @cached_property
    def unused(self) -> int:
        """How many labelled items the judge's run lacks, or has no score for. Ineligible ones do not count."""
        (judge,) = self.whole.components
        accounted = self.items.matches_of(judge, self.items.valued(judge) | ~self.items.eligible(judge))
        return int(
            (self.answered.valued(self.people) & ~self.answered.items_in(self.people, accounted)).sum()
        )

    def codes(self, column: str) -> Integers:
        """For each of the judge's items, a number for its first row's cell, or -1."""
        if column not in self._codes:
            source = self.match.a.whole
            self._codes[column] = source.codes(column)[0][source.starts(self.level)].astype(np.int64)
        return self._codes[column]

    def slices(self, columns: Sequence[str]) -> Iterator[tuple[Slice, "LabelledItems"]]:
        """The items of each slice by these columns of the judge's run."""
        for values, evaluation in self.whole.slices(columns):
            yield values, self._items(evaluation, values)

    def slice(self, values: Slice) -> "LabelledItems":
        """The items of one slice."""
        return self._items(self.whole.slice(values), values)

    @cached_property
    def _rows_per_item(self) -> Integers:
        return self.whole.components[0].estimate.sample.sizes(self.level)

    def _items(self, evaluation: Evaluation, values: Slice) -> "LabelledItems":
        (judge,) = evaluation.components
        if (
            values
            and (judge.estimate.sample.sizes(self.level) < self._rows_per_item[self.items.items(judge)]).any()
        ):
            raise InputError(
                f"--by {','.join(values)} splits items of run {self.run.name!r}, and the people's labels "
                f"are of whole ones. Slice by a column that is constant within each {self.level}."
            )
        return LabelledItems(self, judge)


@dataclass(frozen=True)
class LabelledItems:
    """Those of a labelled run's items that a number is over."""

    run: LabelledRun
    judge: Component

    @cached_property
    def numbers(self) -> Integers:
        """The items with a judge's score, numbered in the whole run."""
        return self.run.items.items(self.judge)[self.run.items.valued(self.judge)]

    @property
    def evaluation(self) -> Evaluation:
        """The judge alone."""
        return Evaluation(self.run.whole.plan, (self.judge,))

    def among(self, numbers: Integers) -> "LabelledItems":
        """Only these of the items, in order."""
        if len(numbers) == len(self.numbers):
            return self
        rows = self.run.items.rows(self.judge, contains(numbers, self.run.items.items(self.judge)))
        return LabelledItems(self.run, replace(self.judge, classified=self.judge.classified.subset(rows)))

    @cached_property
    def people(self) -> Component:
        """The people's rows of these items."""
        answered, whole = self.run.answered, self.run.people
        ours = answered.items_in(
            whole, self.run.items.matches_of(self.judge, self.run.items.valued(self.judge))
        )
        rows = answered.rows(whole, ours & answered.valued(whole))
        return replace(whole, classified=whole.classified.subset(rows))

    @cached_property
    def scores(self) -> Scores:
        """Each item weighs what the rule gives its rows."""
        estimate, shares = self.judge.estimate, np.ones(1)
        for step in reversed(estimate.steps):
            sizes = sizes_of(step.starts, step.member_count)
            shares = np.repeat(shares / sizes, sizes)
        firsts = estimate.sample.firsts(self.run.level)
        weights = np.add.reduceat(shares, firsts)
        within = shares / np.repeat(weights, sizes_of(firsts, len(shares)))
        judge = np.add.reduceat(within * estimate.steps[0].members[VALUE], firsts)
        ours, theirs = self.judge.range, self.run.people.range
        step_ratio = (theirs[1] - theirs[0]) / (ours[1] - ours[0]) if ours and theirs else 1.0
        filled = self._without_output(firsts)
        return Scores(
            judge,
            self.run.labels[self.numbers],
            weights,
            filled,
            step_ratio,
            self.run.people_range,
            self.run.seen_range,
            self.run.quota[1][self.numbers] if self.run.quota else None,
        )

    def _without_output(self, firsts: Integers) -> Mask:
        """Nobody can label what was never generated, so its fill is not the judge's to be corrected."""
        judge, run = self.judge, self.run
        failed = contains(judge.classified.ungenerated, judge.estimate.rows)
        some: Mask = np.logical_or.reduceat(failed, firsts)
        if (some != np.logical_and.reduceat(failed, firsts)).any():
            raise InputError(
                f"run {run.run.name!r}: only some outputs of one {run.level} failed, and a label of it cannot "
                "hold their fill. Use --missing generation=exclude, or record each output as an item."
            )
        if some.any() and "worst" in by_key(judge.policy).values() and judge.range != run.people.range:
            raise InputError(
                f"run {run.run.name!r}: `worst` is the end of the judge's range, and the people's is not the same. "
                "Give the fill on the people's scale, as in --missing generation=1."
            )
        return some

    @property
    def obstacle(self) -> str | None:
        """Why there is no corrected value."""
        if self.judge.estimate.value is None:
            return "the judge scored no item"
        return (
            None
            if self.scores.labelled.any()
            else f"the people labelled no {self.run.level} that the judge scored"
        )

    def codes(self, column: str) -> Integers:
        """For each item, a number for its first row's cell, or -1."""
        return self.run.codes(column)[self.numbers]

    def traits(self) -> dict[str, list[Floats]]:
        """What a random draw of the items would have in the same measure as the rest."""
        scores, source = self.scores, self.judge.source
        centred = scores.judge - scores.judge[~scores.filled].mean()
        traits = {
            "the judge's score": [centred, np.abs(centred)],
            "their place in the run": [self.numbers.astype(float)],
        }
        for level, groups in self.run.groups.items():
            traits[f"the size of their {level}"] = [np.log(np.bincount(groups)[groups[self.numbers]])]
        traits.setdefault(f"the size of their {self.judge.estimate.unit}", []).append(scores.weights)
        outcomes = {*source.run.metrics, *source.run.labels, *source.levels} - set(source.run.fixed)
        for column in (
            name for name, kind in source.types.items() if kind == "text" and name not in outcomes
        ):
            if (codes := self.codes(column)).min() >= 0 and codes.max() < _MOST_GROUPS:
                traits[column] = [(codes == code).astype(float) for code in np.unique(codes)]
        return traits


def _spread(components: Sequence[Component], cluster: str | None) -> SamplingError:
    def shift(shifts: Sequence[Floats]) -> Floats:
        return shifts[1] - shifts[0] if shifts[1:] else shifts[0]

    def design(by: Any) -> Design:
        return Design(components, by, shift, families=[None] * len(components))

    return spread_for(components, cluster, design, REVISION)


def _beyond_clusters(spread: SamplingError) -> tuple[float, float]:
    """What the sources that cross the clusters add to a standard error, and to the reach of a 95% interval."""
    if not spread.crossed or spread.obstacle or (base := SamplingError(spread.design)).obstacle:
        return 0.0, 0.0
    whole, part = (error.se * quantile_of_t(error.freedom, 0.95) for error in (spread, base))
    return math.sqrt(max(spread.se**2 - base.se**2, 0)), math.sqrt(max(whole**2 - part**2, 0))


class Correction:
    """The corrected mean of some items or, for two runs on the same items, the second's minus the first's."""

    def __init__(
        self, sides: Sequence[LabelledItems], order: Integers | slice = slice(None), *, same_keys: bool = True
    ) -> None:
        """`order` puts the first of two sides' items in the order of the second's."""
        self.sides, self.rule, self._order = sides, sides[-1].run.definition.rule, order
        self.same_keys = same_keys and all(side.run.match.same_keys for side in sides)
        """False if some items were matched by digest."""

    @classmethod
    def between(cls, a: LabelledItems, b: LabelledItems, *, same_items: bool) -> "Correction":
        """B minus A, on the items that the judge scored in both. Raises UnpairedError if there is none."""
        sources = [a.judge.source, b.judge.source]
        match = Matcher(b.run.runs, sources, same_items=same_items).match(*sources)
        if match.obstacle:
            raise UnpairedError(match.obstacle)
        if (match.a.level, match.b.level) != (a.run.level, b.run.level):
            raise UnpairedError("their items are of different levels")
        both = contains(a.numbers, match.a.items) & contains(b.numbers, match.b.items)
        of_a, of_b = match.a.items[both], match.b.items[both]
        if not len(of_a):
            raise UnpairedError("no shared item has a value on both sides")
        if min(len(np.unique(of_a)), len(np.unique(of_b))) < len(of_a):
            raise UnpairedError("one row stands for several of the other side's items")
        sides = a.among(np.sort(of_a)), b.among(np.sort(of_b))
        if obstacle := sides[0].obstacle or sides[1].obstacle:
            raise UnpairedError(f"of the shared items, {obstacle} on one side")
        return cls(
            sides, np.searchsorted(sides[0].numbers, of_a[np.argsort(of_b)]), same_keys=match.same_keys
        )

    @cached_property
    def scores(self) -> list[Scores]:
        """What is fitted. Where both sides have labels of the same items, that is their differences."""
        *first, b = (side.scores for side in self.sides)
        if not first:
            return [b]
        columns = ["judge", "people", "weights", "filled"] + ["chances"] * (first[0].chances is not None)
        a = replace(first[0], **{column: getattr(first[0], column)[self._order] for column in columns})
        judges = {(side.run.run.evaluator, side.run.whole.plan.label) for side in self.sides}
        paired = (
            len(judges) == 1 and np.array_equal(a.labelled, b.labelled) and not (a.filled | b.filled).any()
        )
        return [b.minus(a)] if paired and np.allclose(a.weights, b.weights, atol=0) else [a, b]

    @cached_property
    def judge_spread(self) -> SamplingError:
        """The error of the judge alone."""
        return _spread([side.judge for side in self.sides], self.rule.cluster)

    @cached_property
    def _of_people(self) -> SamplingError | None:
        """For the raters, and whatever else crosses the clusters. A named cluster is the only source."""
        people, cluster = [side.people for side in self.sides], self.rule.cluster
        names = [name.strip() for name in (cluster or "").split(",")]
        if cluster and not (names[1:] and all(set(names) <= side.source.types.keys() for side in people)):
            return None
        return _spread(people, cluster)

    @cached_property
    def clusters(self) -> Integers:
        """The cluster of each item. Strata are passed over, since a draw of labels need not respect them."""
        side = self.sides[-1]
        below = set(side.judge.source.levels) - set(side.judge.source.path(side.run.level))
        clusters = np.zeros(len(side.numbers), np.int64)
        for column in self.judge_spread.design.parts[-1].key_columns:
            if column not in below:
                codes = side.codes(column) + 1
                clusters = renumbered(clusters * (codes.max() + 1) + codes)
        return clusters

    def _fit(self, scores: Sequence[Scores]) -> Fit:
        tuned = max(side.fitted[1] for side in scores)
        of_judge = _beyond_clusters(self.judge_spread)
        of_people = _beyond_clusters(self._of_people) if self._of_people else (0.0, 0.0)
        beyond = max(of_people[0], tuned * of_judge[0]), max(of_people[1], tuned * of_judge[1])
        return replace(fit(scores, self.clusters), beyond=beyond)

    @cached_property
    def corrected(self) -> Fit:
        """The estimate of what people would have said of all the items."""
        return self._fit(self.scores)

    @cached_property
    def people_alone(self) -> Fit:
        """The same with no help from the judge."""
        return self._fit([replace(side, largest_lambda=0.0) for side in self.scores])

    def interval(self, confidence: float, fitted: Fit | None = None) -> Ends | None:
        """The corrected interval, or that of another fit. A mean's stays within the people's range."""
        fitted, ends = fitted or self.corrected, self.sides[0].run.people_range
        interval = fitted.interval(confidence)
        if not (interval and ends) or self.sides[1:]:
            return interval
        return max(interval[0], min(ends[0], fitted.value)), min(interval[1], max(ends[1], fitted.value))

    @cached_property
    def draw(self) -> dict[str, float]:
        """By trait, the adjusted p of the labelled items' being a random draw."""
        found: dict[str, float] = {}
        for side, order in zip(self.sides[::-1], (slice(None), self._order), strict=False):
            drawable = ~side.scores.filled[order]
            traits = {
                name: [column[order][drawable] for column in columns]
                for name, columns in side.traits().items()
            }
            chances = np.ones(len(drawable)) if side.scores.chances is None else side.scores.chances[order]
            labelled = side.scores.labelled[order][drawable]
            for name, p in imbalance(labelled, chances[drawable], self.clusters[drawable], traits).items():
                found[name] = min(p * len(self.sides), found.get(name, 1.0))
        return found

    @property
    def suspicion(self) -> str | None:
        """A clause that says how the labelled items are unlike a random draw, if they are."""
        if not (traits := [name for name, p in self.draw.items() if p < SUSPECT]):
            return None
        return (
            f"the labelled items do not look like a random draw: they differ from the rest in {listing(traits)}, "
            "so the corrected value and its interval may be wrong"
        )

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """How the corrected interval was made, or why there is none."""
        cluster, notes = self.judge_spread.design.parts[-1].name, [self.suspicion]
        if not self.corrected.se:
            lone = min(len(np.unique(self.clusters[side.labelled])) for side in self.scores) < 2
            notes.append(f"only one {cluster} has labels" if lone else "the labels do not vary")
        spreads = filter(None, [self.judge_spread, self._of_people])
        crossed = {name: se for spread in spreads for name, se in spread.sources().items() if name != cluster}
        sources = {cluster: self.corrected.se} | crossed if crossed and self.corrected.se else {}
        return Uncertainty(
            method="jackknife-t" if self.corrected.se else None,
            confidence=self.rule.confidence,
            cluster=" and ".join(sources) or cluster,
            sources=sources,
            clusters=int(self.clusters.max()) + 1,
            degrees_of_freedom=self.corrected.total_freedom if self.corrected.se else None,
            note="; ".join(filter(None, notes)) or None,
            revision=REVISION,
        )

    def details(self, judge: tuple[float | None, Ends | None]) -> dict[str, Any]:
        """What is shown beside the corrected value, given the value and interval of the judge alone."""
        labels, alone = min(int(side.labelled.sum()) for side in self.scores), self.people_alone
        gain = alone.total_se and self.corrected.total_se and (alone.total_se / self.corrected.total_se) ** 2
        missing: dict[str, int] = {}
        for run in {id(side.run): side.run for side in self.sides}.values():
            for reason, rows in run.people.estimate.sample.classified.coverage().missing.items():
                missing[reason] = missing.get(reason, 0) + rows
        estimates = {"judge": judge, "people": (alone.value, self.interval(self.rule.confidence, alone))}
        return {
            name: {"value": value, "interval": interval and list(finite_ends(interval))}
            for name, (value, interval) in estimates.items()
        } | {
            "corrected_by": list(dict.fromkeys(side.run.people_run.name for side in self.sides)),
            "items": len(self.clusters),
            "labels": labels,
            "labelled_clusters": min(len(np.unique(self.clusters[side.labelled])) for side in self.scores),
            "lambda": [side.fitted[1] for side in self.scores],
            "judge_worth": labels * (gain - 1) if gain else None,
            "random_draw": {"p": min(self.draw.values(), default=None), "checked": list(self.draw)},
            "drawn_within": next((side.run.quota[0] for side in self.sides if side.run.quota), None),
            "people_missing": missing,
            "labels_unused": sum(side.run.unused for side in self.sides),
        }
