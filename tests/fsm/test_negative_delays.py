"""An "after" function may give a time that has passed."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.apps.fsm.models import Charge, Debt, Pass
from tests.support.timers import fire

from .rows import insert_unseen, outcomes, pending, stored
from .test_backfill import report

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


def test_a_negative_delay_is_due_at_once(timer_clock):
    short = Pass.objects.create(ends_at=timer_clock.now() + 2 * DAY)
    assert pending(short) == {"remind": timer_clock.now()}
    assert outcomes(timer_clock.advance("0s")) == [("remind", "delivered")]


def test_it_may_be_text(timer_clock):
    assert pending(Charge.objects.create(delay="-2h")) == {"collect": timer_clock.now()}


@pytest.mark.parametrize("length", [2 * DAY, 5 * DAY + timedelta(microseconds=1)])
def test_a_transition_back_into_its_state_fires_once_for_one_time(timer_clock, length):
    looping = Pass.objects.create(state="looping", ends_at=timer_clock.now() + length)
    timer_clock.advance("9d")
    assert (stored(looping).reminders, pending(looping)) == (1, {})


def test_a_transition_that_moves_its_time_catches_up():
    rolling = Pass.objects.create(state="rolling", ends_at=timezone.now() + DAY / 2)
    # As after an outage: the timer was due when its function said, two and a half days ago.
    rolling.timers.all().update(due_at=rolling.ends_at - 3 * DAY)
    for _ in range(4):
        fire()
    assert stored(rolling).ends_at == rolling.ends_at + 3 * DAY
    assert list(pending(rolling)) == ["roll"]


def test_a_backfill_counts_it_as_due_at_once(timer_clock):
    insert_unseen(Pass, [Pass(ends_at=timer_clock.now() + days * DAY) for days in (2, 5)])
    remind, _ = report("fsm.Pass")["transitions"]
    assert (remind["armed"], remind["due_at_once"], remind["refused"]) == (2, 1, 0)
    assert outcomes(timer_clock.advance("0s")) == [("remind", "delivered")]


def test_a_transition_back_into_its_state_with_no_delay_fires_once(timer_clock):
    Debt.objects.create(state="spinning")
    assert outcomes(timer_clock.advance("1d")) == [("spin", "delivered")]
