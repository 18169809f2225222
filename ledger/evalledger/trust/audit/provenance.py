"""Checks of the records under a number: that they still stand, are pinned, and can be found and reused."""

import shlex
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from evalledger.errors import InputError, listing, notices
from evalledger.recording.correcting import corrections_of
from evalledger.recording.pinning import path_digest
from evalledger.store import Stored
from evalledger.trust.audit.scope import Citation, Fault, Scope, grouped, named
from evalledger.trust.descriptions import Description
from evalledger_schemas.audits import Finding
from evalledger_schemas.base import Record, short_id
from evalledger_schemas.records import (
    Checkpoint,
    Claim,
    ClaimCheck,
    Dataset,
    Evaluator,
    Pinnable,
    Release,
    Run,
)


def retracted(scope: Scope) -> Iterator[Fault]:
    """`retracted`: a number rests on a retracted record."""
    for stored, citations in scope.records:
        if reason := scope.catalog.retraction(stored.id):
            message = (
                f"The {named(stored)} was retracted: {reason.rstrip('.')}. "
                "Retract what rests on it, or replace it and run `evl refresh`."
            )
            yield Fault("retracted", [stored], message, citations)


def erased(scope: Scope) -> Iterator[Fault]:
    """`erased`: a number rests on a run from which rows were erased."""
    resting = (
        (run, citation) for citation in scope.citations for run in scope.catalog.erased_in(citation.number.id)
    )
    for pairs in grouped(resting, lambda pair: pair[0].id).values():
        run, citations = pairs[0][0], [citation for _, citation in pairs]
        if erasure := scope.catalog.erasure(run.id):
            message = (
                f"Rows were erased from the {named(run)} or what it cites ({erasure.reason}), so its numbers can no "
                "longer be reconstructed. `evl refresh` makes them again from the rows that are left."
            )
            yield Fault("erased", [run], message, citations)


def superseded(scope: Scope) -> Iterator[Fault]:
    """`superseded`: a number rests on a record whose name now stands for another, or on a run that was corrected."""
    corrections = corrections_of(scope.catalog)
    for stored, citations in scope.records:
        if scope.catalog.retraction(stored.id) or scope.catalog.erasure(stored.id):
            continue
        if later := corrections.get(stored.id):
            message = f"The {named(stored)} was corrected by {short_id(later[-1])}. Run `evl refresh`."
            yield Fault("superseded", [stored], message, citations)
        elif not scope.catalog.is_current(stored.id):
            message = (
                f"The name of the {named(stored)} now stands for other content, and this is the earlier one "
                f"({stored.short_id}). `evl refresh` computes from the current one."
            )
            yield Fault("superseded", [stored], message, citations)


def unpinned(scope: Scope) -> Iterator[Fault]:
    """`unpinned`: a record has no files, and no address and revision, to say what it is."""
    # What only a published value cites was never run here, and could not be pinned.
    used = {stored.id for run, _ in scope.of_kind(Run) for stored in scope.lineage(run.id)}
    for stored, citations in scope.of_kind(Pinnable):
        if stored.id in used and not stored.record.pinned and not _is_protocol(stored.record):
            roster = "items, " if isinstance(stored.record, Dataset) else ""
            message = (
                f"Nothing says what the {named(stored)} is. Declare it with {roster}files, or uri and revision "
                f"(`evl add --supersede`), and record its runs again, or record them with --pin {stored.record.kind}="
                "URI@REVISION --supersede."
            )
            yield Fault("unpinned", [stored], message, citations)


def _is_protocol(record: Pinnable) -> bool:
    """Whether it is a human protocol, which is written out in its record."""
    return isinstance(record, Evaluator) and record.protocol is not None


def unknown_origin(scope: Scope) -> Iterator[Fault]:
    """`unpinned`: a run does not name its checkpoint, dataset, evaluator or references.

    Most evaluations have no references, so they are missed only where another run of the dataset has them.
    """
    referenced = {run.record.dataset for run, _ in scope.runs if run.record.references}
    for run, citations in scope.runs:
        wanted = ("checkpoint", "dataset", "evaluator", *["references"] * (run.record.dataset in referenced))
        if unknown := [field for field in wanted if not getattr(run.record, field)]:
            flags = " ".join(f"--{field} NAME" for field in unknown)
            message = f"The {named(run)} has an unknown {listing(unknown)}. Record it again with {flags}."
            yield Fault("unpinned", [run], message, citations)


def shared_representation(scope: Scope) -> Iterator[Fault]:
    """`shared-representation`: one encoder both conditions a checkpoint and scores it."""
    pairs = grouped(scope.runs, lambda pair: (pair[0].record.checkpoint, pair[0].record.evaluator))
    for (checkpoint_id, evaluator_id), runs in pairs.items():
        if not (checkpoint_id and evaluator_id):
            continue
        checkpoint, evaluator = (
            scope.catalog.get(checkpoint_id, Checkpoint),
            scope.catalog.get(evaluator_id, Evaluator),
        )
        scoring = {name.casefold() for name in evaluator.record.representations}
        if shared := [name for name in checkpoint.record.representations if name.casefold() in scoring]:
            message = (
                f"{listing(shared)} both conditions the {named(checkpoint)} and scores it in the {named(evaluator)}, "
                "so the score may reward fitting that encoder. Score it with an independent one too."
            )
            citations = [citation for _, cited in runs for citation in cited]
            yield Fault("shared-representation", [checkpoint, evaluator], message, citations)


def unverified_claim(scope: Scope) -> Iterator[Fault]:
    """`unverified-claim`: a published value was not reproduced.

    A claim about an audited run counts if the rows contradict it. In a whole ledger, so does any unchecked.
    """
    cited: dict[str | None, list[Citation]] = {run.id: citations for run, citations in scope.of_kind(Run)}
    for claim in scope.catalog.current(Claim):
        check, run = scope.catalog.claim_check(claim.id), claim.record.run
        relevant = scope.whole_ledger or (run in cited and check.status != "unverifiable")
        if relevant and check.status != "reproduced" and not scope.catalog.retracted_in(claim.id):
            message = (
                f"The {named(claim)} gives {claim.record.published:.6g}, and {_check_in_words(check)}. "
                "Cite it as someone else's figure, or cite a number computed from the rows."
            )
            yield Fault("unverified-claim", [claim], message, cited.get(run, []))


def _check_in_words(check: ClaimCheck) -> str:
    if check.status == "differs" and check.recomputed is not None:
        return f"its rows give {check.recomputed:.6g}"
    return "some of its rows are absent" if check.status == "incomplete" else "it could not be recomputed"


def changed_file(scope: Scope) -> Iterator[Fault]:
    """`changed-file`: a pinned file on this disk no longer has its digest."""
    digest_of, unread = cache(path_digest), []
    # A superseded record is expected to differ from the file that replaced it.
    for stored, citations in (
        pair for pair in scope.of_kind(Pinnable) if scope.catalog.is_current(pair[0].id)
    ):
        changed = []
        for source in scope.catalog.sources(stored.id):
            for path, digest, still_fits in _pins(scope, stored.record, source):
                try:
                    if digest_of(Path(path)) != digest and not still_fits():
                        changed.append(path)
                except InputError:
                    unread.append(path)
        if changed:
            message = (
                f"{listing(changed, 3)} no longer has the digest that the {named(stored)} pins. Restore it, or "
                "declare the new version under another name."
            )
            yield Fault("changed-file", [stored], message, citations)
    if unread:
        notices.info(
            "These pinned files are not readable here, and were not checked: %s.", listing(unread, 3)
        )


def _pins(
    scope: Scope, record: Pinnable, source: dict[str, Any]
) -> Iterator[tuple[str, str, Callable[[], bool]]]:
    """Each path with the digest of its bytes, and whether other bytes would do."""
    for pin in source.get("files", ()):
        yield pin["path"], pin["digest"], lambda: False
    if isinstance(record, Dataset) and "items_digest" in source:
        yield source["items"], source["items_digest"], partial(_has_the_same_rows, scope, record, source)


def _has_the_same_rows(scope: Scope, dataset: Dataset, source: dict[str, Any]) -> bool:
    from evalledger.recording.items import read_roster
    from evalledger.tables.spelling import StoredKeys

    stored = StoredKeys(read=scope.store.read_evidence, roster=dataset.items)
    try:
        roster = read_roster(
            source["items"], dataset.keys, dataset.size, source.get("encoding"), None, stored
        )
    except InputError:
        return False
    return roster.summary.digest == dataset.items


def lacking(description: Description) -> dict[str, str]:
    """What a description lacks to be found and reused, each with the option of `amend` that gives it."""
    wanted = {
        "licence": (description.licence, "--about licence=SPDX-ID"),
        "creator": (description.creators, "--about creators=NAME"),
        "description": (description.summary, "--about description=TEXT"),
        "resolvable location": (description.location, "--about url=URL"),
        "purpose": (description.purpose, "--about purpose=TEXT"),
    }
    return {thing: option for thing, (given, option) in wanted.items() if not given}


def fair_findings(scope: Scope) -> Iterator[Finding]:
    """`not-fair`: a finding for each record whose description lacks something."""
    for stored in _described_on_their_own(scope):
        if absent := lacking(Description.of(scope.catalog, stored)):
            where = f"{stored.record.kind}:{stored.label}"
            target = shlex.quote(where if scope.catalog.is_current(stored.id) else stored.id)
            command = f"evl amend {target} {' '.join(absent.values())}"
            message = f"The {named(stored)} lacks: {listing(absent)}. Add with `{command}`."
            yield Finding(code="not-fair", severity="warning", where=where, message=message)


def _described_on_their_own(scope: Scope) -> list[Stored[Record]]:
    """The records that need a description. Runs, rules and numbers are published under their release's."""
    catalog = scope.catalog
    records = [stored for stored, _ in scope.records]
    records += (
        [stored for stored in catalog.current(Record) if not catalog.retraction(stored.id)]
        if scope.whole_ledger
        else []
    )
    return list(
        {stored.id: stored for stored in records if isinstance(stored.record, Pinnable | Release)}.values()
    )
