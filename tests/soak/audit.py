"""Holding the callers' books against what the deliveries wrote."""

from collections import defaultdict

from django.db.models import Count, F

from statichart_timers.models import TimerJob
from tests.apps.purchases import books
from tests.apps.soak.models import Account, Booking, Firing, Meter, Reading, Run, Voucher

from .long_work import wrong_feeds


def audit(committed_at):
    """The ids behind each kind of wrong, which must all be empty."""
    bookings = Booking.objects.annotate(firings=Count("firing"))
    found = {
        "lost": bookings.filter(revoked=False, firings=0),
        "fired twice": bookings.filter(firings__gt=1),
        "fired after a cancel": bookings.filter(revoked=True, firings__gt=0),
        "fired after a rollback": Firing.objects.exclude(
            booking_id__in=Booking.objects.values("pk")
        ),
        "fired early": bookings.filter(firing__at__lt=F("due_at")),
        "wrong balances": Account.objects.annotate(credits=Count("booking__firing")).exclude(
            balance=F("credits")
        ),
        "bulk: lost": Voucher.objects.filter(revoked=False, expiries=0),
        "bulk: fired twice": Voucher.objects.filter(expiries__gt=1),
        "bulk: fired after a cancel": Voucher.objects.filter(revoked=True, expiries__gt=0),
        "bulk: fired early": Voucher.objects.filter(expired_at__lt=F("due_at")),
        # Its row was rolled back, so its timer should have been.
        "bulk: outlived a rollback": TimerJob.objects.filter(discard_status="terminated"),
        "series: fired after a cancel": Reading.objects.filter(stale=True),
        "series: not one live timer": Run.objects.exclude(wrong_live_count=None),
        **books.wrongs(),
    }
    wrongs = {name: list(rows.values_list("pk", flat=True)) for name, rows in found.items()}
    return wrongs | {
        "overtaken": _overtaken(committed_at),
        "series: gap or double": _broken_runs(),
        "long functions: gap or double": wrong_feeds(),
    }


def _broken_runs():
    """Each occurrence leaves one reading, in order: its own, or else its failure handler's."""
    readings = defaultdict(list)
    for reading in Reading.objects.select_related("run").order_by("pk"):
        readings[reading.run].append(reading.due_at)

    def expected(run, count):
        first = run.first_due_at
        return [None if Meter.fails(n) else first + n * Meter.PERIOD for n in range(count)]

    return [run.pk for run, found in readings.items() if found != expected(run, len(found))]


def _overtaken(committed_at):
    """Bookings that fired after one of their account's that was due later.

    That is right only for a timer that was postponed, or committed after the other was due.
    """
    overtaken = []
    latest = defaultdict(tuple)  # by account: the last due of those that have fired
    firings = Firing.objects.filter(postponed=False).order_by("pk")
    for booking, account, due_at, job_id in firings.values_list(
        "booking_id", "booking__account", "booking__due_at", "booking__job_id"
    ):
        ahead = latest[account]
        if (due_at, job_id) > ahead:
            latest[account] = due_at, job_id
        elif booking in committed_at and committed_at[booking] < ahead[0]:
            overtaken.append(booking)
    return overtaken
