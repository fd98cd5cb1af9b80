"""Promises 16 and 17 in a real cluster, whose workers are killed or time out."""

from datetime import timedelta

from statichart_timers.models import TimerJob
from tests.apps.plans.models import Plan
from tests.billing.entries import entries, states
from tests.support.waiting import wait_until

timers = TimerJob.objects


def wait_until_nothing_is_due():
    wait_until(lambda: not timers.filter(finished_at=None, delay_ms__lt=60_000), timeout=90)


def test_however_a_timer_fails_it_is_handed_over_once_and_its_series_goes_on(
    start_cluster, settings
):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"hasty": {"TIMEOUT": 3}}}
    ways = {
        "error": (["decline"], "CardDeclined"),
        "timeout": (["sleep", 60], "DeliveryTimeout"),
        "kill": (["die"], "WorkerLost"),
        "stuck": (["stuck_in_c"], "WorkerLost"),
    }
    plans = {way: Plan.objects.create().will(step) for way, (step, _) in ways.items()}
    for way, plan in plans.items():
        delivery = "hasty" if way in ("timeout", "stuck") else "default"
        plan.timers.arm("charge once", after="0s", every="1h", data=way, delivery=delivery)
    start_cluster()
    wait_until_nothing_is_due()
    handed_over = sorted((way, error, attempts) for error, _, attempts, way in entries("detail"))
    assert handed_over == sorted((way, error, 1) for way, (_, error) in ways.items())
    assert [states(plan) for plan in plans.values()] == [["failed", "delivered", "scheduled"]] * 4


def test_a_kill_between_a_failure_and_its_step_or_inside_that_step_loses_nothing(start_cluster):
    plan = Plan.objects.create().will(["decline"], on_failure=[["first_time", "die"]])
    job = plan.timers.arm("charge", after="0s", every="1h")
    cluster = start_cluster(q={"broker_class": "tests.faults.hosts.DyingAfterAFailure"})
    wait_until_nothing_is_due()
    assert "Dying after a failure" in cluster.log
    assert entries() == ["gave up"]
    assert list(plan.timers.all().order_by("pk").values_list("state", "attempts")) == [
        ("failed", 1),
        ("delivered", 2),
        ("scheduled", 0),
    ]
    assert plan.timers.due_at("charge") == job.due_at + timedelta(hours=1)


def test_a_kill_just_before_or_after_an_occurrence_commits_leaves_one_successor(start_cluster):
    plans = [
        Plan.objects.create().will(["first_time", "die"]),
        Plan.objects.create().will(["after_commit", "die"]),
    ]
    jobs = [plan.timers.arm("renew", after="0s", every="1h") for plan in plans]
    start_cluster()
    wait_until_nothing_is_due()
    assert sorted(entries("key")) == sorted(job.idempotency_key for job in jobs)
    for plan, job in zip(plans, jobs, strict=True):
        assert states(plan) == ["delivered", "scheduled"]
        assert plan.timers.due_at("renew") == job.due_at + timedelta(hours=1)
