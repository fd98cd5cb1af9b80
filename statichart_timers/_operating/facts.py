"""What is told about one timer, on its page and by `timers_show`. It is safe to print."""

from datetime import datetime
from typing import Any

from django.utils.translation import gettext

from ..models import TimerJob
from .formatting import printable

_NAMES = ("event", "send_id", "ordinal", "queue", "delivery", "attempts")
_TIMES = ("created_at", "due_at", "run_at", "attempted_at", "suspended_at", "finished_at")


def facts(job: TimerJob) -> list[tuple[str, str]]:
    """Labels and values."""
    return [
        *((_label(name), printable(str(getattr(job, name)))) for name in _NAMES),
        (_label("timeout"), gettext("%g s") % job.timeout if job.timeout else gettext("none")),
        (gettext("idempotency key"), job.idempotency_key),
    ]


def moments(job: TimerJob) -> list[tuple[str, datetime]]:
    """Labels and times, for those times that it has."""
    return [
        (_label(name), moment)
        for name in _TIMES
        if (moment := getattr(job, name)) and not (name == "run_at" and job.finished_at)
    ]


def _label(name: str) -> str:
    field: Any = TimerJob._meta.get_field(name)
    return str(field.verbose_name)
