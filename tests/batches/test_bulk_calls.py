"""`arm_many` and `cancel_many` do for each target what the single calls do."""

from datetime import timedelta

import psycopg
import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.db import OperationalError, transaction
from django.db.models import F

from statichart_timers import InvalidTimer, signals
from statichart_timers.models import TimerJob, _targets
from statichart_timers.models._late_cancel import LateCancel
from tests.apps.core.models import Device, Seat, Token
from tests.apps.coupons.models import Coupon
from tests.support.timers import effect

from .coupons import hits

pytestmark = pytest.mark.django_db
timers = TimerJob.objects
HOUR = timedelta(hours=1)


@pytest.fixture
def coupons(monkeypatch):
    monkeypatch.setattr(_targets, "CHUNK", 2)
    return Coupon.objects.bulk_create(Coupon(pk=pk) for pk in range(1, 6))


@pytest.mark.parametrize(
    ("targets", "delivery"),
    [
        (lambda rows: Coupon.objects.all(), "bulk"),
        (lambda rows: Coupon.objects.order_by("-pk")[:9], "bulk"),
        (lambda rows: Coupon.objects, "bulk"),
        (lambda rows: iter([rows[0], *rows]), "bulk"),
        (lambda rows: [row.timer_scope for row in rows], "default"),
    ],
)
def test_targets_are_a_queryset_rows_or_scopes(timer_clock, coupons, targets, delivery):
    assert timers.arm_many(targets(coupons), "many", after="1h") == 5
    assert {(job.delivery, job.due_at) for job in timers.all()} == {
        (delivery, timer_clock.now() + HOUR)
    }
    assert len(timer_clock.advance("1h")) == sum(hits()) == 5
    timers.arm_many(targets(coupons), "many", after="1h")
    assert [timers.cancel_many(targets(coupons), "many") for _ in range(2)] == [5, 0]


def test_a_queryset_gives_the_scopes_of_its_rows(db):
    for row in (Token.objects.create(), Seat.objects.create(row="A", number=1)):
        assert timers.arm_many(type(row).objects.all(), "e", after="1h") == 1
        assert row.timers.cancel("e") == 1


def test_at_may_be_an_expression_and_a_null_is_skipped(timer_clock, coupons):
    now = timer_clock.now()
    for pk in (1, 2, 4):
        Coupon.objects.filter(pk=pk).update(ends_at=now + pk * HOUR)
    assert timers.arm_many(Coupon.objects.all(), "many", at=F("ends_at") + HOUR, every="1d") == 3
    due = [row.timers.due_at("many") for row in coupons]
    assert due == [now + 2 * HOUR, now + 3 * HOUR, None, now + 5 * HOUR, None]
    timer_clock.advance("27h")
    assert hits() == [2, 2, 0, 1, 0]


def stage(prefix, clock):
    """A scope for each thing that can stand under a send id."""
    states = ["scheduled", "retryable", "suspended", "executing", "delivered", "failed"]
    scopes = [f"{prefix}nothing"]
    for state in states:
        for store in ("arm", "schedule"):
            scopes.append(scope := f"{prefix}{state} {store}")
            if store == "arm":
                job = timers.arm(scope, "t", after="1h", every="1h")
            else:
                job = timers.schedule(scope, effect())
            timers.filter(pk=job.pk).update(
                state=state,
                attempted_at=None if state in ("scheduled", "suspended") else clock.now(),
                suspended_at=clock.now() if state == "suspended" else None,
                finished_at=clock.now() if state in ("delivered", "failed") else None,
            )
    return scopes


def stored(prefix):
    late = dict(LateCancel.objects.values_list("job_id", "chain_id"))
    columns = [
        "state",
        "due_at",
        "run_at",
        "delay_ms",
        "suspended_at",
        "finished_at",
        "superseded",
        "extras",
    ]
    return [
        (
            job.scope.removeprefix(prefix),
            *(getattr(job, column) for column in columns),
            (job.effect.data, job.chain_id is None),
            job.pk in late and late[job.pk] == (job.chain_id or job.pk),
        )
        for job in timers.filter(scope__startswith=prefix).order_by("scope", "pk")
    ]


@pytest.mark.parametrize("options", [{}, {"once": True}, {"every": "1d"}])
def test_arm_many_leaves_what_a_loop_of_arm_leaves(timer_clock, options):
    options = {"after": "2h", "data": [1], **options}
    one, many = stage("one ", timer_clock), stage("many ", timer_clock)
    timer_clock._move(timer_clock.now() + HOUR / 2)
    for _ in range(2):
        armed = sum(not timers.arm(scope, "t", **options).conflict for scope in one)
        assert timers.arm_many(many, "t", **options) == armed
        assert stored("many ") == stored("one ")


def test_cancel_many_leaves_what_a_loop_of_cancel_leaves(timer_clock):
    one, many = stage("one ", timer_clock), stage("many ", timer_clock)
    for expected in (6, 0):
        assert timers.cancel_many(many, "t") == sum(timers.cancel(s, "t") for s in one) == expected
        assert stored("many ") == stored("one ")


def test_a_bad_target_stores_nothing_and_leaves_the_transaction_usable(coupons):
    with transaction.atomic():
        with pytest.raises(InvalidTimer, match="save the Coupon first"):
            timers.arm_many([*coupons, Coupon()], "many", after="1h")
        assert timers.count() == 0


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        (lambda: "coupons.coupon:1", {}, "targets must be a queryset or a list"),
        (lambda: Coupon(pk=1), {}, "targets must be a queryset or a list"),
        (lambda: [7], {}, "targets must be TimerHost rows or scopes"),
        (lambda: Coupon.objects.values_list("pk", flat=True), {}, "targets must be TimerHost"),
        (lambda: User.objects.all(), {}, "targets are User rows"),
        (lambda: ["s"], {"after": None, "at": F("ends_at")}, "at can be an expression only"),
        (lambda: Coupon.objects.all(), {"after": None, "at": F("hits")}, "at must be.*coupon:1"),
        (list, {"after": "soon"}, "after"),
        (list, {"delivery": "post"}, "delivery"),
    ],
)
def test_a_mistake_is_refused_by_name(coupons, targets, options, message):
    with pytest.raises(InvalidTimer, match=f"^{message}"):
        timers.arm_many(targets(), "many", **{"after": "1h", **options})


@pytest.mark.django_db(databases=["default", "other"])
def test_rows_on_another_database_keep_their_timers_beside_them():
    device = Device.objects.using("other").create()
    with pytest.raises(InvalidTimer, match=r"db_manager\('other'\)"):
        timers.arm_many(Device.objects.using("other"), "offline", after="1h")
    assert timers.db_manager("other").arm_many([device], "offline", after="1h") == 1
    assert device.timers.cancel("offline") == 1


def test_the_signals_are_sent_for_each(coupons, django_capture_on_commit_callbacks):
    seen = []

    def receiver(job, **_):
        seen.append(job.state)

    for signal in (signals.timer_scheduled, signals.timer_cancelled):
        signal.connect(receiver)
    with django_capture_on_commit_callbacks(execute=True):
        timers.arm_many(coupons, "many", after="1h")
        timers.cancel_many(coupons[:1], "many")
    for signal in (signals.timer_scheduled, signals.timer_cancelled):
        signal.disconnect(receiver)
    assert seen == ["scheduled"] * 5 + ["cancelled"]


@pytest.mark.postgresql
def test_the_queries_do_not_grow_with_the_rows(django_assert_max_num_queries):
    Coupon.objects.bulk_create(Coupon() for _ in range(500))
    with django_assert_max_num_queries(12):
        assert timers.arm_many(Coupon.objects.all(), "many", after="1h") == 500
        assert timers.cancel_many(Coupon.objects.all(), "many") == 500


def test_each_has_an_async_twin(coupons):
    async def calls():
        return [
            await timers.aarm_many(Coupon.objects.all(), "many", after="1h"),
            await timers.all().areschedule(by="-30m"),
            await timers.acancel_many(coupons, "many"),
        ]

    assert async_to_sync(calls)() == [5, 5, 5]


@pytest.mark.postgresql
def test_a_connection_that_is_lost_after_the_last_row_raises_djangos_error(monkeypatch):
    close = psycopg.ServerCursor.close

    def lose_the_connection(cursor):
        close(cursor)
        raise psycopg.OperationalError("server closed the connection unexpectedly")

    Coupon.objects.create()
    monkeypatch.setattr(psycopg.ServerCursor, "close", lose_the_connection)
    with pytest.raises(OperationalError):
        timers.arm_many(Coupon.objects.all(), "one", after="1h")
    assert not timers.exists()
