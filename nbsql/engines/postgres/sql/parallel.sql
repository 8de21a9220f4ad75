-- Sharing a batch of documents among parallel workers, a slice each.

CREATE OR REPLACE FUNCTION @schema@._terms_in_parallel(@schema@._document[], integer, text, text[], text, text)
RETURNS TABLE ("position" bigint, terms text[], counts integer[])
LANGUAGE plpgsql STABLE
SET parallel_tuple_cost = 0
SET plan_cache_mode = force_generic_plan
SET enable_nestloop = on
AS $$
DECLARE
    slices integer := @slices@;
    n integer := cardinality($1) / slices + 1;
BEGIN
    IF pg_column_size($1) < 500000 THEN
        RETURN QUERY SELECT * FROM @schema@._terms_of_slice($1, $2, $3, $4, $5, $6);
    ELSE
        RETURN QUERY @terms_by_slice@;
    END IF;
END $$;

-- The arguments are the batch, the model's name, top and min_probability.
CREATE OR REPLACE FUNCTION @schema@._score_in_parallel(@schema@._document[], text, integer, double precision)
RETURNS TABLE (@scored@)
LANGUAGE plpgsql STABLE
SET parallel_tuple_cost = 0
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    -- A text that is not ASCII takes about ten times as long to tokenise, and the first few tell how many are not.
    bytes float8 := pg_column_size($1) * (SELECT avg(CASE WHEN octet_length(text) > length(text) THEN 10 ELSE 1 END) FROM unnest($1[1:50]));
    model record := @schema@._model($2, false);
    -- Each slice lays the weights out for itself, so there is at most one for each process, with text enough to repay that.
    slices integer := least(current_setting('max_parallel_workers_per_gather')::integer + 1, @slices@,
        1 + floor(bytes / greatest(200000, 60 * model.vocabulary_size)));
    n integer := cardinality($1) / slices + 1;
    -- Finding out which weights are needed means tokenising twice. That pays below about ten bytes of text for each
    -- term of the vocabulary, and where all the weights would not fit in memory.
    all_weights boolean := bytes / slices > 10 * model.vocabulary_size AND model.vocabulary_size * least(4,
        (SELECT count(*) FROM @schema@.label_weights AS labels WHERE labels.model = $2 COLLATE "default") / @block_width@ + 1) < 1250000;
BEGIN
    IF slices = 1 THEN
        RETURN QUERY SELECT * FROM @schema@._score_slice($1, $2, $3, $4, all_weights);
    ELSE
        RETURN QUERY @scored_by_slice@;
    END IF;
END $$;
