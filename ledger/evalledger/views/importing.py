"""The layouts of what `import` recorded, how each claim stands, and the rules that give a printed value."""

import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from evalledger.errors import listing
from evalledger.views.blocks import Block, Card, Table, Text
from evalledger.views.wording import counted, counts, percent
from evalledger_schemas.importing import Candidates, Imported, ImportedClaim, ImportedRun
from evalledger_schemas.records import Attempt

_MOST_RUNS = 20
_MOST_CLAIMS = 20
_MOST_REMARKS = 5
_MOST_CANDIDATES = 12
_URGENCY = ("differs", "incomplete", "unverifiable", "reproduced")


def _import_cards(imported: Imported, verbose: bool = False) -> list[Card]:
    """What was imported, a card for each note on the claims, and after the last of them what was not."""
    claims = imported.claims if verbose else _worth_showing(imported.claims)
    doubtful = sorted((claim for claim in claims if claim.status != "reproduced"), key=_urgency)
    sections: list[list[Block]] = [
        [*_runs(imported.runs, verbose), *_datasets(imported), *_claims(imported.claims, claims)],
        *_remarks(doubtful, verbose),
    ]
    sections[-1] += _leftovers(imported)
    return [Card("", blocks) for blocks in sections]


def _runs(runs: Sequence[ImportedRun], verbose: bool) -> Iterator[Block]:
    if not runs:
        return
    yield Text(f"{counted(len(runs), 'run')}, {sum(run.new for run in runs):,} new", strong=True)
    shown = runs
    if not verbose and len(runs) > _MOST_RUNS:
        shown = sorted(runs, key=lambda run: (not run.new, not run.missing))[:_MOST_RUNS]
    yield Table(["run", "format", "levels", "missing", ""], list(map(_run_row, shown)))
    if len(runs) > len(shown):
        yield Text(f"  and {len(runs) - len(shown):,} more, which `evl list runs` gives.")


def _run_row(run: ImportedRun) -> list[str]:
    state = "superseded" if not run.current else "new" if run.new else "already imported"
    missing = listing((f"{rows:,} {metric}" for metric, rows in run.missing.items()), 2)
    return [run.name, run.format, counts(run.counts), missing or "0", state]


def _datasets(imported: Imported) -> Iterator[Text]:
    for dataset in imported.datasets:
        entities = ", ".join(counted(count, entity) for entity, count in dataset.entities.items())
        known = "" if dataset.new else " (already imported)"
        text = f"Dataset {dataset.name}{known}: {counted(dataset.rows, 'item')}; {entities}"
        yield Text(text.rstrip("; "), strong=True)


def _claims(claims: Sequence[ImportedClaim], shown: Sequence[ImportedClaim]) -> Iterator[Block]:
    if not claims:
        return
    found = Counter[str](claim.status for claim in claims)
    tally = ", ".join(f"{found[status]:,} {status}" for status in _URGENCY[::-1] if status in found)
    yield Text(f"{counted(len(claims), 'claim')}: {tally}", strong=True)
    rows = [
        [
            _title(claim),
            *_figures(claim),
            "-" if claim.coverage is None else percent(claim.coverage),
            claim.status,
        ]
        for claim in shown
    ]
    figures = ["published", "recomputed", "covered"]
    yield Table(["claim", *figures, "status"], rows, figures)
    if len(claims) > len(shown):
        yield Text(f"  and {len(claims) - len(shown):,} more, which `evl list claims` gives.")


def _title(claim: ImportedClaim) -> str:
    return claim.name.partition("/")[2]


def _figures(claim: ImportedClaim) -> list[str]:
    """The published and recomputed values, with as many digits as it takes to show that they differ."""
    if claim.recomputed is None:
        return [f"{claim.published:.6g}", "-"]
    values = (claim.published, claim.recomputed)
    telling = (digits for digits in range(6, 18) if len({f"{value:.{digits}g}" for value in values}) > 1)
    shown = next(telling, 6) if claim.status == "differs" else 6
    return [f"{value:z.{shown}g}" for value in values]


def _urgency(claim: ImportedClaim) -> tuple[int, float]:
    return _URGENCY.index(claim.status), claim.coverage or 0


def _worth_showing(claims: Sequence[ImportedClaim]) -> Sequence[ImportedClaim]:
    """All the claims, or of very many, those that need attention and a few others."""
    if len(claims) <= _MOST_CLAIMS:
        return claims
    doubtful = sum(claim.status != "reproduced" or claim.coverage != 1 for claim in claims)
    return sorted(claims, key=_urgency)[: min(doubtful + 5, _MOST_CLAIMS)]


def _remarks(claims: Sequence[ImportedClaim], verbose: bool) -> list[list[Block]]:
    """Each note once, with the plainest candidate for each of its claims."""
    groups: dict[tuple[str, str], list[ImportedClaim]] = {}
    for claim in (claim for claim in claims if claim.note or claim.candidates or (verbose and claim.usual)):
        groups.setdefault((claim.status, claim.note or ""), []).append(claim)
    remarks: list[list[Block]] = []
    for (status, note), alike in list(groups.items())[: None if verbose else _MOST_REMARKS]:
        lines = [f"  {listing(map(_title, alike), 2)}: {status}. {note}".rstrip()]
        for claim in alike:
            about = f"{_title(claim)}: " * (len(alike) > 1)
            usual, candidates = (claim.usual, claim.candidates) if verbose else ((), claim.candidates[:1])
            lines += [f"    {about}usual rule  {_attempt(attempt)}" for attempt in usual]
            lines += [f"    {about}candidate  {_attempt(attempt)}" for attempt in candidates]
        remarks.append(list(map(Text, lines)))
    if not verbose and (len(groups) > len(remarks) or any(len(claim.candidates) > 1 for claim in claims)):
        remarks[-1].append(
            Text("  A candidate may match by chance. For every candidate and note, add --verbose.")
        )
    return remarks


def _leftovers(imported: Imported) -> Iterator[Text]:
    if imported.skipped:
        yield Text(f"Skipped, as in no known format: {listing(imported.skipped, 5)}")
    if imported.failures:
        yield Text(
            f"{counted(len(imported.failures), 'source')} could not be read:", strong=True, standing="error"
        )
    for failure in imported.failures:
        yield Text(f"  {failure.message}")
    if imported.dry_run:
        yield Text("Nothing was written.")
    elif not (imported.runs or imported.datasets or imported.claims):
        yield Text("Nothing was imported.")


def _candidate_cards(result: Candidates) -> Iterator[Card]:
    runs, tried = listing(result.runs, 3), counted(result.tried, "rule")
    found = result.candidates or result.nearest
    blocks = [
        Text(f"  {_attempt(attempt)}", _report_command(attempt)) for attempt in found[:_MOST_CANDIDATES]
    ]
    if len(found) > len(blocks):
        blocks.append(Text(f"  and {len(found) - len(blocks):,} more, which --json lists"))
    if result.candidates:
        title = f"{result.value} follows from {runs} under {len(result.candidates):,} of {tried} tried:"
        yield Card(
            title, [*blocks, Text("These are candidates. With few digits, a rule may match by chance.")]
        )
    else:
        yield Card(
            f"{result.value} does not follow from {runs} under any of {tried} tried. The nearest:", blocks
        )


def _attempt(attempt: Attempt) -> str:
    return f"{attempt.value:.6g}  {attempt.description}"


def _report_command(attempt: Attempt) -> str:
    """The `evl report` command that computes an attempt's value."""
    words = ["evl", "report"]
    for option, value in attempt.options.items():
        if isinstance(value, dict) and option == "missing":
            value = ",".join(f"{reason}={policy}" for reason, policy in value.items())
        elif option == "rule" and isinstance(value, dict) and list(value) == ["unit"]:
            option, value = "unit", value["unit"]
        words += [f"--{option}", value if isinstance(value, str) else json.dumps(value)]
    # After --, a name that starts with a dash is no option.
    dashed = any(run.startswith("-") for run in attempt.runs)
    return shlex.join([*words, "--", *attempt.runs] if dashed else [*words[:2], *attempt.runs, *words[2:]])


def _claims_data(imported: Imported) -> Table:
    columns: dict[str, type] = dict.fromkeys(("name", "run", "metric", "status"), str)
    columns |= dict.fromkeys(("published", "published_se", "recomputed", "recomputed_se", "coverage"), float)
    return Table.of_values(
        columns, [[getattr(claim, field) for field in columns] for claim in imported.claims]
    )


LAYOUTS = {Imported: _import_cards, Candidates: _candidate_cards}
DATA_TABLES = {Imported: _claims_data}
