"""From a scope to the admin page of the row that it names."""

from dataclasses import dataclass
from typing import Any

from django.contrib.admin import AdminSite
from django.contrib.admin.utils import quote
from django.db.models import Model
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from .._operating.formatting import printable
from ..models import TimerJob, _tenancy
from ..models._scopes import row_of

#: The model of a machine that an SCXML chart has invoked. Its page is below that of its owner.
CHILD_CHART = "statichart_timers_charts.childchart"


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


def link_to_row(
    request: HttpRequest, site: AdminSite, scope: str, base: type = Model
) -> RowLink | None:
    """`None` if the scope names no row that this user could see on this site."""
    try:
        rows = row_of(scope, TimerJob.objects.db, base)
    except LookupError:
        return None
    if rows.model._meta.label_lower == CHILD_CHART:
        return _link_to_child_chart(request, site, scope, rows.first())
    # The model itself comes before its proxies.
    admins = [each for each in site._registry.values() if each.opts.concrete_model is rows.model]
    missing = None
    for model_admin in sorted(admins, key=lambda each: each.opts.proxy):
        row, opts = model_admin.get_object(request, scope.partition(":")[2]), model_admin.opts
        if model_admin.has_view_or_change_permission(request, row):
            if row is not None:
                return RowLink(str(opts.verbose_name), row, row_url(site, opts, "change", row))
            missing = RowLink(str(opts.verbose_name))
    return missing


def row_url(site: AdminSite, opts: Any, view: str, row: Model, *more: object) -> str:
    name = f"admin:{opts.app_label}_{opts.model_name}_{view}"
    return reverse(name, args=[quote(row.pk), *more], current_app=site.name)


def _link_to_child_chart(
    request: HttpRequest, site: AdminSite, scope: str, child: Any
) -> RowLink | None:
    if child is None:
        return None
    owner = link_to_row(request, site, _tenancy.current.prefix_in(scope) + child.chart_owner)
    if owner is None or owner.row is None:
        return None
    try:
        url = row_url(site, owner.row._meta, "child_chart", owner.row, child.pk)
    except NoReverseMatch:  # the owner's admin does not have our mixin
        return None
    return RowLink(str(child._meta.verbose_name), child, url)
