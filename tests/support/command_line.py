"""Running the command line: in this process for speed, or as a process of its own, on a pipe or a terminal."""

import csv
import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import NamedTuple
from unittest.mock import patch
lazy import pty

from nbsql.cli import main

COMMAND = [sys.executable, "-m", "nbsql"]


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        assert self.status == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        assert self.status != 0
        assert self.out == ""
        [line] = self.err.splitlines()
        assert line.startswith("Error: ")
        assert "NBSQL_TRACEBACK" not in line
        return line


def run(*arguments, stdin=""):
    given = io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode())), "utf-8")
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), patch.object(sys, "stdin", given):
        status = main([str(argument) for argument in arguments])
    out.flush()
    return Run(status, out.buffer.getvalue().decode(), err.getvalue())


def on_terminal(*arguments):
    """All that reaches the screen."""
    screen, device = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen([*COMMAND, *arguments], stdin=device, stdout=device, stderr=device, env=environment):
        os.close(device)
        shown = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while part := os.read(screen, 65536):
                shown += part
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")
