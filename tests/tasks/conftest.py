import pytest

from statichart_timers._tasks import periodic
from tests.apps.plans.models import Entry
from tests.faults.conftest import gate, new_gate  # noqa: F401
from tests.operating.conftest import staff  # noqa: F401


@pytest.fixture
def clock(timer_clock):
    timer_clock.raise_errors = False
    return timer_clock


@pytest.fixture
def notes():
    return lambda: list(Entry.objects.order_by("pk").values_list("key", flat=True))


@pytest.fixture(autouse=True)
def _no_periodic_jobs(monkeypatch):
    monkeypatch.setattr(periodic, "_registry", {})
