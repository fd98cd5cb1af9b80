"""A row's timers, on that row's own admin page."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.checks import CheckMessage, Error
from django.forms import Media
from django.http import HttpRequest

from ..models import TimerHost, TimerJob
from . import _cells
from ._context import STYLES
from ._queries import of_scope
from ._timers import TimerJobAdmin

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object


class TimerHostAdminMixin(_ModelAdmin):
    """For a `TimerHost` model: `class OrderAdmin(TimerHostAdminMixin, admin.ModelAdmin)`."""

    def check(self, **kwargs: Any) -> list[CheckMessage]:
        messages = super().check(**kwargs)
        if not issubclass(self.opts.concrete_model or self.model, TimerHost):
            problem = f"{type(self).__name__} shows the timers of a model that is no TimerHost."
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
        response: Any = super().render_change_form(request, context, add, change, form_url, obj)
        timers_admin = _timers_admin(self.admin_site)
        if obj is None or add or not timers_admin.has_view_or_change_permission(request):
            return response
        site, own = self.admin_site, obj.timers.all()
        timers = timers_admin.get_queryset(request).using(own.db).filter(scope=obj.timer_scope)
        # The timers' own pages show the router's database alone.
        has_pages = site.is_registered(TimerJob) and timers.db == TimerJob.objects.db
        jobs, has_more = of_scope(timers)
        response.context_data["media"] += Media(css=STYLES)
        response.context_data["host_timers"] = {
            # Extending whichever template was chosen leaves the host's own in force.
            "page": response.resolve_template(response.template_name),
            "rows": [_cells.row(job, site if has_pages else None) for job in jobs],
            "has_more": has_more,
            "url": has_pages and _cells.scope_url(site, obj.timer_scope),
        }
        response.template_name = "statichart_timers/admin/host.html"
        return response


def _timers_admin(site: admin.AdminSite) -> Any:
    """It says who may see timers, and which."""
    if site.is_registered(TimerJob):
        return site.get_model_admin(TimerJob)
    return TimerJobAdmin(TimerJob, site)
