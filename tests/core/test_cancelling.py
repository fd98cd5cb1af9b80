import pytest
from django.db import DatabaseError, connection, transaction

from statichart_timers import Cancel
from statichart_timers.models import TimerJob
from statichart_timers.models._late_cancel import LateCancel
from tests.apps.core.models import Device, Effect
from tests.support.timers import (
    deliveries,
    effect,
    fire,
    fresh,
    in_thread,
    scripted,
    wait_for_lock_waiter,
)
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.pairing]
timers = TimerJob.objects
PENDING = ["scheduled", "available", "retryable", "suspended"]
AT_ONCE = "tests.apps.core.script.at_once"

TOO_LATE = {
    "cancel": lambda: timers.cancel("s", "t"),
    "arm": lambda: timers.arm("s", "t", after="1h").attempts,
    "cancel_pending": lambda: timers.filter(scope="s").cancel_pending(),
}


def test_cancel_reaches_exactly_the_states_that_pending_for_counts(timer_clock):
    for ordinal, state in enumerate([*PENDING, "executing", "delivered", "failed"], 1):
        job = timers.schedule("s", effect(ordinal=ordinal))
        ended = timer_clock.now() if state in ("delivered", "failed") else None
        timers.filter(pk=job.pk).update(state=state, queue=f"q{ordinal}", finished_at=ended)
    assert timers.pending_for(["s", "none"]) == {"s": 4, "none": 0}
    assert [timers.cancel("s", Cancel("t")), timers.cancel("s", "t")] == [4, 0]
    states = [job.state for job in timers.order_by("ordinal")]
    assert states == [*["cancelled"] * 4, "executing", "delivered", "failed"]


def test_cancel_leaves_other_keys_alone():
    scripted("s", send_id="other")
    scripted("S")
    scripted("s ")
    assert timers.cancel("s", "t") == 0


def test_pending_for_counts_500_distinct_scopes_per_query(django_assert_num_queries):
    scopes = [f"s{n}" for n in range(1001)]
    timers.schedule_many([(scope, effect()) for scope in scopes[::2]])
    with django_assert_num_queries(3) as queries:
        counts = timers.pending_for(iter(scopes * 2))
    assert counts == {scope: 1 - n % 2 for n, scope in enumerate(scopes)}
    assert "payload" not in queries[0]["sql"]
    with django_assert_num_queries(0):
        assert timers.pending_for([]) == {}


def test_pending_for_raises_when_the_database_cannot_answer():
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE statichart_timers_timerjob RENAME TO elsewhere")
    with pytest.raises(DatabaseError):
        timers.pending_for(["s"])


def test_due_for_gives_the_first_pending_deadline():
    jobs = [timers.schedule("s", effect(ordinal=n, delay_ms=9000 // n)) for n in (1, 2)]
    timers.schedule("s", effect(ordinal=3, send_id="other"))
    assert timers.due_for(["s", "none"], "t") == {"s": jobs[1].due_at, "none": None}


def test_a_delivery_that_cancels_its_own_send_id_runs_to_its_end():
    job = scripted("s", ["cancel", "t"])
    fire()
    assert (fresh(job).state, Effect.objects.count()) == ("delivered", 1)


def test_the_first_of_two_due_timers_can_cancel_the_second():
    scripted("s", ["cancel", "second"])
    second = scripted("s", ordinal=2, send_id="second")
    fire()
    assert (fresh(second).state, fresh(second).attempts) == ("cancelled", 0)


@pytest.mark.parametrize("call", ["cancel", "arm"])
def test_retry_does_not_revive_a_failed_timer_whose_key_has_moved_on(call, settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    job, bystander = scripted("s", ["throw"]), scripted("z", ["throw"])
    fire()
    TOO_LATE[call]()
    assert timers.all().retry() == 1
    assert (fresh(job).state, fresh(bystander).state) == ("failed", "available")


@pytest.fixture
def executing(tmp_path):
    """Starts a delivery in a thread. Call what it returns to let it take its last step."""

    def start(*last_steps):
        gate = tmp_path / "gate"
        job = scripted("s", ["first_time", "gate", str(gate)], *last_steps)
        firing = in_thread(fire)
        wait_until(gate.exists)
        return job, lambda: (gate.unlink(), firing.result(30))

    return start


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
class TestWhileExecuting:
    @pytest.mark.parametrize("call", TOO_LATE)
    @pytest.mark.parametrize(
        ("step", "state"),
        [(["sleep", 0], "delivered"), (["throw"], "cancelled"), (["snooze", "0s"], "cancelled")],
    )
    def test_a_late_cancel_is_not_counted_but_is_remembered(self, executing, call, step, state):
        job, finish = executing(step)
        assert not job.cancel_requested()
        assert TOO_LATE[call]() == 0
        assert (fresh(job).state, job.cancel_requested()) == ("executing", True)
        finish()
        assert fresh(job).state == state
        fire()
        assert not LateCancel.objects.exists()

    @pytest.mark.parametrize("max_attempts", [1, 5])
    def test_a_late_cancel_that_commits_after_the_attempt_still_counts(
        self, executing, settings, max_attempts
    ):
        settings.STATICHART_TIMERS = deliveries(BACKOFF=AT_ONCE, MAX_ATTEMPTS=max_attempts)
        job, finish = executing(["first_time", "throw"])
        with transaction.atomic():
            timers.cancel("s", "t")
            finish()
        assert fresh(job).state in ("retryable", "failed")
        assert timers.pending_for(["s"]) == {"s": 0}
        assert timers.all().retry() == timers.cancel("s", "t") == 0
        fire()
        assert (fresh(job).state, Effect.objects.count()) == ("cancelled", 0)

    def test_a_claim_honours_a_late_cancel_that_upkeep_has_not_settled(self, executing, request):
        job, finish = executing(["first_time", "throw"])
        with transaction.atomic():
            timers.cancel("s", "t")
            finish()
        [fired] = request.getfixturevalue("timer_clock").advance("1m")
        assert (fired, fired.state, fired.attempts) == (job, "cancelled", 1)
        assert not Effect.objects.exists()

    def test_a_late_cancel_that_rolls_back_is_forgotten(self, executing):
        job, finish = executing(["throw"])
        with transaction.atomic():
            timers.cancel("s", "t")
            transaction.set_rollback(True)
        finish()
        assert fresh(job).state == "retryable"

    def test_a_heartbeat_that_holds_the_row_is_never_followed_by_the_old_timeout(self):
        device = Device.objects.create()
        old = device.timers.arm("offline", after="0s")
        with transaction.atomic():
            Device.objects.select_for_update().get()
            firing = in_thread(fire)
            wait_for_lock_waiter()
            new = device.timers.arm("offline", after="1h")
        firing.result(30)
        assert (fresh(old).state, fresh(old).discard_status) == ("discarded", "superseded")
        assert (Device.objects.get().times_offline, timers.pending().get()) == (0, new)


@pytest.mark.django_db(transaction=True)
def test_a_cancel_after_a_crash_is_remembered_by_the_rescue(start_command):
    job = scripted("s", ["first_time", "die"])
    start_command("timers_fire").wait()
    assert (fresh(job).state, timers.cancel("s", "t")) == ("executing", 0)
    wait_until(lambda: fire() and fresh(job).state != "executing", every=0.2)
    assert (fresh(job).state, Effect.objects.count()) == ("cancelled", 0)
