"""Standalone queries for the statistics that set rows side by side: what each reads, and how its rows pair."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from evalledger.arrays import Integers
from evalledger.engine.definition import ComponentPlan, NumberPlan
from evalledger.engine.estimate import operations_of
from evalledger.engine.evaluation import Component, Evaluation, Slice
from evalledger.engine.rows import Sample, inadequate_answers
from evalledger.engine.runs import Runs
from evalledger.errors import InputError
from evalledger.expressions.quoting import identifier, literal
from evalledger.expressions.sql_text import Chain, over, select
from evalledger.sql.agreement import write_against, write_among, write_recall
from evalledger.sql.dialect import QueryInputs
from evalledger.sql.pairs import (
    Keys,
    Side,
    UnkeyedError,
    paired_rows,
    paired_values,
    partners,
    same_keys,
    side_by_side,
    write_difference,
)
from evalledger.sql.rows import counted_rows, read_table, timed_rows
from evalledger.sql.standalone import QueryWriter
from evalledger.statistics.agreement.against import binary_answers
from evalledger.statistics.agreement.answers import Codebook, ResponseSource, codebook, responses
from evalledger.statistics.agreement.pairs import PairedSources
from evalledger.statistics.protocol import Inputs, Locate
from evalledger.tables.canonical import FEATURES, VECTOR
from evalledger_schemas.records import NumberRecord
from evalledger_schemas.rules import Aggregation, Rule

if TYPE_CHECKING:
    from evalledger.pairing.paired import Difference
    from evalledger.statistics.agreement.result import AgreementRequest
    from evalledger.statistics.corrected.items import Correction, LabelledItems
    from evalledger.statistics.distance.measuring import PreparedReference
    from evalledger.statistics.distance.samples import Samples

_FLOAT_BITS = {"float16": (5, 10), "float32": (8, 23), "float64": (11, 52)}
"""IEEE 754: how many bits the exponent and the fraction have."""


def _query(
    inputs: Inputs,
    record: NumberRecord,
    locate: Locate | None,
    dialect: str,
    components: Iterable[Component],
    write: Callable[[QueryWriter], None],
) -> str | None:
    if dialect != "duckdb":
        raise InputError(
            f"{record.name!r} is no aggregate, and has a query only for DuckDB. Leave out --dialect."
        )
    writer = QueryWriter(inputs.store, inputs.runs, components, locate)
    try:
        write(writer)
    except UnkeyedError:
        return None
    return writer.text(record.name or record.statistic)


def difference_query(
    inputs: Inputs, record: NumberRecord, difference: "Difference", locate: Locate | None, dialect: str
) -> str | None:
    """The query of a paired difference."""

    def write(writer: QueryWriter) -> None:
        write_difference(writer, difference.whole, (difference.a, difference.b), record.slice)

    components = [component for side in difference.whole for component in side.components]
    return _query(inputs, record, locate, dialect, components, write)


def _response_inputs(runs: Runs, whole: Component, within: Slice, book: Codebook) -> QueryInputs:
    evaluation = Evaluation(NumberPlan(Rule(), (whole.plan,), ""), (whole,))
    component, run = evaluation.slice(within).components[0], whole.source.run
    answers = inadequate_answers(runs, run, whole.plan.aggregation)
    labels = book.numbers if whole.plan.metric in run.labels else {}
    return QueryInputs(component, whole.source, within, whole.classified, answers, labels=labels)


def agreement_query(
    inputs: Inputs, record: NumberRecord, request: "AgreementRequest", locate: Locate | None, dialect: str
) -> str | None:
    """The query of a coefficient among reviewers, or against another source."""
    runs, definition = inputs.runs_for(record), request.definition
    book = codebook(runs, [request.source, *filter(None, [request.other])], request.scale)
    if request.other:
        return _against_query(inputs, record, request, request.other, book, locate, dialect)
    (whole,) = responses(runs, request.source, book, definition.where, definition.rule).components

    def write(writer: QueryWriter) -> None:
        chain, wanted = writer.chain, _response_inputs(runs, whole, record.slice, book)
        keys, value = [*map(identifier, whole.source.levels[:-1])], chain.column("value")
        rows = counted_rows(chain, wanted, writer.source(chain, wanted), keys)
        unranked = request.statistic == "alpha" and request.scale != "nominal" and book.inadequate is not None
        columns = [f"dense_rank() {over([], keys)} AS item", f"{value} AS answer"]
        body = select(columns, rows, [f"{value} <> {literal(book.inadequate)}"] * unranked)
        remark = (
            "The responses to each item that has two or more."
            + " An inadequate answer has no rank." * unranked
        )
        compared = chain.add("responses", remark, [*body, f"QUALIFY count(*) {over(keys)} > 1"])
        write_among(chain, compared, request.statistic, request.scale)

    return _query(inputs, record, locate, dialect, [whole], write)


def _unit_keys(component: Component, order: Integers | slice) -> Keys:
    estimate = component.estimate
    rows = estimate.rows_at(estimate.steps[-2].firsts) if len(estimate.steps) > 1 else estimate.rows
    return Keys(estimate.observations, rows[order], estimate.observations.path(estimate.unit))


def _against_query(
    inputs: Inputs,
    record: NumberRecord,
    request: "AgreementRequest",
    other: ResponseSource,
    book: Codebook,
    locate: Locate | None,
    dialect: str,
) -> str | None:
    runs = inputs.runs_for(record)
    sources = PairedSources(runs, request, other, book)
    pairs, sliced = sources.slice(record.slice), sources.holder(list(record.slice))

    def write(writer: QueryWriter) -> None:
        chain, value = writer.chain, writer.chain.column("value")
        sides = [
            Side(
                chain.for_part(label),
                replace(
                    _response_inputs(runs, whole, record.slice if at == sliced else {}, book), paired=True
                ),
                after,
            )
            for at, (label, whole, after) in enumerate(
                zip("xy", sources.wholes, (pairs.one, pairs.other), strict=True)
            )
        ]
        rows = [writer.source(side.part, side.inputs) for side in sides]
        # Exact, since the last bit of a mean decides whether two ranks or categories are the same.
        units = paired_values(writer, sides, rows, exact=True, units=True)
        keys = _unit_keys(pairs.one, slice(None)), _unit_keys(pairs.other, pairs.partners)
        joined = side_by_side(units, [side.levels for side in keys], partners(chain, *keys))
        body = select([f"one.{value} AS x", f"other.{value} AS y"], joined)
        both = chain.add("pairs", f"Both values of each {keys[0].levels[-1]}.", body)
        if request.statistic in ("sensitivity", "specificity") and (answers := binary_answers(book, pairs)):
            write_recall(chain, both, answers[request.statistic == "sensitivity"])
        else:
            write_against(chain, both, request.statistic, request.scale, pairs.x - pairs.y)

    return _query(inputs, record, locate, dialect, sources.wholes, write)


def _labelled_items(writer: QueryWriter, label: str, items: "LabelledItems") -> str:
    """A CTE with each item's keys, its `weight`, the `judge`'s score, the `people`'s, and whether it is `filled`."""
    part = writer.chain.for_part(label)
    run, value = items.run, part.column("value")
    levels, path = items.judge.source.levels, items.judge.source.path(run.level)
    keys, item = [*map(identifier, levels)], [*map(identifier, path)]
    weight, judge, people, filled = map(part.column, ("weight", "judge", "people", "filled"))
    (whole,), of_judge = run.whole.components, writer.chain.for_part(f"{label}_judge")
    wanted = writer.inputs(whole, {})
    rows = counted_rows(of_judge, wanted, writer.source(of_judge, wanted), keys)
    rows = paired_rows(of_judge, "chosen", rows, Keys.counted(whole), Keys.counted(items.judge), None)
    below = range(levels.index(items.judge.estimate.unit) + 1, len(levels))
    share = " / ".join(["1", *(f"greatest(count(DISTINCT {keys[at]}) {over(keys[:at])}, 1)" for at in below)])
    body = select([*item, value, f"{share} AS {weight}"], rows)
    rows = of_judge.add("weighed", "Each row's share of its unit.", body)
    columns = [*item, f"fsum({weight}) AS {weight}", f"fsum({weight} * {value}) / fsum({weight}) AS {judge}"]
    scored = of_judge.add("items", "The judge's score of each item.", select(columns, rows, group_by=item))
    firsts = items.judge.source.starts(run.level)[items.numbers]
    failed = Keys(items.judge.source, firsts, path).texts(items.scores.filled)
    is_filled = " OR ".join(f"row({', '.join(f'one.{key}' for key in item)}) = row({key})" for key in failed)

    (answers,) = run.answers.components
    side = Side(
        writer.chain.for_part(f"{label}_people"), replace(writer.inputs(answers, {}), paired=True), run.people
    )
    (labels,) = paired_values(writer, [side], [writer.source(side.part, side.inputs)], exact=True, units=True)
    columns = [*(f"one.{key}" for key in (*item, weight, judge)), f"other.{value} AS {people}"]
    body = select(
        [*columns, f"{is_filled or 'false'} AS {filled}"],
        f"{scored} AS one LEFT JOIN {labels} AS other ON {same_keys('one', 'other', path)}",
    )
    return part.add("labelled", "Each item, with the people's score if it has one.", body)


def _write_corrected(part: Chain, items: str, largest_lambda: float) -> str:
    """A CTE whose `value` is the PPI++ mean of such items."""
    weight, judge, people, filled = map(part.column, ("weight", "judge", "people", "filled"))
    columns = [
        f"{weight} AS w",
        f"{judge} - favg({judge}) FILTER (NOT {filled}) OVER () AS f",
        f"{people} AS y",
    ]
    columns += [
        f"{judge} AS fill",
        f"NOT {filled} AS scored",
        f"NOT {filled} AND {people} IS NOT NULL AS labelled",
    ]
    centred = part.add("centred", "A shift of the judge's scores changes nothing.", select(columns, items))

    def mean(of: str, where: str) -> str:
        return f"fsum(w * {of}) FILTER ({where}) / fsum(w) FILTER ({where})"

    figures = {
        "n": "count(*) FILTER (labelled)",
        "m": "count(*) FILTER (scored)",
        "people": mean("y", "labelled"),
        "gap": f"{mean('f', 'scored AND NOT labelled')} - {mean('f', 'labelled')}",
        "covariance": f"{mean('y * f', 'labelled')} - {mean('y', 'labelled')} * {mean('f', 'labelled')}",
        "variance": f"{mean('f * f', 'scored')} - pow({mean('f', 'scored')}, 2)",
        "share": "fsum(w) FILTER (scored) / fsum(w)",
        "fills": "coalesce(fsum(w * fill) FILTER (NOT scored), 0) / fsum(w)",
    }
    body = select([f"{text} AS {name}" for name, text in figures.items()], centred)
    moments = part.add(
        "moments", "`gap` is the judge's mean of the unlabelled items, less that of the labelled.", body
    )
    tuned = (
        f"least(greatest(covariance / variance * (m - 1) / m * (m - n) / m, 0), {literal(largest_lambda)})"
    )
    value = f"fills + share * (people + CASE WHEN m > n AND variance > 0 THEN gap * {tuned} ELSE 0 END)"
    return part.add(
        "corrected", "The people's mean, plus lambda times the gap.", select([f"{value} AS value"], moments)
    )


def corrected_query(
    inputs: Inputs, record: NumberRecord, correction: "Correction", locate: Locate | None, dialect: str
) -> str | None:
    """The query of a corrected mean or difference. There is none for items matched by digest, or labels by quota."""
    sides, scores = correction.sides, correction.scores
    path = sides[-1].judge.source.path(sides[-1].run.level)
    if not correction.same_keys or any(side.run.quota for side in sides):
        return None

    def write(writer: QueryWriter) -> None:
        chain = writer.chain
        labels = ["a", "b"] if sides[1:] else ["run"]
        parts = [*map(chain.for_part, labels)]
        items = [_labelled_items(writer, label, side) for label, side in zip(labels, sides, strict=True)]
        if len(scores) < len(sides):
            columns = [f"other.{chain.column(name)}" for name in ("weight", "filled")]
            columns += [
                f"other.{name} - one.{name} AS {name}" for name in map(chain.column, ("judge", "people"))
            ]
            body = select(columns, side_by_side(items, [path, path], None))
            parts, items = [chain], [chain.add("differences", "B minus A, item by item.", body)]
        values = [
            _write_corrected(part, source, side.largest_lambda)
            for part, source, side in zip(parts, items, scores, strict=True)
        ]
        if values[1:]:
            gap = f"(SELECT value FROM {values[1]}) - (SELECT value FROM {values[0]}) AS value"
            chain.add("difference", "B minus A.", select([gap], None))

    components = [
        part for side in sides for part in (*side.run.whole.components, *side.run.answers.components)
    ]
    return _query(inputs, record, locate, dialect, components, write)


def _sample_rows(runs: Runs, run_id: str, samples: "Samples") -> Component:
    """A run's rows as a distance classifies them, before any is lost to pairing."""
    selection, source = samples.selection, runs.observations(run_id)
    rule = selection.rule
    aggregation = Aggregation(missing=rule.missing, min_coverage=rule.min_coverage, time=selection.time)
    conditions = (selection.where,) if selection.where else ()
    plan = ComponentPlan(None, run_id, selection.metric or FEATURES, conditions, aggregation)
    classified = selection.classified(runs, source, selection.time)
    operations = operations_of(aggregation, classified.observations)
    return Component(plan, source, classified, operations, rule.missing, None, None, None, {}, {})


def _sample_keys(samples: "Samples") -> Keys:
    levels = samples.observations.run.levels
    return Keys(
        samples.observations,
        samples.members[:, 0],
        levels[: -1 if samples.selection.instrument.joint else None],
    )


def _decoded(precision: str, word: str) -> tuple[str, str]:
    """A little-endian float's hex digits as a whole number, and that number, `bits`, as the float."""
    exponent_bits, fraction_bits = _FLOAT_BITS[precision]
    size = (1 + exponent_bits + fraction_bits) // 8
    digits = " || ".join(f"{word}[{2 * byte + 1}:{2 * byte + 2}]" for byte in reversed(range(size)))
    exponent = f"CAST((bits >> {fraction_bits}) % {2**exponent_bits} AS INTEGER)"
    significand = f"CAST(bits % {2**fraction_bits} AS BIGINT) + least({exponent}, 1) * {2**fraction_bits}"
    scale = f"pow(2, greatest({exponent}, 1) - {2 ** (exponent_bits - 1) - 1 + fraction_bits})"
    sign = f"(1 - 2 * CAST(bits >> {8 * size - 1} AS INTEGER))"
    return f"CAST('0x' || {digits} AS UBIGINT)", f"{sign} * ({significand}) * {scale}"


def _coordinates(
    writer: QueryWriter, part: Chain, rows: str, samples: "Samples", component: Component
) -> str:
    """A CTE with each row's keys, and its `coordinate` in each `dimension`."""
    keys, value = [*map(identifier, component.source.levels)], part.column("value")
    dimension, coordinate = part.column("dimension"), part.column("coordinate")
    if samples.features is None:
        body = select([*keys, f"1 AS {dimension}", f"{value} AS {coordinate}"], rows)
        return part.add("coordinates", "A score is a feature of one dimension.", body)
    if not np.isnan(
        component.source.floats(FEATURES)[Sample(component.classified, component.policy).filled]
    ).all():
        raise UnkeyedError  # A fill in place of a vector would look like that vector's number.
    kind, run = samples.features.vector_types[VECTOR], component.source.run
    stored = part.add(
        "vectors", f"The feature vectors of run {run.name!r}.", read_table(writer.locate(run.features or ""))
    )
    words = f"regexp_extract_all(hex({VECTOR}), '.{{{2 * np.dtype(kind.dtype).itemsize}}}')"
    bits, number = _decoded(kind.precision, "word")
    columns = [
        f"CAST({FEATURES} AS BIGINT) AS place",
        f"unnest(range({kind.dimensions})) AS axis",
        f"unnest({words}) AS word",
    ]
    split = part.add("words", "Each float's bytes.", select(columns, stored))
    decoded = part.add(
        "floats", f"Those are a little-endian {kind.precision}.",
        select(["place", "axis", f"{number} AS number"], f"(SELECT place, axis, {bits} AS bits FROM {split})"),
    )  # fmt: skip
    columns = [
        *(f"counted.{key}" for key in keys),
        f"axes.axis AS {dimension}",
        f"coalesce(floats.number, counted.{value}) AS {coordinate}",
    ]
    joined = (
        f"{rows} AS counted CROSS JOIN range({kind.dimensions}) AS axes(axis) "
        f"LEFT JOIN {decoded} AS floats ON floats.place = counted.{FEATURES} AND floats.axis = axes.axis"
    )
    return part.add(
        "coordinates", "Each row's vector. A fill stands in every dimension.", select(columns, joined)
    )


def _sample_cells(part: Chain, cells: str, samples: "Samples") -> str:
    """Coordinates under the instrument, with the `step` that each has in its sample."""
    instrument, keys = samples.selection.instrument, [*map(identifier, samples.observations.run.levels)]
    dimension, coordinate = part.column("dimension"), part.column("coordinate")
    frames = over([*keys[:-1], dimension], [f"CAST({keys[-1]} AS BIGINT)"])
    value = f"lead({coordinate}) {frames} - {coordinate}" if instrument.difference else coordinate
    step = f"row_number() {frames}" if instrument.joint else "1"
    columns = [*keys, dimension, f"{step} AS {part.column('step')}", f"{value} AS {part.column('cell')}"]
    return part.add("samples", f"What the instrument {instrument.name} compares.", select(columns, cells))


def distance_query(
    inputs: Inputs, record: NumberRecord, prepared: "PreparedReference", locate: Locate | None, dialect: str
) -> str | None:
    """The query of a paired distance. The others need linear algebra, and have none."""
    if prepared.parameters.statistic != "paired":
        return None
    runs, candidate = inputs.runs_for(record), prepared.samples(record.runs[0])
    wholes = candidate, prepared.reference
    chosen = [side.take(places) for side, places in zip(wholes, prepared.pairs(candidate), strict=True)]
    components = [
        _sample_rows(runs, *side) for side in zip((*record.runs, *record.against), wholes, strict=True)
    ]

    def write(writer: QueryWriter) -> None:
        chain, keys, cells = writer.chain, [_sample_keys(side) for side in chosen], []
        if any(
            column.null_count
            for side in chosen
            for column in Keys(side.observations, side.members.ravel(), side.observations.run.levels).cells()
        ):
            raise UnkeyedError
        for label, samples, component in zip(("candidate", "reference"), wholes, components, strict=True):
            part, wanted = chain.for_part(label), writer.inputs(component, {})
            rows = timed_rows(part, wanted, writer.source(part, wanted))
            columns = [*component.source.levels, *[FEATURES] * (samples.features is not None)]
            counted = counted_rows(part, wanted, rows, [*map(identifier, columns)])
            source = _sample_cells(part, _coordinates(writer, part, counted, samples, component), samples)
            cells.append(_without_fragments(part, source, samples, component))
        joined = side_by_side(cells, [side.levels for side in keys], partners(chain, *keys))
        dimension, step, cell = map(chain.column, ("dimension", "step", "cell"))
        body = select(
            [f"sqrt(fsum(pow(one.{cell} - other.{cell}, 2))) AS length"],
            joined,
            [f"one.{column} = other.{column}" for column in (dimension, step)],
            [f"one.{identifier(level)}" for level in keys[0].levels],
        )
        lengths = chain.add("lengths", "The Euclidean distance of each pair.", body)
        chain.add("distance", "Their mean.", select(["favg(length) AS value"], lengths))

    return _query(inputs, record, locate, dialect, components, write)


def _without_fragments(part: Chain, cells: str, samples: "Samples", component: Component) -> str:
    """Leave out incomplete sequences, and differences that would span a gap. A sequence's last frame starts none."""
    instrument, present = samples.selection.instrument, Keys.counted(component)
    rows = samples.members.ravel() if instrument.joint else samples.members[:, 0]
    if instrument.difference and not instrument.joint:
        firsts = Sample(component.classified, component.policy).firsts(component.source.levels[-2])
        rows = np.union1d(rows, present.rows[firsts - 1])
    return paired_rows(part, "whole", cells, present, replace(present, rows=rows), None)
