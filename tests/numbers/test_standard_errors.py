"""Standard errors and intervals against SciPy, statsmodels and naive resampling."""

import math
import random
import statistics

import numpy as np
import pytest
from scipy import stats

import oracle
from evalledger.engine.uncertainty.design import ClusterGroups
from studies import Study, random_study


def panel(ledger, sizes, score=lambda rng, effect: effect + rng.gauss(0, 1)):
    rng = random.Random(0)
    effects = [rng.gauss(0, 1) for _ in sizes]
    rows = [
        {"subject": subject, "clip": clip, "score": score(rng, effects[subject])}
        for subject, size in enumerate(sizes)
        for clip in range(size)
    ]
    Study(("subject", "clip"), rows).record(ledger)
    return rows


def means_by(rows, column):
    groups = oracle.grouped(rows, lambda row: row[column]).values()
    return [oracle.mean([row["score"] for row in group]) for group in groups]


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_equal_weights_give_the_usual_t_interval(ledger, confidence):
    means = means_by(panel(ledger, [1, 9, 4, 2, 30, 5, 7]), "subject")
    number = ledger.report("run", unit="subject", confidence=confidence)
    assert number.se == pytest.approx(stats.sem(means), rel=1e-12)
    expected = stats.ttest_1samp(means, 0).confidence_interval(confidence)
    assert number.interval == pytest.approx(tuple(expected), rel=1e-10)


def test_equal_clusters_give_the_cluster_robust_interval(ledger):
    from statsmodels.regression.linear_model import OLS

    rows = panel(ledger, [6] * 15)
    groups = {"groups": np.array([row["subject"] for row in rows])}
    fit = OLS([row["score"] for row in rows], np.ones(90)).fit(
        cov_type="cluster", cov_kwds=groups, use_t=True
    )
    number = ledger.report("run", unit="clip")
    assert number.se == pytest.approx(fit.bse[0], rel=1e-10)
    assert number.interval == pytest.approx(tuple(fit.conf_int()[0]), rel=1e-10)


@pytest.mark.parametrize("successes", [0, 1, 11, 30])
def test_independent_binary_scores_give_the_wilson_interval(ledger, successes):
    ledger.record([{"sample": i, "score": i < successes} for i in range(30)], name="run", levels="sample")
    expected = stats.binomtest(successes, 30).proportion_ci(method="wilson")
    assert ledger.report("run").interval == pytest.approx(tuple(expected), abs=1e-12)


def test_fixed_tasks_are_strata(ledger):
    study = random_study(1, ["task", "sample"], lossy=False, rostered=False)
    study.record(ledger)
    tasks = oracle.grouped(study.rows, lambda row: row["task"]).values()
    errors = [stats.sem([row["score"] for row in rows]) for rows in tasks]
    assert ledger.report("run", unit="task").se == pytest.approx(math.hypot(*errors) / len(tasks), rel=1e-12)


def test_the_error_of_a_total_is_the_count_times_that_of_the_mean(ledger):
    means = means_by(panel(ledger, [3, 1, 4, 1, 5]), "subject")
    assert ledger.report("run", unit="subject", reduce="sum").se == pytest.approx(5 * stats.sem(means))


def test_a_large_offset_does_not_swamp_the_error(ledger):
    rows = panel(ledger, [1] * 50, lambda rng, effect: 1e12 + effect)
    expected = statistics.stdev(row["score"] for row in rows) / math.sqrt(50)
    assert ledger.report("run").se == pytest.approx(expected, rel=1e-9)


def test_runs_of_unrelated_datasets_are_independent_in_a_composite(ledger):
    study = random_study(2, ["subject", "clip"], lossy=False, rostered=False)
    for name, dataset in [("a", "faces@1"), ("b", "faces@2"), ("c", "voices@1")]:
        study.record(ledger, name, dataset=dataset)
    alone = ledger.report("a").se

    def total(*runs):
        return ledger.report(*runs, rule={"unit": "subject", "parts": {run: {"run": run} for run in runs}}).se

    assert total("a", "b") == pytest.approx(2 * alone)
    assert total("a", "c") == pytest.approx(math.sqrt(2) * alone)


@pytest.mark.parametrize(
    ("sizes", "score", "note"),
    [
        ([5], lambda rng, effect: rng.random(), "only one subject"),
        ([2, 3, 7], lambda *_: 0.1, "no variation"),
    ],
)
def test_no_interval_comes_with_its_reason(ledger, sizes, score, note):
    panel(ledger, sizes, score)
    number = ledger.report("run").number
    assert number.interval is None
    assert note in number.uncertainty.note


@pytest.mark.parametrize(
    "rule",
    [
        {"reduce": "median"},
        {"reduce": "quantile", "q": 0.1},
        {"reduce": "quantile", "q": 0.75, "unit": "subject"},
        {"reduce": "tar_at_far", "label": "same", "far": 0.1},
        {"reduce": "eer", "label": "same"},
        {"reduce": "fold_accuracy", "label": "same", "folds": "fold"},
        {"steps": [{"per": "task", "reduce": "median"}]},
    ],
    ids=str,
)
def test_the_bootstrap_equals_naive_resampling_with_the_same_draws(ledger, rule):
    rng = random.Random(1)
    rows = [
        {"task": task, "subject": subject, "clip": clip, "score": round(rng.random(), 2)}
        | {"same": clip % 2 == 0, "fold": rng.randrange(2)}
        for task in "ab"
        for subject in range(3)
        for clip in range(rng.randint(2, 5))
    ]
    study = Study(("task", "subject", "clip"), rows)
    study.record(ledger)
    clusters = list(oracle.grouped(rows, lambda row: (row["task"], row["subject"])).values())
    draws = [
        tuple(times) for batch in ClusterGroups(np.repeat([0, 1], 3)).draws() for times in batch.tolist()
    ]
    assert {(sum(times[:3]), sum(times[3:])) for times in draws} == {(3, 3)}

    def resampled(times):
        picked = [cluster for cluster, copies in zip(clusters, times, strict=True) for _ in range(copies)]
        copies = [row | {"subject": place} for place, cluster in enumerate(picked) for row in cluster]
        return oracle.number(Study(study.levels, copies), rule).value

    by_draw = {times: resampled(times) for times in set(draws)}
    values = [by_draw[times] for times in draws if by_draw[times] is not None]
    number = ledger.report("run", rule=rule).number
    tail = stats.norm.cdf(-oracle.t_quantile(oracle.number(study, rule)) * math.sqrt(6 / 4))
    assert number.se == pytest.approx(statistics.stdev(values), rel=1e-9)
    if "steps" in rule or "folds" in rule:
        assert number.uncertainty.method == "bootstrap"
        assert number.interval == pytest.approx(
            [oracle.quantile(values, q) for q in (tail, 1 - tail)], abs=1e-9
        )
