-- What the triggers of `rules.forbid` are made of. Their conditions must mean what they mean to the
-- detectors, and these functions stand in wherever Postgres's own operators mean something else.
--
-- They run as the writer, who may have no rights on this schema. A condition and a RETURN body are
-- resolved when they are created; a quoted body is not, so it names nothing outside pg_catalog.

-- So that a worker with older rules does not bring back what `eca install` has removed.
CREATE TABLE eca.lifted_prohibitions (family text PRIMARY KEY);

CREATE FUNCTION eca.refuse() RETURNS trigger
LANGUAGE plpgsql
AS $$
BEGIN
    RAISE check_violation USING
        MESSAGE = TG_ARGV[0], SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, CONSTRAINT = TG_NAME;
END
$$;

-- A value as eca.capture writes it.
CREATE FUNCTION eca.captured(value anyelement) RETURNS json
LANGUAGE sql STABLE STRICT
SET search_path = pg_catalog, pg_temp
SET extra_float_digits = 1
SET bytea_output = 'hex'
SET intervalstyle = 'iso_8601'
SET datestyle = 'ISO'
AS 'SELECT to_json(value)';

-- `->` takes a scalar for an array of one.
CREATE FUNCTION eca.json_element(value jsonb, index integer) RETURNS jsonb
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN jsonb_typeof(value) = 'array' THEN value -> index END;

CREATE FUNCTION eca.json_scalar(value jsonb, type text) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN jsonb_typeof(value) = type THEN value #>> '{}' END;

-- NaN is null, and infinity is the largest decimal.
CREATE FUNCTION eca.finite_decimal(value numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE
RETURN CASE value
    WHEN 'NaN' THEN NULL
    WHEN 'Infinity' THEN 1e38 - 1e-38
    WHEN '-Infinity' THEN 1e-38 - 1e38
    ELSE value
END;

-- To 38 places, a half away from zero. `/` would round first, at a scale of its own choice.
CREATE FUNCTION eca.decimal_quotient(one numeric, other numeric) RETURNS numeric
LANGUAGE sql IMMUTABLE
RETURN sign(one) * sign(other) * div(abs(one) * 2e38 + abs(other), nullif(abs(other), 0) * 2) * 1e-38;

-- Whole microseconds, where 2^61 stands for infinity.
CREATE FUNCTION eca.bounded_micros(value numeric) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN value > 2305843009213693952 THEN 2305843009213693952
    WHEN value < -2305843009213693952 THEN -2305843009213693952
    ELSE value::bigint
END;

CREATE FUNCTION eca.bounded_micros(value float8) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN value = 'NaN' THEN NULL
    WHEN value > 2305843009213693952 THEN 2305843009213693952
    WHEN value < -2305843009213693952 THEN -2305843009213693952
    ELSE value::bigint
END;

-- A year is 365 days, where `epoch` has six hours more.
CREATE FUNCTION eca.interval_micros(value interval) RETURNS bigint
LANGUAGE sql IMMUTABLE
RETURN eca.bounded_micros(1000000 * (extract(epoch FROM value)
    - CASE WHEN isfinite(value) THEN extract(year FROM value) * 21600 ELSE 0 END));

-- One of <, = and >; or ? beside a NaN, which Postgres takes to be equal to itself and above all else.
CREATE FUNCTION eca.float_order(one float8, other float8) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN CASE
    WHEN one IS NULL OR other IS NULL THEN NULL
    WHEN one = 'NaN' OR other = 'NaN' THEN '?'
    WHEN one < other THEN '<'
    WHEN one > other THEN '>'
    ELSE '='
END;

-- The same for an integer and a float. Postgres would round the one to 53 bits or the other to 15
-- digits. Halving a large float loses nothing, and nor does the cast of a whole one to bigint.
CREATE FUNCTION eca.exact_order(one numeric, other float8) RETURNS text
LANGUAGE plpgsql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    scale numeric := 1;
    difference numeric;
BEGIN
    IF other = 'NaN' THEN
        RETURN '?';
    ELSIF one::float8 <> other THEN
        RETURN CASE WHEN one::float8 < other THEN '<' ELSE '>' END;
    END IF;
    WHILE abs(other) > 1e18 LOOP
        other := other / 2;
        scale := scale * 2;
    END LOOP;
    difference := one - other::bigint * scale;
    RETURN CASE sign(difference) WHEN -1 THEN '<' WHEN 1 THEN '>' ELSE '=' END;
END
$$;

-- Postgres raises where IEEE 754 gives infinity or zero. An EXCEPTION block costs a subtransaction,
-- so only operands that could come to that enter it.
CREATE FUNCTION eca.float_arithmetic(one float8, operation text, other float8) RETURNS float8
LANGUAGE plpgsql IMMUTABLE STRICT
SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF operation = '/' AND other = 0 THEN
        RETURN NULL;
    ELSIF (one = 0 OR abs(one) BETWEEN 1e-150 AND 1e150)
        AND (other = 0 OR abs(other) BETWEEN 1e-150 AND 1e150) THEN
        RETURN CASE operation WHEN '+' THEN one + other WHEN '*' THEN one * other ELSE one / other END;
    END IF;
    BEGIN
        RETURN CASE operation WHEN '+' THEN one + other WHEN '*' THEN one * other ELSE one / other END;
    EXCEPTION WHEN numeric_value_out_of_range THEN
        RETURN CASE
            WHEN operation = '+' THEN sign(one) * 'Infinity'
            WHEN operation = '*' AND abs(one) < 1 OR operation = '/' AND abs(one) < abs(other) THEN 0
            ELSE sign(one) * sign(other) * 'Infinity'
        END;
    END;
END
$$;

-- A database's default privileges may withhold this.
GRANT EXECUTE ON FUNCTION
    eca.refuse, eca.captured, eca.json_element, eca.json_scalar, eca.finite_decimal,
    eca.decimal_quotient, eca.bounded_micros(numeric), eca.bounded_micros(float8),
    eca.interval_micros, eca.float_order, eca.exact_order, eca.float_arithmetic
TO PUBLIC;
