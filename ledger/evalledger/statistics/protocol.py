"""What a kind of number must say of itself, so that every command can work with it."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from evalledger.engine.definition import Definition, make_plan, stored_definition
from evalledger.engine.direction import NOT_GIVEN, GivenDirections
from evalledger.engine.evaluation import ComponentCache, Evaluation
from evalledger.engine.runs import Runs
from evalledger.engine.summary import require_policy
from evalledger.engine.uncertainty.design import Sampled
from evalledger.engine.uncertainty.intervals import Ends, quantile_of_t
from evalledger.pairing.content import filter_content, policy_content, rule_content
from evalledger.store import Catalog, Store, Stored
from evalledger.views.blocks import Card
from evalledger.views.charts import Chart, sensitivity_chart
from evalledger_schemas.numbers import Number
from evalledger_schemas.records import AnalysisPlan, NumberRecord

if TYPE_CHECKING:
    from evalledger.arrays import Floats
    from evalledger.pairing.contrast import Context, Contrast, Side
    from evalledger_schemas.comparisons import Board
    from evalledger_schemas.options import Adjustment

W = TypeVar("W")
Locate = Callable[[str], str | PathLike[str]]
"""Gives the path under which a query reads the table with this digest."""


@dataclass(frozen=True)
class Recomputed(Generic[W]):
    """A number as its evidence gives it now."""

    record: NumberRecord
    number: Number
    workings: W
    """Whatever the statistic keeps for its other methods."""
    tolerance: float = 0.0
    """How far the value may be from the recorded one."""
    evaluation: Evaluation | None = None
    """The rows that an aggregate reduces. Any other statistic leaves it None."""
    definition: Definition | None = None
    """With `evaluation`, where the ledger may not hold its rule and filter yet."""
    sentence: str = ""
    """Filled in from `Statistic.describe`."""
    differences: tuple[str, ...] = ()
    """Filled in by comparing it with what was recorded."""
    families: tuple[str, ...] = ()
    """Filled in with the names, less versions, of its runs' datasets."""


class Inputs(ABC):
    """What a statistic computes from: the ledger's runs, a record's rows, and other recorded numbers."""

    def __init__(self, store: Store) -> None:
        self.store, self.runs = store, Runs(store)
        self.catalog = self.runs.catalog
        self._uncommitted: dict[tuple[str | None, str | None], Definition] = {}
        self._cache: tuple[tuple[str, ...], ComponentCache] = (), ComponentCache(self.runs)
        self._shared: dict[Hashable, Any] = {}

    def runs_for(self, record: NumberRecord) -> Runs:
        """The runs, with failed and absent rows counted as this record counts them."""
        return self.runs.counting(record.accounting)

    def expect(self, definition: Definition) -> None:
        """Let a record cite this rule and filter before the ledger holds them."""
        self._uncommitted[definition.rule_id, definition.filter_id] = definition

    def definition(self, record: NumberRecord) -> Definition:
        """The rule and filter that the record cites."""
        return self._uncommitted.get((record.rule, record.filter)) or stored_definition(self.catalog, record)

    def evaluation(self, record: NumberRecord) -> Evaluation:
        """The record's rows under its rule, filter and slice.

        The slices of some rows share one pass over them, and so do their other records if taken one after another.
        """
        if not record.slice:
            return self._in_all_slices(record)
        key = "evaluation", rows_key(record), record.rule
        return self.runs.recent.get(key, lambda: self._in_all_slices(record), lambda whole: whole.rows).slice(
            record.slice
        )

    def _in_all_slices(self, record: NumberRecord) -> Evaluation:
        definition = self.definition(record)
        plan = make_plan(
            self.runs, record.runs, record.metric, definition.where, definition.rule, definition.rule_name
        )
        runs, rows = self.runs_for(record), rows_key(record)
        if self._cache[0] != rows:
            self._cache = rows, ComponentCache(runs, rereading=True)
        components = (
            self._cache[1].component(component, runs.observations(component.run_id))
            for component in plan.components
        )
        whole = Evaluation(plan, tuple(components))
        require_policy(whole)
        return whole

    def shared(self, key: Hashable, compute: Callable[[], W]) -> W:
        """Work that several numbers share, such as one fit. It is kept until work with another key is asked for."""
        if key not in self._shared:
            self._shared = {key: compute()}
        kept: W = self._shared[key]
        return kept

    @abstractmethod
    def recompute(self, number: Stored[NumberRecord], *, brief: bool = False) -> Recomputed[object]:
        """Compute a recorded number of any statistic again. `brief` leaves out its sentence and sensitivity."""


def rows_key(record: NumberRecord) -> tuple[str, ...]:
    """A key that is equal for records which read the same rows."""
    return (*record.runs, record.metric or "", record.filter or "", str(record.accounting))


class Statistic(ABC, Generic[W]):
    """A kind of number. A subclass gives `name`, `recompute` and `describe`, and the rest has defaults.

    `W` is the type of its workings. An instance holds no state.
    """

    name: ClassVar[str]
    """As stored in `NumberRecord.statistic`, and so part of each number's id."""
    higher_is_better: ClassVar[bool | None] = None
    """None if the statistic alone does not say."""
    is_aggregate: ClassVar[bool] = False
    """Whether it is the rule's own reduction of a run's rows. Then it has units."""
    is_difference: ClassVar[bool] = False
    """Whether it is `runs` minus `against`. Otherwise `against` is a reference, and not under evaluation."""
    is_of_checkpoint: ClassVar[bool] = True
    """Whether it measures the system under test. Otherwise it measures the instrument, and has no rivals."""
    is_between_sets: ClassVar[bool] = False
    """Whether it sets two whole samples side by side. Then their sizes matter, and their items do not."""
    follows_estimand: ClassVar[bool] = False
    """Whether a plan's estimands describe it. Otherwise `departures` says how it stands to a plan."""
    has_revisions: ClassVar[bool] = False
    """Whether its interval depends on the `revision` that `recompute` is given."""
    listed_under: ClassVar[tuple[str, str] | None] = None
    """The tab and the heading under which the HTML report also lists such numbers."""

    @abstractmethod
    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[W]:
        """Compute the number from its evidence, by this revision of the interval rules."""

    @abstractmethod
    def describe(self, inputs: Inputs, fresh: Recomputed[W]) -> str:
        """Say in a sentence how the number was computed."""

    def sensitivity(self, fresh: Recomputed[W]) -> Number:
        """The number with its values under other choices, which a mere check need not pay for."""
        return fresh.number

    def sampled(self, fresh: Recomputed[W]) -> Sampled | None:
        """How it moves when a cluster is deleted. With None, a number derived from it has a cautious interval."""
        return None

    def interval(self, fresh: Recomputed[W], confidence: float) -> Ends | None:
        """Its interval at another confidence. By default each end reaches further as a t interval's would."""
        value, ends, how = fresh.number.value, fresh.number.interval, fresh.number.uncertainty
        if value is None or not ends:
            return None
        freedom = how.degrees_of_freedom or math.inf
        stretch = quantile_of_t(freedom, confidence) / quantile_of_t(freedom, how.confidence)
        return value + (ends[0] - value) * stretch, value + (ends[1] - value) * stretch

    def sd(self, fresh: Recomputed[W]) -> float | None:
        """The sample standard deviation of its value under each seed, or None if it is not over several."""
        return fresh.number.sd

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        """Whether a higher value is better, or None if nothing says. No evidence is read."""
        return given.default if given.overrules or self.higher_is_better is None else self.higher_is_better

    def contrast(self, a: "Side", b: "Side", context: "Context") -> "Contrast | None":
        """Two of its numbers side by side, for `compare` and `rank`. With None, their difference is not tested."""
        return None

    def definition(self, runs: Runs, record: NumberRecord) -> dict[str, Hashable]:
        """What its numbers must have in common to be ranked together, each part under the name that a refusal uses."""
        stated = stored_definition(runs.catalog, record)
        return {
            "rule": (rule_content(stated.rule, ()), stated.rule.cluster, stated.rule.confidence),
            "missing policy": policy_content(stated.rule.missing),
            "filter": filter_content(stated.where),
            "parameters": json.dumps({} if self.is_difference else record.parameters, sort_keys=True),
            "reference": record.against,
        }

    def columns(self, record: NumberRecord) -> tuple[str, ...]:
        """The columns that it reads besides those of its metric, rule, filter and slice. A bundle publishes them."""
        return ()

    def covariance(self, sides: Sequence["Side"]) -> "Floats | None":
        """That of the errors of one board's numbers. With None, `sampled` gives it, or they count as independent."""
        return None

    def detailed_board(self, board: "Board", sides: Sequence["Side"], adjustment: "Adjustment") -> "Board":
        """A leaderboard of its numbers, with whatever else the statistic can tell of them."""
        return board

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        """A standalone query whose one cell, `value`, is the number. None if there is no such query."""
        return None

    def charts(self, fresh: Recomputed[W], most_dots: int) -> Iterator[Chart]:
        """Its charts, the chief one first. They may show `most_dots` single units, and with 0 must disclose none."""
        yield sensitivity_chart(fresh.number)

    def cards(self, fresh: Recomputed[W], most_dots: int) -> Iterator[Card]:
        """What the HTML report shows of it beyond what every number has: its charts, and any tables."""
        return (Card(chart.title, [chart], half=True) for chart in self.charts(fresh, most_dots))

    def departures(
        self, catalog: Catalog, plan: AnalysisPlan, number: Stored[NumberRecord]
    ) -> list[str] | None:
        """The parts of its method that are not as planned. None if the plan says nothing of such a number."""
        return None

    def over_new_inputs(self, inputs: Inputs, record: NumberRecord) -> NumberRecord | None:
        """For `refresh`: the record, whose `inputs` were swapped, with its other fields to match.

        With None, its runs are those of all its inputs.
        """
        return None

    def evaluated(self, record: NumberRecord) -> tuple[str, ...]:
        """The ids of the runs under evaluation."""
        return (*record.runs, *record.against) if self.is_difference else record.runs
