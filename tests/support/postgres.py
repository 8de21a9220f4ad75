"""A throw-away PostgreSQL server, from the programs in NBSQL_TEST_PG_BIN or those that scripts/find-postgres finds."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psycopg

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# PostgreSQL refuses to run as root.
UNPRIVILEGED = {"user": "nobody", "group": 65534, "extra_groups": []} if IS_ROOT else {}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@cache
def binaries():
    if given := os.environ.get("NBSQL_TEST_PG_BIN"):
        return Path(given)
    found = subprocess.run([Path(__file__).parents[2] / "scripts" / "find-postgres"], capture_output=True, text=True)
    if found.returncode:
        raise RuntimeError(found.stderr)
    return Path(found.stdout.strip())


class PostgresServer:
    def __init__(self, **settings):
        self.home = Path(tempfile.mkdtemp(prefix="nbsql-postgres-", dir="/tmp" if IS_ROOT else None))
        self.bin = binaries()
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **settings}
        self.process = None
        if IS_ROOT:
            shutil.chown(self.home, "nobody")
        initdb = [self.bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"]
        subprocess.run(initdb, cwd=self.home, check=True, capture_output=True, **UNPRIVILEGED)

    def start(self):
        command = [self.bin / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in self.settings.items())]
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            # After a kill, a start fails until the old backends have gone.
            if self.process is None or self.process.poll() is not None:
                with open(self.home / "log", "ab") as log:
                    self.process = subprocess.Popen(command, cwd=self.home, stdout=log, stderr=log, **UNPRIVILEGED)
            try:
                psycopg.connect(self.url).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
            else:
                return self
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.home / 'log').read_text()[-2000:]}")

    def kill(self):
        """kill -9 the server and every backend. Each leads a process group of its own, so they are listed first."""
        self.process.send_signal(signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, check=False).stdout
        for child in children.split():
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        stop = [self.bin / "pg_ctl", "stop", "-D", "data", "-m", "immediate"]
        subprocess.run(stop, cwd=self.home, capture_output=True, check=False, **UNPRIVILEGED)
        self.process.wait()
        shutil.rmtree(self.home)
