"""The oracle is the same file, recorded as it should have been."""

from pathlib import Path

import pytest

from erasing import KEY, declare, holding, record, rows, vectors
from evalledger import InputError, Ledger, NameConflictError


def fields(ledger, run):
    return {name: value for name, value in ledger.show(run).record.items() if name not in ("id", "corrects")}


def test_a_correction_keeps_all_but_what_is_given_and_cites_the_run(ledger, evl):
    table = [row | {"verdict": "same", "pose": "007"} for row in rows()]
    table[0] |= {"score": None, "missing": "measurement:no_face"}
    table[-1]["subject"] = "mean"
    options = {
        "name": "v1",
        "levels": "subject,clip",
        "item": "subject",
        "labels": "verdict",
        "evaluator": "e",
        "keep": {"subject": "mean"},
        "features": vectors(),
    }
    old = ledger.record(table, checkpoint="gen@1", settings={"seed": 1, "steps": 9, "typo": 1}, **options)
    (right := Ledger.init("right")).record(
        table, checkpoint="gen@2", settings={"seed": 2, "steps": 9}, **options
    )
    for target in (ledger, right):
        target.amend("v1", direction={"score": "lower"})
    command = ["record", "--from", "v1", "--checkpoint", "gen@2", "--set", "seed=2", "--set", "typo=null"]
    evl(*command)
    assert fields(ledger, "v1") == fields(right, "v1")
    assert old.id in evl("show", "v1").stdout
    assert "Already recorded" in evl(*command).stdout
    ledger.report("v1", unit="subject", missing="exclude", name="mean")
    assert f"corrects {old.id[:20]}" in evl("explain", "mean").stdout


def test_pseudonyms_and_a_dropped_column_stay_out_of_the_journal_and_the_bundle(ledger):
    ledger.record(
        [row | {"email": f"{row['subject']}@example.org"} for row in rows()],
        name="raw",
        levels="subject,clip",
    )
    shaping = {
        "select": "SELECT * EXCLUDE (email) FROM source",
        "derive": {"subject": f"replace(subject, '{KEY}', 'p6')"},
    }
    ledger.record(from_run="raw", name="coded", **shaping)
    ledger.retract("raw", reason="It names people")
    assert holding(ledger.path / "journal") == []
    [number] = ledger.report(unit="subject", name="mean").numbers
    assert (number.run, number.value) == ("coded", pytest.approx(0.265))
    ledger.release("paper", "mean")
    ledger.export("crate", "paper", output="bundle")
    assert holding("bundle") == holding("bundle", "example.org") == []
    assert Ledger("bundle").verify().ok
    assert "retracted" not in {found.code for found in Ledger("bundle").audit().findings}


def test_a_glob_corrects_many_runs_in_one_commit_and_passes_over_retracted_ones(ledger):
    declare(ledger)
    for seed in range(3):
        record(ledger, f"seed{seed}", seed / 10, settings={"seed": seed})
    ledger.retract("seed0", reason="It crashed")
    commits = len(ledger.list("commits").commits)
    assert [run.name for run in ledger.record(from_run="seed*", dataset="faces").runs] == ["seed1", "seed2"]
    assert len(ledger.list("commits").commits) == commits + 1
    assert ledger.record(pool="seed*", as_level="seed", name="pooled").rows == 24
    assert ledger.record(from_run="seed0", name="saved").rows == 12
    assert ledger.record(from_run="pooled", name="renamed").digest == ledger.show("pooled").table.digest


def test_a_correction_takes_no_other_runs_name(ledger):
    record(ledger, "a")
    record(ledger, "b", 0.1)
    with pytest.raises(NameConflictError):
        ledger.record(from_run="a", name="b")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("a.csv", {}, "no file"),
        (None, {"delimiter": ";"}, "--delimiter"),
        (None, {"metrics": "scroe"}, "Did you mean 'score'"),
        (None, {"derive": {"subject": "'anon'"}}, "repeats"),
        (None, {"select": "SELECT subject, clip FROM source"}, "names no column"),
    ],
)
def test_bad_corrections_are_refused(ledger, source, options, message):
    Path("a.csv").write_text("subject,score\nada,1\n")
    run = record(ledger, "a")
    with pytest.raises(InputError, match=message):
        ledger.record(source, from_run="a", **options)
    assert ledger.show("a").record["id"] == run.id
