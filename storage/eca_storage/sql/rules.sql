-- name: load
SELECT name, pattern, plan, rules.slack, ARRAY[start_seq, eca.micros(start_clock)],
       ARRAY[seq, eca.micros(clock)], progress.slack, existing_upto, superseded,
       removed, paused, failure
FROM eca.rules JOIN eca.progress ON rule = name
ORDER BY start_seq, name;

-- name: add
WITH added AS (
    INSERT INTO eca.rules (name, pattern, plan, slack, start_seq, start_clock, existing_upto)
    VALUES (%(name)s, %(pattern)s, %(plan)s, %(slack)s, %(seq)s, eca.instant(%(clock)s), %(upto)s)
    RETURNING name, start_seq, start_clock, slack
)
INSERT INTO eca.progress (rule, seq, clock, slack) SELECT * FROM added;

-- name: replace
UPDATE eca.rules
SET pattern = %(pattern)s, plan = %(plan)s, slack = %(slack)s, superseded = %(superseded)s,
    removed = false, failure = NULL
WHERE name = %(name)s;

-- name: skip_to
UPDATE eca.progress SET seq = %(seq)s, clock = eca.instant(%(clock)s) WHERE rule = %(name)s;

-- name: remove
UPDATE eca.rules SET removed = true, superseded = superseded || %(version)s::text
WHERE name = %(name)s;

-- name: set_paused
UPDATE eca.rules SET paused = %(paused)s WHERE name = %(name)s;

-- name: set_failure
UPDATE eca.rules SET failure = %(failure)s WHERE name = %(name)s;

-- name: save_progress
UPDATE eca.progress AS p
SET seq = new.seq, clock = eca.instant(new.clock), slack = new.slack, state_size = new.state_size,
    matches = p.matches + new.matches, late = p.late + new.late, rejected = p.rejected + new.rejected
FROM json_to_recordset(%s::json) AS new (
    rule text, seq bigint, clock bigint, slack bigint, state_size bigint, matches bigint,
    late bigint, rejected bigint)
WHERE p.rule = new.rule;

-- name: set_aside
INSERT INTO eca.set_aside (rule, seq, reason, detail)
SELECT * FROM json_to_recordset(%s::json) AS event (rule text, seq bigint, reason text, detail text)
ON CONFLICT DO NOTHING;
