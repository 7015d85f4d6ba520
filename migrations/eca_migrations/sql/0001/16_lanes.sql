-- Claiming and releasing lanes. Neither waits for a lock, so neither can deadlock with the leader.
-- A queue's statistics are always out of date, so the planner is left nothing but its indexes.

-- When the first free lane of each given rule and pattern falls due, unless the rule is paused.
CREATE FUNCTION eca.next_due(rule_names text[], patterns text[])
RETURNS TABLE (rule_name text, first_due timestamptz)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    RETURN QUERY
    SELECT mine.name, free.due_at
    FROM unnest(rule_names, patterns) AS mine (name, hash), LATERAL (
        SELECT due_at FROM eca.lanes
        WHERE rule = mine.name AND pattern = mine.hash AND holder IS NULL
        ORDER BY due_at LIMIT 1
    ) AS free
    WHERE NOT (SELECT paused FROM eca.rules WHERE name = mine.name);
END
$$;

-- Claims due lanes of one rule, and gives about `most` of their first firings, each lane's in order.
CREATE FUNCTION eca.claim(worker text, rule_name text, hash text, most integer)
RETURNS SETOF eca.firings
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    free tid[];
    claimed bigint[];
BEGIN
    SELECT array_agg(ctid), array_agg(lane) INTO free, claimed FROM (
        SELECT ctid, lane FROM eca.lanes
        WHERE rule = rule_name AND pattern = hash AND holder IS NULL AND due_at <= now()
        ORDER BY due_at LIMIT most
        FOR UPDATE SKIP LOCKED
    ) AS due;
    UPDATE eca.lanes SET holder = worker WHERE ctid = ANY (free);
    RETURN QUERY
    SELECT first.* FROM unnest(claimed) AS mine (lane), LATERAL (
        SELECT * FROM eca.firings
        WHERE rule = rule_name AND pattern = hash AND lane = mine.lane AND state = 'pending'
        ORDER BY number LIMIT most / cardinality(claimed)
    ) AS first;
END
$$;

-- Lets go of a worker's lanes but for those `in_use`, each given as "lane/rule". A lane with nothing
-- pending is deleted; another goes to the back of the queue. Says whether none had to be skipped.
--
-- The lanes are locked in a statement of their own, so that the next sees every firing that was
-- queued before the lock.
CREATE FUNCTION eca.release(worker text, in_use text[]) RETURNS boolean
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_sort = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    locked tid[] := ARRAY(
        SELECT ctid FROM eca.lanes WHERE holder = worker AND lane || '/' || rule <> ALL (in_use)
        FOR UPDATE SKIP LOCKED);
BEGIN
    WITH released AS (
        DELETE FROM eca.lanes WHERE ctid = ANY (locked) RETURNING rule, pattern, lane
    )
    INSERT INTO eca.lanes (rule, pattern, lane, due_at)
    SELECT released.*, greatest(first.due_at, now())
    FROM released, LATERAL (
        SELECT due_at FROM eca.firings AS f
        WHERE (f.rule, f.pattern, f.lane) = (released.rule, released.pattern, released.lane)
            AND state = 'pending'
        ORDER BY number LIMIT 1
    ) AS first;
    RETURN NOT EXISTS (
        SELECT FROM eca.lanes WHERE holder = worker AND lane || '/' || rule <> ALL (in_use));
END
$$;
