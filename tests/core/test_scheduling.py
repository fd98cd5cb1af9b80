from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.db import IntegrityError, connection, models, transaction

from statichart_timers import Cancel, InvalidTimer
from statichart_timers.models import TimerJob
from statichart_timers.testing import TimerClock
from tests.apps.core.models import Device
from tests.support.timers import deliveries, effect, fire, fresh, in_thread, scripted, together

pytestmark = [pytest.mark.django_db, pytest.mark.pairing]
timers = TimerJob.objects


def columns(job):
    return {field.attname: getattr(job, field.attname) for field in job._meta.concrete_fields}


def test_a_job_records_its_effect_and_its_settings(settings):
    settings.STATICHART_TIMERS = deliveries(QUEUE="money", TIMEOUT=1.5)
    sent = effect(delay_ms=1_800_000, data={"a": 1}, caller_context="c", id_from_author=False)
    job = timers.schedule("s", sent, delivery="script")
    assert columns(job) == columns(fresh(job))
    assert (job.queue, job.delivery, job.timeout) == ("money", "script", 1.5)
    assert (job.state, job.conflict, job.effect) == ("scheduled", False, sent)
    assert job.run_at == job.due_at == job.created_at + timedelta(minutes=30)


@pytest.mark.parametrize("state", ["scheduled", "executing", "delivered", "cancelled", "failed"])
def test_a_replay_changes_nothing_in_any_state_or_under_other_settings(state, settings):
    job = timers.schedule("s", effect(delay_ms=1000))
    timers.update(state=state)
    before = columns(fresh(job))
    settings.STATICHART_TIMERS = deliveries(QUEUE="elsewhere", TIMEOUT=1)
    with transaction.atomic():
        replay = timers.schedule("s", effect(delay_ms=9, data="new"), delivery="script")
        assert columns(timers.get()) == columns(replay) == before  # the transaction still works
    assert replay.conflict


def test_the_database_itself_holds_the_dedup_key():
    job = timers.schedule("s", effect())
    with pytest.raises(IntegrityError):
        timers.create(**columns(job) | {"id": None, "state": "delivered", "queue": "other"})


@pytest.mark.django_db(transaction=True)
def test_concurrent_replays_store_one_row():
    def schedule_all(_):
        with transaction.atomic():
            return [timers.schedule("s", effect(ordinal=n)) for n in range(1, 21)]

    jobs = [job for some in together(6, schedule_all) for job in some]
    assert sum(not job.conflict for job in jobs) == len({job.pk for job in jobs}) == 20


@pytest.mark.postgresql
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(
    "replay",
    [lambda: timers.schedule("s", effect()), lambda: timers.schedule_many([("s", effect())])[0]],
)
def test_a_replay_does_not_wait_for_whoever_is_updating_the_timer(replay):
    timers.schedule("s", effect())
    with transaction.atomic():
        timers.cancel("s", "t")
        assert in_thread(replay).result(10).conflict


@pytest.mark.parametrize(
    ("change", "warns"), [({"event": "e\n2"}, 1), ({"send_id": "2"}, 1), ({"delay_ms": 2}, 0)]
)
def test_a_replay_of_another_event_or_send_id_warns(change, warns, caplog):
    timers.schedule("s\nforged line", effect())
    timers.schedule("s\nforged line", effect(**change))
    assert [(r.name, r.levelname) for r in caplog.records] == [
        ("statichart_timers", "WARNING")
    ] * warns
    assert "\n" not in "".join(caplog.messages)


@pytest.mark.django_db(transaction=True)
def test_a_rollback_undoes_every_call():
    kept = timers.schedule("kept", effect())
    with transaction.atomic():
        timers.schedule("s", effect())
        timers.schedule_many([("s", effect(ordinal=2))])
        timers.arm("s", "e", after="1s")
        assert timers.cancel("kept", "t") == 1
        transaction.set_rollback(True)
    assert list(timers.pending()) == list(timers.all()) == [kept]


def test_the_delay_is_right_when_the_app_servers_clock_is_off():
    real_now = datetime.now(UTC)
    with time_machine.travel((real_now + timedelta(minutes=10)).timestamp()):
        jobs = [
            scripted(delay_ms=60_000),
            timers.arm("s", "e", after="1m"),
            *timers.schedule_many([("s", effect(ordinal=2, delay_ms=60_000))]),
        ]
        fire()
        assert not timers.overdue().exists()
    for job in jobs:
        assert 59 < (job.due_at - real_now).total_seconds() < 90
        assert fresh(job).attempts == 0


@pytest.mark.parametrize("start", [datetime(2026, 3, 28, 12), datetime(2026, 10, 24, 3, 30)])
def test_a_day_across_a_change_of_clocks_is_24_elapsed_hours(start, settings):
    settings.USE_TZ = False
    with TimerClock(start) as clock:
        jobs = [
            scripted(delay_ms=86_400_000),
            timers.arm("s", "e", after="24h", delivery="script"),
            *timers.schedule_many([("t", effect(delay_ms=86_400_000))], delivery="script"),
        ]
        for job in [*jobs, *map(fresh, jobs)]:
            assert job.due_at.tzinfo is None
            assert job.due_at.timestamp() - start.timestamp() == 86_400
        assert clock.advance("23h 59m 59s") == []
        assert clock.advance("1s") == jobs


class Replicas:
    def db_for_read(self, model, **hints):
        return "other"  # which this test may not query

    def db_for_write(self, model, **hints):
        return "default"


def test_no_query_goes_to_a_replica(settings):
    settings.DATABASE_ROUTERS = [Replicas()]
    device = Device.objects.create()
    device._state.db = "other"
    job = device.timers.arm("offline", after="0s")
    assert timers.arm(job.scope, "offline", after="0s", once=True).conflict
    assert [timers.schedule("s", effect()).conflict for _ in range(2)] == [False, True]
    assert timers.pending_for(["s"]) == {"s": 1}
    assert timers.filter(scope="s").cancel_pending() == 1
    assert device.timers.due_at("offline") == job.due_at
    fire()
    job.refresh_from_db()
    assert (job.state, timers.cancel("s", "t")) == ("delivered", 0)


@pytest.mark.django_db(databases=["other"])
def test_db_manager_names_the_database():
    other = timers.db_manager("other")
    other.schedule("s", effect())
    other.schedule_many([("s", effect()), ("s", effect(ordinal=2))])
    other.arm("s", "e", after="1s")
    assert (other.cancel("s", "t"), other.pending_for(["s"])) == (2, {"s": 1})


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("scope .*255", lambda: timers.schedule("x" * 256, effect())),
        ("scope .*255", lambda: timers.cancel("", "t")),
        ("scope .*NUL", lambda: timers.pending_for(["a\0"])),
        ("scope .*surrogate", lambda: timers.arm("\ud800", "e", after="1s")),
        ("scope .*string", lambda: timers.schedule(42, effect())),
        ("scopes .*list", lambda: timers.pending_for("s")),
        ("scopes .*list", lambda: timers.due_for("s", "t")),
        ("event .*255", lambda: timers.arm("s", "x" * 256, after="1s")),
        ("send_id .*255", lambda: timers.arm("s", "e", after="1s", send_id="")),
        ("send_id .*255", lambda: timers.cancel("s", Cancel("x" * 256))),
        ("send_id .*string", lambda: timers.cancel("s", None)),
        ("ordinal .*2..53", lambda: timers.schedule("s", effect(ordinal=0))),
        ("ordinal .*2..53", lambda: timers.schedule("s", effect(ordinal=2**53 + 1))),
        ("ordinal .*int", lambda: timers.schedule("s", effect(ordinal=True))),
        ("delay_ms .*100 years", lambda: timers.schedule("s", effect(delay_ms=-1))),
        ("delay_ms .*100 years", lambda: timers.schedule("s", effect(delay_ms=10**5000))),
        ("delay_ms .*int", lambda: timers.schedule("s", effect(delay_ms="5s"))),
        ("id_from_author .*bool", lambda: timers.schedule("s", effect(id_from_author="no"))),
        ("effect .*SendDelayed", lambda: timers.schedule("s", "tick")),
        ("delivery 'typo'", lambda: timers.schedule("s", effect(), delivery="typo")),
        ("after or at", lambda: timers.arm("s", "e")),
        ("after or at", lambda: timers.arm("s", "e", after="1s", at=datetime.now(UTC))),
        ("after .*bare number", lambda: timers.arm("s", "e", after=30)),
        ("at .*aware", lambda: timers.arm("s", "e", at=datetime.now())),
        ("at .*datetime", lambda: timers.arm("s", "e", at=datetime.now().date())),
        ("at .*100 years", lambda: timers.arm("s", "e", at=datetime.max.replace(tzinfo=UTC))),
        ("scope .*index 1", lambda: timers.schedule_many([("s", effect()), ("", effect())])),
        ("timers .*pairs", lambda: timers.schedule_many([effect()])),
    ],
)
def test_anything_invalid_is_refused_by_name_before_any_query(
    message, call, django_assert_num_queries
):
    with django_assert_num_queries(0), pytest.raises(InvalidTimer, match=f"^{message}"):
        call()


def test_values_at_the_limits_are_stored_whole():
    name = "".join(chr(0x1F300 + 7 * n) for n in range(255))
    sent = effect(event=name, send_id=name, ordinal=2**53, delay_ms=36_525 * 86_400_000)
    job = fresh(timers.schedule(name, sent))
    assert (job.scope, job.effect) == (name, sent)
    assert job.due_at - job.created_at == timedelta(days=36_525)


@pytest.mark.parametrize("name", ["'; DROP TABLE x; --", "100%s %(a)s", 'a"b\\c,{d}', "NULL", " "])
def test_names_stay_text(name, settings):
    settings.STATICHART_TIMERS = deliveries(QUEUE=name)
    steps = [["sleep", 0.11]]  # a whole turn, so the scope is passed back as resting
    pairs = [(name, effect(ordinal=n, event=name, data=steps)) for n in (1, 2)]
    timers.schedule_many(pairs, delivery="script")
    fire(f"--queue={name}")
    assert timers.filter(scope=name, event=name, state="delivered").count() == 2


def test_choices_are_stored_as_their_values():
    kind = models.TextChoices("Kind", [("EXPIRE", "expire")]).EXPIRE
    assert fresh(timers.arm(kind, kind, after="1s")).event == "expire"


def test_schedule_many_answers_in_order_with_its_conflicts():
    stored = timers.schedule("b", effect())
    pairs = [("c", effect(delay_ms=5)), ("b", effect()), ("a", effect(data=b"\0")), ("c", effect())]
    jobs = timers.schedule_many(iter(pairs))
    assert [job.conflict for job in jobs] == [False, True, False, True]
    assert [columns(job) for job in jobs] == [columns(fresh(job)) for job in jobs]
    assert (jobs[1], jobs[3], jobs[3].effect.delay_ms) == (stored, jobs[0], 5)
    assert jobs[0].pk < jobs[2].pk
    assert timers.schedule_many([]) == []


@pytest.mark.django_db(transaction=True)
def test_bulk_callers_with_the_same_timers_do_not_deadlock():
    pairs = [(f"s{n}", effect()) for n in range(4500)]
    results = together(2, lambda index: timers.schedule_many(pairs[:: 1 - 2 * index]))
    assert sum(not job.conflict for jobs in results for job in jobs) == timers.count() == 4500


def test_idempotency_keys_differ_by_dedup_key_and_never_change():
    pairs = [("a", effect(ordinal=11)), ("1:a", effect(ordinal=1)), ("a", effect(ordinal=1))]
    keys = [job.idempotency_key for job in timers.schedule_many(pairs)]
    assert len(set(keys)) == 3
    assert keys[2] == "c383e812-4383-5b85-9462-2135cccc6dbe"


def test_the_async_twins_do_the_same():
    @async_to_sync
    async def use_them():
        await timers.aschedule("s", effect())
        await timers.aschedule_many([("s", effect(ordinal=2))])
        job = await timers.aarm("s", "e", after="1m")
        assert await timers.adue_for(["s"], "e") == {"s": job.due_at}
        return await timers.acancel("s", Cancel("t")), await timers.apending_for(["s"])

    assert use_them() == (2, {"s": 1})


@pytest.mark.postgresql
def test_parameters_may_be_bound_on_the_server(monkeypatch):
    from django.db.backends.postgresql.base import ServerBindingCursor

    monkeypatch.setattr(connection.connection, "cursor_factory", ServerBindingCursor)
    scripted("a", ["throw"])
    timers.schedule_many([("b", effect())] * 2, delivery="script")
    timers.arm("c", "e", after="1s")
    assert timers.cancel("c", "e") == 1
    fire()
    assert [job.state for job in timers.order_by("scope")] == [
        "retryable",
        "delivered",
        "cancelled",
    ]
