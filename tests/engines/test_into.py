from concurrent.futures import ThreadPoolExecutor

import pytest
from support.jobs import ODD, connect, many, postgres_only, roles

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
    model.predict(["bb"], into="scored")
    for name in ("scored", "SCORED"):
        with pytest.raises(nbsql.OutputError, match="--replace"):
            model.predict(table="inbox", into=name)
    with pytest.raises(nbsql.NbsqlError):
        model.predict(table="inbox", into="scored", replace=True, top=0)
    assert labels(place) == [(1, 2)]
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


def reviewed(place, model, **options):
    """A table of predictions with a column of the user's."""
    model.predict(table="inbox", into="scored", **options)
    place.sql("ALTER TABLE scored ADD COLUMN verdict VARCHAR")
    place.sql(f"UPDATE scored SET verdict = 'wrong' WHERE id = 1{' AND rank = 2' if 'top' in options else ''}")


def verdicts(place, columns="id"):
    return place.sql(f"SELECT {columns}, verdict FROM scored WHERE verdict IS NOT NULL")


OUR_COLUMNS = "id integer, label text, probability double precision, known_terms bigint, model_version bigint"


@pytest.mark.core
def test_only_a_table_of_predictions_is_replaced(place, model):
    place.table("customers", "id integer, name text", [(7, "Ada")])
    place.table("alike", f"{OUR_COLUMNS}, text_digest bigint", [(7, "mine", 0.5, 1, 3, 4)])
    model.predict(table="inbox", into="scored")
    place.sql("CREATE VIEW seen AS SELECT * FROM scored")
    attempts = [("customers", {}), ("customers", {"incremental": True})]
    for name, options in attempts + [(name, {"replace": True}) for name in ("customers", "alike", "seen")]:
        with pytest.raises(nbsql.OutputError, match="not a table of predictions") as raised:
            model.predict(query="SELECT 1 AS id, 'bb' AS text", into=name, **options)
        assert "--replace" not in str(raised.value)
    assert place.sql("SELECT id FROM customers UNION ALL SELECT id FROM alike") == [(7,), (7,)]
    assert len(labels(place)) == 3


@pytest.mark.core
def test_rows_of_another_model_are_scored_again(place, model):
    other = place.db.model("other")
    other.train(["aa", "bb"], [2, 1])
    model.predict(table="inbox", into="scored")
    assert other.predict(query="SELECT * FROM inbox WHERE id = 1", into="scored", incremental=True).scored == 1
    assert other.predict(table="inbox", into="scored", incremental=True).scored == 2
    assert labels(place)[:2] == [(1, 2), (2, 1)]


def test_another_model_may_have_labels_of_another_type(place, model):
    reviewed(place, model)
    other = place.db.model("other")
    other.train(["aa", "bb"], ["x", "y"])
    with pytest.raises(nbsql.OutputError, match='"label" differs'):
        other.predict(query="SELECT * FROM inbox WHERE id = 1", into="scored", incremental=True)
    assert other.predict(table="inbox", into="scored", incremental=True).scored == 3
    assert verdicts(place, "id, label") == [(1, "x", "wrong")]
    model.predict(table="inbox", into="scored", replace=True)
    assert verdicts(place, "id, label") == [(1, 1, "wrong")]


@pytest.mark.core
def test_a_users_column_outlives_scoring_and_kept_columns_follow_the_source(place, model):
    def run(**options):
        return model.predict(table="inbox", into="scored", keep="sender", **options).scored

    reviewed(place, model, keep="sender")
    place.sql("UPDATE inbox SET sender = 'new' WHERE id = 1")
    model.train(["aa aa aa"], [2])
    assert run(incremental=True) == 0
    assert verdicts(place, "id, label, sender") == [(1, 1, "new", "wrong")]
    assert run(incremental=True, rescore=True) == 3
    assert verdicts(place, "id, label") == [(1, 2, "wrong")]
    assert run(incremental=True, min_probability=0.99) == 3
    assert verdicts(place, "id, label") == [(1, None, "wrong")]
    place.sql("UPDATE inbox SET id = 4 WHERE id = 3")
    assert run(replace=True) == 3
    assert [id for id, _ in labels(place)] == [1, 2, 4]
    assert verdicts(place, "id, label") == [(1, 2, "wrong")]


@pytest.mark.core
def test_a_value_stays_with_its_rank_and_is_not_lost_to_a_smaller_top(place, model):
    def run(**options):
        return model.predict(table="inbox", into="scored", **options).scored

    reviewed(place, model, top=2)
    model.train(["cc"], [3])
    assert run(incremental=True, top=3) == 3
    assert verdicts(place, "id, rank") == [(1, 2, "wrong")]
    for options in ({"incremental": True, "top": 1}, {"replace": True}):
        with pytest.raises(nbsql.OutputError, match='"verdict" of "scored" would be lost'):
            run(**options)
    place.sql("UPDATE scored SET verdict = 'wrong' WHERE id = 1")
    assert run(incremental=True, top=2) == 3
    assert len(labels(place)) == 6
    assert run(replace=True) == len(labels(place)) == 3
    assert verdicts(place, "id, rank") == [(1, None, "wrong")]


@pytest.mark.core
@pytest.mark.parametrize(
    "query",
    ["SELECT 'bb' AS text", "SELECT 1 AS id, text FROM inbox", "SELECT CAST(id AS VARCHAR) AS id, text FROM inbox"],
    ids=["no ids", "repeated ids", "ids of another type"],
)
def test_replace_refuses_where_it_cannot_tell_whose_a_value_is(place, model, query):
    reviewed(place, model)
    with pytest.raises(nbsql.OutputError, match='"verdict" of "scored" would be lost'):
        model.predict(query=query, into="scored", replace=True)
    assert verdicts(place) == [(1, "wrong")]
    place.sql("UPDATE scored SET verdict = NULL")
    assert model.predict(query=query, into="scored", replace=True).scored == len(labels(place))
    assert verdicts(place) == []


def test_indexes_and_views_stay_and_a_kept_column_can_be_added(place, model):
    model.predict(table="inbox", into="scored")
    place.sql("CREATE UNIQUE INDEX by_id ON scored (id); CREATE VIEW mine AS SELECT * FROM scored")
    model.predict(table="inbox", into="scored", replace=True)
    assert model.predict(table="inbox", into="scored", incremental=True, keep="sender").unchanged == 3
    assert place.sql("SELECT sender FROM scored JOIN (SELECT id FROM mine) AS m USING (id) WHERE id = 2") == [("q",)]
    place.sql("DROP INDEX by_id")


def test_top_never_overwrites_a_users_rank(place, model):
    model.predict(query="SELECT id, text, 7 AS rank FROM inbox", keep="rank", into="scored")
    with pytest.raises(nbsql.OutputError, match='"rank" of its own'):
        model.predict(table="inbox", into="scored", replace=True, top=2)


@postgres_only
def test_rows_that_refer_to_predictions_stay(place, model):
    model.predict(query="SELECT *, json '{}' AS extra FROM inbox", keep="extra", into="scored")
    place.sql("ALTER TABLE scored ADD PRIMARY KEY (id)")
    place.table("reviews", "id integer REFERENCES scored ON DELETE CASCADE", [(1,)])
    for option in ("replace", "incremental"):
        model.predict(query="SELECT *, json '[]' AS extra FROM inbox", keep="extra", into="scored", **{option: True})
    assert place.sql("SELECT id, extra FROM reviews JOIN scored USING (id)") == [(1, [])]


@postgres_only
def test_in_a_database_that_publishes_every_table(place, model):
    model.predict(table="inbox", into="earlier")
    place.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        reviewed(place, model)
        model.train(["cc"], [3])
        for into in ("earlier", "scored"):
            assert model.predict(table="inbox", into=into, incremental=True, rescore=True).scored == 3
            assert model.predict(query="SELECT * FROM inbox WHERE id = 1", into=into, replace=True).scored == 1
    finally:
        place.sql("DROP PUBLICATION everything")


def test_a_name_that_passes_to_another_model_has_its_rows_scored_again(place, model, tmp_path):
    def scored():
        return live.predict(table="inbox", into="scored", incremental=True).scored

    live = model.copy("live")
    assert scored() == 3
    model.train(["cc"], [3])
    model.copy("live", replace=True)
    assert scored() == 0
    live.drop()
    live.train(["aa", "bb"], [2, 1])
    assert scored() == 3
    live.export(tmp_path / "live.parquet")
    model.copy("live", replace=True)
    assert scored() == 3
    live.import_(tmp_path / "live.parquet", replace=True)
    assert scored() == 3
    assert labels(place)[:2] == [(1, 2), (2, 1)]


def test_a_value_stays_with_a_numbered_row_only_if_its_text_does(place, model):
    model.predict(["aa", "bb"], into="scored")
    place.sql("ALTER TABLE scored ADD COLUMN verdict VARCHAR; UPDATE scored SET verdict = 'wrong' WHERE id = 1")
    model.predict(["aa", "cc"], into="scored", replace=True, min_probability=0.99)
    with pytest.raises(nbsql.OutputError, match="has no ids"):
        model.predict(["bb", "aa"], into="scored", replace=True)
    assert verdicts(place, "id, label") == [(1, None, "wrong")]
