"""Which column of a query takes which role, in the SQL functions."""

import psycopg
import pytest
from support.jobs import postgres_only

pytestmark = postgres_only

TERMS = (
    "(VALUES (1, 'x', 'A:1', 3), (1, 'x', 'b', 1), (2, 'y', 'b', 4), (2, 'y', 'A:1', 1)) AS v (id, label, term, count)"
)
ARRAYS = "(VALUES (1, 'x', '{A:1,A:1,A:1,b}'::text[]), (2, 'y', '{A:1,b,b,b,b}')) AS v (id, label, terms)"
TICKETS = "(VALUES (1, 'x', 'aa', 0), (2, 'y', 'bb', 7)) AS v (ticket, team, body, tenant)"


@pytest.mark.parametrize("rows", [TERMS, ARRAYS])
def test_every_verb_reads_terms_as_terms(place, rows):
    place.sql(f"SELECT nbsql.train_terms('m', $$SELECT * FROM {TERMS}$$)")
    for verb in ("train", "sync"):
        assert place.sql(f"SELECT added FROM nbsql.{verb}('{verb}', $$SELECT * FROM {rows}$$)") == [(2,)]
        assert place.state(verb) == place.state("m")
    unseen = f"$$SELECT * FROM {rows.replace('(1,', '(11,').replace('(2,', '(12,')}$$"
    assert place.sql(f"SELECT documents, accuracy FROM nbsql.evaluate('m', {unseen})") == [(2, 1)]
    assert place.sql(f"SELECT id, label FROM nbsql.predict_query('m', {unseen})") == [("11", "x"), ("12", "y")]


@pytest.mark.parametrize("verb", ["train", "sync", "evaluate"])
@pytest.mark.parametrize(
    "columns",
    [
        "ticket, team, body, tenant",
        "ticket AS id, team AS label, body, tenant",
        "ticket, team AS label, body AS text, tenant",
        "ticket AS id, team AS label, body AS term, tenant",
        "ticket, team, body AS term, 1, tenant",
    ],
)
def test_a_column_with_no_role_is_refused(place, model, verb, columns):
    model.train(["aa", "bb"], ["x", "y"])
    with pytest.raises(psycopg.Error, match=r"tenant\. Leave out each column that has no role"):
        place.sql(f"SELECT nbsql.{verb}('m', $$SELECT {columns} FROM {TICKETS}$$)")


def test_only_a_column_named_weight_is_one(place):
    place.sql(f"SELECT nbsql.train('m', $$SELECT tenant AS weight, ticket, team, body FROM {TICKETS}$$)")
    assert place.sql("SELECT document_id, weight FROM nbsql.documents") == [("2", 7)]
