"""What a command prints: results on standard output, and notices, errors and progress on standard error."""

from __future__ import annotations

import io
import json
import logging
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any, NoReturn

import click

from evalledger.errors import InputError, LedgerError, notices, printable, ran_out_of_memory
from evalledger_cli.flags import wants_json

if TYPE_CHECKING:
    import pyarrow as pa

    from evalledger.views.blocks import Card
    from evalledger_schemas.results import Demo

_CRASHED = 3
_COMMITS_STAND = "Anything that was committed stands: see `evl list`."
_COLOURS = {"good": "green", "warning": "yellow", "error": "red"}


def emit(result: Any, *, markdown: bool = False, csv: bool = False, **options: Any) -> None:
    """Print a result as JSON, or else as text, Markdown or CSV. `options` go to its layout."""
    if wants_json():
        print_json(result.model_dump(mode="json"))
        return
    from evalledger.views.layout import layout

    if csv:
        from evalledger.views.layout import csv_document

        for text in csv_document(result):
            _print_document(text)
    elif markdown:
        from evalledger.views.markdown import as_markdown

        click.echo(as_markdown(layout(result, **options)), nl=False)
    elif getattr(result, "text", None) is not None:  # an export or a table that went to no file
        _print_document(result.text)
    else:
        print_cards(layout(result, **options))


def emit_rows(rows: pa.Table, *, csv: bool = False) -> None:
    """Print the rows of a query as JSON, or else as a table or CSV."""
    from evalledger.views import queries
    from evalledger.views.blocks import Card

    if wants_json():
        print_json(queries.query_json(rows))
    elif csv:
        for text in queries.query_csv(rows):
            _print_document(text)
    else:
        print_cards([Card("", [queries.query_table(rows)])])


def walk_demo(demo: Demo, evl: click.Command, *, as_json: bool) -> None:
    """Show each of the demo's commands, and run it as a user would."""
    with chdir(demo.folder), redirect_stdout(io.StringIO()) if as_json else nullcontext():
        _echo(printable(f"A synthetic video-identity study, in {demo.folder}"))
        for step in demo.steps:
            _echo(f"\n# {step.purpose}", colour="cyan")
            _echo(f"$ evl {step.command}", bold=True)
            # The ledger is named so that $EVL_LEDGER cannot send synthetic runs into a real one.
            if status := evl.main(["--ledger", ".evl", *shlex.split(step.command)], standalone_mode=False):
                raise click.exceptions.Exit(status)
        _echo(printable(f"\nTo look further: cd {shlex.quote(demo.folder)} && evl list"))
    if as_json:
        print_json(demo.model_dump(mode="json"))


def print_json(document: dict[str, Any]) -> None:
    """Print one line of JSON."""
    click.echo(json.dumps(document, allow_nan=False))


def print_cards(cards: Iterable[Card]) -> None:
    """Print a layout, fitted to the terminal if there is one."""
    from evalledger.views.terminal import terminal_lines

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for line in terminal_lines(cards, width):
        _echo(line.text, bold=line.strong, colour=_COLOURS.get(line.standing))


def _echo(text: str, *, bold: bool = False, colour: str | None = None) -> None:
    plain = not (bold or colour) or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    click.echo(text if plain else click.style(text, bold=bold, fg=colour))


def _print_document(text: str) -> None:
    """Print the very bytes, unless a terminal would act on them."""
    click.echo(printable(text.replace("\r\n", "\n")) if sys.stdout.isatty() else text.encode(), nl=False)


@contextmanager
def reported_errors() -> Iterator[None]:
    """Turn any error into a message and an exit status."""
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "evl"
        _fail(InputError(f"{' '.join(error.format_message().split())}\nSee `{command} --help`."))
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except Exception as error:
        _report(error)


def _report(error: Exception) -> NoReturn:
    """Python's own status for a crash is 1, which a script would take for a failed gate."""
    if ran_out_of_memory(error):
        message = f"Out of memory. Give the job more, or ask for fewer rows or runs at once. {_COMMITS_STAND}"
        _exit("MemoryError", message, _CRASHED)
    if isinstance(error, LedgerError):
        _fail(error)
    if isinstance(error, OSError):  # the library reports its own files' faults, so this is the output's
        _abandon_output(error)
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        _fail(InputError(f"{error.object!a:.200} holds bytes that are not UTF-8. Rename it, or retype it."))
    traceback.print_exception(error)
    message = (
        f"evalledger failed unexpectedly, so there is no result. Please report the above. {_COMMITS_STAND}"
    )
    _exit(type(error).__name__, message, _CRASHED)


def _fail(error: LedgerError) -> NoReturn:
    _exit(type(error).__name__, str(error), error.exit_status)


def _exit(kind: str, message: str, status: int) -> NoReturn:
    click.echo(f"error: {printable(message)}", err=True)
    if wants_json():
        print_json({"error": {"type": kind, "message": message}})
    raise click.exceptions.Exit(status)


def _abandon_output(error: OSError) -> NoReturn:
    """A reader that has seen enough, such as `head`, gets the status that a shell gives for SIGPIPE."""
    closed = isinstance(error, BrokenPipeError)
    if not closed:
        place = error.filename or "the output"
        click.echo(f"error: {place}: {error.strerror}. {_COMMITS_STAND}", err=True)
    with suppress(OSError):  # Python would try the unwritten text again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    raise click.exceptions.Exit(141 if closed else 2)


class _NoticePrinter(logging.Handler):
    """Prints each notice once, however many runs or metrics of a command give rise to it."""

    def __init__(self) -> None:
        super().__init__()
        self._printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        label = "warning" if record.levelno >= logging.WARNING else "note"
        if (line := f"{label}: {printable(record.getMessage())}") not in self._printed:
            self._printed.add(line)
            click.echo(line, err=True)


@contextmanager
def printed_notices() -> Iterator[None]:
    """Print the library's notes and warnings on stderr."""
    printer, level = _NoticePrinter(), notices.level
    if not notices.handlers:  # the demo runs commands inside a command
        notices.addHandler(printer)
    notices.setLevel(logging.INFO)
    try:
        yield
    finally:
        notices.removeHandler(printer)
        notices.setLevel(level)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how much is done, and the total. The bar leaves nothing behind."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = (title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
