from pathlib import Path

import pytest

from evalledger.store import Store
from evalledger.trust.manuscripts.checks import Review
from evalledger.trust.manuscripts.reading import read_manuscripts
from papers import findings, name_number, places, write

RIGHT = r"""\evlis{ours}{73.1} \evlis{ours}{0.731} \evlis{ours}{.73} \evlis{ours}{\textbf{73.1}\%} \evlis{ours}{$73$}
\evlis{mean}{56.72} \evlis{mean}{56.724} \evlis{big}{1{,}234} \evlis{big}{\num{1234}}
$\evlis{loss}{-0.5}$ $-$\evlis{loss}{0.50} $\evlis{big}{1.2} \times 10^{3}$ \evlis{ours}{73.1$^\dagger$}
$\evlis{ours}{73.1 \pm 0.4}$ $\evlis{ours}{73.1 \pm 5.1}$ \evlis{ours}{73.1} $\pm$ \evlis[se]{ours}{0.4}
\evlis[low]{ours}{68.0}--\evlis[high]{ours}{78.2} \evlis[n]{ours}{2} \evlis[coverage]{ours}{100\%}
"""


def test_right_figures_pass(study):
    assert findings(write("p.tex", RIGHT)) == []
    markdown = (
        "**73.1**<!-- evl: ours --> −0.5<!--evl:loss--> 73.1% ± 0.4 <!-- evl: ours --> 2<!-- evl[n]: ours -->"
    )
    assert findings(write("p.md", markdown)) == []


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (r"\evlis{mean}{56.73}", "Write 56.72,"),
        (r"\evlis{ours}{73.2\%}", "Write 73.1,"),
        (r"\evlis{ours}{7.31}", "is 0.731"),
        (r"\evlis{loss}{0.5}", "Write -0.5,"),
        (r"$-$\evlis{ours}{0.731}", "says -0.731"),
        (r"\evlis{ours}{73.1 \pm 0.5}", "the se 0.4 and the margin 5.1"),
        (r"\evlis{ours}{73.1 \pm 0.004}", "the se 0.400"),
        (r"\evlis[n]{ours}{200}", "Write 2,"),
        (r"\evlis[low]{ours}{73.1}", "Write 68.0,"),
        (r"\evlis[low]{mean}{56.72}", "which has none"),
        (r"\evlis[lwo]{ours}{68.0}", "Did you mean 'low'"),
        (r"\evlis{ours}{TBD}", "Expected one figure"),
        (r"\evlis{ours}{73.1 / 65.2}", "Expected one figure"),
        (r"\texttt{\evlis{ours}{1.0}}", "is 0.731"),
    ],
)
def test_mismatch(study, text, advice):
    (finding,) = findings(write("p.tex", f"First line.\n{text}"))
    assert (finding.code, finding.severity, finding.where) == ("mismatch", "error", "p.tex:2")
    assert advice in finding.message


def test_a_mean_passes_only_when_rounded_once(study):
    write(
        "p.md",
        "56.72<!-- evl: mean -->\n56.73<!-- evl: mean -->\n56.71<!-- evl: mean -->\nx <!-- evl: mean -->",
    )
    assert places("p.md") == [("mismatch", f"p.md:{line}") for line in (2, 3, 4)]


def test_swapped_cells_both_fail(study):
    write("p.tex", "\\begin{tabular}{r}\n\\evlis{ours}{65.2}\\\\\n\\evlis{base}{73.1}\n\\end{tabular}")
    write("p.md", "| a |\n|---|\n| 65.2<!-- evl: ours --> |\n| **73.1**<!-- evl: base --> |")
    assert places("p.tex", "p.md") == [("mismatch", at) for at in ("p.tex:2", "p.tex:3", "p.md:3", "p.md:4")]


def test_p_values_and_their_bounds(ledger):
    """Seven gains of seven: Bonett and Price give z = (7/9) / sqrt((1 - 49/81) / 9) = 3.712, so p = 0.000205."""
    name_number(ledger, "a", *[0.0] * 7)
    name_number(ledger, "b", *[1.0] * 7)
    ledger.compare("number:a", "number:b", name="gain")
    lines = [
        r"$p < \evlis[p]{gain}{0.001}$, \evlis[p]{gain}{$p \le 0.05$}, $p = \evlis[p]{gain}{0.0002}$",
        r"\evlis{gain}{+1.00} \evlis[n]{gain}{7}",
        r"$p < \evlis[p]{gain}{0.0001}$",
        r"$p > \evlis[p]{gain}{0.05}$",
        r"$p = \evlis[p]{gain}{0.05}$",
    ]
    assert places(write("p.tex", "\n".join(lines))) == [("mismatch", f"p.tex:{line}") for line in (3, 4, 5)]


POWERS = {
    "p.tex": [
        *(
            "10^{-N}",
            "{10}^{ - N}",
            r"10^{\text{--}N}",
            r"10\textsuperscript{-N}",
            r"\num{e-N}",
            r"\num{1d-N}",
        ),
        *(r"1\mathrm{e}{-N}", "1e^{-N}", r"1 \, \cdot \, 10^{-N}", r"1\,10^{-N}", "1*10^{-N}"),
    ],
    "p.md": [
        "$10^{-N}$",
        "10^-N^",
        "10^(-N)",
        "10<sup>&minus;N</sup>",
        "10**-N",
        "1*10^-N",
        "10⁻R",
        "1×10⁻R",
    ],
}


def test_powers_of_ten(ledger):
    """As above, p = 0.000205."""
    name_number(ledger, "a", *[0.0] * 7)
    name_number(ledger, "b", *[1.0] * 7)
    ledger.compare("number:a", "number:b", name="gain")

    def wrong_lines(path, bounds):
        form = r"$p < \evlis[p]{gain}{BOUND}$" if path == "p.tex" else "p < BOUND<!-- evl[p]: gain -->"
        return len(places(write(path, "\n".join(form.replace("BOUND", bound) for bound in bounds))))

    for path, spellings in POWERS.items():
        for digit, raised, wrong in (("3", "³", 0), ("4", "⁴", len(spellings))):
            assert (
                wrong_lines(path, [text.replace("N", digit).replace("R", raised) for text in spellings])
                == wrong
            )
    assert wrong_lines("p.tex", ["2^{-20}", "10^{-k}", "10^{-4.5}", "10", r"0.01\%"]) == 5
    assert places(write("p.tex", r"$p<\evlis[p]{gain}{10}^{-9}$")) == [("mismatch", "p.tex:1")]


@pytest.mark.parametrize(
    "typed",
    [
        *(
            r"\num{0.731(N)}",
            r"\num{73.1(0.N)}",
            r"\qty{73.1(N)}{\percent}",
            r"\num{7.31(N)e-1}",
            "0.7310(N0)",
        ),
        *(r"\num{7.31 +- 0.0N e-1}", r"\num{73,1 \pm 0,N}", r"$(7.31 \pm 0.0N) \times 10^{-1}$"),
    ],
)
def test_an_uncertainty_is_checked_in_any_notation(study, typed):
    assert findings(write("p.tex", rf"\evlis{{ours}}{{{typed.replace('N', '4')}}}")) == []
    (finding,) = findings(write("p.tex", rf"\evlis{{ours}}{{{typed.replace('N', '7')}}}"))
    assert "has the se" in finding.message


def test_unknown_numbers(study):
    first, second = findings(write("p.tex", "\\evlis{our}{73.1}\n\\evl{ou*}"))
    assert (first.code, first.where, second.code) == ("unknown-number", "p.tex:1", "unknown-number")
    assert "Did you mean 'ours'" in first.message


def test_unbound_figures_name_their_candidates(study):
    known, other = findings(write("p.md", "We reach 73.1%\nand 12.5."))
    assert (known.code, known.severity, known.where) == ("unbound", "warning", "p.md:1")
    assert "It could be ours." in known.message
    assert "No named number rounds to it" in other.message


@pytest.fixture
def paper(study):
    study.export("tex", output="numbers.tex")
    return write(
        "p.tex", "\\documentclass{article}\\input{numbers}\n\\begin{document}\\evl{ours}\\end{document}"
    )


def line_of(text):
    return next(at for at, line in enumerate(Path("numbers.tex").read_text().split("\n"), 1) if text in line)


def test_fresh_macros_pass_whatever_their_line_endings(study, paper):
    name_number(study, "later", 0.1)
    write("numbers.tex", "\ufeff" + Path("numbers.tex").read_text().replace("\n", "\r\n"))
    assert findings(paper) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("{73.1,", "{74.1,"),
        ("{ #1 + 2 }", "{ #1 + 3 }"),
        (r"\evlfigure{n}{1,1,1,1,1,1,1,1}{}%", r"\def\evl#1{99.9}"),
        (r"\evlnumber{base}", r"\evlnumber{gone}"),
    ],
)
def test_edited_macros_are_stale(paper, old, new):
    write("numbers.tex", Path("numbers.tex").read_text().replace(old, new))
    assert places(paper) == [("stale-macros", f"numbers.tex:{line_of(new)}")]


def test_outdated_macros_are_stale_until_exported_again(study, paper):
    name_number(study, "ours", 0.8, 0.9, supersede=True)
    assert places(paper) == [("stale-macros", f"numbers.tex:{line_of('evlnumber{ours}')}")]
    study.export("tex", output="numbers.tex")
    assert places(paper) == []


def test_macros_that_lack_a_number_or_are_not_loaded(study, paper):
    study.export("tex", "base", output="numbers.tex")
    assert places(paper) == [("stale-macros", "p.tex:2")]
    assert places(write("q.tex", "\\documentclass{article}\n\\evl{ours}")) == [("stale-macros", "q.tex:2")]


def test_the_macros_of_a_release_keep_its_numbers(study, paper):
    released = study.release("v1", "number:ours")
    study.export("tex", "v1", output="numbers.tex")
    name_number(study, "ours", 0.8, 0.9, supersede=True)
    assert findings(paper) == []
    ((cited, *_),) = Review(read_manuscripts([paper]), Store.open()).cited()
    assert cited.id == released.numbers["ours"].id


def test_a_wrong_sign_or_a_bound_is_quoted_and_corrected_on_its_own_scale(study):
    sign, bound = findings(write("p.tex", r"$-\evlis{ours}{73.1}$ and \evlis{ours}{>70}"))
    assert "Write 73.1," in sign.message
    assert "says >70" in bound.message
