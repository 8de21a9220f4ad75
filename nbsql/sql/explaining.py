"""Why a model decides as it does: the terms of one text, and the terms of each label."""

import sqlalchemy as sa

from nbsql.sql import estimates, opening, scoring, terms, weights
from nbsql.sql.elements import (
    DOUBLE,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    bigint,
    double,
    either,
    ln,
    named,
    null,
    pick,
    scalar,
    total,
)
from nbsql.sql.routine import Routine
from nbsql.sql.weights import Counted

PRIOR_ROW, ABSENT_ROW = "(prior)", "(absent terms)"


def one_document(text: Expr) -> Relation:
    return sa.select(*named(position=bigint(1), text=text), *terms.NO_TERMS).subquery("document")


def explanation(occurrences: Relation, counted: Counted, settings: Record) -> Query:
    """Each known term's share of the log odds of the best label against the runner-up, largest first."""
    document = sa.select(bigint(1).label("position")).subquery("document")
    places = scoring.ranked(scoring.scores(document, occurrences, counted, settings).subquery("scored"), settings)

    def at(rank: int, column: Expr) -> Expr:
        return sa.func.max(either(places.c.rank == rank, column))

    odds = sa.func.coalesce(at(1, places.c.score) - at(2, places.c.score), 0)
    pair = sa.select(*named(label=at(1, places.c.label), runner_up=at(2, places.c.label), log_odds=odds)).cte("pair")

    def difference(label: Expr, value: Expr) -> Expr:
        signed = sa.case(
            (pair.c.runner_up.is_(None), 0), (label == pair.c.label, value), (label == pair.c.runner_up, -value)
        )
        return sa.func.sum(signed, type_=DOUBLE)

    cells, cell, labels = weights.dense(counted.only(lambda term: term.in_(sa.select(occurrences.c.term))))
    each = cells.add_columns(estimates.evidence(cell).label("evidence")).subquery("cells")
    found = scoring.valued(occurrences, settings).subquery("found")
    by_term = (
        sa.select(*pick(found, "term count value"), difference(each.c.label, each.c.evidence).label("difference"))
        .join_from(found, each, each.c.term == found.c.term)
        .join(pair, sa.true())
        .group_by(found.c.term, found.c["count"], found.c.value)
        .subquery("by_term")
    )
    scale = estimates.scale(sa.func.sum(by_term.c.value * by_term.c.value).over(), settings)
    shares = sa.select(*pick(by_term, "term count"), (by_term.c.value * by_term.c.difference / scale).label("share"))
    present = shares.cte("shares")
    prior = sa.select(difference(labels.c.label, ln(labels.c.prior)).label("share")).join_from(labels, pair, sa.true())
    of_prior = prior.cte("prior")
    of_terms = scalar(sa.select(sa.func.coalesce(sa.func.sum(present.c.share), 0)))
    rows = sa.union_all(
        sa.select(*named(part=1, term=present.c.term, count=present.c["count"], contribution=present.c.share)),
        sa.select(*named(part=2, term=PRIOR_ROW, count=null(INTEGER), contribution=of_prior.c.share)),
        sa.select(
            *named(part=3, term=ABSENT_ROW, count=null(INTEGER), share=pair.c.log_odds - of_prior.c.share - of_terms)
        )
        .join_from(pair, of_prior, sa.true())
        .where(settings.event_model == "bernoulli"),
    ).subquery("shares_of_odds")
    return (
        sa.select(*pick(rows, "term count"), double(rows.c.contribution).label("contribution"))
        .add_columns(*named(label=sa.type_coerce(pair.c.label, TEXT), runner_up=sa.type_coerce(pair.c.runner_up, TEXT)))
        .join_from(rows, pair, sa.true())
        .order_by(rows.c.part, sa.func.floor(sa.func.abs(rows.c.contribution) * 1e9 + 0.5).desc(), rows.c.term)
    )


def _occurrences_of(routine: Routine, text: Expr, model: Record) -> Relation:
    return routine.dialect.occurrences(one_document(text), model, sa.false()).cte("occurrences")


def explain(routine: Routine) -> None:
    """Each term's share of the log odds of a text's label against the runner-up. The shares sum to the log odds."""
    model = opening.for_scoring(routine, routine.parameter("model", TEXT))
    found = _occurrences_of(routine, routine.parameter("text", TEXT), model)
    routine.give(explanation(found, routine.dialect.counts_for(found, weights.one_model(model)), model))


DEFAULT_TOKENS = Record(
    {c.name: c.element for c in named(ngrams=1, char_ngrams="0", stop_words=sa.literal([], TEXTS), folding="full")}
)


def tokens(found: Relation) -> Select:
    return sa.select(*pick(found, "term count")).order_by(found.c.term)


def tokenize(routine: Routine) -> None:
    """A text's terms and their counts, by default or as the given model makes them."""
    text, name = routine.parameter("text", TEXT), routine.parameter("model", TEXT, None)
    with routine.when(name.is_(None)):
        routine.give(tokens(_occurrences_of(routine, text, DEFAULT_TOKENS)))
    routine.give(tokens(_occurrences_of(routine, text, opening.existing(routine, name))))


def telling_terms(routine: Routine) -> None:
    """Each label's most telling terms: those that are in many of its documents, and in few of the others.

    The score is p ln(p/q), where p is the share of the label's documents that have the term, and q is the book's
    Bernoulli estimate for all the other labels.
    """
    model = opening.for_scoring(routine, routine.parameter("model", TEXT))
    top = routine.parameter("top", INTEGER, 10)
    scoring.check_options(routine, top)
    counted = weights.one_model(model)
    counts, labels = counted.counts.subquery("counts"), counted.labels.subquery("labels")
    everywhere = sa.select(counts.c.term, total(counts.c.documents).label("documents")).group_by(counts.c.term)
    in_all = everywhere.subquery("everywhere")
    own = double(counts.c.documents) / labels.c.documents
    others = estimates.bernoulli(
        in_all.c.documents - counts.c.documents, model.documents - labels.c.documents, double(1)
    )
    scored = (
        sa.select(labels.c.label, *pick(counts, "term documents"), (own * ln(own / others.theta)).label("score"))
        .join_from(counts, labels, labels.c.label_id == counts.c.label_id)
        .join(in_all, in_all.c.term == counts.c.term)
        .subquery("scored")
    )
    # A word's many pieces would crowd out the words.
    piece = sa.and_(model.char_ngrams != "0", sa.func.substr(scored.c.term, 1, 1) == "#")
    order = [either(piece, 1, 0), scored.c.score.desc(), scored.c.term]
    rank = sa.func.row_number().over(partition_by=scored.c.label, order_by=order)
    ranked = sa.select(scored, sa.cast(rank, INTEGER).label("rank")).subquery("ranked")
    routine.give(
        sa.select(*pick(ranked, "label rank term documents score"))
        .where(ranked.c.rank <= top)
        .order_by(ranked.c.label, ranked.c.rank)
    )
