"""Each coefficient of agreement in SQL, from its textbook definition.

The CTEs here hold only our own columns: `pairs` has `x` and `y`, and `responses` has `item` and `answer`.
"""

from evalledger.arrays import Floats
from evalledger.expressions.quoting import literal
from evalledger.expressions.sql_text import Adder, Chain, select
from evalledger_schemas.agreements import Coefficient
from evalledger_schemas.records import Scale

_BIN_EDGES = [place / 10 for place in range(1, 10)]


def _midrank(column: str) -> str:
    return f"rank() OVER (ORDER BY {column}) + (count(*) OVER (PARTITION BY {column}) - 1) / 2"


def _from_lowest(column: str) -> str:
    """A shift changes no variance, and keeps a large offset from costing digits."""
    return f"{column} - min({column}) OVER ()"


def _result(chain: Chain, remark: str, value: str, source: str | None) -> None:
    chain.add("coefficient", remark, select([f"CAST({value} AS DOUBLE) AS value"], source))


def _alpha_of_distances(chain: Chain, responses: str, scale: Scale) -> None:
    position = _midrank("answer") if scale == "ordinal" else _from_lowest("answer")
    remark = (
        "An ordinal answer stands at its mid-rank." if scale == "ordinal" else "Each answer, from the lowest."
    )
    placed = chain.add("placed", remark, select(["item", f"{position} AS place"], responses))
    body = select(["count(*) * var_samp(place) AS scatter"], placed, group_by=["item"])
    within = chain.add("within", "How far each item's responses lie apart.", body)
    expected = f"(SELECT count(*) * var_samp(place) FROM {placed})"
    _result(chain, "Krippendorff's alpha.", f"1 - fsum(scatter) / {expected}", within)


def write_among(chain: Chain, responses: str, statistic: Coefficient, scale: Scale) -> None:
    """Write alpha, Fleiss' kappa or the raw agreement of responses, of which each item has two or more."""
    if statistic == "alpha" and scale in ("ordinal", "interval"):
        _alpha_of_distances(chain, responses, scale)
        return
    body = select(["item", "answer", "count(*) AS n"], responses, group_by=["item", "answer"])
    cells = chain.add("cells", "How many gave each answer to each item.", body)
    columns = ["item", "sum(n) AS responses", "sum(n) * sum(n) - sum(n * n) AS unlike"]
    items = chain.add(
        "items", "Each item's ordered pairs of unlike responses.", select(columns, cells, group_by=["item"])
    )
    differing = "favg(unlike / (responses * (responses - 1)))"
    if statistic == "raw_agreement":
        _result(chain, "The share of pairs that agree.", f"1 - {differing}", items)
        return
    body = select(["answer", "sum(n) AS n"], cells, group_by=["answer"])
    answers = chain.add("answers", "How often each answer was given.", body)
    by_chance = f"(SELECT sum(n) * sum(n) - sum(n * n) FROM {answers})"
    if statistic == "fleiss_kappa":
        _result(
            chain, "Fleiss' kappa.", f"1 - {differing} * sum(responses) * sum(responses) / {by_chance}", items
        )
        return
    if scale == "ratio":
        distance = "fsum(a.n * b.n * pow((a.answer - b.answer) / (a.answer + b.answer), 2))"
        joined = f"{cells} AS a JOIN {cells} AS b ON a.item = b.item AND a.answer <> b.answer"
        body = select(["a.item", f"{distance} AS unlike"], joined, group_by=["a.item"])
        apart = chain.add("apart", "On a ratio scale, each unlike pair counts by its distance.", body)
        body = select(
            ["responses", "coalesce(apart.unlike, 0) AS unlike"],
            f"{items} LEFT JOIN {apart} AS apart USING (item)",
        )
        items = chain.add("weighed", "An item with no unlike pair has none.", body)
        by_chance = f"(SELECT {distance} FROM {answers} AS a JOIN {answers} AS b ON a.answer <> b.answer)"
    alpha = f"1 - (sum(responses) - 1) * fsum(unlike / (responses - 1)) / {by_chance}"
    _result(chain, "Krippendorff's alpha.", alpha, items)


def write_recall(chain: Chain, pairs: str, answer: float) -> None:
    """Write the sensitivity or the specificity, given the positive or the negative answer."""
    share = f"count(*) FILTER (x = y AND y = {literal(answer)}) / count(*) FILTER (y = {literal(answer)})"
    _result(chain, "Where the other side gave this answer, how often this side did.", share, pairs)


def write_against(chain: Chain, pairs: str, statistic: Coefficient, scale: Scale, gaps: Floats) -> None:
    """Write any other coefficient of pairs. `gaps` are the ledger's x - y, whose sizes say how to add them exactly."""
    match statistic:
        case "pearson" | "spearman":
            place = _midrank if statistic == "spearman" else _from_lowest
            remark = "Mid-ranks." if statistic == "spearman" else "Each side, from its lowest."
            placed = chain.add("placed", remark, select([f"{place('x')} AS u", f"{place('y')} AS v"], pairs))
            _result(chain, "Their correlation.", "corr(u, v)", placed)
        case "bias":
            adder = Adder.exact_for(gaps)
            _result(chain, f"The mean difference.{adder.remark}", adder.mean("(x - y)"), pairs)
        case "sd":
            shifted = chain.add(
                "gaps", "The differences.", select([f"{_from_lowest('(x - y)')} AS gap"], pairs)
            )
            _result(chain, "Their standard deviation.", "stddev_samp(gap)", shifted)
        case "cohen_kappa":
            ours, theirs = (
                f"(SELECT {side} AS answer, count(*) AS n FROM {pairs} GROUP BY ALL)" for side in "xy"
            )
            alike = f"(SELECT coalesce(sum(a.n * b.n), 0) FROM {ours} AS a JOIN {theirs} AS b USING (answer))"
            kappa = f"1 - count(*) * count(*) FILTER (x <> y) / (count(*) * count(*) - {alike})"
            _result(chain, "Cohen's kappa.", kappa, pairs)
        case "brier":
            _result(
                chain,
                "The Brier score. y may be a share of outcomes.",
                "favg(pow(x - y, 2) + y * (1 - y))",
                pairs,
            )
        case "ece":
            bin_of = " + ".join(f"CAST(x >= {literal(edge)} AS INTEGER)" for edge in _BIN_EDGES)
            body = select(["count(*) AS n", "abs(fsum(x) - fsum(y)) AS gap"], pairs, group_by=[bin_of])
            bins = chain.add("bins", "Ten bins of confidence.", body)
            _result(chain, "The expected calibration error.", "fsum(gap) / sum(n)", bins)
        case "aurc":
            body = select(["favg(1 - y) OVER (ORDER BY x DESC) AS risk"], pairs)
            risks = chain.add("risks", "The risk among all pairs that are at least as confident.", body)
            _result(chain, "The area under the risk-coverage curve.", "favg(risk)", risks)
        case _:
            body = select(["row_number() OVER () AS item", "unnest([x, y]) AS answer"], pairs)
            write_among(chain, chain.add("responses", "Each pair as two responses.", body), statistic, scale)
