"""A synthetic study with one of everything that a report shows."""

import json
import re
import struct
import zlib

import numpy as np

LEVELS = ["subject", "clip", "frame"]
MEAN = {"unit": "subject", "missing": "exclude"}
SUBJECTS = [f"synthetic-{number:02}" for number in range(40)]
HOSTILE = [
    "</script><script>alert(1)</script>",
    "\"'><img src=x onerror=alert(1)>",
    "שלום \u202eevil",
    "$x^$ <!--",
]
GAINS = {"gen@1": 0.0, "gen@2": 0.03, "rival@1": 0.018, "small@1": -0.03}
SHIFTS = {"faceid@r50": 0.0, "faceid@r100": -0.045}


def frames(checkpoint, evaluator, subjects=SUBJECTS):
    """Hard subjects lose more frames, and rival@1 loses many more, which flatters it."""
    ease = np.random.default_rng(0).normal(0.72, 0.06, len(subjects))
    rng, rows = np.random.default_rng(1 + list(GAINS).index(checkpoint)), []
    for subject, own in zip(subjects, ease, strict=True):
        for clip in range(4):
            level, failed = (
                own + GAINS[checkpoint] + SHIFTS[evaluator] + rng.normal(0, 0.03),
                rng.random() < 0.02,
            )
            for frame in range(rng.integers(12, 30)):
                lost = rng.random() < (0.02 + 0.1 * (own < 0.68)) * (1 + (checkpoint == "rival@1"))
                missing = "generation:timeout" if failed else "measurement:no_face" if lost else None
                score = None if missing else round(level + rng.normal(0, 0.04), 4)
                rows.append(
                    dict(
                        zip(
                            [*LEVELS, "score", "missing"], [subject, clip, frame, score, missing], strict=True
                        )
                    )
                )
    return rows


def record(ledger, name, checkpoint, evaluator, subjects=SUBJECTS):
    rows = frames(checkpoint, evaluator, subjects)
    ledger.record(
        rows, name=name, levels=LEVELS, checkpoint=checkpoint, evaluator=evaluator, dataset="faces@1"
    )


def declare(ledger):
    def pinned(name):
        return {
            "uri": f"https://example.org/synthetic/{name.partition('@')[0]}",
            "revision": name.partition("@")[2],
        }

    ledger.add(
        {
            "dataset": {"faces@1": pinned("faces@1") | {"role": "final"}},
            "checkpoint": {name: pinned(name) for name in GAINS},
            "evaluator": {name: pinned(name) | {"metrics": {"score": {"range": [0, 1]}}} for name in SHIFTS},
        }
    )


def study(ledger):
    """The release `paper-v2` follows `draft-v1`. The run `unreleased-bridge` is in neither."""
    declare(ledger)
    record(ledger, "first-try", "gen@1", "faceid@r50")
    record(ledger, "unreleased-bridge", "gen@1", "faceid@r100")
    for name, checkpoint in (("ours", "gen@2"), ("rival", "rival@1"), ("small", "small@1")):
        record(ledger, name, checkpoint, "faceid@r100")
    ledger.report("first-try", name="draft/first-try", **MEAN)
    ledger.report("ours", "rival", "small", name="identity/{run}", **MEAN)
    ledger.compare("identity/rival", "identity/ours", name="gain/over-rival")
    rng = np.random.default_rng(9)
    ratings = [
        {
            "subject": subject,
            "clip": clip,
            "reviewer": f"r{reviewer}",
            "score": int(np.clip(round(truth + rng.normal(0, 0.6)), 1, 5)),
        }
        for subject in SUBJECTS
        for clip in range(4)
        for truth in [rng.normal(3.5, 1)]
        for reviewer in range(3)
    ]
    ledger.record(
        ratings, name="panel", levels=["subject", "clip", "reviewer"], checkpoint="gen@2", dataset="faces@1"
    )
    ledger.agreement("panel", scale="ordinal", name="agreement/panel")
    ledger.agreement("ours", against="rival", missing="exclude", statistic="bias", name="agreement/bias")
    ledger.release("draft-v1", {"identity/ours": "draft/first-try"})
    ledger.release("paper-v2", "identity/*", "gain/*", "agreement/*")
    return ledger


def hostile_study(ledger):
    declare(ledger)
    for place, name in enumerate(HOSTILE):
        record(ledger, name, list(GAINS)[place], "faceid@r50", [*HOSTILE, *SUBJECTS[:2]])
    ledger.report("*", name="{run}", **MEAN)
    ledger.release(HOSTILE[0] + "!", "*")
    return ledger


def wide_study(ledger, runs=50, metrics=10, subjects=200):
    """The release `wide`, of runs × metrics numbers."""
    import pyarrow as pa

    rng, size = np.random.default_rng(0), subjects * 5 * 10
    keys = {
        "subject": [f"synthetic-{at // 50:04}" for at in range(size)],
        "clip": np.arange(size) // 10 % 5,
        "frame": np.arange(size) % 10,
    }
    for run in range(runs):
        scores = {f"m{at}": pa.array(rng.random(size), mask=rng.random(size) < 0.02) for at in range(metrics)}
        ledger.record(pa.table(keys | scores), name=f"model-{run}", levels=LEVELS, metrics=list(scores))
    ledger.report("model-*", name="{run}/{metric}", **MEAN)
    ledger.release("wide", "model-*")
    return ledger


def data_of(page):
    return json.loads(re.search(r'<script type="application/json" id="report">(.*?)</script>', page, re.S)[1])


def picture(shade):
    """A PNG file of one grey pixel."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes([0, shade]))) + chunk(b"IEND", b"")
    )


def clip_rows(model, step):
    """Twelve clips of 24 frames. At step 3000, `large` drifts in two clips, and loses the face in one of them."""
    rng, rows = np.random.default_rng([len(model), ord(model[0]), step]), []
    for clip, ease in enumerate(np.linspace(0.55, 0.7, 12)):
        broken = (model, step) == ("large", 3000) and clip in (3, 7)
        level = ease + step / 40_000 + 0.05 * (model == "large") + rng.normal(0, 0.015)
        for frame in range(24):
            lost = broken and clip == 7 and 14 <= frame < 18
            score = level + rng.normal(0, 0.01) - broken * clip * frame / 350
            rows.append(
                {
                    "clip": f"clip-{clip:02}",
                    "frame": frame,
                    "score": None if lost else round(score, 4),
                    "missing": "measurement:no_face" if lost else None,
                    "still": f"{model}-{step}/clip-{clip:02}.png",
                }
            )
    return rows


def training_study(ledger, media):
    """Two models at three steps, with a picture of each clip under `media`, a panel on one run, and no named number."""
    for model in ("small", "large"):
        for step in (1000, 2000, 3000):
            rows, cited = (
                clip_rows(model, step),
                {"checkpoint": model, "dataset": "clips", "settings": {"step": step}},
            )
            ledger.record(
                rows, name=f"{model}-{step}", levels="clip,frame", item="clip", evaluator="faceid", **cited
            )
            (media / f"{model}-{step}").mkdir(parents=True)
            for shade, row in enumerate(rows[::24]):
                (media / row["still"]).write_bytes(picture(shade * 10 + step // 100))
    answers = [
        {
            "clip": f"clip-{clip:02}",
            "reviewer": f"r{reviewer}",
            "same_person": "no" if clip == 7 and reviewer else "yes",
        }
        for clip in range(12)
        for reviewer in range(3)
    ]
    ledger.record(answers, name="panel", levels="clip,reviewer", labels="same_person", **cited)
    return ledger
