"""Other tools' settings and text as lineage, column names and names.

Each setting counts, unless it is known not to matter. Prompts become digests, and secrets are left out.
"""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from evalledger.importing.contents import ORIGIN, Row
from evalledger.importing.files import finite
from evalledger.store import credentials
from evalledger.tables.canonical import LABEL_COLUMNS
from evalledger_schemas.base import fold_header, fold_name

Settings = dict[str, Any]

EXECUTION = frozenset({
    # Devices
    "device", "device_map", "gpus", "parallelize", "tp_plan", "tp_size", "dp_size", "tensor_parallel_size",
    "pipeline_parallel_size", "data_parallel_size", "gpu_memory_utilization", "mem_fraction_static",
    "max_memory_per_gpu", "max_cpu_memory", "low_cpu_mem_usage", "offload_folder", "swap_space",
    # Batches
    "batch", "batch_size", "batch_sizes", "max_batch_size", "max_num_seqs", "chunked_prefill_size",
    # Connections
    "max_connections", "adaptive_connections", "num_concurrent", "num_workers", "num_threads",
    # Caches
    "cache", "cache_dir", "cache_prompt", "use_cache", "no_cache", "logits_cache", "enable_prefix_caching",
    # Output
    "output_dir", "output_path", "log_dir",
})  # fmt: skip
"""Where and how fast the work is done."""
REQUESTS = frozenset({
    "max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout",
    "key", "token", "use_auth_token", "verify_certificate", "ca_cert_path",
})  # fmt: skip
"""How a model is reached. Elsewhere these names may count, as the timeout of a code test does."""

_WEIGHTS = re.compile(
    r"pretrained|model|llm|engine|path|load|subfolder|gguf_file|variant|peft|delta|(\w+_)?revision"
    r"|((base|hf|llm)_?model|model|llm|peft|delta|lora|adapter|checkpoint|ckpt|weights)s?_(\w+_)?"
    r"(path|dir|file|id|name|uri|version|step)s?"
    r"|(base|hf|llm)_?model|(lora|adapter|checkpoint|ckpt)s?|weights|lora_modules|((model|peft|delta|lora|adapter)_)?(sha|hash)"
)
_GRADING = re.compile(r"(?<![a-z])(judge|grader|grading|annotator|scorer|evaluator|rubric)s?(?![a-z])")
_PAIR_START = re.compile(r",(?=\s*[\w.-]+\s*=)")
MOST_COLUMNS = 500
_ENCODER = json.JSONEncoder(sort_keys=True, default=str)
_LONGEST_SETTING = 60
_LONGEST_NAME = 200
_LIKE_A_TOKEN = "0" * 32
_PROSE = re.compile(
    r"prompt|instruction|template|message|question|answer|response|completion|solution|explanation"
    r"|input|output|target|text|prefix|suffix|description|system|header",
    re.IGNORECASE,
)
_GENERATED = re.compile(r"predict|(?<![a-z])(preds?|generat(ion|ed)s?|reply|query)(?![a-z])", re.IGNORECASE)
"""Further names for a prompt or a response. In a setting's name, they say no such thing."""
_CATEGORY = re.compile(
    r"(type|category|kind|format|language|subject|topic|domain|level|difficulty)$", re.IGNORECASE
)
"""Such a field holds labels, even in a run too small to repeat them often. `question_type` is no question."""
_DATE = r"\d{4}-\d\d-\d\d[-\d:_t]*"
_PLAIN_FOLDER = re.compile(r"(vbench2?|eval|evaluation|opens2v)?[-_]?(results?|outputs?|json|logs?|scores?)?")


class SplitSettings(NamedTuple):
    """The settings that were picked out, and the others."""

    chosen: Settings
    rest: Settings


def relevant(settings: Mapping[str, Any] | None, ignored: Collection[str] = EXECUTION | REQUESTS) -> Settings:
    """The settings that may affect a score. By default, they are taken to configure a model."""
    return {key: value for key, value in (settings or {}).items() if key not in ignored and value is not None}


def _split(settings: Mapping[str, Any], keys: Collection[str]) -> SplitSettings:
    return SplitSettings({key: settings[key] for key in keys}, relevant(settings, keys))


@lru_cache(maxsize=4096)
def _snake_case(key: str) -> str:
    """`judgeModel` and `judge.model` are `judge_model`."""
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z][a-z])", "_", key).lower()


def split_weights(arguments: Mapping[str, Any] | None) -> SplitSettings:
    """Split a model's arguments into those that pick its weights, and the others that count."""
    kept = {key: value for key, value in relevant(arguments).items() if value != ""}
    weights, rest = _split(kept, [key for key in kept if _WEIGHTS.fullmatch(_snake_case(key))])
    return SplitSettings({key: value for key, value in weights.items() if value != "main"}, rest)


def split_grading(settings: Mapping[str, Any] | None) -> SplitSettings:
    """Split settings into those that configure a judge, less any like `judge_batch_size`, and the others."""
    grading, rest = _split(
        settings or {}, [key for key in settings or () if _GRADING.search(_snake_case(key))]
    )
    operational = EXECUTION | {"max_retries"}
    ignored = [key for key in grading if _GRADING.split(_snake_case(key))[-1].strip("_") in operational]
    return SplitSettings(relevant(grading, ignored), rest)


def parse_arguments(given: Mapping[str, Any] | str | None) -> Settings:
    """Arguments as a mapping or as `a=1,b=2`. Plain values become text, so that both spellings are equal."""
    if isinstance(given, str) and given.startswith("{"):  # A converter printed the mapping.
        with suppress(ValueError, SyntaxError):
            given = dict(ast.literal_eval(given))
    if isinstance(given, str):
        pairs = (pair.partition("=") for pair in _PAIR_START.split(given.strip(", ")) if pair)
        return {key.strip(): value.strip() for key, _, value in pairs}
    return {
        key: str(value) if isinstance(value, int | float) else value for key, value in (given or {}).items()
    }


def by_member(members: Mapping[str, Mapping[str, Any]]) -> Settings:
    """The settings of several tasks or results: each key's value, or its value for each where they differ."""
    merged = {}
    for key in dict.fromkeys(key for settings in members.values() for key in settings):
        values = {name: settings.get(key) for name, settings in members.items()}
        first = next(iter(values.values()))
        merged[key] = first if all(value == first for value in values.values()) else values
    return merged


def digest_of(value: object) -> str:
    """The xxHash of a value's JSON, with sorted keys."""
    return xxhash.xxh3_128_hexdigest(_ENCODER.encode(value).encode())


def is_prose(key: str, text: str) -> bool:
    """Whether text may be a prompt or a response, and so must not be stored."""
    return len(text) > _LONGEST_SETTING or "\n" in text.strip() or bool(_PROSE.search(key))


def short_fields(documents: Sequence[Mapping[str, Any]], items: int) -> dict[str, dict[int, Any]]:
    """The fields to slice by, each with its value for each document that has one.

    They are numbers, and short labels that several of the `items` share. Other text may be a prompt or an answer.
    """
    fields: dict[str, dict[int, Any]] = defaultdict(dict)
    for place, document in enumerate(documents):
        for key, value in document.items():
            if value is not None:
                fields[key][place] = value

    def is_short(key: str, values: Collection[Any]) -> bool:
        if is_secret(key) or not all(isinstance(value, str) or finite(value) is not None for value in values):
            return False
        texts = {value for value in values if isinstance(value, str)}
        if _CATEGORY.search(key):
            return len(texts) < max(items, 2) and not any(is_prose("", text) for text in texts)
        if texts and _GENERATED.search(key):
            return False
        return not texts or (1 < len(texts) <= items / 2 and not any(is_prose(key, text) for text in texts))

    return {key: values for key, values in sorted(fields.items()) if is_short(key, values.values())}


def scalar_fields(document: object) -> dict[str, Any]:
    """A document for `short_fields`, with each long or nested value as an empty list to save memory."""
    if not isinstance(document, Mapping):
        return {}
    return {
        key: []
        if isinstance(value, (list, dict)) or (isinstance(value, str) and len(value) > _LONGEST_SETTING)
        else value
        for key, value in document.items()
    }


class Columns:
    """Gives each of a source's labels a column of its own, with a name that is easy to type."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*reserved, *LABEL_COLUMNS, *ORIGIN, "missing"}
        self._names: dict[tuple[str, ...], str] = {}

    def __len__(self) -> int:
        return len(self._names)

    def __call__(self, *labels: str) -> str:
        """The column for these labels. An empty label tells two columns apart without showing in the name."""
        if labels not in self._names:
            name = re.sub(r"[^\w@]+", "_", fold_header("_".join(filter(None, labels)))).strip("_") or "score"
            while name in self._taken or name.endswith("_missing"):
                name += "_"
            self._taken.add(name)
            self._names[labels] = name
        return self._names[labels]


def add_short_fields(
    rows: Sequence[Row], documents: Sequence[Mapping[str, Any]], items: int, columns: Columns
) -> None:
    """Add each document's short fields to its row, as attributes to slice by."""
    for key, values in short_fields(documents, items).items():
        if len(columns) < MOST_COLUMNS:
            column = columns("", key)
            for place, value in values.items():
                rows[place][column] = value


@lru_cache(maxsize=4096)
def is_secret(key: str) -> bool:
    """Whether a column of this name might hold credentials, whatever its values are."""
    return credentials.is_secret(key, _LIKE_A_TOKEN) or credentials.may_be_secret(key, _LIKE_A_TOKEN)


def _encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="backslashreplace").decode()


def as_settings(value: Any, key: str = "") -> Any:
    """A value as it is stored: without secrets, with prose as digests, and without empty members.

    Empty members come and go between a tool's versions.
    """
    if isinstance(value, Mapping):
        kept = (
            (str(name), member)
            for name, member in value.items()
            if not credentials.is_secret(str(name), member)
        )
        members = ((_encodable(name), as_settings(member, name)) for name, member in kept)
        return {name: member for name, member in members if member not in (None, "", {}, [])}
    if isinstance(value, list | tuple):
        return [as_settings(member, key) for member in value]
    if isinstance(value, str):  # A function's address differs from one run to the next.
        value = credentials.clean_text(re.sub(r" at 0x[0-9a-fA-F]+>", ">", value))
    if isinstance(value, str) and value.strip() and is_prose(key, value):
        return f"xxh3:{digest_of(value)[:16]}"
    if isinstance(value, str) or (isinstance(value, float) and not math.isfinite(value)):
        return _encodable(str(value))
    return value


def as_name(text: object) -> str:
    """Any text as a valid name for a record: printable, without credentials, and not too long."""
    printable = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", credentials.clean_text(str(text)))
    name = fold_name(printable.strip().removeprefix("evl:")) or "unnamed"
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}~{digest_of(name)[:6]}"


def folder_name(folder: Path, metrics: Iterable[str] = ()) -> str:
    """The nearest folder whose name says more than that it holds results, of which metric, and from when."""
    folder = folder.resolve()
    no_model = re.compile("|".join([_DATE, *(re.escape(metric.lower()) for metric in metrics)]))
    rests = (
        (parent.name, no_model.sub("", parent.name.lower()).strip("_-"))
        for parent in (folder, *folder.parents)
    )
    return next((name for name, rest in rests if not _PLAIN_FOLDER.fullmatch(rest)), folder.name)
