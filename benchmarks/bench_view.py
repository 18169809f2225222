"""`evl view` on synthetic ledgers: the first page of 5,000 runs, and a comparison of two runs of 100,000 rows.

Each time is that of a new server and a new browser page, until the table has been painted. It also exports the
large ledger. It needs Chromium and Playwright, which `make bench-browser` installs.

A folder as the argument keeps the ledgers for the next time.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from evalledger import Ledger

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import headless

EVL = [sys.executable, "-c", "from evalledger_cli.main import main; main()"]
REPEATS = 5


def many_runs(path):
    """500 checkpoints on 10 datasets of 100 items, each run with a named number."""
    ledger, rng = Ledger.init(path), np.random.default_rng(0)
    for place in range(5000):
        model, task = divmod(place, 10)
        rows = pa.table({"item": np.arange(100), "score": rng.random(100) + model / 1000})
        cited = {"checkpoint": f"model-{model}", "dataset": f"task-{task}", "settings": {"step": model}}
        ledger.record(rows, name=f"model-{model}/task-{task}", levels="item", **cited)
    ledger.report(name="mean/{run}")


def large_runs(path):
    ledger, rng, rows = Ledger.init(path), np.random.default_rng(0), np.arange(100_000)
    shapes = {
        "flat": {"item": [f"q{row}" for row in rows]},
        "video": {"clip": rows // 50, "frame": rows % 50},
    }
    for shape, keys in shapes.items():
        for side in "ab":
            table = pa.table(keys | {"score": rng.random(len(rows))})
            ledger.record(table, name=f"{shape}-{side}", levels=list(keys), checkpoint=side, dataset=shape)


@contextmanager
def served(path):
    with subprocess.Popen(
        [*EVL, "view", "--no-browser", "--ledger", path],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def painted(page, address, selector):
    start = time.perf_counter()
    page.goto(address)
    page.locator(selector).first.wait_for(timeout=120_000)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return time.perf_counter() - start


def measure(browser, title, path, route, selector, *, from_table=False):
    starts, times, before = [], [], sum(os.times()[2:4])
    for _ in range(REPEATS):
        page, start = browser.new_page(), time.perf_counter()
        with served(path) as address:
            starts.append(time.perf_counter() - start)
            if from_table:
                painted(page, address, "input[data-run]")
            times.append(painted(page, f"{address}#{route}", selector))
        page.close()
    middle, start = statistics.median(times), statistics.median(starts)
    print(f"{title}: {middle:.2f} s (slowest {max(times):.2f} s), after {start:.2f} s to print the address")
    print(
        f"  the server's processor time, its start included: {(sum(os.times()[2:4]) - before) / REPEATS:.2f} s"
    )


def main(folder):
    for name, make in (("many", many_runs), ("large", large_runs)):
        if not (folder / name).exists():
            make(folder / name)
    with headless.chromium() as browser:
        measure(browser, "first page of 5,000 runs", folder / "many", "", "input[data-run]")
        for shape, title in (("flat", "100,000 items"), ("video", "2,000 clips of 50 frames")):
            route = f"compare?run={shape}-a&run={shape}-b"
            for way in ("as the first page", "from the table"):
                where = folder / "large", route, "td a[href^='#item']"
                measure(browser, f"comparison of {title}, {way}", *where, from_table=way == "from the table")
        report, start = folder / "report.html", time.perf_counter()
        Ledger(folder / "many").export("html", output=report)
        built, opened = time.perf_counter() - start, painted(browser.new_page(), report.as_uri(), "tbody tr")
        size = report.stat().st_size / 1e6
        print(f"export of 5,000 runs: {size:.1f} MB, built in {built:.1f} s, opened in {opened:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve())
