"""The way from any result to its layout, its table of unrounded values and its notebook display.

The models of `evalledger_schemas.NAME` are laid out in `evalledger.views.NAME`, which lists them in `LAYOUTS`
and `DATA_TABLES`. That module is imported on demand, so a command loads only the layouts that it prints.
"""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

from evalledger.views.blocks import Card, Table

_MODULES = {
    f"evalledger_schemas.{name}": f"evalledger.views.{name}"
    for name in (
        "agreements",
        "audits",
        "comparisons",
        "corrections",
        "distances",
        "explanations",
        "importing",
        "results",
        "tables",
    )
}


def layout(result: object, **options: Any) -> list[Card]:
    """A result as cards, rounded and worded for a reader."""
    if not (lay_out := _listed(result, "LAYOUTS")):
        raise TypeError(f"{type(result).__name__} has no layout")
    return list(lay_out(result, **options))


def data_table(result: object) -> Table | None:
    """A result as one table of unrounded values, if it is one."""
    tabulate = _listed(result, "DATA_TABLES")
    return tabulate(result) if tabulate else None


def _listed(result: object, listing: str) -> Callable[..., Any] | None:
    module = _MODULES.get(type(result).__module__)
    return getattr(import_module(module), listing, {}).get(type(result)) if module else None


def csv_document(result: object) -> Iterable[str]:
    """What `--csv` prints of a result, piece by piece."""
    from evalledger.views.explanations import units_csv
    from evalledger.views.frames import arrow_table
    from evalledger.views.queries import query_csv
    from evalledger_schemas.explanations import UnitSummaries

    return [units_csv(result)] if isinstance(result, UnitSummaries) else query_csv(arrow_table(result))


def notebook_display(result: object) -> str | None:
    """The HTML that a notebook shows for a result, if it is a table."""
    from evalledger.views.html import notebook_table

    table = data_table(result)
    return notebook_table(table) if table else None
