"""`reconstruct` on random rules and studies: DuckDB must give what NumPy recorded, with no help from the library."""

import os
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from evalledger import DamageError, InputError, NotFoundError
from sharing import record
from studies import random_composite, random_filter, random_rule, random_study

SEEDS = range(*map(int, os.environ.get("EVL_TEST_SEEDS", "0:3").split(":")))
AGAINST = "pearson spearman bias sd alpha cohen_kappa fleiss_kappa raw_agreement brier ece aurc"


def require_agreement(ledger, least_size):
    """To 1e-12 of the value, or of what it is a difference of."""
    rows = ledger.sql("FROM reconstruct('*')").to_pylist() if ledger.names("number") else []
    for row in rows:
        expected = pytest.approx(row["value"], rel=1e-12, abs=1e-12 * least_size)
        assert (row["engine"], row["recomputed"]) == ("duckdb", expected), row
    return len(rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_aggregates_and_differences(ledger, seed):
    rng, study = random.Random(seed), random_study(seed, rostered=seed % 2 == 0)
    rows = [
        row | {"score": None if rng.random() < 0.1 else row["score"] and row["score"] * rng.choice([1, 0.5])}
        for row in study.rows
        if rng.random() > 0.1
    ]
    study.record(ledger, "a", checkpoint="a")
    roster = {"dataset": "a-items"} if study.roster else {}
    replace(study, rows=rows or study.rows, roster=[]).record(ledger, "b", checkpoint="b", **roster)
    for place in range(5):
        key = f"{seed} {place}"
        rule = random_rule(key, study) if place else random_composite(key, study)
        options = {"rule": rule, "where": random_filter(key, study)}
        with suppress(InputError):
            ledger.report("b", name=f"n{place}", **options)
            ledger.compare(*rng.sample("ab", 2), name=f"gap{place}", **options)
        with suppress(InputError):
            by = rng.choice(["pose", study.levels[0]])
            a, b = (ledger.report(run, by=by, name=f"{run}{place}/{{slice}}", **options) for run in "ab")
            ledger.compare(a.numbers[0].name or "none", b.numbers[0].name or "none", name=f"sliced{place}")
    assert require_agreement(ledger, 0.01)


def ratings(rng, answers, *, digests=False):
    return [
        {
            "group": item % 3,
            "item": item,
            "reviewer": reviewer,
            "answer": rng.choice(answers),
            "hard": item % 2,
        }
        | ({"item_digest": f"question {item}"} if digests else {})
        for item in range(14)
        for reviewer in "pqr"
        if None not in answers or rng.random() > 0.2
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_agreement_among_reviewers(ledger, seed):
    rng, levels = random.Random(seed), ["group", "item", "reviewer"]
    protocol = {"question": "?", "labels": ["low", "it's fair", "high"], "inadequate": "unclear"}
    ledger.add({"evaluator": {"people": {"protocol": protocol}}})
    gaps = [None] * (seed % 2)
    ledger.record(ratings(rng, [0, 1, 2.5, 7, *gaps]), name="scores", levels=levels, metrics=["answer"])
    words = ratings(rng, [*protocol["labels"], "unclear", *gaps])
    ledger.record(words, name="words", levels=levels, labels=["answer"], evaluator="people")
    chosen = [("alpha", scale) for scale in ("nominal", "ordinal", "interval", "ratio")]
    for statistic, scale in [*chosen, ("fleiss_kappa", None), ("raw_agreement", None)]:
        for run in ("scores", "words"):
            options = rng.choice([{}, {"where": "item <> '3'"}, {"by": "hard"}])
            name = f"{run}/{statistic}/{scale}" + "/{slice}" * ("by" in options)
            with suppress(InputError):
                ledger.agreement(run, statistic=statistic, scale=scale, name=name, **options)
    ledger.agreement("words", value="nullif(answer, 'unclear') = 'high'", name="expression")
    assert require_agreement(ledger, 1) >= 9


@pytest.mark.parametrize("seed", SEEDS)
def test_agreement_against_another_source(ledger, seed):
    rng, digests = random.Random(seed), seed % 3 == 2
    people = ratings(rng, [0, 1, 1, *[None] * (seed % 2)], digests=digests)
    ledger.record(people, name="people", levels=["group", "item", "reviewer"], metrics=["answer"])
    judged = [
        {
            "group": item % 3,
            "item": item + 100 * digests,
            "score": rng.choice([0.1, 0.3, 0.7, rng.random(), None]),
        }
        | ({"item_digest": f"question {item}"} if digests else {})
        for item in range(1, 16)
    ]
    ledger.record(judged, name="judge", levels=["group", "item"], metrics=["score"])
    for statistic in AGAINST.split():
        options = rng.choice(
            [{}, {"by": "hard"}, {"missing": 0}, {"where": "item <> '3'"}, {"unit": "group"}]
        )
        if "kappa" in statistic or statistic == "raw_agreement":
            options = {"value": "score > 0.3", "responses": "majority", "ties": "exclude"}
        name = statistic + "/{slice}" * ("by" in options)
        with suppress(InputError):
            ledger.agreement(
                "judge", against="people", against_metric="answer", statistic=statistic, name=name, **options
            )
    assert require_agreement(ledger, 1) >= 9


@pytest.mark.parametrize("seed", SEEDS)
def test_paired_distances(ledger, seed):
    rng, precision = np.random.default_rng(seed), ["float16", "float32", "float64"][seed % 3]
    for name, order in (("candidate", range(8)), ("reference", rng.permutation(8).tolist())):
        rows = [
            {
                "clip": clip,
                "frame": frame,
                "score": None if rng.random() < 0.08 else rng.random(),
                "yaw": rng.random(),
            }
            for clip in order
            for frame in range(8, 12)
        ]
        vectors = (rng.normal(size=(len(rows), 3)) * [1, 1e-6, 0]).astype(precision)
        vectors[rng.random(len(rows)) < 0.08] = np.nan
        ledger.record(
            rows, name=name, levels=["clip", "frame"], item="clip", features=vectors, metrics=["score"]
        )
    choices = [
        {},
        {"pair_by": "position"},
        {"metric": "score"},
        {"missing": 0},
        {"where": "yaw < 0.9"},
        {"window": "9..11"},
    ]
    for instrument in ("marginals", "differences", "sequence", "difference-sequence"):
        for place, options in enumerate(choices):
            given = {"statistic": "paired", "instrument": instrument, "missing": "exclude"} | options
            with suppress(InputError):
                ledger.distance("candidate", reference="reference", name=f"{instrument}/{place}", **given)
    assert require_agreement(ledger, 0) >= 16


def test_what_needs_linear_algebra_falls_to_the_library(ledger):
    ledger.record(np.array([[0.0], [2]]), name="a"), ledger.record(np.array([[3.0], [5]]), name="b")
    ledger.distance("a", reference="b", name="frechet")
    [row] = ledger.sql("SELECT name, recomputed, engine FROM reconstruct(?)", ["fre*"]).to_pylist()
    assert row == {"name": "frechet", "recomputed": pytest.approx(9), "engine": "library"}


def test_a_misspelt_name_and_damaged_evidence_are_errors(ledger):
    record(ledger, "r"), ledger.report("r", name="table1/r")
    with pytest.raises(NotFoundError, match="table1/r"):
        ledger.sql("FROM reconstruct('table1/s')")
    next(ledger.path.glob("evidence/*")).write_bytes(b"")
    with pytest.raises(DamageError):
        ledger.sql("FROM reconstruct('table1/*')")


@pytest.mark.parametrize("outer", ["candidate", "answer", 'it\'s "x"'])
def test_a_level_may_have_any_name(ledger, outer):
    rng = random.Random(outer)
    for run in "ab":
        rows = [
            {
                outer: f"it's {unit}",
                "item": item,
                "reviewer": reviewer,
                "score": rng.choice([0, 1, 2, 2, None]),
            }
            for unit in range(4)
            for item in range(3)
            for reviewer in range(3)
        ]
        ledger.record(
            rows,
            name=run,
            levels=[outer, "item", "reviewer"],
            checkpoint=run,
            features=np.array([[rng.random()]] * 36),
        )
    ledger.compare("a", "b", metric="score", unit=outer, missing="exclude", name="gap")
    ledger.agreement("a", metric="score", name="among/{slice}", by="early=item = '0'")
    ledger.agreement("a", metric="score", against="b", name="against")
    ledger.distance("a", reference="b", statistic="paired", name="paired")
    assert require_agreement(ledger, 1) == 5
