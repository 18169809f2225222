"""The commands that freeze numbers, and write them in forms for others."""

from typing import Any

import click

from evalledger_cli.flags import flags_of, names, open_ledger, standard_flags
from evalledger_cli.output import emit


@click.command()
@click.argument("name")
@click.argument("numbers", nargs=-1, required=True, shell_complete=names("number"))
@flags_of("ReleaseOptions")
@standard_flags
def release(name: str, numbers: tuple[str, ...], **options: Any) -> None:
    """Freeze a set of numbers under labels.

    NUMBERS are names, globs or LABEL=NAME. A number's label is otherwise its name.

    \b
    Example:
      evl release spring 'table1/*' identity=ablation/best
    """
    emit(open_ledger().release(name, *numbers, **options))


@click.group()
def export() -> None:
    """Write records in a form that readers or other tools take.

    \b
    Examples:
      evl export crate paper-v1 -o paper-v1.zip
      evl export html paper-v1 -o report.html
      evl export tex -o numbers.tex
      evl export table paper-v1 -o table1.tex
      evl export eee table1/v2 -o v2.json
    """


@export.command()
@click.argument("release", shell_complete=names("release"))
@flags_of("CrateOptions")
@standard_flags
def crate(release: str, **options: Any) -> None:
    """Write a release as a sealed RO-Crate.

    A stranger can verify it. It holds the lineage of the release, and nothing else of the ledger.

    \b
    Examples:
      evl export crate paper-v1 -o paper-v1.zip
      evl verify paper-v1.zip
    """
    emit(open_ledger().export("crate", release, **options))


@export.command()
@click.argument("subjects", nargs=-1, metavar="[RELEASE]", shell_complete=names("release"))
@flags_of("HtmlOptions")
@standard_flags
def html(subjects: tuple[str, ...], **options: Any) -> None:
    """Write a report as one page.

    It opens from disk with no network. With no argument, it is for every release and named number.

    \b
    Examples:
      evl export html -o report.html
      evl export html paper-v1 --public -o report.html
    """
    emit(open_ledger().export("html", *subjects, **options))


@export.command()
@click.argument(
    "subjects",
    nargs=-1,
    metavar="[RELEASE | NUMBER... | A B]",
    shell_complete=names("release", "number", "run"),
)
@flags_of("PlotOptions")
@standard_flags
def plot(subjects: tuple[str, ...], **options: Any) -> None:
    """Save the report's figures for a paper.

    A file takes one figure, and a folder all that the subject has. This needs evalledger[plots].
    With --x, the subjects may be runs, and by default are all that have the setting.

    \b
    Examples:
      evl export plot paper-v1 -o intervals.pdf
      evl export plot table1/v2 --figure units -o units.svg
      evl export plot table1/v1 table1/v2 --figure waterfall -o why.pdf
      evl export plot table1/v2 -o figures/ --format png
      evl export plot 'sweep/*' --x step --metric accuracy -o curves.pdf
    """
    emit(open_ledger().export("plot", *subjects, **options))


@export.command()
@click.argument(
    "subjects", nargs=-1, metavar="[RELEASE | NUMBER...]", shell_complete=names("release", "number")
)
@flags_of("TexOptions")
@standard_flags
def tex(subjects: tuple[str, ...], **options: Any) -> None:
    """Write LaTeX macros, so that \\evl{NAME} prints a number.

    With no argument, for every named number. For a release, the names are its labels.

    \b
    Examples:
      evl export tex -o numbers.tex
      evl export tex paper-v1 -o numbers.tex
    """
    emit(open_ledger().export("tex", *subjects, **options))


@export.command()
@click.argument(
    "subjects",
    nargs=-1,
    required=True,
    metavar="RELEASE | RUN... | NUMBER...",
    shell_complete=names("release", "run", "number"),
)
@flags_of("TableOptions")
@standard_flags
def table(subjects: tuple[str, ...], **options: Any) -> None:
    """Write a table in which every figure is bound.

    It shows a release, some numbers or a ranking of runs. Runs are ranked as by `evl rank`, and any of their
    numbers that the ledger lacks are recorded.

    \b
    Examples:
      evl export table paper-v1 -o table1.tex
      evl export table 'models/*' --unit subject --missing exclude --percent -o board.md
    """
    emit(open_ledger().export("table", *subjects, **options))


@export.command()
@click.argument(
    "subjects", nargs=-1, metavar="[RELEASE | NUMBER...]", shell_complete=names("release", "number")
)
@flags_of("MethodsOptions")
@standard_flags
def methods(subjects: tuple[str, ...], **options: Any) -> None:
    """Write a paragraph that says how numbers were made.

    It gives units, counts, exclusions, evaluator, interval method, and the declared rationale,
    sampling and unsupported conditions. With no argument, for every named number.

    \b
    Examples:
      evl export methods table1/v2
      evl export methods paper-v1 -o methods.tex
    """
    emit(open_ledger().export("methods", *subjects, **options))


@export.command()
@click.argument("subjects", nargs=-1, metavar="[RECORD]...", shell_complete=names())
@flags_of("ProvOptions")
@standard_flags
def prov(subjects: tuple[str, ...], **options: Any) -> None:
    """Write the lineage of records, or the whole ledger, as W3C PROV.

    \b
    Examples:
      evl export prov paper-v1 -o lineage.json
      evl export prov table1/v2 --format jsonld
    """
    emit(open_ledger().export("prov", *subjects, **options))


@export.command()
@click.argument("subject", metavar="DATASET|RUN", shell_complete=names("dataset", "run"))
@flags_of("CroissantOptions")
@standard_flags
def croissant(subject: str, **options: Any) -> None:
    """Write a roster or a run, with its Croissant description.

    \b
    Example:
      evl export croissant faces@1 -o faces/
    """
    emit(open_ledger().export("croissant", subject, **options))


@export.command()
@click.argument("dataset", shell_complete=names("dataset"))
@flags_of("DatasheetOptions")
@standard_flags
def datasheet(dataset: str, **options: Any) -> None:
    """Write the datasheet of a dataset, in Markdown.

    \b
    Example:
      evl export datasheet faces@1 -o DATASHEET.md
    """
    emit(open_ledger().export("datasheet", dataset, **options))


@export.command()
@click.argument(
    "subjects", nargs=-1, required=True, metavar="SUBJECT...", shell_complete=names("run", "number")
)
@flags_of("EeeOptions")
@standard_flags
def eee(subjects: tuple[str, ...], **options: Any) -> None:
    """Write runs or numbers as Every Eval Ever JSON.

    A run gives its named numbers. If it has none, or with the options of `report`, they are computed.

    \b
    Examples:
      evl export eee table1/v2 -o v2.json
      evl export eee 'models/*' --unit subject --missing exclude -o submission/
    """
    emit(open_ledger().export("eee", *subjects, **options))


COMMANDS = [release, export]
