"""How a paper cites a number: the quantities, their rounding, a binding's notation, and the macro file."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from importlib.resources import files

import xxhash

from evalledger.trust.manuscripts.figures import SourceFile, TypedFigure
from evalledger.views.wording import rounded
from evalledger_schemas.numbers import Number, finite_ends
from evalledger_schemas.options import MOST_DIGITS

_SIGNS = re.compile(r"% evalledger macros, written by|(?<![^\r\n])\\evlnumber\{")
_NUMBER = re.compile(r"\\evlnumber\{(.*)\}\{(evl:\w+:[0-9a-f]{32})\}\{(evl:release:[0-9a-f]{32})?\}%")

Lines = list[tuple[int, str]]
EVLIS_DEFINITION = r"\providecommand{\evlis}[3][]{#3}"


def _margin(number: Number) -> float | None:
    low, high = finite_ends(number.interval)
    return None if low is None or high is None else (high - low) / 2


QUANTITIES: dict[str, Callable[[Number], float | None]] = {
    "value": lambda number: number.value,
    "low": lambda number: finite_ends(number.interval)[0],
    "high": lambda number: finite_ends(number.interval)[1],
    "se": lambda number: number.se,
    "margin": _margin,
    "sd": lambda number: number.sd,
    "p": lambda number: number.p,
    "n": lambda number: number.counts.get(number.unit),
    "coverage": lambda number: (
        None if number.published and not number.coverage.expected else number.coverage.share
    ),
    "baseline": lambda number: number.baseline,
}
SPREADS = ("se", "margin", "sd")
MARKS = ("best", "second", "tied")
"""What a cell may claim to be in its column."""
CLAIMS = (*MARKS, "better", "worse", "apart", "row", "lower", "higher")
STYLES = ("percent", "points", "abs", *(f"digits={digits}" for digits in range(MOST_DIGITS + 1)))


def quantity_in(options: tuple[str, ...]) -> str:
    """The quantity that a binding's options name, which by default is the value."""
    return next((option for option in options if option in QUANTITIES), "value")


def cited_value(number: Number, options: tuple[str, ...]) -> float | None:
    """The quantity of a number that a binding's options ask for."""
    value = QUANTITIES[quantity_in(options)](number)
    return abs(value) if value is not None and "abs" in options else value


def printed_by_macro(number: Number, options: tuple[str, ...]) -> str | None:
    r"""The figure that `\evl` prints, without a percent sign."""
    digits = next(
        (int(option[-1]) for option in options if option.startswith("digits") and option in STYLES), None
    )
    factor, value = 100 if {"percent", "points"} & set(options) else 1, cited_value(number, options)
    return None if value is None else shown(quantity_in(options), value, digits, factor)


def factors(quantity: str) -> tuple[int, ...]:
    """The scales at which a paper may show a quantity: as it is, or in hundredths."""
    return (1,) if quantity in ("n", "p") else (1, 100)


def shown(quantity: str, value: float, digits: int | None = None, factor: int = 1) -> str:
    """Round a quantity for print. A count is whole, no p reads as 0, and no partial coverage as complete."""
    if quantity == "n":
        return str(value)
    if quantity == "p":
        digits = 3 if digits is None else digits
        text = rounded(value, digits)
        return text if Decimal(text) else f"<{rounded(10.0**-digits, digits)}"
    text = rounded(value, digits, factor)
    if quantity == "coverage" and digits is None and value < 1 and Decimal(text) == factor:
        return rounded(value, math.ceil(-math.log10((1 - value) * factor)), factor)
    return text


def shows(figure: TypedFigure, quantity: str, value: float, factor: int) -> bool:
    """Whether a figure is a correct rounding of the value at this scale or, for a p, a true bound on it."""
    if (printed := figure.printed) is None:
        return False
    if quantity == "n":
        return printed.value == value
    if quantity == "p" and figure.relation:
        exact, bound = Fraction(repr(value)), printed.value / (100 if printed.percent else 1)
        if bound >= 1:  # no bound at all, so something was misread or mistyped
            return False
        return {"<": exact < bound, "≤": exact <= bound, ">": exact > bound, "≥": exact >= bound}[
            figure.relation
        ]
    return printed.is_rounding_of(value, factor)


def nearest_factor(figure: TypedFigure, value: float, scales: Sequence[int]) -> int:
    """The scale at which a value comes nearest to a figure, as a ratio."""
    size = abs(figure.printed.value) if figure.printed else 0
    return max(scales, key=lambda scale: min(size, at := scale * abs(Fraction(value))) / (max(size, at) or 1))


def as_typed(figure: TypedFigure, value: float, scales: Sequence[int]) -> str:
    """The value on the figure's scale, with its number of decimals."""
    if not (printed := figure.printed):
        return rounded(value)
    factor = nearest_factor(figure, value, scales)
    return rounded(value, min(len(str(printed.last_digit.denominator)) - 1, 300), factor)


def escape_name(name: str) -> str:
    r"""A number's name as the argument of `\evl`."""
    escaped = re.sub(r"[\\_%&#${}^]|(?<= ) ", lambda match: "\\" + match[0], name)
    return re.sub(r"\\(.)", lambda match: r"\textbackslash{}" if match[1] == "\\" else match[0], escaped)


def unescape_name(argument: str) -> str:
    r"""The name that an argument of `\evl` means."""

    def plain(match: re.Match[str]) -> str:
        if match[0].startswith("\\"):
            return match[1] or "\\"
        return "" if match[0] in "{}" else " "

    pattern = r"\\textbackslash\s*|\\([^A-Za-z\\])|[{}]|\s+"
    return re.sub(pattern, plain, argument.strip(" \t\r\n"), flags=re.ASCII)


@dataclass(frozen=True)
class MacroEntry:
    """One number of a macro file, under the name that papers cite."""

    name: str
    number_id: str
    release_id: str | None
    """Set where the name is a release's label, which never moves."""


def definitions() -> list[str]:
    """The lines that define the macros, with which every macro file starts."""
    return files(__package__).joinpath("macros.tex").read_text(encoding="utf-8").splitlines()


def is_earlier_head(head: Lines) -> bool:
    """Whether a macro file starts with the first release's definitions. They print the same figures."""
    text = "\n".join(line for _, line in head).encode("utf-8", "surrogateescape")
    return xxhash.xxh3_128_hexdigest(text) == "6ef782e3acf9928948708858ce282ca1"


def entry_lines(entry: MacroEntry, number: Number) -> list[str]:
    """The lines of a macro file that give one number, in every quantity and rounding."""
    lines = [rf"\evlnumber{{{escape_name(entry.name)}}}{{{entry.number_id}}}{{{entry.release_id or ''}}}%"]
    for quantity, of in QUANTITIES.items():
        if (value := of(number)) is not None:
            plain, hundredths = (_roundings(quantity, value, factor) for factor in (1, 100))
            lines.append(rf"\evlfigure{{{quantity}}}{{{plain}}}{{{hundredths}}}%")
    return lines


def _roundings(quantity: str, value: float, factor: int) -> str:
    choices = (None, *range(MOST_DIGITS + 1)) if factor in factors(quantity) else ()
    return ",".join(shown(quantity, value, digits, factor) for digits in choices)


def is_macro_file(source: SourceFile) -> bool:
    """Whether a file was written by `evl export tex`."""
    return bool(_SIGNS.search(source.text))


def read_back(source: SourceFile) -> tuple[Lines, list[tuple[MacroEntry, Lines]]]:
    """Parse a macro file into the numbered lines before its first entry, and those of each entry."""
    head: Lines = []
    entries: list[tuple[MacroEntry, Lines]] = []
    for place, line in enumerate(re.split(r"\r\n?|\n", source.text.removeprefix("\ufeff")), 1):
        if match := _NUMBER.fullmatch(line := line.strip()):
            entries.append((MacroEntry(unescape_name(match[1]), match[2], match[3]), []))
        if line:
            (entries[-1][1] if entries else head).append((place, line))
    return head, entries


def bound(language: str, typed: str, name: str, quantity: str) -> str:
    """A typed figure with its binding to a number, in LaTeX or Markdown."""
    option = "" if quantity == "value" else f"[{quantity}]"
    if language == "latex":
        return rf"\evlis{option}{{{escape_name(name)}}}{{{typed}}}"
    return f"{typed}<!-- evl{option}: {name} -->"
