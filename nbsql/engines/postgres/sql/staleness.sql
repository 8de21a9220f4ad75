-- Telling whether a followed model has fallen behind its table.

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
END $$;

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
END $$;
