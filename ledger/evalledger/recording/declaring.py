"""`add`: read studies from TOML, JSON or mappings, and commit all their declarations together."""

import datetime
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from evalledger.documents import (
    MOST_PROBLEMS,
    Location,
    Schema,
    conforming,
    located,
    refuse,
    unrepeated,
    validated,
)
from evalledger.errors import (
    InputError,
    NameConflictError,
    NotFoundError,
    listing,
    near_match,
    notices,
    suggestion,
)
from evalledger.recording.pinning import path_digest
from evalledger.store import Draft, Staged, Store
from evalledger.store.journal import CheckedEntry
from evalledger_schemas.base import Record
from evalledger_schemas.builtin_rules import BUILTIN_RULES, builtin_rule
from evalledger_schemas.journal import Described, RoleSet
from evalledger_schemas.records import (
    CITED,
    DIRECTION,
    RECORD_TYPES,
    AnalysisPlan,
    Dataset,
    direction_by_name,
)
from evalledger_schemas.results import Added, Declared
from evalledger_schemas.study import (
    DatasetDeclaration,
    Declaration,
    EvaluatorDeclaration,
    PinnableDeclaration,
    Study,
)

_EXPRESSION_FIELDS = ("where", "value", "formula", "label")
COMMAND = "add"

StudySource = str | PathLike[str] | Mapping[str, Any]

LARGEST_STUDY_BYTES = 64 * 2**20
DEEPEST_NESTING = 32
# tomllib's cost is quadratic in the parts of a dotted key, so their number is checked first.
_DEEP_KEY = re.compile(
    rf"""^[ \t\[]*+(?:(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{DEEPEST_NESTING}}}""", re.MULTILINE
)


def add(store: Store, studies: Sequence[StudySource], *, supersede: bool) -> Added:
    """Declare the records of some studies in one commit."""
    if not studies:
        raise InputError("There is nothing to add. Give a study file, such as study.toml.")
    files = [_read_study(study) for study in studies]
    with ExitStack() as staging:
        proposals = [proposal for file in files for proposal in _propose(store, file, staging)]
        proposals.sort(key=lambda proposal: list(RECORD_TYPES.values()).index(proposal.record_type))
        return store.commit(COMMAND, lambda draft: _declare_all(draft, proposals, supersede))


@dataclass(frozen=True)
class _StudyFile:
    study: Study
    where: str
    folder: Path
    """What its paths are relative to."""


def _read_study(source: StudySource) -> _StudyFile:
    if isinstance(source, Mapping):
        document, where, folder = source, "The study", Path.cwd()
    elif isinstance(source, str | PathLike):
        path = Path(source).expanduser()
        document, where, folder = _parsed(path), str(path), path.absolute().parent
    else:
        raise InputError(
            f"A study is a path or a mapping, not a {type(source).__name__}. Give each on its own."
        )
    document = _plain(document, where)
    _refuse_split_names(document, where)
    study = conforming(Study, _study_schema(), document, where)
    if not any(declarations for _, declarations in study):
        raise InputError(f'{where} declares nothing. Start with a table such as [dataset."faces@1"].')
    return _StudyFile(study, where, folder)


@cache
def _study_schema() -> Schema:
    """The published one, which takes far less time to read than to generate."""
    return dict(json.loads(resources.files("evalledger_schemas").joinpath("json/study.json").read_bytes()))


def _tables_in(value: Any) -> list[tuple[str, Any]]:
    return (
        [(str(key), member) for key, member in value.items() if isinstance(member, dict)]
        if isinstance(value, dict)
        else []
    )


def _refuse_split_names(document: Any, where: str) -> None:
    """TOML reads [checkpoint.gen-1.5] as a table 5 inside gen-1. No field starts with a digit."""
    problems = [
        f'unknown key {key!r} in the {kind} {name!r}. A name with a dot needs quotes: [{kind}."{name}.{key}"].'
        for kind, declarations in _tables_in(document)
        for name, declaration in _tables_in(declarations)
        for key, _ in _tables_in(declaration)
        if key[:1].isdigit()
    ]
    if problems:
        refuse(where, problems)


def _parsed(path: Path) -> Any:
    if (suffix := path.suffix.lower()) not in (".toml", ".json"):
        raise InputError(f"{path}: a study file ends in .toml or .json. For scores, use `evl record`.")
    try:
        if path.stat().st_size > LARGEST_STUDY_BYTES:
            raise InputError(
                f"{path} is over {LARGEST_STUDY_BYTES // 2**20} MiB. Split it into several files."
            )
        text = path.read_text(encoding="utf-8-sig")
        if suffix == ".toml" and (deep := _DEEP_KEY.search(text)):
            line = text.count("\n", 0, deep.start()) + 1
            raise InputError(
                f"{path}, line {line}: a key has over {DEEPEST_NESTING} dotted parts. Shorten it."
            )
        return tomllib.loads(text) if suffix == ".toml" else json.loads(text, object_pairs_hook=unrepeated)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        hint = (
            ' A name with @ . / or a space needs quotes: [dataset."faces@1"].'
            if "table decl" in str(error)
            else ""
        )
        raise InputError(f"{path} is not valid {suffix[1:].upper()}: {error}.{hint}") from None


def _plain(value: Any, where: str, depth: int = 0) -> Any:
    """JSON's types alone: TOML's dates and Python's paths become text."""
    if depth > DEEPEST_NESTING:
        raise InputError(f"{where} nests more than {DEEPEST_NESTING} levels deep. Flatten it.")
    if isinstance(value, Mapping):
        return {key: _plain(member, where, depth + 1) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member, where, depth + 1) for member in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value) if isinstance(value, Path) else value


@dataclass
class _Proposal:
    """A record whose parents are still names."""

    record_type: type[Record]
    fields: dict[str, Any]
    declaration: Declaration
    where: str
    path: Location
    source: dict[str, Any] = field(default_factory=dict)
    roster: Staged | None = None


def _propose(store: Store, file: _StudyFile, staging: ExitStack) -> list[_Proposal]:
    proposals: list[_Proposal] = []
    problems: list[str] = []
    digest = cache(path_digest)
    for kind, record_type in RECORD_TYPES.items():
        for name, declaration in getattr(file.study, kind, {}).items():
            fields = declaration.model_dump(include=set(record_type.model_fields)) | {"name": name}
            proposal = _Proposal(record_type, fields, declaration, file.where, (kind, name))
            problems += _unsafe_expressions(declaration, proposal.path)
            if isinstance(declaration, PinnableDeclaration):
                problems += _pin(
                    proposal, [file.folder / Path(path).expanduser() for path in declaration.files], digest
                )
            if isinstance(declaration, DatasetDeclaration) and declaration.items is not None:
                with _noted(problems, (*proposal.path, "items")):
                    roster = file.folder / Path(declaration.items).expanduser()
                    proposal.roster = _stage_roster(store, roster, declaration, staging)
                    proposal.fields["items"] = proposal.roster.summary.digest
                    proposal.source |= _roster_source(roster, declaration.encoding)
            proposals.append(proposal)
    if problems:
        refuse(file.where, problems)
    return proposals


@contextmanager
def _noted(problems: list[str], path: Location) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems.append(located(path, str(error)))


def _pin(proposal: _Proposal, paths: list[Path], digest: Callable[[Path], str]) -> list[str]:
    problems: list[str] = []
    pinned = []
    for path in dict.fromkeys(paths):
        with _noted(problems, (*proposal.path, "files")):
            pinned.append({"path": path, "digest": digest(path)})
    proposal.fields["files"] = sorted(str(file["digest"]) for file in pinned)
    if pinned:
        proposal.source["files"] = pinned
    return problems


def _roster_source(path: Path, encoding: str | None) -> dict[str, Any]:
    """With the digest of its bytes, the audit need not parse a roster that nobody touched."""
    known = {"items_digest": path_digest(path) if path.is_file() else None, "encoding": encoding}
    return {"items": path} | {key: value for key, value in known.items() if value}


def _stage_roster(store: Store, path: Path, dataset: DatasetDeclaration, staging: ExitStack) -> Staged:
    from evalledger.recording.items import read_roster
    from evalledger.tables.spelling import StoredKeys

    stored = StoredKeys(store.catalog().newest_evidence, store.read_evidence)
    table = read_roster(path, dataset.keys, dataset.size, dataset.encoding, dataset.keep, stored)
    known = table.summary.columns
    for entity, columns in dataset.entities.items():
        if absent := [column for column in columns if column not in known]:
            raise InputError(
                f"{path} has no column {absent[0]!r} (entities.{entity}). {suggestion(absent[0], known)}"
            )
    return staging.enter_context(store.stage_evidence(table.summary, table.write))


def _expressions(model: BaseModel, path: Location) -> Iterator[tuple[Location, str]]:
    for name in _EXPRESSION_FIELDS:
        if (text := getattr(model, name, None)) is not None:
            yield (*path, name), text
    for name, text in getattr(model, "sums", {}).items():
        yield (*path, "sums", name), text
    for name, part in getattr(model, "parts", {}).items():
        yield from _expressions(part, (*path, "parts", name))


def _unsafe_expressions(declaration: Declaration, at: Location) -> Iterator[str]:
    for path, text in _expressions(declaration, at):
        from evalledger.expressions.parsing import parse

        try:
            parse(text, located(path, "").rstrip(": "))
        except InputError as error:
            yield str(error)


def _declare_all(draft: Draft, proposals: Sequence[_Proposal], supersede: bool) -> Added:
    declared: dict[tuple[str, str | None], Declared] = {}
    errors: list[InputError] = []
    for proposal in proposals:
        try:
            record = _record(draft, proposal)
            outcome = _declare(draft, record, proposal, supersede)
            if declared.setdefault((record.kind, record.name), outcome).id != outcome.id:
                raise NameConflictError("Two of the studies declare it differently. Keep one of them.")
        except InputError as error:
            errors.append(type(error)(f"{proposal.where}: {located(proposal.path, str(error))}"))
        if len(errors) == MOST_PROBLEMS:
            break
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))
    return Added(records=tuple(declared.values()))


def _record(draft: Draft, proposal: _Proposal) -> Record:
    """Parents, representations and the columns of an entity are sets, so their order does not change the id."""
    fields = dict(proposal.fields)
    if proposal.record_type is AnalysisPlan:
        variations = [_citing_by_id(draft, variation) for variation in fields["sensitivity"]]
        return validated(AnalysisPlan, _citing_by_id(draft, fields) | {"sensitivity": variations}, "The plan")
    for name in proposal.record_type.parent_fields():
        if cited := fields.get(name):
            fields[name] = sorted({_dataset_id(draft, text) for text in cited})
    if "representations" in fields:
        fields["representations"] = sorted(set(fields["representations"]))
    if "entities" in fields:
        fields["entities"] = {entity: sorted(set(columns)) for entity, columns in fields["entities"].items()}
    return validated(proposal.record_type, fields, "The record")


def _dataset_id(draft: Draft, text: str) -> str:
    """Training data is often known by name alone."""
    with suppress(*() if text.startswith("evl:") else (NotFoundError,)):
        return _cited_id(draft, "dataset", text)
    near = near_match(text, [*draft.catalog.names(Dataset), *draft.names(Dataset)])
    record_id = draft.add(validated(Dataset, {"name": text}, "A dataset that it cites"))
    notices.info("New dataset, known by name alone: %r.%s", text, f" Did you mean {near!r}?" if near else "")
    return record_id


def _citing_by_id(draft: Draft, estimand: dict[str, Any]) -> dict[str, Any]:
    return estimand | {
        kind: _cited_id(draft, kind, estimand[kind]) for kind in CITED if estimand[kind] is not None
    }


def _cited_id(draft: Draft, kind: Any, text: str) -> str:
    record_type = RECORD_TYPES[kind]
    try:
        return (draft.find(record_type, text) or draft.catalog.resolve(text, record_type)).id
    except NotFoundError:
        built_in = BUILTIN_RULES if kind == "rule" else ()
        if text in built_in:
            return draft.add(builtin_rule(text))
        known = [*draft.catalog.names(record_type), *draft.names(record_type), *built_in]
        raise NotFoundError(
            f"it cites the {kind} {text!r}, which is not declared. {suggestion(text, known)}"
        ) from None


def _declare(draft: Draft, record: Record, proposal: _Proposal, supersede: bool) -> Declared:
    holder = draft.find(type(record), record.name or "")
    events_before = len(draft.events)
    record_id = draft.add(record, supersede)
    if proposal.roster:
        draft.add_evidence(proposal.roster)
    if proposal.source:
        draft.add_source(record_id, proposal.source)
    _describe(draft, record_id, proposal)
    status: Literal["added", "superseded", "updated", "unchanged"]
    if holder and holder.id == record_id:
        status = "updated" if len(draft.events) > events_before else "unchanged"
    else:
        status = "superseded" if holder else "added"
    return Declared(id=record_id, kind=record.kind, name=record.name, status=status)


def _describe(draft: Draft, record_id: str, proposal: _Proposal) -> None:
    history = draft.catalog.history
    if about := _directions(proposal) | proposal.declaration.about:
        states = [(entry, event.about) for entry, event in history.events(f"about:{record_id}", Described)]
        draft.describe(record_id, _not_overruled(proposal, about, states))
    if role := getattr(proposal.declaration, "role", None):
        states = [
            (entry, {"role": event.role}) for entry, event in history.events(f"role:{record_id}", RoleSet)
        ]
        if _not_overruled(proposal, {"role": role}, states):
            draft.set_role(record_id, role)


def _directions(proposal: _Proposal) -> dict[str, Any]:
    """What a record cannot say: whether a metric's `higher_is_better = true` was declared or is the default."""
    metrics = proposal.declaration.metrics if isinstance(proposal.declaration, EvaluatorDeclaration) else {}
    about: dict[str, Any] = {}
    for name, metric in metrics.items():
        declared, by_name = "higher_is_better" in metric.model_fields_set, direction_by_name(name)
        if by_name is None:
            about[DIRECTION + name] = None if declared else "undeclared"
        elif declared and metric.higher_is_better and not by_name:
            about[DIRECTION + name] = "higher"
    return about


def _not_overruled(
    proposal: _Proposal, wanted: dict[str, Any], states: Iterable[tuple[CheckedEntry, dict[str, Any]]]
) -> dict[str, Any]:
    """Adding an unedited file again must not undo `amend`, say by making a used-up test set final again."""
    last_declared: dict[str, Any] = {}
    now: dict[str, Any] = {}
    for entry, state in states:
        if entry.commit.command == COMMAND:
            last_declared |= {key: value for key, value in state.items() if now.get(key) != value}
        now = state
    amended = [key for key, value in wanted.items() if last_declared.get(key) == value != now.get(key)]
    if amended:
        what = located(proposal.path, f"{listing(amended)} stays as `evl amend` left it")
        notices.warning("%s. Edit %s to match, or amend it back.", what, proposal.where)
    return {key: value for key, value in wanted.items() if key not in amended}
