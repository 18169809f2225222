import csv
import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from evalledger import InputError, NameConflictError, NotFoundError
from evalledger.store import Store
from evalledger.tables.evidence import Evidence
from evalledger_schemas.records import Checkpoint, Run

ROWS = [{"item": "a", "score": 0.5}, {"item": "b", "score": 1.5}]


def run_of(ledger, name):
    return Store(ledger.path).catalog().resolve(name, Run).record


def stored(ledger, run):
    return Evidence(Store(ledger.path).read_evidence(run.digest)).table().to_pydict()


def files(ledger):
    return sorted(path for path in ledger.path.rglob("*") if path.is_file())


def test_the_same_run_again_is_a_no_op_and_another_needs_supersede(ledger):
    first = ledger.record(ROWS, name="run", levels="item", checkpoint="gen", settings={"seed": 7})
    before = files(ledger)
    again = ledger.record(ROWS[::-1], name="run", levels=["Item"], checkpoint="gen", settings=["seed=7"])
    assert (again.id, first.runs[0].new, again.runs[0].new) == (first.id, True, False)
    for dry_run in (True, False):
        with pytest.raises(NameConflictError):
            ledger.record(ROWS[:1], name="run", levels="item", checkpoint="other", dry_run=dry_run)
    ledger.record(ROWS[:1], name="other", levels="item", checkpoint="other", dry_run=True)
    assert files(ledger) == before
    assert ledger.record(ROWS[:1], name="run", levels="item", supersede=True).id != first.id


@pytest.mark.parametrize(
    ("levels", "options", "item", "fixed"),
    [
        ("task,doc,epoch", {}, "doc", ("task",)),
        ("doc,task", {}, "task", ()),
        ("task,doc,epoch", {"fixed": ""}, "doc", ()),
        ("task,doc,epoch", {"item": "epoch", "fixed": "doc,task"}, "epoch", ("task", "doc")),
        ("epoch", {}, "epoch", ()),
    ],
)
def test_item_and_fixed_levels(ledger, levels, options, item, fixed):
    ledger.record([{"task": 1, "doc": 1, "epoch": 1, "score": 1}], name="run", levels=levels, **options)
    assert (run_of(ledger, "run").item, run_of(ledger, "run").fixed) == (item, fixed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": "item"}, "Did you mean 'levels'"),
        ({"levels": None}, "--levels item$"),
        ({"levels": "item,item"}, "twice"),
        ({"levels": 3}, "expected text"),
        ({"name": None}, "--name is needed"),
        ({"name": "evl:x"}, "cannot start"),
        ({"item": "itme"}, "Did you mean 'item'"),
        ({"metrics": "item"}, "cannot be a metric"),
        ({"levels": "item,missing"}, "cannot be a level"),
        ({"derive": "x"}, "NAME="),
        ({"derive": "x=scor + 1"}, "Did you mean 'score'"),
        ({"as_level": "seed"}, "--pool"),
        ({"settings": {"x": float("nan")}}, "run 'run'"),
        ({"settings": {"x": object()}}, "run 'run'"),
        ({"split_by": "modle"}, "no column 'modle'"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(ledger, options, message):
    before = files(ledger)
    with pytest.raises(InputError, match=message):
        ledger.record(ROWS, **{"name": "run", "levels": "item", **options})
    assert files(ledger) == before


def test_an_undeclared_name_is_created_and_an_unknown_id_is_not(ledger, caplog):
    caplog.set_level("INFO")
    ledger.record(ROWS, name="a", levels="item", evaluator="arcface")
    ledger.record(ROWS, name="b", levels="item", evaluator="arcfase")
    assert "'arcfase'. Did you mean 'arcface'?" in caplog.text
    with pytest.raises(NotFoundError):
        ledger.record(ROWS, name="c", levels="item", evaluator="evl:evaluator:" + "0" * 32)


def test_a_score_outside_the_declared_range_is_refused(ledger):
    ledger.add({"evaluator": {"judge": {"metrics": {"score": {"range": [0, 1]}}}}})
    with pytest.raises(InputError, match=r"row 2: score is 1.5, outside .*\[0, 1\]"):
        ledger.record(ROWS, name="run", levels="item", evaluator="judge")


def test_all_metrics_are_the_numeric_columns_and_a_stray_word_is_refused(ledger):
    table = {
        "item": [1, 2, 3],
        "b": ["1", "2", ""],
        "a": [True] * 3,
        "tag": list("xy1"),
        "item_digest": [1, 2, 3],
    }
    table |= {"failed": [None] * 3, "failed_missing": ["timeout"] * 3, "id": ["01", "02", "03"]}
    assert ledger.record(table, name="run", levels="item", metrics="all").runs[0].metrics == (
        "a",
        "b",
        "failed",
    )
    with pytest.raises(InputError, match="row 3: b is 'error'"):
        ledger.record(table | {"b": ["1", "2", "error"]}, name="other", levels="item", metrics="all")


def test_split_runs_are_the_parts_recorded_alone_in_one_commit(ledger, caplog):
    parts = {"Gen": [{"item": "10.0", "score": 1, "x": "1"}], "007": [{"item": "a", "score": 0, "x": "b"}]}
    table = [{"model": model, **row} for model, rows in parts.items() for row in rows]
    runs = ledger.record(table, name="all", levels="item", split_by="model").runs
    assert len(Store(ledger.path).catalog().commits()) == 1
    assert "share no item" in caplog.text
    for run, model in zip(runs, sorted(parts), strict=True):
        assert run.id == ledger.record(parts[model], name=f"all/{model}", levels="item", checkpoint=model).id


def test_a_split_value_is_a_setting_when_the_checkpoint_is_given(ledger, caplog):
    table = [{"seed": seed, **row} for seed in (1, 2) for row in ROWS]
    ledger.record(table, name="run", levels="item", split_by="seed", checkpoint="gen")
    assert run_of(ledger, "run/2").settings == {"seed": 2}
    assert Store(ledger.path).catalog().names(Checkpoint) == ["gen"]
    assert "share no item" not in caplog.text


@pytest.fixture
def roster(ledger):
    Path("roster.csv").write_text("subject,clip\na,1\na,2\nb,1\nb,2\nc,1\n")
    ledger.add({"dataset": {"faces": {"items": "roster.csv", "keys": ["subject", "clip"]}}})
    return {"name": "run", "dataset": "faces", "levels": "subject,clip,take"}


def test_absent_and_outside_items_are_counted(ledger, roster, caplog):
    rows = [{"subject": it, "clip": 1, "take": take, "score": 1} for it in "az" for take in (1, 2)]
    assert ledger.record([*rows, {"subject": "b"}], **roster).runs[0].item == "clip"
    assert "2 of the 5 items of 'faces' have no row" in caplog.text
    assert "1 of the 3 items of 'run' are outside" in caplog.text


def test_a_run_that_does_not_fit_its_roster_is_refused(ledger, roster):
    rows = [{"subject": "A", "clip": 1, "take": 1, "score": 1}]
    with pytest.raises(InputError, match=r"run has: +subject='A'.*\n.*roster has: subject='a'"):
        ledger.record(rows, **roster)
    with pytest.raises(InputError, match="--levels subject,clip,take"):
        ledger.record(rows, **roster | {"levels": "take,subject,clip"})


def test_a_file_per_reviewer_with_a_column_per_model(ledger):
    for reviewer, cell in {"r1": "[0, 1]", "r2": "[0.5,0.5]"}.items():
        Path(f"my_ratings_{reviewer}.tsv").write_text(f"uid\tGenA\tGenB\nx.jpg\t{cell}\t\n")
    runs = ledger.record(
        "*.tsv",
        name="human",
        from_path="*_{reviewer}.tsv",
        unpivot="model=GenA,GenB",
        derive=["sc=value->>0", "pq=value->>1"],
        levels="uid,reviewer",
        metrics="sc,pq",
        split_by="model",
    ).runs
    first, second = (stored(ledger, run) for run in runs)
    assert [run.name for run in runs] == ["human/GenA", "human/GenB"]
    assert (first["reviewer"], first["sc"], first["pq"]) == (["r1", "r2"], [0, 0.5], [1, 0.5])
    assert second["sc"] == [None, None]
    assert Store(ledger.path).catalog().sources(runs[0].id)[0]["from_path"] == "*_{reviewer}.tsv"


def test_nested_json_keyed_by_image(ledger):
    Path("judge/gen").mkdir(parents=True)
    for aspect, scores in {"SC": [8, 2], "PQ": [7.5, 9]}.items():
        Path(f"judge/gen/{aspect}.json").write_text(json.dumps({"x.jpg": {"score": scores, "why": "sharp"}}))
    query = """key AS image, min(list_min(score)) FILTER (aspect = 'SC') AS sc,
        min(list_min(score)) FILTER (aspect = 'PQ') AS pq GROUP BY ALL"""
    run = ledger.record("judge", from_path="{aspect}.json", select=query, levels="image", metrics="all")
    assert (run.name, stored(ledger, run)) == ("judge", {"image": ["x.jpg"], "pq": [7.5], "sc": [2]})


def test_unpivoted_cells_are_the_one_metric_and_keep_their_place(ledger):
    Path("wide.csv").write_text("item,A,B\nx,1,0\ny,0.5,oops\n")
    with pytest.raises(InputError, match=r"wide\.csv, line 3, column B: score is 'oops'"):
        ledger.record("wide.csv", levels="item,judge", unpivot="judge=A,B")


def test_derived_columns_see_numbers_and_may_be_levels(ledger):
    Path("a.csv").write_text("clip,frame,raw\n1.10,9,40\n1.10,10,50\n")
    derive = {"window": "frame // 10", "score": "raw / 100", "tag": "'v' || clip"}
    table = stored(ledger, ledger.record("a.csv", levels="clip,window,frame", derive=derive))
    assert (table["window"], table["score"], table["tag"]) == (["0", "1"], [0.4, 0.5], ["v1.10"] * 2)


def test_the_command_reads_standard_input_and_says_what_it_chose(ledger, evl):
    text = "task,doc,score\nt,1,1\nt,2,\n"
    arguments = ["record", "-", "--name", "run", "--levels", "task,doc", "--set", "seed=7"]
    shown = evl(*arguments, "--dry-run", stdin=text).stdout
    for part in ("Nothing was written", "1 task > 2 docs", "item level    doc", "fixed levels  task"):
        assert part in shown
    (run,) = evl(*arguments, "--json", stdin=text).json["runs"]
    assert (run["name"], run["rows"], run["new"], run["unscored"]) == ("run", 2, True, {"score": 1})
    assert run_of(ledger, "run").settings == {"seed": 7}
    assert "nothing to record" in evl("record", status=2).stderr


def test_recording_files_imports_neither_pandas_nor_duckdb(ledger):
    frame = pd.DataFrame(ROWS).assign(tag="x", missing=None)
    frame.to_csv("a.csv", index=False)
    frame.to_parquet("a.parquet")
    frame.to_json("a.json", orient="records")
    ledger.record(frame, name="first", levels="item")
    ledger.tidy()  # DuckDB is loaded once, to give ledger.duckdb the new columns.
    script = """import sys, evalledger
for path in ("a.csv", "a.parquet", "a.json"):
    evalledger.Ledger().record(path, levels="item", split_by="tag")
sys.exit(", ".join({"pandas", "duckdb"} & set(sys.modules)) or 0)"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_published_rater_files_give_the_published_long_table(ledger, published):
    folder = published / "imagenhub_human_ratings"
    runs = ledger.record(
        folder / "Subject-Driven_IG",
        from_path="*_{reviewer}.tsv",
        unpivot="model=BLIPDiffusion_Gen,DreamBooth,DreamBoothLora,SuTI,TextualInversion",
        derive=["sc=value->>0", "pq=value->>1"],
        levels="uid,reviewer",
        metrics="sc,pq",
        split_by="model",
    ).runs
    with (folder / "Subject-Driven_IG_long.csv").open() as file:
        long = [{name.lower(): cell for name, cell in row.items()} for row in csv.DictReader(file)]
    assert len(runs) == 5
    for run in runs:
        table = stored(ledger, run)
        expected = [
            (it["uid"], float(it["sc"]), float(it["pq"])) for it in long if it["model"] == Path(run.name).name
        ]
        assert sorted(zip(table["uid"], table["sc"], table["pq"], strict=True)) == sorted(expected)


def test_a_new_version_is_not_taken_for_a_slip(ledger, caplog):
    caplog.set_level("INFO")
    for checkpoint in ("model@1", "model@2", "modle@2"):
        ledger.record([{"item": 1, "score": 1}], name=checkpoint, levels="item", checkpoint=checkpoint)
    assert [it.partition("'")[2][:7] for it in caplog.messages if "Did you mean" in it] == ["modle@2"]


def test_metrics_are_given_as_to_report(ledger, evl):
    table = "item,a,b,c\n1,1,2,3\n"
    arguments = ["record", "-", "--name", "r", "--levels", "item", "--metric", "a", "-m", "b", "--json"]
    assert evl(*arguments, stdin=table).json["runs"][0]["metrics"] == ["a", "b"]
