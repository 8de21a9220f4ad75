-- The public functions that evaluate. With no query, each training document is scored without itself.

-- The tally of a query with the columns of _source and a digest, which may read `rows` as $1. A training document is
-- scored as if it were forgotten or, for a role that may not read the occurrences, is only counted.
CREATE OR REPLACE FUNCTION @schema@._tally(name text, source text, rows json DEFAULT NULL)
RETURNS TABLE (@tally@)
LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' SET enable_nestloop = off AS $function$
DECLARE
    model record := @schema@._model(name, true);
BEGIN
    RETURN QUERY EXECUTE 'WITH source AS (SELECT row_number() OVER () AS position, * FROM (' || source || $$) AS source
        ), labelled AS (
            @labelled@
        ), trained AS (
            SELECT matched.* FROM (
                SELECT array_agg(position), array_agg(id), array_agg(actual), array_agg(digest) FROM labelled
            ) AS listed (positions, ids, labels, digests), @schema@._trained_keys($4, positions, ids, labels, digests) AS matched
        ), to_score AS (
            SELECT position, actual AS label, text, terms, counts FROM labelled
            WHERE NOT EXISTS (SELECT FROM trained WHERE trained.position = labelled.position)
        ), scored AS (
            SELECT scored.* FROM (
                @batches@
            ) AS batches, @schema@._score_in_parallel(documents, $2, NULL, NULL) AS scored
        )
        @tallied@
        UNION ALL @trained_row@ HAVING NOT $5
        UNION ALL SELECT @tally_names@
        FROM (SELECT array_agg(trained_key), array_agg(actual) FROM trained HAVING $5 AND count(*) > 0) AS listed (keys, labels),
            @schema@._held_out_tally($2, 0, keys, labels)$$
    USING rows, name, @schema@._batch_bytes(model.vocabulary_size), model.model_id,
        has_table_privilege('@schema@._occurrences', 'SELECT');
END $function$;

CREATE OR REPLACE FUNCTION @schema@._evaluation(model text, query text)
RETURNS TABLE (method text, @evaluation@)
LANGUAGE plpgsql STABLE AS $$
#variable_conflict use_column
DECLARE
    tally record;
BEGIN
    IF query IS NULL THEN
        SELECT min(counted.method) AS method, @tally_arrays@
        INTO tally FROM @schema@._held_out_tally($1) AS counted;
    ELSE
        query := (@schema@._with_features($1, '{id,label,text}', query)).query;
        SELECT 'source'::text AS method, @tally_arrays@
        INTO tally FROM @schema@._tally($1, (@schema@._source(query, '{id,label,text}')).with_digests) AS counted;
    END IF;
    RETURN QUERY SELECT tally.method, * FROM @schema@._metrics($1, @tally_fields@);
END $$;

CREATE OR REPLACE FUNCTION @schema@.evaluate(model text, query text DEFAULT NULL)
RETURNS TABLE (
    documents bigint, accuracy double precision, macro_f1 double precision, log_loss double precision,
    calibration_error double precision, method text, trained bigint, cost double precision, roc_auc double precision,
    micro_f1 double precision, precision_at_1 double precision
)
LANGUAGE sql STABLE AS $$
    SELECT documents, accuracy, macro_f1, log_loss, calibration_error, method, trained, cost, roc_auc, micro_f1, precision_at_1
    FROM @schema@._evaluation($1, $2) WHERE part = 'summary'
$$;
COMMENT ON FUNCTION @schema@.evaluate IS 'The headline metrics on a query of (id, label, text), or by leave-one-out.';

CREATE OR REPLACE FUNCTION @schema@.evaluate_labels(model text, query text DEFAULT NULL)
RETURNS TABLE (label text, documents bigint, "precision" double precision, recall double precision, f1 double precision)
LANGUAGE sql STABLE AS $$
    SELECT label, documents, "precision", recall, f1 FROM @schema@._evaluation($1, $2) WHERE part = 'labels'
$$;
COMMENT ON FUNCTION @schema@.evaluate_labels IS 'Precision, recall and F1 for each label.';

CREATE OR REPLACE FUNCTION @schema@.confusion(model text, query text DEFAULT NULL)
RETURNS TABLE (label text, predicted text, documents bigint)
LANGUAGE sql STABLE AS $$
    SELECT label, predicted, documents FROM @schema@._evaluation($1, $2) WHERE part = 'confusion'
$$;
COMMENT ON FUNCTION @schema@.confusion IS 'The confusion matrix: a row for each pair of true and predicted label.';

CREATE OR REPLACE FUNCTION @schema@.coverage(model text, query text DEFAULT NULL)
RETURNS TABLE (min_probability double precision, documents bigint, coverage double precision, accuracy double precision)
LANGUAGE sql STABLE AS $$
    SELECT min_probability, documents, coverage, accuracy FROM @schema@._evaluation($1, $2) WHERE part = 'coverage'
$$;
COMMENT ON FUNCTION @schema@.coverage IS 'For each min_probability, the share of documents labelled and their accuracy.';

CREATE OR REPLACE FUNCTION @schema@.thresholds(model text, query text DEFAULT NULL)
RETURNS TABLE (label text, min_probability double precision, documents bigint, "precision" double precision, recall double precision)
LANGUAGE sql STABLE AS $$
    SELECT label, min_probability, documents, "precision", recall FROM @schema@._evaluation($1, $2) WHERE part = 'thresholds'
$$;
COMMENT ON FUNCTION @schema@.thresholds IS 'For each label and min_probability, how often it is given, with what precision and recall.';

CREATE OR REPLACE FUNCTION @schema@.reliability(model text, query text DEFAULT NULL)
RETURNS TABLE (
    min_probability double precision, documents bigint, probability double precision, accuracy double precision
)
LANGUAGE sql STABLE AS $$
    SELECT min_probability, documents, probability, accuracy FROM @schema@._evaluation($1, $2) WHERE part = 'reliability'
$$;
COMMENT ON FUNCTION @schema@.reliability IS 'Mean probability against accuracy, in 15 equal bins.';
