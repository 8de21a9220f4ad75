"""A source's labels beside the model's: which are the same label, and what the user should know of them."""

import sqlalchemy as sa

from nbsql.sql import opening
from nbsql.sql.elements import (
    BOOLEAN,
    TEXT,
    Expr,
    Record,
    Relation,
    Spelled,
    count_if,
    matches,
    named,
    sentence,
)
from nbsql.sql.routine import Routine
from nbsql.sql.tables import LABELS, rows_of

LOOK_ALIKE = " look alike, but count as two."


def meaning(label: Expr) -> Expr:
    """The same for 1 and 1.0, and for true, True and TRUE: programs differ in how they write one value."""
    return sa.case(
        (matches(label, "^-?[0-9]+[.]0+$"), sa.func.split_part(label, ".", 1, type_=TEXT)),
        (label.in_(["True", "TRUE", "False", "FALSE"]), sa.func.lower(label, type_=TEXT)),
        else_=label,
    )


def respell(routine: Routine, model: Record, rows: Relation, options: Record) -> Record:
    """Spell each staged label as the model does, or else as the source's first such label. Gives how many are `new`
    and `known`."""
    stored = rows_of(LABELS, model.model_id)
    both = sa.union_all(
        sa.select(stored.c.label, *named(is_new=0)).where(options.verb != "replace"),
        sa.select(rows.c.label, *named(is_new=1)).where(rows.c.label.is_not(None)).distinct(),
    ).subquery("both_sides")
    label, is_new = both.c.label, sa.func.min(both.c.is_new, type_=both.c.is_new.type)
    first = sa.func.first_value(label, type_=TEXT).over(partition_by=meaning(label), order_by=[is_new, label])
    spellings = routine.stage("spellings", sa.select(label, *named(is_new=is_new, usual=first)).group_by(label))
    new = spellings.c.is_new == 1
    # An import restores a model as it was, and one from 0.1.0 may have both spellings.
    differs = sa.and_(new, spellings.c.label != spellings.c.usual, options.verb != "import")
    counted = routine.let(
        "labels", sa.select(*named(new=count_if(new), known=count_if(~new), respelled=count_if(differs)))
    )
    with routine.when(counted.respelled > 0):
        usual = sa.func.coalesce(spellings.c.usual, rows.c.label).label("label")
        respelled = sa.select(*(usual if column.name == "label" else column for column in rows.c))
        joined = respelled.outerjoin_from(rows, spellings, sa.and_(new, spellings.c.label == rows.c.label))
        routine.stage(rows.name, sa.select(routine.stage("respelled", joined)))
    return counted


def _warn_of_labels(routine: Routine) -> None:
    """After a write, say so if the model cannot tell texts apart, or if a new label looks like another."""
    model = routine.let("model", opening.model_named(routine.parameter("model", TEXT)))
    label = rows_of(LABELS, model.model_id).c.label
    only = sentence("The model has only one label, '", sa.func.min(label), "', and gives it to every text.")
    no_terms = "The model has no terms, so it gives every text the same label."
    notes = (sa.func.count() == 1, only), (sa.and_(sa.func.count() > 1, model.vocabulary_size == 0), no_terms)
    routine.warn(*notes)
    with routine.when(routine.parameter("any_new", BOOLEAN)):
        folded = Spelled("unicode_lower", TEXT, Spelled("normalize", TEXT, label))
        keyed = sa.select(label, sa.func.rtrim(sa.func.replace(folded, " ", ""), ".").label("look")).subquery("keyed")
        first, last = sa.func.min(keyed.c.label), sa.func.max(keyed.c.label)
        pairs = sa.select(sentence("The labels '", first, "' and '", last, f"'{LOOK_ALIKE}").label("message"))
        routine.warn_of_any(pairs.group_by(keyed.c.look).having(first != last).order_by(first))
