-- The grants for the two kinds of role. The owner of the schema runs these.

-- A role that only scores has no privilege on any table, since the xmin of the counts would tell which words came in
-- one document. These read the tables for it. None takes a query, or reads a temporary table.
CREATE OR REPLACE FUNCTION @schema@._revision() RETURNS text
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ SELECT version_num FROM @schema@._version $$;
ALTER FUNCTION @schema@._model SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION @schema@._score_slice SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION @schema@._metrics SECURITY DEFINER SET search_path = pg_catalog, pg_temp;
ALTER FUNCTION @schema@.terms SECURITY DEFINER SET search_path = pg_catalog, pg_temp;

CREATE OR REPLACE FUNCTION @schema@.grant_scoring(role regrole) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('GRANT USAGE ON SCHEMA @schema@ TO %s', role);
    EXECUTE format($grant$GRANT SELECT ON @scoring_views@ TO %s$grant$, role);
    EXECUTE format($grant$GRANT EXECUTE ON FUNCTION @scoring_functions@ TO %s$grant$, role);
END $$;
COMMENT ON FUNCTION @schema@.grant_scoring IS
    'Let a role score, explain and read the estimates, but not read documents or occurrences.';

CREATE OR REPLACE FUNCTION @schema@.grant_training(role regrole) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    -- Not ALL TABLES: the schema may hold the user's own too, and every upgrade runs this again.
    PERFORM @schema@.grant_scoring(role);
    EXECUTE format($grant$GRANT SELECT ON @schema@._version, @training_views@ TO %s$grant$, role);
    EXECUTE format($grant$GRANT SELECT, INSERT, UPDATE, DELETE ON @tables@ TO %s$grant$, role);
    EXECUTE format('GRANT USAGE ON SEQUENCE @schema@._model_ids TO %s', role);
    EXECUTE format('GRANT EXECUTE ON FUNCTION @schema@._analyze, @schema@._enqueue TO %s', role);
END $$;
COMMENT ON FUNCTION @schema@.grant_training IS 'Let a role use every verb on every model in this schema.';

-- Take back what ALTER DEFAULT PRIVILEGES gave away, and what PUBLIC gets of every function.
DO $$
DECLARE
    given record;
BEGIN
    FOR given IN
        SELECT defaclobjtype::text AS kind, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_catalog.pg_default_acl, aclexplode(defaclacl)
        WHERE pg_get_userbyid(defaclrole) = current_user AND defaclnamespace IN (0, '@schema@'::regnamespace) AND grantee <> defaclrole
        UNION SELECT 'f', 'PUBLIC'
    LOOP
        EXECUTE CASE given.kind
            WHEN 'r' THEN $list$REVOKE ALL ON @schema@._version, @tables@,
                @training_views@,
                @scoring_views@$list$
            WHEN 'f' THEN $list$REVOKE ALL ON FUNCTION @schema@._analyze, @schema@._enqueue, @schema@._apply_queue,
                @scoring_functions@$list$
            WHEN 'n' THEN 'REVOKE CREATE ON SCHEMA @schema@'
            ELSE 'REVOKE ALL ON SEQUENCE @schema@._model_ids, @schema@._queued_changes_position_seq'
        END || ' FROM ' || given.role || ' CASCADE';
    END LOOP;
END $$;
