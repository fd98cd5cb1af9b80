"""The small twin of benchmarks/payloads.py."""

from benchmarks.payloads import allowed_megabytes, measure
from statichart_timers.models import TimerJob


def test_schedule_many_stores_large_payloads_in_little_more_memory_than_they_take(db):
    _, megabytes = measure(timers=300, kilobytes=70)
    assert megabytes < allowed_megabytes(timers=300, kilobytes=70)
    whole = [job.effect.data == "x" * 70_000 for job in TimerJob.objects.iterator(50)]
    assert whole == [True] * 300
