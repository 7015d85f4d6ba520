-- name: installed
-- Not the copies on partitions, which come and go with their parent's.
SELECT nspname, relname, tgname, tgenabled IN ('O', 'A')
FROM pg_trigger
JOIN pg_class AS c ON c.oid = tgrelid
JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE tgfoid = %s::regproc AND tgparentid = 0;

-- name: kept_columns
-- The second argument of one of the triggers. Each argument ends with a zero byte.
SELECT convert_from(substring(rest FOR length(rest) - 1), getdatabaseencoding())::text[]
FROM (
    SELECT substring(tgargs FROM position(decode('00', 'hex') IN tgargs) + 1) AS rest
    FROM pg_trigger
    JOIN pg_class AS c ON c.oid = tgrelid
    JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE tgfoid = 'eca.capture'::regproc AND tgparentid = 0 AND tgnargs = 2
        AND nspname = %s AND relname = %s
    ORDER BY tgname LIMIT 1
) AS found;

-- name: describe
SELECT pg_get_userbyid(relowner), pg_has_role(relowner, 'USAGE'), relkind = 'p',
       EXISTS (
           SELECT FROM pg_locks
           WHERE pid = pg_backend_pid() AND locktype = 'relation'
               AND mode IN ('ShareRowExclusiveLock', 'AccessExclusiveLock'))
FROM pg_class JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE nspname = %s AND relname = %s;

-- name: set_lock_timeout
SELECT set_config('lock_timeout', %s, true);

-- name: mark_existing
-- With row_security off, a policy that would hide rows raises instead.
SET LOCAL eca.cause = 'existing';
SET LOCAL eca.capture = 'on';
SET LOCAL row_security = off;

-- name: as_array
SELECT %s::text[]::text;

-- name: exclusions
SELECT schema_name, table_name, array_agg(column_name) FROM eca.exclusions GROUP BY 1, 2;

-- name: clear_exclusions
DELETE FROM eca.exclusions;

-- name: exclude
INSERT INTO eca.exclusions (schema_name, table_name, column_name)
SELECT %s, %s, unnest(%s::text[]);

-- name: is_restricted
-- A restore may have brought the function's owner without its rights.
SELECT pg_get_userbyid(proowner) = 'eca_capture'
    AND has_table_privilege(proowner, 'eca.inbox', 'INSERT')
FROM pg_proc WHERE oid = 'eca.capture'::regproc;

-- name: restrict_owner
DO $$
BEGIN
    IF to_regrole('eca_capture') IS NULL THEN
        BEGIN
            CREATE ROLE eca_capture NOLOGIN;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            -- The installer of another database in the cluster was quicker.
        END;
    END IF;
    IF NOT pg_has_role('eca_capture', 'USAGE') THEN
        EXECUTE format('GRANT eca_capture TO %I', current_user);
    END IF;
    GRANT USAGE, CREATE ON SCHEMA eca TO eca_capture;
    GRANT INSERT ON eca.inbox TO eca_capture;
    GRANT EXECUTE ON FUNCTION eca.only_columns TO eca_capture;
    ALTER FUNCTION eca.capture() OWNER TO eca_capture;
    REVOKE CREATE ON SCHEMA eca FROM eca_capture;
END
$$;

-- name: drop_role
DROP ROLE IF EXISTS eca_capture;
