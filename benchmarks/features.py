"""Every command as one call, which serves both doors, and the study that the calls work on."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from evalledger import Ledger
from peers import by_hand
from synthetic import layout_of

ROWS, LEVELS, METRICS, UNIT = "<rows>", "<levels>", "<metrics>", "<unit>"
"""These stand for the study's table, its levels, its metrics, and its outermost level."""


@dataclass(frozen=True)
class Feature:
    title: str
    command: str
    arguments: tuple = ()
    options: dict = field(default_factory=dict)
    peer: Callable | None = None
    value: Callable | None = None
    """From our result to the figure that the peer gives first."""
    any_shape: bool = True
    """False where the shape of the runs plays no part."""

    def call(self, ledger, study):
        method = getattr(ledger, "import_results" if self.command == "import" else self.command)
        return method(
            *map(study.filled, self.arguments), **{k: study.filled(v) for k, v in self.options.items()}
        )

    def command_line(self, study):
        flags = [f"--{key.replace('_', '-')}={study.filled(value)}" for key, value in self.options.items()]
        return [self.command, *map(study.filled, self.arguments), *flags]


def _first(result):
    return next(it.value for it in result.numbers if it.metric.split()[0] == "score")


_NEW = {"name": "new", "levels": LEVELS, "metrics": METRICS}
_MEAN = {"unit": UNIT, "missing": "exclude"}
_SCORE = _MEAN | {"metric": "score"}

FEATURES = [
    Feature("record a DataFrame", "record", (ROWS,), _NEW, by_hand.record),
    Feature("record a CSV file", "record", ("a.csv",), _NEW, by_hand.record_csv),
    Feature("report", "report", ("a",), _MEAN, by_hand.report, _first),
    Feature("report --where", "report", ("a",), _MEAN | {"where": "abs(yaw) < 30"}, by_hand.filtered, _first),
    Feature(
        "report --value", "report", ("a",), _MEAN | {"value": "score >= 0.7"}, by_hand.thresholded, _first
    ),
    Feature("report --by", "report", ("a",), _SCORE | {"by": "pose"}, by_hand.sliced, _first),
    Feature("explain", "explain", ("table/a",), {}, by_hand.explain, lambda it: it.recomputed),
    Feature(
        "compare", "compare", ("table/a", "table/b"), {}, by_hand.compare, lambda it: it.paired.difference
    ),
    Feature("rank", "rank", tuple(by_hand.RUNS), _SCORE, by_hand.rank),
    Feature("agreement --against", "agreement", ("a",), {"against": "b", "metric": "score"}, by_hand.against),
    Feature("audit", "audit", (), {"release": "paper"}, by_hand.audit),
    Feature("sql", "sql", ("select avg(score) from run.a",), {}, by_hand.sql),
    Feature("verify", "verify"),
    Feature("export crate", "export", ("crate", "paper"), {"output": "paper.zip"}),
    Feature("export html", "export", ("html", "paper"), {"output": "paper.html"}),
    *(
        Feature(*fields, any_shape=False)
        for fields in [
            ("import", "import", ("log",), {}, by_hand.import_log, lambda it: it.claims[0].recomputed),
            ("agreement", "agreement", ("panel",), {}, by_hand.agreement, lambda it: it.alpha),
            ("distance", "distance", ("fake",), {"reference": "real"}, by_hand.distance, lambda it: it.value),
            ("sync push", "sync", ("push", "remote"), {}, by_hand.sync),
            ("export table", "export", ("table", "paper"), {"output": "table.tex"}),
            ("export tex", "export", ("tex", "paper"), {"output": "numbers.tex"}),
            ("export prov", "export", ("prov", "paper"), {"output": "prov.json"}),
            ("seal", "seal"),
            ("add", "add", ("study.toml",)),
            ("amend", "amend", ("a",), {"doi": "10.5281/zenodo.1234"}),
            ("retract", "retract", ("d",), {"reason": "A wrong seed"}),
            ("release", "release", ("second", "table/*")),
            ("list", "list"),
            ("show", "show", ("a",)),
            ("tidy", "tidy"),
        ]
    ),
]


class Study:
    """Four runs of one table in a ledger, with a number each and a release, and the same as plain files."""

    def __init__(self, folder: Path, table: pd.DataFrame, *, csv: bool = True):
        self.folder, self.ledger = folder, Ledger.init(folder / ".evl")
        self.levels, self.metrics = layout_of(table)
        rng = np.random.default_rng(0)
        poses = np.array(["front", "left", "right", "up", "down"])
        self.rows = table.assign(
            yaw=rng.normal(0, 25, len(table)).round(1), pose=rng.choice(poses, len(table))
        )
        if csv:
            self.rows.to_csv(folder / "a.csv", index=False)
        for place, run in enumerate(by_hand.RUNS):
            rows = self.rows.assign(score=table["score"] + place * rng.normal(0.001, 0.01, len(table)))
            rows.to_parquet(folder / f"{run}.parquet")
            self.ledger.record(
                rows, name=run, levels=self.levels, metrics=self.metrics, checkpoint=f"model-{run}"
            )
        self.ledger.report(name="table/{run}", metric="score", unit=self.levels[0], missing="exclude")
        self.ledger.release("paper", "table/*")

    def filled(self, value):
        return {
            ROWS: self.rows,
            LEVELS: ",".join(self.levels),
            METRICS: ",".join(self.metrics),
            UNIT: self.levels[0],
        }.get(value, value)

    def add_other_inputs(self):
        """Ratings, feature vectors and a harness's log, each about as large as a run."""
        rng, rows = np.random.default_rng(0), len(self.rows)
        item, reviewer = np.divmod(np.arange(rows // 5 * 5), 5)
        score = np.digitize(rng.normal(size=rows)[item] + rng.normal(size=len(item)), [-1.5, -0.5, 0.5, 1.5])
        panel = pd.DataFrame({"item": item, "reviewer": reviewer, "score": score + 1.0})
        panel.to_parquet(self.folder / "panel.parquet")
        self.ledger.record(panel, name="panel", levels="item,reviewer")
        shape = (rows // 100, 1024) if rows > 100_000 else (rows, 64)
        for name, shift in (("real", 0.0), ("fake", 0.1)):
            np.save(self.folder / name, rng.standard_normal(shape, np.float32) + shift)
            self.ledger.record(self.folder / f"{name}.npy", evaluator="extractor")
        self._write_log(rng.integers(2, size=rows // 10 if rows > 100_000 else rows).tolist())
        (self.folder / "study.toml").write_text('[filter.frontal]\nwhere = "abs(yaw) < 30"\n')

    def _write_log(self, scores):
        """In the form of lm-evaluation-harness."""
        folder, date = self.folder / "log", "2026-01-01T00-00-00.000000"
        folder.mkdir()
        results = {
            "results": {"quiz": {"alias": "quiz", "acc,none": float(np.mean(scores))}},
            "configs": {"quiz": {"metric_list": [{"metric": "acc", "aggregation": "mean"}]}},
            "model_name": "synthetic",
        }
        (folder / f"results_{date}.json").write_text(json.dumps(results))
        with (folder / f"samples_quiz_{date}.jsonl").open("w") as file:
            for doc, score in enumerate(scores):
                asked = {
                    "doc_id": doc,
                    "doc": {"question": f"Question {doc}? " * 20},
                    "doc_hash": f"{doc:064x}",
                }
                answered = {
                    "resps": [["An answer. " * 10]],
                    "filter": "none",
                    "metrics": ["acc"],
                    "acc": score,
                }
                print(json.dumps(asked | answered), file=file)
