"""The report in a real browser, opened from disk. Every test also requires silence: no error, no request."""

import pandas as pd
import pytest
from playwright.sync_api import expect

import reported
from browsers import PHONE, card, in_chromium, legible, require_fit
from evalledger import Ledger


def exported(folders, make, *subjects):
    folder = folders.mktemp("report")
    make(Ledger.init(folder / ".evl")).export("html", *subjects, output=folder / "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return exported(tmp_path_factory, reported.study)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return exported(tmp_path_factory, reported.hostile_study)


def each_view(page, path):
    for route, view in reported.data_of(path.read_text(encoding="utf-8"))["views"].items():
        page.evaluate("route => { location.hash = route }", route)
        expect(page.locator("h1")).to_have_text(legible(view["title"]))
        expect(page.locator("h2")).to_have_text(
            [legible(each["title"]) for each in view["cards"] if each["title"]]
        )
        yield route


def test_from_a_release_to_a_number_to_its_units(visit, study):
    page = visit(study)
    page.get_by_role("link", name="paper-v2").click()
    expect(page.locator("h1")).to_have_text("paper-v2")
    page.get_by_role("link", name="identity/ours").click()
    rows = pd.DataFrame(reported.frames("gen@2", "faceid@r100"))
    means = rows.groupby(["subject", "clip"]).score.mean().groupby("subject").mean().sort_values()
    units = card(page, "Subjects, worst first")
    for _ in range(2):
        units.get_by_role("button", name="Show more").click()
    expect(units.locator("td:nth-child(1)")).to_have_text(list(means.index))
    expect(units.locator("td:nth-child(2)")).to_have_text([f"{value:.4f}" for value in means])
    expect(page.locator(".graph path")).to_have_count(5)
    expect(card(page, "Lineage")).to_contain_text("faceid@r100")


def test_search_sorting_and_going_back_by_keyboard(visit, study):
    page = visit(study)
    page.keyboard.press("/")
    page.keyboard.type("IDENTITY")
    names = card(page, "Numbers").locator("td a")
    expect(names).to_have_count(3)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(names).to_have_text(["identity/small", "identity/rival", "identity/ours"])
    for key in ["Tab"] * 5 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("identity/small")
    expect(page.locator("h1")).to_be_focused()
    page.go_back()
    expect(names).to_have_text(["identity/small", "identity/rival", "identity/ours"])


@pytest.mark.parametrize("settings", [{}, PHONE], ids=["desktop", "phone"])
def test_every_view_draws_and_fits(visit, study, hostile, settings):
    figures = set()
    for path in (study, hostile):
        page = visit(path, **settings)
        for route in each_view(page, path):
            require_fit(page, route)
            figures |= set(page.locator("figure").evaluate_all("all => all.map(it => it.dataset.figure)"))
    assert figures >= {
        "sensitivity",
        "funnel",
        "units",
        "waterfall",
        "ranks",
        "intervals",
        "agreement",
        "bland-altman",
    }


def test_hostile_names_stay_text(visit, hostile):
    page = visit(hostile)
    names = [legible(name) for name in reported.HOSTILE]
    for name in names:
        card(page, "Numbers").get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text(name)
        keys = {key.replace("\u202e", "") for key in reported.HOSTILE}  # Recording takes it out of a key.
        assert keys <= set(card(page, "Subjects, worst first").locator("td").all_text_contents())
        page.go_back()
    for _ in each_view(page, hostile):
        assert page.locator("img, script").count() == 2


def test_right_to_left_text_does_not_turn_its_neighbours(visit, hostile):
    page = visit(hostile)
    line = page.locator("td small", has_text="שלום").first
    lefts = line.evaluate(
        """line => {
          const walker = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
          let text;
          while (walker.nextNode()) text = walker.currentNode;
          return [..."score"].map((_, at) => {
            const range = new Range();
            range.setStart(text, text.length - 5 + at);
            range.setEnd(text, text.length - 4 + at);
            return range.getBoundingClientRect().left;
          });
        }"""
    )
    assert lefts == sorted(lefts)


@in_chromium
def test_the_policy_stops_a_script_that_was_slipped_in(visit, study, tmp_path):
    edited = tmp_path / "edited.html"
    edited.write_bytes(study.read_bytes().replace(b"</main>", b"</main><script>window.ran = true</script>"))
    page = visit(edited)
    assert page.evaluate("window.ran") is None
    assert "Content Security Policy" in page.noise.pop().text


@in_chromium
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_the_button(visit, study, scheme):
    page = visit(study, color_scheme=scheme)
    is_dark = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128"
    assert page.evaluate(is_dark) == (scheme == "dark")
    page.get_by_role("button", name="Light / dark").click()
    assert page.evaluate(is_dark) != (scheme == "dark")


@in_chromium
def test_without_scripts_the_numbers_still_show(visit, study):
    assert "identity/ours" in visit(study, java_script_enabled=False).locator("table").inner_text()


def test_sort_search_and_theme_are_in_the_address(visit, study):
    page = visit(study)
    page.get_by_label("Search numbers").fill("identity")
    card(page, "Numbers").get_by_role("button", name="Value").click()
    page.get_by_role("button", name="Light / dark").click()
    ledger = Ledger(study.parent / ".evl")
    numbers = sorted(
        ledger.report("ours", "rival", "small", **reported.MEAN).numbers, key=lambda it: it.value
    )
    for opened in (visit(page.url), page):
        opened.reload()
        expect(card(opened, "Numbers").locator("td:nth-child(2)")).to_have_text(
            [f"{it.value:.4f}" for it in numbers]
        )
        expect(opened.locator("html")).to_have_attribute("data-theme", "dark")
    assert "theme=dark" in page.get_by_role("link", name="identity/ours").get_attribute("href")


def test_back_returns_to_the_place(visit, study):
    page = visit(study, viewport={"width": 1000, "height": 400})
    link = page.get_by_role("link", name="identity/small")
    link.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    expect(page.locator("h1")).to_have_text("identity/small")
    assert page.evaluate("scrollY") == 0 < place
    page.go_back()
    expect(link).to_be_focused()
    assert page.evaluate("scrollY") == place


def test_an_unknown_address_says_so(visit, study):
    for route in ("ranking/0", "constructor"):
        expect(visit(f"{study.as_uri()}#{route}").locator("h1")).to_have_text("Nothing at this address")


def test_the_focus_stays_after_the_last_show_more(visit, study):
    page = visit(study)
    page.get_by_role("link", name="identity/ours").click()
    units = card(page, "Subjects, worst first")
    units.get_by_role("button", name="Show more").focus()
    for _ in range(2):
        page.keyboard.press("Enter")
    expect(units.locator("tbody tr")).to_have_count(40)
    expect(units.get_by_role("status")).to_be_focused()


def test_the_leaderboard_is_that_of_rank(visit, study):
    page = visit(f"{study.as_uri()}#rankings")
    [board] = Ledger(study.parent / ".evl").rank("identity/*").boards
    cells = card(page, "Leaderboard").locator("td[data-column='possible ranks']")
    expect(cells).to_have_text(["-".join(map(str, dict.fromkeys(it.rank_range))) for it in board.entries])


@pytest.fixture(scope="module")
def long_names(tmp_path_factory):
    def make(ledger):
        for run in range(3):
            rows = [
                {"q": q} | {f"consistency_{at}": (q * at + run) % 7 for at in range(16)} for q in range(9)
            ]
            name = f"synthetic-lab/a-very-long-model-name-with-many-parts-instruct/checkpoint-{run}"
            ledger.record(rows, name=name, levels="q", metrics=[*rows[0]][1:])
        ledger.report(name="{run}/{metric}")
        return ledger

    return exported(tmp_path_factory, make)


@pytest.mark.parametrize("settings", [{}, PHONE], ids=["desktop", "phone"])
def test_long_names_are_whole_and_not_squeezed(visit, long_names, settings):
    page = visit(f"{long_names.as_uri()}#rankings", **settings)
    page.get_by_role("link", name="consistency_1 by q").click()
    expect(page.locator("h1")).to_have_text("consistency_1 by q")
    boxes = page.locator(".labels div, td:has(a)").evaluate_all(
        "all => all.map(it => [it.clientWidth, it.scrollWidth - it.clientWidth, it.scrollHeight - it.clientHeight])"
    )
    assert len(boxes) == 9 and all(width > 120 and across <= 1 and down <= 1 for width, across, down in boxes)


@in_chromium
def test_every_column_is_on_the_paper(visit, long_names, study):
    for address in (f"{long_names.as_uri()}#rankings", f"{study.as_uri()}#comparisons"):
        page = visit(address, viewport={"width": 700, "height": 1000})
        page.emulate_media(media="print")
        edges = page.locator(".heads div, td").evaluate_all(
            "all => all.map(it => it.getBoundingClientRect().right)"
        )
        assert len(edges) > 16 and max(edges) <= 700


def test_five_hundred_numbers_fit_and_can_be_found(visit, tmp_path_factory):
    path = exported(tmp_path_factory, reported.wide_study, "wide")
    assert path.stat().st_size < 10_000_000
    page = visit(path)
    expect(page.get_by_role("status")).to_have_text("100 of 500 shown")
    page.get_by_label("Search numbers").fill("model-49/m9")
    page.get_by_role("link", name="model-49/m9").click()
    expect(card(page, "Subjects, lowest first")).to_contain_text("of 200 subjects")
