"""A timed transition whose "at" is a function of the row."""

from datetime import date, timedelta

import pytest
from django.db.models import F
from django_fsm import ConcurrentTransition

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.apps.fsm.models import Trial
from tests.apps.fsm_billing.models import Concert, Seat

from .rows import insert_unseen, outcomes, pending, stored
from .test_backfill import report

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


@pytest.fixture
def concert(timer_clock):
    return Concert.objects.create(starts_at=timer_clock.now() + 10 * DAY)


@pytest.fixture
def seat(concert):
    return Seat.objects.create(concert=concert)


def days_left(clock, seat):
    return [(due - clock.now()) / DAY for due in pending(seat).values()]


def test_it_fires_once_however_often_the_row_is_saved(timer_clock, seat):
    for _ in range(12):
        stored(seat).save()
        timer_clock.advance("1d")
    assert outcomes(seat.timers.all()) == [("remind", "delivered")]
    TimerJob.objects.all().delete()  # as pruning does
    stored(seat).save()
    assert (stored(seat).log, pending(seat)) == ("work;", {})


def test_each_save_follows_the_stored_values(timer_clock, seat):
    seat.notice = 3
    seat.save(update_fields=["log"])
    assert days_left(timer_clock, seat) == [9]
    seat.save()
    assert days_left(timer_clock, seat) == [7]
    seat.notice = F("notice") + 9
    seat.save()
    assert days_left(timer_clock, seat) == [-2]


def test_a_save_follows_a_date_in_another_row(timer_clock, seat):
    for days, expected in [(5, [4]), (None, []), (20, [19])]:
        Concert.objects.update(starts_at=days and timer_clock.now() + days * DAY)
        seat.save()
        assert days_left(timer_clock, seat) == expected


def test_a_save_arms_once_another_row_has_a_date(timer_clock):
    seat = Seat.objects.create(concert=Concert.objects.create())
    Concert.objects.update(starts_at=timer_clock.now() + 3 * DAY)
    seat.save()
    assert days_left(timer_clock, seat) == [2]


def test_it_is_asked_at_delivery_and_so_never_fires_early(timer_clock, seat):
    Concert.objects.update(starts_at=F("starts_at") + 5 * DAY)
    assert outcomes(timer_clock.advance("13d")) == [("remind", "superseded")]
    assert outcomes(timer_clock.advance("1d")) == [("remind", "delivered")]


def test_no_date_at_delivery_discards_the_timer(timer_clock, seat):
    Concert.objects.update(starts_at=None)
    assert outcomes(timer_clock.advance("99d")) == [("remind", "no date")]


def test_a_stale_save_cannot_put_back_what_the_function_reads(timer_clock, seat):
    Seat.objects.update(log="noted")
    seat.save()  # the date does not depend on that
    Seat.objects.update(notice=3)
    assert days_left(timer_clock, seat) == [7]
    with pytest.raises(ConcurrentTransition, match="its notice is 3"):
        seat.save()
    seat.notice = 2  # on purpose
    seat.save()
    assert days_left(timer_clock, seat) == [8]


def test_a_save_does_not_undo_a_cancel(seat):
    seat.timers.cancel("remind")
    seat.save()
    assert pending(seat) == {}


def test_a_rescheduled_timer_keeps_its_new_time(timer_clock, seat):
    trial = Trial.objects.create(ends_at=timer_clock.now() + 9 * DAY)
    for row, name in [(seat, "remind"), (trial, "end")]:
        row.timers.reschedule(name, by="-2d")
        row.save()
    assert set(outcomes(timer_clock.advance("7d"))) == {
        ("remind", "delivered"),
        ("end", "delivered"),
    }


def test_a_function_that_raises_stops_a_save_but_not_the_one_that_corrects_it(timer_clock, concert):
    [seat] = insert_unseen(Seat, [Seat(concert=concert, notice=None)])
    with pytest.raises(TypeError):
        seat.save()
    seat.notice = 2
    seat.save()
    assert days_left(timer_clock, seat) == [8]


def test_a_timer_that_cannot_be_read_does_not_stop_a_save(seat):
    TimerJob.objects.update(payload=b"junk")
    seat.log = "saved"
    seat.save()
    assert stored(seat).log == "saved"


def test_a_date_without_a_time_is_refused_by_name(monkeypatch, seat):
    from_db = classmethod(lambda cls, *_, **__: cls(starts_at=date(2030, 1, 2)))
    monkeypatch.setattr(Concert, "from_db", from_db)
    with pytest.raises(InvalidTimer, match="at must be a datetime, not date"):
        seat.save()


def test_a_backfill_asks_it(timer_clock, concert):
    [seat] = insert_unseen(Seat, [Seat(concert=concert)])
    assert report("fsm_billing.Seat")["armed"] == 1
    assert days_left(timer_clock, seat) == [9]
