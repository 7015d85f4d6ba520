DROP FUNCTION eca.drain(bigint, pg_snapshot, timestamptz, integer);
DROP FUNCTION eca.append_to_history(tid[], timestamptz, bigint, timestamptz);

-- Moves the chosen inbox rows, and the future events due by `horizon`, to the end of the history.
-- The caller holds the lock on eca.head. Gives that row as it then stands.
--
-- An event's arrival is its capture time, raised if need be to just after the arrival before it, or
-- for the first, after the clock. That is a recurrence, a[n] = max(captured[n], a[n-1] + 1), which
-- SQL cannot say; but a[n] - n is simply the running maximum of captured[n] - n.
--
-- An event that has waited for its time must not be late for it. Those of one instant count as one
-- n, and so share their arrival. If other arrivals have pushed that past their time, their time
-- follows. Only one that was committed after its time had been passed keeps it.
CREATE FUNCTION eca.append_to_history(chosen tid[], horizon timestamptz, INOUT result eca.head)
LANGUAGE plpgsql
AS $$
DECLARE
    tick CONSTANT interval := '1 microsecond';
    -- A later capture time is that of a clock which has since been put back.
    credible CONSTANT timestamptz := clock_timestamp() + interval '1 minute';
    due_count CONSTANT bigint := (SELECT count(*) FROM eca.future WHERE time <= horizon);
BEGIN
    IF cardinality(chosen) + due_count > 0 THEN
        -- With room to spare, for future events that commit in the meantime.
        result.capacity := eca.extend_history(
            result.capacity, result.seq + cardinality(chosen) + due_count + 500000);
        WITH taken AS (
            DELETE FROM eca.inbox WHERE ctid = ANY (chosen) RETURNING *
        ), deferred AS (
            INSERT INTO eca.future (time, type, data)
            SELECT time, type, data FROM taken WHERE captured > credible AND time > horizon
            ORDER BY id
        ), due AS (
            DELETE FROM eca.future WHERE time <= horizon RETURNING *
        ), merged AS (
            -- The running maximum keeps the inbox in id order when it is merged by time.
            SELECT max(CASE
                       WHEN captured > credible THEN coalesce(time, result.clock)
                       -- Rows that were there must not move the clock by the time of their copying.
                       WHEN cause = 'existing' THEN now()
                       ELSE captured
                   END) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS captured,
                   true AS from_inbox, true AS is_step, id, time, type, data, old, cause
            FROM taken WHERE (captured > credible AND time > horizon) IS NOT TRUE
            UNION ALL
            SELECT time, false, time IS DISTINCT FROM lag(time) OVER (ORDER BY time, id), id,
                   CASE WHEN time <= result.due_upto THEN time END, type, data, NULL, NULL
            FROM due
        ), numbered AS (
            SELECT *, row_number() OVER in_order AS number,
                   count(*) FILTER (WHERE is_step) OVER in_order AS n
            FROM merged
            WINDOW in_order AS (ORDER BY captured, from_inbox, id ROWS UNBOUNDED PRECEDING)
        ), timed AS (
            SELECT *, n * tick + greatest(result.clock, max(captured - n * tick) OVER (
                ORDER BY captured, from_inbox, id ROWS UNBOUNDED PRECEDING)) AS arrival
            FROM numbered
        ), appended AS (
            INSERT INTO eca.history
            SELECT result.seq + number, arrival, coalesce(time, arrival), type, data, old, cause
            FROM timed
            RETURNING seq, arrival
        )
        SELECT coalesce(max(seq), result.seq), coalesce(max(arrival), result.clock)
        INTO result.seq, result.clock FROM appended;
    END IF;
    UPDATE eca.head
    SET seq = result.seq, clock = greatest(result.clock, horizon), capacity = result.capacity,
        due_upto = greatest(due_upto, horizon), drained_at = now(), jumped_at = NULL
    WHERE only_row
    RETURNING * INTO result;
END
$$;

-- Moves up to `most` committed events to the history, and gives eca.head as it then stands.
--
-- The clock is the start of the transaction, which precedes its snapshots, and is stored only if the
-- inbox was emptied. So whatever was committed by the stored clock is in the history, and a deadline
-- that it has passed has missed nothing. With nothing to move, it is stored only once it has reached
-- `wanted_clock`.
--
-- The clock never goes back, so one wrong reading would pass deadlines early and then stop time. A
-- reading is doubted if it is far ahead both of the last drain and of the time that the caller has
-- `expected`, which tells a jump from an outage. Nothing moves until it has held for two minutes.
--
-- The planner's statistics on a queue are always out of date, so it is left no choice.
CREATE FUNCTION eca.drain(
    as_epoch bigint, since pg_snapshot, wanted_clock timestamptz, most integer,
    expected timestamptz DEFAULT now(),
    OUT result eca.head, OUT emptied_at pg_snapshot
)
LANGUAGE plpgsql
SET enable_seqscan = off
SET enable_bitmapscan = off
SET jit = off
SET plan_cache_mode = force_generic_plan
SET work_mem = '64MB'
AS $$
DECLARE
    horizon timestamptz := now();
    chosen tid[];
BEGIN
    emptied_at := pg_current_snapshot();
    chosen := eca.next_in_inbox(since, emptied_at, 1);
    SELECT * INTO STRICT result FROM eca.head WHERE only_row;
    IF cardinality(chosen) = 0 AND horizon < wanted_clock AND result.jumped_at IS NULL
        AND NOT EXISTS (SELECT FROM eca.future WHERE time <= horizon)
    THEN
        RETURN;
    END IF;

    -- Only now take the lock, which is a write. Another drain may have come between.
    SELECT * INTO STRICT result FROM eca.head WHERE only_row FOR UPDATE;
    IF result.epoch <> as_epoch THEN
        RETURN;
    END IF;
    IF horizon > greatest(expected, result.clock, result.drained_at) + interval '1 minute'
        AND (horizon >= result.jumped_at + interval '2 minutes') IS NOT TRUE
    THEN
        UPDATE eca.head SET jumped_at = least(jumped_at, horizon) WHERE only_row
        RETURNING * INTO result;
        emptied_at := coalesce(since, '1:1:');  -- Before every transaction.
        RETURN;
    END IF;

    PERFORM eca.commit_durably();
    emptied_at := pg_current_snapshot();
    chosen := eca.next_in_inbox(since, emptied_at, most);
    IF cardinality(chosen) = most THEN
        emptied_at := NULL;
        SELECT least(horizon, captured) INTO horizon FROM eca.inbox WHERE ctid = chosen[most];
    END IF;
    result := eca.append_to_history(chosen, horizon, result);
END
$$;
