"""The verification endpoints: reducers of labelled pairs, where a higher score says that a pair is genuine."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from evalledger.arrays import Floats, Integers, changes, sizes_of
from evalledger.engine.reducers.definition import FOLD, LABEL, Members, Reducer, SqlGroup, register
from evalledger.engine.rows import VALUE
from evalledger.expressions.quoting import identifier
from evalledger.expressions.sql_text import number, over, select
from evalledger_schemas.rules import PARAMETERS, Reduction


def _per_unit(
    endpoint: Callable[[Reduction, Members], float],
    reduction: Reduction,
    members: Members,
    starts: Integers,
    sizes: Integers,
) -> Floats:
    spans = (slice(start, start + size) for start, size in zip(starts, sizes, strict=True))
    return np.array(
        [endpoint(reduction, {name: column[span] for name, column in members.items()}) for span in spans]
    )


def _pairs_sql(group: SqlGroup) -> str:
    """A CTE of the labelled pairs. Only our own columns go past it."""
    columns = [f"{group.value} AS score", f"{group.chain.column('genuine')} AS genuine"]
    columns += [f"{identifier(group.reduction.folds)} AS fold"] if group.reduction.folds else []
    return group.chain.add("pairs", "The labelled pairs.", select(columns, group.source))


def _wins(scores: Floats, rivals: Floats) -> Floats:
    """How many rivals each score beats, a tie counting half."""
    rivals = np.sort(rivals)
    return (np.searchsorted(rivals, scores, "left") + np.searchsorted(rivals, scores, "right")) / 2


def _auc(reduction: Reduction, members: Members) -> float:
    scores, genuine = members[VALUE], members[LABEL] == 1
    pairs = int(genuine.sum()) * int((~genuine).sum())
    return float(_wins(np.sort(scores[genuine]), scores[~genuine]).sum() / pairs) if pairs else math.nan


def _auc_without(members: Members, clusters: Integers, count: int) -> Floats:
    """The AUC with each cluster deleted in turn, without ranking again for each."""
    scores, genuine = members[VALUE], members[LABEL] == 1
    ranks = np.unique(scores, return_inverse=True)[1].astype(np.float64)
    positives, negatives = clusters[genuine], clusters[~genuine]
    genuines, impostors = np.bincount(positives, minlength=count), np.bincount(negatives, minlength=count)
    won = np.bincount(positives, _wins(ranks[genuine], ranks[~genuine]), count)
    lost = np.bincount(negatives, len(positives) - _wins(ranks[~genuine], ranks[genuine]), count)
    apart = ranks + clusters * float(len(scores))
    earlier_impostors = (np.cumsum(impostors) - impostors)[positives]
    inside = np.bincount(positives, _wins(apart[genuine], apart[~genuine]) - earlier_impostors, count)
    pairs = (len(positives) - genuines) * (len(negatives) - impostors)
    values: Floats = (won.sum() - won - lost + inside) / np.where(pairs, pairs, np.nan)
    return values


def _ties_sql(group: SqlGroup) -> str:
    """A CTE of each score, with how many genuine pairs and impostors have it."""
    counts = ["score", "count_if(genuine) AS genuines", "count_if(NOT genuine) AS impostors"]
    body = select(counts, _pairs_sql(group), group_by=["score"])
    return group.chain.add("ties", "The pairs at each score.", body)


def _auc_sql(group: SqlGroup) -> tuple[str, str]:
    chain, ties = group.chain, _ties_sql(group)
    body = select(["*", "sum(impostors) OVER (ORDER BY score) - impostors / 2 AS beaten"], ties)
    group.source = chain.add("ranked", "How many impostors each score beats, a tie counting half.", body)
    chance = "sum(genuines * beaten) / (sum(genuines) * sum(impostors))"
    return "The chance that a genuine pair outscores an impostor", chance


AUC = register(
    Reducer(
        name="auc",
        parameters=PARAMETERS["auc"],
        noun="AUC",
        numpy=partial(_per_unit, _auc),
        sql=_auc_sql,
        monotone=None,
        smooth=_auc_without,
        size_dependent=None,
        undefined="sometimes",
        range="0 to 1",
        direction="successes",
        interval="logit",
        quantile=None,
        rounding="decides ties",
        thresholds=None,
    )
)


def threshold_rank(impostors: Floats | float, far: float) -> Floats:
    """The place, from the lowest, of the impostor score that only the allowed false accepts may exceed."""
    # The nudge keeps 0.29 * 100 from rounding down to 28.
    rank: Floats = np.maximum(impostors - 1 - np.floor(far * impostors + 1e-9), 0)
    return rank


def _tar_at_far(reduction: Reduction, members: Members) -> tuple[float, dict[str, float]]:
    """The rate, and the threshold above which a pair is accepted."""
    scores, genuine = members[VALUE], members[LABEL] == 1
    if genuine.all() or not genuine.any():
        return math.nan, {}
    impostors = np.sort(scores[~genuine])
    threshold = float(impostors[int(threshold_rank(len(impostors), reduction.far or 0.0))])
    return np.count_nonzero(scores[genuine] > threshold) / int(genuine.sum()), {"above": threshold}


def _tar_at_far_sql(group: SqlGroup) -> tuple[str, str]:
    chain, pairs = group.chain, _pairs_sql(group)
    allowed = (
        f"floor({number(group.reduction.far or 0.0)} * CAST(count(*) OVER () AS DOUBLE) + 1e-9) AS allowed"
    )
    columns = ["score", "row_number() OVER (ORDER BY score DESC) AS place", allowed]
    body = select(columns, pairs, ["NOT genuine"])
    impostors = chain.add("impostors", "Impostors from the highest, and how many may be accepted.", body)
    body = select(["min(score) AS threshold"], impostors, ["place <= allowed + 1"])
    cut = chain.add("cutoff", "The highest impostor score that must be rejected.", body)
    group.source, group.where = f"{pairs} CROSS JOIN {cut}", ["genuine"]
    return "The share of genuine pairs above it", "avg(CAST(score > threshold AS INTEGER))"


register(
    replace(
        AUC,
        name="tar_at_far",
        parameters=PARAMETERS["tar_at_far"],
        noun="true-accept rate at a false-accept rate of {far:g}",
        numpy=partial(_per_unit, lambda *unit: _tar_at_far(*unit)[0]),
        sql=_tar_at_far_sql,
        smooth=None,
        interval="accept rate",
        thresholds=lambda *unit: _tar_at_far(*unit)[1],
    )
)


def equal_error(
    rates: Callable[[Floats], tuple[Floats, Floats]], scores: Floats, draws: int
) -> tuple[Floats, Floats]:
    """For each draw, the rate at which the two errors are equal, and the score at which they cross.

    `scores` are distinct and sorted. `rates` gives each draw's false rejects and false accepts when only pairs above
    its threshold are accepted. Between two thresholds, the ROC curve is taken to be straight.
    """
    thresholds = np.concatenate([[-np.inf], scores])
    below, above = np.zeros(draws, np.int64), np.full(draws, len(scores))
    while (above - below > 1).any():
        middle = (below + above) // 2
        crossed = np.greater_equal(*rates(thresholds[middle]))
        below, above = np.where(crossed, below, middle), np.where(crossed, middle, above)
    (rejects, accepts), (more_rejects, fewer_accepts) = rates(thresholds[below]), rates(thresholds[above])
    rise, fall = more_rejects - rejects, accepts - fewer_accepts
    return (rejects * fall + accepts * rise) / (rise + fall), thresholds[above]


def _eer(reduction: Reduction, members: Members) -> tuple[float, dict[str, float]]:
    """The equal error rate, and the score at which the two error rates cross."""
    scores, genuine = members[VALUE], members[LABEL] == 1
    if genuine.all() or not genuine.any():
        return math.nan, {}
    genuines, impostors = np.sort(scores[genuine]), np.sort(scores[~genuine])

    def rates(thresholds: Floats) -> tuple[Floats, Floats]:
        accepted = len(impostors) - np.searchsorted(impostors, thresholds, "right")
        return np.searchsorted(genuines, thresholds, "right") / len(genuines), accepted / len(impostors)

    rate, threshold = equal_error(rates, np.unique(scores), 1)
    return float(rate[0]), {"at": float(threshold[0])}


def _eer_sql(group: SqlGroup) -> tuple[str, str]:
    def share(count: str, of: str) -> str:
        return f"CAST({count} AS DOUBLE) / nullif(CAST(sum({of}) OVER () AS DOUBLE), 0)"

    columns = [
        f"{share('sum(genuines) OVER (ORDER BY score) - genuines', 'genuines')} AS rejects",
        f"{share('sum(impostors) OVER (ORDER BY score DESC)', 'impostors')} AS accepts",
        f"{share('genuines', 'genuines')} AS rise",
        f"{share('impostors', 'impostors')} AS fall",
    ]
    body = select(["score", *columns], _ties_sql(group))
    remark = "The error rates when each score is just accepted, and how far they move when it is not."
    group.source, group.where = group.chain.add("rates", remark, body), ["rejects < accepts"]
    crossing = "max_by((rejects * fall + accepts * rise) / (rise + fall), score)"
    return "The rate at which false rejects overtake false accepts", crossing


register(
    replace(
        AUC,
        name="eer",
        parameters=PARAMETERS["eer"],
        noun="equal error rate",
        numpy=partial(_per_unit, lambda *unit: _eer(*unit)[0]),
        sql=_eer_sql,
        smooth=None,
        direction="failures",
        interval="error rate",
        thresholds=lambda *unit: _eer(*unit)[1],
    )
)


def _fold_accuracy(reduction: Reduction, members: Members) -> tuple[float, dict[int, float]]:
    """Each fold accepts scores at or above the lowest score that does best on the other folds."""
    order = np.argsort(members[VALUE], kind="stable")
    scores, genuine, folds = (
        members[VALUE][order],
        members[LABEL][order] == 1,
        members[FOLD][order].astype(np.int64),
    )
    ties = changes(scores)
    gains = np.where(genuine, -1, 1)  # of rejecting a pair, against accepting it
    thresholds, accuracies = {}, []
    for fold in np.flatnonzero(np.bincount(folds)).tolist():
        held = folds == fold
        if held.all():
            return math.nan, {}
        rejected = np.concatenate([[0], np.cumsum(np.where(held, 0, gains))])[ties]
        offered = np.add.reduceat(held, ties, dtype=np.int64) < sizes_of(ties, len(scores))
        thresholds[fold] = float(scores[ties[offered][rejected[offered].argmax()]])
        correct = np.count_nonzero((scores[held] >= thresholds[fold]) == genuine[held])
        accuracies.append(correct / np.count_nonzero(held))
    return math.fsum(accuracies) / len(accuracies), thresholds


def _fold_accuracy_sql(group: SqlGroup) -> tuple[str, str]:
    chain, pairs = group.chain, _pairs_sql(group)
    folds = chain.add("folds", "Each fold is held out in turn.", select(["DISTINCT fold AS held"], pairs))
    columns = ["held", "score", "sum(CASE WHEN genuine THEN -1 ELSE 1 END) AS gain"]
    body = select(columns, f"{pairs} JOIN {folds} ON fold <> held", group_by=["held", "score"])
    gains = chain.add("gains", "What the other folds gain by rejecting the pairs at each score.", body)
    body = select(
        ["held", "score AS threshold", f"sum(gain) {over(['held'], ['score'])} - gain AS gained"], gains
    )
    candidates = chain.add("candidates", "What they gain by rejecting all pairs below each score.", body)
    place = f"row_number() {over(['held'], ['gained DESC', 'threshold'])} AS place"
    body = select(["held", "threshold", place], candidates)
    ranked = chain.add("ranked", "The best threshold comes first, and the lowest on a tie.", body)
    accuracy = "avg(CAST((score >= threshold) = genuine AS INTEGER)) AS accuracy"
    body = select([accuracy], f"{pairs} JOIN {ranked} ON fold = held", ["place = 1"], ["fold"])
    group.source = chain.add("accuracies", "Each fold's accuracy at its threshold.", body)
    return "The mean over the folds", "favg(accuracy)"


register(
    replace(
        AUC,
        name="fold_accuracy",
        parameters=PARAMETERS["fold_accuracy"],
        noun="accuracy, with each {folds}'s threshold chosen on the others,",
        numpy=partial(_per_unit, lambda *unit: _fold_accuracy(*unit)[0]),
        sql=_fold_accuracy_sql,
        smooth=None,
        interval="usual",
        thresholds=lambda *unit: _fold_accuracy(*unit)[1],
    )
)
