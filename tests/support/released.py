"""Running the code of the last release, to see that what it stored is still read."""

import os
import subprocess
import sys
from pathlib import Path

COMMIT = "40c9f5d"
REVISION = "0001"
_REPOSITORY = Path(__file__).parents[2]


class Released:
    def __init__(self, folder):
        self.folder = folder
        self.python = os.environ.get("NBSQL_TEST_RELEASED_PYTHON") or sys.executable
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if self.python == sys.executable:
            archive = subprocess.run(["git", "archive", COMMIT], cwd=_REPOSITORY, stdout=subprocess.PIPE, check=True)
            subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
            self.environment["PYTHONPATH"] = str(folder)

    def run(self, *arguments):
        """Gives what Python printed."""
        done = subprocess.run(
            [self.python, *arguments], cwd=self.folder, env=self.environment, capture_output=True, encoding="utf-8"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
