"""Holding a DuckDB file open: read-only where that will do, and only while a verb runs.

An open file locks out writers in other processes, and `duckdb.connect` in this one. Starting DuckDB costs more than
scoring a text, so an empty database in memory stays between verbs, and each verb attaches the file to it.
"""

import ctypes
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from weakref import WeakSet, WeakValueDictionary

import duckdb
import sqlalchemy as sa

from nbsql.engines import forks
from nbsql.engines.base import quoted
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.errors import DatabaseError

MEMORY = ":memory:"
INHERITED = (
    "was open when this process was forked, and DuckDB cannot share it between the two: "
    "close that connection before forking, or start the process with spawn"
)
_DEFAULTS: dict[str, Any] = {"autoinstall_known_extensions": False, "storage_compatibility_version": "v1.0.0"}
"""The second lets DuckDB 1.x clients open a new file."""
_PATIENCE_SECONDS = 3.0


@dataclass(eq=False)
class _Handle:
    """A running DuckDB, which the threads of a process share."""

    native: Any
    is_ours: bool = True
    """Otherwise other code in this process has the file open, and this is a connection to its database."""
    catalog: str = "memory"
    writable: bool = True
    status: os.stat_result | None = None
    users: int = 0
    is_inherited: bool = False

    def __post_init__(self) -> None:
        _HANDLES.add(self)

    @contextmanager
    def connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.native.duplicate() as connection:
            connection.execute(f"SET enable_progress_bar = false; USE {quoted(self.catalog)}.main")
            yield connection


class InMemory:
    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        self._handle: _Handle | None = None
        self._writers, self._state = threading.Lock(), threading.Lock()

    @contextmanager
    def connection(self, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        if (handle := self._handle) and handle.is_inherited:
            if write:
                raise DatabaseError(f"{MEMORY} belongs to the process that forked this one, which would miss the write")
            if handle.users:
                raise DatabaseError(f"{MEMORY} was in use when this process was forked, so its copy cannot be read")
            with handle.connection() as connection:
                yield connection
            return
        with self._state:
            handle = self._handle = self._handle or _Handle(duckdb.connect(config=_DEFAULTS | self._config))
            handle.users += 1
        try:
            with self._writers if write else nullcontext(), handle.connection() as connection:
                yield connection
        finally:
            with self._state:
                handle.users -= 1

    def purge(self) -> None:
        """There is no file."""

    def release(self) -> None:
        self._handle = None


class SharedFile:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        self._path = path
        self._config = config
        self._writers = threading.Lock()
        """DuckDB fails the second of two writers, where users expect it to wait."""
        self._state = threading.Condition()
        self._in_use: _Handle | None = None
        self._idle: _Handle | None = None
        self._readers_wait_until = 0.0

    @contextmanager
    def connection(self, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._writers if write else nullcontext():
            with self._state:
                self._state.wait_for(lambda: not self._readers_wait_until, self._readers_wait_until - time.monotonic())
                if self._in_use and not self._is_current(self._in_use):
                    # Another file has taken the name. Those who are reading the old one close it.
                    self._in_use = None
                if write and self._in_use and not self._in_use.writable:
                    self._wait_for_readers()
                handle = self._in_use = self._in_use or self._patiently(lambda: self._open(write))
                handle.users += 1
            try:
                with handle.connection() as connection:
                    yield connection
            finally:
                with self._state:
                    handle.users -= 1
                    if not handle.users:
                        self._close(handle)

    def purge(self) -> None:
        """Deleted rows stay in a file's blocks, so copy what is live to a new file, which takes the old one's place."""
        with self._writers, self._state:
            self._wait_for_readers()
            handle, path = self._patiently(lambda: self._attach(write=True)), Path(self._path)
            # Closing it lets go of both files, so no other process can write to either before the rename.
            with TemporaryDirectory(dir=path.parent) as folder, handle.native as native:
                copy, old = Path(folder, path.name), quoted(handle.catalog)
                native.execute(f"USE {old}.main; ATTACH {DIALECT.quote_text(str(copy))} AS nbsql_copy")
                native.execute(f"COPY FROM DATABASE {old} TO nbsql_copy; CHECKPOINT nbsql_copy; CHECKPOINT {old}")
                shutil.copymode(path, copy)
                if (copy.stat().st_uid, copy.stat().st_gid) != (owner := (path.stat().st_uid, path.stat().st_gid)):
                    shutil.chown(copy, *owner)
                copy.replace(path)

    def release(self) -> None:
        self._idle = None

    def _is_current(self, handle: _Handle) -> bool:
        with suppress(FileNotFoundError):
            return handle.status is not None and os.path.samestat(handle.status, os.stat(self._path))
        return False

    def _wait_for_readers(self) -> None:
        """New readers hold back for a while, or a steady stream of them would keep a writer out."""
        self._readers_wait_until = time.monotonic() + _PATIENCE_SECONDS
        try:
            if not self._state.wait_for(lambda: self._in_use is None, timeout=600):
                raise DatabaseError(f"{self._path} is still being read by this process, so it cannot be written")
        finally:
            self._readers_wait_until = 0
            self._state.notify_all()

    def _patiently(self, opener: Callable[[], _Handle]) -> _Handle:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return opener()
            except duckdb.Error as error:
                if _is_open_here(error):
                    raise DatabaseError(
                        f"{self._path} is open in this process in a way that nbsql cannot share: "
                        "close that connection, or give it to nbsql.connect"
                    ) from error
                if not re.search("set lock|being used by another", str(error)):
                    raise DatabaseError(f"cannot open {self._path}: {str(error).splitlines()[0]}") from error
                if time.monotonic() > deadline:
                    raise DatabaseError(
                        f"{self._path} is locked by another process: DuckDB allows one writer, or many readers. "
                        "Close the other one, or wait for it and run this again"
                    ) from error
                time.sleep(0.05)

    def _open(self, write: bool) -> _Handle:
        status = os.stat(self._path) if os.path.exists(self._path) else None
        try:
            # A file's lock is the whole process's, so to open and close it again would unlock it for other code too.
            handle = self._join(write) if status and _is_held(status) else self._attach(write)
        except duckdb.Error as error:
            if not _is_open_here(error):
                raise
            handle = self._join(write)
        handle.status = status or os.stat(self._path)
        return handle

    def _attach(self, write: bool) -> _Handle:
        config = _DEFAULTS | {"temp_directory": f"{self._path}.tmp"} | self._config
        read_only = str(config.pop("access_mode", "")).lower() == "read_only" or not write
        handle = self._idle = self._idle or _Handle(duckdb.connect(config=config))
        # With the type, DuckDB neither takes a CSV file for a database nor fetches an extension for a SQLite file.
        alias = "AS memory_db" if Path(self._path).name.lower().split(".")[0] == "memory" else ""
        options = f"{alias} (TYPE duckdb, READ_ONLY {read_only})"
        handle.native.execute(f"ATTACH {DIALECT.quote_text(self._path)} {options}")
        self._idle, handle.writable = None, write
        attached = handle.native.execute("SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL")
        [(handle.catalog,)] = attached.fetchall()
        return handle

    def _join(self, write: bool) -> _Handle:
        """Within a process, DuckDB opens a file in only one way, so take the way that other code already has."""
        if forks.is_inherited(self._path):
            raise DatabaseError(f"{self._path} {INHERITED}")
        ways: list[tuple[bool, Callable[..., Any]]] = [
            (writable, partial(duckdb.connect, self._path, read_only=not writable))
            for writable in ((True,) if write else (False, True))
        ]
        ways += [(True, partial(_through, name, self._path)) for name in ("duckdb+duckdb_sqlalchemy", "duckdb")]
        for writable, connect in ways:
            with suppress(duckdb.ConnectionException):
                native = connect(config=dict(self._config))
                [(catalog,)] = native.execute("SELECT current_database()").fetchall()
                return _Handle(native, is_ours=False, catalog=catalog, writable=writable)
        raise duckdb.ConnectionException("the file is open with other options")

    def _close(self, handle: _Handle) -> None:
        if self._in_use is handle:
            self._in_use = None
        self._state.notify_all()
        if handle.is_ours:
            # After a fatal error, such as a full disk, only a new DuckDB can open the file.
            with suppress(duckdb.Error):
                handle.native.execute(f"DETACH {quoted(handle.catalog)}")
                self._idle = handle
                return
        handle.native.close()


def _through(dialect_name: str, path: str, config: dict[str, Any]) -> Any:
    """Each SQLAlchemy dialect for DuckDB adds its own name to the options."""
    dialect: Any = sa.URL.create(dialect_name).get_dialect()
    return dialect().connect(database=path, config=config)


def _is_held(database: os.stat_result) -> bool:
    """Whether this process has opened the file, and it is DuckDB's."""
    for number, status in forks.open_files().items():
        if os.path.samestat(status, database) and not forks.is_inherited(number):
            with suppress(OSError):
                return os.pread(number, 4, 8) == b"DUCK"
    return False


def _is_open_here(error: duckdb.Error) -> bool:
    return isinstance(error, duckdb.ConnectionException) or "file handle conflict" in str(error)


_FILES: WeakValueDictionary[str, SharedFile] = WeakValueDictionary()
_HANDLES: WeakSet[_Handle] = WeakSet()
_listing = threading.Lock()


def shared_file(path: str, config: dict[str, Any]) -> SharedFile:
    resolved = os.path.realpath(path)
    with _listing:
        return _FILES.setdefault(resolved, SharedFile(resolved, config))


def _abandon_inherited() -> None:
    """Closing a DuckDB waits for its threads, which a forked process lacks. So none is ever freed, even at exit."""
    global _listing
    _listing = threading.Lock()
    _FILES.clear()
    for handle in _HANDLES:
        handle.is_inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(handle))
    if "duckdb_sqlalchemy" in sys.modules:
        # It starts DuckDB's default connection, to ask for the reserved words.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(duckdb.default_connection()))


forks.in_each_child(_abandon_inherited)
