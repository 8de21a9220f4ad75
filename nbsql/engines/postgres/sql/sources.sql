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
END
$$;

-- Gives a query of given_id, id, label, weight, text, terms and counts, and of any column named kept_*.
-- `roles` lists what the caller's columns are, in order. A column that is named for its role takes it, and the others
-- take the roles that are left. The id may be left out; a weight may follow, and so may a term's count.
CREATE OR REPLACE FUNCTION @schema@._source(
    query text, roles text[], OUT sql text, OUT has_ids boolean, OUT id_type text, OUT label_type text
)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    trimmed text := regexp_replace(query, '[;\s]+$', '');
    described record := @schema@._describe(trimmed);
    names text[] := lower(described.names::text)::text[];
    optional text[] := CASE WHEN 'term' = ANY (roles) THEN ARRAY['count'] END
        || CASE WHEN 'label' = ANY (roles) THEN ARRAY['weight'] END;
    places jsonb := '{}';
    spare integer[];
    unfilled text[];
    role text;
    chosen jsonb;
    common text;
BEGIN
    SELECT coalesce(jsonb_object_agg(wanted, array_position(names, wanted)) FILTER (WHERE wanted = ANY (names)), '{}')
    INTO places FROM unnest(roles || optional) AS wanted;
    spare := ARRAY(
        SELECT place FROM unnest(names) WITH ORDINALITY AS given (name, place)
        WHERE NOT (places ? name AND (places ->> name)::integer = place) ORDER BY place);
    unfilled := ARRAY(SELECT wanted FROM unnest(roles) AS wanted WHERE NOT places ? wanted);
    IF (cardinality(spare) < cardinality(unfilled) OR unfilled = '{id}' AND cardinality(spare) > 1
        OR unfilled = '{id}' AND names[spare[1]] LIKE 'kept\_%') AND 'term' <> ALL (roles) THEN
        unfilled := array_remove(unfilled, 'id');
    END IF;
    IF unfilled <> '{}' THEN
        unfilled := unfilled || ARRAY(SELECT wanted FROM unnest(optional) AS wanted WHERE NOT places ? wanted);
        FOR place IN 1 .. least(cardinality(unfilled), cardinality(spare)) LOOP
            places := places || jsonb_build_object(unfilled[place], spare[place]);
        END LOOP;
        IF cardinality(spare) > cardinality(unfilled)
            OR NOT places ?& (CASE WHEN 'term' = ANY (roles) THEN roles ELSE array_remove(roles, 'id') END) THEN
            RAISE USING ERRCODE = 'NB003', MESSAGE = format(
                'the query must give the columns %s, by name or in that order; it gives: %s',
                array_to_string(roles, ', '), array_to_string(described.names, ', '));
        END IF;
    END IF;

    has_ids := places ? 'id';
    SELECT jsonb_object_agg(wanted, coalesce('c' || (places ->> wanted), 'NULL::text')) INTO chosen
    FROM unnest(ARRAY['id', 'label', 'weight', 'text', 'terms', 'term']) AS wanted;
    id_type := @schema@._value_type(described.types[(places ->> 'id')::integer]);
    label_type := @schema@._value_type(described.types[(places ->> 'label')::integer]);
    common := format(
        '%s AS given_id, @schema@._as_text(%1$s) COLLATE "C" AS id, @schema@._as_text(%s) COLLATE "C" AS label, '
        '%s::float8 AS weight', chosen ->> 'id', chosen ->> 'label', chosen ->> 'weight');
    sql := format(
        E'SELECT %s, %s::text COLLATE "C" AS text, %s%s FROM (\n%s\n) AS given (%s)%s',
        common,
        chosen ->> 'text',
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
         FROM unnest(spare) AS place WHERE names[place] LIKE 'kept\_%' AND NOT places ? 'term'),
        trimmed,
        (SELECT string_agg('c' || place, ', ' ORDER BY place) FROM generate_subscripts(names, 1) AS place),
        CASE WHEN places ? 'term' THEN ' GROUP BY 1, 3, 4 ORDER BY 1' END);
END
$$;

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
END
$$;
