"""Which columns are levels and metrics, and which levels are the item and the strata.

When `--levels` is left out, the refusal proposes a whole command, with the key that a person would choose.
"""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalledger.errors import InputError, NotFoundError, listing, suggestion
from evalledger.recording.options import ALL_METRICS, SCORE, flags, other_outcomes
from evalledger.recording.shaping import shown_keys
from evalledger.store.journal import find_ledger
from evalledger.tables.canonical import LABEL_COLUMNS
from evalledger.tables.cells import NO_SCORE
from evalledger.tables.conversion import BOOLEAN, NUMBER
from evalledger.tables.evidence import reason_column, reason_columns
from evalledger.tables.keys import Coded, all_match, are_integers, key_ids, matches
from evalledger.tables.scores import looks_numeric
from evalledger.tables.source import SourceTable
from evalledger_schemas.levels import STRATA, is_rater, is_repeat, noun
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Dataset


@dataclass(frozen=True)
class Hierarchy:
    """A run's levels, outermost first, with its item and its strata."""

    levels: tuple[str, ...]
    item: str
    fixed: tuple[str, ...]


def _roster_item(levels: Sequence[str], dataset: Dataset) -> str:
    keys = dataset.keys
    if set(levels[: len(keys)]) != set(keys):
        fitting = ",".join([*keys, *(level for level in levels if level not in keys)])
        raise InputError(
            f"The roster of {dataset.name!r} has the keys {listing(keys)}, which must be the run's outermost "
            f"levels, and those are {listing(levels)}. Give --levels {shlex.quote(fitting)}, "
            "with --derive for a column that is named otherwise."
        )
    return levels[len(keys) - 1]


def _belongs_to_output(level: str) -> bool:
    return noun(level) == "frame" or is_repeat(level) or is_rater(level)


def choose_hierarchy(options: RecordOptions, dataset: Dataset | None) -> Hierarchy:
    """Settle the levels, the item and the strata from the options and the dataset."""
    levels = tuple(level for level in options.levels if level not in options.split_by)
    if not levels:
        raise InputError("--levels is needed: the columns that identify a row within a run, outermost first.")
    for option, names in (
        ("--item", [options.item] if options.item else []),
        ("--fixed", options.fixed or ()),
    ):
        if unknown := [name for name in names if name not in levels]:
            raise InputError(
                f"{option} {unknown[0]!r} is not one of the levels. {suggestion(unknown[0], levels)}"
            )
    outer = [level for level in levels if level != options.number and not _belongs_to_output(level)]
    usual = outer[-1] if outer else levels[0]
    default = _roster_item(levels, dataset) if dataset and dataset.items else usual
    item = options.item or default
    above = levels[: levels.index(item)]
    fixed = set(STRATA).intersection(above) if options.fixed is None else options.fixed
    return Hierarchy(levels, item, tuple(level for level in levels if level in fixed))


def choose_metrics(source: SourceTable, options: RecordOptions, declared: Collection[str]) -> list[str]:
    """Settle which columns are metrics.

    `declared` are the evaluator's metrics, which `all` takes even where every score is missing.
    """
    taken = {*options.levels, *options.split_by, *LABEL_COLUMNS, *other_outcomes(options)}
    columns = set(source.columns)
    if options.metrics is None:
        if _WINNER in columns - taken and SCORE not in columns and not other_outcomes(options):
            raise InputError(
                f"{source.name} has no column {SCORE!r}. If its rows are votes, give --label {_WINNER}. "
                "Otherwise name the scores with --metrics."
            )
        return [SCORE] if SCORE in columns - taken or not other_outcomes(options) else []
    if options.metrics != ALL_METRICS:
        return sorted(options.metrics)
    metrics = [
        name
        for name in sorted(columns - taken - reason_columns(columns))
        if name in declared or reason_column(name) in columns or looks_numeric(name, source.table[name])
    ]
    if not metrics and not other_outcomes(options):
        raise InputError(f"{source.name} has no numeric column besides its keys. Make one with --derive.")
    return metrics


def levels_needed(
    source: SourceTable,
    options: RecordOptions,
    paths: Sequence[Path],
    files: Sequence[Path],
    read: Callable[[RecordOptions], SourceTable],
    ledger: Path,
) -> InputError:
    """The error for a table given with no `--levels`, which proposes a command.

    `paths` were given, `files` were found there, and `read` reads them under other options.
    """
    source.require({"--split-by": options.split_by})
    problem = "--levels is needed: the columns that identify a row, outermost first."
    proposed = _proposal(source, options, files, read)
    if not proposed:
        return InputError(f"{problem} {source.name} has the columns {listing(source.columns)}.")
    numbered = " No columns tell all rows apart, so --number counts the rest." if proposed.number else ""
    if not paths:
        added = {name: value for name, value in proposed if value is not getattr(options, name) and value}
        return InputError(
            f"{problem}{numbered} For {source.name}, add: {shlex.join(flags(RecordOptions.model_construct(**added)))}"
        )
    if not options.name and (len(paths) > 1 or not paths[0].exists()):
        proposed = proposed.model_copy(
            update={"name": (files[0].absolute().parent.name if len(files) > 1 else "") or "run"}
        )
    given = [f"./{path}" if re.match("-.", str(path)) else str(path) for path in paths]
    command = shlex.join(["evl", "record", *given, *flags(proposed), *_ledger_flag(ledger)])
    return InputError(f"{problem}{numbered} For {source.name}, try:\n  {command}")


class _Role(IntEnum):
    """What a column's name says of it. Earlier roles are tried first."""

    RUN = 0
    ITEM = 1
    REPEAT = 2
    UNKNOWN = 3
    OUTCOME = 4
    MEASUREMENT = 5


_WORDS = {
    _Role.MEASUREMENT: """time times timestamp date at seconds secs sec ms latency duration elapsed runtime tokens cost
        price count num length len size error traceback progress finished locationlatitude locationlongitude
        locationaccuracy""",
    _Role.OUTCOME: """score scores reward correct passed pass resolved success accuracy acc rating preference win value
        label answer choice verdict result output completion response prediction pred solution reasoning status
        winner rank grade""",
    _Role.REPEAT: """trial attempt repeat rep seed epoch run frame turn reviewer rater annotator worker participant
        judge""",
    _Role.ITEM: """id uid idx index key name item task subject category subset question query qid topic prompt problem
        instance example sample doc image video clip file filename utterance speaker hit instruction""",
}
_OF_A_RUN = re.compile(r"(?:model|system|checkpoint|method|generator)(?:[ _]?(?:name|id))?")
_TEXTS = ("instruction", "prompt", "question")
_OF_A_ROW = re.compile(r"(?:assignment|annotation|row)?_?(?:uuid|id)")
_UUID = r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_NO_KEY = rf"(?s)[\[{{].*[\]}}]|{BOOLEAN}|[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[T ][0-9]{{2}}:.*"
_WINNER = "winner"
_LONGEST_KEY, _SAMPLE, _MOST_UNKNOWN, _MOST_ANSWERS = 200, 1000, 12, 12


def _role(name: str, labels: pa.Array | None = None) -> _Role:
    """Numbers are what the name's last word says: image_id is a key, and image_quality is none."""
    if _OF_A_RUN.fullmatch(name):
        return _Role.RUN
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z]{3})(id|time|date|seconds)$", r"_\1", name))
    roles = [role for role, known in _WORDS.items() if set(words).intersection(known.split())]
    if words[-1:] == ["id"]:
        roles = [role for role in roles if role < _Role.UNKNOWN]
    if not roles:
        return _Role.UNKNOWN
    of_a_key = f"{_WORDS[_Role.ITEM]} {_WORDS[_Role.REPEAT]} no nr number i ix".split()
    measured = labels is not None and words[-1] not in of_a_key and are_integers(labels)
    return _Role.UNKNOWN if measured and roles[0] < _Role.UNKNOWN else roles[0]


class _Candidate(NamedTuple):
    name: str
    role: _Role
    keys: Coded


def _could_be_key(name: str, role: _Role, keys: Coded, rows: int, gaps: int) -> bool:
    """Not a constant, a measurement or a blob, and not empty in most rows."""
    labels = keys.labels[:_SAMPLE]
    if len(keys.labels) < min(2, rows) or np.count_nonzero(keys.ranks < 0) > (
        rows // 2 if role == _Role.REPEAT else gaps
    ):
        return False
    if are_integers(labels):  # With no telling name, only a counter.
        counts = len(keys.labels) > 2 and int(keys.labels[-1].as_py()) - int(labels[0].as_py()) < len(
            keys.labels
        )
        return role != _Role.UNKNOWN or (
            counts and int(labels[0].as_py()) in (0, 1) and len(keys.labels) == rows
        )
    if all_match(labels, rf"{NUMBER}|[0-9]+,[0-9]+|{NO_SCORE}") and not all_match(labels, "[0-9]+"):
        return False
    short = (
        pc.mean(pc.binary_length(labels)).as_py() <= _LONGEST_KEY and not matches(labels, r"(?s).*\n.*").any()
    )
    return not all_match(labels, _NO_KEY) and (short or name in _TEXTS)


def _candidates(source: SourceTable, options: RecordOptions, gaps: int) -> list[_Candidate]:
    """The likeliest first. `gaps` is how many rows a key may leave empty."""
    taken = {
        *(options.metrics or ()),
        *other_outcomes(options),
        *reason_columns(source.columns),
        *options.split_by,
    }
    roles = {
        name: _role(name)
        for name in source.columns
        if name not in taken and "," not in name and not pa.types.is_nested(source.table[name].type)
    }
    unknown = [name for name, role in roles.items() if role == _Role.UNKNOWN][:_MOST_UNKNOWN]
    rows, found = source.table.num_rows, []
    for name in (name for name, role in roles.items() if role < _Role.UNKNOWN or name in unknown):
        keys = shown_keys(source, name)
        role = _role(name, keys.labels[:_SAMPLE])
        if _could_be_key(name, role, keys, rows, gaps):
            found.append(_Candidate(name, role, keys))
    grouping = any(candidate.role == _Role.ITEM and len(candidate.keys.labels) < rows for candidate in found)

    def likelihood(candidate: _Candidate) -> tuple[int, bool, bool]:
        # An id of the row itself would hide that rows share an item.
        opaque = all_match(candidate.keys.labels[:_SAMPLE], _UUID) or (
            grouping and len(candidate.keys.labels) == rows and bool(_OF_A_ROW.fullmatch(candidate.name))
        )
        second_best = candidate.name in (*_TEXTS, "key")
        return max(candidate.role, _Role.REPEAT) if opaque else candidate.role, opaque, second_best

    return sorted(found, key=likelihood)


def _key(source: SourceTable, options: RecordOptions) -> tuple[list[_Candidate], bool]:
    """The columns that tell most rows apart, and whether they tell all apart."""
    rows, within = source.table.num_rows, [shown_keys(source, name) for name in options.split_by]

    def distinct(columns: Sequence[_Candidate]) -> int:
        keys = [*within, *(column.keys for column in columns)]
        return key_ids([keys]).distinct if keys else 0

    chosen: list[_Candidate] = []
    told = 0
    # A total often has no name. Numbering the rows would hide it, and an empty key is refused.
    for candidate in _candidates(source, options, 0) or _candidates(source, options, rows // 4):
        has_item = any(column.role != _Role.RUN for column in chosen)
        if told == rows and has_item:
            break
        more = distinct([*chosen, candidate])
        # Beside an item, a column with no telling name may differ by chance, unless it completes the key.
        by_chance = (
            candidate.role == _Role.UNKNOWN and more < rows and any(c.role == _Role.ITEM for c in chosen)
        )
        if (more > told or not has_item) and not by_chance:
            chosen, told = [*chosen, candidate], more
    for column in reversed(chosen[:-1]):
        fewer = [other for other in chosen if other is not column]
        if column.role > _Role.ITEM and distinct(fewer) == told:
            chosen = fewer
    return sorted(chosen, key=lambda column: column.role == _Role.REPEAT), told == rows


def _path_pattern(files: Sequence[Path]) -> str | None:
    """The `--from-path` that names the last part in which the files' paths differ."""
    for depth in range(1, min(len(file.parts) for file in files) + 1):
        parts = {file.parts[-depth] for file in files}
        if len(parts) > 1:
            repeats = all(re.match(r"(?i).*(?:seed|run|trial)[_=-]?[0-9]", part) for part in parts)
            suffixes = {file.suffix for file in files} if depth == 1 else {""}
            column = ("{trial}" if repeats else "{model}") + (suffixes.pop() if len(suffixes) == 1 else ".*")
            return "/".join([column, *files[0].parts[len(files[0].parts) - depth + 1 :]])
    return None


def _with_outcomes(source: SourceTable, options: RecordOptions) -> RecordOptions:
    if options.metrics or other_outcomes(options) or SCORE in source.columns or options.unpivot:
        return options
    sample = source.take(np.arange(min(source.table.num_rows, _SAMPLE)))
    free = [
        name
        for name in source.columns
        if name not in (*options.levels, *options.split_by) and "," not in name
    ]
    labels = {name: shown_keys(sample, name).labels for name in free if _role(name) != _Role.MEASUREMENT}
    numeric = [
        name
        for name, texts in labels.items()
        if len(texts)
        and all_match(texts, f"{NUMBER}|{BOOLEAN}|{NO_SCORE}")
        and (_role(name, texts) >= _Role.UNKNOWN or not all_match(texts, "[0-9]+"))
    ]
    answers = [
        name for name, texts in labels.items() if name not in numeric and 0 < len(texts) <= _MOST_ANSWERS
    ]
    named = [name for name in answers if _role(name) == _Role.OUTCOME]
    if scores := [name for name in numeric if _role(name) == _Role.OUTCOME]:
        return options.model_copy(update={"metrics": tuple(scores)})
    if _WINNER in labels:
        return options.model_copy(update={"labels": (_WINNER,)})
    if answers and (not numeric or (named and named[-1].startswith("answer."))):
        return options.model_copy(update={"labels": ((named or answers)[-1],)})
    return options.model_copy(update={"metrics": tuple(numeric)}) if numeric else options


def _proposal(
    source: SourceTable,
    options: RecordOptions,
    files: Sequence[Path],
    read: Callable[[RecordOptions], SourceTable],
) -> RecordOptions | None:
    key, complete = _key(source, options)
    doubtful = not complete or any(column.role == _Role.UNKNOWN for column in key[1:])
    if doubtful and len(files) > 1 and not options.from_path and (pattern := _path_pattern(files)):
        with suppress(InputError):
            from_path = options.model_copy(update={"from_path": pattern})
            return _proposal(read(from_path), from_path, files, read)
    runs = tuple(column.name for column in key if column.role == _Role.RUN)
    levels = tuple(column.name for column in key if column.role != _Role.RUN)
    if not levels:
        levels, runs = runs, ()
    unused = (
        name
        for name in (("trial", "repeat", "attempt") if levels else ("item", "row"))
        if name not in source.columns
    )
    number = None if complete and levels else next(unused, None)
    if not levels and not number:
        return None
    keyed = options.model_copy(
        update={
            "levels": (*levels, *filter(None, [number])),
            "number": number,
            "split_by": (*options.split_by, *runs),
        }
    )
    return _with_outcomes(source, keyed)


def _ledger_flag(ledger: Path) -> list[str]:
    with suppress(NotFoundError):
        if find_ledger(None).resolve() == ledger.resolve():
            return []
    return ["--ledger", str(ledger)]
