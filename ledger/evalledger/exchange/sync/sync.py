"""`sync`: push to, or pull from, another ledger, or merge the sides of a conflict."""

import os
import re
import tempfile
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import get_args

import xxhash

from evalledger.errors import DamageError, InputError, listing, notices
from evalledger.exchange.sync.conflicts import Resolver
from evalledger.exchange.sync.merge import merge_folder
from evalledger.exchange.sync.transfer import Folder, Replica, Transfer, carrying_erasures, remote_folder
from evalledger.store import Store, files
from evalledger_schemas.options import SyncOptions
from evalledger_schemas.results import Direction, Synced

MIRRORS = "remotes"

_DIRECTIONS: dict[str, Direction] = {direction: direction for direction in get_args(Direction)}
# A URL, or scp's HOST:PATH. One letter is a drive.
_ELSEWHERE = re.compile(r"[^/:]{2,}:|[^/]:[^/\\]*@")


def sync(store: Store, direction: str, remote: str | PathLike[str] | None, options: SyncOptions) -> Synced:
    """Push to or pull from a folder or a bucket, or merge this ledger's own folder."""
    if direction not in _DIRECTIONS:
        raise InputError("The direction comes first, and is 'push', 'pull' or 'merge'.")
    resolver = Resolver(pulling=direction != "push", prefer=options.prefer)
    rewritten: list[str] = []
    erased: list[str] = []
    remote_store = None
    if direction == "merge":
        if remote is not None or options.endpoint:
            raise InputError("`sync merge` works on this ledger's own folder. For another, use `sync pull`.")
        address, transfers = (
            str(store.path),
            merge_folder(store, resolver, rewritten, erased, consent=options.yes),
        )
    elif remote is None:
        raise InputError(f"`sync {direction}` needs a remote: a folder or s3://BUCKET/PREFIX.")
    else:
        if direction == "push":
            store.require_complete()
        with ExitStack() as scratch:
            local = Folder(store.path)
            other = _remote(store, _address(remote), options.endpoint, not resolver.pulling, scratch)
            source, target = (other, local) if resolver.pulling else (local, other)
            with carrying_erasures(target, [source], erased, consent=options.yes) as withheld:
                transfer = Transfer(source, target, resolver, withheld)
                transfer.run()
        address, transfers = other.address, [transfer]
        remote_store = Store(Path(address)) if isinstance(other, Folder) else None
    if damaged := transfers[-1].tables.damaged:
        notices.warning("Neither side has a good copy of %s. Pull from one that does.", listing(damaged, 3))
    # No refusal, because two ledgers that have each lost commits may repair each other.
    for ledger in filter(None, [store if resolver.pulling else None, remote_store]):
        try:
            ledger.require_complete()
        except DamageError as error:
            notices.warning("The ledger at %s lacks commits. %s", ledger.path, error)
    return Synced(
        direction=_DIRECTIONS[direction],
        remote=address,
        commits=sum(transfer.commits for transfer in transfers),
        records=sum(len(transfer.records) for transfer in transfers),
        tables=sum(len(transfer.tables.copied) for transfer in transfers),
        repaired=tuple(file for transfer in transfers for file in transfer.tables.repaired),
        damaged=tuple(damaged),
        conflicts=tuple(resolver.settled.values()),
        rewritten=tuple(rewritten),
        erased=tuple(erased),
    )


def _address(remote: str | PathLike[str]) -> str:
    """The remote as text. A path object drops the `./` that marks a folder with a colon in its name."""
    text = os.fspath(remote)
    has_colon = not isinstance(remote, str) and _ELSEWHERE.match(text) and ":/" not in text
    return f"./{text}" if has_colon else text


def _remote(store: Store, remote: str, endpoint: str | None, writing: bool, scratch: ExitStack) -> Replica:
    if remote.lower().startswith("s3://"):
        from evalledger.exchange.sync.bucket import Bucket, S3Objects

        objects = S3Objects(remote, endpoint)
        name = xxhash.xxh3_64_hexdigest(f"{endpoint} {objects.address}".encode(errors="replace"))
        return Bucket(objects, _mirrors(store, scratch) / name, writing=writing)
    # The address is not repeated, because it may hold a password.
    if not remote.strip() or _ELSEWHERE.match(remote):
        raise InputError(
            "A remote is a folder or s3://BUCKET/PREFIX. For an S3 server's URL, use --endpoint. "
            "For a folder with a colon in its name, start with ./"
        )
    if endpoint:
        raise InputError("--endpoint goes with an s3:// address. Leave it out for a folder.")
    return remote_folder(remote, store.path, create=writing)


def _mirrors(store: Store, scratch: ExitStack) -> Path:
    """The folder for buckets' mirrors. It is temporary for a read-only ledger, which can still be pushed."""
    with files.storage_errors("write to", store.path):
        if os.access(store.path, os.W_OK):
            return files.folder(store.path, MIRRORS)
        return Path(scratch.enter_context(tempfile.TemporaryDirectory()))
