"""One run's votes, fitted: who has a strength and who cannot, each one's number, and the test of any two."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evalledger.arrays import Floats, Integers, Mask, contains, merged
from evalledger.engine.definition import Definition
from evalledger.engine.missing import EXCLUDE, for_every_reason, spelt
from evalledger.engine.runs import Runs
from evalledger.errors import InputError, suggestion
from evalledger.identity import record_id
from evalledger.pairing.contrast import UnpairedError
from evalledger.pairing.power import adjusted
from evalledger.statistics.pairwise.bradley_terry import Errors, Fit, groups_of, head_to_head, strengths_of
from evalledger.statistics.pairwise.votes import TIE, VoteColumns, VoteRows
from evalledger.views.wording import counted
from evalledger_schemas.comparisons import Paired
from evalledger_schemas.numbers import REVISION, Alternative, Choice, Number, Uncertainty
from evalledger_schemas.options import Adjustment
from evalledger_schemas.preferences import PositionBias, Preferences, Unplaced, WinRate, elo
from evalledger_schemas.records import NumberRecord

NO_STRENGTH = "scoring:no_strength"
MOST_ENTRANTS = 500


class Tournament:
    """The votes of one run under one definition. Strengths are fitted for the largest group that can have them."""

    def __init__(self, runs: Runs, run_id: str, columns: VoteColumns, definition: Definition) -> None:
        self.run, self.columns, self.definition = runs.run(run_id), columns, definition
        self.rows = VoteRows(runs, run_id, columns, definition)
        self.entrants, self._confidence = self.rows.entrants, definition.rule.confidence
        if len(self.entrants) > MOST_ENTRANTS:
            raise InputError(
                f"run {self.run.name!r}: {columns.left} and {columns.right} name {len(self.entrants):,} entrants, and "
                f"the limit is {MOST_ENTRANTS}. Check that they hold names, or choose some with --where."
            )
        self.votes = self.rows.votes(definition.rule.missing)
        if not len(self.votes.outcomes):
            raise InputError(
                f"run {self.run.name!r} has no vote between two different entrants that counts. "
                "Check the columns of --pairwise, and any filter."
            )
        self._wins = self.votes.wins()
        self._placed = _largest_strong_group(self._wins)
        self._fit = Fit(self.votes.among(self._placed)) if self._placed.any() else None
        self._numbers = {entrant: at for at, entrant in enumerate(self.entrants)}
        self._places: list[int] = np.where(self._placed, np.cumsum(self._placed) - 1, -1).tolist()
        self.size = int(self._placed.sum())
        """How many entrants have a strength."""
        self.metric = f"strength in {self.run.name}"

    def _index(self, entrant: str) -> int:
        if entrant not in self._numbers:
            raise InputError(
                f"run {self.run.name!r} has no entrant {entrant!r}. {suggestion(entrant, self.entrants)}"
            )
        return self._numbers[entrant]

    def _place(self, entrant: str) -> int:
        """Its place in the fit, or -1."""
        return self._places[self._index(entrant)]

    @cached_property
    def unplaced(self) -> tuple[Unplaced, ...]:
        """The entrants with no strength, in groups, each with its reason."""
        return tuple(self._unplaced()) if not self._placed.all() else ()

    def _unplaced(self) -> Iterator[Unplaced]:
        wins, linked, strong = (
            self._wins,
            groups_of(self._wins, strong=False),
            groups_of(self._wins, strong=True),
        )
        for group in dict.fromkeys(strong[~self._placed].tolist()):
            members = strong == group
            won, lost = wins[members][:, ~members].any(), wins[~members][:, members].any()
            outside = " outside this group" * int(members.sum() > 1)
            if not (won or lost):
                reason = "never met an entrant outside this group" if outside else "no vote counts"
            elif self._placed.any() and linked[members][0] != linked[self._placed][0]:
                reason = "no chain of votes leads to those that are ranked"
            elif won and lost:
                reason = "no chain of wins leads both to and from the others"
            else:
                reason = f"never {'lost' if won else 'won'} or tied{outside}"
            yield Unplaced(entrants=tuple(self.entrants[at] for at in np.flatnonzero(members)), reason=reason)

    @cached_property
    def _tallies(self) -> dict[str, list[int]]:
        """Each entrant's wins, ties, losses and missing votes."""
        votes, rows, losses = self.votes, self.rows, self.rows.classified.losses

        def count(as_left: Integers, as_right: Integers) -> list[int]:
            both = np.concatenate([as_left, as_right])
            counts: list[int] = np.bincount(both[both >= 0], minlength=votes.entrants).tolist()
            return counts

        missing = losses.rows[losses.codes > 0]
        return {
            name: count(votes.left[votes.outcomes == share], votes.right[votes.outcomes == 1 - share])
            for name, share in (("wins", 1), ("ties", TIE), ("losses", 0))
        } | {"missing": count(rows.left[missing], rows.right[missing])}

    @cached_property
    def _population(self) -> dict[str, Any]:
        """The counts and coverage of the fit, which every strength rests on."""
        classified, votes = self.rows.classified, self._fit.votes if self._fit else self.votes
        if self._fit and not self._placed.all():
            counting, placed = self.rows.counted(self.definition.rule.missing)[0], self._placed
            outside = counting[~(placed[self.rows.left[counting]] & placed[self.rows.right[counting]])]
            classified = classified.losing(
                merged(outside[~contains(classified.losses.rows, outside)]), NO_STRENGTH
            )
        total = len(votes.outcomes)
        counts = {source.name: source.count for source in votes.sources if source.count < total}
        return {"unit": "vote", "counts": counts | {"vote": total}, "coverage": classified.coverage()}

    def _uncertainty(self, errors: Errors, at: int) -> Uncertainty:
        names = [source.name for source in self.votes.sources]
        known = not math.isnan(errors.se[at])
        return Uncertainty(
            method="jackknife-t" if known else None,
            confidence=self._confidence,
            cluster=" and ".join(names),
            clusters=int(errors.clusters[at]),
            degrees_of_freedom=float(errors.freedom[at]) if known else None,
            note=None if known else f"only one {names[0]}",
            sources={name: float(se[at]) for name, se in zip(names, errors.alone, strict=True)}
            if names[1:]
            else {},
            revision=REVISION,
        )

    @cached_property
    def _reaches(self) -> Floats:
        assert self._fit
        return self._fit.errors.reach(self._confidence)

    def number(self, record: NumberRecord, entrant: str) -> Number:
        """An entrant's strength. It has no value if the votes give it none."""
        place, value, se, interval = self._place(entrant), None, None, None
        if self._fit and place >= 0:
            value, uncertainty = float(self._fit.strengths[place]), self._uncertainty(self._fit.errors, place)
            if uncertainty.method:
                se, reach = float(self._fit.errors.se[place]), float(self._reaches[place])
                interval = value - reach, value + reach
        else:
            reason = next(group.reason for group in self.unplaced if entrant in group.entrants)
            uncertainty = Uncertainty(confidence=self._confidence, cluster=None, clusters=0, note=reason)
        tally = {name: counts[self._index(entrant)] for name, counts in self._tallies.items()}
        votes = tally["wins"] + tally["ties"] + tally["losses"]
        return Number(
            id=record_id(record),
            name=record.name,
            run=entrant,
            metric=self.metric,
            value=value,
            se=se,
            interval=interval,
            sensitivity=tuple(
                Alternative(change=choice.label, value=strengths[place])
                for choice, strengths in self._under_other_policies.items()
                if value is not None
            ),
            uncertainty=uncertainty,
            details={"elo": None if value is None else elo(value), "votes": votes, **tally},
            **self._population,
        )

    @cached_property
    def _under_other_policies(self) -> dict[Choice, list[float]]:
        """The strengths with missing votes left out, and as ties, where the same entrants still have one."""
        found = {}
        for treatment in (EXCLUDE, TIE) if self._fit and self.rows.classified.losses.missing_counts() else ():
            wins = self.rows.votes(for_every_reason(treatment), clustered=False).wins()
            within = wins[np.ix_(self._placed, self._placed)]
            if not np.array_equal(wins, self._wins) and _largest_strong_group(within).all():
                found[Choice("missing", spelt(treatment))] = strengths_of(within).tolist()
        return found

    @cached_property
    def _pair_tests(self) -> tuple[list[float], list[float]]:
        """The reach of each pair's interval, and its p."""
        assert self._fit
        errors, (first, second) = self._fit.pair_errors, np.triu_indices(self.size, 1)
        reaches, p = (
            errors.reach(self._confidence),
            errors.p(self._fit.strengths[first] - self._fit.strengths[second]),
        )
        too_few = errors.least_p >= 1 - self._confidence
        return np.where(too_few, np.inf, reaches).tolist(), p.tolist()

    def test(self, entrant: str, other: str, evaluator: str | None) -> Paired:
        """One entrant's strength minus another's. Raises UnpairedError if one has none, or they are one."""
        b, a = self._place(entrant), self._place(other)
        if not self._fit or min(a, b) < 0 or a == b:
            raise UnpairedError("they are one entrant" if entrant == other else "one of them has no strength")
        low, high = sorted((a, b))
        at, errors = low * (2 * self.size - low - 1) // 2 + high - low - 1, self._fit.pair_errors
        before, after = float(self._fit.strengths[a]), float(self._fit.strengths[b])
        difference, uncertainty = after - before, self._uncertainty(errors, at)
        reach, p = (values[at] for values in self._pair_tests)
        return Paired(
            difference=difference,
            se=float(errors.se[at]) if uncertainty.method else None,
            interval=(difference - reach, difference + reach) if uncertainty.method else None,
            p=p if uncertainty.method else None,
            test="t" if uncertainty.method else None,
            items=self._population["coverage"].items.scored,
            a=before,
            b=after,
            dropped=0,
            evaluator=evaluator,
            metric=self.metric,
            uncertainty=uncertainty,
        )

    def covariance(self, entrants: Sequence[str]) -> Floats:
        """That of these entrants' strengths, over the first source."""
        assert self._fit
        places = list(map(self._place, entrants))
        return self._fit.covariance[np.ix_(places, places)]

    def preferences(self, entrants: Sequence[str], adjustment: Adjustment) -> Preferences:
        """The win rates among these entrants, each from the earlier one's side, and what concerns all the votes."""
        return Preferences(
            votes=len(self.votes.outcomes),
            ties=int((self.votes.outcomes == TIE).sum()),
            win_rates=tuple(self._win_rates(entrants, adjustment)),
            position_bias=self._position_bias,
            unplaced=self.unplaced,
        )

    @cached_property
    def _head_to_head(self) -> dict[tuple[int, int], tuple[int, int, int, float]]:
        met = head_to_head(self.votes)
        columns = (met.first, met.second, met.wins, met.ties, met.losses, met.p)
        return {
            (row[0], row[1]): row[2:] for row in zip(*(column.tolist() for column in columns), strict=True)
        }

    def opponents(self, entrant: str) -> Iterator[tuple[str, int, float]]:
        """Each entrant that this one met, with the number of their votes and this one's win rate."""
        at = self._index(entrant)
        for other, opponent in enumerate(self.entrants):
            if record := self._head_to_head.get((min(at, other), max(at, other))):
                wins, ties, losses, _ = record
                votes = wins + ties + losses
                yield opponent, votes, ((wins if at < other else losses) + ties / 2) / votes

    def _win_rates(self, entrants: Sequence[str], adjustment: Adjustment) -> Iterator[WinRate]:
        order = {self._index(entrant): place for place, entrant in enumerate(entrants)}
        records = sorted(
            (order[i], order[j], wins, ties, losses, p)
            if order[i] < order[j]
            else (order[j], order[i], losses, ties, wins, p)
            for (i, j), (wins, ties, losses, p) in self._head_to_head.items()
            if i in order and j in order
        )
        p_adjusted = iter(adjusted([p for *_, p in records if not math.isnan(p)], adjustment))
        for higher, lower, wins, ties, losses, p in records:
            yield WinRate(
                entrant=entrants[higher],
                opponent=entrants[lower],
                votes=wins + ties + losses,
                wins=wins,
                ties=ties,
                losses=losses,
                rate=(wins + ties / 2) / (wins + ties + losses),
                p=None if math.isnan(p) else p,
                p_adjusted=None if math.isnan(p) else next(p_adjusted),
            )

    @cached_property
    def _position_bias(self) -> PositionBias:
        left_rate = float(self.votes.outcomes.mean())
        if not (found := self._fit and self._fit.position_bias()):
            return PositionBias(left_rate=left_rate)
        bias, errors = found
        if math.isnan(se := float(errors.se[0])):
            return PositionBias(left_rate=left_rate, log_odds=bias)
        reach, p = float(errors.reach(self._confidence)[0]), float(errors.p(np.array([bias]))[0])
        return PositionBias(
            left_rate=left_rate, log_odds=bias, se=se, interval=(bias - reach, bias + reach), p=p
        )

    def sentence(self, number: Number) -> str:
        """How an entrant's strength was computed."""
        details, where, missing = number.details, self.definition.where, number.coverage.missing
        filled, unplaced = number.counts["vote"] - number.coverage.scored, missing.get(NO_STRENGTH, 0)
        fates = {
            "missing and excluded": sum(missing.values()) - filled - unplaced,
            "missing and counted as ties": filled,
            "left out with the entrants that have no strength": unplaced,
        }
        losses = " and ".join(f"{counted(rows, 'vote')} {fate}" for fate, rows in fates.items() if rows)
        using = f", using rows where {where}" if where else ""
        lacking = f", with {details['missing']:,} missing" if details["missing"] else ""
        return (
            f"The Bradley-Terry strength of {number.run}, in natural-log odds with mean 0 over "
            f"{counted(self.size, 'entrant')}, by maximum likelihood on {counted(number.counts['vote'], 'vote')} "
            f"with a tie as half a win each{using}; {losses or 'no vote is missing'}. Of its own votes it won "
            f"{details['wins']:,}, tied {details['ties']:,} and lost {details['losses']:,}{lacking}."
        )


def _largest_strong_group(wins: Floats) -> Mask:
    """The entrants of the largest group that has strengths. None of them, if no one group is the largest."""
    groups = groups_of(wins, strong=True)
    sizes = np.bincount(groups)
    members: Mask = (groups == sizes.argmax()) & (sizes.max() > 1) & ((sizes == sizes.max()).sum() == 1)
    return members
