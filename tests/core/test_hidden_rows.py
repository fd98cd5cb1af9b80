"""What becomes of the timers of a row that is still in its table, but out of sight."""

import pytest

from statichart_timers import InvalidTimer, timer_function
from statichart_timers.models import TimerJob
from tests.apps.core.models import Device
from tests.apps.hidden.models import Article, RemovableOrder, SafeCheckout, SafeInvoice, SafeOrder
from tests.apps.plans.functions import nudge
from tests.support.timers import fire, fresh

pytestmark = pytest.mark.django_db

DELIVERED = ("delivered", "")


@timer_function(hidden_rows="fire")
def purge(row, event):
    pass


@timer_function(hidden_rows="fire", atomic=False)
def export(row, event):
    pass


def outcomes(jobs):
    fire()
    return [(fresh(job).state, fresh(job).discard_status) for job in jobs]


@pytest.mark.parametrize("batch", [1, 10])
@pytest.mark.parametrize("model", [SafeOrder, SafeInvoice, SafeCheckout, RemovableOrder])
def test_a_soft_deleted_rows_timers_are_discarded_and_no_others(model, batch, settings):
    settings.STATICHART_TIMERS = {"DELIVERIES": {"default": {"BATCH": batch}}}
    deleted, kept = model.objects.create(), model.objects.create()
    jobs = [row.timers.arm("timeout", after="0s") for row in (deleted, kept)]
    jobs += [nudge.arm(deleted, after="0s"), purge.arm(deleted, after="0s")]
    deleted.delete()
    gone = ("discarded", "deleted")
    assert outcomes(jobs) == [gone, DELIVERED, gone, DELIVERED]
    assert list(model.objects.all()) == [kept]


def test_a_model_can_have_the_timers_of_its_soft_deleted_rows_fire(monkeypatch):
    monkeypatch.setattr(RemovableOrder, "timer_hidden_rows", "fire")
    row = RemovableOrder.objects.create(is_removed=True)
    assert outcomes([row.timers.arm("timeout", after="0s")]) == [DELIVERED]


def test_a_model_can_have_the_timers_of_its_hidden_rows_discarded(monkeypatch):
    monkeypatch.setattr(Device, "timer_hidden_rows", "discard")
    rows = [Device.objects.create(hidden=hidden) for hidden in (True, False)]
    jobs = [row.timers.arm("offline", after="0s") for row in rows]
    assert outcomes(jobs) == [("discarded", "hidden"), DELIVERED]


@pytest.mark.parametrize(
    ("choice", "outcome"), [("fire", DELIVERED), ("discard", ("discarded", "hidden"))]
)
def test_a_function_that_has_not_said_fails_at_once_and_can_be_retried(
    choice, outcome, monkeypatch
):
    jobs = [nudge.arm(Article.objects.create(hidden=each), after="0s") for each in (True, False)]
    assert outcomes(jobs) == [("failed", ""), DELIVERED]
    assert fresh(jobs[0]).attempts == 1
    assert "Set the function's hidden_rows" in fresh(jobs[0]).last_error
    monkeypatch.setattr(nudge, "hidden_rows", choice)
    assert TimerJob.objects.all().retry() == 1
    assert outcomes(jobs) == [outcome, DELIVERED]


def test_a_long_function_has_the_same_choice(timer_clock, monkeypatch):
    row = SafeOrder.objects.create()
    row.delete()
    for choice, status in ("fire", ""), (None, "deleted"):
        monkeypatch.setattr(export, "hidden_rows", choice)
        export.arm(row, after="0s")
        assert [job.discard_status for job in timer_clock.advance("0s")] == [status]


def test_a_misspelt_choice_is_refused():
    with pytest.raises(InvalidTimer, match='hidden_rows must be "fire" or "discard"'):
        timer_function(hidden_rows=True)
