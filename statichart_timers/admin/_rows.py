"""From a scope to the admin page of the row that it names, and what that page shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.admin import AdminSite, SimpleListFilter
from django.contrib.admin.utils import quote
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django.urls import URLPattern, reverse
from django.utils.module_loading import import_string

from .._operating.formatting import printable
from ..models import TimerJob
from ..models._scopes import row_of


@dataclass(frozen=True)
class RowLink:
    #: The verbose name of its model.
    label: str
    #: `None` if it is gone, or if its admin's `get_queryset` leaves it out.
    row: Any = None
    url: str = ""

    @property
    def name(self) -> str:
        return printable(str(self.row))


class HostPages:
    """What a kind of host adds to the admin. A model names a subclass in `_timer_pages`."""

    list_filters: tuple[type[SimpleListFilter], ...] = ()
    actions: tuple[Callable[..., Any], ...] = ()

    def urls(self, model_admin: Any) -> list[URLPattern]:
        return []

    def above_list(self, changelist: Any) -> str:
        """HTML to show above the list of rows."""
        return ""

    def above_form(self, request: HttpRequest, model_admin: Any, row: Any) -> str:
        """HTML to begin the row's page with, whether or not this user may see timers."""
        return ""

    def count_stuck(self, rows: QuerySet[Any]) -> int | None:
        """`None` if there are too many rows to search for a page."""
        return 0

    def stuck_url(self, request: HttpRequest, site: AdminSite, model: type[Model]) -> str:
        """Where this user finds the model's stuck rows, if anywhere."""
        return ""

    def cards(self, request: HttpRequest, site: AdminSite, row: Any) -> str:
        """HTML to show above the row's timers."""
        return ""

    def link(
        self, request: HttpRequest, site: AdminSite, scope: str, rows: QuerySet[Any]
    ) -> RowLink | None:
        """See `link_to_row`. `rows` holds the scope's row, if it still exists."""
        # The model itself comes before its proxies.
        admins = [
            each for each in site._registry.values() if each.opts.concrete_model is rows.model
        ]
        missing = None
        for model_admin in sorted(admins, key=lambda each: each.opts.proxy):
            row, opts = model_admin.get_object(request, scope.partition(":")[2]), model_admin.opts
            if model_admin.has_view_or_change_permission(request, row):
                if row is not None:
                    return RowLink(str(opts.verbose_name), row, row_url(site, opts, "change", row))
                missing = RowLink(str(opts.verbose_name))
        return missing


def pages_of(model: type[Model]) -> HostPages:
    path = getattr(model, "_timer_pages", "")
    return import_string(path)() if path else HostPages()


def link_to_row(
    request: HttpRequest, site: AdminSite, scope: str, base: type = Model
) -> RowLink | None:
    """`None` if the scope names no row that this user could see on this site."""
    try:
        rows = row_of(scope, TimerJob.objects.db, base)
    except LookupError:
        return None
    return pages_of(rows.model).link(request, site, scope, rows)


def row_url(site: AdminSite, opts: Any, view: str, row: Model, *more: object) -> str:
    name = f"admin:{opts.app_label}_{opts.model_name}_{view}"
    return reverse(name, args=[quote(row.pk), *more], current_app=site.name)
