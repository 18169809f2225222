"""What is known of ledger.duckdb without loading DuckDB: what it was built from, and the last commit that it showed.

Each is a small file beside it, named so that every ledger's .gitignore covers it.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import xxhash

from evalledger.store import files
from evalledger.store.journal import SNAPSHOT_FILE
from evalledger.store.unmerged import Signature, signature
from evalledger_schemas.records import RECORD_TYPES

STAMP_FILE = f"{SNAPSHOT_FILE}.stamp"
HEAD_FILE = f"{SNAPSHOT_FILE}.head"
LONGEST_TAIL = 1024
"""With this many commits after the snapshot, the views read the whole journal."""
MOST_DIRECT_METRICS = 4

_LAYOUT = 4
"""Raised when the schema's SQL changes, so that older files are made again."""


class Stamp(NamedTuple):
    """A commit of a ledger and, for a snapshot that ends there, what its views were written for."""

    place: int
    hash: str
    ledger: str
    folder: str = ""
    layout: str = ""
    levels: tuple[str, ...] = ()
    """Those that `observations` has a column for."""
    metrics: tuple[str, ...] = ()
    """Those that it reads at full speed."""
    texts: tuple[str, ...] = ()
    """The columns that are text in some evidence, and so in a scan of all files."""
    apart: tuple[str, ...] = ()
    """The names of the runs that have numbers in such a column, so that `rows_of` must read their files alone."""

    @classmethod
    def parse(cls, text: str) -> "Stamp | None":
        """Read one from a JSON object. None if that is not one."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            fields = json.loads(text)
            texts = (str(fields.get(name, "")) for name in ("folder", "layout"))
            lists = (tuple(fields.get(name, ())) for name in ("levels", "metrics", "texts", "apart"))
            return cls._make(
                [int(fields["place"]), fields["hash"] + "", fields["ledger"] + "", *texts, *lists]
            )
        return None


def text_columns(columns: Mapping[str, str]) -> set[str]:
    """Those of a table's columns, given with their types, that would make text of another table's numbers."""
    # A feature table's key and the reasons for missing rows are the ledger's own, and mean the same everywhere.
    texts = (name for name, kind in columns.items() if kind in ("text", "vector"))
    return {name for name in texts if name != "features" and not name.endswith("_missing")}


def has_numbers_in(columns: Mapping[str, str], texts: Collection[str]) -> bool:
    """Whether any of these columns holds numbers or truth values in a table."""
    return any(kind != "text" and name in texts for name, kind in columns.items())


@cache
def layout() -> str:
    """What tells one version of the schema from another. Its columns follow from the record kinds' fields."""
    fields = [[kind, *record_type.model_fields] for kind, record_type in RECORD_TYPES.items()]
    return f"{_LAYOUT}-{xxhash.xxh32_hexdigest(json.dumps(fields).encode())}"


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text(encoding="utf-8")
    return ""


def _save(root: Path, name: str, text: str) -> None:
    with files.replacing(root, name, durable=False) as path:
        path.write_text(text, encoding="utf-8")


def save_stamp(root: Path, stamp: Stamp, built: Signature) -> None:
    """Note the stamp of the snapshot that has this signature."""
    _save(root, STAMP_FILE, f"{built}\n{json.dumps(stamp._asdict())}\n")


def saved_stamp(root: Path) -> Stamp | None:
    """The snapshot's stamp, unless the file was edited, copied or replaced since it was built."""
    built, _, stamp = _text(root / STAMP_FILE).partition("\n")
    return Stamp.parse(stamp) if built == str(signature(root / SNAPSHOT_FILE)) else None


def save_head(root: Path, place: int, entry_hash: str, ledger: str) -> None:
    """Note the last commit that the snapshot's views have shown."""
    _save(root, HEAD_FILE, json.dumps({"place": place, "hash": entry_hash, "ledger": ledger}) + "\n")


def saved_head(root: Path) -> Stamp | None:
    """The last commit that the snapshot's views are known to have shown."""
    return Stamp.parse(_text(root / HEAD_FILE))
