"""From counts to the vocabulary, and to the totals of each label over it."""

from dataclasses import replace

import sqlalchemy as sa

from nbsql.sql import estimates, weights
from nbsql.sql.counting import added, occurrence_sums
from nbsql.sql.elements import Expr, Record, Relation, Select, all_but, double, either, named, pick, total
from nbsql.sql.weights import Counted, same_label, weighted_sums


def selects_terms(model: Record) -> Expr:
    return sa.or_(model.min_df > 1, model.max_terms > 0)


def selected_terms(counts: Relation, labels: Relation, model: Record) -> Select:
    """(model, term) for the terms that `min_df` and `max_terms` keep. Both go by unweighted counts.

    As in McCallum & Nigam, the events of the mutual information are documents for Bernoulli, and else occurrences.
    """
    by_documents = model.event_model == "bernoulli"
    lengths = (
        sa.select(counts.c.model, counts.c.label_id, total(counts.c.occurrences).label("occurrences"))
        .group_by(counts.c.model, counts.c.label_id)
        .subquery("lengths")
    )
    events = double(either(by_documents, labels.c.documents, sa.func.coalesce(lengths.c.occurrences, 0)))
    margins = (
        sa.select(
            *pick(labels, "model label_id"),
            *named(events=events, all_events=sa.func.sum(events).over(partition_by=labels.c.model)),
        )
        .outerjoin_from(labels, lengths, same_label(labels, lengths))
        .subquery("margins")
    )
    joint = double(either(by_documents, counts.c.documents, counts.c.occurrences))
    information = sa.func.sum(estimates.information(joint, margins.c.events)) - estimates.information(
        sa.func.sum(joint), sa.func.max(margins.c.all_events)
    )
    # Rounded, so that equal information is a tie that the term decides and not the order of a sum.
    order = [sa.func.floor(either(model.max_terms > 0, information, 0) * 1e5 + 0.5).desc(), counts.c.term]
    ranked = (
        sa.select(
            *pick(counts, "model term"),
            sa.func.row_number().over(partition_by=counts.c.model, order_by=order).label("place"),
        )
        .join_from(counts, margins, same_label(counts, margins))
        .where(selects_terms(model))
        .group_by(counts.c.model, counts.c.term)
        .having(sa.func.sum(counts.c.documents) >= model.min_df)
        .subquery("ranked")
    )
    return sa.select(*pick(ranked, "model term")).where(sa.or_(model.max_terms == 0, ranked.c.place <= model.max_terms))


def with_selection(counts: Relation, labels: Relation, model: Record) -> Select:
    """The counts, each with whether its term is `selected`."""
    kept = selected_terms(counts, labels, model).subquery("kept")
    return sa.select(
        *all_but(counts, "selected"),
        sa.or_(~selects_terms(model), kept.c.term.is_not(None)).label("selected"),
    ).outerjoin_from(counts, kept, sa.and_(kept.c.model == counts.c.model, kept.c.term == counts.c.term))


def with_totals(counts: Relation, labels: Relation) -> Select:
    """The labels, with T_c and |V| taken over the selected counts."""
    sums = (
        sa.select(counts.c.model, counts.c.label_id, *occurrence_sums(counts))
        .where(counts.c.selected)
        .group_by(counts.c.model, counts.c.label_id)
        .subquery("sums")
    )
    terms = sa.select(*pick(counts, "model term")).where(counts.c.selected).distinct().subquery("terms")
    sizes = sa.select(terms.c.model, sa.func.count().label("terms")).group_by(terms.c.model).subquery("sizes")
    return (
        sa.select(
            *pick(labels, "model label_id label documents extra_documents"),
            added("occurrences", (1, sums)),
            added("extra_occurrences", (1, sums)),
            sa.func.coalesce(sizes.c.terms, 0).label("vocabulary_size"),
        )
        .outerjoin_from(labels, sums, same_label(labels, sums))
        .outerjoin(sizes, sizes.c.model == labels.c.model)
    )


def derived(counts: Relation, labels: Relation, model: Record) -> tuple[Relation, Relation, Counted]:
    """All that a write derives from counts, as queries: the selection, the totals, and what estimates need."""
    selected = with_selection(counts, labels, model).cte("selected_counts")
    totals = with_totals(selected, labels).cte("label_totals")
    counted = Counted(
        sa.select(*pick(totals, "model label_id label vocabulary_size"), *weighted_sums(totals)),
        sa.select(*pick(selected, "model term label_id"), *weighted_sums(selected)).where(selected.c.selected),
        model,
    )
    absences = weights.absences(counted).subquery("absences")
    complete = counted.labels.add_columns(absences.c.absence).join_from(totals, absences, same_label(totals, absences))
    return selected, totals, replace(counted, labels=sa.select(complete.cte("complete_labels")))
