"""The layouts of what the commands that keep a ledger return: init, add, record, list, show, sync and tidy."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from evalledger.errors import listing
from evalledger.views.blocks import Block, Card, Facts, Table, Text
from evalledger.views.wording import counted, counts, covered
from evalledger_schemas.base import Reference, short_id
from evalledger_schemas.journal import Commit
from evalledger_schemas.numbers import Number, finite_ends
from evalledger_schemas.results import (
    Added,
    Exported,
    Initialised,
    Listed,
    Listing,
    Logged,
    Recorded,
    RecordedRun,
    Shown,
    SyncConflict,
    Synced,
    Tidied,
)

_MOST_DEPENDENTS = 50
_EMPTY: tuple[Any, ...] = (None, [], {})


def _lines(*texts: str) -> list[Card]:
    return [Card("", list(map(Text, texts)))]


def _init_cards(result: Initialised) -> list[Card]:
    return _lines(
        f"The ledger is at {result.ledger}",
        "Add a run with `evl record FILE`, or with `evl import FOLDER` for another tool's results.",
    )


def _tidy_cards(tidied: Tidied) -> list[Card]:
    removed = [f"Old temporary files removed: {tidied.removed:,}"] if tidied.removed else []
    return _lines(f"{tidied.snapshot} is up to date, as of commit {tidied.commits}.", *removed)


def _export_cards(exported: Exported) -> list[Card]:
    return _lines(*(f"Wrote {file}" for file in exported.files))


def _add_cards(added: Added) -> Iterator[Card]:
    rows = [[record.status, record.kind, record.name or "", short_id(record.id)] for record in added.records]
    yield Card("", [Table(["status", "kind", "name", "id"], rows, flush=True)])


def _record_cards(recorded: Recorded) -> Iterator[Card]:
    """The runs, and how their columns were understood."""
    runs, first = recorded.runs, recorded.runs[0]
    rows = [[run.name, f"{run.rows:,}", counts(run.counts), _unscored(run), short_id(run.id)] for run in runs]
    yield Card(_record_title(recorded), [Table(["run", "rows", "levels", "no score", "id"], rows, ["rows"])])
    attributes = dict.fromkeys(f"{name} ({level})" for run in runs for name, level in run.attributes.items())
    features = first.features and f"{first.features.dimensions:,} dimensions, {first.features.precision}"
    understood = {
        "item level": first.item,
        "fixed levels": listing(first.fixed) or "none",
        "metrics": listing(first.metrics, 30) or "none",
        "labels": listing(first.labels, 30),
        "features": features,
        "attributes": listing(attributes, 30) or "none",
    }
    yield Card("", [Facts([(label, text) for label, text in understood.items() if text])])


def _record_title(recorded: Recorded) -> str:
    runs = recorded.runs
    what = runs[0].name if len(runs) == 1 else f"{len(runs):,} runs"
    if not any(run.new for run in runs):
        return f"Already recorded: {what}"
    return f"Would record {what}. Nothing was written." if recorded.dry_run else f"Recorded {what}"


def _unscored(run: RecordedRun) -> str:
    alone = len(run.metrics) + len(run.labels) + bool(run.features) == 1
    texts = (f"{rows:,}" if alone else f"{rows:,} {column}" for column, rows in run.unscored.items())
    return listing(texts, 3) or "0"


def _list_cards(result: Listing) -> list[Card]:
    if result.commits:
        columns = ["commit", "time (UTC)", "author", "git", "command", "records"]
        return [Card("", [Table(columns, list(map(_commit_row, result.commits)), ["commit"], flush=True)])]
    if result.records:
        columns = ["kind", "name", "id", "summary"]
        return [Card("", [Table(columns, list(map(_record_row, result.records)), flush=True)])]
    return _lines("Nothing to list. `evl record` and `evl import` add runs, and `evl report --name` numbers.")


def _record_row(record: Listed) -> list[str]:
    name = (record.name or "-") + " (superseded)" * (not record.current) + " (retracted)" * record.retracted
    name += " (erased)" * record.erased
    return [record.kind, name, short_id(record.id), record.summary]


def _commit_row(commit: Logged) -> list[str]:
    names = listing((record.name for record in commit.records if record.name), most=4)
    return [str(commit.place), _time(commit), commit.author or "", _git_state(commit), commit.command, names]


def _time(commit: Commit) -> str:
    return commit.time[:19].replace("T", " ")


def _git_state(commit: Commit) -> str:
    return commit.git.commit[:9] + ("+dirty" if commit.git.dirty else "") if commit.git else ""


def _show_cards(shown: Shown) -> Iterator[Card]:
    """A record's fields, its counts and what depends on it."""
    record = shown.record
    title = f"{record['kind']} {record['name'] or '(nameless)'}{'' if shown.current else ' (superseded)'}"
    yield Card(title, [Facts([("id", str(record["id"])), *_record_facts(shown)])])
    if sized := shown.table or shown.result:
        rows = [[level, f"{count:,}"] for level, count in sized.counts.items()]
        yield Card("", [Table(["level", "units"], rows, ["units"])])
    yield Card("", list(dependents_blocks(shown.dependents, _MOST_DEPENDENTS)))


def _record_facts(shown: Shown) -> Iterator[tuple[str, str]]:
    yield from _flattened("RETRACTED", shown.retraction)
    yield from _flattened(
        "ERASED", shown.erasure and f"{shown.erasure} (its rows are gone, so it cannot be reconstructed)"
    )
    yield from _flattened("waived", shown.waivers)
    for field, value in shown.record.items():
        if field in shown.parents:
            parents = (
                f"{parent.name or ''} ({short_id(parent.id)})".strip() for parent in shown.parents[field]
            )
            yield field, ", ".join(parents)
        elif field not in ("id", "kind", "name"):
            yield from _flattened(field, value)
    if shown.result:
        yield from _result_facts(shown.result)
    if shown.table:
        yield "columns", ", ".join(f"{name} ({kind})" for name, kind in shown.table.columns.items())
    for source in shown.sources:
        yield from _flattened("source", source)
    commit = shown.commit
    made = [str(commit.place), f"{_time(commit)} UTC", commit.author, commit.tool, _git_state(commit)]
    yield "commit", ", ".join(filter(None, made))


def _result_facts(number: Number) -> Iterator[tuple[str, str]]:
    yield "value", f"{number.value} (as recorded; `evl explain` recomputes it)"
    yield from _flattened("interval", number.interval and list(finite_ends(number.interval)))
    yield "unit", number.unit
    yield "coverage", covered(number)


def _flattened(field: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flattened(f"{field}.{key}", member)
    elif isinstance(value, list) and value and all(isinstance(member, str) for member in value):
        yield field, ", ".join(value)
    elif value not in _EMPTY:
        yield field, _json_text(_pruned(value))


def _pruned(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _pruned(member) for key, member in value.items() if member not in _EMPTY}
    return [_pruned(member) for member in value] if isinstance(value, list) else value


def _json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def dependents_blocks(dependents: Sequence[Reference], most: int | None = None) -> Iterator[Block]:
    """The records that depend on one."""
    yield Text("What depends on it:" if dependents else "Nothing depends on it.")
    if shown := dependents[:most]:
        rows = [[record.kind, record.name or "-", short_id(record.id)] for record in shown]
        yield Table(["kind", "name", "id"], rows)
    if len(dependents) > len(shown):
        yield Text(f"  and {len(dependents) - len(shown):,} more, which --json lists.")


def _sync_cards(synced: Synced) -> Iterator[Card]:
    blocks: list[Block] = list(map(Text, _sync_lines(synced)))
    if synced.conflicts:
        blocks.append(Text("Conflicts settled. `evl show ID` reaches a record that lost its name."))
        blocks.append(Table(["over", "now", "instead of"], list(map(_conflict_row, synced.conflicts))))
    yield Card("", blocks)


def _sync_lines(synced: Synced) -> Iterator[str]:
    verb, way = ("Pulled", "from") if synced.direction == "pull" else ("Pushed", "to")
    amounts = {"commit": synced.commits, "new record": synced.records, "table": synced.tables}
    copied = ", ".join(counted(count, noun) for noun, count in amounts.items())
    if synced.direction == "merge":
        yield f"Merged into {synced.remote}: {copied}." if synced.commits else "No commits to merge."
        if synced.rewritten:
            written = counted(len(synced.rewritten), "file")
            yield f"Wrote {written} of the journal. If git tracks the ledger, `git add` its folder and go on."
    elif synced.commits:
        yield f"{verb} {way} {synced.remote}: {copied}."
    else:
        yield f"No commits to {synced.direction} {way} {synced.remote}."
    for file in synced.repaired:
        yield f"Repaired evidence/{file}"
    if synced.erased:
        yield f"Deleted {counted(len(synced.erased), 'evidence file')} that held erased rows."


def _conflict_row(conflict: SyncConflict) -> list[str]:
    values = [conflict.local, conflict.remote][:: 1 if conflict.preferred == "local" else -1]
    return [conflict.about, *map(_json_text, values)]


def _list_data(result: Listing) -> Table:
    if result.commits:
        rows = [
            (commit.place, str(commit.time), commit.command, len(commit.records), commit.hash)
            for commit in result.commits
        ]
        return Table.of_values({"place": int, "time": str, "command": str, "records": int, "hash": str}, rows)
    columns = {"kind": str, "name": str, "summary": str, "current": bool, "retracted": bool, "id": str}
    return Table.of_values(
        columns, [[getattr(record, name) for name in columns] for record in result.records]
    )


LAYOUTS = {
    Initialised: _init_cards,
    Added: _add_cards,
    Recorded: _record_cards,
    Listing: _list_cards,
    Shown: _show_cards,
    Exported: _export_cards,
    Synced: _sync_cards,
    Tidied: _tidy_cards,
}
DATA_TABLES = {Listing: _list_data}
