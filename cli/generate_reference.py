"""Write the command reference, `docs/commands.md`, from the CLI's own help. Run it with `make schemas`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

from evalledger_cli.main import SECTIONS

FILE = Path(__file__).parents[1] / "docs" / "commands.md"
_OPENING = """\
# Commands

This page is generated from `evl COMMAND --help`. Every command takes `--json`, and those that open a ledger take
`--ledger PATH`. [Command line](cli.md) has what they share: naming a record, exit statuses and JSON keys.
"""
_SHARED = {"--json", "--ledger"}


def _entry(command: click.Command, path: str) -> Iterator[str]:
    """A command's heading and help, and then those of its subcommands."""
    context = click.Context(command, info_name=path, terminal_width=110)
    formatter = context.make_formatter()
    command.format_usage(context, formatter)
    command.format_help_text(context, formatter)
    flags = [
        flag for flag in command.params if isinstance(flag, click.Option) and _SHARED.isdisjoint(flag.opts)
    ]
    if rows := [row for flag in flags if (row := flag.get_help_record(context))]:
        with formatter.section("Options"):
            formatter.write_dl(rows)
    yield f"### {path}\n\n```text\n{formatter.getvalue()}```\n"
    if isinstance(command, click.Group):
        for name, subcommand in command.commands.items():
            yield from _entry(subcommand, f"{path} {name}")


def reference() -> str:
    """The page: a table of the commands, and each one's help under its section."""
    index = ["| Command | Does |", "|---|---|"]
    entries = []
    for title, commands in SECTIONS.items():
        entries.append(f"## {title}\n")
        for command in commands:
            summary = inspect.cleandoc(command.help or "").partition("\n")[0]
            index.append(f"| [`evl {command.name}`](#evl-{command.name}) | {summary} |")
            entries += _entry(command, f"evl {command.name}")
    return "\n".join([_OPENING, "\n".join(index) + "\n", *entries])


if __name__ == "__main__":
    FILE.write_text(reference(), encoding="utf-8")
