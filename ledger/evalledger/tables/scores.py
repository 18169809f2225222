"""Metric columns as float64, and the reason for each score that is missing.

Nothing unreadable becomes a number.
"""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import Floats, Mask, from_texts, on_all_cores, to_numpy
from evalledger.errors import near_match, notices, quoted
from evalledger.store.credentials import clean_text
from evalledger.tables.cells import NO_REASON, NO_SCORE, Column, is_text, keep, simplified, texts_of
from evalledger.tables.conversion import BOOLEAN, NUMBER, coded_texts, number_texts
from evalledger.tables.evidence import SHARED, reason_column
from evalledger.tables.keys import Coded, all_match, matches, rank_type, relabel, without_unused
from evalledger.tables.source import Problems, SourceTable
from evalledger_schemas.rules import STAGES, UNEXPLAINED

Bounds = tuple[float, float] | None

_PERCENTAGE = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)[\s\p{Zs}]*%"
_WITH_COMMA = r"[+-]?[0-9][0-9.]*,[0-9][0-9.,]*(?:[eE][+-]?[0-9]+)?"
_FLAGS = {"true", "1", "1.0"}


def read_scores(name: str, column: Column, bounds: Bounds, problems: Problems) -> Floats:
    """Convert a column to floats, with NaN for no score. What is unreadable or out of range is a problem."""
    column = simplified(column)
    try:
        scores = _cast(column)
    except pa.ArrowInvalid:
        scores = _parse(name, column, problems)
    scores += 0.0  # -0 is 0
    infinite = np.isinf(scores)
    problems.add(
        np.flatnonzero(infinite),
        lambda row: f"{name} is infinite",
        "A score must be finite. Leave it empty, with its reason in a column 'missing'.",
    )
    if bounds:
        low, high = bounds
        problems.add(
            np.flatnonzero(((scores < low) | (scores > high)) & ~infinite),
            lambda row: f"{name} is {scores[row]}, outside the evaluator's range [{low:g}, {high:g}]",
            "Check the scale. If the value is a code for a failure, leave the score empty.",
        )
    return scores


def read_reasons(source: SourceTable, empty: Mapping[str, Mask], problems: Problems) -> dict[str, Coded]:
    """The reason columns to store, given where each metric has no score."""
    shared = _read(source, SHARED, problems)
    if shared:
        _refuse_scored(SHARED, shared, np.logical_or.reduce(list(empty.values())), problems)
    columns = {}
    for metric, unscored in empty.items():
        name = reason_column(metric)
        specific = _read(source, name, problems)
        if specific:
            _refuse_scored(name, specific, unscored, problems)
        given = [reasons for reasons in (shared, specific) if reasons]
        if given and (combined := _combine(unscored, given)):
            columns[name] = combined
    return columns


def _spellings(column: Column) -> Coded:
    codes, texts = coded_texts(column)
    return Coded(codes, number_texts(texts))


def looks_numeric(name: str, column: Column) -> bool:
    """Whether words are the exception, in number or in variety, so that they are errors and not a type."""
    column = simplified(column)
    if not is_text(column):
        return not np.isnan(_cast(column)).all()
    cells = _spellings(column)
    numeric = matches(cells.labels, f"{NUMBER}|{BOOLEAN}|{_PERCENTAGE}|{_WITH_COMMA}")
    if not numeric.any() or matches(cells.labels, "0[0-9]+").any():
        return False
    words = matches(cells.labels, "(?s).*") & ~numeric & ~matches(cells.labels, NO_SCORE)
    numbers = np.count_nonzero(cells.where(numeric))
    if words.sum() <= numeric.sum() or np.count_nonzero(cells.where(words)) <= numbers:
        return True
    notices.warning(
        "--metrics all leaves out %r, which is text with a number in %s of its rows. Name it if it is a score.",
        name,
        f"{numbers:,}",
    )
    return False


def _parse(name: str, column: Column, problems: Problems) -> Floats:
    cells = _spellings(column)
    texts = cells.labels
    if all_match(texts, f"{_PERCENTAGE}|{NO_SCORE}"):
        # Moving the decimal point in the text gives the very float that 0.73 would.
        texts = pc.replace_substring_regex(texts, r"[\s\p{Zs}]*%", "e-2")
    numeric, boolean = matches(texts, NUMBER), matches(texts, BOOLEAN)
    values = to_numpy(keep(texts, numeric).cast(pa.float64()), np.nan)
    values = np.where(boolean, matches(texts, "(?i:true)"), values)

    def refuse(chosen: Mask, fault: str, advice: str) -> None:
        rows = np.flatnonzero(cells.where(chosen))
        problems.add(rows, lambda row: f"{name} is {quoted(cells.label(row))}, {fault}", advice)

    percentage, comma = matches(texts, _PERCENTAGE), matches(texts, _WITH_COMMA)
    refuse(percentage, "a percentage among plain numbers", "Write the whole column on one scale.")
    refuse(
        comma,
        "where the comma could mark decimals or thousands",
        "Write numbers with a decimal point and no thousands separator.",
    )
    refuse(
        ~(numeric | boolean | percentage | comma | matches(texts, NO_SCORE)),
        "which is not a number",
        "Leave a missing score empty, with its reason in a column 'missing', or convert it with --derive.",
    )
    scores: Floats = np.append(values, np.nan)[cells.ranks]
    return scores


def _cast(column: Column) -> Floats:
    """Chunk by chunk, so that only one copy of a long column is made."""
    scores, chunks = np.empty(len(column)), getattr(column, "chunks", [column])
    starts = np.cumsum([0, *map(len, chunks)])

    def cast(place: int) -> None:
        chunk = chunks[place]
        if is_text(chunk):  # How pandas and R write a missing score need not cost a column the slow parser.
            lengths = to_numpy(pc.binary_length(chunk))
            absent = lengths == 0
            if (lengths == 2).any():
                absent |= to_numpy(pc.equal(chunk, from_texts(["NA"]).cast(chunk.type)[0]), False)
            chunk = keep(chunk, ~absent)
        scores[starts[place] : starts[place + 1]] = to_numpy(chunk.cast(pa.float64(), safe=False), np.nan)

    on_all_cores(cast, range(len(chunks)))
    return scores


def _in_full(text: str | None) -> str | None:
    """A misspelt stage is left as it is, to be refused."""
    text = (text or "").strip()
    if re.fullmatch(NO_REASON, text):
        return None
    if text.casefold() in _FLAGS:
        return UNEXPLAINED
    first, colon, reason = text.partition(":")
    stage = first.strip().casefold()
    if stage in STAGES:
        return f"{stage}:{reason.strip() or 'unexplained'}"
    return text if colon and near_match(stage, STAGES) else f"measurement:{text}"


def spelt_out(column: Column) -> Coded:
    """Each cell as STAGE:reason. A reason is often an error message, so it loses its credentials."""
    codes, texts = coded_texts(column)
    given = texts.to_pylist()
    cleaned = [text and clean_text(text) for text in given]
    if cleaned != given:
        notices.warning("Credentials were removed from the reasons for missing rows.")
    return relabel(codes, texts_of([_in_full(text) for text in cleaned]))


def _read(source: SourceTable, name: str, problems: Problems) -> Coded | None:
    if name not in source.columns:
        return None
    reasons = spelt_out(source.table[name])
    problems.add(
        np.flatnonzero(reasons.where(~matches(reasons.labels, f"(?s)(?:{'|'.join(STAGES)}):.*"))),
        lambda row: f"{name} is {quoted(reasons.label(row))}, whose stage is unknown",
        f"Write STAGE:reason, with one of the stages {', '.join(STAGES)}.",
    )
    return reasons


def ineligible_rows(reasons: Coded) -> Mask:
    """Which rows are set aside by their reason."""
    return reasons.where(matches(reasons.labels, "(?s)eligibility:.*"))


def _refuse_scored(name: str, reasons: Coded, empty: Mask, problems: Problems) -> None:
    problems.add(
        np.flatnonzero((reasons.ranks >= 0) & ~empty & ~ineligible_rows(reasons)),
        lambda row: f"{name} is {quoted(reasons.label(row))}, yet the row has its score",
        "Empty the score if it is a placeholder, or the reason if it is real. "
        "To set a scored row aside, write eligibility:REASON.",
    )


def _combine(empty: Mask, given: list[Coded]) -> Coded | None:
    """Later columns win. None if they say no more than the empty scores do."""
    narrow = rank_type(1 + sum(len(reasons.labels) for reasons in given))
    codes, texts = np.where(empty, narrow.type(0), narrow.type(-1)), from_texts([UNEXPLAINED])
    ineligible = np.zeros(len(empty), np.bool_)
    for reasons in given:
        aside = ineligible_rows(reasons)
        applies = aside | ((reasons.ranks >= 0) & empty & ~ineligible)
        codes[applies] = reasons.ranks[applies].astype(narrow) + len(texts)
        texts = pa.concat_arrays([texts, reasons.labels])
        ineligible |= aside
    combined = relabel(*without_unused(codes, texts))
    return None if matches(combined.labels, UNEXPLAINED).all() else combined
