"""The quick step of an import: what was prepared gets its names and goes into one commit.

It runs again whenever another writer commits first, so it reads no rows.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from evalledger.documents import validated
from evalledger.engine.definition import stored_definition
from evalledger.errors import listing, quoted
from evalledger.identity import record_id
from evalledger.importing.candidates import CheckedHeadline, named_aggregates
from evalledger.importing.contents import Execution, Headline
from evalledger.importing.lineage import as_name
from evalledger.importing.naming import (
    EarlierImports,
    RunNames,
    add_checkpoint,
    add_newest_claim,
    add_or_suffix,
    is_current,
    is_outdated,
    named,
    plain_name,
    run_source,
)
from evalledger.importing.preparing import PreparedDataset, PreparedResults, StagedRun
from evalledger.recording.committing import RunLineage
from evalledger.statistics.report import ComputedNumber, filled_name
from evalledger.store import Draft, Stored
from evalledger_schemas.importing import ImportedClaim, ImportedDataset, ImportedRun
from evalledger_schemas.records import DIRECTION, Checkpoint, Claim, ClaimCheck, Evaluator, NumberRecord, Run

CLAIM_PREFIX = "published"


class Drafter:
    """Adds prepared runs, claims and datasets to a draft, and keeps the lists that `import` reports."""

    def __init__(self, draft: Draft, supersede: bool) -> None:
        self._draft, self._supersede = draft, supersede
        self._runs: dict[str, ImportedRun] = {}
        self._outdated: list[str] = []
        self._moved: list[str] = []
        self._stale: list[str] = []
        self.claims: dict[str, ImportedClaim] = {}
        self.datasets: dict[str, ImportedDataset] = {}

    @cached_property
    def _imports(self) -> EarlierImports:
        return EarlierImports(self._draft.catalog)

    @cached_property
    def _names(self) -> RunNames:
        return RunNames(self._draft, self._imports)

    @property
    def runs(self) -> tuple[ImportedRun, ...]:
        """The runs that were added, or found to be imported already."""
        return tuple(
            run.model_copy(update={"current": is_current(self._draft, run.id)}) for run in self._runs.values()
        )

    def notes(self) -> list[str]:
        """Messages about runs that gave up their name, and runs that an earlier release imported."""
        found = []
        if self._moved:
            found.append(f"A plain name is the newest run's. What had it is now {listing(self._moved, 3)}.")
        if self._outdated:
            found.append(
                f"An earlier release imported {listing(self._outdated, 3)}, and kept fewer settings and columns. "
                "To read the files anew, add --supersede."
            )
        return found

    def warnings(self) -> list[str]:
        """Messages about names that stand for another run or number than the user may expect."""
        remarks = self._names.remarks(self._runs) if self._runs else []
        found = []
        if remarks:
            advice = "To give a run the plain name, import it alone with --supersede."
            found.append(f"{listing(remarks, 3, ' ')} {advice}")
        if self._stale:
            found.append(
                f"The newest run does not reproduce {listing(self._stale, 3)}, which is still the earlier "
                "run's number. Compare the run by its own name."
            )
        return found

    def _parents(self, cited: RunLineage, fields: Sequence[str]) -> dict[str, str]:
        ids = {}
        for field, parent in cited.by_field().items():
            if field not in fields:
                continue
            if parent.declared:
                ids[field] = parent.id
            elif isinstance(parent.record, Checkpoint):
                ids[field] = add_checkpoint(self._draft, parent.record)
            elif isinstance(parent.record, Evaluator):
                ids[field] = add_or_suffix(self._draft, parent.record)
            else:
                holder = self._draft.find(type(parent.record), parent.record.name or "")
                ids[field] = holder.id if holder else self._draft.add(parent.record)
        return ids

    def add_all(self, batch: Sequence[PreparedResults]) -> None:
        """Add the runs and claims of a batch.

        The newest takes its name first or, with --supersede, last. They are listed in the order given.
        """
        listed = {}
        peers: dict[str | None, list[PreparedResults]] = defaultdict(list)
        for prepared in batch:
            peers[prepared.request.name].append(prepared)
        forms = {name: _name_form(sources) for name, sources in peers.items()}
        oldest_first = sorted(range(len(batch)), key=lambda place: _age(batch[place]))
        for place in oldest_first if self._supersede else reversed(oldest_first):
            self._runs, self.claims = {}, {}
            self._add_results(batch[place], _run_names(batch[place], forms[batch[place].request.name]))
            listed[place] = self._runs, self.claims
        self._runs, self.claims = {}, {}
        for _, (runs, claims) in sorted(listed.items()):
            self._runs |= {run.id: run for run in runs.values() if run.new or run.id not in self._runs}
            self.claims |= claims

    def _add_results(self, prepared: PreparedResults, names: Sequence[str]) -> None:
        validated(Checkpoint, {"name": names[0]}, "--name")  # Names of all kinds follow the same rules.
        if evidence := prepared.evidence:
            self._add_run(prepared, evidence, names)
        elif not self._supersede and (claims := self._imports.same_claims(prepared, names)):
            self._list_stored(claims)
        else:
            parents = self._parents(prepared.cited, Claim.parent_fields())
            for outcome in prepared.outcomes:
                self.add_claim(outcome, names[0], parents, run_source(prepared))

    def _add_run(self, prepared: PreparedResults, evidence: StagedRun, names: Sequence[str]) -> None:
        same = self._imports.same_run(prepared, names)
        outdated = same is not None and is_outdated(self._imports.sources[same.id])
        if same and not self._supersede:
            self._outdated += [same.label] * (outdated and is_current(self._draft, same.id))
            self._list_run(same, prepared, evidence, new=False)
            self._list_stored(self._claims_of(same))
            return
        parents = self._parents(prepared.cited, Run.parent_fields())
        record, source = evidence.run.model_copy(update=parents), run_source(prepared)
        before = self._draft.find(Run, names[0])
        if self._supersede:
            in_place = (
                same and outdated and is_current(self._draft, same.id) and plain_name(same.label) in names
            )
            placed = self._names.supersede(record, same.label if same and in_place else names[0], source)
        else:
            placed = self._names.add(record, names, source)
        run = self._draft.get(placed.id, Run)
        if run.record.evidence == record.evidence:
            self._draft.add_evidence(evidence.staged)
        if placed.moved:
            self._move_claims(*placed.moved)
        if placed.new and not prepared.request.evaluator:
            self._declare_directions(parents["evaluator"], evidence.higher_is_better)
        self._list_run(run, prepared, evidence, new=placed.new)
        rebound = placed.new or before != self._draft.find(Run, names[0])
        for outcome in prepared.outcomes:
            self.add_claim(_bound_to_run(outcome, run), run.label, {"run": run.id}, None, supersede=rebound)
        if before and before.id != run.id and before.label == run.label:
            numbers = (
                named_aggregates(self._draft.catalog, before.id)
                if self._draft.catalog.holds(before.id)
                else ()
            )
            kept = (number for number in numbers if self._draft.find(NumberRecord, number.label) == number)
            self._stale += [number.label for number in kept if number.label.startswith(f"{run.label}/")]

    def _declare_directions(self, evaluator: str, higher_is_better: Sequence[str]) -> None:
        """Note the metrics' directions in the evaluator's description, which keeps its id and can be amended."""
        declared = self._draft.catalog.about(evaluator)
        keys = (DIRECTION + metric for metric in higher_is_better)
        self._draft.describe(evaluator, {key: "higher" for key in keys if key not in declared})

    def _list_run(
        self, run: Stored[Run], prepared: PreparedResults, evidence: StagedRun, *, new: bool
    ) -> None:
        staged, digest = evidence.staged.summary, run.record.evidence
        stored = self._draft.catalog.stored_evidence(digest)
        summary = stored.table if stored else staged
        self._runs[run.id] = ImportedRun(
            id=run.id,
            name=run.label,
            rows=summary.rows,
            digest=digest,
            new=new,
            current=True,
            format=prepared.source["format"],
            source=prepared.source["files"][0]["path"],
            counts=summary.counts,
            metrics=run.record.metrics,
            missing=evidence.missing,
        )

    def _claims_of(self, run: Stored[Run]) -> list[Stored[Claim]]:
        """The claims made from a run's own headlines."""
        catalog, prefix = self._draft.catalog, f"{CLAIM_PREFIX}/{run.label}/"
        claims = (
            catalog.get(child.id, Claim)
            for child in catalog.dependents(run.id)
            if child.record.kind == "claim"
        )
        return [claim for claim in claims if claim.label.startswith(prefix)]

    def _stored_outcome(self, claim: Stored[Claim]) -> CheckedHeadline:
        catalog, record = self._draft.catalog, claim.record
        check = catalog.claim_check(claim.id)
        headline = Headline(record.metric, record.published, se=record.published_se, printed=record.printed)
        if not check.number:
            return CheckedHeadline(headline, check)
        number = catalog.get(check.number, NumberRecord).record
        return CheckedHeadline(
            headline,
            check,
            ComputedNumber(stored_definition(catalog, number), number, catalog.result(check.number)),
        )

    def _list_stored(self, claims: Sequence[Stored[Claim]]) -> None:
        for claim in claims:
            outcome = self._stored_outcome(claim)
            self._list_claim(claim.id, outcome.check, outcome.computed)

    def _move_claims(self, run: Stored[Run], copy: Stored[Run]) -> None:
        """Copy the headlines of a run that gave up its name, under its new name."""
        listed, self.claims = self.claims, {}
        for claim in self._claims_of(run):
            cited = filter(None, (claim.id, self._draft.catalog.claim_check(claim.id).number))
            if not any(map(self._draft.catalog.retraction, cited)):
                self.add_claim(
                    _bound_to_run(self._stored_outcome(claim), copy), copy.label, {"run": copy.id}, None
                )
        self.claims = listed
        self._moved.append(copy.label)

    def _add_number(self, computed: ComputedNumber, name: str, metric: str, supersede: bool) -> str:
        for record in computed.definition.new_records if computed.definition else ():
            self._draft.add(record)
        number_id = add_or_suffix(self._draft, named(computed.record, name), supersede=supersede)
        fields = {"id": number_id, "name": self._draft.get(number_id, NumberRecord).label}
        result = computed.number.model_copy(update=fields | {"metric": computed.record.metric or metric})
        self._draft.set_result(number_id, result)
        return number_id

    def add_claim(
        self,
        outcome: CheckedHeadline,
        prefix: str,
        parents: Mapping[str, str],
        source: Mapping[str, Any] | None,
        *,
        supersede: bool = False,
    ) -> None:
        """Add a headline as a claim with its check and, if it was reproduced, as a number too."""
        headline, check, computed = outcome.headline, outcome.check, outcome.computed
        metric = as_name(headline.metric)
        fields = {"published": headline.published, "printed": headline.printed, "published_se": headline.se}
        name = f"{CLAIM_PREFIX}/{prefix}/{metric}"
        claim = validated(
            Claim, {"name": name, "metric": metric, **fields, **parents}, f"The claim {quoted(name)}"
        )
        run = self._draft.get(claim.run, Run) if claim.run else None
        if run and not is_current(self._draft, run.id) and not self._draft.holds(record_id(claim)):
            return  # The retry's claims keep their names.
        supersede = supersede or self._supersede or self._gains_evidence(claim)
        if source and source["format"] != "table" and not supersede:
            claim_id = add_newest_claim(self._draft, claim, source)
        else:
            claim_id = add_or_suffix(self._draft, claim, supersede=supersede)
        if computed and check.status == "reproduced":
            number_id = self._add_number(computed, f"{prefix}/{metric}", metric, supersede)
            check = check.model_copy(update={"number": number_id})
        self._draft.set_check(claim_id, check)
        if source:
            self._draft.add_source(claim_id, source)
        self._list_claim(claim_id, check, computed)

    def _list_claim(self, claim_id: str, check: ClaimCheck, computed: ComputedNumber | None) -> None:
        claim = self._draft.get(claim_id, Claim)
        self.claims[claim_id] = ImportedClaim(
            **dict(check),
            id=claim_id,
            name=claim.label,
            run=self._draft.get(claim.record.run, Run).label if claim.record.run else None,
            metric=claim.record.metric,
            published=claim.record.published,
            published_se=claim.record.published_se,
            coverage=computed.number.coverage.share if computed else None,
        )

    def _gains_evidence(self, claim: Claim) -> bool:
        holder = self._draft.find(Claim, claim.name or "")
        return bool(
            claim.run and holder and not holder.record.run and holder.record.published == claim.published
        )

    def add_dataset(self, prepared: PreparedDataset) -> None:
        """Add a dataset with its roster."""
        self._draft.add_evidence(prepared.staged)
        dataset_id = add_or_suffix(self._draft, prepared.dataset, supersede=self._supersede)
        self._draft.add_source(dataset_id, prepared.source)
        self.datasets[dataset_id] = ImportedDataset(
            id=dataset_id,
            name=self._draft.get(dataset_id, type(prepared.dataset)).label,
            rows=prepared.staged.summary.rows,
            new=not self._draft.catalog.holds(dataset_id),
            source=prepared.source["files"][0]["path"],
            entities=prepared.entities,
        )


def _name_form(peers: Sequence[PreparedResults]) -> int:
    """What sources of one --name add to it: 0 for nothing, 1 for their part, and 2 for their checkpoint too."""
    one_checkpoint = all(peer.cited.checkpoint == peers[0].cited.checkpoint for peer in peers)
    return 0 if len(peers) == 1 else 1 if one_checkpoint else 2


def _run_names(prepared: PreparedResults, wanted: int) -> list[str]:
    """The name for a run, and then those that the same --name gave while the folder held more or fewer sources."""
    checkpoint = prepared.checkpoint
    usual = f"{checkpoint}/{prepared.part}"
    if not (given := prepared.request.name):
        return [usual]
    if "{" in given:
        dataset = prepared.cited.asked.name if prepared.cited.asked else None
        return [filled_name(given, {"checkpoint": checkpoint, "dataset": dataset or "", "run": usual})]
    forms = [given, f"{given}/{prepared.part}", f"{given}/{usual}"]
    return [forms.pop(wanted), *forms]


def _age(prepared: PreparedResults) -> tuple[float, bool, bool, float]:
    """A key that sorts the oldest first: by when the tool started, and else by when it wrote the file."""
    execution = prepared.execution or Execution("")
    written = Path(prepared.source["files"][0]["path"]).stat().st_mtime
    return execution.started, execution.invalidated, execution.finished, written


def _bound_to_run(outcome: CheckedHeadline, run: Stored[Run]) -> CheckedHeadline:
    """The outcome with the run's name and id, which it did not have when it was worked out."""
    check, computed = outcome.check, outcome.computed
    attempts = {
        field: tuple(attempt.model_copy(update={"runs": (run.label,)}) for attempt in getattr(check, field))
        for field in ("usual", "candidates")
    }
    if computed:
        components = tuple(
            component.model_copy(update={"run": run.label}) for component in computed.number.components
        )
        computed = ComputedNumber(
            computed.definition,
            computed.record.model_copy(update={"runs": (run.id,)}),
            computed.number.model_copy(update={"run": run.label, "components": components}),
        )
    return CheckedHeadline(outcome.headline, check.model_copy(update=attempts), computed)
