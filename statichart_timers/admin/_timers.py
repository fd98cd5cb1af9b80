"""The list of timers, and the routes to the other pages."""

from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext, gettext_lazy

from .._core.states import FINISHED
from .._operating.formatting import printable
from .._operating.times import due, for_display
from ..models import TimerJob, _tenancy
from . import _actions, _cells, _deliveries, _filters, _periodic
from ._context import STYLES, admin_context
from ._overview import overview, stuck_rows
from ._page import timer_page
from ._queries import BoundedChangeList, BoundedPaginator

_ModelAdmin = admin.ModelAdmin[TimerJob] if TYPE_CHECKING else admin.ModelAdmin


class TimerJobAdmin(_ModelAdmin):  # type: ignore[misc, valid-type]
    """Shows timers and acts on them. Nothing is added, edited or deleted here."""

    list_display = ("_id", "_state", "_scope", "_event", "_due", "attempts", "_queue")
    sortable_by = ("_id", "_due")
    list_filter = (
        _filters.OverdueFilter,
        _filters.StateFilter,
        _filters.ErrorFilter,
        _filters.MessageFilter,
        _filters.EventFilter,
        _filters.ModelFilter,
        _filters.QueueFilter,
        _filters.DeliveryFilter,
    )
    search_fields = ("scope",)
    search_help_text = gettext_lazy(
        "A scope (shop.order:42, order 42 or 42), an event, a timer's id or an idempotency key. "
        "End with * to match the start of a scope."
    )
    actions = [_actions.list_action(name) for name in _actions.ACTIONS]
    list_per_page = 50
    paginator = BoundedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    change_list_template = "statichart_timers/admin/list.html"

    class Media:
        css = STYLES

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_pause_permission(self, request: HttpRequest) -> bool:
        """A pause holds every timer of a delivery, so it is not for a user who sees only some."""
        is_narrowed = self.get_queryset(request).query.has_filters()
        return bool(self.has_change_permission(request)) and not is_narrowed

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        # Django allows any column, and `?payload__gt=` would spell out `caller_context`.
        return lookup.partition("__")[0] != "payload" and bool(
            super().lookup_allowed(lookup, value, request)
        )

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[BoundedChangeList]:
        return BoundedChangeList

    def get_queryset(self, request: HttpRequest) -> Any:
        """Every page shows, and every action changes, these timers and no others."""
        return for_display(_tenancy.current.visible(super().get_queryset(request)))

    def get_ordering(self, request: HttpRequest) -> list[str]:
        if request.GET.get("overdue"):
            return ["run_at", "pk"]
        if request.GET.get("state") == "dismissed":
            return ["-dismissed_at", "-pk"]
        return ["-finished_at", "-pk"] if request.GET.get("state") in FINISHED else ["-pk"]

    def get_search_results(
        self, request: HttpRequest, queryset: Any, search_term: str
    ) -> tuple[Any, bool]:
        return _filters.search_list(request, queryset, search_term), False

    def get_urls(self) -> list[URLPattern]:
        views = [
            ("act/<slug:name>/", "act", partial(_actions.act, self)),
            ("deliveries/", "deliveries", partial(_deliveries.deliveries, self)),
            ("deliveries/pause/", "pause", partial(_deliveries.switch, self, pause=True)),
            ("deliveries/unpause/", "unpause", partial(_deliveries.switch, self, pause=False)),
            ("periodic/", "periodic", partial(_periodic.periodic_jobs, self)),
            ("periodic/run/", "run_now", partial(_periodic.run_now, self)),
        ]
        ours = [
            path(route, self.admin_site.admin_view(view), name=f"statichart_timers_timerjob_{name}")
            for route, name, view in views
        ]
        return [*ours, *super().get_urls()]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {
            "title": capfirst(self.opts.verbose_name_plural),
            "pages": [
                (gettext("Deliveries"), _cells.url(self.admin_site, "deliveries")),
                (gettext("Periodic jobs"), _cells.url(self.admin_site, "periodic")),
            ],
            # The template calls these, so an action or a refusal does not pay for them.
            "overview": lambda: overview(
                self.admin_site, self.get_queryset(request), brief=bool(request.GET)
            ),
            "stuck_rows": lambda: (
                {}
                if request.GET
                else stuck_rows(request, self.admin_site, self.get_queryset(request))
            ),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        job = self.get_object(request, object_id)
        if request.method == "POST" or not self.has_view_or_change_permission(request, job):
            raise PermissionDenied
        if job is None:
            gone = gettext("There is no timer %(id)s. Finished timers are pruned after a while.")
            self.message_user(request, gone % {"id": printable(object_id)}, "warning")
            return HttpResponseRedirect(_cells.url(self.admin_site, "changelist"))
        title = gettext("Timer %(id)s") % {"id": job.pk}
        may_act = self.has_change_permission(request) and self.has_change_permission(request, job)
        context = {
            **admin_context(self, request, title),
            **timer_page(request, self.admin_site, job, self.get_queryset(request)),
            "buttons": _actions.buttons(self.admin_site, request, job) if may_act else [],
            "history_url": _cells.url(self.admin_site, "history", job.pk),
            **(extra_context or {}),
        }
        return TemplateResponse(request, "statichart_timers/admin/timer.html", context)

    def history_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        # Django first says that a timer does not exist, even to a user who may see none.
        if not self.has_view_or_change_permission(request, self.get_object(request, object_id)):
            raise PermissionDenied
        response: HttpResponse = super().history_view(request, object_id, extra_context)
        return response

    @admin.display(description=gettext_lazy("id"), ordering="pk")
    def _id(self, job: TimerJob) -> str:
        return str(job.pk)

    @admin.display(description=gettext_lazy("state"))
    def _state(self, job: TimerJob) -> str:
        return _cells.state(job)

    @admin.display(description=gettext_lazy("scope"))
    def _scope(self, job: TimerJob) -> str:
        link = _cells.scope_url(self.admin_site, scope := _cells.scope(job))
        return format_html(
            '<a class="timers-main" href="{}">{}</a> <span class="timers-aside">{}</span>',
            *(link, printable(scope), getattr(job, "found_by", "")),
        )

    @admin.display(description=gettext_lazy("event"))
    def _event(self, job: TimerJob) -> str:
        return _cells.event(job)

    @admin.display(description=gettext_lazy("due"), ordering="due_at")
    def _due(self, job: TimerJob) -> str:
        return _cells.instant(job, due(job))

    @admin.display(description=gettext_lazy("queue"))
    def _queue(self, job: TimerJob) -> str:
        return printable(job.queue)
