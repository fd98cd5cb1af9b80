"""A pretend payment provider. As with a real one, no rollback of ours takes a charge back."""

DECLINED_CARD = "declined"

#: Whether each charge went through, by idempotency key.
charges = {}


def charge(card, *, idempotency_key):
    """Return whether the card was charged. A key that was seen before gets its first answer."""
    return charges.setdefault(idempotency_key, card != DECLINED_CARD)
