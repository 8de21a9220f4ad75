"""``python -m nbsql`` is the command line."""

from nbsql.cli import program

raise SystemExit(program())
