"""The views and macros that are stored in the file, so that any DuckDB client can score.

DuckDB pastes an argument into a macro's body, where a caller's column `model` would be taken for ours. So an argument
is read only where no column in scope has a name that a caller's might.
"""

from functools import cache
from string.templatelib import Template

import sqlalchemy as sa

from nbsql.engines.duckdb.dialect import DIALECT
from nbsql.engines.duckdb.scoring import SEEMS_LARGE, shortlist
from nbsql.sql.compiler.expressions import BOOLEAN, DOUBLE, INTEGER, TEXT, Expr, Record, Spelled, Sql, column
from nbsql.sql.compiler.templates import declared, slot
from nbsql.sql.model import features, lookup, tokeniser
from nbsql.sql.model.views import VIEWS, WEIGHTS
from nbsql.sql.scoring import join, one_text, ranking, wide
from nbsql.sql.scoring.wide import Wide

_WIDTH = 32
_SEARCHED_BYTES = 1000

_ARGUMENTS = {"the_model": TEXT, "top": INTEGER, "min_probability": DOUBLE}
_NAME, _TOP, _FLOOR = (Sql(t"(SELECT nbsql_argument FROM given_{name!s})", kind) for name, kind in _ARGUMENTS.items())
_SETTINGS, _MODEL = lookup.settings_when_read(_NAME)
_THIS_MODEL = t"model = {_NAME}"
_PREDICTION = "label, probability, known_terms, rank, log_score"


def _checked(rows: Template, columns: str, arguments: int = 3) -> Template:
    """Raise for a model that cannot score, or for a bad option, where a plain join would give no row."""
    problems = [(_MODEL.documents.is_(None), lookup.missing(_NAME)), (_MODEL.documents == 0, lookup.empty(_NAME))]
    problem = sa.case(*problems, *(ranking.bad_options(_TOP, _FLOOR) if arguments > 1 else ()))
    given = [t"given_{n!s} AS (SELECT CAST({n!s} AS {kind}) AS nbsql_argument)" for n, kind in _ARGUMENTS.items()]
    errors = [t"CAST(error(problem) AS {kind})" for kind in declared(columns).values()]
    return t"""
        WITH {given[:arguments]}, {_SETTINGS}
        FROM ({rows}) AS result
        UNION ALL SELECT {errors} FROM (SELECT {problem} AS problem) WHERE problem IS NOT NULL"""


def _occurrences(settings: Record) -> Template:
    text = t"(SELECT CAST(the_text AS TEXT) AS nbsql_argument) AS given_text"
    document = t"(SELECT 1 AS position, nbsql_argument AS text, {tokeniser.NO_TERMS} FROM {text})"
    return DIALECT.occurrences(document, settings, sa.false())


def _predict() -> Template:
    """For a text that may be a constant, or each row of a column. Over a column, DuckDB adds the text itself to every
    key and copies it into every row that it stores. So the terms only stream, through one join to one sum."""
    scorer = Wide(one_block=False, many_documents=False, width=_WIDTH)
    placed = t"{WEIGHTS} JOIN ({wide.labels(t'true', _WIDTH)}) AS labels USING (model, label)"
    streaming = t"({_occurrences(_MODEL)} UNION ALL ({SEEMS_LARGE})) AS found"
    text = sa.cast(column("the_text"), TEXT)
    # The filters drop no row here. With constant arguments DuckDB moves them down to the counts, and so lays out only
    # the weights that it needs. Written down there, they would copy the model for each row of a column.
    # They have a query of their own, in which no column has a name that the caller's text might.
    known_terms = t"""
        (SELECT COLUMNS('nbsql_(.*)') AS '\\1' FROM (FROM (
            SELECT COLUMNS('(.*)') AS 'nbsql_\\1' FROM (
                SELECT weights.*, count, value
                FROM ({scorer.weights(placed, "model, term")}) AS weights
                JOIN (SELECT *, {_NAME} AS model FROM ({join.valued(streaming, _MODEL)})) AS terms USING (term, model)
            )
        ) WHERE nbsql_model = CAST(the_model AS TEXT)
            AND CASE WHEN strlen({text}) <= {_SEARCHED_BYTES} AND {Spelled("is_ascii", BOOLEAN, text)}
                    AND NOT contains({text}, '{{')
                THEN contains(lower({text}), regexp_extract(nbsql_term, '[^#_ ]*')) ELSE true END
        )) AS known"""
    rows = t"""
        WITH labels AS ({wide.labels(_THIS_MODEL, _WIDTH)}), blocks AS (SELECT DISTINCT block FROM labels),
        {scorer.measured(known_terms, _MODEL)}, {scorer.scores()}, {ranking.predictions(_MODEL, _TOP, _FLOOR)}
        SELECT {_PREDICTION!s} FROM predictions"""
    return t"FROM ({_checked(rows, ranking.PREDICTION)}) ORDER BY rank"


def _predict_query() -> Template:
    """A macro that is called for each row carries that row's text through every join. This one does not."""
    scorer = Wide(one_block=False, many_documents=True, width=_WIDTH)
    needed = t"{WEIGHTS} JOIN labels USING (model, label) WHERE {_THIS_MODEL} AND term IN (SELECT term FROM terms)"
    has_features = features.are_used(_MODEL)
    found = t"(FROM terms UNION ALL ({SEEMS_LARGE})) AS found"
    known_terms = t"({join.valued(found, _MODEL)}) AS found JOIN wide_weights USING (term)"
    rows = t"""
        WITH documents AS (
            SELECT row_number() OVER () AS position,
                CASE WHEN whole IS NOT NULL THEN whole ->> 'id' WHEN text_first THEN c1 ELSE c0 END AS id,
                coalesce(whole, CASE WHEN text_first THEN c0 ELSE c1 END) AS text, {tokeniser.NO_TERMS}
            FROM (
                SELECT CAST(whole AS TEXT) AS whole, CAST(c0 AS TEXT) AS c0, CAST(c1 AS TEXT) AS c1
                FROM (
                    SELECT CASE WHEN {has_features} THEN to_json(nbsql_row) END, *, NULL
                    FROM query(the_query) AS nbsql_row
                ) AS given (whole, c0, c1)
            ), (
                SELECT CASE WHEN len(names) = 1 OR {has_features} THEN true
                    WHEN len(names) = 2 THEN names[1] = 'text' OR names[2] = 'id'
                    ELSE error('the query must give two columns: id, text') END AS text_first
                FROM (
                    SELECT json_keys(lower(to_json(no_row))) AS names
                    FROM (SELECT 1) LEFT JOIN (FROM query(the_query) LIMIT 0) AS no_row ON true
                )
            )
        ), terms AS ({DIALECT.occurrences(t"documents", _MODEL, sa.false())}),
        labels AS ({wide.labels(_THIS_MODEL, _WIDTH)}), blocks AS ({scorer.blocks()}),
        wide_weights AS MATERIALIZED ({scorer.weights(needed)}),
        {scorer.measured(known_terms, _MODEL)}, {shortlist(scorer, _MODEL, _TOP, _FLOOR)}
        SELECT id, {_PREDICTION!s} FROM predictions JOIN documents USING (position)"""
    return _checked(rows, f"id text, {ranking.PREDICTION}")


def _explain() -> Template:
    steps = t"""
        documents AS (SELECT 1 AS position), terms AS ({_occurrences(_MODEL)}),
        {join.stored_weights(_THIS_MODEL, t"term IN (SELECT term FROM terms)")},
        {join.scores(_MODEL)}, {ranking.predictions(_MODEL, 2, 0)}"""
    return _checked(one_text.explanation(steps, _NAME, _MODEL), one_text.EXPLANATION, arguments=1)


@cache
def statements() -> list[str]:
    """With a slot for each name in the schema."""
    options = "top := 1, min_probability := 0"
    table_macros = {
        "tokenize": (
            t"(the_text) AS TABLE {one_text.tokens(_occurrences(one_text.DEFAULT_SETTINGS))}",
            "The terms of a text under the default settings, and their counts.",
        ),
        "predict": (
            t"(the_model, the_text, {options!s}) AS TABLE {_predict()}",
            "The likeliest labels of a text, with their probabilities.",
        ),
        "predict_query": (
            t"(the_model, the_query, top := NULL, min_probability := 0) AS TABLE {_predict_query()}",
            "Score every row of a query of (id, text): the bulk path.",
        ),
        "tags": (
            t"""
            (the_model, the_text, min_probability := 0) AS TABLE SELECT label, probability
            FROM {slot("macro", "predict")!s}(the_model, the_text, top := NULL, min_probability := min_probability)""",
            "With multi_label, the best label of a text and all that reach the threshold.",
        ),
        "explain": (
            t"(the_model, the_text) AS TABLE {_explain()}",
            "The share of each term in the log odds of the label against the runner-up.",
        ),
    }
    classify = t"""
        (the_model, the_text, min_probability := 0) AS (
            SELECT label FROM {slot("macro", "predict")!s}(the_model, the_text, min_probability := min_probability))"""
    objects: list[tuple[str, str, Template | Expr, str]] = [
        *(("VIEW", view.name, t" AS {view.query}", view.comment) for view in VIEWS.values()),
        *(("MACRO TABLE", name, *macro) for name, macro in table_macros.items()),
        ("MACRO", "classify", classify, "The likeliest label of a text."),
    ]
    return [
        statement
        for kind, name, body, comment in objects
        for statement in (
            f"CREATE OR REPLACE {kind.split()[0]} {slot('name', name)} {DIALECT.compile(body)}",
            f"COMMENT ON {kind} {slot('name', name)} IS {DIALECT.quote_text(comment)}",
        )
    ]
