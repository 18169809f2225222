"""An invented key and a home path are planted in every text field, and looked for in every export."""

import io
import json
import types
import typing
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pydantic import JsonValue

from evalledger import InputError, Ledger
from evalledger.exchange.export import FORMS
from evalledger.exchange.screening import Screen
from evalledger.store import Draft, Store, Stored, credentials
from evalledger_schemas.base import Model
from evalledger_schemas.records import RECORD_TYPES

KEY, PATH = "see https://h.example/v1?api_key=invented0123456789", "/home/someone/planted"
TRACES = (b"invented0123", b"someone")
ID = "evl:run:" + "0" * 32


def plantings(annotation, text):
    """Values of a type, each with the text in another of the places that can hold any text."""
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is str:
        yield text
    elif annotation is JsonValue:
        yield from (text, [text], {"nested": text})
    elif origin is typing.Annotated:
        constraints = [
            *members[1:],
            *(inner for member in members[1:] for inner in getattr(member, "metadata", ())),
        ]
        if not any(getattr(constraint, "pattern", None) for constraint in constraints):
            yield from plantings(members[0], text)
    elif origin in (typing.Union, types.UnionType):
        yield from (value for member in members for value in plantings(member, text))
    elif origin is tuple:
        yield from ((value,) for value in plantings(members[0], text))
    elif origin is dict:
        yield from ({"field": value} for value in plantings(members[1], text))
        yield from ({key: None} for key in plantings(members[0], text))
    elif isinstance(annotation, type) and issubclass(annotation, Model):
        for field, hint in hints(annotation).items():
            yield from (annotation.model_construct(**{field: value}) for value in plantings(hint, text))


def hints(model):
    every = typing.get_type_hints(model, include_extras=True)
    return {field: every[field] for field in model.model_fields}


@pytest.mark.filterwarnings("ignore:Pydantic serializer")
@pytest.mark.parametrize("kind", RECORD_TYPES)
def test_no_field_takes_a_key_into_the_journal_or_a_key_or_path_into_a_bundle(ledger, kind):
    catalog = Store(ledger.path).catalog()
    records = list(plantings(RECORD_TYPES[kind], KEY))
    assert len(records) > 1
    for record in records:
        draft = Draft(catalog)
        try:
            draft.add(record)
        except InputError as refusal:
            assert "credential" in str(refusal) and "invented" not in str(refusal)
        except (
            ValueError
        ) as incomplete:  # It lacks its required fields, and the error quotes what would be stored.
            assert "invented" not in incomplete.json()
        assert "invented" not in str(draft.events)
    screen = Screen(catalog, "crate")
    for text, problem in ((KEY, "holds a credential"), (PATH, "has a local path")):
        for record in plantings(RECORD_TYPES[kind], text):
            [found] = screen.in_records([Stored(ID, record)])
            assert problem in found and "invented" not in found


def declaration(model, text):
    """Every text field that a study file can fill with anything."""
    fields = {}
    for field, hint in hints(model).items():
        values = (
            [] if field in ("name", "keys", "size", "entities", "metrics") else list(plantings(hint, text))
        )
        if values and isinstance(values[0], Model):
            fields[field] = declaration(type(values[0]), text)
        elif values:
            fields[field] = json.loads(json.dumps(values[0]))
    return fields


def build(ledger, *, prose="x", fields="x", computed="x", names="x"):
    """The release `paper`, with a text in each of four sorts of place."""
    keys = "title description purpose licence creators url citation version sampling rationale unsupported"
    about = dict.fromkeys([*keys.split(), prose], prose)
    kinds = ("dataset", "references", "checkpoint", "evaluator")
    study = {kind: {f"{kind} {names}": declaration(RECORD_TYPES[kind], fields)} for kind in kinds}
    answers = {"labels": ["yes", f"no {computed}"], "inadequate": f"unclear {computed}"}
    study["evaluator"][f"evaluator {names}"]["protocol"] |= answers
    study["filter"] = {f"filter {names}": {"where": f"site != '{computed} '"}}
    study["rule"] = {f"rule {names}": {"value": f"if(site = '{computed} ', 0, score)", "unit": "subject"}}
    study["plan"] = {f"plan {names}": {"metric": "score", "unit": "subject"}}
    ledger.add(study)
    rows = [
        {
            "subject": f"{subject} {computed}",
            "clip": clip,
            "site": computed,
            "score": (subject + clip) % 4 / 4,
        }
        for subject in range(4)
        for clip in range(2)
    ]
    rows[0] |= {"score": None, "missing": f"generation:{fields}"}
    settings = {
        "text": fields,
        "arguments": ["run", "--api-key" if fields == KEY else "--out", fields.rpartition("=")[2]],
    }
    cited = {kind: f"{kind} {names}" for kind in kinds}
    ledger.record(
        rows, name=f"run {names}", levels="subject,clip", metrics="score", settings=settings, **cited
    )
    options = {"rule": f"rule {names}", "filter": f"filter {names}", "missing": "exclude", "by": "site"}
    [number] = ledger.report(f"run {names}", name=f"number {names}", **options).numbers
    ledger.release("paper", f"label {names.partition('?')[0]}={number.id}")
    for record in ledger.list(all=True).records:
        ledger.amend(record.id, about=about)
    ledger.retract(f"references {names}", reason=prose)
    ledger.amend(f"references {names}", waive="retracted", reason=prose)
    return ledger


def decoded(name, data):
    yield name.encode() + data
    if name.endswith(".zip"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            for member in archive.namelist():
                yield from decoded(member, archive.read(member))
    elif name.endswith(".parquet"):
        yield str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()


def traces(folder, wanted=TRACES):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    found = ((path, data) for path in files for data in decoded(str(path), path.read_bytes()))
    return {(str(path), trace) for path, data in found for trace in wanted if trace in data}


def export_everything(ledger):
    """Into the folder `out`. Gives the files that were refused."""
    [run], [number] = (ledger.list(kind).records for kind in ("runs", "numbers"))
    exports = {
        "full.zip": ("crate", "paper", {}),
        "summaries": ("crate", "paper", {"summaries_only": True}),
        "public.html": ("html", "paper", {"public": True}),
        "eee": ("eee", number.id, {}),
        "prov.json": ("prov", "paper", {}),
        "croissant": ("croissant", run.id, {}),
        "datasheet.md": ("datasheet", run.id, {}),
        "methods.tex": ("methods", "paper", {}),
        "macros.tex": ("tex", "paper", {}),
        "table.csv": ("table", "paper", {}),
        "table.md": ("table", "paper", {}),
        "plots": ("plot", number.id, {"format": "svg"}),
    }
    assert {form for form, _, _ in exports.values()} == set(FORMS)
    refused = set()
    for file, (form, subject, options) in exports.items():
        try:
            ledger.export(form, subject, output=f"out/{file}", **options)
        except InputError as refusal:
            assert "local path" in str(refusal) or "credential" in str(refusal)
            assert "invented" not in str(refusal) and not Path("out", file).exists()
            refused.add(file)
    return refused


def test_keys_are_gone_before_anything_is_stored(ledger):
    build(ledger, prose=KEY, fields=KEY)
    assert export_everything(ledger) == set()
    assert traces("out") == traces(ledger.path) == set()


COPIES = {"full.zip", "summaries", "croissant"}
NAMING = {"public.html", "eee", "methods.tex", "macros.tex", "table.csv", "table.md", "plots"}


@pytest.mark.parametrize("text", [KEY, PATH])
@pytest.mark.parametrize(
    ("places", "refusable"),
    [("prose", set()), ("fields", COPIES), ("computed", COPIES | NAMING), ("names", COPIES | NAMING)],
)
def test_no_export_gives_away_what_a_ledger_already_holds(ledger, monkeypatch, text, places, refusable):
    with monkeypatch.context() as patch:  # As written by a release that recognised fewer credentials.
        patch.setattr(credentials, "_clean", lambda text, evident: text)
        patch.setattr(credentials, "clean_arguments", list)
        build(ledger, **{places: text})
    assert traces(ledger.path / "journal")
    assert export_everything(ledger) <= refusable
    assert traces("out") == set()
    ledger.export("html", output="private/report.html")
    assert traces("private", TRACES[:1]) == set()


@pytest.mark.parametrize("form", ["html", "eee", "table", "tex", "methods", "plot"])
def test_a_result_named_after_a_home_path_is_published_only_on_request(ledger, evl, form):
    ledger.record([{"item": item, "score": item} for item in range(3)], name="r", levels="item")
    ledger.report("r", name=f"{PATH}/acc")
    # A methods paragraph names a number only to set it apart from another.
    ledger.report("r", where="score > 0", name="other")
    ledger.release("paper", f"{PATH}/acc", *["other"] * (form == "methods"))
    subject, output = {"eee": ("r", "a.json"), "plot": ("paper", "a.svg")}.get(form, ("paper", "a.tex"))
    command = ["export", form, subject, "-o", f"out/{output}", *["--public"] * (form == "html")]
    assert f"has a local path: '{PATH}/acc'" in " ".join(evl(*command, status=2).stderr.split())
    assert not Path("out").exists()
    evl(*command, "--allow-paths")
    assert traces("out")


@pytest.mark.parametrize(
    "text",
    [
        f"failed:{PATH}",
        f"--out={PATH}",
        f"<{PATH}>",
        "__home__someone__x",
        f"\x1b[31m{PATH}",
        f"找不到{PATH}",
        r"\/home\/someone",
        r'"C:\\Users\\someone\\x"',
    ],
)
def test_a_home_path_is_cut_however_it_is_set_in_text(ledger, text):
    ledger.add({"dataset": {"d": {"about": {"description": text}}}})
    assert "someone" not in ledger.export("datasheet", "d").text


def test_reasons_that_differ_only_in_a_path_keep_their_counts(ledger):
    rows = [{"item": item, "score": None, "missing": f"no {PATH}/{item}"} for item in range(2)]
    ledger.record([*rows, {"item": 2, "score": 1}], name="r", levels="item")
    ledger.export("eee", "r", missing="exclude", output="r.json")
    details = json.loads(Path("r.json").read_text())["evaluation_results"][0]["score_details"]["details"]
    assert list(json.loads(details["coverage"])["missing"].values()) == [1, 1]


def test_a_full_bundle_holds_free_text_that_no_number_reads_only_on_request(ledger, evl):
    texts = {
        "prompt": "A synthetic prompt that names the item, number {}",
        "chat": json.dumps([{"role": "user", "content": "A synthetic turn of a conversation"}]),
        "response": "Paris, probably",
        "reply": "这是一个用于测试的合成回答句子",
        "topic": "high school biology",
        "caption": "A synthetic caption that the filter reads",
        "scene": "A synthetic scene that the number is sliced by",
        "verdict": "A synthetic verdict that the rule reads",
    }
    rows = [texts | {"prompt": texts["prompt"].format(item), "score": item} for item in range(4)]
    ledger.record(rows, name="r", levels="prompt", metrics="score")
    options = {"where": "length(caption) > 1", "by": "scene", "value": "score * length(verdict)"}
    ledger.release("paper", f"n={ledger.report('r', name='n', **options).numbers[0].id}")
    refusal = evl("export", "crate", "paper", "-o", "out", status=2).stderr
    assert {column for column in texts if f"'{column}'" in refusal} == {"chat", "response", "reply"}
    assert not Path("out").exists()
    evl("export", "crate", "paper", "-o", "out", "--summaries-only")
    assert not traces("out", [b"conversation"])
    evl("export", "crate", "paper", "-o", "out", "--include-text")
    assert traces("out", [b"conversation"]) and Ledger("out").verify().ok


def test_a_table_is_not_refused_for_what_it_does_not_show(ledger, caplog):
    rows = [{"item": 0, "score": None, "missing": f"no {PATH}"}, {"item": 1, "score": 1}]
    ledger.record(rows, name="r", levels="item", checkpoint=PATH)
    ledger.report("r", missing="exclude", name="n")
    assert "someone" not in ledger.export("table", "n").text
    assert "were cut" not in caplog.text


def test_a_web_route_and_a_class_id_are_no_local_paths(ledger):
    reason = "generation:Max retries exceeded with url: /v1/chat/completions"
    rows = [{"item": "/m/01g317", "score": None, "missing": reason}, {"item": "/c/en/dog", "score": 1}]
    ledger.record(rows, name="r", levels="item")
    ledger.report("r", missing="exclude", name="n")
    ledger.release("paper", "n")
    ledger.export("crate", "paper", output="out")
    assert Ledger("out").verify().ok and traces("out", [b"/v1/chat/completions"])


@pytest.mark.parametrize("home", ["/nfs/home/someone", "/mnt/c/Users/someone", "/c/Users/someone"])
def test_a_mounted_home_folder_in_a_cell_stops_an_export(ledger, home):
    rows = [{"item": 0, "score": 1, "log": "/m/01g317"}, {"item": 1, "score": 0, "log": f"no {home}/a.png"}]
    ledger.record(rows, name="r", levels="item")
    with pytest.raises(InputError, match="has a local path"):
        ledger.export("croissant", "r", output="out")
