"""What a comparison concludes, whatever its statistic: the outcome, the verdict in words, and the gate for CI.

The gate passes only on evidence that B is no worse.
"""

import math
from collections.abc import Iterator, Sequence

from evalledger.engine.direction import ADVICE
from evalledger.errors import InputError, listing
from evalledger.pairing.contrast import CoverageChange
from evalledger.pairing.power import clusters_to_reach, more_data
from evalledger.views.wording import counted, percent, plural, slice_text
from evalledger_schemas.comparisons import (
    CONDITIONS,
    Comparison,
    Gate,
    GateOutcome,
    Outcome,
    Paired,
    TippingPoint,
)
from evalledger_schemas.numbers import CONSTANT, Choice
from evalledger_schemas.options import CompareOptions, FailOn

_ROUNDING = 1e-12
_BASES = {"unpaired": "in an unpaired test", "one-sample": "than the constant"}


def outcome_of(paired: Paired | None, comparison: Comparison) -> Outcome:
    """What a test of this comparison, or of one of its slices, shows."""
    if paired is None or paired.p is None:
        return "incomparable"
    if not paired.significant or not paired.difference:
        return "tied"
    if comparison.higher_is_better is None or comparison.remeasured or paired.mostly_rescored:
        return "higher" if paired.difference > 0 else "lower"
    return "better" if (paired.difference > 0) == comparison.higher_is_better else "worse"


def judged(comparison: Comparison, paired: Paired | None) -> Comparison:
    """The comparison with this test, which may have been adjusted, and the verdict that follows."""
    comparison = comparison.model_copy(update={"paired": paired, "outcome": outcome_of(paired, comparison)})
    return comparison.model_copy(update={"verdict": " ".join(_sentences(comparison))})


def _label(comparison: Comparison, side: str) -> str:
    a, b = (number.name or number.run for number in (comparison.a, comparison.b))
    return side.upper() if a == b else {"a": a, "b": b}[side]


def why_incomparable(comparison: Comparison) -> str | None:
    """Why a comparison has no test, or its test no p."""
    return comparison.paired.uncertainty.note if comparison.paired else comparison.unpaired


def _sentences(comparison: Comparison) -> Iterator[str]:
    paired = comparison.paired
    if comparison.unchanged:
        yield "Nothing changed." if comparison.same_runs else "These are different runs with the same scores."
        return
    yield from _finding(comparison)
    if comparison.doubt:
        yield f"But {comparison.doubt}."
    if published := _published(comparison):
        yield f"{published[0].upper()}{published[1:]}."
    if paired and paired.difference * comparison.difference < 0:
        yield "The reported numbers point the other way."
    elif any(change.field == "evaluator" for change in comparison.changes) and not paired:
        yield "The evaluator changed, so the difference is no evidence about the model."
    before, after = comparison.a.covered, comparison.b.covered
    if (comparison.items or (paired and paired.is_paired)) and f"{before:.1%}" != f"{after:.1%}":
        yield f"Coverage {'fell' if after < before else 'rose'} from {before:.1%} to {after:.1%}."
    if comparison.reversals:
        conditions = (
            _tipping(comparison, reversal.tipping_point)
            if reversal.tipping_point
            else _condition(reversal.choice)
            for reversal in comparison.reversals
        )
        yield f"The order reverses if {', or if '.join(conditions)}."
    if paired and not comparison.same_runs:
        yield from _power(comparison, paired)


def _published(comparison: Comparison) -> str | None:
    names = list(dict.fromkeys([*comparison.a.published, *comparison.b.published]))
    if not names:
        return None
    unknown = ", so nothing shows that the items and the evaluator were the same" * bool(
        comparison.paired and comparison.paired.test == "unpaired"
    )
    return f"there is no evidence here for {listing(names, 3)}{unknown}"


def _finding(comparison: Comparison) -> Iterator[str]:
    a, b, outcome = _label(comparison, "a"), _label(comparison, "b"), comparison.outcome
    if outcome == "incomparable":
        constant = comparison.a.uncertainty.note == CONSTANT
        what = "There is no test" if constant else "The two cannot be compared like for like"
        yield f"{what}: {why_incomparable(comparison)}."
        return
    test = comparison.paired.test if comparison.paired else None
    if test == "one-sample":
        way = (
            "cannot be told apart from"
            if outcome == "tied"
            else f"is {'above' if comparison.difference > 0 else 'below'}"
        )
        yield f"{b} {way} {a}."
        return
    changed = {change.field for change in comparison.changes}
    loose = " and ".join(name for name in CONDITIONS if name in changed and name not in comparison.held)
    finding = f"{b} cannot be told apart from {a}" if outcome == "tied" else f"{b} is {outcome} than {a}"
    if comparison.remeasured:
        yield f"This is a re-measurement of the same outputs, and no evidence about the model: {finding}."
    elif test == "unpaired":
        yield f"By an unpaired test, {finding}."
    elif comparison.confounded:
        yield f"Under one evaluator, {finding}, but the {loose} changed too, so this is no test of the checkpoint."
    else:
        yield f"Like for like, {finding}{f', with other {loose}' if loose else ''}."
    if (paired := comparison.paired) and paired.rescored and not comparison.remeasured:
        yield (
            f"Of the difference, {paired.rescored:+.4g} comes from scoring the same outputs again, "
            "which is no evidence about the model."
        )
    if comparison.filtered_apart:
        apart = counted(comparison.filtered_apart, "item")
        yield f"The filter bars {apart} on one side only, so the two are not over the same items."
    if comparison.held:
        yield f"The {' and '.join(comparison.held)} changed too, and this test holds them equal through a bridge."
    if comparison.same_runs:
        yield "Both come from the same run, so the whole difference lies in their definitions."


def _power(comparison: Comparison, paired: Paired) -> Iterator[str]:
    how = paired.uncertainty
    if comparison.outcome == "tied":
        adjusted = f", adjusted for {paired.tests:,} tests," * (paired.tests > 1)
        if paired.detectable:
            yield f"The smallest difference that the test{adjusted} had 80% power to see is {paired.detectable:.2g}."
        else:
            yield f"What the test could have missed is unknown: {how.note or 'its interval is open'}."
    if comparison.detect and not paired.clusters_needed:
        yield f"This sample cannot say how many clusters a difference of {comparison.detect:g} would take."
    elif comparison.detect and paired.clusters_needed:
        size = more_data(paired, paired.clusters_needed)
        yield f"Seeing a difference of {comparison.detect:g} would take about {size}."


def _tipping(comparison: Comparison, point: TippingPoint) -> str:
    if point.scores is None:
        return f"the missing rows score {point.share:.0%} of the way from each side's mean to the end of the range"
    sides = zip(
        "ab",
        point.rows,
        point.scores,
        ("above", "below") if point.b_below else ("below", "above"),
        strict=True,
    )
    return " and ".join(
        f"the {counted(rows, 'missing row')} of {_label(comparison, side)} would have scored {way} {score:.4g}"
        for side, rows, score, way in sides
        if rows
    )


def _condition(choice: Choice) -> str:
    if choice.option == "unit":
        return f"each {choice.setting} has equal weight"
    if choice.option == "responses":
        return f"responses are settled as {choice.setting.replace('_', ' ')}"
    return (
        "missing rows are excluded"
        if choice.setting == "exclude"
        else f"missing rows count as {choice.setting}"
    )


class Gatekeeper:
    """Gathers what each comparison shows, and then gives the gate."""

    def __init__(self, fail_on: FailOn, options: CompareOptions) -> None:
        self._fail_on, self._options = fail_on, options
        self._failures: list[str] = []
        self._doubts: list[str] = []
        self._remarks: list[str] = []
        self._losses: list[float] = [0.0]
        self._more_clusters: list[int | None] = []

    def gate(self) -> Gate:
        """The outcome of everything that was checked."""
        outcome: GateOutcome = "failed" if self._failures else "inconclusive" if self._doubts else "passed"
        more = [count for count in self._more_clusters if count]
        return Gate(
            outcome=outcome,
            passed=outcome == "passed" or (outcome == "inconclusive" and self._fail_on == "worse"),
            fail_on=self._fail_on,
            margin=self._options.margin,
            failures=tuple(self._failures),
            doubts=tuple(self._doubts),
            remarks=tuple(self._remarks),
            largest_loss=max(self._losses) if math.isfinite(max(self._losses)) else None,
            more_clusters=max(more) if more and len(more) == len(self._doubts) else None,
        )

    def removed(self, label: str) -> None:
        """Fail for a label that A has and B lacks."""
        self._untested(self._failures, label, "removed, so it cannot be compared")

    def dropped(self, label: str) -> None:
        """Leave a doubt for a label that a history's first point has, and that had gone before its last step."""
        self._untested(self._doubts, label, "no longer measured, so it cannot be compared")

    def check(
        self,
        comparison: Comparison,
        coverages: Sequence[CoverageChange],
        label: str = "",
        *,
        required: bool = True,
    ) -> None:
        """Check a comparison's test, slices and coverages.

        Two that cannot be compared fail if they are `required` to be, and otherwise leave a doubt.
        """
        if comparison.unchanged and comparison.same_runs:
            return
        if not comparison.paired:
            cause = f"the two cannot be compared: {why_incomparable(comparison)}"
            self._untested(self._failures if required else self._doubts, label, cause)
        elif (higher_is_better := comparison.higher_is_better) is None:
            raise InputError(
                f"The gate needs to know which way {comparison.paired.metric} improves, and nothing says. {ADVICE}"
            )
        else:
            self._check_test(
                comparison.paired,
                comparison.outcome,
                higher_is_better,
                label,
                unchanged=comparison.unchanged and not comparison.items,
            )
            self._check_slices(comparison, higher_is_better, label)
            if comparison.doubt:
                self._untested(self._doubts, label, comparison.doubt)
            self._remarks += (_labelled(label, text) for text in _not_tested(comparison, higher_is_better))
        if comparison.paired or required:
            for coverage in coverages:
                self._check_coverage(coverage, label)

    def _untested(self, findings: list[str], label: str, cause: str) -> None:
        findings.append(_labelled(label, cause))
        self._losses.append(math.inf)

    def _check_coverage(self, coverage: CoverageChange, label: str) -> None:
        before, after, where = coverage
        if before - after > self._options.coverage_margin + _ROUNDING:
            self._failures.append(_labelled(label, f"coverage fell from {before:.1%} to {after:.1%}{where}"))

    def _check_slices(self, comparison: Comparison, higher_is_better: bool, label: str) -> None:
        for part in comparison.slices:
            where = ", ".join(filter(None, [label, slice_text(part.slice)]))
            before, after = part.coverage or (0, 0)
            if part.paired:
                self._check_test(part.paired, part.outcome, higher_is_better, where)
            elif before:
                self._untested(self._doubts, where, "no item of this slice has a value on both sides")
            elif after:
                self._remarks.append(
                    _labelled(where, "only B has scores in this slice, so it was not tested")
                )
            self._check_coverage(CoverageChange(before, after), where)

    def _check_test(
        self, test: Paired, outcome: Outcome, higher_is_better: bool, label: str, *, unchanged: bool = False
    ) -> None:
        margin, possible = self._options.margin, test.largest_loss(higher_is_better)
        loss = -test.difference if higher_is_better else test.difference
        self._losses.append(possible)
        if possible <= margin:
            return
        if test.none_worse or unchanged:
            self._remarks.append(_labelled(label, _unseen(test, possible)))
        elif outcome == "worse" and loss > margin:
            beyond = f", past the margin of {margin:g}" if margin else ""
            basis = _BASES.get(test.test or "t", "like for like")
            text = f"worse {basis} by {loss:.4g} (p = {test.deciding_p:.2g}){beyond}"
            self._failures.append(_labelled(label, text))
        elif outcome in ("higher", "lower") and loss > margin:
            clusters = plural(test.cluster_level)
            text = f"it comes from scoring the same outputs again, which more {clusters} would not settle"
            self._doubts.append(
                _labelled(label, f"a loss of up to {possible:.4g} cannot be ruled out: {text}")
            )
        else:
            more = _more_clusters(test, loss, possible, margin)
            self._more_clusters.append(more)
            self._doubts.append(_labelled(label, _doubt(test, possible, more)))


def _labelled(label: str, text: str) -> str:
    return f"{label}: {text}" if label else text


def _unseen(test: Paired, possible: float) -> str:
    """The share is Clopper and Pearson's bound after no event in so many trials."""
    how = test.uncertainty
    share = 1 - ((1 - how.confidence) / 2) ** (1 / max(how.clusters, 1))
    loss = f"a loss of up to {possible:.4g}" if math.isfinite(possible) else "a loss of any size"
    return (
        f"no shared unit got worse, but up to {percent(share)} of unseen {plural(test.cluster_level)} may, "
        f"and {loss} on them remains possible"
    )


def _more_clusters(test: Paired, loss: float, possible: float, margin: float) -> int | None:
    """A loss within the margin is settled when the interval leaves the margin, and any other when its test shows it."""
    if loss < margin:
        needed = clusters_to_reach(test, possible - loss, margin - loss)
    else:
        needed = clusters_to_reach(test, possible - loss, loss, test.tests) if loss > margin else None
    return needed and max(needed - test.uncertainty.clusters, 1)


def _doubt(test: Paired, possible: float, more: int | None) -> str:
    if not math.isfinite(possible):
        cause = test.uncertainty.note or f"too few {plural(test.cluster_level)} to bound it"
        return f"no loss can be ruled out: {cause}"
    text = f"a loss of up to {possible:.4g} cannot be ruled out"
    if not test.uncertainty.clusters:
        return f"{text} by the standard errors alone"
    if more is None:
        return f"{text}, and no number of {plural(test.cluster_level)} would if the loss stayed at the margin"
    return f"{text}; about {more_data(test, more, extra=True)} would settle it"


def _not_tested(comparison: Comparison, higher_is_better: bool) -> Iterator[str]:
    yield from filter(None, [_published(comparison)])
    if comparison.remeasured:
        yield "B's outputs are A's, so this tests the scoring and not the model"
    elif comparison.paired and (rescored := comparison.paired.rescored):
        yield f"{rescored:+.4g} of the difference comes from scoring the same outputs again"
    if comparison.same_runs:
        yield "both come from the same run, so no other model was tested"
    if loose := comparison.confounded:
        yield f"the {' and '.join(loose)} changed too, so this is no test of the checkpoint alone"
    for change in comparison.changes:
        if change.field in ("metric", "filter", "rule"):
            yield f"the {change.field} changed from {change.a} to {change.b}, and only one of them was tested"
    if (items := comparison.items) and items.only_a:
        yield f"B was not tested on {counted(items.only_a, 'item')} that only A has"
    if comparison.filtered_apart:
        yield f"the filter bars {counted(comparison.filtered_apart, 'item')} on one side only"
    for factor in comparison.held:
        if (amount := comparison.parts.get(factor, 0)) and (amount < 0) == higher_is_better:
            yield f"the {factor} changed too, and their part of {amount:+.4g} was not tested"
    if any(reversal.tipping_point for reversal in comparison.reversals):
        yield "rows that are missing were excluded, and some scores for them would reverse the order"
