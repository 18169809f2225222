"""`evl table` on 20 models by 100 tasks of 1,000 items, with ties, against pandas and SciPy making the same table."""

import json
import logging
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

from evalledger import Ledger
from timing import process_seconds, row, run_process

MODELS, TASKS, ITEMS = 20, 100, 1000
EVL = str(Path(sys.executable).with_name("evl"))
PEER = str(Path(__file__).with_name("peers") / "results_table.py")


def scores(binary):
    """Synthetic scores, in which items differ in ease and the models are close."""
    rng = np.random.default_rng(0)
    skill = rng.normal(0, 0.1, (MODELS, 1, 1)) + rng.normal(0, 0.05, (MODELS, TASKS, 1))
    latent = skill + rng.normal(size=(1, TASKS, ITEMS)) + rng.normal(size=(MODELS, TASKS, ITEMS))
    model, task, item = np.indices(latent.shape).reshape(3, -1)
    return pd.DataFrame(
        {
            "model": np.array([f"model{at}" for at in range(MODELS)])[model],
            "task": np.array([f"task{at}" for at in range(TASKS)])[task],
            "item": item,
            "score": (latent > 0).ravel().astype(float) if binary else 1 / (1 + np.exp(-latent.ravel())),
        }
    )


def prepare(folder, rows, per_task):
    """The same rows as a ledger and as Parquet files: one for each run, as a harness leaves them."""
    ledger = Ledger.init(folder / ".evl")
    (folder / "files").mkdir()
    for keys, part in rows.groupby(["model", "task"] if per_task else ["model"], sort=False):
        part.to_parquet(folder / "files" / f"{'-'.join(keys)}.parquet", index=False)
        layout = (
            {"levels": "item", "dataset": keys[-1]} if per_task else {"levels": "task,item", "fixed": "task"}
        )
        columns = ["item", "score"] if per_task else ["task", "item", "score"]
        ledger.record(part[columns], name="/".join(keys), checkpoint=keys[0], **layout)
    return ledger


def agreement(ours, theirs):
    """Both must give the same means and bests. Ties differ a little, since the peer's test is the plain t."""
    cells = {
        (line["label"], column["label"]): cell
        for line in ours["rows"]
        for column, cell in zip(ours["columns"], line["cells"], strict=True)
    }
    pairs = [(cells[cell["model"], cell["task"]], cell) for cell in theirs]
    assert len(pairs) == MODELS * TASKS
    assert all(abs(a["value"] - b["value"]) < 1e-9 and a["best"] == b["best"] for a, b in pairs)
    return np.mean([a["tied"] == b["tied"] for a, b in pairs])


def main():
    logging.disable(logging.WARNING)
    print("| Work | evalledger | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    for per_task, binary in ((True, True), (False, False)):
        # Inside a repository, each of the 2,000 commits would ask git for its state.
        with tempfile.TemporaryDirectory() as name, chdir(name):
            folder = Path(name)
            ledger = prepare(folder, scores(binary), per_task)
            slicing = [] if per_task else ["--columns", "task", "--unit", "item"]
            ours = [EVL, "--ledger", str(ledger.path), "table", "--json", *slicing]
            theirs = [sys.executable, PEER, str(folder / "files")]
            same = agreement(json.loads(run_process(*ours)), json.loads(run_process(*theirs)))
            shape = f"{MODELS * TASKS:,} runs" if per_task else f"{MODELS} runs sliced by task"
            work = (
                f"`table`, {shape}, {'right or wrong' if binary else 'continuous'} ({same:.1%} of ties agree)"
            )
            row(work, process_seconds(*ours), "pandas + SciPy", process_seconds(*theirs))


if __name__ == "__main__":
    main()
