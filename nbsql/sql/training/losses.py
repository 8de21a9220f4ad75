"""The guard of `sync`: a half-loaded table, an emptied column or the wrong file must not wipe a model."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import TEXT, Expr, either, listed, message
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import counts, lookup
from nbsql.sql.model.tables import COUNTS, LABELS


def _distinct_terms(rows: Template) -> Template:
    return t"""
        (SELECT count(*) FROM (SELECT DISTINCT term FROM (
            {rows}
        ) AS found) AS terms)"""


def _loss(routine: Routine) -> None:
    """In words, what a sync would lose too much of, or NULL."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    given = routine.parameters("remaining bigint, has_terms boolean, retokenize boolean")
    source, incoming, leaving = map(routine.staged, ("source", "incoming", "leaving"))

    def give_if(condition: Expr, words: Template) -> None:
        with routine.when(condition):
            routine.give_values(words=message(t"the source would " + words))

    give_if(
        given.remaining * 2 < model.documents, t"shrink the model from {model.documents} documents to {given.remaining}"
    )

    known = t"SELECT label FROM {LABELS} WHERE model_id = {model.model_id}"
    lost = t"{known} EXCEPT SELECT label FROM {incoming}"
    rows = t"""
        SELECT (SELECT count(*) FROM ({known}) AS known) AS known,
            (SELECT count(*) FROM ({lost}) AS lost) AS lost,
            (SELECT count(DISTINCT label) FROM {incoming}) AS given"""
    labels = routine.let("labels", query("known bigint, lost bigint, given bigint", rows))
    give_if(
        sa.or_(labels.lost * 2 > labels.known, sa.and_(labels.given == 1, labels.known > 1)),
        t"take away {labels.lost} of the model's {labels.known} labels: {listed(lost)}",
    )

    gone = t"""
        SELECT {counts.TERM_AND_COUNT} FROM {counts.stored_occurrences(model.model_id)}
        WHERE document_key IN (SELECT document_key FROM {leaving})"""
    rows = t"""
        SELECT {_distinct_terms(t"SELECT term FROM {COUNTS} WHERE model_id = {model.model_id}")} AS known,
        {_distinct_terms(gone)} AS at_risk"""
    terms = routine.let("terms", query("known bigint, at_risk bigint", rows))
    # Only then is the source tokenised a second time.
    with routine.when(terms.at_risk * 2 > terms.known):
        labelled = t"SELECT position FROM {incoming} WHERE label IS NOT NULL"
        texts = t"(SELECT * FROM {source} WHERE position IN ({labelled})) AS texts"
        found = t"""
            SELECT {counts.TERM_AND_COUNT} FROM (
                {routine.dialect.occurrences_in_bulk(texts, model, given.has_terms)}
            ) AS occurrences"""
        left = routine.let("left", query("terms bigint", t"SELECT {_distinct_terms(found)} AS terms")).terms
        # Other settings, such as shorter runs of words, may rightly give far fewer terms.
        too_few = either(given.retokenize, left == 0, left * 2 < terms.known)
        give_if(too_few, t"shrink the vocabulary from {terms.known} terms to {left}")
