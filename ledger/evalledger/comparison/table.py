"""`table`: methods by metrics, with the best of each column, its ties, averages and gains, and keeping one."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate
from typing import Any

from evalledger.comparison.grid import AVERAGE, Entry, Grid, Key, Subjects, grouped
from evalledger.documents import checked_options, validated
from evalledger.engine.direction import GivenDirections, common_direction
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, listing, notices, suggestion
from evalledger.identity import record_id
from evalledger.pairing.content import (
    filter_content,
    lineage_of,
    policy_content,
    policy_text,
    record_content,
    rule_content,
)
from evalledger.pairing.matching import Matcher
from evalledger.pairing.power import adjusted
from evalledger.statistics.corrected.ppi import SUSPECT, p_of_draw
from evalledger.statistics.protocol import Recomputed
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import flattened
from evalledger.statistics.rivals import Rivals
from evalledger.store import Catalog, Draft, Store, Stored
from evalledger.store.catalog import natural_order
from evalledger.views.wording import counted, percent, plural, total_noun
from evalledger_schemas.comparisons import Ranking
from evalledger_schemas.options import Adjustment, TableOptions, slice_names
from evalledger_schemas.records import KeptTable, NumberRecord
from evalledger_schemas.tables import Gain, Heading, Mark, ResultsTable, TableCell, TableRow

_AVERAGE_KEY: Key = (("metric", AVERAGE), ("average", ""))
_NOT_KEPT = {"name", "supersede", "output", "format", "allow_paths"}


@dataclass(eq=False)
class _Cell:
    """An entry with how it stands in its column."""

    entry: Entry
    marks: dict[Mark, str] = field(default_factory=dict)
    contends: bool = True
    best: bool = False
    tied: bool = False
    p: float | None = None
    untested: bool = False
    gain: Entry | None = None


def table(
    store: Store, subjects: Sequence[str | Sequence[str]], options: TableOptions, *, lenient: bool = False
) -> ResultsTable:
    """Make the table of some runs, numbers, claims or releases. Nothing is recorded.

    `lenient` leaves a cell empty, with a note, where missing rows have no policy.
    """
    return Tabulation(store, flattened(subjects), options, lenient=lenient).result


def definition_of(
    catalog: Catalog, subjects: Sequence[str], options: TableOptions
) -> tuple[list[str], TableOptions, Stored[KeptTable] | None]:
    """The subjects and options, or those of the kept table that the subjects name, varied by the options."""
    for text in subjects:
        exact = text.startswith(("table:", "evl:table:"))
        if kept := catalog.resolve(text, KeptTable) if exact else catalog.find(KeptTable, text):
            if len(subjects) > 1:
                raise InputError(f"{text!r} is a kept table, which is made alone. Leave out the rest.")
            return (
                list(kept.record.subjects),
                checked_options(TableOptions, kept.record.options | options.given()),
                kept,
            )
    return list(subjects), options, None


def remake(
    store: Store, draft: Draft, kept: Stored[KeptTable], replacements: Mapping[str, str] | None = None
) -> tuple[str, ResultsTable]:
    """Make a kept table again from the ledger's current records, and draft it under its name.

    `replacements` gives, for the name or id of a subject, rule or filter, the one to take its place.
    """
    new, given = replacements or {}, dict(kept.record.options)
    given |= {
        key: new[value]
        for key in ("rule", "filter")
        if isinstance(value := given.get(key), str) and value in new
    }
    subjects = [new.get(text.removeprefix("run:"), text) for text in kept.record.subjects]
    options = checked_options(TableOptions, given | {"name": kept.record.name, "supersede": True})
    made = Tabulation(store, subjects, options, recording=True)
    return made.add_to(draft) or "", made.result


def tied_with_best(
    store: Store, numbers: Sequence[Stored[NumberRecord]], higher_is_better: bool
) -> list[bool | None]:
    """For each number of one column, whether a table would take it for the best or as tied. None if it has no test."""
    subjects = Subjects(
        reconstructor := Reconstructor(store), [number.id for number in numbers], TableOptions()
    )
    cells = {entry.number.id: _Cell(entry) for entry in subjects.entries(recording=False)}
    given = GivenDirections(default=higher_is_better, overrules=True)
    _mark_best(reconstructor.runs, list(cells.values()), given, "holm", same_items=False)
    found = (cells[number.id] for number in numbers)
    return [cell.best or (None if cell.p is None else cell.tied) for cell in found]


class Tabulation:
    """A table with the numbers behind it, which it can add to a commit."""

    def __init__(
        self,
        store: Store,
        texts: Sequence[str],
        options: TableOptions,
        *,
        recording: bool = False,
        lenient: bool = False,
    ) -> None:
        if options.relative and not options.baseline:
            raise InputError("--relative is for differences from a row. Give --baseline ROW too.")
        reconstructor = Reconstructor(store)
        self._runs = reconstructor.runs
        self._options = options
        self.subjects = Subjects(reconstructor, texts, options, lenient=lenient)
        self.entries = self.subjects.entries(recording=recording)
        """Every number that was asked for, those with no value too."""
        entries = [entry for entry in self.entries if entry.number.value is not None]
        self._notes: list[str] = list(self.subjects.left_out)
        self._traits = _Traits(self._runs, same_items=options.same_items)
        self._grid = grid = Grid(self._across(entries), self.subjects.fields, options)
        self._cells = {place: _Cell(entry) for place, entry in grid.cells.items()}
        self._measures = list(grid.measures)
        self._directions: dict[Key, set[bool | None]] = defaultdict(set)
        self._blocks = grouped(grid.rivals, grid.block)
        for measure in grid.measures:
            self._judge(measure)
        if options.average:
            self._add_averages()
        self._rivals, self._corner = grid.headings(grid.rivals, of_rivals=True)
        self._baseline = self._add_gains() if options.baseline else None
        self.result = self._result(entries)
        self.recorded = 0
        """How many numbers the last draft lacked."""

    def _across(self, entries: list[Entry]) -> list[Entry]:
        """The mean of each group of entries that differ only in the field of `--across`."""
        if not (across := self._options.across):
            return entries
        names = dict.fromkeys(name for entry in entries for name in entry.fields)
        if across not in names:
            raise InputError(
                f"--across: no run has a setting or a column {across!r}. {suggestion(across, names)}"
            )
        if across in (*self._options.rows, *self._options.columns):
            raise InputError(
                f"--across averages over {across!r}, so it cannot also be in --rows or --columns."
            )

        def shared(entry: Entry) -> Hashable:
            # A run's own name stands in for an unknown checkpoint.
            unknown = across not in slice_names(self.subjects.slicing) and not self._has_checkpoint(entry)
            ignored = {across, "run", "name", "id", *["checkpoint"] * unknown}
            others = frozenset(pair for pair in entry.fields.items() if pair[0] not in ignored)
            return others if across in entry.fields else entry

        groups = grouped(entries, shared)
        if len(groups) == len(entries):
            self._notes.append(f"Nothing was averaged: no two numbers differ in {across} alone.")
        return [self._mean_across(repeats, across) for repeats in groups]

    def _has_checkpoint(self, entry: Entry) -> bool:
        return all(self._runs.run(run_id).checkpoint for run_id in entry.fresh.record.runs)

    def _mean_across(self, repeats: list[Entry], across: str) -> Entry:
        first = repeats[0]
        for same in grouped(repeats, lambda entry: entry.fields.get(across)):
            if len(same) > 1:
                raise InputError(
                    f"--across: {listing(repr(entry.number.run) for entry in same)} all have {across}="
                    f"{same[0].fields[across]}, and would count as several. Name only one, or retract the others."
                )
        fields = {name: text for name, text in first.fields.items() if name != across}
        if len(repeats) == 1:
            return replace(first, fields=fields)
        higher = common_direction((entry.higher_is_better for entry in repeats), first.number.metric)
        repeats = sorted(repeats, key=lambda entry: natural_order(entry.fields[across]))
        mean = _derived("mean", repeats, first.number.metric, higher, across=across, ddof=self._options.ddof)
        for name in ("run", "checkpoint"):
            fields[name] = "+".join(dict.fromkeys(entry.fields[name] for entry in repeats))
        return replace(mean, fields=fields)

    def _average(self, entries: Sequence[Entry], higher: bool | None) -> Entry:
        """The mean of a row. Where its cells have the same seeds, that is the mean of each seed's average."""
        across = self._options.across or ""
        repeats = {tuple(source.fields[across] for source in entry.inputs) for entry in entries}
        if len(repeats) > 1 or not repeats.pop():
            return _derived("mean", entries, "average", higher)
        of_repeats = zip(*(entry.inputs for entry in entries), strict=True)
        averages = [_derived("mean", sources, "average", higher) for sources in of_repeats]
        return _derived("mean", averages, "average", higher, across=across, ddof=self._options.ddof)

    def _contests(self, measure: Key) -> Iterator[list[_Cell]]:
        for block in self._blocks:
            if cells := [self._cells[rival, measure] for rival in block if (rival, measure) in self._cells]:
                yield cells

    def _judge(self, measure: Key) -> None:
        """Mark the cells of a column: those that depart from it, its best, and the ties."""
        options = self._options
        for cells in self._contests(measure):
            if measure != _AVERAGE_KEY:
                self._traits.mark(cells, options)
            contenders = [cell for cell in cells if cell.contends]
            higher = common_direction(
                (cell.entry.higher_is_better for cell in contenders or cells[:1]),
                cells[0].entry.number.metric,
            )
            self._directions[measure].add(higher)
            if higher is not None and statistic_of(cells[0].entry.fresh.record).is_of_checkpoint:
                given = GivenDirections(default=higher, overrules=True)
                _mark_best(self._runs, contenders, given, options.adjust, same_items=options.same_items)

    def _add_averages(self) -> None:
        directions = {higher for measure in self._measures for higher in self._directions[measure]}
        if directions >= {True, False}:
            self._notes.append("The average mixes columns where higher is better with ones where lower is.")
        higher = directions.pop() if len(directions) == 1 else None
        for rival in self._grid.rivals:
            cells = [self._cells[rival, m] for m in self._grid.measures if (rival, m) in self._cells]
            if len(cells) == len(self._grid.measures):
                average = self._average([cell.entry for cell in cells], higher)
                marks = {mark: text for cell in reversed(cells) for mark, text in cell.marks.items()}
                self._cells[rival, _AVERAGE_KEY] = _Cell(average, marks, all(cell.contends for cell in cells))
        self._measures.append(_AVERAGE_KEY)
        self._judge(_AVERAGE_KEY)

    def _add_gains(self) -> str:
        """Give each cell its difference from the baseline of its block, and return the baseline's label."""
        asked, headings = (
            self._options.baseline or "",
            dict(zip(self._grid.rivals, self._rivals, strict=True)),
        )
        label, untested = asked, 0
        chosen = [self._baseline_in(block, headings) for block in self._blocks]
        if not any(chosen):
            labels = [heading.label for heading in self._rivals]
            raise InputError(f"--baseline: the table has no row {asked!r}. {suggestion(asked, labels)}")
        for block, baseline in zip(self._blocks, chosen, strict=True):
            if baseline and len(self._blocks) == 1:
                label = headings[baseline].label
            for measure in self._measures if baseline else ():
                before = self._cells.get((baseline or (), measure))
                for cell in (self._cells.get((rival, measure)) for rival in block if rival != baseline):
                    if cell and before and cell.contends and before.contends:
                        kind = "relative" if self._options.relative else "difference"
                        gain = _derived(
                            kind, [before.entry, cell.entry], f"{cell.entry.number.metric} gain", None
                        )
                        cell.gain = gain if gain.number.value is not None else None
                    untested += bool(cell and before and not cell.gain)
        if untested:
            self._notes.append(
                f"No difference is given for {counted(untested, 'cell')}: unlike the baseline's, or relative to 0."
            )
        return label

    def _baseline_in(self, block: Sequence[Key], headings: Mapping[Key, Heading]) -> Key | None:
        """The row that has this label, else the one that has it as a part, a name or a run."""
        asked = self._options.baseline
        runs: dict[Key, set[str | None]] = defaultdict(set)
        for (rival, _), cell in self._cells.items():
            runs[rival].update((cell.entry.number.run, cell.entry.number.name))
        found = [key for key in block if headings[key].label == asked] or [
            key for key in block if asked in {*headings[key].parts, *dict(key).values(), *runs[key]}
        ]
        if len(found) > 1:
            labels = listing(repr(headings[key].label) for key in found)
            raise InputError(f"--baseline: {asked!r} could be any of {labels}. Give one of these.")
        return found[0] if found else None

    def _result(self, entries: Sequence[Entry]) -> ResultsTable:
        grid, options = self._grid, self._options
        measures, measure_names = grid.headings(grid.measures, of_rivals=False)
        measures += [Heading(label=AVERAGE, parts=(AVERAGE,))] * options.average
        for place, key in enumerate(self._measures):
            directions = self._directions[key]
            higher = next(iter(directions)) if len(directions) == 1 else None
            measures[place] = measures[place].model_copy(update={"higher_is_better": higher})
        rivals = dict(zip(grid.rivals, self._rivals, strict=True))
        blocks = {rival: place for place, block in enumerate(self._blocks) for rival in block}
        order = [rival for block in self._blocks for rival in self._sorted(block, measures)]

        def cell(rival: Key, measure: Key) -> TableCell | None:
            found = self._cells.get((rival, measure))
            return _finished(found, options.across, self._runs.catalog) if found else None

        if grid.by_row:
            rows = [
                TableRow(**dict(heading), cells=tuple(cell(rival, measure) for rival in order))
                for measure, heading in zip(self._measures, measures, strict=True)
            ]
        else:
            rows = [
                TableRow(
                    **dict(rivals[rival]),
                    cells=tuple(cell(rival, m) for m in self._measures),
                    block=blocks[rival],
                )
                for rival in order
            ]
        return ResultsTable(
            columns=tuple(map(rivals.__getitem__, order) if grid.by_row else measures),
            rows=tuple(rows),
            corner=measure_names if grid.by_row else self._corner,
            by_row=grid.by_row,
            baseline=self._baseline,
            relative=options.relative,
            across=options.across,
            spread=options.spread or ("sd" if options.across else "none"),
            confidence=min(entry.number.uncertainty.confidence for entry in entries),
            adjusted=options.adjust != "none" and max(map(len, self._blocks)) > 2,
            digits=options.digits,
            percent=options.percent,
            notes=(*self._general_notes(entries, measures), *self._notes),
        )

    def _sorted(self, block: list[Key], measures: Sequence[Heading]) -> list[Key]:
        """The rows of a block, best first in the column of `--sort`."""
        if not (asked := self._options.sort):
            return block
        for key, heading in zip(self._measures, measures, strict=True):
            if asked.casefold() in (
                heading.label.casefold(),
                " / ".join(filter(None, dict(key).values())).casefold(),
            ):
                sign, cells = 1 if heading.higher_is_better is False else -1, self._cells
                values = {
                    rival: cells[rival, key].entry.number.value for rival in block if (rival, key) in cells
                }
                return sorted(block, key=lambda rival: (rival not in values, sign * (values.get(rival) or 0)))
        labels = [heading.label for heading in measures]
        raise InputError(f"--sort: the table has no column {asked!r}. {suggestion(asked, labels)}")

    def _general_notes(self, entries: Sequence[Entry], measures: Sequence[Heading]) -> Iterator[str]:
        sizes = defaultdict(set)
        for number in (entry.number for entry in entries if entry.number.unit in entry.number.counts):
            sizes[total_noun(number, number.unit)].add(number.counts[number.unit])
        spans = [
            counted(max(counts), unit)
            if len(counts) == 1
            else f"{min(counts):,} to {max(counts):,} {plural(unit)}"
            for unit, counts in sizes.items()
        ]
        lowest = min(
            (entry.number.covered for entry in entries if entry.number.coverage.expected), default=None
        )
        if spans and lowest is not None:
            coverage = "all rows scored" if lowest == 1 else f"coverage {percent(lowest)} or more"
            yield f"Each value is over {listing(spans)}; {coverage}."
        unknown = [
            heading.label
            for key, heading in zip(self._measures, measures, strict=True)
            if self._directions[key] == {None} and key != _AVERAGE_KEY
        ]
        if unknown and len(self._rivals) > 1:
            yield (
                f"No best is marked for {listing(unknown, 4)}: nothing says which way is better. Give "
                "--higher-is-better, --lower-is-better or --direction METRIC=lower."
            )
        if empty := [entry.number for entry in self.entries if entry.number.value is None]:
            labels = (" ".join(filter(None, [n.run, n.metric, *n.slice.values()])) for n in empty)
            yield f"There is no value, and so no cell, for {listing(labels, 4)}."
        unnamed = defaultdict(list)
        for heading in measures:
            if (metric := heading.fields.get("metric")) and self._grid.hides("metric", metric, heading):
                unnamed[metric].append(heading.label)
        if unnamed and len({heading.fields.get("metric") for heading in measures} - {None}) > 1:
            uses = (f"{metric} for {listing(labels, 3)}" for metric, labels in unnamed.items())
            yield f"The metric is {listing(uses, 6, '; ')}."
        if hidden := self._grid.unshown_settings():
            yield f"The rows also differ in {listing(hidden)}. Add that to --rows to show it."

    def add_to(self, draft: Draft) -> str | None:
        """Draft every number of the table that the ledger lacks. With a name, draft the table too, and give its id."""
        shown = [e for cell in self._cells.values() for e in (cell.entry, cell.entry.sd, cell.gain) if e]
        new = [entry for entry in shown if entry.number.value is not None]
        self.recorded = sum(_record(draft, entry) for entry in new)
        if not (name := self._options.name):
            return None
        given = self._options.model_dump(mode="json", include=set(self._options.given()) - _NOT_KEPT)
        numbers = {entry.number.id for entry in new}
        fields = {"name": name, "subjects": self.subjects.texts, "options": given, "numbers": sorted(numbers)}
        return draft.add(validated(KeptTable, fields, "--name"), self._options.supersede)

    def ranking(self) -> Ranking:
        """The entries as `rank` gives them, with every pair tested."""
        from evalledger.comparison.rank import rank_sides

        return rank_sides(
            self._runs, [entry.side for entry in self.entries], self._options, self.subjects.given
        )

    def note_changes(self, kept: Stored[KeptTable]) -> None:
        """Say so if the table no longer has the numbers that were kept."""
        if new := {cell.entry.number.id for cell in self._cells.values()} - set(kept.record.numbers):
            notices.info(
                "%s not in %r as it was kept. To keep it as it is now, add --name %s --supersede.",
                f"{counted(len(new), 'cell')} {'is' if len(new) == 1 else 'are'}",
                kept.label,
                kept.label,
            )


def _record(draft: Draft, entry: Entry) -> int:
    """Draft a number after those that it is derived from, and say how many were new."""
    if entry.held or draft.holds(entry.number.id):
        return 0
    inputs = sum(_record(draft, source) for source in entry.inputs)
    record = entry.fresh.record
    for cited in entry.definition.new_records if entry.definition else ():
        if not draft.holds(record_id(cited)):
            draft.add(cited)
    draft.set_result(draft.add(record), statistic_of(record).sensitivity(entry.fresh))
    return inputs + 1


def _derived(kind: str, inputs: Sequence[Entry], label: str, higher: bool | None, **across: Any) -> Entry:
    """The mean of some entries, or the second's `difference` from the first, which may be `relative`."""
    from evalledger.statistics.derived import formula
    from evalledger.statistics.derived.contrast import difference_of
    from evalledger.statistics.derived.statistic import derived_number

    fresh = [entry.fresh for entry in inputs]
    if kind == "difference":
        return _with_inputs(difference_of(fresh[0], fresh[1], label), inputs)
    expression = formula.MEAN if kind == "mean" else formula.RELATIVE
    variables: dict[str, Any] = {"x": fresh} if kind == "mean" else {"x": fresh[0], "y": fresh[1]}
    derived = derived_number(expression, variables, label=label, higher_is_better=higher, **across)
    return Entry(derived, {}, higher, inputs=tuple(inputs))


def _with_inputs(gain: Recomputed[Any], sides: Sequence[Entry]) -> Entry:
    """A difference as an entry. One that was taken rater by rater rests on those raters' own differences."""
    if not gain.workings.across:
        return Entry(gain, {}, None, inputs=tuple(sides))
    gaps = (Entry(gap, {}, None, inputs=tuple(sides)) for gap in gain.workings.inputs.values())
    return Entry(gain, {}, None, inputs=tuple(gaps))


def _finished(cell: _Cell, across: str | None, catalog: Catalog) -> TableCell:
    entry, number, gain = cell.entry, cell.entry.number, cell.gain.number if cell.gain else None
    sd = entry.sd.number if entry.sd and entry.sd.number.value is not None else None
    return TableCell(
        value=number.value or 0.0,
        interval=number.interval,
        sd=sd.value if sd else number.sd,
        best=cell.best,
        tied=cell.tied,
        number=number,
        sd_number=sd,
        p=cell.p,
        untested=cell.untested,
        contends=cell.contends,
        difference=Gain(value=gain.value or 0.0, interval=gain.interval, number=gain) if gain else None,
        coverage=number.covered if number.coverage.expected else None,
        repeats=len(entry.inputs) or 1 if across and (entry.fields or number.sd is not None) else None,
        marks=cell.marks,
        metric="" if entry.definition and entry.definition.rule.formula else number.metric,
        runs=entry.fresh.record.runs,
        lineage=lineage_of(catalog, entry.fresh.record.runs),
    )


def _mark_best(
    runs: Runs, cells: Sequence[_Cell], given: GivenDirections, adjustment: Adjustment, *, same_items: bool
) -> None:
    """Mark the best of some rivals, and those that the paired test cannot tell from it.

    The best was picked after the fact, so p is adjusted for every pair, though only those with the best are tested.
    Under Holm's steps, a rival that is told apart leaves with all its pairs, as from a model confidence set.
    """
    if len(cells) < 2:
        return
    by_id = {cell.entry.number.id: cell for cell in cells}
    rivals = Rivals(runs, [cell.entry.side for cell in cells], same_items=same_items, given=given)
    leader, tests = rivals.sides[0], []
    by_id[leader.number.id].best = True
    for side in rivals.sides[1:]:
        cell = by_id[side.number.id]
        cell.best = math.isclose(side.value, leader.value, rel_tol=1e-12)
        test = None if cell.best else rivals.test(leader, side)
        cell.untested = not cell.best and not (test and test.p is not None)
        if test and test.p is not None:
            tests.append((cell, test.p, 1 - test.uncertainty.confidence))
    tests.sort(key=lambda test: test[1])
    plain = [p for _, p, _ in tests]
    if adjustment == "holm":
        ps = [*accumulate((min(p * math.comb(len(cells) - at, 2), 1.0) for at, p in enumerate(plain)), max)]
    else:
        ps = adjusted(plain + [1.0] * (math.comb(len(cells), 2) - len(tests)), adjustment)
    for (cell, _, level), p in zip(tests, ps, strict=False):
        cell.p, cell.tied = p, p >= level


class _Traits:
    """Finds the cells that are not measured as their column is. A trait of None is unknown, and fits any."""

    def __init__(self, runs: Runs, *, same_items: bool) -> None:
        self._runs, self._catalog, self._same_items = runs, runs.catalog, same_items
        self._content = cache(lambda cited: record_content(runs.catalog, cited))
        self._rules: dict[Hashable, Hashable] = {}

    def mark(self, cells: Sequence[_Cell], options: TableOptions) -> None:
        """Mark what a reader must know of each cell, and take those that depart from the rest out of the contest."""
        most_repeats = max(len(cell.entry.inputs) for cell in cells)
        for cell in cells:
            number, repeats = cell.entry.number, len(cell.entry.inputs) or 1
            if number.published:
                cell.marks["published"] = "published elsewhere, with no evidence here"
            if number.coverage.expected and number.covered < options.min_coverage:
                cell.marks["coverage"] = f"{percent(number.covered)} scored{_treatment_text(cell.entry)}"
            if any(map(self._is_doubted, _sources(cell.entry))):
                cell.marks["labels"] = "the labels that correct the judge do not look like a random draw"
            if repeats < most_repeats and number.coverage.expected:
                cell.marks["repeats"] = (
                    f"over {counted(repeats, options.across or '')}, and not {most_repeats}"
                )
        if len(cells) > 1:
            self._set_apart(cells, "evaluator", self._evaluators, _evaluator_text)
            self._set_apart(cells, "rule", self._rule, lambda _: "under another rule or filter")
            self._set_apart(cells, "rule", _policy, lambda _: "under another missing policy")
            self._set_populations_apart(cells)

    def _is_doubted(self, entry: Entry) -> bool:
        """Whether it, or a recorded number under it, is corrected by a doubted draw of labels."""
        cited, seen = set(entry.fresh.record.inputs.values() if entry.held else ()), set[str]()
        while cited:
            seen |= cited
            records = (self._catalog.get(number, NumberRecord).record for number in cited)
            cited = {number for record in records for number in record.inputs.values()} - seen
        return min(map(p_of_draw, [entry.number, *map(self._catalog.result, seen)])) < SUSPECT

    def _set_apart(
        self,
        cells: Sequence[_Cell],
        mark: Mark,
        trait: Callable[[Entry], Hashable],
        say: Callable[[Entry], str],
    ) -> None:
        """The column has the trait that most cells have. If no two agree, it has none."""
        traits = [frozenset(map(trait, _sources(cell.entry))) - {None} for cell in cells]
        counts = Counter(filter(None, traits))
        if len(counts) > 1:
            usual, times = counts.most_common(1)[0]
            for cell, of_cell in zip(cells, traits, strict=True):
                if of_cell and (of_cell != usual or times == 1):
                    cell.marks[mark], cell.contends = say(cell.entry), False

    def _evaluators(self, entry: Entry) -> Hashable:
        return (
            frozenset(self._content(self._runs.run(run).evaluator) for run in entry.fresh.record.runs) or None
        )

    def _rule(self, entry: Entry) -> Hashable:
        record = entry.fresh.record
        if not record.runs:
            return None
        if not entry.definition:
            parts = statistic_of(record).definition(self._runs, record)
            return record.statistic, frozenset(pair for pair in parts.items() if pair[0] != "missing policy")
        key = record.rule, record.filter, self._runs.run(record.runs[0]).levels
        if key not in self._rules:
            self._rules[key] = (
                rule_content(entry.definition.rule, key[2]),
                filter_content(entry.definition.where),
            )
        return self._rules[key]

    def _set_populations_apart(self, cells: Sequence[_Cell]) -> None:
        """The column is over the items that most cells are over, and failing that over the most items."""
        measured = [cell for cell in cells if cell.entry.fresh.record.runs]
        sources = [source for cell in measured for source in _sources(cell.entry)]
        population, overlapping = self._populations(sources)
        groups = grouped(
            measured, lambda cell: frozenset(population[source] for source in _sources(cell.entry))
        )
        if len(groups) < 2:
            return

        def size(cell: _Cell) -> int:
            return _sources(cell.entry)[0].number.coverage.items.expected

        usual = max(groups, key=lambda group: (len(group), size(group[0])))
        # Samples of one size from one dataset, under keys that name the model, can be ordered though not paired.
        alike = (
            len({(size(cell), cell.entry.fields["version"]) for cell in measured}) == 1 and not overlapping
        )
        for cell in measured:
            if alike and len(usual) == 1:
                cell.marks["population"] = "shares no item with the others"
            elif cell not in usual:
                on = f" of {version}" if (version := cell.entry.fields["version"]) else ""
                cell.marks["population"], cell.contends = f"over other items: {size(cell):,}{on}", False

    def _populations(self, entries: Sequence[Entry]) -> tuple[dict[Entry, Hashable], bool]:
        """A value for each entry that is equal where the items are, and whether unequal ones share any."""
        asked = {
            entry: [
                component.classified.observations if entry.fresh.record.slice else component.source
                for component in entry.fresh.evaluation.components
            ]
            for entry in entries
            if entry.fresh.evaluation
        }
        matcher = Matcher(
            self._runs, [rows for parts in asked.values() for rows in parts], same_items=self._same_items
        )
        found: dict[Entry, Hashable] = {}
        firsts: list[Entry] = []
        overlapping = False
        for entry in entries:
            if entry not in asked:
                datasets = frozenset(
                    self._content(self._runs.run(run).dataset) for run in entry.fresh.record.runs
                )
                found[entry] = datasets, json.dumps(entry.number.details.get("sample_sizes"))
                overlapping = True
                continue
            for first in firsts:
                matches = [matcher.match(a, b) for a, b in zip(asked[first], asked[entry], strict=False)]
                if all(match.complete for match in matches):
                    found[entry] = first
                    break
                overlapping |= any(match.count for match in matches)
            else:
                found[entry] = entry
                firsts.append(entry)
        return found, overlapping


def _sources(entry: Entry) -> Sequence[Entry]:
    return entry.inputs or (entry,)


def _policy(entry: Entry) -> Hashable:
    """No policy moves a number that has every row."""
    if not (entry.definition and entry.number.coverage.missing):
        return None
    return "policy", policy_content(entry.definition.rule.missing)


def _treatment_text(entry: Entry) -> str:
    """What became of the rows that have no score."""
    definition = _sources(entry)[0].definition
    if not definition or (policy := definition.rule.missing) is None:
        return ""
    if isinstance(policy, dict):
        return f", the rest as {policy_text(policy)}"
    return ", the rest " + ("left out" if policy == "exclude" else f"counted as {policy_text(policy)}")


def _evaluator_text(entry: Entry) -> str:
    return f"scored by {entry.fields['evaluator'] or 'an unknown evaluator'}"
