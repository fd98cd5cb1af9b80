"""How a timer looks in a table. Users' text goes through `printable`, and then `format_html`."""

from datetime import datetime, timedelta
from urllib.parse import urlencode

from django.contrib.admin import AdminSite
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext

from .._core.states import PENDING
from .._kinds import kind_of
from .._operating.facts import (
    ends_on_resume,
    error_state,
    has_extra,
    is_past_its_error,
    is_skipped_on_resume,
)
from .._operating.formatting import (
    error_summary,
    from_now,
    local_time,
    message_first,
    percent,
    printable,
)
from .._operating.times import due, hold, is_overdue, offset
from ..models import TimerJob
from ..models._holds import PAUSED
from ..models._states import State

_PAIR = '<span class="timers-main">{}</span> <span class="timers-aside {}">{}</span>'


def url(site: AdminSite, view: str, *args: object, **query: object) -> str:
    path = reverse(f"admin:statichart_timers_timerjob_{view}", args=args, current_app=site.name)
    return f"{path}?{urlencode(query)}" if query else path


def scope_url(site: AdminSite, scope: str) -> str:
    return url(site, "changelist", q=f'"{scope}"')


def instant(job: TimerJob, moment: datetime) -> str:
    return format_html(_PAIR, from_now(offset(job, moment)), "timers-time", local_time(moment))


def state_label(name: str) -> str:
    return gettext("dismissed") if name == "dismissed" else str(State(name).label)


def hold_label(reason: str) -> str:
    return gettext("paused") if reason == PAUSED else gettext("held by a limit")


def badge(job: TimerJob) -> str:
    name = "dismissed" if job.dismissed_at else job.state
    tone = "warn" if error_state(job) else name
    return format_html('<span class="timers-state {}">{}</span>', tone, state_label(name))


def state(job: TimerJob) -> str:
    if is_overdue(job):
        return format_html(_PAIR, badge(job), "timers-bad", gettext("overdue"))
    if reason := hold(job):
        return format_html(_PAIR, badge(job), "timers-held", hold_label(reason))
    if job.state == State.EXECUTING and job.progress is not None:
        aside = gettext("%(progress)s done") % {"progress": percent(job.progress)}
    elif went_to := error_state(job):
        aside = gettext("on_error: %(state)s") % {"state": Truncator(went_to).chars(30)}
    elif job.state == State.DELIVERED and job.last_error:
        aside = gettext("after an error")
    elif job.state == State.SUSPENDED and is_skipped_on_resume(job):
        aside = gettext("ends if resumed") if ends_on_resume(job) else gettext("skipped if resumed")
    elif job.state == State.SUSPENDED and offset(job, job.run_at) <= timedelta(0):
        aside = gettext("fires at once if resumed")
    elif kept := kind_of(job).kept_until(job):
        aside = kept
    elif job.state in PENDING and job.run_at != job.due_at:
        aside = gettext("next try %(when)s") % {"when": from_now(offset(job, job.run_at))}
    else:
        aside = Truncator(printable(job.discard_status)).chars(30)
    return format_html(_PAIR, badge(job), "", aside)


def scope(job: TimerJob) -> str:
    """That of its row, if it has one of its own below that."""
    return kind_of(job).row_scope(job.scope, job.event) or job.scope


def event(job: TimerJob) -> str:
    error = "" if is_past_its_error(job) else message_first(error_summary(job.last_error))
    name = printable(kind_of(job).title(job))
    if has_extra(job, "failure"):
        name = gettext("%(event)s (failure step)") % {"event": name}
    elif has_extra(job, "series") and job.kind != "periodic":
        name = gettext("%(event)s (series)") % {"event": name}
    return format_html(_PAIR, name, "timers-error", Truncator(error).chars(120))


def row(job: TimerJob, site: AdminSite | None) -> dict[str, object]:
    """A row of `table.html`. It links to the timer's page on `site`."""
    return {
        "id": str(job.pk),
        "url": site and url(site, "change", job.pk),
        "state": state(job),
        "scope": printable(scope(job)),
        "event": event(job),
        "due": instant(job, due(job)),
        "attempts": job.attempts,
        "queue": printable(job.queue),
    }
