-- The claims of long functions, which last for as long as their process renews them.


-- Whether a long function is running under this key. Its next timer has to wait for that.
CREATE FUNCTION statichart_timers_is_running(p_scope text, p_send_id text)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    -- The caller's planner settings apply here too.
    RETURN EXISTS (
        SELECT FROM statichart_timers_timerjob WHERE state = 'executing'
            AND substring(scope, 1) = p_scope AND send_id = p_send_id AND runner <> '');
END $$;


CREATE FUNCTION statichart_timers_take_lease(
    p_claim bigint, p_owner text, p_queue text, p_delivery text, p_runner text,
    p_run_at timestamptz, p_id bigint, p_batch_size int, p_rank int = 0, p_wait float8 = 0,
    p_due_by timestamptz = NULL, p_scopes text[] = NULL, p_limit jsonb = NULL, p_now timestamptz = NULL,
    p_skip_events text[] = '{}'
) RETURNS SETOF statichart_timers_timerjob LANGUAGE plpgsql $INDEXES_ONLY AS $$
DECLARE
    v_now timestamptz;
    ids bigint[];
    job statichart_timers_timerjob;
BEGIN
    IF p_delivery = ANY (statichart_timers_paused()) THEN RETURN; END IF;
    IF p_limit IS NOT NULL THEN
        p_batch_size := least(p_batch_size, statichart_timers_lock_room(p_delivery, p_limit, p_now));
    END IF;
    v_now := coalesce(p_now, clock_timestamp());
    ids := ARRAY(
        SELECT min(id) FROM (  -- `retry()` can make two timers due under one key
            SELECT id, scope, send_id FROM statichart_timers_timerjob
            WHERE state IN $READY AND queue = p_queue AND delivery = p_delivery AND runner = p_runner
                AND rank = p_rank AND (run_at, id) >= (p_run_at, p_id)
                AND run_at <= least(v_now, p_due_by) - p_wait * interval '1 second'
                AND (wait_until IS NULL OR wait_until <= v_now)
                AND (p_scopes IS NULL OR scope = ANY (p_scopes)) AND event <> ALL (p_skip_events)
                AND NOT statichart_timers_is_running(scope, send_id)
            ORDER BY run_at, id LIMIT greatest(p_batch_size, 0) FOR NO KEY UPDATE SKIP LOCKED) AS due
        GROUP BY scope, send_id);
    IF cardinality(ids) = 0 THEN RETURN; END IF;

    INSERT INTO statichart_timers_lease (claim, owner, renewed_at) VALUES (p_claim, p_owner, v_now);
    IF p_limit IS NOT NULL THEN
        PERFORM statichart_timers_note_starts(p_delivery, p_limit, cardinality(ids), v_now);
    END IF;
    FOR job IN
        UPDATE statichart_timers_timerjob
        SET state = 'executing', claim = p_claim, attempted_at = v_now, attempts = attempts + 1,
            in_batch = false, wait_until = NULL
        WHERE id = ANY (ids) RETURNING *
    LOOP
        job.superseded := statichart_timers_is_cancelled_late(job.id, job.chain_id);
        RETURN NEXT job;
    END LOOP;
END $$;


-- Each of `p_claims` is the fields of a `Claim`. It returns those whose attempts have to end.
-- It writes no timer's row, which the function may have locked by saving a checkpoint.
CREATE FUNCTION statichart_timers_renew(p_claims jsonb)
RETURNS TABLE (job_id bigint, reason text) LANGUAGE plpgsql $INDEXES_ONLY AS $$
BEGIN
    PERFORM set_config('synchronous_commit', 'off', true);
    UPDATE statichart_timers_lease SET renewed_at = clock_timestamp(), doubted_at = NULL
    WHERE claim = ANY (ARRAY(SELECT (held ->> 1)::bigint FROM jsonb_array_elements(p_claims) AS held));
    RETURN QUERY SELECT * FROM (
        SELECT (held ->> 0)::bigint, CASE
            WHEN (held ->> 1)::bigint IS DISTINCT FROM
                (SELECT claim FROM statichart_timers_timerjob WHERE id = (held ->> 0)::bigint) THEN 'lost'
            WHEN statichart_timers_is_cancelled_late((held ->> 0)::bigint, (held ->> 2)::bigint)
                THEN 'cancelled' END AS why
        FROM jsonb_array_elements(p_claims) AS held OFFSET 0) AS asked
    WHERE why IS NOT NULL;
END $$;


-- After an outage no lease has been renewed, and every owner may be alive. So a lease is first
-- doubted, and expires only if its owner still does not answer while the database does.
CREATE FUNCTION statichart_timers_expired_leases() RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
    held bigint[] := ARRAY(
        SELECT DISTINCT claim FROM statichart_timers_timerjob WHERE state = 'executing' AND runner <> '');
    expired bigint[];
BEGIN
    UPDATE statichart_timers_lease SET doubted_at = v_now WHERE claim IN (
        SELECT claim FROM statichart_timers_lease
        WHERE claim = ANY (held) AND doubted_at IS NULL AND renewed_at < v_now - interval '4 seconds'
        FOR UPDATE SKIP LOCKED);
    expired := ARRAY(
        SELECT unnest(held) EXCEPT SELECT claim FROM statichart_timers_lease
        WHERE claim = ANY (held) AND (doubted_at IS NULL OR doubted_at > v_now - interval '4 seconds'));
    IF cardinality(expired) > 0 THEN
        -- A frozen function's transaction holds rows that its next attempt needs.
        PERFORM pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE usename = current_user AND xact_start IS NOT NULL AND application_name IN (
            SELECT owner FROM statichart_timers_lease WHERE claim = ANY (expired)
            EXCEPT SELECT owner FROM statichart_timers_lease
            WHERE renewed_at > v_now - interval '4 seconds');
    END IF;
    RETURN QUERY SELECT unnest(expired);
END $$;
