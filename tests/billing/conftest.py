from datetime import UTC, datetime

import pytest

from statichart_timers.testing import TimerClock
from tests.apps.plans.models import Plan
from tests.support.gate import Gate


@pytest.fixture
def clock(db):
    """It starts on a Monday."""
    with TimerClock(datetime(2030, 1, 7, 9, tzinfo=UTC), raise_errors=False) as clock:
        yield clock


@pytest.fixture
def plan(db):
    return Plan.objects.create()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
