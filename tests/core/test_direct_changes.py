"""`save()` and `delete()` on a timer, and fixtures."""

import json

import pytest
from django.core import serializers

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.support.timers import deliveries, fire, fresh, scripted

pytestmark = pytest.mark.django_db


def test_a_pending_timer_is_neither_saved_nor_deleted():
    job = scripted()
    job.state = "cancelled"
    with pytest.raises(InvalidTimer, match=r"save\(\) is refused.*reschedule\(\)"):
        job.save()
    with pytest.raises(InvalidTimer, match=r"delete\(\) is refused.*cancel\(\)"):
        job.delete()
    assert fresh(job).state == "scheduled"


def test_a_stale_instance_does_not_revive_its_timer_and_may_delete_it():
    job = scripted()
    fire()
    with pytest.raises(InvalidTimer, match="refused"):
        job.save()
    assert job.delete()[0] == 1


@pytest.mark.parametrize(
    ("version", "fields", "kind"),
    [
        (b"v1", {}, "handler"),
        (b"v1", {"send_id": "_post." + "a" * 32}, "message"),
        (b"v1", {"extras": {"v": 1, "function": True}}, "handler"),  # left over
        (b"v2", {"extras": {"v": 1, "function": True}}, "function"),
        (b"v2", {"extras": {"v": 1, "function": True, "invocation": True}}, "invocation"),
        (b"v1", {"kind": "function"}, "function"),
    ],
)
def test_a_fixture_of_any_release_loads_with_its_kind_and_key(version, fields, kind):
    job = TimerJob.objects.arm("s", "e", after="1h")
    TimerJob.objects.update(payload=version + bytes(job.payload)[2:])
    [dumped] = json.loads(serializers.serialize("json", TimerJob.objects.all()))
    TimerJob.objects.all().delete()
    del dumped["fields"]["kind"]
    dumped["fields"] |= fields
    next(serializers.deserialize("json", json.dumps([dumped]))).save()
    loaded = TimerJob.objects.pending().get()
    assert (loaded.kind, loaded.idempotency_key) == (kind, job.idempotency_key)


@pytest.mark.parametrize("which", [{"send_id": "t"}, {"state": "scheduled"}, {"ordinal": 1}])
def test_retry_revives_nothing_under_a_key_that_cancel_pending_has_reached(which, settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    scripted("s", ["throw"])
    other = scripted("s", ["throw"], ordinal=2, send_id="other")
    fire()
    scripted("s", ordinal=3)
    TimerJob.objects.filter(**which).cancel_pending()
    assert TimerJob.objects.all().retry() == 1
    assert fresh(other).state == "available"
