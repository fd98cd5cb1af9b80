import threading

import pytest

from statichart_timers.deliveries import sessions

BACKEND = "statichart_timers.deliveries.SessionDelivery"


def runners():
    return [each for each in threading.enumerate() if each.name == "statichart_timers sessions"]


@pytest.fixture(autouse=True)
def grace(settings, transactional_db):
    """Sets the grace. No session and no runner outlives a test."""

    def configure(**options):
        entry = {"BACKEND": BACKEND, "OPTIONS": options}
        settings.STATICHART_TIMERS = {"DELIVERIES": {"sessions": entry}}

    configure()
    yield lambda value: configure(grace=value)
    for scope in list(sessions._sessions):
        sessions.unregister(scope)
    for runner in runners():
        runner.join(30)
