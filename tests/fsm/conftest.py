from datetime import UTC, datetime

import pytest

from statichart_timers.testing import TimerClock


@pytest.fixture
def friday():
    """A clock that starts on Friday 31 January 2025 at 15:00 UTC, and lets errors be retried."""
    with TimerClock(datetime(2025, 1, 31, 15, tzinfo=UTC), raise_errors=False) as clock:
        yield clock
