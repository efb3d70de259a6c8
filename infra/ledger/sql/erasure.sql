-- name: open_of_subject
-- The calls of the principal $1 or on the key $2, in any tenant. The last of each lane comes first.
SELECT call_hash, toolset, id, tenant, state, applied, parent FROM {schema}.calls
WHERE principal = $1 OR key = $2 OR $2 = ANY(further_keys) ORDER BY position DESC;

-- name: finished_of_subject
-- Likewise, with the steps of the workflows among them, and without what is erased.
WITH RECURSIVE own AS (
    SELECT call_hash, tenant, effect, parent, is_erased FROM {schema}.finished WHERE principal = $1
    UNION ALL
    SELECT call_hash, tenant, effect, parent, is_erased FROM {schema}.finished WHERE key = $2 AND applied <> 'no'
    UNION ALL
    SELECT call_hash, tenant, effect, parent, is_erased FROM {schema}.finished
    WHERE key = $2 AND (applied <> 'no') IS NOT TRUE
    UNION ALL
    SELECT call_hash, f.tenant, f.effect, f.parent, f.is_erased
    FROM {schema}.finished_places AS p JOIN {schema}.finished AS f USING (call_hash) WHERE p.key = $2
), tree AS (
    TABLE own
    UNION
    SELECT step.* FROM tree, LATERAL (
        SELECT call_hash, tenant, effect, parent, is_erased FROM {schema}.finished
        WHERE parent = tree.call_hash AND tree.effect = 'workflow' OFFSET 0
    ) AS step
)
SELECT call_hash, tenant,
    (SELECT true FROM {schema}.calls WHERE call_hash = tree.parent) IS NOT NULL AS is_needed
FROM tree WHERE NOT is_erased;

-- name: save_erased
WITH erased AS (
    UPDATE {schema}.finished AS c
    SET is_erased = true, record = new.record, result = new.result, arguments = NULL, original = NULL, output = NULL
    FROM unnest($2::bytea[], $3::bytea[], $4::bytea[]) AS new (call_hash, record, result)
    WHERE c.call_hash = ANY($2) AND c.call_hash = new.call_hash AND NOT c.is_erased
    RETURNING c.call_hash
), approvals AS (
    DELETE FROM {schema}.approvals WHERE call_hash = ANY($2)
), late_results AS (
    DELETE FROM {schema}.events WHERE call_hash = ANY($2) AND kind = 'late_result'
), details AS (
    UPDATE {schema}.events SET detail = '' WHERE call_hash = ANY($2) AND kind <> 'late_result' AND detail <> ''
)
UPDATE {schema}.erasures SET calls = calls + (SELECT count(*) FROM erased) WHERE id = $1;

-- name: begin_erasure
INSERT INTO {schema}.erasures (principal, key, tenant, actor) VALUES ($1, $2, $3, $4) RETURNING id;

-- name: end_erasure
UPDATE {schema}.erasures SET runs = $2, is_complete = $3 WHERE id = $1 RETURNING calls;

-- name: erasures
SELECT * FROM {schema}.erasures WHERE $1::bytea IS NULL OR coalesce(tenant, '') = $1 ORDER BY at;

-- name: longest_keep
SELECT max(keep_seconds) FROM {schema}.toolsets;
