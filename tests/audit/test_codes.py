"""One planted fault gives one finding, on the line that cites the second checkpoint."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from audited import MEAN, SUBJECTS, clips, found, pinned, record, report, rewrite, roster, scores, write_paper
from evalledger.engine.summary import summarise
from evalledger_schemas.audits import UNWAIVABLE, WAIVABLE

ROOT = Path(__file__).parents[2]
FIRST, SECOND = "paper.md:3", "paper.md:4"


def second(ledger, rows=None, **changes):
    record(ledger, "v2", rows or scores(0.7), **changes)
    return report(ledger, "v2")


def another(ledger, kind, declaration, **options):
    ledger.add({kind: {"other": declaration}})
    return second(ledger, **{kind: "other"}, **options)


def losing(count, reason):
    return [
        row | {"score": None, "missing": reason} if at % 5 < count else row
        for at, row in enumerate(scores(0.7))
    ]


def damaged(ledger):
    before = set((ledger.path / "evidence").iterdir())
    second(ledger)
    [path] = set((ledger.path / "evidence").iterdir()) - before
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(b"PAR1", b"PAR2", 1))


def not_reproduced(ledger):
    value = second(ledger).value
    rewrite(ledger, repr(value), repr(value + 1e-9))


def erased(ledger):
    second(ledger, [row | {"take": "spoilt" if row["frame"] == 4 else "good"} for row in scores(0.7)])
    ledger.erase(where="take = 'spoilt'", reason="A bystander is in the frame", yes=True)


def retracted(ledger):
    second(ledger)
    ledger.retract("gen@2", reason="Wrong weights")


def leakage(ledger):
    ledger.add({"dataset": {"dev": roster("dev", [("s03", 7), ("d1", 1)], role="validation")}})
    another(ledger, "checkpoint", pinned("other", selected_on=["dev"]))


def plan_deviation(ledger):
    ledger.add({"plan": {"main": {"dataset": "faces", "unit": "clip"}}})
    second(ledger)


def superseded(ledger):
    second(ledger)
    record(ledger, "v2", scores(0.8), supersede=True)


def unpinned(ledger):
    second(ledger, checkpoint="undeclared")


def changed_file(ledger):
    Path("weights.bin").write_text("before")
    another(ledger, "checkpoint", {"files": ["weights.bin"]})
    Path("weights.bin").write_text("after")


def unverified_claim(ledger):
    from evalledger_schemas.records import Claim, ClaimCheck

    second(ledger)
    claim = Claim(name="headline", metric="score", published=0.9, run=ledger.show("run:v2").record["id"])
    check = ClaimCheck(status="differs", recomputed=0.72)
    ledger._store.commit("import", lambda draft: draft.set_check(draft.add(claim), check))


def shared_representation(ledger):
    another(ledger, "checkpoint", pinned("other", representations=["ArcFace"]))


def not_held_out(ledger):
    second(ledger)
    ledger.amend("faces", role="validation")


def reused_final_set(ledger):
    second(ledger)
    for step in range(4):
        record(ledger, f"try{step}", scores(0.5), checkpoint=f"try@{step}")


def low_coverage(ledger):
    record(
        ledger, "v2", [row | {"score": row["score"] and row["score"] + 0.25} for row in losing(1, "no-face")]
    )
    report(ledger, "v2")


def unexplained_missing(ledger):
    second(ledger, [scores(0.7)[0] | {"score": None}, *scores(0.7)[1:]])


def few_clusters(ledger):
    record(ledger, "v2", [row | {"site": SUBJECTS.index(row["subject"]) % 3} for row in scores(0.7)])
    report(ledger, "v2", cluster="site")


def mixed_evaluators(ledger):
    another(ledger, "evaluator", pinned("other"))


def unequal_populations(ledger):
    others = [*SUBJECTS[1:], "s99"]
    another(ledger, "dataset", roster("other", clips(others), role="final"), rows=scores(0.7, others))


def unequal_budget(ledger):
    another(ledger, "references", pinned("other", budget={"views": 1}))


def fragile_ranking(ledger):
    rows = scores(0.62)
    second(
        ledger,
        [row | {"score": None, "missing": "no-face"} if at % 15 == 0 else row for at, row in enumerate(rows)],
    )


def outdated_interval(ledger):
    record(ledger, "v2", scores(0.7))
    with mock.patch("evalledger.statistics.report.summarise", partial(summarise, revision=1)):
        report(ledger, "v2", reduce="max")


PLANTED = [
    damaged, erased, not_reproduced, retracted, leakage, plan_deviation, superseded, unpinned, changed_file,
    unverified_claim, shared_representation, not_held_out, reused_final_set, low_coverage, unexplained_missing,
    few_clusters, outdated_interval, mixed_evaluators, unequal_populations, unequal_budget, fragile_ranking,
]  # fmt: skip


def code_of(plant):
    return plant.__name__.replace("_", "-")


@pytest.mark.parametrize("plant", PLANTED)
def test_a_planted_fault_gives_its_finding_alone(study, plant):
    plant(study)
    paper, code = write_paper(study, "table/v1", "table/v2"), code_of(plant)
    audit = study.audit(paper)
    assert found(audit) == [(code, FIRST if plant in (not_held_out, reused_final_set) else SECOND)]
    assert audit.ok == (WAIVABLE.get(code) == "warning")
    assert not study.audit(paper, strict=True).ok
    assert [finding.code for finding in study.audit().findings] == [code]
    if code in WAIVABLE:
        study.amend(audit.findings[0].record, waive=code, reason="Stated in the paper")
        waived = study.audit(paper, strict=True)
        assert waived.ok
        assert [(it.code, it.severity, it.waiver) for it in waived.findings] == [
            (code, "waived", "Stated in the paper")
        ]


def test_without_a_fault_there_is_no_finding(study):
    second(study)
    assert found(study.audit(write_paper(study, "table/v1", "table/v2"))) == found(study.audit()) == []


def test_a_grid_with_every_checkpoint_under_every_evaluator_is_fair(study):
    second(study)
    study.add({"evaluator": {"arcface@2": pinned("arcface2")}})
    for run, checkpoint, typical in (("w1", "gen@1", 0.4), ("w2", "gen@2", 0.5)):
        record(study, run, scores(typical), checkpoint=checkpoint, evaluator="arcface@2")
        report(study, run)
        assert [it.code for it in study.audit().findings] == ["mixed-evaluators"] * (run == "w1")


def test_a_renamed_evaluator_is_the_same_one(study):
    another(study, "evaluator", pinned("arcface1", representations=["arcface"]))
    assert found(study.audit()) == []


def test_the_sides_of_a_difference_are_compared(study):
    unequal_budget(study)
    study.compare("table/v1", "table/v2", name="gain")
    assert found(study.audit(write_paper(study, "gain"))) == [("unequal-budget", FIRST)]


def test_without_a_roster_equal_counts_of_other_items_are_unequal(ledger):
    for run, subjects in (("a", SUBJECTS), ("b", [*SUBJECTS[1:], "s99"])):
        record(ledger, run, scores(0.5, subjects), checkpoint=run)
    ledger.report("*", name="table/{run}", **MEAN)
    assert ("unequal-populations", "number:table/b") in found(ledger.audit())


def test_an_error_is_at_every_line_and_a_warning_at_the_first(study):
    second(study)
    paper = write_paper(study, "table/v1", "table/v2")
    study.amend("faces", role="diagnostic")
    study.retract("arcface@1", reason="It read frames as BGR")
    assert found(study.audit(paper)) == [("retracted", FIRST), ("retracted", SECOND), ("not-held-out", FIRST)]
    assert found(study.audit()) == [("retracted", "evaluator:arcface@1"), ("not-held-out", "dataset:faces")]


def test_a_roster_may_be_reordered_or_absent_but_not_edited(study):
    header, *rows = Path("faces.csv").read_text().splitlines()
    Path("faces.csv").write_text("\n".join([header, *reversed(rows)]))
    Path("train.csv").unlink()
    assert found(study.audit()) == []
    Path("faces.csv").write_text("\n".join([header, *rows[1:]]))
    assert found(study.audit()) == [("changed-file", "dataset:faces")]


def test_distances_from_samples_of_different_sizes(study):
    study.add({"dataset": {"open": pinned("open", role="final")}})
    record(study, "real", scores(0.5), dataset="open")
    record(study, "a", scores(0.6), dataset="open", checkpoint="gen@1")
    for rows, expected in ((scores(0.7), []), (scores(0.7, SUBJECTS[:6]), [("unequal-sample-size", SECOND)])):
        record(study, "b", rows, dataset="open", supersede=True)
        study.distance("a", "b", reference="real", name="fd/{run}", supersede=True)
        assert found(study.audit(write_paper(study, "fd/a", "fd/b"))) == expected


def test_a_damaged_journal_is_a_finding(study, evl):
    (study.path / "journal" / "00000002.json").unlink()
    assert [it["code"] for it in evl("audit", "--json", status=1).json["findings"]] == ["damaged"]


def test_the_manual_has_every_code():
    documented = re.findall(
        r"^\| `([a-z-]+)` \| (error|warning) \|", (ROOT / "docs/audit.md").read_text(), re.M
    )
    assert {code for code, _ in documented} == {*WAIVABLE, *UNWAIVABLE}
    assert WAIVABLE.items() <= set(documented)


def test_the_example_passes_until_two_cells_are_swapped(tmp_path, evl):
    shutil.copytree(
        ROOT / "examples/paper", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".evl")
    )
    subprocess.run([sys.executable, "build.py"], check=True)
    for subject in (["paper.tex", "paper.md"], ["--release", "submitted"], []):
        audit = evl("audit", *subject, "--strict", "--json").json
        assert (audit["findings"], len(audit["numbers"])) == ([], 5)
    assert "No finding" in evl("audit", "paper.tex").stdout
    paper = Path("paper.tex")
    paper.write_text(paper.read_text().replace("71.6", "@@").replace("75.0", "71.6").replace("@@", "75.0"))
    findings = evl("audit", "paper.tex", "--json", status=1).json["findings"]
    assert [(it["code"], it["where"]) for it in findings] == [
        ("mismatch", "paper.tex:9"),
        ("mismatch", "paper.tex:10"),
    ]
