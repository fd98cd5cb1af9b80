import pytest

from tests.apps.uploads.models import Upload
from tests.faults.conftest import gate, new_gate, route  # noqa: F401


@pytest.fixture
def upload(db):
    return Upload.objects.create()


@pytest.fixture
def clock(db, timer_clock):
    timer_clock.raise_errors = False
    return timer_clock
