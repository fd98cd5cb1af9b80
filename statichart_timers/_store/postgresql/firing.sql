-- Finding, claiming and ending attempts. routines.py says how these are written and installed.


-- Walks a lane's timers, from a position on, to the first whose scope is free. It returns that
-- timer's position, and the scope's first timer, its head. The head can be in another lane, unless
-- its delivery is `p_closed`. Long functions are outside their scope's order, so each is its own head.
CREATE FUNCTION statichart_timers_next_free(
    p_queue text, p_delivery text, p_runner text, p_rank int,
    INOUT at_run_at timestamptz, INOUT at_id bigint,
    p_until timestamptz, p_now timestamptz, p_scopes text[], p_closed text[], p_skip_events text[],
    p_resting text[], OUT head_id bigint, OUT head_xmin xid, OUT may_batch boolean
) LANGUAGE plpgsql AS $$
DECLARE
    v_scope text;
    v_send_id text;
    blocked text[] := '{}';
BEGIN
    -- The caller's planner settings apply here too.
    LOOP
        SELECT scope, send_id, run_at, id INTO v_scope, v_send_id, at_run_at, at_id
        FROM statichart_timers_timerjob
        WHERE state IN $READY AND queue = p_queue AND delivery = p_delivery AND runner = p_runner
            AND rank = p_rank AND (run_at, id) >= (at_run_at, at_id) AND run_at <= p_until
            AND (wait_until IS NULL OR wait_until <= p_now) AND event <> ALL (p_skip_events)
            AND scope <> ALL (p_resting) AND scope <> ALL (blocked)
            AND (p_scopes IS NULL OR scope = ANY (p_scopes))
        ORDER BY run_at, id LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF p_runner <> '' THEN
            head_id := CASE WHEN NOT statichart_timers_is_running(v_scope, v_send_id) THEN at_id END;
            EXIT WHEN head_id IS NOT NULL;
            at_id := at_id + 1;
            CONTINUE;
        END IF;

        -- The head is found without locking, since skipping a locked head would break the order.
        -- One snapshot answers both questions, so a rescue cannot slip in between them. The states
        -- are spelt so that the index of ready timers does not match.
        SELECT CASE WHEN run_at <= p_until AND (wait_until IS NULL OR wait_until <= p_now)
                AND event <> ALL (p_skip_events)
                AND (delivery = p_delivery OR delivery <> ALL (p_closed))
            THEN id END,
            xmin, delivery = p_delivery AND (state = 'scheduled' OR attempted_at IS NULL)
        INTO head_id, head_xmin, may_batch FROM statichart_timers_timerjob
        WHERE scope = v_scope AND queue = p_queue AND state IN $PENDING AND state <> 'suspended'
            AND runner = '' AND NOT EXISTS (
                SELECT FROM statichart_timers_timerjob
                WHERE state = 'executing' AND substring(scope, 1) = v_scope AND runner = '')
        ORDER BY run_at, id LIMIT 1;
        EXIT WHEN head_id IS NOT NULL;
        -- The list only saves repeated checks, so it can be kept short.
        blocked := v_scope || blocked[1:255];
        at_id := at_id + 1;
    END LOOP;
END $$;


-- The next timer of each lane. If there is none, it looks once more after `p_again_in` seconds.
CREATE FUNCTION statichart_timers_upcoming(
    p_within float8, p_queues text[] = NULL, p_scopes text[] = NULL, p_waits jsonb = NULL,
    p_closed text[] = '{}', p_limits jsonb = NULL, p_skip_events text[] = '{}',
    p_newer_than float8 = NULL, p_now timestamptz = NULL, p_again_in float8 = NULL
) RETURNS TABLE (
    lane_queue text, lane_delivery text, lane_runner text, lane_rank int,
    seconds float8, at_run_at text, at_id bigint
) LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_first timestamptz;
    v_wait interval;
    v_until timestamptz;
    v_paused text[];
    v_room_at timestamptz;
    free record;
BEGIN
    lane_queue := '';
    lane_delivery := '';
    lane_runner := '';
    lane_rank := 0;
    LOOP
        -- Hop through the index from one lane to the next.
        SELECT queue, delivery, runner, rank, run_at
        INTO lane_queue, lane_delivery, lane_runner, lane_rank, v_first
        FROM statichart_timers_timerjob
        WHERE state IN $READY
            AND (queue, delivery, runner, rank) > (lane_queue, lane_delivery, lane_runner, lane_rank)
        ORDER BY queue, delivery, runner, rank, run_at, id LIMIT 1;
        EXIT WHEN NOT FOUND;
        v_wait := CASE WHEN p_waits IS NULL THEN 0
            ELSE coalesce(p_waits ->> lane_delivery, p_waits ->> '')::float8 END * interval '1 second';
        v_until := v_now + p_within * interval '1 second' - v_wait;
        CONTINUE WHEN v_wait IS NULL OR v_first > v_until OR lane_queue <> ALL (p_queues);

        v_paused := coalesce(v_paused, statichart_timers_paused());
        CONTINUE WHEN lane_delivery = ANY (v_paused);
        v_room_at := NULL;
        IF p_limits ? lane_delivery THEN
            SELECT room_at INTO v_room_at
            FROM statichart_timers_room(lane_delivery, p_limits -> lane_delivery, v_now);
            CONTINUE WHEN v_room_at > v_until + v_wait;
        END IF;
        free := statichart_timers_next_free(lane_queue, lane_delivery, lane_runner, lane_rank,
            greatest(v_first, v_now - v_wait - p_newer_than * interval '1 second'), 0, v_until, v_now,
            p_scopes, p_closed || v_paused, p_skip_events, '{}');
        CONTINUE WHEN free.head_id IS NULL;
        seconds := extract(epoch FROM greatest(free.at_run_at + v_wait, v_room_at) - v_now);
        at_run_at := free.at_run_at;
        at_id := free.at_id;
        RETURN NEXT;
    END LOOP;
    IF at_id IS NULL AND p_again_in IS NOT NULL THEN
        PERFORM pg_sleep(p_again_in);
        RETURN QUERY SELECT * FROM statichart_timers_upcoming(p_within, p_queues, p_scopes, p_waits,
            p_closed, p_limits, p_skip_events, p_newer_than, clock_timestamp());
    END IF;
END $$;


-- Claims the head of the next free scope, and with `p_batch_size` more timers beside it.
CREATE FUNCTION statichart_timers_claim(
    p_claim bigint, p_queue text, p_delivery text, p_run_at timestamptz, p_id bigint,
    p_rank int = 0, p_wait float8 = 0, p_due_by timestamptz = NULL, p_scopes text[] = NULL,
    p_closed text[] = '{}', p_limit jsonb = NULL, p_skip_events text[] = '{}', p_resting text[] = '{}',
    p_batch_size int = 1, p_unbatched_events text[] = '{}', p_in_outer_transaction boolean = false,
    p_now timestamptz = NULL
) RETURNS TABLE (at_run_at text, at_id bigint) LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, clock_timestamp());
    v_until timestamptz := least(v_now, p_due_by) - p_wait * interval '1 second';
    v_paused text[] := statichart_timers_paused();
    free record;
    ids bigint[];
    is_durable boolean;
    unused text;
BEGIN
    IF p_delivery = ANY (v_paused) THEN RETURN; END IF;
    IF p_limit IS NOT NULL THEN
        p_batch_size := least(p_batch_size, statichart_timers_lock_room(p_delivery, p_limit, p_now));
        IF p_batch_size < 1 THEN RETURN; END IF;
        v_now := coalesce(p_now, clock_timestamp());
        -- Another delivery's timer must not be counted here. The sweep of its own lane takes it.
        p_closed := NULL;
    END IF;
    LOOP
        free := statichart_timers_next_free(p_queue, p_delivery, '', p_rank, p_run_at, p_id, v_until,
            v_now, p_scopes, CASE WHEN p_closed IS NOT NULL THEN p_closed || v_paused END, p_skip_events,
            p_resting);
        IF free.head_id IS NULL THEN RETURN; END IF;
        BEGIN
            UPDATE statichart_timers_timerjob
            SET state = 'executing', claim = p_claim, attempted_at = v_now, attempts = attempts + 1,
                in_batch = false, wait_until = NULL
            WHERE id = (
                SELECT id FROM statichart_timers_timerjob
                WHERE id = free.head_id AND xmin = free.head_xmin FOR NO KEY UPDATE SKIP LOCKED)
            RETURNING extras ? 'durable' INTO is_durable;
            EXIT WHEN FOUND;
        EXCEPTION WHEN unique_violation THEN
            NULL;  -- another worker has just claimed another timer of this scope
        END;
        -- An open transaction or another worker has the head, so the whole scope waits.
        p_resting := ARRAY(SELECT scope::text FROM statichart_timers_timerjob WHERE id = free.head_id)
            || p_resting[1:255];
        p_run_at := free.at_run_at;
        p_id := free.at_id + 1;
    END LOOP;

    ids := ARRAY[free.head_id];
    IF p_batch_size > 1 AND free.may_batch THEN
        ids := ids || statichart_timers_claim_more(free.head_id, p_batch_size - 1, free.at_run_at,
            free.at_id, v_until, p_scopes, p_skip_events || p_unbatched_events, p_resting);
    END IF;
    -- For `statichart_timers_hold`, which follows in the same message.
    unused := set_config('statichart_timers.claimed_ids', ids::text, false);
    IF p_limit IS NOT NULL THEN
        PERFORM statichart_timers_note_starts(p_delivery, p_limit, cardinality(ids), v_now);
    ELSIF NOT p_in_outer_transaction AND is_durable IS NOT true THEN
        -- Do not wait for the disk. If a crash loses the claim, it is made again.
        unused := set_config('synchronous_commit', 'off', true);
    END IF;
    at_run_at := free.at_run_at;
    at_id := free.at_id;
    RETURN NEXT;
END $$;


-- Claims up to `p_most` more timers for the batch of `p_first_id`, and returns their ids. It looks
-- only a little way ahead, since the lane may hold a backlog of one scope.
CREATE FUNCTION statichart_timers_claim_more(
    p_first_id bigint, p_most int, p_run_at timestamptz, p_id bigint, p_until timestamptz,
    p_scopes text[], p_skip_events text[], p_resting text[]
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    first statichart_timers_timerjob;
    ids bigint[];
BEGIN
    -- The caller's planner settings apply here too.
    SELECT * INTO first FROM statichart_timers_timerjob WHERE id = p_first_id;
    IF first.event = ANY (p_skip_events) THEN RETURN '{}'; END IF;
    ids := ARRAY(
        SELECT free.id FROM (
            SELECT id, xmin, scope, event, state, timeout, attempted_at
            FROM statichart_timers_timerjob
            WHERE state IN $READY AND queue = first.queue AND delivery = first.delivery AND runner = ''
                AND rank = first.rank AND (run_at, id) >= (p_run_at, p_id) AND run_at <= p_until
            ORDER BY run_at, id LIMIT 4 * (p_most + 1)
        ) AS due, LATERAL (
            SELECT id FROM statichart_timers_timerjob
            WHERE id = due.id AND xmin = due.xmin
                AND due.timeout IS NOT DISTINCT FROM first.timeout
                AND (due.state = 'scheduled' OR due.attempted_at IS NULL)
                AND due.event <> ALL (p_skip_events)
                AND due.scope <> ALL (p_resting) AND (p_scopes IS NULL OR due.scope = ANY (p_scopes))
                AND NOT EXISTS (
                    SELECT FROM statichart_timers_timerjob
                    WHERE state = 'executing' AND substring(scope, 1) = due.scope AND runner = '')
                AND due.id = (
                    SELECT id FROM statichart_timers_timerjob
                    WHERE scope = due.scope AND queue = first.queue AND runner = ''
                        AND state IN $PENDING AND state <> 'suspended'
                    ORDER BY run_at, id LIMIT 1)
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS free
        LIMIT p_most);
    IF cardinality(ids) > 0 THEN
        UPDATE statichart_timers_timerjob
        SET state = 'executing', claim = first.claim, attempted_at = first.attempted_at,
            attempts = attempts + (id <> p_first_id)::int, in_batch = true
        WHERE id = ANY (ids || p_first_id);
    END IF;
    RETURN ids;
EXCEPTION WHEN unique_violation OR deadlock_detected THEN
    RETURN '{}';  -- another worker has just claimed another timer of one of these scopes
END $$;


-- Locks the timers that were just claimed. The lock shows that their worker is alive: a cancel's
-- UPDATE passes it, and a rescue's FOR UPDATE does not.
CREATE FUNCTION statichart_timers_hold(
    p_claim bigint, p_grace float8 = NULL, p_in_outer_transaction boolean = false
) RETURNS SETOF statichart_timers_timerjob LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    job statichart_timers_timerjob;
    unused text;
    ids bigint[] := nullif(current_setting('statichart_timers.claimed_ids', true), '');
BEGIN
    SELECT * INTO job FROM statichart_timers_timerjob
    WHERE id = ids[1] AND claim = p_claim FOR KEY SHARE;
    IF NOT FOUND THEN RETURN; END IF;
    job.superseded := statichart_timers_is_cancelled_late(job.id, job.chain_id);
    -- Release the lock if the worker is killed during a query. Not every platform can tell.
    IF NOT p_in_outer_transaction AND version() LIKE '%linux%' THEN
        unused := set_config('client_connection_check_interval', '1s', true);
    END IF;
    IF NOT p_in_outer_transaction AND job.timeout + p_grace < 2000000 THEN
        -- Release it if the worker freezes between queries.
        unused := set_config('idle_in_transaction_session_timeout',
            ceil((job.timeout + p_grace) * 1000)::text, true);
        -- If it freezes during a query, `statichart_timers_end_overruns` finds it by this name.
        unused := set_config('application_name', 'timer ' || job.id || ' claim ' || job.claim, true);
    END IF;
    RETURN NEXT job;
    IF job.in_batch THEN
        RETURN QUERY SELECT member.* FROM unnest(ids[2:]) AS member_id, LATERAL (
            SELECT * FROM statichart_timers_timerjob WHERE id = member_id AND claim = job.claim
            FOR KEY SHARE) AS member;
    END IF;
END $$;


-- Ends attempts, and stores the timer that follows each: a failure step, or the next occurrence of
-- a series. It raises if a claim is lost.
CREATE FUNCTION statichart_timers_record(p_results jsonb, p_now timestamptz = NULL)
RETURNS TABLE (job statichart_timers_timerjob, follow_up_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    result record;
    v_due timestamptz;
    v_suspended boolean;
    unused text;
BEGIN
    -- The UPDATE may wait for an open transaction that has suspended the timer. That is no overrun.
    IF current_setting('application_name') LIKE 'timer % claim %' THEN
        unused := set_config('application_name', 'recording a timer', true);
    END IF;
    FOR result IN SELECT * FROM jsonb_to_recordset(p_results) AS given (
        job_id bigint, token bigint, chain_id bigint, state text, delay_ms bigint, wait_ms bigint,
        refund boolean, discard_status text, error text, dismiss boolean, follow_up jsonb,
        returned bytea, runner text, was_lost boolean)
    LOOP
        IF (result.state NOT IN $COMMITTED OR result.follow_up IS NOT NULL)
            AND statichart_timers_is_cancelled_late(result.job_id, result.chain_id)
        THEN
            result.state := CASE WHEN result.state IN $COMMITTED THEN result.state ELSE 'cancelled' END;
            result.delay_ms := NULL;
            result.dismiss := false;
            result.follow_up := NULL;
        END IF;

        UPDATE statichart_timers_timerjob AS stored
        SET claim = NULL, attempts = attempts - result.refund::int,
            state = CASE WHEN result.state IN $READY AND chain_id IS NOT NULL
                AND suspended_at IS NOT NULL THEN 'suspended' ELSE result.state END,
            run_at = coalesce(v_now + result.delay_ms * interval '1 millisecond', run_at),
            wait_until = v_now + result.wait_ms * interval '1 millisecond',
            finished_at = CASE WHEN result.state NOT IN $READY THEN v_now END,
            discard_status = result.discard_status, last_error = coalesce(result.error, last_error),
            dismissed_at = CASE WHEN result.dismiss THEN v_now END, superseded = result.dismiss,
            chain_id = CASE WHEN result.follow_up IS NULL THEN chain_id END,
            stored_result = coalesce(result.returned, stored_result),
            runner = coalesce(result.runner, runner),
            losses = losses + result.was_lost::int
        WHERE id = result.job_id AND claim = result.token AND concat(state) = 'executing'  -- the fence
        RETURNING stored.* INTO job;
        IF NOT FOUND THEN RAISE 'claim lost' USING ERRCODE = 'TM001'; END IF;

        follow_up_id := NULL;
        IF result.follow_up IS NOT NULL THEN
            follow_up_id := statichart_timers_next_id();
            v_due := coalesce((result.follow_up ->> 1)::timestamptz, v_now);
            v_suspended := result.chain_id IS NOT NULL AND job.suspended_at IS NOT NULL;
            -- A negative ordinal keeps it out of the unique index on armed timers. There it would
            -- wait for an uncommitted `arm`, whose caller may be waiting for the row that we hold.
            INSERT INTO statichart_timers_timerjob (
                id, scope, ordinal, send_id, event, queue, delivery, timeout, id_from_author, kind,
                runner, payload, delay_ms, created_at, due_at, run_at, extras, chain_id, state,
                suspended_at)
            VALUES (follow_up_id, job.scope, -$MAX_CALLER_ORDINAL - follow_up_id, job.send_id,
                job.event, job.queue, job.delivery, job.timeout, job.id_from_author, job.kind,
                CASE WHEN result.dismiss THEN '' ELSE job.runner END,  -- a failure step is atomic
                job.payload, greatest(0, ceil(extract(epoch FROM v_due - v_now) * 1000)),
                v_now, v_due, v_due, result.follow_up -> 0, coalesce(result.chain_id, job.id),
                CASE WHEN v_suspended THEN 'suspended' ELSE 'scheduled' END,
                CASE WHEN v_suspended THEN job.suspended_at END);
        END IF;
        RETURN NEXT;
    END LOOP;
END $$;


-- The commonest case of `statichart_timers_record`, made quick: these timers were delivered, and
-- are in no chain.
CREATE FUNCTION statichart_timers_record_delivered(
    p_ids bigint[], p_tokens bigint[], p_now timestamptz = NULL, OUT finished timestamptz
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    recorded int;
BEGIN
    finished := coalesce(p_now, statement_timestamp());
    UPDATE statichart_timers_timerjob SET state = 'delivered', claim = NULL, finished_at = finished
    WHERE id = ANY (p_ids) AND claim = ANY (p_tokens) AND concat(state) = 'executing';  -- the fence
    GET DIAGNOSTICS recorded = ROW_COUNT;
    IF recorded < cardinality(p_ids) THEN RAISE 'claim lost' USING ERRCODE = 'TM001'; END IF;
END $$;


-- Disconnects the workers that are `p_grace` seconds past a timeout.
CREATE FUNCTION statichart_timers_end_overruns(p_grace float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE usename = current_user AND application_name = ANY (ARRAY(
        SELECT 'timer ' || id || ' claim ' || claim FROM statichart_timers_timerjob
        WHERE state = 'executing'
            AND attempted_at + (timeout + p_grace) * interval '1 second' < clock_timestamp()));
END $$;
