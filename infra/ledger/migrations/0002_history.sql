-- An operator has replayed it, knowing that a later write has overtaken or redone it.
ALTER TABLE {schema}.calls ADD overruled boolean NOT NULL DEFAULT false;
-- A later write on its key took effect, or may have, and has been pruned.
ALTER TABLE {schema}.calls ADD overtaken boolean NOT NULL DEFAULT false;

-- The writes that took effect on each key, or may have, in the order in which they ran.
CREATE INDEX calls_history ON {schema}.calls (key, seq) WHERE key IS NOT NULL AND applied <> 'no';
CREATE INDEX calls_not_overtaken ON {schema}.calls (key)
    WHERE key IS NOT NULL AND dead_seq IS NOT NULL AND NOT overtaken;

-- Models' writes for which no receipt has come, with the last turn that asked for each.
CREATE TABLE {schema}.unanswered (
    ident bytea PRIMARY KEY,
    action bigint NOT NULL,
    model_turn bytea NOT NULL,
    -- Its sender has said that it waits no longer.
    given_up boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0);

CREATE INDEX unanswered_actions ON {schema}.unanswered (action);

-- Attempts that the ledger has given up, and whose code may be running all the same.
-- No other call on the key starts until such an attempt has surely ended.
CREATE TABLE {schema}.lost_attempts (
    token bigint PRIMARY KEY,
    toolset text NOT NULL,
    key bytea NOT NULL,
    -- The call, if its effect lets it be tried again meanwhile.
    retry bytea,
    worker bigint NOT NULL,
    ends_by timestamptz NOT NULL
);

-- Moves `numbers` far past any that was drawn before a restore. A function, since workers have
-- no right to set the sequence.
CREATE FUNCTION {schema}.skip_numbers(seen bigint) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog AS $$
    SELECT setval('{schema}.numbers', greatest(nextval('{schema}.numbers'), seen) + (1::bigint << 36))
$$;

-- Keys the hashes in the gateways' locations, so that a URL in a log tells nothing of its call.
CREATE TABLE {schema}.location_secret (secret bytea PRIMARY KEY);

INSERT INTO {schema}.location_secret
VALUES (uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()));
