"""Manning, Raghavan and Schütze, Introduction to Information Retrieval, examples 13.1 and 13.2."""

from fractions import Fraction

import pytest

pytestmark = pytest.mark.core

TEXTS = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao", "Tokyo Japan Chinese"]
LABELS = ["yes", "yes", "yes", "no"]
QUERY = "Chinese Chinese Chinese Tokyo Japan"


@pytest.mark.parametrize(
    ("event_model", "thetas", "label", "probability"),
    [
        ("multinomial", ("3/7", "1/14", "2/9"), "yes", 0.689759),
        ("bernoulli", ("4/5", "1/5", "2/3"), "no", 0.808933),
    ],
)
def test_the_views_and_the_prediction_are_the_books(place, model, event_model, thetas, label, probability):
    model.train(TEXTS, LABELS, event_model=event_model)

    rows = place.sql(f"SELECT label, term, numerator, denominator, theta FROM nbsql.theta_{event_model}")
    assert len(rows) == 2 * 6
    cells = {(row[0], row[1]): row[2:] for row in rows}
    for cell, exact in zip([("yes", "chinese"), ("yes", "tokyo"), ("no", "chinese")], thetas, strict=True):
        numerator, denominator, theta = cells[cell]
        assert Fraction(numerator) / Fraction(denominator) == Fraction(exact)
        assert theta == pytest.approx(float(Fraction(exact)), abs=1e-12)
    assert model.predict(QUERY) == {
        "label": label,
        "probability": pytest.approx(probability, abs=1e-6),
        "known_terms": 3,
    }
