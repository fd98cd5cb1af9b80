"""What the page of one timer shows."""

from django.contrib.admin import AdminSite
from django.http import HttpRequest

from .._kinds import kind_of
from .._operating.diagnosis import diagnose
from .._operating.errors import kind_of as kind_of_error
from .._operating.facts import error_state, facts, is_past_its_error, moments, result, shown
from .._operating.formatting import error_summary, message_first, printable, printable_lines
from .._operating.times import hold, is_late
from ..models import TimerJob, TimerQuerySet
from . import _cells
from ._queries import of_scope, retention
from ._rows import RowLink, link_to_row


def timer_page(
    request: HttpRequest, site: AdminSite, job: TimerJob, timers: TimerQuerySet
) -> dict[str, object]:
    siblings, has_more = of_scope(timers.filter(scope=job.scope).exclude(pk=job.pk))
    return {
        "badge": _cells.badge(job),
        "tone": _tone(job),
        "diagnosis": list(diagnose(job)),
        "scope": printable(job.scope),
        "scope_url": _cells.scope_url(site, job.scope),
        "host": _host(request, site, job),
        "facts": facts(job),
        "times": [(label, _cells.instant(job, moment)) for label, moment in moments(job)],
        "error": message_first(error_summary(job.last_error)),
        "is_past_its_error": is_past_its_error(job),
        "same_error_url": _cells.url(site, "changelist", error=kind_of_error(job.last_error)),
        "traceback": printable_lines(job.last_error),
        "data": shown(lambda: job.effect.data),
        "result": result(job),
        "rows": [_cells.row(sibling, site) for sibling in siblings],
        "has_more": has_more,
        "retention": retention(),
    }


def _tone(job: TimerJob) -> str:
    if is_late(job):
        return "bad"
    if error_state(job):
        return "warn"
    return "dismissed" if job.dismissed_at else hold(job) or job.state


def _host(request: HttpRequest, site: AdminSite, job: TimerJob) -> RowLink | None:
    """The row that the scope names, as far as this user may see it on this site."""
    kind = kind_of(job)
    scope = kind.row_scope(job.scope, job.event)
    return link_to_row(request, site, scope, kind.row_class) if scope else None
