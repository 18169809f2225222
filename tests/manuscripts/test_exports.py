import csv
import io
import shutil
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalledger import Ledger
from evalledger.comparison.explain import Printed
from evalledger.errors import DamageError, InputError
from evalledger.trust.manuscripts.macros import escape_name, rounded, shown, unescape_name
from evalledger.trust.manuscripts.reading import read_manuscripts
from papers import AWKWARD_NAMES, findings, name_number, places, record, write


@given(st.floats(-1e30, 1e30), st.integers(0, 6), st.sampled_from([1, 100]))
def test_what_is_printed_passes_the_audit(value, digits, factor):
    printed = Printed.read(rounded(value, digits, factor))
    assert printed.last_digit == Fraction(1, 10**digits)
    assert printed.is_rounding_of(value, factor)


def test_nothing_small_or_partial_is_rounded_away():
    assert shown("value", 0.000123) == "0.00012"
    assert shown("value", -0.0001, 2) == "0.00"
    assert shown("p", 1e-9) == "<0.001"
    assert shown("coverage", 0.99996, factor=100) == "99.996"


@given(st.text(" ab\\_%&#${}^~té", min_size=1).filter(lambda name: name == name.strip()))
def test_a_name_survives_latex(name):
    assert unescape_name(escape_name(name)) == name


@pytest.mark.parametrize("path", ["t.tex", "t.md"])
def test_a_table_is_bound_to_its_release_for_good(ledger, path):
    for at, name in enumerate(AWKWARD_NAMES):
        name_number(ledger, name, at - 3.25, at - 3.5, None)
    ledger.release("v1", "*")
    ledger.export("table", "v1", output=path)
    name_number(ledger, "a_b", 0.8, 0.9, supersede=True)
    assert findings(path) == []
    bindings = read_manuscripts([path]).bindings
    assert len(bindings) == 5 * len(AWKWARD_NAMES)
    assert len({binding.group for binding in bindings} - {None}) == 1
    write(path, Path(path).read_text().replace("3.375", "3.275"))
    assert [code for code, _ in places(path)] == ["mismatch"]


def test_names_stay_text_in_markdown_and_csv(ledger):
    for name in AWKWARD_NAMES:
        name_number(ledger, name, -0.25, -0.5, None)
    parsed = MarkdownIt().enable("table").parse(ledger.export("table", "number:*", format="markdown").text)
    code = {
        child.content for token in parsed for child in token.children or () if child.type == "code_inline"
    }
    assert code >= {" ".join(name.split()) for name in AWKWARD_NAMES}
    rows = list(csv.DictReader(io.StringIO(ledger.export("table", "number:*", format="csv").text)))
    assert {row["label"] for row in rows} == set(AWKWARD_NAMES) - {"=1+1"} | {"'=1+1"}
    assert {(it["value"], it["n"], it["rows_expected"], it["rows_scored"]) for it in rows} == {
        ("-0.375", "2", "3", "2")
    }


def test_a_ranking_finds_or_records_its_numbers(ledger, evl):
    record(ledger, "m/a", [0.1, 0.2, 0.3])
    record(ledger, "m/b", [0.7, 0.8, 0.6])
    record(ledger, "m/c", [0.4, 0.5, 0.6], evaluator="judge@2")
    named = ledger.report("m/a", name="a").id
    assert "Recorded 2 numbers" in evl("export", "table", "m/*", "--percent", "-o", "t.tex").stderr
    assert "nothing was recorded" in evl("export", "table", "m/*", "--percent", "-o", "t.tex").stderr
    values = [it for it in read_manuscripts(["t.tex"]).bindings if not it.options]
    assert [it.typed for it in values] == ["70.0", "20.0", "50.0"]
    assert named.startswith(values[1].name)
    assert values[0].group == values[1].group != values[2].group
    assert findings("t.tex") == []


def test_a_published_ranking_needs_its_unit(ledger):
    ledger.record({"a": ["x", "y"], "b": ["1", "1"], "score": [0.1, 0.2]}, name="r", levels=["a", "b"])
    with pytest.raises(InputError, match="Add --unit"):
        ledger.export("table", "r")


def test_a_difference_is_exported_with_its_p(study):
    study.compare("number:base", "number:ours", name="gain")
    study.export("table", "gain", output="t.md")
    assert {it.options: it.typed for it in read_manuscripts(["t.md"]).bindings}.items() >= {
        ((), "0.079"),
        (("p",), "0.048"),  # t = 0.079 / 0.006 on one degree of freedom: 1 - 2 atan(t) / pi
    }
    assert findings("t.md") == []
    assert "ours minus base" in study.export("methods", "gain").text


@pytest.mark.parametrize("form", ["tex", "table", "methods"])
def test_damaged_evidence_exports_nothing(study, form):
    for path in Path(".evl/evidence").rglob("*.parquet"):
        path.chmod(0o644)
        path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))
    with pytest.raises(DamageError):
        study.export(form, "number:ours", output="out.tex")
    assert not Path("out.tex").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tex", "-o", "paper.tex"], "paper.tex exists"),
        (["table", "number:ours", "-o", "paper.tex"], "paper.tex exists"),
        (["table", "number:ours", "--format", "html"], "cannot be exported as 'html'"),
        (["table", "number:ours", "--digits", "9"], "digits"),
        (["table", "number:ours", "--unit", "item"], "--unit is for ranking runs"),
        (["table", "ours"], "Say which"),
        (["table", "uors"], "Did you mean 'ours'"),
        (["methods", "-o", "m.csv"], "cannot be exported as 'csv'"),
    ],
)
def test_refusals(study, evl, arguments, message):
    write("paper.tex", "Months of work.")
    assert message in evl("export", *arguments, status=2).stderr
    assert Path("paper.tex").read_text() == "Months of work."


STUDY = """
[dataset."set@1"]
about = { sampling = "convenience, 12.5% of a crawl", unsupported = ["profile views", "children"] }
[evaluator."judge@1"]
uri = "https://example.org/judge"
revision = "abc"
[rule.per-person]
unit = "person"
missing = "exclude"
about = { rationale = "People & not frames are sampled." }
"""


def test_methods(ledger):
    ledger.add(write("study.toml", STUDY))
    rows = {"person": list("aabbcc"), "frame": list("121212"), "score": [0.1, 0.2, 0.4, None, None, None]}
    ledger.record(rows, name="r", levels=["person", "frame"], dataset="set@1", evaluator="judge@1")
    ledger.report("r", rule="per-person", name="x")
    text = ledger.export("methods", "x").text
    for fact in (
        "unit of analysis is the person",
        "2 persons and 3 frames",
        "3 of 6 eligible rows had a score",
        "3 missing rows excluded",
        "1 person had no value",
        "evaluator judge@1 (revision abc)",
        "95% confidence interval is from a delete-one-cluster jackknife",
        "People & not frames are sampled.",
        "convenience, 12.5% of a crawl",
        "profile views; children",
    ):
        assert fact in text
    for path in ("m.tex", "m.md"):
        ledger.export("methods", output=path)
        assert findings(path) == []


def test_methods_puts_expressions_in_words(ledger):
    rows = {"clip": [1, 2, 3], "face_sim": [0.2, 0.5, 0.9], "yaw": [10, -20, 60]}
    ledger.record(rows, name="r", levels="clip", metrics="face_sim")
    ledger.report("r", value="face_sim >= 0.3", where="abs(yaw) < 45 or not (yaw between 0 and 90)", name="x")
    text = ledger.export("methods", "x").text
    assert "the share of 2 clips in which face sim is at least 0.3" in text
    assert "the absolute value of yaw is below 45 or it is not so that yaw is between 0 and 90" in text
    assert not set(text) & set("<>=_")


def test_what_was_retracted_is_not_published_or_suggested(study, evl):
    study.retract("run:ours", reason="wrong crop")
    for form, subject in (("tex", "ours"), ("table", "run:ours"), ("methods", "ours")):
        with pytest.raises(InputError, match=r"retracted \(wrong crop\)"):
            study.export(form, subject)
    macros = study.export("tex").text
    assert "{base}" in macros
    assert "{ours}" not in macros
    assert "No named number" in findings(write("p.md", "73.1"))[0].message
    evl("amend", "number:ours", "--waive", "retracted", "--reason", "shown as an erratum")
    assert "{ours}" in study.export("tex", "ours").text


def test_the_first_releases_macro_file_still_passes(ledger):
    frozen = Path(__file__).parents[1] / "frozen" / "format-1"
    earlier, macros = (
        Ledger(shutil.copytree(frozen / "ledger", "earlier")),
        (frozen / "numbers.tex").read_text(),
    )
    write("p.tex", r"\input{numbers}\evl{gain}")
    for text, stale in (
        (macros, False),
        (macros.replace("{0.088,", "{0.098,"), True),
        (macros.replace(r"\ExplSyntaxOff", r"\def\evl#1{1}\ExplSyntaxOff"), True),
    ):
        write("numbers.tex", text)
        assert ("stale-macros" in {found.code for found in earlier.audit("p.tex").findings}) == stale
