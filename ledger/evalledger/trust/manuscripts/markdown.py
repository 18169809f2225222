"""One Markdown file: its bindings, its figures, its tables, and the files that it includes.

markdown-it gives no offsets within a line. So each figure and binding is tagged with its index before
parsing, and the tags that come out in prose show which of them a reader sees.
"""

import html
import re
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from html.parser import HTMLParser
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from evalledger.trust.manuscripts.figures import (
    IGNORE,
    Binding,
    Cell,
    Marks,
    Occurrence,
    Paper,
    Piece,
    Row,
    SourceFile,
    TypedFigure,
    TypedTable,
    Unread,
    VisibleText,
    options_in,
    within,
)
from evalledger.trust.manuscripts.latex import INCLUSION, SYMBOLS
from evalledger.trust.manuscripts.macros import quantity_in
from evalledger.trust.manuscripts.wording import Span

_BINDING = re.compile(r"<!--\s*evl(?:\[(?P<options>[^\]\n]{0,200})\])?\s*:(?P<name>.{0,1000}?)-->", re.DOTALL)
_MARKUP = re.compile(
    rf"(?P<binding>{_BINDING.pattern})|(?P<cell></?t[dh]\b[^<>]{{0,500}}>|<br ?/?>)|(?P<lowered><sub>)"
    r"|(?P<raised><sup\b[^<>]{0,500}>|(?<=(?<![0-9.])(?<!\*\*)10)\*\*(?=\(?[-−]?[0-9]))"
    r"|(?P<times>(?<=[0-9)]) ?\\?\* ?(?=10(?:\^|\*\*|<sup|⁻)))"
    r"|</?(?:b|i|u|em|strong|small|span|mark|su[pb])\b[^<>]{0,500}>|(?P<entity>&#?\w{1,30};)"
    r"|\\(?P<command>[A-Za-z]+|[%,;!])|\\(?=[^\w\s])|[*`${}]|(?<![^\W_])_|_(?![^\W_])",
    re.DOTALL,
)
_FRONT_MATTER = re.compile(r"---[ \t]*[\r\n]+\w[\w-]*:.*?[\r\n](?:---|\.\.\.)[ \t]*(?=[\r\n]|\Z)", re.DOTALL)
_MATHS = re.compile(r"\$\$[^$]+\$\$|\$[^$\r\n]+\$")
_NOT_PROSE = re.compile(
    rf"(?<![^\r\n])\ufeff?#+[ \t]+[1-9][0-9]?\.[0-9.]+|\[@[^\[\]]*\]|(?<=\))\{{[^{{}}]*\}}|<!--\s*{IGNORE}"
)
_CLOSERS = re.compile(r"(?:\\?%|[*_$}])*")
_BEFORE_BINDING = re.compile(r"[^\S\r\n]*(?:pp|points?)?[)\]†‡]*\s*")
_SHORTCODE = re.compile(
    r"(?<!\{)\{\{<\s*(?P<verb>include|embed)\s+(?P<path>\"[^\"\r\n]*\"|'[^'\r\n]*'|[^\s>]+)[^>\r\n]*>\}\}",
    re.I,
)
# knitr's child documents, and the files that front matter puts around the body.
_OTHER_INCLUSION = re.compile(
    r"^[ \t]*(?:```+[ \t]*\{[^\r\n]*\b(?P<option>child)[ \t]*=|#\|[ \t]*(?P<comment>child)[ \t]*[:=]"
    r"|(?P<key>include-(?:before|after)(?:-body)?|(?:before|after)_body):)|\b(?P<call>knit_child)\(",
    re.MULTILINE,
)
_BEFORE_WORD = re.compile(r" [^\W\d_]")
_PIPE = re.compile(r"(?<!\\)\|")
_HTML_TABLE = re.compile(
    r"<!--.{0,5000}?-->|<(?P<tag>/?(?:table|caption|t[dhr]))\b(?P<rest>[^<>]{0,500})>", re.I | re.S
)
_CAPTION = re.compile(r"[*_]*Table\b|: ")
_MARKED = {
    "bold": re.compile(
        r"(?:<(?:b|strong)\b[^<>]*>(?!.*</(?:b|strong)>)|\\(?:textbf|mathbf|bm|boldsymbol)\{(?!.*\}))"
    ),
    "underline": re.compile(r"<(?:u|ins)>(?!.*</(?:u|ins)>)|\\underline\{(?!.*\})"),
}
_LONGEST_CELL = 200
_TABLE_PARTS = ("table_open", "html_block", "paragraph_open", "heading_open")
_TAG = re.compile("\ue000([0-9]+)\ue001")


@dataclass(frozen=True)
class _Tagged:
    offset: int
    subject: TypedFigure | re.Match[str]
    visible_at: int


def read_markdown(source: SourceFile, paper: Paper, include: Callable[[str, int], None]) -> None:
    """Add a Markdown file's bindings, figures and tables to the paper, and `include` each path at its offset."""
    visible, comments = _visible(source)
    figures = visible.finish()
    text = visible.surroundings.text
    # A tag on any other whole number could break a list's marker or an attribute.
    results = [
        _Tagged(visible.origin(*figure.digits).end, figure, figure.span[0])
        for figure in figures
        if figure.is_result or (figure.stands_alone and _BEFORE_WORD.match(text, figure.span[1]))
    ]
    inclusions = [
        _Tagged(match.end(), match, 0)
        for pattern in (_SHORTCODE, INCLUSION)
        for match in pattern.finditer(source.text)
    ]
    tagged = sorted([*comments, *results, *inclusions], key=lambda tag: tag.offset)
    prose = _Prose(source)
    seen = dict(prose.tags(_with_tags(source.text, tagged)))
    bound: dict[Span, Binding] = {}
    for index, tag in enumerate(tagged):
        if index in seen and isinstance(comment := tag.subject, re.Match) and comment.re is _MARKUP:
            name = comment["name"].strip()
            binding = Binding(
                name.replace("\\|", "|") if seen[index] else name,
                source.where(comment.start()),
                seen[index],
                options_in(comment["options"]),
                position=(visible.surroundings, max(0, tag.visible_at - 1)),
            )
            if not binding.is_comparison:
                binding.figures = _figures_before(tag.visible_at, text, figures, binding.options, bound)
            binding.typed = " ± ".join(figure.text for figure in binding.figures)
            bound |= dict.fromkeys((figure.span for figure in binding.figures), binding)
            paper.bindings.append(binding)
    reader = _Blocks(source, visible, prose.blocks)
    tables = list(reader.tables())
    cells = sorted((cell.start, cell.end) for table in tables for row in table.rows for cell in row.cells)
    in_prose = {tagged[index].visible_at for index in seen if isinstance(tagged[index].subject, TypedFigure)}
    shown = [
        figure
        for figure in figures
        if figure.span in bound
        or figure.span[0] in in_prose
        or (figure.stands_alone and not figure.is_result and within(figure.span[0], cells))
    ]
    paper.occurrences += _occurrences(source, visible, shown, bound)
    paper.tables += tables
    paper.texts.append(visible)
    visible.hidden = reader.code()
    for index, tag in enumerate(tagged):
        typeset = index in seen or index in prose.raw
        if typeset and isinstance(match := tag.subject, re.Match) and match.re is not _MARKUP:
            if match.re is _SHORTCODE and match["verb"].lower() == "include":
                include(match["path"].strip("\"'"), match.start())
            else:
                paper.unread.append(Unread(source, match.start(), f"The audit cannot follow {match[0]} here"))
    paper.unread += (
        Unread(source, match.start(), f"The audit cannot follow `{match[match.lastindex or 0]}`")
        for match in _OTHER_INCLUSION.finditer(source.text)
    )


def _visible(source: SourceFile) -> tuple[VisibleText, list[_Tagged]]:
    text, visible, comments, at = source.text, VisibleText(), [], 0
    for match in _MARKUP.finditer(text):
        visible.add(text[at : match.start()], Piece(source, at, match.start()))
        at, piece = match.end(), Piece(source, *match.span())
        if match["binding"]:
            comments.append(_Tagged(match.start("name"), match, visible.length))
        elif match["entity"]:
            visible.add(html.unescape(match[0]), piece)
        elif match["command"]:
            if match["command"] not in SYMBOLS:
                visible.note_command(match["command"])
            visible.add(SYMBOLS.get(match["command"], " "), piece)
        elif match.lastgroup:
            visible.add({"cell": "|", "raised": "^", "lowered": "_", "times": "×"}[match.lastgroup], piece)
    visible.add(text[at:], Piece(source, at, len(text)))
    return visible, comments


def _with_tags(text: str, tagged: list[_Tagged]) -> str:
    # Neither a character nor a reference to one may pass for a tag.
    text = text.replace("\ue000", "?").replace("&#", "&?")
    first = int(text.startswith("\ufeff"))
    if front_matter := _FRONT_MATTER.match(text, first):
        first = front_matter.end()
    pieces, at = ["\n" * len(re.findall(r"\r\n?|\n", text[:first]))], first
    for index, tag in enumerate(tagged):
        if tag.offset >= first:
            pieces += [text[at : tag.offset], f"\ue000{index}\ue001"]
            at = tag.offset
    return "".join([*pieces, text[at:]])


class _Prose(HTMLParser):
    """The tags that stand in prose or in a binding's comment, each with its table."""

    def __init__(self, source: SourceFile) -> None:
        super().__init__()
        self._source = source
        self._found: list[tuple[int, str | None]] = []
        self._table: str | None = None
        self._line = 0
        self._in_code = False
        self.blocks: list[Token] = []
        self.raw: set[int] = set()
        """The tags in raw and indented blocks, where an inclusion still takes effect."""

    def tags(self, text: str) -> list[tuple[int, str | None]]:
        self.blocks = MarkdownIt("commonmark").enable("table").parse(text)
        for block in self.blocks:
            self._line = block.map[0] + 1 if block.map else self._line
            if block.type == "table_open":
                self.handle_starttag("table", [])
            elif block.type == "table_close":
                self.handle_endtag("table")
            elif block.type == "code_block" or (
                block.type == "fence" and block.info.strip().startswith("{=")
            ):
                self.raw.update(map(int, _TAG.findall(block.content)))
            for token in block.children or [block]:
                if token.type == "text":
                    self.handle_data(token.content)
                elif token.type in ("html_inline", "html_block"):
                    self._read_html(token.content)
            self._in_code &= block.type == "html_block"
        return self._found

    def _read_html(self, text: str) -> None:
        # The parser fails an assertion on an unknown marked section, so each becomes a plain declaration.
        self.feed(text.replace("<![", "<!"))
        # What follows an unclosed tag is text. `close` would scan to the end again from each < in it.
        self.handle_data(self.rawdata)
        self.reset()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._in_code |= tag in ("code", "pre", "script", "style")
        if tag == "table":
            self._table = f"{self._source.shown_path}:{self._line}"

    def handle_endtag(self, tag: str) -> None:
        self._in_code &= tag not in ("code", "pre", "script", "style")
        if tag == "table":
            self._table = None

    def handle_data(self, data: str) -> None:
        if not self._in_code:
            self._found += [(int(index), self._table) for index in _TAG.findall(data)]

    def handle_comment(self, data: str) -> None:
        if _BINDING.fullmatch(f"<!--{data}-->"):
            self.handle_data(data)


def _figures_before(
    at: int, text: str, figures: list[TypedFigure], options: tuple[str, ...], bound: Container[Span]
) -> tuple[TypedFigure, ...]:
    """The figure that a comment follows. After `73.1 ± 0.4`, a plain one binds both."""
    place = bisect_right(figures, at, key=lambda figure: figure.digits[1]) - 1
    if place < 0 or not _BEFORE_BINDING.fullmatch(text, min((last := figures[place]).span[1], at), at):
        return ()
    return (
        (last.centre, last)
        if last.centre and quantity_in(options) == "value" and last.centre.span not in bound
        else (last,)
    )


class _Blocks:
    """The pipe tables, HTML tables and code of a file, from the lines of its blocks."""

    def __init__(self, source: SourceFile, visible: VisibleText, blocks: list[Token]) -> None:
        self._source, self._visible, self._blocks = source, visible, blocks

    def code(self) -> list[Span]:
        hidden = (
            block
            for block in self._blocks
            if block.type in ("fence", "code_block") or block.content.startswith("<!--")
        )
        return [self._seen(*self._span(block)) for block in hidden if block.map]

    def tables(self) -> Iterator[TypedTable]:
        outer = [block for block in self._blocks if block.map and block.type in _TABLE_PARTS]
        for place, block in enumerate(outer):
            if block.type == "table_open":
                yield self._pipe_table(block, outer[max(0, place - 1) : place], outer[place + 1 : place + 2])
        yield from self._html_tables([self._span(block) for block in outer if block.type == "html_block"])

    def _span(self, block: Token) -> Span:
        first, last = block.map or (0, 0)
        return self._source.line_start(first + 1), self._source.line_start(last + 1)

    def _seen(self, start: int, end: int) -> Span:
        return self._visible.offset_of(start), self._visible.offset_of(end)

    def _pipe_table(self, block: Token, before: list[Token], after: list[Token]) -> TypedTable:
        source, (first, last) = self._source, block.map or (0, 0)
        table = TypedTable(source.where(self._span(block)[0]), self._visible.surroundings)
        for line in (first + 1, *range(first + 3, last + 1)):
            start, end = source.line_start(line), source.line_start(line + 1)
            pipes = [pipe.start() for pipe in _PIPE.finditer(source.text, start, end)]
            spans = [(left + 1, right) for left, right in pairwise([start - 1, *pipes, end])]
            inner = [
                span
                for place, span in enumerate(spans)
                if 0 < place < len(spans) - 1 or source.text[span[0] : span[1]].strip("> \t\r\n\ufeff")
            ]
            table.rows.append(Row([Cell(*self._seen(*span)) for span in inner], heading=line == first + 1))
        for neighbour in (*after, *before):
            start, end = self._span(neighbour)
            text = source.text[start:end].strip()
            introduces = neighbour in before and (neighbour.type == "heading_open" or text.endswith(":"))
            if neighbour.type != "table_open" and (_CAPTION.match(text) or introduces):
                table.captions = [self._seen(start, end)]
        return table

    def _html_tables(self, blocks: list[Span]) -> Iterator[TypedTable]:
        tags = [
            tag for span in blocks for tag in _HTML_TABLE.finditer(self._source.text, *span) if tag["tag"]
        ]
        table = None
        for tag, following in pairwise(tags):
            name, inside = tag["tag"].lower(), self._seen(tag.end(), following.start())
            if name == "table":
                where = self._source.where(tag.start())
                yield (table := TypedTable(where, self._visible.surroundings, omits_covered=True))
            elif table and name == "caption":
                table.captions.append(inside)
            elif table and name == "tr":
                table.rows.append(Row(heading=True))
            elif table and table.rows and name in ("td", "th"):
                spans = dict(re.findall(r"(col|row)span\W+([1-9][0-9]{0,2})", tag["rest"].lower()))
                table.rows[-1].cells.append(Cell(*inside, int(spans.get("col", 1)), int(spans.get("row", 1))))
                table.rows[-1].heading &= name == "th"


def _marks(text: str, at: int) -> Marks:
    """How the figure at an offset is set, from the markup before it in its cell."""
    before = re.split(r"[|\r\n]|<t[dh]\b", text[max(0, at - _LONGEST_CELL) : at])[-1]
    marks = {mark for mark, pattern in _MARKED.items() if pattern.search(before)}
    return frozenset(marks | ({"bold"} if before.count("**") % 2 or before.count("__") % 2 else set()))


def _occurrences(
    source: SourceFile, visible: VisibleText, figures: list[TypedFigure], bound: dict[Span, Binding]
) -> Iterator[Occurrence]:
    maths = [match.span() for match in _MATHS.finditer(source.text)]
    other = list(_NOT_PROSE.finditer(source.text))
    ignored = {source.line(match.start()) for match in other if IGNORE in match[0]}
    other_spans = [match.span() for match in other]
    for figure in figures:
        whole, digits = visible.origin(*figure.span), visible.origin(*figure.digits)
        if within(whole.start, other_spans) and figure.span not in bound:
            continue
        closers = _CLOSERS.match(source.text, whole.end)
        # A comment inside maths would be typeset.
        places = [at for at in (closers.end() if closers else whole.end, whole.end) if not within(at, maths)]
        yield Occurrence(
            figure,
            source,
            (digits.start, digits.end),
            (whole.start, places[0]) if places else None,
            visible.surroundings,
            _marks(source.text, digits.start),
            bound.get(figure.span),
            source.line(whole.start) in ignored,
            figure.is_result,
        )
