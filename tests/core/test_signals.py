import pytest
from django.db import transaction

from statichart_timers import WorkerLost, signals
from statichart_timers.models import TimerJob
from tests.apps.core.models import Effect
from tests.support.timers import deliveries, effect, fire, fresh, in_thread, scripted
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db(transaction=True)
timers = TimerJob.objects


@pytest.fixture
def heard():
    """Each signal, with its timer's scope, and the state that another connection sees."""
    names = {getattr(signals, name): name.removeprefix("timer_") for name in signals.__all__}
    log = []

    def receiver(signal, sender, job, **details):
        committed = in_thread(fresh, job).result(30).state
        extra = [type(details["error"]), details["will_retry"]] if details else []
        log.append((names[signal], job.scope, committed if sender is TimerJob else sender, *extra))

    for signal in names:
        signal.connect(receiver)
    yield log
    for signal in names:
        signal.disconnect(receiver)


def test_callers_signals_wait_for_the_commit_and_die_with_a_rollback(heard):
    with transaction.atomic():
        scripted("never")
        transaction.set_rollback(True)
    with transaction.atomic():
        scripted("a"), scripted("a")
        timers.schedule_many([("b", effect()), ("a", effect())])
        assert heard == []
    assert heard == [("scheduled", "a", "scheduled"), ("scheduled", "b", "scheduled")]


def test_every_way_of_cancelling_is_signalled(heard):
    for scope in "abc":
        scripted(scope)
    heard.clear()
    timers.cancel("a", "t")
    timers.filter(scope="b").cancel_pending()
    timers.arm("c", "t", after="1s")
    cancelled = [("cancelled", scope, "cancelled") for scope in "abc"]
    assert heard == [*cancelled, ("scheduled", "c", "scheduled")]


def test_each_outcome_is_signalled_and_a_failure_is_logged_with_its_traceback(
    heard, settings, caplog
):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=2)
    scripted("a"), scripted("b", ["discard", "done"]), scripted("c", ["snooze", "1h"])
    scripted("d", ["throw"])
    heard.clear()
    fire()
    timers.filter(scope="d").make_due()
    fire()
    assert heard == [
        ("delivered", "a", "delivered"),
        ("discarded", "b", "discarded"),
        ("failed", "d", "retryable", RuntimeError, True),
        ("failed", "d", "failed", RuntimeError, False),
    ]
    logged = [(record.name, record.levelname, record.exc_info[0]) for record in caplog.records]
    assert logged == [("statichart_timers", "ERROR", RuntimeError)] * 2


def test_a_rescue_is_signalled(heard, start_command, settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    job = scripted("s", ["die"])
    start_command("timers_fire").wait()
    wait_until(lambda: fire() and fresh(job).finished_at, every=0.2)
    assert heard[1:] == [("rescued", "s", "failed"), ("failed", "s", "failed", WorkerLost, False)]


@pytest.mark.parametrize("signal", [signals.timer_scheduled, signals.timer_delivered])
def test_a_failing_receiver_is_logged_and_harms_nothing(signal, heard, caplog):
    def broken(**_):
        raise RuntimeError("receiver")

    signal.connect(broken)
    try:
        job = scripted()
        fire()
    finally:
        signal.disconnect(broken)
    assert (fresh(job).state, Effect.objects.count(), len(heard)) == ("delivered", 1, 2)
    assert any(r.name == "statichart_timers" and r.exc_info for r in caplog.records)
