"""Promise 22: limits and pauses hold across all clusters."""

import time
from collections import Counter
from datetime import timedelta
from itertools import accumulate, cycle

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

from statichart_timers import InvalidTimer
from statichart_timers._core.rates import parse_rate
from statichart_timers.models import TimerJob
from tests.apps.coupons.models import Coupon
from tests.apps.uploads.timers import GATEWAY_CALLS, work
from tests.support.checks import check_messages
from tests.support.timers import deliveries, effect, fire, fresh, scripted, wait_for_state
from tests.support.waiting import wait_until

from .notes import most_in_a_window, notes_in

timers = TimerJob.objects


@pytest.fixture
def limit(settings):
    """The delivery "gateway" gets these keys, and "limited" is a scripted one with them."""

    def configure(**keys):
        configured = deliveries()
        script = configured["DELIVERIES"]["script"] | {"BACKOFF": "tests.apps.core.script.at_once"}
        configured["DELIVERIES"] |= {"gateway": keys, "limited": script | keys}
        settings.STATICHART_TIMERS = configured

    return configure


def backlog(count, delivery="limited"):
    return timers.schedule_many([(f"s{n}", effect()) for n in range(count)], delivery=delivery)


def by_second(fired, start):
    return dict(Counter((job.attempted_at - start).total_seconds() for job in fired))


@pytest.mark.once
@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("5/s", (5, 1)),
        ("100/m", (100, 60)),
        ("1000/h", (1000, 3600)),
        ("30/10s", (30, 10)),
        (" 5 / second ", (5, 1)),
        ("2 per 1.5 hours", (2, 5400)),
    ],
)
def test_a_rate_is_read_as_people_write_it(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.once
@pytest.mark.parametrize("rate", [5, "5", "5/", "0/s", "-1/s", "0.5/s", "5/M", "5/month", "5/1ms"])
def test_a_bad_rate_is_a_system_error_that_shows_the_right_forms(rate, limit):
    limit(RATE=rate)
    [message] = [each for each in check_messages() if each.id.endswith("E001")]
    assert "'5/s', '100/m', '1000/h' or '30/10s'" in message.msg


@pytest.mark.parametrize("batch", [1, 4])
def test_the_clock_keeps_a_rate_and_waiting_spends_no_attempt(batch, clock, limit):
    limit(RATE="5/2s", BATCH=batch)
    start, jobs = clock.now(), backlog(12)
    fired = clock.advance("3s")
    assert (fired, by_second(fired, start)) == (jobs[:10], {0: 5, 2: 5})
    assert {(job.state, job.attempts) for job in map(fresh, jobs[10:])} == {("scheduled", 0)}
    assert (timers.pending().count(), timers.overdue().count()) == (2, 0)
    assert by_second(clock.advance("1h"), start) == {4: 2}


def test_retries_long_functions_and_the_members_of_a_batch_handler_count(clock, limit):
    limit(RATE="3/s", BATCH=10)
    start = clock.now()
    timers.arm_many(
        Coupon.objects.bulk_create(Coupon(pk=n) for n in range(1, 5)),
        "many",
        after="0s",
        delivery="gateway",
    )
    work.arm("key", after="0s", data=[["throw"]], delivery="gateway")
    assert by_second(clock.advance("1m"), start) == {0: 3, 1: 3, 2: 1}


def test_a_held_timer_holds_up_only_what_follows_it_in_its_scope(clock, limit):
    limit(RATE="1/m")
    first, held = backlog(2)
    behind, elsewhere = scripted(held.scope, ordinal=2), scripted("elsewhere")
    assert clock.advance("1s") == [first, elsewhere]
    assert clock.advance("1m") == [held, behind]


def test_a_limited_delivery_is_not_charged_for_anothers_timer_ahead_of_its_own(clock, limit):
    limit(RATE="2/m")
    first = scripted("a", delivery="limited")
    ahead, second = scripted("b"), scripted("b", ordinal=2, delivery="limited")
    assert clock.advance("1s") == [first, ahead, second]


def test_a_changed_rate_counts_the_starts_that_lie_in_its_own_window(clock, limit):
    limit(RATE="4/h")
    backlog(10)
    assert len(clock.advance("10s")) == 4
    limit(RATE="5/m")
    assert [len(clock.advance(by)) for by in ("1s", "50s")] == [1, 4]


def test_a_pause_holds_a_delivery_and_what_is_armed_meanwhile(clock, limit):
    limit()
    [before] = backlog(1)
    assert [timers.pause_delivery("limited"), timers.pause_delivery("limited")] == [True, False]
    timers.pause_delivery("gateway")
    meanwhile = scripted("m", delivery="limited", delay_ms=1)
    long = work.arm("key", after="2ms", delivery="gateway")
    behind, other = scripted(before.scope, ordinal=2, delay_ms=3), scripted("other")
    assert (clock.advance("1h"), timers.pending().count()) == ([other], 4)
    assert not timers.overdue().exists()
    assert [timers.unpause_delivery("limited"), timers.unpause_delivery("limited")] == [True, False]
    timers.unpause_delivery("gateway")
    fired = clock.advance("0s")
    assert (set(fired), fired[0]) == ({before, meanwhile, long, behind}, before)


def test_a_pause_has_async_twins(db):
    calls = timers.apause_delivery, timers.apause_delivery, timers.aunpause_delivery
    assert [async_to_sync(call)("default") for call in calls] == [True, False, True]


@pytest.mark.parametrize("call", ["pause_delivery", "unpause_delivery"])
def test_a_misspelt_alias_is_refused(call, db):
    with pytest.raises(InvalidTimer, match="'gatway' is not in"):
        getattr(timers, call)("gatway")


def test_a_handler_that_would_start_long_after_its_claim_is_put_back_and_gives_its_place_back(
    db, limit, monkeypatch
):
    limit(RATE="2/h")
    jobs, late = backlog(3), iter([True])
    monkeypatch.setattr("statichart_timers._worker.rates.is_too_late", lambda *_: next(late, False))
    fire()
    assert [(job.state, job.attempts) for job in map(fresh, jobs)] == [
        *[("delivered", 1)] * 2,
        ("scheduled", 0),
    ]


def arm_calls(count, path, seconds):
    with transaction.atomic():
        for number, function in zip(range(count), cycle(GATEWAY_CALLS)):
            function.arm(str(number), after="0s", data=[str(path), seconds])


def test_three_clusters_keep_one_rate_and_one_concurrency_through_a_kill(
    start_cluster, limit, tmp_path, route
):
    limit(RATE="20/s", CONCURRENCY=4, BATCH=3)
    clusters = [start_cluster(q={"workers": 1}, database=route) for _ in range(3)]
    arm_calls(90, path := tmp_path / "notes", 0.1)
    wait_until(lambda: timers.filter(state="delivered").count() > 25, every=0.1)
    victims = {process.pid for process in clusters[0].timer_processes}
    clusters[0].kill()
    killed_at = time.monotonic()
    wait_until(lambda: not timers.exclude(state="delivered").exists(), timeout=60, every=0.1)
    notes = notes_in(path)
    starts = [at for what, _, _, at in notes if what == "start"]
    assert len(starts) > 90
    assert most_in_a_window(starts, 1) <= 20
    cut_off = sum(1 if what == "start" else -1 for what, _, pid, _ in notes if pid in victims)
    changes = [(at, 1 if what == "start" else -1) for what, _, _, at in notes]
    running = list(accumulate(change for _, change in sorted([*changes, (killed_at, -cut_off)])))
    assert (2 <= max(running) <= 4, running[-1]) == (True, 0)


@pytest.mark.alone
@pytest.mark.postgresql
def test_a_backlog_gets_most_of_its_rate_and_hides_no_other_timer(start_cluster, limit, tmp_path):
    limit(RATE="40/s")
    timers.pause_delivery("limited")
    backlog(20_000)
    start_cluster()
    arm_calls(150, path := tmp_path / "notes", 0)
    quick = [scripted(f"quick {n}", delay_ms=500 + 300 * n) for n in range(5)]
    wait_until(lambda: not timers.filter(delivery="gateway", finished_at=None).exists(), every=0.2)
    starts = [at for what, _, _, at in notes_in(path) if what == "start"]
    assert most_in_a_window(starts, 1) <= 40
    assert starts[120] - starts[0] < 3 / 0.8
    lateness = sorted(
        (j := wait_for_state(job, "delivered")).attempted_at - j.due_at for job in quick
    )
    assert lateness[2] < timedelta(milliseconds=90)
    assert not timers.filter(delivery="limited", attempts__gt=0).exists()
