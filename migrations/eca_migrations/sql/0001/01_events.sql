-- Events, from capture to the history. `data` and `old` are JSON, kept as text: Postgres knows the
-- size of a text without reading it, and never has to parse one.

CREATE TABLE eca.inbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    xid xid8 NOT NULL DEFAULT pg_current_xact_id(),
    captured timestamptz NOT NULL DEFAULT clock_timestamp(),
    time timestamptz,
    type text NOT NULL,
    data text NOT NULL,
    old text,
    cause text
) WITH (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    vacuum_truncate = false  -- Giving pages back takes a lock that would stall writers.
);
CREATE INDEX inbox_xid ON eca.inbox (xid);

-- Emitted events whose time has not come.
CREATE TABLE eca.future (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time timestamptz NOT NULL,
    type text NOT NULL,
    data text NOT NULL
);
CREATE INDEX future_time ON eca.future (time);

CREATE TABLE eca.history (
    seq bigint PRIMARY KEY,
    arrival timestamptz NOT NULL,
    time timestamptz NOT NULL,
    type text NOT NULL,
    data text NOT NULL,
    old text,
    -- The id of the firing whose action made the event. Or 'existing', for a row that was there
    -- when a rule began: only the rules that began then read it.
    cause text
) PARTITION BY RANGE (seq);

-- Events from pruned parts of the history that waiting matches or firings still need.
CREATE TABLE eca.kept (LIKE eca.history, PRIMARY KEY (seq));

-- Past events from files. Only backfills detect in them.
CREATE TABLE eca.imported (
    seq bigint PRIMARY KEY CHECK (seq >= 4611686018427387904),
    time timestamptz NOT NULL,
    type text NOT NULL,
    data text NOT NULL,
    old text
);

-- Every event that can be looked up by its seq. During a prune, one may show twice.
CREATE VIEW eca.events AS
SELECT seq, arrival, time, type, data, old, cause FROM eca.history
UNION ALL
SELECT seq, arrival, time, type, data, old, cause FROM eca.kept
UNION ALL
SELECT seq, time, time, type, data, old, NULL FROM eca.imported;

-- One row: where the history ends, and who may act on it. Its lock orders drains, checkpoints,
-- installs and prunes.
CREATE TABLE eca.head (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    seq bigint NOT NULL DEFAULT 0,
    clock timestamptz NOT NULL DEFAULT now(),  -- Every event after `seq` will arrive later.
    capacity bigint NOT NULL DEFAULT 0,        -- Partitions exist for the seqs up to this one.
    leader text,
    epoch bigint NOT NULL DEFAULT 0,           -- Counts changes of leader.
    revision bigint NOT NULL DEFAULT 0,        -- Counts changes to what the leader must run.
    pruned_seq bigint NOT NULL DEFAULT 0,      -- The history is whole after this seq,
    pruned_clock timestamptz,                  -- which arrived at this time.
    firings_pruned_before timestamptz          -- Firings of earlier matches may be gone.
);
INSERT INTO eca.head DEFAULT VALUES;

-- Columns that are left out of capture.
CREATE TABLE eca.exclusions (
    schema_name text,
    table_name text,
    column_name text,
    PRIMARY KEY (schema_name, table_name, column_name)
);
