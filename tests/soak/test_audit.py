"""The soak's audit finds each kind of wrong."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.apps.plans.models import Entry
from tests.apps.purchases.models import Charge, Parcel, Purchase, Result, Visit
from tests.apps.soak.models import (
    Account,
    Booking,
    Feed,
    Firing,
    Meter,
    Piece,
    Reading,
    Run,
    Voucher,
)
from tests.soak.long_work import wrongs_of_limits

from .audit import audit
from .series import SeriesCaller
from .tasks import end_periodic_job, wrongs_of_tasks

AN_HOUR = timedelta(hours=1)


@pytest.mark.parametrize(
    ("wrong", "fired", "first"),
    [
        (None, [1, 2], {}),
        ("lost", [1], {}),
        ("fired twice", [1, 2, 2], {}),
        ("fired after a cancel", [1, 2], {"revoked": True}),
        ("fired after a rollback", [1, 2, 3], {}),
        ("fired early", [2, 1], {"due_at": timezone.now() + 48 * AN_HOUR}),
        ("overtaken", [2, 1], {}),
        ("wrong balances", [1, 2], {}),
    ],
)
def test_the_audit_names(wrong, fired, first, db):
    past = timezone.now() - AN_HOUR
    account = Account.objects.create(balance=0 if wrong == "wrong balances" else len(fired))
    for number, changes in (1, first), (2, {}):
        fields = {"id": number, "job_id": number, "due_at": past, **changes}
        Booking.objects.create(account=account, **fields)
    for number in fired:
        Firing.objects.create(booking_id=number)
    found = [name for name, ids in audit({1: past - AN_HOUR}).items() if ids]
    assert found[:1] == ([wrong] if wrong else [])


def wrongs_found():
    return [name for name, ids in audit({}).items() if ids]


@pytest.mark.parametrize(
    ("wrong", "fields"),
    [
        (None, {"expiries": 1}),
        (None, {"revoked": True}),
        ("bulk: lost", {}),
        ("bulk: fired twice", {"expiries": 2}),
        ("bulk: fired after a cancel", {"expiries": 1, "revoked": True}),
        ("bulk: fired early", {"expiries": 1, "expired_at": timezone.now() - 48 * AN_HOUR}),
    ],
)
def test_the_audit_of_bulk_calls_names(wrong, fields, db):
    Voucher.objects.create(due_at=timezone.now(), **fields)
    assert wrongs_found() == ([wrong] if wrong else [])


@pytest.mark.parametrize(
    ("is_sound", "occurrences"),
    [
        (True, [0, 1, "handed over", 3]),
        (False, [0, "handed over", 3]),
        (False, [0, 1, 1]),
        (False, [0, 1, 3]),
        (False, [0, 1, "handed over", "handed over", 3]),
        (False, [0, 1, 2, "handed over", 3]),
    ],
)
def test_the_audit_of_series_finds_each_gap_and_double(is_sound, occurrences, db):
    run = Run.objects.create(first_due_at=timezone.now())
    for each in occurrences:
        due_at = None if each == "handed over" else run.first_due_at + each * Meter.PERIOD
        Reading.objects.create(run=run, due_at=due_at)
    assert wrongs_found() == ([] if is_sound else ["series: gap or double"])


def test_a_series_that_has_broken_off_is_found(db):
    caller = SeriesCaller()
    Meter.objects.update(run=Run.objects.create())
    caller.finish()
    assert wrongs_found() == ["series: not one live timer"]


def repeat(model):
    row = model.objects.earliest("pk")
    row.pk = None
    row.save()


@pytest.mark.parametrize(
    ("wrong", "damage"),
    [
        (None, Visit.objects.count),
        ("unfinished", lambda: Purchase.objects.update(chart_status="active")),
        ("no result", lambda: Result.objects.earliest("pk").delete()),
        ("two results", lambda: repeat(Result)),
        ("another visit's result", lambda: Result.objects.update(meant_for=0)),
        ("charged twice", lambda: repeat(Charge)),
        ("a child outlived its state", lambda: Parcel.objects.update(arrived_late=True)),
        ("a child outlived its state", lambda: Parcel.objects.update(chart_status="active")),
    ],
)
def test_the_audit_of_workflows_names(wrong, damage, timer_clock):
    Purchase.objects.create()
    timer_clock.advance("1s")
    damage()
    assert wrongs_found() == ([f"workflow: {wrong}"] if wrong else [])


@pytest.mark.parametrize(
    ("is_wrong", "revoked", "landed"),
    [(False, False, [0, 1]), (False, True, [0]), (True, False, [0]), (True, True, [0, 0])],
)
def test_the_audit_of_long_functions_names_a_gap_or_a_double(is_wrong, revoked, landed, db):
    feed = Feed.objects.create(pieces=2, revoked=revoked)
    Piece.objects.bulk_create(Piece(feed=feed, number=number) for number in landed)
    assert wrongs_found() == ["long functions: gap or double"] * is_wrong


@pytest.mark.parametrize(
    ("wrong", "gap", "takes"), [(None, 0.13, 0.3), ("the rate", 0.12, 0.1), ("at once", 0.2, 0.7)]
)
def test_the_audit_of_limits_names(wrong, gap, takes, tmp_path):
    lines = (f"start {n} 1 {n * gap}\nend {n} 1 {n * gap + takes}\n" for n in range(20))
    (path := tmp_path / "notes").write_text("".join(lines))
    found = [name for name, figures in wrongs_of_limits(path).items() if figures]
    assert [name.endswith(wrong) for name in found] == [True] * bool(wrong)


@pytest.mark.parametrize(
    ("wrong", "asked", "runs"),
    [
        (None, "note", 2),
        ("tasks: lost", "note", 0),
        ("tasks: ran after a rollback", None, 1),
        ("tasks: atomic, and ran twice", "note_atomically", 2),
    ],
)
def test_the_audit_of_tasks_names(wrong, asked, runs, db):
    if asked:
        Entry.objects.create(kind=f"for {asked}", key="k")
    for _ in range(runs):
        Entry.objects.create(kind="note", key="k")
    assert [name for name, keys in wrongs_of_tasks().items() if keys] == [wrong] * bool(wrong)


def test_the_audit_misses_a_periodic_job_that_has_ended(db):
    assert end_periodic_job()["periodic: not one live timer"]
