import csv
import io
import re
import shutil
from pathlib import Path

import duckdb
import pytest

from evalledger import Ledger
from evalledger.errors import DamageError, InputError

PAGE = (Path(__file__).parents[2] / "docs" / "sql.md").read_text(encoding="utf-8")
LEVELS = ["subject", "clip", "frame"]


def frames(*scores):
    keys = [("ann", "1"), ("ann", "2"), ("bo", "1")]
    return [
        {"subject": subject, "clip": "c", "frame": frame, "score": score}
        for (subject, frame), score in zip(keys, scores, strict=True)
    ]


@pytest.fixture
def study(ledger):
    ledger.record(frames(0.25, 0.5, 0.75), name="v1", levels=LEVELS, evaluator="arcface@r50")
    ledger.record(frames(0.5, None, 0.25), name="v2", levels=LEVELS, evaluator="arcface@r100")
    return ledger


def rows(ledger, query, parameters=None):
    return [tuple(row.values()) for row in ledger.sql(query, parameters).to_pylist()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_documented_examples(study):
    assert [rows(study, query) for query in re.findall(r"```sql\n(.*?)```", PAGE, re.S)] == [
        [("v1", "arcface@r50", 3), ("v2", "arcface@r100", 3)],
        [("bo", "c", "1", 0.25), ("ann", "c", "1", 0.5)],
        [("bo", -0.5, 1), ("ann", 0.25, 1)],
        [("v2", "measurement:unexplained", 1)],
        [("run", "v2")],
    ]
    pivot = re.search(r"`(PIVOT .*?)`\.", PAGE)[1]
    assert rows(study, f"SELECT v1, v2 FROM ({pivot}) WHERE subject = 'bo'") == [(0.75, 0.25)]


def test_every_table_is_documented_and_answers_on_an_empty_ledger(ledger):
    names = [name for (name,) in rows(ledger, "SHOW TABLES")]
    assert "runs" in names
    for name in names:
        assert f"`{name}`" in PAGE
        assert rows(ledger, f"SELECT count(*) FROM {name}") == [(0,)]


def test_describing(study):
    assert ('run."v2"',) in rows(study, "SHOW ALL TABLES")
    assert ("score", "DOUBLE") in [row[:2] for row in rows(study, "DESCRIBE run.v2")]
    assert rows(study, "SELECT max FROM (SUMMARIZE run.v1) WHERE column_name = 'score'") == [("0.75",)]


def test_parameters_and_shadowing_ctes(study):
    query = "WITH runs AS (FROM runs WHERE name = ?) SELECT name FROM runs"
    assert rows(study, query, ["v2"]) == [("v2",)]


def test_a_value_pasted_at_full_precision_finds_its_row(ledger):
    scores = [0.9999999999999999, 0.12345678901234568, 0.9424502837770503]
    ledger.record(frames(*scores), name="v", levels=LEVELS)
    for score in scores:
        assert rows(ledger, f"SELECT score FROM run.v WHERE score = {score}") == [(score,)]


def test_names_that_sql_would_confuse(study):
    study.record(frames(1, 1, 1), name="V1", levels=LEVELS)
    study.record(frames(2, 2, 2), name='it\'s "a/b"', levels=LEVELS)
    assert rows(study, 'SELECT sum(score) FROM run."V1"') == [(3,)]
    assert rows(study, 'SELECT sum(score) FROM run."it\'s ""a/b"""') == [(6,)]
    with pytest.raises(InputError, match="only in case") as refusal:
        study.sql('FROM run."v1", run."V1"')
    by_id = re.search(r"Write (\S+)", str(refusal.value))[1]
    assert rows(study, f"SELECT max(a.score), max(b.score) FROM run.v1 a, {by_id} b") == [(0.75, 1)]


def test_observations_stack_unlike_runs(study):
    answers = [
        {"run": "1", "right": 1, "time": 2, "missing": None},
        {"run": "2", "right": 0, "time": 3, "missing": "eligibility:practice"},
    ]
    study.record(answers, name="quiz", levels=["run"], metrics=["right", "time"])
    query = (
        "SELECT metric, run_level, subject, value, missing FROM observations WHERE run = 'quiz' ORDER BY ALL"
    )
    assert rows(study, query) == [
        ("right", "1", None, 1, None),
        ("right", "2", None, None, "eligibility:practice"),
        ("time", "1", None, 2, None),
        ("time", "2", None, None, "eligibility:practice"),
    ]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "found 0"),
        ("SELECT 1; SELECT 2", "found 2"),
        ("DELETE FROM runs", "read-only"),
        ("CREATE TABLE t AS SELECT 1", "read-only"),
        ("COPY runs TO 'own.csv'", "read-only"),
        ("WITH x AS (COPY runs TO 'own.csv') SELECT 1", "read-only"),
        ("ATTACH 'own.duckdb'", "read-only"),
        ("SET threads = 1", "read-only"),
        ("FROM read_text('own.csv')", "cannot reach files"),
        ("FROM query('SELECT 1')", "cannot reach files"),
        ("FROM 'own.csv'", "no table"),
        ("FROM rnus", "Did you mean runs.*lineage"),
        ("FROM v2", 'Did you mean run."v2"'),
        ("FROM run.v22", "Did you mean 'v2'"),
        ("SELECT scor FROM run.v2", "no column 'scor'. Did you mean 'score'"),
        ("SELECT r.nam FROM runs r", "no column 'nam'. Did you mean 'name'"),
        ("SELECT CAST(subject AS INTEGER) FROM run.v2", "'ann'"),
        ("SELECT ?", "parameter"),
        ("SHOW DATABASES", "SHOW TABLES"),
        ("PIVOT observations ON run USING first(value)", "must list its values"),
    ],
)
def test_refusals_change_nothing(study, evl, tmp_path, query, message):
    (tmp_path / "own.csv").write_text("a\n2\n")
    before = contents(tmp_path)
    assert re.search(message, evl("sql", query, status=2).stderr)
    assert contents(tmp_path) == before


def test_a_query_writes_nothing(study, tmp_path):
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))
    assert rows(study, "SELECT count(*) FROM observations, runs, run.v1") == [(36,)]
    assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_damaged_evidence_gives_no_number_and_spares_other_runs(study):
    [(name,)] = rows(study, "SELECT file FROM evidence JOIN runs ON digest = runs.evidence WHERE name = 'v1'")
    path = study.path / "evidence" / name
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.unlink()
    path.write_bytes(data)
    for table in ("run.v1", "observations"):
        with pytest.raises(DamageError):
            study.sql(f"SELECT count(*) FROM {table}")
    assert rows(study, "SELECT sum(score) FROM run.v2") == [(0.75,)]


def test_rows_of_takes_a_name_an_id_or_a_parameter(study):
    [(run_id,)] = rows(study, "SELECT id FROM runs WHERE name = 'v1'")
    assert rows(
        study, f"SELECT sum(a.score), sum(b.score) FROM rows_of('{run_id}') a POSITIONAL JOIN rows_of('v2') b"
    ) == [(1.5, 0.75)]
    assert rows(study, "SELECT sum(score) FROM rows_of(?)", ["v2"]) == [(0.75,)]


def test_a_backslash_in_the_ledgers_path_is_no_separator(study):
    copy = Ledger(shutil.copytree(study.path, "a\\b"))
    assert rows(copy, "SELECT sum(value) FROM observations") == [(2.25,)]


def test_text_from_standard_input(study, evl):
    query = "\ufeffSELECT subject || chr(27) AS who, score FROM run.v2 -- all\r\nORDER BY ALL;\r\n"
    assert evl("sql", "-", stdin=query).stdout.splitlines() == [
        "who      score",
        "ann\\x1b    0.5",
        "ann\\x1b   NULL",
        "bo\\x1b    0.25",
    ]


def test_csv_keeps_text_as_text(ledger, evl):
    query = """SELECT '=1+1' AS "@a", '-1' b, -0.1e0 c, NULL d, 'x,"y"\nz' e, '-1+2' f, true g"""
    assert list(csv.reader(io.StringIO(evl("sql", query, "--csv").stdout))) == [
        ["'@a", "b", "c", "d", "e", "f", "g"],
        ["'=1+1", "-1", "-0.1", "", 'x,"y"\nz', "'-1+2", "true"],
    ]


def test_json_is_strict_and_loses_no_column(ledger, evl):
    query = "SELECT 1 a, sum(2) a, [0 / 0, 1 / 0] b, {'on': DATE '2020-01-02'} c, 0.25 d"
    assert evl("sql", query, "--json").json == {
        "columns": ["a", "a_1", "b", "c", "d"],
        "rows": [{"a": 1, "a_1": 2, "b": [None, "inf"], "c": {"on": "2020-01-02"}, "d": 0.25}],
    }


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM run.v1",
        "SELECT sum(SCORE.abs()) FROM run.v1",
        "SELECT max(v1.score) FROM run.v1 JOIN run.v2 USING (subject)",
        "SELECT count(*) FROM run.v1 NATURAL JOIN run.v2",
        "SELECT v1 FROM run.v1 ORDER BY ALL",
        "SELECT r.to_json() FROM run.v1 AS r ORDER BY ALL",
        "SELECT #3 FROM run.v1 ORDER BY ALL",
        "SELECT c FROM run.v1 AS r(a, b, c) ORDER BY ALL",
        "SELECT max(COLUMNS('^s')) FROM run.v1",
        "SELECT count(*) FROM run.v1 PIVOT (sum(score) FOR subject IN ('ann'))",
    ],
)
def test_plain_duckdb_gives_the_same_answer(study, query):
    with duckdb.connect(study.tidy().snapshot, read_only=True) as plain:
        assert rows(study, query) == plain.sql(query).fetchall()


def test_a_cte_named_like_an_evidence_file_does_not_open_it_unchecked(study):
    path = next(study.path.glob("evidence/*"))
    with pytest.raises(InputError, match="there is no table"):
        study.sql(f'WITH other AS (WITH "{path}" AS (SELECT 1) SELECT 1) FROM "{path}"')
