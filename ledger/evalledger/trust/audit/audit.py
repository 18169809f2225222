"""`audit`: choose the numbers, run every check on them, and gather the findings.

A check is a function in `CHECKS`, which takes the audit's `Scope` and yields its faults.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, get_args

from evalledger.errors import DamageError, InputError, NotFoundError, listing, notices
from evalledger.statistics.reconstruct import Recheck
from evalledger.store import Store, Stored
from evalledger.store.journal import JOURNAL, create_ledger, find_ledger
from evalledger.trust.audit import fairness, holdout, provenance, selection, support
from evalledger.trust.audit.planning import Planning
from evalledger.trust.audit.scope import (
    Citation,
    Fault,
    Scope,
    grouped,
    ledger_citations,
    named,
    release_citations,
    table_citations,
)
from evalledger.trust.bundle import BundleStore
from evalledger.trust.seals import check_seal
from evalledger.trust.verify import check_chain, check_events, noting_damage
from evalledger_schemas.audits import WAIVABLE, Audit, AuditedNumber, Finding, Severity
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import AuditOptions
from evalledger_schemas.records import NumberRecord, Release, Run

if TYPE_CHECKING:
    from evalledger.trust.manuscripts.checks import Review

Check = Callable[[Scope], Iterable[Fault]]

CHECKS: tuple[Check, ...] = (
    provenance.retracted,
    holdout.leakage,
    provenance.superseded,
    provenance.unpinned,
    provenance.unknown_origin,
    provenance.changed_file,
    provenance.unverified_claim,
    provenance.shared_representation,
    holdout.not_held_out,
    holdout.reused_final_set,
    selection.best_of_many,
    support.low_coverage,
    support.unexplained_missing,
    support.few_clusters,
    support.nonrandom_labels,
    support.outdated_interval,
    fairness.side_by_side,
)
MIN_COVERAGE = 0.9


def audit(opened: Store, paths: Sequence[str | PathLike[str]], options: AuditOptions) -> Audit:
    """Audit the numbers that the manuscripts at `paths` or a release cite, or else every named number."""
    if (options.bind or options.update) and not paths:
        flag = "--bind" if options.bind else "--update"
        raise InputError(f"{flag} writes into a manuscript. Give one, as in `evl audit paper.tex {flag}`.")
    if isinstance(opened, BundleStore):
        opened.require_auditable(options)
    store = Store(opened.path, indexed=False)  # Read everything afresh.
    sealing = check_seal(store.journal, options)
    if not (damage := check_chain(store.journal, store.journal.settled_places())):
        damage = check_events(store.catalog())
        with noting_damage(damage, JOURNAL):
            store.require_complete()
    if damage:
        return Audit(ok=False, findings=(*sealing.findings, *damage), checked={"numbers": 0})
    catalog = store.catalog()
    release = catalog.resolve(options.release, Release) if options.release is not None else None
    review, edits = _reviewed(opened, store, paths, options) if paths else (None, {})
    scope = _scope(store, review, release, options)
    reproduction, planning = _Reproduction(scope), Planning(scope)
    # A bundle may be a stranger's, so no path in it is opened.
    checks = [
        check
        for check in CHECKS
        if check is not provenance.changed_file or not isinstance(opened, BundleStore)
    ]
    faults = [
        *reproduction.faults(),
        *planning.faults(),
        *(fault for check in checks for fault in check(scope)),
    ]
    findings = [
        *sealing.findings,
        *(review.findings(reproduction.value_of) if review else ()),
        *(finding for fault in faults for finding in _findings_of(scope, fault)),
        *(provenance.fair_findings(scope) if options.fair else ()),
    ]
    failing = ("error", "warning") if options.strict else ("error",)
    checked = {"numbers": len(scope.numbers), "runs": len(scope.runs)}
    return Audit(
        ok=not any(finding.severity in failing for finding in findings),
        findings=tuple(sorted(findings, key=lambda finding: get_args(Severity).index(finding.severity))),
        checked=({"bindings": review.bindings} if review else {}) | checked | sealing.checked,
        numbers=tuple(_audited(scope, reproduction, planning, sealing.commits)),
        figures=review.figures() if review else None,
        bindable=review.bindable() if review else 0,
        **edits,
    )


def audit_wherever(
    audit_in: Callable[[str | PathLike[str] | None], Audit],
    papers: Sequence[str | PathLike[str]],
    given: str | PathLike[str] | None,
) -> Audit:
    """Audit in the ledger that is named or near, or else in an empty one. A paper with bindings needs its ledger."""
    if papers and not given and not os.environ.get("EVL_LEDGER"):
        try:
            find_ledger(None)
        except NotFoundError:
            from evalledger.trust.manuscripts.reading import read_manuscripts

            if read_manuscripts(papers).bindings:
                raise
            with TemporaryDirectory() as folder:
                return audit_in(create_ledger(Path(folder, "empty"))).model_copy(update={"has_ledger": False})
    return audit_in(given)


def _reviewed(
    opened: Store, store: Store, paths: Sequence[str | PathLike[str]], options: AuditOptions
) -> tuple["Review", dict[str, Any]]:
    """Read and match the manuscripts, after any edits that were asked for. Their parsers load only here."""
    from evalledger.trust.manuscripts.checks import Review
    from evalledger.trust.manuscripts.editing import bind, update
    from evalledger.trust.manuscripts.reading import read_manuscripts

    edits: dict[str, Any] = {}
    if options.update:
        before = Store(opened.path, indexed=False)
        reproduction = _Reproduction(Scope(before, before.catalog(), [], None, False, MIN_COVERAGE))
        edits["diff"] = update(Review(read_manuscripts(paths), before), reproduction.sound_value_of, opened)
    review = Review(read_manuscripts(paths), store)
    if options.bind and (edits := edits | bind(review, opened))["bound"]:
        review = Review(read_manuscripts(paths), store)
    return review, edits


def _scope(
    store: Store, review: "Review | None", release: Stored[Release] | None, options: AuditOptions
) -> Scope:
    catalog, least, whole = store.catalog(), options.min_coverage, not (review or release)
    citations = [
        *(ledger_citations(catalog) + table_citations(catalog) if whole else ()),
        *(
            Citation(number, where, table and f"the table at {table}", of_interval=of_interval)
            for number, where, table, of_interval in (review.cited() if review else ())
        ),
        *(release_citations(catalog, release) if release else ()),
    ]
    if not citations and not review:
        notices.warning("No named number was audited. Record one with `evl report --name`, and cite it.")
    return Scope(store, catalog, citations, release, whole, MIN_COVERAGE if least is None else least)


class _Reproduction:
    """The audited numbers, recomputed from their evidence."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._reconstructor = scope, scope.reconstructor
        self._damage = [*_damaged(scope), *provenance.erased(scope)]
        self._unsound = {citation.number.id for fault in self._damage for citation in fault.citations}
        sound = [number for number, _ in scope.numbers if number.id not in self._unsound]
        self._rechecks: dict[str, Recheck] = self._reconstructor.recheck(sound)

    def value_of(self, number: Stored[NumberRecord]) -> Number | None:
        """A number as recomputed, or None. A macro file may ask for one that the paper does not cite."""
        if number.id not in self._rechecks and number.id not in self._unsound:
            self._rechecks |= self._reconstructor.recheck([number])
        return self._rechecks[number.id].number if number.id in self._rechecks else None

    def sound_value_of(self, number: Stored[NumberRecord]) -> Number | None:
        """A number as recomputed, if that is its recorded result."""
        return fresh if (fresh := self.value_of(number)) and self.reproduced(number) else None

    def reproduced(self, number: Stored[NumberRecord]) -> bool:
        """Whether the evidence gives the recorded result."""
        return number.id in self._rechecks and not self._rechecks[number.id].problem

    def faults(self) -> Iterator[Fault]:
        """`damaged`, `erased` and `not-reproduced`."""
        yield from self._damage
        for number, citations in self._scope.numbers:
            if number.id in self._rechecks and (problem := self._rechecks[number.id].problem):
                yield Fault("not-reproduced", [number], f"The {named(number)}: {problem}", citations)


def _damaged(scope: Scope) -> Iterator[Fault]:
    held = ((digest, stored, citations) for stored, citations in scope.records for digest in stored.digests)
    for digest, holders in grouped(held, lambda holder: holder[0]).items():
        try:
            if digest not in scope.catalog.erased_tables():
                scope.reconstructor.runs.checked_bytes(digest)
        except DamageError as error:
            citations: list[Citation] = [citation for _, _, cited in holders for citation in cited]
            records = [stored for _, stored, _ in holders]
            yield Fault("damaged", records, f"The evidence of the {named(records[0])}: {error}", citations)


def _audited(
    scope: Scope, reproduction: _Reproduction, planning: Planning, sealed: int | None
) -> Iterable[AuditedNumber]:
    for number, citations in scope.numbers:
        fresh, standing = reproduction.value_of(number), planning.standing(number)
        published = scope.catalog.result(number.id).published
        yield AuditedNumber(
            id=number.id,
            name=number.label,
            value=fresh.value if fresh else None,
            reproduced=reproduction.reproduced(number),
            label="published" if published and not number.record.runs else standing.label,
            plan=standing.plan.label if standing.plan else None,
            note=f"no evidence here for {listing(published, 3)}" if published else standing.note,
            places=tuple(dict.fromkeys(citation.place for citation in citations if citation.place)),
            sealed=None if sealed is None else scope.catalog.commit_of(number.id).place <= sealed,
        )


def _findings_of(scope: Scope, fault: Fault) -> Iterator[Finding]:
    """A fault as findings, placed and with its waivers applied.

    An error is shown at every line that it makes wrong, and a warning once, at the first.
    """
    if fault.citations and fault.code in scope.waived_codes:
        by_waiver = grouped(fault.citations, lambda citation: _waiver(scope, fault, citation))
    else:
        by_waiver = {_waiver(scope, fault, None): list(fault.citations)}
    for waiver, citations in by_waiver.items():
        placed = [citation for citation in citations if citation.place]
        if placed and not waiver and WAIVABLE.get(fault.code, "error") == "error":
            for place, there in grouped(placed, lambda citation: citation.place).items():
                yield _finding(fault, place, there, waiver)
        else:
            yield _finding(fault, placed[0].place if placed else None, citations, waiver)


def _waiver(scope: Scope, fault: Fault, citation: Citation | None) -> str | None:
    if fault.code not in WAIVABLE:
        return None
    holders = [*fault.records]
    if citation:
        holders += [citation.number, *_accepting_runs(scope, fault, citation)]
        if scope.release and citation.number.id in scope.released:
            holders.append(scope.release)
    return next(filter(None, (scope.catalog.waivers(holder.id).get(fault.code) for holder in holders)), None)


def _accepting_runs(scope: Scope, fault: Fault, citation: Citation) -> list[Stored[Run]]:
    """The runs whose waiver accepts a fault for this citation.

    A run's waiver does not speak for another run under the same number, such as a difference's other side.
    """
    runs, chief = scope.evaluated(citation.number), fault.records[0]
    affected = [run for run in runs if any(stored.id == chief.id for stored in scope.lineage(run.id))]
    if not all(fault.code in scope.catalog.waivers(run.id) for run in affected):
        return []
    return affected or runs


def _finding(fault: Fault, place: str | None, citations: Sequence[Citation], waiver: str | None) -> Finding:
    chief = fault.records[0]
    names = tuple(dict.fromkeys(citation.number.label for citation in citations))
    affected = (
        f" It affects {listing(names, 5)}."
        if {citation.number.id for citation in citations} - {chief.id}
        else ""
    )
    return Finding(
        code=fault.code,
        severity="waived" if waiver else WAIVABLE.get(fault.code, "error"),
        where=place or f"{chief.record.kind}:{chief.record.name or chief.id}",
        message=fault.message + affected,
        record=chief.id,
        related=tuple(dict.fromkeys(stored.id for stored in fault.records if stored.id != chief.id)),
        numbers=names,
        waiver=waiver,
    )
