"""The LaTeX back end: booktabs tables, in which users' text stays text."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from evalledger.views.blocks import Cell, Code, Markup, Table, cell_text
from evalledger.views.wording import one_line

_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "_%&#${}"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def latex_text(text: str) -> str:
    """Text escaped for LaTeX, on one line. Hyphens are kept from joining into a dash."""
    return re.sub(r"-(?=-)", "-{}", one_line(text).translate(_ESCAPES))


def latex_table(table: Table, comments: Sequence[str] = ()) -> str:
    """A `tabular` environment, which needs the package booktabs. `comments` end the lines of its rows."""
    alignments = "".join("r" if name in table.figures else "l" for name in table.columns)
    titles, *rows = (" & ".join(map(_cell, cells)) + r" \\" for cells in (table.columns, *table.rows))
    rows = [row + comment for row, comment in zip_longest(rows, comments, fillvalue="")]
    opening = rf"\begin{{tabular}}{{{alignments}}}"
    return "\n".join([opening, r"\toprule", titles, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def _cell(cell: Cell) -> str:
    if isinstance(cell, Code):
        return rf"\texttt{{{latex_text(cell.text)}}}"
    return cell.text if isinstance(cell, Markup) else latex_text(cell_text(cell))
