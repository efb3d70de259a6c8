-- name: add_key
INSERT INTO {schema}.keys (id, digest, roles, principal, tenant, acts_for_users, rate, max_priority)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8) RETURNING *;

-- name: every_key
SELECT * FROM {schema}.keys ORDER BY created_at;

-- name: revoke_key
UPDATE {schema}.keys SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1 RETURNING id;

-- name: valid_keys
SELECT * FROM {schema}.keys WHERE digest = ANY($1::bytea[]) AND revoked_at IS NULL;

-- name: log_in
WITH lapsed AS (DELETE FROM {schema}.logins WHERE expires_at < now())
INSERT INTO {schema}.logins VALUES ($1, $2, now() + make_interval(secs => $3));

-- name: key_if_logged_in
SELECT k.* FROM {schema}.logins AS l JOIN {schema}.keys AS k ON k.id = l.key
WHERE l.digest = $1 AND l.expires_at > now() AND k.revoked_at IS NULL;

-- name: log_out
DELETE FROM {schema}.logins WHERE digest = $1;

-- name: location_secret
SELECT secret FROM {schema}.location_secret;
