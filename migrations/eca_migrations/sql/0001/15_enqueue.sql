-- Queues firings, given as a JSON array, and says how many of each rule were new.
--
-- The lane is locked even if it exists: a worker that is releasing it then waits, and sees the new
-- firing, instead of deleting the lane as empty. Lanes are always locked in the order of their key.
CREATE FUNCTION eca.enqueue(given json, from_backfill boolean)
RETURNS TABLE (rule_name text, queued bigint)
LANGUAGE plpgsql
SET jit = off
AS $$
BEGIN
    PERFORM eca.commit_durably();
    RETURN QUERY
    WITH added AS (
        INSERT INTO eca.firings (id, rule, pattern, key, lane, time, seq, seqs, record, backfilled)
        SELECT id, rule, pattern, key, hashtextextended(key COLLATE "C", 0), eca.instant(time),
               seq, seqs, record, from_backfill
        FROM json_to_recordset(given) AS firing (
            id uuid, rule text, pattern text, key text, time bigint, seq bigint, seqs bigint[],
            record text)
        ON CONFLICT (id) DO NOTHING
        RETURNING rule, pattern, lane, due_at
    ), opened AS (
        INSERT INTO eca.lanes (rule, pattern, lane, due_at)
        SELECT rule, pattern, lane, min(due_at) FROM added
        GROUP BY rule, pattern, lane
        ORDER BY rule, pattern, lane
        ON CONFLICT (rule, pattern, lane) DO UPDATE SET holder = NULL WHERE false
    )
    SELECT rule, count(*) FROM added GROUP BY rule;
END
$$;
