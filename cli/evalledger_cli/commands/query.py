"""The commands that read a ledger, and may record the numbers that they compute."""

import sys
from typing import Any

import click

from evalledger_cli.flags import flags_of, names, open_ledger, standard_flags, wants_json, words
from evalledger_cli.output import emit, emit_rows, print_json

_KINDS = "datasets references checkpoints evaluators filters rules runs numbers claims plans releases tables commits"


@click.command("list")
@click.argument("kind", required=False, shell_complete=words(*_KINDS.split()))
@click.argument("pattern", required=False, shell_complete=names())
@flags_of("ListOptions")
@standard_flags
def list_records(kind: str | None, pattern: str | None, **options: Any) -> None:
    """List records, or the log of commits.

    KIND is datasets, references, checkpoints, evaluators, filters, rules, runs, numbers, claims, plans,
    releases, tables, records (all of these) or commits. PATTERN is a glob over names.

    \b
    Examples:
      evl list numbers 'table1/*'
      evl list commits
    """
    emit(open_ledger().list(kind, pattern, **options))


@click.command()
@click.argument("record", shell_complete=names())
@standard_flags
def show(record: str) -> None:
    """Show a record, its counts and what depends on it.

    RECORD is a name, KIND:name, an id or the start of one.

    \b
    Example:
      evl show evaluator:arcface@r100
    """
    emit(open_ledger().show(record))


@click.command()
@click.argument("runs", nargs=-1, shell_complete=names("run"))
@flags_of("ReportOptions")
@standard_flags
def report(runs: tuple[str, ...], **options: Any) -> None:
    """Compute numbers, with their intervals, counts and coverage.

    RUNS are names, ids or globs. With none, every current run is reported.

    \b
    Examples:
      evl report v2 --unit subject --missing exclude --name table1/v2
      evl report 'models/*' --rule worst-moment --by pose
      evl report judge/v2 --corrected-by human/v2
    """
    emit(open_ledger().report(*runs, **options))


@click.command()
@click.argument("subjects", nargs=-1, shell_complete=names("run", "number", "claim", "release", "table"))
@flags_of("TableOptions")
@standard_flags
def table(subjects: tuple[str, ...], **options: Any) -> None:
    """Make the results table: checkpoints by datasets and metrics, with the best and its ties.

    SUBJECTS are runs, numbers, claims, releases or one kept table. With none, every current run is tabled. In a
    document, every figure and every bold is bound for `evl audit`.

    \b
    Examples:
      evl table --average --baseline gen@1 --percent
      evl table 'models/*' --across seed --name table1 -o table1.tex
      evl table --rows checkpoint --columns pose --format markdown
      evl table table1 -o table1.md
    """
    emit(open_ledger().table(*subjects, **options))


@click.command()
@click.argument("name")
@click.argument("expression")
@click.argument("inputs", nargs=-1, metavar="VARIABLE=NUMBER...")
@flags_of("DeriveOptions")
@standard_flags
def derive(name: str, expression: str, inputs: tuple[str, ...], **options: Any) -> None:
    """Record a function of numbers, such as a gain or an average, with its interval.

    Each variable of EXPRESSION stands for a number, a published value, or a run (with report's options).
    In a list function it stands for all that a glob matches. Put -- before an expression that starts with a minus.

    \b
    Examples:
      evl derive gain '(y - x) / x' x=table1/v1 y=table1/v2
      evl derive average 'list_avg(x)' 'x=table1/v2/*'
      evl derive v2/mean 'list_avg(x)' 'x=v2/seed*' --across seed
    """
    emit(open_ledger().derive(name, expression, *inputs, **options))


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("number", shell_complete=names("number"))
@flags_of("ExplainOptions")
@standard_flags
def explain(number: str, **given: Any) -> None:
    """Reconstruct a recorded number from its lineage.

    NUMBER is a name, an id, or a printed value, which finds every number that rounds to it. The exit status
    is 1 if a number does not reproduce.

    \b
    Examples:
      evl explain table1/v2
      evl explain 73.1%
      evl explain table1/v2 --units subject
      evl explain table1/v2 --sql --dialect spark
      evl explain table1/v2 --format mermaid
      evl explain 0.80 --run imported/model
    """
    from evalledger.documents import checked_options
    from evalledger.views.explanations import flowchart
    from evalledger_schemas.options import ExplainOptions

    options, ledger = checked_options(ExplainOptions, given), open_ledger()
    if options.run:
        emit(ledger.explain_value(number, options.run, options.metric))
    elif options.sql and wants_json():
        print_json({"sql": ledger.explain_sql(number, options.dialect)})
    elif options.sql:
        click.echo(ledger.explain_sql(number, options.dialect))
    elif options.units is not None or options.csv:
        emit(ledger.explain_units(number, options.units or None), csv=options.csv)
    else:
        explanation = ledger.explain(number)
        if not options.format:
            emit(explanation)
        elif wants_json():
            print_json({"mermaid": flowchart(explanation, ledger.show)})
        else:
            click.echo(flowchart(explanation, ledger.show).encode(), nl=False)
        if not all(match.reproduced for match in explanation.matches or [explanation]):
            raise click.exceptions.Exit(1)


@click.command()
@click.argument(
    "subjects",
    nargs=-1,
    required=True,
    metavar="A B [MORE]...",
    shell_complete=names("number", "run", "release", "claim", "dataset"),
)
@flags_of("CompareOptions")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request or a job summary.")
@click.option("--csv", is_flag=True, help="Print the result's table as CSV: with --items, the items.")
@standard_flags
def compare(subjects: tuple[str, ...], markdown: bool, csv: bool, **options: Any) -> None:
    """Say in amounts why a number moved, and test it like for like.

    A and B are numbers, runs (with report's options), releases, claims or datasets. Three or more give a history.

    \b
    Examples:
      evl compare table1/v1 table1/v2
      evl compare v1 v2 --unit subject --missing exclude --fail-on regression --margin 0.01
      evl compare v1 v2 --detect 0.01
      evl compare table1/v2 --to 0.5
      evl compare v1 v2 --items regressed --show category,total_tokens
      evl compare 'acme/v1/*' 'acme/v2/*' --items --csv
      evl compare spring summer --markdown
    """
    result = open_ledger().compare(*subjects, **options)
    emit(result, markdown=markdown, csv=csv)
    if (gate := getattr(result, "gate", None)) and not gate.passed:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("entries", nargs=-1, shell_complete=names("run", "number", "release"))
@flags_of("RankOptions")
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@standard_flags
def rank(entries: tuple[str, ...], markdown: bool, **options: Any) -> None:
    """Rank runs or numbers, showing ties, coverage and what would change the order.

    ENTRIES are runs, numbers or releases, by name, id or glob. With none, every current run is ranked.

    \b
    Examples:
      evl rank 'table1/*'
      evl rank 'models/*' --metric score --unit subject --missing exclude
      evl rank 'sweep/*' --baseline main --name best
      evl rank votes --pairwise left,right,winner --name arena
    """
    emit(open_ledger().rank(*entries, **options), markdown=markdown)


@click.command()
@click.argument("runs", nargs=-1, required=True, shell_complete=names("run"))
@flags_of("AgreementOptions")
@standard_flags
def agreement(runs: tuple[str, ...], **options: Any) -> None:
    """Measure how far reviewers agree, or an evaluator agrees with them.

    RUNS are names, ids or globs.

    \b
    Examples:
      evl agreement ratings --scale ordinal --by visibility --disputes
      evl agreement arcface --against ratings --against-value "answer = 'same'"
    """
    emit(open_ledger().agreement(*runs, **options))


@click.command()
@click.argument("runs", nargs=-1, required=True, shell_complete=names("run"))
@flags_of("DistanceOptions")
@standard_flags
def distance(runs: tuple[str, ...], **options: Any) -> None:
    """Measure how far sets of features are from a reference.

    This is FID or FVD with --statistic frechet, and KID with kernel. RUNS are names, ids or globs.

    \b
    Examples:
      evl distance v2 --reference real --name fid/v2
      evl distance v1 v2 --reference real --instrument all --baseline real-b --baseline real-c
    """
    emit(open_ledger().distance(*runs, **options))


@click.command()
@click.argument("query")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@standard_flags
def sql(query: str, as_csv: bool) -> None:
    """Run a read-only SQL query over the catalog and the evidence.

    QUERY is one DuckDB query, or - to read it from standard input.

    \b
    Examples:
      evl sql 'SHOW TABLES'
      evl sql "SELECT name, value, recomputed FROM reconstruct('table1/*')"
      evl sql "SELECT subject, min(score) FROM rows_of('v2') GROUP BY subject" --csv
    """
    if as_csv and wants_json():
        raise click.UsageError("Give --csv or --json, not both.")
    if query == "-":
        query = sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape")
    emit_rows(open_ledger().sql(query), csv=as_csv)


@click.command()
@flags_of("ViewOptions")
@standard_flags
def view(**options: Any) -> None:
    """Browse the results, compare two runs, and look at the items that broke.

    It serves the ledger or a bundle to your browser, read-only and on this machine only, until Ctrl-C.

    \b
    Examples:
      evl view
      evl view --media outputs/ --port 8321 --no-browser
    """
    with open_ledger().view(**options) as viewer:
        if wants_json():
            print_json({"address": viewer.address, "port": viewer.port})
        else:
            click.echo(viewer.address)
        click.echo(
            "Open that address. It holds a token, so keep it to yourself. Ctrl-C stops the viewer.", err=True
        )
        viewer.wait()


COMMANDS = [list_records, show, report, table, derive, view, explain, compare, rank, agreement, distance, sql]
