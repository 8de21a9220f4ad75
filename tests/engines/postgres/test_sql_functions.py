"""The public SQL functions, called as an analyst calls them."""

import psycopg
import pytest
from support.jobs import ODD, assert_as_fresh, connect, many, postgres_only, roles, tickets
from support.places import literal

import nbsql

pytestmark = postgres_only

ALL_ROWS = "'SELECT * FROM t'"
NEW_ROWS = "$$SELECT id, label, text || ' again' AS text FROM t$$"
SCORING = {
    "tokenize": ["'My card'"],
    "classify": ["'m'", "'card'"],
    "predict": ["'m'", "'card'"],
    "tags": ["'m'", "'card'"],
    "explain": ["'m'", "'card'"],
    "terms": ["'m'"],
    "predict_query": ["'m'", "'SELECT id, text FROM t'"],
    "predict_terms": ["'m'", "$$SELECT 1, 'card', 2$$"],
    **{name: ["'m'", NEW_ROWS] for name in ("evaluate", "evaluate_labels", "confusion", "coverage", "reliability")},
    "thresholds": ["'m'", NEW_ROWS],
}
# A scoring role may call these too, but they make tables.
MAKING_TABLES = {
    "mistakes": ["'m'", "$$SELECT 1, 'bug', 'card'$$"],
    "predict_into": ["'m'", "'SELECT id, text FROM t'", "'scored'"],
}
TRAINING = {
    "train": ["'m'", ALL_ROWS],
    "train_terms": ["'m'", "$$SELECT 7, 'bug', 'app', 2$$"],
    "train_document": ["'m'", "'8'", "'bug'", "'app froze'"],
    "held_out": ["'m'"],
    "audit": ["'m'"],
    "configure": ["'m'", "alpha => 0.5"],
    "tune": ["'m'"],
    "calibrate": ["'m'"],
    "forget": ["'m'", "'7'"],
    "forget_query": ["'m'", "'SELECT 8'"],
    "sync": ["'m'", ALL_ROWS],
    "check": ["'m'", "true"],
    "follow": ["'m'", "'t'"],
    "catch_up": ["'m'"],
    "unfollow": ["'m'"],
    "copy": ["'m'", "'n'"],
    "promote": ["'n'", "'m'", NEW_ROWS],
    "drift": ["'m'", "'SELECT id, text FROM t'"],
    "drop": ["'n'"],
}


def call(name, arguments):
    return f"SELECT * FROM nbsql.{name}({', '.join(arguments)})"


@pytest.fixture(autouse=True)
def _trained(place, model):
    tickets(place)
    model.train(table="t")


def test_every_public_function_is_called_here(place):
    public = place.sql("SELECT proname FROM pg_proc WHERE pronamespace = 'nbsql'::regnamespace AND proname !~ '^_'")
    assert {name for (name,) in public} == {*SCORING, *MAKING_TABLES, *TRAINING, "grant_scoring", "grant_training"}


def test_the_callers_search_path_is_used_and_no_setting_or_table_is_left_behind(place):
    place.sql("CREATE SCHEMA mine; ALTER TABLE t SET SCHEMA mine")
    leftovers = (
        "SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql' UNION ALL "
        "SELECT relname, '' FROM pg_class WHERE relnamespace = pg_my_temp_schema() ORDER BY 1"
    )
    with connect(place.url) as connection:
        connection.execute("SET search_path = mine; BEGIN")
        before = connection.execute(leftovers).fetchall()
        for name, arguments in (SCORING | MAKING_TABLES | TRAINING).items():
            assert connection.execute(call(name, arguments)).fetchall() or name == "audit"
            assert connection.execute(leftovers).fetchall() == before, name
        connection.execute("COMMIT; DROP SCHEMA mine CASCADE")


def test_python_leaves_no_setting_in_the_callers_transaction(place):
    with place.sqlalchemy_engine().connect() as connection:
        settings = "SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql'"
        before = connection.exec_driver_sql(settings).all()
        model = nbsql.connect(connection).model("n")
        model.train(query=many(1, 300))
        model.predict(table="t", into="scored")
        model.evaluate()
        assert connection.exec_driver_sql(settings).all() == before
    assert place.db.models().column("model") == ["m"]


def test_scoring_in_a_read_only_transaction(place):
    with connect(place.url) as connection:
        connection.execute("BEGIN READ ONLY")
        for name, arguments in SCORING.items():
            assert connection.execute(call(name, arguments)).fetchall()
    with nbsql.connect(place.url + "?options=-c%20default_transaction_read_only%3Don") as db:
        assert db.model("m").classify(["card", "app"]) == ["billing", "bug"]
        assert db.model("m").predict(table="t").column("label") == ["billing", "bug", "billing"]
        assert db.model("m").evaluate().documents == 3


def test_a_null_model_or_query_is_one_of_our_errors(place):
    state = place.state("m")
    for name, arguments in (SCORING | MAKING_TABLES | TRAINING).items():
        nulls = [] if name == "tokenize" else [0]
        if name.startswith(("train", "predict_", "sync", "forget_", "follow", "copy", "promote", "drift")):
            nulls.append(1)
        for position in nulls:
            with pytest.raises(psycopg.Error) as raised:
                place.sql(call(name, [*arguments[:position], "NULL", *arguments[position + 1 :]]))
            assert raised.value.sqlstate.startswith("NB"), (name, position, raised.value)
    assert place.state("m") == state


def test_ids_may_be_of_any_type_and_a_name_is_not_a_query(place):
    assert place.sql("SELECT added FROM nbsql.train_document('m', 70.0, 'x', 'aa')") == [(1,)]
    assert place.sql("SELECT removed, not_found FROM nbsql.forget('m', 70, 1, 99)") == [(2, 1)]
    assert place.sql("SELECT removed FROM nbsql.forget('m', VARIADIC ARRAY[2])") == [(1,)]
    with pytest.raises(psycopg.Error, match="give a query"):
        place.sql("SELECT nbsql.train('m', 't')")


def test_null_texts_ids_and_options(place):
    assert place.sql("SELECT label, known_terms FROM nbsql.predict('m', NULL)") == [("billing", 0)]
    assert place.sql("SELECT * FROM nbsql.tokenize(NULL)") == []
    assert place.sql("SELECT removed FROM nbsql.forget('m', NULL)") == [(0,)]
    assert place.sql("SELECT removed FROM nbsql.forget_query('m', 'SELECT 1 WHERE false')") == [(0,)]
    assert place.sql("SELECT removed FROM nbsql.train_document('m', '1', NULL, NULL, NULL)") == [(1,)]
    with pytest.raises(psycopg.Error, match="shrink"):
        place.sql("SELECT nbsql.sync('m', 'SELECT * FROM t LIMIT 0', NULL)")


@pytest.mark.parametrize(
    "columns",
    [
        "id AS a, label AS b, text AS c",
        "text, id, label",
        'text AS "TEXT", label AS "Label", id AS "ID"',
        "text, id AS a, label AS b",
        "now() AS extra, label, text, id",
        "id AS a, label AS b, text AS c, 1 AS weight",
        f"""id AS "{ODD.replace('"', '""')}", label, text""",
    ],
)
def test_columns_by_name_and_else_by_position(place, columns):
    query = literal(f"SELECT {columns} FROM t -- a comment\n; ")
    place.sql(f"SELECT nbsql.train('n', {query})")
    assert place.state("n") == place.state("m")
    assert place.sql(f"SELECT documents, trained FROM nbsql.evaluate('m', {query})") == [(3, 3)]


def test_columns_to_score_and_to_forget(place):
    for columns in ("id AS a, text AS b", "text, label, id"):
        scored = place.sql(f"SELECT id, label FROM nbsql.predict_query('m', 'SELECT {columns} FROM t') ORDER BY id")
        assert scored == [("1", "billing"), ("2", "bug"), ("3", "billing")]
    assert place.sql("""SELECT removed FROM nbsql.forget_query('m', 'SELECT 9, 1 AS "ID"')""") == [(1,)]
    with pytest.raises(psycopg.Error, match="must give the columns id, label, text"):
        place.sql("SELECT nbsql.train('n', 'SELECT text FROM t')")


def test_training_once_for_each_row_and_many_times_in_a_transaction(place):
    place.sql(
        "BEGIN; SELECT nbsql.train_document('a', id::text, label, text) FROM t;"
        "SELECT nbsql.train('b', 'SELECT * FROM t WHERE id = ' || id) FROM t;"
        "SELECT r.* FROM t, nbsql.train(label, format('SELECT * FROM t WHERE label = %L', label)) AS r;"
        f"SELECT nbsql.train('c', q) FROM (VALUES ($${many(1, 200)}$$), ($${many(150, 400)}$$)) AS queries (q);"
        "SELECT nbsql.forget_query('c', 'SELECT generate_series(1, 150)'); COMMIT"
    )
    assert place.state("a") == place.state("b") == place.state("m")
    assert place.db.model("billing").info().documents == 2
    assert_as_fresh(place, "c", many(151, 400))


def test_classify_runs_in_parallel_workers(place):
    forced = (
        "debug_parallel_query" if int(place.sql("SHOW server_version_num")[0][0]) >= 160000 else "force_parallel_mode"
    )
    place.db.model("m").follow("t")
    with connect(place.url) as connection:
        connection.execute(f"SET {forced} = on")
        query = "SELECT nbsql.classify('m', text) FROM t"
        assert "Gather" in connection.execute(f"EXPLAIN {query}").fetchone()[0]
        assert connection.execute(query).fetchall() == [("billing",), ("bug",), ("billing",)]


def test_a_scorer_scores_but_cannot_read_documents_or_write(place, model):
    model.follow("t")
    with roles(place) as make:
        scorer = make()
        place.sql(
            f"SELECT nbsql.grant_scoring('{scorer.name}'); GRANT SELECT ON t TO {scorer.name};"
            f"CREATE SCHEMA AUTHORIZATION {scorer.name}"
        )
        with connect(scorer.url) as connection, nbsql.connect(scorer.url) as db:
            for name, arguments in SCORING.items():
                assert connection.execute(call(name, arguments)).fetchall()
            for view in ("models", "priors", "vocabulary", "weights", "theta_multinomial", "theta_bernoulli"):
                assert connection.execute(f"SELECT * FROM nbsql.{view}").fetchall()
            connection.execute(f"CREATE TABLE mine AS {call('predict_query', SCORING['predict_query'])}")
            hidden = ("documents", "occurrences", "_documents", "_occurrences", "_queued_changes")
            for statement in [f"TABLE nbsql.{name}" for name in hidden] + [call(*each) for each in TRAINING.items()]:
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    connection.execute(statement.replace("('n')", "('m')"))
            theirs = db.model("m")
            assert theirs.explain("app crashes").label == theirs.classify("app crashes") == "bug"
            partly_new = theirs.evaluate(query="SELECT * FROM t UNION ALL SELECT 9, 'bug', 'the app crashes'")
            assert (partly_new.documents, partly_new.trained, partly_new.accuracy) == (1, 3, 1)
            with pytest.raises(nbsql.SourceError, match="trained on every labelled document"):
                theirs.evaluate(table="t")
            with pytest.raises(nbsql.DatabaseError, match="grant_training"):
                theirs.evaluate()
            assert theirs.predict(table="t", into="scored").scored == 3
            assert theirs.predict(["app"], into="scored", replace=True).scored == 1


def test_a_trainer_who_owns_nothing_uses_every_verb(place, tmp_path):
    with roles(place) as make:
        trainer = make()
        place.sql(f"SELECT nbsql.grant_training('{trainer.name}'); GRANT SELECT, TRIGGER ON t TO {trainer.name}")
        with connect(trainer.url) as connection, nbsql.connect(trainer.url) as db:
            for name, arguments in (SCORING | TRAINING).items():
                connection.execute(call(name, arguments))
            db.model("big").train(query=many(1, 300))
            db.model("big").export(tmp_path / "big.parquet")
            assert db.model("again").import_(tmp_path / "big.parquet").added == 300
            db.model("m").follow("t")
            connection.execute(
                call("train_document", ["'m'", "'9'", "'x'", "'y'"]) + ";" + call("forget", ["'m'", "'9'"])
            )
            place.sql("DELETE FROM t WHERE id = 1")
            assert db.model("m").info().documents == 2
            db.drop("m")
        place.sql("DELETE FROM t")
