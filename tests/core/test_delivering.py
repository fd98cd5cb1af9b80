import time
from datetime import timedelta

import pytest
from django.db import IntegrityError, connection

from statichart_timers import Delivered, DeliveryBackend, Event, current_timer, fired_event
from statichart_timers._worker.loop import Worker
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.support.timers import deliveries, effect, effects, fire, fresh, in_thread, scripted
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.pairing]
timers = TimerJob.objects


def test_the_event_has_the_fields_of_scxml():
    context = object()
    assert fired_event("s", effect(data=1, caller_context=context)) == Event(
        name="tick",
        data=1,
        type="external",
        send_id="t",
        origin="#_scxml_s",
        origin_type="http://www.w3.org/TR/scxml/#SCXMLEventProcessor",
        caller_context=context,
    )
    assert fired_event("s", effect(id_from_author=False)).send_id is None


def test_a_backend_gets_its_options_the_effect_and_the_current_timer(settings):
    class Watching(DeliveryBackend):
        def __init__(self, note):
            self.note = note

        def deliver(self, scope, effect):
            job = current_timer()
            self.note((scope, effect, job.pk, job.attempts, fresh(job).state))
            return Delivered()

    seen = []
    settings.STATICHART_TIMERS = deliveries(BACKEND=Watching, OPTIONS={"note": seen.append})
    job = scripted(caller_context={"trace": 1})
    assert fire() == "Fired: 1 delivered.\n"
    assert seen == [("s", job.effect, job.pk, 1, "executing")]
    assert current_timer() is None


def test_a_timer_never_fires_early():
    with TimerClock() as clock:
        job = scripted(delay_ms=1000)
        assert clock.advance(timedelta(microseconds=999_999)) == []
        fire()
        assert clock.advance(timedelta(microseconds=1)) == [job]


def test_a_discard_commits_and_stores_the_hosts_word():
    job = scripted("s", ["discard", "halted"])
    fire()
    assert (fresh(job).state, fresh(job).discard_status) == ("discarded", "halted")
    assert effects() == [job.pk]


@pytest.mark.parametrize(
    ("steps", "error"),
    [
        *(([["throw", kind]], f"{kind}: boom") for kind in ("SystemExit", "KeyboardInterrupt")),
        *(([["throw", kind]], f"{kind}: boom") for kind in ("GeneratorExit", "StopIteration")),
        ([["throw", "ValueError", "nul \0 and \ud800"]], r"nul \x00 and \ud800"),
        ([["throw", "ValueError", "long" * 100_000 + " tail"]], "long tail"),
        ([["answer", "yes"]], "answered 'yes'"),
        ([["discard", ""]], "status must be"),
        ([["sql", "SELECT * FROM nowhere"]], "nowhere"),
        ([["dangle"]], "IntegrityError"),
        ([["sql", "DELETE FROM statichart_timers_timerjob"]], "changed or deleted"),
        ([["sleep", 30]], "outlasted its timeout of 0.5 s"),
        ([["swallow", "sleep", 30]], "outlasted its timeout"),
        ([["sleep_through_alarms", 0.7]], "outlasted its timeout"),
        pytest.param(
            [["sql", "SELECT pg_sleep(30)"]], "outlasted its timeout", marks=pytest.mark.postgresql
        ),
        pytest.param([["swallow", "sql", "SELECT 1/0"]], "aborted", marks=pytest.mark.postgresql),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_failure_rolls_back_spends_an_attempt_and_spares_its_neighbours(steps, error, settings):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=0.5)
    before, job, after = scripted("a"), scripted("s", *steps), scripted("s", ordinal=2)
    began = time.monotonic()
    fire()
    assert time.monotonic() - began < 10
    failed = fresh(job)
    assert (failed.state, failed.attempts, failed.due_at) == ("retryable", 1, job.due_at)
    assert failed.run_at - failed.attempted_at >= timedelta(seconds=2)
    assert error in failed.last_error
    assert len(failed.last_error) <= 8000
    assert effects() == [before.pk, after.pk]
    assert (fresh(before).attempts, fresh(after).attempts) == (1, 1)


def test_a_timer_is_retried_after_each_backoff_until_it_has_failed(settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=3, BACKOFF=lambda n: timedelta(minutes=n))
    with TimerClock(raise_errors=False) as clock:
        start = scripted("s", ["throw"]).due_at
        tries = [(job.attempted_at - start, job.state) for job in clock.advance("1d")]
    assert tries == [
        (timedelta(minutes=0), "retryable"),
        (timedelta(minutes=1), "retryable"),
        (timedelta(minutes=3), "failed"),
    ]


def test_a_broken_backoff_falls_back_on_the_default(settings, caplog):
    settings.STATICHART_TIMERS = deliveries(BACKOFF=lambda attempts: 5)
    job = scripted("s", ["throw"])
    fire()
    assert fresh(job).state == "retryable"
    assert "The BACKOFF of 'script' failed" in caplog.text


def test_a_snooze_rolls_back_and_spends_no_attempt(settings):
    settings.STATICHART_TIMERS = deliveries(MAX_ATTEMPTS=1)
    with TimerClock() as clock:
        job = scripted("s", ["snooze", "5m"])
        assert len(clock.advance("10m")) == 3
        job = fresh(job)
        assert (job.state, job.attempts, job.due_at) == ("scheduled", 0, job.created_at)
        assert (job.run_at, effects()) == (clock.now() + timedelta(minutes=5), [])


def test_a_removed_alias_is_retried_and_fires_once_it_is_back(settings):
    job, other = scripted(), timers.arm("core.device:1", "offline", after="0s")
    settings.STATICHART_TIMERS = {}
    fire()
    assert (fresh(job).state, fresh(other).state) == ("retryable", "discarded")
    assert "delivery 'script' is not in STATICHART_TIMERS" in fresh(job).last_error
    settings.STATICHART_TIMERS = deliveries()
    timers.all().make_due()
    fire()
    assert fresh(job).state == "delivered"


@pytest.mark.parametrize("step", [["throw"], ["throw", "SystemExit"], ["sleep", 30]])
def test_a_failing_on_commit_callback_is_logged_and_harms_nothing(step, tmp_path, settings, caplog):
    settings.STATICHART_TIMERS = deliveries(TIMEOUT=0.5)
    notes = tmp_path / "notes"
    job = scripted("s", ["after_commit", *step], ["after_commit", "note", str(notes)])
    fire()
    fire()
    assert (fresh(job).state, effects()) == ("delivered", [job.pk])
    assert len(notes.read_text().split()) == 1
    assert [bool(record.exc_info) for record in caplog.records] == [True]


@pytest.mark.parametrize("step", [["throw"], ["snooze", "1m"], ["dangle"]])
def test_the_callbacks_of_a_delivery_that_rolls_back_never_run(step, tmp_path):
    scripted("a", ["after_commit", "note", str(tmp_path / "notes")], step)
    other = scripted("b")
    fire()
    assert (effects(), list(tmp_path.iterdir())) == ([other.pk], [])


@pytest.mark.parametrize("goes_on", [True, False], ids=["to the next timer", "to nothing"])
def test_a_delivery_that_has_lost_its_claim_commits_nothing(monkeypatch, goes_on):
    monkeypatch.setattr(Worker, "_should_continue", lambda *_: goes_on)
    job = scripted("a", ["sql", "UPDATE statichart_timers_timerjob SET claim = 7"])
    fire()
    assert (effects(), fresh(job).state) == ([], "retryable")


def test_no_timer_is_claimed_while_callbacks_run(tmp_path):
    gate = tmp_path / "gate"
    first, second = scripted("a", ["after_commit", "gate", str(gate)]), scripted("b")
    firing = in_thread(fire)
    wait_until(gate.exists)
    states = fresh(first).state, fresh(second).state
    gate.unlink()
    firing.result(30)
    assert states == ("delivered", "scheduled")


def test_timers_fire_in_due_order_with_ties_in_the_order_scheduled():
    with TimerClock() as clock:
        delays = [("s", 9, 3), ("s", 8, 1), ("z", 1, 2), ("s", 7, 1), ("s", 1, 10**10)]
        pairs = [(scope, effect(ordinal=n, delay_ms=ms)) for scope, n, ms in delays]
        jobs = timers.schedule_many(pairs, delivery="script")
        clock.advance("1s")
    assert effects() == [jobs[n].pk for n in (1, 3, 2, 0)]


def test_a_timer_that_backs_off_snoozes_or_is_suspended_holds_up_no_other():
    for ordinal, step in enumerate([["throw"], ["snooze", "1h"], ["sleep", 0]], 1):
        scripted("s", step, ordinal=ordinal)
    timers.filter(ordinal=3).suspend()
    last = scripted("s", ordinal=4)
    fire()
    assert effects() == [last.pk]


def test_a_busy_scope_gives_way_to_others():
    for ordinal in range(1, 21):
        scripted("busy", ["sleep", 0.03], ordinal=ordinal)
    other = scripted("other")
    fire()
    assert len(effects()) == 21
    assert effects().index(other.pk) <= 4


def test_the_database_itself_allows_one_executing_timer_per_scope():
    scripted(ordinal=1), scripted(ordinal=2)
    with pytest.raises(IntegrityError):
        timers.update(state="executing")


def test_timers_fire_keeps_to_its_queues_and_ends_on_an_endless_chain(settings):
    elsewhere = scripted("a")
    settings.STATICHART_TIMERS = deliveries(QUEUE="mine")
    endless = scripted("b", ["sleep", 0.002], ["snooze", "0s"])
    fire("--queue", "mine")
    assert (fresh(elsewhere).attempted_at, fresh(endless).state) == (None, "scheduled")
    assert fresh(endless).attempted_at


def test_timers_fire_forever_fires_until_it_is_told_to_stop(start_command, tmp_path):
    command = start_command("timers_fire", "--forever")
    job = scripted("s", ["gate", str(tmp_path / "gate")], delay_ms=300)
    wait_until((tmp_path / "gate").exists)
    command.process.terminate()
    (tmp_path / "gate").unlink()
    assert (command.wait(), fresh(job).state) == (0, "delivered")


@pytest.mark.postgresql
def test_a_delivery_leaves_no_setting_on_the_connection_and_commits_durably():
    names = "synchronous_commit idle_in_transaction_session_timeout application_name enable_sort"

    def current():
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_setting(unnest(%s::text[]))", [names.split()])
            return cursor.fetchall()

    before = current()
    guard = "SELECT 1 / (current_setting('synchronous_commit') = 'on')::int"
    jobs = [scripted(scope, ["sql", guard]) for scope in "ab"]
    fire()
    assert (current(), effects()) == (before, [job.pk for job in jobs])


def test_a_scope_whose_deliveries_outlast_a_round_holds_up_no_other(monkeypatch):
    monkeypatch.setattr("statichart_timers._worker.fairness.LONGEST_ROUND", 0.3)
    slow = [scripted("slow", ["sleep", 0.6], ordinal=n).pk for n in (1, 2)]
    other = scripted("other").pk
    fire()
    assert effects() == [slow[0], other, slow[1]]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("statement", ["COMMIT", " end;", "ROLLBACK"])
def test_a_delivery_cannot_end_its_transaction_in_raw_sql(statement):
    savepoint = [["sql", "SAVEPOINT mine"], ["sql", "ROLLBACK TO SAVEPOINT mine"]]
    job, other = scripted("a", ["sql", statement]), scripted("b", *savepoint)
    fire()
    assert (fresh(job).state, effects()) == ("retryable", [other.pk])
    assert "A delivery cannot" in fresh(job).last_error
