"""The audit on real papers: its errors on them as they are, and how many planted mistakes it finds.

    python benchmarks/bench_papers.py FOLDER [--each 10] [--misses]

FOLDER has a folder of LaTeX sources for each paper, with the main file's path in a file named MAIN. No ledger is used.
Whether an error on an untouched paper is true is for a reader to judge, so each is printed.

Mistakes are planted one at a time, in a copy. The places come from this script's own reading of the source, which
shares no code with the audit and never asks what it recognises:

- average: a figure under or beside a label such as "Avg." gets another digit.
- gain: so does one labelled as a change, or signed and after a value in its cell.
- bold: the bold of a highest or lowest value moves to a worse one beside it.

"Avg. cost" may be no mean of the table's cells, and then no reader could check it. So mistakes are counted twice: all
that were planted, and those where a search finds that the table gives two thirds of that row or column, or that two
thirds of its bold figures are highest or lowest.
"""

import argparse
import logging
import random
import re
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from evalledger import Ledger
from evalledger.errors import InputError

HIDDEN = re.compile(r"(?<!\\)%[^\n]*|\\iffalse\b.*?\\fi\b|\\begin\{comment\}.*?\\end\{comment\}", re.S)
TABULAR = re.compile(
    r"\\begin\{(tabular[x*y]?|longtable)\}(?:(?!\\end\{table).)*?\\end\{\1\}(?![^\n]*&)", re.S
)
LAYOUT = re.compile(
    r"\\(?:multicolumn\{\d+\}|multirow(?:\[\w\])?\{[^}]*\})\{(?:[^{}]|\{[^{}]*\})*\}|\\cmidrule(?:\[[^]]*\])?(?:\(\w*\))?\{[^}]*\}"
    r"|\\(?:\w*color|cite\w*|ref|cline|[hv]space|phantom)\*?(?:\[[^]]*\])?\{[^}]*\}|\[[\d.-]+(?:pt|ex|em|mm)\]"
)
NUMBER = re.compile(r"(?<![\w.])(-?)(\d+(?:\.\d+)?)(?![\w.])")
AVERAGE = re.compile(r"(?i)\b(?:avg|average|mean|overall)\b")
GAIN = re.compile(r"(?i)delta|Δ|gain|impr|\bdiff|\bdrop\b|\bchange\b")
RULE = re.compile(r"\\(?:midrule|hline|hdashline|cmidrule|cline|specialrule)")


@dataclass
class Figure:
    value: float
    decimals: int
    span: tuple[int, int]
    before: str


@dataclass
class Cell:
    text: str
    start: int
    figures: list[Figure]
    block: int

    @property
    def value(self):
        return self.figures[0].value


@dataclass
class Plant:
    kind: str
    path: Path
    lines: range
    edits: list[tuple[int, int, str]]
    derivable: bool = True


def blanked(pattern, text):
    return pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def sources(path, root):
    text = blanked(HIDDEN, path.read_text(errors="surrogateescape")).partition(r"\end{document}")[0]
    yield path, text
    for name in re.findall(r"\\(?:input|include)\{([^}]*)\}", text):
        for included in (root / f"{name}.tex", root / name):
            if included.is_file():
                yield from sources(included, root)
                break


def cell_of(text, start, end, block):
    plain = blanked(LAYOUT, text[start:end])
    figures = [
        Figure(
            float(m[0]),
            len(m[2].partition(".")[2]),
            (start + m.start(2), start + m.end(2)),
            plain[: m.start(2)],
        )
        for m in NUMBER.finditer(plain)
    ]
    has_words = re.search(r"[A-Za-z]{2}", re.sub(r"\\[A-Za-z]+", "", plain))
    return Cell(text[start:end], start, [] if has_words else figures, block)


def grid_of(text, start, end):
    """Rows of cells, one for each column."""
    rows, depth, at, block = [[]], 0, start, 0
    for mark in re.finditer(r"\\\\|\\begin\b|\\end\b|\\.|[{}&]", text[start:end]):
        depth += (mark[0] in ("{", r"\begin")) - (mark[0] in ("}", r"\end"))
        if mark[0] in ("&", r"\\") and depth == 1:
            raw = text[at : start + mark.start()]
            block += bool(not rows[-1] and RULE.search(raw))
            width = re.search(r"\\multicolumn\{(\d+)", raw)
            rows[-1] += [cell_of(text, at, start + mark.start(), block)] * int(width[1] if width else 1)
            at = start + mark.end()
            rows += [[]] * (mark[0] != "&")
    return [row for row in rows if row]


def lines_of(rows):
    """Each column and each row as its label and its cells, each with the line that crosses there."""
    first = next(
        (at for at, row in enumerate(rows) if at and any(c.figures and c.figures[0].decimals for c in row)),
        None,
    )
    if first is None:
        return [], []
    body = [row for row in rows[first:] if any(cell.figures for cell in row)]
    columns = [[row[at] for row in body if at < len(row)] for at in range(max(map(len, body)))]
    headings = [" ".join(row[at].text for row in rows[:first] if at < len(row)) for at in range(len(columns))]

    def valued(cells):
        return [cell for cell in cells if cell.figures]

    down = [
        (heading, [(row[at], valued(row[1:])) for row in body if at < len(row) and row[at].figures])
        for at, heading in enumerate(headings)
        if at
    ]
    across = [
        (
            " ".join(cell.text for cell in row[:2] if not cell.figures),
            [(cell, valued(columns[at])) for at, cell in enumerate(row) if at and cell.figures],
        )
        for row in body
    ]
    return down, across


def is_mean(figure, crossing):
    values = [cell.value for cell in crossing if cell.figures[0] is not figure]
    runs = (
        values[a:b:step]
        for step in (1, 2, 3, 4)
        for a in range(len(values))
        for b in range(a + 2, len(values) + 1)
    )
    return any(
        len(run) > 1 and abs(sum(run) / len(run) - figure.value) <= 0.6 * 10**-figure.decimals for run in runs
    )


def change_slack(figure, new, old):
    """How far rounding lets a figure lie from the change between two cells. None if it is not that change."""
    if not (new and old and old.value) or new is old:
        return None
    gap, (own, rounded) = new.value - old.value, (0.5 * 10**-f.decimals for f in (figure, old.figures[0]))
    for scale in (1, 100, 100 / abs(old.value)):
        if (
            abs(abs(gap * scale) - abs(figure.value))
            <= (slack := own + 2 * rounded * scale) * 1.001
            < abs(figure.value or 9)
        ):
            return slack
    return None


def slipped(figure, text, rng, slack=0.0):
    """Another digit in one place, by at least three units of the last, and by more than rounding explains."""
    typed = text[slice(*figure.span)]
    for _ in range(200):
        at = rng.choice([at for at, digit in enumerate(typed) if digit != "."][-3:])
        new = typed[:at] + rng.choice("0123456789") + typed[at + 1 :]
        if abs(float(new) - float(typed)) > max(2.5 * 10**-figure.decimals, 2 * slack) and not re.match(
            r"0\d", new
        ):
            break
    return [(*figure.span, new)]


def best_slacks(figures):
    """For a line of changes, each figure's slack under the one choice of cells that gives the most of them."""

    def at(cells, place):
        return cells[place] if place < len(cells) else None

    places = range(max(len(crossing) for _, crossing in figures))
    choices = [
        [(at(crossing, a), at(crossing, b)) for _, crossing in figures] for a, b in permutations(places, 2)
    ]
    choices += [
        [(at(crossing, a), at(base, a)) for _, crossing in figures] for a in places for _, base in figures
    ]
    for a in places:
        for pick in (min, max):
            rivals = (
                [c for c in crossing if c is not at(crossing, a) and c.figures[0] is not f]
                for f, crossing in figures
            )
            best = (pick(cells, key=lambda cell: cell.value, default=None) for cells in rivals)
            choices.append([(at(crossing, a), old) for (_, crossing), old in zip(figures, best, strict=True)])
    slacks = (
        [change_slack(f, *pair) for (f, _), pair in zip(figures, pairs, strict=True)] for pairs in choices
    )
    return max(slacks, key=lambda found: sum(map(bool, found)), default=[None] * len(figures))


def arithmetic_plants(text, down, across, rng):
    for label, cells in (*down, *across):
        figures = [(cell.figures[0], crossing) for cell, crossing in cells if cell.figures[0].decimals]
        if figures and GAIN.search(label):
            kind, slacks = "gain", best_slacks(figures)
        elif AVERAGE.search(label):
            kind, slacks = "average", [10 ** -found[0].decimals * is_mean(*found) for found in figures]
        else:
            continue
        for (figure, _), slack in zip(figures, slacks, strict=True):
            yield kind, slipped(figure, text, rng, slack or 0), 3 * sum(map(bool, slacks)) >= 2 * len(slacks)
    rows = {id(cell): [other for other, _ in cells] for _, cells in across for cell, _ in cells}
    for _, cells in down:
        for cell, _ in cells:
            note = cell.figures[-1]
            between = text[cell.figures[0].span[1] : note.span[0]]
            signed = re.search(r"[+-]\W*\Z|arrow|\\(?:pos|neg|up|down|gain|inc|dec|drop)", between)
            if len(cell.figures) == 2 and note.decimals and signed and "pm" not in between:
                rivals = [*(other for other, _ in cells), *rows.get(id(cell), [])]
                slack = min(filter(None, (change_slack(note, cell, old) for old in rivals)), default=0)
                yield "gain", slipped(note, text, rng, slack), bool(slack)


def bold_plants(down, across, bolding, rng):
    totals = {id(cell) for label, cells in (*down, *across) if "Total" in label for cell, _ in cells}

    def bold(cell):
        return id(cell) not in totals and bolding.search(cell.text, 0, cell.figures[0].span[0] - cell.start)

    def moves(lines):
        for _, found in lines:
            cells = [cell for cell, _ in found]
            for cell in filter(bold, cells):
                one_block = len({other.block for other in cells if bold(other)}) == 1
                rivals = [other for other in cells if one_block or other.block == cell.block]
                values = [other.value for other in rivals]
                worse = [other for other in rivals if other.value != cell.value and not bold(other)]
                if worse and cell.value in (min(values), max(values)):
                    yield cell, rng.choice(worse)

    by_column, by_row = list(moves(down)), list(moves(across))
    one_row = sum(any(bold(cell) for cell, _ in cells) for _, cells in across) < 2
    chosen = by_column if one_row or len(by_column) >= len(by_row) else by_row
    marks_best = 3 * len(chosen) >= 2 * sum(bool(bold(cell)) for _, cells in down for cell, _ in cells)
    for cell, other in chosen:
        start, end = other.figures[0].span
        unbolded = [
            (cell.start + mark.start(), cell.start + mark.end(), "") for mark in bolding.finditer(cell.text)
        ]
        yield "bold", [*unbolded, (start, start, r"\textbf{"), (end, end, "}")], marks_best


def plants(main, rng):
    files = dict(sources(main, main.parent))
    definitions = r"\\(?:newcommand|def)\{?\\([A-Za-z]+)\}?(?:\[1\]|#1)[^\n]*\\(?:textbf|mathbf|bf|bm)\b"
    names = [
        "textbf",
        "mathbf",
        "bm",
        "bf",
        "bfseries",
        "boldsymbol",
        *re.findall(definitions, "\n".join(files.values())),
    ]
    bolding = re.compile(rf"\\(?:{'|'.join(names)})(?![A-Za-z])")
    for path, text in files.items():
        for table in TABULAR.finditer(text):
            down, across = lines_of(grid_of(text, *table.span()))
            lines = range(text.count("\n", 0, table.start()) + 1, text.count("\n", 0, table.end()) + 2)
            for kind, edits, derivable in (
                *arithmetic_plants(text, down, across, rng),
                *bold_plants(down, across, bolding, rng),
            ):
                yield Plant(kind, path, lines, edits, derivable)


def errors(ledger, main):
    return {
        (found.where, found.code, found.message)
        for found in ledger.audit(main).findings
        if found.severity == "error"
    }


def is_found(ledger, main, plant, before):
    """Whether the table has an error that it did not have, at a place that had none or about another figure."""
    original = plant.path.read_bytes()
    text = plant.path.read_text(errors="surrogateescape")
    for start, end, new in sorted(plant.edits, reverse=True):
        text = text[:start] + new + text[end:]
    plant.path.write_text(text, errors="surrogateescape")
    try:
        after = errors(ledger, main)
    finally:
        plant.path.write_bytes(original)
    known = {(where, message.partition(", but")[0]) for where, _, message in before}
    edited = {text.count("\n", 0, start) + 1 for start, _, _ in plant.edits}
    places = (
        where.rpartition(":")
        for where, _, message in after
        if (where, message.partition(", but")[0]) not in known
    )
    return any(
        Path(path).resolve() == plant.path.resolve() and int(line) in plant.lines for path, _, line in places
    ), edited


def measure(folder, each, show_misses):
    planted, found, untouched = Counter(), Counter(), 0
    papers = sorted(path.parent for path in folder.glob("*/MAIN"))
    for paper in papers:
        with tempfile.TemporaryDirectory() as scratch:
            copy, ledger = (
                shutil.copytree(paper, Path(scratch, "paper")),
                Ledger.init(Path(scratch, "ledger")),
            )
            main, rng = copy / (copy / "MAIN").read_text().strip(), random.Random(paper.name)
            try:
                before = errors(ledger, main)
            except InputError as refusal:
                print(f"{paper.name}: refused: {refusal}")
                before = None
            untouched += 1 if before is None else len(before)
            print(f"{paper.name}: {len(before or ())} errors as it is")
            for where, code, message in sorted(before or ()):
                print(f"    {where.partition('/paper/')[2]} [{code}] {message}")
            everything = list(plants(main, rng))
            for kind in ("average", "gain", "bold"):
                of_kind = [plant for plant in everything if plant.kind == kind]
                for plant in rng.sample(of_kind, min(each, len(of_kind))):
                    caught, lines = (
                        is_found(ledger, main, plant, before) if before is not None else (False, ())
                    )
                    planted[kind, plant.derivable] += 1
                    found[kind, plant.derivable] += caught
                    if show_misses and not caught:
                        place = f"{plant.path.relative_to(copy)}:{sorted(lines)}"
                        print(
                            f"    missed {kind}{' (no rule)' * (not plant.derivable)} at {place}: {plant.edits[0][2]}"
                        )
    print(f"\n{len(papers)} papers, {untouched} errors as they are")
    for kinds in (["average"], ["gain"], ["bold"], ["average", "gain", "bold"]):
        derivable, labelled = (
            "{} of {}".format(
                *(
                    sum(counts[kind, which] for kind in kinds for which in chosen)
                    for counts in (found, planted)
                )
            )
            for chosen in ([True], [True, False])
        )
        print(
            f"{kinds[0] if len(kinds) == 1 else 'all':8} found {derivable} that the table gives, {labelled} in all"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--each", type=int, default=10, help="the most mistakes of one kind in one paper")
    parser.add_argument("--misses", action="store_true", help="print each planted mistake that was not found")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    measure(arguments.folder, arguments.each, arguments.misses)
