"""A paper's claims against the ledger: that a number is the best of its column, or that a difference is significant."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from evalledger.engine.runs import Runs
from evalledger.errors import DamageError, InputError
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.store import Store, Stored
from evalledger.trust.manuscripts.candidates import label_words
from evalledger.trust.manuscripts.figures import Binding, Occurrence
from evalledger.trust.manuscripts.macros import MARKS
from evalledger.trust.manuscripts.matching import Trace
from evalledger.trust.manuscripts.prose import Sentence
from evalledger.trust.manuscripts.tables import Entry, Table
from evalledger.trust.manuscripts.wording import (
    SENSE,
    declared_direction,
    says_higher,
    usual_direction,
    words_in,
)
from evalledger_schemas.audits import Finding
from evalledger_schemas.base import Record
from evalledger_schemas.levels import is_seed
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord

ValueOf = Callable[[Stored[NumberRecord]], Number | None]
SIGNIFICANT = re.compile(
    r"(?i)(?P<denied>\b(?:no|not|never|nor|without)\s+(?:[a-z]+\s+){0,2}?|n't\s+(?:[a-z]+\s+)?|\bin|\bnon-?)?significant(?:ly)?\b"
)
_LEVEL = re.compile(r"(?:\bp\s*[<≤]|\u03b1\s*=)\s*(0?\.[0-9]+)")
_OTHER_QUALITY = re.compile(r"ly\s+(?!differ)[a-z]+er\b")
"""As in "significantly faster", which no score's test bears on."""
_SIGNIFICANTLY = re.compile(r"(?i)\bsignificantly\s+\Z")
_NEARBY = 40


@dataclass(frozen=True)
class _Ranked:
    """A cell with its number."""

    entry: Entry
    trace: Trace
    value: float


class Claims:
    """Checks claims with the numbers as they are recomputed."""

    def __init__(self, store: Store, value_of: ValueOf) -> None:
        self._store, self._runs, self._value_of = store, Runs(store), value_of

    def direction(self, number: Stored[NumberRecord], options: Sequence[str] = ()) -> bool | None:
        """Whether higher is better, as a binding says, or else the ledger. A difference goes the way of its sides."""
        if "higher" in options or "lower" in options:
            return "higher" in options
        record = number.record
        if statistic_of(record).is_difference:
            record = record.model_copy(update={"statistic": "aggregate", "against": (), "context": ()})
        try:
            return statistic_of(record).direction(self._runs, record)
        except (DamageError, InputError):
            return None

    def with_sd(self, stored: Stored[NumberRecord], number: Number) -> Number:
        """A number with its standard deviation over a level of seeds, which a mere check leaves out."""
        if number.sd is not None or not any(map(is_seed, number.counts)):
            return number
        return Reconstructor(self._store).recompute(stored).number

    def named_in(
        self, sentence: Sentence, differences: Sequence[Stored[NumberRecord]]
    ) -> list[Stored[NumberRecord]]:
        """The one difference whose two sides a sentence names, with its metric and slice unless it says no more."""
        found = []
        for stored in differences:
            if all(self.sides(sentence, stored)):
                record, words = stored.record, sentence.surroundings.words(sentence.span)
                topics = [record.metric or "", *filter(None, record.slice.values())]
                names = words_in(*self._names((*record.runs, *record.against)), *topics)
                plain = not record.slice and all(
                    word in names or SENSE.match(word) or word in ("not", "no", "difference")
                    for word in words
                )
                if plain or all(map(sentence.mentions, topics)):
                    found.append(stored)
        return found if len(found) == 1 else []

    def marks(self, table: Table, traces: dict[Occurrence, Trace]) -> Iterator[Finding]:
        """Check each cell that claims to be the best, the second best or tied with the best."""
        ranked = {
            entry: _Ranked(entry, trace, number.value)
            for entry in (table.entries if any(map(_marks_of, table.entries)) else ())
            if (trace := traces.get(entry.shown))
            and trace.quantity == "value"
            and "apart" not in _options(entry)
            if (number := self._value_of(trace.number)) and number.value is not None
        }
        ties: dict[object, dict[Entry, bool | None]] = {}
        for entry, own in ranked.items():
            for mark in _marks_of(entry):
                line = entry.row if "row" in _options(entry) else entry.column
                higher = self.direction(own.trace.number, _options(entry))
                higher = usual_direction(line.label) is not False if higher is None else higher
                rivals = [ranked[other] for other in line.entries.values() if other in ranked]
                if mark == "tied" and (line, higher) not in ties:
                    ties[line, higher] = self._ties(
                        [rival for rival in rivals if rival.entry.shown.binding], higher=higher
                    )
                problem = (
                    _untied(ties[line, higher][entry])
                    if mark == "tied"
                    else _outranked(own, rivals, mark, higher=higher)
                )
                if not problem and mark == "best":
                    problem = _beaten_by_typed(
                        entry,
                        [other for other in line.entries.values() if other.shown not in traces],
                        higher=higher,
                    )
                if declared_direction(line.label) == (not higher):
                    problem = f"its label says that {'lower' if higher else 'higher'} is better"
                if problem:
                    claimed = {"best": "the best", "second": "the second best", "tied": "tied with the best"}[
                        mark
                    ]
                    yield entry.shown.error(
                        "false-claim", f"{entry} is marked as {claimed}, but {problem}. Move the mark."
                    )

    def _ties(self, rivals: list[_Ranked], *, higher: bool) -> dict[Entry, bool | None]:
        from evalledger.comparison.table import tied_with_best

        tied = tied_with_best(self._store, [rival.trace.number for rival in rivals], higher)
        return {rival.entry: found for rival, found in zip(rivals, tied, strict=True)}

    def comparison(self, binding: Binding, stored: Stored[NumberRecord]) -> str | None:
        """What is wrong with a bound claim that the first side of a difference is significantly better, or worse."""
        if not (number := self._value_of(stored)):
            return None
        if number.p is None:
            return f"{stored.label!r} has no test. Bind a difference that `evl compare --name` recorded."
        if (higher := self.direction(stored, binding.options)) is None:
            return f"Nothing says which way {number.metric} improves. Add the option `higher` or `lower`."
        sense = "worse" if "worse" in binding.options else "better"
        return _contradiction(stored.label, number, sense, rises=higher == (sense == "better"))

    def significance(
        self, sentence: Sentence, differences: Sequence[tuple[Stored[NumberRecord], int | None]]
    ) -> Iterator[str]:
        """What is wrong with a sentence's "significantly better". A difference that it cites has its offset."""
        text, start = sentence.surroundings.text, sentence.span[0]
        for phrase in SIGNIFICANT.finditer(text, *sentence.span):
            first, last = sentence.surroundings.clause(sentence.span, phrase.end() - 1)
            placed = [(stored, at) for stored, at in differences if at is not None]
            if len({stored.id for stored, _ in placed}) > 1:
                placed = [(stored, at) for stored, at in placed if at >= first][:1] or placed[-1:]
            stored = (placed or differences)[0][0]
            if not (number := self._value_of(stored)) or number.p is None:
                continue
            level = float(stated[1]) if (stated := _LEVEL.search(text, start, sentence.span[1])) else None
            if phrase["denied"]:
                if number.p < (level or 1 - number.uncertainty.confidence):
                    yield f"The text denies significance, but {stored.label} has p = {number.p:.2g}. Reword it."
                continue
            around = SENSE.finditer(
                text, max(first, phrase.start() - _NEARBY), min(last, phrase.end() + _NEARBY)
            )
            said = min(around, key=lambda word: abs(word.start() - phrase.end()), default=None)
            if not said and _OTHER_QUALITY.match(text, phrase.end() - 2):
                continue
            sense = str(said.lastgroup) if said else "different"
            rises = self._rises(sentence, stored, sense, said.start()) if said else None
            if problem := _contradiction(stored.label, number, sense, rises=rises, level=level):
                yield problem

    def between_cells(self, sentence: Sentence, new: Trace, old: Trace, said: re.Match[str]) -> str | None:
        """What is wrong with "significantly better", said of two cells whose difference nobody recorded."""
        from evalledger.statistics.rivals import Rivals, side_of

        text, sense, numbers = sentence.surroundings.text, str(said.lastgroup), (new.number, old.number)
        significantly = _SIGNIFICANTLY.search(text, sentence.span[0], said.start())
        if sense not in ("better", "worse") or not significantly or not all(map(self._value_of, numbers)):
            return None
        reconstructor = Reconstructor(self._store)
        try:
            sides = [
                side_of(self._runs.catalog, reconstructor.recompute(number, brief=True)) for number in numbers
            ]
            rivals = Rivals(reconstructor.runs, sides)
            gain, test = sides[0].value - sides[1].value, rivals.test(*rivals.sides)
        except InputError:  # they cannot be compared
            return None
        if not test or test.p is None:
            return None
        stated = _LEVEL.search(text, *sentence.span)
        return _contradiction(
            f"{new.label} minus {old.label}",
            sides[0].number.model_copy(update={"value": gain, "p": test.p}),
            sense,
            rises=says_higher(sense, higher_is_better=self.direction(new.number)),
            level=float(stated[1]) if stated else None,
        )

    def _rises(self, sentence: Sentence, stored: Stored[NumberRecord], sense: str, at: int) -> bool | None:
        """Whether the sentence says that the difference is positive. None if that cannot be told."""
        rises = says_higher(sense, higher_is_better=self.direction(stored))
        new, old = self.sides(sentence, stored)
        if rises is None or not (new or old):
            return rises
        earlier = [
            (place, side) for side, places in ((True, new), (False, old)) for place in places if place < at
        ]
        later = [
            (place, side) for side, places in ((True, new), (False, old)) for place in places if place > at
        ]
        if later and re.search(r"(?i)\b(?:outperformed|beaten|surpassed)\b.{0,20}\bby\b", sentence.text):
            return rises == min(later)[1]
        if later and not (earlier and {side for _, side in earlier} == {min(later)[1]}):
            return rises != min(later)[1]
        return rises == min(earlier)[1] if earlier and not later else None

    def sides(self, sentence: Sentence, stored: Stored[NumberRecord]) -> tuple[list[int], list[int]]:
        """Where a sentence names what a difference subtracts from, and what it subtracts."""
        new, old = (self._names(run_ids) for run_ids in (stored.record.runs, stored.record.against))
        spans = [
            [span for name in own - other for span in sentence.mentions(name)]
            for own, other in ((new, old), (old, new))
        ]
        first, second = (
            [
                start
                for start, end in own
                if not any(a <= start and end <= b and b - a > end - start for a, b in other)
            ]
            for own, other in (spans, spans[::-1])
        )
        return first, second

    def _names(self, run_ids: Sequence[str]) -> set[str]:
        catalog = self._runs.catalog
        cited = filter(None, (*run_ids, *(self._runs.run(run_id).checkpoint for run_id in run_ids)))
        names = {catalog.get(record_id, Record).label for record_id in cited}
        return {name for name in names | {name.partition("@")[0] for name in names} if label_words(name)}


def _options(entry: Entry) -> tuple[str, ...]:
    return entry.shown.binding.options if entry.shown.binding else ()


def _marks_of(entry: Entry) -> list[str]:
    return [option for option in _options(entry) if option in MARKS]


def _untied(tied: bool | None) -> str | None:
    if tied is None:
        return "no test compares the two"
    return None if tied else "the paired test tells them apart"


def _outranked(own: _Ranked, rivals: list[_Ranked], mark: str, *, higher: bool) -> str | None:
    order = sorted({rival.value for rival in rivals}, reverse=higher)
    place = ("best", "second").index(mark)
    if order[place : place + 1] == [own.value]:
        return None
    if place >= len(order):
        return "no number is better"
    due = next(rival for rival in rivals if rival.value == order[place])
    way = "higher" if higher else "lower"
    return f"that is {due.entry}: {due.value:.6g} against {own.value:.6g}, where {way} is better"


def _beaten_by_typed(entry: Entry, typed: list[Entry], *, higher: bool) -> str | None:
    """A rival that cites no number counts at its typed value."""
    for other in typed:
        lead = (other.shown.value - entry.shown.value) * (1 if higher else -1)
        if lead > other.shown.slack + entry.shown.slack and not other.shown.ignored:
            return f"{other} is {other.shown.figure.text}"
    return None


def _contradiction(
    label: str, number: Number, sense: str, *, rises: bool | None, level: float | None = None
) -> str | None:
    value, p, faults = number.value or 0.0, number.p or 0.0, []
    if p >= (level := level or 1 - number.uncertainty.confidence):
        faults.append(f"its p of {p:.2g} is not below {level:.2g}")
    if rises is not None and (value == 0 or rises != (value > 0)):
        faults.append("its sign says the opposite")
    if not faults:
        return None
    return f'The text says "significantly {sense}", but {label} is {value:+.4g}, and {" and ".join(faults)}. Reword it.'
