-- From a caller's query to the columns that the routines read. The query always runs as its caller.

-- The names and types of a query's columns, without running it.
CREATE OR REPLACE FUNCTION @schema@._describe(query text, OUT names text[], OUT types text[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    empty_row text := E'FROM (SELECT) AS one LEFT JOIN (SELECT * FROM (\n' || query || E'\n) AS given LIMIT 0)';
    described record;
    aliases text;
    type_list text;
BEGIN
    IF query IS NULL THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = 'the query is NULL';
    ELSIF query ~ '^[[:alnum:]_."]+$' THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format('give a query, such as SELECT * FROM %s, not a name', query);
    END IF;
    EXECUTE 'SELECT given.* ' || empty_row || ' AS given ON true' INTO described;
    SELECT array_agg(name ORDER BY place), string_agg('c' || place, ', ' ORDER BY place),
        string_agg(format('pg_typeof(c%s)::text', place), ', ' ORDER BY place)
    INTO names, aliases, type_list
    FROM json_object_keys(to_json(described)) WITH ORDINALITY AS keys (name, place);
    EXECUTE format('SELECT ARRAY[%s] %s AS given (%s) ON true', type_list, empty_row, aliases) INTO types;
END $$;

-- Which column has each role, as an object of places from 1. A column that is named for a role takes it, and the others
-- take the roles that are left, in order. Columns beyond those are ignored only if every role was given by name.
CREATE OR REPLACE FUNCTION @schema@._places(names text[], roles text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    optional text := CASE WHEN 'term' = ANY (roles) THEN 'count' ELSE 'id' END;
    places jsonb;
    spare integer[];
    unfilled text[];
BEGIN
    roles := roles || CASE optional WHEN 'count' THEN ARRAY[optional] END;
    SELECT coalesce(jsonb_object_agg(role, array_position(names, role)), '{}') INTO places
    FROM unnest(roles || CASE WHEN 'label' = ANY (roles) THEN ARRAY['weight'] END) AS role WHERE role = ANY (names);
    unfilled := ARRAY(SELECT role FROM unnest(roles) AS role WHERE NOT places ? role);
    spare := ARRAY(
        SELECT place FROM generate_subscripts(names, 1) AS place WHERE places ->> names[place] IS DISTINCT FROM place::text);
    IF unfilled = '{}' THEN
        RETURN places;
    ELSIF cardinality(spare) < cardinality(unfilled) OR unfilled = '{count}' THEN
        -- A lone column beside a named id, label and term could be anything, so it is not taken for the count.
        unfilled := array_remove(unfilled, optional);
    END IF;
    IF cardinality(spare) <> cardinality(unfilled) THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format(
            'the query must give the columns %s, by name or in that order; it gives: %s%s',
            array_to_string(roles, ', '), array_to_string(names, ', '),
            CASE WHEN cardinality(spare) > cardinality(unfilled) THEN
                '. Leave out each column that has no role, or name it for one: a weight must be named weight' END);
    END IF;
    RETURN places || jsonb_object(unfilled, spare::text[]);
END $$;

-- Reads a caller's query, whose columns have these roles. Where a text is wanted, a column named term makes it a query
-- with a row for each document and term, and an array named terms holds each document's terms.
-- `sql` has a row for each document: given_id, id, label, weight, text, terms, counts, and any column named kept_*.
-- `with_digests` also has the digest by which a trained document is known.
CREATE OR REPLACE FUNCTION @schema@._source(
    query text, roles text[], OUT sql text, OUT with_digests text,
    OUT has_ids boolean, OUT has_terms boolean, OUT id_type text, OUT label_type text
)
LANGUAGE plpgsql STABLE AS $function$
DECLARE
    trimmed text := regexp_replace(query, '[;\s]+$', '');
    described record := @schema@._describe(trimmed);
    names text[] := lower(described.names::text)::text[];
    places jsonb := @schema@._places(names, array_replace(roles, 'text', CASE
        WHEN 'text' = ANY (names) THEN 'text'
        WHEN 'term' = ANY (names) THEN 'term'
        WHEN described.types[array_position(names, 'terms')] LIKE '%[]' THEN 'terms'
        ELSE 'text' END));
    chosen jsonb;
BEGIN
    has_ids := places ? 'id';
    has_terms := NOT places ? 'text';
    id_type := @schema@._value_type(described.types[(places ->> 'id')::integer]);
    label_type := @schema@._value_type(described.types[(places ->> 'label')::integer]);
    SELECT jsonb_object_agg(role, coalesce('c' || (places ->> role), 'NULL::text')) INTO chosen
    FROM unnest(ARRAY['id', 'label', 'weight', 'text', 'terms', 'term']) AS role;
    sql := format(
        'SELECT %s AS given_id, @schema@._as_text(%1$s) COLLATE "C" AS id, @schema@.%s(%s) COLLATE "C" AS label, '
        || E'%s::float8 AS weight, %s::text COLLATE "C" AS text, %s%s FROM (\n%s\n) AS given (%s)%s',
        chosen ->> 'id', CASE WHEN described.types[(places ->> 'label')::integer] LIKE '%[]' THEN '_label_of' ELSE '_as_text' END,
        chosen ->> 'label', chosen ->> 'weight', chosen ->> 'text',
        CASE
            WHEN places ? 'term' THEN format(
                'array_agg(%1$s::text ORDER BY %1$s::text COLLATE "C") AS terms, '
                'array_agg(@schema@._whole(%s) ORDER BY %1$s::text COLLATE "C") AS counts',
                chosen ->> 'term', coalesce('c' || (places ->> 'count') || '::numeric', '1'))
            WHEN places ? 'terms' THEN format(
                '%s::text[] AS terms, array_fill(1, ARRAY[coalesce(cardinality(%1$s), 0)]) AS counts', chosen ->> 'terms')
            ELSE 'NULL::text[] AS terms, NULL::integer[] AS counts'
        END,
        (SELECT string_agg(format(', c%s AS %I', place, names[place]), '' ORDER BY place)
         FROM generate_subscripts(names, 1) AS place WHERE names[place] LIKE 'kept\_%' AND NOT places ? 'term'),
        trimmed,
        (SELECT string_agg('c' || place, ', ' ORDER BY place) FROM generate_subscripts(names, 1) AS place),
        CASE WHEN places ? 'term' THEN ' GROUP BY 1, 3, 4 ORDER BY 1' END);
    with_digests := 'SELECT *, @schema@._digest(text, terms, counts) AS digest FROM (' || sql || ' OFFSET 0) AS source';
END $function$;

-- The features of a source with these columns: those that are given, or else the model's. Gives the setting, with the
-- text among the given ones if there is one, the keys of a document, and the column for each. With none, keys is NULL.
CREATE OR REPLACE FUNCTION @schema@._feature_columns(
    name text, columns text[], INOUT features text, OUT keys text[], OUT sources text[]
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    missing text;
BEGIN
    features := features || CASE WHEN features <> 'none' AND 'text' = ANY (lower(columns::text)::text[]) THEN ',text' ELSE '' END;
    SELECT array_agg(key), array_agg(source), min(key) FILTER (WHERE source IS NULL) INTO keys, sources, missing
    FROM (
        SELECT DISTINCT trim(split_part(feature, ':', 1)) AS key
        FROM string_to_table(nullif(coalesce(features, @schema@._features(name)), 'none'), ',') AS feature
    ) AS wanted LEFT JOIN LATERAL (
        SELECT source FROM unnest(columns) AS source WHERE lower(source) = lower(key) ORDER BY source <> key LIMIT 1
    ) AS found ON true;
    IF missing IS NOT NULL THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format(
            'there is no column "%s", which is a feature of the model; besides any label, the columns are: %s',
            missing, array_to_string(columns, ', '));
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@._features(name text) RETURNS text
LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (SELECT features FROM @schema@.models WHERE model = name COLLATE "default"); END $$;

-- SQL for a document as a JSON object, from the columns of `given`. Those that share a key are joined.
CREATE OR REPLACE FUNCTION @schema@._as_object(keys text[], sources text[]) RETURNS text
LANGUAGE sql STABLE AS $$
    SELECT format($sql$'{' || %s || '}'$sql$, string_agg(field, $sql$ || ',' || $sql$ ORDER BY key COLLATE "C"))
    FROM (
        SELECT key, format('%L || to_json(concat_ws(chr(10), %s))::text', to_json(key)::text || ':',
            string_agg(format('@schema@._text_of(given.%I) COLLATE "C"', source), ', ' ORDER BY place)) AS field
        FROM unnest(keys, sources) WITH ORDINALITY AS pairs (key, source, place) GROUP BY key
    ) AS fields
$$;

-- For a model with features, the query with these joined into its text. Its columns are then found only by name.
CREATE OR REPLACE FUNCTION @schema@._with_features(name text, roles text[], INOUT query text, INOUT features text DEFAULT NULL)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[];
    chosen record;
BEGIN
    IF 'text' = ANY (roles) AND coalesce(features, @schema@._features(name)) <> 'none' THEN
        query := regexp_replace(query, '[;\s]+$', '');
        names := (@schema@._describe(query)).names;
        chosen := @schema@._feature_columns(name, array_remove(names, 'label'), features);
        features := chosen.features;
        roles := array_remove(roles, 'text') || CASE WHEN 'label' = ANY (roles) THEN ARRAY['weight'] END;
        query := format(E'SELECT %s%s AS text FROM (\n%s\n) AS given',
            (SELECT string_agg(format('given.%I, ', role), '') FROM unnest(names) AS role WHERE lower(role) = ANY (roles)),
            @schema@._as_object(chosen.keys, chosen.sources), query);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @schema@._value_type(sql_type text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN sql_type IN (@value_types@) THEN sql_type WHEN sql_type = 'real' THEN 'double precision' ELSE 'text' END
$$;

CREATE OR REPLACE FUNCTION @schema@._whole(count numeric) RETURNS integer
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    IF count <> trunc(count) THEN
        RAISE USING ERRCODE = 'NB003', MESSAGE = format('a term''s count must be a whole number, not %s', count);
    END IF;
    RETURN count;
END $$;
