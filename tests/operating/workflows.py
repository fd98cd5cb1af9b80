"""An admin site with workflows on it, and how to read its pages."""

from django.contrib import admin
from django.urls import path
from lxml import html

from statichart_timers.admin import TimerHostAdminMixin, TimerJobAdmin
from statichart_timers.models import TimerJob
from tests.apps.charts.models import Run
from tests.apps.purchases.models import Parcel, Purchase


class MachineAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    pass


site = admin.AdminSite(name="machines")
site.register(TimerJob, TimerJobAdmin)
site.register([Run, Purchase, Parcel], MachineAdmin)
urlpatterns = [path("admin/", site.urls)]


def url_of(row):
    return f"/admin/{row._meta.app_label}/{row._meta.model_name}/{row.pk}/change/"


def part(response, element_id):
    return html.fromstring(response.text).get_element_by_id(element_id)


def text(element):
    return " ".join(" ".join(element.itertext()).split())
