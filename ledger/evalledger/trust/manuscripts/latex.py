r"""One LaTeX file: its bindings, its figures, its tables, and the files that it includes.

It is read token by token, since a definition such as `\newcommand{\be}{\begin{equation}}` has no syntax tree.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pylatexenc.latexwalker import LatexWalker, LatexWalkerEndOfStream

from evalledger.errors import InputError, notices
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
)
from evalledger.trust.manuscripts.macros import unescape_name
from evalledger.trust.manuscripts.wording import ENVIRONMENT_EDGE, Span

MOST_BRACES = 100
_MOST_NESTED_MACROS = 8
_MOST_EXPANDED = 600_000
_MARKUP = re.compile(r"[\\%{}$]")
_SPACE = re.compile(r"[ \t]*(?:%[^\r\n]*)?(?:(?:\r\n?|\n)[ \t]*)?")
_BRACKETED = {
    "o": re.compile(r"\[(?:[^\[\]{}]|\{[^{}]{0,500}\}){0,1000}\]"),
    "p": re.compile(r"\([^()]{0,50}\)"),
}
_DELIMITED = re.compile(r"\{[^\r\n}]{0,5000}\}|([^\sA-Za-z{])[^\r\n]{0,5000}?\1")
_COMMAND = re.compile(r"\\(?:[A-Za-z@]+|.)")
_CONDITIONAL = re.compile(r"if(?!f\Z|thenelse\Z)[A-Za-z]*")
_CONTEXT = 120
_PRINTED_LATER = " 0.0 "
"""Holds the place of the figure that `\\evl` prints."""
_WRAPPABLE = re.compile(r"(?:[0-9.,\u2009\u202f]|\{,\}|\\,)+|\\(?:num|numprint|SI|qty)\b.*", re.DOTALL)
_OPENS_ARGUMENT = re.compile(r"\\([A-Za-z]+)\*?(?:\[[^\[\]]*\]|\{[^{}]*\})*\{\s*\Z")
_CLOSES_ARGUMENT = re.compile(r"\s*\}")
_NUMBER_COLUMN = re.compile(r"\\[A-Za-z]+|(S)")
_STAR = re.compile(r"\*")
_PARAMETERS = re.compile(r"(?:#[1-9])+")
_BARE_PATH = re.compile(r'"[^"\r\n]*"|[^\s{}\\%]+(?:\\[A-Za-z]+)?')
_COMMENT = re.compile(r"(?<!\\)%[^\r\n]*\s*")
_AFTER_TEN = re.compile(r"(?<![0-9.])10[}$]*\Z")
_OPENS_TEXT = re.compile(r"\*?\{(?!\})")
_REST_OF_NAME = re.compile(r"[A-Za-z@]*")
_ENDS_BRANCH = re.compile(r"\s*\\(?:fi|else)\b")
_TYPOGRAPHY = re.compile(r"---?|[~&]|#[1-9]")
_OPENING = re.compile(r"\{")
_CHARACTER = re.compile(r"[^\s{}\\%&$]")
# A macro that decides, computes, defines, includes or opens an environment is not expanded.
_NOT_SIMPLE = re.compile(
    r"\\(?:if|[egx]?def|let|begin|end|csname|expandafter|pgf|fp|FP|tikz|(?:re)?newcommand|[a-z]*@)|\\evl[^#]*#"
)
_DECIMAL_COMMA = re.compile(r"(?<=[0-9])\{,\}(?![0-9]{3}(?![0-9]))(?=[0-9])|(?<=(?<![0-9])0)\{,\}")


def _table(meaning: str, names: str) -> dict[str, str]:
    """The same entry for each of some commands or environments."""
    return dict.fromkeys(names.split(), meaning)


# The arguments that are not prose: m is mandatory, o optional, v verbatim and p in parentheses.
_HIDDEN_ARGUMENTS = {
    **_table(
        "o", "\\ item footnotemark toprule midrule bottomrule addlinespace linebreak pagebreak footnote"
    ),
    **_table("m", "label ref eqref pageref autoref cref Cref nameref vref tag index date bibliography cline"),
    **_table("m", "hspace vspace phantom hphantom vphantom linespread setstretch pagestyle graphicspath doi"),
    **_table("m", "hypersetup geometry sisetup tikzset pgfplotsset lstset setlist textsuperscript texttt"),
    **_table("om", "includegraphics lstinputlisting bibitem captionsetup color textcolor colorbox"),
    **_table("om", "rowcolor cellcolor columncolor rotatebox todo"),
    **_table("mm", "setlength addtolength setcounter addtocounter fontsize resizebox multicolumn fcolorbox"),
    **_table("v", "url href path nolinkurl"),
    **_table("mo", "scalebox"),
    **_table("oo", "makebox framebox"),
    "adjustbox": "m",
    "cmidrule": "opm",
    "definecolor": "ommm",
    "hyperref": "o",
    "multirow": "omomo",
    "parbox": "ooom",
    "raisebox": "moo",
    "rule": "omm",
    "specialrule": "mmm",
    **_table("m", "Xhline hhline noalign tnote cdashline arrayrulecolor ding addvspace fontfamily"),
    "captionof": "m",
    "verb": "v",
    "lstinline": "ov",
    "mintinline": "omv",
}
_CITATION = re.compile(r"[a-zA-Z]*[cC]ite[a-z]*")
_LENGTH = re.compile(r"(?!noindent|(?:big|med|small)skip)[a-z]*(?:width|height|skip|sep|length|indent)|fill?")
_LAYOUT_SETTING = re.compile(r"stretch|fraction|scale|width|height|sep|size|version|factor", re.IGNORECASE)

# Any other command parts the text on its two sides.
SYMBOLS = {
    **_table("", "textbf textit textrm textsf emph underline uline mathbf mathit mathrm bm boldsymbol text"),
    **_table(
        "", "bf it bfseries itshape boldmath ensuremath mbox small footnotesize scriptsize tiny ! protect"
    ),
    **_table("", "textcolor color phantom hphantom"),
    **_table("±", "pm textpm"),
    **_table("%", "% percent"),
    **_table("≤", "le leq leqslant"),
    **_table("≥", "ge geq geqslant"),
    **_table("<", "textless lt ll"),
    **_table(">", "textgreater gt"),
    **_table("×", "times texttimes cdot ast textperiodcentered"),
    **_table("|", "\\ tabularnewline"),
    ",": "\u2009",
    "$": "€",
    "S": "§",
    **_table("†", "dagger dag ddagger ddag star"),
    "_": "_",
    "alpha": "\u03b1",
    **_table("≈", "approx sim"),
    "textminus": "−",
    "textendash": "–",
    **_table("↑", "uparrow textuparrow Uparrow nearrow blacktriangle"),
    **_table("↓", "downarrow textdownarrow Downarrow searrow blacktriangledown"),
    **_table("→", "rightarrow to textrightarrow"),
    **_table("✓", "checkmark cmark Checkmark"),
    **_table("", "( ) xspace textsc mathsf textnormal bold pmb ul textsubscript"),
    **_table(" ", "hline hdashline centering raggedright raggedleft arraybackslash endhead endfirsthead"),
    **_table(
        " ", "normalsize large Large rm sf tt sc em quad qquad strut relax selectfont bullet newline ; :"
    ),
    "Delta": "Δ",
    "&": "&",
    "#": "#",
}
# The first mark their argument, and the second the rest of their group.
_MARKERS = {
    **_table("bold", "textbf mathbf bm boldsymbol bold pmb evlbest"),
    **_table("underline", "underline uline ul"),
}
_SWITCHES = {"bf", "bfseries", "boldmath"}
_RULES = {"toprule", "midrule", "bottomrule", "hline", "Xhline", "specialrule", "hdashline", "addlinespace"}
_PART_RULES = {"cmidrule", "cline", "cdashline", "hhline"}
_FLOATS = {"table", "figure", "wraptable", "wrapfigure", "sidewaystable"}
_BINDERS = {"evl": (), "evlis": (), "evlbest": ("best",), "evlbetter": ("better",)}
"""With the options that each implies."""
# These print an argument that is only a figure. Any other command may take it as a length or a factor.
_PRINTERS = {*SYMBOLS, *_HIDDEN_ARGUMENTS, *_table("", "caption makecell shortstack fbox hl textsc mathsf")}
_QUANTITY_COMMANDS = {"num": "m", "numprint": "m", "tablenum": "m", "SI": "mm", "qty": "mm"}
# The arguments between the name and the body.
_DEFINERS = {
    **_table("oo", "newcommand renewcommand providecommand DeclareRobustCommand"),
    **_table("m", "NewDocumentCommand RenewDocumentCommand DeclareDocumentCommand"),
    **_table("", "def gdef edef"),
}
_PRIMITIVE_INCLUDERS = {"@@input", "expandableinput"}
_IMPORTERS = {"import", "subimport", "inputfrom", "subinputfrom", "includefrom", "subincludefrom"}
_SUBFILES = {"subfile", "subfileinclude"}
_OPTIONAL_INCLUDERS = {"InputIfFileExists", "@input"}
_INCLUDERS = {
    *("input", "include", "includestandalone", "loadglsentries"),
    *(*_PRIMITIVE_INCLUDERS, *_IMPORTERS, *_SUBFILES, *_OPTIONAL_INCLUDERS),
}
_LOADERS = {
    **_table(".sty", "usepackage RequirePackage RequirePackageWithOptions"),
    **_table(".cls", "documentclass LoadClass LoadClassWithOptions"),
}
# These typeset a part of a file, or one that is not LaTeX.
_OTHER_READERS = re.compile(
    r"includepdf(?:merge)?|CatchFile[A-Za-z]+|ExecuteMetaData|markdownInput|csvreader|csvauto[a-z]+|csvloop"
    r"|pgfplotstabletypeset(?:file)?|DTLload(?:raw)?db|DTLread|readdef|openin"
)
_INCLUDER = rf"(?:{'|'.join(sorted(_INCLUDERS))}|{_OTHER_READERS.pattern})(?![A-Za-z@])"
INCLUSION = re.compile(rf"\\{_INCLUDER}")
_BUILT_INCLUDER = re.compile(rf"{_INCLUDER}\s*\\endcsname")
_IN_PACKAGE = re.compile(
    rf"\\(?:{'|'.join(_DEFINERS)})\*?\s*\{{?\\(?P<defined>[A-Za-z@]+)\}}?|(?P<brace>\\?[{{}}])"
    rf"|\\(?P<command>{_INCLUDER}|(?:{'|'.join(_LOADERS)})\b)"
    r"\*?(?:\[[^\[\]]*\])?\s*(?:\{(?P<path>[^{}]*)\}|(?P<bare>[^\s{}]*))"
)
# Papers load these from the TeX installation.
_INSTALLED = {"glyphtounicode", "epsf", "xy", "xypic", "pdfcolor", "insbox", "amssym", "amssym.def", "psfig"}

_VERBATIM = {"verbatim", "Verbatim", "lstlisting", "minted", "comment", "filecontents", "CCSXML"}
_WITHOUT_RESULTS = {"thebibliography", "tikzpicture", "picture", "algorithmic", "alltt"}
_TABLE_ARGUMENTS = {
    **_table("om", "tabular longtable tblr longtblr NiceTabular supertabular tabu"),
    **_table("mom", "tabular* tabularx tabulary xltabular"),
}
_ENVIRONMENT_ARGUMENTS = {
    **_TABLE_ARGUMENTS,
    **_table("o", "table table* figure figure* itemize enumerate description"),
    **_table("ooom", "minipage subfigure subtable"),
    **_table("omom", "wrapfigure wraptable"),
    **_table("om", "array adjustbox spacing"),
}


class _Tokens:
    """A cursor over a file's commands, braces and comments."""

    def __init__(self, source: SourceFile) -> None:
        self.source, self.text, self.at = source, source.text, 0
        self._walker = LatexWalker(source.text, tolerant_parsing=True)
        self._parsing_state = self._walker.make_parsing_state()

    def next(self) -> Any | None:
        """The next token that is not plain text."""
        found = _MARKUP.search(self.text, self.at)
        try:
            token = found and self._walker.get_token(
                found.start(), environments=False, parsing_state=self._parsing_state
            )
        except LatexWalkerEndOfStream:
            token = None
        self.at = token.pos + token.len if token else len(self.text)
        return token

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the pattern if it comes next, after any space."""
        space = _SPACE.match(self.text, self.at)
        if match := pattern.match(self.text, space.end() if space else self.at):
            self.at = match.end()
        return match

    def argument(self, kind: str = "m") -> Span | None:
        """Move past an argument if there is one, and give the span inside its delimiters."""
        if kind != "m":
            match = self.take(_BRACKETED.get(kind, _DELIMITED))
            return (match.start() + 1, match.end() - 1) if match else None
        if command := self.take(_COMMAND):
            return command.span()
        if not self.take(_OPENING):
            return None
        start, depth = self.at, 1
        while token := self.next():
            depth += (token.tok == "brace_open") - (token.tok == "brace_close")
            if depth == 0:
                return start, token.pos
            # An argument that holds a binding is read again, so the work grows with the depth.
            if depth > MOST_BRACES:
                raise InputError(
                    f"{self.source.where(start)}: braces nest more than {MOST_BRACES} deep. Close those left open."
                )
            if (
                token.tok == "macro"
                and token.arg in ("url", "href")
                and not self.text.startswith("}", self.at)
            ):
                self.argument("v")
        raise InputError(
            f"{self.source.where(start)}: this brace is never closed. Close it, and write any % in it as \\%."
        )

    def enter(self, span: Span) -> None:
        """Go back to read an argument, with its braces."""
        self.at = span[0] - (self.text[span[0] - 1] == "{")

    def argument_text(self, kind: str = "m") -> str | None:
        """Move past an argument if there is one, and give its text."""
        span = self.argument(kind)
        return self.text[span[0] : span[1]] if span else None

    def skip_environment(self, name: str) -> None:
        """Move past the end of an environment."""
        end = re.compile(rf"\\end\s*\{{{re.escape(name)}\}}").search(self.text, self.at)
        if not end:
            raise InputError(f"{self.source.where(self.at)}: {name} never ends. Add \\end{{{name}}}.")
        self.at = end.end()

    def skip_false_branch(self) -> bool:
        r"""Move past the branch after `\iffalse`. False, without moving, if the branch never ends."""
        start, depth = self.at, 1
        while token := self.next():
            if token.tok == "macro":
                depth += bool(_CONDITIONAL.fullmatch(token.arg)) - (token.arg == "fi")
                if depth == 0 or (depth == 1 and token.arg == "else"):
                    return True
        self.at = start
        return False


def _slot_of(text: str, figure: TypedFigure, start: int, end: int, macros: Container[str]) -> Span | None:
    r"""The span that `\evlis` can wrap around a figure, or None if that could break the markup."""
    if not _WRAPPABLE.fullmatch(text, start, end) or re.search(r"\\pm|\+-|[±(]", text[start:end]):
        return None
    start -= figure.span[0] < figure.digits[0] and text[start - 1] in "-+" and text[start - 2] != "-"
    return None if _is_unknown_argument(text, start, end, macros) else (start, end)


def _is_unknown_argument(text: str, start: int, end: int, macros: Container[str]) -> bool:
    opening = _OPENS_ARGUMENT.search(text, max(0, start - _CONTEXT), start)
    return bool(
        opening
        and _CLOSES_ARGUMENT.match(text, end)
        and opening[1] not in _PRINTERS
        and opening[1] not in macros
    )


def _parses_cells(columns: str) -> bool:
    """Whether a table has an S column, whose cells siunitx reads as numbers."""
    return any(_NUMBER_COLUMN.findall(columns))


@dataclass(frozen=True)
class _Macro:
    """A command of the paper's own that is simple enough to expand."""

    reader: "LatexFile"
    body: Span
    arguments: int
    default: Span | None
    """That of its first argument, if that is optional."""


@dataclass(frozen=True)
class _Argument:
    """What a macro was given, with the arguments that were in force there."""

    reader: "LatexFile"
    span: Span
    outer: "list[_Argument]"


@dataclass
class _OpenTable:
    """A table that is being read."""

    table: TypedTable
    depth: int
    """How many groups are open between its cells."""
    parsed: bool
    """Whether a package reads its cells as numbers."""

    @property
    def cell(self) -> Cell:
        return self.table.rows[-1].cells[-1]

    def next_cell(self, at: int, *, new_row: bool) -> None:
        if self.table.rows:
            self.cell.end = at
        if new_row:
            self.table.rows.append(Row())
        self.table.rows[-1].cells.append(Cell(at + bool(self.table.rows[0].cells)))


@dataclass
class ReaderState:
    """Where in the document the reader is. An included file, or a macro's body, goes on from there."""

    visible: VisibleText = field(default_factory=VisibleText)
    preamble: bool = False
    tables: list[_OpenTable] = field(default_factory=list)
    groups: list[Marks] = field(default_factory=lambda: [frozenset()])
    """The marks in force in each open group."""
    next_marks: Marks = frozenset()
    """Those that the next group adds."""
    binding: Binding | None = None
    """The one whose text is being read."""
    bindings: dict[tuple[Path, int], Binding] = field(default_factory=dict)
    macros: dict[str, _Macro] = field(default_factory=dict)
    expanding: int = 0
    expanded: int = 0
    """How many characters of macros have been read."""
    floated: list[TypedTable] | None = None
    """The tables of the open float."""
    captions: list[Span] = field(default_factory=list)
    ignored_lines: set[tuple[Path, int]] = field(default_factory=set)
    without_results: int = 0
    """How many pictures and bibliographies are open."""
    input_path: list[str] = field(default_factory=list)
    """The folders that the paper has put in `\\input@path`."""
    including_commands: set[str] = field(default_factory=set)
    """The paper's commands that include a file which only their expansion would tell."""
    written: set[str] = field(default_factory=set)
    """The files that `filecontents` writes."""


@dataclass(frozen=True)
class Inclusion:
    """A command that reads another file."""

    path: str
    source: SourceFile
    offset: int
    folder: str | None = None
    """The folder that it imports from."""
    nested: bool = False
    """That folder lies in the one last imported from."""
    primitive: bool = False
    """TeX's own command, which knows nothing of imports."""
    package: bool = False


Include = Callable[[Inclusion], bool]
"""Reads the file, and says whether there was one."""


def scan_package(source: SourceFile, state: ReaderState, include: Include) -> None:
    """Follow what a package or class includes. Its code is too unlike a paper's to be read token by token."""
    defined: list[str] = []
    depth = 0
    for match in _IN_PACKAGE.finditer(_COMMENT.sub(lambda comment: " " * len(comment[0]), source.text)):
        command, path = match["command"], match["path"] or match["bare"] or ""
        if match["brace"]:
            depth = max(0, depth + {"{": 1, "}": -1}.get(match[0], 0))
            defined = defined if depth else []
        elif not command:
            defined = defined if depth else [match["defined"]]
        elif command in _LOADERS:
            for name in path.split(","):
                include(Inclusion(name.strip() + _LOADERS[command], source, match.start(), package=True))
        elif "#" in path or command in _IMPORTERS or command not in _INCLUDERS:
            state.including_commands.update(defined)
        elif "\\" in path:
            state.including_commands.update(defined if command not in _OPTIONAL_INCLUDERS else [])
        else:
            is_code = bool(re.search(r"\.(?:sty|cls|clo|cfg|def|fd|ldf)\Z", path))
            include(Inclusion(path, source, match.start(), package=is_code))


def _siunitx_amount(amount: str) -> str:
    """A number in siunitx's input notation, as it is printed."""
    amount = re.sub(r"\\([A-Za-z]+|.)", lambda command: SYMBOLS.get(command[1], command[0]), amount)
    amount = re.sub(r"[\s{}]", "", amount).replace(",", ".").replace("+-", "±")
    amount = re.sub(r"\(([0-9]*\.[0-9]+)\)", r"±\1", amount)
    amount = re.sub(r"[dDE](?=[-+]?[0-9])", "e", amount)
    amount = re.sub(r"(?<![0-9.)])e(?=[-+]?[0-9])", "1e", amount)
    return re.sub(r"(±[0-9.]+)e", r"\1)e", amount)  # the exponent is the value's too


class LatexFile:
    """A reader of one file, which calls `include` for each file that it includes."""

    def __init__(self, source: SourceFile, paper: Paper, state: ReaderState, include: Include) -> None:
        self._source, self._paper, self._state, self._include = source, paper, state, include
        self._tokens, self._visible = _Tokens(source), state.visible
        self._definition_end, self._defines_text = 0, False
        self._defined = ""
        self._arguments: list[_Argument] = []
        self._guarded: set[str] = set()
        self._conditions_end = True

    def read(self) -> None:
        """Add the file's bindings and tables to the paper, and its text to what is visible."""
        self._read_to(len(self._source.text))
        self._add("\n", self._tokens.at, self._tokens.at)

    def _read_to(self, end: int) -> None:
        tokens = self._tokens
        while tokens.at < end:
            start = tokens.at
            token = tokens.next()
            self._text(start, min(token.pos if token else tokens.at, end))
            if not token or token.pos >= end:
                return
            if token.tok == "macro":
                self._command(token.arg, token.pos)
            elif token.tok == "comment":
                alone = tokens.text[max(0, token.pos - _CONTEXT) : token.pos].rstrip(" \t").endswith("\n")
                self._add(" " if alone else "\n", token.pos, tokens.at)
                if token.arg.strip("% \t").startswith(IGNORE):
                    self._state.ignored_lines.add((self._source.path, self._source.line(token.pos)))
            elif comma := _DECIMAL_COMMA.match(tokens.text, token.pos):
                self._add(".", *comma.span())
                tokens.at = comma.end()
            elif token.tok == "brace_open":
                self._open_group()
            elif token.tok == "brace_close":
                self._close_group()

    def _read_span(self, span: Span, arguments: list[_Argument], definition_end: int = 0) -> None:
        """Read a part of the file, and come back."""
        saved = self._tokens.at, self._arguments, self._definition_end
        self._tokens.at, self._arguments, self._definition_end = span[0], arguments, definition_end
        self._read_to(span[1])
        self._tokens.at, self._arguments, self._definition_end = saved

    def _read_group(self, span: Span) -> None:
        if len(self._state.groups) > MOST_BRACES:
            raise InputError(
                f"{self._source.where(span[0])}: braces nest more than {MOST_BRACES} deep. Close those left open."
            )
        self._open_group()
        self._read_span(span, self._arguments, self._definition_end)
        self._close_group()

    def _open_group(self) -> None:
        state = self._state
        state.groups.append(state.groups[-1] | state.next_marks)
        state.next_marks = frozenset()

    def _close_group(self) -> None:
        state = self._state
        if len(state.groups) > (state.tables[-1].depth if state.tables else 1):
            state.groups.pop()

    def _add(self, text: str, start: int, end: int) -> None:
        state = self._state
        if start < self._definition_end:
            prose, wrappable = self._defines_text, False  # its uses may compute with it
        else:
            prose = not state.preamble and not state.without_results
            wrappable = not (state.expanding or (state.tables and state.tables[-1].parsed))
        self._visible.add(
            text, Piece(self._source, start, end, state.groups[-1], prose, wrappable, state.binding)
        )

    def _text(self, start: int, end: int) -> None:
        text = self._source.text
        for match in _TYPOGRAPHY.finditer(text, start, end):
            self._add(text[start : match.start()], start, match.start())
            start = match.end()
            if match[0][0] == "#" and int(match[0][1]) <= len(self._arguments):
                self._read_argument(self._arguments[int(match[0][1]) - 1])
                continue
            if match[0] == "&":
                self._next_cell(match.start(), new_row=False)
            self._add({"~": " ", "--": "–", "---": "—"}.get(match[0], match[0]), *match.span())
        self._add(text[start:end], start, end)
        if text[start:end].strip():
            self._state.next_marks = frozenset()

    def _open_table(self, at: int) -> _OpenTable | None:
        """The table whose cells are being read, unless a group or a definition is open within it."""
        tables, groups = self._state.tables, self._state.groups
        return (
            tables[-1] if tables and tables[-1].depth == len(groups) and at >= self._definition_end else None
        )

    def _next_cell(self, at: int, *, new_row: bool) -> None:
        if table := self._open_table(at):
            table.next_cell(self._visible.length, new_row=new_row)
            self._state.groups[-1] = frozenset()

    def _structure(self, name: str, start: int) -> None:
        """Note what a command does to marks, or to the open table."""
        state, tokens = self._state, self._tokens
        if name in _MARKERS:
            state.next_marks |= {_MARKERS[name]}
        elif name in _SWITCHES:
            state.groups[-1] |= {"bold"}
        elif name in ("\\", "tabularnewline"):
            self._next_cell(start, new_row=True)
        elif not state.tables or start < self._definition_end:
            return
        elif name in _RULES or name in _PART_RULES:
            state.tables[-1].table.rows[-1].ruled = True
        elif name in ("multicolumn", "multirow"):
            resume = tokens.at
            tokens.argument("o")
            if count := re.match(r"\s*(-?[0-9]{1,3})", tokens.argument_text() or ""):
                if name == "multirow":
                    state.tables[-1].cell.rows = int(count[1])
                else:
                    state.tables[-1].cell.columns = max(1, int(count[1]))
            tokens.at = resume

    def _command(self, name: str, start: int) -> None:
        tokens, state = self._tokens, self._state
        if name in _QUANTITY_COMMANDS:
            return self._quantity(name, start)
        if name in state.macros and self._expand(state.macros[name], start):
            return None
        self._structure(name, start)
        if name in _BINDERS:
            return self._binding(name, start)
        if name == "textsuperscript" and _AFTER_TEN.search(tokens.text, max(0, start - _CONTEXT), start):
            return self._add("^", start, tokens.at)
        symbol = SYMBOLS.get(name, "pt " if _LENGTH.fullmatch(name) else " ")
        if hidden := "oom" if _CITATION.fullmatch(name) else _HIDDEN_ARGUMENTS.get(name):
            tokens.take(_STAR)
            self._skip("" if name == "texttt" and state.tables else hidden)  # there, it sets a label
            symbol = SYMBOLS.get(name, " ∎ ")
        elif name in ("begin", "end"):
            symbol = ENVIRONMENT_EDGE
        elif name in ("makecell", "shortstack", "thead"):
            tokens.argument("o")
        elif (
            name not in SYMBOLS
            and name.isalpha()
            and symbol == " "
            and not _OPENS_TEXT.match(tokens.text, tokens.at)
        ):
            self._visible.note_command(name)
        self._add(symbol, start, tokens.at)
        if name in ("begin", "end"):
            (self._begin if name == "begin" else self._end)(tokens.argument_text() or "", start)
        elif name in ("caption", "captionof"):
            self._caption(start)
        elif name in _DEFINERS:
            self._definition(_DEFINERS[name])
        elif name == "documentclass":
            state.preamble = self._paper.complete = True
            self._inclusion(name, start)
        elif name == "let":
            self._alias()
        elif name == "iffalse" and self._conditions_end:
            self._conditions_end = tokens.skip_false_branch()
        else:
            self._inclusion(name, start)
        return None

    def _expand(self, macro: _Macro, start: int) -> bool:
        """Read a macro's body in its place. False, without moving, if that cannot or need not be done."""
        state, tokens, resume = self._state, self._tokens, self._tokens.at
        if start < self._definition_end or state.preamble or state.without_results:
            return False
        if state.expanding >= _MOST_NESTED_MACROS or state.expanded > _MOST_EXPANDED:
            return False
        arguments = []
        for place in range(macro.arguments):
            if macro.default and not place:
                given = tokens.argument("o")
                arguments.append(
                    _Argument(self, given, self._arguments)
                    if given
                    else _Argument(macro.reader, macro.default, [])
                )
            elif span := tokens.argument() or ((single := tokens.take(_CHARACTER)) and single.span()):
                arguments.append(_Argument(self, span, self._arguments))
            if len(arguments) <= place or self._includes(tokens.text[resume : tokens.at]):
                tokens.at = resume
                return False
        if not arguments:  # TeX drops the space after a command, but here it still parts two words
            tokens.at = start + len(tokens.text[start:resume].rstrip())
        state.expanding, state.expanded = (
            state.expanding + 1,
            state.expanded + macro.body[1] - macro.body[0] + 10,
        )
        macro.reader._read_span(macro.body, arguments)
        state.expanding -= 1
        return True

    def _read_argument(self, argument: _Argument) -> None:
        state = self._state
        state.expanded += argument.span[1] - argument.span[0] + 10
        if state.expanded <= 2 * _MOST_EXPANDED and len(state.groups) <= MOST_BRACES:
            self._open_group()
            state.expanding -= 1
            argument.reader._read_span(argument.span, argument.outer)
            state.expanding += 1
            self._close_group()
        else:
            self._unread(argument.span[0], "Macros nest too deeply here")

    def _caption(self, start: int) -> None:
        state, tokens = self._state, self._tokens
        tokens.take(_STAR)
        self._skip("o")
        if start < self._definition_end or not (span := tokens.argument()):
            return
        self._add(ENVIRONMENT_EDGE, start, start)
        first = self._visible.length
        self._read_group(span)
        if state.tables:
            state.tables[-1].table.captions.append((first, self._visible.length))
            state.tables[-1].cell.start = self._visible.length
        else:
            state.captions.append((first, self._visible.length))
        self._add(ENVIRONMENT_EDGE, span[1], span[1])

    def _skip(self, arguments: str) -> None:
        for kind in arguments:
            span = self._tokens.argument(kind)
            if span and kind != "v" and self._must_be_read(self._source.text[span[0] : span[1]]):
                self._tokens.enter(span)
                return

    def _must_be_read(self, argument: str) -> bool:
        """Bindings and inclusions count wherever they stand."""
        return "\\evl" in argument or self._includes(argument)

    def _includes(self, text: str) -> bool:
        commands = (command[1:] for command in _COMMAND.findall(text))
        return bool(INCLUSION.search(text)) or not self._state.including_commands.isdisjoint(commands)

    def _alias(self) -> None:
        alias = (self._tokens.argument_text() or "").lstrip("\\")
        self._tokens.take(re.compile("="))
        if self._must_be_read(meaning := self._tokens.argument_text() or "") and "\\evl" not in meaning:
            self._state.including_commands.add(alias)

    def _begin(self, name: str, start: int) -> None:
        arguments_at = self._tokens.at
        self._skip(_ENVIRONMENT_ARGUMENTS.get(name, ""))
        if start < self._definition_end:
            return
        if name.rstrip("*") == "filecontents":
            self._skip("o")
            self._state.written.add((self._tokens.argument_text() or "").removesuffix(".tex"))
        if name.rstrip("*") in _VERBATIM:
            self._tokens.skip_environment(name)
        elif name in _TABLE_ARGUMENTS:
            self._begin_table(start, parsed=_parses_cells(self._source.text[arguments_at : self._tokens.at]))
        elif self._state.tables:
            self._open_group()
        elif name.rstrip("*") in _FLOATS:
            self._state.floated, self._state.captions = [], []
        elif name in ("document", "abstract"):
            self._state.preamble = False
        self._state.without_results += name in _WITHOUT_RESULTS

    def _end(self, name: str, start: int) -> None:
        state = self._state
        if start < self._definition_end:
            return
        if name == "document":
            self._tokens.at = len(self._source.text)
        elif name in _TABLE_ARGUMENTS and state.tables:
            closed = state.tables.pop()
            closed.cell.end = self._visible.length - 1
            del state.groups[closed.depth - 1 :]
        elif state.tables:
            self._close_group()
        elif name.rstrip("*") in _FLOATS:
            tables, captions, state.floated = state.floated or [], state.captions, None
            for place, table in enumerate(tables):
                table.captions += [captions[place]] if len(captions) == len(tables) else captions
        if name in _WITHOUT_RESULTS:
            state.without_results = max(0, state.without_results - 1)

    def _begin_table(self, start: int, *, parsed: bool) -> None:
        state, table = self._state, TypedTable(self._source.where(start), self._visible.surroundings)
        self._open_group()
        state.tables.append(_OpenTable(table, len(state.groups), parsed))
        state.tables[-1].next_cell(self._visible.length, new_row=True)
        self._paper.tables.append(table)
        if state.floated is not None:
            state.floated.append(table)

    def _definition(self, arguments: str) -> None:
        r"""Read a definition's body where it stands: `\newcommand{\best}{73.1}` is a typed result."""
        tokens = self._tokens
        tokens.take(_STAR)
        name = tokens.argument_text() or ""
        if name == "\\input@path":
            return self._extend_input_path()
        parameters = tokens.take(_PARAMETERS)
        given = [tokens.argument(kind) for kind in arguments]
        if tokens.at >= self._definition_end and (body := tokens.argument()):
            self._definition_end, self._defines_text = body[1], not _LAYOUT_SETTING.search(name)
            self._defined = name.strip().lstrip("\\")
            self._remember(body, len(parameters[0]) // 2 if parameters else 0, arguments, given)
            tokens.enter(body)
        return None

    def _remember(self, body: Span, count: int, kinds: str, given: list[Span | None]) -> None:
        """Keep the macro that is being defined, if it is simple, and no command that is known already."""
        text, name = self._source.text, self._defined
        first = text[given[0][0] : given[0][1]].replace(" ", "") if given and given[0] else ""
        if kinds == "m":
            count = len(first) if set(first) <= {"m"} else -1
        elif first:
            count = int(first) if re.fullmatch("[0-9]", first) else -1
        known = name in _HIDDEN_ARGUMENTS or name in _BINDERS or _CITATION.fullmatch(name) or name in _RULES
        meaning = text[body[0] : body[1]]
        if (
            known
            or count < 0
            or not self._defines_text
            or _NOT_SIMPLE.search(meaning)
            or self._includes(meaning)
        ):
            self._state.macros.pop(name, None)
        elif name.isalpha():
            self._state.macros[name] = _Macro(self, body, count, given[1] if len(given) > 1 else None)

    def _extend_input_path(self) -> None:
        self._state.input_path += re.findall(r"\{([^{}]*)\}", self._tokens.argument_text() or "")

    def _quantity(self, name: str, start: int) -> None:
        tokens = self._tokens
        tokens.argument("o")
        after_options = tokens.at
        amount, *unit = (tokens.argument_text() or "" for _ in _QUANTITY_COMMANDS[name])
        if self._must_be_read(amount) or (self._arguments and "#" in amount):
            tokens.at = after_options
            return
        suffix = "".join("%" if part.strip() in (r"\percent", r"\%") else "unit" for part in unit)
        self._add(_siunitx_amount(amount) + suffix, start, tokens.at)

    def _binding(self, command: str, start: int) -> None:
        tokens, where = self._tokens, self._source.where(start)
        options, name = tokens.argument_text("o"), tokens.argument_text()
        typed = tokens.argument() if command != "evl" else None
        incomplete = name is None or (command != "evl" and not typed)
        if start < self._definition_end and (incomplete or re.search(r"(?<!\\)#", f"{options}{name}")):
            if self._defined not in _BINDERS:
                notices.warning(f"{where}: the audit cannot see which numbers this definition cites.")
            return
        if name is None or incomplete:
            raise InputError(
                f"{where}: \\{command} lacks an argument. Write \\evl{{NAME}} or \\evlis{{NAME}}{{73.1}}."
            )
        state, outer = self._state, self._state.binding
        if (key := (self._source.path, start)) not in state.bindings:  # a macro's body is read at each use
            state.bindings[key] = Binding(
                unescape_name(name),
                where,
                state.tables[0].table.where if state.tables else None,
                _implied(command, options_in(options)),
                self._source.text[typed[0] : typed[1]] if typed else None,
                position=(self._visible.surroundings, self._visible.length),
            )
            self._paper.bindings.append(state.bindings[key])
        state.binding = outer if state.bindings[key].is_comparison else state.bindings[key]
        if typed:
            self._read_group(typed)
        else:
            self._add(_PRINTED_LATER, start, tokens.at)
        state.binding = outer

    def _inclusion(self, name: str, start: int) -> None:
        tokens = self._tokens
        if name in ("@", "input") and (whole := _REST_OF_NAME.match(tokens.text, start + 1)):
            name, tokens.at = whole[0], max(tokens.at, whole.end())
        if name == "endinput":
            unconditional = start >= self._definition_end and not _ENDS_BRANCH.match(tokens.text, tokens.at)
            if unconditional and tokens.text[start - 1] in "\r\n":
                tokens.at = len(tokens.text)
        elif name == "input@path":
            self._extend_input_path()
        elif name == "IfFileExists":
            self._guarded.add((tokens.argument_text() or "").removesuffix(".tex"))
        elif name in _LOADERS:
            tokens.argument("o")
            for package in self._path().split(","):
                self._include(Inclusion(package.strip() + _LOADERS[name], self._source, start, package=True))
        elif name in _INCLUDERS:
            self._follow(name, start)
        elif name in self._state.including_commands:
            self._unread(start, f"\\{name} includes a file that only TeX can work out")
        elif name == "csname" and _BUILT_INCLUDER.match(tokens.text, tokens.at):
            self._unread(start, "\\csname includes a file that only TeX can work out")
        elif _OTHER_READERS.fullmatch(name):
            self._skip("om")
            self._unread(start, f"\\{name} takes in content that the audit cannot read")

    def _path(self) -> str:
        return _COMMENT.sub("", self._tokens.argument_text() or "").strip().replace('"', "")

    def _follow(self, command: str, start: int) -> None:
        tokens, state, where = self._tokens, self._state, self._source.where(start)
        tokens.take(_STAR)
        tokens.argument("o")
        folder = self._path() if command in _IMPORTERS else None
        bare = tokens.take(_BARE_PATH)
        path = bare[0].replace('"', "") if bare else self._path()
        written, stem = f"{folder.rstrip('/')}/{path}" if folder else path, path.removesuffix(".tex")
        if not path or re.search(r"[\\#|]", written):
            return self._unread(start, f"Only TeX can work out the file in \\{command}{{{written}}}")
        if stem in state.written:
            return self._unread(start, f"TeX writes {written!r} as it runs")
        if command in _SUBFILES:
            folder, _, path = path.rpartition("/")
        if "include" in command and command != "includestandalone":
            path = path.removesuffix(".tex") + ".tex"
        primitive = bool(bare) or command in _PRIMITIVE_INCLUDERS
        preamble, in_definition = state.preamble, start < self._definition_end
        state.preamble &= not in_definition
        found = self._include(
            Inclusion(path, self._source, start, folder, command.startswith("sub"), primitive)
        )
        if in_definition:
            state.preamble = preamble
        if found or (preamble and stem in _INSTALLED):
            return None
        if command in _OPTIONAL_INCLUDERS or stem in self._guarded:
            return notices.warning(
                f"{where}: {written!r} is not among the paper's files, and was not audited."
            )
        if preamble or in_definition:
            return self._unread(start, f"{written!r} is not among the paper's files")
        raise InputError(f"{where}: there is no file {written!r} to include. Create it, or correct the path.")

    def _unread(self, start: int, cause: str) -> None:
        """Report an inclusion, or, in the definition of a command, each use of that command."""
        unread = Unread(self._source, start, cause)
        if start >= self._definition_end or not (self._defined.isalpha() or self._defined in _INCLUDERS):
            self._paper.unread.append(unread)
        elif not unread.ignored:
            self._state.including_commands.add(self._defined)


def _implied(command: str, options: tuple[str, ...]) -> tuple[str, ...]:
    r"""A binding's options, with the claim that its command makes unless they make another, as `\evlbetter[worse]`."""
    return options if {"worse", "second", "tied"} & set(options) else (*_BINDERS[command], *options)


def place_figures(paper: Paper, state: ReaderState) -> None:
    """Add the figures of all that was read to the paper. Each belongs to the binding that holds its digits."""
    paper.texts.append(state.visible)
    first_read: set[tuple[Path, int, bool]] = set()
    for figure in state.visible.finish():
        piece = state.visible.origin(*figure.digits)
        source, binding = piece.source, piece.binding
        if not binding and not (piece.prose and figure.stands_alone):
            continue
        wrappable = piece.wrappable and not binding
        found = Occurrence(
            figure,
            source,
            (piece.start, piece.end),
            _slot_of(source.text, figure, piece.start, piece.end, state.macros) if wrappable else None,
            state.visible.surroundings,
            piece.marks,
            binding,
            (source.path, source.line(piece.start)) in state.ignored_lines,
            figure.is_result,
        )
        paper.occurrences.append(found)
        if binding and binding.typed is not None and found.key not in first_read:
            binding.figures += (figure,)
        first_read.add(found.key)
