-- The public functions that evaluate. With no query, each training document is scored without itself.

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
        SELECT 'source'::text AS method, @tally_arrays@
        INTO tally FROM @schema@._score($1, (@schema@._source(query, '{id,label,text}')).sql, NULL)
            AS counted (@tally@);
    END IF;
    RETURN QUERY SELECT tally.method, * FROM @schema@._metrics(@tally_fields@);
END
$$;

CREATE OR REPLACE FUNCTION @schema@.evaluate(model text, query text DEFAULT NULL)
RETURNS TABLE (
    documents bigint, accuracy double precision, macro_f1 double precision, log_loss double precision,
    calibration_error double precision, method text
)
LANGUAGE sql STABLE AS $$
    SELECT documents, accuracy, macro_f1, log_loss, calibration_error, method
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

CREATE OR REPLACE FUNCTION @schema@.reliability(model text, query text DEFAULT NULL)
RETURNS TABLE (
    min_probability double precision, documents bigint, probability double precision, accuracy double precision
)
LANGUAGE sql STABLE AS $$
    SELECT min_probability, documents, probability, accuracy FROM @schema@._evaluation($1, $2) WHERE part = 'reliability'
$$;
COMMENT ON FUNCTION @schema@.reliability IS 'Mean probability against accuracy, in 15 equal bins.';
