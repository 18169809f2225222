"""`refresh`: make again each named number and kept table whose records have successors, in one commit.

A number keeps its record, with each cited id swapped for its successor's, and its own `Statistic` computes it. The
work is done on a view of the ledger that also sees the results so far, since one number may be made of others.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from evalledger.comparison.table import remake
from evalledger.engine.runs import ACCOUNTING
from evalledger.errors import DamageError, InputError, notices
from evalledger.identity import record_id
from evalledger.pairing.content import record_content
from evalledger.statistics.best import BASELINE, Best
from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
from evalledger.statistics.registry import statistic_of
from evalledger.statistics.report import as_recorded
from evalledger.store import Catalog, Draft, Store, Stored
from evalledger.store.catalog import natural_order
from evalledger.store.history import EventLog
from evalledger.store.journal import CheckedEntry, Journal, encode
from evalledger.store.store import next_commit
from evalledger.trust.audit.scope import Scope, grouped, ledger_citations, named
from evalledger.trust.audit.support import outdated_interval
from evalledger.trust.refresh.successors import NoRowsLeftError, NoSuccessorError, Successor, Successors
from evalledger_schemas.base import Record
from evalledger_schemas.corrections import NeededRun, NotRefreshed, Refreshed, RefreshedNumber, RefreshedTable
from evalledger_schemas.journal import Event, RecordAdded
from evalledger_schemas.numbers import REVISION, Number
from evalledger_schemas.options import RefreshOptions
from evalledger_schemas.records import Claim, KeptTable, NumberRecord, Release, Run
from evalledger_schemas.tables import ResultsTable, TableCell

T = TypeVar("T")

COMMAND = "refresh"
_OUTDATED = "outdated-interval"
# These accept the very thing that a refresh mends.
_SPENT_WAIVERS = ("superseded", "retracted", _OUTDATED)


def refresh(store: Store, options: RefreshOptions) -> Refreshed:
    """Make again every named number and kept table that rests on an outdated record or interval."""
    done = _Refresh(store, options)

    def prepare(draft: Draft) -> None:
        nonlocal done
        if not all(
            map(draft.catalog.is_current, done.replaced)
        ):  # Another writer has moved one of the names.
            done = _Refresh(store, options)
        draft.events += done.events()

    if not options.dry_run:
        store.commit(COMMAND, prepare)
    return done.result(dry_run=options.dry_run)


class _PendingJournal(Journal):
    """A journal up to one place, followed by entries that are only in memory."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.path)
        self._head = store.catalog().history.head
        self.pending: list[bytes] = []

    def last_place(self, known: int, *, thorough: bool = True) -> int:
        return self._head + len(self.pending)

    def read(self, place: int) -> CheckedEntry:
        if place <= self._head:
            return super().read(place)
        return CheckedEntry(self.path(place), place, self.pending[place - self._head - 1])


class _PendingStore(Store):
    """The ledger as it would be after some commits, which it keeps in memory."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.path)
        self._journal = _PendingJournal(store)
        self._view = Catalog(EventLog(self._journal, indexed=False))
        self.events: list[Event] = []

    def catalog(self, *, thorough: bool = False) -> Catalog:
        self._view.history.read_on()
        return self._view

    def commit(self, command: str, prepare: Callable[[Draft], T]) -> T:
        outcome = prepare(draft := Draft(self.catalog()))
        if draft.events:
            self._journal.pending.append(encode(next_commit(draft.catalog, command, None), draft.events))
            self.events += draft.events
            self.catalog()
        return outcome


@dataclass(frozen=True)
class _Revised:
    """A number's record over the successors of its runs, rule and filter, and why it must be made again."""

    record: NumberRecord
    causes: tuple[str, ...]


class _Refresh:
    """One refresh, worked out in memory."""

    def __init__(self, ledger: Store, options: RefreshOptions) -> None:
        self._store = _PendingStore(ledger)
        self._catalog = catalog = self._store.catalog()
        self._successors = Successors(catalog, options.replace)
        self._reconstructor = Reconstructor(self._store)
        citations = ledger_citations(catalog)
        flagged = (
            fault.records[0].id
            for fault in outdated_interval(Scope(self._store, catalog, citations, None, True, 0))
        )
        self._outdated = {number for number in flagged if _OUTDATED not in catalog.waivers(number)}
        self._made: dict[str, Successor | InputError | DamageError] = {}
        self.replaced: dict[str, str] = {}
        """The id of each named number or table that was made again, by that of the old one."""
        self._numbers: list[RefreshedNumber] = []
        self._tables: list[RefreshedTable] = []
        self._left: list[NotRefreshed] = []
        self._retracted: list[Stored[Record]] = []
        self._needed: dict[str, NeededRun] = {}
        for number in in_reading_order(citation.number for citation in citations):
            self._attempt(number, self._refresh_number)
        for table in catalog.current(KeptTable):
            if not catalog.retraction(table.id) and not self._is_of_a_release(table):
                self._attempt(table, self._refresh_table)

    def _attempt(self, stored: Stored[Any], make: Callable[[Any], None]) -> None:
        """What cannot be made again is listed, and does not hold up the rest."""
        try:
            make(stored)
            self._require_unretracted(self.replaced.get(stored.id, stored.id))
        except NoRowsLeftError as error:
            reason = str(error)
            self._store.commit(COMMAND, lambda draft: draft.retract(stored.id, reason))
            self._retracted.append(stored)
        except (InputError, DamageError) as error:
            self._left.append(NotRefreshed(**dict(stored.reference), cause=str(error)))
            self._needed |= {run.run.id: run for run in getattr(error, "needed", ())}

    def _require_unretracted(self, made: str, but: Sequence[Stored[Record]] = ()) -> None:
        catalog = self._catalog
        for stored in catalog.retracted_in(made):
            if stored not in but and not any(
                "retracted" in catalog.waivers(holder) for holder in (stored.id, made)
            ):
                raise NoSuccessorError(
                    f"It rests on the retracted {named(stored)}. Record what takes its place, and name that with "
                    f"--replace {stored.label}=NEW."
                )

    # Numbers

    def _refresh_number(self, old: Stored[NumberRecord]) -> None:
        if (new := self._remade(old.id)).id != old.id:
            before, after = self._catalog.result(old.id), self._catalog.result(new.id)
            verdicts = tests = _verdict(old.record, before), _verdict(old.record, after)
            if self._has_another_leader(old.record, self._catalog.get(new.id, NumberRecord).record):
                verdicts = f"{before.run} leads", f"{after.run} leads"
                if BASELINE in old.record.inputs:
                    verdicts = f"{before.run}: {tests[0]}", f"{after.run}: {tests[1]}"
            self.replaced[old.id] = new.id
            self._numbers.append(
                RefreshedNumber(
                    name=old.label,
                    causes=new.causes,
                    old=before,
                    new=after,
                    verdicts=verdicts if verdicts[0] != verdicts[1] else None,
                )
            )

    def _has_another_leader(self, old: NumberRecord, new: NumberRecord) -> bool:
        """A number that chooses among its inputs cites the chosen one first."""
        first = min(old.inputs.keys() - {BASELINE}, default=None)
        return bool(first and self._remade(old.inputs[first]).id != new.inputs.get(first))

    def _remade(self, cited: str) -> Successor:
        """What stands in place of a number or a claim, computed and pending if it is new."""
        if cited not in self._made:
            self._made[cited] = Successor(
                cited
            )  # A number may be derived from an earlier one of its own name.
            try:
                self._made[cited] = self._remake(self._catalog.get(cited, Record))
            except (InputError, DamageError) as error:
                self._made[cited] = error
        if not isinstance(made := self._made[cited], Successor):
            raise made
        return made

    def _remake(self, old: Stored[Any]) -> Successor:
        holder = self._successors.holder(old)
        if holder and old.id not in {stored.id for stored in self._catalog.lineage(holder.id)}:
            return self._remade(holder.id).because(*holder.causes)
        if isinstance(old.record, Claim):
            return Successor(old.id)
        revised = self._revised(old, self._remade)
        if not revised.causes:
            return Successor(old.id)
        self._store.commit(COMMAND, lambda draft: self._add_definitions(draft, revised.record))
        for cited in set(revised.record.parent_ids()) - set(old.record.parent_ids()):
            self._require_unretracted(cited, but=self._catalog.retracted_in(old.id))
        record, number = self._computed(
            self._over_new_inputs(revised.record) if old.record.inputs else revised.record
        )
        if number.value is None:
            if self._catalog.erased_in(old.id) and not number.coverage.expected:
                raise NoRowsLeftError("All of its rows were erased.")
            raise InputError(
                f"It would have no value: {number.uncertainty.note}. Retract it, or record it anew."
            )
        record, number = as_recorded(self._catalog, record, number, supersede=True)

        def add(draft: Draft) -> str:
            new_id = draft.add(record, supersede=True, named=self._catalog.is_current(old.id))
            draft.set_result(new_id, number)
            _carry_over(draft, old.id, new_id)
            return new_id

        return Successor(self._store.commit(COMMAND, add), revised.causes)

    def _revised(self, old: Stored[NumberRecord], of_input: Callable[[str], Successor]) -> _Revised:
        record = old.record
        accepted = "superseded" in self._catalog.waivers(old.id) and not self._successors.replacements
        if accepted and not self._catalog.erased_in(old.id):
            return _Revised(record, ())
        cited, lacking = {}, []
        # A number that is made of others takes all that it cites from them.
        for parent in record.inputs.values() or record.parent_ids():
            try:
                cited[parent] = (of_input if record.inputs else self._successors.of)(parent)
            except NoSuccessorError as error:
                lacking.append(error)
        _raise_together(lacking)
        causes = [cause for found in cited.values() for cause in found.causes]
        causes += ["an earlier method made the interval"] * (old.id in self._outdated)
        if not causes:
            return _Revised(record, ())
        ids = {parent: found.id for parent, found in cited.items()}
        self._require_comparable(record, ids)
        return _Revised(_citing(record, ids), tuple(dict.fromkeys(causes)))

    def _require_comparable(self, record: NumberRecord, ids: dict[str, str]) -> None:
        """Refuse to set a run or a number against itself, or against one that a new evaluator has not scored yet."""
        catalog, sides = (
            self._catalog,
            dict.fromkeys(record.inputs.values() or [*record.runs, *record.against]),
        )
        if len({ids[side] for side in sides}) < len(sides):
            raise NoSuccessorError(
                "Two of its sides would become one, as when it compares the old with the new."
            )

        def evaluators(side: str) -> Hashable:
            """Those of its runs, and of the runs that it is measured against, such as people's labels."""
            stored = catalog.get(side, Record)
            return tuple(
                frozenset(record_content(catalog, catalog.get(run, Run).record.evaluator) for run in runs)
                for runs in (self._runs_of(stored), getattr(stored.record, "against", ()))
            )

        for together in () if statistic_of(record).is_aggregate else grouped(sides, evaluators).values():
            if len(apart := grouped((ids[side] for side in together), evaluators)) > 1:
                one, other, *_ = (catalog.get(found[0], Record).label for found in apart.values())
                raise NoSuccessorError(
                    f"Its sides had one evaluator, and {one!r} and {other!r} now have different ones. Score them alike."
                )

    def _over_new_inputs(self, record: NumberRecord) -> NumberRecord:
        sources = (self._catalog.get(cited, NumberRecord).record for cited in record.inputs.values())
        runs = sorted({run for source in sources for run in statistic_of(source).evaluated(source)})
        chosen = statistic_of(record).over_new_inputs(self._reconstructor, record)
        return chosen or record.model_copy(update={"runs": tuple(runs)})

    def _add_definitions(self, draft: Draft, record: Record) -> None:
        for parent in record.parent_ids():
            if not draft.holds(parent):
                self._add_definitions(draft, self._successors.unheld[parent])
                draft.add(self._successors.unheld[parent])

    def _computed(self, record: NumberRecord) -> tuple[NumberRecord, Number]:
        """The number by today's rules, under the earliest accounting that gives it, as its own command records it."""
        statistic = statistic_of(record)

        def under(accounting: int) -> Any:
            counted = record.model_copy(update={"accounting": accounting})
            return statistic.recompute(self._reconstructor, counted, REVISION)

        fresh = under(record.accounting if record.inputs else ACCOUNTING)
        final = fresh.record
        if statistic.is_aggregate and fresh.evaluation:
            final = record.model_copy(update={"accounting": fresh.evaluation.accounting})
        elif final != record:
            with suppress(InputError):
                earlier = under(record.accounting)
                if earlier.number.model_copy(update={"id": fresh.number.id}) == fresh.number:
                    fresh, final = earlier, record
        number = statistic.sensitivity(fresh) if fresh.number.value is not None else fresh.number
        return final, number.model_copy(update={"id": record_id(final)})

    # Tables

    def _is_of_a_release(self, table: Stored[KeptTable]) -> bool:
        for text in table.record.subjects:
            with suppress(InputError):
                if self._catalog.select(text, Release):
                    return True
        return False

    def _causes_of(self, cited: str) -> Successor:
        """Why a table's number is out of date. The table makes its own nameless numbers, so the id stays."""
        stored = self._catalog.get(cited, Record)
        if stored.record.name or not isinstance(stored.record, NumberRecord):
            return Successor(cited, self._remade(cited).causes)
        return Successor(cited, self._revised(Stored(cited, stored.record), self._causes_of).causes)

    def _table_causes(self, numbers: Sequence[str]) -> tuple[str, ...]:
        causes: list[str] = []
        lacking: list[NoSuccessorError] = []
        for cited in numbers:
            try:
                causes += self._causes_of(cited).causes
            except NoRowsLeftError:
                causes.append("rows were erased")
            except NoSuccessorError as error:
                lacking.append(error)
        _raise_together(lacking)
        return tuple(dict.fromkeys(causes))

    def _refresh_table(self, old: Stored[KeptTable]) -> None:
        if not (causes := self._table_causes(old.record.numbers)):
            return
        subjects = self._subjects_now(old)
        for stored in subjects.values():
            self._require_unretracted(stored.id)
        wanted = {run for stored in subjects.values() for run in self._runs_of(stored)}
        names = self._replacing_names(subjects)

        def made_of(kept: Stored[KeptTable]) -> tuple[str, ResultsTable]:
            def add(draft: Draft) -> tuple[str, ResultsTable]:
                new_id, table = remake(self._store, draft, kept, names)
                numbers = [draft.get(cited, Record) for cited in draft.get(new_id, KeptTable).record.numbers]
                runs = {run for stored in numbers for run in self._runs_of(stored)}
                if not wanted <= runs or any(self._successors.of(run).causes for run in runs):
                    raise NoSuccessorError(
                        "Its subjects no longer name the runs that stand in place of its own."
                    )
                _carry_over(draft, old.id, new_id)
                return new_id, table

            return self._store.commit(COMMAND, add)

        try:
            new_id, table = made_of(old)
        except InputError:
            # A glob may match the old runs too, or only those.
            labels = sorted(
                {f"{stored.record.kind}:{stored.label}" for stored in subjects.values()}, key=natural_order
            )
            new_id, table = made_of(Stored(old.id, old.record.model_copy(update={"subjects": tuple(labels)})))
        if new_id != old.id:
            self.replaced[old.id] = new_id
            verdicts = tuple(self._changed_winners(old, table))
            self._tables.append(
                RefreshedTable(name=old.label, causes=causes, old=old.id, new=new_id, verdicts=verdicts)
            )

    def _runs_of(self, stored: Stored[Any]) -> tuple[str, ...]:
        return (stored.id,) if isinstance(stored.record, Run) else getattr(stored.record, "runs", ())

    def _subjects_now(self, table: Stored[KeptTable]) -> dict[str, Stored[Any]]:
        """What stands in place of each named number of a table, and of each run under its nameless ones."""
        found, waiting = {}, list(table.record.numbers)
        for cited in waiting:
            record: Any = self._catalog.get(cited, Record).record
            waiting += () if record.name else record.inputs.values()
            for old in [cited] if record.name else () if record.inputs else record.runs:
                with suppress(NoRowsLeftError):
                    new = self._remade(old) if record.name else self._successors.of(old)
                    found[old] = self._catalog.get(new.id, Record)
        if not found:
            raise NoRowsLeftError("All of its rows were erased.")
        return found

    def _replacing_names(self, subjects: dict[str, Stored[Any]]) -> dict[str, str]:
        """For each way of naming a record that has a successor, the successor's name."""
        pairs = {
            old: self._successors.get(new) for old, new in self._successors.replacements.items()
        } | subjects
        names: dict[str, str] = {}
        for old, new in (
            (self._catalog.get(old, Record), new) for old, new in pairs.items() if old != new.id
        ):
            kind = old.record.kind
            names |= {old.label: new.label}
            names |= dict.fromkeys([f"{kind}:{old.label}", old.id, old.short_id], f"{kind}:{new.label}")
        return names

    def _changed_winners(self, old: Stored[KeptTable], table: ResultsTable) -> Iterator[str]:
        """Each column in which the best is another row than it was by the old values."""

        def place(record: NumberRecord, runs: Sequence[str]) -> Hashable:
            kind = record.statistic, str(record.parameters.get("expression"))
            return kind, frozenset(runs), record.metric, record.name, frozenset(record.slice.items())

        before: dict[Hashable, list[float | None]] = {}
        for cited in old.record.numbers:
            record = self._catalog.get(cited, NumberRecord).record
            with suppress(InputError):
                runs = [self._successors.of(run).id for run in record.runs]
                before.setdefault(place(record, runs), []).append(self._catalog.result(cited).value)

        def old_value(cell: TableCell) -> float | None:
            record = self._catalog.get(cell.number.id, NumberRecord).record
            values = before.get(place(record, record.runs), [])
            return values[0] if len(values) == 1 else None

        for label, higher, cells in _contests(table):
            values = {rival: value for rival, cell in cells.items() if (value := old_value(cell)) is not None}
            if (
                higher is not None
                and values
                and (winners := [rival for rival, cell in cells.items() if cell.best])
            ):
                best = (max if higher else min)(values.values())
                if (former := [rival for rival, value in values.items() if value == best]) != winners:
                    yield f"best in {label}: {', '.join(former)} -> {', '.join(winners)}"

    # The outcome

    def events(self) -> list[Event]:
        """The events of the one commit, without the nameless records of attempts that came to nothing."""
        used = {stored.id for new in self.replaced.values() for stored in self._catalog.lineage(new)}
        idle = {event.id for event in self._store.events if isinstance(event, RecordAdded)} - used
        return [event for event in self._store.events if event.id not in idle]

    def result(self, *, dry_run: bool) -> Refreshed:
        """What was made again and what is left, with a warning for a replacement that changed nothing."""
        for old in self._successors.replacements.keys() - self._successors.applied:
            notices.warning(
                "--replace: no named number or kept table rests on the %s.", named(self._successors.get(old))
            )
        changed = {*self.replaced, *(stored.id for stored in self._retracted)}
        releases = (
            release
            for release in self._catalog.current(Release)
            if changed & {*release.record.numbers.values()}
        )
        return Refreshed(
            ok=not self._left,
            dry_run=dry_run,
            numbers=tuple(sorted(self._numbers, key=lambda number: natural_order(number.name))),
            tables=tuple(self._tables),
            retracted=tuple(stored.reference for stored in self._retracted),
            left=tuple(sorted(self._left, key=lambda record: natural_order(record.name or ""))),
            to_record=tuple(self._needed.values()),
            releases=tuple(release.reference for release in releases),
        )


def _citing(record: NumberRecord, ids: dict[str, str]) -> NumberRecord:
    """The record with these ids swapped for others, wherever it cites them."""

    def swapped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: swapped(member) for key, member in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(swapped, value))
        return ids.get(value, value) if isinstance(value, str) else value

    fields, statistic = swapped(record.model_dump()), statistic_of(record)
    fields["parameters"].pop("revision", None)
    if statistic.is_aggregate:
        fields["runs"] = sorted(set(fields["runs"]))
    if statistic.is_difference and fields["context"] == fields["against"] + fields["runs"]:
        fields["context"] = ()  # The bridge has become one of the two sides.
    return NumberRecord.model_validate(fields)


def _raise_together(errors: Sequence[NoSuccessorError]) -> None:
    """Raise the first, with the runs that all of them need, so that one refresh lists every run to record."""
    if errors:
        raise NoSuccessorError(str(errors[0]), [run for error in errors for run in error.needed])


def _carry_over(draft: Draft, old: str, new: str) -> None:
    """A description or a waiver is of the named result, and not of one computation of it."""
    draft.describe(new, draft.catalog.about(old))
    for code, reason in draft.catalog.waivers(old).items():
        if code not in _SPENT_WAIVERS:
            draft.waive(new, code, reason)


def _verdict(record: NumberRecord, number: Number) -> str:
    """What a test says: a difference's, any other that has a p, or a derived number's against zero."""
    is_difference = statistic_of(record).is_difference
    if number.p is not None:
        clear = number.p < 1 - number.uncertainty.confidence
        if not is_difference:
            return "significant" if clear else "not significant"
    elif record.inputs and record.statistic != Best.name and number.interval:
        clear = not number.interval[0] <= 0 <= number.interval[1]
    else:
        return "untested"
    words = (
        ("higher", "lower", "no clear difference")
        if is_difference
        else ("above 0", "below 0", "not clear of 0")
    )
    return words[2] if not clear else words[0] if (number.value or 0) > 0 else words[1]


def _contests(table: ResultsTable) -> Iterator[tuple[str, bool | None, dict[str, TableCell]]]:
    """Each set of cells that are ranked together: its label, its direction, and the cells by their rival."""
    contests: dict[tuple[str, bool | None, int], dict[str, TableCell]] = {}
    for row in table.rows:
        for column, cell in zip(table.columns, row.cells, strict=True):
            if cell and cell.contends:
                measure, rival = (row, column) if table.by_row else (column, row)
                contests.setdefault((measure.label, measure.higher_is_better, row.block), {})[rival.label] = (
                    cell
                )
    return ((label, higher, cells) for (label, higher, _), cells in contests.items())
