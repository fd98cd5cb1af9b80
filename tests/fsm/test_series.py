"""A timed transition with an "every" or a "calendar"."""

from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError
from django.utils import timezone

from statichart_timers import InvalidTimer
from statichart_timers.models import TimerJob
from tests.apps.fsm_billing.models import CardDeclined, Case, Plan, Sensor
from tests.support.timers import fire

from .rows import insert_unseen, outcomes, pending, stored, update_unseen
from .test_backfill import backfill, report

pytestmark = pytest.mark.django_db

HOUR = timedelta(hours=1)


def utc(month, day, hour=15):
    return datetime(2025, month, day, hour, tzinfo=UTC)


def minutes_fired(clock, duration):
    start = clock.now()
    return [(job.due_at - start) // timedelta(minutes=1) for job in clock.advance(duration)]


def raising(error):
    def work(row):
        raise error

    return work


@pytest.mark.parametrize(
    ("state", "duration", "minutes"),
    [
        ("plain", "3h", [60, 120, 180]),
        ("looping", "3h", [60, 120, 180]),
        ("cold", "3h", [60, 120, 180]),
        ("slowing", "11h", [60, 360, 660]),
        ("delayed", "3h", [10, 70, 130]),
        ("dated", "3h", [30, 90, 150]),
        ("limited", "9h", [60, 120]),
        ("cron", "2d", [18 * 60, 42 * 60]),
        ("office", "4d", [70 * 60, 92 * 60]),  # on Monday at 13:00, and on Tuesday at 11:00
    ],
)
def test_a_series_fires_when_its_rule_says(friday, state, duration, minutes):
    sensor = Sensor.objects.create(state=state, started_at=friday.now() + HOUR / 2)
    assert minutes_fired(friday, duration) == minutes
    assert stored(sensor).log == "work;" * len(minutes)
    assert sensor.timers.all().pending().count() == (state != "limited")


@pytest.mark.parametrize("state", ["plain", "looping", "cold"])
def test_an_occurrence_that_fires_at_another_time_does_not_shift_the_next(state):
    sensor = Sensor.objects.create(state=state)
    first = pending(sensor)["poll"]
    for _ in range(2):
        sensor.timers.all().make_due()
        fire()
    assert (stored(sensor).log, pending(sensor)) == ("work;work;", {"poll": first + 2 * HOUR})


def test_a_function_that_gives_no_rule_arms_nothing():
    assert pending(Plan.objects.create()) == {}


def test_a_save_leaves_a_series_running_and_leaving_the_state_ends_it(friday):
    sensor = Sensor.objects.create()
    friday.advance("90m")
    sensor.save()
    assert minutes_fired(friday, "30m") == [30]
    sensor.switch_off()
    sensor.save()
    assert friday.advance("1d") == []


def test_a_method_that_leaves_the_state_ends_its_series(friday, monkeypatch):
    monkeypatch.setattr(Sensor, "work", Sensor.switch_off)
    Sensor.objects.create()
    assert outcomes(friday.advance("1d")) == [("poll", "delivered")]


def test_a_new_date_starts_a_dated_series_again(friday):
    sensor = Sensor.objects.create(state="dated", started_at=friday.now() + HOUR)
    friday.advance("2h")
    sensor.started_at = friday.now() + HOUR / 4
    sensor.save()
    assert minutes_fired(friday, "2h") == [15, 75]


def test_a_date_so_old_that_two_occurrences_have_passed_is_refused(friday):
    with pytest.raises(InvalidTimer, match="anchor"):
        Sensor.objects.create(state="dated", started_at=friday.now() - 9 * HOUR)
    assert not Sensor.objects.exists()


def test_false_conditions_skip_one_occurrence(friday):
    plan = Plan.objects.create(started_at=friday.now(), billable=False)
    assert outcomes(friday.advance("30d")) == [("renew", "conditions not met")]
    Plan.objects.update(billable=True)
    assert outcomes(friday.advance("30d")) == [("renew", "delivered")]
    assert pending(plan) == {"renew": utc(4, 30)}


@pytest.mark.parametrize(
    ("state", "results", "minutes"),
    [("off", ["off"], None), ("warm", ["delivered"], 60), ("slow", ["superseded"], 300)],
)
def test_a_series_follows_a_state_that_raw_sql_has_set(friday, state, results, minutes):
    sensor = Sensor.objects.create(state="cold")
    update_unseen(Sensor, state=state)
    assert [result for _, result in outcomes(friday.advance("1h"))] == results
    assert sensor.timers.due_at("poll") == (minutes and friday.now() + timedelta(minutes=minutes))


def test_on_error_ends_the_series_and_coming_back_finds_its_day_again(friday, monkeypatch):
    monkeypatch.setattr(Plan, "work", raising(CardDeclined))
    plan = Plan.objects.create(started_at=friday.now())
    assert outcomes(friday.advance("70d")) == [("renew", "delivered")]
    plan = stored(plan)
    assert (plan.state, pending(plan)) == ("past_due", {})
    plan.reactivate()
    plan.save()
    assert pending(plan) == {"renew": utc(4, 30)}


@pytest.mark.parametrize(
    ("fields", "due"),
    [({}, utc(2, 3, 11)), ({"urgent": True}, utc(1, 31, 19)), ({"allowance": "-1h"}, utc(1, 31))],
)
def test_a_delay_is_working_time_under_the_calendar_of_its_row(friday, fields, due):
    case = Case.objects.create(**fields)
    assert [job.due_at for job in friday.advance("7d")] == [due]
    assert stored(case).state == "breached"


def test_a_backfill_starts_each_series_once(friday):
    [plan, _] = insert_unseen(Plan, [Plan(started_at=utc(1, 5)), Plan()])
    [first] = report("fsm_billing.Plan")["transitions"]
    assert (first["armed"], first["no_deadline"], pending(plan)) == (1, 1, {"renew": utc(2, 5)})
    friday.advance("40d")
    assert report("fsm_billing.Plan")["armed"] == 0


@pytest.mark.parametrize(
    ("state", "ago", "minutes"),
    [
        ("plain", 200, [40, 100]),
        ("delayed", 200, [50, 110]),
        ("delayed", 4, [6, 66]),
        ("cron", 9000, []),
        ("office", 300, [60]),
    ],
)
def test_since_field_gives_a_series_its_rhythm_and_no_backlog(friday, state, ago, minutes):
    insert_unseen(Sensor, [Sensor(state=state, started_at=friday.now() - ago * HOUR / 60)])
    assert report("fsm_billing.Sensor", "--since-field=started_at")["armed"] == 1
    assert minutes_fired(friday, "2h") == minutes


def test_since_field_counts_working_time(friday):
    [case] = insert_unseen(Case, [Case(started_at=utc(1, 31, 14))])
    backfill("fsm_billing.Case", "--since-field=started_at")
    assert pending(case) == {"breach": utc(2, 3, 10)}
    assert case.timers.remaining("breach") == 3 * HOUR


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_backfill_refuses_the_same_rows_in_a_dry_run(options):
    insert_unseen(Case, [Case(allowance="2d")])
    insert_unseen(Sensor, [Sensor(state="dated", started_at=timezone.now() - 9 * HOUR)])
    with pytest.raises(CommandError, match="2 timers cannot be armed"):
        backfill("fsm_billing", *options)
    assert not TimerJob.objects.exists()
