"""A pretend payment provider. As with a real one, no rollback of ours takes a charge back."""

DECLINED_CARD = "declined"

#: Whether each charge went through, by idempotency key.
charges = {}


class CardDeclined(Exception):
    pass


def charge(card, *, idempotency_key):
    """Charge the card, or raise. A key that was seen before gets its first answer."""
    if not charges.setdefault(idempotency_key, card != DECLINED_CARD):
        raise CardDeclined("The bank has refused the card.")
