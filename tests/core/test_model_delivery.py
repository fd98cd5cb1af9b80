from datetime import timedelta

import pytest
from django.db import models
from django.db.migrations.state import ModelState
from django.db.migrations.writer import MigrationWriter
from django.test.utils import isolate_apps

from statichart_timers import Event, InvalidTimer
from statichart_timers.models import TimerHost, TimerJob, timer_handler
from tests.apps.core.models import Device, DeviceProxy, Seat, Token
from tests.support.timers import fire, fresh

pytestmark = pytest.mark.django_db


@pytest.fixture
def device():
    return Device.objects.create()


def times_offline(device):
    return Device._base_manager.using(device._state.db).get(pk=device.pk).times_offline


@pytest.mark.parametrize("event", ["offline", "unplugged"])
def test_the_handler_gets_its_events(device, event):
    job = device.timers.arm(event, after="0s")
    fire()
    assert (fresh(job).state, times_offline(device)) == ("delivered", 1)


def test_a_row_offers_its_own_timers(device):
    Device.objects.create().timers.arm("offline", after="1m")
    job = device.timers.arm("offline", after="30m")
    assert list(device.timers.all()) == [job]
    assert device.timers.due_at("offline") == job.due_at
    assert device.timers.cancel("offline") == 1
    assert device.timers.due_at("offline") is None


def test_a_host_that_has_ended_discards_under_its_own_word(device):
    job = device.timers.arm("offline", after="0s")
    Device.objects.update(status="retired")
    fire()
    assert (fresh(job).state, fresh(job).discard_status) == ("discarded", "retired")
    assert times_offline(device) == 0


def test_a_missing_row_is_discarded_as_terminated(device):
    job = device.timers.arm("offline", after="0s")
    device.delete()
    fire()
    assert (fresh(job).state, fresh(job).discard_status) == ("discarded", "terminated")


def test_a_row_that_the_default_manager_hides_is_still_found():
    device = Device.objects.create(hidden=True)
    device.timers.arm("offline", after="0s")
    fire()
    assert times_offline(device) == 1


@pytest.mark.parametrize(
    "scope", ["run-7", "core.gone:1", "core.effect:1", "core.device:x", "core.device", "a.b.c:1"]
)
def test_a_scope_that_names_no_host_is_retried_and_never_discarded(scope):
    job = TimerJob.objects.arm(scope, "offline", after="0s")
    fire()
    assert fresh(job).state == "retryable"
    assert f"Scope {scope!r} does not name a row" in fresh(job).last_error


def test_an_event_with_no_handler_is_retried(device):
    job = device.timers.arm("brand.new", after="0s")
    fire()
    assert fresh(job).state == "retryable"
    assert "Device has no @timer_handler('brand.new')" in fresh(job).last_error


def test_a_handler_may_snooze_or_discard(device):
    snoozed, declined = (device.timers.arm(event, after="0s") for event in ("hesitate", "decline"))
    fire()
    assert (fresh(snoozed).state, times_offline(device)) == ("scheduled", 0)
    assert fresh(declined).discard_status == "declined"


def test_a_delivery_that_arms_its_own_send_id_repeats(device, timer_clock):
    first = device.timers.arm("remind", after="1h")
    assert [job.state for job in timer_clock.advance("2h")] == ["delivered", "delivered"]
    assert device.timers.all().pending().get().due_at == first.due_at + timedelta(hours=2)


def test_one_row_has_one_scope(device):
    assert device.timer_scope == f"core.device:{device.pk}"
    assert DeviceProxy.objects.get().timer_scope == device.timer_scope
    assert Device(pk=f"0{device.pk}").timer_scope == device.timer_scope


@pytest.mark.parametrize(
    ("model", "fields", "event"),
    [(Token, {}, "expire"), (Seat, {"row": "A:1", "number": 2}, "release")],
)
def test_other_kinds_of_primary_key_work(model, fields, event):
    job = model.objects.create(**fields).timers.arm(event, after="0s")
    fire()
    assert (fresh(job).state, model.objects.count()) == ("delivered", 0)


def test_an_unsaved_row_has_no_timers():
    with pytest.raises(InvalidTimer, match="save the Device first"):
        Device().timers.arm("offline", after="1s")


@pytest.mark.django_db(databases=["default", "other"])
def test_a_row_on_another_database_keeps_its_timers_beside_it(device):
    twin = Device.objects.using("other").create(pk=device.pk)
    twin.timers.arm("offline", after="0s")
    assert not TimerJob.objects.exists()
    fire("--database", "other")
    assert (times_offline(device), times_offline(twin)) == (0, 1)


class DevicesElsewhere:
    def db_for_write(self, model, instance=None, **_):
        if model is Device:
            return (instance and instance._state.db) or "other"
        return None


@pytest.mark.django_db(databases=["default", "other"], transaction=True)
@pytest.mark.parametrize(
    ("event", "state", "times"), [("notify", "delivered", 1), ("hesitate", "scheduled", 0)]
)
def test_a_host_routed_elsewhere_commits_only_with_a_delivery(
    event, state, times, settings, caplog
):
    settings.DATABASE_ROUTERS = [DevicesElsewhere()]
    device = Device.objects.create()
    job = device.timers.arm(event, after="0s")
    fire()
    assert (device._state.db, job._state.db) == ("other", "default")
    assert (fresh(job).state, times_offline(device)) == (state, times)
    assert caplog.text.count("A callback failed") == times


def test_a_row_that_its_scope_would_not_find_is_refused(device, settings):
    settings.DATABASE_ROUTERS = [DevicesElsewhere()]
    with pytest.raises(InvalidTimer, match="would name another row"):
        device.timers.arm("offline", after="0s")


def test_a_subclass_may_override_a_handler_or_take_its_event():
    class Base(TimerHost):
        @timer_handler("a")
        def first(self, event):
            return "base a"

        @timer_handler("b")
        def second(self, event):
            return "base b"

    class Child(Base):
        def first(self, event):
            return "child a"

        @timer_handler("b")
        def third(self, event):
            return "child b"

    answers = [host().on_timer(Event(name=name)) for host in (Base, Child) for name in "ab"]
    assert answers == ["base a", "base b", "child a", "child b"]


def test_two_handlers_for_one_event_are_an_error():
    class Torn(TimerHost):
        one = timer_handler("a")(lambda self, event: None)
        two = timer_handler("a")(lambda self, event: None)

    with pytest.raises(TypeError, match="both handle 'a'"):
        Torn().on_timer(Event(name="a"))


def test_the_decorator_says_when_its_event_is_missing():
    with pytest.raises(InvalidTimer, match="event is missing"):
        timer_handler(lambda self, event: None)


@isolate_apps("tests.apps.core")
def test_the_mixin_on_a_proxy_alone_is_refused():
    class Plain(models.Model):
        class Meta:
            app_label = "core"

    class Timed(TimerHost, Plain):
        class Meta:
            app_label = "core"
            proxy = True

    with pytest.raises(InvalidTimer, match="concrete model"):
        Timed(pk=1).timers.all()


def test_migrations_name_the_mixin_by_its_public_path():
    written, _ = MigrationWriter.serialize(ModelState.from_model(Device).bases)
    assert "statichart_timers.models.TimerHost" in written
