"""Every option of every command, from the fields of the models that serve both Python and the CLI."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from evalledger import InputError, Ledger
from evalledger.documents import checked_options
from evalledger.exchange.export import FORMS
from evalledger_cli.main import main
from evalledger_schemas import options as models

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "cli" / "generate_flags.py"))
ROWS = [{"item": item, "score": item / 10} for item in range(6)]

# By command: its model, its method, and the arguments and options that it needs.
CALLS = {
    "add": (models.AddOptions, "add", [{"checkpoint": {"new": {}}}], {}),
    "record": (models.RecordOptions, "record", [ROWS], {"name": "new", "levels": "item"}),
    "recording": (models.RecordingOptions, "recording", [], {"name": "new", "levels": "item"}),
    "import": (models.ImportOptions, "import_results", ["logs"], {}),
    "amend": (models.AmendOptions, "amend", ["a"], {"about": {"note": "new"}}),
    "retract": (models.RetractOptions, "retract", ["a"], {"reason": "wrong"}),
    "refresh": (models.RefreshOptions, "refresh", [], {}),
    "erase": (models.EraseOptions, "erase", [], {"where": "item = '1'", "reason": "withdrawn"}),
    "list": (models.ListOptions, "list", [], {}),
    "report": (models.ReportOptions, "report", ["a"], {"name": "new"}),
    "derive": (models.DeriveOptions, "derive", ["new", "2 * x", "x=mean"], {}),
    "compare": (models.CompareOptions, "compare", ["a", "b"], {"name": "new", "fail_on": "worse"}),
    "table": (models.TableOptions, "table", ["a", "b"], {"name": "new"}),
    "rank": (models.RankOptions, "rank", ["a", "b"], {}),
    "agreement": (models.AgreementOptions, "agreement", ["a"], {"against": "b", "name": "new"}),
    "distance": (models.DistanceOptions, "distance", ["a"], {"reference": "b", "metric": "score"}),
    "view": (models.ViewOptions, "view", [], {"no_browser": True}),
    "verify": (models.VerifyOptions, "verify", [], {}),
    "audit": (models.AuditOptions, "audit", [], {}),
    "seal": (models.SealOptions, "seal", [], {}),
    "release": (models.ReleaseOptions, "release", ["new", "mean"], {}),
    "sync": (models.SyncOptions, "sync", ["push", "remote"], {}),
    **{
        f"export {form}": (model, "export", [form, "mean"], {"output": "out"})
        for form, model in FORMS.items()
    },
}
WRONG_FOR_ALL = [object(), b"bytes", [object()], [None], [["nested"]], {1: 2}, 1j, int]
WRONG_BY_TYPE = {
    "switch": ["false", "", 0, 1, 0.5],
    "int": ["3", True, 2.5, [1]],
    "float": ["0.5", True, float("nan"), float("inf"), [0.5]],
    "str": [5, 2.5, True, [5]],
}
# The values above that an option does take, by their repr.
TAKEN = {
    "missing": {"5", "2.5", "[5]"},
    "skip_rows": {"5"},
    "pool": {"'false'", "''"},
    "seal": {"True"},
    "progress": {repr(int)},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    ledger = Ledger.init(tmp_path_factory.mktemp("study") / ".evl")
    for name in "ab":
        ledger.record(ROWS, name=name, levels="item", checkpoint=name)
    ledger.report("a", name="mean")
    return ledger


def files(ledger):
    paths = [*ledger.path.rglob("*"), *Path.cwd().rglob("*")]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def wrong_values(model, name):
    values = WRONG_FOR_ALL + WRONG_BY_TYPE[GENERATOR["flag_type"](model.model_fields[name].annotation)]
    if name == "features":  # what a list holds is data, which is checked as it is read
        return [value for value in values if not isinstance(value, list)]
    return [value for value in values if repr(value) not in TAKEN.get(name, ())]


@pytest.mark.parametrize("command", CALLS)
def test_a_value_of_the_wrong_type_is_refused_by_name_and_nothing_is_written(study, command):
    model, method, arguments, needed = CALLS[command]
    before = files(study)
    for name in model.model_fields:
        for value in wrong_values(model, name):
            with pytest.raises(InputError) as refusal:
                getattr(study, method)(*arguments, **needed | {name: value})
            assert str(refusal.value).startswith((f"{name}: ", f"{model.flag(name)}: ")), (name, value)
    assert files(study) == before


@pytest.mark.parametrize("command", CALLS)
def test_a_misspelt_option_gets_a_suggestion_and_none_is_not_given(study, command):
    model, method, arguments, needed = CALLS[command]
    for name in model.model_fields:
        with pytest.raises(InputError, match=f"unknown option '{name}x'. Did you mean '{name}'"):
            getattr(study, method)(*arguments, **needed, **{f"{name}x": None})
    assert checked_options(model, dict.fromkeys(model.model_fields) | needed).given().keys() == needed.keys()


@pytest.mark.parametrize(
    "call",
    [
        lambda ledger, wrong: Ledger(wrong),
        lambda ledger, wrong: Ledger.init(wrong),
        lambda ledger, wrong: Ledger.demo(wrong),
        lambda ledger, wrong: ledger.add(wrong),
        lambda ledger, wrong: ledger.amend(wrong, role="final"),
        lambda ledger, wrong: ledger.retract(wrong, reason="wrong"),
        lambda ledger, wrong: ledger.record(wrong, name="new", levels="item"),
        lambda ledger, wrong: ledger.import_results(wrong),
        lambda ledger, wrong: ledger.list(wrong),
        lambda ledger, wrong: ledger.list("runs", wrong),
        lambda ledger, wrong: ledger.names(wrong),
        lambda ledger, wrong: ledger.show(wrong),
        lambda ledger, wrong: ledger.report(wrong),
        lambda ledger, wrong: ledger.explain(wrong),
        lambda ledger, wrong: ledger.explain_sql(wrong),
        lambda ledger, wrong: ledger.explain_sql("mean", wrong),
        lambda ledger, wrong: ledger.explain_units(wrong),
        lambda ledger, wrong: ledger.explain_units("mean", wrong),
        lambda ledger, wrong: ledger.explain_value("0.25", wrong),
        lambda ledger, wrong: ledger.explain_value("0.25", "a", wrong),
        lambda ledger, wrong: ledger.compare("a", wrong),
        lambda ledger, wrong: ledger.rank("a", wrong),
        lambda ledger, wrong: ledger.agreement(wrong),
        lambda ledger, wrong: ledger.distance(wrong, reference="b"),
        lambda ledger, wrong: ledger.sql(wrong),
        lambda ledger, wrong: ledger.audit(wrong),
        lambda ledger, wrong: ledger.release(wrong, "mean"),
        lambda ledger, wrong: ledger.release("new", wrong),
        lambda ledger, wrong: ledger.release("new", {"label": wrong}),
        lambda ledger, wrong: ledger.export(wrong),
        lambda ledger, wrong: ledger.export("tex", wrong),
        lambda ledger, wrong: ledger.sync(wrong),
        lambda ledger, wrong: ledger.sync("push", wrong),
    ],
)
def test_an_argument_of_the_wrong_type_is_refused_too(study, call):
    before = files(study)
    for wrong in (5, [5], object()):
        with pytest.raises(InputError):
            call(study, wrong)
    assert files(study) == before


def test_none_is_the_default_dialect_and_no_name_for_a_release(study):
    assert study.explain_sql("mean", dialect=None) == study.explain_sql("mean", "duckdb")
    with pytest.raises(InputError, match="Expected text, found None"):
        study.release(None, "mean")


def test_false_as_text_does_not_move_a_name(study):
    before = study.explain("mean").number.id
    with pytest.raises(InputError, match=r"^supersede: expected True or False, found 'false'\.$"):
        study.report("b", name="mean", supersede="false")
    assert study.explain("mean").number.id == before


def test_every_problem_is_given_at_once(study):
    with pytest.raises(InputError) as refusal:
        study.report("a", by=5, ties="lowst", confidence=95)
    assert str(refusal.value).splitlines() == [
        "--ties: unknown value 'lowst'. Did you mean 'lowest'?",
        "--confidence: expected less than 1, found 95.",
        "by: expected text or a list of texts, found 5.",
    ]


@pytest.mark.parametrize(
    ("model", "name", "expected", "forms"),
    [
        (
            models.ReportOptions,
            "by",
            ("a", "b"),
            [
                "a, B",
                ["a", "b"],
                ["a,b"],
                np.array(["a", "b"]),
                pd.Index(["a", "b"]),
                {"a": 1, "b": 2}.keys(),
            ],
        ),
        (models.ReportOptions, "where", ("f(a, b)",), ["f(a, b)", ["f(a, b)"], np.str_("f(a, b)")]),
        (models.ReportOptions, "confidence", 0.9, [0.9, np.float64(0.9), np.float32(0.9)]),
        (models.ReportOptions, "missing", 0.1, [0.1, np.float64(0.1), np.float32(0.1)]),
        (models.ReportOptions, "supersede", True, [True, np.True_]),
        (models.AgreementOptions, "top", 3, [3, np.int32(3), np.array(3)]),
        (models.RankOptions, "direction", {"time": "lower"}, [{"Time": "lower"}, ["time = lower"]]),
        (models.RecordOptions, "settings", {"seed": 7}, [{"seed": 7}, "seed=7", ["seed=7"]]),
        (models.ImportOptions, "claims", (Path("t.csv"),), ["t.csv", Path("t.csv"), ["t.csv"]]),
        (models.VerifyOptions, "seal", Path("evl.lock"), [True, "evl.lock", Path("evl.lock")]),
    ],
)
def test_every_form_of_a_value_gives_the_same_option(model, name, expected, forms):
    for form in forms:
        assert checked_options(model, {name: form}).given() == {name: expected}


def test_the_committed_flags_are_those_of_the_models():
    assert GENERATOR["flags"]() == json.loads(GENERATOR["FILE"].read_bytes()), "run `make schemas`"


@pytest.mark.parametrize("command", [*sorted(CALLS.keys() - {"recording"}), "explain"])
def test_a_command_has_a_flag_for_each_field_and_no_other_but_for_printing(command):
    model, found = CALLS[command][0] if command in CALLS else models.ExplainOptions, main
    for word in command.split():
        found = found.commands[word]
    flags = {parameter.name for parameter in found.params if parameter.param_type_name == "option"}
    assert flags - {"ledger", "json", "markdown", "verbose", "csv"} == model.model_fields.keys() - {
        "progress",
        "csv",
    }
