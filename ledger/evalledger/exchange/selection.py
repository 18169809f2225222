"""The numbers that an export is about, each computed again from its evidence, and what it leaves out."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from evalledger.engine.units import Units
from evalledger.errors import DamageError, InputError, NotFoundError, listing, notices
from evalledger.exchange.screening import public
from evalledger.identity import kind_of
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.store import Catalog, Store, Stored
from evalledger.store.catalog import natural_order
from evalledger_schemas.audits import Audit, Finding
from evalledger_schemas.base import Record
from evalledger_schemas.numbers import WITHOUT_REVIEWER, Choice, Number
from evalledger_schemas.records import Claim, NumberRecord, Release, Run

R = TypeVar("R", bound=Record)
_WITHOUT_A_REVIEWER = Choice(WITHOUT_REVIEWER, "").label


@dataclass(frozen=True)
class Published:
    """A number that reproduces, under the label that an export gives it."""

    label: str
    stored: Stored[NumberRecord]
    number: Number
    sentence: str
    release_id: str | None


def matching(catalog: Catalog, text: str, record_type: type[R]) -> list[Stored[R]]:
    """The records of one type that a name or glob selects, which may be none."""
    try:
        return catalog.select(text, record_type)
    except NotFoundError:
        return []


def release_among(catalog: Catalog, subjects: Sequence[str]) -> Stored[Release] | None:
    """The release that the subjects name, if they name one. A glob means numbers, and never a release."""
    for text in subjects:
        globbed = set(text) & set("*?[") and not catalog.find(Release, text.removeprefix("release:"))
        if not globbed and (found := matching(catalog, text, Release)):
            if len(subjects) > 1:
                raise InputError(f"{text!r} is a release, which is exported alone. Leave out the rest.")
            if catalog.find(NumberRecord, text):
                raise InputError(
                    f"{text!r} is both a release and a number. Put release: or number: before it."
                )
            return found[0]
    return None


def published_numbers(store: Store, subjects: Sequence[str], *, claims: bool = False) -> list[Published]:
    """The numbers of a release, those named, or else every named number, each computed again.

    With `claims`, every number includes the published values that no run here stands for.
    """
    reconstructor = Reconstructor(store)
    catalog = reconstructor.runs.catalog
    if release := release_among(catalog, subjects):
        labels = sorted(release.record.numbers, key=natural_order)
        chosen = {label: catalog.get(release.record.numbers[label], NumberRecord) for label in labels}
    else:
        chosen = _by_label(catalog, subjects, claims=claims)
    if not chosen:
        raise InputError("There is no named number to export. Name one with `evl report --name`.")
    for stored in chosen.values():
        require_standing(catalog, stored, release)
    results = {}
    for stored in in_reading_order(chosen.values()):
        fresh = reproduced(reconstructor, stored)
        results[stored.id] = fresh.number, fresh.sentence
    release_id = release.id if release else None
    return [Published(label, stored, *results[stored.id], release_id) for label, stored in chosen.items()]


def reproduced(reconstructor: Reconstructor, number: Stored[NumberRecord]) -> Recomputed[Any]:
    """The number computed again from its evidence. One that differs from its record is refused."""
    fresh = reconstructor.recompute(number)
    if fresh.differences:
        raise DamageError(
            f"{number.label!r} does not reproduce, so nothing was exported: {'; '.join(fresh.differences)}. "
            "Run `evl verify`."
        )
    return fresh


def _by_label(catalog: Catalog, subjects: Sequence[str], *, claims: bool) -> dict[str, Stored[NumberRecord]]:
    numbers = [number for text in subjects for number in catalog.select(text, NumberRecord)]
    return {
        number.label if catalog.is_current(number.id) else number.id: number
        for number in (numbers if subjects else _standing_numbers(catalog, claims=claims))
    }


def _standing_numbers(catalog: Catalog, *, claims: bool) -> list[Stored[NumberRecord]]:
    rowless = [claim for claim in catalog.current(Claim) if not claim.record.run] if claims else []
    numbers = [*catalog.current(NumberRecord), *(catalog.get(claim.id, NumberRecord) for claim in rowless)]
    if withdrawn := {number.id: number.label for number in numbers if _withdrawn(catalog, number)}:
        notices.warning(f"Left out, because of a retraction: {listing(withdrawn.values())}.")
    return [number for number in numbers if number.id not in withdrawn]


def _withdrawn(
    catalog: Catalog, stored: Stored[Record], release: Stored[Release] | None = None
) -> Stored[Record] | None:
    """A retracted record that this one rests on, unless that was waived."""
    releases: list[Stored[Record]] = [release] if release else []
    withdrawn_releases = [release for release in releases if catalog.retraction(release.id)]
    for retracted in [*catalog.retracted_in(stored.id), *withdrawn_releases]:
        if not any("retracted" in catalog.waivers(waiving.id) for waiving in (retracted, stored, *releases)):
            return retracted
    return None


def require_standing(
    catalog: Catalog, stored: Stored[Record], release: Stored[Release] | None = None
) -> None:
    """Refuse a record that rests on a retracted one, unless that was waived."""
    if withdrawn := _withdrawn(catalog, stored, release):
        raise InputError(
            f"{stored.label!r} cannot be published: the {withdrawn.record.kind} {withdrawn.label!r} was retracted "
            f"({catalog.retraction(withdrawn.id)}). Leave it out, or export what replaces it."
        )


def cited_by_runs(catalog: Catalog, number: NumberRecord, field: str) -> list[Stored[Record] | None]:
    """The distinct evaluators or datasets of a number's runs. None stands for one that was not recorded."""
    ids = dict.fromkeys(
        getattr(catalog.get(run, Run).record, field) for run in (*number.runs, *number.against)
    )
    return [catalog.get(cited, Record) if cited else None for cited in ids]


def are_rows(units: Units) -> bool:
    """Whether each unit is a single row, so that its value is one raw score."""
    return bool((units.scored <= 1).all())


def without_reviewers(number: Number) -> Number:
    """The number without its values that leave out one reviewer, which name them and tell how they answered."""
    return number.without_reviewers()


def disclosable(audit: Audit, within: Collection[str] | None, *, with_units: bool) -> Audit:
    """The audit without the text that a reader may not see.

    Every finding keeps its code. `within` holds the ids that are public, and is None for a private page.
    """
    findings = (_disclosable(finding, within, with_units) for finding in audit.findings)
    return audit.model_copy(update={"findings": tuple(findings)})


def _disclosable(finding: Finding, within: Collection[str] | None, with_units: bool) -> Finding:
    if message := _in_place_of(finding, within, with_units):
        finding = finding.model_copy(update={"message": message, "waiver": None})
    if within is None:
        return finding
    changes = {
        "where": public(finding.where),
        "message": public(finding.message),
        "waiver": public(finding.waiver),
        "related": tuple(related for related in finding.related if related in within),
    }
    if finding.record and finding.record not in within:
        changes |= {"where": kind_of(finding.record), "record": None}
    return finding.model_copy(update=changes)


def _in_place_of(finding: Finding, within: Collection[str] | None, with_units: bool) -> str | None:
    """What to say, if its own words would say too much."""
    if within is not None:
        if outside := [
            cited for cited in (finding.record, *finding.related) if cited and cited not in within
        ]:
            return f"This concerns a {kind_of(outside[0])} that is not published with the release."
        if finding.code == "changed-file":
            return "A file that it pins no longer had its digest when this was exported."
    if with_units:
        return None
    if finding.code == "leakage":
        return "A checkpoint is scored on units that it has seen. Their keys are withheld."
    return (
        "The details name a reviewer, and are withheld." if _WITHOUT_A_REVIEWER in finding.message else None
    )
