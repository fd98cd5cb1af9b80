"""Whatever goes wrong, and when: a saga ends complete and paid once, or with all undone once."""

import random
from datetime import timedelta

import pytest

from statichart_timers.models import TimerJob
from tests.apps.sagas import books
from tests.apps.sagas.gateway import Ledger
from tests.apps.sagas.models import Saga

MISHAPS = ["down", "lost", "lost", "cancel", "cancel lost", "webhook", "webhook lost"]
EVENTS = {
    "a cancel": lambda saga: saga.send("cancel"),
    "a posted cancel": lambda saga: saga.chart_post("cancel"),
    "a double webhook": lambda saga: [saga.webhook(None) for _ in range(2)],
}


@pytest.fixture(autouse=True)
def _quiet(timer_clock, caplog):
    timer_clock.raise_errors = False
    caplog.set_level("CRITICAL", "statichart_timers")


def found_wrong():
    return {name: ids for name, ids in books.wrongs().items() if ids}


@pytest.mark.parametrize("seed", range(9))
def test_a_saga_ends_well_whatever_comes_between_any_two_of_its_timers(seed, timer_clock, tmp_path):
    fields = books.random_fields(random.Random(seed), MISHAPS)
    name = list(EVENTS)[seed % len(EVENTS)]
    point, has_happened = 0, True
    while has_happened:
        saga = Saga.objects.create(**fields, folder=tmp_path)
        attempts = timer_clock._attempts_until(timer_clock.now() + timedelta(hours=1))
        has_happened = all(next(attempts, None) for _ in range(point))
        EVENTS[name](saga)
        timer_clock.advance("1h")
        if name != "a double webhook":  # an early one must be enough
            saga.webhook(None)
            timer_clock.advance("1h")
        point += 1
    assert point > 2
    assert (found_wrong(), TimerJob.objects.filter(finished_at=None).count()) == ({}, 0)


@pytest.mark.once
@pytest.mark.parametrize(
    ("wrong", "damage"),
    [
        (None, lambda saga: None),
        ("unfinished", lambda saga: Saga.objects.update(chart_status="active")),
        ("wrong end", lambda saga: Saga.objects.update(was_cancelled=not saga.was_cancelled)),
        ("wrong effects", lambda saga: Ledger(saga).note("charge", "new", has_effect=True)),
        ("wrong effects", lambda saga: Ledger(saga).note("undo charge", "new", has_effect=True)),
        ("wrong writes", lambda saga: saga.entries.create(what="reserve 0")),
        ("alerts", lambda saga: TimerJob.objects.filter(kind="each").update(state="failed")),
    ],
)
@pytest.mark.parametrize("last", ["shipped", "cancel"])
def test_the_audit_names(wrong, damage, last, timer_clock, tmp_path):
    saga = Saga.objects.create(lines=2, is_long=False, plan={}, folder=tmp_path)
    timer_clock.advance("1s")
    saga.send(last)
    timer_clock.advance("1s")
    damage(saga)
    assert list(found_wrong()) == ([f"saga: {wrong}"] if wrong else [])
