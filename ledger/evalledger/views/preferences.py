"""The layout of what a board of pairwise votes shows besides its strengths."""

import math
from collections.abc import Iterator

from evalledger.errors import listing
from evalledger.views.blocks import Block, Card, Facts, Table, Text
from evalledger.views.wording import (
    confidence,
    counted,
    coverage_line,
    figure,
    p_value,
    percent,
    reasons,
    span,
)
from evalledger_schemas.comparisons import Board
from evalledger_schemas.preferences import PositionBias, Preferences

_MOST_IN_MATRIX = 8
_MOST_NAMED = 20


def vote_facts(board: Board, preferences: Preferences) -> Facts:
    """What the strengths rest on, the position bias, and who has no strength."""
    number = board.entries[0].number
    counts = ", ".join(counted(count, level) for level, count in number.counts.items() if level != "vote")
    facts = [
        (
            "votes",
            f"{preferences.votes:,}, of which {preferences.ties:,} tied" + f"; {counts}" * bool(counts),
        ),
        ("coverage", coverage_line(number)),
    ]
    if number.coverage.missing:
        facts.append(("missing", reasons(number.coverage.missing)))
    if over := number.uncertainty.cluster:
        facts.append(
            ("intervals", f"jackknife and t over {over}{', crossed' * number.uncertainty.is_crossed}")
        )
    facts.append(("position", _bias(preferences.position_bias, confidence(number))))
    for group in preferences.unplaced:
        facts.append(("no strength", f"{listing(group.entrants, _MOST_NAMED)}: {group.reason}"))
    if names := [entry.number.name for entry in board.entries if entry.number.name]:
        facts.append(("numbers", listing(names, 3)))
    return Facts(facts)


def _bias(bias: PositionBias, level: str) -> str:
    share = f"the left side won {percent(bias.left_rate)}"
    if bias.log_odds is None:
        return f"{share}; these votes cannot tell a bias from the strengths"
    tested = f", {level} {span(bias.interval, signed=True)}, p {p_value(bias.p)}" if bias.interval else ""
    between_equals = percent(1 / (1 + math.exp(-bias.log_odds)))
    log_odds = figure(bias.log_odds, signed=True)
    return f"{share}, and would win {between_equals} between equals (log odds {log_odds}{tested})"


def vote_cards(board: Board) -> Iterator[Card]:
    """The matrix of win rates among the first entrants, and the test of each of those pairs."""
    if not (preferences := board.preferences):
        return
    everyone = list(dict.fromkeys(entry.number.run for entry in board.entries))
    shown = everyone[:_MOST_IN_MATRIX]
    pairs = [pair for pair in preferences.win_rates if pair.entrant in shown and pair.opponent in shown]
    cells = {(pair.entrant, pair.opponent): f"{percent(pair.rate)} of {pair.votes:,}" for pair in pairs}
    cells |= {(pair.opponent, pair.entrant): f"{percent(1 - pair.rate)} of {pair.votes:,}" for pair in pairs}
    heads = [f"({place})" for place in range(1, len(shown) + 1)]
    rows = [
        [f"{head} {entrant}", *(cells.get((entrant, opponent), "-") for opponent in shown)]
        for head, entrant in zip(heads, shown, strict=True)
    ]
    blocks: list[Block] = [Table(["entrant", *heads], rows, heads)]
    if len(shown) < len(everyone):
        rest = f"--json has all {counted(len(preferences.win_rates), 'pair')} that met"
        blocks.append(Text(f"  These are the first {len(shown)} of {len(everyone):,} entrants. {rest}."))
    yield Card("Win rates of each row against each column, with a tie as half", blocks)
    figures = ["won", "tied", "lost", "win rate", "p", "adjusted"]
    tests = [
        [
            *(pair.entrant, pair.opponent, f"{pair.wins:,}", f"{pair.ties:,}", f"{pair.losses:,}"),
            *(percent(pair.rate), p_value(pair.p), p_value(pair.p_adjusted)),
        ]
        for pair in pairs
    ]
    if tests:
        yield Card("Each pair against one half", [Table(["entrant", "opponent", *figures], tests, figures)])
