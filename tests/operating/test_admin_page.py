"""Why did this one not fire? A timer's own page, and the mixin for its model's page."""

from decimal import Decimal

import pytest
from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import path

from statichart_timers.admin import TimerHostAdminMixin, TimerJobAdmin
from statichart_timers.models import TimerJob
from tests.apps.core.admin import DeviceAdmin
from tests.apps.core.models import Device, DeviceProxy
from tests.support.timers import fire, fresh, scripted

from .pages import LIST, agree, ask, page_of, words
from .rows import timer

pytestmark = pytest.mark.django_db

own_site, bare_site = admin.AdminSite(name="own"), admin.AdminSite(name="bare")
own_site.register(TimerJob, TimerJobAdmin)
own_site.register(DeviceProxy, DeviceAdmin)
bare_site.register(Device, DeviceAdmin)
urlpatterns = [path("own/", own_site.urls), path("bare/", bare_site.urls)]


class TalkativeCodec:
    def encode(self, plain):
        return plain

    def decode(self, encoded):
        raise ValueError(encoded)


def test_the_page_shows_times_data_traceback_and_the_scopes_other_timers(admin_client):
    job = scripted("a", ["throw", "ValueError", "no such card"])
    fire()
    sibling, stranger = timer("a", data={"z": Decimal("1.50"), "a": (1,)}), timer("ab")
    response = admin_client.get(page_of(job))
    for part in ("created at", "next try at", "last tried at", "Traceback", "no such card"):
        assert part in words(response)
    assert page_of(sibling) in response.text
    assert page_of(stranger) not in response.text
    assert "{'z': Decimal('1.50'), 'a': (1,)}" in words(admin_client.get(page_of(sibling)))


@pytest.mark.parametrize(
    ("situation", "diagnosis"),
    [
        ({"due_in": 300}, "It is not due yet: it fires in 5 min."),
        ({"due_in": -300}, "waited 5 min for a worker. Check that a cluster is firing the queue"),
        ({"state": "retryable"}, "Attempt 1 of 20 went wrong. The next try is in 60 min."),
        ({"state": "suspended", "due_in": -300}, "does not fire until it is resumed"),
        ({"state": "executing"}, "A worker is delivering it."),
        ({"state": "executing", "due_in": -600}, "well past its timeout"),
        ({"state": "delivered", "due_in": -300}, "It was delivered 5 min ago."),
        ({"state": "discarded", "discard_status": "paid"}, "The reason given was “paid”"),
        ({"state": "discarded", "discard_status": "superseded"}, "a cancel came just as it fired"),
        ({"state": "cancelled"}, "It was cancelled"),
        ({"state": "failed"}, "then retry it"),
        ({"state": "failed", "superseded": True}, "so it cannot be retried"),
        ({"delivery": "gone"}, "“gone”, is not in this process's settings"),
    ],
)
def test_the_page_says_why(admin_client, situation, diagnosis):
    assert diagnosis in words(admin_client.get(page_of(timer(**situation))))


def test_the_page_tells_of_a_snooze_a_busy_scope_and_a_late_cancel(admin_client):
    snoozed = scripted("a", ["snooze", "5m"])
    fire()
    assert "snoozed it. The next try is in 5 min." in words(admin_client.get(page_of(snoozed)))
    running, waiting = timer("b", "executing"), timer("b", due_in=-300, send_id="other")
    assert "Another timer of its scope is executing" in words(admin_client.get(page_of(waiting)))
    TimerJob.objects.cancel("b", "t")
    assert "A cancel has come since" in words(admin_client.get(page_of(running)))


@pytest.mark.parametrize("payload", [b"", b"v1 plain:[\xff", b"v9 plain:[]", b"v1 codec:x"])
def test_an_unreadable_payload_does_not_break_the_page(admin_client, payload):
    shown = words(admin_client.get(page_of(timer(payload=payload))))
    assert "The data cannot be shown: The payload" in shown


def test_large_data_is_cut_short(admin_client):
    response = admin_client.get(page_of(timer(data="x" * 900_000)))
    assert "only the start of it" in words(response)
    assert len(response.content) < 60_000


def test_caller_context_is_never_shown_nor_searched(admin_client, settings):
    job = timer(data="public", context="private")
    settings.STATICHART_TIMERS = {"CODEC": {"BACKEND": TalkativeCodec}}
    encoded = timer(context="private")
    assert "public" in admin_client.get(page_of(job)).text
    for url in (LIST, page_of(job), page_of(encoded)):
        assert "private" not in words(admin_client.get(url))
    assert admin_client.get(LIST, {"payload__contains": "private"}).status_code == 400


def test_the_page_links_to_the_row_for_those_who_may_see_it(staff):
    device = Device.objects.create()
    page = page_of(device.timers.arm("offline", after="1h"))
    link = f'href="/admin/core/device/{device.pk}/change/"'
    assert link not in staff("view_timerjob").get(page).text
    assert link in (client := staff("view_timerjob", "view_device")).get(page).text
    device.delete()
    assert "It may have been deleted" in words(client.get(page))


@pytest.mark.parametrize("scope", ["core.device:x", "core.device", "auth.user:1", "a.b.c:1", ":"])
def test_a_scope_that_names_no_row_has_no_link(admin_client, scope):
    response = admin_client.get(page_of(timer(scope)))
    assert (response.status_code, "timers-host" in response.text) == (200, False)


def test_a_pruned_timer_leads_back_to_the_list(admin_client):
    assert "There is no timer 404" in words(admin_client.get(f"{LIST}404/change/", follow=True))


def test_nothing_is_added_edited_or_deleted_even_by_a_superuser(admin_client):
    job = timer()
    for url in (f"{LIST}add/", page_of(job), f"{LIST}{job.pk}/delete/"):
        assert admin_client.post(url, {"scope": "other", "post": "yes"}).status_code == 403
    ask(admin_client, "delete_selected", [job], post="yes")
    assert fresh(job).scope == "s"


def test_timers_are_hidden_without_the_view_permission(staff):
    device = Device.objects.create()
    job, client = device.timers.arm("unplugged", after="1h"), staff("change_device")
    assert [client.get(url).status_code for url in (LIST, page_of(job))] == [403, 403]
    assert "unplugged" not in words(client.get(f"/admin/core/device/{device.pk}/change/"))


def test_the_mixin_shows_the_rows_own_timers_and_leaves_its_form_working(admin_client):
    device, other = Device.objects.create(), Device.objects.create()
    own, foreign = (each.timers.arm("offline", after="5m") for each in (device, other))
    url = f"/admin/core/device/{device.pk}/change/"
    response = admin_client.get(url)
    assert "scheduled offline in 5 min" in words(response)
    assert (page_of(own) in response.text, page_of(foreign) in response.text) == (True, False)
    assert "statichart_timers/admin.css" in response.text
    admin_client.post(url, {"status": "retired", "times_offline": 0})
    assert Device.objects.get(pk=device.pk).status == "retired"
    assert "timers-of-host" not in admin_client.get("/admin/core/device/add/").text


def test_a_long_history_hides_no_pending_timer(admin_client):
    device = Device.objects.create()
    pending = timer(device.timer_scope)
    for _ in range(30):
        timer(device.timer_scope, "delivered")
    response = admin_client.get(f"/admin/core/device/{device.pk}/change/")
    assert page_of(pending) in response.text
    assert words(response).count("delivered") == 20
    assert "There are more" in words(response)


@pytest.mark.urls(__name__)
def test_both_work_on_a_site_of_ones_own(admin_client):
    device = Device.objects.create()
    job = device.timers.arm("offline", after="1h")
    assert "scheduled offline" in words(admin_client.get(f"/bare/core/device/{device.pk}/change/"))
    page = admin_client.get(page_of(job).replace("/admin/", "/own/"))
    assert f"/own/core/deviceproxy/{device.pk}/change/" in page.text
    question = admin_client.get(page.context["buttons"][-1]["url"])
    assert "Cancelled 1 timer." in words(agree(admin_client, question))


def test_the_mixin_on_another_kind_of_model_fails_a_system_check():
    class GroupAdmin(TimerHostAdminMixin, admin.ModelAdmin):
        pass

    assert [error.id for error in GroupAdmin(Group, own_site).check()] == ["statichart_timers.E302"]
    assert DeviceAdmin(DeviceProxy, own_site).check() == []
