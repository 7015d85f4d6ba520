-- The trigger function. Its arguments are the event type and, for a table with excluded columns,
-- an array of those to keep. (The type is not taken from TG_TABLE_NAME, which names the partition.)
--
-- It must never fail the writer, yet has no EXCEPTION block, which would cost a subtransaction a
-- row. So it does nothing that can raise on a value: to_jsonb, for one, raises on \u0000.
-- The pinned settings are those that change how to_json writes a value.
CREATE FUNCTION eca.capture() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET intervalstyle = 'iso_8601'
SET datestyle = 'ISO'
AS $$
DECLARE
    new_row text := '{}';
    old_row text;
BEGIN
    IF current_setting('eca.capture', true) = 'off' THEN
        RETURN NULL;
    END IF;
    IF TG_OP = 'INSERT' THEN
        new_row := to_json(NEW);
    ELSIF TG_OP = 'UPDATE' THEN
        new_row := to_json(NEW);
        old_row := to_json(OLD);
    ELSIF TG_OP = 'DELETE' THEN
        new_row := to_json(OLD);
    END IF;
    IF TG_NARGS > 1 THEN
        new_row := eca.only_columns(new_row, TG_ARGV[1]::text[]);
        old_row := eca.only_columns(old_row, TG_ARGV[1]::text[]);
    END IF;
    INSERT INTO eca.inbox (type, data, old, cause)
    VALUES (TG_ARGV[0], new_row, old_row, nullif(current_setting('eca.cause', true), ''));
    RETURN NULL;
END
$$;

-- Whoever could put it on a table of their own could forge changes to any other.
REVOKE EXECUTE ON FUNCTION eca.capture() FROM PUBLIC;

-- json_each raises on \u0000 and on half a surrogate pair, both of which a json column may hold.
-- So every \u is hidden from it as \\u, once each real \\ has been respelt as \u005c.
CREATE FUNCTION eca.only_columns(whole text, kept text[]) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT
AS $$
DECLARE
    hidden json := replace(replace(whole, E'\\\\', E'\\u005c'), E'\\u', E'\\\\u');
BEGIN
    RETURN (
        SELECT replace(coalesce(json_object_agg(key, value)::text, '{}'), E'\\\\u', E'\\u')
        FROM json_each(hidden)
        WHERE replace(key, E'\\u005c', E'\\') = ANY (kept)
    );
END
$$;
