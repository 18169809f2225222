"""Sums have the bits of `math.fsum`, whatever the magnitudes, the row order or the thread count."""

import itertools
import json
import math
import os
import random
import subprocess
import sys

import pyarrow as pa
import pytest

import oracle
from studies import Study, random_study

SCORES = {
    "ordinary": lambda rng: rng.random(),
    "wide": lambda rng: rng.uniform(-1, 1) * 10 ** rng.uniform(-280, 280),
    "cancelling": lambda rng: rng.choice([1e16, -1e16, 1.0, 1e-16, 0.1, -0.1]),
    "halfway": lambda rng: rng.choice([1.0, -1.0, 2.0**-53, 2.0**-106, -(2.0**-200)]),
    "subnormal": lambda rng: rng.randint(-9, 99) * 5e-324,
    "offset": lambda rng: 1e9 + rng.random() * 1e-5,
}

REPORT = """
import json, sys, pyarrow
from evalledger import Ledger
pyarrow.set_cpu_count(int(sys.argv[1]))
pyarrow.set_io_thread_count(int(sys.argv[1]))
numbers = [Ledger().report("run", rule=rule).number for rule in json.loads(sys.argv[2])]
print(json.dumps([(number.value, number.se) for number in numbers]))
"""


@pytest.mark.parametrize("kind", SCORES)
def test_nested_means_and_sums_have_the_bits_of_fsum(ledger, kind):
    rng = random.Random(kind)
    study = random_study(kind, ["subject", "clip", "frame"], lossy=True)
    for row in study.rows:
        row["score"] = None if row["score"] is None else SCORES[kind](rng)
    study.record(ledger)
    shapes = [{"unit": level} for level in study.levels] + [{"reduce": "sum"}, {"weight_by": "w"}]
    rules = [shape | {"missing": "exclude"} for shape in shapes] + [{"unit": "subject", "missing": 0.1}]
    for rule in rules:
        assert ledger.report("run", rule=rule).value == oracle.number(study, rule).value, rule


def long_clips(kind, sizes):
    rng = random.Random(kind)
    return [[None if rng.random() < 0.01 else SCORES[kind](rng) for _ in range(size)] for size in sizes]


def record_clips(ledger, clips):
    columns = {
        "clip": [clip for clip, scores in enumerate(clips) for _ in scores],
        "frame": [frame for scores in clips for frame in range(len(scores))],
        "score": [score for scores in clips for score in scores],
    }
    ledger.record(pa.table(columns), name="run", levels="clip,frame")
    return [[score for score in scores if score is not None] for scores in clips]


@pytest.mark.parametrize("kind", SCORES)
def test_units_that_end_on_or_span_the_blocks_of_a_long_run(ledger, kind):
    clips = record_clips(ledger, long_clips(kind, [65_536, 5, 70_000, 7, 61_060]))
    by_clip, pooled = (ledger.report("run", unit=unit, missing="exclude") for unit in ("clip", "frame"))
    assert by_clip.value == oracle.mean([oracle.mean(scores) for scores in clips])
    assert pooled.value == oracle.mean([score for scores in clips for score in scores])


def test_one_and_eight_threads_give_the_same_bits(ledger):
    clips = record_clips(ledger, long_clips("cancelling", [540_000, 3, 20_000, 299_000]))
    rules = [{"unit": "clip", "missing": "exclude"}, {"value": "score * 3", "missing": 0}]

    def report(threads):
        limits = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
        command = [sys.executable, "-c", REPORT, threads, json.dumps(rules)]
        return json.loads(subprocess.check_output(command, env=os.environ | limits))

    alone = report("1")
    assert alone == report("8")
    assert alone[0][0] == oracle.mean([oracle.mean(scores) for scores in clips])
    assert alone[1][0] == math.fsum(score * 3 for scores in clips for score in scores) / 859_003


@pytest.mark.parametrize("scale", [2.0**-600, 2.0**600])
def test_spreads_survive_magnitudes_whose_squares_do_not(ledger, scale):
    study = random_study(3, ["subject", "clip"], lossy=False, rostered=False)
    study.record(ledger, "plain")
    Study(study.levels, [row | {"score": row["score"] * scale} for row in study.rows]).record(
        ledger, "scaled"
    )
    plain, scaled = ledger.report("plain", "scaled", unit="subject", reduce="sd", name="{run}")
    assert (scaled.value / scale, scaled.se / scale) == pytest.approx((plain.value, plain.se), rel=1e-12)
    plain, scaled = (ledger.explain_units(name).tables[0].variation for name in ("plain", "scaled"))
    assert [each.sd / scale for each in scaled] == pytest.approx([each.sd for each in plain], rel=1e-12)


@pytest.mark.parametrize("size", [2, 1000])
def test_blocks_of_far_different_magnitudes_and_one_of_zeros(ledger, size):
    rng = random.Random(size)
    scales = [1e-300, 0.0, 1e200, 1.0]
    clips = [
        [rng.uniform(-1, 1) * scale for _ in range(size)] for scale in scales for _ in range(70_000 // size)
    ]
    clips[-1][1] = -math.fsum(score for scores in clips for score in scores)
    record_clips(ledger, clips)
    assert ledger.report("run", unit="clip").value == oracle.mean([oracle.mean(scores) for scores in clips])
    assert ledger.report("run", reduce="sum", unit="frame").value == math.fsum(itertools.chain(*clips))
