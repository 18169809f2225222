"""The errors that users see, and the logger for notes and warnings.

Each message gives the place, the cause and the next step.

Python prints warnings to stderr by default, and the CLI prints info too.
"""

import difflib
import errno
import logging
import os
from collections.abc import Iterable

notices = logging.getLogger("evalledger")

_CONTROL_CHARACTERS = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\n\t"
}


class LedgerError(Exception):
    """The base of every error that evalledger raises on purpose. Each argument is a line of its message."""

    exit_status = 2

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))

    @property
    def cause(self) -> str:
        """The first line, as a clause for another sentence to quote."""
        return str(self.args[0]).rstrip(".:")


class InputError(LedgerError):
    """Bad input or usage. Nothing was written."""


class NotFoundError(InputError):
    """No ledger or record answers to what was given."""


class NameConflictError(InputError):
    """The name is bound to other content."""


class MissingPolicyError(InputError):
    """Eligible rows are missing, and no policy says what to do with them."""


class ErasedError(InputError):
    """The rows were removed for good by `erase`."""


class StorageError(LedgerError):
    """The file system refused a read or a write. Nothing was committed."""


class DamageError(LedgerError):
    """A file of the ledger is not what was committed."""

    exit_status = 1


def ran_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is for want of memory. Each library says so in its own way."""
    while error:
        refused = isinstance(error, OSError) and os.strerror(errno.ENOMEM) in str(error)
        if refused or isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryException":
            return True
        error = error.__context__
    return False


def raise_if_out_of_memory(error: BaseException) -> None:
    """Raise MemoryError if that is the cause, so that a handler does not blame the input or report damage."""
    if ran_out_of_memory(error):
        raise MemoryError(str(error)) from error


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot drive a terminal."""
    return text.translate(_CONTROL_CHARACTERS)


def quoted(text: object) -> str:
    """A name or a cell for a message, cut short if it is long."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:76]}...{shown[-1]}"


def near_match(given: str, known: Iterable[str]) -> str | None:
    """The known word that is closest to a mistyped one, if any is close."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    matches = difflib.get_close_matches(given.casefold(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def listing(texts: Iterable[str], most: int = 12, separator: str = ", ") -> str:
    """The first few texts, with a count of the rest."""
    texts = list(texts)
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return separator.join(texts[:most]) + rest


def suggestion(given: str, known: Iterable[str]) -> str:
    """The sentence that follows an unknown word: its near match, or else the choices."""
    known = list(known)
    if match := near_match(given, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {listing(known)}." if known else "There are none."
