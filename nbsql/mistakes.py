"""Wrong answers with their texts, and the terms that decided them."""

import hashlib
from collections.abc import Sequence

from nbsql.engines.base import Row, Session, Source, quoted
from nbsql.value_types import LABEL_SEPARATOR
lazy from nbsql.in_memory.weights import Weights

_DECIDING_TERMS = 5


def with_texts(session: Session, schema: str, model: Row, source: Source, rows: Sequence[Row]) -> list[Row]:
    """Adds to training documents their `text`, where the source has it. The digest finds it, whatever its id."""
    # As hashes, which need no escaping on any engine.
    hashes = [hashlib.md5(row["id"].encode(), usedforsecurity=False).hexdigest() for row in rows]
    found = session.fetch(
        f"SELECT DISTINCT document_id, text FROM {session.scorable(source)} AS source "
        f"JOIN {session.find_table(f'{quoted(schema)}._documents')} AS documents USING (digest) "
        f"WHERE model_id = {model['model_id']} AND md5(document_id) IN ({', '.join(map(repr, ['', *hashes]))})"
    )
    texts = {row["document_id"]: row["text"] for row in found}
    return [row | {"text": texts.get(row["id"])} for row in rows]


def with_terms(weights: Weights, rows: Sequence[Row], answer: str) -> list[Row]:
    """Adds `terms`: those of a row's text that speak most for the label in the column `answer`, and against its own."""
    found = (
        weights.deciding_terms(row["text"], row[answer], row["label"].partition(LABEL_SEPARATOR)[0])
        if row["text"]
        else []
        for row in rows
    )
    return [row | {"terms": terms[:_DECIDING_TERMS]} for row, terms in zip(rows, found, strict=True)]
