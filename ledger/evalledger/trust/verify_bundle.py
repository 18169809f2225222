"""`verify` of a bundle: its seal, then its manifest, then its ledger and every number."""

import json
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from evalledger.arrays import Floats, single, to_numpy, valid
from evalledger.errors import InputError, notices
from evalledger.identity import id_of_bytes
from evalledger.store import Catalog, Store
from evalledger.store.journal import EVIDENCE
from evalledger.trust.bundle import (
    MANIFEST,
    SEAL,
    BundleStore,
    broken,
    folder_members,
    read_bundle_seal,
    read_manifest,
    record_file,
    seal_of,
)
from evalledger.trust.seals import is_signed_by, public_key, read_small
from evalledger.trust.verify import check_chain, check_events, damaged, noting_damage, verdict_of, verify
from evalledger_schemas.audits import Finding, Verdict
from evalledger_schemas.base import Record
from evalledger_schemas.bundles import Bundle, BundledNumber, UnitSum
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import SEAL_FILE, VerifyOptions
from evalledger_schemas.records import Release

# Each weight and product is rounded, so the sum is close to the number and not the same bits.
_TOLERANCE = 1e-12
_TYPES = {"part": pa.string(), "value": pa.float64(), "weight": pa.float64()}
_LONGEST_LINE = 2**24


def verify_bundle(bundle: BundleStore, options: VerifyOptions) -> Verdict:
    """Check a bundle against its seal and any published seal or key, and then check what it holds."""
    checked = {"files": len(folder_members(bundle.path))}
    findings = bundle.breaches() or list(_against_outside(bundle.path, options))
    if not findings:
        checked |= {"signatures": 1} if options.public_key else {}
        with noting_damage(findings, MANIFEST):
            _check_contents(Store(bundle.path, indexed=False), findings, checked)
    return verdict_of(findings, checked)


def _against_outside(root: Path, options: VerifyOptions) -> Iterator[Finding]:
    """Check the seal against a copy or a key that came by another route, since a forger can seal too."""
    seal, key = read_bundle_seal(root / SEAL), options.public_key
    # A bare --seal asks for the bundle's own, which has been checked.
    path = options.seal.expanduser() if options.seal and options.seal != Path(SEAL_FILE) else None
    if path and _published_sha256(path) != seal.sha256:
        yield broken(path, "The bundle is not the one that this seal is of.")
    if key is not None and not is_signed_by(seal, public_key(key.expanduser())):
        yield broken(SEAL, f"It is not signed with the key of {key}.")
    if key is None and seal.signature:
        notices.warning("The bundle's signature was not checked. Give the signer's key as --public-key.")
    if key is None and not path:
        notices.info("The bundle's SHA-256 is %s. Compare it with the one that was published.", seal.sha256)


def _published_sha256(path: Path) -> object:
    """The hash in a published seal. A copy may have been pasted or reformatted, so only this field counts."""
    try:
        return json.loads(read_small(path, "seal"))["sha256"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not JSON with a `sha256`. Give a copy of the bundle's {SEAL}.") from None


def _check_contents(store: Store, findings: list[Finding], checked: dict[str, int]) -> None:
    manifest = read_manifest(store.path)
    if manifest.summaries_only:
        findings += check_chain(store.journal, store.journal.settled_places()) or check_events(
            store.catalog()
        )
    else:
        verdict = verify(store, VerifyOptions())
        findings += verdict.findings
        checked |= verdict.checked
    if any(finding.code == "damaged" for finding in findings):
        return
    if read_bundle_seal(store.path / SEAL).model_copy(update={"signature": None}) != seal_of(store.path):
        findings.append(broken(SEAL, "It describes another journal."))
    findings += _against_journal(store.path, store.catalog(), manifest)
    findings += _from_units(store.path, manifest)
    if manifest.summaries_only:
        notices.warning(
            "The bundle withholds its rows, so no interval, count or unit's own value was recomputed."
        )
        summed = {number.id for number in manifest.numbers if number.recomputable_from == "units"}
        checked |= {"records": len(store.catalog().every(Record)), "per-unit sums": len(summed)}


def _against_journal(root: Path, catalog: Catalog, manifest: Bundle) -> Iterator[Finding]:
    """Check that the copies which people read say what the journal says."""
    release = catalog.get(manifest.release.id, Release)
    listed = sorted((number.label, number.id) for number in manifest.numbers)
    if release.reference != manifest.release or listed != sorted(release.record.numbers.items()):
        yield damaged(MANIFEST, "It does not list the numbers of its release. Do not trust this bundle.")
        return
    for number in manifest.numbers:
        if number.value != catalog.result(number.id).value:
            yield damaged(MANIFEST, f"It gives {number.label!r} another value than the journal does.")
        yield from _in_files(root, number, catalog.result(number.id))
    if manifest.summaries_only and (root / EVIDENCE).exists():
        yield damaged(
            MANIFEST, "It says that the rows are withheld, and they are here. Do not trust this bundle."
        )
    for stored in catalog.every(Record):
        path = root / record_file(stored.id)
        if not path.is_file() or id_of_bytes(stored.record.kind, path.read_bytes()) != stored.id:
            yield damaged(
                record_file(stored.id), f"It is not the record {stored.id}. Do not trust this bundle."
            )


def _in_files(root: Path, number: BundledNumber, result: Number) -> Iterator[Finding]:
    for name in filter(None, (number.result, number.sql, number.units)):
        if not (root / name).is_file():
            yield damaged(name, f"{MANIFEST} lists it, and it is missing. Do not trust this bundle.")
        elif name == number.result and _result_in(root / name) != result:
            yield damaged(
                name, f"It is not the journal's result for {number.label!r}. Do not trust this bundle."
            )


def _result_in(path: Path) -> Number | None:
    try:
        return Number.model_validate_json(path.read_bytes())
    except ValueError:
        return None


def _from_units(root: Path, manifest: Bundle) -> Iterator[Finding]:
    for number in manifest.numbers:
        where = f"number:{number.name or number.id}"
        if manifest.summaries_only and number.recomputable_from != "units":
            message = "Its rows are withheld and no summary gives it, so it was not recomputed."
            yield Finding(code="withheld", severity="warning", where=where, message=message)
        if not number.unit_sum and number.recomputable_from != "units":
            continue
        path = root / (number.units or "")
        if not number.unit_sum or not adds_up(path, number.unit_sum, number.value):
            message = f"Its units in {number.units} do not add up to {number.value}. Do not cite it."
            yield Finding(code="not-reproduced", severity="error", where=where, message=message)


def adds_up(units_csv: Path, recipe: UnitSum, value: float | None) -> bool:
    """Whether the weighted units in a CSV file add up to a number's value."""
    try:
        with np.errstate(all="ignore"):
            terms = np.append(_terms(units_csv, recipe), recipe.offset)
            slack = _TOLERANCE * float(np.abs(terms).sum())
        return value is not None and math.isfinite(slack) and abs(math.fsum(terms.data) - value) <= slack
    except (KeyError, OSError, OverflowError, ValueError):
        return False


def _terms(units_csv: Path, recipe: UnitSum) -> Floats:
    with pa.OSFile(
        os.fsencode(units_csv)
    ) as file:  # Given a path, Arrow would expand a name that ends in .gz.
        table = csv.read_csv(
            file,
            csv.ReadOptions(block_size=_LONGEST_LINE),
            csv.ParseOptions(newlines_in_values=True),
            csv.ConvertOptions(
                column_types=_TYPES,
                include_columns=list(_TYPES),
                include_missing_columns=True,
                null_values=[""],
            ),
        )
    parts = single(table["part"]).dictionary_encode(null_encoding="encode")
    scales = np.array([recipe.scales[part or ""] for part in parts.dictionary.to_pylist()])
    terms: Floats = (
        to_numpy(table["value"]) * to_numpy(table["weight"], np.nan) * scales[to_numpy(parts.indices)]
    )
    return terms[valid(table["value"])]
