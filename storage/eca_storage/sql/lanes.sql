-- name: next_due
SELECT rule_name, extract(epoch FROM first_due - now())::float
FROM eca.next_due(%s::text[], %s::text[]);

-- name: claim
SELECT replace(id::text, '-', ''), lane, attempts, interruptions, seqs, record
FROM eca.claim(%s, %s, %s, %s);

-- name: release
SELECT eca.release(%s, %s::text[]);

-- name: set_alone
UPDATE eca.lanes SET alone = NOT alone
WHERE holder = %(worker)s
    AND alone <> coalesce(rule = %(rule)s::text AND lane = %(lane)s::bigint, false);

-- name: record_failure
-- If the count has moved on, so has the firing: another worker has attempted it since.
UPDATE eca.firings
SET state = CASE WHEN %(delay)s::float IS NULL THEN 'dead' ELSE 'pending' END,
    attempts = attempts + 1, error = %(error)s, ran_at = now(), cause = %(cause)s::uuid,
    due_at = now() + make_interval(secs => coalesce(%(delay)s::float, 0))
WHERE id = %(id)s::uuid AND state IS NOT DISTINCT FROM 'pending' AND attempts = %(attempts)s;

-- name: record_interruptions
WITH judged AS (
    SELECT id, CASE
        WHEN crashes + %(crash)s >= %(most_crashes)s THEN
            'its worker was lost ' || %(most_crashes)s
            || ' times while it ran nothing else, so its action seems to end the process'
        WHEN interruptions + 1 >= %(most)s THEN
            'its worker or its connection was lost ' || %(most)s || ' times while it ran'
    END AS fatal
    FROM eca.firings
    WHERE id = ANY (%(ids)s::uuid[]) AND state IS NOT DISTINCT FROM 'pending'
    FOR UPDATE SKIP LOCKED
), counted AS (
    UPDATE eca.firings AS f
    SET interruptions = interruptions + 1, crashes = crashes + %(crash)s,
        state = CASE WHEN fatal IS NULL THEN 'pending' ELSE 'dead' END,
        error = coalesce(fatal, error),
        due_at = greatest(due_at, now() + make_interval(secs => %(delay)s))
    FROM judged WHERE f.id = judged.id
    RETURNING f.id, rule, fatal
)
SELECT replace(id::text, '-', ''), rule, fatal FROM counted WHERE fatal IS NOT NULL;

-- name: gone_holders
SELECT DISTINCT holder FROM eca.lanes
WHERE holder IS NOT NULL AND holder NOT IN (SELECT id FROM eca.workers WHERE expires_at > now());

-- name: first_held
SELECT first.id::text, alone
FROM (SELECT * FROM eca.lanes WHERE holder = %s FOR UPDATE SKIP LOCKED) AS held, LATERAL (
    SELECT id FROM eca.firings AS f
    WHERE (f.rule, f.pattern, f.lane) = (held.rule, held.pattern, held.lane) AND state = 'pending'
    ORDER BY number LIMIT 1
) AS first;

-- name: last_queued
SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('eca.firings', 'number')), 0);

-- name: has_work
SELECT EXISTS (
    SELECT FROM unnest(%s::text[], %s::text[]) AS mine (name, hash)
    JOIN eca.rules USING (name), LATERAL (
        SELECT FROM eca.lanes AS l
        WHERE rule = name AND l.pattern = hash AND (holder IS NOT NULL OR due_at <= now())
            AND (SELECT number FROM eca.firings AS f
                 WHERE (f.rule, f.pattern, f.lane) = (l.rule, l.pattern, l.lane)
                     AND state = 'pending'
                 ORDER BY number LIMIT 1) <= %s
        LIMIT 1
    ) AS busy
    WHERE NOT paused);
