"""Random rules on random unbalanced studies, against the naive oracle."""

import math
import os

import pytest
from scipy import stats

import oracle
from evalledger import InputError, Ledger
from studies import random_composite, random_filter, random_rule, random_study

SEEDS = range(*map(int, os.environ.get("EVL_TEST_SEEDS", "0:40").split(":")))
RULES_PER_STUDY = 8
SMOOTH = {"mean", "sd", "auc"}
ROUNDED_TWICE = {"sd", "median", "quantile", "pass_at_k", "pass_k", "eer"}


def reducers(rule):
    return [step.get("reduce", "mean") for step in (*rule.get("steps", ()), rule)]


def reducers_across_clusters(expected):
    """A step lies within the clusters if it, or a later one, is per a level at or below theirs."""
    inside = expected.levels[len(expected.study.fixed) :]
    last = max((i + 1 for i, step in enumerate(expected.steps) if step["per"] in inside), default=0)
    across = {step.get("reduce", "mean") for step in (*expected.steps[last:], expected.rule)}
    return across | ({"pooled auc"} if "auc" in across and expected.steps else set())


def same_value(value, rule):
    """The same bits, unless a reduction has more than one fair way to round."""
    exact = ROUNDED_TWICE.isdisjoint(reducers(rule)) and "exp" not in rule.get("formula", "")
    return value if exact or value is None else pytest.approx(value, rel=1e-12, abs=1e-14)


def check_accounts(number, expected):
    assert number.value == same_value(expected.value, expected.rule)
    assert number.coverage.model_dump() == expected.coverage
    assert {level: number.counts[level] for level in expected.levels} == expected.counts
    assert {k: n for k, n in number.dropped.items() if k in expected.levels} == expected.dropped


def skewness(expected):
    return stats.skew([row.value for row in expected.valued if row.scored])


def check_uncertainty(number, expected):
    method, rule = number.uncertainty.method, expected.rule
    if number.value is None:
        assert number.interval is None
        return
    _, strata = oracle.clusters_of(expected)
    assert number.uncertainty.clusters == sum(map(len, strata))
    if method == "bootstrap" or not SMOOTH.issuperset(reducers_across_clusters(expected)):
        return
    se = oracle.standard_error(expected)
    if method is None:
        assert number.uncertainty.note
        assert se is None or se < 1e-12
        return
    assert number.se == pytest.approx(se, rel=1e-7, abs=1e-12)
    if method == "jackknife-t":
        # An end may be cut to the range, or stretched towards a long tail. The other tests say when.
        low, high = oracle.t_interval(expected)
        exact = [
            found == pytest.approx(end, rel=1e-7, abs=1e-11)
            for found, end in zip(number.interval, (low, high), strict=True)
        ]
        assert (
            exact[0]
            or low < number.interval[0] == 0
            or (number.interval[0] < low and skewness(expected) < -1)
        )
        assert (
            exact[1]
            or high > number.interval[1] == 1
            or (number.interval[1] > high and skewness(expected) > 1)
        )
    if method == "wilson" and {"auc", "eer", "pass_at_k", "pass_k"}.isdisjoint(reducers(rule)):
        events = [i for i, name in enumerate(reducers(rule)) if name != "mean"]
        columns = [step["per"] for step in expected.steps[events[-1] :]] if events else expected.levels
        trials = {tuple(map(row.key, columns)) for row in expected.valued}
        assert number.interval == pytest.approx(oracle.wilson_interval(expected, len(trials)), abs=1e-7)


def value_under(study, rule, where):
    try:
        return oracle.number(study, rule, where).value
    except oracle.Refused:
        return None


def check_sensitivity(number, study, rule, where):
    for alternative in number.sensitivity:
        field, choice = alternative.change.split("=")
        if field == "missing":
            fill = choice if choice == "exclude" else float(choice)
            changed = rule | {"missing": {"default": fill, "filter": fill}}
        elif "unit" in rule:
            changed = rule | {"unit": choice}
        else:
            continue
        assert alternative.value == same_value(value_under(study, changed, where), rule), alternative


def check_rule(ledger, study, rule, where):
    try:
        expected = oracle.number(study, rule, where)
    except oracle.Refused:
        with pytest.raises(InputError):
            ledger.report("run", rule=rule, where=where)
        return
    number = ledger.report("run", rule=rule, where=where, coverage=True).number
    check_accounts(number, expected)
    check_uncertainty(number, expected)
    check_sensitivity(number, study, rule, where)


def named(ledger, rule, where, **options):
    """The recorded numbers, or none if the rule is refused."""
    try:
        return ledger.report("run", rule=rule, where=where, supersede=True, **options).numbers
    except InputError:
        return ()


def check_explanation(ledger, study, rule, where):
    numbers = named(ledger, rule, where, name="n")
    for number in numbers:
        explanation = ledger.explain("n")
        assert (explanation.reproduced, explanation.recomputed) == (True, number.value)
        expected = oracle.number(study, rule, where)
        for level in dict.fromkeys([None, *expected.levels, *(step["per"] for step in expected.steps)]):
            if level not in expected.levels and any(row.stands_for for row in expected.valued):
                continue
            (table,) = ledger.explain_units("n", level).tables
            assert sum(unit.scored for unit in table.units) == number.coverage.scored
            assert sum(unit.missing for unit in table.units) == sum(number.coverage.missing.values())
            assert sum(unit.weight for unit in table.units) == pytest.approx(1)
            if "unit" in rule and set(reducers(rule)) == {"mean"} and "sums" not in rule:
                assert table.total is not None
            if table.total is not None:
                total = math.fsum(unit.weight * unit.value for unit in table.units if unit.weight)
                assert total == table.total == pytest.approx(number.value, rel=1e-12, abs=1e-14)
    return bool(numbers)


def check_slices(ledger, study, rule, where):
    column = "pose" if where else study.levels[0]
    try:
        eligible = [row for row in oracle.observe(study, rule, where) if row.eligible]
        values = set().union(*oracle.slices_of(study, eligible, column))
        slices = {v if v is None else str(v): oracle.number(study, rule, where, {column: v}) for v in values}
    except oracle.Refused:
        slices = {}
    if not slices:
        with pytest.raises(InputError):
            ledger.report("run", rule=rule, where=where, by=column)
        return None
    numbers = ledger.report("run", rule=rule, where=where, by=column, coverage=True).numbers
    assert {number.slice[column] for number in numbers} == set(slices)
    for number in numbers:
        expected = slices[number.slice[column]]
        check_accounts(number, expected)
        check_uncertainty(number, expected)
    for number in named(ledger, rule, where, by=column, name="s/{slice}")[-1:]:
        assert number.name is None or ledger.explain(number.name).reproduced
    return True


def check_attribute_clusters(ledger, study, rule, where):
    rule = rule | {"cluster": "site"}
    numbers = named(ledger, rule, where)
    for number in numbers:
        check_uncertainty(number, oracle.number(study, rule, where))
    return bool(numbers)


def check_funnel(ledger, study, rule, where):
    if value_under(study, rule, where) is None:
        return None
    expected = oracle.number(study, rule, where)
    (funnel,) = ledger.report("run", rule=rule, where=where, coverage=True).funnels
    eligible = [row for row in expected.rows if row.eligible]
    generated = [row for row in eligible if not (row.cells.get("missing") or "").startswith("generation")]
    stages = {
        "asked": expected.rows,
        "eligible": eligible,
        "generated": generated,
        "measured": [
            row for row in generated if not (row.reason or "").startswith(("measurement", "filter"))
        ],
        "scored": [row for row in eligible if row.scored],
    }
    by_reason = oracle.grouped([row for row in eligible if row.reason], lambda row: row.reason)
    for level, shown in zip(expected.levels, funnel.levels, strict=True):
        hit = {
            reason: count for reason, rows in by_reason.items() if (count := len(expected.units(level, rows)))
        }
        counts = {stage: len(expected.units(level, rows)) for stage, rows in stages.items()}
        assert shown.model_dump() == {"level": level, **counts, "hit": hit}
    return True


def check_bounds(ledger, study, rule, where):
    if "value" in rule or "sums" in rule:
        return None
    numbers = named(ledger, rule | {"range": [0, 1]}, where)
    for number in numbers:
        ends = [
            value_under(study, rule | {"missing": {"default": end, "filter": end}}, where) for end in (0, 1)
        ]
        monotone = {"sd", "mode"}.isdisjoint(reducers(rule)) and "label" not in rule
        if monotone and number.coverage.missing and None not in ends:
            assert number.bounds == pytest.approx(sorted(ends), rel=1e-12)
        else:
            assert number.bounds is None
    return bool(numbers)


def check_composite(ledger, study, rule, where=None):
    try:
        parts = {name: oracle.part_of(study, rule, name) for name in rule["parts"]}
    except oracle.Refused:
        parts = None
    if parts is None or any(part.value is None for part in parts.values()):
        with pytest.raises(InputError):
            ledger.report("run", rule=rule)
        return
    number = ledger.report("run", rule=rule, name="c", supersede=True).number
    assert number.value == oracle.composite(rule, {name: part.value for name, part in parts.items()})
    assert {each.name: (each.value, each.coverage.model_dump()) for each in number.components} == {
        name: (part.value, part.coverage) for name, part in parts.items()
    }
    assert ledger.explain("c").reproduced
    column = oracle.clusters_of(parts["a"])[0]
    clusters = {row.key(column) for part in parts.values() for row in part.valued}

    def without(cluster):
        values = {name: oracle.without(part, column, cluster) for name, part in parts.items()}
        return None if None in values.values() else oracle.composite(rule, values)

    se = oracle.jackknife_se(oracle.grouped(clusters, lambda key: key[:-1]).values(), without)
    assert (number.se or 0) == pytest.approx(se or 0, rel=1e-7, abs=1e-12)


def cases(seed, study):
    for variant in range(seed * RULES_PER_STUDY, (seed + 1) * RULES_PER_STUDY):
        yield random_rule(variant, study), random_filter(variant, study)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_rules_match_the_oracle(ledger, seed):
    study = random_study(seed)
    study.record(ledger)
    for rule, where in cases(seed, study):
        print(study.levels, rule, where)
        check_rule(ledger, study, rule, where)


@pytest.mark.parametrize(
    "check", [check_explanation, check_slices, check_attribute_clusters, check_funnel, check_bounds]
)
def test_other_views_of_random_rules_match_the_oracle(tmp_path, check):
    """A check says whether it compared anything, since a refused rule leaves it nothing to compare."""
    compared = []
    for seed in SEEDS[::8]:
        study, ledger = random_study(seed, lossy=True), Ledger.init(tmp_path / str(seed))
        study.record(ledger)
        for rule, where in cases(seed, study):
            print(seed, study.levels, rule, where)
            compared.append(bool(check(ledger, study, rule, where)))
    assert sum(compared) >= len(compared) / 4


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_composites_match_the_oracle(ledger, seed):
    study = random_study(seed)
    study.record(ledger)
    check_composite(ledger, study, random_composite(seed, study))
