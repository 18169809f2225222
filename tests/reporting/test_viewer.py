"""`evl view` over HTTP: what each view holds, and what the server refuses."""

import http.client
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import pandas as pd
import pytest

import reported
import tool_outputs
from evalledger import InputError, Ledger
from evalledger.exchange.html import results
from evalledger.trust.audit import provenance

PAIR = "run=large-2000&run=large-3000&missing=exclude"


class Client:
    def __init__(self, viewer):
        self.port, [self.token] = viewer.port, parse_qs(urlsplit(viewer.address).query)["token"]

    def request(self, target, method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, target, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    def get(self, path, query="", **headers):
        return self.request(f"{path}?token={self.token}&{query}", **headers)

    def view(self, address):
        route, _, query = address.partition("?")
        response = self.get("/view", f"{urlencode({'route': route})}&{query}")
        assert response.status == 200, response.body
        return json.loads(response.body)["view"]


@pytest.fixture
def serve():
    viewers = []

    def started(ledger, **options):
        viewers.append(ledger.view(no_browser=True, **options))
        return Client(viewers[-1])

    yield started
    for viewer in viewers:
        viewer.close()


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    return reported.training_study(Ledger.init(folder / ".evl"), folder / "media")


@pytest.fixture(scope="module")
def client(training):
    with training.view(no_browser=True, media=training.path.parent / "media") as viewer:
        yield Client(viewer)


def blocks(view, kind):
    return [block for card in view["cards"] for block in card["blocks"] if block["is"] == kind]


def text_of(cell):
    return cell if isinstance(cell, str) else text_of(cell.get("cell") or cell["text"])


def listed(view):
    return [list(map(text_of, row)) for row in blocks(view, "Listing")[0]["table"]["rows"]]


def picks(view):
    return [
        cell["run"] for row in blocks(view, "Listing")[0]["table"]["rows"] for cell in row if "run" in cell
    ]


def clip_means(model, step):
    return pd.DataFrame(reported.clip_rows(model, step)).groupby("clip").score.mean()


def test_it_opens_on_the_table_of_every_run_with_nothing_named(client):
    view = client.view("results?missing=exclude")
    shown = dict(zip(picks(view), (row[1].strip("*~") for row in listed(view)), strict=True))
    runs = [(model, step) for model in ("large", "small") for step in (1000, 2000, 3000)]
    assert shown == {f"{model}-{step}": f"{clip_means(model, step).mean():.3f}" for model, step in runs}


def test_no_value_is_shown_until_its_missing_rows_have_a_policy(client):
    view = client.view("results")
    assert "large-3000" not in picks(view) and "large-2000" in picks(view)
    assert "What do the missing rows count as?" in [card["title"] for card in view["cards"]]
    for route in ("compare", "rank"):
        refused = client.view(f"{route}?run=large-2000&run=large-3000")
        assert not refused.get("tiles") and blocks(refused, "Controls")[1]["choices"][0]["name"] == "missing"


def test_the_filters_the_unit_and_the_policy_change_the_table(client):
    view = client.view("results?checkpoint=large&setting=step%3D3000&unit=frame&missing=0")
    expected = pd.DataFrame(reported.clip_rows("large", 3000)).score.fillna(0).mean()
    assert picks(view) == ["large-3000"] and listed(view)[0][1].strip("*") == f"{expected:.3f}"
    assert picks(client.view("results?search=small+2000")) == ["small-2000"]
    assert picks(client.view("results?dataset=other")) == []


def test_a_large_ledger_opens_on_its_newest_runs_and_says_so(training, serve, monkeypatch):
    monkeypatch.setattr(results, "_FIRST_RUNS", 2)
    client = serve(training)
    view = client.view("results?missing=exclude")
    assert sorted(picks(view)) == ["large-1000", "large-2000", "large-3000"] and "newest 4 of 7" in str(view)
    assert len(picks(client.view(f"results?missing=exclude&rows={blocks(view, 'Listing')[0]['next']}"))) == 6


def test_a_new_commit_appears_without_a_restart(ledger, serve):
    client = serve(ledger)
    head = client.get("/head").body
    assert "No run" in client.view("results")["lead"]
    Ledger(ledger.path).record(
        [{"clip": 1, "score": 0.5}, {"clip": 2, "score": 1}], name="new", levels="clip"
    )
    assert client.get("/head").body != head and picks(client.view("results")) == ["new"]


def test_two_runs_give_the_verdict_and_every_item_with_the_broken_first(client, training):
    a, b = (pd.DataFrame(reported.clip_rows("large", step)) for step in (2000, 3000))
    view, changes = client.view(f"compare?{PAIR}"), (b.score - a.score).groupby(a["clip"]).mean()
    assert view["lead"] == training.compare("large-2000", "large-3000", missing="exclude").verdict
    tiles = {tile["label"]: tile["value"] for tile in view["tiles"]}
    assert (tiles["Regressed"], tiles["Improved"]) == (str((changes < 0).sum()), str((changes > 0).sum()))
    assert [row[0] for row in listed(view)[:2]] == ["clip-07", "clip-03"]
    rising = listed(client.view(f"compare?{PAIR}&sort=%2Bchange"))
    assert [(row[0], float(row[-1])) for row in rising] == [
        (clip, pytest.approx(change, abs=5e-5)) for clip, change in changes.sort_values().items()
    ]
    assert {row[0] for row in listed(client.view(f"compare?{PAIR}&items=improved"))} == set(
        changes[changes > 0].index
    )
    assert [row[0] for row in listed(client.view(f"compare?{PAIR}&search=CLIP-1&sort=-clip"))] == [
        "clip-11",
        "clip-10",
    ]
    [cut] = blocks(client.view(f"compare?{PAIR}&rows=5"), "Listing")
    assert (cut["shown"], cut["total"], cut["next"]) == (5, 12, 20)


def test_runs_with_several_metrics_lead_to_each(ledger, serve):
    for name, gain in (("a", 0), ("b", 1)):
        rows = [{"q": q, "accuracy": q % 3 + gain, "loss": q + gain * q} for q in range(12)]
        ledger.record(rows, name=name, levels="q", metrics="accuracy,loss")
    client = serve(ledger)
    links = [row[0] for row in blocks(client.view("compare?run=a&run=b"), "Table")[0]["rows"]]
    assert {link["text"]: listed(client.view(link["to"]))[0][1] for link in links} == {
        "accuracy": "improved",
        "loss": "regressed",
    }
    boards = [row[0]["to"] for row in blocks(client.view("rank?run=a&run=b"), "Table")[0]["rows"]]
    assert [text_of(blocks(client.view(to), "Table")[0]["rows"][0][1]) for to in boards] == ["b", "a"]
    assert [row[0] for row in listed(client.view("compare?run=a&run=b&metric=loss&sort=%2Bq"))] == [
        *map(str, range(12))
    ]


def test_many_runs_give_the_leaderboard_of_rank_and_curves_over_steps(client, training):
    names = [f"{model}-{step}" for model in ("large", "small") for step in (1000, 2000, 3000)]
    view = client.view(f"rank?{urlencode({'run': names}, doseq=True)}&missing=exclude")
    board, [expected] = blocks(view, "Table")[0], training.rank(names, missing="exclude").boards
    ranges = board["columns"].index("possible ranks")
    assert [(text_of(row[1]), row[ranges]) for row in board["rows"]] == [
        (entry.number.run, "-".join(map(str, dict.fromkeys(entry.rank_range)))) for entry in expected.entries
    ]
    [curves] = [chart for chart in blocks(view, "Chart") if chart.get("legend")]
    lines = {
        curves["legend"][mark["series"]]: mark["ys"] for mark in curves["marks"] if mark["is"] == "Curve"
    }
    assert lines["small"] == pytest.approx([clip_means("small", step).mean() for step in (1000, 2000, 3000)])


def test_runs_of_two_datasets_are_ranked_apart_and_a_retraction_is_marked(ledger, serve):
    for name, dataset, shift in (("a", "one", 0), ("b", "one", 1), ("c", "two", 9), ("d", "two", 5)):
        ledger.record(
            [{"q": q, "score": q + shift} for q in range(5)], name=name, levels="q", dataset=dataset
        )
    client = serve(ledger)
    boards = blocks(client.view("rank?run=a&run=b&run=c&run=d"), "Table")
    assert [[text_of(row[1]) for row in board["rows"]] for board in boards] == [["b", "a"], ["c", "d"]]
    ledger.retract("a", reason="a bug")
    assert "a" not in picks(client.view("results"))
    for route in ("compare", "rank", "item"):
        assert "a bug" in str(client.view(f"{route}?run=a&run=b&key=1")["cards"][1])


def test_runs_that_share_no_item_are_ranked_apart(ledger, serve):
    for name, first, shift in (("a", 0, 0), ("c", 10, 9), ("b", 0, 1), ("d", 10, 5)):
        ledger.record([{"q": first + q, "score": q + shift} for q in range(5)], name=name, levels="q")
    boards = blocks(serve(ledger).view("rank?run=a&run=c&run=b&run=d"), "Table")
    assert [[text_of(row[1]) for row in board["rows"]] for board in boards] == [["b", "a"], ["c", "d"]]


def test_runs_that_cannot_be_paired_still_get_their_causes_and_verdict(ledger, serve):
    for name in "ab":
        rows = [{"q": q, "score": q + ord(name)} for q in range(5)]
        ledger.record(rows, name=name, levels="q", checkpoint=name, evaluator=f"judge-{name}")
    view = serve(ledger).view("compare?run=a&run=b")
    assert view["lead"] == ledger.compare("a", "b").verdict and view["command"] == "evl compare a b"
    assert blocks(view, "Chart") and not blocks(view, "Listing")


def test_an_item_of_a_bridged_comparison_shows_the_bridge(study, serve):
    client = serve(study)
    first = blocks(client.view("compare?run=first-try&run=ours&missing=exclude"), "Listing")[0]["table"][
        "rows"
    ][0][0]
    [chart] = blocks(client.view(first["to"]), "Chart")
    assert chart["legend"] == ["A: unreleased-bridge, the bridge for first-try", "B: ours"]


def test_a_run_lists_its_worst_items_first(client):
    view = client.view("run?run=large-3000&missing=exclude")
    assert [row[0] for row in listed(view)] == list(clip_means("large", 3000).sort_values().index)
    assert len(listed(client.view("run?run=panel"))) == 12


def test_an_item_has_both_sides_frames_gaps_pictures_and_reviewers(client, training):
    first = blocks(client.view(f"compare?{PAIR}"), "Listing")[0]["table"]["rows"][0][0]
    view = client.view(first["to"])
    rows = pd.DataFrame(reported.clip_rows("large", 3000)).query("clip == 'clip-07'").dropna(subset="score")
    [chart] = blocks(view, "Chart")
    drawn = [mark for mark in chart["marks"] if mark["is"] == "Curve" and mark["series"] == 1]
    assert len(drawn) == 2 and [y for mark in drawn for y in mark["ys"]] == list(rows.score)
    assert [mark["xs"] for mark in chart["marks"] if mark["is"] == "Box"] == [[13.5, 17.5]]
    assert [client.get("/media", media["query"]).body for media in blocks(view, "Media")] == [
        (training.path.parent / "media" / run / "clip-07.png").read_bytes()
        for run in ("large-2000", "large-3000")
    ]
    assert blocks(view, "Table")[-1]["rows"] == [["r0", "yes"], ["r1", "no"], ["r2", "no"]]
    steps = {link["text"]: link["to"] for link in blocks(view, "Links")[0]["links"]}
    assert "Previous" not in steps and client.view(steps["Next"])["title"] == "clip-03"


@pytest.mark.parametrize(
    "address",
    [
        "results?missing=exclude&checkpoint=large&unit=frame",
        "run?run=large-3000&missing=0",
        f"compare?{PAIR}&items=regressed&show=still",
        f"rank?{PAIR}&run=small-1000&better=lower",
        f"item?{PAIR}&key=clip-07",
        "overview",
        "audit",
    ],
)
def test_each_view_gives_a_command_that_runs_and_prints_its_figures(client, training, evl, address):
    view = client.view(address)
    printed = evl("--ledger", training.path, *shlex.split(view["command"])[1:]).stdout
    figures = [row[1] for row in listed(view)] if address.startswith("results") else []
    figures += [tile["value"] for tile in view.get("tiles", ())[:1] if not address.startswith("item")]
    assert printed and all(figure in printed for figure in figures)


def test_a_run_that_shares_its_name_with_a_number_is_still_the_run(ledger, serve, evl):
    for name in ("a", "-b"):
        ledger.record([{"q": q, "score": q * len(name)} for q in range(5)], name=name, levels="q")
    ledger.report("a", name="a", reduce="max")
    client = serve(ledger)
    view = client.view(f"compare?{urlencode({'run': picks(client.view('results'))}, doseq=True)}")
    assert abs(evl(*shlex.split(view["command"])[1:], "--json").json["difference"]) == 2
    assert view["tiles"][0]["value"].lstrip("+-") == "2.0000"


def test_it_draws_the_views_of_the_exported_page(study, serve):
    client, exported = serve(study), reported.data_of(study.export("html").text)["views"]
    assert {route: client.view(route) for route in exported} == exported


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("compare?run=large-1000", "names 1 run"),
        ("compare?run=large-1000&run=nothing", "No run matches"),
        ("compare?run=large-1000&run=large-2000&unit=nothing", "nothing"),
        ("results?missing=nonsense", "nonsense"),
        ("item?run=large-1000&key=nothing", "no item"),
        ("item?run=large-1000", "no item"),
        ("item?run=large-1000&key=clip-00&key=1&key=2&key=3", "no item"),
    ],
)
def test_a_bad_address_says_what_is_wrong(client, address, said):
    assert said in str(blocks(client.view(address), "Notice"))


@pytest.mark.parametrize(
    "route", ["nothing", "number/", "number/0123456789abcdef", "ranking/0", "release/x", ""]
)
def test_an_unknown_address_has_no_view(client, route):
    assert client.view(route) is None


def test_after_an_erasure_the_views_leave_out_what_rested_on_it_and_say_so(ledger, serve):
    ledger.record(
        [{"subject": name, "score": len(name)} for name in ("x", "yy", "zzz")], name="a", levels="subject"
    )
    ledger.report("a", name="mean")
    ledger.release("v1", "mean")
    client = serve(ledger)
    assert len(listed(client.view("run?run=a"))) == 3
    ledger.erase(where="subject = 'x'", reason="asked", yes=True)
    assert [row[0] for row in listed(client.view("run?run=a"))] == ["yy", "zzz"]
    assert "erased: v1, mean" in client.view("overview")["lead"]
    ledger.refresh()
    assert "erased: v1." in reported.data_of(ledger.export("html").text)["views"]["overview"]["lead"]


def test_published_and_derived_numbers_have_views(ledger, serve):
    ledger.record([{"q": q, "score": q} for q in range(5)], name="a", levels="q")
    ledger.report("a", name="ours")
    Path("prior.csv").write_text("method,score\nprior,1.6\n")
    ledger.import_results(claims="prior.csv")
    [claim] = ledger.names("claim")
    ledger.derive("gain", "(y - x) / x", x=claim, y="ours")
    ledger.release("v1", "ours", {"theirs": claim}, "gain")
    client, exported = serve(ledger), reported.data_of(ledger.export("html").text)["views"]
    assert {route: client.view(route) for route in exported} == exported
    [theirs] = [view for view in exported.values() if view["title"] == "theirs"]
    assert "reproduced" not in str(theirs["badges"]) and theirs["tiles"][-1]["value"] == "no evidence"
    [release] = [view for view in exported.values() if view["title"] == "v1"]
    assert release["tiles"][1]["value"] == "100%"


def test_it_writes_nothing(tmp_path, serve):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    ledger = reported.training_study(Ledger.init(tmp_path / ".evl"), tmp_path / "media")
    before, client = files(), serve(Ledger(ledger.path))
    for route in ("results", "compare", "rank", "item", "overview", "audit"):
        client.view(f"{route}?{PAIR}&key=clip-07&name=recorded&output=written&supersede=1")
    assert client.request(f"/view?token={client.token}", "POST").status == 405
    assert files() == before


def passages(client, run, *key):
    view = client.view(f"item?{urlencode({'run': run, 'key': key}, doseq=True)}")
    return {block["label"]: block["text"] for block in blocks(view, "Passage")}, str(blocks(view, "Text"))


def test_the_prompt_and_response_come_from_the_log_only_while_it_has_its_digest(ledger, serve):
    turns = [
        {"role": "user", "content": "attachment://1"},
        {"role": "assistant", "content": [{"type": "text", "text": "<b>synthetic answer"}]},
    ]
    sample = tool_outputs.sample(1, "C", messages=turns, attachments={"1": "a long synthetic prompt"})
    log = tool_outputs.write("logs/log.json", tool_outputs.inspect_log([sample, "I"]))
    ledger.import_results(log, name="run")
    client, [run] = serve(ledger), ledger.names("run")
    assert passages(client, run, "1")[0] == {
        "Prompt": "a long synthetic prompt",
        "Response": "<b>synthetic answer",
        "Target": "x",
    }
    assert passages(client, run, "2")[0]["Prompt"] == "synthetic question 2"
    assert not any(
        b"synthetic answer" in path.read_bytes() for path in ledger.path.rglob("*") if path.is_file()
    )
    Path("logs").rename("moved")
    assert "no longer there" in passages(client, run, "1")[1]
    assert passages(serve(ledger, media="moved"), run, "1")[0]["Target"] == "x"
    Path("moved").rename("logs")
    log.write_text(log.read_text().replace("synthetic answer", "another"))
    shown, said = passages(client, run, "1")
    assert not shown and "has changed" in said


def test_an_archived_log_gives_each_epoch(ledger, serve):
    samples = [
        tool_outputs.sample(1, "C", epoch, output={"choices": [{"message": {"content": f"answer {epoch}"}}]})
        for epoch in (1, 2)
    ]
    members = [(f"samples/1_epoch_{one['epoch']}.json", one) for one in samples]
    tool_outputs.write_archive(
        Path("log.eval"),
        [*tool_outputs.archive_members(tool_outputs.inspect_log(samples)), *members],
        zstandard=True,
    )
    ledger.import_results("log.eval")
    shown, _ = passages(serve(ledger), ledger.names("run")[0], "1")
    assert (shown["Response, epoch 1"], shown["Response, epoch 2"]) == ("answer 1", "answer 2")


def test_a_multiple_choice_task_gives_each_choice_with_its_likelihood(ledger, serve):
    arguments = {
        f"gen_args_{at}": {"arg_0": "synthetic question", "arg_1": choice} for at, choice in enumerate("xy")
    }
    rows = tool_outputs.docs(
        "acc", [1, 0], arguments=arguments, resps=[[["-0.5", "True"]], [["-2.5", "False"]]], target="0"
    )
    ledger.import_results(tool_outputs.lm_eval_output("out", {"quiz": {"acc,none": 0.5}}, {"quiz": rows}))
    assert passages(serve(ledger), ledger.names("run")[0], "1")[0] == {
        "Prompt": "synthetic question",
        "Log-likelihood of each choice": "-0.5  x\n-2.5  y",
        "Target": "0",
    }


def test_helm_gives_the_request_and_its_completion(ledger, serve):
    stat = {"name": {"name": "exact_match", "split": "test"}, "count": 1, "sum": 1, "mean": 1}
    tool_outputs.write(
        "run/per_instance_stats.json", [{"instance_id": "id1", "train_trial_index": 0, "stats": [stat]}]
    )
    references = [{"output": {"text": "x"}, "tags": ["correct"]}, {"output": {"text": "y"}, "tags": []}]
    state = {
        "instance": {"id": "id1", "input": {"text": "question"}, "references": references},
        "train_trial_index": 0,
        "request": {"prompt": "synthetic prompt"},
        "result": {"completions": [{"text": "synthetic answer"}]},
    }
    tool_outputs.write("run/scenario_state.json", {"request_states": [state]})
    ledger.import_results("run")
    shown, _ = passages(serve(ledger), ledger.names("run")[0], "id1")
    assert shown == {"Prompt": "synthetic prompt", "Response": "synthetic answer", "Target": "x"}


def test_the_text_of_published_logs(ledger, serve, published):
    client = serve(ledger)
    sources = {
        "inspect_official/data_arc_qwen.json": ("1", "Which statement best explains", "ANSWER: A"),
        "lmeval_truncated/olot": ("0", "Janet’s ducks lay 16 eggs", "Warequrng chi"),  # noqa: RUF001
        "every_eval_ever/synthetic_demo": ("demo_0001", "What is 2 + 2?", "The answer is 4."),
    }
    for source, (key, prompt, response) in sources.items():
        before = set(ledger.names("run"))
        ledger.import_results(published / source)
        [run] = set(ledger.names("run")) - before
        shown, _ = passages(client, run, key)
        assert prompt in shown["Prompt"] and response in shown["Response"], source


@pytest.mark.parametrize("path", ["/", "/view", "/head", "/media", "/nothing"])
def test_a_request_without_the_token_is_refused(client, path):
    for query in (
        "",
        "?token=",
        f"?token={client.token[:-1]}",
        "?token=%C3%A9",
        "?ticket=",
        f"?ticket={client.token}",
    ):
        response = client.request(path + query)
        assert (
            response.status == 403
            and b"token" in response.body
            and client.token.encode() not in response.body
        )


@pytest.mark.parametrize(
    "host",
    ["example.org", "127.0.0.1.example.org", "localhost.example.org:80", "localhost:80@example.org", ""],
)
def test_another_host_is_refused_even_with_the_token(client, host):
    assert client.get("/", Host=host).status == client.get("/view", Host=host).status == 403
    assert client.get("/", Host="localhost:9000").status == 200


def test_it_listens_on_loopback_only_and_frees_its_port(ledger):
    with ledger.view(no_browser=True) as viewer:
        assert viewer._server.socket.getsockname() == ("127.0.0.1", viewer.port)
        with pytest.raises(InputError, match=f"--port {viewer.port}: .*Give another"):
            ledger.view(no_browser=True, port=viewer.port)
    socket.create_server(("127.0.0.1", viewer.port)).close()


def test_the_browser_is_given_a_ticket_that_works_once(ledger, monkeypatch):
    opened, called = [], threading.Event()
    monkeypatch.setattr("webbrowser.open", lambda address: (opened.append(address), called.set()))
    with ledger.view() as viewer:
        assert called.wait(10)
        client, target = Client(viewer), f"/?{urlsplit(opened[0]).query}"
        assert client.token not in opened[0]
        assert client.request(target).headers["Location"] == f"/?token={client.token}"
        assert client.request(target).status == 403


@pytest.fixture
def named(ledger, serve, tmp_path):
    """Records a cell, and gives the response to a request for its file, with the item's view."""
    for folder in ("allowed", "allowed-not", "private"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.png").write_bytes(folder.encode())

    def requested(cell, media="allowed", **headers):
        name = f"run-{len(ledger.names('run'))}"
        ledger.record([{"q": 1, "score": 1, "output": str(cell)}], name=name, levels="q", checkpoint="model")
        client, query = (
            serve(ledger, media=media),
            urlencode({"run": name, "row": 0, "column": "output"}),
        )
        return client.get("/media", query, **headers), client.view(f"item?run={name}&key=1")

    return requested


def test_media_under_an_allowed_folder_is_served_whole_or_by_range(named, tmp_path):
    for cell in ("a.png", "allowed/a.png", tmp_path / "allowed" / "a.png"):
        response, view = named(cell)
        assert (response.body, response.headers["Content-Type"]) == (b"allowed", "image/png") and blocks(
            view, "Media"
        )
    response, _ = named("a.png", Range="bytes=2-4")
    assert (response.status, response.body, response.headers["Content-Range"]) == (206, b"low", "bytes 2-4/7")
    assert named("a.png", Range="bytes=9-")[0].status == 416


def test_a_path_outside_the_allowed_folders_is_refused(named, tmp_path):
    outside = [tmp_path / "private" / "a.png", "../private/a.png", "private/a.png", "allowed-not/a.png"]
    for cell, media in [
        *((cell, "allowed") for cell in (*outside, "x" * 5000 + ".png")),
        ("allowed/a.png", None),
    ]:
        response, view = named(cell, media)
        assert response.status == 403 and not blocks(view, "Media") and "--media" in str(view)


def test_a_link_that_leads_out_is_refused(named, tmp_path):
    allowed = tmp_path / "allowed"
    (allowed / "notes.txt").write_text("private")
    links = {
        "out.png": "../private/a.png",
        "folder": "../private",
        "loop.png": "loop.png",
        "notes.png": "notes.txt",
    }
    for name, target in {**links, "within.png": "a.png"}.items():
        (allowed / name).symlink_to(target)
    for cell in ("out.png", "folder/a.png", "loop.png", "notes.png"):
        response, view = named(cell)
        assert response.status == 403 and not blocks(view, "Media")
    assert named("within.png")[0].body == b"allowed"


def test_only_media_that_a_cell_names_is_served(named, client, training, tmp_path):
    for name in ("notes.txt", "page.html", "drawing.svg"):
        (tmp_path / "allowed" / name).write_text("private")
        assert named(name)[0].status == 403
    run = "small-1000"
    for query in (
        "path=small-1000/clip-00.png",
        f"run={run}&row=-1&column=still",
        f"run={run}&row=999&column=still",
        f"run={run}&row=0&column=clip",
        f"run={run}&row=x",
    ):
        assert client.get("/media", query).status == 403
    assert client.get("/small-1000/clip-00.png").status == 404


def test_a_name_that_several_folders_hold_goes_to_the_checkpoints_own_or_to_none(named, tmp_path):
    assert b"Several" in named("a.png", ["allowed", "allowed-not"])[0].body
    (tmp_path / "allowed" / "model").mkdir()
    (tmp_path / "allowed" / "model" / "a.png").write_bytes(b"own")
    assert named("a.png", ["allowed", "allowed-not"])[0].body == b"own"


def test_another_checkpoints_picture_never_stands_in(named, ledger, tmp_path):
    ledger.record([{"q": 1, "score": 1}], name="rival", levels="q", checkpoint="allowed")
    assert named("a.png")[0].status == 403
    assert named(tmp_path / "allowed" / "a.png")[0].body == b"allowed"


def test_a_run_alone_on_its_dataset_has_its_boards_and_a_refusal_its_command(ledger, serve):
    rows = [{"q": q, "f1": q, "em": q % 2} for q in range(5)]
    ledger.record(rows, name="a", levels="q", metrics="all")
    client = serve(ledger)
    assert "refused" not in str(client.view("rank?run=a&metric=f1"))
    assert client.view("run?run=a&metric=f1&unit=clip")["command"] == "evl report a --metric f1 --unit clip"


def test_a_confusion_of_averaged_ratings_has_short_labels(ledger, serve, evl):
    for name in "ab":
        rows = [{"q": q, "reviewer": r, "score": int(r < q % 3)} for q in range(9) for r in range(3)]
        ledger.record(rows, name=name, levels="q,reviewer")
    shown = evl("agreement", "a", "--against", "b", "--name", "n").stdout
    route = f"number/{ledger.agreement('a', against='b', name='n').number.id.rpartition(':')[2][:16]}"
    assert ["", "0", "0.3333", "0.6667"] in [
        table["columns"] for table in blocks(serve(ledger).view(route), "Table")
    ]
    assert "0.33333" not in shown


def test_a_bundle_is_served_and_opens_no_local_file(ledger, serve, monkeypatch):
    Path("a.png").write_bytes(reported.picture(0))
    ledger.record(
        [{"clip": name, "score": len(name)} for name in ("a.png", "bb.png")], name="run", levels="clip"
    )
    ledger.report("run", name="mean")
    ledger.release("v1", "mean")
    ledger.export("crate", "v1", output="bundle.zip")
    ledger.export("crate", "v1", output="summaries", summaries_only=True)
    with pytest.raises(InputError, match="A bundle opens no file"):
        Ledger("bundle.zip").view(no_browser=True, media=".")
    monkeypatch.setattr(provenance, "_pins", None)
    client = serve(Ledger("bundle.zip"))
    assert (
        listed(client.view("results"))[0][1].strip("*") == "5.500"
        and client.view("audit")["title"] == "Audit"
    )
    assert "A bundle opens no file" in str(client.view("item?run=run&key=a.png"))
    assert client.get("/media", urlencode({"run": "run", "row": 0, "column": "clip"})).status == 403
    assert blocks(serve(Ledger("summaries")).view("results"), "Table")[0]["rows"][0][:2] == ["mean", "5.5000"]


def test_the_command_prints_its_address_and_ends_on_an_interrupt(training, evl):
    assert "no folder" in evl("view", "--ledger", training.path, "--media", "nothing", status=2).stderr
    command = [sys.executable, "-c", "from evalledger_cli.main import main; main()", "view", "--no-browser"]
    environment = os.environ | {"EVL_LEDGER": str(training.path)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            address = urlsplit(process.stdout.readline().strip())
            connection = http.client.HTTPConnection(address.netloc)
            connection.request("GET", f"/?{address.query}")
            assert address.hostname == "127.0.0.1" and connection.getresponse().status == 200
            connection.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130 and address.query not in process.stderr.read()
        finally:
            process.kill()
