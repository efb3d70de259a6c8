-- name: functions
-- The ledger's side of workers/core/protocol.py. They are made anew after every migration, so a
-- change to any of them needs a migration, if only an empty one.
{create_every_call};
{create_types};
{create_store_transitions};
{create_place};
{create_judge_repeats};
{create_admit};
{create_follow};
{create_lend};
{create_reserve};
{create_claim};
{create_wait_for_turn};
{create_look_around};
{create_commit_batch};

-- name: commit_batch
SELECT * FROM {schema}.commit_batch(
    $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20,
    $21, $22, $23, $24, $25, $26
);

-- name: create_commit_batch
-- All that a worker stores goes through here: one statement, for one call or a thousand.
-- A part that a batch lacks may be null.
CREATE FUNCTION {schema}.commit_batch(
    sender {schema}.batch_header,
    epochs bigint[],
    touched integer[],
    entered integer[],
    released {schema}.attempt[],
    returned_permits bigint[],
    reports {schema}.report[],
    completions {schema}.completion[],
    transitions {schema}.transition[],
    messages {schema}.message[],
    notes {schema}.note[],
    placements {schema}.placement[],
    arrivals {schema}.arrival[],
    refusals {schema}.transition[],
    model_calls {schema}.model_call[],
    cancels {schema}.cancel[],
    wakes bytea[],
    progress {schema}.progress[],
    buckets {schema}.bucket_update[],
    uses {schema}.bucket_use[],
    claims {schema}.claim[],
    cached bytea[],
    queued bytea[],
    pages {schema}.page[],
    scans {schema}.page[],
    poll {schema}.poll,
    OUT went_back boolean,
    OUT fenced boolean,
    OUT paused text[],
    OUT reported bigint[],
    OUT outdated bytea[],
    OUT outbox_id uuid,
    OUT refusals_outbox_id uuid,
    OUT has_resends boolean,
    OUT overtaken bytea[],
    OUT positions bigint[],
    OUT known bigint[],
    OUT set_aside bigint[],
    OUT blocked bigint[],
    OUT joined {schema}.joined[],
    OUT has_lent boolean,
    OUT refused_buckets bigint[],
    OUT bucket_states {schema}.bucket_state[],
    OUT claimed {schema}.claimed[],
    OUT last_writes bigint[],
    OUT waits {schema}.wait[],
    OUT paged {schema}.open_call[],
    OUT scanned {schema}.lane[],
    OUT findings {schema}.findings,
    OUT new_epochs {schema}.epoch[],
    OUT now float8
) LANGUAGE plpgsql {function_settings} SET lock_timeout = '4s' AS $$
#variable_conflict use_variable
DECLARE
    toolset text := sender.toolset;
    owned integer[];
    unclaimable bytea[] := ARRAY[]::bytea[];
    resent bytea[];
    has_followers boolean;
    stored bytea[];
    ended record;
    admitted record;
    flushes text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'commit_batch needs the isolation level read committed';
    END IF;
    -- A batch that only looks has nothing to lose in a crash, and need not wait for the disk.
    flushes := set_config(
        'synchronous_commit', CASE WHEN sender.stores THEN {durable} ELSE 'off' END, true
    );

    -- 1. Wait for this worker's earlier batch, and shut out any that is still on its way.
    UPDATE {schema}.batches AS b
    SET number = sender.number, isolated = sender.isolated, committed_at = DEFAULT
    WHERE b.worker = sender.worker AND b.number >= sender.follows AND b.number < sender.number;
    IF NOT FOUND THEN
        -- If the ledger lacks a batch that it has acknowledged, it has gone back in time.
        went_back := coalesce((
            SELECT b.number FROM {schema}.batches AS b WHERE b.worker = sender.worker
        ), 0) < sender.follows;
        IF went_back THEN
            RETURN;
        END IF;
        INSERT INTO {schema}.batches (worker, number, isolated)
        VALUES (sender.worker, sender.number, sender.isolated) ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RAISE 'a later batch of this worker has been committed';
        END IF;
    END IF;

    -- 2. Nobody can take the touched partitions until the commit, or add to the lanes of those that
    -- further keys enter. A poll checks the other epochs too, whose partitions may be taken
    -- meanwhile. If any has been taken, do nothing.
    has_followers := sender.has_followers OR (
        SELECT true {woken_followers} AND ARRAY[f.partition] <@ ARRAY({partitions_with_epochs}) LIMIT 1
    ) IS NOT NULL;
    SELECT ARRAY(
        SELECT held.number FROM (
            SELECT p.number, p.epoch FROM {schema}.partitions AS p
            WHERE p.toolset = sender.toolset AND (p.number = ANY(touched || entered) OR has_followers)
            ORDER BY p.number FOR NO KEY UPDATE OFFSET 0
        ) AS held WHERE held.epoch = ANY(epochs)
    ), ARRAY(SELECT p.tool FROM {schema}.pauses AS p WHERE p.toolset = sender.toolset)
    INTO owned, paused;
    fenced := NOT touched <@ owned;
    IF poll.most IS NOT NULL THEN
        owned := ARRAY({partitions_with_epochs});
        fenced := fenced OR cardinality(owned) < cardinality(epochs);
    END IF;
    IF fenced THEN
        RETURN;
    END IF;

    -- 3. Give back what a batch in doubt may have claimed, note what has been heard, and end what has run.
    IF cardinality(released) > 0 THEN
        {release_claims};
    END IF;
    IF cardinality(returned_permits) > 0 THEN
        DELETE FROM {schema}.permits AS p WHERE p.fencing_token = ANY(returned_permits);
    END IF;
    IF cardinality(reports) > 0 THEN
        {store_reports};
    END IF;
    IF cardinality(completions) > 0 THEN
        {store_completions};
        has_resends := true;
    END IF;
    IF cardinality(transitions) > 0 THEN
        ended := {schema}.store_transitions(transitions, messages, notes, sender.due_seconds);
        outdated := ended.outdated;
        outbox_id := ended.outbox_id;
        has_resends := has_resends OR ended.has_resends;
        unclaimable := outdated;
    END IF;

    -- 4. Put calls at the backs of their lanes. The offsets that follow them are stored with them.
    IF cardinality(placements) > 0 THEN
        overtaken := {schema}.place(placements, owned);
    END IF;
    IF cardinality(arrivals) > 0 OR cardinality(model_calls) > 0 THEN
        admitted := {schema}.admit(toolset, sender.worker, paused, arrivals, model_calls);
        positions := admitted.positions;
        known := admitted.known;
        set_aside := admitted.set_aside;
        blocked := admitted.blocked;
        resent := admitted.resent;
        has_resends := has_resends OR cardinality(known) > 0;
        unclaimable := unclaimable || resent;
    END IF;
    IF cardinality(refusals) > 0 THEN
        ended := {schema}.store_transitions(
            ARRAY(SELECT t FROM unnest(refusals) AS t WHERE t.call_hash <> ALL(resent)),
            messages, notes, sender.due_seconds
        );
        refusals_outbox_id := ended.outbox_id;
    END IF;
    IF cardinality(cancels) > 0 THEN
        {store_cancels};
    END IF;
    IF cardinality(wakes) > 0 THEN
        {store_wakes};
    END IF;
    IF cardinality(arrivals) > 0 OR cardinality(placements) > 0 THEN
        stored := ARRAY(
            SELECT a.call_hash FROM unnest(arrivals) AS a UNION ALL SELECT p.call_hash FROM unnest(placements) AS p
        );
        {wake_followers};
    END IF;
    IF has_followers THEN
        joined := {schema}.follow(toolset, owned, sender.most_followers);
        stored := stored || ARRAY(SELECT j.call_hash FROM unnest(joined) AS j);
    END IF;
    IF cardinality(stored) > 0 THEN
        has_lent := CASE WHEN {has_ranked_calls} THEN {schema}.lend(stored) END;
    END IF;
    IF cardinality(progress) > 0 THEN
        UPDATE {schema}.partitions AS p
        SET next_offset = new.next_offset, appended_ms = new.appended_ms,
            lost_records = p.lost_records + new.lost_records
        FROM unnest(progress) AS new
        WHERE p.toolset = sender.toolset AND p.number = ANY(ARRAY[new.partition]);
    END IF;

    -- 5. Draw on limits, and claim.
    IF cardinality(buckets) > 0 THEN
        refused_buckets := {schema}.reserve(buckets);
        unclaimable := unclaimable || ARRAY(
            SELECT u.call_hash FROM unnest(uses) AS u WHERE u.bucket = ANY(refused_buckets)
        );
    END IF;
    IF cardinality(claims) > 0 THEN
        claimed := {schema}.claim(sender.toolset, sender.worker, owned, paused, claims, unclaimable);
    END IF;
    IF cardinality(buckets) > 0 THEN
        INSERT INTO {schema}.permits (fencing_token, bucket, worker)
        SELECT c.fencing_token, u.bucket, sender.worker
        FROM unnest(uses) AS u JOIN unnest(claimed) AS c USING (call_hash) WHERE u.is_permit;
        bucket_states := ARRAY(
            SELECT ROW(s.*)::{schema}.bucket_state
            FROM unnest(buckets) AS wanted, LATERAL ({bucket_state}) AS s
        );
    END IF;

    -- 6. Read what the worker asks for, as it is after all of that.
    IF cardinality(cached) > 0 THEN
        last_writes := ARRAY(SELECT ({last_write}) FROM unnest(cached) AS new (call_hash));
    END IF;
    IF cardinality(pages) > 0 THEN
        paged := ARRAY(SELECT found.call FROM unnest(pages) AS page, LATERAL ({page_of_lane}) AS found);
    END IF;
    IF cardinality(scans) > 0 THEN
        scanned := ARRAY(
            SELECT ROW(scan.partition, found.lane)::{schema}.lane
            FROM unnest(scans) AS scan, LATERAL ({next_lanes}) AS found
        );
    END IF;
    IF poll.most IS NOT NULL THEN
        findings := {schema}.look_around(sender.toolset, sender.worker, owned, epochs, poll);
    END IF;
    IF queued IS NOT NULL OR blocked IS NOT NULL OR cardinality(claims) > coalesce(cardinality(claimed), 0) THEN
        waits := {schema}.wait_for_turn(queued || ARRAY(
            SELECT new.call_hash FROM {numbered_arrivals} WHERE new.position = ANY(blocked)
            UNION ALL
            (SELECT new.call_hash FROM unnest(claims) AS new EXCEPT SELECT new.call_hash FROM unnest(claimed) AS new)
        ));
    END IF;
    IF sender.marks THEN
        WITH raised AS (
            UPDATE {schema}.partitions AS p SET epoch = nextval('{schema}.numbers')
            WHERE p.toolset = sender.toolset AND p.number = ANY(touched)
            RETURNING p.number, p.epoch
        )
        SELECT array_agg(ROW(raised.*)::{schema}.epoch) INTO new_epochs FROM raised;
    END IF;
    now := extract(epoch FROM clock_timestamp());
END $$;

-- name: function_settings
-- A session keeps a function's plans. These leave the planner only look-ups by index, whatever it
-- believes of the tables' sizes.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off;

-- name: by_hash
-- Can only be a look-up for each row of `new`. With a plain `=`, a planner that last saw the table
-- nearly empty would read all of its index.
c.call_hash = ANY(ARRAY[new.call_hash]);

-- name: partitions_with_epochs
SELECT p.number FROM {schema}.partitions AS p WHERE p.toolset = toolset AND p.epoch = ANY(epochs);

-- name: release_claims
-- Each carries the highest token that the worker was granted. A claim above it has never started.
-- Their permits go even if a new owner has ended the claims since, as it does a silent worker's reads.
WITH given_back AS (
    UPDATE {schema}.calls AS c SET state = 'waiting', attempts = c.attempts - 1
    FROM unnest(released) AS new
    WHERE {by_hash} AND c.state = 'running' AND c.worker = sender.worker
        AND c.fencing_token > new.fencing_token
)
DELETE FROM {schema}.permits AS p
WHERE p.fencing_token > (released[1]).fencing_token AND p.worker = sender.worker;

-- name: end_earlier_batch
-- One that is stuck sending its receipt to a connection that is gone would keep its locks.
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()
    AND xact_start IS NOT NULL;
