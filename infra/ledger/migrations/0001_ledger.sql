-- What users send is stored as bytea: text and jsonb refuse NUL, and would fail the whole batch.

CREATE TABLE {schema}.migrations (
    number integer PRIMARY KEY,
    -- A release whose last migration is before this one must not use the ledger.
    oldest_reader integer NOT NULL DEFAULT 1,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- Epochs, places in line and tokens. Each value begins a block, which one turn of a writer uses.
CREATE SEQUENCE {schema}.numbers INCREMENT 4096 START 4096;

CREATE TABLE {schema}.toolsets (
    name text PRIMARY KEY,
    -- Keys are hashed over this count, whatever the topic's own.
    partitions integer NOT NULL CHECK (partitions > 0)
);

-- Every tool that a worker has offered, so that an older worker can keep a call's place for it.
CREATE TABLE {schema}.tools (
    name text,
    version integer,
    toolset text NOT NULL REFERENCES {schema}.toolsets,
    key text,
    effect text NOT NULL,
    spec bytea NOT NULL,
    -- What an operator needs of its options: limits, breaker and idempotency_window.
    policy jsonb NOT NULL,
    PRIMARY KEY (name, version)
);

-- A row is a lease. It counts until another worker deletes it, even past expires_at.
CREATE TABLE {schema}.workers (
    id bigint PRIMARY KEY,
    toolset text NOT NULL,
    tools text[] NOT NULL,
    host text NOT NULL,
    pid integer NOT NULL,
    lease_seconds float8 NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL
);

CREATE TABLE {schema}.partitions (
    toolset text,
    number integer,
    epoch bigint NOT NULL DEFAULT 0,
    worker bigint,
    -- Every record before this offset is in the ledger. Null until the first has come.
    next_offset bigint,
    -- The latest time on those records, by which a topic that was made anew is recognized.
    appended_ms bigint NOT NULL DEFAULT 0,
    -- Records that Kafka deleted before they were read.
    lost_records bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (toolset, number)
);

-- incoming: handed to the owner of `partition`, who reads it anew and puts it at its lane's back.
-- waiting, running: in its lane. awaiting: out of its lane, until it is approved or ready_at passes.
-- done: it has a final answer. dead: an open dead letter. held: one that is still in its lane.
CREATE TABLE {schema}.calls (
    seq bigint NOT NULL,
    -- Of the last attempt, or 0.
    token bigint NOT NULL,
    worker bigint,
    -- Of a call that was replayed: its place and the time when it first died.
    first_seq bigint,
    first_died_at timestamptz,
    -- The fingerprint of a write's tool, principal and validated arguments.
    action bigint,
    admitted_at timestamptz NOT NULL DEFAULT now(),
    started_at timestamptz,
    ready_at timestamptz,
    deadline timestamptz,
    finished_at timestamptz,
    -- Of a letter that was discarded, whose id is remembered from then on.
    died_at timestamptz,
    partition integer NOT NULL,
    -- Pinned at admission. A replay may set it to 0, to be pinned anew.
    version integer NOT NULL,
    revision integer NOT NULL DEFAULT 0,
    attempts integer NOT NULL,
    failures integer NOT NULL DEFAULT 0,
    crashes integer NOT NULL DEFAULT 0,
    -- An attempt may have taken effect.
    doubtful boolean NOT NULL DEFAULT false,
    -- It has rows in senders.
    resent boolean NOT NULL DEFAULT false,
    -- An operator has cancelled or denied it, so no further attempt starts.
    cancelled boolean NOT NULL DEFAULT false,
    -- An operator has replayed it, knowing that it may have taken effect.
    forced boolean NOT NULL DEFAULT false,
    -- A later call for the same action took effect, or may have, and has been pruned.
    redone boolean NOT NULL DEFAULT false,
    ident bytea PRIMARY KEY,
    toolset text NOT NULL,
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
    -- Its first sender's traceparent, then a space and the tracestate if there is one.
    trace text,
    record bytea NOT NULL,
    -- As it was sent, if a replay has changed the record. Resends are compared with this.
    original bytea,
    -- Without the fields that are echoed to each sender.
    result bytea,
    -- One that was too large for the result.
    output bytea,
    -- Each index has a column of its own, which is null for the rows that it leaves out. A query
    -- can then use only the index meant for it, however stale the planner's statistics are.
    lane bytea GENERATED ALWAYS AS (
        CASE WHEN state IN ('waiting', 'running', 'held')
        THEN coalesce(key, '\xff'::bytea || ident) END
    ) STORED,
    incoming_seq bigint GENERATED ALWAYS AS (CASE WHEN state = 'incoming' THEN seq END) STORED,
    dead_seq bigint GENERATED ALWAYS AS (
        CASE WHEN state IN ('dead', 'held') THEN coalesce(first_seq, seq) END
    ) STORED,
    expires_at timestamptz GENERATED ALWAYS AS (
        CASE
            WHEN cancelled AND state IN ('waiting', 'awaiting') THEN admitted_at
            WHEN state = 'waiting' THEN deadline
            WHEN state = 'awaiting' THEN least(deadline, ready_at)
        END
    ) STORED,
    done_at timestamptz GENERATED ALWAYS AS (CASE WHEN state = 'done' THEN finished_at END) STORED,
    CONSTRAINT state_has_its_fields CHECK (
        CASE
            WHEN state IN ('done', 'dead', 'held') THEN result IS NOT NULL
            WHEN state = 'running' THEN worker IS NOT NULL
            ELSE state IN ('incoming', 'waiting', 'awaiting')
        END
    )
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX calls_lanes ON {schema}.calls (toolset, partition, lane, seq) WHERE lane IS NOT NULL;
CREATE INDEX calls_incoming ON {schema}.calls (toolset, partition, incoming_seq)
    WHERE incoming_seq IS NOT NULL;
CREATE INDEX calls_expiring ON {schema}.calls (toolset, expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX calls_dead ON {schema}.calls (dead_seq) WHERE dead_seq IS NOT NULL;
CREATE INDEX calls_done ON {schema}.calls (toolset, done_at) WHERE done_at IS NOT NULL;
CREATE INDEX calls_actions ON {schema}.calls (action, admitted_at) WHERE action IS NOT NULL;
CREATE INDEX calls_runs ON {schema}.calls (run_id) WHERE run_id IS NOT NULL;

-- Those who sent a call again before it was done. The first sender is in the call's record.
CREATE TABLE {schema}.senders (
    ident bytea,
    digest bytea GENERATED ALWAYS AS (sha256(echo)) STORED,
    topic text NOT NULL,
    partition integer NOT NULL,
    echo bytea NOT NULL,
    PRIMARY KEY (ident, digest)
);

-- What an operator may want to know of a call. One that succeeds at once has no row here.
CREATE TABLE {schema}.events (
    ident bytea,
    number bigint GENERATED ALWAYS AS IDENTITY,
    at timestamptz NOT NULL DEFAULT now(),
    revision integer NOT NULL,
    attempt integer NOT NULL,
    kind text NOT NULL,
    detail bytea NOT NULL,
    -- The operator, for a decision.
    actor text,
    PRIMARY KEY (ident, number)
);

-- The last request to approve a call. It holds for the arguments that `action` stands for.
CREATE TABLE {schema}.approvals (
    ident bytea PRIMARY KEY,
    action bigint NOT NULL,
    autonomy text NOT NULL CHECK (autonomy IN ('confirm', 'escalate')),
    approved boolean NOT NULL DEFAULT false,
    -- Without the fields that are echoed to each sender.
    notice bytea NOT NULL
);

-- A principal's approved calls of a tool that have succeeded since the last denial.
CREATE TABLE {schema}.trust (
    tool text,
    -- The hash of the tenant and the principal's id.
    who bytea,
    successes integer NOT NULL,
    PRIMARY KEY (tool, who)
);

-- Lanes that an operator has changed, which their owner must read anew.
CREATE TABLE {schema}.nudges (
    toolset text NOT NULL,
    partition integer NOT NULL,
    lane bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0);

CREATE INDEX nudges_partition ON {schema}.nudges (toolset, partition);

-- Records that Kafka has not acknowledged. The worker that wrote a row sends it at once, and from
-- due_at on any worker does.
CREATE TABLE {schema}.outbox (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    due_at timestamptz NOT NULL,
    topics text[] NOT NULL,
    partitions integer[] NOT NULL,
    keys bytea[] NOT NULL,
    payloads bytea[] NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0);

-- A row lives for milliseconds, so compressing it is wasted work.
ALTER TABLE {schema}.outbox
    ALTER topics SET STORAGE EXTERNAL,
    ALTER partitions SET STORAGE EXTERNAL,
    ALTER keys SET STORAGE EXTERNAL,
    ALTER payloads SET STORAGE EXTERNAL;

-- The state of a limit, for one tenant or principal or for all, or of a tool's breaker.
-- Times are seconds since 1970, on the database's clock.
CREATE TABLE {schema}.buckets (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    -- When the bucket will be full again.
    full_at float8 NOT NULL,
    shut_until float8 NOT NULL,
    -- A breaker's failures in a row.
    failures integer NOT NULL,
    -- A worker that has gone without for a while, and for whom the next free permit is kept.
    starved bigint NOT NULL,
    starved_until float8 NOT NULL
) WITH (fillfactor = 50);

-- One for each running attempt, in each concurrency limit of its tool.
CREATE TABLE {schema}.permits (
    token bigint,
    bucket bigint,
    worker bigint NOT NULL,
    PRIMARY KEY (token, bucket)
) WITH (autovacuum_vacuum_scale_factor = 0);

CREATE INDEX permits_bucket ON {schema}.permits (bucket);

-- An empty tool stands for the whole toolset.
CREATE TABLE {schema}.pauses (
    toolset text,
    tool text,
    since timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (toolset, tool)
);

-- The gateway's API keys. A token is random, so a quick hash is enough.
CREATE TABLE {schema}.keys (
    id text PRIMARY KEY,
    digest bytea NOT NULL UNIQUE,
    roles text[] NOT NULL,
    principal text NOT NULL,
    tenant text,
    acts_for_users boolean NOT NULL,
    rate text,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Who is logged in to the console.
CREATE TABLE {schema}.logins (
    digest bytea PRIMARY KEY,
    key text NOT NULL REFERENCES {schema}.keys,
    expires_at timestamptz NOT NULL
);
