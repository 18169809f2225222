"""Plain DuckDB on a long ledger and on a large one, of synthetic runs, and a reader beside eight writers.

Usage: bench_duckdb.py [FOLDER [EARLIER_EVL...]]. A folder keeps the ledgers, which take minutes to build, for the next
time. EARLIER_EVL is the command of another release, whose writes are then timed too.
"""

import itertools
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import duckdb
import numpy as np
import pyarrow as pa

from evalledger import Ledger
from evalledger.store import Draft, Store
from evalledger.store.derived import COMPACT_EVERY
from evalledger.store.journal import encode
from evalledger.store.store import next_commit
from evalledger_schemas.journal import Computed
from evalledger_schemas.records import NumberRecord, Run
from timing import best_of, run_process

# The last compaction is as far behind as it gets.
COMMITS = 40 * COMPACT_EVERY - 1
RUNS, ROWS = 1000, 100_000
WRITES = 21
CATALOG = [
    "SELECT count(*) FROM runs WHERE current",
    "SELECT name, value, low, high FROM numbers",
    "SELECT e.name, count(*) FROM runs AS r JOIN evaluators AS e ON e.id = r.evaluator GROUP BY ALL",
    "FROM lineage_of('n/10')",
    "FROM dependents_of('judge@3')",
]
MEAN = "SELECT run, avg(value) FROM observations GROUP BY run"
TIMED = """
import time
{setup}
def once():
    start = time.perf_counter()
    assert len({call}) == {runs}
    return time.perf_counter() - start
first, best = once(), min(once() for _ in range(4))
print("", first, best, next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
WRITER = """
import sys
from evalledger import Ledger
ledger = Ledger(sys.argv[1])
for turn in range(100):
    name = f"{sys.argv[2]}/{turn}"
    ledger.record([{"item": name, "score": turn}], name=name, levels=["item"])
    with open(sys.argv[3], "a") as log:
        log.write(name + "\\n")
"""


def plain(root, query):
    with duckdb.connect(str(root / "ledger.duckdb"), read_only=True) as connection:
        return connection.execute(query).fetchall()


def step(ledger, turn):
    if turn % 10 == 0:
        ledger.report(f"run/{turn - 1}", name=f"n/{turn}")
    else:
        rows = [{"item": item, "score": (item + turn) % 10007 / 10007} for item in range(20)]
        ledger.record(rows, name=f"run/{turn}", levels=["item"], evaluator=f"judge@{turn % 7}")


def build_long(root):
    """Nine runs to a number. Up to the last compaction, entries are written directly, as copies of the first ten."""
    ledger, compacted = Ledger.init(root), COMMITS // COMPACT_EVERY * COMPACT_EVERY
    for turn in range(1, 11):
        step(ledger, turn)
    store = Store(root)
    catalog = store.catalog()
    for turn in range(11, compacted + 1):
        draft = Draft(catalog)
        if turn % 10:
            run = catalog.resolve(f"run/{turn % 10}", Run).record
            last = draft.add(run.model_copy(update={"name": f"run/{turn}"}))
            draft.events.append(catalog.evidence(run.evidence))
        else:
            number, name = catalog.resolve("n/10", NumberRecord), f"n/{turn}"
            added = draft.add(number.record.model_copy(update={"name": name, "runs": (last,)}))
            result = catalog.result(number.id).model_copy(update={"id": added, "name": name})
            draft.events.append(Computed(id=added, result=result))
        store.journal.path(turn).write_bytes(encode(next_commit(catalog, "record", None), draft.events))
        catalog.history.read_on(turn)
    ledger.tidy()
    for turn in range(compacted + 1, COMMITS + 1):
        step(Ledger(root), turn)


def build_large(root):
    ledger, chance = Ledger.init(root), np.random.default_rng(0)
    for turn in range(RUNS):
        rows = pa.table({"item": np.arange(ROWS), "score": chance.random(ROWS)})
        ledger.record(rows, name=f"run/{turn}", levels=["item"])


def catalog_queries(root):
    print(f"Opening the file and one query, at {COMMITS:,} commits")
    for query in CATALOG:
        print(f"  {best_of(lambda query=query: plain(root, query)):.3f} s  {query}")


def cpu_seconds(*command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_process(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def writes(root, folder, earlier):
    """The releases take turns, each on a copy of its own."""
    commands = {"now": ["evl"], **({"earlier": earlier} if earlier else {})}
    scores, times = folder / "scores.csv", {}
    for (release, evl), length in itertools.product(commands.items(), ("short", "long")):
        copy = folder / f"{release}-{length}"
        if length == "long":
            shutil.copytree(root, copy, ignore=shutil.ignore_patterns("ledger.duckdb*"))
        run_process(*evl, "init", "--ledger", copy)
    for turn, (release, evl), length in itertools.product(range(WRITES), commands.items(), ("short", "long")):
        scores.write_text("item,score\n" + "".join(f"{item},{item + turn}\n" for item in range(1000)))
        jobs = {
            "record": ["record", scores, "--levels", "item", "--name", f"new/{turn}"],
            "amend": ["amend", f"new/{turn}", "--about", "note=checked"],
        }
        for job, arguments in jobs.items():
            seconds = cpu_seconds(*evl, *arguments, "--ledger", folder / f"{release}-{length}")
            times.setdefault((job, length, release), []).append(seconds)
    print(f"CPU seconds of a whole command, median and most of {WRITES}")
    for (job, length, release), seconds in sorted(times.items()):
        print(f"  {job:6} {length:5} {release:7} {median(seconds):.3f}  {max(seconds):.3f}")


def grouped_mean(root):
    bare = f"SELECT filename, avg(score) FROM read_parquet('{root}/evidence/*.parquet') GROUP BY filename"
    ways = {
        "bare Parquet": ("import duckdb", f"duckdb.connect().execute({bare!r}).fetchall()"),
        "ledger.duckdb": (
            "import duckdb",
            f"duckdb.connect('{root}/ledger.duckdb', read_only=True).execute({MEAN!r}).fetchall()",
        ),
        "Ledger.sql": ("import evalledger.sql.ledger_tables", f"evalledger.Ledger('{root}').sql({MEAN!r})"),
    }
    print(f"A mean for each of {RUNS:,} runs of {ROWS:,} rows: first time, best time, peak memory")
    for way, (setup, call) in ways.items():
        script = TIMED.format(setup=setup, call=call, runs=RUNS)
        first, best, peak = map(float, run_process(sys.executable, "-c", script).split()[-3:])
        print(f"  {way:13} {first:.3f} s  {best:.3f} s  {peak / 1024:.0f} MB")


def beside_writers(folder):
    root, log = Ledger.init(folder / "shared").path, folder / "acknowledged"
    log.touch()
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, root, str(n), log]) for n in range(8)]
    reads = behind = 0
    while any(writer.poll() is None for writer in writers):
        for query in ("SELECT name FROM runs", "SELECT run FROM observations"):
            acknowledged = set(log.read_text().split())
            reads, behind = reads + 1, behind + bool(acknowledged - {name for (name,) in plain(root, query)})
    failed = sum(writer.returncode != 0 for writer in writers)
    commits = len(log.read_text().split())
    print(f"8 writers, {commits} commits, {failed} writers failed: {behind} of {reads} reads lacked a commit")


def main(kept=None, *earlier):
    with tempfile.TemporaryDirectory() as scratch:
        long, large = (Path(kept or scratch, name).absolute() for name in ("long", "large"))
        for root, build in ((long, build_long), (large, build_large)):
            if not root.exists():
                began = time.perf_counter()
                build(root)
                print(f"Built the {root.name} ledger in {time.perf_counter() - began:.0f} s", flush=True)
        catalog_queries(long)
        grouped_mean(large)
        writes(long, Path(scratch), list(earlier))
        beside_writers(Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:])
