"""What a user's type checker sees."""

import subprocess
import sys

import pytest

from tests.support.processes import ROOT

pytestmark = [pytest.mark.once, pytest.mark.slow]

PROGRAM = """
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
    some.annotate(kind=F("event")).pending().values_list("kind")
"""


def test_the_manager_the_queryset_and_current_timer_give_timer_jobs(tmp_path):
    (program := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", program]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert checked.returncode == 0, checked.stdout
