-- Opens an attempt at a firing by marking it done, in the transaction that will run its action. The
-- mark and the action's writes then commit together or not at all, and the row's lock keeps any
-- second worker out. Gives the firing's depth, or null if it is no longer as the caller read it.
CREATE FUNCTION eca.begin_attempt(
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
