"""`export tex`: the macro file behind `\\evl{NAME}`."""

from collections.abc import Sequence

from evalledger.exchange.delivery import deliver, require_replaceable
from evalledger.exchange.screening import Screen
from evalledger.exchange.selection import published_numbers
from evalledger.store import Store
from evalledger.trust.manuscripts.macros import MacroEntry, definitions, entry_lines
from evalledger_schemas.options import TexOptions
from evalledger_schemas.results import Exported


def export(store: Store, subjects: Sequence[str], options: TexOptions) -> Exported:
    """Write a macro for each number of a release, or for each named one."""
    output, screen = options.output, Screen(store.catalog(), "tex", allow_paths=options.allow_paths)
    require_replaceable("tex", output)
    lines = definitions()
    for published in published_numbers(store, subjects, claims=True):
        lines += entry_lines(
            MacroEntry(screen.cut(published.label), published.stored.id, published.release_id),
            published.number,
        )
    return deliver("tex", "\n".join([*lines, ""]), output)
