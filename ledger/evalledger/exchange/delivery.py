"""Where an exported text goes, and in which format."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evalledger.errors import InputError, suggestion
from evalledger.store.files import read_bytes, save, storage_errors
from evalledger_schemas.results import Exported

_FORMATS = {
    ".tex": "latex",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
    ".txt": "text",
    ".html": "html",
    ".htm": "html",
}
_SHORT = {"tex": "latex", "md": "markdown", "txt": "text"}
_START = r"\A(?:\xef\xbb\xbf)?"
_NEAR_THE_TOP = r"\A.{0,8192}"
# How an export is known in the formats that have no comments.
_OTHER_MARKS = {
    "table": _START + r"(?:(?:rank,)?label,value,low,high,|[^\r\n]* \(number\)\"?\r?\n)",
    "methods": _START + "This describes ",
    "prov": _NEAR_THE_TOP + "evl:agent:evalledger",
    "croissant": _NEAR_THE_TOP + '"identifier": "evl:',
    "eee": _NEAR_THE_TOP + '"source_name": "evalledger"',
    "plot": "evl export plot",
}


def chosen_format(asked: str | None, output: Path | None, formats: Sequence[str]) -> str:
    """The format that was asked for, else the one that the file's ending implies, else the first."""
    implied = _FORMATS.get(output.suffix.lower()) if output else None
    chosen = _SHORT.get(asked or "", asked) or implied or formats[0]
    if chosen not in formats:
        raise InputError(f"This cannot be exported as {chosen!r}. {suggestion(chosen, formats)}")
    return chosen


def heading(form: str, language: str) -> str:
    """The comment that marks a file as an export."""
    text = f"evalledger {form}, written by `evl export {form}`."
    return f"% {text}" if language == "latex" else f"<!-- {text} -->"


def stated(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The properties of a JSON-LD object, without those that have no value."""
    return {name: value for name, value in fields.items() if value not in (None, [])}


def json_text(document: Mapping[str, Any]) -> str:
    """The text of an exported JSON file."""
    return json.dumps(document, ensure_ascii=False, indent=1) + "\n"


def require_replaceable(form: str, output: Path | None) -> None:
    """Refuse to replace a file that this form did not write.

    A slip such as `-o paper.tex` must not cost someone their paper.
    """
    if output is None:
        return
    with storage_errors("read", output):
        held = read_bytes(output) if output.is_file() else b""
    marks = filter(None, [rf"\A[^\r\n]{{0,200}}`evl export {form}`", _OTHER_MARKS.get(form)])
    if len(held) and not any(re.search(mark.encode(), held, re.DOTALL) for mark in marks):
        raise InputError(
            f"{output} exists, and is not marked as written by `evl export {form}`. Delete it, or choose another."
        )


def deliver(form: str, text: str, output: Path | None) -> Exported:
    """Save the text to `output`, or return it if there is none."""
    if output is None:
        return Exported(form=form, files=(), text=text)
    save(output, text.encode())
    return Exported(form=form, files=(str(output),))
