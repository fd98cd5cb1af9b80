"""How long a timer waits after an attempt that failed."""

import random
from datetime import timedelta

__all__ = ["exponential"]


def exponential(attempts: int) -> timedelta:
    """2**attempts seconds with up to 10% jitter, capped at one hour."""
    return timedelta(seconds=min(2 ** min(attempts, 12) * random.uniform(1, 1.1), 3600))
