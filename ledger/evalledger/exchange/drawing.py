"""A chart drawn by matplotlib, in print colours that also work in grey."""

import io
import textwrap
import warnings
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from evalledger.errors import notices
from evalledger.views.charts import SERIES_COLOURS, Bands, Box, Chart, Curve, Dots, Label, Line, Mark, Scale

_MAKER = "evl export plot"
_COLOURS = {"main": "#2259c7", "aside": "#a35a00", "faint": "#a3abb8"}
_FILLS = {**_COLOURS, "aside": "#fdf5ea", "faint": "#b5c8ef"}
_QUIET, _RULE = "#586170", "#e2e5ea"
_WIDTH, _ROW, _COLUMN = 6.0, 0.27, 0.95  # inches
_LONGEST_LABEL = 60
_MOST_ACROSS = 56  # characters of tick labels that fit side by side
_SHAPES, _MOST_MARKERS = "os^DvPX", 40
_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # a name with dollar signs stays text
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": _MAKER,
}
# With no date, the same evidence gives the same bytes.
_METADATA: dict[str, dict[str, str | None]] = {
    "pdf": {"Creator": _MAKER, "CreationDate": None},
    "svg": {"Creator": _MAKER, "Date": None},
    "png": {"Software": _MAKER},
}


def drawn(chart: Chart, file_format: str) -> bytes:
    """A chart as the bytes of a PDF, SVG or PNG file."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        file = io.BytesIO()
        metadata = _METADATA[file_format] | {"Title": chart.title}
        _figure_of(chart).savefig(file, format=file_format, dpi=200, bbox_inches="tight", metadata=metadata)
    if file_format != "svg" and any("missing from" in str(warning.message) for warning in caught):
        notices.warning(
            "The font lacks some characters of %r. Use SVG, or set font.family in matplotlibrc.", chart.title
        )
    return file.getvalue()


def _figure_of(chart: Chart) -> Figure:
    """A figure whose axes have the stated size, with the labels added around them."""
    width = _COLUMN * len(chart.x.labels) if isinstance(chart.x, Bands) else _WIDTH * 0.65
    height = _ROW * len(chart.y.labels) if isinstance(chart.y, Bands) else 2.6
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, pad=5)
    axes.set_axisbelow(True)
    for mark in chart.marks:
        _draw(axes, mark)
    _across(axes, chart.x)
    _down(axes, chart.y)
    if any(chart.legend):
        handles = [Line2D([], [], **_series_look(series)) for series in range(len(chart.legend))]
        labels = [textwrap.fill(label, _LONGEST_LABEL) for label in chart.legend]
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1.02, 1), frameon=False, fontsize=8)
    return figure


def _series_look(series: int) -> dict[str, Any]:
    """Colours and shapes repeat out of step, so that a series is told apart in grey too."""
    colour, shape = SERIES_COLOURS[series % len(SERIES_COLOURS)], _SHAPES[series % len(_SHAPES)]
    return {"color": colour, "marker": shape, "markersize": 3.5, "linewidth": 1.4}


def _draw(axes: Axes, mark: Mark) -> None:
    match mark:
        case Box((left, right), (low, high), tone):
            look: Any = {
                "facecolor": _FILLS[tone],
                "edgecolor": _COLOURS[tone],
                "linewidth": 0.9,
                "clip_on": False,
            }
            axes.add_patch(Rectangle((left, low), right - left, high - low, **look))
        case Line(xs, ys, tone):
            width = {"main": 1.6, "aside": 1.1, "faint": 0.7}[tone]
            axes.plot(xs, ys, "--" if tone == "aside" else "-", color=_COLOURS[tone], linewidth=width)
        case Dots(xs, ys, tone, small):
            look = {"markersize": 3, "alpha": 0.5, "markeredgewidth": 0} if small else {"markersize": 6}
            axes.plot(xs, ys, "o", color=_COLOURS[tone], markerfacecolor=_FILLS[tone], **look)
        case Curve(xs, ys, lows, highs, series):
            look = _series_look(series)
            if len(xs) > 1:
                axes.fill_between(xs, lows, highs, color=look["color"], alpha=0.16, linewidth=0)
            else:
                axes.vlines(xs, lows, highs, color=look["color"], alpha=0.3, linewidth=4)
            axes.plot(xs, ys, markevery=len(xs) // _MOST_MARKERS + 1, **look)
        case Label(x, y, text, True):
            axes.annotate(text, (x, y), (0, 2), textcoords="offset points", ha="right", va="bottom", size=8)
        case Label(x, y, text):
            axes.text(x, y, text, ha="center", va="center_baseline")


def _scaled(axis: Any, scale: Scale) -> None:
    axis.set_ticks([at for at, _ in scale.ticks], [text for _, text in scale.ticks], color=_QUIET)
    axis.set_label_text(_short(scale.title))
    axis.grid(color=_RULE, linewidth=0.6)


def _middles(bands: Bands) -> list[float]:
    return [place + 0.5 for place in range(len(bands.labels))]


def _across(axes: Axes, x: Scale | Bands) -> None:
    if isinstance(x, Scale):
        _scaled(axes.xaxis, x)
        axes.set_xlim(x.low, x.high)
        if sum(len(text) for _, text in x.ticks) > _MOST_ACROSS:
            axes.set_xticklabels([_short(text) for _, text in x.ticks], rotation=30, ha="right")
    else:
        heads = [textwrap.fill(_short(label).replace("=", "= "), 15).replace("= ", "=") for label in x.labels]
        axes.set_xticks(_middles(x), heads, color=_QUIET, size=8)
        axes.xaxis.tick_top()
        axes.set_xlim(0, len(x.labels))


def _down(axes: Axes, y: Scale | Bands) -> None:
    if isinstance(y, Scale):
        _scaled(axes.yaxis, y)
        axes.set_ylim(y.low, y.high)
        return
    axes.set_yticks(_middles(y), [_short(label) for label in y.labels])
    axes.set_ylim(len(y.labels), 0)
    for middle, note in zip(_middles(y), y.notes, strict=False):
        axes.text(
            1.03, middle, note, transform=axes.get_yaxis_transform(), va="center_baseline", color=_QUIET
        )


def _short(text: str) -> str:
    """A label cut to fit. Names often differ only at their ends, so the middle goes."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"
