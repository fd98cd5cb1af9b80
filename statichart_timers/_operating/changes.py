"""An operator's change to many timers, with an account of those that it skips.

The queryset's mutators make the change and say whom it reaches. This only counts and batches.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db import transaction
from django.db.models import Case, CharField, Count, F, Q, Value, When
from django.utils.translation import gettext, ngettext

from .._core.states import PRUNABLE
from ..models import TimerQuerySet
from ..models._queryset import cancelled_late, order_of, reach_of
from ..models._states import State

BATCH = 500


@dataclass(frozen=True)
class Outcome:
    mutator: str
    changed: int
    #: Counts by reason: a state, `"superseded"`, `"cancel_requested"` or `"changed_meanwhile"`.
    skipped: Counter[str]

    def why_skipped(self) -> Iterator[str]:
        for reason, count in self.skipped.most_common():
            yield ngettext(
                "%(count)d skipped: %(reason)s.", "%(count)d skipped: %(reason)s.", count
            ) % {"count": count, "reason": self._explain(reason)}

    def _explain(self, reason: str) -> str:
        if (self.mutator, reason) == ("cancel_pending", State.EXECUTING):
            return gettext("already executing, but cancelled if that attempt does not finish")
        if (self.mutator, reason) == ("retry", State.RETRYABLE):
            return gettext("not failed, and waiting for a retry already")
        return {
            "superseded": gettext("failed, and cancelled or armed again since"),
            "cancel_requested": gettext("a cancel is already on record"),
            "changed_meanwhile": gettext("fired or changed while this ran"),
        }.get(reason) or gettext("in the state “%(state)s”") % {"state": State(reason).label}


def affected_by(mutator: str) -> Q:
    """The timers that a mutator changes, and the executing ones for which a cancel is noted."""
    if mutator == "cancel_pending":
        return reach_of(mutator) | Q(state=State.EXECUTING) & ~cancelled_late()
    return reach_of(mutator)


def preview(mutator: str, timers: TimerQuerySet) -> Outcome:
    """What `apply` would do now."""
    fate = Case(
        When(reach_of(mutator), then=Value("changed")),
        When(state__in=PRUNABLE, then=F("state")),
        When(cancelled_late(), then=Value("cancel_requested")),
        When(superseded=True, then=Value("superseded")),
        default=F("state"),
        output_field=CharField(),
    )
    fates = dict(timers.order_by().annotate(fate=fate).values_list("fate").annotate(Count("pk")))
    return Outcome(mutator, fates.pop("changed", 0), Counter(fates))


def apply(
    expected: Outcome,
    timers: TimerQuerySet,
    on_batch: Callable[[TimerQuerySet], object],
    **options: Any,
) -> Outcome:
    """Carry out a preview in short transactions, so that firing goes on meanwhile.

    Within each of them, `on_batch` gets the timers that were affected.
    """
    mutator, changed = expected.mutator, 0
    timers = timers.filter(affected_by(mutator))
    # In firing order, so that no timer is let go ahead of an earlier one of its scope.
    ids = list(timers.order_by(order_of(mutator), "pk").values_list("pk", flat=True))
    for start in range(0, len(ids), BATCH):
        with transaction.atomic(timers.db):
            batch = timers.filter(pk__in=ids[start : start + BATCH]).order_by("pk")
            # A cancel holds whatever becomes of its timer, and must not lock an executing one.
            if mutator != "cancel_pending":
                batch = batch.select_for_update(no_key=True)
            affected = timers._all().filter(pk__in=list(batch.values_list("pk", flat=True)))
            changed += getattr(affected, mutator)(**options)
            on_batch(affected)
    missed = Counter(changed_meanwhile=expected.changed - changed)
    return Outcome(mutator, changed, expected.skipped + missed)
