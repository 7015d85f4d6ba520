-- Times as microseconds since the epoch, and back. Both are exact from year 1 to 9999.

CREATE FUNCTION eca.micros(instant timestamptz) RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN (extract(epoch FROM instant) * 1000000)::bigint;

-- An interval is multiplied as a float, so the seconds go apart from their fraction.
CREATE FUNCTION eca.instant(micros bigint) RETURNS timestamptz
LANGUAGE sql STABLE PARALLEL SAFE
RETURN timestamptz 'epoch'
    + micros / 1000000 * interval '1 second'
    + micros % 1000000 * interval '1 microsecond';

-- A SQL_ASCII database may hold any bytes, and would raise on converting those that are not UTF-8.
CREATE FUNCTION eca.utf8(value text) RETURNS bytea
LANGUAGE sql STABLE PARALLEL SAFE
RETURN convert_to(
    value, CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END::name);
