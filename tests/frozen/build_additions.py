"""How the frozen ledger of all that release 0.2.0 added was made, from synthetic data.

python tests/frozen/build_additions.py FOLDER, as for build.py, with that release.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from build import freeze
from build_methods import distances, judged, scored, table, verification

MODELS = {"base": 0.0, "small": 0.04, "large": 0.08}
ITEMS = 40


def tabled(ledger, rng):
    """Kept tables, derived numbers, published values, the best of many and computed slices."""
    ease, yaw = rng.uniform(0.3, 0.7, ITEMS), rng.uniform(0, 60, ITEMS)
    for (model, gain), seed in itertools.product(MODELS.items(), (1, 2, 3)):
        scores = ease + gain + rng.normal(0, 0.05, ITEMS)
        rows = [{"item": item, "score": scores[item], "yaw": yaw[item]} for item in range(ITEMS)]
        cited = {"checkpoint": model, "dataset": "sweep", "evaluator": "grader", "settings": {"seed": seed}}
        ledger.record(rows, name=f"sweep/{model}/{seed}", levels="item", **cited)
    ledger.report("sweep/*/1", name="first/{checkpoint}")
    ledger.table("sweep/*/1", baseline="base", relative=True, name="gains")
    ledger.table("sweep/*", across="seed", name="seeds")
    ledger.report("sweep/base/1", by="yaw:0,30,60", name="bins/{slice}")
    ledger.report("sweep/base/1", by="frontal=yaw < 20", name="pose/{slice}")
    ledger.derive("gain", "(y - x) / x", x="first/base", y="first/large")
    ledger.derive("average", "list_avg(x)", x="first/*")
    ledger.derive("spread", "list_stddev_samp(x)", x="sweep/large/*", across="seed")
    ledger.rank("sweep/*/1", baseline="sweep/base/1", name="best")
    Path("prior.csv").write_text("method,score,score_se\nprior,0.52,0.02\n")
    ledger.import_results(claims="prior.csv")
    [claim] = ledger.list("claims").records
    ledger.derive("over-prior", "y - x", x=claim.id, y="first/large")
    ledger.release("paper", "first/*", "gain", claim.id)


def reduced(ledger, rng):
    """The reducers that are new."""
    ledger.record(table("task,trial", (rng.random((20, 5)) < 0.8) * 1.0), name="tries", levels="task,trial")
    ledger.report("tries", reduce="pass^3", name="all-of-3")
    pairs = [{"pair": at, "same": at % 2 == 0, "score": rng.normal(at % 2 == 0)} for at in range(60)]
    ledger.record(pairs, name="matches", levels="pair")
    ledger.report("matches", reduce="eer", genuine="same", name="eer")


def preferred(ledger, rng):
    """Pairwise votes, and a judge that people correct."""
    votes = [
        {"prompt": prompt, "pair": f"{left}-{right}", "left": left, "right": right}
        | {"winner": "left" if rng.random() < 0.5 + 3 * (MODELS[left] - MODELS[right]) else "right"}
        for prompt, (left, right) in itertools.product(range(20), itertools.permutations(MODELS, 2))
    ]
    ledger.record(votes, name="arena-votes", levels="prompt,pair", labels="winner")
    ledger.rank("arena-votes", pairwise="left,right,winner", name="arena")
    drawn = rng.choice(80, 30, replace=False).tolist()
    for model in ("base", "large"):
        truth = rng.random(80) < 0.6 + MODELS[model]
        cited = {"levels": "item", "checkpoint": model, "dataset": "answers"}
        verdicts = table("item", (truth ^ (rng.random(80) < 0.15)) * 1.0)
        ledger.record(verdicts, name=f"graded/{model}", evaluator="grader", **cited)
        labels = [{"item": item, "score": float(truth[item])} for item in drawn]
        ledger.record(labels, name=f"labelled/{model}", evaluator="labeller", **cited)
    ledger.report("graded/large", corrected_by="labelled/large", name="corrected")
    ledger.compare("graded/base", "graded/large", corrected_by="labelled/*", name="corrected-gain")
    for statistic in ("sensitivity", "specificity"):
        ledger.agreement("graded/large", against="labelled/large", statistic=statistic, name=statistic)


def mended(ledger, rng):
    """A corrected run, an erasure, and the refresh after both."""
    rows = [{"person": f"p{at}", "score": rng.random()} for at in range(12)]
    ledger.record(rows, name="portraits", levels="person", checkpoint="small", dataset="portraits")
    ledger.report("portraits", name="portraits/mean")
    ledger.record(from_run="portraits", checkpoint="large")
    ledger.erase(where="person = 'p3'", reason="Consent withdrawn", yes=True)
    ledger.refresh()


def build(ledger):
    rng = np.random.default_rng(2)
    for part in (tabled, reduced, preferred, mended, scored, verification, judged, distances):
        part(ledger, rng)


if __name__ == "__main__":
    pinned = {"value", "se", "interval", "p", "sd"}
    freeze(build, Path(sys.argv[1]), lambda number: number.model_dump(mode="json", include=pinned))
