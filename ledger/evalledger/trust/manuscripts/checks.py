"""A manuscript's figures against the ledger's numbers.

The findings are `mismatch`, `unknown-number`, `stale-macros`, `unread` and `unbound`. `audit --bind` writes the
bindings that can only mean one thing, and changes no other byte.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path

from evalledger.errors import InputError, listing, near_match, notices, suggestion
from evalledger.store import Catalog, Stored
from evalledger.store.files import save, storage_errors
from evalledger.trust.manuscripts.figures import (
    IGNORE,
    Binding,
    Manuscripts,
    Paper,
    Role,
    SourceFile,
    TypedFigure,
    Unbound,
    Unread,
)
from evalledger.trust.manuscripts.macros import (
    CLAIMS,
    EVLIS_DEFINITION,
    QUANTITIES,
    SPREADS,
    STYLES,
    Lines,
    MacroEntry,
    bound,
    cited_value,
    definitions,
    entry_lines,
    factors,
    quantity_in,
    read_back,
    rounded,
    shown,
    shows,
)
from evalledger.trust.manuscripts.wording import Span, Surroundings, Vocabulary, Wording, words_in
from evalledger_schemas.audits import Finding
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord, Release

_Edits = dict[tuple[int, int], str]
_QUANTITIES_OF: dict[Role, tuple[str, ...]] = {
    "value": ("value", "baseline"),
    "end": ("value", "low", "high"),
    "spread": SPREADS,
    "p": ("p",),
    "count": ("n",),
    "whole": ("n", "value"),
}
_MOST_SUGGESTIONS = 20
ValueOf = Callable[[Stored[NumberRecord]], Number | None]


def cited_numbers(manuscripts: Manuscripts, catalog: Catalog) -> list[tuple[Binding, Stored[NumberRecord]]]:
    """Each binding that names a known number, with that number."""
    return [cited for paper in manuscripts.papers for cited in _CitedNumbers(paper, catalog).known()]


def manuscript_findings(manuscripts: Manuscripts, catalog: Catalog, value_of: ValueOf) -> Iterator[Finding]:
    """Check every binding, macro file and unbound figure.

    `value_of` recomputes a number. Where it cannot, it gives None and its caller reports that.
    """
    candidates = _NumberIndex(catalog)
    earlier: set[Finding] = set()
    for paper in manuscripts.papers:
        citations = _CitedNumbers(paper, catalog)
        found = [
            *_stale_macros(paper, citations, catalog, value_of),
            *(
                finding
                for binding in paper.bindings
                for finding in _binding_findings(binding, citations, value_of)
            ),
            *(_unread(inclusion) for inclusion in paper.unread if not inclusion.ignored),
            *(_unbound(figure, candidates) for figure in paper.unbound),
        ]
        yield from (finding for finding in found if finding not in earlier)  # papers may share a file
        earlier.update(found)


def bind(manuscripts: Manuscripts, catalog: Catalog) -> list[str]:
    """Bind each unbound figure that can only be one number, and return the place of each binding written."""
    candidates = _NumberIndex(catalog)
    files: dict[Path, tuple[SourceFile, _Edits]] = {}
    for paper in manuscripts.papers:
        citations = _CitedNumbers(paper, catalog)
        edited = False
        for unbound, only in _certain_matches(paper, candidates, catalog):
            if unbound.slot:
                typed = unbound.source.text[unbound.slot[0] : unbound.slot[1]]
                edits = files.setdefault(unbound.source.path.resolve(), (unbound.source, {}))[1]
                edits[unbound.slot] = bound(
                    unbound.source.language, typed, _binding_name(only, unbound, citations), only.quantity
                )
                edited = True
        defined = paper.macro_files or any("\\evlis" in source.text for source in paper.sources)
        if edited and paper.complete and not defined:
            notices.warning(
                f"{paper.sources[0].shown_path} now needs \\evlis. Load the file that `evl export tex` writes, "
                f"or put {EVLIS_DEFINITION} in the preamble."
            )
    for source, _ in files.values():
        _require_unchanged(source)
    for source, edits in files.values():
        save(source.path, _encoded(_edited(source.text, edits)))
    return [source.where(start) for source, edits in files.values() for start, _ in sorted(edits)]


@dataclass(frozen=True)
class _NumberQuantity:
    """A quantity of a recorded number that a figure may show."""

    number: Stored[NumberRecord]
    quantity: str
    value: float

    def __str__(self) -> str:
        return (
            self.number.label if self.quantity == "value" else f"the {self.quantity} of {self.number.label}"
        )


class _NumberIndex:
    """Finds the numbers that a figure may show.

    It uses recorded results, since a suggestion is checked against the evidence once it is bound.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    @cached_property
    def _ascending(self) -> dict[str, list[_NumberQuantity]]:
        catalog = self._catalog
        standing = [number for number in catalog.current(NumberRecord) if not catalog.retracted_in(number.id)]
        results = [(number, catalog.result(number.id)) for number in standing]
        return {
            quantity: sorted(
                (
                    _NumberQuantity(number, quantity, value)
                    for number, result in results
                    if (value := of(result)) is not None
                ),
                key=lambda candidate: candidate.value,
            )
            for quantity, of in QUANTITIES.items()
        }

    def of(self, figure: TypedFigure) -> list[_NumberQuantity]:
        """The quantities that round to a figure, and that suit its role."""
        found: dict[tuple[str, str], _NumberQuantity] = {}
        for quantity in _QUANTITIES_OF[figure.role]:
            for factor in factors(quantity):
                for candidate in self._shown_by(figure, quantity, factor):
                    value = self._catalog.result(candidate.number.id).value if figure.centre else None
                    if not figure.centre or (
                        value is not None and shows(figure.centre, "value", value, factor)
                    ):
                        found[candidate.number.id, quantity] = candidate
        return list(found.values())

    def _shown_by(self, figure: TypedFigure, quantity: str, factor: int) -> Iterator[_NumberQuantity]:
        near = self._ascending[quantity]
        if (printed := figure.printed) and not (quantity == "p" and figure.relation):
            low, high = ((printed.value + side * printed.last_digit) / factor for side in (-1, 1))
            near = near[bisect_left(near, low, key=_value) : bisect_right(near, high, key=_value)]
        return (candidate for candidate in near if shows(figure, quantity, candidate.value, factor))


def _value(candidate: _NumberQuantity) -> Fraction:
    return Fraction(repr(candidate.value))


class _CitedNumbers:
    """Resolves a paper's names: as a label of its macros' release, else as a current name, else as an id."""

    def __init__(self, paper: Paper, catalog: Catalog) -> None:
        self._paper, self._catalog = paper, catalog
        self._suggested = 0
        self.macro_files = [(source, *read_back(source)) for source in paper.macro_files]
        self.exported = {entry.name: entry for _, _, entries in self.macro_files for entry, _ in entries}

    def known(self) -> Iterator[tuple[Binding, Stored[NumberRecord]]]:
        """The paper's bindings that name a number, each with its number."""
        return (
            (binding, number) for binding in self._paper.bindings if (number := self.number(binding.name))
        )

    def number(self, name: str) -> Stored[NumberRecord] | None:
        """The number that a name means in this paper, if any."""
        if (entry := self.exported.get(name)) and entry.release_id and (frozen := self.meant_by(entry)):
            return frozen
        return self._current(name)

    def _current(self, name: str) -> Stored[NumberRecord] | None:
        if any("\ud800" <= character <= "\udfff" for character in name):  # bytes that are not UTF-8
            return None
        if named := self._catalog.find(NumberRecord, name):
            return named
        if not set(name) & set("*?["):  # a glob could come to mean another number
            with suppress(InputError):
                return self._catalog.resolve(name, NumberRecord)
        return None

    def meant_by(self, entry: MacroEntry) -> Stored[NumberRecord] | None:
        """The number that an export would now put under this entry's name."""
        if not entry.release_id:
            return self._current(entry.name)
        if not self._catalog.holds(entry.release_id):
            return None
        number_id = self._catalog.get(entry.release_id, Release).record.numbers.get(entry.name)
        return self._catalog.get(number_id, NumberRecord) if number_id else None

    @cached_property
    def _names(self) -> list[str]:
        return self._catalog.names(NumberRecord)

    def why_unknown(self, name: str) -> str:
        """Say that a name is unknown. The first few get a suggestion, since the search is slow."""
        self._suggested += 1
        searched = self._names if self._suggested <= _MOST_SUGGESTIONS else []
        match = near_match(name, searched)
        return f"No number has the name {name!r}." + (f" Did you mean {match!r}?" if match else "")


def _stale_macros(
    paper: Paper, citations: _CitedNumbers, catalog: Catalog, value_of: ValueOf
) -> Iterator[Finding]:
    """Find where a paper's macro files differ from what an export would write now."""
    for source, head, entries in citations.macro_files:
        if line := _first_difference(head, definitions()):
            yield _stale(
                f"{source.shown_path}:{line}", "The definitions were edited, or are another version's."
            )
        for entry, lines in entries:
            if problem := _outdated(entry, lines, citations.meant_by(entry), catalog, value_of):
                yield _stale(f"{source.shown_path}:{problem[0]}", problem[1])
    printed = [binding for binding, _ in citations.known() if binding.typed is None]
    if paper.macro_files:
        for binding in printed:
            if binding.name not in citations.exported:
                yield _stale(binding.where, f"The macro file lacks {binding.name!r}.")
    elif printed and paper.complete:
        yield _stale(printed[0].where, "The paper uses \\evl, and does not \\input an exported macro file.")
    elif printed:
        notices.warning(
            f"{printed[0].where}: no macro file was checked. Audit the main file, which loads it."
        )


def _outdated(
    entry: MacroEntry, lines: Lines, meant: Stored[NumberRecord] | None, catalog: Catalog, value_of: ValueOf
) -> tuple[int, str] | None:
    if meant is None:
        return lines[0][0], f"The ledger has no number {entry.name!r}."
    if meant.id != entry.number_id:
        return lines[0][0], f"{entry.name!r} now names another number than when this file was written."
    # Whether a cited number's recorded result still recomputes is the check `not-reproduced`.
    line = _first_difference(lines, entry_lines(entry, catalog.result(meant.id)))
    if line and (fresh := value_of(meant)):
        line = _first_difference(lines, entry_lines(entry, fresh))
    return (line, f"This line is not what the ledger gives for {entry.name!r}.") if line else None


def _first_difference(lines: Lines, expected: list[str]) -> int | None:
    for (place, line), wanted in zip(lines, expected, strict=False):
        if line != wanted.strip():
            return place
    if len(lines) == len(expected):
        return None
    return lines[min(len(expected), len(lines) - 1)][0] if lines else 1


def _stale(where: str, cause: str) -> Finding:
    message = f"{cause} Run `evl export tex -o FILE` again, and do not edit what it writes."
    return Finding(code="stale-macros", severity="error", where=where, message=message)


def _binding_findings(binding: Binding, citations: _CitedNumbers, value_of: ValueOf) -> Iterator[Finding]:
    if (stored := citations.number(binding.name)) is None:
        message = (
            f"{citations.why_unknown(binding.name)} Correct the name, or record it with `evl report --name`."
        )
        yield Finding(code="unknown-number", severity="error", where=binding.where, message=message)
    elif (number := value_of(stored)) and (problem := _mismatch(binding, stored.label, number)):
        yield Finding(code="mismatch", severity="error", where=binding.where, message=problem)


def _mismatch(binding: Binding, name: str, number: Number) -> str | None:
    known = [*QUANTITIES, *STYLES, *CLAIMS]
    if unknown := [option for option in binding.options if option not in known]:
        return (
            f"The binding of {name!r} has the unknown option {unknown[0]!r}. {suggestion(unknown[0], known)}"
        )
    quantity = quantity_in(binding.options)
    subject = repr(name) if quantity == "value" else f"the {quantity} of {name!r}"
    if (value := cited_value(number, binding.options)) is None:
        return f"The paper cites {subject}, which has none. See `evl explain` for why, and remove it."
    if binding.typed is None:
        return None
    figure, *rest = binding.figures or [None]
    spread = rest.pop() if len(rest) == 1 and rest[0] and rest[0].centre and quantity == "value" else None
    if figure is None or figure.printed is None or rest:
        found = repr(binding.typed) if binding.typed else "nothing"
        return f"Expected one figure for {subject}, such as {rounded(value)}, and found {found}. Bind each alone."
    fitting = [factor for factor in factors(quantity) if shows(figure, quantity, value, factor)]
    if not fitting:
        return _wrong(figure, subject, quantity, value)
    return _wrong_spread(spread, name, number, fitting) if spread else None


def _wrong(figure: TypedFigure, subject: str, quantity: str, value: float) -> str:
    if quantity == "p" and figure.relation:
        return f"The paper says {figure.relation} {figure.text}, but {subject} is {value:.10g}. Correct the bound."
    right = _as_typed(figure, value, factors(quantity))
    if quantity == "p" and not Fraction(right):
        right = shown(quantity, value)
    return (
        f"The paper says {figure.relation or ''}{figure.text}, but {subject} is {value:.10g}. "
        f"Write {right}, or bind the number that was meant."
    )


def _wrong_spread(figure: TypedFigure, name: str, number: Number, fitting: list[int]) -> str | None:
    spreads = {quantity: value for quantity in SPREADS if (value := QUANTITIES[quantity](number)) is not None}
    if any(
        shows(figure, quantity, value, factor) for quantity, value in spreads.items() for factor in fitting
    ):
        return None
    actual = " and ".join(
        f"the {quantity} {_as_typed(figure, value, fitting)}" for quantity, value in spreads.items()
    )
    return f"The paper says ± {figure.text}, but {name!r} has {actual or 'no interval'}. Correct it, or remove it."


def _as_typed(figure: TypedFigure, value: float, scales: Sequence[int]) -> str:
    """The value on the figure's scale, with its number of decimals."""
    if not (printed := figure.printed):
        return rounded(value)
    factor = min(scales, key=lambda scale: abs(abs(printed.value) - scale * abs(Fraction(value))))
    return rounded(value, min(len(str(printed.last_digit.denominator)) - 1, 300), factor)


def _unread(inclusion: Unread) -> Finding:
    ignore = f"% {IGNORE}" if inclusion.source.language == "latex" else f"<!-- {IGNORE} -->"
    message = (
        f"{inclusion.cause}, so it was not audited. Include the text by its plain path, "
        f"or end the line with {ignore} if it holds no result or you audit it separately."
    )
    where = inclusion.source.where(inclusion.offset)
    return Finding(code="unread", severity="error", where=where, message=message)


def _unbound(unbound: Unbound, candidates: _NumberIndex) -> Finding:
    found = candidates.of(unbound.figure)
    latex = unbound.source.language == "latex"
    binding, ignore = (
        (r"\evlis{NAME}{...}", f"% {IGNORE}") if latex else ("<!-- evl: NAME -->", f"<!-- {IGNORE} -->")
    )
    origin = f"It could be {listing(map(str, found), 5)}." if found else "No named number rounds to it."
    message = (
        f"{unbound.figure.text} is bound to no number. {origin} "
        f"Bind it with {binding}, or end the line with {ignore} if it is no result."
    )
    return Finding(code="unbound", severity="warning", where=unbound.where, message=message)


def _certain_matches(
    paper: Paper, candidates: _NumberIndex, catalog: Catalog
) -> Iterator[tuple[Unbound, _NumberQuantity]]:
    """The unbound figures that one number gives, and whose sentence or table labels fit that number."""
    sentences: dict[tuple[Surroundings, Span], list[tuple[Unbound, _NumberQuantity, Wording]]] = {}
    for unbound in paper.unbound:
        match = _sole_match(unbound.figure, candidates.of(unbound.figure))
        if match and (wording := unbound.surroundings.of(unbound.figure.digits[0])):
            sentences.setdefault((unbound.surroundings, wording.span), []).append((unbound, match, wording))
    for matches in sentences.values():
        vocabularies = [_vocabulary(match, catalog) for _, match, _ in matches]
        quantities = {(match.number.id, match.quantity) for _, match, _ in matches}
        shown_of = Counter(number_id for number_id, _ in quantities)
        for (unbound, match, wording), vocabulary in zip(matches, vocabularies, strict=True):
            # A count, a p or an interval's end means nothing until something says whose it is.
            attributed = (
                match.quantity == "value"
                or unbound.figure.centre
                or shown_of[match.number.id] > 1
                or vocabulary.named_in(wording.sentence)
            )
            if attributed and wording.describes(vocabulary, vocabularies):
                yield unbound, match


def _vocabulary(match: _NumberQuantity, catalog: Catalog) -> Vocabulary:
    result = catalog.result(match.number.id)
    names = (stored.record.name or "" for stored in catalog.lineage(match.number.id)[1:])
    counted = {"n": result.unit, "baseline": "baseline"}.get(match.quantity, "")
    return Vocabulary(
        name=words_in(match.number.label),
        metric=words_in(result.metric),
        lineage=words_in(*names, *filter(None, result.slice.values()), counted),
    )


def _sole_match(figure: TypedFigure, found: list[_NumberQuantity]) -> _NumberQuantity | None:
    """The match to bind a figure to, if there is only one and it is unlikely to be chance.

    A figure of one digit, such as 0.5 or p < 0.05, matches by chance too often, unless it follows its value.
    So does one with thousands separators that is 100 times a number.
    """
    if len(found) != 1 or not (printed := figure.printed):
        return None
    if figure.role == "whole" and not shows(figure, found[0].quantity, found[0].value, 1):
        return None
    return found[0] if abs(printed.value) >= 10 * printed.last_digit or figure.centre else None


def _binding_name(candidate: _NumberQuantity, unbound: Unbound, citations: _CitedNumbers) -> str:
    """The number's name, or its id where the name would be misread in this file."""
    name, source = candidate.number.label, unbound.source
    misread = (
        citations.number(name) != candidate.number
        or (source.language == "markdown" and re.search(r"--|[|<>`$]", name))
        or (not name.isascii() and re.search("[\udc80-\udcff]", source.text))
    )
    return candidate.number.id if misread else name


def _require_unchanged(source: SourceFile) -> None:
    with storage_errors("read", source.path):
        if source.path.read_bytes() != _encoded(source.text):
            raise InputError(
                f"{source.shown_path} changed during the audit, so nothing was bound. Run it again."
            )


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _edited(text: str, edits: _Edits) -> str:
    pieces, at = [], 0
    for (start, end), replacement in sorted(edits.items()):
        if start >= at:
            pieces += [text[at:start], replacement]
            at = end
    return "".join([*pieces, text[at:]])
