"""A checked expression over named numbers, evaluated at many sets of their values at once."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from evalledger.arrays import Floats, from_numpy

MEAN = "list_avg(x)"
SD = "list_stddev_samp(x)"
POPULATION_SD = "list_stddev_pop(x)"
DIFFERENCE = "y - x"
RELATIVE = "(y - x) / abs(x)"
WHERE = "the expression"

_MEMBER = re.compile(r"(.+)\[([0-9]+)\]")
_DIVISIONS = ("/", "//", "fdiv")
_POWERS = ("**", "^", "pow", "power")
_EXTREME_OF_ARGUMENTS = ("greatest", "least")
_EXTREME_OF_A_LIST = ("list_max", "list_min")
# A table computes thousands of these, and DuckDB takes a millisecond for each evaluation.
_IN_NUMPY: dict[str, Callable[..., Floats]] = {
    MEAN: lambda x: x.mean(axis=1),
    DIFFERENCE: lambda x, y: y - x,
    RELATIVE: lambda x, y: (y - x) / np.abs(x),
}


def member_name(variable: str, place: int) -> str:
    """The name of one number in a variable that holds a list of them. Places count from 1, as in DuckDB."""
    return f"{variable}[{place}]"


def variables_of(names: Iterable[str]) -> dict[str, str | list[str]]:
    """Each variable of an expression, with the name of its input or, for a list, those of its members in order."""
    alone: dict[str, str | list[str]] = {}
    lists: dict[str, dict[int, str]] = {}
    for name in sorted(names):
        if member := _MEMBER.fullmatch(name):
            lists.setdefault(member[1], {})[int(member[2])] = name
        else:
            alone[name] = name
    return alone | {variable: [at[place] for place in sorted(at)] for variable, at in lists.items()}


class Formula:
    """An expression, with the inputs that its variables stand for."""

    def __init__(self, text: str, names: Iterable[str]) -> None:
        self.text, self.variables = text, variables_of(names)
        shape = {variable: isinstance(held, list) for variable, held in self.variables.items()}
        usual = shape == ({"x": True} if text == MEAN else {"x": False, "y": False})
        self._in_numpy = _IN_NUMPY.get(text) if usual else None

    def __call__(self, inputs: Mapping[str, Floats], part: str | None = None) -> Floats:
        """Its value, or that of a part of it, for each set of the inputs' values. NaN where it is not finite."""
        columns = {
            variable: np.stack([inputs[name] for name in held], axis=1)
            if isinstance(held, list)
            else inputs[held]
            for variable, held in self.variables.items()
        }
        if part in columns:
            return columns[part]
        if self._in_numpy and not part:
            with np.errstate(all="ignore"):
                values = self._in_numpy(**columns)
        else:
            from evalledger.expressions.evaluation import evaluate_floats

            table = pa.table({variable: _as_arrow(column) for variable, column in columns.items()})
            values = evaluate_floats(part or self.text, table, WHERE)
        # An undefined input makes the whole undefined, though a list function would pass over it.
        undefined = np.isnan(np.column_stack(list(columns.values()))).any(axis=1)
        return np.where(np.isfinite(values) & ~undefined, values, np.nan)

    @cached_property
    def candidates(self) -> int:
        """In how many ways it can pick the largest or the least of its inputs."""
        if self._in_numpy:
            return 1
        from evalledger.expressions import syntax
        from evalledger.expressions.parsing import parse

        def inputs_in(node: Any) -> int:
            held = map(self.variables.get, parse(syntax.expression_sql(node), WHERE).columns)
            return sum(len(names) if isinstance(names, list) else bool(names) for names in held)

        ways = 1
        for node in syntax.parts(parse(self.text, WHERE).tree):
            if (name := syntax.function_name(node)) in _EXTREME_OF_ARGUMENTS:
                ways *= sum(inputs_in(given) > 0 for given in syntax.arguments(node)) or 1
            elif name in _EXTREME_OF_A_LIST:
                ways *= inputs_in(node) or 1
        return ways

    @cached_property
    def denominators(self) -> list[str]:
        """The parts of the expression near whose zeros it has no bound."""
        if self._in_numpy:
            return ["x"] * (self.text == RELATIVE)
        from evalledger.expressions import syntax
        from evalledger.expressions.parsing import parse

        found, pending = [], []
        for node in syntax.parts(parse(self.text, WHERE).tree):
            name, given = syntax.function_name(node), syntax.arguments(node) if "class" in node else []
            if name in _DIVISIONS and len(given) == 2:
                pending.append(given[1])
            elif (
                name in _POWERS and len(given) == 2 and syntax.expression_sql(given[1]).lstrip("(")[0] == "-"
            ):
                pending.append(given[0])
        while pending:
            node = pending.pop()
            name, given = syntax.function_name(node), syntax.arguments(node)
            # These touch zero without crossing it, which a search could step over.
            if name in ("abs", "sqrt", "*", "nullif", *_POWERS):
                pending += given if name == "*" else given[:1]
                continue
            text = syntax.expression_sql(node)
            if (read := set(parse(text, WHERE).columns)) and read <= set(self.variables):
                found.append(text)
        return list(dict.fromkeys(found))


def _as_arrow(column: Floats) -> pa.Array:
    values = from_numpy(np.ascontiguousarray(column).ravel())
    if column.ndim == 1:
        return values
    return pa.ListArray.from_arrays(
        from_numpy(np.arange(0, column.size + 1, column.shape[1], dtype=np.int32)), values
    )
