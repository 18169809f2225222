"""The words around a figure: its sentence, whether they fit a given number, and which way a metric improves.

Equal digits may be chance. So a lone figure is matched by a list of what may stand beside it, and any other word,
which could name a setting, a count or another metric, leaves the figure to its author.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

Span = tuple[int, int]

ENVIRONMENT_EDGE = "\f"
"""Stands in visible text where a LaTeX environment begins or ends."""
_LONGEST_SENTENCE = 1000
_WORD = re.compile(r"(?:[^\W_]|[\udc80-\udcff])+")
# Bare digits, a Latin letter that is no variable being set, and a word in an unknown encoding say nothing.
_NO_WORD = re.compile(r"[0-9]+|[a-z]|.*[\udc80-\udcff].*")
_VARIABLE = re.compile(r"(?<![\w'\udc80-\udcff])(?![nNpP]\b)[A-Za-z](?:_\w+)?\s*(?:[=≈]|is\b|of\b)")
_PARAGRAPH_END = re.compile(r"\f|(?:\r\n|\r(?!\n)|\n)[ \t]*[\r\n]")
_SENTENCE_END = re.compile(rf"{_PARAGRAPH_END.pattern}|(?<!\bvs)(?<!\bal)[.!?]\s+(?=[A-Z])")
_BROKEN_WORD = re.compile(r"-\s?\|\s*(?=[a-z])")
_NO_LABEL = re.compile(r"\]\([^()\s]*\)|\[@[^\[\]]*\]|\[\^\w+\]|</?[a-z!][^<>]*>|[∎|\[\]]")
_CLAUSE_END = re.compile(r"[,;]\s|\b(?:and|but|while|whereas|against|versus|vs|than|compared)\b")
_LOWER = (
    r"[fk][ivcad]d|lpips|r?m[sa]p?e|smape|rmsle|[wcep]er|ppl|perplexity|ece|nll|bp[bcd]|brier|[af]de|epe|mpjpe|niqe"
    r"|err(?:or)?s?|loss|latency|cost|regret"
)
_HIGHER = (
    r"acc(?:uracy)?|f-?1|au(?:ro|pr)?c|bleu|rouge|meteor|cider|chrf|psnr|ssim|m?iou|dice|m?ap|ndcg|mrr|recall"
    r"|precision|em|elo|pass|success|reward|score"
)
METRIC = rf"\b(?i:{_LOWER}|{_HIGHER})\b"
"""Matches the name of a common metric."""
_DIRECTIONS = {
    False: re.compile(
        rf"(?i)\b(?:{_LOWER}|time|runtime|params?|parameters|[gt]?flops|memory|rank|tokens|std)\b"
    ),
    True: re.compile(rf"(?i)\b(?:{_HIGHER})\b"),
}
_SENSES = {
    "better": r"better|outperform\w*|improv\w+|beats?|surpass\w*|superior|stronger|ahead|gains?|more accurate",
    "worse": r"worse|underperform\w*|inferior|weaker|behind|trails?|degrad\w+|less accurate",
    "higher": r"higher|greater|larger|increas\w+|above|raises?",
    "lower": r"lower\w*|smaller|reduc\w+|decreas\w+|below",
}
SENSE = re.compile("|".join(rf"\b(?P<{sense}>{words})\b" for sense, words in _SENSES.items()), re.I)
"""Matches a word that compares two things. Its group says how."""
_NEUTRAL_WORDS = """
    an the this that these its it we our their is are was were be been has have had of on in at to from by for with
    as and or but while whereas against versus vs than compared which only about over under between now also overall
    reach reaches reached achieve achieves achieved achieving obtain obtains obtained attain attains attained get
    gets got give gives gave yield yields yielded show shows showed shown see score scores scored scoring result
    results value mean average rise rises rose fall falls fell improve improves improved improving ahead behind
    higher lower better worse best significant significantly model method system checkpoint percent per cent
    percentage point points pp ci confidence interval se table tab figure fig section main abstract introduction
    experiments evaluation conclusion hline centering noindent maketitle par quad qquad left right uparrow downarrow
    outperform outperforms beat beats statistically
"""
_NEUTRAL = frozenset(_NEUTRAL_WORDS.split())


def declared_direction(label: str) -> bool | None:
    """Whether higher is better, as a label's arrow or words say outright."""
    up, down = (bool(re.search(sign, label)) for sign in ("[↑⬆]|higher is better", "[↓⬇]|lower is better"))
    return None if up == down else up


def usual_direction(label: str) -> bool | None:
    """Whether higher is better, as declared, or else as it usually is for the metric that a label names."""
    if (declared := declared_direction(label)) is not None:
        return declared
    return next((higher for higher, pattern in _DIRECTIONS.items() if pattern.search(label)), None)


def says_higher(sense: str, *, higher_is_better: bool | None) -> bool | None:
    """Whether a `SENSE` puts its subject's value above the other. None if that depends on an unknown direction."""
    if sense in ("higher", "lower"):
        return sense == "higher"
    return None if higher_is_better is None else higher_is_better == (sense == "better")


def words_in(*texts: str) -> frozenset[str]:
    """The words that could say what a figure is, in lower case and without a plural's s."""
    found = (word for text in texts for word in _WORD.findall(text.casefold()))
    return frozenset(
        word.removesuffix("s")
        for word in found
        if not _NO_WORD.fullmatch(word) and word.rstrip("0123456789") not in _NEUTRAL
    )


@dataclass(frozen=True)
class Vocabulary:
    """The words that describe a number."""

    name: frozenset[str]
    metric: frozenset[str]
    lineage: frozenset[str]
    """Those of its slice, and of the names of the records under it."""

    def named_in(self, words: Iterable[str]) -> frozenset[str]:
        """The words of its name that occur. A name may abbreviate, as `acc` does."""
        return frozenset(
            part
            for word in words
            for part in self.name
            if word == part or (len(part) > 2 and word.startswith(part) and word.isalpha())
        )

    def foreign(self, words: frozenset[str]) -> frozenset[str]:
        """The words that do not describe it."""
        return frozenset(word for word in words - self.metric - self.lineage if not self.named_in([word]))


@dataclass(frozen=True)
class Wording:
    """What is said of one figure."""

    near: frozenset[str]
    """The words of its clause, or the labels of its row and column."""
    sentence: frozenset[str]
    """With a table's caption."""
    in_table: bool = False

    def describes(self, number: Vocabulary, neighbours: Iterable[Vocabulary]) -> bool:
        """Whether every word fits the number. Other clauses may be about the sentence's other numbers."""
        if number.foreign(self.near):
            return False
        if (
            self.in_table
            and self.near
            and not (number.named_in(self.sentence) == number.name or number.metric & self.sentence)
        ):
            return False
        foreign = number.foreign(self.sentence)
        for neighbour in neighbours if self.near else ():
            if neighbour.metric == number.metric:
                foreign = neighbour.foreign(foreign)
        return not foreign


class Surroundings:
    """Visible text, as paragraphs and sentences. Its reader fills it in."""

    def __init__(self) -> None:
        self.text = ""
        self.results: list[Span] = []
        self.commands: list[tuple[int, str]] = []
        r"""Those that may print a word, such as `\lambda`, each after its offset."""

    def of(self, at: int) -> Wording | None:
        """What is said of the figure at an offset. None if its sentence is too long to judge."""
        if not (sentence := self.sentence(at)):
            return None
        return Wording(self.words(self.clause(sentence, at)), self.words(sentence))

    def sentence(self, at: int) -> Span | None:
        """The sentence around an offset. None if it is too long to judge."""
        start, end = _holding(self._sentences, at)
        return (start, end) if end - start <= _LONGEST_SENTENCE else None

    def clause(self, sentence: Span, at: int) -> Span:
        """The clause of a sentence that is around an offset."""
        return _holding(self._split(_CLAUSE_END, sentence), at)

    def paragraph(self, at: int) -> Span:
        """The paragraph around an offset."""
        return _holding(self._paragraphs, at)

    def label(self, span: Span) -> str:
        """A cell's or a caption's text on one line, with the name of each unknown command in its place."""
        pieces, at = [], span[0]
        for offset, name in self._commands_in(span):
            pieces += [self.text[at:offset], f" {name} "]
            at = offset
        text = "".join([*pieces, self.text[at : span[1]]])
        return " ".join(_NO_LABEL.sub(" ", _BROKEN_WORD.sub("", text)).split())

    @cached_property
    def _paragraphs(self) -> list[Span]:
        return self._split(_PARAGRAPH_END, (0, len(self.text)))

    @cached_property
    def _sentences(self) -> list[Span]:
        return self._split(_SENTENCE_END, (0, len(self.text)))

    def _split(self, separator: re.Pattern[str], span: Span) -> list[Span]:
        starts = [match.end() for match in separator.finditer(self.text, *span)]
        return list(pairwise([span[0], *starts, span[1]]))

    def _commands_in(self, span: Span) -> list[tuple[int, str]]:
        return self.commands[bisect_left(self.commands, (span[0],)) : bisect_left(self.commands, (span[1],))]

    def words(self, span: Span) -> frozenset[str]:
        """The words of a span that could say what its figures are."""
        results = self.results[bisect_left(self.results, (span[0],)) : bisect_left(self.results, (span[1],))]
        edges = [span[0], *(edge for result in results for edge in result), span[1]]
        text = " ".join(self.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        commands = (name for _, name in self._commands_in(span))
        return words_in(text, *commands) | frozenset(_VARIABLE.findall(text))


def _holding(spans: list[Span], at: int) -> Span:
    return spans[bisect_right(spans, at, key=lambda span: span[0]) - 1]
