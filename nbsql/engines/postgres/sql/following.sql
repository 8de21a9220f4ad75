-- Keeping a model equal to a table. A write to the table only appends to a queue, which takes no lock that another
-- writer wants. The queue is applied as the writer commits, when it has all of its own locks.

CREATE OR REPLACE FUNCTION @schema@._trigger_name(model_id integer, operation text) RETURNS name
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT format('nbsql_%s_%s_%s', left(md5('@schema@'), 6), model_id, operation)::name
$$;

-- Why a model is behind the table that it follows, or NULL. It reads the catalogs by name, which needs no grant.
CREATE OR REPLACE FUNCTION @schema@._staleness(integer) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    followed @schema@._followed_tables;
    cause text;
BEGIN
    SELECT * INTO followed FROM @schema@._followed_tables WHERE model_id = $1;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF followed.missed_writes THEN
        cause := 'was written to while it, or a column that the model reads, had another name';
    ELSIF 4 > (
        SELECT count(*) FROM pg_catalog.pg_trigger
        WHERE tgfoid = (SELECT oid FROM pg_catalog.pg_proc WHERE oid = '@schema@._enqueue()'::regprocedure)
            AND tgenabled IN ('O', 'A') AND starts_with(tgname, @schema@._trigger_name($1, ''))
            AND tgrelid = (
                SELECT class.oid FROM pg_catalog.pg_class AS class
                WHERE relname = followed.table_name::name AND relnamespace = (
                    SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = followed.table_schema::name))
    ) THEN
        cause := 'was rebuilt, renamed or dropped, or its triggers are off';
    ELSIF @schema@._is_waiting($1) THEN
        cause := 'has changes that wait for another writer of the model to commit';
    END IF;
    RETURN (
        SELECT 'model "' || model || '" is stale: the table that it follows, ' || follows || ', ' || cause
            || '. Run follow again to catch up, or unfollow to keep the model as it is'
        FROM @schema@._models WHERE model_id = $1);
END
$$;

-- The queue holds texts, so a role that only scores sees no more of it than this.
CREATE OR REPLACE VIEW @schema@._waiting_models AS
SELECT model_id FROM @schema@._queued_changes WHERE kind = 'waiting';

CREATE OR REPLACE FUNCTION @schema@._is_waiting(integer) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE AS $$ SELECT EXISTS (SELECT FROM @schema@._waiting_models WHERE model_id = $1) $$;

-- A view cannot refuse one model without failing for all, so it warns.
CREATE OR REPLACE FUNCTION @schema@._warn_if_stale(model_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    staleness text := @schema@._staleness(model_id);
BEGIN
    IF staleness IS NOT NULL THEN
        RAISE WARNING '%', staleness;
    END IF;
    RETURN true;
END
$$;

-- Queues the row that fires _apply_queue at commit, unless this transaction has one.
CREATE OR REPLACE FUNCTION @schema@._apply_at_commit(integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM @schema@._queued_changes WHERE model_id = $1 AND kind = 'apply') THEN
        SET CONSTRAINTS @schema@.apply_queue DEFERRED;
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES ($1, 'apply');
    END IF;
END
$$;

-- The followed columns of a row named `given`, as id, label, weight and text.
CREATE OR REPLACE FUNCTION @schema@._followed_columns(followed @schema@._followed_tables) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT format(
        '@schema@._as_text(given.%I) COLLATE "C" AS id, @schema@._as_text(given.%I) COLLATE "C" AS label, '
        '%s::float8 AS weight, concat_ws(chr(10), %s) COLLATE "C" AS text',
        followed.id_column, followed.label_column,
        coalesce('@schema@._as_text(given.' || quote_ident(followed.weight_column) || ')', 'NULL'),
        (SELECT string_agg(format('@schema@._as_text(given.%I)', name), ', ' ORDER BY place)
         FROM unnest(followed.text_columns) WITH ORDINALITY AS listed (name, place)))
$$;

-- The trigger on a followed table. It runs as our owner, so that writers need no grant on this schema.
CREATE OR REPLACE FUNCTION @schema@._enqueue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET jit = off
AS $$
DECLARE
    followed @schema@._followed_tables;
    needed text[];
    rows_in text;
    changes text;
    queued bigint := 1;
BEGIN
    SELECT * INTO followed FROM @schema@._followed_tables WHERE model_id = TG_ARGV[0]::integer;
    IF current_setting('transaction_isolation') <> 'read committed'
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = TG_RELID AND tgname = TG_NAME) THEN
        RAISE serialization_failure USING MESSAGE = 'a model began to follow this table after the transaction began';
    ELSIF followed.model_id IS NULL THEN
        RETURN NULL;
    END IF;
    needed := followed.text_columns || array_remove(
        ARRAY[followed.id_column, followed.label_column, followed.weight_column], NULL);
    IF (TG_TABLE_SCHEMA::text, TG_TABLE_NAME::text) <> (followed.table_schema, followed.table_name) THEN
        IF @schema@._staleness(followed.model_id) IS NULL THEN
            RETURN NULL;  -- A trigger left on a table that the model followed before.
        END IF;
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES (followed.model_id, 'missed');
    ELSIF NOT needed <@ ARRAY(SELECT attname::text COLLATE "default" FROM pg_attribute WHERE attrelid = TG_RELID) THEN
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES (followed.model_id, 'missed');
    ELSIF TG_OP = 'TRUNCATE' THEN
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES (followed.model_id, 'truncate');
    ELSE
        rows_in := 'SELECT ' || replace(@schema@._followed_columns(followed), '%', '%%') || ' FROM %I AS given';
        -- An update of other columns queues nothing.
        changes := CASE TG_OP
            WHEN 'INSERT' THEN 'SELECT ''add'', * FROM (%2$s) AS new'
            WHEN 'DELETE' THEN 'SELECT ''remove'', id, label, weight, NULL FROM (%1$s) AS old'
            ELSE 'SELECT ''remove'', id, label, weight, NULL FROM (%1$s EXCEPT ALL %2$s) AS old '
                'UNION ALL SELECT ''add'', * FROM (%2$s EXCEPT ALL %1$s) AS new ORDER BY 1 DESC'
        END;
        EXECUTE 'INSERT INTO @schema@._queued_changes (model_id, kind, id, label, weight, text) SELECT $1, * FROM ('
            || format(changes, format(rows_in, 'old_rows'), format(rows_in, 'new_rows'))
            || ') AS changes WHERE trim(label) <> '''' AND weight IS DISTINCT FROM 0' USING followed.model_id;
        GET DIAGNOSTICS queued = ROW_COUNT;
    END IF;
    IF queued > 0 THEN
        PERFORM @schema@._apply_at_commit(followed.model_id);
    END IF;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION @schema@._enqueue FROM PUBLIC;

-- Takes a model's lock, unless its holder is waiting for this transaction: that would be a deadlock.
CREATE OR REPLACE FUNCTION @schema@._lock_unless_deadlock(name text) RETURNS boolean
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
BEGIN
    WHILE NOT pg_try_advisory_xact_lock(hashtext('@schema@'), hashtext(name)) LOOP
        IF EXISTS (
            WITH RECURSIVE in_the_way (pid) AS (
                SELECT pid FROM pg_locks
                WHERE locktype = 'advisory' AND granted AND objsubid = 2
                    AND classid = hashtext('@schema@')::oid AND objid = hashtext(name)::oid
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND pid <> pg_backend_pid()
                UNION
                SELECT unnest(pg_blocking_pids(pid)) FROM in_the_way
            )
            SELECT FROM in_the_way WHERE pid = pg_backend_pid()
        ) THEN
            RETURN false;
        END IF;
        BEGIN
            PERFORM pg_advisory_xact_lock(hashtext('@schema@'), hashtext(name));
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            NULL;
        END;
    END LOOP;
    RETURN true;
END
$$;

-- Applies a model's queue: the last change of each id, after the last TRUNCATE.
CREATE OR REPLACE FUNCTION @schema@._apply_changes(model @schema@._models) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    followed @schema@._followed_tables;
    queue record;
    repeated text;
    latest CURSOR (after bigint) FOR
        SELECT DISTINCT ON (id) position, id, CASE kind WHEN 'add' THEN label END AS label, weight, text
        FROM @schema@._queued_changes
        WHERE model_id = model.model_id AND kind IN ('add', 'remove') AND position > after ORDER BY id, position DESC;
    change record;
    changes json[];
BEGIN
    SELECT * INTO followed FROM @schema@._followed_tables WHERE model_id = model.model_id;
    SELECT count(*) FILTER (WHERE kind IN ('add', 'remove')) AS changes, coalesce(sum(octet_length(text)), 0) AS bytes,
        coalesce(max(position) FILTER (WHERE kind = 'truncate'), 0) AS truncated, bool_or(kind = 'missed') AS missed,
        bool_or(kind = 'add' AND id IS NULL) AS lacks_id
    INTO queue FROM @schema@._queued_changes WHERE model_id = model.model_id;
    IF queue.missed THEN
        UPDATE @schema@._followed_tables SET missed_writes = true WHERE model_id = model.model_id;
    ELSIF queue.lacks_id THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format(
            'a labelled row of %s has no %I, which model "%s" needs', model.follows, followed.id_column, model.model);
    ELSIF followed.model_id IS NOT NULL AND (queue.changes > 0 OR queue.truncated > 0) THEN
        IF NOT followed.unique_ids THEN
            SELECT id INTO repeated FROM @schema@._queued_changes AS queued
            WHERE model_id = model.model_id AND kind IN ('add', 'remove') AND position > queue.truncated
            GROUP BY id
            HAVING sum(CASE kind WHEN 'add' THEN 1 ELSE -1 END) + (
                SELECT count(*) FROM @schema@._documents
                WHERE model_id = model.model_id AND document_id = queued.id AND queue.truncated = 0) > 1;
            IF FOUND THEN
                RAISE USING ERRCODE = 'NB003', MESSAGE = format(
                    'two rows of %s have the %I "%s", which model "%s" needs to be unique',
                    model.follows, followed.id_column, repeated, model.model);
            END IF;
        END IF;
        IF queue.truncated = 0 AND queue.changes <= @few_rows@ AND queue.bytes <= @few_bytes@ THEN
            FOR change IN latest(0) LOOP
                changes := changes || to_json(change);
            END LOOP;
            PERFORM @schema@._write_few(to_json(changes), model.model, 'train', 'named', followed.id_type, followed.label_type);
        ELSE
            PERFORM @schema@._new_source();
            FOR change IN latest(queue.truncated) LOOP
                INSERT INTO pg_temp.nbsql_source (position, id, label, weight, text)
                VALUES (change.position, change.id, change.label, change.weight, change.text);
            END LOOP;
            PERFORM @schema@._write_staged(
                model.model, CASE WHEN queue.truncated > 0 THEN 'sync' ELSE 'train' END, 'named',
                followed.id_type, followed.label_type, p_allow_shrink => true);
            DROP TABLE pg_temp.nbsql_source;
        END IF;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION @schema@._apply_queue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    queued record;
    model @schema@._models;
BEGIN
    -- Every model at once and in one order, so that two writers never hold one each.
    FOR queued IN
        SELECT DISTINCT model_id, models.model AS name
        FROM @schema@._queued_changes LEFT JOIN @schema@._models AS models USING (model_id)
        WHERE kind = 'apply' ORDER BY name
    LOOP
        IF queued.name IS NULL OR @schema@._lock_unless_deadlock(queued.name) THEN
            SELECT * INTO model FROM @schema@._models WHERE model_id = queued.model_id FOR UPDATE;
            PERFORM @schema@._apply_changes(model);
            DELETE FROM @schema@._queued_changes WHERE model_id = queued.model_id;
        ELSE
            -- The holder cannot commit before this transaction does, and applies the queue when it does.
            UPDATE @schema@._queued_changes SET kind = 'waiting' WHERE model_id = queued.model_id AND kind = 'apply';
        END IF;
    END LOOP;
    RETURN NULL;
END
$$;
REVOKE ALL ON FUNCTION @schema@._apply_queue FROM PUBLIC;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = '@schema@._queued_changes'::regclass) THEN
        CREATE CONSTRAINT TRIGGER apply_queue AFTER INSERT ON @schema@._queued_changes
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.kind = 'apply')
        EXECUTE FUNCTION @schema@._apply_queue();
    END IF;
END
$$;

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
END
$$;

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
        PERFORM @schema@._apply_changes(following);
        DELETE FROM @schema@._queued_changes WHERE model_id = following.model_id;
        DELETE FROM @schema@._followed_tables WHERE model_id = following.model_id;
        UPDATE @schema@._models SET follows = NULL WHERE model_id = following.model_id;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION @schema@.unfollow(model text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @schema@._open(model, false);
    PERFORM @schema@._stop_following(model);
END
$$;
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
        WHERE indrelid = source AND indisunique AND indisvalid AND indnkeyatts = 1 AND indpred IS NULL AND attname = id);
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
END
$$;

CREATE OR REPLACE FUNCTION @schema@.follow(
    model text, source regclass, id text DEFAULT 'id', label text DEFAULT 'label', text text DEFAULT 'text',
    weight text DEFAULT NULL, allow_shrink boolean DEFAULT false, @settings@
)
RETURNS TABLE (@report@)
LANGUAGE sql AS $$ SELECT * FROM @schema@._follow($1, $2, $3, $4, ARRAY[$5], $6, $7, @setting_values@) $$;
COMMENT ON FUNCTION @schema@.follow IS
    'Make a model equal to a table, and keep it so: what a writer commits, the next read sees.';
