"""Predictions inside the caller's own queries, and verbs inside the caller's own transactions."""

from contextlib import suppress

import pytest
import sqlalchemy as sa
from sqlalchemy import orm

import nbsql
from nbsql.io.readers.chunks import BATCH_ROWS

TEXTS = ["aa aa", "bb", None, "zz", "cc bb cc"]
OPTIONS = [{}, {"top": 2}, {"min_probability": 0.45}, {"top": 3, "min_probability": 0.3}]
COLUMNS = ["label", "probability", "known_terms"]


@pytest.fixture
def trained(place, model):
    model.train(["aa", "bb", "cc"], ["x", "y", "z"])
    place.table("inbox", "id integer PRIMARY KEY, body text", list(enumerate(TEXTS, 1)))
    return model


@pytest.fixture
def connection(place, trained):
    with place.sqlalchemy_engine().connect() as connection:
        yield connection


def assert_equal_rows(rows, predictions):
    def order(row):
        return row["id"], row.get("rank")

    assert sorted(map(dict, rows), key=order) == [pytest.approx(row) for row in sorted(predictions, key=order)]


def count(connection, table):
    return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_selectable_and_the_plain_query_equal_predict(connection, options):
    model, inbox = nbsql.connect(connection).model("m"), sa.table("inbox", sa.column("id"), sa.column("body"))
    expected = model.predict(table="inbox", text="body", **options)
    scored = model.selectable(inbox.c.body, **options)
    query = sa.select(inbox.c.id, *(scored.c[name] for name in expected.columns[1:])).join_from(
        inbox, scored, sa.true()
    )
    assert_equal_rows(connection.execute(query).mappings(), expected)
    plain = model.sql(table="inbox", text="body", **options)
    assert_equal_rows(connection.exec_driver_sql(plain, execution_options={"no_parameters": True}).mappings(), expected)


def test_a_saved_plain_query_follows_later_training_and_settings(place, trained):
    place.sql(f"CREATE VIEW routed AS {trained.sql(table='inbox', text='body')}")
    trained.train(["zz aa"], ["w"], event_model="bernoulli")
    rows = [dict(zip(["id", *COLUMNS], row, strict=True)) for row in place.sql("SELECT * FROM routed")]
    assert_equal_rows(rows, trained.predict(table="inbox", text="body"))


@pytest.mark.parametrize("table_name", ["mine", "documents", "settings"])
def test_the_callers_names_may_be_the_ones_that_nbsql_uses(connection, table_name):
    names = ["text", "label", "model", "term", "top", "count", "position"]
    table = sa.Table(table_name, sa.MetaData(), sa.Column("id", sa.Integer), *(sa.Column(n, sa.Text) for n in names))
    table.create(connection)
    connection.execute(table.insert(), [{"id": 1, "text": "bb", "label": "cc", "model": "aa", "term": "cc cc"}])
    model = nbsql.connect(connection).model("m")
    for name, label in {"text": "y", "label": "z", "model": "x", "term": "z"}.items():
        scored = model.selectable(table.c[name])
        query = sa.select(table.c.label, scored.c.label).join_from(table, scored, sa.true())
        assert connection.execute(query).all() == [("cc", label)]
        assert connection.exec_driver_sql(model.sql(table=table_name, text=name)).one().label == label


def test_an_orm_query_filters_and_groups_by_predictions(connection):
    class Base(orm.DeclarativeBase):
        pass

    class Message(Base):
        __tablename__ = "inbox"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
        body: orm.Mapped[str | None]

    model = nbsql.connect(connection).model("m")
    scored, longer = model.selectable(Message.body), model.selectable(Message.body + " cc cc cc")
    with orm.Session(connection) as session:
        sure = sa.select(Message).join(scored, sa.true()).where(scored.c.probability > 0.45)
        assert [message.id for message in session.scalars(sure.order_by(scored.c.label.desc()))] == [5, 2, 1]
        both = sa.select(scored.c.label, longer.c.label, sa.func.count()).select_from(Message)
        both = both.join(scored, sa.true()).join(longer, sa.true()).group_by(scored.c.label, longer.c.label)
        assert sorted(session.execute(both)) == [("x", "x", 1), ("x", "z", 2), ("y", "z", 1), ("z", "z", 1)]


def test_any_model_and_schema_name_works_in_a_selectable(new_place):
    with new_place.sqlalchemy_engine().connect() as connection:
        db = nbsql.connect(connection, schema="My Models")
        for name, label in [("o'x\"; -- 100% :a", "first"), ("back\\slash %s ?", "second")]:
            db.model(name).train(["aa"], [label])
            assert connection.scalar(sa.select(db.model(name).selectable(sa.literal("aa")).c.label)) == label


def test_on_an_engine_each_verb_commits_and_the_engine_stays_open(place):
    engine = place.sqlalchemy_engine()
    with nbsql.connect(engine) as db:
        db.model("m").train(["aa", "bb"], ["x", "y"])
        assert db.model("m").classify("bb") == "y"
    with engine.connect() as connection:
        assert count(connection, "nbsql.documents") == 2


@pytest.mark.parametrize("commit", [True, False])
def test_on_a_connection_the_caller_decides_what_is_committed(place, connection, commit):
    with nbsql.connect(connection) as db:
        model = db.model("m")
        model.train(["zz"], ["w"])
        connection.exec_driver_sql("INSERT INTO inbox VALUES (6, 'zz zz')")
        model.predict(table="inbox", text="body", into="routed")
        assert (model.classify("zz"), count(connection, "routed")) == ("w", 6)
    with connection.engine.connect() as other:
        assert count(other, "nbsql.documents") == 3
    connection.commit() if commit else connection.rollback()
    connection.close()
    sizes = place.sql(
        "SELECT (SELECT count(*) FROM nbsql.documents), (SELECT count(*) FROM inbox), "
        "(SELECT count(*) FROM information_schema.tables WHERE table_name = 'routed')"
    )
    assert sizes == [(4, 6, 1) if commit else (3, 5, 0)]


def test_a_rollback_undoes_even_the_install(new_place):
    with new_place.sqlalchemy_engine().connect() as connection:
        nbsql.connect(connection).model("m").train(["aa"], ["x"])
        connection.rollback()
    assert new_place.sql("SELECT 1 FROM information_schema.schemata WHERE schema_name = 'nbsql'") == []


def test_on_an_autocommit_connection_a_write_is_still_whole(place, trained):
    with place.sqlalchemy_engine(isolation_level="AUTOCOMMIT").connect() as connection:
        model = nbsql.connect(connection).model("m")
        with pytest.raises(nbsql.SettingError):
            FAILURES["after writing"](model)
        model.train(["dd"], ["w"])
    assert trained.info().documents == 4


FAILURES = {
    "setting": lambda model: model.configure(alpha=-1),
    "after writing": lambda model: model.train(["new words"], ["w"], priors={"x": 1.0}),
    "late row": lambda model: model.train(["aa"] * (BATCH_ROWS + 2), ["x"] * (BATCH_ROWS + 1)),
    "clash": lambda model: model.train(["aa", "bb"], ["x", "y"], ids=[1, 1]),
    "query": lambda model: model.train(query="SELECT nothing FROM inbox"),
    "into": lambda model: model.predict(query="SELECT CAST(body AS integer) AS text FROM inbox", into="routed"),
}


@pytest.mark.engines("postgres")
@pytest.mark.parametrize("failure", FAILURES)
def test_a_failed_verb_leaves_the_transaction_usable(place, connection, failure):
    before, model = place.state("m"), nbsql.connect(connection).model("m")
    connection.exec_driver_sql("INSERT INTO inbox VALUES (6, 'mine')")
    with pytest.raises(nbsql.NbsqlError):
        FAILURES[failure](model)
    assert model.classify("bb") == "y"
    connection.commit()
    assert count(connection, "inbox") == 6
    assert place.state("m") == before


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize("failure", FAILURES)
def test_half_a_write_cannot_be_committed(place, trained, failure):
    before = place.state("m")
    with place.sqlalchemy_engine().connect() as connection:
        with pytest.raises(nbsql.NbsqlError):
            FAILURES[failure](nbsql.connect(connection).model("m"))
        with suppress(sa.exc.DBAPIError):
            connection.commit()
    assert place.state("m") == before
    assert place.sql("SELECT 1 FROM information_schema.tables WHERE table_name = 'routed'") == []


def test_asking_an_unknown_model_leaves_the_transaction_usable(connection):
    connection.exec_driver_sql("INSERT INTO inbox VALUES (6, 'mine')")
    with pytest.raises(nbsql.ModelError, match="the models are: "):
        nbsql.connect(connection).model("other").classify("aa")
    connection.commit()
    assert count(connection, "inbox") == 6
