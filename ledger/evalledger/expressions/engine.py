"""DuckDB, in memory and shut off from files, the network and Python's variables, and its errors in our words."""

import os
import re
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any

import duckdb

from evalledger.errors import raise_if_out_of_memory
from evalledger.expressions.quoting import literal

SETTINGS: dict[str, Any] = {
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}

_opening = threading.Lock()


def open_database(folders: Iterable[str] = (), **settings: Any) -> duckdb.DuckDBPyConnection:
    """Open a database for one caller, who may create schemas and views in it. It reaches only these folders."""
    database = duckdb.connect(":memory:", config=SETTINGS | settings)
    if paths := ", ".join(map(literal, folders)):
        database.execute(f"SET allowed_directories = [{paths}]")
    database.execute(
        "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'; SET enable_progress_bar = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return database


@cache
def _shared_database() -> duckdb.DuckDBPyConnection:
    """Opening a database takes 10 ms and a connection to it 0.01 ms, so a process keeps one."""
    return open_database()


def connect() -> duckdb.DuckDBPyConnection:
    """Open a connection for one thread. What it registers, or creates as TEMP, no other connection sees."""
    with _opening:
        return _shared_database().cursor()


def _release_before_fork() -> None:
    """Let go of the shared database, and keep other threads from opening one until the fork is done.

    A child that inherited it would hang at exit, waiting for worker threads that it does not have.
    """
    _opening.acquire()
    _shared_database.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_release_before_fork, after_in_parent=_opening.release, after_in_child=_opening.release
    )


def cause(error: Exception) -> str:
    """DuckDB's message on one line, with a next step in place of its echo of the query."""
    raise_if_out_of_memory(error)
    message = re.split(r"\n+LINE \d+:|\n\s*Candidate (?:functions|bindings|macros)", str(error))[0]
    message = re.sub(r"^[\w ]+ Error: |,? or SET \w+=.*", "", message)
    message = " ".join(message.split())[:500]
    message += "" if message.endswith((".", "?", "!")) else "."
    if "Conversion Error" in str(error):
        return f"{message} Correct the value, or use TRY_CAST to get NULL for it."
    if isinstance(error, duckdb.BinderException) and "VARCHAR" in message:
        return f"{message} VARCHAR is text, as level keys are: CAST(... AS DOUBLE) makes it a number."
    return message
