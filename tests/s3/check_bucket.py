import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import erasing
from evalledger import DamageError, InputError, Ledger, NameConflictError, NotFoundError, StorageError
from evalledger.exchange.sync.bucket import S3Objects
from sharing import interrupted, record, state


def clone(remote, path="clone"):
    ledger = Ledger.init(path)
    ledger.sync("pull", remote)
    assert ledger.verify().findings == ()
    return ledger


def test_a_round_trip_copies_only_what_is_absent(ledger, remote, client, evl, monkeypatch):
    record(ledger, "r"), ledger.report("r", name="n"), ledger.retract("n", reason="a slip")
    pushed = evl("sync", "push", remote, "--endpoint", client.meta.endpoint_url, "--json").json
    assert (pushed["commits"], pushed["tables"]) == (3, 1)
    other = clone(remote)
    assert state(other) == state(ledger)
    record(ledger, "same rows"), ledger.sync("push", remote)
    read = []
    monkeypatch.setattr(
        S3Objects, "read", lambda it, name, real=S3Objects.read: read.append(name) or real(it, name)
    )
    monkeypatch.delattr(S3Objects, "download")
    assert other.sync("pull", remote).commits == 1
    assert {name for name in read if "journal" in name} == {"journal/00000003.json", "journal/00000004.json"}
    assert other.sync("push", remote).commits == ledger.sync("pull", remote).commits == 0


def test_a_table_that_goes_up_in_parts(ledger, remote):
    rows = pa.table({"item": np.arange(1_500_000), "score": np.random.default_rng(0).random(1_500_000)})
    ledger.record(rows, name="r", levels=["item"])
    ledger.sync("push", remote)
    [original], [copy] = ((it.path / "evidence").iterdir() for it in (ledger, clone(remote)))
    assert original.stat().st_size > 8 * 2**20
    assert copy.read_bytes() == original.read_bytes()


def test_six_processes_create_and_push_at_once(remote):
    script = "import sys, evalledger, evalledger.exchange.sync.sync, boto3; print(flush=True); input()\n"
    script += "evalledger.Ledger(sys.argv[1]).sync('push', sys.argv[2])"
    ledgers = [Ledger.init(f"node{node}") for node in range(6)]
    made = {record(it, f"{node}/{turn}", turn / 4) for node, it in enumerate(ledgers) for turn in range(4)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    pushers = [subprocess.Popen([sys.executable, "-c", script, it.path, remote], **pipes) for it in ledgers]
    assert [it.stdout.readline() for it in pushers] == [b"\n"] * 6
    for pusher in pushers:
        pusher.stdin.write(b"\n")
    assert [pusher.wait() for pusher in pushers] == [0] * 6
    joined = clone(remote)
    assert {it.id for it in joined.list("runs").records} == made
    assert len(joined.list("commits").commits) == 24


def test_a_conflict_is_settled_once_for_everyone(ledger, remote):
    record(ledger, "r", 0.1), ledger.sync("push", remote)
    record(other := Ledger.init("other"), "r", 0.2)
    with pytest.raises(NameConflictError):
        other.sync("push", remote)
    other.sync("push", remote, prefer="local")
    ledger.sync("pull", remote), other.sync("pull", remote)
    assert state(ledger) == state(other)
    assert ledger.report("r").numbers[0].value == 0.6


@pytest.mark.parametrize("step", range(6))
def test_a_push_whose_answer_is_lost_resumes(ledger, remote, step):
    record(ledger, "a", 0.1), record(ledger, "b", 0.2)
    with interrupted(step, S3Objects, "create", "upload"):
        ledger.sync("push", remote)
    clone(remote, "meanwhile")
    ledger.sync("push", remote)
    assert len(clone(remote).list("commits").commits) == 2


@pytest.mark.parametrize("cut", [0, 1])
def test_damaged_evidence_is_refused_and_a_push_repairs_it(ledger, remote, client, at, cut):
    record(ledger, "r"), ledger.sync("push", remote)
    [path] = (ledger.path / "evidence").iterdir()
    client.put_object(**at(f"evidence/{path.name}"), Body=bytes(path.stat().st_size - cut))
    with pytest.raises(DamageError, match=path.name):
        clone(remote)
    assert ledger.sync("push", remote).repaired == (path.name,)
    clone(remote)
    path.unlink()
    assert ledger.sync("pull", remote).repaired == (path.name,)


@pytest.mark.parametrize("fault", ["missing", "damaged"])
def test_a_broken_journal_is_refused(ledger, remote, client, at, fault):
    record(ledger, "a"), record(ledger, "b"), ledger.sync("push", remote)
    first = at("journal/00000001.json")
    client.delete_object(**first) if fault == "missing" else client.put_object(**first, Body=b"{}")
    with pytest.raises(DamageError, match=f"{remote}/journal/00000001.json is {fault}"):
        clone(remote)


@pytest.mark.parametrize("fault", ["mirror damaged", "tail lost", "emptied"])
def test_the_mirror_is_never_trusted_over_the_bucket(ledger, remote, client, at, fault):
    record(ledger, "a"), record(ledger, "b"), ledger.sync("push", remote)
    lost = {
        "tail lost": ["journal/00000002.json"],
        "emptied": ["journal/00000001.json", "journal/00000002.json", "format.json"],
    }
    for name in lost.get(fault, ()):
        client.delete_object(**at(name))
    if fault == "mirror damaged":
        next(ledger.path.glob("remotes/*/journal/*1.json")).write_bytes(b"")
    ledger.sync("push", remote)
    assert state(clone(remote)) == state(ledger)


def test_a_server_that_ignores_conditions_is_refused(ledger, remote, client, at, monkeypatch):
    monkeypatch.setattr(
        S3Objects, "create", lambda _, name, data: bool(client.put_object(**at(name), Body=data))
    )
    with pytest.raises(StorageError, match="conditional writes"):
        ledger.sync("push", remote)


def test_refusals_have_a_next_step_and_no_credential(ledger, remote, evl, monkeypatch):
    with pytest.raises(NotFoundError, match="push first"):
        ledger.sync("pull", remote)
    assert "bucket's name" in evl("sync", "pull", "s3://absent/x", status=2).stderr
    record(ledger, "r"), ledger.sync("push", remote)
    assert not [it for it in Path().rglob("*") if it.is_file() and b"dummy-" in it.read_bytes()]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-wrong")
    output = evl("sync", "push", remote, "--json", status=2).output
    assert "AWS_PROFILE" in output
    assert "dummy-" not in output


def test_an_erasure_reaches_the_bucket_only_with_consent_and_no_older_copy_undoes_it(ledger, remote):
    erasing.record(ledger, "v1")
    ledger.sync("push", remote)
    older = clone(remote, "older")
    ledger.erase(**erasing.WITHDRAWAL, yes=True)
    objects = S3Objects(remote, None)
    [old] = objects.listed("evidence")
    with pytest.raises(InputError, match="--yes"):
        ledger.sync("push", remote)
    assert ledger.sync("push", remote, yes=True).erased == (old,)
    erasing.record(older, "v2", 0.1)
    with pytest.raises(InputError, match="pull --yes"):
        older.sync("push", remote, yes=True)
    older.sync("pull", remote, yes=True)
    older.sync("push", remote)
    assert old not in objects.listed("evidence")
    assert len(objects.listed("evidence")) == 2
    assert [erasing.holding(copy.path) for copy in (ledger, older, clone(remote))] == [[], [], []]
