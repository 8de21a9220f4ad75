"""What each role may do and read. The table of roles in the docs is run cell by cell."""

import re
from pathlib import Path

import psycopg
import pytest
from support.jobs import connect, postgres_only, roles, tickets

import nbsql

pytestmark = postgres_only

OPERATIONS = (Path(__file__).parents[3] / "docs" / "operations.md").read_text("utf-8")
NEW_ROW = "$$SELECT 9, 'bug', 'the app'$$"
ROWS = {
    "Write to a followed table": ["UPDATE t SET text = text || ' again'"],
    "Score, explain and list terms": [
        "SELECT nbsql.classify('m', 'x')",
        "SELECT nbsql.explain('m', 'x')",
        "SELECT nbsql.terms('m')",
        "SELECT nbsql.predict_into('m', 'SELECT id, text FROM t', 'pg_temp.scored')",
        "SELECT nbsql.predict_query('m', 'SELECT id, text FROM t')",
    ],
    "Evaluate and list mistakes on a query": [
        f"SELECT nbsql.{verb}('m', {NEW_ROW})" for verb in ("evaluate", "mistakes")
    ],
    "Read `models`, `priors`, `vocabulary`, the weights and the θ views": [
        f"TABLE nbsql.{view}" for view in ("models", "priors", "vocabulary", "weights", "theta_bernoulli")
    ],
    "Read `documents`, `occurrences`, `history` and `rejected`": [
        f"TABLE nbsql.{view}" for view in ("documents", "occurrences", "history", "rejected")
    ],
    "Evaluate with no query, audit, test for drift, check and export": [
        *(f"SELECT nbsql.{verb}('m')" for verb in ("evaluate", "mistakes", "audit", "check")),
        "SELECT nbsql.drift('m', $$SELECT 'a text'$$)",
        "SELECT nbsql._export('m', 0, 9)",
    ],
    "Train, follow, catch up, configure, copy, promote and drop": [
        f"SELECT nbsql.train('m', {NEW_ROW})",
        "SELECT nbsql.follow('n', 't')",
        "SELECT nbsql.catch_up('m')",
        "SELECT nbsql.configure('m', alpha => 2)",
        "SELECT nbsql.copy('m', 'n')",
        "SELECT nbsql.promote('m', 'n')",
        "SELECT nbsql.drop('m')",
    ],
    "Read the tables whose names begin with `_`": ["SELECT xmin FROM nbsql._counts", "TABLE nbsql._queued_changes"],
    "Upgrade": [nbsql.install_script(start="0002").replace("\nBEGIN;", "").replace("\nCOMMIT;", "")],
}
HELD = """
SELECT relname FROM pg_class WHERE relnamespace = 'nbsql'::regnamespace AND relkind IN ('r', 'v')
    AND has_table_privilege('{0}', oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES')
UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'nbsql'::regnamespace AND prosecdef
    AND has_function_privilege('{0}', oid, 'EXECUTE')"""


def is_allowed(connection, statement):
    try:
        with connection.transaction(force_rollback=True):
            connection.execute(statement)
    except psycopg.errors.InsufficientPrivilege:
        return False
    return True


@pytest.mark.parametrize(("column", "grant"), [(0, None), (1, "grant_scoring"), (2, "grant_training")])
def test_the_table_of_roles(place, model, column, grant):
    cells = {
        what: rest for what, *rest in re.findall(r"^\| (.*) \| (yes|no) \| (yes|no) \| (yes|no) \|$", OPERATIONS, re.M)
    }
    assert cells.keys() == ROWS.keys()
    tickets(place)
    model.follow("t")
    with roles(place) as make:
        role = make()
        place.sql(f"GRANT ALL ON t TO {role.name}" + (f"; SELECT nbsql.{grant}('{role.name}')" if grant else ""))
        with connect(role.url) as connection:
            for what, statements in ROWS.items():
                assert {is_allowed(connection, each) for each in statements} == {cells[what][column] == "yes"}, what


def test_a_scorer_has_no_private_table_and_can_run_the_printed_query(place, model):
    tickets(place)
    model.train(table="t")
    with roles(place) as make:
        scorer = make()
        place.sql(f"SELECT nbsql.grant_scoring('{scorer.name}'); GRANT SELECT ON t TO {scorer.name}")
        held = f"SELECT * FROM ({HELD.format(scorer.name)}) AS held"
        assert place.sql(f"{held} WHERE relname ~ '^_' AND to_regclass('nbsql.' || relname) > 0") == []
        with connect(scorer.url) as connection, nbsql.connect(scorer.url) as db:
            assert len(connection.execute(db.model("m").sql(table="t")).fetchall()) == 3
            assert db.model("m").scorer().classify("app crashes") == "bug"
            query = "$$SELECT current_user, 'card'$$"
            assert connection.execute(f"SELECT id FROM nbsql.predict_query('m', {query})").fetchone() == (scorer.name,)


def test_a_trainer_cannot_borrow_the_owners_rights(place, model):
    tickets(place)
    place.sql("ALTER TABLE t ADD secret text")
    model.follow("t")
    with roles(place) as make:
        trainer = make()
        place.sql(f"SELECT nbsql.grant_training('{trainer.name}'); CREATE SCHEMA AUTHORIZATION {trainer.name}")
        with connect(trainer.url) as connection:
            assert not is_allowed(connection, "UPDATE nbsql._followed_tables SET text_columns = '{secret}'")
            connection.execute("CREATE TABLE own (id integer, label text, text text); SELECT nbsql.follow('n', 'own')")
            [(id,)] = connection.execute("SELECT model_id FROM nbsql._models WHERE model = 'n'")
            connection.execute(
                "CREATE TEMP VIEW new_rows AS SELECT 1 AS id, 'a' AS label, current_user AS text;"
                f"CREATE TRIGGER bare AFTER INSERT ON own EXECUTE FUNCTION nbsql._enqueue({id})"
            )
            with pytest.raises(psycopg.errors.DatatypeMismatch):
                connection.execute("INSERT INTO own VALUES (1, 'a', 'b')")


def test_default_privileges_open_nothing(new_place):
    with roles(new_place) as make:
        other = make()
        for kind in ("TABLES", "FUNCTIONS", "SEQUENCES", "SCHEMAS"):
            new_place.sql(f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO {other.name}, PUBLIC")
        for _ in ("install", "upgrade"):
            new_place.db.upgrade()
            assert new_place.sql(HELD.format(other.name)) == []
        assert new_place.sql(f"SELECT has_schema_privilege('{other.name}', 'nbsql', 'CREATE')") == [(False,)]
