"""The address of a view in `evl view`, which holds the reader's choices, and the menus that change them."""

import shlex
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlencode

from evalledger.documents import CommandOptions, checked_options
from evalledger.errors import InputError, LedgerError, MissingPolicyError
from evalledger.store import Catalog, Stored
from evalledger.store.catalog import natural_order
from evalledger.views.blocks import Badge, Card, Notice, Text
from evalledger.views.controls import Choice, Controls
from evalledger_schemas.records import Claim, Dataset, NumberRecord, Release, Run

T = TypeVar("T")
MOST_ROWS = 5000
_MOST_OPTIONS = 500
_REMEMBERED = 4
_POLICIES = [
    ("exclude", "Exclude them"),
    ("0", "Count them as 0"),
    ("worst", "Count them as the worst score"),
]
DEFINING = ("metric", "unit", "missing", "better")
"""The choices that say how a run becomes a number. Links keep them."""


@dataclass(frozen=True)
class Address:
    """A route, and the choices that follow it."""

    route: str
    choices: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return f"{self.route}?{urlencode(self.choices)}" if self.choices else self.route

    def every(self, name: str) -> list[str]:
        """All the values of one choice."""
        return [value for given, value in self.choices if given == name]

    def get(self, name: str) -> str:
        """The value of a choice, which is empty if it was not made."""
        return next(iter(self.every(name)), "")

    @property
    def higher_is_better(self) -> bool | None:
        """The direction that was chosen, if any."""
        return {"higher": True, "lower": False}.get(self.get("better"))

    def rows(self, default: int, most: int) -> int:
        """How many rows were asked for."""
        asked = self.get("rows")
        return min(max(int(asked[:9]), 1), most) if asked.isdecimal() else default

    def to(self, route: str, *kept: str, **changed: str | Iterable[str]) -> "Address":
        """Another address, with the defining choices, those that are `kept`, and these changes."""
        names = {*DEFINING, *kept} - set(changed)
        added = [
            (name, value)
            for name, values in changed.items()
            for value in (filter(None, [values]) if isinstance(values, str) else values)
        ]
        return Address(route, (*added, *(choice for choice in self.choices if choice[0] in names)))

    def runs(self, catalog: Catalog, fewest: int, most: int | None = None) -> list[Stored[Run]]:
        """The runs that it names."""
        found = [catalog.resolve(name, Run) for name in self.every("run")]
        if not fewest <= len(found) <= (most or len(found)):
            raise InputError(
                f"This address names {len(found)} runs, which do not fit this view. Pick them again."
            )
        return found

    def options(self, model: type[CommandOptions], **others: Any) -> CommandOptions:
        """The defining choices as a command's options."""
        given: dict[str, Any] = {name: self.get(name) or None for name in ("metric", "unit", "missing")}
        if "higher_is_better" in model.model_fields:
            given["higher_is_better"] = self.higher_is_better
        return checked_options(model, given | others)

    def command(self, *words: str, directed: bool = True) -> str:
        """An `evl` command, with the defining choices as its flags."""
        flags = [
            word
            for name in ("metric", "unit", "missing")
            if self.get(name)
            for word in (f"--{name}", self.get(name))
        ]
        if directed and self.higher_is_better is not None:
            flags.append(f"--{self.get('better')}-is-better")
        return shlex.join(["evl", *words, *flags])


def typed_names(catalog: Catalog, runs: Iterable[Stored[Run]]) -> list[str]:
    """What to type, in a command or an address, to mean each run and nothing else."""
    return [_typed_name(catalog, run) for run in runs]


def _typed_name(catalog: Catalog, run: Stored[Run]) -> str:
    if not run.record.name or not catalog.is_current(run.id):
        return run.id
    shadowed = any(catalog.find(kind, run.label) for kind in (NumberRecord, Release, Claim, Dataset))
    return f"run:{run.label}" if shadowed or run.label.startswith(("-", "run:")) else run.label


def menu(name: str, label: str, values: Iterable[str], address: Address, default: str) -> Choice:
    """A menu of these values. Of very many, the first are offered and any can be typed."""
    known = sorted({*values, address.get(name)} - {""}, key=natural_order)
    options = [(value, value) for value in known[:_MOST_OPTIONS]]
    if len(known) > _MOST_OPTIONS:
        return Choice(name, label, options, address.get(name), free=default)
    return Choice(name, label, [("", default), *options], address.get(name))


def policy_card(refusal: MissingPolicyError) -> Card:
    """No number is given until the reader says what its missing rows count as. That takes one click."""
    choice = Choice("missing", "", _POLICIES, buttons=True)
    return Card(
        "What do the missing rows count as?", [*map(Text, refusal.cause.splitlines()), Controls([choice])]
    )


def defining_choices(
    address: Address, runs: Sequence[Stored[Run]], *, directed: bool = False
) -> list[Choice]:
    """The choices that make these runs numbers."""
    metrics = {metric for run in runs for metric in run.record.metrics}
    units = {level for run in runs for level in run.record.levels}
    policies = [(policy, policy) for policy in ("exclude", "worst", "0", "generation=0,measurement=exclude")]
    choices = [
        *[menu("metric", "Metric", metrics, address, "all")]
        * bool(len(metrics) > 1 or address.get("metric")),
        menu("unit", "Unit", units, address, "default"),
        Choice("missing", "Missing rows", policies, address.get("missing"), free="not chosen"),
    ]
    if directed or address.get("better"):
        choices.append(menu("better", "Better is", ("higher", "lower"), address, "unknown"))
    return choices


def refusal_card(refusal: LedgerError) -> Card:
    """What the command would say in place of its result."""
    return Card("This cannot be shown", [Notice(Badge("refused", "error"), str(refusal))])


class Memory:
    """The last few results, so that sorting a list does not compute it again, and the notes of the current view."""

    def __init__(self) -> None:
        self.notes: list[Notice] = []
        self._results: dict[Hashable, tuple[Any, list[Notice]]] = {}

    def kept(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result with this key, which is computed if it is not kept. Its notes come again with it."""
        if key in self._results:
            self._results[key] = self._results.pop(key)
            self.notes += self._results[key][1]
        else:
            before, computed = len(self.notes), compute()
            recent = dict([*self._results.items()][1 - _REMEMBERED :])
            self._results = recent | {key: (computed, self.notes[before:])}
        result: T = self._results[key][0]
        return result
