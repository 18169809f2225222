"""Cells of any Python or Arrow type as booleans, numbers, text or no value, whatever format held them.

A word counts only where it cannot be a value: `NA` may be a country.
"""

import datetime
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalledger.arrays import Mask, from_numpy, from_texts, single, to_numpy, valid

Column: TypeAlias = pa.Array | pa.ChunkedArray
LARGEST_WHOLE_FLOAT = 2**53
_NONE = type(None)
_UNSEEN = "\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
_JOINERS = "\u200c\u200d"
_SPACES = "\xa0\u2000-\u200a\u202f\u205f"
# Between two letters of Persian or Hindi, or two emoji, a joiner changes what is shown.
_INVISIBLE = re.compile(f"[{_UNSEEN}]|(?<![^\0-\x7f])[{_JOINERS}]+|[{_JOINERS}]+(?![^\0-\x7f])")
NO_TEXT = r"(?:|NaN|nan)"
NO_NUMBER = rf"(?:{NO_TEXT}|NA|-nan)"
"""In a key or attribute whose other values are numbers. There `none` or `N/A` may be a setting."""
NO_SCORE = r"(?i:|na|n/a|#n/a|<na>|[+-]?nan|null|none)"
NO_REASON = rf"(?i:{NO_SCORE}|false|0|0\.0)"


def is_text(column: Column) -> bool:
    """Whether a column holds plain strings."""
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def keep(values: pa.Array, kept: Mask) -> pa.Array:
    """The values, with NULL wherever `kept` is false."""
    if kept.all():
        return values
    if is_text(values) and not values.offset:  # The texts need not be copied.
        present = from_numpy(kept & valid(values)).buffers()[1]
        return pa.Array.from_buffers(values.type, len(values), [present, *values.buffers()[1:]])
    return values.take(from_numpy(np.arange(len(values)), kept))


def as_array(value: Any) -> NDArray[Any]:
    """Convert to NumPy a PyTorch tensor on any device, or whatever else NumPy takes."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype).endswith("bfloat16") else value).numpy()
    return np.asarray(value)


def plain(value: Any) -> Any:
    """A NumPy or PyTorch value as Python's own. Narrow floats widen through their shortest decimal."""
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):  # pandas' and NumPy's kinds of None
        return None
    if hasattr(value, "detach") or (hasattr(value, "__array__") and not isinstance(value, np.generic)):
        array = as_array(value)
        return plain(array[()]) if array.ndim == 0 else [plain(member) for member in array]
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    return value.item() if isinstance(value, np.generic) else value


def _json_ready(value: Any) -> Any:
    """Typed formats fill absent members with null and widen whole numbers, so neither may count."""
    value = plain(value)
    if isinstance(value, Mapping):
        members = ((str(key), _json_ready(member)) for key, member in value.items())
        return {key: member for key, member in members if member is not None}
    if isinstance(value, list | tuple):
        return [_json_ready(member) for member in value]
    if isinstance(value, float):
        whole = value.is_integer() and abs(value) <= LARGEST_WHOLE_FLOAT
        return None if math.isnan(value) else int(value) if whole else value
    return value


def cell_text(value: Any) -> str | None:
    """A Python value as the text of a cell, or None if it is no value."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return None if math.isnan(value) else repr(value)
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(_json_ready(value), sort_keys=True, ensure_ascii=False, default=cell_text)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    if isinstance(value, datetime.datetime) and not value.tzinfo and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _present(values: Sequence[Any]) -> Mask:
    return np.array([value is not None for value in values], np.bool_)


def texts_of(values: Sequence[Any]) -> pa.Array:
    """Python values as a column of text."""
    texts = [cell_text(value) for value in values]
    return keep(from_texts([text or "" for text in texts]), _present(texts))


def from_values(values: Sequence[Any]) -> pa.Array:
    """Python values as one array. Values of several types become text, which loses nothing."""
    kinds = set(map(type, values))
    if not kinds <= {_NONE, bool, int, float, str}:
        values = [plain(value) for value in values]
        kinds = set(map(type, values))
    if kinds == {str}:
        return from_texts(values)
    found = kinds - {_NONE}
    if not found:
        return pa.nulls(len(values))
    if found in ({bool}, {int}, {float}):
        present = _present(values) if _NONE in kinds else None
        filled = values if present is None else [0 if value is None else value for value in values]
        try:
            return from_numpy(np.array(filled, found.pop()), present)
        except OverflowError:
            return texts_of(values)
    if found <= {list, dict}:
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError):
            return texts_of(values)
    return texts_of(values)


def _widened(column: Column) -> Column:
    if pa.types.is_float16(column.type):
        return from_numpy(to_numpy(column).astype(str).astype(np.float64), valid(column))
    return column.cast(pa.string()).cast(pa.float64())


def simplified(column: Column) -> Column:
    """The column as booleans, integers, float64 or text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        array = single(column)
        return simplified(array.dictionary).take(array.indices)
    if is_text(column) or pa.types.is_boolean(kind) or pa.types.is_integer(kind) or kind == pa.float64():
        return column
    if pa.types.is_floating(kind):
        return _widened(column)
    if pa.types.is_null(kind) or pa.types.is_string_view(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.large_string())
    return texts_of(column.to_pylist())


def as_text(column: Column) -> Column:
    """A column of any type as text."""
    column = simplified(column)
    if pa.types.is_floating(column.type):
        return texts_of(column.to_pylist())
    return column if is_text(column) else column.cast(pa.string())


def trimmed(texts: pa.Array) -> pa.Array:
    """The texts without outer white space, and NULL where nothing else is left."""
    import pyarrow.compute as pc

    texts = pc.utf8_trim_whitespace(texts)
    return keep(texts, to_numpy(pc.binary_length(texts)) > 0)


def as_shown(text: str) -> str:
    """The text without invisible characters or outer spaces, and with no-break spaces as plain ones."""
    if text.isascii():
        return text.strip()
    return unicodedata.normalize("NFC", re.sub(f"[{_SPACES}]", " ", _INVISIBLE.sub("", text)).strip())


def invisible(texts: pa.Array) -> Mask:
    """Which texts hold a character that `as_shown` may change, other than an outer space."""
    import pyarrow.compute as pc

    if not len(texts) or np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) < 128:
        return np.zeros(len(texts), np.bool_)
    return to_numpy(pc.match_substring_regex(texts, f"[{_UNSEEN}{_JOINERS}{_SPACES}]"), False)


def composed(texts: pa.Array) -> pa.Array:
    """The texts in Unicode's NFC, since macOS writes the accents of file names apart from their letters."""
    import pyarrow.compute as pc

    if to_numpy(pc.string_is_ascii(texts), True).all():
        return texts
    return texts_of([text and unicodedata.normalize("NFC", text) for text in texts.to_pylist()])


class ExpressionInputs(Protocol):
    """What an expression reads."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def null_tested(self) -> frozenset[str]: ...


def rows_with_inputs(
    expressions: Iterable[ExpressionInputs], column: Callable[[str], Column], rows: int
) -> Mask:
    """The rows for which expressions may give a value.

    SQL lets CASE and least() turn NULL into a number, which would hide the loss. So an empty input gives no
    value, unless the expression itself says what NULL means there.
    """
    usable = np.ones(rows, np.bool_)
    for name in {
        name
        for expression in expressions
        for name in expression.columns
        if name not in expression.null_tested
    }:
        usable &= valid(column(name))
    return usable
