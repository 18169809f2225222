"""From a run's rows to the samples that are compared, and whether two runs' features mean the same."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evalledger.arrays import NO_ROWS, Floats, Integers, Matrix, contains, owners, ranges, sizes_of, to_numpy
from evalledger.engine.frames import Frames
from evalledger.engine.missing import EXCLUDE, treatment_of
from evalledger.engine.observations import Observations
from evalledger.engine.rows import VALUE, ClassifiedRows, Sample, classify_rows
from evalledger.engine.runs import Runs
from evalledger.engine.summary import uncovered_rows
from evalledger.errors import InputError, MissingPolicyError, listing, suggestion
from evalledger.pairing.content import name_of, record_content
from evalledger.statistics.report import POLICY_ADVICE
from evalledger.store import Catalog
from evalledger.tables.canonical import FEATURES, POSITION, VECTOR
from evalledger.tables.evidence import Evidence
from evalledger_schemas.base import fold_header, short_id
from evalledger_schemas.distances import Instrument
from evalledger_schemas.records import Evaluator, Run
from evalledger_schemas.rules import MissingPolicy, Rule, Time

INCOMPLETE = "scoring:incomplete_sequence"


@dataclass(frozen=True)
class Selection:
    """What decides the samples, apart from the run."""

    metric: str | None
    """The score that stands as a one-dimensional feature. None for the run's feature vectors."""
    where: str | None
    rule: Rule
    instrument: Instrument

    @property
    def time(self) -> Time | None:
        """How frames are treated: the rule's settings, with the instrument's window."""
        time, instrument = self.rule.time, self.instrument
        if instrument.window and time and time.window:
            raise InputError("Both the rule and the instrument have a window. Keep one of them.")
        if instrument.window:
            return (time or Time()).model_copy(update={"window": instrument.window})
        return time or (Time() if instrument.joint or instrument.difference else None)

    def classified(self, runs: Runs, observations: Observations, time: Time | None) -> ClassifiedRows:
        """A run's rows, classified as scored, ineligible or missing."""
        rule = self.rule.model_copy(update={"time": time})
        return classify_rows(
            observations, rule, self.metric or FEATURES, [self.where] if self.where else [], runs=runs
        )


@dataclass(frozen=True)
class Samples:
    """One run's samples under an instrument, with where all its rows went."""

    selection: Selection
    classified: ClassifiedRows
    members: Integers
    """For each sample, the rows that it is made of."""
    features: Evidence | None
    drawn_from: "Samples | None" = None
    """All the run's samples, where these are a random draw of them."""

    def __len__(self) -> int:
        return len(self.members)

    @property
    def observations(self) -> Observations:
        """The run's rows."""
        return self.classified.observations

    @property
    def name(self) -> str:
        """The run's name."""
        return self.observations.run.name or ""

    @property
    def unit(self) -> str:
        """What one sample is."""
        instrument, levels = self.selection.instrument, self.observations.levels
        return levels[-2] if instrument.joint else "difference" if instrument.difference else levels[-1]

    @cached_property
    def vectors(self) -> Matrix:
        """A row for each sample."""
        vectors = self._of_rows(self.members.ravel()).reshape(*self.members.shape, -1)
        if self.selection.instrument.difference:
            vectors = np.subtract(vectors[:, 1:], vectors[:, :-1], dtype=np.float64)
        return vectors.reshape(len(self), -1)

    def _of_rows(self, rows: Integers) -> Matrix:
        values = self.classified.values[VALUE][rows]
        if self.features is None:
            vectors: Matrix = values[:, None]
        else:
            vectors, places = self.features.vectors(VECTOR), values.astype(np.int64)
            vectors = vectors if np.array_equal(places, np.arange(len(vectors))) else vectors[places]
        sample = Sample(self.classified, self.selection.rule.missing)
        if (filled := contains(sample.filled, rows)).any():
            vectors = vectors.astype(np.float64)
            fills: Floats = sample.fills[np.searchsorted(sample.filled, rows[filled])]
            vectors[filled] = fills[:, None]
        return vectors

    @cached_property
    def frame_numbers(self) -> Integers:
        """The frame numbers of each sample's rows."""
        return Frames(self.observations, self.selection.time or Time()).numbers[self.members]

    def take(self, chosen: Integers) -> "Samples":
        """These samples, in this order, with no row counted as missing for it."""
        return replace(self, members=self.members[chosen])

    def only(self, chosen: Integers, reason: str) -> "Samples":
        """These samples, in this order. The rows of all others become missing."""
        members = self.members[chosen]
        if len(members) == len(self):
            return self.take(chosen)
        lost = np.setdiff1d(self.members, members)
        return replace(
            self, members=members, classified=_excluding(self.classified, lost, reason, self.selection)
        )

    def counts(self) -> dict[str, int]:
        """The units of each level that are in some sample."""
        unused = np.ones(self.observations.rows, np.bool_)
        unused[self.members] = False
        rows = np.flatnonzero(unused)
        return {level: self.classified.units_besides(level, rows) for level in self.observations.levels}

    def dropped(self) -> dict[str, int]:
        """The eligible units that are in no sample, at each level above the row."""
        if self.drawn_from:
            return self.drawn_from.dropped()
        ineligible = self.classified.losses.ineligible
        lost = {
            level: self.classified.units_besides(level, ineligible) - n for level, n in self.counts().items()
        }
        return {level: units for level, units in list(lost.items())[:-1] if units}


def draw_samples(runs: Runs, run_id: str, selection: Selection) -> Samples:
    """Make a run's rows into the samples that the instrument compares."""
    run, rule, instrument = runs.run(run_id), selection.rule, selection.instrument
    if (instrument.joint or instrument.difference) and run.item == run.levels[-1]:
        raise InputError(
            f"run {run.name!r} has the levels {' > '.join(run.levels)}, with none below its item, and the instrument "
            f"{instrument.name} needs frames. Record it with --levels such as clip,frame and --item clip."
        )
    classified = selection.classified(runs, runs.observations(run_id), selection.time)
    _require_policy(classified, rule.missing)
    sample = Sample(classified, rule.missing)
    if len(sample.stand_ins[0]):
        raise InputError(
            f"run {run.name!r}: {classified.observations.describe(sample.stand_ins[0][0])} has no rows to fill, since "
            "one row stands for all of it. Exclude it, or give its size in the dataset's roster."
        )
    if instrument.joint:
        classified, members = _sequences(runs, sample, selection)
    else:
        members = _neighbours(sample) if instrument.difference else sample.rows[:, None]
    if not len(members) or members.shape[1] <= instrument.difference:
        raise InputError(
            f"run {run.name!r} gives the instrument {instrument.name} no sample: {sample.count:,} of its "
            f"{classified.observations.rows:,} rows count. Check the filter, the window and the missing rows."
        )
    features = None if selection.metric or not run.features else runs.table(run.features)
    return Samples(selection, classified, members, features)


def _require_policy(classified: ClassifiedRows, policy: MissingPolicy | None) -> None:
    if lines := uncovered_rows(classified, policy, f"run {classified.observations.run.name!r}"):
        raise MissingPolicyError(*lines, POLICY_ADVICE)


def _require_exclusion(observations: Observations, rows: Integers, reason: str, selection: Selection) -> None:
    """These rows have a vector that cannot be used, so there is nothing to fill."""
    if len(rows) and treatment_of(selection.rule.missing, reason) != EXCLUDE:
        raise MissingPolicyError(
            f"run {observations.run.name!r}: {len(rows):,} rows cannot be used, as {reason}. The first: "
            f"{observations.describe(rows[0])}. To leave them out and count them as missing, give "
            f"--missing exclude, or --missing {reason}=exclude."
        )


def _excluding(
    classified: ClassifiedRows, rows: Integers, reason: str, selection: Selection
) -> ClassifiedRows:
    _require_exclusion(classified.observations, rows, reason, selection)
    return classified.losing(rows[~contains(classified.losses.rows, rows)], reason)


def _neighbours(sample: Sample) -> Integers:
    """Each frame with the next. No difference spans a gap or two sequences."""
    follows = sample.follows()
    follows[sample.firsts(sample.observations.levels[-2])] = False
    later = np.flatnonzero(follows)
    return np.column_stack([sample.rows[later - 1], sample.rows[later]])


def _sequences(runs: Runs, sample: Sample, selection: Selection) -> tuple[ClassifiedRows, Integers]:
    """The whole sequences, and the rows with the others counted as missing."""
    classified, observations, time = sample.classified, sample.observations, selection.time or Time()
    level = observations.levels[-2]
    lengths, present = classified.rows_besides(level, classified.losses.ineligible), sample.sizes(level)
    real = lengths[present > 0]
    if not len(real):
        return classified, NO_ROWS[:, None]
    frames = Frames(observations, time)
    if real.min() != real.max() and not time.window:
        firsts, numbers = sample.firsts(level), frames.numbers[sample.rows]
        advice = window_advice(numbers[firsts], np.maximum.reduceat(numbers, firsts))
        raise InputError(
            f"run {observations.run.name!r}: a {level} has from {real.min():,} to {real.max():,} frames, and the "
            f"instrument {selection.instrument.name} needs one length. {advice}"
        )
    sizes = present[present > 0]
    whole, firsts = sizes == real.max(), sample.firsts(level)
    members = sample.rows[firsts[whole, None] + np.arange(real.max())]
    _require_same_spacing(observations, frames.numbers[members], members)
    partial = sample.rows[ranges(firsts[~whole], sizes[~whole])]
    classified = _excluding(classified, partial, INCOMPLETE, selection)
    return _excluding_unseen(runs, classified, frames, selection), members


def window_advice(firsts: Integers, lasts: Integers) -> str:
    """Advice on a window, for sequences that begin and end at these frames."""
    first, last = firsts.max(), lasts.min()
    return "Declare the frames to compare" + (
        f", as in --window {first}..{last}." if first < last else " with --window FIRST..LAST."
    )


def _excluding_unseen(
    runs: Runs, classified: ClassifiedRows, frames: Frames, selection: Selection
) -> ClassifiedRows:
    """A sequence that ends before the window is as incomplete as one that ends inside it."""
    if frames.sampled is None or (seen := np.logical_or.reduceat(frames.sampled, frames.starts)).all():
        return classified
    observations = classified.observations
    rows = ranges(frames.starts[~seen], sizes_of(frames.starts, observations.rows)[~seen])
    untimed = selection.classified(runs, observations, None)
    rows = rows[~contains(untimed.losses.ineligible, rows)]
    _require_exclusion(observations, rows, INCOMPLETE, selection)
    return replace(classified, losses=classified.losses.marked(rows, INCOMPLETE))


def _require_same_spacing(observations: Observations, numbers: Integers, members: Integers) -> None:
    steps = np.diff(numbers, axis=1)
    if len(odd := np.flatnonzero((steps != steps[:1]).any(axis=1))):
        first, other = (
            observations.describe(members[place, 0], observations.levels[-2]) for place in (0, odd[0])
        )
        raise InputError(
            f"run {observations.run.name!r}: the frames of {other} are not spaced like those of {first}, "
            "so they cannot be compared place by place. Filter whole sequences, or declare a --window."
        )


def choose_metric(runs: Sequence[Run], asked: str | None) -> str | None:
    """The score to compare, or None for feature vectors, which come before any score."""
    if asked:
        return fold_header(asked)
    if any(run.features for run in runs):
        return None
    if len(runs[0].metrics) != 1:
        advice = f"Choose a score with --metric: {listing(runs[0].metrics)}" if runs[0].metrics else ""
        raise InputError(
            f"run {runs[0].name!r} has no feature vectors. {advice or 'Record it with --features'}."
        )
    return runs[0].metrics[0]


def _extractor(catalog: Catalog, run: Run, metric: str | None) -> Hashable:
    """Evaluators that name one extractor, on the same files and settings, may differ in the scores that they add."""
    evaluator = catalog.get(run.evaluator, Evaluator).record if run.evaluator else None
    if metric or not evaluator or not evaluator.features:
        return record_content(catalog, run.evaluator)
    return json.dumps(
        evaluator.model_dump(include={"features", "files", "uri", "revision", "settings"}), sort_keys=True
    )


def same_extractor(catalog: Catalog, a: Run, b: Run, metric: str | None) -> bool:
    """Whether two runs' features or scores were made in the same way."""
    return _extractor(catalog, a, metric) == _extractor(catalog, b, metric)


def _described(catalog: Catalog, run: Run) -> str:
    if not run.evaluator:
        return f"{run.name!r} has no recorded evaluator"
    extraction = catalog.get(run.evaluator, Evaluator).record.features
    how = (
        f", extractor {extraction.extractor!r}, preprocessing {extraction.preprocessing}"
        if extraction
        else ""
    )
    return f"{run.name!r} is from {name_of(catalog, run.evaluator)!r} ({short_id(run.evaluator)}){how}"


def require_comparable(catalog: Catalog, run: Run, reference: Run, metric: str | None) -> None:
    """Refuse a run whose features cannot be set beside the reference's."""
    for side in (run, reference):
        if metric and metric not in side.metrics:
            raise InputError(
                f"run {side.name!r} has no metric {metric!r}. {suggestion(metric, side.metrics)}"
            )
        if not metric and not side.features:
            raise InputError(
                f"run {side.name!r} has no feature vectors. Record it with --features, or compare a score "
                "with --metric."
            )
    if not same_extractor(catalog, run, reference, metric):
        raise InputError(
            "Features from different extractors have no distance.",
            f"  {_described(catalog, run)}",
            f"  {_described(catalog, reference)}",
            "Extract both with one evaluator, and record both with that --evaluator.",
        )


def position_ids(*sides: Samples) -> list[Integers]:
    """For each side, an id for each sample, which partners share.

    Where frames matter, sequences pair by position, and their frames by number.
    """
    selection = sides[0].selection
    if not selection.time:
        return [_known(side, _of_rows(side)[side.members[:, 0]]) for side in sides]
    ids = [_of_sequences(side) for side in sides]
    if selection.instrument.joint:
        return ids
    numbers = [side.frame_numbers[:, 0] for side in sides]
    frames = np.unique(np.concatenate(numbers))
    return [
        sequence * len(frames) + np.searchsorted(frames, frame)
        for sequence, frame in zip(ids, numbers, strict=True)
    ]


def _known(samples: Samples, positions: Floats) -> Integers:
    if np.isnan(positions).any():
        raise InputError(
            f"run {samples.name!r}: only a recorded feature vector has a position, and a score, a filled row or "
            "a sequence with no vector has none. Pair by key."
        )
    return positions.astype(np.int64)


def _of_rows(samples: Samples) -> Floats:
    """NaN for a row with no vector."""
    positions = np.full(samples.observations.rows, np.nan)
    if samples.features is not None:
        places = samples.observations.floats(FEATURES)
        present = ~np.isnan(places)
        positions[present] = to_numpy(samples.features.column(POSITION))[places[present].astype(np.int64)]
    return positions


def _of_sequences(samples: Samples) -> Integers:
    """For each sample, how many sequences were recorded before its own."""
    observations, positions = samples.observations, _of_rows(samples)
    starts = observations.starts(observations.levels[-2])
    sequence = owners(starts, samples.members[:, 0])
    sizes = sizes_of(starts, observations.rows)
    firsts, lasts = np.fmin.reduceat(positions, starts), np.fmax.reduceat(positions, starts)
    # In blocks of one length, a sequence with no vector leaves a gap that says where it stood.
    blocks = firsts // sizes[0]
    if (sizes == sizes[0]).all() and np.array_equal(blocks, lasts // sizes[0], equal_nan=True):
        return _known(samples, blocks[sequence])
    return np.argsort(np.argsort(_known(samples, firsts)))[sequence]
