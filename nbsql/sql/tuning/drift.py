"""Whether new texts are unlike the training texts. It needs no labels.

Each of four signals sorts documents into bins, and the new documents are compared with held-out training documents
in a table of two rows. A signal has changed if that difference is both beyond chance and large.
"""

import math
from string.templatelib import Template

from nbsql.errors import SettingError
from nbsql.sql.compiler.expressions import DOUBLE, INTEGER, TEXT, TEXTS, Expr, Record, null
from nbsql.sql.compiler.templates import Lines, Staged, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import lookup
from nbsql.sql.model.counts import TERM_AND_COUNT
from nbsql.sql.model.label_sets import IS_RIGHT
from nbsql.sql.model.tables import COUNTS, DOCUMENTS, OCCURRENCES, SOURCE
from nbsql.sql.model.views import LABEL_COUNTS, LABEL_TOTALS
from nbsql.sql.tuning import held_out

_SAMPLE = 5000
"""Of each side. With this many, chance moves a share by under a point."""
_USUAL = 0.95
"""A document is unusual if it is beyond this share of the held-out ones."""
_LEAST_Z = 3
MIN_SHIFT = 0.1
_NEW_TERMS = 20
_SIGNALS = ("terms", "fit", "confidence", "labels")
_COLUMNS = (
    "drifted boolean, changed text[], documents bigint, unknown_share double, usual_unknown_share double, "
    "confidence double, usual_confidence double, "
    + "".join(f"{signal}_shift double, {signal}_z double, " for signal in _SIGNALS)
    + "growing_label text, new_terms text[]"
)


def _terms(routine: Routine, model: Record, batch: Staged, usual: Staged) -> Template:
    """Each document's words, and whether they are new to the model and to the label in `answers`.

    To a training document, a word is new if only it and its copies have it.
    """
    own = t"model_id = {model.model_id}"
    return t"""
        SELECT is_batch, position, term, coalesce(in_all, 0) <= copies AS is_new,
            coalesce(in_label, 0) <= CASE WHEN is_right THEN copies ELSE 0 END AS is_new_to_label
        FROM (
            SELECT true AS is_batch, position, term, 0 AS copies FROM (
                {routine.dialect.occurrences(t"{batch}", model, routine.dialect.has_terms(routine))}
            ) AS found
            UNION ALL SELECT false, document_key, term, copies FROM (
                SELECT document_key, copies, {TERM_AND_COUNT}
                FROM {OCCURRENCES} JOIN {usual} USING (document_key) WHERE {own}) AS stored
        ) AS found JOIN answers USING (is_batch, position)
        LEFT JOIN (SELECT term, sum(documents) AS in_all FROM {COUNTS} WHERE {own} GROUP BY term) AS known USING (term)
        LEFT JOIN (SELECT term, label, term_documents AS in_label FROM {LABEL_COUNTS}
            JOIN {LABEL_TOTALS} USING (model, label_id) WHERE model = {model.model}) AS by_label USING (term, label)
        WHERE ({model.ngrams} = 1 OR term NOT LIKE '% %') AND ({model.char_ngrams} = '0' OR term NOT LIKE '%#%')"""


def _tests(min_shift: Expr) -> Template:
    """The steps `cells` and `tests`, from `binned`.

    `shift` is the total variation distance, less what chance alone is expected to make of it. `z` is the G statistic
    with Williams's correction for small counts, as a normal deviate by Wilson and Hilferty's cube root.
    """
    by_chance = t"sqrt(p * (1 - p) * spread / {math.tau})"
    return t"""
        cells AS (
            SELECT *, (n + m) / (all_n + all_m) AS p, 1 / all_n + 1 / all_m AS spread FROM (
                SELECT *, nullif(sum(n) OVER (PARTITION BY signal), 0) AS all_n,
                    nullif(sum(m) OVER (PARTITION BY signal), 0) AS all_m
                FROM (
                    SELECT signal, bin, CAST(count(*) FILTER (WHERE is_batch) AS {DOUBLE}) AS n,
                        CAST(count(*) FILTER (WHERE NOT is_batch) AS {DOUBLE}) AS m
                    FROM binned GROUP BY signal, bin) AS counted) AS totalled
        ), tests AS (
            SELECT *, shift >= {min_shift} AND z > {_LEAST_Z} AS has_changed FROM (
                SELECT signal, shift, (cbrt(g / df / (1 + excess / df)) - 1 + 2 / (9 * df)) / sqrt(2 / (9 * df)) AS z
                FROM (
                    SELECT signal, nullif(CAST(count(*) - 1 AS {DOUBLE}), 0) AS df,
                        greatest(sum(abs(n / all_n - m / all_m) / 2 - {by_chance}), 0) AS shift,
                        2 * sum(n * ln(greatest(n, 1) / all_n / p) + m * ln(greatest(m, 1) / all_m / p)) AS g,
                        min(spread - 1 / (all_n + all_m)) * (sum(1 / p) - 1) / 6 AS excess
                    FROM cells GROUP BY signal) AS sums) AS measured
        )"""


def drift(routine: Routine) -> None:
    """Whether the texts of a query are unlike the training texts: in their terms, confidence or mix of labels."""
    model = lookup.for_scoring(routine, routine.parameter("model", TEXT))
    source, min_shift = routine.parameter("query", TEXT), routine.parameter("min_shift", DOUBLE, MIN_SHIFT)
    is_wrong = min_shift.between(0, 1).is_not(True)
    routine.refuse(SettingError, (source.is_(None) | is_wrong, "drift needs a source, and a min_shift from 0 to 1"))
    routine.dialect.stage_query(routine, model.model, source, "id,text")
    own = t"{DOCUMENTS} WHERE model_id = {model.model_id}"
    # The order of digests is as good as random, and gives the same sample every time.
    rows = t"""
        SELECT DISTINCT ON (digest) position, text, terms, counts FROM {SOURCE}
        WHERE NOT EXISTS (SELECT 1 FROM {own} AND digest = source.digest) ORDER BY digest LIMIT {_SAMPLE}"""
    batch = routine.stage("batch", rows)
    rows = t"""
        SELECT min(document_key) AS document_key, count(*) AS copies FROM {own}
        GROUP BY digest ORDER BY digest LIMIT {_SAMPLE}"""
    usual = routine.stage("usual", rows)
    keys = routine.let("usual", query("keys bigint[]", t"SELECT array_agg(document_key) AS keys FROM {usual}")).keys
    held = routine.rows_of(held_out._held_out_part, model=model.model, keys=keys, actual=null(TEXTS))
    answered = t"{held} JOIN {DOCUMENTS} ON document_id = id"
    means = [
        t"(SELECT {sign!s}avg(value) FROM measures WHERE signal = {signal} AND {side!s}) AS {prefix!s}{name!s}"
        for signal, sign, name in (("terms", "", "unknown_share"), ("confidence", "-", "confidence"))
        for side, prefix in (("is_batch", ""), ("NOT is_batch", "usual_"))
    ]
    figures = [
        t"max({name!s}) FILTER (WHERE signal = {signal}) AS {signal!s}_{name!s}"
        for signal in _SIGNALS
        for name in ("shift", "z")
    ]
    rows = t"""
        WITH answers AS (
            SELECT true AS is_batch, *, false AS is_right FROM (
                {routine.dialect.answers(routine, t"{batch}", model)}
            ) AS scored
            UNION ALL SELECT false, document_key, predicted, probability, {IS_RIGHT}
            FROM {answered} WHERE model_id = {model.model_id} AND predicted IS NOT NULL AND rank = 1
        ), words AS (
            {_terms(routine, model, batch, usual)}
        ), measures AS (
            SELECT 'terms' AS signal, is_batch, CAST(avg(CAST(is_new AS {INTEGER})) AS {DOUBLE}) AS value
            FROM words GROUP BY is_batch, position
            UNION ALL SELECT 'fit', is_batch, avg(CAST(is_new_to_label AS {INTEGER}))
            FROM words GROUP BY is_batch, position
            UNION ALL SELECT 'confidence', is_batch, -probability FROM answers
        ), binned AS (
            SELECT signal, is_batch, CAST(value > cut + 1e-9 AS {TEXT}) AS bin FROM measures JOIN (
                SELECT signal, percentile_cont({_USUAL}) WITHIN GROUP (ORDER BY value) AS cut
                FROM measures WHERE NOT is_batch GROUP BY signal) AS cuts USING (signal)
            UNION ALL SELECT 'labels', is_batch, label FROM answers
        ), {_tests(min_shift)}
        SELECT coalesce(bool_or(has_changed), false) AS drifted,
            ARRAY(SELECT signal FROM tests WHERE has_changed ORDER BY signal) AS changed,
            (SELECT count(*) FROM {batch}) AS documents,
            {Lines(means)},
            {figures},
            (SELECT bin FROM cells WHERE signal = 'labels' AND n / all_n > m / all_m
                ORDER BY m / all_m - n / all_n, bin LIMIT 1) AS growing_label,
            ARRAY(SELECT term FROM words WHERE is_batch AND is_new
                GROUP BY term ORDER BY count(*) DESC, term LIMIT {_NEW_TERMS}) AS new_terms
        FROM tests"""
    routine.give(query(_COLUMNS, rows))
