"""The only files outside a ledger that `evl view` opens: media that evidence names, and logs with their digest."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

from evalledger.errors import InputError, listing, quoted
from evalledger.recording.pinning import path_digest
from evalledger.store import Store
from evalledger.trust.bundle import BundleStore

# SVG is left out, because it can hold a script.
MEDIA_TYPES = {
    **{f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif", "bmp")},
    **{f".{name}": f"video/{name}" for name in ("mp4", "webm")},
    **{f".{name}": f"audio/{name}" for name in ("wav", "flac", "ogg")},
    ".jpg": "image/jpeg",
    ".m4v": "video/mp4",
    ".mov": "video/mp4",
    ".mkv": "video/webm",
    ".ogv": "video/ogg",
    ".mp3": "audio/mpeg",
    ".m4a": "audio/mp4",
    ".opus": "audio/ogg",
}
_SEALED = "A bundle opens no file on this machine."


def media_type(name: object) -> str | None:
    """The media type that a cell or a path names by its ending, if it does."""
    return MEDIA_TYPES.get(PurePath(name).suffix.lower()) if isinstance(name, str | PurePath) else None


class LocalFiles:
    """Finds the file that a cell or a source names, or refuses with the reason."""

    def __init__(self, store: Store, folders: Sequence[Path]) -> None:
        self._sealed = isinstance(store, BundleStore)
        if self._sealed and folders:
            raise InputError(f"--media: {_SEALED} Leave it out.")
        if absent := [str(folder) for folder in folders if not folder.expanduser().is_dir()]:
            raise InputError(
                f"--media: there is no folder {listing(absent)}. Give the folder that holds the files."
            )
        self._allowed = [folder.expanduser().resolve() for folder in folders]
        self._bases = [Path.cwd(), store.path.resolve().parent]
        """Where a relative path may have been meant from."""

    def media(self, cell: str, owners: Collection[str], others: Collection[str]) -> Path:
        """The file that a cell names, with every link followed. It lies under an allowed folder.

        Models often give their outputs the same names, so a folder named after one of the `owners` comes first,
        and a relative path is never looked for in one named after the `others`.
        """
        if self._sealed:
            raise InputError(_SEALED)
        if not self._allowed:
            raise InputError("To see it, allow its folder with `evl view --media FOLDER`.")
        owned = [folder for folder in self._allowed if folder.name in owners]
        owned += [folder / owner for folder in self._allowed for owner in owners]
        says_whose = PurePath(cell).is_absolute() or not set(owners).isdisjoint(PurePath(cell).parts)
        foreign = [folder for folder in self._allowed if folder.name in others and not says_whose]
        shared = [folder for folder in (*self._allowed, *self._bases) if folder not in foreign]
        for folders in (owned, shared):
            found = {path for folder in folders if (path := self._permitted(folder / cell))}
            if len(found) > 1:
                raise InputError(
                    f"Several allowed folders hold {quoted(cell)}. Allow fewer, or record its folder too."
                )
            if found:
                return found.pop()
        raise InputError(
            "It is not under a folder that `evl view --media FOLDER` allowed, or leads out of one."
        )

    def _permitted(self, named: Path) -> Path | None:
        # Looking at a network path would already call its host.
        if named.drive.startswith("\\\\") and not any(map(named.is_relative_to, self._allowed)):
            return None
        with suppress(OSError, ValueError, RuntimeError):  # Too long, a null byte, or a loop of links.
            path = named.resolve()
            if media_type(path) and any(map(path.is_relative_to, self._allowed)) and path.is_file():
                return path
        return None

    def log(self, file: dict[str, Any]) -> Path:
        """A file that was imported, if it is still there with its digest."""
        if self._sealed:
            raise InputError(_SEALED)
        recorded, changed = Path(file["path"]), False
        for path in self._places(recorded):
            if path_digest(path) == file["digest"]:
                return path
            changed = True
        if changed:
            raise InputError(f"{recorded} has changed since it was imported, so it is not read.")
        raise InputError(
            f"{recorded} is no longer there. If it has moved, give its folder to `evl view --media FOLDER`."
        )

    def _places(self, recorded: Path) -> Iterator[Path]:
        places = [
            *(base / recorded for base in self._bases),
            *(folder / recorded.name for folder in self._allowed),
        ]
        return (path for path in dict.fromkeys(places) if path.is_file())
