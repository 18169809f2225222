"""No command takes over twelve times as long at ten times the size: the growth benchmark, on small studies."""

import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "bench_growth.py"


@pytest.mark.parametrize("axis", ["models", "tasks", "slices", "metrics"])
def test_ten_times_the_size_costs_at_most_twelve_times_as_much(axis):
    arguments = [sys.executable, BENCHMARK, "--scale", "4", "--axis", axis]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert "`audit`" in done.stdout, done.stderr
    assert done.returncode == 0, done.stdout + done.stderr
