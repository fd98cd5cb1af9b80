"""Timer functions, on any row or on a text key."""

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.utils.functional import SimpleLazyObject

from statichart_timers import InvalidTimer, timer_function
from statichart_timers.models import TimerJob
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Plan
from tests.support.timers import fresh

from .entries import entries, january


@pytest.fixture
def user(db):
    return User.objects.create(username="first")


def test_it_gets_its_row_afresh(clock, user):
    nudge.arm(SimpleLazyObject(lambda: user), after="3d")
    User.objects.update(username="second")
    assert nudge.due_at(user) == january(10)
    [job] = clock.advance("3d")
    assert (entries("detail"), entries("key")) == (["second"], [job.idempotency_key])


@pytest.mark.parametrize("key", ["catalogue", "auth.user:1", "a:b/ü"])
def test_a_text_key_comes_back_as_it_was_and_arming_again_debounces(clock, user, key):
    for _ in range(3):
        nudge.arm(key, after="30s")
        clock.advance("20s")
    clock.advance("1h")
    assert entries("detail") == [key]


def test_a_row_that_is_gone_or_not_active_discards_it(clock, user, plan):
    nudge.arm(user, after="1h")
    nudge.arm(plan, after="2h")
    user.delete()
    Plan.objects.update(status="closed")
    assert [job.discard_status for job in clock.advance("1d")] == ["terminated", "closed"]
    assert entries() == []


def test_it_keeps_apart_from_a_hosts_own_timers_and_backend(clock, plan):
    plan.timers.arm(nudge.name, after="9d")
    nudge.arm(plan, after="1h", delivery="script")
    clock.advance("1d")
    assert (entries(), nudge.cancel(plan), TimerJob.objects.pending().count()) == (["nudge"], 0, 1)


def test_it_can_be_paused_and_moved(clock):
    async_to_sync(nudge.aarm)("key", after="1h")
    assert [nudge.suspend("key"), nudge.reschedule("key", by="1h"), nudge.resume("key")] == [1] * 3
    assert nudge.remaining("key").seconds == 7200
    assert async_to_sync(nudge.adue_at)("key") == january(7, 11)
    assert async_to_sync(nudge.acancel)("key") == 1


@pytest.mark.parametrize(
    "name", ["tests.apps.plans.functions.undecorated", "os.abort", "pytest.__main__.x", "..", "x.y"]
)
def test_a_stored_name_leads_only_to_a_decorated_function(clock, user, name):
    job = nudge.arm(user, after="0s")
    TimerJob.objects.update(event=name)
    clock.advance("0s")
    assert (fresh(job).state, entries()) == ("retryable", [])
    assert f"There is no @timer_function {name!r}" in fresh(job).last_error


def test_a_new_worker_finds_it_by_its_path_or_its_name(transactional_db, start_command):
    from tests.apps.plans.timers import rebuild

    for function in (nudge, rebuild):
        function.arm("key", after="0s")
    assert start_command("timers_fire").wait() == 0
    assert entries() == ["nudge", "rebuild"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nudge.arm(User(), after="1h"), "scope needs a primary key"),
        (lambda: nudge.arm(42, after="1h"), "target must be a saved row or a text key"),
        (lambda: nudge.arm("", after="1h"), "target must be 1 to 255"),
        (lambda: nudge.arm("key", after="1h", send_id="x"), "send_id cannot be given"),
        (lambda: timer_function(lambda row, event: None), "name is needed"),
        (lambda: timer_function("nudge"), "name must be a keyword"),
        (lambda: timer_function(name=nudge.name)(print), "name .* is taken"),
    ],
)
def test_a_mistake_is_refused_by_name(db, call, message):
    with pytest.raises(InvalidTimer, match=f"^{message}"):
        call()
