"""`tidy`: rebuild the derived files from the journal, and remove what killed writers left."""

import time
from contextlib import suppress
from pathlib import Path

from evalledger.errors import notices
from evalledger.store import files
from evalledger.store.derived import index_is_due, remake_snapshot
from evalledger.store.history import INDEX_FILE, RECENT_FILE
from evalledger.store.journal import SNAPSHOT_FILE, add_git_files
from evalledger.store.stamps import HEAD_FILE, STAMP_FILE
from evalledger.store.store import Store
from evalledger.store.unmerged import repository_around
from evalledger_schemas.results import Tidied

# No writer still at work has left its file alone for this long.
OLD_SECONDS = 24 * 60 * 60


def tidy(store: Store) -> Tidied:
    """Rebuild the index and the snapshot from the journal alone, and remove old temporary files."""
    with files.storage_errors("write to", store.path):
        if added := add_git_files(store.path):
            notices.info("Added %s to %s.", " and ".join(added), store.path)
    fresh = Store(store.path, indexed=False)
    fresh.require_complete()
    catalog = fresh.catalog()
    _remark_on_tracked_files(store.path)
    removed = _remove_old_temporaries(store.path)
    files.discard(store.path / RECENT_FILE)
    if index_is_due(catalog.history):
        catalog.history.full_index().save(store.path)
    else:
        files.discard(store.path / INDEX_FILE)
    remake_snapshot(catalog, afresh=True)
    snapshot = str(store.path / SNAPSHOT_FILE)
    return Tidied(snapshot=snapshot, commits=catalog.history.head, removed=removed)


def _remove_old_temporaries(root: Path) -> int:
    removed, folder = 0, root / files.TEMPORARY
    # A link here could lead to files that are not ours.
    for path in () if folder.is_symlink() else folder.glob("[0-9a-f]" * 32 + "*"):
        with suppress(OSError):
            if path.lstat().st_mtime < time.time() - OLD_SECONDS:
                path.unlink()
                removed += 1
    return removed


def _remark_on_tracked_files(root: Path) -> None:
    """A .gitignore does nothing for the files that git has already."""
    repository = repository_around(root)
    if tracked := repository and repository.tracked(
        SNAPSHOT_FILE, STAMP_FILE, HEAD_FILE, INDEX_FILE, RECENT_FILE
    ):
        notices.warning(
            "Git tracks derived files, which conflict in every merge. In %s, run `git rm --cached %s`.",
            root,
            " ".join(sorted(tracked)),
        )
