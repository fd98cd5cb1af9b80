"""A row's timers, on that row's own admin page."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.utils import unquote
from django.core.checks import CheckMessage, Error
from django.forms import Media
from django.http import HttpRequest
from django.urls import URLPattern

from ..models import TimerHost, TimerJob, TimerQuerySet
from . import _cells
from ._context import STYLES
from ._queries import of_scope, retention
from ._rows import pages_of
from ._timers import TimerJobAdmin

if TYPE_CHECKING:
    _ModelAdmin = admin.ModelAdmin[Any]
else:
    _ModelAdmin = object


class TimerHostAdminMixin(_ModelAdmin):
    """Shows a row's timers below its form in the admin. The model must be a `TimerHost`.

    class OrderAdmin(TimerHostAdminMixin, admin.ModelAdmin): ...
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.actions is not None:
            self.actions = [*self.actions, *pages_of(self.model).actions]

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
        if obj is None or add:
            return response
        top = pages_of(self.model).above_form(request, self, obj)
        if may_see_timers(request, self.admin_site):
            _extend(response, "host.html", top=top, **timer_cards(request, self.admin_site, obj))
        elif top:
            _extend(response, "host.html", top=top)
        return response

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        """Django's list, with a workflow's counts by state above it."""
        response: Any = super().changelist_view(request, extra_context)
        changelist = (getattr(response, "context_data", None) or {}).get("cl")
        if changelist and (top := pages_of(self.model).above_list(changelist)):
            _extend(response, "host_list.html", top=top)
        return response

    def get_list_filter(self, request: HttpRequest) -> Any:
        """Your filters, after a workflow's by state and by "stuck"."""
        return [*pages_of(self.model).list_filters, *super().get_list_filter(request)]

    def get_urls(self) -> list[URLPattern]:
        """Django's URLs, and any that the model's kind adds, such as a chart's."""
        return [*pages_of(self.model).urls(self), *super().get_urls()]


def _extend(response: Any, template: str, **shown: object) -> None:
    """Extending whichever template was chosen leaves the host's own in force."""
    page = response.resolve_template(response.template_name)
    response.context_data["media"] += Media(css=STYLES)
    response.context_data["host_timers"] = {"page": page, **shown}
    response.template_name = f"statichart_timers/admin/{template}"


def visible_timers(
    request: HttpRequest, site: admin.AdminSite, row: Any
) -> tuple[TimerQuerySet, bool]:
    """All that this user may see in the row's database, and whether they have pages."""
    timers = _timers_admin(site).get_queryset(request).using(row.timers.all().db)
    # The timers' own pages show the router's database alone.
    has_pages = site.is_registered(TimerJob) and timers.db == TimerJob.objects.db
    return timers if may_see_timers(request, site) else timers.none(), has_pages


def timer_cards(request: HttpRequest, site: admin.AdminSite, row: Any) -> dict[str, object]:
    """What `cards.html` shows."""
    timers, has_pages = visible_timers(request, site, row)
    jobs, has_more = of_scope(timers.filter(scope=row.timer_scope))
    return {
        "has_cards": True,
        "above": pages_of(type(row)).cards(request, site, row),
        "rows": [_cells.row(job, site if has_pages else None) for job in jobs],
        "has_more": has_more,
        "retention": retention(),
        "url": has_pages and _cells.scope_url(site, row.timer_scope),
    }


def may_see_timers(request: HttpRequest, site: admin.AdminSite) -> bool:
    return bool(_timers_admin(site).has_view_or_change_permission(request))


def _timers_admin(site: admin.AdminSite) -> Any:
    """It says who may see timers, and which."""
    if site.is_registered(TimerJob):
        return site.get_model_admin(TimerJob)
    return TimerJobAdmin(TimerJob, site)
