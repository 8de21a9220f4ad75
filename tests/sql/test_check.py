import pytest
from support.jobs import many

DAMAGE = [
    "UPDATE nbsql._counts SET occurrences = occurrences + 1 WHERE term = 'w1'",
    "UPDATE nbsql._counts SET selected = false WHERE term = 'w1'",
    "DELETE FROM nbsql._counts WHERE term = 'w1'",
    "INSERT INTO nbsql._counts (model_id, label_id, documents, occurrences, selected, term) "
    "SELECT model_id, 0, 1, 1, true, 'ghost' FROM nbsql._models",
    "UPDATE nbsql._labels SET documents = 99, occurrences = 0",
    "UPDATE nbsql._labels SET extra_occurrences = 5",
    "UPDATE nbsql._labels SET absence = 1",
    "UPDATE nbsql._documents SET length = 0 WHERE document_id = '1'",
    "UPDATE nbsql._models SET documents = 7, vocabulary_size = 1",
    "INSERT INTO nbsql._occurrences SELECT model_id, document_key + 999, {found} FROM nbsql._occurrences",
]


def damaged_and_repaired(place, model, damage):
    place.sql(damage.format(found="terms, counts" if place.engine == "postgres" else "term, count"))
    found = model.check()
    assert any(found.column("mismatches"))
    assert model.check() == found
    assert model.check(repair=True) == found
    assert not any(model.check().column("mismatches"))


@pytest.mark.parametrize("damage", DAMAGE)
def test_repair_restores_what_is_derived(place, model, damage):
    model.train(query=many(1, 20), event_model="bernoulli")
    state, prediction = place.state("m"), model.predict("w1 v2")
    damaged_and_repaired(place, model, damage)
    assert place.state("m") == state
    assert model.predict("w1 v2") == pytest.approx(prediction)


@pytest.mark.parametrize("table", ["_documents", "_occurrences"])
def test_after_lost_rows_repair_agrees_with_what_is_left(place, model, table):
    model.train(query=many(1, 20))
    key = "(SELECT document_key FROM nbsql._documents WHERE document_id = '1')"
    damaged_and_repaired(place, model, f"DELETE FROM nbsql.{table} WHERE document_key = {key}")
    emptied = "UNION ALL SELECT 1, 'l1', ''" if table == "_occurrences" else ""
    place.db.model("fresh").train(query=f"{many(2, 20)} {emptied}")
    assert place.state("m") == place.state("fresh")


def test_a_lost_label_is_found(place, model):
    model.train(query=many(1, 20))
    place.sql("DELETE FROM nbsql._labels WHERE label = 'l0'")
    assert any(model.check().column("mismatches"))
