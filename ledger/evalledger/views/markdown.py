"""The Markdown back end: CommonMark with pipe tables, in which users' text stays text."""

import re
from collections.abc import Iterable, Iterator

from evalledger.errors import printable
from evalledger.views.blocks import Block, Card, Cell, Code, Facts, Markup, Table, Text, cell_text
from evalledger.views.wording import one_line

# An @ that starts a word is a citation to Pandoc. One inside a name, as in gen@2, is not.
_INLINE_MARKUP = re.compile(r"[\\`*_\[\]<>|&#$~]|(?<![^\W_])@")
_LIST_OR_RULE = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=](?![\d.])))")


def markdown_text(text: str) -> str:
    """Text escaped for Markdown, on one line."""
    return _INLINE_MARKUP.sub(r"\\\g<0>", one_line(text))


def markdown_table(table: Table, *, escaped: bool = False) -> str:
    """A pipe table. `escaped` says that the titles of its columns are Markdown already."""
    rule = ["--:" if name in table.figures else "---" for name in table.columns]
    lines = [
        table.columns if escaped else map(_cell, table.columns),
        rule,
        *(map(_cell, row) for row in table.rows),
    ]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def as_markdown(cards: Iterable[Card]) -> str:
    """A layout as Markdown, with a blank line after each paragraph and table."""
    blocks = (block for card in cards for block in (Text(card.title, strong=True), *card.blocks))
    return "".join(f"{drawn}\n" for block in blocks for drawn in _drawn(block))


def _drawn(block: Block) -> Iterator[str]:
    match block:
        case Table():
            yield markdown_table(block)
        case Facts():
            yield "".join(f"- {markdown_text(f'{label}: {text}')}\n" for label, text in block.facts)
        case Text():
            if text := markdown_text(block.text):
                yield f"**{text}**\n" if block.strong else _LIST_OR_RULE.sub(r"\1\\", text) + "\n"
            if block.command:
                yield _code(printable(block.command).replace("\n", " ")) + "\n"


def _cell(cell: Cell) -> str:
    if isinstance(cell, Code):
        return _code(one_line(cell.text).replace("|", r"\|"))
    return cell.text if isinstance(cell, Markup) else markdown_text(cell_text(cell))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"
