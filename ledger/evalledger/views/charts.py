"""Charts: their marks and axes, and the forest plots that serve every statistic.

Positions are in the units of the axes, and nothing here knows of pixels.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from evalledger.views.wording import confidence, figure, span
from evalledger_schemas.numbers import Number, finite_ends

Tone = Literal["main", "aside", "faint"]
"""Each has its own shape too: `main` is solid, and `aside` is hollow or dashed."""

SERIES_COLOURS = ("#2259c7", "#d55e00", "#009e73", "#cc79a7", "#7a5c00", "#3d9fd6", "#6f42c1", "#586170")
_TICKS = 5
_NO_EVIDENCE = " What is marked as published has no evidence here."


@dataclass(frozen=True)
class Box:
    """A rectangle."""

    xs: tuple[float, float]
    ys: tuple[float, float]
    tone: Tone = "main"


@dataclass(frozen=True)
class Line:
    """A line through points."""

    xs: Sequence[float]
    ys: Sequence[float]
    tone: Tone = "main"


@dataclass(frozen=True)
class Dots:
    """A dot at each point."""

    xs: Sequence[float]
    ys: Sequence[float]
    tone: Tone = "main"
    small: bool = False


@dataclass(frozen=True)
class Label:
    """Text, centred on its place, or with `above` ending just over it."""

    x: float
    y: float
    text: str
    above: bool = False


@dataclass(frozen=True)
class Curve:
    """An unbroken stretch of a series: a line with a dot at each point, in a band from `lows` to `highs`."""

    xs: Sequence[float]
    ys: Sequence[float]
    lows: Sequence[float]
    highs: Sequence[float]
    series: int
    """Its place in the chart's legend, which gives its colour."""


Mark = Box | Line | Dots | Label | Curve


@dataclass(frozen=True)
class Scale:
    """A numeric axis, with the place and label of each tick."""

    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]


@dataclass(frozen=True)
class Bands:
    """An axis of categories. Band i lies between i and i + 1, counted from the top or the left."""

    labels: Sequence[str]
    notes: Sequence[str] = ()
    """For rows: what is written at the end of each."""


@dataclass(frozen=True)
class Chart:
    """A figure: marks on two axes, with a title and a caption."""

    name: str
    """As given to `--figure`."""
    title: str
    caption: str
    x: Scale | Bands
    y: Scale | Bands
    marks: Sequence[Mark]
    legend: Sequence[str] = ()
    """The name of each series of curves."""


def scale(title: str, values: Iterable[float], *, from_zero: bool = False, whole: bool = False) -> Scale:
    """An axis wide enough for the values, with round ticks."""
    known = [*values, *[0.0] * from_zero] or [0.0]
    low, high = min(known), max(known)
    size = max(abs(low), abs(high))
    margin = high * 0.06 - low * 0.06 if high - low > size * 1e-12 else size * 0.05 or 0.5
    low, high = low - margin * (not from_zero or low < 0), high + margin
    rough = max(high / _TICKS - low / _TICKS, 1.0 if whole else 1e-300)
    power = math.floor(math.log10(rough))
    step = next(factor * 10.0**power for factor in (1, 2, 5, 10) if factor * 10.0**power * 1.2 >= rough)
    places = (index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1))
    return Scale(title, low, high, [(place, _tick(place, step)) for place in places])


def log_scale(title: str, values: Iterable[float]) -> Scale:
    """An axis for positive values, each of which is placed at its logarithm to base 10."""
    axis = scale(title, map(math.log10, values))
    powers = range(math.floor(axis.low), math.ceil(axis.high))
    for factors in ((1,), (1, 2, 5), range(1, 10)):
        ticks = [
            (place, _tick(factor * 10.0**power, 10.0**power))
            for power in powers[:: len(powers) // (2 * _TICKS) + 1]
            for factor in factors
            if axis.low <= (place := power + math.log10(factor)) <= axis.high
        ]
        if len(ticks) > 2:
            break
    return Scale(title, axis.low, axis.high, ticks)


def _tick(place: float, step: float) -> str:
    power = math.floor(math.log10(step) + 1e-9)
    return f"{place:,.{max(-power, 0)}f}" if -7 < power < 7 else f"{place:.6g}"


def bar(row: int, start: float, end: float, tone: Tone = "main") -> Box:
    """A horizontal bar in one band."""
    return Box((min(start, end), max(start, end)), (row + 0.2, row + 0.8), tone)


def upright(x: float, rows: int) -> Line:
    """A faint vertical line across all the bands."""
    return Line((x, x), (0, rows), "faint")


def extent(marks: Iterable[Mark]) -> list[float]:
    """Every x that the marks reach."""
    return [x for mark in marks if not isinstance(mark, Label) for x in mark.xs]


@dataclass(frozen=True)
class PlottedValue:
    """One row of a forest plot."""

    label: str
    value: float | None
    interval: tuple[float, float] | None = None
    tone: Tone = "main"

    @property
    def note(self) -> str:
        """The value and its interval, as text."""
        texts = [figure(self.value)] * (self.value is not None) + [span(self.interval)] * bool(self.interval)
        return " ".join(texts) or "undefined"

    def marks(self, row: int, edges: tuple[float, float]) -> Iterator[Mark]:
        """Its line and dot. An open end is drawn to the edge of the chart."""
        if self.interval:
            yield Line(
                (max(self.interval[0], edges[0]), min(self.interval[1], edges[1])),
                (row + 0.5, row + 0.5),
                self.tone,
            )
        if self.value is not None:
            yield Dots([self.value], [row + 0.5], self.tone)


def forest(
    name: str, title: str, caption: str, axis: str, rows: Sequence[PlottedValue], guide: float | None = None
) -> Chart:
    """A forest plot: a dot and an interval for each row, and an upright line at `guide`."""
    marks: list[Mark] = [] if guide is None else [upright(guide, len(rows))]
    known = [guide, *(x for row in rows for x in (*finite_ends(row.interval), row.value))]
    across = scale(axis, (x for x in known if x is not None))
    marks += [mark for place, row in enumerate(rows) for mark in row.marks(place, (across.low, across.high))]
    bands = Bands([row.label for row in rows], [row.note for row in rows])
    return Chart(name, title, caption, across, bands, marks)


def intervals(numbers: Sequence[tuple[str, Number]]) -> Chart:
    """Labelled numbers side by side, each with its interval."""
    metrics = {number.metric for _, number in numbers}
    levels = " or ".join(sorted({confidence(number) for _, number in numbers}))
    caption = f"Each line is a {levels}. Intervals that overlap are no test of a difference."
    caption += _NO_EVIDENCE * any(number.published for _, number in numbers)
    rows = [
        PlottedValue(
            label + " (published)" * bool(number.published),
            number.value,
            number.interval,
            "aside" if number.is_published else "main",
        )
        for label, number in numbers
    ]
    axis = metrics.pop() if len(metrics) == 1 else "value (the metrics differ)"
    return forest("intervals", "Values and intervals", caption, axis, rows)


def sensitivity_chart(number: Number) -> Chart:
    """A number as reported, and under each other choice."""
    label = "as published" if number.is_published else "as reported" + " (published)" * bool(number.published)
    rows = [PlottedValue(label, number.value, number.interval)]
    rows += [PlottedValue(other.change, other.value, tone="aside") for other in number.sensitivity]
    caption = f"The solid line is the {confidence(number)}." if number.interval else "There is no interval."
    if number.sensitivity:
        caption += " Each hollow dot is the value under one other choice."
    if number.bounds:
        rows.append(PlottedValue("bounds", None, number.bounds, "aside"))
        caption += " The bounds put every missing row at its worst, and at its best."
    caption += _NO_EVIDENCE * bool(number.published)
    guide = number.value if number.p is None else 0.0
    return forest("sensitivity", "Interval and sensitivity", caption, number.metric, rows, guide)
