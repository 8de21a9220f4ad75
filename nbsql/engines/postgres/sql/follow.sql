-- Starting and stopping to follow a table.

-- Drops a model's triggers wherever they are. One that this role may not drop stays, and does nothing.
CREATE OR REPLACE FUNCTION @schema@._drop_triggers(model_id integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    found_trigger record;
BEGIN
    FOR found_trigger IN
        SELECT tgname, tgrelid::regclass AS on_table
        FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_class AS class ON class.oid = tgrelid
        WHERE starts_with(tgname, @schema@._trigger_name(model_id, '')) AND pg_has_role(relowner, 'USAGE')
    LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', found_trigger.tgname, found_trigger.on_table);
    END LOOP;
END $$;

-- The table's lock comes before the model's, as it does for the table's writers.
CREATE OR REPLACE FUNCTION @schema@._stop_following(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    following @schema@._models;
BEGIN
    SELECT * INTO following FROM @schema@._models WHERE model = name AND follows IS NOT NULL;
    IF FOUND THEN
        PERFORM @schema@._drop_triggers(following.model_id);
        PERFORM @schema@._lock(name);
        BEGIN
            PERFORM @schema@._apply_changes(following);
        EXCEPTION WHEN SQLSTATE 'NB003' THEN
            RAISE WARNING 'the last changes to % were left out: %', following.follows, SQLERRM;
        END;
        DELETE FROM @schema@._queued_changes WHERE model_id = following.model_id;
        DELETE FROM @schema@._followed_tables WHERE model_id = following.model_id;
        UPDATE @schema@._models SET follows = NULL WHERE model_id = following.model_id;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@.unfollow(model text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@._model(model, false);
    PERFORM @schema@._stop_following(model);
END $$;
COMMENT ON FUNCTION @schema@.unfollow IS 'Stop following a table. The model stays as it is.';

CREATE OR REPLACE FUNCTION @schema@._follow(
    name text, source regclass, id text, label text, texts text[], weight text, allow_shrink boolean, @settings@
)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    followed @schema@._followed_tables;
    columns text[] := ARRAY(
        SELECT attname::text COLLATE "default" FROM pg_catalog.pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped ORDER BY attnum);
    operation text;
    staged record;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE USING ERRCODE = 'NB002', MESSAGE = 'follow needs a READ COMMITTED transaction, to see every row';
    ELSIF num_nulls(source, id, label, texts[1]) > 0 THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = 'follow needs a table and its id, label and text columns, not NULL';
    ELSIF NOT has_table_privilege(source, 'TRIGGER') THEN
        RAISE USING ERRCODE = '42501', MESSAGE = format('permission denied: follow needs TRIGGER on %s', source);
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
    FOREACH operation IN ARRAY array_remove(ARRAY[id, label, weight] || texts, NULL) LOOP
        IF operation <> ALL (columns) THEN
            RAISE USING ERRCODE = 'NB003', MESSAGE = format(
                '%s has no column "%s"; its columns are: %s', source, operation, array_to_string(columns, ', '));
        END IF;
    END LOOP;

    -- Writers wait from here on, so no row falls between the sync and the triggers.
    IF pg_has_role((SELECT relowner FROM pg_catalog.pg_class WHERE oid = source), 'USAGE')
        OR has_table_privilege(source, 'UPDATE, DELETE, TRUNCATE') THEN
        EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', source);
    END IF;
    PERFORM @schema@._stop_following(name);
    PERFORM @schema@._prepare(name, true);
    SELECT model_id, id, label, texts, weight, false
    INTO followed.model_id, followed.id_column, followed.label_column, followed.text_columns, followed.weight_column,
        followed.missed_writes
    FROM @schema@._models WHERE model = name;
    FOREACH operation IN ARRAY ARRAY['insert', 'update', 'delete', 'truncate'] LOOP
        EXECUTE format(
            'CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s FOR EACH STATEMENT EXECUTE FUNCTION @schema@._enqueue(%s)',
            @schema@._trigger_name(followed.model_id, operation), operation, source,
            CASE operation
                WHEN 'insert' THEN 'REFERENCING NEW TABLE AS new_rows'
                WHEN 'update' THEN 'REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows'
                WHEN 'delete' THEN 'REFERENCING OLD TABLE AS old_rows'
            END,
            followed.model_id);
    END LOOP;

    followed.unique_ids := EXISTS (
        SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        WHERE indrelid = source AND indisunique AND indimmediate AND indisvalid AND indnkeyatts = 1 AND indpred IS NULL
            AND attname = id);
    SELECT @schema@._value_type(min(format_type(atttypid, NULL)) FILTER (WHERE attname = id)),
        @schema@._value_type(min(format_type(atttypid, NULL)) FILTER (WHERE attname = label))
    INTO followed.id_type, followed.label_type FROM pg_catalog.pg_attribute WHERE attrelid = source;
    staged := @schema@._stage(
        format('SELECT %s FROM %s AS given', @schema@._followed_columns(followed), source), '{id,label,text}');
    SELECT rows.id INTO operation FROM pg_temp.nbsql_source AS rows
    WHERE NOT followed.unique_ids AND trim(rows.label) <> '' GROUP BY rows.id HAVING count(rows.id) > 1;
    IF FOUND THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format('two rows of %s have the %I "%s"', source, id, operation);
    END IF;
    RETURN QUERY SELECT * FROM @schema@._write_staged(
        name, 'sync', 'named', followed.id_type, followed.label_type, 'row', false, allow_shrink, @setting_values@);
    DROP TABLE pg_temp.nbsql_source;
    INSERT INTO @schema@._followed_tables SELECT followed.*;
    UPDATE @schema@._models SET follows = format('%I.%I', followed.table_schema, followed.table_name)
    WHERE model_id = followed.model_id;
END $$;

CREATE OR REPLACE FUNCTION @schema@.follow(
    model text, source regclass, id text DEFAULT 'id', label text DEFAULT 'label', text text DEFAULT 'text',
    weight text DEFAULT NULL, allow_shrink boolean DEFAULT false, @settings@
)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$ SELECT * FROM @schema@._follow($1, $2, $3, $4, ARRAY[$5], $6, $7, @setting_values@) $$;
COMMENT ON FUNCTION @schema@.follow IS
    'Make a model equal to a table, and keep it so: what a writer commits, the next read sees.';
