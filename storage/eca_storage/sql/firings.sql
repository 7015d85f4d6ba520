-- name: enqueue
SELECT rule_name, queued FROM eca.enqueue(%s::json, %s);
