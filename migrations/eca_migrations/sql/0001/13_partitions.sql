-- Adds partitions of a million events each until the history can hold `last_seq`, and gives the new
-- capacity. history_N holds the seqs from N million + 1. Attaching a table, unlike creating a
-- partition, does not wait for those who are reading the history.
CREATE FUNCTION eca.extend_history(capacity bigint, last_seq bigint) RETURNS bigint
LANGUAGE plpgsql
AS $$
DECLARE
    size CONSTANT bigint := 1000000;
    part text;
BEGIN
    WHILE capacity < last_seq LOOP
        part := 'history_' || capacity / size;
        EXECUTE format('CREATE TABLE eca.%I (LIKE eca.history)', part);
        EXECUTE format(
            'ALTER TABLE eca.%I OWNER TO %s',
            part, (SELECT relowner::regrole FROM pg_class WHERE oid = 'eca.history'::regclass));
        EXECUTE format(
            'ALTER TABLE eca.history ATTACH PARTITION eca.%I FOR VALUES FROM (%s) TO (%s)',
            part, capacity + 1, capacity + size + 1);
        capacity := capacity + size;
    END LOOP;
    RETURN capacity;
END
$$;
