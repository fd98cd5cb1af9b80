"""A pretend bank. Its ledger is a file of its own, so no rollback of ours takes a charge back."""

import sqlite3
import time
from contextlib import closing

from django.conf import settings

DECLINED_CARD = "declined"
SLOW_CARD = "slow"  # the money moves at once, and the answer takes two seconds

#: The samples set this for a moment.
refunds_are_down = False


class CardDeclined(Exception):
    pass


def charge(card, cents, *, idempotency_key):
    """Return the charge's id. A key that was seen before moves no more money."""
    if card == DECLINED_CARD:
        raise CardDeclined("The bank has refused the card.")
    _query("INSERT OR IGNORE INTO ledger VALUES (?, ?, ?)", idempotency_key, card, cents)
    if card == SLOW_CARD:
        time.sleep(2)
    return idempotency_key


def refund(charge_id, *, idempotency_key):
    if refunds_are_down:
        raise ConnectionError("The bank does not answer.")
    opposite = "SELECT ?, card, -cents FROM ledger WHERE id = ?"
    _query(f"INSERT OR IGNORE INTO ledger {opposite}", idempotency_key, charge_id)


def statement(card):
    """What was taken from the card, in order. A refund is negative."""
    rows = _query("SELECT cents FROM ledger WHERE card = ? ORDER BY rowid", card)
    return [cents for (cents,) in rows]


def _query(sql, *parameters):
    with closing(sqlite3.connect(settings.BANK_LEDGER, isolation_level=None)) as ledger:
        ledger.execute("CREATE TABLE IF NOT EXISTS ledger (id PRIMARY KEY, card, cents)")
        return ledger.execute(sql, parameters).fetchall()
