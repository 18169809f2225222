"""Which run, rule or filter stands in place of an earlier one: by name, by correction, by erasure or by `--replace`.

It reads no evidence, and never guesses: a run with no single counterpart is said to have none.
"""

import json
import re
import shlex
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evalledger.documents import validated
from evalledger.engine.definition import conjunct
from evalledger.engine.missing import by_key, varied
from evalledger.errors import InputError, NotFoundError, listing, notices, quoted
from evalledger.identity import record_id
from evalledger.recording.committing import cite
from evalledger.recording.correcting import corrections_of
from evalledger.store import Catalog, Stored
from evalledger.trust.audit.scope import grouped, named
from evalledger_schemas.base import Record
from evalledger_schemas.builtin_rules import BUILTIN_RULES, builtin_rule
from evalledger_schemas.corrections import NeededRun
from evalledger_schemas.records import Checkpoint, Dataset, Evaluator, Filter, References, Run
from evalledger_schemas.rules import Rule

_REPLACEABLE: tuple[type[Record], ...] = (Evaluator, Dataset, Rule, Filter, Run, Checkpoint, References)
_CITED = ("checkpoint", "dataset", "references", "evaluator", "adjudicates")


class NoSuccessorError(InputError):
    """Nothing stands in a record's place yet."""

    def __init__(self, cause: str, needed: Sequence[NeededRun] = ()) -> None:
        super().__init__(cause)
        self.needed = needed


class NoRowsLeftError(InputError):
    """An erasure took every row that a number was of."""


@dataclass(frozen=True)
class Successor:
    """The record to use, and why it is not the one that was asked about. With no cause, it is that one."""

    id: str
    causes: tuple[str, ...] = ()

    def because(self, *causes: str) -> "Successor":
        """The same record, with these causes first."""
        return Successor(self.id, tuple(dict.fromkeys([*causes, *self.causes])))


class Successors:
    """Finds what stands in place of the records that numbers cite."""

    def __init__(self, catalog: Catalog, replacements: Sequence[str]) -> None:
        self._catalog = catalog
        self.unheld: dict[str, Record] = {}
        """The records that the answers name and the ledger lacks, by id, each after those that it cites."""
        self.replacements = dict(map(self._replacement, replacements))
        """The id of each NEW, by that of its OLD."""
        if (
            len(self.replacements) < len(set(replacements))
            or self.replacements.keys() & self.replacements.values()
        ):
            raise InputError(
                "--replace names one record twice. Give each old record once, with its final replacement."
            )
        self.applied: set[str] = set()
        """The ids of the OLD records that were met."""
        self._found: dict[str, Successor | InputError] = {}

    def get(self, cited: str) -> Stored[Any]:
        """A record, whether or not the ledger holds it yet."""
        return Stored(cited, self.unheld[cited]) if cited in self.unheld else self._catalog.get(cited, Record)

    def _new(self, record: Record) -> str:
        if not self._catalog.holds(new_id := record_id(record)):
            self.unheld[new_id] = record
        return new_id

    def _replacement(self, text: str) -> tuple[str, str]:
        """A name may itself hold an equals sign, so each is tried."""
        splits = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
        if not (splits := [(old.strip(), new.strip()) for old, new in splits if old.strip() and new.strip()]):
            raise InputError(
                f"--replace: expected OLD=NEW, found {quoted(text)}. Write it like judge@1=judge@2."
            )
        readings = [(old, new) for given, new in splits for old in self._meant_by(given)]
        if not readings:
            other = self._catalog.resolve(splits[0][0])  # It says what is near.
            raise InputError(
                f"--replace cannot swap the {named(other)}. It takes an evaluator, dataset, rule, filter or run."
            )
        whole = [(old, new) for old, new in readings if self._meant_by(new, type(old.record))]
        if len(readings := whole or readings) > 1:
            kinds = listing(f"{old.record.kind}:{old.label}" for old, _ in readings)
            raise InputError(f"--replace {text} is ambiguous: it matches {kinds}. Give KIND:OLD=NEW.")
        old, new = readings[0]
        return old.id, self._new_side(type(old.record), new)

    def _meant_by(self, text: str, *kinds: type[Record]) -> list[Stored[Record]]:
        found = []
        for kind in kinds or _REPLACEABLE:
            with suppress(NotFoundError):
                found.append(self._catalog.resolve(text, kind))
        return found

    def _new_side(self, kind: type[Record], text: str) -> str:
        if found := self._meant_by(text, kind):
            return found[0].id
        if kind is Rule and text in BUILTIN_RULES:
            return self._new(builtin_rule(text))
        if kind in (Rule, Filter, Run):
            return self._catalog.resolve(text, kind).id
        notices.warning("--replace: there is no %s %r yet, so no run cites it.", kind.__name__.lower(), text)
        return self._new(cite(self._catalog, kind, text).record)

    def of(self, cited: str) -> Successor:
        """What stands in a record's place. Raises `NoSuccessorError` or `NoRowsLeftError` if nothing does."""
        if cited not in self._found:
            self._found[cited] = Successor(cited)  # Names may lead round in a circle.
            try:
                self._found[cited] = self._successor(self.get(cited))
            except InputError as error:
                self._found[cited] = error
        if isinstance(found := self._found[cited], InputError):
            raise found
        return found

    def _successor(self, stored: Stored[Any]) -> Successor:
        if new := self.replacements.get(stored.id):
            self.applied.add(stored.id)
            left = self._catalog.after_erasures(new) or new
            return Successor(left, (f"the {named(stored)} is replaced by {self.get(new).label!r}",))
        if later := self._later_version(stored):
            return self.of(later.id).because(*later.causes)
        match stored.record:
            case Run():
                return self._counterpart(stored)
            case Rule():
                return self._rule(stored)
            case Filter():
                return self._filter(stored)
        return Successor(stored.id)

    def holder(self, stored: Stored[Any]) -> Successor | None:
        """The record that has taken this one's name, unless someone has accepted the earlier one."""
        catalog = self._catalog
        if catalog.is_current(stored.id) or "superseded" in catalog.waivers(stored.id):
            return None
        holder = catalog.find(type(stored.record), stored.label)
        return Successor(holder.id, (f"the {named(stored)} was superseded",)) if holder else None

    def _later_version(self, stored: Stored[Any]) -> Successor | None:
        catalog = self._catalog
        if erasure := catalog.erasure(stored.id):
            cause = f"rows were erased ({erasure.reason})"
            holder = self.holder(stored)
            if not (left := erasure.successor or (holder.id if holder else None)):
                raise NoRowsLeftError(f"All rows of the {named(stored)} were erased: {erasure.reason}")
            return Successor(left, (cause,))
        corrections = (
            [] if "superseded" in catalog.waivers(stored.id) else self._corrections.get(stored.id, [])
        )
        holder, corrected = self.holder(stored), (f"the {named(stored)} was corrected",)
        if holder:
            return Successor(holder.id, corrected) if corrections else holder
        names = dict.fromkeys(self.get(run).label for run in corrections)
        if len(names) > 1:
            raise NoSuccessorError(
                f"The {named(stored)} was corrected as {listing(names)}. Choose with --replace {stored.label}=RUN."
            )
        return Successor(corrections[-1], corrected) if corrections else None

    @cached_property
    def _corrections(self) -> dict[str, list[str]]:
        return corrections_of(self._catalog)

    def _rule(self, stored: Stored[Rule]) -> Successor:
        """A variation of a declared rule becomes the same variation of its successor."""
        rule = stored.record
        base = self.of(rule.based_on) if rule.based_on else None
        verdicts = [self.of(run) for run in rule.adjudications]
        if not (causes := [cause for found in (base, *verdicts) if found for cause in found.causes]):
            return Successor(stored.id)
        fields = rule.model_dump()
        if base and base.causes:
            old, new = (self.get(cited).record for cited in (rule.based_on or "", base.id))
            changes = {field: value for field, value in fields.items() if value != old.model_dump()[field]}
            if isinstance(rule.missing, dict) and "missing" in changes:
                policy = dict(by_key(rule.missing).items() - by_key(old.missing).items())
                changes["missing"] = varied(new.missing, policy)
            fields = new.model_dump() | changes | {"name": None, "based_on": base.id}
        fields["adjudications"] = [found.id for found in verdicts]
        return Successor(self._new(validated(Rule, fields, "Its rule"))).because(*causes)

    def _filter(self, stored: Stored[Filter]) -> Successor:
        """A filter that narrows another starts with the other's condition."""
        based_on, where = stored.record.based_on, stored.record.where
        if not based_on or not (base := self.of(based_on)).causes:
            return Successor(stored.id)
        old, new = (conjunct(self.get(cited).record.where) for cited in (based_on, base.id))
        if not where.startswith(old):
            raise NoSuccessorError(f"Its filter, {where}, cannot be told from the one that it narrows.")
        return Successor(
            self._new(Filter(where=new + where.removeprefix(old), based_on=base.id)), base.causes
        )

    def _counterpart(self, stored: Stored[Run]) -> Successor:
        """The run that differs from this one only by citing the successors of what it cites."""
        run = stored.record
        cited = {field: self.of(parent) for field in _CITED if (parent := getattr(run, field))}
        if causes := [cause for found in cited.values() for cause in found.causes]:
            wanted = run.model_copy(update={field: found.id for field, found in cited.items()})
            if match := self._match(stored, wanted):
                return self.of(match.id).because(*causes)
            needed = [self._needed(stored, wanted)] if not run.pooled else self._needed_pool(stored, wanted)
            raise NoSuccessorError(f"The {named(stored)} has no counterpart yet, and {causes[0]}.", needed)
        members = [self.of(member) for member in run.pooled]
        if not (causes := [cause for found in members for cause in found.causes]):
            return Successor(stored.id)
        pooled = tuple(sorted(found.id for found in members))
        for other in self._catalog.dependents(pooled[0]):
            if isinstance(other.record, Run) and (other.record.pooled, other.record.levels) == (
                pooled,
                run.levels,
            ):
                return self.of(other.id).because(*causes)
        raise NoSuccessorError(
            f"The {named(stored)} is not pooled again yet, and {causes[0]}.", self._needed_pool(stored, run)
        )

    @cached_property
    def _by_design(self) -> dict[Hashable, list[Stored[Run]]]:
        return grouped(self._catalog.current(Run), lambda stored: _design(stored.record))

    def _match(self, stored: Stored[Run], wanted: Run) -> Stored[Run] | None:
        """Where several runs have one design, their outcomes and then their names must tell them apart."""
        catalog, run = self._catalog, stored.record
        outcomes = {*run.metrics, *run.labels}

        def alike(design: Run) -> list[Stored[Run]]:
            found = [
                other
                for other in self._by_design.get(_design(design), ())
                if not catalog.retraction(other.id)
            ]
            found = [
                other
                for other in found
                if not outcomes or outcomes & {*other.record.metrics, *other.record.labels}
            ]
            return [other for other in found if bool(other.record.pooled) == bool(run.pooled)] or found

        candidates = [other for other in alike(wanted) if not catalog.retracted_in(other.id)]
        rivals = [
            other for other in alike(run) if other.id != stored.id and other.id not in self._corrections
        ]
        if len(candidates) < 2 and not (rivals and candidates):
            return next(iter(candidates), None)
        changed = (getattr(run, field) for field in _CITED if getattr(run, field) != getattr(wanted, field))
        # A word that all of the old names take from the old record, such as its version, is not in the new ones.
        dropped = {word for cited in changed for word in _words(self.get(cited).label)}
        dropped.intersection_update(*(_words(old.label) for old in (stored, *rivals)))

        def is_named_after(new: Stored[Run], old: Stored[Run]) -> bool:
            return _words(new.label) >= _words(old.label) - dropped

        called = [other for other in candidates if is_named_after(other, stored)]
        if len(called) == 1 and not any(is_named_after(called[0], rival) for rival in rivals):
            return called[0]
        if unclaimed := called or [
            new for new in candidates if not any(is_named_after(new, rival) for rival in rivals)
        ]:
            raise NoSuccessorError(
                f"Nothing says which of {listing(repr(other.label) for other in unclaimed)} stands for the "
                f"{named(stored)}, if any does. Say so with --replace {shlex.quote(stored.label + '=RUN')}."
            )
        return None

    def _needed(self, stored: Stored[Run], wanted: Run) -> NeededRun:
        """New rows are needed for a replacement. For a record that was declared again, the same rows may do."""
        changed = [field for field in _CITED if getattr(stored.record, field) != getattr(wanted, field)]
        lineage = self._lineage(wanted)
        if "evaluator" not in changed and self.replacements.keys().isdisjoint(stored.record.parent_ids()):
            arguments = [
                "--from",
                stored.label,
                *(text for field in changed for text in (f"--{field}", lineage[field])),
            ]
        else:
            arguments = ["FILE", "--name", stored.label, "--supersede", *_layout_flags(wanted)]
            arguments += [text for field, name in lineage.items() for text in (f"--{field}", name)]
        return NeededRun(
            run=stored.reference, lineage=lineage, command=shlex.join(["evl", "record", *arguments])
        )

    def _lineage(self, run: Run) -> dict[str, str]:
        return {field: self.get(cited).label for field in _CITED if (cited := getattr(run, field))}

    def _needed_pool(self, stored: Stored[Run], wanted: Run) -> list[NeededRun]:
        needed: list[NeededRun] = []
        members = []
        for member in stored.record.pooled:
            try:
                members.append(self.get(self.of(member).id))
            except NoSuccessorError as error:
                needed += error.needed
                members.append(self.get(member))
        added = (level for level in wanted.levels if level not in members[0].record.levels)
        arguments = ["--pool", *(member.label for member in members), "--name", stored.label, "--supersede"]
        command = shlex.join(
            ["evl", "record", *arguments, *(text for level in added for text in ("--as-level", level))]
        )
        return [*needed, NeededRun(run=stored.reference, lineage=self._lineage(wanted), command=command)]


def _design(run: Run) -> Hashable:
    return (*(getattr(run, field) for field in _CITED), json.dumps(run.settings, sort_keys=True), run.levels)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.casefold()))


def _layout_flags(run: Run) -> Iterator[str]:
    yield from ("--levels", ",".join(run.levels))
    if run.metrics not in ((), ("score",)):
        yield from ("--metrics", ",".join(run.metrics))
    for label in run.labels:
        yield from ("--label", label)
    if run.features:
        yield from ("--features", "VECTORS")
    for key, value in run.settings.items():
        yield from ("--set", f"{key}={json.dumps(value, ensure_ascii=False)}")
