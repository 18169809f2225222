import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import audited
import reported
from evalledger.comparison import rank
from evalledger.errors import DamageError, InputError
from evalledger.exchange.html import contents
from evalledger.exchange.html.page import report_page
from evalledger.exchange.screening import Screen
from evalledger.pairing.matching import Matcher
from evalledger.store import Store
from evalledger_schemas.audits import Finding
from evalledger_schemas.records import Release


def page(ledger, *subjects, **options):
    return ledger.export("html", *subjects, **options).text


@pytest.fixture(scope="module")
def views(study):
    return reported.data_of(page(study, "paper-v2"))["views"]


def view_of(views, title, folder="number/"):
    [found] = [view for route, view in views.items() if route.startswith(folder) and view["title"] == title]
    return found


def blocks(view, kind):
    return [block for card in view["cards"] for block in card["blocks"] if block["is"] == kind]


def chart(view, name):
    [found] = [each for each in blocks(view, "Chart") if each["name"] == name]
    return found


def marks(drawn, kind):
    return [mark for mark in drawn["marks"] if mark["is"] == kind]


def clip_means(checkpoint, evaluator="faceid@r100"):
    return pd.DataFrame(reported.frames(checkpoint, evaluator)).groupby(["subject", "clip"]).score.mean()


def subject_means(*run):
    return clip_means(*run).groupby("subject").mean()


def test_a_number_shows_the_units_that_pandas_finds(views):
    view, expected = view_of(views, "identity/ours"), subject_means("gen@2").sort_values()
    assert view["tiles"][0]["value"] == f"{expected.mean():.4f}"
    assert [row[:2] for row in blocks(view, "Table")[0]["rows"]] == [
        [key, f"{value:.4f}"] for key, value in expected.items()
    ]
    counts = np.histogram(expected, 12)[0]
    assert [box["ys"][1] for box in marks(chart(view, "units"), "Box")] == counts[counts > 0].tolist()


def test_the_funnel_counts_what_each_stage_lost(views):
    rows, bands = (
        pd.DataFrame(reported.frames("gen@2", "faceid@r100")),
        chart(view_of(views, "identity/ours"), "funnel")["y"],
    )
    shown = {
        label: int(note.split()[0].replace(",", ""))
        for label, note in zip(bands["labels"], bands["notes"], strict=True)
    }
    assert shown["frames asked"] == len(rows)
    assert shown["frames generated"] == (rows.missing != "generation:timeout").sum()
    assert shown["frames scored"] == rows.score.count()
    assert shown["clips scored"] == clip_means("gen@2").count()


def test_the_waterfall_parts_the_planted_evaluator_shift_from_the_checkpoint(views):
    drawn = chart(view_of(views, "identity/ours", "comparison/"), "waterfall")
    notes = dict(zip(drawn["y"]["labels"], map(float, drawn["y"]["notes"]), strict=True))
    assert notes["evaluator"] == pytest.approx(reported.SHIFTS["faceid@r100"], abs=1e-4)
    assert notes["checkpoint"] + notes["unanswered"] == pytest.approx(
        subject_means("gen@2").mean() - subject_means("gen@1").mean(), abs=1e-4
    )
    tones = {drawn["y"]["labels"][int(box["ys"][0])]: box.get("tone", "main") for box in marks(drawn, "Box")}
    assert tones == {"checkpoint": "main", "evaluator": "aside", "unanswered": "aside"}


def test_bland_altman_draws_each_pair_and_its_limits(views):
    drawn = chart(view_of(views, "agreement/bias"), "bland-altman")
    gaps = (clip_means("gen@2") - clip_means("rival@1")).dropna()
    assert marks(drawn, "Dots")[0]["ys"] == pytest.approx(sorted(gaps))
    levels = [gaps.mean() + times * gaps.std() for times in (0, -1.96, 1.96)]
    assert [line["ys"][0] for line in marks(drawn, "Line")] == pytest.approx(levels)


def test_the_rank_grid_marks_an_order_that_a_policy_reverses(views):
    drawn = chart(view_of(views, "score by subject", "ranking/"), "ranks")
    column = drawn["x"]["labels"].index("missing=1")
    filled = {
        run: pd.DataFrame(reported.frames(checkpoint, "faceid@r100"))
        .fillna({"score": 1})
        .groupby(["subject", "clip"])
        .score.mean()
        .mean()
        for run, checkpoint in (("ours", "gen@2"), ("rival", "rival@1"))
    }
    assert filled["rival"] > filled["ours"]
    assert drawn["y"]["labels"] == ["ours", "rival", "small"]
    assert [it["text"] for it in marks(drawn, "Label") if int(it["x"]) == column] == ["2 ▼", "1 ▲", "3"]


def test_runs_of_two_evaluators_are_not_ranked_together(study):
    whole = reported.data_of(page(study))["views"]
    assert view_of(whole, "draft/first-try")
    rankings = [
        chart(view, "ranks")["y"]["labels"] for route, view in whole.items() if route.startswith("ranking/")
    ]
    assert rankings == [["ours", "rival", "small"]]


def scored(ledger, run, scores, first=0, **options):
    rows = [{"clip": f"c{at}", "score": score} for at, score in enumerate(scores, first)]
    ledger.record(rows, name=run, levels="clip")
    ledger.report(run, unit="clip", name=f"n/{run}", **options)


def boards(ledger):
    """Each leaderboard of the page, by column."""
    views = reported.data_of(page(ledger))["views"]
    tables = [blocks(view, "Table")[0] for route, view in views.items() if route.startswith("ranking/")]
    return [dict(zip(table["columns"], zip(*table["rows"], strict=True), strict=True)) for table in tables]


def listed_boards(ledger):
    return blocks(reported.data_of(page(ledger))["views"]["rankings"], "Table")[0]["rows"]


def texts(view):
    return " ".join(block["text"] for kind in ("Text", "Notice") for block in blocks(view, kind))


@pytest.fixture
def two_alike_and_one_behind(ledger):
    ease = np.linspace(0.4, 0.8, 30)
    wobble = np.resize([0.05, -0.05], 30)
    scored(ledger, "a", ease + wobble + 0.001)
    scored(ledger, "b", ease - wobble)
    scored(ledger, "c", ease - 0.3)
    return ledger


def test_a_ranking_shows_the_ties_that_rank_finds(two_alike_and_one_behind):
    [board] = boards(two_alike_and_one_behind)
    assert board["possible ranks"] == ("1-2", "1-2", "3")
    assert [text.partition(":")[0] for text in board["against the next"]] == ["tied", "apart", ""]
    [listed] = listed_boards(two_alike_and_one_behind)
    assert (listed[3], listed[4]["text"]) == ("a or b", "tied for first")


def test_a_board_with_too_many_pairs_says_that_it_was_not_tested(two_alike_and_one_behind, monkeypatch):
    monkeypatch.setattr(contents, "_MOST_PAIRS", 2)
    [board], text = boards(two_alike_and_one_behind), page(two_alike_and_one_behind)
    assert board["run"] == ("a", "b", "c") and not {"possible ranks", "against the next"} & set(board)
    assert (
        "not tested" in text
        and "steady" not in text
        and "`evl rank` tests each pair" in text
        and "paired tests" not in text
    )


def test_a_complete_run_needs_no_policy_to_be_ranked(ledger):
    scored(ledger, "complete", [0.5, 0.6, 0.7])
    scored(ledger, "gappy", [0.1, None, 0.3], missing="exclude")
    assert [board["run"] for board in boards(ledger)] == [("complete", "gappy")]


def test_a_board_names_the_better_number_that_it_could_not_rank(ledger):
    scored(ledger, "a", [0.5, None, 0.7], missing="exclude")
    scored(ledger, "b", [0.1, None, 0.3], missing="exclude")
    scored(ledger, "filled", [1.0, None, 1.0], missing=1)
    assert "n/filled (1.0000)" in texts(reported.data_of(page(ledger))["views"]["rankings"])


def test_the_address_of_a_board_outlasts_new_boards_and_entries(ledger):
    scored(ledger, "m", [0.5, 0.6, 0.7])
    scored(ledger, "n", [0.1, 0.2, 0.3])
    [[before, *_]] = listed_boards(ledger)
    for run in "abc":
        scored(ledger, run, [0.9, 0.8, ord(run) / 100], first=100)
    scored(ledger, "best", [0.9, 0.9, 0.9])
    board = reported.data_of(page(ledger))["views"][before["to"]]
    assert [row[2] for row in blocks(board, "Table")[0]["rows"]] == ["best", "m", "n"]


def test_on_the_vbench_table_the_ties_for_first_are_those_of_rank(ledger, published):
    rows = pd.read_csv(published / "vbench_table_5models" / "vbench_prompts128-30s-v2.csv")
    rows["video_id"] = rows.video_id.str[-3:]
    for group, scores in rows.groupby("group"):
        ledger.record(
            scores.drop(columns="group"),
            name=group,
            levels="video_id",
            metrics=[*rows.select_dtypes("number")],
        )
    ledger.report(name="{run}/{metric}")
    tied = {board.metric for board in ledger.rank().boards if board.entries[0].tied_with_next}
    shown = {row[0]["text"].split()[0]: row[4]["text"] for row in listed_boards(ledger)}
    assert len(shown) == 16 and 0 < len(tied) < 16
    assert {metric for metric, order in shown.items() if "tied for first" in order} == tied


def test_a_release_in_the_whole_report_has_the_findings_of_its_own_audit(ledger):
    reported.declare(ledger)
    for name, checkpoint, evaluator in (("a", "gen@1", "faceid@r50"), ("b", "gen@2", "faceid@r100")):
        reported.record(ledger, name, checkpoint, evaluator)
    ledger.report("a", "b", name="{run}-mean", **reported.MEAN)
    ledger.release("v1", "*-mean")
    [code] = {finding.code for finding in ledger.audit(release="v1").findings}
    assert not ledger.audit().findings
    views = reported.data_of(page(ledger))["views"]
    assert "no findings" not in str(view_of(views, "v1", "release/"))
    assert code in str(view_of(views, "a-mean")) and code in str(views["audit"])


def test_a_finding_links_to_each_of_its_numbers(ledger):
    for place in range(8):
        ledger.record([{"clip": 1, "score": place}], name=f"r{place}", levels="clip", evaluator="unpinned")
    ledger.report(name="{run}-mean")
    notices = blocks(reported.data_of(page(ledger))["views"]["audit"], "Notice")
    assert max(len(it["links"]) for it in notices) == 8


def test_a_comparison_names_its_bridge_and_marks_a_retraction(ledger):
    reported.study(ledger)
    assert "unreleased-bridge" in texts(reported.data_of(page(ledger))["views"]["comparisons"])
    ledger.retract("evaluator:faceid@r50", reason="a bug")
    text = page(ledger)
    views = reported.data_of(text)["views"]
    [row] = [row for row in blocks(views["comparisons"], "Table")[0]["rows"] if "retracted" in str(row)]
    assert row[0]["text"] == "identity/ours" and "a bug" in texts(views[row[0]["to"]])
    assert "bridged by unreleased-bridge" in str(views[row[0]["to"]]["badges"])
    [plain] = [
        line
        for line in text.split("<noscript>")[1].split("</noscript>")[0].splitlines()
        if "retracted" in line
    ]
    assert "draft/first-try" in plain


def test_an_agreement_shows_its_disputes_and_conflicts(study, views):
    ratings = study.sql('FROM run."panel"').to_pandas()
    answers = ratings.groupby(["subject", "clip"]).score.nunique()
    card = view_of(views, "agreement/panel")["cards"]
    [disputes] = [it for it in card if it["title"].startswith("Disputed")]
    assert disputes["title"] == f"Disputed: {(answers > 1).sum()} of 160 clips"
    assert {tuple(row[:2]) for row in disputes["blocks"][0]["rows"]} == set(answers[answers > 1].index)
    [conflicts] = [
        it for it in view_of(views, "agreement/bias")["cards"] if it["title"] == "Most conflicting"
    ]
    expected = study.agreement("ours", against="rival", missing="exclude").against.conflicts
    assert [row[:2] for row in conflicts["blocks"][0]["rows"]] == [list(it.key.values()) for it in expected]


def test_a_large_ledger_gives_a_bounded_page_that_says_what_it_left_out(ledger, monkeypatch):
    for place in range(8):
        scored(ledger, f"r{place}", [place, place + 0.1, place + 0.3])
    for limit, most in (("_MOST_VIEWS", 2), ("_MOST_ROWS", 5), ("_MOST_FINDINGS", 3)):
        monkeypatch.setattr(contents, limit, most)
    text = page(ledger)
    views = reported.data_of(text)["views"]
    assert sum(route.startswith("number/") for route in views) == 2
    assert "room for 5 of 8 numbers" in texts(views["overview"]) and "The first 5 of 8 numbers" in text
    assert "3 of those listed have no view" in texts(views["overview"])
    assert "room for 3 of" in texts(views["audit"])
    assert listed_boards(ledger)[0][3].startswith("r7")
    assert set(re.findall(r'"to":"([^"]+)"', text)) <= set(views)


def test_runs_that_share_no_item_are_not_ranked(ledger):
    scored(ledger, "a", [0.5, 0.6, 0.7])
    scored(ledger, "b", [0.1, 0.2, 0.3], first=100)
    assert boards(ledger) == []
    scored(ledger, "c", [0.2, 0.3, 0.4], first=101)
    assert [board["run"] for board in boards(ledger)] == [("c", "b")]


def test_finding_who_shares_items_does_not_number_the_keys_of_every_pair(ledger, monkeypatch):
    for place in range(8):
        scored(ledger, f"run-{place}", [0.5, 0.6, 0.7], first=100 * place)
    matchers = []
    monkeypatch.setattr(rank, "Matcher", lambda *args, **kw: matchers.append(args) or Matcher(*args, **kw))
    assert boards(ledger) == []
    assert len(matchers) <= 8


def test_without_units_a_comparison_of_releases_names_no_reviewer(ledger):
    # The first run leads only thanks to one reviewer.
    for run, typical in (("a", (9, 1, 1)), ("b", (2, 2, 2))):
        rows = [
            {"clip": f"secret-{clip}", "reviewer": f"secret-{at}", "score": score + clip / 16 * (run == "a")}
            for clip in range(12)
            for at, score in enumerate(typical)
        ]
        ledger.record(rows, name=run, levels="clip,reviewer")
        ledger.report(run, unit="clip", name=f"n/{run}")
        ledger.release(f"release-{run}", {"mean": f"n/{run}"})
    assert "secret-" in page(ledger) and "secret-" not in page(ledger, no_units=True)


def test_every_link_leads_to_a_view(study):
    text = page(study)
    assert set(re.findall(r'"to":"([^"]*)"', text)) | {"overview"} == set(reported.data_of(text)["views"])


def test_a_public_page_names_nothing_outside_the_release(study):
    outside = ["first-try", "draft-v1", "faceid@r50", "gen@1", "unreleased-bridge", str(study.path.parent)]
    private, public = page(study), page(study, "paper-v2", public=True)
    assert [name for name in outside[:4] if name in private] == outside[:4]
    assert [name for name in outside if name in public] == []
    with pytest.raises(InputError, match="Name the release"):
        page(study, public=True)


def test_a_public_page_keeps_a_finding_and_withholds_its_path(ledger):
    weights = Path("private-weights.bin").resolve()
    weights.write_text("one")
    reported.declare(ledger)
    ledger.add({"checkpoint": {"mine": {"files": [str(weights)]}}})
    ledger.record(reported.frames("gen@1", "faceid@r50"), name="r", levels=reported.LEVELS, checkpoint="mine")
    ledger.report("r", name="n", **reported.MEAN)
    ledger.release("v1", "n")
    weights.write_text("two")
    public = page(ledger, "v1", public=True)
    assert weights.name in page(ledger, "v1")
    assert "changed-file" in public and weights.name not in public


def test_without_units_the_counts_stay_and_no_unit_is_named(study):
    text = page(study, "paper-v2", no_units=True)
    assert "synthetic-" not in text and '"r0"' not in text
    views = reported.data_of(text)["views"]
    assert view_of(views, "identity/ours")["tiles"][1]["value"] == "40 subjects"
    assert marks(chart(view_of(views, "agreement/bias"), "bland-altman"), "Dots")[0]["xs"] == []


def test_a_list_that_is_cut_keeps_the_worst_and_says_so(study, monkeypatch):
    monkeypatch.setattr(contents, "_ROOM", 0)
    view = view_of(reported.data_of(page(study, "paper-v2"))["views"], "identity/ours")
    assert [row[0] for row in blocks(view, "Table")[0]["rows"]] == list(
        subject_means("gen@2").nsmallest(5).index
    )
    assert any("first 5 of 40 subjects" in each["text"] for each in blocks(view, "Text"))


def small(ledger, scores, **evaluator):
    ledger.add({"evaluator": {"e": {"metrics": {"score": evaluator}}}})
    ledger.record(
        [{"clip": f"c{at}", "score": it} for at, it in enumerate(scores)],
        name="r",
        levels="clip",
        evaluator="e",
    )
    ledger.report("r", unit="clip", missing="exclude", name="n")
    return ledger


def test_where_lower_is_better_the_highest_unit_is_the_worst(ledger):
    view = view_of(
        reported.data_of(page(small(ledger, [1.0, 9.0, None, 4.0], higher_is_better=False)))["views"], "n"
    )
    assert [row[:2] for row in blocks(view, "Table")[0]["rows"]] == [
        ["c1", "9.0000"],
        ["c3", "4.0000"],
        ["c0", "1.0000"],
        ["c2", "no value"],
    ]


@pytest.mark.parametrize(
    "scores", [[0.0], [0.5, 0.5], [1e-300, 3e-300], [-1e150, 1e150], [1e9, 1e9 + 1e-6], [0.1 + 0.2, 0.3]]
)
def test_every_mark_lies_on_its_axis_whatever_the_scale(ledger, scores):
    for drawn in blocks(view_of(reported.data_of(page(small(ledger, scores)))["views"], "n"), "Chart"):
        x = drawn["x"]
        assert x["low"] < x["high"] and len({text for _, text in x["ticks"]}) == len(x["ticks"]) > 1
        assert all(x["low"] <= at <= x["high"] for mark in drawn["marks"] for at in mark["xs"])


def test_a_composite_shows_each_part(ledger):
    rows = [{"clip": at, "a": at / 10, "b": 1 - at / 20} for at in range(10)]
    ledger.add(
        {
            "rule": {
                "total": {
                    "unit": "clip",
                    "parts": {"a": {"metric": "a", "weight": 0.5}, "b": {"metric": "b", "weight": 0.5}},
                }
            }
        }
    )
    ledger.record(rows, name="r", levels="clip", metrics="a,b")
    ledger.report("r", rule="total", name="n")
    view = view_of(reported.data_of(page(ledger))["views"], "n")
    assert [row[1] for row in blocks(view, "Table")[0]["rows"]] == ["0.4500", "0.7750"]
    assert {"Spread over clips: a", "Coverage funnel: b"} <= {card["title"] for card in view["cards"]}


def test_a_retraction_is_on_the_number_and_in_the_overview(ledger):
    small(ledger, [0.1, 0.2]).retract("evaluator:e", reason="a bug")
    views = reported.data_of(page(ledger))["views"]
    assert view_of(views, "n")["badges"][0]["text"] == "retracted"
    assert blocks(views["overview"], "Table")[0]["rows"][0][-1]["text"] == "retracted"


def test_a_forged_result_is_flagged_and_the_true_value_shown(ledger):
    audited.rewrite(small(ledger, [0.25, 0.5]), '"value":0.375', '"value":0.975')
    view = view_of(reported.data_of(page(type(ledger)(ledger.path)))["views"], "n")
    assert (view["badges"][0]["text"], view["tiles"][0]["value"]) == ("not reproduced", "0.3750")


def test_damaged_evidence_gives_no_page(ledger):
    [file] = small(ledger, [0.1, 0.2]).path.rglob("*.parquet")
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-1] + b"!")
    with pytest.raises(DamageError):
        ledger.export("html", output="report.html")
    assert not Path("report.html").exists()


def test_the_command_replaces_only_its_own_page_and_repeats_itself(study, evl):
    arguments = ["export", "html", "draft-v1", "--ledger", study.path, "-o", "report.html"]
    evl(*arguments)
    first = Path("report.html").read_bytes()
    evl(*arguments)
    assert Path("report.html").read_bytes() == first
    Path("report.html").write_text("<p>mine</p>")
    assert "Delete it" in evl(*arguments, status=2).stderr


def test_hostile_names_cannot_end_an_element(ledger):
    text = page(reported.hostile_study(ledger), reported.HOSTILE[0] + "!")
    assert (text.count("<script"), text.count("</script"), text.count("<img"), text.count("<!--")) == (
        2,
        2,
        0,
        1,
    )
    assert set(reported.HOSTILE) <= {view["title"] for view in reported.data_of(text)["views"].values()}


def test_an_audit_made_elsewhere_is_shown_as_given(ledger):
    small(ledger, [0.1, 0.2]).release("v1", "n")
    finding = Finding(
        code="reused-final-set", severity="warning", where="dataset", message="Seen before.", numbers=("n",)
    )
    audit, store = (
        ledger.audit(release="v1").model_copy(update={"findings": (finding,)}),
        Store.open(ledger.path),
    )
    text = report_page(
        store, store.catalog().resolve("v1", Release), screen=Screen(store.catalog(), "html"), audit=audit
    )
    assert [it["text"] for it in blocks(view_of(reported.data_of(text)["views"], "n"), "Notice")] == [
        "Seen before."
    ]


def test_a_public_waterfall_does_not_lean_on_an_unreleased_run(ledger):
    reported.declare(ledger)
    for name, checkpoint, steps in (("a", "gen@1", 10), ("b", "gen@2", 50), ("unreleased", "gen@2", 10)):
        rows = reported.frames(checkpoint, "faceid@r50")
        cited = {"checkpoint": checkpoint, "evaluator": "faceid@r50", "settings": {"steps": steps}}
        ledger.record(rows, name=name, levels=reported.LEVELS, **cited)
        if name == "b":  # before there is a bridge for the difference itself to rest on
            ledger.compare("a", "b", name="gain", **reported.MEAN)
    ledger.release("v1", "gain")
    for public, parts in ((False, {"checkpoint", "settings"}), (True, {"checkpoint+settings"})):
        view = view_of(reported.data_of(page(ledger, "v1", public=public))["views"], "gain")
        assert set(chart(view, "waterfall")["y"]["labels"][1:-1]) - {"unanswered"} == parts


def test_a_ledger_whose_numbers_were_all_erased_says_to_refresh(ledger, evl):
    ledger.record([{"q": q, "score": q} for q in range(5)], name="a", levels="q")
    ledger.report("a", name="n")
    evl("erase", "--where", "q = '1'", "--reason", "Withdrawn", "--yes")
    assert "evl refresh" in " ".join(evl("export", "html", "-o", "page.html", status=2).stderr.split())
