"""The codes with which our functions raise errors and notes."""

from nbsql import errors

SQLSTATES: dict[type[errors.NbsqlError], str] = {
    errors.ModelError: "NB001",
    errors.SettingError: "NB002",
    errors.SourceError: "NB003",
    errors.DatabaseError: "NB004",
}

NOTE = "01NB0"
"""Of a warning that is one of our notes."""
