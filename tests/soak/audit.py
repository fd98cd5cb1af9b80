"""Holding the callers' books against what the deliveries wrote."""

from collections import defaultdict

from django.db.models import Count, F

from tests.apps.soak.models import Account, Booking, Firing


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
    }
    wrongs = {name: list(rows.values_list("pk", flat=True)) for name, rows in found.items()}
    return wrongs | {"overtaken": _overtaken(committed_at)}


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
