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

KINDS = [TimerHost, TimedFSM, ChartModel]


def warnings(*bases, **members):
    """Declare a model, and return what the checks of hosts say of it. They make no query."""
    with isolate_apps("tests.apps.hidden") as apps:
        if not any(issubclass(base, models.Model) for base in bases):
            bases = (*bases, models.Model)
        type("Thing", bases, {"__module__": "tests.apps.hidden.models", **members})
        found = run_checks(apps.get_app_configs(), tags=["statichart_timers"])
    return {each.id[-4:]: f"{each.msg} {each.hint}" for each in found if each.id[-3] == "5"}


@pytest.mark.once
@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_hides_rows_must_say_whether_their_timers_fire(kind):
    def hiding(**members):
        return warnings(kind, objects=VisibleOnly(), hidden=models.BooleanField(), **members)

    assert "Set timer_hidden_rows" in hiding()["E501"]
    assert "cannot be 'skip'" in hiding(timer_hidden_rows="skip")["E501"]
    assert hiding(timer_status=lambda self: "active") == hiding(timer_hidden_rows="fire") == {}
    bases = (SafeDeleteModel, kind) if kind is ChartModel else (kind, SafeDeleteModel)
    assert warnings(*bases) == warnings(kind) == {}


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
        (VisibleOnly, False, ["E501"]),
        (SoftDeletableManager, False, ["E501"]),
        (VisibleOnly, True, []),  # a delivery does not find the row, and discards its timer
        (Ordered, False, []),
        (NeedsRequest, False, []),
    ],
)
def test_only_a_manager_that_hides_what_a_delivery_finds_is_warned_of(manager, is_base, expected):
    meta = type("Meta", (), {"base_manager_name": "objects"} if is_base else {})
    fields = {"hidden": models.BooleanField(), "is_removed": models.BooleanField()}
    assert list(warnings(TimerHost, objects=manager(), Meta=meta, **fields)) == expected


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
