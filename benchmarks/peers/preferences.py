"""A million synthetic votes among 200 entrants, ranked with intervals, beside evalica's bootstrap.

evalica draws all its resamples at once, and its default of 1,000 would take over 30 GB here. So it is timed on
a few, by the percentile method, which is its quickest, and the time of 1,000 is extrapolated.
All times are of the CPU.
"""

import logging
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import evalica
import numpy as np

from evalledger import Ledger
from timing import row
from votes import Design, at_random

FEW, MORE, USUAL = 2, 22, 1000


def main():
    logging.getLogger("evalledger").setLevel(logging.ERROR)
    rng, design = (
        np.random.default_rng(0),
        Design(200, at_random(1_000_000, 10_000, 2_000), by_rater=0.2, ties=0.1),
    )
    table = design.table(rng, design.schedule(rng, design.entrants))
    sides = {"left": evalica.Winner.X, "right": evalica.Winner.Y, "tie": evalica.Winner.Draw}
    votes = (
        table["left"].to_pylist(),
        table["right"].to_pylist(),
        [sides[won] for won in table["winner"].to_pylist()],
    )

    def bootstrap(resamples):
        start = time.process_time()
        evalica.bootstrap(evalica.bradley_terry, *votes, n_resamples=resamples, bootstrap_method="percentile")
        return time.process_time() - start

    def record_and_rank():
        with tempfile.TemporaryDirectory() as folder:
            ledger = Ledger.init(Path(folder, ".evl"))
            ledger.record(table, name="votes", levels="prompt,vote,rater", labels="winner")
            return ledger.rank("votes", pairwise="left,right,winner").boards[0]

    start = time.process_time()
    board = record_and_rank()
    ours = time.process_time() - start
    theirs = np.log(evalica.bradley_terry(*votes, tolerance=1e-12, limit=10_000).scores)
    gap = max(abs(entry.number.value - theirs[entry.entrant] + theirs.mean()) for entry in board.entries)
    assert gap < 1e-6 and all(entry.number.interval for entry in board.entries), gap
    few, more = bootstrap(FEW), bootstrap(MORE)
    usual = few + (more - few) * (USUAL - FEW) / (MORE - FEW)
    print("| Work | evalledger | Peer | Its time | Ratio |\n|---|--:|---|--:|--:|")
    row("Record and rank 1M votes", ours, f"evalica, {MORE} resamples", more)
    row("The same", ours, f"evalica, {USUAL:,} resamples (extrapolated)", usual)
    sys.exit("It is under 10 times as fast." if usual < 10 * ours else 0)


if __name__ == "__main__":
    main()
