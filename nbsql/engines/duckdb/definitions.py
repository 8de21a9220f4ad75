"""The views and macros that are stored in the file, so that any DuckDB client can score."""

from collections.abc import Iterator
from functools import cache

import sqlalchemy as sa

from nbsql.engines.duckdb import one_text, wide
from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.one_text import MODEL
from nbsql.sql import explaining, opening, scoring, terms, views, weights
from nbsql.sql.elements import (
    BIGINT,
    DOUBLE,
    INTEGER,
    TEXT,
    Expr,
    Query,
    Record,
    Select,
    all_but,
    slot,
)

_TOP, _FLOOR = one_text.argument("top", INTEGER), one_text.argument("min_probability", DOUBLE)


def _checked(query: Query, model: Record, *others: tuple[Expr, Expr]) -> Select:
    """Raise for a model that cannot score, or for one of the other problems, where a plain join would give no row."""
    unfit = [(model.documents.is_(None), opening.missing(MODEL)), (model.documents == 0, opening.empty(MODEL))]
    problem = sa.case(*unfit, *others)
    rows = query.subquery("result")
    guard = sa.select(*(sa.cast(sa.func.error(problem), c.type) for c in rows.c)).where(problem.is_not(None))
    return sa.select(sa.union_all(sa.select(rows), guard).subquery("checked"))


_GIVEN = """(
SELECT row_number() OVER () AS position,
    CASE WHEN text_first THEN c1 ELSE c0 END AS id, CASE WHEN text_first THEN c0 ELSE c1 END AS text
FROM (
    SELECT CAST(c0 AS TEXT) AS c0, CAST(c1 AS TEXT) AS c1 FROM (SELECT *, NULL FROM query(the_query)) AS given (c0, c1)
), (
    SELECT CASE len(names) WHEN 1 THEN true WHEN 2 THEN names[1] = 'text' OR names[2] = 'id'
        ELSE error('the query must give two columns: id, text') END AS text_first
    FROM (
        SELECT json_keys(lower(to_json(no_row))) AS names
        FROM (SELECT 1) LEFT JOIN (FROM query(the_query) LIMIT 0) AS no_row ON true
    )
))"""


def _for_query(model: Record, counted: weights.Counted) -> Select:
    """A macro that is called for each row carries that row's text through every join. This one does not."""
    columns = (sa.column("position", BIGINT), sa.column("id", TEXT), sa.column("text", TEXT))
    given = sa.table(sa.quoted_name(_GIVEN, quote=False), *columns).alias("given")
    documents = sa.select(given, *terms.NO_TERMS).cte("documents")
    occurrences = DIALECT.occurrences(documents, model, sa.false()).cte("occurrences")
    needed = DIALECT.counts_for(occurrences, counted)
    found = sa.union_all(sa.select(occurrences), wide.SEEMS_LARGE).subquery("found")
    layout, labels = wide.layout(32, one_block=False), wide.labels(counted).cte("scoring_labels")
    packed = wide.packed(layout, needed, labels).cte("packed_weights").prefix_with("MATERIALIZED")
    blocks = wide.blocks(layout, labels).cte("blocks")
    leaders = wide.contest(layout, documents, found, packed, blocks, model).leading(_TOP, labels).subquery("leaders")
    best = scoring.predictions(leaders, model, _TOP, _FLOOR, "position").subquery("best")
    rows = sa.select(documents.c.id, *all_but(best, "position"))
    return rows.join_from(best, documents, documents.c.position == best.c.position)


def _macros() -> Iterator[tuple[str, str, str, str]]:
    model = opening.settings_when_read(MODEL)
    every = weights.every_model(lambda models: sa.true())
    counted = every.of(MODEL)
    scored = one_text.scores(model, every).subquery("scored")
    bad_options = scoring.bad_options(_TOP, _FLOOR)
    predictions = _checked(scoring.predictions(scored, model, _TOP, _FLOOR), model, *bad_options)
    bodies = {
        "tokenize": (
            "the_text",
            explaining.tokens(one_text.occurrences(explaining.DEFAULT_TOKENS).cte("occurrences")),
            "The terms of a text under the default settings, and their counts.",
        ),
        "predict": (
            "the_model, the_text, top := 1, min_probability := 0",
            predictions.order_by(predictions.selected_columns.rank),
            "The likeliest labels of a text, with their probabilities.",
        ),
        "predict_query": (
            "the_model, the_query, top := 1, min_probability := 0",
            _checked(_for_query(model, counted), model, *bad_options),
            "Score every row of a query of (id, text): the bulk path.",
        ),
        "explain": (
            "the_model, the_text",
            _checked(explaining.explanation(one_text.occurrences(model).cte("occurrences"), counted, model), model),
            "The share of each term in the log odds of the label against the runner-up.",
        ),
    }
    for name, (parameters, query, comment) in bodies.items():
        yield "MACRO TABLE", name, f"({parameters}) AS TABLE {DIALECT.compile(query)}", comment
    yield (
        "MACRO",
        "classify",
        f"(the_model, the_text, min_probability := 0) AS (SELECT label FROM {slot('macro', 'predict')}"
        "(the_model, the_text, min_probability := min_probability))",
        "The likeliest label of a text.",
    )


@cache
def statements() -> list[str]:
    """With a slot for each name in the schema."""
    stored = views.views(DIALECT.occurrence_table)
    objects = [("VIEW", view.name, f" AS {DIALECT.compile(view.query)}", view.comment) for view in stored]
    return [
        statement
        for kind, name, body, comment in (*objects, *_macros())
        for statement in (
            f"CREATE OR REPLACE {kind.split()[0]} {slot('name', name)}{body}",
            f"COMMENT ON {kind} {slot('name', name)} IS {DIALECT.quote_text(comment)}",
        )
    ]
