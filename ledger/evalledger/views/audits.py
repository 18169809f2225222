"""The layouts of findings, from `verify` and `audit`, and of a retraction, a seal and two datasets' overlap."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import get_args

from evalledger.errors import listing
from evalledger.views.blocks import Block, Card, Standing, Table, Text
from evalledger.views.results import dependents_blocks
from evalledger.views.wording import counted
from evalledger_schemas.audits import Audit, DatasetOverlap, Finding, Findings, Retracted, Sealed, Verdict
from evalledger_schemas.base import Kind, short_id

_MOST_LABELS = 40
_MOST_WARNINGS, _FEWEST_GROUPS, _SCREEN = 8, 10, 28
_RECORD_PLACES = tuple(f"{kind}:" for kind in get_args(Kind))
_NOUNS = {"error": "error", "warning": "warning", "waived": "waived finding"}
SEVERITY_STANDINGS: dict[str, Standing] = {"error": "error", "warning": "warning", "waived": "plain"}


def finding_blocks(finding: Finding) -> Iterator[Text]:
    """One finding. Its place comes first, so that editors and CI logs link to it."""
    heading = f"{finding.where}: {finding.severity} [{finding.code}]"
    yield Text(heading, standing=SEVERITY_STANDINGS[finding.severity])
    yield Text(f"  {finding.message}")
    if finding.waiver:
        yield Text(f"  Waived: {finding.waiver}")


def _findings(found: Findings) -> Iterator[Text]:
    return (block for finding in found.findings for block in finding_blocks(finding))


def _checked(found: Findings) -> str:
    return ", ".join(
        f"{count:,} {things.removesuffix('s') if count == 1 else things}"
        for things, count in found.checked.items()
    )


def _outcome(found: Findings) -> Text:
    return Text(f"{'OK' if found.ok else 'FAILED'}: checked {_checked(found)}.", strong=True)


def _verdict_cards(verdict: Verdict) -> Iterator[Card]:
    yield Card("", [*_findings(verdict), _outcome(verdict)])


def _by_group(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Findings, with the unbound figures of each table or paragraph together."""
    groups: dict[object, list[Finding]] = {}
    for place, finding in enumerate(findings):
        groups.setdefault(finding.group or place, []).append(finding)
    return list(groups.values())


def _unbound_line(group: Sequence[Finding]) -> str:
    first = group[0]
    kind = "table" if str(first.group).startswith("the table") else "paragraph"
    figures = listing([finding.figure or "" for finding in group], 4)
    return f"{counted(len(group), 'figure')} of this {kind} not traced: {figures}"


def _in_brief(findings: Sequence[Finding]) -> Iterator[Text]:
    """Every error, and as many other findings as fit on a screen, with the first of each kind among them."""
    errors = [finding for finding in findings if finding.severity == "error"]
    for _, run in groupby(errors, key=lambda finding: (finding.where, finding.code)):
        first, *rest = run
        yield from finding_blocks(first)
        yield from (Text(f"  {finding.message}") for finding in rest)
    others = [finding for finding in findings if finding.severity != "error" and not finding.group]
    firsts = {(finding.severity, finding.code): finding for finding in reversed(others)}
    shown = (
        others if len(others) <= _MOST_WARNINGS else [found for found in others if found in firsts.values()]
    )
    yield from (block for finding in shown for block in finding_blocks(finding))
    groups = _by_group([finding for finding in findings if finding.group])
    room = max(_FEWEST_GROUPS, _SCREEN - 3 * len(shown))
    largest = {id(group) for group in sorted(groups, key=len, reverse=True)[:room]}
    for group in (group for group in groups if id(group) in largest):
        yield Text(f"{group[0].where}: warning [unbound] {_unbound_line(group)}", standing="warning")
    left = Counter(finding.code for finding in others) - Counter(finding.code for finding in shown)
    left += Counter(finding.code for group in groups if id(group) not in largest for finding in group)
    if left:
        yield Text(
            f"Not shown: {', '.join(f'{count:,} {code}' for code, count in left.items())}. Add --all to see them."
        )
    elif groups:
        yield Text("Add --all to see which numbers each figure could be.")


def github_annotations(audit: Audit) -> str:
    """The findings as workflow commands, which GitHub shows on the lines of a pull request."""

    def escaped(text: str, special: str = "") -> str:
        return re.sub(f"[%\\x00-\\x1f{special}]", lambda match: f"%{ord(match[0]):02X}", text)

    lines = []
    for group in _by_group(audit.findings):
        finding = group[0]
        message = finding.message if len(group) == 1 else f"{_unbound_line(group)}."
        path, _, line = finding.where.rpartition(":")
        place = (
            {"file": path, "line": line}
            if line.isdigit() and not finding.where.startswith(_RECORD_PLACES)
            else {}
        )
        properties = ",".join(
            f"{key}={escaped(text, ':,')}" for key, text in (place | {"title": finding.code}).items()
        )
        level = "notice" if finding.severity == "waived" else finding.severity
        lines.append(
            f"::{level} {properties}::{escaped(message if place else f'{finding.where}: {message}')}\n"
        )
    return "".join(lines)


def _audit_cards(audit: Audit, *, every: bool = False, findings: bool = True) -> Iterator[Card]:
    """The edits, the findings, how the numbers stand to their plans, and the tally."""
    edits = [
        *(Text(line) for line in audit.diff.splitlines()),
        *(
            Text(f"bound {place} to {number}")
            for place, number in zip(audit.bound, audit.bound_to, strict=True)
        ),
    ]
    listed = _findings(audit) if every or not audit.figures else _in_brief(audit.findings)
    yield Card("", [*edits, *(listed if findings else ())])
    if any(number.plan for number in audit.numbers):
        shown = audit.numbers[:_MOST_LABELS]
        cells: dict[str, list[str]] = {
            "number": [number.name for number in shown],
            "label": [number.label for number in shown],
            "plan": [number.plan or "" for number in shown],
            "note": [number.note or "" for number in shown],
        }
        blocks: list[Block] = [Table.from_columns(cells, flush=True)]
        if len(audit.numbers) > len(shown):
            blocks.append(Text(f"and {len(audit.numbers) - len(shown):,} more, which --json lists."))
        yield Card("", blocks)
    closing = [*map(Text, _summary(audit)), _outcome(audit)]
    if figures := audit.figures:
        closing.append(
            Text(
                f"Figures: {figures.traced:,} traced to evidence, {figures.consistent:,} only checked for consistency, "
                f"{figures.unchecked:,} not checked.{' No ledger was found.' * (not audit.has_ledger)}"
            )
        )
    yield Card("", closing)


def _summary(audit: Audit) -> Iterator[str]:
    if labels := Counter(number.label for number in audit.numbers):
        yield f"Numbers: {', '.join(f'{count:,} {label}' for label, count in labels.items())}."
    found = Counter[str](finding.severity for finding in audit.findings)
    tally = ", ".join(counted(found[severity], noun) for severity, noun in _NOUNS.items() if found[severity])
    yield f"{tally or 'No finding'}."
    if audit.bindable:
        yield f"To bind the {counted(audit.bindable, 'figure')} that can be matched, run this again with --bind."
    if any(finding.record and not finding.waiver for finding in audit.findings):
        yield "To accept a finding about the lineage: evl amend RECORD --waive CODE --reason TEXT"


def _retraction_cards(retracted: Retracted) -> Iterator[Card]:
    record = retracted.record
    title = f"Retracted the {record.kind} {record.name or short_id(record.id)}: {retracted.reason}"
    yield Card(title, list(dependents_blocks(retracted.dependents)))


def _seal_cards(sealed: Sealed) -> Iterator[Card]:
    lines = [
        f"Sealed {counted(sealed.commits, 'commit')} in {sealed.path}, {'signed' if sealed.signature else 'unsigned'}.",
        f"SHA-256 {sealed.sha256}",
        "Keep the seal where the ledger's writers cannot change it, or publish that hash.",
    ]
    yield Card("", list(map(Text, lines)))


def _overlap_cards(overlap: DatasetOverlap) -> Iterator[Card]:
    blocks: list[Block] = []
    if rows := overlap.overlaps:
        cells: dict[str, list[str]] = {
            "what": [row.name for row in rows],
            "kind": [row.kind for row in rows],
            "in A": [f"{row.a:,}" for row in rows],
            "in B": [f"{row.b:,}" for row in rows],
            "shared": [f"{row.shared:,}" for row in rows],
            "matched on": [", ".join(row.matched_on) for row in rows],
            "such as": [
                f"not counted: {row.discounted}" if row.discounted else ", ".join(row.examples)
                for row in rows
            ],
        }
        blocks.append(Table.from_columns(cells, ["in A", "in B", "shared"]))
    yield Card(f"A: {overlap.a.name}    B: {overlap.b.name}", [*blocks, *map(Text, _conclusions(overlap))])


def _conclusions(overlap: DatasetOverlap) -> Iterator[str]:
    if not overlap.conclusive:
        yield "Their overlap is unknown. Give both a roster with an item_digest column, or the same entities."
    elif shared := [counted(row.shared, row.name) for row in overlap.conclusive if row.shared]:
        yield f"They share {', '.join(shared)}."
    else:
        yield "They share none of these."
    if overlap.not_compared:
        yield f"Not compared: {', '.join(overlap.not_compared)}. If one is an id, declare it in `entities`."


def _findings_data(found: Findings) -> Table:
    names = ("severity", "code", "where", "message", "waiver", "record")
    rows = [[getattr(finding, name) for name in names] for finding in found.findings]
    tally = counted(len(found.findings), "finding")
    caption = f"{'Passed' if found.ok else 'FAILED'}: {tally}. Checked {_checked(found)}."
    return Table.of_values(dict.fromkeys(names, str), rows, caption)


LAYOUTS = {
    Verdict: _verdict_cards,
    Audit: _audit_cards,
    Retracted: _retraction_cards,
    Sealed: _seal_cards,
    DatasetOverlap: _overlap_cards,
}
DATA_TABLES = {Verdict: _findings_data, Audit: _findings_data}
