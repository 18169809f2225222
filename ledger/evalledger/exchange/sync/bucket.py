"""A ledger under an s3:// address. Its journal is mirrored in a folder, so that each entry is fetched once.

Only an error's code is shown, since its text may quote a key.
"""

import io
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from evalledger.errors import DamageError, InputError, StorageError, notices
from evalledger.exchange.sync.transfer import Data, no_ledger
from evalledger.store import Catalog, Store, files
from evalledger.store.files import is_intact
from evalledger.store.journal import (
    EVIDENCE,
    FORMAT_FILE,
    JOURNAL,
    entry_name,
    fits,
    new_format,
    places_among,
)
from evalledger_schemas.journal import EvidenceStored

CONNECTIONS = 8

_ADDRESS = re.compile(r"s3://(?P<bucket>[\w.-]+)(?:/(?P<prefix>[^?#@\x00-\x1f]*))?", re.IGNORECASE)
_ENDPOINT = re.compile(r"https?://[^\s@?#]+")
_ABSENT = ("NoSuchKey", "404")
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")
_CREDENTIALS = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, to credentials with access."
_ADVICE = {
    "NoSuchBucket": "Check the bucket's name, or create it.",
    "NotImplemented": "The server must support conditional writes (If-None-Match).",
    **dict.fromkeys(("AccessDenied", "403", "InvalidAccessKeyId", "SignatureDoesNotMatch"), _CREDENTIALS),
    **dict.fromkeys(("ExpiredToken", "NoCredentialsError", "PartialCredentialsError"), _CREDENTIALS),
    "ProfileNotFound": _CREDENTIALS,
}
_TAGS = "tags"


class _ObjectInfo(NamedTuple):
    """What a listing says of an object."""

    size: int
    tag: str
    """The server's own, which changes with the bytes."""


def _client(endpoint: str | None) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=10, max_pool_connections=2 * CONNECTIONS, retries={"mode": "standard"})
    return boto3.Session().client("s3", endpoint_url=endpoint, config=config)


def _code(error: Exception) -> str:
    return str((getattr(error, "response", None) or {}).get("Error", {}).get("Code") or type(error).__name__)


class S3Objects:
    """The objects under one s3:// prefix, with boto3's errors turned into `StorageError`."""

    def __init__(self, address: str, endpoint: str | None) -> None:
        if not (match := _ADDRESS.fullmatch(address)):
            raise InputError(
                f"Write the address as s3://BUCKET/PREFIX, with no password or query. {_CREDENTIALS}"
            )
        if endpoint and not _ENDPOINT.fullmatch(endpoint):
            raise InputError(
                f"Write the endpoint as https://HOST:PORT, with no password or query. {_CREDENTIALS}"
            )
        self._bucket = match["bucket"]
        self._prefix = "".join(f"{part}/" for part in (match["prefix"] or "").split("/") if part)
        self.address = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        with self._errors("open"):
            self._client = _client(endpoint)

    @contextmanager
    def _errors(self, action: str, expected: tuple[str, ...] = ()) -> Iterator[None]:
        """Turn boto3's errors into ours. An expected error just ends the block."""
        try:
            from boto3.exceptions import Boto3Error
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise InputError("An s3:// address needs boto3. Run `pip install 'evalledger[s3]'`.") from None
        try:
            yield
        except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
            if (code := _code(error)) not in expected:
                advice = _ADVICE.get(code, "Check the endpoint and the network, and repeat the command.")
                raise StorageError(f"Cannot {action} {self.address}: {code}. {advice}") from None

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def listed(self, folder: str, after: str = "") -> dict[str, _ObjectInfo]:
        """The objects in a folder whose names sort after the given one."""
        start = f"{self._prefix}{folder}/"
        bounds = {"Prefix": start, **({"StartAfter": start + after} if after else {})}
        with self._errors("list"):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, **bounds)
            return {
                listed["Key"][len(start) :]: _ObjectInfo(listed["Size"], listed.get("ETag", "").strip('"'))
                for page in pages
                for listed in page.get("Contents", ())
            }

    def tag(self, name: str) -> str:
        """An object's ETag."""
        with self._errors("read"):
            return str(self._client.head_object(**self._at(name)).get("ETag", "")).strip('"')

    def read(self, name: str) -> bytes | None:
        """An object's bytes, or None if it is absent."""
        with self._errors("read", _ABSENT):
            return bytes(self._client.get_object(**self._at(name))["Body"].read())
        return None

    def download(self, name: str, path: Path) -> bool:
        """Save an object to a file. False if it is absent."""
        with self._errors("read", _ABSENT), path.open("wb") as file:
            self._client.download_fileobj(**self._at(name), Fileobj=file)
            return True
        return False

    def upload(self, name: str, data: Data) -> None:
        """Write an object, replacing any of that name."""
        with self._errors("write to"):
            self._client.upload_fileobj(
                io.BytesIO(data) if isinstance(data, bytes) else data, **self._at(name)
            )

    def delete(self, name: str) -> None:
        """Delete an object, if it is there."""
        with self._errors("delete from"):
            self._client.delete_object(**self._at(name))

    def create(self, name: str, data: bytes) -> bool:
        """Write an object, or return False if the name is taken, as a hard link does in a folder."""
        with self._errors("write to", _TAKEN):
            self._client.put_object(**self._at(name), Body=data, IfNoneMatch="*")
            return True
        return False


def _holds_other(path: Path, data: bytes) -> bool:
    return path.exists() and path.read_bytes() != data


class Bucket:
    """A `Replica` in an S3 bucket. With `writing`, it is created if there is none."""

    def __init__(self, objects: S3Objects, mirror: Path, *, writing: bool) -> None:
        self.address, self._objects, self._root = objects.address, objects, mirror
        if objects.read(FORMAT_FILE) is None and not objects.listed(JOURNAL):
            if not writing:
                raise no_ledger(self.address)
            objects.create(FORMAT_FILE, new_format())
            notices.info("Created a ledger at %s.", self.address)
        format_file = self._fetch(FORMAT_FILE)
        if writing and objects.create(FORMAT_FILE, format_file):
            raise StorageError(
                f"The server of {self.address} ignores conditional writes (If-None-Match), so two writers "
                "could overwrite each other's commits. Use a server that honours them."
            )
        self._mirror = self._checked_mirror(format_file)

    def _fetch(self, name: str) -> bytes:
        data = self._objects.read(name)
        if data is None or not is_intact(data):
            cause = "missing" if data is None else "damaged"
            raise DamageError(f"{self.address}/{name} is {cause}. Push a good ledger to a new address.")
        return data

    def _checked_mirror(self, format_file: bytes) -> Store:
        """The local mirror, started again if it is damaged or of a ledger that has since been replaced."""
        with suppress(DamageError, OSError):
            mirror = Store(self._root, indexed=False)
            if (self._root / FORMAT_FILE).read_bytes() == format_file:
                history = mirror.catalog().history
                last = f"{JOURNAL}/{entry_name(history.head)}"
                if not history.head or self._objects.read(last) == history.entry(history.head).data[:]:
                    return mirror
        with files.storage_errors("write to", self._root):
            if (self._root / JOURNAL).exists() or _holds_other(self._root / FORMAT_FILE, format_file):
                shutil.rmtree(self._root)
            files.folder(self._root.parent, self._root.name)
            files.create(self._root, self._root / FORMAT_FILE, format_file)
        return Store(self._root, indexed=False)

    def catalog(self) -> Catalog:
        """Fetch the entries that the mirror lacks, and return its catalog."""
        head = self._mirror.catalog().history.head
        last = max(places_among(self._objects.listed(JOURNAL, after=entry_name(head))), default=head)
        # In batches, so that a stray high number ends at the first gap.
        for first in range(head + 1, last + 1, 16 * CONNECTIONS):
            places = range(first, min(first + 16 * CONNECTIONS, last + 1))
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                entries = pool.map(self._fetch, (f"{JOURNAL}/{entry_name(place)}" for place in places))
                for place, entry in zip(places, entries, strict=True):
                    self._remember(place, entry)
        return self._mirror.catalog()

    def _remember(self, place: int, entry: bytes) -> None:
        with files.storage_errors("write to", self._root):
            self._mirror.journal.append(place, entry)

    @cached_property
    def _listed(self) -> dict[str, _ObjectInfo]:
        return self._objects.listed(EVIDENCE)

    def has(self, table: EvidenceStored) -> bool:
        """Whether the table's file is there and sound.

        A listing cannot show every damage, so an object is downloaded if its tag is not the one noted.
        """
        if not (listed := self._listed.get(table.file)) or listed.size != table.size:
            return False
        note = self._root / _TAGS / table.file
        with suppress(OSError):
            if note.read_text() == listed.tag:
                return True
        with self.reading(table) as data:
            return data is not None and fits(memoryview(data), table)

    def _note(self, table: EvidenceStored, tag: str) -> None:
        with files.storage_errors("write to", self._root):
            files.folder(self._root, _TAGS)
        with files.replacing(self._root, f"{_TAGS}/{table.file}") as path:
            path.write_text(tag)

    @contextmanager
    def reading(self, table: EvidenceStored) -> Iterator[Data | None]:
        """Download a table's file for the length of the block. None if it is missing."""
        with files.temporary(self._root.parent) as path:
            with files.storage_errors("write to", self._root.parent):
                found = self._objects.download(f"{EVIDENCE}/{table.file}", path)
                data = files.read_bytes(path) if found else None
            if data is not None and table.file in self._listed and fits(memoryview(data), table):
                self._note(table, self._listed[table.file].tag)
            yield data

    def put(self, table: EvidenceStored, data: Data) -> None:
        """Upload a table's file."""
        self._objects.upload(f"{EVIDENCE}/{table.file}", data)
        self._note(table, self._objects.tag(f"{EVIDENCE}/{table.file}"))

    def evidence_files(self) -> list[str]:
        """The names of the objects in its evidence folder."""
        return list(self._listed)

    def delete(self, file: str) -> None:
        """Delete an erased table's file."""
        self._objects.delete(f"{EVIDENCE}/{file}")
        self._listed.pop(file, None)
        files.discard(self._root / _TAGS / file)

    def append(self, place: int, entry: bytes) -> bool:
        """Write a journal entry. False if another writer took the place first."""
        if appended := self._objects.create(f"{JOURNAL}/{entry_name(place)}", entry):
            self._remember(place, entry)
        return appended

    def finish(self) -> None:
        """Do nothing, since a bucket has no derived files."""
