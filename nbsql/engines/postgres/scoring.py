"""The wide scorer on PostgreSQL. Each document is scored on its own, which keeps its hash tables small."""

from collections.abc import Callable
from string.templatelib import Template

from nbsql.engines.postgres.documents import DOCUMENTS, SCHEMA, document_terms
from nbsql.sql.compiler.expressions import BOOLEAN, INTEGER, TEXT, TEXTS, Record, Sql
from nbsql.sql.compiler.routines import TIMES
from nbsql.sql.compiler.templates import Repeated, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import LABELS
from nbsql.sql.model.views import WEIGHTS
from nbsql.sql.scoring import join, ranking, wide
from nbsql.sql.scoring.wide import Wide
from nbsql.sql.tuning import held_out

SCORED = f"position bigint, {ranking.PREDICTION}, actual text, actual_probability double"

type Giver = Callable[[Template, Template], None]

_ONE_BLOCK, _BLOCKS = (Wide(one_block, many_documents=False) for one_block in (True, False))


def _wide_weights(routine: Routine) -> None:
    """The view `weights` with a column for each label: the rows of these terms or, with NULL, of all."""
    name, terms = routine.parameter("model", TEXT), routine.parameter("terms", TEXTS)
    one_block = routine.parameter("one_block", BOOLEAN)
    routine.repeat(routine.parameter("width", INTEGER))
    # In a subquery, so that the planner does not make an estimate for every term.
    placed = t"""
        {WEIGHTS} JOIN labels USING (model, label)
        WHERE model = {name} AND ({terms} IS NULL OR term = ANY (CAST((SELECT {terms}) AS text[])))"""
    rows = t"""
        WITH labels AS (
            {wide.labels(t"model = {name}", TIMES)}
        )
        {_BLOCKS.weights(placed, if_one_block=one_block)}"""
    routine.give(query("", rows))


def _parameters(routine: Routine) -> tuple[Record, Record]:
    """Those of a function that scores a slice, and its model."""
    documents = routine.parameter("documents", DOCUMENTS)
    options = routine.parameters("model text, top integer, min_probability double, all_weights boolean")
    return Record({"documents": documents, **options.fields}), lookup.existing(routine, options.model)


def _scoring(routine: Routine, options: Record, model: Record) -> tuple[Template, Giver]:
    """A slice is scored a document at a time, against one hash table of all the weights, or of those that it needs.

    Gives a document's known terms, and what ends the function with such scoring.
    """
    given, all_weights = t"unnest({options.documents}) AS given", options.all_weights
    sizes = t"""
        SELECT count(*) AS labels, EXISTS (SELECT FROM {given} WHERE terms IS NOT NULL) AS has_terms,
            CASE WHEN NOT {all_weights} THEN ARRAY(
                SELECT DISTINCT term FROM {given}, LATERAL {document_terms(model, t"terms IS NOT NULL")}
            ) END AS terms
        FROM {LABELS} WHERE model_id = {model.model_id}"""
    size = routine.let("slice", query("labels bigint, has_terms boolean, terms text[]", sizes))
    one_block = size.labels <= wide.WIDEST
    routine.repeat(t"CASE WHEN {one_block} THEN {size.labels} ELSE {wide.BLOCK_WIDTH} END")
    known_terms = t"""
        (
            {join.valued(document_terms(model, size.has_terms), model)} OFFSET 0
        ) AS terms JOIN {SCHEMA!s}._wide_weights({model.model}, {size.terms}, {one_block}, {TIMES}) AS weights (
            term text COLLATE "C", block bigint, is_first boolean, term_weight float8, {Repeated(t"weight# float8")}
        ) USING (term)"""

    def give(columns: Template, each_document: Template) -> None:
        rows = t"""
            WITH labels AS MATERIALIZED (
                {wide.labels(t"model = {model.model}", TIMES)}
            ), blocks AS MATERIALIZED (
                {_BLOCKS.blocks()}
            )
            SELECT given.position, {columns}
            FROM (
                -- The table that counts a text's words never shrinks, and is cleared for each, so long texts go last.
                SELECT position, text, terms, counts, label AS actual, place AS actual_place
                FROM {given} LEFT JOIN labels USING (label) ORDER BY octet_length(text)
            ) AS given CROSS JOIN LATERAL (
                WITH {each_document}"""
        routine.give(query(SCORED, rows))

    return known_terms, give


def _rank_slice(routine: Routine) -> None:
    """The top labels of a slice's documents, from a row for each label that may be among them."""
    options, model = _parameters(routine)
    known_terms, give = _scoring(routine, options, model)
    cutoff = t"""
        (SELECT score FROM (SELECT unnest(ARRAY[{_BLOCKS.each(t"score#")}]) AS score) AS slots
        ORDER BY score DESC NULLS LAST OFFSET coalesce({options.top}, 1) - 1 LIMIT 1)"""
    of_actual = t"coalesce(max(CASE WHEN label = actual THEN odds END) OVER (), 0) / sum(block_odds) OVER ()"
    also = t",\n{of_actual} AS actual_probability"
    give(
        t"label, probability, known_terms, rank, log_score, actual, actual_probability",
        t"""
        {_BLOCKS.measured(known_terms, model)}, {_BLOCKS.shortlist(model, cutoff, t"place = actual_place")},
        {ranking.predictions(model, options.top, options.min_probability, "actual_probability", "block_odds", also)}
        SELECT * FROM predictions) AS likeliest""",
    )


def _score_slice(routine: Routine) -> None:
    """The answers for a slice's documents. Where that is the likeliest label of one block, no other gets a row."""
    options, model = _parameters(routine)
    labels = Sql(t"(SELECT count(*) FROM {LABELS} WHERE model_id = {model.model_id})")
    with routine.when((options.top > 1) | ranking.needs_every_label(model) | (labels > wide.WIDEST)):
        routine.give(query(SCORED, t"SELECT * FROM {routine.rows_of(_rank_slice, **options.fields)}"))
    known_terms, give = _scoring(routine, options, model)
    label = ranking.if_sure(options.min_probability)
    give(
        t"{label}, probability, known_terms, 1, log_score, actual, actual_probability",
        t"""
        {_ONE_BLOCK.measured(known_terms, model)}, {_ONE_BLOCK.outcomes(model)}
        SELECT * FROM outcomes OFFSET 0) AS best JOIN labels USING (place)""",
    )


def _trained_keys(routine: Routine) -> None:
    """Which of these rows are training documents. A role that only scores may ask, since it is told no text or id."""
    model_id = routine.parameter("model_id", INTEGER)
    arrays = routine.parameters("positions bigint[], ids text[], labels text[], digests bigint[]")
    source = t"unnest({[*arrays.fields.values()]}) AS source (position, id, actual, digest)"
    rows = t"""
        SELECT position, actual, trained_key FROM (
            {held_out.with_trained_key(source, model_id)}
        ) AS matched WHERE trained_key IS NOT NULL"""
    routine.give(query("position bigint, actual text, trained_key bigint", rows))
