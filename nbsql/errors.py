"""The one family of exceptions that nbsql raises. Each message names the cause and, where there is one, the fix."""


class NbsqlError(Exception):
    """Base of every error that nbsql raises on purpose."""


class ModelError(NbsqlError, LookupError):
    """The model is unknown, empty or stale, or its name is taken."""


class SettingError(NbsqlError, ValueError):
    """A setting or an option has a value that cannot be honoured."""


class SourceError(NbsqlError, ValueError):
    """The documents cannot be read as they are. Nothing was changed."""


class OutputError(NbsqlError):
    """The results cannot be written where they were asked for."""


class DatabaseError(NbsqlError):
    """The database cannot be reached, is not one that nbsql can use, or refused a statement."""


class ConflictError(DatabaseError):
    """Another writer got in first. Nothing was changed, and a rerun is safe."""


class NbsqlWarning(UserWarning):
    """A note on a result: the verb was carried out, but perhaps not on what was meant."""
