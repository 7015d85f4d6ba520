-- name: raise_clock
-- Arrivals and later clocks never fall below the stored clock, so the rest follows by itself.
UPDATE eca.head SET clock = greatest(clock, eca.instant(%s));

-- name: release_future
WITH due AS (DELETE FROM eca.future WHERE time <= eca.instant(%s) RETURNING *)
INSERT INTO eca.inbox (time, type, data) SELECT time, type, data FROM due ORDER BY time, id;

-- name: next_future_time
SELECT eca.micros(min(time)) FROM eca.future;
