"""Typed tables, sentences and claims against a ledger."""

import csv
import random
import statistics
from pathlib import Path

import pytest

from papers import findings, name_number, write

MODELS = {"base-net": "Base", "big-net": "Big", "proposal-v2": "Ours"}
METRICS = {
    "subject_consistency": "Subj. Cons.",
    "background_consistency": "BG",
    "imaging_quality": "Image Q.",
}
HEADINGS = tuple(METRICS.values())


@pytest.fixture
def scores(ledger):
    """Synthetic runs that nobody has reported on, with each mean and standard deviation as Python gives them."""
    rng, found = random.Random(4), {}
    for model in MODELS:
        columns = {metric: [rng.uniform(0.2, 1) for _ in range(20)] for metric in METRICS}
        ledger.record({"subject": range(20), **columns}, name=model, levels="subject", metrics=list(METRICS))
        found[model] = [(100 * statistics.fmean(v), 100 * statistics.stdev(v)) for v in columns.values()]
    return found


def typed(rows, headings=HEADINGS, caption=""):
    body = "".join(f"{' & '.join(row)} \\\\\n" for row in rows)
    return (
        f"\\begin{{table}}\\caption{{{caption}}}\\begin{{tabular}}{{l}} & {' & '.join(headings)} \\\\ \\hline\n"
        f"{body}\\end{{tabular}}\\end{{table}}\n"
    )


def rows_of(scores, form="{:.2f}"):
    return [[MODELS[model], *(form.format(*cell) for cell in cells)] for model, cells in scores.items()]


def errors(text, path="p.tex"):
    return [found for found in findings(write(path, text)) if found.severity == "error"]


def test_a_table_is_traced_to_runs_that_nobody_named(ledger, scores):
    rows = [[*row, "20"] for row in rows_of(scores, r"{:.2f} $\pm$ {:.1f}")]
    text = typed(rows, (*METRICS.values(), "$n$")) + f"Over 20 subjects, Big reaches {rows[1][2][:5]} on BG."
    before = len(ledger._store.catalog().commits())
    audit = ledger.audit(write("p.tex", text))
    assert audit.ok
    assert audit.figures.model_dump() == {"traced": 23, "consistent": 0, "unchecked": 0}
    assert len(ledger._store.catalog().commits()) == before
    ledger.retract("big-net", reason="wrong crop")
    assert {found.code for found in ledger.audit("p.tex").findings if found.severity == "error"} == {
        "retracted"
    }


def test_a_slip_gives_the_right_value(scores):
    for row in range(3):
        for column in range(1, 4):
            rows = rows_of(scores)
            right, rows[row][column] = rows[row][column], f"{float(rows[row][column]) + 0.01:.2f}"
            (found,) = errors(typed(rows))
            assert (found.code, found.where) == ("mismatch", f"p.tex:{row + 2}")
            assert found.message.endswith(f"Write {right}.")


@pytest.mark.parametrize(("a", "b"), [(0, 1), (0, 2), (1, 2)])
def test_values_under_the_wrong_labels(scores, a, b):
    rows, headings = rows_of(scores), list(METRICS.values())
    headings[a], headings[b] = headings[b], headings[a]
    assert len(errors(typed(rows, headings))) == 6
    rows[a][0], rows[b][0] = rows[b][0], rows[a][0]
    found = errors(typed(rows))
    assert [error.where for error in found] == [f"p.tex:{a + 2}"] * 3 + [f"p.tex:{b + 2}"] * 3
    assert all("belongs under" in error.message for error in found)


def test_a_row_of_a_superseded_run_is_stale(ledger, scores):
    rows = {"subject": [0, 1], **{metric: [0.25, 0.5] for metric in METRICS}}
    ledger.record(rows, name="big-net", levels="subject", metrics=list(METRICS), supersede=True)
    found = errors(typed(rows_of(scores)))
    assert [error.where for error in found] == ["p.tex:3"] * 3
    assert all(error.message.endswith("it was superseded. Write 37.50.") for error in found)


def test_what_the_ledger_lacks_is_neither_traced_nor_wrong(ledger, scores):
    others = [["Big + tricks", "71.23", "64.18", "55.02"], ["Someone else", "41.23", "44.18", "45.02"]]
    audit = ledger.audit(write("p.tex", typed([*rows_of(scores), *others])))
    assert (audit.ok, audit.figures.traced, audit.figures.unchecked) == (True, 9, 6)
    elsewhere = [[row[0], *(f"{float(cell) - 7.77:.2f}" for cell in row[1:])] for row in rows_of(scores)]
    audit = ledger.audit(write("p.tex", typed(elsewhere)))
    assert (audit.ok, audit.figures.traced) == (True, 0)


def test_slices_of_one_run_are_rows(ledger):
    rows = {"clip": range(6), "model": list("aabbcc"), "score": [0.11, 0.32, 0.53, 0.74, 0.85, 0.96]}
    rows["model"] = [{"a": "alpha", "b": "beta", "c": "gamma"}[letter] for letter in rows["model"]]
    ledger.record(rows, name="all", levels="clip")
    (found,) = errors(typed([["Alpha", "21.5"], ["Beta", "63.5"], ["Gamma", "95.0"]], ["Accuracy"]))
    assert found.message.endswith("Write 90.5.")


def test_bind_writes_what_was_matched_and_update_follows_the_name(ledger, scores, evl):
    ledger.report("base-net", name="t/{run}/{metric}")
    write("p.tex", typed(rows_of(scores)))
    printed = evl("audit", "p.tex", "--bind").stdout
    assert "bound p.tex:2 to t/base-net/imaging_quality" in printed
    assert "bound p.tex:4 to the mean imaging_quality of proposal-v2" in printed
    assert Path("p.tex").read_text().count(r"\evlis") == 9
    assert ledger.verify().ok
    rows = {"subject": [0, 1], **{metric: [0.25, 0.5] for metric in METRICS}}
    ledger.record(rows, name="base-net", levels="subject", metrics=list(METRICS), supersede=True)
    ledger.report("base-net", name="t/{run}/{metric}", supersede=True)
    assert not ledger.audit("p.tex").ok
    printed = evl("audit", "p.tex", "--update").stdout
    assert "\n+Base & \\evlis{t/base-net/subject\\_consistency}{37.50}" in printed
    assert Path("p.tex").read_text().count("{37.50}") == 3


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        (
            "p.tex",
            r"\evlis{ours}{\textbf{70.00}\%} \evlis{ours}{.5}",
            r"\evlis{ours}{\textbf{73.10}\%} \evlis{ours}{.7}",
        ),
        (
            "p.tex",
            r"$\evlis{loss}{0.40}$ \evlis{big}{1{,}100}",
            r"$\evlis{loss}{-0.50}$ \evlis{big}{1{,}234}",
        ),
        (
            "p.tex",
            r"\evlis{ours}{\num{70.0}} \evlis[abs]{loss}{0.4}",
            r"\evlis{ours}{\num{73.1}} \evlis[abs]{loss}{0.5}",
        ),
        ("p.tex", r"$\evlis{big}{1.1} \times 10^{3}$", r"$\evlis{big}{1.2} \times 10^{3}$"),
        ("p.tex", r"$\evlis{ours}{70.0 \pm 0.6}$ 70.0", r"$\evlis{ours}{73.1 \pm 0.4}$ 70.0"),
        ("p.md", "**-70.0**<!-- evl: ours -->\r\n", "**73.1**<!-- evl: ours -->\r\n"),
    ],
)
def test_update_keeps_the_typed_form(study, path, before, after):
    assert study.audit(write(path, before), update=True).ok
    assert Path(path).read_bytes().decode() == after


def test_a_caption_says_which_number_is_meant(ledger):
    for name, value in (
        ("identity/ours", 0.731),
        ("identity/base", 0.652),
        ("drift/ours", 0.214),
        ("drift/base", 0.388),
    ):
        name_number(ledger, name, value)
    rows = [["Base", "65.2"], ["Ours", "73.1"]]
    for caption, bound in (("Drift.", 0), ("Identity.", 2)):
        assert len(ledger.audit(write("p.tex", typed(rows, ["Score"], caption)), bind=True).bound) == bound
    assert ledger.audit(write("p.tex", typed(rows[1:], ["Score"], "Flicker.")), bind=True).bound == ()


@pytest.fixture
def compared(ledger):
    """Lower is better. `ours` is 0.1 below `base` on each item, give or take 0.01, and level with `twin`."""
    base = [0.3 + at / 50 for at in range(12)]
    shifts = {"base": (0, 0), "ours": (-0.11, -0.09), "twin": (-0.05, -0.14)}
    for model, shift in shifts.items():
        rows = {"subject": range(12), "lpips": [value + shift[at % 2] for at, value in enumerate(base)]}
        ledger.record(
            rows, name=model, levels="subject", metrics="lpips", checkpoint=model, dataset="d", evaluator="e"
        )
    ledger.report(name="t/{run}")
    ledger.compare("t/base", "t/ours", name="gain")
    ledger.compare("t/twin", "t/ours", name="tie")
    return ledger


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (r"Ours is significantly better than base (\evlis{gain}{-0.100}).", None),
        (r"Base is significantly worse than ours, by \evlis[abs]{gain}{0.10}.", None),
        (r"Ours is not significantly better than twin (\evlis{tie}{-0.005}).", None),
        (r"Ours is \evlbetter{gain}{significantly better}.", None),
        ("Ours significantly outperforms base.", None),
        (r"Base is significantly better than ours (\evlis{gain}{-0.100}).", "sign"),
        (r"LPIPS is significantly higher (\evlis{gain}{-0.100}).", "sign"),
        (r"Ours is significantly better (\evlis{tie}{-0.005}).", "not below 0.05"),
        (r"The difference is not significant (\evlis{gain}{-0.100}).", "denies"),
        ("Ours significantly outperforms twin.", "not below 0.05"),
        (r"It \evlbetter{tie}{wins}.", "not below 0.05"),
        (r"It \evlbetter[worse]{gain}{loses}.", "sign"),
        (r"It \evlbetter{t/ours}{wins}.", "has no test"),
        ("It wins<!-- evl[better]: tie -->.", "not below 0.05"),
        ("It wins<!-- evl[better]: gain -->.", None),
    ],
)
def test_significance_must_agree_with_the_test(compared, text, problem):
    found = errors(text, "p.md" if "<!--" in text else "p.tex")
    assert [error.code for error in found] == ["false-claim"] * bool(problem)
    assert all(problem in error.message for error in found)


@pytest.mark.parametrize(
    ("marks", "wrong"),
    [
        (("", "best", "tied"), []),
        (("", "best", "second"), []),
        (("best,higher", "", ""), []),
        (("", "apart", "best"), []),
        (("tied", "second", "best"), [2, 3, 4]),
    ],
)
def test_marks_are_checked_against_their_column(compared, marks, wrong):
    values = {"base": "0.410", "ours": "0.310", "twin": "0.315"}
    rows = [
        [name, rf"\evlis[{mark}]{{t/{name}}}{{{values[name]}}}"]
        for name, mark in zip(values, marks, strict=True)
    ]
    assert [(found.code, found.where) for found in errors(typed(rows, ["LPIPS"]))] == [
        ("false-claim", f"p.tex:{line}") for line in wrong
    ]


def test_a_bound_paper_with_the_wrong_labels_bold_and_count(compared):
    rows = [["ours", r"\textbf{\evl{t/base}}"], ["base", r"\evl{t/ours}"]]
    text = (
        typed(rows, ["LPIPS"])
        + r"We test on 120 subjects, and train on 5,000 subjects."
        + "\n\nWe test on 120 subjects."
    )
    assert [(found.code, found.where) for found in errors(text)] == [
        ("mislabelled", "p.tex:2"),
        ("wrong-best", "p.tex:2"),
        ("mislabelled", "p.tex:3"),
        ("mismatch", "p.tex:7"),
    ]
    assert errors(r"\evlbest{t/ours}{0.310}")[0].message.startswith("This mark is on no value")


SHORT = {
    "aesthetic_quality": "Aesth.",
    "appearance_style": "App. Style",
    "background_consistency": "BG Cons.",
    "dynamic_degree": "Dyn.",
    "human_action": "Action",
    "imaging_quality": "Imaging",
    "scene": "Scene",
    "motion_smoothness": "Smooth.",
    "overall_consistency": "Overall Cons.",
    "subject_consistency": "Subj.",
    "temporal_flickering": "Flicker",
    "temporal_style": "Temp. Style",
    "vbench_temporal_score": "Temporal",
    "vbench_quality_score": "Quality",
    "vbench_semantic_lite_score": "Sem.",
    "vbench_total_lite_score": "Total",
}


def test_the_published_vbench_table(ledger, published):
    folder = published / "vbench_table_5models"
    ledger.record(folder / "vbench_prompts128-30s-v2.csv", levels="video_id", metrics="all", split_by="group")
    with (folder / "group_summary_vbench_prompts128-30s-v2.csv").open() as file:
        summary = list(csv.DictReader(file))
    rows = [
        [
            f"{row['group'].split('-')[0].title()}-F.",
            *(f"{float(row[f'{metric}_mean']):.2f}" for metric in SHORT),
        ]
        for row in summary
    ]
    audit = ledger.audit(write("p.tex", typed(rows, SHORT.values())))
    assert (audit.ok, audit.figures.traced, audit.figures.unchecked) == (True, 80, 0)
    rows[0][0], rows[1][0] = rows[1][0], rows[0][0]
    assert len(errors(typed(rows, SHORT.values()))) == 32


@pytest.fixture
def benchmarks(ledger):
    """A table of unnamed runs. On quiz, net-70b wins 50 of 80 items outright, and on exam 1 of 90."""
    right = {"net-7b": (11, 61), "net-70b": (61, 62), "other": (33, 47)}
    for model, counts in right.items():
        for dataset, size, count in zip(("quiz", "exam"), (80, 90), counts, strict=True):
            rows = {"question": range(size), "recall": [float(at < count) for at in range(size)]}
            lineage = {"checkpoint": model, "dataset": dataset, "evaluator": "e"}
            ledger.record(rows, name=f"{model}/{dataset}", levels="question", metrics="recall", **lineage)
    rows = [[model.title(), f"{a / 0.8:.2f}", f"{b / 0.9:.2f}"] for model, (a, b) in right.items()]
    return typed(rows, ["Quiz", "Exam"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Net-70B significantly outperforms Net-7B on Quiz.", None),
        ("Net-70B significantly outperforms Net-7B on Quiz and matches it on Exam.", None),
        ("We ask whether Net-70B is significantly better than Net-7B on Exam.", None),
        ("Net-70B is significantly faster than Net-7B on Exam.", None),
        ("We evaluate on 80 questions from Quiz, and 170 questions in total.", None),
        ("Net-70B is significantly better than Net-7B on Quiz and Exam.", "not below 0.05"),
        ("We evaluate on 90 questions from Quiz.", "rests on 80"),
    ],
)
def test_a_sentence_on_cells_that_nobody_compared(benchmarks, text, problem):
    found = errors(benchmarks + text)
    assert len(found) == bool(problem)
    assert all(problem in error.message for error in found)


def test_values_do_not_excuse_a_wrong_label(ledger, benchmarks, caplog):
    audit = ledger.audit(write("p.tex", benchmarks.replace("Net-70B", "Net-13B")), bind=True)
    assert [(f.code, f.where) for f in audit.findings if f.severity == "error"] == [
        ("mislabelled", "p.tex:3")
    ]
    assert "p.tex:3" not in audit.bound
    assert errors(benchmarks.replace("Quiz", "Trivia")) == []
    assert "'Trivia' (as the mean recall of net-7b/quiz)" in caplog.text


def test_update_moves_a_nameless_binding_to_the_new_run_at_its_scale(ledger, scores):
    ledger.audit(write("p.tex", typed(rows_of(scores))), bind=True)
    before = Path("p.tex").read_text().splitlines()
    rows = {"subject": [0, 1], **{metric: [3.0, 4.0] for metric in METRICS}}
    for model in ("base-net", "big-net"):
        ledger.record(rows, name=model, levels="subject", metrics=list(METRICS), supersede=True)
    ledger.amend(
        ledger.list("runs", all=True).records[0].id, waive=["superseded"], reason="the earlier one is meant"
    )
    audit = ledger.audit("p.tex", update=True)
    after = Path("p.tex").read_text().splitlines()
    assert [new.count("{350.00}") for old, new in zip(before, after, strict=True) if old != new] == [3]
    assert audit.ok
    assert ledger.verify().ok


def test_update_keeps_the_scale_of_a_number_that_moved_far(ledger):
    name_number(ledger, "bleu", 30.9)
    name_number(ledger, "bleu", 2.5, supersede=True)
    assert ledger.audit(write("p.tex", r"\evlis{bleu}{30.9}"), update=True).ok
    assert Path("p.tex").read_text() == r"\evlis{bleu}{2.5}"
