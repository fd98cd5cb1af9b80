-- Pauses, and limits on rate and concurrency. `p_limit` is the fields of a `Limit`.
-- The callers' planner settings apply here too.


CREATE FUNCTION statichart_timers_paused() RETURNS text[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ARRAY(SELECT delivery::text FROM statichart_timers_pause WHERE unpaused_at IS NULL);
END $$;


-- How many attempts may begin now. If none may, `room_at` is when to ask again.
CREATE FUNCTION statichart_timers_room(
    p_delivery text, p_limit jsonb, p_now timestamptz, OUT room int, OUT room_at timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    v_window interval := (p_limit ->> 1)::float8 * interval '1 second';
    v_left int;
    v_oldest timestamptz;
BEGIN
    IF p_limit ->> 3 IS NOT NULL THEN
        -- A slot is an executing timer, so whatever ends or rescues that timer frees the slot.
        SELECT (p_limit ->> 3)::int - count(*) INTO room FROM statichart_timers_timerjob
        WHERE state = 'executing' AND delivery = p_delivery;
        IF room < 1 THEN
            room_at := 'infinity';
            RETURN;
        END IF;
    END IF;
    IF p_limit ->> 0 IS NOT NULL THEN
        SELECT (p_limit ->> 0)::int - coalesce(sum(attempts), 0), min(at) INTO v_left, v_oldest
        FROM statichart_timers_start WHERE delivery = p_delivery AND at > p_now - v_window;
        room := least(room, v_left);
        room_at := CASE WHEN v_left < 1 THEN v_oldest + v_window END;
    END IF;
END $$;


-- The room, which no other claim takes until this one commits. That is in the same message, so a
-- process that freezes never keeps the lock.
CREATE FUNCTION statichart_timers_lock_room(p_delivery text, p_limit jsonb, p_now timestamptz)
RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('statichart_timers ' || p_delivery, 0));
    RETURN (statichart_timers_room(p_delivery, p_limit, coalesce(p_now, clock_timestamp()))).room;
END $$;


CREATE FUNCTION statichart_timers_note_starts(
    p_delivery text, p_limit jsonb, p_attempts int, p_now timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_step interval := (p_limit ->> 2)::float8 * interval '1 second';
    v_at timestamptz := date_bin(v_step, p_now + v_step - interval '1 microsecond', 'epoch');
BEGIN
    UPDATE statichart_timers_start SET attempts = attempts + p_attempts
    WHERE delivery = p_delivery AND at = v_at AND attempts > 0;
    IF NOT FOUND THEN
        INSERT INTO statichart_timers_start (delivery, at, attempts, keep_until)
        VALUES (p_delivery, v_at, p_attempts, v_at + 2 * (p_limit ->> 1)::float8 * interval '1 second');
    END IF;
END $$;
