"""SQL's `reconstruct`: recorded numbers computed again, by DuckDB wherever their statistic has a query."""

from functools import cache
from typing import Any

import duckdb

from evalledger.errors import InputError
from evalledger.expressions.engine import cause
from evalledger.sql.ledger_tables import evidence_database
from evalledger.store import Store, Stored
from evalledger_schemas.records import NumberRecord


def reconstruct(store: Store, wanted: str) -> list[dict[str, Any]]:
    """A row for each number that a name, an id or a glob matches. Damaged evidence is an error."""
    # Every query is given this function, and few call it.
    from evalledger.statistics.reconstruct import Reconstructor, in_reading_order
    from evalledger.statistics.registry import statistic_of

    inputs = Reconstructor(store)
    catalog, numbers = inputs.catalog, inputs.catalog.select(wanted, NumberRecord)

    @cache
    def locate(digest: str) -> str:
        store.read_evidence(digest).release()
        return str(folder / catalog.evidence(digest).file)

    def recomputed(number: Stored[NumberRecord], database: duckdb.DuckDBPyConnection) -> dict[str, Any]:
        if catalog.erased_in(number.id):
            return {"note": "its rows were erased"}
        if catalog.result(number.id).is_published:
            return {"note": "it is a published value, with no evidence here"}
        try:
            if query := statistic_of(number.record).sql(inputs, number.record, locate):
                return {"recomputed": database.execute(query).fetchall()[0][0], "engine": "duckdb"}
            return {"recomputed": inputs.recompute(number, brief=True).number.value, "engine": "library"}
        except InputError as error:
            return {"note": str(error)}
        except duckdb.Error as error:
            return {"engine": "duckdb", "note": cause(error)}

    with evidence_database(store) as (database, folder):
        found = {number.id: recomputed(number, database) for number in in_reading_order(numbers)}
    return [
        {"name": number.record.name, "value": catalog.result(number.id).value}
        | dict.fromkeys(("recomputed", "engine", "note"))
        | found[number.id]
        | {"id": number.id}
        for number in numbers
    ]
