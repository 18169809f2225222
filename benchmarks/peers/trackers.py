"""Recording, logging and start-up beside MLflow and Trackio, with their telemetry off and local stores only."""

import logging
import os
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

FOLDER = tempfile.TemporaryDirectory()
os.environ |= {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "TRACKIO_DIR": f"{FOLDER.name}/trackio",
    "MLFLOW_TRACKING_URI": f"sqlite:///{FOLDER.name}/mlflow.db",
}
sys.path.insert(0, str(Path(__file__).parents[1]))

import mlflow  # noqa: E402
import trackio  # noqa: E402
from mlflow.entities import Metric  # noqa: E402

from evalledger import Ledger  # noqa: E402
from synthetic import frames  # noqa: E402
from timing import best_of, process_seconds, row  # noqa: E402

LEVELS = ["subject", "clip", "frame"]
LOGGED, REPEATS = 100_000, 9
serial = count()


def new_ledger():
    return Ledger.init(f"{FOLDER.name}/ledger{next(serial)}")


def recording(title, rows):
    """Each repeat has a ledger or a run of its own, made before the clock starts.

    A ledger's first run with these levels also rebuilds ledger.duckdb, so a later one is timed too.
    """
    ledgers = [new_ledger() for _ in range(REPEATS)]
    empty, other = ledgers.copy(), rows.assign(score=rows["score"] / 2)
    first = best_of(lambda: empty.pop().record(other, name="first", levels=LEVELS), REPEATS)
    later = best_of(lambda: ledgers.pop().record(rows, name="later", levels=LEVELS), REPEATS)
    client, experiment = mlflow.MlflowClient(), mlflow.get_experiment_by_name("peers").experiment_id
    runs = [client.create_run(experiment).info.run_id for _ in range(REPEATS)]
    theirs = best_of(lambda: client.log_table(runs.pop(), rows, "scores.parquet"), REPEATS)
    for turn, ours in (("a ledger's first run", first), ("a later run", later)):
        row(f"Record {title} from a DataFrame, {turn}", ours, "MLflow `log_table`, Parquet", theirs)


def logging_rows():
    scores = frames(LOGGED, missing=0)["score"].tolist()[:LOGGED]

    def ours():
        with new_ledger().recording(name="run", levels="item") as run:
            for item, score in enumerate(scores):
                run.log(item=item, score=score)

    def batches():
        now = int(time.time() * 1000)
        with mlflow.start_run() as run:
            metrics = [Metric("score", score, now, item) for item, score in enumerate(scores)]
            for start in range(0, len(metrics), 1000):
                mlflow.MlflowClient().log_batch(run.info.run_id, metrics[start : start + 1000])

    def tracked():
        trackio.init(project=f"peers{next(serial)}", auto_log_gpu=False)
        for item, score in enumerate(scores):
            trackio.log({"score": score}, step=item)
        trackio.finish()

    seconds = best_of(ours, 3)
    for name, peer in (("MLflow `log_batch`", batches), ("Trackio", tracked)):
        row(f"Log {len(scores):,} rows one by one", seconds, name, best_of(peer, 1))


def start_up():
    ledger, evl = new_ledger(), Path(sys.executable).with_name("evl")
    ledger.record(frames(1000, frames_per_clip=10, clips_per_subject=5), name="run", levels=LEVELS)
    ledger.report("run", unit="subject", missing="exclude", name="n")
    theirs = process_seconds(sys.executable, "-c", "import mlflow")
    for command in (["report", "run", "--missing", "exclude"], ["explain", "n"]):
        ours = process_seconds(evl, *command, "--ledger", ledger.path)
        row(f"`evl {command[0]}`, 1,000 rows, whole process", ours, "`import mlflow`", theirs)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    mlflow.create_experiment("peers", artifact_location=f"{FOLDER.name}/artifacts")
    mlflow.set_experiment("peers")
    million = frames(1_000_000)
    recording("1M sorted rows", million)
    recording("1M shuffled rows", million.sample(frac=1, random_state=0, ignore_index=True))
    logging_rows()
    start_up()
