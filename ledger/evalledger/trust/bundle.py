"""A bundle's files, as a folder or a zip: naming, sealing and packing them, and opening them as a read-only store.

A bundle may be a stranger's, so its paths and sizes are checked before anything is read, and the store answers only
once the seal holds. A zip's comment holds a hash of all before it, which covers the zip's own headers.
"""

import json
import os
import re
import shutil
import stat
import tempfile
import weakref
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import xxhash

from evalledger.documents import refuse, validated
from evalledger.errors import DamageError, InputError, listing, notices
from evalledger.identity import digits_of, kind_of
from evalledger.importing.files import ALWAYS_EXPANDED, LARGEST_EXPANSION
from evalledger.store import Catalog, Draft, Staged, Store
from evalledger.store.files import is_intact, read_bytes, stamped, storage_errors
from evalledger.store.journal import BUNDLE_MANIFEST, BUNDLE_METADATA, BUNDLE_SEAL, EVIDENCE, Journal
from evalledger.trust.seals import catalog_at, read_small, seal_over, sha256, signed
from evalledger_schemas.audits import Finding, Seal
from evalledger_schemas.bundles import Bundle
from evalledger_schemas.options import VerifyOptions
from evalledger_schemas.records import TableSummary

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
MANIFEST = BUNDLE_MANIFEST
CHECKSUMS = "SHA256SUMS"
SEAL = BUNDLE_SEAL
METADATA = BUNDLE_METADATA
PREVIEW = "ro-crate-preview.html"
README = "README.md"
AUDIT = "audit.json"
PROVENANCE = "provenance.json"
MOST_MEMBERS = 100_000
LARGEST_EVIDENCE = 2**36
LARGEST_OTHER = 2**30
LONGEST_PATH = 255

# What file managers and git leave beside the files. It is neither read nor sealed.
_LITTER = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|__MACOSX|\._.*|\.git")
DISTRUST = "Do not trust this copy: get the bundle again from its source."
T = TypeVar("T")
_MARK = b"evalledger xxh3-128 "
_COMMENT_LENGTH = len(_MARK) + 32
_FASTEST = 1
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, ValueError)


def record_file(record_id: str) -> str:
    """The path of a record in a bundle. Files are named by id, since a name may hold anything."""
    return f"records/{kind_of(record_id)}-{digits_of(record_id)}.json"


def number_file(number_id: str, suffix: str) -> str:
    """The path of one of a number's files in a bundle."""
    return f"numbers/{digits_of(number_id)}.{suffix}"


class BundleStore(Store):
    """A bundle opened as a store. It refuses every write, and every read until its seal has been checked."""

    def __init__(self, location: Path) -> None:
        self.location = location
        """The folder or zip that was named. `path` is where its files are."""
        self._unpacking: list[Finding] = []
        root = self._unpacked() if location.is_file() else location
        folder_members(root)  # Refuse links before anything is read.
        with suppress(InputError):  # A format that looks newer may be a changed byte: the seal speaks first.
            super().__init__(root, indexed=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.location,)

    def _unpacked(self) -> Path:
        with storage_errors("unpack", self.location):
            root = Path(tempfile.mkdtemp(prefix="evl-bundle-"))
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        try:
            _unpack(self.location, root)
        except DamageError as error:
            self._unpacking.append(broken(self.location.name, str(error)))
        return root

    def breaches(self) -> list[Finding]:
        """The ways in which the files depart from their seal."""
        return self._unpacking or list(_breaches(self.path))

    @cached_property
    def manifest(self) -> Bundle:
        """The manifest. Raises `DamageError` if the seal does not hold."""
        if broken_files := [finding.where for finding in self.breaches()]:
            raise DamageError(
                f"The bundle {self.location} does not fit its seal, in {listing(broken_files, 3)}. "
                "`evl verify` says how. Get it again from its source."
            )
        return read_manifest(self.path)

    def catalog(self, *, thorough: bool = False) -> Catalog:
        """The catalog, once the seal holds."""
        _ = self.manifest
        return super().catalog(thorough=thorough)

    def require_evidence(self) -> None:
        """Refuse if the bundle withholds its rows."""
        if self.manifest.summaries_only:
            raise InputError(
                f"The bundle {self.location} withholds its row-level evidence. `evl verify` recomputes what its "
                f"per-unit summaries allow, `evl show NAME` gives a number as recorded, and {README} says more."
            )

    def require_auditable(self, options: VerifyOptions) -> None:
        """Refuse an audit that asks for a seal, or that would need withheld rows."""
        if options.seal or options.public_key:
            raise InputError(
                "Check a bundle's seal and signature with `evl verify BUNDLE`, and audit it without."
            )
        self.require_evidence()

    def evidence_path(self, digest: str) -> Path:
        """The file of a table, which for a zip is a temporary copy."""
        self.require_evidence()
        if self.location.is_file():
            notices.warning("The query reads a temporary copy of the zip. Unzip it for paths that last.")
        return super().evidence_path(digest)

    def read_evidence(self, digest: str) -> memoryview:
        """The bytes of a table, unless the rows are withheld."""
        self.require_evidence()
        return super().read_evidence(digest)

    def stage_evidence(
        self, summary: TableSummary, write: Callable[[Path], None]
    ) -> AbstractContextManager[Staged]:
        """Refuse, since a bundle is read-only."""
        self.refuse_writing()

    def commit(self, command: str, prepare: Callable[[Draft], T]) -> T:
        """Refuse, since a bundle is read-only."""
        self.refuse_writing()

    def refuse_writing(self) -> NoReturn:
        """Raise the error for any attempt to write."""
        raise InputError(f"{self.location} is a sealed bundle, which is read-only. Use a ledger of your own.")


def read_manifest(root: Path) -> Bundle:
    """Read and validate the manifest of the bundle in a folder."""
    try:
        fields = json.loads((root / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        raise DamageError(f"{MANIFEST} is missing or is not JSON. Get the bundle again.") from None
    return validated(Bundle, fields, f"The bundle's {MANIFEST}")


@dataclass(frozen=True)
class _Member:
    """One file of a bundle, as its folder or its zip lists it."""

    name: str
    size: int
    regular: bool


def _is_litter(name: str) -> bool:
    return any(_LITTER.fullmatch(part) for part in name.split("/"))


def folder_members(root: Path) -> list[str]:
    """The sorted names of the files in a bundle's folder. Links and unsafe paths are refused."""
    with storage_errors("read", root):
        found = list(islice(_walk(root), MOST_MEMBERS + 1))
    _require_safe(root, found)
    return sorted(member.name for member in found)


def _walk(root: Path) -> Iterator[_Member]:
    folders = [""]
    for folder in folders:
        with os.scandir(root / folder) as entries:
            for entry in (entry for entry in entries if not _is_litter(entry.name)):
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    yield _Member(folder + entry.name, status.st_size, stat.S_ISREG(status.st_mode))


def _require_safe(bundle: Path, members: Sequence[_Member]) -> None:
    """Refuse a bundle with too many files, or with any that is unsafe to write or to read."""
    if len(members) > MOST_MEMBERS:
        raise InputError(f"{bundle} has over {MOST_MEMBERS:,} files, the limit for a bundle. Check the path.")
    times = Counter(member.name.casefold() for member in members)
    # A folder counts as one more use of its name.
    times.update({name[: slash.start()] for name in times for slash in re.finditer("/", name[:LONGEST_PATH])})
    problems = [
        f"{member.name[:200]!r} {problem}. Ask its source for the bundle as it was exported."
        for member in members
        if (problem := _problem(member, times[member.name.casefold()]))
    ]
    if problems:
        refuse(f"The bundle {bundle}", problems)


def _problem(member: _Member, times: int) -> str | None:
    parts = member.name.split("/")
    if {"", ".", ".."} & set(parts) or re.search(r"\\|^[A-Za-z]:|[\x00-\x1f]", member.name):
        return "is not a plain path inside the bundle"
    if len(os.fsencode(member.name)) > LONGEST_PATH:
        return f"is longer than {LONGEST_PATH} bytes"
    if not member.regular:
        return "is a link or a device, and a bundle holds only plain files"
    if times > 1:
        return "occurs twice"
    limit = LARGEST_EVIDENCE if parts[-2:-1] == [EVIDENCE] else LARGEST_OTHER
    return f"has {member.size:,} bytes, over the limit of {limit >> 30} GiB" if member.size > limit else None


def _file_sha256(path: Path) -> str:
    with storage_errors("read", path):
        return sha256(read_bytes(path))


def seal_bundle(root: Path, key: "Ed25519PrivateKey | None" = None) -> Seal:
    """Write the checksums and the seal of the files in a folder, signed if given a key."""
    names = [name for name in folder_members(root) if name not in (CHECKSUMS, SEAL)]
    (root / CHECKSUMS).write_bytes(
        "".join(f"{_file_sha256(root / name)}  {name}\n" for name in names).encode()
    )
    seal = signed(seal_of(root), key) if key else seal_of(root)
    # The stamp shows a changed byte in the seal itself, its signature included, without the public key.
    (root / SEAL).write_bytes(stamped(seal.model_dump_json(exclude_none=True)[1:].encode() + b"\n"))
    return seal


def seal_of(root: Path) -> Seal:
    """The unsigned seal that a bundle's journal and checksums give."""
    return seal_over(catalog_at(Journal(root)), _file_sha256(root / CHECKSUMS))


def read_bundle_seal(path: Path) -> Seal:
    """Read a bundle's seal. Raises `DamageError` if any byte of it was changed."""
    data = read_small(path, "seal")
    try:
        if is_intact(data):
            return Seal.model_validate(
                {key: value for key, value in json.loads(data).items() if key != "hash"}
            )
    except (ValueError, RecursionError):
        pass
    raise DamageError(f"{path.name} was changed, or is not the seal of a bundle.")


def broken(where: object, problem: str) -> Finding:
    """An error finding with the code `broken-seal`."""
    return Finding(code="broken-seal", severity="error", where=str(where), message=f"{problem} {DISTRUST}")


def _breaches(root: Path) -> Iterator[Finding]:
    """Every file that is changed, lost or added. Only files found in the folder are opened."""
    present = set(folder_members(root))
    if lost := [name for name in (SEAL, CHECKSUMS) if name not in present]:
        yield from (broken(name, "It is missing.") for name in lost)
        return
    try:
        seal = read_bundle_seal(root / SEAL)
    except DamageError as error:
        yield broken(SEAL, str(error))
        return
    if _file_sha256(root / CHECKSUMS) != seal.sha256:
        yield broken(CHECKSUMS, "Its bytes are not those that were sealed.")
        return
    lines = re.findall(
        r"(?m)^([0-9a-f]{64})  (.*)$", (root / CHECKSUMS).read_bytes().decode(errors="replace")
    )
    for digest, name in lines:
        if name not in present:
            yield broken(name, "It was sealed, and is missing.")
        elif _file_sha256(root / name) != digest:
            yield broken(name, "Its bytes are not those that were sealed.")
    for name in sorted(present - {SEAL, CHECKSUMS} - {name for _, name in lines}):
        message = "It was added after the bundle was sealed. If it is your own, move it elsewhere."
        yield Finding(code="broken-seal", severity="error", where=ascii(name)[1:-1], message=message)


def add_to_zip(root: Path, names: Sequence[str], target: Path) -> None:
    """Add the files that the zip lacks, with no time or owner, so that the same files give the same zip."""
    with zipfile.ZipFile(target, "a") as archive:
        archive.comment, present = bytes(_COMMENT_LENGTH), set(archive.namelist())
        for name in (name for name in names if name not in present):
            member = zipfile.ZipInfo(name)
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            member.compress_type = zipfile.ZIP_STORED if name.endswith(".parquet") else zipfile.ZIP_DEFLATED
            archive.writestr(member, memoryview(read_bytes(root / name)), compresslevel=_FASTEST)


def pack(root: Path, names: Sequence[str], target: Path) -> None:
    """Finish a zip of the named files, which `add_to_zip` may have begun."""
    add_to_zip(root, names, target)
    digest = _digest_and_comment(target)[0]
    with target.open("r+b") as file:
        file.seek(-_COMMENT_LENGTH, 2)
        file.write(_MARK + digest)


def _digest_and_comment(path: Path) -> tuple[bytes, bytes]:
    data = memoryview(read_bytes(path))
    return xxhash.xxh3_128_hexdigest(data[:-_COMMENT_LENGTH]).encode(), bytes(data[-_COMMENT_LENGTH:])


def _unpack(path: Path, root: Path) -> None:
    """Unzip a bundle into `root`. Nothing is written until every member has passed."""
    with storage_errors("unpack", path):
        digest, comment = _digest_and_comment(path)
        # A folder that was zipped by another program has neither half of the comment.
        if comment.startswith(_MARK) != comment.endswith(digest):
            raise DamageError(
                f"{path} is damaged: its bytes do not have the hash that was written with them."
            )
        try:
            with zipfile.ZipFile(path) as archive:
                for name, member in _members(path, archive).items():
                    (root / name).parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(member) as source, (root / name).open("xb") as sink:
                        shutil.copyfileobj(source, sink, 2**20)  # It ends at the size that was stated.
        except _DAMAGE as error:
            raise DamageError(f"{path} is not a whole zip archive ({error}).") from None


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """The zip's files by their names inside the bundle, without any one folder that wraps it."""
    files = [
        file
        for file in archive.infolist()
        if not file.filename.endswith("/") and not _is_litter(file.filename)
    ]
    plain = (0, stat.S_IFREG)
    _require_safe(
        path,
        [
            _Member(file.filename, file.file_size, stat.S_IFMT(file.external_attr >> 16) in plain)
            for file in files
        ],
    )
    _require_bounded(path, files)
    folders = {file.filename.partition("/")[0] for file in files}
    wrapper = f"{folders.pop()}/" if len(folders) == 1 else ""
    members = {file.filename.removeprefix(wrapper): file for file in files}
    if not {MANIFEST, METADATA} & members.keys():
        raise InputError(f"{path} is not a bundle: it has no {MANIFEST}. Make one with `evl export crate`.")
    return members


def _require_bounded(path: Path, files: Sequence[zipfile.ZipInfo]) -> None:
    expanded = sum(file.file_size for file in files)
    if expanded > max(ALWAYS_EXPANDED, LARGEST_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} expands to {expanded:,} bytes, over the limit of {LARGEST_EXPANSION} times its size. "
            "If you trust it, unzip it yourself and give the folder."
        )
    # Python expands the other methods with no bound on memory.
    if any(file.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for file in files):
        raise InputError(f"{path} is not compressed with Deflate. Unzip it yourself and give the folder.")
