import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from evalledger import Ledger
from evalledger_cli.main import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

PUBLISHED_DATA = Path(os.environ.get("EVL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
_WITH_SNAPSHOT = (
    "tests", "browser", "browsing", "bundles", "frozen", "mistakes", "querying", "reporting", "store", "syncing",
    "verification",
)  # fmt: skip


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("EVL_LEDGER", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _snapshot_on_demand(request, monkeypatch):
    """Building ledger.duckdb for each of thousands of ledgers would take minutes, so most get it only from `tidy`."""
    if request.path.parent.name not in _WITH_SNAPSHOT:
        for step in ("follow_commits", "mend_snapshot"):
            monkeypatch.setattr(f"evalledger.store.store.{step}", lambda *_, **__: None)


@pytest.fixture
def ledger(tmp_path):
    return Ledger.init(tmp_path / ".evl")


@pytest.fixture
def evl():
    """Run the CLI in this process and require its exit status. With --json, `.json` is the output."""

    def run(*arguments, status=0, stdin=None):
        arguments = [str(argument) for argument in arguments]
        result = CliRunner().invoke(main, arguments, input=stdin, prog_name="evl", catch_exceptions=False)
        assert result.exit_code == status, result.output
        result.json = json.loads(result.stdout) if "--json" in arguments and result.stdout else None
        return result

    return run


@pytest.fixture
def published():
    """The folder of real evaluation files, which is not part of this repository."""
    if not PUBLISHED_DATA.is_dir():
        pytest.skip("the published evaluation files are absent; set EVL_TEST_DATA to their folder")
    return PUBLISHED_DATA
