"""A row's timers and its machine, on that row's own admin page."""

from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.core.checks import CheckMessage, Error
from django.core.exceptions import PermissionDenied
from django.forms import Media
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext

from .._core.overrides import has_our_base
from .._operating.formatting import printable
from ..models import TimerHost, TimerJob, _tenancy
from . import _cells
from ._context import STYLES, admin_context
from ._queries import of_scope
from ._rows import CHILD_CHART, row_url
from ._timers import TimerJobAdmin

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object


class TimerHostAdminMixin(_ModelAdmin):
    """Shows a row's timers below its form in the admin. The model must be a `TimerHost`.

    class OrderAdmin(TimerHostAdminMixin, admin.ModelAdmin): ...
    """

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        """Django's checks, and one that the model is a `TimerHost`."""
        messages = super().check(**kwargs)
        if not issubclass(self.opts.concrete_model or self.model, TimerHost):
            problem = f"{type(self).__name__} shows the timers of a model that is not a TimerHost."
            hint = f"Add TimerHost to the bases of {self.opts.label}, or take the mixin off."
            messages.append(Error(problem, hint, type(self), "statichart_timers.E302"))
        return messages

    def render_change_form(
        self,
        request: HttpRequest,
        context: dict[str, Any],
        add: bool = False,
        change: bool = False,
        form_url: str = "",
        obj: Any = None,
    ) -> Any:
        """Django's change page, with the row's timers added for a user who may see them."""
        response: Any = super().render_change_form(request, context, add, change, form_url, obj)
        if obj is not None and request.method == "POST" and context.get("object_id"):
            # A form that was refused has still written its values to `obj`.
            obj = self.get_object(request, unquote(context["object_id"]), context.get("to_field"))
        if obj is None or add or not _may_see_timers(request, self.admin_site):
            return response
        response.context_data["media"] += Media(css=STYLES)
        response.context_data["host_timers"] = {
            # Extending whichever template was chosen leaves the host's own in force.
            "page": response.resolve_template(response.template_name),
            **_cards(request, self.admin_site, obj),
        }
        response.template_name = "statichart_timers/admin/host.html"
        return response

    def get_urls(self) -> list[URLPattern]:
        """Django's URLs, and for a `ChartModel` the page of a child that has no row."""
        if not has_our_base(self.model, "ChartModel"):
            return super().get_urls()
        view = self.admin_site.admin_view(self._child_chart_view)
        name = f"{self.opts.app_label}_{self.opts.model_name}_child_chart"
        route = path("<path:object_id>/child-chart/<int:child_id>/", view, name=name)
        return [route, *super().get_urls()]

    def _child_chart_view(
        self, request: HttpRequest, object_id: str, child_id: int
    ) -> HttpResponse:
        """A machine that the row's SCXML chart has invoked. Whoever may see the row may see it."""
        site, owner = self.admin_site, self.get_object(request, unquote(object_id))
        may_see_owner = self.has_view_or_change_permission(request, owner)
        if not (may_see_owner and _may_see_timers(request, site)):
            raise PermissionDenied
        if owner is None or not apps.is_installed("statichart_timers.contrib.statemachine"):
            raise Http404
        owner_url = row_url(site, self.opts, "change", owner)
        children = apps.get_model(CHILD_CHART)._base_manager.using(owner._state.db)
        stored_scope = _tenancy.current.without_prefix(owner.timer_scope)
        child = children.filter(pk=child_id, chart_owner=stored_scope).first()
        if child is None:
            gone = gettext("There is no such child chart. One is deleted when it has ended.")
            self.message_user(request, gone, "warning")
            return HttpResponseRedirect(owner_url)
        context = {
            **admin_context(self, request, gettext("Child chart %(id)s") % {"id": child.pk}),
            "media": Media(css=STYLES),
            "owner": {"name": printable(str(owner)), "url": owner_url},
            "file": printable(child.chart_path),
            "host_timers": _cards(request, site, child),
        }
        return TemplateResponse(request, "statichart_timers/admin/child_chart.html", context)


def _cards(request: HttpRequest, site: admin.AdminSite, row: Any) -> dict[str, object]:
    """What `cards.html` shows."""
    timers = _timers_admin(site).get_queryset(request).using(row.timers.all().db)
    # The timers' own pages show the router's database alone.
    has_pages = site.is_registered(TimerJob) and timers.db == TimerJob.objects.db
    jobs, has_more = of_scope(timers.filter(scope=row.timer_scope))
    cards: dict[str, object] = {
        "rows": [_cells.row(job, site if has_pages else None) for job in jobs],
        "has_more": has_more,
        "url": has_pages and _cells.scope_url(site, row.timer_scope),
    }
    if has_our_base(type(row), "ChartModel"):
        from ._machine import machine_cards

        cards["machine"] = machine_cards(request, site, row, timers, has_pages)
    return cards


def _may_see_timers(request: HttpRequest, site: admin.AdminSite) -> bool:
    return bool(_timers_admin(site).has_view_or_change_permission(request))


def _timers_admin(site: admin.AdminSite) -> Any:
    """It says who may see timers, and which."""
    if site.is_registered(TimerJob):
        return site.get_model_admin(TimerJob)
    return TimerJobAdmin(TimerJob, site)
