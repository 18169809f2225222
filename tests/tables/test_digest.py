"""The digest against a plain implementation of docs/format.md, and across formats."""

import gzip
import json
import random
import re
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st

LAYOUTS = {"boolean": "<?", "integer": "<q", "float": "<d"}


def documented_digest(levels, types, rows):
    def count(number):
        return struct.pack("<Q", number)

    def text(value):
        return count(len(value.encode())) + value.encode()

    labels = {}
    for name in (name for name in types if types[name] == "text"):
        distinct = {row[name] for row in rows} - {None}
        integers = all(re.fullmatch("0|-?[1-9][0-9]*", label) for label in distinct)
        labels[name] = sorted(distinct, key=int if integers else str)

    def rank(row, name):
        return -1 if row[name] is None else labels[name].index(row[name])

    rows = sorted(rows, key=lambda row: [rank(row, level) for level in levels])
    stream = text("evalledger table 1") + count(len(rows)) + count(len(levels))
    for name in [*levels, *sorted(set(types) - set(levels))]:
        if types[name] == "text":
            encoded = [label.encode() for label in labels[name]]
            lengths = b"".join(struct.pack("<I", len(label)) for label in encoded)
            first = count(len(encoded)) + lengths + b"".join(encoded)
            second = b"".join(struct.pack("<i", rank(row, name)) for row in rows)
        else:
            first = bytes(row[name] is not None for row in rows)
            second = b"".join(struct.pack(LAYOUTS[types[name]], row[name] or 0) for row in rows)
        stream += (
            text(name) + text(types[name]) + xxhash.xxh3_128_digest(first) + xxhash.xxh3_128_digest(second)
        )
    return xxhash.xxh3_128_hexdigest(stream)


TYPES = {"subject": "text", "clip": "text", "score": "float", "é": "text", "n": "integer", "ok": "boolean"}
ANCHOR = {"subject": "anchor", "clip": "0", "score": 0.5, "é": "x", "n": 1, "ok": True}
ROW = st.fixed_dictionaries(
    {
        "subject": st.text("aZé語", min_size=1, max_size=3),
        "clip": st.integers(-20, 20).map(str),
        "score": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "é": st.none() | st.text("xy語", min_size=1),
        "n": st.none() | st.integers(-(2**63), 2**63 - 1),
        "ok": st.none() | st.booleans(),
    }
)


@settings(max_examples=60)
@given(st.lists(ROW, unique_by=lambda row: (row["subject"], row["clip"])))
def test_digest_is_the_documented_one(ledger, rows):
    rows = [*rows, ANCHOR]
    recorded = ledger.record(rows, name="run", levels="subject,clip", dry_run=True)
    assert recorded.digest == documented_digest(["subject", "clip"], TYPES, rows)


def test_digest_of_the_documented_example(ledger):
    rows = [{"item": "10", "score": None}, {"item": "9", "score": 0.5}]
    expected = documented_digest(["item"], {"item": "text", "score": "float"}, rows)
    assert (
        ledger.record(rows, name="run", levels="item").digest
        == expected
        == "7e89d4079a15055cd539322cd3441372"
    )


def synthetic_rows(count):
    generator = random.Random(0)
    rows = [
        {
            "subject": ["007", "7", "Zoë", "語"][row % 4],
            "frame": row // 4,
            "score": None if row % 11 == 0 else round(generator.random(), 5),
            "missing": "generation:crash" if row % 22 == 0 else None,
            "yaw": None if row % 5 == 0 else round(generator.uniform(-90, 90), 2),
            "faces": None if row % 7 == 0 else row % 3,
            "sharp": row % 2 == 0,
            "note": ['a, "b"', "two\nlines", None][row % 3],
        }
        for row in range(count)
    ]
    generator.shuffle(rows)
    return rows


def written(path, write):
    write(path)
    return path


FORMS = {
    "pandas": lambda rows, frame: frame,
    "pandas index": lambda rows, frame: frame.set_index(["subject", "frame"]),
    "pandas objects": lambda rows, frame: frame.astype(object),
    "pandas nullable": lambda rows, frame: frame.convert_dtypes(),
    "categories": lambda rows, frame: frame.astype(
        dict.fromkeys(["subject", "frame", "yaw", "note"], "category")
    ),
    "narrow types": lambda rows, frame: frame.astype({"score": "float32", "yaw": "float32", "frame": float}),
    "polars": lambda rows, frame: pl.DataFrame(rows),
    "polars categories": lambda rows, frame: pl.DataFrame(rows).cast({"subject": pl.Categorical}),
    "arrow": lambda rows, frame: pa.Table.from_pylist(rows),
    "columns": lambda rows, frame: {name: [row[name] for row in rows] for name in rows[0]},
    "csv": lambda rows, frame: written("a.csv", frame.to_csv),
    "tsv": lambda rows, frame: written("a.tsv", lambda path: frame.to_csv(path, sep="\t", index=False)),
    "csv.gz": lambda rows, frame: written("a.csv.gz", frame.to_csv),
    "polars csv": lambda rows, frame: written("a.csv", pl.DataFrame(rows).write_csv),
    "parquet": lambda rows, frame: written(
        "a.parquet", lambda path: frame.to_parquet(path, row_group_size=99)
    ),
    "polars parquet": lambda rows, frame: written("a.parquet", pl.DataFrame(rows).write_parquet),
    "jsonl": lambda rows, frame: written("a.jsonl", pl.DataFrame(rows).write_ndjson),
    "json": lambda rows, frame: written("a.json", pl.DataFrame(rows).write_json),
    "pandas json": lambda rows, frame: written("a.json", frame.to_json),
    "xlsx": lambda rows, frame: written("a.xlsx", frame.to_excel),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_and_order_gives_one_digest(ledger, form):
    rows = synthetic_rows(800)
    options = {"name": "run", "levels": "subject,frame", "dry_run": True}
    frame = pd.DataFrame(rows).sample(frac=1, random_state=1).iloc[:, ::-1]
    assert (
        ledger.record(FORMS[form](rows[::-1], frame), **options).digest
        == ledger.record(rows, **options).digest
    )


def test_large_json_lines_keep_dates_and_long_integers_as_spelt(ledger, tmp_path):
    rows = [{"item": 2**64 + row, "day": "2024-01-02T03:04:05", "score": 1} for row in range(2000)]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    assert (
        ledger.record("a.jsonl.gz", levels="item").digest
        == ledger.record(rows, name="b", levels="item").digest
    )


@pytest.mark.parametrize(("column", "value"), [("score", np.nextafter(0.5, 1)), ("tag", "b"), ("item", -1)])
@pytest.mark.parametrize("row", [10_001, 139_999])
def test_one_changed_cell_far_down_changes_the_digest(ledger, column, value, row):
    frame = pd.DataFrame({"item": np.arange(140_000), "score": 0.5, "tag": ["a", "a", "b", "a"] * 35_000})
    before = ledger.record(frame, name="run", levels="item", dry_run=True).digest
    frame.loc[row, column] = value
    assert ledger.record(frame, name="run", levels="item", dry_run=True).digest != before
