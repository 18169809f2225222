"""The oracle is a second ledger, in which the person was never recorded."""

import errno
import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from erasing import KEY, PEOPLE, WITHDRAWAL, contents, declare, holding, record, rows, stored, vectors
from evalledger import ErasedError, InputError, Ledger, StorageError
from evalledger.store import Store
from evalledger.trust.erasure import erase, leftovers

OTHERS = PEOPLE[:-1]


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(leftovers, "SETTLING_SECONDS", 0.0)


@pytest.fixture
def _no_derived_files(monkeypatch):
    """They hold no cell, and building ledger.duckdb after each of a hundred faults would take a minute."""
    monkeypatch.setattr(erase, "tidy", lambda store: None)


def study(ledger, people=PEOPLE):
    declare(ledger, people)
    cited = {"dataset": "faces", "people": people}
    record(ledger, "v1", 0.3, **cited)
    record(ledger, "v1", 0.0, **cited, supersede=True)
    record(ledger, "wrong", 0.2, **cited)
    ledger.retract("wrong", reason="Wrong weights")
    for seed in (1, 2):
        record(ledger, f"seed{seed}", seed / 7, **cited, settings={"seed": seed})
    ledger.record(pool="seed1,seed2", as_level="seed", name="pooled")
    record(ledger, "embedded", features=vectors(people), **cited)
    record(ledger, "without", people=OTHERS, dataset="faces")
    record(ledger, "apart", 0.4, people=OTHERS)
    ledger.report("apart", "v1", unit="subject", name="t/{run}")


def standing(ledger):
    kinds = ("run", "dataset")
    listed = (
        record for record in ledger.list(all=True).records if record.kind in kinds and not record.erased
    )
    return {(record.id, record.current, record.retracted) for record in listed}


def places(erased, kind):
    return " ".join(place.message for place in erased.unreached if place.kind == kind)


def test_the_ledger_is_as_if_the_person_had_never_been_recorded(ledger):
    study(ledger)
    study(never := Ledger.init("never"), OTHERS)
    before = {name: ledger.show(name).result for name in ("t/apart", "t/v1")}
    assert len(holding(ledger.path)) == 8
    erased = ledger.erase(**WITHDRAWAL, yes=True)
    assert holding(ledger.path) == []
    assert standing(ledger) == standing(never)
    assert (erased.rows, [number.name for number in erased.numbers]) == (16, ["t/v1"])
    assert {name: ledger.show(name).result for name in before} == before
    assert ledger.show("faces").record["role"] == "final"
    verdict = ledger.verify()
    assert (verdict.findings, verdict.checked["numbers"]) == ((), 1)


def test_a_number_on_erased_rows_is_marked_and_fails_the_audit(ledger, evl):
    study(ledger)
    ledger.release("paper", "t/*")
    ledger.erase(**WITHDRAWAL, yes=True)
    errors = [(found.code, found.numbers) for found in ledger.audit().findings if found.severity == "error"]
    assert errors == [("erased", ("t/v1",))]
    assert (ledger.show("t/v1").erasure, ledger.show("t/apart").erasure) == ("Consent withdrawn", None)
    assert "t/v1 (erased)" in evl("list", "numbers").stdout
    for command in (["explain", "t/v1"], ["export", "crate", "paper", "-o", "b.zip"]):
        assert "evl refresh" in evl(*command, status=2).stderr
    assert not Path("b.zip").exists()


def test_an_erased_release_is_compared_by_its_values_and_passes_no_gate(ledger, evl):
    record(ledger, "v1", people=[KEY, "ada", "bo"])
    ledger.report("v1", unit="subject", name="mean")
    ledger.release("old", "mean")
    ledger.erase(where="subject = 'ada'", reason="Withdrawn", yes=True)
    ledger.refresh()
    ledger.release("new", "mean")
    [row] = ledger.compare("old", "new").rows
    assert ([row.a, row.b], row.comparison.paired) == (pytest.approx([0.215, 0.315]), None)
    assert "were erased" in row.comparison.verdict
    assert not ledger.compare("old", "new", fail_on="regression", margin=0.5).gate.passed


def test_a_reviewer_is_in_no_stored_result_and_still_makes_a_ranking_fragile(ledger):
    for name, theirs in (("a", 0.0), ("b", 1.0)):
        scores = {"ada": 0.6 - theirs / 10, "bo": 0.61 - theirs / 10, KEY: theirs}
        table = [{"item": item, "reviewer": who, "score": scores[who]} for item in range(4) for who in scores]
        ledger.record(table, name=name, levels="item,reviewer", checkpoint=name)
    ledger.report(unit="item", name="t/{run}")
    ledger.compare("t/a", "t/b", name="gain")
    ledger.agreement("a", name="alpha")
    assert any(f"without reviewer={KEY}" in finding.message for finding in ledger.audit().findings)
    ledger.erase(where=f"reviewer = '{KEY}'", reason="Withdrawn", yes=True)
    assert holding(ledger.path) == []


def test_without_yes_nothing_changes(ledger, evl):
    study(ledger)
    before = contents(ledger.path)
    shown = evl("erase", "--where", WITHDRAWAL["where"], "--reason", "Withdrawn").stdout
    assert "Would erase 16 rows and 2 roster items" in shown
    assert contents(ledger.path) == before


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("subject = 'Zelda'", "No row matches"),
        ("subjcet = 'zelda'", "Did you mean 'subject'"),
        ("subject = 'zelda' OR subjcet = 'bo'", "Did you mean 'subject'"),
        ("subject = 'zelda' OR true", "names no column"),
        ("subject = 3", "single quotes"),
        ("score > '0.3'", "without quotes"),
        ("subject", "not true or false"),
    ],
)
def test_a_slip_erases_nothing_and_says_so(ledger, where, message):
    record(ledger, "v1")
    before = contents(ledger.path)
    with pytest.raises(InputError, match=message):
        ledger.erase(where=where, reason="Withdrawn", yes=True)
    assert contents(ledger.path) == before


def test_one_mistyped_key_of_several_is_named(ledger, caplog):
    record(ledger, "v1")
    assert ledger.erase(where="subject IN ('zelda', 'adda')", reason="Withdrawn").rows == 2
    assert "No selected row has 'adda'" in caplog.text


def test_the_reason_is_stored_without_the_key(ledger):
    record(ledger, "v1")
    erased = ledger.erase(where="subject LIKE 'zel%'", reason="Zelda withdrew", yes=True)
    assert ledger.show(erased.records[0].id).erasure == "[erased] withdrew"


def pairs(ledger, **options):
    table = [
        {"pair": at, "a": a, "b": b, "score": 0.5}
        for at, (a, b) in enumerate(itertools.combinations(["ada", KEY, "bo"], 2))
    ]
    ledger.record(table, name="pairs", levels="pair", **options)


def test_the_key_in_another_column_is_listed_and_goes_only_when_asked_for(ledger):
    record(ledger, "v1")
    pairs(ledger)
    erased = ledger.erase(**WITHDRAWAL, yes=True)
    assert all(f"column '{side}', in pairs" in places(erased, "rows") for side in "ab")
    assert ledger.show("pairs").table.rows == 3
    ledger.erase(where=f"subject = '{KEY}' OR a = '{KEY}' OR b = '{KEY}'", reason="Withdrawn", yes=True)
    assert ledger.sql("SELECT a, b FROM run.pairs").to_pylist() == [{"a": "ada", "b": "bo"}]
    assert holding(ledger.path) == []


def test_a_roster_finds_the_rows_of_a_run_that_never_names_the_person(ledger):
    Path("pairs.csv").write_text(f"pair,a,b\n0,ada,{KEY}\n1,ada,bo\n2,{KEY},bo\n")
    ledger.add(
        {"dataset": {"lfw": {"items": "pairs.csv", "keys": ["pair"], "entities": {"person": ["a", "b"]}}}}
    )
    ledger.record([{"pair": at, "score": at / 4} for at in range(3)], name="r", levels="pair", dataset="lfw")
    ledger.erase(where=f"person = '{KEY}'", reason="Withdrawn", yes=True)
    number = ledger.report("r").numbers[0]
    assert (number.value, number.coverage.share, holding(ledger.path)) == (0.25, 1, [])


def test_a_column_that_a_run_lacks_or_leaves_empty_selects_none_of_its_rows(ledger):
    record(ledger, "v1")
    table = [
        {"item": 1, "who": None, "score": 1},
        {"item": 2, "who": "bo", "score": 0},
        {"item": 3, "who": KEY, "score": 0},
    ]
    ledger.record(table, name="other", levels="item")
    assert ledger.erase(where="who IS NULL", reason="No consent").rows == 1
    assert ledger.erase(where="CASE WHEN who = 'bo' THEN false ELSE true END", reason="No consent").rows == 1


def test_the_other_cells_keep_their_type_and_spelling(ledger):
    table = [
        {"item": key, "code": code, "score": 1} for key, code in [("10", "1.10"), ("9", "1.1"), (KEY, "x")]
    ]
    ledger.record(table, name="r", levels="item")
    ledger.erase(where=f"item = '{KEY}'", reason="Withdrawn", yes=True)
    assert ledger.sql("SELECT item, code FROM run.r").to_pylist() == [
        {"item": "9", "code": "1.1"},
        {"item": "10", "code": "1.10"},
    ]
    assert ledger.verify().findings == ()


def test_a_numeric_key_is_found_as_a_level_and_as_an_attribute(ledger):
    table = [{"item": item, "worker": 4711 + item, "score": 1} for item in range(3)]
    ledger.record(table, name="attribute", levels="item")
    ledger.record(table, name="level", levels="worker")
    assert [run.rows for run in ledger.erase(where="worker = '4712'", reason="Withdrawn").records] == [1, 1]


def test_vectors_go_with_their_rows_unless_a_run_holds_them_under_other_keys(ledger):
    first = [KEY, *OTHERS]
    record(ledger, "named", people=first, features=vectors(first))
    ledger.record(from_run="named", name="coded", derive={"subject": "upper(subject)"})
    assert "pseudonyms: coded" in places(ledger.erase(**WITHDRAWAL, yes=True), "rows")
    assert ledger.verify().findings == ()
    ledger.erase(where="subject = 'ZELDA'", reason="Withdrawn", yes=True)
    [left] = [
        table
        for path in (ledger.path / "evidence").iterdir()
        if "vector" in (table := pq.read_table(path)).schema.names
    ]
    assert left["vector"].to_pylist() == [vector.tobytes() for vector in vectors(OTHERS)]
    assert left["position"].to_pylist() == list(range(2, 12))


def test_a_run_and_a_roster_of_that_person_alone(ledger):
    declare(ledger, [KEY])
    record(ledger, "alone", people=[KEY], dataset="faces")
    record(ledger, "v1")
    erased = ledger.erase(**WITHDRAWAL, yes=True)
    assert [run.successor for run in erased.records if run.name == "alone"] == [None]
    assert [number.run for number in ledger.report().numbers] == ["v1"]
    assert ledger.sql("SELECT count(*) AS n FROM observations").to_pylist() == [{"n": 10}]
    assert (holding(ledger.path), ledger.verify().findings) == ([], ())


def test_what_cannot_be_reached_is_listed(ledger):
    Path("scores.csv").write_text(f"subject,score\nada,1\nbo,0\n{KEY},1\n")
    ledger.record("scores.csv", levels="subject")
    ledger.report("scores", by="subject", name="by/{subject}")
    ledger.release("paper", "by/*")
    erased = ledger.erase(**WITHDRAWAL, yes=True)
    assert f"the number 'by/{KEY}'" in places(erased, "journal")
    assert "by/ada" not in places(erased, "journal")
    assert "scores.csv" in places(erased, "source")
    assert "paper" in places(erased, "bundle")


def test_the_same_rows_cannot_be_recorded_again(ledger):
    study(ledger)
    ledger.erase(**WITHDRAWAL, yes=True)
    with pytest.raises(ErasedError, match="Consent withdrawn"):
        record(ledger, "again")
    with pytest.raises(ErasedError, match="Consent withdrawn"):
        declare(ledger)
    assert holding(ledger.path) == []
    assert not record(ledger, "v1", people=OTHERS, dataset="faces").runs[0].new


def test_verify_tells_erasure_from_damage_and_an_earlier_seal_holds(ledger):
    record(ledger, "v1")
    [old] = (ledger.path / "evidence").iterdir()
    data = old.read_bytes()
    ledger.seal()
    ledger.erase(**WITHDRAWAL, yes=True)
    assert ledger.verify(seal=True).findings == ()
    [new] = (ledger.path / "evidence").iterdir()
    ledger.seal()
    old.write_bytes(data)
    new.unlink()
    assert {(found.code, found.where) for found in ledger.verify().findings} == {
        ("unerased", f"evidence/{old.name}"),
        ("damaged", f"evidence/{new.name}"),
    }


def test_an_erasure_does_not_make_a_late_plan_early_or_an_early_one_late(ledger):
    declare(ledger)
    record(ledger, "early", dataset="faces", checkpoint="a")
    ledger.add({"plan": {"main": {"dataset": "faces", "unit": "subject"}}})
    record(ledger, "late", 0.1, dataset="faces", checkpoint="b")
    ledger.erase(**WITHDRAWAL, yes=True)
    ledger.report(unit="subject", name="{run}/mean")
    labels = {number.name: number.label for number in ledger.audit().numbers}
    assert labels == {"early/mean": "exploratory", "late/mean": "prespecified"}


def test_what_killed_writers_and_stopped_loops_left(ledger):
    record(other := Ledger.init("other"), "never committed", 0.5)
    [table] = (other.path / "evidence").iterdir()
    shutil.copy(table, ledger.path / "evidence")
    shutil.copy(table, ledger.path / "tmp" / f"{'a' * 32}.parquet")
    (ledger.path / "tmp" / f"{'b' * 32}.parquet").write_bytes(b"PAR1" + KEY.encode())
    with suppress(ZeroDivisionError), ledger.recording(name="live", levels="subject,clip") as run:
        for row in rows():
            run.log(row)
        raise ZeroDivisionError
    ledger.erase(**WITHDRAWAL, yes=True)
    assert holding(ledger.path) == []
    [kept] = (ledger.path / "evidence").iterdir()
    assert pq.read_table(kept)["score"].to_pylist() == [row["score"] for row in rows(0.5, OTHERS)]
    with ledger.recording(name="live", levels="subject,clip", resume=True):
        pass
    assert stored(ledger, "live") == rows(people=OTHERS)
    assert ledger.verify().ok
    other.sync("pull", ledger.path)
    assert other.verify().ok


def test_a_running_loop_is_listed_and_loses_no_other_row(ledger):
    with ledger.recording(name="live", levels="subject,clip") as run:
        for row in rows():
            run.log(row)
        assert "erase again" in places(ledger.erase(**WITHDRAWAL, yes=True), "file")
    ledger.erase(**WITHDRAWAL, yes=True)
    assert (stored(ledger, "live"), holding(ledger.path)) == (rows(people=OTHERS), [])


def test_a_writer_that_gets_in_first_is_erased_too_and_keeps_its_name(ledger, monkeypatch):
    record(ledger, "v1")
    draft_all, rivals = erase._Succession.draft_all, [("v1", 0.2), ("twin", 0.0)]

    def overtaken(succession):
        draft_all(succession)
        if rivals:
            record(Ledger(ledger.path), *rivals.pop(), supersede=True)

    monkeypatch.setattr(erase._Succession, "draft_all", overtaken)
    assert ledger.erase(**WITHDRAWAL, yes=True).rows == 6
    assert (stored(ledger, "v1"), stored(ledger, "twin")) == (rows(0.2, OTHERS), rows(0.0, OTHERS))
    assert (holding(ledger.path), ledger.verify().findings) == ([], ())


@pytest.mark.parametrize(
    "late", [{"pool": "a,b", "as_level": "seed"}, {"from_run": "a", "derive": {"x": "1"}}]
)
def test_a_writer_that_read_the_rows_before_the_erasure_is_refused(ledger, monkeypatch, late):
    record(ledger, "a")
    record(ledger, "b", 0.1)
    commit = Store.commit

    def after_an_erasure(store, command, prepare):
        if command == "record":
            Ledger(ledger.path).erase(**WITHDRAWAL, yes=True)
        return commit(store, command, prepare)

    monkeypatch.setattr(Store, "commit", after_an_erasure)
    with pytest.raises(ErasedError):
        ledger.record(name="late", **late)
    assert holding(ledger.path) == []


STEPS = [(os, "fsync"), (os, "link"), (os, "replace"), (os, "unlink"), (Path, "write_bytes")]


@pytest.mark.usefixtures("_no_derived_files")
def test_failing_or_killing_each_step_loses_no_other_row_and_a_second_run_completes_it(ledger):
    """A copy of the folder as it is before a step is what a kill there would leave."""
    declare(ledger)
    record(ledger, "v1", dataset="faces", features=vectors())
    for step in itertools.count():
        failed, killed, calls = Path(f"failed{step}"), Path(f"killed{step}"), itertools.count()
        shutil.copytree(ledger.path, failed)

        def failing(real, step=step, calls=calls, failed=failed, killed=killed):
            def call(*arguments, **options):
                if next(calls) == step:
                    shutil.copytree(failed, killed)
                    raise OSError(errno.EIO, "Input/output error")
                return real(*arguments, **options)

            return call

        with pytest.MonkeyPatch.context() as patch, suppress(StorageError):
            for owner, name in STEPS:
                patch.setattr(owner, name, failing(getattr(owner, name)))
            Ledger(failed).erase(**WITHDRAWAL, yes=True)
        if not killed.exists():
            break
        for again in map(Ledger, (failed, killed)):
            assert again.show("v1").table.rows in (10, 12)
            assert {found.code for found in again.verify().findings} <= {"unerased", "unlisted"}
            again.erase(**WITHDRAWAL, yes=True)
            assert (stored(again, "v1"), holding(again.path)) == (rows(people=OTHERS), [])
            assert again.verify().ok
    assert step > 15


def test_equal_rows_that_another_roster_gives_to_other_people_stay(ledger):
    for name, first in (("ours", KEY), ("theirs", "ada")):
        Path(f"{name}.csv").write_text(f"clip,subject\n1,{first}\n2,bo\n")
        ledger.add({"dataset": {name: {"items": f"{name}.csv", "keys": ["clip"]}}})
    scores = [{"clip": 1, "score": 1.0}, {"clip": 2, "score": 0.0}]
    ledger.record(scores, name="a", levels="clip")
    ledger.record(from_run="a", dataset="ours")
    ledger.record(scores, name="b", levels="clip", dataset="theirs")
    erased = ledger.erase(**WITHDRAWAL, yes=True)
    assert [(record.name, record.rows) for record in erased.records] == [("ours", 1), ("a", 1), ("a", 1)]
    assert [number.value for number in ledger.report("a", "b").numbers] == [0.0, 0.5]
    assert "under other keys, such as pseudonyms: b." in places(erased, "rows")
    assert ledger.verify().findings == ()


def test_each_side_of_an_or_applies_alone_under_a_further_condition(ledger):
    pairs = [(KEY, None, "x"), ("bo", KEY, "x"), (KEY, "bo", "y"), ("bo", "cy", "x")]
    table = [
        {"a": a, "b": b, "site": site, "pair": at, "score": 1.0} for at, (a, b, site) in enumerate(pairs)
    ]
    ledger.record(table, name="pairs", levels="pair")
    ledger.record([{"a": who, "site": "x", "score": 1.0} for who in (KEY, "bo")], name="singles", levels="a")
    ledger.erase(where=[f"a = '{KEY}' OR b = '{KEY}'", "site = 'x'"], reason="Withdrawn", yes=True)
    assert ledger.sql("SELECT pair FROM run.pairs")["pair"].to_pylist() == ["2", "3"]
    assert ledger.sql("SELECT a FROM run.singles")["a"].to_pylist() == ["bo"]


def test_items_that_would_count_as_missing_are_listed(ledger):
    Path("clips.csv").write_text("clip\n1\n2\n")
    ledger.add({"dataset": {"clips": {"items": "clips.csv", "keys": ["clip"]}}})
    scores = [{"clip": 1, "subject": "bo", "score": 1.0}, {"clip": 2, "subject": KEY, "score": 1.0}]
    ledger.record(scores, name="r", levels="clip", dataset="clips")
    assert """count as missing in r: "clip" = '2'.""" in places(ledger.erase(**WITHDRAWAL), "rows")
    erased = ledger.erase(where=f"subject = '{KEY}' OR clip = '2'", reason="Withdrawn", yes=True)
    assert "missing" not in places(erased, "rows")
    assert ledger.report("r", missing="0").numbers[0].value == 1


def test_no_new_release_takes_an_erased_number(ledger):
    record(ledger, "r")
    ledger.report("r", unit="subject", name="mean")
    ledger.erase(**WITHDRAWAL, yes=True)
    with pytest.raises(ErasedError, match="evl refresh"):
        ledger.release("v1", "mean")
