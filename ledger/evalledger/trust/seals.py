"""Seals: the SHA-256 of a ledger as it is now, optionally signed, and a ledger checked against one.

Commits made since are allowed, and are not vouched for. docs/audit.md gives the layout.
"""

import json
import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import rfc8785
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from evalledger.documents import validated
from evalledger.errors import DamageError, InputError, listing, notices
from evalledger.store import Catalog, Store, files
from evalledger.store.files import save
from evalledger.store.history import EventLog
from evalledger.store.journal import EVIDENCE, FORMAT_FILE, JOURNAL, Journal, read_checked
from evalledger.views.wording import counted
from evalledger_schemas.audits import Finding, Seal, Sealed
from evalledger_schemas.journal import Erasure
from evalledger_schemas.options import SEAL_FILE, VerifyOptions

LARGEST_BYTES = 2**16


def seal(store: Store, output: Path | None, key: Path | None) -> Sealed:
    """Write a seal of the ledger as it is now to `output`, signed if given a private key."""
    path = (output or Path(SEAL_FILE)).expanduser()
    if path.resolve().is_relative_to(store.path):
        raise InputError(f"{path} is inside the ledger, where it would prove nothing. Give another --output.")
    signer = private_key(key.expanduser()) if key else None
    if path.exists():
        _require_continuity(store, path, signing=signer is not None)
    store.require_complete()
    catalog = catalog_at(store.journal)
    made = seal_over(catalog, _sha256_of(catalog))
    made = signed(made, signer) if signer else made
    save(path, made.model_dump_json(indent=2, exclude_none=True).encode() + b"\n")
    return Sealed(**dict(made), path=str(path))


def _require_continuity(store: Store, path: Path, *, signing: bool) -> None:
    """Refuse to replace a seal that does not fit: it may be the only proof that the history changed."""
    try:
        earlier = _read_seal(path)
    except InputError:
        raise InputError(f"{path} exists and is not a seal, so it was kept. Give another --output.") from None
    if problem := _breach(store.journal, earlier):
        raise DamageError(
            f"{path} does not fit this ledger, so it was kept. {problem} Give another --output."
        )
    if earlier.signature and not signing:
        notices.warning(
            "The earlier seal in %s was signed, and this one is not. Give --key to sign it.", path
        )


@dataclass(frozen=True)
class SealCheck:
    """The outcome of checking a ledger against a seal."""

    findings: tuple[Finding, ...] = ()
    commits: int | None = None
    """How many it covers, if it holds."""
    checked: dict[str, int] = field(default_factory=dict)


def check_seal(journal: Journal, options: VerifyOptions) -> SealCheck:
    """Check the ledger against the seal and the signature that the options ask for, if any."""
    key = options.public_key
    if not (options.seal or key):
        return SealCheck()
    path = (options.seal or Path(SEAL_FILE)).expanduser()
    seal = _read_seal(path)
    forged = _signature_problem(seal, key.expanduser()) if key else None
    if problem := forged or _breach(journal, seal):
        message = f"{problem} Do not trust this copy: get the sealed ledger, and its seal, from their source."
        return SealCheck((Finding(code="broken-seal", severity="error", where=str(path), message=message),))
    if seal.signature and key is None:
        notices.warning("The signature in %s was not checked. Give the signer's key as --public-key.", path)
    if later := journal.last_place(seal.commits) - seal.commits:
        notices.info("The seal does not cover the %s made since.", counted(later, "commit"))
        erasures = catalog_at(journal).history.events("erasures", Erasure)
        if reasons := dict.fromkeys(event.reason for entry, event in erasures if entry.place > seal.commits):
            notices.warning(
                "Evidence was erased since the seal (%s). The seal holds for the rest.", listing(reasons)
            )
    return SealCheck((), seal.commits, {"sealed commits": seal.commits} | ({"signatures": 1} if key else {}))


def _breach(journal: Journal, seal: Seal) -> str | None:
    """How the ledger departs from what was sealed, or None if it does not."""
    try:
        if catalog_at(journal, 0).history.format.ledger != seal.ledger:
            return "The seal is of another ledger."
        if (last := max(journal.places(), default=0)) < seal.commits:
            return f"The seal covers {counted(seal.commits, 'commit')}, and the journal is cut off after {last:,}."
        catalog, now = catalog_at(journal, seal.commits), catalog_at(journal)
        if (catalog.history.head_hash, _sha256_of(catalog, now.erasures())) != (seal.head, seal.sha256):
            return "The sealed commits or their evidence were rewritten: their bytes do not fit the seal."
        tables = catalog.all_evidence()
    except DamageError as error:
        return f"The ledger cannot be checked against the seal. {error}"
    # The last file given for a table is the one that is read, so an append could swap sealed evidence.
    swapped = next((table for table in tables if now.stored_evidence(table.id) != table), None)
    return f"A later commit replaces the sealed evidence {swapped.file}." if swapped else None


def _signature_problem(seal: Seal, path: Path) -> str | None:
    if is_signed_by(seal, public_key(path)):
        return None
    return (
        f"The seal was changed, or not signed with the key of {path}."
        if seal.signature
        else "The seal is not signed."
    )


def read_small(path: Path, what: str) -> bytes:
    """Read a seal or a key, refusing a file too large to be one. `what` names it in errors."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}. Check the path.") from None
    if len(data) > LARGEST_BYTES:
        raise InputError(
            f"{path} is over {LARGEST_BYTES // 1024} KiB, so it is not a {what}. Check the path."
        )
    return data


def _read_seal(path: Path) -> Seal:
    """Read the file that `evl seal` wrote."""
    try:
        fields = json.loads(read_small(path, "seal"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a seal: {error}. Give the file that `evl seal` wrote.") from None
    return validated(Seal, fields, f"The seal {path}")


def sha256(data: bytes | memoryview | mmap.mmap) -> str:
    """The SHA-256 of some bytes, in hexadecimal."""
    state = hashes.Hash(hashes.SHA256())
    state.update(memoryview(data))
    return state.finalize().hex()


def catalog_at(journal: Journal, commits: int | None = None) -> Catalog:
    """The ledger after this many commits, read with no trust in the index."""
    history = EventLog(journal, indexed=False)
    history.read_on(commits)
    return Catalog(history)


def seal_over(catalog: Catalog, digest: str) -> Seal:
    """An unsigned seal that ties a SHA-256 to the catalog's last commit."""
    history = catalog.history
    return Seal(
        version=1, ledger=history.format.ledger, commits=history.head, head=history.head_hash, sha256=digest
    )


def _sha256_of(catalog: Catalog, erasures: Sequence[Erasure] = ()) -> str:
    """The hash of what `sha256sum` prints for the sealed files, so that it can be checked without us.

    For a file that a later erasure deleted, the erasure says what that was.
    """
    erased = {table: erasure.sha256 for erasure in erasures for table in erasure.tables if erasure.sha256}
    lines = [f"{sha256(data)}  {path}\n" for path, data in _journal_files(catalog)]
    for table in sorted(catalog.all_evidence(), key=lambda table: table.file):
        digest = erased.get(table.id, {}).get(table.byte_hash) or sha256(
            read_checked(catalog.history.journal.root, table)
        )
        lines.append(f"{digest}  {EVIDENCE}/{table.file}\n")
    return sha256("".join(lines).encode())


def _journal_files(catalog: Catalog) -> Iterator[tuple[str, bytes | memoryview | mmap.mmap]]:
    root = catalog.history.journal.root
    with files.storage_errors("read", root / FORMAT_FILE):
        yield FORMAT_FILE, (root / FORMAT_FILE).read_bytes()
    for entry in catalog.entries():
        yield f"{JOURNAL}/{entry.path.name}", entry.data


def private_key(path: Path) -> Ed25519PrivateKey:
    """Read an Ed25519 private key, in PEM or OpenSSH form."""
    data, key = read_small(path, "key"), None
    load = serialization.load_ssh_private_key if b"OPENSSH" in data else serialization.load_pem_private_key
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load(data, password=None)
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"{path} is not an Ed25519 private key without a passphrase. Make one with "
            "`openssl genpkey -algorithm ed25519 -out seal.key`."
        )
    return key


def public_key(path: Path) -> Ed25519PublicKey:
    """Read an Ed25519 public key, in PEM or OpenSSH form."""
    data, key = read_small(path, "key"), None
    load = serialization.load_pem_public_key if b"-----BEGIN" in data else serialization.load_ssh_public_key
    with suppress(ValueError, UnsupportedAlgorithm):
        key = load(data)
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(
            f"{path} is not an Ed25519 public key. The signer makes it with "
            "`openssl pkey -in seal.key -pubout -out seal.pub`."
        )
    return key


def signed(seal: Seal, key: Ed25519PrivateKey) -> Seal:
    """The seal with a signature by this key."""
    return seal.model_copy(update={"signature": key.sign(_message(seal)).hex()})


def is_signed_by(seal: Seal, key: Ed25519PublicKey) -> bool:
    """Whether the seal carries a valid signature by this key's owner."""
    try:
        key.verify(bytes.fromhex(seal.signature or ""), _message(seal))
    except InvalidSignature:
        return False
    return True


def _message(seal: Seal) -> bytes:
    return rfc8785.dumps(seal.model_dump(exclude={"signature"}))
