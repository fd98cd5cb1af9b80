"""What the page of one timer shows."""

from pprint import pformat

from django.contrib.admin import AdminSite
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from .._core.errors import CorruptPayload
from .._kinds import kind_of
from .._operating.diagnosis import diagnose
from .._operating.errors import kind_of as kind_of_error
from .._operating.facts import facts, moments
from .._operating.formatting import error_summary, printable, printable_lines
from .._operating.times import is_late
from ..models import TimerJob, TimerQuerySet
from . import _cells
from ._queries import of_scope
from ._rows import RowLink, link_to_row

_MOST_DATA = 20_000  # characters


def timer_page(
    request: HttpRequest, site: AdminSite, job: TimerJob, timers: TimerQuerySet
) -> dict[str, object]:
    siblings, has_more = of_scope(timers.filter(scope=job.scope).exclude(pk=job.pk))
    return {
        "badge": _cells.badge(job),
        "tone": "bad" if is_late(job) else "dismissed" if job.dismissed_at else job.state,
        "diagnosis": list(diagnose(job)),
        "scope": printable(job.scope),
        "scope_url": _cells.scope_url(site, job.scope),
        "host": _host(request, site, job),
        "facts": facts(job),
        "times": [(label, _cells.instant(job, moment)) for label, moment in moments(job)],
        "error": error_summary(job.last_error),
        "same_error_url": _cells.url(site, "changelist", error=kind_of_error(job.last_error)),
        "traceback": printable_lines(job.last_error),
        "data": _data(job),
        "rows": [_cells.row(sibling, site) for sibling in siblings],
        "has_more": has_more,
    }


def _data(job: TimerJob) -> dict[str, object]:
    try:
        text = pformat(job.effect.data, sort_dicts=False)
    except (CorruptPayload, ImproperlyConfigured) as error:
        return {"problem": printable(str(error))}
    except Exception as error:  # a codec's message may quote `caller_context`
        return {"problem": type(error).__name__}
    return {"text": printable_lines(text[:_MOST_DATA]), "is_cut": len(text) > _MOST_DATA}


def _host(request: HttpRequest, site: AdminSite, job: TimerJob) -> RowLink | None:
    """The row that the scope names, as far as this user may see it on this site."""
    kind = kind_of(job)
    scope = kind.row_scope(job.scope, job.event)
    return link_to_row(request, site, scope, kind.row_class) if scope else None
