"""20 Newsgroups on Trino and on PostgreSQL."""

import pytest
from support.corpora import corpus_file

pytestmark = pytest.mark.engines("trino")

VARIANTS = [
    ({}, "theta_multinomial"),
    ({"event_model": "bernoulli"}, "theta_bernoulli"),
    ({"event_model": "complement"}, "theta_complement"),
]
# A number that the term decides, spelled the same on both engines.
MARK = "(length(term) + strpos(term, 'e') * 7 + strpos(term, 'a') * 13 + strpos(term, '1') * 31)"


def thetas(place, view):
    """Every θ of the 2.6 million, in sums that tell terms and labels apart."""
    sums = f"SELECT label, {MARK}, count(*), sum(numerator), min(denominator), sum(ln(theta)) FROM nbsql.{view}"
    rows = sorted(place.sql(f"{sums} WHERE model = 'm' GROUP BY 1, 2"))
    return [row[:5] for row in rows], [row[5] for row in rows]


def assert_same(found, expected):
    found, expected = (sorted(rows, key=lambda row: str(row.id)) for rows in (found, expected))
    assert len(found) > 7000
    assert [(str(r.id), r.label, r.known_terms) for r in found] == [
        (str(r.id), r.label, r.known_terms) for r in expected
    ]
    assert [row.probability for row in found] == pytest.approx([row.probability for row in expected], abs=1e-9)


def test_the_same_model_as_on_postgres(place, model, installed_places, tmp_path):
    train, test = corpus_file("20ng", "train"), corpus_file("20ng", "test")
    postgres = installed_places("postgres")
    twin, imported = postgres.db.model("m"), postgres.db.model("imported")
    try:
        model.train(train)
        twin.train(train)
        terms = "SELECT term, occurrences, documents FROM nbsql.vocabulary WHERE model = 'm'"
        assert sorted(place.sql(terms)) == sorted(postgres.sql(terms))

        model.predict(test, keep="text", into="held_out")
        model.export(tmp_path / "m.parquet")
        imported.import_(tmp_path / "m.parquet")
        stored = place.sql("SELECT CAST(id AS VARCHAR), label FROM held_out")
        assert sorted(stored) == sorted((str(row.id), row.label) for row in imported.predict(test))

        for settings, view in VARIANTS:
            model.configure(**settings)
            twin.configure(**settings)
            (exact, logs), (expected_exact, expected_logs) = thetas(place, view), thetas(postgres, view)
            assert exact == expected_exact
            assert logs == pytest.approx(expected_logs, rel=1e-10)
            assert_same(model.predict(table="held_out"), twin.predict(test))
    finally:
        postgres.clear()
