-- Chooses the inbox rows to move next: all that are committed, or the first `most` by id.
--
-- The obvious way, reading the ids above a cursor, loses rows: ids are taken when a row is written
-- and become visible when it commits, in another order. A cursor on the oldest running transaction
-- loses nothing, but stalls behind any long transaction, and means nothing after a restore. So
-- there is no cursor: whatever is visible in the inbox has yet to be moved.
--
-- A long transaction keeps the moved rows from being vacuumed, though, and each poll would wade
-- through them. `since`, the snapshot of the last drain that took everything, avoids that: new rows
-- can only be those of transactions that have ended between it and `upto`. With `most` = 1, the
-- caller only asks whether there is any.
CREATE FUNCTION eca.next_in_inbox(since pg_snapshot, upto pg_snapshot, most integer) RETURNS tid[]
LANGUAGE plpgsql
AS $$
DECLARE
    chosen tid[];
    ended xid8[];
BEGIN
    IF pg_snapshot_xmax(since) <= pg_snapshot_xmax(upto) THEN
        ended := ARRAY(SELECT x FROM pg_snapshot_xip(since) x WHERE pg_visible_in_snapshot(x, upto));
        chosen := ARRAY(
            SELECT ctid FROM eca.inbox WHERE xid = ANY (ended)
            UNION ALL
            SELECT ctid FROM eca.inbox
            WHERE xid >= pg_snapshot_xmax(since) AND xid < pg_snapshot_xmax(upto)
                AND pg_visible_in_snapshot(xid, upto)
            LIMIT most);
        IF cardinality(chosen) < most OR most = 1 THEN
            RETURN chosen;
        END IF;
    END IF;
    RETURN ARRAY(SELECT ctid FROM eca.inbox ORDER BY id LIMIT most);
END
$$;

-- Moves the chosen inbox rows, and the future events due by `horizon`, to the end of the history.
--
-- An event's arrival is its capture time, raised if need be to just after the arrival before it, or
-- for the first, after the clock. That is a recurrence, a[n] = max(captured[n], a[n-1] + 1), which
-- SQL cannot say; but a[n] - n is simply the running maximum of captured[n] - n.
CREATE FUNCTION eca.append_to_history(
    chosen tid[], horizon timestamptz, INOUT last_seq bigint, INOUT last_arrival timestamptz
)
LANGUAGE plpgsql
AS $$
DECLARE
    tick CONSTANT interval := '1 microsecond';
BEGIN
    WITH taken AS (
        DELETE FROM eca.inbox WHERE ctid = ANY (chosen) RETURNING *
    ), due AS (
        DELETE FROM eca.future WHERE time <= horizon RETURNING *
    ), merged AS (
        -- The running maximum keeps the inbox in id order when it is merged by time.
        -- Rows that were there already must not move the clock by the time that copying them took.
        SELECT max(CASE cause WHEN 'existing' THEN now() ELSE captured END)
                   OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS captured,
               id, time, type, data, old, cause
        FROM taken
        UNION ALL
        SELECT time, id, time, type, data, NULL, NULL FROM due
    ), numbered AS (
        SELECT *, row_number() OVER (ORDER BY captured, id ROWS UNBOUNDED PRECEDING) AS n
        FROM merged
    ), timed AS (
        SELECT *, n * tick + greatest(
            last_arrival,
            max(captured - n * tick) OVER (ORDER BY captured, id ROWS UNBOUNDED PRECEDING)
        ) AS arrival
        FROM numbered
    ), appended AS (
        INSERT INTO eca.history
        SELECT last_seq + n, arrival, coalesce(time, arrival), type, data, old, cause FROM timed
        RETURNING seq, arrival
    )
    SELECT max(seq), max(arrival) INTO last_seq, last_arrival FROM appended;
END
$$;

-- Moves up to `most` committed events to the history, and gives eca.head as it then stands.
--
-- The clock is the start of the transaction, which precedes its snapshots, and is stored only if the
-- inbox was emptied. So whatever was committed by the stored clock is in the history, and a deadline
-- that it has passed has missed nothing. With nothing to move, it is stored only once it has reached
-- `wanted_clock`.
--
-- The planner's statistics on a queue are always out of date, so it is left no choice.
CREATE FUNCTION eca.drain(
    as_epoch bigint, since pg_snapshot, wanted_clock timestamptz, most integer,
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
    due bigint;
BEGIN
    emptied_at := pg_current_snapshot();
    chosen := eca.next_in_inbox(since, emptied_at, 1);
    SELECT * INTO STRICT result FROM eca.head WHERE only_row;
    IF cardinality(chosen) = 0 AND horizon < wanted_clock
        AND NOT EXISTS (SELECT FROM eca.future WHERE time <= horizon)
    THEN
        RETURN;
    END IF;

    -- Only now take the lock, which is a write. Another drain may have come between.
    SELECT * INTO STRICT result FROM eca.head WHERE only_row FOR UPDATE;
    IF result.epoch <> as_epoch THEN
        RETURN;
    END IF;
    PERFORM eca.commit_durably();
    emptied_at := pg_current_snapshot();
    chosen := eca.next_in_inbox(since, emptied_at, most);
    IF cardinality(chosen) = most THEN
        emptied_at := NULL;
        SELECT least(horizon, captured) INTO horizon FROM eca.inbox WHERE ctid = chosen[most];
    END IF;

    SELECT count(*) INTO due FROM eca.future WHERE time <= horizon;
    IF cardinality(chosen) + due > 0 THEN
        -- With room to spare, for future events that commit in the meantime.
        result.capacity := eca.extend_history(result.capacity, result.seq + most + due + 500000);
        SELECT * INTO result.seq, result.clock
        FROM eca.append_to_history(chosen, horizon, result.seq, result.clock);
    END IF;
    result.clock := greatest(result.clock, horizon);
    UPDATE eca.head SET seq = result.seq, clock = result.clock, capacity = result.capacity
    WHERE only_row;
END
$$;

-- A seq or a firing that others have seen must survive a crash, whatever the database's default.
CREATE FUNCTION eca.commit_durably() RETURNS void
LANGUAGE plpgsql
AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END
$$;
