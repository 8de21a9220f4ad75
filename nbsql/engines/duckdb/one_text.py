"""The body of the macros that score one text, which may be a constant or each row of a column.

DuckDB pastes an argument into a macro's body, where a caller's column `model` would be taken for ours. And over a
column, it adds the text itself to every key and copies it into every row that it stores.
"""

import sqlalchemy as sa

from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.wide import SEEMS_LARGE
from nbsql.sql import explaining, scoring, side_by_side, weights
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    TEXT,
    Expr,
    Query,
    Record,
    Relation,
    Select,
    Spelled,
    SqlType,
    all_but,
    scalar,
)

_LAYOUT = side_by_side.Layout(32, one_block=False)
_SEARCHED_BYTES = 1000


def _pasted(name: str, kind: SqlType = TEXT) -> Expr:
    """Only for use where no column in scope has a name that the caller's might."""
    return sa.cast(sa.literal_column(name), kind)


def argument(name: str, kind: SqlType) -> Expr:
    return scalar(sa.select(sa.select(_pasted(name, kind).label("nbsql_argument")).cte(f"given_{name}")))


MODEL = argument("the_model", TEXT)


def occurrences(settings: Record) -> Query:
    [text] = sa.select(_pasted("the_text").label("nbsql_argument")).subquery("given_text").c
    return DIALECT.occurrences(explaining.one_document(text), settings, sa.false())


def _narrowed(joined: Select) -> Relation:
    """Filters that drop no row here. With constant arguments DuckDB moves them down to the counts, and so lays out
    only the weights that it needs. Written down there, they would copy the model for each row of a column."""
    hidden = sa.select(*(c.label(f"nbsql_{c.name}") for c in joined.subquery("joined").c)).subquery("hidden")
    text = _pasted("the_text")
    first_word = sa.func.regexp_extract(hidden.c.nbsql_term, "[^#_ ]*", type_=TEXT)
    quick = sa.and_(Spelled("bytes", BIGINT, text) <= _SEARCHED_BYTES, Spelled("is_ascii", BOOLEAN, text))
    wanted = sa.select(hidden).where(
        hidden.c.nbsql_model == _pasted("the_model"),
        sa.case((quick, sa.func.contains(sa.func.lower(text), first_word)), else_=True),
    )
    return sa.select(*(c.label(c.name.removeprefix("nbsql_")) for c in wanted.subquery("wanted").c)).subquery("known")


def scores(model: Record, every_model: weights.Counted) -> Select:
    """The terms only stream: through one join to one sum, with a row for a term and not for a term and a label."""
    streaming = sa.union_all(sa.select(occurrences(model).subquery("occurrences")), SEEMS_LARGE)
    found = scoring.valued(streaming.subquery("found"), model).add_columns(MODEL.label("model")).subquery("terms")
    packed = _LAYOUT.pack(weights.weights(every_model).subquery("weights"), "model").subquery("packed")
    same = sa.and_(packed.c.term == found.c.term, packed.c.model == found.c.model)
    known = _narrowed(sa.select(packed, *all_but(found, "model term")).join_from(found, packed, same))
    labels = weights.label_weights(every_model.of(MODEL)).cte("label_weights")
    blocks = sa.select(_LAYOUT.placed(labels).c.first_label).distinct().subquery("blocks")
    return _LAYOUT.scores(_LAYOUT.completed(None, blocks, _LAYOUT.sums(known, known), model), labels)
