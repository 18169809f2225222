"""Keys, attributes and labels, whose canonical form follows from all the values of their column.

Only an empty cell is no answer: `None` and `NA` may well be answers.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import Floats, from_numpy, single, to_numpy, valid
from evalledger.errors import notices, quoted, suggestion
from evalledger.tables.cells import (
    LARGEST_WHOLE_FLOAT,
    NO_NUMBER,
    NO_TEXT,
    Column,
    as_text,
    composed,
    is_text,
    keep,
    simplified,
    texts_of,
    trimmed,
)
from evalledger.tables.digest import Cells
from evalledger.tables.keys import (
    INTEGER,
    Coded,
    Ranks,
    all_match,
    are_integers,
    encode,
    matches,
    rank_type,
    relabel,
)
from evalledger.tables.source import Problems

BOOLEAN = r"(?i:true|false)"
NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|(?i:inf|infinity))"
_SAMPLE = 2048
_WIDENED = re.compile(rf"(?:{INTEGER})\.0")


def _whole(values: Floats) -> bool:
    """Whether all but NaN are integers that a float holds exactly."""
    return not any(
        ((np.abs(part) > LARGEST_WHOLE_FLOAT) | (np.floor(part) < part)).any()
        for part in (values[:32], values)
    )


def _numbers(values: Floats) -> pa.Array:
    present = ~np.isnan(values)
    if present.any() and _whole(values):
        return from_numpy(np.where(present, values, 0).astype(np.int64), present)
    return from_numpy(values + 0.0, present)


def _integer_keys(column: Column) -> Coded | None:
    """Rank integers that lie close together by counting, with no hashing or sorting."""
    if column.null_count or not len(column) or column.type == pa.uint64():
        return None
    values = to_numpy(column)
    low, high = int(values.min()), int(values.max())
    if high - low > 4 * len(values):
        return None
    # In the values' own width, where a difference that overflows is right once it is read as unsigned.
    offsets = (values - values.dtype.type(low)).view(f"u{values.itemsize}") if low else values
    used = np.zeros(high - low + 1, np.bool_)
    used[offsets] = True
    labels = from_numpy(np.flatnonzero(used) + low).cast(pa.string())
    narrow = rank_type(len(labels))
    ranks = offsets.astype(narrow) if used.all() else (np.cumsum(used) - 1).astype(narrow)[offsets]
    return Coded(ranks, labels)


def _as_integers(texts: pa.Array) -> pa.Array | None:
    """The texts as int64, if each is spelt just as its integer is."""
    with suppress(pa.ArrowInvalid):
        if texts.null_count < len(texts) and are_integers(texts):
            return texts.cast(pa.int64())
    return None


def _rarely_repeats(column: Column) -> bool:
    if len(column) < 4 * _SAMPLE or column.null_count:
        return False
    if len(column[:_SAMPLE].unique()) < _SAMPLE:  # Taking cells from all over would join the chunks.
        return False
    sample = np.union1d(np.arange(_SAMPLE), np.arange(0, len(column), len(column) // _SAMPLE))
    return len(column.take(from_numpy(sample)).unique()) == len(sample)


def coded_texts(column: Column) -> tuple[Ranks, pa.Array]:
    """The column's values as text, and each row's place among them, so that a value is converted once.

    The texts may still repeat: looking for repeats in a column of ids costs more than it saves.
    """
    if not (pa.types.is_dictionary(column.type) and is_text(pa.nulls(0, column.type.value_type))):
        column = simplified(column)
    if is_text(column) and _rarely_repeats(column):
        codes, values = np.arange(len(column), dtype=rank_type(len(column))), column
    else:
        codes, values = encode(column)
    return codes, composed(single(as_text(values)))


def read_keys(column: Column) -> Coded:
    """Convert a column to keys: text as it was spelt, but for outer spaces and the `.0` that pandas adds."""
    if pa.types.is_floating(column.type):
        column = _numbers(to_numpy(simplified(column), np.nan))
    if pa.types.is_integer(column.type) and (counted := _integer_keys(column)):
        return counted
    codes, spelt = coded_texts(column)
    if (integers := _as_integers(spelt)) is not None and (counted := _integer_keys(integers)):
        return Coded(np.append(counted.ranks, np.int8(-1))[codes], counted.labels)
    texts = trimmed(spelt)
    if not are_integers(texts) and all_match(texts, rf"(?:{INTEGER})(?:\.0)?|{NO_NUMBER}"):
        numbered = matches(texts, r".*[0-9]")
        if numbered.any():
            texts = keep(pc.replace_substring(texts, ".0", ""), numbered)
    return relabel(codes, texts)


def number_texts(texts: pa.Array) -> pa.Array:
    """Texts as they are matched against `NUMBER`."""
    return pc.replace_substring(pc.utf8_trim_whitespace(texts), "\N{MINUS SIGN}", "-")


def _rounds_an_integer(texts: pa.Array) -> bool:
    """Whether floats would change a long integer, which is usually an id."""
    long = texts.filter(from_numpy(matches(texts, r"[+-]?[0-9]{16,}(?:\.0*)?")))
    return any(Decimal(text) != Decimal(float(text)) for text in long.to_pylist())


def _typed(texts: pa.Array, absent: str) -> pa.Array | None:
    """The texts as booleans, integers or floats, if they all are."""
    if (integers := _as_integers(texts)) is not None:
        return integers
    texts = number_texts(texts)
    if not all_match(texts, f"{NUMBER}|{BOOLEAN}|{absent}"):
        return None
    texts = keep(texts, ~matches(texts, absent))
    if texts.null_count == len(texts):
        return None
    if all_match(texts, BOOLEAN):
        return from_numpy(matches(texts, "(?i:true)"), valid(texts))
    if matches(texts, rf"[+-]?0[0-9].*|{BOOLEAN}").any():
        return None
    if all_match(texts, r"[+-]?[0-9]+"):
        try:
            return pc.utf8_ltrim(texts, "+").cast(pa.int64())
        except pa.ArrowInvalid:
            return None  # A float would round such long integers, which are usually ids.
    values = to_numpy(texts.cast(pa.float64()), np.nan)
    if (np.abs(values) >= LARGEST_WHOLE_FLOAT).any() and _rounds_an_integer(texts):
        return None
    return _numbers(values)


def read_attribute(column: Column, absent: str = NO_NUMBER) -> Cells:
    """Convert a column to booleans, else integers, else floats, else text. One with no value is float."""
    if not pa.types.is_dictionary(column.type):
        column = simplified(column)
    if column.null_count < len(column):
        if pa.types.is_boolean(column.type):
            return single(column)
        if pa.types.is_floating(column.type):
            return _numbers(to_numpy(column, np.nan))
        if pa.types.is_integer(column.type) and column.type != pa.uint64():
            return single(column.cast(pa.int64()))
    codes, texts = coded_texts(column)
    if (values := _typed(texts, absent)) is not None:
        return Coded(codes, texts).spread(values)
    if all_match(texts, rf"\s*{absent}\s*"):
        return pa.nulls(len(column), pa.float64())
    texts = keep(texts, ~matches(texts, rf"\s*|{NO_TEXT}"))
    return relabel(codes, texts)


def as_arrow(cells: Cells) -> pa.Array:
    """A canonical column as a plain Arrow array."""
    return cells.spread(cells.labels) if isinstance(cells, Coded) else cells


def _respelt(answer: str | None, offered: Sequence[str]) -> str | None:
    """pandas writes 3 as 3.0 in a column with a gap, which must not read as a disagreement."""
    widened = answer and answer not in offered and _WIDENED.fullmatch(answer)
    return answer.removesuffix(".0") if answer and widened else answer


def read_answers(name: str, column: Column, offered: Sequence[str], problems: Problems) -> Coded:
    """Convert a column of categorical responses. Any answer is taken if none is `offered`."""
    codes, texts = coded_texts(column)
    answers = relabel(codes, texts_of([_respelt(text, offered) for text in trimmed(texts).to_pylist()]))
    if offered:
        unknown = np.array([text not in offered for text in answers.labels.to_pylist()], np.bool_)
        rows = np.flatnonzero(answers.where(unknown))
        problems.add(
            rows,
            lambda row: (
                f"{name} is {quoted(answers.label(row))}, which the evaluator's protocol does not offer. "
                f"{suggestion(answers.label(row) or '', offered)}"
            ),
            "Correct the answer, or leave the cell empty if there was none. Other labels are another protocol.",
        )
    else:
        _warn_of_respellings(name, answers.labels.to_pylist())
    return answers


def _warn_of_respellings(name: str, answers: Sequence[str]) -> None:
    spellings: dict[str, str] = {}
    for answer in answers:
        if (other := spellings.setdefault(answer.casefold(), answer)) != answer:
            notices.warning(
                f"{name} has both {quoted(other)} and {quoted(answer)}, which count as different answers. "
                "If they are one, respell them with --derive and lower()."
            )
            return
