"""A run's rows as votes: who met whom, who won, and which prompts and raters each vote belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from evalledger.arrays import Floats, Integers, Mask, renumbered, spread, totals_by
from evalledger.engine.definition import Definition
from evalledger.engine.missing import EXCLUDE, INADEQUATE, INELIGIBLE, UNPAIRED, by_key, spelt
from evalledger.engine.observations import Observations, Subset, joint_codes
from evalledger.engine.rows import VALUE, ClassifiedRows, Sample, classify_rows
from evalledger.engine.runs import Runs
from evalledger.engine.summary import uncovered_rows
from evalledger.engine.uncertainty.sources import crossed_levels
from evalledger.errors import InputError, MissingPolicyError, listing
from evalledger.tables.keys import rank_keys
from evalledger_schemas.levels import is_rater, is_seed, noun
from evalledger_schemas.rules import MissingPolicy

TIE = 0.5
_LEFT = ("left", "a", "model a", "first", "1")
_RIGHT = ("right", "b", "model b", "second", "2")
_TIES = ("tie", "draw", "equal", "same", "both", "neither", "both good", "both bad", "tie bothbad")
_UNDECIDED = ("cannot tell", "can t tell", "cant tell", "unsure", "not sure", "don t know")
_PROMPTS = {"prompt", "question", "instruction", "query", "template", "scenario"}


class VoteColumns(NamedTuple):
    """The columns that name the two entrants and the winner."""

    left: str
    right: str
    winner: str


@dataclass(frozen=True)
class Source:
    """Something that is sampled, such as prompts or raters, with the cluster of each vote."""

    name: str
    of_vote: Integers
    """Numbered from 0, with none left out."""

    @property
    def count(self) -> int:
        """How many clusters there are."""
        return int(self.of_vote.max(initial=-1)) + 1


@dataclass(frozen=True)
class Votes:
    """The votes that count, as one array for each of their parts."""

    entrants: int
    left: Integers
    right: Integers
    outcomes: Floats
    """The left entrant's share of the win: 1, 0, or a half for a tie."""
    sources: Sequence[Source]
    """The first is the one that an interval is over, and the others add to it."""

    @cached_property
    def clusterings(self) -> list[Source]:
        """The first source, and then each other followed by the clusters that it shares with the first."""
        first, clusterings = self.sources[0], [self.sources[0]]
        for other in self.sources[1:]:
            clusterings += other, Source(other.name, renumbered(first.of_vote * other.count + other.of_vote))
        return clusterings

    def wins(self) -> Floats:
        """A matrix of how often each entrant beat each other, with a tie as half."""
        size, cells = self.entrants, self.left * self.entrants + self.right
        won, lost = (
            totals_by(cells, shares, size * size).reshape(size, size)
            for shares in (self.outcomes, 1 - self.outcomes)
        )
        return won + lost.T

    def among(self, members: Mask) -> "Votes":
        """The votes between these entrants, who are numbered afresh."""
        if members.all():
            return self
        kept, places = members[self.left] & members[self.right], np.cumsum(members) - 1
        sources = [Source(source.name, renumbered(source.of_vote[kept])) for source in self.sources]
        return Votes(
            int(members.sum()),
            places[self.left[kept]],
            places[self.right[kept]],
            self.outcomes[kept],
            sources,
        )


class _WinnerAsScore(Subset):
    """All the rows, with the winner's column read as the left entrant's share of the win."""

    def __init__(self, whole: Observations, outcomes: Floats) -> None:
        super().__init__(whole, np.arange(whole.rows))
        self._outcomes = outcomes

    def floats(self, name: str) -> Floats:
        return self._outcomes.copy()


class VoteRows:
    """A run's rows, each of which is a vote, ineligible, or missing for a reason."""

    def __init__(self, runs: Runs, run_id: str, columns: VoteColumns, definition: Definition) -> None:
        self._rows, self._columns, self._rule = runs.observations(run_id), columns, definition.rule
        for column in columns:
            self._rows.require(column, "--pairwise")
        self._place = f"run {self._rows.run.name!r}, {columns.winner}"
        codes, labels = joint_codes([self._rows.column(column) for column in columns])
        self._texts: list[str] = labels.to_pylist()
        left, right, winner = (column.astype(np.int64) for column in codes)
        protocol = runs.protocol(self._rows.run)
        undecided = {
            *_UNDECIDED,
            *([_plain(protocol.inadequate)] if protocol and protocol.inadequate else []),
        }
        outcomes, inadequate = self._outcomes(left, right, winner, undecided)
        conditions = [definition.where] if definition.where else []
        scores = _WinnerAsScore(self._rows, outcomes)
        classified = classify_rows(scores, self._rule, columns.winner, conditions, runs=runs)
        known = (left >= 0) & (right >= 0)
        judged = np.ones(self._rows.rows, np.bool_)
        judged[classified.losses.ineligible] = judged[classified.losses.at_stage("filter")] = False
        answered = judged & (winner >= 0)
        self._refuse_strangers(answered & known & np.isnan(outcomes) & ~inadequate, left, right, winner)
        self.classified: ClassifiedRows = (
            classified.losing(np.flatnonzero(answered & inadequate), INADEQUATE)
            .losing(np.flatnonzero(answered & ~known), UNPAIRED)
            .losing(np.flatnonzero(known & (left == right)), INELIGIBLE)
        )
        self.self_matches = int((judged & known & (left == right)).sum())
        self._require_policy()
        self._paired = known.copy()
        self._paired[self.classified.losses.ineligible] = False
        met = (
            np.bincount(np.concatenate([left[self._paired], right[self._paired]]), minlength=len(labels)) > 0
        )
        self.entrants = [text for text, present in zip(self._texts, met, strict=True) if present]
        places = np.append(np.where(met, np.cumsum(met) - 1, -1), -1)
        self.left, self.right = places[left], places[right]
        """For each row, its place among `entrants`, or -1."""

    def _outcomes(
        self, left: Integers, right: Integers, winner: Integers, undecided: set[str]
    ) -> tuple[Floats, Mask]:
        """The left entrant's share of each win, with NaN for none, and the rows that could not tell."""
        words = [_plain(text) for text in self._texts]
        shares = dict.fromkeys(_TIES, TIE) | dict.fromkeys(_LEFT, 1.0) | dict.fromkeys(_RIGHT, 0.0)
        shares |= {_plain(self._columns.left): 1.0, _plain(self._columns.right): 0.0}
        shares = {word: share for word, share in shares.items() if word not in undecided}
        by_word = np.array([*(shares.get(word, np.nan) for word in words), np.nan])[winner]
        by_name = np.where(
            winner < 0, np.nan, np.where(winner == left, 1.0, np.where(winner == right, 0.0, np.nan))
        )
        named, sided = ~np.isnan(by_name), (by_word == 0) | (by_word == 1)
        inadequate = np.array([*(word in undecided for word in words), False])[winner] & ~named
        # An entrant may be called A. Names hold unless some winner can only be a side.
        torn = named & sided & (by_name != by_word) & (left != right)
        if torn.any():
            only_sides = sided & ~named & (left >= 0) & (right >= 0)
            self._refuse_ambiguity(
                torn, winner, as_sides=bool(only_sides.any()), as_names=bool((named & ~sided).any())
            )
            named &= ~sided | ~only_sides.any()
        return np.where(named, by_name, by_word), inadequate

    def _refuse_ambiguity(self, torn: Mask, winner: Integers, *, as_sides: bool, as_names: bool) -> None:
        """Where the rows show both readings or neither, a side's word that ends its column's name could be either."""
        row = int(torn.argmax())
        word = _plain(self._texts[winner[row]])
        heads_a_column = any(f" {_plain(column)}".endswith(f" {word}") for column in self._columns[:2])
        if as_sides == as_names and (as_sides or heads_a_column):
            raise InputError(
                f"{self._place}: at {self._rows.describe(row)}, {self._texts[winner[row]]!r} could be a side or an "
                "entrant's name. Record the winner as left or right, with --derive."
            )

    def _refuse_strangers(self, strange: Mask, left: Integers, right: Integers, winner: Integers) -> None:
        if not (count := int(strange.sum())):
            return
        row, found = int(strange.argmax()), (repr(self._texts[code]) for code in np.unique(winner[strange]))
        raise InputError(
            f"{self._place}: {count:,} of the winners are neither a side nor one of the two entrants: "
            f"{listing(found, 5)}. The first is at {self._rows.describe(row)}, between {self._texts[left[row]]!r} and "
            f"{self._texts[right[row]]!r}. A winner is left or right, A or B, model_a or model_b, an entrant's name, "
            "tie, or cannot tell. Record others as these with --derive, or leave them out with --where."
        )

    def _require_policy(self) -> None:
        policy = self._rule.missing
        if others := set(by_key(policy).values()) - {EXCLUDE, TIE}:
            raise InputError(
                f"--missing {spelt(others.pop())} would give a missing vote to one side. Give exclude, or 0.5."
            )
        if lines := uncovered_rows(self.classified, policy, self._place):
            advice = "Choose with --missing: exclude, or 0.5 to count each as a tie."
            raise MissingPolicyError("\n".join([*lines, advice]))

    def counted(self, policy: MissingPolicy | None) -> tuple[Integers, Floats]:
        """The rows that count under a policy, and their outcomes. No tie can fill a row that lacks an entrant."""
        sample, outcomes = Sample(self.classified, policy), self.classified.values[VALUE].copy()
        outcomes[sample.filled] = TIE
        counts = self._paired.copy()
        counts[sample.left_out] = False
        return np.flatnonzero(counts), outcomes[counts]

    def votes(self, policy: MissingPolicy | None, *, clustered: bool = True) -> Votes:
        """The votes that count under a policy. Unless they are `clustered`, they have no sources."""
        rows, outcomes = self.counted(policy)
        sources = self._sources(rows) if clustered and len(rows) else []
        return Votes(len(self.entrants), self.left[rows], self.right[rows], outcomes, sources)

    def _sources(self, rows: Integers) -> list[Source]:
        """The rule's `cluster`, or else the outermost sampled level, what crosses it, and any prompts and raters."""
        observations, cluster = self._rows, self._rule.cluster
        if cluster:
            names = (
                [cluster] if cluster in observations.types else [name.strip() for name in cluster.split(",")]
            )
            for name in names:
                observations.require(name, "cluster")
            if set(names) & set(self._columns):
                raise InputError(
                    f"cluster: {cluster!r} is part of the vote. Give what is sampled, such as prompts."
                )
            return [self._source(name, rows, nested=not at) for at, name in enumerate(dict.fromkeys(names))]
        unsampled = {*self._columns, *observations.run.fixed}
        levels = [level for level in observations.levels if level not in unsampled]
        crossing = (
            [found.by.columns[-1] for found in crossed_levels(observations, levels[0])] if levels else []
        )
        shared = [name for name in (*levels, *sorted(observations.types)) if _is_shared(name)]
        outer = next((level for level in levels if not _is_shared(level)), None)
        names = [
            name for name in dict.fromkeys([*shared, outer, *crossing]) if name and name not in unsampled
        ]
        found = [self._source(name, rows, nested=name not in crossing) for name in names]
        return _distinct(found, self.left[rows] * len(self.entrants) + self.right[rows])

    def _source(self, name: str, rows: Integers, *, nested: bool) -> Source:
        """A column's clusters. Those of a `nested` level are told apart by the levels above it too."""
        observations = self._rows
        path = (
            observations.path(name) if nested and name in observations.levels and not _is_shared(name) else ()
        )
        if path and not set(path) & set(self._columns):
            return Source(name, renumbered(spread(observations.starts(name), observations.rows)[rows]))
        codes = np.zeros(len(rows), np.int64)
        for column in [level for level in path if level not in self._columns] or [name]:
            cells = observations.column(column)
            ranks, labels = rank_keys(
                cells if observations.types[column] == "text" else cells.cast(pa.string())
            )
            keys = ranks[rows].astype(np.int64)
            keys[keys < 0] = len(labels) + np.arange((keys < 0).sum())  # Unknown raters are not one rater.
            codes = renumbered(codes * (int(keys.max()) + 1) + keys)
        return Source(name, codes)


def _plain(text: str) -> str:
    """A word in lower case, with a space for any punctuation. A whole number loses its `.0`."""
    return re.sub(r"[\W_]+", " ", text.casefold().removesuffix(".0")).strip() if text[:1] != "-" else text


def _is_shared(column: str) -> bool:
    """Whether its name says that a key means the same wherever it occurs."""
    return noun(column) in _PROMPTS or _is_replicate(column)


def _is_replicate(column: str) -> bool:
    return is_rater(column) or is_seed(column)


def _lies_within(inner: Integers, outer: Integers) -> bool:
    """Whether the votes of each inner cluster all belong to one outer cluster."""
    holder = np.empty(int(inner.max()) + 1, np.int64)
    holder[inner] = outer
    return bool((holder[inner] == outer).all())


def _distinct(sources: Sequence[Source], matchups: Integers) -> list[Source]:
    """The sources that vary, with prompts before raters, and without those that lie within a prompt."""
    varying = [source for source in sources if source.count > 1] or list(sources[:1])
    items = [source for source in varying if not _is_replicate(source.name)]
    # A level that only names the two who met is no sample, if anything else is.
    items = [
        item for item in items if _is_shared(item.name) or not _lies_within(matchups, item.of_vote)
    ] or items
    kept: list[Source] = []
    for item in sorted(items, key=lambda source: source.count):
        if not any(_lies_within(item.of_vote, other.of_vote) for other in kept):
            kept.append(item)
    replicates = [source for source in varying if _is_replicate(source.name)]
    return [*reversed(kept), *replicates] or [Source("vote", np.arange(len(matchups)))]
