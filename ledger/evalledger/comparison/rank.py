"""`rank`: a leaderboard for each evaluator and metric, with what the paired tests can and cannot tell apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from evalledger.comparison.subjects import (
    computed_sides,
    defines_numbers,
    find,
    given_directions,
    options_for_runs,
    recorded_side,
)
from evalledger.engine.definition import make_plan, stored_definition
from evalledger.engine.direction import ADVICE, GivenDirections
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, NotFoundError, listing, notices, suggestion
from evalledger.pairing.bridges import AggregateSide, differing_factors
from evalledger.pairing.content import combination, filter_content, lineage_of, name_of, record_content
from evalledger.pairing.contrast import Side
from evalledger.pairing.matching import Matcher
from evalledger.pairing.power import adjusted_together
from evalledger.statistics.contrast import values_by_choice
from evalledger.statistics.reconstruct import Reconstructor
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import (
    ComputedNumber,
    filled_name,
    flattened,
    lineage_fields,
    record_numbers,
    select_runs,
    slice_fields,
    unretracted,
)
from evalledger.statistics.rivals import Rivals
from evalledger.store import Catalog, Store, Stored
from evalledger.views.wording import slice_label
from evalledger_schemas.comparisons import (
    Board,
    Entry,
    GridColumn,
    Leader,
    Outcome,
    Paired,
    PairTest,
    Ranking,
)
from evalledger_schemas.numbers import Number
from evalledger_schemas.options import Adjustment, PairedOptions, RankOptions
from evalledger_schemas.records import Claim, NumberRecord, Release, Run

_MOST_ENTRIES = 500
_OF_THE_TEST = ("cluster", "confidence", "higher_is_better")
_MOST_REVERSALS_NAMED = 10


def rank(store: Store, patterns: Sequence[str | Sequence[str]], options: RankOptions) -> Ranking:
    """Rank the runs, numbers or releases that the patterns name."""
    reconstructor = Reconstructor(store)
    runs, recording = reconstructor.runs, list[ComputedNumber]()
    if options.pairwise:
        contests, recording = _contests_of_votes(reconstructor, patterns, options)
    else:
        sides, given = _entries(reconstructor, patterns, options)
        contests = _contests(runs, sides, options, given)
    boards = _boards_with_notes(contests, options.adjust)
    baselines = _baselines(contests, boards, options.baseline)
    for at, (rivals, baseline) in enumerate(zip(contests, baselines, strict=True)):
        leader, computed = _leader(rivals, boards[at], baseline, None if options.pairwise else options.name)
        boards[at] = boards[at].model_copy(update={"leader": leader})
        recording += computed
    if options.name is not None:
        if not any(found.record.name for found in recording):
            lacking = "no entrant has a strength" if options.pairwise else "no board has a leader"
            raise InputError(f"--name: {lacking}, so nothing was recorded. Leave it out to see why.")
        record_numbers(store, "rank", recording, supersede=options.supersede)
    return _ranking(
        runs, [(board, rivals.sides) for board, rivals in zip(boards, contests, strict=True)], options.adjust
    )


def _contests_of_votes(
    reconstructor: Reconstructor, patterns: Sequence[str | Sequence[str]], options: RankOptions
) -> tuple[list[Rivals], list[ComputedNumber]]:
    """The entrants of each run of votes, and their strengths as they would be recorded."""
    from evalledger.statistics.pairwise.statistic import strengths

    runs = reconstructor.runs
    fitted = [strengths(reconstructor, run_id, options) for run_id in select_runs(runs, patterns)]
    contests = [Rivals(runs, [side for side, _ in entrants]) for entrants in fitted]
    return contests, [computed for entrants in fitted for _, computed in entrants]


def _baselines(contests: Sequence[Rivals], boards: Sequence[Board], text: str | None) -> list[Side | None]:
    """On each board, the entry that has this name, or whose number or run has it."""
    if text is None:
        return [None] * len(contests)
    catalog = contests[0].runs.catalog
    ids = set()
    with suppress(InputError):
        ids = {stored.id for stored in catalog.select(text)}
    found: list[Side | None] = []
    for rivals, board in zip(contests, boards, strict=True):
        named = [
            side
            for side, entry in zip(rivals.sides, board.entries, strict=True)
            if text in (entry.entrant, side.number.run)
            or side.number.id in ids
            or ids & set(side.record.runs)
        ]
        if len(named) > 1:
            raise InputError(
                f"--baseline: {text!r} could be any of {listing(side.label for side in named)}. Name one."
            )
        if named and named[0].number.value is None:
            raise InputError(
                f"--baseline: {text!r} has no value: {named[0].number.uncertainty.note}. Name another."
            )
        found.append(named[0] if named else None)
    if not any(found):
        names = [entry.entrant for board in boards for entry in board.entries]
        raise InputError(f"--baseline: no board has an entry {text!r}. {suggestion(text, names)}")
    if without := [board.metric for board, side in zip(boards, found, strict=True) if not side]:
        notices.warning(
            "The baseline %r is not on the board of %s, so its leader is not tested.", text, listing(without)
        )
    return found


def _leader(
    rivals: Rivals, board: Board, baseline: Side | None, template: str | None
) -> tuple[Leader | None, list[ComputedNumber]]:
    """A board's leader, and its numbers as they would be recorded. One entry alone was not chosen."""
    from evalledger.statistics.best import Selection

    selection, asked = Selection(rivals, baseline), baseline or template is not None
    if asked and rivals.higher_is_better is None:
        raise InputError(
            f"Nothing says which way is better for {board.metric}, so it has no leader. {ADVICE}"
        )
    if baseline and not selection.candidates:
        raise InputError(
            f"--baseline: {board.metric} has no other entry with evidence. Name the candidates too."
        )
    if rivals.higher_is_better is None or len(selection.candidates) < (1 if asked else 2):
        return None, []
    all_tested = len(board.pairs) == math.comb(len(rivals.valued), 2)
    if not all_tested and _share_no_item(rivals, selection.candidates):
        cause = f"Some runs of {board.metric} share no item with the others, so it has no leader."
        advice = "Rank runs of the same items, or give --same-items if equal keys are the same item."
        if asked:
            raise InputError(f"{cause} {advice}")
        notices.info("%s %s", cause, advice)
        return None, []
    first, names = selection.leader.number, dict(zip(map(id, rivals.sides), board.entries, strict=True))
    fields = slice_fields(first.slice) | {"metric": first.metric, "evaluator": board.evaluator or "unknown"}
    cited = lineage_fields(lineage_of(rivals.runs.catalog, selection.leader.record.runs))
    name = None if template is None else filled_name(template, cited | fields | {"run": first.run})
    records = [selection.record(name)]
    if baseline:
        records.append(selection.record(name and f"{name}/difference", against_baseline=True))
    numbers = [selection.number(record) for record in records]
    outcome: Outcome | None = None
    if baseline:
        gain, p = rivals.sign * (numbers[1].value or 0), numbers[1].p
        apart = p is not None and p < 1 - numbers[1].uncertainty.confidence
        outcome = "incomparable" if p is None else "tied" if not apart else "better" if gain > 0 else "worse"
    leader = Leader(
        entrant=names[id(selection.leader)].entrant,
        candidates=len(selection.candidates),
        number=numbers[0],
        baseline=names[id(baseline)].entrant if baseline else None,
        versus_baseline=numbers[1] if baseline else None,
        outcome=outcome,
    )
    inputs = tuple(
        ComputedNumber(side.definition, side.record, side.number)
        for side in rivals.valued
        if isinstance(side, AggregateSide)
    )
    return leader, [ComputedNumber(None, *pair, inputs=inputs) for pair in zip(records, numbers, strict=True)]


def _share_no_item(rivals: Rivals, candidates: Sequence[Side]) -> bool:
    """Whether some candidate has no item in common with the first, even by way of other runs."""
    candidates = [side for side in candidates if side.record.runs]
    if not candidates or statistic_of(candidates[0].record).is_between_sets:
        return False
    run_ids = [*dict.fromkeys(run_id for side in candidates for run_id in side.record.runs)]
    groups = sharing_items(rivals.runs, run_ids, same_items=rivals.same_items)
    of_first = set().union(*(group for group in groups if group & set(candidates[0].record.runs)))
    return any(of_first.isdisjoint(side.record.runs) for side in candidates)


def rank_sides(runs: Runs, sides: Sequence[Side], options: PairedOptions, given: GivenDirections) -> Ranking:
    """Rank numbers that have been computed, without looking for leaders."""
    contests = _contests(runs, sides, options, given)
    boards = zip(
        _boards_with_notes(contests, options.adjust), (rivals.sides for rivals in contests), strict=True
    )
    return _ranking(runs, list(boards), options.adjust)


def rankings_of(reconstructor: Reconstructor, numbers: Iterable[Number], *, most_pairs: int) -> list[Ranking]:
    """What `rank` gives for each group of these recorded numbers that has one definition and shares items.

    Numbers that cannot be ranked, and boards of one entry, are left out. Once `most_pairs` are tested, a board
    is ordered by value alone, with no `rank_range`, and only its keys are read.
    """
    runs, catalog = reconstructor.runs, reconstructor.runs.catalog
    aggregates: list[AggregateSide] = []
    others: dict[Hashable, list[Side]] = defaultdict(list)
    for number in numbers:
        record = catalog.get(number.id, NumberRecord).record
        statistic = statistic_of(record)
        if catalog.retracted_in(number.id) or not statistic.is_of_checkpoint:
            continue
        if statistic.is_aggregate:
            definition = stored_definition(catalog, record)
            plan = make_plan(
                runs, record.runs, record.metric, definition.where, definition.rule, definition.rule_name
            )
            cited = tuple(runs.run(component.run_id) for component in plan.components)
            aggregates.append(
                AggregateSide(
                    record, number, definition, plan, cited, partial(reconstructor.evaluation, record)
                )
            )
        else:
            datasets = frozenset(runs.family(runs.run(run_id)) for run_id in record.runs)
            method = tuple(statistic.definition(runs, record).values())
            others[record.statistic, datasets, method].append(Side(record, number))
    groups: list[Sequence[Side]] = [
        group for alike in _by_definition(runs, aggregates) for group in _by_shared_items(runs, alike)
    ]
    rankings, adjustment = [], RankOptions().adjust
    for group in [*groups, *others.values()]:
        boards = []
        for sides in _by_board(runs, group):
            pairs = math.comb(len(sides), 2)
            with suppress(InputError):  # their directions conflict
                if pairs:
                    tested = pairs <= most_pairs
                    rivals = Rivals(
                        runs, [_with_workings(reconstructor, side) for side in sides] if tested else sides
                    )
                    board = _board(rivals, adjustment, tested=tested)
                    leader = _leader(rivals, board, None, None)[0] if tested else None
                    boards.append((board.model_copy(update={"leader": leader}), rivals.sides))
                    most_pairs -= pairs * tested
        if boards:
            rankings.append(_ranking(runs, boards, adjustment))
    return rankings


def _with_workings(reconstructor: Reconstructor, side: Side) -> Side:
    """A side that can be tested. An aggregate reads its rows itself, when they are wanted."""
    if isinstance(side, AggregateSide):
        return side
    stored = reconstructor.catalog.get(side.number.id, NumberRecord)
    return Side(side.record, side.number, workings=reconstructor.recompute(stored, brief=True).workings)


def _entries(
    reconstructor: Reconstructor, patterns: Sequence[str | Sequence[str]], options: RankOptions
) -> tuple[list[Side], GivenDirections]:
    """The entries, and the directions that the options give to their metrics."""
    runs, texts = reconstructor.runs, flattened(patterns)
    groups = [_rankable(runs.catalog, text, prefer_runs=defines_numbers(options)) for text in texts]
    if texts and options.baseline and not _is_among(options.baseline, groups, runs.catalog):
        prefer_runs = defines_numbers(options) or groups[0][0].record.kind == "run"
        with suppress(NotFoundError):  # It may be an entrant.
            groups.append(_rankable(runs.catalog, options.baseline, prefer_runs=prefer_runs))
            texts.append(options.baseline)
    run_texts = [text for text, group in zip(texts, groups, strict=True) if group[0].record.kind == "run"]
    numbers = {
        number.id: number
        for group in groups
        if group[0].record.kind == "number"
        for number in unretracted(runs.catalog, group)
    }
    run_ids = select_runs(runs, [run_texts] if patterns else []) if run_texts or not numbers else []
    if not (options.rule or options.value):
        _require_scores(map(runs.run, run_ids))
    if not options.rule:  # a composite may make one entry of many runs
        _require_few_enough(len(run_ids))
    reporting = options_for_runs(runs.catalog, groups, options)
    if (
        options.name is not None
    ):  # The name makes the choice of unit explicit, as it must be for any named number.
        reporting = reporting.model_copy(update={"name": options.name})
    everyone: list[list[Stored[Any]]] = [
        [runs.catalog.get(run_id, Run) for run_id in run_ids],
        list(numbers.values()),
    ]
    given = given_directions(runs, list(filter(None, everyone)), reporting, options)
    sides = [recorded_side(reconstructor, number) for number in numbers.values()]
    if run_ids:
        sides += [compute() for _, compute in computed_sides(runs, run_ids, reporting, given)]
    if numbers:
        _require_one_definition(runs, sides)
    return sides, given


def _is_among(name: str, groups: Sequence[list[Stored[Any]]], catalog: Catalog) -> bool:
    """Whether an entry has this name, or is a number of a run or an entrant that has."""
    return any(
        name == stored.label or (stored.record.kind == "number" and catalog.result(stored.id).run == name)
        for group in groups
        for stored in group
    )


def _require_scores(runs: Iterable[Run]) -> None:
    if run := next((run for run in runs if run.labels and not run.metrics), None):
        raise InputError(
            f"run {run.name!r} has no metric to average. Use --value \"{run.labels[0]} = 'ANSWER'\" or, if its rows "
            f"are votes between two entrants, --pairwise LEFT,RIGHT,{run.labels[0]}."
        )


def _require_few_enough(count: int) -> None:
    if count > _MOST_ENTRIES:
        raise InputError(
            f"rank tests every pair, and {count:,} entries are past its limit of {_MOST_ENTRIES}. Name fewer."
        )


def _rankable(catalog: Catalog, text: str, *, prefer_runs: bool) -> list[Stored[Any]]:
    """Runs, or numbers. A release stands for its numbers."""
    found = find(catalog, text, (NumberRecord, Release, Run), prefer_runs=prefer_runs)
    if found[0].record.kind != "release":
        return found
    return [
        catalog.get(number, NumberRecord) for release in found for number in release.record.numbers.values()
    ]


def _require_one_definition(runs: Runs, sides: Sequence[Side]) -> None:
    """Refuse numbers whose order could come from their definitions."""
    for standard, side, faults in _differences_in_definition(runs, sides):
        if faults:
            raise InputError(
                f"{standard.label!r} and {side.label!r} differ in their {listing(faults)}, and a ranking needs one "
                "definition. Name numbers that were reported alike, or rank their runs with report's options. "
                "`evl compare` shows what the difference does."
            )


def _differences_in_definition(runs: Runs, sides: Sequence[Side]) -> Iterator[tuple[Side, Side, list[str]]]:
    """Each number with the one whose definition it must have, and the parts in which it differs."""
    if aggregates := [side for side in sides if isinstance(side, AggregateSide)]:
        standard = _standard(aggregates)
        yield from ((standard, side, _departures(standard, side)) for side in aggregates)
    for board in _by_board(runs, sides):
        others = [side for side in board if not (isinstance(side, AggregateSide) or side.number.is_published)]
        for a, b in pairwise(others):
            of_a, of_b = (statistic_of(side.record).definition(runs, side.record) for side in (a, b))
            yield a, b, [part for part in of_a | of_b if of_a.get(part) != of_b.get(part)]


def _standard(sides: Sequence[AggregateSide]) -> AggregateSide:
    """The number whose definition the others must have. No policy moves a complete number."""
    return next((side for side in sides if side.number.coverage.missing), sides[0])


def _departures(standard: AggregateSide, side: AggregateSide) -> list[str]:
    """The parts of a number's definition that keep it from being ranked with another."""
    differing = differing_factors(standard, side)
    faults = ["rule"] * ("rule" in differing)
    faults += ["missing policy"] * ("missing" in differing and bool(side.number.coverage.missing))
    faults += ["filter"] * (
        filter_content(standard.definition.where) != filter_content(side.definition.where)
    )
    rules = standard.plan.rule, side.plan.rule
    return faults + [field for field in _OF_THE_TEST if getattr(rules[0], field) != getattr(rules[1], field)]


def _by_definition(runs: Runs, sides: Sequence[AggregateSide]) -> list[list[AggregateSide]]:
    """The groups that `rank` would accept, each on one dataset and its versions, and with no number twice."""
    alike: dict[tuple[Hashable, ...], list[AggregateSide]] = defaultdict(list)
    for side in sides:
        alike[tuple(map(runs.family, side.runs)), side.record.rule, side.record.filter].append(side)
    groups: list[tuple[Hashable, list[AggregateSide]]] = []
    # Those with missing rows come first, so that each sets the policy of its group.
    for (datasets, *_), members in sorted(
        alike.items(), key=lambda entry: not _standard(entry[1]).number.coverage.missing
    ):
        fitting = (
            group
            for on, group in groups
            if on == datasets and not _departures(_standard(group), _standard(members))
        )
        if group := next(fitting, None):
            group += members
        else:
            groups.append((datasets, members))
    return [list({(side.record.runs, _title(side)): side for side in group}.values()) for _, group in groups]


def _by_shared_items(runs: Runs, sides: Sequence[AggregateSide]) -> list[list[AggregateSide]]:
    """The groups in which each run shares an item with another. A composite is placed by its first run."""
    groups = sharing_items(runs, [*dict.fromkeys(side.record.runs[0] for side in sides)])
    return [[side for side in sides if side.record.runs[0] in group] for group in groups]


def sharing_items(runs: Runs, run_ids: Sequence[str], *, same_items: bool = False) -> list[set[str]]:
    """The runs, in groups that share no item with each other."""
    neighbours = pairwise(map(runs.observations, run_ids))
    if all(Matcher(runs, pair, same_items=same_items).match(*pair).count for pair in neighbours):
        return [set(run_ids)]  # The usual case, which holds only two runs at a time.
    opened = {run_id: runs.observations(run_id) for run_id in run_ids}
    matcher = Matcher(runs, list(opened.values()), same_items=same_items)

    def share(one: str, other: str) -> bool:
        return matcher.match(opened[one], opened[other]).count > 0

    groups: list[list[str]] = []
    for run_id in run_ids:
        met = [group for group in groups if any(share(other, run_id) for other in reversed(group))]
        groups = [group for group in groups if group not in met]
        groups.append([*(other for group in met for other in group), run_id])
    return list(map(set, groups))


def _by_board(runs: Runs, sides: Sequence[Side]) -> list[list[Side]]:
    """The entries of each statistic, metric, slice, unit and evaluator, the largest board first.

    Published values join the board of their metric, and of their dataset if they name it, if there is just one.
    """
    boards: dict[Hashable, list[Side]] = defaultdict(list)
    published: dict[tuple[str, frozenset[str | None]], list[Side]] = defaultdict(list)
    for side in sides:
        if side.number.is_published:
            published[_title(side), _datasets(runs, side)].append(side)
        else:
            boards[side.record.statistic, _title(side), side.number.unit, _evaluators(runs, side)].append(
                side
            )
    subjects = {
        key: (_title(board[0]), _datasets(runs, board[0])) for key, board in boards.items() if published
    }
    for subject, values in published.items():
        title, datasets = subject
        fitting = [
            key
            for key, other in subjects.items()
            if other == subject or (other[0] == title and not any(datasets))
        ]
        boards[fitting[0] if len(fitting) == 1 else subject] += values
    return sorted(boards.values(), key=len, reverse=True)


def _datasets(runs: Runs, side: Side) -> frozenset[str | None]:
    """The names of the datasets that a number is over, or that a published value is about."""
    citing: Sequence[Run | Claim] = _runs_of(runs, side)
    if side.number.is_published:
        claim = runs.catalog.get(side.number.id, Claim).record
        citing = [runs.run(claim.run) if claim.run else claim]
    return frozenset(name_of(runs.catalog, record.dataset) for record in citing)


def _runs_of(runs: Runs, side: Side) -> Sequence[Run]:
    return side.runs if isinstance(side, AggregateSide) else list(map(runs.run, side.record.runs))


def _evaluators(runs: Runs, side: Side) -> Hashable:
    contents = tuple(record_content(runs.catalog, run.evaluator) for run in _runs_of(runs, side))
    return (
        contents[:1]
        if len(set(contents)) == 1
        else contents
        if isinstance(side, AggregateSide)
        else frozenset(contents)
    )


def _contests(
    runs: Runs, sides: Sequence[Side], options: PairedOptions, given: GivenDirections
) -> list[Rivals]:
    """The rivals of each board."""
    if len({_evaluators(runs, side) for side in sides if side.record.runs}) > 1:
        notices.info("The runs have different evaluators, so each evaluator has a board of its own.")
    return [
        Rivals(runs, entries, same_items=options.same_items, given=given)
        for entries in _by_board(runs, sides)
    ]


def _boards_with_notes(contests: Sequence[Rivals], adjustment: Adjustment) -> list[Board]:
    boards = [_board(rivals, adjustment) for rivals in contests]
    if remeasured := dict.fromkeys(pair for rivals in contests for pair in rivals.remeasured):
        notices.info(
            "Re-measurements of the same outputs say nothing of the model, and are not told apart: %s.",
            listing(remeasured),
        )
    if unknown := dict.fromkeys(
        rivals.sides[0].number.metric for rivals in contests if rivals.higher_is_better is None
    ):
        notices.info(
            "Nothing says which way is better for %s, so the highest comes first. %s",
            listing(unknown),
            ADVICE,
        )
    return boards


def _ranking(runs: Runs, boards: Sequence[tuple[Board, Sequence[Side]]], adjustment: Adjustment) -> Ranking:
    return Ranking(
        adjustment=adjustment, boards=tuple(board for board, _ in boards), grid=_grid(runs, boards)
    )


def _title(side: Side) -> str:
    return ", ".join(filter(None, [side.number.metric, slice_label(side.number)]))


def _tests(rivals: Rivals, adjustment: Adjustment) -> dict[tuple[int, int], Paired]:
    """The adjusted test of each pair that has one, by the places of its two entries."""
    _require_few_enough(len(rivals.sides))
    places = list(combinations(range(len(rivals.valued)), 2))
    tests = adjusted_together(
        [rivals.test(rivals.valued[i], rivals.valued[j]) for i, j in places], adjustment
    )
    return {place: test for place, test in zip(places, tests, strict=True) if test}


def _board(rivals: Rivals, adjustment: Adjustment, *, tested: bool = True) -> Board:
    """The rivals as a leaderboard. Unless it is `tested`, no rows are read."""
    sides, higher_is_better = rivals.sides, rivals.higher_is_better
    tests = _tests(rivals, adjustment) if tested else {}
    beaten_by, beats = np.zeros((2, len(sides)), np.int64)
    for (i, j), test in tests.items():
        if test.significant:
            winner, loser = (i, j) if rivals.sign * test.difference > 0 else (j, i)
            beats[winner] += 1
            beaten_by[loser] += 1
    shared_items, shared = rivals.on_shared_items() if tested else (0, [None] * len(sides))
    ranks = ranks_of([side.number.value for side in sides], higher_is_better)
    shared_ranks, names = ranks_of(shared, higher_is_better), _entry_names([side.number for side in sides])
    entries = tuple(
        Entry(
            rank=ranks[i],
            entrant=names[i],
            number=side.number,
            shared_value=shared[i],
            shared_rank=shared_ranks[i],
            rank_range=(1 + int(beaten_by[i]), len(rivals.valued) - int(beats[i]))
            if tested and ranks[i]
            else None,
            tied_with_next=not below.significant if below and below.p is not None else None,
            versus_next=below,
        )
        for i, side in enumerate(sides)
        for below in [tests.get((i, i + 1))]
    )
    pairs = tuple(
        PairTest(
            better=names[i],
            worse=names[j],
            difference=test.difference,
            se=test.se,
            p=test.p,
            p_adjusted=test.p_adjusted,
        )
        for (i, j), test in tests.items()
    )
    about = (
        listing(filter(None, _datasets(rivals.runs, sides[0])))
        if all(side.number.is_published for side in sides)
        else ""
    )
    board = Board(
        evaluator=rivals.evaluator,
        metric=" on ".join(filter(None, [_title(sides[0]), about])),
        higher_is_better=higher_is_better,
        shared_items=shared_items,
        entries=entries,
        pairs=pairs,
    )
    return statistic_of(sides[0].record).detailed_board(board, sides, adjustment) if tested else board


def ranks_of(values: Sequence[float | None], higher_is_better: bool | None) -> list[int | None]:
    """The rank of each value. Equal values share one. With no direction, the highest comes first."""
    ordered = sorted((value for value in values if value is not None), reverse=higher_is_better is not False)
    rank_of = {value: place for place, value in reversed(list(enumerate(ordered, 1)))}
    return [None if value is None else rank_of[value] for value in values]


def _entry_names(numbers: Sequence[Number]) -> list[str]:
    """Those of the runs or, where two are the same, those of the numbers."""
    runs = [number.run for number in numbers]
    return (
        runs
        if all(runs) and len(set(runs)) == len(runs)
        else [number.name or number.run for number in numbers]
    )


def grid_of(board: Board) -> list[GridColumn]:
    """The ranks of one board as reported, and then under each other choice."""
    return _columns(board, [entry.entrant for entry in board.entries], [], None)


def _grid(runs: Runs, boards: Sequence[tuple[Board, Sequence[Side]]]) -> tuple[GridColumn, ...]:
    """The columns of every board, each titled with what sets its board apart."""
    metrics = {board.metric for board, _ in boards}
    several_evaluators = len(boards) > len(metrics) or len({board.evaluator for board, _ in boards}) > 1
    columns: list[GridColumn] = []
    for (board, _), entrants in zip(boards, _entrants(runs, boards), strict=True):
        heading = [board.metric] * (len(metrics) > 1) + [
            board.evaluator or "unknown evaluator"
        ] * several_evaluators
        columns += _columns(board, entrants, heading, columns[0] if columns else None)
    return tuple(columns)


def _columns(
    board: Board, names: list[str], heading: list[str], first: GridColumn | None
) -> list[GridColumn]:
    """A board's columns. That as reported is held against `first`, and the others against that as reported."""
    columns: list[GridColumn] = []
    for choice, values in _choices(board):
        ranked = zip(names, ranks_of(values, board.higher_is_better), strict=True)
        ranks = {name: rank for name, rank in ranked if rank}
        before = columns[0].ranks if columns else first.ranks if first else {}
        flipped = [
            (behind, ahead)
            for ahead, behind in combinations([name for name in before if name in ranks], 2)
            if before[ahead] < before[behind] and ranks[ahead] > ranks[behind]
        ]
        title = ", ".join(filter(None, [*heading, choice])) or "as reported"
        reversals = tuple(flipped[:_MOST_REVERSALS_NAMED])
        columns.append(GridColumn(title=title, ranks=ranks, reversed=len(flipped), reversals=reversals))
    return columns


def _choices(board: Board) -> Iterator[tuple[str | None, list[float | None]]]:
    """The entries' values as reported, on the shared items, and under each choice that two of them allow."""
    numbers = [entry.number for entry in board.entries]
    reported = [number.value for number in numbers]
    yield None, reported
    shared = [entry.shared_value for entry in board.entries]
    if board.shared_items and shared != reported:
        yield "shared items", shared
    choices = list(
        dict.fromkeys(alternative.choice for number in numbers for alternative in number.sensitivity)
    )
    by_choice = [values_by_choice(number, choices) if number.value is not None else {} for number in numbers]
    for choice in choices:
        values = [allowed.get(choice) for allowed in by_choice]
        if sum(value is not None for value in values) > 1:
            yield choice.label, values


def _entrants(runs: Runs, boards: Sequence[tuple[Board, Sequence[Side]]]) -> Iterator[list[str]]:
    """What one generator made is one entrant under every evaluator, and has the name of its first run."""
    names: dict[object, str] = {}
    for board, sides in boards:
        firsts = (next(iter(_runs_of(runs, side)), None) for side in sides)
        generators = [combination(runs.catalog, run)[:3] if run else (None,) for run in firsts]
        times = Counter(generators)
        yield [
            names.setdefault(generator, entry.entrant)
            if times[generator] == 1 and generator[0]
            else entry.entrant
            for generator, entry in zip(generators, board.entries, strict=True)
        ]
