"""How long a timer waits after an attempt that failed."""

import random
from datetime import timedelta

__all__ = ["exponential"]


def exponential(attempts: int) -> timedelta:
    """The default wait before a retry: 2**attempts seconds plus up to 10%, at most an hour."""
    return timedelta(seconds=min(2 ** min(attempts, 12) * random.uniform(1, 1.1), 3600))
