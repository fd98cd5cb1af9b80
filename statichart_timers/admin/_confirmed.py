"""Carrying out an action that has been confirmed, and reporting on it.

A double click sends the confirmation twice, and the browser shows only the second answer. So the
report is read from the timers' history, where either request sees what both have done.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core import signing
from django.core.exceptions import BadRequest
from django.db import router
from django.db.models import Max, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext, ngettext

from .._operating import changes
from .._operating.formatting import local_time, printable
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, END_SERIES, RESCHEDULE, RESUME, SKIP, SUSPEND, Change
from ..models._states import State
from ._selection import latest_of_series, permitted

#: If an occurrence fires after the question, these go to the timer that follows it.
_FOR_THE_WHOLE_SERIES = (CANCEL, END_SERIES, SUSPEND)
_TRIES = 5


class Question(NamedTuple):
    """What the confirmation page hands on through its form."""

    #: The id of the latest entry in the admin's history, when the page was made.
    last_entry: int
    #: The selected timers that the page left out, counted by reason.
    skipped: dict[str, int]

    @classmethod
    def now(cls, skipped: dict[str, int]) -> Self:
        return cls(_history().aggregate(last=Max("pk", default=0))["last"], skipped)

    @classmethod
    def read(cls, signed: str) -> Self:
        try:
            return cls(*signing.loads(signed, salt=__name__)) if signed else cls.now({})
        except signing.BadSignature as error:
            raise BadRequest("question must be as the confirmation page gave it.") from error

    def signed(self) -> str:
        return signing.dumps(self, salt=__name__)


def carry_out(
    model_admin: Any,
    request: HttpRequest,
    change: Change,
    ids: set[int],
    question: Question,
    options: dict[str, Any],
) -> None:
    """Change the timers with these `ids`, as far as this user may."""
    timers, entry = model_admin.get_queryset(request)._all(), _entry(change, options)
    user: Any = request.user
    entries = _history().filter(
        pk__gt=question.last_entry,
        user=user.pk,
        content_type=ContentType.objects.get_for_model(TimerJob),
        change_message=entry,
    )

    def logged(among: Iterable[int]) -> set[int]:
        found = entries.filter(object_id__in=map(str, among)).values_list("object_id", flat=True)
        return {int(pk or 0) for pk in found}

    def log(batch: TimerQuerySet) -> None:
        LogEntry.objects.log_actions(user.pk, batch.only("event", "scope"), CHANGE, entry)

    def followed(some: set[int]) -> set[int]:
        if change not in _FOR_THE_WHOLE_SERIES:
            return some
        return (done := logged(some)) | latest_of_series(timers, some - done)

    chosen, ids = len(ids), followed(ids)
    done_before = logged(ids)
    undone = _undone(change, timers.filter(pk__in=done_before))
    for tries_left in reversed(range(_TRIES)):
        allowed, refused = permitted(model_admin, request, ids - logged(ids))
        to_do = timers.filter(pk__in=allowed)
        changes.apply(changes.preview(change, to_do, **options), to_do, log, logged, **options)
        if not tries_left or (later := followed(ids)) == ids:
            break
        ids = later  # an occurrence has fired meanwhile

    done = logged(ids) - undone
    rest = changes.preview(change, timers.filter(pk__in=allowed - done))
    skipped = Counter(question.skipped) + refused + rest.skipped
    skipped += Counter(
        changed_meanwhile=rest.changed, undone=len(undone), same_series=chosen - len(ids)
    )
    _report(
        request,
        _outcome(change, timers.filter(pk__in=done), len(done), skipped),
        done_before - undone,
    )


def _entry(change: Change, options: dict[str, Any]) -> str:
    parts = [gettext("Ran the action “%(action)s”.") % {"action": change.label}]
    if options.get("keep_remaining"):
        parts.append(gettext("The time that was left was kept."))
    if at := options.get("at"):
        parts.append(gettext("It was moved to %(time)s.") % {"time": local_time(at)})
    if by := options.get("by"):
        parts.append(gettext("It was moved by %(duration)s.") % {"duration": printable(by)})
    return " ".join(parts)


def _undone(change: Change, done_before: TimerQuerySet) -> set[int]:
    """Those of which it would be wrong to say that the change is made."""
    if change in (RESCHEDULE, SKIP):  # these could be made again and again
        return set()
    undone = ~RESUME.applies_to if change is SUSPEND else change.reach
    return set(done_before.filter(undone).values_list("pk", flat=True))


def _outcome(
    change: Change, done: TimerQuerySet, count: int, skipped: Counter[str]
) -> changes.Outcome:
    if change.noted_for:  # such a timer has an entry too, but is not cancelled yet
        noted = done.exclude(state=State.CANCELLED).count()
        reason = changes.noted_reason(change)
        return changes.Outcome(change, count - noted, skipped + Counter({reason: noted}))
    ended = done.filter(state=State.CANCELLED).count() if change.ends else 0
    return changes.Outcome(change, count, skipped, ended)


def _report(request: HttpRequest, outcome: changes.Outcome, done_before: set[int]) -> None:
    if changed := outcome.changed - outcome.ended:
        messages.success(request, outcome.change.done % changed)
    elif running := outcome.running:
        told = ngettext(
            "%d executing timer ends with its attempt.",
            "%d executing timers end with their attempts.",
            running,
        )
        messages.success(request, told % running)
        outcome = outcome.without_running()
    elif not outcome.ended:
        messages.warning(request, outcome.change.done % 0)
    if done_before:
        messages.info(request, gettext("It was confirmed twice, and carried out the first time."))
    for remark in outcome.remarks():
        messages.warning(request, remark)


def _history() -> QuerySet[LogEntry]:
    return LogEntry.objects.using(router.db_for_write(LogEntry))  # a replica may lag
