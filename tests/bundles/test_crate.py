import json
import shutil
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import duckdb
import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from audited import MEAN, declare, pinned, record, report, scores
from evalledger import Ledger
from evalledger.errors import InputError
from released import AWKWARD, rows


def manifest(bundle):
    return json.loads((bundle / "evalledger-bundle.json").read_text())


def contents(bundle):
    return {
        path.relative_to(bundle).as_posix(): path.read_bytes() for path in bundle.rglob("*") if path.is_file()
    }


def queried(bundle, monkeypatch):
    monkeypatch.chdir(bundle)
    numbers = [it for it in manifest(bundle)["numbers"] if it["sql"]]
    return {
        it["label"]: duckdb.connect().execute(Path(it["sql"]).read_text()).fetchone()[0] for it in numbers
    }


def release_of_v2(ledger, made=None, **changes):
    record(ledger, "v2", made or scores(0.5), **changes)
    report(ledger, "v2")
    ledger.release("paper", "table/v2")


@pytest.mark.parametrize("name", ["full", "full.zip"])
def test_every_number_reconstructs_with_the_same_id(exported, source, evl, name):
    assert evl("verify", exported / name, "--json").json["checked"]["numbers"] == 7
    for number in manifest(exported / "full")["numbers"]:
        explained = evl("explain", number["name"], "--ledger", exported / name, "--json").json
        original = source.explain(number["name"])
        assert explained["reproduced"]
        assert explained["recomputed"] == original.number.value
        assert [it["id"] for it in explained["lineage"]] == [it.id for it in original.lineage]


def test_a_process_with_nothing_but_the_zip_verifies_it_and_leaves_nothing(exported, tmp_path):
    shutil.copy(exported / "full.zip", tmp_path)
    command = [sys.executable, "-c", "from evalledger_cli.main import main; main()", "verify", "full.zip"]
    done = subprocess.run(command, env={"TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:3]) == (0, "OK:")
    assert [path.name for path in tmp_path.iterdir()] == ["full.zip"]


def test_the_sql_gives_each_number_and_the_rest_say_that_they_have_none(bundle, monkeypatch):
    numbers, values = manifest(bundle)["numbers"], queried(bundle, monkeypatch)
    assert values == pytest.approx({it["label"]: it["value"] for it in numbers if it["sql"]}, rel=1e-12)
    frames = [row["score"] for row in rows(0.6) if row["yaw"] < 30 and row["score"]]
    assert values[AWKWARD] == pytest.approx(sum(frames) / len(frames))
    without = {it["label"] for it in numbers if "no standalone SQL" in (it["note"] or "")}
    assert without == {it["label"] for it in numbers} - values.keys() == {"frechet"}


@pytest.mark.parametrize("name", ["full", "summaries"])
def test_nothing_private_leaks(exported, source, name):
    journal = b"".join(contents(source.path / "journal").values())
    assert all(
        planted in journal for planted in (b"secret-user", b"secret-home", b"secret-run", b"secret draft")
    )
    held = {it.id for it in Ledger(exported / name).list(all=True).records}
    others = {it.id.rpartition(":")[2] for it in source.list(all=True).records if it.id not in held}
    host = {f'"{socket.gethostname()}"'}
    for file, data in contents(exported / name).items():
        cells = str(pq.read_table(exported / name / file).to_pydict()) if file.endswith(".parquet") else ""
        text = file + data.decode(errors="replace") + cells
        assert [it for it in {"secret", str(exported.parent), *host, *others} if it in text] == [], file


def test_it_holds_the_lineage_and_the_plan_alone(bundle, source):
    names = [it["name"] for it in manifest(bundle)["numbers"]]
    lineage = {ancestor.id for name in names for ancestor in source.explain(name).lineage}
    assert {it.name for it in Ledger(bundle).list(all=True).records if it.id not in lineage} == {
        "paper",
        "identity",
    }


def test_the_listed_columns_are_those_in_the_files(bundle):
    listed = {it["file"]: set(it["columns"]) for it in manifest(bundle)["disclosed"]}
    for path in [*bundle.rglob("*.parquet"), *bundle.rglob("*.csv")]:
        assert listed.pop(path.relative_to(bundle).as_posix()) == set(duckdb.sql(f"FROM '{path}'").columns)
    assert listed == {}
    assert "camera angle" in (bundle / "README.md").read_text()


def test_each_json_file_fits_the_schema_beside_it(bundle):
    files = {"audit.json": "audit", "evalledger-bundle.json": "bundle", "format.json": "format"}
    files |= {"journal/*.json": "journal-entry", "numbers/*.json": "number"}
    files |= {f"records/{kind}-*": f"record-{kind}" for kind in ("run", "release", "rule", "plan", "dataset")}
    for pattern, name in files.items():
        validator = jsonschema.Draft202012Validator(json.loads((bundle / f"schemas/{name}.json").read_text()))
        assert {validator.is_valid(json.loads(path.read_text())) for path in bundle.glob(pattern)} == {True}


def test_the_audit_is_that_of_the_whole_ledger(bundle, source):
    found = json.loads((bundle / "audit.json").read_text())["findings"]
    assert [it["code"] for it in found] == [it.code for it in source.audit(release="paper").findings]
    assert "changed-file" in {it["code"] for it in found}


@pytest.mark.parametrize("extra", [{}, {"column": 1}])
def test_a_plan_is_judged_as_in_the_source(bundle, source, ledger, extra):
    def labels(held):
        return {it.name: (it.label, it.plan, it.note) for it in held.audit(release="paper").numbers}

    assert labels(Ledger(bundle)) == labels(source)
    assert labels(source)["table/v2"][0] == "prespecified"
    declare(ledger)
    record(ledger, "peek", [row | extra for row in scores(0.5)])
    ledger.add({"plan": {"late": MEAN}})
    release_of_v2(ledger)
    ledger.export("crate", "paper", output="late")
    assert labels(Ledger("late")) == {
        "table/v2": ("exploratory", "late", "the plan was recorded after the evidence")
    }


def test_an_old_release_keeps_its_names(ledger):
    declare(ledger)
    release_of_v2(ledger)
    old, new = ledger.explain("table/v2").number, report(ledger, "v2", unit="clip", supersede=True)
    ledger.export("crate", "paper", output="old")
    assert Ledger("old").explain("table/v2").number.id == old.id != new.id


def test_summaries_give_the_means_and_say_what_they_do_not(summaries, evl, monkeypatch):
    assert not any(data.startswith(b"PAR1") for data in contents(summaries).values())
    numbers = {it["label"]: it for it in manifest(summaries)["numbers"]}
    means = {label: it["value"] for label, it in numbers.items() if it["recomputable_from"] == "units"}
    assert means.keys() == {"table/v1", "table/v2", AWKWARD}
    assert queried(summaries, monkeypatch) == pytest.approx(means, rel=1e-12)
    assert all(it["note"] for it in numbers.values())
    assert {it["rows"] for it in manifest(summaries)["disclosed"]} == {12}
    verdict = evl("verify", summaries, "--json").json
    assert [it["code"] for it in verdict["findings"]] == ["withheld"] * 4
    assert "withholds" in evl("explain", "table/v2", "--ledger", summaries, status=2).stderr
    everything = b"".join(contents(summaries).values()).decode()
    assert not any(f"{row['score']:.9f}"[:-1] in everything for row in rows(0.6) if row["score"])


def test_summaries_of_a_composite_add_up_and_units_that_are_rows_are_withheld(ledger, tmp_path, monkeypatch):
    made = [{"value": f"={at // 2}", "clip": at, "a": at, "b": 2 * at} for at in range(8)]
    ledger.record(made, name="two", levels="value,clip", metrics="a,b")
    ledger.record(made, name="flat", levels="clip", metrics="a")
    parts = {"a": {"weight": 3, "normalise": [1, 5]}, "b": {"weight": 1}}
    ledger.add({"rule": {"total": {"unit": "value", "parts": parts}}})
    total = ledger.report("two", rule="total", name="total").value
    ledger.report("flat", name="flat")
    ledger.release("paper", "total", "flat")
    ledger.export("crate", "paper", output="out", summaries_only=True)
    assert [it["units"] is None for it in manifest(tmp_path / "out")["numbers"]] == [True, False]
    assert Ledger("out").verify().ok
    assert queried(tmp_path / "out", monkeypatch) == pytest.approx({"total": total})


def test_paths_that_ids_cover_are_refused_unless_allowed(ledger, evl):
    declare(ledger)
    ledger.add({"checkpoint": {"local": pinned("1") | {"uri": "file:///home/someone/model"}}})
    made = [row | {"video": "/mnt/store/a.mp4", "prompt": "and/or 1/2 of /usr/bin"} for row in scores(0.5)]
    release_of_v2(ledger, made, checkpoint="local")
    refusal = evl("export", "crate", "paper", "-o", "out", "--include-text", status=2).stderr
    assert "`uri`" in refusal and "'video'" in refusal and "'prompt'" not in refusal
    assert not Path("out").exists()
    evl("export", "crate", "paper", "-o", "out", "--allow-paths", "--include-text")


def test_exporting_again_gives_the_same_bytes_and_spares_other_files(exported, source, bundle):
    source.export("crate", "paper", output="again.zip")
    assert Path("again.zip").read_bytes() == (exported / "full.zip").read_bytes()
    source.export("crate", "paper", output=bundle, summaries_only=True)
    assert contents(bundle) == contents(exported / "summaries")
    (bundle / "notes.txt").write_text("mine")
    for taken in (bundle, bundle / "notes.txt"):
        with pytest.raises(InputError, match="not an unchanged bundle"):
            source.export("crate", "paper", output=taken)
    assert (bundle / "notes.txt").read_text() == "mine"


def test_damaged_or_retracted_evidence_is_not_exported(ledger, evl, tmp_path):
    declare(ledger)
    release_of_v2(ledger)
    for path in (ledger.path / "evidence").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    evl("export", "crate", "paper", "-o", "out", status=1)
    ledger.retract("v2", reason="wrong")
    assert "retracted" in evl("export", "crate", "paper", "-o", "out", status=2).stderr
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == [".evl"]


def test_a_path_in_a_reason_is_refused_even_without_the_rows(ledger):
    declare(ledger)
    made = scores(0.5)
    made[0] |= {"score": None, "missing": "cannot open /mnt/store/a.mp4"}
    release_of_v2(ledger, made)
    with pytest.raises(InputError, match="reason for missing rows"):
        ledger.export("crate", "paper", output="out", summaries_only=True)


def test_units_add_up_whatever_their_keys_hold(ledger):
    prompts = ["long " * 40_000 + "prompt", 'two\n"lines", and more', "=1+1"]
    made = [{"prompt": it, "epoch": at, "score": len(it) % 7 + at} for it in prompts for at in (1, 2)]
    ledger.record(made, name="asked", levels="prompt,epoch")
    ledger.report("asked", unit="prompt", name="mean")
    ledger.release("paper", "mean")
    ledger.export("crate", "paper", output="out", summaries_only=True)
    assert Ledger("out").verify().checked["per-unit sums"] == 1
    [number] = manifest(Path("out"))["numbers"]
    written = duckdb.sql(f"SELECT prompt, value FROM 'out/{number['units']}'").fetchall()
    assert dict(written) == {it.replace("=", "'="): len(it) % 7 + 1.5 for it in prompts}


def test_a_flat_run_is_bundled_without_an_object_for_each_row(ledger, monkeypatch):
    monkeypatch.setattr("evalledger.exchange.html.contents._ROOM", 0)
    count = 40_000
    ledger.record(pa.table({"item": range(count), "score": np.arange(count) % 8}), name="flat", levels="item")
    ledger.report("flat", name="mean")
    ledger.release("paper", "mean")
    ledger.export("crate", "paper", output="out")
    tracemalloc.start()
    ledger.export("crate", "paper", output="out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 800 * count
    assert duckdb.sql("SELECT count(*), avg(value) FROM 'out/numbers/*.csv'").fetchall() == [(count, 3.5)]
