"""Holding a DuckDB file open: read-only where that will do, and only while it is in use.

A file that is open for writing locks out every other process, and opening one costs more than scoring a text. So
the process shares one handle on each file, and lets go of it after a moment of idleness.
"""

import atexit
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
lazy from duckdb_sqlalchemy import Dialect

from nbsql.errors import DatabaseError

MEMORY = ":memory:"
_IDLE_SECONDS = 0.5
_PATIENCE_SECONDS = 3.0


class SharedFile:
    def __init__(self, path: str, config: dict[str, Any]) -> None:
        self.path = path
        self.writers = threading.RLock()
        """DuckDB fails the second of two writers, where users expect it to wait."""
        self._config = config
        self._state = threading.Condition()
        self._handle: Any = None
        self._writable = False
        self._users = 0
        self._last_use = 0.0
        self._closings = 0

    @contextmanager
    def connection(self, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._state:
            if write and not self._writable:
                if not self._state.wait_for(lambda: self._writable or not self._users, timeout=600):
                    raise DatabaseError(f"{self.path} is still being read by this process, so it cannot be written")
                if not self._writable:
                    self._close()
            connection = (self._handle or self._open(write)).duplicate()
            self._users += 1
        try:
            with connection:
                connection.execute("SET enable_progress_bar = false")
                yield connection
        finally:
            with self._state:
                self._users -= 1
                self._last_use = time.monotonic()
                self._state.notify_all()

    def release(self) -> None:
        with self._state:
            if not self._users:
                self._close()

    def _open(self, write: bool) -> Any:
        if write and self.path != MEMORY and not os.path.exists(self.path):
            duckdb.connect(self.path, config={"storage_compatibility_version": "v1.0.0"} | self._config).close()
        self._handle = self._connect(write or self.path == MEMORY)
        self._handle.execute("SET autoinstall_known_extensions = false")
        if self.path != MEMORY:
            # Given a CSV or Parquet file, DuckDB opens a database in memory, where a training would be lost.
            stored = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
            if self._handle.execute(stored).fetchall() == [(None,)]:
                self._close()
                raise DatabaseError(f"{self.path} is a data file, not a DuckDB database")
            threading.Thread(target=self._close_when_idle, args=[self._closings], daemon=True).start()
        return self._handle

    def _connect(self, write: bool) -> Any:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return self._join_this_process(write)
            except duckdb.Error as error:
                if not re.search("set lock|being used by another", str(error)):
                    raise DatabaseError(f"cannot open {self.path}: {str(error).splitlines()[0]}") from error
                if time.monotonic() > deadline:
                    raise DatabaseError(
                        f"{self.path} is locked by another process: DuckDB allows one writer, or many readers. "
                        "Close the other one, or wait for it and run this again"
                    ) from error
                time.sleep(0.05)

    def _join_this_process(self, write: bool) -> Any:
        """Within a process, DuckDB opens a file in only one way, so take the way that other code already has."""
        for self._writable in (True,) if write else (False, True):
            with suppress(duckdb.ConnectionException):
                return duckdb.connect(self.path, read_only=not self._writable, config=self._config)
        try:
            return Dialect().connect(database=self.path, config=dict(self._config))
        except duckdb.ConnectionException as error:
            raise DatabaseError(
                f"{self.path} is open in this process read-only or with other options: close that connection"
            ) from error

    def _close_when_idle(self, closings: int) -> None:
        """It keeps no reference to the handle: freeing one in a daemon thread, as Python exits, aborts the process."""
        while self._closings == closings:
            time.sleep(_IDLE_SECONDS / 4)
            with self._state:
                is_idle = not self._users and time.monotonic() - self._last_use > _IDLE_SECONDS
                if is_idle and self._closings == closings:
                    self._close()

    def _close(self) -> None:
        if self._handle is not None:
            self._handle.close()
        self._handle, self._writable = None, False
        self._closings += 1


_FILES: dict[tuple[int, Path], SharedFile] = {}


def shared_file(path: str, config: dict[str, Any]) -> SharedFile:
    if path == MEMORY:
        return SharedFile(path, config)
    resolved = Path(path).expanduser().resolve()
    return _FILES.setdefault((os.getpid(), resolved), SharedFile(str(resolved), config))


@atexit.register
def _release_all() -> None:
    for (process, _), file in list(_FILES.items()):
        if process == os.getpid():
            file.release()
