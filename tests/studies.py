"""Seeded synthetic studies, and rules for them, to check the library against `oracle`."""

import csv
import random
from dataclasses import dataclass, field

SHAPES = [
    ("sample",),
    ("task", "sample"),
    ("subject", "clip"),
    ("clip", "frame"),
    ("subject", "clip", "frame"),
    ("subject", "clip", "frame"),
    ("task", "subject", "clip", "frame"),
]
REASONS = [
    None,
    "no_face",
    "measurement:blur",
    "generation:crash",
    "scoring:timeout",
    "eligibility:two_people",
]
FILTERS = ["abs(yaw) < 45", "pose <> 'side'", "words > 1"]
VALUES = ["score * other", "sqrt(abs(score))", "least(score, 0.5)", "nullif(words, 3) * score", "-score"]
CONDITIONS = ["score >= 0.3", "CASE WHEN score > 0.5 THEN 1 ELSE 0 END"]
POLICIES = [
    "exclude",
    "exclude",
    "exclude",
    0,
    {"default": 1, "filter": 0},
    {"default": "exclude", "generation": 0},
    {"default": 0, "generation": "exclude", "filter": "exclude", "scoring": "exclude"},
    {"default": "exclude", "no_face": 0, "measurement": 1, "measurement:blur": "exclude"},
]
_CONFUSION = {"tp": "same AND score > 0.5", "fp": "NOT same AND score > 0.5", "fn": "same AND score <= 0.5"}
FORMULAS = [
    {"sums": {"a": "score", "b": "words"}, "formula": "a / b"},
    {"sums": {"a": "score", "b": "words"}, "formula": "exp(-a / b)"},
    {"sums": _CONFUSION, "formula": "2 * tp / (2 * tp + fp + fn)"},
    {
        "sums": _CONFUSION | {"tn": "NOT same AND score <= 0.5"},
        "formula": "(tp * tn - fp * fn) / sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))",
    },
]


@dataclass
class Study:
    """A run's rows, and the roster of its dataset if it has one."""

    levels: tuple[str, ...]
    rows: list[dict]
    roster: list[dict] = field(default_factory=list)
    size: str | None = None

    @property
    def keys(self):
        return tuple(level for level in self.levels if level != "frame")

    @property
    def item(self):
        return self.keys[-1]

    @property
    def fixed(self):
        return tuple(level for level in self.levels if level == "task")

    def record(self, ledger, name="run", **options):
        if self.roster:
            path = ledger.path.parent / f"{name.replace('/', '-')}-roster.csv"
            with path.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(self.roster[0]))
                writer.writeheader()
                writer.writerows(self.roster)
            dataset = {"items": str(path), "keys": list(self.keys)} | (
                {"size": self.size} if self.size else {}
            )
            ledger.add({"dataset": {f"{name}-items": dataset}})
            options = {"dataset": f"{name}-items"} | options
        ledger.record(self.rows, name=name, levels=self.levels, **options)
        return name


def random_study(seed, levels=None, *, lossy=None, rostered=None):
    """An unbalanced study, in shuffled order, with scores from 0 to 1.

    Attributes by row: `other`, `words`, `w`, `same`, `fold`, and `yaw` and `pose`, which may be empty.
    By unit: the weight `LEVEL_w`, and the `site` and `fps` of the outermost unit that is not fixed.
    A roster adds `genre`, and perhaps the size `frames`.
    """
    rng = random.Random(seed)
    levels = tuple(levels or rng.choice(SHAPES))
    loss = 0.15 if (rng.random() < 0.75 if lossy is None else lossy) else 0
    digits = rng.choice([1, 17])
    study = Study(levels, _unit_rows(rng, levels, {}, loss, digits))
    if rng.random() < 0.35 if rostered is None else rostered:
        _add_roster(rng, study, loss)
    rng.shuffle(study.rows)
    return study


def _unit_rows(rng, levels, cells, loss, digits):
    if not levels:
        return [cells | _observation(rng, loss, digits)]
    level, rows = levels[0], []
    outermost = level != "task" and "site" not in cells
    for key in _keys(rng, level, outermost):
        unit = cells | {level: key, f"{level}_w": rng.choice([0.1, 1, 2, 3.5])}
        if outermost:
            unit |= {"site": rng.choice("abcd"), "fps": rng.choice([2, 4, 10])}
        if rows and level != "task" and levels[1:] and rng.random() < loss / 2:
            reason = rng.choice(["generation:crash", "generation:crash", "eligibility:two_people"])
            rows.append(unit | dict.fromkeys(levels[1:]) | {"score": None, "missing": reason})
        else:
            rows += _unit_rows(rng, levels[1:], unit, loss, digits)
    return rows


def _keys(rng, level, outermost):
    if level == "frame":
        start = rng.choice([0, 0, 0, 0, 1, 7])
        return [start + i for i in range(rng.randint(1, 12)) if i == 0 or rng.random() > 0.1]
    if level == "task":
        return ["code", "maths", "prose"][: rng.randint(2, 3)]
    keys = rng.sample(range(12), rng.randint(3, 7) if outermost else rng.randint(1, 4))
    return [f"s{key}" for key in keys] if level == "subject" else keys


def _observation(rng, loss, digits):
    lost = rng.random() < loss
    return {
        "score": None if lost else round(rng.random(), digits),
        "missing": rng.choice(REASONS) if lost else None,
        "other": rng.uniform(0, 2),
        "words": rng.randint(1, 6),
        "w": rng.choice([0, 0.3, 1, 1, 2, 2.5]),
        "same": rng.random() < 0.5,
        "fold": rng.randrange(3),
        "yaw": None if rng.random() < loss else rng.uniform(-60, 60),
        "pose": None if rng.random() < loss else rng.choice(["front", "side", "tilted"]),
    }


def _add_roster(rng, study, loss):
    present = sorted({key for row in study.rows if None not in (key := tuple(row[k] for k in study.keys))})
    listed = [key for key in present if rng.random() > 0.1] or present
    for row in study.rows:
        whole_subject = row[study.item] is None
        if whole_subject or rng.random() < loss / 5:
            outer = tuple(row[key] for key in study.keys[:-1])
            listed += [(*outer, number) for number in rng.sample(range(20, 24), rng.randint(0, 2))]
    if "frame" in study.levels and rng.random() < 0.5:
        study.size = "frames"
    for key in dict.fromkeys(listed):
        item = dict(zip(study.keys, key, strict=True)) | {
            "genre": rng.choice(["indoor", "indoor", "outdoor"])
        }
        study.roster.append(item | ({"frames": rng.randint(1, 8 if loss else 1)} if study.size else {}))


def random_filter(seed, study):
    rng = random.Random(f"filter {seed}")
    return rng.choice(FILTERS + ["genre = 'indoor'"] * bool(study.roster)) if rng.random() < 0.35 else None


def random_rule(seed, study, kind=None):
    """A rule of one of `KINDS`. It always says how rows are combined, but may be one that is refused."""
    rng = random.Random(f"rule {seed}")
    kinds = [kind for kind in KINDS if kind != "sustained" or "frame" in study.levels]
    rule = {"missing": rng.choice(POLICIES)}
    if "frame" in study.levels and rng.random() < 0.3:
        rule["time"] = _time(rng)
    if len(study.levels) > 1 and rng.random() < 0.2:
        rule["min_coverage"] = {level: rng.choice([0.5, 0.75, 0.9]) for level in study.levels[-3:-1]}
    if rng.random() < 0.2:
        rule["confidence"] = 0.9
    return rule | KINDS[kind or rng.choice(kinds)](rng, study, rule)


def _time(rng):
    window = rng.choice([{}, {"window": [1, 9]}, {"window": "common"}])
    sampling = rng.choice([{}, {"every": rng.randint(2, 3)}, {"evenly": rng.randint(1, 5)}])
    return {"stride": rng.choice([1, 1, 2])} | window | sampling | rng.choice([{}, {"interval": 3}])


def _outer_levels(study, rule):
    """From the inside out."""
    return ["interval"] * ("interval" in rule.get("time", {})) + list(study.levels[-2::-1])


def _means(rng, study, rule):
    value = rng.choice([None, None, rng.choice(VALUES), rng.choice(CONDITIONS)])
    return {"unit": rng.choice([study.levels[-1], *_outer_levels(study, rule)])} | (
        {"value": value} if value else {}
    )


def _reduction(rng, inner, binary):
    """`inner` is the step below, if there is one."""
    choices = [{"reduce": name} for name in ("mean", "sum", "count", "min", "max", "median", "sd")]
    choices += [{"reduce": "quantile", "q": rng.choice([0, 0.1, 0.25, 0.9, 1])}, {}, {}, {}]
    if inner is None or inner.get("reduce") in ("min", "max", "count", "first", "last"):
        choices.append({"reduce": "mode"})
    if inner is None or inner["per"] != "pose":
        choices += [{"reduce": "first"}, {"reduce": "last"}]
    if inner is None or inner["per"] not in ("pose", "interval"):
        weight = f"{inner['per']}_w" if inner else "w"
        choices += [{"weight_by": weight}, {"weight_by": weight}, {"reduce": "sum", "weight_by": weight}]
    if binary:
        choices += [
            {"reduce": name, "k": rng.randint(1, 3)} for name in ("at_least_k", "pass_at_k", "pass_k")
        ] * 3
    return rng.choice(choices)


def _steps(rng, study, rule):
    columns = [level for level in _outer_levels(study, rule) if rng.random() < 0.7]
    if rng.random() < 0.3:
        columns.insert(rng.randint(0, len(columns)), "pose")
    binary, steps = rng.random() < 0.3, []
    for column in columns:
        steps.append({"per": column} | _reduction(rng, steps[-1] if steps else None, binary and not steps))
    final = _reduction(rng, steps[-1] if steps else None, binary and not steps) if rng.random() < 0.5 else {}
    shape = {"steps": steps} if steps else {"unit": study.levels[-1]}
    return shape | final | ({"value": rng.choice(CONDITIONS)} if binary else {})


def _sustained(rng, study, rule):
    first, *later = _outer_levels(study, rule)
    event = {"per": first, "reduce": "sustained", "below": 0.6, "gaps": rng.choice(["break", "skip"])}
    time = rule.get("time", {})
    if "evenly" in time or rng.random() < 0.6:
        return {"steps": [event | {"k": rng.randint(1, 3)}, *({"per": level} for level in later)]}
    return {
        "time": time | {"fps": rng.choice([10, "fps"])},
        "steps": [event | {"seconds": rng.choice([0.2, 0.3, 0.5])}, *({"per": level} for level in later)],
    }


def _formula(rng, study, rule):
    unit = rng.choice([study.levels[-1], *_outer_levels(study, rule)])
    shape = {} if unit == study.levels[-1] else rng.choice([{"unit": unit}, {"steps": [{"per": unit}]}])
    return rng.choice(FORMULAS) | shape | {"missing": "exclude"}


def _endpoint(rng, study, rule):
    endpoints = [
        {"reduce": "auc"},
        {"reduce": "eer"},
        {"reduce": "tar_at_far", "far": rng.choice([0, 0.1, 0.3])},
        {"reduce": "fold_accuracy", "folds": "fold"},
    ]
    return rng.choice(endpoints) | {"label": "same", "missing": rng.choice(["exclude", rule["missing"]])}


KINDS = {
    "means": _means,
    "steps": _steps,
    "sustained": _sustained,
    "formula": _formula,
    "endpoint": _endpoint,
}


def random_composite(seed, study):
    """A composite whose parts, `a` and `b`, read one run and have their own populations."""
    rng = random.Random(f"composite {seed}")
    parts = {}
    for name in "ab":
        part = {"value": rng.choice(["score", *VALUES, *CONDITIONS]), "weight": rng.choice([1, 0.3, -2])}
        part |= rng.choice([{}, {"normalise": [-1, 1]}]) | rng.choice([{}, {"where": rng.choice(FILTERS)}])
        parts[name] = part | rng.choice([{}, {}, {"unit": rng.choice(study.levels)}])
    rule = {"parts": parts, "unit": rng.choice(study.levels), "missing": rng.choice(POLICIES)}
    return rule | rng.choice([{}, {}, {"formula": "a * b"}])
