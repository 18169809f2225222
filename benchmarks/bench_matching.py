"""The audit of typed tables against a ledger: planted slips and swaps in a real table, and the time for a long paper.

    python benchmarks/bench_matching.py [FOLDER]

FOLDER is `vbench_table_5models` of the published test files. Without it, only the synthetic paper is timed.
"""

import csv
import json
import logging
import random
import resource
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path

from evalledger import Ledger

METRICS = (
    *("aesthetic_quality", "appearance_style", "background_consistency", "dynamic_degree", "human_action"),
    *("imaging_quality", "motion_smoothness", "overall_consistency", "scene", "subject_consistency"),
    *("temporal_flickering", "temporal_style", "vbench_temporal_score", "vbench_quality_score"),
    *("vbench_semantic_lite_score", "vbench_total_lite_score"),
)
# Two ways to shorten the labels, each with the rows' and then the columns'.
STYLES = {
    "words": (
        "Causal F.,Deep F.,Pyramid F.,Rolling F.,Self F.",
        "Aesth.,Appear.,Backgr.,Dyn.,Action,Imaging,Smooth.,Overall,Scene,Subj.,Flicker,"
        "T. Style,Temp.,Quality,Sem.,Total",
    ),
    "initials": ("CF,DF,Ours,RF,SF", "AQ,AS,BC,DD,HA,IQ,MS,OC,Scn,SC,TF,TS,Temporal,Qual.,Semantic,Total"),
}


def tabular(headings, rows):
    body = "".join(" & ".join(row) + " \\\\\n" for row in rows)
    return f"\\begin{{tabular}}{{l}} Method & {' & '.join(headings)} \\\\ \\midrule\n{body}\\end{{tabular}}\n"


def slipped(text, rng):
    at = rng.choice([at for at, digit in enumerate(text) if digit != "."])
    return text[:at] + rng.choice([digit for digit in "123456789" if digit != text[at]]) + text[at + 1 :]


def planted(folder, source):
    ledger, paper, rng = Ledger.init(folder / "vbench"), folder / "vbench.tex", random.Random(0)
    ledger.record(source / "vbench_prompts128-30s-v2.csv", levels="video_id", metrics="all", split_by="group")
    with (source / "group_summary_vbench_prompts128-30s-v2.csv").open() as file:
        values = [
            [f"{float(row[f'{metric}_mean']):.2f}" for metric in METRICS] for row in csv.DictReader(file)
        ]
    for style, labels in STYLES.items():
        names, headings = (text.split(",") for text in labels)

        def audit(cells, names=names, headings=headings):
            paper.write_text(
                tabular(headings, [[name, *row] for name, row in zip(names, cells, strict=True)])
            )
            return ledger.audit(paper)

        def is_found(cells, audit=audit):
            """Whether the errors are the changed cells and no others, each with its right value."""
            due = [
                (str(row + 2), f"Write {right}.")
                for row, (typed, true) in enumerate(zip(cells, values, strict=True))
                for cell, right in zip(typed, true, strict=True)
                if cell != right
            ]
            errors = [found for found in audit(cells).findings if found.severity == "error"]
            return due == [
                (e.where.rpartition(":")[2], e.message[e.message.rfind("Write") :]) for e in errors
            ]

        def exchanged(cells, a, b):
            return [cells[{a: b, b: a}.get(at, at)] for at in range(len(cells))]

        mistakes = {
            "digit slips": [
                [
                    [slipped(cell, rng) if (r, c) == (row, column) else cell for c, cell in enumerate(cells)]
                    for r, cells in enumerate(values)
                ]
                for row in range(len(values))
                for column in range(len(METRICS))
            ],
            "swapped rows": [exchanged(values, *pair) for pair in combinations(range(len(values)), 2)],
            "swapped columns": [
                [exchanged(row, *pair) for row in values] for pair in combinations(range(len(METRICS)), 2)
            ],
        }
        clean = audit(values)
        print(f"{style}: ok={clean.ok}, {clean.figures}")
        for kind, tables in mistakes.items():
            changed = [cells for cells in tables if cells != values]  # two columns hold the same values
            print(
                f"    {kind}: {sum(map(is_found, changed))} of {len(changed)} found, with every right value"
            )


def long_paper(folder):
    """30 pages, as 17,000 words, 20 tables of 80 cells and 300 figures in the text, against 10,000 named numbers."""
    ledger, rng = Ledger.init(folder / ".evl"), random.Random(0)
    models, tasks = [f"model-{at}" for at in range(100)], [f"task_{at}" for at in range(100)]
    means = {}
    for model in models:
        columns = {task: [rng.random() for _ in range(30)] for task in tasks}
        ledger.record(
            {"item": range(30), **columns}, name=model, levels="item", metrics=tasks, checkpoint=model
        )
        means |= {(model, task): f"{100 * sum(scores) / 30:.1f}" for task, scores in columns.items()}
    ledger.report(name="{run}/{metric}")
    parts = []
    for _ in range(20):
        rows, columns = rng.sample(models, 10), rng.sample(tasks, 8)
        cells = [[row.title(), *(means[row, column] for column in columns)] for row in rows]
        parts.append(tabular([column.replace("_", " ").title() for column in columns], cells))
        for _ in range(15):
            row, column = rng.choice(rows), rng.choice(columns)
            parts.append(f"{row.title()} reaches {means[row, column]} on {column.replace('_', ' ')}. ")
            parts.append("These synthetic words only stand for the rest of a paragraph here. " * 4 + "\n\n")
    (folder / "paper.tex").write_text("".join(parts))
    times = []
    for _ in range(3):
        used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        done = subprocess.run(
            ["evl", "audit", "paper.tex", "--json"], cwd=folder, capture_output=True, check=True
        )
        times.append(
            (time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used)
        )
    wall, processor = map(min, zip(*times, strict=True))
    print(
        f"30 pages, 10,000 numbers: {wall:.1f} s ({processor:.1f} s of CPU), {json.loads(done.stdout)['figures']}"
    )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        long_paper(Path(scratch))
        for given in sys.argv[1:]:
            planted(Path(scratch), Path(given))
