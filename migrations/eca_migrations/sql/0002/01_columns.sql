-- New columns. None rewrites its table, and none is on a table that writers touch.
-- The tables are locked in the order in which running workers lock them.

ALTER TABLE eca.head
    ADD COLUMN drained_at timestamptz,  -- The database's time at the last drain that was stored.
    ADD COLUMN due_upto timestamptz,    -- That drain took the future events up to this time.
    ADD COLUMN jumped_at timestamptz;   -- Set while a jump of the database's clock is not trusted.

-- Whether its first firing is the only one that its holder is running. Releasing it clears this.
ALTER TABLE eca.lanes ADD COLUMN alone boolean NOT NULL DEFAULT false;

-- The interruptions in which a worker was lost while it ran nothing else.
ALTER TABLE eca.firings ADD COLUMN crashes integer NOT NULL DEFAULT 0;

-- The clock at which the rule's next deadline or tick falls due.
ALTER TABLE eca.progress ADD COLUMN next_due timestamptz;

ALTER TABLE eca.workers
    ADD COLUMN renewed_at timestamptz,
    ADD COLUMN report jsonb NOT NULL DEFAULT '{}';  -- Its own faults and long attempts.
