"""`export prov`: records as W3C PROV entities, each made by an activity that used the records it cites."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evalledger.exchange.delivery import chosen_format, deliver, json_text, require_replaceable
from evalledger.exchange.screening import public, public_description
from evalledger.store import Catalog, Store, Stored
from evalledger.views.wording import covered
from evalledger_schemas.base import Record
from evalledger_schemas.options import ProvOptions
from evalledger_schemas.results import Exported

Statement = tuple[str, str | None, dict[str, str], dict[str, str | float]]
"""Its type, its id, the fields that PROV defines for that type, and other attributes."""

_TERMS = "evl:term:"
_SOFTWARE = "evl:agent:evalledger"
_SECTIONS = {
    "Entity": "entity", "Activity": "activity", "Agent": "agent", "Usage": "used",
    "Generation": "wasGeneratedBy", "Derivation": "wasDerivedFrom", "Association": "wasAssociatedWith",
}  # fmt: skip


def export(store: Store, subjects: Sequence[str], options: ProvOptions) -> Exported:
    """Write the lineage of the named records, or the whole ledger, as PROV."""
    linked = options.output and options.output.suffix.lower() == ".jsonld"
    syntax = chosen_format(
        options.format, options.output, ("jsonld", "json") if linked else ("json", "jsonld")
    )
    require_replaceable("prov", options.output)
    catalog = store.catalog()
    named = [stored for text in subjects for stored in catalog.select(text)]
    lineage = {stored.id: stored for subject in named for stored in catalog.lineage(subject.id)}
    records = list(lineage.values()) if subjects else catalog.every(Record)
    return deliver("prov", prov_text(catalog, records, syntax), options.output)


def prov_text(catalog: Catalog, records: Sequence[Stored[Record]], syntax: str = "json") -> str:
    """The records as PROV-JSON, or as PROV-JSONLD."""
    statements: list[Statement] = [
        ("Agent", _SOFTWARE, {}, {"prov:type": "prov:SoftwareAgent", "prov:label": "evalledger"}),
        *(statement for stored in records for statement in _statements(catalog, stored)),
    ]
    document = _as_json(statements) if syntax == "json" else _as_json_ld(statements)
    return json_text(document)


def _statements(catalog: Catalog, stored: Stored[Record]) -> Iterator[Statement]:
    commit, activity = catalog.commit_of(stored.id), f"{stored.id}/making"
    yield "Entity", stored.id, {}, _attributes(catalog, stored)
    yield (
        "Activity",
        activity,
        {"endTime": commit.time},
        {"prov:label": public(commit.command), "term:tool": commit.tool},
    )
    yield "Generation", None, {"entity": stored.id, "activity": activity, "time": commit.time}, {}
    yield "Association", None, {"activity": activity, "agent": _SOFTWARE}, {}
    parents = stored.record.parents()
    for field, cited in parents.items():
        for parent in dict.fromkeys(cited):
            yield "Usage", None, {"activity": activity, "entity": parent}, {"prov:role": f"term:{field}"}
    for parent in dict.fromkeys(parent for cited in parents.values() for parent in cited):
        yield "Derivation", None, {"generatedEntity": stored.id, "usedEntity": parent}, {}


def _attributes(catalog: Catalog, stored: Stored[Record]) -> dict[str, str | float]:
    description, result = public_description(catalog, stored), catalog.stored_result(stored.id)
    attributes = {
        "prov:type": f"term:{stored.record.kind}",
        "prov:label": stored.label,
        "term:location": description.location,
        "term:revision": getattr(stored.record, "revision", None),
        "term:licence": description.licence,
        "term:digest": stored.digest,
        "term:retracted": catalog.retraction(stored.id),
    }
    if result and result.published:
        attributes |= {"prov:value": result.value, "term:evidence": covered(result)}
    elif result:
        attributes |= {"prov:value": result.value, "term:unit": result.unit, "term:coverage": result.covered}
    return {name: public(value) for name, value in attributes.items() if value is not None}


def _as_json(statements: Sequence[Statement]) -> dict[str, Any]:
    """PROV-JSON. The prefix `evl` stands for the scheme, so that an id expands to itself."""

    def literal(name: str, value: str | float) -> Any:
        if name in ("prov:type", "prov:role"):
            return {"$": value, "type": "xsd:QName"}
        return value if isinstance(value, str) else {"$": repr(value), "type": "xsd:double"}

    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    for place, (kind, subject, fields, attributes) in enumerate(statements):
        body = {f"prov:{name}": value for name, value in fields.items()}
        body |= {name: literal(name, value) for name, value in attributes.items()}
        sections[_SECTIONS[kind]][subject or f"_:r{place}"] = body
    return {"prefix": {"evl": "evl:", "term": _TERMS}, **sections}


def _as_json_ld(statements: Sequence[Statement]) -> dict[str, Any]:
    """PROV-JSONLD, with a context of its own so that it is read as PROV-O with no network."""

    def literal(name: str, value: str | float) -> Any:
        if name in ("prov:type", "prov:role"):
            return value
        return {"@value": value} if isinstance(value, str) else {"@value": repr(value), "@type": "xsd:double"}

    graph = [
        {"@type": kind}
        | ({"@id": subject} if subject else {})
        | fields
        | {name.removeprefix("prov:"): [literal(name, value)] for name, value in attributes.items()}
        for kind, subject, fields, attributes in statements
    ]
    prefixes = {"record": "evl:", "term": _TERMS}
    return {"@context": [prefixes, _context()], "@graph": graph}


def _context() -> dict[str, Any]:
    def link(predicate: str, direction: str = "@id") -> dict[str, str]:
        return {direction: predicate, "@type": "@id"}

    def relation(kind: str, subject: str) -> dict[str, Any]:
        return {"@id": f"prov:{kind}", "@context": {subject: link(f"prov:qualified{kind}", "@reverse")}}

    subjects = {"Usage": "activity", "Generation": "entity", "Derivation": "generatedEntity"}
    return {
        "@version": 1.1,
        "prov": "http://www.w3.org/ns/prov#",
        "xsd": "http://www.w3.org/2001/XMLSchema#",
        **{kind: {"@id": f"prov:{kind}"} for kind in ("Entity", "Activity", "Agent")},
        **{
            kind: relation(kind, subject)
            for kind, subject in (subjects | {"Association": "activity"}).items()
        },
        **{field: link(f"prov:{field}") for field in ("entity", "activity", "agent")},
        "usedEntity": link("prov:entity"),
        "role": link("prov:hadRole"),
        "type": link("http://www.w3.org/1999/02/22-rdf-syntax-ns#type"),
        "label": {"@id": "http://www.w3.org/2000/01/rdf-schema#label"},
        "value": {"@id": "prov:value"},
        "time": {"@id": "prov:atTime", "@type": "xsd:dateTime"},
        "endTime": {"@id": "prov:endedAtTime", "@type": "xsd:dateTime"},
    }
