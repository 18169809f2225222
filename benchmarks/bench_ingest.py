"""Getting synthetic results in and out: many lm-eval logs, a CSV file, and a flat run's bundle and page.

`import` gives processor times, beside a script that only parses the logs and takes means. The others give the best of
several times by the clock.
"""

import argparse
import json
import logging
import math
import random
import tempfile
import time
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from evalledger import Ledger
from features import Study
from peers import by_hand
from synthetic import SHAPES, layout_of
from timing import best_of

DATE = "2026-01-01T10-00-00.000000"


def sample(task, doc, score, *, full):
    """One line of a log. A full one has all that the harness writes for a five-shot question with four choices."""
    line = {
        "doc_id": doc,
        "doc": {"q": f"{task} {doc}"},
        "filter": "none",
        "metrics": ["acc"],
        "doc_hash": f"{task:032x}{doc:032x}",
        "acc": score,
    }
    if not full:
        return line
    question = f"Which of these holds of case {doc} of task {task}? " * 6
    answers = [[f"{-1 - (doc + choice) % 7 / 3}", "False"] for choice in range(4)]
    return line | {
        "doc": {"question": question, "choices": [f"Choice {it}" for it in "ABCD"], "answer": doc % 4},
        "target": str(doc % 4),
        "arguments": {
            f"gen_args_{at}": {"arg_0": question * 6, "arg_1": f" {it}"} for at, it in enumerate("ABCD")
        },
        "resps": [[answer] for answer in answers],
        "filtered_resps": answers,
        "prompt_hash": f"{doc:032x}{task:032x}",
        "target_hash": f"{doc % 4:064x}",
    }


def write_logs(folder, tasks, models, docs, *, full):
    rng = random.Random(0)
    for model in range(models):
        (logs := folder / f"m{model}").mkdir(parents=True)
        results = {}
        for task in range(tasks):
            scores = [rng.randrange(2) for _ in range(docs)]
            lines = (json.dumps(sample(task, doc, score, full=full)) for doc, score in enumerate(scores))
            (logs / f"samples_t{task}_{DATE}.jsonl").write_text("\n".join(lines) + "\n")
            results[f"t{task}"] = {"alias": f"t{task}", "acc,none": fmean(scores)}
        document = {"results": results, "config": {"model_args": f"pretrained=m{model}"}}
        (logs / f"results_{DATE}.json").write_text(json.dumps(document))


def parsed_means(folder):
    means = []
    for path in folder.glob("*/samples_*.jsonl"):
        with path.open() as file:
            means.append(fmean([json.loads(line)["acc"] for line in file]))
    return means


def import_times(tasks, models, docs, *, full=False):
    """Our time and the script's."""
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(logs := Path(scratch, "logs"), tasks, models, docs, full=full)
        start = time.process_time()
        imported = Ledger.init(Path(scratch, ".evl")).import_results(logs)
        between = time.process_time()
        means = parsed_means(logs)
        end = time.process_time()
    assert len(imported.runs) == len(means) == tasks * models
    assert math.isclose(fmean(claim.recomputed for claim in imported.claims), fmean(means))
    return between - start, end - between


def import_row(tasks, models, docs, *, full=False):
    ours, theirs = import_times(tasks, models, docs, full=full)
    work = f"{tasks:,} tasks by {models} models, {docs:,} {'full' if full else 'bare'} samples each"
    print(f"| {work} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.1f}× the script's time |", flush=True)
    return ours


def imports(scale):
    import_times(2, 2, 20)  # Loads the modules.
    tenth, whole = (import_row(max(round(tasks * scale), 1), 20, 20) for tasks in (50, 500))
    print(f"| Growth for 10× the tasks | | | {whole / tenth:.1f}× |")
    import_row(max(round(10 * scale), 1), 5, 1000, full=True)


@contextmanager
def new_ledger(table, earlier, **layout):
    """A ledger in the working directory. Its first run also builds ledger.duckdb, so one may be recorded earlier."""
    with tempfile.TemporaryDirectory(dir=".") as folder, chdir(folder):
        Path("a.csv").hardlink_to("../a.csv")
        ledger = Ledger.init(".evl")
        if earlier:
            ledger.record(table[:1000], name="earlier", **layout)
        yield


def csv_row(shape, rows):
    table, rng = SHAPES[shape](rows), np.random.default_rng(0)
    levels, metrics = layout_of(table)
    poses = rng.choice(["front", "left", "right", "up", "down"], len(table))
    table = table.assign(yaw=rng.normal(0, 25, len(table)).round(1), pose=poses)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        table.to_csv("a.csv", index=False)
        theirs = best_of(partial(by_hand.record_csv, levels, metrics), 3)
        first, later = (
            best_of(
                lambda: Ledger(".evl").record("a.csv", name="new", levels=levels, metrics=metrics),
                3,
                partial(new_ledger, table, earlier, levels=levels, metrics=metrics),
            )
            for earlier in (False, True)
        )
    cells = (f"{ours:.3f} s, {theirs / ours:.2f}×" for ours in (first, later))
    print(f"| {shape} | {theirs:.3f} s | {' | '.join(cells)} |", flush=True)


def csv_files(scale):
    print("| Shape | pandas | A ledger's first run, and its speed-up | A later run |\n|---|--:|--:|--:|")
    for shape in SHAPES:
        csv_row(shape, round(1_000_000 * scale))


def exports(scale):
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(Path(scratch), SHAPES["flat"](round(1_000_000 * scale)))

        def export(form, name):
            output = Path(tempfile.mkdtemp(dir=scratch), name)
            Ledger(study.ledger.path).export(form, "paper", output=output)

        for form, name, target in (("crate", "paper.zip", 7 / 3), ("html", "paper.html", 2 / 3)):
            seconds = best_of(partial(export, form, name), 3)
            print(
                f"| `export {form}` of four flat runs | {seconds:.2f} s | {seconds / target:.2f}× the target's time |"
            )


def main():
    parts = {"import": imports, "csv": csv_files, "export": exports}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="The share of 500 tasks, or of 1M rows.")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in options.parts:
        parts[part](options.scale)


if __name__ == "__main__":
    main()
