"""CSV and TSV. Every cell is read as text, since guessing types turns 007 into 7."""

import csv
import importlib.util
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.csv

from evalledger.arrays import from_texts
from evalledger.errors import InputError, notices
from evalledger.tables.reading.grids import HEADER_SEARCH_ROWS, find_header, grid_table, with_decimal_points
from evalledger.tables.source import SPACES, Problems, ReadOptions, SourceTable
from evalledger_schemas.base import fold_header

_DELIMITERS = ",\t;|"
_BLOCK = 1 << 16


def _private_parser() -> Any:
    """A second instance of Python's CSV parser, whose limit on a cell's size is not the host program's."""
    spec: Any = importlib.util.find_spec("_csv")
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)
    return parser


_csv = _private_parser()


def read_delimited(data: bytes, name: str, wanted: Collection[str], options: ReadOptions) -> SourceTable:
    """Read CSV or TSV from valid UTF-8. The `wanted` columns mark its header."""
    if options.delimiter == SPACES:
        data, options = _tab_separated(data), replace(options, delimiter="\t")
    layout = _find_layout(data, name, wanted, options)
    _check_header(data, layout, name)
    _check_delimiter(data, layout, name)
    source = _read_regular(data, layout, name) or _read_irregular(data, layout, name)
    if b'"' in data if layout.delimiter == "," else b"," in data:
        return with_decimal_points(source, wanted, likely=layout.delimiter == ";")
    return source


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    headers: list[str]
    lines: int
    """The lines up to and including the header."""
    wanted: Collection[str]
    options: ReadOptions
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL

    @property
    def padded(self) -> bool:
        """Typed with a space after each delimiter, which then belongs to no cell."""
        return len(self.headers) > 1 and all(header.startswith(" ") for header in self.headers[1:])


def _lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")


def _readings(head: list[str], delimiter: str) -> Iterator[list[tuple[list[str], int]]]:
    """Rows with their last lines: as CSV, and then line by line, in case a title leaves a quote open."""
    reader = _csv.reader(head, delimiter=delimiter)
    rows = [(row, reader.line_num) for row in reader]
    yield rows or [([], 0)]
    if len(rows) < len(head):
        yield [(next(_csv.reader([text], delimiter=delimiter)), line) for line, text in enumerate(head, 1)]


def _find_layout(data: bytes, name: str, wanted: Collection[str], options: ReadOptions) -> _Layout:
    filled = dropwhile(lambda line: not line[1].strip("\r\n"), enumerate(_lines(data)))
    numbered = list(islice(filled, HEADER_SEARCH_ROWS))
    above, head = numbered[0][0] if numbered else 0, [text for _, text in numbered]
    declared = re.fullmatch(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', head[0], re.IGNORECASE) if head else None
    if declared:
        head[0] = "\n"
    candidates = []
    for delimiter in options.delimiter or (declared[1] if declared else _DELIMITERS):
        for rows in _readings(head, delimiter):
            if options.columns:
                width = len(options.columns)
                fit = (True, sum(len(row) >= width and not "".join(row[width:]).strip() for row, _ in rows))
                headers, lines = list(options.columns), int(bool(declared))
            else:
                place, fit = find_header([[cell.strip(' "') for cell in row] for row, _ in rows], wanted)
                headers, lines = rows[place]
            candidates.append((fit, _Layout(delimiter, headers, above + lines, wanted, options)))
    best, layout = max(candidates, key=lambda candidate: candidate[0])
    rivals = {other.delimiter: other for fit, other in candidates if fit == best}
    if len(options.columns) > 1 and best[1] and len(rivals) > 1:
        if "\t" in rivals:  # A tab is seldom part of a cell, as a comma may be.
            return rivals["\t"]
        raise InputError(
            f"{name} could have its cells parted by {' or '.join(map(repr, rivals))}. Say which with --delimiter."
        )
    return layout


def _tab_separated(data: bytes) -> bytes:
    """Text whose cells are parted by runs of spaces and tabs, outside quotes."""
    cell = re.compile(rb'"(?:[^"]|"")*"(?!\S)|\S+')
    return b"\n".join(
        b"\t".join(cell.findall(line) if b'"' in line else line.split()) for line in data.splitlines()
    )


def _check_delimiter(data: bytes, layout: _Layout, name: str) -> None:
    """Refuse one column that is several, parted by spaces."""
    if (
        len(layout.headers) != 1
        or layout.options.delimiter
        or fold_header(layout.headers[0]) in layout.wanted
    ):
        return
    widths = {
        len(line.split()) for line in islice(_lines(data), max(layout.lines - 1, 0), HEADER_SEARCH_ROWS)
    }
    if len(widths - {0}) == 1 and max(widths) > 1:
        raise InputError(
            f"{name} has no comma, tab, semicolon or bar between its cells. If spaces part them, give "
            "--delimiter space and, if it has no header, --columns."
        )


def _check_header(data: bytes, layout: _Layout, name: str) -> None:
    """A quote that is left open there would take rows into the last column's name."""
    if breaks := len(re.findall(r"\r\n?|\n", "".join(layout.headers).rstrip("\r\n"))):
        above = replace(layout, lines=layout.lines - breaks - 1)
        line, headers = next(_records(data, above, name, strict=True))
        if layout.lines >= HEADER_SEARCH_ROWS or _swallows_rows(headers, layout):
            raise _unclosed_quote(name, line, "it runs over the rows below")


def _unclosed_quote(name: str, line: int, cause: object) -> InputError:
    return InputError(
        f"{name}, line {line}: a quoted cell does not end properly ({cause}). "
        'Close the quote, and write a quote inside a cell as "".'
    )


def _records(data: bytes, layout: _Layout, name: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, each with the line on which it starts."""
    reader = _csv.reader(
        islice(_lines(data), layout.lines, None),
        delimiter=layout.delimiter,
        quoting=layout.quoting,
        skipinitialspace=layout.padded,
        strict=strict,
    )
    line = layout.lines + 1
    try:
        for row in reader:
            if row:
                yield line, row
            line = layout.lines + reader.line_num + 1
    except _csv.Error as error:
        raise _unclosed_quote(name, line, error) from None


def _count(data: bytes, character: str, start: int = 0) -> int:
    """As `bytes.count`, which takes several times as long."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[place : place + _BLOCK] for place in range(start, len(codes), _BLOCK))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _read_regular(data: bytes, layout: _Layout, name: str) -> SourceTable | None:
    """Read at Arrow's speed. None for whatever Arrow would refuse, or could read too leniently."""
    has_quotes = b'"' in data
    if (
        layout.padded
        or not layout.headers
        or (has_quotes and (layout.delimiter == "\t" or _count(data, '"') % 2))
    ):
        return None
    start = sum(len(line.encode()) for line in islice(_lines(data), layout.lines))
    names = [str(place) for place in range(len(layout.headers))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes and table.num_rows != _count(data, "\n", start) + (not data.endswith(b"\n")):
        return None  # A stray quote may have swallowed rows.

    def locate(row: int) -> str:
        line, _ = next(islice(_records(data, layout, name, strict=False), row, None))
        return f"{name}, line {line}"

    return grid_table(layout.headers, table.columns, name, locate, layout.wanted, layout.options)


def _swallows_rows(row: list[str], layout: _Layout) -> bool:
    """Whether a row runs over several lines that each have the header's width, as between two stray quotes."""
    text = layout.delimiter.join(row)
    if "\n" not in text and "\r" not in text:
        return False
    lines = [line for line in re.split(r"[\r\n]", text) if line.strip()]
    return len(lines) > 1 < len(row) and all(line.count(layout.delimiter) == len(row) - 1 for line in lines)


def _strict_records(data: bytes, layout: _Layout, name: str) -> list[tuple[int, list[str]]]:
    if layout.delimiter == "\t":
        with suppress(InputError):
            records = list(_records(data, layout, name, strict=True))
            if not any(_swallows_rows(row, layout) for _, row in records):
                return records
        # Many programs write tab-separated text with no quoting at all.
        return list(_records(data, replace(layout, quoting=csv.QUOTE_NONE), name, strict=True))
    records = list(_records(data, layout, name, strict=True))
    swallowing = [(line, row) for line, row in records if _swallows_rows(row, layout)]
    if swallowing and _all_lines_fit(data, layout, name):
        notices.warning(
            "%s, line %d: a quoted cell runs over lines that would each be a whole row. If they are rows, "
            'quote the cells that hold a quote, and write it as "".',
            name,
            swallowing[0][0],
        )
    return records


def _all_lines_fit(data: bytes, layout: _Layout, name: str) -> bool:
    lines = _records(data, replace(layout, quoting=csv.QUOTE_NONE), name, strict=False)
    return all(len(row) == len(layout.headers) for _, row in lines)


def _needed_cells(headers: list[str]) -> int:
    """MTurk ends a row after its last answer, short of the columns that the requester may fill in."""
    if "HITId" in headers and headers[-2:] == ["Approve", "Reject"]:
        return next(
            (place for place, name in enumerate(headers) if name.startswith("Answer.")), len(headers) - 2
        )
    return len(headers)


def _width_advice(data: bytes, layout: _Layout) -> str:
    if b"\n" in data and re.search(rb"\r(?!\r*\n)", data):
        return "The file has a bare carriage return, which ends a row. Quote the cell that holds it, or remove it."
    if layout.options.columns:
        return "Name every column in --columns, or give --delimiter or --skip-rows."
    return (
        f"Quote a cell that holds {layout.delimiter!r} or a line break, leave out notes with --skip-rows, "
        "or write a cut-off file again."
    )


def _read_irregular(data: bytes, layout: _Layout, name: str) -> SourceTable:
    records = [(line, row) for line, row in _strict_records(data, layout, name) if "".join(row).strip()]
    headers = [header.strip(' "') for header in layout.headers]
    while headers and not headers[-1] and any(len(row) < len(headers) for _, row in records):
        headers.pop()
    width, needed = len(headers), _needed_cells(headers)
    expected = "as --columns names" if layout.options.columns else f"as in the header on line {layout.lines}"

    def locate(row: int) -> str:
        return f"{name}, line {records[row][0]}"

    problems = Problems(locate)
    misfits = np.flatnonzero([len(row) < needed or bool("".join(row[width:]).strip()) for _, row in records])
    if len(misfits):
        problems.add(
            misfits,
            lambda row: f"expected {width} cells {expected}, found {len(records[row][1])}",
            _width_advice(data, layout),
        )
        problems.refuse_any()
    if needed < width:
        records = [(line, row + [""] * (width - len(row))) for line, row in records]
    columns = [
        from_texts([row[place].strip(" ") if layout.padded else row[place] for _, row in records])
        for place in range(width)
    ]
    return grid_table(headers, columns, name, locate, layout.wanted, layout.options)
