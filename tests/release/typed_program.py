"""What a user's type checker sees. `make lint` checks this file, and nothing runs it."""

from typing import assert_type

from django.db.models import F

from statichart_timers import current_timer
from statichart_timers.models import HostTimers, TimerJob, TimerManager, TimerQuerySet


def use(timers: HostTimers, some: TimerQuerySet, manager: TimerManager) -> None:
    assert_type(current_timer(), TimerJob | None)
    assert_type(TimerJob.objects.arm("a", "b", after="1h"), TimerJob)
    assert_type(manager.schedule_many([]), list[TimerJob])
    assert_type(TimerJob.objects.get(), TimerJob)
    assert_type(TimerJob.objects.pending().get(), TimerJob)
    assert_type(TimerJob.objects.filter(event="b").failed().retry(), int)
    assert_type(timers.arm("b", after="1h"), TimerJob)
    assert_type(some.overdue().first(), TimerJob | None)
    some.annotate(label=F("event")).pending().values_list("label")
