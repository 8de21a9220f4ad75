"""A database for a test, with plain SQL access that does not go through nbsql."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import duckdb
import psycopg
import sqlalchemy as sa
lazy import trino

import nbsql
from support.sizes import FULL


class Place:
    def __init__(self, engine, url):
        self.engine = engine
        self._url = url
        self._held = None
        self.db = nbsql.connect(url)

    @property
    def url(self):
        """A test that asks for this opens the database in its own way, so the file must be free."""
        self.release()
        return self._url

    def hold(self):
        """Keep a DuckDB file open, which spares each verb opening and checkpointing it. A full run spares nothing."""
        if self.engine == "duckdb" and self._held is None and not FULL:
            self._held = duckdb.connect(self._url)
            self._held.execute("SET threads = 1")

    def release(self):
        if self._held is not None:
            self._held.close()
            self._held = None

    def sql(self, statement):
        """Run it on a connection of its own, commit, and give the rows as tuples."""
        if self.engine == "duckdb":
            with duckdb.connect(self._url) as connection:
                return connection.execute(statement).fetchall()
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def each(self, queries):
        """The rows of several queries, which share a connection."""
        with duckdb.connect(self._url) if self.engine == "duckdb" else psycopg.connect(self._url) as connection:
            return [connection.execute(query).fetchall() for query in queries]

    def table(self, name, columns, rows):
        """Create a table. `name` and `columns` are SQL."""
        self.sql(f"CREATE TABLE {name} ({columns})")
        if rows:
            self.sql(f"INSERT INTO {name} VALUES " + ", ".join(f"({', '.join(map(literal, row))})" for row in rows))

    def sqlalchemy_engine(self, **options):
        url = (
            f"duckdb:///{self.url}"
            if self.engine == "duckdb"
            else self.url.replace("postgresql:", "postgresql+psycopg:")
        )
        return sa.create_engine(url, poolclass=sa.NullPool, **options)

    def state(self, model):
        """Everything that the views say of a model, for comparing two that should be equal."""
        views = {
            "documents": "document_id, label, length, weight",
            "occurrences": "document_id, label, term, count",
            "vocabulary": "term, occurrences, documents",
            "priors": "label, documents, round(CAST(prior AS DECIMAL(38, 18)), 11)",
            "theta_multinomial": "label, term, round(CAST(theta AS DECIMAL(38, 18)), 11)",
            "theta_bernoulli": "label, term, round(CAST(theta AS DECIMAL(38, 18)), 11)",
            "models": "documents, labels, vocabulary_size, occurrences",
        }
        queries = (f"SELECT {names} FROM nbsql.{view} WHERE model = {literal(model)}" for view, names in views.items())
        return dict(zip(views, map(sorted, self.each(queries)), strict=True))

    def clear(self):
        """Drop every model, and every table and view that a test made."""
        self.hold()
        for row in self.db.models():
            self.db.drop(row["model"])
        made = "SELECT table_type, table_name FROM information_schema.tables WHERE table_schema = current_schema()"
        for kind, name in self.sql(made):
            quoted = name.replace('"', '""')
            self.sql(f'DROP {"VIEW" if kind == "VIEW" else "TABLE"} IF EXISTS "{quoted}" CASCADE')


class TrinoPlace(Place):
    """The schemas "nbsql" and "default" of a catalog that the tests have to themselves, one at a time."""

    def __init__(self, engine, url):
        super().__init__(engine, url)
        self.empty()

    def sql(self, statement, user=None):
        url = sa.make_url(self.url)
        with trino.dbapi.connect(url.host, url.port, user or url.username, catalog=url.database, schema="default") as c:
            return [tuple(row) for row in c.cursor().execute(statement).fetchall()]

    def each(self, queries):
        return [self.sql(query) for query in queries]

    def table(self, name, columns, rows):
        super().table(name, re.sub(r"(?i)(?<=[\w\"] )text\b", "VARCHAR", columns).replace(" PRIMARY KEY", ""), rows)

    def sqlalchemy_engine(self, **options):
        return sa.create_engine(self.url, poolclass=sa.NullPool, **options)

    def empty(self):
        for schema in ("nbsql", "default"):
            self.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
        self.sql("CREATE SCHEMA default")

    def clear(self):
        """Emptying the tables side by side is several times as fast as dropping each model."""
        listed = self.sql(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables "
            "WHERE table_schema IN ('nbsql', 'default')"
        )
        statements = []
        for schema, name, kind in listed:
            quoted = name.replace('"', '""')
            if schema == "default" or name.startswith("_stage"):
                statements.append(f'DROP {"VIEW" if kind == "VIEW" else "TABLE"} {schema}."{quoted}"')
            elif kind != "VIEW" and name != "_version":
                statements.append(f"DELETE FROM nbsql.{name}")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.sql, statements))


def literal(value):
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return "NULL" if value is None else str(value)


@contextmanager
def postgres_database(server_url, options="ENCODING 'UTF8' TEMPLATE template0"):
    """A new database, so that nothing of the server's own is touched. Gives its URL."""
    name = f"nbsql_test_{uuid.uuid4().hex[:12]}"
    url = sa.make_url(server_url).set(drivername="postgresql")
    with psycopg.connect(url.render_as_string(hide_password=False), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} {options}")
        try:
            yield url.set(database=name).render_as_string(hide_password=False)
        finally:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
