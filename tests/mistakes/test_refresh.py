"""The oracle is the commands that first made the numbers, typed again over the right runs."""

import re
from functools import partial
from unittest import mock

import numpy as np
import pytest

import audited
from erasing import KEY, PEOPLE, WITHDRAWAL, contents, record, vectors
from evalledger import InputError, Ledger
from evalledger.engine.summary import summarise
from evalledger.store import Store


def ids(ledger):
    return {record.name: record.id for kind in ("numbers", "tables") for record in ledger.list(kind).records}


def commits(ledger):
    return len(ledger.list("commits").commits)


def scored(ledger, evaluator, suffix, models, bias=0.0):
    for model in models:
        draw = np.random.default_rng([model, int(bias * 100)]).random
        rows = [
            {"subject": subject, "clip": clip, "pose": f"p{clip}"}
            | {metric: model * (0.1 - bias) + draw() / 50 for metric in ("accuracy", "f1", "recall")}
            for subject, clip in audited.clips(audited.SUBJECTS)
        ]
        cited = {"checkpoint": f"m{model}", "dataset": "faces", "evaluator": evaluator}
        ledger.record(rows, name=f"m{model}{suffix}", levels="subject,clip", metrics="all", **cited)


def declared(ledger, models):
    ledger.add(
        {
            "dataset": {"faces": audited.roster("faces", audited.clips(audited.SUBJECTS), role="final")},
            "checkpoint": {f"m{model}": audited.pinned(f"m{model}") for model in models},
            "evaluator": {name: audited.pinned(name) for name in ("judge@1", "judge@2")},
        }
    )


def analyse(ledger, suffix, models):
    for model in models:
        run = f"m{model}{suffix}"
        ledger.report(run, unit="subject", name=f"all/m{model}/{{metric}}")
        ledger.report(run, unit="subject", by="pose", name=f"{{pose}}/m{model}/{{metric}}")
    for model in models[1:]:
        ledger.compare("all/m0/f1", f"all/m{model}/f1", name=f"gain/m{model}")
    ledger.derive("ratio", "y / x", x="all/m1/f1", y="all/m2/f1")


def test_a_hundred_numbers_go_from_a_faulty_evaluator_to_a_clean_audit(ledger, evl):
    models = range(10)
    declared(ledger, models)
    scored(ledger, "judge@1", "", models, bias=0.2)
    analyse(ledger, "", models)
    ledger.release("paper", "all/*")
    ledger.amend("faces", waive="reused-final-set", reason="Nothing was chosen on it")
    released = ledger.show("paper").record
    ledger.retract("judge@1", reason="It read frames as BGR")
    assert not ledger.audit().ok
    scored(ledger, "judge@2", "-fixed", models)
    before, files = commits(ledger), contents(ledger.path / "journal")
    shown = evl("refresh", "--replace", "judge@1=judge@2", "--dry-run").stdout
    assert contents(ledger.path / "journal") == files
    assert all(text in shown for text in ("Would refresh 100 numbers", "gain/m1: lower -> higher", "frozen"))
    assert len(ledger.refresh(replace={"judge@1": "judge@2"}).numbers) == 100
    assert commits(ledger) == before + 1
    assert ledger.audit(strict=True).ok
    assert ledger.verify().findings == ()
    assert ledger.show("paper").record == released
    declared(typed := Ledger.init("typed"), models)
    scored(typed, "judge@2", "-fixed", models)
    analyse(typed, "-fixed", models)
    assert {name: ledger.show(name).result for name in ids(ledger)} == {
        name: typed.show(name).result for name in ids(typed)
    }
    assert (ledger.refresh().numbers, commits(ledger)) == ((), before + 1)


def test_runs_still_to_record_are_listed_and_no_difference_mixes_evaluators(ledger, evl):
    declared(ledger, range(3))
    scored(ledger, "judge@1", "", range(3), bias=0.2)
    analyse(ledger, "", range(3))
    scored(ledger, "judge@2", "-fixed", [0])
    done = evl("refresh", "--replace", "judge@1=judge@2", "--json", status=1).json
    assert {number["name"].split("/")[1] for number in done["numbers"]} == {"m0"}
    assert sorted(run["command"] for run in done["to_record"]) == [
        f"evl record FILE --name {name} --supersede --levels subject,clip --metrics accuracy,f1,recall "
        f"--checkpoint {name} --dataset faces --evaluator judge@2"
        for name in ("m1", "m2")
    ]
    ledger.record(from_run="m1", evaluator="judge@2")
    causes = {record.name: record.cause for record in ledger.refresh().left}
    assert "now have different ones" in causes["gain/m1"]
    assert set(causes) == {"gain/m1", "ratio"}


def test_runs_of_one_design_are_told_apart_by_name_or_not_at_all(ledger):
    for name, shift in (("a", 0.0), ("b", 0.1)):
        record(ledger, f"old/{name}", shift, evaluator="old")
    ledger.report(unit="subject", name="{run}/mean")
    record(ledger, "first", 0.2, evaluator="new")
    done = ledger.refresh(replace="old=new")
    assert (done.numbers, len(done.left)) == ((), 2)
    record(ledger, "new/b", 0.3, evaluator="new")
    assert [number.new.run for number in ledger.refresh(replace="old=new", dry_run=True).numbers] == ["new/b"]
    assert [number.new.run for number in ledger.refresh(replace=["old=new", "old/a=first"]).numbers] == [
        "first",
        "new/b",
    ]


@pytest.mark.parametrize("how", ["supersede", "replace"])
def test_a_rule_and_a_filter_change_under_the_options_that_varied_them(ledger, how):
    def declare(target, version, **options):
        suffix = version if how == "replace" else ""
        rule = {"unit": "subject", "reduce": "mean" if version == "1" else "min"}
        target.add(
            {"rule": {f"r{suffix}": rule}, "filter": {f"f{suffix}": {"where": f"clip = '{version}'"}}},
            **options,
        )
        return {"rule": f"r{suffix}", "filter": f"f{suffix}"}

    def report(target, cited):
        target.report("v1", name="plain", **cited)
        target.report(
            "v1", name="varied", where="subject <> 'ada'", confidence=0.9, missing="exclude", **cited
        )

    record(ledger, "v1")
    report(ledger, declare(ledger, "1"))
    declare(ledger, "2", supersede=True)
    done = ledger.refresh(replace=["r1=r2", "f1=f2"] if how == "replace" else [])
    assert [number.new.value for number in done.numbers] == pytest.approx([0.02, 0.12])
    record(typed := Ledger.init("typed"), "v1")
    report(typed, declare(typed, "2"))
    assert ids(ledger) == ids(typed)


def every_kind(ledger, people):
    for name, shift in (("a", 0.0), ("b", 0.05)):
        draw = np.random.default_rng(int(shift * 100))
        noise = draw.random((12, 3))[: 2 * len(people)]
        rows = [
            {"subject": who, "clip": clip, "score": noise[2 * at + clip - 1, 0]}
            for at, who in enumerate(people)
            for clip in (1, 2)
        ]
        ledger.record(
            rows, name=name, levels="subject,clip", checkpoint=name, features=vectors(people) + noise
        )
    votes = [
        {"subject": who, "reviewer": judge, "same": "yes" if (at + judge * (at == 1)) % 2 else "no"}
        for at, who in enumerate(people)
        for judge in range(3)
    ]
    ledger.record(votes, name="votes", levels="subject,reviewer", labels="same")
    duels = [
        {
            "subject": who,
            "duel": duel,
            "left": "x",
            "right": "y",
            "winner": "left" if (at + duel) % 3 else "right",
        }
        for at, who in enumerate(people)
        for duel in range(4)
    ]
    ledger.record(duels, name="duels", levels="subject,duel", labels="winner")
    ledger.rank("duels", pairwise="left,right,winner", name="strength/{entrant}")
    ledger.report("a", "b", unit="subject", name="mean/{run}")
    ledger.report("a", unit="subject", by="subject", name="each/{subject}")
    ledger.compare("mean/a", "mean/b", name="gain")
    ledger.derive("ratio", "y / x", x="mean/a", y="mean/b")
    ledger.derive("twice", "2 * x", x="ratio")
    ledger.agreement("votes", name="alpha")
    ledger.distance("a", reference="b", name="fid")
    ledger.table("a", "b", unit="subject", baseline="a", name="of runs")
    ledger.table("mean/*", name="of numbers")


def test_after_an_erasure_every_statistic_and_table_is_as_if_made_without_the_person(ledger):
    every_kind(ledger, PEOPLE)
    every_kind(never := Ledger.init("never"), PEOPLE[:-1])
    ledger.amend("mean/a", about={"title": "Ours"}, waive="few-clusters", reason="A pilot")
    ledger.erase(**WITHDRAWAL, yes=True)
    done = ledger.refresh()
    assert (done.left, [number.name for number in done.retracted]) == ((), [f"each/{KEY}"])
    assert {name: cited for name, cited in ids(ledger).items() if KEY not in name} == ids(never)
    assert ledger.audit().ok
    assert ledger.verify().findings == ()
    shown = ledger.show("mean/a")
    assert (shown.record["about"], shown.waivers) == ({"title": "Ours"}, {"few-clusters": "A pilot"})


def test_a_withdrawn_subject_leaves_the_next_bundle(ledger):
    record(ledger, "r")
    old = ledger.report("r", where=f"subject <> '{KEY}'", unit="subject", name="t/r").numbers[0]
    ledger.erase(**WITHDRAWAL, yes=True)
    assert ledger.refresh().numbers[0].new.value == old.value
    ledger.release("v2", "t/r")
    ledger.export("crate", "v2", output="b.zip")
    assert set(Ledger("b.zip").sql("SELECT subject FROM run.r")["subject"].to_pylist()) == set(PEOPLE[:-1])


@pytest.mark.parametrize("subjects", [[], ["m*"], ["m0", "m1"], ["m?"]])
def test_a_kept_table_moves_to_the_new_runs_and_names_its_new_winner(ledger, subjects):
    declared(ledger, range(2))
    scored(ledger, "judge@1", "", range(2), bias=0.2)
    ledger.table(*subjects, unit="subject", metric="f1", name="results")
    scored(ledger, "judge@2", "-fixed", range(2))
    [table] = ledger.refresh(replace="judge@1=judge@2").tables
    assert re.fullmatch("best in .*: m0 -> m1", *table.verdicts)
    values = [row.cells[0].value for row in ledger.table("results").rows]
    assert values == [
        number.value for number in ledger.report("*-fixed", unit="subject", metric="f1").numbers
    ]
    assert ledger.refresh().tables == ()


def test_an_interval_that_the_audit_flags_is_made_by_todays_method(ledger):
    audited.declare(ledger)
    audited.record(ledger, "v2", audited.scores(0.7))
    with mock.patch("evalledger.statistics.report.summarise", partial(summarise, revision=1)):
        old = audited.report(ledger, "v2", reduce="max")
    assert [finding.code for finding in ledger.audit().findings] == ["outdated-interval"]
    [number] = ledger.refresh().numbers
    assert (number.old, number.new.value) == (old, old.value)
    assert number.new == audited.report(ledger, "v2", reduce="max", supersede=True)
    assert ledger.audit().findings == ledger.verify().findings == ()


def test_the_best_of_several_is_chosen_again(ledger):
    declared(ledger, range(3))
    scored(ledger, "judge@1", "", range(3), bias=0.2)
    ledger.rank(metric="f1", unit="subject", name="best")
    scored(ledger, "judge@2", "-fixed", range(3))
    done = ledger.refresh(replace="judge@1=judge@2")
    assert (done.left, done.numbers[0].verdicts) == ((), ("m0 leads", "m2-fixed leads"))
    before = ids(ledger)
    ledger.rank("*-fixed", metric="f1", unit="subject", name="best")
    assert (ids(ledger), ledger.verify().findings) == (before, ())


def test_a_pooled_run_waits_to_be_pooled_again(ledger, evl):
    for seed in (1, 2):
        record(ledger, f"s{seed}", seed / 10, settings={"seed": seed})
    ledger.record(pool="s1,s2", as_level="seed", name="both")
    ledger.report("both", unit="subject", name="mean")
    record(ledger, "s2", 0.4, settings={"seed": 2}, supersede=True)
    [needed] = ledger.refresh().to_record
    evl(*needed.command.split()[1:])
    [number] = ledger.refresh().numbers
    assert number.new.value - number.old.value == pytest.approx(0.1)


def test_a_record_that_was_declared_again_needs_only_its_runs_corrected(ledger, evl):
    record(ledger, "v1", checkpoint="gen")
    ledger.report("v1", unit="subject", name="mean")
    ledger.add({"checkpoint": {"gen": audited.pinned("gen")}}, supersede=True)
    [needed] = ledger.refresh().to_record
    assert needed.command == "evl record --from v1 --checkpoint gen"
    evl(*needed.command.split()[1:])
    assert ledger.refresh().ok
    assert "superseded" not in {finding.code for finding in ledger.audit().findings}


def test_a_correction_under_another_name_is_flagged_and_followed(ledger):
    record(ledger, "typo")
    ledger.report("typo", unit="subject", name="mean")
    ledger.record(from_run="typo", name="right")
    assert "superseded" in {finding.code for finding in ledger.audit().findings}
    assert [number.new.run for number in ledger.refresh().numbers] == ["right"]


def test_what_cannot_be_computed_or_rests_on_a_retraction_is_left_as_it_was(ledger):
    for name in "abc":
        record(ledger, name, ord(name) / 1000)
    ledger.report(unit="subject", name="{run}/mean")
    ledger.record(
        [{"subject": "ada", "clip": clip, "score": score} for clip, score in enumerate([1, None])],
        name="a",
        levels="subject,clip",
        supersede=True,
    )
    ledger.retract("b", reason="Wrong weights")
    record(ledger, "c", supersede=True)
    ledger.amend("c/mean", waive="superseded", reason="As submitted")
    before = commits(ledger)
    causes = {record.name: record.cause for record in ledger.refresh().left}
    assert (list(causes), commits(ledger)) == (["a/mean", "b/mean"], before)
    assert "missing" in causes["a/mean"]
    assert "retracted run 'b'" in causes["b/mean"]


def test_a_name_that_another_writer_moves_meanwhile_is_not_taken_back(ledger, monkeypatch):
    record(ledger, "v1")
    record(ledger, "other", 0.3)
    ledger.report("v1", unit="subject", name="mean")
    record(ledger, "v1", 0.1, supersede=True)
    commit = Store.commit

    def overtaken(store, command, prepare):
        if command == "refresh":
            Ledger(ledger.path).report("other", unit="subject", name="mean", supersede=True)
        return commit(store, command, prepare)

    monkeypatch.setattr(Store, "commit", overtaken)
    assert (ledger.refresh().numbers, ledger.show("mean").result.run) == ((), "other")


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        ("judge", "OLD=NEW"),
        ("jugde=x", "Did you mean 'judge'"),
        ("judge=judge", "twice"),
        ("v1=v9", "No run matches"),
        ("mean=mean", "cannot swap the number"),
    ],
)
def test_bad_replacements_are_refused(ledger, replace, message):
    record(ledger, "v1", evaluator="judge")
    ledger.report("v1", unit="subject", name="mean")
    with pytest.raises(InputError, match=message):
        ledger.refresh(replace=replace)


def test_a_table_that_averages_named_and_nameless_numbers_follows_a_new_evaluator(ledger):
    def score(evaluator, shift):
        table = [{"item": at, "f1": shift + at / 10, "em": shift} for at in range(3)]
        ledger.record(table, name="m", levels="item", metrics="f1,em", evaluator=evaluator, supersede=True)

    score("judge@1", 0.0)
    ledger.report("m", metric="f1", name="f1")
    ledger.table("m", average=True, name="results")
    score("judge@2", 0.5)
    assert ledger.refresh().left == ()
    assert ledger.table("results").rows[0].cells[-1].value == pytest.approx(0.55)


def test_a_corrected_difference_waits_until_the_same_people_have_labelled_both_sides(ledger):
    def score(kind, model, evaluator, step):
        items = np.arange(0, 40, step)
        table = {"item": items, "score": np.random.default_rng(list(evaluator.encode())).random(len(items))}
        name = f"{kind}/{model}"
        ledger.record(table, name=name, levels="item", checkpoint=model, evaluator=evaluator, supersede=True)

    for model in "ab":
        score("judge", model, "llm", 1)
        score("human", model, "panel", 2)
    ledger.report("judge/*", corrected_by="human/*", name="n/{checkpoint}")
    ledger.compare("n/a", "n/b", name="gain")
    score("human", "a", "crowd", 2)
    assert [record.name for record in ledger.refresh().left] == ["gain"]
    score("human", "b", "crowd", 2)
    assert {number.name: number.new.value for number in ledger.refresh().numbers}["gain"] == pytest.approx(0)
