import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import reported
from evalledger import InputError

RESULTS = {
    "report": (lambda it: it.report("ours", "rival", **reported.MEAN), "run", {"ours", "rival"}),
    "comparison": (
        lambda it: it.compare("draft/first-try", "identity/ours"),
        "part",
        {"checkpoint", "evaluator", "unanswered"},
    ),
    "family": (lambda it: it.compare("draft-v1", "paper-v2"), "status", {"moved", "added"}),
    "history": (
        lambda it: it.compare("identity/*"),
        "name",
        {"identity/ours", "identity/rival", "identity/small"},
    ),
    "ranking": (lambda it: it.rank("ours", "small", **reported.MEAN), "rank", {1, 2}),
    "units": (lambda it: it.explain_units("identity/ours"), "subject", set(reported.SUBJECTS)),
    "listing": (lambda it: it.list("release"), "name", {"draft-v1", "paper-v2"}),
    "commits": (
        lambda it: it.list("commits"),
        "command",
        {"add", "record", "report", "compare", "agreement", "release"},
    ),
    "verdict": (lambda it: it.verify(), "code", set()),
    "audit": (lambda it: it.audit(release="paper-v2"), "severity", {"warning"}),
    "agreement": (lambda it: it.agreement("panel"), "statistic", {"alpha", "fleiss_kappa", "raw_agreement"}),
}


@pytest.mark.parametrize(("make", "column", "expected"), RESULTS.values(), ids=RESULTS)
def test_a_result_is_a_table_everywhere(study, make, column, expected):
    result = make(study)
    assert set(result.to_arrow()[column].to_pylist()) == expected
    assert pa.table(result).equals(result.to_arrow())
    assert set(pl.DataFrame(result)[column]) == set(result.to_pandas()[column]) == expected
    assert all(f">{each}<" in result._repr_html_() for each in expected)


def test_arrow_holds_unrounded_values_with_their_denominators(study):
    rows = pd.DataFrame(reported.frames("gen@2", "faceid@r100"))
    [row] = study.report("ours", unit="frame", missing="exclude").to_arrow().to_pylist()
    assert row["value"] == pytest.approx(rows.score.mean(), rel=1e-12)
    assert (row["units"], row["missing"]) == (rows.score.count(), rows.score.isna().sum())


def test_a_long_table_says_that_it_is_cut(study):
    units = study.explain_units("identity/ours", "clip")
    assert "The first 60 of 160 rows" in units._repr_html_()
    assert (
        units.to_arrow()["value"].null_count
        == pd.DataFrame(reported.frames("gen@2", "faceid@r100"))
        .groupby(["subject", "clip"])
        .score.mean()
        .isna()
        .sum()
    )


def test_a_distance_is_tabled_and_drawn_beside_its_baseline(ledger):
    rng = np.random.default_rng(0)
    for name, shift in (("real", 0), ("made", 3)):
        ledger.record(
            [{"clip": at, "features": rng.normal(shift, 1, 2).tolist()} for at in range(400)],
            name=name,
            levels="clip",
            features="features",
        )
    [row] = ledger.distance("made", reference="real", name="fd").to_arrow().to_pylist()
    assert row["value"] == pytest.approx(18, rel=0.1) and row["baseline"] < 0.2
    assert '"name":"distance"' in ledger.export("html").text


def test_names_stay_text_in_a_notebook(ledger):
    shown = reported.hostile_study(ledger).list("run")._repr_html_()
    assert "&lt;script&gt;" in shown and not re.search("<(script|img|!--)", shown)


def test_what_is_no_table_says_so(study):
    shown = study.show("run:ours")
    assert shown._repr_html_() is None
    with pytest.raises(TypeError, match="model_dump"):
        shown.to_arrow()


def test_tables_cost_nothing_until_asked_for_and_the_page_needs_no_plotting(study):
    code = (
        "import sys, evalledger; it = evalledger.Ledger(sys.argv[1]); it.list();"
        "assert 'evalledger.views.blocks' not in sys.modules; it.export('html');"
        "assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, study.path], check=True)


def test_a_data_frame_has_each_rows_lineage_and_settings(ledger, monkeypatch):
    for name, settings in (("a", {"step": 1, "value": "x", "gen": {"stop": ["."]}}), ("b", {"step": 2.5})):
        rows = [{"q": q, "score": q, "f1": q} for q in range(3)]
        lineage = {"checkpoint": f"{name}@1", "dataset": "quiz", "evaluator": "judge", "settings": settings}
        ledger.record(rows, name=name, levels="q", metrics="all", **lineage)
    report = ledger.report(metric="score", name="n/{run}")
    for result in (report, ledger.rank("n/*"), ledger.rank(metric="f1"), ledger.release("paper", "n/*")):
        frame = result.to_pandas().sort_values("run")
        assert frame[["checkpoint", "dataset", "evaluator", "step"]].values.tolist() == [
            ["a@1", "quiz", "judge", 1],
            ["b@1", "quiz", "judge", 2.5],
        ]
    for cells in (ledger.table("a", "b", metric="f1"), ledger.table("a", "b", metric="f1", rows="step")):
        assert cells.to_pandas()[["evaluator", "step"]].values.tolist() == [["judge", 1], ["judge", 2.5]]
    assert report.to_pandas().loc[0, ["value", "setting:value", "gen.stop"]].tolist() == [1, "x", '["."]']
    assert set(ledger.explain_units("n/b").to_pandas()["checkpoint"]) == {"b@1"}
    assert ledger.compare("n/a", "n/b", "n/a").to_pandas()["step"].tolist() == [1, 2.5, 1]
    for result in (ledger.compare("a", "b"), ledger.compare("n/a", "n/b")):
        assert result.to_pandas().loc[0, ["checkpoint_a", "step_b"]].tolist() == ["a@1", 2.5]
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(InputError, match="pip install pandas"):
        report.to_pandas()
