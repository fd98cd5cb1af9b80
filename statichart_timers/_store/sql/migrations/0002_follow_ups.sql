-- What migration 0002 installs. Never change it after its release: see ../routines.sql.


CREATE OR REPLACE FUNCTION statichart_timers_next_id() RETURNS bigint
LANGUAGE sql SECURITY DEFINER RETURN nextval('statichart_timers_timerjob_id_seq');


CREATE OR REPLACE FUNCTION statichart_timers_is_cancelled_late(p_id bigint, p_chain_id bigint)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    -- Every caller switches sequential scans off.
    IF p_chain_id IS NULL THEN
        RETURN EXISTS (SELECT FROM statichart_timers_latecancel WHERE job_id = p_id);
    END IF;
    RETURN EXISTS (SELECT FROM statichart_timers_latecancel WHERE job_id = p_id)
        OR EXISTS (SELECT FROM statichart_timers_latecancel WHERE chain_id = p_chain_id);
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_newest(p_scope text, p_send_id text, p_except bigint)
RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    -- With `=` in place of BETWEEN, the primary key would also give this order.
    RETURN greatest(
        (SELECT id FROM statichart_timers_timerjob
            WHERE substring(scope, 1) = p_scope AND send_id BETWEEN p_send_id AND p_send_id
                AND finished_at IS NOT NULL
            ORDER BY send_id DESC, id DESC LIMIT 1),
        (SELECT max(nullif(id, p_except)) FROM statichart_timers_timerjob
            WHERE substring(scope, 1) = p_scope AND send_id = p_send_id AND finished_at IS NULL));
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_cancel_v2(
    p_scope text, p_send_id text, p_except bigint, p_now timestamptz
) RETURNS TABLE (cancelled_id bigint, was_suspended boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    seen record;
BEGIN
    -- One snapshot finds them all, so none slips through by changing state meanwhile.
    FOR seen IN
        SELECT id, state, chain_id, suspended_at FROM statichart_timers_timerjob
        WHERE substring(scope, 1) = p_scope AND send_id = p_send_id
            AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded))
            AND id IS DISTINCT FROM p_except
        ORDER BY id
    LOOP
        CONTINUE WHEN statichart_timers_is_cancelled_late(seen.id, seen.chain_id);
        IF seen.state = 'failed' THEN
            UPDATE statichart_timers_timerjob SET superseded = true
            WHERE id = seen.id AND concat(state) = 'failed';
            CONTINUE WHEN FOUND;
        END IF;
        UPDATE statichart_timers_timerjob
        SET state = 'cancelled', finished_at = coalesce(p_now, statement_timestamp())
        WHERE id = seen.id AND concat(state) IN ('scheduled', 'available', 'retryable', 'suspended')
        RETURNING id INTO cancelled_id;
        IF NOT FOUND THEN
            INSERT INTO statichart_timers_latecancel (job_id, chain_id)
            VALUES (seen.id, coalesce(seen.chain_id, seen.id));
        END IF;
        was_suspended := seen.state IN ('suspended', 'executing') AND seen.suspended_at IS NOT NULL;
        RETURN NEXT;
    END LOOP;
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_arm_v2(
    p_scope text, p_send_id text, p_event text, p_queue text, p_delivery text, p_timeout float8,
    p_delay_ms bigint, p_id_from_author boolean, p_payload bytea, p_now timestamptz,
    p_at timestamptz DEFAULT NULL, p_once boolean DEFAULT false, p_extras jsonb DEFAULT NULL
) RETURNS TABLE (job statichart_timers_timerjob, cancelled_ids bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_due timestamptz := coalesce(p_at, v_now + p_delay_ms * interval '1 millisecond');
    v_id bigint := statichart_timers_next_id();
    v_ordinal bigint := 9007199254740992 + v_id;
    v_chain_id bigint := CASE WHEN p_extras ? 'series' THEN v_ordinal END;
    v_suspended boolean;
BEGIN
    IF p_at IS NOT NULL THEN
        p_delay_ms := greatest(0, ceil(extract(epoch FROM p_at - v_now) * 1000));
    END IF;
    IF p_once AND statichart_timers_newest(p_scope, p_send_id, NULL) IS NOT NULL THEN
        RETURN;
    END IF;

    -- The unique index on untried armed timers lines up concurrent calls. Unlike an advisory
    -- lock it takes no shared memory, so one transaction can arm any number of timers.
    INSERT INTO statichart_timers_timerjob AS stored (
        id, scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author,
        payload, created_at, due_at, run_at, extras, chain_id)
    VALUES (v_id, p_scope, v_ordinal, p_send_id, p_event, p_queue, p_delivery, p_timeout,
        p_delay_ms, p_id_from_author, p_payload, v_now, v_due, v_due, p_extras, v_chain_id)
    ON CONFLICT (scope, send_id)
        WHERE ordinal > 9007199254740992 AND attempted_at IS NULL AND finished_at IS NULL
    DO UPDATE SET event = p_event, queue = p_queue, delivery = p_delivery, timeout = p_timeout,
        delay_ms = p_delay_ms, payload = p_payload, due_at = v_due, run_at = v_due,
        extras = p_extras, chain_id = v_chain_id,
        state = CASE stored.state WHEN 'suspended' THEN 'suspended' ELSE 'scheduled' END,
        suspended_at = CASE stored.state WHEN 'suspended' THEN v_now END
    WHERE NOT p_once
    RETURNING stored.* INTO job;
    IF NOT FOUND THEN RETURN; END IF;

    -- Another caller's timer may have been stored and claimed, both since the first look.
    IF p_once AND statichart_timers_newest(p_scope, p_send_id, v_id) IS NOT NULL THEN
        DELETE FROM statichart_timers_timerjob WHERE id = v_id;
        RETURN;
    END IF;

    SELECT array_remove(array_agg(cancelled_id), NULL), bool_or(was_suspended)
    INTO cancelled_ids, v_suspended
    FROM statichart_timers_cancel_v2(p_scope, p_send_id, job.id, v_now);
    IF v_suspended THEN
        v_id := job.id;
        UPDATE statichart_timers_timerjob AS stored SET state = 'suspended', suspended_at = v_now
        WHERE id = v_id RETURNING stored.* INTO job;
    END IF;
    RETURN NEXT;
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_claim_v2(
    p_claim bigint, p_queue text, p_run_at timestamptz, p_id bigint, p_due_by timestamptz,
    p_resting text[], p_scopes text[], p_waits jsonb, p_now timestamptz,
    p_owns_transaction boolean
) RETURNS TABLE (next_position text, next_id bigint)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, clock_timestamp());
    v_until timestamptz := least(v_now, p_due_by);
    v_scope text;
    blocked text[] := '{}';
    head record;
    unused text;
BEGIN
    LOOP
        SELECT scope, run_at, id INTO v_scope, p_run_at, p_id FROM statichart_timers_timerjob
        WHERE state IN ('scheduled', 'available', 'retryable') AND queue = p_queue
            AND (run_at, id) >= (p_run_at, p_id) AND run_at <= v_until
            AND scope <> ALL (p_resting) AND scope <> ALL (blocked)
            AND (p_scopes IS NULL OR scope = ANY (p_scopes))
            AND statichart_timers_takeable_at(run_at, delivery, p_waits) <= v_until
        ORDER BY run_at, id LIMIT 1;
        EXIT WHEN NOT FOUND;

        -- The head is found without locking, since skipping a locked head would break the order.
        -- One snapshot answers both questions, so a rescue cannot slip in between them. The states
        -- are spelt so that the index of due timers does not match.
        SELECT id, xmin, statichart_timers_takeable_at(run_at, delivery, p_waits) AS at INTO head
        FROM statichart_timers_timerjob
        WHERE scope = v_scope AND queue = p_queue
            AND state IN ('scheduled', 'available', 'retryable', 'suspended') AND state <> 'suspended'
            AND NOT EXISTS (
                SELECT FROM statichart_timers_timerjob
                WHERE state = 'executing' AND substring(scope, 1) = v_scope)
        ORDER BY run_at, id LIMIT 1;

        IF head.at <= v_until THEN
            BEGIN
                UPDATE statichart_timers_timerjob
                SET state = 'executing', claim = p_claim, attempted_at = v_now, attempts = attempts + 1
                WHERE id = (
                    SELECT id FROM statichart_timers_timerjob WHERE id = head.id AND xmin = head.xmin
                    FOR NO KEY UPDATE SKIP LOCKED);
                IF FOUND THEN
                    -- For `statichart_timers_hold_v2`, which follows in the same message.
                    unused := set_config('statichart_timers.claimed', head.id::text, false);
                    -- Do not wait for the disk. If a crash loses the claim, it is made again.
                    IF p_owns_transaction THEN
                        unused := set_config('synchronous_commit', 'off', true);
                    END IF;
                    next_position := p_run_at;
                    next_id := p_id;
                    RETURN NEXT;
                    RETURN;
                END IF;
            EXCEPTION WHEN unique_violation THEN
                NULL;  -- another worker has just claimed another timer of this scope
            END;
        END IF;
        -- The list only saves repeated checks, so it can be kept short.
        blocked := v_scope || blocked[1:255];
        p_id := p_id + 1;
    END LOOP;
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_hold_v2(
    p_claim bigint, p_owns_transaction boolean, p_grace float8
) RETURNS SETOF statichart_timers_timerjob
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    job statichart_timers_timerjob;
    unused text;
    v_id bigint := nullif(current_setting('statichart_timers.claimed', true), '');
BEGIN
    SELECT * INTO job FROM statichart_timers_timerjob WHERE id = v_id AND claim = p_claim
    FOR KEY SHARE;
    IF NOT FOUND THEN RETURN; END IF;
    job.superseded := statichart_timers_is_cancelled_late(v_id, job.chain_id);
    -- Release the lock if the worker is killed during a query. Not every platform can tell.
    IF p_owns_transaction AND version() LIKE '%linux%' THEN
        unused := set_config('client_connection_check_interval', '1s', true);
    END IF;
    IF p_owns_transaction AND job.timeout + p_grace < 2000000 THEN
        -- Release it if the worker freezes between queries.
        unused := set_config('idle_in_transaction_session_timeout',
            ceil((job.timeout + p_grace) * 1000)::text, true);
        -- If it freezes during a query, upkeep finds its connection by this name.
        unused := set_config('application_name', 'timer ' || v_id || ' claim ' || p_claim, true);
    END IF;
    RETURN NEXT job;
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_record_v2(
    p_id bigint, p_claim bigint, p_state text, p_raise_if_lost boolean,
    p_now timestamptz DEFAULT NULL, p_chain_id bigint DEFAULT NULL, p_delay_ms bigint DEFAULT NULL,
    p_refund boolean DEFAULT false, p_discard_status text DEFAULT '', p_error text DEFAULT NULL,
    p_dismiss boolean DEFAULT false, p_next_extras jsonb DEFAULT NULL,
    p_next_due_at timestamptz DEFAULT NULL, p_next_payload bytea DEFAULT NULL
) RETURNS TABLE (job statichart_timers_timerjob, follow_up_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_due timestamptz := coalesce(p_next_due_at, v_now);
    v_committed boolean := p_state IN ('delivered', 'discarded');
    v_ready boolean;
    v_suspended boolean;
BEGIN
    IF (NOT v_committed OR p_next_extras IS NOT NULL)
        AND statichart_timers_is_cancelled_late(p_id, p_chain_id)
    THEN
        p_state := CASE WHEN v_committed THEN p_state ELSE 'cancelled' END;
        p_delay_ms := NULL;
        p_dismiss := false;
        p_next_extras := NULL;
    END IF;
    v_ready := p_state IN ('scheduled', 'available', 'retryable');

    UPDATE statichart_timers_timerjob AS stored
    SET claim = NULL, attempts = attempts - p_refund::int,
        state = CASE WHEN v_ready AND chain_id IS NOT NULL AND suspended_at IS NOT NULL
            THEN 'suspended' ELSE p_state END,
        run_at = coalesce(v_now + p_delay_ms * interval '1 millisecond', run_at),
        finished_at = CASE WHEN NOT v_ready THEN v_now END,
        discard_status = p_discard_status, last_error = coalesce(p_error, last_error),
        dismissed_at = CASE WHEN p_dismiss THEN v_now END, superseded = p_dismiss,
        chain_id = CASE WHEN p_next_extras IS NULL THEN chain_id END
    WHERE id = p_id AND claim = p_claim AND concat(state) = 'executing'  -- the fence
    RETURNING stored.* INTO job;
    IF NOT FOUND THEN
        IF p_raise_if_lost THEN RAISE 'claim lost' USING ERRCODE = 'TM001'; END IF;
        RETURN;
    END IF;

    IF p_next_extras IS NOT NULL THEN
        follow_up_id := statichart_timers_next_id();
        v_suspended := p_chain_id IS NOT NULL AND job.suspended_at IS NOT NULL;
        -- A negative ordinal keeps it out of the unique index on armed timers. There it would wait
        -- for an uncommitted `arm`, whose caller may be waiting for the row that we have locked.
        INSERT INTO statichart_timers_timerjob (
            id, scope, ordinal, send_id, event, queue, delivery, timeout, id_from_author, delay_ms,
            payload, created_at, due_at, run_at, extras, chain_id, state, suspended_at)
        VALUES (follow_up_id, job.scope, -9007199254740992 - follow_up_id, job.send_id, job.event,
            job.queue, job.delivery, job.timeout, job.id_from_author,
            greatest(0, ceil(extract(epoch FROM v_due - v_now) * 1000)),
            coalesce(p_next_payload, job.payload), v_now, v_due, v_due, p_next_extras,
            coalesce(p_chain_id, p_id), CASE WHEN v_suspended THEN 'suspended' ELSE 'scheduled' END,
            CASE WHEN v_suspended THEN job.suspended_at END);
    END IF;
    RETURN NEXT;
END $$;


CREATE OR REPLACE FUNCTION statichart_timers_prune_v2(p_seconds float8, p_most int, p_now timestamptz)
RETURNS int
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off AS $$
DECLARE
    v_before timestamptz := coalesce(p_now, statement_timestamp()) - p_seconds * interval '1 second';
    ids bigint[];
BEGIN
    ids := ARRAY(
        SELECT id FROM statichart_timers_timerjob
        WHERE state IN ('delivered', 'discarded', 'cancelled') AND finished_at <= v_before
        LIMIT p_most FOR UPDATE SKIP LOCKED);
    ids := ids || ARRAY(
        SELECT id FROM statichart_timers_timerjob
        WHERE dismissed_at <= v_before AND concat(state) = 'failed'
        LIMIT p_most - cardinality(ids) FOR UPDATE SKIP LOCKED);
    DELETE FROM statichart_timers_timerjob WHERE id = ANY (ids);
    RETURN cardinality(ids);
END $$;
