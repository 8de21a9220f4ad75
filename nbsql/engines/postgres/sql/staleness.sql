-- Telling whether a followed model has fallen behind its table. A rename changes what rows mean and fires no trigger.
-- So the facts under which rows were read are kept in _table_facts, and the model is stale once one no longer holds.

CREATE OR REPLACE FUNCTION @schema@._trigger_name(model_id integer, operation text) RETURNS name
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT ('nbsql_' || left(md5('@schema@'), 6) || '_' || model_id::text || '_' || operation)::name
$$;

-- What holds of a followed table now, or else one fault, whose table_oid is NULL. A restore renumbers things, so a fact
-- about numbers, as the first is, has the table's oid, and the others have 0. Reading the catalogs needs no grant.
CREATE OR REPLACE FUNCTION @schema@._facts(followed @schema@._followed_tables) RETURNS @schema@._table_facts[]
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    m integer := followed.model_id;
    source oid;
    inherits boolean;
    attribute record;
    names text[] := '{}';
    facts @schema@._table_facts[];
BEGIN
    SELECT oid, relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = class.oid)
        OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = class.oid)
    INTO source, inherits FROM pg_class AS class
    WHERE relname = followed.table_name::name AND relnamespace = to_regnamespace(quote_ident(followed.table_schema))
        AND 4 = (SELECT count(*) FROM pg_trigger WHERE tgrelid = class.oid AND tgenabled IN ('O', 'A')
            AND starts_with(tgname, (SELECT @schema@._trigger_name(m, ''))));
    FOR attribute IN
        SELECT attname::text COLLATE "default" AS name, attnum, atttypid FROM pg_attribute
        WHERE attrelid = source AND attnum > 0 AND attname = ANY (followed.columns) AND (
            current_setting('transaction_isolation') = 'read committed'
            -- This name, unlike attname, is the present one under an old snapshot too.
            OR attname = (pg_identify_object_as_address('pg_class'::regclass, source, attnum)).object_names[3])
        ORDER BY attnum
    LOOP
        names := names || attribute.name;
        facts := facts || (m, source, format('%I as column %s', attribute.name, attribute.attnum))::@schema@._table_facts
            || (m, 0, format('%I as %s', attribute.name, CASE WHEN attribute.atttypid = ANY ('{text,varchar,int2,int4,int8}'::regtype[])
                THEN 'text or a whole number' ELSE format_type(attribute.atttypid, NULL) END))::@schema@._table_facts;
        CONTINUE WHEN attribute.atttypid < 16384;  -- A built-in type, so no enum.
        facts := facts || ARRAY(
            SELECT (m, scope, format('the value %L in %I', enumlabel, attribute.name) || number)::@schema@._table_facts
            FROM pg_type JOIN pg_enum ON enumtypid = ANY (ARRAY[pg_type.oid, typbasetype, typelem]),
                LATERAL (VALUES (0::oid, ''), (source, ' as number ' || pg_enum.oid::text)) AS each (scope, number)
            WHERE pg_type.oid = attribute.atttypid);
    END LOOP;
    IF NOT inherits AND names @> followed.columns THEN
        RETURN facts || (m, 0, format('the columns %s in that order', names))::@schema@._table_facts;
    END IF;
    RETURN ARRAY[(m, NULL, CASE inherits
        WHEN true THEN 'has gained a parent or a child, whose writes fire no trigger on it'
        WHEN false THEN 'lost a column that the model reads'
        ELSE 'was rebuilt, renamed or dropped, or its triggers are off' END)::@schema@._table_facts];
END $$;

-- Why a model is behind the table that it follows, or NULL.
CREATE OR REPLACE FUNCTION @schema@._why_stale(integer) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    facts @schema@._table_facts[] := (
        SELECT @schema@._facts(followed) FROM @schema@._followed_tables AS followed WHERE model_id = $1);
    cause text := (
        SELECT coalesce(min(fact) FILTER (WHERE table_oid IS NULL), 'no longer has ' || min(fact))
        FROM (
            SELECT * FROM unnest(facts) WHERE table_oid IS NULL
            UNION ALL
            SELECT * FROM @schema@._table_facts AS kept WHERE model_id = $1 AND (table_oid IS NULL
                OR kept <> ALL (facts) AND table_oid IN (0, (facts[1]).table_oid))
        ) AS causes);
BEGIN
    IF cause IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (
        SELECT 'model "' || model || '" is stale: the table that it follows, ' || follows || ', ' || cause
            || '. Run follow again to catch up, or unfollow to keep the model as it is'
        FROM @schema@._models WHERE model_id = $1);
END $$;

-- Whoever reads a view must be allowed to call what it names, even where no model is followed.
CREATE OR REPLACE FUNCTION @schema@._staleness(integer) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$ BEGIN RETURN @schema@._why_stale($1); END $$;

-- A view cannot refuse one model without failing for all, so it warns. _predict_text has checked already.
CREATE OR REPLACE FUNCTION @schema@._warn_if_stale(model_id integer) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    callers text;
BEGIN
    GET DIAGNOSTICS callers = PG_CONTEXT;
    IF strpos(callers, '_predict_text(') = 0 AND @schema@._staleness(model_id) IS NOT NULL THEN
        RAISE WARNING '%', @schema@._staleness(model_id);
    END IF;
    RETURN true;
END $$;
