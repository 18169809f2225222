"""`distance`: one number for each instrument and candidate, and which candidate is further."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from evalledger.documents import validated
from evalledger.engine.definition import Definition, define
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, listing, notices, suggestion
from evalledger.identity import defining_fields
from evalledger.pairing.content import lineage_of, with_lineage
from evalledger.pairing.power import adjusted_together
from evalledger.statistics.distance.jackknife import Jackknife
from evalledger.statistics.distance.measuring import PreparedReference, threshold
from evalledger.statistics.distance.samples import Selection, choose_metric, require_comparable
from evalledger.statistics.distance.statistic import distance_number
from evalledger.statistics.report import (
    ComputedNumber,
    filled_name,
    flattened,
    lineage_fields,
    record_numbers,
    select_runs,
)
from evalledger.store import Catalog, Store, Stored
from evalledger_schemas.base import short_id
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.distances import (
    DistanceParameters,
    Distances,
    InstrumentReversal,
    Ordering,
    PairOrder,
)
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import DefinitionOptions, DistanceOptions, frame_window
from evalledger_schemas.records import INSTRUMENTS, NumberRecord, Run

_ALL = ("marginals", "differences", "sequence")
_RULE_FIELDS = ("missing", "min_coverage", "time", "cluster")
_SAME_SIZE = 1.25  # candidates within this factor are tested at one size, so that the cost stays near linear
MOST_CANDIDATES = 500


def distance(store: Store, patterns: Sequence[str | Sequence[str]], options: DistanceOptions) -> Distances:
    """Measure each candidate's distance from the reference, under each instrument. With a name, record them."""
    if not any(patterns):
        raise InputError("A distance needs candidates and a reference: evl distance RUN... --reference RUN.")
    runs = Runs(store)
    reference = runs.catalog.resolve(options.reference, Run)
    baselines = sorted(select_runs(runs, [options.baseline])) if options.baseline else []
    candidates = _candidates(runs, patterns, {reference.id, *baselines})
    others = [runs.run(run_id) for run_id in (*candidates, *baselines)]
    metric = choose_metric([reference.record, *others], options.metric)
    for run in others:
        require_comparable(runs.catalog, run, reference.record, metric)
    _require_independent([reference.record, *map(runs.run, baselines)], metric)
    definition = _read_definition(runs.catalog, options, reference.record)
    computed, orderings = [], []
    for parameters in _read_parameters(options):
        selection = Selection(metric, definition.where, definition.rule, parameters.instrument)
        prepared = PreparedReference(runs, reference.id, selection, parameters, baselines)
        for run_id, name in candidates.items():
            fields = lineage_fields(lineage_of(runs.catalog, [run_id])) | {"run": name}
            record = _record(prepared, definition, run_id, fields, reference, baselines, options.name)
            number = with_lineage(runs.catalog, record, distance_number(prepared, record)[0])
            computed.append(ComputedNumber(definition, record, number))
        latest = [found.number for found in computed[-len(candidates) :]]
        orderings.append(_ordering(runs, prepared, candidates, latest))
    if options.name is not None:
        record_numbers(store, "distance", computed, supersede=options.supersede)
    numbers = tuple(found.number for found in computed)
    _remark(numbers, reference.record)
    return Distances(
        reference=reference.label,
        statistic=parameters.statistic,
        numbers=numbers,
        orderings=tuple(orderings),
        reversals=_reversals(orderings),
    )


def _window(text: str) -> tuple[int, int]:
    try:
        return frame_window(text)
    except ValueError as error:
        raise InputError(f"--instrument: {error}.") from None


def _instruments(given: str | Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if isinstance(given, Mapping):
        return [given]
    if given.lstrip().startswith("{"):
        try:
            return [json.loads(given)]
        except json.JSONDecodeError as error:
            raise InputError(
                f"--instrument: {error}. Give a name, or an instrument's fields as JSON."
            ) from None
    found: list[Mapping[str, Any]] = []
    for text in given.split(","):
        name, _, window = text.strip().partition("@")
        if name not in (known := [*INSTRUMENTS, "all"]):
            raise InputError(f"--instrument: there is none named {name!r}. {suggestion(name, known)}")
        windowed = {"window": _window(window)} if window else {}
        found += [{**INSTRUMENTS[chosen], **windowed} for chosen in (_ALL if name == "all" else [name])]
    return found


def _read_parameters(options: DistanceOptions) -> list[DistanceParameters]:
    """The parameters that the options ask for, one for each instrument."""
    window = {"window": options.window} if options.window else {}
    shared = {
        name: value for name, value in options.given().items() if name in DistanceParameters.model_fields
    }
    parameters = (
        validated(DistanceParameters, {**shared, "instrument": {**window, **instrument}}, "distance")
        for spelling in options.instrument or ["marginals"]
        for instrument in _instruments(spelling)
    )
    return list(dict.fromkeys(parameters))


def _read_definition(catalog: Catalog, options: DistanceOptions, reference: Run) -> Definition:
    """The filter, and a rule that says only which rows count. The instrument takes the place of its steps."""
    chosen = DefinitionOptions.taken_from(options).model_copy(update={"rule": options.rule or {}})
    definition = define(catalog, chosen, reference)
    unused = defining_fields(definition.rule).keys() - {"kind", "name", "based_on", *_RULE_FIELDS}
    if definition.rule.time and definition.rule.time.interval:
        unused.add("time.interval")
    if unused:
        raise InputError(
            f"--rule: a distance is no mean of rows, so it has no use for {listing(sorted(unused))}. "
            f"Give a rule with only {listing(_RULE_FIELDS)}."
        )
    return definition


def _ordering(
    runs: Runs, prepared: PreparedReference, names: Mapping[str, str], numbers: Sequence[Number]
) -> Ordering:
    """Which candidates are further from the reference, under one instrument.

    `names` has each candidate by its id, and `numbers` their distances in the same order.
    """
    values = {run_id: number.value or 0.0 for run_id, number in zip(names, numbers, strict=True)}
    tests: dict[tuple[str, str], Paired] = {}
    matched, obstacle = None, None
    try:
        for jackknife, smallest in _by_size(runs, prepared, list(names)):
            matched = matched or {run_id: found.value for run_id, found in jackknife.measured.items()}
            pairs = (pair for pair in combinations(jackknife.measured, 2) if smallest.intersection(pair))
            tests |= {pair: jackknife.test(*pair) for pair in pairs}
    except InputError as error:
        obstacle = str(error).splitlines()[0].rstrip(".:")
    adjusted = dict(zip(tests, adjusted_together(list(tests.values()), "holm"), strict=True))
    bar = threshold(prepared.baselines)

    def order(a_id: str, b_id: str) -> PairOrder:
        a, b, test = names[a_id], names[b_id], adjusted.get((a_id, b_id))
        if test is None or test.p is None:
            return PairOrder(a=a, b=b, verdict="untested", note=test.uncertainty.note if test else obstacle)
        if test.significant:
            return PairOrder(a=a, b=b, verdict="further", further=b if test.difference > 0 else a, test=test)
        below = bar is not None and max(values[a_id], values[b_id]) < bar
        return PairOrder(a=a, b=b, verdict="below-threshold" if below else "tie", test=test)

    return Ordering(
        instrument=prepared.parameters.instrument.name,
        baselines=prepared.baselines,
        threshold=bar,
        furthest_first=tuple(
            names[run_id] for run_id in sorted(names, key=lambda key: -(matched or values)[key])
        ),
        pairs=tuple(order(*pair) for pair in combinations(names, 2)),
    )


def _by_size(runs: Runs, prepared: PreparedReference, ids: list[str]) -> Iterator[tuple[Jackknife, set[str]]]:
    """All the candidates at the size of the smallest, with those that have that size. Then the same of the rest."""
    if len(ids) < 2:
        return
    sizes = {run_id: len(prepared.samples(run_id)) for run_id in ids}
    while len(sizes) > 1:
        limit = math.inf if prepared.parameters.statistic == "paired" else min(sizes.values()) * _SAME_SIZE
        yield Jackknife(runs, prepared, list(sizes)), {run_id for run_id in sizes if sizes[run_id] <= limit}
        sizes = {run_id: size for run_id, size in sizes.items() if size > limit}


def _reversals(orderings: Sequence[Ordering]) -> tuple[InstrumentReversal, ...]:
    """The pairs of candidates that the instruments put in opposite orders."""
    found = []
    for verdicts in zip(*(ranked.pairs for ranked in orderings), strict=True):
        further: dict[str, tuple[str, ...]] = defaultdict(tuple)
        for ranked, pair in zip(orderings, verdicts, strict=True):
            if pair.further:
                further[pair.further] += (ranked.instrument,)
        if len(further) > 1:
            found.append(InstrumentReversal(further=further))
    return tuple(found)


def _candidates(runs: Runs, patterns: Sequence[str | Sequence[str]], references: set[str]) -> dict[str, str]:
    """Ids with their names. A glob that also matches the reference or a baseline does not mean them."""
    matches = [select_runs(runs, [text]) for text in flattened(patterns)]
    ids = list(
        dict.fromkeys(
            run_id for found in matches for run_id in found if len(found) == 1 or run_id not in references
        )
    )
    if not 0 < len(ids) <= MOST_CANDIDATES:
        raise InputError(
            f"Besides the reference and baselines, {len(ids):,} runs were given. Give from 1 to {MOST_CANDIDATES}."
        )
    names = [runs.run(run_id).name or "" for run_id in ids]
    return {
        run_id: name if names.count(name) == 1 else f"{name} ({short_id(run_id)})"
        for run_id, name in zip(ids, names, strict=True)
    }


def _require_independent(draws: Sequence[Run], metric: str | None) -> None:
    seen: dict[str | None, Run] = {}
    for run in draws:
        if (digest := run.evidence if metric else run.features) in seen:
            raise InputError(
                f"--baseline {run.name!r} holds the same values as {seen[digest].name!r}, and a baseline must be "
                "another draw of the reference. Leave it out: with none, the reference is halved."
            )
        seen[digest] = run


def _record(
    prepared: PreparedReference,
    definition: Definition,
    run_id: str,
    of_run: dict[str, str],
    reference: Stored[Run],
    baselines: Sequence[str],
    template: str | None,
) -> NumberRecord:
    parameters, metric = prepared.parameters, prepared.selection.metric
    names = of_run | {
        "instrument": parameters.instrument.name,
        "statistic": parameters.statistic,
        "metric": metric or "features",
    }
    fields = {
        "name": None if template is None else filled_name(template, names),
        "statistic": "distance",
        "runs": [run_id],
        "against": [reference.id],
        "context": baselines,
        "parameters": parameters.model_dump(mode="json", exclude_defaults=True),
        "metric": metric,
        "filter": definition.filter_id,
        "rule": definition.rule_id,
        "accounting": prepared.accounting(run_id),
    }
    return validated(NumberRecord, fields, "--name")


def _remark(numbers: Sequence[Number], reference: Run) -> None:
    if not reference.evaluator:
        notices.info("No run names its evaluator, so their features are taken to come from one extractor.")
    if numbers[0].details["statistic"] != "frechet":
        return
    sizes: dict[str, set[str]] = {}
    for number in numbers:
        sizes.setdefault(str(number.details["instrument"]), set()).add(str(number.details["sample_sizes"]))
    if unequal := [instrument for instrument, found in sizes.items() if len(found) > 1]:
        notices.warning(
            "The candidates have unequal sample sizes under %s. A Fréchet distance grows as samples get fewer, "
            "so the values cannot be set side by side, unless you give --samples N. "
            "The order is tested at equal sizes.",
            listing(unequal),
        )
