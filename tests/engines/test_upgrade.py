"""A database that the last release wrote, after `upgrade`."""

import json
import re
import shlex
from pathlib import Path

import duckdb
import psycopg
import pytest
from support.jobs import connect, postgres_only, psql, roles, tickets
from support.released import REVISION, Released

import nbsql
from nbsql.engines.revisions import HEAD

# Characters of Unicode 15 to 17, and ones that full folding changes.
UNUSUAL = ["love 🩷 card 🫨", "𱍐 app \ua7cba", "ＡＭＡＺＯＮ refund", "Straße crashes"]
TEXTS = [*UNUSUAL, "amazon strasse", "my card crashes"]
ROWS = [
    (id, ("billing", "bug")[id % 2], text)
    for id, text in enumerate([*UNUSUAL, "the card declined", "the app crashes", "refund my card", "app is slow"])
]
THETAS = ("theta_multinomial", "theta_bernoulli", "theta_complement")
VIEWS = (*THETAS, "weights", "label_weights", "priors", "vocabulary", "documents", "occurrences")

_SCHEMA = {
    "postgres": """
        SELECT proname, pg_get_functiondef(oid), obj_description(oid, 'pg_proc'),
            has_function_privilege('public', oid, 'EXECUTE')::text
        FROM pg_proc WHERE pronamespace = 'nbsql'::regnamespace
        UNION ALL
        SELECT relname, pg_get_viewdef(oid), obj_description(oid, 'pg_class'), (
            SELECT string_agg(format('%s %s %s', attname, atttypid::regtype, attnotnull), ', ' ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped)
        FROM pg_class WHERE relnamespace = 'nbsql'::regnamespace
        UNION ALL
        SELECT tgname, pg_get_triggerdef(pg_trigger.oid), NULL, NULL
        FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid WHERE relnamespace = 'nbsql'::regnamespace""",
    "duckdb": """
        SELECT function_name, macro_definition, comment, CAST(parameters AS TEXT)
        FROM duckdb_functions() WHERE schema_name = 'nbsql'
        UNION ALL SELECT view_name, sql, comment, NULL FROM duckdb_views() WHERE schema_name = 'nbsql'
        UNION ALL SELECT table_name, column_name, data_type, is_nullable
        FROM information_schema.columns WHERE table_schema = 'nbsql' AND starts_with(table_name, '_')""",
    "trino": "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'nbsql'",
}


def schema_of(place):
    return set(place.sql(_SCHEMA[place.engine]))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return Released(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def released_script(released):
    return released.run("-m", "nbsql", "sql", "--dialect", "postgresql")


@pytest.fixture
def fresh_schema(engine, installed_places):
    return schema_of(installed_places(engine))


def assert_answers(model, expected):
    assert model.tokenize(" ".join(TEXTS)) == expected["terms"]
    predictions = [[row.label, pytest.approx(row.probability, abs=1e-9)] for row in model.predict(TEXTS, top=2)]
    assert predictions == expected["predictions"]


def rounded(rows):
    return sorted(tuple(round(cell, 9) if isinstance(cell, float) else cell for cell in row) for row in rows)


def test_upgrading_again_leaves_the_schema_of_a_fresh_install(fresh_schema, new_place):
    for _ in range(2):
        new_place.db.upgrade()
        assert schema_of(new_place) == fresh_schema


@pytest.mark.core
def test_all_that_the_release_stored_goes_on_working(engine, fresh_schema, new_place, released, tmp_path):
    place, db, export = new_place, new_place.db, tmp_path / "plain.parquet"
    if engine == "duckdb":
        # The format that DuckDB 1.x wrote, and that the release can read on any DuckDB.
        duckdb.connect(place.url, config={"storage_compatibility_version": "v1.0.0"}).close()
    tickets(place, rows=ROWS)
    job = Path(__file__).with_name("released_job.py")
    answers = json.loads(released.run(job, place.url, engine, export, json.dumps(TEXTS)))
    queries = {view: f"SELECT * FROM nbsql.{view}" for view in (VIEWS[:1] if engine == "trino" else VIEWS)}
    # Trino holds a view of * invalid once there is another column.
    queries["models"] = f"SELECT {'model, documents' if engine == 'trino' else '*'} FROM nbsql.models"
    if engine != "trino":
        queries["classify"] = "SELECT id, nbsql.classify('tuned', text) AS label FROM t"
        queries["predict"] = "SELECT * FROM nbsql.predict_query('plain', 'SELECT id, text FROM t')"
    for name, query in queries.items():
        place.sql(f"CREATE VIEW my_{name} AS {query}")
    reads = [f"SELECT {'model, documents' if name == 'models' else '*'} FROM my_{name}" for name in queries]
    seen = [rounded(place.sql(read)) for read in reads]

    with pytest.raises(nbsql.DatabaseError, match="older nbsql") as raised:
        db.model("plain").sync(table="t", id="id")
    command = shlex.split(re.search(r"run once: (.*) \(in Python", str(raised.value))[1])
    assert command == ["nbsql", "upgrade", "--db", db.name, "--schema", "nbsql"]
    assert db.upgrade() == (REVISION, HEAD)

    assert schema_of(place) == fresh_schema
    assert [rounded(place.sql(read)) for read in reads] == seen
    assert len(answers) == {"trino": 2, "duckdb": 3, "postgres": 4}[engine]
    for name, expected in answers.items():
        assert_answers(db.model(name), expected)
        assert not any(db.model(name).check().column("mismatches"))
    db.model("imported").import_(export)
    assert_answers(db.model("imported"), answers["plain"])

    place.sql("INSERT INTO t VALUES (100, 'bug', 'ＡＭＡＺＯＮ Straße')")
    report = db.model("plain").sync(table="t", id="id")
    assert (report.added, report.unchanged) == (1, len(ROWS))
    report = db.model("plain").predict(table="t", into="scored", incremental=True)
    assert (report.scored, report.unchanged) == (1, len(ROWS))
    assert db.model("bernoulli").predict(table="t", into="scored", incremental=True).unchanged == 0
    assert place.sql("SELECT documents FROM nbsql.vocabulary WHERE model = 'plain' AND term = 'straße'") == [(2,)]
    if engine == "postgres":
        assert db.model("followed").info().stale is None
        assert place.state("followed") == place.state("plain")


@pytest.fixture
def owned(new_place, released_script):
    """The release, installed by a role that is no superuser. Gives that role, and a function that makes others."""
    with roles(new_place) as make:
        owner = make()
        new_place.sql(f"CREATE SCHEMA nbsql AUTHORIZATION {owner.name}; GRANT ALL ON SCHEMA public TO PUBLIC")
        tickets(new_place, rows=ROWS)
        new_place.sql("GRANT ALL ON t TO PUBLIC")
        psql(owner.url, released_script + "SELECT nbsql.follow('m', 't')")
        yield owner, make


def with_another_column(script):
    """An upgrade in which `predict` changes as any function may: it gains a column, and not at the end."""
    return script.replace(
        "-- Grant again",
        """ALTER FUNCTION nbsql.predict RENAME TO _real_predict;
        CREATE FUNCTION nbsql.predict(model text, text text, top integer DEFAULT 1, min_probability float8 DEFAULT 0)
        RETURNS TABLE (
            first text, label text, probability float8, known_terms bigint, rank integer, log_score float8)
        LANGUAGE sql STABLE AS 'SELECT ''new'', * FROM nbsql._real_predict($1, $2, $3, $4)';
        -- Grant again""",
    )


@postgres_only
def test_the_script_keeps_what_users_built_with_its_owners_and_grants(new_place, owned):
    place, (owner, make) = new_place, owned
    analyst, trainer, reader = make(), make(), make()
    psql(
        owner.url,
        f"SELECT nbsql.grant_scoring('{analyst.name}'), nbsql.grant_training('{trainer.name}');"
        f"REVOKE ALL ON FUNCTION nbsql.train FROM PUBLIC; GRANT EXECUTE ON FUNCTION nbsql.train TO {trainer.name};"
        "CREATE FUNCTION nbsql._mine() RETURNS integer RETURN 1; CREATE TABLE nbsql.salaries ()",
    )
    psql(
        analyst.url,
        f"""CREATE VIEW best WITH (security_barrier) AS SELECT * FROM nbsql.predict('m', 'card');
        CREATE VIEW accuracy AS SELECT documents, accuracy FROM nbsql.evaluate('m', 'TABLE t');
        CREATE MATERIALIZED VIEW labelled AS SELECT id, p.label FROM t, nbsql.predict('m', text) AS p;
        CREATE UNIQUE INDEX labelled_id ON labelled (id);
        COMMENT ON MATERIALIZED VIEW labelled IS 'Mine';
        CREATE VIEW bugs AS SELECT labelled.id FROM labelled JOIN t USING (id) WHERE labelled.label = 'bug';
        CREATE MATERIALIZED VIEW frozen AS SELECT nbsql.classify('m', 'card'), random() FROM nbsql.priors;
        CREATE FUNCTION team(text) RETURNS text RETURN (SELECT label FROM nbsql.predict('m', $1));
        GRANT SELECT ON best, labelled, bugs TO {reader.name}""",
    )
    built = """
        SELECT relname, relowner, relacl::text, reloptions::text, obj_description(oid, 'pg_class') FROM pg_class
        WHERE relnamespace = 'public'::regnamespace ORDER BY 1"""
    queries = [built, "SELECT team('app'), nbsql._mine()", "SELECT documents FROM accuracy"]
    queries += [f"SELECT * FROM {name} ORDER BY 1, {name}" for name in ("best", "labelled", "bugs", "frozen")]
    before = [rounded(place.sql(query)) for query in queries]
    script = with_another_column(nbsql.install_script(start=REVISION))

    with connect(trainer.url) as connection, pytest.raises(psycopg.Error, match=f"only {owner.name}"):
        connection.execute(script)
    with connect(owner.url) as connection, pytest.raises(psycopg.Error, match=r"view public.* a role that owns both"):
        connection.execute(script)
    psql(place.url, script)

    assert [rounded(place.sql(query)) for query in queries] == before
    owners = "SELECT DISTINCT pg_get_userbyid(proowner) FROM pg_proc WHERE pronamespace = 'nbsql'::regnamespace"
    assert place.sql(owners) == [(owner.name,)]
    psql(trainer.url, "SELECT nbsql.train('n', 'TABLE t'); SELECT nbsql.follow('n', 't')")
    psql(reader.url, "INSERT INTO t VALUES (100, 'other', 'zebra zebra zebra')")
    assert psql(analyst.url, "SELECT nbsql.classify(model, 'zebra zebra') FROM nbsql.models") == "other\nother\n"
    assert place.sql(f"SELECT has_table_privilege('{trainer.name}', 'nbsql.salaries', 'SELECT')") == [(False,)]
    for statement in ("TABLE nbsql.documents", "TABLE nbsql._counts", "SELECT nbsql.train('o', 'TABLE t')"):
        with (
            connect(analyst.url) as connection,
            pytest.raises(psycopg.Error, match=r"denied for (view|table|function)"),
        ):
            connection.execute(statement)


@postgres_only
def test_what_cannot_be_carried_over_is_named_and_nothing_changes(fresh_schema, new_place, owned):
    place, (owner, _) = new_place, owned
    place.sql("CREATE TABLE runs (document nbsql._document)")
    before = schema_of(place)
    with nbsql.connect(owner.url) as db:
        with pytest.raises(nbsql.DatabaseError, match=r"nothing was upgraded.*column document of table runs"):
            db.upgrade()
        assert schema_of(place) == before
        place.sql("DROP TABLE runs")
        assert db.upgrade() == (REVISION, HEAD)
    assert schema_of(place) == fresh_schema
