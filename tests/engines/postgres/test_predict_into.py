"""predict_into in SQL, beside Python's predict(into=…, incremental=True)."""

import psycopg
import pytest
from support.jobs import ODD, TICKETS, postgres_only, tickets
from support.places import literal

pytestmark = postgres_only

COLUMNS = "id, label, round(probability::numeric, 9), known_terms, model_version, text_digest"


def in_sql(place, target="scored", options="", query="SELECT id, text FROM t"):
    return place.sql(f"SELECT * FROM nbsql.predict_into('m', {literal(query)}, {literal(target)}{options})")[0]


@pytest.mark.parametrize("labels", [["billing", "bug", "billing"], [1, 2, 1]])
def test_it_takes_the_same_steps_as_python_and_each_goes_on_with_the_others_table(place, model, labels):
    model.train([text for *_, text in TICKETS], labels)
    tickets(place)

    def both(expected, **options):
        report = model.predict(table="t", into="reference", incremental=True, **options)
        given = "".join(f", {name} => {value}" for name, value in options.items())
        assert in_sql(place, options=given) == (report.scored, report.unchanged) == expected
        assert sorted(place.sql(f"SELECT {COLUMNS} FROM scored")) == sorted(
            place.sql(f"SELECT {COLUMNS} FROM reference")
        )

    both((3, 0))
    place.sql("ALTER TABLE scored ADD verdict text; UPDATE scored SET verdict = 'mine', scored_at = '2020-01-01'")
    place.sql(
        "UPDATE t SET text = 'my app' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, '', NULL)"
    )
    both((2, 1))
    assert place.sql("SELECT id, verdict FROM scored WHERE scored_at > '2021-01-01' ORDER BY 1") == [
        (1, "mine"),
        (4, None),
    ]
    both((2, 1), min_probability=0.8)
    model.train(["a refund"], labels[:1])
    both((2, 1))
    both((1, 2), rescore=True)
    model.drop()
    model.train([text for *_, text in TICKETS], labels)
    both((3, 0))
    assert model.predict(table="t", into="scored", incremental=True).scored == in_sql(place, "reference")[0] == 0


def test_odd_names_and_a_table_with_no_scored_at(place, model):
    model.train(TICKETS)
    tickets(place)
    name, query = '"' + ODD.replace('"', '""') + '"', "SELECT id || '%s' AS id, text FROM t -- $due$"
    assert in_sql(place, name, query=query) == (3, 0)
    place.sql(f"ALTER TABLE {name} DROP scored_at; UPDATE t SET text = 'app' WHERE id = 1")
    assert in_sql(place, name, query=query) == (1, 2)


def test_what_is_refused(place, model):
    model.train(TICKETS)
    tickets(place)
    model.predict(table="t", into="ranked", top=2)
    in_sql(place)
    place.sql("CREATE VIEW shown AS TABLE scored")
    for target in ("t", "ranked", "shown"):
        with pytest.raises(psycopg.Error, match="not a table of one prediction for each id"):
            in_sql(place, target)
    for target in ("nbsql._models", None):
        with pytest.raises(psycopg.Error, match="needs a table's name"):
            in_sql(place, target)
    for query in ("SELECT text FROM t", "SELECT 1, text FROM t", "SELECT nullif(id, 1), text FROM t"):
        with pytest.raises(psycopg.Error, match="an id for each row"):
            in_sql(place, "other", query=query)
