-- Sharing a batch of documents among parallel workers, a slice each.

CREATE OR REPLACE FUNCTION @schema@._terms_in_parallel(@schema@._document[], integer, text, text[], text)
RETURNS TABLE ("position" bigint, terms text[], counts integer[])
LANGUAGE plpgsql STABLE
SET parallel_tuple_cost = 0
SET plan_cache_mode = force_generic_plan
SET enable_nestloop = on
AS $$
DECLARE
    slices integer := @slices@;
    share integer := cardinality($1) / slices + 1;
BEGIN
    IF pg_column_size($1) < 500000 THEN
        RETURN QUERY SELECT * FROM @schema@._terms_of_slice($1, $2, $3, $4, $5);
    ELSE
        RETURN QUERY @terms_by_slice@;
    END IF;
END
$$;

-- The arguments are the batch, the model's name, whether to give outcomes and not predictions, top and min_probability.
CREATE OR REPLACE FUNCTION @schema@._score_in_parallel(@schema@._document[], text, boolean, integer, double precision)
RETURNS TABLE (@scored@)
LANGUAGE plpgsql STABLE
SET parallel_tuple_cost = 0
SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    bytes integer := pg_column_size($1);
    -- Each slice builds a hash table of its own, so there is one for each process.
    slices integer := least(current_setting('max_parallel_workers_per_gather')::integer + 1, @slices@, bytes / 200000 + 1);
    share integer := cardinality($1) / slices + 1;
    all_weights boolean;
BEGIN
    -- Finding out which weights are needed means tokenising twice. That pays below about two bytes of text for each
    -- term of the vocabulary, and where all the weights would not fit in memory.
    SELECT bytes / slices > 2 * vocabulary_size
        AND vocabulary_size * least((SELECT max(label_id) FROM @schema@._labels WHERE model_id = models.model_id) / @block_width@ + 1, 4) < 2500000
    INTO all_weights FROM @schema@._models AS models WHERE model = $2 COLLATE "default";
    IF slices = 1 THEN
        RETURN QUERY SELECT * FROM @schema@._score_slice($1, $2, $3, $4, $5, all_weights);
    ELSE
        RETURN QUERY @scored_by_slice@;
    END IF;
END
$$;
