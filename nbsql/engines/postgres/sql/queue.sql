-- Keeping a model equal to a table. A write to the table only appends to _queued_changes: rows to add or remove, or a
-- truncate. As the writer commits, it applies the queue if it can get the model in time. If anything goes wrong with
-- that, the changes stay queued. Nothing here uses a temporary table: PREPARE TRANSACTION forbids one, and its
-- session could have filled it with code to run as our owner.

-- The planner would parse _as_text again for every statement that it was put in line in.
CREATE OR REPLACE FUNCTION @schema@._text_of(anyelement) RETURNS text
LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN @schema@._as_text($1); END $$;

-- A cast that cannot fail.
CREATE OR REPLACE FUNCTION @schema@._weight_of(text) RETURNS float8
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN $1 !~ '^ *[-+]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})? *$' THEN 'NaN' ELSE $1::float8 END
$$;

-- A query of the labelled rows of `rows`, as id, label, weight and text. It also spells dates and the like as the
-- session that called follow did, so its caller must have a SET clause for each format, which undoes that.
CREATE OR REPLACE FUNCTION @schema@._followed_rows(followed @schema@._followed_tables, rows text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    name text;
    texts text[];
BEGIN
    FOR place IN 1..cardinality(followed.formats) LOOP
        name := set_config((@format_names@)[place], followed.formats[place], true);
    END LOOP;
    FOREACH name IN ARRAY followed.text_columns LOOP
        texts := texts || format('@schema@._text_of(given.%I)', name);
    END LOOP;
    RETURN format(
        'SELECT * FROM (SELECT @schema@._text_of(given.%I) COLLATE "C" AS id, @schema@._label_of(given.%I) COLLATE "C" AS label, '
        '%s AS weight, (%s) COLLATE "C" AS text FROM %s AS given) AS given '
        'WHERE trim(label) <> '''' AND weight IS DISTINCT FROM 0',
        followed.id_column, followed.label_column,
        coalesce('@schema@._weight_of(@schema@._text_of(given.' || quote_ident(followed.weight_column) || ') COLLATE "C")', 'NULL::float8'),
        CASE WHEN followed.text_keys IS NULL THEN 'concat_ws(chr(10), ' || array_to_string(texts, ', ') || ')'
            ELSE @schema@._as_object(followed.text_keys, followed.text_columns) END, rows);
END $$;

-- Why a row cannot be trained, or NULL.
CREATE OR REPLACE FUNCTION @schema@._flaw(id text, label text, weight float8, multi_label boolean) RETURNS text
LANGUAGE sql IMMUTABLE AS $$ SELECT @flaw@ $$;

-- Has _apply_queue fire at commit. Not under SERIALIZABLE, where reading the queue could fail this commit or another.
CREATE OR REPLACE FUNCTION @schema@._apply_at_commit(integer) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'serializable' THEN
        SET CONSTRAINTS @schema@.apply_queue DEFERRED;
        INSERT INTO @schema@._commits (model_id) VALUES ($1) ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- The trigger on a followed table. It runs as our owner, so that writers need no grant on this schema.
-- Its arguments are the model's id and, for a snapshot from before follow, the row of _followed_tables.
CREATE OR REPLACE FUNCTION @schema@._enqueue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
@own_formats@ AS $$
DECLARE
    followed @schema@._followed_tables;
    facts @schema@._table_facts[];
    name text;
    added text;
    removed text;
    queued bigint := 1;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' AND TG_NARGS > 1 AND NOT EXISTS (
        SELECT FROM pg_trigger WHERE tgrelid = TG_RELID AND tgname = TG_NAME AND position(convert_to(TG_ARGV[1], 'UTF8') IN tgargs) > 0
    ) THEN
        followed := json_populate_record(followed, TG_ARGV[1]::json);
    ELSE
        SELECT * INTO followed FROM @schema@._followed_tables WHERE model_id = TG_ARGV[0]::integer;
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
        facts := @schema@._facts(followed);
        IF NOT facts <@ ARRAY(SELECT kept FROM @schema@._table_facts AS kept WHERE model_id = followed.model_id) THEN
            INSERT INTO @schema@._table_facts SELECT * FROM unnest(facts) EXCEPT TABLE @schema@._table_facts;
        END IF;
        IF (facts[1]).table_oid IS DISTINCT FROM TG_RELID THEN
            RETURN NULL;
        END IF;
    END IF;
    -- Under a trigger that lacks the transition tables, their names could reach the session's temporary views. This
    -- statement never runs: it is refused as unsupported for a transition table, and for its WHERE for anything else.
    FOREACH name IN ARRAY ARRAY[
        CASE WHEN TG_OP IN ('INSERT', 'UPDATE') THEN 'new_rows' END, CASE WHEN TG_OP IN ('DELETE', 'UPDATE') THEN 'old_rows' END
    ] LOOP
        CONTINUE WHEN to_regclass(name) IS NULL;
        BEGIN
            EXECUTE format('DELETE FROM %I WHERE 0', name);
        EXCEPTION WHEN feature_not_supported THEN
            NULL;
        END;
    END LOOP;
    IF TG_OP = 'TRUNCATE' THEN
        INSERT INTO @schema@._queued_changes (model_id, kind) VALUES (followed.model_id, 'truncate');
    ELSE
        added := CASE WHEN TG_OP <> 'DELETE' THEN @schema@._followed_rows(followed, 'new_rows') END;
        removed := CASE WHEN TG_OP <> 'INSERT' THEN @schema@._followed_rows(followed, 'old_rows') END;
        -- An update of other columns queues nothing.
        EXECUTE 'INSERT INTO @schema@._queued_changes (model_id, kind, id, label, weight, digest, text) ' || concat_ws(' UNION ALL ',
            'SELECT $1, ''remove'', id, label, weight, md5(text), NULL FROM (' || removed || concat(' EXCEPT ALL ' || added) || ') AS old',
            'SELECT $1, ''add'', id, label, weight, md5(text), text FROM (' || added || concat(' EXCEPT ALL ' || removed) || ') AS new'
        ) USING followed.model_id;
        GET DIAGNOSTICS queued = ROW_COUNT;
    END IF;
    IF queued > 0 AND followed.wait > 0 THEN
        PERFORM @schema@._apply_at_commit(followed.model_id);
    END IF;
    RETURN NULL;
END $$;

-- Takes some ids' changes off the queue, and gives what they come to: a document, or no label if it is to go.
-- Triggers do not fire in the order of their writes when one sets off another, so arrivals and departures are counted
-- rather than replayed. A row that cannot be trained goes back with a reason, until its own removal cancels it.
CREATE OR REPLACE FUNCTION @schema@._take_changes(m integer, id_hashes integer[], unique_ids boolean) RETURNS @schema@._source_row[]
LANGUAGE plpgsql AS $$
DECLARE
    rows @schema@._source_row[];
    multi_label boolean := (SELECT models.multi_label FROM @schema@._models AS models WHERE model_id = m);
BEGIN
    WITH taken AS (
        DELETE FROM @schema@._queued_changes WHERE model_id = m AND id_hash = ANY (id_hashes) AND position < ALL (ARRAY(
            SELECT position FROM @schema@._queued_changes WHERE model_id = m AND id_hash = hashtext('') AND kind = 'truncate'))
        RETURNING *
    ), counted AS (
        SELECT *, sum(CASE kind WHEN 'add' THEN 1 ELSE -1 END) OVER same AS net, @schema@._flaw(id, label, weight, multi_label) AS flaw,
            row_number() OVER (PARTITION BY id, label, weight, digest, kind) AS copy
        FROM taken WINDOW same AS (PARTITION BY id, label, weight, digest)
    ), judged AS (
        SELECT id, label, weight, digest, text, kind, net, copy, CASE
            WHEN kind = 'remove' OR flaw IS NOT NULL THEN 'the row ' || flaw
            WHEN count(*) FILTER (WHERE kind = 'add' AND flaw IS NULL) OVER (PARTITION BY id ORDER BY position) > 1
                OR NOT unique_ids AND min(net) OVER (PARTITION BY id) > 0
                    AND (SELECT true FROM @schema@._documents WHERE model_id = m AND document_id = counted.id)
            THEN 'another row has the same id' END AS reason
        FROM counted WHERE copy <= CASE kind WHEN 'add' THEN net ELSE -net END
    ), rejected AS (
        INSERT INTO @schema@._queued_changes (model_id, kind, id, label, weight, digest, text, reason)
        SELECT m, kind, id, label, weight, digest, text, reason FROM judged WHERE kind = 'add' AND reason IS NOT NULL
    )
    SELECT array_agg((position, id, label, weight, text, NULL, NULL, @schema@._digest(text, NULL, NULL))::@schema@._source_row)
    INTO rows FROM (
        SELECT DISTINCT ON (id) dense_rank() OVER (ORDER BY id) AS position, id, CASE kind WHEN 'add' THEN label END AS label, weight, text
        FROM judged WHERE reason IS NULL ORDER BY id, kind
    ) AS changes;
    RETURN rows;
END $$;

-- Applies a model's queue, in batches. Past the deadline it applies only this transaction's own changes, so that a
-- small commit does not pay for a long backlog. The caller has the model's lock.
CREATE OR REPLACE FUNCTION @schema@._apply_changes(name text, deadline timestamptz DEFAULT 'infinity') RETURNS void
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
DECLARE
    m integer := (SELECT model_id FROM @schema@._models WHERE model = name COLLATE "default");
    followed record;
    sees_all boolean := current_setting('transaction_isolation') = 'read committed';
    done bigint := coalesce((
        SELECT max(position) FILTER (WHERE kind = 'truncate') FROM @schema@._queued_changes WHERE model_id = m AND id_hash = hashtext('')), 0);
    last bigint := (SELECT max(position) FROM @schema@._queued_changes WHERE model_id = m AND reason IS NULL);
    id_hashes integer[];
    are_own boolean;
    rows @schema@._source_row[];
BEGIN
    -- An old snapshot may have missed a TRUNCATE, the rows before one, or the removal that freed an id.
    SELECT id_type, label_type, sees_all OR done = 0 AND relfilenode = pg_relation_filenode(class.oid) AS is_safe,
        sees_all AND EXISTS (
            SELECT FROM pg_catalog.pg_index JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
            WHERE indrelid = class.oid AND indisunique AND indimmediate AND indisvalid AND indnkeyatts = 1
                AND indpred IS NULL AND attname = id_column::name) AS unique_ids
    INTO followed FROM @schema@._followed_tables LEFT JOIN pg_catalog.pg_class AS class
        ON relname = table_name::name AND relnamespace = to_regnamespace(quote_ident(table_schema))
    WHERE model_id = m;
    IF followed.is_safe IS NOT TRUE THEN
        RETURN;
    ELSIF done > 0 THEN
        DELETE FROM @schema@._queued_changes WHERE model_id = m AND position <= done OR model_id = m AND reason IS NOT NULL;
        PERFORM @schema@._empty(name);
    END IF;
    WHILE done < last LOOP
        SELECT array_agg(id_hash), max(position), bool_and(xact = pg_current_xact_id()) INTO id_hashes, done, are_own FROM (
            SELECT id_hash, position, xact FROM @schema@._queued_changes
            WHERE model_id = m AND reason IS NULL AND position > done AND position <= last
                AND (clock_timestamp() < deadline OR xact = pg_current_xact_id())
            ORDER BY position LIMIT CASE WHEN are_own OR NOT isfinite(deadline) THEN 2000 ELSE 50 END
        ) AS oldest;
        rows := @schema@._take_changes(m, id_hashes, followed.unique_ids);
        IF rows IS NOT NULL THEN
            PERFORM @schema@._write_few(rows, name, 'follow', 'named', followed.id_type, followed.label_type, p_allow_shrink => true);
        END IF;
    END LOOP;
END $$;

-- Before any other write, so that changes take effect in the order that they were made.
CREATE OR REPLACE FUNCTION @schema@._catch_up(name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT follows FROM @schema@._models WHERE model = name COLLATE "default") IS NOT NULL THEN
        PERFORM @schema@._lock(name);
        PERFORM @schema@._apply_changes(name);
    END IF;
END $$;

-- Applies the queue if the model comes free in time, and never fails. It polls, since a wait for the lock could close
-- a deadlock. A fifth of the time is kept for the work.
CREATE OR REPLACE FUNCTION @schema@._try_to_apply(m integer, began timestamptz, patience interval) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '20ms' AS $$
DECLARE
    name text;
BEGIN
    SELECT model, 0.8 * least(wait * interval '1 second', patience) INTO name, patience
    FROM @schema@._models JOIN @schema@._followed_tables USING (model_id) WHERE model_id = m AND wait > 0;
    WHILE NOT pg_try_advisory_xact_lock(hashtext('@schema@'), hashtext(name)) LOOP
        IF clock_timestamp() >= began + patience THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.002 + 0.008 * (hashtext(clock_timestamp()::text) & 255) / 255);
    END LOOP;
    PERFORM FROM @schema@._models WHERE model_id = m FOR UPDATE;
    PERFORM @schema@._apply_changes(name, began + patience);
EXCEPTION
    WHEN serialization_failure OR lock_not_available OR query_canceled THEN
        NULL;
    WHEN OTHERS THEN
        RAISE WARNING 'the changes to model "%" wait for catch_up: %', name, SQLERRM;
END $$;

-- The deferred trigger on _commits.
CREATE OR REPLACE FUNCTION @schema@._apply_queue() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    began timestamptz := clock_timestamp();
    patience interval := least(
        nullif(current_setting('lock_timeout'), '0')::interval, nullif(current_setting('statement_timeout'), '0')::interval,
        (now() + nullif(current_setting('transaction_timeout', true), '0')::interval - began) / 2);
    models integer[];
    is_commit boolean;
    m integer;
BEGIN
    WITH due AS (DELETE FROM @schema@._commits WHERE xact = NEW.xact AND (model_id = 0) = (NEW.model_id = 0) RETURNING model_id)
    SELECT array_agg(model_id ORDER BY model_id) INTO models FROM due WHERE model_id <> 0;
    IF models IS NULL THEN
        RETURN NULL;
    END IF;
    -- Model 0 is a probe. If its trigger deletes it at once, this is SET CONSTRAINTS ... IMMEDIATE and not the commit.
    INSERT INTO @schema@._commits (model_id) VALUES (0) ON CONFLICT DO NOTHING;
    is_commit := EXISTS (SELECT FROM @schema@._commits WHERE xact = NEW.xact AND model_id = 0);
    FOREACH m IN ARRAY models LOOP
        PERFORM CASE WHEN is_commit THEN @schema@._try_to_apply(m, began, patience) ELSE @schema@._apply_at_commit(m) END;
    END LOOP;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER apply_queue AFTER INSERT ON @schema@._commits
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION @schema@._apply_queue();

CREATE OR REPLACE VIEW @schema@.rejected AS
SELECT model, id, label, reason FROM @schema@._models JOIN @schema@._queued_changes USING (model_id) WHERE reason IS NOT NULL;
COMMENT ON VIEW @schema@.rejected IS 'The rows of followed tables that cannot be trained, until they are corrected.';
