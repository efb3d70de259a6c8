-- Results for those who follow a toolset, and whether tools use `ctx.db`. No existing row is rewritten.

ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 9;

-- When a transactional tool last succeeded with, and without, a statement on `ctx.db`.
ALTER TABLE {schema}.tools ADD used_db_at timestamptz, ADD skipped_db_at timestamptz;

CREATE TABLE {schema}.followed (toolset text COLLATE "C" PRIMARY KEY);

-- Results that have yet to go to a toolset's feed topic.
CREATE TABLE {schema}.feed (
    number bigint PRIMARY KEY,
    -- It is given before the result is first sent, and tells a reader which it has had.
    sequence bigint,
    size integer NOT NULL,
    toolset text COLLATE "C" NOT NULL,
    call_hash bytea NOT NULL,
    key bytea NOT NULL,
    result bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);
CREATE INDEX feed_in_order ON {schema}.feed (toolset, sequence, number);

-- Whoever may use `calls` may use the new tables in the same way.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format(
            'GRANT %s ON {schema}.followed, {schema}.feed TO %s',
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
