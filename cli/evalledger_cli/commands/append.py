"""The commands that add to a ledger."""

from typing import Any

import click

from evalledger import Ledger
from evalledger_cli.flags import flags_of, ledger_path, names, open_ledger, paths, standard_flags
from evalledger_cli.output import emit, progress_bar


@click.command()
@click.argument("path", required=False, shell_complete=paths)
@standard_flags
def init(path: str | None) -> None:
    """Create a ledger, or keep the one that is there.

    It goes in PATH, else --ledger, else $EVL_LEDGER, else ./.evl.

    \b
    Example:
      evl init
    """
    from evalledger_schemas.results import Initialised

    ledger = Ledger.init(path or ledger_path(click.get_current_context()))
    emit(Initialised(ledger=str(ledger.path)))


@click.command()
@click.argument("studies", metavar="FILE...", nargs=-1, required=True, shell_complete=paths)
@flags_of("AddOptions")
@standard_flags
def add(studies: tuple[str, ...], **options: Any) -> None:
    """Declare datasets, checkpoints, evaluators, rules and the like.

    Each FILE is TOML or JSON, with a table such as [dataset."faces@1"] for each dataset, references,
    checkpoint, evaluator, filter and rule. Adding the same content again changes nothing.

    \b
    Example:
      evl add study.toml
    """
    emit(open_ledger().add(*studies, **options))


@click.command()
@click.argument("sources", nargs=-1, metavar="FILE...", shell_complete=paths)
@flags_of("RecordOptions")
@standard_flags
def record(sources: tuple[str, ...], **options: Any) -> None:
    """Record a table of scores as a run.

    FILE is CSV, TSV, JSON, JSON Lines, Parquet or .xlsx, a folder of them, or - for standard input.

    \b
    Examples:
      evl record scores.csv --name v2 --levels subject,clip,frame \\
          --checkpoint gen@2 --dataset faces@1 --evaluator arcface@r100 --set seed=7
      evl record table.csv --levels video --metrics all --split-by model
      evl record votes.csv --levels clip,reviewer --unpivot reviewer=A,B,C --label same
      evl record eval_results.json --rows eval --levels task_id --number sample --label plus_status
      evl record --features clips.npy --name v2 --evaluator i3d@1
      evl record --pool 'v2-seed*' --as-level seed --name v2
      evl record --from v2 --checkpoint gen@3 --select "SELECT * EXCLUDE (email) FROM source"
    """
    if "metrics" in options:  # each flag may name several, while a name in a Python list may hold a comma
        options["metrics"] = ",".join(options["metrics"])
    emit(open_ledger().record(sources, **options))


@click.command("import")
@click.argument("paths", nargs=-1, metavar="PATH...", shell_complete=paths)
@flags_of("ImportOptions")
@click.option("--verbose", is_flag=True, help="List every run, claim and candidate.")
@standard_flags
def import_results(paths: tuple[str, ...], verbose: bool, **options: Any) -> None:
    """Import another tool's results, and check its headlines.

    PATH is a file or a folder tree from Inspect AI, lm-evaluation-harness, VBench, OpenS2V-Eval, HELM,
    Every Eval Ever or MLflow, or an LFW-style pair list. The exit status is 1 if only some of it could be read.

    \b
    Examples:
      evl import logs/
      evl import results/ --from-path '{dataset}/{checkpoint}/*'
      evl import --claims table1.csv
    """
    ledger = open_ledger()
    with progress_bar("Importing") as progress:
        imported = ledger.import_results(*paths, progress=progress, **options)
    emit(imported, verbose=verbose)
    if not imported.ok:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("record", shell_complete=names())
@flags_of("AmendOptions")
@standard_flags
def amend(record: str, **options: Any) -> None:
    """Change a record's description, direction or role, or waive a finding.

    The record keeps its id, and the journal keeps what was said before.

    \b
    Examples:
      evl amend faces@1 --role validation --about licence=CC-BY-4.0
      evl amend timer@1 --direction latency_s=lower
      evl amend pilot --waive few-clusters --reason "Reported as a pilot"
    """
    emit(open_ledger().amend(record, **options))


@click.command()
@click.argument("record", shell_complete=names())
@flags_of("RetractOptions")
@standard_flags
def retract(record: str, **options: Any) -> None:
    """Withdraw a record, and list everything that depends on it.

    Nothing is deleted, and a retraction is final. The audit then fails every number that rests on the record.

    \b
    Example:
      evl retract arcface@r50 --reason "It read frames as BGR"
    """
    emit(open_ledger().retract(record, **options))


@click.command()
@flags_of("RefreshOptions")
@standard_flags
def refresh(**options: Any) -> None:
    """Carry a correction through every named number and kept table.

    Whatever rests on a superseded, corrected or erased record, or has an outdated interval, is made again by its own
    definition, in one commit. Releases stay frozen. Exits with status 1 if anything is left, such as a run to record.

    \b
    Examples:
      evl refresh --dry-run
      evl refresh --replace arcface@1=arcface@2
    """
    refreshed = open_ledger().refresh(**options)
    emit(refreshed)
    if not refreshed.ok:
        raise click.exceptions.Exit(1)


@click.command()
@flags_of("EraseOptions")
@standard_flags
def erase(**options: Any) -> None:
    """Remove a person's rows, features and roster entries for good.

    Without --yes it only shows what would go. Each run gets a successor without the rows, and its old evidence is
    deleted. Its numbers keep their values, and fail an audit until `evl refresh`. After an interruption, run it again.

    \b
    Examples:
      evl erase --where "subject = 's07'" --reason "Consent withdrawn"
      evl erase --where "subject = 's07' OR impostor = 's07'" --reason "Consent withdrawn" --yes
    """
    emit(open_ledger().erase(**options))


COMMANDS = [init, add, record, import_results, amend, retract, refresh, erase]
