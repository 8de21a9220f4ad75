"""Naive Bayes text classification that lives in the database."""

# Not lazily: it has to be there before the process forks.
from nbsql.engines import forks  # noqa: F401
from nbsql.errors import (
    ConflictError,
    DatabaseError,
    ModelError,
    NbsqlError,
    NbsqlWarning,
    OutputError,
    SettingError,
    SourceError,
)
lazy from nbsql.database import Database, connect, install_script
lazy from nbsql.model import Model
lazy from nbsql.results import Evaluation, Explanation, Record, Records, ScoringReport, WriteReport
lazy from nbsql.scorer import Scorer

__all__ = [
    "ConflictError",
    "Database",
    "DatabaseError",
    "Evaluation",
    "Explanation",
    "Model",
    "ModelError",
    "NbsqlError",
    "NbsqlWarning",
    "OutputError",
    "Record",
    "Records",
    "Scorer",
    "ScoringReport",
    "SettingError",
    "SourceError",
    "WriteReport",
    "connect",
    "install_script",
]
