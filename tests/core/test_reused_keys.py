"""A row that gets the key of a deleted one inherits nothing."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from statichart_timers.models import TimerJob
from statichart_timers.models._marks import Mark
from tests.apps.core.models import Device, Seat, Token
from tests.apps.keys.models import ByName
from tests.apps.places.models import Postcode, Region
from tests.apps.plans.functions import nudge
from tests.support.timers import effect, fire, fresh

pytestmark = pytest.mark.django_db
timers = TimerJob.objects


@pytest.mark.parametrize(
    "delete", [ByName.delete, lambda row: ByName.objects.filter(pk="a").delete()]
)
def test_a_host_starts_afresh(delete):
    old, other = (ByName.objects.create(pk=key) for key in ("a", "ab"))
    jobs = [old.timers.arm("hit", after="0s", once=True)]
    fire()
    jobs += [old.timers.arm("hit", after="0s", send_id=each) for each in ("pending", "failed")]
    jobs.append(timers.schedule(old.timer_scope, effect(event="hit")))
    timers.filter(send_id="failed").update(state="failed", finished_at=jobs[0].due_at)
    Mark.objects.create(scope=old.timer_scope, send_id="pruned")
    kept = other.timers.arm("hit", after="1h")
    keys = [job.idempotency_key for job in jobs]
    delete(old)
    new = ByName.objects.create(pk="a")
    assert (timers.all().retry(), list(timers.pending()), list(new.timers.all())) == (0, [kept], [])
    assert [fresh(job).idempotency_key for job in jobs] == keys
    again = [
        new.timers.arm("hit", after="0s", send_id=each, once=True) for each in ("hit", "pruned")
    ]
    again.append(timers.schedule(new.timer_scope, effect(event="hit")))
    again += timers.schedule_many([(new.timer_scope, effect(event="hit", ordinal=2))])
    assert not any(job.conflict or job.idempotency_key in keys for job in again)
    assert [fresh(job).idempotency_key for job in again] == [job.idempotency_key for job in again]
    fire()
    assert ByName.objects.get(pk="a").hits == 4


@pytest.mark.parametrize("model", [Postcode, Region], ids=["queryset", "cascade"])
def test_a_functions_timers_go_in_a_few_queries_however_many_rows(model):
    region = Region.objects.create()
    rows = Postcode.objects.bulk_create(Postcode(f"N{n}", region=region) for n in range(60))
    for row in rows:
        nudge.arm(row, after="0s")
    with CaptureQueriesContext(connection) as queries:
        model.objects.all().delete()
    assert (timers.filter(state="cancelled").count(), len(queries) < 25) == (60, True)


def test_a_key_that_is_too_long_for_a_scope_does_not_stop_a_delete():
    nudge.arm(Postcode.objects.create(code="x" * 239), after="0s")
    Postcode.objects.create(code="x" * 255)
    assert Postcode.objects.all().delete()[0] == 2
    assert timers.get().state == "cancelled"


def test_a_series_whose_handler_deletes_its_row_ends(timer_clock):
    Seat.objects.create(row="A", number=1).timers.arm("release", every="1h")
    assert [job.state for job in timer_clock.advance("1h")] == ["delivered"]
    seat = Seat.objects.create(row="A", number=1)
    assert timer_clock.advance("1d") == []
    assert not seat.timers.arm("release", after="1h", once=True).conflict


@pytest.mark.parametrize("model", [Device, Token])
def test_it_costs_nothing_where_keys_are_never_reused(model):
    row = model.objects.create()
    row.timers.arm("offline", after="1h")
    with CaptureQueriesContext(connection) as queries:
        row.delete()
    assert "statichart_timers" not in str(queries.captured_queries)
