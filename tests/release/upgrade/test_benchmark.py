"""The small twin of benchmarks/upgrade.py."""

import pytest
from django.core.management import call_command

from benchmarks.upgrade import fill
from statichart_timers.models import TimerJob


@pytest.mark.postgresql
def test_the_benchmark_migrates_timers_of_each_kind(migrating):
    fill(1000)
    call_command("migrate", verbosity=0)
    assert (TimerJob.objects.count(), TimerJob.objects.pending().count()) == (1000, 500)
    for part in "rule", "calendar", "failure":
        assert any(getattr(job, part) for job in TimerJob.objects.all()), part
