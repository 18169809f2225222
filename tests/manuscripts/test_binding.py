from pathlib import Path

import pytest

from evalledger.errors import InputError
from evalledger.store import Store
from evalledger.trust.manuscripts.checks import Review
from evalledger.trust.manuscripts.editing import bind
from evalledger.trust.manuscripts.reading import read_manuscripts
from papers import AWKWARD_NAMES, findings, name_number, write


def bind_in(*paths):
    return bind(Review(read_manuscripts(paths), Store.open()), Store.open())["bound"]


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("p.tex", r"\textbf{73.1}\%", r"\textbf{\evlis{ours}{73.1}}\%"),
        ("p.tex", r"$-0.50$, $-$0.50", r"$\evlis{loss}{-0.50}$, $-$\evlis{loss}{0.50}"),
        ("p.tex", r"1{,}234 or \num{0.652}", r"\evlis{big}{1{,}234} or \evlis{base}{\num{0.652}}"),
        ("p.tex", r"$73.1 \pm 0.4$", r"$\evlis{ours}{73.1} \pm \evlis[se]{ours}{0.4}$"),
        ("p.tex", "[68.0, 78.2]", r"[\evlis[low]{ours}{68.0}, \evlis[high]{ours}{78.2}]"),
        ("p.md", "**73.1%**, $-0.50$.", "**73.1%**<!-- evl: ours -->, $-0.50$<!-- evl: loss -->."),
        ("p.md", "73.1 ± 0.4", "73.1<!-- evl: ours --> ± 0.4<!-- evl[se]: ours -->"),
    ],
)
def test_bindings_are_written_and_then_pass(study, path, before, after):
    assert set(bind_in(write(path, before))) == {f"{path}:1"}
    assert Path(path).read_text() == after
    assert findings(path) == []
    assert bind_in(path) == []


def test_doubtful_figures_are_left(study):
    name_number(study, "twin", 0.7312)
    assert (
        bind_in(write("p.tex", "73.1 and 12.5 and $-0.5$ % 65.2"), write("p.md", "$65.2 + x$ `65.2`")) == []
    )


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("p.md", "Ours lowers drift by 73.1 points."),
        ("p.md", "For drift, ours reaches 73.1."),
        ("p.md", "We train with a dropout of 0.652."),
        ("p.md", "We collect 1,234 videos, and n = 73 of them fail."),
        ("p.md", "n = 73"),
        ("p.md", "It is 78.2."),
        ("p.md", "Base reaches 73.1 and ours 65.2."),
        ("p.md", "| Model | Drift |\n|---|---|\n| Ours | 73.1 |"),
        ("p.tex", r"$\lambda = 0.652$"),
        ("p.tex", "$t = 0.652$"),
        ("p.tex", "The drift\n% of ours\nis 73.1"),
        ("p.tex", r"\begin{tabular}{lr} & \multicolumn{1}{c}{Drift} \\ Ours & 73.1 \end{tabular}"),
        ("p.tex", r"\num{0.731(9)}"),
    ],
)
def test_a_figure_that_is_said_to_be_something_else_is_left(study, path, text):
    assert bind_in(write(path, text)) == []


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("p.md", "Drift is 4.5. Ours reaches an accuracy of 81.5%, and the baseline 65.2."),
        ("p.md", "| | Accuracy | Drift |\n|---|---|---|\n| Ours | 81.5 | 81.5 |\n| Base | | |\n\nBase: 65.2"),
        ("p.tex", r"\begin{tabular}{lrr} & Drift & Acc. \\ \hline Ours & 81.5 & 81.5 \end{tabular} 65.2"),
    ],
)
def test_a_figure_is_bound_where_its_words_fit(ledger, path, text):
    for name, value in (("table1/ours/acc", 0.815), ("base", 0.652), ("gain/identity", 0.045)):
        name_number(ledger, name, value)
    assert len(bind_in(write(path, text))) == 2
    assert [binding.name for binding in read_manuscripts([path]).bindings] == ["table1/ours/acc", "base"]


def test_no_other_byte_changes(study):
    real = Path("real.tex")
    real.write_bytes(b"\xef\xbb\xbfGr\xf6\xdfe \r\n\tis 73.1\r65.2\n  ")
    real.chmod(0o640)
    Path("p.tex").symlink_to(real)
    assert bind_in("p.tex") == ["p.tex:2", "p.tex:3"]
    assert (
        real.read_bytes() == b"\xef\xbb\xbfGr\xf6\xdfe \r\n\tis \\evlis{ours}{73.1}\r\\evlis{base}{65.2}\n  "
    )
    assert real.stat().st_mode & 0o777 == 0o640
    assert sorted(path.name for path in Path().iterdir()) == [".evl", "p.tex", "real.tex"]


def test_an_edit_made_meanwhile_is_kept(study):
    manuscripts = read_manuscripts([write("p.tex", "73.1")])
    write("p.tex", "Now 73.1")
    with pytest.raises(InputError, match="changed during the audit"):
        bind(Review(manuscripts, Store.open()), Store.open())
    assert Path("p.tex").read_text() == "Now 73.1"


@pytest.mark.parametrize("path", ["p.tex", "p.md"])
def test_any_name_can_be_bound(ledger, path):
    for at, name in enumerate(AWKWARD_NAMES):
        name_number(ledger, name, 10.25 + at)
    write(path, "| a |\n|---|\n" + "".join(f"| {10.25 + at} |\n" for at in range(len(AWKWARD_NAMES))))
    assert len(bind_in(path)) == len(AWKWARD_NAMES)
    assert findings(path) == []


def test_the_audit_binds_and_then_checks(study, evl):
    write("p.md", "We reach 73.1%.\nThe mean is 56.73<!-- evl: mean -->.\n")
    found = evl("audit", "p.md", "--bind", "--json", status=1).json["findings"]
    assert [(it["code"], it["where"]) for it in found if it["severity"] == "error"] == [
        ("mismatch", "p.md:2")
    ]
    assert Path("p.md").read_text().startswith("We reach 73.1%<!-- evl: ours -->.\n")


@pytest.mark.parametrize(
    "text",
    [
        r"\newcommand{\figw}{0.652} \begin{minipage}{\figw\textwidth}\end{minipage}",
        r"\shrink{0.652} x",
        r"\FPeval{\x}{-0.50}",
        r"\begin{tabular}{lS[table-format=2.1]} a & 73.1 \end{tabular}",
    ],
)
def test_a_figure_that_tex_may_compute_with_is_reported_and_not_bound(study, text):
    assert bind_in(write("p.tex", text + "\n73.1")) == ["p.tex:2"]
    assert Path("p.tex").read_text() == text + "\n\\evlis{ours}{73.1}"
    assert len(findings("p.tex")) == 1


@pytest.mark.parametrize(("preamble", "said"), [("", True), (r"\providecommand{\evlis}[3][]{#3}", False)])
def test_the_definition_is_asked_for_only_if_it_is_absent(study, caplog, preamble, said):
    bind_in(write("p.tex", rf"\documentclass{{article}}{preamble}\begin{{document}}73.1\end{{document}}"))
    assert ("now needs" in caplog.text) == said
