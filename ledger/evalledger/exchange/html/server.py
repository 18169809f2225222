"""`evl view`: a read-only server for the page, which computes each view when it is asked for.

It listens on loopback only. Every request must name that host, so that no web site can reach it under a name of its
own, and must carry the token, so that no other user of the machine can.
"""

import logging
import re
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from werkzeug.exceptions import Forbidden, HTTPException, MethodNotAllowed, NotFound
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import redirect, send_file
from werkzeug.wrappers import Request, Response

from evalledger.errors import InputError, LedgerError, notices
from evalledger.exchange.html.address import Address, Memory, refusal_card
from evalledger.exchange.html.contents import Contents
from evalledger.exchange.html.local import LocalFiles, media_type
from evalledger.exchange.html.page import as_json, page
from evalledger.exchange.html.results import Results
from evalledger.exchange.html.runs import RunViews
from evalledger.exchange.html.views import View
from evalledger.exchange.screening import without_secrets
from evalledger.store import Store
from evalledger.views.blocks import Badge, Card, Graph, Link, Notice
from evalledger_schemas.options import ViewOptions

_LOOPBACK = "127.0.0.1"
# Any port will do, since a tunnel may have another at its end.
_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_TABS = [
    Link("Results", "results"),
    Link("Numbers", "overview"),
    Link("Comparisons", "comparisons"),
    Link("Rankings", "rankings"),
    Link("Agreement", "agreement"),
    Link("Audit", "audit"),
]
_MOST_NOTES = 8


class _Views:
    """Every view of a ledger as of one commit."""

    def __init__(self, store: Store, files: LocalFiles, head: str) -> None:
        self.head, self._memory = head, Memory()
        self._store, self._results = store, Results(store, self._memory)
        self.of_runs = RunViews(store, files, self._memory)

    @cached_property
    def _recorded(self) -> Contents:
        return Contents(self._store, served=True)

    def answer(self, address: Address) -> dict[str, Any]:
        """What the page needs to draw an address. Its `view` is None if there is none."""
        with _gathered_notes() as self._memory.notes:
            try:
                view = self._view(address)
            except LedgerError as refusal:
                view = View(address.route, "", "Refused", "", [refusal_card(refusal)])
        if view and (notes := list({note.text: note for note in self._memory.notes}.values())):
            view = replace(view, cards=[*view.cards, Card("Notes", notes[:_MOST_NOTES])])
        graphs = any(
            isinstance(block, Graph) for card in (view.cards if view else ()) for block in card.blocks
        )
        return {"head": self.head, "view": view, "nodes": self._recorded.nodes if graphs else {}}

    def _view(self, address: Address) -> View | None:
        if address.route == "results":
            return self._results.view(address)
        return self.of_runs.view(address) or self._recorded.view(address.route)


class Site:
    """The WSGI application: its guards, and what it answers at each path."""

    def __init__(self, store: Store, files: LocalFiles) -> None:
        self._store, self._files = store, files
        self.token = secrets.token_urlsafe(24)
        self.ticket: str | None = secrets.token_urlsafe(24)
        """Good for the token once. Other users can read a browser's command line, so that gets only this."""
        self._page = page({"title": "evalledger", "tabs": _TABS}, "<p>The viewer needs JavaScript.</p>")
        self._lock = threading.Lock()  # A catalog serves one thread at a time.
        self._views: _Views | None = None

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            response = self._answer(Request(environ))
        except HTTPException as refusal:
            headers = [header for header in refusal.get_headers() if header[0] != "Content-Type"]
            response = Response(refusal.description, refusal.code, headers, "text/plain")
        except LedgerError as error:
            response = Response(str(error), 409, mimetype="text/plain")
        response.headers.update(_HEADERS)
        return response(environ, start_response)

    def _answer(self, request: Request) -> Response:
        if not _HOST.fullmatch(request.headers.get("Host", "")):
            raise Forbidden(f"This viewer answers only as {_LOOPBACK} or localhost.")
        if request.method not in ("GET", "HEAD"):
            raise MethodNotAllowed(["GET", "HEAD"], "This viewer only reads.")
        if self.ticket and _same(request.args.get("ticket", ""), self.ticket):
            self.ticket = None
            return redirect(f"/?token={self.token}")
        if not _same(request.args.get("token", ""), self.token):
            raise Forbidden("This address lacks the token. Open the whole address that `evl view` printed.")
        if request.path == "/":
            return Response(self._page, mimetype="text/html")
        if request.path == "/media":
            path = self._media(request)
            return send_file(path, request.environ, media_type(path))
        if request.path not in ("/head", "/view"):
            raise NotFound("There is nothing at this path.")
        with self._lock:
            if request.path == "/head":
                return Response(self._head(), mimetype="text/plain")
            choices = [pair for pair in request.args.items(multi=True) if pair[0] not in ("token", "route")]
            answer = self._current().answer(Address(request.args.get("route", "results"), tuple(choices)))
        return Response(as_json(without_secrets(answer)), mimetype="application/json")

    def _head(self) -> str:
        return str(self._store.catalog().history.head_hash)

    def _current(self) -> _Views:
        """The views as of the latest commit. What they have computed is kept until the next."""
        head = self._head()
        if not self._views or self._views.head != head:
            self._views = _Views(self._store, self._files, head)
        return self._views

    def _media(self, request: Request) -> Path:
        """The request gives the place of a cell, and never a path."""
        run, column = request.args.get("run", ""), request.args.get("column", "")
        try:
            with self._lock:
                return self._current().of_runs.media(run, request.args.get("row", -1, int), column)
        except InputError as refusal:
            raise Forbidden(str(refusal)) from None


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


@contextmanager
def _gathered_notes() -> Iterator[list[Notice]]:
    """Take the notes and warnings of this thread, which a command would print, for the page."""
    found: list[Notice] = []
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        badge = Badge("warning", "warning") if record.levelno >= logging.WARNING else Badge("note")
        if record.thread == thread:
            found.append(Notice(badge, record.getMessage()))
        return record.thread != thread

    notices.addFilter(passes)
    try:
        yield found
    finally:
        notices.removeFilter(passes)


class _QuietHandler(WSGIRequestHandler):
    """Logs no request, since each holds the token."""

    def log(self, type: str, message: str, *args: Any) -> None:
        pass


class Viewer:
    """A running viewer, which serves from a thread of its own until it is closed."""

    def __init__(self, store: Store, options: ViewOptions) -> None:
        site = Site(store, LocalFiles(store, options.media))
        store.catalog()  # What cannot be read is refused before anything is served.
        try:
            listener = socket.create_server((_LOOPBACK, options.port))
        except OSError as error:
            cause = (error.strerror or "").partition(" (")[0]
            raise InputError(f"--port {options.port}: {cause}. Give another, or leave it out.") from None
        with listener:
            self.port: int = listener.getsockname()[1]
            self._server = make_server(
                _LOOPBACK, self.port, site, threaded=True, request_handler=_QuietHandler, fd=listener.fileno()
            )
        origin = f"http://{_LOOPBACK}:{self.port}/"
        self.address = f"{origin}?token={site.token}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True)
        self._thread.start()
        if not options.no_browser:  # Some browsers do not return until they are closed.
            threading.Thread(
                target=webbrowser.open, args=(f"{origin}?ticket={site.ticket}",), daemon=True
            ).start()

    def __repr__(self) -> str:
        return f"Viewer({self.address!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until it is closed or interrupted."""
        while self._thread.is_alive():  # Windows does not interrupt a wait that has no timeout.
            self._thread.join(1)

    def close(self) -> None:
        """Stop serving, and free the port."""
        self._server.shutdown()
        self._thread.join()
