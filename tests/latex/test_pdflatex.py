"""The exports under a real pdflatex. What it typeset is read back from the boxes in its log."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from evalledger.trust.manuscripts.macros import escape_name
from evalledger.trust.manuscripts.reading import read_manuscripts
from papers import AWKWARD_NAMES, findings, name_number, record, write

pytestmark = pytest.mark.skipif(
    not shutil.which("pdflatex"), reason="pdflatex is not installed; `make test-latex` installs it"
)

_MATHS = {"^^@": "-", ":": ".", ";": ","}


def pdflatex(body, preamble=""):
    write(
        "p.tex",
        f"\\documentclass{{article}}\\usepackage{{booktabs}}{preamble}\n"
        "\\tracingoutput=1 \\showboxdepth=99 \\showboxbreadth=99999 \\pagestyle{empty}\n"
        f"\\begin{{document}}\n{body}\n\\end{{document}}\n",
    )
    command = ["pdflatex", "-interaction=batchmode", "-halt-on-error", "-no-shell-escape", "p.tex"]
    status = subprocess.run(command, capture_output=True, timeout=120).returncode
    return status, Path("p.log").read_text(errors="replace")


def typeset(body, preamble=r"\input{numbers}"):
    """The characters on the pages, without spaces."""
    status, log = pdflatex(body, preamble)
    assert status == 0, log[-2000:]
    pages = "\n".join(re.findall(r"Completed box being shipped out.*?\n\n", log, re.DOTALL))
    glyphs = re.findall(r"^\.+\\(OT1|T1|TS1|OML|OMS)/\S+ (\S+)", pages, re.MULTILINE)
    return "".join(_MATHS.get(glyph, glyph) if font.startswith("OM") else glyph for font, glyph in glyphs)


@pytest.fixture
def study(ledger):
    name_number(ledger, "t/ours_1", 0.727, 0.735)
    name_number(ledger, "mean", 56.72375)
    name_number(ledger, "edge", 0.7249999999999999)
    name_number(ledger, "loss", -0.4, -0.6)
    name_number(ledger, "a", *[0.0] * 7)
    name_number(ledger, "b", *[1.0] * 7)
    ledger.compare("number:a", "number:b", name="gain")
    ledger.export("tex", output="numbers.tex")
    return ledger


def test_options(study):
    expected = {
        r"\evl{t/ours_1}": "0.731",
        r"\evl[percent]{t/ours\_1}": "73.1%",
        r"\evl[points, digits = 2]{ t/ours_1 }": "73.10",
        r"\evl[digits=2]{mean}": "56.72",
        r"\evl[digits=0]{mean}": "57",
        r"\evl[digits=2]{edge}": "0.72",
        r"\evl[low]{t/ours_1}": "0.680",
        r"\evl[percent,high]{t/ours_1}": "78.2%",
        r"\evl[n]{t/ours_1}": "2",
        r"\evl[digits=1]{loss}": "-0.5",
        r"$\evl[digits=1]{loss}$": "-0.5",
        r"\evl[p]{gain}": "<0.001",
        r"\evl[p,digits=5]{gain}": "0.00021",  # Bonett and Price, for seven gains of seven: z = 3.712
        r"\evlis[se]{t/ours_1}{0.4}": "0.4",
    }
    assert typeset("/\n\n".join(expected)).split("/") == list(expected.values())
    assert findings("p.tex") == []


@pytest.mark.parametrize("packages", ["", r"\usepackage[T1]{fontenc}\usepackage{hyperref}"])
def test_awkward_names_everywhere(ledger, packages):
    for at, name in enumerate(AWKWARD_NAMES):
        name_number(ledger, name, 10.125 + at)
    ledger.export("tex", output="numbers.tex")
    uses = [rf"\evl{{{escape_name(name)}}}" for name in AWKWARD_NAMES]
    line = " ".join(uses)
    body = (
        rf"\tableofcontents\listoftables\section{{{line}}} ${line}$ \MakeUppercase{{{line}}}"
        rf"\begin{{table}}[h]\caption{{{line}}}\begin{{tabular}}{{*{{20}}{{l}}}}{'&'.join(uses)}\end{{tabular}}\end{{table}}"
    )
    typeset(body, packages + r"\input{numbers}")
    text = typeset(body, packages + r"\input{numbers}")  # the second run reads the contents back
    assert [text.count(f"{10.125 + at}") for at in range(len(uses))] == [7] * len(uses)
    assert "Token not allowed" not in Path("p.log").read_text(errors="replace")
    assert findings("p.tex") == []


def test_names_need_no_escape_where_tex_allows(ledger):
    name_number(ledger, "a_b&c#d", 0.25)
    ledger.export("tex", output="numbers.tex")
    assert typeset(r"\begin{tabular}{l}\evl{a_b&c#d}\end{tabular}") == "0.250"
    assert findings("p.tex") == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (r"\evl{no_such}", "Unknown number `no_such'"),
        (r"\section{\evl{no_such}}", "Unknown number `no_such'"),
        (r"\evl[low]{mean}", "The number `mean' has no low"),
        (r"\evl[digits=9]{mean}", "Unknown option `digits=9'"),
    ],
)
def test_mistakes_stop_the_run(study, body, message):
    status, log = pdflatex(body, r"\input{numbers}")
    assert status != 0
    assert f"Package evl Error: {message}" in log


@pytest.mark.parametrize("preamble", ["", r"\input{numbers}"])
def test_tables_and_methods_compile(ledger, preamble):
    for at, name in enumerate(AWKWARD_NAMES):
        name_number(ledger, name, at - 3.25, at - 3.5)
    ledger.release("v1", "*")
    ledger.export("tex", "v1", output="numbers.tex")
    ledger.export("table", "v1", output="release.tex")
    ledger.export("table", "run:*", output="ranking.tex")
    ledger.export("methods", "v1", output="methods.tex")
    text = typeset("\\input{release}\n\n\\input{ranking}\n\n\\input{methods}", preamble)
    assert text.count("-3.375") == text.count("5.625") == 2
    assert "50%&more" in text
    assert "#1" in text
    assert findings("p.tex") == []


def test_the_audit_reads_the_files_that_tex_does():
    names = [
        "a",
        "a.tex",
        "b.x",
        "b.x.tex",
        "c",
        "sec/a.tex",
        "sec/d.tex",
        "more/c.tex",
        "more/g.tex",
        "f.tex",
    ]
    for at, name in enumerate(names):
        write(name, rf"\evlis{{{at}}}{{{at}}}" + (r"\input{f}" if name == "sec/d.tex" else ""))
    write("sec/f.tex", r"\evlis{no}{no}")
    preamble = r"\newcommand{\evlis}[2]{#2}\makeatletter\def\input@path{{more/}}\makeatother"
    text = typeset(r"\input{a}\input b.x \input{c}\input{sec/d}\input{g}", preamble)
    assert "".join(binding.name for binding in read_manuscripts(["p.tex"]).bindings) == text


def test_a_distance_prints_its_baseline(ledger):
    # With equal spreads, the squared Fréchet distance is the square of the shift.
    for name, shift in (("real", 0), ("again", 0.5), ("made", 3)):
        ledger.record([{"clip": at, "score": at + shift} for at in range(8)], name=name, levels="clip")
    ledger.distance("made", reference="real", baseline="again", name="far")
    ledger.export("tex", output="numbers.tex")
    assert typeset(r"\evl{far} \evl[baseline]{far}") == "9.0000.250"


def test_the_published_vbench_table_fits_a_page(ledger, published):
    source = published / "vbench_table_5models" / "vbench_prompts128-30s-v2.csv"
    ledger.record(
        source, split_by="group", metrics="all", derive="prompt=right(video_id, 3)", levels="prompt"
    )
    ledger.table(output="t.tex")
    ledger.table(rows="metric", output="u.tex")
    for name in "tu":
        status, log = pdflatex(rf"\begin{{table}}\centering\caption{{Results}}\input{{{name}}}\end{{table}}")
        assert status == 0 and "(1 page" in log and not re.search("Overfull|too large", log)


def test_names_marks_and_gains_are_typeset(ledger):
    for place, name in enumerate([*AWKWARD_NAMES, "*star"]):
        evaluator = "judge_2" if place == 1 else "judge@1"
        record(ledger, f"r{place}", np.array([0.25, 0.75]) - place / 8, evaluator, checkpoint=name)
    record(ledger, "gaps", [None, 0.5], checkpoint="gaps")
    ledger.table(output="t.tex", baseline="a_b", average=True, missing="exclude")
    text = typeset(r"\input{t}", "")
    assert all(part in text for part in ("0.500", "(-0.250)", "50%&more", "[lr0.1]twice", "*star"))


@pytest.mark.parametrize(
    "cell", [r"\evlbest{loss}{0.5}", r"\evlbest{loss}{$-0.5$}", r"$\evlbest{loss}{0.5 \pm 0.1}$"]
)
def test_the_best_is_bold_in_text_and_maths(study, cell):
    status, log = pdflatex(rf"\begin{{tabular}}{{l}}{cell}\end{{tabular}}", r"\input{numbers}")
    assert status == 0
    assert re.findall(r"^\.+\\OT1/cmr/(\w+)/n/10 5$", log, re.MULTILINE) == ["bx"]


def test_claims_print_their_words_and_work_in_a_bookmark(study):
    body = r"\section{\evlbest{loss}{5}}\evlbetter{loss}{wins}, \evlbetter[worse]{loss}{loses} by \evl[abs]{loss}"
    assert typeset(body, r"\usepackage{hyperref}\input{numbers}") == "15wins,losesby0.500"
