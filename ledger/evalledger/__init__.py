"""A provenance-tracked evaluation ledger. Start with `Ledger`."""

from evalledger.errors import (
    DamageError,
    ErasedError,
    InputError,
    LedgerError,
    MissingPolicyError,
    NameConflictError,
    NotFoundError,
    StorageError,
)
from evalledger.ledger import Ledger
from evalledger_schemas import REDUCER_LOADERS, VIEWS

__all__ = [
    "DamageError",
    "ErasedError",
    "InputError",
    "Ledger",
    "LedgerError",
    "MissingPolicyError",
    "NameConflictError",
    "NotFoundError",
    "StorageError",
]


def _arrow_table(result: object) -> object:
    from evalledger.views.frames import arrow_table

    return arrow_table(result)


def _data_frame(table: object) -> object:
    from evalledger.views.frames import data_frame

    return data_frame(table)


def _notebook_display(result: object) -> str | None:
    from evalledger.views.layout import notebook_display

    return notebook_display(result)


def _load_reducer(name: str) -> None:
    from evalledger.engine.reducers.definition import register_installed

    register_installed(name)


REDUCER_LOADERS.append(_load_reducer)
VIEWS.update(arrow=_arrow_table, pandas=_data_frame, notebook=_notebook_display)
