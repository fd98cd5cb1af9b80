"""The cards of a machine, and the page of a child chart, which has no admin of its own."""

from functools import partial
from pathlib import Path
from typing import Any

from django.apps import apps
from django.contrib.admin import AdminSite
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.forms import Media
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template import Context, Engine, RequestContext, Template
from django.urls import NoReverseMatch, URLPattern, path
from django.utils.translation import gettext

from ....models import TimerQuerySet
from ... import _admin_internals as admin
from ..._internals import printable, tenancy
from ..apps import TimerChartsConfig
from .cards import machine_cards


class ChartPages(admin.HostPages):
    def urls(self, model_admin: Any) -> list[URLPattern]:
        view = model_admin.admin_site.admin_view(partial(_child_chart_view, model_admin))
        name = f"{model_admin.opts.app_label}_{model_admin.opts.model_name}_child_chart"
        return [path("<path:object_id>/child-chart/<int:child_id>/", view, name=name)]

    def cards(
        self,
        request: HttpRequest,
        site: AdminSite,
        row: Any,
        timers: TimerQuerySet,
        has_pages: bool,
    ) -> str:
        machine = machine_cards(request, site, row, timers, has_pages)
        context = Context({"machine": machine, "states_template": _template("states.html")})
        return _template("machine.html").render(context)


class ChildChartPages(ChartPages):
    def link(
        self, request: HttpRequest, site: AdminSite, scope: str, rows: QuerySet[Any]
    ) -> admin.RowLink | None:
        if (child := rows.first()) is None:
            return None
        owner = admin.link_to_row(
            request, site, tenancy.current.prefix_in(scope) + child.chart_owner
        )
        if owner is None or owner.row is None:
            return None
        try:
            url = admin.row_url(site, owner.row._meta, "child_chart", owner.row, child.pk)
        except NoReverseMatch:  # the owner's admin does not have our mixin
            return None
        return admin.RowLink(str(child._meta.verbose_name), child, url)


def _child_chart_view(
    owners: Any, request: HttpRequest, object_id: str, child_id: int
) -> HttpResponse:
    """A machine that a row's SCXML chart has invoked. Whoever may see the row may see it."""
    site, owner = owners.admin_site, owners.get_object(request, unquote(object_id))
    may_see_owner = owners.has_view_or_change_permission(request, owner)
    if not (may_see_owner and admin.may_see_timers(request, site)):
        raise PermissionDenied
    if owner is None or not apps.is_installed(TimerChartsConfig.name):
        raise Http404
    owner_url = admin.row_url(site, owners.opts, "change", owner)
    children = apps.get_model(TimerChartsConfig.label, "ChildChart")._base_manager
    stored_scope = tenancy.current.without_prefix(owner.timer_scope)
    child = children.using(owner._state.db).filter(pk=child_id, chart_owner=stored_scope).first()
    if child is None:
        gone = gettext("There is no such child chart. One is deleted when it has ended.")
        owners.message_user(request, gone, "warning")
        return HttpResponseRedirect(owner_url)
    context = {
        **admin.admin_context(owners, request, gettext("Child chart %(id)s") % {"id": child.pk}),
        "media": Media(css=admin.STYLES),
        "owner": {"name": printable(str(owner)), "url": owner_url},
        "file": printable(child.chart_path),
        "host_timers": admin.timer_cards(request, site, child),
    }
    return HttpResponse(_template("child_chart.html").render(RequestContext(request, context)))


def _template(name: str) -> Template:
    """No loader would find it, since charts work without their app in `INSTALLED_APPS`."""
    return Engine.get_default().from_string(Path(__file__).with_name(name).read_text("utf-8"))
