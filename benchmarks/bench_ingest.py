"""Importing many small lm-eval logs, beside a script that parses them and takes means. The logs are synthetic.

Times are processor times. Growth is against a tenth of the tasks.
"""

import argparse
import json
import logging
import math
import random
import tempfile
import time
from pathlib import Path
from statistics import fmean

from evalledger import Ledger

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


def by_hand(folder):
    means = []
    for path in folder.glob("*/samples_*.jsonl"):
        with path.open() as file:
            means.append(fmean([json.loads(line)["acc"] for line in file]))
    return means


def measure(tasks, models, docs, *, full=False):
    """Our time and the script's."""
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(logs := Path(scratch, "logs"), tasks, models, docs, full=full)
        start = time.process_time()
        imported = Ledger.init(Path(scratch, ".evl")).import_results(logs)
        between = time.process_time()
        means = by_hand(logs)
        end = time.process_time()
    assert len(imported.runs) == len(means) == tasks * models
    assert math.isclose(fmean(claim.recomputed for claim in imported.claims), fmean(means))
    return between - start, end - between


def row(tasks, models, docs, *, full=False):
    ours, theirs = measure(tasks, models, docs, full=full)
    work = f"{tasks:,} tasks by {models} models, {docs:,} {'full' if full else 'bare'} samples each"
    print(f"| {work} | {ours:.2f} s | {theirs:.2f} s | {ours / theirs:.1f}× the script's time |", flush=True)
    return ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=500)
    parser.add_argument("--models", type=int, default=20)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    measure(2, 2, 20)  # Loads the modules.
    tenth, whole = (row(tasks, options.models, 20) for tasks in (options.tasks // 10, options.tasks))
    print(f"| Growth for 10× the tasks | | | {whole / tenth:.1f}× |")
    row(options.tasks // 50, 2, 1000, full=True)


if __name__ == "__main__":
    main()
