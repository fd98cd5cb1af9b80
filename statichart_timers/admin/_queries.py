"""Reads that stay quick however large the table is.

Each is ordered as one index is, and has a limit. The order is what keeps PostgreSQL from scanning
the table in the hope of meeting enough rows early.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Page, Paginator
from django.db.models import Count, Q
from django.http import HttpRequest
from django.utils.formats import number_format

from .._core.states import FINISHED, INTERRUPTED, PENDING, READY
from ..models import TimerJob, TimerQuerySet
from ..models._fields import DatabaseNow
from ..models._states import State

#: The most timers that are counted, paged through, or changed by one action.
MOST = 10_000
_PER_SCOPE = 20


@dataclass(frozen=True)
class Tally:
    count: int
    #: There are more than `count`.
    capped: bool = False

    def __str__(self) -> str:
        return number_format(self.count, force_grouping=True) + "+" * self.capped


def tally(timers: TimerQuerySet) -> Tally:
    count = timers.values("pk")[: MOST + 1].count()
    return Tally(min(count, MOST), count > MOST)


def for_display(timers: TimerQuerySet) -> TimerQuerySet:
    """Without their payloads, and with the database's clock as `now`."""
    return timers.defer("payload").annotate(now=DatabaseNow())


def in_state(state: str) -> TimerQuerySet:
    """The latest first, for those states that have a time of their own."""
    timers = TimerJob.objects.filter(state=state)
    if state in FINISHED:
        return timers.order_by("-finished_at")
    return timers.order_by("-attempted_at") if state in INTERRUPTED else timers


def tally_state(state: str) -> Tally:
    if state != State.SCHEDULED:
        return tally(in_state(state))
    # Their index also holds available and retryable timers, which may be most of the table.
    reach = len(READY) * MOST
    window = TimerJob.objects.filter(state__in=READY).order_by("-queue", "-run_at")[: reach + 1]
    seen = window.aggregate(all=Count("*"), wanted=Count("state", filter=Q(state=state)))
    return Tally(min(seen["wanted"], MOST), seen["wanted"] > MOST or seen["all"] > reach)


def waiting_queues() -> Iterator[str]:
    """The queues that hold a timer to fire, whether or not the settings still name them."""
    names = TimerJob.objects.filter(state__in=READY).order_by("queue").values_list("queue")
    found = ("",)
    while found := names.filter(queue__gt=found[0]).first():  # type: ignore[assignment]
        yield found[0]


def waiting(queues: list[str], start: datetime | None, end: datetime) -> TimerQuerySet:
    """The timers whose next try is after `start`, and no later than `end`."""
    timers = TimerJob.objects.all()._uncancelled(*READY).filter(queue__in=queues, run_at__lte=end)
    return (timers.filter(run_at__gt=start) if start else timers).order_by("queue", "run_at")


def of_scope(timers: TimerQuerySet) -> tuple[list[TimerJob], bool]:
    """The next and the latest of one scope's timers, and whether it has more."""
    latest = timers.order_by("-ordinal").values("pk")[:MOST]
    coming = timers.filter(state__in=PENDING).order_by("queue", "run_at", "pk")
    past = timers._all().filter(pk__in=latest).exclude(state__in=PENDING).order_by("-ordinal")
    parts = [list(for_display(part)[: _PER_SCOPE + 1]) for part in (coming, past)]
    jobs = [job for part in parts for job in part[:_PER_SCOPE]]
    return jobs, len(jobs) < sum(map(len, parts))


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


class BoundedChangeList(ChangeList):
    paginator: BoundedPaginator

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if not self.multi_page:  # Django then bypasses the paginator
            self.result_list = self.paginator.matches()
