"""The soak's audit finds each kind of wrong."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.apps.soak.models import Account, Booking, Firing

from .audit import audit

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
