"""The page of periodic jobs: each one's rule, its last and its next run, and "Run now"."""

from typing import Any

from django.contrib import messages
from django.contrib.admin import AdminSite
from django.contrib.admin.models import ADDITION, LogEntry
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext

from .._operating.formatting import printable
from .._tasks.periodic import PeriodicJob, declared
from ..models import TimerQuerySet, _tenancy
from . import _cells
from ._context import admin_context


def visible_jobs() -> dict[str, PeriodicJob]:
    """They are the whole site's, and no tenant's."""
    return {} if _tenancy.current.prefix() else declared()


def periodic_jobs(model_admin: Any, request: HttpRequest) -> HttpResponse:
    if not model_admin.has_view_or_change_permission(request):
        raise PermissionDenied
    site, timers = model_admin.admin_site, model_admin.get_queryset(request)
    may_run = model_admin.has_change_permission(request)
    cards = [_card(site, job, timers, may_run) for _, job in sorted(visible_jobs().items())]
    context = {**admin_context(model_admin, request, gettext("Periodic jobs")), "jobs": cards}
    return TemplateResponse(request, "statichart_timers/admin/periodic.html", context)


def run_now(model_admin: Any, request: HttpRequest) -> HttpResponse:
    """A GET asks, and a POST is the answer."""
    if not model_admin.has_change_permission(request):
        raise PermissionDenied
    job = visible_jobs().get(request.GET.get("job", ""))
    if job is None or not model_admin.get_queryset(request).filter(scope=job.scope).exists():
        raise Http404
    name, back = {"name": printable(job.name)}, _cells.url(model_admin.admin_site, "periodic")
    if request.method != "POST":
        context = {
            **admin_context(model_admin, request, gettext("Run “%(name)s” now?") % name),
            "consequence": gettext("It runs once more. Its next regular run stays as it is."),
            "back": back,
        }
        return TemplateResponse(request, "statichart_timers/admin/question.html", context)
    done = gettext("“%(name)s” is due now.") % name
    user: Any = request.user
    LogEntry.objects.log_actions(user.pk, [job.run_now()], ADDITION, done)
    messages.success(request, done)
    return HttpResponseRedirect(back)


def _card(
    site: AdminSite, job: PeriodicJob, timers: TimerQuerySet, may_run: bool
) -> dict[str, object]:
    own = timers.filter(scope=job.scope)
    last = own.exclude(attempted_at=None).order_by("-attempted_at").first()
    coming = own.pending().order_by("run_at").first()
    series = own.filter(finished_at=None).exclude(chain_id=None).first()
    return {
        "name": printable(job.name),
        "url": _cells.scope_url(site, job.scope),
        "rule": (series and series.rule) or job.rule,
        "has_started": bool(series),
        "runs": [
            {
                "label": label,
                "url": timer and _cells.url(site, "change", timer.pk),
                "when": timer and _cells.instant(timer, getattr(timer, column)),
                "badge": timer and _cells.badge(timer),
            }
            for label, timer, column in [
                (gettext("last run"), last, "attempted_at"),
                (gettext("next run"), coming, "run_at"),
            ]
        ],
        "run_url": may_run and series and _cells.url(site, "run_now", job=job.name),
    }
