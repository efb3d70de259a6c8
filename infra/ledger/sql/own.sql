-- name: own_version
SELECT number, oldest_reader FROM {schema}.own_version;

-- name: which_database
SELECT current_database(), date_part('epoch', pg_postmaster_start_time());

-- name: see_new_tables
-- An advisory lock does not refresh a session's cache of names, and a table's lock does.
SELECT FROM pg_shdescription LIMIT 0;

-- name: create_own_tables
-- In the user's database, which may also be the ledger's, so no name is one of the ledger's.
CREATE TABLE {schema}.own_version (number integer PRIMARY KEY, oldest_reader integer NOT NULL);
INSERT INTO {schema}.own_version VALUES (1, 1);

-- A row is written in each transactional attempt. Only one with a higher token can take it over.
CREATE TABLE {schema}.applied (
    fencing_token bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT now(),
    is_applied boolean NOT NULL DEFAULT false,
    call_hash bytea PRIMARY KEY,
    toolset text NOT NULL,
    output bytea
) WITH (fillfactor = 80);
CREATE INDEX applied_by_age ON {schema}.applied (toolset, at);

CREATE TABLE {schema}.enqueued (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    enqueued_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- From then on Kafka may have it.
    first_sent_at timestamptz,
    -- A `sent` call is kept until its result comes. A `waiting` one has no tool yet.
    state text NOT NULL DEFAULT 'new' CHECK (state IN ('new', 'sent', 'waiting', 'set_aside')),
    awaited_tool text,
    problem text,
    call bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);
CREATE INDEX enqueued_in_order ON {schema}.enqueued (state, number);

-- Which relay sends.
CREATE TABLE {schema}.relay_lease (
    is_only boolean PRIMARY KEY DEFAULT true, term bigint NOT NULL, expires_at timestamptz NOT NULL
);
INSERT INTO {schema}.relay_lease (term, expires_at) VALUES (0, '-infinity');

{create_enqueue};

-- name: create_enqueue
CREATE FUNCTION {schema}.enqueue(call text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    bytes bytea := convert_to(call, 'UTF8');
    fields json;
    problem text;
BEGIN
    IF substr(bytes, 1, 3) = decode('efbbbf', 'hex') THEN
        bytes := substr(bytes, 4);
    END IF;
    IF call IS NULL THEN
        problem := 'it is NULL';
    ELSIF length(bytes) > 512000 THEN
        problem := format('it has %s bytes, and the limit is 512000', length(bytes));
    ELSE
        -- JSON may hold a NUL, and PostgreSQL's text may not.
        fields := replace(convert_from(bytes, 'UTF8'), E'\\u0000', E'\\u0020');
        problem := CASE WHEN json_typeof(fields) = 'object' THEN ({problem_of_fields})
            ELSE 'it is not a JSON object' END;
    END IF;
    IF problem IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('The call can''t be enqueued: %s.', problem);
    END IF;
    INSERT INTO {schema}.enqueued (call) VALUES (bytes);
    RETURN fields ->> 'id';
END $$;

-- name: problem_of_fields
-- What a client would refuse. Only a worker knows whether the arguments fit their tool.
WITH given AS (
    SELECT CASE WHEN key LIKE '%.%' THEN quote_ident(key) ELSE key END AS name, value FROM json_each(fields)
    UNION ALL
    SELECT 'principal.' || key, value
    FROM json_each(CASE WHEN json_typeof(fields -> 'principal') = 'object' THEN fields -> 'principal' END)
)
SELECT string_agg(said, '; ') FROM (
    SELECT name || ' is required' FROM unnest(ARRAY['id', 'tool']) AS name WHERE fields ->> name IS NULL
    UNION ALL
    SELECT left(name, 64) || ' is given more than once' FROM given GROUP BY name HAVING count(*) > 1
    UNION ALL
    SELECT 'arguments.' || left(key, 64) || ' is given more than once'
    FROM json_each(CASE WHEN json_typeof(fields -> 'arguments') = 'object' THEN fields -> 'arguments' END)
    GROUP BY key HAVING count(*) > 1
    UNION ALL
    SELECT left(name, 64) || ' ' || CASE
        WHEN name IN ('id', 'tool', 'principal.id') THEN
            CASE WHEN kind <> 'string' OR length(plain) NOT BETWEEN 1 AND 256
                THEN 'must be a string of 1 to 256 characters' END
        WHEN name IN ('run_id', 'principal.tenant') THEN
            CASE WHEN kind <> 'string' OR length(plain) > 256
                THEN 'must be a string of at most 256 characters' END
        WHEN name IN ('arguments', 'metadata', 'principal', 'principal.attributes') THEN CASE
            WHEN kind <> 'object' AND (name, kind) <> ('arguments', 'string') THEN 'must be an object'
            WHEN name <> 'arguments' AND octet_length(plain) > 65536 THEN 'has more than 64 KiB'
            WHEN jsonb_path_exists(value::jsonb, 'strict $.**{ 65 }') THEN 'nests more than 64 levels deep'
        END
        WHEN name = 'after' THEN CASE
            WHEN kind <> 'array' OR json_array_length(value) > 512 THEN 'must be an array of at most 512 ids'
            WHEN EXISTS (
                SELECT FROM jsonb_array_elements(value::jsonb) AS each, coalesce(each -> 'id', each) AS id
                WHERE jsonb_typeof(id) <> 'string' OR length(id #>> ARRAY[]::text[]) NOT BETWEEN 1 AND 256
                    OR each = (fields -> 'id')::jsonb
            ) THEN 'must have the ids of other calls, as strings'
        END
        WHEN name = 'principal.roles' THEN
            CASE WHEN kind <> 'array' OR jsonb_path_exists(value::jsonb, 'strict $[*] ? (@.type() != "string")')
                THEN 'must be an array of strings' END
        WHEN name IN ('deadline', 'not_before') THEN
            CASE WHEN plain !~* '^\d\d\d\d-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)$'
                THEN 'must be a time with an offset, like 2030-01-31T09:30:00Z'
                WHEN plain::timestamptz IS NULL THEN NULL END
        WHEN name = 'tool_version' THEN
            CASE WHEN plain !~ '^[1-9]\d*$' OR length(plain) > 9 THEN 'must be a whole number from 1' END
        WHEN name = 'priority' THEN
            CASE WHEN lower(plain) NOT IN ('low', 'normal', 'high') THEN 'must be low, normal or high' END
        WHEN name = 'v' THEN CASE WHEN value::text NOT IN ('1', '2') THEN 'must be 1 or 2' END
        WHEN name = 'delay' THEN 'is an option of the Python helpers; give the time as not_before'
        ELSE 'is no field of an enqueued call'
    END
    FROM given, json_typeof(value) AS kind, LATERAL (SELECT value #>> ARRAY[]::text[]) AS v (plain)
    WHERE kind <> 'null'
) AS problems (said) WHERE said IS NOT NULL;
