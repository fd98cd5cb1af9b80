"""A pretend payment provider. As with a real one, no rollback of ours takes a charge back."""

import time

DECLINED_CARD = "declined"
SLOW_CARD = "slow"  # its bank takes two seconds to answer

#: Whether each charge went through, by idempotency key.
charges = {}
#: The card of each refund, by idempotency key.
refunds = {}


class CardDeclined(Exception):
    pass


def charge(card, *, idempotency_key):
    """Charge the card, or raise. A key that was seen before gets its first answer."""
    if card == SLOW_CARD:
        time.sleep(2)
    if not charges.setdefault(idempotency_key, card != DECLINED_CARD):
        raise CardDeclined("The bank has refused the card.")


def refund(card, *, idempotency_key):
    refunds.setdefault(idempotency_key, card)
