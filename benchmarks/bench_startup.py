"""Each command on a small run, as a process, beside a process that only imports the libraries under it.

`import pydantic` loads little until a model is defined, so a second process defines one too.
"""

import logging
import resource
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from bench_features import EVL, fresh_copy
from features import FEATURES, Study
from synthetic import SHAPES
from timing import run_process

IMPORTS = "import numpy, pyarrow.parquet, pydantic, click, xxhash"
WITH_A_MODEL = f"{IMPORTS}\nclass Model(pydantic.BaseModel):\n    field: int = pydantic.Field(gt=0)"
TITLES = ["report", "report --by", "explain", "compare", "rank", "audit", "record a CSV file", "list"]
TARGET, ROUNDS = 1.5, 7


def seconds(command, setting):
    """The time on the clock and that of the processor."""
    with setting():
        before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        run_process(*command)
        after, elapsed = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    return elapsed, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "study")).mkdir()
        study = Study(folder, SHAPES["nested"](1000))
        processes = {
            "The imports": ([sys.executable, "-c", IMPORTS], nullcontext),
            "The imports, and one model": ([sys.executable, "-c", WITH_A_MODEL], nullcontext),
        } | {
            f"`{feature.title}`": ([EVL, *feature.command_line(study)], partial(fresh_copy, study, feature))
            for feature in FEATURES
            if feature.title in TITLES
        }
        # Taking them in turn spreads any other work on the machine over all alike.
        rounds = [[seconds(*process) for process in processes.values()] for _ in range(ROUNDS)]
    best = [list(map(min, zip(*times, strict=True))) for times in zip(*rounds, strict=True)]
    print(f"| Process | Time | Times the imports' (target {TARGET}) | With one model | By processor time |")
    print("|---|--:|--:|--:|--:|")
    for title, (elapsed, processor) in zip(processes, best, strict=True):
        ratios = elapsed / best[0][0], elapsed / best[1][0], processor / best[0][1]
        print(f"| {title} | {elapsed:.3f} s | {' | '.join(f'{ratio:.2f}×' for ratio in ratios)} |")


if __name__ == "__main__":
    main()
