"""What a board of pairwise votes shows besides its strengths."""

import math

from evalledger_schemas.base import Model
from evalledger_schemas.numbers import Interval

ELO_CENTRE = 1000.0


def elo(strength: float) -> float:
    """A natural-log strength on the Elo scale, where 400 points are odds of ten to one."""
    return ELO_CENTRE + 400 * strength / math.log(10)


class WinRate(Model):
    """The votes between two entrants, from the side of the one that is higher on the board."""

    entrant: str
    opponent: str
    votes: int
    wins: int
    ties: int
    losses: int
    rate: float
    """The share of wins, with a tie as half."""
    p: float | None
    """Against one half. Null where the two met in one cluster only."""
    p_adjusted: float | None


class PositionBias(Model):
    """How much it helps to be shown on the left."""

    left_rate: float
    """The left side's share of wins, with a tie as half. Stronger entrants may have been put there."""
    log_odds: float | None = None
    """What the left side adds between equal entrants. Null where the votes cannot tell it from the strengths."""
    se: float | None = None
    interval: Interval | None = None
    p: float | None = None


class Unplaced(Model):
    """Entrants that have no strength."""

    entrants: tuple[str, ...]
    reason: str


class Preferences(Model):
    """The votes behind a board of strengths."""

    votes: int
    """Those that count, including the votes of entrants with no strength."""
    ties: int
    win_rates: tuple[WinRate, ...]
    position_bias: PositionBias
    unplaced: tuple[Unplaced, ...]
