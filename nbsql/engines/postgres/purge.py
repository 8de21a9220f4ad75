"""Rewriting a schema's files, and the planner's samples of them, without the rows that have been deleted."""

import time

from nbsql.engines.postgres.session import PostgresSession
from nbsql.errors import DatabaseError

_PATIENCE_SECONDS = 10

_TABLES = """
SELECT pg_class.oid::regclass::text AS name, pg_relation_filenode(pg_class.oid) AS file
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE nspname = $1 AND relkind = 'r' OR pg_class.oid = 'pg_statistic'::regclass ORDER BY nspname = 'pg_catalog'
"""
_SAMPLED = "FROM pg_stats WHERE schemaname = $1 AND format('%I.%I', schemaname, tablename)::regclass = $2::regclass"
_OLDER_READERS = """
SELECT 1 FROM (
    SELECT backend_xmin FROM pg_stat_activity WHERE usesysid IS NOT NULL AND (datname = current_database()) IS NOT FALSE
    UNION ALL SELECT xmin FROM pg_replication_slots UNION ALL SELECT catalog_xmin FROM pg_replication_slots
) AS held (oldest) WHERE age(oldest) > age($1::xid8::xid)
"""


def purge(session: PostgresSession, schema: str) -> None:
    """The session must be in no transaction."""
    tables = session.fetch(_TABLES, schema)
    for table in tables[:-1]:
        session.fetch(f"ANALYZE {table['name']}")
        if not session.fetch(f"SELECT 1 FROM {table['name']} LIMIT 1"):
            _clear_statistics(session, schema, table["name"])
    _wait_for_older_readers(session)
    session.fetch(f"VACUUM FULL {', '.join(table['name'] for table in tables)}")
    # VACUUM only warns of a table that it may not rewrite.
    if skipped := [table["name"] for table in session.fetch(_TABLES, schema) if table in tables]:
        raise DatabaseError(f"this role may not rewrite {skipped[0]}: purge as the owner of the database")


def _clear_statistics(session: PostgresSession, schema: str, table: str) -> None:
    """ANALYZE leaves the old samples of a table that is now empty. Before PostgreSQL 18, this takes a superuser."""
    if int(session.fetch("SHOW server_version_num")[0]["server_version_num"]) >= 180000:
        clear = "pg_clear_attribute_stats(schemaname, tablename, attname, inherited)"
        session.fetch(f"SELECT {clear} {_SAMPLED}", schema, table)
    elif session.fetch(f"SELECT 1 {_SAMPLED}", schema, table):
        session.fetch("DELETE FROM pg_statistic WHERE starelid = $1::regclass", table)


def _wait_for_older_readers(session: PostgresSession) -> None:
    """VACUUM copies every deleted row that an open transaction or a replica might still ask for."""
    [now] = session.fetch("SELECT pg_current_xact_id()::text AS id")
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while session.fetch(_OLDER_READERS, now["id"]):
        if time.monotonic() > deadline:
            raise DatabaseError(
                "an open transaction or a replication slot can still see deleted rows: purge again once it has moved on"
            )
        time.sleep(0.05)
