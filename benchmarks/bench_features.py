"""Every command, through Python and as a process, on small and large runs of each shape, beside a script.

A cell is our time in milliseconds and, where there is a peer, how many times as long the peer takes.
"""

import argparse
import logging
import math
import os
import shutil
import statistics
import sys
import tempfile
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

from evalledger import Ledger
from features import FEATURES, ROWS, Study
from peers import by_hand
from synthetic import SHAPES
from timing import best_of, run_process

EVL = Path(sys.executable).with_name("evl")
REPEATS = {"Python": 5, "CLI": 3}
EVERYDAY = ["report", "compare", "rank", "explain", "audit"]


@contextmanager
def fresh_copy(study, feature):
    """Work that a ledger has seen is not done again, so each repeat starts from the same state."""
    with tempfile.TemporaryDirectory(dir=study.folder.parent) as name:
        left_out = [".evl"] if feature.command == "record" else []
        ignore = shutil.ignore_patterns(*left_out)
        shutil.copytree(study.folder, name, ignore=ignore, copy_function=os.link, dirs_exist_ok=True)
        with chdir(name):
            Ledger.init(".evl")
            yield


def sides(study, feature, door):
    """Our call and the peer's. Ours opens the ledger too."""
    if door == "CLI":
        layout = [",".join(study.levels), ",".join(study.metrics)]
        return (
            partial(run_process, EVL, *feature.command_line(study)),
            feature.peer
            and partial(run_process, sys.executable, by_hand.__file__, feature.peer.__name__, *layout),
        )
    table = [study.rows] if ROWS in feature.arguments else []
    return (
        lambda: feature.call(Ledger(".evl"), study),
        feature.peer and partial(feature.peer, study.levels, study.metrics, *table),
    )


def cell(study, feature, door):
    """Our time, and how many times as long the peer takes, if there is one."""
    ours, theirs = sides(study, feature, door)
    setting = partial(fresh_copy, study, feature)
    if door == "Python" and feature.value:
        with setting():
            found, expected = feature.value(ours()), theirs()[0]
        assert math.isclose(found, expected, rel_tol=1e-6), f"{feature.title}: {found} and {expected} differ"
    seconds = best_of(ours, REPEATS[door], setting)
    return seconds, best_of(theirs, REPEATS[door], setting) / seconds if theirs else None


def printed(seconds, ratio):
    return f"{seconds * 1000:,.{int(seconds < 0.01)}f}" + (f" ({ratio:.1f}×)" if ratio else "")


def print_table(cells, title, features, shapes):
    print(f"\n| {title} | {' | '.join(shapes)} |\n|---|{'--:|' * len(shapes)}")
    for feature in features:
        if any(line := [cells.get((feature.title, shape)) for shape in shapes]):
            print(f"| `{feature.title}` | {' | '.join(printed(*found) if found else '' for found in line)} |")
    if ratios := [ratio for (name, _), (_, ratio) in cells.items() if name in EVERYDAY and ratio]:
        print(
            f"\nOf {len(ratios)} cells for {', '.join(EVERYDAY)}: the geometric mean is "
            f"{statistics.geometric_mean(ratios):.2f}× (target 3), the lowest is {min(ratios):.2f}×, and "
            f"{sum(ratio < 1 for ratio in ratios)} are under 1× (target none).",
            flush=True,
        )


def measure(rows, shape, features, doors):
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "study")).mkdir()
        study = Study(
            folder, SHAPES[shape](rows), csv=any("a.csv" in feature.arguments for feature in features)
        )
        for any_shape in (True, False) if shape == "nested" else (True,):
            chosen = [it for it in features if it.any_shape == any_shape]
            if chosen and not any_shape:
                study.add_other_inputs()
            study.ledger.tidy()
            for feature in chosen:
                for door in doors:
                    if door == "Python" or ROWS not in feature.arguments:
                        yield (door, feature.title, shape), cell(study, feature, door)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 1_000_000])
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--doors", nargs="+", choices=REPEATS, default=list(REPEATS))
    parser.add_argument("--features", nargs="+", choices=[it.title for it in FEATURES], metavar="TITLE")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    features = [it for it in FEATURES if not options.features or it.title in options.features]
    for rows in options.rows:
        cells = dict(it for shape in options.shapes for it in measure(rows, shape, features, options.doors))
        for door in options.doors:
            of_door = {place[1:]: found for place, found in cells.items() if place[0] == door}
            print_table(of_door, f"{door}, {rows:,} rows", features, options.shapes)


if __name__ == "__main__":
    main()
