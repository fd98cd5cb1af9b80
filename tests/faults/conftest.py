import pytest

from statichart_timers.models import TimerJob
from tests.support.gate import Gate
from tests.support.timers import effect


@pytest.fixture
def new_gate(tmp_path):
    return lambda name: Gate(tmp_path / name)


@pytest.fixture
def gate(new_gate):
    return new_gate("gate")


@pytest.fixture(params=["direct", pytest.param("pgbouncer", marks=pytest.mark.postgresql)])
def route(request):
    """How a cluster reaches its database."""
    if request.param == "direct":
        return {}
    return {"PORT": request.getfixturevalue("pgbouncer").port}


@pytest.fixture
def backlog(transactional_db):
    """Stores `each` scripted timers for each of some scopes, one scope after the other."""

    def store(scopes, each=1, steps=None):
        pairs = [
            (f"busy {scope}", effect(ordinal=ordinal + 1, data=steps))
            for scope in range(scopes)
            for ordinal in range(each)
        ]
        return TimerJob.objects.schedule_many(pairs, delivery="script")

    return store
