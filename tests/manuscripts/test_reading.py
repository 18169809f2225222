import pytest

from evalledger.errors import InputError
from evalledger.trust.manuscripts import reading
from evalledger.trust.manuscripts.reading import read_manuscripts
from papers import places, write


def results(path, text):
    return [each.figure.text for each in read_manuscripts([write(path, text)]).papers[0].unbound]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$73.1$ and 73.1\% and \textbf{73.1} and 73\,\%.", ["73.1", "73.1%", "73.1", "73 %"]),
        (r"1{,}234 and $-0.5$ and $-$0.5 and .731 and --0.25", ["1,234", "-0.5", "-0.5", ".731", "–0.25"]),
        (r"\num{0.731} and \SI{73.1}{\percent} and \SI{2.5}{\metre}", ["0.731", "73.1%"]),
        (r"$73.1 \pm 0.4$, $73.1_{\pm 0.4}$, $p < 0.001$, $n = 40$", ["73.1", "0.4"] * 2 + ["0.001", "40"]),
        (r"0.61--0.75 and 0.61/0.75 and 73{,}1", ["0.61", "0.75", "0.61", "0.75", "73.1"]),
        (r"$1.2 \times 10^{-3}$", ["1.2 ×10^-3"]),
        (
            r"In Table 2, 0.731 and 73.1. It rose by 1.5 in the table. 12.5 is",
            ["0.731", "73.1", "1.5", "12.5"],
        ),
        (r"\multicolumn{2}{p{2.5cm}}{73.1} \textcolor[rgb]{0.1,0.2,0.3}{65.2}", ["73.1", "65.2"]),
        (r"\resizebox{0.9\linewidth}{!}{73.1} \caption{65.2}\footnote{1.25}", ["73.1", "65.2", "1.25"]),
        (r"\newcommand{\best}{73.1} \renewcommand{\arraystretch}{1.2}", ["73.1"]),
        (r"\newcommand{\bv}{\begin{verbatim}} \url{a.org/1%20} 73.1", ["73.1"]),
        ("\\iffalse 1.5 \\ifx a \\fi 2.5 \\else 73.1 \\fi", ["73.1"]),
        ("\\documentclass{a}\\foo{1.5}\\begin{document}73.1\\end{document}2.5", ["73.1"]),
    ],
)
def test_results_are_found_in_latex_as_authors_type_them(text, expected):
    assert results("p.tex", text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "In 2024 we ran 3 seeds % and got 73.1",
        r"\cite[p.~3.5]{a2020.1} \citep{b:1.5} \label{t:0.5} \ref{t:0.5} \href{http://a.org/1.5}{here}",
        r"\vspace{-0.5em} \\[1.5ex] \includegraphics[scale=0.45]{a0.5.png} \hskip 0.5\textwidth 2.5cm 1.5 pt",
        r"Section~3.1, Fig.~2.3, Eq.~(4.2), \S 5.1, Sections 3.1, 3.2 and 3.4, Theorem 1.2",
        r"v1.2, 1.2.3, GPT-3.5, Llama 3.1, Python 3.11, version 2.0, a 1.5B model, arXiv:2301.12345",
        r"\verb|0.5| \lstinline{0.5} \texttt{lr=0.5} https://a.org/0.5 doi 10.1000/1.5",
        "\\begin{lstlisting}\nx = { 0.5 % \\evl{no}\n\\end{lstlisting}",
        r"\begin{tikzpicture}\draw (0.5,1.5);\end{tikzpicture} \begin{minipage}{0.45\textwidth}\end{minipage}",
        r"a 95\% confidence interval, 97.5\% CI, at $\alpha = 0.05$, $x^{0.5}$, \$3.50",
        "momentum 0.9 % evl-ignore",
    ],
)
def test_what_is_no_result_in_latex(text):
    assert results("p.tex", text) == []


MARKDOWN = """\
---
version: 1.5
---
## 3.1 Results

We reach **73.1%**, $-0.5$ and _.731_ in 2024 [@a, p. 3.5], see [1.25](http://a.org/0.5) and <http://a.org/0.5>.
`0.5` <!-- 0.5 --> <code>0.5</code> <img width="0.5"> `1.5<!-- evl: no -->`

```
0.5<!-- evl: no -->
```

    0.5

[link]: a/0.5 "0.5"

momentum 0.9 <!-- evl-ignore -->

| a | b |
|---|---|
| **65.2** | 1.5<!-- evl: a\\|b --> |

<table><tr><td>&minus;2.5</td><td>3.5<!-- evl[low]: c --></td></tr></table>

4.5 <!-- evl: d -->
"""


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_markdown(ending, mark):
    text = mark + MARKDOWN.replace("\n", ending)
    assert results("p.md", text) == ["73.1%", "-0.5", ".731", "1.25", "65.2", "−2.5"]
    assert [(it.name, it.where, it.group, it.typed) for it in read_manuscripts(["p.md"]).bindings] == [
        ("a|b", "p.md:21", "p.md:19", "1.5"),
        ("c", "p.md:23", "p.md:23", "3.5"),
        ("d", "p.md:25", None, "4.5"),
    ]


def test_inclusions_are_followed_and_tables_span_them():
    write(
        "paper/main.tex", "\\input{parts/a}\n\\include{b}\n% \\input{gone}\n\\subfile{parts/c}\n\\evl{last}"
    )
    write("paper/parts/a.tex", "\\begin{tabular}{l}\\evl{head}\\\\\n\\input parts/rows.tex\n\\end{tabular}")
    write("paper/parts/rows.tex", "\n\\evl{row}")
    write("paper/b.tex", "\\evl{b}\n\\endinput\n\\evl{no}")
    write("paper/parts/c.tex", "\\documentclass[../main]{subfiles}\\begin{document}\\evl{c}\\end{document}")
    bindings = read_manuscripts(["paper/b.tex", "paper/main.tex"]).bindings
    assert [(it.name, it.where, it.group) for it in bindings] == [
        ("head", "paper/parts/a.tex:1", "paper/parts/a.tex:1"),
        ("row", "paper/parts/rows.tex:2", "paper/parts/a.tex:1"),
        ("b", "paper/b.tex:1", None),
        ("c", "paper/parts/c.tex:1", None),
        ("last", "paper/main.tex:5", None),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.tex", "\n\\input{p}", "p.tex:2: 'p' includes itself"),
        ("p.tex", "\\input{gone}", "p.tex:1: there is no file 'gone'"),
        ("p.tex", "\n\\evl{50%}", "p.tex:2: this brace is never closed"),
        ("p.tex", "\\evlis{a} 73.1", "lacks an argument"),
        ("p.tex", "\\begin{verbatim}", "never ends"),
        ("p.md", "7\x003\x00", "UTF-16"),
        ("p.qmd", "{{< include p.qmd >}}", "p.qmd:1: 'p.qmd' includes itself"),
        ("p.qmd", "{{< include gone.qmd >}}", "p.qmd:1: there is no file 'gone.qmd'"),
        ("p.pdf", "", "Give a .tex or .md"),
    ],
)
def test_refusals(name, text, message):
    with pytest.raises(InputError, match=message):
        read_manuscripts([write(name, text)])


def test_limits(monkeypatch):
    for depth in range(40):
        write(f"{depth}.tex", f"\\input{{{depth + 1}}}")
    with pytest.raises(InputError, match="30 deep"):
        read_manuscripts(["0.tex"])
    monkeypatch.setattr(reading, "MOST_BYTES", 50)
    with pytest.raises(InputError, match="past the limit"):
        read_manuscripts(["0.tex"])


def test_a_definition_that_hides_its_numbers_is_said(caplog):
    read_manuscripts([write("p.tex", r"\newcommand{\pct}[1]{\evl[percent]{#1}}")])
    assert "cannot see which numbers" in caplog.text


@pytest.mark.parametrize(
    ("command", "inner", "taken"),
    [
        (r"\input{sec/top}", r"\input{res}", "res"),
        (r"\import{sec/}{top}", r"\input{res}", "sec/res"),
        (r"\subimport*{sec}{top}", r"\input{sub/mid}", "sec/res"),
        (r"\includefrom{sec/}{top}", r"\input res ", "res"),
        (r"\import{sec/}{top}", r"\subimport{sub/}{res}", "sec/sub/res"),
        (r"\import{sec/}{top}", r"\import{other/}{res}", "other/res"),
        (r"\subfile{sec/top}", r"\input{res}", "sec/res"),
        (r"\subfileinclude{sec/top}", r"\input{res}", "sec/res"),
        (r"\import{sec/}{top}\input{res}", "", "res"),
        (r"\makeatletter\def\input@path{{sec/}}\input{top}", r"\input{res}", "res"),
        (r"\makeatletter\@@input sec/top ", "\\texttt{\\input{%\n res}}", "res"),
        (r"\input{sec/top}", "\\ifdefined\\done\n\\endinput\n\\fi\\input{res}", "res"),
    ],
)
def test_an_inclusion_is_the_file_that_tex_takes(command, inner, taken):
    for name in ("res", "sec/res", "sec/sub/res", "other/res"):
        write(f"{name}.tex", rf"\evl{{{name}}}")
    write("sec/top.tex", inner)
    write("sec/sub/mid.tex", r"\input{res}")
    (paper,) = read_manuscripts([write("p.tex", command)]).papers
    assert ([binding.name for binding in paper.bindings], paper.unread) == ([taken], [])


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("p.tex", "", r"\input{\folder/a}"),
        ("p.tex", "", r"\input\file"),
        ("p.tex", "", r"\csname input\endcsname{a}"),
        ("p.tex", r"\newcommand{\tab}[1]{\input{tables/#1}}", r"\tab{a}"),
        ("p.tex", r"\def\tab#1{\input{#1}}\newcommand{\both}{\tab{a}}", r"\both"),
        ("p.tex", r"\let\load=\input", r"\load{a}"),
        ("p.tex", r"\usepackage{local}", r"\loadtable{a}"),
        ("p.tex", r"\documentclass{article}", r"\input{gone}"),
        ("p.tex", r"\begin{filecontents}[force]{a.tex}\end{filecontents}", r"\input{a}"),
        ("p.tex", "", r"\csvautotabular{a.csv}"),
        ("p.tex", "", r"\includepdf[pages=-]{a.pdf}"),
        ("p.qmd", "", "{{< embed a.ipynb#table >}}"),
        ("p.qmd", "```{=latex}", r"\input{a}"),
        ("p.qmd", "---", "include-after-body: a.html"),
        ("p.Rmd", "", "```{r, child='a.Rmd'}"),
    ],
)
def test_what_was_not_read_is_a_finding_until_its_line_is_ignored(ledger, path, first, second):
    write("a.tex", "")
    write("local.sty", r"\newcommand{\loadtable}[1]{\input{tables/#1}}")
    assert places(write(path, f"{first}\n{second}\n")) == [("unread", f"{path}:2")]
    ignore = "% evl-ignore" if path == "p.tex" else "<!-- evl-ignore -->"
    assert places(write(path, f"{first}\n{second} {ignore}\n")) == []


def test_a_path_that_could_mean_two_files_is_a_finding(ledger):
    for name in ("res", "sec/res", "sec/sec/res"):
        write(f"{name}.tex", "")
    assert places(write("sec/part.tex", r"\input{res}")) == [("unread", "sec/part.tex:1")]
    write("sec/sec/deep.tex", "")
    write("sec/deep.tex", "")
    write("sec/top.tex", r"\input{deep}")
    assert places(write("p.tex", r"\import{sec/}{top}")) == [("unread", "sec/top.tex:1")]


def test_a_local_class_is_followed_and_the_installation_is_not(study):
    write("local.cls", "\\LoadClass{article}\\RequirePackage{results}\n% \\input{no}")
    write("results.sty", r"\input{figures}")
    write("figures.tex", r"\newcommand{\best}{\evlis{ours}{99.9}}")
    write("p.tex", r"\documentclass{local}\input{glyphtounicode}\begin{document}\best\end{document}")
    assert places("p.tex") == [("mismatch", "figures.tex:1")]


def test_quarto_includes_from_the_main_folder_or_the_project(study):
    write("book/_quarto.yml", "")
    write("book/ch/parts/_a.qmd", '{{< include _b.qmd >}}\n\n{{< include "/_b.qmd" >}}\n')
    for folder in ("book", "book/ch", "book/ch/parts"):
        write(f"{folder}/_b.qmd", "99.9<!-- evl: ours -->")
    shown = "`{{< include no >}}` {{{< include no >}}}\n\n```\n{{< include no >}}\n```\n"
    write("book/ch/p.qmd", "{{< include parts/_a.qmd >}}\n\n" + shown)
    assert places("book/ch/p.qmd") == [("mismatch", "book/ch/_b.qmd:1"), ("mismatch", "book/_b.qmd:1")]


@pytest.mark.parametrize("path", ["paper.tex", "paper.md"])
@pytest.mark.parametrize("text", ["", " \n"])
def test_an_empty_paper_is_refused(path, text):
    with pytest.raises(InputError, match="is empty"):
        read_manuscripts([write(path, text)])
