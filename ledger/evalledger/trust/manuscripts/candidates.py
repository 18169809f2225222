"""What a paper's figures may be: named numbers, claims, and the numbers of runs that nobody has named.

They are found by their labels, abbreviated as people do. A value is read or computed only when a label leads to it.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from evalledger.engine.definition import Definition, define, make_plan
from evalledger.engine.evaluation import Evaluation, evaluate
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_policy, summarise
from evalledger.errors import DamageError, InputError, MissingPolicyError
from evalledger.identity import record_id
from evalledger.statistics.report import ComputedNumber, number_record
from evalledger.store import Store, Stored
from evalledger.trust.manuscripts.wording import words_in
from evalledger_schemas.base import Record
from evalledger_schemas.options import DefinitionOptions
from evalledger_schemas.records import DISPLAY, Claim, NumberRecord, Run

Indices = NDArray[np.intp]
Scores = NDArray[np.float64]
SURE = 0.7
"""The least likeness at which a word is taken to mean another, where the values do not bear it out."""
_MOST_SLICES = 200
_POLICIES = (None, "exclude", 0.0)
_CHEAP_ROWS = 200_000
_PART = re.compile(r"[0-9]+(?:\.[0-9]+)*|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_a-zA-Z]+|\++")
_WITHOUT = re.compile(r"(?i)\bw/o\b|\bwithout\b|\bwo\b")
_RIVAL_METRICS = tuple(
    frozenset(family.split())
    for family in (
        "wer cer",
        "bleu chrf meteor rouge cider",
        "psnr ssim lpips",
        "fid fvd kid",
        "mae mse rmse",
        "precision recall",
    )
)
"""Metrics that stand in one another's place in papers, and are never names for one another."""
_FILLERS = frozenset(("of", "the", "on", "in", "and", "with", "for", "et", "al"))


@lru_cache(maxsize=2**16)
def label_words(text: str) -> tuple[str, ...]:
    """The words of a label or a name, in lower case, parted also where letters meet digits or capitals."""
    words = (word.casefold() for word in _PART.findall(_WITHOUT.sub(" no ", text)))
    return tuple(word for word in words if word not in _FILLERS)


@lru_cache(maxsize=2**16)
def _spellings(text: str) -> frozenset[str]:
    """A name's words, with its initials and neighbouring words run together, and in capitals the initials of those."""
    words = label_words(text)
    runs = [words[start : start + count] for count in (2, 3, 4) for start in range(len(words) - count + 1)]
    lettered = [run for run in runs if all(word.isalpha() for word in run)]
    initials = ("".join(word[0] for word in run).upper() for run in lettered)
    whole = [f"={''.join(word[0] for word in words)}"] if words in lettered else []
    return frozenset((*words, *(f"={''.join(run)}" for run in lettered), *initials, *whole))


def likeness(typed: str, word: str) -> float:
    """How surely a label's word stands for a word of the ledger, from 0 to 1."""
    if word in (typed, f"={typed}"):
        return 1.0
    if word == typed.upper():
        return SURE
    if typed[0] != word[0] or not (typed.isalpha() and word.isalpha()):
        return 0.0
    shared = len(list(takewhile(bool, map(str.__eq__, typed, word))))
    if shared == len(typed):
        return {1: 0.3, 2: 0.6}.get(shared, 0.8)
    if shared >= 4 or shared == len(word) == 3:  # "image" for imaging, or "accuracy" for acc
        return 0.7
    letters = iter(word)
    return 0.5 if all(letter in letters for letter in typed) else 0.0  # "bg" for background


@dataclass(eq=False)
class Candidate:
    """A number that a figure may show."""

    label: str
    names: tuple[str, ...]
    """Its own, and those of the records under it."""
    topics: tuple[str, ...]
    """Its metric, dataset and slice. The metric comes first."""
    traits: tuple[str, ...]
    """What else sets it apart, which no label spells."""
    source: "Stored[NumberRecord] | _Unnamed"
    superseded: bool = False

    @property
    def features(self) -> frozenset[str]:
        """All that it may share with the other numbers of a row or a column."""
        words = (word for text in (*self.names, *self.topics) for word in label_words(text))
        return frozenset((*words, *self.traits, f"metric:{self.topics[0]}"))

    def contradicts(self, label: str) -> str | None:
        """Its name that a label has with another size or version, or its metric if the label is a rival one."""
        typed = label_words(label.partition("(")[0])
        texts = [part for text in (*self.names, *self.topics) for part in text.partition("@")[0].split("/")]
        spelt = {word for text in (*self.names, *self.topics) for word in label_words(text)}
        said, metric = words_in(label), self.topics[0].casefold()
        if any(metric in family - said and (family & said) - spelt for family in _RIVAL_METRICS):
            return self.topics[0]
        digits = {_digits(word) for word in spelt}
        if all(_digits(word) in digits for word in typed if word[0].isdigit()):
            return None
        shape = _shape(typed)
        return next((text for text in texts if any(shape) and _shape(label_words(text)) == shape), None)


def _digits(word: str) -> str:
    """A version as names also spell it: 3.1 as 31, and 1.0 as 1."""
    return word.removesuffix(".0").replace(".", "").lstrip("0")


def _shape(words: Sequence[str]) -> list[str]:
    return ["" if word[0].isdigit() else word for word in words]


@dataclass(frozen=True)
class _Unnamed:
    """One way to reduce one metric of a run."""

    run_id: str
    metric: str
    unit: str
    missing: str | float | None
    slice: tuple[tuple[str, str], ...]


class Candidates:
    """The numbers of a ledger, by their labels. `cited` are added even if they hold no name now."""

    def __init__(self, store: Store, labels: Iterable[str], cited: Iterable[Stored[NumberRecord]]) -> None:
        self.catalog, self._runs = store.catalog(), Runs(store)
        self._typed = {word for label in labels for word in label_words(label)}
        self._names_of = cache(self._names)
        self._run_names = cache(self._of_run)
        self._definition = cache(self._defined)
        self._whole = lru_cache(maxsize=8)(self._evaluated)
        self._cited = list(cited)
        self.matches = lru_cache(maxsize=512)(self._matches)
        self.unrecorded: dict[str, ComputedNumber] = {}
        """The unnamed numbers that were asked for and that the ledger does not hold, by id."""
        self._assumed = cache(self._assume)

    @cached_property
    def all(self) -> list[Candidate]:
        """Where several fit equally, an earlier one is preferred."""
        catalog = self.catalog
        named = [number for number in catalog.every(NumberRecord) if number.record.name]
        # Only a name that several numbers have had can have moved.
        holders = Counter(number.record.name for number in named)
        current = {
            number.id for number in named if holders[number.record.name] == 1 or catalog.is_current(number.id)
        }
        claims = [catalog.get(claim.id, NumberRecord) for claim in catalog.current(Claim)]
        listed = {number.id for number in (*named, *claims)}
        extra = {number.id: number for number in self._cited if number.id not in listed}
        return [
            *(self._of_number(number, superseded=number.id not in current) for number in named),
            *self._unnamed([number for number in named if number.id in current]),
            *(self._of_number(number, superseded=False) for number in claims),
            *(self._of_number(number, superseded=True) for number in extra.values()),
        ]

    @cached_property
    def places(self) -> dict[str, int]:
        """The index of each recorded number, by its id."""
        return {found.source.id: at for at, found in enumerate(self.all) if isinstance(found.source, Stored)}

    @cached_property
    def superseded(self) -> NDArray[np.bool_]:
        """For each candidate, whether its name has moved on."""
        return np.array([candidate.superseded for candidate in self.all], dtype=bool)

    def _names(self, cited: str | None) -> tuple[str, ...]:
        if not cited:
            return ()
        names = self.catalog.get(cited, Record).record.name, self.catalog.about(cited).get(DISPLAY)
        return tuple(name for name in names if isinstance(name, str))

    def _of_run(self, run_id: str) -> tuple[tuple[str, ...], tuple[str, ...], dict[str, Any]]:
        """The names that say who was scored, those of its dataset, and what may hold its metrics' display names."""
        run, names = self._runs.run(run_id), self._names_of
        settings = [
            f"{key} {value}" for key, value in run.settings.items() if isinstance(value, str | int | float)
        ]
        about = (self.catalog.about(run.evaluator) if run.evaluator else {}) | self.catalog.about(run_id)
        who = (*names(run_id), *names(run.checkpoint), *names(run.evaluator), *settings[:8])
        return who, names(run.dataset), about

    def datasets(self, number: Stored[NumberRecord]) -> tuple[str, ...]:
        """The names of the datasets under a number, without their versions."""
        names = (name for run_id in number.record.runs[:8] for name in self._run_names(run_id)[1])
        return tuple(sorted({name.partition("@")[0] for name in names}))

    def _described(
        self, run_ids: Sequence[str], metric: str, values: Iterable[str | None]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        runs = [self._run_names(run_id) for run_id in run_ids[:8]]
        displays = (about.get(f"{DISPLAY}.{metric}") for _, _, about in runs)
        topics = (
            metric,
            *filter(None, (*displays, *values)),
            *(name for _, names, _ in runs for name in names),
        )
        return tuple(name for names, _, _ in runs for name in names), tuple(map(str, topics))

    def _of_number(self, number: Stored[NumberRecord], *, superseded: bool) -> Candidate:
        record, own = number.record, self._names_of(number.id)
        run_ids, metric, about = [*record.runs, *record.against], record.metric, tuple[str, ...]()
        if record.statistic == "published":
            claim = self.catalog.get(number.id, Claim).record
            run_ids, metric = list(filter(None, [claim.run])), claim.metric
            own, about = (*own, *self._names_of(claim.checkpoint)), self._names_of(claim.dataset)
        names, topics = self._described(
            run_ids, metric or self.catalog.result(number.id).metric, record.slice.values()
        )
        traits = (f"statistic:{record.statistic}", f"rule:{record.rule}", f"filter:{record.filter}")
        return Candidate(number.label, (*own, *names), (*topics, *about), traits, number, superseded)

    def _is_labelled(self, *texts: str) -> bool:
        """Whether any of the paper's labels may mean a word of these."""
        return any(self._is_typed(word) for text in texts for word in _spellings(text))

    @cached_property
    def _is_typed(self) -> Callable[[str], bool]:
        return cache(lambda word: any(likeness(typed, word) >= 0.5 for typed in self._typed))

    def _unnamed(self, named: list[Stored[NumberRecord]]) -> Iterator[Candidate]:
        """Each metric of each run, by each unit, whole and in the slices that a label names.

        A named number of the same rows takes its place, since its rule is the one that was chosen.
        """
        taken = {
            (*record.runs, record.metric, *record.slice)
            for record in (number.record for number in named)
            if record.statistic == "aggregate" and not record.filter
        }
        for stored in self.catalog.every(Run) if self._typed else ():
            run, superseded = stored.record, not self.catalog.is_current(stored.id)
            who, datasets, _ = self._run_names(stored.id)
            small = self.catalog.table(run.evidence).rows <= _CHEAP_ROWS
            slices = self._slices(stored) if small or self._is_labelled(*who, *datasets, *run.metrics) else []
            for metric in run.metrics:
                for values in [(), *slices]:
                    if (stored.id, metric, *dict(values)) in taken:
                        continue
                    names, topics = self._described([stored.id], metric, dict(values).values())
                    units = [level for level in run.levels if level not in dict(values)] or [run.item]
                    for unit in units if self._is_labelled(*names, *topics) else ():
                        for missing in _POLICIES:
                            chosen = [*(f"{column}={text}" for column, text in values)]
                            chosen += [f"--unit {unit}"] * (len(units) > 1)
                            chosen += [f"--missing {missing}".removesuffix(".0")] * (missing is not None)
                            label = " ".join([f"the mean {metric} of {stored.label}", *chosen])
                            traits = ("unnamed", f"unit:{unit}", *[f"missing:{missing}"] * (missing == 0))
                            source = _Unnamed(stored.id, metric, unit, missing, values)
                            yield Candidate(label, names, topics, traits, source, superseded)

    def _slices(self, stored: Stored[Run]) -> list[tuple[tuple[str, str], ...]]:
        run, found = stored.record, list[tuple[tuple[str, str], ...]]()
        with suppress(DamageError, InputError):  # `verify` reports those, and the figures stay unchecked
            summary = self.catalog.table(run.evidence)
            for column, kind in summary.columns.items():
                few = summary.counts.get(column, 0) <= _MOST_SLICES and column != run.levels[-1]
                if kind == "text" and few and column not in run.labels and not column.startswith("missing"):
                    distinct = pc.unique(self._runs.observations(stored.id).column(column))
                    texts = distinct.cast(pa.string()).to_pylist() if len(distinct) <= _MOST_SLICES else []
                    found += [((column, text),) for text in texts if text and self._is_labelled(text)]
        return found

    def _defined(self, run_id: str, unit: str, missing: str | float | None) -> Definition:
        options = DefinitionOptions.model_validate(
            {"unit": unit} | ({} if missing is None else {"missing": missing})
        )
        return define(self.catalog, options, self._runs.run(run_id))

    def _evaluated(
        self, run_id: str, metric: str, unit: str, missing: str | float | None
    ) -> Evaluation | None:
        """None unless the run has a missing policy exactly if it needs one."""
        if missing is not None and self._whole(run_id, metric, unit, None):
            return None
        definition = self._definition(run_id, unit, missing)
        plan = make_plan(
            self._runs, [run_id], metric, definition.where, definition.rule, definition.rule_name
        )
        evaluation = evaluate(self._runs, plan)
        try:
            require_policy(evaluation)
        except MissingPolicyError:
            return None
        return evaluation

    def _evaluation(self, source: _Unnamed) -> Evaluation | None:
        whole = self._whole(source.run_id, source.metric, source.unit, source.missing)
        return whole and whole.slice(dict(source.slice))

    def _value(self, source: Stored[NumberRecord] | _Unnamed) -> float | None:
        if isinstance(source, Stored):
            return self.catalog.result(source.id).value
        with suppress(DamageError, InputError):
            return evaluation.value if (evaluation := self._evaluation(source)) else None
        return None

    @cached_property
    def _values(self) -> Scores:
        return np.full(len(self.all), np.inf)

    def values(self, indices: Indices) -> Scores:
        """The values of some candidates. NaN where there is none."""
        for index in indices[np.isinf(self._values[indices])]:
            value = self._value(self.all[index].source)
            self._values[index] = math.nan if value is None or math.isinf(value) else value
        return self._values[indices]

    def stored(self, candidate: Candidate) -> Stored[NumberRecord]:
        """A candidate's record. The catalog assumes an unnamed one, so that it is audited like any other."""
        if isinstance(source := candidate.source, Stored):
            return source
        return self._assumed(source)

    def _assume(self, source: _Unnamed) -> Stored[NumberRecord]:
        definition = self._definition(source.run_id, source.unit, source.missing)
        evaluation = self._evaluation(source)
        assert evaluation is not None  # it has a value
        record = number_record(definition, evaluation, dict(source.slice), None)
        if not self.catalog.holds(number_id := record_id(record)):
            number = summarise(evaluation, record, number_id)
            self.unrecorded[number_id] = ComputedNumber(definition, record, number)
            self.catalog.assume([*definition.new_records, record], number)
        return self.catalog.get(number_id, NumberRecord)

    def successor(self, number: Stored[NumberRecord]) -> Stored[NumberRecord] | None:
        """For a nameless mean of a superseded run: the same mean of the run that now has that name."""
        record, catalog = number.record, self.catalog
        if record.name or record.statistic != "aggregate" or len(record.runs) != 1 or not record.metric:
            return None
        old = catalog.get(record.runs[0], Run)
        new = catalog.find(Run, old.label)
        if (
            not new
            or new.id == old.id
            or any("superseded" in catalog.waivers(found.id) for found in (old, number))
        ):
            return None
        values = tuple((column, str(text)) for column, text in record.slice.items())
        for missing in _POLICIES:
            source = _Unnamed(old.id, record.metric, catalog.result(number.id).unit, missing, values)
            if self._value(source) is not None and self._assumed(source).id == number.id:
                # A policy that the old run did not need is never chosen for the new one.
                sources = (replace(source, run_id=new.id, missing=policy) for policy in (missing, None))
                return next(
                    (self._assumed(found) for found in sources if self._value(found) is not None), None
                )
        return None

    @cached_property
    def _by_word(self) -> dict[str, dict[str, Indices]]:
        """The candidates that have each word, by its first letter."""
        holders: dict[str, list[int]] = {}
        for index, candidate in enumerate(self.all):
            # Many names share few parts, and each part is spelt once.
            for text in set("/".join((*candidate.names, *candidate.topics)).split("/")):
                holders.setdefault(text, []).append(index)
        words: dict[str, dict[str, list[int]]] = {}
        for text, indices in holders.items():
            for word in _spellings(text):
                words.setdefault(word.lstrip("=")[0].casefold(), {}).setdefault(word, []).extend(indices)
        return {letter: {word: np.array(at) for word, at in found.items()} for letter, found in words.items()}

    def _matches(self, typed: str, taken: frozenset[str] = frozenset()) -> Scores:
        """How surely each candidate has a label's word."""
        found = np.zeros(len(self.all))
        for word, indices in self._by_word.get(typed[0], {}).items():
            if word not in taken and (sureness := likeness(typed, word)):
                found[indices] = np.maximum(found[indices], sureness)
        return found

    def scores(self, label: str, crossing: Iterable[str] = ()) -> Scores:
        """How many of a label's words each candidate has. None abbreviates a word that a crossing label spells out."""
        spelt = {word for other in crossing for word in label_words(other)}
        found = np.zeros(len(self.all))
        for typed in set(label_words(label)):
            found += self.matches(typed, frozenset(word for word in spelt if 0 < likeness(typed, word) < 1))
        return found

    def spells(self, label: str, index: int) -> bool:
        """Whether a candidate surely has every word of a label."""
        words = label_words(label)
        sure = [self.matches(word)[index] for word in words]
        return bool(words) and min(sure) > 0 and max(sure) >= SURE

    def caption_scores(self, caption: str, axes: Sequence[Sequence[str]]) -> Scores:
        """How many of a caption's words each candidate has, of those that could hold for the whole table.

        `axes` are the labels of its rows and of its columns. A word that they use, or one model's name, is not such.
        """
        typed = {word for labels in axes for label in labels for word in label_words(label)}
        placed = [[scores > 0 for label in labels if (scores := self.scores(label)).any()] for labels in axes]
        found = np.zeros(len(self.all))
        for spoken in set(label_words(caption)):
            for word, indices in self._by_word.get(spoken[0], {}).items():
                named = word == spoken or (len(word) > 2 and spoken.isalpha() and spoken.startswith(word))
                if named and len(word) > 1 and not any(likeness(own, word) >= 0.5 for own in typed):
                    found[indices] += all(
                        3 * sum(line[indices].any() for line in lines) >= 2 * len(lines) for lines in placed
                    )
        return found

    @cached_property
    def _feature_numbers(self) -> dict[str, int]:
        return {}

    @cached_property
    def _features(self) -> dict[int, list[int]]:
        return {}

    def features(self, index: int) -> list[int]:
        """A candidate's features, as numbers."""
        if index not in self._features:
            numbers = self._feature_numbers
            self._features[index] = [
                numbers.setdefault(name, len(numbers)) for name in self.all[index].features
            ]
        return self._features[index]
