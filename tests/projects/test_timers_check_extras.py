"""`timers_check` on series, calendars, failure steps and timer functions."""

import json
import sys

import pytest
from django.contrib.auth.models import Group

from statichart_timers import timer_function
from statichart_timers._functions import _registry
from statichart_timers.models import TimerJob
from statichart_timers.schedules import Cron, Every, WorkingHours
from tests.apps.charts.models import CHARTS, Run
from tests.apps.plans.models import Plan
from tests.support.timers import fire

from .charts import Before
from .checking import check, problems, unchecked

pytestmark = pytest.mark.django_db


@timer_function(name="tidy")
def tidy(target, event):
    raise RuntimeError


@tidy.on_failure
def tidy_failed(target, event, failure):
    raise RuntimeError


def fail_for_good(job):
    """Leave its failure step pending."""
    TimerJob.objects.filter(pk=job.pk).update(attempts=100)
    fire()
    assert TimerJob.objects.pending().get(scope=job.scope).failure


def failed_plan():
    plan = Plan.objects.create().will(["decline"], on_failure=[["decline"]])
    fail_for_good(plan.timers.arm("charge", after="0s"))
    return plan


def test_all_of_them_pass_while_their_code_is_there(monkeypatch):
    monkeypatch.setitem(CHARTS, "ticket", Before)
    office = WorkingHours({"mon-fri": "09:00-17:00"}, holidays="FR")
    failed_plan().timers.arm("renew", every="4h", calendar=office)
    fail_for_good(tidy.arm("broken", after="0s"))
    for target in "catalogue", Group.objects.create(), Run.objects.create(source="ticket"):
        tidy.arm(target, every=Cron("0 9 * * *"))
    assert (problems(), unchecked()) == ([], 0)


def test_a_function_that_is_gone_is_named_whatever_its_target_and_alias(monkeypatch):
    tidy.arm(group := Group.objects.create(), after="1h")
    tidy.arm("catalogue", after="1h", delivery="script")
    monkeypatch.delitem(_registry, "tidy")
    assert problems() == [("no_function", "", "tidy", 2, f"auth.group:{group.pk}")]


def test_a_function_on_a_model_that_is_gone_is_named():
    tidy.arm(Group.objects.create(), after="1h")
    TimerJob.objects.update(scope="shop.gone:1")
    assert problems() == [("no_model", "shop.gone", "", 1, "shop.gone:1")]


def test_failure_steps_without_their_handlers_are_named(monkeypatch):
    plan = failed_plan()
    TimerJob.objects.update(event="renew")  # which has a handler, and no failure handler
    fail_for_good(job := tidy.arm("catalogue", after="0s"))
    monkeypatch.setattr(tidy, "_on_failure", None)
    assert problems() == [
        ("no_failure_handler", "", "tidy", 1, job.scope),
        ("no_failure_handler", "plans.plan", "renew", 1, plan.timer_scope),
    ]


def rewrite_extras(old, new):
    for job in TimerJob.objects.all():
        extras = json.loads(json.dumps(job.extras).replace(old, new))
        TimerJob.objects.filter(pk=job.pk).update(extras=extras)


def test_rules_in_a_zone_that_this_process_lacks_are_counted():
    for key, zone in ("a", "UTC"), ("b", "Asia/Tokyo"), ("c", "Asia/Tokyo"):
        tidy.arm(key, every=Every(days=1, tz=zone))
    rewrite_extras("Asia/Tokyo", "Mars/Olympus")
    assert problems() == [("unreadable_schedule", "", "", 2, "function:tidy:b")]
    assert "Mars/Olympus" in check()[0]


def test_a_calendar_is_named_where_its_package_is_missing(monkeypatch):
    tidy.arm("a", after="4h", calendar=WorkingHours({"mon": "09:00-17:00"}, holidays="FR"))
    rewrite_extras('"FR"', '"NZ"')  # a code that no other test has put in a cache
    monkeypatch.setitem(sys.modules, "holidays", None)
    assert problems() == [("unreadable_schedule", "", "", 1, "function:tidy:a")]


def test_extras_of_a_later_release_are_named():
    tidy.arm("a", every="1h")
    rewrite_extras('"v": 1', '"v": 99')
    assert "Upgrade statichart_timers" in check()[0]


def test_a_kind_that_no_app_runs_is_named():
    Plan.objects.create().timers.arm("renew", after="1h")
    TimerJob.objects.update(kind="novelty")
    assert problems() == [("no_kind", "", "novelty", 1, Plan.objects.get().timer_scope)]
