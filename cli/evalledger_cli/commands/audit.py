"""The commands that check a ledger, a bundle or a paper."""

from typing import Any

import click

from evalledger import Ledger
from evalledger_cli.flags import flags_of, ledger_path, open_ledger, paths, standard_flags, wants_json
from evalledger_cli.output import emit


@click.command()
@click.argument("bundle", required=False, shell_complete=paths)
@flags_of("VerifyOptions")
@standard_flags
def verify(bundle: str | None, **options: Any) -> None:
    """Check the journal and evidence, and recompute every number.

    BUNDLE is a folder or zip from `evl export crate`. Its own seal is always checked.
    Exits with status 1 if it finds an error.

    \b
    Examples:
      evl verify paper-v1.zip
      evl verify --ledger results/.evl
      evl verify --seal evl.lock --public-key seal.pub
    """
    verdict = (Ledger(bundle) if bundle else open_ledger()).verify(**options)
    emit(verdict)
    if not verdict.ok:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("papers", metavar="[PAPER]...", nargs=-1, shell_complete=paths)
@flags_of("AuditOptions")
@standard_flags
def audit(papers: tuple[str, ...], **options: Any) -> None:
    """Check a paper's numbers, down to the observations.

    PAPER is LaTeX or Markdown, as it was written. Its tables are matched to the ledger by their labels and values,
    and checked against themselves and the text, which needs no ledger. With no paper and no release, every current
    named number is audited. Exits with status 1 on any error that is not waived.

    \b
    Examples:
      evl audit paper.tex
      evl audit paper.tex --update --strict
      evl audit --release camera-ready --seal evl.lock
    """
    if options.get("seal", "").lower().endswith((".tex", ".md")):  # a bare --seal, and then a paper
        papers, options["seal"] = (*papers, options["seal"]), True
    result = Ledger.audit_papers(*papers, ledger=ledger_path(click.get_current_context()), **options)
    if options.get("format") == "github" and not wants_json():
        from evalledger.views.audits import github_annotations

        click.echo(github_annotations(result), nl=False)
    emit(result, every=options.get("all", False), findings=options.get("format") != "github")
    if not result.ok:
        raise click.exceptions.Exit(1)


@click.command()
@flags_of("SealOptions")
@standard_flags
def seal(**options: Any) -> None:
    """Write a seal that shows any later rewriting of the ledger.

    Keep or publish the seal apart from the ledger. Later commits do not break it.

    \b
    Example:
      openssl genpkey -algorithm ed25519 -out seal.key
      openssl pkey -in seal.key -pubout -out seal.pub
      evl seal --key seal.key
      evl verify --seal --public-key seal.pub
    """
    emit(open_ledger().seal(**options))


COMMANDS = [verify, audit, seal]
