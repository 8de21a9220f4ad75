-- Starting and stopping to follow a table, and comparing a model with it.

-- A table's writers would queue behind a statement that waits for its lock. So this waits a moment at a time.
CREATE OR REPLACE FUNCTION @schema@._between_writers(statement text) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
BEGIN
    FOR attempt IN 1..200 LOOP
        BEGIN
            EXECUTE statement;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE = 'other transactions have kept the table busy for a minute: try again';
END $$;

-- Drops a model's triggers, but for those on one table. One that this role may not drop stays, and does nothing.
CREATE OR REPLACE FUNCTION @schema@._drop_triggers(model_id integer, but_on oid) RETURNS void
LANGUAGE sql AS $$
    SELECT @schema@._between_writers(coalesce(string_agg(format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass), '; '), ''))
    FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_class AS class ON class.oid = tgrelid
    WHERE starts_with(tgname, @schema@._trigger_name(model_id, '')) AND pg_has_role(relowner, 'USAGE') AND tgrelid <> but_on
$$;

CREATE OR REPLACE FUNCTION @schema@._stop_following(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    m integer := (SELECT model_id FROM @schema@._models WHERE model = name AND follows IS NOT NULL);
BEGIN
    IF m IS NOT NULL THEN
        PERFORM @schema@._lock(name);
        PERFORM @schema@._drop_triggers(m, 0);
        DELETE FROM @schema@._queued_changes WHERE model_id = m;
        DELETE FROM @schema@._table_facts WHERE model_id = m;
        DELETE FROM @schema@._followed_tables WHERE model_id = m;
        UPDATE @schema@._models SET follows = NULL WHERE model_id = m;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.unfollow(model text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- The backlog goes first, while the table's writers can still write.
    PERFORM @schema@._catch_up(model), @schema@._drop_triggers((@schema@._model(model, false)).model_id, 0);
    PERFORM @schema@._catch_up(model), @schema@._stop_following(model);
END $$;
COMMENT ON FUNCTION @schema@.unfollow IS 'Stop following a table. The model stays as it is.';

CREATE OR REPLACE FUNCTION @schema@.catch_up(model text, OUT applied bigint, OUT rejected bigint)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@._lock(model), @schema@._model(model, false);
    SELECT pending INTO applied FROM @schema@.models WHERE models.model = $1 COLLATE "default";
    PERFORM @schema@._apply_changes(model);
    SELECT count(*) INTO rejected FROM @schema@.rejected AS rows WHERE rows.model = $1 COLLATE "default";
END $$;
COMMENT ON FUNCTION @schema@.catch_up IS 'Apply the changes to a followed table that wait.';

-- _enqueue copies whichever columns a row of _followed_tables names, so only a role that may read them can write one.
CREATE OR REPLACE FUNCTION @schema@._check_followed() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp @own_formats@ AS $$
DECLARE
    source regclass := format('%I.%I', NEW.table_schema, NEW.table_name);
BEGIN
    IF NOT has_table_privilege(source, 'TRIGGER') OR row_security_active(source)
        OR NOT (SELECT bool_and(has_column_privilege(source, name, 'SELECT')) FROM unnest(NEW.columns) AS name) THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied: follow needs SELECT and TRIGGER on %s', source);
    END IF;
    PERFORM @schema@._followed_rows(NEW, '');  -- Fails on a format that would fail the table's writers.
    RETURN NULL;
END $$;
CREATE TRIGGER check_followed AFTER INSERT OR UPDATE ON @schema@._followed_tables
FOR EACH ROW EXECUTE FUNCTION @schema@._check_followed();

-- Starts the queue afresh with the rows that cannot be trained, and stages the others.
CREATE OR REPLACE FUNCTION @schema@._stage_table(followed @schema@._followed_tables, source regclass, multi boolean) RETURNS void
LANGUAGE plpgsql @own_formats@ AS $$
BEGIN
    PERFORM @schema@._stage(@schema@._followed_rows(followed, source::text), '{id,label,text}');
    DELETE FROM @schema@._queued_changes WHERE model_id = followed.model_id;
    WITH flawed AS (
        DELETE FROM pg_temp.nbsql_source WHERE @schema@._flaw(id, label, weight, multi) IS NOT NULL OR position IN (
            SELECT unnest((array_agg(position))[2:]) FROM pg_temp.nbsql_source
            WHERE @schema@._flaw(id, label, weight, multi) IS NULL GROUP BY id HAVING count(*) > 1)
        RETURNING *
    )
    INSERT INTO @schema@._queued_changes (model_id, kind, id, label, weight, digest, text, reason)
    SELECT followed.model_id, 'add', id, label, weight, md5(text), text,
        coalesce('the row ' || @schema@._flaw(id, label, weight, multi), 'another row has the same id')
    FROM flawed;
END $$;

CREATE OR REPLACE FUNCTION @schema@._follow(
    name text, source regclass, id text, label text, texts text[], weight text, allow_shrink boolean, @settings@,
    wait float8 DEFAULT NULL
)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    followed @schema@._followed_tables;
    before @schema@._followed_tables;
    columns text[] := ARRAY(
        SELECT attname::text COLLATE "default" FROM pg_catalog.pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped AND attgenerated <> 'v' ORDER BY attnum);
    operation text;
    flawed record;
    chosen record;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE USING ERRCODE = 'NB002', MESSAGE = 'follow needs a READ COMMITTED transaction, to see every row';
    ELSIF wait NOT BETWEEN 0 AND 3600 THEN
        RAISE USING ERRCODE = 'NB002', MESSAGE = format('wait must be from 0 to 3600 seconds, not %s', wait);
    ELSIF num_nulls(source, id, label, texts[1]) > 0 OR array_position(texts, NULL) > 0 THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = 'follow needs a table and its id, label and text columns, not NULL';
    END IF;
    SELECT nspname, relname INTO followed.table_schema, followed.table_name
    FROM pg_catalog.pg_class AS class JOIN pg_catalog.pg_namespace AS namespace ON namespace.oid = relnamespace
    WHERE class.oid = source AND relkind = 'r' AND relpersistence = 'p' AND NOT row_security_active(source)
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE source IN (inhrelid, inhparent));
    IF NOT FOUND THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format(
            'only a plain, logged table whose rows you can all see can be followed, and %s is a view, is partitioned, '
            'or the like: run sync after it changes', source);
    END IF;
    -- With features, each of the texts has its key in a document, and there may be no column for the text itself.
    chosen := @schema@._feature_columns(
        name, array_remove(columns, label) || CASE WHEN texts <> '{text}' THEN '{text}'::text[] END, features);
    IF chosen.keys IS NOT NULL THEN
        SELECT array_agg(key ORDER BY place), array_agg(part ORDER BY place), chosen.features
        INTO followed.text_keys, texts, features
        FROM unnest(chosen.keys, chosen.sources) AS pairs (key, own),
            unnest(CASE key WHEN 'text' THEN texts ELSE ARRAY[own] END) WITH ORDINALITY AS parts (part, place);
    END IF;
    FOREACH operation IN ARRAY array_remove(ARRAY[id, label, weight] || texts, NULL) LOOP
        IF operation <> ALL (columns) THEN
            RAISE USING ERRCODE = 'NB003', MESSAGE = format(
                '%s has no column "%s"; its columns are: %s', source, operation, array_to_string(columns, ', '));
        END IF;
    END LOOP;

    PERFORM @schema@._prepare(name, true);
    SELECT model.model_id, coalesce(_follow.multi_label, model.multi_label) INTO followed.model_id, multi_label
    FROM @schema@._model(name, false) AS model;
    DELETE FROM @schema@._followed_tables WHERE model_id = followed.model_id RETURNING * INTO before;
    INSERT INTO @schema@._followed_tables (
        model_id, table_schema, table_name, id_column, label_column, text_columns, text_keys, weight_column, wait, id_type,
        label_type)
    SELECT followed.model_id, followed.table_schema, followed.table_name, id, label, texts, followed.text_keys, weight,
        coalesce(wait, before.wait, 1),
        @schema@._value_type(min(format_type(atttypid, NULL)) FILTER (WHERE attname = id)),
        @schema@._value_type(min(format_type(atttypid, NULL)) FILTER (WHERE attname = label))
    FROM pg_catalog.pg_attribute WHERE attrelid = source RETURNING * INTO followed;

    -- The training is done while the table's writers go on.
    PERFORM @schema@._stage_table(followed, source, multi_label);
    SELECT count(*) AS rows, min(reason) AS reason, min(queued.id) FILTER (WHERE reason LIKE 'another%') AS repeated
    INTO flawed FROM @schema@._queued_changes AS queued WHERE model_id = followed.model_id;
    IF flawed.repeated IS NOT NULL AND before.id_column IS DISTINCT FROM id THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format('two rows of %s have the %I "%s"', source, id, flawed.repeated);
    ELSIF flawed.rows > 0 THEN
        RAISE WARNING USING ERRCODE = '01NB0', MESSAGE = format(
            'The view rejected lists %s of the rows of %s. In one, %s.', flawed.rows, source, flawed.reason);
    END IF;
    SELECT * INTO added, replaced, unchanged, removed, skipped, not_found, documents FROM @schema@._write(
        name, 'sync', 'named', followed.id_type, followed.label_type, 'row', false, allow_shrink, @setting_values@);
    DROP TABLE pg_temp.nbsql_source;
    PERFORM @schema@._analyze('_documents', '_counts', '_labels', '_models');
    EXECUTE format('SELECT count(*) - $1 FROM %s', source) INTO skipped USING documents;

    -- Writers wait from here on, while a second sync takes in what they wrote meanwhile.
    PERFORM @schema@._drop_triggers(followed.model_id, source);
    PERFORM @schema@._between_writers(string_agg(format(
        'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION @schema@._enqueue(%s, %L)',
        @schema@._trigger_name(followed.model_id, event), event, source, tables, followed.model_id, to_json(followed)), '; '))
    FROM (VALUES ('insert', 'REFERENCING NEW TABLE AS new_rows'), ('delete', 'REFERENCING OLD TABLE AS old_rows'),
        ('update', 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'), ('truncate', '')) AS events (event, tables);
    PERFORM @schema@._stage_table(followed, source, multi_label);
    PERFORM @schema@._write(name, 'sync', 'named', followed.id_type, followed.label_type, p_allow_shrink => true);
    DROP TABLE pg_temp.nbsql_source;
    DELETE FROM @schema@._table_facts WHERE model_id = followed.model_id;
    PERFORM @schema@._keep_facts();
    UPDATE @schema@._models SET follows = format('%I.%I', followed.table_schema, followed.table_name)
    WHERE model_id = followed.model_id;
    RETURN NEXT;
END $$;

-- For each table that has none yet, as after an upgrade.
CREATE OR REPLACE FUNCTION @schema@._keep_facts() RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    INSERT INTO @schema@._table_facts SELECT facts.* FROM @schema@._followed_tables AS followed, unnest(@schema@._facts(followed)) AS facts
    WHERE followed.model_id NOT IN (SELECT model_id FROM @schema@._table_facts)
$$;
DO $$ BEGIN PERFORM @schema@._keep_facts(); END $$;

CREATE OR REPLACE FUNCTION @schema@.follow(
    model text, source regclass, id text DEFAULT 'id', label text DEFAULT 'label', text anycompatible DEFAULT 'text'::text,
    weight text DEFAULT NULL, allow_shrink boolean DEFAULT false, @early_settings@, wait double precision DEFAULT NULL,
    @late_settings@
)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$
    SELECT * FROM @schema@._follow($1, $2, $3, $4,
        ARRAY(SELECT jsonb_array_elements_text('[]' || coalesce(to_jsonb($5), 'null'))), $6, $7, @setting_values@, wait)
$$;
COMMENT ON FUNCTION @schema@.follow IS 'Make a model equal to a table, and keep it so. text is a column, or an array of them.';

-- The part of check that counts the ids on which a followed model and its table differ, but for those that wait.
CREATE OR REPLACE FUNCTION @schema@._check_table(name text, repair boolean) RETURNS TABLE (part text, mismatches bigint)
LANGUAGE plpgsql SET jit = off @own_formats@ AS $function$
DECLARE
    model record := @schema@._model(name, false);
    followed @schema@._followed_tables := (SELECT each FROM @schema@._followed_tables AS each WHERE model_id = model.model_id);
BEGIN
    IF model.follows IS NULL THEN
        RETURN;
    ELSIF @schema@._staleness(model.model_id) IS NOT NULL THEN
        mismatches := greatest(model.documents, 1);
    ELSE
        EXECUTE 'WITH source AS (' || @schema@._followed_rows(followed, model.follows) || $$), labelled AS (
                @labelled@
            ), queued AS (SELECT * FROM @schema@._queued_changes WHERE model_id = $1), unmatched AS (
                SELECT id FROM (
                    SELECT id, actual, coalesce(weight, 1), @schema@._digest(text, NULL, NULL), 1 FROM labelled
                    WHERE @schema@._flaw(id, label, weight, $3) IS NULL
                    UNION ALL SELECT id, label, coalesce(weight, 1), @schema@._digest(text, NULL, NULL), -1 FROM queued
                    WHERE reason IS NOT NULL AND @schema@._flaw(id, label, weight, $3) IS NULL
                    UNION ALL SELECT document_id, label, weight, digest, -1
                    FROM @schema@._documents JOIN @schema@._labels USING (model_id, label_id) WHERE model_id = $1
                ) AS sides (id, label, weight, digest, sign) GROUP BY id, label, weight, digest HAVING sum(sign) <> 0
                EXCEPT SELECT id FROM queued WHERE reason IS NULL
            )
            SELECT count(*) FROM unmatched WHERE NOT EXISTS (SELECT FROM queued WHERE kind = 'truncate')$$
        INTO mismatches USING model.model_id, name, model.multi_label;
    END IF;
    IF repair AND mismatches > 0 THEN
        PERFORM @schema@._followed_rows(followed, ''), @schema@._follow(name, model.follows::regclass, followed.id_column,
            followed.label_column, (
                SELECT coalesce(array_agg(own), '{text}') FROM unnest(followed.text_columns, followed.text_keys) AS parts (own, key)
                WHERE coalesce(key, 'text') = 'text'
            ), followed.weight_column, false);
    END IF;
    RETURN QUERY SELECT 'table', mismatches;
END $function$;
