-- Calls with several keys, and calls that follow others. No existing row is rewritten.

ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 6;

-- The spec has the keys.
ALTER TABLE {schema}.tools DROP key;

-- A call's keys after the first, or null. The partitions are those of when it was last placed.
ALTER TABLE {schema}.calls ADD further_keys bytea[], ADD further_partitions integer[];
ALTER TABLE {schema}.finished ADD further_keys bytea[];
ALTER TABLE {schema}.resends ADD further_keys bytea[];

-- A row for each further key of a row of `calls`, with copies of its columns. `copy_places` writes it.
CREATE TABLE {schema}.places (
    position bigint NOT NULL,
    first_position bigint,
    -- Null while the call is out of its lanes.
    lane bigint,
    fingerprint bigint,
    partition integer NOT NULL,
    is_held boolean NOT NULL,
    call_hash bytea,
    key bytea,
    toolset text COLLATE "C" NOT NULL,
    effect text,
    applied text,
    PRIMARY KEY (call_hash, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

CREATE INDEX places_lanes ON {schema}.places (toolset, partition, lane, position)
    WHERE lane IS NOT NULL;
CREATE INDEX places_history ON {schema}.places (key, position) WHERE applied <> 'no';
CREATE INDEX places_aside ON {schema}.places (key) WHERE lane IS NULL OR is_held;

-- The same for the archive.
CREATE TABLE {schema}.finished_places (
    position bigint,
    first_position bigint,
    fingerprint bigint,
    admitted_at timestamptz,
    call_hash bytea NOT NULL,
    key bytea,
    toolset text COLLATE "C" NOT NULL,
    applied text,
    PRIMARY KEY (key, admitted_at, position)
);

CREATE INDEX finished_places_history ON {schema}.finished_places (key, position)
    WHERE applied <> 'no';

-- Calls that wait for one that their owner's memory does not have in their lane.
CREATE TABLE {schema}.waits (
    blocker bytea,
    call_hash bytea,
    toolset text COLLATE "C" NOT NULL,
    partition integer NOT NULL,
    lane bigint NOT NULL,
    PRIMARY KEY (blocker, call_hash)
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

-- With one, the lane is as it was, and that call's wait is over.
ALTER TABLE {schema}.changes ADD call_hash bytea;

-- Calls that stay out of their lanes until the calls `after` have their places. A row outlives a
-- call that ends meanwhile, since a later call may rely on it to follow those too.
CREATE TABLE {schema}.followers (
    position bigint NOT NULL,
    since timestamptz NOT NULL DEFAULT now(),
    partition integer NOT NULL,
    call_hash bytea PRIMARY KEY,
    toolset text COLLATE "C" NOT NULL,
    -- One of `after` that has no place. Null when the owner must look again.
    awaited bytea,
    after bytea[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

CREATE INDEX followers_awaiting ON {schema}.followers (awaited) WHERE awaited IS NOT NULL;
CREATE INDEX followers_woken ON {schema}.followers (toolset, position) WHERE awaited IS NULL;

ALTER TABLE {schema}.lost_attempts
    DROP CONSTRAINT lost_attempts_pkey, ADD PRIMARY KEY (fencing_token, lane);

-- Whoever may use `calls` may use the new tables in the same way.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format(
            'GRANT %s ON {schema}.places, {schema}.finished_places, {schema}.waits, '
            '{schema}.followers TO %s', string_agg(DISTINCT acl.privilege_type, ', '),
            CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        )
        FROM pg_class AS old, aclexplode(coalesce(old.relacl, acldefault('r', old.relowner))) AS acl
        WHERE old.oid = '{schema}.calls'::regclass
            AND acl.grantee::regrole::text <> quote_ident(current_user)
        GROUP BY acl.grantee
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
