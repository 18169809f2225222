"""A small synthetic study with one person in every kind of place, and a search for their key."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

KEY = "zelda"
PEOPLE = ["ada", "bo", "cy", "di", "ed", KEY]
WITHDRAWAL = {"where": f"subject = '{KEY}'", "reason": "Consent withdrawn"}


def rows(shift=0.0, people=PEOPLE):
    return [
        {"subject": name, "clip": clip, "score": shift + PEOPLE.index(name) / 10 + clip / 100}
        for name in people
        for clip in (1, 2)
    ]


def record(ledger, name, shift=0.0, people=PEOPLE, **options):
    return ledger.record(rows(shift, people), name=name, levels="subject,clip", **options)


def vectors(people=PEOPLE):
    return np.array([[PEOPLE.index(name), clip, 7.0] for name in people for clip in (1, 2)])


def declare(ledger, people=PEOPLE):
    Path("roster.csv").write_text(
        "subject,clip\n" + "".join(f"{name},{clip}\n" for name in people for clip in (1, 2))
    )
    ledger.add({"dataset": {"faces": {"items": "roster.csv", "keys": ["subject", "clip"], "role": "final"}}})


def holding(root, key=KEY):
    """The files under a folder whose bytes hold a key, or whose cells do once Parquet is decoded."""
    found = []
    for path in (path for path in Path(root).rglob("*") if path.is_file()):
        data = path.read_bytes()
        if data.startswith(b"PAR1") and data.endswith(b"PAR1"):
            data += repr(pq.read_table(pa.BufferReader(data)).to_pylist()).encode()
        if key.encode() in data:
            found.append(path.relative_to(root).as_posix())
    return found


def stored(ledger, run):
    """A run's rows, as `rows` makes them."""
    query = f'SELECT subject, clip::INTEGER AS clip, score FROM run."{run}" ORDER BY ALL'
    return ledger.sql(query).to_pylist()


def contents(root):
    return {path: path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}
