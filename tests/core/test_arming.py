from datetime import UTC, datetime, timedelta

import pytest
from django.core import serializers
from django.db import transaction
from django.utils import timezone

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.support.timers import effect, fire, fresh, together

pytestmark = [pytest.mark.django_db, pytest.mark.pairing]
timers = TimerJob.objects


def arm(*steps, **options):
    options = options if "at" in options else {"after": "0s", **options}
    return timers.arm("s", "t", data=list(steps), delivery="script", **options)


def test_arming_again_moves_the_timer_and_adds_no_row(timer_clock):
    first = timers.arm("s", "old", send_id="t", after="1m", data=1)
    timer_clock.advance("50s")
    second = timers.arm("s", "new", send_id="t", after="2m", data=2, delivery="script")
    stored = timers.get()
    assert (stored.pk, stored.ordinal, second.conflict) == (first.pk, first.ordinal, False)
    assert stored.run_at == stored.due_at == second.due_at == timer_clock.now() + timedelta(0, 120)
    assert (stored.event, stored.effect.data, stored.delivery) == ("new", 2, "script")


def test_arm_replaces_every_timer_under_its_send_id_and_no_other():
    replaced = [timers.schedule("s", effect(ordinal=n)) for n in (1, 2)]
    others = [timers.schedule("s", effect(ordinal=3, send_id="u")), timers.schedule("z", effect())]
    assert {arm(), *others} == set(timers.pending())
    assert [fresh(job).state for job in replaced] == ["cancelled", "cancelled"]


@pytest.mark.parametrize("step", [["throw"], ["snooze", "1m"]])
def test_a_timer_that_was_tried_is_replaced_by_one_with_a_new_idempotency_key(step):
    tried = arm(step)
    fire()
    new = arm()
    assert (fresh(tried).state, new.attempts) == ("cancelled", 0)
    assert new.idempotency_key != tried.idempotency_key


def test_a_minted_ordinal_is_above_the_callers_and_never_used_twice():
    ordinals = []
    for _ in range(3):
        ordinals.append(arm().ordinal)
        timers.all().delete()
    assert len(set(ordinals)) == 3
    assert min(ordinals) > 2**53


@pytest.mark.parametrize("tried", [False, True])
def test_a_suspended_timer_stays_suspended(tried, timer_clock):
    arm(["snooze", "1m"], after="1s")
    timer_clock.advance("1s" if tried else "0s")
    timers.all().suspend()
    timer_clock.advance("1h")
    assert arm(after="10m").state == "suspended"
    assert timer_clock.advance("1h") == []
    timers.all().resume(keep_remaining=True)
    assert timers.pending().get().due_at == timer_clock.now() + timedelta(minutes=10)


@pytest.mark.parametrize("end", [lambda: None, fire, lambda: timers.cancel("s", "t")])
def test_once_is_a_conflict_with_a_timer_in_any_state(end):
    first = arm(once=True)
    end()
    again = arm(after="1h", once=True)
    assert (first.conflict, again.conflict) == (False, True)
    assert (again, again.due_at) == (timers.get(), first.due_at)


def test_at_may_be_long_past():
    job = arm(at=datetime(1969, 7, 20, 20, 17, 0, 1, tzinfo=UTC))
    assert (fresh(job).due_at, job.effect.delay_ms) == (datetime(1969, 7, 20, 20, 17, 0, 1, UTC), 0)
    fire()
    assert fresh(job).state == "delivered"


def test_a_fraction_of_a_millisecond_is_rounded_up():
    assert arm(after=timedelta(microseconds=1001)).effect.delay_ms == 2


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("once", [False, True])
def test_concurrent_arms_leave_exactly_one_timer(once):
    def arm_all(_):
        return [timers.arm(f"s{n}", "t", after="1h", once=once) for n in range(40)]

    jobs = [job for some in together(6, arm_all) for job in some]
    assert timers.count() == timers.pending().count() == 40
    assert sum(not job.conflict for job in jobs) == (40 if once else 240)


@pytest.mark.slow
@pytest.mark.postgresql
def test_one_transaction_can_arm_more_timers_than_the_server_has_lock_slots():
    with transaction.atomic():
        for n in range(16_000):
            timers.arm(f"s{n}", "t", after="1h")
    assert timers.count() == 16_000


def test_an_ordinal_that_a_restored_database_mints_again_has_a_new_idempotency_key():
    job = timers.arm("s", "charge", after="1h")
    [restored] = serializers.deserialize("json", serializers.serialize("json", [job]))
    assert restored.object.idempotency_key == job.idempotency_key
    restored.object.created_at += timedelta(days=30)
    assert restored.object.idempotency_key != job.idempotency_key


def test_at_reaches_as_far_as_after_and_no_further():
    furthest = timezone.now() + timedelta(days=36_525)
    assert timers.arm("s", "e", at=furthest).effect.event == "e"
    with pytest.raises(InvalidTimer, match="100 years"):
        timers.arm("s", "e", at=furthest + timedelta(minutes=30))
