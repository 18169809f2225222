"""Curves over a setting. Each run's mean is known by construction."""

from pathlib import Path

import pytest
from scipy import stats

from evalledger import InputError
from evalledger.exchange.curves import curve_charts
from evalledger.store import Store
from evalledger.views.charts import Curve, Dots, Line
from evalledger_schemas.options import CurveOptions

OFFSETS = (-0.1, 0, 0.1)


def record(ledger, model, step, value=0.5, *, name=None, settings=None, offsets=OFFSETS, **given):
    rows = [
        {"q": q, "score": None if offset is None else value + offset, "half": q > 0}
        for q, offset in enumerate(offsets)
    ]
    options = {"checkpoint": f"{model}-{step}", "dataset": "quiz", "evaluator": "judge@1"} | given
    settings = {"step": step} | (settings or {})
    ledger.record(rows, name=name or f"{model}/{step}", levels="q", settings=settings, **options)


def chart_of(ledger, *subjects, x="step", **given):
    [chart] = curve_charts(Store.open(ledger.path), subjects, CurveOptions(x=x, **given))
    return chart


def lines(chart):
    curves = [mark for mark in chart.marks if isinstance(mark, Curve)]
    return {
        label: [list(curve.xs) for curve in curves if curve.series == series]
        for series, label in enumerate(chart.legend)
    }


def test_a_model_is_one_line_though_each_step_has_its_own_checkpoint(ledger):
    for model, steps in (("small", (1000, 7, 200)), ("llama-7b", (7, 300))):
        for step in steps:
            record(ledger, model, step, step / 1000, settings={"tokens": step * len(model)})
    chart = chart_of(ledger)
    assert lines(chart) == {"llama-7b": [[7, 300]], "small": [[7, 200, 1000]]}
    curve = chart.marks[-1]
    reach = stats.t.ppf(0.975, 2) * stats.sem(OFFSETS)
    assert curve.ys == pytest.approx([0.007, 0.2, 1]) and curve.highs == pytest.approx(
        [y + reach for y in curve.ys]
    )
    assert lines(chart_of(ledger, "small/*", x="checkpoint", log_x=True))[""][0][-1] == pytest.approx(3)
    assert list(lines(chart_of(ledger, "small/*", by="half"))) == ["half=false", "half=true"]


def test_a_setting_that_lasts_makes_a_series(ledger):
    for lr in (0.1, 0.01):
        for step in (1, 2):
            record(ledger, f"lr{lr}", step, settings={"opt": {"lr": lr}}, checkpoint=f"x{hash((lr, step))}")
    assert lines(chart_of(ledger)) == {"opt.lr=0.01": [[1, 2]], "opt.lr=0.1": [[1, 2]]}
    with pytest.raises(InputError, match="would be on one line at step=1"):
        chart_of(ledger, series="dataset")


@pytest.mark.parametrize("change", [{"evaluator": "judge@2"}, {"dataset": "quiz@2"}])
def test_a_line_breaks_where_the_definition_changed(ledger, change):
    for step in (10, 20, 30, 40):
        record(ledger, "m", step, **change if step > 20 else {})
    chart = chart_of(ledger)
    assert lines(chart) == {"": [[10, 20], [30, 40]]}
    assert [mark.xs for mark in chart.marks if isinstance(mark, Line)] == [(25, 25)]
    assert f"{next(iter(change))} at 30" in chart.caption


def test_recorded_numbers_break_at_a_new_filter(ledger):
    for step in (1, 2, 3):
        record(ledger, "m", step)
        ledger.report(f"m/{step}", where="half" if step == 3 else (), name=f"curve/{step}")
    assert lines(chart_of(ledger, "curve/*")) == {"": [[1, 2], [3]]}


def test_lines_under_different_evaluators_say_so(ledger):
    for step in (1, 2):
        record(ledger, "a", step)
        record(ledger, "a", step, name=f"again/{step}", evaluator="judge@2")
        record(ledger, "b", step, evaluator="judge@2")
    assert lines(chart_of(ledger)) == {
        "a (evaluator judge@1)": [[1, 2]],
        "a (evaluator judge@2)": [[1, 2]],
        "b (evaluator judge@2)": [[1, 2]],
    }


def test_thin_coverage_is_marked_and_no_value_is_a_gap(ledger):
    for step, offsets in enumerate([OFFSETS, (0, None, 0.1), (None, None, None), OFFSETS]):
        record(ledger, "m", step, offsets=offsets)
    chart = chart_of(ledger, missing="exclude")
    assert lines(chart) == {"": [[0, 1], [3]]}
    assert [mark.xs for mark in chart.marks if isinstance(mark, Dots)] == [[1]]


def test_the_cli_draws_curves_and_refuses_what_it_cannot(ledger, evl):
    for model in ("$a$", "_b"):
        for step in (0, 5):
            record(ledger, model, step)
    evl("export", "plot", "--x", "step", "-o", "curves.svg")
    assert all(label in Path("curves.svg").read_text() for label in (">$a$<", ">_b<"))
    for arguments, message in (
        (["--x", "stp"], "Did you mean 'step'"),
        (["--x", "step", "--log-x"], "positive"),
        (["--metric", "score"], "Add --x"),
    ):
        assert message in evl("export", "plot", *arguments, "-o", "no.svg", status=2).stderr
    assert not Path("no.svg").exists()


def test_published_values_are_marked_as_having_no_evidence(ledger):
    Path("paper.csv").write_text("model,score\nm-10,0.4\nm-20,0.6\n")
    ledger.import_results(claims="paper.csv")
    claims = list(ledger.names("claim"))
    assert lines(chart_of(ledger, *claims, x="checkpoint")) == {
        "published, with no evidence here": [[10, 20]]
    }
    ledger.export("plot", *claims, figure="intervals", output="published.svg")
    assert Path("published.svg").read_text().count("(published)") == 2


def test_the_step_is_read_from_checkpoint_names_that_hold_other_numbers(ledger):
    for model in ("p-70m", "p-410m"):
        for step in ("500", "2k"):
            record(ledger, model, step, checkpoint=f"{model}@step{step}")
    assert lines(chart_of(ledger, x="checkpoint")) == {"p-70m": [[500, 2000]], "p-410m": [[500, 2000]]}
