import json
import math
from pathlib import Path

import pytest

from evalledger.errors import InputError
from tool_outputs import DATE, docs, lm_eval_output, write


def statuses(imported):
    return {claim.metric: claim.status for claim in imported.claims}


@pytest.mark.parametrize(("published", "unit"), [(4 / 6, "doc"), ((1 / 2 + 3 / 4) / 2, "task")])
def test_a_group_is_one_run_under_the_weighting_that_it_used(ledger, published, unit):
    results = {
        "all": {"acc,none": published},
        "a": {"acc,none": 0.5},
        "b": {"acc,none": 0.75},
        "tag": {" ": " "},
    }
    samples = {"a": docs("acc", [1, 0]), "b": docs("acc", [1, 1, 1, 0])}
    lm_eval_output("out", results, samples, group_subtasks={"tag": ["all"], "all": ["a", "b"], "a": []})
    imported = ledger.import_results("out")
    assert [(run.name, run.counts) for run in imported.runs] == [("lab/m1/all", {"task": 2, "doc": 6})]
    assert statuses(imported) == dict.fromkeys(["acc,none", "a/acc,none", "b/acc,none"], "reproduced")
    assert ledger.explain("lab/m1/all/acc,none").number.unit == unit


def test_a_metric_that_a_task_lacks_is_not_missing(ledger):
    results = {"all": {"acc,none": 0.5}, "a": {"acc,none": 0.5}, "b": {"em,none": 1.0}}
    lm_eval_output(
        "out", results, {"a": docs("acc", [1, 0]), "b": docs("em", [1])}, group_subtasks={"all": ["a", "b"]}
    )
    assert [(it.status, it.coverage) for it in ledger.import_results("out").claims] == [("reproduced", 1)] * 3


@pytest.mark.parametrize("labelled", [True, False])
def test_filters_are_metrics_of_the_same_documents(ledger, labelled):
    rows = [
        *docs("em", [0, 0, 1], **{"filter": "strict"} if labelled else {}),
        *docs("em", [1, 0, 1], **{"filter": "loose"} if labelled else {}),
    ]
    configs = {"t": {"filter_list": [{"name": "strict"}, {"name": "loose"}]}}
    lm_eval_output(
        "out",
        {"t": {"em,strict": 1 / 3, "em,loose": 2 / 3, "em_stderr,loose": "N/A"}},
        {"t": rows},
        configs=configs,
    )
    imported = ledger.import_results("out")
    assert (imported.runs[0].rows, statuses(imported)) == (
        3,
        {"em,strict": "reproduced", "em,loose": "reproduced"},
    )


@pytest.mark.parametrize(
    ("metric", "aggregation", "values", "published"),
    [
        ("perplexity", None, [-1.0, -3.0], math.exp(2)),
        ("word_perplexity", None, [[-10.0, 2], [-2.0, 4]], math.exp(2)),
        ("bits_per_byte", None, [[-10.0, 2], [-2.0, 4]], 2 / math.log(2)),
        ("f1", None, [[1, 1], [1, 0], [0, 1], [1, 1], [0, 0]], 2 / 3),
        ("f1", "mean", [0.5, 1.0], 0.75),
        ("mcc", None, [[1, 1], [1, 0], [0, 1], [1, 1], [0, 0]], 1 / 6),
        ("mcc", None, [[1, 1], [0, 1]], 0.0),
        ("acc", "median", [0.1, 0.2, 0.7, 0.9], 0.7),
        ("acc", "mean", ["True", "False", "0.5"], 0.5),
        ("inst_level_strict_acc", "def agg_inst_level_acc(items): ...", [[True, True, False], [False]], 0.5),
    ],
)
def test_aggregations_that_are_not_plain_means(ledger, metric, aggregation, values, published):
    configs = {"t": {"metric_list": [{"metric": metric, "aggregation": aggregation}]}}
    lm_eval_output("out", {"t": {f"{metric},none": published}}, {"t": docs(metric, values)}, configs=configs)
    assert [it.status for it in ledger.import_results("out").claims] == ["reproduced"]
    assert ledger.verify().ok


def test_custom_code_is_unverifiable_even_where_the_mean_fits(ledger):
    configs = {"t": {"metric_list": [{"metric": "own", "aggregation": "def own(items): ..."}]}}
    rows = [row | {"bleu": ["a reference", "a response"]} for row in docs("own", [0.1, 0.2, 0.6])]
    lm_eval_output("out", {"t": {"own,none": 30.0, "bleu,none": 12.3}}, {"t": rows}, configs=configs)
    own, bleu = ledger.import_results("out").claims
    assert (own.status, [it.factor for it in own.candidates]) == ("unverifiable", [100])
    assert bleu.status == "unverifiable"
    assert "response" not in str(ledger.sql('FROM run."lab/m1/t"').to_pylist())


def test_files_join_on_their_date(ledger):
    lm_eval_output("out", {"t": {"acc,none": 1.0}}, {"t": docs("acc", [1, 1])})
    lm_eval_output("out", {"t": {"acc,none": 0.5}}, {"t": docs("acc", [1, 0])}, date="2026-02-02T00-00-00.1")
    Path(f"out/results_{DATE}.json").rename(f"out/mine_{DATE}.json")
    imported = ledger.import_results(*Path("out").glob("samples_*"))
    assert [run.rows for run in imported.runs] == [2, 2]
    assert [it.status for it in imported.claims] == ["reproduced"] * 2


def test_the_layout_before_may_2024(ledger):
    write(
        "out/results.json",
        {"results": {"arc": {"acc,none": 0.5}, "big_arc": {"acc,none": 1.0}}, "n-shot": {}},
    )
    Path("out/pretrained__m_arc.jsonl").write_text(json.dumps(docs("acc", [1, 0]), indent=2))
    Path("out/pretrained__m_big_arc.jsonl").write_text(json.dumps(docs("acc", [1]), indent=2))
    imported = ledger.import_results("out")
    assert ([it.status for it in imported.claims], imported.skipped) == (["reproduced"] * 2, ())


def test_samples_alone_make_a_run_and_results_alone_make_claims(ledger):
    write(f"m2/samples_t_{DATE}.jsonl", docs("acc", [1, 0]))
    write("m3/results.json", {"results": {"t": {"acc": 0.5, "acc_stderr": 0.1}}, "versions": {"t": 0}})
    imported = ledger.import_results("m2", "m3")
    assert [run.name for run in imported.runs] == ["m2/t"]
    assert [(it.name, it.published_se, it.status) for it in imported.claims] == [
        ("published/m3/t/acc", 0.1, "unverifiable")
    ]


def test_two_scores_for_one_document_are_refused(ledger):
    lm_eval_output(
        "out",
        {"t": {"acc,none": 0.5}},
        {"t": docs("acc", [1], filter="none") + docs("acc", [0], filter="none")},
    )
    with pytest.raises(InputError, match="two different scores"):
        ledger.import_results("out")


def test_revisions_are_checkpoints_and_keys_are_not_stored(ledger):
    for step in ("step1", "step2"):
        config = {"model_args": f"pretrained=lab/m1,revision={step},token=LEAK,dtype=float16"}
        lm_eval_output(step, {"t": {"acc,none": 1.0}}, {"t": docs("acc", [1])}, config=config)
    assert [run.name for run in ledger.import_results(".").runs] == ["lab/m1@step1/t", "lab/m1@step2/t"]
    assert "LEAK" not in "".join(it.read_text() for it in ledger.path.glob("journal/*"))


def test_two_models_on_one_task_are_paired(ledger):
    for model, values, address in (("a", [1, 0, 0, 1], "0x7f01"), ("b", [1, 1, 0, 1], "0x7f02")):
        configs = {"t": {"process_results": f"functools.partial(<function judge at {address}>)"}}
        config = {"model_args": {"pretrained": model}}
        lm_eval_output(f"{model}/x", {"t": {}}, {"t": docs("acc", values)}, config=config, configs=configs)
    ledger.import_results("a", "b")
    compared = ledger.compare("a/t", "b/t")
    assert (compared.paired.difference, compared.parts["checkpoint"]) == (0.25, 0.25)


def test_one_damaged_file_of_samples_leaves_the_other_tasks(ledger):
    lm_eval_output("out", {it: {"acc,none": 0.5} for it in "ab"}, {it: docs("acc", [1, 0]) for it in "ab"})
    damaged = Path(f"out/samples_a_{DATE}.jsonl")
    damaged.write_text(damaged.read_text()[:-9])
    imported = ledger.import_results("out")
    assert [run.name for run in imported.runs] == ["lab/m1/b"]
    assert ([it.path for it in imported.failures], imported.ok) == ([str(damaged)], False)


def test_samples_beside_a_renamed_results_file_are_imported_once(ledger):
    lm_eval_output("out", {"t": {"acc,none": 0.5}}, {"t": docs("acc", [1, 0])}).rename("out/results.json")
    write(f"out/samples_other_{DATE}.jsonl", docs("acc", [1]))
    assert [run.name for run in ledger.import_results("out").runs] == ["lab/m1/t", "out/other"]


def test_samples_of_a_task_that_the_results_omit_are_kept(ledger):
    lm_eval_output("out", {"t": {"acc,none": 1.0}}, {"t": docs("acc", [1]), "other": docs("acc", [0])})
    assert [run.name for run in ledger.import_results("out").runs] == ["lab/m1/t", "lab/m1/other"]


def test_groups_before_they_were_listed(ledger):
    results = {
        "all": {"acc,none": 4 / 6, "alias": "all"},
        "stem": {"acc,none": 4 / 6, "alias": " - stem"},
        "a": {"acc,none": 0.5, "alias": "  - a"},
        "b": {"acc,none": 0.75, "alias": "  - b"},
    }
    samples = {"a": docs("acc", [1, 0]), "b": docs("acc", [1, 1, 1, 0])}
    imported = ledger.import_results(lm_eval_output("out", results, samples, groups={"all": {}, "stem": {}}))
    assert [run.name for run in imported.runs] == ["lab/m1/all"]
    assert [it.status for it in imported.claims] == ["reproduced"] * 4


@pytest.mark.parametrize(
    ("arguments", "checkpoint"),
    [
        ("pretrained=lab/m1,gguf_file=q4.gguf", "lab/m1/q4.gguf"),
        ("pretrained=lab/m1,lora_local_path=tuned", "tuned"),
        ("model=https://user:LEAK@models.example/m1", "https://models.example/m1"),
    ],
)
def test_the_checkpoint_is_the_weights_and_holds_no_secret(ledger, arguments, checkpoint):
    config = {"model_args": arguments, "gen_kwargs": "temperature=0,api_key=LEAK"}
    lm_eval_output("out", {"t": {"acc,none": 1.0}}, {"t": docs("acc", [1])}, config=config)
    assert [run.name for run in ledger.import_results("out").runs] == [f"{checkpoint}/t"]
    assert "LEAK" not in "".join(it.read_text() for it in ledger.path.glob("journal/*"))


def test_a_folder_is_listed_as_often_for_many_tasks_as_for_few(ledger, monkeypatch):
    glob, listed = Path.glob, []
    monkeypatch.setattr(Path, "glob", lambda path, pattern: listed.append(path.name) or glob(path, pattern))
    for folder, count in (("few", 2), ("many", 6)):
        samples = {f"{folder}{task}": docs("acc", [1, 0]) for task in range(count)}
        lm_eval_output(folder, {task: {"acc,none": 0.5} for task in samples}, samples)
        assert len(ledger.import_results(folder).runs) == count
    assert listed.count("many") == listed.count("few") > 0
