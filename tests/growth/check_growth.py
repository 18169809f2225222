"""No command takes over twelve times as long at ten times the size: the growth benchmark, on small studies."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "bench_growth.py"


def too_steep(axis, scale, commands=()):
    """The commands that grow over twelve times."""
    arguments = [sys.executable, BENCHMARK, "--scale", str(scale), "--axis", axis, *commands]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert "The most is" in done.stdout, done.stderr
    rows = re.findall(r"^\| \w+ \| `(.+)` \|.* ([0-9.]+)× \|$", done.stdout, re.MULTILINE)
    assert rows
    return [name for name, growth in rows if float(growth) > 12]


@pytest.mark.parametrize("axis", ["models", "tasks", "slices", "metrics"])
def test_ten_times_the_size_costs_at_most_twelve_times_as_much(axis):
    # A rebuild of ledger.duckdb that falls due in the larger study shows at one size, and real growth at both.
    suspects = too_steep(axis, 4)
    assert not suspects or not too_steep(axis, 8, suspects)
