"""`export plot`: the figures of a release, a number or a comparison, as files."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

from evalledger.comparison.compare import between_releases, compare, previous_release
from evalledger.comparison.rank import grid_of, rankings_of
from evalledger.errors import InputError, listing, notices, suggestion
from evalledger.exchange.curves import curve_charts
from evalledger.exchange.delivery import require_replaceable
from evalledger.exchange.figures import number_details, ranks_across, ranks_by_choice, waterfall
from evalledger.exchange.screening import Screen
from evalledger.exchange.selection import Published, cited_by_runs, published_numbers, release_among
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.store import Catalog, Store
from evalledger.store.files import save
from evalledger.views.charts import Chart, intervals
from evalledger_schemas.comparisons import Comparison
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import CompareOptions, PlotOptions
from evalledger_schemas.results import Exported

_MOST_DOTS = 20_000
_MOST_ROWS = 50
_FORMATS = ("pdf", "svg", "png")


def export(store: Store, subjects: Sequence[str], options: PlotOptions) -> Exported:
    """Save one figure to a file, or all of them to a folder."""
    ending = "" if options.output.is_dir() else options.output.suffix.lower().removeprefix(".")
    if ending and ending not in ([options.format] if options.format else _FORMATS):
        expected = options.format or "pdf, svg or png"
        raise InputError(f"{options.output} does not end in {expected}. Give such a file, or a folder.")
    if not find_spec("matplotlib"):
        raise InputError("Plots need matplotlib. Install it with `pip install 'evalledger[plots]'`.")
    from evalledger.exchange.drawing import drawn

    charts, file_format = (
        _chosen(_named_charts(store, subjects, options), options.figure),
        ending or options.format or "pdf",
    )
    if ending:
        paths = {options.output: _only(charts, options.figure)}
    else:
        paths = {options.output / f"{name}.{file_format}": chart for name, chart in charts.items()}
    screen = Screen(store.catalog(), "plot", allow_paths=options.allow_paths)
    paths = screen.cut(paths)
    for path in paths:
        require_replaceable("plot", path)
    for path, chart in paths.items():
        save(path, drawn(chart, file_format))
        notices.info("%s: %s. %s", path.name, chart.title, chart.caption)
    return Exported(form="plot", files=tuple(map(str, paths)))


def _named_charts(store: Store, subjects: Sequence[str], options: PlotOptions) -> dict[str, Chart]:
    """The figures by name, the chief one first. Several of one kind are numbered."""
    charts = curve_charts(store, subjects, options) if options.x else list(_charts(store, subjects))
    totals, seen, named = Counter(chart.name for chart in charts), Counter[str](), {}
    for chart in charts:
        seen[chart.name] += 1
        named[chart.name + f"-{seen[chart.name]}" * (totals[chart.name] > 1)] = chart
    return named


def _charts(store: Store, subjects: Sequence[str]) -> Iterator[Chart]:
    published = published_numbers(store, subjects)  # refuses what was retracted or does not reproduce
    catalog = store.catalog()
    release = release_among(catalog, subjects)
    reconstructor = Reconstructor(store)
    if len(published) == 1 and not release:
        yield from next(number_details(reconstructor, [published[0].stored])).charts(_MOST_DOTS)
        return
    rows = _labelled(catalog, published)
    yield from (intervals(rows[start : start + _MOST_ROWS]) for start in range(0, len(rows), _MOST_ROWS))
    numbers = {number.id: number for _, number in rows}.values()
    rankings = rankings_of(reconstructor, numbers, most_pairs=0)  # A grid shows no test.
    boards = [board for ranking in rankings for board in ranking.boards]
    yield from (ranks_by_choice(board, grid_of(board)) for board in boards)
    yield from ranks_across(boards)
    if release and (earlier := previous_release(catalog, release)):
        for row in between_releases(store, earlier, release).rows:
            if row.comparison and row.status == "moved":
                yield waterfall(row.comparison, f"Why {row.label} moved")
    elif not release and len(published) == 2:
        comparison = compare(store, [number.stored.id for number in published], CompareOptions())
        assert isinstance(comparison, Comparison)
        yield waterfall(comparison)


def _labelled(catalog: Catalog, published: Sequence[Published]) -> list[tuple[str, Number]]:
    """Each number under its label.

    On one axis, a changed evaluator would pass for progress, so where they differ each is named.
    """
    evaluators = [
        ", ".join(
            evaluator.label if evaluator else "unknown evaluator"
            for evaluator in cited_by_runs(catalog, number.stored.record, "evaluator")
        )
        for number in published
    ]
    mixed = len(set(evaluators)) > 1
    return [
        (number.label + f" ({names})" * mixed, number.number)
        for number, names in zip(published, evaluators, strict=True)
    ]


def _chosen(charts: dict[str, Chart], figure: str | None) -> dict[str, Chart]:
    chosen = {name: chart for name, chart in charts.items() if figure in (None, name, chart.name)}
    if not chosen:
        raise InputError(
            f"--figure: there is no figure {figure!r} of this. {suggestion(figure or '', charts)}"
        )
    return chosen


def _only(charts: dict[str, Chart], figure: str | None) -> Chart:
    first = next(iter(charts.values()))
    if (
        len(
            alike := [f"{name} ({chart.title})" for name, chart in charts.items() if chart.name == first.name]
        )
        > 1
    ):
        raise InputError(
            f"A file takes one figure. Give a folder, or --figure with one of: {listing(alike)}."
        )
    if figure is None and len(charts) > 1:
        notices.info("With --figure, there is also: %s.", listing(list(charts)[1:]))
    return first
