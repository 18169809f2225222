"""What a bundle or a public page must not give away."""

import re
from pathlib import Path

import numpy as np
import pytest

import reported
from audited import SUBJECTS, clips, declare, pinned, record, report, roster, scores
from evalledger import Ledger
from evalledger.trust.bundle import PREVIEW


def export(ledger, output, **options):
    ledger.export("crate", "paper", output=output, **options)
    assert Ledger(output).verify().ok
    return [it.name for it in Path(output).rglob("*") if it.is_file() and b"secret" in it.read_bytes()]


def charts(bundle):
    views = reported.data_of(Path(bundle, "ro-crate-preview.html").read_text())["views"]
    blocks = [block for view in views.values() for card in view["cards"] for block in card["blocks"]]
    return {block["name"]: block for block in blocks if block["is"] == "Chart"}


def test_no_reviewer_is_named(ledger):
    # The first run leads only thanks to one reviewer.
    for run, typical in (("a", (9, 1, 1)), ("b", (2, 2, 2))):
        made = [
            {"clip": clip, "reviewer": f"secret-{at}", "score": score + clip / 16}
            for clip in range(12)
            for at, score in enumerate(typical)
        ]
        ledger.record(made, name=run, levels="clip,reviewer")
        ledger.report(run, unit="clip", name=f"mean/{run}")
    ledger.compare("mean/a", "mean/b", same_items=True, name="gain")
    ledger.agreement("a", name="alpha")
    ledger.release("paper", "mean/*", "gain", "alpha")
    assert "ro-crate-preview.html" in export(ledger, "full")
    assert export(ledger, "summaries", summaries_only=True) == []
    assert "secret" not in ledger.export("html", "paper", no_units=True).text


def test_no_figure_gives_the_outermost_rows_away(ledger):
    drawn = np.random.default_rng(0).random((2, 40))
    drawn[0, 0] = 50
    for run, own in zip("ab", drawn.tolist(), strict=True):
        ledger.record([{"clip": at, "score": it} for at, it in enumerate(own)], name=run, levels="clip")
    ledger.report("a", name="mean")
    ledger.agreement("a", against="b", same_items=True, name="rho")
    ledger.release("paper", "mean", "rho")
    export(ledger, "full")
    export(ledger, "summaries", summaries_only=True)
    shown, withheld = charts("full"), charts("summaries")
    assert shown.keys() - withheld.keys() == {"units"}
    for axis in "xy":
        assert shown["bland-altman"][axis]["high"] > 25 > withheld["bland-altman"][axis]["high"]
    assert withheld["bland-altman"]["marks"][1]["ys"][0] == pytest.approx(np.mean(drawn[0] - drawn[1]))


@pytest.mark.parametrize("form", ["html", "crate"])
def test_a_public_finding_names_no_path_and_no_record_from_outside(ledger, form):
    declare(ledger)
    record(ledger, "v2", scores(0.7), checkpoint="gen@2")
    report(ledger, "v2")
    ledger.release("paper", "table/v2")
    admitted = {
        "dataset": {"secret-dev": roster("dev", clips(SUBJECTS[:1]))},
        "checkpoint": {"gen@2": pinned("gen2", selected_on=["secret-dev"])},
    }
    ledger.add(admitted, supersede=True)
    ledger.amend("number:table/v2", waive="superseded", reason="See /home/secret/notes.txt")
    assert ledger.export("html", "paper").text.count("secret") > 1
    if form == "crate":
        assert export(ledger, "bundle") == []
        page = Path("bundle", "ro-crate-preview.html").read_text()
    else:
        page = ledger.export("html", "paper", public=True).text
    assert "secret" not in page and "leakage" in page and "Waived: See [local path]" in page


def test_the_preview_suggests_only_commands_that_work_in_its_bundle(bundle, summaries, evl, monkeypatch):
    for folder, command in ((bundle, "explain"), (summaries, "verify")):
        found = re.findall(r'"command":"evl ([^"]*)"', (folder / PREVIEW).read_text())
        suggested = {line.split()[0]: line.split() for line in found}
        assert command in suggested
        monkeypatch.chdir(folder)
        monkeypatch.setenv("EVL_LEDGER", str(folder))
        assert {evl(*words).exit_code for words in suggested.values()} == {0}
