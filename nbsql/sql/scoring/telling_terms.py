"""The terms that tell most of each label."""

from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, TEXT, column
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import estimates, lookup
from nbsql.sql.model.counts import total
from nbsql.sql.model.tables import COUNTS
from nbsql.sql.model.views import LABEL_COUNTS, LABEL_TOTALS
from nbsql.sql.scoring import ranking


def terms(routine: Routine) -> None:
    """Each label's most telling terms: those that are in many of its documents, and in few of the others.

    The score is p ln(p/q), where p is the share of the label's documents that have the term, and q is the book's
    Bernoulli estimate for all the other labels.
    """
    model = lookup.for_scoring(routine, routine.parameter("model", TEXT))
    top = routine.parameter("top", INTEGER, 10)
    ranking.check_options(routine, top)
    others = estimates.bernoulli(column("df_k") - column("df_ck"), model.documents - column("N_c"), estimates.ONE)
    rows = t"""
        WITH counts AS (
            SELECT term, label_id, term_documents AS df_ck FROM {LABEL_COUNTS} WHERE model = {model.model}
        ), labels AS (
            SELECT label_id, label, CAST(documents AS {DOUBLE}) AS N_c FROM {LABEL_TOTALS} WHERE model = {model.model}
        ), scored AS (
            SELECT label, term, df_ck AS documents, df_ck / N_c * ln(df_ck / N_c / {others.theta}) AS score
            FROM counts JOIN labels USING (label_id) JOIN (
                SELECT term, {total(t"documents")} AS df_k FROM {COUNTS} WHERE model_id = {model.model_id} GROUP BY term
            ) AS everywhere USING (term)
        ), ranked AS (
            -- Pieces of words come last: each word has many, which would crowd out the words.
            SELECT *, row_number() OVER (PARTITION BY label
                ORDER BY {model.char_ngrams} <> '0' AND substr(term, 1, 1) = '#', score DESC, term) AS place
            FROM scored
        )
        SELECT label, CAST(place AS {INTEGER}) AS rank, term, documents, score
        FROM ranked WHERE place <= {top} ORDER BY label, place"""
    routine.give(query("label text, rank integer, term text, documents bigint, score double", rows))
