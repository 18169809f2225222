"""ledger.duckdb as plain DuckDB sees it. The library's own catalog, which shares no SQL with it, is the oracle."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from evalledger import DamageError, Ledger
from evalledger.store import Store, derived, snapshot
from evalledger.store.schema import CATALOG_TABLES
from evalledger_schemas.base import Record
from evalledger_schemas.records import RECORD_TYPES, Dataset
from sharing import record

FROZEN = Path(__file__).parents[1] / "frozen"
WRITER = """
import sys
from evalledger import Ledger
from evalledger.store import derived
derived.COMPACT_EVERY = 16
ledger = Ledger.init("shared")
for turn in range(8):
    name = f"{sys.argv[1]}/{turn}"
    ledger.record([{"item": name, "score": turn}], name=name, levels=["item"])
    with open("acknowledged", "a") as log:
        log.write(name + "\\n")
"""


def plain(root, query):
    with duckdb.connect(str(Path(root, "ledger.duckdb")), read_only=True) as connection:
        return connection.sql(query).fetchall()


def built(ledger):
    status = (ledger.path / "ledger.duckdb").stat()
    return status.st_ino, status.st_mtime_ns


def declare(ledger, *names):
    store = Store.open(ledger.path)
    for name in names:
        store.commit("add", lambda draft, name=name: draft.add(Dataset(name=name)))


def test_it_exists_from_init_and_an_open_reader_sees_each_commit(ledger):
    with duckdb.connect(str(ledger.path / "ledger.duckdb"), read_only=True) as reader:
        assert reader.sql("SELECT count(*) FROM observations").fetchall() == [(0,)]
        record(ledger, "a", 0.5)
        first = built(ledger)
        record(ledger, "b", 0), record(ledger, "a", 0.25, supersede=True), ledger.report("b", name="n")
        assert built(ledger) == first
        means = "SELECT run, avg(value) FROM observations GROUP BY run ORDER BY run"
        assert reader.sql(means).fetchall() == [("a", 0.625), ("b", 0.5)]
        assert reader.sql("SELECT name, value FROM numbers").fetchall() == [("n", 0.5)]
    assert plain(ledger.path, "SELECT item, score FROM rows_of('a')") == [("1", 0.25), ("2", 1)]
    assert (ledger.path / "ledger.duckdb").stat().st_size < 400_000


def test_a_view_never_gives_the_rows_of_a_run_that_lost_its_name(ledger):
    record(ledger, "a", 0.5), record(ledger, "a", 0.25, supersede=True)
    with pytest.raises(duckdb.Error, match="rows_of"):
        plain(ledger.path, "FROM run.a")
    ledger.tidy()
    assert plain(ledger.path, "SELECT min(score) FROM run.a") == [(0.25,)]


def test_a_reader_sees_every_commit_that_eight_writers_had_acknowledged():
    root, log = Ledger.init("shared").path, Path("acknowledged")
    log.touch()
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)]) for n in range(8)]
    with duckdb.connect() as holder:
        holder.execute(f"ATTACH '{shutil.copy(root / 'ledger.duckdb', 'held.duckdb')}' (READ_ONLY)")
        running = True
        while running:
            running = any(writer.poll() is None for writer in writers)
            acknowledged = set(log.read_text().split())
            for query in ("SELECT name FROM runs", "SELECT run FROM observations"):
                assert acknowledged <= {name for (name,) in plain(root, query)}
        assert holder.sql("SELECT count(*) FROM held.runs").fetchall() == [(64,)]
    assert ([writer.returncode for writer in writers], len(acknowledged)) == ([0] * 8, 64)
    assert Ledger(root).verify().findings == ()


@pytest.mark.parametrize("frozen", ["format-1", "format-1-methods"])
def test_an_earlier_ledger_gains_the_schema_and_every_table_fits_its_records(frozen):
    root = shutil.copytree(FROZEN / frozen / "ledger", "ledger")
    before = {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}
    ledger = Ledger(root)
    catalog = Store.open(root).catalog()
    assert {path: path.read_bytes() for path in before} == before
    with ledger.connect() as notebook:
        for table in (*CATALOG_TABLES, "observations"):
            query = f"SELECT to_json(t)::TEXT FROM {table} AS t ORDER BY 1"
            answer = [tuple(row.values()) for row in ledger.sql(query).to_pylist()]
            if table != "commits":  # Its times are spelt in the reader's zone.
                assert plain(root, query) == notebook.sql(query).fetchall() == answer
    for kind, record_type in RECORD_TYPES.items():
        rows = ledger.sql(f"FROM {'reference_sets' if kind == 'references' else kind + 's'}").to_pylist()
        for row, stored in zip(rows, catalog.every(record_type), strict=True):
            assert (row["id"], row["current"]) == (stored.id, catalog.is_current(stored.id))
            for field, value in stored.record.model_dump(mode="json", exclude={"kind"}).items():
                assert row[field] == value or json.loads(row[field]) == value, field
            if kind == "number":
                result = catalog.result(stored.id)
                assert (row["value"], row["se"], row["coverage"]) == (
                    result.value,
                    result.se,
                    result.coverage.share,
                )
    cited = [
        (stored.id, field, parent)
        for stored in catalog.every(Record)
        for field, parents in stored.record.parents().items()
        for parent in parents
    ]
    assert sorted(plain(root, "FROM lineage")) == sorted(cited)
    for stored in (catalog.every(RECORD_TYPES[kind])[0] for kind in ("number", "run")):
        for macro, walk in (("lineage_of", catalog.lineage), ("dependents_of", catalog.dependents)):
            expected = {(found.id, found.record.kind, found.record.name) for found in walk(stored.id)}
            assert set(plain(root, f"FROM {macro}('{stored.id}')")) == expected


def test_the_macros_take_names_kinds_and_globs_and_refuse_a_misspelling(ledger):
    record(ledger, "r"), ledger.report("r", name="r"), ledger.report("r", name="t/1")
    numbers = "SELECT name FROM {} WHERE kind = 'number' ORDER BY name"
    assert plain(ledger.path, numbers.format("dependents_of('run:r')")) == [("r",), ("t/1",)]
    assert plain(ledger.path, numbers.format("lineage_of('t/*')")) == [("t/1",)]
    for call in ("lineage_of('s')", "dependents_of('s')", "rows_of('s')"):
        with pytest.raises(duckdb.Error, match="matches 's'"):
            plain(ledger.path, f"FROM {call}")


@pytest.mark.parametrize("folder", ["moved", "it's [1]*?/score=9", 'a "b" é'])
def test_the_next_command_mends_it_after_a_move(ledger, evl, folder):
    record(ledger, "r")
    os.renames(ledger.path, target := Path(folder, ".evl"))
    with pytest.raises(duckdb.Error, match="no longer in"):
        plain(target, "FROM runs")
    evl("list", "--ledger", target)
    record(Ledger(target), "later", 0)
    for query, mean in (("score) FROM run.r", 0.75), ("value) FROM observations", 0.625)):
        assert plain(target, f"SELECT avg({query}") == [(mean,)]
        assert Ledger(target).sql(f"SELECT avg({query}")[0].to_pylist() == [mean]
    assert Ledger(target).verify().findings == ()


def test_a_file_of_an_earlier_release_is_replaced_unless_it_shows_a_loss(ledger):
    record(ledger, "r")
    history = Store.open(ledger.path).catalog().history

    def plant(place):
        for path in ledger.path.glob("ledger.duckdb*"):
            path.unlink()
        with duckdb.connect(str(ledger.path / "ledger.duckdb")) as old:
            columns = (
                f"{place} place, '{history.head_hash}' hash, '{history.format.ledger}' ledger, '2' layout"
            )
            old.execute(f"CREATE TABLE snapshot AS SELECT {columns}, '{ledger.path}' folder")

    plant(2)
    with pytest.raises(DamageError, match="lost its last entries"):
        record(Ledger(ledger.path), "s")
    plant(1)
    assert plain(Ledger(ledger.path).path, "SELECT name FROM runs") == [("r",)]


def test_a_lost_commit_shows_though_the_file_was_not_rebuilt(ledger):
    declare(ledger, "a", "b")
    (ledger.path / "journal/00000002.json").unlink()
    with pytest.raises(DamageError, match=r"ledger\.duckdb is ahead"):
        declare(ledger, "c")
    (ledger.path / "ledger.duckdb").unlink()
    declare(ledger, "c")
    assert plain(ledger.path, "SELECT name FROM datasets") == [("a",), ("c",)]


def test_it_shows_whatever_journal_a_checkout_leaves(ledger):
    declare(ledger, "shared")
    other = Ledger(shutil.copytree(ledger.path, "other"))
    declare(ledger, "ours", "more"), ledger.tidy(), declare(other, "theirs")
    shutil.rmtree(ledger.path / "journal"), shutil.copytree(other.path / "journal", ledger.path / "journal")
    assert plain(ledger.path, "SELECT name FROM datasets") == [("shared",), ("theirs",)]


def test_a_tail_of_any_length_is_read_and_compaction_changes_no_answer(ledger, monkeypatch):
    monkeypatch.setattr(snapshot, "LONGEST_TAIL", 4)
    monkeypatch.setattr(derived, "COMPACT_EVERY", 7)
    declare(ledger, "0"), ledger.tidy()
    for count in range(2, 10):
        declare(ledger, str(count))
        assert plain(ledger.path, "SELECT count(*), max(place) FROM datasets") == [(count, count)]
    assert plain(ledger.path, "SELECT place FROM snapshot") == [(7,)]
    assert ledger.verify().findings == ()


def test_unlike_runs_stack_as_in_evl_sql(ledger):
    ledger.record([{"item": "1", "score": 0.1, "seed": 7}], name="first", levels=["item"], metrics=["score"])
    ledger.record(
        [{"seed": "x", "value": "v", "a/b": 1 / 3}], name="levels", levels=["seed", "value"], metrics=["a/b"]
    )
    rows = [
        {"item": "1", "score": "high", "~": 2.0, "missing": None},
        {"item": "2", "missing": "scoring:late"},
    ]
    ledger.record(rows, name="text", levels=["item"], metrics=["~"])
    query = "SELECT run, metric, value, missing, item, seed, value_level FROM observations ORDER BY ALL"
    expected = [
        ("first", "score", 0.1, None, "1", None, None),
        ("levels", "a/b", 1 / 3, None, None, "x", "v"),
        ("text", "~", 2, None, "1", None, None),
        ("text", "~", None, "scoring:late", "2", None, None),
    ]
    assert (
        plain(ledger.path, query)
        == [tuple(row.values()) for row in ledger.sql(query).to_pylist()]
        == expected
    )


def test_a_column_of_any_name_hides_no_score(ledger):
    record(ledger, "first")
    row = {"item": "1", "area": 2.5} | dict.fromkeys(("cells", "runs", "listed", "row", "path"), 7)
    ledger.record([row], name="r", levels=["item"], metrics=["area"])
    assert plain(ledger.path, "SELECT value, missing FROM observations WHERE run = 'r'") == [(2.5, None)]


@pytest.mark.parametrize("text_first", [True, False])
def test_numbers_stay_numbers_though_the_column_is_text_in_another_run(ledger, text_first):
    def add(name, seeds, **options):
        rows = [{"item": item, "score": 1, "seed": seed} for item, seed in enumerate(seeds)]
        return ledger.record(rows, name=name, levels=["item"], metrics=["score"], **options).runs[0].id

    def largest(name):
        return plain(ledger.path, f"SELECT max(seed) FROM rows_of('{name}')")[0][0]

    record(ledger, "first")
    pairs = [("text", ["x", "y"]), ("numbers", [9, 12])]
    ids = {name: add(name, seeds) for name, seeds in (pairs if text_first else reversed(pairs))}
    assert (largest("numbers"), largest("text")) == (12, "y")
    add("numbers", ["z"], supersede=True)
    assert (largest("numbers"), largest(ids["numbers"])) == ("z", 12)
    assert ledger.verify().findings == ()


def test_runs_and_numbers_show_a_retraction_of_what_they_rest_on(ledger):
    for name in ("a", "b"):
        ledger.record([{"item": 1, "score": 1}], name=name, levels=["item"], evaluator=f"{name}@1")
        ledger.report(name, name=f"n/{name}")
    ledger.retract("a@1", reason="It read frames as BGR")
    for table in ("runs", "numbers"):
        assert plain(ledger.path, f"SELECT retracted FROM {table}") == [(True,), (False,)]


def test_a_missing_file_is_an_error_and_no_smaller_table(ledger):
    record(ledger, "a", 0), record(ledger, "b", 1)
    next(ledger.path.glob("evidence/*")).unlink()
    ledger.tidy()
    with pytest.raises(duckdb.Error, match="are missing"):
        plain(ledger.path, "SELECT count(*) FROM observations")


def test_a_read_only_ledger_is_left_alone_and_still_answers(ledger, monkeypatch):
    record(ledger, "r")
    copy = shutil.copytree(ledger.path, Path("copy").absolute())
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    before = (copy / "ledger.duckdb").read_bytes()
    with Ledger(copy).connect() as connection:
        assert connection.sql("SELECT avg(score) FROM run.r").fetchall() == [(0.75,)]
    assert [finding.severity for finding in Ledger(copy).verify().findings] == ["warning"]
    assert (copy / "ledger.duckdb").read_bytes() == before


def test_a_notebooks_connection_follows_the_ledger_and_checks_evidence(ledger):
    record(ledger, "a", 0)
    with ledger.connect() as connection:
        record(ledger, "b", 1), ledger.report("b", name="n")
        connection.execute("CREATE TABLE mine AS SELECT run, avg(value) FROM observations GROUP BY run")
        assert connection.sql("FROM mine ORDER BY run").fetchall() == [("a", 0.5), ("b", 1)]
        assert connection.sql("SELECT recomputed FROM reconstruct('n')").fetchall() == [(1,)]
    next(ledger.path.glob("evidence/*")).write_bytes(b"")
    with pytest.raises(DamageError):
        ledger.connect()
