"""The audit groups runs by their items without matching every run against every task."""

import pytest

from audited import found
from evalledger.pairing.matching import Matcher

TASKS, ITEMS = 12, 10


def record(ledger, model, task, *, keys=None, digests=None, **cited):
    rows = [{"item": key, "score": float(at % 2)} for at, key in enumerate(keys or range(ITEMS))]
    if digests:
        rows = [row | {"item_digest": digest} for row, digest in zip(rows, digests, strict=True)]
    ledger.record(rows, name=f"{model}/{task}", levels="item", checkpoint=model, **cited)


def questions(task):
    return [f"{task}-{item}" for item in range(ITEMS)]


def unequal(ledger):
    ledger.report(name="table/{run}")
    return [where for code, where in found(ledger.audit()) if code == "unequal-populations"]


@pytest.mark.parametrize("told_apart_by", ["dataset", "keys", "digests"])
def test_tasks_of_equal_size_are_each_matched_once(ledger, monkeypatch, told_apart_by):
    for task in range(TASKS):
        for model in "ab":
            mark = f"task{task}" if told_apart_by == "dataset" else questions(task)
            record(ledger, model, task, **{told_apart_by: mark})
    matched, match = [], Matcher.match
    monkeypatch.setattr(Matcher, "match", lambda *given: matched.append(given) or match(*given))
    assert unequal(ledger) == []
    assert len(matched) <= TASKS


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"keys": range(100, 100 + ITEMS), "digests": questions(0)[::-1]}, []),
        ({}, []),
        ({"digests": [None, *questions(0)[1:]]}, []),
        ({"digests": questions(1)}, ["number:table/b/0"]),
    ],
    ids=["other keys", "no digests", "one digest absent", "other questions"],
)
def test_items_are_the_same_by_digest_or_else_by_key(ledger, second, expected):
    record(ledger, "a", 0, digests=questions(0))
    record(ledger, "b", 0, **second)
    assert unequal(ledger) == expected
