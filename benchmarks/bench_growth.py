"""The processor time of every command at ten times the models, tasks, slices or metrics, on synthetic studies.

Run: python benchmarks/bench_growth.py [--scale N] [--axis NAME]... [COMMAND ...]

Commands are called through Python, so that the time of imports hides nothing. One that grows over 12× is timed again
at twice both sizes, and the exit status is 1 if it does so there too.
"""

import argparse
import json
import logging
import math
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalledger import Ledger

MOST_GROWTH = 12
# A single timing can be disturbed, so a command that seems to grow too fast is timed again.
MOST_TIMINGS = 5


class Size(NamedTuple):
    models: int = 2
    tasks: int = 1
    slices: int = 1
    metrics: int = 1


AXES = Size._fields
CLIPS, FRAMES = 6, 4
DEFINED = {"unit": "clip", "missing": "exclude"}
STREAK = {
    "steps": [{"per": "clip", "reduce": "sustained", "below": 0.5, "k": 2, "gaps": "break"}],
    "missing": "exclude",
}
NAME = "{checkpoint}/{dataset}/{metric}/{topic}"


def frames(size, rng):
    """One run: frames in clips, each clip of one topic. A few scores of the later frames are missing."""
    clip, frame = np.divmod(np.arange(size.slices * CLIPS * FRAMES), FRAMES)
    scores = rng.random((size.metrics, len(clip)))
    scores[(rng.random(scores.shape) < 0.05) & (frame > 1)] = np.nan
    columns = {"clip": clip, "frame": frame, "topic": [f"topic{at}" for at in clip // CLIPS]}
    return pd.DataFrame(columns | {f"score{at}": values for at, values in enumerate(scores)})


def record(ledger, size, prefix="model"):
    rng = np.random.default_rng(len(prefix))
    for model, task in np.ndindex(size.models, size.tasks):
        ledger.record(
            frames(size, rng),
            name=f"{prefix}{model}/task{task}",
            levels="clip,frame",
            metrics=[f"score{at}" for at in range(size.metrics)],
            checkpoint=f"{prefix}{model}",
            dataset=f"task{task}",
            evaluator="scorer",
            settings={"step": model},
        )


def write_logs(size):
    """In the form of lm-evaluation-harness, with tasks of equal size."""
    rng, date = np.random.default_rng(0), "2026-01-01T00-00-00.000000"
    metrics, items = [f"acc{at}" for at in range(size.metrics)], size.slices * CLIPS
    for model in range(size.models):
        (folder := Path("logs", f"llm{model}")).mkdir(parents=True)
        results = {}
        for task in range(size.tasks):
            scores = rng.integers(2, size=(items, size.metrics))
            results[f"quiz{task}"] = {
                f"{m},none": mean for m, mean in zip(metrics, scores.mean(0), strict=True)
            }
            samples = (
                {
                    "doc_id": doc,
                    "doc": {},
                    "doc_hash": f"{task:032x}{doc:032x}",
                    "filter": "none",
                    "metrics": metrics,
                }
                | dict(zip(metrics, row, strict=True))
                for doc, row in enumerate(scores.tolist())
            )
            (folder / f"samples_quiz{task}_{date}.jsonl").write_text("\n".join(map(json.dumps, samples)))
        (folder / f"results_{date}.json").write_text(
            json.dumps({"results": results, "model_name": f"llm{model}"})
        )


def prepare(size):
    """In the working folder: runs with a named number for each slice, two releases, a paper and a harness's logs."""
    ledger = Ledger.init(".evl")
    record(ledger, size)
    ledger.report(by="topic", name=f"n/{NAME}", **DEFINED)
    ledger.release("all", "n/*")
    for model in range(2):
        numbers = ledger.names("number")
        prefix = f"n/model{model}/"
        ledger.release(
            f"r{model}", {name.removeprefix(prefix): name for name in numbers if name.startswith(prefix)}
        )
    ledger.table("n/*", output="table.tex")
    Path("paper.tex").write_text("\\documentclass{article}\\begin{document}\\input{table}\\end{document}\n")
    write_logs(size)


def imported(ledger, size):
    ledger.import_results("logs")


def correct(ledger, size):
    ledger.record(from_run="model*", evaluator="scorer@2")


def erase(ledger, size):
    ledger.erase(where="clip = '0'", reason="Consent withdrawn", yes=True)


def call(method, *arguments, **options):
    return lambda ledger, size: getattr(ledger, method)(*arguments, **options)


class Command(NamedTuple):
    run: object
    before: object = None
    """What must have been done first, which is not timed."""
    spared: tuple = ()
    """The axes along which it tests all pairs."""


FIRST = ("model0/*", "model1/*")
RANKING_FORMS = ("crate", "html")
ONE = "n/model0/task0/score0/topic0"
COMMANDS = {
    "record": Command(lambda ledger, size: record(ledger, size._replace(models=1, tasks=1), "new")),
    "record --from": Command(correct),
    "import": Command(imported),
    "report": Command(call("report", by="topic", **DEFINED)),
    "report --name": Command(call("report", by="topic", name=f"new/{NAME}", coverage=True, **DEFINED)),
    "report streaks": Command(call("report", by="topic", rule=STREAK)),
    "explain": Command(call("explain", ONE)),
    "derive": Command(call("derive", "mean", "list_avg(x)", x="n/*")),
    "compare runs": Command(
        call("compare", *FIRST, by="topic", fail_on="regression", higher_is_better=True, **DEFINED)
    ),
    "compare --name": Command(
        call("compare", *FIRST, by="topic", name="gain/{dataset}/{metric}/{topic}", **DEFINED)
    ),
    "compare streaks": Command(call("compare", *FIRST, by="topic", rule=STREAK)),
    "compare numbers": Command(call("compare", "n/model0/*", "n/model1/*")),
    "compare releases": Command(call("compare", "r0", "r1")),
    "compare history": Command(call("compare", "model*/task0", **DEFINED)),
    "rank": Command(call("rank", "n/*/task0/*"), spared=("models",)),
    "table": Command(call("table", by="topic", **DEFINED)),
    "table --average": Command(call("table", "n/*", average=True, baseline="model0", name="kept")),
    "release": Command(call("release", "second", "n/*")),
    "list": Command(call("list", "number")),
    "show": Command(call("show", "evaluator:scorer")),
    "sql": Command(call("sql", "SELECT count(*), avg(value) FROM numbers")),
    "reconstruct": Command(call("sql", "SELECT * FROM reconstruct('n/*')")),
    "verify": Command(call("verify")),
    "audit": Command(call("audit")),
    "audit imports": Command(call("audit"), before=imported),
    "audit paper": Command(call("audit", "paper.tex")),
    **{
        f"export {form}": Command(
            call("export", form, "all", output=output), spared=("models",) * (form in RANKING_FORMS)
        )
        for form, output in {
            "tex": "numbers.tex",
            "methods": "methods.md",
            "prov": "prov.json",
            "crate": "bundle.zip",
            "html": "report.html",
        }.items()
    },
    "export eee": Command(call("export", "eee", "n/*", output="eee")),
    "export plot": Command(call("export", "plot", "n/*", x="step", output="plots")),
    "seal": Command(call("seal")),
    "sync push": Command(call("sync", "push", "remote")),
    "tidy": Command(call("tidy")),
    "amend": Command(call("amend", "evaluator:scorer", doi="10.5281/zenodo.1234")),
    "retract": Command(call("retract", "evaluator:scorer", reason="It read frames as BGR")),
    "refresh": Command(call("refresh"), before=correct),
    "erase": Command(erase),
}


def seconds(study, size, command):
    """Each timing starts from a copy, since work that a ledger has seen is not done again."""
    with tempfile.TemporaryDirectory(dir=study.parent) as folder:
        shutil.copytree(study, folder, copy_function=os.link, dirs_exist_ok=True)
        with chdir(folder):
            ledger = Ledger(".evl")  # The first opening of a copy rebuilds ledger.duckdb.
            if command.before:
                command.before(ledger, size)
            start = time.process_time()
            command.run(Ledger(".evl"), size)
            return time.process_time() - start


def growth(axis, scale, names):
    """For each command, its name and its seconds at `scale` along an axis and at ten times that."""
    with tempfile.TemporaryDirectory() as folder:
        studies = [(Path(folder, str(count)), Size(**{axis: count})) for count in (scale, 10 * scale)]
        for study, size in studies:
            study.mkdir()
            with chdir(study):
                prepare(size)
        for name in (name for name in names if axis not in COMMANDS[name].spared):
            small, large = seconds(*studies[0], COMMANDS[name]), math.inf
            for _ in range(MOST_TIMINGS):
                small = min(small, seconds(*studies[0], COMMANDS[name]))
                large = min(large, seconds(*studies[1], COMMANDS[name]))
                if large <= MOST_GROWTH * small:
                    break
            yield name, small, large


def too_steep(axis, scale, names):
    """Print each command's growth, and give the names of those that grow too fast."""
    steep = []
    for name, small, large in growth(axis, scale, names):
        print(
            f"| {axis} | {scale} | `{name}` | {small:.3f} s | {large:.3f} s | {large / small:.1f}× |",
            flush=True,
        )
        steep += [name] * (large > MOST_GROWTH * small)
    return steep


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=", ".join(COMMANDS))
    parser.add_argument("--scale", type=int, default=8, help="the smaller size")
    parser.add_argument("--axis", action="append", choices=AXES)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Axis | Size | Command | Time | At ten times the size | Growth |\n|---|--:|---|--:|--:|--:|")
    steep = []
    for axis in options.axis or AXES:
        # A rebuild of ledger.duckdb that falls due in the larger study shows at one size, and real growth at both.
        suspects = too_steep(axis, options.scale, options.commands or COMMANDS)
        if suspects:
            steep += [f"`{name}` by {axis}" for name in too_steep(axis, 2 * options.scale, suspects)]
    print(f"\nOver {MOST_GROWTH}× at both sizes: {', '.join(steep) or 'none'}.")
    sys.exit(bool(steep))


if __name__ == "__main__":
    main()
