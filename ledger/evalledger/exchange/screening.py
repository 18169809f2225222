"""The one check on exports: no credential and no path of the author's machine goes out.

Either is cut from text that only describes. Where an id covers it, or it names a result, the export is refused.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

from evalledger.documents import refuse
from evalledger.errors import notices
from evalledger.identity import defining_fields
from evalledger.store import Catalog, Store, Stored
from evalledger.store.credentials import SUSPECT, clean_arguments, mask_text, texts_in
from evalledger.trust.descriptions import Description
from evalledger_schemas.base import Model, Record
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import Release

T = TypeVar("T")

# A word with a slash in it continues a path that has a space.
_REST = r"""[^\s"',;)]*(?: [^\s"',;)\\/:]+[\\/][^\s"',;)]*)*"""
_ROOTED = r"""(?:/[A-Za-z_.][\w.@+-]*/[\w.]|~/|[C-Zc-z]:(?:/|\\{1,4})[\w.]|\\\\[\w.-]+\\\w|file:/)"""
_AFTER = r"""[\s"'`=(\[,;]"""
# Some tools name a folder or a model after a path, with two underscores for each slash.
_HOME = r"""(?:(?:\\?/|%2F)(?:home\d?|Users|root)(?:\\?/|%2F)|[A-Za-z]:\\{1,4}[Uu]sers\\|file:/|__(?:home|Users)__)"""
_MOUNTED_HOME = r"(?:/[\w.-]+){1,3}/(?:home\d?|Users)/"
_BEFORE_HOME = r"[^A-Za-z0-9_.~%-]"
# The route of a web API, or a name in Freebase, ConceptNet, Places or Reddit.
_NO_FILE = r"/(?:v[0-9]\w*|api|openai|chat|[acmr])/"
_IN_PROSE = re.compile(
    rf"(?:(?:^|(?<={_AFTER})|(?<=[^\W\d]{{2}}:))(?:(?!{_NO_FILE}){_ROOTED}|{_MOUNTED_HOME})"
    rf"|(?:^|(?<={_BEFORE_HOME})|(?<=\\[nt])|(?<=\[[0-9]m)|(?<=[\[;][0-9]{{2}}m)){_HOME}){_REST}"
)
# Prompts and answers often speak of files, so inside a cell only a home folder counts.
_IN_CELL = rf"^{_ROOTED}|(?:^|{_BEFORE_HOME}|\\[nt]|[0-9]m){_HOME}|{_AFTER}{_MOUNTED_HOME}"
_REMOVED = "[local path]"
_OF_FIGURES = "0123456789.,%+-"
"""Text of these alone, as most cells of a page are, holds nothing private."""


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of nested data with every text changed."""
    if isinstance(value, str):
        return change(value) if value.strip(_OF_FIGURES) else value
    if isinstance(value, dict):
        table: dict[Any, Any] = {}
        for place, (given, member) in enumerate(value.items(), 1):
            key = _changed(given, change)  # Two reasons may differ only in what is cut, and both counts stay.
            table[f"{key} ({place})" if key in table else key] = _changed(member, change)
        return table
    if isinstance(value, list | tuple):
        members = [_changed(member, change) for member in value]
        return members if isinstance(value, list) else tuple(members)
    if isinstance(value, Model):
        return value.model_copy(update=_changed(dict(iter(value)), change))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(
            value, **{field.name: _changed(getattr(value, field.name), change) for field in fields(value)}
        )
    return value


def _with_arguments_cleaned(value: Any) -> Any:
    """A credential in a list of arguments is known only by the member before it."""
    if isinstance(value, dict):
        return {key: _with_arguments_cleaned(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_with_arguments_cleaned, clean_arguments(value)))
    return value


def _without_paths(text: str) -> str:
    return _IN_PROSE.sub(_REMOVED, text)


def public(value: T) -> T:
    """Nested data, such as a description, without its credentials and local paths."""
    cut: T = _changed(_with_arguments_cleaned(value), lambda text: _without_paths(mask_text(text)))
    return cut


def public_description(catalog: Catalog, stored: Stored[Record]) -> Description:
    """A record and its description, both without credentials and local paths."""
    about = Description.of(catalog, stored).about
    return Description(Stored(stored.id, public(stored.record)), public(about))


def without_secrets(value: T) -> T:
    """Nested data without its credentials, for a page that stays with its author."""
    cut: T = _changed(value, cache(mask_text))
    return cut


class Screen:
    """Checks one export. `cut` is for what it shows, and `refuse` for what it must copy exactly."""

    def __init__(self, catalog: Catalog, form: str, *, allow_paths: bool = False) -> None:
        self._catalog, self._form, self._allow_paths = catalog, form, allow_paths
        self._warned = False

    def _cut(self, text: str) -> str:
        return mask_text(text) if self._allow_paths else _without_paths(mask_text(text))

    def _problem(self, value: Any, where: str) -> Iterator[str]:
        """What is private in a value. It quotes a path, so that its author can find it, and never a credential."""
        texts = [*texts_in(value)]
        cleaned = [mask_text(text) for text in texts_in(_with_arguments_cleaned(value))]
        if changed := [after for before, after in zip(texts, cleaned, strict=True) if before != after]:
            rest = max(changed, key=len)
            yield (
                f"{mask_text(where)} holds a credential, in what is otherwise {rest!r:.100}. "
                "Revoke it, and record this again without."
            )
        elif paths := [text for text in texts if self._cut(text) != text]:
            yield (
                f"{mask_text(where)} has a local path: {paths[0]!r:.100}. "
                "Record or import it again without, or give --allow-paths."
            )

    @cached_property
    def _private_names(self) -> dict[str, str]:
        """Each name or label that would be cut, with what it names."""
        names = {}
        for record in (stored.record for stored in self._catalog.every(Record)):
            names[record.name or ""] = f"the name of a {record.kind}"
            if isinstance(record, Release):
                names |= dict.fromkeys(record.numbers, "the label of a number")
        return {name: where for name, where in names.items() if self._cut(name) != name}

    def cut(self, shown: T) -> T:
        """Nested data that is fit to publish. A name is refused, since results would be left with none."""
        changes: dict[str, str] = {}

        def change(text: str) -> str:
            if text not in changes:
                changes[text] = self._cut(text)
            return changes[text]

        kept: T = _changed(shown, change)
        if private := "\0".join(text for text, after in changes.items() if text != after):
            names = ((name, where) for name, where in self._private_names.items() if name in private)
            self.refuse(problem for name, where in names for problem in self._problem(name, where))
            if not self._warned:
                notices.warning(
                    "Local paths or credentials were cut from the export. The ledger still has them."
                )
            self._warned = True
        return kept

    def in_records(self, records: Iterable[Stored[Record]]) -> Iterator[str]:
        """A problem for each defining field that holds a credential or a local path."""
        for stored in records:
            for field, value in defining_fields(stored.record).items():
                yield from self._problem(value, f"`{field}` of the {stored.record.kind} {stored.label!r}")

    def in_result(self, result: Number) -> Iterator[str]:
        """The problems of a number's result.

        An error message that was recorded as a reason is repeated in the number's coverage.
        """
        yield from self._problem(result.coverage.missing, f"a reason for missing rows of {result.run!r}")
        rest = result.model_dump(exclude={"coverage", "name", "run"})
        yield from self._problem(rest, f"the result of {result.name or result.id!r}")

    def in_columns(self, digest: str, holder: Stored[Record]) -> Iterator[str]:
        """The problems of a table's column names."""
        columns = dict.fromkeys(self._catalog.table(digest).columns)
        return self._problem(columns, f"a column name of the {holder.record.kind} {holder.label!r}")

    def in_table(self, store: Store, digest: str, holder: Stored[Record]) -> Iterator[str]:
        """The problems of a table's column names and text cells."""
        yield from self.in_columns(digest, holder)
        for column, cells in text_columns(store, digest):
            yield from self.in_cells(cells, column, holder)

    def in_cells(self, cells: Any, column: str, holder: Stored[Record]) -> Iterator[str]:
        """The first problem among the cells of one column."""
        import pyarrow.compute as pc

        where, texts = (
            f"the column {column!r} of the {holder.record.kind} {holder.label!r}",
            texts_among(cells),
        )
        texts = texts.filter(
            pc.invert(pc.ascii_is_decimal(texts))
        )  # A million numbered keys need no pattern.
        suspects = (text.as_py() for text in matching_cells(texts, SUSPECT))
        found = next((text for text in suspects if mask_text(text) != text), None)
        if not found and not self._allow_paths:
            rooted = (text.as_py() for text in matching_cells(texts, _IN_CELL))
            found = next(filter(_IN_PROSE.search, rooted), None)
        return self._problem(found, where)

    def refuse(self, problems: Iterable[str]) -> None:
        """Raise an error that lists the problems, if there are any."""
        if found := list(problems):
            refuse(f"export {self._form}", found)


def text_columns(store: Store, digest: str) -> Iterator[tuple[str, Any]]:
    """The name and the cells of each text column of a stored table."""
    from evalledger.arrays import single
    from evalledger.tables.evidence import Evidence

    table = Evidence(store.read_evidence(digest))
    for column, kind in store.catalog().table(digest).columns.items():
        if kind == "text":
            yield column, single(table.column(column))


def texts_among(cells: Any) -> Any:
    """The texts of an Arrow array. They may repeat, since finding repeats costs more than searching them."""
    import pyarrow as pa

    return cells.dictionary if pa.types.is_dictionary(cells.type) else cells


def matching_cells(texts: Any, pattern: str) -> Any:
    """The texts of an Arrow array in which the pattern occurs."""
    import pyarrow.compute as pc

    return texts.filter(pc.match_substring_regex(texts, pattern))
