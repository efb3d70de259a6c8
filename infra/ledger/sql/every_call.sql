-- name: create_every_call
-- Open and finished calls as one table. Replacing it keeps its grants, so new columns go last.
CREATE OR REPLACE VIEW {schema}.every_call AS
SELECT call_hash, toolset, state, tool, version, effect, id, tenant, principal, key, run_id,
    position, first_position, fingerprint, by_fingerprint, revision, attempts, may_have_applied,
    code, applied, admitted_at, started_at, deadline, NULL::timestamptz AS died_at, finished_at,
    partition, lane, fencing_token, worker, ready_at, due_at, cancelled,
    original, record, result, NULL::bytea AS output, further_keys, further_partitions,
    completion IS NOT NULL AS is_completed, doubt IS NOT NULL AS is_reconciling, report, parent, turn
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
    CASE WHEN result IS NOT NULL THEN output END, further_keys, NULL::integer[], false, false, NULL::bytea,
    parent, turn
FROM (
    SELECT *, coalesce(id, convert_to(uuid::text, 'UTF8')) AS sent_id,
        coalesce(answered_at, finished_at) AS told_at
    FROM {schema}.finished
) AS f;
