import shutil
import subprocess

import pytest

from erasing import KEY, PEOPLE, WITHDRAWAL, contents, declare, holding, record, rows, stored, vectors
from evalledger import InputError, Ledger
from evalledger.exchange.sync.transfer import Folder
from sharing import interrupted

OTHERS = PEOPLE[:-1]


@pytest.fixture
def older(ledger):
    """A copy from before the erasure that `ledger` has had."""
    declare(ledger)
    record(ledger, "v1", dataset="faces", features=vectors())
    ledger.report("v1", unit="subject", name="mean")
    ledger.sync("push", "older")
    ledger.erase(**WITHDRAWAL, yes=True)
    return Ledger("older")


def is_clean(ledger):
    return (holding(ledger.path), ledger.verify().findings, stored(ledger, "v1")) == (
        [],
        (),
        rows(people=OTHERS),
    )


def test_a_pull_from_an_older_copy_brings_nothing_back(ledger, older, caplog):
    synced = ledger.sync("pull", older.path)
    assert (synced.commits, synced.repaired, synced.damaged) == (0, (), ())
    assert is_clean(ledger)
    assert "still holds erased rows" in caplog.text


@pytest.mark.parametrize("direction", ["push", "pull"])
def test_the_other_copy_is_asked_first(ledger, older, direction):
    older.seal()
    actor, remote = (ledger, older) if direction == "push" else (older, ledger)
    before = contents(older.path)
    with pytest.raises(InputError, match=r"(?s)Consent withdrawn: 2 rows of faces, 2 rows of v1.*--yes"):
        actor.sync(direction, remote.path)
    assert contents(older.path) == before
    assert len(actor.sync(direction, remote.path, yes=True).erased) == 3
    assert is_clean(older)
    assert older.verify(seal=True).ok
    assert actor.sync(direction, remote.path).commits == 0


def test_a_new_copy_needs_no_consent(ledger, older):
    ledger.sync("push", "new")
    assert is_clean(Ledger("new"))


def diverge(older):
    record(older, "new rows", 0.2)
    record(older, "other vectors", dataset="faces", features=2 * vectors())
    record(older, "old roster", 0.3, people=OTHERS, dataset="faces")
    older.record(from_run="v1", name="renamed")


def kept_every_other_row(ledger):
    shifts = {"new rows": 0.2, "other vectors": 0.0, "old roster": 0.3, "renamed": 0.0}
    numbers = ledger.report("old roster", "other vectors").numbers
    return all(stored(ledger, name) == rows(shift, OTHERS) for name, shift in shifts.items()) and all(
        number.coverage.share == 1 for number in numbers
    )


def test_runs_recorded_meanwhile_lose_the_person_on_their_way_in(ledger, older, monkeypatch):
    diverge(older)
    put = Folder.put

    def watched(folder, table, data):
        put(folder, table, data)
        assert holding(ledger.path) == []

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "put", watched)
        ledger.sync("pull", older.path)
    assert is_clean(ledger)
    assert kept_every_other_row(ledger)
    ledger.sync("push", older.path, yes=True)
    assert is_clean(older)
    assert len(list((older.path / "evidence").iterdir())) == len(list((ledger.path / "evidence").iterdir()))


def test_a_copy_that_receives_an_erasure_applies_it_to_its_own_runs(ledger, older):
    diverge(older)
    with pytest.raises(InputError, match="also go from: new rows"):
        older.sync("pull", ledger.path)
    older.sync("pull", ledger.path, yes=True)
    assert is_clean(older)
    assert kept_every_other_row(older)


@pytest.mark.parametrize("step", [0, 3])
def test_an_interrupted_pull_is_completed_by_the_next(ledger, older, step):
    diverge(older)
    with interrupted(step, Folder, "append"):
        ledger.sync("pull", older.path)
    assert holding(ledger.path) == []
    ledger.sync("pull", older.path)
    assert is_clean(ledger)
    assert kept_every_other_row(ledger)


def test_someone_who_was_only_ever_paired_with_the_person_stays(ledger):
    def pairs(target, name, *people):
        table = [{"pair": at, "a": a, "b": b, "score": 1} for at, (a, b) in enumerate(people)]
        target.record(table, name=name, levels="pair")

    pairs(ledger, "first", ("ada", KEY), ("bo", "cy"))
    ledger.sync("push", "older")
    pairs(older := Ledger("older"), "second", ("ada", "bo"), ("cy", KEY))
    ledger.erase(where=f"a = '{KEY}' OR b = '{KEY}'", reason="Withdrawn", yes=True)
    older.sync("pull", ledger.path, yes=True)
    assert older.sql("SELECT a, b FROM run.second").to_pylist() == [{"a": "ada", "b": "bo"}]


def test_two_copies_that_erased_different_people_end_without_either(ledger, older):
    older.erase(where="subject = 'ada'", reason="Moved away", yes=True)
    older.erase(where="subject = 'bo'", reason="Moved away", yes=True)
    with pytest.raises(InputError, match="--yes"):
        ledger.sync("pull", older.path)
    ledger.sync("pull", older.path, yes=True)
    ledger.sync("push", older.path, yes=True)
    declare(never := Ledger.init("never"), OTHERS[2:])
    record(never, "v1", people=OTHERS[2:], dataset="faces", features=vectors(OTHERS[2:]))
    for copy in (ledger, older):
        assert stored(copy, "v1") == rows(people=OTHERS[2:])
        assert (holding(copy.path), copy.verify().findings) == ([], ())
        assert len(list((copy.path / "evidence").iterdir())) == len(list((never.path / "evidence").iterdir()))
        assert copy.refresh().numbers[0].new.value == pytest.approx(0.315)


def test_a_name_that_the_other_copy_moved_on_purpose_is_no_conflict(ledger, older):
    record(older, "v1", 0.2, supersede=True)
    ledger.sync("pull", older.path)
    assert (stored(ledger, "v1"), holding(ledger.path)) == (rows(0.2, OTHERS), [])


def test_a_later_run_is_searched_in_every_column_of_the_condition(ledger):
    def pairs(*sides):
        return [{"a": a, "b": b, "score": 1.0} for a, b in sides]

    ledger.record(pairs((KEY, "bo"), ("cy", "bo")), name="first", levels="a,b")
    ledger.sync("push", "older")
    Ledger("older").record(pairs(("bo", KEY), ("cy", "di")), name="second", levels="a,b")
    ledger.erase(where=f"a = '{KEY}' OR b = '{KEY}'", reason="Withdrawn", yes=True)
    ledger.sync("pull", "older")
    assert ledger.sql("SELECT a, b FROM run.second").to_pylist() == [{"a": "cy", "b": "di"}]


def test_a_key_that_no_deleted_table_shows_is_not_passed_over_in_silence(ledger, caplog):
    record(ledger, "v1", people=OTHERS)
    ledger.sync("push", "older")
    record(Ledger("older"), "later")
    ledger.erase(where=f"subject IN ('ada', '{KEY}')", reason="Withdrawn", yes=True)
    ledger.sync("pull", "older")
    assert "`evl erase` again" in caplog.text


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("erasing", ["main", "other"])
def test_a_git_merge_restores_nothing_from_history(ledger, erasing):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *arguments], capture_output=True)

    def commit():
        git("add", ".evl")
        git("commit", "-m", "Record")

    git("init", "-b", "main")
    record(ledger, "v1")
    commit()
    git("branch", "other")
    for branch in ("other", "main"):
        git("checkout", branch)
        if branch == erasing:
            assert "git" in {place.kind for place in ledger.erase(**WITHDRAWAL, yes=True).unreached}
        else:
            record(ledger, "new rows", 0.2)
            record(ledger, "twin")
        commit()
    git("merge", "other")
    with pytest.raises(InputError, match="--yes"):
        ledger.sync("merge")
    ledger.sync("merge", yes=True)
    commit()
    assert is_clean(ledger)
    assert (stored(ledger, "new rows"), stored(ledger, "twin")) == (rows(0.2, OTHERS), rows(people=OTHERS))
    assert ledger.sync("merge").repaired == ()
