import pytest
from django.core.checks import run_checks
from django.db import models
from django.test.utils import isolate_apps
from model_utils.managers import SoftDeletableManager
from safedelete.models import SafeDeleteModel

from statichart_timers.contrib.fsm import TimedFSM
from statichart_timers.contrib.statemachine import ChartModel
from statichart_timers.models import TimerHost, failure_handler, timer_handler
from tests.apps.core.models import VisibleOnly
from tests.apps.hidden.models import SafeCheckout, SafeInvoice, SafeOrder
from tests.support.timers import fire, fresh

KINDS = [TimerHost, TimedFSM, ChartModel]


def warnings(*bases, **members):
    """Declare a model, and return what the checks of hosts say of it. They make no query."""
    with isolate_apps("tests.apps.hidden") as apps:
        if not any(issubclass(base, models.Model) for base in bases):
            bases = (*bases, models.Model)
        type("Thing", bases, {"__module__": "tests.apps.hidden.models", **members})
        found = run_checks(apps.get_app_configs(), tags=["statichart_timers"])
    return {each.id[-4:]: f"{each.msg} {each.hint}" for each in found if ".W5" in each.id}


@pytest.mark.once
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_hides_rows_is_warned_until_it_has_a_timer_status(kind):
    bases = (SafeDeleteModel, kind) if kind is ChartModel else (kind, SafeDeleteModel)
    assert "Define timer_status()" in warnings(*bases)["W501"]
    assert warnings(*bases, timer_status=lambda self: "active") == {}
    assert warnings(kind) == {}


class NeedsRequest(models.Manager):
    def get_queryset(self):
        raise RuntimeError("no current user")


class Ordered(models.Manager):
    def get_queryset(self):
        return super().get_queryset().order_by("pk")


@pytest.mark.once
@pytest.mark.parametrize(
    ("manager", "is_base", "expected"),
    [
        (VisibleOnly, False, ["W501"]),
        (SoftDeletableManager, False, ["W501"]),
        (VisibleOnly, True, []),  # a delivery does not find the row, and discards its timer
        (Ordered, False, []),
        (NeedsRequest, False, []),
    ],
)
def test_only_a_manager_that_hides_what_a_delivery_finds_is_warned_of(manager, is_base, expected):
    meta = type("Meta", (), {"base_manager_name": "objects"} if is_base else {})
    fields = {"hidden": models.BooleanField(), "is_removed": models.BooleanField()}
    assert list(warnings(TimerHost, objects=manager(), Meta=meta, **fields)) == expected


@pytest.mark.django_db
@pytest.mark.parametrize("model", [SafeOrder, SafeInvoice, SafeCheckout])
def test_the_cure_in_the_docs_discards_a_deleted_rows_timer_and_no_other(model):
    deleted, kept = model.objects.create(), model.objects.create()
    jobs = [row.timers.arm("timeout", after="0s") for row in (deleted, kept)]
    deleted.delete()
    fire()
    assert [(fresh(job).state, fresh(job).discard_status) for job in jobs] == [
        ("discarded", "deleted"),
        ("delivered", ""),
    ]
    assert list(model.objects.all()) == [kept]


@pytest.mark.once
@pytest.mark.parametrize("kind", [TimerHost, ChartModel])
def test_an_unknown_alias_is_warned_of(kind):
    assert "'scrpt' is not in" in warnings(kind, timer_delivery="scrpt")["W502"]
    assert warnings(kind, timer_delivery="script") == {}


@pytest.mark.once
def test_a_failure_handler_for_an_event_that_nothing_handles_is_warned_of():
    def members(event):
        return {
            "charge": timer_handler("charge")(lambda self, event: None),
            "give_up": failure_handler(event)(lambda self, event, failure: None),
        }

    assert "'chrage', which has no" in warnings(TimerHost, **members("chrage"))["W503"]
    assert warnings(TimerHost, **members("charge")) == {}
    assert warnings(TimerHost, on_timer=lambda self, event: None, **members("any")) == {}
