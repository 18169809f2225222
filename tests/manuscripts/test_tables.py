"""Tables and sentences of papers that have no bindings: how they are read, and checked against themselves."""

import pytest

from evalledger import Ledger
from evalledger.trust.manuscripts.reading import read_manuscripts
from evalledger.trust.manuscripts.tables import read_tables
from papers import findings, write


def cells(path, text):
    (table,) = read_tables(read_manuscripts([write(path, text)]).papers[0])
    return [(e.row.label, e.column.label, e.shown.value, *sorted(e.shown.marks)) for e in table.entries]


def errors(path, text):
    return [found for found in findings(write(path, text)) if found.severity == "error"]


LABELLED = [
    ("Small Base", "Faces Acc ↑", 61.5),
    ("Small Base", "Faces FID ↓", 12.0, "underline"),
    ("Small Net-2", "Faces Acc ↑", 70.25, "bold"),
    ("Small Net-2", "Faces FID ↓", 9.0, "bold"),
]
LATEX = r"""
\newcommand{\ours}{Net-2\xspace} \newcommand{\best}[1]{\textcolor{red}{\textbf{#1}}} \def\fid{9}
\begin{tabular}{llcc}\toprule
\multirow{2}{*}{Size} & & \multicolumn{2}{c}{Faces~\cite{a}} \\ \cmidrule(lr){3-4}
 & Method & Acc $\uparrow$ & \makecell[c]{FID\\$\downarrow$} \\ \midrule
\multirow{2}{*}{Small} & Base~\citep[p.~3]{b} & $61.5_{\pm 0.3}$ & \underline{12.0} \\[2pt]
\input{row}
\end{tabular}"""
HTML = """<table><tr><th rowspan="2">Size</th><th rowspan="2">Method</th><th colspan="2">Faces</th></tr>
<tr><th>Acc &uarr;</th><th>FID ↓</th></tr>
<tr><td rowspan="2">Small</td><td><a href="x">Base</a></td><td>61.5 ± 0.3</td><td><u>12.0</u></td></tr>
<tr><td>Net-2</td><td><b>70.25</b></td><td><strong>9</strong></td></tr></table>"""
PIPES = r"""| Size | Method | Faces Acc ↑ | Faces FID $\downarrow$ |
|---|---|---|---|
| Small | [Base](http://a.org/1.5) [@b] | 61.5 ± 0.3 | <u>12.0</u> |
| | Net-2 | **70.25** | $\mathbf{9}$ |"""


@pytest.mark.parametrize(("path", "text"), [("p.tex", LATEX), ("p.md", HTML), ("p.md", PIPES)])
def test_labels_are_read_through_markup(path, text):
    write("row.tex", r"\rowcolor{gray!10} & \ours & \best{70.25} & \bf \fid \\")
    assert cells(path, text) == LABELLED


def test_macros_that_multiply_are_cut_short(monkeypatch):
    monkeypatch.setattr("evalledger.trust.manuscripts.latex._MOST_EXPANDED", 10_000)
    names = [f"m{letter}" for letter in "abcdefgh"]
    bodies = ["1.5 ", *(f"\\{name} " * 30 for name in names)]
    text = "".join(rf"\def\{name}{{{body}}}" for name, body in zip(names, bodies, strict=False))
    assert len(read_manuscripts([write("p.tex", text + r"\def\x{\x\x}\x \mh")]).papers[0].unbound) == 1


# Each average and gain was worked out by hand from the cells.
TABLE = """| Method | Cars | Dogs | Faces | Avg. |
|---|---|---|---|---|
| Linear | 50.2 | 71.4 | 33.5 | 51.7 |
| Forest | 58.9 | 70.1 | <u>41.7</u> | 56.9 |
| Base | <u>61.3</u> | <u>78.8</u> | 40.2 | <u>60.1</u> |
| Ours | **66.0** | **84.5** | **47.8** | **66.1** |
| Gain over Base | +4.7 | +5.7 | +7.6 | +6.0 |
"""
PAIR = """| | A | B | C | D | E |
|---|---|---|---|---|---|
| Base | 60.1 | 71.2 | 80.3 | 65.4 | 77.5 |
| Ours | **61.9** | **72.8** | **82.7** | **66.6** | **79.5** |
"""
INLINE = r"""\begin{tabular}{lrrr} & Cars & Dogs & Faces \\ \hline
Small & 50.0 & 80.0 & 40.0 \\
+ ours & 55.0 (+10.0\%) & 82.0 (+2.5\%) & 46.0 (+15.0\%) \\ \hline
Large & 62.5 & 90.0 & 50.0 \\
+ ours & 75.0 (+20.0\%) & 85.5 (-5.0\%) & 54.0 (+8.0\%) \\
\end{tabular}"""


@pytest.mark.parametrize(
    ("text", "old", "new", "code", "line", "right"),
    [
        (TABLE, "56.9", "57.9", "wrong-average", 4, "56.9"),
        (TABLE, "+5.7", "+6.7", "wrong-gain", 7, "5.7"),
        (TABLE, "+7.6", "-7.6", "wrong-gain", 7, "7.6"),
        (TABLE, "| 71.4 |", "| **71.4** |", "wrong-best", 3, "84.5"),
        (TABLE.replace("<u>41.7</u>", "41.7"), "40.2", "<u>40.2</u>", "wrong-best", 5, "41.7"),
        (TABLE.replace("Dogs", "Rel. Depth"), "56.9", "57.9", "wrong-average", 4, "56.9"),
        (PAIR, "71.2", "73.0", "wrong-best", 4, "73.0"),
        (INLINE, "+20.0", "+12.5", "wrong-gain", 5, "20.0"),
    ],
)
def test_a_figure_that_breaks_its_table_s_pattern(ledger, text, old, new, code, line, right):
    path = "p.md" if text.startswith("|") else "p.tex"
    (found,) = errors(path, text.replace(old, new))
    assert (found.code, found.where) == (code, f"{path}:{line}")
    assert f" is {right}" in found.message


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("56.9", "56.9 [55.0, 58.8]"),
        TABLE.replace("56.9", "57.0"),  # the mean of 58.95, 70.15 and 41.75 is 56.95
        "| | A | B | Avg. |\n|-|-|-|-|\n| x | 10.0 | 50.0 | 41.3 |\n"
        "| y | 20.0 | 70.0 | 59.1 |\n| z | 30.0 | 30.2 | 30.1 |",
        "| | A | B | C |\n|-|-|-|-|\n| x | 10.1 | 50.2 | 7.1 |\n"
        "| y | **20.3** | **70.4** | **5.2** |\n| z | 30.5 | 90.6 | 3.3 |",
        "| | A | B | Time |\n|-|-|-|-|\n| x | 10.1 | 50.2 | **3.1** |\n"
        "| y | **20.3** | **70.4** | 5.2 |\n| Human | 90.5 | 90.6 | 99.0 |",
        "| | x | y | z |\n|-|-|-|-|\n| A | **30.1** | 20.2 | 7.1 |\n"
        "| B | 50.3 | **70.4** | 5.2 |\n| C | 60.5 | 90.6 | **93.3** |",
        TABLE.replace("| 71.4 |", "| **71.4** |") + "\nTable: Bold marks the settings that we use later.",
    ],
    ids=[
        "right",
        "an interval",
        "rounding",
        "weighted",
        "ours in bold",
        "a reference row",
        "best of each row",
        "another meaning",
    ],
)
def test_no_error_without_an_established_pattern(ledger, text):
    assert errors("p.md", text) == []


@pytest.mark.parametrize(
    ("sentence", "right"),
    [
        ("Base reaches 61.3 on Cars, and we reach 84.5% on Dogs.", None),
        ("On Faces, ours outperforms Base by 7.6 points, an 18.9% improvement.", None),
        ("On Cars we beat the best baseline by 4.7.", None),
        ("Base reaches about 62.0 on Cars.", None),
        ("With a tenth of the data, Base reaches 48.2 on Cars.", None),
        ("Recall rises from 40.0 to 50.0, a 25% gain.", None),
        ("Base reaches 63.1 on Cars.", "61.3"),
        ("On Dogs, Forest achieves 78.8.", "70.1"),
        ("On Faces, ours outperforms Base by 8.6 points.", "7.6"),
        ("On Cars we beat the best baseline by 5.2.", "4.7"),
        ("Recall rises from 40.0 to 50.0, a 35% gain.", "25%"),
    ],
)
def test_a_sentence_is_checked_against_the_cells_that_it_names(ledger, sentence, right):
    found = errors("p.md", f"{sentence}\n\n{TABLE}")
    assert [(error.code, error.where) for error in found] == [("text-differs", "p.md:1")] * bool(right)
    assert all(right in error.message for error in found)


def test_figures_beyond_floats_are_left_unchecked(ledger):
    assert (
        errors("p.md", f"On Cars we beat Base by 1.0e-400 points.\n\n{TABLE.replace('+4.7', '1.0e400')}")
        == []
    )


def test_a_paper_is_audited_without_a_ledger(evl):
    write(
        "p.md", f"Momentum is 0.9, and FVD falls from 412 to 287 in 2024.\n\n{TABLE.replace('56.9', '57.9')}"
    )
    answer = evl("audit", "p.md", "--json", status=1).json
    assert answer["figures"] == {"traced": 0, "consistent": 20, "unchecked": 3}
    assert Ledger.audit_papers("p.md").figures.unchecked == 3
    lines = evl("audit", "p.md", status=1).stdout.splitlines()
    assert lines[0] == "p.md:6: error [wrong-average]"
    assert lines[-1].endswith(
        "0 traced to evidence, 20 only checked for consistency, 3 not checked. No ledger was found."
    )
    assert "no ledger" in evl("audit", write("q.md", "73.1<!-- evl: ours -->"), status=2).stderr
    assert "no ledger" in evl("audit", "p.md", "--ledger", "gone", status=2).stderr


def test_warnings_fit_a_screen_until_all_are_asked_for(ledger, evl):
    write("p.md", "".join(f"Some {at}.25 and {at}.75.\n\n" for at in range(100)))
    brief = evl("audit", "p.md").stdout
    assert len(brief.splitlines()) <= 40
    assert "--bind" not in brief
    assert evl("audit", "p.md", "--all").stdout.count("[unbound]") == 200


def test_github_annotations(ledger, evl):
    write("a,b.md", TABLE.replace("56.9", "57.9%"))
    error, warning = evl("audit", "a,b.md", "--format", "github", status=1).stdout.splitlines()[:2]
    assert error.startswith(
        "::error file=a%2Cb.md,line=4,title=wrong-average::Forest, Avg. says 57.9%25, but"
    )
    assert warning.startswith("::warning file=a%2Cb.md,line=3,title=unbound::20 figures")


BENCHMARKS = """
| Model | MMLU | GSM8K | WER ↓ | Avg. |
|---|--:|--:|--:|--:|
| Small | 57.0 | 46.0 | 14.6 | 51.5 |
| Large | 72.0 | 64.8 | 12.0 | 68.4 |
| Rapid (ours) | **73.4** | **71.4** | **9.6** | **72.4** |
"""


@pytest.mark.parametrize(
    ("sentence", "right"),
    [
        ("On MMLU and GSM8K, Rapid scores 73.4 and 71.4, respectively.", None),
        ("Rapid improves over Large by 1.4 and 6.6 points on MMLU and GSM8K, respectively.", None),
        ("Rapid reduces WER by 20% relative to Large.", None),
        ("Compared to Large, Rapid lowers WER by 2.4 points.", None),
        ("Large trails Rapid by 6.6 points on GSM8K.", None),
        ("Large is outperformed by Rapid by 6.6 points on GSM8K.", None),
        ("Rapid outperforms Large on GSM8K (64.8 vs. 71.4).", None),
        ("Rapid outperforms Large on GSM8K, and cuts latency by 7.5%.", None),
        ("Rapid, unlike Large, achieves a WER of 9.6.", None),
        ("Without retrieval, Rapid scores 72.1 on MMLU.", None),
        ("A model distilled from Large reaches 70.9 on MMLU.", None),
        ("We obtain 57.0 on MMLU with Small.", None),
        ("Our baseline achieves 72.0 on MMLU.", None),
        ("Large improves by 6.6 points on GSM8K with Rapid.", None),
        ("Rapid is best on MMLU, and scores 72.4 overall.", None),
        ("Rapid reaches 71.4% on MMLU.", "73.4"),
        ("On MMLU and GSM8K, Rapid scores 73.4 and 74.1, respectively.", "71.4"),
        ("Rapid improves over Large by 2.4 and 6.6 points on MMLU and GSM8K, respectively.", "1.4"),
        ("Rapid outperforms Large by 10.2 points on GSM8K.", "6.6"),  # the relative gain
        ("Rapid outperforms Large by 1.1 points on GSM8K.", "6.6"),  # the ratio
        ("Rapid outperforms Large by 9 points on GSM8K.", "6.6"),
        ("Rapid outperforms Large by 5.4 points on average.", "4.0"),
        ("Rapid reduces WER by 25% relative to Large.", "20%"),  # of the wrong side
        ("Large outperforms Rapid by 6.6 points on GSM8K.", '"outperforms"'),
        ("Rapid lowers the WER from 12.0 to 9.1.", "9.6"),
        ("Rapid has a WER of 9.6, compared with 12.6 for Large.", "12.0"),
        ("Rapid outperforms Large on GSM8K (71.4 vs. 63.8).", "64.8"),
    ],
)
def test_units_lists_and_sides_of_a_sentence(ledger, sentence, right):
    found = errors("p.md", f"{sentence}\n{BENCHMARKS}")
    assert [error.code for error in found] == ["text-differs"] * bool(right)
    assert all(right in error.message for error in found)


def test_unlike_metrics_do_not_compete_along_a_row(ledger):
    table = (
        "| | WER ↓ | BLEU ↑ |\n|-|-|-|\n| a | 12.0 | 30.5 |\n| b | **14.6** | 28.7 |\n| c | 9.6 | **30.9** |"
    )
    assert [(error.code, error.where) for error in errors("p.md", table)] == [("wrong-best", "p.md:4")]


def test_a_caption_may_repeat_a_change_that_its_table_gives(ledger):
    table = "| | Play | Plan |\n|-|-|-|\n| On | 52.1 | 14.2 |\n| Relative Drop | 1.3% | 3.8% |\n"
    assert (
        errors("p.md", f"{table}\nTable: Play has a 1.3% relative drop, and Plan a 3.8% relative drop.") == []
    )
