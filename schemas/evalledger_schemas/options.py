"""The options of each command: one model, which checks Python's keywords and gives the CLI its flags.

A model holds its options in one form, however they were given: `by="a,b"` and `by=["a", "b"]` are equal.
"""

import csv
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

from pydantic import AllowInfNan, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from evalledger_schemas.base import fold_header
from evalledger_schemas.records import Direction, DistanceStatistic, Role, Scale
from evalledger_schemas.rules import Responses, Ties

FailOn = Literal["regression", "worse"]
Adjustment = Literal["bh", "holm", "none"]
ItemChoice = Literal["all", "changed", "regressed", "improved", "stayed", "missing"]
Relationship = Literal["first_party", "third_party", "collaborative", "other"]

MOST_DIGITS = 6
SEAL_FILE = "evl.lock"
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}


class Options(BaseModel):
    """The base of every command's options. None means that an option was not given."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_none(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value if name == "features" else _builtin(value)
            for name, value in given.items()
            if value is not None or name not in cls.model_fields
        }

    @classmethod
    def flag(cls, name: str) -> str:
        """The flag of an option, as messages spell it."""
        settings: Any = cls.model_fields[name].json_schema_extra
        return str(settings.get("flags") or f"--{name.replace('_', '-')}").split()[0]

    @classmethod
    def choices(cls, name: str) -> list[str]:
        """The words that an option takes, if it takes only some."""
        annotation = cls.model_fields[name].annotation
        literals = (kind for kind in (annotation, *get_args(annotation)) if get_origin(kind) is Literal)
        return [word for literal in literals for word in get_args(literal)]

    @classmethod
    def taken_from(cls, other: "Options") -> Self:
        """Those of another command's given options that this command has too."""
        shared = {name: value for name, value in other.given().items() if name in cls.model_fields}
        return cls.model_construct(**shared)

    def given(self) -> dict[str, Any]:
        """The options that were given, by name."""
        return {name: value for name, value in self if name in self.model_fields_set and value is not None}


def option(help: str, default: Any = None, **flag: Any) -> Any:
    """A field with its help, and what its flag needs beyond the field's name and type.

    `flags` spells the flag and its aliases, `metavar` names its value, `repeat` lets it be given many times,
    `bare` is its value when given alone, and `complete` is "path" or the kind of record that it names.
    A default of `...` makes it required.
    """
    return Field(default, description=help, json_schema_extra=flag)


class WrongTypeError(ValueError):
    """A value is not of the type that `args[0]` describes. Only Python can give one."""


def _builtin(value: Any) -> Any:
    """A NumPy, pandas or PyTorch value as Python's own. Narrow floats widen through their shortest decimal."""
    if isinstance(value, type | Mapping) or not hasattr(value, "tolist"):
        return value
    return float(str(value)) if type(value).__name__.startswith("float") else value.tolist()


def _members(value: Any, kinds: Any, expected: str) -> tuple[Any, ...]:
    """One value of these types, or any collection of them."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | BaseModel)
    members = tuple(map(_builtin, value)) if several else (value,)
    if any(isinstance(member, bool) or not isinstance(member, kinds) for member in members):
        raise WrongTypeError(expected)
    return members


def _texts(value: Any) -> tuple[str, ...]:
    return _members(value, str, "text or a list of texts")


def _filled(value: Any) -> str:
    if not isinstance(value, str):
        raise WrongTypeError("text")
    if not value.strip():
        raise ValueError(f"expected text that is not empty, found {value!r}")
    return value


def _column(value: Any) -> str:
    return fold_header(_filled(value))


def _column_list(value: Any) -> tuple[str, ...]:
    names = (name for text in _texts(value) for name in text.split(",") if name.strip())
    return tuple(dict.fromkeys(map(fold_header, names)))


_BINS = re.compile(r"(.+):\s*(q[0-9]+|-?[0-9.]+(?:e-?[0-9]+)?(?:,-?[0-9.]+(?:e-?[0-9]+)?)*)", re.DOTALL)
_COMPUTED = re.compile(r"\s*(\w[\w .-]*)=(?!=)(.*)", re.DOTALL)
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


class Slicing(NamedTuple):
    """One column of `--by`: a recorded one, an expression under a name, or bins of a numeric one."""

    name: str
    expression: str | None = None
    bins: str | None = None
    """Their edges, as `0,30,60`, or how many there are of equal size, as `q4`."""

    @classmethod
    def read(cls, text: str) -> Self:
        """From COLUMN, NAME=EXPR or COLUMN:BINS."""
        if computed := _COMPUTED.fullmatch(text):
            return cls(fold_header(computed[1]), expression=computed[2].strip())
        binned = _BINS.fullmatch(text.strip())
        return cls(fold_header(binned[1]), bins=binned[2]) if binned else cls(fold_header(text))

    def __str__(self) -> str:
        return self.name + (
            f":{self.bins}" if self.bins else "" if self.expression is None else f"={self.expression}"
        )


def slice_names(by: Iterable[str]) -> tuple[str, ...]:
    """The names of the columns of `--by`."""
    return tuple(Slicing.read(text).name for text in by)


def _slicings(value: Any) -> tuple[str, ...]:
    """Columns parted by commas, but for those inside an expression or between the edges of bins."""
    found: list[str] = []
    for text in _texts(value):
        for place, piece in enumerate(text.split(",")):
            bare = _QUOTED.sub("", Slicing.read(found[-1]).expression or "") if place else ""
            if set(bare) & set("'\"") or sum(map(bare.count, "([{")) > sum(map(bare.count, ")]}")):
                found[-1] += f",{piece}"
            elif (
                place
                and Slicing.read(found[-1]).bins
                and _BINS.fullmatch(joined := f"{found[-1].rstrip()},{piece.strip()}")
            ):
                found[-1] = joined
            else:
                found.append(piece)
    slicings = dict.fromkeys(Slicing.read(text) for text in found if text.strip())
    _distinct_columns([slicing.name for slicing in slicings])
    return tuple(map(str, slicings))


def _path(value: Any) -> Path:
    if not isinstance(value, str | PathLike) or not isinstance(fspath(value), str):
        raise WrongTypeError("a path")
    if not fspath(value) or "\0" in fspath(value):
        raise ValueError(f"expected the path of a file or a folder, found {value!r}")
    return Path(value)


def _paths(value: Any) -> tuple[Path, ...]:
    return tuple(map(_path, _members(value, str | PathLike, "a path or a list of paths")))


def _dict(value: Mapping[Any, Any]) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in value):
        raise WrongTypeError("a dict whose keys are text")
    return dict(value)


def _rule(value: Any) -> str | dict[str, Any]:
    if not isinstance(value, str | Mapping | BaseModel):
        raise WrongTypeError("a name, or a dict of fields")
    return value if isinstance(value, str) else _dict(dict(value))


def _policy(value: Any) -> str | float | tuple[str, ...] | dict[str, Any]:
    """A missing policy of a type that the engine can read."""
    if isinstance(value, Mapping):
        return _dict(value)
    clauses = _members(value, str | int | float, "text, a number, a list of them or a dict")
    return value if isinstance(value, str | float) else tuple(map(str, clauses))


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def json_or_text(text: str) -> Any:
    """The value of a setting: what the text means as JSON, or else the text."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except (ValueError, RecursionError):
        return text


def _assignments(value: Any) -> dict[str, Any]:
    """A dict, or KEY=VALUE texts."""
    if isinstance(value, Mapping):
        return _dict(value)
    values: dict[str, Any] = {}
    for assignment in _members(value, str, "a dict, or texts such as 'seed=7'"):
        key, equals, text = assignment.partition("=")
        if not equals or not (key := key.strip()):
            raise ValueError(f"expected KEY=VALUE, found {assignment!r}. Write it like seed=7")
        if key in values:
            raise ValueError(f"{key!r} is given twice. Give each key once")
        values[key] = json_or_text(text)
    return values


def _directions(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        pairs = list(_dict(value).items())
    else:
        parts = (text.rpartition("=") for text in _members(value, str, "a dict such as {'METRIC': 'lower'}"))
        pairs = [(metric.strip(), way.strip()) for metric, _, way in parts]
    directions: dict[str, Any] = {}
    for metric, way in pairs:
        if not (metric and isinstance(way, str) and way in ("higher", "lower")):
            found = f"{metric}={way}".removeprefix("=")
            raise ValueError(f"expected METRIC=higher or METRIC=lower, found {found!r}")
        if directions.setdefault(fold_header(metric), way) != way:
            raise ValueError(f"{metric!r} is given both ways. Keep one")
    return directions


Text = Annotated[str, BeforeValidator(_filled)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
ColumnName = Annotated[str, BeforeValidator(_column)]
Columns = Annotated[tuple[str, ...], BeforeValidator(_column_list)]
Slicings = Annotated[tuple[str, ...], BeforeValidator(_slicings)]
FilePath = Annotated[Path, BeforeValidator(_path)]
FilePaths = Annotated[tuple[Path, ...], BeforeValidator(_paths)]
GivenRule = Annotated[str | dict[str, Any], BeforeValidator(_rule)]
GivenPolicy = Annotated[
    str | Annotated[float, AllowInfNan()] | tuple[str, ...] | dict[str, Any], BeforeValidator(_policy)
]
Assignments = Annotated[dict[str, Any], BeforeValidator(_assignments)]
Directions = Annotated[dict[str, Direction], BeforeValidator(_directions)]
Confidence = Annotated[float, Field(gt=0, lt=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0)]

_SUPERSEDE = option("Move a name that is in use. The old record stays.", False)
_SETTINGS = option("A setting, as JSON or else text.", {}, flags="--set", metavar="KEY=VALUE", repeat=True)
_REFERENCES = option("The reference set that it was given.", metavar="NAME", complete="references")
_WHERE = option("Only rows where this is true are eligible.", (), metavar="EXPR", repeat=True)
_FILTER = option("A declared filter.", metavar="NAME", complete="filter")
_TIES = option("For a majority: mean (the default), lowest, highest or exclude.", metavar="TEXT")
_CONFIDENCE = option("The interval's level. Default: 0.95.")
_SAME_ITEMS = option("Equal keys mean one item, even in unrelated datasets.", False)
_ALLOW_PATHS = option("Publish local paths as they are.", False)


def _by(help: str) -> Any:
    more = "of 'pose=EXPR', or of bins: yaw:0,30,60 or yaw:q4."
    return option(f"{help}, {more}", (), metavar="COLUMN", repeat=True)


def _output(help: str = "Default: standard output.", default: Any = None, metavar: str = "FILE") -> Any:
    return option(help, default, flags="--output -o", metavar=metavar, complete="path")


# Append


def _names(value: Any) -> tuple[str, ...]:
    """A list, or one comma-separated text. The members of a list may hold commas."""
    if isinstance(value, str):
        value = [name for name in value.split(",") if name.strip()]
    return tuple(_filled(name).strip() for name in _texts(value))


def _distinct_columns(value: Any) -> tuple[str, ...]:
    columns = tuple(map(fold_header, _names(value)))
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise ValueError(f"names {repeated[0]!r} twice. Name each column once")
    return columns


def _labels(value: Any) -> tuple[str, ...]:
    return tuple(sorted(_distinct_columns(",".join(map(_filled, _texts(value))))))


def _pairs(value: Any, example: str) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(_column(name), member) for name, member in _dict(value).items()]
    parts = [text.partition("=") for text in _members(value, str, f"a dict, or texts such as {example}")]
    if broken := ["".join(part) for part in parts if not (part[0].strip() and part[2].strip())]:
        raise ValueError(f"expected NAME=..., and found {broken[0]!r}. Write it like {example}")
    return [(fold_header(name), rest) for name, _, rest in parts]


def _derive(value: Any) -> tuple[tuple[str, str], ...]:
    return tuple((name, _filled(expression)) for name, expression in _pairs(value, "'second=frame // 24'"))


def _unpivot(value: Any) -> tuple[str, tuple[str, ...]]:
    pairs = _pairs(value, "model=A,B,C")
    if len(pairs) != 1 or not _distinct_columns(pairs[0][1]):
        raise ValueError("takes one new column and the columns to put in it, like model=A,B,C")
    return pairs[0][0], _names(pairs[0][1])


def _keys(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        rows = csv.reader(value.splitlines(keepends=True), skipinitialspace=True)
        value = [key for row in rows for key in row if key.strip()]
    return _names(value)


def _keys_by_column(value: Any) -> tuple[tuple[str, tuple[str, ...]], ...]:
    return tuple((column, _keys(keys)) for column, keys in _pairs(value, "image=mean,std"))


def _delimiter(value: Any) -> str:
    mark = DELIMITER_NAMES.get(value, value) if isinstance(value, str) else ""
    if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
        raise ValueError(f"takes one ASCII character, tab or space, and was given {value!r}")
    return mark


def _line_spans(value: Any) -> str:
    """Spans of lines, as in "1-2,7-7". A lone number is that many lines from the top, as in pandas."""
    text = str(value).replace(" ", "")
    if re.fullmatch("[0-9]+", text):
        return f"1-{int(text)}" if int(text) else ""
    spans = [re.fullmatch("([1-9][0-9]*)(?:-([0-9]+))?", part) for part in text.split(",")]
    if not all(span and int(span[1]) <= int(span[2] or span[1]) for span in spans):
        raise ValueError(
            "takes how many lines to skip at the top, or lines counted from 1, like 2-3 or 2-2,40-41. "
            f"It was given {value!r}"
        )
    return ",".join(f"{span[1]}-{span[2] or span[1]}" for span in spans if span)


def _features(value: Any) -> Any:
    if isinstance(value, str | PathLike):
        return _filled(fspath(value))
    if isinstance(value, bytes | Mapping) or not hasattr(value, "__len__"):
        raise WrongTypeError("a path, the name of a column or an array")
    return value


def _replacements(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):
        return tuple(f"{old}={_filled(new)}" for old, new in _dict(value).items())
    return _members(value, str, "a dict, or texts such as 'judge@1=judge@2'")


def _pool(value: Any) -> tuple[str, ...] | bool:
    return value if isinstance(value, bool) else _names(value)


DistinctColumns = Annotated[tuple[str, ...], BeforeValidator(_distinct_columns)]
KeysByColumn = Annotated[tuple[tuple[str, tuple[str, ...]], ...], BeforeValidator(_keys_by_column)]


def _pins(value: Any) -> dict[str, str]:
    pins = {kind: _filled(place).strip() for kind, place in _pairs(value, "evaluator=https://host/repo@v1")}
    if unknown := sorted(pins.keys() - {"checkpoint", "dataset", "references", "evaluator"}):
        raise ValueError(f"pins a checkpoint, dataset, references or evaluator, and not {unknown[0]!r}")
    return pins


class AddOptions(Options):
    """The options of `add`."""

    supersede: bool = _SUPERSEDE


class RecordOptions(Options):
    """The options of `record`, with the names of columns folded."""

    name: Text | None = option("The run's name. Default: the file's.", metavar="NAME")
    levels: DistinctColumns = option("The columns that identify a row, outermost first.", (), metavar="A,B,C")
    item: ColumnName | None = option("The level that the dataset asks for.", metavar="LEVEL")
    fixed: DistinctColumns | None = option(
        "The levels that are strata and not a sample; '' for none.", metavar="A,B"
    )
    metrics: DistinctColumns | None = option(
        "The columns that hold scores, or 'all'. Default: score.",
        flags="--metrics --metric -m",
        metavar="A,B",
        repeat=True,
    )
    labels: Annotated[tuple[str, ...], BeforeValidator(_labels)] = option(
        "A column of categorical responses.", (), flags="--label", metavar="COLUMN", repeat=True
    )
    features: Annotated[Any, BeforeValidator(_features)] = option(
        "A vector for each row: .npy, .npz[:NAME] or a list column.", metavar="FILE|COLUMN", complete="path"
    )
    adjudicates: Text | None = option(
        "The run of judgments whose disputes this one settles.", metavar="RUN", complete="run"
    )
    checkpoint: Text | None = option("The model that was evaluated.", metavar="NAME", complete="checkpoint")
    dataset: Text | None = option("What it was asked for.", metavar="NAME", complete="dataset")
    references: Text | None = _REFERENCES
    evaluator: Text | None = option("What gave the scores.", metavar="NAME", complete="evaluator")
    pin: Annotated[dict[str, str], BeforeValidator(_pins)] = option(
        "Say what one of these four is: a path, or URI@REVISION. It may hold {name}.",
        {},
        metavar="KIND=PLACE",
        repeat=True,
    )
    role: Role | None = option("Of the dataset: fitting, diagnostic, validation or final.", metavar="ROLE")
    settings: Assignments = _SETTINGS
    delimiter: Annotated[str, BeforeValidator(_delimiter)] | None = option(
        "What parts the cells: a character, tab or space.", metavar="CHAR"
    )
    columns: Annotated[tuple[str, ...], BeforeValidator(_names)] = option(
        "The column names of a file with no header.", (), metavar="A,B,C"
    )
    skip_rows: Annotated[str, BeforeValidator(_line_spans)] = option(
        "Lines to leave out: the first N, or spans such as 2-3.", "", metavar="N|A-B"
    )
    rows: Text | None = option("The JSON member that holds the rows.", metavar="MEMBER")
    from_path: Text | None = option("Columns from file paths: '{model}/*_{reviewer}.tsv'.", metavar="PATTERN")
    select: Text | None = option("A query over the file as read, which is called source.", metavar="SQL")
    unpivot: Annotated[tuple[str, tuple[str, ...]], BeforeValidator(_unpivot)] | None = option(
        "A row for each of these columns; Q* is a pattern.", metavar="NAME=A,B,C"
    )
    derive: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_derive)] = option(
        "A computed column, which may be a level.", (), metavar="NAME=EXPR", repeat=True
    )
    drop: KeysByColumn = option("Rows to leave out, such as a mean.", (), metavar="COLUMN=A,B", repeat=True)
    keep: KeysByColumn = option("Keys that only look like a summary.", (), metavar="COLUMN=A,B", repeat=True)
    number: ColumnName | None = option(
        "A new level that numbers the rows with the same keys.", metavar="LEVEL"
    )
    split_by: DistinctColumns = option(
        "A run for each value, or combination; A is its checkpoint.", (), metavar="A,B"
    )
    encoding: Text | None = option("The encoding of text that is not UTF-8.", metavar="NAME")
    from_run: Text | None = option(
        "Correct a run: take its rows, and its options where none is given.",
        flags="--from",
        metavar="RUN",
        complete="run",
    )
    pool: Annotated[tuple[str, ...] | bool, BeforeValidator(_pool)] = option(
        "The arguments are recorded runs, to be made into one.", False
    )
    as_level: ColumnName | None = option(
        "With --pool: the runs are repeats, keyed by this setting.", metavar="NAME"
    )
    dry_run: bool = option("Show what was understood, and write nothing.", False)
    supersede: bool = _SUPERSEDE

    @model_validator(mode="after")
    def _check_pool(self) -> Self:
        allowed = ("pool", "as_level", "name", "dry_run", "supersede", "resume")
        if self.pool is not False and (extra := [name for name in self.given() if name not in allowed]):
            raise ValueError(f"With --pool, {self.flag(extra[0])} follows from the pooled runs. Leave it out")
        if self.as_level and self.pool is False:
            raise ValueError("--as-level makes a level of pooled runs. Give --pool too")
        return self


class RecordingOptions(RecordOptions):
    """The options of `Ledger.recording`, which has no command."""

    resume: bool = option("Go on from the rows that a stopped job logged.", False)


class ImportOptions(Options):
    """The options of `import`."""

    name: Text | None = option(
        "The run's name, or the start of several. Default: CHECKPOINT/DATASET.", metavar="NAME"
    )
    checkpoint: Text | None = option(
        "The model. Default: the file's, else the folder's name.", metavar="NAME", complete="checkpoint"
    )
    dataset: Text | None = option(
        "What it was asked for. Default: the task.", metavar="NAME", complete="dataset"
    )
    references: Text | None = _REFERENCES
    evaluator: Text | None = option(
        "What gave the scores. Default: the tool and its version.", metavar="NAME", complete="evaluator"
    )
    settings: Assignments = _SETTINGS
    from_path: Text | None = option("The above from paths: '{dataset}/{checkpoint}/*'.", metavar="PATTERN")
    claims: FilePaths = option(
        "Check a published table against recorded runs.", (), metavar="TABLE", complete="path", repeat=True
    )
    encoding: Text | None = option("The encoding of a table that is not UTF-8.", metavar="NAME")
    strict: bool = option("Exit with 1 if a claim differs or is incomplete.", False)
    dry_run: bool = option("Check and show everything, and write nothing.", False)
    supersede: bool = option("Replace the runs that have these names.", False)
    progress: Callable[[int, int], object] | None = option(
        "Called with the number of sources that have been read, and their total.", flags=None
    )


class AmendOptions(Options):
    """The options of `amend`."""

    about: Assignments = option(
        "Set a key of `about`. KEY=null removes it.", {}, metavar="KEY=VALUE", repeat=True
    )
    direction: Directions = option(
        "Of an evaluator or a run: whether higher or lower is better.", {}, metavar="METRIC=WAY", repeat=True
    )
    doi: str | None = option("Attach a DOI, such as 10.5281/zenodo.1234.", metavar="DOI")
    role: Role | None = option("Of a dataset: fitting, diagnostic, validation or final.", metavar="ROLE")
    waive: Texts = option(
        "Accept this finding of the audit. It stays visible.", (), metavar="CODE", repeat=True
    )
    reason: str | None = option("Why the finding is accepted.", metavar="TEXT")
    unwaive: Texts = option("Take a waiver back.", (), metavar="CODE", repeat=True)


class RetractOptions(Options):
    """The options of `retract`."""

    reason: str = option("Why. It is shown wherever the record is.", ..., metavar="TEXT")


class EraseOptions(Options):
    """The options of `erase`."""

    where: Texts = option("The rows to erase, in every run and roster.", ..., metavar="EXPR", repeat=True)
    reason: Text = option("Why. It is kept for good, without the key.", ..., metavar="TEXT")
    yes: bool = option("Delete for good. Without it, only show what would go.", False)


class RefreshOptions(Options):
    """The options of `refresh`."""

    replace: Annotated[tuple[str, ...], BeforeValidator(_replacements)] = option(
        "Swap an evaluator, dataset, rule or filter, or a run, for another.",
        (),
        metavar="OLD=NEW",
        repeat=True,
    )
    dry_run: bool = option("Show old beside new, and write nothing.", False)


# Query


class ListOptions(Options):
    """The options of `list`."""

    all: bool = option("Include superseded and nameless records.", False)


class DefinitionOptions(Options):
    """What defines a number, beside its runs. An option that is not given follows the rule."""

    metric: Columns = option(
        "The metrics to use. Default: all.", (), flags="--metric --metrics -m", repeat=True
    )
    unit: str | None = option("Average up to this level, then weigh its units equally.", metavar="LEVEL")
    rule: GivenRule | None = option(
        "A declared or built-in rule, or a rule's fields as JSON.", complete="rule"
    )
    value: str | None = option("Each row's value, such as 'score >= 0.3'.", metavar="EXPR")
    reduce: str | None = option(
        "Such as median, p90, pass@4, pass^4 (all of 4), auc, eer or tar@0.001. Default: mean.",
        metavar="REDUCER",
    )
    genuine: str | None = option(
        "For auc, eer and tar: true for a genuine pair, such as same.", metavar="EXPR"
    )
    weight: str | None = option("Weigh each unit by this column.", metavar="COLUMN")
    where: Texts = _WHERE
    filter: str | None = _FILTER
    missing: GivenPolicy | None = option(
        "exclude, worst, a value to fill with, or one per stage or reason: generation=0,measurement=exclude.",
        metavar="POLICY",
        repeat=True,
    )
    responses: Responses | None = option(
        "How reviewers' responses settle an item: mean, majority, unanimous, adjudicated, "
        "disputed_failure, disputed_success or disputed_excluded.",
        metavar="TREATMENT",
    )
    ties: Ties | None = _TIES
    cluster: str | None = option(
        "What is sampled, or two that cross. Default: outermost level.", metavar="COLUMN"
    )
    confidence: Confidence | None = _CONFIDENCE


class CorrectionOptions(Options):
    """Whose labels correct a judge, for `report` and `compare`."""

    corrected_by: Texts = option(
        "Estimate what people would have said of all items, from their labels of a random few: a run, "
        "a glob with one run per checkpoint, or a column of the same run.",
        (),
        metavar="RUN|METRIC",
        repeat=True,
        complete="run",
    )
    corrected_by_metric: str | None = option("The people's metric. Default: the same.", metavar="METRIC")
    corrected_by_value: str | None = option(
        "The people's value, such as \"answer = 'same'\".", metavar="EXPR"
    )

    @model_validator(mode="after")
    def _check_correction(self) -> Self:
        if self.corrected_by_metric and self.corrected_by_value:
            raise ValueError("Give either --corrected-by-metric or --corrected-by-value")
        if (self.corrected_by_metric or self.corrected_by_value) and not self.corrected_by:
            raise ValueError("Say whose labels those are, with --corrected-by")
        return self


class ReportOptions(CorrectionOptions, DefinitionOptions):
    """The options of `report`."""

    by: Slicings = _by("One number for each value of this column")
    coverage: bool = option("Show where the rows went, by level and reason.", False)
    name: str | None = option(
        "Record the numbers. May hold {run}, {metric}, {slice}, {checkpoint}, {dataset}, {evaluator} or a setting."
    )
    supersede: bool = _SUPERSEDE


class DeriveOptions(DefinitionOptions):
    """The options of `derive`. Those of `report` are for inputs that name runs."""

    label: str | None = option(
        "What tables and rankings call its metric. Default: the expression.", metavar="TEXT"
    )
    higher_is_better: bool | None = option(
        "Default: as its inputs say, if it moves the same way when any of them improves.",
        flags="--higher-is-better/--lower-is-better",
    )
    across: str | None = option(
        "The inputs are one draw each of this, such as seed. For list_avg(x) and list_stddev_samp(x).",
        metavar="SETTING",
    )
    supersede: bool = _SUPERSEDE


class ExplainOptions(Options):
    """The options of `explain`, which in Python is `explain`, `explain_sql`, `explain_units` or `explain_value`."""

    sql: bool = option("Print a query that gives the number in plain DuckDB.", False)
    dialect: Literal["duckdb", "spark"] = option("With --sql: the engine to write for.", "duckdb")
    units: str | None = option("Show the units behind the number.", metavar="[LEVEL]", bare="")
    csv: bool = option("Print every unit as CSV.", False)
    run: str | None = option("Find the rules under which this run gives the printed value.", complete="run")
    metric: str | None = option("With --run: try only this metric.")
    format: Literal["mermaid"] | None = option("Print the lineage as a graph.")

    @model_validator(mode="after")
    def _check_one_view(self) -> Self:
        views = (self.sql, self.units is not None or self.csv, self.run, self.format)
        if sum(map(bool, views)) > 1 or (self.metric and not self.run):
            raise ValueError(
                "Give only one of --sql, --units, --format and --run, and --metric only with --run"
            )
        if "dialect" in self.model_fields_set and not self.sql:
            raise ValueError("Give --dialect only with --sql")
        return self


_ADJUST = "For several tests; bh is Benjamini-Hochberg."


class PairedOptions(DefinitionOptions):
    """The options of every command that tests numbers against each other."""

    same_items: bool = _SAME_ITEMS
    higher_is_better: bool | None = option(
        "For the one metric, or for those of several whose direction is unknown.",
        flags="--higher-is-better/--lower-is-better",
    )
    direction: Directions = option(
        "Whether higher or lower is better in this metric.", {}, metavar="METRIC=WAY", repeat=True
    )
    adjust: Adjustment = option(_ADJUST, "holm")  # a range of ranks is a claim about all the pairs at once


class RankOptions(PairedOptions):
    """The options of `rank`."""

    pairwise: DistinctColumns = option(
        "The rows are votes: the columns of the two entrants and of the winner.",
        (),
        metavar="LEFT,RIGHT,WINNER",
    )
    baseline: Text | None = option(
        "Test the leader against this run, number or entrant, allowing for the choice.",
        metavar="NAME",
        complete="run",
    )
    name: str | None = option(
        "Record the leader, and its test as NAME/difference. May hold {metric}, {slice}, {evaluator}. "
        "With --pairwise, record each strength, as NAME/{entrant}."
    )
    supersede: bool = _SUPERSEDE

    @model_validator(mode="after")
    def _check_pairwise(self) -> Self:
        if "pairwise" not in self.given():
            return self
        if len(self.pairwise) != 3:
            raise ValueError("--pairwise takes three columns, like left,right,winner")
        of_scores = (
            "metric unit rule value reduce weight responses ties same_items higher_is_better direction"
        )
        if extra := [name for name in self.given() if name in of_scores.split()]:
            raise ValueError(
                f"{self.flag(extra[0])} is for scores, and --pairwise ranks by votes. Leave it out"
            )
        return self


class CompareOptions(CorrectionOptions, PairedOptions):
    """The options of `compare`."""

    adjust: Adjustment = option(_ADJUST, "bh")
    to: float | None = option("Test one number, or each of a glob, against this constant.", metavar="VALUE")
    by: Slicings = _by("Also test each value of this column")
    name: str | None = option("Record the paired difference. May hold {a}, {b}, {metric}, {label}, {slice}.")
    supersede: bool = _SUPERSEDE
    detect: Annotated[float, Field(gt=0)] | None = option(
        "Say how many clusters it takes to see this.", metavar="DIFFERENCE"
    )
    fail_on: FailOn | None = option(
        "Exit 1 unless a loss past the margin is ruled out (regression), or only if one is shown (worse)."
    )
    margin: Annotated[float, Field(ge=0)] = option("How much worse B may be.", 0.0)
    coverage_margin: Share = option("How far coverage may fall.", 0.01)
    items: ItemChoice | None = option(
        "List the items, worst first: all, changed, regressed, improved, stayed or missing.",
        metavar="[WHICH]",
        bare="all",
    )
    show: Columns = option("A column to list beside each item.", (), metavar="COLUMN", repeat=True)

    @model_validator(mode="after")
    def _check_gate(self) -> Self:
        if {"margin", "coverage_margin"} & self.model_fields_set and not self.fail_on:
            raise ValueError("a margin belongs to the gate. Add --fail-on regression")
        if self.to is not None and (self.name or self.by or self.items or self.show):
            raise ValueError(
                "--to tests whole numbers, and records nothing. Leave out --name, --by, --items and --show"
            )
        return self


class AgreementOptions(Options):
    """The options of `agreement`."""

    metric: Columns = option(
        "Metrics or labels. Default: all.", (), flags="--metric --metrics --label -m", repeat=True
    )
    value: str | None = option("Each response's value, such as 'sqrt(sc * pq)'.", metavar="EXPR")
    scale: Scale | None = option("Default: the protocol's, else nominal for labels and interval for numbers.")
    by: Slicings = _by("Add a row for each value of this column")
    where: Texts = _WHERE
    filter: str | None = _FILTER
    cluster: str | None = option(
        "What is resampled. Default: the outermost level not fixed.", metavar="COLUMN"
    )
    confidence: Confidence | None = _CONFIDENCE
    disputes: bool = option("List the disputed items, and explore what sets them apart.", False)
    match: Columns | None = option(
        "What disputed items are matched on. Default: outer levels.", metavar="COLUMN", repeat=True
    )
    against: str | None = option(
        "Another run, or another metric of the same run.", metavar="RUN|METRIC", complete="run"
    )
    against_metric: str | None = option(
        "The other side's metric or label. Default: the same.", metavar="METRIC"
    )
    against_value: str | None = option("The other side's value, such as \"answer = 'same'\".", metavar="EXPR")
    unit: str | None = option("With --against: what is paired. Default: the item.", metavar="LEVEL")
    responses: Responses | None = option(
        "With --against: how reviewers settle an item, as in report.", metavar="TREATMENT"
    )
    ties: Ties | None = _TIES
    missing: GivenPolicy | None = option(
        "With --against: a fill. Default: exclude, and count.", metavar="POLICY", repeat=True
    )
    same_items: bool = _SAME_ITEMS
    calibration: bool = option("Require calibration, which is otherwise shown where it applies.", False)
    top: Count | None = option("How many cases to list. Default: 100 disputes, 10 conflicts.", metavar="N")
    statistic: str | None = option(
        "What --name records. Default: alpha, or spearman for scores with --against."
    )
    name: str | None = option("Record the number. It may hold {run}, {metric}, {statistic} and {slice}.")
    supersede: bool = _SUPERSEDE


def frame_window(value: Any) -> tuple[int, int]:
    """The first and last frame, from a pair or from FIRST..LAST."""
    if not isinstance(value, str):
        expected = "FIRST..LAST, or two whole numbers"
        if len(frames := _members(value, int, expected)) != 2:
            raise WrongTypeError(expected)
        return frames[0], frames[1]
    if not (match := re.fullmatch(r"\s*(-?[0-9]{1,15})\s*(?:\.\.|,)\s*(-?[0-9]{1,15})\s*", value)):
        raise ValueError(f"{value!r} is not FIRST..LAST. Write 0..15 for the first 16 frames")
    return int(match[1]), int(match[2])


def _instruments(value: Any) -> tuple[str | dict[str, Any], ...]:
    return tuple(map(_rule, _members(value, str | Mapping, "a name, a dict of fields, or a list of them")))


class DistanceOptions(Options):
    """The options of `distance`."""

    reference: Text = option("The run to measure from.", ..., metavar="RUN", complete="run")
    baseline: Texts = option(
        "Another draw of the reference. Default: its halves.", (), metavar="RUN", complete="run", repeat=True
    )
    statistic: DistanceStatistic = option("", "frechet")
    instrument: Annotated[tuple[str | dict[str, Any], ...], BeforeValidator(_instruments)] = option(
        "marginals (the default), differences, sequence, all, or an instrument's fields as JSON.",
        (),
        metavar="NAME",
        repeat=True,
    )
    window: Annotated[tuple[int, int], BeforeValidator(frame_window)] | None = option(
        "Compare only these frames, both ends included.", metavar="FIRST..LAST"
    )
    pair_by: Literal["key", "position"] = option("For paired.", "key")
    metric: str | None = option(
        "A score, as a one-dimensional feature.", flags="--metric -m", metavar="COLUMN"
    )
    where: Texts = _WHERE
    filter: str | None = _FILTER
    missing: GivenPolicy | None = option(
        "exclude, or a value to fill each dimension with.", metavar="POLICY", repeat=True
    )
    rule: GivenRule | None = option(
        "A rule with missing, min_coverage, time or cluster, by name or as JSON.", complete="rule"
    )
    cluster: str | None = option("What is sampled. Default: the outermost level.", metavar="COLUMN")
    samples: Annotated[int, Field(ge=2)] | None = option(
        "Draw this many samples from every set, so that all values are at one size.", metavar="N"
    )
    permutations: Count | None = option("Test each run against the reference, by cluster.", metavar="N")
    seed: Count = option("For the halves, the permutations and --samples.", 0)
    name: str | None = option("Record the numbers. For several: 'fvd/{run}/{instrument}'.")
    supersede: bool = _SUPERSEDE


# Audit


def _seal(value: Any) -> Path | None:
    return (Path(SEAL_FILE) if value else None) if isinstance(value, bool) else _path(value)


class VerifyOptions(Options):
    """The options of `verify`. In Python, `seal=True` is the bare flag."""

    seal: Annotated[Path | None, BeforeValidator(_seal)] = option(
        f"Check a seal too. Default: {SEAL_FILE}.", metavar="[FILE]", bare=SEAL_FILE, complete="path"
    )
    public_key: FilePath | None = option(
        "Require the seal to be signed by this key's owner.", metavar="FILE", complete="path"
    )


class AuditOptions(VerifyOptions):
    """The options of `audit`."""

    release: str | None = option("Audit this release's numbers.", metavar="NAME", complete="release")
    strict: bool = option("Fail on warnings too.", False)
    fair: bool = option("Also list what each record lacks to be found and reused.", False)
    bind: bool = option("First bind the figures that the audit matches, in the papers.", False)
    update: bool = option("First rewrite stale bound figures, and show the diff.", False)
    all: bool = option("Print every warning, one by one.", False)
    format: Literal["text", "github"] = option("github annotates a pull request.", "text")
    min_coverage: Share | None = option("Warn below this coverage. Default: 0.9.", metavar="SHARE")


class SealOptions(Options):
    """The options of `seal`."""

    output: FilePath | None = _output(f"Where to write it. Default: {SEAL_FILE}.")
    key: FilePath | None = option("Sign it with this Ed25519 private key.", metavar="FILE", complete="path")


# Publish


class ReleaseOptions(Options):
    """The options of `release`."""

    supersede: bool = _SUPERSEDE


class CrateOptions(Options):
    """The options of `export crate`."""

    output: FilePath = _output("A folder, or a .zip file.", ..., "PATH")
    summaries_only: bool = option("Withhold the rows, and keep per-unit summaries.", False)
    key: FilePath | None = option(
        "Sign the seal with this Ed25519 private key.", metavar="FILE", complete="path"
    )
    include_text: bool = option("Publish columns of free text that no number reads.", False)
    allow_paths: bool = _ALLOW_PATHS


class ViewOptions(Options):
    """The options of `view`."""

    port: Annotated[int, Field(ge=0, le=65535)] = option(
        "The port on 127.0.0.1. Default: any that is free.", 0, metavar="N"
    )
    no_browser: bool = option("Only print the address.", False)
    media: FilePaths = option(
        "Show the images, videos and sounds that evidence names under this folder.",
        (),
        metavar="FOLDER",
        repeat=True,
        complete="path",
    )


class HtmlOptions(Options):
    """The options of `export html`."""

    output: FilePath | None = _output()
    public: bool = option("Show nothing from outside the release's lineage.", False)
    no_units: bool = option("Name no subject, clip or other unit. Counts stay.", False)
    allow_paths: bool = _ALLOW_PATHS


class CurveOptions(DefinitionOptions):
    """What defines the curves of `export plot --x`. The options of `report` apply to runs."""

    x: Text | None = option("Draw curves over this setting, such as step.", metavar="SETTING")
    series: Annotated[tuple[str, ...], BeforeValidator(_names)] = option(
        "With --x: what makes a line, such as checkpoint,lr. Default: what differs.", (), metavar="A,B"
    )
    by: Slicings = _by("With --x: a line for each value of this column")
    log_x: bool = option("With --x: a logarithmic axis.", False)

    @model_validator(mode="after")
    def _check_curves(self) -> Self:
        given = [name for name in self.model_dump(exclude_defaults=True) if name in CurveOptions.model_fields]
        if given and not self.x:
            raise ValueError(f"{self.flag(given[0])} is for curves. Add --x SETTING, or leave it out")
        return self


class PlotOptions(CurveOptions):
    """The options of `export plot`."""

    output: FilePath = _output("A .pdf, .svg or .png file, or a folder.", ..., "PATH")
    figure: str | None = option("Such as intervals, units, funnel, waterfall, ranks or bland-altman.")
    format: Literal["pdf", "svg", "png"] | None = option(
        "For a folder: pdf, svg or png. Default: pdf.", metavar="TEXT"
    )
    allow_paths: bool = _ALLOW_PATHS


class TexOptions(Options):
    """The options of `export tex`."""

    output: FilePath | None = _output()
    allow_paths: bool = _ALLOW_PATHS


def _display_names(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return {name: _filled(text) for name, text in _dict(value).items()}
    parts = [text.partition("=") for text in _members(value, str, "a dict, or texts such as 'gen@2=Ours'")]
    if broken := ["".join(part) for part in parts if not (part[0].strip() and part[2].strip())]:
        raise ValueError(f"expected NAME=TEXT, found {broken[0]!r}. Write it like gen@2=Ours")
    return {name.strip(): text.strip() for name, _, text in parts}


class TableOptions(PairedOptions):
    """The options of `table` and `export table`, which include those that define and test numbers."""

    rows: Columns = option(
        "What the rows are: lineage, settings or columns to slice by. Default: checkpoint.", (), metavar="A,B"
    )
    columns: Columns = option("What the columns are, likewise. Default: dataset,metric.", (), metavar="A,B")
    by: Slicings = _by("A column of the table for each value of this one")
    across: ColumnName | None = option(
        "Mean ± sd over runs that differ only in this setting, or over a level such as reviewer.",
        metavar="SETTING",
    )
    ddof: Annotated[int, Field(ge=0, le=1)] = option(
        "With --across: 0 divides the sd by n, and 1 by n - 1.", 1
    )
    average: bool = option("Add the mean of the columns, for rows that have every cell.", False)
    baseline: Text | None = option("Add each cell's difference from this row.", metavar="ROW")
    relative: bool = option("With --baseline: give differences in percent of it.", False)
    spread: Literal["sd", "se", "interval"] | None = option(
        "What follows each value. Without --across, sd is over the units."
    )
    sort: Text | None = option("Put the best of this column first.", metavar="COLUMN")
    label: Annotated[dict[str, str], BeforeValidator(_display_names)] = option(
        "Show a checkpoint, dataset, metric or value under another name.",
        {},
        metavar="NAME=TEXT",
        repeat=True,
    )
    min_coverage: Share = option("Mark the cells below this coverage.", 0.9, metavar="SHARE")
    layout: Literal["grid", "list"] | None = option(
        "list has a row for each number, with its counts and rank. Default: grid, and list for `export table`."
    )
    output: FilePath | None = _output("Write a document, and record the numbers that it cites.")
    format: str | None = option("latex, markdown, html or csv. Default: by the file's ending.")
    digits: Annotated[int, Field(ge=0, le=MOST_DIGITS)] | None = option(
        "Decimals to show. Default: by the size of the values."
    )
    percent: bool = option("Show 100 times each value.", False)
    name: Text | None = option("Keep the table, so that `evl table NAME` makes it again.", metavar="NAME")
    supersede: bool = _SUPERSEDE
    allow_paths: bool = _ALLOW_PATHS


class MethodsOptions(Options):
    """The options of `export methods`."""

    output: FilePath | None = _output()
    format: str | None = option("text, latex or markdown. Default: by the file's ending, else text.")
    allow_paths: bool = _ALLOW_PATHS


class ProvOptions(Options):
    """The options of `export prov`."""

    output: FilePath | None = _output()
    format: str | None = option("json or jsonld. Default: by the suffix, else json.", metavar="FORMAT")


class CroissantOptions(Options):
    """The options of `export croissant`."""

    output: FilePath | None = _output(
        "A folder, or a .json file. The Parquet file goes beside it.", metavar="PATH"
    )
    allow_paths: bool = _ALLOW_PATHS


class DatasheetOptions(Options):
    """The options of `export datasheet`."""

    output: FilePath | None = _output()


class EeeOptions(DefinitionOptions):
    """The options of `export eee`, which include those that define a number."""

    output: FilePath = _output("A .json file, or a folder.", ..., "PATH")
    organization: str = option("Who ran the evaluation.", "unknown", metavar="NAME")
    relationship: Relationship = option(
        "To the model's makers: first_party, third_party, collaborative or other.", "other", metavar="TEXT"
    )
    allow_paths: bool = _ALLOW_PATHS


# Other


class SyncOptions(Options):
    """The options of `sync`."""

    prefer: Literal["local", "remote"] | None = option(
        "In a conflict, keep both records and give the name to this side's."
    )
    endpoint: str | None = option(
        "An S3-compatible server. Default: $AWS_ENDPOINT_URL, else AWS.", metavar="URL"
    )
    yes: bool = option("Let an erasure delete the receiving ledger's rows for good.", False)
