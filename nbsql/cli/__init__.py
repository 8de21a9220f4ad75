"""The command line. A command parses, calls one method and prints; importing this loads only click."""

from nbsql.cli import demo, model_commands, quality_commands, scoring_commands, training_commands
from nbsql.cli.root import main, nbsql, program

__all__ = [
    "demo",
    "main",
    "model_commands",
    "nbsql",
    "program",
    "quality_commands",
    "scoring_commands",
    "training_commands",
]
