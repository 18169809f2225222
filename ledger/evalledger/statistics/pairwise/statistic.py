"""The statistic `strength`: one entrant's Bradley-Terry strength in a run of pairwise votes."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial

from evalledger.arrays import Floats
from evalledger.documents import validated
from evalledger.engine.definition import define
from evalledger.engine.runs import ACCOUNTING, Runs
from evalledger.errors import InputError, notices
from evalledger.pairing.content import filter_content, lineage_of, name_of, policy_content, policy_text
from evalledger.pairing.contrast import Context, Contrast, Side, State, UnpairedError
from evalledger.statistics.pairwise.tournament import Tournament
from evalledger.statistics.pairwise.votes import VoteColumns
from evalledger.statistics.protocol import Inputs, Recomputed, Statistic
from evalledger.statistics.report import ComputedNumber, filled_name, lineage_fields
from evalledger.views.charts import Chart, PlottedValue, forest
from evalledger.views.wording import counted
from evalledger_schemas.comparisons import Board, Change, Comparison, Paired
from evalledger_schemas.options import Adjustment, RankOptions
from evalledger_schemas.preferences import elo
from evalledger_schemas.records import NumberRecord

_MOST_OPPONENTS = 30


class Strength(Statistic[Tournament]):
    """What `rank --pairwise` computes."""

    name = "strength"
    higher_is_better = True

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Tournament]:
        parameters = {field: str(value) for field, value in record.parameters.items()}
        if set(parameters) != {"left", "right", "entrant"} or not record.metric:
            raise InputError(
                f"this release does not know the strength {record.parameters}. Upgrade evalledger."
            )
        columns = VoteColumns(parameters["left"], parameters["right"], record.metric)
        tournament = inputs.shared(
            (self.name, record.runs, record.rule, record.filter, columns),
            partial(Tournament, inputs.runs_for(record), record.runs[0], columns, inputs.definition(record)),
        )
        return Recomputed(
            record, tournament.number(record, parameters["entrant"]), tournament, tolerance=1e-8
        )

    def describe(self, inputs: Inputs, fresh: Recomputed[Tournament]) -> str:
        return fresh.workings.sentence(fresh.number)

    def contrast(self, a: Side, b: Side, context: Context) -> Contrast:
        return _StrengthContrast(a, b, context)

    def definition(self, runs: Runs, record: NumberRecord) -> dict[str, Hashable]:
        columns = *self.columns(record), record.metric
        return super().definition(runs, record) | {"parameters": columns, "votes": record.runs}

    def columns(self, record: NumberRecord) -> tuple[str, ...]:
        return str(record.parameters["left"]), str(record.parameters["right"])

    def covariance(self, sides: Sequence[Side]) -> Floats:
        tournament: Tournament = sides[0].workings
        return tournament.covariance([side.number.run for side in sides])

    def detailed_board(self, board: Board, sides: Sequence[Side], adjustment: Adjustment) -> Board:
        entries = tuple(
            entry.model_copy(update={"elo": None if (value := entry.number.value) is None else elo(value)})
            for entry in board.entries
        )
        entrants = list(dict.fromkeys(side.number.run for side in sides))
        preferences = sides[0].workings.preferences(entrants, adjustment)
        return board.model_copy(update={"entries": entries, "preferences": preferences})

    def charts(self, fresh: Recomputed[Tournament], most_dots: int) -> Iterator[Chart]:
        yield from super().charts(fresh, most_dots)
        entrant = fresh.number.run
        # A rate over one vote would be that vote.
        records = [record for record in fresh.workings.opponents(entrant) if most_dots or record[1] > 1]
        commonest = sorted(records, key=lambda record: -record[1])[:_MOST_OPPONENTS]
        rows = [
            PlottedValue(f"{opponent} ({counted(votes, 'vote')})", rate)
            for opponent, votes, rate in sorted(commonest, key=lambda record: record[2])
        ]
        caption = f"The share of votes that {entrant} won, with a tie as half. The line is at one half."
        if len(records) > len(rows):
            caption += f" Of {len(records):,} opponents, these are the {len(rows)} that it met most."
        if rows:
            yield forest("win-rates", "Win rates", caption, "win rate", rows, guide=0.5)


class _StrengthContrast(Contrast):
    """Two strengths. Each is relative to its own field, so only two from one fit have a test."""

    def changes(self) -> list[Change]:
        of_a, of_b = map(_factors, (self.a, self.b))
        differing = (field for field in of_a if of_a[field][0] != of_b[field][0])
        return self.lineage_changes() + [
            Change(field=field, a=of_a[field][1], b=of_b[field][1]) for field in differing
        ]

    def value_at(self, state: State) -> float | None:
        return {0: self.a.value, len(self.factors): self.b.value}.get(len(state))

    def detailed(self, comparison: Comparison) -> Comparison:
        """Two entrants share a run, and are no two definitions of one number."""
        return comparison.model_copy(
            update={"same_runs": comparison.same_runs and "entrant" not in self.factors}
        )

    def test(self) -> Paired:
        tournament: Tournament = self.b.workings
        if tournament is not self.a.workings and set(self.factors) - {"entrant"}:
            raise UnpairedError(
                "a strength is relative to the entrants and votes that it was fitted with, and these were fitted apart"
            )
        evaluator = name_of(self.context.runs.catalog, tournament.run.evaluator)
        return tournament.test(self.b.number.run, self.a.number.run, evaluator)


def _factors(side: Side) -> dict[str, tuple[Hashable, str]]:
    """For each thing that can set two strengths apart, its content and how to show it."""
    tournament: Tournament = side.workings
    where, missing = tournament.definition.where, tournament.definition.rule.missing
    return {
        "votes": (
            (side.record.runs, tournament.columns),
            f"{tournament.columns.winner} of {tournament.run.name}",
        ),
        "entrant": (side.number.run, side.number.run),
        "filter": (filter_content(where), where or "none"),
        "missing": (policy_content(missing), policy_text(missing)),
    }


def strengths(inputs: Inputs, run_id: str, options: RankOptions) -> list[tuple[Side, ComputedNumber]]:
    """The strength of each entrant in a run of votes, named as the options say, to be ranked and to be recorded."""
    run, columns = inputs.runs.run(run_id), VoteColumns(*options.pairwise)
    # The empty rule keeps out the default unit, since every vote weighs the same.
    definition = define(inputs.catalog, options.model_copy(update={"rule": {}}), run)
    tournament = Tournament(inputs.runs, run_id, columns, definition)
    if tournament.rows.self_matches:
        notices.info(
            f"run {run.name!r}: {counted(tournament.rows.self_matches, 'row')} with one entrant on both sides "
            "counted as ineligible."
        )
    lineage, template = lineage_of(inputs.catalog, [run_id]), options.name
    offered = lineage_fields(lineage) | {"run": run.name or ""}
    if template is not None and "{entrant}" not in template.casefold():
        template += "/{entrant}"
    unplaced, found = {entrant for group in tournament.unplaced for entrant in group.entrants}, []
    for entrant in tournament.entrants:
        named = template is not None and entrant not in unplaced
        fields = {
            "name": filled_name(template or "", offered | {"entrant": entrant}) if named else None,
            "statistic": Strength.name,
            "runs": [run_id],
            "metric": columns.winner,
            "parameters": {"left": columns.left, "right": columns.right, "entrant": entrant},
            "filter": definition.filter_id,
            "rule": definition.rule_id,
            "accounting": ACCOUNTING,
        }
        record = validated(NumberRecord, fields, "--name")
        number = tournament.number(record, entrant).model_copy(update={"lineage": lineage})
        found.append((Side(record, number, workings=tournament), ComputedNumber(definition, record, number)))
    return found
