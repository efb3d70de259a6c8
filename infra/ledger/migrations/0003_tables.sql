-- Splits the one table of calls into a small one for open calls and an archive. The next two
-- migrations copy its rows and drop it. From here on, every statement of an earlier release fails.

ALTER TABLE {schema}.calls RENAME TO unsplit_calls;
ALTER INDEX {schema}.calls_pkey RENAME TO unsplit_calls_pkey;
DROP INDEX {schema}.calls_lanes, {schema}.calls_incoming, {schema}.calls_expiring,
    {schema}.calls_dead, {schema}.calls_done, {schema}.calls_actions, {schema}.calls_runs,
    {schema}.calls_history, {schema}.calls_not_overtaken;
ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 3;

-- Epochs, positions and fencing tokens. Earlier releases used the 4,096 numbers after each value.
SELECT nextval('{schema}.numbers');
ALTER SEQUENCE {schema}.numbers INCREMENT 1;

-- A lane's name: the hash of a key, or of a call that has none. Keys that share one only queue.
CREATE FUNCTION {schema}.lane_of(key bytea, call_hash bytea) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
    SELECT ('x' || encode(substr(sha256(coalesce(key, '\xff'::bytea || call_hash)), 1, 8), 'hex'))
        ::bit(64)::bigint
$$;

-- Open calls and open dead letters. workers/core/lifecycle.py has the states and their changes.
CREATE TABLE {schema}.calls (
    -- A lane is its rows in this order.
    position bigint NOT NULL,
    -- Of a call that has been a dead letter or has awaited approval: where it first stood.
    first_position bigint,
    lane bigint,
    -- Of the last attempt, or 0.
    fencing_token bigint NOT NULL,
    worker bigint,
    -- Of a write's tool, principal and validated arguments.
    fingerprint bigint,
    admitted_at timestamptz NOT NULL DEFAULT now(),
    first_started_at timestamptz,
    started_at timestamptz,
    -- When its backoff is over.
    ready_at timestamptz,
    deadline timestamptz,
    -- The one timer: from then on its partition's owner must act, whatever the call waits for.
    due_at timestamptz,
    first_died_at timestamptz,
    finished_at timestamptz,
    partition integer NOT NULL,
    -- Pinned at admission, or 0 if no worker had the tool.
    version integer NOT NULL,
    revision integer NOT NULL DEFAULT 0,
    attempts integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    may_have_applied boolean NOT NULL DEFAULT false,
    -- Whether equal calls must be able to find it. Few need that, and the index is a costly one.
    by_fingerprint boolean NOT NULL,
    -- An operator has cancelled it, so no further attempt starts.
    cancelled boolean NOT NULL DEFAULT false,
    -- An operator has replayed it, knowing that it may have taken effect.
    forced boolean NOT NULL DEFAULT false,
    -- An operator has replayed it, knowing that a later write has overtaken or redone it.
    overruled boolean NOT NULL DEFAULT false,
    -- A later write on its key, or an equal one, took effect or may have, and has been pruned.
    overtaken boolean NOT NULL DEFAULT false,
    redone boolean NOT NULL DEFAULT false,
    call_hash bytea PRIMARY KEY,
    toolset text COLLATE "C" NOT NULL,
    state text NOT NULL,
    tool text NOT NULL,
    effect text,
    code text,
    applied text,
    id bytea NOT NULL,
    tenant bytea,
    principal bytea,
    key bytea,
    run_id bytea,
    -- The id of the unanswered write that a model has repeated with this call.
    duplicate_of bytea,
    -- Its first sender's traceparent, then a space and the tracestate if there is one.
    trace text,
    record bytea NOT NULL,
    -- As it was sent, if a replay has changed the record. Resends are compared with this.
    original bytea,
    -- A dead letter's, without the fields that are echoed to each sender.
    result bytea,
    -- Brief, since PostgreSQL parses it anew for every statement.
    CONSTRAINT state_has_its_fields CHECK (
        (lane IS NOT NULL) = (state = ANY('{waiting,running,held}'))
        AND (result IS NOT NULL) = (state = ANY('{dead,held}'))
    )
) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

-- No index names `state`, so that a claim changes no index. An ordinary call is only in the first.
CREATE INDEX calls_lanes ON {schema}.calls (toolset, partition, lane, position)
    WHERE lane IS NOT NULL;
CREATE INDEX calls_incoming ON {schema}.calls (toolset, partition, position)
    WHERE lane IS NULL AND result IS NULL AND due_at IS NULL;
CREATE INDEX calls_due ON {schema}.calls (toolset, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX calls_awaiting ON {schema}.calls (key) WHERE lane IS NULL AND due_at IS NOT NULL;
CREATE INDEX calls_letters ON {schema}.calls (first_position) WHERE finished_at IS NOT NULL;
CREATE INDEX calls_history ON {schema}.calls (key, position)
    WHERE key IS NOT NULL AND applied <> 'no';
CREATE INDEX calls_not_overtaken ON {schema}.calls (key) WHERE code IS NOT NULL AND NOT overtaken;
CREATE INDEX calls_fingerprints ON {schema}.calls (fingerprint, admitted_at) WHERE by_fingerprint;
CREATE INDEX calls_runs ON {schema}.calls (run_id) WHERE run_id IS NOT NULL;

-- The archive, and the memory of ids. A row is written once, and is deleted when it is old.
CREATE TABLE {schema}.finished (
    position bigint NOT NULL,
    first_position bigint,
    fingerprint bigint,
    admitted_at timestamptz NOT NULL,
    started_at timestamptz,
    deadline timestamptz,
    -- Of a letter that was discarded, whose id is remembered from then on.
    died_at timestamptz,
    -- At most two seconds before the row was written, which the tallies rely on. A result that took
    -- longer to get here has its own time in `answered_at`.
    finished_at timestamptz NOT NULL,
    answered_at timestamptz,
    version integer NOT NULL,
    revision integer NOT NULL,
    attempts integer NOT NULL,
    may_have_applied boolean NOT NULL,
    by_fingerprint boolean NOT NULL,
    call_hash bytea PRIMARY KEY,
    toolset text COLLATE "C" NOT NULL,
    tool text NOT NULL,
    effect text,
    code text,
    applied text,
    -- One of the two. Most ids are UUIDs, which take less than half the room as such.
    id bytea,
    uuid uuid,
    tenant bytea,
    principal bytea,
    key bytea,
    run_id bytea,
    -- Most records and results only repeat these columns, and every_call puts them together again.
    -- Then `arguments` stands for the record: all of it from the arguments' value to the reply.
    record bytea,
    arguments bytea,
    original bytea,
    result bytea,
    -- Beside a result, only one that was too large for it.
    output bytea
);

-- The calls of a batch share their times, so these two take a few bytes for each.
CREATE INDEX finished_by_end ON {schema}.finished (toolset, finished_at);
CREATE INDEX finished_by_admission ON {schema}.finished (admitted_at);
-- The writes that took effect on each key, or may have, in the order in which they ran.
CREATE INDEX finished_history ON {schema}.finished (key, position)
    WHERE key IS NOT NULL AND applied <> 'no';
-- With that one, these let an operator list calls. Each costs only the calls that it has.
CREATE INDEX finished_without_effect ON {schema}.finished (key, admitted_at)
    WHERE key IS NOT NULL AND (applied <> 'no') IS NOT TRUE;
CREATE INDEX finished_tenants ON {schema}.finished (tenant, admitted_at) WHERE tenant IS NOT NULL;
CREATE INDEX finished_principals ON {schema}.finished (principal, admitted_at)
    WHERE principal IS NOT NULL;
CREATE INDEX finished_fingerprints ON {schema}.finished (fingerprint, admitted_at)
    WHERE by_fingerprint;
CREATE INDEX finished_runs ON {schema}.finished (run_id) WHERE run_id IS NOT NULL;

CREATE VIEW {schema}.every_call AS
SELECT call_hash, toolset, state, tool, version, effect, id, tenant, principal, key, run_id,
    position, first_position, fingerprint, by_fingerprint, revision, attempts, may_have_applied,
    code, applied, admitted_at, started_at, deadline, NULL::timestamptz AS died_at, finished_at,
    partition, lane, fencing_token, worker, ready_at, due_at, cancelled,
    original, record, result, NULL::bytea AS output
FROM {schema}.calls
UNION ALL
SELECT call_hash, toolset, 'done'::text, tool, version, effect, sent_id, tenant, principal, key,
    run_id, position, first_position, fingerprint, by_fingerprint, revision, attempts, may_have_applied,
    code, applied, admitted_at, started_at, deadline, died_at, told_at,
    NULL::integer, NULL::bigint, NULL::bigint, NULL::bigint, NULL::timestamptz, NULL::timestamptz,
    false, original,
    coalesce(record, '{"v":1,"id":"' || sent_id || '","tool":"' || convert_to(tool, 'UTF8')
        || '","arguments":' || arguments || '}'),
    coalesce(result, '{"v":1,"id":"' || sent_id || '","toolset":"' || convert_to(toolset, 'UTF8')
        || '","tenant":' || coalesce('"' || tenant || '"', 'null')
        || ',"tool":"' || convert_to(tool, 'UTF8')
        || '","key":' || coalesce('"' || key || '"', 'null')
        || convert_to(format(
            ',"revision":%s,"status":"ok","applied":%s,"error":null,"attempts":%s,'
            '"finished_at":"%sZ","output_omitted":false,"output":',
            revision, coalesce('"' || applied || '"', 'null'), attempts,
            to_char(told_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US')
        ), 'UTF8') || output || '}'),
    CASE WHEN result IS NOT NULL THEN output END
FROM (
    SELECT *, coalesce(id, convert_to(uuid::text, 'UTF8')) AS sent_id,
        coalesce(answered_at, finished_at) AS told_at
    FROM {schema}.finished
) AS f;

-- Counts of finished calls, so that a report need not read them. Each call is in two rows: one for
-- its tenant, which is empty if it has none, and one for all tenants, which is `\xff`.
CREATE TABLE {schema}.tallies (
    -- They ended within `span_seconds` from then.
    ended_at timestamptz,
    number bigint GENERATED ALWAYS AS IDENTITY,
    calls bigint NOT NULL,
    -- From admission to the result, rounded.
    seconds float8 NOT NULL,
    span_seconds integer,
    tenant bytea NOT NULL,
    toolset text COLLATE "C" NOT NULL,
    -- Null for a name that no worker has offered.
    tool text,
    code text,
    -- The kinds of operators' decisions on each of them.
    decisions text[] NOT NULL,
    PRIMARY KEY (span_seconds, ended_at, number)
);

CREATE INDEX tallies_by_tenant ON {schema}.tallies (tenant, ended_at);

-- One row. The tallies have all calls whose finished_at is up to this time, and no other.
CREATE TABLE {schema}.tallied (until timestamptz PRIMARY KEY);

INSERT INTO {schema}.tallied VALUES ('epoch');

-- Records whose id was known. Each waits here until its sender has had the call's final answer.
CREATE TABLE {schema}.resends (
    number bigint GENERATED ALWAYS AS IDENTITY,
    fingerprint bigint,
    -- When a worker must look at it. Null while the call has no news.
    due_at timestamptz,
    -- It was found to be the same call as the first.
    compared boolean NOT NULL DEFAULT false,
    call_hash bytea,
    digest bytea,
    -- Its own, for the answer to a conflict.
    effect text,
    key bytea,
    record bytea NOT NULL,
    PRIMARY KEY (call_hash, digest)
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

CREATE INDEX resends_due ON {schema}.resends (due_at, number) WHERE due_at IS NOT NULL;

INSERT INTO {schema}.resends (call_hash, digest, compared, record)
SELECT ident, digest, true, '{"id":"-","tool":"-",' || substr(echo, 2)
FROM {schema}.senders JOIN {schema}.unsplit_calls USING (ident) WHERE state <> 'done';

DROP TABLE {schema}.senders, {schema}.nudges;

-- Lanes that someone other than their owner has changed, and that the owner must read again.
CREATE TABLE {schema}.changes (
    toolset text COLLATE "C",
    partition integer,
    number bigint GENERATED ALWAYS AS IDENTITY,
    lane bigint NOT NULL,
    PRIMARY KEY (toolset, partition, number)
) WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false);

-- Each worker's last batch. One with a lower number is refused, so none that was lost comes late.
CREATE TABLE {schema}.batches (
    worker bigint PRIMARY KEY,
    number bigint NOT NULL,
    committed_at timestamptz NOT NULL DEFAULT now(),
    -- Of the calls that have been in several crashes, the only one that runs there.
    isolated bytea
) WITH (fillfactor = 10);

DELETE FROM {schema}.workers;
DELETE FROM {schema}.permits;
ALTER TABLE {schema}.workers
    -- Its id in Kafka's consumer group.
    ADD member text,
    -- It has missed enough renewals to lose its partitions, though not yet its lease.
    ADD silent boolean NOT NULL;

-- Only an earlier release leaves `silent` out. This stops a worker that had checked the version
-- just before this migration, and tells one that was frozen why it gets no lease.
CREATE FUNCTION {schema}.refuse_earlier_release() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'the ledger has been migrated, and needs a later toolrail: upgrade';
END $$;

ALTER TABLE {schema}.workers ALTER silent SET DEFAULT {schema}.refuse_earlier_release();

-- Random, since a restore would make a counter repeat an id that a worker is about to delete.
ALTER TABLE {schema}.outbox DROP id;
ALTER TABLE {schema}.outbox
    ADD id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    ALTER topics SET STORAGE EXTENDED,
    ALTER partitions SET STORAGE EXTENDED,
    ALTER payloads SET STORAGE EXTENDED,
    SET (vacuum_truncate = false);

-- Several times as fast as the default, where the server has it.
DO $$ BEGIN
    ALTER TABLE {schema}.outbox
        ALTER topics SET COMPRESSION lz4, ALTER payloads SET COMPRESSION lz4;
    ALTER TABLE {schema}.calls ALTER record SET COMPRESSION lz4;
    ALTER TABLE {schema}.finished
        ALTER record SET COMPRESSION lz4, ALTER arguments SET COMPRESSION lz4,
        ALTER output SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
END $$;

ALTER TABLE {schema}.events RENAME ident TO call_hash;
ALTER TABLE {schema}.approvals RENAME ident TO call_hash;
ALTER TABLE {schema}.approvals RENAME action TO fingerprint;
ALTER TABLE {schema}.unanswered RENAME ident TO call_hash;
ALTER TABLE {schema}.unanswered RENAME action TO fingerprint;
ALTER INDEX {schema}.unanswered_actions RENAME TO unanswered_fingerprints;
ALTER TABLE {schema}.permits RENAME token TO fencing_token;
ALTER TABLE {schema}.lost_attempts RENAME token TO fencing_token;
ALTER TABLE {schema}.lost_attempts ALTER key TYPE bigint USING {schema}.lane_of(key, NULL);
ALTER TABLE {schema}.lost_attempts RENAME key TO lane;
CREATE INDEX lost_attempts_lanes ON {schema}.lost_attempts (toolset, lane);

-- Whoever may use an old table may use the new ones in the same way.
DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format(
            'GRANT %s ON %s TO %s', string_agg(DISTINCT acl.privilege_type, ', '), kin.new,
            CASE acl.grantee WHEN 0 THEN 'PUBLIC' ELSE acl.grantee::regrole::text END
        )
        FROM (
            VALUES ('{schema}.keys', '{schema}.location_secret'),
                ('{schema}.unsplit_calls', '{schema}.calls, {schema}.finished, {schema}.every_call,
                    {schema}.tallies, {schema}.tallied, {schema}.resends, {schema}.changes,
                    {schema}.batches, {schema}.unanswered, {schema}.lost_attempts')
        ) AS kin (old, new)
        JOIN pg_class AS old ON old.oid = kin.old::regclass,
            aclexplode(coalesce(old.relacl, acldefault('r', old.relowner))) AS acl
        WHERE acl.grantee::regrole::text <> quote_ident(current_user)
        GROUP BY kin.new, acl.grantee
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
