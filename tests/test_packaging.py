"""Installed outside the checkout, it runs the demo and migrates a database. This needs a package index."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.sizes import FULL

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not FULL, reason="installs from an index: set NBSQL_TEST_FULL=1")
@pytest.mark.packaging
@pytest.mark.engines("postgres")
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_installed_outside_the_checkout(route, new_place, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    programs, package = tmp_path / "venv" / "bin", f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    if route == "wheel":
        run(programs / "pip", "wheel", "--no-deps", package)
        [package] = tmp_path.glob("*.whl")
    run(programs / "pip", "install", "--no-compile", package)

    assert "nbsql train" in run(programs / "nbsql", "demo")
    run(programs / "nbsql", "upgrade", "--db", new_place.url)
    run(programs / "nbsql", "demo", "--db", new_place.url)
    run(programs / "nbsql", "report", "demo", "--db", new_place.url, "--output", "report.html")
    assert new_place.sql("SELECT model FROM nbsql.models") == [("demo",)]
