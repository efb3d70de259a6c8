-- Workflows, and their steps. No existing row is rewritten.

ALTER TABLE {schema}.migrations ALTER oldest_reader SET DEFAULT 8;

ALTER TABLE {schema}.calls
    -- The hash of the workflow that it is a step of.
    ADD parent bytea,
    -- That of the nearest one above it that has keys. Its lanes are those inside that hold.
    ADD hold bytea,
    -- The position of the outermost such workflow, in whose turn it runs.
    ADD turn bigint;
ALTER TABLE {schema}.finished ADD parent bytea, ADD turn bigint;

CREATE INDEX calls_steps ON {schema}.calls (parent) WHERE parent IS NOT NULL;
CREATE INDEX finished_steps ON {schema}.finished (parent) WHERE parent IS NOT NULL;
