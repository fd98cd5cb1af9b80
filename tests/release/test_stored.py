"""Every release opens, whole, what the earlier ones stored, and fires it.

A file in stored/ is never regenerated or edited, only joined by new ones: see store_release.py.
If one of these tests fails, users' rows would too, so mend the code or add a migration.
"""

from datetime import timedelta

import pytest

from statichart_timers import SendDelayed
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.release.models import Bill, Loan, Ticket
from tests.support.timers import fire

from .stored_rows import CONTEXT, EVERY_TYPE, FERNET, START, configuration, upgrade_from

pytestmark = pytest.mark.slow

HOUR = timedelta(hours=1)
#: By scope: the state that it was stored in, and the state once its time has passed.
STATES = {
    "scheduled": ("scheduled", "delivered"),
    "scheduled encrypted": ("scheduled", "delivered"),
    "armed": ("scheduled", "delivered"),
    "armed encrypted": ("scheduled", "delivered"),
    "empty": ("scheduled", "delivered"),
    "available": ("available", "delivered"),
    "retryable": ("retryable", "delivered"),
    "suspended": ("suspended", "suspended"),
    "executing": ("executing", "delivered"),
    "late cancel": ("executing", "cancelled"),
    "delivered": ("delivered", "delivered"),
    "discarded": ("discarded", "discarded"),
    "cancelled": ("cancelled", "cancelled"),
    "failed": ("failed", "failed"),
}
#: By release: the idempotency key of the timer whose scope is "armed".
ARMED_KEYS = {
    "1.0.0": "06415bea-202b-514c-998d-c38488ba84bd",
    "1.1.0": "924d4eaf-5d48-51c9-b805-fd79113c0bf4",
    "2.0.0": "cb13ea68-17c8-5564-9a9b-11e09e7a080c",
}


@pytest.fixture(params=ARMED_KEYS)
def release(request):
    return request.param


@pytest.fixture
def clock(release, transactional_db, settings):
    """Upgrade a database of that release, and stop the time where it was stored."""
    upgrade_from(release)
    settings.STATICHART_TIMERS = configuration(FERNET)
    with TimerClock(START) as clock:
        # These have tests of their own, in test_stored_chains.py.
        TimerJob.objects.exclude(scope__in=STATES).exclude(scope__startswith="release.").delete()
        yield clock


def jobs():
    return {job.scope: job for job in TimerJob.objects.filter(delivery="plain")}


def test_timers_open_whole(clock):
    stored = jobs()
    assert {s: job.state for s, job in stored.items()} == {s: v[0] for s, v in STATES.items()}
    for scope, job in stored.items():
        payload = (None, None) if scope == "empty" else (EVERY_TYPE, CONTEXT)
        # `repr` tells types, zones and the order of a dict apart, where `==` does not.
        assert repr((job.effect.data, job.effect.caller_context)) == repr(payload), scope
    job = stored["scheduled encrypted"]
    assert (job.event, job.send_id, job.ordinal) == ("tick", "t", 1)
    assert (job.queue, job.timeout, job.effect.delay_ms) == ("slow", 1.5, 3_600_000)
    assert (job.created_at, job.due_at, job.run_at) == (START, START + HOUR, START + HOUR)
    assert (job.effect.id_from_author, stored["armed"].effect.id_from_author) == (False, True)
    assert (stored["discarded"].discard_status, stored["discarded"].finished_at) == (
        "closed",
        START,
    )
    assert "RuntimeError: staged" in stored["failed"].last_error
    assert stored["retryable"].attempts == 1


def test_timers_fire_or_stay_as_their_state_says(clock):
    clock.advance("1h")
    fire()  # which also rescues
    assert {s: job.state for s, job in jobs().items()} == {s: v[1] for s, v in STATES.items()}
    assert TimerJob.objects.filter(scope="failed").retry() == 1
    assert TimerJob.objects.filter(scope="suspended").resume(keep_remaining=True) == 1
    assert [job.scope for job in clock.advance("59m")] == ["failed"]
    assert "suspended" in [job.scope for job in clock.advance("1m")]


def test_stored_keys_still_hold(clock, release):
    assert jobs()["armed"].idempotency_key == ARMED_KEYS[release]
    replay = SendDelayed(event="tick", delay_ms=0, send_id="t", ordinal=1)
    assert TimerJob.objects.schedule("delivered", replay, delivery="plain").conflict
    assert TimerJob.objects.cancel("scheduled", "t") == 1
    TimerJob.objects.arm("armed", "tick", after="2h", delivery="plain")
    assert TimerJob.objects.get(scope="armed").due_at == START + 2 * HOUR


def test_a_class_chart_goes_on_with_its_variables_and_its_count(clock):
    clock.advance("1h")
    loan = Loan.objects.get(pk=1)
    assert (loan.active_states, loan.datamodel) == ({"late"}, {"desk": "north"})
    assert loan.note == f"1.00 EUR ['out'] {CONTEXT}"
    assert loan.timers.all().pending().get().ordinal == 2


def test_a_finished_chart_stays_finished(clock):
    clock.advance("1h")
    loan = Loan.objects.get(pk=2)
    assert (loan.active_states, loan.timer_status()) == ({"returned"}, "done")
    assert loan.timers.all().get().discard_status == "done"


def test_an_scxml_chart_goes_on_with_its_history_and_its_datamodel(clock):
    assert Ticket.objects.in_state("parked").get().datamodel["replies"] == 1
    clock.advance("1h")
    ticket = Ticket.objects.get()
    assert ticket.active_states == {"open", "answered"}
    assert (ticket.datamodel["total"], ticket.datamodel["tags"]) == (11, ["new", (1, 2)])


def test_timed_transitions_are_taken_on_time(clock):
    def bills():
        return list(Bill.objects.order_by("pk").values_list("state", "reminders"))

    assert [clock.advance("1h") and bills() for _ in range(3)] == [
        [("sent", 1), ("overdue", 0)],
        [("overdue", 1), ("overdue", 0)],
        [("overdue", 1), ("void", 0)],
    ]
