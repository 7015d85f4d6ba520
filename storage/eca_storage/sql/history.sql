-- name: history
eca.history

-- name: imported
(SELECT *, time AS arrival FROM eca.imported)

-- name: batch
-- One row of packed columns, so that no Python runs per event. The aggregates all take the rows in
-- the order that the window has given them.
SELECT sum(size),
       array_agg(type),
       string_agg(timestamptz_send(time), ''),
       string_agg(int8send(seq), ''),
       eca.utf8(string_agg(data, chr(1))),
       eca.utf8(string_agg(coalesce(old, ''), chr(1))),
       string_agg(timestamptz_send(arrival), '')
FROM (
    SELECT *, sum(size) OVER (ORDER BY seq ROWS UNBOUNDED PRECEDING) - size AS bytes_before
    FROM {source} AS event,
         LATERAL (SELECT octet_length(data) + coalesce(octet_length(old), 0) AS size) AS sized
    WHERE seq > %(after)s AND seq <= %(upto)s
        AND (%(types)s::text[] IS NULL OR type = ANY (%(types)s::text[]))
        AND (%(since)s::bigint IS NULL OR eca.micros(time) >= %(since)s::bigint)
        AND (%(until)s::bigint IS NULL OR eca.micros(time) <= %(until)s::bigint)
) AS selected
WHERE bytes_before < %(bytes)s;

-- name: next_imported
SELECT min(seq) FROM eca.imported WHERE seq > %s;

-- name: ranges
SELECT pruned_seq, seq, (SELECT min(seq) FROM eca.imported), (SELECT max(seq) FROM eca.imported)
FROM eca.head;

-- name: look_up
-- The bounds spare the planner the other partitions.
SELECT seq, type, eca.micros(time), eca.utf8(data), eca.utf8(old), cause
FROM eca.events
WHERE seq = ANY (%(seqs)s::bigint[]) AND seq BETWEEN %(least)s AND %(greatest)s
    AND (octet_length(data) + coalesce(octet_length(old), 0) > %(bytes)s::bigint) IS NOT TRUE;

-- name: arrival
SELECT eca.micros(arrival) FROM eca.history WHERE seq = %s;
