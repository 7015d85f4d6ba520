-- Firings, and the workers that run them.

CREATE TABLE eca.firings (
    id uuid PRIMARY KEY,              -- The match's id.
    number bigint GENERATED ALWAYS AS IDENTITY,  -- The order in which firings were queued.
    rule text NOT NULL,
    pattern text NOT NULL,
    key text NOT NULL,
    lane bigint NOT NULL,             -- A hash of the key, which may be too long for an index.
    time timestamptz NOT NULL,
    seq bigint,                       -- The completing event; null if `time` is a deadline.
    seqs bigint[] NOT NULL,           -- All the events of the match.
    record text NOT NULL,             -- The match, as versioned JSON.
    backfilled boolean NOT NULL,
    state text NOT NULL DEFAULT 'pending',     -- Then done, skipped (by its condition) or dead.
    attempts integer NOT NULL DEFAULT 0,       -- Those that ended, well or badly.
    interruptions integer NOT NULL DEFAULT 0,  -- Those that lost their worker or connection.
    error text,
    cause uuid,                       -- The firing whose action led to this one.
    depth integer NOT NULL DEFAULT 0, -- How many firings led to this one.
    queued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    due_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    ran_at timestamptz                -- When it was last attempted.
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX firings_time ON eca.firings (rule, time);
CREATE INDEX firings_pending ON eca.firings (rule, pattern, lane, number) WHERE state = 'pending';
CREATE INDEX firings_dead ON eca.firings (rule, time) WHERE state = 'dead';

-- A lane is the pending firings of one rule, pattern and key, which run in order. Workers claim
-- lanes, not firings, so a key that is stuck costs one row to pass over, however long its queue.
CREATE TABLE eca.lanes (
    rule text,
    pattern text,
    lane bigint,
    due_at timestamptz NOT NULL,      -- When its first firing may run.
    holder text,
    PRIMARY KEY (rule, pattern, lane)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX lanes_free ON eca.lanes (rule, pattern, due_at) WHERE holder IS NULL;
CREATE INDEX lanes_held ON eca.lanes (holder) WHERE holder IS NOT NULL;

CREATE TABLE eca.workers (
    id text PRIMARY KEY,
    host text NOT NULL,
    pid integer NOT NULL,
    patterns jsonb NOT NULL,          -- For each rule that it can run, the pattern's hash.
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);
