import errno
import itertools
import os
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest

from evalledger import Ledger, NameConflictError, StorageError
from evalledger.store import Store
from evalledger.store.journal import GIT_FILES
from evalledger_schemas.records import Dataset, TableSummary

STEPS = [(os, "fsync"), (os, "link"), (os, "mkdir"), (os, "replace"), (Path, "write_bytes"), (Path, "open")]
OPTIONS = {"levels": ["item"], "checkpoint": "c", "dataset": "d", "evaluator": "e"}
WRITER = f"""
import sys
from evalledger import Ledger
import evalledger.recording.record
print("ready", flush=True)
sys.stdin.readline()
ledger = Ledger.init("shared")
for turn in range(4):
    # Odd turns record the same rows in every process, so evidence files race as well.
    rows = [{{"item": 1, "score": turn if turn % 2 else int(sys.argv[1]) + turn / 10}}]
    print(ledger.record(rows, name=f"{{sys.argv[1]}}/{{turn}}", **{OPTIONS}).runs[0].id, flush=True)
    if turn == 0:
        sys.stdin.readline()
"""


def record(ledger, name, score=1.0):
    return ledger.record([{"item": 1, "score": score}], name=name, **OPTIONS)


DERIVED = ("ledger.duckdb", "ledger.duckdb.head", "ledger.duckdb.stamp")


def files_in(ledger):
    return {path for path in ledger.path.rglob("*") if path.is_file()}


def test_sixteen_processes_create_and_append_beside_a_reader():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(n)], **pipes) for n in range(16)]
    assert [writer.stdout.readline() for writer in writers] == ["ready\n"] * 16
    for writer in writers:
        writer.stdin.write("go\n")
    acknowledged = [writer.stdout.readline().strip() for writer in writers]
    reader = Ledger("shared")
    with duckdb.connect(reader.tidy().snapshot, read_only=True) as snapshot:
        for writer in writers:
            writer.stdin.write("go\n")
        reader.tidy()
        for writer in writers:
            acknowledged += writer.communicate()[0].split()
        assert snapshot.sql("SELECT count(*) FROM runs").fetchall() == [(64,)]
    assert [writer.returncode for writer in writers] == [0] * 16
    assert len(set(acknowledged)) == 64
    assert {run.id for run in reader.list("runs").records} == set(acknowledged)
    assert reader.verify().findings == ()


def test_a_lost_race_checks_names_again_and_a_refusal_leaves_no_file(store, ledger):
    summary = TableSummary(digest="a" * 32, rows=1, levels=("a",), counts={"a": 1}, columns={"a": "text"})

    def prepare(draft):
        draft.add_evidence(staged)
        draft.add(Dataset(name="d", revision="mine"))
        Store.open(store.path).commit("rival", lambda rival: rival.add(Dataset(name="d", revision="theirs")))

    with (
        pytest.raises(NameConflictError, match="theirs"),
        store.stage_evidence(summary, lambda path: path.write_bytes(b"rows")) as staged,
    ):
        store.commit("test", prepare)
    assert {path.name for path in files_in(ledger)} == {"format.json", "00000001.json", *GIT_FILES, *DERIVED}


@pytest.fixture
def no_snapshot(monkeypatch):
    """Building ledger.duckdb at each of a hundred steps is slow, and its own steps have their own test."""
    for upkeep in ("follow_commits", "mend_snapshot"):
        monkeypatch.setattr(f"evalledger.store.store.{upkeep}", lambda *_, **__: None)


def fail_at(patch, step, failure, after, steps=STEPS):
    """Make the I/O call of that number fail, before or after it has had its effect."""
    calls = itertools.count()

    def failing(real):
        def call(*arguments, **options):
            if next(calls) != step:
                return real(*arguments, **options)
            if after:
                real(*arguments, **options)
            raise failure

        return call

    for owner, name in steps:
        patch.setattr(owner, name, failing(getattr(owner, name)))
    return calls


@pytest.mark.parametrize(
    ("failure", "after"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (OSError(errno.EIO, "Input/output error"), True),
        (KeyboardInterrupt(), True),
    ],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.usefixtures("no_snapshot")
def test_each_step_of_a_commit_failing_leaves_all_or_nothing(failure, after):
    record(Ledger.init("imports"), "r")
    outcomes = set()
    for step in itertools.count():
        ledger = Ledger.init(f"ledger{step}")
        before, acknowledged = files_in(ledger), False
        with pytest.MonkeyPatch.context() as patch:
            calls = fail_at(patch, step, failure, after)
            with suppress(StorageError, KeyboardInterrupt):
                acknowledged = bool(record(ledger, "r"))
        names = {it.name for it in Ledger(ledger.path).list().records}
        assert names == {"c", "d", "e", "r"} or (
            not names and not acknowledged and files_in(ledger) == before
        )
        assert ledger.verify().findings == ()
        outcomes.add(bool(names))
        if next(calls) <= step:
            break
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("failure", "after"), [(OSError(errno.ENOSPC, "No space left"), False), (KeyboardInterrupt(), True)]
)
def test_each_swap_of_a_rebuild_failing_leaves_plain_duckdb_current(failure, after):
    for step in itertools.count():
        ledger = Ledger.init(f"ledger{step}")
        with pytest.MonkeyPatch.context() as patch:
            calls = fail_at(patch, step, failure, after, [(os, "replace")])
            with suppress(KeyboardInterrupt):
                record(ledger, "r")
        with duckdb.connect(str(ledger.path / "ledger.duckdb"), read_only=True) as reader:
            assert reader.sql("SELECT run, value FROM observations").fetchall() == [("r", 1)]
        assert ledger.verify().findings == ()
        if next(calls) <= step:
            break
    assert step > 1


@pytest.mark.parametrize(
    ("code", "advice"), [(errno.EPERM, "no hard links"), (errno.EROFS, "read-only"), (errno.ENOSPC, "space")]
)
def test_a_refusing_file_system_gets_a_next_step(ledger, monkeypatch, code, advice):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(StorageError, match=advice):
        record(ledger, "r")


def test_a_link_that_is_made_but_reported_as_taken_commits_once(ledger, monkeypatch):
    def misreport(source, target, link=os.link):
        link(source, target)
        raise FileExistsError

    monkeypatch.setattr(os, "link", misreport)
    record(ledger, "r")
    assert len(ledger.list("commits").commits) == 1
    assert ledger.verify().findings == ()


def test_queries_write_nothing(ledger):
    record(ledger, "r")
    ledger.report("r", name="n")
    ledger.tidy()

    def state():
        return {path: path.stat().st_mtime_ns for path in (ledger.path, *ledger.path.rglob("*"))}

    before, reader = state(), Ledger(ledger.path)
    reader.list(), reader.show("r"), reader.report("r"), reader.explain("n"), reader.sql("FROM runs")
    assert reader.verify().ok
    assert state() == before


@pytest.mark.parametrize(("mode", "shared"), [(0o2770, True), (0o700, False)])
def test_a_group_can_read_what_goes_into_a_ledger_that_it_may_write(tmp_path, mode, shared):
    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(mode)
    umask = os.umask(0o077)
    try:
        ledger = Ledger.init("team")
        record(ledger, "r")
        ledger.tidy()
    finally:
        os.umask(umask)
    for path in ledger.path.rglob("*"):
        wanted = stat.S_IRWXG if path.is_dir() else stat.S_IRGRP
        assert path.stat().st_mode & 0o077 == (wanted if shared else 0)


@pytest.mark.skipif(os.geteuid() and len(os.getgroups()) < 2, reason="needs a second group")
def test_files_get_the_ledgers_group_without_the_setgid_bit(ledger, tmp_path):
    group = next((it for it in os.getgroups() if it != os.getegid()), os.getegid() + 1)
    (team := tmp_path / "team").mkdir()
    os.chown(team, -1, group), team.chmod(0o770)
    record(ledger, "pushed", 0.5), ledger.sync("push", team), record(Ledger(team), "recorded")
    assert {(it.stat().st_gid, bool(it.stat().st_mode & stat.S_IRGRP)) for it in team.rglob("*")} == {
        (group, True)
    }


@pytest.mark.parametrize("job", ["record", "pull"])
def test_what_a_kill_leaves_after_each_step_is_all_or_nothing(ledger, job):
    """A kill runs no clean-up, so it leaves exactly what a copy made at that moment holds."""
    record(source := Ledger.init("source"), "r")
    copies, busy = [], []

    def copying(real):
        def call(*arguments, **options):
            result = real(*arguments, **options)
            if not busy:
                busy.append(True)
                copies.append(shutil.copytree(ledger.path, f"killed{len(copies)}"))
                busy.clear()
            return result

        return call

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in STEPS[:-1]:
            patch.setattr(owner, name, copying(getattr(owner, name)))
        record(ledger, "r") if job == "record" else ledger.sync("pull", source.path)
    outcomes = set()
    for left in map(Ledger, copies):
        outcomes.add(frozenset(it.name for it in left.list().records))
        assert {it.code for it in left.verify().findings} <= {"unlisted"}
        record(left, "r") if job == "record" else left.sync("pull", source.path)
        assert len(left.list("commits").commits) == 1
    assert outcomes == {frozenset(), frozenset("cder")}


@pytest.mark.usefixtures("no_snapshot")
def test_each_step_of_a_pull_on_a_full_disk_can_be_resumed():
    record(source := Ledger.init("source"), "r")
    for step in itertools.count():
        ledger = Ledger.init(f"ledger{step}")
        with pytest.MonkeyPatch.context() as patch, suppress(StorageError):
            calls = fail_at(patch, step, OSError(errno.ENOSPC, "No space left on device"), False)
            ledger.sync("pull", source.path)
        assert ledger.verify().ok
        ledger.sync("pull", source.path)
        assert (len(ledger.list("commits").commits), ledger.verify().findings) == (1, ())
        if next(calls) <= step:
            break
    assert step > 8


def run_cli(prelude):
    script = f"{prelude}\nfrom evalledger_cli.main import main\nmain()"
    rows = "item,score\n" + "".join(f"{item},{item**0.5}\n" for item in range(5000))
    command = [sys.executable, "-c", script, "record", "-", "--name", "r", "--levels", "item"]
    return subprocess.run(command, input=rows, capture_output=True, text=True)


def test_a_write_that_the_system_cuts_short_leaves_nothing(ledger):
    before = files_in(ledger)
    done = run_cli("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))")
    assert (done.returncode, "Traceback" in done.stderr, "Cannot write to" in done.stderr) == (2, False, True)
    assert files_in(ledger) == before


def test_ctrl_c_in_a_commit_leaves_no_traceback_and_no_file(ledger):
    before = files_in(ledger)
    done = run_cli(
        "import os, signal; signal.signal(signal.SIGINT, signal.default_int_handler); link = os.link\n"
        f"os.link = lambda *paths: (link(*paths), signal.raise_signal({signal.SIGINT:d}))"
    )
    assert done.returncode == 130
    assert "Traceback" not in done.stderr
    assert files_in(ledger) == before
