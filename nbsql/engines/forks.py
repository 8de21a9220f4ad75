"""Telling which connections a forked process shares with its parent.

Two processes on one socket get each other's answers, and two on one DuckDB handle lose each other's writes.
"""

import os
from collections.abc import Callable
from contextlib import suppress

FIRST_PROCESS = os.getpid()

_open_at_fork: dict[int, os.stat_result] = {}


def in_each_child(action: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def open_files() -> dict[int, os.stat_result]:
    """This process's files and sockets, by descriptor. Windows lists none."""
    found = {}
    with suppress(OSError):
        for number in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):
                found[number] = os.stat(number)
    return found


def is_inherited(file: int | str) -> bool:
    """Whether this socket or file was open when the process was forked."""
    with suppress(OSError):
        if isinstance(file, int):
            return file in _open_at_fork and os.path.samestat(os.stat(file), _open_at_fork[file])
        status = os.stat(file)
        return any(os.path.samestat(status, other) and is_inherited(number) for number, other in _open_at_fork.items())
    return False


in_each_child(lambda: _open_at_fork.update(open_files()))
