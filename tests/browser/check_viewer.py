"""`evl view` in a real browser. What it shows is held against the library's own results."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import reported
import tool_outputs
from browsers import PHONE, card, legible, require_fit
from evalledger import Ledger

PAIR = "run=large-2000&run=large-3000&missing=exclude"
RUNS = [f"{model}-{step}" for model in ("large", "small") for step in (1000, 2000, 3000)]
RECORD_A_CLIP = """async () => {
  const canvas = Object.assign(document.createElement("canvas"), { width: 64, height: 48 });
  const paint = canvas.getContext("2d");
  const recorder = new MediaRecorder(canvas.captureStream(), { mimeType: "video/webm;codecs=vp8" });
  const recorded = new Promise((done) => (recorder.ondataavailable = done));
  recorder.start();
  for (let frame = 0; frame < 20; frame++) {
    paint.fillStyle = `hsl(${frame * 18} 80% 50%)`;
    paint.fillRect(0, 0, 64, 48);
    await new Promise((done) => setTimeout(done, 50));
  }
  recorder.stop();
  return [...new Uint8Array(await (await recorded).data.arrayBuffer())];
}"""

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    return reported.training_study(Ledger.init(folder / ".evl"), folder / "media")


@pytest.fixture(scope="module")
def address(training):
    with training.view(no_browser=True, media=training.path.parent / "media") as viewer:
        yield viewer.address


def column(page, title, name):
    return card(page, title).locator(f"td[data-column='{name}']")


def arrive(page, route):
    page.evaluate("route => { document.querySelector('h1').remove(); location.hash = route }", route)
    page.locator("main:not([aria-busy]) h1").wait_for()


def test_from_the_table_to_two_runs_to_the_clip_that_broke(visit, address, training):
    page = visit(address)
    page.get_by_role("button", name="Exclude them").click()
    table = training.table(*RUNS, missing="exclude")
    expect(page.locator("td.figure a")).to_contain_text([f"{row.cells[0].value:.3f}" for row in table.rows])
    expect(page.locator("a.best")).to_contain_text(
        [f"{row.cells[0].value:.3f}" for row in table.rows if row.cells[0].best]
    )
    for run in ("large-2000", "large-3000"):
        page.get_by_label(f"Pick {run}").check()
    page.get_by_role("link", name="Compare", exact=True).click()
    expected = training.compare("large-2000", "large-3000", missing="exclude", items="all")
    items = expected.item_rows.to_pydict()
    expect(page.locator(".lead")).to_have_text(expected.verdict)
    expect(page.locator(".opening code")).to_have_text(
        "evl compare large-2000 large-3000 --items all --missing exclude"
    )
    expect(column(page, "Items", "clip")).to_have_text(items["clip"])
    page.get_by_role("button", name="Regressed").click()
    expect(column(page, "Items", "clip")).to_have_count(expected.item_outcomes["regressed"])
    page.get_by_role("link", name=items["clip"][0]).click()
    expect(page.locator(".tile strong")).to_have_text(
        [f"{items['a'][0]:.4f}", f"{items['b'][0]:.4f}", f"{items['difference'][0]:+.4f}"]
    )
    expect(page.locator("[data-figure=rows] circle")).to_have_count(24 + 20)
    expect(page.locator("[data-figure=rows] rect")).to_have_count(1)
    for picture in page.locator(".media img").all():
        expect(picture).to_have_js_property("naturalWidth", 1)
    expect(page.locator("td[data-column=same_person]")).to_have_text(["yes", "no", "no"])
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text(items["clip"][1])


def test_filters_sorting_and_picks_are_in_the_address(visit, address, training):
    page = visit(f"{address}#results?missing=exclude")
    page.get_by_label("Checkpoint", exact=True).select_option("large")
    expect(page.locator("input[data-run]")).to_have_count(4)
    page.get_by_label("Unit", exact=True).select_option("frame")
    expect(page.locator("input[data-run]")).to_have_count(3)
    page.get_by_role("button", name="score").click()
    page.get_by_label("Pick large-1000").check()
    values = sorted(it.value for it in training.report(RUNS[:3], unit="frame", missing="exclude").numbers)
    again = visit(page.url)
    expect(again.locator("td.figure a")).to_contain_text([f"{value:.3f}" for value in values])
    expect(again.get_by_label("Pick large-1000")).to_be_checked()
    page.go_back()
    expect(page.get_by_label("Unit", exact=True)).to_have_value("")


def test_items_are_sorted_and_searched_without_losing_the_keyboard(visit, address, training):
    page = visit(f"{address}#compare?{PAIR}")
    items = training.compare("large-2000", "large-3000", missing="exclude", items="all").item_rows
    card(page, "Items").get_by_role("button", name="change").focus()
    for way in ("ascending", "descending"):
        page.keyboard.press("Enter")
        expect(column(page, "Items", "clip")).to_have_text(
            items.sort_by([("difference", way)])["clip"].to_pylist()
        )
    page.keyboard.press("/")
    page.keyboard.type("clip-1")
    expect(column(page, "Items", "clip")).to_have_count(2)
    page.keyboard.type("1")
    expect(column(page, "Items", "clip")).to_have_text(["clip-11"])


def test_many_runs_give_a_leaderboard_and_curves(visit, address, training):
    page = visit(f"{address}#results?missing=exclude&unit=frame")
    page.get_by_role("button", name="Pick all").click()
    page.get_by_role("link", name="Rank", exact=True).click()
    [board] = training.rank(RUNS, unit="frame", missing="exclude").boards
    expect(page.locator("td[data-column=run]")).to_have_text([entry.number.run for entry in board.entries])
    expect(page.locator("td[data-column='against the next']")).to_contain_text(
        ["tied" if entry.tied_with_next else "apart" for entry in board.entries[:-1]]
    )
    expect(page.locator(".legend span")).to_have_text(["large", "small"])
    expect(page.locator(".series circle")).to_have_count(6)


def test_a_new_commit_appears_by_itself(visit, ledger):
    with ledger.view(no_browser=True) as viewer:
        page = visit(viewer.address)
        expect(page.locator(".lead")).to_contain_text("No run")
        Ledger(ledger.path).record([{"q": 1, "score": 0.25}, {"q": 2, "score": 0.5}], name="new", levels="q")
        expect(page.locator("td.figure a")).to_contain_text(["0.375"])
        page.close()


def test_two_videos_play_together(visit, ledger):
    Path("clip.webm").write_bytes(bytes(visit("about:blank").evaluate(RECORD_A_CLIP)))
    for name in "ab":
        ledger.record([{"q": 1, "score": 1, "video": "clip.webm"}], name=name, levels="q")
    with ledger.view(no_browser=True, media=".") as viewer:
        page = visit(f"{viewer.address}#item?run=a&run=b&key=1")
        page.get_by_role("button", name="Play together").click()
        expect(page.locator("video")).to_have_count(2)
        for video in page.locator("video").all():
            expect(video).to_have_js_property("videoWidth", 64)
            expect(video).to_have_js_property("paused", False)
        page.close()


@pytest.mark.parametrize("settings", [{}, PHONE], ids=["desktop", "phone"])
def test_every_view_draws_and_fits(visit, address, settings):
    page = visit(address, **settings)
    page.locator("h1").wait_for()
    routes = [f"{route}?{PAIR}&key=clip-07" for route in ("results", "compare", "rank", "item")]
    routes += [
        "run?run=small-1000",
        "run?run=panel",
        "compare?run=large-2000&run=large-3000",
        "compare?run=x",
    ]
    for route in [*routes, "overview", "comparisons", "rankings", "agreement", "audit", "nothing"]:
        arrive(page, route)
        require_fit(page, route)
    expect(page.locator("h1")).to_have_text("Nothing at this address")


def test_hostile_names_and_responses_stay_text(visit, ledger):
    reported.hostile_study(ledger)
    sample = tool_outputs.sample(
        1, "C", messages=[{"role": "assistant", "content": "\n".join(reported.HOSTILE)}]
    )
    ledger.import_results(tool_outputs.write("log.json", tool_outputs.inspect_log([sample])))
    with ledger.view(no_browser=True) as viewer:
        page = visit(f"{viewer.address}#results?missing=exclude&dataset=faces%401")
        for name in reported.HOSTILE[:2]:
            page.get_by_label(f"Pick {name}").check()
        page.get_by_role("link", name="Compare", exact=True).click()
        expect(page.locator("h1")).to_have_text(" → ".join(reported.HOSTILE[:2]))
        card(page, "Items").get_by_role("link", name=reported.HOSTILE[1]).first.click()
        expect(page.locator("h1")).to_contain_text(reported.HOSTILE[1])
        assert page.locator("img, script").count() == 2
        arrive(page, "item?run=lab/m1/quiz&key=1")
        assert legible("\n".join(reported.HOSTILE)) in page.locator("pre").all_text_contents()
        assert page.locator("img, script").count() == 2
        page.close()
