"""One task of lm-evaluation-harness: a row for each document, and the rule behind each of its aggregations."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from typing import Any

from evalledger.expressions.quoting import identifier
from evalledger.importing.contents import NOT_LOGGED, Headline, Recipe, Row, stand_in_keys
from evalledger.importing.files import believable, finite, number_in
from evalledger.importing.lineage import Columns, digest_of, scalar_fields
from evalledger.tables.evidence import reason_column

Document = dict[str, Any]

SIZE = "task_size"
_PLACEHOLDER = -1
_SKIPS_PLACEHOLDER = re.compile(r"!=\s*-1\b")
_MISCOUNTING_VERSIONS = re.compile(r"0\.4\.(8|9|1[0-2])\b")
"""Those that may give the size of the whole task under --samples."""
_MOST_CLASSES = 16
_NOT_METRICS = {
    "alias", "name", "samples", "sample_len", "doc_id", "doc", "target", "arguments", "resps", "filtered_resps",
    "filter", "metrics", "doc_hash", "prompt_hash", "target_hash", "bypass",
}  # fmt: skip
_DEFAULT_AGGREGATIONS = {
    "word_perplexity": "weighted_perplexity", "byte_perplexity": "weighted_perplexity", "mcc": "matthews_corrcoef",
    **{name: name for name in ("perplexity", "bits_per_byte", "brier_score", "bleu", "chrf", "ter")},
}  # fmt: skip
_PER_COUNT = {"weighted_perplexity": "exp(-ll / n)", "bits_per_byte": "-ll / n / ln(2)"}
_OF_NUMBERS = ("mean", "nanmean", "median", "perplexity")
_CORPUS_LEVEL = ("bleu", "chrf", "chrf++", "ter")


def published_values(results: Document) -> dict[str, Headline]:
    """A task's headlines, by `metric,filter` or, as before version 0.4, by the metric alone."""
    headlines = {}
    for key, value in results.items():
        metric, comma, name = key.rpartition(",") if "," in key else (key, "", "")
        if metric.isdecimal() and value == _PLACEHOLDER:  # RULER had no document of this length.
            continue
        if (
            metric not in _NOT_METRICS
            and not metric.endswith("_stderr")
            and (published := number_in(value)) is not None
        ):
            headlines[key] = Headline(key, published, se=finite(results.get(f"{metric}_stderr{comma}{name}")))
    return headlines


def _number(value: object) -> float | None:
    """The harness writes NumPy's booleans and narrow floats as text."""
    if not isinstance(value, str):
        return finite(value)
    return float(value == "True") if value in ("True", "False") else number_in(value)


def _brier(gold: int, probabilities: list[float] | str) -> float:
    """An array is written as NumPy prints it, to eight digits."""
    listed: list[Any] = probabilities.strip("[]").split() if isinstance(probabilities, str) else probabilities
    return sum((float(probability) - (place == gold)) ** 2 for place, probability in enumerate(listed))


def _cells(aggregation: str, value: Any) -> dict[str, float | None]:
    """What is kept of a document's value, by the end of each column's name. The first is the metric."""
    if not isinstance(value, list):
        if isinstance(value, dict) or (aggregation not in _OF_NUMBERS and isinstance(value, str)):
            return {}
        return {"loglikelihood" if aggregation == "perplexity" else "": _number(value)}
    if aggregation == "brier_score":
        return {"": _brier(*value)}
    if "agg_inst_level_acc" in aggregation:
        return {"followed": float(sum(value)), "count": float(len(value))}
    if len(value) == 2 and aggregation in _PER_COUNT:
        return {"loglikelihood": _number(value[0]), "count": _number(value[1])}
    labelled = aggregation in ("f1", "matthews_corrcoef") or all(isinstance(label, int) for label in value)
    if len(value) != 2 or not labelled:
        return {}
    gold, prediction = map(_number, value)
    return {
        "correct": None if gold is None else float(gold == prediction),
        "gold": gold,
        "prediction": prediction,
    }


def _matthews(columns: dict[str, str], classes: list[float]) -> Document:
    """The rule for Matthews' correlation over any number of classes. Where it is undefined, the harness gives 0."""
    gold, prediction = columns["gold"], columns["prediction"]
    sums = {"c": columns["correct"], "s": "1"}
    for place, label in enumerate(classes):
        sums |= {f"t{place}": f"{gold} = {label:g}", f"p{place}": f"{prediction} = {label:g}"}

    def less(a: str, b: str) -> str:
        return "".join(f" - {a}{place} * {b}{place}" for place in range(len(classes)))

    spread = f"(s * s{less('p', 'p')}) * (s * s{less('t', 't')})"
    return {"sums": sums, "formula": f"(c * s{less('p', 't')}) / sqrt(greatest({spread}, 1))"}


class Task:
    """One task's samples as rows, with its metrics and its headlines."""

    def __init__(self, name: str, document: Document, samples: Iterable[Document], columns: Columns) -> None:
        self.name, self._columns = name, columns
        self.config: Document = (document.get("configs") or {}).get(name) or {}
        self._size: int | None = ((document.get("n-samples") or {}).get(name) or {}).get("effective")
        self._aggregations = {
            entry["metric"]: entry.get("aggregation") for entry in self.config.get("metric_list") or ()
        }
        self.logged_rows: dict[str, Row] = {}
        self._kept: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        """The columns of each metric and filter."""
        self.documents: list[Document] = []
        """The short fields of each of `logged_rows`."""
        self._placeheld: set[str] = set()
        """The columns for which only some documents are eligible."""
        self._readings: dict[str, tuple[str, bool]] = {}
        """Each metric's aggregation, and whether it has placeholders."""
        self._logged = self._read(samples)
        self.metrics = [next(iter(kept.values())) for kept in self._kept.values() if kept]
        directions = (document.get("higher_is_better") or {}).get(name) or {}
        plain = {kept[""]: directions.get(metric) for (metric, _), kept in self._kept.items() if "" in kept}
        self.lower_is_better = [column for column, higher in plain.items() if higher is False]
        self.higher_is_better = [column for column, higher in plain.items() if higher is True]
        published = published_values(document["results"].get(name) or {})
        unlimited = (document.get("config") or {}).get("limit") is None
        miscounts = unlimited and _MISCOUNTING_VERSIONS.match(str(document.get("lm_eval_version")))
        if miscounts and len(self.logged_rows) < (self._size or 0) and self._is_chosen(published):
            self._size = len(self.logged_rows)
        whole = ((document.get("n-samples") or {}).get(name) or {}).get("original") or 0
        subset = unlimited and len(self.logged_rows) == self._size and self._size < whole
        self.chosen = digest_of(sorted(self.logged_rows))[:16] if subset else None
        """The digest of the ids that --samples chose, which the results do not list."""
        self.headlines = {key: self._with_rule(headline) for key, headline in published.items()}

    def _is_chosen(self, published: dict[str, Headline]) -> bool:
        """Whether the few documents that were logged are all that were scored, and not the start of a file.

        They must give every published mean. A cut file may do so by chance, so they must also give a standard error,
        which depends on their number, or have ids that no process of the harness would start with.
        """
        errors = []
        for key, headline in published.items():
            metric, _, name = key.rpartition(",")
            column = self._kept.get((metric, name), {}).get("")
            if not column or self._aggregation(metric) != "mean":
                continue
            scores = [row[column] for row in self.logged_rows.values() if row.get(column) is not None]
            if not scores or not math.isclose(statistics.fmean(scores), headline.published):
                return False
            error = statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else 0.0
            if headline.se and not math.isclose(error, headline.se, rel_tol=1e-6):
                return False
            errors.append(headline.se)
        ids = [int(doc) for doc in self.logged_rows if doc.isdecimal()][:3]
        strided = ids[:1] in ([], [0]) and (len(ids) < 3 or ids[2] == 2 * ids[1])
        return any(errors) or (bool(errors) and not strided)

    def _has_placeholders(self, metric: str) -> bool:
        """RULER has a metric for each length of context, and gives a document -1 for the others."""
        return metric.isdecimal() or bool(_SKIPS_PLACEHOLDER.search(str(self._aggregations.get(metric))))

    def _aggregation(self, metric: str) -> str:
        if metric.isdecimal() and "aggregate_metrics" in str(self._aggregations.get(metric)):
            return "mean"
        return str(self._aggregations.get(metric) or _DEFAULT_AGGREGATIONS.get(metric, "mean"))

    def _read(self, samples: Iterable[Document]) -> Counter[str]:
        """Returns the documents under each filter. Before November 2024 only their order told filters apart."""
        filters = [entry["name"] for entry in self.config.get("filter_list") or ()] or ["none"]
        seen: dict[str, list[str]] = defaultdict(list)
        for sample in samples:
            doc = str(sample["doc_id"])
            turn = len(names := seen[doc])
            name = sample.get("filter") or (
                filters[turn % len(filters)] if self.config or not turn else f"filter{turn + 1}"
            )
            if not turn:
                self.documents.append(scalar_fields(sample.get("doc")))
            row = self.logged_rows.setdefault(
                doc, {"doc": doc, "item_digest": sample.get("doc_hash") or digest_of(sample.get("doc"))}
            )
            cells = self._cells_of(sample, name)
            if name in names and any(row.get(column) != value for column, value in cells.items()):
                raise ValueError(
                    f"document {doc} of {self.name} has two different scores under the filter {name!r}"
                )
            names.append(name)
            row |= cells
        return Counter(chain.from_iterable(map(set, seen.values())))

    def _cells_of(self, sample: Document, name: str) -> Row:
        row: Row = {}
        for metric in sample.get("metrics") or sample:
            if metric in sample and metric not in _NOT_METRICS:
                if metric == "f1" and isinstance(sample[metric], list) and not self._aggregations.get(metric):
                    self._aggregations[metric] = "f1"
                    self._readings.pop(metric, None)
                if metric not in self._readings:
                    self._readings[metric] = self._aggregation(metric), self._has_placeholders(metric)
                aggregation, placeheld = self._readings[metric]
                if placeheld and _number(sample[metric]) == _PLACEHOLDER:
                    continue
                for end, value in _cells(aggregation, sample[metric]).items():
                    if end not in (kept := self._kept[metric, name]):
                        kept[end] = self._columns(metric, "" if name == "none" else name, end)
                        if placeheld:
                            self._placeheld.add(kept[end])
                    row[kept[end]] = value
        return row

    def rows(self) -> list[Row]:
        """The rows, with one for each document that the harness scored and the file lacks."""
        believable((self._size or 0) - len(self.logged_rows))
        asked = [str(doc) for doc in range(self._size or 0)]
        unlogged = (
            [doc for doc in asked if doc not in self.logged_rows]
            if set(self.logged_rows) <= set(asked)
            else stand_in_keys(len(asked) - len(self.logged_rows))
        )
        rows = [*self.logged_rows.values(), *({"doc": doc, "missing": NOT_LOGGED} for doc in unlogged)]
        for (_, name), columns in self._kept.items():
            for metric in list(columns.values())[:1]:
                whole = self._logged[name] == len(self.logged_rows)
                for row in (row for row in self.logged_rows.values() if row.get(metric) is None):
                    reason = "scoring:unscored" if whole or metric in row else NOT_LOGGED
                    skipped = whole and metric in self._placeheld and metric not in row
                    row[reason_column(metric)] = "eligibility:not_applicable" if skipped else reason
        return rows

    def _recipe(self, aggregation: str, columns: dict[str, str]) -> Recipe | None:
        quoted = {end: identifier(column) for end, column in columns.items()}
        if "" in columns and aggregation in ("mean", "nanmean", "brier_score"):
            return Recipe(columns[""], {"unit": "doc"})
        if "" in columns and aggregation == "median":  # Of an even count, the harness takes the upper one.
            count = sum(row.get(columns[""]) is not None for row in self.logged_rows.values())
            return Recipe(columns[""], {"reduce": "quantile", "q": (count // 2) / max(count - 1, 1)})
        if "loglikelihood" in columns:
            sums = {"ll": quoted["loglikelihood"], "n": quoted.get("count", "1")}
            formula = _PER_COUNT.get(aggregation, "exp(-ll / n)")
            return Recipe(rule={"sums": sums, "formula": formula, "higher_is_better": False})
        if "followed" in columns:
            return Recipe(
                rule={
                    "sums": {"followed": quoted["followed"], "n": quoted["count"]},
                    "formula": "followed / n",
                }
            )
        if "gold" in columns and aggregation == "f1":
            sums = {
                "tp": f"{quoted['correct']} = 1 AND {quoted['gold']} = 1",
                "wrong": f"{quoted['correct']} = 0",
            }
            return Recipe(rule={"sums": sums, "formula": "2 * tp / greatest(2 * tp + wrong, 1)"})
        if "gold" in columns and aggregation == "matthews_corrcoef":
            labels = {
                row.get(columns[end]) for row in self.logged_rows.values() for end in ("gold", "prediction")
            }
            classes = sorted({0.0, 1.0} | {label for label in labels if label is not None})
            return Recipe(rule=_matthews(quoted, classes)) if len(classes) <= _MOST_CLASSES else None
        return None

    def _with_rule(self, headline: Headline) -> Headline:
        metric, _, name = (
            headline.metric.rpartition(",") if "," in headline.metric else (headline.metric, "", "none")
        )
        aggregation, columns = self._aggregation(metric), self._kept.get((metric, name), {})
        recipe = self._recipe(aggregation, columns)
        corpus = "It is computed from the whole corpus of responses, which are not stored."
        return replace(
            headline,
            recipes=[recipe] if recipe else (),
            rows=(self._logged[name], int(self._size or 0)),
            search=[Recipe(column) for column in list(columns.values())[:1]],
            tolerance=1e-6 if aggregation == "brier_score" else headline.tolerance,
            note=corpus if aggregation in _CORPUS_LEVEL else None,
        )
