"""Bold and underline in a table, against the values that they should mark.

The cells that compete may be a column, a row, or a part of one. Each such reading is tried, and the one that explains
the most marks with the fewest exceptions is the table's. A mark is an error only where that reading is established.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from evalledger.trust.manuscripts.arithmetic import is_gain
from evalledger.trust.manuscripts.tables import Entry, Line, Table
from evalledger.trust.manuscripts.wording import METRIC, declared_direction, usual_direction
from evalledger_schemas.audits import Finding

_BEST = (
    r"best|highest|lowest|top|better|strongest|optimal|winn|superior|max|min|largest|smallest|lead"
    r"|sota|state.of.the.art|first|1st|peak"
)
_NAMES = {"bold": r"bold", "underline": r"underlin"}
_TIES = re.compile(
    r"(?i)significan|\bwithin (?:[0-9±]|one|two|a |the (?:standard|error|conf|margin|[0-9]))"
    r"|\bti(?:es?|ed)\b|overlap|indistinguish|top[- ](?:two|three|[2-9])"
)
_REFERENCE = re.compile(
    r"(?i)\b(?:oracle|humans?|upper[- ]?bound|ground[- ]?truth|gt|real (?:data|images?|videos?)"
    r"|reference|teacher|ceiling)\b"
)
_SUMMARY = re.compile(r"(?i)(?:avg|average|mean|total|sum|std)\W*")
_SMALLER_READING = 1.1
"""What a reading costs that is narrower than whole lines: it must explain more than one exception."""


@dataclass
class _Contest:
    """The values that compete for a mark."""

    line: Line
    entries: list[Entry]
    mark: str
    label: str
    """What may tell its direction."""
    higher: bool | None = None

    @cached_property
    def marked(self) -> list[Entry]:
        return [entry for entry in self.entries if self.mark in entry.shown.marks]

    @property
    def declared(self) -> bool | None:
        stated = declared_direction(self.label)
        return self.line.higher_is_better if stated is None else stated

    def beating(self, entry: Entry, *, higher: bool) -> list[Entry]:
        """The values that are better than one, whatever was rounded away."""
        sign, shown = 1 if higher else -1, entry.shown
        return [
            other
            for other in self.entries
            if sign * (other.shown.value - shown.value) > abs(other.shown.slack - shown.slack) * (1 + 1e-9)
        ]

    def wrong(self, *, higher: bool, several: bool) -> list[Entry]:
        """The marked values that are not the best. With `several`, it is enough that the best is marked too."""
        beaten = [entry for entry in self.marked if self.beating(entry, higher=higher)]
        return [] if several and len(beaten) < len(self.marked) else beaten


@dataclass
class _Reading:
    """One way to part a table into contests, with how its marks stand under it."""

    right: list[_Contest]
    wrong: list[tuple[_Contest, list[Entry]]]
    cost: float


def emphasis_findings(table: Table) -> Iterator[Finding]:
    """Find the bold and underlined values that are not the best, or the second best, of those that they stand among."""
    marks = [mark for mark in _NAMES if any(mark in entry.shown.marks for entry in table.entries)]
    if not marks or not (reading := _best_reading(table, marks[0])):
        return
    yield from _reported(table, reading, marks[0], "best")
    if len(marks) > 1 and not _TIES.search(table.caption):
        seconds = [
            _without_best(contest) for contest in (*reading.right, *(wrong for wrong, _ in reading.wrong))
        ]
        right, wrong = [], []
        for contest in seconds:
            beaten = contest.wrong(higher=bool(contest.higher), several=False)
            if contest.marked and not beaten:
                right.append(contest)
            elif beaten:
                wrong.append((contest, beaten))
        doubted = {contest.line for contest, _ in reading.wrong}
        wrong = [(contest, beaten) for contest, beaten in wrong if contest.line not in doubted]
        yield from _reported(table, _Reading(right, wrong, 0), "underline", "second best")


def _without_best(contest: _Contest) -> _Contest:
    """The contest for second place. An underline on a value that ties for the first is right too."""
    rest = [
        entry
        for entry in contest.entries
        if "bold" not in entry.shown.marks
        and (contest.beating(entry, higher=bool(contest.higher)) or "underline" in entry.shown.marks)
        and not _claims(entry, "tied")
    ]
    return _Contest(contest.line, rest, "underline", contest.label, contest.higher)


def _claims(entry: Entry, *options: str) -> bool:
    return bool(entry.shown.binding and set(options) & set(entry.shown.binding.options))


def _said_of(caption: str, mark: str) -> str:
    return " ".join(part for part in re.split(r"(?<=[.;])\s", caption) if re.search(_NAMES[mark], part, re.I))


def _reported(table: Table, reading: _Reading, mark: str, place: str) -> Iterator[Finding]:
    said = _said_of(table.caption, mark)
    promised = bool(re.search(f"{_BEST}|second", said, re.I))
    if said and not promised:  # the caption gives the mark another meaning
        return
    directed = all(contest.declared is not None for contest, _ in reading.wrong)
    usual = all(usual_direction(contest.label) == contest.higher for contest, _ in reading.wrong)
    known = any(entry.shown.standing == "traced" for entry in table.entries)
    least_right = (
        0
        if (directed and known) or (promised and (directed or usual))
        else 1
        if promised or directed or usual
        else 2
    )
    right = len(reading.right)
    # A mark that strays from the rival which has all the others does not point out the authors' own method.
    winners = {
        line for contest in reading.right for entry in contest.marked for line in (entry.row, entry.column)
    }
    if all(winners.isdisjoint((beaten[0].row, beaten[0].column)) for _, beaten in reading.wrong):
        least_right = min(least_right, 1)
    if right < least_right or len(reading.wrong) > max(1, right // (2 if promised else 3)):
        return
    for contest in reading.right:
        for entry in contest.marked:
            entry.shown.note("consistent")
    adjective = "bold" if mark == "bold" else "underlined"
    for contest, beaten in reading.wrong:
        entry, higher = beaten[0], bool(contest.higher)
        best = (max if higher else min)(contest.entries, key=lambda other: other.shown.value)
        entry.shown.note("consistent")
        level = best in contest.marked and abs(best.shown.value - entry.shown.value) < 0.01 * abs(
            best.shown.value
        )
        if level and not promised:  # both are marked, as a tie
            continue
        if not _claims(entry, "best", "second", "tied"):  # a claim is checked against the ledger
            yield entry.shown.error(
                "wrong-best",
                f"{entry} is {adjective} at {entry.shown.figure.text}, but the {place} is {best.shown.figure.text} "
                f"({best}), as {'higher' if higher else 'lower'} is better. "
                "Move the mark, or say in the caption what it means.",
            )


def _best_reading(table: Table, mark: str) -> _Reading | None:
    several = bool(_TIES.search(table.caption))
    keys: list[tuple[float, Callable[[Line], Hashable]]] = [
        (0.0, lambda line: None),
        (_SMALLER_READING, lambda line: line.block),
        (_SMALLER_READING, lambda line: line.parts[:-1]),
        (_SMALLER_READING, lambda line: line.parts[:2]),
        (_SMALLER_READING, lambda line: line.parts[:1]),
        (_SMALLER_READING, lambda line: line.leaf),
        (_SMALLER_READING, lambda line: (line.parts[:1], line.leaf)),
        (_SMALLER_READING, lambda line: (line.block, line.leaf)),
    ]
    readings: list[_Reading] = []
    for lines, rivals in table.axes:
        changes = {line for line in rivals if is_gain(line) or _SUMMARY.fullmatch(line.leaf)}
        competing = [line for line in rivals if line not in changes or len(rivals) - len(changes) < 2]
        pairs: list[tuple[float, Callable[[Line], Hashable]]] = [
            (2 * _SMALLER_READING, {line: place // size for place, line in enumerate(competing)}.get)
            for size in (2, 3)
        ]
        tried = set()
        for cost, key in (*keys, *pairs):
            groups: dict[Hashable, list[Line]] = {}
            for line in competing:
                groups.setdefault((key(line), line.part), []).append(line)
            if (parting := tuple(map(tuple, groups.values()))) not in tried:
                tried.add(parting)
                extra = 0.2 * lines[0].is_row + 2 * _SMALLER_READING * any(map(_are_unlike, parting))
                readings += _readings(lines, parting, mark, cost + extra, several=several)
    return min(readings, key=lambda reading: reading.cost, default=None)


def _are_unlike(rivals: Sequence[Line]) -> bool:
    """Whether lines hold different metrics, as WER and BLEU do, and so hardly compete."""
    kinds = [
        (declared_direction(line.label), is_gain(line), *re.findall(METRIC, line.leaf.casefold()))
        for line in rivals
    ]
    return len(set(kinds)) > 1 and (2 * kinds.count((None, False)) <= len(kinds) and not rivals[0].is_row)


def _readings(
    lines: list[Line], groups: Sequence[Sequence[Line]], mark: str, cost: float, *, several: bool
) -> Iterator[_Reading]:
    """The reading with all rivals, and that without those which only serve as a reference."""
    unmarked = {
        rival
        for group in groups
        for rival in group
        if not any(entry.shown.marks for entry in rival.entries.values())
    }
    named = {rival for rival in unmarked if _REFERENCE.search(rival.label)}
    if not (reading := _read(lines, groups, named, mark, cost, several=several)):
        return
    yield reading
    winners = Counter(
        other.row if other.column is contest.line else other.column
        for contest, beaten in reading.wrong
        for other in contest.beating(beaten[0], higher=bool(contest.higher))
    )
    contests = Counter(
        rival for contest in reading.right for entry in contest.entries for rival in (entry.row, entry.column)
    )
    if (
        apart := {
            rival
            for rival, wins in winners.items()
            if rival in unmarked and wins > max(1, contests[rival] / 2)
        }
    ) and (
        narrower := _read(lines, groups, named | apart, mark, cost + 0.5 + 0.3 * len(apart), several=several)
    ):
        yield narrower


def _read(
    lines: list[Line],
    groups: Sequence[Sequence[Line]],
    apart: set[Line],
    mark: str,
    cost: float,
    *,
    several: bool,
) -> _Reading | None:
    contests, stray = [], 0
    for group in groups:
        shared = " ".join(part for part in group[0].parts if all(part in rival.parts for rival in group))
        for line in lines:
            entries = [line.entries[rival] for rival in group if rival in line.entries and rival not in apart]
            entries = [entry for entry in entries if not (entry.is_wide or _claims(entry, "apart"))]
            contest = _Contest(line, entries, mark, f"{line.label} {shared}")
            if len(entries) > 1:
                contests.append((id(group), contest))
            else:
                stray += len(contest.marked)
    held = [contest for _, contest in contests if contest.marked]
    if not held:
        return None
    marked_groups, marked_lines = (
        {group for group, contest in contests if contest.marked},
        {contest.line for contest in held},
    )
    gaps = sum(
        not contest.marked and group in marked_groups and contest.line in marked_lines
        for group, contest in contests
    )
    _choose_directions(held)
    crowded = sum(len({entry.shown.value for entry in contest.marked}) > 1 for contest in held)
    reading = _Reading([], [], cost + stray + gaps / 2)
    # Some tables mark the first few places, such as those of every variant of their own method.
    leading = crowded > 1 and 2 * crowded > len(held)
    for contest in held:
        beaten = contest.wrong(higher=bool(contest.higher), several=several)
        if leading:
            beaten = [
                entry
                for entry in beaten
                if any(
                    other not in contest.marked
                    for other in contest.beating(entry, higher=bool(contest.higher))
                )
            ]
        if beaten:
            reading.wrong.append((contest, beaten))
        else:
            reading.right.append(contest)
    # A right mark among many rivals says more than one among two.
    reading.cost += (
        len(reading.wrong) + crowded / 4 - sum(1 - 1 / len(contest.entries) for contest in reading.right) / 4
    )
    return reading


def _choose_directions(contests: list[_Contest]) -> None:
    """Give each contest its declared direction, or else the one that its mark shows, if the table allows it."""
    shown: list[bool | None] = []
    for contest in contests:
        highest, lowest = (not contest.wrong(higher=higher, several=True) for higher in (True, False))
        shown.append(None if highest == lowest else highest)
    by_line: dict[Line, list[tuple[_Contest, bool | None]]] = {}
    for contest, found in zip(contests, shown, strict=True):
        by_line.setdefault(contest.line, []).append((contest, found))
    usual = [usual_direction(contest.label) for contest in contests]
    plain = Counter(
        found for found, known in zip(shown, usual, strict=True) if found is not None and known is None
    )
    winners = Counter(
        line
        for contest in contests
        for entry in contest.marked
        for line in (entry.row, entry.column)
        if line is not contest.line
    )
    for contest, found, known in zip(contests, shown, usual, strict=True):
        others = plain - Counter([found] if known is None and found is not None else [])
        expected = known if known is not None else others[True] >= others[False]
        contest.higher = contest.declared
        alike = [way for other, way in by_line[contest.line] if other is not contest]
        if contest.higher is None and len(alike) > 1 and len(set(alike)) == 1 and known is None:
            contest.higher = alike[0]  # the other parts of its column agree
        if contest.higher is None:
            settled = known is not None or others[expected] >= max(2, 5 * others[not expected])
            overruled = found is None or (
                settled
                and found != expected
                and (
                    _is_upset(contest, winners, higher=expected)
                    or (known is None and _is_like(contest, contests, others[expected]))
                )
            )
            contest.higher = expected if overruled else found


def _is_like(contest: _Contest, contests: list[_Contest], agreeing: int) -> bool:
    """Whether many others go one way, and its values lie among theirs, as those of one metric on several tasks do."""
    values = [entry.shown.value for other in contests if other is not contest for entry in other.entries]
    return agreeing >= 4 and all(min(values) <= entry.shown.value <= max(values) for entry in contest.entries)


def _is_upset(contest: _Contest, winners: Counter[Line], *, higher: bool) -> bool:
    """Whether the mark is on a rival that wins less than the one which would win under the expected direction."""

    def wins(entry: Entry) -> int:
        return winners[entry.row if entry.column is contest.line else entry.column]

    best = (max if higher else min)(contest.entries, key=lambda entry: entry.shown.value)
    return wins(best) >= max(map(wins, contest.marked)) - 1
