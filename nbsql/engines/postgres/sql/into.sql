-- The usual case of predict --into --incremental, from SQL alone. Each leaves a table that the other can go on with.
CREATE OR REPLACE FUNCTION @schema@.predict_into(
    model text, query text, target text, min_probability double precision DEFAULT NULL, rescore boolean DEFAULT false,
    OUT scored bigint, OUT unchanged bigint
)
LANGUAGE plpgsql SET jit = off SET enable_nestloop = off AS $function$
DECLARE
    m record := @schema@._model(model, true);
    source record := @schema@._source((@schema@._with_features(model, '{id,text}', query)).query, '{id,text}');
    id_type text := (@schema@._describe(source.sql)).types[1];
    label_type text := replace(m.label_type, 'numeric', 'numeric(38, 15)');
    parts text[] := parse_ident(target);
    model_key bigint := ('x' || left(encode(sha256(convert_to(m.model || ' ' || m.origin, 'UTF8')), 'hex'), 15))::bit(60)::bigint;
    stored record;
    has_ids boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('nbsql into'), hashtext(lower(parts[cardinality(parts)])));
    target := (SELECT string_agg(quote_ident(part), '.') FROM unnest(parts) AS part);
    EXECUTE format('SELECT count(*), count(*) = count(DISTINCT id) FROM (%s) AS source', source.sql) INTO unchanged, has_ids;
    IF NOT has_ids THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = 'predict_into needs an id for each row, and no id twice';
    ELSIF m.multi_label OR target IS NULL OR parts[cardinality(parts)] ~ '^_' THEN
        RAISE USING ERRCODE = 'NB002', MESSAGE = 'predict_into takes no multi_label model, and needs a table''s name that does not begin with _';
    ELSIF to_regclass(target) IS NULL THEN
        -- With a replica identity, its rows can be updated even if it is in a publication.
        EXECUTE format('CREATE TABLE %s (id %s, label %s, probability float8, known_terms bigint, model_version bigint, '
            'text_digest bigint, scored_at timestamptz); ALTER TABLE %1$s REPLICA IDENTITY FULL', target, id_type, label_type);
    END IF;
    SELECT array_agg(attname::text) AS names, bool_or(attname = 'scored_at' AND atttypid = 'timestamptz'::regtype) AS has_time
    INTO stored FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class ON pg_class.oid = attrelid
    WHERE attrelid = target::regclass AND relkind IN ('r', 'p');
    IF (stored.names @> '{id,label,probability,known_terms,model_version,text_digest}' AND 'log_score' <> ALL (stored.names)) IS NOT TRUE THEN
        RAISE USING ERRCODE = 'NB002', MESSAGE = format('%s is not a table of one prediction for each id: choose another name', target);
    END IF;
    EXECUTE format($merge$
        MERGE INTO %s AS stored USING @schema@._score($1, $2, 'given.given_id, given.digest', NULL, $3) AS fresh (
            version bigint, id %s, digest bigint, label text, probability float8, known_terms bigint, rank integer, log_score float8)
        ON stored.id = fresh.id WHEN MATCHED THEN UPDATE SET (%s) = (%s)
        WHEN NOT MATCHED THEN INSERT (id, %3$s) VALUES (fresh.id, %4$s)$merge$,
        target, id_type, 'label, probability, known_terms, model_version, text_digest' || repeat(', scored_at', stored.has_time::integer),
        format('fresh.label::%s, fresh.probability, fresh.known_terms, fresh.version, fresh.digest + $4', label_type)
            || repeat(', now()', stored.has_time::integer))
    USING model, format($due$
        SELECT * FROM (%s) AS source WHERE NOT EXISTS (
            SELECT FROM %s AS stored WHERE stored.id = given_id AND (stored.label IS NOT NULL) = (@nearly_probability@ >= %L)
                AND text_digest - source.digest IN (%s, CASE WHEN model_version = %s THEN 0 END) AND (model_version = %s OR %L))$due$,
        source.with_digests, target, coalesce(min_probability, 0), model_key, m.origin, m.version, rescore IS NOT TRUE),
        min_probability, model_key;
    GET DIAGNOSTICS scored = ROW_COUNT;
    unchanged := unchanged - scored;
END $function$;
COMMENT ON FUNCTION @schema@.predict_into IS 'Score the new and changed rows of a query of (id, text) into a table of predictions.';
