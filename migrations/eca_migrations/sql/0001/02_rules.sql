-- Rules, and how far detection has come with each.

CREATE TABLE eca.rules (
    name text PRIMARY KEY,
    pattern text NOT NULL,            -- The hash of what the rule detects.
    plan text NOT NULL,
    slack bigint NOT NULL,            -- Microseconds.
    start_seq bigint NOT NULL,        -- The rule sees the events after this one.
    start_clock timestamptz NOT NULL,
    existing_upto bigint NOT NULL,    -- Up to this seq, it also sees the rows that were there.
    superseded text[] NOT NULL DEFAULT '{}',  -- Versions that only `eca install` brings back.
    removed boolean NOT NULL DEFAULT false,
    paused boolean NOT NULL DEFAULT false,
    failure text                      -- Why detection has stopped, if it has.
);

-- A rule's place: all that it had matched by this seq and clock is in eca.firings.
CREATE TABLE eca.progress (
    rule text PRIMARY KEY REFERENCES eca.rules,
    seq bigint NOT NULL,
    clock timestamptz NOT NULL,
    slack bigint NOT NULL,            -- The slack under which it came this far.
    state_size bigint NOT NULL DEFAULT 0,
    matches bigint NOT NULL DEFAULT 0,
    late bigint NOT NULL DEFAULT 0,
    rejected bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20);

-- Events that a rule has passed over.
CREATE TABLE eca.set_aside (
    rule text,
    seq bigint,
    reason text NOT NULL CHECK (reason IN ('late', 'rejected')),
    detail text NOT NULL,
    PRIMARY KEY (rule, seq)
);

-- Detector state at a seq and clock. A base snapshot stands in for pruned history.
CREATE TABLE eca.snapshots (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    states text[] NOT NULL,           -- For each rule in it, a hash of name, version and start.
    seq bigint NOT NULL,
    clock timestamptz NOT NULL,
    base boolean NOT NULL
);

CREATE TABLE eca.snapshot_parts (
    snapshot bigint REFERENCES eca.snapshots ON DELETE CASCADE,
    number integer,
    data bytea NOT NULL,
    PRIMARY KEY (snapshot, number)
);
