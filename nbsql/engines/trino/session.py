"""The verbs within one pinned read or one write on Trino."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from nbsql.engines.base import InDatabase, Row, Scoring, Source, kept_names, quoted, split_name
from nbsql.engines.plain_sql import plain_sql
from nbsql.engines.runner import compiled
from nbsql.engines.runner_session import RunSession, Staged
from nbsql.engines.trino import definitions, into, sources
from nbsql.engines.trino import scoring as bulk
from nbsql.engines.trino.client import RefusedError
from nbsql.engines.trino.dialect import DIALECT
from nbsql.engines.trino.runner import TrinoRunner
from nbsql.errors import SettingError
from nbsql.io.readers.rows import Rows
from nbsql.sql.compiler.expressions import Sql
from nbsql.sql.dialect import Definition
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import COUNTS, LABELS
from nbsql.sql.model.views import VIEWS
from nbsql.sql.scoring import one_text
from nbsql.sql.scoring.bulk import SOURCE_TYPES
from nbsql.sql.training import checks
from nbsql.sql.tuning import calibration, drift, held_out, metrics, outcomes, promotion, search

_ELSEWHERE: dict[Definition, str] = {
    search.tune: "tune",
    calibration.calibrate: "calibrate",
    held_out.held_out: "held_out",
    held_out.audit: "audit",
    promotion.promote: "promote",
    outcomes.mistakes: "the list of mistakes",
    drift.drift: "drift",
    metrics._held_out_tally: "evaluate without a source",
}
"""Leave-one-out names its CTEs many times over, and Trino would plan and run each one every time."""
_ROWS_A_TABLE = 50_000
_TERMS_A_STATEMENT = 2000


def _needs_another_engine(verb: str) -> SettingError:
    return SettingError(f"{verb} needs PostgreSQL or DuckDB: export the model and import it there, or train a sample")


class TrinoSession(RunSession[TrinoRunner]):
    def run(self, definition: Definition, /, **arguments: Any) -> list[Row]:
        if definition in _ELSEWHERE:
            raise _needs_another_engine(_ELSEWHERE[definition])
        if definition in (one_text.explain, one_text._predict_text):
            return self._on_one_text(definition, arguments)
        if definition is checks._verify and "part" not in arguments:
            return [row for part in checks.PARTS for row in self.run(definition, **arguments, part=part)]
        self._runner.tokenizing = definition is one_text.tokenize
        return super().run(definition, **arguments)

    def run_on(self, source: Source, definition: Definition, /, **arguments: Any) -> list[Row]:
        raise _needs_another_engine(_ELSEWHERE[definition])

    def _on_one_text(self, definition: Definition, arguments: Row) -> list[Row]:
        """Only the labels and the counts of the text's terms are needed, so fetch those and finish here."""
        runner, local, model = self._runner, self._runner.local, arguments["model"]
        [stored] = self.run(lookup._model, model=model, for_scoring=True)
        runner.in_use.add(stored["model_id"])
        found = local.run(local.dialect.routine(one_text.tokenize), {"model": model, "text": arguments["text"]})
        counts = []
        for start in range(0, len(found), _TERMS_A_STATEMENT):
            terms = ", ".join(DIALECT.quote_text(row["term"]) for row in found[start : start + _TERMS_A_STATEMENT])
            counts += self.fetch(f"SELECT * FROM {runner.table(COUNTS.name)} WHERE term IN ({terms})")
        local.hold(COUNTS, counts)
        local.hold(LABELS, self.fetch(f"SELECT * FROM {runner.table(LABELS.name)}"))
        return local.run(local.dialect.routine(definition), arguments)

    def view(self, name: str, model: str | None = None) -> list[Row]:
        """From the versions that the session has pinned, where the stored view would read the newest."""
        only = "" if model is None else f"WHERE model = {DIALECT.quote_text(model)}"
        if model is None:
            self._runner.in_use |= self._runner.versions.keys()
        query = VIEWS[name].query
        return self.fetch(f"SELECT * FROM ({self._runner.sql(query)}) {only} ORDER BY 1, 2")

    def fetch(self, sql: str) -> list[Row]:
        return self._runner.fetch(sql)

    def describe(self, query: str) -> list[tuple[str, str]]:
        return self._runner.client.describe(query)

    def find_table(self, name: str) -> str | None:
        client, parts = self._runner.client, split_name(name.lower())
        table = ".".join(map(quoted, [client.catalog, client.users_schema][: 3 - len(parts)] + parts))
        try:
            client.describe(f"SELECT 1 FROM {table}")
        except RefusedError as error:
            if error.code in ("CATALOG_NOT_FOUND", "SCHEMA_NOT_FOUND", "TABLE_NOT_FOUND"):
                return None
            raise
        return table

    def table_names(self) -> list[str]:
        listed = self.fetch("SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema")
        return sorted(row["table_name"] for row in listed)

    def primary_key(self, table: str) -> list[str]:
        return []

    def _stage(self, source: Source, digests: bool = False) -> Staged:
        return sources.stage(self._runner, source)

    def write(self, source: Source, tune: str | None, /, **arguments: Any) -> tuple[Row, list[Row]]:
        if tune is not None:
            raise _needs_another_engine("tune")
        # Before the source is staged, so that its tables are known to be this write's.
        self._runner.claim(arguments["model"])
        return super().write(source, tune, **arguments)

    def _start(self, model: str, scoring: Scoring) -> Row:
        stored = super()._start(model, scoring)
        self._features: str = stored["features"]
        return stored

    def _scoring(self, documents: str, has_terms: bool, key: str, carried: list[str], query: Sql) -> str:
        types = dict(self.describe(documents)) if set(carried) - {"actual"} else {}
        columns = {name: (name, types.get(name, "VARCHAR")) for name in carried} or {"nothing": ("0", "INTEGER")}
        self._runner.bind("source", SOURCE_TYPES, {"has_terms": has_terms})
        self._runner.stages["source"] = bulk.paired(documents, key, columns, self._features)
        return self._runner.sql(query)

    def predict(self, model: str, source: Source, scoring: Scoring) -> Iterator[pa.Table]:
        self._start(model, scoring)
        return self._predict_rows(source, scoring) if isinstance(source, Rows) else self._predict_query(source, scoring)

    def _predict_rows(self, source: Rows, scoring: Scoring) -> Iterator[pa.Table]:
        """A statement for each chunk, so that nothing is created. Ids and kept columns stay here."""
        for batch in source.batches:
            places = batch.set_column(0, "position", pa.arange(0, len(batch)))
            for chunk in sources.chunks(places):
                scored = self._scoring(
                    sources.unpacked(sources.one_chunk(chunk)), source.has_terms, "position", [], bulk.predictions()
                )
                listed = ", ".join(scoring.columns)
                rows = self._runner.client.fetch(
                    f"SELECT position, {listed} FROM ({scored}) ORDER BY position, rank", bulk.BROADCAST
                )
                given = pc.take(batch, pa.array([row["position"] for row in rows], pa.int64()))
                yield pa.table(
                    {name: given[name] for name in ("position", "id")}
                    | {name: pa.array([row[name] for row in rows], kind) for name, kind in scoring.arrow_types.items()}
                    | {name: given[name] for name in batch.schema.names if name.startswith("kept_")}
                )

    def _predict_query(self, source: InDatabase, scoring: Scoring) -> Iterator[pa.Table]:
        """In the order of the ids, since a table has none of its own."""
        documents, staged = sources.of_query(self._runner, source)
        kept = [f"kept_{index}" for index in range(len(source.columns.keep))]
        if source.columns.id is None:
            documents = f"SELECT *, row_number() OVER () AS number FROM ({documents})"
        id = "number" if source.columns.id is None else "given_id"
        scored = self._scoring(documents, staged.has_terms, "uuid()", [id, *kept], bulk.predictions())
        place = f"dense_rank() OVER (ORDER BY carried.{id}, position)"
        listed = ", ".join([place, f"carried.{id}", *scoring.columns, *(f"carried.{name}" for name in kept)])
        names = ["position", "id", *scoring.columns, *kept]
        with self._runner.client.cursor(f"SELECT {listed} FROM ({scored}) ORDER BY 1, rank", bulk.BROADCAST) as cursor:
            while rows := cursor.fetchmany(_ROWS_A_TABLE):
                columns = zip(names, zip(*rows, strict=True), cursor.description, strict=True)
                yield pa.table({name: _array(values, column.type_code) for name, values, column in columns})

    def tally(self, model: str, source: Source) -> list[Row]:
        self._start(model, Scoring())
        if isinstance(source, Rows):
            chunks = (chunk for batch in source.batches for chunk in sources.chunks(batch))
            parts: Any = (sources.unpacked(sources.one_chunk(chunk)) for chunk in chunks)
            has_terms = source.has_terms
        else:
            query, staged = sources.of_query(self._runner, source)
            parts, has_terms = [query], staged.has_terms
        labelled = (self._runner.filled(compiled(bulk.LABELLED, DIALECT), {"source": f"({part})"}) for part in parts)
        statements = (self._scoring(part, has_terms, "uuid()", ["actual"], bulk.tally()) for part in labelled)
        return [row for statement in statements for row in self._runner.client.fetch(statement, bulk.BROADCAST)]

    def scorable(self, source: Source) -> str:
        if isinstance(source, Rows):
            self._has_terms, rows = source.has_terms, sources.loaded(self._runner, source)
            return f"(SELECT *, CAST(id AS {sources.storable_type(source.id_type)}) AS given_id FROM {rows})"
        query, staged = sources.of_query(self._runner, source)
        self._has_terms = staged.has_terms
        if source.columns.id is not None:
            return f"({query})"
        kept = "".join(f", kept_{index}" for index in range(len(kept_names(source))))
        return (
            f"(SELECT {sources.NUMBER} AS given_id, text, terms, counts, digest{kept} FROM {sources.bucketed(query)})"
        )

    def score(self, model: str, scorable: str, scoring: Scoring, subset: bool) -> str:
        """A query that has not run yet, so that storing the predictions is one statement."""
        stored, documents = self._start(model, scoring), f"SELECT * FROM {scorable}"
        kept = [name for name, _ in self.describe(documents) if name.startswith("kept_")]
        scored = self._scoring(documents, self._has_terms, "uuid()", ["given_id", "digest", *kept], bulk.predictions())
        return (
            f"(SELECT carried.given_id AS id, label, probability, known_terms, rank, log_score, "
            f"BIGINT '{stored['version']}' AS model_version, carried.digest AS text_digest"
            f"{''.join(f', carried.{name} AS {name}' for name in kept)} FROM ({scored}))"
        )

    def own_into(self) -> Callable[..., dict[str, int]]:
        return partial(into.predict_into, self._runner)

    def scoring_sql(self, model: Row, source: Source, scoring: Scoring) -> str:
        return plain_sql(DIALECT, partial(definitions.stored_name, self._runner.schema), model, source, scoring)


def _array(values: tuple[Any, ...], kind: str) -> pa.Array:
    """Typed even where every value is NULL."""
    known = {"varchar": pa.string(), "bigint": pa.int64(), "integer": pa.int32(), "double": pa.float64()}
    return pa.array(values, known.get(kind.partition("(")[0]))
