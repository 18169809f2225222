"""What two datasets share: at each level, by entity, and by item digest. docs/audit.md gives the rules."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from evalledger.arrays import Integers, from_numpy, single, valid
from evalledger.engine.observations import Alignment, align
from evalledger.pairing.matching import ITEM_DIGEST
from evalledger.store import Store, Stored
from evalledger.tables.cells import as_text
from evalledger.tables.evidence import Evidence, reason_columns
from evalledger_schemas.audits import DatasetOverlap, SharedUnits
from evalledger_schemas.base import split_version
from evalledger_schemas.levels import is_rater, is_repeat
from evalledger_schemas.records import Dataset, Run

Keys = list[pa.Array]
"""Text columns of equal length, with no NULL."""

STRATA = {"task", "category", "subset", "split", "fold"}
Discount = Literal["stratum", "row numbers"] | None

_EXAMPLES = 3
_PEOPLE = {"subject", "identity", "person", "speaker", "patient", "participant"}
_CAPTURES = {"recording", "session"}
_SOURCES = {*_CAPTURES, "video", "clip", "image", "document", "conversation", "file", "filename", "url"}
_KINDS = {*STRATA, "class", "label", "target", "answer", "type", "language", "lang", "domain", "topic"}
_OF_THE_RUN = {"model", "run", "checkpoint", "evaluator", "judge"}
_ID = re.compile(r"(?:^|[_ .-])(?:id|uid|uuid|guid)$")
_POSITIONS = {"id", "idx", "index", "row", "item", "sample", "doc", "instance", "example", "pair"}


class DatasetContents:
    """The columns and keys of a dataset, from its roster or else from the runs on it."""

    def __init__(self, store: Store, dataset: Stored[Dataset]) -> None:
        catalog = store.catalog()
        dataset = catalog.get(catalog.after_erasures(dataset.id) or dataset.id, Dataset)
        self._store, self.dataset, roster = store, dataset, dataset.record.items
        cited = (
            stored.record
            for stored in catalog.dependents(dataset.id)
            if not (catalog.retraction(stored.id) or catalog.erasure(stored.id))
        )
        runs = [run for run in cited if isinstance(run, Run) and run.dataset == dataset.id]
        self.levels: tuple[str, ...] = dataset.record.keys if roster else _item_path(runs)
        self.strata = STRATA.intersection(self.levels[:-1]).union(*(run.fixed for run in runs))
        digests = dict.fromkeys([*([roster] if roster else []), *(run.evidence for run in runs)])
        self._columns = {digest: catalog.table(digest).columns.keys() for digest in digests}
        outcomes = {name for run in runs for name in (*run.metrics, *run.labels)}
        of_outputs = {level for run in runs for level in run.levels[run.levels.index(run.item) + 1 :]}
        others = {*outcomes, *reason_columns(outcomes), *of_outputs, dataset.record.size}
        self.attributes = [name for name in self.columns if name not in others]
        """The columns that may say something of an item."""

    @cached_property
    def family(self) -> str:
        """The dataset's name without its version."""
        return split_version(self.dataset.label)[0]

    @property
    def columns(self) -> list[str]:
        """The columns of all its tables."""
        return list(dict.fromkeys(column for held in self._columns.values() for column in held))

    def has(self, *columns: str) -> bool:
        """Whether one table has all these columns."""
        return bool(self._holders(columns))

    def keys(self, *columns: str) -> list[Keys]:
        """The keys in these columns, from each table that has them."""
        return [
            keys_in(Evidence(self._store.read_evidence(digest)), columns) for digest in self._holders(columns)
        ]

    def entity(self, name: str) -> list[Keys]:
        """An entity's values, from the columns that name it or else from the column of its name."""
        return [
            keys for column in self.dataset.record.entities.get(name, [name]) for keys in self.keys(column)
        ]

    def count(self, *columns: str) -> int:
        """How many distinct keys these columns make."""
        return tally(self.keys(*columns), []).a if columns else 1

    def labels(self, column: str) -> list[str]:
        """The distinct values of a column."""
        return list({label for [cells] in self.keys(column) for label in cells.unique().to_pylist()})

    @property
    def digested(self) -> bool:
        """Whether its items have digests."""
        return self.has(ITEM_DIGEST)

    def _holders(self, columns: Sequence[str]) -> list[str]:
        found = [digest for digest, held in self._columns.items() if held >= set(columns)]
        return found[:1] if self.dataset.record.items in found else found


@dataclass(frozen=True)
class KeyCounts:
    """How many distinct keys each side has, and which both have."""

    a: int
    b: int
    shared: Integers
    joint: Alignment | None

    def examples(self, most: int) -> tuple[str, ...]:
        """The first few shared keys, as text."""
        keys = self.joint.keys if self.joint else []
        return tuple("/".join(key[at].as_py() for key in keys) for at in self.shared[:most].tolist())


def tally(a: list[Keys], b: list[Keys]) -> KeyCounts:
    """The distinct keys on each side, and those on both."""
    if not any(len(keys[0]) for keys in (*a, *b)):
        return KeyCounts(0, 0, np.empty(0, np.int64), None)
    joint = align([*a, *b])
    held = np.zeros((2, joint.count), np.bool_)
    for place, ids in enumerate(joint.ids):
        held[int(place >= len(a)), ids] = True
    return KeyCounts(int(held[0].sum()), int(held[1].sum()), np.flatnonzero(held.all(axis=0)), joint)


def _item_path(runs: Sequence[Run]) -> tuple[str, ...]:
    return max((run.levels[: run.levels.index(run.item) + 1] for run in runs), key=len, default=())


def keys_in(table: Evidence, names: Sequence[str]) -> Keys:
    """The rows that have a value in all these columns."""
    columns = [single(table.column(name)) for name in names]
    by_unit = set(names) <= set(table.levels)
    rows = table.starts(max(map(table.levels.index, names)) if by_unit else -1)
    rows = rows[np.logical_and.reduce([valid(column)[rows] for column in columns])]
    return [single(as_text(column.take(from_numpy(rows)))).cast(pa.string()) for column in columns]


def overlap(store: Store, a: Stored[Dataset], b: Stored[Dataset]) -> DatasetOverlap:
    """What two recorded datasets share."""
    return overlap_of(DatasetContents(store, a), DatasetContents(store, b))


def overlap_of(a: DatasetContents, b: DatasetContents) -> DatasetOverlap:
    """What two datasets share, from contents that may serve several pairs."""
    entities = list(a.dataset.record.entities | b.dataset.record.entities)
    found = [*_levels(a, b, entities), *_entities(a, b, entities)]
    found += _people(
        a, b, counted={_noun(name) for shared in found for name in (shared.name, *shared.matched_on)}
    )
    found += _id_columns(a, b, counted={name for shared in found for name in shared.matched_on})
    if a.digested and b.digested:
        digests = tally(a.keys(ITEM_DIGEST), b.keys(ITEM_DIGEST))
        found.append(_shared("item digest", "digest", (ITEM_DIGEST,), digests))
    compared = {name for shared in found for name in shared.matched_on}
    return DatasetOverlap(
        a=a.dataset.reference,
        b=b.dataset.reference,
        overlaps=tuple(shared for shared in found if shared.a and shared.b),
        not_compared=tuple(name for name in a.attributes if name in b.attributes and name not in compared),
    )


def _id_columns(a: DatasetContents, b: DatasetContents, counted: set[str]) -> Iterator[SharedUnits]:
    """A parent, such as a frame's video, is shared even where it is a plain column, with or without `_id`."""
    theirs = {_noun(column): column for column in b.attributes if _is_id(column)}
    for column in filter(_is_id, a.attributes):
        noun, other = _noun(column), column if column in b.attributes else theirs.get(_noun(column))
        if not other or {column, other} & counted or (column == other and column in (*a.levels, *b.levels)):
            continue
        discount: Discount = None
        if noun in _KINDS or {column, other} & (a.strata | b.strata):
            discount = "stratum"
        elif _is_numbering(a, b, column, other):
            discount = "row numbers"
        counts = tally(a.keys(column), b.keys(other))
        yield _shared(column, "entity", tuple(dict.fromkeys((column, other))), counts, discount)


def _is_id(column: str) -> bool:
    noun = _noun(column)
    of_the_run = noun in _OF_THE_RUN or is_rater(column) or is_repeat(column)
    return not of_the_run and (noun in _SOURCES or bool(_ID.search(column)))


def _entities(a: DatasetContents, b: DatasetContents, names: list[str]) -> Iterator[SharedUnits]:
    for name in names:
        columns = (column for side in (a, b) for column in side.dataset.record.entities.get(name, [name]))
        yield _shared(name, "entity", tuple(dict.fromkeys(columns)), tally(a.entity(name), b.entity(name)))


def _people(a: DatasetContents, b: DatasetContents, counted: set[str]) -> Iterator[SharedUnits]:
    """A person is one even in a plain column, or as `subject` on one side and `subject_id` on the other."""
    for noun in sorted(_PEOPLE - counted - set(map(_noun, a.strata | b.strata))):
        ours, theirs = ([column for column in side.columns if _noun(column) == noun] for side in (a, b))
        if ours and theirs:
            counts = tally(a.keys(ours[0]), b.keys(theirs[0]))
            yield _shared(noun, "entity", tuple(dict.fromkeys((ours[0], theirs[0]))), counts)


def _levels(a: DatasetContents, b: DatasetContents, entities: list[str]) -> Iterator[SharedUnits]:
    """A level of one dataset may be a plain column of the other."""
    known: dict[str, tuple[tuple[str, ...], Discount]] = {}
    longest_first = sorted((a.levels, b.levels), key=len, reverse=True)
    for level in dict.fromkeys(level for levels in longest_first for level in levels):
        if not (a.has(level) and b.has(level)):
            continue
        if level in entities:
            known[level] = (level,), None
        elif identity := _identity(a, b, level, known):
            columns, discount = known[level] = identity
            if all(side.levels[-1:] == (level,) and side.has(*columns, ITEM_DIGEST) for side in (a, b)):
                # The same key over another question is another item.
                columns = _with_digest(a, b, columns)
            yield _shared(level, "level", columns, tally(a.keys(*columns), b.keys(*columns)), discount)


def _with_digest(a: DatasetContents, b: DatasetContents, columns: tuple[str, ...]) -> tuple[str, ...]:
    """A person stays the same person under another question, and an item with no digest is known by its key."""
    complete = all(side.count(*columns, ITEM_DIGEST) >= side.count(*columns) for side in (a, b))
    return (*columns, ITEM_DIGEST) if complete and _noun(columns[-1]) not in _PEOPLE else columns


def _identity(
    a: DatasetContents, b: DatasetContents, level: str, known: dict[str, tuple[tuple[str, ...], Discount]]
) -> tuple[tuple[str, ...], Discount] | None:
    """The columns that identify a unit of a level in both datasets, or None if there are none."""
    above = list(dict.fromkeys(outer for side in (a, b) for outer in _above(side, level)))
    parent = next((outer for outer in reversed(above) if outer in known), None)
    path, inherited = known[parent] if parent else ((), "stratum")
    if level in a.strata | b.strata:
        return (*path, level), "stratum"
    numbering = _is_numbering(a, b, level)
    if not numbering and (not above or _stands_alone(a, b, level)):
        return (level,), None
    if inherited != "stratum":
        return (*path, level), inherited
    if any(outer not in known and outer not in a.strata | b.strata for outer in above):
        return None  # It means something only under a parent that the other dataset does not name.
    return (*path, level), "row numbers" if numbering else None


def _above(side: DatasetContents, level: str) -> tuple[str, ...]:
    return side.levels[: side.levels.index(level)] if level in side.levels else ()


def _stands_alone(a: DatasetContents, b: DatasetContents, level: str) -> bool:
    """Unlike clip=1, a recording's name never recurs under another parent, given several to recur under."""
    nested = [(side, _above(side, level)) for side in (a, b) if _above(side, level)]
    return _noun(level) in _PEOPLE or (
        all(side.count(level) == side.count(*above, level) for side, above in nested)
        and any(side.count(*above) > 1 for side, above in nested)
    )


def _is_numbering(a: DatasetContents, b: DatasetContents, level: str, in_b: str | None = None) -> bool:
    """Unrelated datasets that each count their rows from the start share those numbers, and nothing else."""
    if a.family == b.family or _noun(level) in _PEOPLE:
        return False
    if _noun(level) in _CAPTURES and not (_above(a, level) or _above(b, level)):
        return False
    ranges = map(_first_of_range, (a.labels(level), b.labels(in_b or level)))
    starts = [start for start in ranges if start is not None]
    # A range that starts further on was cut from a longer one, and keeps its numbers.
    return len(starts) >= (1 if _noun(level) in _POSITIONS else 2) and max(starts) <= 1


def _first_of_range(labels: list[str]) -> int | None:
    """None unless the labels are whole numbers with no gap."""
    if not labels or not all(label.isdecimal() and len(label) < 19 for label in labels):
        return None
    numbers = set(map(int, labels))
    return min(numbers) if max(numbers) - min(numbers) == len(numbers) - 1 else None


def _noun(level: str) -> str:
    """A name less its ending: `video` for `video_id`, and for `videoId`, which is folded to `videoid`."""
    bare = level.removesuffix("id")
    return bare if bare in _SOURCES | _PEOPLE else _ID.sub("", level) or level


def _shared(
    name: str,
    kind: Literal["level", "entity", "digest"],
    columns: tuple[str, ...],
    counts: KeyCounts,
    discount: Discount = None,
) -> SharedUnits:
    return SharedUnits(
        name=name,
        kind=kind,
        a=counts.a,
        b=counts.b,
        shared=len(counts.shared),
        matched_on=columns,
        examples=counts.examples(_EXAMPLES),
        discounted=discount,
    )
