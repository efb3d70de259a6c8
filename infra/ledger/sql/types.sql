-- name: create_types
-- workers/core/protocol.py says what each means, and workers/store/rows.py fills them in this order.
-- Dropping them drops the functions that use them.
DROP TYPE IF EXISTS {schema}.batch_header, {schema}.attempt, {schema}.transition, {schema}.message,
    {schema}.note, {schema}.placement, {schema}.arrival, {schema}.model_call, {schema}.progress,
    {schema}.bucket_update, {schema}.bucket_use, {schema}.bucket_state, {schema}.claim,
    {schema}.claimed, {schema}.page, {schema}.lane, {schema}.epoch, {schema}.poll,
    {schema}.open_call, {schema}.sighting, {schema}.lost_attempt, {schema}.findings,
    {schema}.change, {schema}.wait, {schema}.joined, {schema}.report, {schema}.completion,
    {schema}.cancel CASCADE;

CREATE TYPE {schema}.batch_header AS (
    toolset text, worker bigint, number bigint, follows bigint, stores boolean, marks boolean,
    isolated bytea, due_seconds float8, has_followers boolean, most_followers integer
);
CREATE TYPE {schema}.attempt AS (
    call_hash bytea, fencing_token bigint, lane bigint, tool text, version integer
);
CREATE TYPE {schema}.transition AS (
    call_hash bytea, was text, fencing_token bigint, was_revision integer, state text,
    revision integer, attempts integer, failures integer, crashes integer, may_have_applied boolean,
    fingerprint bigint, delay float8, code text, applied text, finished_at float8, result bytea,
    output bytea, arguments bytea, knows_completion boolean, doubt bytea, quiet_in float8
);
CREATE TYPE {schema}.message AS (
    call_hash bytea, topic text, partition integer, key bytea, payload bytea
);
-- What few transitions have: an `event`, a `request` for approval, `trust`, or a `lost` attempt.
CREATE TYPE {schema}.note AS (
    call_hash bytea, what text, revision integer, attempt integer, name text, detail bytea,
    seconds float8
);
CREATE TYPE {schema}.placement AS (
    call_hash bytea, revision integer, partition integer, lane bigint, tool text, version integer,
    effect text, key bytea, fingerprint bigint, by_fingerprint boolean, deadline float8,
    further_keys bytea[], further_partitions integer[], not_before float8
);
CREATE TYPE {schema}.arrival AS (
    call_hash bytea, partition integer, lane bigint, claim_from bigint, tool text, version integer,
    effect text, key bytea, fingerprint bigint, by_fingerprint boolean, deadline float8, id bytea,
    tenant bytea, principal bytea, run_id bytea, trace text, record bytea, further_keys bytea[],
    further_partitions integer[], after bytea[], not_before float8, priority smallint,
    parent bytea, hold bytea, turn bigint
);
CREATE TYPE {schema}.report AS (call_hash bytea, fencing_token bigint, progress bytea, checkpoint bytea);
CREATE TYPE {schema}.completion AS (call_hash bytea, completion bytea, record bytea);
CREATE TYPE {schema}.cancel AS (call_hash bytea, principal bytea, tool text);
CREATE TYPE {schema}.model_call AS (
    call_hash bytea, principal bytea, receipt boolean, model_turn bytea, sent_at float8
);
CREATE TYPE {schema}.progress AS (
    partition integer, next_offset bigint, appended_ms bigint, lost_records bigint
);
CREATE TYPE {schema}.bucket_state AS (
    id bigint, full_at float8, shut_until float8, failures integer, starved bigint,
    starved_until float8, running bigint
);
CREATE TYPE {schema}.bucket_update AS (
    id bigint, name text, assumed {schema}.bucket_state, new {schema}.bucket_state
);
CREATE TYPE {schema}.bucket_use AS (call_hash bytea, bucket bigint, is_permit boolean);
CREATE TYPE {schema}.claim AS (
    call_hash bytea, fencing_token bigint, revision integer, claim_from bigint, lacks_record boolean,
    reconciles boolean
);
CREATE TYPE {schema}.claimed AS (call_hash bytea, fencing_token bigint, record bytea, checkpoint bytea);
CREATE TYPE {schema}.page AS (partition integer, lane bigint, after bigint, most integer);
CREATE TYPE {schema}.lane AS (partition integer, lane bigint);
CREATE TYPE {schema}.change AS (partition integer, lane bigint, call_hash bytea);
CREATE TYPE {schema}.wait AS (call_hash bytea, blocker bytea);
CREATE TYPE {schema}.joined AS (call_hash bytea, partition integer, lane bigint, position bigint);
CREATE TYPE {schema}.epoch AS (partition integer, epoch bigint);
CREATE TYPE {schema}.poll AS (
    most integer, most_bytes integer, wants_incoming boolean, watched bytea[], cancellable bytea[],
    running {schema}.attempt[], grace_seconds float8, over bigint[]
);
-- Its times are seconds from now.
CREATE TYPE {schema}.open_call AS (
    call_hash bytea, partition integer, lane bigint, position bigint, state text, tool text,
    version integer, effect text, key bytea, tenant bytea, principal bytea, revision integer,
    attempts integer, failures integer, crashes integer, may_have_applied boolean,
    fencing_token bigint, fingerprint bigint, cancelled boolean, forced boolean, trace text,
    size integer, admitted_in float8, first_started_in float8, ready_in float8, id bytea,
    duplicate_of bytea, further_keys bytea[], started_in float8, quiet_in float8, priority smallint,
    completion bytea, doubt bytea, parent bytea, hold bytea, record bytea
);
CREATE TYPE {schema}.sighting AS (call {schema}.open_call, is_orphan boolean, was_isolated boolean);
CREATE TYPE {schema}.lost_attempt AS (fencing_token bigint, lane bigint, retry bytea, worker bigint);
CREATE TYPE {schema}.findings AS (
    changed {schema}.change[], due {schema}.open_call[], incoming {schema}.open_call[],
    watched {schema}.sighting[], cancelled bigint[], lost {schema}.lost_attempt[],
    has_more_changes boolean
);

-- name: open_call_fields
-- All of an open_call but the record.
c.call_hash, c.partition, c.lane, c.position, c.state, c.tool, c.version, c.effect, c.key, c.tenant,
c.principal, c.revision, c.attempts, c.failures, c.crashes, c.may_have_applied, c.fencing_token,
c.fingerprint, c.cancelled, c.forced, c.trace, octet_length(c.record) AS size,
date_part('epoch', c.admitted_at - now()) AS admitted_in,
date_part('epoch', c.first_started_at - now()) AS first_started_in,
date_part('epoch', c.ready_at - now()) AS ready_in, c.id, c.duplicate_of, c.further_keys,
date_part('epoch', c.started_at - now()) AS started_in, date_part('epoch', c.quiet_at - now()) AS quiet_in,
{priority_of_c} AS priority, c.completion, c.doubt, c.parent, c.hold;

-- name: as_open_call
(SELECT ROW(f.*)::{schema}.open_call FROM (SELECT {open_call_fields}, c.record) AS f);
