"""`explain`: a recorded number computed again, with its lineage."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from evalledger.engine.summary import summarise
from evalledger.errors import InputError, NotFoundError, listing, notices
from evalledger.identity import defining_fields
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger.views import wording
from evalledger.views.wording import counted
from evalledger_schemas.base import Record, fold_header, short_id
from evalledger_schemas.explanations import Ancestor, Explanation, Reconstruction, UnitSummaries
from evalledger_schemas.records import Claim, Dataset, Filter, NumberRecord, Pinnable, Run
from evalledger_schemas.rules import Rule

_PRINTED = re.compile(
    r"([-+]?(?:\d{1,40}|(?=\.\d))(?:\.(\d{1,40}))?)(?:[eE]([-+]?\d{1,3}))?\s*(\\?%)?", re.ASCII
)
_LARGEST = Fraction(10**300)


def lineage(catalog: Catalog, record_id: str) -> tuple[Ancestor, ...]:
    """Everything that a record rests on, depth first. A record that is cited twice appears once."""
    seen: set[str] = set()

    def walk(current: str, cited_by: str | None, field: str | None) -> Iterator[Ancestor]:
        if current in seen:
            return
        seen.add(current)
        record = catalog.get(current, Record).record
        yield Ancestor(
            id=current,
            kind=record.kind,
            name=record.name,
            cited_by=cited_by,
            field=field,
            summary="; ".join(_facts(catalog, current, record)),
            superseded=bool(record.name) and not catalog.is_current(current),
            retracted=catalog.retraction(current) is not None,
        )
        for parent_field, parents in record.parents().items():
            for parent in parents:
                yield from walk(parent, current, parent_field)

    return tuple(walk(record_id, None, None))


def _facts(catalog: Catalog, record_id: str, record: Record) -> Iterator[str]:
    if isinstance(record, Run):
        counts = catalog.table(record.evidence).counts
        yield wording.counts({level: counts[level] for level in record.levels})
        yield f"evidence {record.evidence[:12]}"
        if record.features:
            yield f"features {record.features[:12]}"
        yield from _assignments(record.settings)
        if record.corrects:
            yield f"corrects {short_id(record.corrects)}"
        if unknown := [
            field for field in ("checkpoint", "dataset", "evaluator") if not getattr(record, field)
        ]:
            yield f"unknown {', '.join(unknown)}"
    elif isinstance(record, Pinnable):
        if isinstance(record, Dataset):
            yield from filter(None, [catalog.role(record_id)])
            if record.items:
                yield f"roster of {counted(catalog.table(record.items).rows, 'item')}"
        if record.uri:
            yield " at ".join(filter(None, [record.uri, record.revision]))
        yield from (f"file {digest[:12]}" for digest in record.files[:3])
        if not record.pinned:
            yield "unpinned"
    elif isinstance(record, Filter):
        yield record.where
    elif isinstance(record, Rule):
        fields = {
            key: value
            for key, value in defining_fields(record).items()
            if key not in ("kind", "name", "based_on", "adjudications")
        }
        if record.parts:
            fields["parts"] = len(record.parts)
        yield from _assignments(fields)
    elif isinstance(record, NumberRecord):
        yield from _assignments(({"metric": record.metric} if record.metric else {}) | record.slice)
        if expression := record.parameters.get("expression"):
            yield str(expression)
    elif isinstance(record, Claim):
        yield f"{record.metric} published as {record.printed or record.published}"


def _assignments(fields: Mapping[str, object]) -> Iterator[str]:
    for key, value in fields.items():
        yield f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


@dataclass(frozen=True)
class Printed:
    """A number as a paper prints it, with the worth of its last digit."""

    value: Fraction
    last_digit: Fraction
    percent: bool

    @classmethod
    def read(cls, text: str) -> "Printed | None":
        """The number in a text such as `41.2%`, or None if it holds none."""
        if not (match := _PRINTED.fullmatch(text.strip().replace("−", "-"))):
            return None
        scale = Fraction(10) ** int(match[3] or 0)
        return cls(Fraction(match[1]) * scale, scale / 10 ** len(match[2] or ""), bool(match[4]))

    def is_rounding_of(self, value: float, factor: int = 1) -> bool:
        """Whether the value, rounded once to the digits shown, gives it. An exact tie may go either way."""
        return abs(Fraction(repr(value)) * factor - self.value) * 2 <= self.last_digit


def explain(store: Store, text: str) -> Explanation:
    """Compute again the numbers that a name, glob or printed value means, and give their lineage."""
    reconstructor = Reconstructor(store)
    numbers, searched = find_numbers(reconstructor.runs.catalog, text)
    if erased := [number for number in numbers if reconstructor.catalog.erased_in(number.id)]:
        values = (
            f"{number.label} = {reconstructor.catalog.result(number.id).value:.6g}" for number in erased
        )
        notices.warning(
            "Recorded from rows that were erased since, and not reconstructable: %s.", listing(values)
        )
        numbers = [number for number in numbers if number not in erased] or numbers
    matches = tuple(_reconstruction(reconstructor, number) for number in numbers)
    return Explanation(**dict(matches[0]), matches=matches if searched else ())


def explain_sql(store: Store, text: str, dialect: str) -> str:
    """A standalone query that gives the number."""
    reconstructor = Reconstructor(store)
    record = _one_number(reconstructor.catalog, text).record
    if (query := statistic_of(record).sql(reconstructor, record, dialect=dialect)) is None:
        raise _lacking(record, "standalone query")
    return query


def _lacking(record: NumberRecord, what: str) -> InputError:
    return InputError(
        f"{record.name!r} is of the statistic {record.statistic!r}, which has no {what}. "
        "`evl explain` alone recomputes it."
    )


def explain_units(store: Store, text: str, level: str | None) -> UnitSummaries:
    """An aggregate's value and weight for each unit of a level."""
    from evalledger.engine.units import unit_table
    from evalledger.pairing.content import with_lineage

    reconstructor = Reconstructor(store)
    stored = _one_number(reconstructor.runs.catalog, text)
    if not statistic_of(stored.record).is_aggregate:
        raise _lacking(stored.record, "units")
    evaluation = reconstructor.evaluation(stored.record)
    number = with_lineage(
        reconstructor.catalog, stored.record, summarise(evaluation, stored.record, stored.id)
    )
    tables = (
        unit_table(reconstructor.runs, component, level and fold_header(level))
        for component in evaluation.components
    )
    return UnitSummaries(number=number, tables=tuple(tables))


def find_numbers(catalog: Catalog, text: str) -> tuple[list[Stored[NumberRecord]], bool]:
    """The numbers meant, and whether a printed value or a glob searched for them."""
    printed = Printed.read(text)
    try:
        numbers = catalog.select(text, NumberRecord)
    except NotFoundError:
        if printed is None:
            raise
        return _rounding_to(catalog, printed, text), True
    return numbers, len(numbers) > 1


def _rounding_to(catalog: Catalog, printed: Printed, text: str) -> list[Stored[NumberRecord]]:
    """Superseded numbers count, since a paper may well have printed one. They come last."""
    claims = (claim for claim in catalog.every(Claim) if not catalog.claim_check(claim.id).number)
    numbers = [*catalog.every(NumberRecord), *(catalog.get(claim.id, NumberRecord) for claim in claims)]
    numbers.sort(key=lambda number: not catalog.is_current(number.id))
    values = [(number, value) for number in numbers if (value := catalog.result(number.id).value) is not None]
    as_is = [
        number
        for number, value in values
        if printed.is_rounding_of(value) and (abs(value) > 1 or not printed.percent)
    ]
    as_percent = [number for number, value in values if printed.is_rounding_of(value, 100)]
    if found := [*as_percent, *as_is] if printed.percent else as_is or as_percent:
        return found
    target = float(min(max(printed.value, -_LARGEST), _LARGEST)) / (100 if printed.percent else 1)
    nearest = sorted(values, key=lambda pair: abs(pair[1] - target))[:3]
    hint = listing(f"{number.label} = {value:.6g}" for number, value in nearest)
    raise NotFoundError(
        f"no recorded number rounds to {text}. "
        + (f"The nearest: {hint}." if hint else "Record one with `evl report RUN --name NAME`.")
    )


def _one_number(catalog: Catalog, text: str) -> Stored[NumberRecord]:
    numbers = find_numbers(catalog, text)[0]
    if len(numbers) > 1:
        raise InputError(
            f"{text} matches {listing(repr(number.record.name) for number in numbers)}. Name one of them."
        )
    return numbers[0]


def _reconstruction(reconstructor: Reconstructor, number: Stored[NumberRecord]) -> Reconstruction:
    catalog = reconstructor.runs.catalog
    fresh = reconstructor.recompute(number)
    return Reconstruction(
        number=catalog.result(number.id),
        sentence=fresh.sentence,
        recomputed=fresh.number.value,
        reproduced=not fresh.differences,
        differences=fresh.differences,
        lineage=lineage(catalog, number.id),
    )
