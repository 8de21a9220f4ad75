from concurrent.futures import ThreadPoolExecutor

import pytest
from job_helpers import ODD, connect, many, postgres_only, roles

import nbsql
from nbsql.engines.base import quoted


@pytest.fixture(autouse=True)
def _trained(place, model):
    model.train(["aa", "bb"], [1, 2])
    place.table("inbox", "id integer, text text, sender text", [(1, "aa", "p"), (2, "bb", "q"), (3, None, "r")])


def labels(place):
    return place.sql("SELECT id, label FROM scored ORDER BY id")


def test_rows_keep_their_types_and_record_the_version(place, model):
    assert model.predict(table="inbox", into="scored", keep="sender").scored == 3
    assert labels(place) == [(1, 1), (2, 2), (3, 1)]
    assert place.sql("SELECT sender, model_version FROM scored WHERE id = 2") == [("q", model.info().version)]


def test_from_python_with_top_and_an_odd_name(place, model):
    assert model.predict(["bb"], into=ODD, top=2).scored == 1
    assert place.sql(f"SELECT id, rank, label FROM {quoted(ODD)} ORDER BY rank") == [(1, 1, 2), (1, 2, 1)]


def test_a_table_is_overwritten_only_when_asked(place, model):
    place.table("scored", "precious text", [("keep",)])
    for name, options in [("scored", {}), ("SCORED", {}), ("scored", {"incremental": True})]:
        with pytest.raises(nbsql.OutputError):
            model.predict(table="inbox", into=name, **options)
    with pytest.raises(nbsql.NbsqlError):
        model.predict(table="inbox", into="scored", replace=True, top=0)
    assert place.sql("SELECT * FROM scored") == [("keep",)]
    model.predict(table="inbox", into="scored", replace=True)
    assert len(labels(place)) == 3


@pytest.mark.parametrize("source", [{"table": "inbox"}, {"table": "seen"}, {"query": "SELECT id, text FROM INBOX"}])
def test_the_source_is_never_replaced(place, model, source):
    place.sql("CREATE VIEW seen AS SELECT * FROM inbox")
    with pytest.raises(nbsql.OutputError, match="is the source"):
        model.predict(**source, into="inbox", replace=True)
    assert len(place.sql("SELECT sender FROM inbox")) == 3


@pytest.mark.parametrize("name", ["nbsql._counts", "NBSQL._Version", "nbsql._new", "nbsql.priors"])
def test_nothing_of_nbsqls_is_replaced(place, model, name):
    state = place.state("m")
    with pytest.raises(nbsql.NbsqlError):
        model.predict(table="inbox", into=name, replace=True)
    assert place.state("m") == state


def test_nor_a_table_of_another_nbsql_schema(place, model):
    with nbsql.connect(place.url, schema="other") as other:
        other.model("m").train(["aa"], ["x"])
        with pytest.raises(nbsql.OutputError, match="keeps for itself"):
            model.predict(table="inbox", into="other._counts", replace=True)
    place.sql("DROP SCHEMA other CASCADE")


def test_replace_keeps_views_even_when_it_adds_columns(place, model):
    model.predict(table="inbox", into="scored")
    place.sql("CREATE VIEW mine AS SELECT id, label FROM scored")
    model.predict(table="inbox", into="scored", replace=True, top=2, keep="sender")
    assert len(place.sql("SELECT * FROM mine")) == 6
    with pytest.raises(nbsql.OutputError, match="other columns"):
        model.predict(table="inbox", into="scored", incremental=True)
    model.predict(table="inbox", into="scored", replace=True)
    assert model.predict(table="inbox", into="scored", incremental=True).unchanged == 3
    assert len(place.sql("SELECT * FROM mine")) == 3


def test_incremental_scores_what_is_new_or_changed_and_on_request_what_is_old(place, model):
    def run(**options):
        report = model.predict(table="inbox", into="scored", incremental=True, **options)
        return report.scored, report.unchanged

    assert [run(), run()] == [(3, 0), (0, 3)]
    model.train(["cc"], [3])
    place.sql("UPDATE inbox SET text = 'cc' WHERE id = 1; INSERT INTO inbox VALUES (4, 'bb', 's')")
    assert run() == (2, 2)
    assert labels(place) == [(1, 3), (2, 2), (3, 1), (4, 2)]
    assert [run(rescore=True), run(rescore=True)] == [(2, 2), (0, 4)]
    assert place.sql("SELECT DISTINCT model_version FROM scored") == [(model.info().version,)]


def test_incremental_needs_one_id_for_each_row(place, model):
    with pytest.raises(nbsql.SourceError, match="needs an id"):
        model.predict(["aa"], into="scored", incremental=True)
    place.sql("INSERT INTO inbox VALUES (1, 'bb', 's'), (NULL, 'aa', 't')")
    with pytest.raises(nbsql.SourceError, match="1 have none, and 1 repeat"):
        model.predict(table="inbox", into="scored", incremental=True)


def test_jobs_side_by_side_score_each_row_once(place, model):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(model.predict, table="inbox", into="scored", incremental=True) for _ in range(4)]
    assert sum(job.result().scored for job in jobs) == len(labels(place)) == 3


@postgres_only
def test_a_reader_keeps_its_grant_and_sees_the_old_rows_or_the_new(place, model):
    model.predict(table="inbox", into="scored")
    with roles(place) as make:
        reader = make()
        place.sql(f"GRANT SELECT ON scored TO {reader.name}")
        with connect(reader.url) as connection, ThreadPoolExecutor() as pool:

            def count():
                return connection.execute("SELECT count(*) FROM scored").fetchone()[0]

            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            model.predict(query=many(1, 500), into="scored", replace=True)
            assert count() == 3
            connection.execute("COMMIT")
            job = pool.submit(model.predict, query=many(1, 900), into="scored", replace=True)
            while not job.done():
                assert count() in (500, 900)
            assert job.result().scored == count() == 900


def test_incremental_follows_a_change_of_threshold_or_of_top(place, model):
    def scored(into, **options):
        return model.predict(table="inbox", into=into, incremental=True, **options).scored

    assert [scored("scored", min_probability=floor) for floor in (0.99, 0.99, 0.6)] == [3, 0, 2]
    assert labels(place) == [(1, 1), (2, 2), (3, None)]
    assert [scored("ranked", top=top) for top in (1, 2, 5, 1)] == [3, 3, 0, 3]


@postgres_only
def test_a_followed_table_is_never_replaced(place, model):
    place.db.model("senders").follow("inbox", id="id", label="sender")
    with pytest.raises(nbsql.OutputError, match='"senders" follows'):
        model.predict(["aa"], into="inbox", replace=True)
