"""`audit --bind` and `--update`: edits to a paper's files that change no other byte."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from evalledger.errors import InputError, notices
from evalledger.store import Draft, Store, Stored
from evalledger.store.files import save, storage_errors
from evalledger.trust.manuscripts.checks import PaperReview, Review
from evalledger.trust.manuscripts.claims import ValueOf
from evalledger.trust.manuscripts.figures import Occurrence, SourceFile
from evalledger.trust.manuscripts.macros import (
    EVLIS_DEFINITION,
    QUANTITIES,
    SPREADS,
    bound,
    cited_value,
    factors,
    nearest_factor,
    quantity_in,
    shows,
)
from evalledger.trust.manuscripts.matching import Trace
from evalledger.trust.manuscripts.wording import Span
from evalledger.views.wording import rounded
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord

_DIGITS = re.compile(r"(?:[0-9]|(?:[.,\u2009\u202f]|\{,\}|\\,)(?=[0-9]))+")
_NUMBER_ID = re.compile(r"evl:number:[0-9a-f]{32}")
_SEPARATOR = re.compile(r"[,\u2009\u202f]|\{,\}|\\,")


@dataclass(frozen=True)
class _Edit:
    source: SourceFile
    span: Span
    text: str


def bind(review: Review, store: Store) -> dict[str, list[str]]:
    """Bind each figure that the audit matched. Returns the place of each binding, and its number, in step.

    A number that nobody named is recorded without a name, and bound by its id.
    """
    edits: dict[_Edit, Trace] = {}
    for paper in review.papers:
        before = len(edits)
        for shown, trace in paper.bindable(review.catalog).items():
            if shown.slot:
                typed, name = shown.source.text[slice(*shown.slot)], _binding_name(trace, shown.source, paper)
                edits[
                    _Edit(shown.source, shown.slot, bound(shown.source.language, typed, name, trace.quantity))
                ] = trace
        sources = paper.paper.sources
        defined = paper.paper.macro_files or any("\\evlis" in source.text for source in sources)
        if len(edits) > before and paper.paper.complete and not defined:
            notices.warning(
                f"{sources[0].shown_path} now needs \\evlis. Load the file that `evl export tex` writes, "
                f"or put {EVLIS_DEFINITION} in the preamble."
            )
    files = _edited(list(edits))
    _record(review, {trace.number.id for trace in edits.values()}, store)
    _write(files)
    ordered = sorted(edits.items(), key=lambda pair: (pair[0].source.shown_path, pair[0].span))
    return {
        "bound": [edit.source.where(edit.span[0]) for edit, _ in ordered],
        "bound_to": [str(trace) for _, trace in ordered],
    }


def _record(review: Review, cited: set[str], store: Store) -> None:
    """Record those of the numbers that the audit only assumed."""
    new = [found for number_id, found in review.candidates.unrecorded.items() if number_id in cited]

    def prepare(draft: Draft) -> None:
        for found in new:
            found.add_to(draft, supersede=False)

    if new:
        store.commit("audit", prepare)


def _binding_name(trace: Trace, source: SourceFile, paper: PaperReview) -> str:
    """The number's name, or its id where it has none or the name would be misread in this file."""
    name = trace.number.record.name
    misread = (
        not name
        or paper.citations.number(name) != trace.number
        or (source.language == "markdown" and re.search(r"--|[|<>`$]", name))
        or (not name.isascii() and re.search("[\udc80-\udcff]", source.text))
    )
    return trace.number.id if misread else str(name)


def update(review: Review, value_of: ValueOf, store: Store) -> str:
    """Rewrite each bound figure that is no longer its number, with the digits that it has. Returns the diff.

    A nameless number has no name to follow, so its binding follows the name of its run.
    """
    edits: list[_Edit] = []
    moved: set[str] = set()
    holders: dict[str | None, list[Stored[NumberRecord]]] = {}
    for stored in review.catalog.every(NumberRecord):
        holders.setdefault(stored.record.name, []).append(stored)
    for paper in review.papers:
        printed = {binding.name for binding in paper.paper.bindings if binding.typed is None}
        successors = {
            number.id: successor
            for binding, number in paper.citations.known()
            if binding.name == number.id and number.id not in printed
            if (successor := review.candidates.successor(number))
        }
        moved |= {successor.id for successor in successors.values()}
        edits += [
            _Edit(source, cited.span(), successors[cited[0]].id)
            for source in paper.paper.sources
            if successors and source not in paper.paper.macro_files
            for cited in _NUMBER_ID.finditer(source.text)
            if cited[0] in successors
        ]
        edits += [
            edit
            for shown, trace in paper.traces.items()
            if shown.binding and shown.binding.typed is not None
            if (number := value_of(successors.get(shown.binding.name, trace.number)))
            for earlier in [holders.get(trace.number.record.name or "", [trace.number])]
            if (edit := _updated(shown, number, (review.catalog.result(found.id) for found in earlier)))
        ]
    files = _edited(edits)
    _record(review, moved, store)
    _write(files)
    diffs = (
        difflib.unified_diff(
            source.text.splitlines(),
            text.splitlines(),
            source.shown_path,
            source.shown_path,
            n=0,
            lineterm="",
        )
        for source, text in files.items()
    )
    return _encoded("\n".join(line for diff in diffs for line in diff)).decode(errors="replace")


def _updated(shown: Occurrence, number: Number, earlier: Iterable[Number]) -> _Edit | None:
    """None if the figure is right, or if more than its digits and a plain sign would have to change."""
    figure, binding = shown.figure, shown.binding
    if not binding or not figure.printed or figure.relation or figure not in binding.figures[:2]:
        return None
    quantity, first = quantity_in(binding.options), binding.figures[0]
    if (value := cited_value(number, binding.options)) is None or not first.printed:
        return None
    # The scale at which the figure was right is its scale, however far the number has moved.
    typed_at = {
        factor
        for found in earlier
        if (was := cited_value(found, binding.options))
        for factor in factors(quantity)
        if shows(first, quantity, was, factor)
    }
    scales = tuple(typed_at) if len(typed_at) == 1 else factors(quantity)
    scales = scales if figure is first else (nearest_factor(first, value, scales),)
    values = [value]
    if figure is not first:
        values = [spread for name in SPREADS if figure.centre and (spread := QUANTITIES[name](number))]
    if not values or any(shows(figure, quantity, found, factor) for found in values for factor in scales):
        return None
    factor = (
        100
        if figure.printed.percent and 100 in scales and abs(value) <= 1
        else nearest_factor(figure, value, scales)
    )
    return _respelt(
        shown, factor * min(values, key=lambda found: abs(found * factor - shown.value)), quantity
    )


def _respelt(shown: Occurrence, value: float, quantity: str) -> _Edit | None:
    """The edit that puts a value in a figure's place, with its decimals, separators and power of ten."""
    text, figure = shown.source.text, shown.figure
    plain = re.sub(r"[^0-9.]", "", shown.surroundings.text[slice(*figure.digits)])
    typed = [
        match
        for match in _DIGITS.finditer(text, *shown.digits)
        if re.sub(r"\D", "", match[0]) == plain.replace(".", "")
    ]
    if not typed or not figure.printed or figure.text.startswith(("(", "10^")):
        return None
    decimals = len(plain.partition(".")[2])
    power = figure.printed.last_digit * 10**decimals
    new = rounded(float(Fraction(repr(value)) / power), decimals)
    if quantity == "p" and not float(new):
        return None
    (start, end), whole, _, fraction = typed[0].span(), *new.lstrip("-").partition(".")
    separator = _SEPARATOR.search(typed[0][0])
    point = separator[0] if separator and decimals and "." not in typed[0][0] else "."
    if separator and point == ".":
        whole = f"{int(whole):,}".replace(",", separator[0])
    digits = ("" if whole == "0" and plain.startswith(".") else whole) + point * bool(fraction) + fraction
    negative = new.startswith("-")
    if negative != (shown.value < 0):
        signed = figure.span[0] < figure.digits[0]
        if signed and (text[start - 1] not in "+-−" or text[start - 2] == "-"):
            return None
        start, digits = start - signed, "-" * negative + digits
    return _Edit(shown.source, (start, end), digits)


def _edited(edits: list[_Edit]) -> dict[SourceFile, str]:
    """The new text of each file. None may have changed since it was read."""
    by_file: dict[Path, list[_Edit]] = {}
    for edit in sorted(edits, key=lambda edit: edit.span):
        by_file.setdefault(edit.source.path.resolve(), []).append(edit)
    files = {}
    for changes in by_file.values():
        source, pieces, at = changes[0].source, [], 0
        with storage_errors("read", source.path):
            if source.path.read_bytes() != _encoded(source.text):
                raise InputError(
                    f"{source.shown_path} changed during the audit, so nothing was written. Run it again."
                )
        for edit in changes:
            if edit.span[0] >= at:
                pieces += [source.text[at : edit.span[0]], edit.text]
                at = edit.span[1]
        files[source] = "".join([*pieces, source.text[at:]])
    return files


def _write(files: dict[SourceFile, str]) -> None:
    for source, text in files.items():
        save(source.path, _encoded(text))


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
