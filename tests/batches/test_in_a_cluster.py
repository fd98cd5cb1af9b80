"""Promise 18 in a real cluster, where a member times out or kills its worker."""

import pytest

from statichart_timers.models import TimerJob
from statichart_timers.schedules import Every
from tests.apps.coupons.models import Coupon
from tests.support.waiting import wait_until

from .coupons import bulk, calls, due, hits, outcomes

DONE = ("delivered", 1)


def wait_for_all():
    wait_until(lambda: not TimerJob.objects.filter(finished_at=None), timeout=90)


@pytest.mark.parametrize("event", ["one", "many"])
def test_a_member_that_times_out_or_kills_its_worker_spends_no_others_attempt(
    start_cluster, settings, event
):
    settings.STATICHART_TIMERS = bulk(TIMEOUT=3, MAX_ATTEMPTS=1)
    due(event, None, [["die"]], None, count=3)
    cluster = start_cluster(q={"workers": 1})  # a second one could take the others out of its batch
    wait_for_all()
    assert (hits(), outcomes()[:3]) == ([1, 0, 1], [DONE, ("failed", 1), DONE])
    assert "WorkerLost" in TimerJob.objects.get(state="failed").last_error
    assert cluster.log.count("Rescued timer") >= 2  # so it did die in a batch

    TimerJob.objects.all().delete()
    Coupon.objects.all().delete()
    due(event, None, [["sleep", 60]], None, count=3)
    wait_for_all()
    assert (hits(), outcomes()[:3]) == ([1, 0, 1], [DONE, ("failed", 1), DONE])
    assert "DeliveryTimeout" in TimerJob.objects.get(state="failed").last_error


@pytest.mark.postgresql
def test_batches_go_through_pgbouncer_and_survive_a_timeout_in_a_query(
    start_cluster, settings, pgbouncer
):
    settings.STATICHART_TIMERS = bulk(TIMEOUT=3, MAX_ATTEMPTS=1)
    due("one", None, [["sql", "SELECT pg_sleep(60)"]], count=30)
    TimerJob.objects.arm_many(
        Coupon.objects.filter(pk__gt=2), "many", after="0s", every=Every("1s", times=2)
    )
    start_cluster(database={"PORT": pgbouncer.port})
    wait_for_all()
    assert hits() == [1, 0] + [3] * 28
    assert outcomes() == [DONE, ("failed", 1)] + [DONE] * (28 * 3)
    assert max(map(len, calls())) > 1
