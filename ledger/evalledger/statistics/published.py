"""The statistic `published`: a claim's value, for which the ledger has no evidence."""

from evalledger.engine.direction import NOT_GIVEN, GivenDirections
from evalledger.engine.runs import Runs
from evalledger.statistics.protocol import Inputs, Locate, Recomputed, Statistic
from evalledger_schemas.records import Claim, NumberRecord, direction_by_name


class Published(Statistic[Claim]):
    """A claim, as the catalog shows it wherever a number is asked for."""

    name = "published"

    def recompute(self, inputs: Inputs, record: NumberRecord, revision: int) -> Recomputed[Claim]:
        claim = inputs.catalog.get(record.inputs["claim"], Claim)
        return Recomputed(record, inputs.catalog.result(claim.id), claim.record)

    def describe(self, inputs: Inputs, fresh: Recomputed[Claim]) -> str:
        error = f", with a standard error of {fresh.number.se:g}" if fresh.number.se else ""
        check, standing = (
            inputs.catalog.claim_check(fresh.number.id),
            "It has no evidence here, and was not recomputed",
        )
        if check.number:
            standing = f"Its rows give it as {inputs.catalog.get(check.number, NumberRecord).label}, which has evidence"
        elif check.recomputed is not None:
            standing = f"It has no evidence here: its run's rows give {check.recomputed:.6g}"
        return f"A published value of {fresh.number.metric}{error}. {standing}."

    def direction(self, runs: Runs, record: NumberRecord, given: GivenDirections = NOT_GIVEN) -> bool | None:
        claim = runs.catalog.get(record.inputs["claim"], Claim).record
        declared = runs.declared(runs.run(claim.run), claim.metric) if claim.run else None
        # A harness adds the name of its filter, as in `acc,none`.
        known = declared.higher_is_better if declared else direction_by_name(claim.metric.partition(",")[0])
        return given.by_metric.get(claim.metric, given.default if given.overrules or known is None else known)

    def sql(
        self, inputs: Inputs, record: NumberRecord, locate: Locate | None = None, dialect: str = "duckdb"
    ) -> str:
        from evalledger.expressions.sql_text import comment

        claim = inputs.catalog.get(record.inputs["claim"], Claim)
        title = comment(f"{claim.label!r} is a published value, with no evidence to recompute it from.")
        return f"{title}\nSELECT CAST('{claim.record.published!r}' AS DOUBLE) AS value;"
