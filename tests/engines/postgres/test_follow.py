"""A followed model equals its table after every commit, or says that it does not."""

import psycopg
import pytest
from support.jobs import ODD, assert_as_fresh, connect, ids, many, postgres_only, roles, tickets

import nbsql
from nbsql.engines.base import quoted

pytestmark = postgres_only


@pytest.fixture
def followed(place, model):
    tickets(place)
    assert model.follow("t").added == 3
    return model


@pytest.mark.parametrize(
    "statements",
    [
        "INSERT INTO t VALUES (4, 'new', 'brand new'), (5, NULL, 'no label'), (6, 'bug', NULL)",
        "UPDATE t SET text = text || ' again', label = nullif(label, 'bug')",
        "UPDATE t SET id = id + 10",
        "UPDATE t SET id = 0 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 0",
        "DELETE FROM t WHERE id = 2",
        "INSERT INTO t VALUES (8, 'x', 'lost'); TRUNCATE t; INSERT INTO t VALUES (1, 'x', 'kept')",
        "INSERT INTO t VALUES (1, 'x', 'a'), (9, 'x', 'b') ON CONFLICT (id) DO UPDATE SET text = excluded.text",
        "MERGE INTO t USING (VALUES (1), (9)) AS s (id) ON s.id = t.id "
        "WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT VALUES (s.id, 'x', 'merged')",
        "WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO t SELECT id, label, 'moved ' || text FROM gone",
        "BEGIN; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; INSERT INTO t VALUES (4, 'x', 'y'); COMMIT",
        "BEGIN; DELETE FROM t WHERE id = 1; SAVEPOINT s; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO s; COMMIT",
        "BEGIN; SET CONSTRAINTS ALL IMMEDIATE; DELETE FROM t WHERE id = 1; UPDATE t SET text = 'z'; COMMIT",
        "BEGIN; DELETE FROM t; ROLLBACK",
        "INSERT INTO t VALUES (4, 'x', 'y'); DELETE FROM t WHERE id = 4",
        f"INSERT INTO t {many(10, 3000)}; UPDATE t SET text = 'z' WHERE id % 7 = 0; DELETE FROM t WHERE id % 5 = 0",
    ],
)
def test_a_commit_is_seen_by_the_next_read(place, followed, statements):
    place.sql(statements)
    assert_as_fresh(place)
    assert place.sql("SELECT * FROM nbsql._queued_changes") == []


def test_truncate_empties_the_model(place, followed):
    place.sql("TRUNCATE t")
    assert (followed.info().documents, followed.info().vocabulary_size) == (0, 0)


def test_copy_by_a_writer_with_no_grant_on_the_schema(place, followed):
    with roles(place) as make:
        writer = make()
        place.sql(f"GRANT ALL ON t TO {writer.name}")
        with connect(writer.url) as connection:
            with connection.cursor().copy("COPY t FROM STDIN") as copy:
                for id in range(10, 400):
                    copy.write_row((id, "copied", f"row {id}"))
            connection.execute("DELETE FROM t WHERE id = 1; SET CONSTRAINTS ALL IMMEDIATE")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute("SELECT * FROM nbsql.models")
    assert_as_fresh(place)


def test_a_users_trigger_that_rewrites_the_new_row(place, followed):
    place.sql(
        "CREATE OR REPLACE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN UPDATE t SET text = 'tidied' WHERE id = NEW.id; RETURN NULL; END $$;"
        "CREATE TRIGGER tidy AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION tidy();"
        "INSERT INTO t VALUES (4, 'bug', 'raw')"
    )
    assert_as_fresh(place)


def test_an_update_of_other_columns_leaves_the_version(place, followed):
    version = followed.info().version
    place.sql("ALTER TABLE t ADD seen boolean; UPDATE t SET seen = true")
    assert followed.info().version == version


def test_several_text_columns_and_weights(place, model):
    place.table("t", "id integer, label boolean, a text, b text, w numeric", [(1, True, "x", None, 2)])
    options = {"text": ["a", "b"], "weight": "w"}
    model.follow("t", **options)
    place.sql("INSERT INTO t VALUES (2, false, 'y', 'z', 0.5), (3, true, 'q', 'r', 0); UPDATE t SET w = 3 WHERE id = 1")
    assert_as_fresh(place, **options)
    assert model.classify("x") is True


def test_a_table_with_no_unique_id(place, model):
    tickets(place, key="")
    model.follow("t")
    place.sql("INSERT INTO t VALUES (1, 'bug', 'twin'), (NULL, 'bug', 'nameless')")
    rejected = [("1", "another row has the same id"), (None, "the row has no id")]
    for _ in ("as written", "when followed again"):
        assert place.sql("SELECT id, reason FROM nbsql.rejected ORDER BY id") == rejected
        assert not any(model.check().column("mismatches"))
        with pytest.warns(nbsql.NbsqlWarning, match="rejected lists 2"):
            model.follow("t")
    place.sql("DELETE FROM t WHERE text IN ('card declined', 'nameless')")
    assert place.sql("TABLE nbsql.rejected") == []
    place.sql("INSERT INTO t VALUES (NULL, 'bug', 'late'); UPDATE t SET id = 7 WHERE id IS NULL")
    assert_as_fresh(place)
    model.unfollow()
    place.sql("INSERT INTO t SELECT * FROM t")
    with pytest.raises(nbsql.SourceError, match="two rows"):
        model.follow("t")


@pytest.mark.parametrize(
    "change",
    [
        "CREATE TABLE n AS SELECT * FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t; DROP TABLE old",
        "CREATE TABLE n AS SELECT * FROM t; ALTER TABLE t RENAME TO old; ALTER TABLE n RENAME TO t",
        "ALTER TABLE t RENAME text TO body; UPDATE t SET body = 'new'; ALTER TABLE t RENAME body TO text",
        "ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id = 1; ALTER TABLE u RENAME TO t",
        "ALTER TABLE t DISABLE TRIGGER USER",
        "ALTER TABLE t RENAME text TO x; ALTER TABLE t RENAME label TO text; ALTER TABLE t RENAME x TO label",
        "ALTER TABLE t ADD x text; ALTER TABLE t RENAME text TO y; ALTER TABLE t RENAME x TO text",
        "CREATE TABLE c () INHERITS (t); INSERT INTO c VALUES (9, 'x', 'y'); UPDATE t SET text = 'z'; DROP TABLE c",
    ],
)
def test_a_stale_model_says_so_until_it_follows_again(place, followed, change):
    place.sql(change)
    place.sql("INSERT INTO t VALUES (4, 'bug', 'unseen')")
    with pytest.raises(nbsql.ModelError, match=r"stale.*Run follow again"):
        followed.classify("card")
    with pytest.raises(psycopg.Error, match="stale"):
        place.sql("SELECT * FROM nbsql.predict_query('m', 'SELECT id, text FROM t')")
    assert "stale" in followed.info().stale
    with connect(place.url) as connection:
        warnings = []
        connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
        connection.execute("SELECT * FROM nbsql.theta_multinomial")
        assert "stale" in warnings[0]
    followed.follow("t", allow_shrink=True)
    place.sql("INSERT INTO t VALUES (5, 'bug', 'seen')")
    assert followed.info().stale is None
    assert_as_fresh(place)


@pytest.mark.parametrize("verb", ["drop", "unfollow"])
def test_the_table_works_afterwards(place, followed, verb):
    getattr(followed, verb)()
    place.sql("INSERT INTO t VALUES (4, 'bug', 'later')")
    assert place.sql("SELECT tgname FROM pg_trigger WHERE tgrelid = 't'::regclass") == []
    assert ids(place) == ([] if verb == "drop" else ["1", "2", "3"])


def test_what_cannot_be_followed(place, model):
    tickets(place)
    place.sql("CREATE VIEW v AS SELECT * FROM t; CREATE TABLE p (LIKE t) PARTITION BY RANGE (id)")
    for name in "vp":
        with pytest.raises(nbsql.SourceError, match="run sync"):
            model.follow(name)
    with pytest.raises(psycopg.Error, match='no column "body"; its columns are: id, label, text'):
        place.sql("SELECT nbsql.follow('m', 't', text => 'body')")
    with pytest.raises(nbsql.ModelError, match='no model "m"'):
        model.unfollow()


def test_odd_names(place):
    table, (id, label, text) = quoted(ODD), (quoted(ODD + end) for end in "ilt")
    place.table(table, f"{id} text, {label} text, {text} text", [(ODD, ODD, "aa")])
    model = place.db.model(ODD)
    model.follow(ODD, id=ODD + "i", label=ODD + "l", text=ODD + "t")
    place.sql(f"INSERT INTO {table} VALUES ('2', 'y', 'bb'); UPDATE {table} SET {text} = {text} || ' cc'")
    assert_as_fresh(place, ODD, f"SELECT {id} AS id, {label} AS label, {text} AS text FROM {table}")


@pytest.mark.parametrize("rows", [1, 300])
def test_table_writes_and_explicit_writes_take_effect_in_order(place, followed, rows):
    last = 9 + rows
    with connect(place.url) as connection, connection.transaction():
        connection.execute(f"INSERT INTO t {many(10, last)}")
        connection.execute("SELECT nbsql.train_document('m', '1', 'bug', 'overwritten below')")
        report = connection.execute(
            "SELECT removed, documents FROM nbsql.forget_query('m', 'SELECT id FROM t WHERE id > 9')"
        )
        assert report.fetchone() == (rows, 3)
        connection.execute("UPDATE t SET text = 'last word' WHERE id = 1")
    place.sql("DELETE FROM t WHERE id > 9")
    assert_as_fresh(place)


def test_a_large_training_comes_after_the_queue(place, followed):
    place.sql(f"TRUNCATE t; SELECT nbsql.train('m', $${many(1, 200)}$$)")
    assert ids(place) == sorted(map(str, range(1, 201)))


def test_a_snapshot_from_before_follow_writes_and_is_caught_up(place, model):
    tickets(place)
    with connect(place.url) as early:
        early.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        model.follow("t")
        early.execute("DELETE FROM t WHERE id = 1; COMMIT")
    assert model.catch_up().applied == 1
    assert_as_fresh(place)


@pytest.mark.parametrize(
    ("kind", "value", "setting"),
    [
        ("timestamptz", "2020-03-04 05:06+00", "TimeZone = 'Asia/Tokyo'"),
        ("date", "2020-03-04", "DateStyle = 'German'"),
        ("interval", "1 day 2 hours", "IntervalStyle = 'iso_8601'"),
        ("float8", "0.30000000000000004", "extra_float_digits = -3"),
        ("bytea", "abc", "bytea_output = 'escape'"),
    ],
)
def test_ids_are_the_same_under_a_writers_own_formats(place, model, kind, value, setting):
    place.sql(
        f"CREATE TABLE t (id {kind} PRIMARY KEY, label text, text text); INSERT INTO t VALUES ('{value}', 'a', 'b')"
    )
    model.follow("t")
    with connect(place.url) as writer:
        writer.execute(f"SET {setting}; BEGIN")
        spelled = writer.execute("SELECT id::text FROM t").fetchone()
        assert writer.execute("UPDATE t SET text = 'c'; SELECT id::text FROM t").set_result(-1).fetchone() == spelled
        assert writer.execute("COMMIT; SELECT sum(mismatches) FROM nbsql.check('m')").set_result(-1).fetchone() == (0,)
    assert_as_fresh(place)


def test_a_renamed_value_of_an_enum_makes_the_model_stale(place, model):
    place.sql("CREATE TYPE team AS ENUM ('a', 'b'); CREATE TABLE t (id integer PRIMARY KEY, label team, text text)")
    model.follow("t")
    place.sql("ALTER TYPE team ADD VALUE 'c' BEFORE 'b'; ALTER TABLE t ADD more text, ALTER id TYPE bigint")
    place.sql("INSERT INTO t VALUES (1, 'a', 'x'), (2, 'c', 'y')")
    assert model.classify("y") == "c"
    place.sql("ALTER TYPE team RENAME VALUE 'c' TO 'd'")
    assert "no longer has the value 'c' in label" in model.info().stale
    model.check(repair=True)
    assert model.classify("y") == "d"
    place.sql("DROP TABLE t; DROP TYPE team")


def test_a_child_table_makes_the_model_stale(place, followed):
    place.sql("CREATE TABLE child () INHERITS (t); INSERT INTO child VALUES (9, 'bug', 'unseen')")
    assert "child" in followed.info().stale
    place.sql("DROP TABLE child")


def test_check_finds_writes_that_fired_no_trigger(place, followed):
    place.sql(
        "ALTER TABLE t DISABLE TRIGGER USER; UPDATE t SET text = 'x' WHERE id = 1; DELETE FROM t WHERE id = 3;"
        "INSERT INTO t VALUES (4, 'bug', 'y'); ALTER TABLE t ENABLE TRIGGER USER"
    )
    assert place.sql("SELECT * FROM nbsql.check('m') WHERE mismatches > 0") == [("table", 3)]
    assert sum(followed.check(repair=True).column("mismatches")) == 3
    assert_as_fresh(place)


def test_several_text_columns_from_sql(place):
    place.table("t", "id integer, label text, a text, b text", [(1, "x", "one", "two")])
    place.sql("SELECT nbsql.follow('m', 't', text => ARRAY['a', 'b']); INSERT INTO t VALUES (2, 'y', NULL, 'three')")
    assert_as_fresh(place, text=["a", "b"])


@pytest.mark.parametrize("settings", [{}, {"weight": "w"}, {"min_df": 2}, {"max_terms": 5}])
def test_a_bernoulli_model_stays_exact(place, model, settings):
    place.sql(f"CREATE TABLE t AS SELECT *, 1 + id % 4 / 3.0 AS w FROM ({many(1, 30)}) AS rows")
    model.follow("t", event_model="bernoulli", **settings)
    place.sql("UPDATE t SET text = 'w1 w1 new', label = 'l' || id % 4 WHERE id < 9")
    place.sql("DELETE FROM t WHERE label = 'l3' OR id > 25")
    assert_as_fresh(place, event_model="bernoulli", **settings)
    # Each of these reaches one label: a new term changes the others' sums too, and an empty text only its size.
    model.configure(alpha=0.5)
    for id, label, text in ((31, "l0", "unheard of"), (32, "l1", ""), (33, "l3", "w1")):
        place.sql(f"INSERT INTO t VALUES ({id}, '{label}', '{text}', 2)")
        assert_as_fresh(place, event_model="bernoulli", alpha=0.5, **settings)
