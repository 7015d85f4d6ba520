-- name: fired
-- The places, from 0, of the given completions for which the rule has a firing.
SELECT place - 1
FROM ROWS FROM (json_to_recordset(%(given)s::json) AS (time bigint, seq bigint, key text))
    WITH ORDINALITY AS given (time, seq, key, place)
WHERE EXISTS (
    SELECT FROM eca.firings AS f
    WHERE f.rule = %(rule)s AND f.time = eca.instant(given.time)
        AND CASE WHEN given.seq IS NULL THEN f.seq IS NULL AND f.key = given.key
                 ELSE f.seq = given.seq END);

-- name: lock
SELECT pg_advisory_xact_lock(hashtextextended('eca backfill ' || %s, 0));

-- name: times
SELECT eca.micros(min(time)), eca.micros(max(time)), count(*) FROM eca.firings
WHERE rule = %s AND time BETWEEN eca.instant(%s) AND eca.instant(%s);

-- name: read
SELECT replace(id::text, '-', ''), record, backfilled FROM eca.firings
WHERE rule = %(rule)s AND time BETWEEN eca.instant(%(since)s) AND eca.instant(%(until)s)
    AND number <= %(last)s;

-- name: last_number
SELECT coalesce(max(number), 0) FROM eca.firings;
