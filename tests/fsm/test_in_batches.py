"""Timed transitions on a delivery whose BATCH is above 1."""

from datetime import timedelta

import pytest

from statichart_timers._worker.runners import batch
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import Dunning
from tests.apps.fsm_billing.models import CardDeclined, Payment, Sensor

from .rows import pending, stored

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def batched(settings, monkeypatch):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"BATCH": 10}}}
    monkeypatch.setattr(batch, "LONGEST", 600)  # a busy machine must not close a batch early


def test_each_series_in_a_batch_keeps_its_own_rhythm(friday, monkeypatch):
    executing = []
    monkeypatch.setattr(
        Sensor,
        "work",
        lambda _: executing.append(TimerJob.objects.filter(state="executing").count()),
    )
    sensors = [Sensor.objects.create(state=state) for state in ("plain", "looping", "cold")]
    friday.advance("2h")
    assert executing == [3] * 6
    assert [pending(each) for each in sensors] == [{"poll": friday.now() + timedelta(hours=1)}] * 3


def test_an_error_in_a_batch_changes_only_its_own_row(friday, monkeypatch):
    def work(payment):
        if error := {"declined": CardDeclined, "down": OSError}.get(payment.log):
            raise error

    monkeypatch.setattr(Payment, "work", work)
    kinds = [
        ("due", ""),
        ("guarded", "declined"),
        ("due", "down"),
        ("due", "declined"),
        ("due", ""),
    ]
    payments = [Payment.objects.create(state=state, log=log) for state, log in kinds]
    friday.advance("1h")
    assert [stored(each).state for each in payments] == [
        "paid",
        "declined",
        "due",
        "unpaid",
        "paid",
    ]
    assert TimerJob.objects.filter(attempts__gt=1).count() == 0


def test_the_timers_of_one_row_fire_in_order_and_see_each_other(friday):
    rows = [Dunning.objects.create() for _ in range(3)]
    TimerJob.objects.all().make_due()
    assert len(friday.advance("0s")) == 9
    assert {(stored(row).state, stored(row).tries) for row in rows} == {("closed", 3)}
