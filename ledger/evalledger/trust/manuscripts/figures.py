"""What reading a manuscript finds, whatever its language: its visible text, its figures and its bindings."""

import math
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from evalledger.comparison.explain import Printed
from evalledger.trust.manuscripts.wording import METRIC, Span, Surroundings
from evalledger.views.wording import rounded
from evalledger_schemas.audits import Finding

Standing = Literal["traced", "consistent", "unchecked"]
Role = Literal["value", "end", "spread", "p", "count", "whole"]

_SIGN = r"[-+−–]"
_EXPONENT = rf"(?:{_SIGN}\s{{0,3}})?[0-9]+(?:\.[0-9]+)?"
_RAISED = rf"\s{{0,3}}(?:\^|\*\*)\s{{0,3}}(?:\({_EXPONENT}\)|{_EXPONENT}\^?|{_SIGN})|[⁻⁺]?[⁰¹²³⁴-⁹]+"
_POWER = rf"[eE]\^?{_SIGN}?[0-9]+|(?:\s{{0,6}}[×·⋅∙\u2217*x]\s{{0,6}}|\u2009)10(?:{_RAISED})"
_PLAIN_EXPONENT = str.maketrans("⁻⁺⁰¹²³⁴⁵⁶⁷⁸⁹−–", "-+0123456789--", "()")
_FIGURE = re.compile(
    r"(?P<address>\b(?:[a-z]{2,9}://|www\.|10\.[0-9]{4,9}/|arXiv:\s?)[^\s|)>\]]+)|"
    r"(?P<sign>(?<![\w%)\]–—-])[-+−–]|−)?"
    r"(?P<digits>(?:[1-9][0-9]{0,2}(?:[,\u2009\u202f][0-9]{3}){1,12}(?![0-9])|[0-9]+)(?:\.[0-9]+)*"
    r"|(?<![\w.)\]])\.[0-9]+)"
    # On another base than ten, a raised digit is a footnote's mark unless it is negative.
    rf"(?:(?P<raised>(?<=(?<![0-9.,])10)(?:{_RAISED})|\^[-−–][0-9]+(?![.0-9]*\.[0-9])|⁻[⁰¹²³⁴-⁹]+)"
    rf"|(?:\s{{0,3}}[)\]])?(?P<power>{_POWER})"
    # In (1.2 ± 0.3) × 10^-3 and 1.2(3)e-3, the power belongs to both figures.
    rf"|(?=\s{{0,3}}(?:[±,(–]|\+/?-)\s{{0,3}}-?[0-9.]{{1,40}}\s{{0,3}}[)\]](?P<shared>{_POWER})))?"
    r"(?P<percent>[^\S\r\n]?%|\s(?:percent|per cent)\b)?"
)
_CONTEXT = 40
_RELATION = re.compile(r"([<>≤≥])\s*\Z")
_ROLES: dict[Role, re.Pattern[str]] = {
    "spread": re.compile(r"(?:±|\+/?-)\s*\Z"),
    "p": re.compile(r"(?<![\w-])[pP](?:[- ]values?)?\s*(?:[=<>≤≥≈]|of)\s*\Z"),
    "count": re.compile(r"(?<![\w-])[nN]\s*=\s*\Z"),
}
_TO_SPREAD = re.compile(r"[\s_^(]*(?:±|\+/?-)\s*")
_TO_OTHER_END = re.compile(r"\s*(?:[,;–-]|to)\s*")
_TO_NEXT_IN_LIST = re.compile(r"\s*(?:,|,? and|,? or|[–-]|to)\s*")
_LABEL = re.compile(
    r"(?:§|\b(?:(?:sub)?section|sec|chapter|appendix|fig|figure|tab|table|eq|eqn|equation|theorem|thm|lemma"
    r"|corollary|proposition|definition|algorithm|listing|remark|assumption|version|ver|release"
    r"|python|pytorch|tensorflow|jax|numpy|scipy|cuda|cudnn|ubuntu|macos|duckdb|apache|by|by-sa|by-nc"
    r"|gpt|llama|gemini|gemma|claude|sonnet|opus|qwen|wan|kling|pika|vidu|diffusion|sd|flux))"
    r"(?<!(?-i: by))(?P<plural>s|§)?(?:(?<!ion)(?<!ble)(?<!ure)\.)?[ \u00a0]*(?:\r?\n *)?\(?\Z",
    re.IGNORECASE,
)
_ATTACHED_BEFORE = re.compile(r"(?:[\w^@€£]|[^\W\d][-/]|(?:\u03b1|\balpha)\s*=\s*)\Z")
_NO_RESULT_AFTER = re.compile(
    r"(?!pp\b)[^\W\d_]|\.[a-z]{2,4}\b|[ \u00a0\u2009]?(?:pt|mm|cm|em|ex|bp|px|inch(?:es)?|[kKMGT]i?B|[kMG]?Hz)\b"
)
_CONFIDENCE = re.compile(r"[\s-]*(?:[\w-]+\s+){0,2}?(?:CIs?|confidence|credible|intervals?)\b")
_COUNTED = re.compile(
    r"\s(?:[a-z-]+\s)?(?:subjects|items|samples|examples|prompts|questions|problems|videos|clips|images"
    r"|documents|participants|raters|annotators|reviewers|patients|speakers|identities)\b"
)
_SCORED = re.compile(
    rf"(?:{METRIC})\)?\s(?:(?:score\s)?(?:of|is|was|=)|(?:[a-z]+\s)?(?:to|by|from(?:\s[0-9]+\sto)?))\s\Z"
)
IGNORE = "evl-ignore"
Marks = frozenset[str]
"""`bold` and `underline`."""


@dataclass(frozen=True)
class TypedFigure:
    """A number as an author typed it, with what its surroundings say of it."""

    text: str
    printed: Printed | None
    """None for something like 1.2.3 or 10^-k."""
    span: tuple[int, int]
    digits: tuple[int, int]
    """The span without sign, exponent and percent sign."""
    role: Role
    relation: str | None
    """The < or > before it."""
    centre: "TypedFigure | None"
    """For a spread: what stands before the ±."""
    is_result: bool
    stands_alone: bool = True
    """It is no part of a name, and numbers no section."""


@dataclass(frozen=True)
class SourceFile:
    """One file of a manuscript."""

    path: Path
    text: str
    """With its own line endings and byte order mark, so that it encodes to the bytes that were read."""
    language: Literal["latex", "markdown"]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", self.text))]

    @cached_property
    def shown_path(self) -> str:
        """Its path from the working directory, for messages."""
        return os.path.relpath(self.path)

    def line(self, offset: int) -> int:
        """The line, counted from 1, that holds a character."""
        return bisect_right(self._line_starts, offset)

    def line_start(self, line: int) -> int:
        """The offset at which a line starts, or the end if there is no such line."""
        return self._line_starts[line - 1] if line <= len(self._line_starts) else len(self.text)

    def where(self, offset: int) -> str:
        """The place of a character, as FILE:LINE."""
        return f"{self.shown_path}:{self.line(offset)}"


@dataclass(eq=False)
class Binding:
    """A place that cites a number."""

    name: str
    where: str
    group: str | None
    """The table that it stands in."""
    options: tuple[str, ...] = ()
    typed: str | None = None
    """What the author typed. None where a macro prints the value."""
    figures: tuple[TypedFigure, ...] = ()
    position: tuple[Surroundings, int] | None = None
    """Where it stands in the visible text."""

    @property
    def is_comparison(self) -> bool:
        """Whether it holds words that say which side of a difference wins, and no figure."""
        return "better" in self.options or "worse" in self.options


@dataclass(eq=False)
class Occurrence:
    """A figure at its place in a paper. One in a macro's body occurs again wherever the macro is used."""

    figure: TypedFigure
    source: SourceFile
    digits: Span
    """The part of the file that gives its digits."""
    slot: Span | None
    """The text that a binding would take in, if the markup around it allows one."""
    surroundings: Surroundings
    marks: Marks = frozenset()
    binding: Binding | None = None
    ignored: bool = False
    is_result: bool = False
    """At first as its own text says. Its table, or the ledger's levels, may say otherwise."""
    standing: Standing = "unchecked"

    def note(self, standing: Standing) -> None:
        """Record how far it was checked, unless it was checked further already."""
        self.standing = min(self.standing, standing, key=get_args(Standing).index)
        self.is_result = True

    def like(self, value: float) -> str:
        """A value with as many decimals as this figure has."""
        decimals = len(str(self.figure.printed.last_digit.denominator)) - 1 if self.figure.printed else 3
        return rounded(value, min(decimals, 300))

    def error(self, code: str, message: str) -> Finding:
        """An error at its place."""
        return Finding(code=code, severity="error", where=self.where, message=message)

    @property
    def where(self) -> str:
        """Its place, as FILE:LINE."""
        return self.source.where(self.digits[0])

    @property
    def key(self) -> tuple[Path, int, bool]:
        """Equal for the occurrences of one typed figure."""
        return self.source.path, self.digits[0], self.figure.role == "spread"

    @cached_property
    def value(self) -> float:
        """The number that it shows."""
        return float(self._usable.value) if self._usable else math.nan

    @cached_property
    def slack(self) -> float:
        """How far from it a value may be and still round to it."""
        return float(self._usable.last_digit) / 2 if self._usable else math.nan

    @cached_property
    def _usable(self) -> Printed | None:
        """None if it is too large or too small for arithmetic in floats."""
        printed = self.figure.printed
        return (
            printed
            if printed and printed.last_digit > 1e-100 and abs(printed.value) + printed.last_digit < 1e100
            else None
        )


@dataclass
class Cell:
    """A cell as it was typed: a span of visible text, and how many columns and rows it covers."""

    start: int
    end: int = 0
    columns: int = 1
    rows: int = 1
    """Negative if it reaches upwards."""


@dataclass
class Row:
    """A row as it was typed."""

    cells: list[Cell] = field(default_factory=list)
    ruled: bool = False
    """A rule or a gap parts it from the row above."""
    heading: bool = False
    """The markup says that it is a header."""


@dataclass
class TypedTable:
    """A table as its markup gives it, before labels are told from values."""

    where: str
    surroundings: Surroundings
    rows: list[Row] = field(default_factory=list)
    captions: list[Span] = field(default_factory=list)
    omits_covered: bool = False
    """HTML has no cell where another reaches over it. LaTeX has an empty one."""


@dataclass(frozen=True)
class Unread:
    """An inclusion that could not be followed."""

    source: SourceFile
    offset: int
    cause: str

    @property
    def ignored(self) -> bool:
        """Whether the author has marked its line as holding no result."""
        rest = re.compile(rf"[^\r\n]*(?:%|<!--|#)[ \t]*{IGNORE}")
        return bool(rest.match(self.source.text, self.offset))


@dataclass
class Paper:
    """One file, with everything that it includes."""

    sources: list[SourceFile] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)
    tables: list[TypedTable] = field(default_factory=list)
    texts: list["VisibleText"] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    macro_files: list[SourceFile] = field(default_factory=list)
    complete: bool = False
    """It has a preamble, so it must load whatever macros it uses."""

    def is_prose(self, visible: "VisibleText", at: int) -> bool:
        """Whether a reader sees a character of visible text, on a line that is not ignored."""
        piece = visible.origin(at, at + 1)
        return (
            piece.prose
            and not Unread(piece.source, piece.start, "").ignored
            and not within(at, visible.hidden)
        )

    def place_of(self, surroundings: Surroundings, span: Span) -> str:
        """Where a sentence speaks of significance, as FILE:LINE."""
        visible = next(visible for visible in self.texts if visible.surroundings is surroundings)
        at = max(span[0], surroundings.text.find("ignificant", *span))
        piece = visible.origin(at, at + 1)
        return piece.source.where(piece.start)

    @property
    def unbound(self) -> list[Occurrence]:
        """The figures that look like results and cite nothing, each once."""
        loose = (
            found for found in self.occurrences if found.is_result and not (found.binding or found.ignored)
        )
        return list({found.key: found for found in loose}.values())


@dataclass(frozen=True)
class Manuscripts:
    """The papers of one audit."""

    papers: tuple[Paper, ...]

    @property
    def bindings(self) -> list[Binding]:
        """The bindings of all the papers."""
        return [binding for paper in self.papers for binding in paper.bindings]


def within(offset: int, spans: list[Span]) -> bool:
    """Whether an offset lies in one of some ordered spans."""
    place = bisect_right(spans, (offset, math.inf)) - 1
    return place >= 0 and offset < spans[place][1]


def options_in(text: str | None) -> tuple[str, ...]:
    """A binding's options, from text such as `low, percent`."""
    return tuple(filter(None, "".join((text or "").split()).split(",")))


class Piece(NamedTuple):
    """Where a stretch of visible text came from, and how it is set."""

    source: SourceFile
    start: int
    end: int
    marks: Marks = frozenset()
    prose: bool = True
    """Whether results are looked for in it."""
    wrappable: bool = True
    """Whether `--bind` may wrap them."""
    binding: Binding | None = None


class VisibleText:
    """The text that a reader sees, without markup, with a map back to the characters of its files."""

    def __init__(self) -> None:
        self.length = 0
        self.surroundings = Surroundings()
        self.hidden: list[Span] = []
        """Code and comments that are part of the text all the same, in order."""
        self._texts: list[str] = []
        self._starts: list[int] = []
        self._pieces: list[Piece] = []

    def add(self, text: str, piece: Piece) -> None:
        """Append the text that stands for a piece of a file."""
        if text:
            self._texts.append(text)
            self._starts.append(self.length)
            self._pieces.append(piece)
            self.length += len(text)

    def note_command(self, name: str) -> None:
        """Note that an unknown command, which may print a word, comes next."""
        self.surroundings.commands.append((self.length, name))

    def finish(self) -> list[TypedFigure]:
        """Complete its surroundings, and give its figures."""
        self.surroundings.text = "".join(self._texts)
        figures = list(figures_in(self.surroundings.text))
        self.surroundings.results = [figure.span for figure in figures if figure.is_result]
        return figures

    def origin(self, start: int, end: int) -> Piece:
        """The piece of a file that a span of the visible text came from. If there are several, the last."""
        first, last = self._of_character(start), self._of_character(end - 1)
        joined = first.source is last.source and first.start <= last.start
        return last._replace(start=first.start, binding=last.binding or first.binding) if joined else last

    def offset_of(self, at: int) -> int:
        """Where a character of the file stands in the visible text, if that is one file's, in its order."""
        index = bisect_left(self._pieces, at + 1, key=lambda piece: piece.end)
        if index == len(self._pieces):
            return self.length
        return self._starts[index] + min(max(0, at - self._pieces[index].start), len(self._texts[index]) - 1)

    def _of_character(self, at: int) -> Piece:
        index = bisect_right(self._starts, at) - 1
        piece = self._pieces[index]
        if piece.end - piece.start != len(self._texts[index]):
            return piece
        start = piece.start + at - self._starts[index]
        return piece._replace(start=start, end=start + 1)


def figures_in(text: str) -> Iterator[TypedFigure]:
    """Find every number in visible text, and judge whether it looks like a result."""
    matches = [match for match in _FIGURE.finditer(text) if not match["address"]]
    gaps = [text[a.end() : b.start()] for a, b in pairwise(matches)]
    previous: TypedFigure | None = None
    in_list = False
    for match, gap, next_gap in zip(matches, ["|", *gaps], [*gaps, "|"], strict=False):
        before = text[max(0, match.start() - _CONTEXT) : match.start()]
        after = text[match.end() : match.end() + _CONTEXT]
        label = _LABEL.search(before)
        listed = in_list and bool(_TO_NEXT_IN_LIST.fullmatch(gap))
        in_list = listed or bool(label and label["plural"])
        role = _role(match, before, gap, next_gap)
        relation = _RELATION.search(before)
        centre = previous if role == "spread" and _TO_SPREAD.fullmatch(gap) else None
        printed = _printed(match)
        numbering = bool(label or listed) and not match["percent"] and not match["digits"].startswith("0.")
        alone = bool(printed) and not numbering and bool(match["sign"] or not _ATTACHED_BEFORE.search(before))
        figure = TypedFigure(
            text=" ".join(match[0].split()),
            printed=printed,
            span=match.span(),
            digits=match.span("digits"),
            role=role,
            relation=relation[1] if relation else None,
            centre=centre,
            is_result=alone and _looks_like_result(match, role, before, after),
            stands_alone=alone,
        )
        if (
            previous
            and gap == "("
            and match["digits"].isdigit()
            and text.startswith(")", match.end("digits"))
        ):
            figure = _as_uncertainty(figure, int(match["digits"][:40]), previous)
        previous = figure
        yield figure


def _as_uncertainty(figure: TypedFigure, units: int, centre: TypedFigure) -> TypedFigure:
    """The 25 of 0.75(25), which counts in the last digit of its value."""
    if not centre.printed:
        return figure
    printed = replace(centre.printed, value=units * centre.printed.last_digit)
    return replace(
        figure, text=f"({units})", printed=printed, role="spread", centre=centre, is_result=centre.is_result
    )


def _printed(match: re.Match[str]) -> Printed | None:
    sign = "-" if match["sign"] not in (None, "+") else ""
    digits = re.sub(r"[^0-9.]", "", match["digits"])
    power = match["power"] or match["shared"] or ""
    if match["raised"]:
        if digits != "10":
            return None
        digits, power = "1", f"10{match['raised']}"
    exponent = re.sub(r"\A(?:[eE]|[^0-9]*10)|[\s^*]", "", power).translate(_PLAIN_EXPONENT)
    return Printed.read(f"{sign}{digits}{f'e{exponent}' if power else ''}{'%' * bool(match['percent'])}")


def _role(match: re.Match[str], before: str, gap: str, next_gap: str) -> Role:
    for role, pattern in _ROLES.items():
        if pattern.search(before):
            return role
    if "." not in match["digits"] and not match["digits"].isdigit():
        return "whole"
    return "end" if _TO_OTHER_END.fullmatch(gap) or _TO_OTHER_END.fullmatch(next_gap) else "value"


def _looks_like_result(match: re.Match[str], role: Role, before: str, after: str) -> bool:
    """Whether a figure may be a result. A whole number must follow a metric, or count what was evaluated."""
    if match["percent"]:
        usual_level = match["digits"] in ("90", "95", "99") and _CONFIDENCE.match(after)
        return not (usual_level or re.match(r"\sCI\b", after))
    if _NO_RESULT_AFTER.match(after):
        return False
    if "." in match["digits"] or role in ("p", "count", "whole"):
        return True
    counts = _COUNTED.match(after) and not before.endswith(" v ")  # the reference's size in an exported table
    if before.endswith(" by ") and re.match(r"\s(?:percentage )?points\b", after):
        return True
    return len(match["digits"]) > 1 and bool(counts or _SCORED.search(before))
