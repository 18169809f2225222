"""lm-evaluation-harness: a results file and its files of samples.

A group of tasks is one run.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from evalledger.errors import InputError
from evalledger.expressions.quoting import literal
from evalledger.importing.contents import (
    SOURCE_FILE,
    SOURCE_SAMPLE,
    Execution,
    Headline,
    Recipe,
    Results,
    Row,
    Unreadable,
)
from evalledger.importing.files import WRONG_SHAPE, File, finite, read_json, read_json_lines, seconds_in
from evalledger.importing.formats.lm_eval_tasks import SIZE, Task, published_values
from evalledger.importing.lineage import (
    Columns,
    Settings,
    add_short_fields,
    by_member,
    parse_arguments,
    relevant,
    split_grading,
    split_weights,
)
from evalledger.tables.evidence import reason_column

_DATE = r"\d{4}-\d\d-\d\d(?:T[-:\d]+(?:\.\d+)?)?"
SAMPLES = re.compile(rf"samples_(.+)_({_DATE})\.(?i:jsonl?)")
RESULTS = re.compile(rf"(?!samples_).*_({_DATE})\.json")
Document = dict[str, Any]

LABELS = frozenset({
    "git_hash", "upper_git_hash", "date", "pretty_env_info", "transformers_version", "lm_eval_version", "task_hashes",
    "start_time", "end_time", "total_evaluation_time_seconds", "model_source", "model_name", "model_name_sanitized",
    "system_instruction_sha", "chat_template_sha", "task", "task_alias", "tag", "group", "group_alias", "config_source",
})  # fmt: skip
"""The fields that identify or describe, or that repeat another."""
OPERATIONAL = frozenset(
    {"bootstrap_iters", "unsafe_code", "should_decontaminate", "doc_to_decontamination_query"}
)
"""Beside the shared list. None of them changes a document's score."""
_OF_THE_MODEL = (
    "model_num_parameters", "tokenizer_pad_token", "tokenizer_eos_token", "tokenizer_bos_token", "eot_token_id",
    "max_length",
)  # fmt: skip
"""These follow from the model and its arguments."""
_RESULTS = (
    "results", "groups", "group_subtasks", "configs", "versions", "n-shot", "higher_is_better", "n-samples",
    "samples", "config",
)  # fmt: skip
_MODEL_NAMES = ("peft", "lora_local_path", "delta", "pretrained", "model", "path", "engine")
_WITHIN_MODEL = ("subfolder", "gguf_file")
_SCORING = ("metric_list", "filter_list", "doc_to_target", "process_results", "output_type")
_BACKEND = re.compile(
    r"(hf|huggingface|vllm|sglang|local|openai|anthropic|gguf|ggml|dummy|gpt[23])(-[a-z-]+)?|\w+_(lm|llm|ssm)"
)


def locate(file: File) -> Path | None:
    """The results file that this file is or belongs to, or else a file of samples that has none."""
    if not (samples := SAMPLES.fullmatch(file.path.name)):
        return file.path if _is_results(file) else None
    folder = file.path.parent
    dated = file.once(_dated_results, folder).get(samples[2])
    return dated or file.once(_renamed_results, folder).get(file.path, file.path)


def read(path: Path) -> Iterator[Results | Unreadable]:
    """Yield the results of each outermost group or task in a results file."""
    if alone := SAMPLES.fullmatch(path.name):
        document, files = {"results": {alone[1]: dict[str, Any]()}}, {alone[1]: path}
    else:
        document = read_json(path)
        files = _sample_files(path, document["results"])
    output = _ResultsFile(path, document, files)
    for root in output.run_roots():
        try:
            yield output.results(root)
        except (InputError, OSError, *WRONG_SHAPE) as error:
            yield Unreadable(files.get(root, path), error)


def _is_results(file: File) -> bool:
    if file.has_keys("config_general"):  # lighteval names its files alike.
        return False
    named = file.path.name.startswith("results_") and RESULTS.fullmatch(file.path.name)
    marked = any(map(file.has_keys, ("n-shot", "configs", "versions", "alias"))) or ',none"' in file.head
    return bool(
        named
        or (file.path.suffix == ".json" and marked and re.search(r'"(results|configs)"\s*:\s*\{', file.head))
    )


def _dated_results(folder: Path) -> dict[str, Path]:
    """The first results file of each date."""
    paths = sorted(folder.glob("*.json"), reverse=True)
    return {dated[1]: path for path in paths if (dated := RESULTS.fullmatch(path.name))}


def _renamed_results(folder: Path) -> dict[Path, Path]:
    """For each file of samples, the first results file without a date that it belongs to."""
    renamed = (path for path in reversed(_results_files(folder)) if not RESULTS.fullmatch(path.name))
    return {samples: path for path in renamed for samples in _sample_files(path, _tasks_in(path)).values()}


def _results_files(folder: Path) -> list[Path]:
    files = (
        path for path in sorted(folder.glob("*.json")) if path.is_file() and not SAMPLES.fullmatch(path.name)
    )
    return [path for path in files if _is_results(File(path))]


def _tasks_in(results: Path) -> list[str]:
    try:
        return list(read_json(results)["results"])
    except (InputError, *WRONG_SHAPE):  # It is reported when its own turn comes.
        return []


def _sample_files(path: Path, tasks: Iterable[str]) -> dict[str, Path]:
    """Each task's file of samples, found by the date in its name. Before May 2024 a name ended in its task."""
    siblings = sorted(path.parent.glob("*.json*"))
    if dated := RESULTS.fullmatch(path.name):
        named = filter(None, (SAMPLES.fullmatch(sibling.name) for sibling in siblings))
        return {match[1]: path.with_name(match[0]) for match in named if match[2] == dated[1]}
    found: dict[str, list[Path]] = {}
    longest_first = sorted(tasks, key=len, reverse=True)
    claimed = {match[1] for match in (RESULTS.fullmatch(sibling.name) for sibling in siblings) if match}
    for sibling in siblings:
        dated = SAMPLES.fullmatch(sibling.name)
        # Its results file may have been renamed.
        if dated and dated[1] in longest_first and dated[2] not in claimed:
            found.setdefault(dated[1], []).append(sibling)
        elif task := next((name for name in longest_first if sibling.name.endswith(f"_{name}.jsonl")), None):
            found.setdefault(task, []).append(sibling)
    return {task: files[0] for task, files in found.items() if len(files) == 1}


def _checkpoint(document: Document) -> tuple[str | None, Settings]:
    """The checkpoint's name, and what else picks its weights. An adapter gives the name, and not its base."""
    config = document.get("config") or {}
    weights = split_weights(parse_arguments(config.get("model_args"))).chosen
    hashes = split_weights(relevant(config, ("model", "model_sha", "model_name"))).chosen
    # Leaderboards put the model where the harness puts its backend.
    listed = None if _BACKEND.fullmatch(str(config.get("model"))) else config.get("model")
    key = next((key for key in _MODEL_NAMES if key in weights), "")
    name = weights.pop(key, None) or document.get("model_name") or config.get("model_name") or listed
    if not name:
        return None, weights | hashes
    name = "/".join(str(part) for part in (name, *(weights.pop(key, None) for key in _WITHIN_MODEL)) if part)
    if revision := weights.pop("revision", None):
        return f"{name}@{revision}", weights | relevant(hashes, ["model_revision"])
    return name, weights | hashes


def _file_checkpoint(path: Path, document: Document) -> str | None:
    """Where nothing names the model and one folder has a task under several names, those names are the models."""

    def stem(file: Path) -> str:
        return re.sub(r"results?|\d{4}-\d\d-\d\d[-\d:T.]*", "", file.stem).strip("_-")

    others = (file for file in _results_files(path.parent) if stem(file) != stem(path)) if stem(path) else ()
    return stem(path) if any(document["results"].keys() & _tasks_in(file) for file in others) else None


def _task_settings(task: Task, model_arguments: Settings) -> Settings:
    """A task's relevant settings, without the model's arguments that the harness copies into its metadata."""
    config = relevant(task.config, LABELS | OPERATIONAL)
    given = config.get("metadata")
    metadata = relevant(given if isinstance(given, dict) else {}, {*model_arguments, *LABELS, "version"})
    judging, metadata = split_grading(metadata)
    return (
        config
        | judging
        | {
            "metadata": metadata,
            "dataset_kwargs": relevant(config.get("dataset_kwargs")),
            "fewshot_config": _fewshot_config(config),
            "samples": task.chosen,
        }
    )


def _fewshot_config(config: Document) -> Any:
    """Recent versions fill it with the task's own fields, which would show as a change of settings."""
    if not isinstance(given := config.get("fewshot_config"), dict):
        return given
    inherited = config | {"split": config.get("fewshot_split"), "sampler": "default"}
    return {key: value for key, value in given.items() if value != inherited.get(key)}


def _settings(document: Document, tasks: list[Task]) -> tuple[Settings, Settings]:
    """The settings of the evaluator, and those of the run."""
    config = document.get("config") or {}
    arguments = parse_arguments(config.get("model_args"))
    of_tasks = by_member({task.name: _task_settings(task, arguments) for task in tasks})
    judging, prompting = split_grading(of_tasks)
    of_config = split_weights(relevant(config, {*LABELS, *OPERATIONAL, *_OF_THE_MODEL, "model_args"})).rest
    settings = {
        **relevant(document, {*LABELS, *_OF_THE_MODEL, *_RESULTS}),
        **of_config,
        "backend": config.get("model") if config.get("model") != _checkpoint(document)[0] else None,
        "gen_kwargs": parse_arguments(config.get("gen_kwargs")),
        # A server that applies its own template leaves an empty one.
        "chat": document.get("chat_template") is not None,
        **relevant(prompting, _SCORING),
    }
    for key, value in split_weights(arguments).rest.items():
        settings[f"model_args.{key}" if key in settings else key] = value
    return judging | {key: of_tasks.get(key) for key in _SCORING}, settings


def _indented_groups(document: Document) -> dict[str, list[str]]:
    """The members of each group.

    Before version 0.4.2, only the indentation of an alias said that a task was in the group above it.
    """
    children: dict[str, list[str]] = {}
    above: list[str] = []
    for name, values in document["results"].items():
        indent = re.match(r"( +)- ", str(values.get("alias")))
        depth = len(indent[1]) if indent else 0
        if depth > len(above) or (depth and above[depth - 1] not in document.get("groups", ())):
            return {}
        if depth:
            children.setdefault(above[depth - 1], []).append(name)
        above[depth:] = [name]
    return children


class _ResultsFile:
    """A results file, with its tree of groups and tasks."""

    def __init__(self, path: Path, document: Document, files: dict[str, Path]) -> None:
        self._path, self._document, self._files = path, document, files
        groups = document.get("group_subtasks") or _indented_groups(document)
        self._children = {name: members for name, members in groups.items() if members}

    def _below(self, name: str) -> list[str]:
        found = [name]
        for member in found:
            found += [child for child in self._children.get(member, ()) if child not in found]
        return found

    def run_roots(self) -> Iterator[str]:
        """The outermost groups that have a headline, and the tasks outside them."""
        results = self._document["results"]
        scored = [name for name in results if published_values(results[name]) or name in self._files]
        scored += [name for name in self._files if name not in results]
        inside = {below for name in scored for below in self._below(name)[1:]}
        return (name for name in scored if name not in inside)

    def _task(self, name: str, columns: Columns) -> Task:
        embedded = (self._document.get("samples") or {}).get(name, ())
        return Task(
            name,
            self._document,
            read_json_lines(self._files[name]) if name in self._files else embedded,
            columns,
        )

    def _group_headlines(self, name: str, root: str, tasks: dict[str, Task]) -> Iterator[Headline]:
        """A group's headlines. The results do not say how a group weighs its tasks, so both ways are its own."""
        leaves = [tasks[member] for member in self._below(name) if member in tasks]
        where = (
            f"task IN ({', '.join(literal(task.name) for task in leaves)})"
            if len(leaves) < len(tasks)
            else None
        )
        for key, headline in published_values(self._document["results"].get(name, {})).items():
            members = [member for task in leaves if (member := task.headlines.get(key))]
            counts = [member.rows for member in members if member.rows]
            recipes = [member.recipes[0] for member in members if member.recipes]
            alike = (
                recipes and len(recipes) == len(members) and all(recipe == recipes[0] for recipe in recipes)
            )
            yield replace(
                headline,
                metric=key if name == root else f"{name}/{key}",
                recipes=[replace(recipe, where=where) for recipe in _over_tasks(recipes[0])] if alike else (),
                rows=(sum(count[0] for count in counts), sum(count[1] for count in counts)),
                search=[replace(recipe, where=where) for recipe in members[0].search] if members else (),
            )

    @cached_property
    def _file_checkpoint(self) -> str | None:
        return None if SAMPLES.fullmatch(self._path.name) else _file_checkpoint(self._path, self._document)

    def _annotate(self, tasks: list[Task], columns: Columns) -> None:
        """Gives each logged row its origin and the short fields of its document."""
        rows = [row for task in tasks for row in task.logged_rows.values()]
        add_short_fields(rows, [fields for task in tasks for fields in task.documents], len(rows), columns)
        for task in tasks:
            file = self._files.get(task.name, self._path).name
            for doc, row in task.logged_rows.items():
                row |= {SOURCE_FILE: file, SOURCE_SAMPLE: doc}

    def results(self, root: str) -> Results:
        columns = Columns(["task", "doc", SIZE])
        tasks = {name: self._task(name, columns) for name in self._below(root) if name not in self._children}
        leaves, document = list(tasks.values()), self._document
        metrics = sorted({metric for task in leaves for metric in task.metrics})
        if grouped := root in self._children:
            headlines = [
                headline
                for name in self._below(root)
                if name not in tasks
                for headline in self._group_headlines(name, root, tasks)
            ]
            headlines += [
                _within_group(task.name, headline) for task in leaves for headline in task.headlines.values()
            ]
        else:
            headlines = list(tasks[root].headlines.values())
        listed = document.get("versions") or {}
        versions = {name: str(listed[name]) for name in tasks if name in listed}
        checkpoint, weights = _checkpoint(document)
        scoring, settings = _settings(document, leaves)
        self._annotate(leaves, columns)
        return Results(
            files=list(
                dict.fromkeys([self._path, *(self._files[name] for name in tasks if name in self._files)])
            ),
            checkpoint=checkpoint or self._file_checkpoint,
            weights=weights,
            revision=(document.get("config") or {}).get("model_sha") or None,
            dataset=root,
            evaluator=f"lm-eval/{root}@{document.get('lm_eval_version') or 'unknown'}",
            settings=settings,
            evaluator_settings={"versions": versions, **scoring},
            rows=_group_rows(leaves, metrics) if grouped else tasks[root].rows(),
            levels=["task", "doc"] if grouped else ["doc"],
            metrics=metrics,
            lower_is_better=sorted({metric for task in leaves for metric in task.lower_is_better}),
            higher_is_better=sorted({metric for task in leaves for metric in task.higher_is_better}),
            headlines=headlines,
            execution=_execution(self._path, document),
        )


def _execution(path: Path, document: Document) -> Execution | None:
    if dated := RESULTS.fullmatch(path.name) or SAMPLES.fullmatch(path.name):
        return Execution(dated.groups()[-1], started=seconds_in(dated.groups()[-1]))
    started = finite(document.get("date"))
    return Execution(str(started), started=started) if started else None


def _over_tasks(recipe: Recipe) -> list[Recipe]:
    """A task's recipe extended to a group: tasks weighted by their size, and then weighted alike."""
    rule = (
        {key: value for key, value in recipe.rule.items() if key != "unit"}
        if not isinstance(recipe.rule, str)
        else {}
    )
    if not rule:
        return [replace(recipe, rule={"unit": "doc"}), replace(recipe, rule={"unit": "task"})]
    step: Document = {key: rule.pop(key) for key in ("reduce", "q") if key in rule}
    rule["steps"] = [step | {"per": "task"}]
    return [replace(recipe, rule=rule | {"weight_by": SIZE}), replace(recipe, rule=rule)]


def _within_group(task: str, headline: Headline) -> Headline:
    return replace(
        headline,
        metric=f"{task}/{headline.metric}",
        recipes=[replace(recipe, slice={"task": task}) for recipe in headline.recipes],
        search=[replace(recipe, slice={"task": task}) for recipe in headline.search],
    )


def _group_rows(tasks: list[Task], metrics: list[str]) -> list[Row]:
    rows: list[Row] = []
    for task in tasks:
        task_rows = task.rows()
        foreign: Row = {
            reason_column(metric): "eligibility:not_in_task"
            for metric in metrics
            if task.metrics and metric not in task.metrics
        }
        rows += [row | foreign | {"task": task.name, SIZE: len(task_rows)} for row in task_rows]
    return rows
