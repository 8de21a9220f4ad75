-- Small functions that the generated ones call.

-- Under the C collation lower() folds only ASCII, so name one that knows Unicode. Which exist depends on the build.
DO $$
DECLARE
    chosen text;
BEGIN
    SELECT name INTO chosen
    FROM unnest(ARRAY['pg_c_utf8', 'und-x-icu', 'C.utf8', 'C.UTF-8', 'en_US.utf8', 'en_US.UTF-8'])
        WITH ORDINALITY AS wanted (name, place)
    WHERE to_regcollation(format('pg_catalog.%I', name)) IS NOT NULL
    ORDER BY place LIMIT 1;
    IF chosen IS NULL THEN
        RAISE USING ERRCODE = 'NB004',
            MESSAGE = 'nbsql needs a collation that knows Unicode: pg_c_utf8, und-x-icu, C.utf8 or en_US.utf8';
    END IF;
    EXECUTE format(
        'CREATE OR REPLACE FUNCTION @schema@._lower(text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS %L',
        format('SELECT lower($1 COLLATE pg_catalog.%I)', chosen));
END $$;

-- Testing for the normal form costs far less than making it.
CREATE OR REPLACE FUNCTION @schema@._nfc(text) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN CASE WHEN $1 IS NFC NORMALIZED THEN $1 ELSE normalize($1, NFC) END;
END $$;

-- Replaces each character of a class by its NFKC form. The exceptions are written as a=b|c=d|.
CREATE OR REPLACE FUNCTION @schema@._map_characters(given text, class text, exceptions text) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    mapped text COLLATE "C" := given;
    c text COLLATE "C";
BEGIN
    IF mapped ~ (class COLLATE "C") THEN
        FOR c IN SELECT DISTINCT (regexp_matches(given COLLATE "C", class, 'g'))[1] LOOP
            mapped := replace(mapped, c, CASE strpos(exceptions COLLATE "C", c || '=') WHEN 0 THEN normalize(c, NFKC)
                ELSE split_part(split_part(exceptions COLLATE "C", c || '=', 2), '|', 1) END);
        END LOOP;
    END IF;
    RETURN mapped;
END $$;

-- The words of a text that is not plain ASCII.
CREATE OR REPLACE FUNCTION @schema@._unicode_words(text, the_folding text) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $function$
DECLARE
    the_text text COLLATE "C" := $1;
BEGIN
    RETURN @unicode_words@;
END $function$;

-- Tells whether a document has changed, without its text being stored.
CREATE OR REPLACE FUNCTION @schema@._digest(text text, terms text[], counts integer[]) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE AS $function$ SELECT @digest@ $function$;

-- An id or a label as it is stored. It uses no cast of the value's own type, which could be anyone's code.
CREATE OR REPLACE FUNCTION @schema@._as_text(anyelement) RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT CASE
        WHEN num_nulls($1) = 1 THEN NULL
        WHEN pg_typeof($1) = 'boolean'::regtype THEN (concat($1) = 't')::text
        WHEN pg_typeof($1) = 'numeric'::regtype THEN trim_scale(concat($1)::numeric)::text
        WHEN pg_typeof($1) = 'character'::regtype THEN rtrim(concat($1))
        ELSE concat($1)
    END
$$;

-- A feature's value in the JSON object that is a document of a model with features.
CREATE OR REPLACE FUNCTION @schema@._json_field(document text, name text, complaint text) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE AS $$
DECLARE
    found jsonb := CASE WHEN document COLLATE "C" ~ '^\s*[{]' THEN document::jsonb -> name END;
BEGIN
    IF found IS NULL THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = complaint;
    END IF;
    RETURN found #>> '{}';
END $$;

-- What the stated mistakes add to the expected cost of an answer, beyond the 1 that any mistake costs.
CREATE OR REPLACE FUNCTION @schema@._stated_costs(text, labels text[], odds float8[], text[], text[], float8[]) RETURNS float8
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
DECLARE
    place integer;
    total float8 := 0;
BEGIN
    FOREACH place IN ARRAY array_positions($5, $1) LOOP
        total := total + coalesce(($6[place] - 1) * odds[array_position(labels, $4[place])], 0);
    END LOOP;
    RETURN total;
END $$;

-- The same for a label, which may be an array of several. The planner would parse _as_text again wherever it is in line.
CREATE OR REPLACE FUNCTION @schema@._label_of(anyelement) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $function$
BEGIN
    IF pg_typeof($1)::text LIKE '%[]' THEN
        RETURN @label_set@;
    END IF;
    RETURN @schema@._as_text($1);
END $function$;

-- Writers of one model take turns, until they commit. Readers never wait.
CREATE OR REPLACE FUNCTION @schema@._lock(name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    locked @schema@._models;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('@schema@'), hashtext(name COLLATE "C"));
    -- Above READ COMMITTED, this raises a serialisation error if the snapshot has missed a write.
    SELECT * INTO locked FROM @schema@._models WHERE model = name COLLATE "default" FOR UPDATE;
    IF locked.follows IS NOT NULL THEN
        PERFORM @schema@._apply_at_commit(locked.model_id);
    END IF;
END $$;

-- After a large write, give the planner statistics without waiting for autovacuum.
-- Only the owner of a table may, hence SECURITY DEFINER. It gives way if autovacuum or another writer is at it.
CREATE OR REPLACE FUNCTION @schema@._analyze(VARIADIC tables text[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET default_statistics_target = 5
AS $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY tables LOOP
        CONTINUE WHEN name !~ '^_(models|labels|counts|documents|occurrences|histograms)$';
        BEGIN
            EXECUTE format('LOCK TABLE @schema@.%I IN SHARE UPDATE EXCLUSIVE MODE NOWAIT', name);
            EXECUTE format('ANALYZE @schema@.%I', name);
        EXCEPTION WHEN lock_not_available THEN
            NULL;
        END;
    END LOOP;
END $$;

-- Spells out a query's columns. Each {{, text}} is repeated with commas between, and # in it counts from 0.
CREATE OR REPLACE FUNCTION @schema@._spelled_out(times integer, query text) RETURNS text
LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT string_agg(CASE WHEN place % 2 = 1 THEN part ELSE (
        SELECT string_agg(replace(substr(part, 2), '#', number::text), ' ' || left(part, 1) ORDER BY number)
        FROM generate_series(0, times - 1) AS number
    ) END, '' ORDER BY place)
    FROM string_to_table(replace(query, '}}', '{{'), '{{') WITH ORDINALITY AS parts (part, place)
$$;

-- A document on its way to a parallel worker.
DO $$
BEGIN
    IF to_regtype('@schema@._document') IS NULL THEN
        CREATE TYPE @schema@._document AS (position bigint, label text, text text, terms text[], counts integer[]);
    END IF;
END $$;
