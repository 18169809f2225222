import os
import shutil
import subprocess
import sys

import duckdb
import pytest

from evalledger import DamageError, Ledger, StorageError
from evalledger.store import Store, journal
from evalledger.store.history import Index
from evalledger_schemas.records import Checkpoint, Dataset
from sharing import record


def grow(store, prefix, count):
    def prepare(draft):
        dataset = draft.add(Dataset(name="d", revision=prefix), supersede=True)
        for n in range(count):
            draft.add(Checkpoint(name=f"{prefix}{n}", fitted_on=(dataset,)))

    store.commit("test", prepare)


def answers(path):
    ledger = Ledger(path)
    return ledger.list(all=True), ledger.show("d"), ledger.show("a7"), ledger.list("commits")


@pytest.fixture
def indexed(store):
    grow(store, "a", 10)
    grow(store, "b", 600)
    grow(store, "c", 10)
    assert Store.open(store.path).catalog().history.index.head == 2
    return store


@pytest.mark.parametrize("fault", ["missing", "edited", "cut", "foreign"])
def test_derived_files_never_change_an_answer(indexed, fault):
    expected = answers(indexed.path)
    grow(other := Store.init("other"), "z", 600)
    grow(other, "y", 1)
    for path in (indexed.path / name for name in ("index.bin", "recent.bin", "ledger.duckdb")):
        data = path.read_bytes()
        path.unlink()
        if fault == "foreign":
            shutil.copy(other.path / path.name, path)
        elif fault != "missing":
            path.write_bytes(data[:100] if fault == "cut" else data[:-5000] + bytes(5000))
    assert answers(indexed.path) == expected
    assert bool(Ledger(indexed.path).verify().findings) == (fault != "missing")
    Ledger(indexed.path).tidy()
    assert Ledger(indexed.path).verify().findings == ()


def test_an_index_that_grew_in_steps_verifies_and_entries_behind_it_are_still_checked(indexed):
    grow(indexed, "e", 600)
    assert Ledger(indexed.path).verify().findings == ()
    first = indexed.journal.path(1)
    first.write_bytes(first.read_bytes().replace(b"a7", b"a8"))
    assert Ledger(indexed.path).show("b7").record["name"] == "b7"
    with pytest.raises(DamageError, match="00000001"):
        Ledger(indexed.path).show("a7")


@pytest.mark.parametrize("listed_up_to", [0, 4096])
def test_nothing_is_committed_into_a_gap(indexed, monkeypatch, listed_up_to):
    monkeypatch.setattr(journal, "_LIST_UP_TO", listed_up_to)
    grow(indexed, "e", 1)
    indexed.journal.path(3).unlink()
    (indexed.path / "recent.bin").unlink()
    with pytest.raises(DamageError, match="gap"):
        grow(Store.open(indexed.path), "f", 1)
    assert not indexed.journal.path(3).exists()


def test_the_snapshot_serves_plain_duckdb(tmp_path):
    ledger = Ledger.init(tmp_path / "it's [1]" / "score=9")
    for name, score in [('V "1"', 0.25), ('v "1"', 0.5)]:
        ledger.record([{"item": 1, "score": score}, {"item": 2, "score": 1}], name=name, levels=["item"])
    ledger.report('V "1"', name="n")
    with duckdb.connect(ledger.tidy().snapshot, read_only=True) as plain:
        assert plain.sql('SELECT avg(score) FROM run."V ""1"""').fetchall() == [(0.625,)]
        query = (
            "SELECT value, r.name FROM numbers n JOIN lineage ON child = n.id JOIN runs r ON parent = r.id"
        )
        assert plain.sql(query).fetchall() == [(0.625, 'V "1"')]
    assert ledger.verify().findings == ()


def test_tidy_removes_only_old_temporary_files(ledger):
    old, new, foreign = (ledger.path / "tmp" / name for name in ("a" * 32, "b" * 32, "notes.txt"))
    for path in (old, new, foreign):
        path.touch()
    os.utime(old, (0, 0)), os.utime(foreign, (0, 0))
    assert ledger.tidy().removed == 1
    assert [path.exists() for path in (old, new, foreign)] == [False, True, True]


def test_a_small_ledger_loads_no_heavy_library():
    Ledger.init()
    script = """
import sys
from evalledger import Ledger
ledger = Ledger.init()
ledger.add({"dataset": {"d": {}}}), ledger.amend("d", role="final"), ledger.list()
assert not {"duckdb", "pyarrow", "numpy"} & set(sys.modules)
ledger.tidy(), ledger.verify()
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def in_a_process(*lines):
    script = "\n".join(["from evalledger import Ledger", "ledger = Ledger.init()", *lines])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_snapshot_that_cannot_be_written_fails_no_append(ledger):
    (ledger.path / "ledger.duckdb").unlink()
    (ledger.path / "ledger.duckdb").mkdir()
    in_a_process("ledger.add({'dataset': {'d': {}}})")
    assert ledger.show("d").current


def test_an_edited_snapshot_changes_no_number_and_no_audit(ledger):
    record(ledger, "r")
    ledger.report("r", name="n")
    before = ledger.audit()
    with duckdb.connect(ledger.tidy().snapshot) as plain:
        plain.execute("UPDATE journal.compacted SET body = replace(body, '0.75', '0.99')")
    fresh = Ledger(ledger.path)
    assert fresh.explain("n").number.value == fresh.sql("FROM numbers")["value"][0].as_py() == 0.75
    assert fresh.audit() == before
    assert {it.code for it in fresh.verify().findings} == {"catalog"}


def test_the_sign_of_a_lost_commit_is_kept_until_the_commit_is_restored(ledger):
    record(ledger, "a"), ledger.amend("a", about={"note": "lost"})
    ledger.sync("push", "copy"), ledger.tidy()
    (ledger.path / "journal" / "00000002.json").unlink()
    [finding] = ledger.verify().findings
    assert "Restore them" in finding.message
    with pytest.raises(DamageError, match="lost its last entries"):
        ledger.tidy()
    in_a_process()
    assert ledger.verify().findings == (finding,)
    ledger.sync("pull", "copy")
    assert ledger.verify().findings == ()


def test_an_index_that_is_ahead_of_the_journal_is_kept(indexed):
    for name in ("ledger.duckdb", "journal/00000003.json", "journal/00000002.json"):
        (indexed.path / name).unlink()
    with pytest.raises(DamageError, match=r"index\.bin"):
        grow(Store.open(indexed.path), "z", 600)
    with pytest.raises(DamageError, match=r"index\.bin"):
        Ledger(indexed.path).tidy()


def test_tidy_on_a_full_disk_asks_for_space(ledger, monkeypatch):
    def full(*_):
        raise duckdb.IOException('IO Error: Could not write file "x": No space left on device')

    monkeypatch.setattr("evalledger.store.snapshot.fill_snapshot", full)
    with pytest.raises(StorageError, match="Free some space"):
        ledger.tidy()
    assert not list((ledger.path / "tmp").iterdir())


def test_the_recent_index_spares_reading_the_tail_and_is_verified(indexed):
    for prefix in "ef":
        grow(Store.open(indexed.path), prefix, 2)
    history = Store.open(indexed.path).catalog().history
    assert (history.index.head, history.head, history.unindexed_events) == (2, 5, 0)
    assert Ledger(indexed.path).show("d").record["revision"] == "f"
    assert Ledger(indexed.path).verify().findings == ()
    indexed.journal.path(5).rename("away")
    assert ["Restore them" in it.message for it in Ledger(indexed.path).verify().findings] == [True, True]
    shutil.move("away", indexed.journal.path(5))
    hashes = [history.recent.entry_hash(place) for place in range(1, 5)]
    Index().extended(hashes, {}).save(indexed.path, "recent.bin")
    assert [it.where for it in Ledger(indexed.path).verify().findings] == ["recent.bin"]


def test_recording_reads_only_the_last_few_entries(ledger, monkeypatch):
    monkeypatch.setattr("evalledger.store.derived.MOST_UNINDEXED_EVENTS", 10)
    for turn in range(20):
        record(ledger, f"r{turn}", turn)
    read, places = journal.Journal.read, set()
    monkeypatch.setattr(journal.Journal, "read", lambda self, place: places.add(place) or read(self, place))
    record(Ledger(ledger.path), "last")
    assert not places & set(range(2, 15))
