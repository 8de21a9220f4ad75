"""A followed model equals its table after every commit, or says that it does not."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.jobs import ODD, assert_as_fresh, connect, ids, many, postgres_only, roles, tickets, wait_until_blocked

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
    with pytest.raises(psycopg.Error, match=r'two rows of public\.t have the id "1"'):
        place.sql("INSERT INTO t VALUES (1, 'bug', 'twin')")
    with pytest.raises(psycopg.Error, match="has no id"):
        place.sql("INSERT INTO t VALUES (NULL, 'bug', 'nameless')")
    place.sql("INSERT INTO t VALUES (1, 'bug', 'successor'); DELETE FROM t WHERE text = 'card declined'")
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
    assert_as_fresh(place, query="SELECT * FROM t WHERE id < 10")


def test_a_large_training_comes_after_the_queue(place, followed):
    place.sql(f"TRUNCATE t; SELECT nbsql.train('m', $${many(1, 200)}$$)")
    assert_as_fresh(place, query=many(1, 200))


@pytest.mark.parametrize(
    "first",
    [
        "SELECT nbsql.train_document('m', '3', 'billing', 'refund my card')",
        "UPDATE t SET text = 'early' WHERE id = 3; SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL IMMEDIATE",
    ],
)
def test_opposite_orders_neither_deadlock_nor_leave_the_model_behind(place, followed, first):
    with connect(place.url) as one, connect(place.url) as other, ThreadPoolExecutor() as pool:
        one.execute(f"BEGIN; {first}")
        other.execute("BEGIN; UPDATE t SET label = 'other' WHERE id = 1")
        blocked = pool.submit(one.execute, "UPDATE t SET text = 'one' WHERE id = 1")
        wait_until_blocked(place, one)
        other.execute("SELECT nbsql.forget('m', '99'); COMMIT")
        blocked.result()
        assert followed.classify("declined") == "other"
        one.execute("COMMIT")
    assert_as_fresh(place)


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_a_writer_that_the_holder_of_the_model_waits_for_leaves_its_changes(place, followed, end):
    with connect(place.url) as holder, connect(place.url) as writer, ThreadPoolExecutor() as pool:
        holder.execute("BEGIN; SELECT nbsql.configure('m', alpha => 1)")
        writer.execute("BEGIN; UPDATE t SET label = 'other' WHERE id = 1")
        blocked = pool.submit(holder.execute, "UPDATE t SET text = 'holder' WHERE id = 1")
        wait_until_blocked(place, holder)
        writer.execute("COMMIT")
        blocked.result()
        with pytest.raises(nbsql.ModelError, match="next write"):
            followed.classify("declined")
        holder.execute(end)
    if end == "ROLLBACK":
        assert "next write" in followed.info().stale
        place.sql("DELETE FROM t WHERE id = 2")
    assert followed.info().stale is None
    assert_as_fresh(place)


def test_a_snapshot_from_before_follow_cannot_write_unseen(place, model):
    tickets(place)
    with connect(place.url) as early:
        early.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        model.follow("t")
        with pytest.raises(psycopg.errors.SerializationFailure):
            early.execute("DELETE FROM t")
