"""`export methods`: one paragraph that says how numbers were made, and what they do not show."""

import json
import re
from collections.abc import Callable, Iterator, Sequence

from evalledger.comparison.explain import lineage
from evalledger.engine.definition import NumberPlan, make_plan, stored_definition
from evalledger.engine.rows import row_expressions
from evalledger.engine.runs import Runs
from evalledger.errors import notices
from evalledger.exchange.delivery import chosen_format, deliver, heading, require_replaceable
from evalledger.exchange.screening import Screen, public
from evalledger.exchange.selection import Published, cited_by_runs, published_numbers
from evalledger.expressions import syntax
from evalledger.expressions.parsing import parse
from evalledger.statistics.registry import statistic_of
from evalledger.store import Catalog, Store, Stored
from evalledger.trust.manuscripts.figures import IGNORE
from evalledger.views.latex import latex_text
from evalledger.views.markdown import markdown_text
from evalledger.views.wording import counted, missing_rows, one_line, totals, unit_noun
from evalledger_schemas.base import Record
from evalledger_schemas.options import MethodsOptions
from evalledger_schemas.records import Filter, NumberRecord, Pinnable
from evalledger_schemas.results import Exported

_METHODS = {
    "jackknife-t": "a delete-one-cluster jackknife with Student's t",
    "wilson": "Wilson's method, with the effective sample size",
    "bonett-price": "Bonett and Price's method for paired shares",
    "logit": "a delete-one-cluster jackknife with Student's t, on the logit scale",
    "order-statistics": "order statistics, with the effective sample size",
    "bootstrap": "a seeded cluster bootstrap",
    "bootstrap-t": "a seeded, studentised cluster bootstrap",
    "fieller": "a delete-one-cluster jackknife with Fieller's method",
    "normal": "the published standard error",
    "chi-square": "the chi-square distribution",
}
_RELATIONS = {
    "EQUAL": "is",
    "NOT_DISTINCT_FROM": "is",
    "NOTEQUAL": "is not",
    "DISTINCT_FROM": "is not",
    "LESSTHAN": "is below",
    "GREATERTHAN": "is above",
    "LESSTHANOREQUALTO": "is at most",
    "GREATERTHANOREQUALTO": "is at least",
}
_PHRASES = {
    "+": "{} plus {}",
    "-": "{} minus {}",
    "*": "{} times {}",
    "/": "{} divided by {}",
    "%": "{} modulo {}",
    **dict.fromkeys(("^", "**", "pow", "power"), "{} to the power of {}"),
    **dict.fromkeys(("~~", "~~*"), "{} matches {}"),
    **dict.fromkeys(("!~~", "!~~*"), "{} does not match {}"),
    "contains": "{} contains {}",
    "starts_with": "{} starts with {}",
    "ends_with": "{} ends with {}",
    "operator_not": "it is not so that {}",
    "operator_is_null": "{} is absent",
    "operator_is_not_null": "{} is present",
    "operator_coalesce": "{}, or {} if that is absent",
    "compare_between": "{} is between {} and {}",
}
_NOUNS = {
    "abs": "absolute value",
    "sqrt": "square root",
    "ln": "natural logarithm",
    "log": "logarithm",
    "exp": "exponential",
    "len": "length",
    "greatest": "largest",
    "least": "smallest",
    "list_avg": "mean",
    "round": "rounded value",
}
_MOST_NAMES = 6
_PROPER = re.compile(r"\w+'|Brier |SD ")
_DECLARED = {
    "rationale": "The reason for this design: ",
    "sampling": "The sampling was as follows: ",
    "unsupported": "The results do not cover the following: ",
}


def export(store: Store, subjects: Sequence[str], options: MethodsOptions) -> Exported:
    """Write the methods paragraph of these numbers."""
    language = chosen_format(options.format, options.output, ("text", "latex", "markdown"))
    require_replaceable("methods", options.output)
    screen = Screen(store.catalog(), "methods", allow_paths=options.allow_paths)
    text = screen.cut(_paragraph(store.catalog(), Runs(store), published_numbers(store, subjects)))
    # Its counts and thresholds describe a method, and are not results to bind.
    if language == "latex":
        text = f"{heading('methods', language)}\n{latex_text(text)} % {IGNORE}"
    elif language == "markdown":
        text = f"{heading('methods', language)}\n\n{markdown_text(text)} <!-- {IGNORE} -->"
    return deliver("methods", text + "\n", options.output)


def _paragraph(catalog: Catalog, runs: Runs, numbers: list[Published]) -> str:
    metrics = list(dict.fromkeys(filter(None, (published.stored.record.metric for published in numbers))))
    topics: list[Callable[[Published], str]] = [
        lambda published: _method(runs, published, general=len(metrics) > 1),
        _unit,
        _counts,
        _exclusions,
        lambda published: _instruments(catalog, published),
        _interval,
    ]
    sentences = [f"We report {_joined(list(map(_spoken, metrics)))}."] if len(metrics) > 1 else []
    for topic in topics:
        sentences += _said_once(numbers, topic)
    return one_line(" ".join([*sentences, *_declarations(catalog, numbers)]))


def _method(runs: Runs, published: Published, *, general: bool) -> str:
    """Its sentence with each expression in words. With `general`, one that serves for any metric."""
    record, sentence = published.stored.record, published.sentence.rstrip(".")
    sentence = sentence.removesuffix("; no row is missing")  # another sentence says so
    spelt = {f"where {text}": f"where {in_words(text)}" for text in _conditions(runs, record)}
    for text in _expressions(runs, record):
        phrase = in_words(text)
        spelt |= {
            f"{lead} {text}": f"{lead} {'whether ' * _is_condition(text)}{phrase}"
            for lead in ("of", "formula")
        }
        if _is_condition(text) and (
            share := re.search(
                rf"mean of {re.escape(text)} over (the|[0-9,]+) (\w+)( of each \w+)?", sentence
            )
        ):
            spelt[share[0]] = f"share of {share[1]} {share[2]}{share[3] or ''} in which {phrase}"
        spelt[f"The expression {text}"] = phrase
    if record.metric:
        spelt[f"of {record.metric} over"] = f"of {'the metric' if general else _spoken(record.metric)} over"
    if spelt:
        pattern = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
        sentence = re.sub(pattern, lambda match: spelt[match[0]], sentence)
    # That of a difference starts with the name of a run.
    if not (statistic_of(record).is_difference or _PROPER.match(sentence)):
        sentence = sentence[0].lower() + sentence[1:]
    return f"the value is {sentence}"


def _plan(runs: Runs, record: NumberRecord) -> NumberPlan | None:
    statistic = statistic_of(record)
    if not (statistic.is_aggregate or statistic.is_difference) or not record.rule:
        return None
    definition = stored_definition(runs.catalog, record)
    return make_plan(
        runs, record.runs, record.metric, definition.where, definition.rule, definition.rule_name
    )


def _conditions(runs: Runs, record: NumberRecord) -> list[str]:
    if plan := _plan(runs, record):
        reductions = (
            step for part in plan.components for step in (*part.aggregation.steps, part.aggregation)
        )
        labels = [step.label for step in reductions if step.label]
        return [*labels, *(condition for part in plan.components for condition in part.conditions)]
    return [runs.catalog.get(record.filter, Filter).record.where] if record.filter else []


def _expressions(runs: Runs, record: NumberRecord) -> list[str]:
    found = [record.parameters.get("expression")]
    if plan := _plan(runs, record):
        found.append(plan.formula)
        for part in plan.components:
            found += [*row_expressions(part.aggregation).values(), part.aggregation.formula]
    return [text for text in found if isinstance(text, str)]


def _is_condition(text: str) -> bool:
    tree = parse(text, "an expression").tree
    return (
        syntax.is_comparison(tree)
        or tree["class"] == "CONJUNCTION"
        or "_NOT" in tree["type"]
        or "_IS_" in tree["type"]
    )


def in_words(text: str) -> str:
    """An expression as English, such as "the absolute value of yaw is below 45"."""
    return _phrase(parse(text, "an expression").tree)


def _spoken(name: str) -> str:
    return name.replace("_", " ")


def _phrase(node: syntax.Node) -> str:
    kind, name = node["class"], syntax.function_name(node) or node["type"].lower()
    if kind == "COLUMN_REF":
        return _spoken(node["column_names"][-1])
    if (constant := syntax.constant_text(node)) is not None:
        return (
            f"{float(constant):.12g}" if node["literal"].get("kind") == "NUMERIC" else constant or "nothing"
        )
    parts = [_bracketed(child, node) for child in syntax.children(node)]
    if kind == "CONJUNCTION":
        return f" {name.rpartition('_')[2]} ".join(parts)
    if kind == "COMPARISON":
        return f" {_RELATIONS.get(node['type'].removeprefix('COMPARE_'), 'is')} ".join(parts)
    if name in ("compare_in", "compare_not_in"):
        return f"{parts[0]} is {'not ' * ('not' in name)}{' or '.join(parts[1:])}"
    if kind == "CASE":
        cases = (f"{then} if {when}" for when, then in zip(parts[::2], parts[1::2], strict=False))
        return f"{', '.join(cases)}, and otherwise {parts[-1]}"
    if kind == "CAST" or not parts:
        return parts[0] if parts else _spoken(name)
    if _PHRASES.get(name, "").count("{}") == len(parts):
        return _PHRASES[name].format(*parts)
    return (
        f"minus {parts[0]}" if name == "-" else f"the {_NOUNS.get(name, _spoken(name))} of {_joined(parts)}"
    )


def _bracketed(node: syntax.Node, parent: syntax.Node) -> str:
    """A part of an expression, in brackets where words alone would not show how far it reaches."""
    mixed = node["class"] == "CONJUNCTION" and node["type"] != parent["type"]
    nested = node.get("is_operator") and parent["class"] == "FUNCTION" and len(syntax.arguments(node)) > 1
    return f"({_phrase(node)})" if mixed or nested or node["class"] == "CASE" else _phrase(node)


def _said_once(numbers: list[Published], topic: Callable[[Published], str]) -> Iterator[str]:
    """What holds for all is said once, and anything else with the numbers that it holds for."""
    labels: dict[str, list[str]] = {}
    for published in numbers:
        labels.setdefault(topic(published), []).append(published.label)
    usual = max(labels, key=lambda clause: len(labels[clause]))
    for clause in sorted(filter(None, labels), key=lambda clause: clause == usual):
        if len(labels) == 1:
            yield f"{clause[0].upper()}{clause[1:]}."
        elif clause == usual and len(labels[clause]) > _MOST_NAMES and "" not in labels:
            yield f"For every other number, {clause}."
        else:
            yield f"For {_joined(labels[clause])}, {clause}."


def _joined(texts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def _unit(published: Published) -> str:
    return (
        f"the unit of analysis is the {unit_noun(published.number.unit)}"
        if published.stored.record.runs
        else ""
    )


def _counts(published: Published) -> str:
    counts = totals(published.number, published.number.counts)
    return f"the value rests on {_joined(counts)}" if counts and published.stored.record.runs else ""


def _exclusions(published: Published) -> str:
    if not published.stored.record.runs:
        return ""
    coverage = published.number.coverage
    facts = [
        f"{coverage.scored:,} of {counted(coverage.expected - coverage.ineligible, 'eligible row')} had a score"
    ]
    if coverage.scored == coverage.expected - coverage.ineligible:
        facts[0] = "every eligible row had a score"
    elif coverage.items.expected != coverage.expected - coverage.ineligible:
        facts[0] += f", covering {coverage.items.scored:,} of {counted(coverage.items.expected, 'item')}"
    if coverage.missing:
        facts.append(
            "missing were "
            + _joined([missing_rows(rows, why, "as ") for why, rows in coverage.missing.items()])
        )
    if coverage.ineligible:
        facts.append(f"{counted(coverage.ineligible, 'other row')} did not qualify")
    if dropped := totals(published.number, published.number.dropped):
        facts.append(f"{_joined(dropped)} had no value and dropped out")
    if disputes := published.number.disputes:
        facts.append(f"reviewers disagreed on {disputes.disputed:,} of the {disputes.judged:,} judged")
    return "; ".join(facts)


def _instruments(catalog: Catalog, published: Published) -> str:
    if not published.stored.record.runs:
        return ""
    evaluators, datasets = (
        _joined(
            [_described(cited, field) for cited in cited_by_runs(catalog, published.stored.record, field)]
        )
        for field in ("evaluator", "dataset")
    )
    return f"scores are from {evaluators}, on {datasets}"


def _described(stored: Stored[Record] | None, kind: str) -> str:
    if stored is None or not isinstance(record := stored.record, Pinnable):
        return f"an unrecorded {kind}"
    pin = f" (revision {record.revision})" if record.revision else "" if record.pinned else " (not pinned)"
    return f"the {kind} {stored.label}{pin}"


def _interval(published: Published) -> str:
    how = published.number.uncertainty
    if not published.number.interval:
        return f"there is no interval{f': {how.note}'.rstrip('.') if how.note else ''}"
    if not how.clusters:
        return f"the {how.confidence * 100:g}% confidence interval is from the published standard error"
    if how.is_crossed:
        over = f"{how.cluster}, crossed"
    else:
        over = counted(how.clusters, how.cluster or "cluster") + f" in {how.strata:,} strata" * (
            how.strata > 1
        )
    method = f" from {_METHODS[how.method]}," if how.method else ""
    return f"the {how.confidence * 100:g}% confidence interval is{method} over {over}"


def _declarations(catalog: Catalog, numbers: list[Published]) -> Iterator[str]:
    """From the `about` of every record that the numbers rest on."""
    ids = [ancestor.id for published in numbers for ancestor in lineage(catalog, published.stored.id)]
    records = [
        catalog.get(holder, Record)
        for holder in dict.fromkeys([*ids, *filter(None, [numbers[0].release_id])])
    ]
    undeclared = []
    for key, opening in _DECLARED.items():
        declared = [(holder, value) for holder in records if (value := catalog.about(holder.id).get(key))]
        for value in dict.fromkeys(_spelt(public(value)).rstrip(". ") for _, value in declared):
            yield f"{opening}{value}."
        if not declared:
            undeclared.append(key)
    if undeclared:
        notices.info(
            "The study declares no %s, so the paragraph has none. Add it with `evl amend --about`.",
            " or ".join(undeclared),
        )


def _spelt(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_spelt, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
