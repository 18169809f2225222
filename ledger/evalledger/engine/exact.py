"""Correctly rounded sums of segments: the bits that `math.fsum` gives, at array speed.

Adding and then subtracting a large power of two rounds each value onto a grid coarse enough for a whole
segment to add up without error. What was rounded off goes onto the next, finer grid, until nothing is left
(Rump, Ogita and Oishi, "Accurate floating-point summation", 2008).
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evalledger.arrays import WHOLE, Floats, Integers, magnitude, on_all_cores, shares, sizes_of
from evalledger.errors import InputError

LARGEST_MAGNITUDE = 1e290
_BLOCK = 1 << 16  # rows; three buffers of this size stay in the processor's cache
_SAMPLE, _SPARE_BITS = 256, 2  # values that choose the grids, and how far others may exceed them at no cost
_FINEST = -1022  # the exponent whose grid holds every float
_SHORT = 16  # values in a segment
_FEW = 1024  # values, below which fsum itself is quicker
_VALUES_PER_CALL = 4  # that fsum adds in the time that it takes to call it


@dataclass(frozen=True)
class Sums:
    """For each segment, floats whose true sum is the segment's true sum."""

    parts: tuple[Floats, ...]

    @classmethod
    def of(cls, values: Floats, starts: Integers) -> "Sums":
        """Add up each segment. Segments must not be empty, and the first must start at 0."""
        headroom = int(sizes_of(starts, len(values)).max(initial=0) + 1).bit_length()
        typical = magnitude(values[:: len(values) // _SAMPLE + 1])
        grids = _Grids(math.frexp(typical)[1] + _SPARE_BITS + headroom, headroom)
        steps, *others = on_all_cores(partial(_extract, values, starts, grids), shares(len(values)))
        for other in others:
            for exponent, counts in other.items():
                steps[exponent] += counts
        parts = tuple(
            np.multiply(counts, math.ldexp(1.0, exponent - 52)) for exponent, counts in steps.items()
        )
        return cls(parts or (np.zeros(len(starts)),))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.parts + other.parts)

    def regrouped(self, starts: Integers) -> "Sums":
        """The sums of consecutive segments taken together."""
        if len(starts) == len(self.parts[0]):
            return self
        return Sums(tuple(finer for part in self.parts for finer in Sums.of(part, starts).parts))

    def rounded(self) -> Floats:
        """Each segment's sum, rounded once."""
        if len(self.parts) <= 2:
            return self.parts[0] + (self.parts[1] if len(self.parts) == 2 else 0.0)
        total, error = _two_sum(self.parts[0], self.parts[1])
        unsure = np.zeros(len(total), np.bool_)
        for part in self.parts[2:]:
            total, lost = _two_sum(total, part)
            error, lost_again = _two_sum(error, lost)
            unsure |= lost_again != 0
        total += error
        total[unsure] = list(
            map(math.fsum, zip(*(part[unsure].tolist() for part in self.parts), strict=True))
        )
        return total


def are_few(values: int, segments: int) -> bool:
    """Whether so few values are summed sooner one segment at a time."""
    return values + _VALUES_PER_CALL * segments < _FEW


def exact_sums(values: Floats, starts: Integers) -> Floats:
    """The correctly rounded sum of each segment."""
    if are_few(len(values), len(starts)) and np.abs(values).max(initial=0.0) <= LARGEST_MAGNITUDE:
        cells, spans = values.tolist(), pairwise([*starts.tolist(), len(values)])
        return np.array([math.fsum(cells[start:stop]) for start, stop in spans])
    return Sums.of(values, starts).rounded()


def exact_sum(values: Floats) -> float:
    """The correctly rounded sum of all the values."""
    return float(exact_sums(values, WHOLE)[0])


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


class _Grids(NamedTuple):
    """Ever finer grids, each that of the floats with one exponent. All the blocks of a sum use the same ones."""

    usual: int
    """The exponent of one of them. If it suits the largest values, the fewest are needed."""
    headroom: int
    """The bits by which a segment's sum may outgrow its values."""

    def below(self, largest: float) -> Iterator[int]:
        """The exponents, from the finest grid that is coarse enough for this value."""
        if not largest <= LARGEST_MAGNITUDE:
            raise InputError(
                f"a value of magnitude {largest:g} is past the limit of {LARGEST_MAGNITUDE:g} for sums. "
                "Rescale it, or take its logarithm, with --value."
            )
        if largest:
            needed, bits = math.frexp(largest)[1] + self.headroom, 53 - self.headroom
            yield from range(needed + (self.usual - needed) % bits, _FINEST, -bits)
            yield _FINEST


def _extract(values: Floats, starts: Integers, grids: _Grids, span: slice) -> dict[int, Integers]:
    """How many steps of each grid a span of the values adds to each segment, by the grid's exponent.

    Floats with one exponent count those steps in their low bits, so they are added up as integers.
    """
    steps: dict[int, Integers] = defaultdict(lambda: np.zeros(len(starts), np.int64))
    on_grid, rest = np.empty((2, min(_BLOCK, len(values))))
    for offset in range(span.start, span.stop, _BLOCK):
        remaining = values[offset : min(offset + _BLOCK, span.stop)]
        after_first, end = starts.searchsorted([offset + 1, offset + len(remaining)]).tolist()
        local_starts = starts[after_first - 1 : end] - offset
        local_starts[0] = 0
        sizes, rounded = sizes_of(local_starts, len(remaining)), on_grid[: len(remaining)]
        for exponent in grids.below(magnitude(remaining)):
            shift = np.float64(math.ldexp(1.5, exponent))
            np.add(remaining, shift, out=rounded)
            totals = _wrapping_sums(rounded.view(np.int64), local_starts) - sizes * shift.view(np.int64)
            steps[exponent][after_first - 1 : end] += totals
            rounded -= shift
            if rounded[0] == remaining[0] and (rounded == remaining).all():
                break
            remaining = np.subtract(remaining, rounded, out=rest[: len(remaining)])
    return steps


def _wrapping_sums(numbers: Integers, starts: Integers) -> Integers:
    """Each segment's sum, modulo 2**64. For short segments, a running total is up to ten times as quick."""
    if len(starts) * _SHORT < len(numbers):
        return np.add.reduceat(numbers, starts)
    running = np.zeros(len(numbers) + 1, np.int64)
    numbers.cumsum(out=running[1:])
    return np.diff(running.take(np.append(starts, len(numbers))))
