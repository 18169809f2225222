"""`verify`: the chain, every id, the evidence, the derived files and every number.

A derived file that is absent or behind is fine, and one that is wrong is a finding. DuckDB, seals, tables and
statistics are imported where they are used, since they are slow to load and `sync` and `audit` need none of them here.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import xxhash

from evalledger.errors import LedgerError, listing, notices
from evalledger.store import Catalog, Store, Stored, files
from evalledger.store.derived import LOST_COMMITS, is_of_another_checkout, require_tracked_entries, shows_loss
from evalledger.store.files import claimed_hashes, intact_versions
from evalledger.store.history import INDEX_FILE, RECENT_FILE, EventLog, Index
from evalledger.store.journal import (
    EVIDENCE,
    FORMAT_FILE,
    JOURNAL,
    MERGE_OR_RESTORE,
    RESTORE,
    SNAPSHOT_FILE,
    CheckedEntry,
    Journal,
    read_format,
)
from evalledger.store.stamps import layout
from evalledger.store.unmerged import (
    conflict_copies,
    content_of,
    require_no_conflict_copy,
    require_no_git_conflict,
)
from evalledger_schemas.audits import Finding, Verdict
from evalledger_schemas.base import Record
from evalledger_schemas.journal import Computed, Event, EvidenceStored, Named, RecordAdded
from evalledger_schemas.options import VerifyOptions
from evalledger_schemas.records import NumberRecord, Run

if TYPE_CHECKING:
    import duckdb


def verify(opened: Store, options: VerifyOptions) -> Verdict:
    """Check a whole ledger from its files, and against a seal if the options give one."""
    from evalledger.trust.seals import check_seal

    sealing = check_seal(opened.journal, options)
    store = Store(opened.path, indexed=False)  # Read everything afresh.
    evidence_files = sorted((store.path / EVIDENCE).glob("[0-9a-f]" * 32 + "-*.parquet"))
    places = store.journal.settled_places()
    checked = {"commits": len(places), "records": 0, "tables": 0, "numbers": 0}
    if findings := check_chain(store.journal, places):
        findings += _check_file_names(evidence_files)
    else:
        with noting_damage(findings, JOURNAL):
            _check_contents(store, evidence_files, findings, checked)
    findings += [*_unknown_files(store.journal), *sealing.findings]
    checked |= sealing.checked
    return verdict_of(findings, checked)


def _check_contents(
    store: Store, evidence_files: Sequence[Path], findings: list[Finding], checked: dict[str, int]
) -> None:
    catalog = store.catalog()
    if problems := check_events(catalog):
        findings += problems
        return
    records, tables = catalog.every(Record), catalog.all_evidence()
    findings += [*_check_index(catalog), *_check_snapshot(catalog), *_unlisted(catalog, evidence_files)]
    findings += _check_erasures(catalog, records, evidence_files)
    erased = [stored for stored in records if isinstance(stored.record, Run) and catalog.erasure(stored.id)]
    unsound = {dependent.id for run in erased for dependent in catalog.dependents(run.id)}
    if catalog.erased_tables():
        checked["erased tables"] = len(catalog.erased_tables())
    for table in tables:
        if problems := _check_table(store, table):
            resting = _resting_on(catalog, records, table.id)
            unsound |= {stored.id for stored in resting}
            affected = f" It affects {listing(stored.label for stored in resting)}." if resting else ""
            findings += [
                problem.model_copy(update={"message": problem.message + affected}) for problem in problems
            ]
    numbers = [number for number in catalog.every(NumberRecord) if number.id not in unsound]
    checked.update(records=len(records), tables=len(tables), numbers=len(numbers))
    if numbers:
        from evalledger.statistics.reconstruct import unreproduced

        findings += unreproduced(store, numbers)


def _check_erasures(
    catalog: Catalog, records: Sequence[Stored[Record]], paths: Sequence[Path]
) -> Iterator[Finding]:
    """An erased table's file is rightly absent. It is a fault if it is there, or if a record still needs it."""
    erased = catalog.erased_tables()
    hashes = {
        event.byte_hash for _, event in catalog.history.events("tables", EvidenceStored) if event.id in erased
    }
    for path in (path for path in paths if path.name.partition("-")[0] in hashes and path.exists()):
        message = "It holds rows that were erased. Repeat the `evl erase` or `evl sync` that was interrupted."
        yield Finding(code="unerased", severity="error", where=f"{EVIDENCE}/{path.name}", message=message)
    for stored in records:
        if erased.keys() & stored.digests and not catalog.erasure(stored.id):
            message = "Its table was erased, and it has no successor yet. Repeat the `evl sync` that was interrupted."
            yield Finding(
                code="unerased",
                severity="error",
                where=f"{stored.record.kind}:{stored.label}",
                message=message,
            )
    numbers = catalog.current(NumberRecord) if erased else []
    if resting := [
        number.label
        for number in numbers
        if catalog.erased_in(number.id) and not catalog.retraction(number.id)
    ]:
        notices.info(
            "These rest on erased rows, and were not recomputed: %s. See `evl refresh`.", listing(resting, 5)
        )


def verdict_of(findings: Sequence[Finding], checked: dict[str, int]) -> Verdict:
    """The result of `verify`, which passes unless a finding is an error."""
    ok = not any(finding.severity == "error" for finding in findings)
    return Verdict(ok=ok, findings=tuple(findings), checked=checked)


def damaged(where: object, message: str) -> Finding:
    """An error finding with the code `damaged`."""
    return Finding(code="damaged", severity="error", where=str(where), message=message)


@contextmanager
def noting_damage(findings: list[Finding], where: object, code: str = "damaged") -> Iterator[None]:
    """Turn an error into a finding, so that the other checks still run."""
    try:
        yield
    except LedgerError as error:
        findings.append(Finding(code=code, severity="error", where=str(where), message=str(error)))


def check_chain(journal: Journal, places: Sequence[int]) -> list[Finding]:
    """Check each journal entry's hash and its link to the one before.

    It goes on past damage, so that one pass lists every file to restore.
    """
    findings: list[Finding] = []
    with noting_damage(findings, JOURNAL, "unmerged"):
        require_no_git_conflict(journal, thorough=True)
        require_no_conflict_copy(journal)
    if findings:  # Whatever else is wrong follows from that, and must not be restored.
        return findings
    hashes: dict[int, str] = {}
    with noting_damage(findings, FORMAT_FILE):
        hashes[0] = read_format(journal.root).hash
    for before, place in zip([0, *places], places, strict=False):
        if place > before + 1:
            span = f"{before + 1}" if place == before + 2 else f"{before + 1} to {place - 1}"
            gap = journal.path(before + 1).relative_to(journal.root).as_posix()
            findings.append(
                damaged(gap, f"The journal has a gap: entry {span} is missing. {MERGE_OR_RESTORE}")
            )
        with noting_damage(findings, journal.path(place).relative_to(journal.root).as_posix()):
            entry = journal.read(place)
            hashes[place] = entry.hash
            entry.require_after(hashes.get(place - 1, entry.commit.previous))
    with noting_damage(findings, JOURNAL):
        require_tracked_entries(journal, max(places, default=0))
    return findings


def check_events(catalog: Catalog, entries: Sequence[CheckedEntry] | None = None) -> list[Finding]:
    """Check that the events of these entries, or of all, have the right ids and cite only what exists."""
    findings: list[Finding] = []
    for entry in catalog.entries() if entries is None else entries:
        where = entry.path.relative_to(catalog.history.journal.root).as_posix()
        with noting_damage(findings, where):
            for event in catalog.events_of(entry):
                findings += [damaged(where, f"{problem} {RESTORE}") for problem in _problems(catalog, event)]
    return findings


def _problems(catalog: Catalog, event: Event) -> Iterator[str]:
    if isinstance(event, EvidenceStored):
        if event.table.digest != event.id:
            yield f"The table {event.id} is described as another."
        return
    stored = catalog.get(event.id, Record)  # This checks the id against the stored bytes.
    if isinstance(event, RecordAdded):
        yield from _record_problems(catalog, stored)
    elif isinstance(event, Named) and event.name != stored.record.name:
        yield f"The name {event.name!r} is bound to {event.id}, which has another name."
    elif isinstance(event, Computed) and (event.result.id, event.result.name) != (
        event.id,
        stored.record.name,
    ):
        yield f"The result stored for {event.id} is that of another number."


def _record_problems(catalog: Catalog, stored: Stored[Record]) -> Iterator[str]:
    record = stored.record
    for field, parents in record.parents().items():
        yield from (
            f"The {field} of {stored.label}, {parent}, is absent."
            for parent in parents
            if not catalog.holds(parent)
        )
    table = catalog.table(stored.digest) if stored.digest else None
    if (
        isinstance(record, Run)
        and table
        and (table.levels != record.levels or not table.columns.keys() >= set(record.metrics))
    ):
        yield f"The evidence of {stored.label} lacks the levels or metrics that the run names."
    if isinstance(record, NumberRecord) and not catalog.stored_result(stored.id):
        yield f"The number {stored.label} has no result."


def _unknown_commit(catalog: Catalog, name: str) -> Iterator[Finding]:
    if shows_loss(catalog.history.journal, name):
        yield Finding(code="catalog", severity="error", where=name, message=LOST_COMMITS)
    elif is_of_another_checkout(catalog.history.journal, name):
        notices.info(
            "%s is from before a checkout or a merge, and was not checked. `evl tidy` rebuilds it.", name
        )
    else:
        yield _rebuildable(name, "It was built from another ledger.")


def _rebuildable(where: str, problem: str, severity: Literal["error", "warning"] = "error") -> Finding:
    message = f"{problem} `evl tidy` rebuilds it from the journal."
    return Finding(code="catalog", severity=severity, where=where, message=message)


def _as_of(catalog: Catalog, place: int, entry_hash: str) -> Catalog | None:
    history = catalog.history
    if place != history.head:
        if place and not history.journal.holds(place, entry_hash):
            return None
        history = EventLog(history.journal, indexed=False)
        history.read_on(place)
        catalog = Catalog(history)
    return catalog if history.head_hash == entry_hash else None


def _check_index(catalog: Catalog) -> Iterator[Finding]:
    """Compare the index files with what the journal gives."""
    root = catalog.history.journal.root
    if not (root / INDEX_FILE).exists():
        return
    if not (index := Index.load(root)).head:
        yield _rebuildable(INDEX_FILE, "It is damaged, so it is not used.", "warning")
    elif not (then := _as_of(catalog, index.head, index.entry_hash(index.head))):
        yield from _unknown_commit(catalog, INDEX_FILE)
    elif bytes(then.history.full_index().body) != bytes(index.body):
        yield _rebuildable(INDEX_FILE, "It differs from the journal.")
    elif shows_loss(catalog.history.journal, RECENT_FILE):
        yield from _unknown_commit(catalog, RECENT_FILE)
    elif (used := EventLog(catalog.history.journal)).recent.head:
        then = _as_of(catalog, used.head, used.head_hash)
        expected = then and then.history.recent_after(used.index.head, used.recent.entry_hash(1))
        if not expected or bytes(expected.body) != bytes(used.recent.body):
            yield _rebuildable(RECENT_FILE, "It differs from the journal.")


def _check_snapshot(catalog: Catalog) -> Iterator[Finding]:
    """Compare ledger.duckdb with what the journal gives."""
    import duckdb

    from evalledger.expressions.engine import cause
    from evalledger.store.snapshot import attach_to_read

    journal = catalog.history.journal
    if not (journal.root / SNAPSHOT_FILE).exists():
        return
    if shows_loss(journal, SNAPSHOT_FILE):
        yield from _unknown_commit(catalog, SNAPSHOT_FILE)
        return
    try:
        with attach_to_read(journal.root / SNAPSHOT_FILE) as connection:
            yield from _compare_snapshot(connection, catalog)
    except duckdb.Error as error:
        if "set lock" in str(error):
            yield _rebuildable(
                SNAPSHOT_FILE, "A program has it open for writing, so it was not checked.", "warning"
            )
        else:
            yield _rebuildable(SNAPSHOT_FILE, f"It cannot be read: {cause(error)}")


def _compare_snapshot(connection: "duckdb.DuckDBPyConnection", catalog: Catalog) -> Iterator[Finding]:
    from evalledger.store.snapshot import attach_to_read, build, contents, stamp_in

    root, found = catalog.history.journal.root, contents(connection)
    if "table 'snapshot'" not in found or not (stamp := stamp_in(connection)):
        yield _rebuildable(SNAPSHOT_FILE, "It does not say which commit it was built from.")
    elif stamp.ledger != catalog.history.format.ledger:
        yield _rebuildable(SNAPSHOT_FILE, "It was built from another ledger.")
    elif not (then := _as_of(catalog, stamp.place, stamp.hash)):
        yield from _unknown_commit(catalog, SNAPSHOT_FILE)
    elif stamp.layout != layout():
        yield _rebuildable(
            SNAPSHOT_FILE, "It was built by another release, so it was not checked.", "warning"
        )
    elif stamp.folder != str(root):
        yield _rebuildable(SNAPSHOT_FILE, f"Its views read {stamp.folder}, and not this folder.", "warning")
    else:
        with tempfile.TemporaryDirectory(prefix="evl-") as folder:
            build(rebuilt := Path(folder, SNAPSHOT_FILE), then, root)
            with attach_to_read(rebuilt) as fresh:
                expected = contents(fresh)
        if differing := sorted(name for name in expected | found if expected.get(name) != found.get(name)):
            yield _rebuildable(SNAPSHOT_FILE, f"It differs from the journal in its {listing(differing)}.")


def _check_table(store: Store, event: EvidenceStored) -> list[Finding]:
    from evalledger.tables.canonical import check_evidence

    findings: list[Finding] = []
    where = f"{EVIDENCE}/{event.file}"
    with noting_damage(findings, where):
        findings += [
            damaged(where, problem) for problem in check_evidence(store.read_evidence(event.id), event.table)
        ]
    return findings


def _resting_on(catalog: Catalog, records: Sequence[Stored[Record]], digest: str) -> list[Stored[Record]]:
    holders = [stored for stored in records if digest in stored.digests]
    return list(
        {affected.id: affected for one in holders for affected in (one, *catalog.dependents(one.id))}.values()
    )


def _check_file_names(paths: Sequence[Path]) -> list[Finding]:
    """Check each evidence file against the hash in its name, which needs no journal."""
    findings: list[Finding] = []
    for path in paths:
        where = f"{EVIDENCE}/{path.name}"
        with noting_damage(findings, where), files.storage_errors("read", path):
            if not path.name.startswith(xxhash.xxh3_128_hexdigest(files.read_bytes(path))):
                findings.append(damaged(where, f"Its bytes do not have the hash in its name. {RESTORE}"))
    return findings


def _unknown_files(journal: Journal) -> Iterator[Finding]:
    copies = conflict_copies(journal)
    for path in journal.other_files():
        where, content = f"{JOURNAL}/{path.name}", content_of(path) if path in copies else b""
        if intact_versions(content):
            message = "It is a conflict copy of an entry. `evl sync merge` takes it in and removes it."
        elif claimed_hashes(content):
            yield damaged(where, f"It is a conflict copy of an entry, and is not whole. {RESTORE}")
            continue
        else:
            message = "It is not an entry of the journal, and is not read. Move it out of this folder."
        yield Finding(code="unlisted", severity="warning", where=where, message=message)


def _unlisted(catalog: Catalog, paths: Sequence[Path]) -> Iterator[Finding]:
    listed = {event.file for _, event in catalog.history.events("tables", EvidenceStored)}
    # Both sides of a merge may have recorded the same rows, and the journal then names one of the two files.
    hashes = {name.partition("-")[0] for name in listed}
    for path in paths:
        if path.name.partition("-")[0] not in hashes and path.exists():
            message = (
                "No commit names this file. A writer is at work or was killed, or the journal has lost its "
                "last entries. Check `evl list commits` before you delete it."
            )
            yield Finding(
                code="unlisted", severity="warning", where=f"{EVIDENCE}/{path.name}", message=message
            )
