"""An operator's change to many timers, with an account of those that it skips.

The queryset makes the change, and `Change` says whom it reaches. This only counts and batches.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from django.db import transaction
from django.db.models import Case, CharField, Count, F, Value, When
from django.utils.translation import gettext, ngettext

from .._core.batches import batches
from .._core.states import PRUNABLE
from .._store import store_for
from ..models import TimerJob, TimerQuerySet
from ..models._changes import CANCEL, END_SERIES, IN_A_SERIES, Change
from ..models._late_cancel import cancelled_late
from ..models._states import State
from .chunks import in_chunks

BATCH = 500


@dataclass(frozen=True)
class Outcome:
    change: Change
    changed: int
    #: Counts by reason: a state, or one of the other keys in `_explain`.
    skipped: Counter[str]
    #: How many of the `changed` are cancelled instead, since their series have nothing left.
    ended: int = 0

    @property
    def running(self) -> int:
        """How many of the `skipped` are executing, and have it noted for after their attempts."""
        return self.skipped[noted_reason(self.change)]

    def without_running(self) -> Self:
        return replace(
            self, skipped=self.skipped - Counter({noted_reason(self.change): self.running})
        )

    def remarks(self) -> Iterator[str]:
        """What becomes of the timers that are not simply changed."""
        if self.ended:
            yield (
                ngettext(
                    "%d series ends instead: it has no occurrence left.",
                    "%d series end instead: they have no occurrence left.",
                    self.ended,
                )
                % self.ended
            )
        for reason, count in self.skipped.most_common():
            yield ngettext(
                "%(count)d skipped: %(reason)s.", "%(count)d skipped: %(reason)s.", count
            ) % {"count": count, "reason": self._explain(reason)}

    def _explain(self, reason: str) -> str:
        if reason in self.change.skips:
            return str(self.change.skips[reason])
        return {
            "superseded": gettext("failed, and cancelled or armed again since"),
            "dismissed": gettext("failed, and dismissed"),
            "cancel_requested": gettext("already asked to cancel"),
            "changed_meanwhile": gettext("fired or changed while this ran"),
            "undone": gettext("this was done since the question, and undone; nothing changed now"),
            "left_the_list": gettext("no longer in this list"),
            "gone": gettext("no longer there"),
            "forbidden": gettext("you may not change it"),
            "same_series": gettext("an earlier occurrence of a series that is counted"),
            "ends_after": gettext("executing; that attempt runs on, and its series ends with it"),
        }.get(reason) or gettext("in the state “%(state)s”") % {"state": State(reason).label}


def noted_reason(change: Change) -> str:
    """What the executing timers that it is noted for are counted under."""
    return {CANCEL: State.EXECUTING.value, END_SERIES: "ends_after"}.get(change, "")


def preview(change: Change, timers: TimerQuerySet, **options: Any) -> Outcome:
    """What `apply` would do now."""
    fate = Case(
        When(change.reach, then=Value("changed")),
        When(change.affected, then=Value(noted_reason(change))),
        When(state__in=PRUNABLE, then=F("state")),
        When(dismissed_at__isnull=False, then=Value("dismissed")),
        When(cancelled_late(), then=Value("cancel_requested")),
        When(superseded=True, then=Value("superseded")),
        default=F("state"),
        output_field=CharField(),
    )
    fates = dict(timers.order_by().annotate(fate=fate).values_list("fate").annotate(Count("pk")))
    ended = 0
    if change.ends and "changed" in fates:
        now = store_for(timers.db).now()
        series = timers.filter(change.reach, IN_A_SERIES).defer("payload")
        ended = sum(ends(change, job, now, **options) for some in in_chunks(series) for job in some)
    return Outcome(change, fates.pop("changed", 0), Counter(fates), ended)


def ends(change: Change, job: TimerJob, now: datetime, **options: Any) -> bool:
    """Whether the change would end this timer's series."""
    try:
        return bool(change.ends and change.ends(job, now, **options))
    except Exception:  # its rule cannot be read here, which its page and the change itself report
        return False


def apply(
    expected: Outcome,
    timers: TimerQuerySet,
    on_batch: Callable[[TimerQuerySet], object],
    done_already: Callable[[list[int]], set[int]] = lambda ids: set(),
    **options: Any,
) -> Outcome:
    """Carry out a preview in short transactions, so that firing goes on meanwhile.

    Within each of them, `on_batch` gets the timers that were affected. `done_already` is asked once
    they are locked, and names those to leave out.
    """
    change, changed, ended = expected.change, 0, 0
    timers = timers.filter(change.affected)
    # In firing order, so that no timer is let go ahead of an earlier one of its scope.
    ids = list(timers.order_by(change.order, "pk").values_list("pk", flat=True))
    for some in batches(ids, BATCH):
        with transaction.atomic(timers.db):
            batch = timers.filter(pk__in=some).order_by("pk")
            # A cancel holds whatever becomes of its timer, and must not lock an executing one.
            if not change.noted_for:
                batch = batch.select_for_update(no_key=True)
            locked = list(batch.values_list("pk", flat=True))
            affected = timers._all().filter(pk__in=set(locked) - done_already(locked))
            changed += change.make(affected, **options)
            if change.ends:
                ended += affected.filter(state=State.CANCELLED).count()
            on_batch(affected)
    missed = Counter(changed_meanwhile=expected.changed - changed)
    return Outcome(change, changed, expected.skipped + missed, ended)
