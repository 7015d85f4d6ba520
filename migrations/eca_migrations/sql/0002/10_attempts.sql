-- As in revision 0001, and it lifts the role's and the database's timeouts for the attempt. They
-- would end an action after its side effects, again and again: only the rule's timeout may do so.
CREATE OR REPLACE FUNCTION eca.begin_attempt(
    known_attempts integer, firing uuid, hash text, parent uuid, label text
) RETURNS integer
LANGUAGE plpgsql
SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    reached integer;
    ignored text;
BEGIN
    ignored := set_config('application_name', label, true);
    ignored := set_config('eca.cause', replace(firing::text, '-', ''), true);
    ignored := set_config('statement_timeout', '0', true);
    ignored := set_config('lock_timeout', '0', true);
    ignored := set_config('idle_in_transaction_session_timeout', '0', true);
    IF current_setting('transaction_timeout', true) <> '0' THEN  -- Null before Postgres 17.
        ignored := set_config('transaction_timeout', '0', true);
    END IF;
    PERFORM eca.commit_durably();  -- Or a crash would lose the mark of a mail that was sent.
    UPDATE eca.firings AS f
    SET state = 'done', attempts = attempts + 1, ran_at = clock_timestamp(), cause = parent,
        depth = coalesce((SELECT depth + 1 FROM eca.firings WHERE id = parent), 0)
    -- Not a plain "=", which could tempt the planner away from the primary key.
    WHERE id = firing AND state IS NOT DISTINCT FROM 'pending'
        AND pattern = hash AND attempts = known_attempts AND due_at <= clock_timestamp()
        AND NOT (SELECT paused FROM eca.rules WHERE name = f.rule)
    RETURNING depth INTO reached;
    RETURN reached;
END
$$;

-- The query of the cursor that guards an attempt. Postgres runs the query of a WITH HOLD cursor at
-- COMMIT, so the transaction cannot commit until the worker has closed the cursor. A deferred
-- trigger would cost a write, and would also go off at an innocent SET CONSTRAINTS.
CREATE FUNCTION eca.refuse_commit() RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE EXCEPTION 'an action must not commit: its work commits when it returns'
        USING ERRCODE = 'invalid_transaction_termination';
END
$$;

-- What has been SET in this session. A pooler's backend has the settings of the pooler and of its
-- client, which must outlive a reset. The role comes last, since it may lack the right to the rest.
CREATE FUNCTION eca.session_settings() RETURNS text[]
LANGUAGE plpgsql
AS $$
BEGIN
    RETURN ARRAY(
        SELECT ARRAY[name, setting] FROM pg_settings
        WHERE source = 'session'
            AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
    ) || ARRAY[ARRAY['role', current_setting('role')]];
END
$$;

-- Undoes what an attempt may have left in its session, and applies `settings`, as pairs of name and
-- value. DISCARD ALL cannot share a message with the COMMIT, so a pooler would run it on another
-- backend; and it would drop the statements that a pooler has prepared for its other clients.
CREATE FUNCTION eca.reset_session(settings text[]) RETURNS void
LANGUAGE plpgsql
AS $$
DECLARE
    prepared text;
    setting text[];
    ignored text;
BEGIN
    RESET ALL;
    UNLISTEN *;
    DISCARD TEMP;
    DISCARD SEQUENCES;
    FOR prepared IN SELECT name FROM pg_prepared_statement() WHERE from_sql LOOP
        EXECUTE format('DEALLOCATE %I', prepared);
    END LOOP;
    ignored := pg_advisory_unlock_all();
    FOREACH setting SLICE 1 IN ARRAY settings LOOP
        ignored := set_config(setting[1], setting[2], false);
    END LOOP;
END
$$;
