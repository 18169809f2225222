"""Keys and attributes that look the same, or that a person would read otherwise than they are stored.

Stored keys are never rewritten, and some hold such characters. So a new key that looks like a stored one takes its
spelling, and whatever matches the keys of two tables can go on comparing bytes.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.arrays import from_numpy, from_texts
from evalledger.errors import LedgerError, notices, quoted
from evalledger.tables.canonical import LABEL_COLUMNS, CanonicalTable
from evalledger.tables.cells import NO_NUMBER, NO_SCORE, as_shown, invisible, texts_of
from evalledger.tables.conversion import NUMBER, number_texts
from evalledger.tables.evidence import Evidence
from evalledger.tables.keys import Coded, all_match, encode, matches, relabel
from evalledger_schemas.journal import EvidenceStored

_RECENT_TABLES, _RECENT_ROWS = 4, 100_000
_DIGITS = r"[0-9][0-9.,]*"
_MOST_CATEGORIES, _LONGEST_CATEGORY = 1000, 40
_CAUSES = {
    rf"[+-]?{_DIGITS}\p{{Zs}}*%": "is a percentage",
    r"[+-]?[0-9]{1,3}(?:[.,'\p{Zs}][0-9]{3})+(?:[.,][0-9]+)?|[+-]?[0-9]+,[0-9]+": (
        "has a separator that could mark decimals or thousands"
    ),
    rf"\({_DIGITS}\)|{_DIGITS}-": "has no leading minus sign",
    NO_SCORE: "is a value, and only an empty cell, NA or NaN is none",
}


def _shown(labels: pa.Array) -> pa.Array:
    """The same array if no label holds an invisible character."""
    affected = invisible(labels)
    if not affected.any():
        return labels
    mask = from_numpy(affected)
    texts = [as_shown(text) or None for text in labels.filter(mask).to_pylist()]
    return pc.replace_with_mask(labels, mask, texts_of(texts))


def respelt(keys: Coded) -> Coded:
    """The keys as they are shown."""
    shown = _shown(keys.labels)
    return keys if shown is keys.labels else relabel(keys.ranks, shown)


def _differing(labels: pa.Array) -> set[str]:
    """How the labels that hold invisible characters are shown."""
    affected = invisible(labels)
    return set(map(as_shown, labels.filter(from_numpy(affected)).to_pylist())) if affected.any() else set()


def _spellings(labels: pa.Array, keys: Collection[str]) -> dict[str, list[str]]:
    """The labels that are shown as each of `keys`."""
    found: dict[str, list[str]] = {}
    if keys:
        for label in labels.filter(pc.is_in(_shown(labels), from_texts(list(keys)))).to_pylist():
            found.setdefault(as_shown(label), []).append(label)
    return found


def _with_spellings(keys: Coded, chosen: dict[str, str]) -> Coded:
    if not chosen:
        return keys
    places = pc.index_in(_shown(keys.labels), from_texts(list(chosen)))
    spelt = from_texts(list(chosen.values())).take(places)
    return relabel(keys.ranks, pc.coalesce(spelt, keys.labels))


def _without_twins(cells: Coded) -> Coded:
    """Text that is no key keeps its characters, unless two of its values differ in nothing that shows."""
    if not (differing := _differing(cells.labels)):
        return cells
    twins = {key: key for key, spellings in _spellings(cells.labels, differing).items() if len(spellings) > 1}
    return _with_spellings(cells, twins)


@dataclass
class StoredKeys:
    """The keys in a ledger's tables."""

    list_tables: Callable[[], Iterable[EvidenceStored]] = tuple
    """Newest first. Most runs need only the first few."""
    read: Callable[[str], memoryview] | None = None
    roster: str | None = None
    """The digest of the table whose spelling comes before any other."""
    _known: dict[tuple[str, str], list[pa.Array]] = field(default_factory=dict, init=False)

    def _labels(self, digest: str, level: str) -> list[pa.Array]:
        """The table's distinct keys at that level, if it has it. Split runs ask again and again."""
        if (digest, level) not in self._known:
            self._known[digest, level] = []
            with suppress(LedgerError):  # A table that is lost is for `verify` to report.
                if self.read and level in (evidence := Evidence(self.read(digest))).levels:
                    self._known[digest, level] = [encode(evidence.column(level))[1].cast(pa.string())]
        return self._known[digest, level]

    def _consulted(self, level: str, unmet: set[str]) -> Iterator[pa.Array]:
        """The latest few tables, and earlier ones for as long as some key is not met."""
        tables = (stored.table for stored in self.list_tables() if level in stored.table.levels)
        for place, table in enumerate(tables):
            if not unmet and place >= _RECENT_TABLES:
                return
            if unmet or table.rows <= _RECENT_ROWS:
                for labels in self._labels(table.digest, level):
                    unmet = unmet - _spellings(labels, unmet).keys()
                    yield labels

    def spelt(self, level: str, keys: Coded) -> Coded:
        """The keys in the spelling of the roster, else of a stored table, else as they are shown."""
        differing = _differing(keys.labels)
        roster = self._labels(self.roster, level) if self.roster else []
        others = list(self._consulted(level, differing - {""}))
        differing = differing.union(*map(_differing, [*roster, *others]))
        if not differing:
            return keys
        given = _spellings(keys.labels, differing)
        chosen: dict[str, str] = {}
        for tables in (roster, others):
            stored = [_spellings(labels, given) for labels in tables]
            for key in given.keys() - chosen.keys():
                if spellings := [label for table in stored for label in table.get(key, ())]:
                    chosen[key] = next((label for label in spellings if label in given[key]), spellings[0])
        return _with_spellings(respelt(keys), chosen)

    def respell_ids(self, columns: dict[str, Any], levels: Sequence[str]) -> None:
        """Respell the keys that a tool wrote, unless two would become one: the tool says that they differ."""
        for level in levels:
            spelt = self.spelt(level, columns[level])
            if len(spelt.labels) == len(columns[level].labels):
                columns[level] = spelt

    def respell(self, columns: dict[str, Any], levels: Sequence[str]) -> None:
        """Respell the text columns of a table that is about to be stored."""
        for name, cells in columns.items():
            if isinstance(cells, Coded):
                columns[name] = self.spelt(name, cells) if name in levels else _without_twins(cells)


def _why_text(labels: pa.Array) -> str | None:
    """None for a column that is plainly text."""
    if not all_match(labels, rf"[\s\x{{2212}}]*(?:{'|'.join([NUMBER, *_CAUSES])})\s*"):
        return None
    texts = number_texts(labels)
    if all_match(texts, NO_SCORE):
        return None
    plain = matches(texts, f"{NUMBER}|{NO_NUMBER}")
    for pattern, cause in _CAUSES.items():
        if (odd := np.flatnonzero(matches(texts, pattern) & ~plain)).size:
            return f"{quoted(texts[int(odd[0])].as_py())} {cause}"
    return None


def _respelling(labels: pa.Array) -> str | None:
    """Two short values that differ only in letter case, letter width or a closing period."""
    if len(labels) > _MOST_CATEGORIES:
        return None
    twins = _alike(tuple(labels.to_pylist())) if labels.nbytes <= len(labels) * _LONGEST_CATEGORY else None
    return (
        twins
        and f"has both {quoted(twins[0])} and {quoted(twins[1])}. If they are one, respell it with --derive."
    )


@lru_cache(maxsize=16)  # Split runs mostly have the same values.
def _alike(texts: tuple[str, ...]) -> tuple[str, str] | None:
    seen: dict[str, str] = {}
    for text in texts:
        if (
            other := seen.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
        ) != text:
            return other, text
    return None


def _doubt(labels: pa.Array) -> str | None:
    if why := _why_text(labels):
        return f"is stored as text, since {why}. To filter it as a number, write plain numbers."
    bare = pc.utf8_trim_whitespace(labels)
    padded = pc.not_equal(labels, bare)
    if pc.any(padded).as_py() and len(twins := labels.filter(pc.and_(padded, pc.is_in(bare, labels)))):
        text = twins[0].as_py()
        return (
            f"has both {quoted(text)} and {quoted(text.strip())}. If they are one value, remove the spaces."
        )
    return _respelling(labels)


def warn_of_misleading_text(
    name: str, tables: Iterable[CanonicalTable], labels: Collection[str] = ()
) -> None:
    """Warn of text that looks like numbers, and of values that differ only slightly in spelling."""
    passed = {*labels, *LABEL_COLUMNS}
    for table in tables:
        for column, cells in table.columns.items():
            if column in passed or not isinstance(cells, Coded):
                continue
            if doubt := (_respelling if column in table.summary.levels else _doubt)(cells.labels):
                passed.add(column)
                notices.warning("%s: %s %s", name, column, doubt)
