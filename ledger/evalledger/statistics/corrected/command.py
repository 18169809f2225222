"""`--corrected-by`: which people's labels go with each of a judge's runs, and the numbers that they give."""

from collections.abc import Iterator, Sequence

from evalledger.documents import validated
from evalledger.engine.definition import Definition, NumberPlan
from evalledger.engine.runs import ACCOUNTING, Runs
from evalledger.engine.summary import funnels
from evalledger.errors import InputError, MissingPolicyError, NotFoundError, listing, notices, suggestion
from evalledger.pairing.content import lineage_of, record_content
from evalledger.pairing.contrast import Side
from evalledger.statistics.agreement.answers import ResponseSource, warn_if_overlooked
from evalledger.statistics.corrected.items import Correction, LabelledRun, require_mean
from evalledger.statistics.corrected.statistic import Corrected, corrected_number
from evalledger.statistics.report import POLICY_ADVICE, ComputedNumber, number_name, planned, select_runs
from evalledger.views.wording import counted, unit_noun
from evalledger_schemas.base import fold_header
from evalledger_schemas.explanations import Funnel
from evalledger_schemas.options import CorrectionOptions, ReportOptions
from evalledger_schemas.records import NumberRecord, Run


class People:
    """The people's labels for each of some runs of a judge."""

    def __init__(self, runs: Runs, run_ids: Sequence[str], options: CorrectionOptions) -> None:
        self._runs, self._options = runs, options
        self._column = options.corrected_by_metric and fold_header(options.corrected_by_metric)
        run_ids = list(dict.fromkeys(run_ids))
        try:
            candidates = select_runs(runs, options.corrected_by)
        except NotFoundError as error:
            self._column = fold_header(options.corrected_by[0])
            if options.corrected_by[1:] or any(
                self._column not in _responses(runs.run(run)) for run in run_ids
            ):
                raise NotFoundError(
                    f"--corrected-by: {error} It takes runs, or a column of the judge's."
                ) from None
            self.of = dict(zip(run_ids, run_ids, strict=True))
            return
        judged = [run for run in run_ids if run not in candidates] or run_ids
        in_order = len(options.corrected_by) == len(candidates) == len(judged)
        self.of = {
            run: candidates[at] if in_order else self._partner(run, candidates)
            for at, run in enumerate(judged)
        }
        """The people's run for each of the judge's."""
        self._require_own_labels()

    def _checkpoint(self, run_id: str) -> object:
        return record_content(self._runs.catalog, self._runs.run(run_id).checkpoint)

    def _partner(self, run_id: str, candidates: list[str]) -> str:
        runs, run = self._runs, self._runs.run(run_id)
        found = [other for other in candidates if self._checkpoint(other) == self._checkpoint(run_id)]
        for alike in (runs.family, lambda run: run.settings, lambda run: (run.name or "").rpartition("/")[2]):
            found = [other for other in found if alike(runs.run(other)) == alike(run)] or found
        if len(found := candidates if len(candidates) == 1 else found) != 1:
            raise InputError(
                f"--corrected-by: {len(found)} of its runs have the checkpoint of {run.name!r}, and it takes one. "
                "Give --corrected-by once for each of the judge's runs, in their order."
            )
        return found[0]

    def _require_own_labels(self) -> None:
        """Labels are of one system's outputs. Only a shared checkpoint says that two runs scored those."""
        first: dict[str, str] = {}
        for run_id, people in self.of.items():
            other = first.setdefault(people, run_id)
            if other != run_id and not (self._checkpoint(run_id) == self._checkpoint(other) is not None):
                names = [repr(self._runs.run(run).name) for run in (people, other, run_id)]
                raise InputError(
                    f"--corrected-by: the people of {names[0]} cannot have labelled the outputs of both {names[1]} and "
                    f"{names[2]}, which share no checkpoint. Give labels for each, as in --corrected-by 'human/*'."
                )

    def is_labels(self, plan: NumberPlan) -> bool:
        """Whether this metric of a judge's run is the people's own column."""
        (component,) = plan.components
        asked = self._options.corrected_by_value
        columns = ResponseSource(component.run_id, None, asked).columns if asked else {self._column}
        return self.of[component.run_id] == component.run_id and component.metric in columns

    def source(self, plan: NumberPlan) -> ResponseSource:
        """What the people said in place of a plan's metric or expression: the same, else their only metric."""
        (component,) = plan.components
        run_id, value = self.of[component.run_id], self._options.corrected_by_value
        run, judge = self._runs.run(run_id), ResponseSource(run_id, component.metric, plan.rule.value)
        if value:
            return ResponseSource(run_id, None, value)
        column = self._column
        if not column and run_id != component.run_id:
            if judge.value and judge.columns <= self._runs.columns(run):
                return judge
            only = _responses(run)[0] if len(_responses(run)) == 1 else None
            column = judge.column if judge.column in _responses(run) else only
        if not column:
            raise InputError(
                f"what in run {run.name!r} corrects {plan.label}? It has {listing(_responses(run))}. "
                "Give --corrected-by-metric or --corrected-by-value."
            )
        if column in run.labels:
            raise InputError(
                f"run {run.name!r}: {column} holds labels, which have no mean. Say which answer counts as 1, as in "
                f"--corrected-by-value \"{column} = 'ANSWER'\"."
            )
        if column not in run.metrics:
            raise InputError(f"run {run.name!r} has no metric {column!r}. {suggestion(column, run.metrics)}")
        return ResponseSource(run_id, column)


def _responses(run: Run) -> tuple[str, ...]:
    return (*run.metrics, *run.labels)


def corrections_asked(
    runs: Runs, run_ids: Sequence[str], options: ReportOptions, people: People
) -> list[tuple[Definition, NumberPlan]]:
    """The definition and plan of each of the judge's numbers that the people are to correct."""
    judged = [run for run in run_ids if run in people.of]
    asked = list(planned(runs, judged, options)) if judged else []
    for definition, _ in asked:
        require_mean(definition.rule)
    if not (asked := [(definition, plan) for definition, plan in asked if not people.is_labels(plan)]):
        raise InputError(
            "--corrected-by names the very scores that it is to correct. Name the judge's with --metric."
        )
    return asked


def corrected_sides(
    runs: Runs,
    definition: Definition,
    plan: NumberPlan,
    people: People,
    by: Sequence[str] = (),
    template: str | None = None,
) -> Iterator[Side]:
    """The corrected number of each slice, named by the template if it has a value."""
    (component,), source = plan.components, people.source(plan)
    warn_if_overlooked(runs, source)
    whole = NumberRecord(
        statistic=Corrected.name,
        runs=(component.run_id,),
        against=(source.run_id,),
        parameters={"people_value": source.value} if source.value else {"people_metric": source.column},
        metric=component.metric,
        filter=definition.filter_id,
        rule=definition.rule_id,
        accounting=ACCOUNTING,
    )
    try:
        run = LabelledRun(runs, definition, whole)
    except MissingPolicyError as refusal:
        raise MissingPolicyError(
            f"{refusal}\nThose are the judge's values, before correction. {POLICY_ADVICE}"
        ) from None
    _note_labels(run)
    lineage = lineage_of(runs.catalog, [component.run_id])
    for values, items in run.slices(by):
        named = template is not None and not items.obstacle
        name = number_name(template or "", items.evaluation, values, lineage) if named else None
        record = validated(NumberRecord, whole.model_dump() | {"name": name, "slice": values}, "--name")
        correction = Correction([items])
        if not items.obstacle and correction.suspicion:
            notices.warning("run %r, %s: %s.", run.run.name, plan.label, correction.suspicion)
        number = corrected_number(record, correction).model_copy(update={"lineage": lineage})
        yield Side(record, number, workings=correction)


def _note_labels(run: LabelledRun) -> None:
    families = {run.runs.family(side) for side in (run.run, run.people_run)} - {None}
    where = f"runs {run.run.name!r} and {run.people_run.name!r}"
    if len(families) > 1:
        notices.warning("%s cite unrelated datasets. Equal keys were taken to mean the same item.", where)
    if run.whole.components[0].range is None or run.people.range is None:
        items = run.slice({})
        if not items.obstacle and items.scores.fitted[1] == items.scores.largest_lambda:
            notices.info(
                "%s: the judge has its full weight of 1. If its scale is narrower than the people's, declare both "
                "ranges or stretch it with --value, for a narrower interval.",
                where,
            )
    if run.unused:
        labelled = counted(run.unused, f"labelled {unit_noun(run.level)}")
        notices.warning("%s: the judge has no score for %s, which the number leaves out.", where, labelled)


def corrected_numbers(
    runs: Runs, run_ids: list[str], options: ReportOptions
) -> tuple[list[ComputedNumber], list[Funnel]]:
    """The numbers that `report --corrected-by` gives, with the judge's funnels if the options ask for coverage."""
    people, computed, shown = People(runs, run_ids, options), list[ComputedNumber](), list[Funnel]()
    for definition, plan in corrections_asked(runs, run_ids, options, people):
        for side in corrected_sides(runs, definition, plan, people, options.by, options.name):
            computed.append(ComputedNumber(definition, side.record, side.number))
            shown += funnels(side.workings.sides[0].evaluation, side.number) if options.coverage else ()
    return computed, shown
