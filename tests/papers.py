"""Synthetic numbers with known values, and the manuscript checks as one call."""

from pathlib import Path

from evalledger.statistics.reconstruct import Reconstructor
from evalledger.store import Store
from evalledger.trust.manuscripts.checks import Review
from evalledger.trust.manuscripts.reading import read_manuscripts

AWKWARD_NAMES = [
    "a_b",
    "50% & more",
    "#1",
    "back\\slash",
    "\\evl{x}",
    "größe/é",
    "=1+1",
    "a|b `c` --> d",
    "x^^41 ~ $y$ {z",
    "[lr 0.1]  twice",
]


def record(ledger, run, scores, evaluator="judge@1", **options):
    rows = {"item": [f"i{at}" for at in range(len(scores))], "score": list(scores)}
    ledger.record(rows, name=run, levels=["item"], dataset="set@1", evaluator=evaluator, **options)


def name_number(ledger, name, *scores, supersede=False):
    """The mean of the scores, under any name: a literal brace can only come from a field."""
    record(ledger, name, scores, checkpoint=name, supersede=supersede)
    ledger.report(f"run:{name}", name="{run}", missing="exclude", supersede=supersede)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path


def findings(*paths):
    store = Store.open()
    reconstructor = Reconstructor(store)
    review = Review(read_manuscripts(paths), store)
    return list(review.findings(lambda number: reconstructor.recompute(number).number))


def places(*paths):
    return [(finding.code, finding.where) for finding in findings(*paths)]
