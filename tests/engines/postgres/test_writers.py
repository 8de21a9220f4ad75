"""No commit to a followed table fails because of the model, or waits for it without limit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from support.jobs import assert_as_fresh, connect, ids, many, postgres_only, tickets, wait_until_blocked
from support.postgres import PostgresServer

import nbsql

pytestmark = postgres_only


@pytest.fixture
def followed(place, model):
    tickets(place)
    model.follow("t")
    return model


@pytest.mark.parametrize(
    ("wait", "setting"), [(0.05, "lock_timeout = 0"), (3600, "lock_timeout = 50"), (3600, "statement_timeout = 1000")]
)
def test_a_commit_leaves_its_changes_while_the_model_is_held(place, followed, wait, setting):
    followed.follow("t", wait=wait)
    with connect(place.url) as holder, connect(place.url) as writer:
        holder.execute("BEGIN; SELECT nbsql.configure('m', alpha => 2)")
        writer.execute(f"SET {setting}")
        writer.execute("INSERT INTO t VALUES (4, 'bug', 'blank screen')")
        assert (followed.info().pending, followed.classify("card")) == (1, "billing")
        holder.execute("ROLLBACK")
    place.sql("DELETE FROM t WHERE id = 1")
    assert followed.info().pending == 0
    assert_as_fresh(place)


def test_the_holder_of_the_model_may_wait_for_a_writer_and_then_applies_its_changes(place, followed):
    followed.follow("t", wait=0.1)
    with connect(place.url) as holder, connect(place.url) as writer, ThreadPoolExecutor() as pool:
        holder.execute("SET deadlock_timeout = 50; BEGIN; SELECT nbsql.configure('m', alpha => 1)")
        writer.execute("BEGIN; UPDATE t SET label = 'other' WHERE id = 1")
        blocked = pool.submit(holder.execute, "SELECT FROM t FOR UPDATE; COMMIT")
        wait_until_blocked(place, holder)
        writer.execute("COMMIT")
        blocked.result()
    assert_as_fresh(place)


def test_with_no_wait_a_commit_only_records(place, followed):
    followed.follow("t", wait=0)
    place.sql("UPDATE t SET text = 'lost'; TRUNCATE t")
    place.sql(f"INSERT INTO t {many(1, 5)}; DELETE FROM t WHERE id = 2")
    assert (followed.info().pending, ids(place)) == (13, ["1", "2", "3"])
    assert not any(followed.check().column("mismatches"))
    assert dict(followed.catch_up()) == {"applied": 13, "rejected": 0}
    assert_as_fresh(place)
    with pytest.raises(nbsql.SettingError, match="wait must be"):
        followed.follow("t", wait=-1)


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_overlapping_snapshots_both_commit(place, followed, level):
    with connect(place.url) as one, connect(place.url) as other:
        for id, writer in enumerate((one, other), start=4):
            writer.execute(f"BEGIN ISOLATION LEVEL {level}; SELECT nbsql.classify('m', 'card')")
            writer.execute(f"INSERT INTO t VALUES ({id}, 'bug', 'slow')")
        one.execute("COMMIT")
        other.execute("COMMIT")
    assert followed.catch_up().applied == (2 if level == "SERIALIZABLE" else 1)
    assert_as_fresh(place)


@pytest.mark.parametrize("unseen", ["DELETE FROM t WHERE id = 1", "TRUNCATE t"])
def test_a_snapshot_that_missed_a_waiting_change_does_not_overtake_it(place, followed, unseen):
    with connect(place.url) as early:
        early.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        place.sql(f"BEGIN ISOLATION LEVEL SERIALIZABLE; {unseen}; COMMIT")
        early.execute("INSERT INTO t VALUES (1, 'bug', 'successor'); COMMIT")
    followed.catch_up()
    assert_as_fresh(place)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("label = repeat('x', 501)", "a label of more than 500"),
        ("id = (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) AS i)", "an id of more than 500"),
        ("id = NULL", "no id"),
        *((f"w = '{weight}'", "a weight") for weight in ("-1", "heavy", "1e999")),
    ],
)
def test_a_row_that_cannot_be_trained_is_rejected_until_it_is_corrected(place, model, change, reason):
    place.table("t", "id text, label text, text text, w text", [("1", "a", "x", "2"), ("2", "b", "y", "1")])
    model.follow("t", weight="w")
    place.sql(f"UPDATE t SET {change} WHERE text = 'x'; INSERT INTO t VALUES ('3', 'b', 'z')")
    [(given,)] = place.sql("SELECT reason FROM nbsql.rejected WHERE model = 'm'")
    assert reason in given
    assert (ids(place), model.info().pending) == (["2", "3"], 0)
    assert not any(model.check().column("mismatches"))
    place.sql("UPDATE t SET id = '1', label = 'a', w = '0.5' WHERE text = 'x'")
    assert (ids(place), place.sql("TABLE nbsql.rejected")) == (["1", "2", "3"], [])


def test_many_new_labels_in_one_statement(place, followed):
    place.sql("INSERT INTO t SELECT i, 'label ' || i, 'word' FROM generate_series(4, 253) AS i")
    assert followed.info().labels == 252


def test_a_model_that_cannot_be_written_fails_no_commit(place, followed):
    place.sql("UPDATE nbsql._models SET tokenizer_version = 0; DELETE FROM t WHERE id = 1")
    assert followed.info().pending == 1
    with pytest.raises(nbsql.SettingError, match="tokeniser"):
        followed.catch_up()
    followed.follow("t")
    assert_as_fresh(place)


def test_a_writers_temporary_tables_are_left_alone(place, followed):
    with connect(place.url) as writer:
        writer.execute("CREATE TEMP TABLE new_rows AS TABLE t; CREATE TEMP TABLE nbsql_source ()")
        writer.execute(f"INSERT INTO t {many(4, 300)}")
    assert_as_fresh(place)


def test_follow_lets_writers_by_while_it_waits_for_the_table(place, model):
    tickets(place)
    with connect(place.url) as slow, connect(place.url) as follower, ThreadPoolExecutor() as pool:
        slow.execute("BEGIN; DELETE FROM t WHERE id = 1")
        following = pool.submit(follower.execute, "SELECT nbsql.follow('m', 't')")
        wait_until_blocked(place, follower)
        place.sql("INSERT INTO t VALUES (4, 'bug', 'meanwhile')")
        slow.execute("COMMIT")
        following.result()
    assert_as_fresh(place)


def test_a_transaction_can_be_prepared(engine):
    with PostgresServer(fsync="off", max_prepared_transactions=1) as server, connect(server.url) as writer:
        writer.execute(nbsql.install_script())
        writer.execute(f"CREATE TABLE t AS {many(1, 9)}; SELECT nbsql.follow('m', 't', min_df => 2)")
        writer.execute(f"BEGIN; TRUNCATE t; INSERT INTO t {many(1, 300)}; PREPARE TRANSACTION 'one'")
        writer.execute("COMMIT PREPARED 'one'")
        assert writer.execute("SELECT documents, pending FROM nbsql.models").fetchone() == (300, 0)
