import pytest

from statichart_timers._worker.runners import batch
from tests.support.gate import Gate

from .coupons import bulk


@pytest.fixture(autouse=True)
def batched(settings, monkeypatch):
    settings.STATICHART_TIMERS = bulk()
    monkeypatch.setattr(batch, "LONGEST", 600)  # a busy machine must not close a batch early


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")
