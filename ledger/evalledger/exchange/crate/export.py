"""`export crate`: choose the records, copy them to a fresh ledger, and write the bundle whole or not at all.

Each entry of that ledger keeps its time and origin, and loses its author.
"""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import xxhash

from evalledger.errors import DamageError, InputError, LedgerError, listing, notices
from evalledger.exchange.crate.metadata import metadata_text, readme_text
from evalledger.exchange.crate.numbers import NumberFiles, save_member
from evalledger.exchange.html.page import report_page
from evalledger.exchange.prov import prov_text
from evalledger.exchange.screening import Screen, matching_cells, public, text_columns, texts_among
from evalledger.exchange.selection import disclosable, require_standing, without_reviewers
from evalledger.expressions.parsing import parse
from evalledger.identity import kind_of
from evalledger.pairing.content import name_of
from evalledger.statistics.estimands import concerns
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger.store.files import claimed_hash, stamped, storage_errors
from evalledger.store.journal import EVIDENCE, FORMAT_FILE, JOURNAL, Journal, bundle_at, encode
from evalledger.tables.evidence import reason_column
from evalledger.trust import bundle
from evalledger.trust.audit.audit import MIN_COVERAGE, audit
from evalledger.trust.audit.planning import EarlierPlans, Planning, repeats
from evalledger.trust.audit.provenance import lacking
from evalledger.trust.audit.scope import Scope, release_citations
from evalledger.trust.bundle import BundleStore, add_to_zip, folder_members, pack, seal_bundle
from evalledger.trust.descriptions import Description
from evalledger.trust.seals import private_key
from evalledger_schemas.audits import Audit
from evalledger_schemas.base import Record
from evalledger_schemas.bundles import Bundle, Disclosure
from evalledger_schemas.journal import Described, Event, EvidenceStored, RecordAdded, Retraction, Waiver
from evalledger_schemas.options import AuditOptions, CrateOptions
from evalledger_schemas.records import NumberRecord, Release, Run
from evalledger_schemas.results import Exported

Holders = dict[str, list[Stored[Record]]]
"""The records that hold each table, by its digest."""
# Five words, a second line, a long stretch, or a phrase in a script that has no spaces.
_FREE_TEXT = r"\S+(\s+\S+){4}|\S\s*\n\s*\S|.{129}|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{10}"
_TWO_WORDS = r"\S\s+\S"
_NAMED_AS_TEXT = re.compile(
    r"(^|[\W_])(prompt|instruction|question|input|output|response|completion|generation|prediction|answer|message"
    r"|conversation|transcript|text|comment|note|rationale|explanation)s?$"
)
_EXPRESSIONS = ("value", "label", "where")
_COLUMNS = ("metric", "unit", "per", "weight_by", "folds", "fps", "cluster")
_SCHEMAS = ("audit", "bundle", "format", "journal-entry", "number")


def export(store: Store, subjects: Sequence[str], options: CrateOptions) -> Exported:
    """Write a release as an RO-Crate: a folder or zip with its numbers, lineage, evidence, report and seal."""
    release = _release(store.catalog(), subjects)
    signer = private_key(options.key.expanduser()) if options.key else None
    _require_free(options.output, store.path)
    records = _bundled_records(store, release)
    audit = _public_audit(store, release, {stored.id for stored in records}, options.summaries_only)
    screen = Screen(store.catalog(), "crate", allow_paths=options.allow_paths)
    screen.refuse(_leaks(store, screen, records, options))
    with _building(options.output) as root:
        excerpt = _write_excerpt(store, records, root)
        manifest = _write_numbers(
            excerpt, release, records, NumberFiles(excerpt, options.summaries_only, screen)
        )
        whole = not options.summaries_only
        units = sorted({number.units for number in manifest.numbers if number.units})
        with _zipping(root, units if _is_zip(options.output) else ()):
            page = report_page(
                excerpt, release, screen=screen, with_units=whole, with_rows=whole, audit=audit
            )
        if options.summaries_only:
            for folder in (EVIDENCE, JOURNAL):
                shutil.rmtree(root / folder)
            excerpt = _write_excerpt(store, records, root, with_rows=False)
        catalog = excerpt.catalog()
        texts = {
            bundle.PREVIEW: page,
            bundle.MANIFEST: manifest.model_dump_json(indent=1) + "\n",
            bundle.AUDIT: audit.model_dump_json(indent=1) + "\n",
            bundle.PROVENANCE: prov_text(catalog, records),
            bundle.README: readme_text(Description.of(catalog, release), manifest, audit, root),
        }
        for name, text in (*texts.items(), *_records_and_schemas(catalog)):
            save_member(root, name, text)
        save_member(root, bundle.METADATA, metadata_text(catalog, records, manifest, root))
        seal = seal_bundle(root, signer)
    _remark(Description.of(store.catalog(), release), manifest)
    notices.info("Publish the bundle's SHA-256 with your paper: %s", seal.sha256)
    return Exported(form="crate", files=(str(options.output),))


def _release(catalog: Catalog, subjects: Sequence[str]) -> Stored[Release]:
    if len(subjects) != 1:
        raise InputError("A crate holds one release. Freeze its numbers with `evl release NAME NUMBER...`.")
    release = catalog.resolve(subjects[0], Release)
    for number_id in release.record.numbers.values():
        require_standing(catalog, catalog.get(number_id, Record), release)
    return release


def _require_free(output: Path, ledger: Path) -> None:
    target = output.resolve()
    if target.is_relative_to(ledger) or Path.cwd().is_relative_to(target):
        raise InputError(f"{output} is inside the ledger, or holds the working directory. Give a new folder.")
    with storage_errors("read", output):
        if not target.exists() or (target.is_dir() and not _is_zip(output) and not any(target.iterdir())):
            return
    with suppress(LedgerError):
        same_shape = target.is_file() == _is_zip(output)
        untouched = bundle_at(target) and not any(target.rglob(".git")) and not BundleStore(target).breaches()
        if same_shape and untouched:
            return
    raise InputError(f"{output} exists, and is not an unchanged bundle. Delete it, or choose another.")


def _is_zip(output: Path) -> bool:
    return output.suffix.lower() == ".zip"


@contextmanager
def _building(output: Path) -> Iterator[Path]:
    """An empty folder, which becomes `output` if the block ends well."""
    target = output.resolve()
    with storage_errors("write", output):
        nearest = next(folder for folder in target.parents if folder.exists())
        aside = Path(tempfile.mkdtemp(prefix=".evl-", dir=nearest))
        try:
            (made := aside / "bundle").mkdir()
            yield made
            if _is_zip(output):
                pack(made, folder_members(made), made := made.with_suffix(".zip"))
            elif target.exists():
                target.rename(aside / "earlier")
            target.parent.mkdir(parents=True, exist_ok=True)
            made.replace(target)
        finally:
            shutil.rmtree(aside, ignore_errors=True)


@contextmanager
def _zipping(root: Path, names: Sequence[str]) -> Iterator[None]:
    """Compress finished files on another core while the block runs. A million units take as long as the report."""
    with ThreadPoolExecutor(1) as pool:
        zipped = pool.submit(add_to_zip, root, names, root.with_suffix(".zip")) if names else None
        yield
        if zipped:
            zipped.result()


def _bundled_records(store: Store, release: Stored[Release]) -> list[Stored[Record]]:
    """The release's lineage, and that of each plan that its numbers answer to."""
    catalog = store.catalog()
    scope = Scope(store, catalog, release_citations(catalog, release), release, False, MIN_COVERAGE)
    planning, earlier = Planning(scope), EarlierPlans(scope)
    roots = {release.id: None}
    for number, _ in scope.numbers if earlier.plans else ():
        binding = (plan for plan in earlier.in_force(number) if concerns(catalog, plan.record, number.record))
        roots |= {plan.id: None for plan in (planning.standing(number).plan, *binding) if plan}
    return list({stored.id: stored for root in roots for stored in catalog.lineage(root)}.values())


def _public_audit(
    store: Store, release: Stored[Release], ids: Collection[str], summaries_only: bool
) -> Audit:
    """The release's audit, fit to publish.

    It is made in the whole ledger, which knows things that the bundle cannot, such as how often a final set was
    used.
    """
    result = audit(store, (), AuditOptions(release=release.id))
    if unsound := [finding for finding in result.findings if finding.code in ("damaged", "not-reproduced")]:
        raise DamageError(f"Nothing was exported. {unsound[0].where}: {unsound[0].message} Run `evl verify`.")
    if errors := dict.fromkeys(finding.code for finding in result.findings if finding.severity == "error"):
        notices.warning("The release fails its audit (%s), and the bundle says so.", listing(errors))
    return disclosable(result, ids, with_units=not summaries_only)


def _columns_named(fields: Any) -> Iterator[str]:
    """The columns that the fields of a rule or a filter name, alone or in an expression."""
    if isinstance(fields, list | tuple):
        for member in fields:
            yield from _columns_named(member)
    elif isinstance(fields, dict):
        named = (text for field in ("sums", "slice_columns") for text in fields.get(field, {}).values())
        for expression in filter(None, [*map(fields.get, _EXPRESSIONS), *named]):
            yield from parse(expression, "the rule").columns
        for name in filter(None, map(fields.get, _COLUMNS)):
            yield from (column.strip() for column in [str(name), *str(name).split(",")])
        yield from fields.get("parts", ())
        yield from _columns_named(
            [fields.get("time"), fields.get("steps"), [*fields.get("parts", {}).values()]]
        )


def _columns_read(catalog: Catalog, records: Sequence[Stored[Record]]) -> dict[str, set[str]]:
    """What the numbers read of each table, by its digest."""
    read: dict[str, set[str]] = defaultdict(set)
    for stored in records:
        if isinstance(number := stored.record, NumberRecord):
            definition = [
                catalog.get(cited, Record).record for cited in (number.rule, number.filter) if cited
            ]
            columns = {number.metric or catalog.result(stored.id).metric, *number.slice}
            columns.update(statistic_of(number).columns(number))
            columns.update(_columns_named([record.model_dump() for record in definition]))
            for ancestor in catalog.lineage(stored.id):
                for digest in ancestor.digests:
                    read[digest] |= {*columns, *map(reason_column, columns)}
    return read


def _unread_text(store: Store, records: Sequence[Stored[Record]]) -> Iterator[str]:
    """A problem for each table with free text, such as prompts or conversations, that no number needs."""
    catalog = store.catalog()
    read = _columns_read(catalog, records)
    for digest, (holder, *_) in _table_holders(records).items():
        needed = {*read[digest], *catalog.table(digest).levels}
        columns = [
            repr(column)
            for column, cells in text_columns(store, digest)
            if column not in needed and _is_free_text(column, texts_among(cells))
        ]
        if columns:
            yield (
                f"the {holder.record.kind} {public(holder.label)!r} has free text that no number reads, in "
                f"{listing(columns, 20)}. Give --include-text to publish it, or --summaries-only to withhold "
                "the rows, or record them again without it."
            )


def _is_free_text(column: str, texts: Any) -> bool:
    pattern = f"{_FREE_TEXT}|{_TWO_WORDS}" if _NAMED_AS_TEXT.search(column) else _FREE_TEXT
    return len(matching_cells(texts, pattern)) > 0


def _leaks(
    store: Store, screen: Screen, records: Sequence[Stored[Record]], options: CrateOptions
) -> Iterator[str]:
    yield from screen.in_records(records)
    catalog = store.catalog()
    for result in filter(None, (catalog.stored_result(stored.id) for stored in records)):
        yield from screen.in_result(without_reviewers(result) if options.summaries_only else result)
    for digest, holders in _table_holders(records).items():
        if options.summaries_only:
            yield from screen.in_columns(digest, holders[0])
        else:
            yield from screen.in_table(store, digest, holders[0])
    if not options.summaries_only and not options.include_text:
        yield from _unread_text(store, records)


def _write_numbers(
    excerpt: Store, release: Stored[Release], records: Sequence[Stored[Record]], writer: NumberFiles
) -> Bundle:
    catalog, tables = excerpt.catalog(), _table_holders(records)
    numbers = writer.write(release)
    return Bundle(
        version=1,
        release=release.reference,
        summaries_only=writer.summaries_only,
        numbers=tuple(numbers),
        disclosed=(*_disclosures(catalog, {} if writer.summaries_only else tables), *writer.disclosed),
        withheld=tuple(tables) if writer.summaries_only else (),
    )


def _disclosures(catalog: Catalog, tables: Holders) -> Iterator[Disclosure]:
    for digest, holders in tables.items():
        stored, of = catalog.evidence(digest), tuple(holder.reference for holder in holders)
        yield Disclosure(
            file=f"{EVIDENCE}/{stored.file}", of=of, rows=stored.table.rows, columns=stored.table.columns
        )


def _records_and_schemas(catalog: Catalog) -> Iterator[tuple[str, str]]:
    kinds = dict.fromkeys(stored.record.kind for stored in catalog.every(Record))
    for kind in kinds:
        for _, event in catalog.history.events(f"records:{kind}", RecordAdded):
            yield bundle.record_file(event.id), event.content
    for name in (*_SCHEMAS, *(f"record-{kind}" for kind in kinds)):
        yield (
            f"schemas/{name}.json",
            (files("evalledger_schemas") / "json" / f"{name}.json").read_text("utf-8"),
        )


def _remark(release: Description, manifest: Bundle) -> None:
    tables = [
        table for table in manifest.disclosed if manifest.summaries_only or table.file.startswith(EVIDENCE)
    ]
    columns = dict.fromkeys(column for table in tables for column in table.columns)
    what = "per-unit summaries" if manifest.summaries_only else "every row"
    if columns:
        notices.info("The bundle discloses %s, with the columns: %s.", what, listing(columns, 100))
    if lost := [number.label for number in manifest.numbers if not number.recomputable_from]:
        notices.warning(
            "Without the rows, these cannot be recomputed: %s. %s says why.", listing(lost), bundle.README
        )
    if summed := [number.label for number in manifest.numbers if number.recomputable_from == "units"]:
        notices.info("These can be recomputed from their per-unit summaries: %s.", listing(summed))
    if absent := lacking(release):
        notices.warning("The release lacks: %s. `evl audit --fair` says how to add them.", listing(absent))


def _table_holders(records: Sequence[Stored[Record]]) -> Holders:
    """Which of the records hold each table."""
    holders: Holders = defaultdict(list)
    for stored in records:
        for digest in stored.digests:
            holders[digest].append(stored)
    return dict(holders)


def _write_excerpt(
    store: Store, records: Sequence[Stored[Record]], root: Path, *, with_rows: bool = True
) -> Store:
    """Write a ledger of only these records at `root`, and open it."""
    catalog, tables = store.catalog(), _table_holders(records)
    ids = {stored.id for stored in records}
    entries = _entries(store, ids, tables)
    (root / JOURNAL).mkdir(parents=True)
    if with_rows:
        (root / EVIDENCE).mkdir()
        for digest in tables:
            (root / EVIDENCE / catalog.evidence(digest).file).write_bytes(store.read_evidence(digest))
    else:
        entries = {place: list(map(_without_reviewers, events)) for place, events in entries.items()}
    previous = _write_format(catalog, entries, root)
    for place, (before, events) in enumerate(entries.items(), 1):
        commit = catalog.history.entry(before).commit
        origin = commit.origin.model_copy(
            update={"plans": tuple(plan for plan in commit.origin.plans if plan in ids)}
        )
        changes = {"place": place, "previous": previous, "author": None, "git": None, "origin": origin}
        data = encode(commit.model_copy(update=changes), events)
        Journal(root).path(place).write_bytes(data)
        previous = claimed_hash(data)
    return Store(root, indexed=False)


def _without_reviewers(event: Event) -> Event:
    if event.type != "result":
        return event
    return event.model_copy(update={"result": without_reviewers(event.result)})


def _write_format(catalog: Catalog, entries: dict[int, list[Event]], root: Path) -> str:
    """Write the format file, and return its hash.

    The new ledger's id follows from its events, so that exporting again gives the same bytes.
    """
    source = catalog.history.format
    events = "".join(event.model_dump_json() for kept in entries.values() for event in kept)
    fields = source.model_dump(exclude={"hash"})
    fields["ledger"] = xxhash.xxh3_128_hexdigest((source.ledger + events).encode())
    data = stamped(json.dumps(fields)[1:].encode() + b"\n")
    (root / FORMAT_FILE).write_bytes(data)
    return claimed_hash(data)


def _entries(store: Store, ids: Collection[str], tables: Holders) -> dict[int, list[Event]]:
    """The events to keep, by their place in the source, in order."""
    catalog = store.catalog()
    plans = {record_id for record_id in ids if kind_of(record_id) == "plan"}
    runs = [catalog.get(record_id, Run) for record_id in sorted(ids) if kind_of(record_id) == "run"]
    kept: dict[int, list[Event]] = {}
    for entry in catalog.entries():
        events = catalog.events_of(entry)
        stored = [event.id for event in events if isinstance(event, EvidenceStored)]
        if not plans <= set(entry.commit.origin.plans):
            stored += _seen_elsewhere(store, events, runs)
        published: list[Event] = [
            catalog.evidence(digest) for digest in dict.fromkeys(stored) if digest in tables
        ]
        published += [
            cleaned for event in events if event.id in ids and (cleaned := _published(catalog, event))
        ]
        if published:
            kept[entry.place] = published
    return kept


def _seen_elsewhere(store: Store, events: Sequence[Event], runs: Sequence[Stored[Run]]) -> Iterator[str]:
    """The tables whose rows a run outside the bundle held, exactly or nearly.

    Rows that were seen before a plan are not prespecified by it. That fact stays, though the run goes.
    """
    catalog, ids = store.catalog(), {run.id for run in runs}
    added = (event.id for event in events if isinstance(event, RecordAdded) and kind_of(event.id) == "run")
    for other in (catalog.get(run_id, Run).record for run_id in added if run_id not in ids):
        yield from other.table_digests()
        for run in (stored.record for stored in runs):
            same_model = name_of(catalog, run.checkpoint) == name_of(catalog, other.checkpoint)
            if same_model and repeats(store, run, other, run.metrics):
                yield run.evidence


def _published(catalog: Catalog, event: Event) -> Event | None:
    """The event as it is published, or None.

    A description or waiver that has been replaced may hold just what its author took out.
    """
    if isinstance(event, Described):
        current = event.about == catalog.about(event.id)
        return event.model_copy(update={"about": public(event.about)}) if current else None
    if isinstance(event, Waiver) and (
        not event.reason or event.reason != catalog.waivers(event.id).get(event.code)
    ):
        return None
    if isinstance(event, Waiver | Retraction):
        return event.model_copy(update={"reason": public(event.reason)})
    return event if event.type in ("record", "name", "role", "result") else None
