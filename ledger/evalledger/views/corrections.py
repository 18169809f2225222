"""The layouts of what `erase` and `refresh` return."""

from collections.abc import Iterator

from evalledger.errors import listing
from evalledger.views.blocks import Block, Card, Table, Text
from evalledger.views.wording import counted, figure, span
from evalledger_schemas.base import short_id
from evalledger_schemas.corrections import Erased, Refreshed
from evalledger_schemas.numbers import Number


def _erase_cards(erased: Erased) -> Iterator[Card]:
    """What went or would go, what rests on it, and what is out of reach."""
    records, blocks = erased.records, list[Block]()
    if records:
        cells: dict[str, list[str]] = {
            "kind": [record.kind for record in records],
            "name": [record.name or "-" for record in records],
            "id": [short_id(record.id) for record in records],
            "erased": [f"{record.rows:,}" for record in records],
            "left": [f"{record.left:,}" for record in records],
            "vectors": [f"{record.vectors:,}" if record.vectors else "" for record in records],
            "successor": [short_id(record.successor or "") for record in records],
        }
        blocks.append(Table.from_columns(cells, ["erased", "left", "vectors"]))
    if others := [file for file in erased.files if not file.startswith("evidence/")]:
        blocks.append(Text(f"Uncommitted rows go from {listing(others, 4)}."))
    if erased.numbers:
        names = listing((number.name or short_id(number.id) for number in erased.numbers), 6)
        blocks.append(
            Text(f"These keep their values, and fail an audit until `evl refresh` makes them again: {names}.")
        )
    yield Card(_erase_title(erased), blocks)
    yield Card("Not reached", [Text(f"  {place.message}") for place in erased.unreached])
    if erased.dry_run and erased.files:
        yield Card("", [Text("To erase for good, repeat the command with --yes.", strong=True)])


def _erase_title(erased: Erased) -> str:
    entries = sum(record.rows for record in erased.records if record.kind == "dataset")
    amounts = [counted(erased.rows, "row"), *[counted(entries, "roster item")] * bool(entries)]
    what = (
        " and ".join(amounts)
        if erased.records
        else f"the rows in {counted(len(erased.files), 'leftover file')}"
    )
    if not (erased.records or erased.files):
        return "No row matches, so nothing was erased"
    return f"Would erase {what}. Nothing was changed." if erased.dry_run else f"Erased {what}"


def _with_interval(number: Number) -> str:
    return f"{figure(number.value)} {span(number.interval)}" if number.interval else figure(number.value)


def _refresh_cards(refreshed: Refreshed) -> Iterator[Card]:
    """Old beside new, each verdict that changed, and what is still to do."""
    numbers, tables = refreshed.numbers, refreshed.tables
    rows = [
        [
            number.name,
            _with_interval(number.old),
            _with_interval(number.new),
            figure((number.new.value or 0) - (number.old.value or 0), signed=True),
        ]
        for number in numbers
    ]
    blocks: list[Block] = [Table(["number", "old", "new", "change"], rows, ["change"])] if rows else []
    if tables:
        blocks.append(Text(f"Tables: {listing((table.name for table in tables), 50)}."))
    grounds = [*(number.causes for number in numbers), *(table.causes for table in tables)]
    if refreshed.retracted:
        names = listing(record.name or short_id(record.id) for record in refreshed.retracted)
        fate = "To be retracted" if refreshed.dry_run else "Retracted"
        blocks.append(Text(f"{fate}, since all of their rows were erased: {names}."))
    if causes := dict.fromkeys(cause for found in grounds for cause in found):
        blocks.append(Text(f"Because {listing(causes, 6, '; ')}."))
    yield Card(_refresh_title(refreshed), blocks)
    verdicts = [f"{number.name}: {' -> '.join(number.verdicts)}" for number in numbers if number.verdicts]
    verdicts += [f"{table.name}: {verdict}" for table in tables for verdict in table.verdicts]
    if verdicts:
        yield Card("Verdicts that changed", [Text(f"  {verdict}") for verdict in verdicts])
    if refreshed.left:
        by_cause: dict[str, list[str]] = {}
        for record in refreshed.left:
            by_cause.setdefault(record.cause, []).append(record.name or short_id(record.id))
        yield Card(
            "Not refreshed", [Text(f"  {listing(names, 4)}: {cause}") for cause, names in by_cause.items()]
        )
    if refreshed.to_record:
        commands: list[Block] = [Text("", command=run.command) for run in refreshed.to_record]
        yield Card("Record these runs, and refresh again", commands)
    if refreshed.releases:
        names = listing(release.name or short_id(release.id) for release in refreshed.releases)
        yield Card(
            "",
            [
                Text(
                    f"These releases stay frozen, with the old numbers: {names}. `evl release` makes a new one."
                )
            ],
        )


def _refresh_title(refreshed: Refreshed) -> str:
    amounts = {"number": len(refreshed.numbers), "table": len(refreshed.tables)}
    what = " and ".join(counted(count, noun) for noun, count in amounts.items() if count)
    if not what:
        return (
            "Nothing needs refreshing"
            if refreshed.ok and not refreshed.retracted
            else "Nothing was refreshed"
        )
    return f"Would refresh {what}. Nothing was written." if refreshed.dry_run else f"Refreshed {what}"


def _refresh_data(refreshed: Refreshed) -> Table:
    columns = {"name": str, "old": float, "new": float, "old_id": str, "new_id": str}
    rows = [
        (made.name, made.old.value, made.new.value, made.old.id, made.new.id) for made in refreshed.numbers
    ]
    return Table.of_values(columns, rows)


LAYOUTS = {Erased: _erase_cards, Refreshed: _refresh_cards}
DATA_TABLES = {Refreshed: _refresh_data}
