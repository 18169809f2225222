"""A small command loads no heavy library that it does not need."""

import subprocess
import sys

import pyarrow as pa
import pytest

SCRIPT = """
import sys
from evalledger_cli.main import main
main(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""
HEAVY = {"scipy", "pandas", "duckdb", "pyarrow.dataset"}


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("report a --unit prompt", {"pyarrow.compute", "evalledger_schemas.comparisons"}),
        ("report a --unit prompt --name again", set()),
        ("explain table/a", set()),
        ("compare table/a table/b", set()),
        ("audit", set()),
    ],
)
def test_a_small_command_loads_only_what_it_needs(ledger, command, unneeded):
    keys = {"prompt": [row // 3 for row in range(90)], "clip": list(range(90))}
    for run, step in (("a", 7), ("b", 11)):
        scores = [row * step % 31 / 31 for row in range(90)]
        ledger.record(pa.table(keys | {"score": scores}), name=run, levels="prompt,clip", checkpoint=run)
    ledger.report(unit="prompt", name="table/{run}")
    ledger.tidy()
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *command.split()], encoding="utf-8")
    assert sorted((HEAVY | unneeded) & set(printed.splitlines()[-1].split())) == []
