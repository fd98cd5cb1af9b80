"""What charts add to a model's admin, and the page of a child chart, which has no admin."""

from functools import partial
from typing import Any

from django.apps import apps
from django.contrib.admin import AdminSite
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch, URLPattern, path
from django.utils.translation import gettext

from ... import _admin_internals as admin
from ..._internals import printable, tenancy
from ..apps import TimerChartsConfig
from . import listing, rendering, repairing
from .cards import machine_cards
from .situation import situation
from .waits import waits
from .workflow import Workflow


class ChartPages(admin.HostPages):
    list_filters = (listing.StuckFilter, listing.StateFilter)
    actions = (listing.retry_stuck,)

    def urls(self, model_admin: Any) -> list[URLPattern]:
        views: list[tuple[str, str, Any]] = [
            ("chart/retry/", "chart_retry", listing.retry_confirmed),
            ("<path:object_id>/chart/<slug:name>/", "chart_repair", _repair_view),
            ("<path:object_id>/child-chart/<int:child_id>/", "child_chart", _child_chart_view),
        ]
        site, opts = model_admin.admin_site, model_admin.opts
        return [
            path(
                route,
                site.admin_view(partial(view, model_admin)),
                name=f"{opts.app_label}_{opts.model_name}_{name}",
            )
            for route, name, view in views
        ]

    def above_list(self, changelist: Any) -> str:
        counts = listing.counts(changelist)
        return rendering.part("counts.html", counts=counts) if counts else ""

    def above_form(self, request: HttpRequest, model_admin: Any, row: Any) -> str:
        return _top(Workflow(request, model_admin, row, row))

    def cards(self, request: HttpRequest, site: AdminSite, row: Any) -> str:
        states = rendering.template("states.html")
        machine = machine_cards(request, site, row)
        return rendering.part("machine.html", machine=machine, states_template=states)

    def count_stuck(self, rows: QuerySet[Any]) -> int | None:
        return listing.count_stuck(rows)

    def stuck_url(self, request: HttpRequest, site: AdminSite, model: type[Model]) -> str:
        return listing.stuck_url(request, site, model)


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


def _top(workflow: Workflow) -> str:
    shown = situation(workflow)
    may_see = admin.may_see_timers(workflow.request, workflow.model_admin.admin_site)
    is_waiting = may_see and workflow.row.chart_status == "active" and "problem" not in shown
    return rendering.part("top.html", situation=shown, waits=is_waiting and waits(workflow))


def _child_chart_view(
    owners: Any, request: HttpRequest, object_id: str, child_id: int
) -> HttpResponse:
    """A machine that a row's SCXML chart has invoked. Whoever may see the row may see it."""
    site, owner = owners.admin_site, owners.get_object(request, unquote(object_id))
    may_see_owner = owners.has_view_or_change_permission(request, owner)
    if not (may_see_owner and admin.may_see_timers(request, site)):
        raise PermissionDenied
    if owner is None:
        raise Http404
    if (child := _child_chart(owner, child_id)) is None:
        return _child_is_gone(owners, request, owner)
    return rendering.page(
        "child_chart.html",
        owners,
        request,
        gettext("Child chart %(id)s") % {"id": child.pk},
        owner={"name": printable(str(owner)), "url": _url_of(owners, owner)},
        file=printable(child.chart_path),
        top=_top(Workflow(request, owners, owner, child)),
        host_timers=admin.timer_cards(request, site, child),
    )


def _repair_view(owners: Any, request: HttpRequest, object_id: str, name: str) -> HttpResponse:
    row = owner = owners.get_object(request, unquote(object_id))
    if not owners.has_change_permission(request, owner):
        raise PermissionDenied
    if owner is None or name not in repairing.REPAIRS:
        raise Http404
    if "child" in request.GET and (row := _child_chart(owner, request.GET["child"])) is None:
        return _child_is_gone(owners, request, owner)
    return repairing.repair(Workflow(request, owners, owner, row), repairing.REPAIRS[name])


def _child_chart(owner: Any, child_id: int | str) -> Any:
    if not (apps.is_installed(TimerChartsConfig.name) and str(child_id).isdecimal()):
        raise Http404
    children = apps.get_model(TimerChartsConfig.label, "ChildChart")._base_manager
    stored_scope = tenancy.current.without_prefix(owner.timer_scope)
    return children.using(owner._state.db).filter(pk=child_id, chart_owner=stored_scope).first()


def _child_is_gone(owners: Any, request: HttpRequest, owner: Any) -> HttpResponse:
    gone = gettext("There is no such child chart. One is deleted when it has ended.")
    owners.message_user(request, gone, "warning")
    return HttpResponseRedirect(_url_of(owners, owner))


def _url_of(owners: Any, owner: Any) -> str:
    return admin.row_url(owners.admin_site, owners.opts, "change", owner)
