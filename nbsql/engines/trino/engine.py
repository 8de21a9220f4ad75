"""Trino with an Iceberg catalog: pinning what a session reads, committing a write, and installing the schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC

import sqlalchemy as sa

from nbsql.engines import revisions
from nbsql.engines.base import Access, Engine, Session
from nbsql.engines.trino import commits, definitions
from nbsql.engines.trino.client import Client, RefusedError
from nbsql.engines.trino.runner import TrinoRunner
from nbsql.engines.trino.session import TrinoSession
from nbsql.engines.trino.storage import AT_START, Schema, Version, version_of
from nbsql.errors import ConflictError, DatabaseError, NbsqlError
from nbsql.sql.model.tables import MODELS
lazy from nbsql.engines.trino.revisions import revision_statements

_ABSENT = ("SCHEMA_NOT_FOUND", "TABLE_NOT_FOUND")


class TrinoEngine(Engine):
    def __init__(self, database: sa.URL | sa.Engine | sa.Connection, schema: str) -> None:
        self._client = Client(database)
        self.name, self.schema = self._client.name, schema
        # Trino folds every name to lower case, even a quoted one.
        self._schema = Schema(self._client.catalog, schema.lower())

    def _pin(self) -> tuple[str | None, list[Version], str]:
        """The schema's revision, every model's version, and the instant at which they were so."""
        revision = f"(SELECT max(version_num) AS revision FROM {self._schema.at(revisions.VERSION_TABLE)})"
        try:
            rows = self._client.fetch(
                f"SELECT *, {AT_START} AS instant FROM {revision} "
                f"LEFT JOIN {self._schema.at(MODELS.name, AT_START)} ON true"
            )
        except RefusedError as error:
            if error.code in _ABSENT:
                return None, [], ""
            raise
        instant = f"TIMESTAMP '{rows[0]['instant'].astimezone(UTC):%Y-%m-%d %H:%M:%S.%f} UTC'"
        return rows[0]["revision"], [version_of(row) for row in rows if row["model_id"] is not None], instant

    @contextmanager
    def session(self, access: Access, *, one_statement: bool = False) -> Iterator[Session]:
        revision, versions, instant = self._pin()
        if revision is None and access == "create":
            self._install(None)
            revision, versions, instant = self._pin()
        revisions.require_head(revision, self.name, self.schema)
        runner = TrinoRunner(self._client, self._schema, versions, instant)
        with closing(runner):
            try:
                yield TrinoSession(runner)
            except BaseException as error:
                runner.discard_batches()
                if isinstance(error, NbsqlError):
                    self._after_failure(runner, error)
                raise
            self._commit(runner)
        for version in runner.locked.values():
            self._sweep(version)

    def _commit(self, runner: TrinoRunner) -> None:
        if (version := runner.changed()) is None:
            if self._is_overtaken(runner):
                raise commits.conflict()
            return
        try:
            commits.commit(self._client, self._schema, version)
        except ConflictError:
            # A catalog can report a failure for a commit that went through, which the next attempt then lost to.
            stored = next((v for v in self._pin()[1] if v.model_id == version.model_id), Version(version.model_id))
            listed = {batch for batches in stored.batches.values() for batch in batches}
            if not runner.has_appended(listed):
                runner.discard_batches()
                raise
            version.generation += 1
        except DatabaseError as error:
            raise DatabaseError(
                f"{error}. The write may or may not have been committed: look at the model before adding rows with no "
                "ids again. Any other write is safe to repeat"
            ) from error

    def _is_overtaken(self, runner: TrinoRunner) -> bool:
        """The winner sweeps away what this write was reading, so nothing that this one found can be trusted."""
        now = {version.model_id: version.generation for version in self._pin()[1]} if runner.locked else {}
        return any(now.get(version.model_id, 0) != version.generation for version in runner.locked.values())

    def _after_failure(self, runner: TrinoRunner, error: NbsqlError) -> None:
        overtaken = False
        with suppress(DatabaseError):
            overtaken = self._is_overtaken(runner)
            for version in runner.locked.values():
                # A drop that died before it had swept is run again, and finds no model.
                if version.generation and (committed := runner.committed[version.model_id]).row is None:
                    commits.sweep(self._client, self._schema, committed)
        if overtaken:
            raise commits.conflict() from error

    def _sweep(self, version: Version) -> None:
        try:
            commits.sweep(self._client, self._schema, version)
        except DatabaseError as error:
            # A later writer may be sweeping the same rows, and takes over the job.
            if all(v.generation == version.generation for v in self._pin()[1] if v.model_id == version.model_id):
                raise DatabaseError(
                    f"the write is committed, but deleting what it superseded failed: {error}. "
                    "Run nbsql upgrade to finish that"
                ) from error

    def upgrade(self) -> tuple[str | None, str]:
        revision = self._pin()[0]
        revisions.refuse_newer(revision, self.name)
        self._install(revision)
        for version in self._pin()[1]:
            commits.sweep(self._client, self._schema, version)
        return revision, revisions.HEAD

    def _install(self, revision: str | None) -> None:
        """Every statement can run twice, and the revision is recorded last, so an install that dies is run again."""
        tables, stamps = revision_statements(self._schema, revision)
        views = definitions.statements(self._schema)
        for statement in (f"CREATE SCHEMA IF NOT EXISTS {self._schema}", *tables, *views, *stamps):
            try:
                self._client.fetch(statement)
            except RefusedError:
                # Two first writers may both have found the object missing.
                self._client.fetch(statement)

    def close(self) -> None:
        self._client.close()
