"""How often the intervals of derived numbers cover the truth, in seeded synthetic studies.

Give a number of studies for each design, and optionally some text that its name must hold.
"""

import logging
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import stats

from evalledger import Ledger
from evalledger.engine.evaluation import evaluate
from evalledger.engine.runs import Runs
from evalledger.engine.summary import summarise
from evalledger.identity import record_id
from evalledger.statistics.derived.formula import DIFFERENCE, MEAN, RELATIVE, SD
from evalledger.statistics.derived.statistic import derived_number
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.report import number_record, planned, select_runs
from evalledger.store import Store
from evalledger_schemas.options import ReportOptions

STUDIES_PER_LEDGER = 100
LEAST_COVERAGE = 0.92


@dataclass
class Design:
    """`draw` gives each run's scores, and `derive` the number from a list with each run's own."""

    name: str
    keys: list[dict]
    draw: Callable
    derive: Callable
    truth: float
    datasets: list[str] | None = None
    options: dict = field(default_factory=dict)


def items(count, first=0):
    return {"item": np.arange(first, first + count)}


def of_two(expression):
    return lambda numbers: derived_number(expression, dict(zip("xy", numbers, strict=True)))


def of_all(expression=MEAN, **options):
    return lambda numbers: derived_number(expression, {"x": numbers}, **options)


def shared(count, means, common=0.15, apart=0.1):
    """Normal scores with a common effect of each item."""

    def draw(rng):
        effects = rng.normal(0, common, count)
        return [mean + effects + rng.normal(0, apart, count) for mean in means]

    return draw


def right_or_wrong(count, shares):
    """Scores of 0 or 1, on items whose difficulty all the runs share."""

    def draw(rng):
        ease = rng.normal(size=count)
        return [1.0 * (0.8 * ease + 0.6 * rng.normal(size=count) < stats.norm.ppf(share)) for share in shares]

    return draw


def ratios():
    ratio, gain = of_two("y / x"), of_two(RELATIVE)
    for count in (200, 30, 8, 4):
        yield Design(f"{count} shared items", [items(count)] * 2, shared(count, (0.6, 0.7)), gain, 1 / 6)
    yield Design("300 items right or wrong", [items(300)] * 2, right_or_wrong(300, (0.5, 0.6)), gain, 0.2)
    yield Design("50 items right or wrong", [items(50)] * 2, right_or_wrong(50, (0.5, 0.6)), gain, 0.2)
    errors = of_two("(1 - y) / (1 - x)")
    yield Design(
        "errors of 10% and 5%, 200 items", [items(200)] * 2, right_or_wrong(200, (0.9, 0.95)), errors, 0.5
    )

    def skewed(rng):
        effects = rng.normal(size=100)
        return [scale * np.exp(0.8 * effects + 0.6 * rng.normal(size=100)) for scale in (1, 2)]

    yield Design("lognormal, 100 items", [items(100)] * 2, skewed, ratio, 2)

    def apart(rng):
        return [rng.normal(0.6, 0.1, 200), rng.normal(0.9, 0.3, 8)]

    yield Design("two datasets, of 200 and 8", [items(200), items(8)], apart, ratio, 1.5, ["a", "b"])
    yield Design("200 items, and 8 others", [items(200), items(8, 200)], apart, ratio, 1.5)
    for x, y in ((items(60), items(60, 30)), (items(200), items(10)), (items(40), items(38, 2))):

        def partly(rng, x=x["item"], y=y["item"]):
            first, second = shared(200, (0.6, 0.7), 0.2, 0.05)(rng)
            return [first[x], second[y]]

        both = len(np.intersect1d(x["item"], y["item"]))
        yield Design(
            f"{len(x['item'])} and {len(y['item'])} items, {both} shared", [x, y], partly, gain, 1 / 6
        )
    for subjects in (40, 6):
        sizes = np.resize([2, 12, 4, 30, 6], subjects)
        subject = np.repeat(np.arange(subjects), sizes)
        keys = {"subject": subject, "clip": np.concatenate(list(map(np.arange, sizes)))}

        def clustered(rng, subject=subject, count=subjects):
            return [
                scores[subject] + rng.normal(0, 0.1, len(subject))
                for scores in shared(count, (0.6, 0.7))(rng)
            ]

        name = f"{subjects} subjects of 2 to 30 clips"
        yield Design(name, [keys] * 2, clustered, gain, 1 / 6, options={"unit": "clip"})
    item, seed = np.divmod(np.arange(250), 5)

    def crossed(rng):
        sides = shared(50, (0.6, 0.7))(rng)
        return [scores[item] + rng.normal(0, 0.03, 5)[seed] + rng.normal(0, 0.1, 250) for scores in sides]

    yield Design("50 items crossed with 5 seeds", [{"item": item, "seed": seed}] * 2, crossed, gain, 1 / 6)
    medians = {"reduce": "median"}
    yield Design("medians of 100", [items(100)] * 2, shared(100, (0.6, 0.7)), gain, 1 / 6, options=medians)


def near_zero():
    for errors in (5, 3, 2, 1):
        mean = errors * np.hypot(0.15, 0.1) / 10
        name, draw = f"denominator {errors} standard errors from 0", shared(100, (mean, 0.1))
        yield Design(name, [items(100)] * 2, draw, of_two(RELATIVE), 0.1 / mean - 1)

    def closed(numbers):
        return derived_number("(y - x) / (z - x)", dict(zip("xyz", numbers, strict=True)))

    yield Design("share of a small gap closed", [items(100)] * 3, shared(100, (0.6, 0.63, 0.66)), closed, 0.5)


def averages():
    def tasks(sizes, shares):
        return lambda rng: [
            1.0 * (rng.random(size) < share) for size, share in zip(sizes, shares, strict=True)
        ]

    for name, sizes, shares in (
        ("10 datasets of 20 to 500", np.resize([20, 100, 500, 50, 200], 10), np.linspace(0.3, 0.9, 10)),
        ("3 datasets near the ceiling", [50, 100, 200], [0.95, 0.9, 0.97]),
        ("20 datasets of 5", [5] * 20, np.linspace(0.3, 0.7, 20)),
    ):
        datasets = [f"task{place}" for place in range(len(sizes))]
        yield Design(name, list(map(items, sizes)), tasks(sizes, shares), of_all(), np.mean(shares), datasets)
    for count in (100, 5):
        draw = shared(count, (0.4, 0.5, 0.6, 0.9))
        yield Design(f"4 metrics of the same {count} items", [items(count)] * 4, draw, of_all(), 0.6)

    def two_tasks(rng):
        return [*shared(40, (0.6, 0.7))(rng), *shared(15, (0.4, 0.6))(rng)]

    def gain_of_averages(numbers):
        return of_two(RELATIVE)([of_all()(numbers[0::2]), of_all()(numbers[1::2])])

    keys = [items(40)] * 2 + [items(15)] * 2
    yield Design("gain of an average of 2 datasets", keys, two_tasks, gain_of_averages, 0.3, [*"aabb"])
    harmonic = of_two("2 * x * y / (x + y)")
    yield Design("harmonic mean", [items(60)] * 2, right_or_wrong(60, (0.4, 0.8)), harmonic, 8 / 15)


def seeds():
    def trained(count, spread, models=(0.6,)):
        return lambda rng: shared(100, np.repeat(models, count) + rng.normal(0, spread, count * len(models)))(
            rng
        )

    across = of_all(across="seed")
    for count, spread in ((3, 0.1), (3, 0.03), (5, 0.03), (10, 0.03), (5, 0)):
        name = f"mean of {count} seeds with an sd of {spread}"
        yield Design(name, [items(100)] * count, trained(count, spread), across, 0.6)

    def gap(numbers):
        return of_two(DIFFERENCE)([across(numbers[:5]), across(numbers[5:])])

    yield Design("difference of two means of 5", [items(100)] * 10, trained(5, 0.03, (0.6, 0.7)), gap, 0.1)
    yield Design(
        "sd of 3 seeds", [items(100)] * 3, trained(3, 0.03), of_all(SD, across="seed"), np.hypot(0.03, 0.01)
    )


def intervals(design, rng, count):
    """Each study is one metric of the same runs."""
    drawn = [design.draw(rng) for _ in range(count)]
    with tempfile.TemporaryDirectory() as folder:
        ledger = Ledger.init(Path(folder) / ".evl")
        for place, keys in enumerate(design.keys):
            scores = {f"m{study}": runs[place] for study, runs in enumerate(drawn)}
            dataset = design.datasets[place] if design.datasets else "set"
            lineage = {"name": f"r{place}", "checkpoint": f"model{place}", "dataset": dataset}
            ledger.record(pa.table(keys | scores), levels=list(keys), metrics=list(scores), **lineage)
        runs = Runs(Store.open(ledger.path))
        options = ReportOptions(**{"unit": next(iter(design.keys[0]))} | design.options)
        by_study = defaultdict(list)
        for definition, plan in planned(runs, select_runs(runs, ["r*"]), options):
            rows = evaluate(runs, plan)
            record = number_record(definition, rows, {}, None)
            number = summarise(rows, record, record_id(record), brief=True)
            by_study[plan.label].append(Recomputed(record, number, rows))
        return [design.derive(numbers).number.interval or (np.nan, np.nan) for numbers in by_study.values()]


def simulate(design, studies):
    """The shares of studies that are covered, too high and too low, and that have an open interval or none."""
    rng = np.random.default_rng([2027, zlib.crc32(design.name.encode())])
    sizes = [min(STUDIES_PER_LEDGER, studies - done) for done in range(0, studies, STUDIES_PER_LEDGER)]
    low, high = np.array([ends for size in sizes for ends in intervals(design, rng, size)]).T
    above, below = np.mean(low > design.truth), np.mean(high < design.truth)
    return 1 - above - below - np.mean(np.isnan(low)), above, below, np.mean(~np.isfinite(high - low))


def main(studies="2000", only=""):
    logging.disable(logging.WARNING)
    print("| Derived | Design | Covered | Too high | Too low | Open or none |\n|---|---|--:|--:|--:|--:|")
    failed = []
    for group, designs in {
        "Ratio": ratios,
        "Near zero": near_zero,
        "Average": averages,
        "Seeds": seeds,
    }.items():
        for design in designs():
            if only in (label := f"{group}: {design.name}"):
                shares = simulate(design, int(studies))
                print(
                    f"| {group} | {design.name} | {' | '.join(f'{100 * x:.1f}' for x in shares)} |",
                    flush=True,
                )
                if shares[0] < LEAST_COVERAGE:
                    failed.append(label)
    sys.exit("\nShort of the target:\n" + "\n".join(failed) if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
