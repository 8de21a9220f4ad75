"""The command line. A command parses, calls one method and prints; importing this loads only click."""

from nbsql.cli import asking, demo, judging, managing, writing
from nbsql.cli.root import main, nbsql, program

__all__ = ["asking", "demo", "judging", "main", "managing", "nbsql", "program", "writing"]
