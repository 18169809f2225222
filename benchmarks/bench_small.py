"""The processor time for each of 10,000 small numbers, to report, record, verify and audit them, in three shapes.

Run: python benchmarks/bench_small.py [NUMBERS]
"""

import logging
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalledger import Ledger

TARGET_MS, METRICS, ITEMS = 0.3, 10, 20


class Shape(NamedTuple):
    title: str
    slices: int
    frames: int = 1


SHAPES = [
    Shape("Slices of 20 right or wrong answers", slices=100),
    Shape("Slices of 20 clips of 5 frames, 3% missing", slices=100, frames=5),
    Shape("Whole runs of 20 answers, with 10 metrics", slices=1),
]


def record(ledger, shape, numbers):
    """Synthetic runs, of four models."""
    rng = np.random.default_rng(0)
    item, frame = np.divmod(np.arange(shape.slices * ITEMS * shape.frames), shape.frames)
    keys = {"item": item} | ({"frame": frame} if shape.frames > 1 else {})
    for run in range(numbers // METRICS // shape.slices):
        scores = rng.random((METRICS, len(item)))
        scores = (
            np.where(rng.random(scores.shape) < 0.03, np.nan, scores) if shape.frames > 1 else scores.round()
        )
        metrics = {f"score{at}": values for at, values in enumerate(scores)}
        ledger.record(
            pd.DataFrame(keys | metrics | {"topic": [f"topic{at}" for at in item // ITEMS]}),
            name=f"model{run % 4}/task{run // 4}",
            levels=[*keys],
            metrics=[*metrics],
            checkpoint=f"model{run % 4}",
            dataset=f"task{run // 4}",
        )


def commands(shape):
    sliced = shape.slices > 1
    defined = {"unit": "item", "missing": "exclude", "by": "topic" if sliced else ()}
    name = "all/{run}/{metric}" + "/{topic}" * sliced
    return {
        "report": lambda ledger: ledger.report(**defined),
        "report --name": lambda ledger: ledger.report(name=name, **defined),
        "verify": lambda ledger: ledger.verify(),
        "audit": lambda ledger: ledger.audit(),
    }


def seconds(command, path, numbers):
    start = time.process_time()
    result = command(Ledger(path))
    taken = time.process_time() - start
    assert getattr(result, "ok", True)
    assert (result.checked["numbers"] if hasattr(result, "checked") else len(result.numbers)) == numbers
    return taken


def main(numbers=10_000):
    logging.disable(logging.WARNING)
    print(f"Milliseconds for each of {numbers:,} numbers, and their ratio to the target of {TARGET_MS}.\n")
    print(f"| Shape | {' | '.join(f'`{name}`' for name in commands(SHAPES[0]))} |\n|---|--:|--:|--:|--:|")
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            record(Ledger.init(path := Path(folder, ".evl")), shape, numbers)
            Ledger(path).report("model0/task0", missing="exclude")  # Loads the modules.
            each = [1000 * seconds(command, path, numbers) / numbers for command in commands(shape).values()]
        print(
            f"| {shape.title} | {' | '.join(f'{ms:.2f} ({ms / TARGET_MS:.1f}×)' for ms in each)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
