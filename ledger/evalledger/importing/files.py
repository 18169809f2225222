"""Reading the files and zip archives of other tools, within stated limits.

Python reads Zstandard members only from 3.14, and then only one frame.
"""

import copy
import json
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from evalledger.errors import InputError

T = TypeVar("T")

LARGEST_DOCUMENT = 2**31
MOST_ABSENT_ROWS = 5_000_000
"""A source says how many rows it should have, and a damaged one could say anything."""
WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError)
"""What walking through a JSON document of another shape raises."""
_HEAD_BYTES = 2**16
_DECODER = json.JSONDecoder()
LARGEST_ARCHIVE = 2**36
LARGEST_EXPANSION = 200
ALWAYS_EXPANDED = 2**26
"""Up to this many bytes, any ratio is taken."""
_ZSTANDARD = 93
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, pa.ArrowException)


def believable(rows: int) -> int:
    """Return a source's count of absent rows, or refuse one so large that the file must be damaged."""
    if rows > MOST_ABSENT_ROWS:
        raise InputError(
            f"it counts {rows:,} samples that it may not hold, past the limit of {MOST_ABSENT_ROWS:,}. "
            "Check that the file is not damaged."
        )
    return rows


@dataclass(frozen=True)
class File:
    """A file whose format is to be recognised."""

    path: Path
    given: Path | None = None
    """The file or folder that was asked for, which holds it."""
    answers: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)
    """What `once` has found. The files of one search share it."""

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Call a function once in a search, so that a folder is not listed again for each of its files."""
        if (call := (function, arguments)) not in self.answers:
            self.answers[call] = function(*arguments)
        answer: T = self.answers[call]
        return answer

    @cached_property
    def head(self) -> str:
        """The first 64 KiB, as text."""
        with self.path.open("rb") as file:
            return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")

    def has_keys(self, *keys: str) -> bool:
        """Whether it is JSON or JSON Lines with all these keys near its start."""
        return self.path.suffix.lower() in (".json", ".jsonl") and all(
            f'"{key}"' in self.head for key in keys
        )


def _unparsed(where: object, error: Exception) -> InputError:
    if isinstance(error, UnicodeError):
        return InputError(f"{where} is not UTF-8 text. Use the file as its tool wrote it.")
    return InputError(f"{where} is not valid JSON: {error}. Check that it was copied whole.")


def parse_json(data: bytes, where: object) -> Any:
    """Parse a JSON document, naming `where` in any error. Bare NaN is taken, since Python's tools write it."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _unparsed(where, error) from None


def read_json(path: Path) -> Any:
    """Read a file that holds one JSON document, of up to 2 GiB."""
    if path.stat().st_size > LARGEST_DOCUMENT:
        raise InputError(f"{path} is over the limit of {LARGEST_DOCUMENT >> 30} GiB for one JSON document.")
    return parse_json(path.read_bytes(), path)


def read_json_lines(path: Path) -> Iterator[Any]:
    """Yield the documents of a JSON Lines file or a JSON array.

    Lines are read one at a time, so that prompts and responses never fill the memory.
    """
    if File(path).head.lstrip().startswith("["):
        yield from read_json(path)
        return
    with path.open("rb", buffering=_HEAD_BYTES) as file:
        for number, line in enumerate(file, 1):
            try:
                if not line.isspace():
                    yield _DECODER.decode(line.decode().removeprefix("\ufeff"))
            except (ValueError, RecursionError) as error:
                raise _unparsed(f"{path}, line {number},", error) from None


def finite(value: object) -> float | None:
    """A JSON number or boolean as a float. Anything else, and NaN or an infinity, is None."""
    return float(value) if isinstance(value, (int, float)) and math.isfinite(value) else None


def number_in(value: object) -> float | None:
    """As `finite`, but text may spell the number."""
    try:
        return finite(float(value) if isinstance(value, str) else value)
    except ValueError:
        return None


def seconds_in(text: str) -> float:
    """The time that a tool wrote into a name, as in 2026-01-02T03-04-05.6, taken as UTC. Without one, 0."""
    found = re.search(r"(\d{4}-\d\d-\d\d)(?:[-T_ ](\d\d)[-:_](\d\d)[-:_](\d\d(?:\.\d+)?))?", text)
    try:
        return (
            datetime.fromisoformat("{}T{}:{}:{}+00:00".format(*found.groups("00"))).timestamp()
            if found
            else 0.0
        )
    except ValueError:
        return 0.0


def rounded_digits(value: float, decimals: int = 4) -> str | None:
    """The digits of a value that its tool may have rounded to so many decimals."""
    return f"{value:.{decimals}f}" if round(value, decimals) == value else None


class Archive:
    """A zip archive of JSON documents, with a limit on how far its members may expand."""

    def __init__(self, path: Path) -> None:
        self._path = path
        size = path.stat().st_size
        if size > LARGEST_ARCHIVE:
            raise InputError(f"{path} is over the limit of {LARGEST_ARCHIVE >> 30} GiB for an archive.")
        self._allowance = max(ALWAYS_EXPANDED, LARGEST_EXPANSION * size)
        try:
            self._zip = zipfile.ZipFile(path)
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a whole zip archive ({error}). Check that it was copied whole."
            ) from None
        self.members = {member.filename: member for member in self._zip.infolist()}
        """Of a repeated name, the last."""

    def close(self) -> None:
        """Close the file."""
        self._zip.close()

    def json(self, name: str) -> Any:
        """Read one member as JSON."""
        member, where = self.members[name], f"{self._path}: {name}"
        self._allowance -= member.file_size
        if self._allowance < 0 or member.file_size > LARGEST_DOCUMENT:
            raise InputError(
                f"{where} expands to {member.file_size:,} bytes, past the limit: {LARGEST_DOCUMENT >> 30} GiB for "
                f"a member, and {LARGEST_EXPANSION} times the archive's size for all that are read. "
                "If the log is real, convert it to JSON with its own tool."
            )
        try:
            data = self._expanded(member)
        except (*_DAMAGE, OSError) as error:
            raise InputError(f"{where} is damaged ({error}). Check that it was copied whole.") from None
        return parse_json(data, where)

    def _expanded(self, member: zipfile.ZipInfo) -> bytes:
        """A member's bytes: never more than the size that it states, whatever it holds."""
        if member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with self._zip.open(member) as stream:
                return stream.read(member.file_size)
        if member.compress_type != _ZSTANDARD:
            raise NotImplementedError(f"compression method {member.compress_type} is not read")
        as_stored = copy.copy(member)
        as_stored.compress_type, as_stored.file_size = zipfile.ZIP_STORED, member.compress_size
        del as_stored.CRC  # It is that of the expanded bytes.
        with self._zip.open(as_stored) as stream:
            frames = pa.CompressedInputStream(pa.BufferReader(stream.read()), "zstd")
        data: bytes = frames.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return data
