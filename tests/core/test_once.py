"""`once=True` holds for as long as the row exists."""

from io import StringIO

import pytest
from django.core.management import call_command

from statichart_timers.models import TimerJob
from statichart_timers.models._marks import Mark
from tests.apps.core.models import Device
from tests.apps.plans.functions import nudge
from tests.support.timers import fire, fresh, scripted, together

pytestmark = pytest.mark.django_db
timers = TimerJob.objects


@pytest.fixture
def device():
    return Device.objects.create()


@pytest.fixture(params=["cluster", "command with a filter"])
def a_month_later(request, timer_clock):
    def go():
        timer_clock.advance("30d")
        if request.param == "cluster":
            fire()
        else:
            call_command("timers_prune", "--state=delivered", stdout=StringIO())
        assert not timers.exists()

    return go


def test_the_same_call_a_month_later_is_a_conflict(device, a_month_later):
    def arm_each():
        return [
            device.timers.arm("offline", after="1h", data="secret", once=True),
            nudge.arm(device, after="1h", once=True),
            nudge.arm("key", after="1h", once=True),
        ]

    arm_each()
    a_month_later()
    assert {(job.conflict, job.pk, job.state) for job in arm_each()} == {(True, None, "pruned")}
    assert timers.arm_many([device, Device.objects.create()], "offline", after="1h", once=True) == 1
    assert not device.timers.arm("offline", after="1h").conflict


@pytest.mark.parametrize("flags", [(True, False), (False, True)])
def test_it_holds_beside_an_ordinary_arm(device, a_month_later, flags):
    for once in flags:
        device.timers.arm("offline", after="1h", once=once)
    a_month_later()
    assert device.timers.arm("offline", after="1h", once=True).conflict
    assert Mark.objects.count() == 1


def test_it_holds_for_a_timer_of_an_earlier_release(device, a_month_later):
    device.timers.arm("offline", after="1h")
    timers.update(leaves_mark=None)
    a_month_later()
    assert device.timers.arm("offline", after="1h", once=True).conflict


def test_no_other_timer_leaves_a_mark(device, a_month_later):
    device.timers.arm("offline", after="1h", send_id="order-7f3a")
    timers.arm_many([device], "offline", after="1h")
    scripted()
    a_month_later()
    assert not Mark.objects.exists()


def test_marks_and_suspended_timers_go_with_their_row():
    rows = [Device.objects.create(hidden=True) for _ in range(2)]
    scopes = [row.timer_scope for row in rows] + ["core.device:x", "game:7", "core.gone:1"]
    Mark.objects.bulk_create(Mark(scope=scope, send_id="t") for scope in scopes)
    jobs = [timers.arm(scope, "offline", after="1h") for scope in scopes]
    jobs.append(timers.arm(scopes[0], "other", after="1h", delivery="script"))
    timers.all().suspend()
    rows[0].delete()
    fire()
    assert sorted(Mark.objects.values_list("scope", flat=True)) == sorted(scopes[1:])
    assert [fresh(job).state for job in jobs] == ["cancelled"] + ["suspended"] * 5


def test_the_command_looks_at_every_mark_and_suspended_timer(monkeypatch):
    monkeypatch.setattr("statichart_timers._worker.deleted_rows.BATCH", 2)
    monkeypatch.setattr("statichart_timers._worker.deleted_rows.WINDOW", 3)
    scopes = [f"core.device:{number}" for number in range(11)]
    Mark.objects.bulk_create(Mark(scope=scope, send_id="t") for scope in scopes)
    timers.arm_many(scopes, "offline", after="1h")
    timers.exclude(scope__in=scopes[3:8]).suspend()
    call_command("timers_prune", "--older-than=7d", stdout=StringIO())
    assert (Mark.objects.count(), timers.filter(state="cancelled").count()) == (0, 6)


def test_with_every_only_a_live_series_is_a_conflict(device, timer_clock):
    def start():
        return device.timers.arm("offline", every="1h", once=True)

    device.timers.arm("offline", after="1h", once=True)
    assert [start().conflict, start().conflict] == [False, True]
    timer_clock.advance("3h")
    assert (start().conflict, timers.pending().count()) == (True, 1)
    device.timers.cancel("offline")
    assert timers.arm_many([device], "offline", every="1h", once=True) == 1
    assert len(timer_clock.advance("2h")) == 2


@pytest.mark.django_db(transaction=True)
def test_concurrent_calls_start_one_series():
    def arm_all(_):
        return [timers.arm(f"s{n}", "t", every="1h", once=True) for n in range(20)]

    jobs = [job for some in together(4, arm_all) for job in some]
    assert timers.count() == sum(not job.conflict for job in jobs) == 20
