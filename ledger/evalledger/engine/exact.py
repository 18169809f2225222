"""Correctly rounded sums of segments: the bits that `math.fsum` gives, at array speed.

Adding and then subtracting a large power of two rounds each value onto a grid coarse enough for a whole
segment to add up without error. What was rounded off goes onto the next, finer grid, until nothing is left
(Rump, Ogita and Oishi, "Accurate floating-point summation", 2008).
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from evalledger.arrays import WHOLE, Floats, Integers, magnitude, on_all_cores, owners, shares, sizes_of
from evalledger.errors import InputError

LARGEST_MAGNITUDE = 1e290
_BLOCK = 1 << 16  # rows; three buffers of this size stay in the processor's cache
_FEW = 1024  # values, below which fsum itself is quicker
_VALUES_PER_CALL = 4  # that fsum adds in the time that it takes to call it


@dataclass(frozen=True)
class Sums:
    """For each segment, floats whose true sum is the segment's true sum."""

    parts: tuple[Floats, ...]

    @classmethod
    def of(cls, values: Floats, starts: Integers) -> "Sums":
        """Add up each segment. Segments must not be empty, and the first must start at 0."""
        spans = shares(len(values))
        largest = np.array(on_all_cores(magnitude, [values[span] for span in spans])).max()
        if not largest <= LARGEST_MAGNITUDE:
            raise InputError(
                f"a value of magnitude {largest:g} is past the limit of {LARGEST_MAGNITUDE:g} for sums. "
                "Rescale it, or take its logarithm, with --value."
            )
        if not largest:
            return cls((np.zeros(len(starts)),))
        headroom = int(sizes_of(starts, len(values)).max() + 1).bit_length()
        extract = partial(_extract, values, starts, math.frexp(largest)[1] + headroom, 53 - headroom)
        parts, *others = on_all_cores(extract, spans)
        for other in others:
            for exponent, part in other.items():
                parts[exponent] += part
        return cls(tuple(parts.values()))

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


def _extract(
    values: Floats, starts: Integers, top: int, bits_per_grid: int, span: slice
) -> dict[int, Floats]:
    """What a span of the values adds to each segment on each grid, by the grid's exponent."""
    parts: dict[int, Floats] = defaultdict(lambda: np.zeros(len(starts)))
    on_grid, rest = np.empty((2, min(_BLOCK, len(values))))
    offsets = np.arange(span.start, span.stop, _BLOCK)
    stops = np.minimum(offsets + _BLOCK, span.stop)
    blocks = np.array([offsets, stops, owners(starts, offsets), np.searchsorted(starts, stops)])
    for offset, stop, first, end in blocks.T.tolist():
        remaining = values[offset:stop]
        local_starts = starts[first:end] - offset
        local_starts[0] = 0
        rounded = on_grid[: len(remaining)]
        exponent = top
        while True:
            shift = math.ldexp(1.0, exponent)
            np.add(remaining, shift, out=rounded)
            rounded -= shift
            parts[exponent][first:end] += np.add.reduceat(rounded, local_starts)
            if rounded[0] == remaining[0] and (rounded == remaining).all():
                break
            remaining = np.subtract(remaining, rounded, out=rest[: len(remaining)])
            exponent -= bits_per_grid
    return parts
