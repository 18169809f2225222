"""Time: which frames a rule looks at, which are consecutive, and intervals of them as a level."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from evalledger.arrays import (
    NO_ROWS,
    Integers,
    Mask,
    changes,
    from_numpy,
    merged,
    sizes_of,
    starts_of,
    to_numpy,
)
from evalledger.engine.observations import Observations
from evalledger.errors import InputError
from evalledger_schemas.rules import Time

INTERVAL = "interval"


class Continuity:
    """Which rows follow the one before with no frame between. By default all do."""

    @cached_property
    def skips(self) -> Integers:
        """The rows before which a frame of the clip has no row at all."""
        return NO_ROWS

    @cached_property
    def sampled(self) -> Mask | None:
        """The rows inside the window that the sampling keeps, or None if that is all of them."""
        return None

    @cached_property
    def _sampled_rows(self) -> Integers | None:
        return None if self.sampled is None else np.flatnonzero(self.sampled)

    def sampled_before(self, rows: Integers) -> Integers:
        """How many sampled rows come before each of these."""
        return rows if self._sampled_rows is None else self._sampled_rows.searchsorted(rows)

    def breaks(self, left_out: Integers) -> Integers:
        """The rows at which a streak is broken if these rows have no value. An unsampled frame breaks none."""
        return merged(self.skips, left_out if self.sampled is None else left_out[self.sampled[left_out]])


class SubsetContinuity(Continuity):
    """That of some of the rows, in which a sampled row that is not among them is a skipped frame."""

    def __init__(self, whole: Continuity, rows: Integers) -> None:
        self._whole, self._rows = whole, rows

    @cached_property
    def skips(self) -> Integers:
        whole, rows = self._whole, self._rows
        previous = np.concatenate([[-1], rows])[:-1]
        skipped = whole.skips.searchsorted(rows, "right") > whole.skips.searchsorted(previous, "right")
        return np.flatnonzero(skipped | (whole.sampled_before(rows) > whole.sampled_before(previous + 1)))

    @cached_property
    def sampled(self) -> Mask | None:
        return None if self._whole.sampled is None else self._whole.sampled[self._rows]


class Frames(Continuity):
    """The innermost level read as frame numbers, within the clips of the level above."""

    def __init__(self, observations: Observations, time: Time) -> None:
        if len(observations.levels) < 2:
            raise InputError(
                f"run {observations.run.name!r} has one level, and a rule about time needs frames inside "
                "clips. Record it with --levels such as clip,frame."
            )
        self._observations, self.time = observations, time
        self.starts = observations.starts(observations.levels[-2])
        self._sizes = sizes_of(self.starts, observations.rows)

    def _refuse(self, cause: str) -> InputError:
        rows = self._observations
        return InputError(f"run {rows.run.name!r}, level {rows.levels[-1]!r}: {cause}")

    @cached_property
    def numbers(self) -> Integers:
        """Each row's frame number."""
        level = self._observations.levels[-1]
        ranks, labels = self._observations.codes(level)
        if odd := next((key for key in labels if not _is_frame_number(key)), None):
            raise self._refuse(
                f"a rule about time needs frame numbers, and {odd!r} is not one. Record the run with "
                f"--derive {level}=\"regexp_extract({level}, '[0-9]+')::INTEGER\"."
            )
        known = np.array([int(key) for key in labels], np.int64)
        if (np.diff(known) <= 0).any():
            raise self._refuse(
                f'the keys do not sort as numbers. Record the run with --derive {level}="{level}::INTEGER".'
            )
        numbers: Integers = np.append(known, known[0] if labels else 0)[ranks]
        unnumbered = np.flatnonzero(ranks < 0)
        if len(unnumbered):
            self._number_implied_rows(numbers, unnumbered)
        return numbers

    def _number_implied_rows(self, numbers: Integers, rows: Integers) -> None:
        """Rows that the roster implies carry on from the clip's last frame, or from the run's first."""
        stretches = changes(rows - np.arange(len(rows)), np.searchsorted(self.starts, rows, side="right"))
        firsts, lengths = rows[stretches], sizes_of(stretches, len(rows))
        stride = self.time.stride
        origins = np.where(np.isin(firsts, self.starts), numbers[firsts], numbers[firsts - 1] + stride)
        numbers[rows] = np.repeat(origins - firsts * stride, lengths) + rows * stride

    @cached_property
    def sampled(self) -> Mask | None:
        time = self.time
        if not (time.window or time.every or time.evenly):
            return None
        kept = self._in_window()
        counts = np.add.reduceat(kept, self.starts, dtype=np.int64)
        places = np.cumsum(kept) - 1 - np.repeat(starts_of(counts), self._sizes)
        if time.every:
            kept &= places % time.every == 0
        if time.evenly == 1:
            kept &= places == 0
        elif time.evenly:
            # Of places 0 to last, keep floor(i * last / steps) for each i from 0 to steps.
            last = np.repeat(np.maximum(counts - 1, 1), self._sizes)
            steps = np.minimum(time.evenly - 1, last)
            kept &= -(-places * steps // last) * last // steps == places
        kept[self._observations.stand_ins[0]] = True
        return kept

    def _in_window(self) -> Mask:
        if self.time.window is None:
            return np.ones(self._observations.rows, np.bool_)
        first, last = self.common_window() if self.time.window == "common" else self.time.window
        return (self.numbers >= first) & (self.numbers <= last)

    def common_window(self) -> tuple[int, int]:
        """The first and last frame number that every clip reaches."""
        real = ~np.isin(self.starts, self._observations.stand_ins[0])
        firsts, lasts = self.numbers[self.starts[real]], self.numbers[(self.starts + self._sizes - 1)[real]]
        if not real.any() or firsts.max() > lasts.min():
            raise self._refuse("no frame number is common to all clips. Give time.window = [first, last].")
        return int(firsts.max()), int(lasts.min())

    @cached_property
    def skips(self) -> Integers:
        if self._has_every_frame():
            return NO_ROWS
        jumps = np.diff(self.numbers) > self.time.stride
        jumps[self.starts[1:] - 1] = False
        rows = np.flatnonzero(jumps) + 1
        if len(rows) and len(rows) == self._observations.rows - len(self.starts):
            stride = (self.numbers[rows] - self.numbers[rows - 1]).min()
            raise self._refuse(
                f"no two frames are consecutive; the nearest are {stride} apart. If the evaluator skipped "
                f"frames on purpose, give the rule time = {{ stride = {stride} }}."
            )
        return rows

    def _has_every_frame(self) -> bool:
        """Judged from each clip's ends, which spares most runs from decoding every frame's number."""
        ends = np.concatenate([self.starts, self.starts + self._sizes - 1])
        keys = self._observations.cells(self._observations.levels[-1], ends).cast(pa.string())
        try:
            firsts, lasts = np.split(to_numpy(keys.cast(pa.int64())), 2)
        except pa.ArrowInvalid:
            return False
        nulls_are_stand_ins = keys.null_count == 2 * len(self._observations.stand_ins[0])
        return nulls_are_stand_ins and bool((lasts - firsts == self._sizes - 1).all())

    @cached_property
    def intervals(self) -> Integers:
        """Each row's interval, counted from its clip's first frame."""
        since_first = self.numbers - np.repeat(self.numbers[self.starts], self._sizes)
        return since_first // (self.time.interval or 1)


def _is_frame_number(key: str) -> bool:
    return key.isascii() and key.removeprefix("-").isdigit() and len(key) < 16


class WithIntervals(Observations):
    """The same rows, with a level of fixed intervals between clips and frames."""

    def __init__(self, plain: Observations, frames: Frames) -> None:
        if INTERVAL in plain.types:
            raise InputError(
                f"run {plain.run.name!r} already has a column {INTERVAL!r}. Use it in place of time.interval."
            )
        levels = (*plain.levels[:-1], INTERVAL, plain.levels[-1])
        super().__init__(plain.run, levels, plain.types | {INTERVAL: "text"}, plain.rows)
        self._plain, self._frames = plain, frames

    def _read_column(self, name: str) -> pa.Array:
        if name == INTERVAL:
            return from_numpy(self._frames.intervals).cast(pa.string())
        return self._plain.column(name)

    def _find_starts(self, depth: int) -> Integers:
        if self.levels[depth] == INTERVAL:
            return merged(self._frames.starts, changes(self._frames.intervals))
        return self._plain.starts(self.levels[depth])

    @property
    def stand_ins(self) -> tuple[Integers, Integers]:
        return self._plain.stand_ins

    @property
    def absent(self) -> Integers:
        return self._plain.absent

    @property
    def placeholders(self) -> Integers:
        return self._plain.placeholders

    @property
    def unlisted(self) -> Integers:
        return self._plain.unlisted

    @property
    def resized(self) -> bool:
        return self._plain.resized
