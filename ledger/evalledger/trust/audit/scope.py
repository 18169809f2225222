"""What an audit is over: numbers, the places that cite them, and the tables that they stand in together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from evalledger.pairing.content import record_content
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger_schemas.base import Record
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import KeptTable, NumberRecord, Release, Run

R = TypeVar("R", bound=Record)
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Citation:
    """One use of a number, by a manuscript, a release or the ledger itself."""

    number: Stored[NumberRecord]
    place: str | None = None
    """FILE:LINE, in a manuscript."""
    table: str | None = None
    """What sets it beside other numbers: a table, a release, or the first folder of its name."""
    released: bool = False
    """Whether it is the audited release that cites it."""
    of_interval: bool = False
    """Whether a manuscript shows its interval, standard error or p."""


@dataclass(frozen=True)
class Fault:
    """What a check finds. The audit makes a finding of it for each place and waiver."""

    code: str
    records: Sequence[Stored[Record]]
    """Those at fault, the chief one first. A waiver on any of them accepts it."""
    message: str
    citations: Sequence[Citation]
    """What it affects."""


@dataclass
class Scope:
    """What one audit covers. Each of its lists pairs a record with the citations that rest on it."""

    store: Store
    catalog: Catalog
    citations: Sequence[Citation]
    release: Stored[Release] | None
    whole_ledger: bool
    min_coverage: float
    _lineages: dict[str, list[Stored[Record]]] = field(default_factory=dict, init=False)
    _results: dict[str, Number] = field(default_factory=dict, init=False)
    _contents: dict[str | None, Hashable] = field(default_factory=dict, init=False)

    @cached_property
    def reconstructor(self) -> Reconstructor:
        """What recomputes the numbers. The checks share it, and so the runs that it has opened."""
        return Reconstructor(self.store)

    @cached_property
    def numbers(self) -> list[tuple[Stored[NumberRecord], list[Citation]]]:
        """The cited numbers, each once."""
        return self._cited_through(lambda number: [number])

    @cached_property
    def records(self) -> list[tuple[Stored[Record], list[Citation]]]:
        """Everything that the numbers rest on, themselves and their release included."""
        found = self._cited_through(lambda number: self.lineage(number.id))
        released = [citation for citation in self.citations if citation.released]
        return [(self.release, released), *found] if self.release else found

    @cached_property
    def runs(self) -> list[tuple[Stored[Run], list[Citation]]]:
        """The runs under evaluation."""
        return self._cited_through(self.evaluated)

    @cached_property
    def released(self) -> set[str]:
        """The ids of the audited release's numbers."""
        return set(self.release.record.numbers.values() if self.release else ())

    @cached_property
    def waived_codes(self) -> set[str]:
        """The codes that are waived on any of `records`."""
        return {code for stored, _ in self.records for code in self.catalog.waivers(stored.id)}

    def of_kind(self, record_type: type[R]) -> list[tuple[Stored[R], list[Citation]]]:
        """Those of `records` that are of one type."""
        found: list[Any] = [pair for pair in self.records if isinstance(pair[0].record, record_type)]
        return found

    def lineage(self, record_id: str) -> list[Stored[Record]]:
        """A record and all that it rests on."""
        if record_id not in self._lineages:
            self._lineages[record_id] = self.catalog.lineage(record_id)
        return self._lineages[record_id]

    def content(self, record_id: str | None) -> Hashable:
        """A key that is equal for two pinned records that differ only in name."""
        if record_id not in self._contents:
            self._contents[record_id] = record_content(self.catalog, record_id)
        return self._contents[record_id]

    def evaluated(self, number: Stored[NumberRecord]) -> list[Stored[Run]]:
        """The runs that a number evaluates."""
        return evaluated_runs(self.catalog, number.record)

    def result(self, citation: Citation) -> Number:
        """The cited number as it was recorded. `not-reproduced` says if the evidence disagrees."""
        if (number_id := citation.number.id) not in self._results:
            self._results[number_id] = self.catalog.result(number_id)
        return self._results[number_id]

    def _cited_through(
        self, reach: Callable[[Stored[NumberRecord]], Iterable[Stored[R]]]
    ) -> list[tuple[Stored[R], list[Citation]]]:
        found: dict[str, tuple[Stored[R], list[Citation]]] = {}
        for citation in self.citations:
            for stored in reach(citation.number):
                found.setdefault(stored.id, (stored, []))[1].append(citation)
        return list(found.values())


def evaluated_runs(catalog: Catalog, number: NumberRecord) -> list[Stored[Run]]:
    """The runs under evaluation, which a distance's reference and an agreement's other judge are not."""
    ids = statistic_of(number).evaluated(number)
    return [catalog.get(run_id, Run) for run_id in dict.fromkeys(ids)]


def release_citations(catalog: Catalog, release: Stored[Release]) -> list[Citation]:
    """A citation of each number in a release."""
    ids, table = dict.fromkeys(release.record.numbers.values()), f"the release {release.label!r}"
    return [Citation(catalog.get(number_id, NumberRecord), table=table, released=True) for number_id in ids]


def ledger_citations(catalog: Catalog) -> list[Citation]:
    """A citation of every current named number that was not itself retracted."""
    found = []
    for number in catalog.current(NumberRecord):
        folder, slash, _ = number.label.partition("/")
        if not catalog.retraction(number.id):
            found.append(Citation(number, table=f"{folder + '/*'!r}" if slash else None))
    return found


def table_citations(catalog: Catalog) -> list[Citation]:
    """A citation of each number without a name in a kept table, unless either was retracted."""
    return [
        Citation(number, f"table {table.label!r}")
        for table in catalog.current(KeptTable)
        for number in (catalog.get(cited, NumberRecord) for cited in table.record.numbers)
        if not (number.record.name or catalog.retraction(table.id) or catalog.retraction(number.id))
    ]


def grouped(things: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group things by a key, in the order of their first appearance."""
    groups: dict[K, list[T]] = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return dict(groups)


def named(stored: Stored[Record]) -> str:
    """A record's kind and name, as in "run 'v2'"."""
    return f"{stored.record.kind} {stored.label!r}"
