-- The public functions that score. None writes, so all work for a read-only role and on a standby.

CREATE OR REPLACE FUNCTION @schema@.predict(
    model text, text text, top integer DEFAULT 1, min_probability double precision DEFAULT NULL
)
RETURNS TABLE (label text, probability double precision, known_terms bigint, rank integer, log_score double precision)
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT label, probability, known_terms, rank, log_score FROM @schema@._predict_text($1, $2, $3, $4)
$$;
COMMENT ON FUNCTION @schema@.predict IS 'The likeliest labels of a text. Below min_probability the label is NULL.';

CREATE OR REPLACE FUNCTION @schema@.classify(model text, text text, min_probability double precision DEFAULT NULL)
RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE COST 20000 AS $$
BEGIN
    RETURN (SELECT label FROM @schema@._predict_text($1, $2, 1, $3));
END
$$;
COMMENT ON FUNCTION @schema@.classify IS 'The likeliest label of a text. For a whole table, predict_query is faster.';

-- A model's packed weights, behind a row estimate lower than that of _terms. The planner then always builds its hash
-- table on these, once, and never on one document's terms, however stale the statistics are.
CREATE OR REPLACE FUNCTION @schema@._packed_rows(integer) RETURNS SETOF @schema@._packed_weights
LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 50 AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@._packed_weights WHERE model_id = $1;
END
$$;

-- Volatile only because EXPLAIN asks for that.
CREATE OR REPLACE FUNCTION @schema@._estimated_rows(query text) RETURNS double precision
LANGUAGE plpgsql AS $$
DECLARE
    plan json;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    RETURN plan -> 0 -> 'Plan' ->> 'Plan Rows';
END
$$;

-- The statements that score a source. %1$s is the source, %2$s the columns to carry, and %3$s the packed weights.
CREATE OR REPLACE FUNCTION @schema@._scoring_statement(way text) RETURNS text
LANGUAGE sql IMMUTABLE AS $function$
SELECT CASE way
@bulk_queries@
END
$function$;

-- Scores a query with the columns of _source, which may read the rows given as $1. `shape` is best, top or tally.
-- The carried columns come first, and the model's version before them. Being STABLE, all of it sees one snapshot.
CREATE OR REPLACE FUNCTION @schema@._score(
    name text, source text, shape text, carried text DEFAULT '', top integer DEFAULT NULL,
    min_probability double precision DEFAULT NULL, rows json DEFAULT NULL, row_count bigint DEFAULT NULL
)
RETURNS SETOF record
LANGUAGE plpgsql STABLE
SET jit = off
SET work_mem = '128MB'
SET hash_mem_multiplier = 8
SET min_parallel_table_scan_size = '64kB'
AS $$
DECLARE
    model @schema@._models;
    labels record;
    blocks integer;
    hashed boolean;
BEGIN
    SELECT * INTO model FROM @schema@._start(name, top, min_probability);
    SELECT * INTO labels FROM @schema@._constants(name);
    blocks := (cardinality(labels.label) - 1) / @block_width@ + 1;
    -- Hashing all the weights pays once the terms to look up are about half as many, if the table fits in memory.
    SELECT coalesce(row_count, @schema@._estimated_rows(source)) * sum(occurrences) / model.documents * 2
        > model.vocabulary_size AND model.vocabulary_size * least(blocks, 4) < 2500000
    INTO hashed FROM @schema@._labels WHERE model_id = model.model_id;
    RETURN QUERY EXECUTE format(
        @schema@._scoring_statement(shape || CASE
            WHEN model.unpacked_changes > 0 THEN ', live counts' WHEN blocks = 1 THEN ', one block' ELSE ', blocks'
        END),
        source,
        '($4).version, ' || carried,
        CASE WHEN hashed THEN '@schema@._packed_rows(($4).model_id)' ELSE '@looked_up@' END
    ) USING rows, top, min_probability, model, labels.label, labels.intercept, labels.label_weight, labels.place,
        labels.in_order;
END
$$;

CREATE OR REPLACE FUNCTION @schema@._predict_query(
    model text, query text, roles text[], top integer, min_probability double precision
)
RETURNS TABLE (
    id text, label text, probability double precision, known_terms bigint, rank integer, log_score double precision
)
LANGUAGE plpgsql STABLE SET work_mem = '64MB' AS $$
DECLARE
    source record := @schema@._source(query, roles);
BEGIN
    IF top IS NULL THEN
        RETURN QUERY SELECT s.id, s.label, s.probability, s.known_terms, 1, s.log_score
        FROM @schema@._score(model, source.sql, 'best', 'given.id, ', top, min_probability)
            AS s (version bigint, id text, label text, probability float8, known_terms bigint, log_score float8);
    ELSE
        RETURN QUERY SELECT s.id, s.label, s.probability, s.known_terms, s.rank, s.log_score
        FROM @schema@._score(model, source.sql, 'top', 'given.id, ', top, min_probability) AS s (
            version bigint, id text, label text, probability float8, known_terms bigint, rank integer, log_score float8);
    END IF;
END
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
