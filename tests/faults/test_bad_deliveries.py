"""Deliveries that do their worst, in a real cluster."""

import pytest
from django.db import connection

from statichart_timers.models import TimerJob
from tests.support.timers import deliveries, effects, fresh, scripted
from tests.support.waiting import wait_until

# A step, and what `last_error` says of it.
RAISING = [
    (["throw", "SystemExit", "enough"], "SystemExit: enough"),
    (["throw", "KeyboardInterrupt", "enough"], "KeyboardInterrupt: enough"),
    (["throw", "BaseException", "enough"], "BaseException: enough"),
    (["throw", "MemoryError", "enough"], "MemoryError: enough"),
    (["throw", "ValueError", "nul \0 and half \ud83d"], r"nul \x00 and half \ud83d"),
    (["throw", "ValueError", "x" * 100_000 + " the end"], "x the end"),
    (["swallow", "sql", "SELECT nonsense FROM nowhere"], "transaction is aborted"),
    (["reconnect"], "Error"),
    (["dangle"], "IntegrityError"),
]
OVERRUNNING = [
    (["sleep", 60], "outlasted its timeout of 0.5 s"),
    (["spin"], "outlasted its timeout of 0.5 s"),
    (["swallow", "sleep", 60], "outlasted its timeout of 0.5 s"),
    (["sleep_through_alarms", 0.8], "outlasted its timeout of 0.5 s"),
    (["sql", "SELECT pg_sleep(60)"], "outlasted its timeout of 0.5 s"),
]
STUCK = [
    (["sleep_through_alarms", 600], "Its timeout of 0.5 s has passed"),
    (["stuck_in_c"], "Its timeout of 0.5 s has passed"),
]
DYING = [(["die"], "The worker died"), (["exit"], "The worker died"), (["segfault"], "died")]


@pytest.mark.parametrize(
    ("cases", "timeout"),
    [(RAISING, 30), (OVERRUNNING, 0.5), (STUCK, 0.5), (DYING, 30)],
    ids=["raising", "overrunning", "stuck", "dying"],
)
def test_each_ends_as_failed_and_spares_the_timers_around_it(
    cases, timeout, start_cluster, settings
):
    if connection.vendor == "sqlite":  # it has no sleep, and a failed statement spoils nothing
        cases = [(step, error) for step, error in cases if "sql" not in step]
    configured = deliveries(
        TIMEOUT=timeout, MAX_ATTEMPTS=2, BACKOFF="tests.apps.core.script.at_once"
    )
    configured["DELIVERIES"]["patient"] = deliveries()["DELIVERIES"]["script"]
    settings.STATICHART_TIMERS = configured
    bad, good = [], []
    for index, (step, _) in enumerate(cases):
        good.append(scripted(f"s{index}", delivery="patient"))
        bad.append(scripted(f"s{index}", step, ordinal=2))
        good.append(scripted(f"s{index}", ordinal=3, delivery="patient"))
    start_cluster()
    wait_until(lambda: not TimerJob.objects.filter(finished_at=None).exists(), 90, every=0.1)
    for job, (step, error) in zip(map(fresh, bad), cases, strict=True):
        assert (job.state, job.attempts) == ("failed", 2), step
        assert error in job.last_error
        assert len(job.last_error) <= 8000
    assert {(job.state, job.attempts) for job in map(fresh, good)} == {("delivered", 1)}
    assert sorted(effects()) == [job.pk for job in good]
