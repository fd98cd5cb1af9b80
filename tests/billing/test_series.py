"""Promise 17: a series neither drifts nor breaks."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography.fernet import Fernet
from django.db import connection
from django.db.models import F

from statichart_timers import InvalidTimer
from statichart_timers._store import clock as database_clock
from statichart_timers.contrib.fernet import reencrypt, timers_under_key
from statichart_timers.models import TimerJob
from statichart_timers.models._late_cancel import LateCancel
from statichart_timers.schedules import Cron, Every, WorkingHours
from tests.apps.plans.models import Plan
from tests.support.timers import fire, fresh

from .entries import entries, january, states

timers = TimerJob.objects


def outage(clock, **length):
    """Time passes with no worker, and then one fires what is due."""
    clock._move(database_clock.virtual_now + timedelta(**length))
    return clock.advance("0s")


def test_each_occurrence_is_a_timer_with_a_key_of_its_own(clock, plan):
    plan.timers.arm("renew", every="1d", data={"n": 1})
    fired = clock.advance("3d")
    assert entries("at") == [january(8), january(9), january(10)]
    assert entries("detail") == [{"n": 1}] * 3
    assert entries("key") == [job.idempotency_key for job in fired]
    assert len(set(entries("key"))) == 3
    assert states(plan) == ["delivered"] * 3 + ["scheduled"]
    assert plan.timers.all().pending().get().rule.interval == timedelta(days=1)


def test_months_are_counted_from_the_first_occurrence(clock, plan):
    plan.timers.arm("renew", at=january(31), every=Every(months=1, tz="UTC", times=3))
    clock.advance("400d")
    assert [(at.month, at.day) for at in entries("at")] == [(1, 31), (2, 28), (3, 31)]
    assert states(plan) == ["delivered"] * 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"after": "1h", "every": "1d"}, [january(7, 10), january(8, 10)]),
        ({"at": january(7, 8), "every": "1d"}, [january(7, 9), january(8, 8), january(9, 8)]),
        ({"every": Every("1d", anchor=january(1, 5))}, [january(8, 5), january(9, 5)]),
        ({"every": Every("1d", until=january(8))}, [january(8)]),
        ({"every": Cron("0 12 * * *", tz="Europe/Paris")}, [january(7, 11), january(8, 11)]),
        ({"after": "0s", "every": Cron("@daily", tz="UTC", times=2)}, [january(7), january(8, 0)]),
    ],
)
def test_where_a_series_starts_and_ends(clock, plan, options, expected):
    plan.timers.arm("renew", **options)
    clock.advance("2d")
    assert entries("at") == expected


@pytest.mark.parametrize(("catch_up", "hours"), [(True, [10, 11, 12]), (False, [10])])
def test_after_an_outage_every_missed_occurrence_fires_or_one_does(clock, plan, catch_up, hours):
    plan.timers.arm("renew", every=Every("1h", catch_up=catch_up))
    assert [job.due_at.hour for job in outage(clock, hours=3.5)] == hours
    assert plan.timers.due_at("renew") == january(7, 13)


def test_a_failed_occurrence_has_one_successor_even_if_it_is_retried(clock, plan):
    plan.will(["decline"]).timers.arm("renew", every="1d")
    clock.advance("1d")
    assert states(plan) == ["failed", "scheduled"]
    for steps in ([["decline"]], []):
        plan.will(*steps)
        assert timers.all().retry() == 1
        clock.advance("1s")
    assert states(plan) == ["delivered", "scheduled"]


@pytest.mark.parametrize("step", [[], [["throw"]]])
def test_with_a_failure_handler_the_successor_waits_for_that_step(clock, plan, step, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"MAX_ATTEMPTS": 1}}}
    plan.will(["decline"], on_failure=[["snooze", "1h"]]).timers.arm("charge", every="1d", data=7)
    clock.advance("1d")
    assert plan.timers.all().pending().get().failure.error_type == "CardDeclined"
    plan.will(on_failure=step)
    clock.advance("1d")
    assert states(plan) == ["failed", "failed" if step else "delivered", "delivered", "scheduled"]
    assert (entries("at")[-1], entries("detail")[-1]) == (january(9), 7)
    plan.will()
    assert timers.all().retry() == len(step)
    clock.advance("1s")
    assert plan.timers.all().pending().count() == 1


def test_the_handlers_own_cancel_ends_it(clock, plan):
    plan.will(["cancel", "renew"]).timers.arm("renew", every="1h")
    assert len(clock.advance("1d")) == timers.count() == 1


def test_a_handler_that_arms_its_own_send_id_replaces_the_series(clock, plan, monkeypatch):
    plan.timers.arm("renew", every="1h")
    monkeypatch.setattr(Plan, "handle", lambda row, _: row.timers.arm("renew", after="9d") and None)
    clock.advance("1d")
    assert (timers.pending().get().rule, timers.count()) == (None, 2)


@pytest.mark.parametrize("fired_first", [False, True])
def test_arming_again_replaces_it(clock, plan, fired_first):
    plan.timers.arm("renew", every="1h")
    clock.advance("1h" if fired_first else "0s")
    plan.timers.arm("renew", after="2h")
    assert [job.rule for job in clock.advance("1d")] == [None]
    assert timers.pending().count() == 0


def test_arming_once_again_is_a_conflict_however_old_its_first_time(clock, plan):
    plan.timers.arm("renew", at=january(8), every="1d", once=True)
    clock.advance("5d")
    again = plan.timers.arm("renew", at=january(8), every="1d", once=True)
    assert (again.conflict, again.due_at, timers.pending().count()) == (True, january(13), 1)


def test_resuming_skips_what_fell_within_the_suspension(clock, plan):
    plan.timers.arm("renew", every=Every("1h", times=3))
    clock.advance("90m")
    assert plan.timers.suspend("renew") == 1
    assert clock.advance("3h") == []
    assert plan.timers.resume("renew") == 1
    clock.advance("1d")
    assert [at.hour for at in entries("at")] == [10, 14, 15]


def test_an_occurrence_that_was_due_before_the_suspension_still_fires(clock, plan):
    plan.will(["first_time", "throw"]).timers.arm("renew", every="1h")
    clock.advance("1h")
    plan.will().timers.suspend("renew")
    clock.advance("150m")
    plan.timers.resume("renew")
    assert [job.due_at.hour for job in clock.advance("1h")] == [10, 13]


def test_a_moved_occurrence_that_a_suspension_skips_leaves_none_behind_it(clock, plan):
    plan.timers.arm("renew", every="1h")
    plan.timers.reschedule("renew", at=january(7, 12, 30))
    clock.advance_to(january(7, 11, 30))
    plan.timers.suspend("renew")
    clock.advance("2h")
    plan.timers.resume("renew")
    assert [job.due_at.hour for job in clock.advance("1h")] == [14]


def test_an_occurrence_that_is_moved_back_again_skips_nothing(clock, plan):
    plan.timers.arm("renew", every="1h")
    plan.timers.reschedule("renew", by="3h")
    plan.timers.suspend("renew"), plan.timers.resume("renew")
    plan.timers.reschedule("renew", by="-3h")
    assert [job.due_at.hour for job in clock.advance("3h")] == [10, 11, 12]


def test_keeping_the_remaining_time_moves_one_occurrence_and_causes_no_burst(clock, plan):
    plan.timers.arm("renew", every="1h")
    clock.advance("10m")
    plan.timers.suspend("renew")
    clock.advance("150m")
    plan.timers.resume("renew", keep_remaining=True)
    clock.advance("2h")
    assert entries("at") == [january(7, 12, 30), january(7, 13)]


def test_a_series_whose_end_fell_within_the_suspension_ends(clock, plan):
    plan.timers.arm("renew", every=Every("1h", until=january(7, 11)))
    plan.timers.suspend("renew")
    clock.advance("1d")
    plan.timers.resume("renew")
    assert states(plan) == ["cancelled"]


def test_a_handler_can_suspend_its_own_series(clock, plan, monkeypatch):
    plan.timers.arm("renew", every="1h")
    monkeypatch.setattr(Plan, "handle", lambda row, _: row.timers.suspend("renew") and None)
    clock.advance("1d")
    assert states(plan) == ["delivered", "suspended"]


def test_a_suspension_carries_to_the_next_try_of_a_lost_occurrence(db, plan):
    plan.timers.arm("renew", after="0s", every="1h")
    plan.timers.all().update(
        state="executing", claim=7, attempts=1, attempted_at=F("due_at") - timedelta(minutes=1)
    )
    assert plan.timers.suspend("renew") == 1
    fire()
    assert (states(plan), entries()) == (["suspended"], [])


def test_an_occurrence_that_a_late_cancel_has_reached_is_not_started(clock, plan):
    job = plan.timers.arm("renew", every="1h")
    LateCancel.objects.create(job_id=0, chain_id=job.chain_id)
    clock.advance("1d")
    assert (states(plan), entries()) == (["cancelled"], [])


@pytest.mark.parametrize("move", [{"by": "-30m"}, {"at": january(7, 9, 30)}])
def test_reschedule_moves_one_occurrence_and_keeps_its_key(clock, plan, move):
    job = plan.timers.arm("renew", every="1h", data=7)
    assert plan.timers.reschedule("renew", **move) == 1
    clock.advance("2h")
    assert entries("at") == [january(7, 9, 30), january(7, 11)]
    assert (entries("key")[0], entries("detail")) == (job.idempotency_key, [7, 7])


def test_a_rule_that_cannot_be_read_fails_loudly_and_a_retry_goes_on(clock, plan):
    job = plan.timers.arm("renew", every=Cron("@daily", tz="Europe/Paris"))
    stored = fresh(job).extras
    rule = {**stored["series"]["rule"], "tz": "Mars/Olympus"}
    timers.update(extras={**stored, "series": {**stored["series"], "rule": rule}})
    clock.advance("1d")
    assert (states(plan), entries()) == (["failed"], [])
    assert "Mars/Olympus" in fresh(job).last_error
    timers.update(extras=stored)
    timers.all().retry()
    clock.advance("1s")
    assert states(plan) == ["delivered", "scheduled"]


def test_a_series_is_encrypted_and_survives_a_change_of_key(clock, plan, settings):
    old, new = Fernet.generate_key(), Fernet.generate_key()

    def use(*keys):
        backend = "statichart_timers.contrib.fernet.FernetCodec"
        settings.STATICHART_TIMERS = {"CODEC": {"BACKEND": backend, "OPTIONS": {"keys": keys}}}

    use(old)
    plan.timers.arm("renew", every="1h", data="secret")
    clock.advance("1h")
    use(new, old)
    assert reencrypt(timers_under_key(old)) == 2
    use(new)
    clock.advance("2h")
    assert entries("detail") == ["secret"] * 3
    assert timers_under_key(new).count() == 4


def test_it_runs_on_the_real_clock_without_time_zone_support(
    transactional_db, plan, settings, request
):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    connection.close()  # a connection reads times in the zone that it was opened with
    request.addfinalizer(connection.close)
    first = plan.timers.arm("renew", after="0s", every="1h")
    fire()
    assert plan.timers.due_at("renew") == first.due_at + timedelta(hours=1)


OFFICE = WorkingHours({"mon-fri": "09:00-17:00"}, tz="UTC")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": january(1), "every": "1d"}, "at is so old.*anchor"),
        ({"every": Every("1d", until=january(1))}, "until is in the past"),
        ({"every": Every("1d", until=january(7, 12))}, "until is before the first"),
        ({"after": "9d", "every": Every("1d", until=january(9))}, "until is before the first"),
        ({"every": "0s"}, "every|interval"),
        ({"every": "1 month"}, r"every.*Every\(months=1\)"),
        ({"every": "0 9 * * *"}, "every.*Cron"),
        ({"every": 5}, "every"),
        ({"every": Every("1d", anchor=datetime(2200, 1, 1, tzinfo=UTC))}, "every must first"),
        ({"after": "2d", "calendar": OFFICE}, "after"),
        ({"every": "2d", "calendar": OFFICE}, "every"),
        ({"every": Every("2d"), "calendar": OFFICE}, "every cannot be '2d'.*ambiguous"),
        ({"after": "0s", "every": "300000h", "calendar": OFFICE}, "duration.*less working time"),
        ({"every": Every(days=2), "calendar": OFFICE}, "calendar cannot"),
        ({"every": Cron("@daily"), "calendar": OFFICE}, "calendar cannot"),
        ({"after": "1h", "calendar": "office"}, "calendar must be"),
        ({"calendar": OFFICE}, "after or at"),
    ],
)
def test_a_bad_series_is_refused_by_name_and_nothing_is_stored(clock, plan, options, message):
    with pytest.raises(InvalidTimer, match=f"^({message})"):
        plan.timers.arm("renew", **options)
    assert timers.count() == 0
