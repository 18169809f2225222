"""Each number's label under the plans that came before its evidence, and `plan-deviation`."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import get_args

from evalledger.comparison.overlap import Keys, keys_in, tally
from evalledger.engine.definition import columns_read, stored_definition
from evalledger.engine.runs import Runs
from evalledger.errors import DamageError, ErasedError, listing
from evalledger.pairing.content import name_of, record_content
from evalledger.statistics.estimands import all_cite, concerns, departures, variations
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger.tables.evidence import Evidence
from evalledger.trust.audit.scope import Citation, Fault, Scope, evaluated_runs, grouped, named
from evalledger_schemas.audits import Label
from evalledger_schemas.journal import Commit, EvidenceStored, Retraction
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import AnalysisPlan, NumberRecord, Run

Pair = frozenset[str]


class EarlierPlans:
    """Finds the analysis plans that were recorded before a number's evidence was seen."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._catalog = scope, scope.catalog
        self.plans = self._catalog.every(AnalysisPlan)
        self._repeated = cache(self._repeated_by)

    def in_force(self, number: Stored[NumberRecord]) -> list[Stored[AnalysisPlan]]:
        """Each plan as it stood before the evidence. Revising or retracting it afterwards does not lift it."""
        # A reference alone says nothing of any candidate's distance from it.
        root = number.record.runs[0] if statistic_of(number.record).is_between_sets else number.id
        runs = {
            stored.id: stored.record for stored in self._scope.lineage(root) if isinstance(stored.record, Run)
        }
        # Rows that were corrected, or that an erasure left, were seen when they were first recorded.
        versions = [
            self._catalog.get(earlier, Run).record for run_id in runs for earlier in self._versions(run_id)
        ]
        digests = {digest for run in versions for digest in run.table_digests()}
        read = self._metrics_read(number.record)
        digests.update(*(self._repeated(run_id, read) for run_id in runs))
        commits = [commit for digest in digests for commit in self._commits_of(digest)]
        known = set.intersection(*(set(commit.origin.plans) for commit in commits))
        # Local order says nothing once ledgers have been joined.
        first = min(commits, key=lambda commit: commit.time)
        held = {plan.id: plan for plan in self.plans if plan.id in known}
        latest = {
            held[plan_id].record.name: held[plan_id] for plan_id in first.origin.plans if plan_id in held
        }
        return [plan for plan in latest.values() if not self._withdrawn_before(plan, first)]

    def _versions(self, run_id: str) -> list[str]:
        """A run, and every run whose rows it was made from."""
        found = [run_id]
        for later in found:
            earlier = [self._catalog.get(later, Run).record.corrects, *self._erased_into.get(later, ())]
            found += [run for run in earlier if run and run not in found and self._catalog.holds(run)]
        return found

    @cached_property
    def _erased_into(self) -> dict[str | None, list[str]]:
        erasures = grouped(self._catalog.erasures(), lambda event: event.successor)
        return {successor: [event.id for event in events] for successor, events in erasures.items()}

    def _metrics_read(self, number: NumberRecord) -> frozenset[str] | None:
        """The columns that a number reads, or None if it may read any. Scores in others reveal nothing of it."""
        if not statistic_of(number).is_of_checkpoint:
            return None
        if number.metric:
            return frozenset([number.metric])
        rule = stored_definition(self._catalog, number).rule
        return frozenset(columns_read(None, rule)) or None

    def _repeated_by(self, run_id: str, read: frozenset[str] | None) -> list[str]:
        """The evidence, recorded with fewer plans known, that the run repeats with a column or some rows changed."""
        run = self._catalog.get(run_id, Run).record
        metrics = [metric for metric in run.metrics if metric in (read or ())] or run.metrics
        known = self._plans_known(run_id)
        return [
            other.record.evidence
            for other in self._by_checkpoint[self._checkpoint(run)]
            if known - self._plans_known(other.id) and repeats(self._scope.store, run, other.record, metrics)
        ]

    def _plans_known(self, run_id: str) -> set[str]:
        return set(self._catalog.commit_of(run_id).origin.plans)

    def _checkpoint(self, run: Run) -> Hashable:
        return name_of(self._catalog, run.checkpoint)

    @cached_property
    def _by_checkpoint(self) -> dict[Hashable, list[Stored[Run]]]:
        return grouped(self._catalog.every(Run), lambda run: self._checkpoint(run.record))

    def _commits_of(self, digest: str) -> list[Commit]:
        stored = self._catalog.history.events(f"evidence:{digest}", EvidenceStored)
        recorded = (self._catalog.commit_of(run.id) for run in self._runs.get(digest, ()))
        return [*(entry.commit for entry, _ in stored), *recorded]

    @cached_property
    def _runs(self) -> dict[str, list[Stored[Run]]]:
        return grouped(self._catalog.every(Run), lambda run: run.record.evidence)

    def _withdrawn_before(self, plan: Stored[AnalysisPlan], commit: Commit) -> bool:
        retractions = self._catalog.history.events(f"retraction:{plan.id}", Retraction)
        return any(entry.commit.time < commit.time for entry, _ in retractions)


@dataclass(frozen=True)
class PlanStatus:
    """A number's label under one plan, and the reason for it."""

    label: Label = "exploratory"
    plan: Stored[AnalysisPlan] | None = None
    note: str | None = None
    slot: Hashable = None
    """The planned result that it is, or could be taken for."""


class Planning:
    """The audited numbers under every analysis plan."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._catalog, self._earlier = scope, scope.catalog, EarlierPlans(scope)
        self._runs = Runs(scope.store)
        self._standings = {number.id: self._under_each_plan(number) for number, _ in scope.numbers}

    def standing(self, number: Stored[NumberRecord]) -> PlanStatus:
        """The best status that any plan gives a number."""
        return min(
            self._standings[number.id],
            key=lambda standing: get_args(Label).index(standing.label),
            default=PlanStatus(),
        )

    def faults(self) -> Iterator[Fault]:
        """`plan-deviation`: a substitute stands for a planned result, or only part of a family is reported."""
        filled = [
            (standing, citation)
            for citation in self._scope.citations
            for standing in self._standings[citation.number.id]
        ]
        by_plan = grouped(
            (pair for pair in filled if pair[0].slot), lambda pair: pair[0].plan and pair[0].plan.id
        )
        for plan in self._earlier.plans:
            yield from self._substitutes(plan, by_plan.get(plan.id, []))
            yield from self._partial_family(plan, by_plan.get(plan.id, []))

    def _under_each_plan(self, number: Stored[NumberRecord]) -> list[PlanStatus]:
        if not (self._earlier.plans and number.record.runs):
            return []
        in_force = self._earlier.in_force(number)
        found = [standing for plan in in_force if (standing := _standing(self._runs, plan, number))]
        late = (plan for plan in self._earlier.plans if plan not in in_force and self._stands(plan))
        note = "the plan was recorded after the evidence"
        return found + [
            PlanStatus(plan=plan, note=note)
            for plan in late
            if concerns(self._catalog, plan.record, number.record)
        ]

    def _stands(self, plan: Stored[AnalysisPlan]) -> bool:
        return self._catalog.is_current(plan.id) and not self._catalog.retraction(plan.id)

    def _substitutes(
        self, plan: Stored[AnalysisPlan], filled: list[tuple[PlanStatus, Citation]]
    ) -> Iterator[Fault]:
        for rivals in grouped(filled, lambda pair: pair[0].slot).values():
            # What another plan prespecifies is no substitute.
            others = [pair for pair in rivals if self.standing(pair[1].number).label != "prespecified"]
            if others and all(standing.label != "prespecified" for standing, _ in rivals):
                standing, citation = others[0]
                message = (
                    f"The {named(citation.number)} is not the primary result of the {named(plan)}: {standing.note}. "
                    "Report the planned number too."
                )
                yield Fault(
                    "plan-deviation", [citation.number, plan], message, [cited for _, cited in others]
                )

    def _partial_family(
        self, plan: Stored[AnalysisPlan], filled: list[tuple[PlanStatus, Citation]]
    ) -> Iterator[Fault]:
        citations = [citation for _, citation in filled if statistic_of(citation.number.record).is_difference]
        reported = {_pair(self._catalog, citation.number.record) for citation in citations}
        absent = [
            " against ".join(pair) for pair in plan.record.comparisons if frozenset(pair) not in reported
        ]
        if citations and absent:
            message = (
                f"Only part of the family of comparisons in the {named(plan)} is reported. "
                f"Add {listing(absent)}, with `evl compare --name`."
            )
            yield Fault("plan-deviation", [plan], message, citations[:1])


def _standing(runs: Runs, plan: Stored[AnalysisPlan], number: Stored[NumberRecord]) -> PlanStatus | None:
    """A number's status under one plan, or None if the plan is about something else."""
    catalog, record, planned = runs.catalog, number.record, plan.record
    statistic = statistic_of(record)
    if not statistic.follows_estimand:
        return _of_other_statistic(catalog, plan, number)
    if not (planned.rule or planned.unit):  # It plans a distance alone.
        return None
    primary = concerns(catalog, planned, record)
    varied = [variation for variation in variations(planned) if concerns(catalog, variation, record)]
    if not (primary or varied):
        return None
    if statistic.is_difference and _pair(catalog, record) not in map(frozenset, planned.comparisons):
        return PlanStatus(plan=plan, note="it is not in the plan's family of comparisons")
    slot = _slot(catalog, record) if primary else None
    differing = departures(runs, planned, number) if primary else ["metric or dataset"]
    if not differing:
        note = _against_margin(catalog.result(number.id), planned.margin) if statistic.is_difference else None
        return PlanStatus("prespecified", plan, note, slot)
    label: Label = (
        "sensitivity"
        if any(not departures(runs, variation, number) for variation in varied)
        else "exploratory"
    )
    return PlanStatus(label, plan, f"it has another {listing(differing)}", slot)


def _of_other_statistic(
    catalog: Catalog, plan: Stored[AnalysisPlan], number: Stored[NumberRecord]
) -> PlanStatus | None:
    if not all_cite(catalog, number.record, "dataset", plan.record.dataset):
        return None
    if (differing := statistic_of(number.record).departures(catalog, plan.record, number)) is None:
        return None
    slot = _slot(catalog, number.record)
    if differing:
        return PlanStatus("exploratory", plan, f"it has another {listing(differing)}", slot)
    return PlanStatus("prespecified", plan, None, slot)


def _pair(catalog: Catalog, record: NumberRecord) -> Pair:
    return frozenset(name_of(catalog, run.record.checkpoint) or "" for run in evaluated_runs(catalog, record))


def _slot(catalog: Catalog, record: NumberRecord) -> Hashable:
    """A key for the planned result that a number fills.

    A plan asks for one result for each checkpoint, or for each pair of them, and one agreement for each run.
    """
    if not statistic_of(record).is_of_checkpoint:
        return record.statistic, record.runs, record.metric
    return record.statistic, frozenset(
        record_content(catalog, run.record.checkpoint) or run.id for run in evaluated_runs(catalog, record)
    )


def _against_margin(number: Number, margin: float | None) -> str | None:
    if margin is None or number.interval is None:
        return None
    low, high = number.interval
    if low > margin or high < -margin:
        return f"its interval is beyond the margin of {margin:g}"
    where = "is within" if -margin < low and high < margin else "crosses"
    return f"its interval {where} the margin of {margin:g}"


def repeats(store: Store, run: Run, earlier: Run, metrics: Collection[str]) -> bool:
    """Whether, for one of these metrics, an earlier run has at least half of the scored rows with the same scores."""
    if len(run.levels) != len(earlier.levels):
        return False
    try:
        return any(
            _same_scores(_scores(store, run, metric), _scores(store, earlier, metric))
            for metric in metrics
            if metric in run.metrics and metric in earlier.metrics
        )
    except (DamageError, ErasedError):  # The audit reports either.
        return False


def _scores(store: Store, run: Run, metric: str) -> Keys:
    return keys_in(Evidence(store.read_evidence(run.evidence)), (*run.levels, metric))


def _same_scores(ours: Keys, theirs: Keys) -> bool:
    rows = tally([ours[:-1]], [theirs[:-1]])
    return 0 < rows.a <= 2 * len(rows.shared) and len(tally([ours], [theirs]).shared) == len(rows.shared)
