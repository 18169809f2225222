"""Two models line up by dataset and metric. Each run has one score throughout, which says which run it is."""

import pytest


def record(ledger, name, checkpoint, dataset, score, metrics=("accuracy",), **settings):
    rows = [{"q": q} | dict.fromkeys(metrics, score) for q in range(4)]
    lineage = {"checkpoint": checkpoint, "dataset": dataset, "settings": settings}
    ledger.record(rows, name=name, levels="q", metrics=metrics, **lineage)


def rows_of(ledger, *subjects):
    return {row.label: (row.a, row.b) for row in ledger.compare(*subjects).rows}


@pytest.mark.parametrize(
    ("names", "globs"),
    [
        (["acme/v1/gsm", "acme/v1/arc", "acme/v2/gsm", "acme/v2/arc"], ["acme/v1/*", "acme/v2/*"]),
        (["x/org/m/gsm", "x/org/m/arc", "gsm_new", "arc_new"], ["x/*", "*_new"]),
        (["old/1", "old/2", "new/2", "new/1"], ["old/*", "new/*"]),
    ],
)
def test_runs_numbers_and_releases_line_up_whatever_their_names_hold(ledger, names, globs):
    for name, model, dataset, score in zip(names, "aabb", ["gsm", "arc"] * 2, [1, 2, 3, 4], strict=True):
        record(ledger, name, model, dataset, score)
    expected = {"gsm": (1, 3), "arc": (2, 4)}
    assert rows_of(ledger, *globs) == expected
    ledger.report(name="{run}")
    assert rows_of(ledger, *globs) == expected
    for release, glob in zip(("spring", "summer"), globs, strict=True):
        ledger.release(release, glob)
    assert rows_of(ledger, "spring", "summer") == expected


def test_a_dataset_that_is_run_twice_lines_up_by_the_setting_that_differs(ledger):
    for name, shots, score in (("a/1", 0, 1), ("a/2", 5, 2), ("b/x", 5, 3), ("b/y", 0, 4)):
        record(ledger, name, name[0], "gsm", score, shots=shots)
    assert rows_of(ledger, "a/*", "b/*") == {"gsm/shots=0": (1, 4), "gsm/shots=5": (2, 3)}


def test_what_one_model_lacks_is_still_removed(ledger):
    record(ledger, "o/a/gsm", "a", "gsm@1", 1, metrics=("accuracy", "f1"))
    record(ledger, "o/a/arc", "a", "arc", 2)
    record(ledger, "o/b/gsm", "b", "gsm@2", 3)
    found = rows_of(ledger, "o/a/*", "o/b/*")
    assert found.pop("gsm/accuracy") == (1, 3) and sorted(found.values()) == [(1, None), (2, None)]


def test_runs_with_no_dataset_line_up_by_what_the_glob_matches(ledger):
    for name, score in (("o/a/gsm", 1), ("o/a/arc", 2), ("o/b/gsm", 3), ("o/b/arc", 4)):
        record(ledger, name, name[2], None, score)
    assert rows_of(ledger, "o/a/*", "o/b/*") == {"gsm": (1, 3), "arc": (2, 4)}
