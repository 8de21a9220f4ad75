"""The plans that matter, judged by the rows that they read and never by the clock."""

import json
import random
from contextlib import contextmanager

import psycopg
import pytest

import nbsql

LARGE = ("_counts", "_documents", "_histograms", "_occurrences")


def documents(count, seed=0):
    chance = random.Random(seed)
    return [(n, f"label{n % 3}", " ".join(f"w{chance.randrange(20_000)}" for _ in range(30))) for n in range(count)]


@contextmanager
def reads(connection):
    """For each large table, the scans that a block began and the rows that they read, in this process."""

    def so_far():
        rows = connection.exec_driver_sql(
            "SELECT relname, seq_scan + coalesce(idx_scan, 0), seq_tup_read + coalesce(idx_tup_fetch, 0) "
            "FROM pg_stat_xact_user_tables WHERE schemaname = 'nbsql'"
        )
        return {name: (scans, read) for name, scans, read in rows if name in LARGE}

    before, done = so_far(), {}
    yield done
    done |= {name: (scans - before[name][0], read - before[name][1]) for name, (scans, read) in so_far().items()}


@pytest.mark.engines("postgres")
@pytest.mark.parametrize("in_bulk", [True, False], ids=["straight after a load", "grown with no statistics"])
def test_one_document_reads_only_its_own_rows(new_place, in_bulk):
    with new_place.sqlalchemy_engine().connect() as connection:
        model = nbsql.connect(connection).model("m")

        def one_of_each(id):
            model.train(["w1 w2 w3 new"], ["label0"], ids=[id])
            model.predict("w1 w2 w4")
            model.explain("w1 w2 w4")

        # These plans are made, and kept, while the tables are empty.
        one_of_each("first")
        one_of_each("second")
        rows = documents(2000)
        for start in range(0, len(rows), len(rows) if in_bulk else 100):
            model.train(rows[start:] if in_bulk else rows[start : start + 100])

        with reads(connection) as done:
            one_of_each("third")
            connection.exec_driver_sql("SELECT * FROM nbsql.theta_multinomial WHERE model = 'm' AND term = 'w1'")
        assert max(read for _, read in done.values()) < 200, done
        with reads(connection) as done:
            model.forget(7)
        assert max(read for _, read in done.values()) < 1000, done
        assert done["_occurrences"][1] <= 2
        with reads(connection) as done:
            connection.exec_driver_sql("SELECT * FROM nbsql.occurrences WHERE model = 'm' AND document_id = '8'")
        assert done["_occurrences"][1] == 1


@pytest.mark.engines("postgres")
def test_bulk_scoring_reads_the_weights_once_and_a_small_query_does_not(place):
    place.db.model("m").train(documents(1000))
    place.db.model("small").train(documents(3))
    place.table("inbox", "id INTEGER, label TEXT, text TEXT", documents(1000, seed=1))
    with place.sqlalchemy_engine().connect() as connection:
        connection.exec_driver_sql("SET max_parallel_workers_per_gather = 0")
        model = nbsql.connect(connection).model("m")
        with reads(connection) as done:
            model.predict(table="inbox")
        [(counts,)] = place.sql("SELECT count(*) FROM nbsql.weights WHERE model = 'm'")
        assert (done["_counts"][1], done["_occurrences"]) == (counts, (0, 0))
        with reads(connection) as done:
            model.predict(query="SELECT * FROM inbox LIMIT 1")
        assert done["_counts"][1] <= 90 + 2
        with reads(connection) as done:
            nbsql.connect(connection).model("small").predict(table="inbox")
        assert done["_counts"][1] <= 90 + 2


@pytest.mark.engines("postgres")
@pytest.mark.parametrize(
    "chosen", [{"smoothing": "corpus"}, {"event_model": "complement"}, {"event_model": "blend"}], ids=str
)
def test_a_tuned_model_needs_no_pass_over_its_counts_after_a_small_write(place, chosen):
    place.db.model("m").train(documents(1000), **chosen)
    with place.sqlalchemy_engine().connect() as connection:
        model = nbsql.connect(connection).model("m")
        with reads(connection) as done:
            model.train(["w1 w2 new"], ["label0"], ids=["new"])
        assert max(read for _, read in done.values()) < 200, done
        with reads(connection) as done:
            model.predict("w1 w2 w4")
        assert done["_counts"][1] < 20


@pytest.mark.engines("postgres")
def test_a_small_write_of_common_terms_reads_no_other_labels_rows(place):
    rows = [(n, f"label{n % 50}", "w1 w2 w3" if n < 100 else "w1") for n in range(200)]
    place.db.model("m").train(rows, event_model="bernoulli")
    with place.sqlalchemy_engine().connect() as connection, reads(connection) as done:
        nbsql.connect(connection).model("m").train(["w1 w2"], ["label0"], ids=["new"])
    assert 0 < done["_counts"][1] < 10, done
    assert 0 < done["_histograms"][1] < 20, done


@pytest.mark.engines("postgres")
def test_classify_over_a_table_runs_in_parallel(place):
    place.db.model("m").train(documents(10))
    place.table("inbox", "id INTEGER, label TEXT, text TEXT", documents(500))
    with psycopg.connect(place.url) as connection:
        connection.execute("SET min_parallel_table_scan_size = 0")
        plan = connection.execute("EXPLAIN (ANALYZE, VERBOSE) SELECT nbsql.classify('m', text) FROM inbox").fetchall()
    assert "classify" in str(plan).partition("Parallel Seq Scan")[2]


def term_joins(node):
    if node["name"].replace(" ", "_").upper() == "HASH_JOIN" and "term" in str(node["extra_info"]["Conditions"]):
        yield node
    for child in node["children"]:
        yield from term_joins(child)


@pytest.mark.engines("duckdb")
def test_the_classify_macro_streams_a_columns_terms_and_reads_only_a_constants_counts(place):
    place.db.model("m").train(documents(1000))
    place.table("inbox", "id INTEGER, label TEXT, text TEXT", documents(10))

    def weights_side(query):
        [join] = term_joins(json.loads(place.sql(f"EXPLAIN (FORMAT JSON) {query}")[0][1])[0])
        return json.dumps(join["children"][1])

    over_a_column = weights_side("SELECT nbsql.classify('m', text) FROM inbox")
    assert "_counts" in over_a_column
    assert "histogram" not in over_a_column
    assert "w1 w2" in weights_side("SELECT nbsql.classify('m', 'w1 w2')")
