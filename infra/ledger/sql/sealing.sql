-- name: sealing_keys
SELECT public_keys, private_key, locked FROM {schema}.sealing;

-- name: save_sealing_keys
-- Unless someone else has replaced $4, which is null if there were none.
INSERT INTO {schema}.sealing AS s (public_keys, private_key, locked) VALUES ($1, $2, $3)
ON CONFLICT (is_only) DO UPDATE
SET public_keys = excluded.public_keys, private_key = excluded.private_key, locked = excluded.locked
WHERE s.locked = $4 RETURNING true;

-- name: record_without_seal
-- contracts/sensitive/kept.py puts a seal first.
CASE WHEN substr(c.record, 1, 11) = '{"sealed":"'
    THEN '{' || substr(c.record, position('",' IN c.record) + 2) ELSE c.record END;

-- name: original_without_seal
CASE WHEN substr(c.original, 1, 11) = '{"sealed":"'
    THEN '{' || substr(c.original, position('",' IN c.original) + 2) ELSE c.original END;

-- name: masked_fields
SELECT name, spec, masked FROM {schema}.tools WHERE toolset = $1;

-- name: set_masked
UPDATE {schema}.tools SET masked = $2 WHERE name = $1;

-- name: open_page
-- The next $4 calls after $3. Those of toolset $1 are wanted, unless their tool is among $2.
SELECT call_hash, toolset = $1 AND tool <> ALL($2::text[]) FROM {schema}.calls
WHERE call_hash > $3 ORDER BY call_hash LIMIT $4;

-- name: finished_page
SELECT call_hash, toolset = $1 AND tool <> ALL($2::text[]) AND NOT is_erased FROM {schema}.finished
WHERE call_hash > $3 ORDER BY call_hash LIMIT $4;

-- name: lock_open
SELECT FROM {schema}.calls WHERE call_hash = ANY($1::bytea[]) ORDER BY call_hash FOR UPDATE;

-- name: lock_finished
SELECT FROM {schema}.finished WHERE call_hash = ANY($1::bytea[]) ORDER BY call_hash FOR UPDATE;

-- name: save_sealed
WITH new AS (
    SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[], $6::bigint[])
        AS new (call_hash, record, original, result, output, fingerprint)
), open AS (
    UPDATE {schema}.calls AS c SET record = new.record, original = new.original, fingerprint = new.fingerprint
    FROM new WHERE c.call_hash = ANY($1) AND c.call_hash = new.call_hash
), done AS (
    UPDATE {schema}.finished AS c
    SET record = new.record, arguments = NULL, original = new.original, result = new.result,
        output = new.output, fingerprint = new.fingerprint
    FROM new WHERE c.call_hash = ANY($1) AND c.call_hash = new.call_hash
    RETURNING c.further_keys, c.admitted_at, c.position, c.fingerprint
), places AS (
    UPDATE {schema}.places AS c SET fingerprint = new.fingerprint
    FROM new WHERE c.call_hash = ANY($1) AND c.call_hash = new.call_hash
), finished_places AS (
    UPDATE {schema}.finished_places AS p SET fingerprint = done.fingerprint FROM done
    WHERE p.key = ANY(done.further_keys) AND p.admitted_at = done.admitted_at AND p.position = done.position
), approvals AS (
    UPDATE {schema}.approvals AS c SET fingerprint = new.fingerprint
    FROM new WHERE c.call_hash = ANY($1) AND c.call_hash = new.call_hash AND c.fingerprint IS NOT NULL
)
UPDATE {schema}.unanswered AS c SET fingerprint = new.fingerprint
FROM new WHERE c.call_hash = ANY($1) AND c.call_hash = new.call_hash AND new.fingerprint IS NOT NULL;
