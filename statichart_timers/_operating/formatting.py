"""Timers in words, for the admin and the commands alike."""

import re
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext, ngettext

from .._store import clock

_GROUP_MARGIN = re.compile(r"^ +[|+][ -]", re.MULTILINE)  # in an ExceptionGroup's traceback
_LAST_EXCEPTION = re.compile(r'.*^  File "[^\n]*\n(?: [^\n]*\n)*([^\n]+)', re.MULTILINE | re.DOTALL)


def printable(text: str) -> str:
    """Users' text on one line, with whatever could steer a terminal or hide itself escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def short_name(function: str) -> str:
    """`"charge"` for `"shop.models.charge"`."""
    return printable(function.rpartition(".")[2] or function)


def error_summary(traceback: str) -> str:
    """The line of a stored traceback that names the exception."""
    found = _LAST_EXCEPTION.match(_GROUP_MARGIN.sub("", traceback))
    return printable(found[1] if found else traceback.partition("\n")[0])


def message_first(summary: str) -> str:
    """`"Refused: no card (shop.gateway)"`, so that it is the module that is cut off."""
    error_type, colon, message = summary.partition(":")
    module, _, name = error_type.rpartition(".")
    return f"{name}{colon}{message} ({module})" if module and " " not in error_type else summary


def span(duration: timedelta) -> str:
    """`"5 min"`: short and rounded."""
    seconds = abs(duration.total_seconds())
    if seconds < 1:
        return gettext("%d ms") % (seconds * 1000)
    if seconds < 120:
        return gettext("%d s") % round(seconds)
    if seconds < 2 * 3600:
        return gettext("%d min") % round(seconds / 60)
    if seconds < 2 * 86400:
        return gettext("%d h") % round(seconds / 3600)
    days = round(seconds / 86400)
    return ngettext("%d day", "%d days", days) % days


def exact_span(duration: timedelta) -> str:
    """`"14 days"`, or `"90 min"`: in the largest unit that needs no rounding."""
    seconds = duration.total_seconds()
    if seconds and seconds % 86400 == 0:
        return ngettext("%d day", "%d days", duration.days) % duration.days
    if seconds and seconds % 3600 == 0:
        return gettext("%d h") % (seconds // 3600)
    if seconds and seconds % 60 == 0:
        return gettext("%d min") % (seconds // 60)
    return gettext("%s s") % f"{seconds:.3f}".rstrip("0").rstrip(".")


def percent(progress: float) -> str:
    """Rounded down, so that only what is done reads as 100%."""
    return f"{int(round(progress * 100, 6))}%"


def from_now(offset: timedelta) -> str:
    """`"in 5 min"`, or `"5 min ago"`."""
    phrase = gettext("in %(span)s") if offset > timedelta(0) else gettext("%(span)s ago")
    return phrase % {"span": span(offset)}


def local_time(moment: datetime) -> str:
    """In the current time zone, and in the form that logs have."""
    return timezone.localtime(clock.to_utc(moment)).isoformat(" ", "seconds")


def printable_lines(text: str) -> str:
    """`printable`, but with its line breaks."""
    return "\n".join(map(printable, text.split("\n")))
