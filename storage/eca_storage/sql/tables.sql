-- name: columns
-- A domain has the output function of its base type, however deep that lies.
SELECT wanted ->> 0, wanted ->> 1, ARRAY(
    SELECT ARRAY[attname::text, format_type(atttypid, atttypmod),
                 (SELECT typoutput::text FROM pg_type WHERE oid = atttypid)]
    FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum)
FROM json_array_elements(%s::json) AS wanted, LATERAL (
    SELECT oid FROM pg_class
    WHERE relname = wanted ->> 1 AND relkind IN ('r', 'p')
        AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = wanted ->> 0)
    LIMIT 1
) AS c;

-- name: all
SELECT nspname, relname, pg_table_is_visible(c.oid)
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND nspname NOT IN ('eca', 'information_schema') AND nspname !~ '^pg_';
