"""A form that was opened before a timer fired, and is saved after it."""

import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from django.contrib import admin
from django.forms import modelform_factory
from django.urls import path

from tests.apps.fsm.models import Trial

from .rows import outcomes, stored

pytestmark = [pytest.mark.django_db, pytest.mark.urls(__name__)]

site = admin.AdminSite()
site.register(Trial)
urlpatterns = [path("admin/", site.urls)]

SOON = timedelta(days=1, microseconds=1234)


def inputs(html):
    """What a browser would post."""
    found = re.findall(r'<input type="(?:text|hidden)" name="([^"]+)"(?: value="([^"]*)")?', html)
    return {name: unescape(value) for name, value in found}


@pytest.mark.parametrize("state", ["trial", "active"], ids=["its state", "its date"])
def test_the_admin_does_not_put_back_what_a_timer_has_changed(timer_clock, admin_client, state):
    trial = Trial.objects.create(state=state, ends_at=timer_clock.now() + SOON)
    url = f"/admin/fsm/trial/{trial.pk}/change/"
    page = admin_client.get(url)
    timer_clock.advance("2d")
    after_timer = Trial.objects.values().get()
    for _ in range(2):
        page = admin_client.post(url, inputs(page.text))
        assert "changed since you opened the page" in page.text
    assert Trial.objects.values().get() == after_timer

    fresh = inputs(admin_client.get(url).text)
    assert admin_client.post(url, fresh | {"state": "other"}).status_code == 302
    assert stored(trial).state == "other"


def test_any_model_form_is_guarded_and_a_date_that_it_only_rounds_is_not_new(timer_clock):
    form = modelform_factory(Trial, fields="__all__")
    trial = Trial.objects.create(state="looping", ends_at=timer_clock.now() + SOON)
    posted = inputs(str(form(instance=stored(trial))))
    assert len(timer_clock.advance("2d")) == 2
    form(posted, instance=stored(trial)).save()
    assert outcomes(timer_clock.advance("2d")) == []

    Trial.objects.update(state="ended")
    assert form(posted, instance=stored(trial)).has_error("state", "stale")


def test_a_date_in_the_hour_that_the_clocks_repeat_can_be_changed(admin_client):
    trial = Trial.objects.create(ends_at=datetime(2030, 10, 27, 0, 30, tzinfo=UTC))
    url = f"/admin/fsm/trial/{trial.pk}/change/"
    posted = inputs(admin_client.get(url).text) | {"ends_at_1": "12:00"}
    assert admin_client.post(url, posted).status_code == 302
