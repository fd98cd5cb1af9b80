import pytest
from django.db import connection
from django_tenants.utils import tenant_context

from statichart_timers import periodic
from statichart_timers._tasks import periodic as jobs
from statichart_timers._tasks.framework import exceptions
from statichart_timers.models import TimerJob
from tests.support.timers import fire

from .shop.models import Order
from .shop.tasks import count_orders


def test_a_task_runs_in_its_tenant_and_no_other_can_read_its_result(acme, globex):
    with tenant_context(acme):
        Order.objects.create()
        result = count_orders.enqueue()
    fire()
    with tenant_context(acme):
        assert count_orders.get_result(result.id).return_value == ["acme", 1]
    with tenant_context(globex), pytest.raises(exceptions.TaskResultDoesNotExist):
        result.refresh()


def test_a_periodic_job_runs_in_the_public_schema(acme, monkeypatch):
    monkeypatch.setattr(jobs, "_registry", {})
    job = periodic(every="1h", name="look")(lambda: connection.schema_name)
    with tenant_context(acme):
        job.run_now()
    fire()
    assert TimerJob.objects.get().result == "public"
