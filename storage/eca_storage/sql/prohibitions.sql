-- name: columns
-- With the type that lies beneath any domains.
WITH RECURSIVE typed AS (
    SELECT attname, attgenerated <> '' AS generated, atttypid AS type
    FROM pg_attribute
    WHERE attrelid = format('%%I.%%I', %s::text, %s::text)::regclass
        AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attname, generated, typbasetype FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd'
)
SELECT attname, format_type(type, NULL), generated
FROM typed JOIN pg_type ON oid = type
WHERE typtype <> 'd';

-- name: partitions
-- A table that is not partitioned has no tree.
SELECT nspname, relname
FROM pg_partition_tree(format('%%I.%%I', %s::text, %s::text)::regclass)
JOIN pg_class AS c ON c.oid = relid
JOIN pg_namespace AS n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p');

-- name: search
SELECT '' COLLATE "C" ~ %s;

-- name: lifted
SELECT family FROM eca.lifted_prohibitions;

-- name: lift
INSERT INTO eca.lifted_prohibitions SELECT unnest(%s::text[]) ON CONFLICT DO NOTHING;

-- name: reinstate
DELETE FROM eca.lifted_prohibitions WHERE family = ANY (%s::text[]);
