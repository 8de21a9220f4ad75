"""Predictions into a table. Only a table of predictions is ever changed, and in it only the columns of `predict`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from nbsql.engines.base import InDatabase, Row, Scoring, Session, Source, id_mode, kept_names, quoted, split_name
from nbsql.engines.revisions import VERSION_TABLE
from nbsql.errors import OutputError, SettingError, SourceError
from nbsql.sql.scoring.ranking import NEARLY_PROBABILITY
from nbsql.value_types import ValueType, sql_type

_ALWAYS_WRITTEN = frozenset({"id", "label", "probability", "known_terms", "model_version", "text_digest"})
_LOWEST_VERSION = 10**12
"""A model's version is at least the time of its last change, in milliseconds."""


@dataclass(frozen=True)
class Into:
    table: str
    replace: bool = False
    incremental: bool = False
    rescore: bool = False

    def __post_init__(self) -> None:
        if self.replace and self.incremental:
            raise SettingError("choose either replace or incremental")
        if self.rescore and not self.incremental:
            raise SettingError("rescore goes with incremental")


def predict_into(
    session: Session, schema: str, model: Row, source: Source, scoring: Scoring, into: Into
) -> dict[str, int]:
    """Gives the numbers of documents scored and left unchanged."""
    return PredictionTable(session, schema, model, source, scoring, into).write()


class PredictionTable:
    """One job's write to its table. In the SQL, `stored` is a row of the table and `fresh` is a new prediction."""

    def __init__(self, session: Session, schema: str, model: Row, source: Source, scoring: Scoring, into: Into) -> None:
        self.session, self.model, self.source, self.scoring, self.into = session, model, source, scoring, into
        # By the last part, so that jobs take turns however each spells the name.
        session.lock_table(split_name(into.table)[-1].lower())
        found = session.find_table(into.table)
        self.name = found or ".".join(map(quoted, split_name(into.table)))
        self._refuse_reserved_name(schema)
        self.stored = dict(session.describe(f"SELECT * FROM {found}")) if found else {}
        """The types of the table's columns, if it exists."""
        if found:
            self._refuse_unless_predictions()
        self.ranks = 1 if scoring.top is None else min(scoring.top, session.view("models", model["model"])[0]["labels"])
        """How many rows a document gets, unless the model gives each as many labels as it has."""
        self.model_key = int(hashlib.sha256(f"{model['model']} {model['origin']}".encode()).hexdigest()[:15], 16)
        """Added to each text's digest, so that a row that another model scored is out of date as a changed text is."""

        by_lower_case = {name.lower(): name for name in self.stored}
        self.kept = {
            name if name in self.stored else by_lower_case.get(name.lower(), name): f"kept_{index}"
            for index, name in enumerate(kept_names(source))
        }
        self.values = {name: name for name in ("id", *scoring.columns, "model_version", "text_digest")} | self.kept
        """What this job writes in each column."""
        self.values["text_digest"] = f"text_digest + {self.model_key}"
        if model["label_type"] != "text":
            self.values["label"] = f"CAST(label AS {self.storable_type(model['label_type'])})"
        # A table that lacks it is not altered, which only its owner may. One of another type is the user's.
        is_time = not found or self.stored.get("scored_at", "").lower().endswith("with time zone")
        if is_time and "scored_at" not in map(str.lower, self.kept):
            self.values["scored_at"] = f"CAST(current_timestamp AS {self.stored.get('scored_at', self.time_type)})"
        # A kept column may be called rank, but never log_score.
        self.has_ranks = {"rank", "log_score"} <= self.stored.keys()
        if self.has_ranks and not scoring.is_ranked:
            self.values |= {n: f"CAST(NULL AS {self.stored[n]})" for n in ("rank", "log_score") if n not in self.kept}
        self.users_columns = [name for name in self.stored if name not in self.values]

    def write(self) -> dict[str, int]:
        documents = self.session.scorable(self.source)
        all_documents = self._count_identified(documents) if self.into.incremental else None
        if self.stored:
            self._allow_publishing()
            scored = self._update(documents) if self.into.incremental else self.replace(self._predictions(documents))
        else:
            scored = self.create(self._predictions(documents))
            self._allow_publishing()
        return {"scored": scored, "unchanged": 0 if all_documents is None else all_documents - scored}

    # What may be written to.

    def _refuse_reserved_name(self, schema: str) -> None:
        """The private names of this nbsql schema, and of any other in the same database."""
        *place, name = split_name(self.name)
        version_table = ".".join(map(quoted, [*place, VERSION_TABLE]))
        is_private = place and name.startswith("_")
        if is_private and (place[-1].lower() == schema.lower() or self.session.find_table(version_table)):
            raise OutputError(f'"{self.into.table}" is a name that nbsql keeps for itself: choose another')

    def _refuse_unless_predictions(self) -> None:
        table, session = f'"{self.into.table}"', self.session
        for model in session.view("models"):
            if model["follows"] and session.find_table(model["follows"]) == self.name:
                raise OutputError(f'the model "{model["model"]}" follows {table}: choose another table')
        if isinstance(self.source, InDatabase) and self.source.table == self.name:
            raise OutputError(f"{table} is the source, which its predictions would overwrite: choose another table")
        if not self._holds_predictions():
            raise OutputError(
                f"{table} is not a table of predictions. Whether it is the source, a view or other data of yours, "
                "predict never overwrites it: choose another name"
            )
        if not (self.into.replace or self.into.incremental):
            raise OutputError(
                f"the table {table} exists: replace its predictions (--replace, or replace), or score only what is "
                "new (--incremental, or incremental)"
            )
        if self.scoring.is_ranked and "rank" in self.stored and "log_score" not in self.stored:
            raise OutputError(f'{table} has a column "rank" of its own, which top would overwrite: rename it')

    def _holds_predictions(self) -> bool:
        """A table that only shares our column names is told by its rows, before `replace` deletes any."""
        if not self.stored.keys() >= _ALWAYS_WRITTEN or self.stored["model_version"].lower() != "bigint":
            return False
        *catalog, schema, name = map(_literal, split_name(self.name))
        return self._any(
            f"{self.information_schema()}.tables WHERE table_type <> 'VIEW' AND table_schema = {schema} "
            f"AND table_name = {name}{''.join(f' AND table_catalog = {each}' for each in catalog)}"
        ) and not (self.into.replace and self._any(f"{self.name} WHERE coalesce(model_version, 0) < {_LOWEST_VERSION}"))

    # What is to be scored.

    def _count_identified(self, documents: str) -> int:
        ids = self._count_ids(documents)
        lacking, repeated = ids["all_rows"] - ids["identified"], ids["identified"] - ids["ids"]
        if lacking or repeated:
            raise SourceError(
                f"scoring incrementally needs one id for each row: {lacking} have none, and {repeated} repeat one"
            )
        return int(ids["all_rows"])

    def _due(self, documents: str) -> str:
        """The documents whose stored rows are not what this model and these options would give."""
        tests = [f"bool_and((label IS NOT NULL) = ({NEARLY_PROBABILITY} >= {self.scoring.min_probability or 0:.17e}))"]
        if self.scoring.top is not None:
            tests.append(f"count(*) = {self.ranks}")
        if self.into.rescore:
            tests.append(f"model_version = {self.model['version']}")
        return (
            f"(SELECT source.* FROM {documents} AS source LEFT JOIN (SELECT id, text_digest, model_version "
            f"FROM {self.name} GROUP BY 1, 2, 3 HAVING {' AND '.join(tests)}) AS stored "
            f"ON stored.id = source.given_id AND {self._same_text_and_model('source.digest')} WHERE stored.id IS NULL)"
        )

    def _same_text_and_model(self, digest: str) -> str:
        """The digests that 0.1.0 stored have no model's key, so only a row's version shows whose it is."""
        no_key = f"CASE WHEN stored.model_version = {self.model['origin']} THEN 0 END"
        return f"stored.text_digest - {digest} IN ({self.model_key}, {no_key})"

    def _predictions(self, documents: str, subset: bool = False) -> str:
        """A FROM item with the table's own names for its columns."""
        scored = self.session.score(self.model["model"], documents, self.scoring, subset)
        return (
            f"(SELECT {', '.join(f'{value} AS {quoted(name)}' for name, value in self.values.items())} FROM {scored})"
        )

    # Writing. Each of these gives the number of documents that it scored.

    def _update(self, documents: str) -> int:
        id_type = dict(self.session.describe(f"SELECT given_id FROM {documents} AS source"))["given_id"]
        was_ranked = self.has_ranks and self._any(f"{self.name} WHERE log_score IS NOT NULL")
        is_ranked = self.scoring.is_ranked
        other_shape = was_ranked != is_ranked and self._any(self.name)
        if other_shape or id_type.partition("(")[0] != self.stored["id"].partition("(")[0]:
            raise self._needs_replacing("id" if was_ranked == is_ranked else "rank")
        fresh = self.staged(self._predictions(self.staged(self._due(documents), scoring=False), subset=True))
        types = self.types_of(fresh)
        with self._without_nested_loops():
            if (retyped := self._retyped(types)) and self._any(f"{self.name} AS stored WHERE NOT {_has_id(fresh)}"):
                raise self._needs_replacing(retyped[0])
            return self._merge(fresh, types, documents)

    def replace(self, fresh: str) -> int:
        """By id where that is possible, which spares the user's columns and the rows that refer to these."""
        fresh = self.staged(fresh)
        types = self.types_of(fresh)
        by_id = (
            "id" not in self._retyped(types)
            and self._is_keyed(fresh, self.scoring.is_ranked)
            and self._is_keyed(self.name, self.has_ranks and "rank" not in self.kept)
        )
        if not by_id:
            self._refuse_to_lose("true", "the ids, old or new, are missing, repeated or of another type")
            return self.refill(fresh, types)
        with self._without_nested_loops():
            if id_mode(self.source) == "none":
                same_text = self._same_text_and_model(f"(fresh.text_digest - {self.model_key})")
                self._refuse_to_lose(
                    f"NOT {_has_id(fresh, same_text)}", "the source has no ids by which to find the same rows again"
                )
            return self._merge(fresh, types)

    def _merge(self, fresh: str, types: dict[str, str], documents: str | None = None) -> int:
        """One statement, so that it is whole on any engine. With `documents`, rows of other ids are left alone."""
        rank = "rank" if self.scoring.is_ranked else "1"
        stored_rank = "coalesce(stored.rank, 1)" if self.has_ranks and "rank" not in self.kept else "1"
        is_rewritten = _has_id(fresh, f"{stored_rank} = {'fresh.rank' if self.scoring.is_ranked else 1}")
        surplus = f"NOT {is_rewritten} AND {_has_id(fresh)}"
        if self.has_ranks:
            self._refuse_to_lose(
                f"{surplus} AND NOT EXISTS (SELECT 1 FROM {self.name} AS best WHERE best.id = stored.id "
                f"AND best.rank = 1 AND NOT ({self._differ('best', self.users_columns)}))",
                "with fewer labels for each document, their rows would go",
            )
        self._fit(types)

        def changes(change: str, rank: str, rows: str, values: dict[str, str]) -> str:
            listed = ", ".join(f"{values.get(n, f'CAST(NULL AS {kind})')} AS {quoted(n)}" for n, kind in types.items())
            return f"SELECT '{change}' AS nbsql_change, {rank} AS nbsql_rank, {listed} FROM {rows}"

        branches = [f"SELECT 'score' AS nbsql_change, {rank} AS nbsql_rank, fresh.* FROM {fresh} AS fresh"]
        if self.has_ranks or not documents:
            gone = surplus if documents else f"NOT {is_rewritten}"
            rows = f"{self.name} AS stored WHERE {gone} GROUP BY stored.id, 2"
            branches.append(changes("delete", stored_rank, rows, {"id": "stored.id"}))
        keeping = ""
        if documents and self.kept:
            unscored = f"(SELECT given_id AS id, {', '.join(self.kept.values())} FROM {documents} AS source)"
            rows = f"{unscored} AS stored WHERE NOT {_has_id(fresh)}"
            branches.append(changes("keep", "0", rows, {"id": "id", **self.kept}))
            keeping = (
                f"WHEN MATCHED AND nbsql_change = 'keep' AND ({self._differ('fresh', [*self.kept])}) "
                f"THEN UPDATE SET {_assignments([*self.kept])} "
            )
        names = [*map(quoted, types)]
        self.session.fetch(
            f"MERGE INTO {self.name} AS stored USING ({' UNION ALL '.join(branches)}) AS fresh "
            f"ON stored.id = fresh.id AND nbsql_rank IN (0, {stored_rank}) "
            f"WHEN MATCHED AND nbsql_change = 'delete' THEN DELETE {keeping}"
            f"WHEN MATCHED AND nbsql_change = 'score' THEN UPDATE SET {_assignments([n for n in types if n != 'id'])} "
            "WHEN NOT MATCHED AND nbsql_change = 'score' "
            f"THEN INSERT ({', '.join(names)}) VALUES ({', '.join(f'fresh.{name}' for name in names)})"
        )
        return self.documents_in(fresh)

    def _fit(self, types: dict[str, str]) -> None:
        """Alter the table in place, so that it keeps its grants, its indexes and the views on it."""
        for name in self._retyped(types):
            self.retype(name, types[name])
        for name, kind in types.items():
            if name not in self.stored:
                self.session.fetch(f"ALTER TABLE {self.name} ADD COLUMN {quoted(name)} {kind}")

    @cached_property
    def _is_postgres(self) -> bool:
        return self.session.find_table("pg_catalog.pg_publication_tables") is not None

    @contextmanager
    def _without_nested_loops(self) -> Iterator[None]:
        """PostgreSQL has no statistics on fresh rows, and a wrong guess would join each of them to every other."""
        before = self.session.fetch("SHOW enable_nestloop")[0]["enable_nestloop"] if self._is_postgres else None
        if before:
            self.session.fetch("SET LOCAL enable_nestloop = off")
        yield
        if before:
            self.session.fetch(f"SET LOCAL enable_nestloop = {before}")

    def _allow_publishing(self) -> None:
        """PostgreSQL changes no row of a table in a publication unless it can tell a subscriber which row that is."""
        if self._is_postgres and self._any(
            "pg_catalog.pg_publication_tables, pg_catalog.pg_class "
            f"WHERE oid = to_regclass({_literal(self.name)}) AND pg_has_role(relowner, 'USAGE') "
            "AND relname = tablename AND relnamespace = to_regnamespace(quote_ident(schemaname)) "
            "AND relreplident <> 'f' AND pg_get_replica_identity_index(oid) IS NULL"
        ):
            self.session.fetch(f"ALTER TABLE {self.name} REPLICA IDENTITY FULL")

    def _refuse_to_lose(self, rows: str, reason: str) -> None:
        """Refuse if any of these stored rows has a value in a column that this job does not write."""
        for name in self.users_columns:
            if self._any(f"{self.name} AS stored WHERE stored.{quoted(name)} IS NOT NULL AND {rows}"):
                raise OutputError(
                    f'values in the column "{name}" of "{self.into.table}" would be lost: {reason}. '
                    "Clear or drop that column, or choose another table"
                )

    def _needs_replacing(self, column: str) -> OutputError:
        return OutputError(
            f'"{self.into.table}" has other columns than these predictions ("{column}" differs): '
            "score it once with --replace, or replace"
        )

    def _retyped(self, types: dict[str, str]) -> list[str]:
        return [name for name, kind in types.items() if self.stored.get(name, kind) != kind]

    def _differ(self, other: str, columns: list[str]) -> str:
        pairs = ([self.comparable(f"{row}.{quoted(name)}") for row in ("stored", other)] for name in columns)
        return " OR ".join(map(" IS DISTINCT FROM ".join, pairs))

    def _is_keyed(self, rows: str, ranked: bool) -> bool:
        ids = self._count_ids(f"(SELECT id FROM {rows} AS ranked WHERE coalesce(rank, 1) = 1)" if ranked else rows)
        return bool(ids["ids"] == ids["all_rows"])

    def _count_ids(self, rows: str) -> Row:
        counts = "count(*) AS all_rows, count(id) AS identified, count(DISTINCT id) AS ids"
        return self.session.fetch(f"SELECT {counts} FROM {rows} AS counted")[0]

    def documents_in(self, rows: str) -> int:
        only = "WHERE rank = 1" if self.scoring.is_ranked else ""
        return int(self.session.fetch(f"SELECT count(*) AS n FROM {rows} AS counted {only}")[0]["n"])

    def _any(self, rows: str) -> bool:
        return bool(self.session.fetch(f"SELECT 1 FROM {rows} LIMIT 1"))

    def types_of(self, rows: str) -> dict[str, str]:
        described = self.session.describe(f"SELECT * FROM {rows} AS fresh")
        return {name: kind for name, (_, kind) in zip(self.values, described, strict=True)}

    # Trino, which has no transactions, overrides these.

    time_type = "TIMESTAMP WITH TIME ZONE"

    def storable_type(self, kind: ValueType) -> str:
        return sql_type(kind)

    def information_schema(self) -> str:
        return "information_schema"

    def comparable(self, value: str) -> str:
        """PostgreSQL has types with no equality, such as json."""
        return f"CAST({value} AS VARCHAR)"

    def staged(self, rows: str, scoring: bool = True) -> str:
        """The rows as a FROM item that is cheap to read again, as those of `Session.score` are already."""
        return rows

    def create(self, fresh: str) -> int:
        self.session.fetch(f"CREATE TABLE {self.name} AS SELECT * FROM {fresh} AS fresh")
        return self.documents_in(fresh)

    def refill(self, fresh: str, types: dict[str, str]) -> int:
        self.session.fetch(f"DELETE FROM {self.name}")
        self._fit(types)
        self.session.fetch(f"INSERT INTO {self.name} ({', '.join(map(quoted, types))}) SELECT * FROM {fresh} AS fresh")
        return self.documents_in(fresh)

    def retype(self, column: str, kind: str) -> None:
        """Every value in the column is about to be written again."""
        self.session.fetch(f"ALTER TABLE {self.name} ALTER COLUMN {quoted(column)} TYPE {kind} USING NULL")


def _has_id(fresh: str, condition: str = "true") -> str:
    return f"EXISTS (SELECT 1 FROM {fresh} AS fresh WHERE fresh.id = stored.id AND {condition})"


def _assignments(columns: list[str]) -> str:
    return ", ".join(f"{name} = fresh.{name}" for name in map(quoted, columns))


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
