"""Checks of how much evidence a number has. The numbers of one run share a finding."""

import math
from collections.abc import Callable, Iterator

from evalledger.errors import DamageError, InputError, listing
from evalledger.statistics.corrected.ppi import SUSPECT, p_of_draw
from evalledger.statistics.derived.statistic import innermost
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.statistics.registry import statistic_of
from evalledger.store import Stored
from evalledger.trust.audit.scope import Fault, Scope, grouped, named
from evalledger.views.wording import counted, missing_rows, span
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.records import NumberRecord

FEWEST_CLUSTERS = 10
_NOTICEABLY_WIDER = 1.01


def low_coverage(scope: Scope) -> Iterator[Fault]:
    """`low-coverage`: too small a share of a number's eligible rows was scored."""

    def say(number: Number) -> str:
        missing = sorted(number.coverage.missing.items(), key=lambda pair: -pair[1])
        reasons = listing((missing_rows(rows, reason) for reason, rows in missing), 3)
        return (
            f"has a coverage of {number.coverage.share:.1%}, below {scope.min_coverage * 100:g}% "
            f"({reasons}). Score the missing rows, or state "
            "the coverage and the value under another missing policy."
        )

    return _by_run(
        scope,
        "low-coverage",
        lambda number: number.coverage.share < scope.min_coverage,
        lambda number: -number.coverage.share,
        say,
    )


def _unexplained(number: Number) -> int:
    return sum(rows for reason, rows in number.coverage.missing.items() if reason.endswith(":unexplained"))


def unexplained_missing(scope: Scope) -> Iterator[Fault]:
    """`unexplained-missing`: rows are missing with no stated reason."""

    def say(number: Number) -> str:
        return (
            f"has {counted(_unexplained(number), 'row')} missing for no stated reason. Record the run again with "
            "a column `missing`, as STAGE:reason, or with --derive missing=COLUMN if another column says why."
        )

    return _by_run(scope, "unexplained-missing", lambda number: _unexplained(number) > 0, _unexplained, say)


def few_clusters(scope: Scope) -> Iterator[Fault]:
    """`few-clusters`: a number rests on too few independent clusters."""

    def say(number: Number) -> str:
        clusters = counted(number.uncertainty.clusters, number.uncertainty.cluster or "cluster")
        return f"rests on only {clusters}. Sample at least {FEWEST_CLUSTERS}, or state the count."

    def fails(number: Number) -> bool:
        statistic = statistic_of(scope.catalog.get(number.id, NumberRecord).record)
        return 0 < number.uncertainty.clusters < FEWEST_CLUSTERS and not statistic.is_between_sets

    return _by_run(scope, "few-clusters", fails, lambda number: -number.uncertainty.clusters, say)


def nonrandom_labels(scope: Scope) -> Iterator[Fault]:
    """`nonrandom-labels`: the labels that correct a judge do not look like a random draw."""

    def say(number: Number) -> str:
        return f"is in doubt: {number.uncertainty.note}. Have a random draw of the items labelled."

    return _by_run(
        scope,
        "nonrandom-labels",
        lambda number: p_of_draw(number) < SUSPECT,
        lambda number: -p_of_draw(number),
        say,
    )


def _under_todays_rules(reconstructor: Reconstructor, number: Stored[NumberRecord]) -> Number | None:
    try:
        return statistic_of(number.record).recompute(reconstructor, number.record, REVISION).number
    except (DamageError, InputError):
        return None  # `not-reproduced` says so


def outdated_interval(scope: Scope) -> Iterator[Fault]:
    """`outdated-interval`: today's method gives a wider interval than the one that was recorded."""
    citations = {number.id: cited for number, cited in scope.numbers}
    reconstructor = Reconstructor(scope.store)
    for number in in_reading_order(number for number, _ in scope.numbers):
        held = scope.catalog.result(number.id)
        revised = statistic_of(number.record).has_revisions and held.uncertainty.revision < REVISION
        if not (revised and held.interval and (today := _under_todays_rules(reconstructor, number))):
            continue
        low, high = today.interval or (-math.inf, math.inf)
        if high - low > (held.interval[1] - held.interval[0]) * _NOTICEABLY_WIDER:
            gives = span(today.interval) if today.interval else f"none, since {today.uncertainty.note}"
            message = (
                f"The {named(number)} has the interval {span(held.interval)} from an earlier method, and today's "
                f"default gives {gives}. Run `evl refresh`, and cite the new interval."
            )
            yield Fault("outdated-interval", [number], message, citations[number.id])


def _by_run(
    scope: Scope,
    code: str,
    fails: Callable[[Number], bool],
    badness: Callable[[Number], float],
    say: Callable[[Number], str],
) -> Iterator[Fault]:
    """One fault for each run with failing numbers, among those cited and their inputs. `say` describes the worst."""
    catalog = scope.catalog
    cited = (
        (number, citation) for citation in scope.citations for number in innermost(catalog, citation.number)
    )
    failing = [pair for pair in cited if pair[0].record.runs and fails(catalog.result(pair[0].id))]
    for pairs in grouped(failing, lambda pair: pair[0].record.runs).values():
        worst = max((number for number, _ in pairs), key=lambda number: badness(catalog.result(number.id)))
        alone = len({number.id for number, _ in pairs}) == 1 and worst.record.name
        chief = worst if alone else scope.evaluated(worst)[0]
        citations = list({id(citation): citation for _, citation in pairs}.values())
        yield Fault(code, [chief], f"The {named(worst)} {say(catalog.result(worst.id))}", citations)
