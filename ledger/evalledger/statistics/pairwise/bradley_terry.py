"""Bradley-Terry strengths by maximum likelihood, win rates and position bias, with errors over crossed clusters.

Every error is a jackknife's. Deleting a cluster from the fit is one Newton step with that cluster's information
taken out (Bell and McCaffrey, 2002), which costs no refit and stays finite where a refit would not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, stdtr, stdtridf, stdtrit

from evalledger.arrays import Floats, Integers, renumbered, starts_of, totals_by
from evalledger.statistics.pairwise.votes import TIE, Source, Votes

_MOST_STEPS = 200
_CONVERGED = 1e-11
_DECIMALS = 12  # so that entrants with the same record have the same strength
# Below both, a cluster's own information changes its deletion by a few per cent at most.
_SHARE_OF_AN_ENTRANT, _SHARE_OF_THE_FIT = 0.03, 0.2
# A cluster that alone links an entrant to the rest would otherwise make its deletion singular.
_DELETED = 1 - 1e-4
_DENSE = 0.05
_LEAST_P_PER_CLUSTER = 0.01
_UNBOUNDED_BIAS = 15.0


@dataclass(frozen=True)
class Variance:
    """The variance of each of some estimates over one source."""

    values: Floats
    clusters: Floats
    """How many each estimate rests on."""
    effective: Floats
    """As many of equal weight."""

    @property
    def freedom(self) -> Floats:
        """The degrees of freedom."""
        return np.maximum(self.effective - 1, 1.0)


@dataclass(frozen=True)
class Errors:
    """The standard error of each of some estimates, with NaN for one that rests on a single cluster."""

    se: Floats
    freedom: Floats
    clusters: Floats
    """Of the first source."""
    alone: Sequence[Floats]
    """The error over each source alone."""

    def reach(self, confidence: float) -> Floats:
        """Half the width of each interval."""
        reach: Floats = self.se * stdtrit(self.freedom, (1 + confidence) / 2)
        return reach

    @property
    def least_p(self) -> Floats:
        """The far tail of t rests on normality, which a handful of clusters cannot vouch for."""
        least: Floats = _LEAST_P_PER_CLUSTER ** np.minimum(self.clusters - 1, 150)
        return least

    def p(self, estimates: Floats) -> Floats:
        """The two-sided p of each estimate against 0."""
        p: Floats = 2 * stdtr(self.freedom, -np.abs(estimates) / self.se)
        return np.maximum(p, self.least_p)


def _joint(variances: Sequence[Variance], independent: Floats) -> Errors:
    """The error over the first source, and what each other adds beyond the clusters that the two share.

    `variances` are over `Votes.clusterings`. As for a mean, each part is scaled by its own t (Banerjee, 1961).
    The error is never less than independent votes give.
    """
    base = variances[0]
    total = np.maximum(base.values, independent)
    least = reach = total * stdtrit(base.freedom, 0.975) ** 2
    alone = [np.sqrt(base.values)]
    for other, shared in zip(variances[1::2], variances[2::2], strict=True):
        counted = shared.values
        values, t = np.where(other.clusters > 1, other.values, 0), stdtrit(other.freedom, 0.975)
        total = total + np.maximum(values - counted, 0)
        reach = reach + np.maximum(values - counted * (1 - 1 / other.freedom), 0) * t * t
        least = np.maximum(least, values * t * t)
        alone.append(np.sqrt(values))
    freedom = stdtridf(0.975, np.sqrt(np.maximum(reach, least) / total)) if variances[1:] else base.freedom
    return Errors(np.where(base.clusters > 1, np.sqrt(total), np.nan), freedom, base.clusters, alone)


def _errors_of_means(votes: Votes, groups: Integers, residuals: Floats, independent: Floats) -> Errors:
    """The errors of one mean for each group of votes, from each vote's residual."""
    count, sizes = len(independent), np.bincount(groups)

    def variance(source: Source) -> Variance:
        cells = renumbered(source.of_vote * count + groups)
        of_cell = np.empty(int(cells.max()) + 1, np.int64)
        of_cell[cells] = groups
        within, clusters = np.bincount(cells), np.bincount(of_cell).astype(float)
        shifts = np.bincount(cells, residuals) / np.maximum(sizes[of_cell] - within, 1)
        values = np.bincount(of_cell, shifts * shifts) * (1 - 1 / clusters)
        return Variance(values, clusters, sizes * sizes / np.bincount(of_cell, within * within))

    return _joint(list(map(variance, votes.clusterings)), independent)


def groups_of(wins: Floats, *, strong: bool) -> Integers:
    """The group of each entrant: those linked by any votes, or with `strong` by chains of wins both ways.

    Strengths exist exactly within a strong group (Ford, 1957).
    """
    groups: Integers = connected_components(wins > 0, connection="strong" if strong else "weak")[1]
    return groups


def _covariance(information: Floats) -> Floats:
    """The inverse of the information between each two entrants, for strengths that sum to 0."""
    laplacian = np.diag(information.sum(axis=1)) - information
    size, scale = len(laplacian), float(np.trace(laplacian)) / len(laplacian)
    inverse: Floats = np.linalg.inv(laplacian + scale / size) - 1 / (scale * size)
    return inverse


def strengths_of(wins: Floats) -> Floats:
    """The strengths of one strong group, with mean 0, by Newton's method."""
    games, strengths = wins + wins.T, np.zeros(len(wins))

    def loss(at: Floats) -> float:
        return float((wins * np.logaddexp(0, at - at[:, None])).sum())

    for _ in range(_MOST_STEPS):
        expected = expit(strengths[:, None] - strengths)
        step = _covariance(games * expected * expected.T) @ (wins * expected.T - wins.T * expected).sum(
            axis=1
        )
        if np.abs(step).max() < _CONVERGED:
            break
        while np.abs(step).max() > 0.1 and loss(strengths + step) > loss(strengths):
            step /= 2
        strengths = strengths + step
    strengths += step
    centred: Floats = np.round(strengths - strengths.mean(), _DECIMALS) + 0.0
    return centred


@dataclass(frozen=True)
class _Spread:
    """How the parameters vary over one source. The counts are by parameter."""

    covariance: Floats
    clusters: Floats
    effective: Floats


class _Jackknife:
    """Deletes clusters from a fit. A position bias, if the fit has one, is the parameter after the strengths."""

    def __init__(self, votes: Votes, expected: Floats, inverse: Floats) -> None:
        """`expected` is each vote's fitted outcome, and `inverse` that of the information."""
        self._votes, self._inverse, self._biased = votes, inverse, len(inverse) > votes.entrants
        self._residuals, self._weights = votes.outcomes - expected, expected * (1 - expected)
        self._leverages = self._weights * _of_pairs(inverse)[votes.left, votes.right]
        # Ties make votes vary less than coin tosses. One toss is added, so that nothing but ties still has an error.
        dispersion = (np.square(self._residuals).sum() + 0.25) / (self._weights.sum() + 0.25)
        self.independent: Floats = inverse * dispersion
        """The covariance if the votes were independent."""

    def _by_parameter(self, source: Source, values: Floats, sign: int) -> sparse.csr_array:
        """A matrix of each cluster's total for each parameter. The right entrant's part has this sign."""
        votes, parts = self._votes, 2 + self._biased
        parameters = np.concatenate(
            [votes.left, votes.right, np.full_like(votes.left, votes.entrants)][:parts]
        )
        totals = np.concatenate([values, sign * values, values][:parts])
        return sparse.csr_array(
            (totals, (np.tile(source.of_vote, parts), parameters)), (source.count, len(self._inverse))
        )

    def _information(self, rows: Integers, met: Integers) -> Floats:
        """That which some votes hold of the parameters that they touch."""
        left, right = (np.searchsorted(met, side[rows]) for side in (self._votes.left, self._votes.right))
        weights = self._weights[rows]
        between = _between(left, right, weights, len(met))
        information: Floats = np.diag(between.sum(axis=1)) - between
        if self._biased:
            information[-1] = information[:, -1] = totals_by(left, weights, len(met)) - totals_by(
                right, weights, len(met)
            )
            information[-1, -1] = weights.sum()
        return information

    def spread(self, source: Source) -> _Spread:
        """How the parameters vary over one source."""
        inverse = self._inverse
        scores, weights = (
            self._by_parameter(source, self._residuals, -1),
            self._by_parameter(source, self._weights, 1),
        )
        shares = weights.data / np.bincount(weights.indices, weights.data)[weights.indices]
        largest, leverage = (
            np.maximum.reduceat(shares, weights.indptr[:-1]),
            np.bincount(source.of_vote, self._leverages),
        )
        heavy = np.flatnonzero((largest > _SHARE_OF_AN_ENTRANT) | (leverage > _SHARE_OF_THE_FIT))
        sizes, concentration = np.bincount(source.of_vote), np.zeros(len(inverse))
        order, starts = np.argsort(source.of_vote, kind="stable") if len(heavy) else heavy, starts_of(sizes)
        for cluster in heavy.tolist():
            cells = slice(*scores.indptr[cluster : cluster + 2])
            met, rows = scores.indices[cells], order[starts[cluster] : starts[cluster] + sizes[cluster]]
            pulls = self._information(rows, met) @ inverse[met]
            scores.data[cells] = np.linalg.solve(
                np.eye(len(met)) - _DELETED * pulls[:, met], scores.data[cells]
            )
            # Its share of each variance shows a few clusters that link two crowds of entrants.
            concentration += np.square((inverse[met] * pulls).sum(axis=0) / np.diag(inverse))
        dense = scores.nnz > _DENSE * math.prod(scores.shape)
        squares = (full := scores.toarray()).T @ full if dense else (scores.T @ scores).toarray()
        return _Spread(
            inverse @ squares @ inverse * (1 - 1 / source.count),
            np.bincount(weights.indices).astype(float),
            1 / np.maximum(np.bincount(weights.indices, shares * shares), concentration),
        )

    @cached_property
    def spreads(self) -> list[_Spread]:
        """One for each of the votes' clusterings."""
        return list(map(self.spread, self._votes.clusterings))

    def errors(self, parameters: slice) -> Errors:
        """The error of each of some parameters."""
        variances = [
            Variance(
                np.diag(of.covariance)[parameters].clip(0), of.clusters[parameters], of.effective[parameters]
            )
            for of in self.spreads
        ]
        return _joint(variances, np.diag(self.independent)[parameters])


class Fit:
    """The strengths of one strong group of entrants, with their errors."""

    def __init__(self, votes: Votes) -> None:
        self.votes, self.strengths = votes, strengths_of(votes.wins())
        expected = expit(self.strengths[votes.left] - self.strengths[votes.right])
        inverse = _covariance(_between(votes.left, votes.right, expected * (1 - expected), votes.entrants))
        self._jackknife = _Jackknife(votes, expected, inverse)

    @cached_property
    def errors(self) -> Errors:
        """The error of each strength."""
        return self._jackknife.errors(slice(None))

    @cached_property
    def pair_errors(self) -> Errors:
        """The error of each difference of two strengths, in the order of `np.triu_indices`."""
        first, second = np.triu_indices(self.votes.entrants, 1)
        variances = [
            Variance(
                _of_pairs(spread.covariance)[first, second].clip(0),
                np.minimum(spread.clusters[first], spread.clusters[second]),
                np.minimum(spread.effective[first], spread.effective[second]),
            )
            for spread in self._jackknife.spreads
        ]
        return _joint(variances, _of_pairs(self._jackknife.independent)[first, second])

    def position_bias(self) -> tuple[float, Errors] | None:
        """The log odds that being on the left adds, fitted together with the strengths, and its error.

        None where the strengths alone could explain any such advantage, or where it has no finite estimate.
        """
        votes, size = self.votes, self.votes.entrants
        strengths, bias = self.strengths, 0.0

        def by_entrant(values: Floats) -> Floats:
            return totals_by(votes.left, values, size) - totals_by(votes.right, values, size)

        for _ in range(_MOST_STEPS):
            expected = expit(strengths[votes.left] - strengths[votes.right] + bias)
            residuals, weights = votes.outcomes - expected, expected * (1 - expected)
            if weights.min() < expit(-2 * _UNBOUNDED_BIAS) or abs(bias) > _UNBOUNDED_BIAS:
                break
            inverse = _covariance(_between(votes.left, votes.right, weights, size))
            mimic = inverse @ by_entrant(weights)  # the strengths that would look most like a bias
            unexplained = 1 - mimic[votes.left] + mimic[votes.right]
            information = weights * unexplained * unexplained
            if information.sum() < 1e-9 * weights.sum():
                break
            step = float(unexplained @ residuals / information.sum())
            moves = inverse @ by_entrant(residuals) - mimic * step
            if (longest := max(abs(step), np.abs(moves).max())) < 1e-8:
                direction = np.append(-mimic, 1)
                with_bias = np.pad(inverse, (0, 1)) + np.outer(direction, direction) / information.sum()
                return bias, _Jackknife(votes, expected, with_bias).errors(slice(size, None))
            strengths, bias = strengths + moves / max(longest, 1), bias + step / max(longest, 1)
        return None

    @property
    def covariance(self) -> Floats:
        """That of the strengths over the first source alone."""
        return self._jackknife.spreads[0].covariance


def _between(left: Integers, right: Integers, weights: Floats, size: int) -> Floats:
    """A symmetric matrix of the weight of the votes between each two entrants."""
    one_way = totals_by(left * size + right, weights, size * size).reshape(size, size)
    return one_way + one_way.T


def _of_pairs(covariance: Floats) -> Floats:
    """A matrix of the variance of each difference."""
    variances: Floats = np.diag(covariance) + np.diag(covariance)[:, None] - 2 * covariance
    return variances


@dataclass(frozen=True)
class HeadToHead:
    """The record of each pair of entrants that met, from the side of the one that is numbered first."""

    first: Integers
    second: Integers
    wins: Integers
    ties: Integers
    losses: Integers
    p: Floats
    """Of the win rate against one half. NaN for a pair that met in one cluster."""


def head_to_head(votes: Votes) -> HeadToHead:
    """Count and test each pair that met. No model is assumed."""
    keys = np.minimum(votes.left, votes.right) * votes.entrants + np.maximum(votes.left, votes.right)
    pairs, shares = renumbered(keys), np.where(votes.left < votes.right, votes.outcomes, 1 - votes.outcomes)
    games = np.bincount(pairs)
    wins, losses = (np.bincount(pairs[shares == share], minlength=len(games)) for share in (1, 0))
    leads = (wins - losses) / games / 2
    under_null = np.maximum(wins + losses, 1) / 4 / games / games
    errors = _errors_of_means(votes, pairs, shares - TIE - leads[pairs], under_null)
    first, second = np.divmod(np.flatnonzero(np.bincount(keys)), votes.entrants)
    return HeadToHead(first, second, wins, games - wins - losses, losses, errors.p(leads))
