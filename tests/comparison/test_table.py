import csv
import io
import json
import re
import shlex
import statistics
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from evalledger.comparison.table import remake, tied_with_best
from evalledger.errors import InputError, MissingPolicyError, NameConflictError
from evalledger.store import Store
from evalledger_schemas.records import KeptTable, NumberRecord
from papers import AWKWARD_NAMES, findings, write
from tool_outputs import docs, lm_eval_output

ITEMS = 60


def scores(level, seed, count=ITEMS):
    """Synthetic scores with exactly this mean, over items that differ in ease."""
    noise = np.random.default_rng(0).normal(0, 0.1, count) + np.random.default_rng(seed).normal(
        0, 0.03, count
    )
    return level + noise - noise.mean()


def record(ledger, model, dataset, values, name=None, **options):
    metrics = values if isinstance(values, dict) else {"acc": values}
    rows = {"item": range(len(next(iter(metrics.values())))), **metrics}
    options = {"checkpoint": model, "dataset": dataset, "evaluator": "judge@1", **options}
    ledger.record(rows, name=name or f"{model}/{dataset}", levels="item", metrics=list(metrics), **options)


def grid(table, field="value"):
    return {
        (row.label, column.label): cell and getattr(cell, field)
        for row in table.rows
        for column, cell in zip(table.columns, row.cells, strict=True)
    }


def marked(table, field):
    return {place for place, holds in grid(table, field).items() if holds}


@pytest.fixture
def study(ledger):
    for seed, (model, quiz, wer) in enumerate([("a", 0.70, 0.30), ("b", 0.699, 0.20), ("c", 0.60, None)], 1):
        record(ledger, model, "quiz@1", scores(quiz, seed))
        if wer:
            record(ledger, model, "speech@1", {"wer": scores(wer, seed + 10)})
    return ledger


def test_the_best_its_ties_and_an_absent_cell(study, evl):
    before = len(study.list("commits").commits)
    shown = evl("table", "--json").json
    assert [column["label"] for column in shown["columns"]] == ["quiz", "speech"]
    assert [row["label"] for row in shown["rows"]] == ["a", "b", "c"]
    cell = shown["rows"][0]["cells"][0]
    assert cell["value"] == pytest.approx(0.7)
    assert cell["interval"] == pytest.approx(stats.ttest_1samp(scores(0.7, 1), 0).confidence_interval())
    assert (cell["sd"], cell["best"], cell["tied"]) == (None, True, False)
    assert shown["rows"][2]["cells"][1] is None
    table = study.table()
    assert marked(table, "best") == {("a", "quiz"), ("b", "speech")}
    assert marked(table, "tied") == {("b", "quiz")}
    lines = evl("table").stdout.splitlines()
    assert "quiz ↑" in lines[0] and "speech ↓" in lines[0]
    assert "*0.700" in lines[1] and "~0.699" in lines[2] and lines[3].endswith("-")
    assert len(study.list("commits").commits) == before


@pytest.mark.parametrize("binary", [False, True])
def test_ties_are_the_test_of_compare_adjusted_for_the_pairs_that_remain(ledger, binary):
    rng = np.random.default_rng(3)
    for place in range(6):
        latent = rng.normal(place / 9, 1, 200)
        record(ledger, f"m{place}", "quiz", (latent > 0) * 1.0 if binary else latent)
    plain, table = ledger.table(adjust="none"), ledger.table()
    (best, _), *_ = marked(table, "best")
    for (model, _), p in grid(plain, "p").items():
        if model != best:
            assert p == pytest.approx(ledger.compare(f"{model}/quiz", f"{best}/quiz").paired.p)
    plain_ps, adjusted_ps = (sorted(filter(None, grid(made, "p").values())) for made in (plain, table))
    pairs_left = np.array([15, 10, 6, 3, 1])
    assert adjusted_ps == pytest.approx(np.maximum.accumulate(np.minimum(pairs_left * plain_ps, 1)))
    assert 0 < len(marked(table, "tied")) < 5


@pytest.mark.parametrize("column", ["task", "pose"])
def test_the_ties_of_slices_are_the_test_of_compare(ledger, column):
    rng = np.random.default_rng(4)
    task, item, frame = np.indices((3, 12, 4)).reshape(3, -1)
    for model in "ab":
        score = np.where(rng.random(len(task)) < 0.1, np.nan, rng.normal(model == "b", 1, len(task)))
        rows = {"task": task, "item": item, "frame": frame, "pose": frame // 2, "score": score}
        ledger.record(rows, name=model, checkpoint=model, levels="task,item,frame", fixed="task")
    options = {"unit": "item", "missing": "exclude", "by": column}
    expected = [part.paired.p for part in ledger.compare("a", "b", **options).slices]
    assert [cell.p for cell in ledger.table(**options).rows[0].cells] == pytest.approx(expected)


def test_equal_models_are_rarely_told_apart(ledger):
    """The best of 8 equals is picked after the fact. Each of 100 tasks is one study."""
    rng = np.random.default_rng(5)
    task, item = np.divmod(np.arange(100 * 20), 20)
    for model in "abcdefgh":
        rows = {"task": task, "item": item, "acc": rng.normal(size=len(task))}
        ledger.record(rows, name=model, checkpoint=model, levels="task,item", fixed="task", metrics="acc")
    table = ledger.table(columns="task", unit="item")
    columns = zip(*(row.cells for row in table.rows), strict=True)
    assert np.mean([not all(cell.best or cell.tied for cell in column) for column in columns]) <= 0.08


def test_no_best_where_nothing_says_which_way_is_better(ledger):
    for model, level in (("a", 0.2), ("b", 0.5)):
        record(ledger, model, "quiz", {"drift": scores(level, 1)})
    assert not marked(ledger.table(), "best")
    assert "nothing says which way is better" in " ".join(ledger.table().notes)
    assert marked(ledger.table(direction={"drift": "lower"}), "best") == {("a", "drift")}


@pytest.mark.parametrize(
    ("mark", "odd"),
    [("evaluator", {"evaluator": "judge@2"}), ("population", {"count": 40})],
)
def test_a_cell_that_is_measured_otherwise_is_marked_and_never_the_best(study, evl, mark, odd):
    odd = dict(odd)
    record(study, "d", "quiz@1", scores(0.9, 4, odd.pop("count", ITEMS)), **odd)
    table = study.table(average=True, baseline="c")
    assert {place: [*marks] for place, marks in grid(table, "marks").items() if marks} == {
        ("d", "quiz"): [mark]
    }
    assert ("a", "quiz") in marked(table, "best") and ("d", "quiz") not in marked(table, "difference")
    assert {"evaluator": "scored by judge@2", "population": "other items: 40"}[mark] in evl("table").stdout
    study.table(output="t.tex")
    assert findings("t.tex") == []


def test_two_evaluators_of_two_models_crown_neither(ledger):
    record(ledger, "a", "quiz", scores(0.5, 1))
    record(ledger, "b", "quiz", scores(0.9, 2), evaluator="judge@2")
    assert not marked(ledger.table(), "best") and len(marked(ledger.table(), "marks")) == 2
    record(ledger, "a", "quiz", scores(0.95, 3), name="bridge", evaluator="judge@2")
    record(ledger, "c", "quiz", scores(0.1, 3))
    assert marked(ledger.table(), "best") == {("a", "judge@1"), ("a", "judge@2")}


def test_numbers_under_another_rule_and_low_coverage_are_marked(study):
    gaps = np.where(np.arange(ITEMS) < 15, np.nan, scores(0.5, 4))
    record(study, "d", "quiz@1", gaps)
    with pytest.raises(MissingPolicyError):
        study.table()
    assert grid(study.table(missing="exclude"), "marks")["d", "quiz"] == {
        "coverage": "75.0% scored, the rest left out"
    }
    study.report("a/quiz@1", "b/quiz@1", name="n/{run}")
    study.report("c/quiz@1", name="n/c", reduce="max")
    study.release("v1", "n/*")
    for subject in ("n/*", "v1"):
        assert [*grid(study.table(subject), "marks")["c", "acc"]] == ["rule"]
        assert marked(study.table(subject), "best") == {("a", "acc")}


def test_labels_say_only_what_tells_rows_and_columns_apart(ledger):
    for model in "ab":
        record(ledger, model, "quiz", {"acc": scores(0.5, 1), "f1": scores(0.4, 2)}, settings={"shots": 5})
        record(ledger, model, "exam", scores(0.5, 1), settings={"shots": 0})
    record(ledger, "b", "exam", scores(0.6, 1), name="more", settings={"shots": 10})
    ledger.amend("checkpoint:a", about={"display": "Ours"})
    ledger.amend("judge@1", about={"display.f1": "F1"})
    table = ledger.table(label={"exam": "Exam"})
    assert [column.label for column in table.columns] == ["Exam / acc", "quiz / acc", "quiz / F1"]
    assert [row.label for row in table.rows] == ["Ours", "b, shots=0", "b, shots=5", "b, shots=10"]
    assert r"\multicolumn{2}{c}{quiz}" in ledger.table(format="latex").text
    assert grid(ledger.table(metric="f1")).keys() == {("Ours", "F1"), ("b", "F1")}


def test_settings_and_slices_as_rows_and_columns(ledger):
    pose = ["front", "side"] * (ITEMS // 2)
    for step in (1000, 200):
        rows = {"item": range(ITEMS), "pose": pose, "acc": scores(step / 2000, step)}
        ledger.record(
            rows, name=f"s{step}", levels="item", metrics="acc", checkpoint="m", settings={"step": step}
        )
    table = ledger.table(rows="step", columns="pose")
    assert [row.label for row in table.rows] == ["step=200", "step=1000"]
    assert grid(table)["step=200", "side"] == pytest.approx(scores(0.1, 200)[1::2].mean())
    assert marked(table, "best") == {("step=1000", "front"), ("step=1000", "side")}


@pytest.mark.parametrize("path", ["t.tex", "t.md"])
def test_rivals_along_rows_and_in_blocks(study, path):
    turned = study.table(rows="dataset", output=path)
    assert marked(turned, "best") == {("quiz", "a"), ("speech", "b")}
    assert findings(path) == []
    blocks = study.table(rows="dataset,checkpoint", output=path)
    assert {row for row, _ in marked(blocks, "best")} == {"quiz, a", "speech, b"}
    assert findings(path) == []


def test_a_composite_is_absent_for_a_checkpoint_that_lacks_a_part(study):
    table = study.table(rule={"parts": {"acc": {"weight": 1}, "wer": {"weight": -1}}})
    assert [(row.label, row.cells[0].value) for row in table.rows] == [
        ("a", pytest.approx(0.4)),
        ("b", pytest.approx(0.499)),
    ]
    assert "the composite needs wer" in table.notes[-1]


def test_average_and_baseline(ledger):
    values = {
        (m, d): scores(0.4 + 0.1 * (m == "b") + i / 10, 7 + i + ord(m))
        for m in "ab"
        for i, d in enumerate("xy")
    }
    for (model, dataset), rows in values.items():
        record(ledger, model, dataset, rows)
    record(ledger, "c", "x", scores(0.9, 1))
    table = ledger.table(average=True, baseline="a")
    average = table.rows[1].cells[2]
    se = stats.sem((values["b", "x"] + values["b", "y"]) / 2)  # the two datasets' items share their ease
    assert (average.value, average.number.se, average.best) == (pytest.approx(0.55), pytest.approx(se), True)
    assert average.interval == pytest.approx((0.55 - 1.98 * se, 0.55 + 1.98 * se), abs=se / 20)
    assert table.rows[0].cells[2].p < 1e-6
    assert table.rows[2].cells[2] is None and table.rows[0].cells[0].difference is None
    gain, paired = table.rows[1].cells[0].difference, stats.ttest_rel(values["b", "x"], values["a", "x"])
    assert (gain.value, *gain.interval) == pytest.approx((0.1, *paired.confidence_interval()), abs=1e-3)
    assert ledger.table(baseline="a", relative=True).rows[1].cells[0].difference.value == pytest.approx(0.25)
    assert [row.label for row in ledger.table(sort="x").rows] == ["c", "b", "a"]


def test_across_seeds(ledger, evl):
    for model, seeds in (("a", 3), ("b", 2)):
        for seed in range(seeds):
            for dataset, more in (("x", 0), ("y", seed / 50)):
                values = scores(0.6 + seed / 100 + more, seed)
                record(
                    ledger, model, dataset, values, name=f"{model}{dataset}{seed}", settings={"seed": seed}
                )
    table = ledger.table(across="seed", average=True)
    assert [(cell.value, cell.sd) for cell in table.rows[0].cells] == [
        pytest.approx(pair) for pair in ((0.61, 0.01), (0.63, 0.03), (0.62, 0.02))
    ]
    assert table.rows[1].cells[0].marks == {"repeats": "over 2 seeds, and not 3"}
    assert not marked(table, "untested") and ("b", "x") in marked(table, "tied")
    assert "0.610 ± 0.010" in evl("table", "--across", "seed").stdout
    ledger.table(across="seed", output="t.tex")
    assert findings("t.tex") == []
    ledger.record(pool=["ax0", "ax1", "ax2"], as_level="seed", name="pooled")
    assert ledger.table("pooled", across="seed").rows[0].cells[0].sd == pytest.approx(0.01)
    record(ledger, "a", "x", scores(0.1, 9), name="again", settings={"seed": 0})
    with pytest.raises(InputError, match="would count as several"):
        ledger.table("a*", across="seed")


@pytest.mark.parametrize("of_b", [(0, 1), (1, 2, 3)])
def test_compare_tests_means_over_other_seeds_as_the_table_does(ledger, of_b):
    for model, seeds in (("a", (0, 1, 2)), ("b", of_b)):
        for seed in seeds:
            values = scores(0.6 + seed / 100 + (model == "a") / 10, seed)
            record(ledger, model, "x", values, name=f"{model}{seed}", settings={"seed": seed})
    a, b = (row.cells[0] for row in ledger.table(across="seed", name="t").rows)
    paired = ledger.compare(b.number.id, a.number.id).paired
    assert (paired.difference, paired.p) == pytest.approx((0.11 - np.mean(of_b) / 100, b.p))


def test_means_over_the_same_raters_are_paired_rater_by_rater(ledger):
    """Each rater's leniency is far larger than the gap, and is the same for every model."""
    item, rater = np.divmod(np.arange(3 * ITEMS), 3)
    values = {}
    for seed, (model, level) in enumerate({"a": 0.5, "b": 0.6, "c": 0.55}.items()):
        values[model] = scores(level, seed)[item] + np.array([-0.3, 0, 0.3])[rater]
        rows = {"item": item, "reviewer": rater, "acc": values[model]}
        rows = {name: cells[rater > 0] if model == "c" else cells for name, cells in rows.items()}
        ledger.record(rows, name=model, checkpoint=model, levels="item,reviewer", metrics="acc")
    table = ledger.table("a", "b", across="reviewer", baseline="a", output="t.tex")
    a, b = (row.cells[0] for row in table.rows)
    expected = stats.ttest_rel(values["b"][rater == 0], values["a"][rater == 0])
    assert b.best and not a.tied and a.p == pytest.approx(expected.pvalue, abs=1e-9)
    assert b.difference.interval == pytest.approx(expected.confidence_interval(), abs=1e-4)
    assert findings("t.tex") == [] and ledger.verify().ok
    c = ledger.table("c", across="reviewer", name="t").rows[0].cells[0]
    assert ledger.compare(c.number.id, b.number.id).paired.difference == pytest.approx(0.05)


def test_a_cell_holds_its_number_as_report_gives_it(study, evl):
    cell = evl("table", "--json").json["rows"][0]["cells"][0]
    assert cell["number"].keys() == evl("report", "a/quiz@1", "--json").json["numbers"][0].keys()
    assert cell["number"]["coverage"]["scored"] == ITEMS


def test_imported_runs_show_what_the_tool_publishes(ledger):
    results = {"wiki": {"word_perplexity,none": np.exp(2)}, "mrpc": {"f1,none": 2 / 3}}
    samples = {
        "wiki": docs("word_perplexity", [[-10.0, 2], [-2.0, 4]]),
        "mrpc": docs("f1", [[1, 1], [1, 0], [0, 0], [0, 0]]),
    }
    ledger.import_results(lm_eval_output("logs", results, samples).parent)
    table = ledger.table()
    assert grid(table) == pytest.approx({("lab/m1", "wiki"): np.exp(2), ("lab/m1", "mrpc"): 2 / 3})
    assert "f1 for mrpc" in table.notes[-1] and "word_perplexity for wiki" in table.notes[-1]
    assert grid(ledger.table(metric="f1")) == pytest.approx({("lab/m1", "f1"): 2 / 3})
    assert grid(ledger.table(metric="f1_correct")) == pytest.approx({("lab/m1", "f1_correct"): 0.75})


def test_helm_has_no_column_for_its_bookkeeping(ledger, published):
    ledger.import_results(published / "helm_runs")
    shown, every = ({c.fields["metric"] for c in ledger.table(**o).columns} for o in ({}, {"metric": "all"}))
    assert "exact_match" in shown and {"batch_size", "num_bytes"} <= every - shown


def test_what_has_no_cell_is_named(study):
    record(study, "d", "quiz@1", np.where(np.arange(ITEMS) < 50, np.nan, 0.5))
    table = study.table(missing="exclude", where="CAST(item AS INTEGER) < 50")
    assert "no cell, for d/quiz@1 acc" in " ".join(table.notes)


def test_a_kept_table_is_audited_and_reported(study):
    study.table("*/quiz*", name="table1")
    assert len(study.audit().numbers) == 3
    study.export("html", output="report.html")
    assert "table1/c/quiz@1/acc" in Path("report.html").read_text()


def test_a_table_longer_than_a_page_breaks_over_pages(ledger, evl):
    task, item = np.divmod(np.arange(60 * 3), 3)
    for model in "ab":
        rows = {"task": task, "item": item, "acc": scores(0.5, ord(model), len(task))}
        ledger.record(rows, name=model, checkpoint=model, levels="task,item", fixed="task", metrics="acc")
    assert "load longtable" in evl("table", "--rows", "task", "--unit", "item", "-o", "t.tex").stderr
    assert r"\begin{longtable}" in Path("t.tex").read_text() and findings("t.tex") == []


@pytest.mark.parametrize("path", ["t.tex", "t.md", "t.html"])
def test_every_figure_and_every_bold_is_bound(study, path):
    study.table(output=path, average=True, baseline="a", spread="sd", percent=True, label={"c": "Llama 3.1"})
    assert findings(path) == []
    assert study.verify().ok
    text = Path(path).read_text()
    write(path, text.replace("69.9", "69.8"))
    assert [finding.code for finding in findings(path)] == ["mismatch"]
    assert text.count("[best,higher]") == text.count("[best,lower]") == text.count("[tied,higher]") == 1


def test_names_stay_text(ledger):
    for seed, name in enumerate([*AWKWARD_NAMES, "<script>"]):
        record(ledger, name, "quiz", scores(0.5, seed, 5), name=f"r{seed}")
    assert "<script>" not in ledger.table(format="html").text
    rows = list(csv.DictReader(io.StringIO(ledger.table(format="csv").text)))
    assert {row["checkpoint"] for row in rows} == {*AWKWARD_NAMES, "<script>", "'=1+1"} - {"=1+1"}
    assert [float(row["acc"]) for row in rows] == pytest.approx([0.5] * len(rows))
    for path in ("t.tex", "t.md", "t.csv", "t.html") * 2:
        ledger.table(output=path)
    assert findings("t.tex", "t.md") == []


def test_a_kept_table_is_made_again_by_its_definition(study, evl):
    first = study.table("*/quiz*", baseline="c", percent=True, name="table1")
    assert grid(study.table("table1"), "difference") == grid(first, "difference")
    assert study.explain(first.rows[0].cells[0].number.id).reproduced
    record(study, "d", "quiz@1", scores(0.8, 4))
    assert "1 cell is not in 'table1' as it was kept" in evl("table", "table1").stderr
    assert "**80.0**" in study.export("table", "table1", format="markdown").text
    with pytest.raises(NameConflictError):
        study.table("table1", name="table1")
    store = Store.open()
    kept = store.catalog().resolve("table1", KeptTable)
    new_id, again = store.commit("refresh", lambda draft: remake(store, draft, kept))
    assert (study.show("table1").record["id"], len(again.rows)) == (new_id, 4)
    assert new_id in {dependent.id for dependent in study.retract("d/quiz@1", reason="bug").dependents}
    assert study.verify().ok


def test_a_table_cites_the_number_that_has_a_name(study):
    named = study.report("*/quiz*", name="n/{run}").numbers
    assert [row.cells[0].number.id for row in study.table("run:*").rows] == [number.id for number in named]
    store = Store.open()
    numbers = [store.catalog().get(number.id, NumberRecord) for number in named]
    assert tied_with_best(store, numbers, True) == [True, True, False]


def test_published_values_stand_beside_runs_and_are_marked(study):
    study.import_results(claims=write("prior.csv", "method,acc\nOlder,0.65\n"))
    table = study.table("*/quiz*", "published/*", output="t.md")
    assert grid(table)["Older", "acc"] == 0.65
    assert {place: [*marks] for place, marks in grid(table, "marks").items() if marks} == {
        ("Older", "acc"): ["published"]
    }
    assert "no evidence here" in Path("t.md").read_text()
    assert findings("t.md") == []


def test_distances_and_agreements_are_tabled(ledger):
    rng = np.random.default_rng(0)
    for name, shift in (("real", 0), ("near", 0.1), ("far", 2)):
        ledger.record(rng.normal(shift, 1, (80, 3)), name=name, checkpoint=name)
    ledger.distance("near", "far", reference="real", name="fid/{run}")
    table = ledger.table("fid/*")
    assert [row for row, _ in marked(table, "best")] == ["near"]
    assert table.columns[0].higher_is_better is False and table.rows[0].cells[0].p < 0.01
    item, reviewer = np.divmod(np.arange(60), 3)
    for model in "ab":
        rows = {"item": item, "reviewer": reviewer, "score": item % 4 + rng.integers(0, 2, 60)}
        ledger.record(rows, name=model, levels="item,reviewer", checkpoint=model)
    ledger.agreement("a", "b", name="alpha/{run}")
    table = ledger.table("alpha/*")
    assert [row.label for row in table.rows] == ["a", "b"] and not marked(table, "best")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "chekpoint"}, "Did you mean 'checkpoint'"),
        ({"rows": "metric", "columns": "metric"}, "in both"),
        ({"metric": "ac"}, "Did you mean 'acc'"),
        ({"by": "pose"}, "no run has the column 'pose'"),
        ({"across": "seed"}, "no run has a setting"),
        ({"baseline": "z"}, "no row 'z'"),
        ({"relative": True}, "--baseline"),
        ({"sort": "z"}, "no column 'z'"),
        ({"label": "z=Z"}, "'z'"),
        ({"average": True, "layout": "list"}, "is for the grid"),
    ],
)
def test_refusals_write_nothing(study, options, message):
    before = len(study.list("commits").commits)
    with pytest.raises(InputError, match=message):
        study.table(name="kept", output="t.tex", **options)
    assert len(study.list("commits").commits) == before and not Path("t.tex").exists()


def test_the_published_vbench_table(ledger, evl, published):
    folder = published / "vbench_table_5models"
    recording = ["record", folder / "vbench_prompts128-30s-v2.csv", "--split-by", "group", "--metrics", "all"]
    recording += ["--derive", "prompt=right(video_id, 3)", "--levels", "prompt"]
    evl(*recording)
    cells = evl("table", "--spread", "sd", "--json").json
    with (folder / "group_summary_vbench_prompts128-30s-v2.csv").open() as file:
        summary = {row["group"]: row for row in csv.DictReader(file)}
    assert (len(cells["rows"]), len(cells["columns"])) == (5, 16)
    for row in cells["rows"]:
        for column, cell in zip(cells["columns"], row["cells"], strict=True):
            expected = [float(summary[row["label"]][f"{column['label']}_{end}"]) for end in ("mean", "std")]
            assert [cell["value"], cell["sd"]] == pytest.approx(expected, abs=1e-4)
    evl("table", "-o", "t.tex")
    assert {finding["code"] for finding in evl("audit", "t.tex", "--json").json["findings"]} == {"unpinned"}
    pins = [
        f"--pin={kind}=https://example.org/{{name}}@v1" for kind in ("checkpoint", "dataset", "evaluator")
    ]
    evl(*recording, "--dataset", "prompts", "--evaluator", "vbench", *pins, "--role", "final", "--supersede")
    evl("table", "-o", "t.tex")
    evl("audit", "t.tex", "--strict")


@pytest.mark.parametrize("task", ["Subject-Driven_IG", "Text-Guided_IE"])
def test_the_published_imagenhub_means_with_their_spread_over_raters(ledger, published, task):
    folder = published / "imagenhub_human_ratings"
    checks = {
        check["what"]: check["published"]
        for check in json.loads((folder / "expected.json").read_text())["checks"]
    }
    ledger.record(
        folder / f"{task}_long.csv",
        split_by="model",
        levels="uid,reviewer",
        derive={"overall": "sqrt(sc * pq)"},
        metrics="sc,pq,overall",
    )
    table = ledger.table(across="reviewer", ddof=0)
    names = {
        "sc": ("SC_avg", "SC_std"),
        "pq": ("PR_avg", "PR_std"),
        "overall": ("HumanEvalAvg", "HumanEval_std"),
    }
    for (model, metric), mean in grid(table).items():
        expected = [checks[f"{task} {model} {name}"] for name in names[metric]]
        assert [mean, grid(table, "sd")[model, metric]] == pytest.approx(expected, abs=0.005)
    assert statistics.mode(grid(table, "repeats").values()) == 3


def test_a_pin_is_the_record_that_a_study_would_declare(ledger):
    write("weights.bin", "1")
    pins = {"checkpoint": "weights.bin", "evaluator": "git@host:judge@abc"}
    record(ledger, "a", "quiz", scores(0.5, 1), pin=pins)
    before = len(ledger.list("commits").commits)
    ledger.add({"checkpoint": {"a": {"files": ["weights.bin"]}}})
    ledger.add({"evaluator": {"judge@1": {"uri": "git@host:judge", "revision": "abc"}}})
    assert len(ledger.list("commits").commits) == before
    ledger.report(name="n")
    write("weights.bin", "2")
    assert "changed-file" in {finding.code for finding in ledger.audit().findings}
    for wrong, message in (({"dataset": "absent"}, "no file or folder"), (pins, "declared already")):
        with pytest.raises(InputError, match=message):
            record(ledger, "a", "quiz", scores(0.5, 2), name="other", pin=wrong)


def test_the_readme_starts_with_a_table_in_three_commands(evl):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    commands = re.search(r"```sh\n(.*?)```", readme, re.DOTALL)[1].splitlines()
    rows = (f"{model},q{item},{item % 2},0.{item},0.1" for model in "ab" for item in range(9))
    write("scores.csv", "\n".join(["model,item,accuracy,f1,wer", *rows]))
    *_, shown = (evl(*shlex.split(command, comments=True)[1:]) for command in commands)
    assert len(commands) == 3 and re.match(r" +checkpoint +accuracy ↑ +f1 ↑ +wer ↓", shown.stdout)
