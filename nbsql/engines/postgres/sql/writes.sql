-- Staging a source, and the public functions that write.

-- The table that a large source is copied into. Compressing its texts would cost more than it saves.
CREATE OR REPLACE FUNCTION @schema@._new_source() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    CREATE TEMP TABLE nbsql_source (
        position bigint, digest bigint, weight float8,
        id text COLLATE "C", label text COLLATE "C", text text COLLATE "C", terms text[], counts integer[]
    ) ON COMMIT DROP;
    ALTER TABLE pg_temp.nbsql_source ALTER text SET STORAGE EXTERNAL, ALTER terms SET STORAGE EXTERNAL;
END $$;

-- Runs the caller's query, once, into the staged source.
CREATE OR REPLACE FUNCTION @schema@._stage(
    query text, roles text[], OUT has_ids boolean, OUT has_terms boolean, OUT id_type text, OUT label_type text
)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    source record := @schema@._source(query, roles);
BEGIN
    PERFORM @schema@._new_source();
    EXECUTE 'INSERT INTO pg_temp.nbsql_source SELECT row_number() OVER (), digest, weight, id, label, text, terms, counts '
        || 'FROM (' || source.with_digests || ') AS source';
    SELECT source.has_ids, source.has_terms, source.id_type, source.label_type INTO has_ids, has_terms, id_type, label_type;
END $$;

-- A small source that came as JSON, as _write_few takes it.
CREATE OR REPLACE FUNCTION @schema@._source_rows(json) RETURNS @schema@._source_row[]
LANGUAGE plpgsql STABLE AS $function$
BEGIN
    RETURN ARRAY(
        SELECT (position, id, label, weight, text, terms, counts, coalesce(digest, @schema@._digest(text, terms, counts)))::@schema@._source_row
        FROM @json_rows@);
END $function$;

CREATE OR REPLACE FUNCTION @schema@._write_json(p_rows json, @write_parameters@)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@._catch_up(p_model);
    RETURN QUERY SELECT * FROM @schema@._write_few(@schema@._source_rows(p_rows), @write_arguments@);
END $$;

-- The staged source as JSON, or NULL if it is too large for _write_few.
CREATE OR REPLACE FUNCTION @schema@._few_staged() RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    IF (
        SELECT count(*) <= @few_rows@ AND coalesce(sum(size), 0) <= @few_bytes@
        FROM (
            SELECT coalesce(octet_length(text), pg_column_size(terms)) AS size FROM pg_temp.nbsql_source LIMIT @few_rows@ + 1
        ) AS first_rows
    ) THEN
        RETURN (SELECT coalesce(json_agg(source), '[]') FROM pg_temp.nbsql_source AS source);
    END IF;
    RETURN NULL;
END $$;

-- Applies the staged source, by the function that suits its size.
CREATE OR REPLACE FUNCTION @schema@._write_staged(@write_parameters@)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    few json := CASE WHEN p_verb NOT IN ('sync', 'replace') AND p_features IS NULL THEN @schema@._few_staged() END;
BEGIN
    PERFORM @schema@._catch_up(p_model);
    IF few IS NOT NULL THEN
        RETURN QUERY SELECT * FROM @schema@._write_few(@schema@._source_rows(few), @write_arguments@);
    ELSE
        RETURN QUERY SELECT * FROM @schema@._write(@write_arguments@);
        PERFORM @schema@._analyze('_documents', '_counts', '_labels', '_models');
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@._write_query(
    model text, query text, roles text[], verb text, @settings@, metric text DEFAULT NULL,
    allow_shrink boolean DEFAULT false, allow_repeats boolean DEFAULT NULL, dry_run boolean DEFAULT NULL
)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    joined record := @schema@._with_features(model, roles, query, features);
    source record := @schema@._stage(joined.query, roles);
    ids text := CASE WHEN source.has_ids THEN 'named' ELSE 'none' END;
BEGIN
    features := joined.features;
    RETURN QUERY SELECT * FROM @schema@._write_staged(
        model, verb, ids, source.id_type, source.label_type, 'row', source.has_terms, allow_shrink,
        @setting_values@, allow_repeats, dry_run);
    IF metric IS NOT NULL THEN
        PERFORM @schema@._tune(
            model, metric, CASE WHEN NOT source.has_terms THEN ids END, source.id_type, source.label_type, @setting_values@);
    END IF;
    DROP TABLE pg_temp.nbsql_source;
END $$;

CREATE OR REPLACE FUNCTION @schema@.train(
    model text, query text, @first_settings@, tune boolean DEFAULT false, metric text DEFAULT 'accuracy',
    folding text DEFAULT NULL, replace boolean DEFAULT false, allow_repeats boolean DEFAULT false, @late_settings@
)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$
    SELECT * FROM @schema@._write_query(
        model, query, '{id,label,text}', CASE WHEN replace THEN 'replace' ELSE 'train' END, @setting_values@,
        CASE WHEN tune THEN coalesce(metric, 'accuracy') END, allow_repeats => allow_repeats)
$$;
COMMENT ON FUNCTION @schema@.train IS
    'Create a model or add to it, from a query of (id, label, text). An id that is trained again is replaced.';

CREATE OR REPLACE FUNCTION @schema@.train_terms(model text, query text, @early_settings@, replace boolean DEFAULT false, @late_settings@)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$
    SELECT * FROM @schema@._write_query(
        model, query, '{id,label,term}', CASE WHEN replace THEN 'replace' ELSE 'train' END, @setting_values@)
$$;
COMMENT ON FUNCTION @schema@.train_terms IS 'Train from your own terms: a query of (id, label, term, count).';

CREATE OR REPLACE FUNCTION @schema@.sync(
    model text, query text, allow_shrink boolean DEFAULT false, @early_settings@, dry_run boolean DEFAULT false, @late_settings@
)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$
    SELECT * FROM @schema@._write_query(
        model, query, '{id,label,text}', 'sync', @setting_values@, allow_shrink => allow_shrink, dry_run => dry_run)
$$;
COMMENT ON FUNCTION @schema@.sync IS
    'Make a model equal to a query of (id, label, text): add, replace and remove, tokenising only what changed.';

CREATE OR REPLACE FUNCTION @schema@.train_document(
    model text, id anycompatible, label text, text text, weight double precision DEFAULT 1
)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@._write_json(
        json_build_array(json_build_object(
            'position', 1, 'id', @schema@._as_text(id), 'label', label, 'text', text, 'weight', weight)),
        model, 'train', 'named');
END $$;
COMMENT ON FUNCTION @schema@.train_document IS 'Add one document to a model, or replace the one with this id.';

CREATE OR REPLACE FUNCTION @schema@.forget(model text, VARIADIC ids anycompatiblearray)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    texts text[] := ARRAY(SELECT @schema@._as_text(id) FROM unnest(ids) AS id);
BEGIN
    IF cardinality(texts) <= @few_rows@ THEN
        RETURN QUERY SELECT * FROM @schema@._write_json(
            (SELECT json_agg(given) FROM unnest(texts) WITH ORDINALITY AS given (id, position)), model, 'forget', 'named');
    ELSE
        PERFORM @schema@._new_source();
        INSERT INTO pg_temp.nbsql_source (id, position) SELECT * FROM unnest(texts) WITH ORDINALITY;
        RETURN QUERY SELECT * FROM @schema@._write_staged(model, 'forget', 'named');
        DROP TABLE pg_temp.nbsql_source;
    END IF;
END $$;
COMMENT ON FUNCTION @schema@.forget IS 'Remove documents by id, leaving the model as if it had never seen them.';

CREATE OR REPLACE FUNCTION @schema@.forget_query(model text, query text)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    trimmed text := regexp_replace(query, '[;\s]+$', '');
    names text[] := (@schema@._describe(trimmed)).names;
    place integer := CASE WHEN cardinality(names) = 1 THEN 1 ELSE array_position(lower(names::text)::text[], 'id') END;
    ids text[];
BEGIN
    IF place IS NULL THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE =
            'the query must give one column, or one named id; it gives: ' || array_to_string(names, ', ');
    END IF;
    EXECUTE format(
        E'SELECT array_agg(@schema@._as_text(given.%I)) FROM (\n%s\n) AS given',
        names[place], trimmed) INTO ids;
    RETURN QUERY SELECT * FROM @schema@.forget(model, VARIADIC ids);
END $$;
COMMENT ON FUNCTION @schema@.forget_query IS 'Forget the documents whose ids a query gives.';

CREATE OR REPLACE FUNCTION @schema@.check(model text, repair boolean DEFAULT false)
RETURNS TABLE (part text, mismatches bigint)
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@._verify(model);
    IF repair THEN
        PERFORM @schema@._repair(model);
    END IF;
    RETURN QUERY SELECT * FROM @schema@._check_table(model, repair);
END $$;
COMMENT ON FUNCTION @schema@.check IS
    'How many rows of each part disagree with the occurrences, or with a followed table. With repair, they are then rebuilt.';
