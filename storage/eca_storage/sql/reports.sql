-- name: backlog
SELECT count(*), greatest(extract(epoch FROM now() - min(captured)), 0)::float,
       (SELECT count(*) FROM eca.future)
FROM eca.inbox;

-- name: rules
SELECT p.rule,
       greatest(extract(epoch FROM
           now() - (SELECT arrival FROM eca.history AS h WHERE h.seq = p.seq + 1)), 0)::float,
       state_size, matches, late, rejected, waiting.pending, waiting.stranded,
       (SELECT count(*) FROM eca.firings AS f WHERE f.rule = p.rule AND state = 'dead')
FROM eca.progress AS p, LATERAL (
    SELECT coalesce(sum(count), 0)::bigint AS pending,
           coalesce(sum(count) FILTER (WHERE NOT EXISTS (
               SELECT FROM eca.workers WHERE expires_at > now() AND patterns ->> p.rule = pattern
           )), 0)::bigint AS stranded
    FROM (
        SELECT pattern, count(*) FROM eca.firings AS f
        WHERE f.rule = p.rule AND state = 'pending'
        GROUP BY pattern
    ) AS by_pattern
) AS waiting;

-- name: last_set_aside
SELECT last.* FROM eca.rules, LATERAL (
    SELECT rule, seq, reason, detail FROM eca.set_aside WHERE rule = name ORDER BY seq DESC LIMIT %s
) AS last
ORDER BY rule, seq DESC;
