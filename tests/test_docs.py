import re
import runpy
import shlex
from pathlib import Path

import click
import pytest

from evalledger import Ledger
from evalledger_cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").rglob("*.md")]
COMMANDS = main.list_commands(None)
LEAVES = [[name] for name in COMMANDS if name != "export"] + [
    ["export", form] for form in main.get_command(None, "export").commands
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_python_page_runs():
    namespace = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, namespace)
    assert namespace["ledger"].verify().ok


def test_the_command_reference_is_current():
    reference = runpy.run_path(str(ROOT / "cli" / "generate_reference.py"))["reference"]
    assert (ROOT / "docs" / "commands.md").read_text() == reference(), "Run make schemas."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_a_method(command):
    assert hasattr(Ledger, "import_results" if command == "import" else command)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings_that_exist(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_python_page_has_every_method():
    methods = (ROOT / "docs" / "python.md").read_text().partition("## Methods")[2]
    assert [
        name for name in dir(Ledger) if name[0] != "_" and not re.search(rf"[`.]{name}[(`]", methods)
    ] == []


@pytest.mark.parametrize("command", LEAVES, ids=" ".join)
def test_the_examples_in_each_help_are_valid_usage(evl, command):
    text = evl(*command, "--help").stdout.replace("\\\n", " ")
    examples = re.findall(r"^ +evl (.*?)(?: &&.*)?$", text.partition("Example")[2], re.MULTILINE)
    assert any(example.startswith(" ".join(command)) for example in examples)
    for example in examples:
        found, arguments = main, shlex.split(example)
        while isinstance(found, click.Group):
            found = found.get_command(None, arguments.pop(0))
        found.make_context("evl", arguments)


def test_the_help_has_its_groups_and_cuts_no_summary(evl):
    assert re.findall(r"^(\w+):$", evl("--help").stdout, re.MULTILINE)[1:5] == [
        "Append",
        "Query",
        "Audit",
        "Publish",
    ]
    for group in ([], ["export"]):
        assert not re.search(r"\w\.\.\.$", evl(*group, "--help").stdout, re.MULTILINE)


def test_the_readme_shows_what_the_demo_prints(evl):
    printed = " ".join(evl("demo", "walk").stdout.split())
    [excerpt] = [block for block in (ROOT / "README.md").read_text().split("```") if " -> " in block]
    assert [line for line in excerpt.splitlines() if " ".join(line.split()) not in printed] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    pages = (page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md"))
    assert [page for page in pages if f"({page})" not in readme] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_paths_and_names_for_contributors_exist(page):
    text, library = (ROOT / page).read_text(), ROOT / "ledger/evalledger"
    folders = (ROOT, library, library / "engine", library / "trust/manuscripts")
    paths = re.findall(r"`([\w/]+\.py)`", text)
    files = {path: [folder / path for folder in folders if (folder / path).exists()] for path in paths}
    assert [path for path, found in files.items() if not found] == []
    source = "".join(found[0].read_text() for found in files.values())
    assert [name for name in re.findall(r"`(_\w+|[A-Z_]+)`", text) if name not in source] == []


def test_the_rules_in_the_manual_can_be_declared(ledger, tmp_path):
    (tmp_path / "rules.toml").write_text("\n".join(declarations := blocks("docs/rules.md", "toml")))
    ledger.add("rules.toml")
    assert len(ledger.list("rules").records) >= len(declarations)
