"""Each guide is followed from an empty folder, and must print what it shows.

A `text` block is the output of the `sh` block before it, and a line `...` in it stands for lines left out. A command
may fail only where its comment gives the status, as `# exits 1`.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from terminals import environment

ROOT = Path(__file__).parents[1]
GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
STEP = re.compile(r"```sh\n((?:(?!```).*\n)*)```\n(?:\n```text\n((?:(?!```).*\n)*)```)?")
COMMAND = re.compile(r".*<<'EOF'\n(?:.*\n)*?EOF\n|(?:.*\\\n)*.+\n")


def run(evl, script):
    """What a block of commands prints. `evl` runs in this process, unless it needs a shell."""
    printed = ""
    for command in COMMAND.findall(script):
        status = int(announced[1]) if (announced := re.search(r"# exits (\d)", command)) else 0
        if command.startswith("evl ") and not re.search(r"\$| \| | > ", command):
            printed += evl(
                *shlex.split(command.replace("\\\n", " "), comments=True)[1:], status=status
            ).output
        else:
            done = subprocess.run(["bash", "-ec", command], env=environment(), capture_output=True, text=True)
            assert done.returncode == status, done.stderr
            printed += done.stderr + done.stdout
    return re.sub(r" +\n", "\n", printed)


def shows(shown, printed):
    lines = (r"(?:.*\n)*?" if line == "..." else re.escape(f"{line}\n") for line in shown.splitlines())
    return re.fullmatch("".join(lines), printed)


def follow(evl, text):
    steps = STEP.findall(text)
    assert 0 < sum(bool(shown) for _, shown in steps) == text.count("```text")
    for script, shown in steps:
        printed = run(evl, script)
        assert not shown or shows(shown, printed), f"{script}printed:\n{printed}"


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(evl, guide):
    follow(evl, guide.read_text())


def test_the_readmes_first_screen_prints_what_it_shows(evl):
    shutil.copytree(ROOT / "examples" / "first-table", ".", dirs_exist_ok=True)
    follow(evl, (ROOT / "README.md").read_text().partition("\n## ")[0])
