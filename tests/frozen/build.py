"""How a frozen ledger was made, from synthetic data. Run it once for a new format, and never over an old one.

python tests/frozen/build.py FOLDER, in an empty working directory whose path may be published.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

from evalledger import Ledger
from evalledger.store import Store

STUDY = """
[dataset."faces@1"]
items = "faces.csv"
keys = ["subject", "clip"]
role = "final"
about = { title = "Synthetic subjects", licence = "CC0-1.0" }

[dataset."train@1"]
uri = "https://example.org/train"
revision = "1"
role = "fitting"

[references."mosaic@1"]
files = ["faces.csv"]
budget = { views = 9 }

[checkpoint."gen@1"]
uri = "https://example.org/gen"
revision = "1"
fitted_on = ["train@1"]

[evaluator."faceid@1"]
metrics.score = { range = [-1, 1] }

[evaluator.panel]
protocol = { question = "The same subject?", labels = ["no", "yes"] }

[filter.frontal]
where = "abs(yaw) < 30"

[rule.worst]
steps = [{ per = "clip", reduce = "min" }, { per = "subject" }]
missing = { generation = 0, measurement = "exclude" }

[plan.identity]
dataset = "faces@1"
metric = "score"
unit = "subject"
missing = "exclude"
"""


def frames(rng, typical):
    rows = [
        {"subject": f"s{subject}", "clip": clip, "frame": frame, "yaw": round(rng.normal(0, 20), 1)}
        | {"score": round(rng.normal(typical, 0.05), 4)}
        for subject in range(10)
        for clip in range(2)
        for frame in range(3)
    ]
    rows[4] |= {"score": None, "missing": "measurement:no_face"}
    return rows[:-3]


def build(ledger):
    rng = np.random.default_rng(0)
    Path("faces.csv").write_text(
        "subject,clip\n" + "".join(f"s{s},{c}\n" for s in range(10) for c in range(2))
    )
    Path("study.toml").write_text(STUDY)
    ledger.add("study.toml")
    cited = {
        "levels": "subject,clip,frame",
        "dataset": "faces@1",
        "references": "mosaic@1",
        "evaluator": "faceid@1",
    }
    for run, checkpoint, typical in (
        ("v1", "gen@1", 0.5),
        ("v2", "gen@2", 0.7),
        ("v2", "gen@2", 0.6),
        ("bad", "gen@2", 0),
    ):
        ledger.record(
            frames(rng, typical),
            name=run,
            checkpoint=checkpoint,
            settings={"seed": 7},
            supersede=True,
            **cited,
        )
    ledger.retract("run:bad", reason="A synthetic retraction")
    ledger.report("v1", "v2", unit="subject", missing="exclude", name="mean/{run}")
    ledger.report("v2", rule="worst", name="worst")
    ledger.report("v2", unit="clip", reduce="median", filter="frontal", missing="exclude", name="median")
    ledger.compare("mean/v1", "mean/v2", name="gain")
    votes = [
        {"clip": clip, "reviewer": f"r{who}", "answer": ["no", "yes"][(clip + (who * clip == 6)) % 2]}
        for clip in range(12)
        for who in range(3)
    ]
    ledger.record(votes, name="votes", levels="clip,reviewer", labels="answer", evaluator="panel")
    ledger.agreement("votes", name="alpha")
    for name in ("real", "made"):
        ledger.record(features=rng.standard_normal((30, 3), np.float32), name=name, evaluator="encoder")
    ledger.distance("made", reference="real", name="frechet")
    Path("claims.csv").write_text("model,score\nelsewhere,0.55\n")
    ledger.import_results(claims="claims.csv")
    ledger.release("paper", "mean/*", "gain", "alpha", "frechet")
    ledger.amend("train@1", role="diagnostic", about={"note": "Synthetic"})
    ledger.amend("gen@2", waive="unpinned", reason="A synthetic waiver")


def freeze(build, frozen, pin):
    """Build a ledger, copy it into a folder, and write its ids and what `pin` takes of each number beside it."""
    os.environ["LOGNAME"] = "synthetic"
    ledger = Ledger.init(".evl")
    build(ledger)
    shutil.copytree(
        ledger.path,
        frozen / "ledger",
        ignore=lambda folder, names: (
            set(names) - {"format.json", "journal", "evidence"} if folder == str(ledger.path) else ()
        ),
    )
    records = ledger.list(all=True).records
    catalog = Store.open(ledger.path).catalog()
    numbers = {each.id: pin(catalog.result(each.id)) for each in records if each.kind == "number"}
    pinned = {"records": {each.id: each.name for each in records}, "numbers": numbers}
    (frozen / "pinned.json").write_text(json.dumps(pinned, indent=2) + "\n")


if __name__ == "__main__":
    freeze(build, Path(sys.argv[1]), lambda number: number.value)
