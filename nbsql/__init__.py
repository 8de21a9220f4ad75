"""Naive Bayes text classification that lives in the database."""

from importlib import import_module
from typing import TYPE_CHECKING

from nbsql.errors import (
    ConflictError,
    DatabaseError,
    ModelError,
    NbsqlError,
    OutputError,
    SettingError,
    SourceError,
)

if TYPE_CHECKING:
    from nbsql.database import Database, connect, install_script
    from nbsql.model import Model
    from nbsql.results import Evaluation, Explanation, Record, Records, ScoringReport, WriteReport

__all__ = [
    "ConflictError",
    "Database",
    "DatabaseError",
    "Evaluation",
    "Explanation",
    "Model",
    "ModelError",
    "NbsqlError",
    "OutputError",
    "Record",
    "Records",
    "ScoringReport",
    "SettingError",
    "SourceError",
    "WriteReport",
    "connect",
    "install_script",
]


def __getattr__(name: str) -> object:
    """Imports on first use, so that ``nbsql --help`` loads no database library."""
    if name in __all__:
        for module in ("results", "database"):
            if found := getattr(import_module(f"nbsql.{module}"), name, None):
                return found
    raise AttributeError(f"module 'nbsql' has no attribute {name!r}")
