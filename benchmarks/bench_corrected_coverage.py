"""How often the interval of a judge corrected by people covers what people would have said of everything.

Give a number of studies for each design, and optionally `means`, `differences` or `ratings`. The designs are
synthetic. `ratings` hides most labels of the published ratings in EVL_TEST_DATA, and is skipped without them.
"""

import json
import logging
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from evalledger import Ledger

STUDIES = int(sys.argv[1]) if len(sys.argv) > 1 else 400
STUDIES_PER_LEDGER = 100
LEAST_COVERED = 0.92
DATA = Path(os.environ.get("EVL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_STUDIES_FOR_TRUTH = 3000


@dataclass(frozen=True)
class Design:
    """Each item has a normal quality, which the people and the judge see with errors of their own."""

    subjects: int = 1000
    clips: int = 1
    labels: int = 50
    labelled_subjects: int = 0
    """If given, the labels lie in only so many."""
    quota: int = 0
    """If given, so many labels are drawn from each labelled subject."""
    scale: str = "binary"
    level: float = 0.5
    """The mean quality, in standard deviations of an item's."""
    by_subject: float = 0.0
    judge_noise: float = 0.4
    judge_bias: float = 0.0
    judge_by_subject: float = 0.0
    raters: int = 1
    by_rater: float = 0.0
    uneven: bool = False
    """Whether subjects have from one clip to twice `clips`, and better ones more."""
    same_labels: bool = True
    """For a difference: whether both sides have labels of the same items."""
    gain: float = 0.2


CLUSTERED = {"subjects": 40, "clips": 20, "by_subject": 0.7, "judge_by_subject": 0.5}
MEANS = {
    "Yes or no, 50 of 1,000 labelled": Design(),
    "The same, 20 labelled": Design(labels=20),
    "The same, 300 labelled": Design(labels=300),
    "A nearly perfect judge": Design(judge_noise=0.08),
    "A lenient judge": Design(judge_bias=0.8),
    "A useless judge": Design(judge_noise=100),
    "95% say yes": Design(level=1.65),
    "Five-point ratings": Design(scale="five"),
    "Continuous scores": Design(scale="continuous"),
    "Log-normal scores": Design(scale="skewed"),
    "40 subjects x 20 clips, 50 labelled": Design(**CLUSTERED),
    "The same, 200 labelled, continuous": Design(**CLUSTERED, labels=200, scale="continuous"),
    "50 labels in 5 of 40 subjects": Design(**CLUSTERED, labelled_subjects=5),
    "The same, continuous": Design(**CLUSTERED, labelled_subjects=5, scale="continuous"),
    "50 labels in 3 of 40 subjects": Design(**CLUSTERED, labelled_subjects=3, scale="five"),
    "8 subjects x 60 clips, 50 labelled": Design(**CLUSTERED | {"subjects": 8, "clips": 60}, scale="five"),
    "Better subjects have more clips": Design(**CLUSTERED, uneven=True, scale="five"),
    "3 raters who differ": Design(raters=3, by_rater=0.4, scale="five"),
    "5 raters who differ, 40 subjects": Design(**CLUSTERED, raters=5, by_rater=0.4),
    "One label for each of 40 uneven subjects": Design(**CLUSTERED, uneven=True, quota=1, scale="five"),
    "Two for each of 25 of them, yes or no": Design(**CLUSTERED, uneven=True, quota=2, labelled_subjects=25),
}
DIFFERENCES = {
    "Yes or no, the same 50 labelled": Design(),
    "The same, equal systems": Design(gain=0),
    "Equal systems, and a judge that favours B": Design(gain=0, judge_bias=0.8),
    "Other items labelled on each side": Design(same_labels=False, judge_bias=0.5),
    "40 subjects x 20 clips, five-point": Design(**CLUSTERED, scale="five"),
    "50 labels in 5 of 40 subjects": Design(**CLUSTERED, labelled_subjects=5, scale="continuous"),
    "3 raters who differ": Design(raters=3, by_rater=0.4, scale="five"),
}
SCALES = {
    "binary": lambda quality: (quality > 0).astype(float),
    "five": lambda quality: np.clip(np.round(quality + 3), 1, 5),
    "continuous": lambda quality: quality,
    "skewed": lambda quality: np.exp(0.8 * quality),
}


def study(random, design, sides):
    """Each item's subject and, for each side, the judge's scores and every rater's."""
    effects = random.normal(size=design.subjects)
    sizes = np.full(design.subjects, design.clips)
    if design.uneven:
        sizes = np.clip(design.clips * (1 + effects / 2), 1, 2 * design.clips).astype(int)
    subjects, scale, scores = np.repeat(np.arange(design.subjects), sizes), SCALES[design.scale], []
    shared = design.level + design.by_subject * effects[subjects] + random.normal(size=len(subjects))
    for side in range(sides):
        quality = shared + side * (design.gain + random.normal(0, 0.7, len(subjects)))
        quality += side * random.normal(0, design.by_subject / 2, design.subjects)[subjects]
        errors = random.normal(design.judge_bias * (side == sides - 1), design.judge_noise, len(subjects))
        errors += random.normal(0, design.judge_by_subject, design.subjects)[subjects]
        seen = quality[:, None] + random.normal(0, design.by_rater, design.raters)
        seen = seen + random.normal(0, 0.5, seen.shape) * (design.raters > 1)
        scores.append((scale(quality + errors), scale(seen)))
    return subjects, scores


def truth(random, design, sides):
    values = []
    for _ in range(_STUDIES_FOR_TRUTH):
        subjects, scores = study(random, design, sides)
        items = scores[-1][1].mean(axis=1) - (sides - 1) * scores[0][1].mean(axis=1)
        values.append((np.bincount(subjects, items) / np.bincount(subjects)).mean())
    return np.mean(values)


def labelled_items(random, design, subjects):
    chosen = random.permutation(design.subjects)[: design.labelled_subjects or None]
    if design.quota:
        return np.concatenate(
            [random.permutation(np.flatnonzero(subjects == one))[: design.quota] for one in chosen]
        )
    return random.choice(np.flatnonzero(np.isin(subjects, chosen)), design.labels, replace=False)


def tables(number, subjects, judge, people, labelled):
    """One study's rows. Its keys hold its number, so that many studies share a run."""
    keys = {"subject": subjects + number * 10_000, "clip": np.arange(len(judge)) + number * 10_000}
    raters = people.shape[1]
    answers = {level: np.repeat(column[labelled], raters) for level, column in keys.items()}
    answers |= {"reviewer": np.tile(np.arange(raters), len(labelled)), "score": people[labelled].ravel()}
    return pa.table(keys | {"study": np.full(len(judge), number), "score": judge}), pa.table(answers)


def corrected(studies, **options):
    """For studies of one side or two: each one's number, or its paired test."""
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger.init(Path(folder) / ".evl")
        for side, rows in enumerate(zip(*studies, strict=True)):
            judge, people = (pa.concat_tables(part) for part in zip(*rows, strict=True))
            cited = {"checkpoint": f"system{side}", "metrics": "score"}
            ledger.record(judge, name=f"judge/{side}", levels="subject,clip", **cited)
            ledger.record(people, name=f"people/{side}", levels="subject,clip,reviewer", **cited)
        options |= {"corrected_by": "people/*", "by": "study", "unit": "subject"}
        if side:
            return [part.paired for part in ledger.compare("judge/0", "judge/1", **options).slices]
        return list(ledger.report("judge/0", **options).numbers)


def in_batches(make_study, count, **options):
    found = []
    for first in range(0, count, STUDIES_PER_LEDGER):
        found += corrected(map(make_study, range(first, min(first + STUDIES_PER_LEDGER, count))), **options)
    return found


def shown(name, found, wanted):
    """Print a row, and say whether it misses the target. A study with no interval counts as a miss."""
    covered = np.mean([bool(one.interval) and one.interval[0] <= wanted <= one.interval[1] for one in found])
    cells = [
        f"{100 * covered:.1f}",
        f"{np.median([np.ptp(one.interval) for one in found if one.interval]):.3f}",
    ]
    if details := [one.details for one in found if one.interval and hasattr(one, "details")]:
        cells.append(f"{np.median([np.ptp(one['people']['interval']) for one in details]):.3f}")
        cells.append(f"{100 * np.mean(['random draw' in (one.uncertainty.note or '') for one in found]):.1f}")
    print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)
    return covered < LEAST_COVERED


def synthetic(seed, name, design, sides):
    random = np.random.default_rng(seed)

    def make_study(number):
        subjects, scores = study(random, design, sides)
        labelled = [labelled_items(random, design, subjects) for _ in scores]
        return [
            tables(number, subjects, *of_side, labelled[0 if design.same_labels else side])
            for side, of_side in enumerate(scores)
        ]

    return shown(name, in_batches(make_study, STUDIES), truth(random, design, sides))


def ratings_by_model(path):
    """For each model and aspect, each image's three ratings."""
    found = {}
    for row in sorted(pyarrow.csv.read_csv(path).to_pylist(), key=lambda row: row["reviewer"]):
        for aspect in ("sc", "pq"):
            found.setdefault((row["model"], aspect), {}).setdefault(row["uid"], []).append(row[aspect])
    return found


def published_ratings():
    """VIEScore's judge where there is one. For image editing, the first rater stands in for a judge of the others."""
    folder = DATA / "imagenhub_human_ratings"
    judged = DATA / "viescore_judge_vs_human" / "ImagenHub_Subject-Driven_IG" / "gemini_0shot"
    for (model, aspect), images in ratings_by_model(folder / "Subject-Driven_IG_long.csv").items():
        if (path := judged / model / f"{aspect.upper()}.json").exists():
            scores = {uid: min(answer["score"]) / 10 for uid, answer in json.loads(path.read_text()).items()}
            uids = sorted(scores.keys() & images.keys())
            judge, people = np.clip([scores[uid] for uid in uids], 0, 1), [images[uid] for uid in uids]
            yield f"VIEScore, {model}, {aspect.upper()}", judge, np.array(people, float)
    for (model, aspect), images in ratings_by_model(folder / "Text-Guided_IE_long.csv").items():
        every = np.array(list(images.values()), float)
        if np.ptp(every[:, 1:]):
            yield f"Editing, {model}, {aspect.upper()}", every[:, 0], every[:, 1:]


def hidden(seed, name, judge, people):
    """The truth is the mean of these very raters, so they are no source of error."""
    random, subjects = np.random.default_rng(seed), np.arange(len(judge))

    def make_study(number):
        return [tables(number, subjects, judge, people, random.choice(subjects, 50, replace=False))]

    return shown(name, in_batches(make_study, STUDIES // 2, cluster="subject"), people.mean())


def main():
    logging.getLogger("evalledger").setLevel(logging.ERROR)
    parts, missed = sys.argv[2:] or ["means", "differences", "ratings"], False
    heading = "| Covered | Width | Labels' own width | Draw doubted |\n|---|--:|--:|--:|--:|"
    if "means" in parts:
        print("| Mean", heading)
        for seed, (name, design) in enumerate(MEANS.items()):
            missed |= synthetic(seed, name, design, 1)
    if "differences" in parts:
        print("\n| Difference | Covered | Width |\n|---|--:|--:|")
        for seed, (name, design) in enumerate(DIFFERENCES.items()):
            missed |= synthetic(seed, name, design, 2)
    if "ratings" in parts and DATA.is_dir():
        print("\n| Published ratings, 50 images labelled", heading)
        for seed, ratings in enumerate(published_ratings()):
            missed |= hidden(seed, *ratings)
    elif "ratings" in parts:
        print("\nThe published ratings were not checked. Set EVL_TEST_DATA to their folder.")
    sys.exit("A design covers under 92%." if missed else 0)


if __name__ == "__main__":
    main()
