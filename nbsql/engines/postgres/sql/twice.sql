-- A write is spelled once, and this defines it twice. For a large source, its stages are temporary tables. For a few
-- rows they are arrays in variables: that creates nothing and keeps its plans, and so is several times as fast.
CREATE OR REPLACE PROCEDURE @schema@._define_twice(definition text)
LANGUAGE plpgsql AS $procedure$
DECLARE
    large text := definition;
    few text := definition;
    rule record;
BEGIN
    FOR rule IN SELECT * FROM (VALUES
        ('[{]large:(.*?):[}]', '\1', ''),
        ('[{]few:(.*?):[}]', '', '\1'),
        ('STAGE (\w+?) AS(.*?)END STAGE',
            'CREATE TEMP TABLE nbsql_next AS\2; DROP TABLE IF EXISTS pg_temp.nbsql_\1; ALTER TABLE pg_temp.nbsql_next RENAME TO nbsql_\1',
            'staged_\1 := ARRAY(SELECT ROW(staged.*)::@schema@._\1_row FROM (\2) AS staged)'),
        -- A join implies this test, which only lets a few rows use an index.
        ('([\w.]+)\s+IMPLIED\s+(AMONG\s+[\w.]+)', 'true', '\1 \2'),
        ('AMONG\s+(\w+)[.](\w+)', 'IN (SELECT \2 FROM STAGED \1)', '= ANY (ARRAY(SELECT \2 FROM STAGED \1))'),
        ('STAGED\s+source', $source$@source@$source$, 'unnest(staged_source)'),
        ('STAGED\s+(\w+)', 'pg_temp.nbsql_\1', 'unnest(staged_\1)')
    ) AS rules (pattern, if_large, if_few) LOOP
        large := regexp_replace(large, rule.pattern, rule.if_large, 'g');
        few := regexp_replace(few, rule.pattern, rule.if_few, 'g');
    END LOOP;
    EXECUTE large;
    EXECUTE few;
END $procedure$;
