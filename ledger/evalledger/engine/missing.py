"""Which rows have no value and why, and the missing policy that says what they count as."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalledger.arrays import NO_ROWS, Integers, Mask, contains, places_among
from evalledger.errors import InputError, near_match, notices, suggestion
from evalledger_schemas.rules import MissingPolicy, Treatment

INELIGIBLE = "ineligible"
FILTER_UNKNOWN = "filter:unknown"
UNDEFINED = "scoring:undefined"
INADEQUATE = "scoring:inadequate"
UNPAIRED = "scoring:unpaired"
LOW_COVERAGE = "scoring:low_coverage"
_DENSE = 50  # past one row in this many, marking a full array is quicker than merging two lists
EXCLUDE: Treatment = "exclude"
WORST: Treatment = "worst"
DEFAULT = "default"
MISSING_STAGES = ("generation", "measurement", "scoring", "filter")


@dataclass(frozen=True)
class LostRows:
    """The rows that have no value, each with its reason. Ineligible rows are among them."""

    rows: Integers = field(default_factory=lambda: NO_ROWS)
    """Sorted."""
    codes: Integers = field(default_factory=lambda: NO_ROWS)
    """For each of those rows, its place in `reasons`."""
    reasons: tuple[str, ...] = (INELIGIBLE,)

    def marked(self, rows: Integers, reason: str) -> "LostRows":
        """A copy in which these sorted rows are lost for this reason, whatever they were before."""
        return self.marked_each(rows, np.zeros(len(rows), np.int64), [reason])

    def marked_each(self, rows: Integers, codes: NDArray[Any], reasons: list[str]) -> "LostRows":
        """As `marked`, with each row's reason given by its place in `reasons`."""
        if not len(rows):
            return self
        reasons = [INELIGIBLE if reason.startswith("eligibility:") else reason for reason in reasons]
        places = {reason: place for place, reason in enumerate(dict.fromkeys([*self.reasons, *reasons]))}
        codes = np.array([places[reason] for reason in reasons]).take(codes)
        if len(self.rows) and len(rows) * _DENSE > (length := max(rows[-1], self.rows[-1]) + 1):
            marks = np.zeros(length, np.min_scalar_type(len(places)))
            marks[self.rows], marks[rows] = self.codes + 1, codes + 1
            rows = np.flatnonzero(marks.astype(np.bool_))
            codes = marks[rows] - np.int64(1)
        elif len(self.rows):
            earlier = ~contains(rows, self.rows)
            rows = np.concatenate([self.rows[earlier], rows])
            order = np.argsort(rows, kind="stable")
            rows, codes = rows[order], np.concatenate([self.codes[earlier], codes])[order]
        return LostRows(rows, codes, tuple(places))

    def where(self, kept: Mask) -> "LostRows":
        """The losses that a mask over them keeps."""
        return LostRows(self.rows.compress(kept), self.codes.compress(kept), self.reasons)

    def among(self, rows: Integers) -> "LostRows":
        """The losses of a subset of the rows, numbered by their place in it."""
        places = places_among(rows, self.rows)
        codes = self.codes[self.rows.searchsorted(rows[places])] if len(places) else NO_ROWS
        return LostRows(places, codes, self.reasons)

    def at_stage(self, stage: str) -> Integers:
        """The rows that were lost at one stage."""
        matches = np.array([reason.startswith(f"{stage}:") for reason in self.reasons])
        rows: Integers = self.rows.compress(matches.take(self.codes)) if matches.any() else NO_ROWS
        return rows

    def lost_as(self, reason: str) -> Integers:
        """The rows that were lost for one reason."""
        rows: Integers = self.rows[np.array([known == reason for known in self.reasons])[self.codes]]
        return rows

    @cached_property
    def ineligible(self) -> Integers:
        """The rows that are not eligible, and so not missing."""
        rows: Integers = self.rows[self.codes == 0]
        return rows

    @cached_property
    def _counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes, minlength=len(self.reasons)).tolist()
        return {
            reason: count for reason, count in sorted(zip(self.reasons[1:], counts[1:], strict=True)) if count
        }

    def missing_counts(self) -> dict[str, int]:
        """How many rows are missing for each reason that occurs."""
        return dict(self._counts) if len(self.rows) else {}


def read_policy(given: str | float | Mapping[str, Any] | Sequence[str]) -> MissingPolicy:
    """The policy that --missing gives: a comma-separated list of `exclude`, `worst`, a number, or KEY=any of these."""
    if isinstance(given, Mapping):
        pairs = list(given.items())
    elif isinstance(given, Sequence):
        clauses = ",".join(map(str, [given] if isinstance(given, str) else given)).split(",")
        pairs = [
            (key.strip() or DEFAULT, text) for key, _, text in (clause.rpartition("=") for clause in clauses)
        ]
    else:
        pairs = [(DEFAULT, given)]
    policy: dict[str, Treatment] = {}
    for key, text in pairs:
        treatment = _treatment(text)
        if policy.setdefault(key, treatment) != treatment:
            raise InputError(f"--missing gives {key!r} two treatments. Keep one.")
    return policy[DEFAULT] if set(policy) == {DEFAULT} else policy


def _treatment(given: object) -> Treatment:
    text = str(given).strip()
    if text in (EXCLUDE, WORST):
        return EXCLUDE if text == EXCLUDE else WORST
    if (value := finite_number(text)) is not None:
        return value
    raise InputError(
        f"--missing: {text!r} is neither 'exclude' nor a number, nor 'worst'. "
        "Write, for example, exclude, 0, or generation=0,measurement=exclude."
    )


def finite_number(text: str) -> float | None:
    """The finite number that a text spells, or None."""
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


def check_keys(policy: MissingPolicy | None, reasons: Iterable[str]) -> None:
    """Refuse or warn of a misspelt key, which would leave its rows to the default."""
    known = {key for reason in reasons for key in (reason, reason.partition(":")[2])}
    words = (*MISSING_STAGES, DEFAULT)
    for key in policy if isinstance(policy, dict) else ():
        if key in known or key in words:
            continue
        stage, colon, _ = key.partition(":")
        if stage not in MISSING_STAGES and (colon or near_match(stage, words)):
            raise InputError(f"missing policy: {stage!r} is not a stage. {suggestion(stage, words)}")
        if match := near_match(key.rpartition(":")[2], [reason for reason in known if ":" not in reason]):
            notices.warning(f"missing policy: no row is missing as {key!r}, but some are as {match!r}.")


def treatment_of(policy: MissingPolicy | None, reason: str) -> Treatment | None:
    """What a policy does with rows missing for a reason, or None if it does not say.

    The most specific key wins. A fill reaches rows that the filter could not judge only by name.
    """
    keyed = by_key(policy)
    if WORST in keyed.values():  # An aggregate has made it a number by now.
        raise InputError("--missing worst is for report, compare and rank. Give exclude or a number.")
    stage, _, bare = reason.partition(":")
    for key in (reason, stage) if reason == FILTER_UNKNOWN else (reason, bare, stage):
        if key in keyed:
            return keyed[key]
    default = keyed.get(DEFAULT)
    return None if reason == FILTER_UNKNOWN and default != EXCLUDE else default


def for_every_reason(treatment: Treatment) -> MissingPolicy:
    """The policy that gives every missing row one treatment, even a row that the filter could not judge."""
    return {DEFAULT: treatment, "filter": treatment}


def by_key(policy: MissingPolicy | None) -> dict[str, Treatment]:
    """A policy as its treatments by stage, reason or `default`."""
    return policy if isinstance(policy, dict) else {} if policy is None else {DEFAULT: policy}


def varied(policy: MissingPolicy | None, change: MissingPolicy) -> MissingPolicy:
    """A policy after a change, which replaces it if it has a default, and else amends it."""
    return by_key(policy) | change if isinstance(change, dict) and DEFAULT not in change else change


def also_excluding(policy: MissingPolicy | None, reason: str) -> MissingPolicy:
    """A policy that excludes one more reason."""
    return varied(policy, {reason: EXCLUDE})


def spelt(treatment: Treatment) -> str:
    """A treatment as --missing takes it."""
    return treatment if isinstance(treatment, str) else repr(treatment).removesuffix(".0")
