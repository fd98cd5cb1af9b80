"""An operator's change to many timers, with an account of those that it skips.

The queryset makes the change, and `Change` says whom it reaches. This only counts and batches.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Case, CharField, Count, F, Value, When
from django.utils.translation import gettext, ngettext

from .._core.batches import batches
from .._core.states import PRUNABLE
from ..models import TimerQuerySet
from ..models._changes import Change
from ..models._late_cancel import cancelled_late
from ..models._states import State

BATCH = 500


@dataclass(frozen=True)
class Outcome:
    change: Change
    changed: int
    #: Counts by reason: a state, or one of the other keys in `_explain`.
    skipped: Counter[str]

    def why_skipped(self) -> Iterator[str]:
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
        }.get(reason) or gettext("in the state “%(state)s”") % {"state": State(reason).label}


def preview(change: Change, timers: TimerQuerySet) -> Outcome:
    """What `apply` would do now."""
    fate = Case(
        When(change.reach, then=Value("changed")),
        When(state__in=PRUNABLE, then=F("state")),
        When(dismissed_at__isnull=False, then=Value("dismissed")),
        When(cancelled_late(), then=Value("cancel_requested")),
        When(superseded=True, then=Value("superseded")),
        default=F("state"),
        output_field=CharField(),
    )
    fates = dict(timers.order_by().annotate(fate=fate).values_list("fate").annotate(Count("pk")))
    return Outcome(change, fates.pop("changed", 0), Counter(fates))


def apply(
    expected: Outcome,
    timers: TimerQuerySet,
    on_batch: Callable[[TimerQuerySet], object],
    **options: Any,
) -> Outcome:
    """Carry out a preview in short transactions, so that firing goes on meanwhile.

    Within each of them, `on_batch` gets the timers that were affected.
    """
    change, changed = expected.change, 0
    timers = timers.filter(change.affected)
    # In firing order, so that no timer is let go ahead of an earlier one of its scope.
    ids = list(timers.order_by(change.order, "pk").values_list("pk", flat=True))
    for some in batches(ids, BATCH):
        with transaction.atomic(timers.db):
            batch = timers.filter(pk__in=some).order_by("pk")
            # A cancel holds whatever becomes of its timer, and must not lock an executing one.
            if not change.noted_if_executing:
                batch = batch.select_for_update(no_key=True)
            affected = timers._all().filter(pk__in=list(batch.values_list("pk", flat=True)))
            changed += change.make(affected, **options)
            on_batch(affected)
    missed = Counter(changed_meanwhile=expected.changed - changed)
    return Outcome(change, changed, expected.skipped + missed)
