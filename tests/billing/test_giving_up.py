"""Promise 16: a failure is handed over exactly once."""

from datetime import timedelta

import pytest

from statichart_timers import Delivered, DeliveryBackend, Failure, InvalidTimer, Retry, signals
from statichart_timers.models import TimerJob, _handlers, timer_handler
from statichart_timers.status import get_status
from tests.apps.plans.models import Entry, Plan
from tests.support.timers import effect, fire, fresh

from .entries import entries, january, states

timers = TimerJob.objects


def test_what_a_retry_leaves_out_comes_from_the_settings(clock, plan, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"MAX_ATTEMPTS": 3}}}
    plan.will(["throw"]).timers.arm("renew", after="0s")
    assert [job.state for job in clock.advance("1d")] == ["retryable", "retryable", "failed"]


def test_a_timer_that_was_handed_over_is_dismissed(clock, plan):
    job = plan.will(["decline"]).timers.arm("charge", after="0s", data=7)
    clock.advance("1s")
    assert entries("detail") == [["CardDeclined", "no funds", 1, 7]]
    assert list(timers.dismissed()) == [job]
    assert "CardDeclined: no funds" in fresh(job).last_error
    assert (timers.failed().count(), get_status().failed, timers.all().retry()) == (0, 0, 0)


def test_a_failure_step_is_retried_and_has_no_step_of_its_own(clock, plan, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"MAX_ATTEMPTS": 2}}}
    plan.will(["decline"], on_failure=[["decline"]]).timers.arm("charge", after="0s")
    assert [job.state for job in clock.advance("1d")] == ["failed", "retryable", "failed"]
    assert (entries(), timers.failed().get().failure.error_type) == ([], "CardDeclined")
    plan.will()
    assert timers.all().retry() == 1
    clock.advance("1d")
    assert entries() == ["gave up"]


def test_arming_again_stops_a_pending_failure_step(clock, plan):
    plan.will(["decline"], on_failure=[["snooze", "1h"]]).timers.arm("charge", after="0s")
    clock.advance("1s")
    plan.will().timers.arm("charge", after="2h")
    clock.advance("1d")
    assert (entries(), states(plan)) == (["charge"], ["failed", "cancelled", "delivered"])


def test_adding_a_failure_handler_does_not_run_it_for_earlier_failures(clock, plan, monkeypatch):
    plan.will(["decline"]).timers.arm("renew", after="0s")
    clock.advance("1s")
    monkeypatch.setitem(_handlers.failure_handlers_of(Plan), "renew", "give_up")
    assert (clock.advance("1d"), timers.failed().count()) == ([], 1)


def test_a_damaged_payload_is_handed_over_without_its_data(clock, plan):
    plan.timers.arm("charge", after="0s", data=7)
    timers.update(payload=b"v1 plain:[oops")
    clock.advance("1s")
    [[error_type, _, attempts, data]] = entries("detail")
    assert (error_type, attempts, data) == ("CorruptPayload", 1, None)


def test_any_message_can_be_stored(clock, plan):
    plan.timers.arm("charge once", after="0s")

    def handle(self, event):
        raise ValueError("a\0b\ud800" + "c" * 100_000)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Plan, "handle", handle)
        clock.advance("1s")
    [[_, message, _, _]] = entries("detail")
    assert message.startswith("a\\x00b\\ud800c")
    assert len(message) <= 8000


def test_a_refused_commit_is_handed_over_too(transactional_db, plan):
    timers.schedule("s", effect(), delivery="script")
    fire()
    plan.will(["dangle"]).timers.arm("charge once", after="0s")
    fire()
    fire()
    assert [detail[0] for detail in entries("detail")] == ["IntegrityError"]


def test_a_failure_step_is_announced_as_scheduled(clock, plan):
    plan.will(["decline"]).timers.arm("charge", after="0s")
    seen = []

    def receiver(job, **_):
        seen.append(job.failure)

    signals.timer_scheduled.connect(receiver)
    try:
        clock.advance("1s")
    finally:
        signals.timer_scheduled.disconnect(receiver)
    assert seen == [Failure("CardDeclined", "no funds", 1)]


def test_dismiss_gives_failed_timers_up_and_they_are_pruned_later(clock, plan):
    job = plan.will(["decline"]).timers.arm("renew", after="0s")
    pending = plan.timers.arm("charge", after="100d")
    clock.advance("30d")
    assert [timers.all().dismiss(), timers.all().dismiss(), timers.all().retry()] == [1, 0, 0]
    assert (fresh(job).state, fresh(job).dismissed_at) == ("failed", clock.now())
    clock.advance(timedelta(days=7, seconds=-1))
    fire()
    assert timers.count() == 2
    clock.advance("1s")
    fire()
    assert list(timers.all()) == [pending]


def test_a_cancel_does_not_dismiss_a_failed_timer(clock, plan):
    plan.will(["decline"]).timers.arm("renew", after="0s")
    clock.advance("1s")
    plan.timers.cancel("renew")
    assert timers.failed().count() == 1


class OwnBackend(DeliveryBackend):
    def deliver(self, scope, effect):
        raise KeyError(effect.data)

    def get_retry(self, scope, event):
        if event == "broken":
            raise RuntimeError
        return Retry(attempts=2, backoff=lambda attempts: timedelta(hours=attempts))

    def has_failure_step(self, scope, event):
        return True

    def deliver_failure(self, scope, effect, failure):
        Entry.objects.create(kind=scope, key="", detail=[effect.data, failure.attempts])
        return Delivered()


def test_a_backend_of_the_hosts_own_supplies_a_policy_and_a_step(clock, settings, caplog):
    own = {"BACKEND": f"{__name__}.OwnBackend", "MAX_ATTEMPTS": 1}
    settings.STATICHART_TIMERS = {"DELIVERIES": {"own": own}}
    timers.schedule("machine", effect(data="x"), delivery="own")
    broken = timers.schedule("other", effect(event="broken"), delivery="own")
    clock.advance("1d")
    assert (entries("detail"), entries("at")) == ([["x", 2]], [january(7, 10)])
    assert list(timers.failed()) == [broken]
    assert "could not give a retry policy" in caplog.text


@pytest.mark.once
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Retry(attempts=0), "attempts must be from 1"),
        (lambda: Retry(attempts="3"), "attempts must be an int"),
        (lambda: Retry(backoff=[]), "backoff must not be an empty list"),
        (lambda: Retry(backoff=["1m", 60]), "backoff"),
        (lambda: Retry(give_up_on=ValueError()), "give_up_on must be an exception class"),
        (lambda: timer_handler("charge", retry=3), "retry must be a Retry"),
    ],
)
def test_a_bad_policy_is_refused_by_name(make, message):
    with pytest.raises(InvalidTimer, match=f"^{message}"):
        make()
