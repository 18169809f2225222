"""The page that draws the views: with them all in one file for `export html`, and with none for `evl view`."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from html import escape
from importlib.resources import files
from typing import Any

from evalledger.errors import InputError
from evalledger.exchange.delivery import deliver, heading, require_replaceable
from evalledger.exchange.html.contents import Contents
from evalledger.exchange.screening import Screen, without_secrets
from evalledger.store import Store, Stored
from evalledger.trust.seals import sha256
from evalledger.views.blocks import Link, Table
from evalledger.views.explanations import number_table
from evalledger.views.html import html_table
from evalledger_schemas.audits import Audit
from evalledger_schemas.options import HtmlOptions
from evalledger_schemas.records import Release
from evalledger_schemas.results import Exported

_SCRIPTS = ("elements.js", "address.js", "tables.js", "charts.js", "lineage.js", "controls.js", "views.js")
_PAGE = """\
<!doctype html>{heading}
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="referrer" content="no-referrer">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<header><div><a class="brand" href="#">evalledger</a><nav aria-label="Sections"></nav></div></header>
<main><noscript><h1>{title}</h1>{fallback}</noscript></main>
<script type="application/json" id="report">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def export(store: Store, subjects: Sequence[str], options: HtmlOptions) -> Exported:
    """Write the report of one release, or of the whole ledger."""
    if len(subjects) > 1:
        raise InputError("A report is of one release, or of the whole ledger. Name one release, or none.")
    require_replaceable("html", options.output)
    release = store.catalog().resolve(subjects[0], Release) if subjects else None
    screen = Screen(store.catalog(), "html", allow_paths=options.allow_paths) if options.public else None
    text = report_page(store, release, screen=screen, with_units=not options.no_units)
    return deliver("html", text, options.output)


def report_page(
    store: Store,
    release: Stored[Release] | None,
    *,
    screen: Screen | None,
    with_units: bool = True,
    with_rows: bool = True,
    audit: Audit | None = None,
) -> str:
    """The report as HTML.

    With a `screen` the page is public, and shows nothing from outside the release's lineage.
    Without units, none is named or drawn alone. Without rows, it suggests no command that needs them.

    `audit` is shown as it is, in place of a fresh one: a bundle's is made in the ledger that it came from.
    """
    if screen and release is None:
        raise InputError("A public report holds one release's lineage and nothing else. Name the release.")
    contents = Contents(
        store, release, public=screen is not None, with_units=with_units, with_rows=with_rows, audited=audit
    )
    views = contents.views()
    if not with_rows:
        views = {route: replace(view, command="evl verify .") for route, view in views.items()}
    tabs = [Link(route.capitalize(), route) for route, view in views.items() if route == view.tab]
    shown = (
        {"title": contents.title, "tabs": tabs, "views": views, "nodes": contents.nodes},
        _plain_table(contents),
    )
    data, table = screen.cut(shown) if screen else without_secrets(shown)
    return page(data, f"<p>The figures and lineages need JavaScript.</p>{html_table(table)}")


def _plain_table(contents: Contents) -> Table:
    """The numbers, for a reader without JavaScript."""
    listed = list(contents.listed())
    table = number_table(number.model_copy(update={"name": label}) for label, number, _ in listed)
    rows = [[row[0], standing, *row[1:]] for row, (*_, standing) in zip(table.rows, listed, strict=True)]
    cut = f"The first {len(rows):,} of {len(contents.labelled):,} numbers." * (
        len(rows) < len(contents.labelled)
    )
    return replace(table, columns=[table.columns[0], "audit", *table.columns[1:]], rows=rows, caption=cut)


def page(data: Mapping[str, Any], fallback: str) -> str:
    """The page around its data. One with no `views` may ask its own server for them, and for media."""
    style, script = _asset("report.css"), "\n".join(map(_asset, _SCRIPTS))
    requests = (
        "img-src data:" if "views" in data else "img-src 'self' data:; media-src 'self'; connect-src 'self'"
    )
    return _PAGE.format(
        heading=heading("html", "html"),
        policy=f"default-src 'none'; script-src {_source(script)}; style-src {_source(style)}; {requests}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
        title=escape(str(data["title"])),
        style=style,
        fallback=fallback,
        data=as_json(data),
        script=script,
    )


def as_json(data: object) -> str:
    """Views and blocks as the page's script reads them. With no "<" in it, no name can end an element."""
    text = json.dumps(data, default=_plain, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return text.replace("<", "\\u003c")


def _asset(name: str) -> str:
    return files("evalledger.exchange.html").joinpath("assets", name).read_text(encoding="utf-8")


def _source(text: str) -> str:
    """The hash by which the page's policy allows a script or style. Browsers take only SHA-2 here."""
    digest = bytes.fromhex(sha256(text.encode()))
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _plain(block: Any) -> dict[str, Any]:
    """A block's type, and those of its fields that are not at their default."""
    given = {
        field.name: value for field in fields(block) if (value := getattr(block, field.name)) != field.default
    }
    return {"is": type(block).__name__, **given}
