import json
import shutil
from statistics import NormalDist

import duckdb
import pytest
import xxhash

from evalledger import DamageError, Ledger, LedgerError


@pytest.fixture
def study(ledger):
    rows = [{"item": n, "score": score} for n, score in enumerate([0.25, 0.5, 0.75, 1.0])]
    ledger.record(rows, name="r", levels=["item"], checkpoint="c")
    assert ledger.report("r", name="n").value == 0.625
    return ledger


def findings(ledger):
    return [(it.code, it.where) for it in Ledger(ledger.path).verify().findings]


def rewrite(path, old, new):
    """Edit an entry and give it a hash that fits, as a faulty writer would."""
    rest = path.read_bytes().split(b"\n", 1)[1]
    assert old in rest
    rest = rest.replace(old, new)
    path.write_bytes(b'{"hash":"%s",\n' % xxhash.xxh3_128_hexdigest(rest).encode() + rest)


def test_a_sound_ledger_passes_wherever_it_is_moved(study, evl):
    study.tidy()
    study.amend("c", about={"note": "later than the snapshot"})
    shutil.move(study.path, "moved")
    checked = {"commits": 3, "records": 4, "tables": 1, "numbers": 1}
    assert evl("verify", "--ledger", "moved", "--json").json == {
        "ok": True,
        "findings": [],
        "checked": checked,
    }


@pytest.mark.parametrize("pattern", ["format.json", "journal/*1.json", "journal/*2.json", "evidence/*"])
def test_a_flipped_byte_anywhere_fails_and_yields_no_number(study, pattern, monkeypatch):
    # Checking ledger.duckdb again for each byte would take minutes.
    (study.path / "ledger.duckdb").unlink()
    monkeypatch.setattr("evalledger.store.store.mend_snapshot", lambda *_: None)
    [path] = study.path.glob(pattern)
    sound = path.read_bytes()
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ (1, 0x20, 0x80)[at % 3]]) + sound[at + 1 :])
        ledger = Ledger(study.path)
        assert not ledger.verify().ok, at
        with pytest.raises(DamageError):
            ledger.explain("n")


@pytest.mark.parametrize("pattern", ["journal/*2.json", "evidence/*"])
def test_no_command_prints_a_number_from_a_damaged_file(study, evl, pattern):
    study.tidy()
    [path] = study.path.glob(pattern)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    commands = [["report", "r"], ["explain", "n"], ["explain", "0.625"], ["sql", "FROM run.r"], ["verify"]]
    if "journal" in pattern:
        commands += [["show", "n"], ["list", "numbers"], ["sql", "FROM numbers"], ["tidy"]]
    for command in commands:
        result = evl(*command, status=1)
        assert "0.625" not in result.stdout
        assert path.name in result.output


def test_one_pass_lists_every_damaged_file(study):
    study.amend("c", about={"a": 1})
    [evidence] = study.path.glob("evidence/*")
    evidence.write_bytes(b"")
    (study.path / "journal/00000001.json").unlink()
    (study.path / "journal/00000003.json").write_bytes(b"")
    places = ["journal/00000001.json", "journal/00000003.json", f"evidence/{evidence.name}"]
    assert findings(study) == [("damaged", place) for place in places]


def test_lost_evidence_names_what_rests_on_it_and_recording_again_repairs_it(study):
    next(study.path.glob("evidence/*")).unlink()
    [finding] = study.verify().findings
    assert "It affects r, n." in finding.message
    rows = [{"item": n, "score": (n + 1) / 4} for n in range(4)]
    study.record(rows, name="r", levels=["item"], checkpoint="c")
    assert findings(study) == []


@pytest.mark.parametrize(
    ("place", "old", "new", "expected"),
    [
        (1, b'"command":"record"', b'"command":"other"', ("damaged", "journal/00000002.json")),
        (2, b'\\"metric\\":\\"score', b'\\"metric\\":\\"other', ("damaged", "journal/00000002.json")),
        (2, b'"value":0.625', b'"value":0.626', ("not-reproduced", "number:n")),
    ],
)
def test_an_entry_with_a_fitting_hash_is_still_checked(study, place, old, new, expected):
    rewrite(study.path / f"journal/{place:08d}.json", old, new)
    (study.path / "ledger.duckdb").unlink()  # It has shown the entry as it was.
    assert findings(study) == [expected]


def test_an_event_from_a_later_release_is_never_skipped(study):
    rewrite(study.path / "journal/00000002.json", b'"type":"name"', b'"type":"unheard-of"')
    with pytest.raises(LedgerError, match="Upgrade"):
        Ledger(study.path).list()


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE journal.compacted SET body = replace(body, '0.625', '0.9')",
        "INSERT INTO journal.compacted FROM journal.compacted",
        "CREATE OR REPLACE VIEW numbers AS SELECT 0.9 AS value",
        "CREATE OR REPLACE MACRO lineage_of(wanted) AS TABLE SELECT 1",
        "DROP TABLE snapshot",
        "CREATE OR REPLACE VIEW run.r AS SELECT 1 AS score",
    ],
)
def test_an_edited_snapshot_is_a_finding(study, edit):
    with duckdb.connect(study.tidy().snapshot) as connection:
        connection.execute(edit)
    assert findings(study) == [("catalog", "ledger.duckdb")]
    assert "cannot be read" not in study.verify().findings[0].message
    assert study.explain("n").recomputed == 0.625


def test_a_snapshot_with_an_earlier_releases_columns_is_no_error(study):
    with duckdb.connect(study.tidy().snapshot) as connection:
        connection.execute("ALTER TABLE snapshot DROP layout; DROP VIEW runs")
    assert [(finding.severity, finding.where) for finding in study.verify().findings] == [
        ("warning", "ledger.duckdb")
    ]


def test_a_snapshot_shows_that_the_tail_was_cut(study):
    study.tidy()
    (study.path / "journal/00000002.json").unlink()
    [finding] = study.verify().findings
    assert "lost its last entries" in finding.message


def test_entries_are_plain_json_in_a_chain(study):
    documents = [
        json.loads(it.read_text())
        for it in [study.path / "format.json", *sorted(study.path.glob("journal/*"))]
    ]
    assert [it["commit"]["previous"] for it in documents[1:]] == [it["hash"] for it in documents[:-1]]
    assert documents[2]["commit"]["origin"] == {"ledger": documents[0]["ledger"], "place": 2, "plans": []}


@pytest.mark.parametrize(("error", "ok"), [(1e-14, True), (1e-6, False)])
def test_an_interval_around_zero_may_differ_in_its_last_digits(ledger, monkeypatch, error, ok):
    ledger.record({"item": range(20), "score": [0.0] * 20}, name="none", levels="item")
    with monkeypatch.context() as patch:  # as another library's quantile would
        patch.setattr(
            "evalledger.engine.uncertainty.intervals.normal_quantile",
            lambda chance: NormalDist().inv_cdf(chance) * (1 + error),
        )
        ledger.report("none", name="n")
    assert ledger.verify().ok is ok
