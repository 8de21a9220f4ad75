import time

BATCHED = ("_occurrences", "_documents", "_counts", "_labels", "_removed_documents", "_removed_occurrences")


def debris(place):
    """The working tables, and the tables that have rows of a batch that no model lists."""
    listed = "SELECT batch FROM nbsql._models CROSS JOIN UNNEST(flatten(map_values(batches))) AS each (batch)"
    committed = {batch for (batch,) in place.sql(listed)}
    stored = place.sql(" UNION ALL ".join(f"SELECT DISTINCT '{name}', batch FROM nbsql.{name}" for name in BATCHED))
    stages = [name for (name,) in place.sql("SHOW TABLES FROM nbsql") if name.startswith("_stage")]
    return sorted({name for name, batch in stored if batch not in committed or "removed" in name}) + stages


def seen(place):
    """What an analyst sees of the documents and of the counts."""
    return sorted(
        place.sql(
            "SELECT model, document_id, label, length FROM nbsql.documents "
            "UNION ALL SELECT model, term, '', occurrences FROM nbsql.vocabulary"
        )
    )


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
