-- name: raise_clock
-- Arrivals and later clocks never fall below the stored clock, so the rest follows by itself.
UPDATE eca.head SET clock = greatest(clock, eca.instant(%s));

-- name: release_future
SELECT eca.append_to_history('{}', eca.instant(%s), head) FROM eca.head;

-- name: next_future_time
SELECT eca.micros(min(time)) FROM eca.future;
