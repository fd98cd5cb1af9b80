-- Today's text of every routine that this release calls. Read and edit them here.
--
-- A database gets them from the files in migrations/, which never change once they are released.
-- To change a routine, copy its new text into a new migration's file. If its arguments or its
-- result change, give it a new name, because the workers of the last release still call the old
-- one. A test checks that this file says what the migrations install.
--
-- They are PL/pgSQL because Django's cursors prepare nothing, and a function keeps its plans.
-- A kept plan must suit a table that was empty when the plan was made. So each statement is
-- written to fit one index alone, and the planner's other choices are switched off:
--   * `substring(scope, 1)` is the scope. Only the partial indexes that are built on this spelling
--     match it. The dedup key's index, which also holds a scope's finished timers, does not.
--   * `concat(state)` is the state, spelt so that no partial index matches.
--
-- `p_now` is NULL except under a TimerClock. `unused := f()` is a quicker `PERFORM f()`.
-- 9007199254740992 is 2**53. `arm` mints its ordinals above it.


-- `nextval` needs a grant on the sequence, and a Django model does not. So this runs with its
-- owner's rights. The body is bound when it is created, so `search_path` cannot redirect it.
CREATE OR REPLACE FUNCTION statichart_timers_next_id() RETURNS bigint
LANGUAGE sql SECURITY DEFINER RETURN nextval('statichart_timers_timerjob_id_seq');


CREATE OR REPLACE FUNCTION statichart_timers_insert(
    p_scope text, p_ordinal bigint, p_send_id text, p_event text, p_queue text, p_delivery text,
    p_timeout float8, p_delay_ms bigint, p_id_from_author boolean, p_payload bytea,
    p_now timestamptz, OUT new_id bigint, OUT now_utc timestamp
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_due timestamptz := v_now + p_delay_ms * interval '1 millisecond';
BEGIN
    now_utc := v_now AT TIME ZONE 'UTC';
    -- ON CONFLICT alone would wait for whoever is updating the stored timer, a delivery included.
    INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author,
        payload, created_at, due_at, run_at)
    SELECT p_scope, p_ordinal, p_send_id, p_event, p_queue, p_delivery, p_timeout, p_delay_ms,
        p_id_from_author, p_payload, v_now, v_due, v_due
    WHERE NOT EXISTS (
        SELECT FROM statichart_timers_timerjob WHERE scope = p_scope AND ordinal = p_ordinal)
    ON CONFLICT (scope, ordinal) DO NOTHING
    RETURNING id INTO new_id;
END $$;


-- Whether a cancel came while this timer, or an earlier one of its chain, was executing.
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


-- The id of the newest timer under the key, in any state, apart from `p_except`.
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


-- Cancels what is pending under the key, apart from `p_except`. It returns a row for each timer
-- that it cancels, and one with no id for each that was out of reach.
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
        ORDER BY id + 0  -- a plain `id` would let the planner walk the primary key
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

    -- There is seldom another timer to cancel, and this look is cheaper than the call.
    v_id := job.id;
    IF EXISTS (
        SELECT FROM statichart_timers_timerjob
        WHERE substring(scope, 1) = p_scope AND send_id = p_send_id AND id <> v_id
            AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded))
    ) THEN
        SELECT array_remove(array_agg(cancelled_id), NULL), bool_or(was_suspended)
        INTO cancelled_ids, v_suspended
        FROM statichart_timers_cancel_v2(p_scope, p_send_id, v_id, v_now);
    END IF;
    IF v_suspended THEN
        UPDATE statichart_timers_timerjob AS stored SET state = 'suspended', suspended_at = v_now
        WHERE id = v_id RETURNING stored.* INTO job;
    END IF;
    RETURN NEXT;
END $$;


-- `statichart_timers_cancel_v2` for many scopes. `p_scopes` is a list of [scope, id to leave alone].
CREATE OR REPLACE FUNCTION statichart_timers_cancel_many(
    p_scopes jsonb, p_send_id text, p_now timestamptz,
    OUT cancelled_ids bigint[], OUT suspended_scopes text[]
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_ids bigint[];
    v_chain_ids bigint[];
    v_failed_ids bigint[];
BEGIN
    -- Bulk calls lock timers in one order, so that two of them do not deadlock. It is also the order
    -- of integer and UUID keys, in which a queryset gives its chunks.
    SELECT array_agg(id), array_agg(coalesce(chain_id, id)),
        array_agg(id) FILTER (WHERE state = 'failed'),
        array_agg(scope::text)
            FILTER (WHERE state IN ('suspended', 'executing') AND suspended_at IS NOT NULL)
    INTO v_ids, v_chain_ids, v_failed_ids, suspended_scopes
    FROM (
        SELECT target FROM jsonb_array_elements(p_scopes) AS target
        ORDER BY length(target ->> 0), (target ->> 0) COLLATE "C"
    ) AS targets, LATERAL (
        SELECT id, scope, state, chain_id, suspended_at FROM statichart_timers_timerjob AS job
        WHERE substring(scope, 1) = target ->> 0 AND send_id = p_send_id
            AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded))
            AND id IS DISTINCT FROM (target ->> 1)::bigint
            AND NOT EXISTS (SELECT FROM statichart_timers_latecancel WHERE job_id = job.id)
            AND NOT EXISTS (SELECT FROM statichart_timers_latecancel WHERE chain_id = job.chain_id)
        OFFSET 0) AS seen;
    IF v_ids IS NULL THEN RETURN; END IF;

    WITH superseded AS (
        UPDATE statichart_timers_timerjob SET superseded = true
        WHERE id = ANY (v_failed_ids) AND concat(state) = 'failed' RETURNING id)
    SELECT array_agg(id) INTO v_failed_ids FROM superseded;
    WITH cancelled AS (
        UPDATE statichart_timers_timerjob
        SET state = 'cancelled', finished_at = coalesce(p_now, statement_timestamp())
        WHERE id = ANY (ARRAY(
            SELECT pending.id FROM unnest(v_ids) AS seen_id, LATERAL (
                SELECT id FROM statichart_timers_timerjob WHERE id = seen_id
                    AND concat(state) IN ('scheduled', 'available', 'retryable', 'suspended')
                FOR NO KEY UPDATE) AS pending))
        RETURNING id)
    SELECT array_agg(id) INTO cancelled_ids FROM cancelled;
    INSERT INTO statichart_timers_latecancel (job_id, chain_id)
    SELECT id, chain_id FROM unnest(v_ids, v_chain_ids) AS seen (id, chain_id)
    WHERE id NOT IN (SELECT unnest(cancelled_ids || v_failed_ids));
END $$;


-- `statichart_timers_arm_v2` for many scopes. `p_timers` is a list of [scope, due_at, extras].
CREATE OR REPLACE FUNCTION statichart_timers_arm_many(
    p_timers jsonb, p_send_id text, p_event text, p_queue text, p_delivery text, p_timeout float8,
    p_id_from_author boolean, p_payload bytea, p_once boolean, p_now timestamptz,
    OUT armed_ids bigint[], OUT cancelled_ids bigint[]
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_scopes text[];
    v_suspended text[];
BEGIN
    WITH wanted AS MATERIALIZED (
        SELECT statichart_timers_next_id() AS id, timer ->> 0 AS scope,
            (timer ->> 1)::timestamptz AS due_at, nullif(timer -> 2, 'null') AS extras,
            coalesce((timer ->> 3)::bytea, p_payload) AS payload
        FROM jsonb_array_elements(p_timers) AS timer
        -- The two lookups of `statichart_timers_newest`, since a call for each row is slow.
        WHERE NOT p_once OR coalesce(
            (SELECT true FROM statichart_timers_timerjob WHERE finished_at IS NOT NULL
                AND substring(scope, 1) = timer ->> 0 AND send_id = p_send_id LIMIT 1),
            (SELECT true FROM statichart_timers_timerjob WHERE finished_at IS NULL
                AND substring(scope, 1) = timer ->> 0 AND send_id = p_send_id LIMIT 1)) IS NULL
    ), armed AS (
        INSERT INTO statichart_timers_timerjob AS stored (
            id, scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author,
            payload, created_at, due_at, run_at, extras, chain_id)
        SELECT id, scope, 9007199254740992 + id, p_send_id, p_event, p_queue, p_delivery, p_timeout,
            greatest(0, ceil(date_part('epoch', due_at - v_now) * 1000)), p_id_from_author,
            payload, v_now, due_at, due_at, extras,
            CASE WHEN extras ? 'series' THEN 9007199254740992 + id END
        FROM wanted ORDER BY length(scope), scope COLLATE "C"  -- see statichart_timers_cancel_many
        ON CONFLICT (scope, send_id)
            WHERE ordinal > 9007199254740992 AND attempted_at IS NULL AND finished_at IS NULL
        DO UPDATE SET event = p_event, queue = p_queue, delivery = p_delivery, timeout = p_timeout,
            delay_ms = excluded.delay_ms, payload = excluded.payload, due_at = excluded.due_at,
            run_at = excluded.due_at, extras = excluded.extras, chain_id = excluded.chain_id,
            state = CASE stored.state WHEN 'suspended' THEN 'suspended' ELSE 'scheduled' END,
            suspended_at = CASE stored.state WHEN 'suspended' THEN v_now END
        WHERE NOT p_once
        RETURNING stored.id, stored.scope)
    SELECT array_agg(id), array_agg(scope::text) INTO armed_ids, v_scopes FROM armed;

    IF p_once THEN
        -- Another caller's timer may have been stored and claimed, both since the first look.
        WITH taken_back AS (
            DELETE FROM statichart_timers_timerjob WHERE id = ANY (ARRAY(
                SELECT id FROM unnest(armed_ids, v_scopes) AS armed (id, scope)
                WHERE coalesce(
                    (SELECT true FROM statichart_timers_timerjob WHERE finished_at IS NOT NULL
                        AND substring(scope, 1) = armed.scope AND send_id = p_send_id LIMIT 1),
                    (SELECT true FROM statichart_timers_timerjob WHERE finished_at IS NULL
                        AND substring(scope, 1) = armed.scope AND send_id = p_send_id
                        AND id <> armed.id LIMIT 1))))
            RETURNING id)
        SELECT array_agg(id) INTO armed_ids
        FROM unnest(armed_ids) AS id WHERE id NOT IN (SELECT id FROM taken_back);
        RETURN;
    END IF;

    SELECT * INTO cancelled_ids, v_suspended FROM statichart_timers_cancel_many(
        (SELECT jsonb_agg(ARRAY[scope, id::text]) FROM unnest(armed_ids, v_scopes) AS armed (id, scope)),
        p_send_id, v_now);
    IF v_suspended IS NOT NULL THEN
        UPDATE statichart_timers_timerjob SET state = 'suspended', suspended_at = v_now
        WHERE id = ANY (armed_ids) AND concat(scope) = ANY (v_suspended);
    END IF;
END $$;


-- When a process may take a timer: see `TimerFilter.waits`. NULL is never.
CREATE OR REPLACE FUNCTION statichart_timers_takeable_at(
    p_run_at timestamptz, p_delivery text, p_waits jsonb
) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN p_waits IS NULL THEN p_run_at
        ELSE p_run_at + coalesce(p_waits ->> p_delivery, p_waits ->> '')::float8 * interval '1 second'
    END
$$;


-- For each queue, the next timer of up to `p_most` scopes that are not executing.
CREATE OR REPLACE FUNCTION statichart_timers_upcoming(
    p_queues text[], p_scopes text[], p_waits jsonb, p_within float8, p_most int, p_now timestamptz
) RETURNS TABLE (next_id bigint, next_queue text, seconds float8, next_position text)
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_until timestamptz := v_now + p_within * interval '1 second';
    seen record;
    passed text[];
    v_run_at timestamptz;
    v_id bigint;
    v_wanted int;
BEGIN
    IF p_queues IS NULL THEN
        -- Hop through the index from one queue to the next.
        p_queues := '{}';
        next_queue := '';
        LOOP
            SELECT queue INTO next_queue FROM statichart_timers_timerjob
            WHERE state IN ('scheduled', 'available', 'retryable') AND queue > next_queue
            ORDER BY queue LIMIT 1;
            EXIT WHEN NOT FOUND;
            p_queues := p_queues || next_queue;
        END LOOP;
    END IF;
    FOREACH next_queue IN ARRAY p_queues LOOP
        passed := '{}';
        v_run_at := '-infinity';
        v_id := 0;
        v_wanted := p_most;
        WHILE v_wanted > 0 LOOP
            SELECT id, scope, run_at, statichart_timers_takeable_at(run_at, delivery, p_waits) AS at
            INTO seen FROM statichart_timers_timerjob
            WHERE state IN ('scheduled', 'available', 'retryable') AND queue = next_queue
                AND (run_at, id) > (v_run_at, v_id) AND run_at <= v_until
                AND scope <> ALL (passed) AND (p_scopes IS NULL OR scope = ANY (p_scopes))
                AND statichart_timers_takeable_at(run_at, delivery, p_waits) <= v_until
            ORDER BY run_at, id LIMIT 1;
            EXIT WHEN NOT FOUND;
            passed := passed || seen.scope::text;
            v_run_at := seen.run_at;
            v_id := seen.id;
            CONTINUE WHEN EXISTS (
                SELECT FROM statichart_timers_timerjob
                WHERE state = 'executing' AND substring(scope, 1) = seen.scope);
            next_id := seen.id;
            seconds := extract(epoch FROM seen.at - v_now);
            next_position := seen.run_at;
            RETURN NEXT;
            v_wanted := v_wanted - 1;
        END LOOP;
    END LOOP;
END $$;


-- Claims up to `p_most` more timers for the batch of `p_first`, and returns their ids. It looks
-- only a little way ahead, since the queue may hold a backlog of one scope or of another delivery.
CREATE OR REPLACE FUNCTION statichart_timers_claim_more(
    p_first statichart_timers_timerjob, p_most int, p_run_at timestamptz, p_id bigint,
    p_until timestamptz, p_resting text[], p_scopes text[], p_waits jsonb
) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
BEGIN
    -- The caller's planner settings apply here too.
    ids := ARRAY(
        SELECT free.id FROM (
            SELECT id, xmin, scope, state, delivery, timeout, run_at, attempted_at
            FROM statichart_timers_timerjob
            WHERE state IN ('scheduled', 'available', 'retryable') AND queue = p_first.queue
                AND (run_at, id) >= (p_run_at, p_id) AND run_at <= p_until
            ORDER BY run_at, id LIMIT 4 * (p_most + 1)
        ) AS due, LATERAL (
            SELECT id FROM statichart_timers_timerjob
            WHERE id = due.id AND xmin = due.xmin
                AND due.delivery = p_first.delivery
                AND due.timeout IS NOT DISTINCT FROM p_first.timeout
                AND (due.state = 'scheduled' OR due.attempted_at IS NULL)
                AND due.scope <> ALL (p_resting) AND (p_scopes IS NULL OR due.scope = ANY (p_scopes))
                AND statichart_timers_takeable_at(due.run_at, due.delivery, p_waits) <= p_until
                AND NOT EXISTS (
                    SELECT FROM statichart_timers_timerjob
                    WHERE state = 'executing' AND substring(scope, 1) = due.scope)
                AND due.id = (
                    SELECT id FROM statichart_timers_timerjob
                    WHERE scope = due.scope AND queue = p_first.queue AND state <> 'suspended'
                        AND state IN ('scheduled', 'available', 'retryable', 'suspended')
                    ORDER BY run_at, id LIMIT 1)
            FOR NO KEY UPDATE SKIP LOCKED
        ) AS free
        LIMIT p_most);
    IF cardinality(ids) > 0 THEN
        UPDATE statichart_timers_timerjob
        SET state = 'executing', claim = -p_first.claim, attempted_at = p_first.attempted_at,
            attempts = attempts + (id <> p_first.id)::int
        WHERE id = ANY (ids || p_first.id);
    END IF;
    RETURN ids;
EXCEPTION WHEN unique_violation OR deadlock_detected THEN
    RETURN '{}';  -- another worker has just claimed another timer of one of these scopes
END $$;


-- Walks the due timers to the first scope that is free, and claims that scope's first timer.
CREATE OR REPLACE FUNCTION statichart_timers_claim_v2(
    p_claim bigint, p_queue text, p_run_at timestamptz, p_id bigint, p_owns_transaction boolean,
    p_due_by timestamptz DEFAULT NULL, p_resting text[] DEFAULT '{}', p_scopes text[] DEFAULT NULL,
    p_waits jsonb DEFAULT NULL, p_now timestamptz DEFAULT NULL, p_batch_sizes jsonb DEFAULT NULL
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
    job statichart_timers_timerjob;
    ids bigint[];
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
        SELECT id, xmin, statichart_timers_takeable_at(run_at, delivery, p_waits) AS at,
            CASE WHEN state = 'scheduled' OR attempted_at IS NULL
                THEN (p_batch_sizes ->> delivery)::int END AS batch_size
        INTO head FROM statichart_timers_timerjob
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
                    ids := ARRAY[head.id];
                    IF head.batch_size > 1 THEN
                        SELECT * INTO job FROM statichart_timers_timerjob WHERE id = head.id;
                        ids := ids || statichart_timers_claim_more(job, head.batch_size - 1,
                            p_run_at, p_id, v_until, p_resting, p_scopes, p_waits);
                    END IF;
                    -- For `statichart_timers_hold_v2`, which follows in the same message.
                    unused := set_config('statichart_timers.claimed_ids', ids::text, false);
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


-- Locks the timers that were just claimed. The lock shows that their worker is alive: a cancel's
-- UPDATE passes it, and a rescue's FOR UPDATE does not.
CREATE OR REPLACE FUNCTION statichart_timers_hold_v2(
    p_claim bigint, p_owns_transaction boolean, p_grace float8
) RETURNS SETOF statichart_timers_timerjob
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    job statichart_timers_timerjob;
    unused text;
    ids bigint[] := nullif(current_setting('statichart_timers.claimed_ids', true), '');
BEGIN
    SELECT * INTO job FROM statichart_timers_timerjob
    WHERE id = ids[1] AND claim IN (p_claim, -p_claim) FOR KEY SHARE;
    IF NOT FOUND THEN RETURN; END IF;
    job.superseded := statichart_timers_is_cancelled_late(job.id, job.chain_id);
    -- Release the lock if the worker is killed during a query. Not every platform can tell.
    IF p_owns_transaction AND version() LIKE '%linux%' THEN
        unused := set_config('client_connection_check_interval', '1s', true);
    END IF;
    IF p_owns_transaction AND job.timeout + p_grace < 2000000 THEN
        -- Release it if the worker freezes between queries.
        unused := set_config('idle_in_transaction_session_timeout',
            ceil((job.timeout + p_grace) * 1000)::text, true);
        -- If it freezes during a query, upkeep finds its connection by this name.
        unused := set_config('application_name', 'timer ' || job.id || ' claim ' || job.claim, true);
    END IF;
    RETURN NEXT job;
    IF job.claim < 0 THEN
        RETURN QUERY SELECT member.* FROM unnest(ids[2:]) AS member_id, LATERAL (
            SELECT * FROM statichart_timers_timerjob WHERE id = member_id AND claim = job.claim
            FOR KEY SHARE) AS member;
    END IF;
END $$;


-- Ends an attempt. With `p_next_extras`, it also stores the timer that follows this one: a failure
-- step, or the next occurrence of a series.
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


-- The commonest case of `statichart_timers_record_v2`, made quick: a timer was delivered, and
-- nothing follows it. It raises if the claim is lost.
CREATE OR REPLACE FUNCTION statichart_timers_record_quickly(
    p_id bigint, p_claim bigint, p_now timestamptz
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE statichart_timers_timerjob
    SET state = 'delivered', claim = NULL, finished_at = coalesce(p_now, statement_timestamp())
    WHERE id = p_id AND claim = p_claim AND concat(state) = 'executing';  -- the fence
    IF NOT FOUND THEN RAISE 'claim lost' USING ERRCODE = 'TM001'; END IF;
END $$;


-- Ends the attempts of a batch's members that were delivered, with nothing to follow them.
--
-- A caller's open transaction can hold a member's timer, for example by suspending it. That caller
-- may next want a row that the batch holds. So the batch gives way, before PostgreSQL would look
-- for a deadlock and perhaps end the caller, and its members run again alone.
CREATE OR REPLACE FUNCTION statichart_timers_record_delivered(
    p_ids bigint[], p_claim bigint, p_now timestamptz, OUT recorded int, OUT finished timestamptz
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '500ms' AS $$
BEGIN
    finished := coalesce(p_now, statement_timestamp());
    UPDATE statichart_timers_timerjob SET state = 'delivered', claim = NULL, finished_at = finished
    WHERE id = ANY (p_ids) AND claim = p_claim AND concat(state) = 'executing';  -- the fence
    GET DIAGNOSTICS recorded = ROW_COUNT;
END $$;


-- `statichart_timers_record_v2` for each of `p_results`, a list of its arguments by name.
-- It gives way as `statichart_timers_record_delivered` does.
CREATE OR REPLACE FUNCTION statichart_timers_record_many(p_results jsonb, p_now timestamptz)
RETURNS TABLE (job statichart_timers_timerjob, follow_up_id bigint)
LANGUAGE sql SET lock_timeout = '500ms' AS $$
    SELECT recorded.* FROM jsonb_to_recordset(p_results) AS given (
        id bigint, claim bigint, state text, chain_id bigint, delay_ms bigint, refund boolean,
        discard_status text, error text, dismiss boolean, next_extras text, next_due_at timestamptz,
        next_payload bytea
    ), LATERAL statichart_timers_record_v2(
        p_id => id, p_claim => claim, p_state => state, p_raise_if_lost => false, p_now => p_now,
        p_chain_id => chain_id, p_delay_ms => delay_ms, p_refund => coalesce(refund, false),
        p_discard_status => coalesce(discard_status, ''), p_error => error,
        p_dismiss => coalesce(dismiss, false), p_next_extras => next_extras::jsonb,
        p_next_due_at => next_due_at, p_next_payload => next_payload
    ) AS recorded
$$;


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
