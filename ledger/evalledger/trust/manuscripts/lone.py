"""The named numbers that a lone figure may be, by its digits and then by its wording."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

from evalledger.store import Catalog, Stored
from evalledger.trust.manuscripts.figures import Occurrence, Role, TypedFigure
from evalledger.trust.manuscripts.macros import QUANTITIES, SPREADS, factors, shows
from evalledger.trust.manuscripts.wording import Vocabulary, Wording, words_in
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import NumberRecord

MOST_LISTED = 5
_QUANTITIES_OF: dict[Role, tuple[str, ...]] = {
    "value": ("value", "baseline"),
    "end": ("value", "low", "high"),
    "spread": SPREADS,
    "p": ("p",),
    "count": ("n",),
    "whole": ("n", "value"),
}


@dataclass(frozen=True)
class NumberQuantity:
    """A quantity of a recorded number that a figure may show."""

    number: Stored[NumberRecord]
    quantity: str
    value: float

    def __str__(self) -> str:
        return (
            self.number.label if self.quantity == "value" else f"the {self.quantity} of {self.number.label}"
        )


class NumberIndex:
    """Finds the numbers that a figure may show.

    It uses recorded results, since a number is checked against the evidence once it is matched.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._ascending = cache(self._sorted)

    @cached_property
    def _results(self) -> list[tuple[Stored[NumberRecord], Number]]:
        return [(number, self._catalog.result(number.id)) for number in self._catalog.current(NumberRecord)]

    def _sorted(self, quantity: str) -> list[NumberQuantity]:
        values = ((number, QUANTITIES[quantity](result)) for number, result in self._results)
        return sorted(
            (NumberQuantity(number, quantity, value) for number, value in values if value is not None),
            key=_value,
        )

    def of(self, shown: Occurrence) -> list[NumberQuantity]:
        """The first few quantities that round to a figure, and that suit its role."""
        found = (
            candidate
            for quantity in _QUANTITIES_OF[shown.figure.role]
            for factor in factors(quantity)
            for candidate in self._shown_by(shown, quantity, factor)
            if not self._catalog.retracted_in(candidate.number.id)
        )
        return list(
            {(match.number.id, match.quantity): match for match in islice(found, MOST_LISTED + 1)}.values()
        )

    def _shown_by(self, shown: Occurrence, quantity: str, factor: int) -> Iterator[NumberQuantity]:
        figure, centre = shown.figure, shown.figure.centre
        near = self._ascending("value" if centre else quantity)
        if (printed := (centre or figure).printed) and not (quantity == "p" and figure.relation):
            low, high = (
                ((printed.value + side * printed.last_digit * 0.5001) / factor for side in (-1, 1))
                if abs(printed.value) + printed.last_digit < 10**300
                else (1, 0)
            )
            near = near[bisect_left(near, low, key=_value) : bisect_right(near, high, key=_value)]
        for candidate in near:
            value = (
                QUANTITIES[quantity](self._catalog.result(candidate.number.id)) if centre else candidate.value
            )
            centred = not centre or shows(centre, "value", candidate.value, factor)
            if centred and value is not None and shows(figure, quantity, value, factor):
                yield NumberQuantity(candidate.number, quantity, value)

    def certain(
        self, figures: Iterable[tuple[Occurrence, Wording]]
    ) -> Iterator[tuple[Occurrence, NumberQuantity, bool]]:
        """The figures of one sentence or cell that one number gives, and whose wording fits that number.

        Each comes with whether its words name that number, and do not merely allow it.
        """
        matches = [
            (shown, match, wording)
            for shown, wording in figures
            if (match := _sole_match(shown.figure, self.of(shown)))
        ]
        vocabularies = [_vocabulary(match, self._catalog) for _, match, _ in matches]
        quantities = {(match.number.id, match.quantity) for _, match, _ in matches}
        shown_of = Counter(number_id for number_id, _ in quantities)
        for (shown, match, wording), vocabulary in zip(matches, vocabularies, strict=True):
            named = bool(vocabulary.named_in(wording.sentence))
            # A count, a p or an interval's end means nothing until something says whose it is.
            attributed = (
                match.quantity == "value" or shown.figure.centre or shown_of[match.number.id] > 1 or named
            )
            if attributed and wording.describes(vocabulary, vocabularies):
                yield shown, match, named


def _value(candidate: NumberQuantity) -> float:
    return candidate.value


def _vocabulary(match: NumberQuantity, catalog: Catalog) -> Vocabulary:
    result = catalog.result(match.number.id)
    names = (stored.record.name or "" for stored in catalog.lineage(match.number.id)[1:])
    counted = {"n": result.unit, "baseline": "baseline"}.get(match.quantity, "")
    return Vocabulary(
        name=words_in(match.number.label),
        metric=words_in(result.metric),
        lineage=words_in(*names, *filter(None, result.slice.values()), counted),
    )


def _sole_match(figure: TypedFigure, found: list[NumberQuantity]) -> NumberQuantity | None:
    """The match to bind a figure to, if there is only one and it is unlikely to be chance.

    A figure of one digit, such as 0.5 or p < 0.05, matches by chance too often, unless it follows its value.
    So does one with thousands separators that is 100 times a number.
    """
    if len(found) != 1 or not (printed := figure.printed):
        return None
    if figure.role == "whole" and not shows(figure, found[0].quantity, found[0].value, 1):
        return None
    return found[0] if abs(printed.value) >= 10 * printed.last_digit or figure.centre else None
