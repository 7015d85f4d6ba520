-- Emits an event in the caller's transaction. Any role with USAGE on the schema may.
CREATE FUNCTION eca.emit(type text, data json, "time" timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF coalesce(type, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'eca.emit: the event needs a type';
    END IF;
    IF json_typeof(data) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'eca.emit: the data of %L must be a JSON object, not %s', type, json_typeof(data));
    END IF;
    IF "time" < '0001-01-01 00:00+00' OR "time" >= '10000-01-01 00:00+00' THEN
        RAISE invalid_parameter_value USING MESSAGE = format(
            'eca.emit: the time of %L must lie in the years 1 to 9999, not at %s', type, "time");
    END IF;
    IF "time" > clock_timestamp() THEN
        INSERT INTO eca.future (time, type, data) VALUES ("time", type, coalesce(data, '{}'));
    ELSE
        INSERT INTO eca.inbox (time, type, data, cause)
        VALUES ("time", type, coalesce(data, '{}'), nullif(current_setting('eca.cause', true), ''));
    END IF;
END
$$;

CREATE FUNCTION eca.emit(type text, data jsonb, "time" timestamptz DEFAULT NULL) RETURNS void
LANGUAGE sql
RETURN eca.emit(type, data::json, "time");

-- Takes literals and drivers' strings, for which the two above would be ambiguous.
CREATE FUNCTION eca.emit(type text, data text DEFAULT NULL, "time" timestamptz DEFAULT NULL)
RETURNS void
LANGUAGE sql
RETURN eca.emit(type, data::json, "time");
