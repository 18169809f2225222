"""Derived numbers against closed forms, a plain jackknife and SciPy, and through every command."""

import json
import math
import statistics
from pathlib import Path

import duckdb
import numpy as np
import pytest
from scipy import stats

from evalledger import InputError, Ledger
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.store import Store

COUNT = 20
RNG = np.random.default_rng(7)
EASE = RNG.normal(0.5, 0.1, COUNT)
X, Y, Z = (EASE + lift + RNG.normal(0, 0.04, COUNT) for lift in (0, 0.05, 0.12))


def record(ledger, name, scores, items=None, **lineage):
    rows = {"item": list(range(len(scores)) if items is None else items), "score": list(scores)}
    lineage = {"checkpoint": name, "dataset": "set", "evaluator": "judge@1"} | lineage
    ledger.record(rows, name=f"runs/{name}", levels="item", **lineage)
    ledger.report(f"runs/{name}", name=name, missing="exclude")


@pytest.fixture
def study(ledger):
    for name, scores in zip("abc", (X, Y, Z), strict=True):
        record(ledger, name, scores)
    return ledger


def jackknife(function, *columns):
    """The standard error from deleting each place in all the columns. NaN is an item that a column lacks."""
    count = len(columns[0])
    left = [function(*(np.nanmean(np.delete(column, at)) for column in columns)) for at in range(count)]
    return math.sqrt((count - 1) * np.var(left))


def fieller(y, x):
    """The roots of Fieller's quadratic, for paired samples."""
    (vy, both), (_, vx) = np.cov(y, x) / len(x) * stats.t.ppf(0.975, len(x) - 1) ** 2
    return sorted(np.roots([x.mean() ** 2 - vx, -2 * (x.mean() * y.mean() - both), y.mean() ** 2 - vy]))


def codes(audit):
    return {finding.code for finding in audit.findings}


def test_a_gain_has_the_jackknifes_error_and_fiellers_interval(study, evl):
    [number] = evl("derive", "gain", "(y - x) / x", "x=a", "y=b", "--json").json["numbers"]
    assert number["value"] == pytest.approx(Y.mean() / X.mean() - 1, rel=1e-12)
    assert number["se"] == pytest.approx(jackknife(lambda x, y: (y - x) / x, X, Y), rel=1e-9)
    assert number["interval"] == pytest.approx([end - 1 for end in fieller(Y, X)], rel=1e-8)
    explained = study.explain("gain")
    assert explained.reproduced and {"a", "b", "runs/a", "runs/b"} <= {
        record.name for record in explained.lineage
    }


def test_a_difference_is_the_paired_one(study):
    number = study.derive("points", "100 * (y - x)", x="a", y="b").number
    assert number.interval == pytest.approx(100 * np.array(stats.ttest_rel(Y, X).confidence_interval()))
    study.compare("a", "b", name="step")
    ratio = study.derive("ratio", "d / x", d="step", x="a").number
    assert ratio.interval == pytest.approx(fieller(Y - X, X))


def test_a_number_that_is_used_twice_moves_with_itself(study):
    study.derive("gap", "y - x", x="a", y="b")
    back = study.derive("back", "gap + x", gap="gap", x="a").number
    assert back.interval == pytest.approx(stats.ttest_1samp(Y, 0).confidence_interval())
    assert study.derive("nothing", "y - x", x="a", y="a").interval is None


def test_other_datasets_are_independent(study):
    record(study, "other", 3 * Z[:7], dataset="another")
    number = study.derive("gap", "y - x", x="a", y="other").number
    assert number.interval == pytest.approx(
        stats.ttest_ind(3 * Z[:7], X, equal_var=False).confidence_interval()
    )


def test_partly_shared_items_are_deleted_wherever_they_occur(ledger):
    record(ledger, "a", X[:14])
    record(ledger, "b", Y[6:], range(6, COUNT))
    x, y = np.where(np.arange(COUNT) < 14, X, np.nan), np.where(np.arange(COUNT) >= 6, Y, np.nan)
    assert ledger.derive("ratio", "y / x", x="a", y="b").se == pytest.approx(
        jackknife(lambda x, y: y / x, x, y)
    )
    assert "unequal-populations" in codes(ledger.audit())


@pytest.mark.parametrize(
    "expression", ["y / (x - 0.47)", "y / abs(x - 0.47)", "y * (x - 0.47) ** -2", "y / (x - 0.47) ** 2"]
)
def test_a_denominator_near_zero_leaves_no_bound(study, expression):
    assert stats.ttest_1samp(X, 0.47).pvalue > 0.05
    number = study.derive("wild", expression, x="a", y="b").number
    assert number.interval == (-math.inf, math.inf) and "denominator" in number.uncertainty.note


def test_a_size_that_could_be_zero_reaches_zero(study):
    assert stats.ttest_1samp(Y - X, 0.06).pvalue > 0.05
    assert study.derive("size", "abs(y - x - 0.06)", x="a", y="b").interval[0] == 0


def test_a_function_of_one_number_keeps_its_method(ledger):
    record(ledger, "all", [1.0] * 30)
    low, high = ledger.explain("all").number.interval
    assert low < 1 and ledger.derive("errors", "100 * (1 - x)", x="all").interval == pytest.approx(
        (0, 100 * (1 - low))
    )
    assert ledger.derive("log", "ln(x)", x="all").interval == pytest.approx((math.log(low), math.log(high)))


def test_a_glob_or_runs_fill_a_list(study):
    expected = stats.ttest_1samp((X + Y + Z) / 3, 0).confidence_interval()
    assert study.derive("of numbers", "list_avg(x)", x="[abc]").interval == pytest.approx(expected)
    assert study.derive("of runs", "list_sum(x) / len(x)", x="runs/*").interval == pytest.approx(expected)
    assert study.verify().ok


def test_a_mean_across_seeds_has_their_sd_and_their_error(study):
    number = study.derive("mean", "list_avg(x)", x=["a", "b", "c"], across="seed").number
    means = [X.mean(), Y.mean(), Z.mean()]
    assert number.sd == pytest.approx(statistics.stdev(means))
    low, high = stats.ttest_1samp(means, 0).confidence_interval()
    assert number.interval[0] < low and number.interval[1] > high


@pytest.mark.parametrize(
    "options",
    [
        {"unit": "seed", "reduce": "sd"},
        {"rule": {"steps": [{"per": "item"}, {"per": "seed"}], "reduce": "sd"}},
    ],
)
def test_the_sd_over_seeds_is_that_of_their_means(ledger, options):
    for seed in range(3):
        record(ledger, f"s{seed}", X + seed / 100, checkpoint="model", settings={"seed": seed})
    ledger.record("runs/*", pool=True, as_level="seed", name="all")
    assert ledger.report("all", name="sd/{run}", **options).value == pytest.approx(0.01)
    assert duckdb.sql(ledger.explain_sql("sd/all")).fetchall()[0][0] == pytest.approx(0.01)
    ledger.report("all", unit="item", name="mean")
    reconstructor = Reconstructor(Store.open(ledger.path))
    assert reconstructor.recompute(reconstructor.catalog.resolve("mean")).number.sd == pytest.approx(0.01)
    assert ledger.verify().ok
    with pytest.raises(InputError, match="evl report --name"):
        ledger.compare("all", "all", **options)


def test_it_reconstructs_in_duckdb_and_in_a_bundle(study, tmp_path, monkeypatch):
    study.derive("mean", "list_avg(x)", x=["b", "c"])
    study.derive("gain", '("new one" - x) / x', {"new one": "mean"}, x="a")
    expected = (Y.mean() + Z.mean()) / 2 / X.mean() - 1
    assert duckdb.sql(study.explain_sql("gain")).fetchall() == [(pytest.approx(expected, rel=1e-12),)]
    study.release("paper", "gain")
    study.export("crate", "paper", output="crate")
    study.export("html", "paper", output="report.html")
    assert "where new one is mean and x is a" in Path("report.html").read_text()
    study.sync("push", "copy")
    assert Ledger("copy").explain("gain").reproduced and Ledger("crate").verify().ok
    monkeypatch.chdir(tmp_path / "crate")
    [query] = Path().rglob("*.sql")
    assert duckdb.connect().sql(query.read_text()).fetchall()[0][0] == pytest.approx(expected)


def test_two_gains_are_compared_on_shared_items(study):
    record(study, "short", Z[:15])
    for name in ("b", "c", "short"):
        study.derive(f"gain/{name}", "(y - x) / x", x="a", y=name, higher_is_better=True)
    whole = study.compare("gain/b", "gain/c")
    assert whole.outcome == "better" and list(whole.parts) == ["checkpoint"]
    assert whole.paired.interval == pytest.approx(fieller(Z - Y, X))
    assert whole.paired.p == pytest.approx(stats.ttest_rel(Z, Y).pvalue, rel=1e-3)
    assert study.compare("gain/b", "gain/short").paired.difference == pytest.approx(
        (Z - Y)[:15].mean() / X.mean()
    )


def test_a_changed_evaluator_is_no_gain(study, caplog):
    record(study, "rescored", Z, evaluator="judge@2")
    study.derive("fair", "y - x", x="a", y="b")
    assert "mixed-evaluators" not in codes(study.audit())
    study.derive("unfair", "y - x", x="a", y="rescored")
    assert "different evaluators" in caplog.text and "mixed-evaluators" in codes(study.audit())
    assert study.compare("fair", "unfair").outcome == "incomparable"


def test_the_audit_sees_through_to_the_inputs(study):
    record(study, "thin", [*Y[:12], *[None] * 8])
    study.derive("mean", "list_avg(x)", x=["a", "b", "c", "thin"])
    study.release("paper", "mean")
    assert study.explain("mean").number.covered == 0.6 and "low-coverage" in codes(
        study.audit(release="paper")
    )
    study.retract("number:a", reason="wrong split")
    assert "retracted" in codes(study.audit(release="paper"))


def test_the_direction_follows_the_inputs(study):
    for name in "ab":
        study.derive(f"errors/{name}", "1 - x", x=name)
    assert study.compare("errors/a", "errors/b").outcome == "better"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y - x", "x=a"], "Add y=NUMBER"),
        (["x", "x=a", "y=b"], "does not use 'y'"),
        (["x", "a"], "is not NAME=NUMBER"),
        (["1 + 1"], "uses no number"),
        (["x", "x=[ab]"], "list_avg(x)"),
        (["list_avg(x)", "x=a", "x=a"], "twice"),
        (["y - x", "x=0.5", "y=b"], "in the expression itself"),
        (["x / (x - x)", "x=a"], "no finite value"),
        (["__import__('os').getpid() + x", "x=a"], "error"),
        (["x + (SELECT 1)", "x=a"], "not allowed"),
        (["x + random()", "x=a"], "another result"),
        (["x || 'a'", "x=a"], "not a number"),
        (["x", "x=a", "--unit", "item"], "cannot apply"),
        (["2 * x", "x=a", "--across", "seed"], "can be taken across"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(study, evl, arguments, message):
    before = len(study.list("commits").commits)
    assert message in evl("derive", "new", *arguments, status=2).output
    assert len(study.list("commits").commits) == before


def test_a_number_is_tested_against_a_constant(study, evl):
    expected = stats.ttest_1samp(Y, 0.45)
    found = evl("compare", "b", "--to", 0.45, "--fail-on", "regression", "--json").json
    assert found["paired"]["p"] == pytest.approx(expected.pvalue, rel=1e-6) and found["outcome"] == "better"
    assert found["paired"]["interval"] == pytest.approx(np.array(expected.confidence_interval()) - 0.45)
    evl("compare", "b", "--to", 0.9, "--fail-on", "regression", status=1)
    family = study.compare("[abc]", to=0.5)
    adjusted = stats.false_discovery_control([stats.ttest_1samp(scores, 0.5).pvalue for scores in (X, Y, Z)])
    assert [row.comparison.paired.p_adjusted for row in family.rows] == pytest.approx(adjusted, rel=1e-5)
    assert "a glob or a release" in evl("compare", "a", "b", "--to", 0.5, status=2).output


def test_the_test_of_a_share_agrees_with_its_interval(ledger):
    record(ledger, "wins", [1.0] * 15 + [0.0] * 5)
    low = ledger.explain("wins").number.interval[0]
    assert ledger.compare("wins", to=low).paired.p == pytest.approx(0.05)
    assert [ledger.compare("wins", to=low + step).outcome for step in (-1e-3, 1e-3)] == ["better", "tied"]


# Published values

OLD, NEW = (f"published/m@step{step}/lambada/acc" for step in (1, 2))


@pytest.fixture
def harness(ledger):
    """Results of lm-evaluation-harness without their samples."""
    for step, value in ((1, 0.30), (2, 0.32)):
        config = {"model": "hf-causal", "model_args": f"pretrained=m,revision=step{step}", "num_fewshot": 0}
        results = {"results": {"lambada": {"acc": value, "acc_stderr": 0.006}}, "versions": {"lambada": 0}}
        Path(f"s{step}.json").write_text(json.dumps(results | {"config": config}))
    ledger.import_results("s1.json", "s2.json")
    return ledger


def test_two_published_values_get_an_unpaired_test(harness, evl):
    found = harness.compare(OLD, NEW, fail_on="regression")
    assert (
        found.paired.test == "unpaired" and found.gate.passed and "no evidence here" in found.gate.remarks[0]
    )
    assert found.paired.p == pytest.approx(2 * stats.norm.sf(0.02 / (0.006 * math.sqrt(2))))
    printed = evl("compare", NEW, OLD, "--fail-on", "regression", status=1).output
    assert "Unpaired test" in printed and "ike for like" not in printed


def test_a_tables_value_is_tested_only_with_its_standard_error(study):
    Path("prior.csv").write_text("method,score,score_se\nWith,0.45,0.02\nWithout,0.45,\n")
    study.import_results(claims="prior.csv")
    welch = stats.ttest_ind_from_stats(Y.mean(), Y.std(ddof=1), COUNT, 0.45, 0.02 * 1e4, 1e8, equal_var=False)
    assert study.compare("published/prior/With/score", "b").paired.p == pytest.approx(welch.pvalue, rel=1e-4)
    assert "no standard error" in study.compare("published/prior/Without/score", "b").unpaired
    over = study.derive("over", "y - x", x="published/prior/Without/score", y="b").number
    assert over.interval is None and over.published == ("published/prior/Without/score",)


def test_values_of_other_datasets_are_not_tested(harness):
    record(harness, "a", X)
    assert harness.compare(OLD, "a").outcome == "incomparable"


def test_it_is_cited_and_released_as_having_no_evidence(harness, evl):
    Path("paper.md").write_text(f"They report 0.30<!-- evl: {OLD} -->.\n")
    audit = harness.audit("paper.md", strict=True)
    assert audit.ok and [number.label for number in audit.numbers] == ["published"]
    Path("paper.md").write_text(f"They report 0.31<!-- evl: {OLD} -->.\n")
    assert not harness.audit("paper.md").ok
    harness.derive("ratio", "y / x", x=OLD, y=NEW)
    assert evl("release", "r", "published/*", "ratio").output.count("no evidence") == 3
    explained = evl("explain", OLD).output
    assert "no evidence here" in explained and "Reproduced" not in explained
    assert duckdb.sql(harness.explain_sql("ratio")).fetchall()[0][0] == pytest.approx(0.32 / 0.30)
    harness.export("crate", "r", output="crate")
    assert Ledger("crate").verify().ok and "no evidence for" in Path("crate/README.md").read_text()
    harness.retract(OLD, reason="misprint")
    assert "retracted" in codes(harness.audit(release="r"))


def test_datasets_with_other_names_and_the_same_items_are_not_independent(ledger):
    ease = np.random.default_rng(1).normal(size=80)
    scores = ease + np.random.default_rng(2).normal(0, 0.5, (4, 80))
    for language, row in enumerate(scores):
        record(ledger, f"sums/{language}", row, dataset=f"sums-{language}")
    number = ledger.derive("average", "list_avg(x)", x="sums/*").number
    assert number.interval == pytest.approx(stats.ttest_1samp(scores.mean(axis=0), 0).confidence_interval())


def test_datasets_that_only_number_their_items_alike_are_independent(ledger):
    scores = np.random.default_rng(2).normal(size=(4, 80))
    for task, row in enumerate(scores):
        record(ledger, f"tasks/{task}", row, dataset=f"task-{task}")
    number = ledger.derive("average", "list_avg(x)", x="tasks/*").number
    assert number.se == pytest.approx(math.hypot(*stats.sem(scores, axis=1)) / 4)


@pytest.mark.parametrize("expression", ["list_max([x, y, z])", "greatest(x, y, z, 0)"])
def test_the_largest_input_has_an_interval_that_allows_for_the_choice(study, expression):
    number = study.derive("top", expression, x="a", y="b", z="c").number
    expected = stats.ttest_1samp(Z, 0).confidence_interval(0.95 ** (1 / 3))
    assert number.interval == pytest.approx(expected, rel=1e-6) and number.uncertainty.confidence == 0.95


def test_runners_up_do_not_raise_the_low_end_of_a_maximum(ledger):
    scores = np.random.default_rng(4).normal(size=(6, 50))
    for at, row in enumerate(scores):
        record(ledger, f"sweep/{at}", row)
    low, _ = stats.ttest_1samp(scores[scores.mean(axis=1).argmax()], 0).confidence_interval(0.95 ** (1 / 6))
    assert ledger.derive("top", "list_max(x)", x="sweep/*").number.interval[0] == pytest.approx(low)
    assert ledger.compare("top", to=-5).paired.p < 1e-9


@pytest.mark.parametrize("dataset", ["set", None])
def test_a_leaders_gain_is_paired_and_allows_for_the_choice(ledger, dataset):
    for name, scores in zip("abc", (X, Y, Z), strict=True):
        record(ledger, name, scores, dataset=dataset)
    ledger.rank("b", "c", name="best")
    number = ledger.derive("points", "100 * (y - x)", x="a", y="best").number
    expected = stats.ttest_rel(Z, X).confidence_interval(math.sqrt(0.95))
    assert number.interval == pytest.approx(100 * np.array(expected))
    assert ledger.verify().ok


def test_across_seeds_takes_one_number_for_each_seed(ledger):
    record(ledger, "a", X, settings={"seed": 1})
    record(ledger, "b", Y, settings={"seed": 1})
    record(ledger, "c", Z, settings={"seed": 2}, dataset="other")
    with pytest.raises(InputError, match="a and b both have seed=1"):
        ledger.derive("mean", "list_avg(x)", x=["a", "b"], across="seed")
    with pytest.raises(InputError, match="different datasets"):
        ledger.derive("mean", "list_avg(x)", x=["a", "c"], across="seed")


def test_a_published_value_with_no_dataset_joins_the_board_of_its_metric(study, evl, tmp_path):
    (tmp_path / "prior.csv").write_text("method,score,score_se\nPrior,0.9,0.01\n")
    evl("import", "--claims", tmp_path / "prior.csv")
    [board] = study.rank("a", "b", "published/*").boards
    assert [entry.number.value for entry in board.entries] == pytest.approx([0.9, Y.mean(), X.mean()])


def test_a_difference_within_a_computed_slice_has_a_query(study):
    study.compare("runs/a", "runs/b", by="early=CAST(item AS INTEGER) < 8", name="step/{early}")
    for name, rows in (("step/true", slice(8)), ("step/false", slice(8, None))):
        assert duckdb.sql(study.explain_sql(name)).fetchall()[0][0] == pytest.approx((Y - X)[rows].mean())


def test_a_paper_cites_a_published_value_by_macro(study, evl, tmp_path):
    (tmp_path / "prior.csv").write_text("method,score\nPrior,0.9\n")
    evl("import", "--claims", tmp_path / "prior.csv")
    evl("export", "tex", "-o", tmp_path / "numbers.tex")
    (paper := tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\input{numbers}\begin{document}\evl{published/prior/Prior/score}\end{document}"
    )
    audit = study.audit(paper)
    assert audit.ok and len(audit.numbers) == 1
