"""Carrying out an action that has been confirmed, and reporting on it.

A double click sends the confirmation twice, and the browser shows only the second answer. So the
report is read from the timers' history, where either request sees what both have done.
"""

from collections import Counter
from typing import Any, NamedTuple, Self

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType
from django.core import signing
from django.core.exceptions import BadRequest
from django.db import router
from django.db.models import Max, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext

from .._operating import changes
from ..models import TimerJob, TimerQuerySet
from ..models._changes import Change
from ..models._states import State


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
    request: HttpRequest,
    change: Change,
    ids: list[int],
    allowed: TimerQuerySet,
    question: Question,
    options: dict[str, bool],
) -> None:
    """Change the timers with these `ids`, as far as they are among the `allowed`."""
    entry = gettext("Ran the action “%(action)s”.") % {"action": change.label}
    if options.get("keep_remaining"):
        entry += " " + gettext("The time that was left was kept.")
    user: Any = request.user
    entries = _history().filter(
        pk__gt=question.last_entry,
        user=user.pk,
        content_type=ContentType.objects.get_for_model(TimerJob),
        change_message=entry,
    )

    def logged() -> set[int]:
        return {int(pk or 0) for pk in entries.values_list("object_id", flat=True)} & set(ids)

    def with_ids(some: set[int]) -> TimerQuerySet:
        return allowed._all().filter(pk__in=some)

    def log(batch: TimerQuerySet) -> None:
        LogEntry.objects.log_actions(user.pk, batch.only("event", "scope"), CHANGE, entry)

    done_before = logged()
    to_do = set(allowed.values_list("pk", flat=True)) - done_before
    changes.apply(changes.preview(change, with_ids(to_do)), with_ids(to_do), log, **options)
    done = logged()

    rest = changes.preview(change, with_ids(to_do - done))
    skipped = Counter(question.skipped) + rest.skipped + Counter(changed_meanwhile=rest.changed)
    changed = len(done)
    if change.noted_if_executing:  # such a timer has an entry too, but is not cancelled yet
        noted = with_ids(done).exclude(state=State.CANCELLED).values_list("state", flat=True)
        skipped.update(noted)
        changed -= len(noted)
    level = messages.SUCCESS if changed else messages.WARNING
    messages.add_message(request, level, change.done % changed)
    if done_before:
        messages.info(request, gettext("It was confirmed twice, and carried out the first time."))
    for reason in changes.Outcome(change, changed, skipped).why_skipped():
        messages.warning(request, reason)


def _history() -> QuerySet[LogEntry]:
    return LogEntry.objects.using(router.db_for_write(LogEntry))  # a replica may lag
