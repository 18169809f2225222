"""Curves over a setting: which numbers make a line, where a line breaks, and the chart of them."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import TypeVar

from evalledger.comparison.alignment import measured_by
from evalledger.comparison.subjects import defines_numbers, find
from evalledger.engine.definition import Definition, stored_definition
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, listing, notices, suggestion
from evalledger.exchange.selection import published_numbers, require_standing
from evalledger.pairing.content import (
    filter_content,
    lineage_of,
    policy_content,
    policy_text,
    record_content,
    rule_content,
)
from evalledger.statistics.report import computed_numbers, select_runs, unretracted
from evalledger.store import Catalog, Store
from evalledger.store.catalog import natural_order
from evalledger.views.charts import Chart, Curve, Dots, Label, Line, Mark, Scale, log_scale, scale
from evalledger.views.wording import confidence, counted
from evalledger_schemas.base import short_id, split_version
from evalledger_schemas.numbers import NO_EVIDENCE, Number, finite_ends
from evalledger_schemas.options import CurveOptions, ReportOptions
from evalledger_schemas.records import Claim, NumberRecord, Release, Run

K = TypeVar("K", bound=Hashable)
_LOW_COVERAGE = 0.9
_MOST_TICKS = 6
_COUNT = re.compile(r"([0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?)([kmbt](?![a-z]))?", re.IGNORECASE)
_STEP_ENDING = re.compile(r"(?<=.)[-_/@ ]+(?:(?:global_)?step|checkpoint|ckpt|epoch|iter)?[-_=]?\*$")
_NAMED = ("checkpoint", "dataset", "run")
_MULTIPLES = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9, "t": 1e12}


@dataclass(frozen=True)
class _Point:
    """One number on a curve."""

    number: Number
    setting: str
    """Its value of the setting, as text."""
    fields: dict[str, str]
    """What else may tell its series from another."""
    definition: dict[str, Hashable]
    """What must be equal for two values to be on one scale."""
    names: dict[str, str]
    """What to call each part of the definition."""
    x: float = 0.0


def curve_charts(store: Store, subjects: Sequence[str], options: CurveOptions) -> list[Chart]:
    """A chart for each metric, with a line for each series over the setting `options.x`."""
    setting, catalog = options.x or "", store.catalog()
    points = [_point(catalog, *found, setting) for found in _numbers(store, subjects, options)]
    points, axis = _placed(_as_steps(points, setting), setting, logarithmic=options.log_x)
    return [
        _chart(metric, _series(of_metric, setting, options.series), axis)
        for metric, of_metric in _grouped(points, lambda point: point.number.metric).items()
    ]


def _numbers(
    store: Store, subjects: Sequence[str], options: CurveOptions
) -> Iterator[tuple[Definition, NumberRecord, Number]]:
    """The recorded numbers that are named, and what `report` gives for the runs."""
    runs = Runs(store)
    catalog, defining = runs.catalog, defines_numbers(options) or bool(options.by)
    run_ids, recorded = [] if subjects else _runs_with(runs, options.x or ""), []
    for text in subjects:
        found = find(catalog, text, (NumberRecord, Release, Run, Claim), prefer_runs=defining)
        if found[0].record.kind == "run":
            run_ids += [run.id for run in unretracted(catalog, found)]
        else:
            recorded.append(text)
    if recorded and defining:
        raise InputError(
            f"{recorded[0]!r} is recorded with its own definition, so report's options cannot apply. Name runs instead."
        )
    for published in published_numbers(store, recorded) if recorded else ():
        record = published.stored.record
        yield stored_definition(catalog, record), record, published.number
    for run_id in run_ids:
        require_standing(catalog, catalog.get(run_id, Run))
    if run_ids:
        for computed in computed_numbers(
            runs, list(dict.fromkeys(run_ids)), ReportOptions.taken_from(options)
        )[0]:
            assert computed.definition
            yield computed.definition, computed.record, computed.number


def _runs_with(runs: Runs, setting: str) -> list[str]:
    """The current runs that have a setting. If none has, that with the most, so that the refusal can suggest one."""
    every = select_runs(runs, [])
    fields = {run_id: lineage_of(runs.catalog, [run_id]).texts() for run_id in every}
    having = [run_id for run_id in every if setting in fields[run_id]]
    if having and len(having) < len(every):
        notices.info("Left out, with no %s: %s.", setting, counted(len(every) - len(having), "run"))
    return having or sorted(every, key=lambda run_id: -len(fields[run_id]))[:1]


def _point(
    catalog: Catalog, definition: Definition, record: NumberRecord, number: Number, setting: str
) -> _Point:
    claim = catalog.get(number.id, Claim) if number.is_published else None
    fields = (measured_by(catalog, claim).lineage if claim else lineage_of(catalog, record.runs)).texts()
    if claim:  # One from a table names its model only in its own name.
        fields.setdefault("checkpoint", claim.label.removesuffix(f"/{number.metric}"))
    if setting not in fields:
        raise InputError(
            f"--x: {number.name or number.run!r} has no setting {setting!r}. {suggestion(setting, fields)} "
            f"A run gets one with `evl record --set {setting}=1000`. "
            "For a step in its checkpoint's name, give --x checkpoint."
        )
    runs = [catalog.get(run_id, Run).record for run_id in record.runs]
    content: dict[str, Hashable] = {
        field: frozenset(record_content(catalog, getattr(run, field)) for run in runs)
        for field in ("evaluator", "dataset")
    }
    content |= {
        "filter": filter_content(definition.where),
        "slicing": tuple(
            filter_content(definition.rule.slice_columns.get(column)) for column in record.slice
        ),
        "missing policy": policy_content(definition.rule.missing),
        "rule": (record.statistic, rule_content(definition.rule, runs[0].levels if runs else ())),
        "parameters": repr(record.parameters | {"revision": None}),
        "reference": record.against,
        "evidence": bool(number.published),
    }
    names = {
        "evaluator": fields.get("evaluator", "unknown"),
        "dataset": fields.get("dataset", "unknown"),
        "filter": definition.where or "none",
        "slicing": ", ".join(definition.rule.slice_columns.values()) or "as recorded",
        "missing policy": policy_text(definition.rule.missing),
        "rule": definition.rule.name or f"unit {number.unit} ({short_id(definition.rule_id)})",
        "parameters": str(record.parameters),
        "evidence": "published" if number.published else "recorded",
        "reference": "+".join(catalog.get(run_id, Run).label for run_id in record.against),
    }
    value = fields.pop(setting)
    fields.pop("evaluator", None)
    fields |= {"dataset": split_version(fields["dataset"])[0]} if "dataset" in fields else {}
    fields |= {column: "(unknown)" if text is None else text for column, text in number.slice.items()}
    return _Point(number, value, fields | {"run": number.run}, content, names)


def _grouped(points: Iterable[_Point], key: Callable[[_Point], K]) -> dict[K, list[_Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return dict(groups)


def _amount(count: re.Match[str]) -> float:
    return float(count[1]) * _MULTIPLES[(count[2] or "").lower()]


def _steps(texts: Sequence[str]) -> list[re.Match[str]] | None:
    """The number in each text that says how far along it is, as in `step500` and `pythia-70m@step2k`."""
    counts = [list(_COUNT.finditer(text)) for text in texts]
    if not all(counts) or any(_amount(count) == math.inf for found in counts for count in found):
        return None
    # It is the last one that leaves some texts alike without it.
    for place in range(1, min(map(len, counts)) + 1):
        steps = [found[-place] for found in counts]
        if len(set(map(_stem, steps))) < len(texts):
            return steps
    return None


def _stem(step: re.Match[str]) -> str:
    return f"{step.string[: step.start()]}*{step.string[step.end() :]}"


def _as_steps(points: Sequence[_Point], setting: str) -> Sequence[_Point]:
    """Where the setting is text around a number, the points at that number, with the rest as a field."""
    texts = list({point.setting for point in points})
    if _amounts(texts) or not (steps := _steps(texts)):
        return points
    found = dict(zip(texts, steps, strict=True))
    return [
        replace(
            point,
            setting=f"{_amount(found[point.setting]):.15g}",
            fields={setting: _stem(found[point.setting])} | point.fields,
        )
        for point in points
    ]


def _amounts(texts: Sequence[str]) -> list[float] | None:
    with suppress(ValueError):
        if all(map(math.isfinite, values := [float(text) for text in texts])):
            return values
    return None


def _placed(points: Sequence[_Point], setting: str, *, logarithmic: bool) -> tuple[list[_Point], Scale]:
    """The points in order along the axis, and the axis. Values that are no numbers are evenly spaced."""
    texts = sorted({point.setting for point in points}, key=natural_order)
    amounts = _amounts(texts)
    if logarithmic and (amounts is None or min(amounts) <= 0):
        raise InputError(
            f"--log-x needs positive numbers, and {setting} is {listing(texts, 4)}. Leave it out, or name other runs."
        )
    if amounts is None:
        places = [float(place) for place in range(len(texts))]
        ticks = list(zip(places, texts, strict=True))[:: (len(texts) - 1) // _MOST_TICKS + 1]
        axis = replace(scale(setting, places), ticks=ticks)
    elif logarithmic:
        places, axis = list(map(math.log10, amounts)), log_scale(setting, amounts)
    else:
        places, axis = amounts, scale(setting, amounts, whole=all(map(float.is_integer, amounts)))
    place_of = dict(zip(texts, places, strict=True))
    stems = [_without_step(points, field) for field in ("checkpoint", "run")]
    placed = (
        replace(point, x=place_of[point.setting], fields=point.fields | checkpoint | run)
        for point, checkpoint, run in zip(points, *stems, strict=True)
    )
    return sorted(placed, key=lambda point: point.x), axis


def _without_step(points: Sequence[_Point], field: str) -> Iterator[dict[str, str]]:
    """Each point's name with `*` for its value of the setting, so that `small-500` and `small-1k` are one model."""
    by_name = _grouped(points, lambda point: point.fields.get(field))
    recurring = {name for name, found in by_name.items() if len({point.setting for point in found}) > 1}
    for point in points:
        name = point.fields.get(field, "")
        steps = set(map(_amount, _COUNT.finditer(point.setting)))
        found = [
            count for count in _COUNT.finditer(name) if _amount(count) in steps and name not in recurring
        ]
        yield {field: _stem(found[-1])} if found else {}


def _telling_fields(points: Sequence[_Point]) -> list[str]:
    """The fields that differ between series. One that moves with the setting, as tokens do with steps, is none."""

    def lasts(field: str) -> bool:
        groups = _grouped(points, lambda point: point.fields.get(field)).values()
        recurring = sum(len(group) for group in groups if group[0].x != group[-1].x)
        return len(groups) > 1 and (
            2 * recurring >= len(points) or field in ("dataset", *points[0].number.slice)
        )

    every = dict.fromkeys(field for point in points for field in point.fields if field != "run")
    fields = sorted(filter(lasts, every), key=lambda field: field != "checkpoint")
    nameless = not any("checkpoint" in point.fields for point in points)
    if (nameless or _clash(points, fields)) and lasts("run"):
        fields.append("run")
    # A field that parts no more series than those before it would only lengthen the legend.
    counts = [len(_by_fields(points, fields[:end])) for end in range(len(fields) + 1)]
    return [field for field, (before, after) in zip(fields, pairwise(counts), strict=True) if after > before]


def _by_fields(points: Iterable[_Point], fields: Sequence[str]) -> dict[tuple[str | None, ...], list[_Point]]:
    return _grouped(points, lambda point: tuple(map(point.fields.get, fields)))


def _scale_of(point: _Point) -> Hashable:
    return tuple(point.definition.values())


def _clash(points: Iterable[_Point], fields: Sequence[str]) -> list[_Point]:
    """Points that these fields would put in the same place on one line, if there are any."""
    places = _grouped(points, lambda point: (point.x, _scale_of(point), *map(point.fields.get, fields)))
    return next((found for found in places.values() if len(found) > 1), [])


def _series(points: Sequence[_Point], setting: str, asked: Sequence[str]) -> list[tuple[str, list[_Point]]]:
    """The points of each line, under its label."""
    known = sorted({field for point in points for field in point.fields})
    if unknown := [field for field in asked if field not in known]:
        raise InputError(f"--series: these runs have no {unknown[0]!r}. {suggestion(unknown[0], known)}")
    fields = list(dict.fromkeys([*asked, *points[0].number.slice])) if asked else _telling_fields(points)
    if clash := _clash(points, fields):
        differing = [field for field in known if len({point.fields.get(field) for point in clash}) > 1]
        raise InputError(
            f"{listing((repr(point.number.name or point.number.run) for point in clash), 3)} would be on one line at "
            f"{setting}={clash[0].setting}. They differ in {listing(differing) or 'nothing but their names'}. Say "
            "what makes a line with --series, name fewer, or pool repeats with `evl record --pool`."
        )
    lines = []
    for values, group in _by_fields(points, fields).items():
        label = ", ".join(
            _STEP_ENDING.sub("", text) if field in _NAMED and text else f"{field}={text or 'none'}"
            for field, text in zip(fields, values, strict=True)
        )
        # Scored twice at a single step, a series changes its scale there. At several, it is two series.
        twice = len(group) - len({point.x for point in group})
        scales = _grouped(group, _scale_of)
        lines += [(label, line) for line in (scales.values() if twice >= len(scales) else [_in_turn(group)])]
    return sorted(_with_definitions(lines), key=lambda line: natural_order(line[0]))


def _in_turn(points: Sequence[_Point]) -> list[_Point]:
    """In order along the axis. Of two at one step, the definition that was in use earlier comes first."""
    order = {definition: place for place, definition in enumerate(_grouped(points, _scale_of))}
    return sorted(points, key=lambda point: (point.x, order[_scale_of(point)]))


def _with_definitions(lines: Sequence[tuple[str, list[_Point]]]) -> Iterator[tuple[str, list[_Point]]]:
    """Lines that were measured differently say so in their labels, or the gap between them would pass for merit."""

    def course(points: Sequence[_Point], part: str) -> dict[Hashable, str]:
        return {point.definition[part]: point.names[part] for point in points}

    def differs(part: str) -> bool:
        """Among lines on one dataset. Those on two are not read against each other."""
        courses = {(points[0].fields.get("dataset"), tuple(course(points, part))) for _, points in lines}
        return len(courses) > len({dataset for dataset, _ in courses})

    parts = list(filter(differs, lines[0][1][0].definition))
    for label, points in lines:
        told = "; ".join(f"{part} {', then '.join(course(points, part).values())}" for part in parts)
        told = NO_EVIDENCE if all(point.number.is_published for point in points) else told
        yield f"{label} ({told})" if label and told else label or told, points


def _breaks(points: Sequence[_Point]) -> Iterator[tuple[float, str, str]]:
    """Where a line's definition changes, which part does, and how."""
    for before, after in pairwise(points):
        for part in before.definition:
            if before.definition[part] != after.definition[part]:
                old, new = before.names[part], after.names[part]
                change = f"the content of {old}" if old == new else f"{old} -> {new}"
                yield before.x / 2 + after.x / 2, part, f"{part} at {after.setting} ({change})"


def _curves(points: Sequence[_Point], series: int, axis: Scale) -> Iterator[Curve]:
    """A line's unbroken stretches. A point with no value is a gap, and an open end runs to the chart's edge."""
    for (_, undefined), found in groupby(
        points, lambda point: (_scale_of(point), point.number.value is None)
    ):
        stretch = [] if undefined else list(found)
        values = [point.number.value or 0.0 for point in stretch]
        ends = [point.number.interval or (value, value) for point, value in zip(stretch, values, strict=True)]
        lows, highs = [max(low, axis.low) for low, _ in ends], [min(high, axis.high) for _, high in ends]
        if stretch:
            yield Curve([point.x for point in stretch], values, lows, highs, series)


def _chart(metric: str, lines: Sequence[tuple[str, list[_Point]]], across: Scale) -> Chart:
    points = [point for _, line in lines for point in line]
    heights = (y for point in points for y in (point.number.value, *finite_ends(point.number.interval)))
    up = scale(metric, (y for y in heights if y is not None))
    breaks = sorted({found for _, line in lines for found in _breaks(line)})
    marks: list[Mark] = []
    for x, found in groupby(breaks, lambda found: found[0]):
        parts = ", ".join(dict.fromkeys(part for _, part, _ in found))
        marks += [Line((x, x), (up.low, up.high), "aside"), Label(x, up.high, f"new {parts}", above=True)]
    thin = [
        point
        for point in points
        if point.number.value is not None
        and point.number.coverage.expected
        and point.number.covered < _LOW_COVERAGE
    ]
    if thin:
        marks.append(
            Dots([point.x for point in thin], [point.number.value or 0.0 for point in thin], "aside")
        )
    marks += [curve for series, (_, line) in enumerate(lines) for curve in _curves(line, series, up)]
    caption = _caption(points, [change for _, _, change in breaks], len(thin))
    return Chart(
        "curves", f"{metric} by {across.title}", caption, across, up, marks, [label for label, _ in lines]
    )


def _caption(points: Sequence[_Point], changes: Sequence[str], thin: int) -> str:
    numbers = [point.number for point in points]
    levels = " or ".join(sorted({confidence(number) for number in numbers if number.interval}))
    undefined = sum(number.value is None for number in numbers)
    bare = sum(number.interval is None for number in numbers) - undefined
    sentences = [
        levels
        and f"A band joins the {levels} of each point. Bands that overlap are no test of a difference.",
        bare and f"There is no interval for {counted(bare, 'point')}.",
        changes and f"Values across a break are not on one scale: {'; '.join(dict.fromkeys(changes))}.",
        thin and f"A ring marks coverage below {_LOW_COVERAGE:.0%}.",
        any(number.published for number in numbers) and f"Some values are {NO_EVIDENCE}.",
        undefined and f"There is a gap for {counted(undefined, 'point')} with no value.",
    ]
    return " ".join(map(str, filter(None, sentences)))
