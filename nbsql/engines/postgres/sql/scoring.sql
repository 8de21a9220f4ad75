-- The public functions that score. None writes, so all work for a read-only role and on a standby.

CREATE OR REPLACE FUNCTION @schema@.predict(
    model text, text text, top integer DEFAULT 1, min_probability double precision DEFAULT NULL
)
RETURNS TABLE (label text, probability double precision, known_terms bigint, rank integer, log_score double precision)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT label, probability, known_terms, rank, log_score FROM @schema@._predict_text($1, $2, $3, $4)
$$;
COMMENT ON FUNCTION @schema@.predict IS 'The likeliest labels of a text. Below min_probability the label is NULL.';

CREATE OR REPLACE FUNCTION @schema@.tags(model text, text text, min_probability double precision DEFAULT NULL)
RETURNS TABLE (label text, probability double precision)
LANGUAGE sql STABLE PARALLEL SAFE AS $$ SELECT label, probability FROM @schema@._predict_text($1, $2, NULL, $3) $$;
COMMENT ON FUNCTION @schema@.tags IS 'With multi_label, the best label of a text and all that reach the threshold.';

CREATE OR REPLACE FUNCTION @schema@.classify(model text, text text, min_probability double precision DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 20000 AS $$
BEGIN
    RETURN (SELECT label FROM @schema@._predict_text($1, $2, 1, $3));
END $$;
COMMENT ON FUNCTION @schema@.classify IS 'The likeliest label of a text. For a whole table, predict_query is faster.';

-- Each batch lays the weights out in columns again, so a large vocabulary takes large batches. Each worker has a copy.
CREATE OR REPLACE FUNCTION @schema@._batch_bytes(vocabulary_size bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$ SELECT least(greatest(400 * vocabulary_size, @batch_bytes@), 5 * @batch_bytes@ / 2) $$;

-- Scores a query with the columns of _source, which may read `rows` as $1. Being STABLE, all of it sees one snapshot.
-- Gives the model's version, the `carried` columns of the query, and the predictions, in the query's order.
CREATE OR REPLACE FUNCTION @schema@._score(
    name text, source text, carried text, top integer, min_probability double precision, rows json DEFAULT NULL
)
RETURNS SETOF record
LANGUAGE plpgsql STABLE SET jit = off SET work_mem = '64MB' AS $function$
DECLARE
    model record := @schema@._model(name, true);
BEGIN
    PERFORM @schema@._check_options(top, min_probability);
    RETURN QUERY EXECUTE 'WITH to_score AS (SELECT row_number() OVER () AS position, * FROM (' || source || $$) AS source)
        SELECT $6, $$ || carried || $$, scored.label, probability, known_terms, rank, log_score
        FROM (
            @batches@
        ) AS batches CROSS JOIN @schema@._score_in_parallel(documents, $2, $4, $5) AS scored
        FULL JOIN to_score AS given USING (position) ORDER BY scored.position, rank$$
    USING rows, name, @schema@._batch_bytes(model.vocabulary_size), top, min_probability, model.version;
END $function$;

CREATE OR REPLACE FUNCTION @schema@._predict_query(
    model text, query text, roles text[], top integer, min_probability double precision
)
RETURNS TABLE (
    id text, label text, probability double precision, known_terms bigint, rank integer, log_score double precision
)
LANGUAGE sql STABLE AS $$
    SELECT id, label, probability, known_terms, rank, log_score
    FROM @schema@._score($1, (@schema@._source((@schema@._with_features($1, $3, $2)).query, $3)).sql,
        'given.id', $4, $5) AS scored (
        version bigint, id text, label text, probability float8, known_terms bigint, rank integer, log_score float8)
$$;

CREATE OR REPLACE FUNCTION @schema@.predict_query(
    model text, query text, top integer DEFAULT NULL, min_probability double precision DEFAULT NULL
)
RETURNS TABLE (
    id text, label text, probability double precision, known_terms bigint, rank integer, log_score double precision
)
LANGUAGE sql STABLE AS $$ SELECT * FROM @schema@._predict_query($1, $2, '{id,text}', $3, $4) $$;
COMMENT ON FUNCTION @schema@.predict_query IS 'Score every row of a query of (id, text): the bulk path.';

CREATE OR REPLACE FUNCTION @schema@.predict_terms(
    model text, query text, top integer DEFAULT NULL, min_probability double precision DEFAULT NULL
)
RETURNS TABLE (
    id text, label text, probability double precision, known_terms bigint, rank integer, log_score double precision
)
LANGUAGE sql STABLE AS $$ SELECT * FROM @schema@._predict_query($1, $2, '{id,term}', $3, $4) $$;
COMMENT ON FUNCTION @schema@.predict_terms IS 'Score documents from your own terms: a query of (id, term, count).';
