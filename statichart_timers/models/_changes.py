"""The changes that an operator can make: whom each reaches, in what order, and in what words.

The queryset, the admin and the commands all read these, so they cannot disagree.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext_lazy, ngettext_lazy

from .._core.states import PENDING, READY
from . import _moving, _skipping
from ._late_cancel import cancelled_late
from ._states import State


@dataclass(frozen=True, kw_only=True, eq=False)
class Change:
    #: In the admin's URLs.
    name: str
    #: Calls the queryset's method that makes this change, with any options.
    make: Callable[..., int]
    #: The timers that it is for. Read `reach`, which also knows of late cancels.
    applies_to: Q
    #: The column whose order it keeps among the timers of a scope.
    order: str = "run_at"
    #: The executing timers for which it is noted, to take effect after the attempt.
    noted_for: Q | None = None
    #: Given a series' timer, the time and the options: whether it ends that series instead.
    ends: Callable[..., bool] | None = None

    #: The commands' word for it.
    participle: str
    # The admin's words, translated when used.
    label: Any
    question: Any
    consequence: Any
    done: Any
    #: Why it skips a timer, for each state whose name would not be reason enough.
    skips: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reach(self) -> Q:
        """The timers that it changes and counts."""
        return self.applies_to & ~cancelled_late()

    @property
    def affected(self) -> Q:
        """`reach`, and the executing timers for which it is noted."""
        if self.noted_for:
            return (self.applies_to | self.noted_for) & ~cancelled_late()
        return self.reach


# A suspension that meets a running occurrence is noted on it, and passes to the timer that follows.
_RUNNING_IN_A_CHAIN = Q(state=State.EXECUTING, chain_id__isnull=False)
IN_A_SERIES = Q(extras__isnull=False, extras__has_key="series")
#: Failed, and nobody has given it up yet.
FAILED = Q(state=State.FAILED, dismissed_at=None)

RETRY = Change(
    name="retry",
    make=lambda timers: timers.retry(),
    applies_to=Q(state=State.FAILED, superseded=False),
    order="due_at",  # a failed timer's `run_at` holds the back-off's jitter
    participle="retried",
    label=gettext_lazy("Retry"),
    question=ngettext_lazy("Retry %d timer?", "Retry %d timers?"),
    consequence=gettext_lazy("A failed timer gets a new set of attempts, starting now."),
    done=ngettext_lazy("Retried %d timer.", "Retried %d timers."),
    skips={State.RETRYABLE: gettext_lazy("not failed, and waiting for a retry already")},
)
DISMISS = Change(
    name="dismiss",
    make=lambda timers: timers.dismiss(),
    applies_to=FAILED,
    participle="dismissed",
    label=gettext_lazy("Dismiss"),
    question=ngettext_lazy("Dismiss %d timer?", "Dismiss %d timers?"),
    consequence=gettext_lazy(
        "A dismissed timer is given up: it raises no alert, and can never be retried."
    ),
    done=ngettext_lazy("Dismissed %d timer.", "Dismissed %d timers."),
)
MAKE_DUE = Change(
    name="make_due",
    make=lambda timers: timers.make_due(),
    applies_to=Q(state__in=(State.SCHEDULED, State.RETRYABLE)),
    participle="made due",
    label=gettext_lazy("Make due"),
    question=ngettext_lazy("Make %d timer due?", "Make %d timers due?"),
    consequence=gettext_lazy("The timer fires now, even if its deadline has not come."),
    done=ngettext_lazy("Made %d timer due.", "Made %d timers due."),
)
SUSPEND = Change(
    name="suspend",
    make=lambda timers: timers.suspend(),
    applies_to=Q(state__in=READY) | _RUNNING_IN_A_CHAIN & Q(suspended_at=None),
    participle="suspended",
    label=gettext_lazy("Suspend"),
    question=ngettext_lazy("Suspend %d timer?", "Suspend %d timers?"),
    consequence=gettext_lazy("A suspended timer does not fire until it is resumed."),
    done=ngettext_lazy("Suspended %d timer.", "Suspended %d timers."),
)
RESUME = Change(
    name="resume",
    make=lambda timers, **options: timers.resume(**options),
    applies_to=Q(state=State.SUSPENDED) | _RUNNING_IN_A_CHAIN & ~Q(suspended_at=None),
    ends=lambda job, now, keep_remaining=False: _moving.resumed(job, now, keep_remaining) is None,
    participle="resumed",
    label=gettext_lazy("Resume"),
    question=ngettext_lazy("Resume %d timer?", "Resume %d timers?"),
    consequence=gettext_lazy(
        "A resumed timer fires when it is due, or at once if that time has passed. A series "
        "skips the occurrences that fell within its suspension."
    ),
    done=ngettext_lazy("Resumed %d timer.", "Resumed %d timers."),
)
RESCHEDULE = Change(
    name="reschedule",
    make=lambda timers, **options: timers.reschedule(**options),
    applies_to=Q(state__in=PENDING),
    participle="rescheduled",
    label=gettext_lazy("Reschedule"),
    question=ngettext_lazy("Reschedule %d timer?", "Reschedule %d timers?"),
    consequence=gettext_lazy(
        "Only the time changes. In a series, this occurrence moves, and those that it passes are "
        "skipped."
    ),
    done=ngettext_lazy("Rescheduled %d timer.", "Rescheduled %d timers."),
)
SKIP = Change(
    name="skip",
    make=_skipping.skip,
    # One that has been tried cannot stand for the next: that needs an idempotency key of its own.
    applies_to=IN_A_SERIES
    & ~Q(extras__has_key="failure")
    & Q(state__in=PENDING, attempted_at=None, chain_id__isnull=False),
    ends=lambda job, now: _skipping.next_in_place_of(job, now) is None,
    participle="skipped",
    label=gettext_lazy("Skip this one"),
    question=ngettext_lazy("Skip %d occurrence?", "Skip %d occurrences?"),
    consequence=gettext_lazy("This occurrence never fires. Its series goes on with the next."),
    done=ngettext_lazy("Skipped %d occurrence.", "Skipped %d occurrences."),
    skips=dict.fromkeys(PENDING, gettext_lazy("no occurrence of a series, or tried already")),
)
END_SERIES = Change(
    name="end_series",
    make=lambda timers: timers.cancel_pending(),
    applies_to=IN_A_SERIES & Q(state__in=PENDING),
    noted_for=IN_A_SERIES & Q(state=State.EXECUTING),
    participle="ended",
    label=gettext_lazy("End the series"),
    question=ngettext_lazy("End %d series?", "End %d series?"),
    consequence=gettext_lazy("No later occurrence fires. This cannot be undone."),
    done=ngettext_lazy("Ended %d series.", "Ended %d series."),
    skips={
        **dict.fromkeys(PENDING, gettext_lazy("not in a series")),
        State.EXECUTING: gettext_lazy("executing, and not in a series"),
    },
)
CANCEL = Change(
    name="cancel",
    make=lambda timers: timers.cancel_pending(),
    applies_to=Q(state__in=PENDING),
    noted_for=Q(state=State.EXECUTING),
    participle="cancelled",
    label=gettext_lazy("Cancel"),
    question=ngettext_lazy("Cancel %d timer?", "Cancel %d timers?"),
    consequence=gettext_lazy("A cancelled timer never fires. This cannot be undone."),
    done=ngettext_lazy("Cancelled %d timer.", "Cancelled %d timers."),
    skips={
        State.EXECUTING: gettext_lazy(
            "already executing, but cancelled if that attempt does not finish"
        )
    },
)
