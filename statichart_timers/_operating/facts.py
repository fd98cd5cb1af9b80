"""What is told about one timer, on its page and by `timers_show`. It is safe to print.

Each `job` comes from `for_display`.
"""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pprint import pformat
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext

from .._core.errors import CorruptPayload
from .._core.states import COMMITTED
from .._kinds import kind_of
from .._store import clock
from ..models import TimerJob, _moving
from ..models._changes import RESUME
from ..models._states import State
from . import changes
from .formatting import percent, printable, printable_lines, span
from .times import offset

_NAMES = ("send_id", "ordinal", "queue", "delivery", "attempts")
_TIMES = (
    *("created_at", "due_at", "run_at", "attempted_at"),
    *("suspended_at", "resumed_at", "finished_at", "dismissed_at"),
)
_COMING = 3  # occurrences
_MOST_DATA = 20_000  # characters


class Shown(NamedTuple):
    """A user's data as text, or else the `problem` that keeps it from being opened."""

    text: str = ""
    is_cut: bool = False
    problem: str = ""


def shown(read: Callable[[], object]) -> Shown:
    try:
        text = pformat(read(), sort_dicts=False)
    except (CorruptPayload, ImproperlyConfigured) as error:
        return Shown(problem=printable(str(error)))
    except Exception as error:  # a codec's message may quote `caller_context`
        return Shown(problem=type(error).__name__)
    return Shown(printable_lines(text[:_MOST_DATA]), is_cut=len(text) > _MOST_DATA)


def result(job: TimerJob) -> Shown | None:
    """What its function returned, if that was kept."""
    return None if job.stored_result is None else shown(lambda: job.result)


def facts(job: TimerJob) -> list[tuple[str, str]]:
    """Labels and values."""
    timeout = gettext("%g s") % job.timeout if job.timeout else gettext("none")
    told = [
        *kind_of(job).describe(job),
        *_extra_facts(job),
        *((_label(name), getattr(job, name)) for name in _NAMES),
        *([] if job.progress is None else [(_label("progress"), percent(job.progress))]),
        *([(gettext("workers lost"), job.losses)] if job.losses else []),
        (_label("timeout"), timeout),
        (gettext("idempotency key"), job.idempotency_key),
    ]
    return [(label, printable(str(value))) for label, value in told]


def moments(job: TimerJob) -> list[tuple[str, datetime]]:
    """Labels and times: those that it has, and the next few of its series."""
    has_no_next_try = job.finished_at or kind_of(job).kept_until(job)
    own = [
        (_label(name), moment)
        for name in _TIMES
        if (moment := getattr(job, name)) and not (name == "run_at" and has_no_next_try)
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


def ends_on_resume(job: Any) -> bool:
    return is_skipped_on_resume(job) and changes.ends(RESUME, job, clock.to_utc(job.now))


def time_left(job: Any) -> str:
    """Until its next try, when it was suspended."""
    if job.attempted_at:
        return span(max(timedelta(0), offset(job, job.run_at) - offset(job, job.suspended_at)))
    return span(_moving.remaining(job, job.now))


def error_state(job: Any) -> str | None:
    """The `on_error` state that its timed transition went to, if it did."""
    is_noted = job.state == State.DELIVERED and job.last_error and has_extra(job, "error_state")
    return printable(job.extras["error_state"]) if is_noted else None


def is_past_its_error(job: TimerJob) -> bool:
    """Whether its last error is that of an earlier attempt, and a later one got through."""
    return job.state in COMMITTED and not error_state(job)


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
        if job.state == State.SUSPENDED:
            yield gettext("time left"), time_left(job)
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
