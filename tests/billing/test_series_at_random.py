"""Promise 17 under seeded random trouble: errors, snoozes, pauses, moves and retries."""

from datetime import timedelta
from random import Random

import pytest

from statichart_timers.schedules import Cron, Every, WorkingHours

from .entries import january

HOUR = timedelta(hours=1)
SHIFTS = WorkingHours({"mon-sun": "06:00-22:00"}, tz="UTC")
#: How to arm it, and the hours of the day at which it is then due.
SERIES = [
    ({"every": "1h"}, range(24)),
    ({"every": Cron("0 */2 * * *", tz="UTC")}, range(0, 24, 2)),
    ({"every": Every("1h"), "calendar": SHIFTS}, range(7, 23)),
]
SCRIPTS = [[], [], [["decline"]], [["throw"]], [["first_time", "throw"]], [["snooze", "50m"]]]


@pytest.mark.parametrize(  # "charge" has a failure handler
    ("event", "options", "hours"),
    [("renew", *SERIES[0]), ("charge", *SERIES[0]), ("renew", *SERIES[1]), ("charge", *SERIES[2])],
    ids=["interval", "interval with a failure handler", "cron", "calendar"],
)
def test_each_occurrence_outside_a_suspension_gets_one_timer(clock, plan, event, options, hours):
    random = Random(f"{event} {hours}")
    plan.timers.arm(event, **options)
    series = plan.timers.all()
    pauses, occurrences, skipped = [], {}, set()

    def advance():
        for job in clock.advance(timedelta(minutes=random.randint(1, 100))):
            if job.failure is None:
                occurrences.setdefault(job.idempotency_key, job._extras.series.occurrence)
                pauses.append((job._extras.series.occurrence, job.due_at))  # what it was moved past

    for _ in range(40):
        plan.will(*random.choice(SCRIPTS), on_failure=random.choice(SCRIPTS[:2] + SCRIPTS[4:]))
        match random.choice(["wait", "wait", "pause", "move", "hurry", "retry"]):
            case "pause":
                start = clock.now()
                plan.timers.suspend(event)
                advance()
                waiting = series.pending().exclude(chain_id=None).get()
                if start < waiting.due_at <= clock.now():  # it may have been moved there
                    skipped.add(waiting._extras.series.occurrence)
                    pauses.append((waiting._extras.series.occurrence, waiting.due_at))
                plan.timers.resume(event)
                pauses.append((start, clock.now()))
            case "move":
                plan.timers.reschedule(event, by=random.choice(["-20m", "10m", "3h"]))
            case "hurry":
                series.make_due()
            case "retry":
                series.retry()
        advance()
        assert series.pending().exclude(chain_id=None).count() == 1

    fired = list(occurrences.values())
    assert fired == sorted(set(fired))
    grid = (january(7) + n * HOUR for n in range(1, (fired[-1] - january(7)) // HOUR + 1))
    expected = {at for at in grid if at.hour in hours}
    assert set(fired) <= expected
    missing = expected - set(fired) - skipped
    assert [at for at in missing if not any(start < at <= end for start, end in pauses)] == []
    assert len(fired) > 10
