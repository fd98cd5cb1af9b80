"""Reads that stay quick however large the table is.

Each is ordered as one index is, and has a limit. The order is what keeps PostgreSQL from scanning
the table in the hope of meeting enough rows early.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Page, Paginator
from django.db.models import Count, F, Q
from django.http import HttpRequest
from django.utils.formats import number_format
from django.utils.translation import gettext

from .._conf import config
from .._core.states import FINISHED, INTERRUPTED, PENDING, READY
from .._operating.figures import counted_as, ready
from .._operating.formatting import span
from .._operating.search import why_found
from .._operating.times import for_display
from .._store.base import Lane
from ..models import TimerJob, TimerQuerySet
from ..models._states import State

#: The most timers that are counted, paged through, or changed by one action.
MOST = 10_000
_PER_SCOPE = 20
_LATEST_FIRST = (F("finished_at").desc(nulls_first=True), F("pk").desc())


@dataclass(frozen=True)
class Tally:
    count: int
    #: Counting stopped early, so `count` is only a lower limit.
    capped: bool = False

    def __str__(self) -> str:
        if self.capped and not self.count:
            return "?"
        return number_format(self.count, force_grouping=True) + "+" * self.capped


def tally(timers: TimerQuerySet) -> Tally:
    count = timers.values("pk")[: MOST + 1].count()
    return Tally(min(count, MOST), count > MOST)


def in_state(timers: TimerQuerySet, state: str) -> TimerQuerySet:
    return latest_in(timers.filter(counted_as(state)), state)


def latest_in(timers: TimerQuerySet, state: str) -> TimerQuerySet:
    """Timers that are all in `state`: the latest first, if that state has a time of its own."""
    if state == "dismissed":
        return timers.order_by("-dismissed_at")
    if state in FINISHED:
        return timers.order_by("-finished_at")
    return timers.order_by("-attempted_at") if state in INTERRUPTED else timers.order_by()


def tally_state(timers: TimerQuerySet, state: str) -> Tally:
    if state != State.SCHEDULED:
        return tally(in_state(timers, state))
    # Their index also holds available and retryable timers, which may be most of the table.
    in_index = (
        timers.filter(state__in=READY)
        .order_by(*(f"-{name}" for name in (*Lane._fields, "run_at")))
        .values("pk", "state")
    )
    for most_read in (2 * MOST, 5 * MOST):
        window = in_index[: most_read + 1]
        seen = window.aggregate(all=Count("*"), wanted=Count("state", filter=counted_as(state)))
        if seen["wanted"] > MOST or seen["all"] <= most_read:
            break
    return Tally(min(seen["wanted"], MOST), seen["wanted"] > MOST or seen["all"] > most_read)


def in_delivery(lanes: list[Lane], alias: str) -> list[Lane]:
    return [lane for lane in lanes if lane.delivery == alias]


def waiting(
    timers: TimerQuerySet, lanes: list[Lane], start: datetime | None, end: datetime
) -> Tally:
    """The timers whose next try is after `start`, and no later than `end`."""
    timers = ready(timers).filter(Q(run_at__gt=start) if start else Q(), run_at__lte=end)
    count = 0
    for lane in lanes:  # one by one, or PostgreSQL reads and sorts them all
        count += timers.filter(**lane._asdict()).values("pk")[: MOST + 1 - count].count()
    return Tally(min(count, MOST), count > MOST)


def of_scope(timers: TimerQuerySet) -> tuple[list[TimerJob], bool]:
    """The next and the latest of one scope's timers, and whether it has more."""
    coming = timers.filter(state__in=PENDING).order_by("queue", "run_at", "pk")
    # The index is by ordinal. A timer that follows another has a negative one, which falls.
    ends = [timers.order_by("-ordinal"), timers.filter(ordinal__lt=0).order_by("ordinal")]
    latest = {
        pk
        for end in ends
        for pk in timers._all()
        .filter(pk__in=end.values("pk")[:MOST])
        .exclude(state__in=PENDING)
        .order_by(*_LATEST_FIRST)
        .values_list("pk", flat=True)[: _PER_SCOPE + 1]
    }
    past = timers._all().filter(pk__in=latest).order_by(*_LATEST_FIRST)
    parts = [list(for_display(part)[: _PER_SCOPE + 1]) for part in (coming, past)]
    jobs = [job for part in parts for job in part[:_PER_SCOPE]]
    return jobs, len(jobs) < sum(map(len, parts))


def retention() -> str:
    """Why `of_scope` may find no past timer."""
    if (kept := config().retention) is None:
        return ""
    return gettext("Finished timers are kept for %(span)s (RETENTION).") % {"span": span(kept)}


class BoundedPaginator(Paginator):  # type: ignore[type-arg]
    """Keeps the ids that it counts, so that a filter with no index reads the table only once."""

    object_list: Any

    @cached_property
    def _ids(self) -> list[int]:
        return list(self.object_list.order_by().values_list("pk", flat=True)[: MOST + 1])

    @property
    def is_capped(self) -> bool:
        return len(self._ids) > MOST

    @cached_property
    def count(self) -> int:
        return min(len(self._ids), MOST)

    def matches(self) -> Any:
        return self.object_list if self.is_capped else self.object_list.filter(pk__in=self._ids)

    def page(self, number: Any) -> Page[TimerJob]:
        number = self.validate_number(number)
        # Sorting ids alone fits in memory, where sorting whole rows would go to disk.
        ids = self.matches().values_list("pk", flat=True)[: self.count]
        on_page = list(ids[(number - 1) * self.per_page : number * self.per_page])
        return Page(self.object_list.filter(pk__in=on_page), number, self)


class _CappedCount(int):
    """Django's templates need a number, and must show it as "10,000+". See list.html."""

    def __str__(self) -> str:
        return str(Tally(int(self), capped=True))


class BoundedChangeList(ChangeList):
    paginator: BoundedPaginator

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if self.paginator.is_capped:
            self.result_count = _CappedCount(self.result_count)
        if not self.multi_page:  # Django then bypasses the paginator
            self.result_list = self.paginator.matches()
        if self.query.strip():
            for job in self.result_list:
                job.found_by = why_found(job, self.query)
