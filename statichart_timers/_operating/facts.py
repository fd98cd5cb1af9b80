"""What is told about one timer, on its page and by `timers_show`. It is safe to print.

Each `job` comes from `for_display`.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django.utils.translation import gettext

from .._kinds import kind_of
from .._store import clock
from ..models import TimerJob
from .formatting import printable
from .times import offset

_NAMES = ("send_id", "ordinal", "queue", "delivery", "attempts")
_TIMES = (
    *("created_at", "due_at", "run_at", "attempted_at"),
    *("suspended_at", "resumed_at", "finished_at", "dismissed_at"),
)
_COMING = 3  # occurrences


def facts(job: TimerJob) -> list[tuple[str, str]]:
    """Labels and values."""
    timeout = gettext("%g s") % job.timeout if job.timeout else gettext("none")
    told = [
        *kind_of(job).describe(job),
        *_extra_facts(job),
        *((_label(name), getattr(job, name)) for name in _NAMES),
        (_label("timeout"), timeout),
        (gettext("idempotency key"), job.idempotency_key),
    ]
    return [(label, printable(str(value))) for label, value in told]


def moments(job: TimerJob) -> list[tuple[str, datetime]]:
    """Labels and times: those that it has, and the next few of its series."""
    own = [
        (_label(name), moment)
        for name in _TIMES
        if (moment := getattr(job, name)) and not (name == "run_at" and job.finished_at)
    ]
    return [*own, *_coming(job)]


def has_extra(job: Any, part: str) -> bool:
    """Whether it has a `"series"` or a `"failure"`. This never raises."""
    return bool((job.extras or {}).get(part))


def is_skipped_on_resume(job: TimerJob) -> bool:
    """Whether it is an occurrence of a series whose time came during its suspension."""
    if not has_extra(job, "series") or has_extra(job, "failure") or job.attempted_at:
        return False
    return offset(job, job.suspended_at) < offset(job, job.run_at) <= timedelta(0)


def _extra_facts(job: TimerJob) -> Iterator[tuple[str, object]]:
    extras = job._extras
    try:
        if failure := extras.failure:
            yield gettext("failure handed over"), f"{failure.error_type}: {failure.message[:500]}"
        if series := extras.series:
            yield gettext("repeats"), series.rule
            yield gettext("occurrence"), series.number
        if extras.calendar:
            yield gettext("working hours"), extras.calendar
    except Exception as error:  # such as a later format, or a zone that this machine lacks
        yield gettext("cannot be read"), f"{type(error).__name__}: {error}"


def _coming(job: Any) -> Iterator[tuple[str, datetime]]:
    """Only the newest timer of a series has any. A suspension leaves them open."""
    if job.chain_id is None or job.finished_at or job.suspended_at:
        return
    try:
        series = job._series
        fires_at = max(clock.to_utc(job.now), clock.to_utc(job.run_at))
        for _ in range(_COMING):
            if not (series := series and series.following(fires_at)):
                return
            yield gettext("occurrence %(number)d") % {"number": series.number}, series.occurrence
    except Exception:  # `_extra_facts` says why
        return


def _label(name: str) -> str:
    field: Any = TimerJob._meta.get_field(name)
    return str(field.verbose_name)
