-- Keeping a model equal to a table. A write to the table only appends to a queue, which takes no lock that another
-- writer wants. The queue is applied as the writer commits, when it has all of its own locks.
--
-- The kinds of queued row: add, remove and truncate come from the table, and set from train or forget. apply fires
-- the deferred trigger, probe tests its mode, and waiting marks changes that were committed but not yet applied.
-- missed records a write that could not be read.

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
                WHERE relname = followed.table_name::name AND NOT relispartition AND relnamespace = (
                    SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = followed.table_schema::name))
    ) THEN
        cause := 'was rebuilt, renamed or dropped, or its triggers are off';
    ELSIF @schema@._is_waiting($1) THEN
        cause := 'has changes that the next write to the table or the model will apply when it commits';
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
        -- An update of other columns queues nothing. A removed text is kept only as its MD5.
        changes := CASE TG_OP
            WHEN 'INSERT' THEN 'SELECT ''add'', * FROM (%2$s) AS new'
            WHEN 'DELETE' THEN 'SELECT ''remove'', id, label, weight, md5(text) FROM (%1$s) AS old'
            ELSE 'SELECT ''remove'', id, label, weight, md5(text) FROM (%1$s EXCEPT ALL %2$s) AS old '
                'UNION ALL SELECT ''add'', * FROM (%2$s EXCEPT ALL %1$s) AS new'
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

-- What the queue makes of each id, with no label if it is to go. Statement triggers do not fire in the order of their
-- writes when one statement sets off another, so a row's arrivals and departures are counted rather than replayed.
CREATE OR REPLACE FUNCTION @schema@._net_changes(model_id integer, after bigint)
RETURNS TABLE ("position" bigint, id text, label text, weight float8, text text)
LANGUAGE sql STABLE AS $$
    SELECT row_number() OVER (), * FROM (
        SELECT DISTINCT ON (id) id, CASE WHEN net > 0 THEN label END, weight, CASE WHEN net > 0 THEN text END
        FROM (
            SELECT *, max(position) OVER (PARTITION BY id, kind = 'set') AS latest,
                CASE kind WHEN 'set' THEN 1 ELSE sum(CASE kind WHEN 'add' THEN 1 ELSE -1 END) OVER (
                    PARTITION BY id, kind = 'set', label, weight, CASE kind WHEN 'remove' THEN text ELSE md5(text) END)
                END AS net
            FROM @schema@._queued_changes
            WHERE model_id = $1 AND kind IN ('add', 'remove', 'set') AND position > $2
        ) AS counted
        WHERE net < 0 OR net > 0 AND kind <> 'remove'
        ORDER BY id, latest DESC, net DESC, position DESC
    ) AS changes
$$;

-- Applies and empties a model's queue, from the last TRUNCATE on. The caller has the model's lock.
CREATE OR REPLACE FUNCTION @schema@._apply_changes(model @schema@._models) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    followed @schema@._followed_tables;
    queue record;
    repeated text;
BEGIN
    SELECT * INTO followed FROM @schema@._followed_tables WHERE model_id = model.model_id;
    SELECT count(*) FILTER (WHERE kind IN ('add', 'remove', 'set')) AS changes,
        coalesce(sum(octet_length(text)), 0) AS bytes, count(*) FILTER (WHERE kind = 'missed') > 0 AS missed,
        coalesce(max(position) FILTER (WHERE kind = 'truncate'), 0) AS truncated,
        sum(CASE kind WHEN 'add' THEN 1 WHEN 'remove' THEN -1 END) FILTER (WHERE id IS NULL) > 0 AS lacks_id
    INTO queue FROM @schema@._queued_changes WHERE model_id = model.model_id;
    IF queue.missed THEN
        UPDATE @schema@._followed_tables SET missed_writes = true WHERE model_id = model.model_id;
    END IF;
    IF followed.model_id IS NOT NULL AND (queue.changes > 0 OR queue.truncated > 0) THEN
        IF queue.lacks_id THEN
            RAISE USING ERRCODE = 'NB003', MESSAGE = format(
                'a labelled row of %s has no %I, which model "%s" needs', model.follows, followed.id_column, model.model);
        ELSIF NOT (followed.unique_ids OR followed.missed_writes OR queue.missed) THEN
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
            PERFORM @schema@._write_few(
                (SELECT json_agg(change) FROM @schema@._net_changes(model.model_id, 0) AS change),
                model.model, 'train', 'named', followed.id_type, followed.label_type);
        ELSE
            PERFORM @schema@._new_source();
            INSERT INTO pg_temp.nbsql_source (position, id, label, weight, text)
            SELECT * FROM @schema@._net_changes(model.model_id, queue.truncated);
            PERFORM @schema@._write(
                model.model, CASE WHEN queue.truncated > 0 THEN 'sync' ELSE 'train' END, 'named',
                followed.id_type, followed.label_type, p_allow_shrink => true);
            PERFORM @schema@._take_stock('_documents', '_counts', '_packed_weights', '_labels', '_models');
            DROP TABLE pg_temp.nbsql_source;
        END IF;
    END IF;
    DELETE FROM @schema@._queued_changes WHERE model_id = model.model_id AND kind <> 'apply';
END
$$;

-- Before a write that does not queue, so that a transaction's changes take effect in the order that it made them.
CREATE OR REPLACE FUNCTION @schema@._catch_up(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    following @schema@._models;
    staged boolean;
BEGIN
    SELECT * INTO following FROM @schema@._models WHERE model = name COLLATE "default" AND follows IS NOT NULL;
    IF FOUND AND EXISTS (SELECT FROM @schema@._queued_changes WHERE model_id = following.model_id AND kind <> 'apply') THEN
        PERFORM @schema@._lock(name);
        staged := to_regclass('pg_temp.nbsql_source') IS NOT NULL;
        IF staged THEN
            ALTER TABLE pg_temp.nbsql_source RENAME TO nbsql_set_aside;
        END IF;
        PERFORM @schema@._apply_changes(following);
        IF staged THEN
            ALTER TABLE pg_temp.nbsql_set_aside RENAME TO nbsql_source;
        END IF;
    END IF;
END
$$;

-- _write_few, except that on a followed model it joins the queue. A transaction that kept the model's lock and then
-- wrote to the table would be in the way of the table's other writers, and they in its way.
CREATE OR REPLACE FUNCTION @schema@._write_or_queue(p_rows json, @write_parameters@)
RETURNS TABLE (@report@)
LANGUAGE plpgsql AS $$
DECLARE
    followed_id integer;
    queues boolean;
    report record;
BEGIN
    SELECT model_id INTO followed_id FROM @schema@._models WHERE model = p_model COLLATE "default" AND follows IS NOT NULL;
    IF FOUND THEN
        -- Each trial below applies the whole queue, so that has to stay short.
        SELECT count(*) < @few_rows@ AND p_ids = 'named' AND NOT p_has_terms
            AND num_nonnulls(@write_arguments@) = num_nonnulls(
                p_model, p_verb, p_ids, p_id_type, p_label_type, p_position_name, p_has_terms, p_allow_shrink)
        INTO queues FROM (SELECT FROM @schema@._queued_changes WHERE model_id = followed_id LIMIT @few_rows@) AS queued;
        IF queues THEN
            -- A trial checks the rows and gives the report. Rolling it back lets go of its locks.
            BEGIN
                PERFORM @schema@._catch_up(p_model);
                SELECT * INTO report FROM @schema@._write_few(p_rows, @write_arguments@);
                queues := EXISTS (SELECT FROM @schema@._followed_tables WHERE model_id = followed_id);
                RAISE SQLSTATE 'NB999';
            EXCEPTION WHEN SQLSTATE 'NB999' THEN
                NULL;
            END;
        END IF;
        IF queues THEN
            INSERT INTO @schema@._queued_changes (model_id, kind, id, label, weight, text)
            SELECT followed_id, 'set', given.*
            FROM json_to_recordset(p_rows) AS given (id text, label text, weight float8, text text)
            WHERE given.id IS NOT NULL;
            PERFORM @schema@._apply_at_commit(followed_id);
            RETURN QUERY SELECT report.added, report.replaced, report.unchanged, report.removed, report.skipped,
                report.not_found, report.documents;
            RETURN;
        END IF;
        PERFORM @schema@._catch_up(p_model);
    END IF;
    RETURN QUERY SELECT * FROM @schema@._write_few(p_rows, @write_arguments@);
END
$$;

CREATE OR REPLACE FUNCTION @schema@._apply_queue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    probe bigint;
    queued record;
    model @schema@._models;
BEGIN
    IF NEW.kind = 'probe' THEN
        DELETE FROM @schema@._queued_changes WHERE model_id = NEW.model_id AND position = NEW.position;
        RETURN NULL;
    END IF;
    INSERT INTO @schema@._queued_changes (model_id, kind)
    SELECT model_id, 'probe' FROM @schema@._queued_changes
    WHERE model_id = NEW.model_id AND position = NEW.position AND kind = 'apply'
    RETURNING position INTO probe;
    IF NOT FOUND THEN
        RETURN NULL;  -- Applied along with another model.
    ELSIF NOT EXISTS (SELECT FROM @schema@._queued_changes WHERE model_id = NEW.model_id AND position = probe) THEN
        -- The probe fired at once, so this is SET CONSTRAINTS ... IMMEDIATE and not the commit. Wait for that.
        FOR queued IN DELETE FROM @schema@._queued_changes WHERE kind = 'apply' RETURNING model_id LOOP
            PERFORM @schema@._apply_at_commit(queued.model_id);
        END LOOP;
        RETURN NULL;
    END IF;
    -- Every model at once and in one order, so that two writers never hold one each.
    FOR queued IN
        SELECT DISTINCT model_id, models.model AS name
        FROM @schema@._queued_changes LEFT JOIN @schema@._models AS models USING (model_id)
        WHERE kind = 'apply' ORDER BY name
    LOOP
        IF queued.name IS NULL OR @schema@._lock_unless_deadlock(queued.name) THEN
            SELECT * INTO model FROM @schema@._models WHERE model_id = queued.model_id FOR UPDATE;
            IF model.follows IS NULL AND model.model IS NOT NULL
                AND EXISTS (SELECT FROM @schema@._queued_changes WHERE model_id = model.model_id AND kind = 'set') THEN
                RAISE serialization_failure USING MESSAGE = format(
                    'model "%s" was unfollowed while this transaction wrote to it', model.model);
            END IF;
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
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.kind IN ('apply', 'probe'))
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
        BEGIN
            PERFORM @schema@._apply_changes(following);
        EXCEPTION WHEN SQLSTATE 'NB003' THEN
            RAISE WARNING 'the last changes to % were left out: %', following.follows, SQLERRM;
        END;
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
