-- name: is_installed
-- Not to_regclass, whose cache may not yet show what another installer has just committed.
SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'eca' AND tablename = 'alembic_version');

-- name: revision
SELECT version_num FROM eca.alembic_version;

-- name: contents
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'eca'),
       (SELECT count(*) FROM pg_tables WHERE schemaname = 'eca' AND tablename <> 'alembic_version');

-- name: lock
-- The key spells "eca" in ASCII.
SELECT pg_advisory_xact_lock(6644577);

-- name: create
CREATE SCHEMA eca;

-- name: drop
DROP SCHEMA eca CASCADE;
