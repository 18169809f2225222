"""The statistic `derived`: an expression over other numbers, with the interval that their joint error gives it."""

import math
import statistics
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from evalledger.arrays import Floats
from evalledger.engine.direction import NOT_GIVEN, GivenDirections
from evalledger.engine.runs import Runs
from evalledger.engine.summary import total_coverage
from evalledger.engine.uncertainty.intervals import Ends, Precision
from evalledger.errors import InputError, listing
from evalledger.identity import record_id
from evalledger.statistics.derived.formula import MEAN, POPULATION_SD, SD, WHERE, Formula, member_name
from evalledger.statistics.derived.uncertainty import Estimate, Function, JointError
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Stored
from evalledger.views.wording import counted
from evalledger_schemas.numbers import (
    NO_EVIDENCE,
    REVISION,
    Alternative,
    ComponentResult,
    Number,
    Uncertainty,
)
from evalledger_schemas.records import NumberRecord

if TYPE_CHECKING:
    from evalledger.pairing.contrast import Context, Contrast, Side

Input = Recomputed[Any]
_ROUNDING = 1e-12
_MOST_MOVED = 200
_MOST_CANDIDATES = 10**12  # beyond it, Šidák's level rounds to 1


def label_of(number: Number) -> str:
    """What to call an input, which need not have a name."""
    within = (f"{column}={text}" for column, text in number.slice.items())
    return number.name or " ".join(filter(None, [number.run, number.metric, *within]))


class Derivation:
    """An expression with its inputs, as a function of the estimates that lie under all of them."""

    def __init__(self, record: NumberRecord, inputs: Mapping[str, Input], revision: int) -> None:
        self.formula, self._revision = Formula(str(record.parameters.get("expression")), inputs), revision
        order = (name for held in self.formula.variables.values() for name in _listed(held))
        self.inputs, self.id = {name: inputs[name] for name in order}, record_id(record)
        self.across = str(record.parameters["across"]) if "across" in record.parameters else None
        """The setting, such as the seed, of which each input is one draw."""
        self._record = record
        self.values = {name: found.number.value for name, found in self.inputs.items()}
        self.confidence = max(found.number.uncertainty.confidence for found in inputs.values())
        self._nested = {
            name: found.workings
            for name, found in self.inputs.items()
            if isinstance(found.workings, Derivation) and not found.workings.is_sd
        }

    @property
    def is_sd(self) -> bool:
        """Whether it is the spread of the draws, whose error comes from their number alone."""
        return self.across is not None and self.formula.text in (SD, POPULATION_SD)

    @cached_property
    def value(self) -> float | None:
        """The expression's value, or None if it or an input is undefined."""
        given = {name: np.array([value], np.float64) for name, value in self.values.items()}
        value = float(self.formula(given)[0])
        return None if math.isnan(value) else value

    @cached_property
    def sd(self) -> float | None:
        """The sample standard deviation of the draws."""
        if not self.across or self.value is None or len(self.values) < 2:
            return None
        return statistics.stdev(value or 0.0 for value in self.values.values())

    @cached_property
    def _of_inputs(self) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        for name, given in self.inputs.items():
            if name in self._nested:
                found |= self._nested[name].estimates
            else:
                found[given.number.id] = _estimate(given)
        return found

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """By id. A number that is used twice is one estimate, and so moves with itself."""
        return self._of_inputs | ({self.id: self._draws()} if self.sd is not None else {})

    def _draws(self) -> Estimate:
        """What the choice of seeds adds to their mean: its variance, less the noise that the items have counted."""
        count, errors = len(self.inputs), [found.number.se for found in self.inputs.values()]
        over_items = self._joint(self._of_inputs).se
        noise = 0.0
        if over_items is not None:
            noise = max(statistics.fmean((se or 0.0) ** 2 for se in errors) - over_items**2, 0) / (count - 1)
        # The error of two or three seeds is too unsure to take all of the noise out of it.
        se = math.sqrt(max((self.sd or 0.0) ** 2 / count - noise * (1 - 1 / (count - 1)), 0))
        how = Uncertainty(
            confidence=self.confidence, cluster=self.across, clusters=count, degrees_of_freedom=count - 1
        )
        models = {
            (self.across, component.source.run.checkpoint)
            for estimate in self._of_inputs.values()
            for component in (estimate.sampled.components if estimate.sampled else ())
        }
        label = f"the {self.across}s of {label_of(next(iter(self.inputs.values())).number)}"
        return Estimate(label, 0.0, se, how, lambda _: None, origins=frozenset(models), is_of_few=True)

    def at(self, values: Mapping[str, Floats], part: str | None = None) -> Floats:
        """The expression, or a part of it, where the estimates have these values."""
        given = {
            name: self._nested[name].at(values) if name in self._nested else values[found.number.id]
            for name, found in self.inputs.items()
        }
        return self.formula(given, part) + (0.0 if part else values.get(self.id, 0.0))

    def _denominators(self) -> Iterator[tuple["Derivation", str]]:
        yield from ((self, part) for part in self.formula.denominators)
        for nested in self._nested.values():
            yield from nested._denominators()

    def _joint(self, estimates: Mapping[str, Estimate]) -> JointError:
        def function(derivation: Derivation, part: str | None = None) -> Function:
            return lambda points: derivation.at(dict(zip(estimates, points.T, strict=True)), part)

        denominators = [function(*found) for found in dict.fromkeys(self._denominators())]
        slopes = None
        if self._is_long_mean:
            times = Counter(found.number.id for found in self.inputs.values())
            slopes = np.array([1.0 if key == self.id else times[key] / len(self.inputs) for key in estimates])
        return JointError(list(estimates.values()), function(self), denominators, self._revision, slopes)

    @property
    def _is_long_mean(self) -> bool:
        """Whether it is a mean of too many numbers to move each in turn."""
        return self.formula.text == MEAN and not self._nested and len(self.inputs) > _MOST_MOVED

    @cached_property
    def error(self) -> JointError:
        """How much the value would vary over other samples."""
        return self._joint(self.estimates)

    @cached_property
    def _picks(self) -> int:
        return self.formula.candidates * math.prod(nested._picks for nested in self._nested.values())

    @cached_property
    def _candidates(self) -> int:
        """How many values it could have had, had other inputs been the best. One estimate has its own interval."""
        chosen = [estimate.candidates for estimate in self.estimates.values()]
        return self._picks * math.prod(chosen) if len(chosen) > 1 else 1

    def _of_candidates(self, confidence: float) -> Precision:
        """An interval that holds for every candidate at once, at Šidák's level, and so for the one that was picked."""
        from evalledger.statistics.best import LargestError

        level = LargestError(self._candidates).level(confidence)
        found = self.error.precision(level)
        notes = [found.uncertainty.note]
        if found.interval and self._picks > 1:
            # The runners-up hold a maximum up as its leader falls, but they were lucky too.
            ends = *found.interval, *self.error.along_slopes(level)
            found = replace(found, interval=(min(ends), max(ends)))
        if found.interval:
            notes.append(f"the interval allows for a choice among {self._candidates:,}")
        how = {"confidence": confidence, "note": "; ".join(filter(None, notes))}
        return replace(found, uncertainty=found.uncertainty.model_copy(update=how))

    def precision(self, confidence: float) -> Precision:
        """The standard error and interval, or why there are none."""
        if self.value is None:
            empty = [name for name, value in self.values.items() if value is None]
            note = (
                f"{listing(empty)} has no value" if empty else "the expression is undefined for these inputs"
            )
        elif self.across and self.sd is None:
            note = f"only one {self.across}"
        elif self.is_sd:
            return self._of_sd(confidence)
        elif self._candidates == 1:
            return self.error.precision(confidence)
        elif self._candidates <= _MOST_CANDIDATES:
            return self._of_candidates(confidence)
        else:
            note = "its inputs were picked in too many ways for an interval to allow for"
        return Precision(None, None, Uncertainty(confidence=confidence, cluster=None, clusters=0, note=note))

    def _of_sd(self, confidence: float) -> Precision:
        from scipy.special import chdtri

        sd, freedom, tail = self.sd or 0.0, len(self.inputs) - 1, (1 - confidence) / 2
        low, high = (sd * math.sqrt(freedom / float(chdtri(freedom, above))) for above in (tail, 1 - tail))
        how = Uncertainty(
            method="chi-square" if sd else None,
            confidence=confidence,
            cluster=self.across,
            clusters=freedom + 1,
            degrees_of_freedom=freedom,
            note=None if sd else f"no variation from one {self.across} to another",
            revision=self._revision,
        )
        return Precision(sd / math.sqrt(2 * freedom), (low, high) if sd else None, how)

    def recomputed(self) -> "Recomputed[Derivation]":
        """The derivation as a number. Its counts are the largest of any input's, and its rows those of all."""
        record, found = self._record, self.precision(self.confidence)
        numbers = {name: given.number for name, given in self.inputs.items()}
        measured = {name: number for name, number in numbers.items() if number.coverage.expected}
        units = dict.fromkeys(number.unit for number in measured.values())
        shrinking = 1 - 1 / len(numbers) if record.parameters.get("ddof") == 0 else 1
        number = Number(
            id=self.id,
            name=record.name,
            run="+".join(dict.fromkeys(number.run for number in measured.values())),
            metric=str(record.parameters.get("label", self.formula.text)),
            slice=record.slice,
            value=self.value,
            se=found.se,
            interval=found.interval,
            sd=None if self.is_sd or self.sd is None else self.sd * math.sqrt(shrinking),
            unit=self.across or " and ".join(units) or "unknown",
            counts=({self.across: len(numbers)} if self.across else {})
            | _largest([number.counts for number in measured.values()], but=self.across),
            dropped=_largest([number.dropped for number in measured.values()]),
            coverage=total_coverage([number.coverage for number in measured.values()]),
            sensitivity=(),
            uncertainty=found.uncertainty,
            components=tuple(_as_part(name, number) for name, number in measured.items()),
            published=tuple(dict.fromkeys(name for number in numbers.values() for name in number.published)),
        )
        return Recomputed(record, number, self, self._tolerance())

    def _tolerance(self) -> float:
        """How far the inputs' own tolerances, and rounding, may move the value."""
        slack = [given.tolerance for given in self.inputs.values()]
        centre = np.array(list(self.values.values()), np.float64)
        steps = np.abs(centre) * _ROUNDING + slack
        # A mean moves as far when all move at once.
        points = centre + (steps[None] if self._is_long_mean else np.diag(steps))
        moves = self.formula(dict(zip(self.inputs, points.T, strict=True))) - (self.value or 0.0)
        return float(np.nansum(np.abs(moves))) + _ROUNDING * abs(self.value or 0.0)


def _listed(held: str | list[str]) -> list[str]:
    return held if isinstance(held, list) else [held]


def _largest(counts: Sequence[Mapping[str, int]], but: str | None = None) -> dict[str, int]:
    levels = dict.fromkeys(level for of_input in counts for level in of_input if level != but)
    return {level: max(of_input.get(level, 0) for of_input in counts) for level in levels}


def _as_part(name: str, number: Number) -> ComponentResult:
    """With the coverage of its thinnest part, which a sum would hide."""
    thinnest = min([number.coverage, *(part.coverage for part in number.components)], key=lambda of: of.share)
    value = number.value or 0.0
    return ComponentResult(
        name=name, run=label_of(number), value=value, term=None, counts=number.counts, coverage=thinnest
    )


def _estimate(given: Input) -> Estimate:
    statistic, number, record = statistic_of(given.record), given.number, given.record
    sampled, candidates = statistic.sampled(given), number.details.get("candidates")
    origins: set[Hashable] = {*record.runs, *record.against, *given.families}
    return Estimate(
        label_of(number),
        number.value or 0.0,
        number.se,
        number.uncertainty,
        partial(statistic.interval, given),
        sampled,
        frozenset(origins | {family for family in (sampled.families if sampled else ()) if family}),
        candidates=candidates if isinstance(candidates, int) else 1,
    )


def derived_number(
    expression: str,
    inputs: Mapping[str, Input | Sequence[Input]],
    *,
    name: str | None = None,
    label: str | None = None,
    higher_is_better: bool | None = None,
    across: str | None = None,
    ddof: int = 1,
) -> Recomputed[Derivation]:
    """Compute an expression over computed numbers, and commit nothing. A variable may hold a list of them.

    `across` names the setting, such as the seed, of which each input is one draw. It goes with `MEAN` or `SD`.
    With a `ddof` of 0, the mean's `sd` divides by the number of draws, and not by one fewer.
    """
    flat: dict[str, Input] = {}
    for variable, held in inputs.items():
        if isinstance(held, Recomputed):
            flat[variable] = held
        else:
            flat |= {member_name(variable, place): given for place, given in enumerate(held, 1)}
    if across and expression not in (MEAN, SD, POPULATION_SD):
        raise InputError(f"Only {MEAN} and {SD} can be taken across {across}s, and not {expression!r}.")
    chosen: dict[str, Any] = {
        "expression": expression,
        "label": label,
        "higher_is_better": higher_is_better,
        "across": across,
    }
    chosen |= {"ddof": 0} if across and not ddof else {}
    return computed_from(name, {key: value for key, value in chosen.items() if value is not None}, flat)


def rebuilt(record: NumberRecord, inputs: Mapping[str, Input]) -> Recomputed[Derivation]:
    """A derived number over other inputs. `inputs` has one for the id of each that the record cites."""
    return computed_from(
        record.name, record.parameters, {name: inputs[old] for name, old in record.inputs.items()}
    )


def computed_from(
    name: str | None, parameters: Mapping[str, Any], inputs: Mapping[str, Input]
) -> Recomputed[Derivation]:
    """The derived number with these parameters, over inputs under the names that its record gives them."""
    records = [given.record for given in inputs.values()]
    record = NumberRecord(
        name=name,
        statistic=Derived.name,
        runs=tuple(sorted({run for cited in records for run in statistic_of(cited).evaluated(cited)})),
        inputs={variable: given.number.id for variable, given in inputs.items()},
        parameters=dict(parameters),
        slice={
            column: text
            for column, text in records[0].slice.items()
            if all((column, text) in other.slice.items() for other in records)
        },
    )
    return Derivation(record, inputs, REVISION).recomputed()


class Derived(Statistic[Derivation]):
    """What `derive` computes."""

    name = "derived"
    has_revisions = True

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Derivation]:
        if not record.inputs:
            raise InputError("it is derived from nothing")
        found: dict[str, Input] = {}
        for cited in dict.fromkeys(record.inputs.values()):
            stored = inputs.catalog.get(cited, NumberRecord)
            found[cited] = inputs.recompute(stored, brief=True)
            if differences := found[cited].differences:
                raise InputError(f"its input {stored.label!r} does not reproduce: {'; '.join(differences)}")
        given = {name: found[cited] for name, cited in record.inputs.items()}
        return Derivation(record, given, revision).recomputed()

    def describe(self, inputs: Inputs, fresh: Recomputed[Derivation]) -> str:
        derivation, clauses = fresh.workings, []
        for variable, held in derivation.formula.variables.items():
            numbers = [derivation.inputs[name].number for name in _listed(held)]
            labels = listing(
                (label_of(number) + f" ({NO_EVIDENCE})" * number.is_published for number in numbers),
                20,
            )
            if derivation.across:
                noun = "standard deviation" if derivation.is_sd else "mean"
                return f"The {noun} over {counted(len(numbers), derivation.across)} of {labels}."
            clauses.append(f"{variable} is {'the list of ' * isinstance(held, list)}{labels}")
        return f"The expression {derivation.formula.text}, where {' and '.join(clauses)}."

    def sensitivity(self, fresh: Recomputed[Derivation]) -> Number:
        """Each other choice is made for all the inputs that have it."""
        derivation = fresh.workings
        others = {
            name: {
                other.change: other.value
                for other in statistic_of(given.record).sensitivity(given).sensitivity
            }
            for name, given in derivation.inputs.items()
        }
        changes = list(dict.fromkeys(change for of_input in others.values() for change in of_input))
        if not changes:
            return fresh.number
        values = derivation.formula(
            {
                name: np.array([others[name].get(change, value) for change in changes], np.float64)
                for name, value in derivation.values.items()
            }
        )
        alternatives = (
            Alternative(change=change, value=value)
            for change, value in zip(changes, values.tolist(), strict=True)
            if not math.isnan(value)
        )
        return fresh.number.model_copy(update={"sensitivity": tuple(alternatives)})

    def interval(self, fresh: Recomputed[Derivation], confidence: float) -> Ends | None:
        return fresh.workings.precision(confidence).interval

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        """As recorded, or else the way that it moves when any one input improves, if that is always the same."""
        stated = record.parameters.get("higher_is_better")
        label = str(record.parameters.get("label", record.parameters.get("expression")))
        known = bool(stated) if stated is not None else _followed_direction(runs, record)
        return given.by_metric.get(label, given.default if given.overrules or known is None else known)

    def contrast(self, a: "Side", b: "Side", context: "Context") -> "Contrast":
        from evalledger.statistics.derived.contrast import DerivedContrast

        return DerivedContrast(a, b, context)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str | None:
        from evalledger.expressions.parsing import parse
        from evalledger.expressions.quoting import identifier
        from evalledger.expressions.sql_text import comment

        if dialect != "duckdb":
            raise InputError(
                f"{record.name!r} is derived, and has a query only for DuckDB. Leave out --dialect."
            )
        formula, cells = Formula(str(record.parameters.get("expression")), record.inputs), {}
        for name, cited in record.inputs.items():
            source = inputs.catalog.get(cited, NumberRecord).record
            if (query := statistic_of(source).sql(inputs, source, locate, dialect)) is None:
                return None
            cells[name] = f"(\n{query.rstrip().removesuffix(';')}\n)"
        columns = ",\n".join(
            f"{'[' + ', '.join(map(cells.__getitem__, held)) + ']' if isinstance(held, list) else cells[held]}"
            f" AS {identifier(variable)}"
            for variable, held in formula.variables.items()
        )
        title = comment(
            f"Recomputes the number {record.name or formula.text!r} in DuckDB, from each input's query."
        )
        value = f"CAST({parse(formula.text, WHERE).sql} AS DOUBLE)"
        return f"{title}\nWITH inputs AS (SELECT\n{columns}\n)\nSELECT {value} AS value\nFROM inputs;"


def signs_of_inputs(catalog: Catalog, record: NumberRecord) -> dict[str, float]:
    """For the id of each input, 1 or -1 if the recorded value rises or falls with it, and else 0."""
    ids = list(dict.fromkeys(record.inputs.values()))
    if record.parameters.get("expression") == MEAN and len(ids) > _MOST_MOVED:
        return dict.fromkeys(ids, 1.0)
    centre = np.array([catalog.result(cited).value for cited in ids], np.float64)
    points = np.vstack([centre, centre + np.diag(np.where(centre, np.abs(centre), 1) * 1e-6)])
    columns = dict(zip(ids, points.T, strict=True))
    formula = Formula(str(record.parameters.get("expression")), record.inputs)
    values = formula({name: columns[cited] for name, cited in record.inputs.items()})
    return dict(zip(ids, np.nan_to_num(np.sign(values[1:] - values[0])).tolist(), strict=True))


def innermost(catalog: Catalog, number: Stored[NumberRecord]) -> list[Stored[NumberRecord]]:
    """The numbers under a derived one that are not derived themselves, each once. Any other stands for itself."""
    if number.record.statistic != Derived.name:
        return [number]
    inputs = (catalog.get(cited, NumberRecord) for cited in dict.fromkeys(number.record.inputs.values()))
    return list({found.id: found for given in inputs for found in innermost(catalog, given)}.values())


def compared_within(catalog: Catalog, number: Stored[NumberRecord]) -> Iterator[list[Stored[NumberRecord]]]:
    """Each set of numbers that a derived one holds against each other: a gain's two sides, or a mean's seeds."""
    record = number.record
    if record.statistic != Derived.name:
        return
    if "across" in record.parameters or {1, -1} <= set(signs_of_inputs(catalog, record).values()):
        yield innermost(catalog, number)
        return
    for cited in dict.fromkeys(record.inputs.values()):
        yield from compared_within(catalog, catalog.get(cited, NumberRecord))


def _followed_direction(runs: Runs, record: NumberRecord) -> bool | None:
    catalog = runs.catalog
    if record.parameters.get("expression") in (SD, POPULATION_SD) or not all(
        map(catalog.holds, record.inputs.values())
    ):
        return None
    votes = set()
    for cited, sign in signs_of_inputs(catalog, record).items():
        source = catalog.get(cited, NumberRecord).record
        higher = statistic_of(source).direction(runs, source)
        votes |= {None if higher is None else higher == (sign > 0)} if sign else set()
    return votes.pop() if len(votes) == 1 else None
