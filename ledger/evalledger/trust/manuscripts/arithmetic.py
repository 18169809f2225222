"""A table's averages and gains against the cells that they come from.

Nothing says how a column was computed, so the likely ways are tried in turn. One is taken as the table's pattern if
it gives nearly all the figures, to more digits than chance would among so many tries. The rest are errors.
"""

import math
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, permutations, takewhile
from typing import Generic, NamedTuple, TypeVar

from evalledger.errors import listing
from evalledger.trust.manuscripts.figures import Occurrence
from evalledger.trust.manuscripts.tables import Entry, Line, Table
from evalledger.trust.manuscripts.wording import usual_direction
from evalledger_schemas.audits import Finding

T = TypeVar("T")
_AVERAGE = re.compile(
    r"(?i)\b(?:avg|ave|average[ds]?|mean|overall|total|sum|macro|m(?:iou|ap|acc)|[hg]m|[hg]-?mean|geomean)\b|^(?:m|all)$"
)
_SUM = re.compile(r"(?i)\b(?:total|sum|all|overall)\b")
_GAIN = re.compile(
    r"(?i)[Δ∆△]|impr|\b(?:delta|triangle|gains?|diff|difference|rel|relative|change|drop|gap|increase|decrease"
    r"|reduction|speed-?up|boost|margin|lift|vs|imp)\b"
)
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "the mean": statistics.fmean,
    "the sum": math.fsum,
    "the geometric mean": statistics.geometric_mean,
    "the harmonic mean": statistics.harmonic_mean,
}
_SURE_GAIN = re.compile(r"(?i)[Δ∆△%]|impr|\b(?:delta|gains?|difference|change|increase|decrease|speed-?up)\b")
_SIGNED = re.compile(r"[-+−–]")
_NEAREST = 14
_PATIENCE = 4
"""How many more misses than fits a way may have before it is given up."""
_MOST_LINES = 200
_LEAST_BITS, _LEAST_BITS_UNLABELLED = 2.0, 14.0
_NOISE = 1e-9


class Expected(NamedTuple):
    """What some figures give, and how far their rounding lets the true result lie from that."""

    value: float
    slack: float
    scale: float
    """How widely a figure that had nothing to do with them would fall."""
    sources: Sequence[Occurrence]

    def miss(self, shown: Occurrence, *, signed: bool = True) -> float:
        """By how many of its last digits a figure lies outside what rounding allows."""
        gap = abs(shown.value - self.value) if signed else abs(abs(shown.value) - abs(self.value))
        return max(0.0, (gap - self.slack - shown.slack) / (2 * shown.slack) - _NOISE)


def difference(new: Occurrence, old: Occurrence, factor: int = 1) -> Expected:
    """`new` minus `old`."""
    value = (new.value - old.value) * factor
    return Expected(value, (new.slack + old.slack) * factor, 2 * abs(value), (new, old))


def ratio(new: Occurrence, old: Occurrence) -> Expected | None:
    """`new` over `old`. None if `old` is too coarse to divide by, as a plain 0 or 1 is."""
    if abs(old.value) <= 3 * old.slack:
        return None
    value = new.value / old.value
    slack = (new.slack + abs(value) * old.slack) / (abs(old.value) - old.slack)
    return Expected(value, slack, abs(value - 1), (new, old))


def relative_gain(new: Occurrence, old: Occurrence) -> Expected | None:
    """The change from `old` to `new`, in percent."""
    if not (quotient := ratio(new, old)):
        return None
    value = math.copysign(100, old.value) * (quotient.value - 1)
    return Expected(value, 100 * quotient.slack, 2 * abs(value), (new, old))


Form = Callable[[Occurrence, Occurrence], Expected | None]
GAINS: tuple[tuple[str, Form], ...] = (
    ("the difference", difference),
    ("the relative change", relative_gain),
    ("the difference in points", partial(difference, factor=100)),
    ("the ratio", ratio),
)


@dataclass
class _Pattern(Generic[T]):
    """One way of computing some figures, with how each of them stands to it."""

    name: str
    fits: list[tuple[Occurrence, Expected]] = field(default_factory=list)
    near: list[tuple[Occurrence, Expected, T]] = field(default_factory=list)
    """Off by at most one more last digit, as when digits are cut off and not rounded."""
    turned: list[tuple[Occurrence, Expected, T]] = field(default_factory=list)
    """Right but for the sign."""
    misses: list[tuple[Occurrence, Expected, T]] = field(default_factory=list)
    bits: float = 0.0
    """How unlikely its fits are by chance."""


Way = tuple[str, Callable[[T], Expected | None]]


def _tried(targets: Sequence[tuple[Occurrence, T]], way: Way[T], *, either_sign: bool) -> _Pattern[T] | None:
    pattern, most_misses = _Pattern[T](way[0]), max(1, len(targets) // 4)
    signs = []
    for shown, place in targets:
        if not (expected := way[1](place)):
            continue
        if (miss := expected.miss(shown, signed=not either_sign)) > 1:
            pattern.misses.append((shown, expected, place))
            if len(pattern.misses) > min(most_misses, _PATIENCE + len(pattern.fits)):
                return None
        elif miss:
            pattern.near.append((shown, expected, place))
        else:
            pattern.fits.append((shown, expected))
            pattern.bits += math.log2(max(1.0, expected.scale / (expected.slack + shown.slack) / 2))
            if shown.value and abs(expected.value) > expected.slack:
                signs.append((shown.value * expected.value > 0, (shown, expected, place)))
    agreeing = sum(same for same, _ in signs)
    pattern.turned = [turned for same, turned in signs if same != (2 * agreeing >= len(signs))]
    if 2 * agreeing < len(signs):  # the table subtracts the other way round
        for cases in (pattern.misses, pattern.near, pattern.turned):
            cases[:] = [(shown, found._replace(value=-found.value), place) for shown, found, place in cases]
    return pattern


def _established(
    targets: Sequence[tuple[Occurrence, T]],
    ways: Iterable[Way[T]],
    least_bits: float,
    *,
    either_sign: bool = False,
) -> _Pattern[T] | None:
    """The way that best gives the figures, if any does so beyond chance. Later ways need more evidence."""
    best, best_score = None, -math.inf
    for rank, way in enumerate(ways, 1):
        if not (pattern := _tried(targets, way, either_sign=either_sign)) or not pattern.fits:
            continue
        misses, fits = len(pattern.misses), len(pattern.fits)
        evidence = pattern.bits - math.log2(1 + rank / 3) - 2 * misses - len(pattern.near)
        telling = evidence >= least_bits and pattern.bits >= fits  # many loose fits prove nothing
        if telling and misses <= max(1, fits // 3) and len(pattern.near) <= fits:
            if evidence - 2 * misses > best_score:
                best, best_score = pattern, evidence - 2 * misses
            if fits == len(targets):
                break
    return best


def is_average(line: Line) -> bool:
    """Whether a line's label says that it sums up others."""
    return any(map(_AVERAGE.search, line.parts))


def _may_be_gain(line: Line) -> bool:
    plus = sum(entry.shown.figure.text.startswith("+") for entry in line.entries.values())
    return any(map(_GAIN.search, line.parts[-2:])) or 2 * plus >= len(line.entries)


def is_gain(line: Line) -> bool:
    """Whether a line holds changes. A word such as "Rel." or "DROP" may name a task, so it needs signs as well."""
    signs = sum(bool(_SIGNED.match(entry.shown.figure.text)) for entry in line.entries.values())
    return _may_be_gain(line) and (4 * signs > len(line.entries) or bool(_SURE_GAIN.search(line.label)))


def arithmetic_findings(table: Table) -> Iterator[Finding]:
    """Find the averages and gains that break their table's pattern, and mark those that keep it as consistent."""
    found = [*_averages(table), *_gain_lines(table), *_gains_in_cells(table)]
    fitting = {shown for _, pattern in found for shown, _ in pattern.fits}
    reported: set[Occurrence] = set()
    for code, pattern in found:
        for shown, expected in pattern.fits:
            for checked in (shown, *expected.sources):
                checked.note("consistent")
        wrong = [case for case in pattern.misses if case[0] not in fitting]
        if len(pattern.near) == 1 and len(pattern.fits) > 2 and pattern.near[0][0] not in fitting:
            wrong += pattern.near
        if len(pattern.turned) == 1 and len(pattern.fits) > 2 and _sign_matters(pattern):
            wrong += pattern.turned
        for shown, expected, entry in wrong:
            if shown not in reported:
                reported.add(shown)
                for checked in (shown, *expected.sources):
                    checked.note("consistent")
                yield shown.error(code, _message(shown, expected, entry, pattern))


def _sign_matters(pattern: _Pattern[Entry]) -> bool:
    """Whether signs show a direction here. A gain where lower is better is often typed with a plus."""
    shown, _, entry = pattern.turned[0]
    signed = any(_SIGNED.match(fit.figure.text) for fit, _ in pattern.fits if fit is not shown)
    lower = False in (usual_direction(entry.row.label), usual_direction(entry.column.label))
    return signed and bool(_SIGNED.match(shown.figure.text)) and not (lower and shown.value > 0)


def _message(shown: Occurrence, expected: Expected, entry: Entry, pattern: _Pattern[Entry]) -> str:
    sources = listing([source.figure.text for source in expected.sources], 8)
    others = sum(fit is not shown for fit, _ in pattern.fits)
    return (
        f"{entry} says {shown.figure.text}, but {pattern.name} of {sources} is {shown.like(expected.value)}. "
        f"That rule gives {others} other figure{'s' * (others != 1)} of this table. Correct it, or what it comes from."
    )


def _targets(line: Line) -> list[tuple[Occurrence, Entry]]:
    return [(entry.shown, entry) for entry in line.entries.values()]


def _noted(entries: Iterable[Entry]) -> list[tuple[Occurrence, Entry]]:
    """The figure after each value that may be a gain, as an interval's ends are not."""
    return [
        (notes[0], entry)
        for entry in entries
        if (
            notes := [note for note in entry.notes if note.figure.role in ("value", "whole")]
            or entry.notes[:1] * (len(entry.notes) == 1)
        )
    ]


def _is_marked_as_gain(shown: Occurrence) -> bool:
    start, end = shown.figure.span
    return bool(re.search(r"[-+−–↑↓%×]", shown.surroundings.text[max(0, start - 2) : end + 1]))


def _crossing(entry: Entry, line: Line) -> Line:
    return entry.column if entry.row is line else entry.row


def _averages(table: Table) -> Iterator[tuple[str, _Pattern[Entry]]]:
    for lines, _ in table.axes:
        plain = (
            [line for line in lines[:_MOST_LINES] if is_average(line) or not is_gain(line)]
            if len(lines) > 2
            else []
        )
        for target in plain:
            labelled = is_average(target)
            if not labelled and len(target.entries) < 5:
                continue
            ways = (
                (name, partial(_summary, target, sources, name))
                for sources in dict.fromkeys(map(tuple, _averaged(target, plain, labelled=labelled)))
                if len(sources) > 1
                for name in _kinds(target, table.caption)
            )
            if pattern := _established(
                _targets(target), ways, _LEAST_BITS if labelled else _LEAST_BITS_UNLABELLED
            ):
                yield "wrong-average", pattern


def _kinds(target: Line, caption: str) -> list[str]:
    """The summaries that a line may be, by what is said of it."""
    said = f"{target.label} {caption}".casefold()
    other_means = [
        name for name in _SUMMARIES if name.split()[1] in ("geometric", "harmonic") and name[4:8] in said
    ]
    return ["the mean", *["the sum"] * bool(_SUM.search(target.label)), *other_means]


def _summary(target: Line, sources: Sequence[Line], name: str, entry: Entry) -> Expected | None:
    crossing, summed_up = _crossing(entry, target).entries, _SUMMARIES[name]
    if not all(source in crossing for source in sources):
        return None
    shown = [crossing[source].shown for source in sources]
    values = [found.value for found in shown]
    if name not in ("the mean", "the sum") and min(values) <= 0:
        return None
    value = summed_up(values)
    slack = summed_up([found.value + found.slack for found in shown]) - value
    return Expected(value, slack, abs(value) if name == "the sum" else max(values) - min(values), shown)


def _averaged(target: Line, lines: list[Line], *, labelled: bool) -> Iterator[Sequence[Line]]:
    """The sets of lines that a line may sum up, the likeliest first."""
    place = lines.index(target)
    before, after = lines[:place], lines[place + 1 :]
    others = [line for line in (*before, *after) if not is_average(line)]
    yield list(takewhile(lambda line: not is_average(line), reversed(before)))[::-1]
    yield others
    yield [line for line in others if line.block == target.block]
    yield list(takewhile(lambda line: not is_average(line), after))
    if not labelled:
        yield from (before[-count:] for count in range(2, min(_NEAREST, place)))
        return
    yield [line for line in (*before, *after) if line.leaf == target.leaf]
    yield [line for line in (*before, *after) if is_average(line)]
    yield [line for line in before if is_average(line)]
    yield [line for line in others if line.parts[:-1] == target.parts[:-1]]
    yield [line for line in others if line.leaf == target.leaf and line.parts[0] == target.parts[0]]
    yield [line for line in before if line in others]
    for side in (before[::-1], after):
        yield from (
            sorted(side[:count], key=lines.index) for count in range(2, min(3 * _NEAREST, len(side)) + 1)
        )
    for step in (2, 3, 4):
        yield from (others[first::step] for first in range(step))
    if len(others) <= _NEAREST:
        yield from (others[:left] + others[left + 1 :] for left in range(len(others)))
        yield from (others[start:end] for start, end in combinations(range(len(others) + 1), 2))


Reference = Callable[[Entry], Entry | None]
"""Gives the value that another is compared with."""


def _gain_lines(table: Table) -> Iterator[tuple[str, _Pattern[Entry]]]:
    for lines, crossing in table.axes:
        for target in filter(_may_be_gain, lines[:_MOST_LINES]):
            away = {line: at - lines.index(target) for at, line in enumerate(lines[:_MOST_LINES])}
            # What comes before a gain is likelier its source than what follows.
            nearest = sorted(
                (
                    line
                    for line in away
                    if line is not target and (not is_gain(line) or line.leaf != target.leaf)
                ),
                key=lambda line: max(-away[line], 2.5 * away[line]),
            )
            entries = target.entries.values()
            for targets in (_targets(target), _noted(entries)):
                ways = _line_gains(target, nearest, lines, crossing) if targets else ()
                if pattern := _established(targets, ways, _LEAST_BITS + 1, either_sign=True):
                    yield "wrong-gain", pattern


def _line_gains(
    target: Line, nearest: list[Line], lines: list[Line], crossing: list[Line]
) -> Iterator[Way[Entry]]:
    def gain(form: Form, source: Line, reference: Reference, entry: Entry) -> Expected | None:
        new = _crossing(entry, target).entries.get(source)
        return form(new.shown, old.shown) if new and (old := reference(new)) else None

    pairs = sorted(permutations(nearest[:_NEAREST], 2), key=lambda pair: sum(map(nearest.index, pair)))
    adjacent: list[tuple[Line, Reference]] = [(new, partial(_on_line, old, lines)) for new, old in pairs]
    rivals = [(new, reference) for new in nearest[:3] for reference in _rivals(nearest, lines)]
    along = [(new, reference) for new in nearest[:3] for reference in _references(crossing)]
    for source, reference in (*adjacent[:6], *rivals, *along, *adjacent[6:]):
        for name, form in GAINS:
            yield name, partial(gain, form, source, reference)


def _own(entry: Entry, lines: Sequence[Line]) -> tuple[Line, Line]:
    """The entry's line among these, and the one that crosses it."""
    return (entry.row, entry.column) if lines[0].is_row else (entry.column, entry.row)


def _on_line(line: Line, lines: Sequence[Line], entry: Entry) -> Entry | None:
    return _own(entry, lines)[1].entries.get(line)


def _rivals(rivals: Sequence[Line], lines: Sequence[Line]) -> Iterator[Reference]:
    """The best of the other lines: of all, of those that come before, and of those in the same block."""

    def best(among: Callable[[Line, Line], bool], entry: Entry) -> Entry | None:
        own, crossing = _own(entry, lines)
        others = [
            crossing.entries[line]
            for line in rivals
            if line in crossing.entries and line is not own and among(own, line)
        ]
        higher = usual_direction(crossing.label)
        if higher is None:
            higher = any(entry.shown.value >= other.shown.value for other in others)
        return (max if higher else min)(others, key=lambda other: other.shown.value, default=None)

    yield partial(best, lambda own, line: True)
    yield partial(best, lambda own, line: line.block < own.block)
    yield partial(best, lambda own, line: line.block == own.block)
    yield partial(best, lambda own, line: line.parts[:-1] == own.parts[:-1])


def _references(lines: list[Line]) -> Iterator[Reference]:
    """The ways in which a table may choose a baseline among some lines."""
    places = {line: place for place, line in enumerate(lines)}

    def apart(step: int, entry: Entry) -> Entry | None:
        place = places[_own(entry, lines)[0]] - step
        return _on_line(lines[place], lines, entry) if 0 <= place < len(lines) else None

    def shared(key: Callable[[Line], object], order: int) -> Reference:
        last = {key(line): line for line in lines[::order]}
        return lambda entry: _on_line(last[key(_own(entry, lines)[0])], lines, entry)

    yield partial(_on_line, lines[0], lines)
    yield partial(apart, 1)
    for order in (-1, 1):
        yield shared(lambda line: line.block, order)
        yield shared(lambda line: line.parts[:-1], order)
    yield shared(lambda line: line.leaf, -1)
    yield from _rivals([line for line in lines if not is_gain(line)], lines)
    yield from (partial(apart, step) for step in (2, 3, -1))
    yield from (partial(_on_line, line, lines) for line in lines[1 : 3 * _NEAREST])


def _gains_in_cells(table: Table) -> Iterator[tuple[str, _Pattern[Entry]]]:
    """Gains such as the 2.1 of `73.1 (+2.1)`, by one pattern for the table, or else one for each row or column."""

    def gain(form: Form, reference: Reference, entry: Entry) -> Expected | None:
        return form(entry.shown, old.shown) if (old := reference(entry)) else None

    left = [entry for _, entry in _noted(table.entries)]
    if not left:
        return
    references = [*_references(table.rows), *_references(table.columns)]
    ways = [(name, partial(gain, form, reference)) for reference in references for name, form in GAINS]
    groups = [
        left,
        *(
            [entry for entry in line.entries.values() if entry.notes]
            for line in (*table.rows, *table.columns)
        ),
    ]
    settled: set[Occurrence] = set()
    for place, group in enumerate(groups[: 2 * _MOST_LINES]):
        if place > 3 * _NEAREST and not settled:  # they are something else, such as spreads
            return
        targets = _noted(group)
        if len(targets) < 2 or settled.issuperset(shown for shown, _ in targets):
            continue
        # A sign or an arrow says that it is a gain. A bare figure in brackets is more often a spread.
        marked = 2 * sum(map(_is_marked_as_gain, (shown for shown, _ in targets))) > len(targets)
        if pattern := _established(
            targets, ways, _LEAST_BITS + 1 if marked else _LEAST_BITS_UNLABELLED, either_sign=True
        ):
            settled.update(shown for shown, _ in pattern.fits)
            yield "wrong-gain", pattern
