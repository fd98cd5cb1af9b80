-- Storing, cancelling and pruning timers. routines.py says how these are written and installed.


-- `nextval` needs a grant on the sequence, and a Django model does not. So this runs with its
-- owner's rights. The body is bound when it is created, so `search_path` cannot redirect it.
CREATE FUNCTION statichart_timers_next_id() RETURNS bigint
LANGUAGE sql SECURITY DEFINER RETURN nextval('statichart_timers_timerjob_id_seq');


-- The `key_scope` of a new timer with a caller's ordinal. It is NULL unless the scope, its model's
-- name or its tenant's has been freed: see `FreedScope`.
CREATE FUNCTION statichart_timers_key_scope(p_scope text)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Every caller switches sequential scans off.
    RETURN (SELECT encode(sha256(convert_to(max(id + 0) || '#' || p_scope, 'UTF8')), 'hex')
        FROM statichart_timers_freedscope WHERE start IN (
            p_scope, split_part(p_scope, ':', 1) || ':', split_part(p_scope, '/', 1) || '/'));
END $$;


CREATE FUNCTION statichart_timers_insert(
    p_scope text, p_ordinal bigint, p_send_id text, p_event text, p_queue text, p_delivery text,
    p_delay_ms bigint, p_id_from_author boolean, p_kind text, p_runner text, p_payload bytea,
    p_rank int = 0, p_timeout float8 = NULL, p_now timestamptz = NULL,
    OUT new_id bigint, OUT new_key_scope text, OUT now_utc timestamp
) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_due timestamptz := v_now + p_delay_ms * interval '1 millisecond';
BEGIN
    now_utc := v_now AT TIME ZONE 'UTC';
    -- ON CONFLICT alone would wait for whoever is updating the stored timer, a delivery included.
    INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author, kind,
        runner, rank, payload, created_at, due_at, run_at, key_scope)
    SELECT p_scope, p_ordinal, p_send_id, p_event, p_queue, p_delivery, p_timeout, p_delay_ms,
        p_id_from_author, p_kind, p_runner, p_rank, p_payload, v_now, v_due, v_due,
        statichart_timers_key_scope(p_scope)
    WHERE NOT EXISTS (
        SELECT FROM statichart_timers_timerjob WHERE scope = p_scope AND ordinal = p_ordinal)
    ON CONFLICT (scope, ordinal) DO NOTHING
    RETURNING id, key_scope INTO new_id, new_key_scope;
END $$;


-- Each of `p_timers` is the fields of a `NewTimer`, and then its id. It returns those stored.
CREATE FUNCTION statichart_timers_insert_many(p_timers jsonb, p_now timestamptz)
RETURNS TABLE (new_id bigint, new_key_scope text) LANGUAGE plpgsql $INDEXES_ONLY AS $$
BEGIN
    RETURN QUERY INSERT INTO statichart_timers_timerjob (
        scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author, kind,
        runner, payload, id, created_at, due_at, run_at, key_scope)
    SELECT t ->> 0, (t ->> 1)::bigint, t ->> 2, t ->> 3, t ->> 4, t ->> 5, (t ->> 6)::float8,
        (t ->> 7)::bigint, (t ->> 8)::boolean, t ->> 9, t ->> 10, decode(t ->> 11, 'hex'),
        (t ->> 12)::bigint, p_now, due_at, due_at, statichart_timers_key_scope(t ->> 0)
    FROM jsonb_array_elements(p_timers) AS t,
        LATERAL (SELECT p_now + (t ->> 7)::bigint * interval '1 millisecond' AS due_at) AS due
    WHERE NOT EXISTS (  -- for the reason above
        SELECT FROM statichart_timers_timerjob
        WHERE scope = t ->> 0 AND ordinal = (t ->> 1)::bigint OFFSET 0)
    ON CONFLICT (scope, ordinal) DO NOTHING
    RETURNING id, key_scope::text;
END $$;


-- The ids of the timers under these dedup keys. OFFSET keeps each a probe of the index.
CREATE FUNCTION statichart_timers_find(p_keys jsonb)
RETURNS SETOF bigint LANGUAGE plpgsql $INDEXES_ONLY AS $$
BEGIN
    RETURN QUERY SELECT id FROM jsonb_array_elements(p_keys) AS key, LATERAL (
        SELECT id FROM statichart_timers_timerjob
        WHERE scope = key ->> 0 AND ordinal = (key ->> 1)::bigint OFFSET 0) AS stored;
END $$;


-- The id of the newest timer under the key, in any state.
CREATE FUNCTION statichart_timers_newest(p_scope text, p_send_id text)
RETURNS bigint LANGUAGE plpgsql $INDEXES_ONLY AS $$
BEGIN
    -- With `=` in place of BETWEEN, or with a plain `id`, the planner could walk the primary key.
    RETURN greatest(
        (SELECT id FROM statichart_timers_timerjob
            WHERE substring(scope, 1) = p_scope AND send_id BETWEEN p_send_id AND p_send_id
                AND finished_at IS NOT NULL
            ORDER BY send_id DESC, id DESC LIMIT 1),
        (SELECT max(id + 0) FROM statichart_timers_timerjob
            WHERE substring(scope, 1) = p_scope AND send_id = p_send_id AND finished_at IS NULL));
END $$;


CREATE FUNCTION statichart_timers_has_due(p_scope text, p_now timestamptz)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (SELECT FROM statichart_timers_timerjob
        WHERE substring(scope, 1) = p_scope AND finished_at IS NULL AND concat(state) <> 'suspended'
            AND run_at <= coalesce(p_now, statement_timestamp()));
END $$;


-- Cancels what is pending under the send id in each scope, apart from that scope's `p_spared` id.
CREATE FUNCTION statichart_timers_cancel(
    p_scopes text[], p_send_id text, p_spared bigint[] = '{}', p_now timestamptz = NULL,
    OUT cancelled_ids bigint[], OUT suspended_scopes text[]
) LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_ids bigint[];
    v_chain_ids bigint[];
    v_failed_ids bigint[];
BEGIN
    -- One snapshot finds them all, so none slips through by changing state meanwhile.
    SELECT array_agg(id), array_agg(coalesce(chain_id, id)),
        array_agg(id) FILTER (WHERE state = 'failed'),
        array_agg(target.scope)
            FILTER (WHERE state IN ('suspended', 'executing') AND suspended_at IS NOT NULL)
    INTO v_ids, v_chain_ids, v_failed_ids, suspended_scopes
    FROM unnest(p_scopes, p_spared) AS target (scope, spared), LATERAL (
        SELECT id, state, chain_id, suspended_at FROM statichart_timers_timerjob AS job
        WHERE substring(job.scope, 1) = target.scope AND send_id = p_send_id
            AND (finished_at IS NULL OR (state = 'failed' AND NOT superseded))
            AND id IS DISTINCT FROM spared AND NOT statichart_timers_is_cancelled_late(id, chain_id)
        ORDER BY id + 0  -- a plain `id` would let the planner walk the primary key
    ) AS seen;
    IF v_ids IS NULL THEN RETURN; END IF;

    IF v_failed_ids IS NOT NULL THEN
        WITH superseded AS (
            UPDATE statichart_timers_timerjob SET superseded = true
            WHERE id = ANY (v_failed_ids) AND concat(state) = 'failed' RETURNING id)
        SELECT array_agg(id) INTO v_failed_ids FROM superseded;
    END IF;
    IF cardinality(p_scopes) > 1 THEN  -- take the locks in the order of the scopes
        PERFORM FROM unnest(v_ids) AS seen_id, LATERAL (
            SELECT FROM statichart_timers_timerjob WHERE id = seen_id AND concat(state) IN $PENDING
            FOR NO KEY UPDATE) AS pending;
    END IF;
    WITH cancelled AS (
        UPDATE statichart_timers_timerjob
        SET state = 'cancelled', finished_at = coalesce(p_now, statement_timestamp())
        WHERE id = ANY (v_ids) AND concat(state) IN $PENDING
        RETURNING id)
    SELECT array_agg(id) INTO cancelled_ids FROM cancelled;
    IF cardinality(cancelled_ids || v_failed_ids) IS DISTINCT FROM cardinality(v_ids) THEN
        INSERT INTO statichart_timers_latecancel (job_id, chain_id)
        SELECT id, chain_id FROM unnest(v_ids, v_chain_ids) AS seen (id, chain_id)
        WHERE id NOT IN (SELECT unnest(cancelled_ids || v_failed_ids));
    END IF;
END $$;


-- Whether a cancel came while this timer, or an earlier one of its chain, was executing.
CREATE FUNCTION statichart_timers_is_cancelled_late(p_id bigint, p_chain_id bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- Every caller switches sequential scans off.
    IF p_chain_id IS NULL THEN
        RETURN EXISTS (SELECT FROM statichart_timers_latecancel WHERE job_id = p_id);
    END IF;
    RETURN EXISTS (SELECT FROM statichart_timers_latecancel WHERE job_id = p_id)
        OR EXISTS (SELECT FROM statichart_timers_latecancel WHERE chain_id = p_chain_id);
END $$;


-- Each of `p_timers` is the fields of an `Arming`. `job` is set if exactly one was armed.
CREATE FUNCTION statichart_timers_arm(
    p_timers jsonb, p_send_id text, p_event text, p_queue text, p_delivery text, p_delay_ms bigint,
    p_kind text, p_runner text, p_payload bytea, p_timeout float8 = NULL, p_once text = NULL,
    p_leaves_mark boolean = false, p_now timestamptz = NULL,
    OUT armed_ids bigint[], OUT cancelled_ids bigint[], OUT job statichart_timers_timerjob
) LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_now timestamptz := coalesce(p_now, statement_timestamp());
    v_due timestamptz := v_now + p_delay_ms * interval '1 millisecond';
    v_scopes text[];
    v_suspended text[];
BEGIN
    IF p_once IS NOT NULL THEN
        WITH asked AS (
            SELECT timer, statichart_timers_is_used(timer ->> 0, p_send_id, p_once, 0) AS is_used
            FROM jsonb_array_elements(p_timers) AS timer),
        marked AS (
            INSERT INTO statichart_timers_mark (scope, send_id)
            SELECT timer ->> 0, p_send_id FROM asked
            WHERE is_used AND p_once = 'ever' AND NOT EXISTS (
                SELECT FROM statichart_timers_mark
                WHERE scope = timer ->> 0 AND send_id = p_send_id OFFSET 0))
        SELECT jsonb_agg(timer) INTO p_timers FROM asked WHERE NOT is_used;
    END IF;

    -- The unique index on untried armed timers lines up concurrent calls. Unlike an advisory
    -- lock it takes no shared memory, so one transaction can arm any number of timers.
    WITH armed AS (
        INSERT INTO statichart_timers_timerjob AS stored (
            id, scope, ordinal, send_id, event, queue, delivery, timeout, delay_ms, id_from_author,
            kind, runner, payload, created_at, due_at, run_at, extras, leaves_mark, chain_id)
        SELECT id, scope, $MAX_CALLER_ORDINAL + id, p_send_id, p_event, p_queue, p_delivery,
            p_timeout, greatest(0, ceil(extract(epoch FROM due_at - v_now) * 1000)), true, p_kind,
            p_runner, payload, v_now, due_at, due_at, extras, p_leaves_mark,
            CASE WHEN extras ? 'series' THEN $MAX_CALLER_ORDINAL + id END
        FROM (
            SELECT statichart_timers_next_id() AS id, timer ->> 0 AS scope,
                coalesce((timer ->> 1)::timestamptz, v_due) AS due_at,
                nullif(timer -> 2, 'null') AS extras,
                coalesce((timer ->> 3)::bytea, p_payload) AS payload
            FROM jsonb_array_elements(p_timers) AS timer OFFSET 0) AS wanted
        ON CONFLICT (scope, send_id)
            WHERE ordinal > $MAX_CALLER_ORDINAL AND attempted_at IS NULL AND finished_at IS NULL
        DO UPDATE SET event = p_event, queue = p_queue, delivery = p_delivery, timeout = p_timeout,
            kind = p_kind, runner = p_runner, delay_ms = excluded.delay_ms, payload = excluded.payload,
            due_at = excluded.due_at, run_at = excluded.due_at, extras = excluded.extras,
            chain_id = excluded.chain_id, leaves_mark = p_leaves_mark OR stored.leaves_mark,
            state = CASE stored.state WHEN 'suspended' THEN 'suspended' ELSE 'scheduled' END,
            suspended_at = CASE stored.state WHEN 'suspended' THEN v_now END
        WHERE p_once IS NULL OR (p_once = 'series' AND stored.chain_id IS NULL)
        RETURNING stored.id, stored.scope)
    SELECT array_agg(id), array_agg(scope::text) INTO armed_ids, v_scopes FROM armed;

    IF p_once IS NOT NULL THEN
        -- Another caller's timer may have been stored and claimed, both since the first look.
        WITH taken_back AS (
            DELETE FROM statichart_timers_timerjob WHERE id = ANY (ARRAY(
                SELECT id FROM unnest(armed_ids, v_scopes) AS armed (id, scope)
                WHERE statichart_timers_is_used(scope, p_send_id, p_once, id)))
            RETURNING id)
        SELECT array_agg(id), array_agg(scope) INTO armed_ids, v_scopes
        FROM unnest(armed_ids, v_scopes) AS armed (id, scope)
        WHERE id NOT IN (SELECT id FROM taken_back);
    END IF;
    IF p_once IS DISTINCT FROM 'ever' THEN
        SELECT * INTO cancelled_ids, v_suspended
        FROM statichart_timers_cancel(v_scopes, p_send_id, armed_ids, v_now);
    END IF;
    IF v_suspended IS NOT NULL THEN
        UPDATE statichart_timers_timerjob SET state = 'suspended', suspended_at = v_now
        WHERE id = ANY (armed_ids) AND concat(scope) = ANY (v_suspended);
    END IF;
    IF cardinality(armed_ids) = 1 THEN
        SELECT * INTO job FROM statichart_timers_timerjob WHERE id = armed_ids[1];
    END IF;
END $$;


-- Whether the key has what `p_once` refuses (see `Once`), apart from the timer `p_except`.
CREATE FUNCTION statichart_timers_is_used(
    p_scope text, p_send_id text, p_once text, p_except bigint
) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- The caller's planner settings apply here too.
    IF p_once = 'series' THEN
        RETURN EXISTS (SELECT FROM statichart_timers_timerjob WHERE finished_at IS NULL
            AND substring(scope, 1) = p_scope AND send_id = p_send_id AND id <> p_except
            AND chain_id + 0 IS NOT NULL AND extras ? 'series'
            AND NOT statichart_timers_is_cancelled_late(id, chain_id));
    END IF;
    RETURN EXISTS (SELECT FROM statichart_timers_mark WHERE scope = p_scope AND send_id = p_send_id)
        OR EXISTS (SELECT FROM statichart_timers_timerjob WHERE finished_at IS NOT NULL
            AND substring(scope, 1) = p_scope AND send_id = p_send_id)
        OR EXISTS (SELECT FROM statichart_timers_timerjob WHERE finished_at IS NULL
            AND substring(scope, 1) = p_scope AND send_id = p_send_id AND id <> p_except);
END $$;


CREATE FUNCTION statichart_timers_prune(p_seconds float8, p_most int, p_now timestamptz = NULL)
RETURNS int LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_before timestamptz := coalesce(p_now, statement_timestamp()) - p_seconds * interval '1 second';
    ids bigint[];
BEGIN
    ids := ARRAY(
        SELECT id FROM statichart_timers_timerjob
        WHERE state IN $PRUNABLE AND finished_at <= v_before
        LIMIT p_most FOR UPDATE SKIP LOCKED);
    ids := ids || ARRAY(
        SELECT id FROM statichart_timers_timerjob
        WHERE dismissed_at <= v_before AND concat(state) = 'failed'
        LIMIT p_most - cardinality(ids) FOR UPDATE SKIP LOCKED);
    $LEAVE_MARKS;
    DELETE FROM statichart_timers_timerjob WHERE id = ANY (ids);
    RETURN cardinality(ids);
END $$;
