"""The frozen base of every model, and the field types that several of them share."""

import ast
import inspect
import re
import unicodedata
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, GetJsonSchemaHandler, StringConstraints

from evalledger_schemas import VIEWS

Kind = Literal[
    "dataset",
    "references",
    "checkpoint",
    "evaluator",
    "filter",
    "rule",
    "run",
    "number",
    "claim",
    "plan",
    "release",
    "table",
]

MAX_NAME_LENGTH = 500
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def fold_name(name: str) -> str:
    """The one spelling of a name: Unicode's NFC, since macOS writes the accents of file names apart."""
    return unicodedata.normalize("NFC", name)


def split_version(name: str) -> tuple[str, str]:
    """A name's family and version, cut at its last @: `faces` and `2` for `faces@2`. The version may be empty."""
    family, _, version = name.rpartition("@")
    return (family, version) if family else (name, "")


def short_id(record_id: str) -> str:
    """An id as it is printed: its first 12 digits, after the `evl:KIND:` that no name can start with."""
    return record_id[:-20]


def _check_name(name: str) -> str:
    if not name.strip() or name != name.strip():
        raise ValueError("a name cannot be empty, or start or end with a space")
    if _CONTROL.search(name):
        raise ValueError("a name cannot hold control characters")
    if name.startswith("evl:"):
        raise ValueError("a name cannot start with 'evl:', which marks an id")
    return fold_name(name)


def fold_header(header: str) -> str:
    """The one spelling of a column name: trimmed, case-folded and composed."""
    return fold_name(header.strip().casefold())


Name = Annotated[str, StringConstraints(max_length=MAX_NAME_LENGTH), AfterValidator(_check_name)]
RecordId = Annotated[str, StringConstraints(pattern=r"^evl:[a-z]+:[0-9a-f]{32}$")]
Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]
Column = Annotated[str, StringConstraints(min_length=1), AfterValidator(fold_header)]


@cache
def _field_docstrings(model: type[BaseModel]) -> dict[str, str | None]:
    """The docstring under each field of a model, its inherited fields included."""
    described: dict[str, str | None] = {}
    for parent in reversed(model.__bases__):
        described |= _field_docstrings(parent) if issubclass(parent, Model) else {}
    try:
        definition: Any = ast.parse(dedent(inspect.getsource(model))).body[0]
    except (OSError, TypeError):  # a model that was defined at a prompt has no source
        return described
    for field, after in pairwise([*definition.body, None]):
        match field, after:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                described[name] = inspect.cleandoc(text)
            case ast.AnnAssign(ast.Name(name)), _:
                described[name] = None
    return described


class Model(BaseModel):
    """The base of every model: frozen, with no unknown field and no NaN."""

    # Validators are built on first use, so that a command pays only for the models it touches.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """The JSON Schema, in which each field's docstring is its description.

        pydantic's `use_attribute_docstrings` would parse every model's source each time that a command starts.
        """
        schema = handler(core_schema)
        described = _field_docstrings(cls)
        for name, field in handler.resolve_ref_schema(schema).get("properties", {}).items():
            if described.get(name):
                field.setdefault("description", described[name])
        return schema

    def to_arrow(self) -> Any:
        """A result that is a table, such as a report or a ranking, as an Arrow table."""
        if "arrow" not in VIEWS:
            raise TypeError("Import evalledger first: it makes the tables of results.")
        return VIEWS["arrow"](self)

    def to_pandas(self) -> Any:
        """The table of `to_arrow()` as a pandas data frame. pandas must be installed."""
        table = self.to_arrow()
        return VIEWS["pandas"](table)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def _repr_html_(self) -> str | None:
        return VIEWS["notebook"](self) if "notebook" in VIEWS else None


class Record(Model):
    """Something that a number can cite. Every field is part of its id, so no default may ever change."""

    kind: Kind
    name: Name | None = None

    def parents(self) -> dict[str, tuple[str, ...]]:
        """The ids that this record cites, by the field that cites them."""
        cited = {field: getattr(self, field) for field in self.parent_fields()}
        return {field: (ids,) if isinstance(ids, str) else ids for field, ids in cited.items() if ids}

    def parent_ids(self) -> list[str]:
        """The ids that this record cites, each once."""
        return list(dict.fromkeys(parent for cited in self.parents().values() for parent in cited))

    @classmethod
    def parent_fields(cls) -> tuple[str, ...]:
        """The fields that hold the ids of other records."""
        return ()


class Reference(Model):
    """Enough of a record to show it in a list and look it up."""

    id: RecordId
    kind: Kind
    name: str | None
