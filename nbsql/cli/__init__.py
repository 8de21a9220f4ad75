"""The command line. A command parses, calls one method and prints; importing this loads only click."""

# Importing a module of commands registers them.
from nbsql.cli import demo, model_commands, monitoring_commands, quality_commands, scoring_commands, training_commands  # noqa: F401
from nbsql.cli.root import main, nbsql, program

__all__ = ["main", "nbsql", "program"]
