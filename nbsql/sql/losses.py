"""The guard of `sync`: a half-loaded table, an emptied column or the wrong file must not wipe a model."""

import sqlalchemy as sa

from nbsql.sql import opening, tables
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    TEXT,
    Expr,
    Relation,
    count_if,
    either,
    listed,
    named,
    pick,
    scalar,
    sentence,
    slot_relation,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import COUNTS, LABELS, by_term, rows_of


def _distinct_terms(rows: Relation) -> Expr:
    terms = sa.select(by_term(rows).c.term).distinct().subquery("terms")
    return scalar(sa.select(sa.func.count()).select_from(terms))


def _loss(routine: Routine) -> None:
    """In words, what a sync would lose too much of, or NULL. It reads the stages of the write that calls it."""
    model = opening.existing(routine, routine.parameter("model", TEXT))
    remaining = routine.parameter("remaining", BIGINT)
    has_terms, retokenize = (routine.parameter(name, BOOLEAN) for name in ("has_terms", "retokenize"))
    source, incoming = tables.source(), slot_relation("stage", "incoming", {"position": BIGINT, "label": TEXT})
    leaving = slot_relation("stage", "leaving", {"document_key": BIGINT})

    def give_if(condition: Expr, *words: Expr | str) -> None:
        with routine.when(condition):
            routine.give(sa.select(sentence("the source would ", *words).label("words")))

    give_if(remaining * 2 < model.documents, "shrink the model from ", model.documents, " documents to ", remaining)

    stored = rows_of(LABELS, model.model_id).c.label
    given = sa.select(incoming.c.label).where(incoming.c.label.is_not(None)).distinct()
    fates = routine.stage("fates", sa.select(stored, stored.not_in(given).label("lost")))
    after = scalar(sa.select(sa.func.count(incoming.c.label.distinct())))
    labels = routine.let("labels", sa.select(*named(before=sa.func.count(), lost=count_if(fates.c.lost), after=after)))
    give_if(
        sa.or_(labels.lost * 2 > labels.before, sa.and_(labels.after == 1, labels.before > 1)),
        *("take away ", labels.lost, " of the model's ", labels.before, " labels: "),
        listed(sa.select(fates.c.label).where(fates.c.lost)),
    )

    occurrences = routine.dialect.stored_occurrences(model)
    gone = sa.select(occurrences).where(occurrences.c.document_key.in_(sa.select(leaving))).subquery("gone")
    terms = routine.values(
        "terms", before=_distinct_terms(rows_of(COUNTS, model.model_id)), at_risk=_distinct_terms(gone)
    )
    # Only then is the source tokenised a second time.
    with routine.when(terms.at_risk * 2 > terms.before):
        labelled = sa.select(incoming.c.position).where(incoming.c.label.is_not(None))
        texts = sa.select(*pick(source, "position text terms counts")).where(source.c.position.in_(labelled))
        found = routine.dialect.occurrences_in_bulk(texts.subquery("texts"), model, has_terms).subquery("found")
        left = routine.values("left", terms=_distinct_terms(found)).terms
        # Other settings, such as shorter runs of words, may rightly give far fewer terms.
        too_few = either(retokenize, left == 0, left * 2 < terms.before)
        give_if(too_few, "shrink the vocabulary from ", terms.before, " terms to ", left)
