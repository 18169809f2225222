"""The commands that copy and maintain a ledger, and the demo."""

from typing import Any

import click

from evalledger import Ledger
from evalledger_cli.flags import flags_of, json_flag, open_ledger, paths, standard_flags, wants_json
from evalledger_cli.output import emit, walk_demo


@click.command()
@click.argument("direction", type=click.Choice(["push", "pull", "merge"]))
@click.argument("remote", required=False, shell_complete=paths)
@flags_of("SyncOptions")
@standard_flags
def sync(direction: str, remote: str | None, **options: Any) -> None:
    """Push to, or pull from, another ledger, or merge after a git conflict.

    REMOTE is a folder or a bucket. It copies the commits that the other side lacks, checks them first,
    and repairs damaged evidence. `merge` takes no REMOTE: it joins both sides of a conflict that git or
    a file-sync tool has left in this ledger.
    After an interruption, run it again.

    \b
    Examples:
      evl sync pull /shared/team.evl
      evl sync push s3://lab/ledgers/faces
      evl sync merge && git add .evl
    """
    emit(open_ledger().sync(direction, remote, **options))


@click.command()
@standard_flags
def tidy() -> None:
    """Rebuild ledger.duckdb and remove old temporary files.

    It is safe beside readers and writers, and never touches the journal or the evidence.
    It adds .gitignore and .gitattributes to a ledger that lacks them.

    \b
    Example:
      evl tidy
    """
    emit(open_ledger().tidy())


@click.command()
@click.argument("folder", required=False, shell_complete=paths)
@json_flag
@click.pass_context
def demo(ctx: click.Context, folder: str | None) -> None:
    """Walk through the main job on a synthetic study.

    The study and its ledger are left in FOLDER, or in a new temporary folder.

    \b
    Example:
      evl demo my-demo
    """
    walk_demo(Ledger.demo(folder), ctx.find_root().command, as_json=wants_json())


COMMANDS = [sync, tidy, demo]
