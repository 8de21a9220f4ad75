-- Keeping a model equal to a table. A write to the table only appends to a queue, which takes no lock that another
-- writer wants. The queue is applied as the writer commits, when it has all of its own locks.
--
-- The kinds of queued row: add, remove and truncate come from the table, and set from train or forget. apply fires
-- the deferred trigger, probe tests its mode, and waiting marks changes that were committed but not yet applied.
-- missed records a write that could not be read.

-- Queues the row that fires _apply_queue at commit, unless this transaction has one.
CREATE OR REPLACE FUNCTION @schema@._apply_at_commit(integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM @schema@._queued_changes WHERE model_id = $1 AND kind = 'apply') THEN
        SET CONSTRAINTS @schema@.apply_queue DEFERRED;
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES ($1, 'apply');
    END IF;
END $$;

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
END $$;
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
END $$;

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
                @schema@._source_rows((SELECT json_agg(change) FROM @schema@._net_changes(model.model_id, 0) AS change)),
                model.model, 'train', 'named', followed.id_type, followed.label_type, p_allow_shrink => true);
        ELSE
            PERFORM @schema@._new_source();
            INSERT INTO pg_temp.nbsql_source (position, id, label, weight, text)
            SELECT * FROM @schema@._net_changes(model.model_id, queue.truncated);
            PERFORM @schema@._write(
                model.model, CASE WHEN queue.truncated > 0 THEN 'sync' ELSE 'train' END, 'named',
                followed.id_type, followed.label_type, p_allow_shrink => true);
            PERFORM @schema@._analyze('_documents', '_counts', '_labels', '_models');
            DROP TABLE pg_temp.nbsql_source;
        END IF;
    END IF;
    DELETE FROM @schema@._queued_changes WHERE model_id = model.model_id AND kind <> 'apply';
END $$;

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
END $$;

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
                SELECT * INTO report FROM @schema@._write_few(@schema@._source_rows(p_rows), @write_arguments@);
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
    RETURN QUERY SELECT * FROM @schema@._write_few(@schema@._source_rows(p_rows), @write_arguments@);
END $$;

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
END $$;
REVOKE ALL ON FUNCTION @schema@._apply_queue FROM PUBLIC;

DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_catalog.pg_trigger WHERE tgrelid = '@schema@._queued_changes'::regclass) THEN
        CREATE CONSTRAINT TRIGGER apply_queue AFTER INSERT ON @schema@._queued_changes
        DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.kind IN ('apply', 'probe'))
        EXECUTE FUNCTION @schema@._apply_queue();
    END IF;
END $$;
