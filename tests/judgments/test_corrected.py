"""A judge corrected by people: its value, its interval, what it refuses, and its place among other numbers."""

import duckdb
import numpy as np
import pytest
from scipy import stats

from evalledger import InputError

ITEMS, LABELS = 400, 60


def ppi(y, f, weights=None):
    """PPI++ for a mean, from the paper's formulas. An unlabelled item has NaN."""
    w, known = np.ones(len(f)) if weights is None else weights, ~np.isnan(y)
    covariance = np.cov(y[known], f[known], aweights=w[known], ddof=0)[0, 1]
    variance = np.cov(f, aweights=w, ddof=0) * len(f) / (len(f) - 1)
    tuned = np.clip(covariance / variance / (1 + known.sum() / (~known).sum()), 0, 1)
    rectifier = np.average((y - tuned * f)[known], weights=w[known])
    return tuned * np.average(f[~known], weights=w[~known]) + rectifier


def scores(seed=0, gain=0.0, bias=0.5, labelled=None):
    """The people's scores, with NaN for most, and a lenient judge's."""
    random = np.random.default_rng(seed)
    quality = random.normal(gain, 1, ITEMS)
    labelled = np.random.default_rng(9).permutation(ITEMS)[:LABELS] if labelled is None else labelled
    return np.where(np.isin(range(ITEMS), labelled), quality, np.nan), quality + random.normal(
        bias, 0.5, ITEMS
    )


def record(ledger, model, y, f, columns=None, people=None, **options):
    keys = {"item": np.arange(len(f))} | (columns or {})
    options = {"levels": "item", "checkpoint": model, "metrics": "score"} | options
    ledger.record(keys | {"score": f}, name=f"judge/{model}", **{"evaluator": "llm"} | options)
    known = {level: keys[level][~np.isnan(y)] for level in options["levels"].split(",")}
    options |= {"evaluator": "panel"} | (people or {})
    ledger.record(known | {"score": y[~np.isnan(y)]}, name=f"human/{model}", **options)


def by_sql(ledger, name):
    return duckdb.sql(ledger.explain_sql(name)).fetchall()[0][0]


def test_it_shows_the_judge_the_people_and_the_corrected_value(ledger, evl):
    y, f = scores()
    record(ledger, "a", y, f)
    number = ledger.report("judge/a", corrected_by="human/a", name="n").number
    assert number.value == pytest.approx(ppi(y, f), abs=1e-12) == by_sql(ledger, "n")
    assert number.details["judge"]["value"] == pytest.approx(f.mean())
    assert number.details["people"]["value"] == pytest.approx(np.nanmean(y))
    plain = stats.sem(y, nan_policy="omit")
    assert number.details["judge_worth"] == pytest.approx(LABELS * ((plain / number.se) ** 2 - 1), rel=0.05)
    assert number.interval[0] < 0 < number.interval[1] < number.details["judge"]["interval"][0]
    shown = evl("report", "judge/a", "--corrected-by", "human/a").stdout
    assert all(text in shown for text in ("judge alone", "people alone", "60 of 400 items", "random draw"))


def test_the_error_is_the_jackknife_over_clusters_of_unequal_size(ledger):
    y, f = scores()
    subjects = np.sort(np.random.default_rng(1).integers(0, 25, ITEMS))
    record(ledger, "a", y, f, {"subject": subjects}, levels="subject,item")
    number = ledger.report("judge/a", corrected_by="human/a", unit="subject", name="n").number
    weights = 1 / np.bincount(subjects)[subjects]
    without = [ppi(*(column[subjects != subject] for column in (y, f, weights))) for subject in range(25)]
    assert number.value == pytest.approx(ppi(y, f, weights)) == by_sql(ledger, "n")
    assert number.se == pytest.approx(np.std(without) * np.sqrt(24), rel=1e-4)


def test_a_judge_that_made_no_mistake_among_the_labels_may_still_make_some(ledger):
    y, f = scores()
    f = (f > 0.5) * 1.0
    y = np.where(np.isnan(y), np.nan, f)
    record(ledger, "a", y, f)
    number = ledger.report("judge/a", corrected_by="human/a").number
    assert number.se > np.hypot(stats.sem(f), 1 / LABELS)


def test_a_column_of_the_same_run_can_hold_the_labels(ledger):
    y, f = scores()
    ledger.record(
        {"item": range(ITEMS), "llm": f, "human": y}, name="both", levels="item", metrics="llm,human"
    )
    number = ledger.report("both", corrected_by="human", name="n").number
    assert number.value == pytest.approx(ppi(y, f)) == by_sql(ledger, "n")
    assert sum(number.details["people_missing"].values()) == ITEMS - LABELS


def test_declared_ranges_put_the_judge_on_the_peoples_scale(ledger):
    y, f = (np.clip(column / 8 + 0.5, 0, 1) for column in scores())
    ledger.add(
        {
            "evaluator": {
                "llm": {"metrics": {"score": {"range": [0, 1], "higher_is_better": False}}},
                "panel": {"metrics": {"score": {"range": [0, 100], "higher_is_better": True}}},
            }
        }
    )
    record(ledger, "a", 100 * y, f)
    number = ledger.report("judge/a", corrected_by="human/a", name="n").number
    assert number.value == pytest.approx(100 * ppi(y, f)) == by_sql(ledger, "n")
    assert ledger.compare("n", to=0).outcome == "better"


def test_answers_need_a_value_and_raters_are_settled(ledger):
    y, f = scores()
    known = np.flatnonzero(~np.isnan(y))
    said = y[known, None] > [-0.5, 0, 0.5]
    rows = {
        "item": known.repeat(3),
        "reviewer": [*"abc"] * LABELS,
        "answer": np.where(said, "yes", "no").ravel(),
    }
    ledger.record({"item": range(ITEMS), "score": f}, name="judge", levels="item")
    ledger.record(rows, name="human", levels="item,reviewer", labels="answer")
    with pytest.raises(InputError, match=r"holds labels.*--corrected-by-value"):
        ledger.report("judge", corrected_by="human")
    options = {"corrected_by": "human", "corrected_by_value": "answer = 'yes'"}
    for responses, settled in {"mean": said.mean(axis=1), "majority": said[:, 1]}.items():
        y[known] = settled
        number = ledger.report("judge", **options, responses=responses, name=responses).number
        assert number.value == pytest.approx(ppi(y, f)) == by_sql(ledger, responses)
    # These raters differ, and others might have been asked.
    assert ledger.report("judge", **options).se > 2 * ledger.report("judge", **options, cluster="item").se


def test_a_missing_judge_score_needs_a_policy_and_its_label_is_counted(ledger):
    y, f = scores()
    lost = np.arange(ITEMS) % 10 == 0
    record(ledger, "a", y, np.where(lost, np.nan, f))
    with pytest.raises(InputError, match="--missing"):
        ledger.report("judge/a", corrected_by="human/a")
    number = ledger.report("judge/a", corrected_by="human/a", missing="exclude", name="n").number
    assert number.value == pytest.approx(ppi(y[~lost], f[~lost])) == by_sql(ledger, "n")
    assert (number.coverage.share, number.details["labels_unused"]) == (0.9, (lost & ~np.isnan(y)).sum())
    filled = ledger.report("judge/a", corrected_by="human/a", missing=0)
    assert filled.value == pytest.approx(ppi(y, np.where(lost, 0, f)))


def test_the_fill_of_a_failed_output_is_not_corrected(ledger):
    y, f = scores()
    failed = np.arange(ITEMS) % 4 == 0
    y[failed] = np.nan
    status = {"missing": np.where(failed, "generation:crash", "")}
    record(ledger, "a", y, np.where(failed, np.nan, f), status)
    number = ledger.report("judge/a", corrected_by="human/a", missing="generation=-3", name="n").number
    assert number.value == pytest.approx(0.75 * ppi(y[~failed], f[~failed]) - 0.75) == by_sql(ledger, "n")


@pytest.mark.parametrize("trait", ["the judge's score", "their place in the run", "topic"])
def test_labels_that_were_not_drawn_at_random_are_named(ledger, trait):
    f, topic = scores()[1], np.arange(ITEMS) % 5
    order = {"the judge's score": np.abs(f - 0.5), "their place in the run": np.arange(ITEMS), "topic": topic}
    y = scores(labelled=np.argsort(order[trait])[:LABELS])[0]
    record(ledger, "a", y, f, {"topic": np.array([*"abcde"])[topic]})
    note = ledger.report("judge/a", corrected_by="human/a").number.uncertainty.note
    assert f"do not look like a random draw: they differ from the rest in {trait}," in note


def test_labels_of_other_outputs_and_other_statistics_are_refused(ledger):
    record(ledger, "a", *scores())
    record(ledger, "b", *scores(1))
    with pytest.raises(InputError, match="labelled the outputs of 'b'"):
        ledger.report("judge/a", corrected_by="human/b")
    with pytest.raises(InputError, match="cannot have labelled the outputs of both"):
        ledger.compare("judge/a", "judge/b", corrected_by="human/a")
    with pytest.raises(InputError, match="plain mean"):
        ledger.report("judge/a", corrected_by="human/a", reduce="median")
    with pytest.raises(InputError, match=r"what in run .judge.a. corrects score"):
        ledger.report("judge/a", corrected_by="judge/a")


def test_few_labels_give_no_interval_and_a_slice_with_none_no_value(ledger):
    y, f = scores(labelled=range(20))
    record(
        ledger,
        "a",
        y,
        f,
        {"subject": np.arange(ITEMS) // 20, "half": np.arange(ITEMS) // 200},
        levels="subject,item",
    )
    first, second = ledger.report("judge/a", corrected_by="human/a", by="half").numbers
    assert first.interval is None and "only one subject has labels" in first.uncertainty.note
    assert second.value is None and "labelled no item" in second.uncertainty.note


@pytest.mark.parametrize("same_labels", [True, False])
def test_a_difference_that_only_the_judge_sees_is_a_tie(ledger, same_labels):
    (ya, fa), (yb, fb) = (
        scores(bias=0),
        scores(1, bias=1, labelled=None if same_labels else range(0, ITEMS, 7)),
    )
    record(ledger, "a", ya, fa)
    record(ledger, "b", yb, fb)
    assert ledger.compare("judge/a", "judge/b", higher_is_better=True).outcome == "better"
    found = ledger.compare("judge/a", "judge/b", corrected_by="human/*", higher_is_better=True, name="gain")
    wanted = ppi(yb - ya, fb - fa) if same_labels else ppi(yb, fb) - ppi(ya, fa)
    assert found.paired.difference == pytest.approx(wanted) == by_sql(ledger, "gain")
    assert found.outcome == "tied"
    assert found.details["judge"]["value"] == pytest.approx((fb - fa).mean())
    back = ledger.compare("judge/b", "judge/a", corrected_by=["human/b", "human/a"]).paired
    assert back.interval == pytest.approx([-end for end in found.paired.interval[::-1]])
    assert ledger.explain("gain").reproduced


def test_a_difference_is_over_the_items_that_both_have(ledger):
    (ya, fa), (yb, fb) = scores(), scores(1)
    record(ledger, "a", ya, fa)
    record(ledger, "b", yb[:300], fb[:300])
    found = ledger.compare("judge/a", "judge/b", corrected_by="human/*", name="gain")
    assert (
        found.paired.difference
        == pytest.approx(ppi((yb - ya)[:300], (fb - fa)[:300]))
        == by_sql(ledger, "gain")
    )
    assert sum(found.parts.values()) == pytest.approx(found.difference)


def test_no_gate_passes_on_labels_that_were_picked(ledger):
    record(ledger, "a", *scores())
    record(ledger, "b", *scores(1, gain=2, labelled=range(LABELS)))
    options = {"corrected_by": "human/*", "higher_is_better": True, "fail_on": "regression"}
    found = ledger.compare("judge/a", "judge/b", **options)
    assert found.gate.outcome == "inconclusive"
    assert "But the labelled items do not look like a random draw" in found.verdict


def test_other_people_are_another_evaluator(ledger):
    record(ledger, "a", *scores())
    record(ledger, "b", *scores(1, gain=2), people={"evaluator": "crowd"})
    found = ledger.compare("judge/a", "judge/b", corrected_by="human/*")
    assert (found.outcome, found.unpaired) == ("incomparable", "the people's evaluator changed")


def test_it_is_ranked_released_bundled_and_refreshed(ledger, evl):
    for seed, model in enumerate("ab"):
        record(ledger, model, *scores(seed, gain=seed))
    evl("report", "judge/*", "--corrected-by", "human/*", "--name", "n/{checkpoint}")
    evl("compare", "n/a", "n/b", "--name", "gain")
    board = ledger.rank("n/*", higher_is_better=True).boards[0]
    assert [entry.number.name for entry in board.entries] == ["n/b", "n/a"]
    evl("release", "paper", "n/*", "gain")
    evl("export", "crate", "paper", "-o", "bundle.zip")
    evl("verify", "bundle.zip")
    y, f = scores(1, gain=1, labelled=range(0, ITEMS, 3))
    more = {"item": np.arange(0, ITEMS, 3), "score": y[::3]}
    ledger.record(more, name="human/b", levels="item", checkpoint="b", evaluator="panel", supersede=True)
    evl("refresh")
    assert ledger.explain("n/b").number.value == pytest.approx(ppi(y, f))
    assert ledger.explain("gain").number.value == pytest.approx(ppi(y, f) - ppi(*scores()))
    evl("verify")


@pytest.mark.parametrize("answers", [(0, 1), ("no", "yes")])
def test_sensitivity_and_specificity(ledger, answers):
    people, judge = np.repeat([[1, 1, 0], [1, 0, 0]], [30, 10, 20], axis=1)
    for name, said in {"judge": judge, "human": people}.items():
        kind = {"labels" if isinstance(answers[0], str) else "metrics": "said"}
        ledger.record({"item": range(60), "said": np.array(answers)[said]}, name=name, levels="item", **kind)
    found = ledger.agreement("judge", against="human", statistic="sensitivity", name="n")
    assert (found.against.sensitivity, found.against.specificity, by_sql(ledger, "n")) == (0.75, 1, 0.75)
    wilson = stats.binomtest(20, 20).proportion_ci(method="wilson")
    assert found.statistics["specificity"].interval == pytest.approx(tuple(wilson))


def uneven_subjects(count):
    """Each item's subject and quality, which is higher in larger subjects, and one random item of each subject."""
    random = np.random.default_rng(3)
    sizes = random.integers(2, 40, count)
    subjects = np.repeat(np.arange(count), sizes)
    quality = sizes[subjects] / 10 + random.normal(0, 0.3, len(subjects))
    return subjects, quality, np.cumsum(sizes) - sizes + random.integers(0, sizes)


@pytest.mark.parametrize("unit", ["subject", "item"])
def test_one_label_of_each_subject_stands_for_its_whole_subject(ledger, unit):
    subjects, quality, chosen = uneven_subjects(60)
    y = np.where(np.isin(range(len(subjects)), chosen), quality, np.nan)
    record(ledger, "a", y, np.zeros(len(y)), {"subject": subjects}, levels="subject,item")
    number = ledger.report("judge/a", corrected_by="human/a", unit=unit).number
    weights = np.bincount(subjects) if unit == "item" else None
    assert number.value == pytest.approx(np.average(quality[chosen], weights=weights))
    assert (number.details["drawn_within"], number.uncertainty.note) == ("subject", None)


def test_labels_that_favour_small_subjects_are_doubted_wherever_the_number_is_cited(ledger, evl):
    subjects, quality, chosen = uneven_subjects(200)
    y = np.where(np.isin(range(len(subjects)), [*chosen, 0, 1]), quality, np.nan)
    record(ledger, "a", y, np.zeros(len(y)), {"subject": subjects}, levels="subject,item")
    number = ledger.report("judge/a", corrected_by="human/a", unit="item", name="n").number
    assert "size of their subject" in number.uncertainty.note
    assert "not look like a random draw" in evl("export", "methods", "n").stdout
    assert "nonrandom-labels" in {finding.code for finding in ledger.audit().findings}


def test_a_table_marks_the_cells_that_rest_on_a_doubted_draw(ledger, evl):
    y, f = scores()
    record(ledger, "fair", y, f)
    record(ledger, "picked", np.where(f > np.quantile(f, 0.85), f - y[~np.isnan(y)].mean(), np.nan), f)
    for model in ("fair", "picked"):
        ledger.report(f"judge/{model}", corrected_by=f"human/{model}", name=f"n/{model}")
        ledger.derive(f"twice/{model}", "2 * x", x=f"n/{model}")
    for numbers in ("n/*", "twice/*"):
        assert ["labels" in row.cells[0].marks for row in ledger.table(numbers).rows] == [False, True]
    assert "not look like a random draw" in evl("table", "n/*").stdout
