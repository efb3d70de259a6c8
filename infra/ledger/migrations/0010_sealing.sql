-- Sealed calls and erasure. No existing row is rewritten here: a worker seals the calls that were
-- stored in clear before it takes any new one, since only it has the key.

ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 10;

-- One row, from the first worker's start on.
CREATE TABLE {schema}.sealing (
    is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    -- The one that senders use, and then those before it.
    public_keys text[] NOT NULL,
    -- The first one's, unless a setting gives it.
    private_key text,
    -- The secret of digests and the earlier private keys, sealed to the first.
    locked text NOT NULL
);

-- The names of the fields that no stored call of this tool has in clear, as JSON.
ALTER TABLE {schema}.tools ADD masked text NOT NULL DEFAULT '[]';
-- As its newest worker was set, so that others can prune it when it has none.
ALTER TABLE {schema}.toolsets ADD keep_seconds float8;
ALTER TABLE {schema}.finished ADD is_erased boolean NOT NULL DEFAULT false;

CREATE TABLE {schema}.erasures (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    at timestamptz NOT NULL DEFAULT now(),
    calls bigint NOT NULL DEFAULT 0,
    runs bigint NOT NULL DEFAULT 0,
    is_complete boolean NOT NULL DEFAULT false,
    actor text NOT NULL,
    tenant bytea,
    -- One of the two.
    principal bytea,
    key bytea
);

-- Whoever may use `calls` may use the new tables in the same way.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format(
            'GRANT %s ON {schema}.sealing, {schema}.erasures TO %s',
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
