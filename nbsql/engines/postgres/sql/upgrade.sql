-- CREATE OR REPLACE cannot change a function's parameters or columns, and CASCADE would drop what users have built on
-- it. So the old functions, types and private views are set aside under other names, the new ones are created, what
-- depends on the old is pointed at the new, and the old are dropped. Public views are replaced where they stand.

CREATE TEMP TABLE nbsql_old (catalog regclass, id oid, name name, grants aclitem[]);

-- Scorers and trainers are known by their rights on the schema, the views and the main tables.
CREATE TEMP TABLE nbsql_roles AS
SELECT grantee::regrole AS role, count(*) FILTER (WHERE privilege_type = 'INSERT') = 3 AS trains
FROM pg_class, aclexplode(relacl)
WHERE relnamespace = '@schema@'::regnamespace AND grantee NOT IN (0, relowner) AND (
    privilege_type = 'SELECT' AND relname IN ('models', 'weights', 'label_weights', 'theta_complement')
    OR privilege_type = 'INSERT' AND relname IN ('_models', '_labels', '_counts'))
GROUP BY grantee
HAVING count(*) >= 4 AND has_schema_privilege(grantee, '@schema@'::regnamespace, 'USAGE') AND (
    has_table_privilege(grantee, (SELECT oid FROM pg_class WHERE relnamespace = '@schema@'::regnamespace AND relname = '_version'), 'SELECT')
    OR has_function_privilege(grantee, (SELECT oid FROM pg_proc WHERE pronamespace = '@schema@'::regnamespace AND proname = '_revision'), 'EXECUTE'));
GRANT SELECT ON pg_temp.nbsql_roles TO PUBLIC;

CREATE FUNCTION pg_temp.nbsql_set_aside(catalog regclass, id oid, name name, grants aclitem[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pg_temp.nbsql_old VALUES (catalog, id, name, grants);
    EXECUTE (SELECT format('ALTER %s %s RENAME TO nbsql_old_%s', type, identity, id) FROM pg_identify_object(catalog, id, 0));
END $$;

-- Drops all that was set aside and that nothing else depends on.
CREATE FUNCTION pg_temp.nbsql_drop_unused() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    statement text;
    progress boolean := true;
BEGIN
    WHILE progress LOOP
        progress := false;
        FOR statement IN
            SELECT format('DROP %s %s', type, identity) FROM pg_temp.nbsql_old, pg_identify_object(catalog, id, 0)
            WHERE identity IS NOT NULL
        LOOP
            BEGIN
                EXECUTE statement;
                progress := true;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                NULL;
            END;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION pg_temp.nbsql_grant(object text, grants aclitem[], columns text DEFAULT '') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    given record;
BEGIN
    FOR given IN SELECT * FROM aclexplode(grants) LOOP
        EXECUTE format(
            'GRANT %s %s ON %s TO %s %s', given.privilege_type, columns, object,
            CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END,
            CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
    END LOOP;
END $$;

DO $$
DECLARE
    here oid := '@schema@'::regnamespace;
    owner name := (SELECT pg_get_userbyid(relowner) FROM pg_class WHERE oid = '@schema@._version'::regclass);
    names name[] := string_to_array('@names@', ' ');
    statement text;
BEGIN
    IF NOT pg_has_role(owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('only %I, who owns nbsql''s tables, can upgrade them', owner);
    END IF;
    FOR statement IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass)
        FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_class ON pg_class.oid = tgrelid
        WHERE pronamespace = here AND proname = ANY (names) AND relnamespace = here AND starts_with(relname, '_')
            AND tgnargs = 0  -- The triggers on a followed table name their model.
    LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pg_temp.nbsql_set_aside(catalog, id, name, grants)
    FROM (
        SELECT 'pg_proc'::regclass, oid, proname, proacl FROM pg_proc
        WHERE pronamespace = here AND proname = ANY (names)
            AND (starts_with(proname, '_') OR obj_description(oid, 'pg_proc') IS NOT NULL)
        UNION ALL
        SELECT 'pg_class', oid, relname, NULL FROM pg_class
        WHERE relnamespace = here AND relname = ANY (names) AND relkind = 'v' AND starts_with(relname, '_')
        UNION ALL
        SELECT 'pg_type', reltype, relname, NULL FROM pg_class
        WHERE relnamespace = here AND relname = ANY (names) AND relkind = 'c'
    ) AS ours (catalog, id, name, grants);
    PERFORM pg_temp.nbsql_drop_unused();
    -- Whoever runs this, the new objects must belong to the owner of the old: some functions run as their owner.
    PERFORM set_config('nbsql.upgrading_role', current_setting('role'), true), set_config('role', owner, true);
END $$;

@changes@

-- Grant again, so that scorers and trainers have what their role needs of this release, and no more.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN SELECT * FROM pg_temp.nbsql_roles LOOP
        EXECUTE format('REVOKE ALL ON @schema@._version, @schema@._models, @schema@._labels, @schema@._counts, '
            '@schema@._followed_tables FROM %s CASCADE', given.role);
        PERFORM CASE WHEN given.trains THEN @schema@.grant_training(given.role) ELSE @schema@.grant_scoring(given.role) END;
    END LOOP;
    PERFORM set_config('role', current_setting('nbsql.upgrading_role'), true);
END $$;

-- A function keeps its grants. One that is in use and whose signature is unchanged also keeps its identity: the old
-- function takes the new one's body, so that triggers, generated columns and other roles' views need no change.
DO $$
DECLARE
    pair record;
BEGIN
    PERFORM pg_temp.nbsql_drop_unused();
    FOR pair IN
        SELECT old.*, fresh.oid::regprocedure AS new_function, in_use.oid::regprocedure AS old_function,
            in_use.proargtypes = fresh.proargtypes AS same_types, pg_get_functiondef(fresh.oid) AS definition,
            obj_description(fresh.oid, 'pg_proc') AS comment,
            has_function_privilege('public', fresh.oid, 'EXECUTE')
                AND (grants IS NULL OR 0 IN (SELECT grantee FROM aclexplode(grants))) AS is_public
        FROM pg_temp.nbsql_old AS old LEFT JOIN pg_proc AS in_use ON in_use.oid = old.id
        JOIN pg_proc AS fresh ON fresh.pronamespace = '@schema@'::regnamespace AND fresh.proname = old.name
        WHERE catalog = 'pg_proc'::regclass
    LOOP
        IF pair.same_types THEN
            BEGIN
                EXECUTE format('DROP FUNCTION %s', pair.new_function);
                EXECUTE format('ALTER FUNCTION %s RENAME TO %I', pair.old_function, pair.name);
                EXECUTE pair.definition;
                EXECUTE format('COMMENT ON FUNCTION %s IS %L', pair.old_function, pair.comment);
                DELETE FROM pg_temp.nbsql_old WHERE id = pair.id;
                pair.new_function := pair.old_function;
            EXCEPTION WHEN invalid_function_definition OR dependent_objects_still_exist THEN
                NULL;
            END;
        END IF;
        PERFORM pg_temp.nbsql_grant(format('FUNCTION %s', pair.new_function), pair.grants);
        IF NOT pair.is_public THEN
            EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', pair.new_function);
        END IF;
    END LOOP;
END $$;

-- A materialised view cannot be replaced in place. It is set aside in its turn, and made again.
CREATE FUNCTION pg_temp.nbsql_remake(old pg_class, name text, definition text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    indexes text[] := ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = old.oid);
    statement text;
BEGIN
    FOR statement IN SELECT format('DROP INDEX %s', indexrelid::regclass) FROM pg_index WHERE indrelid = old.oid LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pg_temp.nbsql_set_aside('pg_class', old.oid, old.relname, NULL);
    FOREACH statement IN ARRAY ARRAY[
        format('CREATE %s WITH NO DATA', rtrim(definition, ';')),
        format('ALTER MATERIALIZED VIEW %s OWNER TO %s', name, old.relowner::regrole),
        format('COMMENT ON MATERIALIZED VIEW %s IS %L', name, obj_description(old.oid, 'pg_class')),
        format('REFRESH MATERIALIZED VIEW %s %s', name, CASE WHEN NOT old.relispopulated THEN 'WITH NO DATA' END)
    ] || indexes LOOP
        EXECUTE statement;
    END LOOP;
    PERFORM pg_temp.nbsql_grant(name, old.relacl);
    PERFORM pg_temp.nbsql_grant(name, attacl, format('(%I)', attname)) FROM pg_attribute WHERE attrelid = old.oid;
END $$;

CREATE FUNCTION pg_temp.nbsql_columns(function oid) RETURNS text
LANGUAGE sql AS $$
    SELECT string_agg(quote_ident(name), ', ' ORDER BY place)
    FROM pg_proc, unnest(proargnames, proargmodes) WITH ORDINALITY AS listed (name, mode, place)
    WHERE oid = function AND mode IN ('t', 'o')
$$;

-- Users' views and SQL functions that still depend on something old are defined again, from their own text.
DO $$
DECLARE
    dependent record;
    old record;
    definition text;
    in_the_way text;
BEGIN
    LOOP
        SELECT pg_class AS view, routine.oid AS function, described.type, described.identity INTO dependent
        FROM pg_temp.nbsql_old JOIN pg_depend ON (refclassid, refobjid) = (catalog, id)
        LEFT JOIN pg_rewrite AS rule ON (classid, objid, '_RETURN') = (rule.tableoid, rule.oid, rulename)
        LEFT JOIN pg_class ON pg_class.oid = ev_class
        LEFT JOIN pg_proc AS routine ON (classid, objid) = (routine.tableoid, routine.oid) AND prosqlbody IS NOT NULL,
        pg_identify_object(coalesce(pg_class.tableoid, classid), coalesce(ev_class, objid), 0) AS described
        WHERE catalog <> 'pg_type'::regclass AND coalesce(ev_class, routine.oid) NOT IN (SELECT id FROM pg_temp.nbsql_old)
        ORDER BY objid LIMIT 1;
        EXIT WHEN NOT FOUND;
        BEGIN
            definition := coalesce(pg_get_functiondef(dependent.function), format(
                '%s %s %s AS %s', dependent.type, dependent.identity,
                'WITH (' || array_to_string((dependent.view).reloptions, ', ') || ')', pg_get_viewdef((dependent.view).oid)));
            FOR old IN
                SELECT id, name, pg_temp.nbsql_columns(id) AS columns, pg_temp.nbsql_columns(fresh.oid) AS new_columns
                FROM pg_temp.nbsql_old
                LEFT JOIN pg_proc AS fresh ON pronamespace = '@schema@'::regnamespace AND proname = name
                WHERE definition ~ format('nbsql_old_%s\M', id)
            LOOP
                definition := regexp_replace(definition, format('nbsql_old_%s\M', old.id), quote_ident(old.name), 'g');
                -- The text names a function's columns by position. Without that list, they are found by name.
                IF NOT starts_with(old.new_columns || ',', old.columns || ',') THEN
                    IF strpos(definition, format('(%s)', old.columns)) = 0 THEN
                        RAISE 'it renames the columns of %, which have changed', old.name;
                    END IF;
                    definition := regexp_replace(definition, format('(\) [\w"]+)\(%s\)', old.columns), '\1', 'g');
                END IF;
            END LOOP;
            CASE dependent.type
                WHEN 'materialized view' THEN PERFORM pg_temp.nbsql_remake(dependent.view, dependent.identity, definition);
                WHEN 'view' THEN EXECUTE 'CREATE OR REPLACE ' || definition;
                ELSE EXECUTE definition;
            END CASE;
        EXCEPTION WHEN OTHERS THEN
            RAISE USING ERRCODE = 'NB004', MESSAGE = format(
                'nothing was upgraded, because the %s %s cannot be carried over: %s. %s', dependent.type, dependent.identity,
                SQLERRM, CASE SQLSTATE WHEN '42501' THEN 'Upgrade as a role that owns both it and nbsql''s tables'
                    ELSE 'Drop it, upgrade, and create it again' END);
        END;
    END LOOP;

    PERFORM pg_temp.nbsql_drop_unused();
    SELECT string_agg(DISTINCT format('%s uses %s', pg_describe_object(classid, objid, objsubid), name), '; ')
    INTO in_the_way FROM pg_temp.nbsql_old JOIN pg_depend ON (refclassid, refobjid, deptype) = (catalog, id, 'n');
    IF in_the_way IS NOT NULL THEN
        RAISE USING ERRCODE = 'NB004', MESSAGE = format(
            'nothing was upgraded, because %s, which has changed. Drop that use, upgrade, and add it again', in_the_way);
    END IF;
END $$;

DROP FUNCTION pg_temp.nbsql_set_aside, pg_temp.nbsql_drop_unused, pg_temp.nbsql_grant, pg_temp.nbsql_remake,
    pg_temp.nbsql_columns;
DROP TABLE pg_temp.nbsql_old, pg_temp.nbsql_roles;
