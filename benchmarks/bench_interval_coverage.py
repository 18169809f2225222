"""How often default intervals cover the truth, and paired tests err, in seeded synthetic studies.

    python benchmarks/bench_interval_coverage.py [STUDIES] [--only TEXT] [--widths FILE]

All the studies of one design are the metrics of one recorded run, so the intervals are the product's own.
Exits 1 if a design covers less than 92%, or calls equal models different in more than 7% of studies.
"""

import argparse
import json
import logging
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import special, stats

from evalledger import Ledger

LEAST_COVERAGE, MOST_FALSE_VERDICTS = 0.92, 0.07
METRICS_PER_RUN = 100
TASK_MEANS = np.array([0.0, 1.0, 3.0, -2.0])


@dataclass(frozen=True)
class Design:
    name: str
    keys: Callable
    """From a generator to the key columns, outermost first. They are drawn again for every hundred studies."""
    scores: Callable
    """From a generator and the keys to one study's scores, or to A's and B's."""
    truth: float
    rule: dict = field(default_factory=dict)
    attributes: tuple = ()
    """The key columns that are no levels."""
    keys_of_b: Callable = dict
    """From A's keys to B's."""


def grid(**sizes):
    keys = dict(zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), -1), strict=True))
    return lambda rng: keys


def unequal(subjects, tasks=0):
    """Lognormal cluster sizes, with a median of about 6 clips."""

    def keys(rng):
        sizes = np.ceil(rng.lognormal(1.8, 0.8, subjects)).astype(int)
        subject = np.repeat(np.arange(subjects), sizes)
        clip = np.arange(len(subject)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        return ({"task": subject % tasks} if tasks else {}) | {"subject": subject, "clip": clip}

    return keys


def sparse(clips, raters, per_clip):
    def keys(rng):
        chosen = np.argsort(rng.random((clips, raters)), axis=1)[:, :per_clip]
        return {"clip": np.repeat(np.arange(clips), per_clip), "worker_id": chosen.ravel()}

    return keys


def normal(rng, keys, noise=1.0, **spreads):
    """An effect for each key of the named columns, with the given standard deviations, plus noise."""
    effects = [rng.normal(0, sd, keys[name].max() + 1)[keys[name]] for name, sd in spreads.items()]
    return sum(effects, rng.normal(0, noise, len(next(iter(keys.values())))))


def latent(rng, keys):
    """Standard normal, with half of its variance between subjects."""
    return normal(rng, keys, subject=1) / np.sqrt(2)


def effects(**spreads):
    return lambda rng, keys: normal(rng, keys, **spreads)


def both(scores):
    return lambda rng, keys: (scores(rng, keys), scores(rng, keys))


def nested():
    kinds = {
        "normal": (latent, 0.0),
        "binary, 0.5": (lambda rng, keys: latent(rng, keys) > 0, 0.5),
        "binary, 0.02": (lambda rng, keys: latent(rng, keys) > stats.norm.isf(0.02), 0.02),
        "lognormal": (lambda rng, keys: np.exp(latent(rng, keys)), np.exp(0.5)),
    }
    for name, (scores, truth) in kinds.items():
        for unit in ("subject", "clip"):
            for count in (8, 20, 200):
                yield Design(
                    f"{name}, by {unit}, {count} subjects", unequal(count), scores, truth, {"unit": unit}
                )
    for count in (8, 60):
        yield Design(
            f"normal, 4 fixed tasks, {count} subjects",
            unequal(count, tasks=4),
            lambda rng, keys: latent(rng, keys) + TASK_MEANS[keys["task"]],
            TASK_MEANS.mean(),
            {"steps": [{"per": "task"}]},
        )
    yield Design(
        "50 tasks x 4 trials, binary",
        grid(task=50, trial=4),
        lambda rng, keys: normal(rng, keys, task=1.8) > 0,
        0.5,
    )
    yield Design("30 documents x 4 numbered parts", grid(document=30, part=4), effects(document=0.3), 0.0)


def crossed():
    for sizes, spreads in [
        ({"seed": 5, "q": 100}, {"q": 1, "noise": 0.4}),
        ({"q": 100, "seed": 3}, {"q": 1, "seed": 0.2}),
        ({"q": 100, "seed": 2}, {"q": 1, "seed": 0.3}),
        ({"uid": 100, "reviewer": 5}, {"uid": 1, "reviewer": 0.5}),
        ({"subject": 30, "prompt": 10}, {"subject": 1, "prompt": 1}),
        ({"prompt": 5, "subject": 6}, {"subject": 1, "prompt": 1}),
        ({"subject": 30, "style": 6}, {"subject": 1, "style": 0.3}),
        ({"subject": 20, "prompt": 8, "seed": 3}, {"subject": 1, "prompt": 0.5, "seed": 0.3}),
    ]:
        name = " x ".join(f"{size} {level}" for level, size in sizes.items())
        yield Design(name, grid(**sizes), effects(**spreads), 0.0)
    yield Design(
        "200 clips, each by 3 of 12 workers", sparse(200, 12, 3), effects(clip=1, worker_id=0.7), 0.0
    )
    votes = lambda rng, keys: normal(rng, keys, clip=1, reviewer=0.5) > 0  # noqa: E731
    yield Design("100 clip x 5 reviewer, binary", grid(clip=100, reviewer=5), votes, 0.5)
    yield Design(
        "100 clip x 5 reviewer, majority", grid(clip=100, reviewer=5), votes, 0.5, {"responses": "majority"}
    )
    yield Design(
        "30 subject x 10 prompt, median",
        grid(subject=30, prompt=10),
        effects(subject=1, prompt=1),
        0.0,
        {"reduce": "median"},
    )


def identity_pairs(identities, genuine):
    one, other = (
        np.r_[np.repeat(np.arange(identities), genuine), at] for at in np.triu_indices(identities, 1)
    )
    return lambda rng: {"pair": np.arange(len(one)), "one": one, "other": other, "same": one == other}


def similarity(rng, keys):
    stable, ordinary = rng.normal(size=(2, keys["one"].max() + 1))
    impostor = 0.35 * (ordinary[keys["one"]] + ordinary[keys["other"]])
    return np.where(keys["same"], 2 + 0.7 * stable[keys["one"]], impostor) + normal(rng, keys, 0.7)


def labelled(pairs):
    return lambda rng: {"pair": np.arange(2 * pairs), "same": np.arange(2 * pairs) < pairs}


def separated(by):
    return lambda rng, keys: normal(rng, keys) + by * keys["same"]


def solved(rng, keys):
    return rng.random(len(keys["q"])) < rng.beta(2, 0.5, keys["q"].max() + 1)[keys["q"]]


AUC, SIDES = {"reduce": "auc", "label": "same"}, ("one", "other", "same")
PASS_AT_5 = {"steps": [{"per": "q", "reduce": "pass_at_k", "k": 5}]}
ALL_OF_4, EER = {"steps": [{"per": "q", "reduce": "pass_k", "k": 4}]}, {"reduce": "eer", "label": "same"}


def bounded():
    truth = stats.norm.cdf(2 / np.sqrt(3 * 0.49 + 2 * 0.35**2))
    for count in (10, 30):
        yield Design(
            f"AUC, pairs of {count} identities", identity_pairs(count, 10), similarity, truth, AUC, SIDES
        )
    for auc, pairs in ((0.75, 30), (0.99, 30), (0.99, 100)):
        scores = separated(np.sqrt(2) * stats.norm.ppf(auc))
        yield Design(f"AUC {auc}, {pairs} + {pairs} pairs", labelled(pairs), scores, auc, AUC, ("same",))
    truth = 1 - special.beta(2, 5.5) / special.beta(2, 0.5)
    for count in (30, 100):
        yield Design(
            f"pass@5 {truth:.2f}, {count} problems", grid(q=count, epoch=10), solved, truth, PASS_AT_5
        )
    hard = lambda rng, keys: rng.random(len(keys["q"])) < rng.beta(0.5, 2, 50)[keys["q"]]  # noqa: E731
    yield Design(
        "pass@5 0.49, 50 problems",
        grid(q=50, epoch=10),
        hard,
        1 - special.beta(0.5, 7) / special.beta(0.5, 2),
        PASS_AT_5,
    )
    for scores, shape, count in ((solved, (2, 0.5), 30), (hard, (0.5, 2), 50)):
        truth = stats.beta(*shape).moment(4)
        yield Design(f"pass^4 {truth:.2f}, {count} problems", grid(q=count, epoch=8), scores, truth, ALL_OF_4)
    for rate, pairs in ((0.25, 30), (0.05, 100), (0.01, 100), (0.02, 1000)):
        scores = separated(2 * stats.norm.isf(rate))
        yield Design(
            f"EER {rate}, {pairs:,} + {pairs:,} pairs", labelled(pairs), scores, rate, EER, ("same",)
        )
    truth = stats.norm.sf(2 / (np.sqrt(2 * 0.49) + np.sqrt(0.49 + 2 * 0.35**2)))
    for count in (10, 30):
        yield Design(
            f"EER, pairs of {count} identities", identity_pairs(count, 10), similarity, truth, EER, SIDES
        )


def tails():
    for q, count in ((0.5, 20), (0.5, 200), (0.95, 100), (0.99, 100)):
        rule, truth = {"reduce": "quantile", "q": q}, np.exp(stats.norm.ppf(q))
        yield Design(
            f"quantile {q}, {count} items",
            grid(id=count),
            lambda rng, keys: np.exp(normal(rng, keys)),
            truth,
            rule,
        )
    for q, count in ((0.5, 8), (0.5, 60), (0.9, 20), (0.95, 60)):
        rule = {"reduce": "quantile", "q": q}
        yield Design(f"quantile {q}, {count} subjects", unequal(count), latent, stats.norm.ppf(q), rule)
    for far, pairs, gap in ((0.05, 500, 2.5), (1e-4, 3000, 4.5)):
        rule, truth = (
            {"reduce": "tar_at_far", "label": "same", "far": far},
            stats.norm.sf(stats.norm.isf(far) - gap),
        )
        yield Design(
            f"TAR at FAR {far:g}, {pairs:,} impostors",
            labelled(pairs),
            separated(gap),
            truth,
            rule,
            ("same",),
        )


def flips(lost, gained):
    def scores(rng, keys):
        draw = rng.random(len(keys["id"]))
        return (draw < lost) | (draw > 0.6), ((draw >= lost) & (draw < lost + gained)) | (draw > 0.6)

    return scores


def shifted(change):
    """Lognormal scores, and for B those plus a change."""

    def scores(rng, keys):
        before = np.exp(normal(rng, keys, 0.3))
        return before, before + change(rng, len(before))

    return scores


def alike(shared, own, shift=0.0, then=lambda scores: scores):
    """Two models with the same `shared` effects, and `own` effects of their own."""

    def scores(rng, keys):
        common = normal(rng, keys, 0, **shared)
        return then(common + normal(rng, keys, **own)), then(common + normal(rng, keys, **own) + shift)

    return scores


def paired_nested():
    for count, lost, gained in (
        (5, 0.3, 0),
        (30, 0.1, 0.01),
        (100, 0.03, 0),
        (100, 0.1, 0),
        (100, 0.1, 0.1),
        (2000, 0.02, 0),
    ):
        name = f"binary, {lost:.0%} lost and {gained:.0%} gained, {count:,} items"
        yield Design(name, grid(id=count), flips(lost, gained), gained - lost)
    for count in (5, 20, 200):
        subjects, own = unequal(count), {"subject": 0.5}
        yield Design(
            f"normal, {count} subjects", subjects, alike({"subject": 1}, own), 0.0, {"unit": "subject"}
        )
        yield Design(
            f"binary, {count} subjects",
            subjects,
            alike({"subject": 1}, own, then=lambda x: x > 0),
            0.0,
            {"unit": "subject"},
        )
        broken = lambda rng, keys: (np.ones(len(keys["clip"])), latent(rng, keys) < stats.norm.isf(0.05))  # noqa: E731
        yield Design(
            f"binary, 5% lost in bursts, {count} subjects", subjects, broken, -0.05, {"unit": "subject"}
        )
        yield Design(
            f"median, {count} items",
            grid(id=count),
            alike({"id": 1}, {"noise": 0.3}, -0.1),
            -0.1,
            {"reduce": "median"},
        )
        yield Design(
            f"median, {count} subjects", subjects, alike({"subject": 1}, own), 0.0, {"reduce": "median"}
        )
    for count in (20, 200):
        some = shifted(lambda rng, size: -rng.uniform(0, 1, size) * (rng.random(size) < 0.2))
        yield Design(f"continuous, a fifth lose, {count} items", grid(id=count), some, -0.1)
        skewed = shifted(lambda rng, size: 0.1 - rng.exponential(0.1, size))
        yield Design(f"exponential changes, {count} items", grid(id=count), skewed, 0.0)
    for count in (5, 50):
        rule = {
            "steps": [
                {"per": "clip", "reduce": "sustained", "below": -1, "k": 3, "gaps": "break"},
                {"per": "subject"},
            ]
        }
        scores = alike({"subject": 0.5}, {"subject": 0.3})
        yield Design(
            f"sustained events, {count} subjects", grid(subject=count, clip=3, frame=12), scores, 0.0, rule
        )
    yield Design(
        "quantile 0.95, 100 items",
        grid(id=100),
        alike({"id": 1}, {"noise": 0.5}),
        0.0,
        {"reduce": "quantile", "q": 0.95},
    )
    yield Design(
        "50 tasks x 4 trials, binary",
        grid(task=50, trial=4),
        alike({"task": 1.5}, {"task": 1}, then=lambda x: x > 0),
        0.0,
    )
    yield Design("pass@5, 30 problems", grid(q=30, epoch=10), both(solved), 0.0, PASS_AT_5)
    yield Design("pass^4, 30 problems", grid(q=30, epoch=8), both(solved), 0.0, ALL_OF_4)
    scores = both(separated(2 * stats.norm.isf(0.2)))
    yield Design("EER 0.2, 50 + 50 pairs", labelled(50), scores, 0.0, EER, ("same",))


def paired_crossed():
    right = lambda scores: scores < 0.524  # noqa: E731
    for items, seeds, spread in ((2000, 3, 0.045), (200, 3, 0.1), (200, 5, 0.0)):
        scores = alike({"q": 0.9}, {"seed": spread, "noise": 0.436}, then=right)
        yield Design(f"{items:,} q x {seeds} seed, binary", grid(q=items, seed=seeds), scores, 0.0)
    others = lambda level: lambda keys: keys | {level: keys[level] + 100}  # noqa: E731
    scores = alike({"q": 2}, {"seed": 0.1, "noise": 0.5})
    yield Design(
        "100 q x 3 seed, other seeds for B", grid(q=100, seed=3), scores, 0.0, keys_of_b=others("seed")
    )
    scores = alike({"clip": 1}, {"annotator": 0.4})
    yield Design(
        "60 clip x 4 annotator, others for B",
        grid(clip=60, annotator=4),
        scores,
        0.0,
        keys_of_b=others("annotator"),
    )
    scores = alike({"subject": 1, "prompt": 1}, {"subject": 0.3, "prompt": 0.3})
    yield Design("30 subject x 10 prompt", grid(subject=30, prompt=10), scores, 0.0)
    yield Design(
        "30 subject x 10 prompt, median", grid(subject=30, prompt=10), scores, 0.0, {"reduce": "median"}
    )
    yield Design("AUC, pairs of 30 identities", identity_pairs(30, 10), both(similarity), 0.0, AUC, SIDES)


SINGLE = {"Nested": nested, "Crossed": crossed, "Bounded": bounded, "Tails": tails}
PAIRED = {"Nested": paired_nested, "Crossed": paired_crossed}


def record(ledger, name, design, keys, studies):
    levels = [column for column in keys if column not in design.attributes]
    columns = keys | {f"m{at}": scores * 1.0 for at, scores in enumerate(studies)}
    cited = {"checkpoint": name, "dataset": "synthetic", "evaluator": "scorer"}
    ledger.record(pa.table(columns), name=name, levels=levels, metrics=list(columns)[len(keys) :], **cited)


def batch(design, rng, count):
    """The interval of each of so many studies, and its p if it is paired."""
    keys = design.keys(rng)
    studies = [design.scores(rng, keys) for _ in range(count)]
    options = {"rule": design.rule} if design.rule else {}
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger.init(f"{folder}/.evl")
        if "one" in keys:
            roster = Path(folder, "pairs.csv")
            rows = zip(keys["pair"], keys["one"], keys["other"], strict=True)
            roster.write_text(
                "pair,one,other\n" + "".join(f"{at},{one},{other}\n" for at, one, other in rows)
            )
            declared = {"items": str(roster), "keys": ["pair"], "entities": {"identity": ["one", "other"]}}
            ledger.add({"dataset": {"synthetic": declared}})
        if not isinstance(studies[0], tuple):
            record(ledger, "a", design, keys, studies)
            return [(number.interval, None) for number in ledger.report("a", **options).numbers]
        record(ledger, "a", design, keys, [study[0] for study in studies])
        record(ledger, "b", design, design.keys_of_b(keys), [study[1] for study in studies])
        rows = ledger.compare("a", "b", higher_is_better=True, adjust="none", **options).rows
        tests = [row.comparison and row.comparison.paired for row in rows]
        return [(test.interval, test.p) if test else (None, None) for test in tests]


def simulate(design, studies):
    """The ends of each study's interval, NaN where there is none, and its p."""
    rng = np.random.default_rng([2027, zlib.crc32(design.name.encode())])
    sizes = [min(METRICS_PER_RUN, studies - done) for done in range(0, studies, METRICS_PER_RUN)]
    found = [study for size in sizes for study in batch(design, rng, max(size, 2))]
    low, high = np.array([interval or (np.nan, np.nan) for interval, _ in found]).T
    return low, high, np.array([p for _, p in found], float)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("studies", nargs="?", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the designs with this in 'Paired Crossed: NAME'")
    parser.add_argument(
        "--widths", type=Path, help="median widths: saved if the file is new, else compared with"
    )
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    earlier = json.loads(options.widths.read_text()) if options.widths and options.widths.exists() else {}
    widths, failed = {}, []
    for kind, groups in (("Single", SINGLE), ("Paired", PAIRED)):
        print(
            f"\n| {kind} | Design | Covered | Too high | Too low | Open or none | Width |\n|---|---|{'--:|' * 5}"
        )
        for group, designs in groups.items():
            for design in designs():
                if options.only not in (label := f"{kind} {group}: {design.name}"):
                    continue
                low, high, p = simulate(design, options.studies)
                given = ~np.isnan(low)
                above, below = (
                    (low > design.truth).sum() / given.sum(),
                    (high < design.truth).sum() / given.sum(),
                )
                widths[label] = float(np.nanmedian(high - low))
                ratio = widths[label] / earlier.get(label, np.nan)
                shares = (1 - above - below, above, below, np.mean(~np.isfinite(high - low)))
                cells = [f"{100 * share:.1f}" for share in shares] + [
                    f"{ratio:.2f}" if np.isfinite(ratio) else ""
                ]
                print(f"| {group} | {design.name} | {' | '.join(cells)} |", flush=True)
                false_verdicts = np.mean(p < 0.05) if design.truth == 0 else 0
                if 1 - above - below < LEAST_COVERAGE or false_verdicts > MOST_FALSE_VERDICTS:
                    failed.append(label)
    if options.widths and not earlier:
        options.widths.write_text(json.dumps(widths))
    sys.exit("\nShort of the targets:\n" + "\n".join(failed) if failed else 0)


if __name__ == "__main__":
    main()
