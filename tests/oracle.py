"""The documented computation of a number, written naively over lists of dicts.

It shares no code with the library. A rule is the plain dict that `Ledger.report` takes, and a study is
anything with the fields of `studies.Study`. Each expression has a Python twin in `EXPRESSIONS`.
"""

import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from fractions import Fraction

from scipy.special import ndtri, stdtrit


class Refused(Exception):
    """The documentation says that this number is not computed."""


def _mcc(tp, tn, fp, fn):
    return (tp * tn - fp * fn) / math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))


# Each function's parameters are the columns that it reads. It is never called with an empty one.
EXPRESSIONS = {
    "score": lambda score: score,
    "other": lambda other: other,
    "words": lambda words: words,
    "same": lambda same: same,
    "-score": lambda score: -score,
    "score * other": lambda score, other: score * other,
    "sqrt(abs(score))": lambda score: math.sqrt(abs(score)),
    "least(score, 0.5)": lambda score: min(score, 0.5),
    "score >= 0.3": lambda score: score >= 0.3,
    "CASE WHEN score > 0.5 THEN 1 ELSE 0 END": lambda score: score > 0.5,
    "nullif(words, 3) * score": lambda words, score: None if words == 3 else words * score,
    "abs(yaw) < 45": lambda yaw: abs(yaw) < 45,
    "pose <> 'side'": lambda pose: pose != "side",
    "words > 1": lambda words: words > 1,
    "genre = 'indoor'": lambda genre: genre == "indoor",
    "same AND score > 0.5": lambda same, score: same and score > 0.5,
    "same AND score <= 0.5": lambda same, score: same and score <= 0.5,
    "NOT same AND score > 0.5": lambda same, score: not same and score > 0.5,
    "NOT same AND score <= 0.5": lambda same, score: not same and score <= 0.5,
    "a / b": lambda a, b: a / b,
    "exp(-a / b)": lambda a, b: math.exp(-a / b),
    "a * b": lambda a, b: a * b,
    "2 * tp / (2 * tp + fp + fn)": lambda tp, fp, fn: 2 * tp / (2 * tp + fp + fn),
    "(tp * tn - fp * fn) / sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))": _mcc,
}


def columns_read(expression):
    code = EXPRESSIONS[expression].__code__
    return code.co_varnames[: code.co_argcount]


def evaluate(expression, cells):
    arguments = [cells.get(column) for column in columns_read(expression)]
    try:
        result = None if None in arguments else EXPRESSIONS[expression](*arguments)
    except ZeroDivisionError:
        return None
    return None if result is None else float(result)


def grouped(things, key):
    groups = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return groups


@dataclass
class Row:
    cells: dict
    levels: tuple
    eligible: bool = True
    sampled: bool = True
    never_generated: bool = False
    reason: str | None = None
    """Why it is missing."""
    value: float | dict | None = None
    """Its score or fill, or what it adds to each sum."""

    def key(self, column):
        """A level's whole path, or an attribute's value."""
        if column in self.levels:
            return tuple(self.cells.get(level) for level in self.levels[: self.levels.index(column) + 1])
        return self.cells.get(column)

    @property
    def stands_for(self):
        """The level of the whole unit that this row stands for, if it does."""
        known = [level for level in self.levels if self.cells.get(level) is not None]
        return known[-1] if len(known) < len(self.levels) else None

    @property
    def scored(self):
        return self.eligible and self.reason is None


# Rows: roster, time, filter, row value, minimum coverage and policy.


def with_roster(study, stride=1):
    if not study.roster:
        return [dict(row) for row in study.rows]
    listed = {tuple(item[key] for key in study.keys): item for item in study.roster}
    rows = []
    for row in study.rows:
        known = tuple(row[key] for key in study.keys if row.get(key) is not None)
        covered = [item for key, item in listed.items() if key[: len(known)] == known]
        rows += [item | row | {key: item[key] for key in study.keys} for item in covered] or [dict(row)]
    present = grouped(rows, lambda row: tuple(row.get(key) for key in study.keys))
    rows += [item | {"missing": "generation:absent"} for key, item in listed.items() if key not in present]
    if study.size and len(study.levels) == len(study.keys) + 1:
        items = grouped(rows, lambda row: tuple(row.get(key) for key in study.keys))
        rows = [row for key, held in items.items() for row in _to_size(study, listed.get(key), held, stride)]
    return rows


def _to_size(study, item, rows, stride):
    frame = study.levels[-1]
    if item is None:
        return rows
    if rows[0].get(frame) is None:
        first = min((row[frame] for row in study.rows if row.get(frame) is not None), default=0)
        return [rows[0] | {frame: first + i * stride} for i in range(item[study.size])]
    last = max(row[frame] for row in rows)
    short = range(item[study.size] - len(rows))
    return rows + [item | {frame: last + (i + 1) * stride, "missing": "generation:absent"} for i in short]


def sample_frames(rows, levels, time):
    frame = levels[-1]
    framed = [row for row in rows if not row.stands_for]
    clips = grouped(framed, lambda row: row.key(frame)[:-1]).values()
    low, high = -math.inf, math.inf
    if time.get("window") == "common":
        low = max((clip[0].cells[frame] for clip in clips), default=low)
        high = min((clip[-1].cells[frame] for clip in clips), default=high)
        if low > high:
            raise Refused("no frame is common to all clips")
    elif time.get("window"):
        low, high = time["window"]
    for clip in clips:
        kept = [row for row in clip if low <= row.cells[frame] <= high][:: time.get("every", 1)]
        if kept and (n := time.get("evenly")):
            kept = [kept[i * (len(kept) - 1) // max(n - 1, 1)] for i in range(n)]
        for row in clip:
            row.eligible = row.sampled = any(row is other for other in kept)
            if time.get("interval"):
                row.cells["interval"] = (row.cells[frame] - clip[0].cells[frame]) // time["interval"]
    for row in rows:
        row.levels = levels_of(levels, {"time": time})


def levels_of(levels, rule):
    return (*levels[:-1], "interval", levels[-1]) if rule.get("time", {}).get("interval") else tuple(levels)


def _recorded_reason(row):
    reason = row.cells.get("missing") or "unexplained"
    return reason if ":" in reason else f"measurement:{reason}"


def judge(row, rule, where):
    passes = evaluate(where, row.cells) if where else True
    expressions = rule.get("sums") or {"": rule.get("value", "score")}
    values = {name: evaluate(expression, row.cells) for name, expression in expressions.items()}
    read = [column for expression in expressions.values() for column in columns_read(expression)]
    if _recorded_reason(row).startswith("eligibility:") or passes == 0 or not row.sampled:
        row.eligible = False
    elif passes is None:
        lost = row.stands_for or any(row.cells.get(column) is None for column in read)
        row.never_generated = bool(lost) and _recorded_reason(row).startswith("generation:")
        row.reason = "filter:unknown"
    elif row.stands_for or any(row.cells.get(column) is None for column in read):
        row.reason = _recorded_reason(row)
    elif None in values.values():
        row.reason = "scoring:undefined"
    else:
        row.value = values if rule.get("sums") else values[""]


def require_coverage(rows, level, least):
    for unit in grouped([row for row in rows if row.eligible], lambda row: row.key(level)).values():
        if 0 < sum(row.scored for row in unit) / len(unit) < least:
            for row in unit:
                row.reason, row.value = "scoring:low_coverage", None


def observe(study, rule, where=None):
    """Every expected row in key order, with its value or the reason that it has none."""
    stride = rule.get("time", {}).get("stride", 1)
    rows = [Row(cells, tuple(study.levels)) for cells in with_roster(study, stride)]
    rows.sort(key=lambda row: [key for key in row.key(study.levels[-1]) if key is not None])
    if rule.get("time"):
        sample_frames(rows, study.levels, rule["time"])
    for row in rows:
        judge(row, rule, where)
    for level in reversed(levels_of(study.levels, rule)):
        if level in rule.get("min_coverage", {}):
            require_coverage(rows, level, rule["min_coverage"][level])
    return rows


def treatment(policy, reason):
    by_key = policy if isinstance(policy, dict) else {"default": policy}
    stage, cause = reason.split(":")
    for key in (reason, cause, stage):
        if key in by_key:
            return by_key[key]
    default = by_key.get("default")
    return None if stage == "filter" and default != "exclude" else default


def steps_of(levels, rule):
    levels = levels_of(levels, rule)
    if rule.get("unit"):
        return [{"per": level} for level in reversed(levels[levels.index(rule["unit"]) : -1])]
    return list(rule.get("steps", ()))


def fill(rows, rule, steps):
    for row in rows:
        if not (row.eligible and row.reason):
            continue
        choice = treatment(rule.get("missing"), row.reason)
        policy = rule["missing"] if isinstance(rule.get("missing"), dict) else {}
        unjudged = row.never_generated and row.reason == "filter:unknown" and "filter" not in policy
        if unjudged and policy.get("generation", "exclude") != "exclude":
            raise Refused("a filter would cancel the fill for generation")
        if choice is None:
            raise Refused(f"no policy for {row.reason}")
        if choice != "exclude" and rule.get("sums"):
            raise Refused("sums cannot be filled")
        if choice != "exclude" and row.stands_for and row.stands_for not in [step["per"] for step in steps]:
            raise Refused(f"a whole {row.stands_for} cannot be filled when its rows are pooled")
        row.value = None if choice == "exclude" else float(choice)


# Reducers. Each returns None where it is undefined.


def mean(values):
    return math.fsum(values) / len(values)


def quantile(values, q):
    values = sorted(values)
    below = math.floor(q * (len(values) - 1))
    above = min(below + 1, len(values) - 1)
    return values[below] + (q * (len(values) - 1) - below) * (values[above] - values[below])


def _ones(values):
    if set(values) - {0, 1}:
        raise Refused("values must be 0 or 1")
    return int(sum(values))


def pass_at_k(values, k):
    failures = len(values) - _ones(values)
    return 1 - math.comb(failures, k) / math.comb(len(values), k) if len(values) >= k else None


def pass_k(values, k):
    return math.comb(_ones(values), k) / math.comb(len(values), k) if len(values) >= k else None


REDUCERS = {
    "mean": lambda values, step: mean(values),
    "sum": lambda values, step: math.fsum(values),
    "count": lambda values, step: float(len(values)),
    "min": lambda values, step: min(values),
    "max": lambda values, step: max(values),
    "median": lambda values, step: statistics.median(values),
    "quantile": lambda values, step: quantile(values, step["q"]),
    "mode": lambda values, step: min(statistics.multimode(values)),
    "sd": lambda values, step: statistics.stdev(values) if len(values) > 1 else None,
    "first": lambda values, step: values[0],
    "last": lambda values, step: values[-1],
    "at_least_k": lambda values, step: float(_ones(values) >= step["k"]),
    "pass_at_k": lambda values, step: pass_at_k(values, step["k"]),
    "pass_k": lambda values, step: pass_k(values, step["k"]),
}


def sustained(rows, step, time):
    """Whether a clip's rows, with a value or not, hold the event."""
    frame, stride = rows[0].levels[-1], time.get("stride", 1)
    needed = step.get("k") or _frames_in(step["seconds"], rows, time)
    streak, previous = 0, None
    for row in rows:
        jumped = previous is not None and row.cells[frame] - previous > stride
        previous = row.cells[frame]
        if step["gaps"] == "break" and (jumped or (row.sampled and row.value is None)):
            streak = 0
        if row.value is not None:
            streak = streak + 1 if row.value < step["below"] else 0
            if streak >= needed:
                return 1.0
    return 0.0


def _frames_in(seconds, rows, time):
    fps = time["fps"]
    if isinstance(fps, str):
        fps = Unit(None, rows).constant(lambda cells: cells.get(time["fps"]))
    spacing = time.get("stride", 1) * time.get("every", 1)
    return math.ceil(Fraction(str(seconds)) * Fraction(str(fps)) / spacing)


def _classes(pairs):
    return [score for score, same in pairs if same], [score for score, same in pairs if not same]


def auc(pairs):
    genuine, impostors = _classes(pairs)
    wins = [(g > i) + (g == i) / 2 for g in genuine for i in impostors]
    return mean(wins) if wins else None


def tar_at_far(pairs, far):
    """The rate and its threshold."""
    genuine, impostors = _classes(pairs)
    if not (genuine and impostors):
        return None, None
    threshold = sorted(impostors, reverse=True)[math.floor(Fraction(str(far)) * len(impostors))]
    return mean([score > threshold for score in genuine]), threshold


def eer(pairs):
    """Where the ROC polygon meets the diagonal of equal errors."""
    genuine, impostors = _classes(pairs)
    if not (genuine and impostors):
        return None
    rejects, accepts = Fraction(0), Fraction(1)
    for score in sorted({*genuine, *impostors}):
        rise = Fraction(genuine.count(score), len(genuine))
        fall = Fraction(impostors.count(score), len(impostors))
        if rejects + rise >= accepts - fall:
            break
        rejects, accepts = rejects + rise, accepts - fall
    return float(rejects + rise * (accepts - rejects) / (rise + fall))


def fold_accuracy(folds):
    """The mean accuracy and each fold's threshold, from the pairs of each fold."""

    def accuracy(pairs, threshold):
        return mean([(score >= threshold) == same for score, same in pairs])

    thresholds = {}
    for fold in folds:
        others = [pair for other in folds if other != fold for pair in folds[other]]
        if not others:
            return None, {}
        thresholds[fold] = max(sorted(score for score, _ in others), key=lambda t: accuracy(others, t))
    return mean([accuracy(folds[fold], thresholds[fold]) for fold in folds]), thresholds


# Steps.


@dataclass
class Unit:
    value: float | dict
    rows: list

    def constant(self, read):
        found = {read(row.cells) for row in self.rows if row.value is not None}
        if len(found) != 1 or None in found:
            raise Refused("a weight, label or fold is empty or varies inside a unit")
        return found.pop()


class Undefined(Exception):
    """A step has no result for the unit with these rows."""

    def __init__(self, rows):
        self.rows = rows


def _endpoint(units, step):
    def pairs(units):
        return [(u.value, bool(u.constant(lambda cells: evaluate(step["label"], cells)))) for u in units]

    if step["reduce"] == "fold_accuracy":
        folds = grouped(units, lambda unit: unit.constant(lambda cells: cells.get(step["folds"])))
        return fold_accuracy({fold: pairs(members) for fold, members in folds.items()})[0]
    if step["reduce"] == "eer":
        return eer(pairs(units))
    return auc(pairs(units)) if step["reduce"] == "auc" else tar_at_far(pairs(units), step["far"])[0]


def _whole_unit(value, reducer, step):
    """A reduction of an unknown number of rows that all have this fill."""
    if reducer == "count" or (reducer == "sum" and value != 0):
        raise Refused("the number of rows is unknown")
    if reducer in ("at_least_k", "pass_at_k", "pass_k"):
        _ones([value])
    return float(value < step["below"]) if reducer == "sustained" else 0.0 if reducer == "sd" else value


def combine(units, rows, step, rule, groups=()):
    """`groups` are the columns of this step and the later ones."""
    reducer, values = step.get("reduce", "mean"), [unit.value for unit in units]
    if isinstance(values[0], dict):
        totals = {name: math.fsum(value[name] for value in values) for name in rule["sums"]}
        return evaluate(rule["formula"], totals)
    if "weight_by" in step:
        weights = [unit.constant(lambda cells: cells.get(step["weight_by"])) for unit in units]
    if units[0].rows[0].stands_for in groups:
        return _whole_unit(values[0], reducer, step)
    if reducer == "sustained":
        return sustained(rows, step, rule.get("time", {}))
    if "label" in step:
        return _endpoint(units, step)
    if "weight_by" in step:
        total = math.fsum(weight * value for weight, value in zip(weights, values, strict=True))
        return total if reducer == "sum" else total / math.fsum(weights) if any(weights) else None
    return REDUCERS[reducer](values, step)


def units_of(rows, steps, rule, later=()):
    """The units of the last step that have a value."""
    if not steps:
        return [Unit(row.value, [row]) for row in rows if row.value is not None]
    units, groups = [], (steps[-1]["per"], *later)
    for members in grouped(rows, lambda row: row.key(steps[-1]["per"])).values():
        if inner := units_of(members, steps[:-1], rule, groups):
            units.append(Unit(combine(inner, members, steps[-1], rule, groups), members))
            if units[-1].value is None:
                raise Undefined(members)
    return units


def reduce_rows(rows, steps, rule):
    units = units_of(rows, steps, rule)
    return combine(units, rows, rule, rule) if units else None


@dataclass
class Result:
    study: object
    rule: dict
    rows: list
    value: float | None

    @property
    def levels(self):
        return levels_of(self.study.levels, self.rule)

    @property
    def steps(self):
        return steps_of(self.study.levels, self.rule)

    @property
    def valued(self):
        return [row for row in self.rows if row.value is not None]

    def units(self, level, rows):
        return {row.key(level) for row in rows if row.cells.get(level) is not None}

    @property
    def counts(self):
        return {level: len(self.units(level, self.valued)) for level in self.levels}

    @property
    def dropped(self):
        eligible = [row for row in self.rows if row.eligible]
        lost = {level: len(self.units(level, eligible)) - count for level, count in self.counts.items()}
        return {level: count for level, count in lost.items() if count and level != self.levels[-1]}

    @property
    def coverage(self):
        eligible = [row for row in self.rows if row.eligible]
        items = {row.key(self.study.item) for row in eligible}
        listed = {tuple(item[key] for key in self.study.keys) for item in self.study.roster}
        return {
            "expected": len(self.rows),
            "scored": sum(row.scored for row in self.rows),
            "ineligible": len(self.rows) - len(eligible),
            "missing": dict(Counter(row.reason for row in eligible if row.reason)),
            "items": {
                "expected": len(items),
                "scored": len({row.key(self.study.item) for row in self.rows if row.scored}),
                "outside_roster": len(items - listed) if listed else 0,
            },
        }


def slices_of(study, rows, column):
    """For each row, the values of a column whose slices it is in. A clip that failed might have had any."""

    def clip(row):
        return tuple(row.cells.get(level) for level in study.levels[:-1] or study.levels)

    clips = grouped([row for row in rows if row.eligible], clip)
    seen = {key: {row.cells.get(column) for row in held} - {None} for key, held in clips.items()}
    varies, every = any(len(values) > 1 for values in seen.values()), set().union(*seen.values())
    return [
        every
        if varies and row.eligible and not row.scored and not seen[clip(row)]
        else {row.cells.get(column)}
        for row in rows
    ]


def number(study, rule, where=None, cut=None):
    """The number for a rule, or for the slice whose rows have the values in `cut`."""
    rows = observe(study, rule, where)
    belongs = [(slices_of(study, rows, column), value) for column, value in (cut or {}).items()]
    rows = [row for at, row in enumerate(rows) if all(value in slices[at] for slices, value in belongs)]
    steps = steps_of(study.levels, rule)
    fill(rows, rule, steps)
    while True:
        try:
            return Result(study, rule, rows, reduce_rows(rows, steps, rule))
        except Undefined as undefined:
            if treatment(rule.get("missing"), "scoring:undefined") != "exclude":
                raise Refused("a step is undefined for a unit") from None
            for row in undefined.rows:
                if row.value is not None:
                    row.reason, row.value = "scoring:undefined", None


def composite(rule, values):
    """A composite's value from those of its parts."""
    terms = {}
    for name, part in rule["parts"].items():
        low, high = part.get("normalise", (0, 1))
        terms[name] = part.get("weight", 1) * ((values[name] - low) / (high - low))
    return evaluate(rule["formula"], terms) if "formula" in rule else math.fsum(terms.values())


def part_of(study, rule, name):
    part = rule["parts"][name]
    inherited = {"missing": rule.get("missing")} | ({} if "steps" in part else {"unit": rule.get("unit")})
    return number(study, inherited | part | {"value": part.get("value", "score")}, part.get("where"))


# Uncertainty.


def clusters_of(result):
    """The column that clusters go by, and the clusters with a value in each stratum."""
    study = result.study
    sampled = [level for level in study.levels if level not in study.fixed]
    column = result.rule.get("cluster", sampled[0])
    depth = study.levels.index(sampled[0])
    strata = grouped(result.valued, lambda row: row.key(sampled[0])[:depth]).values()
    strata = [list(dict.fromkeys(row.key(column) for row in rows)) for rows in strata]
    everything = {cluster for stratum in strata for cluster in stratum}
    return column, strata if sum(map(len, strata)) == len(everything) else [list(everything)]


def without(result, column, cluster):
    """The value once a cluster is really deleted."""
    try:
        return reduce_rows(
            [row for row in result.rows if row.key(column) != cluster], result.steps, result.rule
        )
    except Undefined:
        return None


def jackknife_se(strata, deleted):
    """From a function that gives the value without a cluster. None if one of those is undefined."""
    variance = 0.0
    for stratum in strata:
        estimates = [deleted(cluster) for cluster in stratum] if len(stratum) > 1 else []
        if None in estimates:
            return None
        variance += (len(stratum) - 1) * statistics.pvariance(estimates) if estimates else 0
    return math.sqrt(variance)


def standard_error(result):
    """For rules with no sum or count across clusters."""
    column, strata = clusters_of(result)
    return jackknife_se(strata, lambda cluster: without(result, column, cluster))


def weight_shares(result):
    """Each cluster's share of the final weight: the mean, under the rule's weights, of being in it."""
    column, strata = clusters_of(result)
    *steps, final = [
        step if step.get("reduce", "mean") == "mean" else {"per": step.get("per")}
        for step in (*result.steps, result.rule)
    ]
    return [
        reduce_rows(
            [replace(row, value=float(row.key(column) == cluster)) for row in result.valued], steps, final
        )
        for stratum in strata
        for cluster in stratum
    ]


def effective_clusters(result):
    return 1 / math.fsum(share**2 for share in weight_shares(result))


def degrees_of_freedom(result):
    return max(effective_clusters(result) - len(clusters_of(result)[1]), 1)


def t_quantile(result):
    return float(stdtrit(degrees_of_freedom(result), (1 + result.rule.get("confidence", 0.95)) / 2))


def t_interval(result):
    half = t_quantile(result) * standard_error(result)
    return result.value - half, result.value + half


def wilson_interval(result, trials):
    """`trials` is how many zeros and ones the means are over."""
    p, se, n = result.value, standard_error(result), effective_clusters(result)
    z = float(ndtri((1 + result.rule.get("confidence", 0.95)) / 2))
    if se > 1e-12:
        n = min(max(p * (1 - p) / se**2 * (z / t_quantile(result)) ** 2, n), trials)
    centre, half = p + z * z / (2 * n), z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))
    return (centre - half) / (1 + z * z / n), (centre + half) / (1 + z * z / n)
