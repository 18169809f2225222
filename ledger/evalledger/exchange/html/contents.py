"""The views of what a ledger or one release has recorded: numbers, comparisons, rankings and the audit.

`export html` takes them all at once, and `evl view` one at a time.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from evalledger.comparison.compare import between_releases, previous_release
from evalledger.comparison.explain import lineage
from evalledger.comparison.rank import rankings_of
from evalledger.errors import DamageError, InputError, listing
from evalledger.exchange.figures import number_details
from evalledger.exchange.html.views import (
    Allowance,
    Section,
    Tile,
    View,
    board_view,
    has_rows,
    key_of,
    leaderboard_cards,
    number_view,
    rank_command,
    release_comparison,
    route_of,
    unit_count,
)
from evalledger.exchange.selection import disclosable, without_reviewers
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger.store.catalog import natural_order
from evalledger.trust.audit.audit import audit
from evalledger.views.audits import SEVERITY_STANDINGS, finding_blocks
from evalledger.views.blocks import Badge, Block, Card, Cell, Link, Meter, Notice, Table, Text
from evalledger.views.wording import counted, covered, figure, percent, slice_label, span
from evalledger_schemas.audits import Audit, AuditedNumber, Finding
from evalledger_schemas.base import Record, short_id
from evalledger_schemas.comparisons import Board
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import AuditOptions
from evalledger_schemas.records import KeptTable, NumberRecord, Release

_MOST_ON_A_NUMBER = 6
# These bound the size of a page. It says what each one leaves out.
_MOST_VIEWS = 500
_MOST_ROWS = 2000
_MOST_FINDINGS = 300
_MOST_RELEASES = 10
_MOST_BOARDS = 200
# Shared by the numbers, for their lists of units and their dots.
_ROOM = 2_400_000
_MOST_ROOM_FOR_ONE = 400_000
# A paired test costs about as much as a number does, and their count grows with the square of the runs.
_MOST_PAIRS = 1200
_NOTHING = {
    "comparisons": "No release follows another with a label in common. Make one with `evl release`.",
    "rankings": "No named numbers were measured alike on shared items. Name some with `evl report --name`.",
    "agreement": "No agreement has a name yet. Name one with `evl agreement --name`.",
}


@dataclass(frozen=True)
class Node:
    """A record in the lineage graphs, which the views share."""

    kind: str
    name: str
    summary: str
    cites: Sequence[tuple[str, str]]
    """Each field with the key of a node that it cites."""
    badges: Sequence[Badge] = ()


def lineage_nodes(catalog: Catalog, record_id: str) -> dict[str, Node]:
    """A record and all that it rests on, by key."""
    nodes = {}
    for ancestor in lineage(catalog, record_id):
        parents = catalog.get(ancestor.id, Record).record.parents()
        cites = [(field, key_of(parent)) for field, ids in parents.items() for parent in dict.fromkeys(ids)]
        badges = [Badge("retracted", "error")] * ancestor.retracted
        badges += [Badge("superseded", "warning")] * ancestor.superseded
        nodes[key_of(ancestor.id)] = Node(ancestor.kind, ancestor.name or "", ancestor.summary, cites, badges)
    return nodes


class _Findings:
    """The findings of some audits, each once, by the numbers that they affect."""

    def __init__(self, audits: Iterable[Audit]) -> None:
        self.numbers: dict[str, AuditedNumber] = {}
        self._findings: dict[tuple[str, ...], tuple[Finding, dict[str, str]]] = {}
        """Each with the names of its numbers, by id."""
        for audited in audits:
            self.numbers = {number.id: number for number in audited.numbers} | self.numbers
            ids = defaultdict(list)
            for number in audited.numbers:
                ids[number.name].append(number.id)
            for finding in audited.findings:
                # Two audits of one fault differ in the numbers that they say it affects.
                fault = (
                    finding.code,
                    finding.severity,
                    finding.where,
                    finding.message.split(" It affects ")[0],
                )
                affected = {number_id: name for name in finding.numbers for number_id in ids[name]}
                self._findings.setdefault(fault, (finding, {}))[1].update(affected)
        self._by_number: dict[str, list[Finding]] = defaultdict(list)
        for finding, affected in self._findings.values():
            for number_id in affected:
                self._by_number[number_id].append(finding)

    def notices(self, number_id: str) -> list[Notice]:
        """A number's first few findings, the errors first."""
        found = sorted(self._by_number[number_id], key=lambda finding: finding.severity != "error")
        notices = [_notice(finding) for finding in found[:_MOST_ON_A_NUMBER]]
        if more := len(found) - len(notices):
            notices.append(Notice(Badge(f"{more:,} more"), "", [Link("See the audit", "audit")]))
        return notices

    def badge(self, number_id: str) -> Badge:
        """A number's gravest findings, counted."""
        if number_id not in self.numbers:
            return Badge("not audited")
        counts = Counter(finding.severity for finding in self._by_number[number_id])
        for severity in ("error", "warning"):
            if counts[severity]:
                return Badge(counted(counts[severity], severity), SEVERITY_STANDINGS[severity])
        return Badge(f"{counts['waived']} waived") if counts else Badge("no findings", "good")

    def tile(self) -> Tile:
        """The count of all findings."""
        counts = Counter(finding.severity for finding, _ in self._findings.values())
        beneath = f"{counted(counts['warning'], 'warning')}, {counts['waived']:,} waived"
        return Tile("Audit", counted(counts["error"], "error"), beneath)

    def cards(self, routes: Mapping[str, str]) -> Iterator[Card]:
        """The findings by severity. `routes` leads from a number's id to its view."""
        for severity, title in (("error", "Errors"), ("warning", "Warnings"), ("waived", "Waived")):
            found = [pair for pair in self._findings.values() if pair[0].severity == severity]
            blocks: list[Block] = [
                _notice(finding, [Link(name, routes[id_]) for id_, name in affected.items() if id_ in routes])
                for finding, affected in found[:_MOST_FINDINGS]
            ]
            if found:
                yield Card(title, [*blocks, *_left_out(len(blocks), len(found), "finding", "evl audit")])
        if not self._findings:
            yield Card("Findings", [Text("There are none.")])


def _notice(finding: Finding, links: Sequence[Link] = ()) -> Notice:
    """A finding, with its code in place of the heading."""
    _, *body = finding_blocks(finding)
    badge = Badge(finding.code, SEVERITY_STANDINGS[finding.severity])
    return Notice(badge, " ".join(block.text.strip() for block in body), links)


def _left_out(shown: int, total: int, noun: str, command: str) -> list[Text]:
    text = f"This page has room for {shown:,} of {counted(total, noun)}. For all of them:"
    return [Text(text, command)] * (shown < total)


class Contents:
    """The views of a report by route. Each is computed when it is first asked for."""

    def __init__(
        self,
        store: Store,
        release: Stored[Release] | None = None,
        *,
        public: bool = False,
        with_units: bool = True,
        with_rows: bool = True,
        audited: Audit | None = None,
        served: bool = False,
    ) -> None:
        """A page that is `served` has a view of every number, and one in a file only of the first."""
        self._store, self._release, self._public, self._served = store, release, public, served
        self._with_units, self._with_rows = with_units, with_rows
        self._reconstructor = Reconstructor(store)
        self._catalog = catalog = self._reconstructor.runs.catalog
        self._erased: list[str] = []
        self._all_releases = [release] if release else self._current_releases()
        self._releases = self._all_releases[: None if served else _MOST_RELEASES]
        self._within = (
            {ancestor.id for ancestor in catalog.lineage(release.id)} if public and release else None
        )
        self.labelled = _in_order(release.record.numbers if release else self._named_numbers())
        self._audits = {release.id if release else None: audited} if audited else {}
        self._number_views: dict[str, View] = {}
        self._numbers: dict[str, Number] = {}
        self._unreproduced: set[str] = set()
        self.nodes: dict[str, Node] = {}
        """Those of the views that were computed."""

    @property
    def title(self) -> str:
        """The report's title."""
        return self._release.label if self._release else "Evaluation report"

    def views(self) -> dict[str, View]:
        """Every view by route. A section with nothing to show is left out."""
        if not self.labelled and self._erased:
            raise InputError(
                f"The rows of every named number were erased: {listing(self._erased)}. Run `evl refresh` first."
            )
        if not self.labelled:
            raise InputError(
                "There is no named number to report. Give --name to `evl report` or `evl table`."
            )
        self._compute(self._routes)
        views = {"overview": self._overview(self._release)}
        tabs = map(self._tab_view, dict.fromkeys([*_NOTHING, *self._listed]))
        views |= {view.tab: view for view in tabs if view.cards}
        views |= self._comparisons.views | self._rankings.views
        views["audit"] = self._audit_view()
        if not self._release:
            views |= {route_of(release.id): self._overview(release) for release in self._releases}
        return views | {route: self._number_views[number_id] for number_id, route in self._routes.items()}

    def view(self, route: str) -> View | None:
        """The view at one route, if there is one."""
        head, _, key = route.partition("/")
        if route in ("overview", "audit"):
            return self._overview(None) if route == "overview" else self._audit_view()
        if head in ("comparison", "ranking"):
            return (self._comparisons if head == "comparison" else self._rankings).views.get(route)
        if not key:
            return self._tab_view(route) if route in _NOTHING or route in self._listed else None
        stored = next(
            (found for found in self._catalog.with_digits(key) if route_of(found.id) == route), None
        )
        if stored and head in ("number", "claim"):
            self._compute([stored.id])
            return self._number_views[stored.id]
        return self._overview(self._catalog.get(stored.id, Release)) if stored and head == "release" else None

    def number(self, number_id: str) -> Number:
        """A number as its evidence gives it. Where the audit has reproduced it, that is as it was recorded."""
        if number_id not in self._numbers:
            audited = self._findings.numbers.get(number_id)
            if audited and audited.reproduced:
                self._keep(self._catalog.result(number_id))
            else:
                fresh = self._reconstructor.recompute(self._catalog.get(number_id, NumberRecord))
                self._keep(fresh.number, fresh.differences)
        return self._numbers[number_id]

    def listed(self) -> Iterator[tuple[str, Number, Badge]]:
        """The numbers that the overview has room for, each with its label and how it stands."""
        for label, number_id in list(self.labelled.items())[:_MOST_ROWS]:
            yield label, self.number(number_id), self._standing(number_id, self._findings)

    def _keep(self, number: Number, differences: Sequence[str] = ()) -> Number:
        self._numbers[number.id] = number if self._with_units else without_reviewers(number)
        if differences:
            self._unreproduced.add(number.id)
        return self._numbers[number.id]

    def _current_releases(self) -> list[Stored[Release]]:
        """The releases that are not superseded, newest first."""
        return [
            release
            for release in reversed(self._catalog.every(Release))
            if self._catalog.is_current(release.id) and self._has_its_rows(release.id, release.label)
        ]

    def _named_numbers(self) -> dict[str, str]:
        """Those with a name, and those of a kept table under the table's."""
        labelled = {binding.name: binding.id for binding in self._catalog.bindings(NumberRecord)}
        named = set(labelled.values())
        for table in (t for t in self._catalog.current(KeptTable) if not self._catalog.retraction(t.id)):
            for number in (
                self._catalog.result(cited) for cited in table.record.numbers if cited not in named
            ):
                label = "/".join(filter(None, [table.label, number.run, number.metric, slice_label(number)]))
                labelled[f"{label} ({short_id(number.id)})" if label in labelled else label] = number.id
            named.update(table.record.numbers)
        return {label: cited for label, cited in labelled.items() if self._has_its_rows(cited, label)}

    def _has_its_rows(self, record_id: str, name: str) -> bool:
        """Whether a record can still be computed. The overview names those that cannot."""
        if erased := bool(self._catalog.erased_in(record_id)):
            self._erased.append(name)
        return not erased

    @cached_property
    def _labels(self) -> dict[str, str]:
        """The label of each number, with those of the releases first."""
        shown = [*(_in_order(release.record.numbers) for release in self._releases), self.labelled]
        return {number_id: label for labelled in shown for label, number_id in labelled.items()}

    @cached_property
    def _routes(self) -> dict[str, str]:
        """The route of each number that has a view."""
        ids = list(self._labels)[: None if self._served else _MOST_VIEWS]
        return {number_id: route_of(number_id) for number_id in ids}

    def _audit(self, release: Stored[Release] | None) -> Audit:
        if (release_id := release.id if release else None) not in self._audits:
            fresh = audit(self._store, (), AuditOptions(release=release_id))
            self._audits[release_id] = disclosable(fresh, self._within, with_units=self._with_units)
        return self._audits[release_id]

    @cached_property
    def _findings(self) -> _Findings:
        """A release sets its numbers side by side, so its audit finds what the ledger's does not."""
        return _Findings(map(self._audit, self._releases if self._release else [None, *self._releases]))

    def _compute(self, number_ids: Iterable[str]) -> None:
        """Compute these numbers again, and lay out their views."""
        room = _ROOM if self._served else _ROOM // len(self._routes)
        allowance = Allowance(self._with_units, self._with_rows, min(room, _MOST_ROOM_FOR_ONE))
        wanted = (self._catalog.get(id_, NumberRecord) for id_ in number_ids if id_ not in self._number_views)
        for detail in number_details(self._reconstructor, wanted, self._within):
            fresh, number_id = detail.fresh, detail.fresh.number.id
            fresh = replace(fresh, number=self._keep(fresh.number, fresh.differences))
            notices = self._findings.notices(number_id)
            if fresh.differences:
                notices.insert(0, Notice(Badge("not reproduced", "error"), "; ".join(fresh.differences)))
            standing = Badge("reproduced from the evidence", "good")
            if fresh.number.published:
                standing = Badge(
                    "rests on a published value" if has_rows(fresh.number) else "no evidence here", "warning"
                )
            badges = [self._alarm(number_id) or standing]
            if audited := self._findings.numbers.get(number_id):
                badges.append(Badge(audited.label))
            label = self._labels.get(number_id) or fresh.number.name or number_id
            self._number_views[number_id] = number_view(
                label, replace(detail, fresh=fresh), badges, notices, allowance
            )
            self.nodes |= lineage_nodes(self._catalog, number_id)

    def _alarm(self, record_id: str) -> Badge | None:
        if record_id in self._unreproduced:
            return Badge("not reproduced", "error")
        return Badge("retracted", "error") if self._catalog.retracted_in(record_id) else None

    def _standing(self, number_id: str, findings: _Findings) -> Badge:
        return self._alarm(number_id) or findings.badge(number_id)

    def _tab_view(self, tab: str) -> View:
        cards = [*self._comparisons.cards] if tab == "comparisons" else []
        cards += self._rankings.cards if tab == "rankings" else []
        for title, labelled in self._listed.get(tab, {}).items():
            cards.append(Card(title, self._table(labelled, self._findings)))
        command = "evl list releases" if tab == "comparisons" else "evl list numbers"
        command = self._rankings.command or command if tab == "rankings" else command
        lead = "" if cards else _NOTHING.get(tab, "")
        return View(tab, "", tab.capitalize(), lead, cards, command=command)

    def _audit_view(self) -> View:
        scope = " and by each release" * bool(self._releases and not self._release)
        lead = f"What `evl audit` finds in the lineage of {counted(len(self._findings.numbers), 'number')}"
        cards = list(self._findings.cards(self._routes))
        command = shlex.join(["evl", "audit", *(["--release", self._release.label] if self._release else [])])
        return View(
            "audit", "", "Audit", f"{lead}{scope and f', taken all together{scope}'}.", cards, command=command
        )

    @cached_property
    def _comparisons(self) -> Section:
        section, room = Section(), _MOST_VIEWS
        for release in () if self._public else self._releases:
            if earlier := previous_release(self._catalog, release):
                try:
                    family = between_releases(self._store, earlier, release)
                except (DamageError, InputError) as error:
                    text = Text(f"They cannot be compared. {error}")
                    section.cards.append(Card(f"{earlier.label} to {release.label}", [text]))
                    continue
                found = release_comparison(
                    self._catalog,
                    family,
                    (earlier, release),
                    most_rows=_MOST_VIEWS,
                    most_views=len(family.rows) if self._served else room - len(section.views),
                    with_units=self._with_units,
                )
                section.cards += found.cards
                section.views |= found.views
        return section

    @cached_property
    def _rankings(self) -> Section:
        """All the numbers are ranked, with a view or without, since the winner may be any of them."""
        numbers = [self.number(number_id) for number_id in dict.fromkeys(self.labelled.values())]
        sound = [number for number in numbers if number.id not in self._unreproduced]
        rankings = rankings_of(self._reconstructor, sound, most_pairs=_MOST_PAIRS)
        found = [(board, ranking.adjustment) for ranking in rankings for board in ranking.boards]
        rivals = defaultdict(list)
        for number in numbers:
            rivals[number.metric, slice_label(number)].append(number)
        section, boards = Section(), {}
        for board, adjustment in found[:_MOST_BOARDS]:
            first = board.entries[0].number
            view = board_view(board, adjustment, self._routes)
            notes = _not_ranked(board, rivals[first.metric, slice_label(first)])
            leaderboard = replace(view.cards[0], blocks=[*view.cards[0].blocks, *notes])
            boards[route := self._board_route(board)] = board
            section.views[route] = replace(view, cards=[leaderboard, *view.cards[1:]])
        if boards:
            section.cards = leaderboard_cards(boards, _left_out(len(boards), len(found), "board", "evl rank"))
        ranked = [entry.number for board in boards.values() for entry in board.entries]
        if len(rankings) == 1 and len(ranked) <= _MOST_VIEWS:
            every = shlex.join(
                ["evl", "rank", f"release:{self._release.label}" if self._release else "number:*"]
            )
            section.command = every if len(ranked) == len(numbers) else rank_command(ranked)
        if len(boards) == 1:
            section.cards[1:1] = section.views[route].cards
        return section

    def _board_route(self, board: Board) -> str:
        """Named after the board's oldest number, so that an address never comes to mean another board."""
        ids = (entry.number.id for entry in board.entries)
        return f"ranking/{key_of(min(ids, key=lambda id_: (self._catalog.commit_of(id_).place, id_)))}"

    @cached_property
    def _listed(self) -> dict[str, dict[str, dict[str, str]]]:
        """The numbers whose statistic also lists them elsewhere, by tab and heading."""
        listed: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
        for label, number_id in self.labelled.items():
            if place := statistic_of(self._catalog.get(number_id, NumberRecord).record).listed_under:
                listed[place[0]][place[1]][label] = number_id
        return dict(listed)

    def _overview(self, release: Stored[Release] | None) -> View:
        labelled = _in_order(release.record.numbers) if release else self.labelled
        erased = f" Left out, since their rows were erased: {listing(self._erased)}."
        erased = f"{erased} `evl refresh` makes the numbers again." if self._erased and not release else ""
        if not labelled:
            lead = (
                erased or "No number has a name yet. Name one with `evl report --name`, to cite and audit it."
            )
            return View("overview", "ledger", self.title, lead, [], command="evl list numbers")
        findings = _Findings([self._audit(release)]) if release else self._findings
        ids = sorted(set(labelled.values()))
        measured = list(filter(has_rows, map(self.number, ids)))
        reproduced = sum(number.id not in self._unreproduced for number in measured)
        tiles = [Tile("Numbers", f"{len(ids):,}", f"{reproduced:,} reproduced from the evidence")]
        if thinnest := min(measured, key=lambda number: number.covered, default=None):
            whose = (
                self._labels.get(thinnest.id, thinnest.run) if thinnest.covered < 1 else "no row is missing"
            )
            tiles.append(Tile("Lowest coverage", percent(thinnest.covered), whose))
        tiles.append(findings.tile())
        most = _MOST_ROWS if release is self._release else _MOST_VIEWS
        cards = [Card("Numbers", self._table(labelled, findings, "numbers", most))]
        lead = "Every number that has evidence here was computed again from it. Choose one to see what it rests on."
        if release is None:
            lead += erased
            releases = [Card("Releases", self._release_table())] if self._releases else []
            return View(
                "overview", "ledger", self.title, lead, [*releases, *cards], tiles, (), "evl list numbers"
            )
        lead = str(self._catalog.about(release.id).get("description") or lead)
        why = self._catalog.retraction(release.id)
        badges = [Badge(f"retracted: {why}", "error")] if why else []
        command = shlex.join(["evl", "show", f"release:{release.label}"])
        return View("overview", "release", release.label, lead, cards, tiles, badges, command)

    def _release_table(self) -> list[Block]:
        rows: list[list[Cell]] = [
            [
                Link(release.label, route_of(release.id)),
                f"{len(release.record.numbers):,}",
                str(self._catalog.commit_of(release.id).time)[:10],
                self._alarm(release.id) or "",
            ]
            for release in self._releases
        ]
        table = Table(["Release", "Numbers", "Made", "Standing"], rows, ["Numbers"])
        return [table, *_left_out(len(rows), len(self._all_releases), "release", "evl view")]

    def _table(
        self, labelled: Mapping[str, str], findings: _Findings, search: str = "", most: int = _MOST_ROWS
    ) -> list[Block]:
        rows: list[list[Cell]] = []
        for label, number_id in list(labelled.items())[: None if self._served else most]:
            number = self.number(number_id)
            run = "" if label.startswith(f"{number.run}/") else number.run
            beneath = " · ".join(filter(None, [run, number.metric, slice_label(number)]))
            rows.append(
                [
                    Link(
                        label,
                        route_of(number_id) if self._served else self._routes.get(number_id, ""),
                        beneath,
                    ),
                    figure(number.value),
                    span(number.interval),
                    unit_count(number),
                    covered(number) if number.published else Meter(covered(number), round(number.covered, 3)),
                    self._standing(number_id, findings),
                ]
            )
        columns = ["Number", "Value", "Interval", "Units", "Coverage", "Audit"]
        notes = _left_out(len(rows), len(labelled), "number", "evl view")
        if unlinked := sum(isinstance(row[0], Link) and not row[0].to for row in rows):
            text = (
                f"{unlinked:,} of those listed have no view of their own here. `evl view` has one for each."
            )
            notes.append(Text(text))
        return [*notes, Table(columns, rows, columns[1:5], search)]


def _not_ranked(board: Board, rivals: Sequence[Number]) -> list[Text]:
    """Name the numbers of the same metric that a board lacks, one of which may have the best value."""
    ranked = {entry.number.run for entry in board.entries}
    others = [f"{number.name} ({figure(number.value)})" for number in rivals if number.run not in ranked]
    why = "are retracted, were measured another way or share no item with these"
    return [Text(f"Not on this board, because they {why}: {listing(others, 8)}.")] * bool(others)


def _in_order(labelled: Mapping[str, str]) -> dict[str, str]:
    return {label: labelled[label] for label in sorted(labelled, key=natural_order)}
