"""A published table as claims: each cell is matched to recorded runs, and checked."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalledger.documents import MOST_PROBLEMS
from evalledger.engine.definition import supplying
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, listing, quoted
from evalledger.importing.candidates import (
    Calculator,
    CheckedHeadline,
    check_headline,
    headline_matcher,
    matching_attempts,
    read_printed,
    recipes_to_try,
    scaled,
    without_evidence,
)
from evalledger.importing.contents import Headline, Recipe
from evalledger.importing.files import File
from evalledger.importing.lineage import Columns, as_name
from evalledger.recording.pinning import path_digest
from evalledger.store import Store
from evalledger.tables.cells import as_text
from evalledger.tables.reading.files import read_file
from evalledger.tables.source import SourceTable
from evalledger_schemas.base import split_version
from evalledger_schemas.builtin_rules import BUILTIN_RULES, builtin_rule
from evalledger_schemas.options import RecordOptions
from evalledger_schemas.records import Attempt, Checkpoint, Run
from evalledger_schemas.rules import Rule

Interpretation = tuple[Calculator, Headline]

_STATISTIC = re.compile(r"(.+)_(mean|avg|median|std|sd)")
_STANDARD_ERROR = re.compile(r"(?:(.+)[_ ])?(?:se|sem|stderr)")
_PRINTED_TOTALS = {
    "total": (("vbench-total",), ("opens2v", "opens2v-human")),
    "quality": (("vbench-quality",),),
    "semantic": (("vbench-semantic",),),
}
"""The built-in rules of each benchmark, by their heading on its leaderboard, which may end in "Score"."""
_PRINTED_PARTS = {"aesthetics": "aes_score", "aesthetic": "aes_score", "facesim": "facesim_cur"}
_REDUCERS = {"median": "median", "std": "sd", "sd": "sd"}
MOST_CELLS = 100_000
_LABELS = ("run", "checkpoint", "model", "method", "system", "group", "name")
_DATASETS = ("dataset", "task", "benchmark")
_VALUES = ("published", "value", "score")
_EMPTY = re.compile(r"[-–—−/]*|n/?a|nan|null|none", re.IGNORECASE)
_DECORATION = re.compile(r"\\(?:textbf|mathbf|underline|emph)|[{}$*†‡]")
_SPREAD = re.compile(r"(?<=[\d%])\s*(?:±|\+/?-|\\pm|\().*", re.DOTALL)


@dataclass(frozen=True)
class ClaimCell:
    """One checked cell of a table, with the start of its claim's name, the run that it cites and its source."""

    outcome: CheckedHeadline
    prefix: str
    parents: dict[str, str]
    source: dict[str, Any]


def check_table(store: Store, path: Path, request: RecordOptions) -> list[ClaimCell]:
    """`import --claims`: read a table of published values, and check each cell against the recorded runs."""
    digest = path_digest(path) if path.is_file() else None
    table = read_file(path, _header_hint(path), request.encoding)
    table.require_rows()
    if table.table.num_rows * len(table.columns) > MOST_CELLS:
        raise InputError(f"{path} has over {MOST_CELLS:,} cells. For a table of scores, use `evl record`.")
    source = {"format": "table", "files": [{"path": str(path), "digest": digest}]}
    runs, cells = _LabelledRuns(Runs(store)), []
    for (label, _), headline in _headlines(table).items():
        outcome, run = _check_cell(runs, label, headline)
        prefix = f"{request.name or as_name(path.stem)}/{as_name(label)}"
        cells.append(ClaimCell(outcome, prefix, {"run": run} if run else {}, source))
    return cells


def _header_hint(path: Path) -> list[str]:
    """A name by which to find the header, and so the delimiter."""
    cells = (
        {cell.strip(' "').casefold() for cell in re.split(r"[,;\t|\r\n]", File(path).head)}
        if path.is_file()
        else set()
    )
    return [name for name in _LABELS if name in cells][:1]


def _headlines(table: SourceTable) -> dict[tuple[str, str], Headline]:
    headlines: dict[tuple[str, str], Headline] = {}
    problems = []
    for row, label, metric, text, error in sorted(_entries(table), key=lambda entry: entry[0]):
        se = None if _EMPTY.fullmatch(error) else read_printed(error)
        if not _EMPTY.fullmatch(error) and not (se and se.value >= 0):
            problems.append(
                f"{table.locate(row)}: the standard error of {metric} is {quoted(error)}. "
                "Write a number such as 0.4, or nothing."
            )
        elif not (printed := read_printed(text)):
            problems.append(
                f"{table.locate(row)}: {metric} is {quoted(text)}. Write a number such as 73.1, or nothing."
            )
        elif not label or not metric:
            problems.append(f"{table.locate(row)}: the run or the metric is empty. Name both.")
        elif (label, metric) in headlines:
            problems.append(f"{table.locate(row)}: {label!r} has a second value for {metric!r}. Keep one.")
        else:
            headlines[label, metric] = Headline(
                metric, float(printed.value), se=float(se.value) if se else None, printed=text
            )
        if len(problems) == MOST_PROBLEMS:
            break
    if problems:
        raise InputError("\n".join(problems))
    if not headlines:
        raise InputError(f"{table.name} holds no value. Give a row per run, and a column per metric.")
    return headlines


def _entries(table: SourceTable) -> Iterator[tuple[int, str, str, str, str]]:
    """Row, label, metric, text and standard error, from a column per metric or the columns `metric` and `value`."""
    cells = {name: as_text(table.table[name]).to_pylist() for name in table.columns}
    label = next((name for name in _LABELS if name in cells), table.columns[0])
    labels = [_DECORATION.sub("", cell or "").strip() for cell in cells[label]]
    dataset = next((name for name in _DATASETS if name in cells and name != label), None)
    if dataset and label != "run":  # An imported run is named CHECKPOINT/DATASET.
        labels = [
            row_label and "/".join(filter(None, (row_label, _bare(dataset_name))))
            for row_label, dataset_name in zip(labels, cells[dataset], strict=True)
        ]
    value = next((name for name in _VALUES if name in cells), None) if "metric" in cells else None
    columns = [value] if value else [name for name in cells if name not in (label, dataset)]
    errors = {
        match[1] or value: name
        for name in cells
        if (match := _STANDARD_ERROR.fullmatch(name)) and (match[1] or value) in columns
    }
    for column in (name for name in columns if name not in errors.values()):
        texts = [_bare(text) for text in cells[column]]
        if value or any(re.match(r"[-+−]?[.,]?\d[\d.,]*\s*(\\?%|[eE].*)?$", text) for text in texts):
            for row, text in enumerate(texts):
                if not _EMPTY.fullmatch(text):
                    metric = cells["metric"][row] if value else column
                    error = _bare(cells[errors[column]][row]) if column in errors else ""
                    yield row, labels[row], (metric or "").strip(), text, error


def _bare(text: str | None) -> str:
    """A value without its emphasis and its spread."""
    return _SPREAD.sub("", _DECORATION.sub("", text or "")).strip()


def _folded(text: str) -> str:
    return Columns(())(text).strip("_")


class _LabelledRuns:
    """The current runs, by each label that a table may give them."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._calculators = runs, dict[str, Calculator]()
        self._by_label: list[dict[str, list[str]]] = [{}, {}, {}]
        for stored in runs.catalog.current(Run):
            run = stored.record
            model = runs.catalog.get(run.checkpoint, Checkpoint).label if run.checkpoint else ""
            ends = {_folded(name.rpartition("/")[2]) for name in (stored.label, model) if name}
            ends.add(_folded("/".join(stored.label.split("/")[-2:])))
            if dataset := runs.dataset(run):  # A table may give the model and the dataset in two columns.
                asked = dataset.name or ""
                models = (model, model.rpartition("/")[2])
                ends |= {
                    _folded(f"{spelling}/{dataset_name}")
                    for spelling in models
                    for dataset_name in (asked, split_version(asked)[0])
                }
            for index, labels in zip(self._by_label, ([stored.label], [model], ends), strict=True):
                for label in labels:
                    index.setdefault(label, []).append(stored.id)

    def of(self, label: str) -> list[Calculator]:
        """A calculator for each run with this name, else with this checkpoint, else with a name that ends so."""
        by_run, by_checkpoint, by_end = self._by_label
        ids = by_run.get(label) or by_checkpoint.get(label) or by_end.get(_folded(label), [])
        return [self._calculators.setdefault(run_id, Calculator(self._runs, [run_id])) for run_id in ids]


def _check_cell(runs: _LabelledRuns, label: str, headline: Headline) -> tuple[CheckedHeadline, str | None]:
    """Check one cell against the runs that its row and column name.

    The outcome, and the run that is its evidence. The models may be a table's rows or its columns.
    """
    calculators, matches = runs.of(label), headline_matcher(headline)
    interpretations = list(_interpretations(calculators, headline.metric, headline)) or list(
        _interpretations(runs.of(headline.metric), label, headline)
    )
    if len({(calculator.run.checkpoint, calculator.run.dataset) for calculator, _ in interpretations}) > 1:
        names = listing(dict.fromkeys(calculator.run.name or "" for calculator, _ in interpretations), 3)
        found = (
            attempt.model_copy(update={"description": f"{calculator.run.name}: {attempt.description}"})
            for calculator, interpreted in interpretations
            for attempt in matching_attempts(calculator, interpreted.recipes, matches)
        )
        return _undecided(
            headline, f"It may be about any of {names}. Give the run's name in its row.", found
        ), None
    if checked := [
        (check_headline(calculator, interpreted), calculator.run_ids[0])
        for calculator, interpreted in interpretations
    ]:
        return min(
            checked, key=lambda pair: (pair[0].check.status != "reproduced", not pair[0].check.candidates)
        )
    if not calculators:
        return without_evidence(headline, "No recorded run or checkpoint has the name of its row."), None
    searches = recipes_to_try(calculators, None, matches)
    found = (
        attempt
        for calculator, recipes in searches
        for attempt in matching_attempts(calculator, recipes, matches)
    )
    return _undecided(headline, "No metric or dataset of its runs has the name of its column.", found), None


def _undecided(headline: Headline, note: str, found: Iterable[Attempt]) -> CheckedHeadline:
    outcome = without_evidence(headline, note)
    return replace(outcome, check=outcome.check.model_copy(update={"candidates": tuple(found)}))


def _names_dataset(calculator: Calculator, column: str) -> bool:
    run, dataset = calculator.run, calculator.runs.dataset(calculator.run)
    names = [(run.name or "").rpartition("/")[2], split_version(dataset.name or "")[0] if dataset else ""]
    return column in map(_folded, filter(None, names))


def _metrics_meant(calculator: Calculator, column: str) -> Sequence[str]:
    """The metric that a column names, or all of them if it names the run's dataset."""
    named = [metric for metric in calculator.run.metrics if _folded(metric) == column]
    return named or (calculator.run.metrics if _names_dataset(calculator, column) else ())


def _numbers_meant(calculator: Calculator, column: str, reducer: str) -> Iterator[Recipe]:
    """The tool's headlines that a column may mean. One over part of the rows must start with its name."""
    whole_run = _names_dataset(calculator, column)
    for number in calculator.run_numbers:
        recipe, words = number.recipe, [_folded(word) for word in number.words]
        assert not isinstance(recipe.rule, str)
        fits = recipe.rule.get("reduce", "mean") == reducer
        all_rows = not (recipe.slice or recipe.where)
        named = column == words[0] or (all_rows and (whole_run or column in words))
        if _PRINTED_PARTS.get(column, column).replace("_", "") == _folded(number.title).replace("_", "") or (
            fits and named
        ):
            yield recipe


def _usual_rules(calculator: Calculator, column: str, reducer: str, headline: Headline) -> list[Recipe]:
    """The rules that tables usually follow, nearest first.

    They are the tool's own and the one over the outermost sampled level, each as it is and in percent.
    """
    run = calculator.run
    unit = next((level for level in run.levels if level not in run.fixed), run.item)
    plain = [
        Recipe(metric, {"unit": unit, "reduce": reducer}) for metric in _metrics_meant(calculator, column)
    ]
    plain += _numbers_meant(calculator, column, reducer)
    recipes = [scaled(replace(recipe, description=None), "* 100") for recipe in plain]
    # Nobody rounds a share to a whole number, so 0 is not 0.3.
    whole = "." not in (headline.printed or "")
    recipes = [
        recipe for recipe in plain if not (whole and 0 < abs(calculator.value(recipe) or 0) < 1)
    ] + recipes
    return _nearest_first(calculator, recipes, headline)


def _nearest_first(calculator: Calculator, recipes: Iterable[Recipe], headline: Headline) -> list[Recipe]:
    return sorted(recipes, key=lambda recipe: abs((calculator.value(recipe) or 0) - headline.published))


def _totals(name: str, rule: Rule) -> list[Recipe]:
    """A composite as it is, and in percent."""
    plain = Recipe(rule=name, missing="exclude" if rule.missing is None else rule.missing)
    fields = rule.model_dump(mode="json", exclude_defaults=True, exclude={"name", "based_on"})
    if rule.formula:
        fields["formula"] = f"({rule.formula}) * 100"
    else:
        for key, part in rule.parts.items():
            fields["parts"][key]["weight"] = part.weight * 100
    return [plain, replace(plain, rule=fields, description=f"the rule {name}, in percent")]


def _benchmark_totals(
    calculators: Sequence[Calculator], benchmarks: Sequence[Sequence[str]], headline: Headline
) -> Iterator[Interpretation]:
    """A total under the heading that its benchmark prints, from the runs that have parts of it."""
    runs, run_ids = calculators[0].runs, [calculator.run_ids[0] for calculator in calculators]
    for names in benchmarks:
        rules = {name: builtin_rule(name) for name in BUILTIN_RULES if split_version(name)[0] in names}
        parts = [part for rule in rules.values() for part in rule.parts.items()]
        suppliers = {run_id for name, part in parts for run_id in supplying(runs, run_ids, name, part)}
        if suppliers:
            together = Calculator(runs, [run_id for run_id in run_ids if run_id in suppliers])
            recipes = [recipe for name, rule in rules.items() for recipe in _totals(name, rule)]
            yield together, replace(headline, recipes=_nearest_first(together, recipes, headline))


def _interpretations(
    calculators: Sequence[Calculator], label: str, headline: Headline
) -> Iterator[Interpretation]:
    """Each run that the cell may be about, with the rules that tables usually follow."""
    if not calculators:
        return
    runs, column = calculators[0].runs, _folded(label)
    declared = runs.catalog.find(Rule, label)
    rule = declared.record if declared else builtin_rule(label) if label in BUILTIN_RULES else None
    if rule and rule.parts:
        together = Calculator(runs, [calculator.run_ids[0] for calculator in calculators])
        yield together, replace(headline, recipes=_nearest_first(together, _totals(label, rule), headline))
    elif totals := _PRINTED_TOTALS.get(column.replace("_", "").removesuffix("score")):
        yield from _benchmark_totals(calculators, totals, headline)
    meanings = [(column, "mean")]
    if statistic := _STATISTIC.fullmatch(column):
        meanings.append((statistic[1], _REDUCERS.get(statistic[2], "mean")))
    for name, reducer in meanings:
        for calculator in calculators:
            if recipes := _usual_rules(calculator, name, reducer, headline):
                search = [Recipe(metric) for metric in _metrics_meant(calculator, name)]
                variants = [number.recipe for number in calculator.run_numbers]
                yield calculator, replace(headline, recipes=recipes, search=search, variants=variants)
