"""What defines a reducer. The rest of the library asks a `Reducer` for these traits, and never tests its name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from evalledger.arrays import Floats, Integers
from evalledger.expressions.sql_text import Adder, Chain, select
from evalledger.plugins import installed
from evalledger_schemas.rules import PARAMETERS, Parameters, Reduction, Time

# What a member may have beside `VALUE`. The space keeps these apart from the names of a formula's sums.
WEIGHT, LABEL, FOLD, FOLLOWS, STREAK, VERDICT = (
    " weight",
    " label",
    " fold",
    " follows",
    " streak",
    " verdict",
)
Members = Mapping[str, NDArray[Any]]
"""The things that are reduced, by column: rows, or the units of the step below."""


class Reduced(Protocol):
    """A reduction that NumPy has carried out."""

    starts: Integers

    @property
    def members(self) -> Members:
        """What it was given."""


@dataclass
class SqlGroup:
    """The members of one reduction in a query, and the columns that gather them into units."""

    chain: Chain
    reduction: Reduction
    source: str
    """The CTE that the reducer's aggregate reads."""
    keys: list[str]
    order: list[str]
    """For a reducer of ordered values: the expressions that put the members in key order."""
    time: Time
    exact: Callable[..., Adder] | None
    """Given where the result must have the very bits that the ledger's has. See `adder`."""
    reduced: Reduced | None
    """Given with `exact`: what the NumPy form was given, from which an exact sum takes its scale."""
    where: list[str] = field(default_factory=list)
    remark: str = ""

    @property
    def value(self) -> str:
        """The column of the members' values."""
        return self.chain.column("value")

    def adder(self, *addends: Floats) -> Adder:
        """What writes sums of the members' values, and of any other `addends`."""
        adder = self.exact(*addends) if self.exact else Adder()
        self.remark = adder.remark
        return adder

    def prepare(self, name: str, remark: str, **columns: str) -> Sequence[str]:
        """Add columns to the members, and give their names."""
        names = [self.chain.column(column) for column in columns]
        added = (f"{expression} AS {name}" for name, expression in zip(names, columns.values(), strict=True))
        self.source = self.chain.add(name, remark, select(["*", *added], self.source))
        return names


class Totals(NamedTuple):
    """A reducer as a function of a few totals, so that deleting a cluster is a subtraction from each."""

    addends: Callable[[Members, Members, Floats], list[Floats]]
    """What some members add to each total. All the members and the units' values follow, for centring."""
    finish: Callable[[list[Floats], Members, Floats], Floats]
    """The value, less any centring, from the totals and then the count. The same two arguments follow."""
    grows: bool
    """Whether the value grows with the number of members, as a sum does."""


class ConstantUnit(NamedTuple):
    """The result for a unit of unknown size whose members all have one value, as a filled clip's frames do."""

    numpy: Callable[[Reduction, Floats], Floats]
    """NaN where only the size could tell, which refuses the fill."""
    sql: Callable[[Reduction, str], str] | None
    """From the SQL of that value. None if the reducer's SQL gives the same for one row."""


ITS_VALUE = ConstantUnit(lambda _, values: values, lambda _, value: value)
"""For a reducer under which such a unit keeps its value, though a single member would not."""

DeleteEach = Callable[[Members, Integers, int], Floats]
"""From the members, each one's cluster and the number of clusters, to the value without each cluster."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Reducer:
    """Everything about one reducer. No trait has a default, so a definition that lacks one fails at once."""

    name: str
    parameters: Parameters
    noun: str
    """What a sentence calls the result. A field of the reduction may stand in it, as in `{q:g} quantile`."""
    numpy: Callable[[Reduction, Members, Integers, Integers], Floats]
    """From the members and each unit's start and size, to each unit's value, or NaN where it is undefined."""
    sql: Callable[[SqlGroup], tuple[str, str]]
    """The words for a comment, and the aggregate in DuckDB's SQL. Spark's is translated from it, or refused."""
    monotone: Literal["increasing", "decreasing"] | None
    """How the result moves when one value rises. With None it may move either way, so there are no bounds."""
    smooth: Totals | DeleteEach | None
    """How the jackknife deletes a cluster. With None, the error comes from a bootstrap."""
    size_dependent: ConstantUnit | None
    """None if any number of equal values gives that value."""
    undefined: Literal["never", "if weighted", "sometimes"]
    """Whether a unit with values may have no result."""
    range: Literal["of the values", "0 or 1", "0 to 1", "unbounded"]
    direction: Literal["of the values", "successes", "failures"] | None
    """Which way the result improves. Successes are high values and failures are low ones. None says nothing."""
    interval: Literal["usual", "wilson", "logit", "quantile", "accept rate", "error rate"] | None
    """The method that suits it across clusters. None if its value is that of one member, picked by its place."""
    quantile: float | Literal["q"] | None
    """Which quantile of the values it is, if one. `q` is the parameter of that name."""
    rounding: Literal["harmless", "amplified", "decides ties"]
    """What an error in the last bit of its members does, which says where SQL must add exactly."""
    thresholds: Callable[[Reduction, Members], Mapping[int, float] | Mapping[str, float]] | None
    """The decision thresholds that it chose, by name or by the fold's number."""

    def __post_init__(self) -> None:
        if (self.interval == "quantile") != (self.quantile is not None):
            raise ValueError(
                f"the reducer {self.name} needs both interval='quantile' and a quantile, or neither"
            )


REDUCERS: dict[str, Reducer] = {}


def register(reducer: Reducer) -> Reducer:
    """Let rules name a reducer. A name is never taken twice, since recorded numbers depend on its meaning."""
    if (
        reducer.name in REDUCERS
        or PARAMETERS.setdefault(reducer.name, reducer.parameters) != reducer.parameters
    ):
        raise ValueError(f"there is already a reducer {reducer.name}")
    REDUCERS[reducer.name] = reducer
    return reducer


def register_installed(name: str) -> None:
    """Register the reducer that an installed package offers under this name, if there is one."""
    for _, reducer in installed("reducer", name):
        if name not in REDUCERS:  # its module may have registered it
            register(reducer)
