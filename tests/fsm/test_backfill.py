import json
from datetime import datetime, timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from benchmarks import backfill as benchmark
from statichart_timers.models import TimerJob
from statichart_timers.signals import timer_scheduled
from statichart_timers.testing import TimerClock
from tests.apps.fsm.models import Booking, Charge, Coupon, Door, Dunning, GiftCard, Invoice, Trial
from tests.apps.fsm_billing.models import Sensor
from tests.support.timers import fire, in_thread, together, wait_for_lock_waiter

from .rows import insert_unseen, outcomes, pending, receiving

pytestmark = pytest.mark.django_db

DAY = timedelta(days=1)


class Terminal(StringIO):
    def isatty(self):
        return True


def backfill(*arguments, **options):
    call_command("timers_backfill", *arguments, stdout=(output := StringIO()), **options)
    return output.getvalue()


def report(*arguments):
    return json.loads(backfill(*arguments, "--json"))


def unarmed(*rows):
    return insert_unseen(type(rows[0]), rows)


def test_rows_older_than_their_timer_are_armed_and_a_second_run_adds_nothing(timer_clock):
    unarmed(*(Invoice(state=state) for state in ["sent", "paid", "overdue"] * 150))
    assert "Armed 300 timers." in backfill("fsm.Invoice")
    before = list(TimerJob.objects.order_by("pk").values())
    assert {(job["event"], job["due_at"] - timer_clock.now()) for job in before} == {
        ("mark_overdue", 30 * DAY),
        ("write_off", 60 * DAY),
    }
    timer_clock.advance("1d")
    assert "Armed 0 timers." in backfill("fsm.Invoice")
    assert list(TimerJob.objects.order_by("pk").values()) == before


def test_a_timer_that_has_fired_or_been_cancelled_is_not_armed_again(timer_clock):
    dunning = Dunning.objects.create()
    dunning.timers.cancel("second")
    timer_clock.advance("1d")
    assert [each["had_timer"] for each in report("fsm.Dunning")["transitions"]] == [1, 1, 1]
    assert list(pending(dunning)) == ["last"]


@pytest.mark.parametrize("how", ["save", "bulk", "backfill"])
def test_a_timer_that_has_fired_and_been_pruned_is_not_armed_again(timer_clock, settings, how):
    settings.STATICHART_TIMERS = {"RETENTION": "1h"}
    dunning = Dunning()
    if how == "backfill":
        [dunning] = unarmed(dunning)
        backfill("fsm.Dunning")
    else:
        dunning.save() if how == "save" else Dunning.objects.bulk_create([dunning])
    timer_clock.advance("2d")
    fire()
    assert not TimerJob.objects.filter(event="first").exists()
    assert "Armed 0 timers" in backfill("fsm.Dunning")


def test_a_series_that_has_ended_is_not_started_again(timer_clock):
    sensor = Sensor.objects.create()
    assert TimerJob.objects.get().rule
    sensor.timers.all().cancel_pending()
    for wait in "0s", "30d":
        timer_clock.advance(wait)
        fire()
        assert "Armed 0 timers" in backfill("fsm_billing.Sensor")
    assert not TimerJob.objects.exists()


def test_a_dry_run_reports_the_same_and_changes_nothing(timer_clock):
    Trial.objects.create(ends_at=timer_clock.now())
    unarmed(Trial(), Trial(ends_at=timer_clock.now() - DAY), Trial(ends_at=timer_clock.now() + DAY))
    assert "Dry run: 2 timers would be armed." in backfill("fsm.Trial", "--dry-run")
    preview = report("fsm.Trial", "--event=end", "--dry-run")
    assert TimerJob.objects.count() == 1
    assert preview["transitions"] == [
        {"model": "fsm.Trial", "event": "end"}
        | {"armed": 2, "due_at_once": 1, "had_timer": 1, "no_deadline": 1, "refused": 0}
    ]
    assert report("fsm.Trial", "--event=end") == preview | {"dry_run": False}


def test_since_field_counts_from_the_row_and_from_now_where_it_is_empty(timer_clock):
    now = timer_clock.now()
    rows = unarmed(Invoice(sent_at=now - 40 * DAY), Invoice(sent_at=now - 10 * DAY), Invoice())
    backfill("fsm.Invoice", "--since-field=sent_at")
    assert [(pending(row)["mark_overdue"] - now).days for row in rows] == [-10, 20, 30]
    assert outcomes(timer_clock.advance("0s")) == [("mark_overdue", "delivered")]


def test_since_field_counts_elapsed_time_across_a_change_of_the_clocks(settings):
    settings.USE_TZ = False
    with TimerClock(datetime(2031, 3, 21)):
        [invoice] = unarmed(Invoice(sent_at=datetime(2031, 3, 20, 12)))
        backfill("fsm.Invoice", "--since-field=sent_at")
        assert pending(invoice) == {"mark_overdue": datetime(2031, 4, 19, 13)}


def test_event_picks_transitions():
    [dunning] = unarmed(Dunning())
    unarmed(Invoice())
    backfill("--event=second", "--event=last")
    assert (set(pending(dunning)), TimerJob.objects.count()) == ({"second", "last"}, 2)


@pytest.mark.parametrize("choice", ["--all", "fsm", "FSM.invoice", "fsm.InvoiceProxy"])
def test_a_model_can_be_named_in_several_ways(choice):
    unarmed(Invoice())
    assert report(choice)["armed"] == 1


def test_chunks_follow_any_kind_of_primary_key():
    unarmed(*(Door() for _ in range(5)))
    unarmed(*(Booking(room=room, night=night) for room in "ab" for night in range(3)))
    assert report("fsm.Door", "fsm.Booking", "--chunk-size=2")["armed"] == 5 * 2 + 6


def test_a_child_is_armed_once_and_as_itself():
    rows = [Coupon.objects.create(), GiftCard.objects.create()]
    TimerJob.objects.all().delete()
    backfill("fsm.Coupon")
    assert sorted(job.scope for job in TimerJob.objects.all()) == [row.timer_scope for row in rows]


def test_a_row_with_a_bad_deadline_is_named_and_the_others_are_armed():
    bad, good = unarmed(Charge(delay="soon\x1b[2J"), Charge())
    with pytest.raises(CommandError, match="1 timer cannot be armed"):
        backfill("fsm.Charge", stderr=(errors := StringIO()))
    assert f"fsm.charge:{bad.pk} got no collect timer: after cannot be" in errors.getvalue()
    assert "\x1b" not in errors.getvalue()
    assert list(pending(good)) == ["collect"]


def test_a_terminal_shows_progress():
    unarmed(Invoice(), Invoice(), Invoice(), Invoice(state="paid"))
    backfill("fsm.Invoice", "--chunk-size=2", stderr=(terminal := Terminal()))
    assert "fsm.Invoice: 2 of 3" in terminal.getvalue()


@pytest.mark.django_db(databases=["default", "other"])
def test_database_picks_the_rows_and_their_timers():
    unarmed(Invoice())
    insert_unseen(Invoice, [Invoice(), Invoice()], "other")
    backfill("fsm.Invoice", "--database=other")
    assert [TimerJob.objects.using(alias).count() for alias in ("default", "other")] == [0, 2]


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("", "No model was given"),
        ("fsm.Invoice fsm.Invioce", "'fsm.Invioce' names no TimedFSM.*fsm.Invoice"),
        ("fsm.Stage", "names no TimedFSM"),
        ("fsm.Invoice --event=pay", r"'pay' is not a timed .*\['mark_overdue', 'write_off'\]"),
        ("fsm.Invoice --since-field=note", r"'note' is not a DateTimeField.*\['sent_at'\]"),
        ("--all --since-field=sent_at", "not a DateTimeField of fsm.Dunning"),
        ("--all --chunk-size=0", "from 1 to 10000"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_armed(arguments, text):
    unarmed(Invoice())
    with pytest.raises(CommandError, match=text):
        backfill(*arguments.split())
    assert not TimerJob.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_two_runs_at_once_arm_each_row_once():
    unarmed(*(Invoice() for _ in range(60)))
    counts = together(2, lambda _: report("fsm.Invoice", "--chunk-size=10")["armed"])
    assert sum(counts) == TimerJob.objects.count() == 60


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
def test_a_row_that_leaves_its_state_during_the_run_gets_no_timer():
    [invoice] = unarmed(Invoice())
    with transaction.atomic():
        invoice.pay()
        invoice.save()
        run = in_thread(report, "fsm.Invoice")
        wait_for_lock_waiter()
    assert (run.result(30)["armed"], TimerJob.objects.count()) == (0, 0)


@pytest.mark.postgresql
@pytest.mark.parametrize("arguments", benchmark.CASES.values(), ids=benchmark.CASES)
def test_a_chunk_takes_a_few_queries_however_many_rows_it_has(arguments):
    benchmark.fill(600)
    with CaptureQueriesContext(connection) as queries:
        assert benchmark.backfill(arguments) == 600
    assert len(queries) < 40


def test_it_stores_and_signals_what_a_save_would(
    timer_clock, monkeypatch, django_capture_on_commit_callbacks
):
    def armed():
        jobs = TimerJob.objects.order_by("scope")
        return list(jobs.values("scope", "send_id", "due_at", "delay_ms", "delivery", "payload"))

    monkeypatch.setattr(Trial, "timer_delivery", "script")
    monkeypatch.setattr(Trial, "timer_caller_context", lambda row: {"row": row.pk})
    for days in (1, 2):
        Trial.objects.create(ends_at=timer_clock.now() + days * DAY)
    by_save, signalled = armed(), []
    TimerJob.objects.all().delete()
    with (
        receiving(timer_scheduled, lambda job, **_: signalled.append(job.scope), None),
        django_capture_on_commit_callbacks(execute=True),
    ):
        backfill("fsm.Trial")
    assert armed() == by_save
    assert sorted(signalled) == [job["scope"] for job in by_save]
