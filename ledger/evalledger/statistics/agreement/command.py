"""`agreement`: a row for each run, metric and slice, recorded when it is given a name."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from evalledger.documents import validated
from evalledger.engine.definition import adjudications, define
from evalledger.engine.evaluation import Slice
from evalledger.engine.missing import EXCLUDE, read_policy
from evalledger.engine.runs import Runs
from evalledger.engine.slices import slice_expressions, with_bin_edges
from evalledger.errors import InputError, NotFoundError, listing, notices, suggestion
from evalledger.pairing.content import lineage_of
from evalledger.pairing.matching import common_levels
from evalledger.statistics.agreement.answers import ResponseSource, protocol_for, warn_if_overlooked
from evalledger.statistics.agreement.result import AMONG_REVIEWERS, AgreementRequest, SliceAgreement
from evalledger.statistics.agreement.statistic import agreement_number, analysis
from evalledger.statistics.report import (
    ComputedNumber,
    filled_name,
    lineage_fields,
    record_numbers,
    select_runs,
    slice_fields,
)
from evalledger.store import Store
from evalledger_schemas.agreements import TITLES, Agreement, AgreementRow, Coefficient, Figure
from evalledger_schemas.base import fold_header
from evalledger_schemas.levels import is_rater
from evalledger_schemas.options import AgreementOptions, DefinitionOptions
from evalledger_schemas.records import NumberRecord, Run, Scale
from evalledger_schemas.rules import REVIEWER

_NEED_AGAINST = ("against_metric", "against_value", "unit", "responses", "ties", "calibration", "same_items")
_DEFINING = ("value", "filter", "where", "unit", "responses", "ties", "cluster", "confidence")
_NEVER_REVIEWERS = ("clip", "frame")


def agreement(store: Store, patterns: Sequence[str], options: AgreementOptions) -> Agreement:
    """Measure how far reviewers agree, or one evaluator with another. With a name, record the numbers."""
    _check(options)
    if not patterns:
        raise InputError("name the runs whose agreement you want. `evl list run` shows them.")
    runs = Runs(store)
    run_ids = select_runs(runs, patterns)
    options = options.model_copy(update={"by": with_bin_edges(runs, run_ids, options.by)})
    asked = [request for run_id in run_ids for request in _requests(runs, run_id, options)]
    found = [pair for request in asked for pair in _rows(runs, request, options)]
    if options.name is not None:
        sliced = bool(options.by)
        _record(store, [computed for row, computed in found if bool(row.slice) == sliced], options.supersede)
    rows = tuple(row for row, _ in found)
    return Agreement(**(dict(rows[0]) if len(asked) == 1 else {}), rows=rows)


def _has_other_side(options: AgreementOptions) -> bool:
    return bool(options.against or options.against_metric or options.against_value)


def _check(options: AgreementOptions) -> None:
    problems, statistic, flag = [], options.statistic, AgreementOptions.flag
    if statistic is not None and statistic not in TITLES:
        problems.append(f"--statistic: {statistic!r} is unknown. {suggestion(statistic, TITLES)}")
    for one, other in (("metric", "value"), ("against_metric", "against_value")):
        if getattr(options, one) and getattr(options, other):
            problems.append(f"give either {flag(one)} or {flag(other)}.")
    if options.match is not None and not options.disputes:
        problems.append("--match says how disputed clips are matched. Add --disputes.")
    if not _has_other_side(options):
        problems += [f"{flag(name)} needs --against." for name in _NEED_AGAINST if getattr(options, name)]
        if statistic in TITLES and statistic not in AMONG_REVIEWERS:
            problems.append(f"--statistic {statistic} needs --against.")
    elif options.disputes:
        problems.append(
            "--disputes is about one run's reviewers. Leave it out: --against lists conflicts itself."
        )
    if problems:
        raise InputError("\n".join(problems))


def _rows(
    runs: Runs, request: AgreementRequest, options: AgreementOptions
) -> Iterator[tuple[AgreementRow, ComputedNumber]]:
    """The whole, then each slice. Where there are slices, they are what gets named."""
    analysed = analysis(runs, request)
    for columns in ((), options.by) if options.by else ((),):
        for values, measured in analysed.slices(columns, options):
            computed = _as_number(runs, values, measured, options.name if columns == options.by else None)
            alpha, kappa, raw = (measured.row.statistics.get(name, Figure()) for name in AMONG_REVIEWERS)
            fields = {
                "run": runs.run(request.source.run_id).name,
                "metric": request.source.label,
                "slice": values,
                "scale": request.scale,
                "alpha": alpha.value,
                "interval": alpha.interval,
                "fleiss_kappa": kappa.value,
                "raw_agreement": raw.value,
                "number": computed.number,
            }
            yield measured.row.model_copy(update=fields), computed


def _as_number(runs: Runs, values: Slice, measured: SliceAgreement, template: str | None) -> ComputedNumber:
    request = measured.request
    source, name = request.source, None
    lineage = lineage_of(runs.catalog, [source.run_id])
    if template is not None and measured.estimate.value is not None:
        fields = {
            "run": runs.run(source.run_id).name or "",
            "metric": source.label,
            "statistic": request.statistic,
        }
        name = filled_name(template, lineage_fields(lineage) | slice_fields(values) | fields)
    record = validated(
        NumberRecord,
        {
            "name": name,
            "statistic": "agreement",
            "runs": [source.run_id],
            "against": [request.other.run_id] if request.other else [],
            "parameters": request.parameters(),
            "metric": source.column,
            "filter": request.definition.filter_id,
            "rule": request.definition.rule_id,
            "slice": values,
            "accounting": measured.accounting,
        },
        "--name",
    )
    number = agreement_number(runs, record, measured).model_copy(update={"lineage": lineage})
    return ComputedNumber(request.definition, record, number)


def _record(store: Store, computed: list[ComputedNumber], supersede: bool) -> None:
    undefined = [found.number for found in computed if found.number.value is None]
    if len(undefined) == len(computed):
        cause = (
            f"{undefined[0].metric} is undefined: {undefined[0].uncertainty.note}"
            if undefined
            else "no row is eligible"
        )
        raise InputError(f"{cause}. There is no number to record; leave out --name to see the counts.")
    if undefined:
        notices.warning(f"{len(undefined):,} of the numbers are undefined, and were not recorded.")
    record_numbers(store, "agreement", computed, supersede=supersede)


def _requests(runs: Runs, run_id: str, options: AgreementOptions) -> Iterator[AgreementRequest]:
    run = runs.run(run_id)
    other_id, other_column = _other_side(runs, run_id, options) if _has_other_side(options) else (None, None)
    rule = _rule_against(runs, run_id, other_id, options) if other_id else _rule_among(run, options)
    rule |= {"slice_columns": slice_expressions(options.by)}
    given = {option: getattr(options, option) for option in _DEFINING}
    definition = define(runs.catalog, DefinitionOptions.model_construct(rule=rule, **given), run)
    for column in _columns(run, options, besides=other_column if other_id == run_id else None):
        source = ResponseSource(run_id, column, options.value)
        other = _counterpart(runs, source, other_id, other_column, options) if other_id else None
        for side in filter(None, (source, other)):
            warn_if_overlooked(runs, side)
        scale = options.scale or _default_scale(runs, source, other)
        default = "alpha" if other is None or column in run.labels else "spearman"
        statistic = cast(Coefficient, options.statistic or default)
        yield AgreementRequest(source, other, scale, statistic, options.same_items, definition)


def _responses(run: Run) -> tuple[str, ...]:
    return (*run.labels, *run.metrics)


def _require_column(run: Run, column: str) -> str:
    if column not in _responses(run):
        raise InputError(
            f"run {run.name!r} has no metric or label {column!r}. {suggestion(column, _responses(run))}"
        )
    return column


def _columns(run: Run, options: AgreementOptions, besides: str | None) -> list[str | None]:
    if options.value:
        return [None]
    asked = options.metric
    if asked and (asked != ("all",) or "all" in _responses(run)):
        return [_require_column(run, column) for column in asked]
    if not (every := [column for column in _responses(run) if column != besides]):
        raise InputError(f"run {run.name!r} has no {'other ' * bool(besides)}metric or label. Give --value.")
    return [*every]


def _default_scale(runs: Runs, source: ResponseSource, other: ResponseSource | None) -> Scale:
    categorical = source.column in runs.run(source.run_id).labels
    if categorical or not other:
        for side in filter(None, (source, other)):
            if protocol := protocol_for(runs, side):
                return protocol.scale
    return "nominal" if categorical else "interval"


def _rule_among(run: Run, options: AgreementOptions) -> dict[str, Any]:
    judged = is_rater(run.levels[-1]) or not (
        any(map(is_rater, run.levels[1:])) or run.levels[-1] in _NEVER_REVIEWERS or run.adjudicates
    )
    if len(run.levels) < 2 or not judged:
        raise InputError(
            f"run {run.name!r} has the levels {' > '.join(run.levels)}, and agreement needs {REVIEWER} as the "
            f"innermost of two or more. Record it with --levels such as clip,{REVIEWER}, or give --against."
        )
    if not is_rater(run.levels[-1]):
        notices.info(f"run {run.name!r} has no level {REVIEWER}, so each {run.levels[-1]} is taken as one.")
    if (missing := options.missing) is not None and read_policy(missing) != EXCLUDE:
        raise InputError(
            "--missing: a gap is not an answer, and filling it would invent agreement. Leave it out."
        )
    return {"unit": run.levels[-2], "missing": EXCLUDE}


def _rule_against(runs: Runs, run_id: str, other_id: str, options: AgreementOptions) -> dict[str, Any]:
    one, other = runs.run(run_id), runs.run(other_id)
    if one.checkpoint and other.checkpoint and one.checkpoint != other.checkpoint:
        notices.warning(
            f"runs {one.name!r} and {other.name!r} are of different checkpoints, so they may judge different outputs."
        )
    shared = common_levels(*(run.levels[: run.levels.index(run.item) + 1] for run in (one, other)))
    missing = options.missing
    rule: dict[str, Any] = {
        "unit": shared[-1] if shared else one.item,
        "missing": EXCLUDE if missing is None else read_policy(missing),
    }
    if options.responses and not any(is_rater(run.levels[-1]) for run in (one, other)):
        raise InputError(f"--responses: neither run has {REVIEWER} as its innermost level. Leave it out.")
    if options.responses == "adjudicated":
        found = {cited for judged in (run_id, other_id) for cited in adjudications(runs.catalog, judged)}
        rule["adjudications"] = sorted(found)
    return rule


def _other_side(runs: Runs, run_id: str, options: AgreementOptions) -> tuple[str, str | None]:
    """The other run, and its column if that was given."""
    run, text, asked = runs.run(run_id), options.against, options.against_metric
    column = fold_header(asked) if asked else None
    if not text:
        return run_id, column
    is_column = fold_header(text) in _responses(run) and not (column or options.against_value)
    try:
        found = [match.id for match in runs.catalog.select(text, Run)]
    except NotFoundError as error:
        if is_column:
            return run_id, fold_header(text)
        raise NotFoundError(f"--against: {error} Run {run.name!r} has {listing(_responses(run))}.") from None
    if is_column:
        raise InputError(
            f"--against: {text!r} is both a run and a column. Write --against run:NAME or --against-metric."
        )
    if len(found) > 1:
        found = [other for other in found if other != run_id and runs.run(other).checkpoint == run.checkpoint]
    if len(found) != 1:
        raise InputError(
            f"--against: {len(found)} of the runs {text!r} have the checkpoint of {run.name!r}, and it takes one. "
            "Narrow the patterns, or name one run on each side."
        )
    return found[0], column


def _counterpart(
    runs: Runs, source: ResponseSource, run_id: str, column: str | None, options: AgreementOptions
) -> ResponseSource:
    run = runs.run(run_id)
    if value := options.against_value:
        return ResponseSource(run_id, None, value)
    if column:
        return ResponseSource(run_id, _require_column(run, column))
    if run_id != source.run_id:
        if source.columns <= (runs.columns(run) if source.value else set(_responses(run))):
            return ResponseSource(run_id, source.column, source.value)
        if len(_responses(run)) == 1:
            return ResponseSource(run_id, _responses(run)[0])
    raise InputError(
        f"what in run {run.name!r} is {source.label} to be set against? It has {listing(_responses(run))}. "
        "Give --against-metric or --against-value."
    )
