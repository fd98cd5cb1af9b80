"""An admin whose `get_queryset` leaves timers out shows and changes none of them."""

import pytest
from django.contrib import admin
from django.urls import path

from statichart_timers.admin import TimerJobAdmin
from statichart_timers.models import TimerJob, _tenancy
from tests.apps.core.admin import DeviceAdmin
from tests.apps.core.models import Device
from tests.support.timers import fresh

from .pages import LIST, agree, ask, page_of, words
from .rows import one_of_each, timer

pytestmark = [pytest.mark.django_db, pytest.mark.urls(__name__)]


class OneQueueAdmin(TimerJobAdmin):
    def get_queryset(self, request):
        return super().get_queryset(request).filter(queue="timers").distinct()


class OneQueueTenancy(_tenancy.Tenancy):
    def visible(self, timers):
        return timers.filter(queue="timers")


site = admin.AdminSite(name="narrow")
site.register(TimerJob, OneQueueAdmin)
site.register(Device, DeviceAdmin)
urlpatterns = [path("admin/", site.urls)]
HIDDEN = {"queue": "secret", "event": "secret", "last_error": "secret", "due_in": -600}


@pytest.fixture(autouse=True, params=["subclass", "tenant"])
def narrowed(request, monkeypatch):
    if request.param == "tenant":
        monkeypatch.delattr(OneQueueAdmin, "get_queryset")
        monkeypatch.setattr(_tenancy, "current", OneQueueTenancy())


def test_no_page_shows_or_counts_the_others(admin_client):
    device = Device.objects.create()
    own = timer(device.timer_scope, due_in=7200)
    one_of_each(**HIDDEN)
    hidden = timer(device.timer_scope, **HIDDEN)
    timer(device.timer_scope, "failed", **HIDDEN)
    for url in (
        *(LIST, page_of(own), page_of(hidden), f"/admin/core/device/{device.pk}/change/"),
        *(f"{LIST}act/cancel/?ids={own.pk},{hidden.pk}", f"{LIST}?q={hidden.pk}"),
    ):
        assert "secret" not in words(admin_client.get(url, follow=True)), url
    overview = admin_client.get(LIST).context_data["overview"]()
    assert sum(each["tally"].count for each in overview["states"]) == 1
    assert (overview["oldest"], overview["last_fired"]) == (None, None)
    assert overview["chart"]["bars"] == []


def test_no_action_changes_the_others(admin_client):
    own, hidden = timer(), timer(**HIDDEN)
    question = ask(admin_client, "cancel", [own, hidden])
    assert "Cancelled 1 timer." in words(agree(admin_client, question, ids=f"{own.pk},{hidden.pk}"))
    assert (fresh(own).state, fresh(hidden).state) == ("cancelled", "scheduled")


def test_nobody_pauses_the_timers_of_others(admin_client):
    timer(delivery="secret", **HIDDEN)
    shown = words(admin_client.get(f"{LIST}deliveries/"))
    assert ("Pause" in shown, "secret" in shown) == (False, False)
    for view in ("pause", "unpause"):
        assert admin_client.post(f"{LIST}deliveries/{view}/?delivery=default").status_code == 403
