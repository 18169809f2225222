"""The figures of a paper's sentences against its tables and the ledger: repeated cells, gains and counts.

A figure is an error only where its sentence names the row and the column, and nothing else in the paper explains it.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import combinations, islice
from operator import itemgetter

from evalledger.trust.manuscripts.arithmetic import (
    GAINS,
    Expected,
    Form,
    difference,
    is_average,
    ratio,
    relative_gain,
)
from evalledger.trust.manuscripts.candidates import SURE, label_words, likeness
from evalledger.trust.manuscripts.figures import Occurrence
from evalledger.trust.manuscripts.matching import Trace
from evalledger.trust.manuscripts.tables import Entry, Line, Table
from evalledger.trust.manuscripts.wording import (
    SENSE,
    Span,
    Surroundings,
    says_higher,
    usual_direction,
    words_in,
)
from evalledger.views.wording import sizes_per_unit
from evalledger_schemas.audits import Finding
from evalledger_schemas.levels import is_repeat
from evalledger_schemas.numbers import Number

_MOST_PAIRS = 400
_TOKEN = re.compile(r"(?i)w/o|[^\W_]+(?:\.[0-9]+)*\+*|\+")
_OURS = frozenset(("ours", "our", "we", "proposed"))
_ASIDE = re.compile(r"\([^()]*\)")
_HEDGE = re.compile(
    r"(?i)(?:[~≈<>≤≥]|\b(?:about|around|approximately|roughly|nearly|almost|over|above|below|under|up to|at least"
    r"|at most|than|within|between|sim|exceeds?|exceeding))\s*\Z"
)
_SUMMED_UP = re.compile(r"(?i)\b(?:averag\w+|mean|across|rang\w+)\b")
_ATTAINS = re.compile(
    r"(?i)\b(?:reach|achiev|obtain|attain|scor|get|got|yield|ha[sd]\b|is\b|was\b|record|deliver)|\A\W*\Z"
)
_COMPARES = re.compile(
    r"(?i)\b(?:by|than|from|over|versus|vs|compared|outperform\w*|improv\w+|gain|drop\w*)\b"
)
_BEFORE_GAIN = re.compile(
    r"(?i)(?:\bby|\b(?:gain|improvement|increase|decrease|reduction|drop|margin|gap|difference)s? of)\s+(?:an? )?\Z"
)
_AFTER_GAIN = re.compile(
    r"(?i)\s*(?:(?:percentage )?points?|pp|×|x)?\s*(?:absolute|relative)?\s*"
    r"(?:improvement|gain|increase|decrease|reduction|drop|higher|lower|better|worse|ahead|behind)\b"
)
_IN_POINTS = re.compile(
    r"(?i)[\s-]*(?:(?:percentage|absolute|[A-Z][\w-]*)[ -])?(?:points?|pts|pp|absolute)\b"
)
_TIMES = re.compile(r"\s*(?:×|x\b|times\b|-fold)")
_RELATIVE = re.compile(r"\s*\(?(?:relative(?:ly)?\b(?! to)|rel\.)")
_LISTED = re.compile(r"\s*(?:points?)?(?:,|,? and)\s+")
_VERSUS = re.compile(r"\s*(?:vs\.?|versus|to|→)\s*")
_OWNER = re.compile(r"\s*(?:for|by|of|with)\s+(?:the\s+)?")
_CONTRAST = re.compile(r"\b(?:compared \w+|vs\.?|versus|against|and)\s+\Z")
_MEANS = re.compile(r"(?i)(?<!compared )\b(?:with|for|from|using|under|by)\s+(?:the\s+)?\Z")
_SOMEONE_ELSE = re.compile(r"(?i)\b(?:baseline|competitor|variant|ablat|re-?implement|reproduc)")
_OVERALL = re.compile(r"(?i)\b(?:overall|mean|average|total)\b")
_CHANGES = re.compile(r"(?i)\b(?:r[io]se|f[ae]ll|drop|cut|boost|lift|push|bring)")
_NEXT_TOPIC = re.compile(r"\s*(?:\([^()]*\))?[,\s]*(?:and\s+)?(?:on\s+|in\s+)?")
_OBJECT = re.compile(
    r"(?i)\b(?:unlike|like|from|than|to|over|against|versus|vs\.?|compared with)\s+(?:the\s+)?\Z"
)
_CONDITION = re.compile(
    r"(?i)\b(?:with(?:out)?|w/o?|using|when|under|after|if|removing|adding|replacing)(?:[ -]+[^\W_]+){1,3}"
)
_SENTENCE_WORDS = words_in(
    "respectively relative absolute reduces reduced reduction lowers raises increases decreases improvement gain gains"
    " margin drops trails surpasses exceeds baseline strongest new state art approach proposed performance accuracy"
)
"""They speak of a table's figures, and name no condition."""
_UNSURE = re.compile(
    r"(?i)\b(?:not|no|never|neither|whether|if|but|while|whereas|except|although|though|both|would|could|may|might"
    r"|(?:outperformed|beaten|surpassed|improved)(?: \w+)? by(?! [0-9]))\b|n't|\?"
)
_BEST_RIVAL = re.compile(r"(?i)\b(?:best|strongest|second|runner-up|previous state)\b")
_FROM, _TO = re.compile(r"(?i)\bfrom\s+\Z"), re.compile(r"\s*to\s+")
_COUNTED = re.compile(r"\s(?:(?:test|held-out|evaluation|distinct|unique|different)\s)?([^\W\d_]+)")
_EVALUATED = re.compile(
    r"(?i)\b(?:evaluat\w+|test\w*|benchmark\w*|scor\w+|measur\w+|report\w*|averag\w+|results?)\b"
)
_OTHER_COUNT = re.compile(
    r"(?i)\b(?:train\w*|fine-?tun\w+|each|per|subset|sampled?|random\w*|pilot"
    r"|remaining|other|out of|of the|only|fail\w*|inspect\w*|manual\w*|annotat\w+|total|combined|altogether)\b"
)


@dataclass
class Sentence:
    """A sentence outside tables, with its figures."""

    surroundings: Surroundings
    span: Span
    figures: list[Occurrence]

    @property
    def text(self) -> str:
        """What it says."""
        return self.surroundings.text[self.span[0] : self.span[1]]

    @cached_property
    def _words(self) -> list[tuple[str, Span]]:
        found = _TOKEN.finditer(self.surroundings.text, *self.span)
        return [(word, token.span()) for token in found for word in label_words(token[0])]

    @cached_property
    def _mentions(self) -> dict[str, list[Span]]:
        return {}

    @cached_property
    def _starts(self) -> dict[str, list[int]]:
        """The places of its words, by their first letter."""
        found: dict[str, list[int]] = {}
        for at, (word, _) in enumerate(self._words):
            found.setdefault(word[0], []).append(at)
        return found

    @cached_property
    def _text_folded(self) -> str:
        return self.text.casefold()

    def mentions(self, label: str) -> list[Span]:
        """Where it names a label, which may abbreviate its words. "We" and "our" name a label that says "ours"."""
        if label not in self._mentions:
            typed, is_ours = _spoken(label)
            words, count, found = self._words, len(typed), []
            if typed and (typed[-1] in self._text_folded or typed[-1] in ("no", "avg")):
                found = [
                    (words[at][1][0], words[at + count - 1][1][1])
                    for at in self._starts.get(typed[0][0], ())
                    if at + count <= len(words)
                    and all(_stands_for(part, words[at + place][0]) for place, part in enumerate(typed))
                ]
            self._mentions[label] = (
                found + [span for word, span in words if word in _OURS] if is_ours else found
            )
        return self._mentions[label]

    def between(self, first: Occurrence, second: Occurrence) -> str:
        """Its text from one figure to another."""
        return self.surroundings.text[first.figure.span[1] : second.figure.span[0]]

    def run_of(self, shown: Occurrence, joint: re.Pattern[str]) -> list[Occurrence]:
        """A figure with the results that are joined to it, as in "1.4 and 6.5"."""
        runs: list[list[Occurrence]] = [[]]
        for found in (found for found in self.figures if found.is_result or found is shown):
            if runs[-1] and not joint.fullmatch(self.between(runs[-1][-1], found)):
                runs.append([])
            runs[-1].append(found)
        return next(run for run in runs if shown in run)

    def is_object(self, span: Span) -> bool:
        """Whether a name is what something else is compared with."""
        return bool(_OBJECT.search(self.surroundings.text, max(self.span[0], span[0] - 30), span[0]))

    def before(self, shown: Occurrence) -> str:
        """Its text up to a figure."""
        return self.surroundings.text[self.span[0] : shown.figure.span[0]]

    def after(self, shown: Occurrence) -> str:
        """Its text from a figure on."""
        return self.surroundings.text[shown.figure.span[1] : self.span[1]]


@lru_cache(maxsize=2**12)
def _spoken(label: str) -> tuple[tuple[str, ...], bool]:
    """The words by which a sentence names a label, and whether it says "ours". A number or a letter names nothing."""
    typed = label_words(_ASIDE.sub(" ", label)) or label_words(label)
    telling = len("".join(typed)) > 1 and not typed[0][0].isdigit()
    return typed if telling else (), not _OURS.isdisjoint(label_words(label))


def _stands_for(typed: str, word: str) -> bool:
    if typed in ("avg", "ave"):
        typed = "average"
    return typed == word or (word.startswith(typed) and likeness(typed, word) >= SURE)


def sentences_of(figures: Iterable[Occurrence]) -> list[Sentence]:
    """The sentences that hold these figures."""
    found: dict[tuple[Surroundings, Span], Sentence] = {}
    for shown in figures:
        if span := shown.surroundings.sentence(shown.figure.digits[0]):
            found.setdefault(
                (shown.surroundings, span), Sentence(shown.surroundings, span, [])
            ).figures.append(shown)
    return list(found.values())


def _named(sentence: Sentence, lines: list[Line]) -> dict[Line, list[Span]]:
    """The lines that a sentence names, each with where. A label within a longer one that is named does not count."""
    spans = {line: found for line in lines if (found := sentence.mentions(line.leaf))}
    if not spans:
        return {
            line: found for line in lines for part in line.parts[:-1] if (found := sentence.mentions(part))
        }
    longer = {span for found in spans.values() for span in found}
    spans = {
        line: [
            span
            for span in found
            if not any(a <= span[0] and span[1] <= b and (a, b) != span for a, b in longer)
        ]
        for line, found in spans.items()
    }
    groups = {line: sum(bool(sentence.mentions(part)) for part in line.parts[:-1]) for line in spans}
    return {
        line: found
        for line, found in spans.items()
        if found and groups[line] == max(groups[other] for other in spans if other.leaf == line.leaf)
    }


@dataclass
class _View:
    """A table as one sentence speaks of it: who is compared along one axis, and on what along the other."""

    table: Table
    lines: list[Line]
    subjects: dict[Line, list[Span]]
    topics: list[Line]
    """Empty if the sentence names none."""

    def cells(self, subject: Line) -> list[Entry]:
        return [entry for topic, entry in subject.entries.items() if not self.topics or topic in self.topics]

    def at(self, sentence: Sentence, shown: Occurrence) -> "_View":
        """With the one topic or subject that a figure's place in a list, or its clause, gives it."""
        places = {line: sentence.mentions(line.leaf) for line in self.topics}
        listed = sentence.run_of(shown, _LISTED)
        if len(listed) > 1 and len(self.topics) == len(listed) and all(places.values()):
            return replace(self, topics=[sorted(places, key=places.__getitem__)[listed.index(shown)]])
        if len(listed) > 1 and len(self.subjects) == len(listed) and len(self.topics) == 1:
            subject = sorted(self.subjects, key=self.subjects.__getitem__)[listed.index(shown)]
            alone = replace(self, subjects={subject: self.subjects[subject]})
            return self if _COMPARES.search(sentence.text) else alone
        first, last = sentence.surroundings.clause(sentence.span, shown.figure.span[0])
        near = [line for line, spans in places.items() if any(first <= start < last for start, _ in spans)]
        return replace(self, topics=near) if len(listed) == len(near) == 1 else self

    def sides(self, sentence: Sentence) -> tuple[Line, Line, re.Match[str]] | None:
        """Who is compared with whom, and by which word, as in "Big outperforms Base"."""
        said = list(SENSE.finditer(sentence.surroundings.text, *sentence.span))
        if len(self.subjects) != 2 or not said or _UNSURE.search(sentence.text):
            return None
        acting = [
            line
            for line, spans in self.subjects.items()
            if any(span[1] <= said[0].start() and not sentence.is_object(span) for span in spans)
        ]
        if len(acting) != 1:
            return None
        other = next(line for line in self.subjects if line is not acting[0])
        if any(
            _MEANS.search(sentence.surroundings.text, sentence.span[0], at) for at, _ in self.subjects[other]
        ):
            return None  # "Base improves with Big"
        return acting[0], other, said[0]

    def direction(self, topic: Line) -> bool | None:
        """Whether higher is better, as a topic's label says, or else its bold."""
        if (usual := usual_direction(topic.label)) is not None:
            return usual
        values = [entry.shown.value for entry in topic.entries.values()]
        bold = {entry.shown.value for entry in topic.entries.values() if "bold" in entry.shown.marks}
        return True if bold == {max(values)} else False if bold == {min(values)} else None

    def pairs(self, *, with_best: bool, anywhere: bool = False) -> Iterator[tuple[Entry, Entry]]:
        """The cells of two named subjects under one topic, or of one and its best rival."""
        for subject in self.subjects:
            for topic, entry in subject.entries.items():
                if anywhere or not self.topics or topic in self.topics:
                    rivals = [other for line, other in topic.entries.items() if line is not subject]
                    yield from (
                        (entry, topic.entries[line])
                        for line in self.subjects
                        if line is not subject and line in topic.entries
                    )
                    if with_best and rivals:
                        best = min if usual_direction(topic.label) is False else max
                        yield entry, best(rivals, key=lambda other: other.shown.value)
                        yield from ((entry, other) for other in rivals if anywhere)


def _views(sentence: Sentence, tables: Sequence[Table]) -> Iterator[_View]:
    for table in tables:
        named = [_named(sentence, lines) for lines, _ in table.axes]
        for (lines, crossing), subjects, topics in zip(table.axes, named, reversed(named), strict=True):
            if subjects:
                yield _View(table, lines, subjects, list(topics or (crossing if len(crossing) == 1 else ())))


def _repeats(shown: Occurrence, cell: Occurrence) -> bool:
    """Whether a figure is a cell, perhaps with fewer digits or on the other scale."""
    return any(
        abs(shown.value - cell.value * factor) <= (shown.slack + cell.slack * factor) * (1 - 1e-9)
        for factor in (1, 100, 0.01)
    )


def _forms(sentence: Sentence, shown: Occurrence) -> list[Form]:
    """The kinds of gain that a figure's unit allows. A list has its unit at the end."""
    after, forms = sentence.after(sentence.run_of(shown, _LISTED)[-1]), [form for _, form in GAINS]
    if _TIMES.match(after):
        return [ratio]
    if _RELATIVE.match(after):
        return [relative_gain]
    unfit = (ratio, relative_gain) if _IN_POINTS.match(after) else (ratio,) * ("%" in shown.figure.text)
    return [form for form in forms if form not in unfit]


def _gains(new: Occurrence, old: Occurrence, forms: Sequence[Form]) -> Iterator[Expected]:
    return filter(None, (form(a, b) for a, b in ((new, old), (old, new)) for form in forms))


def _is_gain_of(
    shown: Occurrence, pairs: Iterable[tuple[Occurrence, Occurrence]], forms: Sequence[Form]
) -> bool:
    few = islice(pairs, _MOST_PAIRS)
    return any(not expected.miss(shown, signed=False) for pair in few for expected in _gains(*pair, forms))


def compared_cells(
    sentence: Sentence, tables: Sequence[Table]
) -> Iterator[tuple[Entry, Entry, re.Match[str]]]:
    """The two cells that a sentence compares under each topic that it names, with the word that compares them."""
    for view in _views(sentence, tables):
        if (sides := view.sides(sentence)) and not _has_condition(sentence, view.table):
            new, old, said = sides
            end = None
            for spans, topic in sorted(
                ((sentence.mentions(line.leaf), line) for line in view.topics), key=itemgetter(0)
            ):
                if end and spans and not _NEXT_TOPIC.fullmatch(sentence.surroundings.text, end, spans[0][0]):
                    break  # something else is said of the rest
                end = spans[0][1] if spans else None
                if new in topic.entries and old in topic.entries:
                    yield topic.entries[new], topic.entries[old], said


def _shown(pairs: Iterable[tuple[Entry, Entry]]) -> Iterator[tuple[Occurrence, Occurrence]]:
    return ((new.shown, old.shown) for new, old in pairs)


def _has_digits(shown: Occurrence) -> bool:
    """Whether it has three digits, and so is seldom equal to a cell by chance."""
    return abs(shown.value) >= 200 * shown.slack


class ProseCheck:
    """Checks sentences against a paper's tables. It adds to `traces` the figures that repeat a traced cell."""

    def __init__(self, tables: Sequence[Table], traces: dict[Occurrence, Trace]) -> None:
        self._tables, self._traces = tables, traces

    def findings(self, sentence: Sentence) -> Iterator[Finding]:
        """Find the figures of a sentence that are not the cell, or the gain, that it names."""
        figures = [
            shown
            for shown in sentence.figures
            if shown.is_result and shown.figure.role in ("value", "end", "whole") and abs(shown.value) >= 0
        ]
        loose = [
            shown for shown in figures if not (shown.binding or shown.ignored) and shown not in self._traces
        ]
        views = list(_views(sentence, self._tables)) if loose else []
        gains = [
            shown
            for shown in figures
            for listed in [sentence.run_of(shown, _LISTED)]
            if _BEFORE_GAIN.search(sentence.before(listed[0])[-60:])
            or _AFTER_GAIN.match(sentence.after(shown))
            or shown.figure.text.startswith("+")
        ]
        for shown in loose:
            others = [other for other in figures if other not in gains]
            problem = (
                self._gain(sentence, shown, views, others, len(gains))
                if shown in gains
                else self._cell(sentence, shown, views)
            )
            if problem and not _HEDGE.search(sentence.before(shown)[-30:]):
                shown.note("consistent")
                yield shown.error("text-differs", problem)

    def _settle(self, shown: Occurrence, cell: Entry) -> None:
        shown.note("consistent")
        trace = self._traces.get(cell.shown)
        if trace and trace.agrees and shown.value == cell.shown.value and shown.slack == cell.shown.slack:
            self._traces[shown] = trace
        elif trace and trace.agrees:  # it has other digits, so it must be checked against the number
            self._traces[shown] = replace(trace, verified=False)

    def _cell(self, sentence: Sentence, shown: Occurrence, views: list[_View]) -> str | None:
        meant = [(view, cell) for view in views if (cell := _attributed(sentence, shown, view))]
        if equal := next((cell for _, cell in meant if _repeats(shown, cell.shown)), None):
            self._settle(shown, equal)
            return None
        rivals = {
            entry
            for view, cell in meant
            for line in (cell.row, cell.column)
            if line not in view.subjects or _is_plain(sentence, view.table)
            for entry in line.entries.values()
        }
        named = (
            cell
            for view in views
            if view.topics or _has_digits(shown)
            for subject in view.subjects
            for cell in view.cells(subject)
        )
        if any(_repeats(shown, cell.shown) for cell in named if cell not in rivals):
            shown.note("consistent")
            return None
        # Where every word of the sentence is the table's, its other cells explain nothing.
        plain = {view.table for view, _ in meant if _is_plain(sentence, view.table)}
        elsewhere = (
            entry
            for table in self._tables
            if table not in plain
            for entry in table.entries
            if entry not in rivals
        )
        if not meant or any(shown.value == entry.shown.value for entry in elsewhere):
            return None
        for view, cell in meant:
            swapped = any(_repeats(shown, rival.shown) for rival in rivals)
            alike = shown.slack == cell.shown.slack and (swapped or _is_slip(shown, cell.shown))
            if (alike and not _has_condition(sentence, view.table)) or (
                view.table in plain and 0.5 < abs(shown.value) / (abs(cell.shown.value) or 1) < 2
            ):
                return (
                    f"The text says {shown.figure.text}, but the table at {view.table.where} gives "
                    f"{cell.shown.figure.text} for {cell}. Correct one of them."
                )
        return None

    def _gain(
        self, sentence: Sentence, shown: Occurrence, views: list[_View], others: list[Occurrence], gains: int
    ) -> str | None:
        with_best, forms = bool(_BEST_RIVAL.search(sentence.text)), _forms(sentence, shown)
        plain = {view.table for view in views if _is_plain(sentence, view.table)}
        views = [view.at(sentence, shown) if view.table in plain else view for view in views]
        fitting = [
            view
            for view in views
            if (view.topics or len(view.subjects) == 2)
            and _is_gain_of(shown, _shown(view.pairs(with_best=with_best)), forms)
        ]
        if fitting or _is_gain_of(shown, combinations(others, 2), forms):
            shown.note("consistent")
            turned = [_turned(sentence, shown, view, forms) for view in fitting]
            return turned[0] if turned and all(turned) else None
        typed = (
            found
            for table in self._tables
            for entry in table.entries
            for found in (entry.shown, *entry.notes)
        )
        if any(abs(found.value) == abs(shown.value) and found.slack == shown.slack for found in typed):
            return None
        if _SUMMED_UP.search(sentence.text):  # the mean of relative gains is not that of the means
            views = [
                view
                for view in views
                if relative_gain not in forms and all(map(is_average, view.topics)) and view.table in plain
            ]
        elif (
            gains == 1
            and len(others) == 2
            and _FROM.search(sentence.before(others[0]))
            and _TO.fullmatch(sentence.between(*others))
        ):
            return _wrong_gain(shown, others[1], others[0], "")
        meant = [
            (view, pair)
            for view in views
            for pairs in [list(view.pairs(with_best=with_best and len(view.subjects) == 1))]
            if view.topics and len(pairs) <= 2 * gains
            if not _has_condition(sentence, view.table) and not _is_of_something_else(sentence, shown, view)
            for pair in pairs
        ]
        if not meant:
            return None
        view, (new, old) = min(meant, key=lambda found: _distance(shown, found[1], forms))
        elsewhere = (
            other.pairs(with_best=with_best, anywhere=True)
            for other in views
            if other.table is not view.table
        )
        if any(_is_gain_of(shown, _shown(pairs), forms) for pairs in elsewhere):
            return None
        if _distance(shown, (new, old), forms) > 0.3 * abs(shown.value) and view.table not in plain:
            return None
        if (sides := view.sides(sentence)) and sides[0] in (old.row, old.column):
            new, old = old, new
        return _wrong_gain(shown, new.shown, old.shown, _origin(new, old, view))


def _origin(new: Entry, old: Entry, view: _View) -> str:
    return f" ({new}, and {old}, in the table at {view.table.where})"


def _turned(sentence: Sentence, shown: Occurrence, view: _View, forms: Sequence[Form]) -> str | None:
    """What is wrong with a gain of the right size: it names the wrong winner, or is relative to the wrong side."""
    if len(view.topics) != 1 or not (sides := view.sides(sentence)) or not _is_plain(sentence, view.table):
        return None
    topic, said = view.topics[0], sides[2]
    new, old = topic.entries[sides[0]], topic.entries[sides[1]]
    rises = says_higher(str(said.lastgroup), higher_is_better=view.direction(topic))
    if rises is not None and shown.value > 0 and rises != (new.shown.value > old.shown.value):
        return (
            f'The text says "{said[0]}", but {new} is {new.shown.figure.text} and {old} is {old.shown.figure.text}, '
            f"in the table at {view.table.where}. Correct one of them."
        )
    gains = (form(new.shown, old.shown) for form in forms)
    if ratio not in forms and all(gain.miss(shown, signed=False) for gain in gains if gain):
        return _wrong_gain(shown, new.shown, old.shown, _origin(new, old, view))
    return None


def _distance(shown: Occurrence, cells: tuple[Entry, Entry], forms: Sequence[Form]) -> float:
    """How far a figure is from the nearest gain between two cells."""
    gains = _gains(cells[0].shown, cells[1].shown, forms)
    return min((abs(abs(found.value) - abs(shown.value)) for found in gains), default=math.inf)


def _wrong_gain(shown: Occurrence, new: Occurrence, old: Occurrence, origin: str) -> str:
    absolute, relative = difference(new, old), relative_gain(new, old)
    in_points = abs(shown.value) > 10 * abs(absolute.value) and max(abs(new.value), abs(old.value)) <= 1
    share = f", or {shown.like(abs(relative.value))}% of {old.figure.text}" if relative else ""
    size = shown.like(abs(absolute.value) * 100) + " points" if in_points else new.like(abs(absolute.value))
    return (
        f"The text says {shown.figure.text}, but {new.figure.text} and {old.figure.text}{origin} differ by "
        f"{size}{share}. Correct it."
    )


def _attributed(sentence: Sentence, shown: Occurrence, view: _View) -> Entry | None:
    """The cell that a figure is said to be, as in "Base reaches an accuracy of 65.2"."""
    view, text = view.at(sentence, shown), sentence.surroundings.text
    if len(view.topics) != 1:
        return None
    cells, listed = view.topics[0].entries, sentence.run_of(shown, _LISTED)
    if len(pair := sentence.run_of(shown, _VERSUS)) == 2:
        return _other_of_pair(sentence, shown, pair, view)
    if owner := _OWNER.match(text, shown.figure.span[1]):
        owners = [
            line for line, spans in view.subjects.items() if any(start == owner.end() for start, _ in spans)
        ]
        if len(owners) == len(listed) == 1 and _CONTRAST.search(sentence.before(shown)):
            return cells.get(owners[0])
    at = listed[0].figure.span[0]
    first, last = sentence.surroundings.clause(sentence.span, at)
    for line, spans in view.subjects.items():  # "We obtain 57.0 with Base"
        follows = any(at < start < last and _MEANS.search(text, at, start) for start, _ in spans)
        if follows and line in cells and _repeats(shown, cells[line].shown):
            return cells[line]
    earlier = [(span, line) for line, spans in view.subjects.items() for span in spans if span[1] <= at]
    if not earlier:
        return None
    end = max(span[1] for span, _ in earlier)
    subjects = [(span, line) for span, line in earlier if span[1] == end]
    between = text[end:at]
    # A second figure is the same subject's only under a topic of its own.
    interrupted = any(end <= other.figure.span[0] < at and other.is_result for other in sentence.figures)
    topical = any(first <= start < last for start, _ in sentence.mentions(view.topics[0].leaf))
    if (
        len({line for _, line in subjects}) != 1
        or _COMPARES.search(between)
        or not _ATTAINS.search(between)
        or _SOMEONE_ELSE.search(between)
        or (not topical and _OVERALL.search(text, first, last) and len(view.table.entries) > len(cells))
        or (sentence.is_object(subjects[0][0]) and between.strip(" ("))
        or (len(listed) > 1) != ("respectively" in sentence.text)
        or (len(listed) > 1 and len(view.subjects) > 1)
        or (interrupted and not topical)
        or len(between) > 80
    ):
        return None
    return cells.get(subjects[0][1])


def _other_of_pair(
    sentence: Sentence, shown: Occurrence, pair: list[Occurrence], view: _View
) -> Entry | None:
    """The cell of one figure in "71.3 vs. 64.8" or "from 12.0 to 9.6", where the other figure is its rival's."""
    other, cells = pair[pair[0] is shown], view.topics[0].entries
    rivals = [line for line, cell in cells.items() if _repeats(other, cell.shown)]
    left = [line for line in view.subjects if line not in rivals]
    is_change = shown is pair[1] and _FROM.search(sentence.before(other)) and len(view.subjects) == 1
    moves = SENSE.search(sentence.text) or _CHANGES.search(sentence.text)
    fits = len(left) == 1 and rivals and ((is_change and moves) or len(view.subjects) == 2)
    return cells.get(left[0]) if fits and not _SUMMED_UP.search(sentence.text) else None


def _is_slip(shown: Occurrence, cell: Occurrence) -> bool:
    """Whether two figures differ by little, or by two digits that changed places."""
    near = abs(shown.value - cell.value) <= 0.03 * abs(cell.value)
    return _has_digits(shown) and (
        near or sorted(shown.figure.text.rstrip("%")) == sorted(cell.figure.text.rstrip("%"))
    )


def _foreign(sentence: Sentence, table: Table, span: Span) -> bool:
    """Whether a part of a sentence has a word that could name a condition which the table does not."""
    return not all(
        any(_stands_for(label, word) for label in table.words)
        for word in sentence.surroundings.words(span) - _SENTENCE_WORDS
    )


def _is_plain(sentence: Sentence, table: Table) -> bool:
    """Whether all its words are the table's. A caption cannot vouch for its own."""
    in_caption = " ".join(sentence.text.split())[:40] in table.caption
    return not in_caption and not _foreign(sentence, table, sentence.span)


def _has_condition(sentence: Sentence, table: Table) -> bool:
    """Whether it says something like "without retrieval", which the table does not."""
    found = _CONDITION.finditer(sentence.surroundings.text, *sentence.span)
    return any(
        _foreign(sentence, table, (match.start() + len(match[0].split()[0]), match.end())) for match in found
    )


def _is_of_something_else(sentence: Sentence, shown: Occurrence, view: _View) -> bool:
    """Whether a gain's clause names nothing of the table, but something else, as "and cuts latency by 7.5%" does."""
    first, last = sentence.surroundings.clause(sentence.span, shown.figure.span[0])
    spans = (span for line in (*view.subjects, *view.topics) for span in sentence.mentions(line.leaf))
    return not any(first <= start < last for start, _ in spans) and _foreign(
        sentence, view.table, (first, last)
    )


def _is_size_per_unit(value: float, number: Number, level: str) -> bool:
    """Whether a count is that of each item, as "3 seeds" is of 84 items with 252, or with 251 that have a value."""
    size = sizes_per_unit(number.counts, not number.components).get(level)
    return size is not None and math.ceil(size) == value


def count_findings(
    sentence: Sentence,
    numbers: Sequence[tuple[Trace, Number, tuple[str, ...]]],
    traces: dict[Occurrence, Trace],
    known: Callable[[str], set[int]],
) -> Iterator[Finding]:
    """Check figures such as the 200 of "200 subjects" against the units of the numbers that the paper cites.

    Each comes with the names of its datasets. `known` gives every count of a level that the ledger has,
    which a sentence may also mean.
    """
    for shown in sentence.figures:
        noun = _COUNTED.match(sentence.after(shown))
        if (
            not noun
            or shown.binding
            or shown.ignored
            or shown in traces
            or shown.slack != 0.5
            or "%" in shown.figure.text
        ):
            continue
        level = noun[1].casefold()
        first, last = sentence.surroundings.clause(sentence.span, shown.figure.span[0])
        last = min(last, shown.figure.span[1] + noun.end() + len(" from the ") + 1)
        cited = [
            (
                trace,
                name,
                count,
                any(first <= at < last for text in datasets for at, _ in sentence.mentions(text)),
            )
            for trace, number, datasets in numbers
            for name, count in number.counts.items()
            if level in (f"{(stem := name.removesuffix('_id'))}s", f"{stem}es", f"{stem[:-1]}ies")
        ]
        if not (counts := [found for found in cited if found[3]] or cited):
            continue
        trace, name, count, _ = next((found for found in counts if found[2] == shown.value), counts[0])
        beside = any(other in traces for other in sentence.figures)
        if count != shown.value and any(
            _is_size_per_unit(shown.value, number, name) for _, number, _ in numbers
        ):
            shown.note("consistent")
        elif count == shown.value:
            traces[shown] = Trace(trace.number, trace.label, f"count of {name}")
        elif (
            (shown.value not in known(name) or any(found[2] == shown.value for found in cited))
            and (beside or _EVALUATED.search(sentence.text))
            and not (_OTHER_COUNT.search(sentence.text) or _HEDGE.search(sentence.before(shown)[-30:]))
        ):
            traces[shown] = Trace(trace.number, trace.label, f"count of {name}", agrees=False)
            in_all = " in all" * is_repeat(name)
            yield shown.error(
                "mismatch",
                f"The text says {shown.figure.text} {noun[1]}, but {trace.label} rests on {count:,}{in_all}. "
                "Correct it, or end the line with evl-ignore if it counts something else.",
            )
