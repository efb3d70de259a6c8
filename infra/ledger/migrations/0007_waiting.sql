-- Calls that take time: deferred, reconciled, delayed and scheduled ones, and priorities.
-- No existing row is rewritten.

ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 7;

-- A delayed call has its time in `ready_at`, and in `due_at` unless it must first follow others.
ALTER TABLE {schema}.calls
    -- From -1 for low to 1 for high.
    ADD priority smallint NOT NULL DEFAULT 0,
    -- From then on no request of its attempts can land.
    ADD quiet_at timestamptz,
    -- `ok` and an output, or `error` and an error. It has come, and the call's owner must end it so.
    ADD completion bytea,
    -- While it is being reconciled: how it ends if the provider says no, or can't tell.
    ADD doubt bytea,
    -- The last that its tool has reported.
    ADD report bytea,
    ADD checkpoint bytea,
    DROP CONSTRAINT state_has_its_fields,
    ADD CONSTRAINT state_has_its_fields CHECK (
        (lane IS NOT NULL) = (state = ANY('{waiting,running,deferred,held}'))
        AND (result IS NOT NULL) = (state = ANY('{dead,held}'))
    );

-- Calls that are due at one moment join their lanes in the order in which they came.
DROP INDEX {schema}.calls_due;
CREATE INDEX calls_due ON {schema}.calls (toolset, due_at, position) WHERE due_at IS NOT NULL;
CREATE INDEX calls_ranked ON {schema}.calls (toolset) WHERE priority <> 0 AND lane IS NOT NULL;

-- The calls of a lane that are before `position` have at least this priority.
CREATE TABLE {schema}.loans (
    lane bigint,
    position bigint NOT NULL,
    partition integer NOT NULL,
    priority smallint,
    toolset text COLLATE "C",
    PRIMARY KEY (lane, toolset, priority)
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

CREATE TABLE {schema}.schedules (
    toolset text COLLATE "C",
    name text,
    tool text NOT NULL,
    cron text NOT NULL,
    zone text NOT NULL,
    -- Its call as JSON, and that call's first key.
    call bytea NOT NULL,
    key bytea,
    -- One that the newest worker lacks is kept, so that it is still paused after a rollback.
    is_declared boolean NOT NULL DEFAULT true,
    is_paused boolean NOT NULL DEFAULT false,
    last_at timestamptz,
    next_at timestamptz,
    PRIMARY KEY (toolset, name)
);

-- Signs completion tokens.
CREATE TABLE {schema}.token_secret (secret bytea PRIMARY KEY);

INSERT INTO {schema}.token_secret
VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));

ALTER TABLE {schema}.keys ADD max_priority text NOT NULL DEFAULT 'high';

-- Whoever may use `calls` may use the new tables in the same way.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format(
            'GRANT %s ON {schema}.loans, {schema}.schedules, {schema}.token_secret TO %s',
            string_agg(DISTINCT acl.privilege_type, ', '),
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
